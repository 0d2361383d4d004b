"""From a file to its cells, exactly as written, under the header that heads them."""

import io
import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bayes_decide.core.notices import notify
from bayes_decide.core.types import Label, PathLike
from bayes_decide.io.delimited import Delimited, as_utf8
from bayes_decide.io.header import check_size, has_row_names, under_header
from bayes_decide.io.options import ReadOptions
from bayes_decide.io.parquet import open_dataset, usable_schema
from bayes_decide.io.workbook import workbook_grid

type Source = PathLike | IO[bytes] | IO[str]

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DASK_INDEX = "__null_dask_index__"


@dataclass(frozen=True)
class Cells:
    frame: pd.DataFrame
    """Indexed by row number. Cells are text, except where the file itself has typed them."""
    delimiter: str | None = None
    encoding: str | None = None
    header_row: int = 0
    gaps: dict[str, pd.Series] = field(default_factory=dict)
    """In some columns, which cells the file marks as not measured by leaving them unquoted."""
    has_row_names: bool = False
    """Whether the header has no cell above the first column."""
    index_name: str | None = None
    """The column that holds a Dask frame's unnamed index. It is only passed on, to join decisions to their rows."""


def read_cells(source: Source, options: ReadOptions, expected: Collection[Label] = (), first_row: int = 1) -> Cells:
    """`source` is a path, "-" for standard input, or an open file. A row with an `expected` name is the header."""
    if hasattr(source, "read"):
        content = source.read()
    elif str(source) != "-" and Path(source).is_dir():
        return parquet_cells(open_dataset(Path(source).resolve()).to_table(), {})
    else:
        content = sys.stdin.buffer.read() if str(source) == "-" else Path(source).read_bytes()
    if isinstance(content, bytes) and content.startswith(b"PAR1"):
        try:
            table = pq.ParquetFile(io.BytesIO(content)).read()
        except (ValueError, OSError) as error:
            raise ValueError(f"The Parquet file is damaged or cut short: {error}") from None
        return parquet_cells(table.cast(usable_schema(table.schema)), range_index(table.schema, len(table)))
    if isinstance(content, bytes) and content.startswith(WORKBOOK_SIGNATURES):
        body, names, header_row = under_header(workbook_grid(content, options.sheet), options, expected)
        return Cells(body[list(names)].rename(columns=names), header_row=header_row)
    content, encoding = (content.encode(), None) if isinstance(content, str) else as_utf8(content, options.encoding)
    file = Delimited.of(content, options.delimiter)
    grid = file.grid(first_row)
    # Among bare commas, a cell too many in every row is as likely to come from a decimal comma.
    may_be_from_r = file.delimiter != "," or file.is_quoted
    if is_short := may_be_from_r and options.header_row in (None, first_row) and has_row_names(grid, expected):
        notify("The header has one name too few, so the first column is read as R's row names, and called 'column 1'.")
        file = Delimited(file.delimiter.encode() + file.content, file.delimiter)
        grid = file.grid(first_row)
    body, names, header_row = under_header(grid, options, expected)
    frame = body[list(names)].rename(columns=names).fillna("")
    gaps = _unquoted_gaps(file, body, names, first_row) if options.missing is None else {}
    return Cells(frame, file.delimiter, encoding, header_row, gaps, is_short)


def _unquoted_gaps(file: Delimited, body: pd.DataFrame, names: dict[int, str], first_row: int) -> dict[str, pd.Series]:
    """R quotes every name and label, so among quoted labels a bare NA is a gap, and a quoted one is a label."""
    if not file.is_quoted:
        return {}
    labels = {place: body[place][body[place] != "NA"] for place in names if (body[place] == "NA").any()}
    quoted = [place for place, cells in labels.items() if len(cells) and f'"{cells.iloc[0]}"'.encode() in file.content]
    bare = file.grid(first_row, null="NA").isna().loc[body.index] if quoted else {}
    return {names[place]: bare[place] for place in quoted}


def range_index(schema: pa.Schema, rows: int) -> dict[str, range]:
    """pandas stores a named index that counts up as a note in the schema, and not as a column."""
    notes = [index for index in _index_columns(schema) if isinstance(index, dict)]
    ranges = {str(note["name"]): range(note["start"], note["stop"], note["step"]) for note in notes if note["name"]}
    return {name: values for name, values in ranges.items() if len(values) == rows and name not in schema.names}


def parquet_cells(table: pa.Table, index: dict[str, range], first_row: int = 1) -> Cells:
    """A column keeps its Arrow type wherever NumPy's would change its values, or depend on its gaps."""
    check_size(table.num_columns, len(table))
    native = (pa.types.is_floating, pa.types.is_timestamp, pa.types.is_duration, pa.types.is_dictionary)

    def pandas_type(kind: pa.DataType) -> pd.ArrowDtype | None:
        is_native = kind in (pa.string(), pa.large_string()) or isinstance(kind, pa.ExtensionType)
        return None if is_native or any(is_kind(kind) for is_kind in native) else pd.ArrowDtype(kind)

    leading = [*index, *filter(table.column_names.__contains__, _index_columns(table.schema))]
    frame = table.to_pandas(ignore_metadata=True, types_mapper=pandas_type).assign(**index)
    names = [name for name in dict.fromkeys([*leading, *frame]) if not name.startswith("__index_")]
    frame = frame[names].set_axis(pd.RangeIndex(first_row, first_row + len(frame)))
    index_name = ("level_0" if "index" in names else "index") if _DASK_INDEX in names else None  # as in reset_index
    return Cells(frame.rename(columns={_DASK_INDEX: index_name}), index_name=index_name)


def _index_columns(schema: pa.Schema) -> list[Any]:
    return list((schema.pandas_metadata or {}).get("index_columns", ()))
