"""The members that are made of trees: gradient boosting and a random forest."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bayes_decide.core.bayes import log_posterior
from bayes_decide.core.blocks import in_parallel
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.stack.cells import Cells
from bayes_decide.models.stack.columns import Bytes
from bayes_decide.models.stack.members import BinnedRows, FoldedRows, Members, as_scores, indicators

MOST_STATES = 40
"""Each state adds to the work at every node, so with more than these no trees are grown."""
_ROUNDS_A_CHECK = 10
_MOST_ROUNDS = 500
_PATIENCE, _LEAST_FALL = 2, 5e-4
_SHARE_A_TREE, _MOST_ROWS_A_TREE = 0.6, 100_000
_FOREST_TREES = 80
_FOREST_CELLS = 48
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


class Tree(NamedTuple):
    nodes: NDArray[np.int64]
    value: Table

    @classmethod
    def grown(
        cls, folded: FoldedRows, cells: list[Cells], rows: Codes, sums: Table, shape: TreeOptions, seed: int
    ) -> Self:
        """One tree on these rows. `stack.growing.grow` describes the arguments."""
        from bayes_decide.models.stack.growing import grow, make_monotone

        if folded.rows.weight is not None:
            sums = sums * folded.weight(rows)[:, None]
        chosen = (*cells[seed % len(cells)],)
        tree = cls(
            *grow(folded.by_column, folded.binning.is_category, folded.direction, chosen, rows, sums, (*shape,), seed)
        )
        if folded.monotone is not None:
            make_monotone(tree.nodes, tree.value[:, 0], folded.monotone)
        return tree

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
    is_category: Mask

    @classmethod
    def of(cls, trees: list[Tree], is_category: Mask) -> Self:
        column, rule, _ = np.concatenate([tree.nodes for tree in trees]).T.copy()
        value = np.concatenate([tree.value for tree in trees])[rule == 0].astype(np.float16)
        return cls(column, rule, value, np.array([len(tree.nodes) for tree in trees]), is_category)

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


def fit_boosting(folded: FoldedRows) -> Iterator[Members]:
    if folded.states <= MOST_STATES:
        kinds = {"shallow boosted trees": shallow_trees(folded), "deep boosted trees": deep_trees(folded)}
        yield from boosted(*(Boosting(label, folded, *kinds[label], lambda: _LogLoss(folded)) for label in kinds))


def shallow_trees(folded: FoldedRows) -> tuple[TreeOptions, float]:
    """With their learning rate."""
    shape = TreeOptions(max(_depth(folded) - 3, 3), _columns(folded, 0.8), _thresholds(folded), 2.0, 0.5)
    return shape, 0.12 * _rate_factor(folded)


def deep_trees(folded: FoldedRows) -> tuple[TreeOptions, float]:
    shape = TreeOptions(max(_depth(folded), 5), _columns(folded, 0.5), _thresholds(folded), 1.5, 0.3)
    return shape, 0.07 * _rate_factor(folded)


def _depth(folded: FoldedRows) -> int:
    """The depth at which a tree has about as many leaves as a leaf has rows."""
    return min(round(math.log2(len(folded.fold)) / 2), 8)


def _columns(folded: FoldedRows, share: float) -> int:
    columns = len(folded.binning.sizes)
    return math.ceil(min(share * columns, 3 * math.sqrt(columns)))


def _thresholds(folded: FoldedRows) -> int:
    """How many to try in a column. With few rows, fewer thresholds give a smoother and better fit."""
    return int(np.clip(len(folded.fold) // 150, 16, 127))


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


class Boosting:
    """A run for each fold. They advance together, until the loss of the rows that they leave out stops falling."""

    def __init__(
        self,
        label: str,
        folded: FoldedRows,
        shape: TreeOptions,
        rate: float,
        objective: Callable[[], Objective],
        most_rounds: int = _MOST_ROUNDS,
    ) -> None:
        self.label, self.folded, self.shape, self.rate = label, folded, shape, rate
        self.most_rounds, self.losses = most_rounds, [np.inf]
        self.runs = [_BoostingRun(self, fold, objective()) for fold in range(folded.folds)]

    @property
    def is_done(self) -> bool:
        checks = len(self.losses)
        return bool(checks * _ROUNDS_A_CHECK > self.most_rounds or checks - np.argmin(self.losses) > _PATIENCE)

    def check(self) -> None:
        loss, least = sum(run.loss for run in self.runs), min(self.losses)
        fall = sum(run.objective.tolerance * self.folded.weight(run.unseen).sum() for run in self.runs)
        self.losses.append(loss if loss < (least - fall if fall else (1 - _LEAST_FALL) * least) else np.inf)

    def result(self) -> Boosted:
        rounds = int(np.argmin(self.losses)) * _ROUNDS_A_CHECK
        trees = [tree for run in self.runs for tree in run.trees[:rounds]]
        packed = PackedTrees.of(trees, self.folded.binning.is_category)
        return Boosted(self.label, packed, np.repeat(np.arange(len(self.runs)), rounds), self.rate * rounds)


def boosted(*jobs: Boosting) -> list[Boosted]:
    """The runs of several share the cores more evenly than those of one."""
    while going := [job for job in jobs if not job.is_done]:
        in_parallel(_BoostingRun.advance, [run for job in reversed(going) for run in job.runs])
        for job in going:
            job.check()
    return [job.result() for job in jobs]


class _BoostingRun:
    """Boosting on the rows outside one fold."""

    def __init__(self, job: Boosting, fold: int, objective: Objective) -> None:
        self.folded, self.shape, self.rate, self.objective = job.folded, job.shape, job.rate, objective
        self.cells, own = job.folded.cells(job.shape.thresholds), job.folded.fold == fold
        self.seen, self.unseen = np.flatnonzero(~own), np.flatnonzero(own)[:_MOST_ROWS_A_TREE]
        self.total, self.loss = np.zeros((len(own), self.objective.outputs)), np.inf
        self.rng = np.random.default_rng([fold, self.shape.depth])
        self.trees: list[Tree] = []

    def _sampled(self) -> Codes:
        """The rows are shuffled, so of very many, a run of them is a fair sample, and is quick to read."""
        if _SHARE_A_TREE * len(self.seen) <= _MOST_ROWS_A_TREE:
            return self.seen.compress(self.rng.random(len(self.seen), np.float32) < _SHARE_A_TREE)
        start = self.rng.integers(len(self.seen))
        return np.append(
            self.seen[: max(start + _MOST_ROWS_A_TREE - len(self.seen), 0)], self.seen[start:][:_MOST_ROWS_A_TREE]
        )

    def advance(self) -> None:
        """Add some trees, and find the loss of the fold."""
        folded = self.folded
        for _ in range(_ROUNDS_A_CHECK):
            rows = self._sampled()
            sums, seed = self.objective.sums(rows, self.total.take(rows, axis=0)), int(self.rng.integers(1, 2**30))
            self.trees.append(Tree.grown(folded, self.cells, rows, sums, self.shape, seed))
            self.trees[-1].add_to(self.total, folded.by_column, folded.binning.is_category, self.rate)
        losses = self.objective.losses(self.unseen, self.total.take(self.unseen, axis=0))
        self.loss = float((folded.weight(self.unseen) * losses).sum())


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

    cells = folded.cells(_FOREST_CELLS)

    def grown(place: int) -> Tree:
        rows = np.flatnonzero(~unseen[place][folded.fold])
        if len(rows) > _MOST_FOREST_ROWS:
            rows = np.sort(np.random.default_rng(place).choice(rows, _MOST_FOREST_ROWS, replace=False))
        sums = np.ones((len(rows), 2 * targets.shape[1]))
        sums[:, ::2] = targets[rows]
        return Tree.grown(folded, cells, rows, sums, shape, 7919 * (place + 1))

    return PackedTrees.of(in_parallel(grown, range(len(unseen))), folded.binning.is_category), unseen.T
