"""Expectation-maximization for one state's Gaussian mixture."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_decide.core.bayes import log, log_sum_exp
from bayes_decide.core.blocks import in_parallel, row_blocks
from bayes_decide.core.types import Floats, Table, Vector
from bayes_decide.models.ellipsoids import Ellipsoids
from bayes_decide.models.gaussian.conjugate import Form
from bayes_decide.tables.moments import Moments

_BLOCK_CELLS = 1 << 16
_COLLAPSED = 1e-6
"""A component has collapsed when its variance in some direction is this share of the state's own."""


class Collapse(Exception):
    """A component shrank onto too few rows, where the likelihood has no maximum."""


@dataclass(frozen=True, eq=False)
class Components:
    weight: Vector
    normals: Ellipsoids

    def log_joint(self, x: Table) -> Table:
        """log p(x, component), by (obs, component)."""
        return self.normals.log_density(x) + log(self.weight)

    def log_density(self, x: Table) -> Vector:
        return log_sum_exp(self.log_joint(x))

    def sample(self, n: int, rng: np.random.Generator) -> Table:
        counts = rng.multinomial(n, self.weight)
        return rng.permutation(
            np.vstack([self.normals.sample(component, count, rng) for component, count in enumerate(counts)])
        )

    def parameters(self, form: Form) -> int:
        count, width = self.normals.center.shape
        matrix = width * (width + 1) // 2
        spreads = {"full": count * matrix, "shared": matrix, "diagonal": count * width, "spherical": count}
        return int(count - 1 + count * width + spreads[form])

    def by_weight(self) -> Self:
        order, normals = np.argsort(-self.weight, kind="stable"), self.normals
        scale = normals.scale if len(normals.scale) == 1 else normals.scale[order]
        return type(self)(self.weight[order], Ellipsoids.normal(normals.center[order], scale))


@dataclass(frozen=True, eq=False)
class Em:
    """One state's rows, and how to fit them.

    With `pseudo_rows` of 0 the fit is maximum likelihood. Otherwise each covariance also sees that many rows
    with the covariance `reference`, which else only measures a collapse.
    """

    x: Table
    row_weight: Vector
    form: Form
    reference: Table
    pseudo_rows: float = 0.0

    def run(self, start: Components, rounds: int, tolerance: float) -> tuple[Components, float]:
        """Iterate until a round gains less than `tolerance` for each row. Gives the fit and its log likelihood."""
        fit, (moments, log_likelihood) = start, self.expect(start)
        for _ in range(rounds):
            fit, previous = self.maximize(moments), log_likelihood
            moments, log_likelihood = self.expect(fit)
            if abs(log_likelihood - previous) < tolerance * self.row_weight.sum():
                break
        return fit, log_likelihood

    def expect(self, fit: Components) -> tuple[Moments, float]:
        """Each component's expected moments, and the log likelihood."""
        parts = in_parallel(
            lambda rows: self._expect(fit, rows), row_blocks(len(self.x), _BLOCK_CELLS // self.x.shape[1])
        )
        count, total, scatter, log_likelihood = (np.sum(sums, axis=0) for sums in zip(*parts, strict=True))
        offset = total / np.maximum(count, np.finfo(float).tiny)
        scatter = scatter - total[:, :, None] * offset[:, None, :]
        return Moments(count, fit.normals.center + offset, scatter), float(log_likelihood)

    def _expect(self, fit: Components, rows: slice) -> tuple[Table, Table, Floats, float]:
        """Sums about the current centers, which are near enough to the next ones to lose no digits."""
        x, weight = self.x[rows], self.row_weight[rows]
        log_joint = fit.log_joint(x).T
        log_density = log_sum_exp(log_joint, axis=0)
        share = np.exp(log_joint - log_density) * weight
        components, width = fit.normals.center.shape
        total, scatter = np.empty((components, width)), np.zeros((components, width, width))
        columns, incomplete = np.ascontiguousarray(x.T), np.isnan(x).any()
        for component, center in enumerate(fit.normals.center):
            if incomplete:
                filled, scatter[component] = fit.normals.member(component).completed(x, share[component])
                columns = filled.T
            root = np.sqrt(share[component])
            deviation = columns - center[:, None]
            deviation *= root
            total[component] = deviation @ root
            scatter[component] += deviation @ deviation.T
        return share.sum(axis=1, keepdims=True), total, scatter, float(weight @ log_density)

    def maximize(self, moments: Moments) -> Components:
        count, width = moments.count[:, 0], self.x.shape[1]
        scatter, rows = moments.scatter, count[:, None, None]
        if self.form == "shared":
            scatter, rows = scatter.sum(axis=0, keepdims=True), rows.sum(axis=0, keepdims=True)
        fewest = 1e-3 if self.pseudo_rows else {"full": width + 1, "shared": 1}.get(self.form, 2)
        if not count.min() >= fewest - 1e-6:
            raise Collapse
        covariance = self.shaped((scatter + self.pseudo_rows * self.reference) / (rows + self.pseudo_rows))
        if not self.pseudo_rows:
            try:
                np.linalg.cholesky(covariance - _COLLAPSED * self.shaped(self.reference[None]))
            except np.linalg.LinAlgError:
                raise Collapse from None
        return Components(count / count.sum(), Ellipsoids.normal(moments.mean, covariance))

    def shaped(self, covariance: Floats) -> Floats:
        if self.form in ("full", "shared"):
            return covariance
        variance = np.diagonal(covariance, axis1=1, axis2=2)
        variance = variance if self.form == "diagonal" else variance.mean(axis=1, keepdims=True)
        return variance[..., None] * np.eye(covariance.shape[1])

    def start(self, components: int, rng: np.random.Generator) -> Components:
        """k-means++ centers, and the covariances of the rows nearest each. It ignores units and the rows' order."""
        variance = np.diag(self.reference)
        # A column that this state never has sits at 0, where its reference variance is all that is known.
        middle = np.nansum(self.x.T * self.row_weight, axis=1) / np.maximum(
            ~np.isnan(self.x.T) @ self.row_weight, 1e-300
        )
        z = np.nan_to_num((self.x - middle) / np.sqrt(variance))
        order = np.argsort((z**2).sum(axis=1).round(6), kind="stable")
        chance, distances = self.row_weight, []
        for _ in range(components):
            if not chance.any():
                raise Collapse
            distances.append(((z - z[order[rng.choice(len(z), p=chance[order] / chance.sum())]]) ** 2).sum(axis=1))
            chance = self.row_weight * np.min(distances, axis=0)
        nearest = np.round(distances, 6).argmin(axis=0)
        moments = Moments.of(middle + z * np.sqrt(variance), nearest, components, self.row_weight)
        return replace(self, reference=np.diag(variance) / components, pseudo_rows=1.0).maximize(moments)
