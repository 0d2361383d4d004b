"""Whether the fact that a cell is empty says something about the state."""

import numpy as np
from scipy.special import ndtr, stdtr

from bayes_decide.core.types import Floats, Mask, Table, Vector
from bayes_decide.data.training import Training

_FALSE_ALARM = 0.01
"""The chance that any column is called telling, if no gap has to do with the state."""
_NEARLY_NORMAL = 1000
"""The variance of a count above which its normal approximation serves, far into the tails."""


def gap_counts(rows: Training) -> Table:
    """The weight of the gaps by (state, column), including those in rows that are known only by their statistics."""
    counts = np.zeros((len(rows.states), len(rows.features)))
    if (statistics := rows.statistics) is not None:
        counts[:, rows.numeric] = statistics.by_column.count
        for column in rows.categorical:
            counts[:, column] = statistics.table(column, rows.levels[column] or ()).sum(axis=1)
        return statistics.counts[:, None] - counts
    if np.isnan(np.min(rows.x, initial=0)):  # one quick pass clears a complete table
        for column, gaps in enumerate(np.isnan(rows.x).T):
            counts[:, column] = np.bincount(rows.state[gaps], rows.row_weight[gaps], len(rows.states))
    return counts


def telling_columns(rows: Training) -> Mask:
    """The columns in which the rows show that a gap is commoner in some state than in the others."""
    counts = gap_counts(rows)
    telling, tested = np.zeros(len(rows.features), dtype=bool), np.flatnonzero(counts.any(axis=0))
    for column in tested:
        telling[column] = gap_p_value(rows, column, counts[:, column]) < _FALSE_ALARM / len(tested)
    return telling


def gap_p_value(rows: Training, column: int | np.intp, gaps: Vector) -> float:
    """Fisher's exact test of each state against the rest, with Bonferroni's correction. `gaps` is by state.

    A group's rows may be one piece of evidence. So with groups the counts are divided by the design effect, and the
    groups must also agree with one another, by a t test. So must rows that weigh more than the one case that they are.
    """
    sizes = rows.all_counts
    states = np.flatnonzero(sizes)
    if len(states) < 2 or not gaps.any() or np.allclose(gaps, sizes, rtol=1e-12, atol=0):
        return 1.0
    states = states[:1] if len(states) == 2 else states
    by_state = np.array([gaps, sizes - gaps])
    tables = np.array([by_state, by_state.sum(axis=1, keepdims=True) - by_state])[..., states]
    if rows.groups is None and (rows.weight is None or rows.weights_are_counts):
        p_values = fisher(tables)
    else:
        is_gap = np.isnan(rows.x[:, column])
        design_effect, between_groups = np.transpose([_by_group(rows, is_gap, rows.state == state) for state in states])
        p_values = np.maximum(fisher(tables / design_effect), between_groups)
    return min(float(p_values.min()) * len(states), 1.0)


def fisher(tables: Floats) -> Vector:
    """Twice the smaller tail, for two-by-two tables along the last axis."""
    from scipy.stats import hypergeom  # slow to import, and complete tables never need it

    tables = tables.round()
    found, total = tables[0, 0], tables.sum(axis=(0, 1)).clip(1)
    first_row, first_column = tables[0].sum(axis=0), tables[:, 0].sum(axis=0)
    expected = first_row * first_column / total
    variance = expected * (1 - first_row / total) * (1 - first_column / total)
    tail = ndtr(-np.abs(found - expected) / np.sqrt(variance.clip(1)))
    few = variance < _NEARLY_NORMAL
    margins = total[few], first_row[few], first_column[few]
    tail[few] = np.minimum(hypergeom.cdf(found[few], *margins), hypergeom.sf(found[few] - 1, *margins))
    return np.asarray(2 * tail)


def _by_group(rows: Training, is_gap: Mask, in_state: Mask) -> tuple[float, float]:
    """How many times the groups multiply the variance of the covariance of two flags, and the t test's p-value."""
    weight, groups = rows.row_weight, rows.units
    gap, state = (flag - np.average(flag, weights=weight) for flag in (is_gap, in_state))
    sizes, gap_sums, state_sums, products = (
        np.bincount(groups, weight * values) for values in (1, gap, state, gap * state)
    )
    count, if_independent = len(sizes), (weight @ gap**2) * (weight @ state**2) / weight.sum()
    if count < 2 or not if_independent:
        return 1.0, 1.0
    observed = np.sum((products - sizes * products.sum() / sizes.sum()) ** 2)
    # With rare flags that happen never to meet, the observed spread is far too small. This one does not depend on that.
    from_margins = (gap_sums @ gap_sums) * (state_sums @ state_sums) / (sizes @ sizes)
    observed, from_margins = np.array([observed, from_margins]) * count / (count - 1)
    t = abs(products.sum()) / np.sqrt(max(observed, 1e-12 * if_independent))
    return float(max(observed, from_margins, if_independent) / if_independent), 2 * stdtr(count - 1, -t)
