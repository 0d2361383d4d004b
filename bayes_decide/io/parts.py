"""A large CSV or Parquet file as parts that can be read one at a time, on any machine that sees the file."""

import functools
import io
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from bayes_decide.core.types import Label
from bayes_decide.io.cells import Cells, read_cells
from bayes_decide.io.options import ReadOptions
from bayes_decide.io.reading import Sheet

if TYPE_CHECKING:
    import pyarrow as pa
    from pyarrow.dataset import ParquetFileFragment

PART_BYTES = 16_000_000
_HEAD_BYTES = 4_000_000
_HEAD_ROWS = 50_000


@dataclass(frozen=True)
class PartedFile:
    head: Sheet
    """The first rows, which settle how the rest are read."""
    parts: list[Callable[[], Sheet | None]]

    @classmethod
    def open(cls, source: str, options: ReadOptions, expected: Collection[Label]) -> Self:
        if source == "-":
            raise ValueError("Standard input cannot be read in parts. Save it as a file, or add --no-stream.")
        path = Path(source).resolve()
        if path.is_dir():
            return cls._parquet(path, options)
        with path.open("rb") as file:
            start = file.read(_HEAD_BYTES)
        return cls._parquet(path, options) if start[:4] == b"PAR1" else cls._text(path, start, options, expected)

    @classmethod
    def _parquet(cls, path: Path, options: ReadOptions) -> Self:
        import pyarrow.dataset

        dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
        groups = [group for fragment in dataset.get_fragments() for group in fragment.split_by_row_group()]
        if not groups:
            raise ValueError(f"{path} holds no Parquet rows. Give a file, or a folder of Parquet files.")
        head = Sheet(Cells(_frame(dataset.head(_HEAD_ROWS), 1)), options)
        starts = pd.Series([1, *(group.row_groups[0].num_rows for group in groups)]).cumsum()
        return cls(
            head,
            [
                functools.partial(_read_group, g, dataset.schema, int(n), options)
                for g, n in zip(groups, starts, strict=False)
            ],
        )

    @classmethod
    def _text(cls, path: Path, start: bytes, options: ReadOptions, expected: Collection[Label]) -> Self:
        if start[:2] == b"PK" or b"\0" in start[:400] or b"\n" not in start:
            raise ValueError(
                "Only Parquet, and CSV in UTF-8 or a one-byte encoding, can be read in parts. Add --no-stream."
            )
        head = Sheet.read(
            io.BytesIO(start if len(start) < _HEAD_BYTES else start[: start.rindex(b"\n")]), options, expected
        )
        header = start.splitlines(keepends=True)[head.cells.header_row - 1]
        fixed = replace(options, delimiter=head.cells.delimiter, decimal=head.decimal)
        parts, line = [], head.cells.header_row
        with path.open("rb") as file:  # one quick pass, so that no part ends inside a quotation
            offset = sum(len(file.readline()) for _ in range(line))
            while block := file.read(PART_BYTES) + file.readline():
                while block.count(b'"') % 2 and len(block) < 2 * PART_BYTES + 1000 and (more := file.readline()):
                    block += more
                parts.append(functools.partial(_read_text, path, header, offset, len(block), line, fixed))
                offset, line = offset + len(block), line + block.count(b"\n")
        return cls(head, list(parts))


def _frame(table: "pa.Table", first_row: int) -> pd.DataFrame:
    frame = table.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    frame = frame.drop(columns=[name for name in frame if name.startswith(("__index_level_", "__null_dask_index__"))])
    return frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame)))


def _read_group(
    group: "ParquetFileFragment", schema: "pa.Schema", first_row: int, options: ReadOptions
) -> Sheet | None:
    table = group.to_table(schema=schema)
    return Sheet(Cells(_frame(table, first_row)), options) if len(table) else None


def _read_text(path: Path, header: bytes, offset: int, size: int, line: int, options: ReadOptions) -> Sheet | None:
    with path.open("rb") as file:
        file.seek(offset)
        block = file.read(size)
    if not block.strip(b"\r\n\t ,;"):
        return None
    return Sheet(read_cells(io.BytesIO(header + block), replace(options, header_row=line), first_row=line), options)
