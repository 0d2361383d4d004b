"""The stack's Numba loops: growing and walking trees, and cutting each row's donors into cells.

They index and add, and call little else, so that they compile in a few seconds.

A tree's node sends a row to `left + 1` if its rule holds, and otherwise to `left`. For a category the rule is a set of
codes, as bits. For a number it is `bound + 256 * shift`, and holds if `(code + shift) % 256 < bound`; a shift of 255
moves gaps from below all values to above them. A leaf has the rule 0, and is its own `left`.
"""

import numpy as np
from numpy.typing import NDArray

from bayes_decide.core.compiled import kernel
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.models.stack.columns import Bytes

_WALKED_TOGETHER = 64
_CATEGORY_RIDGE = 10.0
_CHANCE_GAIN = 0.6
"""What the best set gains by chance for each category beyond a few, in units of the rows' own noise."""
DONOR_BITS, KEY_BITS = 20, 32
_PAST_MIDWAY = 0.50137
"""Donors of equal weight would leave the exact middle of a cell to rounding."""


@kernel
def _holds(rule: int, code: np.int64, is_category: bool) -> np.int64 | int:
    return (rule >> (code & 63)) & 1 if is_category else int((code + (rule >> 8)) & 255 < rule & 255)


@kernel
def walk(
    codes: Bytes, is_category: Mask, nodes: NDArray[np.int64], value: Table, trees: NDArray[np.int64], total: Table
) -> None:
    """Add to `total` the leaves that the rows reach. `nodes` are (column, rule, left), and `trees` (root, depth)."""
    at = np.empty(_WALKED_TOGETHER, np.int64)
    for tree in range(len(trees)):
        # Rows go down a level at a time, so that the processor can overlap their independent steps.
        for start in range(0, len(codes), _WALKED_TOGETHER):
            count = min(_WALKED_TOGETHER, len(codes) - start)
            for row in range(count):
                at[row] = trees[tree, 0]
            for _ in range(trees[tree, 1]):
                for row in range(count):
                    node = np.uint64(at[row])
                    column = np.uint64(nodes[node, 0])
                    code = np.int64(codes[np.uint64(start + row), column])
                    at[row] = nodes[node, 2] + _holds(nodes[node, 1], code, is_category[column])
            for output in range(value.shape[1]):
                for row in range(count):
                    total[start + row, output] += value[at[row], output]


@kernel
def _gain(part: Vector, whole: Vector, ridge: float, least: float) -> float:
    """Twice the fall in loss from a Newton step on each side; 0 if a side is too light."""
    gain, one_side, other_side = 0.0, 0.0, 0.0
    for place in range(0, len(whole), 2):
        slope, curve = part[place], part[place + 1]
        rest_slope, rest_curve = whole[place] - slope, whole[place + 1] - curve
        gain += slope * slope / (curve + ridge) + rest_slope * rest_slope / (rest_curve + ridge)
        one_side, other_side = one_side + curve, other_side + rest_curve
    return gain if min(one_side, other_side) >= least else 0.0


@kernel
def _best_threshold(
    bins: Table, size: int, whole: Vector, part: Vector, ridge: float, least: float, cuts: int, offset: int
) -> tuple[float, int]:
    """The best of about `cuts` evenly spaced thresholds, with gaps on either side."""
    low, high = 1, size - 1
    while low < high and bins[low, 1] == 0:
        low += 1
    while low < high and bins[high, 1] == 0:
        high -= 1
    stride, best, rule = 1 + (high - low) // cuts, 0.0, 0
    for gaps_above in range(1 + (bins[0, 1] > 0)):
        for place in range(len(whole)):
            part[place] = 0.0 if gaps_above else bins[0, place]
        tried = low + offset % stride
        for code in range(low, high + gaps_above):
            for place in range(len(whole)):
                part[place] += bins[code, place]
            if code == min(tried, high):
                tried += stride
                gain = _gain(part, whole, ridge, least)
                if gain > best:
                    best, rule = gain, code + 255 * 256 if gaps_above else code + 1
    return best, rule


@kernel
def _best_set(
    bins: Table, size: int, whole: Vector, part: Vector, ridge: float, least: float, output: int, noise: float
) -> tuple[float, int]:
    """The gain and the rule of the best split of a category, with its levels sorted by their gradient on one output."""
    best, rule, taken, present = 0.0, 0, 0, 0
    mean = whole[2 * output] / (whole[2 * output + 1] + ridge)
    for place in range(len(whole)):
        part[place] = 0.0
    for _ in range(size):
        following, leaning = -1, -np.inf
        for code in range(size):
            slope, curve = bins[code, 2 * output], bins[code, 2 * output + 1]
            if curve > 0 and not (taken >> code) & 1 and slope - mean * curve > leaning * (curve + _CATEGORY_RIDGE):
                following, leaning = code, (slope - mean * curve) / (curve + _CATEGORY_RIDGE)
        if following < 0:
            break
        taken, present = taken | 1 << following, present + 1
        for place in range(len(whole)):
            part[place] += bins[following, place]
        gain = _gain(part, whole, ridge, least)
        if gain > best:
            best, rule = gain, taken
    return best - _CHANCE_GAIN * noise * max(present - 4, 0), rule


@kernel
def grow(
    by_column: Bytes,
    sizes: Codes,
    is_category: Mask,
    rows: Codes,
    sums: Table,
    shape: tuple[int, int, int, float, float],
    seed: int,
    nodes: NDArray[np.int64],
    value: Table,
) -> tuple[int, int]:
    """Fill in one tree's `nodes` and `value`, level by level, and give their number and its depth.

    `sums` holds, for each of `rows`, the loss's downward slope and its curvature for each output in turn. Both are
    reordered. `shape` is the greatest depth, the columns and thresholds tried at a node, the ridge and the least leaf.
    """
    deepest, tried, cuts, ridge, least = shape
    width, columns = sums.shape[1], np.arange(len(sizes))
    bins, whole, part = np.empty((256, width)), np.empty(width), np.empty(width)
    spans = np.empty((len(nodes), 3), np.int64)  # each node's first row, the row after its last, and its depth
    spans[0, 0], spans[0, 1], spans[0, 2] = 0, len(rows), 0
    node, count = 0, 1
    while node < count:
        start, stop, depth = spans[node, 0], spans[node, 1], spans[node, 2]
        unsplit, weight, squares = 0.0, 0.0, 0.0
        for place in range(width):
            total, is_slope = 0.0, 1 - place % 2
            for row in range(start, stop):
                total += sums[row, place]
                squares += is_slope * sums[row, place] ** 2
            whole[place] = total
        for output in range(width // 2):
            value[node, output] = whole[2 * output] / (whole[2 * output + 1] + ridge)
            unsplit, weight = unsplit + value[node, output] * whole[2 * output], weight + whole[2 * output + 1]
        best, best_column, best_rule = unsplit + 1e-9, 0, 0
        for attempt in range(tried if depth < deepest and weight >= 2 * least and count + 2 <= len(nodes) else 0):
            seed = (seed * 1103515245 + 12345) % 2147483647
            other = attempt + (seed >> 8) % (len(columns) - attempt)
            columns[attempt], columns[other] = columns[other], columns[attempt]
            column = columns[attempt]
            size, codes = sizes[column], by_column[column]
            for code in range(size):
                for place in range(width):
                    bins[code, place] = 0.0
            for place in range(0, width, 2):
                for row in range(np.uint64(start), np.uint64(stop)):
                    code = codes[np.uint64(rows[row])]
                    bins[code, place] += sums[row, place]
                    bins[code, place + 1] += sums[row, place + 1]
            if is_category[column]:
                output = (seed >> 4) % (width // 2)
                gain, rule = _best_set(bins, size, whole, part, ridge, least, output, squares / (weight + ridge))
            else:
                gain, rule = _best_threshold(bins, size, whole, part, ridge, least, cuts, seed >> 4)
            if gain > best:
                best, best_column, best_rule = gain, column, rule
        nodes[node, 0], nodes[node, 1], nodes[node, 2] = best_column, best_rule, count if best_rule else node
        if best_rule:
            middle = start
            for row in range(start, stop):
                if not _holds(best_rule, np.int64(by_column[best_column, rows[row]]), is_category[best_column]):
                    rows[middle], rows[row] = rows[row], rows[middle]
                    for place in range(width):
                        sums[middle, place], sums[row, place] = sums[row, place], sums[middle, place]
                    middle += 1
            spans[count, 0], spans[count, 1], spans[count, 2] = start, middle, depth + 1
            spans[count + 1, 0], spans[count + 1, 1], spans[count + 1, 2] = middle, stop, depth + 1
            count += 2
        node += 1
    return count, spans[count - 1, 2]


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
