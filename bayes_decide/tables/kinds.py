"""Which columns are no features: dates, identifiers, free text, and what `decide` itself wrote.

The rules serve a frame's columns here, and a file's in `io.reading`, so that Python and the commands agree.
"""

import datetime
import itertools
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.types import Array, Codes, Label, Labels, Vector

MOST_LEVELS = 10_000
FEW_LEVELS = 20
FEATURE_KINDS = ("number", "category")
OWN_OUTPUT = "written by decide"

MONTH = (
    r"(?:jan(?:uary?|vier|v|eiro|uari)?|f[eé][bv](?:r|ruary?|rier|rero|ereiro|braio|ruari)?|m[aä]r(?:ch|z|s|zo|ço)?"
    r"|a[pbv]r(?:il|ile)?|ma(?:[iy]o?|ggio|art)|mei|ju(?:[nl](?:[eiy]|[ih]o)?|in|il|illet)|aug(?:ust|ustus)?|août"
    r"|ago(?:sto)?|o[cktu]t(?:ober|obre|ubre|ubro)?|(?:sept?|set|nov|d[eé][cz]|dic)(?:i?emb(?:er|re|ro))?"
    r"|ene(?:ro)?|gennaio|giugno|luglio|settembre)\.?"
)
_DAY, _YEAR, _CLOCK = r"\d\d?(?:st|nd|rd|th|er)?", r"(?:19|20)\d\d", r"(?:[01]?\d|2[0-4]):\d\d"
_DATE = re.compile(
    r"'?(?:[^\W\d]{2,13}\.?,? (?=.*\d{4}))?"  # a weekday
    rf"(?:\d{{1,4}}(?:[-‐‑–]\d\d?[-‐‑–]|/\d\d?/|\.\d\d?\.)\d{{1,4}}|\d\d?\. \d\d?\. {_YEAR}"
    rf"|{_DAY}(?: de| of)?[-./ ]*{MONTH}[a-z]*(?: de)?[-,/ ]*\d{{2,4}}"
    rf"|{MONTH}[a-z]* +{_DAY},? (?:[\d:]{{8}} (?:\w+ )?)?\d{{4}}|{_YEAR}[-/ ]{MONTH}(?:[-/ ]\d\d?)?)"
    r"(?:(?:,| at| -)?[t :]\d\d?:\d\d.*|z|[*†])?"
    rf"|\d{{4}}(?:-\d\d|m\d\d?)|{MONTH}[-/ ]?'?(?:\d\d){{1,2}}|\d\d?[-. ]+{MONTH}|{_YEAR} [01]\d [0-3]\d"
    rf"|{_YEAR}(?:/[01]\d|[-/ ]?(?:q[1-4]|w[0-5]\d(?:-\d)?)|[01]\d[0-3]\d[t ]\d\d.*|[年년] ?\d\d?[月월].*)"
    rf"|(?:0?[1-9]|1[0-2])[-/]{_YEAR}|q[1-4][-/ ]{_YEAR}|{_CLOCK}(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?",
    re.IGNORECASE,
)
# A sign or a word before the digits, and after them a unit, a footnote, or a second part as in 5'11" and 1 1/2.
_MARKED = re.compile(
    r"(?i)(?:[^\w#\[(]{1,3}|ca\.? |approx\.? )?\d[\d.,'’ ]*+"
    r"(?:[^\d-]{1,12}|[/:·_^]\d+|\[\d+\]|[\"”]|(?:ft|lb|st) ?\d+\D{0,3}|± ?[\d.,]+)?"
)
_DATES = (datetime.date, datetime.time, np.datetime64, pd.Period)

_PERSON = "patient|subject|participant|customer|account|user"
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key)\.?$|^id[\W_])|[a-z]I[Dd]$"
    rf"|(?i:^(index|rownames|column 1|unnamed: 0|row|row.?n(o|r|um|umber)|seq|[psuc]id|{_PERSON})$)"
    rf"|(?i:({_PERSON}|order|invoice|case|record|serial|phone|policy|claim|client|member|sample)[\W_]?(no|nr|number)\.?$)"
)
_CASE_NAME = re.compile(
    rf"(?i)^[psuc]?id$|({_PERSON}|cust|client|member|person|employee|student|household|borrower|case|device|machine)"
    r"[\W_]?(id|uuid|key|no|nr|number)?\.?$"
)
NUMBER_NAME = re.compile(r"(?i)(^|[\W_])(no|nr|number)\.?$")  # of an identifier, or of a measurement
POSTAL_NAME = re.compile(r"(?i)(^|[\W_])(zip|plz|(zip|post|postal)[\W_]?code)$")
_DATE_NAME = re.compile(r"(?i:(^|[\W_])(date|day|datum|dob)($|[\W_]))|[a-z]Date$")
_QUANTITY_NAME = re.compile(r"(?i)(^|[\W_])(year|age)($|[\W_])")
_OUTPUT_NAME = re.compile(
    r"(input_)*(decision|(loss|action_probability|probability_best|expected_loss_(lower|upper))_(?P<action>.+)"
    r"|reason_\d+|novelty|unstable|effective_draws)"
)
_FIRST_ROWS, _SAMPLE_ROWS = 20, 2000


def is_date(value: object) -> bool:
    if isinstance(value, datetime.timedelta):
        return False
    return isinstance(value, datetime.date | datetime.time) or bool(_DATE.fullmatch(str(value)))


def are_marked_numbers(texts: Collection[str]) -> bool:
    """Whether the texts are mostly numbers with a few recurring marks, as in 12k, and not labels like 1 Poor."""
    marks = [re.sub(r"[\d.,\s]", "", text) for text in itertools.islice(texts, 200) if _MARKED.fullmatch(text)]
    return len(marks) > max(4, min(len(texts), 200) / 2) and len(set(marks)) <= len(marks) / 2 and any(marks)


def names_a_case(name: Label) -> bool:
    """Whether an identifier is that of a customer or the like, and not of a branch or a product."""
    return bool(_CASE_NAME.search(str(name)))


def kind_by_name(name: str, levels: int, rows: int, is_numeric: bool) -> str | None:
    """The kind of a column that is named like an identifier, or None for any other.

    If it has a few values with many rows each, as a branch's code has, it is a category.
    """
    is_named = _ID_NAME.search(name) or POSTAL_NAME.search(name) or (NUMBER_NAME.search(name) and not is_numeric)
    if not is_named or not (levels > (5 if name.lower().endswith("id") else FEW_LEVELS) or levels == rows):
        return None
    is_category = rows > FEW_LEVELS * levels and levels <= MOST_LEVELS and not names_a_case(name)
    return "category" if is_category else "identifier"


def kind_of_words(name: str, texts: Iterable[str], counts: Codes, rows: int) -> str:
    """Category, identifier or free text, from a column's distinct texts and how many of its rows have each."""
    if not (len(counts) > max(FEW_LEVELS, counts.sum() / 2) or len(counts) == rows > 5):
        return "category"
    words = pd.Series(list(texts), dtype=str)
    # A long tail of rare categories comes with some common ones. An identifier has at most a placeholder or two.
    spaces = words.str.count(" ").mean()
    are_titles = spaces < 4 and words.str.contains(r"\d").mean() < 0.5 and "name" not in name.lower()
    common = counts[counts >= (np.clip(rows // 50, 2, 10) if are_titles else 10)]
    has_common = len(counts) <= MOST_LEVELS and len(common) >= 5 and common.sum() >= 0.1 * counts.sum()
    return "category" if has_common and (are_titles or spaces < 2) else "free text" if spaces >= 2 else "identifier"


def kind_of_integers(name: str, whole: Vector, levels: int, rows: int) -> str:
    """Number, date, identifier or category, from a column's whole numbers, of which `levels` differ."""
    low, high = whole.min(), whole.max()
    if 19_000_000 < low <= high < 21_000_000 and _are_days(whole):
        return "date"
    if 190_000 < low < high < 210_000 and _are_days(whole * 100 + 1):
        return "date"  # months, written as 202401
    if _DATE_NAME.search(name) and 25_000 < low <= high < 60_000:
        return "date"  # a spreadsheet's count of days, from a cell that lost its format
    if POSTAL_NAME.search(name):
        return "category"
    if levels == rows == high - low + 1 > FEW_LEVELS and not _QUANTITY_NAME.search(name):
        return "identifier"
    if NUMBER_NAME.search(name) and (levels > FEW_LEVELS or (levels == rows and name.lower() != "number")):
        # Numbers that were issued come in order, or all differ and are of one length or leave few out.
        is_sorted = pd.Index(whole).is_monotonic_increasing or pd.Index(whole).is_monotonic_decreasing
        if is_sorted or (levels == len(whole) and (len(f"{low:.0f}") == len(f"{high:.0f}") or high - low < 2 * levels)):
            return "identifier"
    return "number"


def _are_days(whole: Vector) -> bool:
    """Whether all could be dates, written as 20240105."""
    month, day = whole // 100 % 100, whole % 100
    return bool(((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all())


def holds_dates(column: pd.Series) -> bool:
    """Whether it holds points in time. A duration is a quantity, and dates that were made categories are labels."""
    kind = column.dtype
    if kind.kind == "M" or isinstance(kind, pd.PeriodDtype):
        return True
    if kind.kind != "O" or isinstance(kind, pd.CategoricalDtype | pd.StringDtype):
        return False
    return bool(len(values := column.dropna())) and all(isinstance(value, _DATES) for value in values)


def holds_durations(column: pd.Series) -> bool:
    is_mixed = pd.api.types.is_object_dtype(column)
    return bool(column.dtype.kind == "m" or (is_mixed and pd.api.types.infer_dtype(column) == "timedelta"))


@dataclass(frozen=True)
class KeptColumns:
    """The columns that the model or the loss asks for. They stay features even if they look like identifiers."""

    always: Collection[Label] = ()
    if_codes: Collection[Label] = ()
    """These are kept if they hold numbers that repeat, which a PyMC model may use to index its effects."""
    derives: bool = False
    """Whether the model takes features that are derived from dates and text."""

    def include(self, name: Label, are_codes: bool) -> bool:
        return name in self.always or (are_codes and name in self.if_codes)


def column_kinds(
    table: pd.DataFrame | Array, states: Labels, kept: KeptColumns, rows: int | None = None
) -> dict[Label, str]:
    """As `unusual_kinds`, less the kept columns. If that would leave no feature, columns of numbers stay."""
    first = table[:_FIRST_ROWS]
    is_float_array = isinstance(first, np.ndarray) and first.dtype.kind == "f"
    if (is_float_array and (first != np.floor(first)).any(axis=0).all()) or len(kept.always) == table.shape[1]:
        return {}
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table, copy=False)
    kinds = {
        name: kind
        for name, kind in unusual_kinds(frame, states, rows).items()
        if not kept.include(name, kind != "date" and frame[name].dtype.kind in "iuf" and not frame[name].is_unique)
    }
    if len(kinds) == frame.shape[1]:
        return {name: kind for name, kind in kinds.items() if kind == "category" or frame[name].dtype.kind not in "iuf"}
    return kinds


def unusual_kinds(table: pd.DataFrame, states: Labels = (), rows: int | None = None) -> dict[Label, str]:
    """The columns that are not the numbers or categories that their types suggest, with what they are.

    Those that `attrs["kinds"]` calls numbers or categories are taken at its word. `rows` is set if the table is a
    sample of that many.
    """
    stated, found = table.attrs.get("kinds", {}), dict.fromkeys(own_output(table.columns, states), OWN_OUTPUT)
    for name, column in table.items():
        if name in found:
            continue
        if holds_dates(column):
            found[name] = "date"
        elif stated.get(name) not in FEATURE_KINDS and (
            kind := _unusual_kind(str(name), column, stated.get(name), rows)
        ):
            found[name] = kind
    return found


def _unusual_kind(name: str, column: pd.Series, stated: str | None, rows: int | None) -> str | None:
    sample = column.iloc[:: 1 + len(column) // _SAMPLE_ROWS]
    if column.dtype.kind in "iuf":
        return _unusual_kind_of_numbers(name, column, sample.to_numpy(np.float64, na_value=np.nan), rows)
    is_text = pd.api.types.infer_dtype(sample) == "string"
    if not is_text and not isinstance(column.dtype, pd.CategoricalDtype):
        return None
    few = sample.dropna().iloc[:: 1 + len(sample) // 100]
    if is_text and sum(map(is_date, few)) > len(few) / 2:
        return "date"
    counts = (counts := column.value_counts(sort=False))[counts > 0]
    is_numeric = bool(pd.to_numeric(few.astype(object).map(str), errors="coerce").notna().sum() > len(few) / 2)
    kind = kind_by_name(name, len(counts), len(column), is_numeric)
    if kind is None and is_numeric:  # numbers as text get an error that says how to convert them
        kind = stated if stated in ("identifier", "date") else None
    elif kind is None:
        kind = kind_of_words(name, map(str, counts.index), counts.to_numpy(), len(column)) if rows is None else None
    return None if kind == "category" else kind


def _unusual_kind_of_numbers(name: str, column: pd.Series, sample: Vector, rows: int | None) -> str | None:
    sample = sample[~np.isnan(sample)]
    if not len(sample) or not np.isfinite(sample).all() or (sample != np.floor(sample)).any():
        return None
    is_named = any(pattern.search(name) for pattern in (_ID_NAME, POSTAL_NAME, NUMBER_NAME, _DATE_NAME))
    # Floats are quantities, except in arrays and in samples of batches, where every column is of floats.
    is_quantity = column.dtype.kind == "f" and not name.isdecimal() and rows is None
    may_be_dates = sample.min() >= 19_000_000 or 190_000 < sample.min() < sample.max() < 210_000
    if not is_named and (is_quantity or len(pd.unique(sample)) < len(sample)) and not may_be_dates:
        return None
    whole = column.dropna().to_numpy(np.float64)
    if not np.isfinite(whole).all() or (whole != np.floor(whole)).any():
        return None
    levels = len(pd.unique(whole))
    if column.dtype.kind in "iu" and whole.min() >= 10**12 and levels > FEW_LEVELS:
        return "identifier"
    if rows is not None and levels == len(column) > FEW_LEVELS and 0.95 * rows <= np.ptp(whole) < rows:
        return "identifier"
    kind = kind_by_name(name, levels, len(column), is_numeric=True) or kind_of_integers(
        name, whole, levels, len(column)
    )
    return None if kind == "number" else kind


def own_output(names: Iterable[Label], states: Labels) -> list[Label]:
    """The columns that an earlier `decide` wrote. A probability or a decision alone may be the user's own."""
    texts = [name for name in names if isinstance(name, str)]
    if actions := [name[10:] for name in texts if name.startswith("supported_") and f"loss_{name[10:]}" in texts]:
        by_action = f"(loss|supported)_({'|'.join(map(re.escape, actions))})"
        return [name for name in texts if re.fullmatch(rf"(input_)*({by_action}|decision|propensity|reason_\d+)", name)]
    if states == AMOUNT:
        ours = [
            name
            for name in texts
            if re.fullmatch(
                r"(input_)*(predicted_(lower|median|upper)|expected_loss|supported|reason_\d+|decision)", name
            )
        ]
        return [*ours] if "predicted_median" in ours else []
    of_states = [name for name in texts if re.sub("^(input_)*", "", name) in {f"p_{state}" for state in states}]
    matches = [match for name in texts if (match := _OUTPUT_NAME.fullmatch(name))]
    if not of_states or not ("decision" in texts or (matches and len(of_states) >= len(states))):
        return []
    # Ours follow the probabilities, so a column such as loss_ratio that stood before them is the user's own.
    first = texts.index(of_states[0])
    return [*of_states, *(match[0] for match in matches if not match["action"] or texts.index(match[0]) > first)]
