"""Leave-one-out from posterior draws, by Pareto-smoothed importance sampling."""

import math
import warnings

import numpy as np
from scipy import sparse

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Floats, Vector

_FEWEST_DRAWS = 25
"""The Pareto tail is a fifth of the draws, and cannot be fitted to fewer than five."""
HIGHEST_K = 0.7
"""Above this, no practical number of draws is enough."""
_LARGE_SHARE = 1 / 3
"""Of ten sites, one or two are often extreme enough to have a high k, and the mean is right all the same."""
_CONSTANT = 1e-9
_WIDEST = 700.0
"""The log of about the largest ratio that a float holds."""


def reliable_k(draws: int) -> float:
    """The highest Pareto k at which this many draws give a reliable estimate, as in ArviZ."""
    return min(1 - 1 / math.log10(draws), HIGHEST_K) if draws > 1 else HIGHEST_K


def leave_out_weights(log_likelihood: Floats, unit: Codes, narrow: float = _CONSTANT) -> tuple[Floats, Vector]:
    """For each row, the log weights that remove its whole unit from the draws, and their Pareto k.

    A unit is what is left out together: a row, or a group. `log_likelihood` and the weights are by (draw, obs).
    With too few draws to estimate k, it is NaN. Log ratios within `narrow` of one another are not smoothed, and get 0.
    """
    by_unit = sparse.csr_array((np.ones(len(unit)), (unit, np.arange(len(unit))))) @ log_likelihood.T
    weights, pareto_k = _smoothed_weights(by_unit.T, narrow)
    return weights[:, unit], pareto_k[unit]


def _smoothed_weights(log_likelihood: Floats, narrow: float = _CONSTANT) -> tuple[Floats, Vector]:
    """Normalized log weights that remove each unit's likelihood from the draws, and each unit's Pareto k.

    `log_likelihood` is by (draw, unit).
    """
    from arviz_stats.base import array_stats

    top = log_likelihood.max(axis=0)
    ratios = np.subtract(top, log_likelihood, out=np.zeros(log_likelihood.shape), where=log_likelihood != top)
    ratios = np.minimum(ratios, _WIDEST)
    weights, pareto_k = ratios - log_sum_exp(ratios, axis=0), np.zeros(ratios.shape[1])
    if len(ratios) < _FEWEST_DRAWS:
        return weights, np.full(ratios.shape[1], np.nan)
    largest = ratios.max(axis=0)
    for unit in np.flatnonzero(largest > narrow):
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                smoothed, k = array_stats.psislw(-ratios[:, unit], r_eff=1.0, axis=-1)
            except ValueError:  # the largest ratios are all equal, so there is no tail to smooth
                continue
        pareto_k[unit] = k if np.isfinite(k) else np.inf
        if np.isfinite(smoothed).all():
            weights[:, unit] = smoothed
    pareto_k[largest == _WIDEST] = np.inf  # the cap has cut off the tail that k would be read from
    return weights, pareto_k


def importance_weights(log_ratio: Vector) -> tuple[Vector, float]:
    """Normalized log weights from log importance ratios, some of which may be -inf, and their Pareto k."""
    weights, pareto_k = _smoothed_weights(np.minimum(log_ratio.max() - log_ratio, _WIDEST - 1)[:, None])
    return weights[:, 0], float(pareto_k[0])


def is_refuted(pareto_k: Vector | None) -> bool:
    """Whether so many rows are beyond any number of draws that a mean over all the rows says nothing."""
    return pareto_k is not None and bool(np.mean(pareto_k > HIGHEST_K) > _LARGE_SHARE)


def pareto_doubt(pareto_k: Vector | None, draws: int) -> str | None:
    """For which rows leave-one-out is unreliable, and why; None if for none. A closed form has no `pareto_k`."""
    if pareto_k is None:
        return None
    if np.isnan(pareto_k).any():
        return f"all {len(pareto_k)} rows (only {draws} draws, and Pareto k needs {_FEWEST_DRAWS})"
    limit = reliable_k(draws)
    if not (bad := int((pareto_k > limit).sum())):
        return None
    return (
        f"{bad} of {len(pareto_k)} rows "
        f"(Pareto k up to {pareto_k.max():.2f}, above {limit:.2g}, the limit for {draws} draws)"
    )


def check_pareto_k(pareto_k: Vector | None, draws: int, remedy: str) -> None:
    """Give a notice if any row's k is too high for this many draws, or is unknown."""
    if pareto_k is not None and (doubt := pareto_doubt(pareto_k, draws)):
        more_would_do = not (pareto_k > HIGHEST_K).any()
        notify(
            f"Leave-one-out is unreliable, and probably optimistic, for {doubt}. {remedy}"
            f"{' Or sample more draws.' if more_would_do else ''}"
        )
