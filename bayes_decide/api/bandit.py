"""The bandit's public face: decisions where the action changes the outcome, and only its own outcome is seen."""

from typing import TYPE_CHECKING, Self, cast

import pandas as pd
import xarray as xr
from sklearn.utils import Tags

from bayes_decide.api.simplifying import Simplifying
from bayes_decide.core.feedback import check_named_actions
from bayes_decide.core.labels import label_array
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, ColumnLike, FrameLike, GroupsLike, Seed, TableLike
from bayes_decide.decision.budget import BudgetLike
from bayes_decide.decision.capacity import CapacityLike
from bayes_decide.decision.feedback import check_for_feedback
from bayes_decide.decision.periods import PeriodsLike
from bayes_decide.decision.policy import LossLike, Policy, PolicyKeywords, as_policy, check_reusable
from bayes_decide.fitted import arviz_regression
from bayes_decide.fitted.arviz_trees import pymc_model
from bayes_decide.fitted.criteria import described
from bayes_decide.fitted.decisions import decide_rows, predict_rows, ready_policy
from bayes_decide.fitted.description import describe, diagnostics_table
from bayes_decide.fitted.explanation import explain
from bayes_decide.fitted.feedback import explore as explore_rows
from bayes_decide.fitted.feedback import explore_blindly, logged_trials, read_new_log, with_more_rows
from bayes_decide.fitted.fitting import Settings, fit_logged
from bayes_decide.fitted.model import FittedModel, fixed_seed
from bayes_decide.fitted.monitoring import LEAST_SHIFT, monitor
from bayes_decide.fitted.regression import FittedRegression
from bayes_decide.fitted.scores import loo_trials
from bayes_decide.models.contract import snapshot
from bayes_decide.models.feedback.family import FeedbackFamily, FeedbackModel
from bayes_decide.tables.logs import LoggedLike, read_log

if TYPE_CHECKING:
    import pymc as pm


class BayesBandit(Simplifying):
    """Learn what each action leads to, from cases that show only the outcome of the action that they got.

    It assumes that nothing unrecorded drove both the past actions and the outcomes. That holds if the actions were
    drawn at random, or by a rule on these columns.

    Parameters
    ----------
    model : "auto", function or PyMCModel, default "auto"
        The default takes categories and gaps. A PyMC function is `f(x, action, outcome)`: `action` is each row's place
        in `actions_`, which are the dimension "action", and a class is its place among the sorted states.
    loss : Loss
        The cost of each action for each outcome, which is a class or an amount. A new one needs no new fit.
    policy : Policy, optional
        In place of `loss`, for actions that have limits.
    random_state : int or Generator, optional
        Fixes every draw of the fit.

    Examples
    --------
    A call keeps new customers, and does nothing for the others:

    >>> rng = np.random.default_rng(0)
    >>> X, called = pd.DataFrame({"is_new": rng.random(2000) < 0.5}), rng.choice(["wait", "call"], 2000)
    >>> left = rng.random(2000) < np.where(X.is_new & (called == "call"), 0.1, 0.4)
    >>> loss = bd.Loss.by_action({"wait": {False: 0, True: 100}, "call": {False: 10, True: 110}})
    >>> bandit = bd.BayesBandit(loss=loss).fit(X, left, action=called)
    >>> bandit.predict(pd.DataFrame({"is_new": [True, False]})).tolist()
    ['call', 'wait']
    """

    def __init__(
        self,
        model: FeedbackModel = "auto",
        *,
        loss: Loss | None = None,
        policy: Policy | None = None,
        random_state: Seed = None,
    ) -> None:
        self.model = model
        self.loss = loss
        self.policy = policy
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = isinstance(self.model, str)
        return tags

    def __str__(self) -> str:
        return f"{self!r}\n{describe(self._fitted)}" if self.__sklearn_is_fitted__() else repr(self)

    @property
    def _option(self) -> LossLike:
        if (self.loss is None) == (self.policy is None):
            raise ValueError("Give a BayesBandit one of loss= and policy=. The loss names its actions and outcomes.")
        return cast(LossLike, self.policy or self.loss)

    @property
    def _settings(self) -> Settings:
        check_reusable(self._option)
        check_for_feedback(policy := as_policy(self._option))
        check_named_actions(policy.loss)
        return Settings(FeedbackFamily(snapshot(self.model)), fixed_seed(self.random_state), self._option)

    @property
    def _fitted(self) -> FittedModel:
        return super()._fitted.with_policy(self._option)

    @property
    def _regression(self) -> FittedRegression:
        if not isinstance(regression := described(self._fitted), FittedRegression):
            raise NotSupportedError("The default model is not a PyMC model.", "Use posterior_, or fit a PyMC function.")
        return regression

    @property
    def policy_(self) -> Policy:
        """The policy that decisions follow."""
        return ready_policy(self._fitted)

    @property
    def actions_(self) -> Array:
        """The actions, in the order in which a PyMC function sees them: the loss's, or sorted if they are numbers."""
        return label_array(self._fitted.feedback.actions)

    def fit(
        self,
        X: TableLike,
        outcome: LoggedLike,
        *,
        action: LoggedLike,
        propensity: LoggedLike | float | None = None,
        groups: GroupsLike = None,
        data: FrameLike | None = None,
    ) -> Self:
        """Fit each action's outcome, and how the past actions followed from the columns.

        Parameters
        ----------
        X : DataFrame or array_like
            What was known before each action was taken. A column that was filled in afterwards would bias the effects.
        outcome : array_like or str
            What followed: a state of the loss, or an amount. It may be a gap where the action's cost does not depend on
            it. This and the next two may name a column of `X`, which is then no feature.
        action : array_like or str
            The action that each row got.
        propensity : array_like, str or float, optional
            The chance that this action had of being taken. By default it is estimated.
        groups : array_like or False, optional
            A label for each row. Rows that share one are left out together. By default they are found.
        data : DataFrame, optional
            Columns that are no features, for costs by row and for subgroups.

        Returns
        -------
        BayesBandit
            The bandit itself.
        """
        logged = read_log(X, outcome, action, propensity, cast(Loss, (settings := self._settings).loss))
        return self._keep(fit_logged(settings, logged, groups, data))

    def partial_fit(
        self,
        X: TableLike,
        outcome: LoggedLike,
        *,
        action: LoggedLike,
        propensity: LoggedLike | float | None = None,
        groups: GroupsLike = None,
        data: FrameLike | None = None,
    ) -> Self:
        """Add rows whose outcomes have come in, and fit again to all the rows so far.

        Rows may come late and in any order, each with the propensity that it had when it was decided.

        Parameters
        ----------
        X, outcome, action, propensity, groups, data : optional
            As in `fit`.

        Returns
        -------
        BayesBandit
            The bandit itself.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, outcome, action=action, propensity=propensity, groups=groups, data=data)
        logged = read_new_log(self._fitted, X, outcome, action, propensity, self.policy_.loss)
        return self._keep(with_more_rows(self._settings, self._fitted, logged, groups, data))

    @shows_progress("Predicting")
    def predict(self, X: TableLike) -> Array:
        """Choose each row's action of least expected loss, among those whose cost the past can tell.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.

        Returns
        -------
        ndarray
            One action for each row.
        """
        return predict_rows(self._fitted, X, self.policy_)

    def decide(
        self,
        X: TableLike,
        loss: LossLike | None = None,
        *,
        explore: bool = False,
        interval: float | None = None,
        capacity: CapacityLike | None = None,
        budget: BudgetLike | None = None,
        per: PeriodsLike | None = None,
        batch: int | None = None,
        data: FrameLike | None = None,
        random_state: Seed = None,
    ) -> xr.Dataset:
        """Choose each row's action, with its expected losses. No option refits anything.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        loss : Loss or Policy, optional
            By default the bandit's own.
        explore : bool, default False
            Draw each action by its chance of being the best, so as to learn. Before any fit, all are equally likely.
        interval : float, optional
            The probability of an interval on each expected loss.
        capacity, budget, per, batch, data : optional
            As in a classifier's `decide`.
        random_state : int or Generator, optional
            For exploring, and for ties under a limit. Give each batch a seed of its own, or none.

        Returns
        -------
        Dataset
            The `decision`; and by (obs, action) `supported`, whether rows like this one ever got the action, with the
            `expected_loss` and the outcome's `probability` or `mean`, which are NaN where the past cannot tell. With
            `interval`: `expected_loss_lower`, `expected_loss_upper` and `probability_best`. With `explore`:
            `action_probability`, and `propensity`, which is that of the decision. Log it beside the decision.
        """
        limits: PolicyKeywords = {"capacity": capacity, "budget": budget, "per": per, "batch": batch}
        if explore and not self.__sklearn_is_fitted__():
            return explore_blindly(X, as_policy(loss, self._option, **limits), data, random_state)
        policy = ready_policy(self._fitted, loss, **limits)
        if explore:
            return explore_rows(self._fitted, X, policy, interval, data, random_state)
        return decide_rows(self._fitted, X, policy, interval=interval, data=data, random_state=random_state)

    def loo_trials(self) -> Trials:
        """Predict each training row without itself or its group, for a doubly robust `bd.risk`.

        Returns
        -------
        Trials
            One for each training row.
        """
        return loo_trials(self._fitted)

    def trials(
        self,
        X: TableLike,
        outcome: LoggedLike,
        *,
        action: LoggedLike | None = None,
        propensity: LoggedLike | float | None = None,
        groups: GroupsLike = None,
        data: FrameLike | None = None,
    ) -> Trials:
        """Predict held-out rows, whose actions may have been chosen in a new way. Training rows are left out.

        Parameters
        ----------
        X, outcome : array_like
            As in `fit`.
        action, propensity : array_like or str, optional
            As in `fit`. By default they are in the columns of `X` that had them at the fit.
        groups, data : optional
            As in `fit`.

        Returns
        -------
        Trials
            One for each row.
        """
        logged = read_new_log(self._fitted, X, outcome, action, propensity, self.policy_.loss)
        return logged_trials(self._fitted, logged, groups, data)

    def explain(
        self,
        X: TableLike,
        loss: LossLike | None = None,
        *,
        top: int = 3,
        decision: ColumnLike | xr.Dataset | None = None,
        data: FrameLike | None = None,
        coalitions: int | None = None,
    ) -> xr.Dataset:
        """Say how far each feature favors each row's action over the next best.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        loss : Loss or Policy, optional
            By default the bandit's own.
        top, decision, data, coalitions : optional
            As in a classifier's `explain`.

        Returns
        -------
        Dataset
            The `decision`, the `runner_up`, and the expected `saving` of the one over the other. The Shapley values
            `contribution` and their `contribution_se`, by (obs, feature), lead to it from the `baseline` of a typical
            row. `reasons`, by (obs, rank), are the features that add most, and `value` holds each cell. A row with no
            other action of known cost has no runner-up and no reasons. `words`, `turning_point` and `turns_to` are as
            for a classifier.
        """
        policy = ready_policy(self._fitted, loss)
        return explain(self._fitted, X, policy, top=top, decision=decision, data=data, coalitions=coalitions)

    def monitor(
        self,
        X: TableLike,
        outcome: LoggedLike | None = None,
        *,
        action: LoggedLike | None = None,
        propensity: LoggedLike | float | None = None,
        loss: LossLike | None = None,
        least_shift: float = LEAST_SHIFT,
        interval: float = 0.9,
        groups: ColumnLike | None = None,
        data: FrameLike | None = None,
    ) -> xr.Dataset:
        """Say how a new batch differs from the training rows: its columns, its support, its actions and their cost.

        Parameters
        ----------
        X : DataFrame or array_like
            The rows.
        outcome, action, propensity : array_like or str, optional
            As in `trials`, once the outcomes are known.
        loss : Loss or Policy, optional
            By default the bandit's own.
        least_shift, interval, groups, data : optional
            As in a classifier's `monitor`.

        Returns
        -------
        Dataset
            As from a classifier, with each action's share of unsupported rows, `unsupported_before` and
            `unsupported_now`, in place of the class prior. With outcomes, `risk` is the policy's, and `logged_risk`
            that of what was done.
        """
        model, policy, y, log = self._fitted, ready_policy(self._fitted, loss), None, None
        if outcome is not None:
            X, y, log, _ = read_new_log(model, X, outcome, action, propensity, policy.loss)
        return monitor(
            model, X, y, policy, least_shift=least_shift, interval=interval, groups=groups, data=data, log=log
        )

    def diagnostics(self) -> pd.DataFrame:
        """Say whether the sampler's draws can be trusted.

        Returns
        -------
        DataFrame
            One row, with a `verdict`; and for a PyMC function R-hat, effective sizes, divergences and Pareto k.
        """
        return diagnostics_table(self._fitted).iloc[:1]

    def to_arviz(self, *, draws: int | None = None, random_state: Seed = None) -> xr.DataTree:
        """Gather all that ArviZ can use of the fit.

        Parameters
        ----------
        draws : int, optional
            The most draws to keep.
        random_state : int or Generator, optional
            For the predictive groups.

        Returns
        -------
        DataTree
            For a PyMC function, the groups of a regressor's `to_arviz`, over the rows that have outcomes. The outcome
            is `t`, and the action is the last feature. The default model has only `posterior_`.
        """
        if self._fitted.feedback.curve is None:
            return self.posterior_.isel(draw=slice(draws))
        return arviz_regression.arviz_tree(self._regression, draws, self._fitted.rng(random_state))

    def to_pymc(self) -> "pm.Model":
        """Build the PyMC model of the training rows, for a PyMC function.

        Returns
        -------
        pymc.Model
            With the rows that have outcomes observed.
        """
        return pymc_model(self._regression, None)
