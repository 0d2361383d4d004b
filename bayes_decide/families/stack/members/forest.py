"""A random forest. Each tree sees only some of the folds, so every fold is left out of many."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayes_decide.core.blocks import in_parallel
from bayes_decide.core.types import Floats, Mask, Vector
from bayes_decide.families.stack.members.base import Cases, Lesson, Members, indicators
from bayes_decide.families.stack.members.boosting import MOST_STATES
from bayes_decide.families.stack.trees.grove import Grove, Shape, Tree

_TREES = 120
_MOST_LEAVES = 1024
_MOST_ROWS_A_TREE = 20_000


@dataclass(frozen=True, eq=False)
class Forest(Members):
    grove: Grove
    """Its leaves hold how far the states' shares are from `shares`."""
    unseen: Mask
    """By (fold, tree)."""
    shares: Vector

    @property
    def names(self) -> tuple[str, ...]:
        return ("random forest",)

    def scores(self, cases: Cases, without: int | None) -> Floats:
        excess = self.grove.mean(cases.codes, None if without is None else self.unseen[without])
        excess = np.hstack([-excess, excess]) if len(self.shares) == 2 else excess
        return np.asarray(np.log(np.maximum(1 + excess / self.shares, 0) + 0.01))[None]


def fit_forest(lesson: Lesson) -> Iterator[Members]:
    if lesson.states > MOST_STATES:
        return
    rng, shares = np.random.default_rng(0), np.exp(lesson.log_shares())
    outputs = indicators(np.arange(lesson.states), lesson.states)
    left_out = np.arange(lesson.folds) < max(1, round(0.35 * lesson.folds))
    turns = [rng.permutation(left_out) for _ in range(_TREES // lesson.folds)]
    unseen = np.array([np.roll(turn, shift) for turn in turns for shift in range(lesson.folds)])
    columns, least_leaf = len(lesson.binning.sizes), 1 + len(lesson.fold) // 1500
    tried = min(int(np.ceil(1.3 * np.sqrt(columns))), columns)
    shape = Shape(14, tried, 4, 0.2, float(min(least_leaf, 8) * outputs.shape[1]))

    def grown(place: int) -> Tree:
        rows = np.flatnonzero(~unseen[place][lesson.fold])
        if len(rows) > _MOST_ROWS_A_TREE:
            rows = np.sort(np.random.default_rng(place).choice(rows, _MOST_ROWS_A_TREE, replace=False))
        sums = np.ones((len(rows), 2 * outputs.shape[1]))
        sums[:, ::2] = (outputs - shares @ outputs)[lesson.rows.state[rows]]
        if lesson.rows.weight is not None:
            sums *= lesson.weight(rows)[:, None]
        return Tree.grown(lesson.by_column, lesson.binning, rows, sums, shape, _MOST_LEAVES, 7919 * (place + 1))

    yield Forest(Grove.of(in_parallel(grown, range(len(unseen))), lesson.binning.is_category), unseen.T, shares)
