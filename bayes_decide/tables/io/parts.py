"""A large CSV or Parquet file as parts that can be read one at a time, on any machine that sees the file."""

import codecs
import io
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.dataset as ds

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Label
from bayes_decide.tables.io.cells import WORKBOOK_SIGNATURES, open_dataset, parquet_cells, range_index, read_cells
from bayes_decide.tables.io.conventions import ReadOptions
from bayes_decide.tables.io.delimited import occurrences
from bayes_decide.tables.io.header import is_called_total
from bayes_decide.tables.io.reading import Sheet

type ReadPart = Callable[[], Sheet | None]

PART_BYTES = 16_000_000
_HEAD_BYTES = 4_000_000
_HEAD_ROWS = 50_000


@dataclass(frozen=True)
class PartedFile:
    head: Sheet
    """The first rows, which settle how the rest are read."""
    parts: list[ReadPart]

    @classmethod
    def open(cls, source: str, options: ReadOptions, expected: Collection[Label]) -> Self:
        if source == "-":
            raise ValueError("Standard input cannot be read in parts. Save it as a file, or add --no-stream.")
        if (path := Path(source).resolve()).is_dir():
            return cls._parquet(path, options)
        with path.open("rb") as file:
            if (start := file.read(_HEAD_BYTES)).startswith(b"PAR1"):
                return cls._parquet(path, options)
            if start.startswith(WORKBOOK_SIGNATURES) or b"\0" in start[:400] or b"\n" not in start:
                raise ValueError(
                    "Only Parquet, and CSV in UTF-8 or a one-byte encoding, can be read in parts. Add --no-stream."
                )
            file.seek(0)
            head = Sheet.read(io.BytesIO(start := _whole_rows(file, _HEAD_BYTES)), options, expected)
            # Each part is read under the lines from the header down to the first case.
            lines, line = start.splitlines(keepends=True), int(head.cells.frame.index[0])
            corner = str(head.cells.delimiter).encode() if head.cells.has_row_names else b""
            header = corner + b"".join(lines[head.cells.header_row - 1 : line - 1]).removeprefix(codecs.BOM_UTF8)
            fixed = replace(options, delimiter=head.cells.delimiter, decimal=head.decimal)
            read = partial(_read_text, path, header, list(head.columns))
            parts: list[ReadPart] = []
            offset = file.seek(sum(map(len, lines[: line - 1])))
            while block := _whole_rows(file, PART_BYTES):
                parts.append(partial(read, offset, len(block), replace(fixed, data_row=line)))
                offset, line = offset + len(block), line + occurrences(block, "\n")
        return cls(head, parts)

    @classmethod
    def _parquet(cls, path: Path, options: ReadOptions) -> Self:
        dataset = open_dataset(path)
        parts: list[ReadPart] = []
        row = 1
        for file in dataset.get_fragments():
            index = range_index(file.physical_schema, file.metadata.num_rows)
            for group in file.split_by_row_group():
                parts.append(partial(_read_group, group, dataset.schema, index, row, options))
                size = group.row_groups[0].num_rows
                row, index = row + size, {name: values[size:] for name, values in index.items()}
        return cls(Sheet(parquet_cells(dataset.head(_HEAD_ROWS), {}), options), parts)


def _read_group(
    group: ds.ParquetFileFragment, schema: pa.Schema, index: dict[str, range], first_row: int, options: ReadOptions
) -> Sheet | None:
    table = group.to_table(schema=schema)
    index = {name: values[: len(table)] for name, values in index.items()}
    return Sheet(parquet_cells(table, index, first_row), options) if len(table) else None


def _whole_rows(file: io.BufferedReader, size: int) -> bytes:
    """About `size` bytes that do not end inside a quotation. Dask's own reader would cut a cell of several lines."""
    pieces = [file.read(size), file.readline()]
    quotes, spare = sum(occurrences(piece, '"') for piece in pieces), size + 1000
    while quotes % 2 and spare > 0 and (more := file.readline()):
        pieces.append(more)
        quotes, spare = quotes + more.count(b'"'), spare - len(more)
    return b"".join(pieces)


def _read_text(
    path: Path, header: bytes, names: list[str], offset: int, size: int, options: ReadOptions
) -> Sheet | None:
    with path.open("rb") as file:
        file.seek(offset)
        block, is_last = file.read(size), not file.read(1)
    if not re.search(rb"[^\s,;]", block):
        return None
    first_row = (options.data_row or 0) - len(header.splitlines())
    cells = read_cells(io.BytesIO(header + block), replace(options, header_row=first_row), (), first_row)
    if is_last and is_called_total(last := cells.frame.iloc[-1]):  # one part cannot check the sums
        notify(f"Row {last.name} is read as a case, but may hold totals. If so, delete it or add --no-stream.")
    # A column with no name is read only where it has a value, but all parts need the same columns.
    if late := [name for name in cells.frame if name not in names]:
        notify(f"{listed(late)} is empty in the first rows, so it is dropped after all. Name it, or add --no-stream.")
    return Sheet(replace(cells, frame=cells.frame.reindex(columns=names, fill_value="")), options)
