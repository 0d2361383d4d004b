"""Gradient-boosted trees, one sequence for each fold left out. New rows get the mean of them all."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bayes_decide.core.bayes import log_posterior, posterior
from bayes_decide.core.blocks import in_parallel
from bayes_decide.core.types import Codes, Floats, Table
from bayes_decide.families.stack.members.base import Cases, Lesson, Members, as_scores, indicators
from bayes_decide.families.stack.trees.grove import Grove, Shape, Tree

MOST_STATES = 40
"""Each state adds to the work at every node, so with more than these no trees are grown."""
_ROUNDS_A_CHECK = 10
_MOST_ROUNDS = 500
_PATIENCE = 3
_MOST_ROWS_A_TREE = 100_000


@dataclass(frozen=True, eq=False)
class Boosted(Members):
    label: str
    grove: Grove
    fold: Codes
    """The one that each tree never saw."""
    step: float
    """What the mean of the trees is multiplied by: the learning rate times the rounds."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.label,)

    def scores(self, cases: Cases, without: int | None) -> Floats:
        return as_scores(self.step * self.grove.mean(cases.codes, None if without is None else self.fold == without))


def fit_shallow_boosting(lesson: Lesson) -> Iterator[Members]:
    shape = Shape(max(_depth(lesson) - 3, 3), _columns(lesson, 0.8), _thresholds(lesson), 2.0, 0.5)
    yield from _boost("shallow boosted trees", lesson, shape, 0.12 * _haste(lesson))


def fit_deep_boosting(lesson: Lesson) -> Iterator[Members]:
    shape = Shape(max(_depth(lesson), 5), _columns(lesson, 0.5), _thresholds(lesson), 1.5, 0.3)
    yield from _boost("deep boosted trees", lesson, shape, 0.07 * _haste(lesson))


def _depth(lesson: Lesson) -> int:
    """That at which a tree has about as many leaves as a leaf has rows."""
    return min(round(math.log2(len(lesson.fold)) / 2), 9)


def _columns(lesson: Lesson, share: float) -> int:
    columns = len(lesson.binning.sizes)
    return math.ceil(min(share * columns, 3 * math.sqrt(columns)))


def _thresholds(lesson: Lesson) -> int:
    """Few rows cannot place a threshold finely, and are better served by smoothness."""
    return max(len(lesson.fold) // 200, 10)


def _haste(lesson: Lesson) -> float:
    """A factor on the learning rate. With many rows each step is sure, and so can be longer."""
    return float(np.clip((len(lesson.fold) / 5000) ** 0.25, 1, 2))


def _boost(label: str, lesson: Lesson, shape: Shape, rate: float) -> Iterator[Members]:
    """All the folds advance together, until the loss on the rows that they leave out has stopped falling."""
    if lesson.states > MOST_STATES:
        return
    runs = [_Run(lesson, fold, shape, rate) for fold in range(lesson.folds)]
    losses = [np.inf]
    while len(losses) * _ROUNDS_A_CHECK <= _MOST_ROUNDS and len(losses) - np.argmin(losses) <= _PATIENCE:
        loss = sum(in_parallel(_Run.advance, runs))
        losses.append(loss if loss < (1 - 2e-4) * min(losses) else np.inf)
    rounds = int(np.argmin(losses)) * _ROUNDS_A_CHECK
    grove = Grove.of([tree for run in runs for tree in run.trees[:rounds]], lesson.binning.is_category)
    yield Boosted(label, grove, np.repeat(np.arange(len(runs)), rounds), rate * rounds)


class _Run:
    """Boosting on the rows outside one fold."""

    def __init__(self, lesson: Lesson, fold: int, shape: Shape, rate: float) -> None:
        self.lesson, self.shape, self.rate = lesson, shape, rate
        self.seen, self.unseen = np.flatnonzero(lesson.fold != fold), np.flatnonzero(lesson.fold == fold)
        log_shares = lesson.log_shares()
        self.start = np.diff(log_shares) if lesson.states == 2 else log_shares
        self.total = np.zeros((len(lesson.fold), len(self.start)))
        self.rng = np.random.default_rng([fold, shape.depth])
        self.trees: list[Tree] = []

    def advance(self) -> float:
        """Add some trees, and give the log loss of the fold."""
        lesson, share = self.lesson, min(0.6, _MOST_ROWS_A_TREE / len(self.seen))
        for _ in range(_ROUNDS_A_CHECK):
            rows = self.seen[self.rng.random(len(self.seen)) < share]
            odds = self.start + self.rate * self.total[rows]
            probability = expit(odds) if lesson.states == 2 else posterior(odds)
            sums: Table = np.empty((len(rows), 2 * odds.shape[1]))
            sums[:, ::2] = indicators(lesson.rows.state[rows], lesson.states) - probability
            sums[:, 1::2] = probability * (1 - probability) + 1e-9
            if lesson.rows.weight is not None:
                sums *= lesson.weight(rows)[:, None]
            seed = int(self.rng.integers(1, 2**30))
            self.trees.append(
                Tree.grown(lesson.by_column, lesson.binning, rows, sums, self.shape, 2**self.shape.depth, seed)
            )
            self.trees[-1].add_to(self.total, lesson.cases.codes, lesson.binning.is_category)
        log_probability = log_posterior(as_scores(self.start + self.rate * self.total[self.unseen])[0])
        of_truth = log_probability[np.arange(len(self.unseen)), lesson.rows.state[self.unseen]]
        return -float((lesson.weight(self.unseen) * of_truth).sum())
