"""One column of a file, and its cells as numbers or categories."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Label, Mask, Vector
from bayes_decide.tables.io.conventions import (
    DURATION,
    Names,
    Number,
    ReadOptions,
    as_plain_numbers,
    plain_unit,
    read_measure,
    read_number,
    spelling,
    tidy,
)

_ERRORS = {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#spill!", "#calc!"}
# The same, as Excel writes them to CSV in German, French, Spanish, Italian, Portuguese and Dutch.
_ERRORS |= {"#nv", "#n/d", "#n/b", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#nom?", "#nombre!", "#¡div/0!"}
_ERRORS |= {"#¡valor!", "#¡ref!", "#valore!", "#rif!", "#valor!", "#waarde!", "#verw!", "#deel/0!"}
_SPECIAL_MISSING = {f".{letter}" for letter in "_abcdefghijklmnopqrstuvwxyz"}  # of SAS and Stata
ALWAYS_MISSING = {"?", ".", "#n/a", "#null!", "nan", "<na>", "null"} | _ERRORS
MAYBE_A_CATEGORY = {"na", "n/a", "n.a."}
_MAYBE_ZERO = {"none", "-", "–", "—", "--"}
MISSING_NUMBER = ALWAYS_MISSING | MAYBE_A_CATEGORY | _MAYBE_ZERO | _SPECIAL_MISSING
_USUAL_GAPS = [" ", "NA", "N/A", "NaN", "nan", "NULL", "?", ".", "#N/A", "#NULL!"]
_FIRST_CELLS, _SAMPLE_CELLS = 5, 500
_CODE_NAME = re.compile(r"(?i)code|icd|diag|version|(^|[\W_])dx")
_COULD_BE_THOUSANDS = r"[^\d.,]*[1-9]\d{0,2}[.,]\d{3}[^\d.,]*"


class Distinct(NamedTuple):
    codes: Codes
    """Each cell's position among the values."""
    values: list[object]
    """Text is tidied, and a null is empty text."""
    counts: Codes


class Column:
    """One column's cells. Plain numbers are cast all at once, and otherwise each distinct cell is read once."""

    def __init__(self, cells: pd.Series, options: ReadOptions) -> None:
        self.cells, self.name, self.options = cells, cells.name, options

    @cached_property
    def written(self) -> pd.Series:
        """The cells that are text. A number that the file has typed has no decimal mark to doubt."""
        if isinstance(self.cells.dtype, pd.StringDtype):
            return self.cells
        cells = self.cells if self.cells.dtype.kind == "O" else ()
        return pd.Series([cell for cell in cells if isinstance(cell, str)], dtype=str)

    @cached_property
    def distinct(self) -> Distinct:
        try:
            codes, found = pd.factorize(self.cells, use_na_sentinel=False)
        except (TypeError, pa.ArrowNotImplementedError):  # lists and records
            codes, found = pd.factorize(as_text(self.cells), use_na_sentinel=False)
        values = [
            tidy(value) if isinstance(value, str) else "" if pd.isna(value) else value for value in found.tolist()
        ]
        return Distinct(codes, values, np.bincount(codes))

    @cached_property
    def spellings(self) -> list[str]:
        return list(map(spelling, self.distinct.values))

    @cached_property
    def as_numbers(self) -> list[Number]:
        """Each distinct value as a number. 12 kg is one only if all cells have that unit, or the model had it."""
        numbers = [read_number(value) for value in self.distinct.values]
        measures, units, fitted = list(numbers), set(), (self.options.units or {}).get(self.name)
        for place in np.flatnonzero(~self.is_one_of(MISSING_NUMBER)):
            number = numbers[place] if numbers[place].readings else read_measure(self.distinct.values[place])
            if not number.readings and fitted is None:
                return numbers
            measures[place] = number
            units |= {number.unit} if number.unit or any(number.readings.values()) else set()
        return measures if len(units) == 1 or fitted in units - {""} else numbers

    @cached_property
    def unit(self) -> str:
        """The unit of a column of numbers, or "" if it has none."""
        if self.plain is not None:
            return DURATION if self.cells.dtype.kind == "m" else ""
        numbers = (
            self.as_numbers if self.cast is None else [read_number(self.cells.iloc[np.isnan(self.cast[0]).argmin()])]
        )
        return plain_unit(next((number.unit for number in numbers if number.unit and number.readings), ""))

    def is_one_of(self, words: Collection[str]) -> Mask:
        """Which distinct values are empty or among the words. The option `missing`, if given, replaces the words."""
        words = words if self.options.missing is None else set(map(spelling, self.options.missing))
        return self._is_spelled({"", *words})

    def _is_spelled(self, words: Collection[str]) -> Mask:
        return np.array([spelled in words for spelled in self.spellings])

    def where(self, chosen: Mask) -> str:
        """For a message: the row, column and text of the first cell that holds a `chosen` distinct value."""
        row = int(np.argmax(np.asarray(chosen)[self.distinct.codes]))
        return f"Row {self.cells.index[row]}, column {self.name!r}: {self.cells.iloc[row]!r}"

    @cached_property
    def plain(self) -> Vector | None:
        """The column as floats, if every cell is a gap or a plain number with a decimal point or none."""
        if self.cells.dtype.kind in "iuf":
            return np.asarray(self.cells.to_numpy(np.float64, na_value=np.nan))
        return self.cells.dt.total_seconds().to_numpy() if self.cells.dtype.kind == "m" else self._cast()

    @cached_property
    def cast(self) -> tuple[Vector, str] | None:
        """As `plain`, but with either decimal mark, thousands separators and one currency. Also gives the mark."""
        if self.plain is not None:
            return self.plain, "."
        return next(((values, mark) for mark in ",." if (values := self._cast(mark)) is not None), None)

    def _cast(self, mark: str | None = None) -> Vector | None:
        if mark and self.written is not self.cells:  # the point in a typed number is no thousands separator
            return None
        gaps = ["", *map(str, _USUAL_GAPS if self.options.missing is None else self.options.missing)]
        first = [cell for cell in self.written.array[:_FIRST_CELLS].dropna() if cell not in gaps]
        if not all((mark or ".") in read_number(cell).readings for cell in first):
            return None
        # Looking for gaps takes as long as the cast, so plain numbers are first tried without.
        has_gaps = pc.any(pc.is_in(pa.array(self.written.array)[:1000], pa.array(gaps, pa.large_string()))).as_py()
        may_be_whole = not mark and not self.options.missing and not has_gaps
        values = _floats(self.cells, [], mark) if may_be_whole else None
        return _floats(self.cells, gaps, mark) if values is None else values

    @cached_property
    def is_digits(self) -> Mask:
        return np.asarray(as_text(self.cells).str.isdecimal())

    @cached_property
    def _marked(self) -> pd.Series:
        """The text that has a point or a comma beside a digit."""
        rest = self.written[~self.is_digits] if self.written is self.cells else self.written
        return rest[rest.str.contains("[.,．，][0-9０-９]|[0-9０-９][.,．，]")]

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that some cell can only be read with."""
        first = _marks_of(self.written.array[:_FIRST_CELLS].dropna().unique().tolist())
        if len(self.written) <= _FIRST_CELLS or (first and self.cast is not None):
            return first
        if self.cast is None:
            return _marks_of(self._marked.unique())
        return set() if self._marked.str.fullmatch(_COULD_BE_THOUSANDS).all() else {self.cast[1]}

    @property
    def is_ambiguous(self) -> bool:
        """Whether the rest of the file must say what this column's decimal mark is."""
        return len(self.marks) != 1 and not self._marked.empty

    @property
    def looks_grouped(self) -> bool:
        """Whether it has the likes of 12.500 and 950. A program that wrote three decimals would write 950.000."""
        if self.cast is None or self.marks or self._marked.empty:
            return False
        bare = self.written.str.fullmatch(r"\D*[1-9]\d{0,2}\D*").any()
        return bool(bare and self._marked.str.contains(r"\.\d\d0").any() and np.nanmax(np.abs(self.cast[0])) < 1000)

    @cached_property
    def dotted_codes(self) -> bool | None:
        """Whether decimals are labels, as the diagnoses 038.11, 250.1 and 250.10 are. None if they only may be."""
        first = pa.array(self.written.array)[:_SAMPLE_CELLS]
        if not pc.any(pc.match_substring_regex(first, r"^(0\d+\.|\d+\.\d+0$)")).as_py():
            return False
        parts = [cell.split(".") for cell in first.unique().drop_null().to_pylist() if re.fullmatch(r"\d+\.\d+", cell)]
        if len({len(fraction) for _, fraction in parts}) < 2:
            return False
        is_padded = len({len(whole) for whole, _ in parts}) == 1 and any(re.match(r"0\d", whole) for whole, _ in parts)
        would_merge = len({(whole, fraction.rstrip("0")) for whole, fraction in parts}) < len(parts)
        return (
            True if is_padded or (would_merge and _CODE_NAME.search(str(self.name))) else None if would_merge else False
        )

    def is_numeric(self) -> bool:
        return all(
            number.readings or gap for number, gap in zip(self.as_numbers, self.is_one_of(MISSING_NUMBER), strict=True)
        )

    def numbers(self, file_mark: str | None) -> pd.Series:
        """The column as floats. `file_mark` is the decimal mark that the rest of the file shows, if any."""
        mark = self.options.decimal or (next(iter(self.marks)) if len(self.marks) == 1 else file_mark)
        if self.cast is not None and (mark == self.cast[1] or self._marked.empty):
            values = self.cast[0]
        elif mark and len(self.marks) < 2 and (cast := self._cast(mark)) is not None:
            values = cast
        else:
            self._check_numbers(mark)
            pairs = zip(self.as_numbers, self.is_one_of(MISSING_NUMBER), strict=True)
            read = [np.nan if gap else number.readings[mark or next(iter(number.readings))] for number, gap in pairs]
            values = np.array(read)[self.distinct.codes]
        for word in self.options.missing or ():  # a number that means not measured does so however it is written
            if readings := read_number(word).readings:
                values = np.where(values == readings.get(mark or ".", next(iter(readings.values()))), np.nan, values)
        return pd.Series(values, self.cells.index, name=self.name)

    def _note_gaps(self, words: Collection[str], advice: str) -> None:
        if self.options.missing is None and (doubtful := self._is_spelled(words)).any():
            notify(f"{self.where(doubtful)} is read as not measured. {advice}")

    def _check_numbers(self, mark: str | None) -> None:
        filled = ~self.is_one_of(MISSING_NUMBER)

        def refuse(is_wrong: Callable[[Number], bool], problem: str) -> None:
            if (wrong := list(map(is_wrong, self.as_numbers)) & filled).any():
                raise ValueError(f"{self.where(wrong)} {problem}")

        is_heading = filled[first := self.distinct.codes[0]] and not self.as_numbers[first].readings
        problem = "is not a number. Correct it, declare it with --missing, or use --categorical."
        refuse(
            lambda number: not number.readings,
            problem + (" If that row is no case, give --data-row." if is_heading else ""),
        )
        self._note_gaps(_MAYBE_ZERO, "If it means zero, write 0, or use --categorical.")
        self._note_gaps(_ERRORS, "Check its formula.")
        if mark is None:
            refuse(lambda number: number.ambiguous, "may hold a decimal mark or a thousands separator. Give --decimal.")
        else:
            problem = f"does not have the decimal mark {mark!r}. Correct it, or give --decimal."
            refuse(lambda number: mark not in number.readings, problem)
        if len(self.marks) > 1 and not self.options.decimal:
            refuse(
                lambda number: list(number.readings) == [","], "has a decimal comma, and other rows a point. Use one."
            )
        # A bare number among currencies is in that currency, but among percentages it could be either.
        units = [
            plain_unit(number.unit)
            for number in itertools.compress(self.as_numbers, filled)
            if any(number.readings.values())
        ]
        if len(set(units) - {""}) > 1 or set(units) in ({"", "%"}, {"", DURATION}):
            problem = "is in other units than the rows above. Use one unit."
            refuse(lambda number: plain_unit(number.unit) != units[0] and any(number.readings.values()), problem)

    def categories(self, known: Collection[Label] = (), dtype: str = "object") -> pd.Series:
        """The column as labels. Spellings of one label are merged: into a `known` label, or else into the commonest."""
        (codes, values, counts), missing = self.distinct, self._missing_labels(known)
        labels: dict[str, object] = {}
        keys = list(map(str, values)) if self.options.keep_case or self.dotted_codes else self.spellings
        for place in sorted(np.flatnonzero(~missing), key=lambda place: (-counts[place], str(values[place]))):
            labels.setdefault(keys[place], values[place])
        if set(labels) <= {"true", "false"}:
            labels = {key: key == "true" for key in labels}
        whole = not self.dotted_codes and all(
            re.fullmatch(r"-?[1-9]\d{0,17}|0", spelling(label)) for label in labels.values()
        )
        labels = {
            key: int(spelling(label)) if whole else label if isinstance(label, bool) else str(label)
            for key, label in labels.items()
        }
        forms = [unicodedata.normalize("NFKC", key).rstrip(".") for key in keys]
        misspelt = [form != key and form in labels for form, key in zip(forms, keys, strict=True)] & ~missing
        if misspelt.any() and not known:
            notify(
                f"{self.where(misspelt)} is a category of its own, but nearly spells another. Correct it if need be."
            )
        names = Names(known)
        matched = [
            None if gap else labels[key] if not known or (label := names.find(value)) is None else label
            for value, key, gap in zip(values, keys, missing, strict=True)
        ]
        if len(set(map(str, itertools.compress(values, ~missing)))) > len(set(matched) - {None}):
            notify(
                f"Column {self.name!r} spells some labels in several letter cases, which were merged. See --keep-case."
            )
        return pd.Series(matched, name=self.name, dtype=object).astype(dtype).take(codes).set_axis(self.cells.index)

    def _missing_labels(self, known: Collection[Label]) -> Mask:
        """Which distinct values are gaps. NA is a label beside other short codes or empty cells, or if it is known."""
        if self.options.missing is not None:
            given = {"", *map(spelling, self.options.missing)}
            return self.is_one_of(()) | [re.sub(r"(?<=\d)[.,]0+$", "", text) in given for text in self.spellings]
        labels = set(map(spelling, known))
        # Stata's .a is a gap among words, but .c is a label among other endings of file names.
        others = (labels or set(self.spellings)) - MISSING_NUMBER - {""}
        special = _SPECIAL_MISSING if others and not any(text.startswith(".") for text in others) else set()
        self._note_gaps((_ERRORS | special | {"."}) - labels, "--missing settles it.")
        gaps = ALWAYS_MISSING | special
        if known:
            return self.is_one_of((gaps | MAYBE_A_CATEGORY) - labels)
        if not (marker := self._is_spelled(MAYBE_A_CATEGORY)).any():
            return self.is_one_of(gaps)
        others = set(map(str, itertools.compress(self.distinct.values, ~marker))) - {"YES", "NO", "TRUE", "FALSE"}
        real = any(re.fullmatch("[A-Z]{2,5}|", text) for text in others)
        words = listed(itertools.compress(self.distinct.values, marker))
        reading = "a category" if real else "not measured"
        notify(f"Column {self.name!r}: {words} is read as {reading}. --missing settles it.")
        return self.is_one_of(gaps) | (marker & (not real))


def _marks_of(cells: Iterable[str]) -> set[str]:
    readings = (read_number(cell).readings or read_measure(cell).readings for cell in cells)
    return {next(iter(found)) for found in readings if len(found) == 1}


def _floats(cells: pd.Series, gaps: list[str], mark: str | None) -> Vector | None:
    """The cells as Arrow casts them, if it can. Given a decimal mark, separators and a currency are dropped first."""
    text = pa.array(as_text(cells))
    text = pc.if_else(pc.is_in(text, pa.array(gaps, text.type)), None, text) if gaps else text
    try:
        values = np.asarray((as_plain_numbers(text, mark) if mark else text).cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    return values if np.count_nonzero(~np.isfinite(values)) == text.null_count else None  # Arrow takes the word "inf"


def as_text(cells: pd.Series) -> pd.Series:
    """Each cell as Python prints it, in one Arrow array. A null stays null."""
    if isinstance(cells.dtype, pd.StringDtype) or cells.dtype.kind in "iufMm":
        return cells.astype(str)
    return pd.Series(list(map(str, cells.tolist())), cells.index, str).mask(cells.isna().to_numpy())
