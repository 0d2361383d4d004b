"""Intervals on a ROC curve and its area: DeLong's variance, and draws over the rows or the parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.ranking import Ranking
from bayes_decide.core.types import Floats, Table, Vector
from bayes_decide.evaluation.resampling import (
    DRAWS,
    halves,
    sampling_units,
    typical_weight,
    unit_totals,
    without_simulation_noise,
)

_BINS_A_STATE = 300
_PSEUDO_ROWS = 0.3
"""For each state. Fewer leave 90% intervals short on small samples, and more make them needlessly wide."""

type Statistic = Callable[[Table, Table], Floats]
"""Takes false alarm and hit rates by (draw, threshold), and gives a figure or a curve for each draw."""


def placement_variance(ranking: Ranking, placements: Vector) -> float:
    """DeLong's variance of an AUC, or of a difference of two, from each row's placement (see `Roc._placements`).

    A group may hold rows of both states, so its influence through each is added up before it is squared.
    """
    if ranking.design.are_counts and ranking.index is None:
        raise NotSupportedError("DeLong's method needs the rows themselves. Use method='bayes', or trials in memory.")
    cases = ranking.row_weight if ranking.design.are_counts else np.ones(len(placements))
    unit = np.arange(len(placements)) if ranking.design.groups is None else ranking.design.groups
    influence = np.zeros(unit.max() + 1)
    for rows in (ranking.is_positive, ~ranking.is_positive):
        weight = ranking.row_weight[rows] / ranking.row_weight[rows].sum()
        units = cases[rows].sum() if ranking.design.are_counts else np.count_nonzero(np.bincount(unit[rows], weight))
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


@dataclass(frozen=True)
class RocDraws:
    """The weight of negatives and positives in bins of falling score, by (draw, state, bin)."""

    observed: Floats
    versions: list[Floats]
    """With pseudo-rows that lower the curve, and that raise it; or the two halves of each posterior draw."""
    predictive: bool

    @classmethod
    def of(cls, ranking: Ranking, threshold: Vector, rates: tuple[Vector, Vector]) -> Self:
        """Bin the rows by score, and resample the bins. `rates` are the curve's false alarm and hit rates."""
        rng = np.random.default_rng(0)
        edges = threshold[1:]
        if len(edges) > 2 * _BINS_A_STATE:  # keep the thresholds at evenly spaced rates of each state
            levels = np.linspace(0, 1, _BINS_A_STATE + 1)[1:]
            edges = threshold[np.unique([np.searchsorted(rate, levels) for rate in rates])]
        bins = len(edges) + 3  # one above and one below all scores, for the pseudo-rows
        cell = ranking.is_positive * bins + 1 + np.searchsorted(-edges, -ranking.score)
        weight, ones = ranking.row_weight, np.ones(len(cell))
        observed = np.bincount(cell, weight, 2 * bins).reshape(1, 2, bins).astype(np.float64)
        if ranking.draw is not None:
            unit = halves(ranking.draw, ranking.is_positive.astype(np.intp))
            split = unit_totals(unit, cell, 2 * bins, weight, ones).reshape(-1, 2, bins)
            return cls(observed, [split[::2], split[1::2]], predictive=True)
        # The Bayesian bootstrap. With equal, independent rows, the exponential weights of a bin add up to one gamma.
        if ranking.design.has_separate_cases:
            rows = rng.gamma(observed[0], size=(DRAWS, 2, bins))
        else:
            totals = unit_totals(sampling_units(len(cell), ranking.design.groups, rng), cell, 2 * bins, weight, ones)
            rows = (rng.standard_exponential((DRAWS, len(totals))) @ totals).reshape(DRAWS, 2, bins)
        typical = [
            [typical_weight(weight * (ranking.is_positive == side), ranking.design.groups)] for side in (False, True)
        ]
        pseudo = rng.gamma(_PSEUDO_ROWS, size=(DRAWS, 2, 1)) * (1 if ranking.design.are_counts else np.array(typical))
        # At worst a state's next row scores like a row of the other state, and at best beyond all its rows.
        worse, better = rows + pseudo * (observed / observed.sum(axis=2, keepdims=True))[:, ::-1], rows
        better[:, [0, 1], [-1, 0]] += pseudo[..., 0]
        return cls(observed, [worse, better], predictive=False)

    def spread(self, statistic: Statistic, estimate: Floats) -> list[Floats]:
        """Draws of a statistic in each version, shifted onto its `estimate` from the curve without bins."""
        binned, *drawn = (statistic(*_rates(mass)) for mass in [self.observed, *self.versions])
        if self.predictive:
            return [np.clip(without_simulation_noise(drawn[0], drawn[1], estimate), 0, 1)]
        return [np.clip(draws + estimate - binned, 0, 1) for draws in drawn]


def _rates(mass: Floats) -> tuple[Table, Table]:
    """The false alarm rates and the hit rates, by (draw, threshold), from the weights in bins."""
    cumulative = np.cumulative_sum(mass, axis=-1, include_initial=True)
    cumulative /= cumulative[..., -1:]
    return cumulative[:, 0], cumulative[:, 1]
