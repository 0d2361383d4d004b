"""A member for each column of many categories, which trees and regressions see only the commonest of."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayes_decide.core.bayes import log_posterior
from bayes_decide.core.types import Floats, Table
from bayes_decide.families.numerics.tuning import peak
from bayes_decide.families.stack.members.base import Cases, Lesson, Members

_MANY_LEVELS = 20
_MOST_CELLS = 5_000_000
_STRENGTHS = (2.0 ** np.arange(-2, 11)).tolist()


@dataclass(frozen=True, eq=False)
class Levels(Members):
    """Each category's mix of states, shrunk towards that of all the rows."""

    label: str
    column: int
    counts: Floats
    """By (fold, level, state). The last level, which stands for a gap, is empty."""
    strength: float
    """The prior's worth in rows."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.label,)

    def scores(self, cases: Cases, without: int | None) -> Floats:
        counts: Table = self.counts.sum(axis=0) - (0 if without is None else self.counts[without])
        shares = (counts.sum(axis=0) + 0.5) / (counts.sum() + 0.5 * counts.shape[1])
        level = np.fmin(cases.x[:, self.column], len(counts) - 1).astype(np.intp)
        return np.asarray(np.log(counts[level] / shares + self.strength))[None]


def fit_levels(lesson: Lesson) -> Iterator[Members]:
    for column in lesson.rows.categorical:
        seen = ~np.isnan(values := lesson.rows.x[:, column])
        shape = lesson.folds, int(values[seen].max()) + 2, lesson.states
        if shape[1] > _MANY_LEVELS and np.prod(shape) <= _MOST_CELLS:
            counts = np.zeros(shape)
            np.add.at(
                counts, (lesson.fold[seen], values[seen].astype(np.intp), lesson.rows.state[seen]), lesson.weight(seen)
            )
            label = f"categories of {lesson.rows.features[column]!r}"
            yield Levels(label, int(column), counts, _strength(counts, np.exp(lesson.log_shares())))


def _strength(counts: Floats, shares: Floats) -> float:
    """That under which each fold is best predicted by the others."""
    others = counts.sum(axis=0) - counts
    return peak(_STRENGTHS, lambda strength: float((counts * log_posterior(np.log(others + strength * shares))).sum()))
