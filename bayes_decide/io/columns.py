"""One column of a file, and its cells as numbers or categories."""

import itertools
import re
from collections.abc import Callable, Collection
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Label, Mask, Vector
from bayes_decide.io.numbers import Number, read_number
from bayes_decide.io.options import Names, ReadOptions, spelling, tidy

ALWAYS_MISSING = {"?", "#n/a", "nan", "<na>", "null"}
MAYBE_A_CATEGORY = {"na", "n/a", "n.a."}
_MAYBE_ZERO = {"none", "-", "–", "—", "--"}
MISSING_NUMBER = ALWAYS_MISSING | MAYBE_A_CATEGORY | _MAYBE_ZERO | {"."}
_COULD_BE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


class Column:
    """One column's cells. Each distinct cell is read once."""

    def __init__(self, cells: pd.Series, options: ReadOptions) -> None:
        self.cells, self.name, self.options = cells, cells.name, options
        self.typed_number = cells.dtype.kind in "iuf"

    @cached_property
    def distinct(self) -> tuple[Codes, list[object], Codes]:
        """Each cell's position among the distinct values, those values, and their counts. A null is an empty cell."""
        try:
            codes, found = pd.factorize(self.cells, use_na_sentinel=False)
        except TypeError:
            codes, found = pd.factorize(self.cells.astype(str), use_na_sentinel=False)
        values = [tidy(v) if isinstance(v, str) else "" if pd.isna(v) else v for v in found.tolist()]
        return codes, values, np.bincount(codes)

    @cached_property
    def as_numbers(self) -> list[Number]:
        return [read_number(value) for value in self.distinct[1]]

    def is_one_of(self, words: Collection[str]) -> Mask:
        """Which distinct values are empty or among the words. The option `missing`, if given, replaces the words."""
        words = words if self.options.missing is None else set(map(spelling, self.options.missing))
        return np.array([value == "" or spelling(value) in words for value in self.distinct[1]])

    @cached_property
    def plain(self) -> Vector | None:
        """The column as floats, if every cell is a plain number or empty. Most are, and this is fast."""
        if self.typed_number:
            return np.asarray(self.cells.to_numpy(np.float64, na_value=np.nan))
        text = self.cells.astype(str)
        if not text.str.fullmatch(r"(-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?)?").all():
            return None
        return np.asarray(text.where(text != "").astype(np.float64))

    def where(self, chosen: Mask) -> str:
        """For a message: the row, column and text of the first cell that holds a `chosen` distinct value."""
        row = int(np.argmax(np.asarray(chosen)[self.distinct[0]]))
        return f"Row {self.cells.index[row]}, column {self.name!r}: {self.cells.iloc[row]!r}"

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that some cell can only be read with."""
        if self.typed_number:
            return set()
        if self.plain is not None:
            pointed = (cell for cell in self.cells.to_numpy() if isinstance(cell, str) and "." in cell)
            return set() if all(map(_COULD_BE_THOUSANDS.fullmatch, pointed)) else {"."}
        return {next(iter(number.readings)) for number in self.as_numbers if len(number.readings) == 1}

    def is_numeric(self) -> bool:
        return all(
            number.readings or gap for number, gap in zip(self.as_numbers, self.is_one_of(MISSING_NUMBER), strict=True)
        )

    def numbers(self, file_mark: str | None) -> pd.Series:
        """`file_mark` is the decimal mark that the rest of the file shows, if it shows one."""
        mark = self.options.decimal or (next(iter(self.marks)) if len(self.marks) == 1 else file_mark)
        if self.plain is not None and (self.typed_number or mark == ".") and self.options.missing is None:
            return pd.Series(self.plain, self.cells.index, name=self.name)
        missing = self.is_one_of(MISSING_NUMBER)
        self._check_numbers(mark)
        values = [
            np.nan if gap else number.readings[mark or next(iter(number.readings))]
            for number, gap in zip(self.as_numbers, missing, strict=True)
        ]
        return pd.Series(np.array(values)[self.distinct[0]], self.cells.index, name=self.name)

    def _check_numbers(self, mark: str | None) -> None:
        filled = ~self.is_one_of(MISSING_NUMBER)

        def refuse(is_wrong: Callable[[Number], bool], problem: str) -> None:
            if (wrong := list(map(is_wrong, self.as_numbers)) & filled).any():
                raise ValueError(f"{self.where(wrong)} {problem}")

        refuse(
            lambda n: not n.readings, "is not a number. Correct it, declare it with --missing, or use --categorical."
        )
        if self.options.missing is None and (doubtful := self.is_one_of(_MAYBE_ZERO) & ~self.is_one_of(())).any():
            notify(f"{self.where(doubtful)} is read as not measured. If it means zero, write 0, or use --categorical.")
        if mark is None:
            refuse(lambda n: n.ambiguous, "may hold a decimal mark or a thousands separator. Give --decimal.")
        else:
            problem = f"does not have the decimal mark {mark!r}. Correct it, or give --decimal."
            refuse(lambda n: mark not in n.readings, problem)
        if len(self.marks) > 1 and not self.options.decimal:
            refuse(lambda n: list(n.readings) == [","], "has a decimal comma, and other rows a point. Use one.")
        # A bare number among currencies is in that currency, but among percentages it could be either.
        units = [n.unit for n in itertools.compress(self.as_numbers, filled) if any(n.readings.values())]
        if len(set(units) - {""}) > 1 or {"", "%"} <= set(units):
            problem = "is in other units than the rows above. Use one unit."
            refuse(lambda n: n.unit != units[0] and any(n.readings.values()), problem)

    def categories(self, known: Collection[Label] = ()) -> pd.Series:
        """Spellings of one label are merged: into a `known` label, or else into the commonest."""
        codes, values, counts = self.distinct
        known_here = set(map(spelling, known))
        missing = self.is_one_of(ALWAYS_MISSING - known_here) | self._missing_marker(known)
        labels: dict[str, object] = {}
        key = str if self.options.keep_case else spelling
        for place in sorted(np.flatnonzero(~missing), key=lambda place: (-counts[place], str(values[place]))):
            labels.setdefault(key(values[place]), values[place])
        if set(labels) <= {"true", "false"}:
            labels = {spelled: spelled == "true" for spelled in labels}
        whole = all(re.fullmatch(r"-?[1-9]\d{0,17}|0", spelling(label)) for label in labels.values())
        labels = {
            spelled: int(spelling(label)) if whole else label if isinstance(label, bool) else str(label)
            for spelled, label in labels.items()
        }
        if len({str(value) for value, gap in zip(values, missing, strict=True) if not gap}) > len(labels):
            notify(
                f"Column {self.name!r} spells some labels in several letter cases, which were merged. See --keep-case."
            )
        merged = [None if gap else labels[key(value)] for value, gap in zip(values, missing, strict=True)]
        names = Names(known)
        matched = [
            label if (known_label := names.find(value)) is None or label is None else known_label
            for value, label in zip(values, merged, strict=True)
        ]
        return pd.Series(np.array(matched, dtype=object)[codes], self.cells.index, name=self.name, dtype=object)

    def _missing_marker(self, known: Collection[Label]) -> Mask:
        """NA is a category beside other short codes, beside empty cells, or if the model knows it as one."""
        values = self.distinct[1]
        marker = np.array([spelling(value) in MAYBE_A_CATEGORY for value in values]) & (self.options.missing is None)
        if not marker.any():
            return np.asarray(marker)
        others = [str(value) for value, is_marker in zip(values, marker, strict=True) if not is_marker]
        codes = any(re.fullmatch("[A-Z]{2,5}", text) and text not in ("YES", "NO", "TRUE", "FALSE") for text in others)
        if known:
            names = Names(known)
            return np.asarray(marker & [names.find(value) is None for value in values])
        real = codes or "" in others
        words = listed(value for value, is_marker in zip(values, marker, strict=True) if is_marker)
        notify(
            f"Column {self.name!r}: {words} is read as {'a category' if real else 'not measured'}. "
            "--missing settles it."
        )
        return np.asarray(marker & (not real))
