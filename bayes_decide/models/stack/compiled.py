"""The stack's Numba loops for bins, transforms and kernels, and for cutting each row's donors into cells."""

import numpy as np
from numpy.typing import NDArray

from bayes_decide.core.compiled import kernel
from bayes_decide.core.types import Codes, Table, Vector
from bayes_decide.tables.lanes import LANES, exp, if_less, lane_kernel, load, log1p, store

_BINNED_TOGETHER = 128
DONOR_BITS, KEY_BITS = 20, 32
_PAST_MIDWAY = 0.50137
"""Donors of equal weight would leave the exact middle of a cell to rounding."""


@kernel
def bin_codes(x: Table, edges: Table, codes: NDArray[np.uint8]) -> None:
    """Fill in 0 for a gap, and otherwise 1 more than the edges below the value. Each column has 256, in order."""
    for start in range(0, len(x), _BINNED_TOGETHER):
        values, own = x[start : start + _BINNED_TOGETHER], codes[start : start + _BINNED_TOGETHER]
        for column in range(x.shape[1]):
            cuts = edges[column]
            for row in range(len(values)):
                value, below = values[row, column], np.uint64(0)
                for power in range(8):  # a bisection with no branch to mispredict
                    step = np.uint64(128 >> power)
                    below += step * np.uint64(cuts[below + step - np.uint64(1)] < value)
                own[row, column] = (below + np.uint64(1)) * np.uint64(value == value)


@lane_kernel
def yeo_johnson(x: Table, transforms: Table) -> None:
    """As `YeoJohnson.forward`, in place. `transforms` has each column's center, unit and power."""
    line = np.zeros(len(x) + LANES)
    for column in range(x.shape[1]):
        center, unit, above = transforms[column, 0], transforms[column, 1], transforms[column, 2]
        for row in range(len(x)):
            line[row] = x[row, column]
        for row in range(0, len(x), LANES):
            z = (load(line, (row,)) - center) * (1 / unit)
            sign, power = if_less(z, 0.0, -1.0, 1.0), if_less(z, 0.0, 2 - above, above)
            size = log1p(sign * z)
            raised = (exp(if_less(700.0, power * size, 700.0, power * size)) - 1.0) / power
            store(line, (row,), sign * if_less(power, 1e-9, size, raised))
        for row in range(len(x)):
            x[row, column] = line[row]


@lane_kernel
def similarities(products: Table, point_squares: Vector, landmark_squares: Vector) -> Table:
    """exp(-squared distance), in place of twice the dot products by (point, landmark)."""
    line = np.zeros(len(landmark_squares) + LANES)
    for row in range(len(products)):
        own, square = products[row], point_squares[row]
        for place in range(len(own)):
            line[place] = min(max(own[place] - square - landmark_squares[place], -100.0), 0.0)
        for place in range(0, len(own), LANES):
            store(line, (place,), exp(load(line, (place,))))
        for place in range(len(own)):
            own[place] = line[place]
        line[len(own) :] = 0.0
    return products


@kernel
def cut(
    similarity: Table,
    ordered: NDArray[np.int64],
    pattern: Codes,
    count: Codes,
    first: Codes,
    donor: Codes,
    share: Vector,
) -> None:
    """Fill in the middle `donor` and the `share` of the weight for each row's cells, from its `first` place on.

    `ordered` holds, for each pattern of gaps, the donors in rising order of stratum, key and position, which are
    packed from the high bits down. No cell spans two strata, and each stratum gets its share of `count`, rounded up.
    """
    donors, positions = similarity.shape[1], (1 << DONOR_BITS) - 1
    below, reach = np.empty(donors), np.zeros(donors)
    for row in range(len(similarity)):
        entries, total, cell, start, mass = ordered[pattern[row]], similarity[row].sum(), first[row], 0, 0.0
        for end in range(1, donors + 1):
            mass += similarity[row, entries[end - 1] & positions]
            below[end - 1] = mass
            if end == donors or (entries[end] ^ entries[start]) >> (DONOR_BITS + KEY_BITS):
                cells = int(np.ceil(count[row] * mass / total * (1 - 1e-9)))
                _cut_stratum(entries[start:end], below[start:end], reach, total, donor[cell:], share[cell:], cells)
                cell, start, mass = cell + cells, end, 0.0


@kernel
def _cut_stratum(
    entries: NDArray[np.int64], below: Vector, reach: Vector, total: float, donor: Codes, share: Vector, cells: int
) -> None:
    """`below` is the donors' cumulative weight, and `reach` is room to work in. Some cells may stay empty.

    Cells have equal reach, which is near the best there is: they are narrow where the key moves fast, and wide in
    thin tails.
    """
    donors, extent = len(entries), 0.0
    for place in range(donors - 1 if cells > 1 else 0):
        step = (entries[place + 1] >> DONOR_BITS) - (entries[place] >> DONOR_BITS)
        extent += step * np.sqrt(below[place] * (below[-1] - below[place]))
        reach[place] = extent
    last, middle, lower = 0, 0, 0.0
    for cell in range(cells):
        is_final = cell + 1 == cells or extent == 0
        while last < donors - 1 and (is_final or reach[last] < extent * (cell + 1) / cells):
            last += 1
        while below[middle] < lower + _PAST_MIDWAY * (below[last] - lower):
            middle += 1
        donor[cell], share[cell] = entries[middle] & ((1 << DONOR_BITS) - 1), (below[last] - lower) / total
        lower = below[last]
