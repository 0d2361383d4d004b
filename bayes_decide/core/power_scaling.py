"""Raising a prior to a power by reweighting the posterior's draws."""

from collections.abc import Iterable
from numbers import Real

import numpy as np

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.psis import leave_out_weights, reliable_k
from bayes_decide.core.types import Table, Vector

_FEW_DRAWS = 100


def other_powers(powers: Iterable[float]) -> list[float]:
    """The distinct powers other than 1, in rising order."""
    given = list(powers) if isinstance(powers, Iterable) else [powers]
    if not all(isinstance(power, Real) and 0 < float(power) < np.inf for power in given) or set(given) <= {1}:
        raise ValueError(f"powers must be numbers above zero, and not only 1, as in (0.5, 2); got {powers!r}.")
    return sorted(set(map(float, given)) - {1})


def check_chosen(var_names: str | Iterable[str] | None, known: list[str]) -> list[str]:
    """The variables whose priors are to be scaled, by default all."""
    if var_names is None:
        return known
    if not (chosen := [var_names] if isinstance(var_names, str) else list(dict.fromkeys(var_names))):
        raise ValueError(f"var_names is empty. Choose among {listed(known)}.")
    if unknown := [name for name in chosen if name not in known]:
        raise ValueError(f"There is no prior on {listed(unknown)}. The variables with priors are {listed(known)}.")
    return chosen


def power_weights(log_prior: Table, power: float) -> tuple[Table, Vector]:
    """Log weights by (draw, run) that turn p(θ) into p(θ)^power, and each run's Pareto k.

    That takes the factor p(θ)^(1 - power) out of the posterior, just as leave-one-out takes out a row's likelihood.
    """
    return leave_out_weights((1 - power) * log_prior, np.arange(log_prior.shape[1]))


def warn_if_unreliable(powers: list[float], pareto_k: Vector, effective_draws: Vector, draws: int) -> None:
    """Give a notice of the powers at which a few draws have most of the weight, or k is unknown."""
    limit = reliable_k(draws)
    doubts = [
        f"{power:g} (Pareto k {k:.2f}, {effective:.0f} effective draws)"
        for power, k, effective in zip(powers, pareto_k, effective_draws, strict=True)
        if not k <= limit or effective < _FEW_DRAWS
    ]
    if doubts:
        notify(
            f"The importance weights are unreliable at the power {' and '.join(doubts)}, so the prior may matter more "
            f"than is shown. They need k up to {limit:.2g} and {_FEW_DRAWS} effective draws. Use powers= nearer 1, "
            "scale fewer priors with var_names=, or sample more draws."
        )
