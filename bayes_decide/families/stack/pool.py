"""A log-linear pool of members, with weights that are not negative."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.special import expit

from bayes_decide.core.bayes import log_posterior
from bayes_decide.core.blocks import in_parallel
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector

_FLOOR = -40.0
_PROOF = 4.0
"""The gain in cross-fitted log likelihood at which the features are as likely to be informative as not."""
_LOWEST_OFFSET = -30.0
_DOUBT = 0.5
"""This many rows' worth of every label is spread over all the states, which bounds the weights on separable data."""


def pool_inputs(scores: Floats, log_shares: Vector, compression: float, is_column: Mask | None = None) -> Floats:
    """Members' log likelihoods as the pool's inputs, by (obs, state, member). No evidence is zero.

    Log probabilities beyond about `compression` count logarithmically, so that one sure member cannot outvote the
    rest. Members that see one column each are not compressed, since their evidence should add up.
    """
    log_probability = np.maximum(log_posterior(scores, log_shares), _FLOOR)

    def compressed(values: Floats) -> Floats:
        return -compression * np.log1p(-values / compression)

    inputs = compressed(log_probability) - compressed(log_shares)
    if is_column is not None:
        inputs[is_column] = log_probability[is_column] - log_shares
    return np.ascontiguousarray(np.moveaxis(inputs - inputs.mean(axis=-1, keepdims=True), 0, -1))


class Penalty(NamedTuple):
    ridge: Vector
    toll: Vector
    """For each member, on its squared weight and on its weight."""
    offset_ridge: float | None
    """On each state's offset. With None there are no offsets."""


@dataclass(frozen=True, eq=False)
class Pool:
    weight: Vector
    offset: Vector

    def __call__(self, inputs: Floats) -> Table:
        """Log likelihoods up to a constant in each row."""
        return inputs @ self.weight + self.offset

    def scaled(self, factor: float) -> Self:
        return replace(self, weight=factor * self.weight, offset=factor * self.offset)

    @classmethod
    def fit(
        cls,
        inputs: Floats,
        truth: Codes,
        log_shares: Vector,
        penalty: Penalty,
        start: Self | None = None,
        row_weight: Vector | None = None,
    ) -> Self:
        """Newton's method, each step a bounded least squares. It converges fully, so the result is reproducible."""
        rows, states, members = inputs.shape
        offsets = 0 if penalty.offset_ridge is None else states
        design = np.concatenate([inputs, np.broadcast_to(np.eye(states, offsets), (rows, states, offsets))], axis=2)
        mass = (np.ones(rows) if row_weight is None else row_weight)[:, None]
        size = mass.sum()
        target = mass * ((truth[:, None] == np.arange(states)) * size + _DOUBT / states) / (size + _DOUBT)
        ridge = np.append(penalty.ridge, np.full(offsets, penalty.offset_ridge, dtype=float))
        toll = np.append(penalty.toll, np.zeros(offsets))
        lowest = np.append(np.zeros(members), np.full(offsets, _LOWEST_OFFSET))

        def assess(theta: Vector) -> tuple[float, Table]:
            log_probability = log_posterior(design @ theta, log_shares)
            cost = ridge @ theta**2 / 2 + toll @ theta - (target * log_probability).sum()
            return float(cost), np.exp(log_probability)

        theta = np.zeros(members + offsets) if start is None else np.append(start.weight, start.offset[:offsets])
        cost, probability = assess(theta)
        for _ in range(100):
            gradient = np.tensordot(mass * probability - target, design, 2) + ridge * theta + toll
            free = (theta > lowest) | (gradient < 0)
            if not free.any():
                break
            step = np.zeros_like(theta)
            step[free] = _newton_step(
                design[..., free], probability, mass, gradient[free], ridge[free], (theta - lowest)[free]
            )
            while (trial := assess(theta + step))[0] > cost + 1e-9 * abs(cost):
                step /= 2
            theta, (cost, probability) = np.maximum(theta + step, lowest), trial
            if np.abs(step).max() < (1e-7 if start is None else 1e-4):
                break
        return cls(theta[:members], theta[members:] if offsets else np.zeros(states))


def cross_fitted(
    inputs: Floats,
    truth: Codes,
    fold: Codes,
    folds: int,
    log_shares: Vector,
    penalty: Penalty,
    row_weight: Vector | None = None,
) -> tuple[Pool, list[Pool], float]:
    """The pool; one without each fold; and the factor to shrink them by, as far as they fail on unseen rows."""
    mass = np.ones(len(fold)) if row_weight is None else row_weight
    pool = Pool.fit(inputs, truth, log_shares, penalty, row_weight=mass)
    rests = [fold != held_out for held_out in range(folds)]
    pools = in_parallel(lambda rest: Pool.fit(inputs[rest], truth[rest], log_shares, penalty, pool, mass[rest]), rests)
    crossed, factors = by_fold(pools, inputs, fold), np.linspace(0, 1, 11)
    at_truth = np.arange(len(fold)), truth
    gains = [(mass * log_posterior(factor * crossed, log_shares)[at_truth]).sum() for factor in factors]
    gain = float(max(gains) - gains[0])
    factor = float(expit(gain - _PROOF) * (1 if gain > 5 * _PROOF else factors[np.round(gains, 4).argmax()]))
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
    centered = (design - probability[:, None] @ design) * np.sqrt(mass * probability)[..., None]
    flat = centered.reshape(-1, len(gradient))
    root = np.linalg.cholesky(flat.T @ flat + np.diag(ridge))
    return np.asarray(
        nnls(root.T, root.T @ room - solve_triangular(root, gradient, lower=True), maxiter=50 * len(room))[0] - room
    )
