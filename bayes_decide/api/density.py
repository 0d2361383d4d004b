"""A density with no states."""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin

from bayes_decide.api.generative import GenerativeEstimator
from bayes_decide.core.bayes import posterior
from bayes_decide.core.notices import check_count
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import Array, Codes, ColumnLike, GroupsLike, Seed, Table, TableLike, Vector
from bayes_decide.fitted.fitting import Settings, fit_density
from bayes_decide.fitted.new_rows import read_batch
from bayes_decide.models.catalog import Model, as_family
from bayes_decide.models.mixture import mixture_components
from bayes_decide.tables.arguments import read_fit_data


class DensityEstimator(DensityMixin, GenerativeEstimator):  # type: ignore[misc]
    """Learn p(x) from rows with no labels. A mixture also clusters them.

    Parameters
    ----------
    model : str, family or function, default "auto"
        Anything that `BayesClassifier` takes.
    random_state : int or Generator, optional
        Fixes every draw.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(np.repeat([0, 10], [60, 40]))[:, None]
    >>> density = bd.DensityEstimator(bd.Mixture(2), random_state=0).fit(x)
    >>> density.assign([[0.5], [9.0]]).tolist()
    [0, 1]
    >>> (density.novelty([[0.5], [5.0]]) < 0.01).values.tolist()
    [False, True]
    """

    def __init__(self, model: Model = "auto", *, random_state: Seed = None) -> None:
        self.model = model
        self.random_state = random_state

    @property
    def _settings(self) -> Settings:
        return Settings.of(self.model, self.random_state)

    def fit(self, X: TableLike, y: None = None, groups: GroupsLike = None) -> Self:
        """Fit the density.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows. Text, category and boolean columns are categorical, and NaN is not measured.
        y : None
            Ignored, as scikit-learn's pipelines require.
        groups : array_like or False, optional
            A label for each row. Rows that share one are left out together. By default they are found, as for a
            classifier, and False says that there are none.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._keep(fit_density(self._settings, X, groups))

    @shows_progress("Scoring")
    def score_samples(self, X: TableLike) -> Vector:
        """Compute each row's log density.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows. A gap is integrated out.

        Returns
        -------
        ndarray
            The logarithm of p(x), which is averaged over the posterior.
        """
        return self._fitted.log_likelihood(read_batch(self._fitted, X)[0])[:, 0]

    def score(self, X: TableLike, y: None = None) -> float:
        """Compute the mean log density.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        y : None
            Ignored, as scikit-learn's pipelines require.

        Returns
        -------
        float
            The mean of log p(x). Larger is better.
        """
        return float(self.score_samples(X).mean())

    def log_loss(self, X: TableLike) -> float:
        """Compute the mean log loss.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.

        Returns
        -------
        float
            The mean of -log p(x), in nats. Smaller is better.
        """
        return -self.score(X)

    def sample(self, n: int, *, random_state: Seed = None) -> pd.DataFrame | Array:
        """Draw rows from the posterior predictive.

        Parameters
        ----------
        n : int
            The number of rows.
        random_state : int or Generator, optional
            By default the seed that was fixed at the fit, so each call gives the same rows.

        Returns
        -------
        DataFrame or ndarray
            A frame if the training rows were one.
        """
        check_count("n", n)
        model = self._fitted
        return model.present(model.sample(0, n, model.rng(random_state)))

    def component_probability(self, X: TableLike) -> Table:
        """Compute P(component | x), for a mixture that was fitted by EM.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.

        Returns
        -------
        ndarray
            By (obs, component), with the heaviest component first.
        """
        log_joint, _ = mixture_components(self._fitted.density, read_batch(self._fitted, X)[0])
        return posterior(log_joint)

    def assign(self, X: TableLike) -> Codes:
        """Put each row in its most probable component.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.

        Returns
        -------
        ndarray of int
            The components' numbers, where 0 is the heaviest.
        """
        return np.argmax(self.component_probability(X), axis=1)

    def quantization_error(self, X: TableLike) -> float:
        """Measure how far rows lie from the centers of their components.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.

        Returns
        -------
        float
            The mean squared distance, over the numeric columns that were measured and in their own units.
        """
        x = read_batch(self._fitted, X)[0]
        log_joint, centers = mixture_components(self._fitted.density, x)
        return float(np.nansum((x - centers[log_joint.argmax(axis=1)]) ** 2) / len(x))


@shows_progress("Checking the model")
def check_model(function: Model, X: TableLike, y: ColumnLike | None = None) -> pd.DataFrame:
    """Run the checks that `fit` runs on your own PyMC model, without sampling.

    Parameters
    ----------
    function : function, mapping or PyMCModel
        A model function, a mapping from states to functions, or a `PyMCModel`.
    X : DataFrame or array_like
        The training rows.
    y : array_like, optional
        Their states. Needed only by a mapping, or to give a joint model its real states.

    Returns
    -------
    DataFrame
        For each column, which variable observes it, and how.

    Raises
    ------
    ModelError
        If new rows would be scored wrongly. It names the variable and the remedy.

    Examples
    --------
    >>> import pymc as pm
    >>> def model(x):
    ...     pm.Normal("rows", pm.Normal("center", 0, 5, dims="feature"), 2, observed=x)
    >>> X = pd.DataFrame({"u": [0.1, 1.2, 2.3, 0.7], "v": [3.1, 2.4, 1.9, 2.2]})
    >>> bd.check_model(model, X).index.tolist()
    ['u', 'v']
    """
    return as_family(function).examine(replace(read_fit_data(X, y, 0).rows, unlabeled=None))
