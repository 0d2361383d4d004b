"""The sum of many Gaussian kernels in Numba. `GaussianShape` has a NumPy twin for small jobs."""

import functools
import math

import numpy as np

from bayes_decide.core.compiled import kernel
from bayes_decide.core.lanes import LANES, aligned_zeros, exp2, if_less, inlined, load, repeated, store
from bayes_decide.core.types import Codes, Mask, Table, Vector

_TILE = 256
"""The centers that stay in the cache while every row meets them."""
_NEAR = 1200.0
"""Up to this |z|², expanding |z - center|² costs under 1e-12 nats, and exp(|z|² / 2) is far from overflow."""
_LEAST_SUM = 1e-280
"""Terms that underflow are too small to change a digit of a sum above this."""
_BITS_A_NAT = 1 / math.log(2)

type Four = tuple[int, int, int, int]


def gaussian_log_sums(z: Table, centers: Table, log_weight: Vector, excluded: Mask | None) -> Vector:
    """log Σ exp(log_weight - |z - center|² / 2) for each row, without the pairs that are `excluded` by (obs, center).

    Rows near the origin are summed from products, which is fastest. The others are summed from differences; and in
    the far tails once more, relative to their largest term, so that no digit is lost. Neither that choice nor the
    order of a row's sum depends on the other rows.
    """
    heaviest = max(log_weight.max(), np.finfo(np.float64).min)
    z, centers = np.ascontiguousarray(z), np.ascontiguousarray(centers)
    excluded = np.zeros((0, 0), dtype=bool) if excluded is None else np.ascontiguousarray(excluded)
    sums = functools.partial(_sums, z, centers, log_weight - heaviest, excluded)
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


@kernel
def _sums(
    z: Table, centers: Table, log_weight: Vector, excluded: Mask, rows: Codes, shift: Vector, by_products: bool
) -> tuple[Vector, Vector]:
    """For the chosen rows, the sum of the terms over exp(shift), and the log of the largest term.

    `by_products` takes the shift to be -|z|² / 2, and does not look for the largest term.
    """
    count, width = len(rows), z.shape[1]
    sums, tops = aligned_zeros(count, LANES), np.full((count, LANES), -np.inf)
    tile, terms = aligned_zeros(width + 1, _TILE + 8), aligned_zeros(4, _TILE + 8)
    for start in range(0, len(centers), _TILE):
        size = _fill_tile(centers, log_weight, start, by_products, tile)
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
                    is_excluded, own_terms = excluded[rows[row], start : start + size], terms[line]
                    for place in range(size):
                        own_terms[place] = -np.inf if is_excluded[place] else own_terms[place]
                if not by_products:
                    top, own_shift = load(tops, (row, 0)), shift[rows[row]]
                    for place in range(0, _TILE, LANES):
                        term = load(terms, (line, place))
                        top = if_less(top, term, term, top)
                        store(terms, (line, place), (term - own_shift) * _BITS_A_NAT)
                    store(tops, (row, 0), top)
                total = load(sums, (row, 0))
                for place in range(0, _TILE, LANES):
                    total = total + exp2(load(terms, (line, place)))
                store(sums, (row, 0), total)
    totals, largest = np.zeros(count), np.full(count, -np.inf)
    for row in range(count):
        for lane in range(LANES):
            totals[row] += sums[row, lane]
            largest[row] = max(largest[row], tops[row, lane])
    return totals, largest


@kernel
def _fill_tile(centers: Table, log_weight: Vector, start: int, by_products: bool, tile: Table) -> int:
    """A line for each column, and a last one for what a term has from its center alone. It gives their number."""
    size, width = min(_TILE, len(centers) - start), centers.shape[1]
    for place in range(_TILE):
        tile[width, place] = log_weight[start + place] if place < size else -np.inf
    for place in range(size):
        for column in range(width):
            tile[column, place] = centers[start + place, column]
    if by_products:
        for place in range(0, _TILE, LANES):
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
    for place in range(0, _TILE, LANES):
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
    for place in range(0, _TILE, LANES):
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
