"""Names for the array shapes that recur, and for the forms in which users give their data."""

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]
type Vector = NDArray[np.float64]
type Table = NDArray[np.float64]
"""One row for each obs."""
type Codes = NDArray[np.intp]
"""Positions in a tuple of labels."""
type Mask = NDArray[np.bool_]
type Array = NDArray[Any]
type Label = Hashable
type Labels = tuple[Label, ...]
type PathLike = str | os.PathLike[str]
type Seed = int | np.random.Generator | np.random.RandomState | None


class Frame(Protocol):
    """A data frame of pandas, Polars, or another library that narwhals reads."""

    @property
    def columns(self) -> Any: ...

    def __len__(self) -> int: ...


type FrameLike = Frame | Mapping[Any, Any]
"""Named columns."""
type TableLike = FrameLike | ArrayLike | Sequence[object]
"""Rows and columns, with or without names."""
type ColumnLike = pd.Series | xr.DataArray | ArrayLike | Sequence[object]
"""One value for each row."""
type GroupsLike = ColumnLike | Literal[False] | None
"""A label for each row; False if every row is a separate case; None to have related rows found."""
