"""Plans, against brute force, the one-step rule and their own replays."""

import io

import numpy as np
import pandas as pd
import pytest
from samples import run

import bayes_decide as bd

LOSS = bd.Loss.binary(positive=1, negative=0, miss=200, false_alarm=60)


def numbers(rows, seed, width=4):
    rng = np.random.default_rng(seed)
    y = (rng.random(rows) < 0.3).astype(int)
    x = rng.normal(size=(rows, width)) + 0.5 * rng.normal(size=(rows, 1)) + np.outer(y, np.linspace(0.3, 1.8, width))
    return pd.DataFrame(x).add_prefix("x"), y


def paired(rows, width, first, second):
    """Two columns agree in one state and differ in the other, and the rest are noise."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(rows, width)), rng.integers(2, size=rows)
    x[:, second] = 0.2 * x[:, second] + (2 * y - 1) * x[:, first]
    return x, y


def hidden(X, prices):
    return X.assign(**dict.fromkeys(prices, np.nan))


@pytest.fixture(scope="module")
def clf():
    return bd.BayesClassifier("gaussian", loss=LOSS, random_state=0).fit(*numbers(2000, 0))


def test_discrete_tests_agree_with_brute_force_under_costs_by_row():
    X, y = numbers(600, 0, 5)
    levels = {name: ["low", "mid", "high"] for name in X.columns[1:]}
    X = X.assign(**{name: pd.cut(X[name], [-9, 0, 1, 9], labels=own).astype(str) for name, own in levels.items()})
    model = bd.BayesClassifier("naive_bayes").fit(X, y)
    prices = {("x1", "x2"): 1.5, ("x3",): 2, ("x4",): 6}

    def least(row, stake, left):
        """The joint density of the row, times its least expected loss."""
        mass = np.exp(model.discriminant(pd.DataFrame([row])).values[0])
        options = [min(stake * mass[1], 60 * mass[0])]
        for test in left:
            results = pd.MultiIndex.from_product([levels[name] for name in test])
            after = [least(row | dict(zip(test, result, strict=True)), stake, left - {test}) for result in results]
            options.append(prices[test] * mass.sum() + sum(after))
        return min(options)

    new, stakes = hidden(X[:2], levels), [90, 400]
    loss = bd.Loss.binary(positive=1, negative=0, miss="stake", false_alarm=60)
    found = model.plan(loss, prices=prices).decide(new, data={"stake": stakes})
    truth = [least(row, stake, set(prices)) for row, stake in zip(new.to_dict("records"), stakes, strict=True)]
    assert found.expected_loss.values == pytest.approx(truth / np.exp(model.discriminant(new)).sum("state").values)


@pytest.mark.parametrize(("family", "is_discrete"), [("gaussian", False), ("auto", True)])
def test_two_tests_that_are_decisive_only_together(family, is_discrete):
    x, y = paired(700, 3, 1, 2)
    X = pd.DataFrame(x > 0 if is_discrete else x).add_prefix("x")
    model, prices = bd.BayesClassifier(family, loss=LOSS, random_state=0).fit(X[:600], y[:600]), {"x1": 4, "x2": 4}
    assert model.value_of_information(hidden(X[:3], prices), prices=prices).measure.isnull().all()
    replay = model.plan(prices=prices).replay(X[600:], y[600:])
    assert replay.spent > 6
    assert replay.risk <= replay.everything
    assert replay.expected_loss < 20  # 8 for the tests, and 6% errors at 130; to treat all costs 30


def test_a_pair_is_found_among_many_tests():
    x, y = paired(3000, 12, 7, 10)
    X = pd.DataFrame(x).add_prefix("x")
    plan = bd.BayesClassifier("gaussian", loss=LOSS, random_state=0).fit(X, y).plan(prices=dict.fromkeys(X, 3))
    assert plan.decide(X[:1] * np.nan).measure.item() in ("x7", "x10")


@pytest.mark.parametrize("prices", [{"x3": 4}, {"x1": 1, "x2": 2, "x3": 4}])
def test_it_is_no_worse_than_one_step(clf, prices):
    new = hidden(numbers(20, 1)[0], prices)
    planned = clf.plan(prices=prices).decide(new)
    one_step = planned.expected_loss_now - clf.value_of_information(new, prices=prices).net_value.max("feature").clip(0)
    assert planned.expected_loss.mean() <= one_step.mean() + 1e-9
    assert (planned.expected_loss <= 1.05 * one_step).all()


def test_a_replay_is_what_asking_again_and_again_would_cost(clf):
    (X, y), prices = numbers(150, 1), {"x1": 1, "x2": 2, "x3": 4}
    plan, known, spent = clf.plan(prices=prices), hidden(X, prices), np.zeros(len(X))
    while ((decided := plan.decide(known)).measure != "").any():
        for name, price in prices.items():
            known.loc[rows := (decided.measure == name).values, name] = X[name]
            spent += price * rows
    cost = np.where(decided.decision == y, 0, np.where(y, 200, 60))
    replay = plan.replay(X, y)
    assert [replay.spent, replay.risk] == pytest.approx([spent.mean(), np.mean(cost + spent)])
    assert replay.everything == pytest.approx(bd.risk(clf.trials(X, y), LOSS).risk.item() + 7)
    assert replay.baseline == pytest.approx(min(replay.nothing.item(), replay.everything.item()))
    assert replay.risk_lower < replay.expected_loss < replay.risk_upper


def test_a_gap_in_a_priced_column_is_no_evidence():
    X, y = numbers(1000, 0)
    X = X[["x3"]].assign(other=np.random.default_rng(1).normal(y))
    X.loc[(y == 0) & (X.index % 2 == 0), "x3"] = np.nan
    model, new = bd.BayesClassifier("naive_bayes", loss=LOSS, gaps="informative").fit(X, y), X[:1] * np.nan
    assert model.predict_proba(new)[0, 1] < 0.05
    assert model.plan(prices={"x3": 1}).decide(new).probability[0, 1] == pytest.approx(y.mean(), abs=0.02)


def test_training_rows_get_a_notice(clf):
    with pytest.warns(bd.Notice, match="among the training rows"):
        clf.plan(prices={"x3": 50}).replay(*numbers(2000, 0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda clf: clf.plan(prices={"x9": 1}), "no column 'x9'"),
        (lambda clf: clf.plan(prices={"x1": -1}), "zero or more"),
        (lambda clf: clf.plan(bd.Policy(LOSS, capacity={1: 5}), prices={"x1": 1}), "loss alone"),
        (lambda clf: clf.plan(bd.Loss.binary(positive=1, negative=0, miss="x1"), prices={"x1": 1}), "known from the"),
        (lambda clf: clf.plan(prices={"x1": 1}).replay(hidden(numbers(9, 1)[0], ["x1"]), [0] * 9), "'x1' has a gap"),
    ],
)
def test_mistakes_are_named(clf, call, message):
    with pytest.raises(ValueError, match=message):
        call(clf)


def test_the_command_adds_the_next_measurement(clf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clf.save("model.nc")
    (new := hidden(numbers(30, 1)[0], ["x1", "x2", "x3"])).to_csv("new.csv", index=False)
    (tmp_path / "prices.csv").write_text("Measure;Price\nX1 + x2;1,5\nx3;6\n")
    result = run("decide model.nc new.csv --prices prices.csv")
    table = pd.read_csv(io.StringIO(result.stdout), keep_default_na=False)
    planned = clf.plan(prices={("x1", "x2"): 1.5, "x3": 6}).decide(new)
    assert table["measure"].tolist() == planned.measure.values.tolist()
    assert table["expected_loss_of_plan"].tolist() == pytest.approx(planned.expected_loss.values)
    assert "empty" not in result.stderr


def test_with_free_tests_the_interval_is_like_that_of_risk(clf):
    X, y = numbers(200, 2)
    replay, shared = clf.plan(prices={"x0": 0}).replay(X, y), bd.risk(clf.trials(X, y), LOSS)
    assert replay.risk_upper - replay.risk_lower == pytest.approx(
        (shared.risk_upper - shared.risk_lower).item(), rel=0.15
    )


def test_a_promise_that_the_rows_refute_gets_a_notice(clf):
    X, y = numbers(300, 1)
    with pytest.warns(bd.Notice, match="does not suit these rows"):
        clf.plan(prices={"x3": 1}).replay(X.assign(x3=X["x3"].to_numpy()[::-1]), y)


@pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
def test_the_default_model_replays_rows_of_which_some_are_like_its_own():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(12, size=(400, 3)), columns=list("abc"))
    y = X["a"] + X["b"] + rng.normal(size=400) > 11
    clf = bd.BayesClassifier(loss=bd.Loss.binary(positive=True, negative=False, miss=50, false_alarm=50)).fit(
        X[:300], y[:300]
    )
    replay = clf.plan(prices={"a": 1}).replay(X[250:], y[250:])
    assert replay.risk < replay.nothing


def test_the_default_model_does_not_buy_a_copy_of_what_it_knows():
    rng = np.random.default_rng(0)
    y = rng.random(2000) < 0.5
    first, other = (np.where(y ^ (rng.random(2000) < wrong), "yes", "no") for wrong in (0.25, 0.1))
    X = pd.DataFrame({"first": first, "copy": first, "other": other})
    clf = bd.BayesClassifier(loss=bd.Loss.binary(positive=True, negative=False, miss=100, false_alarm=100)).fit(X, y)
    planned = clf.plan(prices={"copy": 0.5, "other": 3}).decide(X[:2].assign(copy=None, other=None))
    assert planned.measure.values.tolist() == ["other", "other"]
    assert planned.expected_loss.values == pytest.approx(13, abs=2)
