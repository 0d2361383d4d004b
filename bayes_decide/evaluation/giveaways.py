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
    table = pd.crosstab(values, state).to_numpy()
    errors = (table.sum(axis=1) - table.max(axis=1)).sum()
    # A value that occurs once always predicts its own row, which proves nothing. So a category that occurs once
    # counts as half an error, and so does each change of state along sorted numbers, beyond those that must occur.
    changes = np.count_nonzero(np.diff(table.argmax(axis=1)))
    doubtful = max(changes - state.max(), 0) if is_number else (table.sum(axis=1) == 1).sum()
    return bool(errors + doubtful / 2 <= 0.02 * errors_by_guessing)
