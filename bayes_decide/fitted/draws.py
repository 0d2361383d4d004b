"""A fitted model's posterior draws. With unlabeled rows they are a sampler's, and not the density's own."""

from dataclasses import replace

import numpy as np

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.notices import notify
from bayes_decide.core.scores import DrawScores
from bayes_decide.core.types import Table
from bayes_decide.families.adopted.presampled import PresampledDensity
from bayes_decide.families.contract import Density
from bayes_decide.families.queries import shape
from bayes_decide.families.queries.diagnostics import slow_mixing
from bayes_decide.families.queries.scoring import draw_log_likelihood
from bayes_decide.fitted.model import FittedModel
from bayes_decide.inference.convergence import NOT_MCMC, Convergence


def drawing_density(model: FittedModel) -> Density:
    """The density to take draws from, with a notice if they cannot be trusted."""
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
    return DrawScores(lambda rows: draw_log_likelihood(density, x[rows]), model.draws, not model.sampled, shares)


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
