"""The compiled loop that cuts each row's donors into cells."""

import numpy as np
from numpy.typing import NDArray

from bayes_decide.core.compiled import kernel
from bayes_decide.core.types import Codes, Table, Vector

DONOR_BITS = 20
_PAST_MIDWAY = 0.50137
"""Donors of equal weight would leave the exact middle of a cell to rounding."""


@kernel
def cut(likeness: Table, ordered: NDArray[np.int64], pattern: Codes, count: Codes, donor: Codes, share: Vector) -> None:
    """Fill in the middle `donor` and the `share` of the weight for `count` cells of each row. Some may stay empty.

    `ordered` holds, for each pattern of gaps, the donors' keys in rising order, with their positions in the low bits.
    Cells have equal reach, which is near the best there is: they are narrow where the key moves fast, and wide in
    thin tails.
    """
    donors, positions, cell = likeness.shape[1], (1 << DONOR_BITS) - 1, 0
    below, reach = np.empty(donors), np.zeros(donors)
    for row in range(len(likeness)):
        entries, total, extent = ordered[pattern[row]], 0.0, 0.0
        for place in range(donors):
            total += likeness[row, entries[place] & positions]
            below[place] = total
        for place in range(donors - 1 if count[row] > 1 else 0):
            step = (entries[place + 1] >> DONOR_BITS) - (entries[place] >> DONOR_BITS)
            extent += step * np.sqrt(below[place] * (total - below[place]))
            reach[place] = extent
        last, middle, lower = 0, 0, 0.0
        for made in range(1, count[row] + 1):
            is_final = made == count[row] or extent == 0
            while last < donors - 1 and (is_final or reach[last] < extent * made / count[row]):
                last += 1
            while below[middle] < lower + _PAST_MIDWAY * (below[last] - lower):
                middle += 1
            donor[cell], share[cell] = entries[middle] & positions, (below[last] - lower) / total
            cell, lower = cell + 1, below[last]
