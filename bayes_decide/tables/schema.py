"""The columns that a model was fitted on, and how a table becomes a matrix of them."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_decide.core.blocks import in_parallel, row_blocks
from bayes_decide.core.labels import ByLabel, as_labels, listed, suggestion
from bayes_decide.core.notices import NotSupportedError, notify
from bayes_decide.core.partitions import is_lazy
from bayes_decide.core.rows import as_frame
from bayes_decide.core.types import Array, Codes, Label, Labels, Table
from bayes_decide.tables.coding import as_codes, as_numbers, decoded, levels_of
from bayes_decide.tables.derived.base import Derived, with_derived
from bayes_decide.tables.derived.learning import derived_notice
from bayes_decide.tables.kinds import MOST_LEVELS, OWN_OUTPUT, holds_dates, holds_durations

DATE_NOTE, IDENTIFIER_NOTE, GROUP_NOTE = "left out: date", "left out: identifier", "groups the rows"
SOURCE_NOTE, DATE_SOURCE_NOTE = "features are derived from it", "a date; features are derived from it"
DATE_NOTES = DATE_NOTE, DATE_SOURCE_NOTE
_USE_ANYWAY = 'To use it, set X.attrs["kinds"] = {{{name!r}: "number"}}, or "category".'
_WHY_LEFT_OUT = {
    "date": ("holds dates", "Drop it; or to use it, convert it to an age, a weekday or the like."),
    "identifier": ("holds identifiers or row numbers", _USE_ANYWAY),
    "free text": ("holds free text", _USE_ANYWAY),
    OWN_OUTPUT: ("holds the results of an earlier decide", "To use it, rename it."),
}
_BLOCK_CELLS = 1 << 17


class Role(enum.Enum):
    """What a column is to a model."""

    FEATURE = "what the model sees"
    STATE = "the true state"
    WEIGHT = "how many rows each row stands for"
    GROUP = "rows that share it are left out together"
    COST = "kept beside the rows, for per-row costs and per="
    UNUSED = "in the user's table, but no part of the model"


@dataclass(frozen=True)
class SchemaColumn:
    name: Label
    role: Role
    levels: Labels | None = None
    """A categorical column's labels, in the order of their codes."""
    note: str = ""
    """For the reader of a report, why the column is no feature."""


@dataclass(frozen=True)
class Schema:
    """The user's columns, each listed once for every role that it has.

    The features make up the matrix that a model sees. In it a category is its position among the
    column's levels, and NaN is not measured.
    """

    columns: tuple[SchemaColumn, ...]
    named: bool
    """Whether the columns came with names, and so are matched by name."""
    durations: Labels = ()
    """The features that came as lengths of time, and are counted in seconds."""
    derived: tuple[Derived, ...] = ()

    @classmethod
    def of(
        cls,
        features: Labels,
        levels: tuple[Labels | None, ...],
        named: bool,
        durations: Labels = (),
        derived: tuple[Derived, ...] = (),
    ) -> Self:
        """From the columns of the matrix alone."""
        pairs = zip(features, levels, strict=True)
        return cls(tuple(SchemaColumn(name, Role.FEATURE, labels) for name, labels in pairs), named, durations, derived)

    @classmethod
    def learn(
        cls, table: pd.DataFrame | Array, kinds: ByLabel[str] | None = None, derived: tuple[Derived, ...] = ()
    ) -> Self:
        """The schema of a training table. `kinds` names the columns that are not what their types suggest."""
        if not table.shape[1]:
            raise ValueError(f"Found 0 feature(s) (shape={table.shape}) while a minimum of 1 is required. Add columns.")
        named = isinstance(table, pd.DataFrame)
        if not named and table.dtype.kind in "iuf" and not kinds:
            return cls.of(tuple(range(table.shape[1])), (None,) * table.shape[1], named)
        frame = pd.DataFrame(table)
        names = as_labels(frame.columns, "column")
        kinds = {name: "date" for name in names if holds_dates(frame[name])} | dict(kinds or {})
        sources = {source: kinds.get(source, "category") for one in derived for source in one.sources}
        if derived:
            notify(derived_notice(derived))
            frame = with_derived(frame, derived)
            names = as_labels(frame.columns, "column")
        replaced = {source for one in derived if one.replaces_source for source in one.sources}
        left_out = {name: kind for name, kind in kinds.items() if kind != "category" and name not in sources}
        notes = left_out_notes(left_out, len(names)) | {
            name: DATE_SOURCE_NOTE if kind == "date" else SOURCE_NOTE
            for name, kind in sources.items()
            if kind != "category" or name in replaced or frame[name].nunique() > MOST_LEVELS
        }
        features = tuple(name for name in names if name not in notes)
        columns = (
            frame[name].astype("Int64").astype("category") if name in kinds else frame[name] for name in features
        )
        durations = tuple(name for name in features if holds_durations(frame[name]))
        levels = tuple(map(levels_of, columns, features))
        return cls.of(features, levels, named, durations, derived).with_roles(notes=notes)

    @cached_property
    def features(self) -> Labels:
        """The names of the matrix's columns."""
        return self.names(Role.FEATURE)

    @cached_property
    def levels(self) -> tuple[Labels | None, ...]:
        """For each of the matrix's columns, its categories, or None if it is numeric."""
        return tuple(column.levels for column in self.columns if column.role is Role.FEATURE)

    @cached_property
    def _owners(self) -> Labels:
        owners = {name: one.owner for one in self.derived for name in one.names}
        return tuple(owners.get(name, name) for name in self.features)

    @cached_property
    def inputs(self) -> Labels:
        """What a reason may name: the features, with the user's column in place of those derived from it."""
        return tuple(dict.fromkeys(self._owners))

    @cached_property
    def input_of(self) -> Codes:
        """For each feature, its place among the `inputs`."""
        places = {name: place for place, name in enumerate(self.inputs)}
        return np.array([places[name] for name in self._owners], dtype=np.intp)

    @cached_property
    def sources(self) -> tuple[Labels, ...]:
        """For each feature, the user's columns that it comes from."""
        sources = {name: one.sources for one in self.derived for name in one.names}
        return tuple(sources.get(name, (name,)) for name in self.features)

    @cached_property
    def read_columns(self) -> Labels:
        """The user's columns that the features come from."""
        return tuple(dict.fromkeys(source for sources in self.sources for source in sources))

    def expanded(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with the derived features."""
        return with_derived(table, self.derived, (*self.read_columns, *self.notes, *self.names(Role.STATE, Role.COST)))

    def with_note(self, name: Label, note: str) -> Self:
        """With one more column that is no part of the model."""
        return replace(self, columns=(*self.columns, SchemaColumn(name, Role.UNUSED, note=note)))

    def names(self, *roles: Role) -> Labels:
        return tuple(column.name for column in self.columns if column.role in roles)

    def name(self, role: Role) -> Label | None:
        """The column of a role that only one can have, if that is known."""
        return next(iter(self.names(role)), None)

    @property
    def notes(self) -> dict[Label, str]:
        return {column.name: column.note for column in self.columns if column.note}

    def noted(self, *notes: str) -> Labels:
        return tuple(name for name, note in self.notes.items() if note in notes)

    def with_roles(
        self,
        *,
        state: Label | None = None,
        group: Label | None = None,
        weight: Label | None = None,
        costs: Iterable[Label] = (),
        notes: ByLabel[str] | None = None,
    ) -> Self:
        """The schema with these columns outside the matrix, in place of any earlier ones.

        A column that is named only in `notes` gets the role UNUSED. That of the weights stays unless another is given.
        """
        weight = self.name(Role.WEIGHT) if weight is None else weight
        notes, roles = notes or {}, {state: Role.STATE, group: Role.GROUP, weight: Role.WEIGHT}
        names = dict.fromkeys([*notes, *(name for name in roles if name is not None)])
        others = [SchemaColumn(name, roles.get(name, Role.UNUSED), note=notes.get(name, "")) for name in names]
        matrix = [column for column in self.columns if column.role is Role.FEATURE]
        return replace(self, columns=(*matrix, *others, *(SchemaColumn(name, Role.COST) for name in costs)))

    def without(self, notes: ByLabel[str]) -> Self:
        """With these columns out of the matrix, each for the reason in its note."""
        kept = tuple(column for column in self.columns if column.name not in notes or column.role is Role.COST)
        return replace(self, columns=(*kept, *(SchemaColumn(name, Role.UNUSED, note=notes[name]) for name in notes)))

    def grouped_by(self, name: Label) -> Self:
        others = self.without({name: GROUP_NOTE}).columns[:-1]
        return replace(self, columns=(*others, SchemaColumn(name, Role.GROUP, note=GROUP_NOTE)))

    def encode(
        self, table: pd.DataFrame | Array, *, copy: bool = False, new_levels: ByLabel[str] | None = None
    ) -> Table:
        """The table as a matrix. `new_levels` says what becomes of a column's unseen categories, if not gaps."""
        table, treatments = self.matched(table), new_levels or {}
        kinds = [table.dtype] if isinstance(table, np.ndarray) else set(table.dtypes)
        if all(levels is None for levels in self.levels) and all(_is_plain_number(kind) for kind in kinds):
            return self._finite(np.asarray(table, dtype=np.float64), copy)
        frame = pd.DataFrame(table)
        columns = [
            as_numbers(column, name, name in self.durations)
            if levels is None
            else as_codes(column, name, levels, treatments.get(name))
            for (_, column), name, levels in zip(frame.items(), self.features, self.levels, strict=True)
        ]
        return self._finite(np.column_stack(columns), copy=False)

    def decode(self, x: Table, index: pd.Index | None = None) -> pd.DataFrame:
        columns = {
            name: values if levels is None else decoded(values, levels)
            for name, levels, values in zip(self.features, self.levels, x.T, strict=True)
        }
        return pd.DataFrame(columns, index=index, copy=False)

    def matched(self, table: pd.DataFrame | Array) -> pd.DataFrame | Array:
        """The table's features in the fitted order: by name if both have names, and otherwise by position."""
        if self.derived and not isinstance(table, pd.DataFrame):
            raise ValueError("The model derives features from dates or text, so X must be a frame with named columns.")
        if self.named and isinstance(table, pd.DataFrame):
            table = self.expanded(table)
            if tuple(table.columns) == self.features:
                return table
            if missing := [name for name in self.features if name not in table.columns]:
                others = [name for name in table.columns if name not in self.features]
                raise ValueError(
                    f"X lacks the column {listed(missing)}, which the model was fitted on."
                    f"{suggestion(missing[0], others)} Rename or add it; a column of NaN means not measured."
                )
            table = table[list(self.features)]
            as_labels(table.columns, "column")
            return table
        if not self.named and self.notes and table.shape[1] == len(self.features) + len(self.notes):
            return pd.DataFrame(table).iloc[:, list(self.features)]
        if table.shape[1] > len(self.features):
            table = _without_dates(table, len(self.features))
        if table.shape[1] != len(self.features):
            raise ValueError(
                f"X has {table.shape[1]} features, but bayes_decide is expecting {len(self.features)} features as "
                "input. Give the columns that it was fitted on; a column of NaN means not measured."
            )
        if self.named:
            notify(f"X has no column names, so its columns are taken to be {listed(self.features)}, in that order.")
        return table

    def _finite(self, x: Table, copy: bool) -> Table:
        result = np.empty(x.shape) if copy else x

        def check(rows: slice) -> None:
            # A finite sum of squares proves quickly that a block has no infinity. Only other blocks are searched.
            flat = x[rows].ravel() if x.flags.c_contiguous else None
            with np.errstate(all="ignore"):
                cleared = flat is not None and np.isfinite(flat @ flat)
            if not cleared and np.isinf(x[rows]).any():
                row, column = np.argwhere(np.isinf(x[rows]))[0]
                raise ValueError(
                    f"Column {self.features[column]!r} is infinite at position {rows.start + row}. "
                    "Correct the value, or make it NaN for not measured."
                )
            if copy:
                result[rows] = x[rows]

        in_parallel(check, row_blocks(len(x), _BLOCK_CELLS // x.shape[1]))
        return result


def as_table(given: object) -> pd.DataFrame | Array:
    """X as a pandas frame or a two-dimensional array, with at least one row."""
    if is_lazy(given):
        raise NotSupportedError(
            "This needs the rows in memory: use X.compute(). A classifier's fit, predict, decide and trials take "
            "Dask rows."
        )
    if sparse.issparse(given):
        raise TypeError("X is a sparse matrix, which is not supported. Convert it with X.toarray().")
    if isinstance(given, pd.Series):
        raise ValueError("X is a Series. Reshape your data: X.to_frame() for one feature, X.to_frame().T for one row.")
    table = as_frame(given) if hasattr(given, "columns") or isinstance(given, dict) else np.asarray(given)
    if isinstance(given, list | tuple) and table.dtype.kind in "US":
        table = np.array(given, dtype=object)  # or NumPy would turn the numbers into text
    if isinstance(given, np.ma.MaskedArray):
        table = np.where(np.ma.getmaskarray(given), np.nan, table)
    if table.ndim != 2:
        raise ValueError(
            f"X must have rows and columns; got shape {table.shape}. "
            "Reshape your data: X.reshape(-1, 1) for one feature, X.reshape(1, -1) for one row."
        )
    if not len(table):
        raise ValueError(f"X has no rows (shape={table.shape}). Give at least one.")
    if isinstance(table, np.ndarray) and table.dtype.kind == "c":
        raise ValueError("Complex data not supported. Give the real and imaginary parts as two columns.")
    return table


def _is_plain_number(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def left_out_notes(kinds: ByLabel[str], columns: int) -> dict[Label, str]:
    """The notes of the columns that are no features, of `columns` in all. Each kind gets a notice."""
    for kind, (what, remedy) in _WHY_LEFT_OUT.items():
        if not (names := [name for name in kinds if kinds[name] == kind]):
            continue
        if len(kinds) == columns:
            remedy = "Convert it to numbers, such as a count of days." if kind == "date" else remedy
            raise ValueError(
                f"Column {listed(names)} {what}, which are left out, and X has no other. {remedy.format(name=names[0])}"
            )
        notify(f"Column {listed(names)} {what}, so it is left out of the model. {remedy.format(name=names[0])}")
    return {name: f"left out: {kind}" for name, kind in kinds.items()}


def _without_dates(table: pd.DataFrame | Array, width: int) -> pd.DataFrame | Array:
    """For columns that are matched by position: the table less its dates, if that leaves `width` columns."""
    frame = pd.DataFrame(table)
    kept = [place for place, (_, column) in enumerate(frame.items()) if not holds_dates(column)]
    return frame.iloc[:, kept] if len(kept) == width else table
