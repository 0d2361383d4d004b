"""Whether a sampler's or an approximation's draws can be trusted, by ArviZ's measures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_decide.core.psis import HIGHEST_K
from bayes_decide.core.types import Array, Floats

type RunStatistics = dict[str, Array]
"""What a sampler recorded in one run, each by (chain, draw) and under ArviZ's name for it."""

_LIMITS = {"doubtful": (1.02, 400, 0.0, 0.3, 0.0), "bad": (1.05, 100, 0.01, 0.2, 1.0)}
"""The largest R-hat, the least ESS, the largest share of divergent draws, the least BFMI, and the largest share of
draws at the maximum tree depth. The last makes a sampler slow, but not wrong, so it is never bad in itself."""


@dataclass(frozen=True)
class Remedies:
    """What to do about poor draws, each as a phrase. The defaults are for a model that the library samples itself."""

    longer_run: str = "raise tune= and draws="
    more_draws: str = "raise draws="
    smaller_steps: str = "raise target_accept="
    deeper_trees: str = "raise maxdepth in sampler_options="
    for_left_out: str = "use loo_trials(folds=10)"
    """Where importance sampling is unreliable."""
    for_log_score: str = "use bd.cross_validate"
    """The same, where the total log score is wanted."""


NOT_MCMC = (
    "the trace has no MCMC sampler's statistics, so nothing shows that its draws are the posterior's. An approximation "
    "such as ADVI often has far too little spread: sample with NUTS, and adopt the whole trace"
)


def sentence(phrase: str) -> str:
    return f"{phrase[0].upper()}{phrase[1:]}."


APPROXIMATIONS = {"laplace": "Laplace's approximation", "advi": "ADVI", "pathfinder": "Pathfinder"}


@dataclass(frozen=True)
class Approximation:
    """How well importance sampling turned an approximation's draws into the posterior's. R-hat cannot tell."""

    method: str
    pareto_k: float
    effective_draws: float

    @property
    def is_refuted(self) -> bool:
        return not (self.pareto_k <= HIGHEST_K and self.effective_draws >= _LIMITS["bad"][1])

    @property
    def problem(self) -> str:
        return (
            f"{APPROXIMATIONS[self.method]} is too far from the posterior to be corrected (Pareto k "
            f"{self.pareto_k:.2f} and {self.effective_draws:.0f} effective draws, where it needs at most {HIGHEST_K} "
            f"and at least {_LIMITS['bad'][1]}): use method='nuts', or reparameterize, with centered effects for "
            "groups of many rows and non-centered ones for groups of few"
        )

    def __str__(self) -> str:
        outcome = "which importance sampling could not correct" if self.is_refuted else "with importance sampling"
        return f"{APPROXIMATIONS[self.method]}, {outcome}"


def worst_approximation(found: Iterable[Approximation | None]) -> Approximation | None:
    return max(filter(None, found), key=lambda judged: (judged.is_refuted, judged.pareto_k), default=None)


@dataclass(frozen=True)
class Convergence:
    """The worst R-hat and effective sample sizes over some quantities, and the sampler's own signs of trouble."""

    r_hat: float
    ess_bulk: float
    ess_tail: float
    divergences: int
    draws: int
    bfmi: float = np.nan
    """The lowest of any chain. Like `at_max_depth`, it is NaN if the sampler left no record."""
    at_max_depth: float = np.nan
    """The number of draws whose trajectory was cut short by the limit on tree depth."""
    is_mcmc: bool = True
    """If not, R-hat and ESS say nothing: independent draws of a wrong distribution pass both."""
    approximation: Approximation | None = None

    @classmethod
    def of_approximation(cls, judged: Approximation, draws: int) -> Self:
        return cls(np.nan, min(judged.effective_draws, draws), np.nan, 0, draws, approximation=judged)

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

    def with_statistics(self, run: RunStatistics) -> Self:
        """With the energy and the tree depth of the run that made the draws."""
        bfmi = lowest_bfmi(run["energy"]) if "energy" in run else np.nan
        at_max_depth = int(run["reached_max_treedepth"].sum()) if "reached_max_treedepth" in run else np.nan
        return replace(self, bfmi=bfmi, at_max_depth=at_max_depth)

    @classmethod
    def worst(cls, records: Sequence[Self]) -> Self:
        return cls(
            float(np.fmax.reduce([record.r_hat for record in records])),
            min(record.ess_bulk for record in records),
            float(np.fmin.reduce([record.ess_tail for record in records])),
            sum(record.divergences for record in records),
            min(record.draws for record in records),
            float(np.fmin.reduce([record.bfmi for record in records])),
            float(np.fmax.reduce([record.at_max_depth for record in records])),
            all(record.is_mcmc for record in records),
            worst_approximation(record.approximation for record in records),
        )

    def problems(self, level: str, remedies: Remedies | None = None) -> list[str]:
        """What makes the fit "doubtful" or "bad", each with its remedy."""
        if self.approximation is not None and self.approximation.is_refuted:
            return [self.approximation.problem]
        r_hat, ess, divergent, bfmi, cut_short = _LIMITS[level]
        least, remedies = min(self.ess_bulk, self.ess_tail), remedies or Remedies()
        checks = {
            f"the chains disagree (R-hat {self.r_hat:.3f}): {remedies.longer_run}": self.r_hat > r_hat,
            f"only {least:.0f} effective draws: {remedies.more_draws}": least < ess,
            f"{self.divergences} divergences: {remedies.smaller_steps}, or reparameterize": (
                self.divergences > divergent * self.draws
            ),
            f"the energy changes too slowly to reach the tails (BFMI {self.bfmi:.2f}): reparameterize": (
                self.bfmi < bfmi
            ),
            f"{self.at_max_depth:.0f} draws reached the maximum tree depth: reparameterize, or "
            f"{remedies.deeper_trees}": self.at_max_depth > cut_short * self.draws,
        }
        return [problem for problem, found in checks.items() if found]


def lowest_bfmi(energy: Floats) -> float:
    """The Bayesian fraction of missing information of the worst chain, from energies by (chain, draw)."""
    from arviz_stats.base import array_stats

    with np.errstate(all="ignore"):
        return float(np.nan_to_num(array_stats.bfmi(energy)).min())
