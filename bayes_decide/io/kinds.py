"""What a column of a file holds."""

import datetime
import itertools
import re

import numpy as np

from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Mask
from bayes_decide.data.schema import MOST_LEVELS
from bayes_decide.io.columns import ALWAYS_MISSING, MAYBE_A_CATEGORY, MISSING_NUMBER, Column

_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_DATE = re.compile(
    r"(?:\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{4}-\d\d"
    rf"|\d\d?[-. ]+{_MONTH}[-, ]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})"
    r"(?:,?[T ]\d\d?:\d\d.*)?|\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?",
    re.IGNORECASE,
)
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|no|nr|number|zip|postcode)\.?$|^id[\W_])|[a-z]I[Dd]$"
    r"|(?i:^(index|rownames|column 1|[psuc]id|patient|subject|participant|customer|account|user)$)"
)
_DATE_NAME = re.compile(r"(?i)(^|[\W_])(date|day|datum)($|[\W_])")
_FEW_LEVELS = 20


def kind_of(column: Column) -> str:
    """Either "number" or "category", or why it is no feature: "identifier", "date", "free text" or "empty"."""
    if column.plain is not None and (column.plain % 1 > 0).any():
        return "number"
    (_, values, counts), filled = column.distinct, ~column.is_one_of(MISSING_NUMBER)
    if not filled.any():
        return "empty" if column.is_one_of(ALWAYS_MISSING | MAYBE_A_CATEGORY).all() else "category"
    rows, levels, half = len(column.cells), int(filled.sum()), counts[filled].sum() / 2
    is_number = np.array([bool(number.readings) for number in column.as_numbers]) & filled
    if counts[list(map(_is_date, values)) & ~is_number].sum() > half:
        return "date"
    if _is_named_identifier(str(column.name), levels, rows):
        return "identifier"
    if counts[is_number].sum() > half:
        return _numeric_kind(column, is_number, filled & ~is_number)
    if levels > max(_FEW_LEVELS, half) or levels == rows > 5:
        if np.mean([str(value).count(" ") for value in values]) >= 2:
            return "free text"
        return "category" if levels <= MOST_LEVELS and _has_common_values(counts[filled]) else "identifier"
    return "category"


def _has_common_values(counts: Codes) -> bool:
    """A long tail of rare categories comes with some common ones. An identifier has at most a placeholder or two."""
    common = counts[counts >= 10]
    return len(common) >= 5 and bool(common.sum() >= 0.1 * counts.sum())


def _is_date(value: object) -> bool:
    return isinstance(value, datetime.date | datetime.time | datetime.timedelta) or bool(_DATE.fullmatch(str(value)))


def _is_named_identifier(name: str, levels: int, rows: int) -> bool:
    fewest = 5 if name.lower().endswith("id") else _FEW_LEVELS
    return bool(_ID_NAME.search(name)) and (levels > fewest or levels == rows)


def _numeric_kind(column: Column, is_number: Mask, is_word: Mask) -> str:
    _, values, counts = column.distinct
    texts = [str(value) for value in itertools.compress(values, is_number)]
    if all(map(str.isdecimal, texts)) and (kind := _kind_of_digits(texts, str(column.name), len(column.cells))):
        return kind
    if is_word.any() and len(texts) <= 10 and counts[is_word].min() > max(1, 0.02 * counts.sum()):
        notify(f"{column.where(is_word)} is a word among a few numbers, so the column is read as categories.")
        return "category"
    return "number"


def _kind_of_digits(texts: list[str], name: str, rows: int) -> str | None:
    """What distinct runs of digits are, if not quantities."""
    whole = list(map(int, texts))
    if any(re.match(r"0\d", text) for text in texts):
        return "identifier" if len(whole) > _FEW_LEVELS or len(whole) == rows else "category"
    if _DATE_NAME.search(name) and 25_000 < min(whole) <= max(whole) < 60_000:
        return "date"  # a spreadsheet's count of days, from a cell that lost its format
    consecutive = len(whole) == rows == max(whole) - min(whole) + 1 > _FEW_LEVELS
    is_serial = consecutive and whole in (sorted(whole), sorted(whole, reverse=True))
    return "identifier" if is_serial or min(whole) >= 10**12 else None
