"""Nearest neighbors, as a density and as a classifier, with ties shared fairly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr
from scipy.special import gammaln, softmax

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.blocks import row_blocks, thread_count
from bayes_decide.core.labels import alignment, as_labels
from bayes_decide.core.notices import NotSupportedError, check_count
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.abilities import HasParameters, HasSupport, LeavesOut, LeftOut, Samples
from bayes_decide.models.contract import Density
from bayes_decide.models.gaussian.family import completed
from bayes_decide.models.numerics import by_pattern, sample_positions
from bayes_decide.models.product import NumericFamily
from bayes_decide.tables.training import Training

if TYPE_CHECKING:
    from scipy.spatial import KDTree
    from sklearn import neighbors

_TREE_UP_TO = 6
"""Columns; beyond this a blocked matrix product beats a KD-tree."""
_TIED = 1e-6
_BLOCK_CELLS = 8_000_000
type Limits = Sequence[float] | Vector
"""The (low, high) of one column."""

_CANDIDATES = (1, 3, 5, 7, 9, 11, 15, 21, 25, 31, 41, 51, 71, 101, 151, 201)
_TUNING_ROWS = 2000
_QUADRATURE_POINTS = 1 << 16
_MOST_NORMALIZED = 4


@dataclass(frozen=True, eq=False)
class NeighborSearch:
    points: Table
    state: Codes
    states: int
    units: Codes

    @cached_property
    def _index(self) -> "KDTree | neighbors.NearestNeighbors":
        if self.points.shape[1] <= _TREE_UP_TO:
            from scipy.spatial import KDTree

            return KDTree(self.points, balanced_tree=False)
        from sklearn import neighbors

        return neighbors.NearestNeighbors(algorithm="brute").fit(self.points)

    def _nearest(self, z: Table, count: int) -> tuple[Table, Codes]:
        if self.points.shape[1] <= _TREE_UP_TO:
            distance, place = self._index.query(z, count, workers=thread_count() if len(z) > 256 else 1)
            return distance.reshape(len(z), count), place.reshape(len(z), count)
        place = self._index.kneighbors(z, count, return_distance=False)
        offset = self.points[place] - z[:, None]  # the product's own distances lose digits near zero
        return np.sqrt(np.einsum("nkp,nkp->nk", offset, offset)), place

    def votes(self, z: Table, neighbor_counts: Sequence[int], units: Codes | None = None) -> tuple[Floats, Table]:
        """For each K: the votes by (K, obs, state), and the radius by (K, obs). Rows of one's own unit do not vote."""
        votes, radius = np.empty((len(neighbor_counts), len(z), self.states)), np.empty((len(neighbor_counts), len(z)))
        count = max(neighbor_counts) + 1 + (0 if units is None else int(np.bincount(self.units).max()))
        pending = np.arange(len(z))
        while len(pending):
            count, unsettled = min(count, len(self.points)), []
            for block in row_blocks(len(pending), _BLOCK_CELLS // (count * z.shape[1])):
                rows = pending[block]
                *found, tied_beyond = self._count(
                    z[rows], neighbor_counts, count, None if units is None else units[rows]
                )
                votes[:, rows], radius[:, rows] = found
                unsettled.append(rows[tied_beyond & (count < len(self.points))])
            pending, count = np.concatenate(unsettled), 4 * count
        return votes, radius

    def _count(
        self, z: Table, neighbor_counts: Sequence[int], count: int, units: Codes | None
    ) -> tuple[Floats, Table, Mask]:
        distance, place = self._nearest(z, count)
        farthest = distance.max(axis=1)
        if units is not None:
            distance[self.units[place] == units[:, None]] = np.inf
        last = np.minimum(np.array(neighbor_counts)[:, None], np.isfinite(distance).sum(axis=1)) - 1
        radius = np.take_along_axis(np.sort(distance, axis=1).T, last, axis=0)
        cell, votes = (np.arange(len(z))[:, None] * self.states + self.state[place]).ravel(), []
        for edge, wanted in zip(radius[..., None], last[..., None] + 1, strict=True):
            inside = distance < edge * (1 - _TIED)
            tied = (distance <= edge * (1 + _TIED)) & ~inside
            share = inside + tied * (wanted - inside.sum(axis=1, keepdims=True)) / tied.sum(axis=1, keepdims=True)
            votes.append(np.bincount(cell, share.ravel(), len(z) * self.states).reshape(len(z), -1))
        return np.array(votes), radius, farthest <= radius.max(axis=0) * (1 + _TIED)


class NearestNeighbors(NumericFamily):
    """Each state's share of the K nearest rows, smoothed by one row so that none is zero.

    Parameters
    ----------
    k : "loo" or int, default "loo"
        The number of neighbors, at least 2 if there is a `domain`. "loo" picks the number of least leave-one-out
        log loss, or with no states the square root of the number of rows.
    scale : bool, default True
        Measure each column in standard deviations. False is plain Euclidean distance.
    domain : (float, float) or mapping, optional
        A finite (low, high) around all the training values, or a mapping from every column to one. Each state's
        density is then normalized over that box, by quadrature in up to four columns, and is zero outside it.

    Notes
    -----
    If a state has v of the K nearest rows and the share s of all N rows, P(state | x) = (v + s) / (K + 1) when the
    class prior is those shares. Rows that tie for the last place share it. A row with gaps finds its neighbors on
    its measured columns.

    The density is K / (N V), where V is the volume of the ball that reaches the Kth neighbor. Without a `domain`
    it is improper: it does not integrate to one, and cannot be sampled or compared.

    References
    ----------
    Duda, R. O., Hart, P. E. and Stork, D. G. (2001). Pattern Classification, 2nd edition, chapter 4. Wiley.

    Examples
    --------
    Two of the three rows nearest to 3.4 are "a", which gives it (2 + 0.5) / (3 + 1):

    >>> X, y = [[1.0], [2.0], [3.0], [5.0], [6.0], [7.0]], ["a", "a", "a", "b", "b", "b"]
    >>> bd.BayesClassifier(bd.NearestNeighbors(3)).fit(X, y).predict_proba([[3.4]]).round(3).tolist()
    [[0.625, 0.375]]
    """

    def __init__(
        self,
        k: int | Literal["loo"] = "loo",
        *,
        scale: bool = True,
        domain: Limits | Mapping[Any, Limits] | None = None,
    ) -> None:
        self.k = k
        self.scale = scale
        self.domain = domain

    @property
    def tunes_on_rows(self) -> bool:
        return self.k == "loo"

    def check(self, rows: Training) -> None:
        if self.k != "loo":
            check_count("k, if not 'loo',", self.k, least=1 if self.domain is None else 2)

    def fit_numeric(self, rows: Training) -> Density:
        filled, kept = completed(rows)
        if isinstance(self.k, int | np.integer) and self.k > len(kept):
            raise ValueError(f"k={self.k} is more than the {len(kept)} training rows. Lower it, or use k='loo'.")
        origin, unit = filled.x.mean(axis=0), np.nanstd(rows.x, axis=0) if self.scale else np.ones(filled.x.shape[1])
        search = NeighborSearch((filled.x - origin) / unit, filled.state, len(rows.states), rows.units[kept])
        density = NeighborDensity(search, origin, unit, 1, self._box(rows))
        return replace(density, k=self._choose(density, rows) if self.k == "loo" else int(self.k))

    def _choose(self, density: "NeighborDensity", rows: Training) -> int:
        available = len(density.search.points) - int(np.bincount(density.search.units).max())
        if len(rows.states) == 1 or available < 3:
            return min(max(2, round(np.sqrt(len(density.search.points)))), len(density.search.points))
        neighbor_counts = [k for k in _CANDIDATES if k <= available and (k > 1 or self.domain is None)]
        chosen, scores = sample_positions(rows, _TUNING_ROWS), np.zeros(len(neighbor_counts))
        for pattern_rows, columns in by_pattern(rows.x[chosen]):
            votes, _ = density.votes(
                rows.x[chosen[pattern_rows]], columns, neighbor_counts, rows.units[chosen[pattern_rows]]
            )
            scores += np.log(
                density.smoothed(votes)[:, np.arange(len(pattern_rows)), rows.state[chosen[pattern_rows]]]
            ).sum(axis=1)
        return neighbor_counts[int(scores.round(6).argmax())]

    def _box(self, rows: Training) -> Table | None:
        if self.domain is None:
            return None
        given = self.domain if isinstance(self.domain, Mapping) else dict.fromkeys(rows.features, self.domain)
        alignment(as_labels(given, "column"), rows.features, "domain=", noun="column")
        if len(rows.features) > _MOST_NORMALIZED:
            raise ValueError(f"domain= is normalized in up to {_MOST_NORMALIZED} columns. Use bd.KernelDensity().")
        for name, column in zip(rows.features, rows.x.T, strict=True):
            if (
                np.shape(given[name]) != (2,)
                or not -np.inf < given[name][0] <= np.nanmin(column) <= np.nanmax(column) <= given[name][1] < np.inf
            ):
                raise ValueError(f"The domain of column {name!r} must be a finite (low, high) around all its values.")
        return np.array([given[name] for name in rows.features], dtype=np.float64).T


@dataclass(frozen=True, eq=False)
class NeighborDensity(Density, Samples, LeavesOut, HasParameters, HasSupport):
    search: NeighborSearch
    origin: Vector
    unit: Vector
    k: int
    box: Table | None
    """The lower and the upper limits of the domain."""
    _quadratures: dict[bytes, tuple[Table, Table]] = field(default_factory=dict, init=False, repr=False)

    title = "a nearest-neighbor model"
    block_rows = 1 << 20  # the search has its own threads

    @property
    def method(self) -> str:
        return f"point estimate ({self.k} neighbors)"

    @property
    def _shares(self) -> Vector:
        return np.bincount(self.search.state, minlength=self.search.states) / len(self.search.state)

    def votes(self, x: Table, columns: Codes, neighbor_counts: list[int], units: Codes | None) -> tuple[Floats, Table]:
        search = (
            self.search
            if len(columns) == len(self.unit)
            else replace(self.search, points=self.search.points[:, columns])
        )
        return search.votes(((x - self.origin) / self.unit)[:, columns], neighbor_counts, units)

    def smoothed(self, votes: Floats) -> Floats:
        """P(state | x), with one more row that is shared as the states are."""
        return np.asarray((votes + self._shares) / (votes.sum(axis=-1, keepdims=True) + 1))

    def _unnormalized(self, x: Table, columns: Codes, units: Codes | None) -> Table:
        (votes,), (radius,) = self.votes(x, columns, [self.k], units)
        half = len(columns) / 2
        # K rows at one point would make the density infinite, and every state's alike.
        radius = np.maximum(radius, 1e-9 * self.search.points.std() if not radius.all() else 0)
        log_volume = half * np.log(np.pi * radius**2) - gammaln(half + 1) + np.log(self.unit[columns]).sum()
        others = len(self.search.points) - (
            0 if units is None else np.bincount(self.search.units, minlength=units.max() + 1)[units]
        )
        return np.asarray(
            np.log(self.smoothed(votes) / self._shares) + (np.log(votes.sum(axis=1) / others) - log_volume)[:, None]
        )

    def _log_likelihood(self, x: Table, units: Codes | None) -> Table:
        table = np.zeros((len(x), self.search.states))
        for rows, columns in by_pattern(x):
            table[rows] = self._unnormalized(x[rows], columns, None if units is None else units[rows])
            if self.box is not None:
                log_densities = self._quadrature(columns)[1]
                table[rows] -= log_sum_exp(log_densities, axis=0) + np.log(
                    np.ptp(self.box, axis=0)[columns].prod() / len(log_densities)
                )
        if self.box is not None:
            table[((x < self.box[0]) | (x > self.box[1])).any(axis=1)] = -np.inf
        return table

    def _quadrature(self, columns: Codes) -> tuple[Table, Table]:
        """Evenly spread points in the domain, and the unnormalized log densities there."""
        from scipy.stats import qmc

        assert self.box is not None
        if columns.tobytes() not in self._quadratures:
            points = np.zeros((_QUADRATURE_POINTS, len(self.unit)))
            points[:, columns] = qmc.scale(qmc.Sobol(len(columns), rng=0).random(len(points)), *self.box[:, columns])
            self._quadratures[columns.tobytes()] = points, self._unnormalized(points, columns, None)
        return self._quadratures[columns.tobytes()]

    def log_likelihood(self, x: Table) -> Table:
        return self._log_likelihood(x, None)

    def left_out(self, rows: Training) -> LeftOut:
        return LeftOut(self._log_likelihood(rows.x, rows.units))

    def check_proper(self) -> None:
        if self.box is None:
            raise NotSupportedError(
                "The nearest-neighbor density is improper, so it cannot be sampled or compared as a density. "
                "Give it a domain=, or use model='kde'."
            )

    def limits(self) -> Table | None:
        return self.box

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        """Quadrature points, chosen by their density and spread over the space between them."""
        self.check_proper()
        assert self.box is not None
        points, log_densities = self._quadrature(np.arange(len(self.unit)))
        spacing = np.ptp(self.box, axis=0) / len(points) ** (1 / len(self.unit))
        drawn = rng.choice(points, n, p=softmax(log_densities[:, state])) + spacing * (
            rng.random((n, len(spacing))) - 0.5
        )
        return np.asarray(drawn.clip(*self.box))

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        return xr.Dataset({f"{scope}k": (("chain", "draw"), [[self.k]])})
