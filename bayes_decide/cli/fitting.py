"""The commands fit and compare."""

from dataclasses import replace
from typing import Any

from bayes_decide.cli.cases import Cases, read_cases
from bayes_decide.cli.inputs import check_not_an_input, class_prior_option, model_option, read_options
from bayes_decide.cli.streaming import fit_streamed, should_stream
from bayes_decide.cli.summary import show_costs
from bayes_decide.cli.terminal import Options, note, say, show_json, show_table, working
from bayes_decide.core.labels import factorize
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.fitted.description import column_notes
from bayes_decide.io.reading import Sheet
from bayes_decide.report.findings import findings_of
from bayes_decide.report.numbers import amount, percent
from bayes_decide.selection.compare import compare

_COMPARED = ("auto", "gaussian", "lda", "naive_bayes", "kde", "knn")


def run_fit(options: Options) -> None:
    check_not_an_input(options.output, options.data, options.loss)
    model = model_option(options.model)
    with working("Fitting"):
        if should_stream(options):
            cases, clf = fit_streamed(options, model)
        else:
            cases = read_cases(Sheet.read(options.data, read_options(options), [options.target]), options)
            states = factorize(cases.y.to_numpy())[1]
            clf = fit_cases(cases, model, options.seed, class_prior_option(options.class_prior, states))
        label_columns(
            clf,
            cases,
            {name: getattr(options, name) for name in ("decimal", "missing", "keep_case") if getattr(options, name)},
        )
        clf.save(options.output, training_rows=options.training_rows)
    columns = column_notes(clf._fitted)
    if clf._fitted.data is None and not set(clf._loss().columns) <= set(cases.x):
        note("Note: A streamed fit keeps no costs beside its features, so its risk needs report --test DATA.")
        if options.as_json:
            show_json({"model": str(options.output), "columns": columns})
        return
    with working("Estimating the risk"):
        findings = findings_of(clf, None)
    if options.as_json:
        show_json(
            {"model": str(options.output), "states": clf.classes_.tolist(), "columns": columns, **findings.to_json()}
        )
        return
    show_table(("Column", "Read as"), columns.items(), words=True)
    if cases.loss is None:
        note("Note: With no --loss, every wrong label costs 1.")
    show_costs(findings)
    say(f"Saved {options.output}.")


def fit_cases(cases: Cases, model: Any, seed: int, class_prior: Any = None) -> BayesClassifier:
    clf = BayesClassifier(model, loss=cases.loss, class_prior=class_prior, random_state=seed)
    return clf.fit(cases.x, cases.y, cases.groups, data=cases.data)


def label_columns(clf: BayesClassifier, cases: Cases, reading: dict[str, Any] | None = None) -> None:
    """Record the file's other columns, for the report and for reading its test cases."""
    group = None if cases.groups is None else cases.groups.name
    clf._keep(replace(clf._fitted, target=cases.y.name, group=group, read_options=reading, other_columns=cases.notes))


def run_compare(options: Options) -> None:
    cases, models = read_cases(Sheet.read(options.data, read_options(options), [options.target]), options), {}
    for name in options.model or _COMPARED:
        with working(f"Fitting {name}"):
            models[name] = fit_cases(cases, model_option(name), options.seed)
    with working("Comparing"):
        table = compare(models, criterion=options.criterion, loss=cases.loss or next(iter(models.values()))._loss())
    if options.as_json:
        show_json(table.reset_index().to_dict("records"))
        return
    shown = list(dict.fromkeys([*table.columns[:4], "loo", "loo_risk", "empirical_risk", "bic"]))
    rows = [
        (name, *((percent if own == "probability_best" else amount)(row[own]) for own in shown))
        for name, row in table.iterrows()
    ]
    show_table(("model", *(own.replace("_", " ") for own in shown)), rows)
    say(
        "Best first. A higher loo is better; a lower risk or bic is better. "
        "Empirical risk far below loo risk is overfitting."
    )
    for name, reasons in table["note"].items():
        for figures, _, why in (part.partition(": ") for part in reasons.split("; ")):
            if affected := [own for own in figures.split(", ") if own in shown]:
                say(f"{name}, {' and '.join(affected)}: {why}.")
