"""Finding a column that predicts the state so well that it has probably leaked from the outcome."""

import numpy as np
import pandas as pd


def gives_away(column: pd.Series, truth: pd.Series) -> bool:
    """Whether one column alone all but settles the state, as one that was recorded after the outcome would."""
    state = pd.factorize(truth)[0]
    errors_by_guessing = len(state) - np.bincount(state).max()
    if errors_by_guessing < 5:
        return False
    is_number = column.dtype.kind == "f"
    values = column.fillna(np.inf).to_numpy() if is_number else pd.factorize(column)[0]
    _, code, rows = np.unique(values, return_inverse=True, return_counts=True)
    # Only the cells that have rows, as a whole table of values by states can be huge.
    cells, counts = np.unique(code * (state.max() + 1) + state, return_counts=True)
    cell_value, cell_state = np.divmod(cells, state.max() + 1)
    commonest = np.lexsort((-counts, cell_value))[np.searchsorted(cell_value, np.arange(len(rows)))]
    errors = len(state) - counts[commonest].sum()
    # A value that occurs once always predicts its own row, which proves nothing. So a category that occurs once
    # counts as half an error, and so does each change of state along sorted numbers, beyond those that must occur.
    changes = np.count_nonzero(np.diff(cell_state[commonest]))
    doubtful = max(changes - state.max(), 0) if is_number else (rows == 1).sum()
    return bool(errors + doubtful / 2 <= 0.02 * errors_by_guessing)
