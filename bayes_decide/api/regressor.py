"""Decision theory with a continuous state."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

import pandas as pd
import xarray as xr
from sklearn.base import RegressorMixin

from bayes_decide.api.base import Estimator
from bayes_decide.core.notices import quietly
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import Array, ColumnLike, GroupsLike, Label, Seed, TableLike
from bayes_decide.decision.posterior.samples import LossFunction, best_of_samples
from bayes_decide.fitted import arviz_regression, criteria
from bayes_decide.fitted.arviz_trees import pymc_model
from bayes_decide.fitted.model import fixed_seed
from bayes_decide.fitted.regression import FittedRegression, RegressionSettings, best_actions, root_mean_square
from bayes_decide.models.catalog import RegressionModel
from bayes_decide.models.inference.nuts import prior_only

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

    @property
    def _settings(self) -> RegressionSettings:
        return RegressionSettings(self.model, fixed_seed(self.random_state), self.loss)

    @shows_progress("Fitting")
    def fit(self, X: TableLike, y: ColumnLike, groups: GroupsLike = None) -> Self:
        """Fit the regression.

        Parameters
        ----------
        X : DataFrame or array_like
            Numeric columns with no gaps. One column may be a plain vector.
        y : array_like
            Each row's true state t.
        groups : array_like or False, optional
            A label for each row. Rows that share one are left out together. By default they are found, as for a
            classifier, and False says that there are none.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._keep(FittedRegression.fit(self._settings, X, y, groups))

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

    @shows_progress("Predicting")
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
        return best_actions(self._fitted, X, self.loss)

    @shows_progress("Deciding")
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
        return best_of_samples(self.predictive(X), self.loss if loss is None else loss, actions)

    @shows_progress("Predicting")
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

    @shows_progress("Leaving each row out")
    def loo(self) -> "ELPDDataLOO":
        """Compute the leave-one-out log score of p(t | x).

        Returns
        -------
        arviz.ELPDDataLOO
            The sum of the rows' log scores and its standard error, for `az.compare`. Larger is better.
        """
        return criteria.elpd(self._fitted, "state")

    def diagnostics(self) -> pd.DataFrame:
        """Say whether the sampler's draws can be trusted.

        Returns
        -------
        DataFrame
            One line, with the columns of a classifier's `diagnostics`. A polynomial has the verdict "exact".

        Examples
        --------
        >>> bd.BayesRegressor().fit([1, 2, 3, 4], [2.1, 3.9, 6.2, 7.8]).diagnostics().verdict.item()
        'exact'
        """
        return self._fitted.curve.diagnostics(self._fitted.rows).reset_index(drop=True)

    def predictive_checks(self, *, draws: int = 200, prior: bool = True, random_state: Seed = None) -> xr.DataTree:
        """Simulate the training rows' t again, for ArviZ's `plot_ppc_*`.

        Parameters
        ----------
        draws : int, default 200
            The number of data sets. Each has the training rows' x.
        prior : bool, default True
            Whether to simulate from the prior too, which an improper prior cannot do.
        random_state : int or Generator, optional
            By default the seed that was fixed at the fit.

        Returns
        -------
        DataTree
            The variable `t` in the groups `observed_data`, `posterior_predictive` and `prior_predictive`, and `x` in
            `constant_data`.

        Examples
        --------
        >>> tree = bd.BayesRegressor().fit([1, 2, 3, 4], [2.1, 3.9, 6.2, 7.8]).predictive_checks(draws=50)
        >>> dict(tree.posterior_predictive["t"].sizes)
        {'chain': 1, 'draw': 50, 'obs': 4}
        """
        return arviz_regression.predictive_tree(self._fitted, draws, prior, self._fitted.rng(random_state))

    def prior_checks(self, X: TableLike, y: ColumnLike, *, draws: int = 200, random_state: Seed = None) -> xr.DataTree:
        """Simulate t from the prior alone. This needs no fit, and samples no posterior.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows that would be fitted.
        y : array_like
            Each row's true state t.
        draws : int, default 200
            The number of data sets.
        random_state : int or Generator, optional
            By default the regressor's own.

        Returns
        -------
        DataTree
            The groups `prior`, `prior_predictive`, `observed_data` and `constant_data`.

        Examples
        --------
        >>> tree = bd.BayesRegressor().prior_checks([1, 2, 3, 4], [2.1, 3.9, 6.2, 7.8])
        >>> list(tree.prior.data_vars)
        ['coefficient', 'sigma']
        """
        with prior_only(), quietly():
            model = FittedRegression.fit(self._settings, X, y, None)
        return arviz_regression.prior_tree(model, draws, model.rng(random_state))

    def to_arviz(self, *, draws: int | None = None, random_state: Seed = None) -> xr.DataTree:
        """Gather all that ArviZ can use of the fit.

        Parameters
        ----------
        draws : int, optional
            The most draws to keep, over all the chains. By default all, unless the tree would take over 4 GB.
        random_state : int or Generator, optional
            Seeds the predictive groups. By default the seed that was fixed at the fit.

        Returns
        -------
        DataTree
            The groups of a classifier's `to_arviz`, with `t` as the observed variable, and `x` in `constant_data`.
            If the model lacks any, `attrs["left_out"]` says why.

        Examples
        --------
        >>> import arviz as az
        >>> x = np.linspace(0, 1, 100)
        >>> line = bd.BayesRegressor(random_state=0).fit(x, x + np.random.default_rng(0).normal(size=100))
        >>> bool(abs(az.loo(line.to_arviz()).elpd - line.loo().elpd) < 0.5)
        True
        """
        return arviz_regression.arviz_tree(self._fitted, draws, self._fitted.rng(random_state))

    def to_pymc(self) -> "pm.Model":
        """Build the PyMC model of the training rows.

        Returns
        -------
        pymc.Model
            A new model, which may be sampled or changed without touching the fit.
        """
        return pymc_model(self._fitted, None)
