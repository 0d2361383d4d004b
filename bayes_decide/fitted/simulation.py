"""Posterior predictive rows, and trials made from them."""

import numpy as np
import pandas as pd

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.scores import Scores
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, Table
from bayes_decide.fitted.model import Fit

_ROWS_A_DRAW = 500
"""For each state: enough that a draw's risk says more about the draw than about the simulation."""
_FEWEST_DRAWS, _MOST_DRAWS = 50, 400
_ROWS_A_FEATURE = 30


def sample_rows(fit: Fit, n: int, state: int | None, rng: np.random.Generator) -> tuple[Table, Codes]:
    shares = fit.class_prior.overall
    states = rng.choice(len(shares), n, p=shares) if state is None else np.full(n, state)
    x = np.empty((n, len(fit.schema.features)))
    for own, count in zip(*np.unique(states, return_counts=True), strict=True):
        x[states == own] = fit.density.sample(int(own), int(count), rng)
    return x, states


def predictive_trials(fit: Fit, n: int, rng: np.random.Generator) -> Trials:
    """Rows of every state, weighted back to the class prior, so that a rare state is well measured."""
    density, states = fit.density, len(fit.rows.states)
    count = min(
        int(np.clip(n // (_ROWS_A_DRAW * states), _FEWEST_DRAWS, _MOST_DRAWS)), density.draws, n // (2 * states)
    )
    draws = rng.choice(density.draws, count, replace=False).tolist() if count > 1 else [None]
    sizes = n // len(draws) + (np.arange(len(draws)) < n % len(draws))
    parts = [density.simulate(size, states, rng, draw) for draw, size in zip(draws, sizes, strict=True)]
    (x, truth), draw = map(np.concatenate, zip(*parts, strict=True)), np.repeat(np.arange(len(draws)), sizes)
    # A state of no probability keeps a trace of weight, as minimax and its own risk still need its rows.
    weights = (np.maximum(fit.class_prior.overall, 1e-100) * n / np.bincount(truth))[truth]
    index = pd.RangeIndex(n)
    scores = Scores(fit.rows.states, fit.log_likelihood(x), fit.class_prior, index, fit.schema.decode(x, index))
    _warn_if_optimistic(fit)
    return Trials(scores, truth, "predictive", weights, draw=draw if count > 1 else None)


def _warn_if_optimistic(fit: Fit) -> None:
    width = len(fit.schema.features)
    counts = zip(fit.rows.states, fit.rows.all_counts, strict=True)
    if few := [state for state, count in counts if 0 < count < _ROWS_A_FEATURE * width]:
        notify(
            f"State {listed(few)} has few rows for {width} features (under {_ROWS_A_FEATURE} for each), so the "
            "model's belief about its own risk is optimistic. Trust loo_trials() or held-out trials instead."
        )
