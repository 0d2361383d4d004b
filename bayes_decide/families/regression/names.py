"""What a regressor's `model=` may be."""

from bayes_decide.data.training import Training
from bayes_decide.families.pymc.family import PyMCModel
from bayes_decide.families.regression.base import Curve
from bayes_decide.families.regression.polynomial import Polynomial
from bayes_decide.families.regression.sampled import fit_sampled
from bayes_decide.inference.builder import ModelFunction

type RegressionModel = Polynomial | PyMCModel | ModelFunction | None


def fit_curve(model: RegressionModel, rows: Training) -> Curve:
    if model is None or isinstance(model, Polynomial):
        return (model or Polynomial()).fit(rows)
    return fit_sampled(model if isinstance(model, PyMCModel) else PyMCModel(model), rows)
