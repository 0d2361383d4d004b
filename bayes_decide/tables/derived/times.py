"""What carries into the future from a date: the parts that come round again, and the days to another date."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayes_decide.core.notices import notify
from bayes_decide.core.types import Label, Labels, Table, Vector
from bayes_decide.tables.dates import ISO, OFFSET, likely_formats, minutes_ahead, only_reading
from bayes_decide.tables.derived.base import Derived, distinct_texts

_MOST_GAPS = 0.1
"""A date that many rows lack is often that of the outcome, such as a cancellation."""
_FEWEST_DAYS, _MOST_PAIRED_DATES = 24, 4
_MOST_OF_TIME = {"weekday": 0.1, "hour": 0.1, "month": 0.3}
"""How much of a row's place in time a part may explain. Over two whole years the month explains a quarter."""
_PRIOR_ROWS = 20
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_CLOCK = r"^(\d\d?:\d\d(:\d\d(\.\d+)?)?)$"
_BIRTH_NAME = re.compile(r"(?i)birth|born|(^|[\W_])dob($|[\W_])")
_LEAST_SPAN, _LEAST_SHARE_OF_SPAN = pd.Timedelta(days=180), 0.2


@dataclass(frozen=True)
class DateColumn:
    """How a column's dates were written at the fit."""

    name: Label
    form: str | None
    zone: str | None

    @classmethod
    def of(cls, column: pd.Series) -> tuple[Self, pd.Series]:
        """Text with offsets is taken to be on each row's own clock, unless all of it is in UTC."""
        zone = getattr(column.dtype, "tz", None)
        if column.dtype.kind == "O" and minutes_ahead(distinct_texts(column)[1]).eq(0).all():
            zone = "UTC"
        dates, form = cls(column.name, None, None).read(column)
        return cls(column.name, form, None if zone is None else str(zone)), dates

    def read(self, column: pd.Series) -> tuple[pd.Series, str | None]:
        """The times on the local clock, and their format if they are text."""
        if isinstance(column.dtype, pd.PeriodDtype):
            return column.dt.to_timestamp(), None
        if column.dtype.kind == "M":
            return self._local(column), None
        codes, written = distinct_texts(column)
        if written.empty:
            return pd.Series(pd.NaT, column.index), None
        found, form = self._parsed(
            written.str.replace(OFFSET, r"\1", regex=True).str.replace(_CLOCK, r"1970-01-01 \1", regex=True)
        )
        if self.zone and (ahead := minutes_ahead(written)).notna().any():
            moved = self._local((found - pd.to_timedelta(ahead.to_numpy(), "min")).dt.tz_localize("UTC"))
            found = found.where(ahead.isna().to_numpy(), moved.to_numpy())
        return pd.Series(found.array.take(codes, allow_fill=True), column.index), form

    def _local(self, dates: pd.Series) -> pd.Series:
        return (dates.dt.tz_convert(self.zone) if self.zone and dates.dt.tz else dates).dt.tz_localize(None)

    def _parsed(self, texts: pd.Series) -> tuple[pd.Series, str]:
        """Other formats are tried only if the fit's reads none, so that one odd cell cannot swap days and months."""
        form = self.form or ISO
        found = pd.to_datetime(texts, format=form, errors="coerce")
        if not found.hasnans:
            return found, form
        formats = [form, ISO] if self.form and found.notna().any() else likely_formats(texts.iloc[0])
        return only_reading(formats, texts, "the dates as 2024-01-31")

    def __call__(self, table: pd.DataFrame) -> pd.Series:
        return self.read(table[self.name])[0]


@dataclass(frozen=True)
class Calendar(Derived):
    """The parts of a date that come round again."""

    date: DateColumn
    parts: tuple[str, ...]
    has_midnights: bool
    """Whether the training rows had them. If not, midnight is a date without its time, and its hour is a gap."""

    follows_the_clock = True

    @classmethod
    def of(cls, date: DateColumn, dates: pd.Series, outcome: Table | None) -> Self:
        dates, outcome = dates.dropna(), None if outcome is None else outcome[dates.notna()]
        days, place = dates.dt.normalize().nunique(), dates.rank()
        is_clock = days == 1 and dates.iloc[0].date().isoformat() == "1970-01-01"

        def recurs(part: str) -> bool:
            values = _part(dates, part)
            if values.nunique() < 2 or (part == "weekday" and dates.dt.day.nunique() < 5):  # months have no weekday
                return False
            if part == "month" and outcome is not None and not _has_seasons(dates, outcome):
                return False
            explained = place.groupby(values.to_numpy()).transform("mean").var() / place.var()
            return bool(is_clock or (days >= _FEWEST_DAYS and explained < _MOST_OF_TIME[part]))

        return cls(date, tuple(filter(recurs, _MOST_OF_TIME)), bool(_is_midnight(dates).mean() > 0.02))

    @property
    def sources(self) -> Labels:
        return (self.date.name,)

    @property
    def names(self) -> Labels:
        return tuple(f"{self.owner}: {part}" for part in self.parts)

    @property
    def in_words(self) -> str:
        return f"the {' and '.join(self.parts)} of {self.owner!r}"

    def columns(self, table: pd.DataFrame) -> list[pd.Categorical | Vector]:
        dates = self.date(table)
        if "hour" in self.parts and dates.count() >= _FEWEST_DAYS and _is_midnight(dates.dropna()).all():
            notify(f"Column {self.owner!r} has no times of day, though the model uses its hour. Check the export.")
        values = {part: _part(dates, part).to_numpy(np.float64) for part in self.parts}
        if "hour" in values and not self.has_midnights:
            values["hour"] = np.where(_is_midnight(dates), np.nan, values["hour"])
        return [_categories(own, _WEEKDAYS) if part == "weekday" else own for part, own in values.items()]


@dataclass(frozen=True)
class Interval(Derived):
    """The days from one date to another."""

    start: DateColumn
    end: DateColumn

    @property
    def sources(self) -> Labels:
        return self.start.name, self.end.name

    @property
    def owner(self) -> Label:
        return f"days from {self.start.name} to {self.end.name}"

    @property
    def names(self) -> Labels:
        return (self.owner,)

    @property
    def in_words(self) -> str:
        return f"the days from {self.start.name!r} to {self.end.name!r}"

    def columns(self, table: pd.DataFrame) -> list[pd.Categorical | Vector]:
        return [((self.end(table) - self.start(table)) / pd.Timedelta(days=1)).to_numpy(np.float64)]


def of_dates(table: pd.DataFrame, names: list[Label], outcome: Table | None) -> Iterator[Derived]:
    moving = []
    for name in names:
        with contextlib.suppress(ValueError):  # dates that are in doubt stay left out
            date, dates = DateColumn.of(table[name])
            if dates.isna().mean() <= _MOST_GAPS:
                yield Calendar.of(date, dates, outcome)
                # The days to a date that hardly moves, such as that of an export, would be a place in time.
                if len(days := dates.dt.normalize().value_counts(normalize=True)) >= _FEWEST_DAYS and days.max() < 0.2:
                    moving.append((dates.median(), str(name), date, dates))
    for (*_, start, first), (*_, end, last) in itertools.combinations(
        sorted(moving[:_MOST_PAIRED_DATES], key=lambda one: one[:2]), 2
    ):
        span, earlier_span = (dates.quantile(0.99) - dates.quantile(0.01) for dates in (last, first))
        is_moving = span >= min(_LEAST_SPAN, _LEAST_SHARE_OF_SPAN * earlier_span) or _BIRTH_NAME.search(str(start.name))
        if is_moving and (last - first).nunique() > 1:
            yield Interval(start, end)


def _has_seasons(dates: pd.Series, outcome: Table) -> bool:
    """Whether months foretell the same months of other years, beyond a trend. One past episode does not."""
    place = (dates.rank() - (len(dates) + 1) / 2).to_numpy()
    deviation = outcome - outcome.mean(axis=0) - np.outer(place, place @ outcome / (place @ place))
    cells = pd.DataFrame(np.column_stack([np.ones(len(place)), deviation]))
    own = cells.groupby([dates.dt.month.to_numpy(), dates.dt.year.to_numpy()]).sum()
    own, others = own.to_numpy(), (own.groupby(level=0).transform("sum") - own).to_numpy()
    foretold = others[:, 1:] / (others[:, :1] + _PRIOR_ROWS)
    recurring = own[others[:, 0] > own[:, 0] / 4, 0].sum() / len(place)
    return bool(recurring > 0.85 and (2 * own[:, 1:] * foretold - own[:, :1] * foretold**2).sum() > 0)


def _is_midnight(dates: pd.Series) -> pd.Series:
    return dates == dates.dt.normalize()


def _categories(codes: Vector, levels: Labels) -> pd.Categorical:
    return pd.Categorical.from_codes(np.nan_to_num(codes, nan=-1).astype(np.intp), pd.Index(levels))


def _part(dates: pd.Series, part: str) -> pd.Series:
    return getattr(dates.dt, "day_of_week" if part == "weekday" else part)
