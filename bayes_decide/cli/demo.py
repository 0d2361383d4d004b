"""The command demo."""

import shlex
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from bayes_decide.api.base import fitted_model, with_fitted
from bayes_decide.cli.cases import read_cases
from bayes_decide.cli.deciding import decided_sheet
from bayes_decide.cli.inputs import load_model
from bayes_decide.cli.monitoring import watch
from bayes_decide.cli.options import DecideOptions, DemoOptions, Learning, MonitorOptions, ReportOptions
from bayes_decide.cli.reporting import findings_of
from bayes_decide.cli.terminal import say, show_json, show_text
from bayes_decide.core.files import replacing
from bayes_decide.core.notices import Notice
from bayes_decide.core.progress import working
from bayes_decide.report.assembly import Report
from bayes_decide.report.numbers import percent
from bayes_decide.report.sentences import monitor_findings
from bayes_decide.tables.io.conventions import ReadOptions
from bayes_decide.tables.io.reading import Sheet
from bayes_decide.tables.io.writing import csv_text, write_table

_LOSS = "action,repaid,defaulted\nlend,-0.12 * amount,0.7 * amount\nrefuse,0,0\n"
_PAST, _NEW = 3000, 1000
_BY, _UNIT, _REASONS = "age", "$", 2
_COMMANDS = (
    f"fit train.csv --target outcome --loss loss.csv --unit '{_UNIT}' -o model.nc",
    f"decide model.nc test.csv --reasons {_REASONS} -o decisions.csv",
    f"report model.nc --test test.csv --by {_BY} -o report.html",
    "monitor model.nc test.csv",
)
_OUTPUTS = ("model.nc", "decisions.csv", "report.html")


def run_demo(options: DemoOptions) -> None:
    folder = options.folder
    _write_inputs(folder)
    with working("Fitting, deciding and reporting"), warnings.catch_warnings(action="ignore", category=Notice):
        learning = Learning(data=str(folder / "train.csv"), target="outcome", loss=str(folder / "loss.csv"))
        cases = read_cases(Sheet.read(learning.data, ReadOptions()), learning, None)
        clf, test = cases.fit("auto", 0), Sheet.read(folder / "test.csv", ReadOptions())
        saved, path = folder / "model.nc", str(folder / "test.csv")
        with_fitted(clf, replace(fitted_model(clf), origin="train.csv", unit=_UNIT)).save(saved)
        model = load_model(saved, None)
        asked = DecideOptions(model_file=saved, data=path, reasons=_REASONS)
        write_table(decisions := decided_sheet(model, model.policy, asked, test), folder / "decisions.csv")
        page = ReportOptions(model_file=saved, output=folder / "report.html", test=path, by=[_BY])
        report = Report(findings_of(model, page))
        report.write_page(page.output)
        watched = monitor_findings(watch(model, test, MonitorOptions(model_file=saved, data=path)), _UNIT)
    commands = [f"cd {shlex.quote(str(folder))}", *(f"bayes-decide {command}" for command in _COMMANDS)]
    if options.as_json:
        show_json({"folder": str(folder), "commands": commands, **report.figures()})
        return
    say(
        f"A lender with {_PAST:,} past loans, which are simulated, gets {_NEW:,} new applications. A loan that is "
        "repaid earns 12% of its amount, and one that defaults loses 70%.\n"
    )
    show_text(report.text())
    say("Two of the decisions, with their reasons:")
    for _, row in decisions.groupby("decision").head(1).iterrows():
        say(f"  {row['loan_id']}: {row['decision']}, at a {percent(row['p_defaulted'])} probability of default.")
        say("\n".join(f"    {reason}." for reason in row[["reason_1", "reason_2"]] if reason))
    say("\n".join(["\nOnce the new loans' outcomes are in, monitoring says:", *(f"  {line}" for line in watched), ""]))
    say(
        f"The data, model, decisions and report.html are in {folder}. These commands do the same:\n  "
        + "\n  ".join(commands)
    )


def _loans(rows: int) -> pd.DataFrame:
    """Simulated applications, with gaps and categories. Default follows the payments' burden, the job and arrears."""
    rng = np.random.default_rng(0)
    age, job = (
        rng.integers(20, 70, rows),
        rng.choice(["permanent", "temporary", "self-employed"], rows, p=[0.6, 0.2, 0.2]),
    )
    years = (rng.beta(1, 3, rows) * (age - 18)).astype(int)
    income, amount = (rng.lognormal(*shape, rows).round(-2) for shape in ((10.5, 0.4), (8.8, 0.55)))
    arrears = rng.random(rows) < 0.15
    odds = 1.3 * np.log(amount / income) + 1.2 * (job == "temporary") + 1.7 * arrears - 0.7 * np.log1p(years) + 0.8
    return pd.DataFrame(
        {
            "loan_id": [f"L{number:04d}" for number in range(rows)],
            "amount": amount.astype(int),
            "income": pd.array(np.where(rng.random(rows) < 0.05, np.nan, income), "Int64"),
            "age": age,
            "job": job,
            "years in job": years,
            "past arrears": np.where(arrears, "yes", "no"),
            "outcome": np.where(rng.random(rows) < expit(odds), "defaulted", "repaid"),
        }
    )


def _write_inputs(folder: Path) -> None:
    loans, texts = _loans(_PAST + _NEW), {"loss.csv": _LOSS}
    for name, rows in (("train.csv", loans[:_PAST]), ("test.csv", loans[_PAST:])):
        texts[name] = "".join(csv_text([rows]))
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
