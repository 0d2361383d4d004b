"""A log-linear pool of members, with weights that are not negative."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from bayes_decide.core.bayes import log_posterior
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.families.stack.first.recipe import Recipe

_COMPRESSION = 3.0
"""Log probabilities beyond about this size count logarithmically, so one sure member cannot outvote the rest."""
_FLOOR = -40.0
_LOWEST_OFFSET = -30.0
_DOUBT = 0.5
"""This many rows' worth of every label is spread over all the states, which bounds the weights on separable data."""


def pool_inputs(scores: Floats, is_column: Mask, log_shares: Vector) -> Floats:
    """Members' log likelihoods as the pool's inputs, by (obs, state, member). No evidence is zero."""
    log_probability = np.maximum(log_posterior(scores, log_shares), _FLOOR)

    def compressed(values: Floats) -> Floats:
        return -_COMPRESSION * np.log1p(-values / _COMPRESSION)

    inputs = np.where(
        is_column[:, None, None], log_probability - log_shares, compressed(log_probability) - compressed(log_shares)
    )
    return np.ascontiguousarray(np.moveaxis(inputs - inputs.mean(axis=-1, keepdims=True), 0, -1))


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
        is_column: Mask,
        log_shares: Vector,
        recipe: Recipe,
        start: Self | None = None,
    ) -> Self:
        """Newton's method, each step a bounded least squares. It converges fully, so the result is reproducible."""
        rows, states, members = inputs.shape
        design = np.concatenate([inputs, np.broadcast_to(np.eye(states), (rows, states, states))], axis=2)
        target = (np.eye(states)[truth] * rows + _DOUBT / states) / (rows + _DOUBT)
        ridge = np.append(
            np.where(is_column, recipe.column_ridge, recipe.member_ridge), np.full(states, recipe.offset_ridge)
        )
        # Among many columns some fit by chance, so each must pay for its place.
        toll = np.append(is_column * np.log(max(int(is_column.sum()), 1)), np.zeros(states))
        lowest = np.append(np.zeros(members), np.full(states, _LOWEST_OFFSET))

        def assess(theta: Vector) -> tuple[float, Table]:
            log_probability = log_posterior(design @ theta, log_shares)
            return float(ridge @ theta**2 / 2 + toll @ theta - (target * log_probability).sum()), np.exp(
                log_probability
            )

        theta = np.zeros(members + states) if start is None else np.append(start.weight, start.offset)
        cost, probability = assess(theta)
        for _ in range(100):
            gradient = np.tensordot(probability - target, design, 2) + ridge * theta + toll
            free = (theta > lowest) | (gradient < 0)
            step = np.zeros_like(theta)
            step[free] = _newton_step(
                design[..., free], probability, gradient[free], ridge[free], (theta - lowest)[free]
            )
            while (trial := assess(theta + step))[0] > cost + 1e-9 * abs(cost):
                step /= 2
            theta, (cost, probability) = np.maximum(theta + step, lowest), trial
            if np.abs(step).max() < (1e-7 if start is None else 1e-4):
                break
        return cls(theta[:members], theta[members:])


def _newton_step(design: Floats, probability: Table, gradient: Vector, ridge: Vector, room: Vector) -> Vector:
    """The minimum of the quadratic model among steps of at least `-room`."""
    centered = (design - probability[:, None] @ design) * np.sqrt(probability)[..., None]
    flat = centered.reshape(-1, len(gradient))
    root = np.linalg.cholesky(flat.T @ flat + np.diag(ridge))
    return np.asarray(
        nnls(root.T, root.T @ room - solve_triangular(root, gradient, lower=True), maxiter=50 * len(room))[0] - room
    )
