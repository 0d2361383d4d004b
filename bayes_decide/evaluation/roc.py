"""The receiver operating characteristic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import xarray as xr
from scipy.optimize import isotonic_regression

from bayes_decide.core.bayes import ROUNDING, TIE
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.class_prior import ClassPriorLike, read_class_prior
from bayes_decide.core.design import SamplingDesign
from bayes_decide.core.labels import as_column, check_no_nulls, factorize, listed, positive_position
from bayes_decide.core.loss import cost_matrix
from bayes_decide.core.notices import check_choice, check_fraction
from bayes_decide.core.partitions import PartitionedTrials
from bayes_decide.core.plotting import COLORS, GUIDE, MARKERS, axes, finish, series, shade, text
from bayes_decide.core.ranking import Ranking
from bayes_decide.core.rows import group_codes, index_of, paired_index, row_weights
from bayes_decide.core.trials import Trials, check_not_scores, check_several_states
from bayes_decide.core.types import Array, ColumnLike, Floats, Label, Labels, Mask, Table, Vector
from bayes_decide.decision.policy import LossLike, plain_loss
from bayes_decide.decision.simple_rules import contenders
from bayes_decide.evaluation.partitioned import binned_ranking
from bayes_decide.evaluation.resampling import COVERS_PARAMETERS, COVERS_SAMPLE, interval_of
from bayes_decide.evaluation.roc_intervals import RocDraws, delong_interval, delong_test, placement_variance

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class SizedArray(Protocol):
    """An array or a series of NumPy, pandas, Polars or xarray."""

    def __len__(self) -> int: ...

    def __array__(self) -> Array: ...


_MOST_DRAWN = 4000


class OperatingPoint(NamedTuple):
    """The point of a ROC curve at which a loss is least, as `Roc.operating_point` returns it.

    Attributes
    ----------
    threshold : float
        Rows that score at least this are flagged. For trials it is in log odds, unless they hold raw scores.
        It is infinite if it is best to flag nothing.
    false_alarm_rate : float
        The share of negative rows that are flagged.
    hit_rate : float
        The share of positive rows that are flagged.
    risk : float
        The mean loss per row. It is optimistic, since the threshold was chosen on the same rows.

    Examples
    --------
    >>> curve = bd.roc_curve([0, 0, 1, 0, 1, 0, 1, 1], [1, 2, 3, 4, 5, 6, 7, 8])
    >>> curve.operating_point(bd.Loss.binary(positive=1, negative=0, miss=3))
    OperatingPoint(threshold=3.0, false_alarm_rate=0.5, hit_rate=1.0, risk=0.25)
    """

    threshold: float
    false_alarm_rate: float
    hit_rate: float
    risk: float


@dataclass(frozen=True, eq=False, repr=False)
class Roc:
    """A ROC curve: the hit rate against the false alarm rate, at every threshold on a score.

    Make one with `bd.roc` or `bd.roc_curve`.

    Attributes
    ----------
    threshold : ndarray
        Infinity, and then the distinct scores from the highest down. At each, the rows that score at least that much
        are flagged, but the first point flags nothing. For trials the score is the log odds of the positive state,
        unless they hold raw scores.
    false_alarm_rate : ndarray
        The share of negative rows that are flagged at each threshold. It rises from 0 to 1.
    hit_rate : ndarray
        The share of positive rows that are flagged at each threshold. It rises from 0 to 1.
    auc : float
        The area under the curve: 0.5 for chance, and 1 for perfect separation.
    auc_error_bound : float
        The most that `auc` can be off. It is above zero only over Dask partitions, where scores are put in fine bins.

    Notes
    -----
    AUC = P(a positive row outscores a negative one) + ½ P(they tie). Tied scores give the curve a diagonal step.

    References
    ----------
    Fawcett, T. (2006). An introduction to ROC analysis. Pattern Recognition Letters, 27, 861–874.

    Examples
    --------
    >>> curve = bd.roc_curve([0, 0, 1, 0, 1, 0, 1, 1], [1, 2, 3, 4, 5, 6, 7, 8])
    >>> curve.auc, curve.equal_error_rate
    (0.8125, 0.25)
    >>> [round(end, 2) for end in curve.auc_interval(method="delong")]
    [0.48, 1.0]
    >>> curve.partial_auc(false_alarm_rate=(0, 0.25))
    0.125
    """

    ranking: Ranking
    threshold: Vector
    false_alarm_rate: Vector
    hit_rate: Vector
    auc: float
    auc_error_bound: float = 0.0

    @property
    def positive(self) -> Label:
        """The state that high scores speak for."""
        return self.ranking.positive

    @property
    def covers(self) -> str:
        """A sentence that says what the intervals and bands allow for.

        That is the sample of rows, or for predictive trials the model's parameters.
        """
        return COVERS_SAMPLE if self.ranking.draw is None else COVERS_PARAMETERS

    @cached_property
    def _draws(self) -> RocDraws:
        return RocDraws.of(self.ranking, self.threshold, (self.false_alarm_rate, self.hit_rate))

    def auc_interval(self, probability: float = 0.95, *, method: str = "bayes") -> tuple[float, float]:
        """Compute an interval on the area under the curve.

        Parameters
        ----------
        probability : float, default 0.95
            The probability of the equal-tailed interval.
        method : {"bayes", "delong"}, default "bayes"
            "bayes" gives the interval that `covers` describes: by the Bayesian bootstrap of rows or groups, or for
            predictive trials over the posterior. "delong" gives DeLong's confidence interval.

        Returns
        -------
        tuple of float
            The lower and the upper end.

        Notes
        -----
        DeLong's interval is AUC ± z × √`auc_variance`, with z the normal quantile, cut off at 0 and 1. It has no
        width when the states are perfectly separated. The Bayesian one still has, as each end adds 0.3 of a
        pseudo-row to each state. Its seed is fixed, so it is the same at every call.

        References
        ----------
        DeLong, E. R., DeLong, D. M. and Clarke-Pearson, D. L. (1988). Comparing the areas under two or more correlated
        receiver operating characteristic curves: a nonparametric approach. Biometrics, 44, 837–845.
        """
        check_fraction("probability", probability)
        check_choice("method", method, ("bayes", "delong"))
        if method == "delong":
            return delong_interval(self.auc, self.auc_variance, probability)
        lower, upper = interval_of(probability, *self._draws.spread(_area, np.array(self.auc)))
        return float(lower), float(upper)

    @property
    def auc_variance(self) -> float:
        """The sampling variance of the AUC, as DeLong's method estimates it.

        If the rows have groups, it is Obuchowski's extension to clustered data. It needs two rows or groups of each
        state, and is not available over Dask partitions.

        References
        ----------
        Obuchowski, N. A. (1997). Nonparametric analysis of clustered ROC curve data. Biometrics, 53, 567–578.
        """
        return placement_variance(self.ranking, self._placements())

    def compare(self, other: "Roc", *, interval: float = 0.95) -> xr.Dataset:
        """Test whether this curve's AUC differs from another's on the same rows, by DeLong's paired test.

        Parameters
        ----------
        other : Roc
            The curve of another score on the same rows, in the same order and with the same weights.
        interval : float, default 0.95
            The confidence level of the interval on the difference.

        Returns
        -------
        Dataset
            Five scalars.

            - `difference`: this AUC minus the other.
            - `lower`, `upper`: the interval on the difference.
            - `z`: the difference over its standard error.
            - `p_value`: two-sided, from the normal distribution.

        References
        ----------
        DeLong, E. R., DeLong, D. M. and Clarke-Pearson, D. L. (1988). Comparing the areas under two or more correlated
        receiver operating characteristic curves: a nonparametric approach. Biometrics, 44, 837–845.
        """
        check_fraction("interval", interval)
        first, second = self.ranking, other.ranking
        same_states = np.array_equal(first.is_positive, second.is_positive)
        if not same_states or not np.array_equal(first.row_weight, second.row_weight):
            raise ValueError("A paired comparison needs two curves on the same rows, in the same order and weights.")
        if first.index is not None and second.index is not None:
            paired_index("The other curve", second.index.to_series(), first.index, len(first.index))
        variance = placement_variance(self.ranking, self._placements() - other._placements())  # noqa: SLF001
        return delong_test(self.auc - other.auc, variance, interval)

    def _placements(self) -> Vector:
        """For each row, the share of the other state's rows that it is ranked correctly against. A tie counts half."""
        step = np.searchsorted(-self.threshold[1:], -self.ranking.score)
        false_alarms, hits = ((rate[step] + rate[step + 1]) / 2 for rate in (self.false_alarm_rate, self.hit_rate))
        return np.where(self.ranking.is_positive, 1 - false_alarms, hits)

    def band(self, probability: float = 0.9, *, points: int = 101) -> xr.Dataset:
        """Compute an interval on the hit rate at each of a grid of false alarm rates.

        The band is pointwise: it holds at each false alarm rate, and not for the whole curve at once.

        Parameters
        ----------
        probability : float, default 0.9
            The probability of each equal-tailed interval. `covers` says what it allows for.
        points : int, default 101
            The number of evenly spaced false alarm rates, from 0 to 1.

        Returns
        -------
        Dataset
            The curve and its band.

            - `hit_rate` (false_alarm_rate): the curve, interpolated linearly. At a vertical step it is the top.
            - `lower`, `upper` (false_alarm_rate): the ends of the interval.
        """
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
        """Find the corners of the curve's convex hull, the only points that any loss would choose.

        Returns
        -------
        Dataset
            The corners, in order from (0, 0) to (1, 1).

            - `threshold`, `false_alarm_rate`, `hit_rate` (point): as on the curve itself.
            - `auc` (scalar): the area under the hull, which is at least that under the curve.

        References
        ----------
        Provost, F. and Fawcett, T. (2001). Robust classification for imprecise environments. Machine Learning, 42,
        203–231.
        """
        negatives, positives = np.diff(self.false_alarm_rate), np.diff(self.hit_rate)
        steps = np.flatnonzero(negatives + positives)
        mass = (negatives + positives)[steps]
        # The hull's slopes fall, so its sides are the runs of steps that an isotonic regression pools.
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
        """Compute the area under one part of the curve.

        Give exactly one of the two ranges. The curve is interpolated linearly at its ends.

        Parameters
        ----------
        false_alarm_rate : tuple of float, optional
            A range such as (0, 0.2). The area is that under the curve, over this range.
        hit_rate : tuple of float, optional
            A range such as (0.8, 1). The area is that to the right of the curve, beside this range.
        standardize : bool, default False
            Whether to rescale the area as McClish did, so that chance is 0.5 and perfection is 1.

        Returns
        -------
        float
            The area. Unless it is standardized, it is at most the width of the range.

        Notes
        -----
        The standardized area is (1 + (area − chance) / (width − chance)) / 2, where chance is the area that the
        diagonal has in the same range.

        References
        ----------
        McClish, D. K. (1989). Analyzing a portion of the ROC curve. Medical Decision Making, 9, 190–195.
        """
        limits = false_alarm_rate or hit_rate
        if limits is None or (false_alarm_rate and hit_rate) or not 0 <= limits[0] < limits[1] <= 1:
            raise ValueError("Give one range within 0 to 1, as false_alarm_rate=(0, 0.2) or hit_rate=(0.8, 1).")
        x, y, (low, high) = self.false_alarm_rate, self.hit_rate, limits
        if hit_rate:  # mirror the curve, so that the range lies along the horizontal axis
            x, y, low, high = 1 - y[::-1], 1 - x[::-1], 1 - high, 1 - low
        left, right = np.clip(x[:-1], low, high), np.clip(x[1:], low, high)
        slope = np.divide(np.diff(y), np.diff(x), out=np.zeros(len(left)), where=right > left)
        area = float((right - left) @ (y[:-1] + slope * ((left + right) / 2 - x[:-1])))
        chance = (high**2 - low**2) / 2
        return (1 + (area - chance) / (high - low - chance)) / 2 if standardize else area

    @property
    def equal_error_rate(self) -> float:
        """The false alarm rate at which it equals the miss rate, interpolated linearly between points."""
        return float(np.interp(1, self.false_alarm_rate + self.hit_rate, self.false_alarm_rate))

    def operating_point(self, loss: LossLike, *, class_prior: ClassPriorLike | None = None) -> OperatingPoint:
        """Find the threshold of least risk, for two states and two actions.

        Parameters
        ----------
        loss : Loss or Policy
            The cost of each of two actions in each state. It must be the same for every row. Any further
            action must be one that is never better than both.
        class_prior : mapping, str or ClassPrior, optional
            The mix of states to expect, such as `{"ill": 0.02, "well": 0.98}`. The default is the rows' own mix.

        Returns
        -------
        OperatingPoint
            Its `threshold`, `false_alarm_rate`, `hit_rate` and `risk`. A tie goes to the higher threshold.
        """
        states, loss = (*self.ranking.negatives, self.positive), plain_loss(loss, "An operating point")
        if len(states) != 2 or len(kept := contenders(cost_matrix(loss, states))) != 2:
            raise ValueError("One threshold serves two states and two actions. For more, use bd.empirical_rule.")
        costs = cost_matrix(loss, states)[:, kept]
        costs = costs[:, np.argsort(costs[0] - costs[1], kind="stable")]  # the action that suits positives is last
        counts = np.bincount(self.ranking.is_positive, self.ranking.design.weights).astype(np.float64)
        shares = read_class_prior("empirical" if class_prior is None else class_prior, states, counts).overall
        rates = np.array([self.false_alarm_rate, self.hit_rate])
        regret = costs - costs.min(axis=1, keepdims=True)
        risk, excess = (shares @ (table[:, :1] * (1 - rates) + table[:, 1:] * rates) for table in (costs, regret))
        rate = rates[:, excess.argmin()]
        paid = np.column_stack([rate < 1, rate > 0]) & (regret > 0)  # only these costs may set the tolerance
        tolerance = shares @ (paid * (TIE * regret + ROUNDING * np.abs(costs))).sum(axis=1)
        best = int(np.argmax(excess <= excess.min() + tolerance))
        curves = (self.threshold, self.false_alarm_rate, self.hit_rate, risk)
        return OperatingPoint(*(float(values[best]) for values in curves))

    def plot(
        self,
        *,
        ax: "Axes | None" = None,
        band: float | None = 0.9,
        points: Mapping[str, Any] | None = None,
    ) -> "Axes":
        """Draw the curve, with its band and the diagonal of chance.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on, which may hold other curves already. By default a new figure is made.
        band : float or None, default 0.9
            The probability of the pointwise band, or None for no band.
        points : mapping, optional
            Points to mark, from each one's name to its (false alarm rate, hit rate), or to an `OperatingPoint`.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        ax = axes(ax)
        number = sum(line.get_gid() == "roc" for line in ax.lines)
        shown = np.unique(np.linspace(0, len(self.hit_rate) - 1, _MOST_DRAWN).round().astype(int))
        label = f"{text(self.positive)}: AUC {self.auc:.3f}"
        ax.plot(self.false_alarm_rate[shown], self.hit_rate[shown], label=label, gid="roc", **series(number))
        if band is not None:
            limits = self.band(band, points=201)
            ax.fill_between(
                limits.false_alarm_rate, limits.lower, limits.upper, label=f"{band:.0%} band", **shade(number)
            )
        ax.plot([0, 1], [0, 1], **GUIDE)
        for number, (name, point) in enumerate((points or {}).items()):
            place = (point.false_alarm_rate, point.hit_rate) if hasattr(point, "hit_rate") else point
            ax.plot(*place, MARKERS[number % len(MARKERS)], color=COLORS[(number + 1) % len(COLORS)], label=text(name))
        return finish(ax, "False alarm rate", "Hit rate", "lower right")

    def __repr__(self) -> str:
        return f"Roc({self.positive!r} against {listed(self.ranking.negatives)}, auc={self.auc:.4f})"


def roc(trials: Trials | PartitionedTrials, *, positive: Label | None = None) -> Roc:
    """Compute the ROC curve of trials.

    Parameters
    ----------
    trials : Trials
        Scored rows with their true states. Their weights and groups are used. They may lie in Dask partitions.
    positive : label, optional
        The state to detect. With more than two states, it is set against the rest. It may be left out for states
        that are 0 and 1 or booleans, and for raw scores.

    Returns
    -------
    Roc
        The curve, with its `auc`. Its thresholds are log odds of the positive state, or the trials' raw scores.

    See Also
    --------
    roc_curve : The same from true states and a plain score.

    Examples
    --------
    >>> probability = [0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9]
    >>> trials = bd.Trials.from_proba(probability, [0, 0, 1, 0, 1, 0, 1, 1])
    >>> bd.roc(trials)
    Roc(1 against 0, auc=0.8125)
    """
    if isinstance(trials, PartitionedTrials):
        ranking, bound = binned_ranking(trials, positive_position(trials.states, positive))
        return replace(_curve(ranking), auc_error_bound=bound)
    return _curve(Ranking.of(trials, positive))


def roc_curve(
    truth: ColumnLike,
    score: SizedArray | Sequence[float],
    *,
    positive: Label | None = None,
    weights: ColumnLike | None = None,
    groups: ColumnLike | None = None,
) -> Roc:
    """Compute the ROC curve of a plain score.

    Parameters
    ----------
    truth : array-like
        Each row's true state. With more than two states, `positive` is set against the rest.
    score : array-like of float
        One number a row that grows towards `positive`. It may be infinite, but not NaN. It is never flipped, so a
        score that points the wrong way has an AUC below 0.5.
    positive : label, optional
        The state to detect. It may be left out only if the states are 0 and 1, or booleans.
    weights : array-like of float, optional
        Each row's relative weight, finite and not negative. By default the rows count equally.
    groups : array-like, optional
        One label a row, such as the patient. Intervals then treat groups, and not rows, as independent.

    Returns
    -------
    Roc
        The curve, with its `auc`. Rows that score at least a threshold are flagged, and a tie counts half in the AUC.

    See Also
    --------
    roc : The same from `Trials`.

    Examples
    --------
    >>> curve = bd.roc_curve(["ok", "ok", "fraud", "fraud"], [10, 40, 35, 80], positive="fraud")
    >>> curve.threshold.tolist()
    [inf, 80.0, 40.0, 35.0, 10.0]
    >>> curve.false_alarm_rate.tolist(), curve.hit_rate.tolist()
    ([0.0, 0.0, 0.5, 0.5, 1.0], [0.0, 0.5, 0.5, 1.0, 1.0])
    >>> curve.auc
    0.75
    """
    index = paired_index("truth", truth, index_of(score), len(score))
    if not len(score):
        raise ValueError("There are no rows. Give at least one of each state.")
    is_positive, label, negatives = _split(as_column(truth, "truth"), positive)
    values = np.array(as_column(score, "The score"), dtype=np.float64)
    weights, groups = row_weights(weights, index, len(values)), group_codes(groups, index, len(values))
    return _curve(Ranking(values, is_positive, label, negatives, SamplingDesign(weights, groups), index=index))


def _split(truth: Array, positive: Label | None) -> tuple[Mask, Label, Labels]:
    """Which rows are positive, the positive state, and the other states."""
    # Labels of 0 and 1 are common, and need no search for the distinct values.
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
    # The area is summed in pieces that share their end points, which keeps the temporary arrays small.
    pieces = (slice(block.start, block.stop + 1) for block in row_blocks(len(hits), 1 << 16))
    auc = float(sum(_area(false_alarms[piece], hits[piece]) for piece in pieces))
    return Roc(ranking, threshold, false_alarms, hits, auc)


def _area(x: Floats, y: Floats) -> Floats:
    """The area under curves along the last axis, by the trapezoid rule."""
    width = np.diff(x)
    area: Floats = (np.vecdot(width, y[..., 1:]) + np.vecdot(width, y[..., :-1])) / 2
    return area
