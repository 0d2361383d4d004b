"""Columns that are too good to be true."""

import numpy as np
import pandas as pd


def gives_away(column: pd.Series, truth: pd.Series) -> bool:
    """Whether one column alone all but settles the state, as one that was recorded after the outcome would."""
    state = pd.factorize(truth)[0]
    chance = len(state) - np.bincount(state).max()
    if chance < 5:
        return False
    if column.dtype.kind == "f":  # sorted by the column, the state should change far more often than once for each
        table = pd.crosstab(column.fillna(np.inf).to_numpy(), state).to_numpy()
        errors = (table.sum(axis=1) - table.max(axis=1)).sum() + max(
            np.count_nonzero(np.diff(table.argmax(axis=1))) - state.max(), 0
        ) / 2
    else:
        table = pd.crosstab(pd.factorize(column)[0], state).to_numpy()
        errors = (table.sum(axis=1) - table.max(axis=1)).sum() + (table.sum(axis=1) == 1).sum() / 2
    return bool(errors <= 0.02 * chance)
