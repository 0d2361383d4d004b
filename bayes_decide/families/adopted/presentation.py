"""Our matrix of rows, turned back into the table that the user gave."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from bayes_decide.core.labels import label_array
from bayes_decide.core.types import Array, Label, Labels, Table, Vector
from bayes_decide.data.schema import Schema, is_new_level
from bayes_decide.data.training import Training

type Dtypes = tuple[str, ...] | str
"""The name of each feature's dtype in a frame, or of the one dtype of an array."""

_ORDERED = "ordered category"


def dtypes_of(table: pd.DataFrame | Array, features: Labels) -> Dtypes:
    if not isinstance(table, pd.DataFrame):
        return str(table.dtype)
    kinds = (table[name].dtype for name in features)
    return tuple(_ORDERED if isinstance(kind, pd.CategoricalDtype) and kind.ordered else str(kind) for kind in kinds)


def text_as_categories(dtypes: Dtypes | None, levels: tuple[Labels | None, ...]) -> Dtypes | None:
    if not isinstance(dtypes, tuple):
        return dtypes
    is_text = (labels is not None and isinstance(labels[0], str) for labels in levels)
    return tuple("category" if text and kind != _ORDERED else kind for kind, text in zip(dtypes, is_text, strict=True))


def presented(x: Table, rows: Training, dtypes: Dtypes | None) -> pd.DataFrame | Array:
    """A copy of `x` in these dtypes. With None, numbers are floats and text is categories."""
    is_numeric = not len(rows.categorical)
    if dtypes is None:
        is_array = is_numeric and rows.features == tuple(range(x.shape[1]))
        return x.copy() if is_array else Schema.of(rows.features, rows.levels, named=True).decode(x.copy())
    if isinstance(dtypes, str):
        if is_numeric:
            return x.astype(_holding(x, dtypes))
        return np.asarray(presented(x, rows, (dtypes if dtypes == "bool" else "object",) * x.shape[1]))
    columns = zip(rows.features, x.T, rows.levels, dtypes, strict=True)
    return pd.DataFrame({name: _column(values, levels, dtype) for name, values, levels, dtype in columns})


def _column(values: Vector, levels: Labels | None, dtype: str) -> pd.Series:
    is_category = dtype in ("category", _ORDERED)
    if levels is None or dtype == "bool":
        return pd.Series(values).astype("category" if is_category else _holding(values, dtype))
    codes = np.nan_to_num(values, nan=-1).astype(np.intp)
    if (new := is_new_level(values)).any() and (stand_in := _unseen_label(levels)) is not None:
        codes[new], levels = len(levels), (*levels, stand_in)
    column = pd.Series(pd.Categorical.from_codes(codes, pd.Index(label_array(levels)), ordered=dtype == _ORDERED))
    return column if is_category else column.astype(object).astype(pd.api.types.pandas_dtype(dtype))


def _holding(values: Array, dtype: str) -> Any:
    """The dtype; or floats, if it is of integers or booleans and would lose a gap, a fraction or a large number."""
    kind = pd.api.types.pandas_dtype(dtype)
    if kind.kind not in "iub":
        return kind
    kept = values if isinstance(kind, np.dtype) else values[~np.isnan(values)]  # only pandas' own dtypes hold gaps
    with np.errstate(invalid="ignore"):
        return kind if np.array_equal(kept.astype(getattr(kind, "numpy_dtype", kind)), kept) else np.float64


def _unseen_label(levels: Labels) -> Label | None:
    """A label of the same type that is none of these. The matrix keeps only the fact that a row's own was new."""
    texts = [level for level in levels if isinstance(level, str)]
    if len(texts) == len(levels):
        return next(label for size in itertools.count(1) if (label := "?" * size) not in texts)
    numbers = [level for level in levels if isinstance(level, int | float) and not isinstance(level, bool)]
    return max(numbers) + 1 if len(numbers) == len(levels) else None
