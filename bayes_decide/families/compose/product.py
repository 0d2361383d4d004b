"""Blocks of columns that are independent given the state."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_decide.core.notices import quietly
from bayes_decide.core.types import Mask, Table
from bayes_decide.data.training import Training, take_columns
from bayes_decide.families.abilities import KnowsRelations
from bayes_decide.families.compose.screening import Redundant, screen
from bayes_decide.families.contract import Block, Density, Wrapper
from bayes_decide.families.queries.scoring import with_equal_draws


@dataclass(frozen=True, eq=False)
class Product(Wrapper, KnowsRelations):
    """The product of its blocks' densities. Redundant columns are in no block, and are rebuilt from the others."""

    blocks: tuple[Block, ...]
    redundant: Redundant
    width: int
    states: int

    @classmethod
    def of(cls, blocks: list[Block], redundant: Redundant, rows: Training) -> Density:
        return with_equal_draws(cls(tuple(blocks), redundant, len(rows.features), len(rows.states)))

    def log_likelihood(self, x: Table) -> Table:
        x = self.inward(x)
        tables = [block.density.log_likelihood(take_columns(x, block.columns)) for block in self.blocks]
        return functools.reduce(operator.add, tables) if tables else np.zeros((len(x), self.states))

    @property
    def inner_blocks(self) -> tuple[Block, ...]:
        return self.blocks

    @property
    def column_count(self) -> int:
        return self.width

    def inward(self, x: Table) -> Table:
        return self.redundant.fill_gaps(x)

    def outward(self, z: Table) -> Table:
        z[:, self.redundant.columns] = self.redundant.implied(z)
        return z

    def with_densities(self, densities: Sequence[Density]) -> Self:
        pairs = zip(self.blocks, densities, strict=True)
        return replace(self, blocks=tuple(replace(block, density=density) for block, density in pairs))

    def contradicted(self, x: Table) -> Mask:
        return self.redundant.contradicted(x)


def fit_screened(fit: Callable[[Training], Density], rows: Training) -> Density:
    """One density of all the columns that are not redundant. A column with telling gaps never is."""
    screened = np.flatnonzero(~np.array(rows.telling_gaps or [False] * len(rows.features)))
    found = screen(rows.columns(screened))
    redundant = replace(found, columns=screened[found.columns], sources=screened[found.sources])
    kept = np.setdiff1d(np.arange(len(rows.features)), redundant.columns)
    with quietly():  # the notices of its parts are about things that the user did not choose
        blocks = [Block(kept, fit(rows.mapped(redundant.fill_gaps).columns(kept)))] if len(kept) else []
    return Product.of(blocks, redundant, rows)
