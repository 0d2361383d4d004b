"""Features that the default model derives from dates, text and postal codes.

Which to derive is learned from the columns alone. No state plays a part, so left-out figures stay honest.
"""

import contextlib
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from bayes_decide.core.labels import ByLabel, listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Label, Labels, Vector
from bayes_decide.tables.dates import ISO, OFFSET, likely_formats, only_reading
from bayes_decide.tables.kinds import MOST_LEVELS, POSTAL_NAME, kind_by_name

_FEWEST_ROWS, _LEARNED_ROWS = 100, 50_000
_BLANKS = ("", "?", ".", "-", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "none")
_MOST_GAPS = 0.1
"""A date that many rows lack is often that of the outcome, such as a cancellation."""
_FEWEST_DAYS, _MOST_PAIRED_DATES = 24, 4
_MOST_OF_TIME = {"weekday": 0.1, "hour": 0.1, "month": 0.3}
"""How much of a row's place in time a part may explain. Over two whole years the month explains a quarter."""
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
_MANY_LEVELS, _ROWS_AN_AREA = 60, 5
_MOST_WORDS, _ROWS_A_WORD, _FEWEST_USES, _FEWEST_TEXTS = 200, 15, 10, 3
_PERSONAL_NAME = re.compile(r"(?i)(^|first|last|full|sur|customer|client|patient|contact|employee)[\W_]?name$")


class Derived(ABC):
    """Some features, and how to make them from the user's columns."""

    @property
    @abstractmethod
    def sources(self) -> Labels: ...

    @property
    @abstractmethod
    def names(self) -> Labels: ...

    @property
    def owner(self) -> Label:
        """What a reason calls all of them."""
        return self.sources[0]

    @property
    @abstractmethod
    def in_words(self) -> str: ...

    @abstractmethod
    def columns(self, table: pd.DataFrame) -> list[pd.Categorical | Vector]: ...


@dataclass(frozen=True)
class DateColumn:
    """How a column's dates were written at the fit."""

    name: Label
    form: str | None
    zone: str | None

    @classmethod
    def of(cls, column: pd.Series) -> tuple[Self, pd.Series]:
        zone = getattr(column.dtype, "tz", None)
        dates, form = cls(column.name, None, None).read(column)
        return cls(column.name, form, None if zone is None else str(zone)), dates

    def read(self, column: pd.Series) -> tuple[pd.Series, str | None]:
        """The times on the local clock, and their format if they are text."""
        if isinstance(column.dtype, pd.PeriodDtype):
            return column.dt.to_timestamp(), None
        if column.dtype.kind == "M" or infer_dtype(column) in ("datetime", "date"):
            dates = pd.to_datetime(column)
            return (dates.dt.tz_convert(self.zone) if self.zone and dates.dt.tz else dates).dt.tz_localize(None), None
        codes, texts = _distinct_texts(column)
        texts = texts.str.replace(OFFSET, r"\1", regex=True).str.replace(f"^({_CLOCK})$", r"1970-01-01 \1", regex=True)
        if texts.empty:
            return pd.Series(pd.NaT, column.index), None
        found, form = pd.to_datetime(texts, format=self.form or ISO, errors="coerce"), self.form or ISO
        if found.hasnans:
            found, form = only_reading(likely_formats(texts.iloc[0]), texts, "the dates as 2024-01-31")
        return pd.Series(found.array.take(codes, allow_fill=True), column.index), form

    def __call__(self, table: pd.DataFrame) -> pd.Series:
        return self.read(table[self.name])[0]


@dataclass(frozen=True)
class Calendar(Derived):
    """The parts of a date that come round again."""

    date: DateColumn
    parts: tuple[str, ...]

    @classmethod
    def of(cls, date: DateColumn, dates: pd.Series) -> Self:
        dates = dates.dropna()
        days, place = dates.dt.normalize().nunique(), dates.rank()
        is_clock = days == 1 and dates.iloc[0].date().isoformat() == "1970-01-01"

        def recurs(part: str) -> bool:
            values = _part(dates, part)
            if values.nunique() < 2 or (part == "weekday" and dates.dt.day.nunique() < 5):  # months have no weekday
                return False
            explained = place.groupby(values.to_numpy()).transform("mean").var() / place.var()
            return bool(is_clock or (days >= _FEWEST_DAYS and explained < _MOST_OF_TIME[part]))

        return cls(date, tuple(filter(recurs, _MOST_OF_TIME)))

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
        values = [_part(dates, part).to_numpy(np.float64) for part in self.parts]
        pairs = zip(self.parts, values, strict=True)
        return [_categories(own, _WEEKDAYS) if part == "weekday" else own for part, own in pairs]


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


@dataclass(frozen=True)
class Words(Derived):
    """Whether a text has each of the commonest words."""

    source: Label
    words: tuple[str, ...]
    has_blanks: bool
    """Whether some training rows had no text. If so a blank has no words, and otherwise it is a gap."""

    @classmethod
    def of(cls, column: pd.Series, most: int) -> Self:
        """A word must be in several texts, or it would only stand for one, and could give that away."""
        codes, texts = _distinct_texts(column)
        uses = _words(texts).drop_duplicates()
        uses["rows"] = np.bincount(codes[codes >= 0])[uses["text"]]
        counts = uses.groupby("word")["rows"].agg(["sum", "size"])
        usable = counts["sum"].between(_FEWEST_USES, len(column) - _FEWEST_USES) & (counts["size"] >= _FEWEST_TEXTS)
        commonest = counts["sum"][usable].sort_values(ascending=False, kind="stable").index[:most]
        return cls(column.name, tuple(commonest), bool((codes < 0).any()))

    @property
    def sources(self) -> Labels:
        return (self.source,)

    @property
    def names(self) -> Labels:
        return tuple(f'{self.source}: "{word}"' for word in self.words)

    @property
    def in_words(self) -> str:
        return f"{len(self.words)} common words of {self.source!r}"

    def columns(self, table: pd.DataFrame) -> list[pd.Categorical | Vector]:
        codes, texts = _distinct_texts(table[self.source])
        uses, flags = _words(texts), np.zeros((len(self.words) + 1, len(texts) + 1), dtype=np.int8)
        flags[pd.Index(self.words).get_indexer(uses["word"]), uses["text"]] = 1
        flags[:, -1] = 0 if self.has_blanks else -1
        kind = pd.CategoricalDtype([False, True])
        return [pd.Categorical.from_codes(own.take(codes), dtype=kind, validate=False) for own in flags[:-1]]


@dataclass(frozen=True)
class Areas(Derived):
    """The first characters of a postal code, through which a rare code learns from those near it."""

    source: Label
    lengths: tuple[int, ...]
    digits: int
    """Codes that are all digits are padded to this many, as a spreadsheet drops their leading zeros."""

    @classmethod
    def of(cls, column: pd.Series, is_feature: bool) -> Self:
        texts = _distinct_texts(column)[1]
        digits = int(texts.str.len()[texts.str.isdecimal()].quantile(0.5)) if texts.str.isdecimal().any() else 0
        texts = _as_codes(texts, digits)
        areas = {length: texts.str[:length].nunique() for length in range(1, 11)}
        limits = _MANY_LEVELS, min(len(column) // _ROWS_AN_AREA, MOST_LEVELS // 2)
        usable = [length for length in areas if 1 < areas[length] < len(texts) + (not is_feature)]
        usable = [length for length in usable if areas[length] > areas.get(length - 1, 1)]
        longest = {max((length for length in usable if areas[length] <= most), default=0) for most in limits}
        return cls(column.name, tuple(sorted(longest - {0})), digits)

    @property
    def sources(self) -> Labels:
        return (self.source,)

    @property
    def names(self) -> Labels:
        return tuple(f"{self.source}: first {length}" for length in self.lengths)

    @property
    def in_words(self) -> str:
        return f"the first {' and '.join(map(str, self.lengths))} characters of {self.source!r}"

    def columns(self, table: pd.DataFrame) -> list[pd.Categorical | Vector]:
        codes, texts = _distinct_texts(table[self.source])
        texts = _as_codes(texts, self.digits)
        return [pd.Categorical(texts.str[:length]).take(codes, allow_fill=True) for length in self.lengths]


def learn_derived(table: pd.DataFrame, kinds: ByLabel[str]) -> tuple[Derived, ...]:
    """What can be made of the columns. `kinds` names those that are neither numbers nor categories."""
    if len(table) < _FEWEST_ROWS:
        return ()
    if len(table) > _LEARNED_ROWS:
        table = table.iloc[np.random.default_rng(0).choice(len(table), _LEARNED_ROWS, replace=False)]
    found, texts = list(_of_dates(table, [name for name in table if kinds.get(name) == "date"])), []
    for name, column in table.items():
        kind, is_postal = kinds.get(name, "category"), bool(POSTAL_NAME.search(str(name)))
        if kind not in ("category", "identifier", "free text") or not (is_postal or column.dtype.kind == "O"):
            continue
        if (levels := column.nunique()) <= _MANY_LEVELS and kind == "category":
            continue
        if is_postal:
            found.append(Areas.of(column, kind == "category"))
        elif _is_prose(column) and not kind_by_name(str(name), levels, len(table), is_numeric=False):
            texts.append(column)
    found += [Words.of(column, min(_MOST_WORDS, len(table) // _ROWS_A_WORD) // len(texts)) for column in texts]
    return tuple(one for one in found if one.names and not table.columns.isin(one.names).any())


def with_derived(table: pd.DataFrame, derived: tuple[Derived, ...]) -> pd.DataFrame:
    """The table with the derived features that it does not have yet. Those whose source it lacks are gaps."""
    added: dict[Label, object] = {}
    for one in derived:
        if one.names[0] in table.columns:
            continue
        if missing := [source for source in one.sources if source not in table.columns]:
            notify(f"The rows lack column {listed(missing)}, which the model uses. It is treated as not measured.")
        added.update(zip(one.names, itertools.repeat(np.nan) if missing else one.columns(table), strict=False))
    return pd.concat([table, pd.DataFrame(added, table.index, copy=False)], axis=1) if added else table


def derived_notice(derived: tuple[Derived, ...]) -> str:
    sources = dict.fromkeys(source for one in derived for source in one.sources)
    return (
        f"The model uses {'; '.join(one.in_words for one in derived)}. If column {listed(sources)} is filled in only "
        "once the outcome is known, drop it."
    )


def _of_dates(table: pd.DataFrame, names: list[Label]) -> Iterator[Derived]:
    moving = []
    for name in names:
        with contextlib.suppress(ValueError):  # dates that are in doubt stay left out
            date, dates = DateColumn.of(table[name])
            if dates.isna().mean() <= _MOST_GAPS:
                yield Calendar.of(date, dates)
                # The days to a date that hardly moves, such as that of an export, would be a place in time.
                if len(days := dates.dt.normalize().value_counts(normalize=True)) >= _FEWEST_DAYS and days.max() < 0.2:
                    moving.append((dates.median(), str(name), date, dates))
    for (*_, start, first), (*_, end, last) in itertools.combinations(
        sorted(moving[:_MOST_PAIRED_DATES], key=lambda one: one[:2]), 2
    ):
        if (last - first).nunique() > 1:
            yield Interval(start, end)


def _as_codes(texts: pd.Series, digits: int) -> pd.Series:
    return texts.str.upper().mask(texts.str.isdecimal(), texts.str.zfill(digits))


def _is_prose(column: pd.Series) -> bool:
    """Whether many of its texts have several words, which are no person's name."""
    texts = _distinct_texts(column[:2000])[1]
    return not _PERSONAL_NAME.search(str(column.name)) and bool(texts.str.contains(r"\S\s+\S").mean() > 0.3)


def _distinct_texts(column: pd.Series) -> tuple[Codes, pd.Series]:
    """Each row's place among the texts, or -1 for a blank; and those, each labeled by the first row that has it."""
    codes, values = pd.factorize(column)
    is_whole = values.dtype.kind == "f" and (values % 1 == 0).all()
    texts = pd.Series(
        np.asarray(values.astype(np.int64) if is_whole else values, dtype=object), dtype=str, name=column.name
    )
    texts = texts.str.strip(" \t\xa0'").set_axis(column.index[codes >= 0][~pd.Index(codes[codes >= 0]).duplicated()])
    is_filled = ~texts.str.lower().isin(_BLANKS).to_numpy()
    return np.append(np.where(is_filled, is_filled.cumsum() - 1, -1), -1)[codes], texts[is_filled]


def _words(texts: pd.Series) -> pd.DataFrame:
    """Each use of a word of two or more letters, with the place of its text."""
    lists = pc.split_pattern_regex(pc.utf8_lower(pa.array(texts.to_numpy(object), pa.large_string())), r"[^\pL\pM]+")
    uses = pd.DataFrame({"text": pc.list_parent_indices(lists), "word": lists.flatten().to_pandas()})
    return uses[uses["word"].str.len() > 1]


def _categories(codes: Vector, levels: Labels) -> pd.Categorical:
    return pd.Categorical.from_codes(np.nan_to_num(codes, nan=-1).astype(np.intp), pd.Index(levels))


def _part(dates: pd.Series, part: str) -> pd.Series:
    return getattr(dates.dt, "day_of_week" if part == "weekday" else part)
