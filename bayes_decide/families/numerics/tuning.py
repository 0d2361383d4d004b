"""Choosing a hyperparameter from a grid. A grid, unlike an optimizer, gives one answer in any units."""

import bisect
import functools
from collections.abc import Callable, Sequence

import numpy as np


def peak(grid: Sequence[float], height: Callable[[float], float]) -> float:
    """The top of a function with one hump, by bisection on its slope."""
    height = functools.cache(height)

    def falls(place: int) -> bool:
        here = height(grid[place])
        return here > -np.inf and height(grid[place + 1]) <= here + 1e-9

    return grid[bisect.bisect(range(len(grid) - 1), False, key=falls)]
