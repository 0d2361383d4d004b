"""How people write names and numbers, and the options that settle what a file leaves ambiguous."""

import datetime
import numbers
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from bayes_decide.core.labels import listed, suggestion

MOST_COLUMNS = 10_000

DURATION = "duration"
_CODES = (
    "USD|EUR|GBP|CHF|JPY|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|INR|CNY|HKD|SGD|KRW|BRL|MXN|ZAR"
    r"|(?:US|CA|AU|NZ|HK|[ACRS])\$|kr\.?|Rs\.?|Fr\.|zł|Kč|[$€£¥฿\u20a0-\u20bf]"
)
_SIGN_OF = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "kr.": "kr", "Rs.": "Rs"}
_WRITTEN_NUMBER = re.compile(
    rf"(?P<sign>[-+]?)\s*(?P<before>{_CODES})?\s*(?P<inner>-?)\s*(?P<digits>[\d.,][\d.,' ]*?)(?P<power>[eE][-+]?\d+)?"
    rf"\s*(?P<trailing>-?)\s*(?P<after>{_CODES}|%)?"
)
# Excel's accounting format shows 0 as $ -, and keeps the currency outside the brackets.
_ACCOUNTED_ZERO = re.compile(rf"({_CODES})\s*-|-\s*({_CODES})")
_BRACKETED = re.compile(rf"({_CODES})?\s*\((.*)\)\s*({_CODES})?")
_NO_CENTS = re.compile(r"(?<=\d)[.,]--?(?!\d)")  # a price such as 12.- is not negative
# Raised and lowered digits are powers or footnotes, which Unicode's normal form would join to the number.
_PLAIN_SIGNS = str.maketrans(
    dict.fromkeys("−–‐‑‒", "-")
    | dict.fromkeys("’ʼ´", "'")
    | dict.fromkeys("⁰¹²³⁴⁵⁶⁷⁸⁹₀₁₂₃₄₅₆₇₈₉①②③④⑤⑥⑦⑧⑨", "^")
    | dict.fromkeys("\u200e\u200f\u202a\u202b\u202c", "")
)
_MEASURE = re.compile(r"(?!0\d)(.*\d)( ?(?:[^\W\d_⁰¹²³⁴-⁹₀-₉]|[°‰/])(?:[^\W\d_]|[/.]| (?=[CF]$)){0,11})")
_NO_UNIT = re.compile(r"[A-Z]|st|nd|rd|th| ?([kKMB]|(?i:[bm]n|mio\.?|mrd\.?|thousand|[bm]illion|[ap]\.?m\.?))")
# As spreadsheets, pandas and Python write one; as in ISO 8601; and as 1h 30m. The groups are days down to seconds.
_DURATIONS = (
    re.compile(r"(?:(-?\d+) days?,? \+?)?-?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)"),
    re.compile(r"-?P(?:(\d+)D)?T(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?"),
    re.compile(r"(?=\d+\D+\d)(?:(\d+) ?d ?)?(?:(\d+) ?h ?)?(?:(\d+) ?m(?:in)? ?)?(?:(\d+) ?s)?"),
)


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`, as the keywords that `read_table` and `read_loss` take."""

    decimal: str | None
    delimiter: str | None
    encoding: str | None
    header_row: int | None
    data_row: int | None
    sheet: str | None
    missing: str | Collection[str] | None
    keep_case: bool


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    decimal: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    data_row: int | None = None
    sheet: str | None = None
    missing: Collection[str] | None = None
    """The words that mean not measured, besides an empty cell. They replace the usual ones."""
    keep_case: bool = False
    units: Mapping[str, str] | None = None
    """Those of the columns of numbers in the file that a model was fitted on."""
    marks: Mapping[str, str] | None = None
    """That file's decimal mark, by its delimiter. It says nothing of a file that is laid out otherwise."""

    def __post_init__(self) -> None:
        if isinstance(self.missing, str | numbers.Number):  # one word, and not a collection of its characters
            object.__setattr__(self, "missing", [str(self.missing)])
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark must be '.' or ','; got {self.decimal!r}.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ValueError(f"The delimiter must be one character, and no quote; got {self.delimiter!r}.")


def tidy(text: str) -> str:
    """With one form for each accented letter, single spaces, none at the ends, and no guard against formulas."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u200b", "").split())
    if text.startswith('="') and text.count('"') == 2 and text.endswith('"'):  # which keeps Excel from dropping zeros
        return text[2:-1]
    return text[1:] if text.startswith(("'=", "'+", "'-", "'@")) else text


def spelling(label: object) -> str:
    """What two labels share if they differ only in case, in spaces, or as 1 differs from 1.0."""
    text = tidy(str(label)).casefold()
    whole, point, zeros = text.replace(",", ".").partition(".")
    return whole if point and whole.lstrip("-").isdigit() and zeros in ("0", "00") else text


class Names[Name]:
    """Names that are indexed once, for when many are to be looked up."""

    def __init__(self, names: Iterable[Name]) -> None:
        self._names = list(names)
        self._by_text: dict[str, list[Name]] = {}
        self._by_spelling: dict[str, list[Name]] = {}
        for name in self._names:
            self._by_text.setdefault(str(name), []).append(name)
            self._by_spelling.setdefault(spelling(name), []).append(name)

    def find(self, wanted: object) -> Name | None:
        """The name that is the wanted one, or else the only one that is spelled like it."""
        for alike in (self._by_text.get(str(wanted), []), self._by_spelling.get(spelling(wanted), [])):
            if len(alike) == 1:
                return alike[0]
        return None

    def require(self, wanted: object, noun: str) -> Name:
        """As `find`, but a name that is not there is an error."""
        if (found := self.find(wanted)) is None:
            hint = suggestion(wanted, self._names)
            raise ValueError(f"There is no {noun} {wanted!r}; there are {listed(self._names)}.{hint}")
        return found


def require[Name](wanted: object, names: Iterable[Name], noun: str) -> Name:
    return Names(names).require(wanted, noun)


def _digits(mark: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{group}' ]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}(?=\.|$)"
    return re.compile(rf"(?=.*\d)(?P<whole>{grouped}|\d*)(?:[{mark}](?P<fraction>\d*))?")


_CONVENTIONS = {".": _digits(".", ","), ",": _digits(",", ".")}


class Number(NamedTuple):
    readings: dict[str, float]
    """The value under each decimal mark that makes sense of the text. Empty if it is no number."""
    unit: str = ""

    @property
    def ambiguous(self) -> bool:
        return len(set(self.readings.values())) > 1


def read_number(cell: Any) -> Number:
    """A percentage is a fraction, and brackets mean negative."""
    if not isinstance(cell, str):
        is_number = isinstance(cell, numbers.Number) and not isinstance(cell, bool)
        return Number(dict.fromkeys(_CONVENTIONS, float(cell)) if is_number else {})
    text = cell if cell.isascii() else unicodedata.normalize("NFKC", cell.translate(_PLAIN_SIGNS))
    text = text.strip().removeprefix("'")
    text = _NO_CENTS.sub("", text) if "-" in text else text
    text = text.replace("-", "0") if _ACCOUNTED_ZERO.fullmatch(text) else text
    bracketed = _BRACKETED.fullmatch(text) if "(" in text else None
    text = "".join(bracketed.groups("")).strip() if bracketed else text
    if len(text) >= 100 or not (parts := _WRITTEN_NUMBER.fullmatch(text)):
        return Number({})
    minuses = bool(bracketed) + (parts["sign"] + parts["inner"] + parts["trailing"]).count("-")
    unit, readings = parts["before"] or parts["after"] or "", {}
    power = int((parts["power"] or "e0")[1:]) - 2 * (unit == "%")
    for mark, pattern in _CONVENTIONS.items():
        if minuses < 2 and (found := pattern.fullmatch(parts["digits"])):
            readings[mark] = float(
                f"{'-' * minuses}0{re.sub(r'\D', '', found['whole'])}.{found['fraction'] or 0}e{power}"
            )
    return Number(readings, unit)


def read_measure(cell: Any) -> Number:
    """A number with a unit, such as 12 kg; or a duration, in seconds."""
    if (seconds := _seconds(cell)) is not None:
        return Number(dict.fromkeys(_CONVENTIONS, seconds), DURATION)
    if not (parts := _MEASURE.fullmatch(str(cell))) or _NO_UNIT.fullmatch(parts[2]):
        return Number({})
    number, unit = read_number(parts[1]), parts[2].strip(" .")
    unit = unit.lower().removesuffix("s") if len(unit) > 2 and unit.isalpha() else unit  # 1 year and 2 Years
    return Number(number.readings, number.unit + unit)


def _seconds(cell: Any) -> float | None:
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    for parts in filter(None, (form.fullmatch(str(cell)) for form in _DURATIONS)):
        days, hours, minutes, seconds = map(float, parts.groups("0"))
        sign = -1 if parts[0].startswith("-") and days >= 0 else 1  # in -1 days +22:00:00, only the days are negative
        return sign * (((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    return None


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CODES, unit))


def plain_unit(unit: str) -> str:
    """One spelling for each currency."""
    return _SIGN_OF.get(unit, unit)


def as_plain_numbers(text: pa.Array, mark: str) -> pa.Array:
    """A whole column as Arrow can cast it, if its cells have the commonest forms that `read_number` reads.

    Those have this decimal mark, and may have thousands separators and the first cell's currency. Otherwise it is
    returned as it is.
    """
    first = next((cell.as_py() for cell in text if cell.is_valid), "")
    group, currency = ",."[mark == ","], read_number(first).unit.strip("%")
    if not currency and not pc.any(pc.match_substring(text, group)).as_py():
        return pc.replace_substring(text, mark, ".")
    digits = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{mark}]\d+)?([eE][-+]?\d+)?"
    form = rf"^-?({re.escape(currency)}{digits}|{digits} ?{re.escape(currency)})$" if currency else f"^-?{digits}$"
    if not pc.all(pc.match_substring_regex(text, form)).as_py():
        return text
    for mark_to_drop in (currency, " ", group) if currency else (group,):
        text = pc.replace_substring(text, mark_to_drop, "")
    return pc.replace_substring(text, mark, ".")
