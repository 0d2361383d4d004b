"""Training rows in an order that depends on nothing but their values, so that samples and folds do not either."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_decide.core.rows import ranks_within, row_keys
from bayes_decide.core.types import Codes
from bayes_decide.data.training import Training
from bayes_decide.families.numerics.folds import assign_folds, distinct_keys, too_wide

GROUP_FOLDS = 10


@dataclass(frozen=True)
class Held:
    """Training rows that are to be scored as if unseen: alone, or with their fold if they are grouped or few."""

    rank: Codes
    state: Codes
    fold: Codes | None

    def __getitem__(self, chosen: Codes | slice) -> "Held":
        return Held(self.rank[chosen], self.state[chosen], None if self.fold is None else self.fold[chosen])


@dataclass(frozen=True, eq=False)
class Ranked:
    """The rows, each with its pseudo-random rank within its state."""

    rows: Training
    held: Held

    @classmethod
    def of(cls, rows: Training, spreads_copies: bool = False) -> Self:
        fold = assign_folds(rows, GROUP_FOLDS) if rows.groups is not None or too_wide(rows) else None
        keys = distinct_keys(rows) if spreads_copies else row_keys(rows.x)
        return cls(rows, Held(ranks_within(rows.state, keys), rows.state, fold))

    def grouped_by_fold(self) -> Self:
        """With its folds as groups, where rows that have none are to be left out by fold."""
        if self.rows.groups is not None or self.held.fold is None:
            return self
        return replace(self, rows=replace(self.rows, groups=self.held.fold))

    def quota(self, most: int) -> int:
        return fair_quota(np.bincount(self.rows.state), most)

    def first(self, quota: int) -> Codes:
        return np.flatnonzero(self.held.rank < quota)


def fair_quota(counts: Codes, most: int) -> int:
    """The rows that each state may give to a sample of about `most`. Small states give all of theirs."""
    counts = np.sort(counts)
    fair = (most - (counts.cumsum() - counts)) // np.arange(len(counts), 0, -1)
    return max(int(fair[counts > fair][0]), 2) if (counts > fair).any() else int(counts[-1])
