"""The stack's members that each see one column."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayes_decide.core.bayes import log_posterior, log_sum_exp
from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.histogram import Bins
from bayes_decide.families.stack.first.members import Members
from bayes_decide.families.stack.reference import Held

_BINS = (3, 5, 8)


@dataclass(frozen=True, eq=False)
class HistogramMembers(Members):
    """One member for each column: its categories' counts, or the mean of three equal-count histograms."""

    labels: tuple[str, ...]
    bins: tuple[tuple[Bins, ...], ...]
    """Empty for a categorical column."""
    counts: tuple[tuple[Floats, ...], ...]
    """For each column and histogram, by (fold, bin, state)."""

    @classmethod
    def fit(cls, rows: Training, held: Held, sample: Table) -> Self:
        bins = tuple(
            () if levels else tuple(Bins.over(column, count, "count") for count in _BINS)
            for column, levels in zip(sample.T, rows.levels, strict=True)
        )
        fold, counts = np.zeros_like(held.state) if held.fold is None else held.fold, []
        for column, column_bins, levels in zip(rows.x.T, bins, rows.levels, strict=True):
            seen, tables = ~np.isnan(column), []
            for place, size in _places(column[seen], column_bins, len(levels or ())):
                shape = (int(fold.max()) + 1, size, len(rows.states))
                cell = np.ravel_multi_index((fold[seen], place, held.state[seen]), shape)
                tables.append(np.bincount(cell, minlength=math.prod(shape)).reshape(shape).astype(np.float64))
            counts.append(tuple(tables))
        return cls(tuple(f"histogram of {name!r}" for name in rows.features), bins, tuple(counts))

    @property
    def names(self) -> list[str]:
        return list(self.labels)

    def scores(self, z: Table, held: Held | None) -> Floats:
        states = self.counts[0][0].shape[-1]
        tables = np.zeros((z.shape[1], len(z), states))
        for table, column, bins, counts in zip(tables, z.T, self.bins, self.counts, strict=True):
            seen = np.flatnonzero(~np.isnan(column))
            places = _places(column[seen], bins, counts[0].shape[1])
            by_histogram = [
                _log_shares(bin_counts, place, held and held[seen])
                for bin_counts, (place, _) in zip(counts, places, strict=True)
            ]
            table[seen] = log_sum_exp(np.array(by_histogram), axis=0)
        return tables


def _places(values: Vector, bins: tuple[Bins, ...], levels: int) -> list[tuple[Codes, int]]:
    """For each histogram, the values' bins and the number of bins. The tails join the outer bins."""
    if not bins:
        return [(values.astype(np.intp), levels)]
    return [(histogram.place(values).clip(1, histogram.size - 2) - 1, histogram.size - 2) for histogram in bins]


def _log_shares(counts: Floats, place: Codes, held: Held | None) -> Table:
    """The predictive of each row's bin, normalized over the states. The prior leans towards the pooled counts."""
    total = counts.sum(axis=0)
    in_bin, in_state = total[place], np.broadcast_to(total.sum(axis=0), (len(place), total.shape[1]))
    if held is not None and held.fold is not None:
        in_bin, in_state = in_bin - counts[held.fold, place], in_state - counts.sum(axis=1)[held.fold]
    elif held is not None:
        membership = np.eye(total.shape[1])[held.state]
        in_bin, in_state = in_bin - membership, in_state - membership
    pooled = (in_bin.sum(axis=1, keepdims=True) + 1) / (in_state.sum(axis=1, keepdims=True) + len(total))
    return log_posterior(np.log((in_bin + len(total) * pooled) / (in_state + len(total))))
