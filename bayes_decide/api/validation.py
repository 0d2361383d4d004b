"""The calls that fit an estimator again and again: cross-validation, learning curves and backtests."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from bayes_decide.api.bandit import BayesBandit
from bayes_decide.api.base import settings_of
from bayes_decide.api.classifier import BayesClassifier
from bayes_decide.api.comparison import AnyEstimator
from bayes_decide.api.regressor import BayesRegressor
from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.class_prior import ClassPriorLike
from bayes_decide.core.labels import as_column, factorize
from bayes_decide.core.notices import check_fraction, quietly
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import ColumnLike, FrameLike, GroupsLike, Label, TableLike
from bayes_decide.decision.budget import BudgetLike
from bayes_decide.decision.capacity import CapacityLike
from bayes_decide.decision.policy import LossLike, RuleLike, as_policy, check_takes_class_prior
from bayes_decide.decision.rule import Rule
from bayes_decide.fitted.backtest import History, Replay, beside
from bayes_decide.fitted.cross_validation import Splitter, Study, by_size, cross_validated
from bayes_decide.fitted.regression import RegressionLoss, needs_draws, regression_policy
from bayes_decide.fitted.timeline import Step
from bayes_decide.tables.censoring import CensoredLike
from bayes_decide.tables.logs import LoggedLike, read_log
from bayes_decide.tables.weights import WeightsLike


@shows_progress("Cross-validating")
def cross_validate(
    estimator: AnyEstimator,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    cv: int | Splitter = 10,
    groups: GroupsLike = None,
    sample_weight: WeightsLike | None = None,
    loss: LossLike | RegressionLoss | None = None,
    actions: Iterable[Label] | None = None,
    class_prior: ClassPriorLike | None = None,
    data: FrameLike | None = None,
    states: Iterable[Label] | None = None,
    random_state: int = 0,
) -> xr.Dataset:
    """Refit a copy of the estimator on each split, and score the rows that it did not see.

    Parameters
    ----------
    estimator : BayesClassifier, BayesRegressor or DensityEstimator
        It need not be fitted, and is not changed. Each copy is fitted afresh, hyperparameters included.
    X : DataFrame or array_like
        The rows.
    y : array_like, optional
        The true state of each row, or a regressor's target. Only a density estimator does without it.
    cv : int or splitter, default 10
        A number of folds, which are shuffled, stratified for a classifier, and keep `groups` whole. Or any
        scikit-learn splitter, repeated ones included.
    groups : array_like or False, optional
        A label for each row, such as its patient. No group may be on both sides of a split. By default
        related rows are found as in `fit`, and each set goes where a splitter puts its first row.
    sample_weight : array_like or str, optional
        For a classifier, each row's weight or the name of their column, as in `fit`. It weighs the fits and the means.
        A row with a whole count becomes that many rows, which a splitter of your own keeps together.
    loss : Loss, Policy, str, LinearLoss or function, optional
        The loss of the `risk`: a `Loss` or `Policy` for a classifier, and any other for a regressor. By default the
        estimator's own, or zero-one. A rule is made anew in each split, and a capacity has the whole table's batches.
    actions : iterable, optional
        For a regressor, the actions to choose from. A loss function of your own needs them.
    class_prior : mapping, str or ClassPrior, optional
        For a classifier, the mix of states to expect, if it is not that of the rows. It moves the probabilities and
        weighs the states in each mean, as in `risk`. It must be the same for all rows.
    data : DataFrame, optional
        Columns that the loss names for per-row costs and that are not in `X`, with one row for each of its rows.
    states : list of labels, optional
        The order of the states for a PyMC function, as in `fit`. By default that of a fitted classifier, or sorted.
    random_state : int, default 0
        Seeds the shuffle when `cv` is a number. A splitter and the estimator keep their own seeds.

    Returns
    -------
    Dataset
        Means over the held-out rows. Smaller is better.

        - `log_loss`: of −log p(state | x) for a classifier, −log p(y | x) for a regressor, −log p(x) for a density.
        - `risk`: of the loss of the Bayes action. A regressor has it if its loss is not the default, or one is given.
        - `squared_error`: for a regressor, of the squared error of the predictive mean.

        Each has three companions, such as:

        - `log_loss_se`: its standard error.
        - `log_loss_by_split` (split): the mean in each split. NaN if that lacks a state that `class_prior` weighs.
        - `log_loss_by_row` (obs): each row's mean over the splits that held it out. NaN if none did.

    See Also
    --------
    compare : Rank fitted models by leave-one-out, mostly without refitting.

    Notes
    -----
    The standard error is over rows, or over groups if there are any. Repeats average out the luck of the split, but
    add no rows, and so do not shrink it.

    Examples
    --------
    Two normal states whose means are two standard deviations apart have a Bayes error of 0.159:

    >>> y = np.repeat([0, 1], 100)
    >>> X = np.random.default_rng(0).normal(2 * y)[:, None]
    >>> result = bd.cross_validate(bd.BayesClassifier("lda"), X, y, cv=5)
    >>> round(float(result.risk), 3), round(float(result.risk_se), 3)
    (0.19, 0.028)
    """
    study = Study(
        settings_of(estimator),
        is_classifier(estimator),
        X,
        y,
        groups,
        loss,
        actions,
        class_prior,
        data,
        states,
        sample_weight,
    )
    return cross_validated(study, cv, random_state)


@shows_progress("Fitting at each size")
def learning_curve(
    estimator: AnyEstimator,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    sizes: ArrayLike | None = None,
    cv: int | Splitter = 5,
    groups: GroupsLike = None,
    sample_weight: WeightsLike | None = None,
    loss: LossLike | RegressionLoss | None = None,
    actions: Iterable[Label] | None = None,
    class_prior: ClassPriorLike | None = None,
    data: FrameLike | None = None,
    states: Iterable[Label] | None = None,
    random_state: int = 0,
) -> xr.Dataset:
    """Cross-validate on growing numbers of training rows, to see whether more rows would help.

    Each split's training rows are cut to each of `sizes`, keeping the mix of states and taking one group after
    another. The held-out rows are the same at every size.

    Parameters
    ----------
    estimator : BayesClassifier, BayesRegressor or DensityEstimator
        It need not be fitted, and is not changed. Each copy is fitted afresh, hyperparameters included.
    X : DataFrame or array_like
        The rows.
    y : array_like, optional
        The true state of each row, or a regressor's target. Only a density estimator does without it.
    sizes : array_like of int, optional
        The numbers of training rows, from twice the number of states to the size of the smallest training split. By
        default up to six, evenly spaced on a log scale and ending at that size.
    cv : int or splitter, default 5
        A number of folds, which are shuffled, stratified for a classifier, and keep `groups` whole. Or any
        scikit-learn splitter, repeated ones included.
    groups : array_like or False, optional
        A label for each row, such as its patient. No group may be on both sides of a split. By default
        related rows are found as in `fit`, and each set goes where a splitter puts its first row.
    sample_weight : array_like or str, optional
        For a classifier, each row's weight or the name of their column, as in `fit`. It weighs the fits and the means.
        A row with a whole count becomes that many rows, which a splitter of your own keeps together.
    loss : Loss, Policy, str, LinearLoss or function, optional
        The loss of the `risk`: a `Loss` or `Policy` for a classifier, and any other for a regressor. By default the
        estimator's own, or zero-one. A rule is made anew in each split, and a capacity has the whole table's batches.
    actions : iterable, optional
        For a regressor, the actions to choose from. A loss function of your own needs them.
    class_prior : mapping, str or ClassPrior, optional
        For a classifier, the mix of states to expect, if it is not that of the rows. It moves the probabilities and
        weighs the states in each mean, as in `risk`. It must be the same for all rows.
    data : DataFrame, optional
        Columns that the loss names for per-row costs and that are not in `X`, with one row for each of its rows.
    states : list of labels, optional
        The order of the states for a PyMC function, as in `fit`. By default that of a fitted classifier, or sorted.
    random_state : int, default 0
        Seeds the order in which training rows are added, and the shuffle when `cv` is a number.

    Returns
    -------
    Dataset
        By `rows`, the number of training rows, for `bd.plot_curve`. The figures are those of `cross_validate`.

        - `log_loss`, `risk` and `squared_error`, where the estimator has them: means over the held-out rows.
        - `log_loss_se`, `risk_se`, `squared_error_se`: their standard errors, over rows or groups.
        - `training_log_loss`, `training_risk`, `training_squared_error`: means over the rows that were fitted.

    Examples
    --------
    With few rows for five features, the model does far better on its training rows than on new ones:

    >>> y = np.repeat([0, 1], 100)
    >>> X = np.random.default_rng(0).normal(y[:, None], size=(200, 5))
    >>> curve = bd.learning_curve(bd.BayesClassifier("lda"), X, y, sizes=[10, 160])
    >>> curve.risk.values.round(2).tolist()
    [0.22, 0.15]
    >>> curve.training_risk.values.round(2).tolist()
    [0.08, 0.14]
    """
    study = Study(
        settings_of(estimator),
        is_classifier(estimator),
        X,
        y,
        groups,
        loss,
        actions,
        class_prior,
        data,
        states,
        sample_weight,
    )
    return by_size(study, sizes, cv, random_state)


@shows_progress("Backtesting")
def backtest(
    clf: BayesClassifier | BayesRegressor | BayesBandit,
    X: TableLike,
    y: ColumnLike,
    *,
    time: Label | ColumnLike,
    every: Step | None = None,
    start: Any = None,
    delay: Step | None = None,
    loss: LossLike | None = None,
    rule: RuleLike | None = None,
    capacity: CapacityLike | None = None,
    budget: BudgetLike | None = None,
    per: Label | list[Label] | None = None,
    batch: int | None = None,
    class_prior: ClassPriorLike | None = None,
    groups: GroupsLike = None,
    sample_weight: ColumnLike | None = None,
    censored: CensoredLike | None = None,
    action: LoggedLike | None = None,
    propensity: LoggedLike | float | None = None,
    data: FrameLike | None = None,
    interval: float = 0.9,
) -> xr.Dataset:
    """Replay history: fit on all that came before each period, decide that period, and count the cost.

    Leave-one-out assumes that the future is like the past. This shows whether it was.

    Parameters
    ----------
    clf : BayesClassifier, BayesRegressor or BayesBandit
        Its options are used for each fit, and its policy for the decisions. It is left as it is.
    X : DataFrame or array_like
        The rows, in any order.
    y : array_like
        Their true states. Rows with none are left out.
    time : label or array_like
        The column of `X` or `data` that says when each row was decided, or those times: dates, text such as
        "2024-03-31", or numbers. A column of `X` that is named here is not used as a feature.
    every : str or float, optional
        The length of a period: a frequency of pandas, such as "MS" for months, or a number if the times are numbers.
        By default, the shortest usual one that gives at most twelve periods.
    start : date or float, optional
        Decide only the periods from here on. By default, all those whose past has two rows of every state.
    delay : str, timedelta or float, optional
        How long a row's state takes to be known, such as "90D" or "3 months". Later rows are kept out of each fit.
    loss : Loss or Policy, optional
        By default the rule's, then the classifier's own, and then zero-one.
    rule : Rule or callable, optional
        A rule to follow. A function is given the past's leave-one-out trials, and makes the rule for each period, as in
        `lambda trials: bd.minimax(trials, loss)`. A rule that was fitted on these rows has seen the future.
    capacity : mapping, optional
        The most rows that some actions may take in each period, such as `{"review": 50}`.
    budget : Budget or list of Budget, optional
        Totals that the actions may use, in all or in each period or batch.
    per : label or list of labels, optional
        Columns within whose values `capacity` holds, such as the day, in place of the whole period.
    batch : int, optional
        The number of rows that `capacity` is for, in place of each period.
    class_prior : mapping or ClassPrior, optional
        The mix of states to expect, if the rows were not sampled at random. It sets the Bayes rule, and reweighs each
        state's rows by one factor for all periods. A rule that fixes its own threshold refuses it.
    groups : array_like or False, optional
        Each row's group, for the fits and the intervals. By default they are found, as in `fit`.
    sample_weight : array_like, optional
        Each row's weight, for the fits and the costs. The classifier's `weighting` says what it means.
    censored : array_like or str, optional
        As in a regressor's `fit`.
    action, propensity : array_like or str, optional
        As in a bandit's `fit`. Its result also has `logged_risk` and `logged_saving`, by period and overall.
    data : DataFrame or mapping, optional
        Other columns that `time`, `per` or per-row costs name.
    interval : float, default 0.9
        The probability of each equal-tailed interval.

    Returns
    -------
    Dataset
        For `bd.plot_curve`. Losses are per row. `risk`, `baseline`, `saving`, `action_share`, `overall_risk` and
        `overall_saving` have twins that end in `_lower` and `_upper`.

        - `risk` (period): the mean loss of the decisions.
        - `baseline` (period): that of `baseline_action`, the constant action that had been best until then.
        - `saving` (period): `baseline` minus `risk`.
        - `promised`, `promised_saving` (period): the risk and the saving by leave-one-out, at the time.
        - `action_share` (period, action): how often each action was taken.
        - `rows`, `training_rows` (period): how many were decided, and fitted on.
        - `overall_risk`, `overall_baseline`, `overall_saving`, `overall_promised`, `overall_promised_saving`: the
          same over all rows that were decided.

    Notes
    -----
    The intervals cover the sample of rows in these periods, as in `bd.risk`. How the next period may differ shows only
    in how much these did. Early periods are decided from few rows; `start` leaves them out.

    Examples
    --------
    In the last of four months, the marker's meaning is reversed.

    >>> rng = np.random.default_rng(0)
    >>> rows = pd.DataFrame({"date": pd.date_range("2024-01-01", "2024-04-30", periods=800)})
    >>> y = rng.integers(2, size=800)
    >>> rows["marker"] = rng.normal(3 * np.where(rows.date < "2024-04-01", y, 1 - y))
    >>> result = bd.backtest(bd.BayesClassifier("lda"), rows, y, time="date", every="MS")
    >>> (result.risk > 2 * result.promised).values.tolist()
    [False, False, True]
    """
    if not isinstance(clf, BayesClassifier | BayesRegressor | BayesBandit):
        raise TypeError(
            f"backtest takes a BayesClassifier, a BayesRegressor or a BayesBandit; got {type(clf).__name__}. "
            "Wrap a classifier: bd.BayesClassifier(it)."
        )
    check_fraction("interval", interval)
    is_of_amount, settings = isinstance(clf, BayesRegressor), settings_of(clf)
    log, weighting = None, getattr(clf, "weighting", None)
    if isinstance(clf, BayesBandit):
        if action is None or sample_weight is not None or censored is not None:
            raise ValueError("A bandit's backtest needs action=, and takes no sample_weight= or censored=.")
        X, y, log, _ = read_log(X, y, action, propensity, settings.loss)
        is_of_amount = settings.loss.states == AMOUNT
    elif action is not None or propensity is not None:
        raise ValueError("action= and propensity= are for a BayesBandit. Drop them.")
    elif is_of_amount:
        regression_policy(loss or settings.policy)  # it refuses what is no loss for an amount
        settings = replace(settings, policy=None) if needs_draws(settings.policy) else settings
    elif censored is not None:
        raise ValueError("censored= is for an amount, and this is a classifier. Drop it.")
    states = AMOUNT if is_of_amount else factorize(as_column(y, "y"))[1]
    policy = as_policy(
        loss,
        settings.policy,
        states,
        rule=rule,
        class_prior=class_prior,
        capacity=capacity,
        budget=budget,
        per=per,
        batch=batch,
    )
    if isinstance(policy.rule, Rule):  # before the fits
        check_takes_class_prior(policy)
    history = History.read(X, y, time, every, groups, sample_weight, weighting, data, is_of_amount, censored, log)
    timeline = history.timeline(settings, policy, start, delay)
    if loss is None and callable(rule):  # the rules that it makes bring their loss
        with quietly():
            made = rule(beside(timeline.refits[0].past, history.columns.iloc[timeline.refits[0].past_rows]))
        policy = replace(policy, loss=getattr(made, "loss", None) or policy.loss)
    replay = Replay.of(timeline, history.columns, policy, history.groups, history.state_factors(policy.class_prior))
    return replay.result(interval)
