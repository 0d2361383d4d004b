"""The command demo."""

import shlex
import warnings
from dataclasses import replace
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_breast_cancer

from bayes_decide.api.base import fitted_model, with_fitted
from bayes_decide.cli.cases import read_cases
from bayes_decide.cli.deciding import decided_sheet
from bayes_decide.cli.monitoring import watch
from bayes_decide.cli.options import DecideOptions, DemoOptions, Learning, MonitorOptions, ReportOptions
from bayes_decide.cli.reporting import findings_of
from bayes_decide.cli.terminal import say, show_json, show_table, show_text
from bayes_decide.core.files import replacing
from bayes_decide.core.notices import Notice
from bayes_decide.core.progress import working
from bayes_decide.report.assembly import Report
from bayes_decide.report.numbers import amount, percent
from bayes_decide.report.sentences import monitor_findings
from bayes_decide.tables.io.conventions import ReadOptions
from bayes_decide.tables.io.reading import Sheet
from bayes_decide.tables.io.writing import csv_text, write_table

_LOSS = "action,malignant,benign\ntreat,0,20\nbiopsy,3,3\ndischarge,100,0\n"
_BY, _UNIT, _REASONS = "mean radius", "points", 2
_COMMANDS = (
    "fit train.csv --target diagnosis --loss loss.csv -o model.nc",
    f"decide model.nc test.csv --reasons {_REASONS} -o decisions.csv",
    f'report model.nc --test test.csv --by "{_BY}" --unit {_UNIT} -o report.html',
    "monitor model.nc test.csv",
)
_OUTPUTS = ("model.nc", "decisions.csv", "report.html")


def run_demo(options: DemoOptions) -> None:
    folder = options.folder
    _write_inputs(folder)
    with working("Fitting, deciding and reporting"), warnings.catch_warnings(action="ignore", category=Notice):
        learning = Learning(data=str(folder / "train.csv"), target="diagnosis", loss=str(folder / "loss.csv"))
        cases = read_cases(Sheet.read(learning.data, ReadOptions()), learning, None)
        clf, test = cases.fit("auto", 0), Sheet.read(folder / "test.csv", ReadOptions())
        model, saved = replace(fitted_model(clf), origin="train.csv"), folder / "model.nc"
        with_fitted(clf, model).save(saved)
        loss, path = model.policy.loss, str(folder / "test.csv")
        decisions = decided_sheet(
            model, model.policy, DecideOptions(model_file=saved, data=path, reasons=_REASONS), test
        )
        write_table(decisions, folder / "decisions.csv")
        asked = ReportOptions(model_file=saved, output=folder / "report.html", test=path, by=[_BY], unit=_UNIT)
        report = Report(findings_of(model, asked))
        report.write_page(asked.output)
        watched = monitor_findings(watch(model, test, MonitorOptions(model_file=saved, data=path)))
    commands = [f"cd {shlex.quote(str(folder))}", *(f"bayes-decide {command}" for command in _COMMANDS)]
    if options.as_json:
        show_json({"folder": str(folder), "commands": commands, **report.figures()})
        return
    say(
        "Wisconsin breast cancer data (Wolberg, Street and Mangasarian): "
        f"{len(cases.x)} patients to learn from.\n\n{clf.loss}\n"
    )
    say("Some held-out patients, with the expected loss of each action:")
    columns, some = [f"loss_{action}" for action in loss.actions], decisions.groupby("decision").head(2)
    rows = [
        (row["patient_id"], percent(row["p_malignant"]), *map(amount, row[columns]), row["decision"], row["diagnosis"])
        for _, row in some.iterrows()
    ]
    show_table(("Patient", "P(malignant)", *map(str, loss.actions), "Decision", "Truth"), rows)
    reasons = some[["patient_id", "decision", "reason_1", "reason_2"]].itertuples(index=False)
    show_table(("Patient", "Decision", "Because", "And"), reasons, words=True)
    show_text(report.text(details=True))
    say("\n".join(["Monitoring the held-out patients:", *watched, ""]))
    say(
        f"The data, model, decisions and report.html are in {folder}. These commands do the same:\n  "
        + "\n  ".join(commands)
    )


def _write_inputs(folder: Path) -> None:
    x, y = load_breast_cancer(return_X_y=True, as_frame=True)
    patients = pd.concat([x.index.to_series().map("{:04d}".format).rename("patient_id"), x], axis=1)
    patients["diagnosis"] = y.map({0: "malignant", 1: "benign"})
    texts = {"loss.csv": _LOSS}
    for name, rows in (("train.csv", patients.index % 3 > 0), ("test.csv", patients.index % 3 == 0)):
        texts[name] = "".join(csv_text([patients[rows]]))
    # A folder that holds this demo's own inputs is its to overwrite; any other file of these names is the user's.
    ours = [
        name
        for name, text in texts.items()
        if (folder / name).is_file() and (folder / name).read_bytes() == text.encode()
    ]
    for name in () if len(ours) == len(texts) else (*texts, *_OUTPUTS):
        if name not in ours and (folder / name).exists():
            raise ValueError(f"{folder / name} exists, and the demo would overwrite it. Give another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(text.encode())
