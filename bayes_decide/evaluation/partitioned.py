"""Risk and ROC over trials that lie in Dask partitions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayes_decide.core.design import SamplingDesign
from bayes_decide.core.partitions import PartitionedTrials, task, tree_sum
from bayes_decide.core.ranking import Ranking, ranking_score
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Floats, Label, Table
from bayes_decide.evaluation.tally import Tally
from bayes_decide.evaluation.unseen import Reach, Tails

_BINS = 1 << 16
_REACH = 12.0
"""Bins are even in arcsinh(log odds) up to this, so they are 0.0004 wide near even odds."""


@dataclass(frozen=True)
class Tallies:
    """The observed tally and its bootstrap. Exponential weights are independent, so partitions' draws add up."""

    observed: Tally
    drawn: Tally
    reach: Reach
    tails: Tails | None

    def __add__(self, other: Self) -> Self:
        tails = self.tails + other.tails if self.tails and other.tails else self.tails or other.tails
        return type(self)(self.observed + other.observed, self.drawn + other.drawn, self.reach + other.reach, tails)


def reduce_trials[Total](trials: PartitionedTrials, work: Callable[..., Total], *arguments: object) -> Total:
    """The sum of `work(part, place, *arguments)` over the partitions that have rows."""
    tasks = [task(_unless_empty, work, part, place, *arguments) for place, part in enumerate(trials.parts)]
    total: Total | None = tree_sum(tasks)
    if total is None:
        raise ValueError("The trials have no rows. Give at least one.")
    return total


def _unless_empty[Total](work: Callable[..., Total], part: Trials | None, *arguments: object) -> Total | None:
    return None if part is None else work(part, *arguments)


def binned_ranking(trials: PartitionedTrials, place: int) -> tuple[Ranking, float]:
    """The rows' log odds on a fixed fine grid, and the most that this rounding can have moved the AUC."""
    counts: Floats = reduce_trials(trials, _histogram, place)
    state, cell = np.nonzero(counts)
    edges = np.append(-np.inf, np.sinh(np.linspace(-_REACH, _REACH, _BINS - 1)))
    label: Label = trials.states[place]
    negatives = trials.states[:place] + trials.states[place + 1 :]
    ranking = Ranking(edges[cell], state == 1, label, negatives, SamplingDesign(counts[state, cell], are_counts=True))
    shares: Table = counts / counts.sum(axis=1, keepdims=True)
    return ranking, float(shares[0] @ shares[1] / 2)


def _histogram(part: Trials, _: int, place: int) -> Floats:
    """The number of negative and of positive rows in each bin of the log odds, by (2, bin)."""
    along = (np.arcsinh(ranking_score(part.scores, place)) + _REACH) / (2 * _REACH)
    cell = np.floor(along * (_BINS - 2) + 1).clip(0, _BINS - 1).astype(np.intp)
    counts = np.bincount((part.codes == place) * _BINS + cell, minlength=2 * _BINS)
    return counts.reshape(2, _BINS).astype(np.float64)
