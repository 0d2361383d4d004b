"""From the arguments of `fit` to training rows."""

import warnings
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.exceptions import DataConversionWarning

from bayes_decide.core.labels import as_column, factorize, listed, recode
from bayes_decide.core.notices import PACKAGE, NotSupportedError, notify, quietly
from bayes_decide.core.rows import group_codes, index_of, joined, paired_index
from bayes_decide.core.scores import with_data
from bayes_decide.core.types import Array, Codes, ColumnLike, FrameLike, Labels, TableLike
from bayes_decide.data.copies import with_copies_grouped
from bayes_decide.data.schema import DATE_NOTE, Role, Schema, as_table, warn_if_identifier
from bayes_decide.data.training import Training
from bayes_decide.data.weights import WeightedTable

MOST_STATES = 1000
_ONE_STATE: Labels = ("all",)


@dataclass(frozen=True, eq=False)
class FitData:
    """All that `fit` was given."""

    schema: Schema
    rows: Training
    index: pd.Index
    """The labels of the rows."""
    data: pd.DataFrame | None = None
    """The columns beside the rows: their costs, and any dates."""
    unlabeled_index: pd.Index | None = None

    @classmethod
    def unindexed(cls, schema: Schema, rows: Training) -> Self:
        return cls(schema, rows, pd.RangeIndex(len(rows.x)))


def read_fit_data(
    X: TableLike,
    y: ColumnLike | None,
    seed: int,
    groups: ColumnLike | None = None,
    data: FrameLike | None = None,
    declared: Labels = (),
) -> FitData:
    """Check the arguments, and set apart the rows whose label is null.

    With `y` of None, all rows are unlabeled if states are `declared`, and otherwise share one state.
    """
    table = as_table(X)
    schema, index = Schema.learn(table), index_of(X)
    if y is None and not declared:
        state, states = np.zeros(len(table), dtype=np.intp), _ONE_STATE
    else:
        y = np.full(len(table), None) if y is None else y
        state, states = _states(y, declared)
        paired = paired_index("y", y if hasattr(y, "__len__") else state, index, len(table))
        index = paired if index is None else index
    x = schema.encode(table, copy=True)  # leave-one-out needs the rows as they are now
    rows = Training(x, state, states, schema.features, schema.levels, seed, group_codes(groups, index, len(x)))
    for column in rows.categorical:
        warn_if_identifier(schema.features[column], pd.Series(x[:, column]).nunique(), len(x))
    index, costs = with_data(index, len(x), data)
    schema = schema.with_roles(
        state=_name(y), group=_name(groups), costs=() if costs is None else costs.columns, notes=schema.notes
    )
    costs = joined(_dates(table, schema), costs, index)
    if (labeled := state >= 0).all():
        return FitData(schema, rows, index, costs)
    rows = replace(rows.rows(labeled), unlabeled=x[~labeled])
    return FitData(schema, rows, index[labeled], None if costs is None else costs[labeled], index[~labeled])


def _dates(table: pd.DataFrame | Array, schema: Schema) -> pd.DataFrame | None:
    """The columns of dates that the model leaves out, in local time. A report gives their range."""
    if not isinstance(table, pd.DataFrame):
        return None
    columns = {name: table[name] for name, note in schema.notes.items() if note == DATE_NOTE}
    days = {name: column for name, column in columns.items() if infer_dtype(column) in ("datetime64", "date")}
    moments = {name: pd.to_datetime(column, errors="coerce").dt.tz_localize(None) for name, column in days.items()}
    return pd.DataFrame(moments) if moments else None


def read_weighted(table: WeightedTable, seed: int, declared: Labels = ()) -> FitData:
    """As `read_fit_data`, for the rows that a weighted table stands for."""
    given, weighted = read_fit_data(table.x, table.y, seed, table.groups, table.data, declared), table.rows
    if given.rows.unlabeled is not None and weighted.weight is not None:
        raise NotSupportedError(
            "Unlabeled rows can be repeated by small whole counts, but can have no other weights.",
            "Drop the rows in which y is null, or fit without sample_weight.",
        )
    rows = replace(given.rows, weight=weighted.weight, weights_are_counts=weighted.are_counts)
    roles = {"state": given.schema.name(Role.STATE), "group": given.schema.name(Role.GROUP), "weight": table.column}
    schema = given.schema.with_roles(**roles, costs=given.schema.names(Role.COST), notes=given.schema.notes)
    given = replace(given, schema=schema, rows=_with_repeats_grouped(rows, weighted.source))
    if any(isinstance(part, pd.Series | pd.DataFrame) for part in (table.x, table.y, table.data)):
        return given
    # Arrays have no labels, so their rows go by their positions in the user's table.
    unlabeled = None if given.unlabeled_index is None else table.index[given.unlabeled_index]
    return replace(given, index=table.index[given.index], unlabeled_index=unlabeled)


def _with_repeats_grouped(rows: Training, source: Codes) -> Training:
    """Copies that the counts have made are grouped as any others are, but are no news to whoever gave the counts."""
    is_first = np.diff(source, prepend=-1) > 0
    if is_first.all() or not len(rows.x):
        return rows
    if rows.unlabeled is None:
        with_copies_grouped(rows.rows(is_first))  # for the notice about any that the table itself has
    with quietly():
        return with_copies_grouped(rows)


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
