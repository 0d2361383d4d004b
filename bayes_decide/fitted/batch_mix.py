"""The mix of states in a batch whose states are not known."""

import numpy as np

from bayes_decide.core.bayes import posterior
from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.rows import (
    by_weight,
    effective_size,
    rows_by_code,
    unit_sums,
)
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Codes, Table, Vector
from bayes_decide.decision.prior_shift import class_prior_posterior, posterior_from_density
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import (
    loo_trials_if_possible,
)

_FEWEST_NEW_ROWS, _FEWEST_ROWS_A_STATE, _MOST_STATES = 30, 5, 30


def estimated_class_prior(model: FittedModel, scores: Scores, weights: Vector | None = None) -> ClassPrior:
    """The posterior of the class prior behind the scored rows. Their `weights` sum to the rows that they are worth.

    The likelihoods alone give one that is too narrow, as they were learned from a sample, and off if the model is
    wrong. The mean of the rows' probabilities has neither fault: it is the mix of each state's own mean, which the
    left-out training rows measure.
    """
    size = len(scores.index) if weights is None else round(weights.sum())
    by_likelihood = class_prior_posterior(scores if weights is None else scores.take(by_weight(weights, size)))
    if size < _FEWEST_NEW_ROWS or len(model.states) > _MOST_STATES or (trials := loo_trials_if_possible(model)) is None:
        return by_likelihood
    if np.bincount(trials.codes, trials.row_weight > 0, len(model.states)).min() < _FEWEST_ROWS_A_STATE:
        return by_likelihood
    # The last probability follows from the others.
    new, known = (posterior(of.log_likelihood, by_likelihood.log)[:, :-1] for of in (scores, trials.scores))
    units = trials.design.units(len(trials))
    moments = [_moments(known[rows], trials.row_weight[rows], units[rows]) for rows in rows_by_code(trials.codes)]
    means, squares, errors = map(np.array, zip(*moments, strict=True))
    found = np.average(new, 0, weights)

    def log_likelihood(shares: Table) -> Vector:
        expected = shares @ means
        of_a_row = np.tensordot(shares, squares, 1) - expected[:, :, None] * expected[:, None]
        covariance = of_a_row / size + np.tensordot(shares**2, errors, 1)
        distance = np.vecdot(found - expected, np.linalg.solve(covariance, (found - expected)[..., None])[..., 0])
        total: Vector = -(distance + np.linalg.slogdet(covariance).logabsdet) / 2
        return total

    return posterior_from_density(log_likelihood, by_likelihood)


def _moments(probability: Table, weight: Vector, groups: Codes) -> tuple[Vector, Table, Table]:
    """The mean of one state's probabilities, that of their outer products, and the covariance of the first."""
    share, units = (weight / weight.sum())[:, None], np.unique(groups, return_inverse=True)[1]
    mean, count = (share * probability).sum(axis=0), min(int(units.max()) + 1, effective_size(weight))
    deviation = share * (probability - mean)
    error = deviation.T @ unit_sums(units, deviation) * count / max(count - 3, 1)
    # Allow for one unseen row at the far end of the probabilities' range.
    unseen = (np.maximum(mean, 1 - mean) * np.ptp(probability, axis=0).clip(0.1) / count) ** 2
    return mean, probability.T @ (share * probability), error + np.diag(unseen)
