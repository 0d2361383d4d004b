"""The parameters of a sampled PyMC model: their labeled draws, log prior, convergence, maximum and declaration."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayes_decide.core.labels import label_array, listed
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Label, Table, Vector
from bayes_decide.models.abilities import FROM_HIERARCHY, HasCriteria, HasParameters, Maximum, RunsUserCode
from bayes_decide.models.inference.builder import observe
from bayes_decide.models.inference.convergence import Convergence
from bayes_decide.models.pymc import latent
from bayes_decide.models.pymc.sampled import InferredPrior, ModelDraws
from bayes_decide.models.pymc.setup import ModelSetup, lacks_level, with_states
from bayes_decide.tables.training import Training

_JUDGED_ROWS = 50


@dataclass(frozen=True, eq=False)
class PyMCParameters(HasParameters, HasCriteria, RunsUserCode):
    """The draws of the class densities' parameters, with those of any class prior that was fitted with them."""

    draws: ModelDraws
    prior: InferredPrior | None

    title = "a sampled PyMC model"

    @property
    def setup(self) -> ModelSetup:
        return self.draws.setup

    @property
    def _pretest(self) -> ModelDraws | None:
        return self.prior.pretest if self.prior else None

    @property
    def shares_parameters(self) -> bool:
        return self.setup.joint

    def new_levels(self) -> dict[Label, str]:
        return dict.fromkeys(self.setup.given, FROM_HIERARCHY)

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        import pymc as pm

        from bayes_decide.models.inference.program import add_gaps

        pretest, rows = self._pretest.setup if self._pretest else None, self.setup.fitted(rows)
        if rows.unlabeled is not None:
            latent.declare(self.setup, pretest, self.prior.function if self.prior else None, rows)
            return
        if state is None and not self.shares_parameters and len(rows.states) > 1:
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

    def maximum(self, rows: Training) -> Maximum:
        from bayes_decide.models.inference.maximum import maximize

        self.setup.check_proper()
        if self.prior is not None:
            raise NotSupportedError(
                "A model whose class prior depends on given columns has no BIC or AIC.", "Use loo()."
            )
        if lacks_level(rows.x, len(self.setup.given)).any():
            raise NotSupportedError("A model that was not fitted to all its rows has no BIC or AIC.", "Use loo().")
        total, parameters = float(self.setup.log_jacobian(rows.x).sum()), 0
        for state in range(len(self.draws.traces)):
            highest, free = maximize(
                self.setup.program(state), self.draws.points(state), *self.setup.sampler_rows(rows, state)
            )
            total, parameters = total + highest, parameters + free
        return Maximum(total, parameters)

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        draws = _all_runs(self.draws, rows, scope)
        if self._pretest is not None:
            of_prior = _all_runs(self._pretest, rows, scope)
            return draws.merge(of_prior.rename({name: f"class_prior_{name}" for name in of_prior if name in draws}))
        if self.prior is not None and self.prior.shares is not None:
            shape = *self.draws.traces[0].diverging.shape, -1
            draws[f"{scope}class_prior"] = ("chain", "draw", "state"), self.prior.shares.reshape(shape)
        return draws

    def prior_fingerprint(self) -> Vector:
        parts = filter(None, (self.draws, self._pretest))
        runs = ((part, run) for part in parts for run in range(len(part.traces)))
        return np.concatenate([part.setup.program(run).log_prior(part.points(run)[:3]) for part, run in runs])

    def log_prior_by_run(self, rows: Training) -> dict[str, Table]:
        """For each variable, by (draw, run of the sampler)."""
        tables = _log_prior(self.draws, dealt := latent.dealt_to_states(self.setup.fitted(rows)))
        if rows.unlabeled is not None:  # all the states were sampled together
            tables = {name: table.sum(axis=1, keepdims=True) for name, table in tables.items()}
        if self._pretest is not None:
            of_prior = _log_prior(self._pretest, with_states(dealt, len(self._pretest.setup.given)))
            tables |= {f"class_prior_{name}" if name in tables else name: table for name, table in of_prior.items()}
        elif self.prior is not None and self.prior.log_prior is not None:
            tables["class_prior"] = self.prior.log_prior[:, None]
        return tables

    def convergence(self, rows: Training, judge_densities: bool) -> list[Convergence]:
        """One record for each run of the sampler."""
        fitted = self.setup.fitted(rows)
        records = [_convergence(self.draws, fitted, run, judge_densities) for run in range(len(self.draws.traces))]
        if self._pretest is None:
            return records
        pretest = self._pretest.traces[0]
        divergences = 0 if rows.unlabeled is not None else int(pretest.diverging.sum())  # one run counts once
        if pretest.approximation is None:
            of_prior = Convergence.of(pretest.values.values(), divergences)
        else:
            of_prior = Convergence.of_approximation(pretest.approximation, pretest.diverging.size)
        return [Convergence.worst([record, of_prior]) for record in records]


def _all_runs(draws: ModelDraws, rows: Training, scope: str) -> xr.Dataset:
    """Separate runs are joined along `state`. A variable whose dimensions differ between them gets a name for each."""
    parts = [_one_run(draws, run, rows, scope) for run in range(len(draws.traces))]
    if draws.setup.joint:
        return parts[0]
    dims = {
        name: {part[name].dims for part in parts if name in part} for dataset in parts for name in dataset.data_vars
    }
    for place, (part, state) in enumerate(zip(parts, rows.states, strict=True)):
        parts[place] = part.rename({name: f"{name}_{state}" for name in part.data_vars if len(dims[name]) > 1})
    return xr.concat(parts, "state", data_vars="all", join="outer").transpose("chain", "draw", "state", ...)


def _one_run(draws: ModelDraws, run: int, rows: Training, scope: str) -> xr.Dataset:
    model, labeled = draws.setup.program(run).model, xr.Dataset()
    for name, values in draws.traces[run].values.items():
        declared = model.named_vars_to_dims.get(name) or (None,) * (values.ndim - 2)
        dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(declared)]
        scoped_dims = [
            dim if dim == "state" and draws.setup.joint else scope + ("of_state" if dim == "state" else dim)
            for dim in dims
        ]
        labeled[scope + name] = ("chain", "draw", *scoped_dims), values
        for dim, shown, size in zip(dims, scoped_dims, values.shape[2:], strict=True):
            modeled = rows.features[len(draws.setup.given) :][:size]
            labels = modeled if dim == "feature" else model.coords.get(dim) or tuple(range(size))
            if shown != "state":
                labeled.coords[shown] = label_array(tuple(labels))
    return labeled


def _log_prior(draws: ModelDraws, rows: Training) -> dict[str, Table]:
    """A variable's is zero in the run of a state whose function does not have it."""
    tables: dict[str, Table] = {}
    for run in range(len(draws.traces)):
        x, _, states = draws.setup.sampler_rows(rows, run)
        for name, values in draws.setup.program(run).log_prior_terms(draws.points(run), x, states).items():
            tables.setdefault(name, np.zeros((len(values), len(draws.traces))))[:, run] = values
    return tables


def _convergence(draws: ModelDraws, rows: Training, run: int, judge_densities: bool) -> Convergence:
    """Of the parameters; or of some rows' densities, which a mixture's swapped labels do not change."""
    setup, trace, program = draws.setup, draws.traces[run], draws.setup.program(run)
    if trace.approximation is not None:
        return Convergence.of_approximation(trace.approximation, trace.diverging.size)
    if not judge_densities and not program.has_mixture:
        return Convergence.of([trace.values[name] for name in program.free], int(trace.diverging.sum()))
    densities = []
    for state in range(len(setup.functions)) if setup.joint else [run]:
        x = rows.x[rows.state == state] if rows.counts[state] else latent.all_rows(rows)[0]
        if not len(x):  # it was saved without them
            x = setup.center + setup.spread * setup.probe[setup.probe_state == state]
        table = draws.log_density_at(x[:: 1 + len(x) // _JUDGED_ROWS], state, draws.points(state))
        densities.append(table.reshape(*trace.diverging.shape, -1))
    return Convergence.of(densities, int(trace.diverging.sum()))
