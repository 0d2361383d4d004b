"""A joint density that is made of a p(x) and a classifier: p_ref(x) P(state | x)."""

from abc import abstractmethod

import numpy as np
import xarray as xr

from bayes_decide.core.types import Codes, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import (
    Discrete,
    HasDraws,
    HasMembers,
    HasPosterior,
    HasPyMCModel,
    LeavesOut,
    NamesMethod,
    Samples,
    Simulates,
)
from bayes_decide.families.contract import Density
from bayes_decide.families.queries import sampling
from bayes_decide.families.queries.posterior import declare, posterior_draws

_FEWEST_SIMULATED = 4
_MOST_PROPOSED = 20_000


class Joint(
    Density, HasDraws, Samples, Simulates, Discrete, LeavesOut, HasMembers, HasPosterior, HasPyMCModel, NamesMethod
):
    """What stacks of every design have in common. Rows are drawn from p_ref, and then given a state."""

    title = "a stack"
    balances_left_out = True
    is_calibrated = True

    @property
    @abstractmethod
    def log_shares(self) -> Vector:
        """Of the states among the training rows."""

    @abstractmethod
    def marginal(self) -> Density:
        """The class densities whose mixture is p_ref."""

    @abstractmethod
    def state_scores(self, x: Table, draw: int | None) -> Table:
        """Log likelihoods, up to a constant in each row."""

    def proposed(self, n: int, rng: np.random.Generator) -> tuple[Table, Table]:
        """Rows of p_ref: whole, and with the gaps that they would be recorded with."""
        counts, marginal = rng.multinomial(n, np.exp(self.log_shares)), self.marginal()
        x = np.vstack(
            [sampling.sample(marginal, state, counts[state], rng) for state in np.flatnonzero(counts).tolist()]
        )
        recorded = sampling.with_gaps(marginal, x, np.repeat(np.arange(len(counts)), counts), rng)
        return x[order := rng.permutation(n)], recorded[order]

    def _labeled(self, n: int, rng: np.random.Generator, draw: int | None) -> tuple[Table, Table, Codes]:
        x, recorded = self.proposed(n, rng)
        log_joint = self.state_scores(recorded, draw) + self.log_shares
        return x, recorded, (log_joint + rng.gumbel(size=log_joint.shape)).argmax(axis=1)

    def _of_state(self, state: int, n: int, rng: np.random.Generator, draw: int | None) -> tuple[Table, Table]:
        parts, short = list[tuple[Table, Table]](), n
        while short > 0 or not parts:
            size = min(int(1.3 * short / np.exp(self.log_shares[state])) + 20, _MOST_PROPOSED)
            x, recorded, states = self._labeled(size, rng, draw)
            parts.append((x[states == state], recorded[states == state]))
            short -= len(parts[-1][0])
        x, recorded = (np.vstack(tables)[:n] for tables in zip(*parts, strict=True))
        return x, recorded

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        """Rows of p_ref, kept with probability P(state | x)."""
        return self._of_state(state, n, rng, draw)[0]

    def simulate(self, n: int, states: int, rng: np.random.Generator, draw: int | None) -> tuple[Table, Codes]:
        """The states come in their own shares, as a rare one would cost many rejections."""
        _, x, state = self._labeled(n, rng, draw)
        for rare in range(states):
            while (state == rare).sum() < min(_FEWEST_SIMULATED, n // states):
                spare = np.flatnonzero(state == np.bincount(state).argmax())[0]
                x[spare], state[spare] = self._of_state(rare, 1, rng, draw)[1][0], rare
        return x, state

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        return posterior_draws(self.marginal(), rows, scope)

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        declare(self.marginal(), rows, state, scope)
