"""The rows that a family is fitted on."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayes_decide.core.design import SamplingDesign
from bayes_decide.core.feedback import Log
from bayes_decide.core.rows import rescaled_by_code, row_keys
from bayes_decide.core.types import Codes, Labels, Mask, Table, Vector
from bayes_decide.tables.moments import Statistics

_MOST_KEYED = 50_000


@dataclass(frozen=True, eq=False)
class Training:
    """Labeled rows as a matrix, with what belongs to each row: its state, group and weight."""

    x: Table
    """A category is its position among the column's levels, and NaN is not measured."""
    state: Codes
    states: Labels
    features: Labels
    levels: tuple[Labels | None, ...]
    """None for a numeric column."""
    seed: int
    """Fixes every draw that is made from these rows."""
    design: SamplingDesign = field(default_factory=SamplingDesign)
    unlabeled: Table | None = None
    statistics: Statistics | None = None
    """Set when these rows are only a sample; it then describes all of them."""
    telling_gaps: tuple[bool, ...] | None = None
    """For each column, whether a gap there is to be taken as evidence of the state. None is no column."""
    amount: Vector | None = None
    """Each row's true state, if that is an amount. The rows then have one state."""
    censored: Mask | None = None
    """Where the amount is known only to be at least that."""
    log: Log | None = None
    """Set where the action changes the outcome."""

    @property
    def groups(self) -> Codes | None:
        return self.design.groups

    @property
    def weight(self) -> Vector | None:
        """How many rows' worth of evidence each one is."""
        return self.design.weights

    @cached_property
    def counts(self) -> Vector:
        """The weight of each state's rows."""
        return np.bincount(self.state, self.weight, len(self.states)).astype(np.float64)

    @property
    def all_counts(self) -> Vector:
        """Each state's rows, including those that are known only by their statistics."""
        return self.counts if self.statistics is None else self.statistics.counts

    @property
    def row_weight(self) -> Vector:
        return self.design.row_weight(len(self.x))

    @property
    def has_separate_cases(self) -> bool:
        """Whether a row is several cases that are left out one at a time. In a group they go together."""
        return self.design.are_counts and self.groups is None

    @property
    def left_weight(self) -> Vector:
        """How much of each row's weight is left out to score it."""
        return np.ones(len(self.x)) if self.has_separate_cases else self.row_weight

    @property
    def effective_weight(self) -> Vector | None:
        """The weights, rescaled within each state to sum to its own effective sample size."""
        return None if self.weight is None else rescaled_by_code(self.weight, self.state)

    @property
    def units(self) -> Codes:
        """What is left out together: each row's group, or the row alone."""
        return self.design.units(len(self.x))

    @property
    def numeric(self) -> Codes:
        return np.flatnonzero([levels is None for levels in self.levels])

    @property
    def categorical(self) -> Codes:
        return np.flatnonzero([levels is not None for levels in self.levels])

    @property
    def telling_features(self) -> Labels:
        """The names of the columns with `telling_gaps`."""
        return tuple(itertools.compress(self.features, self.telling_gaps or ()))

    @property
    def column_seed(self) -> int:
        """A seed that depends on the columns' names, so that two blocks of columns draw independently."""
        return int(np.random.SeedSequence([self.seed, *repr(self.features).encode()]).generate_state(1)[0])

    def mapped(self, change: Callable[[Table], Table]) -> Self:
        """With the labeled and the unlabeled rows changed alike."""
        return replace(self, x=change(self.x), unlabeled=None if self.unlabeled is None else change(self.unlabeled))

    def columns(self, chosen: Codes) -> Self:
        return replace(
            self.mapped(lambda x: take_columns(x, chosen)),
            features=tuple(self.features[column] for column in chosen),
            levels=tuple(self.levels[column] for column in chosen),
            telling_gaps=self.telling_gaps and tuple(self.telling_gaps[column] for column in chosen),
            statistics=self.statistics and self.statistics.columns(chosen, self.numeric),
        )

    def rows(self, chosen: Codes | Mask) -> Self:
        amount = None if self.amount is None else self.amount[chosen]
        censored = None if self.censored is None else self.censored[chosen]
        taken = replace(self, x=self.x[chosen], state=self.state[chosen], amount=amount, censored=censored)
        return replace(taken, design=self.design.take(chosen), statistics=None, log=self.log and self.log.take(chosen))

    def shuffled(self) -> Codes:
        """The rows in a pseudo-random order. Unless they are very many, it depends on their values alone."""
        if len(self.x) > _MOST_KEYED:
            return np.random.default_rng(0).permutation(len(self.x))
        return np.argsort(row_keys(self.x), kind="stable")

    def one_of_each(self, groups: Codes) -> Codes:
        """A pseudo-random row of each group."""
        order = self.shuffled()
        return order[np.unique(groups[order], return_index=True)[1]]

    def only(self, state: int) -> Self:
        """One state's rows, as if it were the only state."""
        alone = self.rows(self.state == state)
        return replace(alone, state=np.zeros_like(alone.state), states=self.states[state : state + 1])

    def at_true_state(self, table: Table) -> Vector:
        """From a table by (obs, state), each row's entry for its true state."""
        return table[np.arange(len(table)), self.state]

    def count_levels(self, codes: Vector, levels: int) -> Table:
        """The weight of the rows by (state, level), given each row's level or NaN."""
        seen = ~np.isnan(codes)
        cell = self.state[seen] * levels + codes[seen].astype(np.intp)
        weight = None if self.weight is None else self.weight[seen]
        return np.bincount(cell, weight, len(self.states) * levels).reshape(-1, levels).astype(np.float64)


def take_columns(x: Table, chosen: Codes) -> Table:
    """The chosen columns, with no copy if they are all of them."""
    return x if len(chosen) == x.shape[1] and (np.diff(chosen) == 1).all() else x[:, chosen]
