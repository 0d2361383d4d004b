"""Training rows with gaps, which enter a full or shared covariance through EM's expected statistics."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Table, Vector
from bayes_decide.data.moments import Moments
from bayes_decide.data.training import Training
from bayes_decide.families.gaussian.conjugate import Form, Posterior, Prior
from bayes_decide.families.numerics.acceleration import Extrapolation
from bayes_decide.families.numerics.ellipsoids import Ellipsoids

_MOST_ROUNDS = 1000
_RETUNED_AT = (0, 3, 10, 30)
"""The prior is then held, as its grid could otherwise keep EM from settling."""
_SETTLED = 1e-8
_SHARES_OF_A_JUMP, _LEAST_KEPT = (1, 1 / 4, 1 / 16), 0.5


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


class _Shortcut:
    """Where a column is mostly gaps, EM needs thousands of rounds. This jumps ahead, in standard units."""

    def __init__(self, origin: Table, spread: Vector) -> None:
        self.origin, self.spread, self.area = origin, spread, np.outer(spread, spread)
        self.extrapolation = Extrapolation(origin.size * (1 + len(spread)))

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
    shortcut = _Shortcut(normals.center, spread)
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
            normals = shortcut.after(previous, normals)
    if change > 1e-4:
        notify("EM over the missing values did not settle. Drop the columns that are mostly missing.")
    return moments, prior
