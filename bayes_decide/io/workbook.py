"""The cells of an xlsx, xls or ods workbook, as a person sees them."""

import datetime
import io
import re
import zipfile

import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.io.options import MOST_WORKBOOK_BYTES, require

_NOTES = re.compile(
    r"(?i)read[ _-]?me|notes?|about|cover|contents|info(rmation)?|instructions|legend|code ?book|meta ?data"
    r"|(data )?dictionary"
)
# Signs of what calamine drops: a format of zeros, an error, a formula with no result, an integer too long for a float.
_DROPPED = re.compile(rb'formatCode="00+"| t="e"|f>(?<=[/:]f>)\s*(?!\s|<(\w+:)?v>[^<])|v>-?\d{16,}<')


def workbook_grid(content: bytes, sheet: str | None) -> pd.DataFrame:
    """The cells of the sheet by row number. A cell that is merged down fills all its rows."""
    try:
        needs_openpyxl = content.startswith(b"PK") and _scan(zipfile.ZipFile(io.BytesIO(content)))
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        page = book.get_sheet_by_name(require(sheet, book.sheet_names, "sheet")) if sheet else _data_sheet(book)
        rows: list[list[object]] = [[*map(_as_typed, row)] for row in page.to_python(skip_empty_area=False)]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"The workbook is damaged, has a password, or has a stray cell far from its table ({error}). "
            "Save the table again as a plain .xlsx or as CSV."
        ) from None
    if needs_openpyxl:
        _restore(rows, content, page.name)
    grid = pd.DataFrame(rows or [[""]], dtype=object)
    for (top, left), (bottom, _) in page.merged_cell_ranges or ():
        if top < len(grid) and left < grid.shape[1]:
            grid.iloc[top : bottom + 1, left] = grid.iat[top, left]
    return grid.set_axis(grid.index + 1)


def _scan(archive: zipfile.ZipFile) -> bool:
    """Whether the workbook may hold anything that calamine drops. One that is too large is refused unread."""
    if (size := sum(entry.file_size for entry in archive.infolist())) > MOST_WORKBOOK_BYTES:
        raise ValueError(f"The workbook unpacks to {size:,} bytes; the limit is {MOST_WORKBOOK_BYTES:,}. Use CSV.")
    parts = filter(re.compile(r"xl/(styles|worksheets/[^/]+)\.xml").fullmatch, archive.namelist())
    return any(_DROPPED.search(archive.read(name)) for name in parts)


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
