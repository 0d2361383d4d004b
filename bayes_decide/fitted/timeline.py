"""Rows in periods of time, and what a backtest's fits made of them."""

import contextlib
import datetime
import numbers
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_decide.core.labels import as_column
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, ColumnLike, Label, Labels, Mask
from bayes_decide.tables.dates import OFFSET, minutes_ahead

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
    unit: str | None = None
    """For dates that are counted, the frequency that a step of 1 stands for."""
    written: pd.Series | None = None
    """For dates that came as numbers, such as 202401, those numbers."""

    @classmethod
    def of(cls, time: ColumnLike, every: Step | None) -> Self:
        """With no step, the finest usual one that gives at most twelve periods."""
        given = _moments(time)
        moments, unit = _counted_dates(given)
        every = _in_units(every, unit, "every")
        for step in _default_steps(moments) if every is None else [every]:
            code, labels = pd.factorize(_period_of(moments, step), sort=True)
            if len(labels) <= _MOST_BY_DEFAULT:
                break
        if moments is given:
            return cls(moments, code, pd.Index(labels, name="period"), unit)
        return cls(moments, code, pd.Index(given.groupby(code).min(), name="period"), unit, given)

    def before(self, period: int, delay: Step | None) -> Mask:
        """The rows whose states were known when the period's first row came."""
        if delay is None:
            return np.asarray(self.code < period)
        first, delay = self.time[self.code == period].min(), _in_units(delay, self.unit, "delay")
        cutoff = first - (_duration(delay) if self.time.dtype.kind == "M" else _number(delay, "delay"))
        if cutoff > first:
            raise ValueError(f"delay must not be negative; got {delay!r}.")
        return np.asarray((self.code < period) & (self.time <= cutoff))

    def first_from(self, start: Any) -> int:
        """The earliest period that has no row before `start`."""
        time = self.written if self.written is not None and isinstance(start, numbers.Real) else self.time
        if time.dtype.kind == "M":
            start = pd.Timestamp(_counted_dates(_moments([start]))[0][0])
            start = start.tz_localize(time.dt.tz) if start.tz is None or time.dt.tz is None else start
        return int(self.code[np.asarray(time < start)].max(initial=-1)) + 1


def without_offsets(texts: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Times without their offsets from UTC, and what to take from each so that all are on one clock.

    That is the local clock if they differ by no more than summer time does, and otherwise UTC.
    """
    ahead = minutes_ahead(texts)
    ahead = ahead.fillna(0) * (ahead.max() - ahead.min() > 60)
    return texts.str.replace(OFFSET, r"\1", regex=True), pd.to_timedelta(ahead, "min")


def _counted_dates(time: pd.Series) -> tuple[pd.Series, str | None]:
    """Numbers such as 202312 as dates, since the next is not 202313; and the frequency that they count."""
    if time.dtype.kind == "M":
        days = pd.DatetimeIndex(time.unique()).sort_values()
        are_months = days.is_normalized and (days.day == 1).all() and (days.diff() < pd.Timedelta(days=32)).any()
        return time, "MS" if are_months else None
    codes, found = pd.factorize(time)
    if (found % 1 != 0).any() or not 19_000 < found.min() <= found.max() < 21_000_000:
        return time, None
    texts = found.astype(np.int64).astype(str)
    spans_years = texts.str[:4].nunique() > 1
    if texts.str.fullmatch(r"(19|20)\d\d[1-4]").all() and spans_years:
        return pd.Series(
            pd.PeriodIndex(texts.str[:4] + "Q" + texts.str[4], freq="Q").start_time[codes], name=time.name
        ), "QS"
    for unit, digits, form in (("D", 4, "%Y%m%d"), ("MS", 2, "%Y%m"), ("W", 2, "%G%V%u")):
        if texts.str.fullmatch(rf"(19|20)\d\d\d{{{digits}}}").all() and (unit != "W" or spans_years):
            dates = pd.to_datetime(texts + "1" * (unit == "W"), format=form, errors="coerce")
            if not dates.hasnans:
                return pd.Series(dates[codes], name=time.name), unit
    return time, None


def _in_units(step: Any, unit: str | None, name: str) -> Any:
    if unit is None or not isinstance(step, int | float | np.number):
        return step
    if float(step) % 1 or step < (name == "every"):
        raise ValueError(
            f"The times count days, weeks, months or quarters, so {name} is a count of them; got {step:g}."
        )
    return f"{7 * int(step)}D" if unit == "W" else f"{int(step)}{unit}"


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
    if (texts := column.astype(str)).str.fullmatch(r"(19|20)\d{4}").all():
        return texts.astype(np.int64)
    with contextlib.suppress(ValueError, TypeError):  # one offset is kept as the time zone
        return pd.to_datetime(column, format="ISO8601")
    try:
        local, ahead = without_offsets(texts)
        return (pd.to_datetime(local, format="ISO8601") - ahead).rename(column.name)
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


@dataclass(frozen=True, eq=False)
class Refit:
    """A fit to the rows before one period. Its trials leave out the rows' columns, which are kept once for all."""

    period: int
    past_rows: Codes
    past: Trials
    """Those rows, by leave-one-out."""
    now: Trials
    """The period's own rows."""


@dataclass(frozen=True, eq=False)
class Timeline:
    period: Codes
    """Each row's, counted from the earliest."""
    labels: Labels
    """Of the periods."""
    refits: tuple[Refit, ...]
    column: Label | None = None
    """Where the times came from, if that has a name."""
