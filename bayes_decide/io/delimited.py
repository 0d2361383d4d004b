"""The rows of a text file, in whatever encoding and with whatever delimiter."""

import codecs
import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterator

from bayes_decide.core.notices import notify
from bayes_decide.io.header import (
    HEAD_ROWS,
    Row,
)

_DELIMITERS = "\t;|,"
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def decode(content: bytes, encoding: str | None) -> tuple[str, str]:
    marked = next((name for mark, name in _BOMS.items() if content.startswith(mark)), None)
    if not marked and content[:400].count(0) > len(content[:400]) / 4:
        marked = "utf-16-le" if content[1:400:2].count(0) > content[:400:2].count(0) else "utf-16-be"
    for name in [known] if (known := encoding or marked) else ["utf-8", "cp1252"]:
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


def text_rows(text: str, delimiter: str, first_row: int) -> Iterator[Row]:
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


def sniff_delimiter(text: str) -> str:
    """The delimiter that gives the most rows one width. A comma may be a decimal mark, so it loses ties."""

    def regularity(delimiter: str) -> int:
        rows = itertools.islice(
            csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True), HEAD_ROWS
        )
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    return max(_DELIMITERS, key=regularity) if any(map(regularity, _DELIMITERS)) else ","
