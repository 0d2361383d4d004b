"""From a file of past calls to the next ones, by the commands."""

import json

import numpy as np
import pandas as pd
import pytest
from samples import run
from scipy.special import expit

import bayes_decide as bd

FIT = "fit past.csv --target left --action did --loss loss.csv -o model.nc"
LOSS = bd.Loss.by_action({"wait": {"no": 0, "yes": 100}, "call": {"no": 8, "yes": 108}})
FEATURES = ["usage", "plan"]


def with_outcomes(table, did, seed):
    level = -table["usage"] - 1.5 * (table["plan"] == "new") * (did == "call")
    rng = np.random.default_rng(seed)
    return table.assign(left=np.where(rng.random(len(table)) < expit(level), "yes", "no"), paid=rng.normal(level))


def customers(seed, rows=1500):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"usage": rng.normal(size=rows).round(3), "plan": rng.choice(["new", "old"], rows)})
    table["did"] = np.where(rng.random(rows) < 0.3, "call", "wait")
    return with_outcomes(table, table["did"], seed + 10)


def figures(line, code=0):
    return json.loads(run(f"{line} --json", code).stdout)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    customers(0).drop(columns="paid").to_csv("past.csv", index=False)
    customers(1).to_csv("new.csv", index=False)
    (tmp_path / "loss.csv").write_text("action,no,yes\nwait,0,100\ncall,8,108\n")
    return tmp_path


def test_the_four_commands_agree_with_python():
    fitted, past, new = figures(FIT), customers(0), customers(1)
    bandit = bd.BayesBandit(loss=LOSS).fit(past[FEATURES], past["left"], action=past["did"])
    promise = bd.risk(bandit.loo_trials(), LOSS)
    assert (fitted["risk"], fitted["logged_risk"]) == pytest.approx((promise.risk.item(), promise.logged_risk.item()))
    assert fitted["undoing_cause"] > fitted["unsettling_cause"] > 1

    run("decide model.nc new.csv --reasons 1 -o calls.csv")
    calls = pd.read_csv("calls.csv")
    np.testing.assert_array_equal(calls["decision"], bandit.predict(new[FEATURES]))
    assert calls["reason_1"].str.match("plan is").mean() > 0.8
    assert calls["supported_call"].all()

    tested = figures("report model.nc --test new.csv --against did --by plan -o report.html")
    by_python = bd.risk(bandit.trials(new, new["left"]), LOSS)
    assert (tested["risk"], tested["saving"]) == pytest.approx((by_python.risk.item(), by_python.logged_saving.item()))
    assert figures("report model.nc -o report.html")["risk"] == pytest.approx(fitted["risk"])
    assert figures("report model.nc --data past.csv --by plan -o report.html")["verdict"] == "better"
    assert figures("monitor model.nc new.csv")["risk"] == pytest.approx(tested["risk"])
    new.assign(left="yes").to_csv("worse.csv", index=False)
    assert "really taken gave a cost of" in run("monitor model.nc worse.csv", 3).stdout


def test_explored_rows_can_be_fitted_on_as_they_were_written():
    run(f"{FIT} --capacity call=40 --batch 100")
    customers(1)[FEATURES].to_csv("today.csv", index=False)
    for name in ("first.csv", "second.csv"):
        run(f"decide model.nc today.csv --explore --reasons 1 -o {name}")
    log, again = pd.read_csv("first.csv"), pd.read_csv("second.csv")
    assert (log["decision"] != again["decision"]).any()
    assert (log["decision"] == "call").sum() <= 600
    with_outcomes(log, log["decision"], 0).drop(columns="paid").to_csv("log.csv", index=False)
    fitted = figures("fit log.csv --target left --action decision --propensity propensity --loss loss.csv -o next.nc")
    assert [name for name, note in fitted["columns"].items() if note[0] in "n2"] == FEATURES


def test_an_amount_and_a_backtest(folder):
    (folder / "loss.csv").write_text("action,cost\nwait,state\ncall,0.7 + state\n")
    customers(0).drop(columns="left").assign(year=2020 + np.arange(1500) // 500).to_csv("past.csv", index=False)
    for option in ("", "--amount"):
        fitted = figures(f"{FIT.replace('left', 'paid')} --time year {option}")
        assert (fitted["trials"], fitted["verdict"]) == ("backtest", "better")
    assert figures("report model.nc -o report.html")["saving"] == pytest.approx(fitted["saving"], rel=0.05)


def test_refused_loans_may_have_no_outcome(folder):
    (folder / "loss.csv").write_text("action,no,yes\nrefuse,0,0\nlend,-3,7\n")
    past = customers(0).drop(columns="paid").assign(did=lambda table: np.where(table["usage"] > 0, "Lend", "Refuse"))
    past.assign(left=past["left"].where(past["usage"] > 0)).to_csv("past.csv", index=False)
    assert "ever got “lend”" in " ".join(run(FIT).stdout.split())
    run("decide model.nc new.csv --reasons 1 -o loans.csv")
    unlike = pd.read_csv("loans.csv").query("usage < -0.1")
    assert unlike["loss_lend"].isna().all()
    assert set(unlike["reason_1"]) == {"no case like it ever got another action"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (FIT.replace("--loss loss.csv", ""), "needs a --loss file"),
        (f"{FIT} --weights usage", "--weights does not go with --action"),
        (f"{FIT} --propensity usage", "above 0 and at most 1"),
        (FIT.replace("--action did", "--action plan"), "the action is 'new' and 'old'"),
        (FIT.replace("--action", "--propensity"), "needs fit --action"),
    ],
)
def test_mistakes_are_named(line, message):
    assert message in " ".join(run(line, 1).stderr.split())
