"""What a policy costs, and how often it errs."""

from collections.abc import Sized
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import bayes_action, common_level, least
from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, draw_class_priors, read_class_prior
from bayes_decide.core.labels import encode, label_array
from bayes_decide.core.loss import Loss, check_loss
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.options import check_count, check_fraction
from bayes_decide.core.partitions import PartitionedTrials
from bayes_decide.core.rows import paired_index
from bayes_decide.core.scores import Scores
from bayes_decide.core.trials import Kind, Trials, check_trials, tied_scores
from bayes_decide.core.types import Array, Codes, ColumnLike, Floats, Label, Labels, Mask, Seed, Table
from bayes_decide.decision.capacity import CapacityLike, chosen_rule
from bayes_decide.decision.rule import Rule, action_probability, allows_always, certain, is_rowwise, needs_likelihoods
from bayes_decide.evaluation.figures import Population, Summary
from bayes_decide.evaluation.mix import check_present, warn_if_other_mix, warn_if_other_shares
from bayes_decide.evaluation.partitioned import Tallies, reduce_trials
from bayes_decide.evaluation.resampling import COVERS_PARAMETERS, COVERS_SAMPLE, COVERS_SIMULATION, DRAWS
from bayes_decide.evaluation.tally import Cells, Outcomes, Tally
from bayes_decide.evaluation.unseen import PseudoRows, Reach

_MOST_CELL_DRAWS = 20_000_000
_FEWEST_DRAWS = 200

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
        The number of draws behind the intervals. Beyond 50 states by 50 actions, fewer are made and kept.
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

    On observed rows the intervals come from the Bayesian bootstrap of rows, or of groups, with pseudo-rows for
    outcomes that have not been seen yet. The upper limit of a mean adds one row with the worst outcome that the rule
    could have, and the lower limit one with the best; for an error rate that is Clopper and Pearson's interval. A share
    of the table of states by actions adds one row for it and one against. On predictive trials the intervals cover the
    parameters: the rule is fixed, and nature is one posterior draw.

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
    follows_assumed_prior = class_prior is None and decision is None and not needs_likelihoods(rule)
    if isinstance(trials, PartitionedTrials):
        if decision is not None or not is_rowwise(rule):
            raise NotSupportedError("decision= and capacity= need the rows in memory. Make trials from X.compute().")
        prior = None if class_prior is None else read_class_prior(class_prior, trials.states)
        tallies = _tally_partitions(trials, loss, prior, rule, draws, rng)
        if follows_assumed_prior:
            warn_if_other_shares(trials.class_prior, tallies.observed.total[0], tallies.observed.total.sum())
    else:
        check_trials(trials)
        prior = None if class_prior is None else read_class_prior(class_prior, trials.states, trials.state_weight)
        if follows_assumed_prior:
            warn_if_other_mix(trials)
        tallies = _tally_rows(trials, loss, prior, rule, decision, draws, rng)
    return _result(tallies, trials.states, loss, interval, rng)


@dataclass(frozen=True)
class _Tallied:
    """What a policy did, as observed (in every cell, and against every constant action) and as resampled."""

    observed: Tally
    drawn: Tally
    pseudo: PseudoRows | None
    mix: ClassPrior | None
    """It weighs the states, if their own counts do not."""
    baseline: int
    kind: Kind


def _tally_rows(
    trials: Trials,
    loss: Loss,
    prior: ClassPrior | None,
    rule: Rule | None,
    decision: Decisions | None,
    draws: int,
    rng: np.random.Generator,
) -> _Tallied:
    outcomes, reach = _outcomes(trials, loss, prior, rule, decision)
    observed, mix = outcomes.observed(), _mix(prior, trials.class_prior if trials.kind == "predictive" else None)
    allowed = np.array([allows_always(rule, action, trials.scores) for action in loss.actions])
    baseline = _baseline(observed, mix, trials.states, allowed)
    cells = Cells.where(observed.cells.as_table(observed.mass)[0])
    outcomes, draws = replace(outcomes, cells=cells, candidates=np.array([baseline])), _affordable(draws, cells.state)
    if trials.draw is not None:
        return _Tallied(observed, outcomes.by_parameters(trials.draw, draws, rng), None, mix, baseline, trials.kind)
    drawn = outcomes.resampled(np.resize(rng.permutation(len(outcomes.costs)), draws), rng)
    pseudo = PseudoRows.draw(reach, outcomes.unit_weight(), draws, rng)
    return _Tallied(observed, drawn, pseudo, mix, baseline, trials.kind)


def _tally_partitions(
    trials: PartitionedTrials,
    loss: Loss,
    prior: ClassPrior | None,
    rule: Rule | None,
    draws: int,
    rng: np.random.Generator,
) -> _Tallied:
    draws = _affordable(draws, range(len(trials.states) * len(loss.actions)))
    scenario = rng.integers(2**31, size=draws)  # shared, as one version of the costs holds in every partition
    sums = reduce_trials(trials, _partition_tallies, loss, prior, rule, scenario, int(rng.integers(2**32)))
    mix = _mix(prior, None)
    baseline = _baseline(sums.observed, mix, trials.states, np.ones(len(loss.actions), dtype=bool))
    pseudo = PseudoRows.draw(sums.reach, np.sign(sums.observed.total[0]), draws, rng)
    return _Tallied(sums.observed, sums.drawn.against(baseline), pseudo, mix, baseline, "held_out")


def _partition_tallies(
    part: Trials, place: int, loss: Loss, prior: ClassPrior | None, rule: Rule | None, scenario: Codes, seed: int
) -> Tallies:
    outcomes, reach = _outcomes(part, loss, prior, rule, None)
    return Tallies(outcomes.observed(), outcomes.resampled(scenario, np.random.default_rng([seed, place])), reach)


def _affordable(draws: int, cells: Sized) -> int:
    return min(draws, max(_MOST_CELL_DRAWS // len(cells), _FEWEST_DRAWS))


def _mix(given: ClassPrior | None, default: ClassPrior | None) -> ClassPrior | None:
    return default if given is None or given.per_row else given


def _baseline(observed: Tally, mix: ClassPrior | None, states: Labels, allowed: Mask) -> int:
    """The best constant action, among those `allowed` if any is."""
    shares = observed.shares[0] if mix is None else mix.overall
    check_present(states, shares, observed.total[0] > 0)
    costs = observed.per_state_row().constant[0]
    constant = shares @ (costs - common_level(costs[shares > 0]))
    return int(least(np.where(allowed | ~allowed.any(), constant, np.inf)))


def _result(tallied: _Tallied, states: Labels, loss: Loss, interval: float, rng: np.random.Generator) -> xr.Dataset:
    observed, mix, baseline = tallied.observed, tallied.mix, tallied.baseline
    summary = Summary(
        Population(observed.against(baseline), None if mix is None else mix.overall[None]),
        Population(tallied.drawn, None if mix is None else draw_class_priors(mix, len(tallied.drawn.mass), rng)),
        tallied.pseudo,
        observed.per_state_row().constant[0],
        interval,
    )
    variables: dict[str, tuple[tuple[str, ...], Array]] = {}
    for name, (dims, estimate, (lower, upper), draws) in summary.figures(states, loss.actions, baseline, rng).items():
        variables |= {name: (dims, estimate), f"{name}_lower": (dims, lower), f"{name}_upper": (dims, upper)}
        variables[f"{name}_draws"] = ("draw", *dims), draws
    variables["baseline_action"] = (), label_array(loss.actions)[baseline : baseline + 1].reshape(())
    variables["rows"] = ("state", "action"), observed.cells.as_table(observed.mass)[0]
    of_rows = COVERS_SIMULATION if tallied.kind == "predictive" else COVERS_SAMPLE
    attrs = {
        "trials": tallied.kind,
        "interval": interval,
        "covers": COVERS_PARAMETERS if tallied.pseudo is None else of_rows,
        "states_weighted_by": "the mix of states in the trials" if mix is None else f"the class prior ({mix.source})",
    }
    return xr.Dataset(variables, {"state": label_array(states), "action": label_array(loss.actions)}, attrs)


def _outcomes(
    trials: Trials, loss: Loss, prior: ClassPrior | None, rule: Rule | None, decision: Decisions | None
) -> tuple[Outcomes, Reach]:
    scores = tied_scores(trials) if prior is None else tied_scores(trials).under(prior)
    costs = scores.costs(loss)
    chances = _chances(trials, scores, loss, costs, rule, decision)
    return Outcomes.of(trials, chances, costs), Reach.of(scores, costs, chances, rule, loss.actions)


def _chances(
    trials: Trials, scores: Scores, loss: Loss, costs: Floats, rule: Rule | None, decision: Decisions | None
) -> Table:
    """Each row's action probabilities."""
    if decision is not None:
        if rule is not None:
            raise ValueError("decision= holds decisions already made, so it excludes rule= and capacity=.")
        decision = decision["decision"] if isinstance(decision, xr.Dataset) else decision
        paired_index("decision", decision, trials.index, len(trials))
        return certain(encode(decision, loss.actions, "decision", "action"), len(loss.actions))
    if rule is None:
        return certain(bayes_action(scores.probability(), costs.mean(axis=0)), len(loss.actions))
    if not is_rowwise(rule) and trials.weights is not None:
        raise ValueError("A capacity counts real rows. Use held-out or leave-one-out trials, without weights.")
    return action_probability(rule, scores, loss.actions)
