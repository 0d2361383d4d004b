"""Leave-one-out for families that have no closed form for it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.psis import leave_out_weights
from bayes_decide.core.rows import ranks_within, rows_by_code, unit_states
from bayes_decide.core.types import Codes, Table
from bayes_decide.data.training import Training
from bayes_decide.families.contract import Density, LeftOut

_BLOCK_CELLS = 2_000_000
_FEW_GROUPS = 20


def by_psis(density: Density, rows: Training) -> LeftOut:
    """Reweigh the draws to forget each unit, and average every state's density under those weights."""
    table, pareto_k = np.empty((len(rows.x), len(rows.states))), np.empty(len(rows.x))
    units = rows_by_code(rows.units)
    size = _BLOCK_CELLS // (density.draws * len(rows.states) * max(map(len, units)))
    for some in row_blocks(len(units), size):
        chosen, sizes = np.concatenate(units[some]), [len(unit) for unit in units[some]]
        unit, state = np.repeat(np.arange(len(sizes)), sizes), rows.state[chosen]
        drawn = density.draw_log_likelihood(rows.x[chosen])
        log_weights, pareto_k[chosen] = leave_out_weights(drawn[:, np.arange(len(chosen)), state], unit)
        table[chosen] = log_sum_exp(drawn + log_weights[..., None], axis=0)
    return LeftOut(table, pareto_k)


def by_refitting(fit: Callable[[Training], Density], rows: Training, folds: int) -> Table:
    """Score each fold with a fit to the others."""
    fold, table = assign_folds(rows, folds), np.empty((len(rows.x), len(rows.states)))
    for held in np.unique(fold):
        rest = replace(rows.rows(fold != held), quiet=True)
        if lost := [state for state, count in zip(rows.states, rest.counts, strict=True) if not count]:
            raise ValueError(f"State {listed(lost)} has one row or group only, so it cannot be left out. Add rows.")
        table[fold == held] = fit(rest).evaluate(rows.x[fold == held], len(rows.states))
    return table


def too_wide(rows: Training) -> bool:
    """Whether a state's having one row fewer could itself give a left-out row's state away."""
    return len(rows.states) > 1 and bool(len(rows.numeric) > np.median(rows.all_counts))


def warn_if_flattering(density: Density, rows: Training) -> None:
    if too_wide(rows) and not density.balances_left_out:
        notify(
            "There are more features than rows in a state, so leaving one row out can itself give its state away, "
            "and the result may be far too good. Use loo_trials(folds=10), or model='auto'."
        )
    if rows.groups is not None and (groups := rows.groups.max() + 1) < _FEW_GROUPS and not density.sampled:
        notify(
            f"Each of only {groups} groups has shaped the hyperparameters, such as bandwidths, which leave-one-out "
            f"holds fixed, so it may be optimistic. In loo_trials and compare, folds={groups} refits them."
        )


def assign_folds(rows: Training, folds: int) -> Codes:
    """Whole units dealt to the folds, alike in every state. The deal ignores the order of rows, columns and labels."""
    units = rows.units
    key = np.bincount(units, row_keys(rows.x)) % 1
    return (ranks_within(unit_states(units, rows.state), key) % folds)[units]


def row_keys(x: Table) -> Table:
    """A pseudo-random number for each row, made from how common and how extreme its values are.

    Ranks from the nearer end do not change with units or sign, and integer sums ignore the columns' order.
    """
    keys = np.zeros(len(x), dtype=np.uint64)
    for column in x.T:
        _, level, counts = np.unique(column, return_inverse=True, return_counts=True)
        measured = np.count_nonzero(~np.isnan(column))
        depth = np.abs(2 * np.cumsum(counts) - counts - measured) if len(counts) > 20 else 0
        mixed = (counts * 1_000_003 + depth).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        keys += ((mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9))[level]
    return (keys >> np.uint64(40)) / 2.0**24
