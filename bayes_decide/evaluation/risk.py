"""What a policy costs, and how often it errs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import bayes_action, least
from bayes_decide.core.class_prior import ClassPrior, draw_class_priors, read_class_prior
from bayes_decide.core.labels import encode, label_array
from bayes_decide.core.loss import Loss, check_loss
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.options import check_count, check_fraction
from bayes_decide.core.partitions import PartitionedTrials
from bayes_decide.core.rows import paired_index
from bayes_decide.core.trials import Trials, check_trials
from bayes_decide.core.types import Codes, Floats, Labels, Mask, Seed, Table
from bayes_decide.decision.capacity import chosen_rule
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


def risk(
    trials: Trials | PartitionedTrials,
    loss: Loss,
    *,
    class_prior: Any = None,
    rule: Rule | None = None,
    capacity: Mapping[Any, Any] | None = None,
    per: Any = None,
    decision: Any = None,
    interval: float = 0.9,
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """The mean loss on the trials of the Bayes rule, another `rule`, a `capacity`, or a `decision` already made.

    States count as often as they occur in the trials. A `class_prior` weighs them instead, and also sets
    the Bayes rule.

    | Variable | Meaning |
    |---|---|
    | `risk`, `state_risk` | mean loss, overall and in each true state |
    | `rate` | P(action given state): hits, misses, false alarms and correct rejections |
    | `predictive_value`, `action_share` | P(state given action), and P(action) |
    | `baseline`, `saving` | the risk of the best constant action, `baseline_action`, and how far `risk` is below it |
    | `error_rate` | the share of rows given the name of a wrong state, if every state is an action |
    | `coverage`, `accepted_error_rate` | the share given any state's name, and the error rate among those |

    Each has twins that end in `_draws`, `_lower` and `_upper`. The attribute `covers` says what varies in them.
    `rows` holds the number in each state and action. Under a capacity the baseline is an action with room for every
    row, if there is one.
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
    mix = prior if prior is not None and not prior.per_row else trials.class_prior if kind == "predictive" else None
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
    shares = observed.shares if mix is None else mix.overall[None]
    check_present(states, shares[0], observed.mass[0].any(axis=1))
    constant = np.einsum("ds,dsa->a", shares, observed.per_state_row().constant)
    baseline = int(least(np.where(barred & ~barred.all(), np.inf, constant)))
    drawn_shares = None if mix is None else draw_class_priors(mix, len(tallies[0].mass), rng)
    versions = [_figures(tally, drawn_shares, baseline, states, loss) for tally in tallies]
    result = xr.Dataset(coords={"state": label_array(states), "action": label_array(loss.actions)})
    for name, value in _figures(observed, shares, baseline, states, loss).items():
        dims = _DIMS.get(name, ())
        # Over many states the pseudo-rows add up, and alone would lift an interval clear of its own estimate.
        lower, upper = interval_of(interval, *(v[name] for v in (versions if name in _AVERAGES else versions[:1])))
        result[name], result[f"{name}_lower"], result[f"{name}_upper"] = (dims, value[0]), (dims, lower), (dims, upper)
        result[f"{name}_draws"] = ("draw", *dims), versions[0][name]
    result["baseline_action"] = (), label_array(loss.actions)[baseline : baseline + 1].reshape(())
    result["rows"] = ("state", "action"), observed.mass[0]
    return result


def _outcomes(trials: Trials, loss: Loss, prior: ClassPrior | None, rule: Rule | None, decision: Any) -> Outcomes:
    costs = trials.scores.costs(loss)
    return Outcomes(trials, _chances(trials, loss, costs, prior, rule, decision), costs)


def _partition_tallies(
    part: Trials, place: int, loss: Loss, prior: ClassPrior | None, rule: Rule | None, scenario: Codes, seed: int
) -> Tallies:
    return Tallies.of(_outcomes(part, loss, prior, rule, None), scenario, [seed, place])


def _chances(
    trials: Trials, loss: Loss, costs: Floats, prior: ClassPrior | None, rule: Rule | None, decision: Any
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
    ratio: Floats = np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)
    return ratio
