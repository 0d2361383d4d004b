"""Finding the table among a file's rows: its header, its body, and any totals below."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterable

import pandas as pd

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Label
from bayes_decide.tables.io.conventions import MOST_COLUMNS, ReadOptions, read_number, require, spelling, tidy

HEAD_ROWS = 200
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")
_NUMERIC = re.compile(r"[-+\d\s.,]+")
# What Qualtrics and SurveyMonkey write in the last of their header rows.
_SURVEY_HEADING = re.compile(r"""\{["']ImportId["']:.*|(Open-Ended )?Response|Response ID""")
# Marks that a case could hold too, and the name that the header must then have.
_SURVEY_NAMES = {"Response": "Respondent ID", "Response ID": "ResponseId"}
_OF_EACH_FORM = ("Survey Timestamp", "Complete?")  # in REDCap's export with labels
_RULE = re.compile(r"[-–—=\[\]()\s]*")  # a line under the header, or a row of units for columns that have none


def under_header(
    grid: pd.DataFrame, options: ReadOptions, expected: Collection[Label]
) -> tuple[pd.DataFrame, dict[int, str], int]:
    """The rows of cases, the name of each column that is used, and the header's row number.

    The `grid` is indexed by row number, and is null where a row is too short.
    """
    grid = _without_rows(grid, _is_blank)
    head = grid.head(HEAD_ROWS).astype(str).fillna("")
    rows = {number: [*map(str.strip, cells)] for number, cells in zip(head.index, head.to_numpy(), strict=True)}
    check_size(max(map(_width, rows.values()), default=0), len(rows) - 1)
    header_row, last_heading = _heading_rows(rows, options, expected)
    header = grid.loc[header_row].dropna()
    body = grid.loc[last_heading + 1 :]  # files that were joined repeat their header
    body = _without_rows(body, lambda cells: cells == header[cells.name] if cells.name in header else cells.isna())
    if options.data_row is None and min(len(body), len(header)) > 1 and _is_rule(body.iloc[0]):
        notify(f"Row {body.index[0]} holds only dashes, and is not read as a case. If it is one, give --data-row.")
        body = body.iloc[1:]
    body, names = _named(body, [tidy(str(cell)) for cell in header], header_row)
    check_size(len(names), len(body))
    if _ends_in_totals(body):
        notify(f"Row {body.index[-1]} holds the totals of the rows above it, and is not read as a case.")
        body = body.iloc[:-1]
    return body, names, header_row


def has_row_names(grid: pd.DataFrame, expected: Collection[Label]) -> bool:
    """Whether the first row lacks only the name of a column of row names, as in R's write.table."""
    if min(grid.shape) < 2 or grid.iloc[0].isna().sum() != 1:
        return False
    header, body = grid.iloc[0].dropna(), _without_rows(grid.iloc[1:], _is_blank)
    last = body.iloc[:, -1]
    if last.hasnans or _is_blank(last).all() or _is_blank(header).any() or not body[0].is_unique:
        return False
    # Otherwise it could be a title, above a header one cell longer.
    is_expected = set(map(spelling, expected)) & set(map(spelling, body.iloc[0]))
    return bool(_numbers_at(body.iloc[0])) and not (_numbers_at(header) or is_expected)


def _numbers_at(cells: Iterable[str]) -> list[int]:
    return [place for place, cell in enumerate(cells) if _NUMERIC.fullmatch(cell)]


def _is_rule(cells: pd.Series) -> bool:
    return all(_RULE.fullmatch(str(cell)) for cell in cells.dropna())


def _is_blank(cells: pd.Series) -> pd.Series:
    text = cells.astype(str)
    return text.isna() | (text == "") | text.str.isspace()


def _without_rows(grid: pd.DataFrame, test: Callable[[pd.Series], pd.Series]) -> pd.DataFrame:
    """Drop the rows whose cells all pass the test. Most are cleared by their first, and are looked at no further."""
    rows = grid.index[test(grid[0])]
    for place in grid.columns[1:]:
        if rows.empty:
            return grid
        rows = rows[test(grid[place].loc[rows])]
    return grid.drop(rows)


def _width(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _heading_rows(rows: dict[int, list[str]], options: ReadOptions, expected: Collection[Label]) -> tuple[int, int]:
    """The row of column names, and the last row before the cases."""
    given = None if options.header_row is None else require(options.header_row, rows, "filled row")
    if options.data_row is not None:
        above = {number: cells for number, cells in rows.items() if number < options.data_row}
        if not above or (given and given not in above):
            raise ValueError(f"--data-row {options.data_row} must be below the header. Give the first case's row.")
        return given or _header_row(above, expected), options.data_row - 1
    first, *below = (number for number in rows if number >= (given or 0))
    for number in reversed(below[:2]):
        marks = filter(_SURVEY_HEADING.fullmatch, rows[number])
        is_marked = any(mark not in _SURVEY_NAMES or _SURVEY_NAMES[mark] in rows[first] for mark in marks)
        if is_marked and not _numbers_at(rows[number]):
            notify(f"The survey's header runs down to row {number}, so its cases start below that. See --data-row.")
            return first, number
    header_row = given or _header_row(rows, expected)
    return header_row, header_row


def _header_row(rows: dict[int, list[str]], expected: Collection[Label]) -> int:
    """The wide row with the most `expected` names, or else the first full row, if it is mostly words."""
    widths, wanted = {number: _width(cells) for number, cells in rows.items()}, set(map(spelling, expected))
    most = max(widths.values())
    wide = [number for number, width in widths.items() if width > most / 2]
    matches = {number: len(wanted & set(map(spelling, rows[number]))) for number in wide[:30] if wanted}
    if any(matches.values()):
        return max(matches, key=lambda number: (matches[number], widths[number]))
    full = next(number for number in wide if widths[number] >= most - (not rows[number][0]))
    # A remark beside a case makes its row the fullest, though a row above is as wide as most.
    usual, numbers = statistics.median(widths.values()), _numbers_at(rows[full])
    above = [number for number in wide if number < full and widths[number] >= usual]
    if above and numbers and not _numbers_at(rows[above[0]]):
        return above[0]
    if len(numbers) < widths[full] / 2:
        after = next((cells for number, cells in rows.items() if number > full), [])
        if above or (numbers and numbers == _numbers_at(after)):
            notify(f"Row {full} is read as the header, but may be a case. If so, add a header or give --header-row.")
        return full
    if most == 2 and not rows[first := min(rows)][0]:  # one column of R or pandas, beside its row names
        return first
    if _numbers_at(rows[wide[0]]):
        raise ValueError(
            f"Row {wide[0]} holds numbers where column names are expected. Add a header, or give --header-row."
        )
    return wide[0]


def _named(body: pd.DataFrame, header: list[str], header_row: int) -> tuple[pd.DataFrame, dict[int, str]]:
    """The cases, and the name of each column that is used. A row that does not fit under the header is an error."""
    named = max(place for place, name in enumerate(header) if name) + 1
    ragged = body[named - 1].isna()
    for place in body.columns[len(header) :]:
        ragged |= ~_is_blank(body[place])
    if ragged.any():
        raise ValueError(
            f"Row {ragged.idxmax()} has {body.loc[ragged.idxmax()].count()} cells, but the header in row {header_row} "
            f"has {named}. Mend or delete that row, or say how the file is laid out with --delimiter and --header-row."
        )
    if len(header) > named and len(cases := _without_rows(body.iloc[:, :named], _is_blank)) < len(body):
        notify(f"Row {body.index.difference(cases.index)[0]} has nothing under the header, and is not read as a case.")
        body = body.loc[cases.index]
    used = [place for place, name in enumerate(header) if name or not _is_blank(body[place]).all()]
    names = {place: header[place] or f"column {place + 1}" for place in used}
    if used[-1] >= named:
        row = _is_blank(body[used[-1]]).idxmin()
        notify(f"Row {row} has a cell beyond the header's last name. It is read as {names[used[-1]]!r}.")
    for label in _OF_EACH_FORM:
        if len(places := [place for place in used if names[place] == label]) > 1:
            names |= {place: f"{label} {form}" for form, place in enumerate(places, 1)}
            notify(f"Each form has a column {label!r}. They are read as {listed(map(names.get, places))}.")
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise ValueError(f"The header in row {header_row} has {listed(repeated)} more than once. Rename one.")
    return body, names


def is_called_total(row: pd.Series) -> bool:
    return any(spelling(cell).rstrip(":") in _TOTALS for cell in row)


def _ends_in_totals(body: pd.DataFrame) -> bool:
    """Whether the last row is called a total, and some number in it is its column's sum."""
    if len(body) < 3 or not is_called_total(body.iloc[-1]):
        return False
    for place, cell in body.iloc[-1].dropna().items():
        for mark, total in read_number(cell).readings.items():
            above = body[place].iloc[:-1].value_counts().items()
            added = sum(count * read_number(value).readings.get(mark, 0.0) for value, count in above)
            if total and math.isclose(added, total, rel_tol=1e-3):
                return True
    return False


def check_size(columns: int, rows: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(f"The table has {columns} columns; the limit is {MOST_COLUMNS}. Keep one case in each row.")
    if rows < 1:
        raise ValueError("The file has no rows under a header. Check that it is the right file, and that it is whole.")
