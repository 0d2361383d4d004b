"""What each column of a file holds, and its cells as numbers or categories."""

import datetime
import re
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Mask
from bayes_decide.tables.numbers import Number, read_number
from bayes_decide.tables.options import ReadOptions, find, spelling, tidy

_ALWAYS_MISSING = {"?", "#n/a", "nan", "<na>", "null"}
_MAYBE_A_CATEGORY = {"na", "n/a", "n.a."}
_MAYBE_ZERO = {"none", "-", "–", "—", "--"}
_MISSING_NUMBER = _ALWAYS_MISSING | _MAYBE_A_CATEGORY | _MAYBE_ZERO | {"."}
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


class Column:
    """One column's cells. Each distinct cell is read once."""

    def __init__(self, cells: pd.Series, options: ReadOptions) -> None:
        self.cells, self.name, self.options = cells, cells.name, options
        self.typed_number = cells.dtype.kind in "iuf"

    @cached_property
    def _distinct(self) -> tuple[Any, list[Any], Any]:
        """Each cell's place among the distinct ones, those, and their counts. A null is an empty cell."""
        try:
            codes, found = pd.factorize(self.cells, use_na_sentinel=False)
        except TypeError:
            codes, found = pd.factorize(self.cells.astype(str), use_na_sentinel=False)
        values = [tidy(v) if isinstance(v, str) else "" if pd.isna(v) else v for v in found.tolist()]
        return codes, values, np.bincount(codes)

    @cached_property
    def _numbers(self) -> list[Number]:
        return [read_number(value) for value in self._distinct[1]]

    def _is_one_of(self, words: Collection[str]) -> Mask:
        words = words if self.options.missing is None else set(map(spelling, self.options.missing))
        return np.array([value == "" or spelling(value) in words for value in self._distinct[1]])

    @cached_property
    def _plain(self) -> Any:
        """The column as floats, if every cell is a plain number or empty. Most are, and this is fast."""
        if self.typed_number:
            return self.cells.to_numpy(np.float64, na_value=np.nan)
        text = self.cells.astype(str)
        if not text.str.fullmatch(r"(-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?)?").all():
            return None
        return text.where(text != "").astype(np.float64).to_numpy()

    def _where(self, chosen: Any) -> str:
        row = int(np.argmax(np.asarray(chosen)[self._distinct[0]]))
        return f"Row {self.cells.index[row]}, column {self.name!r}: {self.cells.iloc[row]!r}"

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that some cell can only be read with."""
        if self.typed_number:
            return set()
        if self._plain is not None:
            text = self.cells[self.cells.map(type) == str].astype(str)  # noqa: E721
            return (
                {"."}
                if (text.str.contains(".", regex=False) & ~text.str.fullmatch(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")).any()
                else set()
            )
        return {next(iter(number.readings)) for number in self._numbers if len(number.readings) == 1}

    def is_numeric(self) -> bool:
        return all(
            own.readings or gap for own, gap in zip(self._numbers, self._is_one_of(_MISSING_NUMBER), strict=True)
        )

    def kind(self) -> str:
        """ "number", "category", or why it is no feature: "identifier", "date", "free text" or "empty"."""
        named_as_id, rows = bool(_ID_NAME.search(str(self.name))), len(self.cells)
        if self._plain is not None and (self._plain % 1 > 0).any():
            return "number"
        _, values, counts = self._distinct
        filled = ~self._is_one_of(_MISSING_NUMBER)
        if not filled.any():
            return "empty" if self._is_one_of(_ALWAYS_MISSING | _MAYBE_A_CATEGORY).all() else "category"
        levels, cells = int(filled.sum()), counts[filled].sum()
        is_date = [
            isinstance(v, datetime.date | datetime.time | datetime.timedelta) or bool(_DATE.fullmatch(str(v)))
            for v in values
        ]
        is_number = np.array([bool(number.readings) for number in self._numbers]) & filled
        if counts[is_date & ~is_number].sum() > cells / 2:
            return "date"
        if named_as_id and (
            levels > _FEW_LEVELS or levels == rows or (levels > 5 and re.search("(?i)id$", str(self.name)))
        ):
            return "identifier"
        if counts[is_number].sum() > cells / 2:
            return self._numeric_kind(is_number, filled & ~is_number)
        if levels > max(_FEW_LEVELS, cells / 2) or (levels == rows and rows > 5):
            return "free text" if np.mean([str(value).count(" ") for value in values]) >= 2 else "identifier"
        return "category"

    def _numeric_kind(self, is_number: Mask, is_word: Mask) -> str:
        _, values, counts = self._distinct
        numbers = [value for value, chosen in zip(values, is_number, strict=True) if chosen]
        if all(re.fullmatch(r"\d+", str(value)) for value in numbers):
            whole = [int(value) for value in numbers]
            if any(re.match(r"0\d", str(value)) for value in numbers):
                return "identifier" if len(whole) > _FEW_LEVELS or len(whole) == len(self.cells) else "category"
            if _DATE_NAME.search(str(self.name)) and 25_000 < min(whole) <= max(whole) < 60_000:
                return "date"  # a spreadsheet's count of days, from a cell that lost its format
            serial = len(whole) == len(self.cells) == max(whole) - min(whole) + 1 > _FEW_LEVELS
            if (serial and whole in (sorted(whole), sorted(whole, reverse=True))) or min(whole) >= 10**12:
                return "identifier"
        if is_word.any() and len(numbers) <= 10 and counts[is_word].min() > max(1, 0.02 * counts.sum()):
            notify(f"{self._where(is_word)} is a word among a few numbers, so the column is read as categories.")
            return "category"
        return "number"

    def numbers(self, file_mark: str | None) -> pd.Series:
        """`file_mark` is the decimal mark that the rest of the file shows, if it shows one."""
        mark = self.options.decimal or (next(iter(self.marks)) if len(self.marks) == 1 else file_mark)
        if self._plain is not None and (self.typed_number or mark == ".") and self.options.missing is None:
            return pd.Series(self._plain, self.cells.index, name=self.name)
        missing, found = self._is_one_of(_MISSING_NUMBER), self._numbers
        self._refuse(
            [not own.readings for own in found] & ~missing,
            "is not a number. Correct it, declare it with --missing, or use --categorical.",
        )
        if self.options.missing is None and (doubtful := self._is_one_of(_MAYBE_ZERO) & ~self._is_one_of(())).any():
            notify(f"{self._where(doubtful)} is read as not measured. If it means zero, write 0, or use --categorical.")
        if mark is None:
            self._refuse(
                [own.ambiguous for own in found] & ~missing,
                "may hold a decimal mark or a thousands separator. Give --decimal.",
            )
        self._refuse(
            [mark is not None and mark not in own.readings for own in found] & ~missing,
            f"does not have the decimal mark {mark!r}. Correct it, or give --decimal.",
        )
        if len(self.marks) > 1 and not self.options.decimal:
            self._refuse(
                [list(own.readings) == [","] for own in found] & ~missing,
                "has a decimal comma, and other rows a point. Use one.",
            )
        # A bare number among currencies is in that currency, but among percentages it could be either.
        units = [own.unit for own, gap in zip(found, missing, strict=True) if not gap and any(own.readings.values())]
        if len(set(units) - {""}) > 1 or {"", "%"} <= set(units):
            self._refuse(
                [own.unit != units[0] and any(own.readings.values()) for own in found] & ~missing,
                "is in other units than the rows above. Use one unit.",
            )
        values = [
            np.nan if gap else own.readings[mark or next(iter(own.readings))]
            for own, gap in zip(found, missing, strict=True)
        ]
        return pd.Series(np.array(values)[self._distinct[0]], self.cells.index, name=self.name)

    def _refuse(self, wrong: Mask, problem: str) -> None:
        if wrong.any():
            raise ValueError(f"{self._where(wrong)} {problem}")

    def categories(self, known: Collection[Any] = ()) -> pd.Series:
        """Spellings of one label are merged: into a `known` label, or else into the commonest."""
        codes, values, counts = self._distinct
        known_here = set(map(spelling, known))
        missing = self._is_one_of(_ALWAYS_MISSING - known_here) | self._missing_marker(known)
        labels: dict[str, Any] = {}
        key = str if self.options.keep_case else spelling
        for place in sorted(np.flatnonzero(~missing), key=lambda place: (-counts[place], str(values[place]))):
            labels.setdefault(key(values[place]), values[place])
        if set(labels) <= {"true", "false"}:
            labels = {own: own == "true" for own in labels}
        whole = all(re.fullmatch(r"-?[1-9]\d{0,17}|0", spelling(label)) for label in labels.values())
        labels = {
            own: int(spelling(label)) if whole else label if isinstance(label, bool) else str(label)
            for own, label in labels.items()
        }
        if len({str(value) for value, gap in zip(values, missing, strict=True) if not gap}) > len(labels):
            notify(
                f"Column {self.name!r} spells some labels in several letter cases, which were merged. See --keep-case."
            )
        merged = [None if gap else labels[key(value)] for value, gap in zip(values, missing, strict=True)]
        matched = [
            label if (own := find(value, known)) is None or label is None else own
            for value, label in zip(values, merged, strict=True)
        ]
        return pd.Series(np.array(matched, dtype=object)[codes], self.cells.index, name=self.name, dtype=object)

    def _missing_marker(self, known: Collection[Any]) -> Mask:
        """NA is a category beside other short codes, beside empty cells, or if the model knows it as one."""
        values = self._distinct[1]
        marker = np.array([spelling(value) in _MAYBE_A_CATEGORY for value in values]) & (self.options.missing is None)
        if not marker.any():
            return np.asarray(marker)
        others = [str(value) for value, own in zip(values, marker, strict=True) if not own]
        codes = any(re.fullmatch("[A-Z]{2,5}", own) and own not in ("YES", "NO", "TRUE", "FALSE") for own in others)
        if known:
            return np.asarray(marker & [find(value, known) is None for value in values])
        real = codes or "" in others
        words = listed(value for value, own in zip(values, marker, strict=True) if own)
        notify(
            f"Column {self.name!r}: {words} is read as {'a category' if real else 'not measured'}. "
            "--missing settles it."
        )
        return np.asarray(marker & (not real))
