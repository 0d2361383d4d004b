"""Decision theory with a continuous state."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

import numpy as np
import xarray as xr
from sklearn.base import RegressorMixin

from bayes_decide.core.types import Array, ColumnLike, Label, PathLike, Seed, TableLike
from bayes_decide.decision.samples import LinearLoss, LossFunction, decide_samples
from bayes_decide.estimators.base import Estimator
from bayes_decide.families.regression.names import RegressionModel
from bayes_decide.fitted import criteria
from bayes_decide.fitted.model import fixed_seed
from bayes_decide.fitted.regression import FittedRegression, root_mean_square
from bayes_decide.fitted.trees import pymc_model

if TYPE_CHECKING:
    import pymc as pm
    from arviz_stats.utils import ELPDDataLOO


class BayesRegressor(RegressorMixin, Estimator[FittedRegression]):  # type: ignore[misc]
    """Learn p(t | x) for a continuous state t, and take the action of least expected loss.

    Parameters
    ----------
    model : Polynomial, function or PyMCModel, optional
        By default a straight line. A PyMC function is `f(x, t)`, and observes `t`.
    loss : {"squared", "absolute"}, LinearLoss or function, default "squared"
        What `predict` and `decide` minimize, as in `decide_samples`.
    random_state : int or Generator, optional
        Fixes every draw.

    Examples
    --------
    Running short costs nine times as much as a surplus, so the best order is above the expected demand:

    >>> heat, demand = [10, 15, 20, 25, 30, 35], [21, 33, 38, 52, 59, 71]
    >>> bd.BayesRegressor().fit(heat, demand).predict([28]).round().tolist()
    [56.0]
    >>> bd.BayesRegressor(loss=bd.LinearLoss(under=9, over=1)).fit(heat, demand).predict([28]).round().tolist()
    [60.0]
    """

    def __init__(
        self, model: RegressionModel = None, *, loss: str | LossFunction = "squared", random_state: Seed = None
    ) -> None:
        self.model = model
        self.loss = loss
        self.random_state = random_state

    def fit(self, X: TableLike, y: ColumnLike, groups: ColumnLike | None = None) -> Self:
        """Fit the regression.

        Parameters
        ----------
        X : DataFrame or array_like
            Numeric columns with no gaps. One column may be a plain vector.
        y : array_like
            Each row's true state t.
        groups : array_like, optional
            A label for each row. Rows that share one are left out together.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._keep(FittedRegression.fit(self.model, X, y, groups, fixed_seed(self.random_state)))

    def predictive(self, X: TableLike) -> xr.DataArray:
        """Draw t from the posterior predictive.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.

        Returns
        -------
        DataArray
            By (chain, draw, obs).
        """
        return self._fitted.predictive(X)

    def predict(self, X: TableLike) -> Array:
        """Choose the best action for each row, under the regressor's `loss`.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.

        Returns
        -------
        ndarray
            The predictive mean under squared loss, and a quantile under an absolute or linear one.
        """
        loss = LinearLoss(1, 1) if self.loss == "absolute" else self.loss
        if isinstance(loss, LinearLoss):
            return np.asarray(self._fitted.quantiles(X, np.array([loss.level]))[0])
        return self._fitted.mean(X) if loss == "squared" else self.decide(X)["decision"].values

    def decide(
        self, X: TableLike, loss: str | LossFunction | None = None, *, actions: Iterable[Label] | None = None
    ) -> xr.Dataset:
        """Choose the action of least expected loss over the predictive draws.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        loss : {"squared", "absolute"}, LinearLoss or function, optional
            By default the regressor's own.
        actions : iterable, optional
            The candidates. A loss of your own needs them.

        Returns
        -------
        Dataset
            `decision` and `expected_loss`, as from `decide_samples`.
        """
        return decide_samples(self.predictive(X), self.loss if loss is None else loss, actions=actions)

    def interval(self, X: TableLike, probability: float = 0.9) -> xr.Dataset:
        """Give the equal-tailed predictive interval of a new t, which covers the noise and the parameters.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        probability : float, default 0.9
            The chance that t falls inside.

        Returns
        -------
        Dataset
            `lower`, `median` and `upper`, by `obs`.
        """
        return self._fitted.interval(X, probability)

    def log_likelihood(self, X: TableLike, y: ColumnLike) -> xr.DataArray:
        """Compute log p(t | x) under the posterior predictive.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        y : array_like
            Each row's true state t.

        Returns
        -------
        DataArray
            By `obs`.
        """
        return self._fitted.log_likelihood(X, y)

    def rms_error(self, X: TableLike | None = None, y: ColumnLike | None = None) -> float:
        """Compute the root mean squared error of the predictive mean.

        Parameters
        ----------
        X : DataFrame or array_like, optional
            The rows. By default the training rows, on which the error is optimistic.
        y : array_like, optional
            The true states of `X`.

        Returns
        -------
        float
            In the units of t.
        """
        return self._fitted.training_rms_error() if X is None else root_mean_square(self._fitted.errors(X, y))

    def loo_rms_error(self) -> float:
        """Compute the root mean squared error, with each training row or group predicted without itself.

        Returns
        -------
        float
            In the units of t.
        """
        return self._fitted.loo_rms_error()

    def loo(self) -> "ELPDDataLOO":
        """Compute the leave-one-out log score of p(t | x).

        Returns
        -------
        arviz.ELPDDataLOO
            The sum of the rows' log scores and its standard error, for `az.compare`. Larger is better.
        """
        return criteria.elpd(self._fitted, "state")

    def save(self, path: PathLike, *, draws: int | None = None) -> None:
        """Write one netCDF file that `bd.load` reads. It holds the training rows.

        Parameters
        ----------
        path : str or path
            The file, which is replaced whole or not at all.
        draws : int, optional
            The most posterior draws to write for ArviZ, over all the chains; 0 writes none. Predictions never change.
        """
        from bayes_decide.storage.files import save

        save(self, path, draws=draws)

    def to_pymc(self) -> "pm.Model":
        """Build the PyMC model of the training rows.

        Returns
        -------
        pymc.Model
            A new model, which may be sampled or changed without touching the fit.
        """
        return pymc_model(self._fitted, None)
