"""The rows that a family is fitted on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Labels, Mask, Table, Vector

if TYPE_CHECKING:
    from bayes_decide.data.statistics import Statistics


@dataclass(frozen=True, eq=False)
class Training:
    x: Table
    """A category is its position among the column's levels, and NaN is not measured."""
    state: Codes
    states: Labels
    features: Labels
    levels: tuple[Labels | None, ...]
    seed: int
    groups: Codes | None = None
    weight: Vector | None = None
    unlabeled: Table | None = None
    statistics: "Statistics | None" = None
    """Of all the rows, where these are only a sample of each state's."""
    scope: str = ""
    """A prefix for the names of variables, which keeps two blocks of columns apart in one PyMC model."""
    rough: bool = False
    """Set where leave-one-out only weighs densities, and so may be approximate."""
    quiet: bool = False
    """Set for refits and for members of a stack, whose notices would repeat those of the fit itself."""

    @cached_property
    def counts(self) -> Vector:
        return np.bincount(self.state, self.weight, len(self.states)).astype(np.float64)

    @property
    def all_counts(self) -> Vector:
        """Each state's rows, including those that are known only by their statistics."""
        return self.counts if self.statistics is None else self.statistics.counts

    @property
    def row_weight(self) -> Vector:
        return np.ones(len(self.x)) if self.weight is None else self.weight

    @property
    def units(self) -> Codes:
        """What is left out together: each row's group, or the row alone."""
        return np.arange(len(self.x)) if self.groups is None else self.groups

    @property
    def numeric(self) -> Codes:
        return np.flatnonzero([levels is None for levels in self.levels])

    @property
    def categorical(self) -> Codes:
        return np.flatnonzero([levels is not None for levels in self.levels])

    @property
    def column_seed(self) -> int:
        """A seed of these columns' own, so that two blocks' draws are independent."""
        return int(np.random.SeedSequence([self.seed, *repr(self.features).encode()]).generate_state(1)[0])

    def columns(self, chosen: Codes, scope: str = "") -> Self:
        return replace(
            self,
            x=take_columns(self.x, chosen),
            unlabeled=None if self.unlabeled is None else take_columns(self.unlabeled, chosen),
            features=tuple(self.features[column] for column in chosen),
            levels=tuple(self.levels[column] for column in chosen),
            statistics=self.statistics and self.statistics.columns(chosen, self.numeric),
            scope=self.scope + scope,
        )

    def rows(self, chosen: Codes | Mask) -> Self:
        groups = None if self.groups is None else np.unique(self.groups[chosen], return_inverse=True)[1]
        weight = None if self.weight is None else self.weight[chosen]
        return replace(self, x=self.x[chosen], state=self.state[chosen], groups=groups, weight=weight, statistics=None)

    def only(self, state: int) -> Self:
        """One state's rows, as if it were the only state."""
        own = self.rows(self.state == state)
        return replace(own, state=np.zeros_like(own.state), states=self.states[state : state + 1])

    def own(self, table: Table) -> Vector:
        """Each row's entry for its true state."""
        return table[np.arange(len(table)), self.state]

    def name(self, word: str) -> str:
        return self.scope + word

    def notify(self, message: str) -> None:
        if not self.quiet:
            notify(message)


def take_columns(x: Table, chosen: Codes) -> Table:
    """The chosen columns, with no copy if they are all of them."""
    return x if len(chosen) == x.shape[1] and (np.diff(chosen) == 1).all() else x[:, chosen]
