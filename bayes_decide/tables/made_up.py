"""Rows that were made up on the line between two rows of their state, as SMOTE does to fill up a rare one."""

import numpy as np

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Mask, Table
from bayes_decide.tables.training import Training

_FEWEST_ROWS, _MOST_STATES, _MOST_COLUMNS = 20, 12, 24
_PROBES, _NEIGHBORS, _ROUNDS = 24, 20, 4
_ROWS_FOR_ROUNDING = 50_000
_FEWEST_ROUNDED = 4
"""In fewer columns, chance alone puts rounded rows as nearly in line."""
_CHANCE, _LEAST_ANGLE = 1e-6, 0.003
"""That two neighbors are opposite one another by chance, and the bend that a line is allowed even with no rounding."""


def made_up_rows(rows: Training) -> Mask | None:
    """None if no state has many. Columns that lie on a curve put rows in line too, but in every state."""
    numeric = rows.numeric
    by_state = sorted((of_state for of_state in rows_by_code(rows.state) if len(of_state) >= _FEWEST_ROWS), key=len)[
        -_MOST_STATES:
    ]
    found, rates = np.zeros(len(rows.x), dtype=bool), dict[tuple[int, bytes], float]()

    def rate(state: int, columns: Codes) -> float:
        if (key := (state, columns.tobytes())) not in rates:
            rates[key] = float(_in_between(rows.x[np.ix_(by_state[state], columns)], _PROBES).mean())
        return rates[key]

    for state, of_state in enumerate(by_state if len(numeric) > 1 else ()):
        columns = _finely_measured(rows.x[of_state[:: 1 + len(of_state) // 500]], numeric)
        if len(columns) < 2 or rate(state, columns) < 0.15:
            continue
        if len(by_state) > 1 and min(rate(other, columns) for other in range(len(by_state))) > 0.05:
            continue
        for _ in range(_ROUNDS):  # a crowded line can hide the rest of another
            rest = of_state[~found[of_state]]
            found[rest] = (between := _in_between(rows.x[np.ix_(rest, columns)]))
            if not between.any():
                break
        found[of_state] &= np.count_nonzero(~found[of_state]) >= 4 and found[of_state].sum() >= 10
    return found if found.any() else None


def _finely_measured(x: Table, numeric: Codes) -> Codes:
    """The complete columns whose values seldom repeat, the widest first. On a coarse grid many rows are in line."""
    values = np.sort(x[:, numeric], axis=0)
    distinct = (np.diff(values, axis=0) > 0).mean(axis=0) * ~np.isnan(values[-1])
    is_fine = distinct > (0.4 if np.count_nonzero(distinct > 0.4) >= _FEWEST_ROUNDED else 0.8)
    columns: Codes = numeric[is_fine][np.argsort(values[0, is_fine] - values[-1, is_fine])]
    return columns[:_MOST_COLUMNS]


def _in_between(x: Table, probes: int | None = None) -> Mask:
    """Which rows, or which of an even sample of them, have two neighbors in opposite directions."""
    center = np.nanmean(x, axis=0) if not np.isnan(x).all(axis=0).any() else np.nan
    x = np.where(np.isnan(x := x - center), 0, x)
    asked = np.arange(len(x))[:: 1 if probes is None else 1 + len(x) // probes]
    unit = np.maximum(x.max(axis=0), -x.min(axis=0))
    unit[unit == 0] = 1
    squares, axes = np.linalg.eigh(x.T @ x / np.outer(unit, unit))
    whitener = axes[:, kept := squares > 1e-8 * squares[-1]] / np.sqrt(squares[kept])
    white = x @ (whitener / unit[:, None])  # lines stay lines, and correlated columns no longer mimic them
    if white.shape[1] < 2:
        return np.zeros(len(asked), dtype=bool)
    # The rows may have been made up before or after the columns were scaled.
    near = np.hstack([_nearest(z, asked, min(_NEIGHBORS + 1, len(x))) for z in (x, white)])
    steps = np.diff(np.sort(x[:: 1 + len(x) // _ROWS_FOR_ROUNDING] / unit, axis=0), axis=0)
    rounding = np.linalg.norm(np.min(steps, axis=0, where=steps > 1e-9, initial=1) * whitener.T)
    unlikely, found = _CHANCE ** (1 / (white.shape[1] - 1)), []
    # Once a sample has shown that rows were made up, one that is missed does more harm than one that is lost.
    widest = (white.shape[1] >= _FEWEST_ROUNDED) * unlikely * (1 if probes else 300 ** (1 / (white.shape[1] - 1)))
    for block in row_blocks(len(asked), 1000):
        directions = white[near[block]] - white[asked[block], None]
        lengths = np.linalg.norm(directions, axis=2, keepdims=True) + 1e-100
        # Rows that share all but one value are in line because of rounding.
        directions *= ((x[near[block]] != x[asked[block], None]).sum(axis=2, keepdims=True) > 1) / lengths
        bend = rounding / lengths + rounding / lengths.swapaxes(1, 2)
        angle = np.maximum(bend.clip(max=widest), min(unlikely, _LEAST_ANGLE))
        found.append((directions @ directions.swapaxes(1, 2) < angle**2 / 2 - 1).any(axis=(1, 2)))
    return np.concatenate(found)


def _nearest(z: Table, asked: Codes, count: int) -> Codes:
    if len(asked) <= _PROBES:  # a few rows are not worth a tree
        distances = (-2 * z[asked]) @ z.T
        distances += np.vecdot(z, z)
        return np.argpartition(distances, count - 1)[:, :count]
    from scipy.spatial import KDTree

    return np.asarray(KDTree(z).query(z[asked], count)[1])
