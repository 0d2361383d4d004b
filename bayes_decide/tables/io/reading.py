"""Reading a data file: what kind each column is, and its values as that kind."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import compress
from typing import Any, Unpack

import numpy as np
import pandas as pd

from bayes_decide.core.blocks import LARGE_JOB, in_parallel
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import Label, Vector
from bayes_decide.tables.io.cells import Cells, Source, read_cells
from bayes_decide.tables.io.columns import ALWAYS_MISSING, MAYBE_A_CATEGORY, MISSING_NUMBER, Column, as_text
from bayes_decide.tables.io.conventions import DURATION, Names, ReadKeywords, ReadOptions, is_currency
from bayes_decide.tables.kinds import (
    FEW_LEVELS,
    MOST_LEVELS,
    NUMBER_NAME,
    are_marked_numbers,
    is_date,
    kind_by_name,
    kind_of_integers,
    kind_of_words,
)
from bayes_decide.tables.schema import Schema

_SHARE, _UNKNOWN = "0 to 1", "?"
"""In place of a unit: for plain numbers that are no larger than 1, and for a model that did not record one."""

_BOUND = re.compile(r"[<>≤≥]=? ?-?[\d.,]+")  # a measurement beyond what the instrument can tell, such as <5.6
_SHORTENED = re.compile(r"\d([.,]\d{1,5})?E\+1[1-9]")  # what Excel shows of 12 digits or more, and saves to CSV
_MONTH_AND_YEAR = re.compile(r"(0[1-9]|1[0-2])\.(19|20)\d\d")
_GUARDS = " \t\xa0'=\""  # around digits that a spreadsheet is to keep as text

_CLOCK_NAME = re.compile(r"(?i)(^|[\W_])(hour|hr|minute|second)s?($|[\W_])")
_DURATION_NAME = re.compile(r"(?i)duration|elapsed|length|wait|delay|spent")
_SAMPLE_ROWS, _REPEAT_ROWS = 500, 3000


class Sheet:
    """A file's columns, each read on demand. Names are matched whatever their case and spacing."""

    def __init__(self, cells: Cells, options: ReadOptions) -> None:
        self.cells, self.options = cells, options
        self.columns = {
            name: Column(column.mask(cells.gaps[name], "") if name in cells.gaps else column, options)
            for name, column in cells.frame.items()
            if name != cells.index_name
        }
        self.names = Names(self.columns)
        self._units: dict[str, str] = {}

    @classmethod
    @shows_progress("Reading")
    def read(cls, source: Source, options: ReadOptions, expected: Collection[Label] = ()) -> "Sheet":
        return cls(read_cells(source, options, expected), options)

    def __getitem__(self, name: Label) -> Column:
        return self.columns[self.names.require(name, "column")]

    def cast_ahead(self, names: Iterable[Label]) -> None:
        """Cast long columns to numbers in parallel. The rest of reading is Python, which threads would not speed up."""
        if len(self.cells.frame) >= LARGE_JOB:
            in_parallel(lambda name: self[name].cast, list(names))

    @cached_property
    def decimal(self) -> str | None:
        """The file's decimal mark, or None if it is in doubt, as it is where semicolons hint at decimal commas."""
        marks = {mark for column in self.columns.values() if len(column.marks) == 1 for mark in column.marks}
        if self.options.decimal or len(marks) == 1:
            return self.options.decimal or marks.pop()
        delimiter, columns = self.cells.delimiter, self.columns.values()
        if not marks and (fitted := (self.options.marks or {}).get(str(delimiter))):
            return fitted
        commas = delimiter != "," and any(column.written.str.contains(r"\d,\d{3}\D*$").any() for column in columns)
        if marks or commas or delimiter == ";" or any(column.looks_grouped for column in columns):
            return None
        if delimiter not in (",", " ") and (
            doubtful := [column.name for column in columns if column.cast and column.is_ambiguous]
        ):
            notify(f"The point in column {listed(doubtful)} is read as a decimal mark. For thousands, give --decimal ,")
        return "."

    @property
    def conventions(self) -> dict[str, Any]:
        """The `ReadOptions` with which later files' numbers are read as this one's have been."""
        marks = {mark for name in self._units for mark in self[name].marks}
        return {
            "units": dict(self._units),
            "marks": {str(self.cells.delimiter): marks.pop()} if len(marks) == 1 else {},
        }

    def given_kinds(self, categorical: Iterable[str], numeric: Iterable[str]) -> dict[str, str]:
        """The kinds that the user has settled. Each argument is one name or several."""
        kinds: dict[str, str] = {}
        for kind, names in (("category", categorical), ("number", numeric)):
            for name in [names] if isinstance(names, str) else names:
                if kinds.setdefault(self[name].name, kind) != kind:
                    raise ValueError(f"Column {name!r} is given as both categorical and numeric. Choose one.")
        return kinds

    def numbers(self, name: Label, unit: str | None = None) -> pd.Series:
        """A column as floats. It must be in the unit that the options record for it, or else in `unit`."""
        column = self[name]
        values = column.numbers(self.decimal if column.is_ambiguous else ".")
        values.name, array = name, values.to_numpy()
        if (largest := max(np.fmax.reduce(array), -np.fmin.reduce(array))) > 0:
            self._units[column.name] = found = column.unit or (_SHARE if largest <= 1 else "")
            _check_unit(column, found, (self.options.units or {}).get(str(name), unit))
        return values

    def features(self, schema: Schema) -> pd.DataFrame:
        """The columns that a model was fitted on, read as they were then."""
        made = {name for one in schema.derived for name in one.names}
        if missing := [name for name in schema.features if name not in made and self.names.find(name) is None]:
            raise ValueError(
                f"The file lacks the column {listed(missing)}, which the model uses; it has {listed(self.columns)}. "
                "Rename or add it. An empty column means not measured."
            )
        pairs = [pair for pair in zip(schema.features, schema.levels, strict=True) if pair[0] not in made]
        self.cast_ahead(name for name, levels in pairs if levels is None)
        units = {name: DURATION if name in schema.durations else _UNKNOWN for name in schema.features}
        columns = {
            name: self.numbers(name, units[name]) if levels is None else self[name].categories(levels)
            for name, levels in pairs
        }
        sources = {
            name: self[name].cells for name in schema.read_columns if name not in columns and self.names.find(name)
        }
        return schema.expanded(pd.DataFrame(columns | sources))


def _check_unit(column: Column, unit: str, fitted: str | None) -> None:
    """Refuse numbers that are in another unit than at the fit, and give a notice of those that may be."""
    units = {unit, fitted} - {"", _SHARE, _UNKNOWN}
    if fitted is None or unit == fitted or not units:
        return
    # A plain number is in the fitted unit, unless that was converted in reading: 15 may be 15% or 1500%.
    is_converted = bool(units & {"%", DURATION})
    if len(units) == 1 and not is_converted and (fitted in units or is_currency(unit)):
        return
    cell = column.where(np.array([any(number.readings.values()) for number in column.as_numbers]))
    words = {"": "plain numbers", _SHARE: "plain numbers up to 1", "%": "percentages", DURATION: "durations"}
    was = words.get(fitted, f"numbers in {fitted}")
    if len(units) > 1 or (is_converted and fitted != _UNKNOWN and {unit, fitted} != {"%", _SHARE}):
        raise ValueError(f"{cell} is in other units than the model was fitted on, which were {was}. Write it as then.")
    reading = "in seconds" if unit == DURATION else "as a share of 1" if is_converted else "without its unit"
    was = "numbers whose unit it does not record" if fitted == _UNKNOWN else was
    notify(f"{cell} is read {reading}, and the model was fitted on {was}. Check that the units agree.")


@shows_progress("Reading")
def read_table(
    source: Source, *, categorical: Iterable[str] = (), numeric: Iterable[str] = (), **options: Unpack[ReadKeywords]
) -> pd.DataFrame:
    r"""Read a CSV, TSV, xlsx, xls, ods or Parquet file as people really save them.

    The format is told from the content, not the name. Title rows, empty rows, repeated headers and a last row of
    totals are skipped. What is ambiguous is an error that names the row and column, and an option settles it.

    Parameters
    ----------
    source : str, path or file object
        The path of a file or of a folder of Parquet files, "-" for standard input, or an open file.
    categorical : str or iterable of str, optional
        Columns to read as categories whatever they hold, such as those whose numbers are codes.
    numeric : str or iterable of str, optional
        Columns to read as numbers, though they look like identifiers, codes or dates.
    **options
        Each of these is worked out from the file unless it is given.

        - `decimal`: the decimal mark, "." or ",".
        - `delimiter`: the one character between cells. Commas, semicolons, tabs, bars and R's spaces are recognized.
        - `encoding`: the name of the text encoding. UTF-8, UTF-16 and Windows-1252 are recognized.
        - `header_row`: the number of the row that holds the column names, counting from 1.
        - `data_row`: the number of the first row of cases, if units or wording come between it and the header.
        - `sheet`: the name of a workbook's sheet. The default is the first visible one that holds a table.
        - `missing`: the word or words that mean not measured, besides an empty cell. They replace the usual ones.
        - `keep_case`: True keeps apart labels that differ only in letter case. By default they are merged.

    Returns
    -------
    DataFrame
        Numbers are floats, labels are categories, and a gap is NaN. Identifiers, dates and free text stay as they
        were written. `frame.attrs["kinds"]` maps each column to "number", "category", "identifier", "date",
        "free text" or "empty".

    See Also
    --------
    write_table : Write a table.

    Notes
    -----
    Numbers may have decimal commas, thousands separators and currencies. (7) is −7, and 12% is 0.12. A unit that
    the whole column shares, as in 12 kg, is dropped. A duration is its number of seconds.

    An empty cell, `?`, `.`, `NaN`, `null` and errors such as `#NULL!` are not measured, and among numbers so are `NA`,
    `None` and `-`. A bare `NA` among quoted labels is a gap, as R means it. Among other text, it is a category if the
    column also has short codes in capitals or empty cells, and otherwise a gap. A notice says which.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("orders.csv").write_text("Orders in May\n\nid;amount;paid\n007;1.234,50;yes\n008;12,00;no\n")
    >>> table = bd.read_table("orders.csv")
    >>> table
        id  amount paid
    0  007  1234.5  yes
    1  008    12.0   no
    >>> table.attrs["kinds"]
    {'id': 'identifier', 'amount': 'number', 'paid': 'category'}
    """
    sheet = Sheet.read(source, ReadOptions(**options))
    given = sheet.given_kinds(categorical, numeric)
    sheet.cast_ahead(sheet.columns)
    kinds = {name: given.get(name) or kind_of(column) for name, column in sheet.columns.items()}
    frame = pd.DataFrame({name: typed(sheet, name, kind) for name, kind in kinds.items()}, copy=False)
    frame.index = pd.RangeIndex(len(frame))
    frame.attrs["kinds"] = kinds
    return frame


def typed(sheet: Sheet, name: str, kind: str) -> pd.Series:
    """One column, read as the kind that it was found to be."""
    if kind == "category":
        return sheet[name].categories(dtype="category")
    return sheet.numbers(name) if kind in ("number", "empty") else sheet.cells.frame[name]


def kind_of(column: Column) -> str:
    """Either "number" or "category", or why it is no feature: "identifier", "date", "free text" or "empty"."""
    if column.cast is not None:
        return _kind_of_numbers(column, column.cast[0])
    if len(column.cells) > 20 * _SAMPLE_ROWS:  # a sample spares reading a long column whose cells all differ
        sample = Column(column.cells.iloc[:: len(column.cells) // _SAMPLE_ROWS], column.options)
        with quietly():
            kind = kind_of(sample)
        # At random, as even steps can miss every repeat of a cycle. This many would show those of any usable category.
        spread = np.random.default_rng(0).choice(len(column.cells), _REPEAT_ROWS, replace=False)
        all_differ = column.cells.iloc[spread].nunique() > 0.995 * _REPEAT_ROWS
        is_unique = kind in ("identifier", "free text") and all_differ and not are_marked_numbers(sample.spellings)
        if kind == "date" or is_unique:
            return kind
    return _kind_of_text(column)


def _kind_of_text(column: Column) -> str:
    (codes, values, counts), filled = column.distinct, ~column.is_one_of(MISSING_NUMBER)
    if not filled.any():
        return "empty" if column.is_one_of(ALWAYS_MISSING | MAYBE_A_CATEGORY).all() else "category"
    rows, levels, half = len(codes), int(filled.sum()), counts[filled].sum() / 2
    is_number = np.array([bool(number.readings) for number in column.as_numbers]) & filled
    is_word, numbers = filled & ~is_number, int(is_number.sum())
    dates = np.array(list(map(is_date, values))) & filled
    is_clock = column.unit == DURATION and (dates == filled).all() and not _DURATION_NAME.search(str(column.name))
    if counts[dates & ~is_number].sum() > half or is_clock:
        return "date"  # which 12:30:00 is, unless the column's name or the likes of 36:00:00 say otherwise
    is_numeric = counts[is_number].sum() > half
    if named := kind_by_name(str(column.name), levels, rows, is_numeric):
        return named
    if is_numeric:
        read = [next(iter(number.readings.values()), np.nan) for number in column.as_numbers]
        kind = _kind_of_numbers(column, np.where(is_number, read, np.nan)[codes])
        if kind != "number" or not is_word.any() or numbers > 10 or counts[is_word].min() <= max(1, 0.02 * rows):
            return kind
        notify(f"{column.where(is_word)} is a word among a few numbers, so the column is read as categories.")
        return "category"
    if numbers > 4 and numbers > levels / 2 and all(map(_BOUND.fullmatch, compress(column.spellings, is_word))):
        return "number"  # and reading it names the first bound
    kind = kind_of_words(str(column.name), compress(column.spellings, filled), counts[filled], rows)
    if numbers > levels / 2:
        notify(
            f"{column.where(is_word)} is a word among {numbers} different numbers, so the column is not read as "
            "numbers. Declare the word with --missing, or confirm with --categorical."
        )
    elif are_marked_numbers(list(compress(column.spellings, filled))):
        notify(
            f"{column.where(is_word)} looks like a number with a mark on it, but the column is not read as numbers. "
            "Write plain numbers in one unit, or confirm with --categorical."
        )
    return kind


def _kind_of_numbers(column: Column, values: Vector) -> str:
    """Whole numbers may be identifiers, codes or dates. `values` is NaN where a cell is no number."""
    name, rows, is_number = str(column.name), len(values), ~np.isnan(values)
    if not is_number.any():
        return "empty"
    are_row_names = name == "column 1" and str(column.cells.iloc[0]).isdecimal()  # R calls row 7, drawn again, 7.1
    if (
        column.plain is not None
        and not are_row_names
        and any((part > np.floor(part)).any() for part in (values[:100], values))
    ):
        return _kind_of_decimals(column)
    whole = values if is_number.all() else values[is_number]
    levels = len(pd.unique(first := whole[:5000]))
    # Otherwise they are neither few nor all different, which is all we ask of a column with an ordinary name.
    if not FEW_LEVELS < levels < len(first) or kind_by_name(name, rows, rows, is_numeric=True):
        levels = len(pd.unique(whole))
    if named := kind_by_name(name, levels, rows, is_numeric=True):
        return named
    cells = set(as_text(column.cells.iloc[np.flatnonzero(is_number)[:_SAMPLE_ROWS]]).str.strip(_GUARDS).tolist())
    if not all(map(str.isdecimal, cells)):
        return _kind_of_marked(name, cells, levels)
    texts = as_text(column.cells) if column.plain is not None else as_text(column.cells).str.strip(_GUARDS)
    if not (column.is_digits if column.plain is not None else texts.str.isdecimal())[is_number].all():
        return "number"
    if (kind := kind_of_integers(name, whole, levels, rows)) != "number":
        return kind
    is_padded = (texts.str.startswith("0") & (texts != "0") & is_number).any()
    if is_padded and not (whole.max() < 60 and _CLOCK_NAME.search(name)):
        if FEW_LEVELS < levels < rows and whole.max() <= 31:  # more likely hours, or days of the month
            return _number_with_notice(name, "codes", "--categorical")
        return "identifier" if levels > FEW_LEVELS or levels == rows else "category"
    return _kind_of_digits(name, whole, levels, rows)


def _kind_of_decimals(column: Column) -> str:
    if column.dotted_codes is None:
        return _number_with_notice(str(column.name), "codes, as it has the likes of both 1.1 and 1.10", "--categorical")
    if column.dotted_codes:
        return "category" if column.cells.nunique() <= MOST_LEVELS else "identifier"
    is_month = _MONTH_AND_YEAR.fullmatch(str(column.cells.array[0]))
    return "date" if is_month and all(map(_MONTH_AND_YEAR.fullmatch, filter(None, column.spellings))) else "number"


def _kind_of_marked(name: str, cells: set[str], levels: int) -> str:
    """For numbers that have more in them than digits, judged by the first `cells`."""
    if all(map(_SHORTENED.fullmatch, cells)):
        return _number_with_notice(name, "identifiers that a spreadsheet shortened", "--ignore")
    # A survey writes the choices 1 and 3 as 1,3: in order, and each is also chosen alone. 3,5 is more likely a half.
    pairs = [cell.split(",") for cell in cells if not cell.isdecimal()]
    are_choices = levels <= 5 * FEW_LEVELS and all(
        len(pair) == 2 and all(map(str.isdecimal, pair)) and 0 < int(pair[0]) < int(pair[1]) < 20 for pair in pairs
    )
    if are_choices and any(set(pair) <= cells and pair[1] != "5" for pair in pairs):
        return _number_with_notice(name, "lists of choices", "--categorical")
    return "number"


def _kind_of_digits(name: str, whole: Vector, levels: int, rows: int) -> str:
    """For plainly written whole numbers, judged by the column's name and their range."""
    low, high = whole.min(), whole.max()
    if low >= 10**12:
        return "identifier"
    if NUMBER_NAME.search(name) and (levels > FEW_LEVELS or levels == rows):
        return _number_with_notice(name, "an identifier", "--ignore or --group")
    if levels > 5 and 36_526 <= low <= high < 49_310:  # the years 2000 to 2034
        return _number_with_notice(name, "dates that lost their format", "--ignore")
    if 2 < levels <= min(FEW_LEVELS, rows / 5) and 10_000 <= low <= high < 100_000 and (whole % 10).any():
        return _number_with_notice(name, "postal or other codes", "--categorical")
    return "number"


def _number_with_notice(name: str, other: str, option: str) -> str:
    notify(f"Column {name!r} is read as numbers, but may be {other}. If so, add {option}; if not, --numeric.")
    return "number"
