"""Columns that a category of many levels determines, as a town does its region.

Donors are too few to match on so many levels, so a gap in such a column is looked up.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_decide.core.types import Mask, Table, Vector
from bayes_decide.tables.masking import FEWEST_ROWS
from bayes_decide.tables.training import Training

_MOST_ROWS, _GLANCED_ROWS, _FEWEST_LEVELS = 50_000, 1000, 7
_AGREEING, _LEAST_EVIDENCE = 0.98, 20
"""Rows of one level must agree this often, and in this many more pairs than by chance."""


@dataclass(frozen=True, eq=False)
class Lookup:
    category: int
    column: int
    values: Vector
    """By level, with a last NaN for a gap. A level of few cases has NaN too."""

    def __call__(self, x: Table) -> Vector:
        return self.values[np.fmin(x[:, self.category], len(self.values) - 1).astype(np.intp)]


def filled(lookups: tuple[Lookup, ...], x: Table, where: Mask) -> Table:
    """The rows, changed in place: these cells take the values that the categories give them, if any do."""
    for lookup in lookups:
        if where[:, lookup.column].any():
            values = lookup(x)
            np.copyto(x[:, lookup.column], values, where=where[:, lookup.column] & ~np.isnan(values))
    return x


def find_lookups(rows: Training) -> Iterator[Lookup]:
    x, units = rows.x[:_MOST_ROWS], rows.units[:_MOST_ROWS]
    for category in rows.categorical.tolist():
        if len(pd.unique(level := x[:, category])) < _FEWEST_LEVELS:
            continue
        order = np.argsort(level[:_GLANCED_ROWS], kind="stable")
        first, second = (x[side[np.diff(level[order]) == 0]] for side in (order[:-1], order[1:]))
        agreeing, known = (first == second).sum(axis=0), (~np.isnan(first + second)).sum(axis=0)
        by_chance = (first == np.roll(second, len(second) // 2, axis=0)).sum(axis=0)
        is_determined = (agreeing >= _AGREEING * known) & (agreeing - by_chance >= _LEAST_EVIDENCE)
        is_determined &= known - agreeing <= (1 - _AGREEING) * (known - by_chance)
        for column in np.setdiff1d(np.flatnonzero(is_determined), category).tolist():
            cells = pd.DataFrame({"level": level, "value": x[:, column], "case": units}).dropna().drop_duplicates()
            cases = cells.groupby(["level", "value"]).size()
            is_usual = cases > 0.9 * cases.groupby(level="level").transform("sum")
            pairs = cases.index[is_usual & (cases >= FEWEST_ROWS)].to_frame().to_numpy()
            values = np.full(int(np.nanmax(level)) + 2, np.nan)
            values[pairs[:, 0].astype(np.intp)] = pairs[:, 1]
            yield Lookup(category, column, values)
