"""Folds and samples of the training rows that depend on the rows' values alone, and not on their order."""

import numpy as np
import pandas as pd

from bayes_decide.core.rows import ranks_within, row_keys, unit_states
from bayes_decide.core.types import Codes, Labels, Mask, Table, Vector
from bayes_decide.data.training import Training

_GOLDEN_RATIO = (1 + 5**0.5) / 2
"""Its multiples spread most evenly over the unit interval."""
_NEW_LEVEL = np.copysign(np.nan, -1)
"""How `data.schema` encodes a category that training never saw."""


def too_wide(rows: Training) -> bool:
    """Whether a state's having one row fewer could itself give a left-out row's state away."""
    return len(rows.states) > 1 and bool(len(rows.numeric) > np.median(rows.all_counts))


def assign_folds(rows: Training, folds: int) -> Codes:
    """Whole units dealt to the folds, alike in every state. The deal ignores the order of rows, columns and labels."""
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
    """As `row_keys`, with each repeat of a key moved on. Or a sample of few patterns would hold fewer still."""
    keys = row_keys(rows.x)
    repeat = pd.Series(keys).groupby([keys, rows.state]).cumcount().to_numpy()
    return np.asarray((keys + repeat * _GOLDEN_RATIO) % 1)


def sample_positions(rows: Training, most: int) -> Codes:
    """A pseudo-random choice of rows that does not depend on their order."""
    if len(rows.x) <= most:
        return np.arange(len(rows.x))
    return np.sort(np.argpartition(distinct_keys(rows), most)[:most])
