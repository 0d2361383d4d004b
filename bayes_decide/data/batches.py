"""Fitting batch by batch: what `partial_fit` and Dask's tree reduction share."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_decide.core.labels import as_column, check_no_nulls, factorize, label_array, recode
from bayes_decide.core.rows import index_of, paired_index
from bayes_decide.core.trials import check_several_states
from bayes_decide.core.types import Labels, Vector
from bayes_decide.data.arguments import MOST_STATES
from bayes_decide.data.schema import Schema, as_table
from bayes_decide.data.statistics import Statistics
from bayes_decide.data.training import Training
from bayes_decide.families.contract import Family

SAMPLE_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Batches:
    """The statistics of all the rows so far, and a uniform sample of each state's."""

    statistics: Statistics
    sample: pd.DataFrame
    labels: Any
    keys: Vector
    """Random; the sample holds each state's rows with the lowest."""
    named: bool

    @classmethod
    def of(cls, family: Family, given: Any, y: Any, seed: tuple[int, int], like: "Batches | None" = None) -> Self:
        table = as_table(given)
        if like is not None:
            table = Schema(tuple(like.sample.columns), (), like.named).matched(table)
        paired_index("y", y, index_of(given), len(table))
        state, states = factorize(as_column(y, "y"))
        check_no_nulls(state, "y")
        schema = Schema.learn(table)
        if isinstance(table, pd.DataFrame):  # a column of text stays categorical in a batch where it is empty
            is_text = [isinstance(kind, pd.StringDtype | pd.CategoricalDtype) for kind in table.dtypes]
            schema = replace(
                schema,
                levels=tuple(own or (() if text else None) for own, text in zip(schema.levels, is_text, strict=True)),
            )
        rows = Training(schema.encode(table), state, states, schema.features, schema.levels, 0)
        statistics = Statistics.of(rows, family.counted_columns(schema.features))
        keys = np.random.default_rng(seed).random(len(state))
        kept = _lowest(keys, state, len(states))
        return cls(
            statistics,
            schema.decode(rows.x[kept]),
            label_array(states)[state[kept]].astype(object),
            keys[kept],
            schema.named,
        )

    def __add__(self, other: Self) -> Self:
        if self.statistics.each.mean.shape[1] != other.statistics.each.mean.shape[1]:
            raise ValueError(
                "A column is numeric in some batches and categorical, or empty, in others. "
                "Give it one type in all of them, as with .astype('category')."
            )
        statistics = self.statistics + other.statistics
        if len(statistics.states) > MOST_STATES:
            raise ValueError(f"y holds over {MOST_STATES} states. Check that it is the label column.")
        labels, keys = np.concatenate([self.labels, other.labels]), np.concatenate([self.keys, other.keys])
        kept = _lowest(keys, factorize(labels)[0], len(statistics.states))
        sample = pd.concat(
            [
                own.astype({n: object for n, c in own.items() if c.dtype.kind != "f"})
                for own in (self.sample, other.sample)
            ]
        )
        return type(self)(statistics, sample.iloc[kept].reset_index(drop=True), labels[kept], keys[kept], self.named)

    def training(self, seed: int, classes: Labels = ()) -> tuple[Schema, Training]:
        """The sample as training rows that carry the statistics of all."""
        states = factorize(label_array(tuple(dict.fromkeys(self.statistics.states + classes))))[1]
        check_several_states(states)
        levels = tuple(
            None if column.dtype.kind == "f" else factorize(label_array(tuple(tally or ())))[1] or None
            for (_, column), tally in zip(self.sample.items(), self.statistics.tallies, strict=True)
        )
        if empty := [
            name
            for (name, column), own in zip(self.sample.items(), levels, strict=True)
            if own is None and column.dtype.kind != "f"
        ]:
            raise ValueError(
                f"Column {empty[0]!r} holds text, but is empty so far. Drop it, or start with another batch."
            )
        schema = Schema(tuple(self.sample.columns), levels, self.named)
        codes, found = factorize(self.labels)
        rows = Training(schema.encode(self.sample), recode(codes, found, states), states, schema.features, levels, seed)
        return schema, replace(rows, statistics=self.statistics.over(states))


def _lowest(keys: Vector, state: Any, states: int) -> Any:
    """The positions of each state's lowest keys, with an equal quota for every state."""
    quota = max(SAMPLE_ROWS // states, 100)
    parts = [np.flatnonzero(state == own) for own in range(states)]
    return np.sort(
        np.concatenate([own if len(own) <= quota else own[np.argpartition(keys[own], quota)[:quota]] for own in parts])
    )
