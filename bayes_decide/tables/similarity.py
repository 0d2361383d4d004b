"""How alike rows are: exact copies, and distances on a scale of ranks, which has no units and no long tails.

A copy, as after a join or oversampling, is no new evidence. If it stays in while its original is left out, it gives
the answer away. So copies are told apart from rows that are equal by chance.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.tables.training import Training

_SAMPLE_ROWS = 20_000
_UNLIKELY = 0.05
"""A row is not expected to recur if chance would give it fewer twins than this."""
_FEWEST_SETS, _LEAST_SHARE, _NEARLY_ALL = 5, 0.02, 0.9

type Singles = NDArray[np.float32]


def only_copies(rows: Training) -> bool:
    """Whether the groups, if any, hold nothing but equal rows."""
    if rows.groups is None:
        return True
    first = np.unique(rows.groups, return_index=True)[1]
    return np.array_equal(rows.x, rows.x[first][rows.groups], equal_nan=True)


def copy_groups(x: Table, state: Codes) -> Codes | None:
    """A group for each row, shared by its copies; None if too few rows are copies to matter."""
    if len(x) > _SAMPLE_ROWS:  # most tables have none, and a sample shows that cheaply
        sample = pd.unique(np.random.default_rng(0).integers(len(x), size=_SAMPLE_ROWS))
        if len(pd.unique(x[sample, 0])) > len(sample) - _FEWEST_SETS or _copies(x[sample], state[sample]) is None:
            return None
    groups = _copies(x, state)
    return None if groups is None or groups.max() + 1 > (1 - _LEAST_SHARE) * len(x) else groups


def _copies(x: Table, state: Codes) -> Codes | None:
    cells = _cell_hashes(x)
    pattern, distinct = pd.factorize(cells.sum(axis=1))
    if len(x) - len(distinct) < _FEWEST_SETS:
        return None
    _, first, counts = np.unique(pattern, return_index=True, return_counts=True)
    twins = _expected_twins(x[first], cells[first])
    unlikely: Mask = twins < _UNLIKELY
    agreed = np.bincount(pattern, state != state[first][pattern]) == 0
    repeated, copied = unlikely & (counts > 1), unlikely & (counts > 1) & agreed
    if copied.sum() < max(_FEWEST_SETS, 3 * twins[unlikely].sum(), 0.8 * repeated.sum()):
        return None
    # If the whole table fanned out, so did the rows that could be equal by chance: they are cases of that many rows.
    rows_each = int(np.median(counts[copied])) if copied.sum() > _NEARLY_ALL * unlikely.sum() else 1
    kind = pattern * (state.max() + 1) + state
    place = np.where(copied[pattern], 0, pd.Series(kind).groupby(kind).cumcount() // rows_each)
    groups: Codes = pd.factorize(kind * len(x) + place)[0]
    return groups


def check_bits(rows: int) -> int:
    """So many that a row which is none of these has the short hash of one about once in a thousand times."""
    return rows.bit_length() + 10


def short_hashes(x: Table, bits: int) -> Codes:
    """The first bits of each row's hash, which are too few to give its values."""
    return (row_hashes(x) >> np.uint64(64 - bits)).astype(np.intp)


def row_hashes(x: Table) -> NDArray[np.uint64]:
    return np.asarray(_cell_hashes(x).sum(axis=1), dtype=np.uint64)


def _cell_hashes(x: Table) -> NDArray[np.uint64]:
    """A hash for each cell. A row's hash is their sum, so subtracting one gives that of the row without the cell."""
    multipliers = pd.util.hash_array(np.arange(1, x.shape[1] + 1)) | np.uint64(1)
    plain = np.where(np.isnan(x), np.nan, x + 0.0)  # one kind of NaN, and one of zero
    hashes: NDArray[np.uint64] = pd.util.hash_array(plain.ravel()).reshape(x.shape) * multipliers
    return hashes


def _expected_twins(x: Table, cells: NDArray[np.uint64]) -> Vector:
    """For each of some distinct rows, how many others would equal it by chance.

    Independent columns give one estimate. Columns that go together make more twins, and also more rows that differ in
    one cell alone, which give another.
    """
    whole = cells.sum(axis=1)
    if_independent, from_neighbors = np.full(len(x), float(len(x))), np.zeros(len(x))
    for values, hashes in zip(x.T, cells.T, strict=True):
        chance, rest = _chance_of_value(values), pd.factorize(whole - hashes)[0]
        if_independent *= chance
        from_neighbors = np.maximum(from_neighbors, (np.bincount(rest)[rest] - 1) * chance)
    twins: Vector = np.maximum(if_independent, from_neighbors)
    return twins


def _chance_of_value(column: Vector) -> Vector:
    """The chance that another row has each row's value. For a lone value, that depends on how finely it is recorded."""
    values, level, counts = np.unique(column, return_inverse=True, return_counts=True)
    steps = np.nan_to_num(np.diff(values), nan=np.inf)
    nearest = np.minimum(np.append(steps, np.inf), np.append(np.inf, steps))
    lone = np.divide(nearest.min(), nearest, out=np.ones(len(values)), where=np.isfinite(nearest))
    chance: Vector = np.where(counts > 1, counts, lone)[level] / len(column)
    return chance


@dataclass(frozen=True, eq=False)
class Ranks:
    """Rows with each value replaced by its quantile. Both tables are by (column, obs), with NaN for a gap."""

    place: Singles
    """A number's quantile. Two categories are further apart than any two quantiles."""
    share: Singles
    """The share of the rows that have the same value."""

    @classmethod
    def of(cls, x: Table, is_category: Mask) -> Self:
        place, share = np.full((2, *x.shape[::-1]), np.nan, dtype=np.float32)
        for column, values in enumerate(x.T):
            seen = ~np.isnan(values)
            _, level, counts = np.unique(values[seen], return_inverse=True, return_counts=True)
            middles = 2 * np.arange(len(counts)) if is_category[column] else (counts.cumsum() - counts / 2) / len(level)
            place[column, seen], share[column, seen] = middles[level], counts[level] / len(level)
        return cls(place, share)

    @classmethod
    def of_codes(cls, codes: Codes) -> Self:
        """One column of categories, with no gaps."""
        return cls(
            2 * codes[None].astype(np.float32), (np.bincount(codes) / len(codes)).astype(np.float32)[None, codes]
        )

    def __len__(self) -> int:
        return int(self.place.shape[1])

    def __getitem__(self, columns: Codes | Mask) -> Self:
        return type(self)(self.place[columns], self.share[columns])

    def rows(self, chosen: Codes) -> Self:
        return type(self)(self.place.take(chosen, axis=1), self.share.take(chosen, axis=1))

    def apart(self, first: Codes | slice, second: Codes | slice) -> Singles:
        """By (column, ...), how far apart the rows of each pair are, from 0 to 1."""
        return np.asarray(np.minimum(np.abs(self.place[:, first] - self.place[:, second]), 1))


class Agreement(NamedTuple):
    """How much more alike the outcomes of some pairs of rows are than those of other pairs."""

    kappa: float
    """The share of the other pairs' disagreement that these lack."""
    errors: float
    """The same difference, in standard errors."""

    @classmethod
    def of(cls, disagreement: Vector | Singles, usual: Vector | Singles) -> Self:
        """From the disagreement in each pair, and that in its control."""
        excess = (usual - disagreement)[~np.isnan(usual - disagreement)]
        if len(excess) < 2 or not excess.any():
            return cls(0.0, 0.0)
        error = max(float(excess.std()), 1e-9) / np.sqrt(len(excess))
        return cls(float(excess.mean() / max(np.nanmean(usual), 1e-9)), float(excess.mean() / error))

    def reaches(self, kappa: float, errors: float = 3.5) -> bool:
        return self.kappa >= kappa and self.errors >= errors
