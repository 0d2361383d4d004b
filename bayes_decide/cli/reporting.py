"""The commands report and audit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from bayes_decide.api.base import fitted_model
from bayes_decide.cli.cases import (
    TIME_NOTE,
    asked_columns,
    fitted_column,
    fitted_flags,
    kept_columns,
    read_actions,
    read_decisions,
    read_groups,
    read_outcomes,
    read_states,
    read_weights,
)
from bayes_decide.cli.inputs import (
    Decider,
    check_files,
    cost_columns,
    file_name,
    load_decider,
    read_loss_file,
    read_options,
)
from bayes_decide.cli.logs import check_no_log, read_log_columns
from bayes_decide.cli.options import AuditOptions, Reading, ReportOptions
from bayes_decide.cli.policy import command_policy, limit_keywords, policy_columns
from bayes_decide.cli.terminal import say, show_json, show_text
from bayes_decide.core.labels import listed
from bayes_decide.core.loss import Loss, is_free
from bayes_decide.core.notices import overheard, quietly
from bayes_decide.core.progress import working
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Label
from bayes_decide.decision.policy import Policy, as_policy, named_columns, period_columns
from bayes_decide.fitted.decisions import scoring_model
from bayes_decide.fitted.description import column_notes
from bayes_decide.fitted.feedback import logged_trials
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import has_costs_for, held_out_trials, loo_trials, training_columns
from bayes_decide.fitted.seen import are_training_rows
from bayes_decide.report.assembly import Report
from bayes_decide.report.findings import Findings
from bayes_decide.report.numbers import quoted
from bayes_decide.tables.io.conventions import Names, require
from bayes_decide.tables.io.reading import Sheet, kind_of
from bayes_decide.tables.logs import read_log
from bayes_decide.tables.schema import DATE_NOTES, Role
from bayes_decide.tables.weights import weighted_trials


def run_report(options: ReportOptions) -> None:
    check_files(options.output, options.test, options.data, options.loss, options.model_file, options.against)
    model = fitted_model(clf := load_decider(options.model_file, options.model))
    if options.class_prior == "estimate":
        raise ValueError("A report needs the shares themselves. Give those that decide or monitor estimated.")
    with working("Writing the report"):
        with overheard() as notices:
            findings = findings_of(model, options, getattr(clf, "weighting", None))
        report = Report(findings, notices)
        report.write_page(options.output)
    _show(report, options, details=False)


def findings_of(model: FittedModel, options: ReportOptions, weighting: str | None = None) -> Findings:
    policy = command_policy(model, options, options.decimal, map(str, column_notes(model)))
    is_file = options.against is not None and options.against.lower().endswith(".nc")
    old = load_decider(Path(str(options.against)), options.model) if is_file else None
    sheet = None
    if options.data is not None:
        model = with_training_file(
            model, options.data, options, partial(_columns_beside, model, policy, old, options=options)
        )
    if options.test is not None:
        sheet = Sheet.read(options.test, read_options(options, model.read_options), model.schema.read_columns)
    columns = list(training_columns(model) if sheet is None else sheet.columns)
    by = [_column(name, columns, "--by", model) for name in options.by or ()]
    if periods := [_column(str(name), columns, "--per", model) for name in period_columns(policy)]:
        policy = as_policy(policy, per=periods if len(periods) > 1 else periods[0]) if policy.rule is None else policy
    against = old or (options.against and _column(options.against, columns, "--against", model))
    if sheet is not None:
        beside = _columns_beside(model, policy, old, sheet, options)
        trials = _test_trials(scoring_model(model, policy), sheet, options, policy.loss, beside, weighting)
        findings = Findings.of_model(model, policy, trials, file_name(str(options.test)))
    elif model.summary and model.summary.trials and not has_costs_for(model, policy):
        raise ValueError(
            f"The model file does not keep the column {listed(named_columns(policy, lambda _: False))}, which the "
            f"{'budget or the loss' if policy.budget else 'loss'} names. Give the training file again with --data, "
            "or other cases with --test."
        )
    else:
        findings = Findings.of_model(model, policy, against=old)
    if against is not None:
        name = f"the decisions in {quoted(against)}" if old is None else f"the model {file_name(str(options.against))}"
        findings = findings.compared(against, name)
    return findings.presented(by, options.unit or (model.unit if policy.loss is model.loss else ""))


def with_training_file(
    model: FittedModel, path: str, options: Reading, beside: Callable[[Sheet], dict[str, pd.Series]]
) -> FittedModel:
    """The file's rows are checked against the model's own, so that another file cannot stand in for them."""
    with quietly():  # the fit gave these notices
        sheet = Sheet.read(path, read_options(options, model.read_options), model.schema.read_columns)
        features, own = sheet.features(model.schema), loo_trials(model)
    is_same = model.index.isin(features.index).all()
    if not is_same or not are_training_rows(model, model.read(features.loc[model.index])[0], own.codes):
        raise ValueError(
            f"{path} does not hold the rows that the model was fitted on, in their places. Give that file "
            "unchanged; or to judge the model on these cases, use --test."
        )
    columns = features.assign(**beside(sheet))
    return replace(model, data=columns.loc[model.index])


def _columns_beside(
    model: FittedModel, policy: Policy, old: Decider | None, sheet: Sheet, options: ReportOptions
) -> dict[str, pd.Series]:
    """The dates, and the columns that subgroups, limits, costs and the decisions to compare with ask for."""
    times = model.schema.noted(*DATE_NOTES, TIME_NOTE)
    beside = kept_columns(sheet, [str(name) for name in times if sheet.names.find(name)])
    beside |= asked_columns(
        sheet, [name for name in (sheet[str(name)].name for name in options.by or ()) if name not in model.features]
    )
    periods = [sheet[str(name)].name for name in period_columns(policy)]
    others = {name: sheet[name].categories() for name in periods}
    if old is not None:
        with quietly():  # its own fit gave the notices
            features = {str(name): column for name, column in sheet.features(fitted_model(old).schema).items()}
        others = policy_columns(sheet, fitted_model(old).policy) | features | others
    elif options.against is not None:
        beside[sheet[options.against].name] = _decisions_in(sheet, options.against, policy.loss)
    others = {name: column for name, column in others.items() if name not in model.features}
    return others | beside | cost_columns(sheet, policy)


def _decisions_in(sheet: Sheet, name: str, loss: Loss) -> pd.Series:
    made = read_actions(sheet, name, loss)
    if is_free(loss):
        return made
    if (is_odd := made.notna() & ~made.isin(loss.actions)).any():
        raise ValueError(
            f"Row {is_odd.idxmax()}, column {made.name!r}: {made[is_odd.idxmax()]!r} is none of the loss's actions, "
            f"{listed(loss.actions)}. Correct it, or add it to the loss."
        )
    return made


def _column(name: str, columns: list[Label], option: str, model: FittedModel) -> Label:
    known = Names([*model.features, *model.schema.notes]).find(name)
    if Names(columns).find(name) is None and known is not None:
        raise ValueError(
            f"The model file does not keep the column {known!r}, which {option} names. Give the training file again "
            "with --data, or other cases that have it with --test."
        )
    return require(name, columns, "column")


def _test_trials(
    model: FittedModel,
    sheet: Sheet,
    options: ReportOptions,
    loss: Loss,
    beside: dict[str, pd.Series],
    weighting: str | None,
) -> Trials:
    if (target := options.target or model.schema.name(Role.STATE)) is None:
        raise ValueError("The model does not record which column holds the true states. Name it with --target.")
    if model.is_of_feedback:
        logged = read_log(
            sheet.features(model.schema), *read_log_columns(sheet, str(target), options, loss, model), loss
        )
        groups = read_groups(sheet, fitted_column(sheet, model, Role.GROUP))
        return logged_trials(model, logged, groups, pd.DataFrame(beside) if beside else None)
    check_no_log(options)
    y = read_outcomes(sheet, str(target), model.states)
    groups, kept = read_groups(sheet, fitted_column(sheet, model, Role.GROUP)), y.notna()
    x, data = sheet.features(model.schema)[kept], pd.DataFrame(beside)[kept] if beside else None
    trials = held_out_trials(
        model,
        x,
        y[kept],
        None if groups is None else groups[kept],
        data=data,
        censored=fitted_flags(sheet, model, kept),
    )
    weights = read_weights(sheet, fitted_column(sheet, model, Role.WEIGHT), kept)
    return trials if weights is None else weighted_trials(trials, x, weights.to_numpy(), weighting)


def run_audit(options: AuditOptions) -> None:
    check_files(options.output, options.data, options.loss)
    sheet = Sheet.read(options.data, read_options(options), [options.target])
    loss = read_loss_file(options.loss, options.decimal, sheet[options.target].categories().dropna().unique())
    y, groups = read_states(sheet, options.target, loss.states), read_groups(sheet, options.group)
    names = {state: sheet.names.find(f"p_{state}") for state in loss.states}
    absent = [state for state, name in names.items() if name is None]
    if len(absent) > (len(names) == 2):
        raise ValueError(
            f"The file lacks the column {listed(f'p_{state}' for state in absent)}; it has {listed(sheet.columns)}."
        )
    kept, by = y.notna(), [sheet[name].name for name in options.by or ()]
    probability = pd.DataFrame({state: sheet.numbers(name)[kept] for state, name in names.items() if name is not None})
    for state in absent:  # of two states, one column is enough
        probability[state] = 1 - probability.iloc[:, 0]
    wrong = ~((probability >= 0) & (probability <= 1)).all(axis=1) | ((probability.sum(axis=1) - 1).abs() > 0.02)
    if wrong.any():
        raise ValueError(
            f"Row {wrong.idxmax()}: the p_ columns must be probabilities from 0 to 1 that sum to 1. Correct them."
        )
    with quietly():
        dates = [name for name, column in sheet.columns.items() if kind_of(column) == "date"]
    policy = as_policy(loss, **limit_keywords(loss, options, sheet.columns))
    beside = kept_columns(sheet, dates) | asked_columns(sheet, by) | policy_columns(sheet, policy)
    data = pd.DataFrame(beside)[kept] if beside else None
    trials = Trials.from_proba(probability, y[kept], groups=None if groups is None else groups[kept], data=data)
    with overheard() as notices:
        findings = Findings.of_trials(trials, policy, read_decisions(sheet, loss, kept), file_name(options.data))
    report = Report(findings.presented(by, options.unit), notices)
    if options.output is not None:
        with working("Writing the report"):
            report.write_page(
                options.output, f"Audit of {'decisions' if findings.has_real_decisions else 'probabilities'}"
            )
    _show(report, options, details=True)


def _show(report: Report, options: ReportOptions | AuditOptions, details: bool) -> None:
    if options.as_json:
        show_json({"report": options.output, **report.figures()})
        return
    show_text(report.text(details=details))
    if options.output is not None:
        say(f"Wrote {options.output}.")
