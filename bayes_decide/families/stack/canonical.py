"""The training table in a form that its values alone decide.

Trees and folds depend on the order of rows, columns, levels and states, and on each column's direction. Once all of
these are fixed by the data, the stack depends on none of them.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayes_decide.core.rows import row_keys
from bayes_decide.core.types import Codes, Table, Vector
from bayes_decide.data.training import Training

_BEYOND_RANGE = 0.1


@dataclass(frozen=True, eq=False)
class Canonical:
    """The map to that form."""

    width: int
    columns: Codes
    """The columns that have any values, in their new order."""
    signs: Vector
    level_ranks: tuple[Vector | None, ...]
    """For a categorical column, each level's new code, commonest first; NaN if no row had it."""
    state_ranks: Codes
    limits: Table
    """A value beyond these counts as at them. No member has been checked further out, and there they may reverse."""

    @classmethod
    def of(cls, rows: Training) -> tuple[Self, Training, Codes]:
        """The map; the rows in that form, and in a pseudo-random order; and where each of them stood before."""
        keys = np.round(row_keys(rows.x) * 2**24)
        state_ranks = _ranks(
            -np.bincount(rows.state, minlength=len(rows.states)), np.bincount(rows.state, keys, len(rows.states))
        )
        state = state_ranks[rows.state]
        measured = np.flatnonzero(~np.isnan(rows.x).all(axis=0))
        forms = [_Column.of(rows.x[:, column], rows.levels[column] is not None, state, keys) for column in measured]
        order = sorted(range(len(forms)), key=lambda place: forms[place].key)
        forms, columns = [forms[place] for place in order], measured[order]
        level_ranks = tuple(
            None if levels is None else np.append(form.level_ranks, np.full(len(levels), np.nan))[: len(levels)]
            for form, levels in zip(forms, rows.columns(columns).levels, strict=True)
        )
        ends = np.array([np.fmin.reduce(rows.x), np.fmax.reduce(rows.x)])[:, columns]
        reach = np.where([ranks is None for ranks in level_ranks], _BEYOND_RANGE * (ends[1] - ends[0]), np.inf)
        signs, limits = np.array([form.sign for form in forms]), ends + np.outer([-1, 1], reach)
        canonical = cls(len(rows.features), columns, signs, level_ranks, state_ranks, limits)
        by_weight = [] if rows.weight is None else [np.unique(rows.weight, return_inverse=True)[1]]
        position = np.argsort(_row_hashes([state, *(form.ranks for form in forms), *by_weight]), kind="stable")
        mapped = replace(rows.columns(columns), x=canonical(rows.x), state=state).rows(position)
        return canonical, mapped, position

    def __call__(self, x: Table) -> Table:
        z: Table = x[:, self.columns].clip(*self.limits) * self.signs
        for column, ranks in enumerate(self.level_ranks):
            if ranks is not None:
                z[:, column] = np.append(ranks, np.nan)[np.fmin(z[:, column], len(ranks)).astype(np.intp)]
        return z


@dataclass(frozen=True)
class _Column:
    key: tuple[float, ...]
    """What the columns are sorted by."""
    sign: float
    ranks: NDArray[np.int32]
    """Each row's place among the distinct values, or -1."""
    level_ranks: Vector

    @classmethod
    def of(cls, values: Vector, categorical: bool, state: Codes, keys: Vector) -> Self:
        """Only whole numbers are summed over rows, so that their order cannot matter even by rounding."""
        seen, ranks = ~np.isnan(values), np.full(len(values), -1, dtype=np.int32)
        distinct, level, counts = np.unique(values[seen], return_inverse=True, return_counts=True)
        if categorical:
            order = _ranks(-counts, np.bincount(level, state[seen] ** 2), np.bincount(level, keys[seen]))
            level_ranks = np.full(int(distinct[-1]) + 1, np.nan)
            level_ranks[distinct.astype(np.intp)], level, counts = order, order[level], counts[np.argsort(order)]
        centered = (2 * counts.cumsum() - counts - seen.sum())[level]
        by_state = np.bincount(state[seen], centered)
        by_key = float(centered @ (keys[seen].astype(np.int64) % 1024))
        leanings = float(by_state @ np.sqrt(np.arange(len(by_state)))), by_key
        sign = -1.0 if not categorical and leanings < (0, 0) else 1.0
        ranks[seen] = level if sign > 0 else len(counts) - 1 - level
        key = -abs(leanings[0]), abs(leanings[1]), len(counts)
        return cls(key, sign, ranks, level_ranks if categorical else np.zeros(0))


def _ranks(*keys: NDArray[np.number]) -> Codes:
    """Each entry's place when sorted by the first key, and then by the next."""
    return np.argsort(np.lexsort(keys[::-1]))


def _row_hashes(columns: list[NDArray[np.integer]]) -> NDArray[np.uint64]:
    """Equal rows are numbered, and so get different hashes. Otherwise a sample of few patterns would hold fewer."""
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        hashes = pd.util.hash_array(hashes + np.uint64(1) + column.astype(np.uint64))
    repeat = pd.Series(hashes).groupby(hashes).cumcount().to_numpy(np.uint64)
    return np.asarray(pd.util.hash_array(hashes + repeat))
