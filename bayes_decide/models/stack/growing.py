"""The Numba loops that grow a tree. `stack.walking` says what its nodes mean, and `stack.cells` what a cell is."""

import numpy as np
from numpy.typing import NDArray

from bayes_decide.core.compiled import kernel
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.models.stack.columns import Bytes
from bayes_decide.tables.lanes import LANES, add_floats, exp, inlined, lane_kernel, load, store

_CATEGORY_RIDGE = 10.0
_CHANCE_GAIN, _FEW_CATEGORIES = 0.6, 4
"""What the best set gains by chance for each category beyond a few, in units of the rows' own noise."""
_LEAST_SHARE = 1 / 700
"""A node with less of the rows is not split, which keeps a tree to about a thousand leaves."""
_TIE = 1e-10
_TWO, _FOUR = (0, 0), (0, 0, 0, 0)
_START, _STOP, _DEPTH, _COLUMN, _RULE, _LEFT = range(6)

type Pairs = NDArray[np.uint64]
"""Sampled rows: in the high half a row's number, and in the low half its place in the sample."""


@lane_kernel
def log_loss_sums(total: Table, start: Vector, state: Codes) -> Table:
    """The slopes and curvatures of the log loss, from log odds. With two states only the second has an output."""
    rows, outputs = total.shape
    odds, whole = np.zeros((outputs, rows + LANES)), np.full(rows, 1.0 * (outputs == 1))
    for output in range(outputs):
        for row in range(rows):
            odds[output, row] = min(max(start[output] + total[row, output], -300.0), 300.0)
        for row in range(0, rows, LANES):
            store(odds, (output, row), exp(load(odds, (output, row))))
        for row in range(rows):
            whole[row] += odds[output, row]
    sums = np.empty((rows, 2 * outputs))
    for output in range(outputs):
        for row in range(rows):
            odds[output, row] /= whole[row]
        for row in range(rows):
            sums[row, 2 * output] = (state[row] == output + (outputs == 1)) - odds[output, row]
            sums[row, 2 * output + 1] = odds[output, row] * (1 - odds[output, row]) + 1e-9
    return sums


@inlined
def _fill(histogram: Vector, cells: NDArray[np.uint16], sums: Table, pairs: Pairs) -> None:
    """Sum the rows in each of their cells."""
    width = sums.shape[1]
    for place in range(len(histogram)):
        histogram[place] = 0.0
    for pair in pairs:
        own, sampled = cells[pair >> np.uint64(32)], np.uint32(pair)
        if width == 2:
            for column in range(len(own)):
                add_floats(histogram, (2 * own[column],), sums, (sampled, 0), _TWO)
            continue
        for four in range(0, width - 2, 4):
            for column in range(len(own)):
                add_floats(histogram, (width * own[column] + four,), sums, (sampled, four), _FOUR)
        for column in range(len(own) if width % 4 else 0):
            add_floats(histogram, (width * own[column] + width - 2,), sums, (sampled, width - 2), _TWO)


@inlined
def _gain(slope: float, curve: float, whole_slope: float, whole_curve: float, ridge: float) -> float:
    """Twice the fall in loss from a Newton step on each side."""
    mine, theirs = curve + ridge, whole_curve - curve + ridge
    return (slope**2 * theirs + (whole_slope - slope) ** 2 * mine) / (mine * theirs)


@inlined
def _best_prefix(
    histogram: Table,
    order: Codes,
    whole: Vector,
    room: Table,
    ridge: float,
    least: float,
    first: int,
    stride: int,
    direction: int,
) -> tuple[float, int]:
    """The greatest gain from setting apart the first few cells in this order, and how many those are.

    Times `direction`, the value of those cells may not exceed that of the rest.
    """
    slopes, curves, gains, weights = room[0], room[1], room[2], room[3]
    tried, weight = (len(order) - 2 - first) // stride + 1, 0.0
    for place in range(tried):
        gains[place] = weights[place] = 0.0
    for output in range(len(whole) // 2):
        slope, curve, whole_slope, whole_curve = 0.0, 0.0, whole[2 * output], whole[2 * output + 1]
        for place in range(len(order) - 1):
            cell = np.uint64(order[place])
            slopes[place] = slope = slope + histogram[cell, 2 * output]
            curves[place] = curve = curve + histogram[cell, 2 * output + 1]
        for place in range(tried if stride > 1 else 0):
            slopes[place], curves[place] = slopes[first + place * stride], curves[first + place * stride]
        for place in range(tried):
            gains[place] += _gain(slopes[place], curves[place], whole_slope, whole_curve, ridge)
            weights[place] += curves[place]
        weight += whole_curve
    for place in range(tried if direction else 0):
        below, above = (
            slopes[place] / (curves[place] + ridge),
            (whole[0] - slopes[place]) / (whole[1] - curves[place] + ridge),
        )
        gains[place] *= direction * below <= direction * above
    best, chosen = 0.0, 0
    for place in range(tried):
        if gains[place] > best and min(weights[place], weight - weights[place]) >= least * (1 - _TIE):
            best, chosen = gains[place] * (1 + _TIE), place
    return best, first + chosen * stride + 1


@inlined
def _sort_categories(histogram: Table, order: Codes, keys: Vector, mean: float, output: int) -> None:
    """By their gradient on one output."""
    for place in range(len(order)):
        cell = order[place]
        curve = histogram[cell, 2 * output + 1]
        key = np.float32((mean * curve - histogram[cell, 2 * output]) / (curve + _CATEGORY_RIDGE))
        while place and keys[place - 1] > key:
            keys[place], order[place] = keys[place - 1], order[place - 1]
            place -= 1
        keys[place], order[place] = key, cell


@inlined
def _squares(sums: Table, pairs: Pairs) -> float:
    total = 0.0
    for output in range(sums.shape[1] // 2):
        for pair in pairs:
            total += sums[np.uint32(pair), 2 * output] ** 2
    return total


@inlined
def _rule(order: Codes, taken: int, gap: int, lowest: Bytes, is_category: bool) -> int:
    """The rule that holds for the first `taken` cells of the order. A threshold lies midway across empty cells."""
    if is_category:
        bits = 0
        for cell in order[:taken]:
            bits |= 1 << int(cell - gap)
        return bits
    last, following = order[taken - 1], order[taken]
    bound = 1 if last == gap else 255 if following == gap else lowest[(last + following + 1) // 2]
    return bound - 1 + 255 * 256 if order[-1] == gap else bound


@inlined
def _partition(pairs: Pairs, spare: Pairs, codes: Bytes, rule: int, is_category: bool) -> int:
    """Move the rows for which the rule holds to the end, keeping their order, and count the others."""
    stayed, moved = 0, 0
    for pair in pairs:
        pairs[np.uint64(stayed)] = spare[np.uint64(moved)] = pair
        code = codes[pair >> np.uint64(32)]
        holds = (rule >> code) & 1 if is_category else np.uint8(code + (rule >> 8)) < np.uint8(rule)
        stayed, moved = stayed + 1 - int(holds), moved + int(holds)
    for place in range(moved):
        pairs[np.uint64(stayed + place)] = spare[place]
    return stayed


@lane_kernel
def grow(
    by_column: Bytes,
    is_category: Mask,
    direction: Codes,
    coarse: tuple[Codes, Codes, Bytes, NDArray[np.uint16]],
    rows: Codes,
    sums: Table,
    shape: tuple[int, int, int, float, float],
    seed: int,
) -> tuple[NDArray[np.int64], Table]:
    """One tree's nodes and their values, level by level.

    `sums` holds, for each of `rows`, the loss's downward slope and its curvature for each output in turn.
    For each column, `direction` is 1 if no split may lower the value as its code rises, -1 for the reverse, or 0.
    `shape` is the greatest depth, the columns and thresholds tried at a node, the ridge and the least leaf.
    It grows depth first, so that few histograms are held. That of the larger child is its parent's less the other's.
    """
    (columns, starts, lowest, cells), (deepest, attempts, cuts, ridge, least) = coarse, shape
    width, most = sums.shape[1], min(2 << deepest, 2 * len(rows) + 1)
    nodes, totals, value = np.zeros((most, 6), np.int64), np.zeros((most, width)), np.empty((most, width // 2))
    histograms, waiting = np.empty((deepest + 1, starts[-1], width)), np.zeros(deepest + 2, np.int64)
    flat = histograms.reshape(deepest + 1, starts[-1] * width)
    room, filled, shuffled = np.empty((4, 256)), np.empty(257, np.int64), np.arange(len(columns))
    pairs, spare = np.empty(len(rows), np.uint64), np.empty(len(rows), np.uint64)
    for place in range(len(rows)):
        pairs[place] = rows[place] << 32 | place
    _fill(flat[0], cells, sums, pairs)
    for cell in range(starts[1]):
        for place in range(width):
            totals[0, place] += histograms[0, cell, place]
    nodes[0, _STOP], count, top, empty = len(rows), 1, 0, 1e-13 * totals[0, 1]

    while top >= 0:
        node, histogram = waiting[top], histograms[min(top, deepest)]
        own, depth, whole = pairs[nodes[node, _START] : nodes[node, _STOP]], nodes[node, _DEPTH], totals[node]
        best, weight, noise, top = 1e-9, 0.0, -1.0, top - 1
        for output in range(width // 2):
            value[node, output] = whole[2 * output] / (whole[2 * output + 1] + ridge)
            best, weight = best + value[node, output] * whole[2 * output], weight + whole[2 * output + 1]
        if depth == deepest or weight < 2 * least * (1 - _TIE) or len(own) < max(2, _LEAST_SHARE * len(rows)):
            continue

        for attempt in range(min(attempts, len(columns))):
            seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
            other = attempt + (seed * (len(columns) - attempt) >> 31)
            shuffled[attempt], shuffled[other] = shuffled[other], shuffled[attempt]
            column, gap, present = columns[shuffled[attempt]], starts[shuffled[attempt]], 0
            for cell in range(np.uint64(gap), np.uint64(starts[shuffled[attempt] + 1])):
                filled[np.uint64(present)] = cell
                present += histogram[cell, 1] > empty
            if present < 2:
                continue
            order, stride, chance = filled[:present], 1 if is_category[column] else 1 + (present - 2) // cuts, 0.0
            if is_category[column]:
                output = (seed >> 4) % (width // 2)
                _sort_categories(histogram, order, room[0], value[node, output], output)
                if present > _FEW_CATEGORIES:
                    noise = _squares(sums, own) / (weight + ridge) if noise < 0 else noise
                    chance = _CHANCE_GAIN * noise * (present - _FEW_CATEGORIES)
            for gaps_last in range(1 + (order[0] == gap and not is_category[column])):
                filled[present], order = gap, filled[gaps_last : present + gaps_last]
                first = (seed >> 4) % stride if stride > 1 else 0
                gain, taken = _best_prefix(
                    histogram, order, whole, room, ridge, least, first, stride, direction[column]
                )
                if gain - chance > best * (1 + _TIE):
                    best, nodes[node, _COLUMN], nodes[node, _LEFT] = gain - chance, column, count
                    nodes[node, _RULE] = _rule(order, taken, gap, lowest, is_category[column])
                    for place in range(width):
                        total = 0.0
                        for cell in order[:taken]:
                            total += histogram[np.uint64(cell), place]
                        totals[count, place], totals[count + 1, place] = whole[place] - total, total
        if not nodes[node, _RULE]:
            continue

        column, smaller, larger, top = nodes[node, _COLUMN], count, count + 1, top + 2
        if depth + 1 < deepest:
            middle = nodes[node, _START]
            middle += _partition(own, spare, by_column[column], nodes[node, _RULE], is_category[column])
            nodes[count, _START], nodes[count, _STOP] = nodes[node, _START], middle
            nodes[count + 1, _START], nodes[count + 1, _STOP] = middle, nodes[node, _STOP]
            if 2 * middle > nodes[node, _START] + nodes[node, _STOP]:
                smaller, larger = larger, smaller
            _fill(flat[top], cells, sums, pairs[nodes[smaller, _START] : nodes[smaller, _STOP]])
            rest, part = flat[top - 1], flat[top]
            for place in range(len(rest)):
                rest[place] -= part[place]
        nodes[count, _DEPTH] = nodes[count + 1, _DEPTH] = depth + 1
        waiting[top - 1], waiting[top], count = larger, smaller, count + 2
    return _by_level(nodes[:count], value)


@kernel
def _by_level(grown: NDArray[np.int64], grown_value: Table) -> tuple[NDArray[np.int64], Table]:
    nodes, value = np.empty((len(grown), 3), np.int64), np.empty((len(grown), grown_value.shape[1]))
    order, count = np.zeros(len(grown), np.int64), 1
    for node in range(len(grown)):
        source = order[node]
        nodes[node, 0], nodes[node, 1], nodes[node, 2] = grown[source, _COLUMN], grown[source, _RULE], node
        for output in range(value.shape[1]):
            value[node, output] = grown_value[source, output]
        if grown[source, _RULE]:
            nodes[node, 2], order[count], order[count + 1] = count, grown[source, _LEFT], grown[source, _LEFT] + 1
            count += 2
    return nodes, value


@kernel
def make_monotone(nodes: NDArray[np.int64], value: Vector, direction: Codes) -> None:
    """Below a split on a column with a direction, keep all of one side's values under all of the other's."""
    least, most = np.full(len(nodes), -np.inf), np.full(len(nodes), np.inf)
    for node in range(len(nodes)):
        value[node], sign, left = (
            min(max(value[node], least[node]), most[node]),
            direction[nodes[node, 0]],
            nodes[node, 2],
        )
        if left == node:
            continue
        least[left] = least[left + 1] = least[node]
        most[left] = most[left + 1] = most[node]
        if sign:
            middle = min(max((value[left] + value[left + 1]) / 2, least[node]), most[node])
            least[left + (sign < 0)] = most[left + (sign > 0)] = middle  # the rule holds for the lower codes
