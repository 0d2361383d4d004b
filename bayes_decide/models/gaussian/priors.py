"""The Gaussian family's priors: one that the user fixes, or one tuned to the rows."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_decide.core.labels import alignment, as_labels
from bayes_decide.core.notices import check_count
from bayes_decide.core.types import Floats, Labels
from bayes_decide.models.gaussian.conjugate import MATRIX_FORMS, Form, Posterior, Prior
from bayes_decide.models.numerics import peak
from bayes_decide.tables.moments import Moments

_KAPPAS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_STRENGTHS = 32


@dataclass(frozen=True, eq=False)
class NormalInverseWishart:
    """A fixed prior on every state's mean and covariance, for `Gaussian(prior=)`.

    Parameters
    ----------
    mean : float or array_like
        The prior mean of μ: a number, or one for each numeric column. A Series is matched to the columns by name.
    kappa : float
        How many rows `mean` is worth. It must be above zero.
    nu : int
        The degrees of freedom: a whole number, as PyMC's Wishart requires. It must be at least the number of
        numeric columns for a full or shared covariance, and otherwise at least 1.
    scale : float or array_like
        The scale matrix, which must be symmetric and positive definite: a multiple of the identity, a diagonal or
        a matrix. A Series or DataFrame is matched to the columns by name.

    Notes
    -----
    Σ ~ inverse-Wishart(nu, scale) and μ ~ Normal(mean, Σ / kappa). In p columns the prior mean of Σ is
    scale / (nu - p - 1), if nu is above p + 1.

    Under diagonal or spherical covariance each variance is inverse-gamma(nu / 2, s / 2), where s is its entry on
    the diagonal of `scale`, or that diagonal's mean.

    References
    ----------
    Gelman, A. et al. (2013). Bayesian Data Analysis, 3rd edition, section 3.6. CRC Press.

    Examples
    --------
    A prior mean of 0 that is worth three rows, and three rows whose mean is 4, put the posterior mean halfway:

    >>> prior = bd.NormalInverseWishart(mean=0, kappa=3, nu=4, scale=2)
    >>> density = bd.DensityEstimator(bd.Gaussian(prior=prior), random_state=0).fit([[3.0], [4.0], [5.0]])
    >>> round(float(density.posterior_["posterior"]["mu"].mean()), 1)
    2.0
    """

    mean: ArrayLike
    kappa: float
    nu: int
    scale: ArrayLike


def given_prior(given: NormalInverseWishart, features: Labels, form: Form) -> Prior:
    width = len(features)
    check_count("nu", given.nu, least=width if form in MATRIX_FORMS else 1)
    if not 0 < given.kappa < np.inf:
        raise ValueError(f"kappa, the prior mean's worth in rows, must be above zero; got {given.kappa!r}.")
    mean, scale = _in_order(given.mean, features), _in_order(given.scale, features)
    if mean.shape not in ((), (width,)) or scale.shape not in ((), (width,), (width, width)):
        raise ValueError(
            f"The prior's mean has shape {mean.shape} and its scale {scale.shape}, but there are {width} numeric "
            "columns. Give one number, or one for each column."
        )
    scale = scale if scale.ndim == 2 else scale * np.eye(width)
    finite = np.isfinite(mean).all() and np.isfinite(scale).all()
    if not (finite and np.allclose(scale, scale.T, atol=0) and np.linalg.eigvalsh(scale)[0] > 0):
        raise ValueError("The prior's mean must be finite, and its scale symmetric and positive definite.")
    scale = scale if form in MATRIX_FORMS else np.diag(scale)
    return Prior(mean + np.zeros(width), float(given.kappa), float(given.nu), scale)


def _in_order(values: ArrayLike | pd.Series | pd.DataFrame, features: Labels) -> Floats:
    array = np.asarray(values, dtype=np.float64)
    if isinstance(values, pd.Series | pd.DataFrame):
        for axis, labels in enumerate(values.axes):
            array = array.take(alignment(as_labels(labels, "column"), features, "The prior", noun="column"), axis)
    return array


def shrinkage_prior(moments: Moments, form: Form) -> Prior:
    """The prior of greatest evidence among those centered on the pooled covariance, shrunk to its diagonal.

    A prior's strength is its worth in rows. One that is made from the other states' rows is never worth more
    than they are. Strengths come from a grid, so a change of units cannot move them by rounding.
    """
    rows, states = float(moments.count.sum(axis=0).max()), len(moments.mean)
    borrowed, variance = rows - float(moments.count.max(axis=1).min()), moments.pooled_variance()
    if form not in MATRIX_FORMS:
        return _tuned(moments, form, variance, borrowed * (len(variance) if form == "spherical" else 1))
    shared = _tuned(moments, "shared", np.diag(variance), 10 * rows)
    if form == "shared" or states == 1:
        return shared
    strength = shared.nu - len(variance) - 1
    worth = max(rows - states, 0) + strength
    prior = _tuned(moments, form, (moments.scatter.sum(axis=0) + shared.scale) / worth, borrowed + strength)
    return replace(prior, pooled_share=(prior.nu - len(variance) - 1) / worth)


def _tuned(moments: Moments, form: Form, target: Floats, strongest: float) -> Prior:
    """The prior whose mean covariance is `target`, by coordinate ascent on its two strengths."""
    center, order = moments.total().mean[0], len(target) if target.ndim == 2 else 1

    def prior(strength: float, kappa: float) -> Prior:
        return Prior(center, kappa, strength + order + 1, strength * target)

    @functools.cache
    def evidence(strength: float, kappa: float) -> float:
        return Posterior.of(prior(strength, kappa), moments, form).log_evidence()

    strengths = np.unique(np.geomspace(1, max(round(strongest), 1), _STRENGTHS).round()).tolist()
    strength = peak(strengths, lambda value: evidence(value, 0.1))
    kappa = peak(_KAPPAS, lambda value: evidence(strength, value)) if len(moments.mean) > 1 else _KAPPAS[2]
    return prior(peak(strengths, lambda value: evidence(value, kappa)), kappa)
