"""What a policy would have cost, had it been fitted on the past and used on each next period."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import clone

from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, read_class_prior
from bayes_decide.core.intervals import interval_levels
from bayes_decide.core.labels import as_column, factorize, is_one_label, label_array, listed
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.options import check_fraction
from bayes_decide.core.rows import as_frame, group_codes, index_of, named_column, paired_index, row_weights
from bayes_decide.core.scores import Scores, with_data
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, Codes, ColumnLike, FrameLike, Label, TableLike
from bayes_decide.decision.capacity import CapacityLike, CapacityRule, chosen_rule
from bayes_decide.decision.rule import Rule
from bayes_decide.estimators.base import fitted_model, state_order
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.evaluation.judging import Conduct, figures
from bayes_decide.evaluation.mix import state_factors
from bayes_decide.evaluation.resampling import DRAWS
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import labeled_trials, loo_trials
from bayes_decide.selection.periods import Periods, Step

_FEWEST_OF_A_STATE = 2
_FEW_DRAWS = 10
"""A promise has no interval."""
_PERIOD = "(period of the backtest)"
"""A column beside the rows."""
_KEPT = ("risk", "baseline", "saving", "action_share")

type RuleMaker = Rule | Callable[[Trials], Rule] | None
"""A rule, or how to make one from the leave-one-out trials of the past."""


def backtest(
    clf: BayesClassifier,
    X: TableLike,
    y: ColumnLike,
    *,
    time: Label | ColumnLike,
    every: Step | None = None,
    start: Any = None,
    delay: Step | None = None,
    loss: Loss | None = None,
    rule: RuleMaker = None,
    capacity: CapacityLike | None = None,
    per: Label | list[Label] | None = None,
    class_prior: ClassPriorLike | None = None,
    groups: ColumnLike | None = None,
    sample_weight: ColumnLike | None = None,
    data: FrameLike | None = None,
    interval: float = 0.9,
) -> xr.Dataset:
    """Replay history: fit on all that came before each period, decide that period, and count the cost.

    Leave-one-out assumes that the future is like the past. This shows whether it was.

    Parameters
    ----------
    clf : BayesClassifier
        Its options are used for each fit, and it is left as it is.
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
        How long a row's state takes to be known, such as "90D". More recent rows are kept out of each fit.
    loss : Loss, optional
        By default the rule's, then the classifier's own, and then zero-one.
    rule : Rule or callable, optional
        A rule to follow. A function is given the past's leave-one-out trials, and makes the rule for each period, as in
        `lambda trials: bd.minimax(trials, loss)`. A rule that was fitted on these rows has seen the future.
    capacity : mapping, optional
        The most rows that some actions may take in each period, such as `{"review": 50}`.
    per : label or list of labels, optional
        Columns within whose values `capacity` holds, such as the day, in place of the whole period.
    class_prior : mapping or ClassPrior, optional
        The mix of states to expect, if the rows were not sampled at random. It sets the Bayes rule, and reweighs each
        state's rows by one factor for all periods.
    groups : array_like, optional
        Each row's group, for the fits and the intervals.
    sample_weight : array_like, optional
        Each row's weight, for the fits and the costs.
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
    if capacity is not None or per is not None:
        chosen = loss or clf.loss or Loss.zero_one(factorize(as_column(y, "y"))[1])
        rule = chosen_rule(chosen, rule, capacity, per)  # type: ignore[arg-type]
    history = History.read(X, y, time, every, groups, sample_weight, data)
    return Replay.of(clf, history, loss, rule, class_prior, start, delay).result(interval)


@dataclass(frozen=True)
class History:
    """Labeled rows with their periods. All are in step by position."""

    x: pd.DataFrame | Array
    y: Array
    periods: Periods
    groups: Codes | None
    weights: Array | None
    data: pd.DataFrame

    @classmethod
    def read(
        cls,
        X: TableLike,
        y: ColumnLike,
        time: Label | ColumnLike,
        every: Step | None,
        groups: ColumnLike | None,
        weights: ColumnLike | None,
        data: FrameLike | None,
    ) -> Self:
        x = as_frame(X) if hasattr(X, "columns") else np.asarray(X).reshape(len(X), -1)  # type: ignore[arg-type]
        index, extra = with_data(paired_index("y", y, index_of(X), len(x)), len(x), data)
        beside = pd.DataFrame(index=index) if extra is None else extra.copy()
        if is_one_label(time):
            if isinstance(x, pd.DataFrame) and time in x.columns:
                x, beside[time] = x.drop(columns=[time]), x[time].array
            named_column(x if isinstance(x, pd.DataFrame) and time not in beside.columns else beside, time, "time=")
            time = beside[time]
        paired_index("time", time, index, len(x))
        codes, shares = group_codes(groups, index, len(x)), row_weights(weights, index, len(x))
        known = ~pd.isna(truth := as_column(y, "y"))
        if not known.all():
            notify(f"{(~known).sum():,} row(s) have no state in y, and are left out of the backtest.")
        moments = time if isinstance(time, pd.Series) else as_column(time, "time")
        periods, beside = Periods.of(moments[known], every), beside[known].copy()
        beside[_PERIOD] = periods.code
        x = x.set_axis(index) if isinstance(x, pd.DataFrame) else x
        return cls(x[known], truth[known], periods, _part(codes, known), _part(shares, known), beside)

    def state_factors(self, class_prior: ClassPriorLike | None) -> dict[Label, float] | None:
        """What each state's weights are multiplied by, for all the rows together to have this mix."""
        if class_prior is None:
            return None
        codes, states = factorize(self.y)
        total = np.bincount(codes, self.weights).astype(np.float64)
        return state_factors(read_class_prior(class_prior, states, total), total)

    def fit(self, clf: BayesClassifier, rows: Array) -> FittedModel:
        weights = {} if self.weights is None else {"sample_weight": self.weights[rows]}
        options = {"data": self.data[rows], **weights, **state_order(clf)}
        model = fitted_model(clone(clf).fit(self.x[rows], self.y[rows], _part(self.groups, rows), **options))
        assert isinstance(model, FittedModel)
        return model

    def trials(self, model: FittedModel, rows: Array) -> Trials:
        groups, weights = _part(self.groups, rows), _part(self.weights, rows)
        return labeled_trials(model, self.x[rows], self.y[rows], groups, weights, self.data[rows])[0]


@dataclass(frozen=True)
class _Step:
    """One period."""

    rows: Codes
    training_rows: int
    promise: xr.Dataset
    """The figures of the past, by leave-one-out."""
    conduct: Conduct
    """What was then done, against the constant action of the promise."""


@dataclass(frozen=True)
class Replay:
    history: History
    steps: dict[int, _Step]

    @classmethod
    def of(
        cls,
        clf: BayesClassifier,
        history: History,
        loss: Loss | None,
        rule: RuleMaker,
        class_prior: ClassPriorLike | None = None,
        start: Any = None,
        delay: Step | None = None,
    ) -> Self:
        steps, periods, factors = {}, history.periods, history.state_factors(class_prior)
        for period in _decidable(history, start, delay):
            rows = periods.code == period
            with quietly():  # notices would repeat for every period
                model = history.fit(clf, periods.before(period, delay))
                past, now = loo_trials(model), history.trials(model, rows)
                followed = _for_one_period(rule(past) if callable(rule) else rule)
                chosen = model.chosen_loss(loss, followed)
                prior = None if class_prior is None else read_class_prior(class_prior, past.states, past.state_weight)
                rng = np.random.default_rng(0)
                tallied = Conduct.of(past, chosen, prior, followed).reweighed(factors).tally(None, _FEW_DRAWS, rng)
                promise = figures(tallied, past.states, chosen, 0.9, rng)
                conduct = Conduct.of(now, chosen, prior, followed).reweighed(factors)
            allowed = np.arange(len(chosen.actions)) == tallied.baseline
            steps[period] = _Step(np.flatnonzero(rows), len(past), promise, replace(conduct, allowed=allowed))
        return cls(history, steps)

    @property
    def conduct(self) -> Conduct:
        """All the periods as one set of trials, each row with the probabilities and the action that it got."""
        parts = [step.conduct for step in self.steps.values()]
        rows, last = np.concatenate([step.rows for step in self.steps.values()]), parts[-1]
        probability = np.concatenate([part.scores.probability() for part in parts])
        assumed = ClassPrior(last.trials.states, last.scores.class_prior.overall, "the last fit", guessed=True)
        data = pd.concat([part.scores.data for part in parts])
        scores = Scores.from_probability(probability, assumed, data.index, data)
        groups = None if self.history.groups is None else np.unique(self.history.groups[rows], return_inverse=True)[1]
        codes = np.concatenate([part.trials.codes for part in parts])
        weights = None if last.trials.weights is None else np.concatenate([part.trials.row_weight for part in parts])
        trials = Trials(scores, codes, "held_out", weights, groups)
        chances = np.concatenate([part.chances for part in parts])
        allowed = np.any([part.allowed for part in parts], axis=0)
        return Conduct(trials, scores, last.loss, last.rule, scores.costs(last.loss), chances, allowed)

    def result(self, interval: float) -> xr.Dataset:
        rng, steps = np.random.default_rng(0), list(self.steps.values())

        def judged(conduct: Conduct) -> xr.Dataset:
            return figures(conduct.tally(None, DRAWS, rng), conduct.trials.states, conduct.loss, interval, rng)

        labels = xr.DataArray(self.history.periods.labels[list(self.steps)], dims="period")
        each = xr.concat([judged(step.conduct) for step in steps], labels, join="exact")
        result = each[[f"{name}{end}" for name in _KEPT for end in ("", "_lower", "_upper")] + ["baseline_action"]]
        result["promised"] = "period", [step.promise["risk"].item() for step in steps]
        result["promised_saving"] = "period", [step.promise["saving"].item() for step in steps]
        result["rows"] = "period", [len(step.rows) for step in steps]
        result["training_rows"] = "period", [step.training_rows for step in steps]
        weight = each["rows"].sum(("state", "action"))
        for name in ("baseline", "saving", "promised", "promised_saving"):
            result[f"overall_{name}"] = result[name].weighted(weight).mean()
        whole = judged(self.conduct)
        result = result.assign({f"overall_risk{end}": whole[f"risk{end}"] for end in ("", "_lower", "_upper")})
        ends = np.quantile(each["saving_draws"].weighted(weight).mean("period"), interval_levels(interval))
        result["overall_saving_lower"], result["overall_saving_upper"] = ends
        attrs = {"curve": "backtest", "interval": interval, "covers": each.attrs["covers"]}
        return result.drop_attrs().assign_attrs(attrs)


def _decidable(history: History, start: Any, delay: Step | None) -> list[int]:
    """The periods whose past has enough rows of every state."""
    periods, (codes, states) = history.periods, factorize(history.y)
    wanted = range(max(1, 0 if start is None else periods.first_from(start)), len(periods.labels))
    counts = {period: np.bincount(codes[periods.before(period, delay)], minlength=len(states)) for period in wanted}
    found = [period for period in wanted if counts[period].min() >= _FEWEST_OF_A_STATE]
    if not wanted:
        raise ValueError(
            f"The rows fall in {len(periods.labels)} period(s), and none is left to decide from an earlier one. Give a "
            "shorter every=, or an earlier start=."
        )
    if short := [period for period in wanted if period not in found and (counts[period].any() or not found)]:
        lacking = listed(label_array(states)[counts[short[-1]] < _FEWEST_OF_A_STATE])
        problem = f"Before {periods.labels[short[-1]]} there are under {_FEWEST_OF_A_STATE} known rows of {lacking}"
        if not found:
            raise ValueError(f"{problem}, so no period can be decided. Merge or drop that state, or shorten any delay.")
        notify(f"{problem}, so the backtest begins with {periods.labels[found[0]]}.")
    return found


def _for_one_period(rule: Rule | None) -> Rule | None:
    """A capacity holds in each period. Otherwise the whole past would have to share one period's places."""
    if not isinstance(rule, CapacityRule):
        return rule
    if not (is_one_label(rule.per) or isinstance(rule.per, list)):
        raise ValueError("In a backtest, per= names columns, which follow the rows. Put the labels in data=.")
    return replace(rule, per=_PERIOD) if rule.per is None else rule


def _part(column: Array | None, rows: Array) -> Array | None:
    return None if column is None else column[rows]
