"""The best action over a posterior, and how sure that choice is."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from bayes_decide.core.bayes import ROUNDING, TIE, extra_loss, interval_levels
from bayes_decide.core.belief import Belief
from bayes_decide.core.notices import check_fraction, notify
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import Array, Codes, ColumnLike, Table, Vector
from bayes_decide.decision.posterior.losses import ActionLosses, LossesLike

_CONFIDENCE = 0.994
"""One-sided, which with many draws is 2.5 standard errors."""
_FEWEST_EFFECTIVE = 5


@shows_progress("Deciding")
def decide_draws(
    losses: LossesLike, *, interval: float | None = 0.9, tail: float | None = None, weights: ColumnLike | None = None
) -> xr.Dataset:
    """Choose the action of least expected loss, from posterior draws of each action's loss.

    Parameters
    ----------
    losses : DataArray, mapping, Dataset or DataFrame
        A DataArray by `chain`, `draw` and `action`; or an entry, variable or column for each action, where a loss
        that is certain may be one number. Negate a benefit. Draws may be stacked, as by `az.extract`. Other
        dimensions are kept, and each of their combinations is decided apart.
    interval : float or None, default 0.9
        The probability of an equal-tailed interval on each action's loss. None leaves it out.
    tail : float, optional
        Minimize the mean of this worst share of the draws (CVaR), in place of the mean of all. 0.1 is the worst
        tenth.
    weights : DataArray or array_like, optional
        Each draw's relative weight, as from importance sampling.

    Returns
    -------
    Dataset
        With these variables, by the dimensions that were kept:

        - `decision`: the best action. A tie goes to the first.
        - `expected_loss` (action): the mean loss.
        - `loss_lower`, `loss_upper` (action): the interval that holds the loss of a draw.
        - `tail_loss` (action), with `tail`: the mean of the worst draws.
        - `probability_best` (action): the share of draws in which no action loses less. Actions that tie share a draw.
        - `regret` (action): the mean of what the action loses beyond each draw's best action.
        - `value_of_perfect_information`, and its `_se`: what knowing the true draw would save (EVPI). It is the
          decision's regret, or with `tail` the fall in the tail loss.
        - `difference_se` (action): the Monte Carlo error of the gap between the action and the decision.
        - `contender` (action): true for the decision, and for each action that another run of the sampler could pick.
        - `unstable`: whether there is such an action. If so, take more draws, or accept that the choice matters little.
        - `effective_draws`: how many independent draws the comparison with the closest rival is worth.

    See Also
    --------
    decide_samples : The same from a loss function, for actions that are too many to tabulate.
    value_of_information : What learning some of the parameters, or running a study, would save.
    plot_losses, plot_acceptability : Draw the losses and the chances of being best.

    Notes
    -----
    The action that is most often best need not be the decision: it may win by little, and lose by much.

    Actions are compared draw by draw, so what they share cancels. Monte Carlo errors come from the effective sample
    size of that difference, which allows for autocorrelation, for chains that disagree, and for weights. An action is
    a contender within 2.5 standard errors, or more when the effective draws are few. Draws that were resampled look
    independent and are not, so pass their weights instead.

    References
    ----------
    Claxton, K. (1999). The irrelevance of inference. Journal of Health Economics, 18(3), 341–364.

    Rockafellar, R. T. and Uryasev, S. (2002). Conditional value-at-risk for general loss distributions. Journal of
    Banking and Finance, 26(7), 1443–1471.

    Examples
    --------
    A new page gains 1 on average, give or take 2:

    >>> gain = np.random.default_rng(0).normal(1, 2, 4000)
    >>> choice = bd.decide_draws({"keep": 0, "ship": -gain})
    >>> choice.decision.item(), choice.probability_best.values.round(2).tolist()
    ('ship', [0.32, 0.68])
    >>> round(choice.value_of_perfect_information.item(), 1)
    0.4

    For someone who minds only the worst tenth:

    >>> bd.decide_draws({"keep": 0, "ship": -gain}, tail=0.1).decision.item()
    'keep'
    """
    result = DrawBelief(ActionLosses.read(losses, weights), tail).decide(interval=interval)
    if isinstance(losses, xr.DataArray):
        described = (coord for name, coord in losses.coords.items() if coord.dims == ("action",) and name != "action")
        result = result.assign_coords({coord.name: coord.variable for coord in described if coord.name not in result})
    return result


class DrawBelief(Belief):
    """Each action's loss in each draw. It takes one pass over the actions to find the best, and one to compare them.

    With `tail`, the best action is that of least mean loss in that worst share of the draws. Without `compares`, there
    is no second pass, and a result has only the decision and the expected losses.
    """

    def __init__(self, losses: ActionLosses, tail: float | None = None, *, compares: bool = True) -> None:
        if tail is not None and tail != 1:
            check_fraction("tail", tail)
        self.losses, self.actions, self.tail = losses, losses.actions, tail
        self.leader, self._lowest = Leader(losses), _Lowest(losses) if compares else None
        means, tail_means = [], []
        for place, costs in enumerate(losses):
            self.leader.challenge(place, judged := _judged(losses, costs, tail))
            means.append(losses.mean(costs))
            if tail is not None:
                tail_means.append(losses.mean(judged))
            if self._lowest is not None:
                self._lowest.add(costs)
        self._means, self._tail_means = np.array(means), np.array(tail_means)

    @property
    def expected_loss(self) -> Table:
        return self._means.T

    @property
    def best(self) -> Codes:
        return self.leader.place

    @property
    def layout(self) -> tuple[Mapping[Hashable, int], xr.Coordinates]:
        return self.losses.cases.sizes, xr.Coordinates(self.losses.cases.coords)

    def uncertainty(self, interval: float | None) -> tuple[dict[str, Array], dict[str, object]]:
        if self._lowest is None:
            return {}, {}
        losses, tail, ends, comparisons = self.losses, self.tail, [], []
        for costs, mean in zip(losses, self._means, strict=True):
            if interval is not None:
                ends.append(losses.quantiles(costs, interval_levels(interval)))
            if np.array_equal(losses.mean(costs), mean):
                comparisons.append(self._compared(costs, self._lowest))
        figures: dict[str, Array] = {}
        attrs: dict[str, object] = {}
        if interval is not None:
            figures["loss_lower"], figures["loss_upper"] = np.moveaxis(np.array(ends), 0, -1)
            attrs |= {
                "interval": interval,
                "covers": f"{100 * interval:g}% intervals over the draws of each action's loss",
            }
        if tail is not None:
            figures["tail_loss"], attrs["tail"] = self._tail_means.T, tail
        if len(comparisons) == len(self.actions):
            return figures | self._side_by_side(comparisons, self._lowest), attrs
        notify(
            "The loss function gave other costs when it was called again, so the actions cannot be compared draw "
            "by draw, and only their own figures are given. Draw any noise once, and put it among the samples."
        )
        return figures, attrs

    def _compared(self, costs: Table, lowest: "_Lowest") -> "_Comparison":
        losses, extra = self.losses, _judged(self.losses, costs, self.tail) - self.leader.costs
        (se, effective), gap = losses.error(extra), losses.mean(extra)
        counted = effective * (self.tail or 1)
        reach = se * stdtrit(np.maximum(counted - 1, 1), _CONFIDENCE)
        distance = np.divide(gap, reach, out=np.full(len(se), np.inf), where=se > TIE * np.abs(gap))
        # So few draws say little of their own error, and a tail that holds one draw seems to have none.
        distance = np.where((counted < _FEWEST_EFFECTIVE) & extra.any(axis=0), 0, distance)
        return _Comparison(
            losses.mean(lowest.share_of(costs)), losses.mean(costs - lowest.costs), se, effective, distance
        )

    def _side_by_side(self, comparisons: list["_Comparison"], lowest: "_Lowest") -> dict[str, Array]:
        chance, regret, se, effective, distance = np.moveaxis(np.array(comparisons), 0, -1)  # each by (obs, action)
        saving = self.leader.costs - _judged(self.losses, lowest.costs, self.tail)
        return {
            "probability_best": chance / chance.sum(axis=1, keepdims=True),
            "regret": regret,
            "value_of_perfect_information": np.maximum(self.losses.mean(saving), 0),
            "value_of_perfect_information_se": self.losses.error(saving).se,
            "difference_se": se,
            "contender": (distance < 1) | (np.arange(len(self.actions)) == self.best[:, None]),
            "unstable": (distance < 1).any(axis=1),
            "effective_draws": effective[np.arange(len(distance)), distance.argmin(axis=1)],
        }


class _Comparison(NamedTuple):
    """One action against the others, for each row."""

    chance_of_best: Vector
    regret: Vector
    se: Vector
    """The Monte Carlo error of its gap to the decision."""
    effective_draws: Vector
    distance: Vector
    """That gap, as a share of the least gap that Monte Carlo error cannot explain."""


def _judged(losses: ActionLosses, costs: Table, tail: float | None) -> Table:
    """Values whose mean is what the choice minimizes. For a tail, they also have the Monte Carlo error of its mean."""
    if tail is None:
        return costs
    edge = losses.quantiles(costs, [1 - tail])
    return edge + np.maximum(costs - edge, 0) / tail


class Leader:
    """For each case, the first action of least mean loss among those seen so far, and its losses."""

    def __init__(self, losses: ActionLosses) -> None:
        self._weight = losses.weight
        self.place: Codes = np.zeros(losses.cases.size, dtype=np.intp)
        self.costs: Table = np.empty((len(losses.draws), losses.cases.size))
        self._mean: Vector = np.full(losses.cases.size, np.inf)
        self._largest = 0.0

    def challenge(self, place: int, costs: Table) -> None:
        mean = self._weight @ costs
        wins, self._largest = mean < self._mean, max(self._largest, costs.max(), -costs.min())
        # The means settle most cases. Where rounding could explain the gap, the two are compared draw by draw.
        if (close := np.abs(mean - self._mean) <= 4 * TIE * self._largest).any():
            wins[close] = extra_loss(self._weight, costs[:, close].T, self.costs[:, close].T) < 0
        self.place[wins], self._mean[wins] = place, mean[wins]
        np.copyto(self.costs, costs, where=wins)


class _Lowest:
    """In each draw and case, the least loss of the actions seen so far, and how many of them have it."""

    def __init__(self, losses: ActionLosses) -> None:
        self.costs: Table = np.full((len(losses.draws), losses.cases.size), np.inf)
        self._holders = np.zeros(self.costs.shape, dtype=np.int32)

    def add(self, costs: Table) -> None:
        self._holders *= self.costs <= _rounded_up(costs)
        np.minimum(self.costs, costs, out=self.costs)
        self._holders += costs <= _rounded_up(self.costs)

    def share_of(self, costs: Table) -> Table:
        """How much of each draw an action with these losses wins."""
        return (costs <= _rounded_up(self.costs)) / self._holders


def _rounded_up(costs: Table) -> Table:
    return costs + 4 * ROUNDING * np.abs(costs)
