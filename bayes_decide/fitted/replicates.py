"""Simulated copies of the training rows, for predictive checks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayes_decide.core.types import Floats
from bayes_decide.data.training import Training
from bayes_decide.families.contract import Density
from bayes_decide.families.queries import sampling, shape
from bayes_decide.families.queries.scoring import draw_count, draw_log_likelihood
from bayes_decide.fitted.groups import shuffled_draws
from bayes_decide.fitted.model import FittedModel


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
    return replace(model.rows, x=x, state=np.zeros(len(x), dtype=np.intp), groups=None)


def unlabeled_replicates(model: FittedModel, rows: Training, draws: list[int], rng: np.random.Generator) -> Floats:
    """As `replicates`, but each copy first draws the rows' states from its own draw of their mix."""
    density, copies = shape.as_sampled(model.density), []
    mix = shape.class_prior(density) or model.class_prior
    log_chances = draw_log_likelihood(density, np.where(model.given, rows.x, np.nan)) + mix.log
    for draw in draws:
        state = (log_chances[draw] + rng.gumbel(size=log_chances[draw].shape)).argmax(axis=1)
        copies.append(replicates(density, replace(rows, state=state), [draw], rng))
    return np.concatenate(copies)
