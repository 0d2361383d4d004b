"""The cells of a text file, in whatever encoding and with whatever delimiter."""

import codecs
import contextlib
import re
import sys
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Self

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bayes_decide.core.blocks import row_blocks, thread_count
from bayes_decide.core.notices import notify
from bayes_decide.tables.io.conventions import MOST_COLUMNS
from bayes_decide.tables.io.header import HEAD_ROWS, check_size

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_detect = partial(chardet.detect, max_bytes=sys.maxsize, include_encodings=_ENCODINGS, compat_names=False)
_REMEDY = "Save it as CSV, TSV, a workbook or Parquet, or name its encoding with --encoding."
_QUOTED = rb'"(?:[^"]++|"")*+"'
_SPARE_DELIMITER = "\x1f"
_HEAD_BYTES = 1_000_000
_BLOCK_BYTES, _ROW_BYTES = 1 << 20, 1 << 24


def as_utf8(content: bytes, encoding: str | None) -> tuple[bytes, str]:
    """The text in UTF-8, and the name of the encoding that writes it back as it was."""
    found = None if encoding else _detect(content)["encoding"]
    name = encoding or found or "cp1252"  # chardet names none for one-byte text with many control characters
    is_ready = found in ("ascii", "utf-8") and content[-1:].isascii()  # chardet lets the last character be cut short
    try:
        text = content if is_ready else content.decode(name).encode()
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"The file cannot be read as {name} ({error}). {_REMEDY}") from None
    if b"\0" in text:
        raise ValueError(f"The file holds a NUL character. {_REMEDY}")
    if encoding is None and name in ("ascii", "cp1252"):
        if text == content:
            return text, "utf-8"
        notify("The file is not Unicode, and was read as cp1252. If its accents look wrong, give --encoding.")
    return text, name


def occurrences(content: bytes, character: str) -> int:
    """As `bytes.count`, several times as fast."""
    codes = np.frombuffer(content, np.uint8)
    return sum(int(np.count_nonzero(codes[block] == ord(character))) for block in row_blocks(len(codes), 1 << 18))


@dataclass(frozen=True)
class Delimited:
    content: bytes
    """In UTF-8."""
    delimiter: str

    @classmethod
    def of(cls, content: bytes, delimiter: str | None) -> Self:
        """The default delimiter is the one that gives the most rows one width. A comma may be a decimal mark, so it
        loses ties.
        """
        content = content.removeprefix(codecs.BOM_UTF8).rstrip(b"\x1a") or b"\n"
        if declared := re.match(rb'"?sep=(.[\x80-\xbf]*)"?[^\S\r\n]*(?=[\r\n])', content):
            content, delimiter = content[declared.end() :], delimiter or declared[1].decode()
        if delimiter is None and re.match(rb'"[^"\r\n]*"( "[^"\r\n]*")+[\r\n]', content):
            delimiter = " "  # R's write.table, which quotes every name
        if delimiter is None:
            # The sniffers of csv, CleverCSV and DuckDB all split "Weight, kg;Height, m" over "71,5;1,82" at its commas.
            start = _head(content)
            regular = {mark: max(Counter(cls(start, mark).head_widths()).values(), default=0) for mark in "\t;|,"}
            delimiter = max(regular, key=regular.__getitem__) if any(regular.values()) else ","
        # write.table also writes a quote in a cell as \". In CSV, only a quote or the cell's end could follow that.
        file = cls(content, delimiter)
        if file.is_quoted and re.search(rb'\\"[^" \r\n%s]' % re.escape(delimiter).encode(), content):
            return cls(content.replace(b'\\"', b'""'), delimiter)
        return file

    @property
    def is_quoted(self) -> bool:
        """Whether the first name is in quotes, as R writes it."""
        return self.content.startswith((b'"', f'{self.delimiter}"'.encode()))

    def head_widths(self) -> list[int]:
        """The number of cells in each of the first rows that has several."""
        with contextlib.suppress(pa.ArrowInvalid):  # a row that is too long, which `grid` reports
            return self._parse(_head(self.content), 1, _ROW_BYTES)[1]
        return []

    def grid(self, first_row: int = 1, null: str | None = None) -> pd.DataFrame:
        """The cells by line number. Those that a short row lacks are null, as is the word `null` if not quoted."""
        lines = occurrences(self.content, "\n") or occurrences(self.content, "\r")
        wider = self.head_widths() or [1]
        if max(wider) > MOST_COLUMNS:  # a spreadsheet may pad its rows with thousands of empty cells
            rows = (line.split(self.delimiter.encode()) for line in _head(self.content).splitlines())
            check_size(max(len(cells) - cells.count(b"") for cells in rows), 1)
        block = _BLOCK_BYTES  # fits the processor's cache, but Arrow needs a block as long as any row
        while wider:
            if (width := max(wider)) * lines > max(10**7, 10 * len(self.content)):
                raise ValueError(f"One row has {width} cells, and most have far fewer. Mend it, or give --delimiter.")
            try:
                table, wider = self._parse(self.content, width, block, null)
            except pa.ArrowInvalid:
                self._check_quotes(first_row)
                if block == _ROW_BYTES:
                    raise ValueError("The file has a row of over 16 MB. Shorten it, or check its quotes.") from None
                block = _ROW_BYTES
        grid = table.to_pandas().set_axis(range(width), axis=1)
        grid.index += first_row
        if len(grid) != lines + (self.content[-1] not in b"\r\n") and b'"' in self.content:
            self._check_quotes(first_row)
            grid.index += _lines_gained(grid, self.delimiter)
        return grid

    def _parse(self, content: bytes, width: int, block: int, null: str | None = None) -> tuple[pa.Table, list[int]]:
        """The rows that have no more cells than `width`, and the widths of the others."""
        wider: list[int] = []

        def note_width(row: pyarrow.csv.InvalidRow) -> str:
            wider.append(row.actual_columns)
            return "skip"

        content, delimiter = self._for_arrow(content)
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=len(content) > 4 * _BLOCK_BYTES and thread_count() > 1,
                block_size=_block_size(content, block),
                column_names=list(map(str, range(width))),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                pad_short_rows=True,
                invalid_row_handler=note_width,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                default_column_type=pa.large_string(),
                null_values=[null] if null else [],
                strings_can_be_null=bool(null),
                quoted_strings_can_be_null=False,
            ),
        )
        return table, wider

    def _for_arrow(self, content: bytes) -> tuple[bytes, str]:
        """Arrow takes a quotation as one only if no space comes before it, and splits only at an ASCII character."""
        delimiter = self.delimiter
        if not delimiter.isascii():
            parts = re.split(b"(%s)" % _QUOTED, content)
            parts[::2] = (part.replace(delimiter.encode(), _SPARE_DELIMITER.encode()) for part in parts[::2])
            content, delimiter = b"".join(parts), _SPARE_DELIMITER
        if delimiter != " " and re.search(rb'"(?<= ")', content):
            content = re.sub(rb"(?<![^%s\r\n]) *+(%s)" % (re.escape(delimiter).encode(), _QUOTED), rb"\1", content)
        return content, delimiter

    def _check_quotes(self, first_row: int) -> None:
        """A quotation that spans lines must end its cell. Otherwise a stray mark has swallowed rows."""
        content, delimiter = self._for_arrow(self.content)
        ends = re.escape(delimiter).encode() + rb"\r\n"
        cell = rb'%s *|(?:"(?:[^"\r\n]|"")*+"|(?!"))[^%s]*+' % (_QUOTED, ends)
        if (sound := re.match(rb"(?:(?:%s)(?:[%s]|\Z))*+" % (cell, ends), content)) and sound.end() < len(content):
            row = first_row - 1 + len(content[: sound.end() + 1].splitlines())
            raise ValueError(f"Row {row} opens a quotation that does not close. Close it, or remove the mark.")


def _block_size(content: bytes, least: int) -> int:
    """A block size that never splits a CR from its LF, as Arrow would then drop it even inside a quoted cell."""
    size = min(max(least, len(content) // 16), 1 << 30)
    while any(content.startswith(b"\r\n", end - 1) for end in range(size, len(content), size)):
        size += 1
    return size


def _head(content: bytes) -> bytes:
    """The first lines that are not empty. If they are long, there are fewer."""
    end = next(re.compile(rb"[\r\n]|\Z").finditer(content, _HEAD_BYTES)).end()
    return b"\n".join([*filter(None, content[:end].splitlines())][: HEAD_ROWS + 1]) + b"\n"


def _lines_gained(grid: pd.DataFrame, delimiter: str) -> pd.Series:
    """For each row, the line breaks inside the cells of the rows above it."""
    breaks = pd.Series(0, grid.index)
    for _, column in grid.items():
        cells = column[column.str.contains("[\r\n]")]
        inside = cells.str.count("\r\n?|\n")
        breaks[cells.index] += inside
        like_rows = cells.str.count(re.escape(delimiter)) >= np.maximum(inside * (grid.shape[1] - 1), 2)
        if like_rows.any():
            row = like_rows.idxmax() + breaks.loc[: like_rows.idxmax() - 1].sum()
            notify(f"Row {row} has a quoted cell that seems to swallow the rows below. Check its quotes.")
    return breaks.cumsum() - breaks
