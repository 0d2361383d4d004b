"""Whether fitted models and trials are about the same rows, in the same order, as a paired comparison needs."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from bayes_decide.core.design import redesigned
from bayes_decide.core.labels import ByLabel, label_array, recode
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, Codes, Label, Vector
from bayes_decide.fitted.criteria import Fitted
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.regression import FittedRegression
from bayes_decide.fitted.scores import loo_trials
from bayes_decide.models.queries.shape import has_marginal
from bayes_decide.tables.similarity import only_copies
from bayes_decide.tables.training import Training

type Entry = Fitted | Trials
"""What has a line in a comparison."""


def on_same_cases(entries: ByLabel[Entry]) -> tuple[dict[Label, Entry], list[Label]]:
    """The entries, with the groups and copies that any fit found; and the trials that were made without those groups.

    A model of other columns, or another library's folds, may have missed them.
    """
    entries = {
        name: loo_trials(entry) if isinstance(entry, FittedModel) and entry.summary else entry
        for name, entry in entries.items()
    }
    models = [entry for entry in entries.values() if isinstance(entry, FittedModel)]
    if not (finders := [model for model in models if model.has_found_groups or model.table_rows is not None]):
        return dict(entries), []
    lead = min(finders, key=lambda model: (model.table.units.max(), len(model.rows.x)))
    aligned = {name: _like(entry, lead) for name, entry in entries.items()}
    trials = {name: entry for name, entry in entries.items() if isinstance(entry, Trials)}
    return aligned, [name for name in trials if trials[name].groups is None and _groups(aligned[name]) is not None]


def _like(entry: Entry, lead: FittedModel) -> Entry:
    table, has_copies = lead.table, lead.table_rows is not None
    if isinstance(entry, Trials) and len(entry) == len(table.x):
        if entry.groups is None and lead.has_found_groups:
            entry = redesigned(entry, groups=table.groups)
        if entry.weights is None and has_copies:
            entry = redesigned(entry, weights=table.weight, are_counts=False)
    elif isinstance(entry, FittedModel) and len(entry.index) == len(table.x):
        may_regroup = lead.has_found_groups and (entry.has_found_groups or entry.table.groups is None)
        if may_regroup and not _same_partition(entry.table.units, table.units):
            entry = entry.with_groups(table.units)
        if has_copies and entry.rows.weight is None:
            entry = entry.with_table_weights(table.weight)
    return entry


def table_of(model: Fitted) -> Training:
    """The rows that a model's figures are paired by."""
    return model.table if len(model.rows.x) else model.rows


def _groups(entry: Entry) -> Codes | None:
    return entry.groups if isinstance(entry, Trials) else table_of(entry).groups


def check_same_rows(entries: ByLabel[Entry]) -> None:
    ours = {name: entry for name, entry in entries.items() if not isinstance(entry, Trials) and has_densities(entry)}
    for (name, model), (other_name, other) in itertools.combinations(ours.items(), 2):
        if not _on_same_rows(model, other):
            raise ValueError(
                f"{name!r} and {other_name!r} were fitted on different rows or groups. Refit them on the same ones."
            )
        if not np.allclose(table_of(model).row_weight, table_of(other).row_weight, atol=0):
            raise ValueError(
                f"{name!r} and {other_name!r} were fitted with different weights. Give both the same sample_weight "
                "and weighting."
            )
    if len(ours) == len(entries):
        return
    cases = {name: _Cases.of(entry) for name, entry in entries.items() if not isinstance(entry, FittedRegression)}
    for name, other_name in itertools.combinations(cases, 2):
        if not (name in ours and other_name in ours) and (how := cases[name].difference(cases[other_name])):
            raise ValueError(
                f"{name!r} and {other_name!r} are on different rows or groups: {how}. A classifier is judged on its "
                "training rows; to compare on other rows, pass clf.trials(X, y) in its place."
            )


def has_densities(entry: Entry) -> bool:
    """False for trials and adopted models, which score the states alone."""
    return has_marginal(entry.density) if isinstance(entry, FittedModel) else isinstance(entry, FittedRegression)


def shared_groups(entries: ByLabel[Entry]) -> Codes | None:
    """The groups to resample. Only those that were made of copies can be missing from some entries."""
    return next((groups for groups in map(_groups, entries.values()) if groups is not None), None)


def total_weight(entries: ByLabel[Entry]) -> float:
    """The number of rows that a sum over them counts. Trials' weights are only relative, unless they are counts."""
    if fitted := [float(entry.rows.row_weight.sum()) for entry in entries.values() if not isinstance(entry, Trials)]:
        return min(fitted)  # as some may count each set of copies once
    first = next(entry for entry in entries.values() if isinstance(entry, Trials))
    return float(first.row_weight.sum()) if first.design.are_counts else len(first)


def _on_same_rows(first: Fitted, second: Fitted) -> bool:
    """Whether the states, the groups and any columns that the two share are the same."""
    a, b = table_of(first), table_of(second)
    if (first.schema.named and second.schema.named) or len(a.features) == len(b.features):
        columns = dict(zip(a.features, a.x.T, strict=True))
        shared = [(columns[name], values) for name, values in zip(b.features, b.x.T, strict=True) if name in columns]
    else:  # the columns cannot be matched, but a regression's target is always the last
        shared = [(a.x[:, -1], b.x[:, -1])] if isinstance(second, FittedRegression) else []
    pairs = [(a.state, recode(b.state, b.states, a.states)), (a.units, b.units), *shared]
    return set(a.states) == set(b.states) and all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


@dataclass(frozen=True)
class _Cases:
    """What tells one set of labeled rows from another, where the models may each have prepared the columns."""

    truth: Array
    index: pd.Index
    columns: pd.DataFrame
    weights: Vector
    units: Codes
    may_lack_groups: bool
    """Whether its groups, if any, are only sets of copies, which others need not have found."""

    @classmethod
    def of(cls, entry: FittedModel | Trials) -> Self:
        if isinstance(entry, Trials):
            columns = pd.DataFrame() if entry.scores.data is None else entry.scores.data
            units = entry.design.units(len(entry))
            return cls(entry.truth.values, entry.index, columns, entry.row_weight, units, entry.groups is None)
        rows = entry.table
        truth = label_array(rows.states)[rows.state]
        return cls(truth, entry.index, entry.schema.decode(rows.x), rows.row_weight, rows.units, only_copies(rows))

    def difference(self, other: Self) -> str | None:
        """The first sign that the rows are not the same, in words."""
        if len(self.truth) != len(other.truth):
            repeats = (
                "" if self.index.is_unique and other.index.is_unique else " (a count in sample_weight repeats one)"
            )
            return f"they have {len(self.truth)} and {len(other.truth)} rows{repeats}"
        if len(unlike := np.flatnonzero(self.truth.astype(object) != other.truth.astype(object))):
            first, second = (cases.truth.tolist()[unlike[0]] for cases in (self, other))
            return f"the true state at position {unlike[0]} is {first!r} in one and {second!r} in the other"
        if self._has_labels and other._has_labels and not self.index.equals(other.index):
            return "the rows' labels differ"
        for name in self._shared_columns(other):
            if not _same_measurement(self.columns[name], other.columns[name]):
                return f"column {name!r} differs"
        if not (self.may_lack_groups and other.may_lack_groups) and not _same_partition(self.units, other.units):
            return "their groups= differ"
        if not np.allclose(self.weights / self.weights.mean(), other.weights / other.weights.mean(), atol=0):
            return "their weights differ"
        return None

    @property
    def _has_labels(self) -> bool:
        return not self.index.equals(pd.RangeIndex(len(self.index)))

    def _shared_columns(self, other: Self) -> pd.Index:
        """Columns without names are known by position, which says nothing if their numbers differ."""
        ours, theirs = self.columns.columns, other.columns.columns
        unnamed = any(names.equals(pd.RangeIndex(len(names))) for names in (ours, theirs))
        return ours[:0] if unnamed and len(ours) != len(theirs) else ours.intersection(theirs)


def _same_measurement(first: pd.Series, second: pd.Series) -> bool:
    """Whether one may be the other after rescaling, recoding or the filling of gaps."""
    measured = first.notna().to_numpy() & second.notna().to_numpy()
    first, second = first[measured], second[measured]
    if not (is_numeric_dtype(first) and is_numeric_dtype(second)):
        return _same_partition(first, second)
    a, b = (column.to_numpy(np.float64) for column in (first, second))
    return bool((np.diff(b[np.lexsort((b, a))]) >= 0).all())


def _same_partition(first: Array | pd.Series, second: Array | pd.Series) -> bool:
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])
