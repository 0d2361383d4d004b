"""A density with no states."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin

from bayes_decide.core.bayes import posterior
from bayes_decide.core.class_prior import uniform_class_prior
from bayes_decide.core.options import check_count
from bayes_decide.core.rows import index_or_range
from bayes_decide.core.types import Array, Codes, Seed, Table, Vector
from bayes_decide.data.arguments import read_training
from bayes_decide.estimators.base import DensityModel
from bayes_decide.families.catalog.names import as_family
from bayes_decide.fitted.model import Fit, fixed_seed


class DensityEstimator(DensityMixin, DensityModel):  # type: ignore[misc]
    """p(x) under any family that `BayesClassifier` takes. A mixture also clusters."""

    def __init__(self, model: Any = "auto", *, random_state: Seed = None) -> None:
        self.model = model
        self.random_state = random_state

    def fit(self, X: Any, y: None = None, groups: Any = None) -> Self:
        """Fit to the rows. `y` is ignored, as scikit-learn's pipelines require."""
        schema, rows, index = read_training(X, None, groups, fixed_seed(self.random_state))
        index = index_or_range(index, len(rows.x))
        return self._keep(Fit.of(as_family(self.model), schema, rows, uniform_class_prior(rows.states), index))

    def score_samples(self, X: Any) -> Vector:
        """log p(x) for each row, averaged over the posterior."""
        return self._fitted.log_likelihood(self._fitted.read(X)[0])[:, 0]

    def score(self, X: Any, y: None = None) -> float:
        """The mean of log p(x)."""
        return float(self.score_samples(X).mean())

    def log_loss(self, X: Any) -> float:
        """The mean of -log p(x), in nats."""
        return -self.score(X)

    def sample(self, n: int, *, random_state: Seed = None) -> pd.DataFrame | Array:
        """Posterior predictive rows: a frame if `X` was one."""
        check_count("n", n)
        return self._fitted.present(self._fitted.density.sample(0, n, self._fitted.rng(random_state)))

    def component_probability(self, X: Any) -> Table:
        """A mixture's P(component | x), with the heaviest component first."""
        log_joint, _ = self._fitted.density.components(self._fitted.read(X)[0])
        return posterior(log_joint)

    def assign(self, X: Any) -> Codes:
        """Each row's most probable component."""
        return np.argmax(self.component_probability(X), axis=1)

    def quantization_error(self, X: Any) -> float:
        """The mean squared distance from a row to its component's center, over measured numeric columns."""
        x = self._fitted.read(X)[0]
        log_joint, centers = self._fitted.density.components(x)
        return float(np.nansum((x - centers[log_joint.argmax(axis=1)]) ** 2) / len(x))


def check_model(function: Any, X: Any, y: Any = None) -> pd.DataFrame:
    """Run the checks that `fit` runs on a PyMC function, a mapping of them or a `PyMCModel`, without sampling.

    Raises `ModelError`, naming the variable and the remedy, if new rows would be scored wrongly. Otherwise
    says, for each column, which variable observes it and how. `y` is needed only by a mapping, or to give a
    joint model its real states.
    """
    _, rows, _ = read_training(X, y, None, 0)
    return as_family(function).examine(rows.rows(rows.state >= 0))
