"""Risks and boundaries without simulation, for one feature or for two Gaussians."""

import itertools
from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.labels import label_array, listed, position
from bayes_decide.core.loss import Loss, cost_matrix
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Label, Table, Vector
from bayes_decide.decision.game import PriorRange
from bayes_decide.decision.minimax import FittedRule, fitted_rule
from bayes_decide.decision.quadratic import Boundary, NormalPair
from bayes_decide.decision.regions import Regions, find_regions, solve_exact_game
from bayes_decide.decision.rule import Rule, action_probability
from bayes_decide.decision.simple_rules import bayes_rule
from bayes_decide.fitted.model import Fit

_GRID_SAMPLES = 4000
_FAR = np.geomspace(1e-3, 1e3, 400)


def chosen(fit: Fit, loss: Loss, class_prior: ClassPrior, rule: Rule | None) -> Rule:
    if rule is not None and not rule._is_rowwise:
        raise NotSupportedError("A capacity rule has no fixed boundary. Backtest it with bd.risk.")
    cost_matrix(loss, fit.rows.states)
    return bayes_rule(loss, class_prior=class_prior) if rule is None else rule


def _chances(fit: Fit, rule: Rule, loss: Loss, log_likelihood: Table) -> Table:
    scores = Scores(fit.rows.states, log_likelihood, fit.class_prior, pd.RangeIndex(len(log_likelihood)))
    return action_probability(rule, scores, loss.actions)


def feature_regions(fit: Fit, loss: Loss, rule: Rule, grid: Vector | None = None) -> Regions:
    """The intervals of the one feature on which the rule is constant."""
    if len(fit.rows.numeric) != 1 or len(fit.rows.features) != 1:
        raise NotSupportedError("Thresholds need one numeric feature. For Gaussians use boundary().")
    discrete = bool(fit.density.discrete(1)[0])
    return find_regions(
        lambda x: _chances(fit, rule, loss, fit.log_likelihood(x[:, None])),
        _grid(fit) if grid is None else grid,
        discrete,
    )


def thresholds(fit: Fit, loss: Loss, rule: Rule) -> xr.Dataset:
    regions = feature_regions(fit, loss, rule).likeliest()
    action = label_array(loss.actions)[regions.chances.argmax(axis=1)]
    columns = {"threshold": regions.edges, "below": action[:-1], "above": action[1:]}
    return xr.Dataset({name: ("change", values) for name, values in columns.items()})


def _grid(fit: Fit) -> Vector:
    """Dense where any state has mass, and reaching far into both tails while some state is still possible."""
    rng = np.random.default_rng(0)
    drawn = np.concatenate([fit.density.sample(k, _GRID_SAMPLES, rng)[:, 0] for k in range(len(fit.rows.states))])
    low, high = drawn.min(), drawn.max()
    reach = (np.ptp(drawn) or 1.0) * _FAR
    grid = np.concatenate([drawn, np.linspace(low, high, _GRID_SAMPLES), low - reach, high + reach])
    if fit.density.discrete(1)[0]:
        grid = grid.round()
        grid = grid[grid >= min(low, 0)] if low >= 0 else grid
    grid = np.unique(grid)
    return grid[fit.log_likelihood(grid[:, None]).max(axis=1) > -np.inf]


def _ratio_regions(fit: Fit, loss: Loss, rule: Rule) -> Regions:
    """The intervals of the log likelihood ratio on which a two-state rule is constant."""
    grid = np.sinh(np.linspace(-12, 12, 24_001))
    return find_regions(lambda ratio: _chances(fit, rule, loss, np.column_stack([0 * ratio, ratio])), grid, False)


def rate_function(fit: Fit, loss: Loss) -> Callable[[Rule], Table]:
    """A function from a rule to P(action | state)."""
    if len(fit.rows.features) == 1 and fit.density.has_cdf:
        grid = _grid(fit)
        return lambda rule: feature_regions(fit, loss, rule, grid).rates(fit.density.cdf)
    if len(fit.rows.states) != 2:
        raise NotSupportedError("An exact risk needs one feature, or two Gaussian states. Use predictive_trials().")
    pair = NormalPair(*fit.density.normals())
    forms = [pair.ratio_under(state) for state in (0, 1)]

    def cdf(cuts: Vector) -> Table:
        return np.array([[1 - form.above(cut) for form in forms] for cut in cuts])

    return lambda rule: _ratio_regions(fit, loss, rule).rates(cdf)


def exact_risk(fit: Fit, loss: Loss, class_prior: ClassPrior, rule: Rule) -> xr.Dataset:
    rate, states = rate_function(fit, loss)(rule), fit.rows.states
    state_risk = (rate * cost_matrix(loss, states)).sum(axis=1)
    figures = {
        "risk": class_prior.overall @ state_risk,
        "state_risk": ("state", state_risk),
        "rate": (("state", "action"), rate),
    }
    return xr.Dataset(figures, {"state": label_array(states), "action": label_array(loss.actions)})


def exact_minimax(fit: Fit, loss: Loss, allowed: PriorRange) -> FittedRule:
    states, rates = fit.rows.states, rate_function(fit, loss)

    def state_risk(class_prior: Vector) -> Vector:
        rule = bayes_rule(loss, class_prior=ClassPrior(states, class_prior, "given"))
        return np.asarray((rates(rule) * cost_matrix(loss, states)).sum(axis=1))

    return fitted_rule("Exact minimax", states, loss, solve_exact_game(state_risk, allowed), fit.class_prior, None)


def boundary(fit: Fit, loss: Loss, rule: Rule, between: tuple[Label, Label] | None) -> Boundary:
    if len(fit.density.modeled(len(fit.rows.features))) < len(fit.rows.features):
        raise NotSupportedError("Some columns were left out of the model. Drop them and refit to get a boundary.")
    mean, covariance = fit.density.normals()
    if len(fit.rows.states) > 2:
        return _between_two_of_many(fit, loss, rule, between, NormalPair(mean, covariance))
    regions = _ratio_regions(fit, loss, rule).likeliest()
    action = [loss.actions[place] for place in regions.chances.argmax(axis=1)]
    pairs = list(itertools.pairwise(action))
    wanted = [place for place, pair in enumerate(pairs) if between is None or set(pair) == set(between)]
    if len(wanted) != 1:
        raise ValueError(f"The actions that meet at a boundary are {listed(pairs)}. Choose one pair with between=.")
    below, above = pairs[wanted[0]]
    return NormalPair(mean, covariance).boundary(float(regions.edges[wanted[0]]), above, below)


def _between_two_of_many(
    fit: Fit, loss: Loss, rule: Rule, between: tuple[Label, Label] | None, normals: NormalPair
) -> Boundary:
    """Two actions' expected losses differ by a quadratic only if their costs differ in just two states."""
    if between is None:
        raise ValueError(f"Choose two of the actions {listed(loss.actions)} with between=.")
    costs = cost_matrix(loss, fit.rows.states)[:, [position(action, loss.actions, "action") for action in between]]
    saving = costs[:, 0] - costs[:, 1]
    if np.count_nonzero(saving) != 2 or not saving.min() < 0 < saving.max():
        raise NotSupportedError(
            f"The costs of {listed(between)} differ in more than two states, so their boundary is not quadratic."
        )
    pair = np.array([saving.argmin(), saving.argmax()])
    weight = np.log(np.abs(saving[pair])) + rule._main_log_class_prior(fit.rows.states)[pair]
    return NormalPair(normals.mean[pair], normals.covariance[pair]).boundary(
        float(weight[0] - weight[1]), between[1], between[0]
    )
