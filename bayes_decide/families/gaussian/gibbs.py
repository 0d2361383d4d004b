"""A Gaussian's step of Gibbs sampling: its parameters given the unlabeled rows' states, in many chains at once."""

from dataclasses import replace

import numpy as np

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Codes, Floats, Table
from bayes_decide.data.moments import Moments
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import Parameters
from bayes_decide.families.gaussian.conjugate import MATRIX_FORMS, Form, Posterior, Prior
from bayes_decide.families.gaussian.predictive import GaussianDraws
from bayes_decide.families.numerics.ellipsoids import Ellipsoids

_BLOCK_CELLS = 1 << 19


def loosened(prior: Prior, form: Form, labeled: float, unlabeled: int) -> Prior:
    """A shrinkage prior that is worth no more rows than the labels can vouch for.

    It was tuned to EM's covariances, as if every state were known. At full strength it would hold the draws there,
    and with them the distance between the states. The limit does not bind where few rows are unlabeled.
    """
    order = len(prior.mean) if form in MATRIX_FORMS else 1
    strength = prior.nu - order - 1
    allowed = min(strength, max(order, labeled**2 / (4 * unlabeled)))
    return replace(prior, nu=allowed + order + 1, scale=prior.scale * allowed / strength)


class GaussianStep:
    """The column form skips a gap. The matrix form cannot, so there each gap is drawn too."""

    def __init__(self, form: Form, prior: Prior, rows: Training, centers: Table) -> None:
        assert rows.unlabeled is not None
        self.form, self.prior, self.centers, self.unlabeled = form, prior, centers, rows.unlabeled
        self.matrix = form in MATRIX_FORMS
        gaps = np.isnan(rows.x).any(axis=1) & self.matrix
        whole, self.partial = rows.rows(~gaps), rows.rows(gaps)
        self.known = Moments.of(whole.x, whole.state, len(centers), whole.weight, matrix=self.matrix)

    def __call__(self, state: Codes, previous: Parameters, rng: np.random.Generator) -> Parameters:
        chains, partial, moments = len(state), self.partial, self.known
        size = _BLOCK_CELLS // (chains * self.centers.shape[1])
        for rows in row_blocks(len(partial.x), size):
            codes = np.tile(partial.state[rows], (chains, 1))
            moments += self._moments(partial.x[rows], codes, partial.row_weight[rows], previous, rng)
        for rows in row_blocks(len(self.unlabeled), size):
            moments += self._moments(self.unlabeled[rows], state[:, rows], np.ones(1), previous, rng)
        drawn = GaussianDraws.drawn(Posterior.of(self.prior, moments, self.form), 1, rng)
        return drawn.mean[0], drawn.covariance[0]

    def _moments(
        self, x: Table, state: Codes, weight: Floats, previous: Parameters, rng: np.random.Generator
    ) -> Moments:
        """By (chain, state, ...). Sums are taken about each state's own center, so that an offset costs no digits."""
        missing = np.isnan(x)
        if self.matrix and missing.any():
            weight = np.where(missing.all(axis=1), 0, weight)  # a row with nothing measured would only slow the chains
            x = _completed(x, state, previous, rng)
        measured = np.ones((len(missing), 1)) if self.matrix else 1.0 - missing
        parts = []
        for code, center in enumerate(self.centers):
            member = (state == code) * weight
            deviation = x - center if self.matrix else np.where(missing, 0, x - center)
            count, total = member @ measured, (member[:, None] @ deviation)[:, 0]
            offset = np.divide(total, count, out=np.zeros_like(total), where=count > 0)
            if self.matrix:
                scatter = (member[:, None] * deviation.mT) @ deviation - total[:, :, None] * offset[:, None]
            else:
                scatter = np.maximum(member @ deviation**2 - total * offset, 0)
            parts.append((count, center + offset, scatter))
        return Moments(*(np.stack(values, axis=1) for values in zip(*parts, strict=True)))


def _completed(x: Table, state: Codes, parameters: Parameters, rng: np.random.Generator) -> Floats:
    """The rows by (chain, obs, feature), with their gaps drawn given the measured cells and the state."""
    (mean, covariance), chains, width = parameters, len(state), x.shape[1]
    matrices = covariance.reshape(-1, width, width)
    precision = Ellipsoids.normal(np.zeros((len(matrices), width)), matrices).precision.reshape(covariance.shape)
    filled, is_missing = np.tile(x, (chains, 1, 1)), np.isnan(x)
    gaps, chain = is_missing.sum(axis=1), np.arange(chains)[:, None]
    for count in np.unique(gaps[gaps > 0]):
        alike = np.flatnonzero(gaps == count)
        for block in row_blocks(len(alike), _BLOCK_CELLS // (chains * count * width)):
            rows = alike[block]
            columns = np.nonzero(is_missing[rows])[1].reshape(len(rows), count)
            center, matrix = mean[chain, state[:, rows]], state[:, rows] % covariance.shape[1]
            lines = precision[chain[..., None], matrix[..., None], columns]  # by (chain, obs, gap, feature)
            among_gaps = np.take_along_axis(lines, columns[None, :, None], axis=-1)
            pull = lines @ np.where(is_missing[rows], 0, x[rows] - center)[..., None]
            # With Λ = L L' among the gaps, Λ⁻¹ (L z - pull) has the conditional mean and the covariance Λ⁻¹.
            noise = np.linalg.cholesky(among_gaps) @ rng.standard_normal(pull.shape)
            shift = np.linalg.solve(among_gaps, noise - pull)[..., 0]
            filled[:, rows[:, None], columns] = np.take_along_axis(center, columns[None], axis=-1) + shift
    return filled
