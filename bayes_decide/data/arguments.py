"""From the arguments of `fit` to training rows."""

import warnings
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.exceptions import DataConversionWarning

from bayes_decide.core.labels import as_column, as_labels, factorize, listed, recode
from bayes_decide.core.notices import PACKAGE, NotSupportedError, notify
from bayes_decide.core.rows import group_codes, index_of, joined, paired_index
from bayes_decide.core.scores import with_data
from bayes_decide.core.types import Array, Codes, ColumnLike, FrameLike, GroupsLike, Label, Labels, TableLike
from bayes_decide.data.kinds import holds_dates, other_kinds
from bayes_decide.data.schema import DATE_NOTE, IDENTIFIER_NOTE, Role, Schema, as_table
from bayes_decide.data.training import Training
from bayes_decide.data.weights import WeightedTable

MOST_STATES = 1000
_ONE_STATE: Labels = ("all",)
_GLANCED_ROWS = 20

type Keeps = Callable[[Label, bool], bool]
"""Whether a column is to reach the model as it is, whatever it looks like: from its name, and whether it holds numbers
that repeat, as an index of effects does."""


@dataclass(frozen=True, eq=False)
class FitData:
    """All that `fit` was given."""

    schema: Schema
    rows: Training
    index: pd.Index
    """The labels of the table's rows."""
    data: pd.DataFrame | None = None
    """The columns beside the rows: their costs, and any dates and identifiers."""
    unlabeled_index: pd.Index | None = None
    is_separate: bool = False
    """Whether the user has said that every row is a case of its own."""
    kept: Labels = ()
    """The features that stay in the model even if they name the case."""
    source: Codes | None = None
    """After weights, each row's place in the user's table. A whole count has repeated it."""
    is_searched: bool = True
    """False while the search for like rows is still to be made."""
    signs: tuple[str, ...] = ()
    """What showed that rows belong together, if their groups were found and not given."""
    table_rows: Training | None = None
    stand_in: Codes | None = None
    """Set if `rows` have each set of copies once. These are all the table's rows, and their places in `rows`."""
    fitted: Codes | None = None
    """In that case, the places of `rows` in the table."""

    @classmethod
    def unindexed(cls, schema: Schema, rows: Training) -> Self:
        return cls(schema, rows, pd.RangeIndex(len(rows.x)))


def read_fit_data(
    X: TableLike,
    y: ColumnLike | None,
    seed: int,
    groups: GroupsLike = None,
    data: FrameLike | None = None,
    declared: Labels = (),
    keeps: Keeps | None = None,
) -> FitData:
    """Check the arguments, and set apart the rows whose label is null.

    With `y` of None, all rows are unlabeled if states are `declared`, and otherwise share one state. `keeps` is
    asked about each column that seems to be no feature; without it, only dates are left out.
    """
    table = as_table(X)
    index = index_of(X)
    if y is None and not declared:
        state, states = np.zeros(len(table), dtype=np.intp), _ONE_STATE
    else:
        y = np.full(len(table), None) if y is None else y
        state, states = _states(y, declared)
        paired = paired_index("y", y if hasattr(y, "__len__") else state, index, len(table))
        index = paired if index is None else index
    schema = Schema.learn(table, None if keeps is None else column_kinds(table, states, keeps))
    x = schema.encode(table, copy=True)  # leave-one-out needs the rows as they are now
    rows = Training(x, state, states, schema.features, schema.levels, seed, group_codes(groups, index, len(x)))
    index, costs = with_data(index, len(x), data)
    schema = schema.with_roles(
        state=_name(y), group=_name(groups), costs=() if costs is None else costs.columns, notes=schema.notes
    )
    if (beside := joined(_set_aside(table, schema, index), costs, index)) is not None:
        beside = beside.copy(deep=False)
        stated = getattr(data, "attrs", {}).get("kinds", {})
        beside.attrs = {"kinds": stated | dict.fromkeys(schema.noted(IDENTIFIER_NOTE), "identifier")}
    given = FitData(schema, rows, index, beside, is_separate=groups is False)
    pairs = zip(schema.features, schema.levels, strict=True)
    given = replace(given, kept=tuple(name for name, levels in pairs if keeps is None or keeps(name, levels is None)))
    if (labeled := state >= 0).all():
        return given
    rows, costs = (
        replace(rows.rows(labeled), unlabeled=x[~labeled]),
        None if given.data is None else given.data[labeled],
    )
    return replace(given, rows=rows, index=index[labeled], data=costs, unlabeled_index=index[~labeled])


def column_kinds(
    table: pd.DataFrame | Array, states: Labels, keeps: Keeps, rows: int | None = None
) -> dict[Label, str]:
    """As `other_kinds`, less the columns to keep. Whole numbers that are the only column are a quantity."""
    first = table[:_GLANCED_ROWS]
    if not isinstance(first, pd.DataFrame) and first.dtype.kind == "f" and (first != np.floor(first)).any(axis=0).all():
        return {}
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table, copy=False)
    as_labels(frame.columns, "column")
    kinds = {
        name: kind
        for name, kind in other_kinds(frame, states, rows).items()
        if not keeps(name, kind != "date" and frame[name].dtype.kind in "iuf" and not frame[name].is_unique)
    }
    if len(kinds) == frame.shape[1]:
        return {name: kind for name, kind in kinds.items() if kind == "category" or frame[name].dtype.kind not in "iuf"}
    return kinds


def _set_aside(table: pd.DataFrame | Array, schema: Schema, index: pd.Index) -> pd.DataFrame | None:
    """The identifiers and dates that the model leaves out. They tell which rows belong together, and when they were."""
    if not (names := schema.noted(DATE_NOTE, IDENTIFIER_NOTE)):
        return None
    frame = pd.DataFrame(table, copy=False)
    columns = {name: frame[name] for name in names if not holds_dates(frame[name])}
    days = (name for name in names if infer_dtype(frame[name]) in ("datetime64", "date"))
    columns |= {name: pd.to_datetime(frame[name], errors="coerce").dt.tz_localize(None) for name in days}
    return pd.DataFrame({name: column.array for name, column in columns.items()}, index) if columns else None


def read_weighted(table: WeightedTable, seed: int, declared: Labels = (), keeps: Keeps | None = None) -> FitData:
    """As `read_fit_data`, for the rows that a weighted table stands for."""
    given, weighted = read_fit_data(table.x, table.y, seed, table.groups, table.data, declared, keeps), table.rows
    if given.rows.unlabeled is not None and weighted.weight is not None:
        raise NotSupportedError(
            "Unlabeled rows can be repeated by small whole counts, but can have no other weights.",
            "Drop the rows in which y is null, or fit without sample_weight.",
        )
    rows = replace(given.rows, weight=weighted.weight, weights_are_counts=weighted.are_counts)
    roles = {"state": given.schema.name(Role.STATE), "group": given.schema.name(Role.GROUP), "weight": table.column}
    schema = given.schema.with_roles(**roles, costs=given.schema.names(Role.COST), notes=given.schema.notes)
    source = weighted.source if rows.unlabeled is None else weighted.source[pd.notna(as_column(table.y, "y"))]
    given = replace(given, schema=schema, rows=rows, source=source)
    if any(isinstance(part, pd.Series | pd.DataFrame) for part in (table.x, table.y, table.data)):
        return given
    # Arrays have no labels, so their rows go by their positions in the user's table.
    unlabeled = None if given.unlabeled_index is None else table.index[given.unlabeled_index]
    return replace(given, index=table.index[given.index], unlabeled_index=unlabeled)


def warn_if_grouped_by_feature(schema: Schema, groups: object, given: Container[object] = ()) -> None:
    if schema.named and (name := getattr(groups, "name", None)) in schema.features and name not in given:
        notify(f"Column {name!r} groups the rows, and is also a feature. Drop it from X, unless that is meant.")


def check_not_weights(classes: Labels) -> None:
    if fractional := [label for label in classes if isinstance(label, float) and not label.is_integer()]:
        raise ValueError(
            f"classes holds fractions such as {fractional[0]:.4g}. The third argument of partial_fit lists the "
            "states, and is no weight. Drop it."
        )


def _name(column: object) -> str | None:
    return name if isinstance(name := getattr(column, "name", None), str) else None


def _states(y: ColumnLike, declared: Labels) -> tuple[Codes, Labels]:
    if getattr(y, "shape", ())[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected.",
            DataConversionWarning,
            skip_file_prefixes=(PACKAGE,),
        )
    state, states = factorize(as_column(y, "y"))
    if declared:
        if unknown := [label for label in states if label not in declared]:
            raise ValueError(f"y holds {listed(unknown)}, which states= does not list. Add it, or correct y.")
        state, states = recode(state, states, declared), declared
    if fractional := [label for label in states if isinstance(label, float) and not label.is_integer()]:
        raise ValueError(
            f"Unknown label type: y holds continuous values such as {fractional[0]}. "
            "States are labels; for a continuous state use bd.BayesRegressor."
        )
    if len(states) < 2:
        raise ValueError(
            f"y holds {'one class' if states else 'no labels'} ({listed(states)}). Give rows of two or more."
        )
    if len(states) > MOST_STATES:
        raise ValueError(
            f"y holds {len(states)} states; the limit is {MOST_STATES}. Check that it is the label column."
        )
    return state, states
