"""The best action over a posterior, and how sure that choice is."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from bayes_decide.core.bayes import ROUNDING, TIE, extra_loss
from bayes_decide.core.intervals import interval_levels
from bayes_decide.core.labels import label_array
from bayes_decide.core.notices import notify
from bayes_decide.core.options import check_fraction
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
        - `expected_loss_lower`, `expected_loss_upper` (action): the interval that holds the loss of a draw.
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
    result = choose(ActionLosses.read(losses, weights), interval, tail)
    if isinstance(losses, xr.DataArray):
        described = (coord for name, coord in losses.coords.items() if coord.dims == ("action",) and name != "action")
        result = result.assign_coords({coord.name: coord.variable for coord in described if coord.name not in result})
    return result


def choose(losses: ActionLosses, interval: float | None, tail: float | None) -> xr.Dataset:
    """The result of `decide_draws`, in two passes over the actions: to find the best, and to compare each with it."""
    if interval is not None:
        check_fraction("interval", interval)
    if tail is not None and tail != 1:
        check_fraction("tail", tail)
    leader, lowest, by_action = Leader(losses), _Lowest(losses), []
    for place, costs in enumerate(losses):
        figures = {"expected_loss": losses.mean(costs)}
        if interval is not None:
            ends = losses.quantiles(costs, interval_levels(interval))
            figures |= {"expected_loss_lower": ends[0], "expected_loss_upper": ends[1]}
        judged = _judged(losses, costs, tail)
        if tail is not None:
            figures["tail_loss"] = losses.mean(judged)
        leader.challenge(place, judged)
        lowest.add(costs)
        by_action.append(figures)
    values = {"decision": label_array(losses.actions)[leader.place]}
    values |= {name: np.array([figures[name] for figures in by_action]) for name in by_action[0]}
    values |= _comparisons(losses, leader, lowest, values["expected_loss"], tail)
    attrs: dict[str, object] = {} if tail is None else {"tail": tail}
    if interval is not None:
        attrs |= {"interval": interval, "covers": f"{interval:.0%} intervals over the draws of each action's loss"}
    return xr.Dataset({name: losses.labeled(value) for name, value in values.items()}, attrs=attrs)


def choose_only(losses: ActionLosses) -> xr.Dataset:
    """The decision and the expected losses alone, in one pass."""
    leader, means = Leader(losses), []
    for place, costs in enumerate(losses):
        leader.challenge(place, costs)
        means.append(losses.mean(costs))
    values = {"decision": label_array(losses.actions)[leader.place], "expected_loss": np.array(means)}
    return xr.Dataset({name: losses.labeled(value) for name, value in values.items()})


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


@dataclass(frozen=True)
class _Rivalry:
    """One action against the decision, by case."""

    se: Vector
    effective_draws: Vector
    distance: Vector
    """The gap, as a share of the least gap that Monte Carlo error cannot explain."""

    @classmethod
    def of(cls, losses: ActionLosses, extra: Table, tail: float) -> "_Rivalry":
        se, effective = losses.error(extra)
        counted = effective * tail
        reach = se * stdtrit(np.maximum(counted - 1, 1), _CONFIDENCE)
        gap = losses.mean(extra)
        distance = np.divide(gap, reach, out=np.full(len(se), np.inf), where=se > TIE * np.abs(gap))
        # So few draws say little of their own error, and a tail that holds one draw seems to have none.
        return cls(se, effective, np.where((counted < _FEWEST_EFFECTIVE) & extra.any(axis=0), 0, distance))


def _comparisons(
    losses: ActionLosses, leader: Leader, lowest: _Lowest, expected: Table, tail: float | None
) -> dict[str, Array]:
    """The figures that set actions side by side in each draw."""
    chances, regrets, rivals = [], [], []
    for costs, mean in zip(losses, expected, strict=True):
        if not np.array_equal(losses.mean(costs), mean):
            notify(
                "The loss function gave other costs when it was called again, so the actions cannot be compared draw "
                "by draw, and only their own figures are given. Draw any noise once, and put it among the samples."
            )
            return {}
        chances.append(losses.mean(lowest.share_of(costs)))
        regrets.append(losses.mean(costs - lowest.costs))
        rivals.append(_Rivalry.of(losses, _judged(losses, costs, tail) - leader.costs, tail or 1))
    is_decision = np.arange(len(rivals))[:, None] == leader.place
    distance = np.array([rival.distance for rival in rivals])
    effective = np.array([rival.effective_draws for rival in rivals])
    saving = leader.costs - _judged(losses, lowest.costs, tail)
    return {
        "probability_best": chances / np.sum(chances, axis=0),
        "regret": np.array(regrets),
        "value_of_perfect_information": np.maximum(losses.mean(saving), 0),
        "value_of_perfect_information_se": losses.error(saving).se,
        "difference_se": np.array([rival.se for rival in rivals]),
        "contender": (distance < 1) | is_decision,
        "unstable": (distance < 1).any(axis=0),
        "effective_draws": np.take_along_axis(effective, distance.argmin(axis=0)[None], axis=0)[0],
    }
