"""Numba kernels for large jobs. Each has a NumPy twin that serves small ones, and tests hold the two together."""

import numpy as np

from bayes_decide.core.compiled import kernel
from bayes_decide.core.types import Codes, Floats, Table, Vector

_TILE = 128
"""Rows that are worked on at once, one to each lane of a vector register."""


@kernel
def _transpose(x: Table, start: int, tile: Table) -> int:
    size = min(_TILE, len(x) - start)
    for row in range(size):
        for column in range(x.shape[1]):
            tile[column, row] = x[start + row, column]
    return size


@kernel
def distances(x: Table, center: Table, whitener: Floats, offsets: Table) -> Table:
    """Squared Mahalanobis distances by (member, obs), using only the whiteners' lower triangles.

    Members that share one whitener give their whitened `offsets` from the first center, and it is applied once.
    """
    members, width = center.shape
    padded = (width + 3) // 4 * 4
    result, tile = np.empty((members, len(x))), np.zeros((width, _TILE))
    weights, shifts = np.zeros((len(whitener), padded, padded)), np.zeros((members, padded))
    weights[:, :width, :width], shifts[: len(offsets), :width] = whitener, offsets
    deviation, white, total = np.zeros((padded, _TILE)), np.empty((4, _TILE)), np.empty((members, _TILE))
    for start in range(0, len(x), _TILE):
        size = _transpose(x, start, tile)
        total[:] = 0
        for matrix in range(len(whitener)):
            for column in range(width):
                middle, source, target = center[matrix, column], tile[column], deviation[column]
                for row in range(_TILE):
                    target[row] = source[row] - middle
            for i in range(0, padded, 4):  # blocks of four by four keep the weights in registers
                white[:] = 0
                for j in range(0, i + 4, 4):
                    _accumulate(weights[matrix], i, j, deviation, white)
                for member in range(matrix, members if len(offsets) else matrix + 1):
                    _add_squares(white, shifts[member, i : i + 4], total[member])
        for member in range(members):
            for row in range(size):
                result[member, start + row] = total[member, row]
    return result


@kernel
def _add_squares(white: Table, shift: Vector, total: Vector) -> None:
    w0, w1, w2, w3, s0, s1, s2, s3 = white[0], white[1], white[2], white[3], shift[0], shift[1], shift[2], shift[3]
    for row in range(_TILE):
        total[row] += (w0[row] - s0) ** 2 + (w1[row] - s1) ** 2 + (w2[row] - s2) ** 2 + (w3[row] - s3) ** 2


@kernel
def _accumulate(weights: Table, i: int, j: int, deviation: Table, white: Table) -> None:
    d0, d1, d2, d3 = deviation[j], deviation[j + 1], deviation[j + 2], deviation[j + 3]
    for k in range(4):
        w0, w1, w2, w3 = weights[i + k, j], weights[i + k, j + 1], weights[i + k, j + 2], weights[i + k, j + 3]
        out = white[k]
        for row in range(_TILE):
            out[row] = out[row] + w0 * d0[row] + w1 * d1[row] + w2 * d2[row] + w3 * d3[row]


@kernel
def partial_distances(x: Table, center: Table, precision: Floats) -> tuple[Table, Table, Codes]:
    """Over each row's measured features: distances and what the gaps add to log determinants, and their number."""
    (members, width), rows = center.shape, len(x)
    distance, log_det, measured = np.empty((members, rows)), np.empty((members, rows)), np.empty(rows, np.intp)
    deviation, missing = np.empty((rows, width)), np.empty((rows, width + 1), np.int32)
    root, solved, pivot = np.empty((width, width)), np.empty(width), np.empty(width)
    for row in range(rows):
        count = 0
        for column in range(width):
            missing[row, count] = column
            count += np.isnan(x[row, column])
        measured[row] = width - count
    order = np.argsort(measured)  # rows with as many gaps take the same branches
    for member in range(members):
        member_precision = precision[member % len(precision)]
        for row in range(rows):
            for column in range(width):
                value = x[row, column] - center[member, column]
                deviation[row, column] = 0.0 if np.isnan(value) else value
        pull = deviation @ member_precision
        for place in order:
            row = int(place)
            total, product, overflow = 0.0, 1.0, 0.0
            for column in range(width):
                total += pull[row, column] * deviation[row, column]
            for i in range(width - measured[row]):  # an LDL' factorization of the gaps' precision, solved as it grows
                gap = missing[row, i]
                diagonal, value = member_precision[gap, gap], pull[row, gap]
                for j in range(i):
                    entry = member_precision[gap, missing[row, j]]
                    for k in range(j):
                        entry -= root[i, k] * root[j, k] * pivot[k]
                    root[i, j] = entry
                    diagonal -= entry * entry * pivot[j]
                    value -= entry * pivot[j] * solved[j]
                pivot[i], solved[i] = 1 / diagonal, value
                total, product = total - value * value * pivot[i], product * diagonal
                if not 1e-100 < product < 1e100:
                    overflow, product = overflow + np.log(product), 1.0
            distance[member, row], log_det[member, row] = max(total, 0.0), overflow + np.log(product)
    return distance, log_det, measured


@kernel
def products(x: Table, center: Table, curvature: Table) -> Table:
    """Π (1 + curvature × deviation²) over the columns, by (member, obs), so that a state needs one logarithm."""
    members, width = center.shape
    result, tile, product = np.empty((members, len(x))), np.zeros((width, _TILE)), np.empty(_TILE)
    for start in range(0, len(x), _TILE):
        size = _transpose(x, start, tile)
        for member in range(members):
            product[:] = 1
            for column in range(width):
                middle, bend = center[member, column], curvature[member, column]
                for row in range(_TILE):
                    deviation = tile[column, row] - middle
                    product[row] *= 1 + bend * deviation * deviation
            for row in range(size):
                result[member, start + row] = product[row]
    return result
