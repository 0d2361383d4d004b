"""The manual runs, and says what the product does."""

import json
import re
import runpy
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from notices import (
    allow,
    allow_bad_fit,
    allow_high_pareto_k,
    allow_monte_carlo_error,
    allow_optimistic_belief,
    allow_saved_rows,
    allow_scoring_training_rows,
    allow_training_gaps,
)
from samples import QUICK, blobs, fit, run, with_gaps

import bayes_decide as bd

ROOT = Path(__file__).parents[2]
GENERATE = runpy.run_path(str(ROOT / "docs" / "generate.py"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ALLOWED_ON_PAGE = {
    "command-line": [allow("Column 'region'. 'NA' is read as a category")],
    "pymc": [allow_high_pareto_k, allow_monte_carlo_error],
}
ALLOWED_FOR_FAMILY = {
    "auto": [allow("A stack has no one posterior")],
    "student_t": [allow_bad_fit, allow_high_pareto_k, allow_monte_carlo_error],
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def outputs(page):
    """The blocks of text that follow a block of Python."""
    return re.findall(r"^```python\n(?:(?!```).*\n)*```\n\n```text\n([^`]*)```", page.read_text(encoding="utf-8"), re.M)


@pytest.mark.parametrize(
    "page", [pytest.param(page, id=page.stem, marks=ALLOWED_ON_PAGE.get(page.stem, ())) for page in PAGES]
)
def test_code_runs_and_links_lead_somewhere(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {})
    printed = capsys.readouterr().out
    if page.name == "README.md":
        assert printed == blocks(page, "text")[0]
    for shown in outputs(page):
        assert " ".join(shown.split()) in " ".join(printed.split())
    links = re.findall(r"\]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readmes_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = blobs((20, 20))
    for name in ("past.xlsx", "new.csv"):
        bd.write_table(pd.DataFrame(x, columns=list("uvw")).assign(outcome=y), name)
    Path("costs.csv").write_text("action,0,1\nwait,0,5\nact,1,0\n")
    for line in blocks(ROOT / "README.md", "sh")[1].splitlines():
        run(line.removeprefix("bayes-decide "))
    assert set(pd.read_csv("decisions.csv").decision) == {"wait", "act"}


def test_the_reference_is_current():
    assert (ROOT / "docs" / "reference.md").read_text(encoding="utf-8") == GENERATE["reference"]()


def test_released_signatures_keep_working_and_new_names_are_recorded():
    recorded, current = json.loads((ROOT / "tests" / "files" / "public.json").read_text()), GENERATE["signatures"]()
    assert set(current) == set(recorded)
    recorded["BayesRegressor"][0][2] = "model='auto'"  # the changelog has the upgrade step
    for name, old in recorded.items():
        positional = [parameter for parameter in old if parameter[1] == "POSITIONAL_OR_KEYWORD"]
        assert current[name][: len(positional)] == positional, name
        kept = [parameter for parameter in old if parameter[0] != "training_rows"]  # its default is in the changelog
        assert all(parameter in current[name] for parameter in kept), name
        assert {parameter[0] for parameter in old} <= {parameter[0] for parameter in current[name]}, name
        assert all("=" in parameter[2] for parameter in current[name] if parameter not in old), name


def table_of_abilities():
    lines = re.findall(
        r"^\| `(?:model=|\w+)` \|.*", (ROOT / "docs" / "families.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    header, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(header[2:], row[2:], strict=True)) for row in rows}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=ALLOWED_FOR_FAMILY.get(name, ())) for name in table_of_abilities()]
)
@allow_optimistic_belief
@allow_saved_rows
@allow_scoring_training_rows
@allow_training_gaps
def test_every_family_with_every_feature(name, tmp_path):
    x, y = blobs((40, 40), features=2, seed=2)
    frame, loss = pd.DataFrame(x, columns=["u", "v"]).assign(kind=list("pq") * 40), bd.Loss.zero_one([0, 1])
    model = {"student_t": bd.StudentT(**QUICK), "auto": bd.Stack(draws=4)}.get(name, name)
    clf, parted = fit(model, frame, y), dd.from_pandas(frame.assign(y=y), 2)
    abilities = {
        "intervals": lambda: clf.decide(frame[:3], interval=0.9),
        "predictive trials": lambda: bd.risk(clf.predictive_trials(400), loss),
        "PyMC model": lambda: clf.to_pymc(state=0),
        "BIC": clf.bic,
        "evidence": clf.log_evidence,
        "unlabeled rows": lambda: fit(model, frame, [None, *y[1:]]),
        "Dask": lambda: fit(model, parted.drop(columns="y"), parted["y"]),
    }
    for ability, answer in table_of_abilities()[name].items():
        if answer == "yes":
            abilities[ability]()
        else:
            with pytest.raises(ValueError, match="[Uu]se (model=|loo)"):
                abilities[ability]()
    holes = frame.assign(v=with_gaps(x[:, 1]))
    gappy = fit(model, holes, y)
    for trials in (gappy.loo_trials(), gappy.trials(holes, y)):
        rules = (
            bd.minimax(trials, loss),
            bd.neyman_pearson(trials, false_alarm_rate=0.2),
            bd.capacity_rule(loss, {1: 40}),
        )
        for rule in rules:
            result = gappy.decide(new := holes.assign(u=holes.u + 0.01), rule=rule, random_state=0)
            acts = result.action_probability[:, 1] if "action_probability" in result else result.decision
            by_score = pd.Series(acts.values).groupby(gappy.predict_proba(new)[:, 1].round(12))
            drew_lots = (by_score.transform("nunique") > 1).sum()  # for places that `risk` shares among them
            assert bd.risk(gappy.trials(new, y), loss, rule=rule).risk == pytest.approx(
                np.abs(acts.values - y).mean(), abs=1e-9 + drew_lots / len(y)
            )
    gappy.save(tmp_path / "model.nc")
    bd.write_report(again := bd.load(tmp_path / "model.nc"), tmp_path / "report.html")
    np.testing.assert_array_equal(again.predict_proba(holes), gappy.predict_proba(holes))
