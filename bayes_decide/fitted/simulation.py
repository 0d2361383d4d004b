"""A fitted model's posterior draws, and the rows and trials that are simulated from them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.design import SamplingDesign, redesigned
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import check_count, notify
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.scores import DrawScores, Scores
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.fitted.arviz_groups import shuffled_draws
from bayes_decide.fitted.model import FittedModel
from bayes_decide.models.adopted.presampled import PresampledDensity
from bayes_decide.models.contract import Density
from bayes_decide.models.inference.convergence import NOT_MCMC, Convergence, sentence
from bayes_decide.models.queries import sampling, shape
from bayes_decide.models.queries.diagnostics import slow_mixing
from bayes_decide.models.queries.scoring import draw_count, draw_log_likelihood
from bayes_decide.tables.training import Training

_ROWS_A_DRAW = 500
"""The rows of each state to simulate from one posterior draw, so that noise does not swamp that draw's risk."""
_FEWEST_DRAWS, _MOST_DRAWS = 50, 400
_ROWS_A_FEATURE = 30


def drawing_density(model: FittedModel) -> Density:
    """The density to take draws from, with a notice if they cannot be trusted."""
    if refuted := model.refuted_approximation:
        notify(
            f"The draws are not the posterior's, and any intervals from them are withheld. {sentence(refuted.problem)}"
        )
    if (augmented := model.augmented()) is not None:
        if (worst := Convergence.worst(augmented.convergence)).problems("bad"):
            notify(f"The posterior draws and their intervals are rough, as {slow_mixing(worst)}.")
        return augmented.density
    if model.has_em_draws:
        remedy = (
            "Use model='gaussian' or 'naive_bayes', whose draws allow for that, or drop those rows."
            if len(model.examples.x)
            else "Allowing for that needs the training rows: save the model with them."
        )
        notify(f"These draws take the unlabeled rows' estimated states as known, so intervals are too narrow. {remedy}")
    return model.density


def draw_scores(model: FittedModel, x: Table, class_prior: ClassPrior) -> DrawScores:
    if isinstance(model.density, PresampledDensity) and not model.density.is_mcmc:
        notify(f"The intervals are unchecked, as {NOT_MCMC}.")
    density, shares = drawing_density(model), paired_class_priors(model, class_prior)
    scores = DrawScores(lambda rows: draw_log_likelihood(density, x[rows]), model.draws, not model.sampled, shares)
    return replace(scores, are_refuted=model.refuted_approximation is not None)


def paired_class_priors(model: FittedModel, class_prior: ClassPrior) -> Table | None:
    """The class prior that goes with each draw of the parameters, if it is the one that was inferred with them."""
    if model.class_prior_option is not None or (augmented := model.augmented()) is None:
        return None
    is_own = class_prior.uncertain and np.array_equal(class_prior.probability, model.class_prior.probability)
    return augmented.shares if is_own else None


def reported_class_prior(model: FittedModel) -> ClassPrior:
    """The model's class prior, with a spread that allows for the unlabeled rows' states being unknown."""
    if (inferred := shape.class_prior(model.density)) is not None:
        return inferred
    if model.class_prior_option is not None:
        return model.class_prior
    drawing_density(model)  # for its notice
    shares = paired_class_priors(model, model.class_prior)
    return model.class_prior if shares is None else replace(model.class_prior, samples=shares)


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
    count = 1 if model.refuted_approximation else count
    draws = rng.choice(model.draws, count, replace=False).tolist() if count > 1 else [None]
    sizes = n // len(draws) + (np.arange(len(draws)) < n % len(draws))
    density = drawing_density(model)
    parts = [recorded_rows(density, size, states, rng, draw) for draw, size in zip(draws, sizes, strict=True)]
    (x, truth), draw = map(np.concatenate, zip(*parts, strict=True)), np.repeat(np.arange(len(draws)), sizes)
    # A state whose class prior is zero keeps a tiny weight, because minimax and `state_risk` still need its rows.
    weights = (np.maximum(model.class_prior.overall, 1e-100) * n / np.bincount(truth))[truth]
    # One that was inferred with the density keeps its draws, so that intervals cover the mix of states too.
    class_prior, index = shape.class_prior(model.density) or model.class_prior, pd.RangeIndex(n)
    scores = Scores(model.states, model.log_likelihood(x), class_prior, index, model.schema.decode(x, index))
    _warn_if_optimistic(model)
    return Trials(scores, truth, "predictive", SamplingDesign(weights), draw=draw if count > 1 else None)


def recorded_rows(
    density: Density, n: int, states: int, rng: np.random.Generator, draw: int | None
) -> tuple[Table, Codes]:
    """Simulated rows as they would be recorded, with their states."""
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


def random_draws(density: Density, count: int, rng: np.random.Generator) -> Sequence[int | None]:
    """None stands for the one set of parameters that a point estimate has."""
    available = draw_count(density)
    return shuffled_draws(available, count, rng).tolist() if available else [None] * count


def replicates(density: Density, rows: Training, draws: Sequence[int | None], rng: np.random.Generator) -> Floats:
    """A data set from each of the draws, with the rows' own states and gaps, by (draw, obs, feature)."""
    copies = np.empty((len(draws), *rows.x.shape))
    of_state = {state: rows.state == state for state in np.unique(rows.state).tolist()}
    for copy, draw in zip(copies, draws, strict=True):
        for state, chosen in of_state.items():
            copy[chosen] = sampling.sample_like(density, rows.x[chosen], state, rng, draw)
    copies[:, np.isnan(rows.x)] = np.nan
    return copies


def unlabeled_rows(model: FittedModel) -> Training:
    """The rows of a fit with no labels. Their states are placeholders."""
    x = model.rows.unlabeled
    assert x is not None
    return redesigned(replace(model.rows, x=x, state=np.zeros(len(x), dtype=np.intp)), groups=None)


def unlabeled_replicates(model: FittedModel, rows: Training, draws: list[int], rng: np.random.Generator) -> Floats:
    """As `replicates`, but each copy first draws the rows' states from its own draw of their mix."""
    density, copies = shape.as_sampled(model.density), []
    mix = shape.class_prior(density) or model.class_prior
    log_chances = draw_log_likelihood(density, np.where(model.given, rows.x, np.nan)) + mix.log
    for draw in draws:
        state = (log_chances[draw] + rng.gumbel(size=log_chances[draw].shape)).argmax(axis=1)
        copies.append(replicates(density, replace(rows, state=state), [draw], rng))
    return np.concatenate(copies)
