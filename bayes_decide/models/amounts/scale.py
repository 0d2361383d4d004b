"""The scale on which an amount is a location plus a logistic error.

Each amount stands for a span of that scale. An ordinary number is a point, a count or a common value has a width, and
one that is censored or at a bound has no end. So one likelihood serves them all.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, exprel, log_expit, logit

from bayes_decide.core.predictive import share_below
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector

_ENDLESS = 1e9
"""Stands for infinity, so that zero times it is zero."""
_SPIKE_SHARE, _SPIKE_ROWS = 0.015, 5
_MOST_GAPS, _PARTING = 8, 16.0
"""The second is how far a gap's two sides are moved apart, in spreads."""
_WIDEST = 5.0
"""Of a spread. Rows that are all at a bound, or censored, would set no limit to it."""
_REACH = 200.0
"""How far the scale goes on beyond its last knots."""


class Spans(NamedTuple):
    """Where each row's amount lies on the scale."""

    low: Floats
    high: Floats

    def take(self, rows: Codes | Mask | slice) -> "Spans":
        return Spans(self.low[rows], self.high[rows])

    def errors(self, location: Floats | float, spread: Floats | float) -> "Spans":
        return Spans((self.low - location) / spread, (self.high - location) / spread)

    @property
    def is_open(self) -> Mask:
        return np.asarray(self.high - self.low > _ENDLESS / 2)

    @property
    def middle(self) -> Floats:
        """A point to start a fit from."""
        has_low, has_high = self.low > -_ENDLESS / 2, self.high < _ENDLESS / 2
        one_sided = np.where(has_low, self.low + 0.5, np.where(has_high, self.high - 0.5, 0))
        return np.where(has_low & has_high, (self.low + self.high) / 2, one_sided)

    def log_likelihood(self, spread: Floats | float) -> Floats:
        """Of errors: the log of a span's mass, or of a point's density on the scale."""
        width = self.high - self.low
        rest = np.where(width > 0, -np.expm1(-width), 1 / spread)
        return np.asarray(log_expit(self.high) + log_expit(-self.low) + np.log(rest))

    def levels(self) -> "Spans":
        """Of errors: the logistic's mass below each end."""
        return Spans(expit(self.low), expit(self.high))

    def location_step(self) -> Floats:
        """Of errors: Fisher's scoring step for the location, in spreads."""
        return np.asarray(3 * (expit(self.low) + expit(self.high) - 1))

    def spread_step(self) -> Floats:
        """Of errors: Fisher's scoring step for the log of the spread."""
        of_width = 1 / exprel(np.minimum(self.high - self.low, 700))
        return np.asarray((self.low * expit(self.low) - self.high * expit(-self.high) - of_width) / 1.43)

    def spread(self, location: Floats, weight: Vector, start: float = 0.5, steps: int = 12) -> float:
        """The likeliest one for all these rows."""
        for _ in range(steps):
            step = np.average(self.errors(location, start).spread_step(), weights=weight)
            start = min(max(start * float(np.exp(np.clip(step, -1, 1))), 1e-6), _WIDEST)
        return start


def _knot_places(counts: Codes) -> Codes:
    """Among distinct values with these counts, some that are evenly spaced in the log odds of their ranks."""
    rows = counts.sum()
    levels = expit(np.linspace(-1, 1, int(np.clip(rows**0.42, 3, 50))) * np.log(max(rows / 4, 2)))
    return np.asarray(counts.cumsum().searchsorted(levels * rows))


def gaps_among(amounts: Vector, is_whole: bool) -> Table:
    """By (gap, 2), the ends of the widest stretches that have no amount, and that part two clusters of them."""
    ordered, few = np.sort(amounts), max(len(amounts) // 50, _SPIKE_ROWS)
    last: Codes = np.arange(few, len(ordered) - few - 1)
    width, below, above = (ordered[last + to] - ordered[last + at] for at, to in ((0, 1), (-few, 0), (1, 1 + few)))
    is_gap: Mask = (width > below + above + is_whole) & (below + above > 0)
    chosen: Codes = np.flatnonzero(is_gap)[np.argsort(-width[is_gap])[:_MOST_GAPS]]
    margins = 0.5 if is_whole else 0.05 * np.column_stack([below, above])[chosen] + 1e-3 * width[chosen, None]
    return np.asarray(ordered[last[chosen, None] + np.arange(2)] + margins * np.array([1, -1]))


@dataclass(frozen=True, eq=False)
class Scale:
    """A rising map through some knots. A knot that comes twice is a value with a mass of its own."""

    amounts: Vector
    points: Vector
    bounds: Vector
    """The least and the greatest amount, which may be infinite."""
    is_whole: bool

    @classmethod
    def straight(cls, amount: Vector, censored: Mask) -> Self:
        """With knots where the rows are. It has bounds at a spike that no row passes, and at zero if none is below."""
        seen = amount[~censored]
        values, counts = np.unique(seen, return_counts=True)
        # Where most amounts are one value, such as zero, the others are judged among themselves.
        others = len(seen) - counts.max() if 2 * counts.max() > len(seen) else len(seen)
        is_whole, is_spike = not (amount % 1).any(), counts >= max(_SPIKE_SHARE * others, _SPIKE_ROWS)
        stands_out = is_spike & (counts > (np.append(counts[1:], 0), np.append(0, counts[:-1]))).all(axis=0)
        lowest = values[0] if is_spike[0] and values[0] <= amount.min() else 0 if amount.min() >= 0 else -np.inf
        highest = values[-1] if stands_out[-1] and values[-1] > amount[censored].max(initial=-np.inf) else np.inf
        places = np.union1d(_knot_places(counts), np.flatnonzero(is_spike))
        if 0 < others < len(seen):
            places = np.union1d(places, _knot_places(counts * (counts < counts.max())))
        if is_whole:
            knots = np.union1d(values[places] + 0.5, values[is_spike] - 0.5)
            knots = np.union1d(knots, gaps_among(seen, is_whole))
            knots = knots[(lowest < knots) & (knots < highest)]
        else:  # a knot lies between two rows' values, so that it gives neither away
            plain = places[~is_spike[places] & (places + 1 < len(values))]
            between = np.union1d((values[plain] + values[plain + 1]) / 2, gaps_among(seen, is_whole))
            inner = values[is_spike & (lowest < values) & (values < highest)]
            knots = np.sort(np.concatenate([between, values[is_spike], inner]))
        unit = (
            float(deviation[deviation > 0].mean()) if (deviation := np.abs(amount - np.median(amount))).any() else 1.0
        )
        if len(np.unique(knots)) < 2:
            reach = max(unit, float(np.ptp(values)) / 2)
            knots = np.append(knots, (knots[-1] if len(knots) else values[0]) + np.array([reach, 2 * reach]))
        points = (knots - np.median(amount)) / unit + 0.2 * np.append(0, np.diff(knots) == 0).cumsum()
        return cls(knots, points, np.array([lowest, highest]), is_whole)

    @property
    def has_masses(self) -> bool:
        """Whether some amounts have a probability, among others that have a density."""
        return not self.is_whole and bool(np.isin(self.bounds, self.amounts).any() or not np.diff(self.amounts).all())

    def through(self, points: Vector) -> Self:
        """With the same knots, at other points."""
        return replace(self, points=np.maximum.accumulate(points) + 1e-7 * np.arange(len(points)))

    def parted(self, gaps: Table, spread: float) -> Self:
        """With the sides of each empty stretch pulled apart, so that neither's tail reaches the other."""
        passed = (self.amounts[:, None] >= gaps[:, 0]) / 2 + (self.amounts[:, None] > gaps[:, 1]) / 2
        return self.through(self.points + _PARTING * spread * (passed - 0.5).sum(axis=1))

    @property
    def _extended(self) -> tuple[Vector, Vector]:
        """With a far knot at each end, at the slope of the outer fifth of the scale."""
        amounts, points = self.amounts, self.points
        inner = np.interp([0.2, 0.8], (points - points[0]) / np.ptp(points), amounts)
        slopes = np.abs(inner - amounts[[0, -1]]) / (0.2 * np.ptp(points))
        ends = amounts[[0, -1]] + _REACH * np.where(slopes > 0, slopes, np.ptp(amounts) / np.ptp(points)) * [-1, 1]
        return np.r_[ends[0], amounts, ends[1]], np.r_[points[0] - _REACH, points, points[-1] + _REACH]

    def amount(self, points: Floats) -> Floats:
        amounts = np.interp(points, *self._extended[::-1]).clip(*self.bounds)
        return np.asarray(amounts.round() if self.is_whole else amounts)

    def spans(self, amount: Vector, censored: Mask | bool = False) -> Spans:
        (amounts, points), half = self._extended, 0.5 * self.is_whole
        # Where a knot comes twice, interpolation takes the later, so the mirror image gives the earlier.
        low, high = -np.interp(half - amount, -amounts[::-1], -points[::-1]), np.interp(amount + half, amounts, points)
        high = np.where(high - low > 1e-9, high, low)
        has_mass = self.is_whole | np.isin(self.bounds, self.amounts)
        low = np.where(has_mass[0] & (amount <= self.bounds[0]), -_ENDLESS, low)
        return Spans(low, np.where(censored | (has_mass[1] & (amount >= self.bounds[1])), _ENDLESS, high))

    def cuts(self, spans: Spans) -> Vector:
        """Up to a dozen points that part the rows evenly, and no row's span. None unless many rows share values."""
        _, counts = np.unique(spans.low[spans.high < _ENDLESS], return_counts=True)
        if counts[counts >= _SPIKE_SHARE * len(spans.low)].sum() < 0.3 * len(spans.low):
            return np.zeros(0)
        ends = np.quantile(spans.high, np.append(np.linspace(0.05, 0.9, 18), [0.93, 0.96, 0.98]), method="lower")
        ends = np.unique(np.append(ends, spans.low[np.isin(spans.high, ends)]))
        ends = ends[np.abs(ends) < _ENDLESS]
        return np.asarray(ends[:: 1 + len(ends) // 16])

    def log_slope(self, amount: Vector) -> Vector:
        """What turns a density on the scale into one of the amount."""
        amounts, points = self._extended
        after = amounts.searchsorted(amount).clip(1, len(amounts) - 1)
        return np.asarray(np.log(np.diff(points)[after - 1] / np.diff(amounts)[after - 1]))

    def matched(self, spans: Spans, location: Vector, spread: float, weight: Vector) -> Self:
        """The scale on which these locations put the right share of the rows below each knot."""
        at_knots = expit((self.points - location[:, None]) / spread)
        below = weight @ share_below(*spans.errors(location, spread).levels(), at_knots)
        grid = np.linspace(location.min() - 12 * spread, location.max() + 12 * spread, 200)
        modeled = weight @ expit((grid - location[:, None]) / spread)
        wanted, found = (logit((mass + 0.5) / (weight.sum() + 1)) for mass in (below, modeled))
        # Any stretch of the scale fits as well, so the rows are kept to a spread of about one on it.
        return self.through((np.interp(wanted, found, grid) - location.mean()) / np.hypot(location.std(), 2 * spread))
