"""Rows on which Bayes' rule has nothing to compare: their density is zero in every state, or infinite in several."""

import numpy as np
import pandas as pd

from bayes_decide.core.labels import listed, plain
from bayes_decide.core.notices import NotSupportedError, notify, quietly
from bayes_decide.core.types import Mask, Table, Vector
from bayes_decide.families.abilities import find
from bayes_decide.families.kde import KernelEstimate
from bayes_decide.fitted.model import FittedModel

_MOST_EXAMINED = 3
_MOST_CELLS = 6


def undecidable(log_likelihood: Table) -> Mask:
    """Which rows are impossible in every state, or infinitely likely in more than one."""
    if np.isfinite(log_likelihood).all():
        return np.zeros(len(log_likelihood), dtype=bool)
    return np.asarray(np.isneginf(log_likelihood).all(axis=1) | (np.isposinf(log_likelihood).sum(axis=1) > 1))


def warn_of_impossible_rows(model: FittedModel, x: Table, log_likelihood: Table, index: pd.Index) -> None:
    """Give a notice that names the cells at fault in the first few such rows."""
    rows = np.flatnonzero(undecidable(log_likelihood))
    if len(rows):  # clean data have rows that fall between bounded kernels
        in_holes = [part.density.in_holes(part.data) for part in find(model.density, KernelEstimate, x[rows])]
        rows = rows[~np.any(in_holes, axis=0)] if in_holes else rows
    if not len(rows):
        return
    examined = rows[:_MOST_EXAMINED]
    faults = {row: _faulty_columns(model, x[row]) for row in examined}
    found = [f"row {plain(index[row])!r} has {_cells(model, x[row], columns)}" for row, columns in faults.items()]
    blanked = [np.where(np.isin(np.arange(x.shape[1]), columns), np.nan, x[row]) for row, columns in faults.items()]
    gap = " make it NaN for not measured," if all(_is_undecidable(model, row) is False for row in blanked) else ""
    others = f"; and so on for row {listed(index[rows[_MOST_EXAMINED:]])}" if len(rows) > len(examined) else ""
    density = "infinite in several states" if np.isposinf(log_likelihood[rows[0]]).any() else "zero in every state"
    notify(
        f"The density of {len(rows)} row(s) is {density}, so their probabilities follow the class prior and ignore "
        f"their other columns: {'; '.join(found)}{others}. Correct the value,{gap} or use "
        "a model whose range includes it."
    )


def _faulty_columns(model: FittedModel, row: Vector) -> list[int]:
    """Those that are at fault on their own, or without which the row is not. Failing that, all that are measured."""
    measured: list[int] = np.flatnonzero(~np.isnan(row)).tolist()
    columns = np.arange(len(row))

    def mended_by(other: Vector | float) -> list[int]:
        return [c for c in measured if _is_undecidable(model, np.where(columns == c, other, row)) is False]

    alone = [column for column in measured if _is_undecidable(model, np.where(columns == column, row, np.nan))]
    try:
        return alone or mended_by(np.nan) or mended_by(model.probe_rows()[0]) or measured
    except NotSupportedError:  # it has no rows of its own, and cannot draw one
        return measured


def _cells(model: FittedModel, row: Vector, faulty: list[int]) -> str:
    shown = model.schema.decode(row[None]).iloc[0]
    cells = [f"{plain(shown.iloc[column])!r} in column {model.features[column]!r}" for column in faulty]
    return " and ".join(cells[:_MOST_CELLS] + ["others"] * (len(cells) > _MOST_CELLS))


def _is_undecidable(model: FittedModel, row: Vector) -> bool | None:
    """None if the model cannot integrate out the row's gaps."""
    try:
        with quietly():
            return bool(undecidable(model.log_likelihood(row[None]))[0])
    except ValueError:
        return None
