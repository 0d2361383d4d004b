"""From the arguments of `fit` to training rows: first the table, then its schema, then the matrix."""

import warnings
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.exceptions import DataConversionWarning

from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.design import SamplingDesign
from bayes_decide.core.labels import as_amounts, as_column, as_labels, factorize, listed, recode
from bayes_decide.core.notices import PACKAGE, notify
from bayes_decide.core.rows import group_codes, index_of, joined, paired_index
from bayes_decide.core.scores import with_data
from bayes_decide.core.types import Array, Codes, ColumnLike, FrameLike, GroupsLike, Label, Labels, TableLike, Vector
from bayes_decide.tables.derived.learning import learn_derived
from bayes_decide.tables.kinds import KeptColumns, column_kinds, holds_dates, names_a_case, own_output
from bayes_decide.tables.related import CaseMark
from bayes_decide.tables.schema import DATE_NOTES, IDENTIFIER_NOTE, Schema, as_table
from bayes_decide.tables.training import Training

MOST_STATES = 1000
_MOST_SEASONAL_STATES = 20
_ONE_STATE: Labels = ("all",)


@dataclass(frozen=True, eq=False)
class SearchResult:
    """What the search for related rows found, besides their groups."""

    signs: tuple[str, ...] = ()
    """What showed that rows belong together, each as a clause."""
    is_complete: bool = True
    """False if the slow search for near copies was put off."""
    table_rows: Training | None = None
    """All the table's rows, if the fit takes each set of copies once."""
    stand_in: Codes | None = None
    """In that case, for each of the table's rows, the fitted row that stands for it."""
    mark: CaseMark | None = None


@dataclass(frozen=True, eq=False)
class FitData:
    """Training rows, with what the table says of them that a family does not need."""

    schema: Schema
    rows: Training
    index: pd.Index
    """The labels of the table's rows that have a state."""
    data: pd.DataFrame | None = None
    """The columns that are no features: costs, dates and identifiers."""
    unlabeled_index: pd.Index | None = None
    is_separate: bool = False
    """Whether the user has said that every row is a case of its own."""
    kept: Labels = ()
    """The features that stay in the model even if they name the case."""
    source: Codes | None = None
    """With weights, each row's position in the user's table. A whole count has repeated it."""
    search: SearchResult = SearchResult()


@dataclass(frozen=True, eq=False)
class FitTable:
    """The arguments of `fit` that have an entry for each row."""

    x: pd.DataFrame | Array
    y: Any
    groups: Any
    data: Any
    index: Any
    """The labels of the rows, or None if X has none."""

    @classmethod
    def of(cls, X: TableLike, y: ColumnLike | None, groups: GroupsLike = None, data: FrameLike | None = None) -> Self:
        return cls(as_table(X), y, groups, data, index_of(X))

    @property
    def columns(self) -> Labels:
        """An array's columns are named by their positions."""
        return as_labels(self.x.columns if isinstance(self.x, pd.DataFrame) else range(self.x.shape[1]), "column")

    def encode(self, seed: int, declared: Labels, kept: KeptColumns) -> FitData:
        """Check the arguments, learn the schema, and make the matrix. Rows whose label is null are set apart.

        With `y` of None, all rows are unlabeled if states are `declared`, and otherwise share one state. If
        the states are `AMOUNT`, `y` holds amounts.
        """
        table, size, index = self.x, len(self.x), self.index
        amount = None
        if self.y is None and not declared:
            state, states = np.zeros(size, dtype=np.intp), _ONE_STATE
        else:
            y = np.full(size, None) if self.y is None else self.y
            _warn_if_column_vector(y)
            if declared == AMOUNT:
                amount, kept = as_amounts(y, "y"), _with_trends(table, kept)
            state, states = _states(y, declared) if amount is None else (np.zeros(len(amount), np.intp), AMOUNT)
            paired = paired_index("y", y if hasattr(y, "__len__") else state, index, size)
            index = paired if index is None else index

        kinds, groups = column_kinds(table, states, kept), group_codes(self.groups, index, size)
        derives = kept.derives and (len(states) > 1 or amount is not None)
        schema = (
            with_derived_features(table, kinds, state if amount is None else amount, groups)
            if derives
            else Schema.learn(table, kinds)
        )
        x = schema.encode(table, copy=True)  # the user may change the table before leave-one-out needs its rows
        rows = Training(
            x,
            state,
            states,
            schema.features,
            schema.levels,
            seed,
            SamplingDesign(groups=groups),
            amount=amount,
        )

        index, costs = with_data(index, size, self.data)
        cost_names = () if costs is None else costs.columns
        schema = schema.with_roles(state=_name(self.y), group=_name(self.groups), costs=cost_names, notes=schema.notes)
        if (data := joined(_identifiers_and_dates(table, schema, index), costs, index)) is not None:
            stated, data = getattr(self.data, "attrs", {}).get("kinds", {}), data.copy(deep=False)
            data.attrs = {"kinds": stated | dict.fromkeys(schema.noted(IDENTIFIER_NOTE), "identifier")}

        pairs = zip(schema.features, schema.levels, strict=True)
        kept_features = tuple(name for name, levels in pairs if kept.include(name, levels is None))
        return _set_unlabeled_apart(
            FitData(schema, rows, index, data, is_separate=self.groups is False, kept=kept_features)
        )


def with_derived_features(
    table: pd.DataFrame | Array, kinds: dict[Label, str], outcome: Codes | Vector, groups: Codes | None = None
) -> Schema:
    """The schema for a model that derives features. `outcome` holds amounts, or the codes of states."""
    if not isinstance(table, pd.DataFrame) or not (kinds or len(table.select_dtypes(exclude="number").columns)):
        return Schema.learn(table, kinds)
    stated = table.attrs.get("kinds", {})  # by a reader of files
    kinds = {name: kind for name in table if (kind := stated.get(name)) in ("date", "free text")} | kinds
    is_amount = outcome.dtype.kind == "f"
    scores = (
        pd.DataFrame(outcome).rank().to_numpy()
        if is_amount
        else outcome[:, None] == np.unique(outcome)[:_MOST_SEASONAL_STATES]
    )
    return Schema.learn(table, kinds, learn_derived(table, kinds, scores, groups))


def read_fit_data(
    X: TableLike, y: ColumnLike | None, seed: int, groups: GroupsLike = None, *, keeps_all: bool = True
) -> FitData:
    """`FitTable.encode` in one call. With `keeps_all`, only dates are left out."""
    table = FitTable.of(X, y, groups)
    return table.encode(seed, (), KeptColumns(set(table.columns) if keeps_all else ()))


def _set_unlabeled_apart(fit_data: FitData) -> FitData:
    if (labeled := fit_data.rows.state >= 0).all():
        return fit_data
    rows = replace(fit_data.rows.rows(labeled), unlabeled=fit_data.rows.x[~labeled])
    data = None if fit_data.data is None else fit_data.data[labeled]
    return replace(
        fit_data, rows=rows, index=fit_data.index[labeled], data=data, unlabeled_index=fit_data.index[~labeled]
    )


def _identifiers_and_dates(table: pd.DataFrame | Array, schema: Schema, index: pd.Index) -> pd.DataFrame | None:
    """Those that the model leaves out. They still show which rows belong together, and in what order they came."""
    if not (names := schema.noted(*DATE_NOTES, IDENTIFIER_NOTE)):
        return None
    frame = pd.DataFrame(table, copy=False)
    columns = {name: frame[name] for name in names if not holds_dates(frame[name])}
    days = (name for name in names if infer_dtype(frame[name]) in ("datetime64", "date"))
    columns |= {name: pd.to_datetime(frame[name], errors="coerce").dt.tz_localize(None) for name in days}
    return pd.DataFrame({name: column.array for name, column in columns.items()}, index) if columns else None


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


def _with_trends(table: pd.DataFrame | Array, kept: KeptColumns) -> KeptColumns:
    """An amount may follow a count of days, so whole numbers in a row are an identifier only by their name."""
    kinds = pd.DataFrame(table[:0]).dtypes
    numbers = (name for name, kind in kinds.items() if kind.kind in "iuf" and not names_a_case(name))
    return replace(kept, always={*kept.always, *numbers} - set(own_output(kinds.index, AMOUNT)))


def _warn_if_column_vector(y: ColumnLike) -> None:
    if getattr(y, "shape", ())[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected.",
            DataConversionWarning,
            skip_file_prefixes=(PACKAGE,),
        )


def _states(y: ColumnLike, declared: Labels) -> tuple[Codes, Labels]:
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
