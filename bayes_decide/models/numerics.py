"""Folds, samples, patterns of gaps and grid search, none of which depends on the rows' order or units."""

import bisect
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from bayes_decide.core.rows import ranks_within, row_keys, rows_by_code, unit_states
from bayes_decide.core.types import Codes, Labels, Mask, Table, Vector
from bayes_decide.tables.training import Training

_GOLDEN_RATIO = (1 + 5**0.5) / 2
"""Its multiples spread most evenly over the unit interval."""
_NEW_LEVEL = np.copysign(np.nan, -1)
"""How `data.schema` encodes a category that training never saw."""


def too_wide(rows: Training) -> bool:
    """Whether a state has fewer rows than columns, so that leaving one out could itself give its state away."""
    return len(rows.states) > 1 and bool(len(rows.numeric) > np.median(rows.all_counts))


def assign_folds(rows: Training, folds: int) -> Codes:
    """Each row's fold, stratified by state and with groups whole. It ignores the order of rows, columns and labels."""
    units = rows.units
    key = np.bincount(units, row_keys(rows.x)) % 1
    return (ranks_within(unit_states(units, rows.state), key) % folds)[units]


def as_unseen(rows: Training, fold: Codes) -> Table:
    """The rows as a fit without their fold would read them: a category that no other fold has is a new one."""
    is_new = np.zeros(rows.x.shape, dtype=bool)
    for column in rows.categorical:
        if not is_flag(rows.levels[column]):
            is_new[:, column] = in_one_fold(rows.x[:, column], fold)
        if rows.unlabeled is not None:
            is_new[:, column] &= ~np.isin(rows.x[:, column], rows.unlabeled[:, column])
    return np.where(is_new, _NEW_LEVEL, rows.x) if is_new.any() else rows.x


def in_one_fold(values: Vector, fold: Codes) -> Mask:
    """Which rows have a value that no row of another fold has. A gap is no value."""
    return np.asarray(pd.Series(fold).groupby(values, dropna=False).transform("nunique") == 1) & ~np.isnan(values)


def is_flag(levels: Labels | None) -> bool:
    """Whether the levels are False and True, or 0 and 1. Both are then known to any fit, whichever rows it has."""
    return levels == (0, 1)


def distinct_keys(rows: Training) -> Vector:
    """As `row_keys`, but equal rows get different keys, so that a sample does not take all of them or none."""
    keys = row_keys(rows.x)
    repeat = pd.Series(keys).groupby([keys, rows.state]).cumcount().to_numpy()
    return np.asarray((keys + repeat * _GOLDEN_RATIO) % 1)


def sample_positions(rows: Training, most: int) -> Codes:
    """A pseudo-random choice of rows that does not depend on their order."""
    if len(rows.x) <= most:
        return np.arange(len(rows.x))
    return np.sort(np.argpartition(distinct_keys(rows), most)[:most])


def by_pattern(x: Table) -> Iterator[tuple[Codes, Codes]]:
    """Rows that have the same columns measured, and those columns. Rows with none are skipped."""
    missing = np.isnan(x)
    if not missing.any():
        yield np.arange(len(x)), np.arange(x.shape[1])
        return
    yield from ((rows, np.flatnonzero(~gaps)) for gaps, rows in by_flags(missing) if not gaps.all())


def by_flags(flags: Mask) -> Iterator[tuple[Mask, Codes]]:
    """Each distinct row of flags, with the positions of the rows that equal it."""
    patterns, pattern = distinct_rows(flags)
    return zip(patterns, rows_by_code(pattern), strict=True)


def distinct_rows(flags: Mask) -> tuple[Mask, Codes]:
    """As `np.unique` along the first axis, with the inverse; many times as fast."""
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    _, first, inverse = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    return flags[first], inverse


def peak(grid: Sequence[float], score: Callable[[float], float]) -> float:
    """The top of a score with one hump. A grid, unlike an optimizer, gives one answer in any units."""
    score = functools.cache(score)

    def falls(place: int) -> bool:
        here = score(grid[place])
        return here > -np.inf and score(grid[place + 1]) <= here + 1e-9

    return grid[bisect.bisect(range(len(grid) - 1), False, key=falls)]


def fair_quota(counts: Codes, most: int) -> int:
    """The rows that each state may give to a sample of about `most`. Small states give all of theirs."""
    counts = np.sort(counts)
    fair = (most - (counts.cumsum() - counts)) // np.arange(len(counts), 0, -1)
    return max(int(fair[counts > fair][0]), 2) if (counts > fair).any() else int(counts[-1])
