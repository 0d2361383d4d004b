"""Training tables whose rows belong together, though no option says so. Fresh rows are of other cases."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.spatial import KDTree
from scipy.special import ndtri
from worlds import Sample, Sites, World

_SIX = ("continuous",) * 6


def _taken(sample: Sample, rows: np.ndarray) -> Sample:
    return Sample(sample.x.iloc[rows].reset_index(drop=True), sample.state[rows], None, sample.codes[rows])


@dataclass(frozen=True)
class Customers(World):
    """Each of `rows` customers has several rows."""

    rows_each: int = 5
    is_uneven: bool = False
    noise: float = 0.05
    """What is added to each measurement, anew in each row."""
    changing: int = 0
    """The number of last columns that are drawn afresh for each row, given its state."""
    redrawn: float = 0.0
    """The chance that a row's state is drawn afresh, given the customer's columns."""
    lost: float = 0.0
    """The chance that each cell is blank, in fresh rows too."""
    identifier: str | None = None
    is_sorted: bool = False

    def fresh(self, rows: int, rng: np.random.Generator, shares: np.ndarray | None = None) -> Sample:
        return self._with_losses(super().fresh(rows, rng, shares), rng)

    def training(self, rng: np.random.Generator) -> Sample:
        sizes = rng.geometric(1 / self.rows_each, self.rows) if self.is_uneven else self.rows_each
        customer = np.repeat(np.arange(self.rows), sizes)
        customer = customer if self.is_sorted else rng.permutation(customer)
        sample = _taken(super().training(rng), customer)
        x, state = sample.x, sample.state
        anew = rng.random(len(x)) < self.probability(sample.codes)[:, 1]
        state = np.where(rng.random(len(x)) < self.redrawn, anew, state)
        for column, (name, kind) in enumerate(zip(x, self.columns, strict=True)):
            if column >= len(self.columns) - self.changing:
                x[name] = rng.normal(self.effects[state, column])
            elif kind in ("continuous", "heavy"):
                x[name] += rng.normal(0, self.noise, len(x))
        sample = self._with_losses(replace(sample, state=state), rng)
        if self.identifier is not None:
            sample.x[self.identifier] = [f"C{number:04}" for number in customer]
        return sample

    def _with_losses(self, sample: Sample, rng: np.random.Generator) -> Sample:
        is_lost = rng.random(sample.codes.shape) < self.lost
        return replace(sample, x=sample.x.mask(is_lost), codes=np.where(is_lost, np.nan, sample.codes))


@dataclass(frozen=True)
class Numbered(World):
    """Sorted by state, and then given row numbers."""

    def training(self, rng: np.random.Generator) -> Sample:
        sample = super().training(rng)
        sample = _taken(sample, np.argsort(sample.state, kind="stable"))
        return replace(sample, x=sample.x.assign(id=np.arange(self.rows)))


@dataclass(frozen=True)
class MadeUp(World):
    """The rare state is filled up with points between neighbors, as by SMOTE."""

    def training(self, rng: np.random.Generator) -> Sample:
        sample = super().training(rng)
        rare, lacking = sample.codes[sample.state == 1], self.rows - 2 * sample.state.sum()
        start = rng.integers(len(rare), size=lacking)
        end = KDTree(rare).query(rare, 6)[1][start, rng.integers(1, 6, size=lacking)]
        codes = np.vstack([sample.codes, rare[start] + rng.random((lacking, 1)) * (rare[end] - rare[start])])
        return Sample(pd.DataFrame(codes).add_prefix("x"), np.append(sample.state, np.ones(lacking, int)), None, codes)


@dataclass(frozen=True)
class Series(World):
    """Daily rows, in which the state and the noise of each normal column are slow to change."""

    persistence: float = 0.99
    is_dated: bool = False
    """Whether the rows have dates, and are shuffled."""

    def training(self, rng: np.random.Generator) -> Sample:
        shocks = rng.normal(size=(self.rows + 1000, len(self.columns) + 1)) * np.sqrt(1 - self.persistence**2)
        paths = lfilter([1], [1, -self.persistence], shocks, axis=0)[1000:]
        state = (paths[:, -1] > ndtri(self.shares[0])).astype(int)
        codes = self.effects[state] + paths[:, :-1]
        sample = Sample(pd.DataFrame(codes).add_prefix("x"), state, None, codes)
        if not self.is_dated:
            return sample
        dated = replace(sample, x=sample.x.assign(day=pd.date_range("2015", periods=self.rows)))
        return _taken(dated, rng.permutation(self.rows))


_MIXED = ("continuous", "heavy", "ordinal", "category", "continuous", "flag", "continuous")
RELATED_WORLDS = {
    "near copies": Customers(_SIX),
    "pairs": Customers(_SIX, rows_each=2, noise=0.001, is_sorted=True),
    "spread-out cases": Customers(_SIX, noise=0.2),
    "uneven, untidy cases": Customers(_MIXED, rows_each=4, is_uneven=True, lost=0.1),
    "fixed columns": Customers(_SIX, rows_each=4, noise=0, changing=2),
    "changing state": Customers(_SIX, redrawn=0.4, is_sorted=True),
    "customer_id": Customers(_SIX, is_uneven=True, noise=0, changing=3, identifier="customer_id"),
    "unnamed key": Customers(_MIXED, noise=0, changing=1, identifier="ref"),
    "row numbers": Numbered(),
    "made-up rows": MadeUp(_SIX, rows=400, shares=(0.8, 0.2)),
    "series": Series(_SIX[:5], rows=3000),
    "dated series": Series(_SIX[:5], rows=1500, persistence=0.95, is_dated=True),
    "sites as groups": Sites(rows=400, new_sites=True),
}
