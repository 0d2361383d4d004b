"""Whether a sampler's draws can be trusted, by ArviZ's measures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayes_decide.core.types import Floats

_LIMITS = {"doubtful": (1.02, 400, 0.0), "bad": (1.05, 100, 0.01)}
"""The largest R-hat, the least ESS, and the largest share of divergent draws."""


@dataclass(frozen=True)
class Convergence:
    """The worst R-hat and effective sample sizes over some quantities, and the sampler's divergences."""

    r_hat: float
    ess_bulk: float
    ess_tail: float
    divergences: int
    draws: int

    @classmethod
    def of(cls, quantities: Iterable[Floats], divergences: int) -> Self:
        """Each quantity is by (chain, draw, ...). Constants, as on a correlation's diagonal, are skipped."""
        from arviz_stats.base import array_stats

        series = np.concatenate([values.reshape(*values.shape[:2], -1) for values in quantities], axis=-1)
        series = np.moveaxis(series[..., np.isfinite(series).all(axis=(0, 1))], -1, 0)
        draws = series.shape[1] * series.shape[2]
        series = series[np.ptp(series, axis=(1, 2)) > 1e-13 * np.abs(series).max(axis=(1, 2))]
        if not len(series):
            return cls(1.0, draws, draws, divergences, draws)
        if series.shape[1] == 1:  # R-hat compares chains, so one chain's halves stand in for two
            series = series[:, 0, : draws - draws % 2].reshape(len(series), 2, -1)
        with np.errstate(all="ignore"):
            r_hat = np.nan_to_num(array_stats.rhat(series), nan=np.inf).max()
            bulk = np.nan_to_num(array_stats.ess(series, method="bulk")).min()
            tail = np.nan_to_num(array_stats.ess(series, method="tail", prob=(0.05, 0.95))).min()
        return cls(float(r_hat), float(bulk), float(tail), divergences, draws)

    @classmethod
    def worst(cls, records: Sequence[Self]) -> Self:
        return cls(
            max(record.r_hat for record in records),
            min(record.ess_bulk for record in records),
            min(record.ess_tail for record in records),
            sum(record.divergences for record in records),
            min(record.draws for record in records),
        )

    def problems(self, level: str) -> list[str]:
        """What makes the fit "doubtful" or "bad", each with its remedy."""
        r_hat, ess, divergent = _LIMITS[level]
        least = min(self.ess_bulk, self.ess_tail)
        checks = {
            f"the chains disagree (R-hat {self.r_hat:.3f}): raise tune= and draws=": self.r_hat > r_hat,
            f"only {least:.0f} effective draws: raise draws=": least < ess,
            f"{self.divergences} divergences: raise target_accept=, or reparameterize": (
                self.divergences > divergent * self.draws
            ),
        }
        return [problem for problem, found in checks.items() if found]
