"""Tables as files in which text stays text."""

import codecs
import contextlib
import io
import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bayes_decide.core.files import replacing
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import PathLike
from bayes_decide.tables.io.columns import as_text
from bayes_decide.tables.io.conventions import ReadOptions, read_number

_FORMULA = "^(?:[\t\r\n]|[\x01- \x85\xa0\u1680\u2000-\u200b\u2028-\u202f\u205f\u3000]*[-=+@＝＋－＠])"
_PLAIN_NUMBER = r"(-?(0|[1-9]\d{0,13})(\.\d{0,13}[1-9])?)?"
_TEXT = pa.large_string()
_WORKBOOK_ROWS, _WORKBOOK_CELL = 1_048_575, 32_767


@shows_progress("Writing")
def write_table(
    frame: pd.DataFrame, path: PathLike, *, delimiter: str | None = None, decimal: str = ".", encoding: str = "utf-8"
) -> None:
    """Write a table as CSV, TSV, xlsx or Parquet.

    Parameters
    ----------
    frame : DataFrame
        The pandas table to write. Its index is left out.
    path : str or path
        The ending chooses the format: .tsv, .xlsx, or .parquet or .pq. The endings .xls, .ods, .json and .html are
        refused, and any other gives CSV in UTF-8. "-" is CSV on standard output.
    delimiter, decimal, encoding : str, optional
        For CSV and TSV: the character between cells, the decimal mark of floats, and the text encoding. Excel in much
        of Europe opens ";", "," and "utf-8-sig". Lines end as is usual on the system.

    See Also
    --------
    read_table : Read a table.
    to_frame : Make a table of a result.

    Notes
    -----
    The file is replaced whole or not at all. In CSV and TSV, text that a spreadsheet would run as a formula gets a
    leading apostrophe. In a workbook it is stored as text.

    Examples
    --------
    >>> from pathlib import Path
    >>> bd.write_table(pd.DataFrame({"note": ["fine", "=1+1"], "cost": [2.5, -1.0]}), "costs.csv")
    >>> print(Path("costs.csv").read_text())
    note,cost
    fine,2.5
    '=1+1,-1.0
    """
    write_parts([frame], path, ReadOptions(delimiter=delimiter, decimal=decimal, encoding=encoding))


def write_parts(frames: Iterable[pd.DataFrame], path: PathLike, style: ReadOptions) -> None:
    """As `write_table`, for a table that comes in parts. CSV is written so that the options `style` read it."""
    kind, encoding = Path(path).suffix.lower(), style.encoding or "utf-8"
    if kind in (".xls", ".ods", ".json", ".html"):
        raise ValueError(f"{kind} files cannot be written. Use .csv, .tsv, .xlsx or .parquet.")
    text = csv_text(frames, style.delimiter or ("\t" if kind == ".tsv" else ","), style.decimal or ".")
    try:
        if str(path) != "-":
            with replacing(path) as draft, draft.open("wb") as file:
                if kind == ".xlsx":
                    _write_workbook(pd.concat(frames), file)
                elif kind in (".parquet", ".pq"):
                    _write_parquet(frames, file)
                else:
                    file.writelines(codecs.iterencode(text, encoding))
        elif hasattr(sys.stdout, "buffer"):  # as text, Windows would double each carriage return
            sys.stdout.flush()
            for piece in codecs.iterencode(text, encoding):
                while piece:  # an unbuffered stream takes what fits, and fails only when it is given more
                    piece = piece[sys.stdout.buffer.write(piece) :]
            sys.stdout.flush()
        else:
            sys.stdout.writelines(text)
    except UnicodeEncodeError as error:
        raise ValueError(f"{encoding} cannot hold {error.object[error.start]!r}. Write {path} in UTF-8.") from None


def _write_parquet(frames: Iterable[pd.DataFrame], file: IO[bytes]) -> None:
    def table(frame: pd.DataFrame) -> pa.Table:
        """Parquet has no column of mixed types, so that becomes text. A column of lists or records is not mixed."""
        mixed = [name for name, column in frame.items() if pd.api.types.infer_dtype(column).startswith("mixed")]
        as_str = {name: "str" for name in mixed if not any(map(pd.api.types.is_list_like, frame[name]))}
        return pa.Table.from_pandas(frame.astype(as_str), preserve_index=False)

    first = next(tables := map(table, frames))
    # A column that is empty in the first part has no type yet, and text can hold whatever follows.
    schema = pa.schema([field.with_type(pa.string()) if field.type == pa.null() else field for field in first.schema])
    with pq.ParquetWriter(file, schema) as writer:
        for part in itertools.chain([first], tables):
            writer.write_table(part.cast(schema))


def csv_text(frames: Iterable[pd.DataFrame], delimiter: str = ",", decimal: str = ".") -> Iterator[str]:
    """The header, and then the lines of each part. Arrow's own writer would quote all text, and write 1.0 as 1."""
    for place, frame in enumerate(frames):
        if not place:
            names = _csv_cells(pd.Series(list(frame.columns), dtype=object), delimiter, decimal)
            yield delimiter.join(names.to_pylist()) + os.linesep
        if not frame.empty:
            columns = [_csv_cells(column, delimiter, decimal) for _, column in frame.items()]
            lines = pc.binary_join_element_wise(*columns, pa.scalar(delimiter, _TEXT)).to_pylist()
            yield os.linesep.join(line or '""' for line in lines) + os.linesep  # an empty line would be no row


def _csv_cells(column: pd.Series, delimiter: str, decimal: str) -> pa.Array:
    """Quoted where need be, and with an apostrophe before text that a spreadsheet would run as a formula."""
    is_cast = column.dtype in (np.int64, np.float64, "Int64", "Float64")
    text = pa.array(column if is_cast else as_text(column)).cast(_TEXT)
    # Arrow gives Python's digits far faster, but has its own rule for exponents.
    if is_cast and column.dtype.kind == "f":
        size = np.abs(column.to_numpy(float, na_value=np.nan))
        text = pc.if_else(size == np.floor(size), _between("", text, ".0"), text)
        if (odd := (size < 1e-4) & (size > 0) | (size >= 1e9)).any():
            text = pc.replace_with_mask(text, odd, pa.array(column[odd].astype(str).tolist(), _TEXT))
    if column.dtype.kind == "f" and decimal != ".":
        text = pc.replace_substring(text, ".", decimal)
    if column.dtype.kind not in "biufMm":
        suspects = text.filter(pc.match_substring_regex(text, _FORMULA))
        suspects = suspects.filter(pc.invert(pc.match_substring_regex(suspects, r"^(-\d+([.,]\d+)?|\s*-\s*)$")))
        if formulas := [cell for cell in suspects.unique().to_pylist() if not read_number(cell).readings]:
            text = pc.if_else(pc.is_in(text, pa.array(formulas, _TEXT)), _between("'", text, ""), text)
    if pc.any(is_quoted := pc.match_substring_regex(text, f'["\r\n]|\\Q{delimiter}\\E')).as_py():
        text = pc.if_else(is_quoted, _between('"', pc.replace_substring(text, '"', '""'), '"'), text)
    return text.fill_null("")


def _between(before: str, text: pa.Array, after: str) -> pa.Array:
    return pc.binary_join_element_wise(pa.scalar(before, _TEXT), pa.scalar(after, _TEXT), text)


def _write_workbook(frame: pd.DataFrame, file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, KNOWN_TYPES, WriteOnlyCell

    if len(frame) > _WORKBOOK_ROWS:
        raise ValueError(f"A workbook holds {_WORKBOOK_ROWS:,} rows, not {len(frame):,}. Write CSV or Parquet.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")
    # Text becomes a number only where its whole column does so with every digit kept.
    numeric = [as_text(column).fillna("").str.fullmatch(_PLAIN_NUMBER).all() for _, column in frame.items()]

    def cell(value: object, is_number: bool) -> object:
        if pd.isna(value) is True or (isinstance(value, str) and not value):
            return None
        if is_number and isinstance(value, str):
            return float(value)
        # A spreadsheet keeps 15 digits of a number, and has no infinity and no time zones.
        is_huge = isinstance(value, int | float) and abs(value) >= (10**15 if isinstance(value, int) else float("inf"))
        is_typed = isinstance(value, KNOWN_TYPES) and not isinstance(value, str | bytes)
        if is_typed and not is_huge and not getattr(value, "tzinfo", None):
            return value
        written = re.sub("_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
        if len(written) > _WORKBOOK_CELL:
            raise ValueError(f"A workbook's cell holds {_WORKBOOK_CELL:,} characters, not {len(written):,}. Write CSV.")
        text = WriteOnlyCell(sheet, written)
        text.data_type = "s"
        return text

    try:
        sheet.append([cell(str(name), False) for name in frame.columns])
        for row in zip(*(column.tolist() for _, column in frame.items()), strict=True):
            sheet.append([cell(value, is_number) for value, is_number in zip(row, numeric, strict=True)])
        book.save(image := io.BytesIO())  # an archive left open on a full disk would fail again when it is collected
    except (OSError, ValueError):
        with contextlib.suppress(Exception):  # as would the temporary file that openpyxl keeps the rows in
            sheet.close()
        raise
    file.write(image.getvalue())
