"""Posterior predictive rows, and trials made from them."""

import numpy as np
import pandas as pd

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.options import check_count
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.scores import Scores
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, Table, Vector
from bayes_decide.families.contract import Density
from bayes_decide.families.queries import sampling, shape
from bayes_decide.fitted.draws import drawing_density
from bayes_decide.fitted.model import FittedModel

_ROWS_A_DRAW = 500
"""The rows of each state to simulate from one posterior draw, so that noise does not swamp that draw's risk."""
_FEWEST_DRAWS, _MOST_DRAWS = 50, 400
_ROWS_A_FEATURE = 30


def sample_rows(
    model: FittedModel, n: int, state: int | None, rng: np.random.Generator, shares: Vector | None = None
) -> tuple[Table, Codes]:
    """Simulate `n` whole rows and their states: all of one `state`, or in `shares`, by default the class prior's."""
    shares = model.class_prior.overall if shares is None else shares
    states = rng.choice(len(shares), n, p=shares) if state is None else np.full(n, state)
    x = np.empty((n, len(model.features)))
    for code, count in zip(*np.unique(states, return_counts=True), strict=True):
        x[states == code] = model.sample(int(code), int(count), rng)
    return x, states


def sample_recorded(model: FittedModel, n: int, state: int | None, rng: np.random.Generator) -> Table:
    """As `sample_rows`, with the gaps that the model expects."""
    return sampling.with_gaps(model.density, *sample_rows(model, n, state, rng), rng)


@shows_progress("Simulating")
def predictive_trials(model: FittedModel, n: int, rng: np.random.Generator) -> Trials:
    """Simulate trials from the posterior, recording the draw that each row came from.

    Every state gets about as many rows, so that a rare one is well measured. Weights then restore the class prior.
    """
    states = len(model.states)
    check_count("n", n, least=states)
    count = min(int(np.clip(n // (_ROWS_A_DRAW * states), _FEWEST_DRAWS, _MOST_DRAWS)), model.draws, n // (2 * states))
    draws = rng.choice(model.draws, count, replace=False).tolist() if count > 1 else [None]
    sizes = n // len(draws) + (np.arange(len(draws)) < n % len(draws))
    density = drawing_density(model)
    parts = [_from_one_draw(density, size, states, rng, draw) for draw, size in zip(draws, sizes, strict=True)]
    (x, truth), draw = map(np.concatenate, zip(*parts, strict=True)), np.repeat(np.arange(len(draws)), sizes)
    # A state whose class prior is zero keeps a tiny weight, because minimax and `state_risk` still need its rows.
    weights = (np.maximum(model.class_prior.overall, 1e-100) * n / np.bincount(truth))[truth]
    # One that was inferred with the density keeps its draws, so that intervals cover the mix of states too.
    class_prior, index = shape.class_prior(model.density) or model.class_prior, pd.RangeIndex(n)
    scores = Scores(model.states, model.log_likelihood(x), class_prior, index, model.schema.decode(x, index))
    _warn_if_optimistic(model)
    return Trials(scores, truth, "predictive", weights, draw=draw if count > 1 else None)


def _from_one_draw(
    density: Density, n: int, states: int, rng: np.random.Generator, draw: int | None
) -> tuple[Table, Codes]:
    x, state = sampling.simulate(density, n, states, rng, draw)
    return sampling.with_gaps(density, x, state, rng, draw), state


def _warn_if_optimistic(model: FittedModel) -> None:
    """Give a notice if a state has so few rows that simulated trials will understate the real risk."""
    width = len(model.features)
    counts = zip(model.states, model.examples.all_counts, strict=True)
    if few := [state for state, count in counts if 0 < count < _ROWS_A_FEATURE * width]:
        notify(
            f"State {listed(few)} has few rows for {width} features (under {_ROWS_A_FEATURE} for each), so the "
            "model's belief about its own risk is optimistic. Trust loo_trials() or held-out trials instead."
        )
