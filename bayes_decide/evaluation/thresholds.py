"""What a policy would cost with one threshold in place of its own."""

from typing import NamedTuple

import numpy as np

from bayes_decide.core.bayes import expected_loss
from bayes_decide.core.types import Vector
from bayes_decide.evaluation.judging import Conduct


class ThresholdCurve(NamedTuple):
    threshold: Vector
    """Ascending, from 0 to 1. Each risk holds from its threshold up to the next."""
    risk: Vector


def threshold_curve(conduct: Conduct, state: int, action: int) -> ThresholdCurve:
    """The risk of taking `action` when P(`state`) is above each threshold, and otherwise the best of the others."""
    trials, probability, costs = conduct.trials, conduct.scores.probability(), conduct.costs.mean(axis=0)
    expected = expected_loss(probability, costs)
    expected[:, action] = np.inf
    rows, weight = np.arange(len(trials)) % len(costs), trials.row_weight / trials.row_weight.sum()
    acting, passing = (weight * costs[rows, trials.codes, taken] for taken in (action, expected.argmin(axis=1)))
    threshold, place = np.unique(np.append(probability[:, state], [0, 1]), return_inverse=True)
    extra = np.bincount(place[:-2], passing - acting, len(threshold))
    return ThresholdCurve(threshold, acting.sum() + extra.cumsum())
