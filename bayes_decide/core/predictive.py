"""What a model believes about an amount: each row's quantiles, on one grid of levels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri

from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector

_SCORES = 4.5 * np.sinh(np.linspace(-1.7, 1.7, 101)) / np.sinh(1.7)
LEVELS = ndtr(_SCORES)
"""They are a little under 2% apart in the middle, and reach three in a million at each end."""
MASSES = np.diff(ndtr((_SCORES[1:] + _SCORES[:-1]) / 2), prepend=0, append=1)
"""The probability that each level's quantile stands for."""


@dataclass(frozen=True, eq=False)
class Predictive:
    """The predictive distributions of some rows."""

    table: Table
    """By (obs, level)."""
    mean: Vector
    is_whole: bool = False
    is_signed: bool = True
    """If the amount cannot be negative, nor can an action that is any number."""
    reach: Vector | None = None
    """After a fit to censored rows, the amount beyond which rows like this one were hardly ever seen."""
    exact: Callable[[Vector], Table] | None = field(default=None, repr=False)
    """From levels to their quantiles by (obs, level), where those need not be interpolated."""

    def take(self, rows: Codes | Mask | slice) -> Self:
        reach = None if self.reach is None else self.reach[rows]
        return replace(self, table=self.table[rows], mean=self.mean[rows], reach=reach, exact=None)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        table, mean = (np.concatenate([getattr(part, name) for part in parts]) for name in ("table", "mean"))
        reach = np.concatenate(
            [np.full(len(part.mean), np.inf) if part.reach is None else part.reach for part in parts]
        )
        is_whole, is_signed = all(part.is_whole for part in parts), any(part.is_signed for part in parts)
        return cls(table, mean, is_whole, is_signed, reach if np.isfinite(reach).any() else None)

    def with_rows(self, rows: Mask, other: Self) -> Self:
        """With the other's rows in place of these."""
        place = np.where(rows, len(rows) + rows.cumsum() - 1, np.arange(len(rows)))
        return self.joined([self, other]).take(place)

    def shifted(self, change: Vector) -> Self:
        reach = None if self.reach is None else self.reach + change
        return replace(self, table=self.table + change[:, None], mean=self.mean + change, reach=reach, exact=None)

    def thinned(self, step: int) -> Self:
        """With only every so many levels, for a file."""
        return replace(self, table=self.table[:, ::step], exact=None)

    @classmethod
    def filled(cls, table: Table, **others: Any) -> Self:
        """From a table that may have been thinned."""
        from scipy.interpolate import make_interp_spline

        kept = _SCORES[:: (len(_SCORES) - 1) // (table.shape[1] - 1)]
        if len(kept) < len(_SCORES):
            table = make_interp_spline(kept, table, 1, axis=1)(_SCORES)
            table = table.round() if others["is_whole"] else table
        return cls(table, **others)

    def quantile(self, level: Vector | float) -> Vector:
        """At one level, or at each row's own."""
        if self.exact is not None and not np.ptp(level):
            return self.exact(np.ravel(level)[:1])[:, 0]
        return self._at(np.reshape(level, (-1, 1)))[:, 0]

    def _at(self, levels: Table) -> Table:
        """Straight lines in the normal score, which go on beyond the grid."""
        scores = np.broadcast_to(ndtri(levels), (len(self.table), levels.shape[1]))
        cell = (_SCORES.searchsorted(scores) - 1).clip(0, len(_SCORES) - 2)
        low, high = (np.take_along_axis(self.table, cell + side, axis=1).astype(np.float64) for side in (0, 1))
        amounts = low + (high - low) * (scores - _SCORES[cell]) / np.diff(_SCORES)[cell]
        amounts = amounts if self.is_signed else amounts.clip(0)
        return np.asarray(amounts.round() if self.is_whole else amounts)

    def levels_of(self, amount: Vector, censored: Mask | bool = False) -> tuple[Vector, Vector]:
        """P(below the amount) and P(at most the amount). For a censored row the second is 1."""
        half, rows, ends = 0.5 * self.is_whole, np.arange(len(amount)), []
        for value, is_below in ((amount - half, np.less), (amount + half, np.less_equal)):
            cell = (is_below(self.table, value[:, None]).sum(axis=1) - 1).clip(0, len(_SCORES) - 2)
            low, high = self.table[rows, cell], self.table[rows, cell + 1]
            share = np.divide(value - low, high - low, out=is_below(low, value).astype(np.float64), where=high > low)
            ends.append(ndtr(_SCORES[cell] + share.clip(0, 1) * np.diff(_SCORES)[cell]))
        return ends[0], np.where(censored, 1, ends[1])

    def at_least(self, amount: Vector) -> Table:
        """The quantiles, given that each row is known to reach its amount."""
        below = self.levels_of(amount)[0][:, None]
        return np.asarray(np.maximum(self._at((below + (1 - below) * LEVELS).clip(max=1 - 1e-12)), amount[:, None]))

    def within_reach(self) -> Self:
        """As if no amount went beyond what the rows could show."""
        assert self.reach is not None
        table = np.minimum(self.table, self.reach[:, None])
        return replace(self, table=table, mean=self.mean - (self.table - table) @ MASSES, exact=None)


def place_jumps(table: Table, block: slice, mass_below: Callable[[Codes, Vector], Vector], is_whole: bool) -> None:
    """Where a row's quantiles leap, as from no claim to a claim, give the cell of the leap its mean.

    The grid alone would misjudge a chance of 1% by up to a fifth. `mass_below` takes rows, and an amount for each.
    """
    steps = np.diff(table[block])
    last = (steps * MASSES[1:]).argmax(axis=1)
    before, leap, after = np.take_along_axis(np.pad(steps, ((0, 0), (1, 1))), last[:, None] + np.arange(3), axis=1).T
    if len(chosen := np.flatnonzero(leap > 3 * (before + after) + is_whole)):
        rows, last, leap = block.start + chosen, last[chosen], leap[chosen]
        excess = MASSES.cumsum()[last] - mass_below(rows, table[rows, last] + leap / 2)
        cell = last + (excess < 0)
        table[rows, cell] += leap * (excess / MASSES[cell]).clip(-1, 1)


def share_below(low: Vector, high: Vector, cuts: Floats) -> Table:
    """By (obs, cut), the share of each row's span of levels that is below the cut. A span may be a point."""
    low, high = low[:, None], high[:, None]
    return np.where(cuts >= high, 1, (cuts - low).clip(0) / np.maximum(high - low, 1e-300))
