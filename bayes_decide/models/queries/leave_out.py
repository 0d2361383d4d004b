"""Training rows scored as if unseen: by the density's own method, or by refits."""

from collections.abc import Callable

import numpy as np

from bayes_decide.core.bayes import log_posterior
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.progress import counted
from bayes_decide.core.psis import is_refuted
from bayes_decide.core.types import Table
from bayes_decide.models.abilities import (
    LeavesOut,
    LeftOut,
    all_have,
    require,
)
from bayes_decide.models.contract import Density, leaves
from bayes_decide.models.draws import Conjugate
from bayes_decide.models.numerics import as_unseen, assign_folds, in_one_fold, too_wide
from bayes_decide.models.queries.scoring import combined, evaluate, is_sampled
from bayes_decide.tables.training import Training

_FEW_GROUPS = 20
FALLBACK_FOLDS = 10


def as_if_new(
    density: Density,
    rows: Training,
    fit: Callable[[Training], Density],
    folds: int | None,
    must_refit: bool,
    counts_states: bool,
) -> LeftOut:
    """The training rows by the density's own leave-one-out where that can be trusted, and otherwise by refits.

    `counts_states` says that the class prior comes from these rows. One of a few groups then moves that too.
    """
    if not must_refit and all_have(density, LeavesOut):
        if _groups_shape_tuning(density, rows) and _can_refit(rows):
            folds = int(rows.units.max()) + 1
        else:
            result = left_out(density, rows)
            if rows.groups is None or not is_refuted(result.pareto_k) or not _can_refit(rows):
                return result
    table = by_refitting(fit, rows, folds or FALLBACK_FOLDS)
    if counts_states and rows.groups is not None and rows.groups.max() + 1 < _FEW_GROUPS:
        rest = rows.counts + 1 - rows.count_levels(rows.groups.astype(np.float64), int(rows.groups.max()) + 1).T
        table += (log_posterior(np.log(rest)) - log_posterior(np.log(rows.counts + 1)))[rows.groups]
    return LeftOut(table)


def _groups_shape_tuning(density: Density, rows: Training) -> bool:
    """Whether the groups are so few that each has moved the hyperparameters, which a closed form holds fixed.

    A sampler draws its hyperparameters, and a stack fits its members and their weights in folds.
    """
    is_fixed = not is_sampled(density) and not any(leaf.tunes_in_folds for leaf in leaves(density))
    return rows.groups is not None and bool(rows.groups.max() + 1 < _FEW_GROUPS) and is_fixed


def _can_refit(rows: Training) -> bool:
    """False if the rows are only a sample of those that were fitted, or if some state is all in one group."""
    is_sample = rows.all_counts.sum() > (1 + 1e-9) * rows.counts.sum()
    return not is_sample and not in_one_fold(rows.state.astype(np.float64), rows.units).any()


def left_out(density: Density, rows: Training, *, rough: bool = False) -> LeftOut:
    """Each part's own leave-one-out. `rough` is for scores that only weigh one density against another."""
    parts = require(density, LeavesOut, rows, what="leave-one-out scores", remedy="held-out rows")
    results = [
        part.density.rough_left_out(part.data)
        if rough and isinstance(part.density, Conjugate)
        else part.density.left_out(part.data)
        for part in parts
    ]
    tables = [np.zeros((len(rows.x), len(rows.states))), *(result.log_likelihood for result in results)]
    pareto_k = [result.pareto_k for result in results if result.pareto_k is not None]
    draws = min((result.draws for result in results if result.pareto_k is not None), default=0)
    return LeftOut(combined(density, rows.x, tables), np.max(pareto_k, axis=0) if pareto_k else None, draws)


def by_refitting(fit: Callable[[Training], Density], rows: Training, folds: int) -> Table:
    """Score each fold with a fit to the others."""
    fold, table = assign_folds(rows, folds), np.empty((len(rows.x), len(rows.states)))
    if rows.units.max() < folds:  # dealing state by state would put some together
        fold = rows.units
    x = as_unseen(rows, fold)
    for held in counted(np.unique(fold), "fold"):
        rest = rows.rows(fold != held)
        if lost := [state for state, count in zip(rows.states, rest.counts, strict=True) if not count]:
            raise ValueError(f"State {listed(lost)} has one row or group only, so it cannot be left out. Add rows.")
        with quietly():
            refit = fit(rest)
        table[fold == held] = evaluate(refit, x[fold == held], len(rows.states))
    return table


def warn_if_flattering(density: Density, rows: Training) -> None:
    """Give a notice where the density's own leave-one-out may be optimistic, and `as_if_new` will not refit."""
    if not all_have(density, LeavesOut) or ((are_few := _groups_shape_tuning(density, rows)) and _can_refit(rows)):
        return
    if too_wide(rows) and not all(leaf.balances_left_out for leaf in leaves(density)):
        notify(
            "There are more features than rows in a state, so leaving one row out can itself give its state away, "
            "and the result may be far too good. Use loo_trials(folds=10), or model='auto'."
        )
    if are_few:
        notify(
            f"Each of only {rows.units.max() + 1} groups has shaped the hyperparameters, such as bandwidths, which "
            "leave-one-out holds fixed, so it may be optimistic. Refits need all the rows at once, and every state "
            "in two groups or more."
        )
