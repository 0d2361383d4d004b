"""Training rows among rows that are meant to be held out."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.ties import with_ties
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, Table
from bayes_decide.data.copies import row_hashes
from bayes_decide.fitted.model import FittedModel

_GLANCED_ROWS = 1000


def with_seen_left_out(model: FittedModel, trials: Trials, x: Table) -> Trials:
    """The trials, with each training row scored as it was when left out. `x` is their matrix."""
    place = _training_places(model, x, trials.codes)
    if place is None:
        return trials
    is_seen = place >= 0
    found = f"{is_seen.mean():.0%} of these rows are among the training rows ({is_seen.sum():,} of {len(x):,})"
    try:
        with quietly():
            left_out = model.for_table(model.left_out().log_likelihood)
    except ValueError as error:
        notify(f"{found}, so their risk will look too low, and they cannot be left out. Use new rows. {error}")
        return trials
    notify(f"{found}, so they are scored as if each had been left out of the fit.")
    fitted = trials.scores.log_likelihood
    scores = replace(trials.scores, log_likelihood=np.where(is_seen[:, None], left_out[place], fitted))
    return with_ties(replace(trials, scores=scores, kind="loo" if is_seen.all() else trials.kind), lambda: fitted)


def _training_places(model: FittedModel, x: Table, state: Codes) -> Codes | None:
    """Each row's place in the training table, or -1. None if no more rows match than would by chance."""
    table = model.rows if model.table_rows is None else model.table_rows
    if not len(table.x):
        return None
    if len(table.x) > 100 * _GLANCED_ROWS:  # one column can clear a large table
        glance = x[:: 1 + len(x) // _GLANCED_ROWS, 0]
        if not pd.Series(table.x[:, 0]).isin(glance).any():
            return None
    code, distinct = pd.factorize(row_hashes(np.column_stack([table.x, table.state])))
    first = np.unique(code, return_index=True)[1]
    match = pd.Index(distinct).get_indexer(row_hashes(np.column_stack([x, state])))
    if (match < 0).all():
        return None
    place = np.where(match < 0, -1, first[match])
    if np.array_equal(x, table.x, equal_nan=True):
        return np.where(state == table.state, np.arange(len(x)), place)
    # A new row equals a training row about as often as one training row equals another, copies aside.
    units = code if model.stand_in is None else code[np.unique(model.stand_in, return_index=True)[1]]
    by_chance = float(pd.Series(units).duplicated(keep=False).mean())
    by_chance += 1 / len(units)
    is_beyond_chance = (match >= 0).mean() > by_chance + min(2 * by_chance, (1 - by_chance) / 2)
    return place if is_beyond_chance and (match >= 0).sum() >= 5 else None
