"""The three forms in which the stack sees the columns: canonical order, bins, and a standardized matrix."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from bayes_decide.core.blocks import fill_rows, in_parallel, row_blocks
from bayes_decide.core.rows import Distinct, keys_of_levels
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.models.ellipsoids import Ellipsoids
from bayes_decide.models.transformed import YeoJohnson
from bayes_decide.tables.training import Training

_BEYOND_RANGE = 0.1
type Bytes = NDArray[np.uint8]

MOST_CATEGORIES = 62
"""A set of them must fit in an integer's bits. Rarer ones share the last code."""
_MOST_BINS, _ROWS_A_BIN = 254, 12
_RARE_QUANTILES = np.linspace(0, 1, 200)
_PAST_MIDWAY = 0.5000137
"""An edge lies just off the middle of two values, where no new value is likely to fall and leave it to rounding."""
WIDEST_COVARIANCE = 400
_MOST_INDICATORS = 30
_FARTHEST = 1e6
_THIN, _ROWS_A_DIRECTION = 0.02, 5
_BLOCK_ROWS = 8192
_ROWS_FOR_A_POWER = 1000


@dataclass(frozen=True, eq=False)
class Canonical:
    """The map to an order of rows, columns, levels and states, and to signs of columns, that the values alone decide.

    Trees and folds depend on all of these. Once the data fix them, the stack depends on none.
    """

    width: int
    columns: Codes
    """The columns that have any values, in their new order."""
    signs: Vector
    level_ranks: tuple[Vector | None, ...]
    """For a categorical column, each level's new code, commonest first; NaN if no row had it."""
    state_ranks: Codes
    limits: Table
    """A value beyond these counts as at them. No member has been checked further out, and there they may reverse."""

    @classmethod
    def of(cls, rows: Training) -> tuple[Self, Training, Codes]:
        """The map, the mapped rows in a pseudo-random order, and the original position of each of those rows."""
        distinct = in_parallel(Distinct.of, list(rows.x.T))
        keys = np.round(keys_of_levels(distinct, len(rows.x)) * 2**24)
        state_ranks = _ranks(
            -np.bincount(rows.state, minlength=len(rows.states)), np.bincount(rows.state, keys, len(rows.states))
        )
        state = state_ranks[rows.state]
        measured = np.flatnonzero([not np.isnan(column.values[0]) for column in distinct])
        forms = in_parallel(lambda at: _Column.of(distinct[at], rows.levels[at] is not None, state, keys), [*measured])
        order = sorted(range(len(forms)), key=lambda place: forms[place].key)
        forms, columns = [forms[place] for place in order], measured[order]
        level_ranks = tuple(
            None if levels is None else np.append(form.level_ranks, np.full(len(levels), np.nan))[: len(levels)]
            for form, levels in zip(forms, (rows.levels[column] for column in columns), strict=True)
        )
        ends = (
            np.array([(distinct[at].values[0], np.nanmax(distinct[at].values[-2:])) for at in columns]).reshape(-1, 2).T
        )
        distinct.clear()
        reach = np.where([ranks is None for ranks in level_ranks], _BEYOND_RANGE * (ends[1] - ends[0]), np.inf)
        signs, limits = np.array([form.sign for form in forms]), ends + np.outer([-1, 1], reach)
        canonical = cls(len(rows.features), columns, signs, level_ranks, state_ranks, limits)
        by_weight = [] if rows.weight is None else [np.unique(rows.weight, return_inverse=True)[1]]
        position = np.argsort(_row_hashes([state, *(form.ranks for form in forms), *by_weight]), kind="stable")
        x = fill_rows(lambda block: canonical(rows.x[position[block]]), (len(position), len(columns)), _BLOCK_ROWS)
        without_cells = replace(replace(rows, x=rows.x[:0]).columns(columns), x=x[:, :0], state=state)
        return canonical, replace(without_cells.rows(position), x=x), position

    def __call__(self, x: Table) -> Table:
        z: Table = x.take(self.columns, axis=1).clip(*self.limits) * self.signs
        for column, ranks in enumerate(self.level_ranks):
            if ranks is not None:
                z[:, column] = np.append(ranks, np.nan)[np.fmin(z[:, column], len(ranks)).astype(np.intp)]
        return z

    def inverse(self, z: Table) -> Table:
        """The caller's rows. Columns that had no values are gaps."""
        x = np.full((len(z), self.width), np.nan)
        x[:, self.columns] = z * self.signs
        for column, ranks, own in zip(self.columns, self.level_ranks, z.T, strict=True):
            if ranks is not None:
                x[:, column] = np.append(np.argsort(ranks), np.nan)[np.fmin(own, len(ranks)).astype(np.intp)]
        return x


@dataclass(frozen=True)
class _Column:
    """One column's part of the canonical form."""

    key: tuple[float, ...]
    """What the columns are sorted by."""
    sign: float
    ranks: NDArray[np.int32]
    """Each row's place among the distinct values, or -1."""
    level_ranks: Vector

    @classmethod
    def of(cls, column: Distinct, categorical: bool, state: Codes, keys: Vector) -> Self:
        """Only whole numbers are summed over rows, so that their order cannot matter even by rounding."""
        size, ranks = np.count_nonzero(~np.isnan(column.values)), np.full(len(state), -1, dtype=np.int32)
        seen: Mask | slice = slice(None) if size == len(column.values) else column.level < size
        level: NDArray[np.integer] = column.level[seen]
        distinct, counts = column.values[:size], column.counts[:size].astype(np.int64)
        if categorical:
            order = _ranks(-counts, np.bincount(level, state[seen] ** 2), np.bincount(level, keys[seen]))
            level_ranks = np.full(int(distinct[-1]) + 1, np.nan)
            level_ranks[distinct.astype(np.intp)], level, counts = order, order[level], counts[np.argsort(order)]
        centered = (2 * counts.cumsum() - counts - len(level)).take(level)
        by_state = np.bincount(state[seen], centered)
        by_key = float(centered @ (keys[seen].astype(np.int64) & 1023))
        leanings = float(by_state @ np.sqrt(np.arange(len(by_state)))), by_key
        sign = -1.0 if not categorical and leanings < (0, 0) else 1.0
        ranks[seen] = level if sign > 0 else len(counts) - 1 - level
        key = -abs(leanings[0]), abs(leanings[1]), len(counts)
        return cls(key, sign, ranks, level_ranks if categorical else np.zeros(0))


def _ranks(*keys: NDArray[np.number]) -> Codes:
    """Each entry's place when sorted by the first key, and then by the next."""
    return np.argsort(np.lexsort(keys[::-1]))


def _row_hashes(columns: list[NDArray[np.integer]]) -> NDArray[np.uint64]:
    """Equal rows are numbered, and so get different hashes. Otherwise a sample of few patterns would hold fewer."""
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        hashes = pd.util.hash_array(hashes + np.uint64(1) + column.astype(np.uint64))
    repeat = pd.Series(hashes).groupby(hashes).cumcount().to_numpy(np.uint64)
    return np.asarray(pd.util.hash_array(hashes + repeat))


@dataclass(frozen=True, eq=False)
class Binning:
    """Codes each cell as a small whole number: 0 for a gap, and otherwise its bin or its category."""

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
        columns = list(zip(rows.x.T, is_category, strict=True))
        edges = tuple(in_parallel(lambda pair: _edges(_once_a_case(pair[0], rows.groups), pair[1]), columns))
        shares, centers = np.zeros((2, len(edges), 2 + max(map(len, edges), default=0)))
        rare_levels, codes = [np.zeros(0)] * len(edges), _codes(rows.x, _padded(edges))

        def summarize(column: int) -> None:
            values, code = rows.x[:, column], codes[:, column].astype(np.intp)
            counts = np.bincount(code, minlength=shares.shape[1]) * (np.arange(shares.shape[1]) > 0)
            shares[column], centers[column] = counts / counts.sum(), np.nan
            np.divide(np.bincount(code, values, len(counts)), counts, out=centers[column], where=counts > 0)
            if is_category[column] and np.nanmax(values) >= MOST_CATEGORIES:
                centers[column, MOST_CATEGORIES] = np.nan
                rare_levels[column] = np.quantile(values[code == MOST_CATEGORIES], _RARE_QUANTILES, method="lower")

        in_parallel(summarize, range(len(edges)))
        return cls(edges, is_category, shares, centers, tuple(rare_levels))

    @cached_property
    def _edge_table(self) -> Table:
        return _padded(self.edges)

    def __call__(self, x: Table) -> Bytes:
        return _codes(x, self._edge_table)

    def values(self, codes: Bytes) -> Table:
        """A typical value for each code."""
        return self.centers[np.arange(len(self.edges)), codes]

    def spread_values(self, codes: Bytes, chance: Table) -> Table:
        """As `values`, but a code that several categories share gives the one at the quantile `chance`."""
        values, chance = self.values(codes), np.broadcast_to(chance, codes.shape)
        for column, levels in enumerate(self.rare_levels):
            if len(levels):
                is_rare = codes[:, column] == MOST_CATEGORIES
                values[is_rare, column] = levels[(chance[is_rare, column] * len(levels)).astype(np.intp)]
        return values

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
    def peak_shares(self) -> Vector:
        """For each column, the most of its rows that are within a tenth of a standard deviation. A normal has 4%."""
        centers = np.nan_to_num(self.centers)
        spread = np.sqrt(np.vecdot(self.shares, (centers - np.vecdot(self.shares, centers)[:, None]) ** 2))
        nearby = ((np.abs(own - own[:, None]) <= width / 20) for own, width in zip(centers, spread, strict=True))
        return np.array([(near @ shares).max() for near, shares in zip(nearby, self.shares, strict=True)])

    @cached_property
    def normal_scores(self) -> Table:
        return np.asarray(ndtri(self.quantiles))


def _padded(edges: tuple[Vector, ...]) -> Table:
    table = np.full((len(edges), 256), np.inf)
    for line, cuts in zip(table, edges, strict=True):
        line[: len(cuts)] = cuts
    return table


def _codes(x: Table, edges: Table) -> Bytes:
    from bayes_decide.models.stack.compiled import bin_codes

    codes = np.empty(x.shape, dtype=np.uint8)
    in_parallel(
        lambda rows: bin_codes(np.ascontiguousarray(x[rows]), edges, codes[rows]), row_blocks(len(x), _BLOCK_ROWS)
    )
    return codes


def _once_a_case(values: Vector, groups: Codes | None) -> Vector:
    """Each case's distinct values. One that a case repeats would get its own bin, whose center would disclose it."""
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


@dataclass(frozen=True, eq=False)
class View:
    """Maps rows to a complete, standardized matrix, with categories as indicators."""

    numeric: Codes
    transforms: tuple[YeoJohnson, ...]
    """One for each numeric column, or none."""
    category: Codes
    level: Codes
    """With `category`, the column and the level of each indicator."""
    center: Vector
    unit: Vector
    normal: Ellipsoids | None = None
    """Of all the states together. A gap is put at its conditional mean, which no label has touched."""
    thin: Table | None = None
    """By (column, direction), those in which the rows hardly vary, as when two columns name one thing."""
    reach: Vector | None = None
    """Rows are held within this of the center in each. A Gaussian is extreme beyond it, where a filled gap may fall."""

    @classmethod
    def fit(cls, rows: Training, transformed: bool) -> Self:
        seen = ~np.isnan(rows.x)
        numeric = rows.numeric[seen[:, rows.numeric].any(axis=0)]
        transforms = tuple(
            YeoJohnson.fit(rows.x[first, column], rows.state[first])
            for column in numeric
            if transformed and len(first := np.flatnonzero(seen[:, column])[:_ROWS_FOR_A_POWER])
        )
        pairs = [
            (column, level) for column in rows.categorical for level in _common_levels(rows.x[seen[:, column], column])
        ]
        category, level = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
        bare = cls(numeric, transforms, category, level, np.zeros(1), np.ones(1))
        z = bare.expanded(rows.x)
        # A flag has one indicator, and any other category one for each level; either way two levels are 2 apart.
        indicator_unit = np.where(np.bincount(category)[category] == 1, 0.5, np.sqrt(0.5))
        spread = np.nanstd(z[:, : len(numeric)], axis=0)
        view = replace(
            bare, center=np.nanmean(z, axis=0), unit=np.append(np.where(spread > 0, spread, 1), indicator_unit)
        )
        z = np.nan_to_num(view.expanded(rows.x))
        if not 0 < z.shape[1] <= WIDEST_COVARIANCE:
            return view
        covariance = z.T @ z / len(z) + (0.05 + z.shape[1] / len(z)) * np.eye(z.shape[1])
        view = replace(view, normal=Ellipsoids.normal(np.zeros((1, z.shape[1])), covariance[None]))
        if len(z) <= _ROWS_A_DIRECTION * z.shape[1]:
            return view
        z = view(rows.x)
        variance, axes = np.linalg.eigh(z.T @ z / len(z))
        if not (thin := axes[:, variance < _THIN]).size:
            return view
        # The reach is rounded up, so as to give no row's value away.
        return replace(view, thin=thin, reach=2 ** (np.ceil(2 * np.log2(np.abs(z @ thin).max(axis=0) + 1e-6)) / 2))

    @property
    def prefix(self) -> str:
        """For the names of the members that see this view."""
        return "Yeo-Johnson: " if self.transforms else ""

    @cached_property
    def _transform_table(self) -> Table:
        return np.array([(one.center, one.unit, one.power) for one in self.transforms])

    def expanded(self, x: Table) -> Table:
        numbers, codes = x.take(self.numeric, axis=1), x.take(self.category, axis=1)
        if self.transforms:
            from bayes_decide.models.stack.compiled import yeo_johnson

            yeo_johnson(numbers, self._transform_table)
        z: Table = np.hstack([numbers, (codes == self.level) + 0 * codes]) if len(self.level) else numbers
        z -= self.center
        z /= self.unit
        return z

    def __call__(self, x: Table) -> Table:
        with np.errstate(over="ignore"):
            z = self.expanded(x).clip(-_FARTHEST, _FARTHEST)
        if np.isnan(z).any():
            z = np.nan_to_num(z) if self.normal is None else self.normal.conditional_means(z)
        if self.thin is not None and self.reach is not None:
            along = z @ self.thin
            z -= (along - along.clip(-self.reach, self.reach)) @ self.thin.T
        return z


def _common_levels(codes: Vector) -> Codes:
    counts = np.bincount(codes.astype(np.intp))
    present = np.flatnonzero(counts)
    if len(present) <= 2:
        return present[1:]
    return np.flatnonzero(counts > np.sort(np.append(counts, np.zeros(_MOST_INDICATORS)))[-_MOST_INDICATORS - 1])
