"""The class prior of a new population, from its unlabeled rows."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from bayes_decide.core.bayes import log, posterior
from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, read_class_prior, sampled_class_prior
from bayes_decide.core.labels import as_labels
from bayes_decide.core.notices import notify
from bayes_decide.core.probability import ByStateLike, read_probability
from bayes_decide.core.rows import index_or_range
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Label, Labels, Table, Vector

_PROPOSALS = 2000
_ROUNDS = 4
_TAILS = 6
"""The degrees of freedom of the Student-t proposal."""
_BLOCK_CELLS = 4_000_000


def estimate_class_prior(
    probability: ByStateLike,
    *,
    assumed_prior: ClassPriorLike,
    states: Iterable[Label] | None = None,
    positive: Label | None = None,
) -> ClassPrior:
    """Estimate the mix of states among unlabeled rows, from a classifier's probabilities for them.

    Use it when the mix may differ from that of the training rows, and pass the result as `class_prior=`.

    Parameters
    ----------
    probability : DataFrame, DataArray or array_like
        The classifier's P(state | x) for the rows, in a form that `decide` takes. Draws are averaged.
    assumed_prior : mapping or ClassPrior
        The class prior that the classifier was trained under, usually the states' shares in its training rows.
        Every share must be above zero.
    states : iterable, optional
        The states, in the order of an unlabeled array's columns. With one number a row they are needed only if
        `assumed_prior` does not name them, and they are not 0 and 1, or booleans.
    positive : label, optional
        The state that one number a row is the probability of. Not needed for 0/1 or booleans.

    Returns
    -------
    ClassPrior
        The posterior. Its `interval` allows for the sample of rows, not for errors in the classifier.

    Notes
    -----
    The probabilities must be calibrated, and only the mix of states may have changed, not p(x | state).

    A row's likelihood for the new class prior π is Σ π(state) P(state | x) / assumed_prior(state). The prior on
    π is the uniform Dirichlet(1). Saerens et al. maximize this likelihood; here the whole posterior is drawn, by
    importance sampling with a fixed seed. A notice says if it rests on too few effective draws.

    References
    ----------
    Saerens, M., Latinne, P. and Decaestecker, C. (2002). Adjusting the outputs of a classifier to new a priori
    probabilities: a simple procedure. Neural Computation, 14(1), 21–41.

    Examples
    --------
    A test that is right nine times in ten flags 26% of the rows. Allowing for its errors, about 20% are ill:

    >>> probability = [0.9] * 26 + [0.1] * 74
    >>> mix = bd.estimate_class_prior(probability, positive="ill", assumed_prior={"ill": 0.5, "well": 0.5})
    >>> mix.interval(0.9).loc["ill"].round(1).to_dict()
    {'mean': 0.2, 'lower': 0.1, 'upper': 0.3}
    """
    known = _states_named_by(assumed_prior) if states is None else as_labels(states, "state")
    if not known and positive in (None, 0, 1):  # nothing names the states, in case there is one number a row
        known = (False, True) if isinstance(positive, bool | np.bool_) else (0, 1)
    table = read_probability(probability, states, positive, known)
    values = table.mean
    assumed = read_class_prior(assumed_prior, table.states)
    return class_prior_posterior(Scores.from_probability(values, assumed, index_or_range(table.index, len(values))))


def _states_named_by(class_prior: ClassPriorLike) -> Labels:
    """The states of a ClassPrior, a mapping or a Series; none for the other forms."""
    if isinstance(class_prior, Mapping | pd.Series):
        return as_labels(class_prior.keys(), "state")
    return getattr(class_prior, "states", None) or ()


def with_unlabeled(log_likelihood: Table, states: Labels, counts: Vector) -> ClassPrior:
    """The class prior from labeled rows' counts and unlabeled rows' log likelihoods together."""
    certain = np.repeat(np.eye(len(states)), counts.astype(np.intp), axis=0)
    likelihood = np.vstack([certain, posterior(log_likelihood)])
    return _posterior(likelihood, states, "the labeled and the unlabeled training rows")


def class_prior_posterior(scores: Scores) -> ClassPrior:
    """The posterior of the class prior behind these rows, from their likelihoods alone."""
    likelihood = posterior(scores.log_likelihood)
    return _posterior(likelihood, scores.states, f"estimated from {len(likelihood)} unlabeled rows")


def posterior_from_density(log_likelihood: Callable[[Table], Vector], rough: ClassPrior) -> ClassPrior:
    """The posterior under a uniform prior, given the log likelihood of shares by (draw, state) and a first guess."""

    def log_density(ratios: Table) -> Vector:
        shares = _shares(ratios)
        density: Vector = log_likelihood(shares) + log(shares).sum(axis=1)
        return density

    start = rough.log[:-1] - rough.log[-1]
    mode = minimize(lambda ratios: -log_density(ratios[None])[0], start, method="BFGS")
    count = _PROPOSALS * (4 if len(start) < 12 else 2)
    return _sampled(log_density, mode.x, mode.hess_inv, count, rough.states, rough.source)


def _posterior(likelihood: Table, states: Labels, source: str) -> ClassPrior:
    # Each proposal costs a pass over the rows. With many rows the posterior is nearly normal, so few are needed.
    count = int(np.clip(2e8 / likelihood.size, _PROPOSALS // 4, 20 * _PROPOSALS))
    return _sampled(lambda ratios: _log_density(likelihood, _shares(ratios)), *_mode(likelihood), count, states, source)


def _sampled(
    log_density: Callable[[Table], Vector], center: Vector, scale: Table, count: int, states: Labels, source: str
) -> ClassPrior:
    """Adaptive importance sampling of the shares' log ratios, from a Student-t around their mode."""
    rng = np.random.default_rng(0)
    for _ in range(_ROUNDS):
        noise = rng.standard_normal((count, len(center))) / np.sqrt(rng.chisquare(_TAILS, (count, 1)) / _TAILS)
        ratios = center + noise @ np.linalg.cholesky(scale).T
        log_proposal = -(_TAILS + len(center)) / 2 * np.log1p((noise**2).sum(axis=1) / _TAILS)
        weight = posterior(log_density(ratios) - log_proposal)
        if (effective := 1 / (weight**2).sum()) > count / 2:
            break
        # Refit the proposal to the weighted draws, trusting their covariance less when few of them count.
        center, trust = weight @ ratios, effective / (effective + 10 * len(center))
        scale = trust * np.atleast_2d(np.cov(ratios.T, aweights=weight, ddof=0)) + (1 - trust) * scale
    if effective < 100:
        notify(f"The class prior's posterior rests on {effective:.0f} effective draws. Add rows, or merge states.")
    # Systematic resampling turns the weighted draws into equally weighted ones.
    chosen = np.searchsorted(weight.cumsum(), (np.arange(2 * _PROPOSALS) + 0.5) / (2 * _PROPOSALS))
    return sampled_class_prior(states, _shares(ratios[rng.permutation(chosen)]), source)


def _shares(ratios: Table) -> Table:
    """The states' shares, from the log ratio of each share to the last state's."""
    return posterior(np.column_stack([ratios, np.zeros(len(ratios))]))


def _log_density(likelihood: Table, shares: Table) -> Vector:
    """Σ log p(x | shares), plus the Jacobian of the log ratios."""
    blocks = np.array_split(likelihood, 1 + len(likelihood) * len(shares) // _BLOCK_CELLS)
    with np.errstate(divide="ignore"):
        total: Vector = sum(np.log(block @ shares.T).sum(axis=0) for block in blocks) + np.log(shares).sum(axis=1)
    return total


def _mode(likelihood: Table) -> tuple[Vector, Table]:
    """The mode and its inverse curvature, by Newton's method. The objective is concave in the shares."""
    states = likelihood.shape[1]
    shares = np.full(states, 1 / states)
    for _ in range(200):
        member = likelihood * shares / (likelihood @ shares)[:, None]
        # Steps are relative to each share. The last term, a Lagrange multiplier, holds the shares' sum at one.
        gradient = member.sum(axis=0) + 1 - (len(likelihood) + states) * shares
        curvature = member.T @ member + np.eye(states)
        step = np.linalg.solve(curvature, gradient)
        decrement = np.sqrt(max(gradient @ step, 0))
        length = 1.0 if step.min() > -0.5 else -0.5 / step.min()
        shares = shares * (1 + length * step)
        shares /= shares.sum()
        if decrement < 1e-6:
            break
    jacobian = (np.eye(states) - shares)[:, :-1]
    return np.log(shares[:-1] / shares[-1]), np.linalg.inv(jacobian.T @ curvature @ jacobian)
