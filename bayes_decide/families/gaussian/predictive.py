"""What a conjugate posterior predicts: its Student-t, its plug-in normal, and its draws."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from bayes_decide.core.labels import label_array
from bayes_decide.core.types import Floats, Labels, Table
from bayes_decide.families.gaussian.conjugate import MATRIX_FORMS, Form, Posterior
from bayes_decide.families.numerics.draws import CHAINS, as_chains
from bayes_decide.families.numerics.ellipsoids import Ellipsoids
from bayes_decide.families.numerics.independent import Independent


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
