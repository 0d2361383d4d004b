"""Rows that run as a series, so that each is much like the one before it."""

import numpy as np

from bayes_decide.core.rows import ranks_within
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.tables.similarity import Agreement, Ranks, Singles

_FEWEST_ROWS, _MOST_TESTED_ROWS = 80, 2000
_LAG = 8
_LEAST_GROWTH, _ERRORS = 0.12, 4.5
"""Of the log distance between rows, from one row apart to `_LAG` rows apart."""
_FOLLOWS = 0.9
"""The rank correlation of a column that follows from another."""
_FEWEST_BLOCKS, _MOST_BLOCKS, _MEMORIES_A_BLOCK = 5, 200, 6


def series_blocks(x: Table, is_category: Mask, outcome: Ranks | None, time: Vector | None = None) -> Codes | None:
    """Each row's block of time, if the rows run as a series in order of `time`, or else as they stand."""
    order = np.arange(len(x)) if time is None else np.argsort(time, kind="stable")
    runs = None if outcome is None else _runs_of_states(outcome.place[0, order])
    if (memory := _series_memory(x, is_category, outcome, order, runs)) is None:
        return None
    blocks = _block_count(len(x), memory)
    if runs is not None:
        in_order = ranks_within(runs, np.arange(len(x))) * blocks // np.bincount(runs)[runs]
        return np.asarray(in_order[np.argsort(order)])
    earlier = order if time is None else np.searchsorted(time[order], time)  # one time is in one block
    return np.asarray(earlier * blocks // len(x))


def panel_blocks(x: Table, is_category: Mask, outcome: Ranks | None, time: Vector, source: Codes) -> Codes | None:
    """The same where each `source`, such as a site, has its own series.

    If the sources move together, a block is a stretch of time at all of them. Otherwise it lies within one.
    """
    order = np.lexsort((time, source))
    if (memory := _series_memory(x, is_category, outcome, order, None)) is None:
        return None
    sizes, by_time = np.bincount(source), np.argsort(time, kind="stable")
    if len(sizes) < _FEWEST_BLOCKS or (
        outcome is not None and _is_autocorrelated(outcome.rows(by_time[_middle_rows(len(x))]), 0.3)
    ):
        return np.asarray(np.searchsorted(time[by_time], time) * _block_count(int(sizes.max()), memory) // len(x))
    each = max(int(sizes.max()) // (_MEMORIES_A_BLOCK * memory), 1)
    return np.asarray(source * each + ranks_within(source, np.argsort(order)) * each // sizes[source])


def _block_count(rows: int, memory: int) -> int:
    """Blocks must be much longer than the memory, as the rows at their ends still have near neighbors outside."""
    return int(np.clip(rows // (_MEMORIES_A_BLOCK * memory), _FEWEST_BLOCKS, _MOST_BLOCKS))


def _series_memory(x: Table, is_category: Mask, outcome: Ranks | None, order: Codes, runs: Codes | None) -> int | None:
    """For how many rows the series remembers, or None if in this order there is none."""
    if len(x) < _FEWEST_ROWS:
        return None
    middle = _middle_rows(len(x))
    if outcome is not None and not _is_autocorrelated(outcome.rows(order[middle]), 0.1):
        return None
    ranks = Ranks.of(x[order[middle]], is_category)
    drifting = ranks[_drifting_columns(ranks, np.zeros(len(ranks)) if runs is None else runs[middle]) & ~is_category]
    return _memory(drifting) if len(drifting.place) else None


def _middle_rows(rows: int) -> slice:
    return slice(start := max(rows - _MOST_TESTED_ROWS, 0) // 2, start + _MOST_TESTED_ROWS)


def _is_autocorrelated(outcome: Ranks, kappa: float) -> bool:
    return Agreement.of(_squares(outcome, 1), _squares(outcome, len(outcome) // 3)).reaches(kappa)


def _runs_of_states(outcome: Singles) -> Codes | None:
    """Where the states come one after another, each is cut into blocks, so that no block holds a whole state."""
    runs = np.cumulative_sum(np.diff(outcome) != 0, include_initial=True)
    return runs if runs[-1] + 1 == len(np.unique(outcome)) < len(outcome) / 4 else None


def _drifting_columns(ranks: Ranks, state_run: Codes | Vector) -> Mask:
    """The columns in which rows drift apart as the lag grows.

    Sorting a file does that to the column that it is sorted by, and to any that follows from it. But those only rise,
    or hardly move, or jump where the sorted value or a sorted state changes.
    """
    steps = np.nan_to_num(np.diff(ranks.place))
    changes = np.count_nonzero(steps, axis=1)
    is_steady = changes < 0.3 * len(ranks)
    is_sorted = _mostly_one_way(steps) | _mostly_one_way(np.nan_to_num(ranks.place[:, _LAG:] - ranks.place[:, :-_LAG]))
    centered = np.nan_to_num(ranks.place - 0.5)
    unit = centered / (np.linalg.norm(centered, axis=1, keepdims=True) + 1e-9)
    is_sorted |= (np.abs(unit @ unit[is_sorted & ~is_steady].T) > _FOLLOWS).any(axis=1)
    in_runs = is_steady & (changes < [len(np.unique(place)) for place in ranks.place]) if is_steady.any() else is_steady
    run = np.cumulative_sum(steps[in_runs].any(axis=0) | (np.diff(state_run) != 0), include_initial=True)
    first = np.flatnonzero(run[:-_LAG] == run[_LAG:])
    near, far = (np.log(ranks.apart(first, first + lag) + ranks.share[:, first]) for lag in (1, _LAG))
    pairs = np.count_nonzero(seen := ~np.isnan(far - near), axis=1).clip(1)
    growth, level = (np.sum(values, axis=1, where=seen) / pairs for values in (far - near, far))
    error = np.sqrt(np.sum((far - near - growth[:, None]) ** 2, axis=1, where=seen)) / pairs
    moves = level > np.log(3 * _LAG / len(ranks))
    return np.asarray((growth > np.maximum(_LEAST_GROWTH, _ERRORS * error)) & moves & ~is_steady & ~is_sorted)


def _mostly_one_way(steps: Singles) -> Mask:
    return np.asarray(np.abs(np.sign(steps).sum(axis=1)) > 0.5 * np.count_nonzero(steps, axis=1))


def _squares(ranks: Ranks, lag: int) -> Vector:
    """Each row's mean squared distance from the row `lag` before it."""
    row = np.arange(len(ranks))
    return np.asarray(np.nan_to_num(ranks.apart(row, np.roll(row, lag))) ** 2).mean(axis=0, dtype=np.float64)


def _memory(ranks: Ranks) -> int:
    """The lag at which rows are nearly as far apart as any two."""
    lags = 2 ** np.arange(int(np.log2(len(ranks))))
    distances = np.array([_squares(ranks, lag).mean() for lag in lags.tolist()])
    return int(lags[np.argmax(distances >= 0.8 * distances.max())])
