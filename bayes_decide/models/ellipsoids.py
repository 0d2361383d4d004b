"""Multivariate normal and Student-t densities, with missing features integrated out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaln, gammaln

from bayes_decide.core.blocks import LARGE_BLOCK, row_blocks
from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.models.numerics import distinct_rows

_BLOCK_CELLS = 1 << 17
_WIDEST_COMPILED = 64
"""Beyond this many features a matrix product is the faster."""
_COMMON_PATTERN = 64
"""This many rows with the same gaps are worth a regression of their own."""
_NEAR = 1e6
"""Squared distances between centers up to this lose no digits that matter when they are expanded."""
_MANY_CELLS = 400_000
_INDEPENDENT_CELLS = 1 << 16


def log_density(distance: Floats, log_det: Floats, dimensions: Floats | int, dof: Floats | None) -> Floats:
    """The log density at a squared Mahalanobis distance: Student-t, or normal if `dof` is None."""
    if dof is None:
        return np.asarray(-0.5 * (distance + (log_det + dimensions * np.log(2 * np.pi))))
    density: Floats = distance / dof
    np.log1p(density, out=density)
    density *= -0.5 * (dof + dimensions)
    return density + (log_gamma_ratio(dof / 2, dimensions / 2) - 0.5 * (dimensions * np.log(dof * np.pi) + log_det))


def log_gamma_ratio(start: Floats, step: Floats | float) -> Floats:
    """log Γ(start + step) - log Γ(start), without the cancellation that a large start brings."""
    positive = np.where(np.greater(step, 0), step, 1.0)
    return np.where(np.greater(step, 0), gammaln(positive) - betaln(start, positive), 0.0)


@dataclass(frozen=True, eq=False)
class Ellipsoids:
    """Several densities at once. Member m has the scale matrix `factor[m] * scale[m]`."""

    center: Table
    scale: Floats
    """By (member, feature, feature), with one member if all share it."""
    factor: Vector
    dof: Vector | None = None

    @classmethod
    def normal(cls, center: Table, covariance: Floats) -> "Ellipsoids":
        return cls(center, covariance, np.ones(len(center)))

    @cached_property
    def spread(self) -> Table:
        return np.sqrt(np.diagonal(self.scale, axis1=1, axis2=2))

    @cached_property
    def root(self) -> Floats:
        """The Cholesky factor of the correlation matrix, which is well scaled whatever the columns' units."""
        root: Floats = np.linalg.cholesky(self.scale / self.spread[:, :, None] / self.spread[:, None, :])
        return root

    @cached_property
    def whitener(self) -> Floats:
        return np.linalg.inv(self.root) / self.spread[:, None, :]

    @cached_property
    def precision(self) -> Floats:
        return self.whitener.mT @ self.whitener

    @cached_property
    def log_det(self) -> Vector:
        log_det: Vector = 2 * np.log(np.diagonal(self.root, axis1=1, axis2=2) * self.spread).sum(axis=1)
        return log_det

    @cached_property
    def _condition(self) -> float:
        return float(np.linalg.cond(self.root).max())

    @cached_property
    def _offsets(self) -> Table:
        """Each center, whitened, as seen from the first."""
        return np.asarray((self.whitener @ (self.center - self.center[0])[..., None])[..., 0])

    @cached_property
    def _whitens_once(self) -> bool:
        """Whether all the distances can be had from those to the first center."""
        return bool(len(self.scale) == 1 and (self._offsets**2).sum(axis=1).max() < _NEAR)

    @cached_property
    def _for_kernel(self) -> tuple[Floats, ...]:
        """What the compiled `distances` takes after the rows."""
        offsets = self._offsets[1:] if self._whitens_once else np.zeros((0, self.center.shape[1]))
        slopes, constants = -2 * self.whitener[0].T @ offsets.T, (offsets**2).sum(axis=1)
        return tuple(map(np.ascontiguousarray, (self.center, self.whitener, slopes, constants)))

    def log_density(self, x: Table) -> Table:
        """By (obs, member)."""
        seen = ~np.isnan(x[0]) if len(x) > x.shape[1] else np.ones(1, dtype=bool)
        if seen.any() and not seen.all() and (np.isnan(x) != seen).all():  # one pattern of gaps: one smaller density
            return Ellipsoids(self.center[:, seen], self.scale[:, seen][:, :, seen], self.factor, self.dof).log_density(
                x[:, seen]
            )
        dof = None if self.dof is None else self.dof[:, None]
        factor, width = self.factor[:, None], x.shape[1]
        if width > _WIDEST_COMPILED and len(gaps := np.flatnonzero(np.isnan(x).any(axis=1))) == len(x):
            table = np.empty((len(factor), len(x)))
        else:
            distance = self.distance(x)
            gaps, table = np.flatnonzero(np.isnan(distance[0])), self._at_distance(distance)
        if len(gaps):
            distance, log_det, measured = self._partial_distance(
                x[gaps], compiled=len(x) >= LARGE_BLOCK or x.size >= _MANY_CELLS
            )
            counts = np.arange(width + 1.0)  # the constant depends on the row only through its count
            constant = log_density(np.zeros((len(factor), width + 1)), counts * np.log(factor), counts, dof)
            shape = (
                -0.5 * distance / factor if dof is None else -0.5 * (dof + measured) * np.log1p(distance / factor / dof)
            )
            table[:, gaps] = np.where(measured > 0, shape - 0.5 * log_det + constant[:, measured], 0)
        return table.T

    @cached_property
    def _peak(self) -> Vector:
        """Each member's log density at its center."""
        width = self.center.shape[1]
        return log_density(np.zeros(len(self.center)), self.log_det + width * np.log(self.factor), width, self.dof)

    def _at_distance(self, distance: Table) -> Table:
        """The log density at squared distances by (member, obs), which it overwrites."""
        width = self.center.shape[1]
        if self.dof is None:
            distance *= -0.5 / self.factor[:, None]
        else:
            curvature, power = 1 / (self.factor * self.dof), -0.5 * (self.dof + width)
            if distance.shape[1] >= LARGE_BLOCK and width <= _WIDEST_COMPILED:
                from bayes_decide.models.compiled import student_t

                student_t(distance, curvature, power, self._peak)
                return distance
            distance *= curvature[:, None]
            np.log1p(distance, out=distance)
            distance *= power[:, None]
        distance += self._peak[:, None]
        return distance

    def distance(self, x: Table) -> Table:
        """Squared Mahalanobis distances under `scale`, by (member, obs)."""
        (members, width), shared = self.center.shape, self._whitens_once
        if len(x) >= LARGE_BLOCK and width <= _WIDEST_COMPILED and (shared or len(self.scale) == members):
            from bayes_decide.models.compiled import distances

            return distances(np.ascontiguousarray(x), *self._for_kernel)
        if shared:
            white = self.whitener[0] @ (x - self.center[0]).T
            distance: Table = (-2 * self._offsets) @ white
            distance += np.einsum("pn,pn->n", white, white)
            distance += (self._offsets**2).sum(axis=1)[:, None]
            return np.maximum(distance, 0, out=distance)
        distance = np.empty((members, len(x)))
        whitener, columns = np.broadcast_to(self.whitener, (members, width, width)), np.ascontiguousarray(x.T)
        for block in row_blocks(members, _BLOCK_CELLS // 2 // max(x.size, 1)):
            white = whitener[block] @ (columns - self.center[block, :, None])
            np.einsum("mpn,mpn->mn", white, white, out=distance[block])
        return distance

    def _partial_distance(self, x: Table, compiled: bool) -> tuple[Table, Table, Codes]:
        """Over each row's measured features: distances and log determinants by (member, obs), and their number."""
        if compiled and self._condition < 1e3:  # this route subtracts, and so needs digits to spare
            from bayes_decide.models.compiled import partial_distances

            distance, log_det, measured = partial_distances(np.ascontiguousarray(x), self.center, self.precision)
            return distance, log_det + self.log_det[:, None], measured
        distance, log_det = np.empty((2, len(self.center), len(x)))
        for rows, _, deviation, block in self._completions(x):
            distance[:, rows] = ((deviation @ self.whitener.mT) ** 2).sum(axis=-1)
            log_det[:, rows] = self.log_det[:, None] + np.linalg.slogdet(block)[1]
        return distance, log_det, np.count_nonzero(~np.isnan(x), axis=1)

    def completed(self, x: Table, weight: Vector) -> tuple[Table, Table]:
        """For one normal: the rows with gaps at their conditional means, and the weighted sum of what varies there."""
        filled, extra = x.copy(), np.zeros(self.scale.shape[1:])
        gaps = np.flatnonzero(np.isnan(x).any(axis=1))
        for rows, missing, deviation, block in self._completions(x[gaps]):
            filled[gaps[rows, None], missing] = np.take_along_axis(deviation[0] + self.center, missing, axis=1)
            covariance = weight[gaps[rows], None, None] * np.linalg.inv(block[0])
            np.add.at(
                extra.reshape(-1), (missing[:, :, None] * len(extra) + missing[:, None, :]).ravel(), covariance.ravel()
            )
        return filled, extra * self.factor[0]

    def conditional_means(self, x: Table) -> Table:
        """For one normal: the rows with their gaps at their conditional means."""
        filled, precision = x.copy(), self.precision[0]
        patterns, pattern = distinct_rows(np.isnan(x))
        is_common = np.bincount(pattern) >= _COMMON_PATTERN
        for place in np.flatnonzero(is_common):
            alike, gaps = pattern == place, patterns[place]
            slopes = np.linalg.solve(precision[np.ix_(gaps, gaps)], precision[np.ix_(gaps, ~gaps)])
            filled[np.ix_(alike, gaps)] = self.center[0, gaps] - (x[alike] - self.center)[:, ~gaps] @ slopes.T
        others = np.flatnonzero(~is_common[pattern])
        for rows, _, deviation, _ in self._completions(x[others]):
            filled[others[rows]] = deviation[0] + self.center
        return filled

    def _completions(self, x: Table) -> Iterator[tuple[Codes, Codes, Floats, Floats]]:
        """Rows with the same number of gaps, their gaps' columns, completed deviations, and the gaps' precision.

        A gap at its conditional mean adds nothing to the distance, so each row needs one small solve
        (a Schur complement) whatever its pattern.
        """
        is_missing = np.isnan(x)
        gaps = is_missing.sum(axis=1)
        for count in np.unique(gaps):
            alike = np.flatnonzero(gaps == count)
            for part in row_blocks(len(alike), 8 * _BLOCK_CELLS // (len(self.center) * (x.shape[1] + count**2))):
                rows = alike[part]
                missing = np.nonzero(is_missing[rows])[1].reshape(len(rows), count)
                deviation = np.where(is_missing[rows], 0, x[rows] - self.center[:, None])
                cells = missing[:, :, None] * x.shape[1] + missing[:, None, :]
                block = self.precision.reshape(len(self.scale), -1).take(cells, axis=1)
                pull = np.take_along_axis(deviation @ self.precision, missing[None], axis=2)
                np.put_along_axis(deviation, missing[None], -np.linalg.solve(block, pull[..., None])[..., 0], axis=2)
                yield rows, missing, deviation, block

    def member(self, member: int) -> "Ellipsoids":
        chosen = slice(member, member + 1)
        scale = self.scale if len(self.scale) == 1 else self.scale[chosen]
        return Ellipsoids(
            self.center[chosen], scale, self.factor[chosen], None if self.dof is None else self.dof[chosen]
        )

    def sample(self, member: int, n: int, rng: np.random.Generator) -> Table:
        shape = member % len(self.scale)
        noise = rng.standard_normal((n, self.center.shape[1])) @ self.root[shape].T * self.spread[shape]
        stretch = 1 if self.dof is None else self.dof[member] / rng.chisquare(self.dof[member], (n, 1))
        rows: Table = self.center[member] + noise * np.sqrt(self.factor[member] * stretch)
        return rows


@dataclass(frozen=True, eq=False)
class Independent:
    """Several densities at once, each with a scale for every feature.

    `dof` is None for normals, by (member, feature) for independent Student-t columns, and by (member, 1)
    for one multivariate t, whose columns share a variance.
    """

    center: Table
    scale: Table
    dof: Table | None = None

    @cached_property
    def _independent(self) -> bool:
        return self.dof is None or self.dof.shape == self.center.shape

    @cached_property
    def peak(self) -> Table:
        """Each independent column's log density at its center."""
        return log_density(np.zeros_like(self.center), np.log(self.scale), 1, self.dof)

    def log_density(self, x: Table) -> Table:
        """By (obs, member)."""
        if len(x) >= LARGE_BLOCK and self.dof is not None and self._independent and not np.ptp(self.dof, axis=1).any():
            from bayes_decide.models.compiled import products_less_one

            logs = np.log1p(products_less_one(np.ascontiguousarray(x), self.center, 1 / (self.scale * self.dof)))
            table = (self.peak.sum(axis=1, keepdims=True) - (self.dof[:, :1] + 1) / 2 * logs).T
            if (again := ~np.isfinite(logs).all(axis=0)).any():  # a gap, or a product that overflowed
                table[again] = self._by_columns(x[again])
            return table
        return self._by_columns(x)

    def _by_columns(self, x: Table) -> Table:
        columns = np.ascontiguousarray(x.T)
        missing = np.isnan(columns)
        measured = (~missing).astype(np.float64) if missing.any() else np.ones((len(columns), 1))
        table = np.empty((len(self.center), len(x)))
        for members in row_blocks(len(table), _INDEPENDENT_CELLS // max(x.size, 1)):
            squared = np.square(columns - self.center[members, :, None])
            if missing.any():
                squared[:, missing] = 0
            table[members] = self._log_density(squared, measured, members)
        return table.T

    def _log_density(self, squared: Floats, measured: Table, members: slice) -> Table:
        scale = self.scale[members]
        if self.dof is None:
            return self.peak[members] @ measured - ((0.5 / scale)[:, None] @ squared)[:, 0]
        dof = self.dof[members]
        if not self._independent:
            return log_density(((1 / scale)[:, None] @ squared)[:, 0], np.log(scale) @ measured, measured.sum(0), dof)
        squared /= (scale * dof)[..., None]
        return self.peak[members] @ measured - ((0.5 * (dof + 1))[:, None] @ np.log1p(squared, out=squared))[:, 0]

    def sample(self, member: int, n: int, rng: np.random.Generator) -> Table:
        dof = None if self.dof is None else self.dof[member]
        stretch = 1 if dof is None else dof / rng.chisquare(dof, (n, len(dof)))
        noise = rng.standard_normal((n, self.center.shape[1]))
        rows: Table = self.center[member] + noise * np.sqrt(self.scale[member] * stretch)
        return rows
