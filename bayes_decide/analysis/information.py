"""What it is worth to measure a missing feature."""

import numpy as np
import xarray as xr
from scipy.special import ndtr

from bayes_decide.analysis.misfit import warn_if_refuted
from bayes_decide.core.bayes import posterior
from bayes_decide.core.labels import ByLabel, label_array, position
from bayes_decide.core.loss import Loss
from bayes_decide.core.rows import obs_coords
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Floats, Table, Vector
from bayes_decide.decision.sensitivity import perfect_value, value_of_outcomes
from bayes_decide.fitted.model import FittedModel

_GRID = 200
_LEVELS = ndtr(np.linspace(-4, 4, _GRID))
"""The quantile levels of a grid's points. They crowd near 0 and 1, or each tail would be covered by one wide step."""
_REFINEMENTS = 2


def information(model: FittedModel, x: Table, scores: Scores, loss: Loss, prices: ByLabel[float] | None) -> xr.Dataset:
    """For each row, the expected loss saved by learning its state, and by measuring each of its missing features.

    With `prices`, also each feature's value net of its price, and the one to measure, which is None if none pays.
    """
    probability, costs, features = scores.probability(), scores.costs(loss).mean(axis=0), model.features
    if np.isnan(x).any():
        warn_if_refuted(model, "The values of measuring")
    value = _feature_values(model, x, probability, costs)
    figures = {"perfect": ("obs", perfect_value(probability, costs)), "value": (("obs", "feature"), value)}
    result = xr.Dataset(figures, obs_coords(scores.index).assign(feature=label_array(features)))
    if prices is not None:
        price = np.full(len(features), np.nan)
        for feature, amount in prices.items():
            price[position(feature, features, "column")] = amount
        best = np.column_stack([np.zeros(len(x)), np.nan_to_num(value - price, nan=-np.inf)]).argmax(axis=1)
        result["net_value"] = ("obs", "feature"), value - price
        result["measure"] = xr.Variable("obs", label_array((None, *features))[best], fastpath=True)
    return result


def _feature_values(model: FittedModel, x: Table, probability: Table, costs: Floats) -> Table:
    """The loss saved by measuring each missing feature alone, by (obs, feature); NaN where it is measured."""
    values, rng = np.where(np.isnan(x), 0.0, np.nan), model.rng()
    drawn = np.vstack([model.sample(state, 2000, rng) for state in range(len(model.states))])
    discrete = model.discrete
    for column in model.modeled:
        grid = _outcomes(model, column, drawn[:, column], bool(discrete[column]))
        for row in np.flatnonzero(np.isnan(x[:, column])):
            outcome = _conditional(model, x[row], column, grid, probability[row], bool(discrete[column]))
            values[row, column] = value_of_outcomes(probability[row], outcome, costs[row % len(costs)])
    return values


def _outcomes(model: FittedModel, column: int, drawn: Vector, discrete: bool) -> Vector:
    """The values that measuring a column might give: its categories, the counts in `drawn`, or a grid."""
    if (levels := model.schema.levels[column]) is not None:
        return np.arange(len(levels), dtype=np.float64)
    if discrete:
        return np.unique(drawn)
    inside = np.quantile(drawn, _LEVELS)
    reach = np.ptp(drawn) * np.geomspace(1e-3, 10, _GRID // 8)
    low, high = model.support[:, column]
    grid = np.unique(np.concatenate([inside, inside[0] - reach, inside[-1] + reach]))
    return np.asarray(grid[(low < grid) & (grid < high)])


def _conditional(
    model: FittedModel, row: Vector, column: int, grid: Vector, probability: Vector, discrete: bool
) -> Table:
    """P(outcome | the row's measured features, state), by (outcome, state).

    The row's other features may confine the outcome to a small part of the grid. So for a continuous column, points
    are added at the quantiles of the row's predictive distribution, and the masses are computed again.
    """
    for remaining in reversed(range(1 if discrete else _REFINEMENTS + 1)):
        filled = np.tile(row, (len(grid), 1))
        filled[:, column] = grid
        width = np.ones(len(grid)) if discrete else np.gradient(grid)
        mass = posterior(model.log_likelihood(filled).T, np.log(width)).T
        if remaining:
            cumulative = np.cumsum(mass @ probability) - (mass @ probability) / 2
            grid = np.union1d(grid, np.interp(_LEVELS, cumulative, grid))
            grid = grid[np.append(True, np.diff(grid) > 1e-12 * np.abs(grid[1:]))]
    return mass
