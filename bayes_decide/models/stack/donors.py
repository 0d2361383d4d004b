"""Hot-deck imputation for the stack: a gap takes the values of similar rows, moved by regression on the rest."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, softmax

from bayes_decide.core.bayes import log
from bayes_decide.core.rows import by_weight, rows_by_code
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.models.ellipsoids import Ellipsoids
from bayes_decide.models.numerics import distinct_rows
from bayes_decide.models.stack.columns import WIDEST_COVARIANCE, Binning, Bytes
from bayes_decide.models.stack.members import FoldedRows, squared_distances
from bayes_decide.tables import masking

_MOST_DONORS, _SWAPPING_ROWS = 800, 4
_INDICATORS = 6
"""Of a category's levels, this many of the commonest count in likeness and in regression."""
_FEWEST_MOVABLE = 6
"""A column with fewer distinct values is donated as it is."""
_COARSE_BINS = 6
_SHARPNESS = 0.7
_LARGE_EFFECT = 0.1
"""Gaps that move √P(state | x) by less than this are not worth a discriminant."""


@dataclass(frozen=True, eq=False)
class Donors:
    """A sample of the training rows as bin codes, with cells swapped. `weight` undoes its excess of rare states."""

    binning: Binning
    codes: Bytes
    """With no gaps."""
    weight: Vector
    state: Codes
    fold: Codes
    telling: Codes
    flags: Mask
    """Where the rows had gaps in the `telling` columns."""
    are_made_up: bool = True
    """False in earlier files, where they may be training rows."""
    unread: tuple[int, ...] = ()
    """Columns that play no part in filling another's gap, since that would make them act against their direction."""
    _dependence: dict[int, Vector] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, folded: FoldedRows, counts: Vector) -> Self:
        chosen, relative = _fair_sample(folded)
        binned, state, fold = folded.binned[chosen], folded.rows.state[chosen], folded.fold[chosen]
        weight = counts[state] * relative / np.bincount(state, relative)[state]
        donors = cls(folded.binning, binned.codes, weight, state, fold, binned.telling, binned.flags)
        filled = replace(donors, codes=donors._without_gaps(), unread=tuple(np.flatnonzero(folded.direction).tolist()))
        return filled.swapped(_is_rare(folded, chosen), folded.rows.units[chosen])

    def swapped(self, is_rare: Mask, case: Codes) -> Self:
        """With the cells of rare rows swapped among near ones, within a state and a fold that have enough rows."""
        if not is_rare.any():
            return self
        cells, part = np.hstack([self.codes, self.flags]), (self.state * (self.fold.max() + 1) + self.fold)[is_rare]
        for coarser in (-2 - self.state[is_rare], -1):
            part = np.where(pd.Series(part).groupby(part).transform("size") < _SWAPPING_ROWS, coarser, part)
        cluster = masking.small_clusters(self._points[is_rare], part, _SWAPPING_ROWS, case[is_rare])
        cells[is_rare] = masking.swapped(cells[is_rare], cluster, self.codes)
        codes, flags = np.hsplit(cells, [self.codes.shape[1]])
        return replace(self, codes=codes, flags=flags > 0)

    def outside(self, fold: int) -> Self:
        """The donors of the other folds, or all of them if there is no other fold."""
        kept = (self.fold != fold) | (self.fold == fold).all()
        parts = {name: getattr(self, name)[kept] for name in ("codes", "weight", "state", "fold", "flags")}
        rest = replace(self, **parts)
        vars(rest)["_dependence_on"] = self._dependence_on  # it is slow to find, and owes next to nothing to the states
        return rest

    def recorded(self) -> Bytes:
        """The codes, with the gaps that count as evidence put back."""
        codes = self.codes.copy()
        codes[:, self.telling] *= ~self.flags
        return codes

    def donated(self, hidden: Mask) -> Bytes:
        """The codes that fill gaps. In a `hidden` column, a gap that counts as evidence is donated too."""
        return np.where(hidden, self.recorded(), self.codes) if hidden.any() else self.codes

    def _without_gaps(self) -> Bytes:
        """Each gap takes the value of the nearest row that has one, of the same state if possible."""
        codes, points = self.codes.copy(), np.nan_to_num(self._features(self.codes, self.flags))
        distances = squared_distances(points, points) + np.random.default_rng(0).random((len(codes),) * 2)
        for column in np.flatnonzero((codes == 0).any(axis=0)):
            gaps, sources = np.flatnonzero(codes[:, column] == 0), np.flatnonzero(codes[:, column])
            if len(sources):
                # The gap counts as the column's mean in `distances`, which would favor values near that.
                own = np.square(points[np.ix_(sources, np.flatnonzero(self._terms[0] == column))]).sum(axis=1)
                penalty = 1e6 * (self.state[gaps, None] != self.state[sources]) - own
                codes[gaps, column] = codes[sources[(distances[np.ix_(gaps, sources)] + penalty).argmin(1)], column]
            else:
                codes[gaps, column] = self.binning.shares[column].argmax()
        return codes

    @cached_property
    def _terms(self) -> tuple[Codes, Table]:
        """Each feature's column, and its value by code: a number's normal score, or an indicator of a level."""
        binning, owners, values = self.binning, [], []
        for column, size in enumerate(binning.sizes):
            by_level = binning.is_category[column] and size > 3
            levels = 1.5 * np.eye(min(size - 1, _INDICATORS), binning.shares.shape[1], 1)
            values.append(levels if by_level else binning.normal_scores[[column]])
            owners += [column] * len(values[-1])
        table = np.vstack(values)
        table -= (table * binning.shares[owners]).sum(axis=1, keepdims=True)
        table[:, 0] = np.nan
        return np.array(owners), table

    def _features(self, codes: Bytes, flags: Mask | Table) -> Table:
        owners, table = self._terms
        return np.hstack([table[np.arange(len(owners)), codes[:, owners]], 1.5 * flags])

    def _known_features(self, codes: Bytes, hidden: Mask) -> Table:
        """The features of rows that are to be imputed. In a `hidden` column, whether a cell is a gap is unknown too."""
        flags = np.where(hidden[self.telling], np.nan, codes[:, self.telling] == 0)
        return self._features(codes * ~np.isin(np.arange(codes.shape[1]), self.unread) if self.unread else codes, flags)

    @cached_property
    def _points(self) -> Table:
        return self._features(self.codes, self.flags)

    @cached_property
    def _powers(self) -> Table:
        return np.vstack([np.ones(len(self.codes)), self._points.T, self._points.T**2])

    @cached_property
    def _means(self) -> Table:
        membership = self.state == np.arange(self.state.max() + 1)[:, None]
        return np.asarray(membership @ self._points / np.maximum(membership.sum(axis=1, keepdims=True), 1))

    @cached_property
    def _within(self) -> Ellipsoids | None:
        """The spread within a state. Correlations are shrunk as far as they may be chance."""
        rows, width = self._points.shape
        if width > WIDEST_COVARIANCE or (freedom := rows - len(self._means)) < 3:
            return None
        residuals = self._points - self._means[self.state]
        covariance = residuals.T @ residuals / freedom
        variance = np.diagonal(covariance) + 0.01
        signal = (covariance**2 / np.outer(variance, variance))[~np.eye(width, dtype=bool)].sum()
        shrinkage = np.clip(width * (width - 1) / freedom / max(signal, 1e-9), 0.01, 1)
        shrunk = (1 - shrinkage) * covariance + np.diag(shrinkage * variance + 0.002)
        return Ellipsoids.normal(np.zeros((1, width)), shrunk[None])

    def _state_weights(self, features: Table, kernel: Table) -> Table:
        """By (obs, state), a factor on the donors' weights that adds what a linear discriminant knows of the row.

        The kernel attends to a few columns only. The factor is the discriminant's probability for the row, over its
        mean probability for the row's donors.
        """
        assert self._within is not None
        patterns, pattern = distinct_rows(np.isnan(features))
        center, sizes = self._points.mean(axis=0), np.maximum(np.bincount(self.state), 1)
        means = np.where(patterns[:, None], np.nan, self._means - center)
        means = self._within.conditional_means(means.reshape(-1, len(center))).reshape(means.shape)
        slopes = means @ self._within.precision[0]
        by_chance = (~patterns).sum(axis=1, keepdims=True) * (1 / sizes - 1 / len(self.state))
        distances = (slopes * means).sum(axis=2)
        shrinkage = np.maximum(1 - by_chance / (distances + 1e-12), 0)  # James and Stein's factor
        slopes *= shrinkage[..., None]
        offsets = log(np.bincount(self.state, self.weight)) - shrinkage**2 * distances / 2 - slopes @ center
        ratios = softmax(np.vecdot(slopes[pattern], np.nan_to_num(features)[:, None]) + offsets[pattern], axis=1)
        for rows, slope, offset in zip(rows_by_code(pattern), slopes, offsets, strict=True):
            of_donors = slope @ self._points.T + offset[:, None]
            np.exp(of_donors - of_donors.max(axis=0), out=of_donors)
            nearby = kernel[rows] @ (of_donors / of_donors.sum(axis=0)).T
            ratios[rows] /= nearby / nearby.sum(axis=1, keepdims=True) + 1e-9
        return np.asarray(ratios + 1e-9)

    @cached_property
    def _coarse(self) -> Codes:
        """The donors' columns and flags, each in a few bins."""
        binning = self.binning
        of_numbers = (binning.quantiles * _COARSE_BINS).astype(np.intp)
        of_levels = (np.arange(of_numbers.shape[1]) - 1).clip(0, _COARSE_BINS - 1)
        table = np.where((binning.is_category | (binning.sizes <= _COARSE_BINS + 1))[:, None], of_levels, of_numbers)
        return np.hstack([table[np.arange(len(table)), self.codes], self.flags])

    def _dependence_on(self, column: int, or_its_gaps: bool = False) -> Vector:
        """For each feature, how its column depends on this one, with the states in their true mix or the donors'."""
        if or_its_gaps:
            flag = self.codes.shape[1] + self.telling.tolist().index(column)
            return np.maximum(self._dependence_on(column), self._dependence_on(flag))
        if column not in self._dependence:
            weights = [self.weight, np.ones(len(self.weight))][: 1 + (self.weight.max() > 1.2 * self.weight.min())]
            excess = np.max([_excess_chi_square(self._coarse, column, weight) for weight in weights], axis=0)
            self._dependence[column] = np.append(excess[self._terms[0]], excess[self.codes.shape[1] :])
        return self._dependence[column]

    def similarity(self, codes: Bytes, gap_variance: Table, hidden: Mask) -> Table:
        return self._similarity(self._known_features(codes, hidden), gap_variance, hidden)

    def _similarity(self, features: Table, gap_variance: Table, hidden: Mask) -> Table:
        """Each donor's weight for each row, from the measured columns that the row's gaps depend on.

        `gap_variance`, by (obs, column), is the variance that each gap causes in √P(state | x).
        """
        needed = np.flatnonzero(gap_variance.any(axis=0))
        shares = gap_variance[:, needed] / gap_variance.sum(axis=1, keepdims=True)
        dependence = shares @ np.array([self._dependence_on(column, hidden[column]) for column in needed.tolist()])
        dependence[np.isnan(features)] = 0
        squares, known = dependence**2, np.nan_to_num(features)
        # As for any kernel, the bandwidth goes as the evidence to the power -1/5.
        sharpness = _SHARPNESS * dependence.max(axis=1, keepdims=True) ** 0.4
        metric = sharpness * squares / (squares.sum(axis=1, keepdims=True) + 1e-12)
        left = np.column_stack([1 + (metric * known**2).sum(axis=1), -2 * metric * known, metric])
        kernel = left @ self._powers
        for _ in range(2):  # its tails are heavy, so that a row far from all the donors still draws on many
            np.square(kernel, out=kernel)
        np.divide(self.weight, kernel, out=kernel)
        if self._within is not None and (matters := gap_variance.sum(axis=1) > _LARGE_EFFECT**2).any():
            kernel[matters] *= self._state_weights(features[matters], kernel[matters])[:, self.state]
        return np.asarray(kernel)

    def drawn(self, codes: Bytes, state: Codes, unknown: Mask, chance: Vector) -> Codes:
        """For each row, its state's donor at the quantile `chance` of the weights for filling these columns."""
        features = self._features(codes * ~unknown, codes[:, self.telling] == 0)
        weights = self._similarity(features, np.tile(1.0 * unknown, (len(codes), 1)), unknown & False)
        below = (weights * (self.state == state[:, None])).cumsum(axis=1)
        return np.asarray((below < chance[:, None] * below[:, -1:]).sum(axis=1))

    def imputed(self, codes: Bytes, gaps: Mask, donor: Codes, hidden: Mask, fixed: list[int]) -> Bytes:
        """The rows with these gaps filled, each from its donor. In the `fixed` columns a value is not moved."""
        filled, binning = np.where(gaps, self.donated(hidden)[donor], codes), self.binning
        movable = gaps & (filled > 0) & ~binning.is_category & (binning.sizes > _FEWEST_MOVABLE)
        movable[:, fixed] = False
        if self._within is None or not len(rows := np.flatnonzero(movable.any(axis=1))):
            return filled
        differences = self._known_features(codes[rows], hidden) - self._points[donor[rows]]
        moves = self._within.conditional_means(differences)
        for column in np.flatnonzero(movable.any(axis=0)):
            moved, size = movable[rows, column], binning.sizes[column]
            scores = binning.normal_scores[column, filled[rows[moved], column]]
            scores += moves[moved, self._terms[0].searchsorted(column)]
            filled[rows[moved], column] = 1 + binning.shares[column, 1 : size - 1].cumsum().searchsorted(ndtr(scores))
        return filled


def _fair_sample(folded: FoldedRows) -> tuple[Codes, Vector]:
    """Rows to be donors, and their relative weights within a state.

    A random sample would give each set of tied rows a share that is off by chance. So where most of a state's rows
    tie, they are sorted and taken at even steps, and the donors from a large set carry exactly its weight.
    """
    chosen, state, weight = folded.sample(_MOST_DONORS), folded.rows.state, folded.weight().copy()
    for rows, places in zip(rows_by_code(state), rows_by_code(state[chosen]), strict=False):
        if len(places) == len(rows) or not _mostly_tie(codes := folded.binned.codes[rows]):
            continue
        _, tie, sizes = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
        taken = np.argsort(tie, kind="stable")[by_weight(np.ones(len(rows)), len(places))]
        step, whole = len(rows) / len(places), np.bincount(tie, weight[rows])
        stands_for = whole[tie[taken]] / np.bincount(tie[taken], weight[rows[taken]])[tie[taken]]
        chosen[places] = rows[taken]
        weight[rows[taken]] *= np.where(sizes[tie[taken]] >= step, stands_for / step, 1)
    return np.sort(chosen), weight[np.sort(chosen)]


def _mostly_tie(codes: Bytes) -> bool:
    return bool(pd.DataFrame(codes[: 4 * _MOST_DONORS]).duplicated().mean() > 0.5)


def _excess_chi_square(coarse: Codes, column: int, weight: Vector) -> Vector:
    """How far Pearson's χ² between each column and this one is beyond chance."""
    width, bins, weight = coarse.shape[1], _COARSE_BINS, weight * weight.sum() / (weight @ weight)
    cells = (np.arange(width) * bins + coarse) * bins + coarse[:, [column]]
    counts = np.bincount(cells.ravel(), weight.repeat(width), width * bins**2).reshape(-1, bins, bins)
    expected = counts.sum(axis=1, keepdims=True) * counts.sum(axis=2, keepdims=True) / weight.sum()
    freedom = (expected.any(axis=1).sum(axis=1) - 1) * (expected.any(axis=2).sum(axis=1) - 1)
    squares = ((counts - expected) ** 2 / np.maximum(expected, 0.5)).sum(axis=(1, 2))
    return np.asarray(np.maximum(squares - freedom - 2 * np.sqrt(2 * freedom), 0))


def _is_rare(folded: FoldedRows, chosen: Codes) -> Mask:
    """Whether few cases have each chosen row's codes, among the first rows."""
    rows = np.union1d(chosen, np.arange(min(len(folded.fold), 10 * _MOST_DONORS)))
    pattern = np.unique(folded.binned.codes[rows], axis=0, return_inverse=True)[1]
    return masking.is_rare(pattern, folded.rows.units[rows])[rows.searchsorted(chosen)]
