"""The conditions of short rules: how columns are coded to search for them, and how they read in words and in SQL."""

import itertools
import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_decide.core.labels import plain
from bayes_decide.core.rounding import are_years, plain_number, roundest
from bayes_decide.core.types import Codes, Label, Labels, Mask, Table, Vector
from bayes_decide.decision.short_tree import Node, Split
from bayes_decide.tables.masking import FEWEST_ROWS

_MOST_BINS, _ROWS_A_BIN = 200, 8
_FEW_LEVELS, _ROWS_A_LEVEL = 30, 20
"""Beyond the commonest categories, one needs this many rows to be named."""


@dataclass(frozen=True)
class Condition:
    """That a column is in a range or a set. A gap never meets one, so SQL's NULL needs no special case."""

    column: Label
    above: float = -np.inf
    up_to: float = np.inf
    among: Labels | None = None
    is_year: bool = False

    def __and__(self, other: Self) -> Self:
        among = self.among and tuple(label for label in self.among if label in (other.among or ()))
        return replace(self, above=max(self.above, other.above), up_to=min(self.up_to, other.up_to), among=among)

    def holds(self, values: Vector, levels: Labels | None) -> Mask:
        """For a column as the schema encodes it."""
        if self.among is not None and levels is not None:
            return np.isin(values, [levels.index(label) for label in self.among])
        return (values > self.above) & (values <= self.up_to)

    def __str__(self) -> str:
        name = f"Column {self.column}" if isinstance(self.column, numbers.Integral) else self.column
        if self.among is not None:
            labels = [f"“{plain(label)}”" for label in self.among]
            return f"{name} is {' or '.join(labels) if len(labels) < 4 else 'one of ' + ', '.join(labels)}"
        ends = [("over", self.above), ("at most", self.up_to)]
        limits = [f"{side} {plain_number(end, is_year=self.is_year)}" for side, end in ends if np.isfinite(end)]
        return f"{name} is {' and '.join(limits) or 'known'}"

    def to_sql(self) -> str:
        name = '"' + str(self.column).replace('"', '""') + '"'
        if self.among is not None:
            return f"{name} IN ({', '.join(map(sql_literal, self.among))})"
        ends = [
            f"{name} {sign} {sql_literal(end)}"
            for sign, end in ((">", self.above), ("<=", self.up_to))
            if np.isfinite(end)
        ]
        return " AND ".join(ends) or f"{name} IS NOT NULL"


def sql_literal(value: Label) -> str:
    if isinstance(value := plain(value), bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return repr(value).removesuffix(".0")
    return "'" + str(value).replace("'", "''") + "'"


type Line = tuple[tuple[Condition, ...], int]
"""One rule: its conditions and its action. A row follows the first rule whose conditions it meets."""


def without_needless(lines: Iterable[Line]) -> tuple[Line, ...]:
    """Without each rule whose rows would all get the same action from the next one."""
    *earlier, last = lines
    kept = [last]
    for conditions, action in reversed(earlier):
        wider, next_action = kept[0]
        is_within = all(any(own.column == one.column and own & one == own for own in conditions) for one in wider)
        kept = kept if is_within and action == next_action else [(conditions, action), *kept]
    return tuple(kept)


@dataclass(frozen=True, eq=False)
class Coding:
    """Each column as codes: 0 for a gap or a rare category, or else a category or a bin between round numbers."""

    names: Labels
    levels: tuple[Labels | None, ...]
    marks: tuple[Vector, ...]
    """The upper ends of a number's bins, or the categories that have codes."""

    @classmethod
    def of(cls, x: Table, names: Labels, levels: tuple[Labels | None, ...]) -> Self:
        columns = zip(x.T, levels, strict=True)
        return cls(names, levels, tuple((_edges if own is None else _common)(v[~np.isnan(v)]) for v, own in columns))

    @property
    def is_category(self) -> Mask:
        return np.array([own is not None for own in self.levels], dtype=bool)

    @property
    def size(self) -> int:
        return 2 + max(map(len, self.marks), default=0)

    def __call__(self, x: Table) -> Codes:
        codes = np.zeros(x.shape, dtype=np.intp)
        for own, values, marks, is_category in zip(codes.T, x.T, self.marks, self.is_category, strict=True):
            own[:] = (1 + marks.searchsorted(values)) * (np.isin(values, marks) if is_category else ~np.isnan(values))
        return codes

    def lines(self, node: Node, so_far: tuple[Condition, ...] = ()) -> Iterator[Line]:
        """The tree's leaves in an order in which each needs only the conditions that hold on the way to it."""
        if not isinstance(node, Split):
            yield so_far, node
            return
        holds, yes, no = (~node.holds, node.no, node.yes) if node.holds[0] else (node.holds, node.yes, node.no)
        new = self._condition(node.column, holds)
        same = [one & new for one in so_far if one.column == new.column]
        yield from self.lines(yes, (*(one for one in so_far if one.column != new.column), *(same or [new])))
        yield from self.lines(no, so_far)

    def _condition(self, column: int, holds: Mask) -> Condition:
        name, levels, marks = self.names[column], self.levels[column], self.marks[column]
        if levels is not None:
            return Condition(name, among=tuple(levels[int(code)] for code in marks[holds[1 : 1 + len(marks)]]))
        ends, bins = np.concatenate([[-np.inf], marks, [np.inf]]), np.flatnonzero(holds[1 : 2 + len(marks)])
        return Condition(name, ends[bins[0]], ends[bins[-1] + 1], is_year=are_years(marks))


def _edges(values: Vector) -> Vector:
    """The roundest number near each of some even quantiles; with few values, between each and the next."""
    distinct, counts = np.unique(values, return_counts=True)
    bins = int(np.clip(len(values) // _ROWS_A_BIN, 20, _MOST_BINS))
    ends = distinct
    if len(distinct) > bins:
        filled = np.minimum(counts, -(-len(values) // bins)).cumsum()
        ends = distinct[np.unique(filled.searchsorted(np.linspace(0, filled[-1], bins)))]
    edges = np.array([roundest(low, high) for low, high in itertools.pairwise(ends)])
    if (distinct % 1).any() and np.abs(distinct).max() < 1e38 and (distinct == distinct.astype(np.float32)).all():
        # In single precision 0.4 is not quite 0.4, and databases differ on which is more. So no edge is on a value.
        place = distinct.searchsorted(edges - 1e-6 * np.abs(edges)).clip(max=len(distinct) - 2)
        for at in np.flatnonzero(
            np.isclose(distinct[place], edges, 1e-6, 0) | np.isclose(distinct[place + 1], edges, 1e-6, 0)
        ):
            low, high = distinct[place[at] : place[at] + 2]
            edges[at] = roundest(low + (high - low) / 4, high - (high - low) / 4)
    return np.unique(edges)


def _common(codes: Vector) -> Vector:
    distinct, counts = np.unique(codes, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_BINS]
    fewest = np.where(np.arange(len(commonest)) < _FEW_LEVELS, FEWEST_ROWS, _ROWS_A_LEVEL)
    return np.sort(distinct[commonest[counts[commonest] >= fewest]])
