"""What a policy costs, and how often it errs."""

from typing import TypedDict

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import bayes_action, least
from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, draw_class_priors, read_class_prior
from bayes_decide.core.labels import encode, label_array
from bayes_decide.core.loss import Loss, check_loss
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.options import check_count, check_fraction
from bayes_decide.core.partitions import PartitionedTrials
from bayes_decide.core.rows import paired_index
from bayes_decide.core.trials import Trials, check_trials
from bayes_decide.core.types import Codes, ColumnLike, Floats, Label, Labels, Mask, Seed, Table
from bayes_decide.decision.capacity import CapacityLike, chosen_rule
from bayes_decide.decision.rule import Rule, action_probability, allows_always, certain, is_rowwise, needs_likelihoods
from bayes_decide.evaluation.mix import check_present, warn_if_other_mix, warn_if_other_shares
from bayes_decide.evaluation.partitioned import Tallies, reduce_trials
from bayes_decide.evaluation.resampling import COVERS_PARAMETERS, COVERS_SAMPLE, COVERS_SIMULATION, DRAWS, interval_of
from bayes_decide.evaluation.tally import Outcomes, Tally

_DIMS = {
    "state_risk": ("state",),
    "rate": ("state", "action"),
    "predictive_value": ("state", "action"),
    "action_share": ("action",),
}
_BY_STATE = ("state_risk", "rate")
_AVERAGES = ("risk", "state_risk", "saving", "error_rate", "coverage", "accepted_error_rate")

type Decisions = ColumnLike | xr.Dataset
"""One action a row, or the result of `decide`."""


class RiskOptions(TypedDict, total=False):
    """The options of `risk` that `detection` passes on."""

    class_prior: ClassPriorLike | None
    capacity: CapacityLike | None
    per: Label | ColumnLike | None
    decision: Decisions | None
    draws: int
    random_state: Seed


def risk(
    trials: Trials | PartitionedTrials,
    loss: Loss,
    *,
    class_prior: ClassPriorLike | None = None,
    rule: Rule | None = None,
    capacity: CapacityLike | None = None,
    per: Label | ColumnLike | None = None,
    decision: Decisions | None = None,
    interval: float = 0.9,
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Estimate the mean loss of a way of deciding, with its error rates and their intervals.

    By default it is the Bayes rule that is judged. Give `rule`, `capacity` or `decision` to judge something else.

    Parameters
    ----------
    trials : Trials
        Scored rows with their true states, such as `clf.loo_trials()`. They may lie in Dask partitions, except with
        `capacity` or `decision`.
    loss : Loss
        The cost of each action in each state.
    class_prior : mapping, str or ClassPrior, optional
        The mix of states to expect: a mapping such as `{"ill": 0.02, "well": 0.98}`, "uniform", "empirical" or
        `clf.class_prior_`. It weighs the states and also sets the Bayes rule. By default the states count as often as
        they occur in the trials. A table with a class prior for each row sets the rule, and weighs nothing.
    rule : Rule, optional
        A rule to follow in place of the Bayes rule, such as that of `bd.minimax`.
    capacity : mapping, optional
        The most rows that some actions may take, such as `{"review": 50}`. See `bd.capacity_rule`.
    per : str, list of str or array-like, optional
        The periods within which `capacity` holds: names of columns in the trials' data, or one label a row.
    decision : array-like or Dataset, optional
        Decisions already made: one action a row, or the result of `decide`.
    interval : float, default 0.9
        The probability of each equal-tailed interval.
    draws : int, default 4000
        The number of draws behind the intervals.
    random_state : int, Generator or None, default 0
        The seed of those draws. The estimates do not depend on it.

    Returns
    -------
    Dataset
        Losses are per row, in the units of `loss`. All but the last two variables have twins that end in `_lower`,
        `_upper` and `_draws` (with the dimension `draw` first). The attribute `covers` says what varies in them.

        - `risk` (scalar): the mean loss.
        - `state_risk` (state): the mean loss in each true state.
        - `rate` (state, action): P(action | state), that is, hits, misses, false alarms and correct rejections.
        - `predictive_value` (state, action): P(state | action).
        - `action_share` (action): P(action).
        - `baseline` (scalar): the risk of the best constant action.
        - `saving` (scalar): `baseline` minus `risk`.
        - `error_rate` (scalar): the share of rows given the name of a wrong state, if every state is an action.
        - `coverage` (scalar): the share given any state's name, if there are also other actions, such as "reject".
        - `accepted_error_rate` (scalar): the error rate among those rows. It comes with `coverage`.
        - `baseline_action` (scalar): the best constant action.
        - `rows` (state, action): the number of rows, or their total weight.

    See Also
    --------
    to_frame : Show the result as a table.

    Notes
    -----
    risk = Σ P(state) × state_risk, summed over the states. A tie between actions goes to the one listed first in the
    loss. Under a capacity, the baseline is an action with room for every row, if there is one. A state with no rows
    has NaN for its `state_risk` and `rate`, and so has an action that is never taken for its `predictive_value`.

    On observed rows the intervals come from the Bayesian bootstrap of rows, or of groups. Each state gets two
    pseudo-rows, spread evenly over the actions, to allow for mistakes that have not been seen yet. On predictive
    trials the intervals cover the parameters: the rule is fixed, and nature is one posterior draw.

    References
    ----------
    Rubin, D. B. (1981). The Bayesian bootstrap. The Annals of Statistics, 9, 130–134.

    Examples
    --------
    A miss costs three times a false alarm. The Bayes rule misses nothing here, and raises two false alarms.

    >>> probability = [0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9]
    >>> trials = bd.Trials.from_proba(probability, [0, 0, 1, 0, 1, 0, 1, 1])
    >>> result = bd.risk(trials, bd.Loss.binary(positive=1, negative=0, miss=3))
    >>> result.rows.values.tolist()
    [[2.0, 2.0], [0.0, 4.0]]
    >>> float(result.risk), float(result.baseline), float(result.saving)
    (0.25, 0.5, 0.25)
    """
    check_fraction("interval", interval)
    check_count("draws", draws)
    check_loss(loss)
    rule, rng = chosen_rule(loss, rule, capacity, per), np.random.default_rng(random_state)
    barred = np.zeros(len(loss.actions), dtype=bool)
    follows_assumed_prior = class_prior is None and decision is None and not needs_likelihoods(rule)
    if isinstance(trials, PartitionedTrials):
        if decision is not None or not is_rowwise(rule):
            raise NotSupportedError("decision= and capacity= need the rows in memory. Make trials from X.compute().")
        prior = None if class_prior is None else read_class_prior(class_prior, trials.states)
        scenario = rng.integers(2**31, size=draws)  # shared, as one version of the costs holds in every partition
        sums = reduce_trials(trials, _partition_tallies, loss, prior, rule, scenario, int(rng.integers(2**32)))
        kind, covers, observed = "held_out", COVERS_SAMPLE, sums.observed
        if follows_assumed_prior:
            warn_if_other_shares(trials.class_prior, observed.mass[0].sum(axis=1), observed.mass.sum())
        tallies = [sums.drawn.with_pseudo_rows(observed.mass[0].any(axis=1), rng), sums.drawn]
    else:
        check_trials(trials)
        prior = None if class_prior is None else read_class_prior(class_prior, trials.states, trials.state_weight)
        if follows_assumed_prior:
            warn_if_other_mix(trials)
        outcomes = _outcomes(trials, loss, prior, rule, decision)
        kind, observed = trials.kind, outcomes.observed()
        barred = np.array([not allows_always(rule, action, trials.scores) for action in loss.actions])
        if trials.draw is not None:
            covers, tallies = COVERS_PARAMETERS, [outcomes.by_parameters(trials.draw, draws, rng)]
        else:
            rows = outcomes.resampled(np.resize(rng.permutation(len(outcomes.costs)), draws), rng)
            covers = COVERS_SIMULATION if kind == "predictive" else COVERS_SAMPLE
            tallies = [rows.with_pseudo_rows(outcomes.pseudo_weight(), rng), rows]
    mix = trials.class_prior if kind == "predictive" else None
    if prior is not None and not prior.per_row:
        mix = prior
    result = _summary(observed, tallies, mix, trials.states, loss, barred, interval, rng)
    weights = "the mix of states in the trials" if mix is None else f"the class prior ({mix.source})"
    return result.assign_attrs(trials=kind, interval=interval, covers=covers, states_weighted_by=weights)


def _summary(
    observed: Tally,
    tallies: list[Tally],
    mix: ClassPrior | None,
    states: Labels,
    loss: Loss,
    barred: Mask,
    interval: float,
    rng: np.random.Generator,
) -> xr.Dataset:
    """The result of `risk`: estimates from the `observed` tally, and intervals from the resampled `tallies`.

    `mix` weighs the states, if their own counts do not. `barred` marks actions that cannot be the baseline.
    """
    shares = observed.shares if mix is None else mix.overall[None]
    check_present(states, shares[0], observed.mass[0].any(axis=1))
    constant = np.einsum("ds,dsa->a", shares, observed.per_state_row().constant)
    baseline = int(least(np.where(barred & ~barred.all(), np.inf, constant)))
    drawn_shares = None if mix is None else draw_class_priors(mix, len(tallies[0].mass), rng)
    versions = [_figures(tally, drawn_shares, baseline, states, loss) for tally in tallies]
    result = xr.Dataset(coords={"state": label_array(states), "action": label_array(loss.actions)})
    for name, value in _figures(observed, shares, baseline, states, loss).items():
        dims = _DIMS.get(name, ())
        # Over many states the pseudo-rows add up, and could lift an average's interval off its own estimate.
        # So that interval spans the draws both with and without them.
        spanned = versions if name in _AVERAGES else versions[:1]
        lower, upper = interval_of(interval, *(version[name] for version in spanned))
        result[name], result[f"{name}_lower"], result[f"{name}_upper"] = (dims, value[0]), (dims, lower), (dims, upper)
        result[f"{name}_draws"] = ("draw", *dims), versions[0][name]
    result["baseline_action"] = (), label_array(loss.actions)[baseline : baseline + 1].reshape(())
    result["rows"] = ("state", "action"), observed.mass[0]
    return result


def _outcomes(
    trials: Trials, loss: Loss, prior: ClassPrior | None, rule: Rule | None, decision: Decisions | None
) -> Outcomes:
    costs = trials.scores.costs(loss)
    return Outcomes(trials, _chances(trials, loss, costs, prior, rule, decision), costs)


def _partition_tallies(
    part: Trials, place: int, loss: Loss, prior: ClassPrior | None, rule: Rule | None, scenario: Codes, seed: int
) -> Tallies:
    return Tallies.of(_outcomes(part, loss, prior, rule, None), scenario, [seed, place])


def _chances(
    trials: Trials, loss: Loss, costs: Floats, prior: ClassPrior | None, rule: Rule | None, decision: Decisions | None
) -> Table:
    """Each row's action probabilities."""
    if decision is not None:
        if rule is not None:
            raise ValueError("decision= holds decisions already made, so it excludes rule= and capacity=.")
        decision = decision["decision"] if isinstance(decision, xr.Dataset) else decision
        paired_index("decision", decision, trials.index, len(trials))
        return certain(encode(decision, loss.actions, "decision", "action"), len(loss.actions))
    scores = trials.scores if prior is None else trials.scores.under(prior)
    if rule is None:
        return certain(bayes_action(scores.probability(), costs.mean(axis=0)), len(loss.actions))
    if not is_rowwise(rule) and trials.weights is not None:
        raise ValueError("A capacity counts real rows. Use held-out or leave-one-out trials, without weights.")
    return action_probability(rule, scores, loss.actions)


def _figures(tally: Tally, shares: Table | None, baseline: int, states: Labels, loss: Loss) -> dict[str, Floats]:
    """Every reported figure, by draw."""
    shares = tally.shares if shares is None else shares
    means = tally.per_state_row()
    state_risk, joint = means.incurred.sum(axis=2), shares[..., None] * means.mass
    figures = {
        "risk": (shares * state_risk).sum(axis=1),
        "state_risk": state_risk,
        "rate": means.mass,
        "predictive_value": _ratio(joint, joint.sum(axis=1, keepdims=True)),
        "action_share": joint.sum(axis=1),
        "baseline": (shares * means.constant[..., baseline]).sum(axis=1),
    }
    figures["saving"] = figures["baseline"] - figures["risk"]
    for name in _BY_STATE:
        figures[name][:, ~tally.mass.any(axis=(0, 2))] = np.nan
    if set(states) <= set(loss.actions):
        named = joint[..., [loss.actions.index(state) for state in states]]
        figures["error_rate"] = (named * (1 - np.eye(len(states)))).sum(axis=(1, 2))
        if len(loss.actions) > len(states):
            figures["coverage"] = named.sum(axis=(1, 2))
            figures["accepted_error_rate"] = _ratio(figures["error_rate"], figures["coverage"])
    return figures


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """The quotient, with NaN where the denominator is zero."""
    ratio: Floats = np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)
    return ratio
