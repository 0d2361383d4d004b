"""The receiver operating characteristic."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.optimize import isotonic_regression

from bayes_decide.core.bayes import TIE
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.class_prior import read_class_prior
from bayes_decide.core.labels import as_column, check_no_nulls, factorize, listed, positive_position
from bayes_decide.core.loss import Loss, cost_matrix
from bayes_decide.core.options import check_choice, check_fraction
from bayes_decide.core.partitions import PartitionedTrials
from bayes_decide.core.ranking import Ranking
from bayes_decide.core.rows import group_codes, index_of, paired_index, row_weights
from bayes_decide.core.trials import Trials, check_not_scores, check_several_states
from bayes_decide.core.types import Array, Floats, Label, Labels, Mask, Table, Vector
from bayes_decide.evaluation.delong import delong_interval, delong_test, placement_variance
from bayes_decide.evaluation.partitioned import binned_ranking
from bayes_decide.evaluation.resampling import COVERS_PARAMETERS, COVERS_SAMPLE, interval_of
from bayes_decide.evaluation.roc_draws import RocDraws

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class OperatingPoint(NamedTuple):
    """The point of a ROC curve at which a loss is least."""

    threshold: float
    false_alarm_rate: float
    hit_rate: float
    risk: float


@dataclass(frozen=True, eq=False, repr=False)
class Roc:
    """Hit rate against false alarm rate, when rows that score at least `threshold` are flagged.

    The first point flags nothing. Tied scores give a diagonal step, so a tie counts one half in `auc`.
    For trials the score is the log odds of the positive state.
    """

    ranking: Ranking
    threshold: Vector
    false_alarm_rate: Vector
    hit_rate: Vector
    auc: float
    auc_error_bound: float = 0.0
    """The most that `auc` can be off. Above zero only over Dask partitions, where scores are put in fine bins."""

    @property
    def positive(self) -> Label:
        return self.ranking.positive

    @property
    def covers(self) -> str:
        """What the intervals and bands allow for."""
        return COVERS_SAMPLE if self.ranking.draw is None else COVERS_PARAMETERS

    @cached_property
    def _draws(self) -> RocDraws:
        return RocDraws.of(self.ranking, self.threshold, (self.false_alarm_rate, self.hit_rate))

    def auc_interval(self, probability: float = 0.95, *, method: str = "bayes") -> tuple[float, float]:
        """An interval on the AUC: the one that `covers` describes, or with `method="delong"` DeLong's."""
        check_fraction("probability", probability)
        check_choice("method", method, ("bayes", "delong"))
        if method == "delong":
            return delong_interval(self.auc, self.auc_variance, probability)
        lower, upper = interval_of(probability, *self._draws.spread(_area, np.array(self.auc)))
        return float(lower), float(upper)

    @property
    def auc_variance(self) -> float:
        """DeLong's estimate of the AUC's sampling variance."""
        return placement_variance(self.ranking, self._placements())

    def compare(self, other: "Roc", *, interval: float = 0.95) -> xr.Dataset:
        """DeLong's paired test of this AUC minus another's, on the same rows: `difference`, `z` and `p_value`."""
        check_fraction("interval", interval)
        if not np.array_equal(self.ranking.is_positive, other.ranking.is_positive) or not np.array_equal(
            self.ranking.row_weight, other.ranking.row_weight
        ):
            raise ValueError("A paired comparison needs two curves on the same rows, in the same order and weights.")
        if self.ranking.index is not None and other.ranking.index is not None:
            paired_index(
                "The other curve", other.ranking.index.to_series(), self.ranking.index, len(self.ranking.index)
            )
        variance = placement_variance(self.ranking, self._placements() - other._placements())
        return delong_test(self.auc - other.auc, variance, interval)

    def _placements(self) -> Vector:
        """For each row, the share of the other state's rows that it is ranked rightly against."""
        step = np.searchsorted(-self.threshold[1:], -self.ranking.score)
        false_alarms, hits = ((rate[step] + rate[step + 1]) / 2 for rate in (self.false_alarm_rate, self.hit_rate))
        return np.where(self.ranking.is_positive, 1 - false_alarms, hits)

    def band(self, probability: float = 0.9, *, points: int = 101) -> xr.Dataset:
        """`hit_rate` with a pointwise interval, `lower` and `upper`, on a grid of `false_alarm_rate`."""
        check_fraction("probability", probability)
        grid = np.linspace(0, 1, points)

        def on_grid(false_alarms: Table, hits: Table) -> Floats:
            return np.array([np.interp(grid, x, y) for x, y in zip(false_alarms, hits, strict=True)])

        estimate = np.interp(grid, self.false_alarm_rate, self.hit_rate)
        lower, upper = interval_of(probability, *self._draws.spread(on_grid, estimate))
        curves = {"hit_rate": estimate, "lower": lower, "upper": upper}
        variables = {name: ("false_alarm_rate", values) for name, values in curves.items()}
        return xr.Dataset(variables, {"false_alarm_rate": grid}, {"interval": probability, "covers": self.covers})

    def hull(self) -> xr.Dataset:
        """The corners of the convex hull, the only points that any loss would choose, and the hull's `auc`."""
        negatives, positives = np.diff(self.false_alarm_rate), np.diff(self.hit_rate)
        steps = np.flatnonzero(negatives + positives)
        mass = (negatives + positives)[steps]
        blocks = isotonic_regression(positives[steps] / mass, weights=mass, increasing=False).blocks
        corners = np.append(0, steps[blocks[1:] - 1] + 1)
        names = ("threshold", "false_alarm_rate", "hit_rate")
        hull = xr.Dataset({name: ("point", getattr(self, name)[corners]) for name in names})
        return hull.assign(auc=float(_area(hull.false_alarm_rate.values, hull.hit_rate.values)))

    def partial_auc(
        self,
        *,
        false_alarm_rate: tuple[float, float] | None = None,
        hit_rate: tuple[float, float] | None = None,
        standardize: bool = False,
    ) -> float:
        """The area over a range of false alarm rates, or beside a range of hit rates.

        `standardize` rescales it as McClish did, so that chance is 0.5 and perfection is 1.
        """
        limits = false_alarm_rate or hit_rate
        if limits is None or (false_alarm_rate and hit_rate) or not 0 <= limits[0] < limits[1] <= 1:
            raise ValueError("Give one range within 0 to 1, as false_alarm_rate=(0, 0.2) or hit_rate=(0.8, 1).")
        x, y, (low, high) = self.false_alarm_rate, self.hit_rate, limits
        if hit_rate:
            x, y, low, high = 1 - y[::-1], 1 - x[::-1], 1 - high, 1 - low
        left, right = np.clip(x[:-1], low, high), np.clip(x[1:], low, high)
        slope = np.divide(np.diff(y), np.diff(x), out=np.zeros(len(left)), where=right > left)
        area = float((right - left) @ (y[:-1] + slope * ((left + right) / 2 - x[:-1])))
        chance = (high**2 - low**2) / 2
        return (1 + (area - chance) / (high - low - chance)) / 2 if standardize else area

    @property
    def equal_error_rate(self) -> float:
        """The false alarm rate where it equals the miss rate."""
        return float(np.interp(1, self.false_alarm_rate + self.hit_rate, self.false_alarm_rate))

    def operating_point(self, loss: Loss, *, class_prior: Any = None) -> OperatingPoint:
        """The point of least risk under a loss with two actions. A tie goes to the higher threshold."""
        states = (*self.ranking.negatives, self.positive)
        if len(states) != 2 or len(loss.actions) != 2:
            raise ValueError("One threshold serves two states and two actions. For more, use bd.empirical_rule.")
        costs = cost_matrix(loss, states)
        costs = costs[:, np.argsort(costs[0] - costs[1], kind="stable")]  # the action that suits positives is last
        counts = np.bincount(self.ranking.is_positive, self.ranking.weights).astype(np.float64)
        shares = read_class_prior("empirical" if class_prior is None else class_prior, states, counts).overall
        rates = np.array([self.false_alarm_rate, self.hit_rate])
        risk = shares @ (costs[:, :1] + rates * np.diff(costs))
        best = int(np.argmax(risk <= risk.min() + TIE * np.abs(costs).max()))
        return OperatingPoint(*(float(v[best]) for v in (self.threshold, self.false_alarm_rate, self.hit_rate, risk)))

    def plot(
        self, *, ax: "Axes | None" = None, band: float | None = 0.9, points: Mapping[str, Any] | None = None
    ) -> "Axes":
        """Draw the curve and its band. `points` maps names to (false alarm rate, hit rate)."""
        from bayes_decide.report.plots.curves import plot_roc

        return plot_roc(self, ax=ax, band=band, points=points)

    def __repr__(self) -> str:
        return f"Roc({self.positive!r} against {listed(self.ranking.negatives)}, auc={self.auc:.4f})"


def roc(trials: Trials | PartitionedTrials, *, positive: Label | None = None) -> Roc:
    """The ROC curve of the trials. With more than two states it is `positive` against the rest."""
    if isinstance(trials, PartitionedTrials):
        ranking, bound = binned_ranking(trials, positive_position(trials.states, positive))
        return replace(_curve(ranking), auc_error_bound=bound)
    return _curve(Ranking.of(trials, positive))


def roc_curve(truth: Any, score: Any, *, positive: Label | None = None, weights: Any = None, groups: Any = None) -> Roc:
    """The ROC curve of a score that grows towards `positive`. It is never flipped, and may be infinite."""
    index = paired_index("truth", truth, index_of(score), len(score))
    if not len(score):
        raise ValueError("There are no rows. Give at least one of each state.")
    is_positive, label, negatives = _split(as_column(truth, "truth"), positive)
    values = np.array(as_column(score, "The score"), dtype=np.float64)
    weights, groups = row_weights(weights, index, len(values)), group_codes(groups, index, len(values))
    return _curve(Ranking(values, is_positive, label, negatives, weights, groups, index=index))


def _split(truth: Array, positive: Label | None) -> tuple[Mask, Label, Labels]:
    if truth.dtype.kind in "biu" and positive in (None, 1) and truth.min() == 0 and truth.max() == 1:
        return truth.astype(bool), truth.dtype.type(1).item(), (truth.dtype.type(0).item(),)
    codes, states = factorize(truth)
    check_no_nulls(codes, "truth")
    check_several_states(states)
    check_not_scores(states)
    place = positive_position(states, positive)
    return codes == place, states[place], states[:place] + states[place + 1 :]


def _curve(ranking: Ranking) -> Roc:
    threshold, false_alarms, hits = ranking.counts()
    false_alarms /= false_alarms[-1]
    hits /= hits[-1]
    pieces = (slice(some.start, some.stop + 1) for some in row_blocks(len(hits), 1 << 16))
    return Roc(
        ranking, threshold, false_alarms, hits, float(sum(_area(false_alarms[own], hits[own]) for own in pieces))
    )


def _area(x: Floats, y: Floats) -> Floats:
    width = np.diff(x)
    area: Floats = (np.vecdot(width, y[..., 1:]) + np.vecdot(width, y[..., :-1])) / 2
    return area
