"""Finding the table among a file's rows: its header, its body, and any totals below."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Label
from bayes_decide.io.numbers import read_number
from bayes_decide.io.options import MOST_COLUMNS, ReadOptions, require, spelling, tidy

type Row = tuple[int, list[Any]]
"""A row's number in the file, and its cells."""
HEAD_ROWS = 200
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")


def _filled(cells: list[object]) -> list[object]:
    return [cell for cell in cells if not isinstance(cell, str) or cell.strip()]


def under_header(
    rows: Iterable[Row], options: ReadOptions, expected: Collection[Label], ragged_is_error: bool = False
) -> tuple[pd.DataFrame, int]:
    rows = (row for row in rows if any(not isinstance(cell, str) or cell.strip() for cell in row[1]))
    head = list(itertools.islice(rows, HEAD_ROWS))
    check_size(max((len(_filled(cells)) for _, cells in head), default=0), len(head) - 1)
    place = _header_place(head, options.header_row, expected)
    header_row, header = head[place]
    named = max(column for column, cell in enumerate(header) if _filled([cell])) + 1
    numbers, body = [], []
    for number, cells in itertools.chain(head[place + 1 :], rows):
        if len(cells) != len(header):
            if _filled(cells[len(header) :]) or (ragged_is_error and len(cells) < named):
                raise ValueError(
                    f"Row {number} has {len(cells)} cells, but the header in row {header_row} has {named}. Mend or "
                    "delete that row, or say how the file is laid out with --delimiter and --header-row."
                )
            cells = (cells + [""] * len(header))[: len(header)]
        if cells != header:  # files that were joined repeat their header
            numbers.append(number)
            body.append(cells)
    check_size(named, len(body))
    frame = pd.DataFrame(body, numbers, dtype=object)
    if _ends_in_totals(frame):
        notify(f"Row {numbers[-1]} holds the totals of the rows above it, and is not read as a case.")
        frame = frame.iloc[:-1]
    kept = [column for column, name in enumerate(header) if _filled([name]) or _filled(frame[column].tolist())]
    names = [tidy(str(header[column])) or f"column {column + 1}" for column in kept]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The header in row {header_row} has {listed(repeated)} more than once. Rename one.")
    return frame[kept].set_axis(names, axis=1), header_row


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    """Whether the last row is called a total, and some number in it is its column's sum."""
    if len(frame) < 3 or not any(spelling(cell).rstrip(":") in _TOTALS for cell in frame.iloc[-1]):
        return False
    for _, column in frame.items():
        for mark in ".,":
            *above, last = (read_number(cell).readings.get(mark, 0.0) for cell in column)
            if last and math.isclose(sum(above), last, rel_tol=1e-3):
                return True
    return False


def _header_place(head: list[Row], given: int | None, expected: Collection[Label]) -> int:
    if given is not None:
        return [number for number, _ in head].index(require(given, (number for number, _ in head), "filled row"))
    widths, wanted = [len(_filled(cells)) for _, cells in head], set(map(spelling, expected))
    wide = [place for place, width in enumerate(widths) if width > max(widths) / 2]
    matches = [len(wanted & set(map(spelling, head[place][1]))) for place in wide[:30]]
    if max(matches):
        return max(wide[:30], key=lambda place: (matches[wide.index(place)], widths[place]))
    for place in wide:
        words = [cell for cell in _filled(head[place][1]) if not re.fullmatch(r"[-+\d\s.,]+", str(cell))]
        if widths[place] >= max(widths) - (not _filled(head[place][1][:1])):
            if len(words) <= widths[place] / 2:
                break
            return place
    if any(re.fullmatch(r"[-+\d\s.,]+", str(cell)) for cell in _filled(head[wide[0]][1])):
        raise ValueError(
            f"Row {head[wide[0]][0]} holds numbers where column names are expected. Add a header, or give --header-row."
        )
    return wide[0]


def check_size(columns: int, rows: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(f"The table has {columns} columns; the limit is {MOST_COLUMNS}. Keep one case in each row.")
    if rows < 1:
        raise ValueError("The file has no rows under a header. Check that it is the right file, and that it is whole.")
