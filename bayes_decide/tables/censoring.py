"""Which rows' amounts are known only to be at least what was recorded."""

import numpy as np
import pandas as pd

from bayes_decide.core.labels import as_column, plain
from bayes_decide.core.rows import index_of, named_column, paired_index
from bayes_decide.core.types import ColumnLike, Label, Mask, TableLike
from bayes_decide.tables.schema import as_table

type CensoredLike = ColumnLike | str
"""One flag a row, or the name of the column of X that holds them."""
CENSORED_NOTE = "marks the censored amounts"


def split_censored(X: TableLike, censored: CensoredLike | None) -> tuple[TableLike, Mask | None, Label | None]:
    """The features, the checked flags, and their name. They are no feature, as they come with the outcome."""
    if censored is None:
        return X, None, None
    table = as_table(X)
    frame = table if isinstance(table, pd.DataFrame) else None
    if isinstance(censored, str):
        named_column(frame, censored, "censored=")
        censored = pd.DataFrame(frame)[censored]
    column, name = as_column(censored, "censored"), getattr(censored, "name", None)
    paired_index("censored", censored, index_of(X), len(table))
    if len(wrong := np.flatnonzero(~pd.Series(column, dtype=object).isin([0, 1]))):
        raise ValueError(
            f"censored must be True or False in each row, and is {plain(column[wrong[0]])!r} at position {wrong[0]}. "
            "Give True where the amount was at least y, as in censored=sales >= stock."
        )
    flags = column.astype(bool)
    if frame is not None and name in frame.columns:
        is_same = frame[name].astype(object).isin([0, 1]).all() and np.array_equal(frame[name].astype(bool), flags)
        return (frame.drop(columns=name), flags, name) if is_same else (X, flags, None)
    return X, flags, name if isinstance(name, str) else None
