"""Rows on a scale with no units and no long tails, on which to ask how alike two of them are."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bayes_decide.core.types import Codes, Mask, Table, Vector

type Singles = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Ranks:
    """Both tables are by (column, obs), with NaN for a gap."""

    place: Singles
    """A number's quantile. Two categories are further apart than any two quantiles."""
    share: Singles
    """That of the rows with the same value."""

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
    """The same in standard errors."""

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
