"""Numba for large jobs. Import this only when one arrives, as loading the compiler takes a second."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from bayes_decide.core.types import Vector


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that releases the GIL, and cache it on disk if there is somewhere to write."""
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
    try:
        return numba.njit(cache=True, **options)(function)  # type: ignore[no-any-return]
    except RuntimeError:
        return numba.njit(**options)(function)  # type: ignore[no-any-return]


@kernel
def merge_counts(positives: Vector, negatives: Vector, threshold: Vector, false_alarms: Vector, hits: Vector) -> int:
    """Fill in `Ranking.counts` from each state's sorted scores, and give the number of points."""
    i, j, point = len(positives), len(negatives), 0
    threshold[0], false_alarms[0], hits[0] = np.inf, 0, 0
    previous = np.nan
    while i + j:
        positive, negative = positives[max(i - 1, 0)], negatives[max(j - 1, 0)]
        # Arithmetic stands in for `if`, because the processor cannot predict which of the two scores is higher.
        take_positive = (i > 0) & ((j == 0) | (positive >= negative))
        score = positive if take_positive else negative
        i, j = i - take_positive, j - (not take_positive)
        point += score != previous  # tied scores share one point
        previous = score
        threshold[point], false_alarms[point], hits[point] = score, len(negatives) - j, len(positives) - i
    return point + 1
