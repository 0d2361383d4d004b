"""The periods within which a limit holds."""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from bayes_decide.core.labels import (
    as_column,
    check_no_nulls,
    factorize,
    is_one_label,
)
from bayes_decide.core.rows import check_length, check_same_index, index_of, named_column
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Array, Codes, ColumnLike, Label, Labels

type PeriodsLike = Label | ColumnLike
"""What `per=` takes: a column's name, a list of names, or one label a row."""
_DATE = re.compile(r"\d+[-/.]\w+[-/.]\d+|[A-Za-z]{3},? (\d\d?,? )?\d{4}")
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_FINEST_PERIOD = 300
"""In seconds. A time of day that is no multiple of this was not rounded to the start of a period."""
_MANY_ROWS = 50
"""From this many rows on, a period for nearly every row cannot be meant."""
_MOST_READ = 100
"""Of the periods' labels, to see whether they are instants."""


def read_periods(per: Label | ColumnLike, scores: Scores) -> tuple[Codes, Labels]:
    """Each row's period, as a position among the periods' labels, and those labels."""
    column = _period_column(per, scores)
    check_length("per", len(column), len(scores.index))
    check_same_index("per", index_of(per), scores.index)
    codes, periods = factorize(column)
    check_no_nulls(codes, "per")
    return codes, periods


def check_not_instants(codes: Codes, periods: Labels, limit: int, name: str = "") -> None:
    """Refuse periods so fine that a limit of this many rows in each would limit next to nothing."""
    sizes, sample = np.bincount(codes), periods[:: 1 + len(periods) // _MOST_READ]
    crowded = sizes[sizes > limit].sum() / len(codes)
    parts = [part for period in sample for part in (period if isinstance(period, tuple) else [period])]
    times = [seconds for part in parts if (seconds := _time_of_day(str(part))) is not None]
    # A stamp that many rows share, such as that of a nightly run, does name a period.
    are_instants = any(seconds % _FINEST_PERIOD for seconds in times) and crowded < 0.5
    are_days = bool(times) and not any(times)
    are_single = len(codes) >= _MANY_ROWS and len(periods) > 0.9 * len(codes) and crowded < 0.01
    if are_instants or (are_single and not are_days):
        raise ValueError(
            f"The {len(codes):,} rows fall into {len(periods):,} periods, such as {str(periods[0])!r}, so "
            f"{name or f'a limit of {limit:,}'} in each would hold almost nothing back. Give per= the period "
            "itself, not the instant: "
            'times.dt.floor("D") or times.dt.date for days. For --per, add a column of days to the file.'
        )


def _time_of_day(text: str) -> float | None:
    """The seconds since midnight, if the text is of a date. Text covers timestamps and a file's cells alike."""
    if not _DATE.search(text):
        return None
    hours, minutes, seconds = map(float, clock.groups("0")) if (clock := _CLOCK.search(text)) else (0, 0, 0)
    return 3600 * hours + 60 * minutes + seconds


def _period_column(per: Label | ColumnLike, scores: Scores) -> Array:
    """Each row's period."""
    if names := _listed_columns(per, scores):
        columns = [named_column(scores.data, name, "per=") for name in names]
        return as_column(list(zip(*columns, strict=True)), "per")
    return named_column(scores.data, per, "per=") if is_one_label(per) else as_column(per, "per")


def _listed_columns(per: Label | ColumnLike, scores: Scores) -> Labels:
    """The columns that `per` lists, or none if it is one name or holds the rows' own labels."""
    if scores.data is None or not isinstance(per, list | tuple | pd.Index | np.ndarray) or is_one_label(per):
        return ()
    cannot_be_labels = isinstance(per, list) and len(per) != len(scores.index)
    return tuple(per) if cannot_be_labels or _names_columns(per, scores.data) else ()


def _names_columns(items: Sequence[Label] | pd.Index | Array, data: pd.DataFrame) -> bool:
    """Whether a list holds names of columns, and not the rows' labels: all differ, and some column has such a name."""
    if len(items) > len(data.columns) + 1 or (isinstance(items, np.ndarray) and items.ndim > 1):
        return False
    return len(set(items)) == len(items) and not set(items).isdisjoint(data.columns)


def period_key(period: Label) -> Label:
    """A date equals no timestamp in Python, so both become timestamps."""
    return pd.Timestamp(period) if isinstance(period, date | np.datetime64) else period
