"""The Gaussian family as a PyMC model. It is a module of its own so that a closed-form fit never imports PyMC."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_decide.core.types import Mask, Vector
from bayes_decide.models.gaussian.conjugate import MATRIX_FORMS, Form, Prior
from bayes_decide.models.inference.builder import dimension, for_rows, state_dims
from bayes_decide.tables.moments import Moments
from bayes_decide.tables.training import Training


def declare_gaussian(form: Form, prior: Prior, moments: Moments, rows: Training, state: int | None, scope: str) -> None:
    """NUTS moves in standardized units (`scaled_*`); `mu`, the covariance and the rows are in the data's own."""
    center, spread = moments.total().mean[0], np.sqrt(moments.pooled_variance())
    declare = _declare_matrix if form in MATRIX_FORMS else _declare_variances
    declare(form, prior, center, spread, rows if state is None else rows.only(state), state, scope)


def _declare_matrix(
    form: Form, prior: Prior, center: Vector, spread: Vector, rows: Training, state: int | None, scope: str
) -> None:
    width, units = len(center), np.outer(spread, spread)
    feature, other = dimension(f"{scope}feature", rows.features), dimension(f"{scope}other_feature", rows.features)
    mean_dims = (*state_dims(state), feature)
    matrix_dims = (*(state_dims(state) if form == "full" else ()), feature, other)
    if prior.proper:
        inverse_scale = np.linalg.inv(prior.scale / units)
        precision = pm.Wishart(f"{scope}scaled_precision", nu=int(prior.nu), V=inverse_scale, dims=matrix_dims)
        scaled = pt.linalg.inv(precision)
        location = (prior.mean - center) / spread
        mean = pm.MvNormal(f"{scope}scaled_mu", location, cov=scaled / prior.kappa, dims=mean_dims)
    else:
        # The Wishart only supplies the support: the potential turns its density into |Σ|^(-(p+1)/2).
        precision = pm.Wishart(f"{scope}scaled_precision", nu=width, V=np.eye(width) / width, dims=matrix_dims)
        log_det = 2 * pt.log(pt.diagonal(pt.linalg.cholesky(precision), axis1=-2, axis2=-1)).sum()
        trace = pt.diagonal(precision, axis1=-2, axis2=-1).sum()
        pm.Potential(f"{scope}flat_prior", width / 2 * (trace - log_det))
        scaled, mean = pt.linalg.inv(precision), pm.Flat(f"{scope}scaled_mu", dims=mean_dims)
    mu = pm.Deterministic(f"{scope}mu", center + spread * mean, dims=mean_dims)
    covariance = pm.Deterministic(f"{scope}covariance", scaled * units, dims=matrix_dims)
    if form == "shared":
        _observe(rows, f"{scope}rows", mu, covariance, spread, np.full(len(rows.x), True))
    elif state is not None:
        _observe(rows, f"{scope}rows", mu[None], covariance, spread, np.full(len(rows.x), True))
    else:
        for code in range(len(rows.states)):
            _observe(rows, f"{scope}rows_{code}", mu, covariance[code], spread, rows.state == code)


def _observe(
    rows: Training, name: str, mu: pt.TensorVariable, covariance: pt.TensorVariable, spread: Vector, chosen: Mask
) -> None:
    """Complete rows are observed; each gap in the others is a free variable, which integrates it out."""
    missing = np.isnan(rows.x)
    whole, partial = chosen & ~missing.any(axis=1), chosen & missing.any(axis=1) & ~missing.all(axis=1)
    if whole.any():
        pm.MvNormal(name, mu[rows.state[whole]], cov=covariance, observed=rows.x[whole])
    if partial.any():
        gaps, mean = np.nonzero(missing[partial]), mu[rows.state[partial]]
        scaled = pm.Flat(f"{name}_gaps", shape=len(gaps[0]))
        filled = pt.as_tensor(np.nan_to_num(rows.x[partial]))[gaps].set(mean[gaps] + spread[gaps[1]] * scaled)
        pm.Potential(f"{name}_incomplete", pm.logp(pm.MvNormal.dist(mean, cov=covariance), filled).sum())


def _declare_variances(
    form: Form, prior: Prior, center: Vector, spread: Vector, rows: Training, state: int | None, scope: str
) -> None:
    mean_dims = (*state_dims(state), dimension(f"{scope}feature", rows.features))
    dims = mean_dims if form == "diagonal" else mean_dims[:-1]
    unit, prior_scale = (spread**2, prior.scale) if form == "diagonal" else (np.mean(spread**2), prior.scale.mean())
    if prior.proper:
        scaled = pm.InverseGamma(f"{scope}scaled_variance", prior.nu / 2, prior_scale / unit / 2, dims=dims)
    else:
        scaled = pt.exp(pm.Flat(f"{scope}scaled_log_variance", dims=dims))
    variance = pm.Deterministic(f"{scope}variance", scaled * unit, dims=dims)
    sigma = pt.sqrt(variance if form == "diagonal" else variance[..., None]) * np.ones(len(center))
    if prior.proper:
        location, width = (prior.mean - center) / spread, sigma / spread / np.sqrt(prior.kappa)
        mean = pm.Normal(f"{scope}scaled_mu", location, width, dims=mean_dims)
    else:
        mean = pm.Flat(f"{scope}scaled_mu", dims=mean_dims)
    mu = pm.Deterministic(f"{scope}mu", center + spread * mean, dims=mean_dims)
    if np.isnan(rows.x).any():
        row, column = np.nonzero(~np.isnan(rows.x))
        cell = (rows.state[row], column) if state is None else column
        pm.Normal(f"{scope}rows", mu[cell], sigma[cell], observed=rows.x[row, column])
    else:
        pm.Normal(f"{scope}rows", for_rows(mu, rows.state, state), for_rows(sigma, rows.state, state), observed=rows.x)
