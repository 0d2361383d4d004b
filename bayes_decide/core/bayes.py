"""Bayes' rule and the Bayes action, written once."""

import numpy as np

from bayes_decide.core.types import Codes, Floats, Table, Vector

TIE = 1e-12
"""Expected losses this close, relative to their size, differ by rounding alone."""


def log(values: Floats) -> Floats:
    """The logarithm, with log 0 = -inf and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def log_sum_exp(values: Floats, axis: int = -1) -> Floats:
    """log Σ exp(values), like SciPy's `logsumexp`, which is several times slower on our shapes."""
    top = values.max(axis=axis, keepdims=True)
    top[~np.isfinite(top)] = 0
    shifted = values - top
    total: Floats = log(np.exp(shifted, out=shifted).sum(axis=axis)) + top.squeeze(axis)
    return total


def relative_log_joint(log_likelihood: Floats, log_class_prior: Floats | float = 0.0) -> Floats:
    """log p(x, state), less its largest value in each row.

    A row that every state finds impossible gets the class prior. States of infinite likelihood share
    the row between them, unless the class prior rules them out.
    """
    with np.errstate(invalid="ignore"):
        # Column-major, as NumPy reduces slowly along a short last axis.
        joint: Floats = np.add(log_likelihood, log_class_prior, order="F")
    top = joint.max(axis=-1, keepdims=True)
    if not np.isfinite(top).all():
        joint = np.where(np.isneginf(log_class_prior), -np.inf, joint)
        top = joint.max(axis=-1, keepdims=True)
        joint = np.where(np.isinf(top), np.where(joint == top, log_class_prior, -np.inf), joint)
        top = joint.max(axis=-1, keepdims=True)
    joint -= top
    return joint


def posterior(log_likelihood: Floats, log_class_prior: Floats | float = 0.0) -> Floats:
    """P(state | x) by Bayes' rule, for each row. By default the states are equally likely."""
    probability = relative_log_joint(log_likelihood, log_class_prior)
    np.exp(probability, out=probability)
    probability /= probability.sum(axis=-1, keepdims=True)
    return probability


def log_posterior(log_likelihood: Floats, log_class_prior: Floats | float = 0.0) -> Floats:
    """log P(state | x), which stays finite where the probability rounds to zero."""
    joint = relative_log_joint(log_likelihood, log_class_prior)
    joint -= np.log(np.exp(joint).sum(axis=-1, keepdims=True))
    return joint


def log_odds(log_joint: Table, state: int) -> Vector:
    """The log odds of one state against all the others together."""
    return log_joint[:, state] - log_sum_exp(np.delete(log_joint, state, axis=1))


def expected_loss(probability: Table, costs: Floats) -> Table:
    """Σ P(state | x) loss(state, action). `costs` is (obs, state, action), with one obs if all rows share it."""
    if len(costs) == 1:
        expected: Table = (costs[0].T @ probability.T).T
    else:
        expected = np.einsum("ns,nsa->na", probability, costs)
    return expected


def least(expected: Floats, size: Floats | None = None) -> Codes:
    """The action of least expected loss; a tie goes to the one listed first.

    `size` is the magnitude of the terms that were summed, where gains and losses may have canceled.
    """
    lowest = expected.min(axis=-1)
    bound = lowest + TIE * (np.abs(lowest) if size is None else size)
    action = np.zeros(lowest.shape, dtype=np.intp)
    # Count the leading actions that are worse than the bound: that is the position of the first one within it.
    all_worse = np.ones(lowest.shape, dtype=bool)
    for column in np.moveaxis(expected, -1, 0)[:-1]:
        all_worse &= column > bound
        action += all_worse
    return action


def bayes_action(probability: Table, costs: Floats) -> Codes:
    """Each row's action of least expected loss, as a position among the actions."""
    size = expected_loss(probability, np.maximum(-costs, 0)).max(axis=-1) if costs.min() < 0 else None
    return least(expected_loss(probability, costs), size)
