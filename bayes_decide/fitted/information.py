"""What it is worth to measure a missing feature."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from scipy.special import ndtr

from bayes_decide.core.bayes import posterior
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.labels import ByLabel, label_array, position
from bayes_decide.core.loss import Loss
from bayes_decide.core.rows import obs_coords
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Floats, Mask, Table, Vector
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.sensitivity import perfect_value, value_of_outcomes
from bayes_decide.fitted.completions import imputed
from bayes_decide.fitted.misfit import warn_if_refuted
from bayes_decide.fitted.model import FittedModel
from bayes_decide.models.abilities import find
from bayes_decide.models.product import Product, Redundant
from bayes_decide.models.queries import sampling

_GRID = 200
_LEVELS = ndtr(np.linspace(-4, 4, _GRID))
"""The quantile levels of a grid's points. They crowd near 0 and 1, or each tail would be covered by one wide step."""
_REFINEMENTS = 2
_SIMULATED = 2000
_OUTCOMES, _BLOCK_CELLS = 24, 4_000_000

type Outcomes = Callable[[int], Table]
"""From a row's position to P(outcome | its measured features, state), by (outcome, state)."""


def information(model: FittedModel, x: Table, scores: Scores, loss: Loss, prices: ByLabel[float] | None) -> xr.Dataset:
    """For each row, the expected loss saved by learning its state, and by measuring each of its missing features.

    With `prices`, also each feature's value net of its price, and the one to measure, which is None if none pays.
    """
    belief, schema = ClassBelief(scores, loss), model.schema
    features = schema.inputs
    probability, costs = belief.probability, belief.costs
    if np.isnan(x).any():
        warn_if_refuted(model, "The values of measuring")
    if sampling.imputes(model.density):
        by_input = np.arange(len(features))[:, None] == schema.input_of
        value = np.column_stack([imputed_values(model, x, probability, costs, own) for own in by_input])
    else:
        value = feature_values(model, x, probability, costs)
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


def imputed_values(model: FittedModel, x: Table, probability: Table, costs: Floats, wanted: Mask) -> Vector:
    """The loss saved by measuring these features together, under a model that fills gaps; NaN if one is known."""
    values, costs = np.full(len(x), np.nan), np.broadcast_to(costs, (len(x), *costs.shape[1:]))
    blank = np.flatnonzero(np.isnan(x[:, wanted]).all(axis=1))
    for block in row_blocks(len(blank), _BLOCK_CELLS // (_OUTCOMES * x.shape[1])):
        chances = imputed(model, x[rows := blank[block]], wanted, _OUTCOMES)[1]
        values[rows] = value_of_outcomes(probability[rows], chances, costs[rows])
    return values


def feature_values(
    model: FittedModel, x: Table, probability: Table, costs: Floats, wanted: Mask | None = None
) -> Table:
    """The loss saved by measuring each missing feature alone, by (obs, feature); NaN if it is measured or given.

    The figures of features that are not `wanted` may be left at zero.
    """
    values = np.where(np.isnan(x) & ~model.given, 0.0, np.nan)
    relations = find(model.density, Product, x)
    unknown = np.isnan(x)
    if wanted is not None and wanted[model.modeled].sum() == wanted.sum():  # a redundant one is worth what others are
        unknown &= wanted
    for part in relations:
        unknown[:, part.columns] &= np.isnan(part.density.inward(part.data))
    for column in model.modeled:
        if not len(rows := np.flatnonzero(unknown[:, column])):
            continue
        outcomes = _on_a_grid(model, x, column, probability)
        for row in rows.tolist():
            values[row, column] = value_of_outcomes(probability[[row]], outcomes(row)[None], costs[[row % len(costs)]])[
                0
            ]
    for part in reversed(relations):
        values[:, part.columns] = _with_redundant(values[:, part.columns], part.density.redundant, part.data)
    return values


def _with_redundant(values: Table, redundant: Redundant, x: Table) -> Table:
    """A column that the model leaves out is worth as much as the gap that its value would fill."""
    gaps = np.isnan(redundant.fill_gaps(x))
    for column in redundant.columns:
        measured = x.copy()
        measured[:, column] = 0  # any value would fill the same gaps
        revealed = gaps & ~np.isnan(redundant.fill_gaps(measured))
        values[gaps[:, column], column] = np.where(revealed, values, 0).max(axis=1)[gaps[:, column]]
    return values


def _on_a_grid(model: FittedModel, x: Table, column: int, probability: Table) -> Outcomes:
    def simulated() -> Table:
        rng = model.rng()
        return np.vstack([model.sample(state, _SIMULATED, rng) for state in range(len(model.states))])

    discrete = bool(model.discrete[column])
    grid = _outcomes(model, column, model.cached("rows of each state", simulated)[:, column], discrete)
    return lambda row: _conditional(model, x[row], column, grid, probability[row], discrete)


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
