"""The report of a fitted model, of trials or of a posterior's decision, from Python."""

from typing import Any

import pandas as pd
import xarray as xr

from bayes_decide.api.bandit import BayesBandit
from bayes_decide.api.base import fitted_model, settings_of
from bayes_decide.api.classifier import BayesClassifier
from bayes_decide.api.regressor import BayesRegressor
from bayes_decide.core.class_prior import ClassPriorLike
from bayes_decide.core.labels import is_one_label, listed
from bayes_decide.core.notices import overheard
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.trials import Trials, check_trials, with_columns
from bayes_decide.core.types import ColumnLike, FrameLike, Label, PathLike, TableLike
from bayes_decide.decision.budget import BudgetLike
from bayes_decide.decision.capacity import CapacityLike
from bayes_decide.decision.policy import LossLike, Policy, PolicyKeywords, RuleLike, as_policy
from bayes_decide.evaluation.against import Against, decides_anew, is_model
from bayes_decide.fitted.backtest import History
from bayes_decide.fitted.decisions import merged_policy, scoring_model, with_novelty
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.regression import regression_policy
from bayes_decide.fitted.scores import held_out_trials, training_columns
from bayes_decide.fitted.timeline import Step
from bayes_decide.fitted.training_table import for_kept_rows, with_training_table
from bayes_decide.report.assembly import TITLE, Report
from bayes_decide.report.findings import Findings
from bayes_decide.report.numbers import quoted
from bayes_decide.report.sections.choice import Choice
from bayes_decide.tables.weights import WeightsLike, weighted_trials


@shows_progress("Writing the report")
def write_report(
    source: BayesClassifier | BayesRegressor | BayesBandit | Trials | xr.Dataset,
    path: PathLike,
    *,
    loss: LossLike | None = None,
    test: Trials | tuple[TableLike, ColumnLike] | None = None,
    title: str = TITLE,
    rule: RuleLike | None = None,
    capacity: CapacityLike | None = None,
    budget: BudgetLike | None = None,
    per: Label | list[Label] | ColumnLike | None = None,
    batch: int | None = None,
    class_prior: ClassPriorLike | None = None,
    decision: ColumnLike | None = None,
    against: Against | None = None,
    by: Label | list[Label] | None = None,
    unit: str = "",
    time: Label | ColumnLike | None = None,
    every: Step | None = None,
    start: Any = None,
    delay: Step | None = None,
    weights: WeightsLike | None = None,
    data: FrameLike | None = None,
    origin: str | None = None,
) -> None:
    """Write a page that a manager can act on: what the policy does, what it gains or costs, and how far to trust that.

    It describes the classifier's own policy. `loss`, `rule`, `capacity` and their kin replace parts of that.

    Parameters
    ----------
    source : BayesClassifier, BayesRegressor, Trials or Dataset
        A fitted classifier, or the trials of any classifier. Or the result of `decide_draws` or `decide_samples`,
        which takes only `title` and `unit`: the page then has the choice, its chance of being best, what being wrong
        costs, and the most that more information is worth.
    path : str or path
        The HTML file. It holds its pictures, and works offline.
    loss : Loss or Policy, optional
        By default the rule's, then the classifier's own, and then zero-one.
    test : Trials or (X, y), optional
        Held-out rows to judge a classifier on. By default it is judged by leave-one-out; or, if no training row had
        a label, on rows simulated from the model, as the page then says.
    title : str, default "Decision report"
        The page's heading.
    rule : Rule, str or callable, optional
        A rule to follow in place of the Bayes rule. A function makes it from the classifier's leave-one-out trials,
        and in a backtest from those of each period's past.
    capacity : mapping, optional
        The most rows that some actions may take, such as `{"review": 50}`: in all, or in each period of a backtest.
    budget : Budget or list of Budget, optional
        Totals that the actions may use, in all or in each period or batch.
    per : label, list of labels or array_like, optional
        The columns within whose values `capacity` holds.
    batch : int, optional
        The number of rows that `capacity` is for.
    class_prior : mapping, str or ClassPrior, optional
        The mix of states to expect. It sets the Bayes rule, and weighs the states.
    decision : array_like, optional
        With trials as the source, the actions that were really taken. The page is then about those.
    against : label, array_like, Policy or fitted model, optional
        Other decisions to give the saving against, as in `bd.risk`.
    by : label or list of labels, optional
        Columns to give subgroups for, each in tables of its own. Numbers are cut at their quartiles, and dates into
        periods.
    unit : str, optional
        That of the loss. A currency sign such as "$" goes before each number, and anything else after it.
    time : label or array_like, optional
        When each training row was decided, or the name of such a column. The page then has a backtest, which
        is its headline unless there is a `test`.
    every, start, delay : optional
        For that backtest, as in `bd.backtest`.
    weights : array_like or str, optional
        The weights of the rows in `test=(X, y)`, or the name of their column. They mean what they would in `fit`.
    data : DataFrame or mapping, optional
        More columns for `by`, `per` and per-row costs: of the test rows if there are any, and otherwise of the
        training rows. For a model that was saved without its rows, give the training table again.
    origin : str, optional
        Where those rows came from, such as a file's name.

    Examples
    --------
    >>> from pathlib import Path
    >>> trials = bd.Trials.from_proba([0.1, 0.2, 0.6, 0.4, 0.8, 0.9], [0, 0, 0, 1, 1, 1])
    >>> bd.write_report(trials, "report.html", loss=bd.Loss.binary(positive=1, negative=0, miss=4), unit="$")
    >>> "Choose “0” when the probability of “1” is below 20%" in Path("report.html").read_text("utf-8")
    True
    """
    if isinstance(source, xr.Dataset):
        others = (
            loss,
            test,
            rule,
            capacity,
            budget,
            per,
            batch,
            class_prior,
            decision,
            against,
            by,
            time,
            every,
            start,
            delay,
        )
        if any(option is not None for option in (*others, weights, data, origin)):
            raise ValueError("A decision from draws is already made, so its report takes only title= and unit=.")
        Report(Choice(source, unit)).write_page(path, title)
        return
    if time is None and (every, start, delay) != (None,) * 3:
        raise ValueError("every=, start= and delay= belong to a backtest. Name the column of dates with time=.")
    if weights is not None and not isinstance(test, tuple):
        raise ValueError("weights= belongs to test=(X, y). Trials and fitted classifiers have their own.")
    names = [] if by is None else [by] if is_one_label(by) else list(by)  # type: ignore[arg-type]

    keywords: PolicyKeywords = {
        "rule": rule,
        "class_prior": class_prior,
        "capacity": capacity,
        "budget": budget,
        "per": per,
        "batch": batch,
    }
    with overheard() as notices:
        if not isinstance(source, BayesClassifier | BayesRegressor | BayesBandit):
            check_trials(source, may_be_amounts=True)
            if test is not None or time is not None:
                raise ValueError("test= and time= need a classifier as the source, as trials cannot be fitted again.")
            policy = as_policy(loss, None, source.states, **keywords)
            findings = Findings.of_trials(with_columns(source, data), policy, decision, origin)
        else:
            if decision is not None:
                raise ValueError("decision= goes with the trials that were decided. Give clf.trials(X, y) as source.")
            model = with_training_table(fitted_model(source), data if test is None else None)
            if isinstance(source, BayesRegressor):  # its own loss may be a function, which no report can follow
                regression_policy(loss or settings_of(source).policy)
            policy = merged_policy(model, loss, **keywords)
            if time is not None:
                model = _with_backtest(source, model, policy, time, every, start, delay)
            if test is not None and not isinstance(test, Trials):
                if not isinstance(source, BayesBandit):
                    test = _test_trials(model, policy, *test, weights, source.weighting)
                elif weights is None:
                    test = source.trials(*test)
                else:
                    raise ValueError("A bandit's rows take no weights. Drop weights=.")
            findings = Findings.of_model(model, policy, test and with_columns(test, data), origin, against)
        if against is not None:
            findings = findings.compared(against, _name_of(against))
    Report(findings.presented(names, unit), notices).write_page(path, title)


def _test_trials(
    model: FittedModel, policy: Policy, X: TableLike, y: ColumnLike, weights: WeightsLike | None, weighting: str | None
) -> Trials:
    trials = with_novelty(held_out_trials(scoring_model(model, policy), X, y, weights=weights), model, policy, X)
    if trials.weights is None:
        return trials
    return weighted_trials(trials, model.schema.decode(model.read(X)[0]), trials.weights, weighting)


def _name_of(against: Against) -> str:
    if decides_anew(against):
        return f"the other {'model' if is_model(against) else 'policy'}"
    name = against if is_one_label(against) else getattr(against, "name", None)
    return "the other decisions" if name is None else f"the decisions in {quoted(name)}"


def _with_backtest(
    clf: BayesClassifier | BayesRegressor | BayesBandit,
    model: FittedModel,
    policy: Policy,
    time: Any,
    every: Step | None,
    start: Any,
    delay: Step | None,
) -> FittedModel:
    if not is_one_label(time):
        time = for_kept_rows(model, pd.Series(time), time)
    elif time not in (columns := training_columns(model)):
        raise ValueError(
            f"time= names the column {time!r}, but the training rows have only {listed(columns)}. Correct it, or give "
            "the times themselves."
        )
    else:
        time = columns[time]
    return model.with_timeline(History.of(model, time, every).timeline(settings_of(clf), policy, start, delay))
