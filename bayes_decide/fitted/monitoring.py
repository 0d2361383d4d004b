"""How a new batch differs from the training rows: in its columns, its mix of states, its actions and its cost."""

import contextlib
import numbers
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.bayes import interval_levels
from bayes_decide.core.class_prior import ClassPrior, counted_class_prior
from bayes_decide.core.design import SamplingDesign
from bayes_decide.core.feedback import Log
from bayes_decide.core.labels import as_column, as_labels, encode, label_array, listed, recode
from bayes_decide.core.loss import Loss, has_row_arrays, is_free
from bayes_decide.core.notices import check_fraction, notify, quietly
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.rows import (
    MissingColumnError,
    group_codes,
    index_of,
    paired_index,
    rescaled,
)
from bayes_decide.core.scores import Scores, with_data
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, Codes, ColumnLike, FrameLike, Labels, Mask, Table, TableLike, Vector
from bayes_decide.decision.capacity import batches_of, stated_batch
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.dealing import dealt_chances
from bayes_decide.decision.decide import action_chances
from bayes_decide.decision.policy import Policy, limits_of, named_columns, period_columns
from bayes_decide.decision.quantities import shared_numbers
from bayes_decide.decision.rule import action_places
from bayes_decide.evaluation.amounts import shares_below
from bayes_decide.evaluation.decided import DecidedTrials, Decisions, made_chances
from bayes_decide.fitted.batch_mix import estimated_class_prior
from bayes_decide.fitted.decisions import left_out_for, novel_scores, stated_mix
from bayes_decide.fitted.explanation import as_given
from bayes_decide.fitted.feedback import with_log
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import (
    has_costs_for,
    loo_trials_if_possible,
    read_censored,
    read_weights,
    score_rows,
    trials_of,
)
from bayes_decide.fitted.shifts import Kind, Sample, Test, Verdict, column_tests, has_faded, verdicts
from bayes_decide.tables.censoring import CensoredLike
from bayes_decide.tables.schema import Schema
from bayes_decide.tables.weights import WeightedTable, WeightsLike, are_counts

LEAST_SHIFT = 0.15
NO_ROWS = (
    "This model holds nothing of its training rows, so no column can be tested and no alarm raised. Only the batch's "
    "own gaps, new categories, mix of states, actions and cost are given. To compare those with training, fit it again."
)
_MOST_NAMED_LEVELS = 20
_MOST_DEPARTURES = 0.01
_FEW_ROWS = 50
_COST_FALSE_ALARM = 0.025
_LEAST_KNOWN = 0.95

type Variables = dict[str, Any]


@dataclass(frozen=True, eq=False)
class _Batch:
    """The new rows as a matrix. A category that training never saw has a code after the known ones, and is no gap."""

    x: Table
    levels: tuple[Labels | None, ...]
    weights: Vector | None
    """They sum to the number of rows that the batch is worth."""

    @property
    def row_weight(self) -> Vector:
        return np.ones(len(self.x)) if self.weights is None else self.weights

    @classmethod
    def read(cls, model: FittedModel, X: TableLike, weights: WeightsLike | None) -> Self:
        with quietly():  # new categories are findings here, and need no notice
            x = model.read(X)[0].copy()
            table = as_given(model, X, x, model.features)
        levels = list(model.schema.levels)
        for column, known in enumerate(levels):
            if known is not None:
                codes, found = pd.factorize(table.iloc[:, column])
                seen = as_labels(found, "level")
                levels[column] = both = tuple(dict.fromkeys(known + seen))
                x[:, column] = np.where(codes < 0, np.nan, recode(codes, seen, both))
        given = read_weights(model, X, weights, len(x))
        return cls(x, tuple(levels), None if given is None else rescaled(given))


@dataclass(frozen=True, eq=False)
class _Reference:
    """The training rows, weighted to stand for a population."""

    x: Table
    weight: Vector
    groups: Codes | None
    clustering: Vector
    surplus: float

    @classmethod
    def of(cls, model: FittedModel, mix: Vector | None) -> Self:
        """With the states in this mix; by default in that of all the rows that were fitted, labeled or not."""
        rows = model.training if len(model.rows.x) else model.examples
        summary = model.summary
        worth = (np.ones(len(rows.features)), 1.0) if summary is None else (summary.clustering, summary.surplus)
        total = rows.all_counts if mix is None else mix * rows.counts.sum()
        weight = rows.row_weight * total[rows.state] / rows.counts[rows.state]
        if rows.unlabeled is None or (mix is not None and len(rows.x)):
            return cls(rows.x, weight, rows.groups, *worth)
        extra = len(rows.unlabeled)
        groups = None if rows.groups is None else np.append(rows.groups, len(rows.x) + np.arange(extra))
        return cls(np.vstack([rows.x, rows.unlabeled]), np.append(weight, np.ones(extra)), groups, *worth)

    def tests(self, batch: _Batch, schema: Schema) -> list[list[Test]]:
        """For each column. Of a weekday or a month, only the gaps are tested."""
        known, by_clock = schema.levels, {name for one in schema.derived if one.follows_the_clock for name in one.names}
        if not len(self.x):
            return [[] for _ in known]
        weight = batch.row_weight
        samples = (
            Sample(x, self.weight, self.groups, known, self.surplus)
            for x, known in zip(self.x.T, self.clustering, strict=True)
        )
        found = [
            column_tests(before, Sample(now, weight), levels, len(old_levels or ()))
            for before, now, levels, old_levels in zip(samples, batch.x.T, batch.levels, known, strict=True)
        ]
        return [
            [test for test in tests if name not in by_clock or test.kind is Kind.GAPS]
            for name, tests in zip(schema.features, found, strict=True)
        ]


@shows_progress("Comparing the batch")
def monitor(
    model: FittedModel,
    X: TableLike,
    y: ColumnLike | None,
    policy: Policy,
    *,
    least_shift: float = LEAST_SHIFT,
    interval: float = 0.9,
    groups: ColumnLike | None = None,
    weights: WeightsLike | None = None,
    decision: Decisions | None = None,
    data: FrameLike | None = None,
    weighting: str | None = None,
    censored: CensoredLike | None = None,
    log: Log | None = None,
) -> xr.Dataset:
    """The result of an estimator's `monitor`."""
    _check_options(policy, least_shift, interval)
    flags = None if y is None else read_censored(model, X, censored)
    is_counted = weights is not None and not has_row_arrays(policy.loss) and are_counts(X, y, weights, weighting)
    if weights is not None and is_counted:
        cases = WeightedTable.read(X, y, groups, data, weights, "count")
        decision = _of_rows(decision, index_of(X), cases.given_rows, cases.rows.source)
        flags = None if flags is None else flags[cases.rows.source]
        X, y, groups, data, weights = cases.x, cases.y, cases.groups, cases.data, cases.rows.weight
    batch, stated = _Batch.read(model, X, weights), stated_mix(model, policy)
    reference = _Reference.of(model, None if stated is None else stated.overall)
    if not len(reference.x):
        notify(NO_ROWS)
    found = verdicts(reference.tests(batch, model.schema), least_shift)
    variables = _by_column(model, batch, reference, found)

    belief = _belief(model, X, policy, data, len(batch.x))
    scores = None if belief is None else belief.scores
    trials = None if y is None else _known_outcomes(model, X, y, scores, batch, groups, flags)
    if trials is not None and log is not None:
        with quietly():
            trials = with_log(trials, model, model.read(X)[0], log)
    if model.is_of_feedback:
        variables |= _support(model, scores, policy.loss)
    elif model.is_of_amount:
        variables |= _amounts(model, scores, trials, batch.weights, interval)
    else:
        variables |= _mix(model, stated, scores, trials, batch, found, interval, least_shift)

    actions = policy.loss.actions
    chances = None if belief is None else _chances(belief, policy, batch.weights, is_counted)
    promise = _promise(model, replace(policy, class_prior=stated), interval, belief, chances)
    if scores is not None and decision is not None:
        chances, by_rule = made_chances(decision, scores, actions), chances
        promise = promise if _follows(chances, by_rule, is_free(policy.loss)) else None
    if is_free(policy.loss):
        variables["mean_action_before"] = np.nan if promise is None else promise["mean_action"].item()
        variables["mean_action_now"] = np.nan if chances is None else np.average(chances[:, 0], weights=batch.weights)
    else:
        variables |= _action_shares(len(actions), chances, promise, batch.row_weight)
    if y is not None and trials is not None:
        assert chances is not None
        followed = replace(policy, class_prior=None) if decision is None else Policy(policy.loss)
        decided = DecidedTrials(
            trials, trials.scores, followed, chances[pd.notna(as_column(y, "y"))], np.ones(len(actions), dtype=bool)
        )
        variables |= _costs(decided, promise, interval)
    labels = {"feature": model.features, "state": model.states, "action": policy.loss.actions}
    attrs = {
        "rows": len(batch.x),
        "training_rows": len(reference.x),
        "least_shift": least_shift,
        "interval": interval,
        "covers": "the sampling of the batch and of the training rows",
    }
    result = xr.Dataset(variables, attrs=attrs)
    return result.assign_coords({dim: label_array(values) for dim, values in labels.items() if dim in result.dims})


def _mix(
    model: FittedModel,
    stated: ClassPrior | None,
    scores: Scores | None,
    trials: Trials | None,
    batch: _Batch,
    found: list[Verdict],
    interval: float,
    least_shift: float,
) -> Variables:
    # A broken column can put the rows outside every mix of states. The alarm then says more than a notice would.
    with quietly() if any(alarm for alarm, _ in found) else contextlib.nullcontext():
        before, now = (stated or model.class_prior).overall, _class_prior_now(model, scores, trials, batch.weights)
    ends = np.full((3, len(before)), np.nan) if now is None else now.interval(interval).to_numpy().T
    names = "class_prior_before", "class_prior_now", "class_prior_lower", "class_prior_upper"
    mix_moved = ((before < ends[1]) | (before > ends[2])).any()
    shares = {name: ("state", shares) for name, shares in zip(names, (before, *ends), strict=True)}
    return shares | {"explained_by_mix": bool(mix_moved and _mix_explains(model, batch, found, ends[0], least_shift))}


def _amounts(
    model: FittedModel, scores: Scores | None, trials: Trials | None, weights: Vector | None, interval: float
) -> Variables:
    """The mean predicted amount, and the shares of the true ones that fell beyond each end of their interval."""
    past, now = loo_trials_if_possible(model), None if scores is None else scores.predictive
    before = None if past is None else past.scores.predictive
    variables = {
        "predicted_before": np.nan if past is None or before is None else np.average(before.mean, weights=past.weights),
        "predicted_now": np.nan if now is None else np.average(now.mean, weights=weights),
    }
    if trials is None:
        return variables
    below, within = np.average(
        shares_below(trials, np.array(interval_levels(interval))), axis=0, weights=trials.weights
    )
    return variables | {"below_interval": below, "above_interval": 1 - within}


def _support(model: FittedModel, scores: Scores | None, loss: Loss) -> Variables:
    """For each action, the share of the rows whose like never got it."""
    past = loo_trials_if_possible(model)

    def share(of: Scores | None) -> Vector:
        return np.full(len(loss.actions), np.nan) if of is None else 1 - of.action_costs(loss).supported.mean(axis=0)

    return {
        "unsupported_before": ("action", share(None if past is None else past.scores)),
        "unsupported_now": ("action", share(scores)),
    }


def _check_options(policy: Policy, least_shift: float, interval: float) -> None:
    check_fraction("interval", interval)
    if not (isinstance(least_shift, numbers.Real) and 0 <= float(least_shift) < np.inf):
        raise ValueError(f"least_shift must be a number of standard deviations, such as 0.15; got {least_shift!r}.")
    if policy.class_prior is not None and policy.class_prior.per_row:
        raise ValueError("A class prior for each row says nothing of the training rows. Give one for all the rows.")


def _of_rows(decision: Decisions | None, index: pd.Index | None, size: int, rows: Codes) -> Array | None:
    if decision is None:
        return None
    column = decision["decision"] if isinstance(decision, xr.Dataset) else decision
    paired_index("decision", column, index, size)
    return as_column(column, "decision")[rows]


def _known_outcomes(
    model: FittedModel,
    X: TableLike,
    y: ColumnLike,
    scores: Scores | None,
    batch: _Batch,
    groups: ColumnLike | None,
    censored: Mask | None,
) -> Trials | None:
    """Outcomes that come in early are seldom typical, so they count only when nearly all are known."""
    paired_index("y", y, index_of(X), len(batch.x))
    is_known = pd.notna(column := as_column(y, "y"))
    is_enough = np.average(is_known, weights=batch.weights) >= _LEAST_KNOWN
    if not is_known.all():
        outcome = "is that of the others" if is_enough else "is not compared with the promise"
        notify(f"{(~is_known).sum():,} row(s) have no true state yet, so the cost {outcome}.")
    if model.states != AMOUNT:
        encode(column[is_known], model.states, "y", "state")  # a wrong label is an error, however few are known
    if scores is None or not is_enough:
        return None
    design = SamplingDesign(batch.weights, group_codes(groups, index_of(X), len(column)))
    trials = trials_of(scores, np.where(is_known, column, column[is_known.argmax()]), design, censored)
    return trials if is_known.all() else trials[is_known]


def _by_column(model: FittedModel, batch: _Batch, reference: _Reference, found: list[Verdict]) -> Variables:
    def of_tests(name: str, missing: object) -> Labels:
        return tuple(missing if test is None else getattr(test, name) for _, test in found)

    new = [
        _new_levels(*column, batch.row_weight)
        for column in zip(batch.x.T, batch.levels, model.schema.levels, strict=True)
    ]
    was_gap = np.isnan(reference.x)
    columns = {
        "alarm": np.array([alarm for alarm, _ in found]),
        "kind": label_array(tuple(map(str, of_tests("kind", "")))),
        "shift": np.array(of_tests("shift", 0.0 if len(was_gap) else np.nan)),
        "p_value": np.array(of_tests("p_value", 1.0 if len(was_gap) else np.nan)),
        "measure": label_array(of_tests("measure", "")),
        "before": np.array(of_tests("before", np.nan)),
        "now": np.array(of_tests("now", np.nan)),
        "gap_rate_before": np.average(was_gap, 0, reference.weight) if len(was_gap) else np.full(len(found), np.nan),
        "gap_rate_now": np.average(np.isnan(batch.x), 0, batch.weights),
        "new_categories": label_array(tuple(names for names, _ in new)),
        "new_category_rate": np.array([share for _, share in new]),
    }
    return {name: xr.Variable("feature", values, fastpath=True) for name, values in columns.items()}


def _new_levels(codes: Vector, levels: Labels | None, known: Labels | None, weight: Vector) -> tuple[Labels, float]:
    """The commonest categories that training never saw, and the share of the rows that have any."""
    if levels is None or known is None:
        return (), 0.0
    is_new = codes >= len(known)
    counts = np.bincount(codes[is_new].astype(np.intp) - len(known), weight[is_new])
    commonest = np.argsort(-counts, kind="stable")[:_MOST_NAMED_LEVELS]
    return tuple(levels[len(known) + place] for place in commonest), float(counts.sum() / weight.sum())


def _mix_explains(model: FittedModel, batch: _Batch, found: list[Verdict], mix: Vector, least_shift: float) -> bool:
    """Whether the training rows in this mix would raise no alarm, and not just for being worth fewer rows."""
    if not any(alarm for alarm, _ in found) or not model.examples.counts.all():
        return False
    again = _Reference.of(model, mix).tests(batch, model.schema)
    alarming = [(test, of_column) for (alarm, test), of_column in zip(found, again, strict=True) if alarm and test]
    is_quiet = not any(alarm for alarm, _ in verdicts(again, least_shift))
    return is_quiet and all(has_faded(test, of_column, least_shift) for test, of_column in alarming)


def _belief(model: FittedModel, X: TableLike, policy: Policy, data: FrameLike | None, rows: int) -> ClassBelief | None:
    """None if the model or the loss refuses the rows. It then matters most to see which column is at fault."""
    with_data(index_of(X), rows, data)  # a fault in this is the caller's, and no finding
    try:
        with quietly():
            scores, x = score_rows(model.conditional, X, policy.class_prior, data)
        belief = ClassBelief(novel_scores(scores, model, policy, x), policy.loss)
        scores.check_costs(policy.loss)
        return belief
    except MissingColumnError:
        raise
    except ValueError as error:
        notify(f"The model cannot score this batch, so only its columns were checked. {error}")
        return None


def _chances(belief: ClassBelief, policy: Policy, weights: Vector | None, is_counted: bool) -> Table:
    """As `decide` gives them. Rows that stand for several cases are in no order of arrival, so those are dealt."""
    limits = limits_of(policy)
    if limits is None or (batches := stated_batch(limits)) is None or (weights is None and not is_counted):
        return action_chances(belief, policy)
    if is_free(policy.loss):
        return shared_numbers(limits, belief.scores, batches, weights)[0][:, None]
    chances = np.zeros(belief.expected_loss.shape)
    chances[:, action_places(limits, belief.actions)] = dealt_chances(
        limits, belief.scores, SamplingDesign(weights), batches
    )
    return chances


def _promise(
    model: FittedModel, policy: Policy, interval: float, belief: ClassBelief | None, chances: Table | None
) -> xr.Dataset | None:
    """The policy's figures by leave-one-out, if there are any. A capacity is spent in batches like the new rows'."""
    if (trials := loo_trials_if_possible(model)) is None:
        return None
    batches, columns = None, () if trials.scores.data is None else trials.scores.data.columns
    if (limits := limits_of(policy)) is not None:
        if belief is None or chances is None:
            return None
        if limits.per is None or ((names := period_columns(policy)) and set(names) <= set(columns)):
            batches = stated_batch(limits) or batches_of(limits, belief.scores)
        elif (
            is_free(policy.loss) or (chances * belief.regret).any()
        ):  # it binds, in periods that the training rows were not kept with
            return None
        else:
            policy = Policy(policy.loss, class_prior=policy.class_prior)
    if not has_costs_for(model, policy):
        notify(
            f"The loss takes costs from column {listed(named_columns(policy, lambda _: False))}, and the training "
            "rows were not kept with "
            "all of those, so their actions and cost are unknown. Fit with this loss, and with data= for its columns."
        )
        return None
    with quietly():
        decided = DecidedTrials.of(left_out_for(model, policy), policy, batches=batches)
        return decided.figures(policy.class_prior, interval, np.random.default_rng(0))


def _class_prior_now(
    model: FittedModel, scores: Scores | None, trials: Trials | None, weights: Vector | None
) -> ClassPrior | None:
    if scores is None:
        return None
    if trials is not None:
        return counted_class_prior(model.states, trials.state_weight)
    return estimated_class_prior(model, scores, weights)


def _follows(made: Table, by_rule: Table | None, are_numbers: bool) -> bool:
    """Whether decisions are near enough to the rule's for its promise to be theirs."""
    if by_rule is None:
        return True
    departures = int((~np.isclose(made, by_rule, 1e-4, 0) if are_numbers else (made * by_rule).sum(axis=1) == 0).sum())
    if is_other := departures > _MOST_DEPARTURES * len(made):
        notify(
            f"{departures:,} of the {len(made):,} decisions are not those of the rule, as under a capacity. The "
            "actions and the cost are of the decisions as made, and the training rows promise nothing for them."
        )
    return not is_other


def _action_shares(actions: int, chances: Table | None, promise: xr.Dataset | None, weight: Vector) -> Variables:
    before = np.full(actions, np.nan) if promise is None else promise["action_share"].to_numpy()
    now = np.full(actions, np.nan) if chances is None else np.average(chances, 0, weight)
    return {"action_share_before": ("action", before), "action_share_now": ("action", now)}


def _costs(decided: DecidedTrials, promise: xr.Dataset | None, interval: float) -> Variables:
    """The two samples are independent, so the differences of their draws are draws of the difference."""
    trials, now = decided.trials, decided.figures(None, interval, np.random.default_rng(1))
    promised, lower, upper, is_dearer = np.nan, np.nan, np.nan, False
    if promise is not None:
        own, promised = now["risk_draws"].to_numpy(), promise["risk"].item()
        of_promise = np.resize(np.random.default_rng(0).permutation(promise["risk_draws"].to_numpy()), len(own))
        if (worth := trials.row_weight.sum()) < _FEW_ROWS:
            # A few rows may all cost the same, and so hide their error. The training rows show how far rows differ.
            spread = min(
                of_promise.std(), np.ptp(np.quantile(of_promise, [0.16, 0.84]))
            )  # a long tail swells the first
            implied = np.sqrt(promise["rows"].sum().item() / worth) * spread
            lacking = np.sqrt(max(implied**2 - own.var(), 0))
            own = own + lacking * np.random.default_rng(1).standard_normal(len(own))
        lower, upper = np.quantile(own - of_promise, interval_levels(interval))
        is_dearer = bool(np.quantile(own - of_promise, _COST_FALSE_ALARM) > 0)
    figures = {name: now[name].item() for name in ("risk", "risk_lower", "risk_upper", "logged_risk") if name in now}
    excess = {"excess_risk": figures["risk"] - promised, "excess_risk_lower": lower, "excess_risk_upper": upper}
    return figures | {"promised": promised, "cost_alarm": is_dearer} | excess
