"""Rows on which Bayes' rule has nothing to compare: their density is zero in every state, or infinite in several."""

import numpy as np
import pandas as pd

from bayes_decide.core.labels import listed, plain
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.types import Mask, Table, Vector
from bayes_decide.families.queries.shape import in_holes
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
    if len(rows):
        rows = rows[~in_holes(model.density, x[rows])]  # clean data have such rows
    if not len(rows):
        return
    examined = rows[:_MOST_EXAMINED]
    found = [f"row {plain(index[row])!r} has {_cells(model, x[row])}" for row in examined]
    others = f"; and so on for row {listed(index[rows[_MOST_EXAMINED:]])}" if len(rows) > len(examined) else ""
    density = "infinite in several states" if np.isposinf(log_likelihood[rows[0]]).any() else "zero in every state"
    notify(
        f"The density of {len(rows)} row(s) is {density}, so their probabilities follow the class prior and ignore "
        f"their other columns: {'; '.join(found)}{others}. Correct the value, make it NaN for not measured, or use "
        "a model whose range includes it."
    )


def _cells(model: FittedModel, row: Vector) -> str:
    """The cells that are at fault on their own, or without which the row is not. Failing that, all of them."""
    measured, columns = np.flatnonzero(~np.isnan(row)), np.arange(len(row))
    faulty = (
        [column for column in measured if _is_undecidable(model, np.where(columns == column, row, np.nan))]
        or [column for column in measured if _is_undecidable(model, np.where(columns == column, np.nan, row)) is False]
        or list(measured)
    )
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
