"""From a file to its cells, exactly as written, under the header that heads them."""

import codecs
import csv
import io
import itertools
import math
import re
import sys
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pandas as pd

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import PathLike
from bayes_decide.tables.numbers import read_number
from bayes_decide.tables.options import MOST_COLUMNS, MOST_WORKBOOK_BYTES, ReadOptions, require, spelling, tidy

type Source = PathLike | IO[bytes] | IO[str]
type Row = tuple[int, list[Any]]
"""A row's number in the file, and its cells."""

_DELIMITERS = "\t;|,"
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_HEAD_ROWS = 200
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")


@dataclass(frozen=True)
class Cells:
    frame: pd.DataFrame
    """Indexed by row number. Cells are text, except where the file itself has typed them."""
    delimiter: str | None = None
    encoding: str | None = None
    header_row: int = 0


def read_cells(source: Source, options: ReadOptions, expected: Collection[Any] = (), first_row: int = 1) -> Cells:
    """`source` is a path, "-" for standard input, or an open file. A row with an `expected` name is the header."""
    content = _content(source)
    if isinstance(content, str):
        return _read_text(content, None, options, expected)
    if content[:4] == b"PAR1":
        return _read_parquet(content)
    if content[:4] == b"PK\x03\x04":
        frame, header_row = _under_header(_workbook_rows(content, options.sheet), options, expected)
        return Cells(frame, header_row=header_row)
    if content[:4] == b"\xd0\xcf\x11\xe0":
        raise ValueError("This is an old .xls or a password-protected workbook. Save it as a plain .xlsx or as CSV.")
    return _read_text(*decode(content, options.encoding), options, expected, first_row)


def _content(source: Source) -> bytes | str:
    if hasattr(source, "read"):
        return source.read()
    return sys.stdin.buffer.read() if str(source) == "-" else Path(source).read_bytes()


def decode(content: bytes, encoding: str | None) -> tuple[str, str]:
    marked = next((name for mark, name in _BOMS.items() if content.startswith(mark)), None)
    if not marked and content[:400].count(0) > len(content[:400]) / 4:
        marked = "utf-16-le" if content[1:400:2].count(0) > content[:400:2].count(0) else "utf-16-be"
    for name in [own] if (own := encoding or marked) else ["utf-8", "cp1252"]:
        try:
            text = content.decode(name)
        except (UnicodeDecodeError, LookupError):
            continue
        if "\0" not in text:
            return text.removeprefix("\ufeff").rstrip("\x1a"), name
    raise ValueError(
        "The file is not CSV, TSV, xlsx or Parquet in a known encoding, or holds a NUL character. "
        "Save it again, or name its encoding with --encoding."
    )


def _read_text(
    text: str, encoding: str | None, options: ReadOptions, expected: Collection[Any], first_row: int = 1
) -> Cells:
    csv.field_size_limit(1 << 24)
    declared = re.match(r'"?sep=(.)"?[^\S\r\n]*(?=[\r\n])', text)
    text = text[declared.end() :] if declared else text
    delimiter = options.delimiter or (declared[1] if declared else _sniff(text[:2_000_000]))
    frame, header_row = _under_header(_text_rows(text, delimiter, first_row), options, expected, ragged_is_error=True)
    return Cells(frame, delimiter, encoding, header_row)


def _text_rows(text: str, delimiter: str, first_row: int) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=delimiter != " " and ' "' in text
    )
    start, unpaired = 1, text.count('"') % 2
    for cells in reader:
        if reader.line_num - start > 50 or (reader.line_num > start and unpaired):
            raise ValueError(
                f"Row {start + first_row - 1} opens a quotation that does not close. Close it, or remove the mark."
            )
        if (
            reader.line_num > start
            and sum(cell.count(delimiter) for cell in cells if "\n" in cell) >= len(cells) - 1 > 1
        ):
            notify(
                f"Row {start + first_row - 1} has a quoted cell that seems to swallow the rows below. Check its quotes."
            )
        yield start + first_row - 1, cells
        start = reader.line_num + 1


def _sniff(text: str) -> str:
    """The delimiter that gives the most rows one width. A comma may be a decimal mark, so it loses ties."""

    def regularity(delimiter: str) -> int:
        rows = itertools.islice(
            csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True), _HEAD_ROWS
        )
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    return max(_DELIMITERS, key=regularity) if any(map(regularity, _DELIMITERS)) else ","


def _read_parquet(content: bytes) -> Cells:
    try:
        frame = pd.read_parquet(io.BytesIO(content), dtype_backend="numpy_nullable")
    except (ValueError, OSError) as error:
        raise ValueError(f"The Parquet file is damaged or cut short: {error}") from None
    frame = frame.reset_index(drop=frame.index.names == [None])
    _check_size(frame.shape[1], len(frame))
    return Cells(frame.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1)))


def _workbook_rows(content: bytes, sheet: str | None) -> Iterator[Row]:
    import openpyxl

    try:
        if (
            size := sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist())
        ) > MOST_WORKBOOK_BYTES:
            raise OverflowError
        values, formulas = (
            openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=v) for v in (True, False)
        )
    except OverflowError:
        raise ValueError(
            f"The workbook unpacks to {size:,} bytes; the limit is {MOST_WORKBOOK_BYTES:,}. Use CSV."
        ) from None
    except Exception as error:  # the library raises whatever its XML and zip parsers do
        raise ValueError(f"The file is not an xlsx workbook, or is damaged ({error}). Save it again.") from None
    for page in (*values.worksheets, *formulas.worksheets):
        page.reset_dimensions()  # the recorded ones are often wrong
    used = [
        page.title
        for page in values.worksheets
        if any(any(c is not None for c in row) for row in itertools.islice(page.values, 100))
    ]
    name = require(sheet, values.sheetnames, "sheet") if sheet else next(iter(used), values.sheetnames[0])
    if not sheet and len(used) > 1:
        notify(f"The workbook has the sheets {listed(used)}; {name!r} was read. Choose another with --sheet.")
    for number, (cells, written) in enumerate(zip(values[name].rows, formulas[name].values, strict=True), 1):
        for cell, formula in zip(cells, written, strict=True):
            if cell.value is None and formula is not None and cell.data_type != "str":
                raise ValueError(
                    f"Cell {cell.coordinate} is a formula with no saved result. Open the workbook and save it."
                )
        yield number, [_workbook_cell(cell) for cell in cells]


def _workbook_cell(cell: Any) -> Any:
    if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else cell.value


def _filled(cells: list[Any]) -> list[Any]:
    return [cell for cell in cells if not isinstance(cell, str) or cell.strip()]


def _under_header(
    rows: Iterable[Row], options: ReadOptions, expected: Collection[Any], ragged_is_error: bool = False
) -> tuple[pd.DataFrame, int]:
    rows = (row for row in rows if any(not isinstance(cell, str) or cell.strip() for cell in row[1]))
    head = list(itertools.islice(rows, _HEAD_ROWS))
    _check_size(max((len(_filled(cells)) for _, cells in head), default=0), len(head) - 1)
    place = _header_place(head, options.header_row, expected)
    header_row, header = head[place]
    named = max(column for column, cell in enumerate(header) if _filled([cell])) + 1
    numbers, body = [], []
    for number, cells in itertools.chain(head[place + 1 :], rows):
        if len(cells) != len(header):
            if _filled(cells[len(header) :]) or (ragged_is_error and len(cells) < named):
                raise ValueError(
                    f"Row {number} has {len(cells)} cells, but the header in row {header_row} has {named}. Mend or "
                    "delete that row, or say how the file is laid out with --delimiter and --header-row."
                )
            cells = (cells + [""] * len(header))[: len(header)]
        if cells != header:  # files that were joined repeat their header
            numbers.append(number)
            body.append(cells)
    _check_size(named, len(body))
    frame = pd.DataFrame(body, numbers, dtype=object)
    if _ends_in_totals(frame):
        notify(f"Row {numbers[-1]} holds the totals of the rows above it, and is not read as a case.")
        frame = frame.iloc[:-1]
    kept = [column for column, name in enumerate(header) if _filled([name]) or _filled(frame[column].tolist())]
    names = [tidy(str(header[column])) or f"column {column + 1}" for column in kept]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The header in row {header_row} has {listed(repeated)} more than once. Rename one.")
    return frame[kept].set_axis(names, axis=1), header_row


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    """Whether the last row is called a total, and some number in it is its column's sum."""
    if len(frame) < 3 or not any(spelling(cell).rstrip(":") in _TOTALS for cell in frame.iloc[-1]):
        return False
    for _, column in frame.items():
        for mark in ".,":
            *above, last = (read_number(cell).readings.get(mark, 0.0) for cell in column)
            if last and math.isclose(sum(above), last, rel_tol=1e-3):
                return True
    return False


def _header_place(head: list[Row], given: int | None, expected: Collection[Any]) -> int:
    if given is not None:
        return [number for number, _ in head].index(require(given, (number for number, _ in head), "filled row"))
    widths, wanted = [len(_filled(cells)) for _, cells in head], set(map(spelling, expected))
    wide = [place for place, width in enumerate(widths) if width > max(widths) / 2]
    matches = [len(wanted & set(map(spelling, head[place][1]))) for place in wide[:30]]
    if max(matches):
        return max(wide[:30], key=lambda place: (matches[wide.index(place)], widths[place]))
    for place in wide:
        words = [cell for cell in _filled(head[place][1]) if not re.fullmatch(r"[-+\d\s.,]+", str(cell))]
        if widths[place] >= max(widths) - (not _filled(head[place][1][:1])):
            if len(words) <= widths[place] / 2:
                break
            return place
    if any(re.fullmatch(r"[-+\d\s.,]+", str(cell)) for cell in _filled(head[wide[0]][1])):
        raise ValueError(
            f"Row {head[wide[0]][0]} holds numbers where column names are expected. Add a header, or give --header-row."
        )
    return wide[0]


def _check_size(columns: int, rows: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(f"The table has {columns} columns; the limit is {MOST_COLUMNS}. Keep one case in each row.")
    if rows < 1:
        raise ValueError("The file has no rows under a header. Check that it is the right file, and that it is whole.")
