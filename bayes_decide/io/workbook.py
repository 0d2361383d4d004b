"""The cells of an xlsx, xls or ods workbook, as a person sees them."""

import datetime
import io
import re
import zipfile
from typing import cast

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Mask
from bayes_decide.io.options import MOST_WORKBOOK_BYTES, require

_NOTES = re.compile(
    r"(?i)read[ _-]?me|notes?|about|cover|contents|info(rmation)?|instructions|legend|code ?book|meta ?data"
    r"|(data )?dictionary"
)
# Signs of what calamine drops: a format of zeros, an error, a formula with no result, an integer too long for a float.
_DROPPED = re.compile(rb'formatCode="00+"| t="e"|f>(?<=[/:]f>)\s*(?!\s|<(\w+:)?v>[^<])|v>-?\d{16,}<')
_SHEET_PART = re.compile(r"xl/(styles|worksheets/[^/]+)\.xml")
_LAST_CELL = re.compile(rb'<dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)>.*?</c>', re.DOTALL)
_FAR_ROWS, _FAR_COLUMNS, _MOST_STRAYS = 1000, 100, 5


def workbook_grid(content: bytes, sheet: str | None) -> pd.DataFrame:
    """The cells of the sheet by row number. A cell that is merged down fills all its rows."""
    try:
        content, needs_openpyxl = _scanned(content) if content.startswith(b"PK") else (content, False)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        page = book.get_sheet_by_name(require(sheet, book.sheet_names, "sheet")) if sheet else _data_sheet(book)
        rows = cast(list[list[object]], page.to_python(skip_empty_area=False))
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"The workbook is damaged, has a password, or has a stray cell far from its table ({error}). "
            "Save the table again as a plain .xlsx or as CSV."
        ) from None
    if needs_openpyxl:
        _restore(rows, content, page.name)
    for (top, left), (bottom, _) in page.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1] if left < len(rows and rows[0]) else ():
            row[left] = rows[top][left]
    filled = {number: [*map(_as_typed, row)] for number, row in enumerate(rows, 1) if row.count("") < len(row)}
    return pd.DataFrame(filled.values() or [[""]], filled.keys() or [1], dtype=object)


def _scanned(content: bytes) -> tuple[bytes, bool]:
    """The workbook without far stray cells, and whether it may hold anything that calamine drops."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    if (size := sum(entry.file_size for entry in archive.infolist())) > MOST_WORKBOOK_BYTES:
        raise ValueError(f"The workbook unpacks to {size:,} bytes; the limit is {MOST_WORKBOOK_BYTES:,}. Use CSV.")
    if not any(name == "mimetype" or name.startswith("xl/") for name in archive.namelist()):
        raise ValueError(f"The file is a zip archive of {listed(archive.namelist())}, and no workbook. Unpack it.")
    mended, drops = {}, False
    for name in filter(_SHEET_PART.fullmatch, archive.namelist()):
        drops |= bool(_DROPPED.search(xml := archive.read(name)))
        for cell in _strays(xml):
            notify(f"Cell {cell[1].decode()}{int(cell[2])} of the workbook is far from any table, and is not read.")
            mended[name] = xml = xml.replace(cell[0], b"")
    if mended:
        with zipfile.ZipFile(image := io.BytesIO(), "w") as copy:
            for name in archive.namelist():
                copy.writestr(name, mended.get(name) or archive.read(name))
        content = image.getvalue()
    return content, drops


def _strays(xml: bytes) -> list[re.Match[bytes]]:
    """The few cells that lie far beyond the rest of a sheet. Calamine would hold every empty cell up to them."""

    def column(letters: bytes) -> int:
        return sum(26**power * (letter - ord("A") + 1) for power, letter in enumerate(reversed(letters)))

    def is_beyond(places: Codes, gap: int) -> Mask:
        used = np.unique(places)
        return np.asarray(places >= min(used[1:][np.diff(used) > gap], default=np.inf))

    if not (last := _LAST_CELL.search(xml, 0, 5000)) or column(last[1]) * int(last[2]) < max(100_000, len(xml)):
        return []
    cells = list(_FILLED_CELL.finditer(xml))
    rows, columns = np.array([int(cell[2]) for cell in cells]), np.array([column(cell[1]) for cell in cells])
    far = np.flatnonzero(is_beyond(rows, _FAR_ROWS) | is_beyond(columns, _FAR_COLUMNS))
    return [cells[place] for place in far] if len(far) <= _MOST_STRAYS else []


def _data_sheet(book: CalamineWorkbook) -> CalamineSheet:
    """The first visible sheet that is neither empty nor a page of notes."""
    shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    pages = (book.get_sheet_by_name(page.name) for page in book.sheets_metadata if (page.typ, page.visible) == shown)
    used = [page for page in pages if page.height] or [book.get_sheet_by_index(0)]
    chosen = min(used, key=lambda page: bool(_NOTES.fullmatch(page.name)) or page.width < 2)
    if len(used) > 1:
        names = listed(page.name for page in used)
        notify(f"The workbook has the sheets {names}; {chosen.name!r} was read. Choose another with --sheet.")
    return chosen


def _as_typed(cell: object) -> object:
    """Calamine gives every number as a float, and a moment at midnight as a date."""
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) < 1e16 else cell
    return datetime.datetime.combine(cell, datetime.time()) if type(cell) is datetime.date else cell


def _restore(rows: list[list[object]], content: bytes, sheet: str) -> None:
    """Put back what calamine drops. openpyxl sees it all, but takes ten times as long."""
    import openpyxl

    values, formulas = (openpyxl.load_workbook(io.BytesIO(content), True, data_only=v)[sheet] for v in (True, False))
    values.reset_dimensions()  # the recorded ones are often wrong
    formulas.reset_dimensions()
    as_written = enumerate(formulas.values, 1)
    for number, cells in enumerate(values.rows, 1):
        stored = [cell for cell in cells if hasattr(cell, "column")]
        if blanks := [cell for cell in stored if cell.value is None and cell.data_type != "str"]:
            written = next(row for place, row in as_written if place == number)
            if lost := [cell.coordinate for cell in blanks if written[cell.column - 1] is not None]:
                raise ValueError(f"Cell {lost[0]} is a formula with no saved result. Open the workbook and save it.")
        for cell in stored:
            if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
                rows[number - 1][cell.column - 1] = str(cell.value).zfill(len(cell.number_format))
            elif type(cell.value) is int or (cell.data_type == "e" and cell.value):
                rows[number - 1][cell.column - 1] = cell.value
