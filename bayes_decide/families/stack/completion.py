"""The quadrature by which the stack integrates out gaps: a few weighted completions of each row.

The donors are put in order by what their values do to the answer, and cut into cells, more of them where the answer
changes fast. One donor stands for each cell. A gap that hardly matters gets one cell, and so costs nothing extra.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.families.stack.binning import Bytes
from bayes_decide.families.stack.donors import Donors
from bayes_decide.families.stack.members.base import Cases

_PROBED_ROWS = 24
_PROBED_QUANTILES = np.array([0, 0.02, 0.1, 0.25, 0.42, 0.58, 0.75, 0.9, 0.98, 1])
_TOLERANCE = 0.02
"""The spread of √P(state | x) that earns a cell. On this scale equal errors cost equal log loss."""
_MOST_CELLS = 24
_OFF_MIDDLE = 0.50137
"""Donors of equal weight would leave the exact middle of a cell to rounding."""
_BLOCK_ROWS = 256


class Completions(NamedTuple):
    cases: Cases
    source: Codes
    """The row that each came from, in rising order."""
    weight: Vector

    def mean(self, values: Floats) -> Floats:
        """From values by (completion, ...) to their weighted means by (obs, ...)."""
        starts = np.flatnonzero(np.diff(self.source, prepend=-1))
        return np.add.reduceat((values.T * self.weight).T, starts)


class _Effect(NamedTuple):
    """What a column does to √P(state | x)."""

    spread: float
    of_donors: Vector
    """Where each donor's value lies along the main direction of that."""


@dataclass(frozen=True, eq=False)
class Completer:
    donors: Donors
    probability: Callable[[Cases], Table] | None
    """The classifier that the completions are for. With None, all columns are taken to matter alike."""
    _effects: dict[int, _Effect] = field(default_factory=dict, init=False)

    def __call__(self, cases: Cases, gaps: Mask, cells: int | None = None) -> Completions:
        """The rows with these gaps filled, in up to `cells` ways; by default, as many as the gaps call for."""
        whole, partial = np.flatnonzero(~gaps.any(axis=1)), np.flatnonzero(gaps.any(axis=1))
        if not len(partial):
            return Completions(cases, whole, np.ones(len(whole)))
        parts = [(whole, np.zeros_like(whole), np.ones(len(whole)))]
        for block in row_blocks(len(partial), _BLOCK_ROWS):
            rows = partial[block]
            row, donor, weight = self._chosen_donors(cases.codes[rows], gaps[rows], cells)
            parts.append((rows[row], donor, weight))
        source, donor, weight = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(source, kind="stable")
        source, donor, weight = source[order], donor[order], weight[order]
        codes = self.donors.lent(cases.codes[source], gaps[source], donor)
        x = np.where(gaps[source], self.donors.binning.values(codes), cases.x[source])
        return Completions(Cases(x, codes, cases.telling), source, weight)

    def _chosen_donors(self, codes: Bytes, gaps: Mask, cells: int | None) -> tuple[Codes, Codes, Vector]:
        """For each cell, its row, its middle donor and its share of the row's weight."""
        needed = np.flatnonzero(gaps.any(axis=0))
        effects, urgency = [self._effect(column) for column in needed.tolist()], np.zeros(gaps.shape)
        urgency[:, needed] = gaps[:, needed] * np.array([effect.spread**2 + 1e-9 for effect in effects])
        wanted = np.ceil(np.sqrt(urgency.sum(axis=1)) / _TOLERANCE).clip(1, _MOST_CELLS)
        count = wanted.astype(np.intp) if cells is None else np.full(len(codes), cells)

        patterns, pattern = np.unique(gaps[:, needed], axis=0, return_inverse=True)
        keys = patterns @ np.array([effect.of_donors for effect in effects])
        order = np.argsort(keys * len(keys.T) + np.arange(len(keys.T)))  # whole numbers, so the order is exact
        steps = np.diff(np.take_along_axis(keys, order, axis=1))
        below = np.take_along_axis(self.donors.likeness(codes, urgency), order[pattern], axis=1).cumsum(axis=1)
        below /= below[:, -1:].copy()
        # Cells of equal reach are near the best there are: narrow where the key moves fast, and wide in thin tails.
        reach = (steps.astype("f4")[pattern] * np.sqrt(below[:, :-1] * (1 - below[:, :-1]))).cumsum(axis=1)

        row = np.repeat(np.arange(len(codes)), count)
        place = np.arange(len(row)) - np.repeat(count.cumsum() - count, count)
        total = reach[row, -1] if reach.size else np.zeros(len(row))
        last = _search(reach, row, total * (place + 1) / count[row])
        upper = np.where((place + 1 < count[row]) & (total > 0), below[row, last], 1).astype(np.float64)
        lower = np.where(place > 0, np.roll(upper, 1), 0)
        row, upper, lower = (values[upper > lower] for values in (row, upper, lower))
        return (
            row,
            order[pattern[row], _search(below[:, :-1], row, _OFF_MIDDLE * (upper - lower) + lower)],
            upper - lower,
        )

    def _effect(self, column: int) -> _Effect:
        if column not in self._effects:
            binning, lent = self.donors.binning, self.donors.codes[:, column]
            spread, by_code = (1.0, binning.normal_scores[column]) if self.probability is None else self._probe(column)
            # Distinct values keep distinct keys, so that a cell never has to stand for two where it need not.
            self._effects[column] = _Effect(spread, np.round(by_code[lent] * 1e5) + lent)
        return self._effects[column]

    def _probe(self, column: int) -> tuple[float, Vector]:
        """Try some values of the column in some donors. Gives the answers' spread, and their main direction by code."""
        assert self.probability is not None
        donors, shares = self.donors, self.donors.binning.shares[column]
        size, codes = int(donors.binning.sizes[column]), np.arange(len(shares))
        if donors.binning.is_category[column] or size <= len(_PROBED_QUANTILES) + 1:
            tried = codes[1:size]
        else:
            tried = np.unique(1 + shares[1 : size - 1].cumsum().searchsorted(_PROBED_QUANTILES + 1e-9))
        rows = donors.recorded()[:_PROBED_ROWS].repeat(len(tried), axis=0)
        rows[:, column] = np.resize(tried, len(rows))
        roots = np.sqrt(self.probability(Cases(donors.binning.values(rows), rows, donors.telling)))
        answers = roots.reshape(-1, len(tried), roots.shape[1]).swapaxes(0, 1)
        mass = np.array([np.interp(codes, tried, unit) @ shares for unit in np.eye(len(tried))])
        deviations = (answers - np.tensordot(mass, answers, 1)).reshape(len(tried), -1) / np.sqrt(2 * answers.shape[1])
        direction = np.linalg.svd(deviations * np.sqrt(mass)[:, None], full_matrices=False)[2][0]
        # All columns are turned the same way, towards the rarer states, so that their effects add up.
        sign = np.copysign(1, direction @ np.resize(np.sqrt(np.arange(roots.shape[1])), len(direction)))
        return float(np.sqrt(mass @ (deviations**2).sum(axis=1))), np.interp(
            codes, tried, sign * deviations @ direction
        )


def _search(table: Floats, row: Codes, value: Vector) -> Codes:
    """`searchsorted` for each value in its own row of the table."""
    found = np.zeros(len(row), dtype=np.intp)
    for bit in reversed(range(table.shape[1].bit_length())):
        tried = np.minimum(found + (1 << bit), table.shape[1])
        found = np.where(table[row, tried - 1] < value, tried, found)
    return found
