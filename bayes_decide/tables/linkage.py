"""Finding the rows of each case by their likeness, in n log n time: record linkage without a key.

Some probe rows are matched with the rows most like them, which shows the columns that are stable within a case and
how far each moves. Cases then show as a step in each probe's ranking of the rows: a few are far more alike than the
rest. Correlated columns, rounded values and clusters make rows alike too, but by degrees.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Self

import numpy as np
from scipy import sparse

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.tables.similarity import Agreement, Ranks, Singles

FEWEST_CASES = 20
"""Fewer sets of like rows are clusters of the population."""
_MISMATCH = np.float32(0.08)
"""The least likelihood ratio of one column. Now and then even a stable one changes."""
_T_SCALE = np.float32(2.7)
"""The reciprocal of the peak of Student's t with three degrees of freedom, which is how a stable column moves."""
_LEAST_EVIDENCE, _MOST_COLUMNS = 0.15, 24
_COLUMNS_A_LOG = 4
"""The ratios of this many multiply to no more than single precision holds."""
_STEP, _STEEP_STEP, _LEAST_DROP = 5, 10, 2
_FEW_ROWS, _MANY_ROWS = 10, 20
_FEWEST_RANKED = 300
_ITSELF = -1e4

_SAMPLE_ROWS, _MOST_PROBED_ROWS = (2000, 25_000), 50_000
_FEWEST_PROBES, _MOST_PROBES, _PROBED_PAIRS = 100, 400, 1_000_000
_WIDEST, _THINNED_ROWS = 48, 200
_WINDOW, _BLOCK_ROWS = 16, 4096
_OVERLAPPING_ROWS = 24


@dataclass(frozen=True, eq=False)
class Likeness:
    """The columns that are stable within a case, the most telling first, and how far each moves in quantiles."""

    columns: Codes
    tolerance: Singles

    @classmethod
    def of(cls, ranks: Ranks, first: Codes, second: Codes) -> Self:
        """Learn it from pairs of rows, most of which are of one case."""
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
        for some in batched(zip(self.columns[:_MOST_COLUMNS], self.tolerance, strict=False), _COLUMNS_A_LOG):
            product = np.ones_like(total)
            for column, tolerance in some:
                place = ranks.place[column]
                product *= _ratios(place[first] - place[second], ranks.share[column][first], tolerance)
            total += np.log(product, out=product)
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
        """Scores before any likeness is known: how seldom chance makes rows so close, or if `exact`, equal."""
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
        """For each probe, the number of rows above the steepest drop in its scores, and that drop over a usual one."""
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
        """The likeness that the probes with the steepest steps show, each paired with the middle row above its step."""
        count, size = self._steps
        best = np.lexsort((-self._ranked[:, 0], -size))[: max(int(self.has_step.sum()), 15)]
        middle = self._ranked[best, (count[best] - 1) // 2]
        return Likeness.of(self.ranks, self.rows[best], (self.scores[best] == middle[:, None]).argmax(axis=1))

    def nearest(self) -> Likeness:
        """The likeness that the probes show, each paired with its most similar row."""
        return Likeness.of(self.ranks, self.rows, self.scores.argmax(axis=1))

    @property
    def case_size(self) -> int:
        """The number of rows that 95% of the cases do not exceed."""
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


def cases_overlap(likeness: Likeness, ranks: Ranks, rows: Codes, outcome: Ranks, errors: float) -> bool:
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


class Linkage:
    """A search of rows that are in a pseudo-random order, so that the first few are a fair sample."""

    def __init__(self, x: Table, is_category: Mask, outcome: Ranks | None) -> None:
        self.x, self.is_category, self.outcome = x, is_category, outcome
        self.sample = sample = Ranks.of(x[: int(np.clip(len(x) // 8, *_SAMPLE_ROWS))], is_category)
        rarity = -np.log(np.fmin(sample.share, 1).mean(axis=1))
        self._varying = int(np.count_nonzero(rarity > 0.01))
        # A column that is fixed within a case has ties, so of very many columns those are kept first.
        self._columns = np.lexsort((-rarity, (rarity < 1) | ~_has_ties(sample)))
        self._columns = self._columns[rarity[self._columns] > 0.01][:_WIDEST]
        self._first_probes = Probes.by_rarity(
            sample[self._columns], np.arange(min(len(x), _FEWEST_PROBES)), exact=False
        )

    @cached_property
    def distinct_cases(self) -> tuple[Codes, Codes] | None:
        """Each row's case, and the columns that are stable within one; None if the rows show no cases."""
        if not self._varying:
            return None
        ranks, probed, starts = self._first_probes.ranks, self._first_probes.rows, [self._first_probes]
        if (tied := _has_ties(ranks)).any():
            starts.append(Probes(ranks, probed, Probes.by_rarity(ranks[tied], probed, exact=True).scores))
        if len(ranks) > 3 * _THINNED_ROWS:  # in a case of many rows, the most similar are no guide to how far they move
            starts.append(
                Probes(ranks.rows(np.arange(_THINNED_ROWS)), probed, self._first_probes.scores[:, :_THINNED_ROWS])
            )
        best = max((_refined(start) for start in starts), key=lambda probes: probes.has_step.sum())
        if best.has_step.sum() < (4 if len(ranks) == len(self.x) else 2):
            return None
        likeness, ranks = best.learned(), self._ranks()
        if not len(likeness.columns):
            return None
        # A random sample of very many rows would part the cases. A band of the most telling column keeps them whole.
        band = np.sort(np.argsort(ranks.place[likeness.columns[0]], kind="stable")[:_MOST_PROBED_ROWS])
        probes = Probes.by(likeness, ranks.rows(band), _probed(len(band)))
        if not probes.show_cases(self.outcome and self.outcome.rows(band), len(likeness.columns) / self._varying):
            return None
        sure, least = probes.thresholds
        return _joined(likeness, ranks, sure, least, probes.case_size), self._columns[likeness.columns]

    def overlapping_cases(self) -> Codes | None:
        """Small sets of near rows with like outcomes, each of which holds a case or a few."""
        if self.outcome is None or not self._varying or len(self.x) > _MOST_PROBED_ROWS:
            return None
        likeness = self._first_probes.nearest()
        if not cases_overlap(likeness, self._first_probes.ranks, self._first_probes.rows, self.outcome, errors=1.5):
            return None
        if not cases_overlap(likeness, ranks := self._ranks(), _probed(len(ranks)), self.outcome, errors=4):
            return None
        both = Ranks(np.vstack([ranks.place, self.outcome.place]), np.vstack([ranks.share, self.outcome.share]))
        # A row's nearest neighbor is nearer than the other rows of its case.
        tolerance = np.append(2 * likeness.tolerance, np.float32(0.05))
        return _joined(Likeness(np.append(likeness.columns, -1), tolerance), both, np.inf, 0, _OVERLAPPING_ROWS)

    def _ranks(self) -> Ranks:
        if len(self._first_probes.ranks) == len(self.x):
            return self._first_probes.ranks
        return Ranks.of(self.x[:, self._columns], self.is_category[self._columns])


def _probed(rows: int) -> Codes:
    return np.arange(min(rows, np.clip(_PROBED_PAIRS // rows, _FEWEST_PROBES, _MOST_PROBES)))


def _has_ties(ranks: Ranks) -> Mask:
    measured = np.count_nonzero(ranks.share > 0, axis=1)
    return np.asarray(np.fmax.reduce(ranks.share, axis=1) * measured > 1.5)


def _refined(probes: Probes) -> Probes:
    """Learn the likeness and score by it, and again if that shows any step."""
    for _ in range(2):
        probes = Probes.by(probes.learned(), probes.ranks, probes.rows)
        if not 2 <= probes.has_step.sum() < 0.8 * len(probes.rows):
            break
    return probes


def _joined(likeness: Likeness, ranks: Ranks, sure: float, least: float, most_rows: int) -> Codes:
    """Pairs that score above `sure` are joined. Others are, best first, while that makes no set of over `most_rows`."""
    from scipy.sparse.csgraph import connected_components

    rows, (first, second, score) = len(ranks), _like_pairs(likeness, ranks, least)
    graph = sparse.coo_array((np.ones(np.sum(score > sure)), (first[score > sure], second[score > sure])), (rows, rows))
    part = connected_components(graph, directed=False)[1]
    is_chain = np.bincount(part)[part] > max(2 * rows // FEWEST_CASES, most_rows)
    part = np.where(is_chain, rows + np.arange(rows), part)
    sizes, pairs = np.bincount(part), np.argsort(-score, kind="stable")
    pairs = np.column_stack([part[first[pairs]], part[second[pairs]]])
    pairs = pairs[(pairs[:, 0] != pairs[:, 1]) & (sizes[pairs].sum(axis=1) <= most_rows)]
    size, case, members = sizes.tolist(), list(range(len(sizes))), dict[int, list[int]]()
    for one, other in pairs.tolist():
        kept, merged = case[one], case[other]
        if kept != merged and size[kept] + size[merged] <= most_rows:
            size[kept] += size[merged]
            for member in members.pop(merged, [merged]):
                case[member] = kept
                members.setdefault(kept, [kept]).append(member)
    return np.array(case)[part]


def _like_pairs(likeness: Likeness, ranks: Ranks, least: float) -> tuple[Codes, Codes, Vector]:
    """By sorted neighborhoods: sort the rows by coarse bins of the stable columns, in several ways, and look ahead."""
    rng, rows, found = np.random.default_rng(0), len(ranks), []
    for _ in range(int(np.clip(100_000 // rows, 6, 12))):
        chosen = rng.permutation(min(len(likeness.columns), 12))[:6]
        width = 6 * likeness.tolerance[chosen, None] + 1e-7
        order = np.lexsort(np.floor(ranks.place[likeness.columns[chosen]] / width + rng.random((len(chosen), 1))))
        ordered = ranks.rows(order)
        for block in row_blocks(rows, _BLOCK_ROWS):
            row = np.arange(*block.indices(rows))
            ahead = (row + np.arange(1, _WINDOW + 1)[:, None]) % rows
            scores = likeness(ordered, row, ahead)
            for _ in range(2):  # the best two are enough to connect a case
                kept = np.flatnonzero(scores.max(axis=0) > least)
                best = scores.argmax(axis=0)[kept], kept
                found.append((order[row[kept]], order[ahead[best]], scores[best]))
                scores[best] = -np.inf
    first, second, score = map(np.concatenate, zip(*found, strict=True))
    return first, second, score
