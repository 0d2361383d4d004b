"""The cells of an xlsx, xls or ods workbook, as a person sees them.

Calamine reads the values. It loses a few kinds of cell, so a sheet that shows a sign of one is also parsed as XML.
"""

import contextlib
import datetime
import io
import itertools
import posixpath
import re
from typing import cast
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.tables.io.conventions import require

type Rows = list[list[object]]

MOST_WORKBOOK_BYTES = 2_000_000_000
_NOTES = re.compile(
    r"(?i)read[ _-]?me|notes?|about|cover|contents|info(rmation)?|instructions|legend|code ?book|meta ?data"
    r"|(data )?dictionary"
)
# An error, a formula with no result, or an integer too long for a float.
_LOST_IN_XLSX = re.compile(rb' t="e"|f>(?<=[/:]f>)\s*(?!\s|<(\w+:)?v>[^<])|v>-?\d{16,}<')
# An error, a number with leading zeros, or a cell merged down.
_LOST_IN_ODS = re.compile(rb'value-type="error"|<text:p>0\d+<|number-rows-spanned="(?!1")')
_DATE_FORMATS = {"14", "15", "16", "17", "22"}
_TABLE, _OFFICE = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "office"))
_FAR_ROWS, _FAR_COLUMNS, _MOST_STRAYS = 1000, 100, 5


def workbook_grid(content: bytes, sheet: str | None) -> pd.DataFrame:
    """The cells of the sheet by row number. A cell that is merged down fills all its rows."""
    try:
        archive = _archive(content) if content.startswith(b"PK") else None
        book = CalamineWorkbook.from_filelike(io.BytesIO((archive and _without_strays(archive)) or content))
        page = book.get_sheet_by_name(require(sheet, book.sheet_names, "sheet")) if sheet else _data_sheet(book)
        rows = cast(Rows, page.to_python(skip_empty_area=False))
        if archive is not None:
            (_restore_ods if "mimetype" in archive.namelist() else _restore_xlsx)(rows, archive, page.name)
    except (CalamineError, BadZipFile, ElementTree.ParseError) as error:
        raise ValueError(
            f"The workbook is damaged, has a password, or has a stray cell far from its table ({error}). "
            "Save the table again as a plain .xlsx or as CSV."
        ) from None
    for (top, column), (bottom, _) in page.merged_cell_ranges or ():
        _fill_down(rows, top, bottom, column)
    filled = {number: [*map(_as_typed, row)] for number, row in enumerate(rows, 1) if row.count("") < len(row)}
    return pd.DataFrame(filled.values() or [[""]], filled.keys() or [1], dtype=object)


def _archive(content: bytes) -> ZipFile:
    archive = ZipFile(io.BytesIO(content))
    if (size := sum(entry.file_size for entry in archive.infolist())) > MOST_WORKBOOK_BYTES:
        raise ValueError(f"The workbook unpacks to {size:,} bytes; the limit is {MOST_WORKBOOK_BYTES:,}. Use CSV.")
    if not any(name == "mimetype" or name.startswith("xl/") for name in archive.namelist()):
        raise ValueError(f"The file is a zip archive of {listed(archive.namelist())}, and no workbook. Unpack it.")
    return archive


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


def _fill_down(rows: Rows, top: int, bottom: int, column: int) -> None:
    for row in rows[top + 1 : bottom + 1]:
        if column < len(row):
            row[column] = rows[top][column]


def _part(archive: ZipFile, name: str) -> bytes:
    return archive.read(name) if name in archive.namelist() else b"<none/>"


def _position(reference: str) -> tuple[int, int]:
    """The row and column of a cell such as B7, from zero."""
    letters = reference.rstrip("0123456789")
    column = sum(26**power * (ord(letter) - ord("A") + 1) for power, letter in enumerate(reversed(letters)))
    return int(reference[len(letters) :]) - 1, column - 1


def _without_strays(archive: ZipFile) -> bytes | None:
    """The xlsx file less any few cells far beyond a table, as calamine would hold every empty cell up to them."""
    changed = {}
    for name in archive.namelist():
        with archive.open(name) as part:
            extent = re.search(rb'<dimension ref="(?:\w+:)?([A-Z]+\d+)"', part.read(5000))
        last_row, last_column = _position(extent[1].decode()) if extent else (0, 0)
        if (last_row + 1) * (last_column + 1) < max(100_000, archive.getinfo(name).file_size):
            continue
        root = ElementTree.fromstring(archive.read(name))
        cells = [(row, cell) for row in root.iterfind(".//{*}row") for cell in row if len(cell) and cell.get("r")]
        positions, is_far = np.array([_position(cell.attrib["r"]) for _, cell in cells]), np.zeros(len(cells), bool)
        for places, gap in zip(positions.T, (_FAR_ROWS, _FAR_COLUMNS), strict=False):
            used = np.unique(places)
            is_far |= places >= min(used[1:][np.diff(used) > gap], default=np.inf)
        if 0 < is_far.sum() <= _MOST_STRAYS:
            for row, cell in itertools.compress(cells, is_far):
                notify(f"Cell {cell.get('r')} of the workbook is far from any table, and is not read.")
                row.remove(cell)
            changed[name] = ElementTree.tostring(root)
    if not changed:
        return None
    with ZipFile(file := io.BytesIO(), "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, changed.get(name) or archive.read(name))
    return file.getvalue()


def _restore_xlsx(rows: Rows, archive: ZipFile, sheet: str) -> None:
    """Put back errors, leading zeros, long integers, and dates before the first day, which calamine takes for times."""
    book = ElementTree.fromstring(_part(archive, "xl/workbook.xml"))
    links = ElementTree.fromstring(_part(archive, "xl/_rels/workbook.xml.rels"))
    entries = [entry for entry in book.iterfind("{*}sheets/*") if entry.get("name") == sheet]  # xlsb has none
    ids = [value for entry in entries for key, value in entry.items() if key.endswith("}id")]
    target = next((link.attrib["Target"] for link in links if link.get("Id") in ids), "")
    xml, (widths, dates) = _part(archive, posixpath.join("/xl", target)[1:]), _styles(archive)
    signs = [f' s="{style}"' for style in widths] + [rf' s="{style}"[^>]*>\s*<(\w+:)?v>-' for style in dates]
    if not (_LOST_IN_XLSX.search(xml) or (signs and re.search("|".join(signs).encode(), xml))):
        return
    is_1904 = any(setting.get("date1904") in ("1", "true") for setting in book)
    epoch = datetime.datetime(1904, 1, 1) if is_1904 else datetime.datetime(1899, 12, 30)
    elements = (element for _, element in ElementTree.iterparse(io.BytesIO(xml)) if element.tag.endswith("}row"))
    for number, element in enumerate(elements, 1):
        for place, cell in enumerate(element):
            if (value := _lost_value(cell, widths, dates, epoch)) is not None:
                column = _position(cell.attrib["r"])[1] if "r" in cell.attrib else place
                with contextlib.suppress(IndexError):  # a stray cell, which was removed
                    rows[int(element.get("r", number)) - 1][column] = value
        element.clear()


def _lost_value(cell: ElementTree.Element, widths: dict[str, int], dates: set[str], epoch: datetime.datetime) -> object:
    kind, style, value = cell.get("t", "n"), cell.get("s", "0"), cell.findtext(cell.tag[:-1] + "v")
    if not value and kind not in ("str", "inlineStr") and cell.find("{*}f") is not None:
        raise ValueError(f"Cell {cell.get('r', '')} is a formula with no saved result. Open the workbook and save it.")
    if not value or kind != "n":
        return value if kind == "e" else None
    if style in widths and value.isdecimal():
        return value.zfill(widths[style])
    if style in dates and re.fullmatch(r"-[1-6]?\d{1,5}(\.\d+)?", value):
        return epoch + datetime.timedelta(seconds=round(float(value) * 86_400))
    return int(value) if len(value) > 15 and re.fullmatch(r"-?\d{16,}", value) else None


def _styles(archive: ZipFile) -> tuple[dict[str, int], set[str]]:
    """The width of each style that pads numbers with zeros, and the styles that show dates."""
    root = ElementTree.fromstring(_part(archive, "xl/styles.xml"))
    codes = {form.get("numFmtId"): form.get("formatCode", "") for form in root.iterfind("{*}numFmts/*")}
    widths, dates = {}, set()
    for number, style in enumerate(root.iterfind("{*}cellXfs/*")):
        if re.fullmatch("00+", code := codes.get(style.get("numFmtId"), "")):
            widths[str(number)] = len(code)
        elif style.get("numFmtId") in _DATE_FORMATS or "yy" in re.sub(r'"[^"]*"|\[[^]]*]|\\.', "", code).lower():
            dates.add(str(number))
    return widths, dates


def _restore_ods(rows: Rows, archive: ZipFile, sheet: str) -> None:
    """Put back errors and leading zeros as they are shown, and fill the cells that are merged down."""
    if not _LOST_IN_ODS.search(xml := _part(archive, "content.xml")):
        return
    tables = {table.get(f"{_TABLE}name"): table for table in ElementTree.fromstring(xml).iter(f"{_TABLE}table")}
    top = 0
    for row in tables[sheet].iter(f"{_TABLE}table-row"):
        left, bottom = 0, top + int(row.get(f"{_TABLE}number-rows-repeated", 1))
        for cell in row:
            right, shown = left + int(cell.get(f"{_TABLE}number-columns-repeated", 1)), cell.findtext("{*}p", "")
            is_padded = cell.get(f"{_OFFICE}value", "").isdecimal() and re.fullmatch(r"0\d+", shown)
            if is_padded or any(key.endswith("}value-type") and kind == "error" for key, kind in cell.items()):
                for values in rows[top:bottom]:
                    values[left:right] = [shown] * len(values[left:right])
            _fill_down(rows, top, top + int(cell.get(f"{_TABLE}number-rows-spanned", 1)) - 1, left)
            left = right
        top = bottom
