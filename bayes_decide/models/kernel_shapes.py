"""Kernels, on rows that are measured in bandwidths."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import gammaln

from bayes_decide.core.bayes import log, log_sum_exp
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Mask, Table, Vector

_NEAR = 1e5
"""Expanding squared distances up to this size into products costs less than 1e-10."""
_TILE = (96, 768)
"""Rows by centers: what stays in the cache between the product and the exponential."""
_UNDERFLOW = 1e-250
_COMPILED_PAIRS = 700_000
"""Of rows and centers, in one call. Such calls come many at a time, and then repay the time to load Numba."""
_WIDEST_COMPILED = 128
"""Beyond this many features a matrix product is the faster."""


class KernelShape(ABC):
    """`width` is the number of columns in the model; the rows may have fewer, if some are integrated out."""

    radial = True

    @abstractmethod
    def log_values(self, z: Table, centers: Table, width: int) -> Table:
        """By (obs, center)."""

    @abstractmethod
    def sample(self, n: int, width: int, rng: np.random.Generator) -> Table: ...

    @abstractmethod
    def spread(self, width: int) -> float:
        """The standard deviation along one column."""

    def log_sum(
        self, z: Table, centers: Table, width: int, excluded: Mask | None, log_weight: Vector | None = None
    ) -> Vector:
        """For each row, the log of the kernels' sum. `excluded` is by (obs, center), and `log_weight` by center."""
        table = self.log_values(z, centers, width)
        if log_weight is not None:
            table += log_weight
        return log_sum_exp(table if excluded is None else np.where(excluded, -np.inf, table))


@dataclass(frozen=True)
class GaussianShape(KernelShape):
    def log_values(self, z: Table, centers: Table, width: int) -> Table:
        return np.asarray(-0.5 * (cdist(z, centers, "sqeuclidean") + z.shape[1] * np.log(2 * np.pi)))

    def log_sum(
        self, z: Table, centers: Table, width: int, excluded: Mask | None, log_weight: Vector | None = None
    ) -> Vector:
        log_weight = np.zeros(len(centers)) if log_weight is None else log_weight
        if len(z) * len(centers) < _COMPILED_PAIRS or z.shape[1] > _WIDEST_COMPILED:
            return self._log_sum_by_products(z, centers, width, excluded, log_weight)
        from bayes_decide.models.compiled import gaussian_log_sums

        return np.asarray(gaussian_log_sums(z, centers, log_weight, excluded) - z.shape[1] / 2 * np.log(2 * np.pi))

    def _log_sum_by_products(
        self, z: Table, centers: Table, width: int, excluded: Mask | None, log_weight: Vector
    ) -> Vector:
        """One matrix product gives every exponent. Rows too far for that are done again, exactly."""
        half_squares = -0.5 * np.einsum("ij,ij->i", centers, centers)
        if -half_squares.min() > _NEAR:
            return super().log_sum(z, centers, width, excluded, log_weight)
        heaviest = np.nan_to_num(log_weight.max(), neginf=0)
        weight = np.exp(log_weight - heaviest)
        right = np.vstack([centers.T, half_squares, np.ones(len(centers))])
        left = np.column_stack([z, np.ones(len(z)), -0.5 * np.einsum("ij,ij->i", z, z)])
        total = np.zeros(len(z))
        for tile in row_blocks(len(centers), _TILE[1]):
            center_terms = np.ascontiguousarray(right[:, tile])
            for rows in row_blocks(len(z), _TILE[0]):
                values = left[rows] @ center_terms
                np.exp(values, out=values)
                if excluded is not None:
                    values[excluded[rows, tile]] = 0
                total[rows] += values @ weight[tile]
        far = ~(total > _UNDERFLOW)
        result = log(total) + heaviest - z.shape[1] / 2 * np.log(2 * np.pi)
        if far.any():
            far_excluded = None if excluded is None else excluded[far]
            result[far] = super().log_sum(z[far], centers, width, far_excluded, log_weight)
        return np.asarray(result)

    def sample(self, n: int, width: int, rng: np.random.Generator) -> Table:
        return rng.standard_normal((n, width))

    def spread(self, width: int) -> float:
        return 1.0


@dataclass(frozen=True)
class Epanechnikov(KernelShape):
    """Proportional to 1 - r² in the unit ball. Each column that is integrated out adds a half to the power."""

    def log_values(self, z: Table, centers: Table, width: int) -> Table:
        half, power = z.shape[1] / 2, 1 + (width - z.shape[1]) / 2
        constant = gammaln(half + power + 1) - gammaln(power + 1) - half * np.log(np.pi)
        return np.asarray(constant + power * log(np.maximum(1 - cdist(z, centers, "sqeuclidean"), 0)))

    def sample(self, n: int, width: int, rng: np.random.Generator) -> Table:
        sphere = rng.standard_normal((n, width + 4))  # a sphere's shadow, four dimensions down, has this law
        return np.asarray(sphere[:, :width] / np.linalg.norm(sphere, axis=1, keepdims=True))

    def spread(self, width: int) -> float:
        return float(1 / np.sqrt(width + 4))


@dataclass(frozen=True)
class Hypercube(KernelShape):
    """Parzen's window: uniform on a cube of side one, its faces included."""

    radial = False

    def log_values(self, z: Table, centers: Table, width: int) -> Table:
        return np.where(cdist(z, centers, "chebyshev") <= 0.5 + 1e-12, 0.0, -np.inf)

    def sample(self, n: int, width: int, rng: np.random.Generator) -> Table:
        return rng.random((n, width)) - 0.5

    def spread(self, width: int) -> float:
        return float(1 / np.sqrt(12))


@dataclass(frozen=True)
class UserShape(KernelShape):
    """The user's function of one column, normalized by quadrature and multiplied over the columns."""

    function: Callable[[Table], Table]

    radial = False

    @cached_property
    def _table(self) -> tuple[Vector, Vector]:
        """Edges of fine cells over the line, and the kernel's mass in each."""
        edges = np.sinh(np.linspace(-16, 16, 1_000_001))
        with np.errstate(all="ignore"):
            mass = np.asarray(self.function((edges[1:] + edges[:-1]) / 2), dtype=np.float64) * np.diff(edges)
        if (
            not (mass.min() >= 0 and 0 < mass.sum() < np.inf)
            or mass[:10_000].sum() + mass[-10_000:].sum() > 1e-4 * mass.sum()
        ):
            raise ValueError(
                "kernel= must map an array of distances to densities: not negative, with a finite integral."
            )
        return edges, mass

    def log_values(self, z: Table, centers: Table, width: int) -> Table:
        total = float(self._table[1].sum())
        total = 1.0 if abs(total - 1) < 1e-4 else total  # a normalized kernel is exact, and the quadrature is not
        with np.errstate(over="ignore", under="ignore"):
            columns = (
                log(self.function(row_values[:, None] - center_values) / total)
                for row_values, center_values in zip(z.T, centers.T, strict=True)
            )
            return sum(columns, np.zeros((len(z), len(centers))))

    def _quantile(self, levels: Table) -> Table:
        edges, mass = self._table
        return np.asarray(np.interp(levels, np.append(0, mass.cumsum() / mass.sum()), edges))

    def sample(self, n: int, width: int, rng: np.random.Generator) -> Table:
        return self._quantile(rng.random((n, width)))

    def spread(self, width: int) -> float:
        """Half the central 68% range, which exists even where a variance does not."""
        return float(np.diff(self._quantile(np.array([0.158655, 0.841345])))[0] / 2)


SHAPES = {"gaussian": GaussianShape(), "parzen": Hypercube(), "epanechnikov": Epanechnikov()}
