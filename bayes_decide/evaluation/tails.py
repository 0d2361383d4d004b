"""How far per-row costs may reach beyond the largest that was seen. A bootstrap alone holds that they cannot."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayes_decide.core.types import Codes, Floats, Table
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
