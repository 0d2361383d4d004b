"""Novelty under a model with given columns: each row is ranked among simulated rows that share them."""

import numpy as np

from bayes_decide.core.bayes import log_sum_exp, posterior
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Table, Vector
from bayes_decide.families.queries.sampling import sample_like
from bayes_decide.families.queries.scoring import rough_log_likelihood
from bayes_decide.fitted.model import FittedModel

_DRAWS, _ROWS_A_DRAW = 100, 20
_BLOCK_ROWS = 100
_SCORED_ROWS = 5000


def log_tail_given(model: FittedModel, x: Table) -> Vector:
    """The log of each row's rank among rows like it. Beyond them all, it falls as the density does."""
    return np.concatenate([np.zeros(0), *(_log_tail(model, x[block]) for block in row_blocks(len(x), _BLOCK_ROWS))])


def _log_tail(model: FittedModel, x: Table) -> Vector:
    simulated = np.where(np.isnan(x), np.nan, _simulated(model, x)).reshape(-1, x.shape[1])
    reference, own = _log_density(model, simulated).reshape(-1, len(x)), _log_density(model, x)
    lowest = reference.min(axis=0)
    beyond = np.subtract(own, lowest, out=np.zeros(len(x)), where=own < lowest)
    return np.asarray(np.log((1 + (reference <= own + 1e-9).sum(axis=0)) / (1 + len(reference))) + beyond)


def _simulated(model: FittedModel, x: Table) -> Table:
    """By (copy, obs, feature). Each has a state from the class prior of its given columns."""
    chances = posterior(model.log_likelihood(np.where(model.given, x, np.nan)), model.class_prior.log)
    rng, copies = model.rng(), np.tile(x, (_DRAWS, _ROWS_A_DRAW, 1))
    below = np.tile(chances.cumsum(axis=1)[:, :-1], (_ROWS_A_DRAW, 1))
    for rows, draw in zip(copies, rng.integers(model.draws, size=_DRAWS).tolist(), strict=True):
        states = (below < rng.random((len(rows), 1))).sum(axis=1)
        for state in np.unique(states).tolist():
            rows[states == state] = sample_like(model.density, rows[states == state], state, rng, draw)
    return copies.reshape(-1, *x.shape)


def _log_density(model: FittedModel, x: Table) -> Vector:
    tables = [rough_log_likelihood(model.density, x[block]) for block in row_blocks(len(x), _SCORED_ROWS)]
    return log_sum_exp(np.vstack(tables) + model.class_prior.log)
