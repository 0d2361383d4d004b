"""Fitting from statistics that add up over batches of rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayes_decide.core.labels import recode
from bayes_decide.core.types import Codes, Floats, Labels, Table, Vector
from bayes_decide.data.moments import Moments
from bayes_decide.data.training import Training, take_columns
from bayes_decide.families.columns.categorical import count_levels
from bayes_decide.families.compose.screening import Derived, announce, redundant_columns


@dataclass(frozen=True, eq=False)
class Statistics:
    """All that the conjugate families need. Two batches may differ in the states and the levels that they saw."""

    states: Labels
    counts: Vector
    each: Moments
    """Of each numeric column, over its measured rows."""
    together: Moments
    """Of the complete rows."""
    tallies: tuple[dict[object, Any] | None, ...]
    """For each column that is counted by value, each value's rows in each state."""

    @classmethod
    def of(cls, rows: Training, counted: tuple[bool, ...]) -> Self:
        x, states = take_columns(rows.x, rows.numeric), len(rows.states)
        together = Moments.of(x, rows.state, states)
        if np.isnan(together.mean).any():
            whole = ~np.isnan(x).any(axis=1)
            each, together = (
                Moments.of(x, rows.state, states, matrix=False),
                Moments.of(x[whole], rows.state[whole], states),
            )
        else:
            each = Moments(np.repeat(together.count, x.shape[1], axis=1), together.mean, together.squares)
        tallies = [
            _tally(column, levels, rows) if levels is not None or own else None
            for column, levels, own in zip(rows.x.T, rows.levels, counted, strict=True)
        ]
        return cls(rows.states, rows.counts, each, together, tuple(tallies))

    def over(self, states: Labels) -> Self:
        """With zeros for the states that it lacks."""
        places = recode(np.arange(len(self.states)), self.states, states)

        def spread(values: Floats) -> Floats:
            wider = np.zeros((len(states), *values.shape[1:]))
            wider[places] = values
            return wider

        each, together = (
            Moments(spread(own.count), spread(own.mean), spread(own.scatter)) for own in (self.each, self.together)
        )
        tallies = tuple(None if own is None else {value: spread(n) for value, n in own.items()} for own in self.tallies)
        return type(self)(states, spread(self.counts), each, together, tallies)

    def __add__(self, other: Self) -> Self:
        states = tuple(dict.fromkeys(self.states + other.states))
        a, b = self.over(states), other.over(states)
        tallies = tuple(
            None
            if p is None and q is None
            else {v: (p or {}).get(v, 0) + (q or {}).get(v, 0) for v in (p or {}) | (q or {})}
            for p, q in zip(a.tallies, b.tallies, strict=True)
        )
        return replace(
            a, counts=a.counts + b.counts, each=a.each + b.each, together=a.together + b.together, tallies=tallies
        )

    def columns(self, chosen: Codes, numeric: Codes) -> Self:
        own = np.searchsorted(numeric, chosen[np.isin(chosen, numeric)])
        tallies = tuple(self.tallies[column] for column in chosen)
        return replace(self, each=self.each.columns(own), together=self.together.columns(own), tallies=tallies)

    def table(self, column: int, values: Labels) -> Table:
        """A column's counts by (state, value)."""
        tally = self.tallies[column] or {}
        return np.array([tally.get(value, np.zeros(len(self.states))) for value in values]).T

    def screen(self, rows: Training, copies_only: bool) -> Derived:
        found, numeric = redundant_columns(self.each.total(), self.together.total(), copies_only), rows.numeric
        derived = Derived(numeric[found.columns], numeric[found.sources], found.intercept, found.slope)
        announce(derived, rows)
        return derived


def _tally(column: Vector, levels: Labels | None, rows: Training) -> dict[object, Vector]:
    if levels is None:
        values = np.unique(column[~np.isnan(column)])
        levels, column = tuple(values.tolist()), np.where(np.isnan(column), np.nan, np.searchsorted(values, column))
    return dict(zip(levels, count_levels(column, rows, len(levels)).T, strict=True)) if levels else {}
