"""A fitted model under a policy: its decisions on new rows, and the trials that the policy is judged on."""

from dataclasses import replace
from typing import Unpack

import numpy as np
import xarray as xr

from bayes_decide.core.class_prior import ClassPrior, averages_given
from bayes_decide.core.design import redesigned
from bayes_decide.core.draws import Draws, draw_dims
from bayes_decide.core.labels import as_column
from bayes_decide.core.loss import Loss, check_loss, paired_draws
from bayes_decide.core.notices import NotSupportedError, quietly
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.rows import index_of, paired_index
from bayes_decide.core.scores import DrawScores, Scores
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, ColumnLike, FrameLike, Seed, Table, TableLike
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.decide import LotsByLabel, decide_on, decisions
from bayes_decide.decision.feedback import FeedbackBelief, check_for_feedback
from bayes_decide.decision.policy import (
    LossLike,
    Policy,
    PolicyKeywords,
    as_policy,
    check_novel_has_cost,
    check_takes_class_prior,
    effective_rule,
    fitted_policy,
    has_limits,
    is_plain,
)
from bayes_decide.decision.rule import Rule
from bayes_decide.evaluation.decided import DecidedTrials, row_losses
from bayes_decide.fitted.arviz_trees import posterior_tree
from bayes_decide.fitted.misfit import warn_if_overrated, warn_if_refuted
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.new_rows import warn_if_costs_are_rescaled
from bayes_decide.fitted.novelty import at_level, left_out_novelty, novelty
from bayes_decide.fitted.scores import labeled_trials, loo_trials, read_weights, score_rows, under
from bayes_decide.fitted.shifts import design_effect
from bayes_decide.fitted.simulation import draw_scores
from bayes_decide.models.inference.convergence import sentence
from bayes_decide.models.queries.shape import has_marginal
from bayes_decide.tables.weights import WeightsLike


def merged_policy(model: FittedModel, given: LossLike | None = None, **keywords: Unpack[PolicyKeywords]) -> Policy:
    """The model's own policy, with what one call gives in its place. Its rule may still be to make."""
    return as_policy(given, model.policy_option, model.states, **keywords)


def ready_policy(model: FittedModel, given: LossLike | None = None, **keywords: Unpack[PolicyKeywords]) -> Policy:
    """As `merged_policy`, and ready to decide by: its class prior is read, and its rule is made."""
    policy = merged_policy(model, given, **keywords)
    if model.is_of_feedback:
        check_for_feedback(policy)
    if policy.class_prior is not None:
        policy = replace(policy, class_prior=model.chosen_class_prior(policy.class_prior))
    return with_rule_made(model, policy)


def with_rule_made(model: FittedModel, policy: Policy) -> Policy:
    """A rule that is given as a name or a function is made from the left-out rows. The model's own is made once."""
    if policy.rule is None or isinstance(policy.rule, Rule):
        return policy

    def made() -> Rule | None:
        return effective_rule(fitted_policy(policy, lambda: loo_trials(scoring_model(model, policy))))

    own = model.policy_option
    if isinstance(own, Policy) and policy.rule == own.rule and policy.loss == own.loss:
        return replace(policy, rule=model.fitted_rule or model.cached(own, made))
    return replace(policy, rule=made())


def with_own_policy(model: FittedModel, option: LossLike | None) -> FittedModel:
    """The model with this loss or policy as its own. Its rule is made now, so that a fit fails if that cannot be."""
    model = model.with_policy(option)
    if not isinstance(option, Policy):
        return model
    check_loss(option.loss, model.states)
    check_takes_class_prior(policy := ready_policy(model))
    if policy.class_prior is not None and policy.class_prior.per_row:
        raise ValueError("A class prior for each row fits those rows only. Pass it to decide(class_prior=).")
    if policy.novel is not None:  # some models cannot say which rows are novel
        novelty(model, model.probe_rows()[:1], "predictive")
    return model if policy.rule is option.rule else model.with_policy(option, effective_rule(policy))


def stated_mix(model: FittedModel, policy: Policy) -> ClassPrior | None:
    """The mix of states that the user has said to expect, in the policy or at the fit."""
    if policy.class_prior is not None:
        return model.chosen_class_prior(policy.class_prior)
    return model.class_prior if model.class_prior_is_stated else None


def scoring_model(model: FittedModel, policy: Policy) -> FittedModel:
    """The model to make trials with, so that the policy's class prior can then be applied to their scores.

    That is the model itself, unless it has a class prior inside its density that the policy's is to replace. The
    `source` is then changed, since scores refuse a class prior for each row while it says that they hold one.
    """
    scoring = under(model, policy.class_prior)
    if scoring is model or not averages_given(model.class_prior):
        return scoring
    return replace(scoring, class_prior=replace(model.class_prior, source="the training rows, on average"))


def left_out_for(model: FittedModel, policy: Policy) -> Trials:
    """The left-out training rows, with all that the policy needs to decide them."""
    trials = loo_trials(scoring_model(model, policy))
    if policy.novel is None or model.summary is not None:  # a file without rows has saved the trials' novelty
        return trials
    found = at_level(model, model.for_table(left_out_novelty(model)), policy.novelty_level)
    return replace(trials, scores=replace(trials.scores, novelty=found))


def with_novelty(trials: Trials, model: FittedModel, policy: Policy, X: TableLike | None = None) -> Trials:
    """The trials of these rows, by default of their own columns, with their novelty if the policy needs it."""
    if policy.novel is None or trials.scores.novelty is not None or (trials.kind == "loo" and X is None):
        return trials
    if X is None:
        if (columns := trials.scores.data) is None:
            return trials
        X = columns if model.schema.named else columns.iloc[:, : len(model.features)].to_numpy()
    with quietly():  # the rows' notices were given already
        x = model.read(X)[0]
    return replace(trials, scores=novel_scores(trials.scores, model, policy, x))


def under_own_policy(trials: Trials, model: FittedModel, X: TableLike | None = None) -> Trials:
    """The trials as the model's own policy sees them: under its class prior, and with the novelty that it needs."""
    trials = with_novelty(trials, model, policy := model.policy, X)
    if policy.class_prior is None:
        return trials
    return replace(trials, scores=trials.scores.under(model.chosen_class_prior(policy.class_prior)))


def belief_in(
    model: FittedModel, X: TableLike, policy: Policy, data: FrameLike | None = None, *, with_draws: bool = False
) -> tuple[ClassBelief, Table]:
    """What the model believes about the rows, under the policy's loss and class prior; and their matrix."""
    scores, x = score_rows(model.conditional, X, policy.class_prior, data, check_noise=not with_draws)
    warn_if_costs_are_rescaled(model, policy.loss, data)
    if model.is_of_feedback:
        density = model.feedback
        return FeedbackBelief(
            scores, policy.loss, lambda rows: density.mean_draws(x[rows]), density.outcomes.widening
        ), x
    draws = None
    if with_draws or (model.draws and paired_draws(policy.loss)):
        draws = draws_for(policy.loss, model, under(model, policy.class_prior).conditional, x, scores.class_prior)
    if draws is not None and with_draws:
        effect, is_own = design_effect(model), policy.class_prior is None and not model.class_prior_is_stated
        draws = replace(draws, design_effects=(effect.of_parameters, effect.of_class_prior if is_own else 1.0))
    return ClassBelief(novel_scores(scores, model, policy, x), policy.loss, draws), x


def novel_scores(scores: Scores, model: FittedModel, policy: Policy, x: Table) -> Scores:
    """The scores of these rows, with their novelty if the policy needs it."""
    if policy.novel is None:
        return scores
    return replace(scores, novelty=at_level(model, novelty(model, x, "predictive"), policy.novelty_level))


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
    """The result of `BayesClassifier.decide`."""
    check_takes_class_prior(policy)
    check_has_interval(model, interval)
    belief, _ = belief_in(model, X, policy, data, with_draws=interval is not None)
    return decide_on(belief, policy, interval, own_lots(model, policy) if random_state is None else random_state)


def check_has_interval(model: FittedModel, interval: float | None) -> None:
    if interval is None:
        return
    if model.is_of_feedback:
        if (judged := model.feedback.curve and model.feedback.curve.approximation) and judged.is_refuted:
            raise NotSupportedError(f"The interval is withheld. {sentence(judged.problem)}")
    elif not model.draws:
        raise NotSupportedError(
            f"An interval needs posterior draws, and this fit has none: it is {model.method}.",
            "Use model='gaussian', or inference='nuts'."
            if has_marginal(model.density)
            else "Leave interval= out, or adopt a PyMC or Bambi model.",
        )
    elif not model.refuted_approximation:
        warn_if_refuted(model, "The intervals")
        warn_if_overrated(model)


def predict_rows(model: FittedModel, X: TableLike, policy: Policy) -> Array:
    check_takes_class_prior(policy)
    return decisions(belief_in(model, X, policy)[0], policy, own_lots(model, policy))


def own_lots(model: FittedModel, policy: Policy) -> LotsByLabel | None:
    """The lots for the model's own rule, should it randomize. Any other rule needs a seed from its caller."""
    if policy.rule is None or has_limits(policy) or not isinstance(model.policy_option, Policy):
        return None
    return LotsByLabel(model.rows.seed) if policy.rule is ready_policy(model).rule else None


def mean_score(model: FittedModel, X: TableLike, y: ColumnLike, sample_weight: WeightsLike | None) -> float:
    """Minus the mean loss of the model's own policy, or with no loss its accuracy."""
    truth, policy = as_column(y, "y"), ready_policy(model)
    weights = read_weights(model, X, sample_weight, len(truth))
    if model.loss is None:
        predicted = predict_rows(model, X, policy)
        paired_index("y", y, index_of(X), len(predicted))
        return float(np.average(predicted.astype(object) == truth.astype(object), weights=weights))
    warn_if_costs_are_rescaled(model, policy.loss)
    trials = labeled_trials(scoring_model(model, policy), X, y)[0]
    if is_plain(policy):
        losses = row_losses(trials, policy)
    elif has_limits(policy) and weights is not None:  # the places go to the cases that the rows stand for
        unmixed = Policy(policy.loss)
        losses = DecidedTrials.of(redesigned(trials, weights=weights), policy, judged_under=unmixed).losses
    else:
        check_novel_has_cost(policy)
        with quietly():  # the rows' notices were given already
            losses = DecidedTrials.of(trials, Policy(policy.loss), predict_rows(model, X, policy)).losses
    return -float(np.average(losses, weights=weights))


def draws_for(loss: Loss, model: FittedModel, scoring: FittedModel, x: Table, class_prior: ClassPrior) -> DrawScores:
    """The rows' scores in each draw, in the order of the costs' draws if they have any.

    `scoring` is the part of `model` that decisions use, which may leave out p(x).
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
