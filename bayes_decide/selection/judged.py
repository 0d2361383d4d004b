"""What comparison and cross-validation share: the estimators that they judge, and the error of a mean score."""

import numpy as np

from bayes_decide.core.types import Codes, Vector
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.estimators.density import DensityEstimator
from bayes_decide.estimators.regressor import BayesRegressor

type AnyEstimator = BayesClassifier | BayesRegressor | DensityEstimator


def standard_error(values: Vector, groups: Codes | None) -> float:
    """The standard error of the mean of the values. A group's rows may be correlated, so they count as one unit."""
    with np.errstate(invalid="ignore", divide="ignore"):
        deviation = values - values.mean()
        totals = deviation if groups is None else np.bincount(np.unique(groups, return_inverse=True)[1], deviation)
        return float(np.sqrt(np.divide(totals @ totals * len(totals), len(totals) - 1)) / len(values))
