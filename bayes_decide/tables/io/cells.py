"""From a file, or a folder of Parquet files, to its cells as written, under the names in its header."""

import io
import re
import sys
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Label, PathLike
from bayes_decide.tables.io.conventions import ReadOptions
from bayes_decide.tables.io.delimited import Delimited, as_utf8
from bayes_decide.tables.io.header import check_size, has_row_names, under_header
from bayes_decide.tables.io.workbook import workbook_grid

type Source = PathLike | IO[bytes] | IO[str]

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DASK_INDEX = "__null_dask_index__"

# These keep the files of rows that were since changed or removed, and a log that says which those are.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_ENDINGS = (".parquet", ".parq", ".pq")
_REMARKS = re.compile(r"(?i)(readme|licen[sc]e|manifest).*|.*\.(md|crc|json|ya?ml)")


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


def open_dataset(path: Path) -> ds.Dataset:
    files = [str(file) for file in _files(path)] if path.is_dir() else [str(path)]
    base = {"format": "parquet", "partition_base_dir": str(path if path.is_dir() else path.parent)}
    # Arrow takes the columns from the first file alone, and reads the folder site=01 as the number 1.
    stored = [
        usable_schema(file.physical_schema) for file in ds.dataset(files, pa.schema([]), "parquet").get_fragments()
    ]
    padded = set(re.findall(r"([^/\\=]+)=0\d", "/".join(files)))
    keys = [
        field for field in ds.dataset(files, partitioning="hive", **base).schema if field.name not in stored[0].names
    ]
    keys = pa.schema([key.with_type(pa.string()) if key.name in padded else key for key in keys])
    try:
        schema = pa.unify_schemas([*stored, keys], promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise ValueError(f"The files in {path} give a column different types ({error}). Write them alike.") from None
    dataset = ds.dataset(files, schema, partitioning=ds.partitioning(keys, flavor="hive"), **base)
    if not dataset.count_rows():
        raise ValueError(f"{path} holds no Parquet rows. Give a file, or a folder of Parquet files.")
    return dataset


def usable_schema(schema: pa.Schema) -> pa.Schema:
    """With room for all of a column's categories, where each part of it was written with room for its own."""
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise ValueError(f"The Parquet file has the column {listed(repeated)} more than once. Rename one.")
    for place, column in enumerate(schema):
        if pa.types.is_dictionary(column.type):
            schema = schema.set(place, column.with_type(pa.dictionary(pa.int32(), column.type.value_type)))
    return schema


def _files(folder: Path) -> list[Path]:
    """In Dask's order, in which part.2 comes before part.10."""
    for log, kind in _LOGS.items():
        if any(folder.glob(f"**/{log}")) or any(folder.parent.glob(log) if folder.name == "data" else ()):
            raise ValueError(
                f"{folder} is a {kind} table ({log}), whose files also hold rows that were removed. Export it as "
                "plain Parquet."
            )
    found = (root / name for root, _, names in folder.walk(follow_symlinks=True) for name in names)
    shown = [file for file in found if not any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts)]
    files = set(filter(_is_parquet, shown))
    if not files:
        raise ValueError(f"{folder} holds no Parquet rows. Give a file, or a folder of Parquet files.")
    if others := [file.name for file in shown if file not in files and not _REMARKS.fullmatch(file.name)]:
        notify(f"{listed(others)} in {folder} is not Parquet, and is not read.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def _is_parquet(file: Path) -> bool:
    with file.open("rb") as opened:  # Hive and Athena give their files no ending
        return file.suffix.lower() in _ENDINGS or opened.read(4) == b"PAR1"
