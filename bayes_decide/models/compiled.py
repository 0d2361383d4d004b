"""Numba kernels for large jobs. Each has a NumPy twin that serves small ones, and tests hold the two together."""

import functools
import math

import numpy as np

from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.tables.lanes import (
    LANES,
    Lanes,
    aligned_zeros,
    exp,
    exp2,
    if_less,
    inlined,
    lane_kernel,
    load,
    log1p,
    prefetch,
    repeated,
    store,
    transpose_four,
)

_TILE = 128
"""Rows that are worked on at once, one to each lane of a vector register."""
_STRIDE = _TILE + 8
"""The length of a tile's line. With a power of two, a row's columns would compete for the same places in the cache."""
_CENTERS = 256
"""The centers that stay in the cache while every row meets them."""
_NEAR = 1200.0
"""Up to this |z|², expanding |z - center|² costs under 1e-12 nats, and exp(|z|² / 2) is far from overflow."""
_LEAST_SUM = 1e-280
"""Terms that underflow are too small to change a digit of a sum above this."""
_BITS_A_NAT = 1 / math.log(2)

type Four = tuple[int, int, int, int]


@lane_kernel
def _transpose(x: Table, start: int, tile: Table) -> int:
    size, width = min(_TILE, len(x) - start), x.shape[1]
    by_fours = size - size % 4 if width >= 4 else 0
    for row in range(0, by_fours, 4):
        first = start + row
        for column in range(0, width, 4):
            transpose_four(x, (first, first + 1, first + 2, first + 3), min(column, width - 4), tile, row)
    for row in range(by_fours, size):
        for column in range(width):
            tile[column, row] = x[start + row, column]
    return size


@inlined
def _four_sums(tile: Table, row: int, center: Vector, weights: Table, first: int, columns: int) -> tuple[Lanes, ...]:
    """The deviations in the leading columns, times four columns of the weights. Four sums stay in registers."""
    a = b = c = d = repeated(0.0)
    for column in range(columns):
        deviation = load(tile, (column, row)) - center[column]
        a, b = a + deviation * weights[column, first], b + deviation * weights[column, first + 1]
        c, d = c + deviation * weights[column, first + 2], d + deviation * weights[column, first + 3]
    return a, b, c, d


@inlined
def _four_squares(tile: Table, row: int, center: Vector, weights: Table, first: int) -> Lanes:
    """The sum of the squares of four whitened columns. The zeros beyond the whitener's diagonal are skipped."""
    a, b, c, d = _four_sums(tile, row, center, weights, first, first + 1)
    second, third, fourth = first + 1, first + 2, first + 3
    deviation = load(tile, (second, row)) - center[second]
    b, c = b + deviation * weights[second, second], c + deviation * weights[second, third]
    d = d + deviation * weights[second, fourth]
    deviation = load(tile, (third, row)) - center[third]
    c, d = c + deviation * weights[third, third], d + deviation * weights[third, fourth]
    d = d + (load(tile, (fourth, row)) - center[fourth]) * weights[fourth, fourth]
    return a * a + b * b + c * c + d * d


@lane_kernel
def distances(x: Table, center: Table, whitener: Floats, slopes: Table, constants: Vector) -> Table:
    """Squared Mahalanobis distances by (member, obs), using only the whiteners' lower triangles.

    Members that share the first one's whitener have none of their own. Their distances differ from the first's by
    `constants` plus the deviation from the first center times `slopes`, which are by (feature, member).
    """
    (matrices, width, _), sharing = whitener.shape, len(constants)
    padded, members = (width + 3) // 4 * 4, matrices + sharing
    result, total = np.empty((members, len(x))), aligned_zeros(members + 3, _STRIDE)
    tile, middles = aligned_zeros(padded, _STRIDE), np.zeros((matrices, padded))
    weights = np.zeros((matrices, padded, padded + sharing + 3))
    for column in range(width):
        for matrix in range(matrices):
            middles[matrix, column] = center[matrix, column]
            for i in range(column, width):
                weights[matrix, column, i] = whitener[matrix, i, column]
        for other in range(sharing):
            weights[0, column, padded + other] = slopes[column, other]
    for start in range(0, len(x), _TILE):
        size = _transpose(x, start, tile)
        for matrix in range(matrices):
            middle, matrix_weights = middles[matrix], weights[matrix]
            for row in range(0, size, LANES):
                for cell in range(8 * matrix, LANES * width, 8 * matrices):  # the next tile arrives meanwhile
                    prefetch(x, (start + _TILE + row, cell))
                squares = repeated(0.0)
                for i in range(0, padded, 4):
                    squares = squares + _four_squares(tile, row, middle, matrix_weights, i)
                store(total, (matrix, row), squares)
                for other in range(0, sharing, 4):
                    a, b, c, d = _four_sums(tile, row, middle, matrix_weights, padded + other, width)
                    store(total, (other + 1, row), squares + a)
                    store(total, (other + 2, row), squares + b)
                    store(total, (other + 3, row), squares + c)
                    store(total, (other + 4, row), squares + d)
        for member in range(members):
            source, target = total[member], result[member, start : start + size]
            constant = constants[member - matrices] if member >= matrices else 0.0
            for row in range(size):
                distance = source[row] + constant
                target[row] = 0.0 if distance < 0 else distance  # by rounding; a NaN stays
    return result


@lane_kernel
def student_t(distance: Table, curvature: Vector, power: Vector, peak: Vector) -> None:
    """Turn squared distances by (member, obs) into peak + power × log(1 + curvature × distance), in place."""
    members, rows = distance.shape
    whole = rows - rows % LANES
    for member in range(members):
        top, slope, bend = peak[member], power[member], curvature[member]
        for row in range(0, whole, LANES):
            store(distance, (member, row), top + slope * log1p(bend * load(distance, (member, row))))
        for row in range(whole, rows):
            distance[member, row] = top + slope * np.log1p(bend * distance[member, row])


@lane_kernel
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


@lane_kernel
def products_less_one(x: Table, center: Table, curvature: Table) -> Table:
    """Π (1 + curvature × deviation²) - 1 over the columns, by (member, obs), so that a state needs one logarithm.

    With many degrees of freedom the product is so near 1 that it would not hold the digits itself.
    """
    members, width = center.shape
    result, tile, product = np.empty((members, len(x))), aligned_zeros(width, _STRIDE), np.empty(_TILE)
    for start in range(0, len(x), _TILE):
        size = _transpose(x, start, tile)
        for member in range(members):
            product[:] = 0
            for column in range(width):
                middle, bend = center[member, column], curvature[member, column]
                for row in range(_TILE):
                    deviation = tile[column, row] - middle
                    product[row] += (1 + product[row]) * (bend * deviation * deviation)
            for row in range(size):
                result[member, start + row] = product[row]
    return result


@lane_kernel
def finite_posterior(log_likelihood: Table, log_class_prior: Vector, probability: Table) -> bool:
    """Fill in `posterior` by (obs, state) from log likelihoods by (state, obs), if they are all finite.

    It gives False if they are not, or are too few to fill the lanes.
    """
    states, rows = log_likelihood.shape
    if rows < LANES:
        return False
    joint, zero, span = aligned_zeros(states, _STRIDE), repeated(0.0), min(_TILE, rows - rows % LANES)
    for step in range(0, rows, span):
        # Each step has a loop of its own over the tile, so that the processor can overlap one row's with the next's.
        start = min(step, rows - span)
        for row in range(0, span, LANES):
            top = repeated(-np.inf)
            for state in range(states):
                value = load(log_likelihood, (state, start + row))
                zero, value = zero + value * 0.0, value + log_class_prior[state]  # 0 × infinity is NaN
                store(joint, (state, row), value)
                top = if_less(top, value, value, top)
            for state in range(states):
                store(joint, (state, row), load(joint, (state, row)) - top)
        for state in range(states):
            for row in range(0, span, LANES):
                store(joint, (state, row), exp(load(joint, (state, row))))
        for row in range(0, span, LANES):
            total = repeated(0.0)
            for state in range(states):
                total = total + load(joint, (state, row))
            share = 1.0 / total
            for state in range(states):
                store(joint, (state, row), load(joint, (state, row)) * share)
        by_fours = states - states % 4
        for state in range(0, by_fours, 4):
            for row in range(0, span, 4):
                transpose_four(joint, (state, state + 1, state + 2, state + 3), row, probability[start:], state)
        for state in range(by_fours, states):
            for row in range(span):
                probability[np.uintp(start + row), np.uintp(state)] = joint[state, row]
    store(joint, (0, 0), zero)
    return bool(joint[0, :LANES].sum() == 0)


def gaussian_log_sums(z: Table, centers: Table, log_weight: Vector, excluded: Mask | None) -> Vector:
    """log Σ exp(log_weight - |z - center|² / 2) for each row, without the pairs that are `excluded` by (obs, center).

    Rows near the origin are summed from products, which is fastest. The others are summed from differences; and in
    the far tails once more, relative to their largest term, so that no digit is lost. Neither that choice nor the
    order of a row's sum depends on the other rows.
    """
    heaviest = max(log_weight.max(), np.finfo(np.float64).min)
    z, centers = np.ascontiguousarray(z), np.ascontiguousarray(centers)
    excluded = np.zeros((0, 0), dtype=bool) if excluded is None else np.ascontiguousarray(excluded)
    sums = functools.partial(_kernel_sums, z, centers, log_weight - heaviest, excluded)
    with np.errstate(over="ignore", divide="ignore"):
        total, shift = np.zeros(len(z)), -0.5 * np.square(z).sum(axis=1)
        if len(near := np.flatnonzero(shift > -_NEAR / 2)):
            total[near] = sums(near, shift, True)[0]
        if len(far := np.flatnonzero(~(total > _LEAST_SUM))):
            shift[far] = 0
            total[far], top = sums(far, shift, False)
            if (lost := (total[far] < _LEAST_SUM) & (top > -np.inf)).any():
                shift[far[lost]] = top[lost]
                total[far[lost]] = sums(far[lost], shift, False)[0]
        return np.asarray(np.log(total) + shift + heaviest)


@lane_kernel
def _kernel_sums(
    z: Table, centers: Table, log_weight: Vector, excluded: Mask, rows: Codes, shift: Vector, by_products: bool
) -> tuple[Vector, Vector]:
    """For the chosen rows, the sum of the terms over exp(shift), and the log of the largest term.

    `by_products` takes the shift to be -|z|² / 2, and does not look for the largest term.
    """
    count, width = len(rows), z.shape[1]
    sums, tops = aligned_zeros(count, LANES), np.full((count, LANES), -np.inf)
    tile, terms = aligned_zeros(width + 1, _CENTERS + 8), aligned_zeros(4, _CENTERS + 8)
    for start in range(0, len(centers), _CENTERS):
        size = _load_centers(centers, log_weight, start, by_products, tile)
        for first in range(0, count, 4):  # four rows share each load of the centers
            last = min(first + 3, count - 1)
            four = rows[first], rows[min(first + 1, last)], rows[min(first + 2, last)], rows[last]
            if by_products:
                _terms_by_products(z, four, tile, terms)
            else:
                _terms_by_differences(z, four, tile, terms)
            for row in range(first, last + 1):
                line = row - first
                if len(excluded):
                    is_excluded, row_terms = excluded[rows[row], start : start + size], terms[line]
                    for place in range(size):
                        row_terms[place] = -np.inf if is_excluded[place] else row_terms[place]
                if not by_products:
                    top, row_shift = load(tops, (row, 0)), shift[rows[row]]
                    for place in range(0, _CENTERS, LANES):
                        term = load(terms, (line, place))
                        top = if_less(top, term, term, top)
                        store(terms, (line, place), (term - row_shift) * _BITS_A_NAT)
                    store(tops, (row, 0), top)
                total = load(sums, (row, 0))
                for place in range(0, _CENTERS, LANES):
                    total = total + exp2(load(terms, (line, place)))
                store(sums, (row, 0), total)
    totals, largest = np.zeros(count), np.full(count, -np.inf)
    for row in range(count):
        for lane in range(LANES):
            totals[row] += sums[row, lane]
            largest[row] = max(largest[row], tops[row, lane])
    return totals, largest


@lane_kernel
def _load_centers(centers: Table, log_weight: Vector, start: int, by_products: bool, tile: Table) -> int:
    """A line for each column, and a last one for what a term has from its center alone. It gives their number."""
    size, width = min(_CENTERS, len(centers) - start), centers.shape[1]
    for place in range(_CENTERS):
        tile[width, place] = log_weight[start + place] if place < size else -np.inf
    for place in range(size):
        for column in range(width):
            tile[column, place] = centers[start + place, column]
    if by_products:
        for place in range(0, _CENTERS, LANES):
            squares = repeated(0.0)
            for column in range(width):
                center = load(tile, (column, place))
                squares = squares + center * center
                store(tile, (column, place), center * _BITS_A_NAT)
            store(tile, (width, place), (load(tile, (width, place)) - 0.5 * squares) * _BITS_A_NAT)
        tile[:width, size:] = 0
    return size


@inlined
def _terms_by_products(z: Table, rows: Four, tile: Table, terms: Table) -> None:
    """log_weight + z · center - |center|² / 2, in bits."""
    width, z_a, z_b, z_c, z_d = z.shape[1], z[rows[0]], z[rows[1]], z[rows[2]], z[rows[3]]
    for place in range(0, _CENTERS, LANES):
        a = b = c = d = load(tile, (width, place))
        for column in range(width):
            center = load(tile, (column, place))
            a, b = a + center * z_a[column], b + center * z_b[column]
            c, d = c + center * z_c[column], d + center * z_d[column]
        store(terms, (0, place), a)
        store(terms, (1, place), b)
        store(terms, (2, place), c)
        store(terms, (3, place), d)


@inlined
def _terms_by_differences(z: Table, rows: Four, tile: Table, terms: Table) -> None:
    """log_weight - |z - center|² / 2, in nats."""
    width, z_a, z_b, z_c, z_d = z.shape[1], z[rows[0]], z[rows[1]], z[rows[2]], z[rows[3]]
    for place in range(0, _CENTERS, LANES):
        a = b = c = d = repeated(0.0)
        for column in range(width):
            center = load(tile, (column, place))
            to_a, to_b = center - z_a[column], center - z_b[column]
            to_c, to_d = center - z_c[column], center - z_d[column]
            a, b, c, d = a + to_a * to_a, b + to_b * to_b, c + to_c * to_c, d + to_d * to_d
        log_weight = load(tile, (width, place))
        store(terms, (0, place), log_weight - 0.5 * a)
        store(terms, (1, place), log_weight - 0.5 * b)
        store(terms, (2, place), log_weight - 0.5 * c)
        store(terms, (3, place), log_weight - 0.5 * d)
