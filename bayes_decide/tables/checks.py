"""What the training rows show before any fit: thin states, columns that give the state away, and informative gaps."""

import numpy as np
from scipy.special import gammaln, ndtr, stdtr

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Floats, Labels, Mask, Table, Vector
from bayes_decide.tables.moments import Moments
from bayes_decide.tables.training import Training, take_columns

_JUDGED_ROWS, _SCREENED_ROWS = 5000, 300
_FEWEST_ERRORS, _FEW_VALUES = 30, 20
_MOST_ERRORS = 0.03
"""A giveaway makes at most this share of the errors of always guessing the commonest state."""

_FALSE_ALARM = 0.01
"""The chance that any column is called telling, if no gap has to do with the state."""
_NEARLY_NORMAL = 1000
"""The variance of a count above which its normal approximation serves, far into the tails."""


def warn_of_thin_states(rows: Training) -> None:
    """Say where a state's density rests on the prior more than on its own rows."""
    width = len(rows.numeric)
    single = [state for state, count in zip(rows.states, rows.all_counts, strict=True) if count == 1]
    few = [
        state for state, count in zip(rows.states, rows.all_counts, strict=True) if count != 1 and 0 < count <= width
    ]
    if single:
        notify(f"State {listed(single)} rests on one row, so its spread comes from the prior. Add rows.")
    if few and rows.weight is not None:
        notify(
            f"State {listed(few)} has no more rows, by weight, than the {width} features, so the prior matters. Add "
            "rows; or if the weights only correct the mix of states, give class_prior= in their place."
        )
    elif few:
        notify(f"State {listed(few)} has no more rows than the {width} features, so the prior matters. Add rows.")
    # A column that varies in a sample of the rows varies in all, so all are read only if the sample has a flat one.
    step = max(1, int(np.bincount(rows.state).min()) // 40)
    flat = _flat_columns(rows.rows(np.arange(0, len(rows.x), step)))
    if flat.any() and step > 1:
        flat = _flat_columns(rows)
    if flat.any():
        states = listed(rows.states[state] for state in np.flatnonzero(flat.any(axis=1)))
        names = listed(rows.features[column] for column in rows.numeric[flat.any(axis=0)])
        notify(
            f"All the rows of {states} have one value in column {names}, so the model assumes some spread there. Check "
            "that this is real, and no slip in the data."
        )


def _flat_columns(rows: Training) -> Mask:
    """By (state, numeric column), whether the column is constant within the state though it varies overall."""
    moments = Moments.of(take_columns(rows.x, rows.numeric), rows.state, len(rows.states), matrix=False)
    flat = (moments.scatter == 0) & (moments.count > 1)
    return np.asarray(flat & ~moments.total().is_constant() if flat.any() else flat)


def giveaways(rows: Training) -> Labels:
    """The columns that all but settle the state alone. If most of them do, the states are simply far apart."""
    x, state = rows.x, rows.state
    if len(x) > _JUDGED_ROWS:
        chosen = np.unique(np.random.default_rng(0).integers(len(x), size=_JUDGED_ROWS))
        x, state = x[chosen], state[chosen]
    if not len(x) or len(x) - np.bincount(state).max() < _FEWEST_ERRORS:
        return ()
    is_category = np.array([levels is not None for levels in rows.levels])
    suspects = np.flatnonzero(is_category | _likely_giveaways(x, state))
    found = [column for column in suspects if gives_away(x[:, column], state, is_category[column])]
    return tuple(rows.features[column] for column in found) if 2 * len(found) <= len(rows.features) else ()


def giveaway_warning(names: Labels) -> str:
    return (
        f"Column {listed(names)} alone gives the state away. Is it known when you decide? If it is filled in "
        "afterwards, the risk is far too low: drop it (--ignore) and fit again."
    )


def _likely_giveaways(x: Table, state: Codes) -> Mask:
    """A quick screen: the columns in whose sorted order the state changes far less often than by chance."""
    chosen = np.argsort(state, kind="stable")[:: 1 + len(x) // _SCREENED_ROWS]
    changes = np.count_nonzero(np.diff(state[chosen][np.argsort(x[chosen], axis=0, kind="stable")], axis=0), axis=0)
    by_chance = len(chosen) * (1 - ((np.bincount(state) / len(state)) ** 2).sum())
    return np.asarray(changes <= by_chance / 4 + 2 * state.max() + 2)


def gives_away(values: Vector, state: Codes, is_category: bool) -> bool:
    """Whether the column settles every row's state, or is filled in for most rows of one state and for no others."""
    sizes = np.bincount(state)
    _, code, rows = np.unique(values, return_inverse=True, return_counts=True)
    is_filled = ~np.isnan(values) if np.isnan(values).any() else (values != 0) | is_category
    filled = np.bincount(state[is_filled], minlength=len(sizes))
    if filled.max() >= max(0.99 * filled.sum(), 0.6 * sizes[filled.argmax()], _FEW_VALUES):
        return True
    cells, counts = np.unique(code * len(sizes) + state, return_counts=True)  # a whole table of them can be huge
    errors = len(state) - np.maximum.reduceat(counts, np.searchsorted(cells // len(sizes), np.arange(len(rows)))).sum()
    if is_category or len(rows) <= _FEW_VALUES:
        errors += (rows == 1).sum() / 2  # a value that occurs once predicts its own row, which proves nothing
    else:  # a quantity that follows from the state has one range for each
        ranked = state[np.argsort(code, kind="stable")]
        in_turn = np.argsort(np.bincount(ranked, np.arange(len(state))) / sizes.clip(1))
        errors = max(errors, np.count_nonzero(ranked != in_turn.repeat(sizes[in_turn])) / 2)
    return bool(errors <= _MOST_ERRORS * (len(state) - sizes.max()))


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
    if rows.groups is None and (rows.weight is None or rows.design.are_counts):
        p_values = fisher(tables)
    else:
        is_gap = np.isnan(rows.x[:, column])
        design_effect, between_groups = np.transpose([_by_group(rows, is_gap, rows.state == state) for state in states])
        p_values = np.maximum(fisher(tables / design_effect), between_groups)
    return min(float(p_values.min()) * len(states), 1.0)


def fisher(tables: Floats) -> Vector:
    """Twice the smaller tail, for two-by-two tables along the last axis."""
    tables = tables.round()
    found, total = tables[0, 0], tables.sum(axis=(0, 1)).clip(1)
    first_row, first_column = tables[0].sum(axis=0), tables[:, 0].sum(axis=0)
    expected = first_row * first_column / total
    variance = expected * (1 - first_row / total) * (1 - first_column / total)
    tail = ndtr(-np.abs(found - expected) / np.sqrt(variance.clip(1)))
    few = variance < _NEARLY_NORMAL
    # Each step moves one row between cells, away from what is expected. SciPy's `hypergeom` takes far longer.
    steps = np.where(found < expected, -1, 1)[few, None] * np.arange(10 * int(_NEARLY_NORMAL**0.5) + 10)
    cells = tables[..., few, None] + np.array([[1, -1], [-1, 1]])[..., None, None] * steps
    margins = sum(gammaln(tables[..., few].sum(axis=axis) + 1).sum(axis=0) for axis in (0, 1)) - gammaln(total[few] + 1)
    tail[few] = np.exp(margins[:, None] - gammaln(cells.clip(-1) + 1).sum(axis=(0, 1))).sum(axis=1)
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
