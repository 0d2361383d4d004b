"""What a policy would have cost, had it been fitted on the past and used on each next period."""

from dataclasses import replace
from typing import Any

import xarray as xr

from bayes_decide.core.class_prior import ClassPriorLike
from bayes_decide.core.labels import as_column, factorize
from bayes_decide.core.notices import quietly
from bayes_decide.core.options import check_fraction
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.types import ColumnLike, FrameLike, GroupsLike, Label, TableLike
from bayes_decide.decision.capacity import CapacityLike
from bayes_decide.decision.policy import LossLike, RuleLike, as_policy, check_takes_class_prior
from bayes_decide.decision.rule import Rule
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.selection.history import History
from bayes_decide.selection.periods import Step
from bayes_decide.selection.replay import Replay, beside


@shows_progress("Backtesting")
def backtest(
    clf: BayesClassifier,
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
    per: Label | list[Label] | None = None,
    batch: int | None = None,
    class_prior: ClassPriorLike | None = None,
    groups: GroupsLike = None,
    sample_weight: ColumnLike | None = None,
    data: FrameLike | None = None,
    interval: float = 0.9,
) -> xr.Dataset:
    """Replay history: fit on all that came before each period, decide that period, and count the cost.

    Leave-one-out assumes that the future is like the past. This shows whether it was.

    Parameters
    ----------
    clf : BayesClassifier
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
    if not isinstance(clf, BayesClassifier):
        raise TypeError(f"backtest takes a BayesClassifier; got {type(clf).__name__}. Wrap it: bd.BayesClassifier(it).")
    check_fraction("interval", interval)
    own, states = clf.policy or clf.loss, factorize(as_column(y, "y"))[1]
    policy = as_policy(loss, own, states, rule=rule, class_prior=class_prior, capacity=capacity, per=per, batch=batch)
    if isinstance(policy.rule, Rule):  # before the fits
        check_takes_class_prior(policy)
    history = History.read(X, y, time, every, groups, sample_weight, clf.weighting, data)
    timeline = history.timeline(clf, start, delay, policy)
    if loss is None and callable(rule):  # the rules that it makes bring their loss
        with quietly():
            made = rule(beside(timeline.refits[0].past, history.columns.iloc[timeline.refits[0].past_rows]))
        policy = replace(policy, loss=getattr(made, "loss", None) or policy.loss)
    replay = Replay.of(timeline, history.columns, policy, history.groups, history.state_factors(policy.class_prior))
    return replay.result(interval)
