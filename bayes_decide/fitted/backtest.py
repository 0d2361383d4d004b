"""A backtest: the fits that could have been made before each period, and a policy followed through them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.bayes import interval_levels
from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, read_class_prior
from bayes_decide.core.design import SamplingDesign
from bayes_decide.core.feedback import ByAction, Log
from bayes_decide.core.labels import as_amounts, as_column, factorize, is_one_label, label_array, listed
from bayes_decide.core.loss import is_free
from bayes_decide.core.notices import NotSupportedError, notify, quietly
from bayes_decide.core.predictive import Predictive
from bayes_decide.core.progress import counted
from bayes_decide.core.rows import as_frame, group_codes, index_of, joined, named_column, paired_index, row_weights
from bayes_decide.core.scores import Novelty, Scores, with_data
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, Codes, ColumnLike, FrameLike, GroupsLike, Label, Mask, TableLike
from bayes_decide.decision.capacity import CapacityRule
from bayes_decide.decision.policy import Policy, check_takes_class_prior, fitted_policy, limits_of, period_columns
from bayes_decide.evaluation.decided import DecidedTrials
from bayes_decide.evaluation.mix import state_factors
from bayes_decide.fitted.decisions import left_out_for, scoring_model, with_novelty
from bayes_decide.fitted.feedback import with_log
from bayes_decide.fitted.fitting import Settings, fit_logged, fit_rows
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import labeled_trials
from bayes_decide.fitted.timeline import Periods, Refit, Step, Timeline
from bayes_decide.tables.arguments import read_fit_data
from bayes_decide.tables.cases import real_rows
from bayes_decide.tables.censoring import CensoredLike, split_censored
from bayes_decide.tables.logs import Logged
from bayes_decide.tables.schema import Role
from bayes_decide.tables.weights import Weighted, weighting_of

_FEWEST_OF_A_STATE, _FEWEST_AMOUNTS = 2, 10
_FEW_DRAWS = 10
"""A promise has no interval."""
_PERIOD = "(period of the backtest)"
"""A column beside the rows."""
_KEPT = ("risk", "baseline", "saving", "action_share", "mean_action", "logged_risk", "logged_saving")


@dataclass(frozen=True)
class History:
    """Labeled rows with their periods. All are in step by position."""

    x: pd.DataFrame | Array
    y: Array
    periods: Periods
    groups: Codes | None
    weights: Array | None
    data: pd.DataFrame
    is_separate: bool = False
    """Otherwise, with no groups, each fit looks for related rows itself."""
    weighting: str | None = None
    is_of_amount: bool = False
    censored: Mask | None = None
    log: Log | None = None

    @classmethod
    def read(
        cls,
        X: TableLike,
        y: ColumnLike,
        time: Label | ColumnLike,
        every: Step | None,
        groups: GroupsLike,
        weights: ColumnLike | None,
        weighting: str | None,
        data: FrameLike | None,
        is_of_amount: bool = False,
        censored: CensoredLike | None = None,
        log: Log | None = None,
    ) -> Self:
        X, flags, _ = split_censored(X, censored)
        x = as_frame(X) if hasattr(X, "columns") else np.asarray(X).reshape(len(X), -1)  # type: ignore[arg-type]
        index, extra = with_data(paired_index("y", y, index_of(X), len(x)), len(x), data)
        beside = pd.DataFrame(index=index) if extra is None else extra.copy()
        if is_one_label(time):
            if isinstance(x, pd.DataFrame) and time in x.columns:
                x, beside[time] = x.drop(columns=[time]), x[time].array
            named_column(x if isinstance(x, pd.DataFrame) and time not in beside.columns else beside, time, "time=")
            time = beside[time]
        paired_index("time", time, index, len(x))
        codes, shares = group_codes(groups, index, len(x)), row_weights(weights, index, len(x))
        known = ~pd.isna(truth := as_column(y, "y"))
        if not known.all():
            notify(f"{(~known).sum():,} row(s) have no state in y, and are left out of the backtest.")
        rows = np.flatnonzero(known)
        if groups is None and not is_of_amount and log is None:
            with quietly():  # each fit says what it makes of the columns
                given = read_fit_data(x[known], truth[known], 0, keeps_all=False)
            rows = rows if (real := real_rows(given.rows)) is None else rows[real]
        if shares is not None:  # as in a fit, whole counts become repeated rows
            weighting = weighting_of(pd.DataFrame(x).iloc[rows], truth[rows], shares[rows], weighting)
            weighted = Weighted.of(shares[rows], weighting)
            rows, shares = rows[weighted.source], weighted.weight
        periods = Periods.of(time.iloc[rows] if isinstance(time, pd.Series) else as_column(time, "time")[rows], every)
        x = x.set_axis(index).iloc[rows] if isinstance(x, pd.DataFrame) else x[rows]
        truth = as_amounts(truth[rows], "y") if is_of_amount else truth[rows]
        history = cls(x, truth, periods, _part(codes, rows), shares, beside.iloc[rows], groups is False, weighting)
        return replace(history, is_of_amount=is_of_amount, censored=_part(flags, rows), log=log)

    @classmethod
    def of(cls, model: FittedModel, time: ColumnLike, every: Step | None) -> Self:
        """A model's own training rows."""
        if model.partial:
            raise NotSupportedError("A fit in batches keeps only a sample of its rows.", "Backtest a fit in memory.")
        rows, beside = model.table, pd.DataFrame(index=model.index) if model.data is None else model.data
        paired_index("time", time, model.index, len(rows.x))
        x = model.present(rows.x)
        x = x.set_axis(model.index) if isinstance(x, pd.DataFrame) else x
        is_named = model.schema.name(Role.GROUP) is not None
        groups = rows.groups if is_named or not model.signs else None
        weights = model.rows.weight  # those of copies are made again by each fit
        return cls(
            x,
            label_array(rows.states)[rows.state] if rows.amount is None else rows.amount,
            Periods.of(time, every),
            groups,
            weights,
            beside,
            rows.groups is None,
            "count" if rows.design.are_counts else None,
            rows.amount is not None,
            rows.censored,
            rows.log,
        )

    @property
    def columns(self) -> pd.DataFrame:
        """All that per-row costs and `per=` may name."""
        together = joined(self.x, self.data, self.data.index) if isinstance(self.x, pd.DataFrame) else None
        return self.data if together is None else together

    def state_factors(self, class_prior: ClassPriorLike | None) -> dict[Label, float] | None:
        """What each state's weights are multiplied by, for all the rows together to have this mix."""
        if class_prior is None:
            return None
        codes, states = factorize(self.y)
        total = np.bincount(codes, self.weights).astype(np.float64)
        return state_factors(read_class_prior(class_prior, states, total), total)

    def timeline(self, settings: Settings, policy: Policy, start: Any = None, delay: Step | None = None) -> Timeline:
        """Fit the model before each period that can be decided. Its trials have all that the policy needs."""
        periods, refits = self.periods, []
        for period in counted(_decidable(self, start, delay), "period"):
            before = periods.before(period, delay)
            with quietly():  # notices would repeat for every period
                model = self._fit(settings, before)
                model = model.conditional if policy.novel is None else model  # only novelty needs p(x)
                past, now = left_out_for(model, policy), self._trials(model, policy, periods.code == period)
            refits.append(Refit(period, past.index.to_numpy(), _without_columns(past), _without_columns(now)))
        return Timeline(periods.code, tuple(periods.labels), tuple(refits), periods.time.name)

    def _fit(self, settings: Settings, rows: Mask) -> FittedModel:
        """Its rows are labeled by their positions, as a fit may drop or repeat some for their weights."""
        positions = pd.Index(np.flatnonzero(rows))
        x = _as_known_then(self.x[rows]).set_axis(positions) if isinstance(self.x, pd.DataFrame) else self.x[rows]
        settings = replace(settings, weighting=self.weighting or settings.weighting)
        data, weights = self.data[rows].set_axis(positions), _part(self.weights, rows)
        if self.log is not None:
            return fit_logged(settings, Logged(x, self.y[rows], self.log.take(rows), {}), self._groups(rows), data)
        censored = _part(self.censored, rows)
        return fit_rows(settings, x, self.y[rows], self._groups(rows), data, settings.states, weights, censored)

    def _groups(self, rows: Mask) -> GroupsLike:
        return False if self.is_separate else _part(self.groups, rows)

    def _trials(self, model: FittedModel, policy: Policy, rows: Mask) -> Trials:
        groups, weights = self._groups(rows), _part(self.weights, rows)
        x, scoring = self.x[rows], scoring_model(model, policy)
        trials, matrix = labeled_trials(
            scoring, x, self.y[rows], groups, weights, self.data[rows], _part(self.censored, rows)
        )
        if self.log is not None:
            return with_log(trials, model, matrix, self.log.take(rows))
        return with_novelty(trials, model, policy, x)


def _decidable(history: History, start: Any, delay: Step | None) -> list[int]:
    """The periods whose past has enough rows of every state."""
    periods, fewest = history.periods, _FEWEST_AMOUNTS if history.is_of_amount or history.log else _FEWEST_OF_A_STATE
    if history.log is not None:
        codes, states = factorize(label_array(history.log.actions)[history.log.action])
    else:
        codes, states = (np.zeros(len(history.y), np.intp), AMOUNT) if history.is_of_amount else factorize(history.y)
    wanted = range(max(1, 0 if start is None else periods.first_from(start)), len(periods.labels))
    counts = {period: np.bincount(codes[periods.before(period, delay)], minlength=len(states)) for period in wanted}
    found = [period for period in wanted if counts[period].min() >= fewest]
    if not wanted:
        raise ValueError(
            f"The rows fall in {len(periods.labels)} period(s), and none is left to decide from an earlier one. Give a "
            "shorter every=, or an earlier start=."
        )
    if short := [period for period in wanted if period not in found and (counts[period].any() or not found)]:
        lacking = listed(label_array(states)[counts[short[-1]] < fewest])
        problem = f"Before {periods.labels[short[-1]]} there are under {fewest} known rows of {lacking}"
        if not found:
            remedy = "Add rows" if history.is_of_amount or history.log else "Merge or drop that state"
            raise ValueError(f"{problem}, so no period can be decided. {remedy}, or shorten any delay.")
        notify(f"{problem}, so the backtest begins with {periods.labels[found[0]]}.")
    return found


def _as_known_then(past: pd.DataFrame) -> pd.DataFrame:
    """Without the categories that only later rows have. A fit would give those a share, and not take them for gaps."""
    past = past.copy(deep=False)
    for name in past.select_dtypes("category"):
        past[name] = past[name].cat.remove_unused_categories()
    return past


def _without_columns(trials: Trials) -> Trials:
    return replace(trials, scores=replace(trials.scores, data=None))


def _joined(columns: list[Array | None]) -> Array | None:
    return None if columns[0] is None else np.concatenate(cast(list[Array], columns))


def _part(column: Array | None, rows: Array) -> Array | None:
    return None if column is None else column[rows]


@dataclass(frozen=True)
class _Step:
    """One period."""

    label: Label
    rows: Codes
    training_rows: int
    promise: xr.Dataset
    """The figures of the past, by leave-one-out."""
    decided: DecidedTrials
    """What was then done, against the constant action of the promise."""


@dataclass(frozen=True)
class Replay:
    steps: tuple[_Step, ...]
    groups: Codes | None
    """Of all the timeline's rows."""
    factors: dict[Label, float] | None
    """What each state's weights are multiplied by, in every period."""

    @classmethod
    def of(
        cls,
        timeline: Timeline,
        columns: pd.DataFrame,
        policy: Policy,
        groups: Codes | None,
        factors: dict[Label, float] | None,
        stated: ClassPrior | None = None,
    ) -> Self:
        """`columns` are those of all the timeline's rows. A rule that is still to make is made from each past.

        `stated` is the class prior to decide under, if it is not the policy's own, as when it was given at the fit.
        """
        steps, columns = [], columns.assign(**{_PERIOD: timeline.period})
        for refit in timeline.refits:
            rows = np.flatnonzero(timeline.period == refit.period)
            past, now = beside(refit.past, columns.iloc[refit.past_rows]), beside(refit.now, columns.iloc[rows])
            with quietly():  # notices would repeat for every period
                followed = _for_one_period(policy, past)
                followed = followed if stated is None else replace(followed, class_prior=stated)
                promised = DecidedTrials.of(past, followed).reweighed(factors)
                promise = promised.figures(None, 0.9, np.random.default_rng(0), _FEW_DRAWS)
                decided, constant = DecidedTrials.of(now, followed), promise["baseline_action"].values
                if is_free(policy.loss):
                    decided = replace(decided, constant=float(constant))
                else:
                    decided = replace(decided, allowed=promise.get_index("action").isin(np.atleast_1d(constant)))
            steps.append(_Step(timeline.labels[refit.period], rows, len(past), promise, decided))
        return cls(tuple(steps), groups, factors)

    @cached_property
    def decided(self) -> DecidedTrials:
        """All the periods as one set of trials, each row with the probabilities and the action that it got."""
        parts = [step.decided for step in self.steps]
        rows, last = np.concatenate([step.rows for step in self.steps]), parts[-1]
        probability = np.concatenate([part.scores.probability() for part in parts])
        assumed = ClassPrior(last.trials.states, last.scores.class_prior.overall, "the last fit", guessed=True)
        data = pd.concat([part.scores.data for part in parts])
        scores = Scores.from_probability(probability, assumed, data.index, data)
        groups = None if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1]
        codes = np.concatenate([part.trials.codes for part in parts])
        weights = None if last.trials.weights is None else np.concatenate([part.trials.row_weight for part in parts])
        if novelty := last.scores.novelty:
            p_value = np.concatenate([cast(Novelty, part.scores.novelty).p_value for part in parts])
            scores = replace(scores, novelty=replace(novelty, p_value=p_value))
        amount, censored = (_joined([getattr(part.trials, name) for part in parts]) for name in ("amount", "censored"))
        log = last.trials.log and Log.joined([cast(Log, part.trials.log) for part in parts])
        if log is not None:
            scores = replace(
                scores, by_action=ByAction.joined([cast(ByAction, part.scores.by_action) for part in parts])
            )
        elif amount is not None:
            scores = replace(
                scores, predictive=Predictive.joined([cast(Predictive, part.scores.predictive) for part in parts])
            )
        trials = Trials(
            scores, codes, "held_out", SamplingDesign(weights, groups), amount=amount, censored=censored, log=log
        )
        chances = np.concatenate([part.chances for part in parts])
        allowed = np.any([part.allowed for part in parts], axis=0)
        return DecidedTrials(trials, scores, last.policy, chances, allowed)

    @property
    def mix(self) -> ClassPrior | None:
        """The shares of the states among the decided rows, once the factors have weighed them."""
        if self.factors is None:
            return None
        trials = self.decided.reweighed(self.factors).trials
        return ClassPrior(trials.states, trials.state_weight / trials.state_weight.sum(), "as given, over all periods")

    def result(self, interval: float) -> xr.Dataset:
        rng, steps = np.random.default_rng(0), self.steps

        def judged(decided: DecidedTrials) -> xr.Dataset:
            return decided.reweighed(self.factors).figures(None, interval, rng)

        labels = pd.Index([step.label for step in steps], name="period")
        each = xr.concat([judged(step.decided) for step in steps], labels, join="exact")
        kept = [f"{name}{end}" for name in _KEPT for end in ("", "_lower", "_upper")]
        result = each[[name for name in kept if name in each] + ["baseline_action"]]
        result["promised"] = "period", [step.promise["risk"].item() for step in steps]
        result["promised_saving"] = "period", [step.promise["saving"].item() for step in steps]
        result["rows"] = "period", [len(step.rows) for step in steps]
        result["training_rows"] = "period", [step.training_rows for step in steps]
        weight = each["rows"].sum(set(each["rows"].dims) - {"period"})
        for name in ("baseline", "saving", "promised", "promised_saving"):
            result[f"overall_{name}"] = result[name].weighted(weight).mean()
        whole = judged(self.decided)
        result = result.assign({f"overall_risk{end}": whole[f"risk{end}"] for end in ("", "_lower", "_upper")})
        if "logged_risk" in whole:
            result = result.assign({f"overall_{name}": whole[name] for name in map(str, result) if "logged" in name})
        ends = np.quantile(each["saving_draws"].weighted(weight).mean("period"), interval_levels(interval))
        result["overall_saving_lower"], result["overall_saving_upper"] = ends
        attrs = {"curve": "backtest", "interval": interval, "covers": each.attrs["covers"]}
        return result.drop_attrs().assign_attrs(attrs)


def beside(trials: Trials, columns: pd.DataFrame) -> Trials:
    return replace(trials, scores=replace(trials.scores, data=columns.set_axis(trials.index)))


def _for_one_period(policy: Policy, past: Trials) -> Policy:
    """With its rule made from the past. A capacity that names no rows is for each period, not the whole past."""
    check_takes_class_prior(policy := fitted_policy(policy, lambda: past))
    if (limits := limits_of(policy)) is None or limits.batch is not None or period_columns(policy):
        return policy
    if limits.per is not None:
        raise ValueError("In a backtest, per= names columns, which follow the rows. Put the labels in data=.")
    if isinstance(policy.rule, CapacityRule):
        return replace(policy, rule=replace(limits, per=_PERIOD))
    return replace(policy, per=_PERIOD)
