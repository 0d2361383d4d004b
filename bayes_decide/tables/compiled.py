"""One state's scatter in Numba, with no copy of its rows. `Moments` has a NumPy twin for small jobs."""

import numpy as np

from bayes_decide.core.types import Codes, Table, Vector
from bayes_decide.tables.lanes import LANES, aligned_zeros, lane_kernel, load, prefetch, store, transpose_four

_TILE = 256


@lane_kernel
def cross_products(x: Table, chosen: Codes, origin: Vector, root_weight: Vector) -> Table:
    """Σ weight × v v' over the chosen rows, where v is a row less the origin, followed by a 1.

    `root_weight` is the square root of each chosen row's weight.
    """
    width = x.shape[1]
    padded = (width + 2) // 2 * 2
    tile, sums = aligned_zeros(padded, _TILE + 8), aligned_zeros(padded * padded, LANES)
    for start in range(0, len(chosen), _TILE):
        size = min(_TILE, len(chosen) - start)
        by_fours = size - size % 4 if width >= 4 else 0
        for place in range(0, by_fours, 4):
            first = start + place
            rows = chosen[first], chosen[first + 1], chosen[first + 2], chosen[first + 3]
            for column in range(0, width, 4):
                transpose_four(x, rows, min(column, width - 4), tile, place)
        for place in range(by_fours, _TILE):  # a short tile is filled with rows that add nothing
            for column in range(width):
                tile[column, place] = x[chosen[start + place], column] if place < size else origin[column]
        for place in range(_TILE):
            tile[width, place] = root_weight[start + place] if place < size else 0.0
        for column in range(width):
            for place in range(0, _TILE, LANES):
                store(
                    tile, (column, place), (load(tile, (column, place)) - origin[column]) * load(tile, (width, place))
                )
        ahead, last = start + _TILE, min(start + 2 * _TILE, len(chosen))
        rows_a_step = 8 * _TILE // (padded * (padded + 2)) + 1
        for i in range(0, padded, 2):
            for j in range(0, i + 2, 2):
                for _ in range(min(rows_a_step, last - ahead)):  # the next tile arrives while this one is worked on
                    for column in range(0, width + 7, 8):
                        prefetch(x, (chosen[ahead], column))
                    ahead += 1
                upper, lower = i * padded + j, (i + 1) * padded + j
                a, b = load(sums, (upper, 0)), load(sums, (upper + 1, 0))
                c, d = load(sums, (lower, 0)), load(sums, (lower + 1, 0))
                for place in range(0, _TILE, LANES):
                    top, bottom = load(tile, (i, place)), load(tile, (i + 1, place))
                    left, right = load(tile, (j, place)), load(tile, (j + 1, place))
                    a, b, c, d = a + top * left, b + top * right, c + bottom * left, d + bottom * right
                store(sums, (upper, 0), a)
                store(sums, (upper + 1, 0), b)
                store(sums, (lower, 0), c)
                store(sums, (lower + 1, 0), d)
    result = np.empty((width + 1, width + 1))
    for i in range(width + 1):
        for j in range(i + 1):
            total = 0.0
            for lane in range(LANES):
                total += sums[i * padded + j, lane]
            result[i, j] = result[j, i] = total
    return result
