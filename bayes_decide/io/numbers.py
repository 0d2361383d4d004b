"""Numbers as people write them."""

import numbers
import re
import unicodedata
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

_CODES = r"USD|EUR|GBP|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|INR|CNY|BRL|US\$|R\$|kr\.?|zł|Kč|[$€£¥₹₩₽₺₪]"
_DRESSED = re.compile(
    rf"(?P<sign>[-+]?)\s*(?P<before>{_CODES})?\s*(?P<inner>-?)\s*(?P<digits>[\d.,][\d.,' ]*?)(?P<power>[eE][-+]?\d+)?"
    rf"\s*(?P<trailing>-?)\s*(?P<after>{_CODES}|%)?"
)
# Excel's accounting format shows 0 as $ -, and keeps the currency outside the brackets.
_ACCOUNTED_ZERO = re.compile(rf"({_CODES})\s*-|-\s*({_CODES})")
_BRACKETED = re.compile(rf"({_CODES})?\s*\((.*)\)\s*({_CODES})?")
_PLAIN_SIGNS = str.maketrans({"−": "-", "–": "-", "’": "'"})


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
    text = unicodedata.normalize("NFKC", cell).translate(_PLAIN_SIGNS).strip().removeprefix("'")
    text = text.replace("-", "0") if _ACCOUNTED_ZERO.fullmatch(text) else text
    bracketed = _BRACKETED.fullmatch(text) if "(" in text else None
    text = "".join(bracketed.groups("")).strip() if bracketed else text
    if len(text) >= 100 or not (parts := _DRESSED.fullmatch(text)):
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


def undressed(text: pa.Array, mark: str) -> pa.Array:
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
    for dress in (currency, " ", group) if currency else (group,):
        text = pc.replace_substring(text, dress, "")
    return pc.replace_substring(text, mark, ".")
