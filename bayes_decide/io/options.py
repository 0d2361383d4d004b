"""The options that settle what a file leaves ambiguous, and the limits on what is read."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import TypedDict

from bayes_decide.core.labels import listed, suggestion

MOST_COLUMNS = 10_000
MOST_WORKBOOK_BYTES = 2_000_000_000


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
        if isinstance(self.missing, str | Number):  # one word, and not a collection of its characters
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
