"""Growing trees, and keeping many of them in a few arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Codes, Mask, Table
from bayes_decide.families.stack.binning import Binning, Bytes

_CACHED_ROWS = 2048


class Shape(NamedTuple):
    depth: int
    columns: int
    """How many are tried at a node."""
    thresholds: int
    """About how many are tried in a column. Few, at random places, make the mean of many trees smooth."""
    ridge: float
    least_leaf: float
    """In total curvature."""


class Tree(NamedTuple):
    nodes: NDArray[np.int64]
    value: Table
    depth: int

    @classmethod
    def grown(
        cls, by_column: Bytes, binning: Binning, rows: Codes, sums: Table, shape: Shape, leaves: int, seed: int
    ) -> Self:
        """See `loops.grow`."""
        from bayes_decide.families.stack.trees.loops import grow

        nodes, value = np.empty((2 * leaves, 3), dtype=np.int64), np.empty((2 * leaves, sums.shape[1] // 2))
        count, depth = grow(by_column, binning.sizes, binning.is_category, rows, sums, (*shape,), seed, nodes, value)
        return cls(nodes[:count].copy(), value[:count].copy(), depth)

    def add_to(self, total: Table, codes: Bytes, is_category: Mask) -> None:
        from bayes_decide.families.stack.trees.loops import walk

        walk(codes, is_category, self.nodes, self.value, np.array([[0, self.depth]]), total)


@dataclass(frozen=True, eq=False)
class Grove:
    """Trees in the form that compresses best. `loops` says what a rule means."""

    column: Codes
    rule: NDArray[np.int64]
    """For each node, tree after tree and level by level; 0 for a leaf."""
    leaf_value: NDArray[np.float16]
    sizes: Codes
    depths: Codes
    is_category: Mask

    @classmethod
    def of(cls, trees: list[Tree], is_category: Mask) -> Self:
        column, rule, _ = np.concatenate([tree.nodes for tree in trees]).T.copy()
        value = np.concatenate([tree.value for tree in trees])[rule == 0].astype(np.float16)
        sizes, depths = np.array([(len(tree.nodes), tree.depth) for tree in trees]).T.copy()
        return cls(column, rule, value, sizes, depths, is_category)

    @cached_property
    def _walkable(self) -> tuple[NDArray[np.int64], Table, NDArray[np.int64]]:
        splits, roots = self.rule != 0, self.sizes.cumsum() - self.sizes
        # The k-th split has the k-th pair of children, and only the roots stand between the pairs.
        pairs_before, roots_so_far = splits.cumsum() - 1, np.repeat(np.arange(len(roots)) + 1, self.sizes)
        left = np.where(splits, 2 * pairs_before + roots_so_far, np.arange(len(splits)))
        value = np.zeros((len(splits), self.leaf_value.shape[1]))
        value[~splits] = self.leaf_value
        return np.column_stack([self.column, self.rule, left]), value, np.column_stack([roots, self.depths])

    def mean(self, codes: Bytes, chosen: Mask | None = None) -> Table:
        """By (obs, output), over the chosen trees."""
        from bayes_decide.families.stack.trees.loops import walk

        nodes, value, trees = self._walkable
        trees, total = trees if chosen is None else trees[chosen], np.zeros((len(codes), value.shape[1]))
        for block in row_blocks(len(codes), _CACHED_ROWS):
            walk(codes[block], self.is_category, nodes, value, trees, total[block])
        return total / len(trees)
