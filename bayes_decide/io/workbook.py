"""The cells of an xlsx, xls or ods workbook, as a person sees them."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import cast
from xml.etree import ElementTree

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
_SHEET_PART = re.compile(r"xl/worksheets/[^/]+\.xml")
_CELL = re.compile(rb"<((?:\w+:)?)c( [^>]*)?(?<!/)>(.*?)</\1c>", re.DOTALL)
_VALUE = re.compile(rb"[<:]v>([^<]+)<")
# Signs of what calamine drops: an error, a formula with no result, an integer too long for a float.
_DROPPED = re.compile(rb' t="e"|f>(?<=[/:]f>)\s*(?!\s|<(\w+:)?v>[^<])|v>-?\d{16,}<')
_INTEGER, _NO_RESULT = "\ue000", "\ue001"
"""Characters of private use, which mark what a cell held once it has passed through calamine as text."""
_DATE_FORMATS = {"14", "15", "16", "17", "22"}
_ODS_ERROR = re.compile(rb' office:string-value=""(?=[^>]*:value-type="error")| calcext:value-type="error"')
_ODS_PADDED = re.compile(rb'office:value-type="float" office:value="\d+"(?=[^>]*><text:p>0\d+<)')
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_LAST_CELL = re.compile(rb'<dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)>.*?</c>', re.DOTALL)
_FAR_ROWS, _FAR_COLUMNS, _MOST_STRAYS = 1000, 100, 5


def workbook_grid(content: bytes, sheet: str | None) -> pd.DataFrame:
    """The cells of the sheet by row number. A cell that is merged down fills all its rows."""
    try:
        content = _prepared(content) if content.startswith(b"PK") else content
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        page = book.get_sheet_by_name(require(sheet, book.sheet_names, "sheet")) if sheet else _data_sheet(book)
        rows = cast(list[list[object]], page.to_python(skip_empty_area=False))
        merged = (
            list(_merged_in_ods(content, page.name)) if page.merged_cell_ranges is None else page.merged_cell_ranges
        )
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise ValueError(
            f"The workbook is damaged, has a password, or has a stray cell far from its table ({error}). "
            "Save the table again as a plain .xlsx or as CSV."
        ) from None
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1] if left < len(rows and rows[0]) else ():
            row[left] = rows[top][left]
    filled = {number: [*map(_as_typed, row)] for number, row in enumerate(rows, 1) if row.count("") < len(row)}
    return pd.DataFrame(filled.values() or [[""]], filled.keys() or [1], dtype=object)


def _prepared(content: bytes) -> bytes:
    """The workbook without far stray cells, and with what calamine would drop or misread in a form that it keeps."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    if (size := sum(entry.file_size for entry in archive.infolist())) > MOST_WORKBOOK_BYTES:
        raise ValueError(f"The workbook unpacks to {size:,} bytes; the limit is {MOST_WORKBOOK_BYTES:,}. Use CSV.")
    if not any(name == "mimetype" or name.startswith("xl/") for name in archive.namelist()):
        raise ValueError(f"The file is a zip archive of {listed(archive.namelist())}, and no workbook. Unpack it.")
    mended, (widths, dates) = {}, _styles(archive)
    is_1904 = re.search(rb'date1904="(1|true)"', _part(archive, "xl/workbook.xml"))
    epoch = datetime.datetime(1904, 1, 1) if is_1904 else datetime.datetime(1899, 12, 30)
    signs = [rb' s="%s"' % style for style in widths] + [rb' s="%s"[^>]*>\s*<(\w+:)?v>-' % style for style in dates]
    for name in filter(_SHEET_PART.fullmatch, archive.namelist()):
        if _DROPPED.search(xml := archive.read(name)) or (signs and re.search(b"|".join(signs), xml)):
            mended[name] = xml = _CELL.sub(partial(_kept, widths, dates, epoch), xml)
        for cell in _strays(xml):
            notify(f"Cell {cell[1].decode()}{int(cell[2])} of the workbook is far from any table, and is not read.")
            mended[name] = xml = xml.replace(cell[0], b"")
    xml = _part(archive, "content.xml")
    if (kept := _ODS_PADDED.sub(b'office:value-type="string"', _ODS_ERROR.sub(b"", xml))) != xml:
        mended["content.xml"] = kept
    if mended:
        with zipfile.ZipFile(image := io.BytesIO(), "w") as copy:
            for name in archive.namelist():
                copy.writestr(name, mended.get(name) or archive.read(name))
        content = image.getvalue()
    return content


def _part(archive: zipfile.ZipFile, name: str) -> bytes:
    return archive.read(name) if name in archive.namelist() else b""


def _styles(archive: zipfile.ZipFile) -> tuple[dict[bytes, int], set[bytes]]:
    """The width of each style that pads numbers with zeros, and the styles that show dates."""
    root = ElementTree.fromstring(_part(archive, "xl/styles.xml") or "<none/>")
    codes = {form.get("numFmtId"): form.get("formatCode", "") for form in root.iterfind("{*}numFmts/*")}
    used = {b"%d" % place: style.get("numFmtId") for place, style in enumerate(root.iterfind("{*}cellXfs/*"))}
    shown = {style: re.sub(r'"[^"]*"|\[[^]]*]|\\.', "", codes.get(form, "")) for style, form in used.items()}
    widths = {style: len(code) for style, code in shown.items() if re.fullmatch("00+", codes.get(used[style], ""))}
    return widths, {style for style, code in shown.items() if used[style] in _DATE_FORMATS or "yy" in code.lower()}


def _kept(widths: dict[bytes, int], dates: set[bytes], epoch: datetime.datetime, cell: re.Match[bytes]) -> bytes:
    """A cell of an xlsx sheet. Calamine has no type for errors or long integers, and takes early dates for times."""
    prefix, attributes = cell[1], dict(re.findall(rb'(\w+)="([^"]*)"', cell[2] or b""))
    kind, style, place = attributes.get(b"t", b"n"), attributes.get(b"s", b"0"), attributes.get(b"r", b"")
    value = found[1].decode() if (found := _VALUE.search(cell[3])) else ""
    if not value and kind not in (b"str", b"inlineStr") and re.search(rb"<(\w+:)?f\b", cell[3]):
        value = _NO_RESULT + place.decode()
    elif kind == b"n" and style in widths and value.isdecimal():
        value = value.zfill(widths[style])
    elif kind == b"n" and re.fullmatch(r"-?\d{16,}", value):
        value = _INTEGER + value
    elif kind == b"n" and style in dates and re.fullmatch(r"-[1-6]?\d{1,5}(\.\d+)?", value):
        kind, value = b"d", (epoch + datetime.timedelta(seconds=round(float(value) * 86_400))).isoformat()
    elif kind != b"e":
        return cell[0]
    start = b'<%sc%s t="%s">' % (prefix, place and b' r="%s"' % place, b"d" if kind == b"d" else b"str")
    return b"%s<%sv>%s</%sv></%sc>" % (start, prefix, value.encode(), prefix, prefix)


def _merged_in_ods(content: bytes, sheet: str) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """The first and last cell of each range that is merged down, which calamine gives only for Excel's formats."""
    xml = _part(zipfile.ZipFile(io.BytesIO(content)), "content.xml") if content.startswith(b"PK") else b""
    if not re.search(rb'number-rows-spanned="(?!1")', xml):
        return
    tables = {table.get(f"{_ODS_TABLE}name"): table for table in ElementTree.fromstring(xml).iter(f"{_ODS_TABLE}table")}
    top = 0
    for row in tables[sheet].iter(f"{_ODS_TABLE}table-row"):
        left = 0
        for cell in row:
            if (height := int(cell.get(f"{_ODS_TABLE}number-rows-spanned", 1))) > 1:
                yield (top, left), (top + height - 1, left)
            left += int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
        top += int(row.get(f"{_ODS_TABLE}number-rows-repeated", 1))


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
    if type(cell) is str and cell.startswith(_NO_RESULT):
        raise ValueError(f"Cell {cell[1:]} is a formula with no saved result. Open the workbook and save it.")
    if type(cell) is str and cell.startswith(_INTEGER) and cell[1:].lstrip("-").isdecimal():
        return int(cell[1:])
    return datetime.datetime.combine(cell, datetime.time()) if type(cell) is datetime.date else cell
