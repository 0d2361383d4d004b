"""The regressor's public face: decisions where the state is an amount."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Self, Unpack, cast

import pandas as pd
import xarray as xr
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from bayes_decide.api.simplifying import Simplifying
from bayes_decide.core.notices import quietly
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, ColumnLike, FrameLike, GroupsLike, Label, Seed, TableLike
from bayes_decide.decision.budget import BudgetLike
from bayes_decide.decision.capacity import CapacityLike
from bayes_decide.decision.periods import PeriodsLike
from bayes_decide.decision.policy import LossLike, Policy, PolicyKeywords, loss_of
from bayes_decide.fitted import arviz_regression, criteria
from bayes_decide.fitted.arviz_trees import pymc_model
from bayes_decide.fitted.decisions import decide_rows, mean_score, predict_rows, ready_policy
from bayes_decide.fitted.description import describe, diagnostics_table, stack_members
from bayes_decide.fitted.explanation import explain
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.monitoring import LEAST_SHIFT, monitor
from bayes_decide.fitted.regression import (
    FittedRegression,
    RegressionLoss,
    RegressionSettings,
    decide_by_draws,
    needs_draws,
    regression_policy,
    root_mean_square,
)
from bayes_decide.fitted.scores import held_out_trials, loo_trials
from bayes_decide.models.amounts.family import CurveFamily, RegressionModel
from bayes_decide.models.inference.nuts import prior_only
from bayes_decide.tables.censoring import CensoredLike
from bayes_decide.tables.weights import WeightsLike

if TYPE_CHECKING:
    import pymc as pm
    from arviz_stats.utils import ELPDDataLOO


class BayesRegressor(RegressorMixin, Simplifying):  # type: ignore[misc]
    """Learn p(t | x) for an amount t, and take the action of least expected loss.

    Parameters
    ----------
    model : "auto", Polynomial, function or PyMCModel, default "auto"
        The default takes categories, gaps, weights and censoring, and learns the amount's whole distribution. A PyMC
        function is `f(x, t)`, and observes `t`.
    loss : {"squared", "absolute"}, LinearLoss, Loss or function, default "squared"
        What `predict` and `decide` minimize. A new one needs no new fit.
    policy : Policy, optional
        In place of `loss`, for named actions that have a capacity.
    weighting : {"count", "survey"}, optional
        What `sample_weight` means, as for a classifier.
    random_state : int or Generator, optional
        Fixes every draw.

    Examples
    --------
    Running short costs nine times as much as a surplus, so the best order is above the expected demand:

    >>> heat, demand = [10, 15, 20, 25, 30, 35], [21, 33, 38, 52, 59, 71]
    >>> bd.BayesRegressor().fit(heat, demand).predict([28]).round().tolist()
    [56.0]
    >>> bd.BayesRegressor(loss=bd.LinearLoss(under=9, over=1)).fit(heat, demand).predict([28]).tolist()
    [60.0]
    """

    def __init__(
        self,
        model: RegressionModel = "auto",
        *,
        loss: RegressionLoss = "squared",
        policy: Policy | None = None,
        weighting: str | None = None,
        random_state: Seed = None,
    ) -> None:
        self.model = model
        self.loss = loss
        self.policy = policy
        self.weighting = weighting
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = CurveFamily(self.model).is_auto
        return tags

    def __str__(self) -> str:
        return f"{self!r}\n{describe(self._fitted)}" if self.__sklearn_is_fitted__() else repr(self)

    @property
    def _loss(self) -> RegressionLoss:
        if self.policy is not None and not (isinstance(self.loss, str) and self.loss == "squared"):
            raise ValueError("Give loss= or policy=, not both: a policy has its loss.")
        return self.loss if self.policy is None else self.policy

    @property
    def _settings(self) -> RegressionSettings:
        return RegressionSettings.of_regressor(self.model, self.random_state, self._loss, self.weighting)

    @property
    def _fitted(self) -> FittedModel:
        return super()._fitted.with_policy(None if needs_draws(self._loss) else cast(LossLike, self._loss))

    @property
    def _regression(self) -> FittedRegression:
        return FittedRegression(self._fitted)

    def _policy(self, loss: RegressionLoss | None, **limits: Unpack[PolicyKeywords]) -> Policy:
        regression_policy(self._loss if loss is None else loss)  # it refuses what is no loss for an amount
        return ready_policy(self._fitted, cast(LossLike | None, loss), **limits)

    @property
    def policy_(self) -> Policy:
        """The policy that decisions follow."""
        return self._policy(None)

    @property
    def members_(self) -> pd.Series:
        """The default model's members and their weights, heaviest first."""
        if (members := stack_members(self._fitted)) is None:
            raise AttributeError("Only model='auto' has members.")
        return members

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        groups: GroupsLike = None,
        *,
        censored: CensoredLike | None = None,
        sample_weight: WeightsLike | None = None,
        data: FrameLike | None = None,
    ) -> Self:
        """Fit the regression.

        Parameters
        ----------
        X : DataFrame or array_like
            The features. One column may be a list or a Series. Any model but the default needs numbers with no gaps,
            and takes a 1-D array too.
        y : array_like
            Each row's amount t.
        groups : array_like or False, optional
            A label for each row. Rows that share one are left out together. By default they are found, as for a
            classifier, and False says that there are none.
        censored : array_like or str, optional
            True where the amount was at least `y`, as on a day that sold out; or the name of such a column of `X`.
        sample_weight : array_like or str, optional
            As for a classifier.
        data : DataFrame, optional
            Columns that a loss may name, and that are no features.

        Returns
        -------
        self
            The fitted estimator.
        """
        if y is None:
            raise ValueError("BayesRegressor requires y to be passed, but the target y is None.")
        fitted = FittedRegression.fit(
            self._settings, X, y, groups, data=data, sample_weight=sample_weight, censored=censored
        )
        return self._keep(fitted.model)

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
        return self._regression.predictive(X)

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
        if needs_draws(self._loss):
            return decide_by_draws(self._regression, X, self._loss, None)["decision"].values
        if isinstance(self._loss, str) and self._loss == "squared":
            return self._regression.mean(X)
        return predict_rows(self._fitted, X, self.policy_)

    @shows_progress("Deciding")
    def decide(
        self,
        X: TableLike,
        loss: RegressionLoss | None = None,
        *,
        actions: Iterable[Label] | None = None,
        capacity: CapacityLike | None = None,
        budget: BudgetLike | None = None,
        per: PeriodsLike | None = None,
        batch: int | None = None,
        data: FrameLike | None = None,
    ) -> xr.Dataset:
        """Choose each row's action of least expected loss. No option refits anything.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        loss : {"squared", "absolute"}, LinearLoss, Loss, Policy or function, optional
            By default the regressor's own.
        actions : iterable, optional
            The candidates for a function, which is averaged over predictive draws as in `decide_samples`.
        capacity, budget, per, batch : optional
            Limits on named actions, as in `Policy`.
        data : DataFrame, optional
            Columns that the loss names, if they are not in `X`.

        Returns
        -------
        Dataset
            `decision` and `expected_loss`, which is by action too if the actions are listed. After a fit to censored
            rows, `supported` is False where the decision turns on amounts that such rows hardly ever showed.
        """
        chosen = self._loss if loss is None else loss
        if actions is None and not needs_draws(chosen):
            policy = self._policy(loss, capacity=capacity, budget=budget, per=per, batch=batch)
            return decide_rows(self._fitted, X, policy, data=data)
        if any(option is not None for option in (capacity, budget, per, batch, data)):
            raise ValueError(
                "capacity=, budget=, per=, batch= and data= need a Loss. Write the loss as a Loss.formula."
            )
        return decide_by_draws(self._regression, X, chosen, actions)

    def score(self, X: TableLike, y: ColumnLike, sample_weight: WeightsLike | None = None) -> float:
        """Score `predict` on rows whose amounts are known, so that scikit-learn's searches minimize the loss.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        y : array_like
            Their amounts.
        sample_weight : array_like, optional
            Each row's weight in the mean.

        Returns
        -------
        float
            R² under squared loss, and minus the mean loss under any other.
        """
        if needs_draws(self._loss) or self.policy_.loss == loss_of("squared"):
            return float(super().score(X, y, sample_weight))
        return mean_score(self._fitted, X, y, sample_weight)

    def trials(
        self,
        X: TableLike,
        y: ColumnLike,
        *,
        censored: CensoredLike | None = None,
        groups: GroupsLike = None,
        weights: WeightsLike | None = None,
        data: FrameLike | None = None,
    ) -> Trials:
        """Predict held-out rows whose amounts are known. Any that training saw are predicted as if left out.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        y : array_like
            Their amounts.
        censored : array_like or str, optional
            As in `fit`. By default the column that had this role there.
        groups, weights, data : optional
            As in a classifier's `trials`.

        Returns
        -------
        Trials
            For `bd.risk`, `bd.calibration`, `bd.compare` and `bd.write_report`.
        """
        return held_out_trials(self._fitted, X, y, groups, weights, data, censored)

    def loo_trials(self) -> Trials:
        """Predict each training row without itself or its group.

        Returns
        -------
        Trials
            For `bd.risk`, `bd.calibration`, `bd.compare` and `bd.write_report`.

        Examples
        --------
        >>> x = np.linspace(0, 10, 200)
        >>> reg = bd.BayesRegressor().fit(x[:, None], np.random.default_rng(0).poisson(5 + 3 * x), groups=False)
        >>> bool(bd.risk(reg.loo_trials(), bd.LinearLoss(under=4, over=1)).saving_lower > 0)
        True
        """
        return loo_trials(self._fitted)

    def explain(
        self,
        X: TableLike,
        loss: RegressionLoss | None = None,
        *,
        top: int = 3,
        data: FrameLike | None = None,
        coalitions: int | None = None,
    ) -> xr.Dataset:
        """Say how far each feature moves each row's predicted mean from that of a typical row.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        loss : LinearLoss, Loss or Policy, optional
            By default the regressor's own.
        top : int, default 3
            The number of reasons for each row.
        data : DataFrame, optional
            Columns that the loss names.
        coalitions : int, optional
            As in a classifier's `explain`.

        Returns
        -------
        Dataset
            The Shapley values `contribution` and their `contribution_se` by (obs, feature), which lead from
            `baseline` to `mean`; the `decision`; each cell's `value`; and as `reasons` by (obs, rank), the features
            that did most to move the mean the way that it went. `words`, `turning_point` and `turns_to` are as for a
            classifier.
        """
        return explain(self._fitted, X, self._policy(loss), top=top, data=data, coalitions=coalitions)

    def monitor(
        self,
        X: TableLike,
        y: ColumnLike | None = None,
        *,
        loss: RegressionLoss | None = None,
        censored: CensoredLike | None = None,
        least_shift: float = LEAST_SHIFT,
        interval: float = 0.9,
        groups: ColumnLike | None = None,
        weights: WeightsLike | None = None,
        decision: ColumnLike | xr.Dataset | None = None,
        data: FrameLike | None = None,
    ) -> xr.Dataset:
        """Say how a new batch differs from the training rows: its columns, its amounts, its actions and cost.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        y : array_like, optional
            Their amounts, if they are known.
        loss : LinearLoss, Loss or Policy, optional
            By default the regressor's own.
        censored : array_like or str, optional
            As in `trials`.
        least_shift, interval, groups, weights, decision, data : optional
            As in a classifier's `monitor`.

        Returns
        -------
        Dataset
            As from a classifier, with the means `predicted_before` and `predicted_now` in place of the class prior.
            An action that is any number has `mean_action_before` and `mean_action_now`. With `y`, `below_interval`
            and `above_interval` are the shares of the amounts that fell beyond each end of their own interval.
        """
        return monitor(
            self._fitted,
            X,
            y,
            self._policy(loss),
            least_shift=least_shift,
            interval=interval,
            groups=groups,
            weights=weights,
            decision=decision,
            data=data,
            weighting=self.weighting,
            censored=censored,
        )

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
        return self._regression.interval(X, probability)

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
        return self._regression.log_likelihood(X, y)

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
        return self._regression.training_rms_error() if X is None else root_mean_square(self._regression.errors(X, y))

    def loo_rms_error(self) -> float:
        """Compute the root mean squared error, with each training row or group predicted without itself.

        Returns
        -------
        float
            In the units of t.
        """
        return self._regression.loo_rms_error()

    @shows_progress("Leaving each row out")
    def loo(self) -> "ELPDDataLOO":
        """Compute the leave-one-out log score of p(t | x).

        Returns
        -------
        arviz.ELPDDataLOO
            The sum of the rows' log scores and its standard error, for `az.compare`. Larger is better.
        """
        return criteria.elpd(self._regression, "state")

    def diagnostics(self) -> pd.DataFrame:
        """Say whether the sampler's draws can be trusted.

        Returns
        -------
        DataFrame
            One line, with the columns of a classifier's `diagnostics`. A polynomial has the verdict "exact".

        Examples
        --------
        >>> line = bd.BayesRegressor(bd.Polynomial()).fit([1, 2, 3, 4], [2.1, 3.9, 6.2, 7.8])
        >>> line.diagnostics().verdict.item()
        'exact'
        """
        return diagnostics_table(self._fitted)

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
        >>> line = bd.BayesRegressor(bd.Polynomial()).fit([1, 2, 3, 4], [2.1, 3.9, 6.2, 7.8])
        >>> tree = line.predictive_checks(draws=50)
        >>> dict(tree.posterior_predictive["t"].sizes)
        {'chain': 1, 'draw': 50, 'obs': 4}
        """
        return arviz_regression.predictive_tree(self._regression, draws, prior, self._regression.rng(random_state))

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
        >>> tree = bd.BayesRegressor(bd.Polynomial()).prior_checks([1, 2, 3, 4], [2.1, 3.9, 6.2, 7.8])
        >>> list(tree.prior.data_vars)
        ['coefficient', 'sigma']
        """
        with prior_only(), quietly():
            model = FittedRegression.fit(self._settings, X, y)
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
        >>> t = np.random.default_rng(0).normal(x)
        >>> line = bd.BayesRegressor(bd.Polynomial(), random_state=0).fit(x, t)
        >>> bool(abs(az.loo(line.to_arviz()).elpd - line.loo().elpd) < 0.5)
        True
        """
        return arviz_regression.arviz_tree(self._regression, draws, self._regression.rng(random_state))

    def to_pymc(self) -> "pm.Model":
        """Build the PyMC model of the training rows.

        Returns
        -------
        pymc.Model
            A new model, which may be sampled or changed without touching the fit.
        """
        return pymc_model(self._regression, None)
