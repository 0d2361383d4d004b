"""The mix of states in a new population, from a fitted model's scores for its rows."""

import numpy as np

from bayes_decide.core.bayes import posterior
from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.rows import by_weight, effective_size, unit_sums
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.decision.prior_shift import class_prior_posterior, posterior_from_density
from bayes_decide.fitted.model import FittedModel

_FEWEST_NEW_ROWS, _FEWEST_ROWS_A_STATE, _MOST_STATES = 30, 5, 30


def estimated_class_prior(model: FittedModel, scores: Scores, weights: Vector | None = None) -> ClassPrior:
    """The posterior of the class prior behind the scored rows. Their `weights` sum to the rows that they are worth.

    The likelihoods alone give one that is too narrow, as they were learned from a sample, and off if the model is
    wrong. The mean of the rows' probabilities has neither fault: it is the mix of each state's own mean, which the
    left-out training rows measure.
    """
    size = len(scores.index) if weights is None else round(weights.sum())
    by_likelihood = class_prior_posterior(scores if weights is None else scores.take(by_weight(weights, size)))
    rows = model.rows
    enough = (
        size >= _FEWEST_NEW_ROWS and np.bincount(rows.state, minlength=len(rows.states)).min() >= _FEWEST_ROWS_A_STATE
    )
    if not enough or len(rows.states) > _MOST_STATES or (left_out := model.left_out_if_possible()) is None:
        return by_likelihood
    # The last probability follows from the others.
    new, known = (posterior(table, by_likelihood.log)[:, :-1] for table in (scores.log_likelihood, left_out))
    moments = [_moments(known[rows.state == state], rows.only(state)) for state in range(len(rows.states))]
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


def _moments(probability: Table, rows: Training) -> tuple[Vector, Table, Table]:
    """The mean of one state's probabilities, that of their outer products, and the covariance of the first."""
    share = (rows.row_weight / rows.row_weight.sum())[:, None]
    mean, count = (share * probability).sum(axis=0), min(int(rows.units.max()) + 1, effective_size(rows.row_weight))
    deviation = share * (probability - mean)
    error = deviation.T @ unit_sums(rows.units, deviation) * count / max(count - 3, 1)
    # Allow for one unseen row at the far end of the probabilities' range.
    unseen = (np.maximum(mean, 1 - mean) * np.ptp(probability, axis=0).clip(0.1) / count) ** 2
    return mean, probability.T @ (share * probability), error + np.diag(unseen)
