"""What a member supplies, and what it is fitted on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.data.moments import Moments
from bayes_decide.families.stack.columns import WIDEST_COVARIANCE, View
from bayes_decide.families.stack.members import relevance
from bayes_decide.families.stack.reference import GROUP_FOLDS, Held, Ranked

_MOMENT_ROWS = 20_000


class Members(ABC):
    """Several members that share their work, such as one kernel at three bandwidths."""

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def scores(self, z: Table, held: Held | None) -> Floats:
        """Log likelihoods by (member, obs, state). If these are training rows to leave out, `held` says which."""


@dataclass(frozen=True, eq=False)
class MemberRows:
    """The training rows in one view, with the summaries of them that several members need."""

    view: View
    ranked: Ranked
    chosen: Codes
    """The sample that the pool's weights are fitted on."""
    kernel_rows: int

    @cached_property
    def z(self) -> Table:
        """The sample, in the view."""
        return self.view(self.ranked.rows.x[self.chosen])

    @cached_property
    def held(self) -> Held:
        """The sample's ranks, states and folds."""
        return self.ranked.held[self.chosen]

    @cached_property
    def fold_moments(self) -> list[Moments]:
        """Of all the rows, not only the sample."""
        rows, matrix = self.ranked.rows, len(self.view.center) <= WIDEST_COVARIANCE
        by_block = [
            moments_by_fold(self.view(rows.x[block]), self.ranked.held[block], len(rows.states), matrix)
            for block in row_blocks(len(rows.x), _MOMENT_ROWS)
        ]
        return [Moments.merged(of_fold) for of_fold in zip(*by_block, strict=True)]

    @cached_property
    def relevance(self) -> Vector:
        return relevance(Moments.merged(self.fold_moments))

    def first(self, most: int) -> Codes:
        """The positions in the sample of about this many of its rows, shared fairly among the states."""
        return np.flatnonzero(self.held.rank < self.ranked.quota(most))


def moments_by_fold(z: Table, held: Held, states: int, matrix: bool = True) -> list[Moments]:
    """The moments of each fold's rows, or where there are no folds, those of all the rows."""
    if held.fold is None:
        return [Moments.of(z, held.state, states, matrix=matrix)]
    in_fold = [held.fold == fold for fold in range(GROUP_FOLDS)]
    return [Moments.of(z[rows], held.state[rows], states, matrix=matrix) for rows in in_fold]
