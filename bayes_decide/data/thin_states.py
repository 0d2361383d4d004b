"""Notices about states with too few rows, or too little spread, to estimate a density from."""

import numpy as np

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Mask
from bayes_decide.data.moments import Moments
from bayes_decide.data.training import Training, take_columns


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
        notify(f"State {states} shows no spread in column {names}, so its spread there comes from the prior.")


def _flat_columns(rows: Training) -> Mask:
    """By (state, numeric column), whether the column is constant within the state though it varies overall."""
    moments = Moments.of(take_columns(rows.x, rows.numeric), rows.state, len(rows.states), matrix=False)
    flat = (moments.scatter == 0) & (moments.count > 1)
    return np.asarray(flat & ~moments.total().is_constant() if flat.any() else flat)
