"""The commands report and audit."""

from typing import Any

import pandas as pd

from bayes_decide.cli.cases import read_groups, read_states
from bayes_decide.cli.inputs import check_not_an_input, cost_columns, load_classifier, loss_option, read_options
from bayes_decide.cli.summary import show_costs, show_details
from bayes_decide.cli.terminal import Options, say, show_json, working
from bayes_decide.core.labels import listed
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import notify
from bayes_decide.core.trials import Trials
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.fitted.description import column_notes
from bayes_decide.io.options import find
from bayes_decide.io.reading import Sheet
from bayes_decide.report.findings import Findings, findings_of
from bayes_decide.report.page import write_page


def run_report(options: Options) -> None:
    check_not_an_input(options.output, options.test, options.loss, options.model_file)
    clf = load_classifier(options)
    loss = clf._loss(loss_option(options, clf._fitted.rows.states, column_notes(clf._fitted)))
    with working("Writing the report"):
        findings = findings_of(clf, loss, None if options.test is None else lambda: _test_trials(clf, loss, options))
        write_page(findings, clf, options.output, "Decision report")
    _show(findings, options, details=False)


def _test_trials(clf: BayesClassifier, loss: Loss, options: Options) -> Any:
    fit = clf._fitted
    if (target := options.target or fit.target) is None:
        raise ValueError("The model does not record which column holds the true states. Name it with --target.")
    sheet = Sheet.read(options.test, read_options(options, fit.read_options), fit.schema.features)
    y, groups = (
        read_states(sheet, str(target), fit.rows.states),
        read_groups(sheet, None if fit.group is None else find(fit.group, sheet.columns)),
    )
    kept, costs = y.notna(), cost_columns(sheet, loss)
    data = pd.DataFrame(costs)[kept] if costs else None
    return clf.trials(
        sheet.features(fit.schema)[kept], y[kept], groups=None if groups is None else groups[kept], data=data
    )


def run_audit(options: Options) -> None:
    check_not_an_input(options.output, options.data, options.loss)
    sheet = Sheet.read(options.data, read_options(options), [options.target])
    loss = loss_option(options, sheet[options.target].categories().dropna().unique())
    assert loss is not None
    y, groups = read_states(sheet, options.target, loss.states), read_groups(sheet, options.group)
    names = {state: find(f"p_{state}", sheet.columns) for state in loss.states}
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
    findings = Findings(trials, loss, decision=_decisions_made(sheet, loss, kept))
    if options.output is not None:
        with working("Writing the report"):
            write_page(findings, None, options.output, "Audit of a classifier's probabilities")
    _show(findings, options, details=True)


def _decisions_made(sheet: Sheet, loss: Loss, kept: pd.Series) -> pd.Series | None:
    if (name := find("decision", sheet.columns)) is None:
        return None
    made = sheet[name].categories(loss.actions)[kept]
    if not (known := made.isin(loss.actions)).all():
        notify(
            f"Row {(~known).idxmax()}, column {name!r} holds none of the loss's actions, so the column is not scored."
        )
        return None
    return made


def _show(findings: Findings, options: Options, details: bool) -> None:
    if options.as_json:
        show_json({"report": options.output, **findings.to_json()})
        return
    show_costs(findings)
    if details:
        show_details(findings)
    if options.output is not None:
        say(f"Wrote {options.output}.")
