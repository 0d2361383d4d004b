"""The rows of an xlsx workbook."""

import io
import itertools
import re
import zipfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.io.header import Row
from bayes_decide.io.options import MOST_WORKBOOK_BYTES, require

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell


def workbook_rows(content: bytes, sheet: str | None) -> Iterator[Row]:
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
    as_written = enumerate(formulas[name].values, 1)
    for number, cells in enumerate(values[name].rows, 1):
        # Reading the formulas doubles the time, so that pass goes only as far as a stored cell with no value.
        if any(map(_lacks_value, cells)):
            written = next(row for place, row in as_written if place == number)
            for cell, formula in zip(cells, written, strict=True):
                if _lacks_value(cell) and formula is not None:
                    raise ValueError(
                        f"Cell {cell.coordinate} is a formula with no saved result. Open the workbook and save it."
                    )
        yield number, [_workbook_cell(cell) for cell in cells]


def _lacks_value(cell: "ReadOnlyCell") -> bool:
    """Whether the file stores the cell without a value. One that it does not store has no column."""
    return cell.value is None and cell.data_type != "str" and hasattr(cell, "column")


def _workbook_cell(cell: "ReadOnlyCell") -> object:
    if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else cell.value
