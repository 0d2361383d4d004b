"""The log-linear pool of the members, with weights that are not negative and are fitted on left-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.special import expit

from bayes_decide.core.bayes import log_posterior, posterior
from bayes_decide.core.blocks import in_parallel
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.stack.members import BinnedRows, Members

_FLOOR = -40.0
_EVEN_ODDS_GAIN = 4.0
"""The gain in cross-fitted log likelihood at which the features are as likely to be informative as not."""
_LOWEST_OFFSET = -30.0
_LABEL_SMOOTHING = 0.5
"""This many rows' worth of every label is spread over all the states, which bounds the weights on separable data."""
_RIDGE, _OFFSET_RIDGE = 8.0, 2.0
_MOST_STATES_WITH_OFFSETS = 50
_COMPRESSION = 12.0
_LEAST_SHARE = 0.035
"""A member with less of the total weight is dropped."""
_LEAST_SHRINKAGE = 0.03
_PRUNING_COST = 0.0015
_JACKKNIFE, _LEAST_SCALE_ERROR, _DISAGREEMENT = (0.6, 2.2), (0.02, 0.14), 0.55
"""The sizes of the `errors`, set so that intervals cover known truths about as often as they say.

A pair is for an ensemble with no weight on flexible members, and for one with all of it there.
"""


def pool_inputs(scores: Floats, log_shares: Vector, compression: float | None) -> Floats:
    """Members' log likelihoods as the pool's inputs, by (obs, state, member). Zero means no evidence.

    Log probabilities beyond about `compression` count logarithmically, so that one sure member cannot outvote the rest.
    """

    def compressed(values: Floats) -> Floats:
        return values if compression is None else -compression * np.log1p(-values / compression)

    inputs = compressed(np.maximum(log_posterior(scores, log_shares), _FLOOR)) - compressed(log_shares)
    return np.ascontiguousarray(np.moveaxis(inputs - inputs.mean(axis=-1, keepdims=True), 0, -1))


@dataclass(frozen=True, eq=False)
class Pool:
    """A weight for each member and an offset for each state."""

    weight: Vector
    offset: Vector

    def __call__(self, inputs: Floats) -> Table:
        """Log likelihoods up to a constant in each row."""
        return inputs @ self.weight + self.offset

    def scaled(self, factor: float) -> Self:
        return replace(self, weight=factor * self.weight, offset=factor * self.offset)

    @classmethod
    def fit(
        cls, inputs: Floats, truth: Codes, log_shares: Vector, row_weight: Vector, start: Self | None = None
    ) -> Self:
        """Newton's method, each step a bounded least squares. It converges fully, so the result is reproducible."""
        rows, states, members = inputs.shape
        offsets = states if states <= _MOST_STATES_WITH_OFFSETS else 0
        design = np.concatenate([inputs, np.broadcast_to(np.eye(states, offsets), (rows, states, offsets))], axis=2)
        mass = row_weight[:, None]
        size = mass.sum()
        target = (
            mass
            * ((truth[:, None] == np.arange(states)) * size + _LABEL_SMOOTHING / states)
            / (size + _LABEL_SMOOTHING)
        )
        ridge = np.append(np.full(members, _RIDGE), np.full(offsets, _OFFSET_RIDGE))
        lowest = np.append(np.zeros(members), np.full(offsets, _LOWEST_OFFSET))

        def assess(theta: Vector) -> tuple[float, Table]:
            log_probability = log_posterior((design.reshape(rows * states, -1) @ theta).reshape(rows, -1), log_shares)
            cost = ridge @ theta**2 / 2 - (target * log_probability).sum()
            return float(cost), np.exp(log_probability)

        theta = np.zeros(members + offsets) if start is None else np.append(start.weight, start.offset[:offsets])
        cost, probability = assess(theta)
        for _ in range(100):
            gradient = np.tensordot(mass * probability - target, design, 2) + ridge * theta
            free = (theta > lowest) | (gradient < 0)
            if not free.any():
                break
            step = np.zeros_like(theta)
            step[free] = _newton_step(
                design.compress(free, axis=2), probability, mass, gradient[free], ridge[free], (theta - lowest)[free]
            )
            while (trial := assess(theta + step))[0] > cost + 1e-9 * abs(cost):
                step /= 2
            theta, (cost, probability) = np.maximum(theta + step, lowest), trial
            if np.abs(step).max() < (1e-7 if start is None else 3e-3):
                break
        return cls(theta[:members], theta[members:] if offsets else np.zeros(states))


def cross_fitted(
    inputs: Floats, truth: Codes, fold: Codes, folds: int, log_shares: Vector, mass: Vector
) -> tuple[Pool, list[Pool], float]:
    """The pool of all the rows, a pool without each fold, and the factor by which to shrink them.

    The factor is near zero unless the pools predict their left-out folds better than the class prior does.
    """
    pool = Pool.fit(inputs, truth, log_shares, mass)
    rests = [fold != held_out for held_out in range(folds)]
    pools = in_parallel(lambda rest: Pool.fit(inputs[rest], truth[rest], log_shares, mass[rest], pool), rests)
    crossed, factors = by_fold(pools, inputs, fold), np.linspace(0, 1, 11)
    at_truth = np.arange(len(fold)), truth
    gains = [(mass * log_posterior(factor * crossed, log_shares)[at_truth]).sum() for factor in factors]
    gain = float(max(gains) - gains[0])
    factor = float(
        expit(gain - _EVEN_ODDS_GAIN) * (1 if gain > 5 * _EVEN_ODDS_GAIN else factors[np.round(gains, 4).argmax()])
    )
    return pool, pools, factor


def by_fold(pools: Sequence[Pool], inputs: Floats, fold: Codes) -> Table:
    """Each row under the pool of its fold."""
    table = np.empty(inputs.shape[:2])
    for place, pool in enumerate(pools):
        table[fold == place] = pool(inputs[fold == place])
    return table


def _newton_step(
    design: Floats, probability: Table, mass: Table, gradient: Vector, ridge: Vector, room: Vector
) -> Vector:
    """The minimum of the quadratic model among steps of at least `-room`."""
    if design.shape[1] == 2:
        flat = (design[:, 1] - design[:, 0]) * np.sqrt(mass * probability.prod(axis=1, keepdims=True))
    else:
        centered = design - np.einsum("ns,nsm->nm", probability, design)[:, None]
        centered *= np.sqrt(mass * probability)[..., None]
        flat = centered.reshape(-1, len(gradient))
    root = np.linalg.cholesky(flat.T @ flat + np.diag(ridge))
    return np.asarray(
        nnls(root.T, root.T @ room - solve_triangular(root, gradient, lower=True), maxiter=50 * len(room))[0] - room
    )


class LeftOutInputs(NamedTuple):
    """The rows that the pool is fitted on, each scored by members that never saw it."""

    inputs: Floats
    """By (obs, state, member)."""
    state: Codes
    fold: Codes
    log_shares: Vector
    row_weight: Vector
    design_effect: float
    """How many of the rows are worth one separate case. It widens the intervals, and does not change the weights."""


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The members that earned a weight, and their pool: P(state | x), once any ignorable gaps are imputed."""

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
    def fit(cls, members: Sequence[Members], left_out: LeftOutInputs, folds: int, prunes: bool) -> tuple[Self, Table]:
        """The ensemble, and a correction for each of these rows that turns its scores into those without its fold.

        With `prunes`, flexible members are dropped if they add next to nothing, as they are the slow ones.
        """
        inputs, state, fold, log_shares, row_weight, design_effect = left_out
        pool, fold_pools, shrinkage = cross_fitted(inputs, state, fold, folds, log_shares, row_weight)
        kept = (pool.weight > _LEAST_SHARE * pool.weight.sum()) & (shrinkage > _LEAST_SHRINKAGE)
        if prunes:
            kept = _pruned(members, left_out, pool, kept)
        pool = Pool.fit(inputs[..., kept], state, log_shares, row_weight, Pool(pool.weight[kept], pool.offset))
        scores = pool(inputs[..., kept])
        probability = posterior(shrinkage * scores, log_shares)
        deviations = scores - (probability * scores).sum(axis=1, keepdims=True)
        worth = row_weight / design_effect
        scale_error = float(1 + np.vdot(worth[:, None] * probability, deviations**2)) ** -0.5
        rows = max(round(worth.sum()), 1)
        ensemble = cls(_keeping(members, kept), pool.scaled(shrinkage), log_shares, folds, rows, scale_error)
        return ensemble, shrinkage * (by_fold(fold_pools, inputs, fold) - scores)

    @property
    def names(self) -> list[str]:
        return [name for members in self.members for name in members.names]

    def log_likelihood(self, binned: BinnedRows, without: int | None = None) -> Table:
        """Up to a constant in each row."""
        return self.pool(member_inputs(self.members, binned, without, self.log_shares))

    def errors(self, binned: BinnedRows, by_row: bool) -> Floats:
        """Independent sources of error in `log_likelihood`, each of one standard error, by (source, obs, state).

        They are the jackknife over the folds, each member's disagreement with the pool, and the scale of the weights.
        A smooth fit biases some rows up and others down, so it is allowed for only `by_row`, and not in sums over rows.
        """
        inputs = member_inputs(self.members, binned, None, self.log_shares)
        by_folds = np.array([self.log_likelihood(binned, fold) for fold in range(self.folds)])
        jackknife = (by_folds - by_folds.mean(axis=0)) * np.sqrt((self.folds - 1) / self.folds)
        size = np.interp(self._flexible_share if by_row else 0, (0, 1), _JACKKNIFE)
        return np.concatenate([size * jackknife, np.moveaxis(inputs @ self.weight_errors(by_row).T, -1, 0)])

    def weight_errors(self, by_row: bool) -> Table:
        """By (source, member): a step towards each member alone, and then one along the weights themselves."""
        weight, total = self.pool.weight, self.pool.weight.sum()
        disagreement = (total * np.eye(len(weight)) - weight) * np.sqrt(weight / (total or 1))[:, None]
        least = np.interp(self._flexible_share if by_row else 0, (0, 1), _LEAST_SCALE_ERROR)
        return np.vstack([_DISAGREEMENT * disagreement, (self.scale_error + least) * weight])

    @property
    def _flexible_share(self) -> float:
        is_flexible = [members.is_flexible for members in self.members for _ in members.names]
        return float(self.pool.weight[is_flexible].sum() / (self.pool.weight.sum() or 1))

    def probability(self, binned: BinnedRows) -> Table:
        """With the states in the shares that the pool was fitted on, in which a rare state counts for more."""
        return np.exp(log_posterior(self.log_likelihood(binned), self.log_shares))


def member_inputs(members: Sequence[Members], binned: BinnedRows, without: int | None, log_shares: Vector) -> Floats:
    scores = np.concatenate(
        [np.empty((0, len(binned), len(log_shares))), *(m.scores(binned, without) for m in members)]
    )
    return pool_inputs(scores, log_shares, _COMPRESSION)


def _pruned(members: Sequence[Members], left_out: LeftOutInputs, pool: Pool, kept: Mask) -> Mask:
    """Drop the group that is missed least, while all the drops together cost a small share of the log loss."""
    inputs, state, _, log_shares, row_weight, _ = left_out

    def log_loss(used: Mask) -> float:
        refitted = Pool.fit(inputs[..., used], state, log_shares, row_weight, Pool(pool.weight[used], pool.offset))
        return float(-row_weight @ log_posterior(refitted(inputs[..., used]), log_shares)[np.arange(len(state)), state])

    group = np.repeat(np.arange(len(members)), [len(some.names) for some in members])
    most = (1 + _PRUNING_COST) * log_loss(kept)
    while fewer := [kept & (group != place) for place in np.unique(group[kept]) if members[place].is_flexible]:
        if min(losses := in_parallel(log_loss, fewer)) > most:
            break
        kept = fewer[int(np.argmin(losses))]
    return kept


def _keeping(members: Sequence[Members], kept: Mask) -> tuple[Members, ...]:
    parts = np.split(kept, np.cumsum([len(group.names) for group in members])[:-1])
    return tuple(group.keeping(part) for group, part in zip(members, parts, strict=True) if part.any())
