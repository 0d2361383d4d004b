"""Choosing a hyperparameter from a grid. A grid, unlike an optimizer, gives one answer in any units."""

import bisect
import functools
from collections.abc import Callable, Sequence

import numpy as np

from bayes_decide.core.types import Codes
from bayes_decide.data.training import Training
from bayes_decide.families.queries.leave_out import row_keys


def peak(grid: Sequence[float], height: Callable[[float], float]) -> float:
    """The top of a function with one hump, by bisection on its slope."""
    height = functools.cache(height)

    def falls(place: int) -> bool:
        here = height(grid[place])
        return here > -np.inf and height(grid[place + 1]) <= here + 1e-9

    return grid[bisect.bisect(range(len(grid) - 1), False, key=falls)]


def some_rows(rows: Training, most: int) -> Codes:
    """A pseudo-random choice of rows that does not depend on their order."""
    if len(rows.x) <= most:
        return np.arange(len(rows.x))
    return np.sort(np.argpartition(row_keys(rows.x), most)[:most])
