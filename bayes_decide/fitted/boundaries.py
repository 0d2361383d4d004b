"""Risks and boundaries without simulation, for one feature or for two Gaussians."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

from bayes_decide.core.bayes import ROUNDING, common_level, posterior
from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.labels import label_array, listed, position
from bayes_decide.core.loss import Loss, cost_matrix
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Codes, Label, Table, Vector
from bayes_decide.decision.game import PriorRange
from bayes_decide.decision.minimax import FittedRule, fitted_rule
from bayes_decide.decision.policy import Policy, effective_rule, has_limits
from bayes_decide.decision.regions import Boundary, NormalPair, Regions, find_regions, solve_exact_game
from bayes_decide.decision.rule import Rule, action_probability, main_log_class_prior
from bayes_decide.decision.simple_rules import bayes_rule
from bayes_decide.fitted.model import FittedModel
from bayes_decide.models.abilities import Factors, Imputes, find
from bayes_decide.models.queries import sampling, shape

_GRID_SAMPLES = 4000
_FAR = np.geomspace(1e-3, 1e3, 400)
"""How far the grid's tail points lie beyond the simulated values, in multiples of their range."""
_TINY_MASS = 1e-9
"""A difference of distribution functions has too few digits below this, and a huge cost may multiply it."""
_LOPSIDED = 12.0
"""Beyond this log likelihood ratio, the unlikely state's mass is worked out from the other's."""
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


def check_has_boundary(policy: Policy) -> None:
    if has_limits(policy):
        raise NotSupportedError(
            "A capacity rule has no fixed boundary.", "Backtest it with bd.risk, or give bd.Policy(loss) to lift it."
        )


def _fixed_rule(model: FittedModel, policy: Policy) -> Rule:
    """The policy as a rule whose action depends on a row's features alone."""
    check_has_boundary(policy)
    cost_matrix(policy.loss, model.states)  # refuses costs that vary by row
    return effective_rule(policy) or bayes_rule(policy.loss, class_prior=model.chosen_class_prior(policy.class_prior))


def _chances(model: FittedModel, rule: Rule, loss: Loss, log_likelihood: Table) -> Table:
    """The probability that the rule takes each action, by (obs, action), for rows with these log likelihoods."""
    scores = Scores(model.states, log_likelihood, model.class_prior, pd.RangeIndex(len(log_likelihood)))
    return action_probability(rule, scores, loss.actions)


def _feature_regions(model: FittedModel, loss: Loss, rule: Rule, grid: Vector | None = None) -> Regions:
    """The intervals of the one feature on which the rule is constant."""
    if len(model.rows.numeric) != 1 or len(model.features) != 1:
        raise NotSupportedError(
            "Thresholds need one numeric feature.", "Fix the others with given=, or for Gaussians use boundary()."
        )
    discrete = bool(model.discrete[0])
    return find_regions(
        lambda x: _chances(model, rule, loss, model.log_likelihood(x[:, None])),
        _grid(model) if grid is None else grid,
        discrete,
    )


def feature_thresholds(model: FittedModel, policy: Policy) -> xr.Dataset:
    """The values of the one feature at which the action changes, with the action below and above each."""
    loss, rule = policy.loss, _fixed_rule(model, policy)
    regions = _feature_regions(model, loss, rule).likeliest()
    action = label_array(loss.actions)[regions.chances.argmax(axis=1)]
    columns = {"threshold": regions.edges, "below": action[:-1], "above": action[1:]}
    return xr.Dataset({name: ("change", values) for name, values in columns.items()})


def _grid(model: FittedModel) -> Vector:
    """Values of the one feature at which to look for a change of action.

    They are dense where any state has mass, and reach far into both tails. Values that are impossible in every state
    are dropped, as they have no posterior.
    """
    rng = np.random.default_rng(0)
    drawn = np.concatenate([model.sample(state, _GRID_SAMPLES, rng)[:, 0] for state in range(len(model.states))])
    low, high = drawn.min(), drawn.max()
    reach = (np.ptp(drawn) or 1.0) * _FAR
    grid = np.concatenate([drawn, np.linspace(low, high, _GRID_SAMPLES), low - reach, high + reach])
    if model.discrete[0]:
        grid = grid.round()
        grid = grid[grid >= min(low, 0)] if low >= 0 else grid
    lowest, highest = model.support[:, 0]
    grid = np.unique(grid[(lowest < grid) & (grid < highest)])
    return grid[model.log_likelihood(grid[:, None]).max(axis=1) > -np.inf]


def _ratio_regions(model: FittedModel, loss: Loss, rule: Rule) -> Regions:
    """The intervals of the log likelihood ratio on which a two-state rule is constant."""
    # The sinh makes the steps fine near a ratio of zero, and still reaches ±80,000.
    grid = np.sinh(np.linspace(-12, 12, 24_001))
    return find_regions(lambda ratio: _chances(model, rule, loss, np.column_stack([0 * ratio, ratio])), grid, False)


def _rate_function(model: FittedModel, loss: Loss) -> Callable[[Rule], Table]:
    """A function from a rule to P(action | state)."""
    shape.check_ignores_gaps(model.density, "exact risk", "predictive_trials()")
    if len(model.features) == 1 and shape.has_cdf(model.density):
        grid = _grid(model)
        return lambda rule: _feature_rates(model, _feature_regions(model, loss, rule, grid), grid)
    if len(model.features) == 1:
        return _integrated_rate_function(model, loss)
    if len(model.states) != 2:
        raise NotSupportedError("An exact risk needs one feature, or two Gaussian states.", "Use predictive_trials().")
    pair = NormalPair(*shape.normals(model.density))
    forms = [pair.ratio_under(state) for state in (0, 1)]

    def cdf(cuts: Vector) -> Table:
        return np.array([[1 - form.above(cut) for form in forms] for cut in cuts])

    return lambda rule: _ratio_rates(_ratio_regions(model, loss, rule), cdf)


def _integrated_rate_function(model: FittedModel, loss: Loss) -> Callable[[Rule], Table]:
    """As `_rate_function`, for one feature that has a density or masses, but no distribution function."""
    shape.check_proper(model.density)
    is_lumpy = any(part.density.is_lumpy.all() for part in find(model.density, Imputes, None))
    if is_lumpy or model.discrete[0] or len(model.rows.categorical):
        log_likelihood, mass = _lump_masses(model) if is_lumpy else discrete_masses(model)
        return lambda rule: mass.T @ _chances(model, rule, loss, log_likelihood)
    grid, atoms = _grid(model), np.array(sorted(shape.atoms(model.density, 1)[0]))

    def rates(rule: Rule) -> Table:
        regions = _feature_regions(model, loss, rule, grid)
        chances = regions.chances
        if len(atoms):
            chances = np.vstack([chances, _chances(model, rule, loss, model.log_likelihood(atoms[:, None]))])
        return interval_masses(model, regions.edges, atoms, grid).T @ chances

    return rates


def _feature_rates(model: FittedModel, regions: Regions, grid: Vector) -> Table:
    """P(action | state) for intervals of the one feature. A tiny mass gets its last digits from the density."""
    mass = regions.masses(functools.partial(shape.cdf, model.density))
    ends = np.concatenate([grid[:1], regions.edges, grid[-1:]])
    for region in np.flatnonzero(mass.min(axis=1) < _TINY_MASS):
        points, widths = _quadrature(ends[region], ends[region + 1], bool(model.discrete[0]))
        integral = widths @ np.exp(model.log_likelihood(points[:, None]))
        mass[region] = integral.clip(mass[region] - 4 * ROUNDING, mass[region] + 4 * ROUNDING)
    return mass.T @ regions.chances


def _quadrature(low: float, high: float, discrete: bool) -> tuple[Vector, Vector]:
    """Points and their weights over an interval. They crowd at its ends, where the mass of a tail lies."""
    if discrete:
        points = np.union1d(np.ceil(low) + np.arange(1000), np.floor(high) - np.arange(1000))
        points = points[(low <= points) & (points <= high)]
        return points, np.ones(len(points))
    log_odds, step = np.linspace(-30, 30, 401, retstep=True)
    from_low, from_high = (high - low) * expit(log_odds), (high - low) * expit(-log_odds)
    return np.where(log_odds < 0, low + from_low, high - from_high), step * from_low * expit(-log_odds)


def _ratio_rates(regions: Regions, cdf: Callable[[Vector], Table]) -> Table:
    """P(action | state) for intervals of the log likelihood ratio t.

    The second state's density of t is exp(t) times the first's. So where one state's mass is too small to be a
    difference of distribution functions, it is an integral over the other's.
    """
    mass, ends = regions.masses(cdf), np.concatenate([[-np.inf], regions.edges, [np.inf]])

    def tail(cut: float, rare: int) -> float:
        if np.isinf(cut):
            return 0.0
        depths, weights = np.polynomial.laguerre.laggauss(24)
        below = cdf(cut + np.sign(cut) * np.append(0, depths))[:, 1 - rare]
        return float(np.exp(-abs(cut)) * (weights @ np.abs(below[1:] - below[0])))

    for region, (low, high) in enumerate(itertools.pairwise(ends)):
        if high < -_LOPSIDED:
            mass[region, 1] = max(tail(high, 1) - tail(low, 1), 0)
        elif low > _LOPSIDED:
            mass[region, 0] = max(tail(low, 0) - tail(high, 0), 0)
    return mass.T @ regions.chances


def exact_risk(model: FittedModel, policy: Policy) -> xr.Dataset:
    """The policy's risk, each state's risk and P(action | state), by integrating the model's densities."""
    if policy.novel is not None:
        raise NotSupportedError("An exact risk knows no novel rows.", "Use bd.risk, or give bd.Policy(loss).")
    loss, rule = policy.loss, _fixed_rule(model, policy)
    rate, states = _rate_function(model, loss)(rule), model.states
    state_risk = (rate * cost_matrix(loss, states)).sum(axis=1)
    figures = {
        "risk": model.chosen_class_prior(policy.class_prior).overall @ state_risk,
        "state_risk": ("state", state_risk),
        "rate": (("state", "action"), rate),
    }
    return xr.Dataset(figures, {"state": label_array(states), "action": label_array(loss.actions)})


def exact_minimax(model: FittedModel, loss: Loss, allowed: PriorRange) -> FittedRule:
    """The rule whose worst exact risk over the allowed class priors is lowest."""
    states, rates, costs = model.states, _rate_function(model, loss), cost_matrix(loss, model.states)
    level = common_level(costs)  # an offset that all costs share would loosen every tolerance

    def state_risk(class_prior: Vector) -> Vector:
        rule = bayes_rule(loss, class_prior=ClassPrior(states, class_prior, "given"))
        return np.asarray((rates(rule) * (costs - level)).sum(axis=1))

    solution = solve_exact_game(state_risk, allowed)
    solution = replace(solution, state_risk=solution.state_risk + level)
    return fitted_rule("Exact minimax", states, loss, solution, model.class_prior, None)


def boundary(model: FittedModel, policy: Policy, between: tuple[Label, Label] | None) -> Boundary:
    """The quadratic surface on which two actions meet, for Gaussian states."""
    loss, rule = policy.loss, _fixed_rule(model, policy)
    shape.check_ignores_gaps(model.density, "single boundary", "thresholds() or bd.plot_regions")
    if len(model.modeled) < len(model.features):
        raise NotSupportedError("Some columns were left out of the model. Drop them and refit to get a boundary.")
    mean, covariance = shape.normals(model.density)
    if len(model.states) > 2:
        return _between_two_of_many(model, loss, rule, between, NormalPair(mean, covariance))
    regions = _ratio_regions(model, loss, rule).likeliest()
    action = [loss.actions[place] for place in regions.chances.argmax(axis=1)]
    pairs = list(itertools.pairwise(action))
    wanted = [place for place, pair in enumerate(pairs) if between is None or set(pair) == set(between)]
    if len(wanted) != 1:
        raise ValueError(f"The actions that meet at a boundary are {listed(pairs)}. Choose one pair with between=.")
    below, above = pairs[wanted[0]]
    return NormalPair(mean, covariance).boundary(float(regions.edges[wanted[0]]), above, below)


def _between_two_of_many(
    model: FittedModel, loss: Loss, rule: Rule, between: tuple[Label, Label] | None, normals: NormalPair
) -> Boundary:
    """The boundary between two actions when there are more than two states.

    It is quadratic only if the actions' costs differ in just two states. The other states then cancel out of the
    comparison, which leaves a threshold on the likelihood ratio of those two.
    """
    if between is None:
        raise ValueError(f"Choose two of the actions {listed(loss.actions)} with between=.")
    costs = cost_matrix(loss, model.states)[:, [position(action, loss.actions, "action") for action in between]]
    saving = costs[:, 0] - costs[:, 1]
    if np.count_nonzero(saving) != 2 or not saving.min() < 0 < saving.max():
        raise NotSupportedError(
            f"The costs of {listed(between)} differ in more than two states, so their boundary is not quadratic."
        )
    pair = np.array([saving.argmin(), saving.argmax()])
    weight = np.log(np.abs(saving[pair])) + main_log_class_prior(rule, model.states)[pair]
    return NormalPair(normals.mean[pair], normals.covariance[pair]).boundary(
        float(weight[0] - weight[1]), between[1], between[0]
    )


def _lump_masses(model: FittedModel) -> tuple[Table, Table]:
    """As `discrete_masses`, over the values that the model fills a gap with."""
    values = sampling.completions(model.density, np.array([[np.nan]]), np.array([True]), _MOST_CELLS)
    log_likelihood = model.log_likelihood(values.x)
    mass = values.weight[:, None] * posterior(log_likelihood, np.log(model.rows.all_counts))
    return log_likelihood, mass / mass.sum(axis=0)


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
