"""Bayes' rule and the Bayes action, written once."""

import numpy as np
import xarray as xr
from scipy.special import betaincinv

from bayes_decide.core.types import Array, Codes, Floats, Table, Vector

TIE = 1e-12
"""Expected losses this close, relative to their size, differ by rounding alone."""
ROUNDING = float(np.finfo(np.float64).eps)
"""How far a stored number may be from the one that was meant, relative to its size."""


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


def least(expected: Floats) -> Codes:
    """The action of least expected loss; a tie goes to the one listed first.

    Where the costs are at hand, `bayes_action` judges ties better.
    """
    lowest = expected.min(axis=-1)
    return _first_within(expected, lowest + TIE * np.abs(lowest))


def _first_within(expected: Floats, bound: Floats) -> Codes:
    """The first action whose expected loss is at most the bound."""
    action = np.zeros(bound.shape, dtype=np.min_scalar_type(expected.shape[-1]))  # bytes add several times faster
    # Count the leading actions that are worse than the bound: that is the position of the first one within it.
    all_worse = np.ones(bound.shape, dtype=bool)
    for column in np.moveaxis(expected, -1, 0)[:-1]:
        all_worse &= column > bound
        action += all_worse.view(np.uint8)
    return action.astype(np.intp)


def extra_loss(probability: Floats, costs: Floats, reference: Floats) -> Floats:
    """How much more one action is expected to cost than a reference action; zero if they tie.

    The last axes run over states. Costs are subtracted before they are averaged, so neither a part that the two
    actions share nor any third action has a say in what counts as a tie.
    """
    extra = costs - reference
    doubt = TIE * np.abs(extra) + ROUNDING * np.abs(reference) * (extra != 0)
    mean, tolerance = (np.einsum("...s,...s->...", probability, values) for values in (extra, doubt))
    return np.where(np.abs(mean) > tolerance, mean, 0.0)


def bayes_action(probability: Table, costs: Floats) -> Codes:
    """Each row's action of least expected loss, as a position among the actions. A tie goes to the first."""
    expected = expected_loss(probability, costs)
    lowest = expected.min(axis=-1)
    # A generous bound settles most rows. Where several actions are within it, they are compared in pairs.
    bound = lowest + 4 * TIE * (np.abs(lowest) + max(-costs.min(), 0))
    action = _first_within(expected, bound)
    close = np.flatnonzero(action + _first_within(expected[:, ::-1], bound) < expected.shape[1] - 1)
    if len(close):
        chances, costs = probability[close], costs if len(costs) == 1 else costs[close]
        best, rows = action[close], np.arange(len(costs))
        for rival in np.flatnonzero((expected[close] <= bound[close, None]).any(axis=0))[1:]:
            best[extra_loss(chances, costs[:, :, rival], costs[rows, :, best]) < 0] = rival
        action[close] = best
    return action


def regret(probability: Table, costs: Floats) -> Table:
    """Each action's expected loss less that of the row's Bayes action, by (obs, action); zero for a tie."""
    best, table = bayes_action(probability, costs), np.empty((len(probability), costs.shape[2]), order="F")
    for chosen in np.flatnonzero(np.bincount(best)):
        rows = np.flatnonzero(best == chosen)
        chances, by_action = probability[rows, None], (costs if len(costs) == 1 else costs[rows]).swapaxes(1, 2)
        table[rows] = extra_loss(chances, by_action, by_action[:, [chosen]])
    return np.maximum(table, 0, out=table)


def common_level(costs: Floats) -> float:
    """The cost nearest zero. Taking it from every cost removes a shared offset, and at most doubles any."""
    return float(costs.flat[np.abs(costs).argmin()])


def interval_levels(probability: float) -> list[float]:
    """The quantiles at the two ends."""
    return [(1 - probability) / 2, (1 + probability) / 2]


def share_interval[Count: (float, Array, xr.DataArray)](
    successes: Count, failures: Count, probability: float
) -> list[Count]:
    """The two ends of the beta interval for a share, under a uniform prior. Counts may be numbers or arrays."""
    return [betaincinv(successes + 1, failures + 1, level) for level in interval_levels(probability)]
