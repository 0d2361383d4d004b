"""The Numba loops that send rows down trees.

A node is (column, rule, left). It sends a row to `left + 1` if its rule holds, and otherwise to `left`. For a category
the rule is a set of codes, as bits. For a number it is `bound + 256 * shift`, and holds if `(code + shift) % 256 <
bound`; a shift of 255 moves gaps from below all values to above them. A leaf has the rule 0, and is its own `left`.
"""

import numpy as np
from numpy.typing import NDArray

from bayes_decide.core.types import Codes, Mask, Table
from bayes_decide.models.stack.columns import Bytes
from bayes_decide.tables.lanes import inlined, lane_kernel

_BLOCK_ROWS, _FEWEST_SWEPT = 2048, 128


@inlined
def _sweep(at: Bytes, codes: Bytes, is_category: bool, node: np.uint8, rule: int, left: np.uint8) -> None:
    """Move on the rows that are at one node. In bytes, the processor tests dozens of rows at once."""
    right = np.uint8(left + 1)
    if not is_category:
        shift, bound = np.uint8(rule >> 8), np.uint8(rule)
        for row in range(len(at)):
            child = right if np.uint8(codes[row] + shift) < bound else left
            at[row] = np.uint8(at[row] + (child - node) * (at[row] == node))
        return
    low, high = np.uint32(rule), np.uint32(rule >> 32)
    for row in range(len(at)):
        bits = np.uint32(np.uint32(low if codes[row] < 32 else high) >> np.uint32(codes[row] & 31))
        at[row] = np.uint8(at[row] + (left - node + np.uint8(bits & 1)) * (at[row] == node))


@lane_kernel
def walk(
    by_column: Bytes, is_category: Mask, nodes: NDArray[np.int64], value: Table, trees: Codes, total: Table
) -> None:
    """Add to `total` the leaves that the rows reach. `trees` are (first node, number of nodes).

    To test every row at each of a tree's first nodes is quicker than to follow each row, so only the rest are followed.
    """
    outputs, size = value.shape[1], min(_BLOCK_ROWS, len(total))
    near, deep, moving = np.empty(size, np.uint8), np.empty(size, np.uint64), np.empty(size, np.uint64)
    for start in range(0, len(total), _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, len(total) - start)
        at, sums = near[:count], total[start : start + count]
        for tree in range(len(trees)):
            root, node = trees[tree, 0], 0
            at[:] = 0
            while count >= _FEWEST_SWEPT and node < trees[tree, 1] and nodes[root + node, 2] - root < 255:
                column, rule, left = nodes[root + node, 0], nodes[root + node, 1], nodes[root + node, 2] - root
                if rule:
                    codes = by_column[column, start : start + count]
                    _sweep(at, codes, is_category[column], np.uint8(node), rule, np.uint8(left))
                node += 1
            if node == trees[tree, 1] and outputs == 1:
                for row in range(count):
                    sums[row, 0] += value[np.uint64(root + at[row]), 0]
                continue
            for row in range(count):
                deep[row] = root + at[row]
            if node < trees[tree, 1]:
                _follow(by_column, is_category, nodes, np.uint64(start), deep, moving, count)
            for output in range(outputs):
                for row in range(count):
                    sums[row, output] += value[deep[row], output]


@inlined
def _follow(
    by_column: Bytes,
    is_category: Mask,
    nodes: NDArray[np.int64],
    start: np.uint64,
    at: NDArray[np.uint64],
    moving: NDArray[np.uint64],
    count: int,
) -> None:
    """Take rows on to their leaves, a level at a time, so that the processor can overlap their steps."""
    remaining = 0
    for row in range(count):
        moving[remaining] = row
        remaining += nodes[at[row], 1] != 0
    while remaining:
        count, remaining = remaining, 0
        for place in range(count):
            moved = moving[place]
            node = at[moved]
            column = np.uint64(nodes[node, 0])
            code, rule = np.int64(by_column[column, start + moved]), nodes[node, 1]
            holds = (rule >> (code & 63)) & 1 if is_category[column] else (code + (rule >> 8)) & 255 < rule & 255
            at[moved] = child = np.uint64(nodes[node, 2] + holds)
            moving[np.uint64(remaining)] = moved
            remaining += nodes[child, 1] != 0
