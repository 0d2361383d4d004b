"""Rows that arrive batch by batch: what `partial_fit` and Dask's tree reduction share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayes_decide.core.labels import as_column, check_no_nulls, factorize, label_array, recode
from bayes_decide.core.notices import notify
from bayes_decide.core.rows import index_of, paired_index
from bayes_decide.core.trials import check_several_states
from bayes_decide.core.types import Array, Codes, ColumnLike, Label, Labels, TableLike, Vector
from bayes_decide.tables.arguments import MOST_STATES
from bayes_decide.tables.coding import check_level_count
from bayes_decide.tables.moments import Statistics, ValueCounts
from bayes_decide.tables.schema import DATE_NOTE, Schema, as_table
from bayes_decide.tables.training import Training, take_columns

SAMPLE_ROWS = 20_000

type Counted = Callable[[Labels], tuple[bool, ...]]
"""Says which of these columns are counted by value, even though they are numeric."""
type Sampling = Mapping[Label, float]
"""The share of each state's rows to keep, in place of the usual sample."""


@dataclass(frozen=True, eq=False)
class Batches:
    """The statistics of all the rows so far, and a uniform sample of each state's."""

    statistics: Statistics
    sample: pd.DataFrame
    labels: Array
    """The state of each row in the sample."""
    keys: Vector
    """A random number for each sampled row. Keeping the rows with the lowest gives a uniform sample, and doing so
    again after joining two samples gives a uniform sample of both batches."""
    named: bool
    dates: Labels = ()
    """The columns that were left out as dates."""
    durations: Labels = ()

    @classmethod
    def of(
        cls,
        X: TableLike,
        y: ColumnLike,
        counted: Counted,
        seed: tuple[int, int],
        like: "Batches | None" = None,
        sampling: Sampling | None = None,
    ) -> Self:
        """Summarize one batch. Its columns are matched to those of the earlier batches, if given as `like`."""
        table = as_table(X)
        if like is not None:
            features = tuple(like.sample.columns)
            table = Schema.of(features, (None,) * len(features), like.named).matched(table)
        paired_index("y", y, index_of(X), len(table))
        state, states = factorize(as_column(y, "y"))
        check_no_nulls(state, "y")
        schema = _batch_schema(table)
        x, dates, durations = schema.encode(table), tuple(schema.notes), schema.durations
        if like is not None:  # columns that were matched by position take the earlier names
            schema = Schema.of(tuple(like.sample.columns), schema.levels, like.named)
        rows = Training(x, state, states, schema.features, schema.levels, 0)
        tallies = tuple(
            _tally(column, levels, rows) if levels is not None or is_counted else None
            for column, levels, is_counted in zip(rows.x.T, rows.levels, counted(schema.features), strict=True)
        )
        statistics = Statistics.of(take_columns(rows.x, rows.numeric), state, states, tallies)
        keys = np.random.default_rng(seed).random(len(state))
        if sampling is None:
            kept = _lowest_keys(keys, state, len(states))
        else:
            kept = np.flatnonzero(keys < np.array([sampling[label] for label in states])[state])
        labels = label_array(states)[state[kept]].astype(object)
        return cls(statistics, schema.decode(rows.x[kept]), labels, keys[kept], schema.named, dates, durations)

    def __add__(self, other: Self) -> Self:
        if self.statistics.by_column.mean.shape[1] != other.statistics.by_column.mean.shape[1]:
            raise ValueError(
                "A column is numeric in some batches and categorical, or empty, in others. "
                "Give it one type in all of them, as with .astype('category')."
            )
        statistics = self.statistics + other.statistics
        if len(statistics.states) > MOST_STATES:
            raise ValueError(f"y holds over {MOST_STATES} states. Check that it is the label column.")
        for name, tally in zip(self.sample.columns, statistics.tallies, strict=True):
            if self.sample[name].dtype.kind != "f":
                check_level_count(name, len(tally or ()))
        both = replace(self, statistics=statistics, durations=self.durations or other.durations)
        return both.sampled_from([self, other])

    def sampled_from(self, parts: Sequence["Batches"], quota: int = 0) -> Self:
        """With a sample of these parts' samples in place of its own. A `quota` of 0 is the usual one."""
        labels, keys = np.concatenate([part.labels for part in parts]), np.concatenate([part.keys for part in parts])
        kept = _lowest_keys(keys, factorize(labels)[0], len(self.statistics.states), quota)
        sample = pd.concat([_with_plain_labels(part.sample) for part in parts]).iloc[kept].reset_index(drop=True)
        return replace(self, sample=sample, labels=labels[kept], keys=keys[kept])

    def states(self, declared: Labels = ()) -> Labels:
        """Those that were seen or declared, sorted."""
        return factorize(label_array(tuple(dict.fromkeys(self.statistics.states + declared))))[1]

    def training(self, seed: int, declared: Labels = ()) -> tuple[Schema, Training]:
        """The sample, as training rows that carry the statistics of all the rows."""
        states = self.states(declared)
        check_several_states(states)
        levels = tuple(map(self._levels, self.sample.columns, self.statistics.tallies))
        schema = Schema.of(tuple(self.sample.columns), levels, self.named, durations=self.durations)
        schema = schema.with_roles(notes=dict.fromkeys(self.dates, DATE_NOTE))
        for name, labels, tally in zip(schema.features, levels, self.statistics.tallies, strict=True):
            # It takes all the rows to tell: in one small batch, a column of many categories has few repeats too.
            used = sum(bool(counts.any()) for counts in tally.values()) if labels and tally else 0
            if used > max(20, 0.9 * self.statistics.counts.sum()):
                notify(
                    f"Column {name!r} has a different text in nearly every row, like an identifier. "
                    "Consider dropping it."
                )
        codes, found = factorize(self.labels)
        rows = Training(schema.encode(self.sample), recode(codes, found, states), states, schema.features, levels, seed)
        return schema, replace(rows, statistics=self.statistics.over(states))

    def _levels(self, name: object, tally: ValueCounts | None) -> Labels | None:
        if self.sample[name].dtype.kind == "f":
            return None
        if not tally:
            raise ValueError(f"Column {name!r} holds text, but is empty so far. Drop it, or start with another batch.")
        return factorize(label_array(tuple(tally)))[1]


def _batch_schema(table: pd.DataFrame | Array) -> Schema:
    """As `Schema.learn`, but a column of text stays categorical even in a batch where it is empty."""
    schema = Schema.learn(table)
    if not isinstance(table, pd.DataFrame):
        return schema
    is_text = [
        isinstance(kind, pd.StringDtype | pd.CategoricalDtype) for kind in pd.DataFrame(schema.matched(table)).dtypes
    ]
    levels = tuple(found or (() if text else None) for found, text in zip(schema.levels, is_text, strict=True))
    return Schema.of(schema.features, levels, schema.named, durations=schema.durations).with_roles(notes=schema.notes)


def _with_plain_labels(sample: pd.DataFrame) -> pd.DataFrame:
    """Two batches' categories may differ, so they are joined as plain objects."""
    return sample.astype({name: object for name, column in sample.items() if column.dtype.kind != "f"})


def _tally(column: Vector, levels: Labels | None, rows: Training) -> ValueCounts:
    if levels is None:
        values = np.unique(column[~np.isnan(column)])
        levels, column = tuple(values.tolist()), np.where(np.isnan(column), np.nan, np.searchsorted(values, column))
    return dict(zip(levels, rows.count_levels(column, len(levels)).T, strict=True)) if levels else {}


def _lowest_keys(keys: Vector, state: Codes, states: int, quota: int = 0) -> Codes:
    """The positions of each state's lowest keys, with an equal quota for every state."""
    quota = quota or max(SAMPLE_ROWS // states, 100)
    by_state = [np.flatnonzero(state == code) for code in range(states)]
    kept = [rows if len(rows) <= quota else rows[np.argpartition(keys[rows], quota)[:quota]] for rows in by_state]
    return np.sort(np.concatenate(kept))
