"""Finding a column that predicts the state so well that it has probably leaked from the outcome."""

import numpy as np

from bayes_decide.core.labels import listed
from bayes_decide.core.types import Codes, Labels, Mask, Table, Vector
from bayes_decide.data.training import Training

_JUDGED_ROWS, _GLANCED_ROWS = 5000, 300
_FEWEST_ERRORS, _FEW_VALUES = 30, 20
_MOST_ERRORS = 0.03
"""As a share of the errors of always guessing the commonest state."""


def giveaways(rows: Training) -> Labels:
    """The columns that all but settle the state alone. If most of them do, the states are simply far apart."""
    x, state = rows.x, rows.state
    if len(x) > _JUDGED_ROWS:
        chosen = np.unique(np.random.default_rng(0).integers(len(x), size=_JUDGED_ROWS))
        x, state = x[chosen], state[chosen]
    if not len(x) or len(x) - np.bincount(state).max() < _FEWEST_ERRORS:
        return ()
    is_category = np.array([levels is not None for levels in rows.levels])
    suspects = np.flatnonzero(is_category | _sort_the_states(x, state))
    found = [column for column in suspects if gives_away(x[:, column], state, is_category[column])]
    return tuple(rows.features[column] for column in found) if 2 * len(found) <= len(rows.features) else ()


def giveaway_warning(names: Labels) -> str:
    return (
        f"Column {listed(names)} alone gives the state away. Is it known when you decide? If it is filled in "
        "afterwards, the risk is far too low: drop it (--ignore) and fit again."
    )


def _sort_the_states(x: Table, state: Codes) -> Mask:
    """A quick look at all columns: in whose order does the state change far less often than by chance?"""
    chosen = np.argsort(state, kind="stable")[:: 1 + len(x) // _GLANCED_ROWS]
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
