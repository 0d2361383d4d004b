"""How far a cost or the class prior may move before a decision changes, and what certainty would be worth."""

from typing import Any

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import TIE, bayes_action, expected_loss
from bayes_decide.core.class_prior import read_class_prior
from bayes_decide.core.labels import label_array, position
from bayes_decide.core.loss import Loss, check_loss
from bayes_decide.core.rows import obs_coords
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Codes, Floats, Label, Table, Vector
from bayes_decide.decision.decide import read_scores


def cost_range(probability: Any, loss: Loss, *, state: Label, action: Label, **options: Any) -> xr.Dataset:
    """For each row, the values of one cost between which its `decision` stays the same: `lower` and `upper`.

    `probability` and the options (`states`, `positive`, `data`) are as for `decide`.
    """
    scores, costs = _read(probability, loss, options)
    place, column = position(state, scores.states, "state"), position(action, loss.actions, "action")
    expected = expected_loss(scores.probability(), costs)
    slope = scores.probability()[:, [place]] * (np.arange(len(loss.actions)) == column)
    decision, now = bayes_action(scores.probability(), costs), np.broadcast_to(costs[:, place, column], len(expected))
    lower, upper = _stable_range(expected, slope, decision)
    return _ranges(scores, loss, decision, now, now + lower, now + upper)


def class_prior_range(probability: Any, loss: Loss, *, state: Label, assumed_prior: Any, **options: Any) -> xr.Dataset:
    """For each row, the class priors of one state between which its `decision` stays the same.

    The other states keep their proportions. `assumed_prior` is the class prior behind `probability`.
    """
    scores, costs = _read(probability, loss, options)
    scores = Scores.from_probability(scores.probability(), read_class_prior(assumed_prior, scores.states), scores.index)
    place = position(state, scores.states, "state")
    share = scores.probability()[:, [place]]
    expected = expected_loss(scores.probability(), costs)
    decision, now = (
        bayes_action(scores.probability(), costs),
        np.broadcast_to(scores.class_prior.probability[..., place], len(expected)),
    )
    # Multiplying the state's odds by 1 + t adds t times its own part to every expected loss.
    changes = np.maximum(_stable_range(expected, share * costs[:, place], decision), -1)
    with np.errstate(divide="ignore"):
        lower, upper = 1 / (1 + (1 - now) / (now * (1 + changes)))
    return _ranges(scores, loss, decision, now, lower, upper)


def value_of_perfect_information(probability: Any, loss: Loss, **options: Any) -> xr.DataArray:
    """For each row, the loss that knowing its state would save: the most that any further test is worth."""
    scores, costs = _read(probability, loss, options)
    return xr.DataArray(perfect_value(scores.probability(), costs), obs_coords(scores.index), "obs", name="perfect")


def perfect_value(probability: Table, costs: Floats) -> Vector:
    regret = costs - costs.min(axis=2, keepdims=True)
    value: Vector = expected_loss(probability, regret).min(axis=1)
    return value


def value_of_outcomes(probability: Vector, outcome: Table, costs: Table) -> float:
    """The loss saved by seeing an outcome before acting. `outcome` is P(outcome | state), by (outcome, state)."""
    before, after = (probability @ costs).min(), ((outcome * probability) @ costs).min(axis=1).sum()
    return float(before - after) if before - after > TIE * np.abs(costs).max() else 0.0


def _read(probability: Any, loss: Loss, options: dict[str, Any]) -> tuple[Scores, Floats]:
    check_loss(loss)
    if unknown := set(options) - {"states", "positive", "data"}:
        raise TypeError(f"There is no option {min(unknown)!r}; the options are states, positive and data.")
    scores, _ = read_scores(probability, loss, **options)
    return scores, scores.costs(loss).mean(axis=0)


def _stable_range(expected: Table, slope: Table, decision: Codes) -> tuple[Vector, Vector]:
    """The range of t over which `expected + t * slope` is least at the decision."""
    lead = np.maximum(expected - np.take_along_axis(expected, decision[:, None], axis=1), 0)
    closing = np.take_along_axis(slope, decision[:, None], axis=1) - slope
    with np.errstate(over="ignore"):
        crossing = np.divide(lead, closing, out=np.zeros_like(lead), where=closing != 0)
    return np.where(closing < 0, crossing, -np.inf).max(axis=1), np.where(closing > 0, crossing, np.inf).min(axis=1)


def _ranges(scores: Scores, loss: Loss, decision: Codes, now: Vector, lower: Vector, upper: Vector) -> xr.Dataset:
    columns = {"decision": label_array(loss.actions)[decision], "current": now, "lower": lower, "upper": upper}
    return xr.Dataset({name: ("obs", values) for name, values in columns.items()}, obs_coords(scores.index))
