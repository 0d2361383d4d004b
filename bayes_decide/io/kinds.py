"""What a column of a file holds."""

import re
from itertools import compress

import numpy as np
import pandas as pd

from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.types import Vector
from bayes_decide.data.kinds import (
    FEW_LEVELS,
    MOST_LEVELS,
    NUMBER_NAME,
    are_marked_numbers,
    is_date,
    kind_by_name,
    kind_of_whole,
    kind_of_words,
)
from bayes_decide.io.columns import ALWAYS_MISSING, MAYBE_A_CATEGORY, MISSING_NUMBER, Column, as_text
from bayes_decide.io.numbers import DURATION

_BOUND = re.compile(r"[<>≤≥]=? ?-?[\d.,]+")  # a measurement beyond what the instrument can tell, such as <5.6
_SHORTENED = re.compile(r"\d([.,]\d{1,5})?E\+1[1-9]")  # what Excel shows of 12 digits or more, and saves to CSV
_MONTH_AND_YEAR = re.compile(r"(0[1-9]|1[0-2])\.(19|20)\d\d")
_GUARDS = " \t\xa0'=\""  # around digits that a spreadsheet is to keep as text

_CLOCK_NAME = re.compile(r"(?i)(^|[\W_])(hour|hr|minute|second)s?($|[\W_])")
_DURATION_NAME = re.compile(r"(?i)duration|elapsed|length|wait|delay|spent")
_SAMPLE_ROWS, _REPEAT_ROWS = 500, 3000


def kind_of(column: Column) -> str:
    """Either "number" or "category", or why it is no feature: "identifier", "date", "free text" or "empty"."""
    if column.cast is not None:
        return _kind_of_numbers(column, column.cast[0])
    if len(column.cells) > 20 * _SAMPLE_ROWS:  # a sample spares reading a long column whose cells all differ
        sample = Column(column.cells.iloc[:: len(column.cells) // _SAMPLE_ROWS], column.options)
        with quietly():
            kind = kind_of(sample)
        # At random, as even steps can miss every repeat of a cycle. This many would show those of any usable category.
        spread = np.random.default_rng(0).choice(len(column.cells), _REPEAT_ROWS, replace=False)
        all_differ = column.cells.iloc[spread].nunique() > 0.995 * _REPEAT_ROWS
        is_unique = kind in ("identifier", "free text") and all_differ and not are_marked_numbers(sample.spellings)
        if kind == "date" or is_unique:
            return kind
    return _kind_of_text(column)


def _kind_of_text(column: Column) -> str:
    (codes, values, counts), filled = column.distinct, ~column.is_one_of(MISSING_NUMBER)
    if not filled.any():
        return "empty" if column.is_one_of(ALWAYS_MISSING | MAYBE_A_CATEGORY).all() else "category"
    rows, levels, half = len(codes), int(filled.sum()), counts[filled].sum() / 2
    is_number = np.array([bool(number.readings) for number in column.as_numbers]) & filled
    is_word, numbers = filled & ~is_number, int(is_number.sum())
    dates = np.array(list(map(is_date, values))) & filled
    is_clock = column.unit == DURATION and (dates == filled).all() and not _DURATION_NAME.search(str(column.name))
    if counts[dates & ~is_number].sum() > half or is_clock:
        return "date"  # which 12:30:00 is, unless the column's name or the likes of 36:00:00 say otherwise
    is_numeric = counts[is_number].sum() > half
    if named := kind_by_name(str(column.name), levels, rows, is_numeric):
        return named
    if is_numeric:
        read = [next(iter(number.readings.values()), np.nan) for number in column.as_numbers]
        kind = _kind_of_numbers(column, np.where(is_number, read, np.nan)[codes])
        if kind != "number" or not is_word.any() or numbers > 10 or counts[is_word].min() <= max(1, 0.02 * rows):
            return kind
        notify(f"{column.where(is_word)} is a word among a few numbers, so the column is read as categories.")
        return "category"
    if numbers > 4 and numbers > levels / 2 and all(map(_BOUND.fullmatch, compress(column.spellings, is_word))):
        return "number"  # and reading it names the first bound
    kind = kind_of_words(str(column.name), compress(column.spellings, filled), counts[filled], rows)
    if numbers > levels / 2:
        notify(
            f"{column.where(is_word)} is a word among {numbers} different numbers, so the column is not read as "
            "numbers. Declare the word with --missing, or confirm with --categorical."
        )
    elif are_marked_numbers(list(compress(column.spellings, filled))):
        notify(
            f"{column.where(is_word)} looks like a number with a mark on it, but the column is not read as numbers. "
            "Write plain numbers in one unit, or confirm with --categorical."
        )
    return kind


def _kind_of_numbers(column: Column, values: Vector) -> str:
    """Whole numbers may be identifiers, codes or dates. `values` is NaN where a cell is no number."""
    name, rows, is_number = str(column.name), len(values), ~np.isnan(values)
    if not is_number.any():
        return "empty"
    are_row_names = name == "column 1" and str(column.cells.iloc[0]).isdecimal()  # R calls row 7, drawn again, 7.1
    if column.plain is not None and not are_row_names and any((v > np.floor(v)).any() for v in (values[:100], values)):
        return _kind_of_decimals(column)
    whole = values if is_number.all() else values[is_number]
    levels = len(pd.unique(first := whole[:5000]))
    # Otherwise they are neither few nor all different, which is all we ask of a column with an ordinary name.
    if not FEW_LEVELS < levels < len(first) or kind_by_name(name, rows, rows, is_numeric=True):
        levels = len(pd.unique(whole))
    if named := kind_by_name(name, levels, rows, is_numeric=True):
        return named
    cells = set(as_text(column.cells.iloc[np.flatnonzero(is_number)[:_SAMPLE_ROWS]]).str.strip(_GUARDS))
    if not all(map(str.isdecimal, cells)):
        return _kind_of_marked(name, cells, levels)
    texts = as_text(column.cells) if column.plain is not None else as_text(column.cells).str.strip(_GUARDS)
    if not (column.is_digits if column.plain is not None else texts.str.isdecimal())[is_number].all():
        return "number"
    if (kind := kind_of_whole(name, whole, levels, rows)) != "number":
        return kind
    is_padded = (texts.str.startswith("0") & (texts != "0") & is_number).any()
    if is_padded and not (whole.max() < 60 and _CLOCK_NAME.search(name)):
        if FEW_LEVELS < levels < rows and whole.max() <= 31:  # more likely hours, or days of the month
            return _doubted(name, "codes", "--categorical")
        return "identifier" if levels > FEW_LEVELS or levels == rows else "category"
    return _kind_of_digits(name, whole, levels, rows)


def _kind_of_decimals(column: Column) -> str:
    if column.dotted_codes is None:
        return _doubted(str(column.name), "codes, as it has the likes of both 1.1 and 1.10", "--categorical")
    if column.dotted_codes:
        return "category" if column.cells.nunique() <= MOST_LEVELS else "identifier"
    is_month = _MONTH_AND_YEAR.fullmatch(str(column.cells.array[0]))
    return "date" if is_month and all(map(_MONTH_AND_YEAR.fullmatch, filter(None, column.spellings))) else "number"


def _kind_of_marked(name: str, cells: set[str], levels: int) -> str:
    """By the first cells of numbers that have more in them than digits."""
    if all(map(_SHORTENED.fullmatch, cells)):
        return _doubted(name, "identifiers that a spreadsheet shortened", "--ignore")
    # A survey writes the choices 1 and 3 as 1,3: in order, and each is also chosen alone. 3,5 is more likely a half.
    pairs = [cell.split(",") for cell in cells if not cell.isdecimal()]
    are_choices = levels <= 5 * FEW_LEVELS and all(
        len(pair) == 2 and all(map(str.isdecimal, pair)) and 0 < int(pair[0]) < int(pair[1]) < 20 for pair in pairs
    )
    if are_choices and any(set(pair) <= cells and pair[1] != "5" for pair in pairs):
        return _doubted(name, "lists of choices", "--categorical")
    return "number"


def _kind_of_digits(name: str, whole: Vector, levels: int, rows: int) -> str:
    """By the name and the range of whole numbers that are written in the usual way."""
    low, high = whole.min(), whole.max()
    if low >= 10**12:
        return "identifier"
    if NUMBER_NAME.search(name) and (levels > FEW_LEVELS or levels == rows):
        return _doubted(name, "an identifier", "--ignore or --group")
    if levels > 5 and 36_526 <= low <= high < 49_310:  # the years 2000 to 2034
        return _doubted(name, "dates that lost their format", "--ignore")
    if 2 < levels <= min(FEW_LEVELS, rows / 5) and 10_000 <= low <= high < 100_000 and (whole % 10).any():
        return _doubted(name, "postal or other codes", "--categorical")
    return "number"


def _doubted(name: str, other: str, option: str) -> str:
    notify(f"Column {name!r} is read as numbers, but may be {other}. If so, add {option}; if not, --numeric.")
    return "number"
