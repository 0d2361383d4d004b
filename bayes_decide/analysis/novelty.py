"""Rows that are unlike anything seen."""

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.options import check_choice, check_fraction
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Label, Table, Vector
from bayes_decide.families.queries import shape
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.simulation import sample_rows

_REFERENCE_ROWS = 10_000


def novelty(model: FittedModel, x: Table, method: str) -> Vector:
    """For each row, a p-value: the share of reference rows whose density p(x) is no higher than the row's.

    The reference rows are simulated, or with the method "loo" are the training rows, each left out. Densities compare
    only over the same columns, so a row's gaps are also made in the simulated rows.
    """
    check_choice("method", method, ("predictive", "loo"))
    shape.check_proper(model.density)
    log_class_prior, missing = model.class_prior.log, np.isnan(x)
    score, p_value = log_sum_exp(model.log_likelihood(x) + log_class_prior), np.empty(len(x))
    if method == "loo":
        if missing.any() or np.isnan(model.training.x).any():
            raise ValueError("Densities of different columns cannot be ranked. With gaps, use method='predictive'.")
        return _rank(log_sum_exp(model.left_out().log_likelihood + log_class_prior), score)
    reference = sample_rows(model, _REFERENCE_ROWS // (5 if model.sampled else 1), None, model.rng())[0]
    patterns, pattern = np.unique(missing, axis=0, return_inverse=True)
    for gaps, rows in zip(patterns, rows_by_code(pattern), strict=True):
        p_value[rows] = _rank(
            log_sum_exp(model.log_likelihood(np.where(gaps, np.nan, reference)) + log_class_prior), score[rows]
        )
    return np.where(shape.contradicted(model.density, x), 1 / (len(reference) + 1), p_value)


def _rank(reference: Vector, score: Vector) -> Vector:
    """The share of the reference at or below each score. The score counts as one of them, so it is never zero."""
    return (1 + np.searchsorted(np.sort(reference), score + 1e-9, side="right")) / (1 + len(reference))


def divert_novel(result: xr.Dataset, p_value: Vector, action: Label, level: float) -> xr.Dataset:
    """Replace the decision by `action` in the rows whose p-value is at most `level`, and add the p-values."""
    check_fraction("novelty_level", level)
    if level < 5 / _REFERENCE_ROWS:
        raise ValueError(f"Novelty is simulated, and resolves no level below {5 / _REFERENCE_ROWS:g}. Raise it.")
    decision = result["decision"].values.astype(object)
    decision[p_value <= level] = action
    return result.assign(decision=xr.Variable("obs", decision, fastpath=True), novelty=("obs", p_value))
