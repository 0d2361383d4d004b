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
    priors = [_prior_of(part.density, part.data) for part in parts]
    _check_chosen(chosen, [part.scope + name for part, prior in zip(parts, priors, strict=True) for name in prior])
    tables, pareto_k, effective = [np.zeros((len(powers), len(x), len(rows.states)))], [], []
    for part, prior in zip(find_leaves(density, x), priors, strict=True):
        leaf, names = part.density, [name for name in prior if chosen is None or part.scope + name in chosen]
        if isinstance(leaf, ScalesPrior):
            scaled = [leaf.with_prior_powers(dict.fromkeys(prior, 1.0) | dict.fromkeys(names, p)) for p in powers]
            tables.append(np.array([each.log_likelihood(part.data) for each in scaled]))
        elif isinstance(leaf, MonteCarloDensity) and isinstance(prior, dict):
            total = sum((prior[name] for name in names), np.zeros((leaf.draws, 1)))
            log_weights, k = zip(*(_weights(total, power) for power in powers), strict=True)
            tables.append(_reweighted(leaf, part.data, log_weights))
            pareto_k.append(np.max(k, axis=1))
            effective.append(1 / np.exp(2 * np.array(log_weights)).sum(axis=1).max(axis=1))
    return PowerScaled(
        combined(density, x, tables),
        np.max(pareto_k, axis=0) if pareto_k else np.full(len(powers), np.nan),
        np.min(effective, axis=0) if effective else np.full(len(powers), np.inf),
    )


def _prior_of(leaf: Density, rows: Training) -> tuple[str, ...] | dict[str, Table]:
    """The names of a conjugate prior's variables, or the log prior of each of a sampled model's."""
    if isinstance(leaf, ScalesPrior):
        return leaf.prior_variables
    if isinstance(leaf, MonteCarloDensity) and isinstance(leaf, HasLogPrior):
        return _finite(leaf.log_prior(rows))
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


def _reweighted(density: MonteCarloDensity, x: Table, log_weights: Sequence[Table]) -> Floats:
    """Each state's density averaged over the draws under each set of weights, by (power, obs, state)."""
    blocks = []
    for rows in row_blocks(len(x), BLOCK_CELLS // (density.draws * density.states)):
        drawn = density.draw_log_likelihood(x[rows])
        blocks.append([log_sum_exp(drawn + weights[:, None], axis=0) for weights in log_weights])
    return np.concatenate(blocks, axis=1)
