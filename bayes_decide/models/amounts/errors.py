"""The errors about the location: a spread for each row, a shape for all, and a forest that bends it row by row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, stdtr

from bayes_decide.core.predictive import share_below
from bayes_decide.core.types import Array, Codes, Floats, Mask, Table, Vector
from bayes_decide.models.amounts.scale import Spans
from bayes_decide.models.stack.columns import Binning
from bayes_decide.models.stack.members import BinnedRows, FoldedRows
from bayes_decide.models.stack.trees import Boosted, Boosting, Objective, PackedTrees, TreeOptions, boosted, grow_forest

_LOWER_EDGES = np.array([0, 0.002, 0.008, 0.025, 0.06, 0.12, 0.2, 0.3, 0.4, 0.5])
_EDGES = np.append(_LOWER_EDGES, 1 - _LOWER_EDGES[-2::-1])
"""Levels of the logistic distribution. A shape moves mass among the cells between them."""
_BENT_LEVELS = np.array([0.03, 0.1, 0.25, 0.42, 0.58, 0.75, 0.9, 0.97])
_PRIOR_ROWS = 150
"""A nearly normal shape counts for this many rows."""
_FEWEST_ROWS = 100
"""With fewer, every row has the same spread and shape."""
_TREES, _LEAF_ROWS = 30, 15.0


class Distributions(NamedTuple):
    """Each row's distribution on the scale, apart from the shape that all share."""

    location: Vector
    spread: Vector
    levels: Table
    bent: Table
    """Both run from 0 to 1 in each row: below the shape's quantile at one of the `levels` lies the mass `bent`."""

    def take(self, rows: Codes | slice) -> "Distributions":
        return Distributions(*(part[rows] for part in self))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def _rowwise(values: Floats, knots: Table, at_knots: Table) -> Table:
    """`np.interp`, with each row's own knots."""
    inner = (knots[:, [place]] < values for place in range(1, knots.shape[1] - 1))
    cell: Array = sum(inner, np.zeros((len(knots), values.shape[-1]), dtype=np.int8))
    start, width, base, rise = (
        np.take_along_axis(part, cell, 1) for side in (knots, at_knots) for part in (side, np.diff(side))
    )
    return np.asarray(base + rise * (values - start) / np.maximum(width, 1e-300))


class _Spread(Objective):
    outputs, tolerance = 1, 1e-3

    def __init__(self, errors: Spans) -> None:
        self.errors = errors

    def sums(self, rows: Codes, total: Table) -> Table:
        step = self.errors.take(rows).errors(0, np.exp(total[:, 0])).spread_step()
        return np.column_stack([np.minimum(step, 8), np.ones(len(rows))])

    def losses(self, rows: Codes, total: Table) -> Vector:
        spread = np.exp(total[:, 0])
        return -self.errors.take(rows).errors(0, spread).log_likelihood(spread)


@dataclass(frozen=True, eq=False)
class ByRow:
    """Trees on the columns and the location."""

    binning: Binning
    log_spread: Boosted
    forest: PackedTrees
    """Its leaves hold how far the mass below each cut is from the shape's, in standard deviations."""
    unseen: Mask
    """By (fold, tree)."""
    trust: float
    """The factor on the forest that suits left-out rows best."""
    cuts: Vector
    """On the scale, between common values. If there are none, each row is cut at its own quantiles."""


@dataclass(frozen=True, eq=False)
class Errors:
    """Fitted to the left-out rows' errors."""

    spread: float
    shape: Vector
    """The mass below each of the logistic's edges."""
    by_row: ByRow | None = None

    @classmethod
    def fit(cls, folded: FoldedRows, rows: Codes, spans: Spans, location: Vector, spread: float, cuts: Vector) -> Self:
        """`spans` and `location` are those of these rows."""
        weight, own = folded.weight(rows), folded.rows.rows(rows)
        errors = spans.errors(location, spread)
        if len(rows) < _FEWEST_ROWS:
            return cls(spread, _common_shape(errors, weight))
        own = replace(own, x=np.column_stack([own.x, location]), levels=(*own.levels, None), telling_gaps=None)
        folded, tried = FoldedRows(own, Binning.fit(own), folded.fold[rows], 0), (own.x.shape[1] + 2) // 2
        log_spread = boosted(
            Boosting("spread", folded, TreeOptions(3, tried, 12, 20.0, 15.0), 0.1, lambda: _Spread(errors))
        )[0]
        spreads = spread * np.exp(folded.left_out(log_spread))
        common = cls(spread, _common_shape(errors := spans.errors(location, spreads), weight))
        levels = common._cut_levels(cuts, location, spreads)
        excess = (share_below(common._level(errors.low), common._level(errors.high), levels) - levels) / _deviation(
            levels
        )
        forest, unseen = grow_forest(
            folded, excess, TreeOptions(10, tried, 8, 5.0, _LEAF_ROWS * levels.shape[1]), _TREES
        )
        predicted = np.empty_like(excess)
        for fold in range(folded.folds):
            predicted[folded.fold == fold] = forest.mean(folded.binned.codes[folded.fold == fold], unseen[fold])
        agreement = weight * np.vecdot(predicted, excess)
        # A few rare amounts agree with the forest by chance, so two standard errors are taken off in squares.
        sure = max(1 - 4 * (agreement @ agreement) / (agreement.sum() ** 2 + 1e-300), 0)
        trust = sure * agreement.sum() / (weight @ np.vecdot(predicted, predicted) + 1e-12)
        return replace(
            common, by_row=ByRow(folded.binning, log_spread, forest, unseen, float(np.clip(trust, 0, 1.3)), cuts)
        )

    def __call__(self, x: Table, location: Vector, without: int | None) -> Distributions:
        spread, ends = np.full(len(x), self.spread), np.tile([0.0, 1.0], (len(x), 1))
        if (by_row := self.by_row) is None:
            return Distributions(location, spread, ends, ends)
        x = np.column_stack([x, location])
        binned = BinnedRows(x, by_row.binning(x), np.zeros(0, dtype=np.intp))
        spread *= np.exp(by_row.log_spread.scores(binned, without)[0, :, -1])
        if not by_row.trust:
            return Distributions(location, spread, ends, ends)
        levels = self._cut_levels(by_row.cuts, location, spread)
        excess = by_row.forest.mean(binned.codes, None if without is None else by_row.unseen[without])
        bent = np.maximum.accumulate((levels + by_row.trust * excess * _deviation(levels)).clip(0, 1), axis=1)
        levels, bent = (
            np.column_stack([ends[:, 0], inner, ends[:, 1]]) for inner in (levels, 0.95 * bent + 0.05 * levels)
        )
        return Distributions(location, spread, levels, bent)

    def quantiles(self, rows: Distributions, levels: Floats) -> Table:
        """On the scale, by (obs, level)."""
        if rows.levels.shape[1] > 2:
            levels = _rowwise(levels, rows.bent, rows.levels)
        errors = logit(np.interp(levels, self.shape, _EDGES).clip(1e-15, 1 - 1e-15))
        return np.asarray(rows.location[:, None] + rows.spread[:, None] * errors)

    def log_likelihood(self, rows: Distributions, spans: Spans) -> Vector:
        """The logistic's, times the factors by which the shape and then the forest scale the mass there."""
        errors = spans.errors(rows.location, rows.spread)
        plain = expit(np.column_stack(errors)).clip(1e-9, 1 - 1e-9) + np.array([-1e-9, 1e-9])
        bent = _rowwise(np.interp(plain, _EDGES, self.shape), rows.levels, rows.bent)
        return np.asarray(errors.log_likelihood(rows.spread) + np.log(np.diff(bent) / np.diff(plain))[:, 0])

    def levels_of(self, rows: Distributions, points: Vector) -> Vector:
        """The mass below each row's point of the scale."""
        return _rowwise(self._level((points - rows.location) / rows.spread)[:, None], rows.levels, rows.bent)[:, 0]

    def _level(self, errors: Floats) -> Floats:
        return np.asarray(np.interp(expit(errors), _EDGES, self.shape))

    def _cut_levels(self, cuts: Vector, location: Vector, spread: Vector) -> Table:
        if not len(cuts):
            return np.tile(_BENT_LEVELS, (len(location), 1))
        return self._level((cuts - location[:, None]) / spread[:, None]).clip(1e-6, 1 - 1e-6)


def _deviation(levels: Table) -> Table:
    """Of whether a row is below its cut. It is kept from zero, so that one surprise does not decide a leaf."""
    return np.asarray(np.sqrt(levels * (1 - levels)) + 0.05)


def _common_shape(errors: Spans, weight: Vector) -> Vector:
    """A span may cover several cells, so this is by EM."""
    cells = np.diff(share_below(*errors.levels(), _EDGES[1:-1]), prepend=0, append=1)
    # Student's t allows for a spread that was learned from few rows.
    plain = stdtr(max(len(weight) - 2, 1), logit(_EDGES) / 1.75)
    prior = _PRIOR_ROWS * (mass := np.diff(0.7 * plain + 0.3 * _EDGES))
    for _ in range(15):
        shares = cells * (mass / np.diff(_EDGES))
        mass = (weight / shares.sum(axis=1) @ shares + prior) / (weight.sum() + _PRIOR_ROWS)
    return np.append(0, mass.cumsum() / mass.cumsum()[-1])
