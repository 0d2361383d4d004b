"""DeLong's variance of an AUC, with Obuchowski's extension to groups."""

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.ranking import Ranking
from bayes_decide.core.types import Vector


def placement_variance(ranking: Ranking, placements: Vector) -> float:
    """DeLong's variance of an AUC, or of a difference of two, from each row's placement (see `Roc._placements`).

    A group may hold rows of both states, so its influence through each is added up before it is squared.
    """
    if ranking.weights_are_counts and ranking.index is None:
        raise NotSupportedError("DeLong's method needs the rows themselves. Use method='bayes', or trials in memory.")
    cases = ranking.row_weight if ranking.weights_are_counts else np.ones(len(placements))
    unit = np.arange(len(placements)) if ranking.groups is None else ranking.groups
    influence = np.zeros(unit.max() + 1)
    for rows in (ranking.is_positive, ~ranking.is_positive):
        weight = ranking.row_weight[rows] / ranking.row_weight[rows].sum()
        units = cases[rows].sum() if ranking.weights_are_counts else np.count_nonzero(np.bincount(unit[rows], weight))
        if units < 2:
            raise ValueError("DeLong's variance needs two rows (or groups) of each state. Use method='bayes'.")
        deviation = weight * (placements[rows] - weight @ placements[rows]) / np.sqrt(cases[rows])
        influence += np.bincount(unit[rows], deviation, len(influence)) * np.sqrt(units / (units - 1))
    return float(influence @ influence)


def delong_interval(auc: float, variance: float, probability: float) -> tuple[float, float]:
    """The normal interval around an AUC, cut off at 0 and 1."""
    half = _half_width(variance, probability)
    return max(auc - half, 0.0), min(auc + half, 1.0)


def delong_test(difference: float, variance: float, probability: float) -> xr.Dataset:
    """The two-sided z test of a difference between two AUCs, with its interval."""
    half = _half_width(variance, probability)
    without_variance = np.copysign(np.inf, difference) if difference else 0.0
    z = difference / np.sqrt(variance) if variance else without_variance
    figures = {"difference": difference, "lower": difference - half, "upper": difference + half}
    return xr.Dataset({**figures, "z": z, "p_value": 2 * ndtr(-abs(z))}, attrs={"interval": probability})


def _half_width(variance: float, probability: float) -> float:
    return float(ndtri((1 + probability) / 2) * np.sqrt(variance))
