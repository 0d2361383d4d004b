"""Leave-one-out from posterior draws, by Pareto-smoothed importance sampling."""

import warnings

import numpy as np

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Floats, Vector

RELIABLE_K = 0.7
_CONSTANT = 1e-9


def leave_out_weights(log_likelihood: Floats, unit: Codes) -> tuple[Floats, Vector]:
    """For each row, the log weights that remove its whole unit from the draws, and their Pareto k.

    A unit is what is left out together: a row, or a group. `log_likelihood` and the weights are by (draw, obs).
    """
    by_unit = np.zeros((unit.max() + 1, len(log_likelihood)))
    np.add.at(by_unit, unit, log_likelihood.T)
    weights, pareto_k = _smoothed_weights(by_unit.T)
    return weights[:, unit], pareto_k[unit]


def _smoothed_weights(log_likelihood: Floats) -> tuple[Floats, Vector]:
    """Normalized log weights that remove each unit's likelihood from the draws, and each unit's Pareto k.

    `log_likelihood` is by (draw, unit). A unit that all draws score alike needs no smoothing, and gets k = 0.
    """
    from arviz_stats.base import array_stats

    ratios = -np.maximum(log_likelihood, -700.0 + log_likelihood.max(axis=0))
    weights, pareto_k = ratios - log_sum_exp(ratios, axis=0), np.zeros(ratios.shape[1])
    for unit in np.flatnonzero(np.ptp(ratios, axis=0) > _CONSTANT):
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                smoothed, k = array_stats.psislw(-ratios[:, unit], r_eff=1.0, axis=-1)
            except ValueError:  # the largest ratios are all equal, so there is no tail to smooth
                continue
        pareto_k[unit] = k if np.isfinite(k) else np.inf
        if np.isfinite(smoothed).all():
            weights[:, unit] = smoothed
    return weights, pareto_k


def check_pareto_k(pareto_k: Vector | None, remedy: str) -> None:
    """Give a notice if any row's k is too high. A closed form passes None, as it needs no check."""
    if pareto_k is not None and (bad := int((pareto_k > RELIABLE_K).sum())):
        notify(
            f"Leave-one-out is unreliable, and probably optimistic, for {bad} of {len(pareto_k)} rows "
            f"(Pareto k up to {pareto_k.max():.2f}, above {RELIABLE_K}). {remedy}"
        )
