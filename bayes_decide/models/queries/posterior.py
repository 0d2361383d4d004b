"""A density's parameters: their draws, their prior and its powers, their PyMC model, and the criteria."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.power_scaling import check_chosen, power_weights
from bayes_decide.core.types import Array, Floats, Table, Vector
from bayes_decide.models.abilities import (
    NO_DRAWS,
    NO_EVIDENCE,
    NO_PYMC_MODEL,
    HasCriteria,
    HasParameters,
    HasPrior,
    Maximum,
    RunsUserCode,
    find,
    find_leaves,
    lacks,
    require,
)
from bayes_decide.models.contract import Density, Rescaling, leaves
from bayes_decide.models.draws import BLOCK_CELLS, Conjugate, MonteCarloDensity
from bayes_decide.models.inference.convergence import RunStatistics, lowest_bfmi
from bayes_decide.models.queries.scoring import combined, draw_count, is_sampled
from bayes_decide.models.queries.shape import check_has_marginal
from bayes_decide.tables.training import Training

_WORST_OF_RUNS: dict[str, Callable[[Array], Array]] = {
    "diverging": lambda flags: np.asarray(flags.any(axis=-1)),
    "reached_max_treedepth": lambda flags: np.asarray(flags.any(axis=-1)),
    "energy": lambda energies: min(np.moveaxis(energies, -1, 0), key=lowest_bfmi),
}
"""From a statistic by (chain, draw, run) to one by (chain, draw) that hides no run's trouble."""
_REMEDY = "model='gaussian', 'naive_bayes', 'student_t' or a PyMC function"


def method(density: Density) -> str:
    """How the posterior was found, in a word or a phrase."""

    def of_leaf(leaf: Density) -> str:
        return leaf.method or ("NUTS" if is_sampled(leaf) else "exact" if draw_count(leaf) else "point estimate")

    methods = dict.fromkeys(map(of_leaf, leaves(density)))
    return "; ".join(name for name in methods if name != "exact") or "exact"


def posterior_draws(density: Density, rows: Training, scope: str = "") -> xr.Dataset:
    """The draws of every part's parameters, by (chain, draw, ...)."""
    parts = require(density, HasParameters, rows, what="parameters", remedy="model='gaussian'")
    # A sampler's part goes first, so that its chains stay as they ran.
    pairs = sorted(zip(leaves(density), parts, strict=True), key=lambda pair: not is_sampled(pair[0]))
    return _side_by_side([part.density.posterior(part.data, scope + part.scope) for _, part in pairs])


def sample_stats(density: Density) -> xr.Dataset:
    """What the sampler recorded, or nothing for a closed form."""
    return next((part.density.sample_stats() for part in find(density, MonteCarloDensity, None)), xr.Dataset())


def sampler_statistics(density: Density, state: int | None) -> xr.Dataset:
    """All that the sampler recorded, for the runs behind one state or behind all. A closed form has nothing.

    Where each state had a run, the statistics have the dimension `state`. ArviZ reads three of them, and only as those
    of one run, so these stand for the worst of the runs, and each run's own are in `<name>_by_state`.
    """
    by_scope = {part.scope: part.density.run_statistics() for part in find(density, MonteCarloDensity, None)}
    by_scope = {scope: runs for scope, runs in by_scope.items() if runs[0]}  # an approximation records nothing
    if state is not None:
        by_scope = {scope: [runs[state % len(runs)]] for scope, runs in by_scope.items()}
    every_run = [run for runs in by_scope.values() for run in runs]
    dims = ("chain", "draw")
    if len(every_run) < 2:
        return xr.Dataset({name: (dims, values) for run in every_run for name, values in run.items()})
    # Runs of other lengths are cut as their draws are.
    shape = min((run["diverging"].shape for run in every_run), key=math.prod)

    def stacked(runs: list[RunStatistics], name: str) -> Array:
        return np.stack([run[name].ravel()[: math.prod(shape)].reshape(shape) for run in runs], axis=-1)

    worst = {
        name: (dims, pick(stacked(every_run, name)))
        for name, pick in _WORST_OF_RUNS.items()
        if all(name in run for run in every_run)
    }
    statistics = xr.Dataset(worst)
    for scope, runs in by_scope.items():
        for name in runs[0]:
            values = xr.DataArray(stacked(runs, name), dims=(*dims, "state"))
            label = f"{scope}{name}_by_state" if scope + name in worst else scope + name
            statistics[label] = values if len(runs) > 1 else values.squeeze("state")
    return statistics


def declare(density: Density, rows: Training, state: int | None, scope: str = "") -> None:
    """Add the variables of one state, or of all, to the open PyMC model."""
    if rows.weight is not None:
        raise NotSupportedError("A PyMC model would count each of these weighted rows once.", "Use posterior_.")
    for part in require(density, HasParameters, rows, **NO_PYMC_MODEL):
        part.density.declare(part.data, state, scope + part.scope)


def shares_parameters(density: Density) -> bool:
    """Whether the states have parameters in common, and so make one PyMC model."""
    return any(part.density.shares_parameters for part in find(density, HasParameters, None))


def maximum(density: Density, rows: Training) -> Maximum:
    """The maximum of log p(x | state) over the training rows."""
    check_has_marginal(density)
    what = "fixed number of parameters, and so no BIC or AIC"
    maxima = [
        part.density.maximum(part.data) for part in require(density, HasCriteria, rows, what=what, remedy="loo()")
    ]
    rescalings = find(density, Rescaling, None)
    of_maps = sum(part.density.fitted_parameters for part in rescalings)
    log_likelihood = sum(top.log_likelihood for top in maxima) + _log_jacobian(density, rows)
    return Maximum(log_likelihood, sum(top.parameters for top in maxima) + of_maps)


def log_evidence(density: Density, rows: Training) -> float:
    """log p(x of all the rows | their states), with the parameters integrated out."""
    check_has_marginal(density)
    parts = require(density, HasCriteria, rows, **NO_EVIDENCE)
    return sum(part.density.log_evidence(part.data) for part in parts) + _log_jacobian(density, rows)


def prior_fingerprint(density: Density) -> Vector:
    """Numbers that change if a prior in the user's own code does."""
    prints = [part.density.prior_fingerprint() for part in find(density, RunsUserCode, None)]
    return np.concatenate([np.zeros(0), *prints])


def _log_jacobian(density: Density, rows: Training) -> float:
    return float((rows.row_weight[:, None] * combined(density, rows.x, [np.zeros((len(rows.x), 1))])).sum())


def _side_by_side(posteriors: list[xr.Dataset]) -> xr.Dataset:
    """Independent posteriors as one. All are cut to the chains and draws of the first among the shortest."""
    posteriors = [posterior for posterior in posteriors if posterior.data_vars]
    if not posteriors:
        return xr.Dataset()
    chains, draws = min(
        ((posterior.sizes["chain"], posterior.sizes["draw"]) for posterior in posteriors), key=math.prod
    )

    def reshaped(variable: xr.DataArray) -> "xr.Variable[Any, Any]":
        flat = variable.values.reshape(math.prod(variable.shape[:2]), *variable.shape[2:])[: chains * draws]
        return xr.Variable(variable.dims, flat.reshape(chains, draws, *variable.shape[2:]))

    variables = {name: reshaped(values) for posterior in posteriors for name, values in posterior.data_vars.items()}
    coords = {name: coord for posterior in posteriors for name, coord in posterior.coords.items()}
    return xr.Dataset(variables, coords | {"chain": np.arange(chains), "draw": np.arange(draws)}, posteriors[0].attrs)


def check_bayesian(density: Density) -> None:
    """Raise unless its draws are from a prior times the rows' likelihood, as reweighting them requires.

    A bootstrap's draws are not, and nor are a stack's.
    """
    for leaf in leaves(density):
        if not isinstance(leaf, HasPrior):
            raise lacks(leaf.title, "posterior that is a prior times a likelihood", _REMEDY)
    if not draw_count(density):
        raise lacks("a point estimate", **NO_DRAWS)


def log_prior(density: Density, rows: Training) -> dict[str, Table]:
    """Each variable's log prior density by (draw, state), or as one column if the states share its model."""
    count = draw_count(density)
    return {
        part.scope + name: table[:count]
        for part in require(density, HasPrior, rows, what="log prior", remedy=_REMEDY)
        for name, table in _finite(part.density.log_prior(part.data)).items()
    }


def _finite(tables: dict[str, Table]) -> dict[str, Table]:
    if infinite := [name for name, table in tables.items() if not np.isfinite(table).all()]:
        raise NotSupportedError(
            f"The prior density of {listed(infinite)} is not finite at draws on the edge of its support.",
            "Use a prior whose density is bounded.",
        )
    return tables


@dataclass(frozen=True)
class PowerScaled:
    """Log likelihoods under each power of the prior, and how far to trust those that come from reweighted draws."""

    log_likelihood: Floats
    """By (power, obs, state)."""
    pareto_k: Vector
    """By power, the worst of any run of a sampler. NaN for a closed form, and with too few draws."""
    effective_draws: Vector
    """By power, the fewest that the weights leave in any run. Infinite for a closed form."""


def power_scaled(
    density: Density, rows: Training, x: Table, powers: Sequence[float], var_names: str | Iterable[str] | None
) -> PowerScaled:
    """Score the rows as if the priors of the chosen variables, by default all, had been raised to each power.

    The parts of a model have independent posteriors, so each is scaled alone: a conjugate one exactly, and a sampled
    one by importance weights.
    """
    parts = find_leaves(density, rows)
    scalers = [_scaler(part.density, part.data) for part in parts]
    chosen = check_chosen(
        var_names, [part.scope + name for part, scaler in zip(parts, scalers, strict=True) for name in scaler.names]
    )
    results = []
    for part, scaler in zip(find_leaves(density, x), scalers, strict=True):
        names = [name for name in scaler.names if part.scope + name in chosen]
        results.append(scaler.scaled(part.data, powers, names))
    tables = [np.zeros((len(powers), len(x), len(rows.states))), *(result.log_likelihood for result in results)]
    unknown = np.full(len(powers), np.nan)
    return PowerScaled(
        combined(density, x, tables),
        np.fmax.reduce([unknown, *(result.pareto_k for result in results)]),
        np.fmin.reduce([unknown, *(result.effective_draws for result in results)]),
    )


@dataclass(frozen=True)
class _ByConjugacy:
    density: Conjugate

    @property
    def names(self) -> tuple[str, ...]:
        return self.density.prior_variables

    def scaled(self, x: Table, powers: Sequence[float], chosen: list[str]) -> PowerScaled:
        by_name = [{name: power if name in chosen else 1.0 for name in self.names} for power in powers]
        tables = [self.density.with_prior_powers(of_variables).log_likelihood(x) for of_variables in by_name]
        return PowerScaled(np.array(tables), np.full(len(powers), np.nan), np.full(len(powers), np.inf))


@dataclass(frozen=True)
class _ByWeights:
    density: MonteCarloDensity
    log_prior: dict[str, Table]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.log_prior)

    def scaled(self, x: Table, powers: Sequence[float], chosen: list[str]) -> PowerScaled:
        """Each run of the sampler has its own weights, under which its states' densities are averaged."""
        density, blocks = self.density, []
        total = sum((self.log_prior[name] for name in chosen), np.zeros((density.draws, 1)))
        log_weights, pareto_k = map(np.array, zip(*(power_weights(total, power) for power in powers), strict=True))
        for rows in row_blocks(len(x), BLOCK_CELLS // (density.draws * density.states)):
            drawn = density.draw_log_likelihood(x[rows])
            blocks.append([log_sum_exp(drawn + weights[:, None], axis=0) for weights in log_weights])
        effective = 1 / np.exp(2 * log_weights).sum(axis=1)
        return PowerScaled(np.concatenate(blocks, axis=1), pareto_k.max(axis=1), effective.min(axis=1))


def _scaler(leaf: Density, rows: Training) -> _ByConjugacy | _ByWeights:
    if isinstance(leaf, Conjugate):
        return _ByConjugacy(leaf)
    if isinstance(leaf, MonteCarloDensity) and isinstance(leaf, HasPrior):
        return _ByWeights(leaf, _finite(leaf.log_prior(rows)))
    raise lacks(leaf.title, "prior that can be scaled", _REMEDY)
