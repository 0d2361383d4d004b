"""Whether a sampled fit, and the densities that it gives, can be trusted."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from bayes_decide.core.bayes import log_sum_exp, posterior
from bayes_decide.core.blocks import in_parallel, row_blocks
from bayes_decide.core.class_prior import ClassPrior, check_prior_rows
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.psis import pareto_doubt
from bayes_decide.core.types import Table
from bayes_decide.models.abilities import LeftOut, find
from bayes_decide.models.contract import Density, remedies_of
from bayes_decide.models.draws import MonteCarloDensity
from bayes_decide.models.inference.convergence import NOT_MCMC, Convergence, sentence
from bayes_decide.models.inference.nuts import is_prior_only
from bayes_decide.models.queries.scoring import batch_log_likelihood, block_rows, draw_log_likelihood, is_sampled
from bayes_decide.models.queries.unlabeled import Augmented
from bayes_decide.tables.training import Training

_COLUMNS = [
    "r_hat",
    "ess_bulk",
    "ess_tail",
    "divergences",
    "pareto_k",
    "effective_draws",
    "bfmi",
    "at_max_depth",
    "verdict",
]
_MOST_ROWS = 500
_FEW_DRAWS = 20
_NOISY = 0.05
"""The Monte Carlo standard error of a probability above which the user is told."""


def convergence(density: Density, rows: Training) -> list[Convergence]:
    """For each state, the worst figures of any part. A closed form has none."""
    if not is_sampled(density):
        return []
    by_part = [_of_sampler(part.density, part.data) for part in find(density, MonteCarloDensity, rows)]
    return [Convergence.worst(records) for records in zip(*by_part, strict=True)]


def _of_sampler(density: MonteCarloDensity, rows: Training) -> list[Convergence]:
    records, runs = density.convergence(rows), density.run_statistics()
    return [record.with_statistics(runs[state % len(runs)]) for state, record in enumerate(records)]


def warn_if_bad(density: Density, rows: Training) -> None:
    if is_prior_only():
        return
    for state, record in zip(rows.states, convergence(density, rows), strict=False):
        if problems := record.problems("bad", remedies_of(density)):
            notify(
                f"The fit of state {state!r} is bad, and so may be its decisions: {'; '.join(problems)}.",
                even_if_quiet=True,
            )


def checked_log_likelihood(density: Density, x: Table, class_prior: ClassPrior, index: pd.Index) -> Table:
    """The log likelihoods of a sampled density, with a notice if batches of its draws disagree on a probability."""
    check_prior_rows(class_prior, index)
    parts = in_parallel(lambda rows: batch_log_likelihood(density, x[rows]), row_blocks(len(x), block_rows(density)))
    whole, *batches = np.concatenate(parts, axis=1)
    error = posterior(np.array(batches), class_prior.log).std(axis=0, ddof=1).max(axis=1) / np.sqrt(len(batches))
    if error.max() > _NOISY:
        remedy = f"{remedies_of(density).more_draws}, or see which decisions are unstable with decide(interval=0.9)"
        notify(
            f"The probabilities of row {listed(index[error > _NOISY])} rest on few draws, and have a Monte Carlo error "
            f"of up to {error.max():.2f}. {sentence(remedy)}"
        )
    return np.asarray(whole)


def verdict_only(verdict: str, rows: Training) -> pd.DataFrame:
    return _table([{"verdict": verdict}] * len(rows.states), rows)


def diagnose_gibbs(augmented: Augmented, rows: Training) -> pd.DataFrame:
    assert rows.unlabeled is not None
    how = "Gibbs sampling of the unlabeled rows' states"
    if augmented.rows_used < len(rows.unlabeled):
        how += f"; it used {augmented.rows_used:,} of the {len(rows.unlabeled):,}, so intervals err on the wide side"

    def verdict(record: Convergence) -> str:
        level = next((level for level in ("bad", "doubtful") if record.problems(level)), None)
        return f"good: {how}" if level is None else f"{level}: {slow_mixing(record)}"

    return _table([asdict(record) | {"verdict": verdict(record)} for record in augmented.convergence], rows)


def slow_mixing(record: Convergence) -> str:
    """The cause and the remedy, as the end of a sentence."""
    return (
        f"the sampler of the unlabeled rows' states mixed slowly ({min(record.ess_bulk, record.ess_tail):.0f} "
        f"effective draws, R-hat {record.r_hat:.2f}). Label more rows, or fit with fewer unlabeled ones"
    )


def _table(lines: list[dict[str, Any]], rows: Training) -> pd.DataFrame:
    table = pd.DataFrame(lines, pd.Index(rows.states, name="state", tupleize_cols=False))
    return table.reindex(columns=["approximation_k"] * ("approximation_k" in table) + _COLUMNS)


def diagnose(density: Density, rows: Training, left_out: LeftOut | None, remedy: str | None = None) -> pd.DataFrame:
    """A line for each state. `remedy` replaces the density's own for an unreliable leave-one-out."""
    lines, left_out, remedies = [], left_out or LeftOut(rows.x), remedies_of(density)
    for state, record in enumerate(convergence(density, rows)):
        x = rows.x[rows.state == state]
        effective = effective_draws(density, x[:: 1 + len(x) // _MOST_ROWS])[:, state].min() if len(x) else np.nan
        state_k = None if left_out.pareto_k is None or not len(x) else left_out.pareto_k[rows.state == state]
        doubts = record.problems("doubtful", remedies)
        if unreliable := pareto_doubt(state_k, left_out.draws):
            doubts.append(f"leave-one-out is unreliable for {unreliable}: {remedy or remedies.for_left_out}")
        if effective < _FEW_DRAWS:
            doubts.append(f"a training row's density rests on {effective:.0f} draws: {remedies.more_draws}")
        level = "bad" if record.problems("bad") else "doubtful" if record.is_mcmc else "unchecked"
        doubts += [] if record.is_mcmc else [NOT_MCMC]
        verdict = f"{level}: {'; '.join(doubts)}" if doubts else "good"
        worst_k = np.nan if state_k is None else state_k.max()
        lines.append(asdict(record) | {"pareto_k": worst_k, "effective_draws": effective, "verdict": verdict})
        if record.approximation is not None:
            lines[-1]["approximation_k"] = record.approximation.pareto_k
    return _table(lines, rows)


def effective_draws(density: Density, x: Table) -> Table:
    """How many draws carry each Monte Carlo density, by (obs, state): (Σ p)² / Σ p²."""

    def of_block(block: Table) -> Table:
        drawn = draw_log_likelihood(density, block)
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.exp(2 * log_sum_exp(drawn, axis=0) - log_sum_exp(2 * drawn, axis=0)))

    return np.vstack([of_block(block) for block in np.array_split(x, 1 + len(x) // _MOST_ROWS)])
