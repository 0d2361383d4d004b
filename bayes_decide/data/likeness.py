"""Whether a table has several rows of one case, and how such rows resemble one another.

This is record linkage without a key. Some probe rows are matched with their likest others, which shows the columns that
are stable within a case and how far each moves. Cases then show as a step in each probe's ranking of the rows: a few
are far more alike than the rest. Correlated columns, rounded values and clusters make rows alike too, but by degrees.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bayes_decide.core.types import Codes, Mask, Vector
from bayes_decide.data.ranks import Agreement, Ranks, Singles

FEWEST_CASES = 20
"""Fewer sets of like rows are clusters of the population."""
_MISMATCH = np.float32(0.08)
"""The least likelihood ratio of one column. Now and then even a stable one changes."""
_T_SCALE = np.float32(2.7)
"""The reciprocal of the peak of Student's t with three degrees of freedom, which is how a stable column moves."""
_LEAST_EVIDENCE, _MOST_COLUMNS = 0.15, 24
_STEP, _STEEP_STEP, _LEAST_DROP = 5, 10, 2
_FEW_ROWS, _MANY_ROWS = 10, 20
_FEWEST_RANKED = 300
_ITSELF = -1e4


@dataclass(frozen=True, eq=False)
class Likeness:
    """The columns that are stable within a case, the most telling first, and how far each moves in quantiles."""

    columns: Codes
    tolerance: Singles

    @classmethod
    def of(cls, ranks: Ranks, first: Codes, second: Codes) -> Self:
        """From pairs of rows, most of which are of one case."""
        apart = np.sort(ranks.apart(first, second))  # gaps sort last
        median = apart[np.arange(len(apart)), np.maximum(np.count_nonzero(apart >= 0, axis=1) - 1, 0) // 2]
        tolerance = 1.3 * np.nan_to_num(median, nan=1)
        difference = ranks.place[:, first] - ranks.place[:, second]
        evidence = np.log(_ratios(difference, ranks.share[:, first], tolerance[:, None])).mean(axis=1)
        columns = np.argsort(-evidence, kind="stable")[: np.count_nonzero(evidence > _LEAST_EVIDENCE)]
        return cls(columns, tolerance[columns])

    def __call__(self, ranks: Ranks, first: Codes, second: Codes | slice) -> Singles:
        """For each pair of rows, the log likelihood ratio of their being of one case."""
        total = np.zeros(np.broadcast(first, ranks.place[0, second]).shape, dtype=np.float32)
        for column, tolerance in zip(self.columns[:_MOST_COLUMNS], self.tolerance, strict=False):
            place = ranks.place[column]
            total += np.log(_ratios(place[first] - place[second], ranks.share[column][first], tolerance))
        return total


def _ratios(difference: Singles, share: Singles, tolerance: Singles) -> Singles:
    """Likelihood ratios, which are 1 for a gap. Equal values are no closer than their rounding allows."""
    width = np.hypot(tolerance, share / _T_SCALE)
    ratios = np.square(difference, out=difference)
    ratios += 3 * width**2
    np.divide(9 * width**3 / _T_SCALE, np.square(ratios, out=ratios), out=ratios)
    np.maximum(ratios, _MISMATCH, out=ratios)
    if np.isnan(ratios.min()):
        ratios[np.isnan(ratios)] = 1
    return ratios


@dataclass(frozen=True, eq=False)
class Probes:
    """Some rows, each with a score for its likeness to every row."""

    ranks: Ranks
    rows: Codes
    scores: Singles

    def __post_init__(self) -> None:
        self.scores[np.arange(len(self.rows)), self.rows] = _ITSELF

    @classmethod
    def by_rarity(cls, ranks: Ranks, rows: Codes, exact: bool) -> Self:
        """Before any likeness is known: by how seldom a row would be so close, or `exact`ly equal, by chance."""
        scores = np.zeros((len(rows), len(ranks)), dtype=np.float32)
        for place, share in zip(ranks.place, ranks.share, strict=True):
            if exact:
                scores -= (place[rows, None] == place) * np.log(np.fmin(share[rows, None], 1))
                continue
            chance = np.abs(place[rows, None] - place)
            chance += share[rows, None] / 2
            scores -= np.log(np.fmin(chance, 0.4, out=chance), out=chance) - np.log(np.float32(0.4))
        return cls(ranks, rows, scores)

    @classmethod
    def by(cls, likeness: Likeness, ranks: Ranks, rows: Codes) -> Self:
        return cls(ranks, rows, likeness(ranks, rows[:, None], slice(None)))

    @cached_property
    def _ranked(self) -> Singles:
        return -np.sort(-self.scores)[:, :-1]

    @cached_property
    def _steps(self) -> tuple[Codes, Vector]:
        """For each probe, the number of rows above its steepest step, and the size of that in chance drops."""
        rows, probe = len(self.ranks), np.arange(len(self.rows))
        above = np.arange(1, max(rows // FEWEST_CASES, _FEW_ROWS) + 1)
        top, drop = self._ranked[:, : len(above)], -np.diff(self._ranked[:, : len(above) + 1])
        # By chance, the drop after k rows is about 1 / k of the drop over each e-fold of the rows.
        steps = drop * np.minimum(above, 5 + above / 5) * ((drop > _LEAST_DROP) & (top > np.log(rows / above) + 1))
        count = steps.argmax(axis=1) + 1
        beyond = np.minimum(3 * count + 12, rows - 2)
        slopes = (self._ranked[probe, count] - self._ranked[probe, beyond]) / np.log((beyond + 1) / (count + 1))
        return count, steps.max(axis=1) / max(np.median(slopes), 1)

    @property
    def has_step(self) -> Mask:
        return self._steps[1] > _STEP

    def learned(self) -> Likeness:
        """From the probes with the steepest steps, each with the middle one of the rows above it."""
        count, size = self._steps
        best = np.lexsort((-self._ranked[:, 0], -size))[: max(int(self.has_step.sum()), 15)]
        middle = self._ranked[best, (count[best] - 1) // 2]
        return Likeness.of(self.ranks, self.rows[best], (self.scores[best] == middle[:, None]).argmax(axis=1))

    def nearest(self) -> Likeness:
        """From each probe with its likest row."""
        return Likeness.of(self.ranks, self.rows, self.scores.argmax(axis=1))

    @property
    def case_size(self) -> int:
        """A large number of rows for a case."""
        return int(np.quantile(self._steps[0][self.has_step], 0.95)) + 1

    @property
    def thresholds(self) -> tuple[float, float]:
        """A score that few pairs of different cases reach, and one that nearly all pairs of one case pass."""
        probe = np.flatnonzero(self.has_step)
        above, below = (self._ranked[probe, self._steps[0][probe] - side] for side in (1, 0))
        middle = float(np.median(above + below) / 2)
        return max(middle, float(np.quantile(below, 0.99)) + 2), min(middle, float(np.quantile(above, 0.05))) - 3

    def show_cases(self, outcome: Ranks | None, stable_share: float) -> bool:
        """Whether the steps are those of cases.

        Rows that share only some columns may just be of one branch or one week, so they must also share the outcome.
        """
        count, size = self._steps
        if self.has_step.mean() < 0.25 and (size > _STEEP_STEP).mean() < 0.06:
            return False
        typical = np.median(count[self.has_step])
        if len(self.ranks) < FEWEST_CASES * (typical + 1):
            return False
        if self.has_step.mean() > 0.4 and stable_share >= 0.75 and typical < _FEW_ROWS:
            return True
        if outcome is None:
            return False
        scores, ranked, count = self.scores[self.has_step], self._ranked[self.has_step], count[self.has_step, None]
        is_mate = scores >= np.take_along_axis(ranked, count - 1, axis=1)
        is_next = ~is_mate & (scores >= np.take_along_axis(ranked, np.minimum(2 * count + 4, len(self.ranks) - 2), 1))
        differs = outcome.apart(self.rows[self.has_step, None], np.arange(len(self.ranks))[None])[0] ** 2
        agreement = Agreement.of(differs.mean(axis=1, where=is_mate), differs.mean(axis=1, where=is_next))
        return agreement.reaches(0.2 if typical < _MANY_ROWS else 0.5)


def overlap(likeness: Likeness, ranks: Ranks, rows: Codes, outcome: Ranks, errors: float) -> bool:
    """Whether there are cases whose rows are so spread out that they overlap, and show no step.

    A row's nearest neighbor then shares its outcome, and the next few are no better than the hundredth. A real
    pattern in the outcome fades by degrees. Less evidence is needed if that neighbor is also unusually near.
    """
    ranks = ranks[likeness.columns[:_MOST_COLUMNS]]
    distinct = -np.log(np.nanmean(ranks.share, axis=1)).sum() - np.log(len(ranks))
    # In two columns, it takes more rows to tell cases from a fine pattern.
    if len(ranks) < _FEWEST_RANKED * (1 if len(ranks.place) > 2 else 2) or distinct < 3:
        return False
    squares = np.zeros((len(rows), len(ranks)), dtype=np.float32)
    for place, share in zip(ranks.place, np.nan_to_num(ranks.share), strict=True):
        squares += np.fmin(np.square(place[rows, None] - place), 0.25) + share[rows, None] ** 2 / 6
    squares[np.arange(len(rows)), rows] = np.inf
    nearest = np.argpartition(squares, 100)[:, :100]
    nearest = np.take_along_axis(nearest, np.take_along_axis(squares, nearest, axis=1).argsort(), axis=1)
    first, twelfth, seventieth = np.log(np.take_along_axis(squares, nearest[:, [0, 11, 70]], axis=1) + 1e-12).mean(0)
    differs = outcome.apart(rows[:, None], nearest)[0] ** 2
    near, far = differs[:, 7:16].mean(axis=1), differs[:, 40:].mean(axis=1)
    is_close = twelfth - first > 1.8 * (seventieth - twelfth)  # the ratio is 1.67 or less for independent rows
    is_close &= np.nanmax(ranks.place) <= 1  # categories bunch the distances
    agreement = Agreement.of(differs[:, 0] + far - near, near)
    return agreement.reaches(0.3, errors) if is_close else agreement.reaches(0.4, 1.25 * errors)
