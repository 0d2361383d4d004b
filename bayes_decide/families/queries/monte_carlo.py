"""What follows for any density that is an average over a sampler's draws."""

from abc import abstractmethod

import numpy as np

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Floats, Table
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import HasDraws, LeavesOut, LeftOut, Sampled, Samples
from bayes_decide.families.contract import Density
from bayes_decide.families.queries.leave_out import by_psis

BATCHES = 4
BLOCK_CELLS = 4_000_000
"""The most draws × rows × states that are held at once."""


class MonteCarloDensity(Density, Sampled, HasDraws, Samples, LeavesOut):
    """A subclass supplies its draws, the log likelihood and rows of each, and what the sampler recorded."""

    @property
    @abstractmethod
    def states(self) -> int: ...

    @abstractmethod
    def sample_draw(self, state: int, n: int, rng: np.random.Generator, draw: int) -> Table: ...

    def log_likelihood(self, x: Table) -> Table:
        table: Table = self.batch_log_likelihood(x)[0]
        return table

    def batch_log_likelihood(self, x: Table) -> Floats:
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
