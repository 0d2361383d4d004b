"""The members that are made of trees: gradient boosting and a random forest."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from bayes_decide.core.bayes import log_posterior, posterior
from bayes_decide.core.blocks import in_parallel, row_blocks
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.stack.columns import Binning, Bytes
from bayes_decide.models.stack.members import BinnedRows, FoldedRows, Members, as_scores, indicators

MOST_STATES = 40
"""Each state adds to the work at every node, so with more than these no trees are grown."""
_ROUNDS_A_CHECK = 10
_MOST_ROUNDS = 500
_PATIENCE, _LEAST_FALL = 2, 5e-4
_MOST_ROWS_A_TREE = 100_000
_FOREST_TREES = 80
_MOST_WAYS, _COLUMNS_A_TREE, _FOREST_CELLS = 8, (96, 250), 48
_MOST_FOREST_ROWS = 20_000


class TreeOptions(NamedTuple):
    depth: int
    columns: int
    """How many are tried at a node."""
    thresholds: int
    """About how many are tried in a column. Few, at random places, make the mean of many trees smooth."""
    ridge: float
    least_leaf: float
    """In total curvature."""


class Cells(NamedTuple):
    """Some columns, with runs of each one's codes merged into cells. All the columns' cells are numbered together."""

    columns: Codes
    starts: Codes
    """Each column's first cell, which is that of its gaps; and last, the number of cells."""
    lowest: Bytes
    """Each cell's least code."""
    of_rows: NDArray[np.uint16]
    """By (obs, column)."""

    @classmethod
    def several(cls, folded: FoldedRows, most: int) -> list[Self]:
        """Several ways to cut each number into at most that many cells, each with its edges at other places."""
        rng, sizes = np.random.default_rng(most), folded.binning.sizes
        width = np.where(folded.binning.is_category, 1, np.maximum((sizes - 1) / most, 1))
        ways, ways_of_columns = min(math.ceil(width.max() - 0.1), _MOST_WAYS), list[Self]()
        parts = math.ceil(len(sizes) / np.clip(3 * math.sqrt(len(sizes)), *_COLUMNS_A_TREE))
        shift = rng.random(len(sizes))
        for way in range(ways if parts == 1 else max(ways, 3)):
            offset = (shift + way / ways) % 1
            cell = 1 + (np.arange(-1, 255)[:, None] / width + offset).astype(np.intp).T
            cell[:, 0] = 0
            for columns in np.array_split(rng.permutation(len(sizes)), parts):
                own = [cell[column, : sizes[column]] for column in columns]
                starts = np.cumsum([0, *(part[-1] + 1 for part in own)])
                lowest = np.concatenate([np.flatnonzero(np.diff(part, prepend=-1)) for part in own]).astype(np.uint8)
                tables = (cell[columns] + starts[:-1, None]).astype(np.uint16)
                of_rows = np.array([table.take(folded.by_column[c]) for table, c in zip(tables, columns, strict=True)])
                ways_of_columns.append(cls(columns, starts, lowest, np.ascontiguousarray(of_rows.T)))
        return ways_of_columns


class Tree(NamedTuple):
    nodes: NDArray[np.int64]
    value: Table
    depth: int

    @classmethod
    def grown(cls, folded: FoldedRows, cells: list[Cells], rows: Codes, sums: Table, shape: TreeOptions, seed: int) -> Self:
        """One tree on these rows. `stack.growing.grow` describes the arguments."""
        from bayes_decide.models.stack.growing import grow

        if folded.rows.weight is not None:
            sums = sums * folded.weight(rows)[:, None]
        chosen = (*cells[seed % len(cells)],)
        return cls(*grow(folded.by_column, folded.binning.is_category, chosen, rows, sums, (*shape,), seed))

    def add_to(self, total: Table, by_column: Bytes, is_category: Mask, factor: float) -> None:
        from bayes_decide.models.stack.walking import walk

        walk(by_column, is_category, self.nodes, factor * self.value, np.array([[0, len(self.nodes)]]), total)


@dataclass(frozen=True, eq=False)
class PackedTrees:
    """Many trees in a few arrays that compress well. `stack.walking` says what a rule means."""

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
        return np.column_stack([self.column, self.rule, left]), value, np.column_stack([roots, self.sizes])

    def mean(self, codes: Bytes, chosen: Mask | None = None) -> Table:
        """By (obs, output), over the chosen trees."""
        from bayes_decide.models.stack.walking import walk

        nodes, value, trees = self._walkable
        trees, total = trees if chosen is None else trees[chosen], np.zeros((len(codes), value.shape[1]))
        walk(np.ascontiguousarray(codes.T), self.is_category, nodes, value, trees, total)
        return total / len(trees)


@dataclass(frozen=True, eq=False)
class Boosted(Members):
    """Gradient-boosted trees, one sequence for each fold left out. New rows get the mean of all the sequences."""

    label: str
    trees: PackedTrees
    fold: Codes
    """The one that each tree never saw."""
    step: float
    """What the mean of the trees is multiplied by: the learning rate times the rounds."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.label,)

    def scores(self, binned: BinnedRows, without: int | None) -> Floats:
        return as_scores(self.outputs(binned.codes, without))

    def outputs(self, codes: Bytes, without: int | None) -> Table:
        return self.step * self.trees.mean(codes, None if without is None else self.fold == without)


def fit_shallow_boosting(folded: FoldedRows) -> Iterator[Members]:
    if folded.states <= MOST_STATES:
        yield boosted("shallow boosted trees", folded, *shallow_trees(folded), lambda: _LogLoss(folded))


def fit_deep_boosting(folded: FoldedRows) -> Iterator[Members]:
    if folded.states <= MOST_STATES:
        yield boosted("deep boosted trees", folded, *deep_trees(folded), lambda: _LogLoss(folded))


def shallow_trees(folded: FoldedRows) -> tuple[TreeOptions, float]:
    """With their learning rate."""
    shape = TreeOptions(max(_depth(folded) - 3, 3), _columns(folded, 0.8), _thresholds(folded), 2.0, 0.5)
    return shape, 0.12 * _rate_factor(folded)


def deep_trees(folded: FoldedRows) -> tuple[TreeOptions, float]:
    shape = TreeOptions(max(_depth(folded), 5), _columns(folded, 0.5), _thresholds(folded), 1.5, 0.3)
    return shape, 0.07 * _rate_factor(folded)


def _depth(folded: FoldedRows) -> int:
    """The depth at which a tree has about as many leaves as a leaf has rows."""
    return min(round(math.log2(len(folded.fold)) / 2), 9)


def _columns(folded: FoldedRows, share: float) -> int:
    columns = len(folded.binning.sizes)
    return math.ceil(min(share * columns, 3 * math.sqrt(columns)))


def _thresholds(folded: FoldedRows) -> int:
    """How many to try in a column. With few rows, fewer thresholds give a smoother and better fit."""
    return max(len(folded.fold) // 150, 16)


def _rate_factor(folded: FoldedRows) -> float:
    """A factor on the learning rate. With many rows the gradients are less noisy, so steps can be longer."""
    return float(np.clip((len(folded.fold) / 5000) ** 0.25, 1, 2))


class Objective(ABC):
    """What boosting minimizes. `total` is what the trees so far add for these rows, by (obs, output)."""

    outputs: int
    tolerance: float = 0.0
    """The least fall in the mean loss that counts as progress. By default it is a share of that loss."""

    @abstractmethod
    def sums(self, rows: Codes, total: Table) -> Table:
        """Each row's downward slope and its curvature, for each output in turn."""

    @abstractmethod
    def losses(self, rows: Codes, total: Table) -> Vector: ...


class _LogLoss(Objective):
    def __init__(self, folded: FoldedRows) -> None:
        log_shares, self.state, self.states = folded.log_shares(), folded.rows.state, folded.states
        self.start = np.diff(log_shares) if folded.states == 2 else log_shares
        self.outputs = len(self.start)

    def sums(self, rows: Codes, total: Table) -> Table:
        from bayes_decide.models.stack.growing import log_loss_sums

        return log_loss_sums(total, self.start, self.state.take(rows))

    def losses(self, rows: Codes, total: Table) -> Vector:
        return -log_posterior(as_scores(self.start + total)[0])[np.arange(len(rows)), self.state[rows]]


def boosted(
    label: str,
    folded: FoldedRows,
    shape: TreeOptions,
    rate: float,
    objective: Callable[[], Objective],
    most_rounds: int = _MOST_ROUNDS,
) -> Boosted:
    """All the folds advance together, until the loss on the rows that they leave out has stopped falling."""
    cells = Cells.several(folded, shape.thresholds)
    runs = [_BoostingRun(folded, cells, fold, shape, rate, objective()) for fold in range(folded.folds)]
    losses, least_fall = [np.inf], runs[0].objective.tolerance * folded.weight().sum()
    while len(losses) * _ROUNDS_A_CHECK <= most_rounds and len(losses) - np.argmin(losses) <= _PATIENCE:
        loss = sum(in_parallel(_BoostingRun.advance, runs))
        enough = min(losses) - least_fall if least_fall else (1 - _LEAST_FALL) * min(losses)
        losses.append(loss if loss < enough else np.inf)
    rounds = int(np.argmin(losses)) * _ROUNDS_A_CHECK
    packed = PackedTrees.of([tree for run in runs for tree in run.trees[:rounds]], folded.binning.is_category)
    return Boosted(label, packed, np.repeat(np.arange(len(runs)), rounds), rate * rounds)


class _BoostingRun:
    """Boosting on the rows outside one fold."""

    def __init__(self, folded: FoldedRows, cells: list[Cells], fold: int, shape: TreeOptions, rate: float, objective: Objective) -> None:
        self.folded, self.cells, self.shape, self.rate, self.objective = folded, cells, shape, rate, objective
        self.seen, self.unseen = np.flatnonzero(folded.fold != fold), np.flatnonzero(folded.fold == fold)
        self.total = np.zeros((len(folded.fold), objective.outputs))
        self.rng = np.random.default_rng([fold, shape.depth])
        self.trees: list[Tree] = []

    def advance(self) -> float:
        """Add some trees, and give the loss of the fold."""
        folded, share = self.folded, min(0.6, _MOST_ROWS_A_TREE / len(self.seen))
        for _ in range(_ROUNDS_A_CHECK):
            rows = self.seen.compress(self.rng.random(len(self.seen), np.float32) < share)
            sums, seed = self.objective.sums(rows, self.total.take(rows, axis=0)), int(self.rng.integers(1, 2**30))
            self.trees.append(Tree.grown(folded, self.cells, rows, sums, self.shape, seed))
            self.trees[-1].add_to(self.total, folded.by_column, folded.binning.is_category, self.rate)
        losses = self.objective.losses(self.unseen, self.total[self.unseen])
        return float((folded.weight(self.unseen) * losses).sum())


@dataclass(frozen=True, eq=False)
class Forest(Members):
    """A random forest. Each tree sees only some of the folds, so every fold is left out of many."""

    trees: PackedTrees
    """Its leaves hold how far the states' shares are from `shares`."""
    unseen: Mask
    """By (fold, tree)."""
    shares: Vector

    @property
    def names(self) -> tuple[str, ...]:
        return ("random forest",)

    def scores(self, binned: BinnedRows, without: int | None) -> Floats:
        excess = self.trees.mean(binned.codes, None if without is None else self.unseen[without])
        excess = np.hstack([-excess, excess]) if len(self.shares) == 2 else excess
        return np.asarray(np.log(np.maximum(1 + excess / self.shares, 0) + 0.01))[None]


def fit_forest(folded: FoldedRows) -> Iterator[Members]:
    if folded.states > MOST_STATES:
        return
    shares, outputs = np.exp(folded.log_shares()), indicators(np.arange(folded.states), folded.states)
    columns, least_leaf = len(folded.binning.sizes), 1 + len(folded.fold) // 1500
    tried = min(int(np.ceil(1.3 * np.sqrt(columns))), columns)
    shape = TreeOptions(14, tried, 4, 0.2, float(min(least_leaf, 8) * outputs.shape[1]))
    yield Forest(*grow_forest(folded, (outputs - shares @ outputs)[folded.rows.state], shape, _FOREST_TREES), shares)


def grow_forest(folded: FoldedRows, targets: Table, shape: TreeOptions, trees: int) -> tuple[PackedTrees, Mask]:
    """Trees whose leaves hold mean targets, and by (fold, tree), which folds each did not see."""
    rng, left_out = np.random.default_rng(0), np.arange(folded.folds) < max(1, round(0.35 * folded.folds))
    turns = [rng.permutation(left_out) for _ in range(trees // folded.folds)]
    unseen = np.array([np.roll(turn, shift) for turn in turns for shift in range(folded.folds)])

    cells = Cells.several(folded, _FOREST_CELLS)

    def grown(place: int) -> Tree:
        rows = np.flatnonzero(~unseen[place][folded.fold])
        if len(rows) > _MOST_FOREST_ROWS:
            rows = np.sort(np.random.default_rng(place).choice(rows, _MOST_FOREST_ROWS, replace=False))
        sums = np.ones((len(rows), 2 * targets.shape[1]))
        sums[:, ::2] = targets[rows]
        return Tree.grown(folded, cells, rows, sums, shape, 7919 * (place + 1))

    return PackedTrees.of(in_parallel(grown, range(len(unseen))), folded.binning.is_category), unseen.T
