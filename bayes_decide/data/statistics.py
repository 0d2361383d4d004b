"""Statistics that add up over batches of rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_decide.core.labels import recode
from bayes_decide.core.types import Codes, Floats, Label, Labels, Table, Vector
from bayes_decide.data.moments import Moments

type ValueCounts = dict[Label, Vector]
"""For each value of one column, its rows in each state."""


@dataclass(frozen=True, eq=False)
class Statistics:
    """All that the conjugate families need. Two batches may differ in the states and the levels that they saw."""

    states: Labels
    counts: Vector
    by_column: Moments
    """Of each numeric column, over the rows in which it was measured."""
    complete: Moments
    """Of the numeric columns together, over the rows with no gap."""
    tallies: tuple[ValueCounts | None, ...]
    """None for a column that is not counted by value."""

    @classmethod
    def of(cls, numbers: Table, state: Codes, states: Labels, tallies: tuple[ValueCounts | None, ...]) -> Self:
        """Summarize one batch, whose numeric columns are `numbers`."""
        complete = Moments.of(numbers, state, len(states))
        if np.isnan(complete.mean).any():
            whole = ~np.isnan(numbers).any(axis=1)
            by_column = Moments.of(numbers, state, len(states), matrix=False)
            complete = Moments.of(numbers[whole], state[whole], len(states))
        else:
            by_column = Moments(np.repeat(complete.count, numbers.shape[1], axis=1), complete.mean, complete.squares)
        return cls(states, np.bincount(state, minlength=len(states)).astype(np.float64), by_column, complete, tallies)

    def over(self, states: Labels) -> Self:
        """The statistics rearranged for these states, with zeros for any that had no rows."""
        places = recode(np.arange(len(self.states)), self.states, states)

        def widened(values: Floats) -> Floats:
            wider = np.zeros((len(states), *values.shape[1:]))
            wider[places] = values
            return wider

        by_column, complete = (
            Moments(widened(moments.count), widened(moments.mean), widened(moments.scatter))
            for moments in (self.by_column, self.complete)
        )
        tallies = tuple(
            None if tally is None else {value: widened(rows) for value, rows in tally.items()} for tally in self.tallies
        )
        return type(self)(states, widened(self.counts), by_column, complete, tallies)

    def __add__(self, other: Self) -> Self:
        states = tuple(dict.fromkeys(self.states + other.states))
        first, second = self.over(states), other.over(states)
        return type(self)(
            states,
            first.counts + second.counts,
            first.by_column + second.by_column,
            first.complete + second.complete,
            tuple(map(_added, first.tallies, second.tallies)),
        )

    def columns(self, chosen: Codes, numeric: Codes) -> Self:
        """The statistics of the chosen columns. `chosen` and `numeric` are both positions among all the columns."""
        places = np.searchsorted(numeric, chosen[np.isin(chosen, numeric)])
        return replace(
            self,
            by_column=self.by_column.columns(places),
            complete=self.complete.columns(places),
            tallies=tuple(self.tallies[column] for column in chosen),
        )

    def table(self, column: int, values: Labels) -> Table:
        """A column's counts by (state, value)."""
        tally = self.tallies[column] or {}
        return np.array([tally.get(value, np.zeros(len(self.states))) for value in values]).T


def _added(first: ValueCounts | None, second: ValueCounts | None) -> ValueCounts | None:
    if first is None or second is None:
        return second if first is None else first
    return first | {value: first.get(value, 0) + rows for value, rows in second.items()}
