"""Rows in time, divided into the periods of a backtest."""

import datetime
import numbers
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_decide.core.labels import as_column
from bayes_decide.core.types import Codes, ColumnLike, Mask

_USUAL_STEPS = ("h", "D", "W", "MS", "QS", "YS", "2YS", "5YS", "10YS")
_MOST_BY_DEFAULT = 12
_CALENDAR = re.compile(r"(\d*) *([MQY][SE]?|(?i:months?|quarters?|years?))")
_MONTHS = {"M": 1, "Q": 3, "Y": 12}

type Step = str | float | pd.DateOffset | datetime.timedelta
"""A length of time: a frequency of pandas for dates, or a number for times that are numbers."""


@dataclass(frozen=True)
class Periods:
    time: pd.Series
    """Each row's date or number, by position."""
    code: Codes
    """Each row's period, counted from the earliest. Periods without rows are not counted."""
    labels: pd.Index

    @classmethod
    def of(cls, time: ColumnLike, every: Step | None) -> Self:
        """With no step, the finest usual one that gives at most twelve periods."""
        moments = _moments(time)
        for step in _default_steps(moments) if every is None else [every]:
            code, labels = pd.factorize(_period_of(moments, step), sort=True)
            if len(labels) <= _MOST_BY_DEFAULT:
                break
        return cls(moments, code, pd.Index(labels, name="period"))

    def before(self, period: int, delay: Step | None) -> Mask:
        """The rows whose states were known when the period's first row came."""
        if delay is None:
            return np.asarray(self.code < period)
        first = self.time[self.code == period].min()
        cutoff = first - (_duration(delay) if self.time.dtype.kind == "M" else _number(delay, "delay"))
        if cutoff > first:
            raise ValueError(f"delay must not be negative; got {delay!r}.")
        return np.asarray((self.code < period) & (self.time <= cutoff))

    def first_from(self, start: Any) -> int:
        """The earliest period that has no row before `start`."""
        if self.time.dtype.kind == "M":
            start = _moments([start])[0] if isinstance(start, str) else pd.Timestamp(start)
            start = start.tz_localize(self.time.dt.tz) if start.tz is None else start
        return int(self.code[np.asarray(self.time < start)].max(initial=-1)) + 1


def _moments(time: ColumnLike) -> pd.Series:
    column = time.reset_index(drop=True) if isinstance(time, pd.Series) else pd.Series(as_column(time, "time"))
    if column.hasnans:
        raise ValueError(
            f"The time is missing in {column.isna().sum():,} row(s), first at position {column.isna().argmax()}. "
            "Fill it in, or drop those rows."
        )
    column = (
        pd.Series(column.tolist()) if column.dtype.kind not in "iufM" or column.dtype.name.endswith("w]") else column
    )
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    if column.dtype.kind in "iufM":
        return column
    try:
        return pd.to_datetime(column, format="ISO8601")
    except (ValueError, TypeError):
        raise ValueError(
            f"The times, such as {column.iloc[0]!r}, are not all dates, numbers or text like 2024-03-31. Convert them "
            "with pd.to_datetime and a format, as 01/02/2024 may be in January or in February."
        ) from None


def _default_steps(moments: pd.Series) -> list[Step | None]:
    if moments.dtype.kind == "M":
        return list(_USUAL_STEPS)
    power = 10 ** np.floor(np.log10(max(moments.max() - moments.min(), 1e-300) / _MOST_BY_DEFAULT))
    return [None, *(power * multiple for multiple in (1, 2, 5, 10, 20))]


def _period_of(moments: pd.Series, step: Step | None) -> pd.Series:
    """Each row's period, as pandas labels it. With no step, each time is a period."""
    if step is None:
        return moments
    if moments.dtype.kind != "M":
        if not (width := _number(step, "every")) > 0:
            raise ValueError(f"every must be above zero; got {step!r}.")
        return moments // width * width
    if isinstance(step, numbers.Real):
        raise ValueError(f"The times are dates, so every is a frequency, such as 'MS' for months or '{step:g}D'.")
    order = moments.sort_values()
    try:
        sizes = order.set_axis(order).resample(step).size()
    except ValueError:
        raise ValueError(
            f"every must be a frequency of pandas, such as 'MS' for months or '30D'; got {step!r}."
        ) from None
    return pd.Series(sizes.index.repeat(sizes), order.index).sort_index()


def _number(step: Any, name: str) -> float:
    if not isinstance(step, int | float | np.number):
        raise ValueError(f"The times are numbers, so {name} is a number too; got {step!r}. For that, give dates.")
    return step.item() if isinstance(step, np.number) else step


def _duration(delay: Step) -> pd.Timedelta | pd.DateOffset:
    if isinstance(delay, pd.DateOffset):
        return delay
    if calendar := _CALENDAR.fullmatch(str(delay).strip()):  # as in `every`, though Timedelta takes MS for milliseconds
        return pd.DateOffset(months=int(calendar[1] or 1) * _MONTHS[calendar[2][0].upper()])
    try:
        # pandas would take "90" for nanoseconds, and "3m" for minutes.
        if not isinstance(delay, numbers.Real) and not re.fullmatch(r"[\d.\s]*m?", str(delay)):
            return pd.Timedelta(delay)
    except ValueError:
        pass
    raise ValueError(f"The times are dates, so delay is a duration, such as '90D' or '3 months'; got {delay!r}.")
