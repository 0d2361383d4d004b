"""Leave-one-out for the Gaussian, by taking each row back out of the posterior."""

from dataclasses import replace

import numpy as np

from bayes_decide.core.blocks import fill_rows
from bayes_decide.core.design import redesigned
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.models.ellipsoids import Ellipsoids, Independent, log_density
from bayes_decide.models.gaussian.conjugate import Posterior, normal, student_t
from bayes_decide.models.gaussian.incomplete import expected_moments, fitted_normals
from bayes_decide.tables.moments import Moments
from bayes_decide.tables.training import Training

_SAFE = 1e-7
"""A downdate that leaves less than this share of a determinant has lost too many digits."""


def left_out(posterior: Posterior, moments: Moments, rows: Training, plugin: bool) -> Table:
    """Rank-one downdates where they apply. Groups, gaps and outliers have their statistics subtracted."""
    shape = (len(rows.x), len(rows.states))
    table = np.full(shape, np.nan)
    if rows.groups is None:
        shapes, weights = student_t(posterior), None if rows.weight is None else rows.left_weight

        def of_block(block: slice) -> Table:
            weight = 1.0 if weights is None else weights[block]
            return downdated(posterior, moments, shapes, rows.x[block], rows.state[block], plugin, weight)

        table = fill_rows(of_block, shape, 2048)
        if weights is not None and not posterior.prior.proper:  # a flat mean uses up a row, or all that is left of one
            table[moments.count.min(axis=1)[rows.state] - weights < 1] = np.nan
    undone = np.flatnonzero(~np.isfinite(table).all(axis=1))
    normals = fitted_normals(posterior) if len(undone) and moments.is_matrix else None
    for unit in undone[:, None] if rows.groups is None else rows_by_code(rows.groups):
        table[unit] = _subtracted(posterior, moments, normals, rows, unit, plugin)
    return table


def downdated(
    posterior: Posterior,
    moments: Moments,
    shapes: Ellipsoids | Independent,
    x: Table,
    state: Codes,
    plugin: bool,
    weight: Vector | float = 1.0,
) -> Table:
    """Each row without this `weight` of itself, given the posterior predictive `shapes`. What breaks down is NaN."""
    with np.errstate(all="ignore"):
        if isinstance(shapes, Ellipsoids):
            return _matrix_downdate(posterior, moments, shapes, x, state, plugin, weight)
        return _variance_downdate(posterior, x, state, plugin, np.reshape(weight, (-1, 1)))


def posterior_without(posterior: Posterior, moments: Moments, rest: Moments) -> Posterior:
    prior = posterior.prior
    if prior.pooled_share:
        prior = replace(prior, scale=prior.scale - prior.pooled_share * (moments.scatter - rest.scatter).sum(axis=0))
    return Posterior.of(prior, rest, posterior.form)


def _subtracted(
    posterior: Posterior, moments: Moments, normals: Ellipsoids | None, rows: Training, unit: Codes, plugin: bool
) -> Table:
    x, state, prior = rows.x[unit], rows.state[unit], posterior.prior
    weight = None if rows.weight is None or rows.has_separate_cases else rows.weight[unit]
    if normals is not None and np.isnan(x).any():
        rest = moments - expected_moments(x, state, np.ones(len(x)) if weight is None else weight, normals)
    else:
        rest = moments - Moments.of(x, state, len(rows.states), weight, matrix=moments.is_matrix)
    if (
        (rest.squares < _SAFE * moments.squares)[rest.count[:, 0] > 1].any()
        and not np.isnan(rows.x).any()
        and rows.statistics is None
    ):
        remaining = rows.row_weight.copy()
        remaining[unit] -= rows.left_weight[unit]
        others = (rows if rows.weight is None else redesigned(rows, weights=remaining)).rows(remaining > 0)
        rest = Moments.of(others.x, others.state, len(rows.states), others.weight, matrix=moments.is_matrix)
    without = posterior_without(posterior, moments, rest)
    if not prior.proper and not without.is_proper().all():
        raise ValueError(
            f"Without the row at position {unit[0]}, the flat prior leaves an improper posterior, so it cannot be "
            "left out. Use prior='shrinkage', or add rows."
        )
    return (normal(without.mean, without.covariance()) if plugin else student_t(without)).log_density(x)


def _matrix_downdate(
    posterior: Posterior,
    moments: Moments,
    shapes: Ellipsoids,
    x: Table,
    state: Codes,
    plugin: bool,
    weight: Vector | float,
) -> Table:
    """Sherman-Morrison twice: for the row's share in every state's scale, then in its own state's."""
    is_true_state = state == np.arange(len(posterior.mean))[:, None]
    kappa, count = posterior.kappa[state, 0], moments.count[state, 0]
    lever, removed = kappa / (kappa - weight), is_true_state * weight
    if posterior.form == "shared":  # one whitening serves every state
        residual = (x - posterior.mean[state]) @ shapes.whitener[0].T
        centers = (posterior.mean - posterior.mean[0]) @ shapes.whitener[0].T
        white, white_common = (
            residual + (centers[state] - centers[:, None]),
            residual * np.sqrt(weight * lever)[:, None],
        )
    else:
        share = posterior.prior.pooled_share * np.where(count - weight > 1e-9, weight * count / (count - weight), 0)
        white = (x - posterior.mean[:, None]) @ np.ascontiguousarray(shapes.whitener.mT)
        common = (x - moments.mean[state]) * np.sqrt(share)[:, None]
        white_common = common @ shapes.whitener.mT if posterior.prior.pooled_share else common
    kept = 1 - np.vecdot(white_common, white_common)
    distance = np.vecdot(white, white) + np.vecdot(white, white_common) ** 2 / kept
    if posterior.form == "full":
        kept_in_state = np.where(is_true_state, 1 - weight * lever * distance, 1)
        distance, kept = distance / kept_in_state, np.where(kept > 0, kept * kept_in_state, np.nan)
    distance = np.where(is_true_state, distance * lever**2, distance)
    log_det = shapes.log_det[:, None] + np.log(np.where(kept > _SAFE, kept, np.nan))
    nu = posterior.nu[:, None] - (removed if posterior.form == "full" else weight)
    factor, dof = _spread(posterior, nu, posterior.kappa - removed, plugin)
    return log_density(distance / factor, log_det + x.shape[1] * np.log(factor), x.shape[1], dof).T


def _variance_downdate(posterior: Posterior, x: Table, state: Codes, plugin: bool, weight: Table) -> Table:
    table = (normal(posterior.mean, posterior.covariance()) if plugin else student_t(posterior)).log_density(x)
    measured, kappa = ~np.isnan(x), posterior.kappa[state]
    lever = np.where(measured, kappa / (kappa - weight), 0)
    squared = np.where(measured, x - posterior.mean[state], 0) ** 2

    def pooled(values: Floats) -> Floats:
        return values.sum(axis=1, keepdims=True) if posterior.form == "spherical" else values

    scale, dimensions = posterior.scale[state] - pooled(weight * lever * squared), pooled(measured.astype(np.float64))
    scale = np.where(scale > _SAFE * posterior.scale[state], scale, np.nan)
    factor, dof = _spread(posterior, posterior.nu[state] - weight * dimensions, kappa - weight * measured, plugin)
    distance, log_det = pooled(lever**2 * squared / (scale * factor)), pooled(measured * np.log(scale * factor))
    table[np.arange(len(x)), state] = log_density(distance, log_det, dimensions, dof).sum(axis=1)
    return table


def _spread(posterior: Posterior, nu: Floats, kappa: Floats, plugin: bool) -> tuple[Floats, Floats | None]:
    """What multiplies the downdated scale, and the degrees of freedom."""
    if plugin:
        return 1 / (nu - min(posterior.prior.nu, posterior.order + 1)), None
    dof = nu - posterior.order + 1
    return (1 + 1 / kappa) / dof, dof
