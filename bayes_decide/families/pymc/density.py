"""The fitted density of a PyMC model function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.blocks import in_parallel
from bayes_decide.core.labels import label_array, listed
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Floats, Mask, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import (
    Discrete,
    HasAtoms,
    HasMaximum,
    HasPosterior,
    HasProperPrior,
    HasPyMCModel,
    Maximum,
    MayBeImproper,
    MayShareParameters,
    RunsUserCode,
)
from bayes_decide.families.contract import Density
from bayes_decide.families.pymc.priors import log_prior_by_run
from bayes_decide.families.pymc.setup import ModelSetup
from bayes_decide.families.queries.monte_carlo import BATCHES, MonteCarloDensity
from bayes_decide.inference.builder import ModelError, observe
from bayes_decide.inference.convergence import Convergence, RunStatistics
from bayes_decide.inference.nuts import Trace, run_statistics

if TYPE_CHECKING:
    from bayes_decide.inference.program import Points

_JUDGED_ROWS = 50
_BLOCK_ROWS, _BLOCK_CELLS = 2000, 60_000


@dataclass(frozen=True, eq=False)
class PyMCDensity(
    MonteCarloDensity,
    Discrete,
    HasAtoms,
    MayBeImproper,
    HasPosterior,
    HasPyMCModel,
    HasProperPrior,
    HasMaximum,
    MayShareParameters,
    RunsUserCode,
):
    setup: ModelSetup
    traces: tuple[Trace, ...]
    """One for each state, or one for all."""
    judge_densities: bool

    title = "a sampled PyMC model"
    block_rows = 1 << 30  # it shares out the draws among threads itself

    @property
    def states(self) -> int:
        return len(self.setup.functions)

    @property
    def draws(self) -> int:
        return self.traces[0].diverging.size

    @property
    def shares_parameters(self) -> bool:
        return self.setup.joint

    def discrete(self) -> Mask:
        return self.setup.program(0).structure.discrete

    def atoms(self) -> list[frozenset[float]]:
        return [measure.atoms for measure in self.setup.measures[0]]

    def check_proper(self) -> None:
        if improper := self.setup.improper:
            raise NotSupportedError(
                f"The likelihood of column {listed(improper)} does not integrate to one, so it is no density of x.",
                "Give it a normalized distribution.",
            )

    @cached_property
    def _points(self) -> list["Points"]:
        return [self.setup.program(state).points(trace) for state, trace in enumerate(self.traces)]

    def points(self, state: int) -> "Points":
        return self._points[state % len(self.traces)]

    def draw_log_likelihood(self, x: Table) -> Floats:
        tables = np.concatenate(self._by_state_and_draws(x, lambda table: table))
        return np.moveaxis(tables.reshape(self.states, self.draws, len(x)), 0, -1)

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
        parts = [(state, self.points(state)[draws]) for state in range(self.states) for draws in blocks]
        return in_parallel(lambda part: reduce(self.state_log_likelihood(x, *part)), parts)

    def state_log_likelihood(self, x: Table, state: int, points: "Points") -> Table:
        """By (draw, obs), in the data's own units."""
        program, (shown, measured) = self.setup.program(state), self.setup.present(x, state)
        program.structure.check_rows(np.where(measured, shown, np.nan), self.setup.features)
        table = program.log_density(points, shown, measured, state)
        if np.isnan(table).any():
            raise ModelError(
                f"The density of {listed(variable.name for variable in program.structure.observed)} is NaN at the row "
                f"{x[np.isnan(table).any(axis=0)][0].tolist()}. Make its logp -inf outside its support."
            )
        return table + self.setup.log_jacobian(x)

    def sample_draw(self, state: int, n: int, rng: np.random.Generator, draw: int) -> Table:
        setup = self.setup
        shown = setup.program(state).draw_rows(self.points(state).at(draw), setup.filler[state], state, n, rng)
        return setup.center + setup.spread * shown

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        parts = [self._labeled(state, rows, scope) for state in range(len(self.traces))]
        if self.shares_parameters:
            return parts[0]
        dims = {
            name: {part[name].dims for part in parts if name in part} for dataset in parts for name in dataset.data_vars
        }
        for place, (part, state) in enumerate(zip(parts, rows.states, strict=True)):
            parts[place] = part.rename({name: f"{name}_{state}" for name in part.data_vars if len(dims[name]) > 1})
        return xr.concat(parts, "state", data_vars="all", join="outer").transpose("chain", "draw", "state", ...)

    def _labeled(self, state: int, rows: Training, scope: str) -> xr.Dataset:
        model, draws = self.setup.program(state).model, xr.Dataset()
        for name, values in self.traces[state].values.items():
            declared = model.named_vars_to_dims.get(name) or (None,) * (values.ndim - 2)
            dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(declared)]
            scoped_dims = [
                dim if dim == "state" and self.shares_parameters else scope + ("of_state" if dim == "state" else dim)
                for dim in dims
            ]
            draws[scope + name] = ("chain", "draw", *scoped_dims), values
            for dim, shown, size in zip(dims, scoped_dims, values.shape[2:], strict=True):
                labels = rows.features[:size] if dim == "feature" else model.coords.get(dim) or tuple(range(size))
                if shown != "state":
                    draws.coords[shown] = label_array(tuple(labels))
        return draws

    def prior_fingerprint(self) -> Vector:
        return np.concatenate(
            [self.setup.program(state).log_prior(self.points(state)[:3]) for state in range(len(self.traces))]
        )

    def log_prior(self, rows: Training) -> dict[str, Table]:
        return log_prior_by_run(self.setup, self.traces, rows)

    def run_statistics(self) -> list[RunStatistics]:
        return [run_statistics(trace.diverging, trace.statistics) for trace in self.traces]

    def sample_stats(self) -> xr.Dataset:
        return xr.Dataset(
            {"diverging": (("chain", "draw"), np.any([trace.diverging for trace in self.traces], axis=0))}
        )

    def convergence(self, rows: Training) -> list[Convergence]:
        records = [self._convergence(rows, state) for state in range(len(self.traces))]
        return records * (self.states // len(records))

    def _convergence(self, rows: Training, state: int) -> Convergence:
        trace, program = self.traces[state], self.setup.program(state)
        quantities = [trace.values[name] for name in program.free]
        if self.judge_densities or program.has_mixture:
            quantities = []
            for judged_state in range(self.states) if self.shares_parameters else [state]:
                x = rows.x[rows.state == judged_state]
                table = self.state_log_likelihood(
                    x[:: 1 + len(x) // _JUDGED_ROWS], judged_state, self.points(judged_state)
                )
                quantities.append(table.reshape(*trace.diverging.shape, -1))
        return Convergence.of(quantities, int(trace.diverging.sum()))

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        import pymc as pm

        from bayes_decide.inference.program import add_gaps

        if state is None and not self.shares_parameters and self.states > 1:
            raise ValueError(f"Each state has its own model. Choose one of {listed(rows.states)} with state=.")
        x, measured, states = self.setup.sampler_rows(rows, state or 0)
        with pm.Model(name=scope.rstrip("_")) if scope else pm.modelcontext(None) as model:
            known = set(model.named_vars_to_dims)
            observe(self.setup.functions[state or 0], x, states, rows.features, f"{scope}feature")
            if scope and any("feature" in dims for name, dims in model.named_vars_to_dims.items() if name not in known):
                raise NotSupportedError("This column's function uses dims='feature'. Fit it alone to get its model.")
            if not measured.all():
                add_gaps(self.setup.program(state or 0).structure, measured)

    def before_data(self, rows: Training) -> Density:
        rng, traces = np.random.default_rng(rows.seed), []
        for state in range(len(self.traces)):
            x, _, states = self.setup.sampler_rows(rows, state)
            traces.append(self.setup.program(state).draw_prior(x, states, min(self.draws, 500), rng))
        return replace(self, traces=tuple(traces))

    def maximum(self, rows: Training) -> Maximum:
        from bayes_decide.inference.maximum import maximize

        self.check_proper()
        total, parameters = float(self.setup.log_jacobian(rows.x).sum()), 0
        for state in range(len(self.traces)):
            height, free = maximize(
                self.setup.program(state), self.points(state), *self.setup.sampler_rows(rows, state)
            )
            total, parameters = total + height, parameters + free
        return Maximum(total, parameters)
