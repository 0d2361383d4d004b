"""From probabilities and a loss to decisions."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import bayes_action, expected_loss, log
from bayes_decide.core.class_prior import read_class_prior
from bayes_decide.core.labels import as_labels, label_array
from bayes_decide.core.loss import Loss, check_loss
from bayes_decide.core.notices import notify
from bayes_decide.core.options import check_fraction
from bayes_decide.core.probability import read_probability
from bayes_decide.core.rows import obs_coords
from bayes_decide.core.scores import DrawScores, Scores, with_data
from bayes_decide.core.types import Codes, Label, Seed, Table
from bayes_decide.decision.capacity import CapacityRule, chosen_rule
from bayes_decide.decision.rule import Rule, action_probability
from bayes_decide.decision.uncertainty import loss_uncertainty


def decide(
    probability: Any,
    loss: Loss,
    *,
    states: Iterable[Any] | None = None,
    positive: Label | None = None,
    data: Any = None,
    assumed_prior: Any = None,
    class_prior: Any = None,
    rule: Rule | None = None,
    capacity: Mapping[Any, Any] | None = None,
    per: Any = None,
    interval: float | None = None,
    random_state: Seed = None,
) -> xr.Dataset:
    """The action of least expected loss for each row. A tie goes to the action listed first.

    - `probability`: P(state | x) as a frame with a column a state, a DataArray with a `state` dimension, a
      mapping for one row, an array with `states=`, or one number a row for the `positive` of two states.
      Draws (`chain`, `draw`) are averaged. A rule that was fitted on raw scores takes raw scores here.
    - `data`: a frame with the columns that per-row costs and `per` name.
    - `assumed_prior`, `class_prior`: move the probabilities from the class prior that they assumed to a new one.
    - `rule`: follow this rule instead. It remembers the class prior that its own trials assumed.
    - `capacity`, `per`: the most rows that some actions may take, overall or for each value of a column.
    - `interval`: for draws, the probability of an interval on each expected loss.
    - `random_state`: samples the action of a randomized rule; without it each row gets its likeliest one.

    Returns `decision` (obs), `expected_loss` (obs, action) and `probability` (obs, state). A rule adds
    `action_probability`, a capacity `shadow_price`, and an interval `expected_loss_lower`,
    `expected_loss_upper`, `probability_best`, `unstable` and `effective_draws`.
    """
    check_loss(loss)
    rule = chosen_rule(loss, rule, capacity, per)
    if rule is not None and rule._on_margins:
        named = rule.states if states is None else as_labels(states, "state")
        scores = Scores.read_margin(probability, named, rule.score_favors if positive is None else positive, data)
        return decide_scores(scores, loss, rule=rule, interval=interval, random_state=random_state)
    scores, draws = read_scores(probability, loss, states, positive, data, assumed_prior, class_prior, rule)
    return decide_scores(scores, loss, rule=rule, draws=draws, interval=interval, random_state=random_state)


def read_scores(
    probability: Any,
    loss: Loss,
    states: Iterable[Any] | None = None,
    positive: Label | None = None,
    data: Any = None,
    assumed_prior: Any = None,
    class_prior: Any = None,
    rule: Rule | None = None,
) -> tuple[Scores, DrawScores | None]:
    """The arguments of `decide` as scores under the class prior to apply."""
    table = read_probability(probability, states, positive, loss.states)
    check_loss(loss, table.states)
    if assumed_prior is None and rule is not None:
        assumed_prior = rule.assumed_prior
    if assumed_prior is None and (class_prior is not None or (rule is not None and rule._needs_likelihoods)):
        raise ValueError(
            "Probabilities already hold a class prior, which must be divided out first. "
            "Give it as assumed_prior=; it is usually the states' shares in the training rows."
        )
    assumed = read_class_prior("uniform" if assumed_prior is None else assumed_prior, table.states)
    assumed = replace(assumed, concentration=None, samples=None)  # its uncertainty is in the draws already
    values, draws = table.mean, None
    if table.values.ndim > 2:
        flat = table.values.reshape(-1, *values.shape)
        per_row = np.broadcast_to(assumed.log, flat.shape[1:])
        draws = DrawScores(lambda rows: log(flat[:, rows]) - per_row[rows], len(flat), exact=False)
    scores = Scores.from_probability(values, assumed, *with_data(table.index, len(values), data))
    return scores if class_prior is None else scores.under(read_class_prior(class_prior, table.states)), draws


def decide_scores(
    scores: Scores,
    loss: Loss,
    *,
    rule: Rule | None = None,
    draws: DrawScores | None = None,
    interval: float | None = None,
    random_state: Seed = None,
) -> xr.Dataset:
    costs, actions = scores.costs(loss), label_array(loss.actions)
    mean_costs = costs.mean(axis=0)
    result = xr.Dataset(coords=obs_coords(scores.index).assign(state=label_array(scores.states), action=actions))
    if scores.calibrated:
        probability = scores.probability()
        result["expected_loss"] = ("obs", "action"), expected_loss(probability, mean_costs)
        result["probability"] = ("obs", "state"), probability
    if rule is None:
        action = bayes_action(probability, mean_costs)
    elif isinstance(rule, CapacityRule) and rule.actions == loss.actions:
        action, result["shadow_price"] = rule._allocate(scores)
    else:
        chances = action_probability(rule, scores, loss.actions)
        result["action_probability"] = ("obs", "action"), chances
        action = _pick(chances, random_state)
    if interval is not None:
        check_fraction("interval", interval)
        if draws is None:
            draws = _fixed_draws(scores, len(costs))
        result.update(loss_uncertainty(scores, draws, costs, interval, np.random.default_rng(0)))
        result.attrs["covers"] = f"{interval:.0%} intervals over the parameters, the class prior and the costs"
    # fastpath stops xarray from inspecting, and converting, every label.
    result["decision"] = xr.Variable("obs", actions[action], fastpath=True)
    return result


def _fixed_draws(scores: Scores, scenarios: int) -> DrawScores:
    """The same scores in every draw, for when only the costs or the class prior are uncertain."""
    if not scores.calibrated or (scenarios == 1 and not scores.class_prior.uncertain):
        raise ValueError("An interval needs posterior draws (a DataArray with 'chain' and 'draw'), or uncertain costs.")
    count, table = scenarios * -(-1000 // scenarios), scores.log_likelihood
    return DrawScores(lambda rows: np.broadcast_to(table[rows], (count, *table[rows].shape)), count, exact=True)


def _pick(chances: Table, random_state: Seed) -> Codes:
    if random_state is not None:
        uniform = np.random.default_rng(random_state).random((len(chances), 1))
        cumulative = chances.cumsum(axis=1)
        return np.count_nonzero(cumulative <= uniform * cumulative[:, -1:], axis=1)  # type: ignore[no-any-return]
    if randomized := int((chances.max(axis=1) < 1 - 1e-9).sum()):
        notify(
            f"The rule randomizes on {randomized} of {len(chances)} rows, which were given their likeliest action. "
            "Its stated risks hold only if the action is sampled: pass random_state=."
        )
    return chances.argmax(axis=1)
