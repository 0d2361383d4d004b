"""Data files, as people really save them."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

import pandas as pd

from bayes_decide.core.labels import listed
from bayes_decide.data.schema import Schema
from bayes_decide.io.cells import Cells, Source, read_cells
from bayes_decide.io.columns import Column
from bayes_decide.io.kinds import kind_of
from bayes_decide.io.options import ReadOptions, find, require


class Sheet:
    """A file's columns, each read on demand. Names are matched whatever their case and spacing."""

    def __init__(self, cells: Cells, options: ReadOptions) -> None:
        self.cells, self.options = cells, options
        self.columns = {name: Column(column, options) for name, column in cells.frame.items()}

    @classmethod
    def read(cls, source: Source, options: ReadOptions, expected: Collection[Any] = ()) -> "Sheet":
        return cls(read_cells(source, options, expected), options)

    def __getitem__(self, name: Any) -> Column:
        return self.columns[require(name, self.columns, "column")]

    @cached_property
    def kinds(self) -> dict[str, str]:
        return {name: kind_of(column) for name, column in self.columns.items()}

    @cached_property
    def decimal(self) -> str | None:
        """The file's decimal mark. With no sign of one, a comma is taken for it only where semicolons hint so."""
        marks = {mark for column in self.columns.values() if len(column.marks) == 1 for mark in column.marks}
        if self.options.decimal or len(marks) == 1:
            return self.options.decimal or marks.pop()
        commas = self.cells.delimiter != "," and any(
            self.cells.frame[name].astype(str).str.fullmatch(r".*\d,\d{3}\D*").any() for name in self.columns
        )
        return None if marks or commas or self.cells.delimiter == ";" else "."

    def numbers(self, name: Any) -> pd.Series:
        column = self[name]
        return column.numbers(None if column.typed_number else self.decimal).rename(name)

    def features(self, schema: Schema) -> pd.DataFrame:
        """The columns that a model was fitted on, read as they were then."""
        if missing := [name for name in schema.features if find(name, self.columns) is None]:
            raise ValueError(
                f"The file lacks the column {listed(missing)}, which the model uses; it has {listed(self.columns)}. "
                "Rename or add it. An empty column means not measured."
            )
        pairs = zip(schema.features, schema.levels, strict=True)
        return pd.DataFrame(
            {name: self.numbers(name) if levels is None else self[name].categories(levels) for name, levels in pairs}
        )


def read_table(source: Source, *, categorical: Iterable[str] = (), **options: Any) -> pd.DataFrame:
    """A CSV, TSV, xlsx or Parquet file, or "-" for standard input, with numbers as floats and labels as categories.

    Identifiers, dates and free text stay as they were written; `frame.attrs["kinds"]` says which are which.
    `categorical` names columns whose numbers are codes. What is ambiguous is an error, and one of these settles it:
    `decimal`, `delimiter`, `encoding`, `header_row`, `sheet`, `missing` (a list of words) and `keep_case`.
    """
    sheet = Sheet.read(source, ReadOptions(**options))
    kinds = sheet.kinds | {sheet[name].name: "category" for name in categorical}
    frame = pd.DataFrame({name: typed(sheet, name, kind) for name, kind in kinds.items()}).reset_index(drop=True)
    frame.attrs["kinds"] = kinds
    return frame


def typed(sheet: Sheet, name: str, kind: str) -> pd.Series:
    if kind == "category":
        return sheet[name].categories().astype("category")
    return sheet.numbers(name) if kind in ("number", "empty") else sheet[name].cells
