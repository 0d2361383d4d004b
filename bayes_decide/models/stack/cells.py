"""The coarse bins that trees are grown on."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bayes_decide.core.blocks import in_parallel
from bayes_decide.core.types import Codes
from bayes_decide.models.stack.columns import Binning, Bytes

_MOST_WAYS, _FEWEST_WAYS_OF_WIDE = 8, 3
_COLUMNS_A_TREE = 96, 250
_COMMON = 0.06
_MOST_CELLS = 30_000_000


class Cells(NamedTuple):
    """Some columns, with runs of each one's codes merged into cells. All the columns' cells are numbered together."""

    columns: Codes
    starts: Codes
    """Each column's first cell, which is that of its gaps; and last, the number of cells."""
    lowest: Bytes
    """Each cell's least code."""
    of_rows: NDArray[np.uint16]
    """By (obs, column)."""

    @classmethod
    def several(cls, by_column: Bytes, binning: Binning, most: int) -> list[Self]:
        """Ways to cut each number into about that many cells, with other edges in each. A tree takes one of them.

        Of very many columns, each way has only some.
        """
        rng, sizes = np.random.default_rng(most), binning.sizes
        width = np.where(binning.is_category, 1, np.maximum((sizes - 1) / most, 1))
        # A value that many rows share, such as zero, has a cell to itself.
        is_common = np.pad(binning.shares > _COMMON, ((0, 0), (0, 256 - binning.shares.shape[1])))
        steps = np.where(is_common | np.roll(is_common, 1, axis=1), 1, 1 / width[:, None])
        place = (steps * (np.arange(256) > 1)).cumsum(axis=1)
        parts = math.ceil(len(sizes) / np.clip(3 * math.sqrt(len(sizes)), *_COLUMNS_A_TREE))
        ways = min(max(math.ceil(width.max() - 0.1), _FEWEST_WAYS_OF_WIDE * (parts > 1)), _MOST_WAYS)
        ways, shift = min(ways, 2 + _MOST_CELLS // by_column.size), rng.random(len(sizes))

        def cut(way: tuple[int, Codes]) -> tuple[Codes, Codes, Bytes, NDArray[np.uint16]]:
            offset, columns = (shift + way[0] / ways) % 1, way[1]
            cell = 1 + (place[columns] + offset[columns, None]).astype(np.intp)
            cell[:, 0] = 0
            starts = np.append(0, (cell[np.arange(len(columns)), sizes[columns] - 1] + 1).cumsum())
            is_lowest = (np.diff(cell, prepend=-1) > 0) & (np.arange(256) < sizes[columns, None])
            tables = (cell + starts[:-1, None]).astype(np.uint16)
            of_rows = np.array([table.take(by_column[column]) for table, column in zip(tables, columns, strict=True)])
            return columns, starts, is_lowest.nonzero()[1].astype(np.uint8), np.ascontiguousarray(of_rows.T)

        subsets = [(way, some) for way in range(ways) for some in np.array_split(rng.permutation(len(sizes)), parts)]
        return [cls(*fields) for fields in in_parallel(cut, subsets)]
