"""The Normal-inverse-Wishart prior's density, and the prior that is a power of it."""

from dataclasses import replace

import numpy as np
from scipy.special import multigammaln

from bayes_decide.core.types import Floats, Table
from bayes_decide.families.gaussian.conjugate import MATRIX_FORMS, Form, Prior
from bayes_decide.families.gaussian.predictive import GaussianDraws


def prior_variables(form: Form) -> tuple[str, str]:
    """The names that the means and the spreads have in the posterior."""
    return "mu", "covariance" if form in MATRIX_FORMS else "variance"


def log_prior(prior: Prior, draws: GaussianDraws) -> dict[str, Table]:
    """log p(μ | Σ) and log p(Σ) by (draw, state), or as one column if the states share Σ."""
    shift, covariance = draws.mean - prior.mean, draws.covariance
    if draws.form in MATRIX_FORMS:
        scale = prior.scale
    else:  # each variance is a matrix of one row
        shift, covariance = shift[..., None], covariance[..., None, None]
        scale = np.reshape(prior.scale.mean() if draws.form == "spherical" else prior.scale, (-1, 1, 1))
    order, precision, log_det = shift.shape[-1], np.linalg.inv(covariance), np.linalg.slogdet(covariance)[1]
    of_spread = -((prior.nu + order + 1) * log_det + (scale * precision).sum(axis=(-2, -1))) / 2
    of_mean = np.zeros(shift.shape[:-1])
    if prior.proper:
        of_spread += prior.nu / 2 * np.linalg.slogdet(scale / 2)[1] - multigammaln(prior.nu / 2, order)
        distance = (shift[..., None, :] @ precision @ shift[..., None])[..., 0, 0]
        of_mean -= (order * np.log(2 * np.pi / prior.kappa) + log_det + prior.kappa * distance) / 2

    def by_run(terms: Floats) -> Table:
        return np.asarray(terms.reshape(len(terms), covariance.shape[1], -1).sum(axis=-1))

    return dict(zip(prior_variables(draws.form), (by_run(of_mean), by_run(of_spread)), strict=True))


def powered(prior: Prior, form: Form, states: int, of_mean: float, of_spread: float) -> Prior:
    """The prior that is proportional to p(μ | Σ)^of_mean p(Σ)^of_spread. It is again Normal-inverse-Wishart.

    p(Σ) holds |Σ|^(-(nu + order + 1) / 2), and each mean that Σ governs holds another |Σ|^(-1/2). What the powers add
    to those exponents goes into nu.
    """
    width = len(prior.mean)
    order = width if form in MATRIX_FORMS else 1
    means = {"shared": states, "spherical": width}.get(form, 1) if prior.proper else 0
    nu = prior.nu + (of_spread - 1) * (prior.nu + order + 1) + (of_mean - 1) * means
    return replace(prior, kappa=of_mean * prior.kappa, nu=nu, scale=of_spread * prior.scale)
