"""Reasons, backtests, subgroups and monitoring, from the command line."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from samples import run

import bayes_decide as bd

FIT = "fit past.csv --target status --loss loss.csv --model naive_bayes -o model.nc"
LOSS = bd.Loss.by_action({"lend": {"bad": "0.6 * amount", "good": "-0.2 * amount"}, "refuse": {"bad": 0, "good": 0}})


def loans(seed, rows=600):
    rng = np.random.default_rng(seed)
    is_bad = rng.random(rows) < 0.3
    return pd.DataFrame(
        {
            "id": [f"L{seed}{row:04d}" for row in range(rows)],
            "issued": pd.date_range("2024-01-01", "2024-04-30", periods=rows).normalize(),
            "debt": rng.normal(1.5 * is_bad).round(3),
            "records": np.where(rng.random(rows) < 0.1 + 0.5 * is_bad, "yes", "no"),
            "amount": rng.integers(500, 1500, rows),
            "sex": rng.choice(["f", "m"], rows),
            "status": np.where(is_bad, "bad", "good"),
        }
    )


def figures(line, code=0):
    return json.loads(run(f"{line} --json", code).stdout)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loans(0).to_csv("past.csv", index=False)
    loans(1).to_csv("new.csv", index=False)
    (tmp_path / "loss.csv").write_text("action,bad,good\nlend,0.6*Amount,-0.2 * amount\nrefuse,0,0\n")
    return tmp_path


@pytest.mark.parametrize("stream", ["", "--stream"])
def test_reasons_are_in_words_and_favor_the_decision(stream):
    run(FIT)
    made = pd.read_csv(io.StringIO(run(f"decide model.nc new.csv --reasons 2 {stream}").stdout))
    assert list(made)[-2:] == ["reason_1", "reason_2"]
    assert set(made.decision[made.reason_1 == "records is yes"]) == {"refuse"}
    assert set(made.decision[made.reason_1 == "records is no"]) == {"lend"}
    by_debt = made[made.reason_1.str.startswith("debt")]
    shown = by_debt.reason_1.str.extract(r"^debt is [a-z ]+ \((\S+); most are ")[0]
    assert (shown == by_debt.debt.map("{:g}".format)).all()


@pytest.mark.parametrize("written", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d%b%Y", "%Y%m%d", "%Y-%m-%dT%H:%M:%S+02:00"])
def test_a_backtest_is_the_headline_of_fit_and_report(written):
    past = loans(0)
    past.to_csv("past.csv", index=False, date_format=written)
    clf, x = bd.BayesClassifier("naive_bayes", loss=LOSS), past.drop(columns=["id", "status"])
    expected = bd.backtest(clf, x, past.status, time="issued", every="MS")
    fitted = figures(f"{FIT} --time Issued --every month")
    assert (fitted["trials"], fitted["risk"]) == ("backtest", pytest.approx(expected.overall_risk.item()))
    assert [period["promised"] for period in fitted["periods"]] == pytest.approx(expected.promised.values)
    if written == "%Y-%m-%d":
        limited = bd.backtest(clf, x, past.status, time="issued", every="MS", capacity={"lend": 2}, per="issued")
        reported = figures("report model.nc -o r.html --capacity lend=2 --per issued --data past.csv")
        assert reported["risk"] == pytest.approx(limited.overall_risk.item())
        assert figures("report model.nc -o r.html --test new.csv")["trials"] == "held_out"


def test_dates_that_read_two_ways_need_a_format():
    past = loans(0).assign(issued=lambda frame: frame.issued.dt.to_period("M").dt.start_time + pd.Timedelta("4D"))
    past.to_csv("past.csv", index=False, date_format="%d/%m/%Y")
    assert "--date-format %d/%m/%Y or --date-format %m/%d/%Y" in run(f"{FIT} --time issued", 1).stderr
    assert "Apr 2024" in run(f"{FIT} --time issued --every month --date-format %d/%m/%Y --verbose").stdout
    assert "fit --time COLUMN" in run(FIT).stdout


@pytest.mark.parametrize(
    "rule",
    [
        "--capacity lend=2 --per issued",
        "--rule neyman-pearson --positive bad --false-alarm-rate 0.1",
        "--rule minimax",
        "",
    ],
)
def test_report_and_audit_count_what_decide_does(rule, folder):
    run(f"{FIT} --ignore sex")
    run(f"decide model.nc new.csv {rule} -o made.csv")
    made = pd.read_csv("made.csv")
    cost = (made.decision == "lend") * made.amount * np.where(made.status == "bad", 0.6, -0.2)
    luck = 0.3 if "minimax" in rule else 1e-9  # it picks at random between two thresholds
    audited = figures("audit made.csv --target status --loss loss.csv --by sex")
    reported = figures(f"report model.nc --test new.csv {rule} --by Sex -o r.html")
    assert (reported["risk"], audited["decision_risk"]) == pytest.approx([cost.mean()] * 2, abs=luck)
    for result in (reported, audited):
        by_sex = {sex: line["risk"] for sex, line in result["by"]["sex"].items()}
        assert by_sex == pytest.approx(cost.groupby(made.sex).mean().to_dict(), abs=2 * luck)
    assert "new.csv (issued: 2024-01-01 to 2024-04-30)" in (folder / "r.html").read_text("utf-8")
    assert run("audit made.csv --target status --loss loss.csv").stdout.startswith("What was done:")


def test_a_model_file_keeps_columns_for_subgroups_if_asked_but_no_identifiers(folder):
    run(f"{FIT} --ignore sex --training-rows")
    assert set(figures("report model.nc --by sex -o r.html")["by"]["sex"]) == {"f", "m"}
    assert "--test" in run("report model.nc --by id -o r.html", 1).stderr
    assert b"L00017" not in (folder / "model.nc").read_bytes()


def test_monitor_exits_with_3_on_an_alarm():
    run(FIT)
    calm = run("monitor model.nc new.csv").stdout
    assert calm.startswith("No alarm")
    assert "promised" in calm
    new = loans(1).drop(columns="status")
    new.assign(debt=new.debt * 100, records=new.records.replace("yes", "Y")).to_csv("broken.csv", index=False)
    result = figures("monitor model.nc broken.csv", 3)
    assert [name for name, column in result["columns"].items() if column["alarm"]] == ["debt", "records"]
    assert result["columns"]["records"]["new_categories"] == ["Y"]
    assert "risk" not in result
    new.assign(amount=new.amount[:300]).to_csv("blank.csv", index=False)
    blank = figures("monitor model.nc blank.csv", 3)
    assert (blank["columns"]["amount"]["gap_rate_now"], blank["actions"]["lend"]["action_share_now"]) == (0.5, None)
    loans(1).assign(status=lambda frame: frame.status[:100]).to_csv("early.csv", index=False)
    early = run("monitor model.nc early.csv")
    assert "500 row(s) have no true state yet" in early.stderr
    assert early.stdout.splitlines()[0].endswith("The cost is not checked.")
    loans(1).assign(status=None).to_csv("none.csv", index=False)
    assert "600 row(s) have no true state yet" in run("monitor model.nc none.csv --target status").stderr


@pytest.mark.parametrize("option", ["", "--capacity lend=590", "--capacity lend=200", "--capacity lend=90 --per sex"])
def test_a_costly_month_is_an_alarm_under_a_capacity_and_with_an_outcome_pending(option):
    run(FIT)
    is_checked = "--per" not in option
    assert ("not checked" not in run(f"monitor model.nc new.csv {option}").stdout) == is_checked
    loans(1).assign(status=loans(2).status[1:]).to_csv("costly.csv", index=False)
    assert figures(f"monitor model.nc costly.csv {option}", 3 * is_checked)["cost_alarm"] == is_checked


def test_monitor_takes_counts_as_repeated_rows():
    def tallied(cases):
        return cases.assign(debt=cases.debt.round(), amount=1000)[["debt", "amount", "status"]].value_counts()

    tallied(loans(0, 3000)).reset_index().to_csv("past.csv", index=False)
    run(f"{FIT} --weights count --weighting count")
    counted = tallied(loans(1, 3000).eval("debt = debt - 0.4")).reset_index()
    counted.to_csv("counted.csv", index=False)
    counted.loc[counted.index.repeat(counted["count"])].drop(columns="count").to_csv("cases.csv", index=False)
    assert figures("monitor model.nc counted.csv", 3) == figures("monitor model.nc cases.csv", 3)


@pytest.mark.parametrize("time", ["", "--time issued --every month"])
def test_counts_are_repeated_rows_and_a_surveys_weights_have_no_scale(time, rng):
    past = loans(0).assign(n=rng.integers(4, size=600))
    past.to_csv("counted.csv", index=False)
    past.loc[past.index.repeat(past.n)].drop(columns="n").to_csv("past.csv", index=False)
    past.assign(n=past.n * 1000).to_csv("survey.csv", index=False)
    keys, test = ("rows", "risk", "risk_upper"), "report model.nc -o r.html --test"
    new = loans(1).assign(n=past.n)
    new.to_csv("new_counted.csv", index=False)
    new.loc[new.index.repeat(new.n)].drop(columns="n").to_csv("new.csv", index=False)
    repeated, repeated_test = figures(f"{FIT} {time} --no-groups"), figures(f"{test} new.csv")
    counted = figures(f"{FIT.replace('past', 'counted')} {time} --weights N --no-groups")
    assert [counted[key] for key in keys] == pytest.approx([repeated[key] for key in keys])
    assert figures(f"{test} new_counted.csv")["risk"] == pytest.approx(repeated_test["risk"])
    small, large = (
        figures(f"{FIT.replace('past', name)} {time} --weights n --weighting survey") for name in ("counted", "survey")
    )
    assert [small[key] for key in keys] == pytest.approx([large[key] for key in keys])
    assert "survey" in run(f"{FIT.replace('past', 'survey')} --weights n").stderr


def test_a_backtest_knows_nothing_of_later_categories():
    past = loans(0)
    past["records"] = past.records.mask((past.issued >= "2024-04-01") & (past.sex == "f"), "sealed")
    past.to_csv("past.csv", index=False)
    last = figures(f"{FIT} --time issued --every month")["periods"][-1]["risk"]
    for name, rows in past.groupby(np.where(past.issued < "2024-04-01", "past.csv", "new.csv")):
        rows.to_csv(name, index=False)
    run(FIT)
    assert last == pytest.approx(figures("report model.nc --test new.csv -o r.html")["risk"])


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        ("--delay 90", 1, "such as '90D'"),
        ("--delay 3m", 1, "such as '90D'"),
        ("--every 30", 1, "'30D'"),
        ("--every fortnight", 1, "frequency of pandas"),
        ("--every month --start 01/03/2024", 1, "2024-03-31"),
        ("--every month --start 01/03/2024 --date-format %d/%m/%Y", 0, "issued: 2024-03-01 to"),
    ],
)
def test_times_are_never_guessed(options, code, said):
    loans(0).to_csv("past.csv", index=False, date_format="%d/%m/%Y")
    assert said in run(f"{FIT} --time issued {options}", code).output


def test_a_year_and_a_month_in_six_digits_is_a_date():
    loans(0).to_csv("past.csv", index=False, date_format="%Y%m")
    assert "Apr 2024" in run(f"{FIT} --time issued --every month --verbose").stdout


def test_a_capacity_is_known_to_reasons_audit_and_monitor():
    run(f"{FIT} --unit $")
    run("decide model.nc new.csv --capacity lend=50 --reasons 2 -o made.csv")
    made = pd.read_csv("made.csv")
    turned_away = (made.decision == "refuse") & (made.loss_lend < made.loss_refuse)
    assert turned_away.any()
    assert (made.reason_1 == "no place was left for lend").equals(turned_away)
    cost = ((made.decision == "lend") * made.amount * np.where(made.status == "bad", 0.6, -0.2)).mean()
    watched = figures("monitor model.nc made.csv")
    assert (watched["risk"], watched["promised"]) == (pytest.approx(cost), None)
    watched = figures("monitor model.nc new.csv --capacity lend=50")
    promised = figures("report model.nc -o r.html --capacity lend=50 --batch 600")["risk"]
    assert (watched["risk"], watched["promised"]) == pytest.approx((cost, promised))
    audited = figures("audit made.csv --target status --loss loss.csv --capacity lend=50")
    assert (audited["risk"], audited["decision_risk"]) == pytest.approx((cost, cost))
    assert "$" in run("report model.nc -o r.html").stdout


@pytest.mark.parametrize("policy", ["--loss fees.csv", "--capacity lend=20 --per branch"])
def test_a_backtested_model_is_reported_on_test_rows_with_columns_of_their_own(policy, folder):
    loans(1).assign(fee=150, branch=["north", "south"] * 300).to_csv("new.csv", index=False)
    (folder / "fees.csv").write_text("action,bad,good\nlend,0.6*amount,-fee\nrefuse,0,0\n")
    run(FIT)
    expected = figures(report := f"report model.nc -o r.html --test new.csv {policy}")
    run(f"{FIT} --time issued")
    result = run(f"{report} --json")
    assert "no backtest" in result.stderr
    assert json.loads(result.stdout)["risk"] == expected["risk"]


def test_a_capacity_counts_the_cases_that_rows_stand_for(rng):
    loans(0).assign(n=rng.integers(1, 4, size=600)).to_csv("past.csv", index=False)
    loans(1).assign(n=rng.integers(5, size=600)).to_csv("new.csv", index=False)
    run(f"{FIT} --weights n")
    run("decide model.nc new.csv --capacity lend=100 -o made.csv")
    made = pd.read_csv("made.csv").query("n > 0")
    is_lent = made.decision == "lend"
    assert 96 < made.n[is_lent].sum() <= 100
    assert made.loss_lend[is_lent].max() < made.loss_lend[~is_lent].nsmallest(2).max()


@pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
@pytest.mark.parametrize("scale", [1, 0.37], ids=["counts", "survey"])
def test_weighted_test_rows_mean_the_same_in_python_and_have_a_total_only_as_counts(scale, folder, rng):
    for name, seed in (("past", 0), ("new", 1)):
        (rows := loans(seed).assign(n=scale * rng.integers(1, 4, size=600))).to_csv(f"{name}.csv", index=False)
    run(f"{FIT} --weights n")
    text = " ".join(run("report model.nc --test new.csv -o r.html").stdout.split())
    bd.write_report(bd.load("model.nc"), "python.html", test=(rows, rows.status), weights="n")
    span = re.search(r"Its 90% range is \S+ to \S+ a case\.", text)[0]
    assert span in (folder / "python.html").read_text("utf-8")
    assert (f"over these {rows.n.sum():,.0f} cases" in text) == ("over these" in text) == (scale == 1)


def test_a_threshold_that_the_decisions_do_not_reach_is_not_their_description(folder, rng):
    states = np.array(["bug", "bill", "fraud", "other"])
    y = rng.integers(4, size=2000)
    x = pd.DataFrame(rng.normal(0.9 * np.eye(4)[y]), columns=list("abcd")).assign(day=np.arange(2000) % 20)
    x.assign(kind=states[y]).to_csv("past.csv", index=False)
    (folder / "loss.csv").write_text(
        "action,bug,bill,fraud,other\nanswer,9,2,90,0\nengineer,1,60,90,60\nrefer,8,30,3,70\n"
    )
    run("fit past.csv --target kind --loss loss.csv --model lda --ignore day -o model.nc --training-rows")
    text = " ".join(run("report model.nc --capacity refer=6 --per day -o r.html").stdout.split())
    clf = bd.load("model.nc")
    trials = clf.loo_trials()
    made = bd.decide(trials.probability, clf.loss, capacity={"refer": 6}, per=x.day.values).decision.values
    chances = 100 * trials.probability.sel(state="fraud").values[made == "refer"]
    said = re.search(r"“refer” goes to .*?probability of “fraud” is (?:above|from) ([\d.]+)%", text)
    assert (chances >= float(said[1]) - 0.5).mean() >= 0.5


def cost_of(decision, rows):
    return (np.asarray(decision) == "lend") * rows.amount * np.where(rows.status == "bad", 0.6, -0.2)


@pytest.mark.parametrize(
    ("limit", "lent"), [("lend=10 --batch 100", 60), ("lend=20 --per sex", 40), ("lend=1 --per issued", 121)]
)
def test_the_model_file_keeps_a_capacity_for_every_command(limit, lent):
    fitted = figures(f"{FIT} --capacity {limit}")
    run("decide model.nc new.csv -o made.csv")
    made = pd.read_csv("made.csv")
    assert (made.decision == "lend").sum() == pytest.approx(lent, abs=2 * ("issued" in limit))
    reported = figures("report model.nc -o r.html")
    assert reported["risk"] == pytest.approx(fitted["risk"], rel=0.1)
    assert reported["action_share"]["lend"] == pytest.approx(lent / 600, abs=0.005)
    assert reported["risk"] == pytest.approx(cost_of(made.decision, made).mean(), rel=0.25)
    watched = figures("monitor model.nc new.csv")
    assert watched["promised"] == pytest.approx(reported["risk"], rel=0.1)
    assert figures("report model.nc -o r.html --capacity none")["risk"] < reported["risk"] - 10
    assert "--capacity none" in run("decide model.nc new.csv --rule minimax", 1).stderr


@pytest.mark.parametrize("rule", ["minimax", "neyman-pearson --positive bad --false-alarm-rate 0.05"])
def test_the_model_file_keeps_a_rule_and_remakes_it_in_a_backtest(rule):
    run(f"{FIT} --time issued --every month --training-rows")
    asked = run(f"decide model.nc new.csv --rule {rule}").stdout, figures(f"report model.nc -o r.html --rule {rule}")
    plain = run("decide model.nc new.csv").stdout
    run(f"{FIT} --time issued --every month --training-rows --rule {rule}")
    assert run("decide model.nc new.csv").stdout == asked[0] != plain
    assert figures("report model.nc -o r.html")["periods"] == asked[1]["periods"]
    assert run("decide model.nc new.csv --rule bayes").stdout == plain
    same = figures("report model.nc --against model.nc -o r.html")  # the other file has seen every period
    assert (same["trials"], same["saving"]) == ("loo", pytest.approx(0, abs=0.5))


def test_a_report_gives_the_saving_against_todays_decisions_and_an_older_model(folder):
    new = loans(1).assign(today=lambda rows: np.where(rows.records == "no", "Lend", "refuse"))
    new.to_csv("new.csv", index=False)
    run(f"{FIT.replace('model.nc', 'old.nc')} --columns records,sex")
    run(f"{FIT} --ignore sex")
    ours, old = (pd.read_csv(io.StringIO(run(f"decide {name} new.csv").stdout)) for name in ("model.nc", "old.nc"))
    for against, theirs in (("today", new.today.str.lower()), ("old.nc", old.decision)):
        result = figures(f"report model.nc --test new.csv --against {against} -o r.html")
        saved = cost_of(theirs, new) - cost_of(ours.decision, new)
        assert (result["baseline"], result["saving"]) == pytest.approx((cost_of(theirs, new).mean(), saved.mean()))
        assert result["saving_upper"] - result["saving_lower"] == pytest.approx(3.29 * saved.sem(), rel=0.25)
        assert f"compared with {result['against']}." in (folder / "r.html").read_text("utf-8")
    assert "--data" in run("report model.nc --against old.nc -o r.html", 1).stderr
    left_out = figures("report model.nc --data past.csv --against old.nc -o r.html")
    assert left_out["baseline"] == pytest.approx(figures("report old.nc --data past.csv -o r.html")["risk"])
