"""Any family's density of the values, times the chance of the row's gaps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_decide.core.types import Table
from bayes_decide.data.training import Training
from bayes_decide.families.contract import Block, Density, Family, Wrapper
from bayes_decide.families.draws import EXACT_DRAWS
from bayes_decide.families.gap_flags import GapFlags
from bayes_decide.families.queries.scoring import draw_count


def fit_with_gaps(family: Family, rows: Training) -> Density:
    """The family's fit, with the rows' `telling_gaps` as evidence whether or not the family itself learns them."""
    if family.learns_gaps or rows.telling_gaps is None:
        return family.fit(rows)
    values = family.fit(replace(rows, telling_gaps=None))  # or a family inside this one would count them again
    flags = GapFlags.fit(rows, np.flatnonzero(rows.telling_gaps), draw_count(values) or EXACT_DRAWS)
    return values if flags is None else WithGaps(values, flags, len(rows.features))


@dataclass(frozen=True, eq=False)
class WithGaps(Wrapper):
    """p(measured values | state) P(gaps | state). Like any density it samples whole rows; see `sampling.with_gaps`."""

    values: Density
    flags: Density
    width: int

    def log_likelihood(self, x: Table) -> Table:
        return self.values.log_likelihood(x) + self.flags.log_likelihood(x)

    @property
    def inner_blocks(self) -> tuple[Block, ...]:
        return Block(np.arange(self.width), self.values), Block(np.arange(self.width), self.flags)

    @property
    def column_count(self) -> int:
        return self.width

    def with_densities(self, densities: Sequence[Density]) -> Self:
        return replace(self, values=densities[0], flags=densities[1])
