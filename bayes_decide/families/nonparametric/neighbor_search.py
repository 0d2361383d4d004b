"""Counting each state's rows among a point's nearest neighbors, with ties shared fairly."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayes_decide.core.blocks import row_blocks, thread_count
from bayes_decide.core.types import Codes, Floats, Mask, Table

if TYPE_CHECKING:
    from scipy.spatial import KDTree
    from sklearn.neighbors import NearestNeighbors

_TREE_UP_TO = 6
"""Columns; beyond this a blocked matrix product beats a KD-tree."""
_TIED = 1e-6
_BLOCK_CELLS = 8_000_000


@dataclass(frozen=True, eq=False)
class NeighborSearch:
    points: Table
    state: Codes
    states: int
    units: Codes

    @cached_property
    def _index(self) -> "KDTree | NearestNeighbors":
        if self.points.shape[1] <= _TREE_UP_TO:
            from scipy.spatial import KDTree

            return KDTree(self.points, balanced_tree=False)
        from sklearn.neighbors import NearestNeighbors

        return NearestNeighbors(algorithm="brute").fit(self.points)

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
