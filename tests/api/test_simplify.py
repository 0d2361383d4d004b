"""Short rules: what they find, what they say that they cost, and their SQL."""

import itertools
import json
import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest
from notices import allow
from samples import run
from scipy.special import expit

import bayes_decide as bd

pytestmark = allow(".* enter through EM")
LOSS = bd.Loss.by_action({"lend": {False: -1, True: 3}, "refuse": {False: 0, True: 0}})
BY_AMOUNT = bd.Loss.by_action({"check": {False: 10, True: 10}, "pass": {False: 0, True: "amount"}})


def loans(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["debt", "income", "noise"])
    X["job"] = rng.choice(["fixed", "casual", "own"], rows)
    chance = expit(1.5 * X["debt"] - X["income"] + (X["job"] == "casual") - 1.5).to_numpy()
    return X.assign(income=X["income"].mask(rng.random(rows) < 0.1)), rng.random(rows) < chance, chance


def expected_cost(actions, chance):
    return np.mean((actions == "lend") * (4 * chance - 1))


@pytest.fixture(scope="module")
def clf():
    return bd.BayesClassifier(loss=LOSS, random_state=0).fit(*loans(2000, 0)[:2])


@pytest.fixture(scope="module")
def short(clf):
    return clf.simplify()


def in_databases(sql, table):
    query = f"SELECT {sql} FROM cases"
    with sqlite3.connect(":memory:") as database:
        table.to_sql("cases", database, index=False)
        lite = [action for (action,) in database.execute(query)]
    database.close()
    with duckdb.connect() as database:
        database.register("cases", table.astype(dict.fromkeys(table.select_dtypes("str"), object)))
        return lite, [action for (action,) in database.execute(query).fetchall()]


@pytest.mark.parametrize(
    ("truth", "leaves"),
    [
        (lambda X: (X.a > 0.5) & (X.kind == "c"), 3),
        (lambda X: np.where(X.a > 0, X.b > 0.5, X.c < -0.5), 4),
        (lambda X: (X.a > 0) ^ (X.b > 0), 4),
    ],
)
def test_a_true_rule_of_depth_two_is_found(truth, leaves, rng):
    X = pd.DataFrame(rng.normal(size=(8000, 5)), columns=list("abcde")).assign(kind=rng.choice(list("abc"), 8000))
    y = truth(X) ^ (rng.random(8000) < 0.1)
    found = bd.BayesClassifier(random_state=0).fit(X[:3000], y[:3000]).simplify()
    assert np.mean(found.predict(X[3000:]) == truth(X[3000:])) > 0.99
    assert len(found.rules) <= leaves


def test_two_leaves_are_the_best_of_all_single_splits(rng):
    X = pd.DataFrame(rng.integers(8, size=(3000, 3)), columns=list("abc"))
    y = X["a"] + 0.5 * X["b"] + rng.normal(size=3000) > 6
    found = bd.BayesClassifier("lda", loss=LOSS).fit(X, y).simplify(2)
    of_lending = np.where(y, 3, -1)
    best = min(of_lending[X[name] <= cut].sum() for name, cut in itertools.product(X, range(8)))
    assert of_lending[found.predict(X) == "lend"].sum() == best


def test_the_promise_holds_on_fresh_rows():
    X, _, chance = loans(20_000, 99)
    errors = []
    for seed in range(12):
        fitted = bd.BayesClassifier("lda", loss=LOSS).fit(*loans(800, seed)[:2])
        found = fitted.simplify(4)
        met = expected_cost(found.predict(X), chance) - expected_cost(fitted.predict(X), chance)
        errors.append((found.excess_risk - met, found.excess_risk_interval[0] <= met <= found.excess_risk_interval[1]))
    assert np.mean(errors, axis=0) == pytest.approx([0, 0.9], abs=0.16)
    assert abs(np.mean(errors, axis=0)[0]) < 0.02


def test_rules_for_noise_promise_nothing(rng):
    X, y = pd.DataFrame(rng.normal(size=(300, 20))), rng.random(300) < 0.5
    assert bd.BayesClassifier("knn").fit(X, y).simplify().risk > 0.43


def test_a_column_of_the_costs_is_used_though_it_is_no_feature(rng):
    X, amount = pd.DataFrame({"x": rng.normal(size=2000)}), pd.DataFrame({"amount": rng.uniform(0, 100, 2000)})
    found = bd.BayesClassifier("lda", loss=BY_AMOUNT).fit(X, rng.random(2000) < 0.2, data=amount).simplify()
    assert found.predict(X[:2], data={"amount": [30, 70]}).tolist() == ["pass", "check"]


def test_a_stated_class_prior_moves_the_rules(clf, short):
    X = loans(2000, 1)[0]
    rarer = clf.simplify(loss=bd.Policy(LOSS, class_prior={False: 0.95, True: 0.05}))
    assert np.mean(rarer.predict(X) == "lend") > np.mean(short.predict(X) == "lend") + 0.2


def test_a_capacity_is_kept_on_average(clf):
    with pytest.warns(bd.Notice, match="on average"):
        found = clf.simplify(4, loss=bd.Policy(LOSS, capacity={"lend": 20}, batch=100))
    assert 0.14 < np.mean(found.predict(loans(5000, 1)[0]) == "lend") < 0.22


@allow(".*training never saw")
def test_databases_agree_on_gaps_and_unseen_categories(short):
    X = loans(3000, 1)[0]
    X = X.assign(job=X["job"].mask(X.index % 7 == 0, "new")).mask(np.random.default_rng(0).random(X.shape) < 0.2)
    assert in_databases(short.to_sql(), X) == (short.predict(X).tolist(),) * 2
    assert 1 < len(short.rules) <= 8
    assert short.rules["share"].sum() == pytest.approx(1)


def test_quotes_stay_text_and_a_telling_gap_has_its_rule(rng):
    name, label, action = 'the "kind"; --', "it's'); DROP TABLE cases; --", "don't"
    X = pd.DataFrame(
        {name: rng.choice([label, "plain"], 1000), "flag": rng.random(1000) < 0.5, "x": rng.normal(size=1000)}
    )
    X["x"] = X["x"].mask(rng.random(1000) < 0.2)
    y = np.where(((X[name] == label) & X["flag"]) | X["x"].isna(), action, "do")
    found = bd.BayesClassifier(random_state=0).fit(X, y).simplify()
    assert in_databases(found.to_sql(), X) == (y.tolist(),) * 2


def test_one_leaf_is_the_best_constant(clf):
    found = clf.simplify(1)
    assert in_databases(found.to_sql(), loans(2, 0)[0]) == (["refuse"] * 2,) * 2


def test_an_amount_with_listed_actions(rng):
    X = pd.DataFrame({"heat": rng.uniform(0, 30, 1500)})
    loss = bd.Loss.formula("2 * action - 5 * min(state, action)", actions=[10, 20, 30])
    reg = bd.BayesRegressor(bd.Polynomial(1), loss=loss).fit(X, 5 + X["heat"] + rng.normal(0, 2, 1500))
    assert reg.simplify().predict(pd.DataFrame({"heat": [3, 15, 28]})).tolist() == [10, 20, 30]
    with pytest.raises(bd.NotSupportedError, match="any number"):
        reg.simplify(loss=bd.LinearLoss(3, 1))


def test_feedback(rng):
    X, action = pd.DataFrame({"months": rng.integers(60, size=4000)}), rng.choice(["call", "wait"], 4000)
    left = rng.random(4000) < 0.4 - 0.3 * (action == "call") * (X["months"] < 24)
    loss = bd.Loss.by_action({"call": {True: 112, False: 12}, "wait": {True: 100, False: 0}})
    found = bd.BayesBandit(loss=loss, random_state=0).fit(X, left, action=action).simplify()
    assert found.predict(pd.DataFrame({"months": [5, 18, 30, 50]})).tolist() == ["call", "call", "wait", "wait"]


def test_a_file_without_rows_gives_rules_and_needs_the_rows_to_judge_them(clf, short, tmp_path):
    clf.save(tmp_path / "model.nc")
    (X, _, chance), loaded = loans(5000, 1), bd.load(tmp_path / "model.nc")
    with pytest.warns(bd.Notice, match="not measured"):
        found = loaded.simplify()
    assert np.isnan(found.excess_risk)
    assert expected_cost(found.predict(X), chance) < expected_cost(short.predict(X), chance) + 0.02
    assert loaded.simplify(data=loans(2000, 0)[0]).excess_risk == pytest.approx(short.excess_risk, abs=0.04)


@pytest.mark.parametrize("leaves", [0, 2.5, 1000])
def test_a_bad_number_of_leaves_is_refused(clf, leaves):
    with pytest.raises(ValueError, match="leaves"):
        clf.simplify(leaves)


def test_the_command_and_the_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, _ = loans(800, 0)
    X.assign(state=np.where(y, "bad", "good")).to_csv("past.csv", index=False)
    run("fit past.csv --target state --model lda -o model.nc")
    found = json.loads(run("simplify model.nc --data past.csv --leaves 3 --json").stdout)
    assert run("simplify model.nc --data past.csv --leaves 3 --sql").stdout.strip() == found["sql"]
    assert found["rules"][0]["when"] in run("simplify model.nc --data past.csv --leaves 3").stdout
    assert found["excess_risk_lower"] <= found["excess_risk"] <= found["excess_risk_upper"]
    run("report model.nc --data past.csv -o report.html")
    assert "On new cases these rules" in (tmp_path / "report.html").read_text()


def test_a_rare_and_costly_group_gets_its_rule(rng):
    X = pd.DataFrame({"flag": np.arange(4000) < 16, "noise": rng.normal(size=4000)})
    loss = bd.Loss.binary(positive=True, negative=False, miss=200, false_alarm=1)
    found = bd.BayesClassifier(loss=loss).fit(X, X["flag"].rename("state"), groups=False).simplify()
    assert found.predict(X).tolist() == X["flag"].tolist()


def test_a_tight_capacity_is_still_used(clf):
    with pytest.warns(bd.Notice, match="on average"):
        found = clf.simplify(4, loss=bd.Policy(LOSS, capacity={"lend": 3}, batch=100))
    assert 0.015 < np.mean(found.predict(loans(5000, 1)[0]) == "lend") < 0.04


def test_single_precision_is_cut_between_its_values(rng):
    X = pd.DataFrame({"a": (rng.integers(10, size=800) / 10).astype(np.float32), "b": rng.normal(size=800)})
    y = np.where((X["a"] > 0.35) ^ (rng.random(800) < 0.1), "bad", "good")
    found = bd.BayesClassifier("naive_bayes").fit(X, y).simplify(2)
    assert in_databases(found.to_sql(), X) == (found.predict(X.astype(float).round(1)).tolist(),) * 2
