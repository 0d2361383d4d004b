"""Joining the rows of each case by their likeness, in n log n time."""

from functools import cached_property

import numpy as np
from scipy import sparse

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.data.likeness import FEWEST_CASES, Likeness, Probes, overlap
from bayes_decide.data.ranks import Ranks

_GLANCED_ROWS, _MOST_PROBED_ROWS = (2000, 25_000), 50_000
_FEWEST_PROBES, _MOST_PROBES, _PROBED_PAIRS = 100, 400, 1_000_000
_WIDEST, _THINNED_ROWS = 48, 200
_WINDOW, _BLOCK_ROWS = 16, 4096
_OVERLAPPING_ROWS = 24


class Linkage:
    """A search of rows that are in a pseudo-random order, so that the first few are a fair sample."""

    def __init__(self, x: Table, is_category: Mask, outcome: Ranks | None) -> None:
        self.x, self.is_category, self.outcome = x, is_category, outcome
        self.glanced = glanced = Ranks.of(x[: int(np.clip(len(x) // 8, *_GLANCED_ROWS))], is_category)
        rarity = -np.log(np.fmin(glanced.share, 1).mean(axis=1))
        self._varying = int(np.count_nonzero(rarity > 0.01))
        # A column that is fixed within a case has ties, so of very many columns those are kept first.
        self._columns = np.lexsort((-rarity, (rarity < 1) | ~_has_ties(glanced)))
        self._columns = self._columns[rarity[self._columns] > 0.01][:_WIDEST]
        self._glance = Probes.by_rarity(glanced[self._columns], np.arange(min(len(x), _FEWEST_PROBES)), exact=False)

    @cached_property
    def distinct_cases(self) -> tuple[Codes, Codes] | None:
        """Each row's case, and the columns that are stable within one; None if the rows show no cases."""
        if not self._varying:
            return None
        ranks, probed, starts = self._glance.ranks, self._glance.rows, [self._glance]
        if (tied := _has_ties(ranks)).any():
            starts.append(Probes(ranks, probed, Probes.by_rarity(ranks[tied], probed, exact=True).scores))
        if len(ranks) > 3 * _THINNED_ROWS:  # in a case of many rows, the likest are no guide to how far they move
            starts.append(Probes(ranks.rows(np.arange(_THINNED_ROWS)), probed, self._glance.scores[:, :_THINNED_ROWS]))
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
        likeness = self._glance.nearest()
        if not overlap(likeness, self._glance.ranks, self._glance.rows, self.outcome, errors=1.5):
            return None
        if not overlap(likeness, ranks := self._ranks(), _probed(len(ranks)), self.outcome, errors=4):
            return None
        both = Ranks(np.vstack([ranks.place, self.outcome.place]), np.vstack([ranks.share, self.outcome.share]))
        # A row's nearest neighbor is nearer than the other rows of its case.
        tolerance = np.append(2 * likeness.tolerance, np.float32(0.05))
        return _joined(Likeness(np.append(likeness.columns, -1), tolerance), both, np.inf, 0, _OVERLAPPING_ROWS)

    def _ranks(self) -> Ranks:
        if len(self._glance.ranks) == len(self.x):
            return self._glance.ranks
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
