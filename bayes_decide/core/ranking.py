"""Counting the positives and negatives above every threshold, with one sort."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayes_decide.core.bayes import log, log_odds, log_sum_exp, relative_log_joint
from bayes_decide.core.blocks import LARGE_JOB, in_parallel
from bayes_decide.core.design import SamplingDesign
from bayes_decide.core.labels import positive_position
from bayes_decide.core.scores import Scores, check_no_nan
from bayes_decide.core.trials import Trials, check_trials, tied_scores
from bayes_decide.core.types import Codes, Label, Labels, Mask, Table, Vector

_FEW_STATES = 100
"""Up to here each state's rest is summed afresh, which takes time in the square of the states."""


@dataclass(frozen=True, eq=False)
class Ranking:
    """Rows with a score that grows towards one positive state."""

    score: Vector
    is_positive: Mask
    positive: Label
    negatives: Labels
    design: SamplingDesign
    draw: Codes | None = None
    index: pd.Index | None = None

    def __post_init__(self) -> None:
        check_no_nan(self.score, "The score")
        counted = self.is_positive if self.design.weights is None else self.is_positive[self.design.weights > 0]
        if counted.all() or not counted.any():
            raise ValueError(
                f"The rows hold one state only: {'all' if counted.all() else 'none'} are {self.positive!r}. "
                "Hits and false alarms need both positive and negative rows."
            )

    @classmethod
    def of(cls, trials: Trials, positive: Label | None) -> Self:
        """Rank the trials by the log odds of the positive state against the rest, or by their raw score."""
        check_trials(trials)
        scores = tied_scores(trials)
        place = positive_position(trials.states, scores.favors if positive is None else positive)
        if trials.tied_odds is not None and scores.scored_under is None:
            score = trials.tied_odds[:, place]  # a state keeps its ties even where another's were not restored
        else:
            score = ranking_score(scores, place) if scores.calibrated else scores.log_ratio(place)
        negatives = trials.states[:place] + trials.states[place + 1 :]
        is_positive, label = trials.codes == place, trials.states[place]
        return cls(score, is_positive, label, negatives, trials.design, trials.draw, trials.index)

    @property
    def row_weight(self) -> Vector:
        return self.design.row_weight(len(self.score))

    def _sorted(self, rows: Mask) -> Vector:
        scores = self.score.compress(rows)
        scores.sort()
        return scores

    def counts(self) -> tuple[Vector, Vector, Vector]:
        """Thresholds from the highest, and the weight of the negatives and of the positives at or above each.

        A first threshold of infinity, which flags nothing, comes before the distinct scores.
        """
        if self.design.weights is None:
            # Sorting values is several times faster than sorting indices, and merging two runs is linear.
            runs = in_parallel(self._sorted, [self.is_positive, ~self.is_positive])
            if len(self.score) >= 10 * LARGE_JOB:
                from bayes_decide.core.compiled import merge_counts

                threshold, false_alarms, hits = np.empty((3, len(self.score) + 1))
                points = merge_counts(runs[0], runs[1], threshold, false_alarms, hits)
                return threshold[:points], false_alarms[:points], hits[:points]
            merged = np.concatenate(runs)
            order = np.argsort(merged, kind="stable")[::-1]
            score, hits = merged[order], np.cumsum(order < len(runs[0]), dtype=np.float64)
            false_alarms = np.arange(1.0, len(hits) + 1) - hits
        else:
            order = np.argsort(self.score)[::-1]
            score, weight, is_positive = self.score[order], self.design.weights[order], self.is_positive[order]
            hits, false_alarms = np.cumsum(weight * is_positive), np.cumsum(weight * ~is_positive)
        last = np.append(score[1:] != score[:-1], True)
        kept = slice(None) if last.all() else last
        return np.append(np.inf, score[kept]), np.append(0, false_alarms[kept]), np.append(0, hits[kept])


def ranking_scores(scores: Scores) -> Table:
    """`ranking_score` of every state, by (obs, state)."""
    states = len(scores.states)
    if states <= _FEW_STATES or scores.given_probability is not None:
        return np.column_stack([ranking_score(scores, place) for place in range(states)])
    joint = relative_log_joint(scores.log_likelihood, scores.class_prior.log)
    top, shares = (np.arange(len(joint)), joint.argmax(axis=1)), np.exp(joint)
    odds: Table = joint - log(shares.sum(axis=1, keepdims=True) - shares)
    # Taking the likeliest state from the total would lose the digits of the rest, so they are summed without it.
    joint[top] = -np.inf
    odds[top] = -log_sum_exp(joint)
    return odds


def ranking_score(scores: Scores, place: int) -> Vector:
    """The log odds of one state against the rest."""
    if (given := scores.given_probability) is not None:  # equal probabilities must stay tied
        positive, rest = given[:, place], np.delete(given, place, axis=1).sum(axis=1)
        # Near 1 the subtraction loses its digits, so the other states' sum takes over.
        return log(positive) - log(np.where(positive < 0.999, 1 - positive, rest))
    return log_odds(relative_log_joint(scores.log_likelihood, scores.class_prior.log), place)
