"""Each column as a small whole number: 0 for a gap, and otherwise its bin or its category."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.data.training import Training

type Bytes = NDArray[np.uint8]

MOST_CATEGORIES = 62
"""A set of them must fit in an integer's bits. Rarer ones share the last code."""
_MOST_BINS, _ROWS_A_BIN = 254, 12
_RARE_QUANTILES = np.linspace(0, 1, 200)
_PAST_MIDWAY = 0.5000137
"""An edge lies just off the middle of two values, where no new value is likely to fall and leave it to rounding."""


@dataclass(frozen=True, eq=False)
class Binning:
    edges: tuple[Vector, ...]
    is_category: Mask
    shares: Table
    """By (column, code), the share of the measured rows."""
    centers: Table
    """By (column, code), their mean value; NaN for a gap, and for a code that several categories share."""
    rare_levels: tuple[Vector, ...]
    """For each column, an even sample of the values that share its last code."""

    @classmethod
    def fit(cls, rows: Training) -> Self:
        is_category = np.array([levels is not None for levels in rows.levels], dtype=bool)
        edges = tuple(map(_edges, (_once_a_case(values, rows.groups) for values in rows.x.T), is_category))
        shares, centers = np.zeros((2, len(edges), 2 + max(map(len, edges), default=0)))
        rare_levels = [np.zeros(0)] * len(edges)
        for column, (values, cuts) in enumerate(zip(rows.x.T, edges, strict=True)):
            values = values[~np.isnan(values)]
            code = 1 + np.searchsorted(cuts, values)
            counts = np.bincount(code, minlength=shares.shape[1])
            shares[column], centers[column] = counts / len(values), np.nan
            np.divide(np.bincount(code, values, len(counts)), counts, out=centers[column], where=counts > 0)
            if is_category[column] and values.max() >= MOST_CATEGORIES:
                centers[column, MOST_CATEGORIES] = np.nan
                rare_levels[column] = np.quantile(values[code == MOST_CATEGORIES], _RARE_QUANTILES, method="lower")
        return cls(edges, is_category, shares, centers, tuple(rare_levels))

    def __call__(self, x: Table) -> Bytes:
        codes = np.empty(x.shape, dtype=np.uint8)
        for column, cuts in enumerate(self.edges):
            codes[:, column] = cuts.searchsorted(x[:, column])
        codes += 1
        codes[np.isnan(x)] = 0
        return codes

    def values(self, codes: Bytes) -> Table:
        """A typical value for each code."""
        return self.centers[np.arange(len(self.edges)), codes]

    @cached_property
    def sizes(self) -> Codes:
        """The number of codes of each column, with the gap's."""
        return np.array([len(cuts) + 2 for cuts in self.edges], dtype=np.intp)

    @cached_property
    def quantiles(self) -> Table:
        """By (column, code), the middle of the bin's rows, from 0 to 1."""
        middles: Table = self.shares.cumsum(axis=1) - self.shares / 2
        middles[self.shares == 0] = 0.5
        return middles

    @cached_property
    def normal_scores(self) -> Table:
        return np.asarray(ndtri(self.quantiles))


def _once_a_case(values: Vector, groups: Codes | None) -> Vector:
    """A value that one case repeats would otherwise get a bin to itself, whose center would give it away."""
    return values if groups is None else values[~pd.DataFrame({"value": values, "case": groups}).duplicated()]


def _edges(values: Vector, is_category: bool) -> Vector:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if is_category:
        return np.arange(0.5, min(len(distinct), MOST_CATEGORIES) - 1)
    rows = int(counts.sum())
    bins = int(np.clip(rows // _ROWS_A_BIN, min(32, max(rows // 2, 2)), _MOST_BINS))
    below = np.arange(len(distinct) - 1)
    if len(distinct) > bins:
        filled = np.minimum(counts, -(-rows // bins)).cumsum()  # a common value takes one bin, and leaves the rest
        below = np.unique(np.searchsorted(filled * bins, filled[-1] * np.arange(1, bins)).clip(max=len(distinct) - 2))
    return np.asarray(distinct[below] + _PAST_MIDWAY * (distinct[below + 1] - distinct[below]))
