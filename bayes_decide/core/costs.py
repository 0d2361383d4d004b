"""One cell of a loss: a number, a column's name or a formula, or an array over rows, scenarios or posterior draws."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.draws import Draws, draw_dims
from bayes_decide.core.formulas import FormulaError, looks_like_a_name, parse
from bayes_decide.core.rows import check_length, check_same_index, index_of, named_column
from bayes_decide.core.types import ColumnLike, Floats


@dataclass(frozen=True, eq=False)
class Amount:
    """Costs by (scenario, obs). An axis of length one applies to all, except that `per_row` makes it one row's."""

    values: Floats
    per_row: bool = False
    index: pd.Index | None = None
    scenarios: pd.Index | None = None
    paired: bool = False
    """Whether the scenarios are posterior draws, chain by chain, which go with the draws of the probabilities."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Amount) or (self.per_row, self.paired) != (other.per_row, other.paired):
            return False
        return np.array_equal(self.values, other.values)


type Cell = Amount | str
"""A cost that has been read: its numbers, or the column or the formula of columns that gives them."""
type CostLike = float | Decimal | str | ColumnLike
"""A cost as a user gives it: a number, text, one number a row, or a DataArray over scenarios or draws."""


def read_cell(value: object, place: str) -> Cell:
    """Check one cost as the user gave it. `place` names the cost in error messages."""
    if isinstance(value, Amount):
        return value
    if isinstance(value, str):
        return str(value)  # a NumPy string becomes a plain one
    if isinstance(value, int | float) and math.isfinite(value):
        return _plain(float(value))
    if isinstance(value, xr.DataArray) and "scenario" in value.dims:
        if not set(value.dims) <= {"scenario", "obs"}:
            raise ValueError(f"{place} has dimensions {value.dims}; only 'scenario' and 'obs' are allowed.")
        values = _finite(value.transpose("scenario", ...).values, place)
        return Amount(
            values.reshape(len(values), -1),
            "obs" in value.dims,
            value.indexes.get("obs"),
            value.indexes.get("scenario"),
        )
    # With no draw numbers, a dimension "sample" means the rows.
    if isinstance(value, xr.DataArray) and draw_dims(value) and {"chain", "draw"} & {*value.dims, *value.coords}:
        return _by_draw(value, place)
    values = _finite(value, place)
    if values.ndim > 1:
        raise ValueError(f"{place} has shape {values.shape}. Give a number, a column's name or one cost a row.")
    return Amount(values.reshape(1, -1), values.ndim == 1, index_of(value))


def _by_draw(value: xr.DataArray, place: str) -> Amount:
    draws = Draws.of(value, place)
    costs = draws.paired(value, place)
    if costs.ndim > 2:
        raise ValueError(f"{place} has dimensions {value.dims}; beside its draws, only one for the rows is allowed.")
    index = costs.indexes.get(costs.dims[1]) if costs.ndim == 2 else None
    labels = None if draws.labels is None else draws.labels[draws.order].to_flat_index()
    return Amount(_finite(costs.values, place).reshape(len(draws), -1), costs.ndim == 2, index, labels, paired=True)


@functools.lru_cache(maxsize=1024)
def _plain(cost: float) -> Amount:
    """Cached, as a loss over a thousand states has a million cells and few different costs."""
    values = np.array([[cost + 0.0]])
    values.flags.writeable = False
    return Amount(values)


def cell_costs(cell: Cell, place: str, index: pd.Index, data: pd.DataFrame | None) -> Floats:
    """The cell's costs for these rows, by (scenario, obs)."""
    if isinstance(cell, str):
        return _from_columns(cell, place, len(index), data)[None]
    if cell.per_row:
        check_length(place, cell.values.shape[1], len(index))
        check_same_index(place, cell.index, index)
    return cell.values


def needed_columns(text: str, place: str, exists: Callable[[str], bool]) -> tuple[str, ...]:
    """The columns that a cost's text needs. A column of exactly that name wins over a formula."""
    if exists(text):
        return (text,)
    try:
        columns = parse(text).columns
    except FormulaError as error:
        # `0.6 amount` is a slip in a formula, and to suggest the column `amount` would change the cost.
        has_a_factor = re.search("[0-9]", text) and any(map(exists, re.findall(r"[^\W\d]\w*", text)))
        if looks_like_a_name(text) and not has_a_factor:
            return (text,)
        raise ValueError(f"{place}, {text!r}, is no column and no formula. {error}") from None
    # If nothing is known of `loan-amount` but that it is absent, it is better called a missing column.
    return (text,) if columns and looks_like_a_name(text) and not any(map(exists, columns)) else columns


def _from_columns(text: str, place: str, rows: int, data: pd.DataFrame | None) -> Floats:
    names = needed_columns(text, place, lambda name: data is not None and name in data.columns)
    purpose = place if names == (text,) else f"{place}, {text!r},"
    columns = {name: _finite(named_column(data, name, purpose), f"{place}, from column {name!r},") for name in names}
    return columns[text] if names == (text,) else _finite(np.broadcast_to(parse(text)(columns), rows), purpose)


def describe_cell(cell: Cell) -> str:
    """The cost as short text. A leading ~ marks a mean over scenarios."""
    if isinstance(cell, str):
        return repr(cell)
    if cell.per_row:
        return f"<{cell.values.shape[1]} rows>"
    return f"{'~' if len(cell.values) > 1 else ''}{cell.values.mean():.10g}"


def _finite(value: object, place: str) -> Floats:
    """The value as a read-only array of floats, all of which must be finite."""
    given = np.asarray(value)
    numeric = given.dtype.kind in "biuf" or all(
        isinstance(item, int | float | Decimal | np.number) or item is None or item is pd.NA for item in given.flat
    )
    if not numeric:
        raise TypeError(f"{place} is not numeric. Give a number, a column's name or one number a row.")
    values = np.where(pd.isna(given), np.nan, given).astype(np.float64)
    if not np.isfinite(values).all():
        first = int(np.argmin(np.isfinite(values)))
        where = f" at position {first}" if values.ndim else ""
        raise ValueError(
            f"{place} is {values.flat[first]}{where}. Every cost must be finite; use a large one to rule an action out."
        )
    values.flags.writeable = False
    return values
