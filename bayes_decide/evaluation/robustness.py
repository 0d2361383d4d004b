"""What a policy would lose by a cost that was stated wrongly, or by one threshold in place of its own."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_decide.core.bayes import bayes_action, expected_loss
from bayes_decide.core.loss import Loss
from bayes_decide.core.trials import Trials, tied_scores
from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.evaluation.decided import DecidedTrials

_FACTORS = {"half": 0.5, "double": 2.0}


def cost_sensitivity(trials: Trials, loss: Loss, most: int = 6) -> pd.DataFrame:
    """For the costs that weigh most, halved and doubled: the share of decisions changed, and the regret."""
    belief = ClassBelief(tied_scores(trials), loss)
    probability, costs, taken, weight = (
        belief.probability,
        belief.costs,
        belief.best,
        trials.row_weight / trials.row_weight.sum(),
    )
    rows, lines = np.arange(len(trials)), []
    for state, action in _by_exposure(probability, costs, taken, weight)[:most]:
        line = {"action": loss.actions[action], "state": trials.states[state]}
        for name, factor in _FACTORS.items():
            true_costs = costs.copy()
            true_costs[:, state, action] *= factor
            best, expected = bayes_action(probability, true_costs), expected_loss(probability, true_costs)
            line[f"changed_{name}"] = weight @ (best != taken)
            line[f"regret_{name}"] = weight @ (expected[rows, taken] - expected[rows, best])
        lines.append(line)
    return pd.DataFrame(lines)


def _by_exposure(probability: Table, costs: Floats, taken: Codes, weight: Vector) -> Codes:
    """The (state, action) of each cost that is not zero, the one that makes up most of the risk first."""
    incurred = weight[:, None] * probability * np.abs(costs[np.arange(len(costs)), :, taken])
    exposure = incurred.T @ np.eye(costs.shape[2])[taken]
    stated = costs.any(axis=0)
    return np.argwhere(stated)[np.argsort(-exposure[stated], kind="stable")]


class ThresholdCurve(NamedTuple):
    threshold: Vector
    """Ascending, from 0 to 1. Each risk holds from its threshold up to the next."""
    risk: Vector


def threshold_curve(decided: DecidedTrials, state: int, action: int) -> ThresholdCurve:
    """The risk of taking `action` when P(`state`) is above each threshold, and otherwise the best of the others."""
    trials, probability, costs = decided.trials, decided.belief.probability, decided.belief.costs
    expected = decided.belief.expected_loss.copy()
    expected[:, action] = np.inf
    rows, weight = np.arange(len(trials)) % len(costs), trials.row_weight / trials.row_weight.sum()
    acting, passing = (weight * costs[rows, trials.codes, taken] for taken in (action, expected.argmin(axis=1)))
    threshold, place = np.unique(np.append(probability[:, state], [0, 1]), return_inverse=True)
    extra = np.bincount(place[:-2], passing - acting, len(threshold))
    return ThresholdCurve(threshold, acting.sum() + extra.cumsum())
