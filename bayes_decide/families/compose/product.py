"""Blocks of columns that are independent given the state."""

import functools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.data.training import Training, take_columns
from bayes_decide.families.compose.screening import Derived
from bayes_decide.families.contract import Density, LeftOut, Maximum
from bayes_decide.inference.convergence import Convergence


@dataclass(frozen=True, eq=False)
class Block:
    columns: Codes
    density: Density
    scope: str = ""


@dataclass(frozen=True, eq=False)
class Product(Density):
    blocks: tuple[Block, ...]
    derived: Derived
    width: int
    states: int

    title = "this model"

    @classmethod
    def of(cls, blocks: list[Block], derived: Derived, rows: Training) -> Self:
        """Blocks whose draws are made on demand take the number that a sampler gave the others."""
        product = cls(tuple(blocks), derived, len(rows.features), len(rows.states))
        sampled = [block.density.draws for block in blocks if block.density.sampled]
        return product.with_draws(min(sampled) if sampled else product.draws) if product.draws else product

    def _parts(self, rows: Training) -> Iterator[tuple[Density, Training]]:
        rows = self.derived.restored(rows)
        return ((block.density, rows.columns(block.columns, block.scope)) for block in self.blocks)

    @property
    def block_rows(self) -> int:  # type: ignore[override]
        return min((block.density.block_rows for block in self.blocks), default=Density.block_rows)

    def log_likelihood(self, x: Table) -> Table:
        x = self.derived.restore(x)
        tables = [block.density.log_likelihood(take_columns(x, block.columns)) for block in self.blocks]
        return functools.reduce(operator.add, tables) if tables else np.zeros((len(x), self.states))

    def with_batches(self, x: Table) -> Floats:
        x = self.derived.restore(x)
        tables = (block.density.with_batches(take_columns(x, block.columns)) for block in self.blocks)
        return sum(tables, np.zeros((1, len(x), self.states)))

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        x = np.empty((n, self.width))
        for block in self.blocks:
            x[:, block.columns] = block.density.sample(state, n, rng, draw)
        self.derived.fill(x)
        return x

    @property
    def draws(self) -> int:
        return min((block.density.draws for block in self.blocks), default=0)

    @property
    def sampled(self) -> bool:
        return any(block.density.sampled for block in self.blocks)

    @property
    def joint(self) -> bool:
        return any(block.density.joint for block in self.blocks)

    @property
    def method(self) -> str:
        return "; ".join(dict.fromkeys(b.density.method for b in self.blocks if b.density.method != "exact")) or "exact"

    def with_draws(self, count: int) -> Self:
        return replace(self, blocks=tuple(replace(b, density=b.density.with_draws(count)) for b in self.blocks))

    def discrete(self, columns: int) -> Mask:
        discrete = np.zeros(columns, dtype=bool)
        for block in self.blocks:
            discrete[block.columns] = block.density.discrete(len(block.columns))
        return discrete

    def draw_log_likelihood(self, x: Table) -> Floats:
        x = self.derived.restore(x)
        tables = [b.density.draw_log_likelihood(take_columns(x, b.columns))[: self.draws] for b in self.blocks]
        return functools.reduce(operator.add, tables) if tables else super().draw_log_likelihood(x)

    def left_out(self, rows: Training) -> LeftOut:
        parts = [density.left_out(own) for density, own in self._parts(rows)]
        pareto_k = [part.pareto_k for part in parts if part.pareto_k is not None]
        total = sum((part.log_likelihood for part in parts), np.zeros((len(rows.x), self.states)))
        return LeftOut(total, np.max(pareto_k, axis=0) if pareto_k else None)

    def posterior(self, rows: Training) -> xr.Dataset:
        sampled_first = sorted(self._parts(rows), key=lambda part: not part[0].sampled)
        return merge_draws([density.posterior(own) for density, own in sampled_first])

    def sample_stats(self) -> xr.Dataset:
        return next((block.density.sample_stats() for block in self.blocks if block.density.sampled), xr.Dataset())

    def convergence(self, rows: Training) -> list[Convergence]:
        by_block = [records for density, own in self._parts(rows) if (records := density.convergence(own))]
        return [Convergence.worst(records) for records in zip(*by_block, strict=True)]

    def declare(self, rows: Training, state: int | None) -> None:
        for density, own in self._parts(rows):
            density.declare(own, state)

    def before_data(self, rows: Training) -> Density:
        priors = (density.before_data(own) for density, own in self._parts(rows))
        return replace(self, blocks=tuple(replace(b, density=p) for b, p in zip(self.blocks, priors, strict=True)))

    def maximum(self, rows: Training) -> Maximum:
        parts = [density.maximum(own) for density, own in self._parts(rows)]
        return Maximum(sum(part.log_likelihood for part in parts), sum(part.parameters for part in parts))

    def log_evidence(self, rows: Training) -> float:
        return sum(density.log_evidence(own) for density, own in self._parts(rows))

    def normals(self) -> tuple[Table, Floats]:
        return self.blocks[0].density.normals() if len(self.blocks) == 1 else super().normals()

    def components(self, x: Table) -> tuple[Table, Table]:
        if not self.blocks:
            return super().components(x)
        first = self.blocks[0]
        log_joint, own = first.density.components(take_columns(x, first.columns))
        centers = np.full((len(own), self.width), np.nan)
        centers[:, first.columns] = own
        self.derived.fill(centers)
        return log_joint, centers

    def support(self, columns: int) -> Table:
        limits = super().support(columns)
        for block in self.blocks:
            limits[:, block.columns] = block.density.support(len(block.columns))
        return limits

    def contradicted(self, x: Table) -> Mask:
        return self.derived.contradicted(x)

    @property
    def has_cdf(self) -> bool:
        return len(self.blocks) == 1 and self.blocks[0].density.has_cdf

    def cdf(self, values: Vector) -> Table:
        return self.blocks[0].density.cdf(values)

    def check_proper(self) -> None:
        for block in self.blocks:
            block.density.check_proper()

    @property
    def holds_rows(self) -> bool:  # type: ignore[override]
        return any(block.density.holds_rows for block in self.blocks)

    @property
    def balances_left_out(self) -> bool:  # type: ignore[override]
        return all(block.density.balances_left_out for block in self.blocks)

    def prior_fingerprint(self) -> Vector:
        return np.concatenate([np.zeros(0), *(block.density.prior_fingerprint() for block in self.blocks)])

    def members(self) -> pd.Series:
        return self.blocks[0].density.members() if len(self.blocks) == 1 else super().members()

    def simulate(self, n: int, states: int, rng: np.random.Generator, draw: int | None) -> tuple[Table, Codes]:
        if len(self.blocks) != 1:
            return super().simulate(n, states, rng, draw)
        x = np.empty((n, self.width))
        x[:, self.blocks[0].columns], state = self.blocks[0].density.simulate(n, states, rng, draw)
        self.derived.fill(x)
        return x, state

    def modeled(self, columns: int) -> Codes:
        own = [block.columns[block.density.modeled(len(block.columns))] for block in self.blocks]
        return np.sort(np.concatenate([np.zeros(0, dtype=np.intp), *own]))


def merge_draws(parts: list[xr.Dataset]) -> xr.Dataset:
    """Independent posteriors side by side, in the chains of the first. Longer ones are cut to the shortest."""
    parts = [part for part in parts if part.data_vars]
    if not parts:
        return xr.Dataset()
    chains, draws = min(
        ((part.sizes["chain"], part.sizes["draw"]) for part in parts), key=lambda size: size[0] * size[1]
    )

    def reshaped(variable: xr.DataArray) -> Any:
        flat = variable.values.reshape(math.prod(variable.shape[:2]), *variable.shape[2:])[: chains * draws]
        return xr.Variable(variable.dims, flat.reshape(chains, draws, *variable.shape[2:]))

    variables = {name: reshaped(variable) for part in parts for name, variable in part.data_vars.items()}
    coords = {name: coord for part in parts for name, coord in part.coords.items()}
    return xr.Dataset(variables, coords | {"chain": np.arange(chains), "draw": np.arange(draws)}, parts[0].attrs)
