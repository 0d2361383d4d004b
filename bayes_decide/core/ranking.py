"""Rows in the order of their scores, and the ties among them that leaving rows out breaks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayes_decide.core.bayes import log, log_odds, log_sum_exp, relative_log_joint
from bayes_decide.core.blocks import LARGE_JOB, in_parallel
from bayes_decide.core.design import SamplingDesign
from bayes_decide.core.labels import positive_position
from bayes_decide.core.rows import rescaled_by_code
from bayes_decide.core.scores import Scores, check_no_nan
from bayes_decide.core.trials import Trials, check_trials, tied_scores
from bayes_decide.core.types import Codes, Label, Labels, Mask, Table, Vector

_FEW_STATES = 100
"""Up to here each state's rest is summed afresh, which takes time in the square of the states."""
_DIGITS = 9
_STANDARD_ERRORS = 3.0
_FEWEST_ALIKE = 5
_FEW_REPEATS = 0.01
_MOSTLY = 0.9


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


def with_ties(trials: Trials, whole_fit: Callable[[], Table]) -> Trials:
    """Left-out trials with their `tied_odds`. `whole_fit` gives their log likelihoods with no row left out.

    Rows that a model cannot tell apart get one score when they are new. Left out, each is scored without its own label,
    which parts them by state, and that can ruin an AUC. Leave-pair-out scores each pair under one model, fitted without
    both, and so ties them again; but it gives no score to put a threshold on. Merging neighboring scores does.

    No two rows change places. Even so, to merge every broken tie would bring back the order of the whole fit, which has
    seen the labels. So merging stops when the AUC has gained what leave-pair-out would give it.
    """
    scores, two = trials.scores, len(trials.states) == 2
    weight = np.ones(len(trials)) if trials.weights is None else rescaled_by_code(trials.weights, trials.codes)
    # Rows that weigh differently move differently when they are left out, so only the whole fit shows their ties.
    is_even = bool((weight == 1).all())
    if (is_even and not _has_repeats(scores)) or not scores.class_prior.probability.all():
        return trials
    fitted = replace(scores, log_likelihood=whole_fit(), given_probability=None)
    if not is_even and not _has_repeats(fitted):
        return trials
    unit = trials.design.units(len(trials))
    left_out, whole = ([ranking_score(side, 0)] if two else ranking_scores(side).T for side in (scores, fitted))
    if np.isin(np.round(left_out[0], _DIGITS), np.round(whole[0], _DIGITS)).mean() > _MOSTLY:
        return trials  # these are scores that new rows get, as are the votes of neighbors, so no tie is broken
    odds = [
        _retied(left_out[state], whole[state], trials.codes == state, unit, weight) for state in range(len(left_out))
    ]
    return replace(trials, tied_odds=np.column_stack([odds[0], -odds[0]] if two else odds))


def _has_repeats(scores: Scores) -> bool:
    score = ranking_score(scores, 0)
    return len(np.unique(np.round(score, _DIGITS))) <= (1 - _FEW_REPEATS) * len(score)


def _retied(left_out: Vector, fitted: Vector, is_positive: Mask, unit: Codes, weight: Vector) -> Vector:
    """The log odds of left-out rows, tied where those of the whole fit show that new rows would be."""
    rows = np.flatnonzero(np.isfinite(left_out) & np.isfinite(fitted))
    rows = rows[np.argsort(left_out[rows], kind="stable")]
    runs, tied = _Runs(np.round(left_out[rows], _DIGITS), is_positive[rows], weight[rows]), left_out.copy()
    sets = _alike_in_fit(runs, np.round(fitted[rows], _DIGITS), unit[rows])
    owed = sets.owed.sum()
    for low, high, own in sets.query("high > low and own >= 0.25")[["low", "high", "own"]].to_numpy():
        # A set with no other row among it ties just as leave-pair-out has it. Others must bring the AUC nearer to that.
        if (run := runs.covering(low, high)) and ((gain := runs.gain(run)) <= 2 * owed or own == 1):
            runs.merge(run)
            owed -= gain
    one_sided = sets.low[sets.owed.isna() & (sets.high == sets.low) & (sets.rows >= _FEWEST_ALIKE)].to_numpy()
    for low, high, score in _lifted(runs):
        if (run := runs.covering(low, high)) and (runs.gain(run) < 0 or score in one_sided):
            runs.merge(run)
    for run in runs.merged():
        tied[rows[run]] = _common_score(left_out[rows[run]], fitted[rows[run]])
    return tied


class _Runs:
    """Sorted scores, and the runs of them that are tied."""

    def __init__(self, score: Vector, is_positive: Mask, weight: Vector) -> None:
        self.score, self.is_positive, self.weight = score, is_positive, weight
        self._below = np.cumulative_sum(weight, include_initial=True)
        self._positives = np.cumulative_sum(weight * is_positive, include_initial=True)
        self._start, self._stop = np.searchsorted(score, score), np.searchsorted(score, score, side="right")

    def covering(self, low: float, high: float) -> slice | None:
        """The whole runs in a range of scores; None if it is wide enough for its rows to show a real difference."""
        start = self._start[np.searchsorted(self.score, low)]
        stop = self._stop[np.searchsorted(self.score, high, side="right") - 1]
        positives = self._positives[stop] - self._positives[start]
        error = np.sqrt(1 / max(positives, 1) + 1 / max(self._below[stop] - self._below[start] - positives, 1))
        return slice(start, stop) if self.score[stop - 1] - self.score[start] <= _STANDARD_ERRORS * error else None

    def gain(self, run: slice) -> float:
        """How many more pairs of a positive and a negative would be in the right order, if a tie counts half."""
        below = self._below
        rises = below[run.start] + below[run.stop] - below[self._start[run]] - below[self._stop[run]]
        return float((self.weight[run] * rises)[self.is_positive[run]].sum() / 2)

    def merge(self, run: slice) -> None:
        self._start[run], self._stop[run] = run.start, run.stop

    def merged(self) -> list[slice]:
        widened = self.score[self._start] < self.score[self._stop - 1]
        return [slice(start, self._stop[start]) for start in np.unique(self._start[widened])]


def _alike_in_fit(runs: _Runs, fitted: Vector, unit: Codes) -> pd.DataFrame:
    """The sets of rows that tie in the whole fit, those with the fewest other rows among them first.

    Each has its `low` and `high` score, its `own` share of the rows between these, and the gain that its ties are
    `owed`, which is NaN if it has rows of one side only.
    """
    rows = pd.DataFrame({"fitted": fitted, "score": runs.score, "positive": runs.is_positive, "unit": unit})
    rows = rows.assign(weight=runs.weight, square=runs.weight**2, moment=runs.weight * runs.score)
    sets = rows.groupby("fitted").score.agg(low="min", high="max", rows="size")
    # The rows are in order of score, so a running sum gives each one's middle rank in its set, by weight.
    reached = rows.assign(sum=rows.groupby("fitted").weight.cumsum()).groupby(["fitted", "score"])
    rank = reached["sum"].transform("max") - reached.weight.transform("sum") / 2
    rows["behind"] = rows.weight * (rows.groupby("fitted").weight.transform("sum") / 2 - rank)
    positives, negatives = (rows[rows.positive == side].groupby("fitted") for side in (True, False))
    # One cell's rows part by about this much. If they part by more, they are several cells that tie by chance.
    sides = positives, negatives
    moves = [np.maximum(1 / side.unit.nunique(), side.square.sum() / side.weight.sum() ** 2) for side in sides]
    means = [side.moment.sum() / side.weight.sum() for side in sides]
    same_cell = ((moves[0] + moves[1]) / (means[1] - means[0]).abs()).clip(upper=1)
    among = np.searchsorted(runs.score, sets.high, side="right") - np.searchsorted(runs.score, sets.low)
    sets = sets.assign(own=sets.rows / among, owed=positives.behind.sum() * same_cell)
    return sets.sort_values(["own", "rows"], ascending=False)


def _lifted(runs: _Runs) -> Table:
    """The ends and middle of a narrow range around each score that many rows of one side share.

    A state with one row fewer has a smaller denominator, which lifts its rows over others with the same neighbors, or
    with a category to themselves. These rows need not tie in the whole fit.
    """
    values, code, counts = np.unique(runs.score, return_inverse=True, return_counts=True)
    chosen = (np.bincount(code, runs.is_positive) % counts == 0) & (counts >= _FEWEST_ALIKE)
    reach = 3 * (1 / np.maximum(np.bincount(runs.is_positive, minlength=2), 1)).sum()
    return np.column_stack([values - reach, values + reach, values]).compress(chosen, axis=0)


def _common_score(score: Vector, fitted: Vector) -> float:
    """For a run, the score that most new rows would get in it, so that a threshold put there applies to them."""
    inside = fitted[(score[0] <= fitted) & (fitted <= score[-1])]
    if not len(inside):
        return float(score.mean())
    _, first, counts = np.unique(np.round(inside, _DIGITS), return_index=True, return_counts=True)
    return float(inside[first[counts.argmax()]])
