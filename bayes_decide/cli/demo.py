"""The command demo."""

import io
import shlex
import warnings
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
from sklearn.datasets import load_breast_cancer

from bayes_decide.cli.cases import read_cases
from bayes_decide.cli.deciding import Decider
from bayes_decide.cli.fitting import fit_cases, label_columns
from bayes_decide.cli.summary import show_costs, show_details
from bayes_decide.cli.terminal import Options, say, show_json, show_table, working
from bayes_decide.core.notices import Notice
from bayes_decide.io.atomic import replacing
from bayes_decide.io.options import ReadOptions
from bayes_decide.io.reading import Sheet
from bayes_decide.io.writing import write_csv, write_table
from bayes_decide.report.findings import findings_of
from bayes_decide.report.numbers import amount, percent
from bayes_decide.report.page import write_page

_LOSS = "action,malignant,benign\ntreat,0,20\nbiopsy,3,3\ndischarge,100,0\n"
_COMMANDS = (
    "fit train.csv --target diagnosis --loss loss.csv -o model.nc",
    "decide model.nc test.csv -o decisions.csv",
    "report model.nc --test test.csv -o report.html",
)
_OUTPUTS = ("model.nc", "decisions.csv", "report.html")


def run_demo(options: Options) -> None:
    folder = Path(options.folder)
    _write_inputs(folder)
    with working("Fitting, deciding and reporting"), warnings.catch_warnings(action="ignore", category=Notice):
        plain = dict.fromkeys(("group", "columns", "ignore", "categorical", "decimal"))
        cases = read_cases(
            Sheet.read(folder / "train.csv", ReadOptions()),
            SimpleNamespace(target="diagnosis", loss=folder / "loss.csv", **plain),
        )
        clf, test = fit_cases(cases, "auto", 0), Sheet.read(folder / "test.csv", ReadOptions())
        label_columns(clf, cases)
        clf.save(folder / "model.nc")
        decisions = Decider(clf, clf._loss())(test)
        write_table(decisions, folder / "decisions.csv")
        findings = findings_of(clf, None, (test.features(clf._fitted.schema), decisions["diagnosis"]))
        write_page(findings, clf, folder / "report.html", "Decision report")
    commands = [f"cd {shlex.quote(str(folder))}", *(f"bayes-decide {command}" for command in _COMMANDS)]
    if options.as_json:
        show_json({"folder": str(folder), "commands": commands, **findings.to_json()})
        return
    say(
        "Wisconsin breast cancer data (Wolberg, Street and Mangasarian): "
        f"{len(cases.x)} patients to learn from.\n\n{clf.loss}\n"
    )
    say("Some held-out patients, with the expected loss of each action:")
    columns = [f"loss_{action}" for action in findings.loss.actions]
    rows = [
        (r["patient_id"], percent(r["p_malignant"]), *map(amount, r[columns]), r["decision"], r["diagnosis"])
        for _, r in decisions.groupby("decision").head(2).iterrows()
    ]
    show_table(("Patient", "P(malignant)", *map(str, findings.loss.actions), "Decision", "Truth"), rows)
    show_costs(findings)
    show_details(findings)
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
        write_csv(patients[rows], buffer := io.StringIO())
        texts[name] = buffer.getvalue()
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
