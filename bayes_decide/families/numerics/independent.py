"""Gaussian and Student-t densities with no correlations, whose cost is linear in the features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_decide.core.blocks import LARGE_BLOCK, row_blocks
from bayes_decide.core.types import Floats, Table
from bayes_decide.families.numerics.ellipsoids import log_density

_BLOCK_CELLS = 1 << 16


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
            from bayes_decide.families.numerics.compiled import products_less_one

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
        for members in row_blocks(len(table), _BLOCK_CELLS // max(x.size, 1)):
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
