"""A fitted model's scores for model comparison, with the class prior's part added to the density's."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import log_posterior
from bayes_decide.core.class_prior import uniform_class_prior
from bayes_decide.core.notices import NotSupportedError, check_choice
from bayes_decide.core.psis import check_pareto_k, pareto_doubt, reliable_k
from bayes_decide.core.types import Vector
from bayes_decide.evaluation.mix import weighted_terms
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.regression import FittedRegression
from bayes_decide.models.abilities import Maximum
from bayes_decide.models.amounts.family import CurveDensity
from bayes_decide.models.contract import remedies_of
from bayes_decide.models.discrete import dirichlet_log_evidence, multinomial_maximum
from bayes_decide.models.feedback.family import as_regression
from bayes_decide.models.inference.convergence import Remedies, sentence
from bayes_decide.models.queries import posterior, shape
from bayes_decide.tables.schema import Schema
from bayes_decide.tables.training import Training

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDDataLOO

type Fitted = FittedModel | FittedRegression


def described(model: FittedModel) -> Fitted:
    """The model in the form that has its posterior and its likelihood."""
    if model.is_of_feedback and (curve := model.feedback.curve) is not None:
        rows = as_regression(model.rows, model.feedback.has_outcomes)
        schema, density = Schema.of(rows.features, rows.levels, named=False), CurveDensity(curve, rows.features)
        index, class_prior = pd.RangeIndex(len(rows.x)), uniform_class_prior(rows.states)
        return FittedRegression(FittedModel(model.family, schema, rows, density, class_prior, index))
    return FittedRegression(model) if model.is_of_amount else model


def pointwise_loo(model: Fitted, target: str) -> Vector:
    """Each training row's log score without itself: of its state, or with the target "joint", of it and x."""
    if isinstance(model, FittedRegression):
        return model.left_out().log_density
    check_choice("target", target, ("state", "joint"))
    check_whole_fit(model)
    table, log_class_prior = model.left_out().log_likelihood, model.class_prior.log
    if target == "state" and len(model.states) > 1:
        return model.rows.at_true_state(log_posterior(table, log_class_prior))
    shape.check_proper(model.density)
    return model.rows.at_true_state(table + log_class_prior)


def check_whole_fit(model: FittedModel) -> None:
    if model.partial:
        raise NotSupportedError(
            "A fit in batches keeps only a sample of its rows, so it has no total score.", "Use loo_trials()."
        )


def elpd(model: Fitted, target: str) -> "ELPDDataLOO":
    """The leave-one-out log score as ArviZ holds it, with one term for each row or group."""
    from arviz_stats.utils import ELPDDataLOO

    pointwise, left_out = pointwise_loo(model, target), model.left_out()
    groups = model.training.groups
    pareto_k = left_out.pareto_k
    if pareto_k is not None:
        remedies = Remedies() if isinstance(model, FittedRegression) else remedies_of(model.density)
        check_pareto_k(pareto_k, left_out.draws, sentence(f"{remedies.for_log_score} instead"))
        pareto_k = pareto_k if groups is None else pareto_k[np.unique(groups, return_index=True)[1]]
    weight = model.rows.row_weight
    # The weights' own spread adds nothing to the error of a weighted mean, and the terms leave it out.
    terms = weight.mean() * weighted_terms(pointwise, model.rows.weight, model.rows.design.cases)
    weighted, terms = (
        by_row if groups is None else np.bincount(groups, by_row) for by_row in (weight * pointwise, terms)
    )
    values = xr.DataArray(weighted, dims="obs")
    with np.errstate(invalid="ignore"):
        error = float(np.sqrt(len(terms) * terms.var()))
    return ELPDDataLOO(
        elpd=float(values.sum()),
        se=error,
        p=np.nan,
        n_samples=model.curve.draws if isinstance(model, FittedRegression) else model.draws,
        n_data_points=values.size,
        scale="log",
        warning=pareto_doubt(pareto_k, left_out.draws) is not None,
        good_k=None if pareto_k is None else reliable_k(left_out.draws),
        elpd_i=values.rename(target).assign_attrs(target=target),
        pareto_k=None if pareto_k is None else xr.DataArray(pareto_k, dims="obs"),
    )


def bic(model: Fitted) -> float:
    return _penalized(model, np.log(model.training.row_weight.sum()))


def aic(model: Fitted) -> float:
    return _penalized(model, 2)


def description_length(model: Fitted) -> float:
    return float(bic(model) / np.log(4))


def _penalized(model: Fitted, cost: float) -> float:
    """-2 log L at its maximum, plus a cost for each parameter."""
    top = model.curve.maximum(model.training) if isinstance(model, FittedRegression) else _joint_maximum(model)
    return float(cost * top.parameters - 2 * top.log_likelihood)


def _joint_maximum(model: FittedModel) -> Maximum:
    rows = _all_labeled(model)
    top = posterior.maximum(model.density, rows)
    return Maximum(top.log_likelihood + multinomial_maximum(rows.counts), top.parameters + len(rows.states) - 1)


def log_evidence(model: Fitted) -> float:
    """The labels are scored under Dirichlet(1), whatever class prior is used to decide."""
    if isinstance(model, FittedRegression):
        return model.curve.log_evidence(model.training)
    rows = _all_labeled(model)
    return posterior.log_evidence(model.density, rows) + dirichlet_log_evidence(rows.counts, np.ones(len(rows.states)))


def _all_labeled(model: FittedModel) -> Training:
    if model.partial:
        raise NotSupportedError(
            "A fit in batches keeps only a sample of its rows, so it has no BIC, AIC or evidence.", "Use held-out rows."
        )
    if model.rows.unlabeled is not None:
        raise NotSupportedError("A fit with unlabeled rows has no BIC, AIC or evidence.", "Use loo().")
    return model.training
