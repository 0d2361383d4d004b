"""The class prior of a new population, from its unlabeled rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from bayes_decide.core.bayes import posterior
from bayes_decide.core.class_prior import ClassPrior, read_class_prior, sampled_class_prior
from bayes_decide.core.labels import as_labels
from bayes_decide.core.notices import notify
from bayes_decide.core.probability import read_probability
from bayes_decide.core.rows import index_or_range
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Label, Labels, Table, Vector

_PROPOSALS = 2000
_ROUNDS = 4
_TAILS = 6
_BLOCK_CELLS = 4_000_000


def estimate_class_prior(
    probability: Any, *, assumed_prior: Any, states: Iterable[Any] | None = None, positive: Label | None = None
) -> ClassPrior:
    """The posterior of the class prior behind unlabeled rows, under Dirichlet(1). Pass it as `class_prior=`.

    `probability` is a classifier's P(state | x) for the rows, in a form that `decide` takes, and `assumed_prior`
    is the class prior that it was trained under. The probabilities must be calibrated, and only the mix of
    states may have changed. The interval allows for the sample of rows, not for errors in the classifier.
    """
    if states is None:
        known = getattr(assumed_prior, "states", None) or (
            tuple(assumed_prior) if isinstance(assumed_prior, dict) else ()
        )
    else:
        known = as_labels(states, "state")
    table = read_probability(probability, states, positive, known)
    values = table.mean
    assumed = read_class_prior(assumed_prior, table.states)
    return class_prior_posterior(Scores.from_probability(values, assumed, index_or_range(table.index, len(values))))


def with_unlabeled(log_likelihood: Table, states: Labels, counts: Vector) -> ClassPrior:
    """The class prior from labeled rows' counts and unlabeled rows' log likelihoods together."""
    certain = np.repeat(np.eye(len(states)), counts.astype(np.intp), axis=0)
    likelihood = np.vstack([certain, posterior(log_likelihood)])
    return _posterior(likelihood, states, "the labeled and the unlabeled training rows")


def class_prior_posterior(scores: Scores) -> ClassPrior:
    likelihood = posterior(scores.log_likelihood)
    return _posterior(likelihood, scores.states, f"estimated from {len(likelihood)} unlabeled rows")


def _posterior(likelihood: Table, states: Labels, source: str) -> ClassPrior:
    """Adaptive importance sampling of the mixing weights' log ratios, from a Student-t around their mode."""
    rng = np.random.default_rng(0)
    center, scale = _mode(likelihood)
    # Proposals are cheap for few rows; with many the posterior is normal, and the first ones fit.
    count = int(np.clip(2e8 / likelihood.size, _PROPOSALS // 4, 20 * _PROPOSALS))
    for _ in range(_ROUNDS):
        noise = rng.standard_normal((count, len(center))) / np.sqrt(rng.chisquare(_TAILS, (count, 1)) / _TAILS)
        ratios = center + noise @ np.linalg.cholesky(scale).T
        log_proposal = -(_TAILS + len(center)) / 2 * np.log1p((noise**2).sum(axis=1) / _TAILS)
        weight = posterior(_log_density(likelihood, _shares(ratios)) - log_proposal)
        if (effective := 1 / (weight**2).sum()) > count / 2:
            break
        center, trust = weight @ ratios, effective / (effective + 10 * len(center))
        scale = trust * np.atleast_2d(np.cov(ratios.T, aweights=weight, ddof=0)) + (1 - trust) * scale
    if effective < 100:
        notify(f"The class prior's posterior rests on {effective:.0f} effective draws. Add rows, or merge states.")
    chosen = np.searchsorted(weight.cumsum(), (np.arange(2 * _PROPOSALS) + 0.5) / (2 * _PROPOSALS))
    return sampled_class_prior(states, _shares(ratios[rng.permutation(chosen)]), source)


def _shares(ratios: Table) -> Table:
    """From each state's log ratio to the last."""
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
        # In relative steps, with the sum held at one by the penalty's Lagrange multiplier.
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
