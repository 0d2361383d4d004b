"""Row labels, and the checks that keep two inputs on the same rows."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayes_decide.core.labels import (
    arrow_categories,
    as_column,
    check_no_nulls,
    factorize,
    is_arrow_dictionary,
    listed,
    suggestion,
)
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Array, Codes, ColumnLike, GroupsLike, Label, Labels, Table, Vector

_WEIGHT_NAMES = ("weight", "weights", "sample_weight")


def index_of(values: object) -> pd.Index | None:
    """The row labels that an input carries, if any."""
    if isinstance(values, pd.Series | pd.DataFrame):
        return values.index
    if isinstance(values, xr.DataArray) and values.ndim:
        return values.indexes.get("obs" if "obs" in values.dims else values.dims[0])
    return None


def index_or_range(index: pd.Index | None, rows: int) -> pd.Index:
    return pd.RangeIndex(rows) if index is None else index


def check_length(name: str, length: int, rows: int) -> None:
    if length != rows:
        raise ValueError(f"{name} has {length} rows where {rows} are expected. Give one for each row.")


def check_same_index(name: str, given: pd.Index | None, index: pd.Index) -> None:
    if given is not None and not given.equals(index):
        raise ValueError(
            f"{name} is labeled {listed(given[:3])}, ... and the rows {listed(index[:3])}, ...; the two indexes "
            "must be identical. Reindex it, or pass its plain values to match by position."
        )


def paired_index(name: str, values: Any, index: pd.Index | None, rows: int) -> pd.Index | None:
    """The labels of rows that pair with `values` by position.

    A default index of 0, 1, 2, ... gives way to real labels, unless those are the same rows shuffled or shifted.
    """
    check_length(name, len(values), rows)
    given = index_of(values)
    if given is None or index is None:
        return given if index is None else index
    default = pd.RangeIndex(rows)
    for plain, other in ((index, given), (given, index)):
        shifted = other.dtype.kind in "iu" and 0 < other[0] < rows and other.equals(default + other[0])
        if plain.equals(default) and not other.isin(default).all() and not shifted:
            return other
    check_same_index(name, given, index)
    return index


def as_frame(data: object) -> pd.DataFrame:
    """A pandas or Polars frame, or a mapping of columns, as a pandas frame."""
    if isinstance(data, pd.DataFrame):
        return _without_arrow_dictionaries(data)
    if isinstance(data, Mapping):
        columns = {name: _as_mapped_column(column) for name, column in data.items()}
        return _without_arrow_dictionaries(pd.DataFrame(columns))
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(f"data must be a data frame or a mapping of columns; got {type(data).__name__}.")
    return pd.DataFrame({column.name: _as_pandas_column(column) for column in frame.iter_columns()})


def _without_arrow_dictionaries(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with such columns as pandas' own categories. The user's frame is not changed."""
    if not any(map(is_arrow_dictionary, frame.dtypes)):
        return frame
    frame = frame.copy(deep=False)
    for place, kind in enumerate(frame.dtypes):
        if is_arrow_dictionary(kind):
            frame.isetitem(place, arrow_categories(frame.iloc[:, place].array.__arrow_array__()))
    return frame


def _as_mapped_column(column: Any) -> Any:
    if is_arrow_dictionary(getattr(column, "type", None)):
        return arrow_categories(column)
    return np.atleast_1d(column) if np.ndim(column) == 0 else column


def _as_pandas_column(column: nw.Series[Any]) -> Array | pd.api.extensions.ExtensionArray:
    if is_arrow_dictionary(getattr(column.to_native(), "type", None)):
        return arrow_categories(column.to_native())
    if isinstance(column.dtype, nw.Enum):
        return pd.Categorical(column.to_list(), categories=column.dtype.categories)
    if column.dtype == nw.Boolean:
        return pd.array(column.to_list(), dtype="boolean")
    return column.to_numpy()


def joined(frame: pd.DataFrame | None, extra: pd.DataFrame | None, index: pd.Index) -> pd.DataFrame | None:
    """The columns of both, with `extra` winning where they share a name."""
    if frame is None or extra is None:
        return extra if frame is None else frame.copy(deep=False)
    rest = frame.drop(columns=extra.columns, errors="ignore")
    return pd.concat([part.reset_index(drop=True) for part in (rest, extra)], axis=1).set_axis(index)


def positions(selection: Any, index: pd.Index) -> Codes:
    """The rows that a mask, a slice or a list of positions picks. A mask with labels must have those of the rows."""
    if isinstance(selection, slice):
        return np.arange(len(index))[selection]
    if np.ndim(selection) != 1:
        raise TypeError("Pick rows with a mask, as in trials[X['region'] == 'north'], a slice, or a list of positions.")
    chosen = as_column(selection, "The mask")
    if chosen.dtype.kind in "iu":
        if len(chosen) == len(index) > 2 and np.isin(chosen, (0, 1)).all():
            raise ValueError("Whole numbers are positions, but these are all 0 or 1. For a mask, add .astype(bool).")
        return np.arange(len(index))[chosen]
    if pd.api.types.infer_dtype(chosen) not in ("boolean", "empty"):
        raise TypeError("A mask holds True and False. Compare the column with a value, as in X['region'] == 'north'.")
    if pd.isna(chosen).any():
        raise ValueError("The mask has gaps. Say whether those rows are in it, as with .fillna(False).")
    paired_index("The mask", selection, index, len(index))
    return np.flatnonzero(chosen.astype(bool))


class MissingColumnError(ValueError):
    """An option or a cost names a column that the rows lack."""


def named_column(data: pd.DataFrame | None, name: Label, purpose: str) -> Array:
    """The column of `data` that an option names. `purpose` names that option in error messages."""
    if data is None:
        raise MissingColumnError(
            f"{purpose} names the column {name!r}, but there are no columns. Pass a frame as data=."
        )
    if name not in data.columns:
        raise MissingColumnError(
            f"{purpose} names the column {name!r}, but the columns are {listed(data.columns)}."
            f"{suggestion(name, data.columns) or ' Add it, or pass a frame that has it as data=.'}"
        )
    return as_column(data[name], str(name))


def group_codes(groups: GroupsLike, index: pd.Index | None, rows: int) -> Codes | None:
    """Each row's group, numbered from zero; None if there are no groups."""
    if groups is None or groups is False:
        return None
    if isinstance(groups, bool):
        raise TypeError("groups takes one label a row, or False for none. Leave it out to have related rows found.")
    if isinstance(groups, str):
        raise TypeError(f"groups takes one label a row, as in groups=X[{groups!r}]. Drop that column from X as well.")
    paired_index("groups", groups, index, rows)
    codes, labels = factorize(as_column(groups, "groups"))
    check_no_nulls(codes, "groups")
    if sign := _sign_of_weights(labels, getattr(groups, "name", None)):
        notify(
            f"groups {sign}, as weights would, but it weights nothing: its values label {len(labels)} group(s) of rows "
            "that are left out together. (The third argument of fit is groups; a classifier takes weights as "
            "sample_weight=.) Drop it, or if these are groups, give them as text."
        )
    return codes


def _sign_of_weights(labels: Labels, name: object) -> str | None:
    """What suggests that these groups were meant as weights, which scikit-learn's `fit` takes in their place."""
    if not labels or not all(isinstance(label, int | float | Decimal) for label in labels):
        return None
    if fraction := next((label for label in labels if isinstance(label, float | Decimal) and label % 1), None):
        return f"holds fractions such as {fraction:.4g}"
    if labels == (1,):
        return "is 1 in every row"
    return f"is named {name!r}" if str(name).casefold() in _WEIGHT_NAMES else None


def row_weights(weights: ColumnLike | None, index: pd.Index | None, rows: int) -> Vector | None:
    """Each row's weight, checked; None if there are no weights."""
    if weights is None:
        return None
    paired_index("weights", weights, index, rows)
    values = as_column(weights, "weights").astype(np.float64)
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError("weights must be finite, not negative, and not all zero.")
    return values


def effective_size(weight: Vector) -> float:
    """Kish's (Σ w)² / Σ w²: how many rows of equal weight would give as precise a mean."""
    return float(rescaled(weight).sum())


def rescaled(weight: Vector) -> Vector:
    """The weights, scaled to sum to their `effective_size`."""
    relative = weight / weight.max()  # so that their squares can neither overflow nor vanish
    return np.asarray(relative * (relative.sum() / (relative @ relative)))


def rescaled_by_code(weight: Vector, codes: Codes) -> Vector:
    """The weights, scaled so that those of each code sum to their own `effective_size`."""
    result = np.zeros(len(weight))
    for rows in rows_by_code(codes):
        if weight[rows].any():
            result[rows] = rescaled(weight[rows])
    return result


def by_weight(weight: Vector, count: int) -> Codes:
    """This many rows, each about as often as its weight says, by systematic resampling."""
    reach = weight.cumsum()
    return np.asarray(reach.searchsorted((np.arange(count) + 0.5) * reach[-1] / count))


def rows_by_code(codes: Codes) -> list[Codes]:
    """The rows of each code 0, 1, 2, ..."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def ranks_within(stratum: Codes, key: Array) -> Codes:
    """Each item's rank from zero within its stratum, in order of `key`."""
    counts = np.bincount(stratum)
    return _places(stratum, key) - (counts.cumsum() - counts)[stratum]


def deal(stratum: Codes, key: Array, folds: int) -> Codes:
    """Each item's fold. Items go to the folds in turn, stratum by stratum, so the folds match in size and mix."""
    return _places(stratum, key) % folds


def _places(stratum: Codes, key: Array) -> Codes:
    """Each item's position once all are sorted by stratum, and then by key."""
    place = np.empty(len(key), dtype=np.intp)
    place[np.lexsort((key, stratum))] = np.arange(len(key))
    return place


def row_keys(x: Table) -> Table:
    """A pseudo-random number for each row, made from how common and how extreme its values are.

    Ranks from the nearer end do not change with units or sign, and integer sums ignore the columns' order.
    """
    return keys_of_levels(map(Distinct.of, x.T), len(x))


class Distinct(NamedTuple):
    """A column's distinct values in order, each row's place among them, and their counts. Gaps are one value, last."""

    values: Vector
    level: NDArray[np.int32]
    counts: NDArray[np.int32]

    @classmethod
    def of(cls, column: Vector) -> Self:
        values, level, counts = np.unique(column, return_inverse=True, return_counts=True)
        return cls(values, level.astype(np.int32), counts.astype(np.int32))


def keys_of_levels(columns: Iterable[Distinct], rows: int) -> Vector:
    """`row_keys`, from columns that are ranked already."""
    keys = np.zeros(rows, dtype=np.uint64)
    for values, level, own_counts in columns:
        counts = own_counts.astype(np.int64)
        measured = counts[~np.isnan(values)].sum()
        depth = np.abs(2 * np.cumsum(counts) - counts - measured) if len(counts) > 20 else 0
        mixed = (counts * 1_000_003 + depth).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        keys += ((mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)).take(level)
    return (keys >> np.uint64(40)) / 2.0**24


def unit_states(unit: Codes, state: Codes) -> Codes:
    """For each unit (a row, or a group of rows), the state of its last row."""
    states = np.zeros(unit.max() + 1, dtype=np.intp)
    states[unit] = state
    return states


def obs_coords(index: pd.Index) -> xr.Coordinates:
    """The `obs` coordinate for a result. A MultiIndex becomes tuples, as its names may clash with ours."""
    return xr.Coordinates({"obs": index.to_flat_index().rename("obs")})


def unit_sums(unit: Codes, values: Table) -> Table:
    """For each row, the sum of `values` over the rows of its unit."""
    codes = np.unique(unit, return_inverse=True)[1]
    return np.column_stack([np.bincount(codes, column)[codes] for column in values.T])
