"""A Gaussian's fit to incomplete data: EM over gaps, and the Gibbs step for gaps and unknown states."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.models.abilities import Parameters
from bayes_decide.models.ellipsoids import Ellipsoids
from bayes_decide.models.gaussian.conjugate import MATRIX_FORMS, Form, GaussianDraws, Posterior, Prior
from bayes_decide.tables.moments import Moments
from bayes_decide.tables.training import Training

_MOST_ROUNDS = 1000
_RETUNED_AT = (0, 3, 10, 30)
"""The prior is then held, as its grid could otherwise keep EM from settling."""
_SETTLED = 1e-8
_SHARES_OF_A_JUMP, _LEAST_KEPT = (1, 1 / 4, 1 / 16), 0.5
_MOST_STEPS, _MOST_VALUES = 30, 10_000_000
_UNDONE = 0.02
_NEGLIGIBLE = 1e-10
_BLOCK_CELLS = 1 << 19


def expected_moments(x: Table, state: Codes, weight: Vector, normals: Ellipsoids) -> Moments:
    """The moments with each gap averaged over its state's normal. Rows with nothing measured are skipped."""
    states, width = normals.center.shape
    weight = weight * ~np.isnan(x).all(axis=1)
    filled, extra = x.copy(), np.zeros((states, width, width))
    for code in np.unique(state[np.isnan(x).any(axis=1)]):
        filled[state == code], extra[code] = normals.member(code).completed(x[state == code], weight[state == code])
    moments = Moments.of(filled, state, states, weight)
    return replace(moments, scatter=moments.scatter + extra)


def fitted_normals(posterior: Posterior) -> Ellipsoids:
    return Ellipsoids.normal(posterior.mean, posterior.fitted_covariance())


class _AcceleratedEm:
    """Extrapolates EM's steps, in standard units. Where a column is mostly gaps, plain EM needs thousands of rounds."""

    def __init__(self, origin: Table, spread: Vector) -> None:
        self.origin, self.spread, self.area = origin, spread, np.outer(spread, spread)
        self.extrapolation = AndersonAcceleration(origin.size * (1 + len(spread)))

    def after(self, start: Ellipsoids, end: Ellipsoids) -> Ellipsoids:
        ahead, plain = self.extrapolation.after(self._flat(start), self._flat(end)), self._flat(end)
        for share in _SHARES_OF_A_JUMP:
            center, scale = np.split(plain + share * (ahead - plain), [self.origin.size])
            scale = scale.reshape(end.scale.shape)
            # EM barely moves near a singular covariance, which a jump could mistake for the fixed point.
            if np.linalg.eigvalsh(scale - _LEAST_KEPT * end.scale / self.area).min() > 0:
                return Ellipsoids.normal(
                    self.origin + center.reshape(end.center.shape) * self.spread, scale * self.area
                )
        self.extrapolation.forget()
        return end

    def _flat(self, normals: Ellipsoids) -> Vector:
        return np.append((normals.center - self.origin) / self.spread, normals.scale / self.area)


def moments_by_em(
    rows: Training, form: Form, prior_for: Callable[[Moments], Prior], known: tuple[Moments, Moments] | None = None
) -> tuple[Moments, Prior]:
    """`known` holds the moments of the complete rows and of each column. An improper posterior raises LinAlgError."""
    states, gaps = len(rows.states), np.isnan(rows.x).any(axis=1)
    whole, partial = rows.rows(~gaps), rows.rows(gaps)
    complete, by_column = known or (
        Moments.of(whole.x, whole.state, states, whole.weight),
        Moments.of(rows.x, rows.state, states, rows.weight, matrix=False),
    )
    variance = by_column.pooled_variance()
    normals = Ellipsoids.normal(
        np.where(by_column.count > 0, by_column.mean, by_column.total().mean), np.diag(variance)[None]
    )
    spread = np.sqrt(variance)
    accelerated = _AcceleratedEm(normals.center, spread)
    for round_ in range(_MOST_ROUNDS):
        moments = complete + expected_moments(partial.x, partial.state, partial.row_weight, normals)
        if round_ in _RETUNED_AT:
            prior = prior_for(moments)
        previous, normals = normals, fitted_normals(Posterior.of(prior, moments, form))
        # Means far from zero cannot settle below their own rounding.
        moved = np.maximum(np.abs(normals.center - previous.center) - 4 * np.spacing(np.abs(normals.center)), 0)
        change = max((moved / spread).max(), (np.abs(normals.scale - previous.scale) / np.outer(spread, spread)).max())
        if change < _SETTLED and round_ > _RETUNED_AT[2]:
            break
        if round_ > _RETUNED_AT[-1]:
            normals = accelerated.after(previous, normals)
    if change > 1e-4:
        notify("EM over the missing values did not settle. Drop the columns that are mostly missing.")
    return moments, prior


def refined_moments(rows: Training, form: Form, prior: Prior, start: Ellipsoids) -> Moments:
    """EM from a fit to these rows and a few more, until nearly all that the others did to it is undone."""
    normals, first_step = start, None
    for _ in range(_MOST_ROUNDS):
        moments = expected_moments(rows.x, rows.state, rows.row_weight, normals)
        previous, normals = normals, fitted_normals(Posterior.of(prior, moments, form))
        step = np.linalg.norm((normals.center - previous.center) / start.spread)
        if step <= _UNDONE * (first_step := first_step or step):
            break
    return moments


class AndersonAcceleration:
    """Finds the combination of an iteration's recent steps that would move least (Walker and Ni, 2011)."""

    def __init__(self, size: int) -> None:
        memory = min(_MOST_STEPS, _MOST_VALUES // size) + 1
        self._ends: deque[Vector] = deque(maxlen=memory)
        self._moves: deque[Vector] = deque(maxlen=memory)

    def after(self, start: Vector, end: Vector) -> Vector:
        """Where to begin the next step, now that one went from `start` to `end`."""
        self._ends.append(end)
        self._moves.append(end - start)
        if len(self._ends) == 1:
            return end
        shares = np.linalg.lstsq(np.diff(self._moves, axis=0).T, self._moves[-1], _NEGLIGIBLE)[0]
        return np.asarray(end - shares @ np.diff(self._ends, axis=0))

    def forget(self) -> None:
        self._ends.clear()
        self._moves.clear()


def loosened(prior: Prior, form: Form, labeled: float, unlabeled: int) -> Prior:
    """The shrinkage prior, weakened to a strength that the labeled rows support.

    It was tuned to EM's covariances, as if every state were known. At full strength it would hold the draws there,
    and with them the distance between the states. The limit does not bind where few rows are unlabeled.
    """
    order = len(prior.mean) if form in MATRIX_FORMS else 1
    strength = prior.nu - order - 1
    allowed = min(strength, max(order, labeled**2 / (4 * unlabeled)))
    return replace(prior, nu=allowed + order + 1, scale=prior.scale * allowed / strength)


class GaussianStep:
    """One Gibbs step in many chains at once: the parameters given the unlabeled rows' states.

    A diagonal or spherical covariance skips a gap. A full or shared one cannot, so there each gap is drawn too.
    """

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
