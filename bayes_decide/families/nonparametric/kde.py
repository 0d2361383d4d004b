"""The fitted kernel density."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import log
from bayes_decide.core.blocks import fill_rows, row_blocks
from bayes_decide.core.labels import label_array
from bayes_decide.core.types import Codes, Floats, Table
from bayes_decide.data.training import Training
from bayes_decide.families.contract import DrawnOnDemand, LeftOut, as_chains
from bayes_decide.families.nonparametric.completion import by_pattern
from bayes_decide.families.nonparametric.kernel_shapes import Kernel
from bayes_decide.families.numerics.ellipsoids import Ellipsoids

_PAIRS_A_BLOCK = 4_000_000


@dataclass(frozen=True, eq=False)
class Kernels(DrawnOnDemand):
    """One kernel on each training row. Its draws are the Bayesian bootstrap: Dirichlet weights on the kernels."""

    kernel: Kernel
    centers: tuple[Table, ...]
    units: tuple[Codes, ...]
    """For each state, the row or group that each center came from."""
    bandwidth: Floats
    """The squared bandwidth, by (state, feature, feature)."""
    seed: int
    draw_count: int

    title = "a kernel density"
    holds_rows = True
    block_rows = 192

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
                for some in row_blocks(len(rows), _PAIRS_A_BLOCK // len(centers)):
                    yield rows[some], state, (x[rows[some]][:, columns] - origin) @ whitener, centers, log_volume

    def log_likelihood(self, x: Table) -> Table:
        return self.without(x, None)

    def without(self, x: Table, units: Codes | None) -> Table:
        """The log likelihood of each row without the kernels of its own unit."""
        table = np.zeros((len(x), len(self.centers)))
        for rows, state, z, centers, log_volume in self._blocks(x):
            excluded = None if units is None else units[rows, None] == self.units[state]
            count = len(centers) - (0 if excluded is None else excluded.sum(axis=1))
            total = self.kernel.log_sum(z, centers, x.shape[1], excluded)
            table[rows, state] = total - np.log(np.maximum(count, 1)) - log_volume
        return table

    def left_out(self, rows: Training) -> LeftOut:
        units, shape = rows.units, (len(rows.x), len(self.centers))
        return LeftOut(fill_rows(lambda some: self.without(rows.x[some], units[some]), shape, self.block_rows))

    @cached_property
    def _weights(self) -> list[Table]:
        """For each state, by (draw, center). The rows of a group share one weight."""
        rng, weights = np.random.default_rng(self.seed), []
        for units in self.units:
            unit = np.unique(units, return_inverse=True)[1]
            drawn = rng.standard_exponential((self.draw_count, unit.max() + 1))[:, unit]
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
        centers = rng.choice(self.centers[state], n, p=None if draw is None else self._weights[state][draw])
        return centers + self.kernel.sample(n, centers.shape[1], rng) @ np.linalg.cholesky(self.bandwidth[state]).T

    def posterior(self, rows: Training) -> xr.Dataset:
        """The bootstrap draws of each state's mean, with the bandwidths as a coordinate."""
        dims = ("state", rows.name("feature"))
        means = np.stack(
            [weights @ centers for weights, centers in zip(self._weights, self.centers, strict=True)], axis=1
        )
        bandwidth = np.sqrt(np.diagonal(self.bandwidth, axis1=1, axis2=2))
        coords = {dims[1]: label_array(rows.features), rows.name("bandwidth"): (dims, bandwidth)}
        return xr.Dataset({rows.name("mu"): as_chains(dims, means)}, coords)
