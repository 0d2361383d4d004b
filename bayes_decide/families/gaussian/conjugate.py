"""The Normal-inverse-Wishart distribution: prior, posterior and evidence for all four covariance forms."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.special import gammaln

from bayes_decide.core.types import Floats, Mask, Table, Vector
from bayes_decide.data.moments import Moments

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
    """`nu` and `scale` have one entry for each covariance matrix or variance that the form keeps apart."""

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
