"""All the members and their pool: the stack's P(state | x) for complete rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_decide.core.blocks import in_parallel, row_blocks
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.families.stack.columns import View
from bayes_decide.families.stack.first.histograms import HistogramMembers
from bayes_decide.families.stack.first.members import MemberRows, Members
from bayes_decide.families.stack.first.recipe import Recipe
from bayes_decide.families.stack.pool import Penalty, Pool, by_fold, cross_fitted, pool_inputs
from bayes_decide.families.stack.reference import Held, Ranked

_POOL_FOLDS = 5
_COMPRESSION = 3.0
_BLOCK_ROWS = 256


@dataclass(frozen=True, eq=False)
class Panel:
    views: tuple[View, ...]
    members: tuple[tuple[Members, ...], ...]
    """For each view."""
    columns: HistogramMembers
    log_shares: Vector
    """Of the states among the rows that the weights were fitted on."""
    pool: Pool
    fold_pools: tuple[Pool, ...] = ()
    """Each fitted without one fold of the rows."""

    @classmethod
    def fit(cls, ranked: Ranked, recipe: Recipe, kernel_rows: int, weight_rows: int) -> Self:
        chosen = ranked.first(ranked.quota(weight_rows))
        sample, held = ranked.rows.rows(chosen), ranked.held[chosen]
        views = [View.fit(sample, transformed) for transformed in (False, True)[: 1 + bool(len(sample.numeric))]]
        views = [view for view in views if len(view.center)]
        members = in_parallel(lambda view: recipe.fit_members(MemberRows(view, ranked, chosen, kernel_rows)), views)
        columns, log_shares = (
            HistogramMembers.fit(ranked.rows, ranked.held, sample.x),
            np.log(sample.counts / len(chosen)),
        )
        bare = cls(tuple(views), tuple(members), columns, log_shares, Pool(np.zeros(0), np.zeros(0)))
        inputs = np.concatenate(in_parallel(lambda block: bare.inputs(sample.x[block], held[block]), bare.blocks(held)))
        return bare._pooled(inputs, held, recipe)

    def blocks(self, held: Held) -> list[slice]:
        """With groups a block costs a fit for each fold, so blocks are made large."""
        return row_blocks(len(held.rank), _BLOCK_ROWS if held.fold is None else 5000)

    def _pooled(self, inputs: Floats, held: Held, recipe: Recipe) -> Self:
        is_column = self._is_column
        ridge = np.where(is_column, recipe.column_ridge, recipe.member_ridge)
        # Among many columns some fit by chance, so each must pay for its place.
        penalty = Penalty(ridge, is_column * np.log(max(int(is_column.sum()), 1)), recipe.offset_ridge)
        pool, fold_pools, trust = cross_fitted(
            inputs, held.state, pool_folds(held), _POOL_FOLDS, self.log_shares, penalty
        )
        return replace(self, pool=pool.scaled(trust), fold_pools=tuple(each.scaled(trust) for each in fold_pools))

    @property
    def names(self) -> list[str]:
        prefixes = [view.prefix for view in self.views]
        named = [
            prefix + name
            for prefix, view_members in zip(prefixes, self.members, strict=True)
            for member_set in view_members
            for name in member_set.names
        ]
        return named + self.columns.names

    @property
    def _is_column(self) -> Mask:
        return np.arange(len(self.names))[::-1] < len(self.columns.names)

    def inputs(self, x: Table, held: Held | None = None) -> Floats:
        tables: list[Floats] = []
        for view, members in zip(self.views, self.members, strict=True):
            z = view(x)
            for member_set in members:
                weights = self.pool.weight[sum(map(len, tables)) :][: len(member_set.names)]
                idle = held is None and not weights.any()
                tables.append(
                    np.zeros((len(weights), len(x), len(self.log_shares))) if idle else member_set.scores(z, held)
                )
        scores = np.concatenate([*tables, self.columns.scores(x, held)])
        return pool_inputs(scores, self.log_shares, _COMPRESSION, self._is_column)

    def log_likelihood(self, x: Table) -> Table:
        """Up to a constant in each row."""
        return np.vstack([self.pool(self.inputs(x[block])) for block in row_blocks(len(x), _BLOCK_ROWS)])

    def left_out(self, x: Table, held: Held) -> Table:
        """Each training row under members that never saw it, and weights that never saw its fold."""

        def work(block: slice) -> Table:
            return by_fold(self.fold_pools, self.inputs(x[block], held[block]), pool_folds(held[block]))

        return np.vstack(in_parallel(work, self.blocks(held)))


def pool_folds(held: Held) -> Codes:
    return (held.rank if held.fold is None else held.fold) % _POOL_FOLDS
