"""From training rows to a `Predictor`: fit every member in folds, then pool them on the rows that they left out."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from bayes_decide.core.blocks import in_parallel, row_blocks
from bayes_decide.core.progress import counted
from bayes_decide.core.rows import rows_by_code, unit_sums
from bayes_decide.core.types import Codes, Floats
from bayes_decide.data.checks import telling_columns
from bayes_decide.data.masking import FEWEST_ROWS, keyed_generator
from bayes_decide.data.training import Training
from bayes_decide.families.numerics import as_unseen
from bayes_decide.families.stack.columns import Binning, Canonical
from bayes_decide.families.stack.completion import Completer
from bayes_decide.families.stack.donors import Donors
from bayes_decide.families.stack.gaussians import fit_gaussians, plain_gaussian
from bayes_decide.families.stack.kernels import fit_kernel_densities, fit_kernel_discriminants
from bayes_decide.families.stack.linear import fit_additive, fit_levels, fit_linear
from bayes_decide.families.stack.members import Cases, Lesson, Members, dealt
from bayes_decide.families.stack.pool import Committee, Evidence, member_inputs
from bayes_decide.families.stack.predictor import HeldOut, Predictor
from bayes_decide.families.stack.trees import fit_deep_boosting, fit_forest, fit_shallow_boosting

_GAUSSIAN_ROWS = 10
"""The plain Gaussian's share of the probability is worth this many rows."""
_MOST_ROWS_WITH_GAUSSIAN = 1000
_POOLED_COMPLETIONS, _GROUP_COMPLETIONS = 3, 8
_MOST_POOLED_CELLS = 1_000_000
_BLOCK_ROWS = 1024
MEMBERS: dict[str, Callable[[Lesson], Iterable[Members]]] = {
    "gaussians": fit_gaussians,
    "kernel densities": fit_kernel_densities,
    "kernel discriminants": fit_kernel_discriminants,
    "linear": fit_linear,
    "additive": fit_additive,
    "levels": fit_levels,
    "forest": fit_forest,
    "shallow boosting": fit_shallow_boosting,
    "deep boosting": fit_deep_boosting,
}


def learn(rows: Training, kernel_rows: int, weight_rows: int, draws: int) -> Predictor:
    canonical, ordered, position = Canonical.of(rows)
    # Members learn each state's rows apart from its share, so a state of light rows need not count for little.
    ordered = replace(ordered, weight=ordered.effective_weight, weights_are_counts=False)
    if ordered.groups is not None and not ordered.groups.any():  # one group cannot be dealt to folds
        ordered = replace(ordered, groups=None)
    counts, fold = rows.all_counts[np.argsort(canonical.state_ranks)], np.empty(len(position), dtype=np.int8)
    folds = dealt(ordered, _fold_count(ordered))
    lesson = Lesson(_without_ignored_evidence(ordered, folds), Binning.fit(ordered), folds, kernel_rows)
    members = [member for name in counted(list(MEMBERS), "member") for member in MEMBERS[name](lesson)]
    donors = Donors.of(lesson, counts)
    pooled = lesson.sample(min(weight_rows, _MOST_POOLED_CELLS // lesson.states))
    committee, correction = Committee.fit(members, _evidence(members, lesson, donors, pooled), lesson.folds)
    fold[position] = lesson.fold
    fallback = plain_gaussian(members) if len(position) <= _MOST_ROWS_WITH_GAUSSIAN else None
    share = _GAUSSIAN_ROWS / (_GAUSSIAN_ROWS + float(ordered.counts.sum()))
    held_out = HeldOut(fold, position[pooled], correction)
    if (np.bincount(ordered.state * lesson.folds + lesson.fold) < FEWEST_ROWS).any():
        held_out, secret = replace(held_out, unmasked=(committee.members, fallback)), lesson.cases.codes[pooled]
        committee = replace(committee, members=tuple(one.masked(keyed_generator(secret)) for one in committee.members))
        fallback = fallback and fallback.masked(keyed_generator(secret))
    return Predictor(canonical, committee, donors, np.log(counts / counts.sum()), fallback, share, draws, held_out)


def _fold_count(rows: Training) -> int:
    """The fewer the rows, the more each one that a member goes without would cost it."""
    units = int(rows.units.max()) + 1
    return min(units, 10 if len(rows.x) < 700 else 5 if len(rows.x) < 50_000 else 3)


def _without_ignored_evidence(rows: Training, fold: Codes) -> Training:
    """Fill the gaps that say something about the state and are not to count, or no member could help learning them.

    Each takes a value from its own state, as in multiple imputation, and from its own fold, so that none leaks.
    """
    ignored = telling_columns(rows) & ~np.array(rows.telling_gaps or False)
    if not ignored.any():
        return rows
    x = rows.x.copy()
    for column in np.flatnonzero(ignored):
        for cell in (fold * len(rows.states) + rows.state, fold):  # a state that has no value borrows from the others
            for alike in rows_by_code(cell):
                if not (is_gap := np.isnan(values := x[alike, column])).all():
                    x[alike[is_gap], column] = np.resize(values[~is_gap], is_gap.sum())
    return replace(rows, x=x)


def _design_effect(rows: Training) -> float:
    """How many rows are worth one separate case: 1 + (m - 1) rho, if the state has correlation rho in groups of m."""
    if rows.groups is None:
        return 1.0
    is_state = np.eye(len(rows.states))[rows.state]
    deviations = rows.row_weight[:, None] * (is_state - rows.counts / rows.counts.sum())
    return max(float(np.vdot(deviations, unit_sums(rows.groups, deviations)) / np.vdot(deviations, deviations)), 1)


def _evidence(members: list[Members], lesson: Lesson, donors: Donors, pooled: Codes) -> Evidence:
    """Gaps that are not to count are filled here as well, or the weights would be fitted to what those give away.

    So is a category that goes with its group, such as the site. A member that never saw it could make anything of it.
    """
    completer, log_shares, fold = Completer(donors, None), lesson.log_shares(pooled), lesson.fold[pooled]
    rows = lesson.rows.rows(pooled)
    x = rows.x if rows.groups is None else as_unseen(lesson.rows, lesson.fold)[pooled]
    unseen = Cases(x, lesson.binning(x), lesson.cases.telling)
    # A whole group gets the same few completions, so their errors do not average out.
    cells = _GROUP_COMPLETIONS if (np.isnan(x) != np.isnan(rows.x)).any(axis=1).mean() > 0.5 else _POOLED_COMPLETIONS

    def inputs(chosen: Codes) -> Floats:
        cases, without = unseen[chosen], int(fold[chosen[0]])
        gaps = cases.codes == 0
        gaps[:, cases.telling] = False
        completions = completer(cases, gaps, without, cells)
        return completions.mean(member_inputs(members, completions.cases, without, log_shares))

    folds = [np.flatnonzero(fold == place) for place in range(lesson.folds)]
    blocks = [alike[block] for alike in folds for block in row_blocks(len(alike), _BLOCK_ROWS)]
    table = np.concatenate(in_parallel(inputs, blocks))[np.argsort(np.concatenate(blocks))]
    return Evidence(table, rows.state, fold, log_shares, rows.row_weight, _design_effect(rows))
