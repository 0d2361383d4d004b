"""Numba kernels for large jobs. Each has a NumPy twin that serves small ones, and tests hold the two together."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from bayes_decide.core.types import Array, Codes, Floats, Table

_TILE = 128
"""Rows that are worked on at once, one to each lane of a vector register."""


def _kernel[Function: Callable[..., Any]](function: Function) -> Function:
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
    try:
        return numba.njit(cache=True, **options)(function)  # type: ignore[no-any-return]
    except RuntimeError:  # there is nowhere to write a cache, so each process compiles
        return numba.njit(**options)(function)  # type: ignore[no-any-return]


@_kernel
def _transpose(x: Table, start: int, tile: Table) -> int:
    size = min(_TILE, len(x) - start)
    for row in range(size):
        for column in range(x.shape[1]):
            tile[column, row] = x[start + row, column]
    return size


@_kernel
def distances(x: Table, center: Table, whitener: Floats) -> Table:
    """Squared Mahalanobis distances by (member, obs), using only the whiteners' lower triangles."""
    members, width = center.shape
    padded = (width + 3) // 4 * 4
    result, tile = np.empty((members, len(x))), np.zeros((width, _TILE))
    deviation, weights = np.zeros((padded, _TILE)), np.zeros((members, padded, padded))
    weights[:, :width, :width] = whitener
    white, total = np.empty((4, _TILE)), np.empty(_TILE)
    for start in range(0, len(x), _TILE):
        size = _transpose(x, start, tile)
        for member in range(members):
            for column in range(width):
                for row in range(_TILE):
                    deviation[column, row] = tile[column, row] - center[member, column]
            total[:] = 0
            for i in range(0, padded, 4):  # blocks of four by four keep the weights in registers
                white[:] = 0
                for j in range(0, i + 4, 4):
                    _accumulate(weights[member], i, j, deviation, white)
                for row in range(_TILE):
                    total[row] += white[0, row] ** 2 + white[1, row] ** 2 + white[2, row] ** 2 + white[3, row] ** 2
            for row in range(size):
                result[member, start + row] = total[row]
    return result


@_kernel
def _accumulate(weights: Table, i: int, j: int, deviation: Table, white: Table) -> None:
    d0, d1, d2, d3 = deviation[j], deviation[j + 1], deviation[j + 2], deviation[j + 3]
    for k in range(4):
        w0, w1, w2, w3 = weights[i + k, j], weights[i + k, j + 1], weights[i + k, j + 2], weights[i + k, j + 3]
        out = white[k]
        for row in range(_TILE):
            out[row] = out[row] + w0 * d0[row] + w1 * d1[row] + w2 * d2[row] + w3 * d3[row]


@_kernel
def gap_corrections(gaps: Array, pull: Floats, precision: Floats) -> tuple[Table, Table]:
    """What integrating out each row's gaps takes from its distance and adds to its log determinant.

    `pull` is the precision times the deviation (zero in the gaps), by (member, obs, feature).
    """
    members, rows, width = pull.shape
    explained, determinant = np.zeros((members, rows)), np.zeros((members, rows))
    missing, root, solved = np.empty(width, np.int64), np.empty((width, width)), np.empty(width)
    pivot = np.empty(width)
    for row in range(rows):
        count = 0
        for column in range(width):
            missing[count] = column
            count += gaps[row, column]
        for member in range(members):
            own, product, total, overflow = member % len(precision), 1.0, 0.0, 0.0
            for i in range(count):  # an LDL' factorization of the gaps' precision, solved as it grows
                diagonal, value = precision[own, missing[i], missing[i]], pull[member, row, missing[i]]
                for j in range(i):
                    entry = precision[own, missing[i], missing[j]]
                    for k in range(j):
                        entry -= root[i, k] * root[j, k] * pivot[k]
                    root[i, j] = entry
                    diagonal -= entry * entry * pivot[j]
                    value -= entry * pivot[j] * solved[j]
                pivot[i], solved[i] = 1 / diagonal, value
                total += value * value * pivot[i]
                product *= diagonal
                if not 1e-150 < product < 1e150:
                    overflow, product = overflow + np.log(product), 1.0
            explained[member, row], determinant[member, row] = total, overflow + np.log(product)
    return explained, determinant


@_kernel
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


@_kernel
def column_sums(x: Table, state: Codes, origin: Table) -> tuple[Table, Table]:
    """Each state's sums of deviations from its origin, and of their squares."""
    total, squares = np.zeros(origin.shape), np.zeros(origin.shape)
    for row in range(len(x)):
        own = state[row]
        for column in range(x.shape[1]):
            deviation = x[row, column] - origin[own, column]
            total[own, column] += deviation
            squares[own, column] += deviation * deviation
    return total, squares
