"""The Normal-inverse-Wishart distribution in all four covariance forms: prior, posterior, predictive and draws."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import xarray as xr
from scipy.special import gammaln, multigammaln

from bayes_decide.core.labels import label_array
from bayes_decide.core.types import Floats, Labels, Mask, Table, Vector
from bayes_decide.models.draws import CHAINS, as_chains
from bayes_decide.models.ellipsoids import Ellipsoids, Independent
from bayes_decide.tables.moments import Moments

type Form = Literal["full", "shared", "diagonal", "spherical"]
FORMS = ("full", "shared", "diagonal", "spherical")
MATRIX_FORMS = ("full", "shared")


@dataclass(frozen=True, eq=False)
class Prior:
    """Σ ~ inverse-Wishart(nu, scale), and μ ~ Normal(mean, Σ / kappa). All zeros is the flat prior.

    For the diagonal and spherical forms `scale` is a vector, and each variance has the one-dimensional law.
    """

    mean: Vector
    kappa: float
    nu: float
    scale: Floats
    pooled_share: float = 0.0
    """How many times `scale` holds the training rows' pooled scatter; leaving a row out takes its share away."""

    @classmethod
    def flat(cls, moments: Moments) -> Self:
        return cls(np.zeros(moments.mean.shape[1]), 0.0, 0.0, np.zeros(moments.scatter.shape[1:]))

    @property
    def proper(self) -> bool:
        return self.kappa > 0


@dataclass(frozen=True, eq=False)
class Posterior:
    """The conjugate posterior. `nu` and `scale` have an entry for each covariance matrix or variance of the form."""

    prior: Prior
    form: Form
    count: Table
    mean: Table
    kappa: Table
    nu: Floats
    scale: Floats

    @classmethod
    def of(cls, prior: Prior, moments: Moments, form: Form) -> Self:
        """The moments may have an axis of chains before that of the states."""
        kappa = prior.kappa + moments.count
        share = np.divide(moments.count, kappa, out=np.zeros_like(kappa), where=kappa > 0)
        shift = moments.mean - prior.mean
        scatter = moments.scatter + moments.square(prior.kappa * share, shift)
        dof = moments.count if prior.proper else np.maximum(moments.count - 1, 0)  # a flat mean uses up a row
        if form in MATRIX_FORMS:
            dof = dof[..., 0]
        if form in ("shared", "spherical"):
            axis = -3 if form == "shared" else -1
            scatter, dof = scatter.sum(axis=axis, keepdims=True), dof.sum(axis=-1, keepdims=True)
        prior_scale = prior.scale.mean() if form == "spherical" else prior.scale
        mean = moments.mean - (1 - share) * shift
        return cls(prior, form, moments.count, mean, kappa, prior.nu + dof, prior_scale + scatter)

    @property
    def order(self) -> int:
        """The number of rows in each of the scale's matrices."""
        return self.mean.shape[-1] if self.form in MATRIX_FORMS else 1

    @property
    def predictive_dof(self) -> Floats:
        return self.nu - self.order + 1

    def covariance(self) -> Floats:
        """The posterior mean under a proper prior, and the unbiased estimate under the flat one."""
        return self._divided(self.nu - min(self.prior.nu, self.order + 1))

    def fitted_covariance(self) -> Floats:
        """As `covariance`, but the maximum likelihood estimate under the flat prior."""
        if self.prior.proper:
            return self.covariance()
        rows = self.count[:, 0] if self.form in MATRIX_FORMS else self.count
        axis = {"shared": 0, "spherical": 1}.get(self.form)
        return self._divided(rows if axis is None else rows.sum(axis=axis, keepdims=True))

    def _divided(self, divisor: Floats) -> Floats:
        divisor = np.where(divisor > 0, divisor, 1)
        return self.scale / (divisor[:, None, None] if self.form in MATRIX_FORMS else divisor)

    def log_evidence(self) -> float:
        prior, repeats = self.prior, self.mean.shape[1] // self.count.shape[1]
        prior_scale = np.array(prior.scale.mean()) if self.form == "spherical" else prior.scale
        means = 0.5 * repeats * (np.log(prior.kappa / self.kappa) - self.count * np.log(np.pi)).sum()
        scales = self._log_normalizer(self.nu, self.scale) - self._log_normalizer(np.array(prior.nu), prior_scale)
        return float(means + scales.sum())

    def _log_normalizer(self, nu: Floats, scale: Floats) -> Floats:
        log_det = np.linalg.slogdet(scale)[1] if self.form in MATRIX_FORMS else np.log(scale)
        normalizer: Floats = gammaln((nu[..., None] - np.arange(self.order)) / 2).sum(axis=-1) - nu / 2 * log_det
        return normalizer

    def is_proper(self) -> Mask:
        """For each state, whether its posterior integrates to one."""
        if self.form not in MATRIX_FORMS:
            return ((self.nu > 0) & (self.scale > 0) & (self.kappa > 0)).all(axis=1)
        spread = np.sqrt(np.maximum(np.diagonal(self.scale, axis1=1, axis2=2), np.finfo(float).tiny))
        smallest = np.linalg.eigvalsh(self.scale / spread[:, :, None] / spread[:, None, :])[:, 0]
        return (self.predictive_dof > 0) & (smallest > 1e-13) & (self.kappa[:, 0] > 0)


def student_t(posterior: Posterior) -> Ellipsoids | Independent:
    """The posterior predictive."""
    dof, inflation = posterior.predictive_dof, 1 + 1 / posterior.kappa
    if posterior.form not in MATRIX_FORMS:
        return Independent(posterior.mean, posterior.scale * inflation / dof, dof)
    dof = np.broadcast_to(dof, len(posterior.mean))
    return Ellipsoids(posterior.mean, posterior.scale, inflation[:, 0] / dof, dof)


def normal(mean: Table, covariance: Floats) -> Ellipsoids | Independent:
    if covariance.ndim == 3:
        return Ellipsoids.normal(mean, covariance)
    return Independent(mean, np.broadcast_to(covariance, mean.shape))


@dataclass(frozen=True, eq=False)
class GaussianDraws:
    """Draws of every state's mean and covariance, the latter shaped as the posterior's scale."""

    form: Form
    mean: Floats
    covariance: Floats
    chains: int = CHAINS

    @classmethod
    def drawn(cls, posterior: Posterior, count: int, rng: np.random.Generator) -> Self:
        noise = rng.standard_normal((count, *posterior.mean.shape)) / np.sqrt(posterior.kappa)
        if posterior.form not in MATRIX_FORMS:
            variance = posterior.scale / rng.chisquare(posterior.nu, (count, *posterior.nu.shape))
            return cls(posterior.form, posterior.mean + np.sqrt(variance) * noise, variance)
        # Bartlett: with scale = L L' and A A' ~ Wishart(nu, I), the covariance is R R' where R = L A'⁻¹.
        order = np.arange(posterior.order)
        bartlett = np.tril(rng.standard_normal((count, *posterior.scale.shape)), -1)
        bartlett[..., order, order] = np.sqrt(rng.chisquare(posterior.nu[..., None] - order, bartlett.shape[:-1]))
        root = np.linalg.cholesky(posterior.scale) @ np.linalg.inv(bartlett).mT
        return cls(posterior.form, posterior.mean + (root @ noise[..., None])[..., 0], root @ root.mT)

    @cached_property
    def _normals(self) -> list[Ellipsoids | Independent]:
        """For each state, a normal for each draw."""
        matrices = self.covariance.shape[1]
        return [
            normal(self.mean[:, state], self.covariance[:, state % matrices]) for state in range(self.mean.shape[1])
        ]

    def log_likelihood(self, x: Table) -> Floats:
        return np.stack([normals.log_density(x).T for normals in self._normals], axis=-1)

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int) -> Table:
        return normal(self.mean[draw], self.covariance[draw]).sample(state, n, rng)

    def to_xarray(self, features: Labels, scope: str) -> xr.Dataset:
        feature, other, labels = f"{scope}feature", f"{scope}other_feature", label_array(features)
        name, dims, values = {
            "full": ("covariance", ("state", feature, other), self.covariance),
            "shared": ("covariance", (feature, other), self.covariance[:, 0]),
            "diagonal": ("variance", ("state", feature), self.covariance),
            "spherical": ("variance", ("state",), self.covariance[..., 0]),
        }[self.form]
        variables = {
            f"{scope}mu": as_chains(("state", feature), self.mean, self.chains),
            scope + name: as_chains(dims, values, self.chains),
        }
        return xr.Dataset(variables, {dim: labels for dim in (feature, *dims) if dim != "state"})


def parameter_names(form: Form) -> tuple[str, str]:
    """The names that the means and the spreads have in the posterior."""
    return "mu", "covariance" if form in MATRIX_FORMS else "variance"


def log_prior_terms(prior: Prior, draws: GaussianDraws) -> dict[str, Table]:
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

    return dict(zip(parameter_names(draws.form), (by_run(of_mean), by_run(of_spread)), strict=True))


def prior_to_power(prior: Prior, form: Form, states: int, of_mean: float, of_spread: float) -> Prior:
    """The prior that is proportional to p(μ | Σ)^of_mean p(Σ)^of_spread. It is again Normal-inverse-Wishart.

    p(Σ) holds |Σ|^(-(nu + order + 1) / 2), and each mean that Σ governs holds another |Σ|^(-1/2). What the powers add
    to those exponents goes into nu.
    """
    width = len(prior.mean)
    order = width if form in MATRIX_FORMS else 1
    means = {"shared": states, "spherical": width}.get(form, 1) if prior.proper else 0
    nu = prior.nu + (of_spread - 1) * (prior.nu + order + 1) + (of_mean - 1) * means
    return replace(prior, kappa=of_mean * prior.kappa, nu=nu, scale=of_spread * prior.scale)
