"""The fitted density of a PyMC model function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.blocks import in_parallel
from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.labels import label_array, listed
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Floats, Label, Mask, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import (
    FROM_HIERARCHY,
    Conditions,
    Discrete,
    HasAtoms,
    HasMaximum,
    HasPosterior,
    HasProperPrior,
    HasPyMCModel,
    InfersClassPrior,
    LeftOut,
    Maximum,
    MayBeImproper,
    MayShareParameters,
    MeetsNewLevels,
    RunsUserCode,
    ShedsRows,
    SkipsRows,
    SumsOutStates,
)
from bayes_decide.families.contract import Density
from bayes_decide.families.draws import BATCHES, MonteCarloDensity, by_psis
from bayes_decide.families.pymc import latent
from bayes_decide.families.pymc.given import lacks_level, with_known_levels
from bayes_decide.families.pymc.sampled import InferredPrior, SampledSetup, log_prior_by_run
from bayes_decide.families.pymc.setup import ModelSetup, with_states
from bayes_decide.inference.builder import observe
from bayes_decide.inference.convergence import Convergence, RunStatistics
from bayes_decide.inference.nuts import Trace, run_statistics

if TYPE_CHECKING:
    from bayes_decide.inference.program import Points

_JUDGED_ROWS, _ROUGH_DRAWS = 50, 50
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
    Conditions,
    InfersClassPrior,
    MeetsNewLevels,
    ShedsRows,
    SkipsRows,
    SumsOutStates,
):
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
    def shares_parameters(self) -> bool:
        return self.setup.joint

    @property
    def holds_rows(self) -> bool:
        return not self.setup.is_made_up or (self._pretest is not None and self._pretest.holds_rows)

    def without_rows(self, rows: Training) -> "PyMCDensity":
        if not self.holds_rows:
            return self
        case, membership = latent.fitted_cases(self._fitted(rows)), self.membership
        state = np.zeros_like(case)
        if membership is not None:
            chance = np.random.default_rng(0).random((len(membership), 1))
            state = (membership.cumsum(axis=1)[:, :-1] <= chance).sum(axis=1)
        setup = self._sampled.without_rows(state, case).setup
        if membership is not None and setup is not self.setup:  # its given rows are in the order of their states
            membership = np.eye(self.states)[np.sort(state)] + 1e-300
        return replace(self, setup=setup, membership=membership, prior=self.prior and self.prior.without_rows(case))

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
    def _sampled(self) -> SampledSetup:
        return SampledSetup(self.setup, self.traces)

    def points(self, state: int) -> "Points":
        return self._sampled.points(state)

    def given(self) -> Mask:
        return np.arange(len(self.setup.features)) < len(self.setup.given)

    def new_levels(self) -> dict[Label, str]:
        return dict.fromkeys(self.setup.given, FROM_HIERARCHY)

    def skipped(self, x: Table) -> Mask:
        return lacks_level(x, len(self.setup.given))

    def _fitted(self, rows: Training) -> Training:
        return with_known_levels(rows, len(self.setup.given))

    def left_out(self, rows: Training) -> LeftOut:
        return by_psis(self, rows, self.skipped(rows.x))

    def as_sampled(self) -> Density:
        return self if self.unused_mix is None else replace(self, prior=self.unused_mix, unused_mix=None)

    def class_prior(self) -> ClassPrior | None:
        return None if self.prior is None else self.prior.class_prior(self.setup.state_labels)

    def without_class_prior(self) -> Density:
        return self if self.prior is None else replace(self, prior=None)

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
        for state in range(self.states):
            self.points(state)
        parts = [(state, draws) for state in range(self.states) for draws in blocks]
        return in_parallel(lambda part: reduce(self._of_draws(x, *part)), parts)

    def _of_draws(self, x: Table, state: int, draws: slice) -> Table:
        table = self._sampled.log_density(x, state, draws)
        return table if self.prior is None else table + self.prior.log_ratio(x, state, draws)

    def rough_log_likelihood(self, x: Table) -> Table:
        draws = slice(None, None, max(self.draws // _ROUGH_DRAWS, 1))
        tables = in_parallel(lambda state: log_sum_exp(self._of_draws(x, state, draws), axis=0), range(self.states))
        return np.column_stack(tables)

    def state_log_likelihood(self, x: Table, state: int, points: "Points") -> Table:
        """By (draw, obs), in the data's own units."""
        return self._sampled.log_density_at(x, state, points)

    def sample_draw(self, state: int, n: int, rng: np.random.Generator, draw: int) -> Table:
        """Any given columns are those of training rows of the state."""
        x = np.zeros((n, len(self.setup.features)))
        if (given := self.setup.given_rows) is not None and self.membership is not None:
            chances = self.membership[:, state] / self.membership[:, state].sum()
            x[:, : given.shape[1]] = given[rng.choice(len(given), n, p=chances)]
        return self.redrawn(x, state, rng, draw)

    def redrawn(self, x: Table, state: int, rng: np.random.Generator, draw: int) -> Table:
        return self._sampled.redrawn(x, state, rng, draw)

    @cached_property
    def _pretest(self) -> "PyMCDensity | None":
        pretest = self.prior.pretest if self.prior else None
        return PyMCDensity(pretest.setup, pretest.traces, False) if pretest else None

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        draws = self._own_posterior(rows, scope)
        if self._pretest is not None:
            of_prior = self._pretest.posterior(rows, scope)
            return draws.merge(of_prior.rename({name: f"class_prior_{name}" for name in of_prior if name in draws}))
        if self.prior is not None and self.prior.shares is not None:
            shape = *self.traces[0].diverging.shape, -1
            draws[f"{scope}class_prior"] = ("chain", "draw", "state"), self.prior.shares.reshape(shape)
        return draws

    def _own_posterior(self, rows: Training, scope: str) -> xr.Dataset:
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
                modeled = rows.features[len(self.setup.given) :][:size]
                labels = modeled if dim == "feature" else model.coords.get(dim) or tuple(range(size))
                if shown != "state":
                    draws.coords[shown] = label_array(tuple(labels))
        return draws

    def prior_fingerprint(self) -> Vector:
        prints = [self.setup.program(state).log_prior(self.points(state)[:3]) for state in range(len(self.traces))]
        return np.concatenate(prints + ([] if self._pretest is None else [self._pretest.prior_fingerprint()]))

    def log_prior(self, rows: Training) -> dict[str, Table]:
        tables = log_prior_by_run(self.setup, self.traces, dealt := latent.dealt_to_states(self._fitted(rows)))
        if rows.unlabeled is not None:  # all the states were sampled together
            tables = {name: table.sum(axis=1, keepdims=True) for name, table in tables.items()}
        if self._pretest is not None:
            setup = self._pretest.setup
            of_prior = log_prior_by_run(setup, self._pretest.traces, with_states(dealt, len(setup.given)))
            tables |= {f"class_prior_{name}" if name in tables else name: table for name, table in of_prior.items()}
        elif self.prior is not None and self.prior.log_prior is not None:
            tables["class_prior"] = self.prior.log_prior[:, None]
        return tables

    def run_statistics(self) -> list[RunStatistics]:
        return [run_statistics(trace.diverging, trace.statistics) for trace in self.traces]

    def sample_stats(self) -> xr.Dataset:
        return xr.Dataset(
            {"diverging": (("chain", "draw"), np.any([trace.diverging for trace in self.traces], axis=0))}
        )

    def convergence(self, rows: Training) -> list[Convergence]:
        records = [self._convergence(self._fitted(rows), state) for state in range(len(self.traces))]
        if self._pretest is not None:
            pretest = self._pretest.traces[0]
            divergences = 0 if rows.unlabeled is not None else int(pretest.diverging.sum())  # one run counts once
            of_prior = Convergence.of(pretest.values.values(), divergences)
            records = [Convergence.worst([record, of_prior]) for record in records]
        return records * (self.states // len(records))

    def _convergence(self, rows: Training, state: int) -> Convergence:
        trace, program = self.traces[state], self.setup.program(state)
        quantities = [trace.values[name] for name in program.free]
        if self.judge_densities or program.has_mixture:
            quantities = []
            for judged_state in range(self.states) if self.shares_parameters else [state]:
                x = rows.x[rows.state == judged_state] if rows.counts[judged_state] else latent.all_rows(rows)[0]
                if not len(x):  # it was saved without them
                    x = self.setup.center + self.setup.spread * self.setup.probe[self.setup.probe_state == judged_state]
                table = self.state_log_likelihood(
                    x[:: 1 + len(x) // _JUDGED_ROWS], judged_state, self.points(judged_state)
                )
                quantities.append(table.reshape(*trace.diverging.shape, -1))
        return Convergence.of(quantities, int(trace.diverging.sum()))

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        import pymc as pm

        from bayes_decide.inference.program import add_gaps

        pretest, rows = self._pretest.setup if self._pretest else None, self._fitted(rows)
        if rows.unlabeled is not None:
            latent.declare(self.setup, pretest, self.prior.function if self.prior else None, rows)
            return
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
        if pretest is not None and self.shares_parameters:
            with pm.Model(name="pretest"):
                observe(pretest.functions[0], with_states(rows, len(pretest.given)).x, rows.state, pretest.features)

    def before_data(self, rows: Training) -> Density:
        rng, traces, rows = np.random.default_rng(rows.column_seed), [], latent.dealt_to_states(self._fitted(rows))
        for state in range(len(self.traces)):
            x, _, states = self.setup.sampler_rows(rows, state)
            traces.append(self.setup.program(state).draw_prior(x, states, min(self.draws, 500), rng))
        return replace(self, traces=tuple(traces), prior=None, unused_mix=None)

    def maximum(self, rows: Training) -> Maximum:
        from bayes_decide.inference.maximum import maximize

        self.check_proper()
        if self.prior is not None:
            raise NotSupportedError(
                "A model whose class prior depends on given columns has no BIC or AIC.", "Use loo()."
            )
        if self.skipped(rows.x).any():
            raise NotSupportedError("A model that was not fitted to all its rows has no BIC or AIC.", "Use loo().")
        total, parameters = float(self.setup.log_jacobian(rows.x).sum()), 0
        for state in range(len(self.traces)):
            height, free = maximize(
                self.setup.program(state), self.points(state), *self.setup.sampler_rows(rows, state)
            )
            total, parameters = total + height, parameters + free
        return Maximum(total, parameters)
