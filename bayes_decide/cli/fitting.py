"""The commands fit and compare."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from bayes_decide.api.base import fitted_model, with_fitted
from bayes_decide.api.classifier import BayesClassifier
from bayes_decide.cli.cases import derives_features, read_cases
from bayes_decide.cli.inputs import (
    Decider,
    check_files,
    check_filled,
    class_prior_option,
    cost_columns,
    file_name,
    model_option,
    read_options,
)
from bayes_decide.cli.logs import check_no_log
from bayes_decide.cli.options import CompareOptions, FitOptions
from bayes_decide.cli.policy import default_loss_note, rule_keywords
from bayes_decide.cli.streaming import should_stream, summarized
from bayes_decide.cli.terminal import note, say, show_json, show_table, show_text
from bayes_decide.cli.times import backtest_of, check_time_options, read_times
from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.labels import factorize
from bayes_decide.core.loss import Loss
from bayes_decide.core.progress import working
from bayes_decide.core.rows import joined
from bayes_decide.core.types import Labels
from bayes_decide.decision.policy import Policy, as_policy, is_plain, period_columns
from bayes_decide.fitted.comparison import USUAL_FIGURES, Comparison, compare_fitted
from bayes_decide.fitted.description import column_notes
from bayes_decide.fitted.fitting import Settings
from bayes_decide.fitted.scores import has_costs_for, training_columns
from bayes_decide.fitted.streamed import fit_streamed
from bayes_decide.models.catalog import Model, as_family
from bayes_decide.report.assembly import Report
from bayes_decide.report.findings import Findings
from bayes_decide.report.numbers import amount, percent
from bayes_decide.tables.io.reading import Sheet

_COMPARED = ("auto", "gaussian", "lda", "naive_bayes", "kde", "knn")
_NOT_WITH_ACTION = ("class_prior", "gaps", "rule", "stream", "scheduler", "weights", "censored", "under", "over")
_KEPT_FOR_LATER_FILES = ("decimal", "missing", "keep_case")


def run_fit(options: FitOptions) -> None:
    check_files(options.output, options.data, options.loss)
    check_time_options(options)
    if options.amount and (options.class_prior or options.gaps or options.rule or options.stream or options.scheduler):
        raise ValueError("--class-prior, --gaps, --rule and streaming are for classes. Drop them, or drop --amount.")
    if options.action is None:
        check_no_log(options)
    elif given := [name for name in _NOT_WITH_ACTION if getattr(options, name)]:
        raise ValueError(f"--{given[0].replace('_', '-')} does not go with --action. Drop it.")
    with working("Fitting"):
        clf, time = _fit_file(options, model_option(options.model))
    reading = {name: value for name in _KEPT_FOR_LATER_FILES if (value := getattr(options, name))}
    reading |= fitted_model(clf).read_options or {}
    model = replace(fitted_model(clf), read_options=reading, origin=file_name(options.data), unit=options.unit)
    if time is not None:
        with working("Backtesting"):
            model = model.with_timeline(backtest_of(clf, model, time, options))
    with_fitted(clf, model).save(options.output, training_rows=options.training_rows)
    columns = column_notes(model)
    if not has_costs_for(model, model.policy):
        note("Note: A streamed fit keeps no costs beside its features, so its risk needs report --test DATA.")
        if options.as_json:
            show_json({"model": str(options.output), "columns": columns})
        return
    with working("Estimating the risk"):
        report = Report(Findings.of_model(model, model.policy).presented(unit=options.unit))
    if options.as_json:
        show_json({"model": str(options.output), "states": model.states, "columns": columns, **report.figures()})
        return
    if options.loss is None and options.under is None:
        note(default_loss_note(model))
    show_text(report.text(details=options.verbose))
    if options.verbose:
        show_table(("Column", "Read as"), columns.items(), words=True)
    used = len(model.schema.read_columns)
    hint = f" It uses {used} column{'s' * (used > 1)}; --verbose says how each was read." * (not options.verbose)
    say(f"Saved {options.output}.{hint}")


def _fit_file(options: FitOptions, model: Model) -> tuple[Decider, pd.Series | None]:
    """The estimator, and the times of its rows if --time names them."""
    if options.amount or options.action or not should_stream(options.data, options):
        sheet = _read_sheet(options)
        time = None if options.time is None else read_times(sheet, options.time, options.date_format)
        cases = read_cases(sheet, options, options.decimal, time, derives=derives_features(model))
        states = AMOUNT if options.amount else factorize(cases.y.to_numpy())[1]
        policy = _policy(
            cases.loss, states, replace(options, per=options.per and sheet[options.per].name), sheet.columns
        )
        for name in () if policy is None else period_columns(policy):
            if name not in cases.x and (cases.data is None or name not in cases.data):
                periods = sheet[str(name)].categories().loc[cases.x.index].to_frame(name)
                cases = replace(cases, data=joined(cases.data, periods, cases.x.index))
        if policy is not None and policy.budget:
            uses = pd.DataFrame(cost_columns(sheet, policy, allow_gaps=True)).reindex(cases.x.index)
            for _, column in uses.items():
                check_filled(column, "the budget")
            cases = replace(cases, data=joined(cases.data, uses, cases.x.index))
        clf = _following(
            cases.fit(model, options.seed, class_prior_option(options.class_prior, states), options.gaps), policy
        )
        return clf, None if time is None else training_columns(fitted_model(clf))[time.name]
    with summarized(options, as_family(model)) as (head, first, batches, summaries):
        class_prior = class_prior_option(options.class_prior, batches.states())
        settings = Settings.of(model, options.seed, head.loss, class_prior, options.gaps)
        fitted = fit_streamed(settings, batches, summaries, first, is_separate=not options.groups)
    clf = BayesClassifier(model, loss=head.loss, class_prior=class_prior, gaps=options.gaps, random_state=options.seed)
    return _following(
        with_fitted(clf, head.noted(fitted)), _policy(head.loss, fitted.states, options, head.x.columns)
    ), None


def _policy(loss: Loss | None, states: Labels, options: FitOptions, columns: Iterable[str]) -> Policy | None:
    """None if the options ask only for the least expected loss."""
    loss = as_policy(loss, None, states).loss
    policy = as_policy(loss, **rule_keywords(loss, options, options.class_prior, columns))
    return None if is_plain(policy) else policy


def _following(clf: Decider, policy: Policy | None) -> Decider:
    model = fitted_model(clf)
    return (
        clf
        if policy is None
        else with_fitted(clf.set_params(loss="squared" if model.is_of_amount else None, policy=policy), model)
    )


def _read_sheet(options: FitOptions | CompareOptions) -> Sheet:
    return Sheet.read(options.data, read_options(options), [options.target])


def run_compare(options: CompareOptions) -> None:
    check_files(None, options.data, options.loss)
    derives, models = "auto" in (options.model or _COMPARED), {}
    cases = read_cases(_read_sheet(options), options, options.decimal, derives=derives)
    for name in options.model or _COMPARED:
        with working(f"Fitting {name}"):
            models[name] = fitted_model(cases.fit(model_option(name), options.seed, gaps=options.gaps))
    with working("Comparing"):
        loss = next(iter(models.values())).policy.loss
        comparison = compare_fitted(models, options.criterion, loss, None, USUAL_FIGURES)
    if options.as_json:
        show_json(comparison.table.reset_index().to_dict("records"))
    else:
        _show_comparison(comparison)


def _show_comparison(comparison: Comparison) -> None:
    shown = list(dict.fromkeys([*comparison.table.columns[:4], "loo", "loo_risk", "empirical_risk", "bic"]))
    rows = [
        (name, *((percent if figure == "probability_best" else amount)(row[figure]) for figure in shown))
        for name, row in comparison.table.iterrows()
    ]
    show_table(("model", *(figure.replace("_", " ") for figure in shown)), rows)
    say(
        "Best first. A higher loo is better; a lower risk or bic is better. "
        "Empirical risk far below loo risk is overfitting. The best of several owes some of its figure to luck; "
        "where that matters, a line below says what to expect."
    )
    for name, reasons in comparison.reasons.items():
        for reason, figures in reasons.items():
            if affected := [figure for figure in figures if figure in shown]:
                say(f"{name}, {' and '.join(affected)}: {reason}.")
