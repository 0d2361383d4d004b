"""Columns that are too good to be true."""

import numpy as np
import pandas as pd


def gives_away(column: pd.Series, truth: pd.Series) -> bool:
    """Whether one column alone all but settles the state, as one that was recorded after the outcome would."""
    state = pd.factorize(truth)[0]
    chance = len(state) - np.bincount(state).max()
    if chance < 5:
        return False
    is_number = column.dtype.kind == "f"
    table = pd.crosstab(column.fillna(np.inf).to_numpy() if is_number else pd.factorize(column)[0], state).to_numpy()
    errors = (table.sum(axis=1) - table.max(axis=1)).sum()
    # A value seen once is right by default. It counts against a number where the state changes along the column.
    changes = np.count_nonzero(np.diff(table.argmax(axis=1)))
    doubtful = max(changes - state.max(), 0) if is_number else (table.sum(axis=1) == 1).sum()
    return bool(errors + doubtful / 2 <= 0.02 * chance)
