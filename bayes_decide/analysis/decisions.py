"""Deciding on new rows."""

from dataclasses import dataclass, replace
from typing import Self

import xarray as xr

from bayes_decide.analysis.misfit import warn_if_overrated, warn_if_refuted
from bayes_decide.analysis.novelty import divert_novel
from bayes_decide.core.class_prior import ClassPrior, averages_given
from bayes_decide.core.loss import Loss, paired_draws
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import FrameLike, Label, Seed, TableLike
from bayes_decide.decision.decide import decide_scores
from bayes_decide.decision.rule import Rule, check_takes_class_prior, is_rowwise
from bayes_decide.families.queries.shape import has_marginal
from bayes_decide.fitted.column_checks import warn_if_costs_are_rescaled
from bayes_decide.fitted.model import ClassPriorOption, FittedModel
from bayes_decide.fitted.pairing import draws_for
from bayes_decide.fitted.scores import score_rows, under


@dataclass(frozen=True)
class Policy:
    """How a model's scores become actions."""

    loss: Loss
    class_prior: ClassPrior | None = None
    """Replaces the model's class prior, if given."""
    rule: Rule | None = None
    """Chooses the actions, if given. Otherwise each row gets the action of least expected loss."""
    novel: Label | None = None
    """The action for rows whose novelty is at most `novelty_level`."""
    novelty_level: float = 0.001

    @classmethod
    def of(
        cls,
        model: FittedModel,
        loss: Loss | None = None,
        class_prior: ClassPriorOption = None,
        rule: Rule | None = None,
    ) -> Self:
        """From a user's options, with the model's own loss where they give none."""
        return cls(
            model.chosen_loss(loss, rule), None if class_prior is None else model.chosen_class_prior(class_prior), rule
        )


def scoring_model(model: FittedModel, class_prior: ClassPriorOption) -> FittedModel:
    """The model whose trials, once put under the class prior, have the probabilities that `decide_rows` acts on."""
    scoring = under(model, class_prior)
    if scoring is model or not averages_given(model.class_prior):
        return scoring
    return replace(scoring, class_prior=replace(model.class_prior, source="the training rows, on average"))


@shows_progress("Deciding")
def decide_rows(
    model: FittedModel,
    X: TableLike,
    policy: Policy,
    *,
    interval: float | None = None,
    data: FrameLike | None = None,
    random_state: Seed = None,
) -> xr.Dataset:
    """Score the rows and choose their actions, giving novel rows the policy's action for them if it has one."""
    check_takes_class_prior(policy.rule, policy.class_prior)
    if interval is not None and not model.draws:
        raise NotSupportedError(
            f"An interval needs posterior draws, and this fit has none: it is {model.method}.",
            "Use model='gaussian', or inference='nuts'."
            if has_marginal(model.density)
            else "Leave interval= out, or adopt a PyMC or Bambi model.",
        )
    if policy.novel is not None and not is_rowwise(policy.rule):
        raise ValueError("novel= could break a capacity. Set aside the rows of low clf.novelty(X) first.")
    if interval is not None:
        warn_if_refuted(model, "The intervals")
        warn_if_overrated(model)
    scores, x = score_rows(model.conditional, X, policy.class_prior, data, check_noise=interval is None)
    warn_if_costs_are_rescaled(model, policy.loss, data)
    draws = None
    if interval is not None or (model.draws and paired_draws(policy.loss)):
        draws = draws_for(policy.loss, model, under(model, policy.class_prior).conditional, x, scores.class_prior)
    result = decide_scores(
        scores, policy.loss, rule=policy.rule, draws=draws, interval=interval, random_state=random_state
    )
    if policy.novel is None:
        return result
    return divert_novel(result, model, x, policy.novel, policy.novelty_level)
