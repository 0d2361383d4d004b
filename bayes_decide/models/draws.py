"""Base classes of densities with posterior draws: independent ones from a closed form, or a sampler's."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.psis import leave_out_weights
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Floats, Mask, Table
from bayes_decide.models.abilities import (
    HasCriteria,
    HasDraws,
    HasParameters,
    HasPrior,
    LeavesOut,
    LeftOut,
    Samples,
)
from bayes_decide.models.contract import Density, leaves
from bayes_decide.models.inference.convergence import Approximation, Convergence, RunStatistics
from bayes_decide.tables.training import Training

EXACT_DRAWS = 2000
CHAINS = 4
"""Independent draws are dealt into chains, as ArviZ's diagnostics expect several."""
_MOST_DRAWN_CELLS = 20_000_000
BATCHES = 4
ROUGH_DRAWS = 50
BLOCK_CELLS = 4_000_000
"""The most draws × rows × states that are held at once."""
_MOST_SMOOTHED, _NARROW = 2000, 1.0
"""Among more units than this, ratios within a factor of e go unsmoothed, which saves most of the time."""
_PSIS_CELLS = 2_000_000


class ClosedForm(Density, HasDraws):
    """A dataclass with a closed form, whose `draw_count` independent draws are made on first use."""

    draw_count: int

    @property
    def draws(self) -> int:
        return self.draw_count

    @property
    def cells_a_draw(self) -> int:
        """About how many numbers one draw holds. It may be left at zero if they are never many."""
        return 0

    def with_draws(self, count: int) -> Self:
        return replace(self, draw_count=count) if self.draws else self  # type: ignore[type-var]

    def holding(self, count: int, **drawn: object) -> Self:
        """A copy with draws that were made elsewhere. Each keyword names the cached property that it replaces."""
        twin = self.with_draws(count)
        vars(twin).update(drawn)
        return twin


class Conjugate(ClosedForm, LeavesOut, HasParameters, HasPrior, HasCriteria):
    """A closed form with a conjugate prior, any power of which is conjugate too."""

    holds_rows = False

    def rough_left_out(self, rows: Training) -> LeftOut:
        """A `left_out` that never refits, for scores that need not be exact."""
        return self.left_out(rows)

    @property
    @abstractmethod
    def prior_variables(self) -> tuple[str, ...]: ...

    @abstractmethod
    def with_prior_powers(self, powers: Mapping[str, float]) -> Density:
        """The fit to the same rows, with each variable's prior density raised to its power."""


def drawn_cells(density: Density) -> int:
    """About how many numbers the closed forms among the density's parts hold once they have been drawn."""
    return sum(leaf.draws * leaf.cells_a_draw for leaf in leaves(density) if isinstance(leaf, ClosedForm))


def affordable_draws(cells: int) -> int:
    """How many independent draws to make, if each holds this many numbers."""
    return CHAINS * int(np.clip(_MOST_DRAWN_CELLS // cells // CHAINS, 25, EXACT_DRAWS // CHAINS))


def as_chains(dims: tuple[str, ...], draws: Floats, chains: int = CHAINS) -> "xr.Variable[Any, Any]":
    """Draws along the first axis, as a variable by (chain, draw, *dims)."""
    chains = chains if len(draws) % chains == 0 else 1
    return xr.Variable(("chain", "draw", *dims), draws.reshape(chains, len(draws) // chains, *draws.shape[1:]))


class MonteCarloDensity(Density, HasDraws, Samples, LeavesOut):
    """A density that is an average over a sampler's draws."""

    @property
    @abstractmethod
    def states(self) -> int: ...

    @abstractmethod
    def sample_draw(self, state: int, n: int, rng: np.random.Generator, draw: int) -> Table: ...

    @abstractmethod
    def run_statistics(self) -> list[RunStatistics]:
        """All that the sampler recorded in each run: one for each state, or one for all."""

    @abstractmethod
    def convergence(self, rows: Training) -> list[Convergence]:
        """One record for each state."""

    @property
    def approximation(self) -> Approximation | None:
        """The worst of its runs, if they were approximations."""
        return None

    def sample_stats(self) -> xr.Dataset:
        if self.approximation is not None:
            return xr.Dataset()
        diverging = np.any([run["diverging"] for run in self.run_statistics()], axis=0)
        return xr.Dataset({"diverging": (("chain", "draw"), diverging)})

    def log_likelihood(self, x: Table) -> Table:
        table: Table = self.batch_log_likelihood(x)[0]
        return table

    def rough_log_likelihood(self, x: Table) -> Table:
        """Up to a constant, and from only `ROUGH_DRAWS` draws if that saves time."""
        return self.log_likelihood(x)

    def batch_log_likelihood(self, x: Table) -> Floats:
        """`log_likelihood`, followed by the same from each batch of the draws, up to a constant."""
        sums = np.concatenate([self._batch_sums(x[rows]) for rows in row_blocks(len(x), self._rows_at_once)], axis=1)
        return np.concatenate([log_sum_exp(sums, axis=0)[None] - np.log(self.draws), sums])

    @property
    def _rows_at_once(self) -> int:
        return BLOCK_CELLS // (self.draws * self.states)

    def _batch_sums(self, x: Table) -> Floats:
        """The log of the sum of the densities in each batch of draws, by (batch, obs, state)."""
        return np.array([log_sum_exp(batch, axis=0) for batch in np.array_split(self.draw_log_likelihood(x), BATCHES)])

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        if draw is not None:
            return self.sample_draw(state, n, rng, draw)
        chosen, counts = np.unique(rng.integers(self.draws, size=n), return_counts=True)
        parts = [self.sample_draw(state, count, rng, draw) for draw, count in zip(chosen, counts, strict=True)]
        return rng.permutation(np.vstack(parts))

    def left_out(self, rows: Training) -> LeftOut:
        return by_psis(self, rows)


def by_psis(density: HasDraws, rows: Training, skipped: Mask | None = None, by_unit: Table | None = None) -> LeftOut:
    """Reweigh the draws to forget each unit, and average every state's density under those weights.

    Of the `skipped` rows, which were never fitted, there is nothing to forget. `by_unit` is each unit's log likelihood
    by (draw, unit), where that is not the sum over its rows.
    """
    table, pareto_k = np.empty((len(rows.x), len(rows.states))), np.empty(len(rows.x))
    units, weight = rows_by_code(rows.units), rows.left_weight
    narrow = (_NARROW,) if len(units) > _MOST_SMOOTHED else ()
    size = _PSIS_CELLS // (density.draws * len(rows.states) * max(map(len, units)))
    for block in row_blocks(len(units), size):
        chosen, sizes = np.concatenate(units[block]), [len(unit) for unit in units[block]]
        unit, state = np.repeat(np.arange(len(sizes)), sizes), rows.state[chosen]
        drawn = density.draw_log_likelihood(rows.x[chosen])
        if by_unit is None:
            learned = drawn[:, np.arange(len(chosen)), state] * weight[chosen]
        else:
            learned = (by_unit[:, block] / sizes)[:, unit]
        if skipped is not None:
            learned[:, skipped[chosen]] = 0
        log_weights, pareto_k[chosen] = leave_out_weights(learned, unit, *narrow)
        table[chosen] = log_sum_exp(drawn + log_weights[..., None], axis=0)
    return LeftOut(table, pareto_k, density.draws)
