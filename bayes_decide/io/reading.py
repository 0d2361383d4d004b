"""Data files, as people really save them."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd

from bayes_decide.core.blocks import LARGE_JOB, in_parallel
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import Label
from bayes_decide.data.schema import Schema
from bayes_decide.io.cells import Cells, Source, read_cells
from bayes_decide.io.columns import Column
from bayes_decide.io.kinds import kind_of
from bayes_decide.io.numbers import DURATION, is_currency
from bayes_decide.io.options import Names, ReadKeywords, ReadOptions

_SHARE, _UNKNOWN = "0 to 1", "?"
"""In place of a unit: for plain numbers that are no larger than 1, and for a model that did not record one."""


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
        """The file's decimal mark. With no sign of one, a comma is taken for it only where semicolons hint so."""
        marks = {mark for column in self.columns.values() if len(column.marks) == 1 for mark in column.marks}
        if self.options.decimal or len(marks) == 1:
            return self.options.decimal or marks.pop()
        delimiter, columns = self.cells.delimiter, self.columns.values()
        if not marks and (fitted := (self.options.marks or {}).get(str(delimiter))):
            return fitted
        commas = delimiter != "," and any(column.written.str.contains(r"\d,\d{3}\D*$").any() for column in columns)
        if marks or commas or delimiter == ";" or any(column.looks_grouped for column in columns):
            return None
        if delimiter not in (",", " ") and (doubtful := [c.name for c in columns if c.cast and c.is_ambiguous]):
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
        """They must be in the unit that the options record for the column, or else in this one."""
        column = self[name]
        values = column.numbers(self.decimal if column.is_ambiguous else ".")
        values.name, array = name, values.to_numpy()
        if (largest := max(np.fmax.reduce(array), -np.fmin.reduce(array))) > 0:
            self._units[column.name] = found = column.unit or (_SHARE if largest <= 1 else "")
            _check_unit(column, found, (self.options.units or {}).get(str(name), unit))
        return values

    def features(self, schema: Schema) -> pd.DataFrame:
        """The columns that a model was fitted on, read as they were then."""
        if missing := [name for name in schema.features if self.names.find(name) is None]:
            raise ValueError(
                f"The file lacks the column {listed(missing)}, which the model uses; it has {listed(self.columns)}. "
                "Rename or add it. An empty column means not measured."
            )
        pairs = list(zip(schema.features, schema.levels, strict=True))
        self.cast_ahead(name for name, levels in pairs if levels is None)
        units = {name: DURATION if name in schema.durations else _UNKNOWN for name in schema.features}
        return pd.DataFrame(
            {
                name: self.numbers(name, units[name]) if levels is None else self[name].categories(levels)
                for name, levels in pairs
            }
        )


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
