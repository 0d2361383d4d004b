"""A fitted model's draws, in step with costs that were computed from its posterior."""

from dataclasses import replace

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.draws import Draws, draw_dims
from bayes_decide.core.loss import Loss, paired_draws
from bayes_decide.core.notices import quietly
from bayes_decide.core.scores import DrawScores
from bayes_decide.core.types import Table
from bayes_decide.fitted.draws import draw_scores
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.trees import posterior_tree


def draws_for(loss: Loss, model: FittedModel, scoring: FittedModel, x: Table, class_prior: ClassPrior) -> DrawScores:
    """The rows' scores in each draw, in the order of the costs' draws if they have any.

    `scoring` is the factor of `model` that decisions use.
    """
    draws = draw_scores(scoring, x, class_prior)
    of_costs = paired_draws(loss)
    if of_costs is None or (of_model := model.cached("draws", lambda: _posterior_draws(model))) is None:
        return draws
    order = of_costs.places_in(of_model)
    shares = None if draws.class_priors is None else draws.class_priors[order]
    return replace(draws, log_likelihood=lambda rows: draws.log_likelihood(rows)[order], class_priors=shares)


def _posterior_draws(model: FittedModel) -> Draws | None:
    """The draws of `posterior_`, if they are the ones that score the rows."""
    with quietly():
        groups = [node.dataset for node in posterior_tree(model).subtree if node.name == "posterior"]
    found = [Draws.of(group, "the model's posterior") for group in groups if draw_dims(group)]
    return next((draws for draws in found if len(draws) == model.draws), None)
