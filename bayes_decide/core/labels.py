"""Labels of states, actions and columns. They keep their Python types and are matched by value."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from bayes_decide.core.types import Array, Codes, Label, Labels, Vector

_MOST_LISTED = 12
_LONG_COLUMN = 10_000
_ENCODED = "If scikit-learn has encoded the labels, as cross_val_predict, voting and stacking do"

type ByLabel[Value] = Mapping[Any, Value]
"""A value for each label. Keys are `Any` because a type checker would refuse a `dict[str, ...]` for `Label` keys."""


def plain(label: Any) -> Any:
    """A NumPy scalar as the Python value that it stands for."""
    if isinstance(label, np.datetime64):
        return pd.Timestamp(label)
    if isinstance(label, np.timedelta64):
        return pd.Timedelta(label)
    return label.item() if isinstance(label, np.generic) else label


def is_one_label(value: object) -> TypeGuard[Label]:
    """Whether an option is one label, such as a column's name, and not a value for each row."""
    return isinstance(value, str) or not np.iterable(value)


def as_labels(values: Iterable[Label], noun: str) -> Labels:
    """Distinct labels, in the order given."""
    if isinstance(values, str):
        raise TypeError(f"The {noun}s must be a list of labels, not the single text {values!r}.")
    if isinstance(values, np.ndarray) and values.dtype.kind in "Mm":
        values = pd.Index(values)  # NumPy's own tolist turns nanoseconds into integers
    labels = tuple(map(plain, values.tolist() if isinstance(values, np.ndarray | pd.Index) else values))
    if len(set(labels)) < len(labels):
        repeated = [label for label in dict.fromkeys(labels) if labels.count(label) > 1]
        raise ValueError(f"The {noun} {listed(repeated)} appears more than once; give each its own name.")
    return labels


def label_array(labels: Labels) -> Array:
    """An array that holds the labels without converting any."""
    if {type(label) for label in labels} in ({int}, {float}, {bool}):
        return np.array(labels)
    return np.fromiter(labels, dtype=object, count=len(labels))


def listed(labels: Iterable[object]) -> str:
    """The labels as prose: 'a', 'b' and 'c'."""
    words = [repr(plain(label)) for label in labels]
    if len(words) > _MOST_LISTED:
        words = [*words[:_MOST_LISTED], f"{len(words) - _MOST_LISTED} more"]
    if len(words) > 1:
        return f"{', '.join(words[:-1])} and {words[-1]}"
    return "".join(words) or "none"


def suggestion(label: Label, candidates: Iterable[Label]) -> str:
    """A sentence that names the candidate most like the label, if one is close."""
    spelled = {str(candidate).strip().casefold(): candidate for candidate in candidates}
    close = difflib.get_close_matches(str(label).strip().casefold(), spelled, n=1)
    return f" Did you mean {spelled[close[0]]!r}?" if close else ""


def position(label: Label, labels: Labels, noun: str) -> int:
    """Where the label stands among the labels. If it is absent, the error lists them."""
    if label not in labels:
        encoded = noun == "state" and isinstance(label, str) and _are_codes(labels)
        remedy = suggestion(label, labels) or (f" {_ENCODED}, give its place in sorted order." if encoded else "")
        raise ValueError(f"There is no {noun} {plain(label)!r}; the {noun}s are {listed(labels)}.{remedy}")
    return labels.index(label)


def alignment(given: Labels, wanted: Labels, owner: str, *, entry: str = "entry", noun: str = "state") -> Codes:
    """Where each wanted label stands among the given ones, which must be the same set."""
    places = {label: place for place, label in enumerate(given)}
    is_wanted = set(wanted)
    extra = [label for label in given if label not in is_wanted]
    if missing := [label for label in wanted if label not in places]:
        remedy = suggestion(missing[0], extra) or f" It has {listed(given)}; add what is missing."
        if noun == "state" and _are_codes(wanted) and len(given) >= len(wanted):
            remedy = (suggestion(missing[0], extra) or f" It has {listed(given)}.") + _encoding(given, wanted, entry)
        raise ValueError(
            f"{owner} has no {entry} for {noun} {listed(missing)}; the {noun}s are {listed(wanted)}.{remedy}"
        )
    if extra:
        raise ValueError(f"{owner} has the extra {noun} {listed(extra)}; the {noun}s are {listed(wanted)}. Remove it.")
    return np.array([places[label] for label in wanted], dtype=np.intp)


def _are_codes(labels: Labels) -> bool:
    """Whether the labels are 0, 1, 2 and so on, as scikit-learn's `LabelEncoder` makes them."""
    return all(type(label) is int for label in labels) and set(labels) == set(range(len(labels)))


def _encoding(given: Labels, codes: Labels, entry: str) -> str:
    """What to do if scikit-learn has put `codes` in place of the labels. These never reach us, so none is assumed."""
    no_loss = " Probabilities need no loss, so loss=None will do for those." if entry == "cost" else ""
    if len(given) > len(codes):  # one state against another, or against the rest
        return f" {_ENCODED}, use its numbers as the states.{no_loss}"
    meaning = dict(enumerate(factorize(label_array(given))[1][:_MOST_LISTED]))
    return f" {_ENCODED}, they stand for {meaning}: use those numbers in place of the labels.{no_loss}"


def positive_position(states: Labels, positive: Label | None) -> int:
    """The position of the positive state. It must be named, unless the states are 0 and 1 or booleans."""
    if positive is not None:
        return position(positive, states, "state")
    if set(states) == {0, 1}:
        return states.index(1)
    raise ValueError(f"Say which of the states {listed(states)} is the positive one, with positive=.")


def as_column(values: object, name: str) -> Array:
    """One value a row, as a one-dimensional array. A list keeps the types of its items."""
    if isinstance(values, list | tuple) and (len(kinds := set(map(type, values))) > 1 or kinds == {tuple}):
        return np.fromiter(values, dtype=object, count=len(values))
    if isinstance(values, pd.Series) and not isinstance(values.dtype, np.dtype):
        values = values.astype(object)  # np.asarray would turn nullable integers into floats
    if is_arrow_dictionary(getattr(values, "type", None)):  # np.asarray may fill its nulls with a level
        values = arrow_categories(values).astype(object)
    column = np.asarray(values)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise ValueError(f"{name} must hold one value for each row; got shape {column.shape}.")
    return column


def is_arrow_dictionary(kind: object) -> bool:
    """Whether this is Arrow's type for categories, or pandas' wrapper of it."""
    return hasattr(getattr(kind, "pyarrow_dtype", kind), "index_type")


def arrow_categories(values: Any) -> pd.Categorical:
    """An Arrow dictionary array as categories. Its dictionaries may differ by chunk, and hold repeats and nulls."""
    import pyarrow as pa
    from pyarrow import compute

    chunks = pa.chunked_array(getattr(values, "chunks", [values]), values.type)
    levels = (
        pa.chunked_array([chunk.dictionary for chunk in chunks.chunks], chunks.type.value_type).unique().drop_null()
    )
    codes = compute.index_in(chunks.cast(levels.type), levels).fill_null(-1)
    return pd.Categorical.from_codes(codes.to_numpy(), levels.to_pandas())


def factorize(column: Array) -> tuple[Codes, Labels]:
    """Each value's position among the sorted distinct values, and those values. A null gets -1."""
    if _holds_small_counts(column):  # a table of them is several times as fast as hashing
        values = column.astype(np.intp, copy=False)
        present = np.bincount(values) > 0
        places = np.cumsum(present, dtype=np.intp) - 1
        return values.copy() if present.all() else places[values], tuple(np.flatnonzero(present).tolist())
    codes, found = pd.factorize(column)
    labels = [plain(label) for label in found]
    try:
        ordered = sorted(labels)
    except TypeError:
        ordered = sorted(labels, key=lambda label: (type(label).__name__, str(label)))
    return recode(codes, tuple(labels), tuple(ordered)), tuple(ordered)


def _holds_small_counts(column: Array) -> bool:
    """Whether it is long, and holds only integers from 0 up to its length."""
    is_long = type(column) is np.ndarray and column.dtype.kind in "iu" and len(column) >= _LONG_COLUMN
    return bool(is_long and column.min() >= 0 and column.max() < len(column))


def recode(codes: Codes, old: Labels, new: Labels) -> Codes:
    """Positions among `old` as positions among `new`; -1 where `new` lacks the label."""
    places = {label: place for place, label in enumerate(new)}
    return np.array([*(places.get(label, -1) for label in old), -1], dtype=np.intp)[codes]


def encode(values: object, labels: Labels, name: str, noun: str) -> Codes:
    """The position of each value among the labels. Every value must be one of them."""
    codes, found = factorize(as_column(values, name))
    check_no_nulls(codes, name)
    if unknown := [label for label in found if label not in labels]:
        raise ValueError(
            f"{name} holds {listed(unknown)}, but the {noun}s are {listed(labels)}."
            f"{suggestion(unknown[0], labels) or ' Correct or drop those rows.'}"
        )
    return recode(codes, found, labels)


def check_no_nulls(codes: Codes, name: str) -> None:
    if len(codes) and codes.min() < 0:
        rows = np.flatnonzero(codes < 0)
        raise ValueError(f"{name} is missing in {len(rows)} row(s), first at position {rows[0]}. Fill or drop them.")


def as_amounts(values: Any, name: str) -> Vector:
    """One finite number for each row."""
    column = as_column(values, name)
    if column.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers; got {column.dtype}. Convert it, as with .dt.days.")
    amounts = np.asarray(pd.to_numeric(column, errors="coerce"), dtype=np.float64)
    if len(wrong := np.flatnonzero(~np.isfinite(amounts))):
        value = plain(column[wrong[0]])
        if isinstance(value, str):
            raise ValueError(
                f"{name} holds the text {value!r} at position {wrong[0]}, and must hold amounts. Correct it."
            )
        raise ValueError(f"{name} is NaN or infinite at position {wrong[0]}. Drop those rows.")
    return amounts
