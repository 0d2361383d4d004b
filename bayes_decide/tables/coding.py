"""One column as the numbers or the codes that a model sees, and back."""

import numbers
import re
from decimal import Decimal

import numpy as np
import pandas as pd

from bayes_decide.core.labels import as_column, as_labels, factorize, label_array, listed, recode, suggestion
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Array, Label, Labels, Mask, Vector
from bayes_decide.tables.kinds import MOST_LEVELS, are_marked_numbers, holds_durations

_NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_MOST_MISSPELT = 5
"""More unseen categories than this are new ones, and no slips."""
_NEW_LEVEL = np.copysign(np.nan, -1)
"""A category that training never saw. As a NaN it is a gap to every density; only `is_new_level` reads its sign."""


def levels_of(column: pd.Series, name: Label) -> Labels | None:
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = as_labels(column.cat.categories, "level")
    elif (kind := pd.api.types.infer_dtype(column)) == "boolean":
        return (False, True)
    elif kind in _NUMBER_KINDS or holds_durations(column) or column.isna().all():
        return None
    elif kind == "string":
        levels = factorize(as_column(column, str(name)))[1]
        _check_not_numbers(levels, name)
    else:
        raise _unusable(column, name)
    check_level_count(name, len(levels))
    return levels or None


def check_level_count(name: Label, count: int) -> None:
    if count > MOST_LEVELS:
        raise ValueError(f"Column {name!r} has {count} categories; the limit is {MOST_LEVELS}. Drop or group it.")


def _check_not_numbers(levels: Labels, name: Label) -> None:
    is_word = np.isnan(pd.to_numeric(pd.Series(levels), errors="coerce").to_numpy(np.float64))
    if len(levels) > 20 and is_word.mean() < 0.2:
        words = [level for level, word in zip(levels, is_word, strict=True) if word]
        raise ValueError(
            f"Column {name!r} holds numbers as text{f', and also {listed(words)}' if words else ''}. Convert it with "
            "pd.to_numeric, or with .astype('category') if the numbers are codes."
        )
    if are_marked_numbers(list(map(str, levels))):
        notify(
            f"Column {name!r} is read as categories, but looks like numbers with marks on them: {listed(levels[:3])}. "
            "Convert it, as bd.read_table does with a file's; or confirm with .astype('category')."
        )


def _unusable(column: pd.Series, name: Label) -> Exception:
    values = column.dropna()
    strange = next((value for value in values if not isinstance(value, str | numbers.Real)), None)
    if strange is not None:
        return TypeError(
            f"Column {name!r} holds a {type(strange).__name__}, but each value in the argument must be a string, "
            "a boolean or a number. Drop the column, or convert it."
        )
    word = next((value for value in values if isinstance(value, str | bool)), None)
    return ValueError(
        f"Column {name!r} must be numeric, but holds {word!r}. Correct it, make it NaN for not measured, "
        "or fit with the column as .astype('category')."
    )


def as_numbers(column: pd.Series, name: Label, was_duration: bool) -> Vector:
    if holds_durations(column):
        if not was_duration and column.notna().any():
            notify(f"Column {name!r} holds durations, read as seconds, but the fit had plain numbers. Check its units.")
        return np.asarray(pd.to_timedelta(column).dt.total_seconds().to_numpy(np.float64, na_value=np.nan))
    values = column.astype(object) if isinstance(column.dtype, pd.CategoricalDtype) else column
    if pd.api.types.infer_dtype(values) not in (*_NUMBER_KINDS, "boolean") and not values.isna().all():
        raise _unusable(values, name)
    if values.dtype.kind not in "biuf":
        values = values.astype(object).where(values.notna(), np.nan)
    return np.asarray(values.to_numpy(dtype=np.float64, na_value=np.nan))


def as_codes(column: pd.Series, name: Label, levels: Labels, treatment: str | None) -> Vector:
    codes, found = pd.factorize(column)
    seen, known = as_labels(found, "level"), set(levels)
    if not known.issuperset(seen):
        seen = _as_fitted(seen, levels)
    if unseen := [level for level in seen if level not in known]:
        is_few = len(unseen) <= _MOST_MISSPELT
        which = f"{listed(unseen)}, which" if is_few else f"{len(unseen):,} values, such as {listed(unseen[:3])}, that"
        notify(
            f"Column {name!r} holds {which} training never saw, so {'it' if is_few else 'each'} is "
            f"{treatment or 'treated as not measured'}.{suggestion(unseen[0], levels) if is_few else ''}"
        )
    places = recode(codes, seen, levels)
    return np.where(places >= 0, places, np.where(codes < 0, np.nan, _NEW_LEVEL))


def _as_fitted(seen: Labels, levels: Labels) -> Labels:
    """Match the number 1 to the fitted label "1", and the reverse. A reader types it by the rest of its column."""

    def value(label: Label) -> object:
        text = str(label).strip().lower()
        return Decimal(text) if re.fullmatch(r"[-+]?\d+(\.\d*)?", text) else text

    alike: dict[object, list[Label]] = {}
    for level in levels:
        alike.setdefault(value(level), []).append(level)
    found = ((label, alike.get(value(label), [])) for label in seen)
    return tuple(
        same[0] if len(same) == 1 and isinstance(label, str) != isinstance(same[0], str) else label
        for label, same in found
    )


def is_new_level(codes: Array) -> Mask:
    """Which gaps of an encoded categorical column stand for a category that training never saw."""
    return np.asarray(np.isnan(codes) & np.signbit(codes))


def decoded(values: Vector, levels: Labels) -> Mask | pd.Categorical:
    codes = np.nan_to_num(values, nan=-1).astype(np.intp)
    if levels == (False, True) and isinstance(levels[0], bool) and (codes >= 0).all():
        return codes.astype(bool)
    return pd.Categorical.from_codes(codes, pd.Index(label_array(levels)))
