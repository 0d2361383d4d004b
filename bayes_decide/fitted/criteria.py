"""A fit's scores for model comparison, with the class prior's part added to the density's."""

from typing import Any

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import log_posterior
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.options import check_choice
from bayes_decide.core.psis import RELIABLE_K, check_pareto_k
from bayes_decide.core.types import Codes, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.columns.categorical import dirichlet_log_evidence, multinomial_maximum
from bayes_decide.families.contract import Maximum
from bayes_decide.fitted.model import Fit


def pointwise_loo(fit: Fit, target: str) -> Vector:
    check_choice("target", target, ("state", "joint"))
    check_whole_fit(fit)
    table, log_class_prior = fit.left_out.log_likelihood, fit.class_prior.log
    if target == "state" and len(fit.rows.states) > 1:
        return fit.rows.own(log_posterior(table, log_class_prior))
    fit.density.check_proper()
    return fit.rows.own(table + log_class_prior)


def check_whole_fit(fit: Fit) -> None:
    if fit.partial:
        raise NotSupportedError(
            "A fit in batches keeps only a sample of its rows, so it has no total score. Use loo_trials()."
        )


def as_elpd(pointwise: Vector, groups: Codes | None, pareto_k: Vector | None, target: str, draws: int) -> Any:
    from arviz_stats.utils import ELPDDataLOO

    if pareto_k is not None:
        check_pareto_k(pareto_k, "Use bd.cross_validate instead.")
        pareto_k = pareto_k if groups is None else pareto_k[np.unique(groups, return_index=True)[1]]
    values = xr.DataArray(pointwise if groups is None else np.bincount(groups, pointwise), dims="obs")
    with np.errstate(invalid="ignore"):
        error = float(np.sqrt(values.size * values.values.var()))
    return ELPDDataLOO(
        elpd=float(values.sum()),
        se=error,
        p=np.nan,
        n_samples=draws,
        n_data_points=values.size,
        scale="log",
        warning=pareto_k is not None and bool(pareto_k.max() > RELIABLE_K),
        good_k=None if pareto_k is None else RELIABLE_K,
        elpd_i=values.rename(target).assign_attrs(target=target),
        pareto_k=None if pareto_k is None else xr.DataArray(pareto_k, dims="obs"),
    )


def joint_maximum(fit: Fit) -> Maximum:
    rows = _labeled(fit)
    own, counts = fit.density.maximum(rows), rows.counts
    return Maximum(own.log_likelihood + multinomial_maximum(counts), own.parameters + len(counts) - 1)


def joint_evidence(fit: Fit) -> float:
    """The labels are scored under Dirichlet(1), whatever class prior is used to decide."""
    rows = _labeled(fit)
    return fit.density.log_evidence(rows) + dirichlet_log_evidence(rows.counts, np.ones(len(rows.counts)))


def _labeled(fit: Fit) -> Training:
    if fit.partial:
        raise NotSupportedError(
            "A fit in batches keeps only a sample of its rows, so it has no BIC, AIC or evidence. Use held-out rows."
        )
    if fit.rows.unlabeled is not None:
        raise NotSupportedError("A fit with unlabeled rows has no BIC, AIC or evidence. Use loo().")
    return fit.training
