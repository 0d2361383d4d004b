"""The commands report and audit."""

import pandas as pd

from bayes_decide.cli.cases import read_groups, read_states
from bayes_decide.cli.inputs import check_files, cost_columns, load_model, loss_option, read_loss_file, read_options
from bayes_decide.cli.options import AuditOptions, ReportOptions
from bayes_decide.cli.terminal import say, show_json, show_text, working
from bayes_decide.core.labels import listed
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import notify, recorded_notices
from bayes_decide.core.trials import Trials
from bayes_decide.data.schema import Role
from bayes_decide.fitted.description import column_notes
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import held_out_trials, loo_trials
from bayes_decide.io.reading import Sheet
from bayes_decide.report.assembly import Report
from bayes_decide.report.findings import Findings


def run_report(options: ReportOptions) -> None:
    check_files(options.output, options.test, options.loss, options.model_file)
    model = load_model(options.model_file, options.model)
    loss = model.chosen_loss(loss_option(options.loss, options.decimal, model.states, map(str, column_notes(model))))
    with working("Writing the report"):
        with recorded_notices() as notices:
            trials = loo_trials(model) if options.test is None else _test_trials(model, loss, options.test, options)
        report = Report(Findings.of(model, trials, loss, notices))
        report.write_page(options.output)
    _show(report, options, details=False)


def _test_trials(model: FittedModel, loss: Loss, path: str, options: ReportOptions) -> Trials:
    if (target := options.target or model.schema.name(Role.STATE)) is None:
        raise ValueError("The model does not record which column holds the true states. Name it with --target.")
    sheet = Sheet.read(path, read_options(options, model.read_options), model.features)
    y, group = read_states(sheet, str(target), model.states), model.schema.name(Role.GROUP)
    groups = read_groups(sheet, None if group is None else sheet.names.find(group))
    kept, costs = y.notna(), cost_columns(sheet, loss)
    x, data = sheet.features(model.schema)[kept], pd.DataFrame(costs)[kept] if costs else None
    return held_out_trials(model, x, y[kept], None if groups is None else groups[kept], data=data)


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
    kept, costs = y.notna(), cost_columns(sheet, loss)
    probability = pd.DataFrame({state: sheet.numbers(name)[kept] for state, name in names.items() if name is not None})
    for state in absent:  # of two states, one column is enough
        probability[state] = 1 - probability.iloc[:, 0]
    wrong = ~((probability >= 0) & (probability <= 1)).all(axis=1) | ((probability.sum(axis=1) - 1).abs() > 0.02)
    if wrong.any():
        raise ValueError(
            f"Row {wrong.idxmax()}: the p_ columns must be probabilities from 0 to 1 that sum to 1. Correct them."
        )
    data = pd.DataFrame(costs)[kept] if costs else None
    trials = Trials.from_proba(probability, y[kept], groups=None if groups is None else groups[kept], data=data)
    report = Report(Findings(trials, loss, decision=_decisions_made(sheet, loss, kept)))
    if options.output is not None:
        with working("Writing the report"):
            report.write_page(options.output, "Audit of a classifier's probabilities")
    _show(report, options, details=True)


def _decisions_made(sheet: Sheet, loss: Loss, kept: pd.Series) -> pd.Series | None:
    if (name := sheet.names.find("decision")) is None:
        return None
    made = sheet[name].categories(loss.actions)[kept]
    if not (known := made.isin(loss.actions)).all():
        notify(
            f"Row {(~known).idxmax()}, column {name!r} holds none of the loss's actions, so the column is not scored."
        )
        return None
    return made


def _show(report: Report, options: ReportOptions | AuditOptions, details: bool) -> None:
    if options.as_json:
        show_json({"report": options.output, **report.figures()})
        return
    show_text(report.text(details=details))
    if options.output is not None:
        say(f"Wrote {options.output}.")
