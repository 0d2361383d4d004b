"""Tables as files in which text stays text."""

import contextlib
import io
import itertools
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import pandas as pd

from bayes_decide.core.types import PathLike
from bayes_decide.io.atomic import replacing
from bayes_decide.io.numbers import read_number

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,13})(\.\d{0,13}[1-9])?")
_WORKBOOK_ROWS, _WORKBOOK_CELL = 1_048_575, 32_767


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write a table as CSV, TSV, xlsx or Parquet.

    Parameters
    ----------
    frame : DataFrame
        The pandas table to write. Its index is left out.
    path : str or path
        The ending chooses the format: .tsv, .xlsx, or .parquet or .pq. The endings .xls, .ods, .json and .html are
        refused, and any other gives CSV in UTF-8. "-" is CSV on standard output.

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
    write_parts([frame], path)


def write_parts(frames: Iterable[pd.DataFrame], path: PathLike) -> None:
    """As `write_table`, for a table that comes in parts."""
    kind = Path(path).suffix.lower()
    if kind in (".xls", ".ods", ".json", ".html"):
        raise ValueError(f"{kind} files cannot be written. Use .csv, .tsv, .xlsx or .parquet.")
    with contextlib.nullcontext(Path(path)) if str(path) == "-" else replacing(path) as draft:
        if kind == ".xlsx":
            _write_workbook(pd.concat(frames), draft)
        elif kind in (".parquet", ".pq"):
            _write_parquet(frames, draft)
        else:
            with (
                contextlib.nullcontext(sys.stdout)
                if str(path) == "-"
                else draft.open("w", encoding="utf-8", newline="") as file
            ):
                for place, frame in enumerate(frames):
                    write_csv(frame, file, "\t" if kind == ".tsv" else ",", header=not place)


def _write_parquet(frames: Iterable[pd.DataFrame], path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = (pa.Table.from_pandas(_one_type_each(frame), preserve_index=False) for frame in frames)
    first = next(tables)
    # A column that is empty in the first part has no type yet, and text can hold whatever follows.
    schema = pa.schema(
        [field.with_type(pa.string()) if pa.types.is_null(field.type) else field for field in first.schema]
    )
    with pq.ParquetWriter(path, schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(schema))


def _one_type_each(frame: pd.DataFrame) -> pd.DataFrame:
    """With columns of mixed types as text, as Parquet requires."""
    return frame.astype(
        {name: "str" for name, column in frame.items() if pd.api.types.infer_dtype(column).startswith("mixed")}
    )


def write_csv(frame: pd.DataFrame, file: IO[str], delimiter: str = ",", header: bool = True) -> None:
    safe = {
        place: column
        if column.dtype.kind in "biufMm"
        else pd.Series([_inert(cell) for cell in column], column.index, object)
        for place, (_, column) in enumerate(frame.items())
    }
    names = [_inert(name) for name in frame.columns] if header else False
    # With this line end the writer quotes a stray carriage return, which would otherwise start a new row.
    text = pd.DataFrame(safe).to_csv(sep=delimiter, index=False, header=names, lineterminator="\r\n")
    file.write(text if '"' in text else text.replace("\r\n", "\n"))


def _inert(cell: object) -> object:
    """The cell, with a leading apostrophe if a spreadsheet would run it as a formula."""
    risky = isinstance(cell, str) and _FORMULA.match(cell) and cell.strip() != "-" and not read_number(cell).readings
    return f"'{cell}" if risky else cell


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(frame) > _WORKBOOK_ROWS:
        raise ValueError(
            f"A workbook holds {_WORKBOOK_ROWS:,} rows, and there are {len(frame):,}. Write CSV or Parquet."
        )
    if any(
        column.astype(str).str.len().max() > _WORKBOOK_CELL for _, column in frame.items() if column.dtype.kind == "O"
    ):
        raise ValueError(f"A workbook's cell holds {_WORKBOOK_CELL:,} characters, and some text is longer. Write CSV.")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")
    # Text becomes a number only where its whole column does so with every digit kept.
    numeric = [column.astype(str).str.fullmatch(f"({_PLAIN_NUMBER.pattern})?").all() for _, column in frame.items()]

    def cell(value: object, is_number: bool) -> object:
        if isinstance(value, str) and value and not is_number:
            text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
            text.data_type = "s"
            return text
        if isinstance(value, int) and abs(value) >= 10**15:  # a spreadsheet keeps only 15 digits of a number
            return cell(str(value), False)
        if pd.isna(value) or value == "":
            return None
        return float(value) if isinstance(value, str) else str(value) if getattr(value, "tzinfo", None) else value

    try:
        sheet.append([cell(str(name), False) for name in frame.columns])
        for row in frame.astype(object).itertuples(index=False):
            sheet.append([cell(value, is_number) for value, is_number in zip(row, numeric, strict=True)])
        book.save(image := io.BytesIO())  # an archive left open on a full disk would fail again when it is collected
    except OSError:
        with contextlib.suppress(Exception):  # as would the temporary file that openpyxl keeps the rows in
            sheet.close()
        raise
    path.write_bytes(image.getvalue())
