"""Each state's probability of the values, or of intervals, of a model's one feature, from its density alone."""

from collections.abc import Callable

import numpy as np

from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Codes, Table, Vector
from bayes_decide.families.abilities import Factors, find
from bayes_decide.fitted.model import FittedModel

_KNOTS = 300
_FARTHEST = np.geomspace(1, 1e9, 40)
"""How far the outermost cells end beyond the grid, in multiples of its range."""
_SIMPSON = np.array([[2, 0, 8, 0, 2], [1, 4, 2, 4, 1]]) / 12
"""Simpson's rule on five evenly spaced points: over the whole cell, and over its two halves."""
_INSET = 1e-9
_TOLERANCE = 1e-9
"""The error of a cell, as a share of its interval's mass. A huge cost may multiply a tiny mass, so it is relative."""
_MOST_HALVINGS = 60
_MOST_CELLS = 50_000
_SAMPLES = 4000
_MOST_VALUES = 1_000_000
_MISSING_MASS = 1e-4


def discrete_masses(model: FittedModel) -> tuple[Table, Table]:
    """The log likelihood and the probability of each value that the feature can take, both by (value, state)."""
    if (levels := model.rows.levels[0]) is not None:
        log_likelihood = model.log_likelihood(np.arange(len(levels), dtype=np.float64)[:, None])
        return log_likelihood, _normalized(model, np.exp(log_likelihood))
    rng = np.random.default_rng(0)
    drawn = [model.sample(state, _SAMPLES, rng) for state in range(len(model.states))]
    seen = np.unique(np.vstack([model.examples.x, *drawn]))
    seen = seen[~np.isnan(seen)]
    log_likelihood = model.log_likelihood(seen[:, None])
    if not _is_whole(model, np.exp(log_likelihood).sum(axis=0), 1e-12):  # so they are counts, and not a few codes
        log_likelihood = model.log_likelihood(_whole_numbers_around(seen)[:, None])
    return log_likelihood, _normalized(model, np.exp(log_likelihood))


def _whole_numbers_around(seen: Vector) -> Vector:
    """Those among the values that were seen, and far beyond. None is negative unless one of those is."""
    reach = min(10 * np.ptp(seen) + 1000, (_MOST_VALUES - np.ptp(seen)) // 2)
    if reach < 0:
        raise NotSupportedError("The feature takes too many values to sum over.", "Use predictive_trials().")
    lowest = seen[0] - reach if seen[0] < 0 else max(seen[0] - reach, 0)
    return np.arange(np.floor(lowest), seen[-1] + reach + 1)


def interval_masses(model: FittedModel, edges: Vector, atoms: Vector, grid: Vector) -> Table:
    """P(interval | state) for the intervals that `edges` cut the line into, and after those P(atom | state).

    `atoms` are the values that have a mass of their own, and `grid` is dense wherever a state's density is high.
    """

    def density(values: Vector) -> Table:
        return np.exp(model.log_likelihood(values[:, None]))

    knots = np.unique(np.concatenate([_knots(model, grid), edges, atoms]))
    interval = np.searchsorted(edges, knots[:-1], side="right")
    mass = _integrated(density, knots[:-1], knots[1:], interval, (len(edges) + 1, len(model.states)))
    return _normalized(model, np.vstack([mass, density(atoms)]) if len(atoms) else mass)


def _knots(model: FittedModel, grid: Vector) -> Vector:
    """The ends of the first cells: some of the grid, more far beyond it, and zero, where many supports begin."""
    reach, (lowest, highest) = np.ptp(grid) * _FARTHEST, model.support[:, 0]
    spaced = grid[np.linspace(0, len(grid) - 1, _KNOTS).astype(np.intp)]
    return np.concatenate([spaced, grid[0] - reach, grid[-1] + reach, [0.0]]).clip(lowest, highest)


def _integrated(
    density: Callable[[Vector], Table], low: Vector, high: Vector, interval: Codes, shape: tuple[int, int]
) -> Table:
    """Each state's integral over the cells of each interval, by Simpson's rule, halving cells until it settles.

    Unlike a Gaussian rule it looks at a cell's ends, and so cannot overlook a histogram's step. It looks from just
    inside, as a knot may be an atom or a pole.
    """
    settled = np.zeros(shape)
    for halvings in range(_MOST_HALVINGS + 1):
        inner_low, inner_high = np.nextafter(low, high), np.nextafter(high, low)
        has_room = inner_low <= inner_high
        if not has_room.any():
            break
        low, high, interval = low[has_room], high[has_room], interval[has_room]
        points = low[:, None] + np.outer(high - low, np.linspace(0, 1, 5).clip(_INSET, 1 - _INSET))
        points = points.clip(inner_low[has_room, None], inner_high[has_room, None])
        heights = density(points.ravel()).reshape(*points.shape, -1)
        rough, fine = np.einsum("rp,c,cps->rcs", _SIMPSON, high - low, heights)
        so_far = settled.copy()
        np.add.at(so_far, interval, fine)
        unsettled = (np.abs(fine - rough) > _TOLERANCE * so_far[interval]).any(axis=1)
        if halvings == _MOST_HALVINGS or unsettled.sum() > _MOST_CELLS:
            return so_far
        np.add.at(settled, interval[~unsettled], fine[~unsettled])
        low, high, interval = low[unsettled], high[unsettled], np.tile(interval[unsettled], 2)
        middle = (low + high) / 2
        low, high = np.append(low, middle), np.append(middle, high)
    return settled


def _normalized(model: FittedModel, mass: Table) -> Table:
    """With each state's total at exactly one. A total that is far from it shows that some mass was not found."""
    totals = mass.sum(axis=0)
    if not _is_whole(model, totals, _MISSING_MASS):
        worst = int(np.abs(totals - 1).argmax())
        raise NotSupportedError(
            f"The density of state {model.states[worst]!r} integrates to {totals[worst]:.6g} and not to 1, so the "
            "model has no exact risk.",
            "Use predictive_trials() or loo_trials().",
        )
    return np.asarray(mass / totals)


def _is_whole(model: FittedModel, totals: Vector, tolerance: float) -> bool:
    """Whether the states' totals are one. For a p(x) times a P(state | x), only a mean of them need be."""
    if find(model.density, Factors, None):
        return bool(totals.min() <= 1 + tolerance and totals.max() >= 1 - tolerance)
    return bool(np.abs(totals - 1).max() <= tolerance)
