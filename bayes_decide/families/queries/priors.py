"""A density's prior: its log density at each draw, and what the density would be under a power of it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.psis import leave_out_weights
from bayes_decide.core.types import Floats, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import HasLogPrior, Sampled, ScalesPrior, find_leaves, lacks, require
from bayes_decide.families.contract import Density, leaves
from bayes_decide.families.queries.monte_carlo import BLOCK_CELLS, MonteCarloDensity
from bayes_decide.families.queries.scoring import NO_DRAWS, combined, draw_count

_REMEDY = "model='gaussian', 'naive_bayes', 'student_t' or a PyMC function"


def check_bayesian(density: Density) -> None:
    """Raise unless its draws are from a prior times the rows' likelihood, as reweighting them requires.

    A bootstrap's draws are not, and nor are a stack's.
    """
    for leaf in leaves(density):
        if not isinstance(leaf, Sampled | HasLogPrior):
            raise lacks(leaf.title, "posterior that is a prior times a likelihood", _REMEDY)
    if not draw_count(density):
        raise lacks("a point estimate", **NO_DRAWS)


def log_prior(density: Density, rows: Training) -> dict[str, Table]:
    """Each variable's log prior density by (draw, state), or as one column if the states share its model."""
    count = draw_count(density)
    return {
        part.scope + name: table[:count]
        for part in require(density, HasLogPrior, rows, what="log prior", remedy=_REMEDY)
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
    density: Density, rows: Training, x: Table, powers: Sequence[float], chosen: Collection[str] | None
) -> PowerScaled:
    """Score the rows as if the priors of the chosen variables, by default all, had been raised to each power.

    The parts of a model have independent posteriors, so each is scaled alone: a conjugate one exactly, and a sampled
    one by importance weights.
    """
    parts = find_leaves(density, rows)
    scalers = [_scaler(part.density, part.data) for part in parts]
    _check_chosen(chosen, [part.scope + name for part, each in zip(parts, scalers, strict=True) for name in each.names])
    results = []
    for part, scaler in zip(find_leaves(density, x), scalers, strict=True):
        names = [name for name in scaler.names if chosen is None or part.scope + name in chosen]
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
    density: ScalesPrior

    @property
    def names(self) -> tuple[str, ...]:
        return self.density.prior_variables

    def scaled(self, x: Table, powers: Sequence[float], chosen: list[str]) -> PowerScaled:
        by_name = [{name: power if name in chosen else 1.0 for name in self.names} for power in powers]
        tables = [self.density.with_prior_powers(each).log_likelihood(x) for each in by_name]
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
        log_weights, pareto_k = map(np.array, zip(*(_weights(total, power) for power in powers), strict=True))
        for rows in row_blocks(len(x), BLOCK_CELLS // (density.draws * density.states)):
            drawn = density.draw_log_likelihood(x[rows])
            blocks.append([log_sum_exp(drawn + weights[:, None], axis=0) for weights in log_weights])
        effective = 1 / np.exp(2 * log_weights).sum(axis=1)
        return PowerScaled(np.concatenate(blocks, axis=1), pareto_k.max(axis=1), effective.min(axis=1))


def _scaler(leaf: Density, rows: Training) -> _ByConjugacy | _ByWeights:
    if isinstance(leaf, ScalesPrior):
        return _ByConjugacy(leaf)
    if isinstance(leaf, MonteCarloDensity) and isinstance(leaf, HasLogPrior):
        return _ByWeights(leaf, _finite(leaf.log_prior(rows)))
    raise lacks(leaf.title, "prior that can be scaled", _REMEDY)


def _check_chosen(chosen: Collection[str] | None, known: list[str]) -> None:
    if chosen is not None and not chosen:
        raise ValueError(f"var_names is empty. Choose among {listed(known)}.")
    if unknown := [name for name in chosen or () if name not in known]:
        raise ValueError(f"There is no prior on {listed(unknown)}. The variables with priors are {listed(known)}.")


def _weights(log_prior: Table, power: float) -> tuple[Table, Vector]:
    """Log weights by (draw, run) that turn p(θ) into p(θ)^power, and each run's Pareto k.

    That takes the factor p(θ)^(1 - power) out of the posterior, just as leave-one-out takes out a row's likelihood.
    """
    return leave_out_weights((1 - power) * log_prior, np.arange(log_prior.shape[1]))
