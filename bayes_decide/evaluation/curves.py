"""How a classifier does across class priors, costs and reject rates."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logit

from bayes_decide.core.bayes import log
from bayes_decide.core.class_prior import read_class_prior
from bayes_decide.core.labels import label_array, positive_position
from bayes_decide.core.loss import Loss
from bayes_decide.core.trials import Trials, check_trials
from bayes_decide.core.types import Label, Table, Vector
from bayes_decide.decision.problem import Problem
from bayes_decide.evaluation.roc import Roc, roc


def risk_curve(trials: Trials, loss: Loss, *, positive: Label | None = None, class_priors: Any = None) -> xr.Dataset:
    """Risk against one state's class prior; the other states keep their proportions.

    `risk` and `state_risk` are those of each prior's Bayes rule on the true states, `least_risk` is that of the
    best rule along the curve in hindsight, and `baseline` that of the best constant action. If the model is
    right the first and the second agree, are concave, and peak at the minimax risk.
    """
    problem, place = Problem.of(trials, loss, "A risk curve"), positive_position(trials.states, positive)
    grid = _grid(class_priors, "class_priors", np.linspace(0, 1, 101))
    others = np.where(np.arange(problem.states) == place, 0, np.maximum(trials.class_prior.overall, 1e-300))
    others /= others.sum()
    mixes = np.outer(1 - grid, others) + np.outer(grid, np.eye(problem.states)[place])
    sweep = problem.sweep(log(others), place)
    state_risk = sweep.state_risk[np.searchsorted(sweep.breakpoints, logit(grid))]
    actions = np.arange(len(loss.actions))
    constant = np.array([problem.state_risk_of(np.full(len(trials), action)) for action in actions])
    for end in np.flatnonzero((grid == 0) | (grid == 1)):
        state_risk[end] = problem.state_risk(log(mixes[end]))
    candidates = np.vstack([sweep.state_risk, state_risk])
    curves = {
        "least_risk": np.array([(candidates @ class_prior).min() for class_prior in mixes]),
        "baseline": (mixes @ constant.T).min(axis=1),
    }
    if trials.scores.calibrated:
        curves["risk"] = (mixes * state_risk).sum(axis=1)
    result = _along("class_prior", grid, curves, "risk", trials.states[place])
    if trials.scores.calibrated:
        result["state_risk"] = xr.DataArray(state_risk, {"state": label_array(trials.states)}, ("class_prior", "state"))
    return result


def cost_curve(trials: Trials, *, positive: Label | None = None, points: int = 101) -> xr.Dataset:
    """Drummond and Holte's cost curve, which covers every two-action loss and class prior at once.

    `probability_cost` is the positive state's share of prior × cost. `least_cost` is the normalized cost at the
    best threshold in hindsight, `cost` that at the threshold which the probabilities imply, and `baseline` that
    of the better constant action.
    """
    curve, grid = roc(trials, positive=positive), np.linspace(0, 1, points)
    hull = curve.hull()
    curves = {
        "least_cost": (np.outer(grid, 1 - hull.hit_rate) + np.outer(1 - grid, hull.false_alarm_rate)).min(axis=1),
        "baseline": np.minimum(grid, 1 - grid),
    }
    if trials.scores.calibrated:
        false_alarms, hits = _rates_above(curve, logit(trials.class_prior[curve.positive]) - logit(grid))
        curves["cost"] = np.where(grid == 1, 0, grid * (1 - hits) + (1 - grid) * false_alarms)
    return _along("probability_cost", grid, curves, "cost", curve.positive)


def decision_curve(
    trials: Trials, *, positive: Label | None = None, thresholds: Any = None, class_prior: Any = None
) -> xr.Dataset:
    """Net benefit against the probability at or above which one would act (Vickers and Elkin).

    `net_benefit` is hits minus false alarms times the threshold's odds, for each row. `act_on_all` is that of
    acting on everyone; acting on nobody has 0. `class_prior` moves both the probabilities and the prevalence.
    """
    check_trials(trials)
    trials.scores.check_calibrated()
    grid = _grid(thresholds, "thresholds", np.linspace(0.01, 0.99, 99))
    if grid.max() == 1:
        raise ValueError("thresholds must be below 1, where the odds are infinite.")
    mix = read_class_prior("empirical" if class_prior is None else class_prior, trials.states, trials.state_weight)
    curve = roc(trials if class_prior is None else replace(trials, scores=trials.scores.under(mix)), positive=positive)
    share, odds = mix[curve.positive], grid / (1 - grid)
    false_alarms, hits = _rates_above(curve, logit(grid) - 1e-12)
    curves = {"net_benefit": share * hits - (1 - share) * false_alarms * odds, "act_on_all": share - (1 - share) * odds}
    return _along("threshold", grid, curves, "decision", curve.positive)


def reject_curve(trials: Trials) -> xr.Dataset:
    """The `error_rate` among accepted rows against the `reject_rate`, as the least sure rows are rejected first.

    A row is accepted when its highest probability is at least `threshold`.
    """
    check_trials(trials)
    log_probability = trials.scores.log_probability()
    doubt = np.exp(np.sort(log_probability, axis=1)[:, :-1]).sum(axis=1)  # keeps its order where 1 - max would not
    counted = trials.row_weight > 0
    levels, level = np.unique(doubt[counted], return_inverse=True)
    weight, wrong = trials.row_weight[counted], (log_probability.argmax(axis=1) != trials.codes)[counted]
    accepted, errors = np.bincount(level, weight).cumsum()[::-1], np.bincount(level, weight * wrong).cumsum()[::-1]
    curves = {"error_rate": errors / accepted, "threshold": 1 - levels[::-1]}
    return _along("reject_rate", 1 - accepted / accepted[0], curves, "reject", None)


def _rates_above(curve: Roc, cuts: Vector) -> Table:
    point = np.searchsorted(-curve.threshold[1:], -cuts)
    return np.array([curve.false_alarm_rate[point], curve.hit_rate[point]])


def _grid(given: Any, name: str, default: Vector) -> Vector:
    grid = default if given is None else np.atleast_1d(np.asarray(given, dtype=np.float64))
    if grid.ndim != 1 or not ((grid >= 0) & (grid <= 1)).all():
        raise ValueError(f"{name} must be a list of probabilities from 0 to 1.")
    return grid


def _along(dim: str, grid: Vector, curves: dict[str, Any], kind: str, positive: Label | None) -> xr.Dataset:
    attrs = {"curve": kind} | ({} if positive is None else {"positive": str(positive)})
    return xr.Dataset({name: (dim, values) for name, values in curves.items()}, {dim: grid}, attrs)
