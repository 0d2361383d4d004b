"""Outcomes that a rule could have had and did not. A bootstrap alone holds them impossible; pseudo-rows do not."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bayes_decide.core.bayes import log
from bayes_decide.core.notices import quietly
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.policy import Policy, has_limits
from bayes_decide.decision.rule import Rule, action_probability
from bayes_decide.evaluation.tally import Outcomes

_KEPT = 20
"""The largest stakes that are kept. The tail's index is estimated from the top half of them."""
_HEAVIEST = 1.25
"""The highest index. A few values of a lognormal look heavier than any power tail that has a mean."""
_FARTHEST = np.log(200)
"""No draw is further out than one in this many. That is beyond the usual intervals, and keeps the variance finite."""


class Overshoots(NamedTuple):
    """For each figure, by (side, draw, state), how far an unseen value lies below the least and above the greatest."""

    incurred: Floats
    constant: Floats
    saving: Floats


@dataclass(frozen=True)
class Tails:
    """Each state's most extreme values, by independent unit, against each candidate for the baseline."""

    stakes: Floats
    """By (state, candidate, rank), the largest stakes, in falling order and padded with zeros."""
    extremes: Floats
    """By (state, candidate, figure, side), how far out the farthest value lies."""

    @classmethod
    def of(cls, outcomes: Outcomes) -> Self | None:
        """None if all rows share their costs, so that no value is out of reach of a pseudo-row."""
        if outcomes.state is not None:
            return None
        trials, costs = outcomes.trials, outcomes.costs.mean(axis=0)
        shape = len(trials.states), len(outcomes.candidates)
        stakes, extremes = np.zeros((*shape, _KEPT)), np.zeros((*shape, len(Overshoots._fields), 2))
        for state in np.flatnonzero(typical := outcomes.unit_weight()):
            rows = np.flatnonzero((trials.codes == state) & (trials.row_weight > 0))
            weight, unit = (
                trials.row_weight[rows] / typical[state],
                None if trials.groups is None else trials.groups[rows],
            )
            own, chances = np.asfortranarray(costs[rows]), outcomes.chances[rows]
            for place, candidate in enumerate(outcomes.candidates):
                baseline = outcomes.baseline_chances(candidate)
                totals = _totals(
                    _values(own, chances, baseline[rows] if len(baseline) > 1 else baseline) * weight, unit
                )
                stakes[state, place] = _top(totals[0])
                extremes[state, place] = totals[1:].max(axis=1, initial=0).reshape(-1, 2)
        return cls(stakes, extremes)

    def __add__(self, other: Self) -> Self:
        stakes = _top(np.concatenate([self.stakes, other.stakes], axis=-1))
        return type(self)(stakes, np.maximum(self.extremes, other.extremes))

    def overshoots(self, candidate: int, draws: int, rng: np.random.Generator) -> Overshoots:
        """Beyond its largest value, a power tail of index ξ has the value largest × U^-ξ, for a uniform U.

        Hill's estimate of ξ is the mean spacing of the largest logarithms, and each draw has its own ξ from that
        posterior. It is that of the stakes, which every row has, as a rule may err on too few rows to show a tail.
        """
        stakes = self.stakes[:, candidate]
        count = np.count_nonzero(stakes, axis=1, keepdims=True) // 2
        base, is_above = np.take_along_axis(stakes, count, axis=1), np.arange(_KEPT) < count
        total = np.log(np.divide(stakes, base, out=np.ones_like(stakes), where=is_above)).sum(axis=1)
        size = draws, len(stakes)
        index = np.minimum(total / rng.gamma(np.maximum(count[:, 0], 1), size=size), _HEAVIEST)
        growth = np.expm1(index * np.minimum(rng.standard_exponential(size), _FARTHEST))
        return Overshoots(*np.moveaxis(self.extremes[:, candidate], 0, -1)[:, :, None] * growth)


def _values(costs: Table, chances: Table, baseline: Table) -> Table:
    """By (series, obs) for one state's rows: the stakes, and then how far out each figure lies on each side.

    Only differences between costs count, and only those of the actions in play. So neither an offset to all costs nor
    an action that is never taken makes a tail, or hides one.
    """
    in_play = costs[:, chances.any(axis=0) | baseline.any(axis=0)]
    means = in_play.mean(axis=0)
    steadiest = means[np.ptp(in_play, axis=0).argmin()]
    stakes = np.maximum(in_play.max(axis=1), steadiest) - np.minimum(in_play.min(axis=1), steadiest)
    incurred, constant = np.vecdot(chances, costs), np.vecdot(baseline, costs)
    excess, saving = constant - constant.mean(), constant - incurred
    return np.array([stakes, means.min() - incurred, incurred - means.max(), -excess, excess, -saving, saving])


def _totals(values: Table, unit: Codes | None) -> Table:
    return values if unit is None else np.array([np.bincount(unit, series) for series in values])


def _top(values: Floats) -> Floats:
    """The largest along the last axis, in falling order, with zeros where too few are above zero."""
    padded = np.concatenate([values, np.zeros((*values.shape[:-1], _KEPT))], axis=-1)
    return np.sort(np.partition(padded, -_KEPT)[..., -_KEPT:])[..., ::-1]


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

    def in_tails(
        self, tails: Tails | None, candidate: int, rng: np.random.Generator, least: Overshoots | None = None
    ) -> Self:
        """The same rows, reaching into the tails of per-row costs. `candidate` is the baseline's place among them."""
        if tails is None:
            return self
        found = tails.overshoots(candidate, len(self.exponentials), rng)
        return replace(self, overshoots=found if least is None else Overshoots(*np.maximum(found, least)))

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
