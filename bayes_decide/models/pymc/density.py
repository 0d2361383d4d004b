"""The fitted density of a PyMC model function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.blocks import in_parallel
from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.types import Floats, Mask, Table
from bayes_decide.models.abilities import (
    Conditions,
    HasPrior,
    LeftOut,
)
from bayes_decide.models.contract import Density
from bayes_decide.models.draws import BATCHES, ROUGH_DRAWS, MonteCarloDensity, by_psis
from bayes_decide.models.inference.convergence import Approximation, Convergence, RunStatistics, worst_approximation
from bayes_decide.models.inference.nuts import Trace, run_statistics
from bayes_decide.models.pymc import latent
from bayes_decide.models.pymc.parameters import PyMCParameters
from bayes_decide.models.pymc.sampled import InferredPrior, ModelDraws
from bayes_decide.models.pymc.setup import ModelSetup, lacks_level
from bayes_decide.tables.training import Training

_BLOCK_ROWS, _BLOCK_CELLS = 2000, 60_000


@dataclass(frozen=True, eq=False)
class PyMCDensity(MonteCarloDensity, HasPrior):
    """The mean of p(x | state, θ) over the draws. Delegates answer for its support, parameters and given columns."""

    setup: ModelSetup
    traces: tuple[Trace, ...]
    """One for each state, or one for all."""
    judge_densities: bool
    prior: InferredPrior | None = None
    """If set, each log likelihood includes its `log_ratio`, so that the two are averaged over the draws together."""
    membership: Table | None = None
    """With given columns, each fitted row's chance of each state."""
    unused_mix: InferredPrior | None = None
    """What the sampler inferred of the unlabeled rows' mix, where a stated class prior takes its place in decisions."""

    title = "a sampled PyMC model"
    block_rows = 1 << 30  # it shares out the draws among threads itself

    @property
    def states(self) -> int:
        return len(self.setup.functions)

    @property
    def draws(self) -> int:
        return self.traces[0].diverging.size

    @property
    def approximation(self) -> Approximation | None:
        pretest = self.prior.pretest.traces if self.prior and self.prior.pretest else ()
        return worst_approximation(trace.approximation for trace in (*self.traces, *pretest))

    @property
    def method(self) -> str | None:
        return None if self.approximation is None else str(self.approximation)

    @property
    def holds_rows(self) -> bool:
        pretest = self.prior.pretest if self.prior else None
        return not all(part.setup.is_made_up for part in filter(None, (self.parameters.draws, pretest)))

    @cached_property
    def parameters(self) -> PyMCParameters:
        return PyMCParameters(ModelDraws(self.setup, self.traces), self.prior)

    @property
    def delegates(self) -> tuple[object, ...]:
        return self.setup, self.parameters, _GivenColumns(self)

    def without_rows(self, rows: Training) -> "PyMCDensity":
        if not self.holds_rows:
            return self
        case, membership = latent.fitted_cases(self.setup.fitted(rows)), self.membership
        state = np.zeros_like(case)
        if membership is not None:
            chance = np.random.default_rng(0).random((len(membership), 1))
            state = (membership.cumsum(axis=1)[:, :-1] <= chance).sum(axis=1)
        setup = self.parameters.draws.without_rows(state, case).setup
        if membership is not None and setup is not self.setup:  # its given rows are in the order of their states
            membership = np.eye(self.states)[np.sort(state)] + 1e-300
        return replace(self, setup=setup, membership=membership, prior=self.prior and self.prior.without_rows(case))

    def left_out(self, rows: Training) -> LeftOut:
        return by_psis(self, rows, lacks_level(rows.x, len(self.setup.given)))

    def draw_log_likelihood(self, x: Table) -> Floats:
        tables = np.concatenate(self._by_state_and_draws(x, lambda table: table))
        return np.moveaxis(tables.reshape(self.states, self.draws, len(x)), 0, -1)

    def rough_log_likelihood(self, x: Table) -> Table:
        draws = slice(None, None, max(self.draws // ROUGH_DRAWS, 1))

        def of_state(state: int) -> Floats:
            return log_sum_exp(self.state_log_likelihood(x, state, draws), axis=0)

        return np.column_stack(in_parallel(of_state, range(self.states)))

    @property
    def _rows_at_once(self) -> int:
        return _BLOCK_ROWS

    def _batch_sums(self, x: Table) -> Floats:
        sums = np.array(self._by_state_and_draws(x, lambda table: log_sum_exp(table, axis=0)))
        return np.moveaxis(log_sum_exp(sums.reshape(self.states, BATCHES, -1, len(x)), axis=2), 0, -1)

    def _by_state_and_draws(self, x: Table, reduce: Callable[[Table], Floats]) -> list[Floats]:
        """For each state in turn, a few draws at a time, so that they are reduced while they are in the cache."""
        count = BATCHES * min(1 + self.draws * len(x) // (BATCHES * _BLOCK_CELLS), self.draws // BATCHES)
        blocks = [slice(self.draws * block // count, self.draws * (block + 1) // count) for block in range(count)]
        for state in range(self.states):
            self.parameters.draws.points(state)  # once, before the threads need them
        parts = [(state, draws) for state in range(self.states) for draws in blocks]
        return in_parallel(lambda part: reduce(self.state_log_likelihood(x, *part)), parts)

    def state_log_likelihood(self, x: Table, state: int, draws: slice) -> Table:
        """By (draw, obs)."""
        table = self.parameters.draws.log_density(x, state, draws)
        return table if self.prior is None else table + self.prior.log_ratio(x, state, draws)

    def sample_draw(self, state: int, n: int, rng: np.random.Generator, draw: int) -> Table:
        """Any given columns are those of training rows of the state."""
        x = np.zeros((n, len(self.setup.features)))
        if (given := self.setup.given_rows) is not None and self.membership is not None:
            chances = self.membership[:, state] / self.membership[:, state].sum()
            x[:, : given.shape[1]] = given[rng.choice(len(given), n, p=chances)]
        return self.parameters.draws.redrawn(x, state, rng, draw)

    def log_prior(self, rows: Training) -> dict[str, Table]:
        return self.parameters.log_prior_by_run(rows)

    def run_statistics(self) -> list[RunStatistics]:
        return [{} if run.approximation else run_statistics(run.diverging, run.statistics) for run in self.traces]

    def convergence(self, rows: Training) -> list[Convergence]:
        records = self.parameters.convergence(rows, self.judge_densities)
        return records * (self.states // len(records))

    def before_data(self, rows: Training) -> Density:
        rng, traces, rows = np.random.default_rng(rows.column_seed), [], latent.dealt_to_states(self.setup.fitted(rows))
        for state in range(len(self.traces)):
            x, _, states = self.setup.sampler_rows(rows, state)
            traces.append(self.setup.program(state).draw_prior(x, states, min(self.draws, 500), rng))
        return replace(self, traces=tuple(traces), prior=None, unused_mix=None)


@dataclass(frozen=True)
class _GivenColumns(Conditions):
    density: PyMCDensity

    def given(self) -> Mask:
        return np.arange(len(self.density.setup.features)) < len(self.density.setup.given)

    def redrawn(self, x: Table, state: int, rng: np.random.Generator, draw: int) -> Table:
        return self.density.parameters.draws.redrawn(x, state, rng, draw)

    def class_prior(self) -> ClassPrior | None:
        return self.density.prior.class_prior(self.density.setup.state_labels) if self.density.prior else None

    def as_sampled(self) -> Density:
        mix = self.density.unused_mix
        return self.density if mix is None else replace(self.density, prior=mix, unused_mix=None)

    def without_class_prior(self) -> Density:
        return self.density if self.density.prior is None else replace(self.density, prior=None)
