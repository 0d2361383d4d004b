"""From a file to its cells, exactly as written, under the header that heads them."""

import csv
import io
import re
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pandas as pd

from bayes_decide.core.types import Label, PathLike
from bayes_decide.io.delimited import decode, sniff_delimiter, text_rows
from bayes_decide.io.header import check_size, under_header
from bayes_decide.io.options import ReadOptions
from bayes_decide.io.workbook import workbook_rows

type Source = PathLike | IO[bytes] | IO[str]


@dataclass(frozen=True)
class Cells:
    frame: pd.DataFrame
    """Indexed by row number. Cells are text, except where the file itself has typed them."""
    delimiter: str | None = None
    encoding: str | None = None
    header_row: int = 0


def read_cells(source: Source, options: ReadOptions, expected: Collection[Label] = (), first_row: int = 1) -> Cells:
    """`source` is a path, "-" for standard input, or an open file. A row with an `expected` name is the header."""
    content = _content(source)
    if isinstance(content, str):
        return _read_text(content, None, options, expected)
    if content[:4] == b"PAR1":
        return _read_parquet(content)
    if content[:4] == b"PK\x03\x04":
        frame, header_row = under_header(workbook_rows(content, options.sheet), options, expected)
        return Cells(frame, header_row=header_row)
    if content[:4] == b"\xd0\xcf\x11\xe0":
        raise ValueError("This is an old .xls or a password-protected workbook. Save it as a plain .xlsx or as CSV.")
    return _read_text(*decode(content, options.encoding), options, expected, first_row)


def _content(source: Source) -> bytes | str:
    if hasattr(source, "read"):
        return source.read()
    return sys.stdin.buffer.read() if str(source) == "-" else Path(source).read_bytes()


def _read_text(
    text: str, encoding: str | None, options: ReadOptions, expected: Collection[Label], first_row: int = 1
) -> Cells:
    csv.field_size_limit(1 << 24)
    declared = re.match(r'"?sep=(.)"?[^\S\r\n]*(?=[\r\n])', text)
    text = text[declared.end() :] if declared else text
    delimiter = options.delimiter or (declared[1] if declared else sniff_delimiter(text[:2_000_000]))
    frame, header_row = under_header(text_rows(text, delimiter, first_row), options, expected, ragged_is_error=True)
    return Cells(frame, delimiter, encoding, header_row)


def _read_parquet(content: bytes) -> Cells:
    try:
        frame = pd.read_parquet(io.BytesIO(content), dtype_backend="numpy_nullable")
    except (ValueError, OSError) as error:
        raise ValueError(f"The Parquet file is damaged or cut short: {error}") from None
    frame = frame.reset_index(drop=frame.index.names == [None])
    check_size(frame.shape[1], len(frame))
    return Cells(frame.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1)))
