"""Kernel densities: the family, the choice of bandwidths, and the fitted estimate."""

import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import log
from bayes_decide.core.blocks import fill_rows, row_blocks
from bayes_decide.core.design import redesigned
from bayes_decide.core.labels import label_array
from bayes_decide.core.notices import check_choice
from bayes_decide.core.rows import row_keys, rows_by_code
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.abilities import HasParameters, LeavesOut, LeftOut, Samples
from bayes_decide.models.contract import Density
from bayes_decide.models.draws import ClosedForm, affordable_draws, as_chains
from bayes_decide.models.ellipsoids import Ellipsoids
from bayes_decide.models.gaussian.family import completed, shrunk_normals
from bayes_decide.models.kernel_shapes import SHAPES, KernelShape, UserShape
from bayes_decide.models.numerics import by_pattern, peak, sample_positions
from bayes_decide.models.product import NumericFamily
from bayes_decide.tables.masking import blended, blends
from bayes_decide.tables.training import Training

_MULTIPLIERS = (2.0 ** (np.arange(-16, 9) / 4)).tolist()
"""Of Scott's bandwidth. The lower limit stops tied rows from driving it to nothing."""
_TUNING_ROWS = 1000
_PAIRS_A_BLOCK = 4_000_000


class KernelDensity(NumericFamily):
    """A kernel on every training row.

    Parameters
    ----------
    kernel : {"gaussian", "epanechnikov", "parzen"} or function, default "gaussian"
        "epanechnikov" is radial, and "parzen" is a cube whose side is the bandwidth. A function takes an array of
        signed distances in one column, in bandwidths. It is normalized, and multiplied over the columns.
    bandwidth : {"loo", "scott", "silverman"} or float, default "loo"
        "scott" and "silverman" are rules of thumb for each state. "loo" is the multiple of Scott's, from 1/16 to 4,
        with the best leave-one-out likelihood. A number is used for every column, in the data's own units.
    whiten : bool, default False
        Shape the kernel by the state's whole covariance, not just by each column's spread. It needs the "gaussian"
        or "epanechnikov" kernel, and a bandwidth that is not a number.

    Notes
    -----
    For a state with n rows xᵢ in d columns and one bandwidth h, p(x) = Σ K((x - xᵢ) / h) / (n h^d). Scott's rule
    gives the kernel n^(-1 / (d + 4)) times each column's standard deviation. Silverman's has n (d + 2) / 4 in
    place of n. With survey weights each kernel has its row's weight, and n is the state's effective sample size.

    Posterior draws are the Bayesian bootstrap: Dirichlet weights on the kernels. A gap in a training row is put at
    its expected value, with a notice.

    References
    ----------
    Silverman, B. W. (1986). Density Estimation for Statistics and Data Analysis. Chapman and Hall.

    Examples
    --------
    A window of width 2 around 1 holds three of the four rows, so the density there is 3 / (4 × 2):

    >>> density = bd.DensityEstimator(bd.KernelDensity("parzen", bandwidth=2)).fit([[0.5], [1.0], [1.5], [4.0]])
    >>> np.exp(density.score_samples([[1.0], [4.0]])).round(3).tolist()
    [0.375, 0.125]
    """

    weighs_states_apart = True

    def __init__(
        self,
        kernel: str | Callable[[Floats], Floats] = "gaussian",
        *,
        bandwidth: float | Literal["loo", "scott", "silverman"] = "loo",
        whiten: bool = False,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.whiten = whiten

    def check(self, rows: Training) -> None:
        if not callable(self.kernel):
            check_choice("kernel, if not a function,", self.kernel, SHAPES)
        if not isinstance(self.bandwidth, numbers.Real):
            check_choice("bandwidth, if not a number,", self.bandwidth, ("loo", "scott", "silverman"))
        elif not 0 < float(self.bandwidth) < np.inf:
            raise ValueError(f"bandwidth must be above zero; got {self.bandwidth}. Or let bandwidth='loo' choose it.")
        if self.whiten and (
            not isinstance(self.bandwidth, str) or callable(self.kernel) or not SHAPES[self.kernel].radial
        ):
            raise ValueError("whiten=True needs the 'gaussian' or 'epanechnikov' kernel, and a bandwidth rule.")

    def check_takes_weights(self) -> None:
        return

    def fit_numeric(self, rows: Training) -> Density:
        means, shrunk = shrunk_normals(rows)
        filled, kept = completed(rows, (means, shrunk))
        kernel, width = UserShape(self.kernel) if callable(self.kernel) else SHAPES[self.kernel], filled.x.shape[1]
        centers = tuple(filled.x[chosen] for chosen in rows_by_code(filled.state))
        units = tuple(rows.units[kept][chosen] for chosen in rows_by_code(filled.state))
        if not filled.design.are_counts:
            filled = redesigned(filled, weights=filled.effective_weight)
        weights = tuple(filled.row_weight[chosen] for chosen in rows_by_code(filled.state))
        if isinstance(self.bandwidth, str):
            shapes = np.array([self._shape(*state) for state in zip(centers, weights, shrunk, strict=True)])
            effective = filled.counts * ((width + 2) / 4 if self.bandwidth == "silverman" else 1)
            bandwidth = shapes * (effective ** (-1 / (width + 4)) / kernel.spread(width))[:, None, None] ** 2
        else:
            bandwidth = np.tile(float(self.bandwidth) ** 2 * np.eye(width), (len(centers), 1, 1))
        draws = affordable_draws(len(filled.x))
        density = KernelEstimate(kernel, centers, units, bandwidth, rows.column_seed, draws)
        density = density if rows.weight is None else replace(density, weights=weights)
        return _tuned(density, rows) if self.bandwidth == "loo" else density

    def _shape(self, centers: Table, weight: Vector, shrunk: Table) -> Floats:
        """The rules use the state's sample covariance, as they are defined, unless it is singular."""
        shapes = [shrunk]
        if self.bandwidth != "loo" and (size := weight.sum()) > 1 + 1e-9:
            spread = np.cov((centers - centers[0]).T, aweights=weight, ddof=0)
            shapes.insert(0, np.atleast_2d(spread) * size / (size - 1))
        shapes = shapes if self.whiten else [np.diag(np.diag(shape)) for shape in shapes]
        units = np.outer(*[np.sqrt(np.diag(shrunk))] * 2)
        return shapes[0] if np.linalg.eigvalsh(shapes[0] / units)[0] > 1e-10 else shapes[-1]


@dataclass(frozen=True, eq=False)
class KernelEstimate(ClosedForm, Samples, LeavesOut, HasParameters):
    """One kernel on each training row. Its draws are the Bayesian bootstrap: Dirichlet weights on the kernels."""

    kernel: KernelShape
    centers: tuple[Table, ...]
    units: tuple[Codes, ...]
    """For each state, the row or group that each center came from."""
    bandwidth: Floats
    """The squared bandwidth, by (state, feature, feature)."""
    seed: int
    draw_count: int
    weights: tuple[Vector, ...] | None = None
    """For each state, those of its kernels."""
    are_blends: bool = False
    """Whether each center is a blend of near rows of one unit, and no row itself."""

    title = "a kernel density"
    block_rows = 192

    @property
    def holds_rows(self) -> bool:
        return not self.are_blends

    def with_blends(self, cases: Iterable[Codes]) -> Self:
        """`cases` has, for each state, the case that each center came from."""

        def mixed(centers: Table, units: Codes, case: Codes) -> Table:
            keys = row_keys(centers)
            order = np.argsort(keys, kind="stable")
            points = (centers / np.where(np.ptp(centers, axis=0) > 0, centers.std(axis=0), 1))[order]
            recipe = blends(points, units[order], case[order], len(order), keys[order])
            return blended(centers[order], *recipe)[np.argsort(order)]

        return replace(self, centers=tuple(map(mixed, self.centers, self.units, cases)), are_blends=True)

    @property
    def method(self) -> str:
        return "exact (kernel density; draws by the Bayesian bootstrap)"

    @cached_property
    def _whole(self) -> list[tuple[Floats, Floats, Table, float]]:
        return [self._whitening(state, np.arange(self.bandwidth.shape[1])) for state in range(len(self.centers))]

    def _whitening(self, state: int, columns: Codes) -> tuple[Floats, Floats, Table, float]:
        """Over some columns: the origin, the map to bandwidths, the centers so measured, and the log volume."""
        centers = self.centers[state][:, columns]
        shape = Ellipsoids.normal(centers.mean(axis=0)[None], self.bandwidth[state][np.ix_(columns, columns)][None])
        return shape.center, shape.whitener[0].T, (centers - shape.center) @ shape.whitener[0].T, shape.log_det[0] / 2

    def _blocks(self, x: Table) -> Iterator[tuple[Codes, int, Table, Table, float]]:
        """Some rows, a state, those rows and the state's centers in bandwidths, and the log volume."""
        for rows, columns in by_pattern(x):
            for state in range(len(self.centers)):
                whole = len(columns) == x.shape[1]
                origin, whitener, centers, log_volume = self._whole[state] if whole else self._whitening(state, columns)
                for block in row_blocks(len(rows), _PAIRS_A_BLOCK // len(centers)):
                    yield rows[block], state, (x[rows[block]][:, columns] - origin) @ whitener, centers, log_volume

    def log_likelihood(self, x: Table) -> Table:
        return self.without(x, None)

    def without(self, x: Table, units: Codes | None) -> Table:
        """The log likelihood of each row without the kernels of its own unit."""
        table = np.zeros((len(x), len(self.centers)))
        for rows, state, z, centers, log_volume in self._blocks(x):
            excluded = None if units is None else units[rows, None] == self.units[state]
            count: Vector | float
            if self.weights is None:
                count = len(centers) - (0 if excluded is None else excluded.sum(axis=1))
                total = self.kernel.log_sum(z, centers, x.shape[1], excluded)
            else:
                weight = self.weights[state]
                count = weight.sum() if excluded is None else ~excluded @ weight
                total = self.kernel.log_sum(z, centers, x.shape[1], excluded, log(weight))
            table[rows, state] = total - np.log(np.where(count > 0, count, 1)) - log_volume
        return table

    def in_holes(self, x: Table) -> Mask:
        """Which ordinary rows have no density in some state, only because they fall between bounded kernels.

        A value counts as ordinary within one range of the training values.
        """
        centers = np.vstack(self.centers)
        low, high = centers.min(axis=0), centers.max(axis=0)
        far = (x < 2 * low - high) | (x > 2 * high - low)
        return np.asarray(np.isneginf(self.log_likelihood(x)).any(axis=1) & ~far.any(axis=1))

    def left_out(self, rows: Training) -> LeftOut:
        units, shape = rows.units, (len(rows.x), len(self.centers))
        return LeftOut(fill_rows(lambda block: self.without(rows.x[block], units[block]), shape, self.block_rows))

    @cached_property
    def _weights(self) -> list[Table]:
        """For each state, by (draw, center). The rows of a group share one weight."""
        rng, weights = np.random.default_rng(self.seed), []
        for state, units in enumerate(self.units):
            unit = np.unique(units, return_inverse=True)[1]
            drawn = rng.standard_exponential((self.draw_count, unit.max() + 1))[:, unit]
            if self.weights is not None:
                drawn *= self.weights[state]
            weights.append(drawn / drawn.sum(axis=1, keepdims=True))
        return weights

    def draw_log_likelihood(self, x: Table) -> Floats:
        table = np.zeros((self.draw_count, len(x), len(self.centers)))
        for rows, state, z, centers, log_volume in self._blocks(x):
            values = self.kernel.log_values(z, centers, x.shape[1])
            top = np.nan_to_num(values.max(axis=1), neginf=0)
            table[:, rows, state] = log(self._weights[state] @ np.exp(values.T - top)) + top - log_volume
        return table

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        shares = None if self.weights is None else self.weights[state] / self.weights[state].sum()
        centers = rng.choice(self.centers[state], n, p=shares if draw is None else self._weights[state][draw])
        return centers + self.kernel.sample(n, centers.shape[1], rng) @ np.linalg.cholesky(self.bandwidth[state]).T

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        """The bootstrap draws of each state's mean, with the bandwidths as a coordinate."""
        dims = ("state", f"{scope}feature")
        means = np.stack(
            [weights @ centers for weights, centers in zip(self._weights, self.centers, strict=True)], axis=1
        )
        bandwidth = np.sqrt(np.diagonal(self.bandwidth, axis1=1, axis2=2))
        coords = {dims[1]: label_array(rows.features), f"{scope}bandwidth": (dims, bandwidth)}
        return xr.Dataset({f"{scope}mu": as_chains(dims, means)}, coords)


def _tuned(density: KernelEstimate, rows: Training) -> KernelEstimate:
    chosen = sample_positions(rows, _TUNING_ROWS)
    x, state, units = rows.x[chosen], rows.state[chosen], rows.units[chosen]

    def scaled(multiplier: float) -> KernelEstimate:
        return replace(density, bandwidth=density.bandwidth * multiplier**2)

    def true_state_scores(multiplier: float) -> Floats:
        candidate, scores = scaled(multiplier), np.empty(len(x))
        for code in np.unique(state):
            alone = replace(
                candidate,
                centers=candidate.centers[code : code + 1],
                units=candidate.units[code : code + 1],
                bandwidth=candidate.bandwidth[code : code + 1],
                weights=candidate.weights and candidate.weights[code : code + 1],
            )
            scores[state == code] = alone.without(x[state == code], units[state == code])[:, 0]
        return scores

    # A lone row, or an outlier beyond a bounded kernel, has no say.
    reachable = np.isfinite(true_state_scores(_MULTIPLIERS[-1]))
    weight = rows.row_weight[chosen][reachable]
    return scaled(
        peak(_MULTIPLIERS, lambda multiplier: float((weight * true_state_scores(multiplier)[reachable]).sum()))
        if reachable.any()
        else 1.0
    )
