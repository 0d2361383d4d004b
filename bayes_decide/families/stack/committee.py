"""The members that earned a weight, and their pool: P(state | x) for rows whose only gaps are telling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayes_decide.core.bayes import log_posterior, posterior
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.families.stack.members.base import Cases, Members
from bayes_decide.families.stack.pool import Penalty, Pool, by_fold, cross_fitted, pool_inputs

_RIDGE, _OFFSET_RIDGE = 8.0, 2.0
_MOST_STATES_WITH_OFFSETS = 50
_COMPRESSION = 12.0
_LEAST_SHARE = 0.035
"""A member with less of the total weight is dropped."""
_SURELY_NOISE = 0.03
_JACKKNIFE, _LEAST_SCALE_ERROR, _DISSENT = (0.6, 2.2), (0.02, 0.14), 0.55
"""The sizes of the `errors`, set so that intervals cover known truths about as often as they say.

A pair is for a committee with no weight on flexible members, and for one with all of it there.
"""


class Evidence(NamedTuple):
    """Rows that the pool is fitted on, each scored by members that never saw it."""

    inputs: Floats
    """By (obs, state, member)."""
    state: Codes
    fold: Codes
    log_shares: Vector
    row_weight: Vector
    design_effect: float
    """How many of them are worth one separate case. It widens the intervals, and leaves the weights alone: a column
    that varies within groups is shown to matter by every row."""


@dataclass(frozen=True, eq=False)
class Committee:
    members: tuple[Members, ...]
    pool: Pool
    log_shares: Vector
    """Of the states among the rows that the pool was fitted on."""
    folds: int
    rows: int
    """The number that the pool was fitted on, or that they are worth."""
    scale_error: float
    """The standard error of a factor on all the weights, were it fitted."""

    @classmethod
    def fit(cls, members: Sequence[Members], evidence: Evidence, folds: int) -> tuple[Self, Table]:
        """The committee; and what to add to its scores of these rows, to undo all that it learned from their fold."""
        inputs, state, fold, log_shares, row_weight, design_effect = evidence
        penalty = _penalty(*inputs.shape[1:])
        pool, fold_pools, trust = cross_fitted(inputs, state, fold, folds, log_shares, penalty, row_weight)
        kept = (pool.weight > _LEAST_SHARE * pool.weight.sum()) & (trust > _SURELY_NOISE)
        penalty = _penalty(inputs.shape[1], int(kept.sum()))
        pool = Pool.fit(inputs[..., kept], state, log_shares, penalty, Pool(pool.weight[kept], pool.offset), row_weight)
        scores = pool(inputs[..., kept])
        probability = posterior(trust * scores, log_shares)
        deviations = scores - (probability * scores).sum(axis=1, keepdims=True)
        worth = row_weight / design_effect
        scale_error = float(1 + np.vdot(worth[:, None] * probability, deviations**2)) ** -0.5
        rows = max(round(worth.sum()), 1)
        committee = cls(_keeping(members, kept), pool.scaled(trust), log_shares, folds, rows, scale_error)
        return committee, trust * (by_fold(fold_pools, inputs, fold) - scores)

    @property
    def names(self) -> list[str]:
        return [name for members in self.members for name in members.names]

    def log_likelihood(self, cases: Cases, without: int | None = None) -> Table:
        """Up to a constant in each row."""
        return self.pool(member_inputs(self.members, cases, without, self.log_shares))

    def errors(self, cases: Cases, by_row: bool) -> Floats:
        """Independent ways in which `log_likelihood` may be off, each by one standard error, as (way, obs, state).

        They are the jackknife over the folds; each member's dissent, since any of them may be the one that has the
        right shape; and the scale of the weights. Smoothing biases some rows up and others down, so it is allowed
        for only `by_row`, and not in figures that sum over rows.
        """
        inputs = member_inputs(self.members, cases, None, self.log_shares)
        by_folds = np.array([self.log_likelihood(cases, fold) for fold in range(self.folds)])
        jackknife = (by_folds - by_folds.mean(axis=0)) * np.sqrt((self.folds - 1) / self.folds)
        size = np.interp(self._flexible_share if by_row else 0, (0, 1), _JACKKNIFE)
        return np.concatenate([size * jackknife, np.moveaxis(inputs @ self.weight_errors(by_row).T, -1, 0)])

    def weight_errors(self, by_row: bool) -> Table:
        """By (way, member): towards each member alone, and then along the weights themselves."""
        weight, total = self.pool.weight, self.pool.weight.sum()
        dissent = (total * np.eye(len(weight)) - weight) * np.sqrt(weight / (total or 1))[:, None]
        least = np.interp(self._flexible_share if by_row else 0, (0, 1), _LEAST_SCALE_ERROR)
        return np.vstack([_DISSENT * dissent, (self.scale_error + least) * weight])

    @property
    def _flexible_share(self) -> float:
        is_flexible = [members.is_flexible for members in self.members for _ in members.names]
        return float(self.pool.weight[is_flexible].sum() / (self.pool.weight.sum() or 1))

    def probability(self, cases: Cases) -> Table:
        """With the states in the shares that the pool was fitted on, in which a rare state counts for more."""
        return np.exp(log_posterior(self.log_likelihood(cases), self.log_shares))


def member_inputs(members: Sequence[Members], cases: Cases, without: int | None, log_shares: Vector) -> Floats:
    scores = np.concatenate([np.empty((0, len(cases), len(log_shares))), *(m.scores(cases, without) for m in members)])
    return pool_inputs(scores, log_shares, _COMPRESSION)


def _penalty(states: int, members: int) -> Penalty:
    offset_ridge = _OFFSET_RIDGE if states <= _MOST_STATES_WITH_OFFSETS else None
    return Penalty(np.full(members, _RIDGE), np.zeros(members), offset_ridge)


def _keeping(members: Sequence[Members], kept: Mask) -> tuple[Members, ...]:
    parts = np.split(kept, np.cumsum([len(group.names) for group in members])[:-1])
    return tuple(group.keeping(part) for group, part in zip(members, parts, strict=True) if part.any())
