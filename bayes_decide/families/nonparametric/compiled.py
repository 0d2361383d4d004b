"""The sum of many Gaussian kernels in Numba. `GaussianShape` has a NumPy twin for small jobs."""

import numpy as np

from bayes_decide.core.compiled import kernel
from bayes_decide.core.lanes import LANES, aligned_zeros, exp, if_less, load, repeated, store
from bayes_decide.core.types import Mask, Table, Vector

_TILE = 512
"""The centers that stay in the cache while every row meets them."""
_LOWEST = float(np.finfo(np.float64).min)


@kernel
def gaussian_log_sums(z: Table, centers: Table, log_weight: Vector, excluded: Mask) -> Vector:
    """log Σ exp(log_weight - |z - center|² / 2) for each row. `excluded` is by (obs, center), or has no rows.

    Each lane sums its centers relative to the largest term so far, so a row in the far tails loses no digits. The
    order of a row's sum does not depend on the other rows.
    """
    rows, width = z.shape
    tops, sums, result = np.full((rows, LANES), _LOWEST), np.zeros((rows, LANES)), np.empty(rows)
    tile, weights, terms = aligned_zeros(width, _TILE + 8), aligned_zeros(1, _TILE), aligned_zeros(4, _TILE + 8)
    for start in range(0, len(centers), _TILE):
        size = min(_TILE, len(centers) - start)
        for place in range(_TILE):
            weights[0, place] = log_weight[start + place] if place < size else -np.inf
        for place in range(size):
            for column in range(width):
                tile[column, place] = centers[start + place, column]
        for first in range(0, rows, 4):  # four rows share each load of the centers
            second, third, fourth = min(first + 1, rows - 1), min(first + 2, rows - 1), min(first + 3, rows - 1)
            for place in range(0, size, LANES):
                a = b = c = d = repeated(0.0)
                for column in range(width):
                    center = load(tile, (column, place))
                    to_a, to_b = center - z[first, column], center - z[second, column]
                    to_c, to_d = center - z[third, column], center - z[fourth, column]
                    a, b, c, d = a + to_a * to_a, b + to_b * to_b, c + to_c * to_c, d + to_d * to_d
                weight = load(weights, (0, place))
                store(terms, (0, place), weight - 0.5 * a)
                store(terms, (1, place), weight - 0.5 * b)
                store(terms, (2, place), weight - 0.5 * c)
                store(terms, (3, place), weight - 0.5 * d)
            for row in range(first, fourth + 1):
                if len(excluded):
                    is_excluded, row_terms = excluded[row, start : start + size], terms[row - first]
                    for place in range(size):
                        row_terms[place] = -np.inf if is_excluded[place] else row_terms[place]
                top = earlier_top = load(tops, (row, 0))
                for place in range(0, size, LANES):
                    term = load(terms, (row - first, place))
                    top = if_less(top, term, term, top)
                total = load(sums, (row, 0)) * exp(earlier_top - top)
                for place in range(0, size, LANES):
                    total = total + exp(load(terms, (row - first, place)) - top)
                store(tops, (row, 0), top)
                store(sums, (row, 0), total)
    for row in range(rows):
        highest, whole = _LOWEST, 0.0
        for lane in range(LANES):
            highest = max(highest, tops[row, lane])
        store(sums, (row, 0), load(sums, (row, 0)) * exp(load(tops, (row, 0)) - highest))
        for lane in range(LANES):
            whole += sums[row, lane]
        result[row] = highest + np.log(whole)
    return result
