"""Counts, means and scatter by state: all that the conjugate families need, in a form that adds up over batches."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayes_decide.core.blocks import LARGE_JOB, in_parallel, row_blocks
from bayes_decide.core.labels import recode
from bayes_decide.core.types import Codes, Floats, Label, Labels, Mask, Table, Vector

_BLOCK_CELLS = 1 << 19
_WIDEST_COMPILED = 48
"""Beyond this many features a matrix product is as fast."""
_FEWEST_COMPILED = 256
"""Of one state's rows in a block."""

type ValueCounts = dict[Label, Vector]
"""For each value of one column, its rows in each state."""


@dataclass(frozen=True, eq=False)
class Moments:
    """Each state's count, mean and scatter, in one of two forms.

    The matrix form has one count and a full scatter matrix for each state. The column form has a count and a sum of
    squares for each state and column, so it can skip gaps.
    """

    count: Table
    """By (state, 1) or (state, feature)."""
    mean: Table
    scatter: Floats
    """About the mean, by (state, feature, feature) or (state, feature)."""

    @classmethod
    def of(cls, x: Table, state: Codes, states: int, weight: Vector | None = None, *, matrix: bool = True) -> Self:
        """Summarize the rows in one pass. The column form skips gaps; in the matrix form a gap gives NaN."""
        compiled = matrix and len(x) >= LARGE_JOB and 0 < x.shape[1] <= _WIDEST_COMPILED
        compiled = compiled and x.dtype == np.float64 and x.flags.c_contiguous

        def of_block(rows: slice) -> Any:
            codes = state[rows].astype(np.min_scalar_type(states))  # small integers sort in linear time
            order, ends = np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes, minlength=states))
            block, weights = x[rows], None if weight is None else weight[rows]
            parts = [
                _summarize_compiled(block, chosen, weights)
                if compiled and len(chosen) >= _FEWEST_COMPILED
                else _summarize(block.take(chosen, axis=0), None if weights is None else weights[chosen], matrix)
                for chosen in np.split(order, ends[:-1])
            ]
            return cls(*map(np.array, zip(*parts, strict=True)))

        blocks = row_blocks(len(x), max(_BLOCK_CELLS // max(x.shape[1], 1), 4096)) or [slice(0)]
        # A few blocks at a time, so that wide tables never hold many scatter matrices.
        batches = (in_parallel(of_block, blocks[batch]) for batch in row_blocks(len(blocks), 64))
        return cls.merged(part for batch in batches for part in batch)

    @classmethod
    def merged(cls, parts: Iterable[Self]) -> Self:
        return functools.reduce(cls.__add__, parts)

    @property
    def is_matrix(self) -> bool:
        return self.scatter.ndim > self.mean.ndim

    @property
    def squares(self) -> Table:
        """Each column's sum of squares, by (state, feature)."""
        return np.diagonal(self.scatter, axis1=1, axis2=2) if self.is_matrix else self.scatter

    def square(self, weight: Table, deviation: Table) -> Floats:
        """weight × deviation², shaped like the scatter."""
        weighted = weight * deviation
        return weighted[..., None] * deviation[..., None, :] if self.is_matrix else weighted * deviation

    def __add__(self, other: Self) -> Self:
        """The moments of both sets of rows. The distance between their means adds to the scatter."""
        count = self.count + other.count
        share = np.divide(other.count, count, out=np.zeros_like(count), where=count > 1e-9)
        shift = other.mean - self.mean
        scatter = self.scatter + other.scatter + self.square(self.count * share, shift)
        return type(self)(count, self.mean + share * shift, scatter)

    def __sub__(self, other: Self) -> Self:
        """The moments without the rows of `other`. Where no rows are left, the count and scatter are exactly zero."""
        rest = self + type(self)(-other.count, other.mean, -other.scatter)
        left = rest.count > 1e-9
        return type(self)(rest.count * left, rest.mean, rest.scatter * (left[..., None] if self.is_matrix else left))

    def __getitem__(self, state: int) -> Self:
        return type(self)(self.count[state, None], self.mean[state, None], self.scatter[state, None])

    def total(self) -> Self:
        """The moments of all the states' rows together."""
        return self.merged(self[state] for state in range(len(self.mean)))

    def columns(self, chosen: Codes) -> Self:
        if self.is_matrix:
            return type(self)(self.count, self.mean[:, chosen], self.scatter[:, chosen][:, :, chosen])
        return type(self)(self.count[:, chosen], self.mean[:, chosen], self.scatter[:, chosen])

    def is_constant(self) -> Mask:
        """Whether each column varies by no more than rounding error. It reads the first state, so use `total()`."""
        return np.asarray(self.squares[0] <= self.count[0] * (4 * np.finfo(float).eps * self.mean[0]) ** 2)

    def emptied(self) -> Self:
        """Moments of the same shape and means that count no rows."""
        return type(self)(0 * self.count, self.mean, 0 * self.scatter)

    def pooled_variance(self) -> Vector:
        """Each column's variance within states, which is always positive so that it can serve as a scale.

        A column that is constant within every state gets its overall variance divided by the number of rows. One
        that is constant throughout gets 1.
        """
        total = self.total()
        overall = total.squares[0] / np.maximum(total.count[0], 1)
        within = self.squares.sum(axis=0) / np.maximum(np.maximum(self.count - 1, 0).sum(axis=0), 1)
        fallback = np.where(overall > 0, overall / np.maximum(total.count[0], 1), 1.0)
        return np.where(within > 1e-24 * overall, within, fallback)


def _summarize(rows: Table, weight: Vector | None, matrix: bool) -> tuple[Vector, Vector, Floats]:
    """The count, mean and scatter of one state's rows. It overwrites `rows`, to save a copy."""
    width = rows.shape[1]
    if not len(rows):
        return np.zeros(1 if matrix else width), np.zeros(width), np.zeros((width, width) if matrix else width)
    # Subtract one of the rows first. A large offset then costs no digits, and a constant column's scatter is exactly 0.
    origin = rows[0 if weight is None else weight.argmax()].copy()
    weights = np.ones(len(rows)) if weight is None else weight
    count = np.full(1 if matrix else width, weights.sum())
    if not matrix and np.isnan(origin).any():
        origin = np.nan_to_num(rows[np.isnan(rows).argmin(axis=0), np.arange(width)])
    rows -= origin
    total = weights @ rows
    if not matrix and np.isnan(total).any():
        missing = np.isnan(rows)
        rows[missing] = 0
        count, total = weights @ ~missing, weights @ rows
    offset = np.divide(total, count, out=np.zeros(width), where=count > 0)
    if weight is not None:
        rows *= np.sqrt(weight)[:, None]
    if matrix:
        return count, origin + offset, rows.T @ rows - count * np.outer(offset, offset)
    return count, origin + offset, np.maximum(np.einsum("ij,ij->j", rows, rows) - total * offset, 0)


def _summarize_compiled(x: Table, chosen: Codes, weight: Vector | None) -> tuple[Vector, Vector, Floats]:
    """As `_summarize` in the matrix form, for the chosen rows. `weight` is of all the rows."""
    from bayes_decide.tables.compiled import cross_products

    root_weight = np.ones(len(chosen)) if weight is None else np.sqrt(weight[chosen], dtype=np.float64)
    origin = x[chosen[0 if weight is None else root_weight.argmax()]].copy()
    sums = cross_products(x, chosen, origin, root_weight)
    count, total = sums[-1, -1:], sums[-1, :-1]
    offset = total / count if count[0] > 0 else np.zeros_like(total)
    return count, origin + offset, sums[:-1, :-1] - count * (offset[:, None] * offset)


@dataclass(frozen=True, eq=False)
class Statistics:
    """All that the conjugate families need. Two batches may differ in the states and the levels that they saw."""

    states: Labels
    counts: Vector
    by_column: Moments
    """Of each numeric column, over the rows in which it was measured."""
    complete: Moments
    """Of the numeric columns together, over the rows with no gap."""
    tallies: tuple[ValueCounts | None, ...]
    """None for a column that is not counted by value."""

    @classmethod
    def of(cls, numbers: Table, state: Codes, states: Labels, tallies: tuple[ValueCounts | None, ...]) -> Self:
        """Summarize one batch, whose numeric columns are `numbers`."""
        complete = Moments.of(numbers, state, len(states))
        if np.isnan(complete.mean).any():
            whole = ~np.isnan(numbers).any(axis=1)
            by_column = Moments.of(numbers, state, len(states), matrix=False)
            complete = Moments.of(numbers[whole], state[whole], len(states))
        else:
            by_column = Moments(np.repeat(complete.count, numbers.shape[1], axis=1), complete.mean, complete.squares)
        return cls(states, np.bincount(state, minlength=len(states)).astype(np.float64), by_column, complete, tallies)

    def over(self, states: Labels) -> Self:
        """The statistics rearranged for these states, with zeros for any that had no rows."""
        places = recode(np.arange(len(self.states)), self.states, states)

        def widened(values: Floats) -> Floats:
            wider = np.zeros((len(states), *values.shape[1:]))
            wider[places] = values
            return wider

        by_column, complete = (
            Moments(widened(moments.count), widened(moments.mean), widened(moments.scatter))
            for moments in (self.by_column, self.complete)
        )
        tallies = tuple(
            None if tally is None else {value: widened(rows) for value, rows in tally.items()} for tally in self.tallies
        )
        return type(self)(states, widened(self.counts), by_column, complete, tallies)

    def __add__(self, other: Self) -> Self:
        states = tuple(dict.fromkeys(self.states + other.states))
        first, second = self.over(states), other.over(states)
        return type(self)(
            states,
            first.counts + second.counts,
            first.by_column + second.by_column,
            first.complete + second.complete,
            tuple(map(_added, first.tallies, second.tallies)),
        )

    def columns(self, chosen: Codes, numeric: Codes) -> Self:
        """The statistics of the chosen columns. `chosen` and `numeric` are both positions among all the columns."""
        places = np.searchsorted(numeric, chosen[np.isin(chosen, numeric)])
        return replace(
            self,
            by_column=self.by_column.columns(places),
            complete=self.complete.columns(places),
            tallies=tuple(self.tallies[column] for column in chosen),
        )

    def table(self, column: int, values: Labels) -> Table:
        """A column's counts by (state, value)."""
        tally = self.tallies[column] or {}
        return np.array([tally.get(value, np.zeros(len(self.states))) for value in values]).T


def _added(first: ValueCounts | None, second: ValueCounts | None) -> ValueCounts | None:
    if first is None or second is None:
        return second if first is None else first
    return first | {value: first.get(value, 0) + rows for value, rows in second.items()}
