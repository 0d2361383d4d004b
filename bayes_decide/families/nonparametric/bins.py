"""The bins of one column."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bayes_decide.core.types import Codes, Label, Vector

_ON_EDGE = 1e-6
"""A value this near an edge, in bin widths, is on it: a change of units must not move it across."""


@dataclass(frozen=True, eq=False)
class Bins:
    """Bins that hold their lower edge, the last its upper edge too, and a tail on each side.

    At a distance d into a tail the density is w / (w + d)², where w is the mean width of a bin.
    """

    edges: Vector

    @classmethod
    def given(cls, edges: ArrayLike, feature: Label) -> Self:
        values = np.asarray(edges, dtype=np.float64)
        if values.ndim != 1 or len(values) < 2 or not np.isfinite(values).all() or not (np.diff(values) > 0).all():
            raise ValueError(f"The bins of column {feature!r} must be two or more finite edges, in rising order.")
        return cls(values)

    @classmethod
    def over(cls, column: Vector, count: int, spacing: str) -> Self:
        values, times = np.unique(column[~np.isnan(column)], return_counts=True)
        if len(values) < 2:
            return cls(np.sum(values) + np.array([-0.5, 0.5]))
        # The outer edges lie half a mean gap beyond the extremes, so no training row is on the brink of a tail.
        low, high = values[[0, -1]] + np.array([-0.5, 0.5]) * np.ptp(values) / (len(values) - 1)
        if spacing == "width":
            return cls(np.linspace(low, high, count + 1))
        # Inner edges fall between distinct values, so ties stay together and no bin is empty or of no width.
        after = np.searchsorted(times.cumsum() * count, times.sum() * np.arange(1, count))
        after = np.unique(after.clip(max=len(values) - 2))
        return cls(np.concatenate([[low], (values[after] + values[after + 1]) / 2, [high]]))

    @property
    def size(self) -> int:
        return len(self.edges) + 1

    @property
    def pseudo_rows(self) -> Vector:
        return np.pad(np.ones(self.size - 2), 1, constant_values=0.5)

    @property
    def _tail(self) -> float:
        return float(np.diff(self.edges).mean())

    def place(self, values: Vector) -> Codes:
        widths = np.diff(self.edges)
        return np.searchsorted(self.edges + _ON_EDGE * np.append(-widths, widths[-1]), values, side="right")

    def log_density_within(self, values: Vector) -> Vector:
        """Given the bin; 0 for NaN."""
        beyond = np.maximum(np.maximum(self.edges[0] - values, values - self.edges[-1]), 0)
        place, widths = self.place(values), np.pad(np.diff(self.edges), 1, constant_values=self._tail)
        return np.where(np.isnan(values), 0, -np.log(widths[place]) - 2 * np.log1p(beyond / self._tail))

    def sample(self, place: Codes, rng: np.random.Generator) -> Vector:
        uniform, inner = rng.random(len(place)), place.clip(1, self.size - 2)
        beyond = self._tail * uniform / (1 - uniform)
        within = self.edges[inner - 1] + uniform * np.diff(self.edges)[inner - 1]
        return np.asarray(
            np.where(place == inner, within, np.where(place == 0, self.edges[0] - beyond, self.edges[-1] + beyond))
        )

    def labels(self) -> list[str]:
        return [f"{low:.12g}..{high:.12g}" for low, high in itertools.pairwise([-np.inf, *self.edges, np.inf])]
