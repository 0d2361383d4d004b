"""Outcomes that a rule could have had and did not. A bootstrap alone holds them impossible; pseudo-rows do not."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_decide.core.bayes import log
from bayes_decide.core.notices import quietly
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Floats, Mask, Table, Vector
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.policy import Policy, has_limits
from bayes_decide.decision.rule import Rule, action_probability
from bayes_decide.evaluation.tails import Overshoots, Tails


@dataclass(frozen=True)
class Reach:
    """The actions that a rule could take on new rows. No other gets a pseudo-row, so its cost changes nothing."""

    near: Mask
    """On rows like the trials."""
    far: Mask
    """On any rows."""

    @classmethod
    def of(cls, scores: Scores, policy: Policy, chances: Table) -> Self:
        """Try the rule on made-up scores. The Bayes rule stands in for one that cannot be asked row by row."""
        taken = chances.any(axis=0) | np.array([action == policy.novel for action in policy.loss.actions])
        if taken.all():
            return cls(taken, taken)

        def taken_at(log_likelihood: Table) -> Mask:
            tried = replace(scores, log_likelihood=log_likelihood, given_probability=None)
            if isinstance(policy.rule, Rule) and not has_limits(policy):
                return np.any(action_probability(policy.rule, tried, policy.loss.actions), axis=0)
            with quietly():  # the costs have had their notices
                chosen = ClassBelief(replace(tried, calibrated=True), policy.loss).best
            return np.bincount(chosen, minlength=len(taken)) > 0

        rows, states = scores.log_likelihood.shape
        # The fewer the rows, the further the next one may lie beyond them.
        near = taken | taken_at(scores.log_likelihood * (1 + 2 / np.sqrt(rows)))
        extremes = log(np.vstack([np.eye(states), 1 / scores.class_prior.overall.clip(1e-300)]))  # sure, and at a loss
        return cls(near, near | taken_at(extremes[np.arange(rows) % len(extremes)]))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.near | other.near, self.far | other.far)


@dataclass(frozen=True)
class PseudoRows:
    """Imagined rows beside bootstrapped ones."""

    reach: Reach
    unit_weight: Vector
    """What one weighs in each state, on average; zero for a state with no rows."""
    exponentials: Floats
    """By (draw, state, 2), bootstrap weights for two of them."""
    overshoots: Overshoots | None = None
    """Where costs differ by row, what one adds to its mean cost by standing for a value beyond all that were seen."""

    @classmethod
    def draw(cls, reach: Reach, unit_weight: Vector, draws: int, rng: np.random.Generator) -> Self:
        return cls(reach, unit_weight, rng.standard_exponential((draws, len(unit_weight), 2)))

    def in_tails(self, tails: Tails | None, candidate: int, rng: np.random.Generator) -> Self:
        """The same rows, reaching into the tails of per-row costs. `candidate` is the baseline's place among them."""
        if tails is None:
            return self
        return replace(self, overshoots=tails.overshoots(candidate, len(self.exponentials), rng))

    @property
    def weights(self) -> Table:
        """By (draw, state), the weight of one."""
        return self.exponentials[..., 0] * self.unit_weight

    def extremes(self, values: Table, overall: bool) -> tuple[Vector, Vector]:
        """For each state, the least and the greatest of values by (..., state, action) that a new row could have."""
        # The rows of a state that the trials lack need not score like any of theirs.
        possible = values[..., self.reach.near if overall and self.unit_weight.all() else self.reach.far]
        possible = np.moveaxis(possible, -2, 0).reshape(values.shape[-2], -1)
        return possible.min(axis=1), possible.max(axis=1)

    def spread_over_actions(self, draws: int, rng: np.random.Generator) -> Floats:
        """By (draw, state, action), the weight of two a state, shared evenly between the possible actions."""
        possible = self.reach.far
        weights = np.zeros((draws, len(self.unit_weight), len(possible)))
        if possible.sum() == 2:
            weights[..., possible] = self.exponentials[:draws]
        else:
            weights[..., possible] = rng.gamma(2 / possible.sum(), size=(*weights.shape[:2], possible.sum()))
        weights *= self.unit_weight[:, None]
        return weights


def between(low: Floats, high: Floats) -> Floats:
    """Draws whose lowest quarter is that of `low`, and whose highest is that of `high`, along the first axis."""
    order = np.argsort(low + high, axis=0)
    toward_high = np.clip(np.linspace(-0.5, 1.5, len(low)), 0, 1).reshape(-1, *[1] * (low.ndim - 1))
    low, high, draws = np.sort(low, axis=0), np.sort(high, axis=0), np.empty(low.shape)
    np.put_along_axis(draws, order, low + toward_high * (high - low), axis=0)
    return draws
