"""Python and the commands agree on which columns are features, and both name one that gives the state away."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from notices import allow, allow_giveaway, allow_saved_rows
from samples import fit, run
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import bayes_decide as bd

ROWS = 600
RNG = np.random.default_rng(0)
Y = np.repeat(["late", "paid"], [200, 400])
X = pd.DataFrame({"a": RNG.normal(Y == "late"), "b": RNG.normal(size=ROWS)})
allow_left_out = allow("Column .* so it is left out of the model")

COLUMNS = {
    "id": (np.arange(ROWS), False),
    "row": (np.arange(1, ROWS + 1), False),
    "shuffled": (RNG.permutation(ROWS), False),
    "Unnamed: 0": (np.sort(RNG.choice(5000, ROWS, replace=False)), False),
    "order_no": (RNG.choice(np.arange(10_000, 99_999), ROWS, replace=False), False),
    "card": (RNG.integers(10**14, 10**15, ROWS), False),
    "code": ([f"K{number:x}" for number in RNG.permutation(ROWS)], False),
    "remark": ([f"called on line {number} today" for number in range(ROWS)], False),
    "opened": (pd.date_range("2020", periods=60).strftime("%Y-%m-%d")[RNG.integers(60, size=ROWS)], False),
    "stamp": (20200101 + 100 * RNG.integers(12, size=ROWS), False),
    "age": (RNG.integers(18, 90, ROWS), True),
    "income": (RNG.choice(90_000, ROWS, replace=False), True),
    "branch_id": (RNG.integers(12, size=ROWS), True),
    "grade": (RNG.choice(list("ABC"), ROWS), True),
}


@allow_left_out
def test_python_and_the_command_keep_the_same_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = X.assign(**{name: values for name, (values, _) in COLUMNS.items()})
    table.assign(y=Y).to_csv("past.csv", index=False)
    run("fit past.csv --target y --model naive_bayes -o model.nc")
    expected = [*X, *(name for name, (_, is_feature) in COLUMNS.items() if is_feature)]
    by_command = bd.load("model.nc")
    for clf in (
        by_command,
        fit("naive_bayes", table, Y),
        fit("naive_bayes", bd.read_table("past.csv").iloc[:, :-1], Y),
    ):
        assert clf.feature_names_in_.tolist() == expected
        np.testing.assert_allclose(clf.predict_proba(table), by_command.predict_proba(table))


@allow_saved_rows
@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray])
def test_row_numbers_change_nothing(form, tmp_path):
    numbered, plain = form(X.assign(id=range(ROWS))[["id", "a", "b"]]), fit("lda", X, Y)
    with pytest.warns(bd.Notice, match="row numbers, so it is left out"):
        clf, validated = fit("lda", numbered, Y), bd.cross_validate(plain, numbered, Y)
    clf.save(tmp_path / "model.nc")
    for rows in (numbered, form(X)):
        np.testing.assert_allclose(bd.load(tmp_path / "model.nc").predict_proba(rows), plain.predict_proba(X))
    assert validated.risk == bd.cross_validate(plain, X, Y).risk


@allow_left_out
def test_batches_leave_them_out_too():
    table = X.assign(row=range(ROWS), y=Y)
    lazy = dd.from_pandas(table, npartitions=3)
    shuffled = table.assign(id=table.pop("row")).sample(frac=1, random_state=0)
    in_turn = bd.BayesClassifier("lda")
    for batch in (shuffled[:300], shuffled[300:]):
        in_turn.partial_fit(batch.drop(columns="y"), batch.y)
    for clf in (bd.BayesClassifier("lda").fit(lazy.drop(columns="y"), lazy.y), in_turn):
        np.testing.assert_allclose(clf.predict_proba(X), fit("lda", X, Y).predict_proba(X))


def test_whole_numbers_are_kept_when_they_are_asked_for():
    table = X.assign(dose=RNG.permutation(ROWS))
    stated = table.copy()
    stated.attrs["kinds"] = {"dose": "number"}
    priced = bd.Loss.by_action({"chase": {"late": 5, "paid": 5}, "wait": {"late": "dose", "paid": 0}})
    picky = make_pipeline(make_column_transformer(("drop", [2]), remainder="passthrough"), LogisticRegression())
    for clf in (fit("lda", stated, Y), fit("lda", table, Y, loss=priced), fit(picky, table, Y)):
        assert clf.n_features_in_ == 3
    assert fit("lda", table[["dose"]], Y).n_features_in_ == 1


@pytest.mark.parametrize("late", ["late", "=late"])
def test_a_refit_on_decisions_leaves_them_out_and_an_audit_reads_them(late, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(loss_ratio=RNG.random(ROWS), y=np.where(Y == "late", late, Y)).to_csv("past.csv", index=False)
    (tmp_path / "costs.csv").write_text(f"action,{late},paid\n=chase,1,1\nwait,4,0\n")
    run("fit past.csv --target y --loss costs.csv --model lda -o first.nc")
    run("decide first.nc past.csv --reasons 1 -o decided.csv")
    assert "earlier decide" in " ".join(run("fit decided.csv --target y --model lda -o second.nc").stderr.split())
    assert bd.load("second.nc").feature_names_in_.tolist() == ["a", "b", "loss_ratio"]
    audited = json.loads(run("audit decided.csv --target y --loss costs.csv --json").stdout)
    assert audited["decision_risk"] == pytest.approx(audited["risk"])


def test_our_own_columns_are_left_out_in_python():
    decided = X.join(bd.to_frame(fit("lda", X, Y).decide(X, interval=0.9)))
    with pytest.warns(bd.Notice, match="'decision'.* earlier decide"):
        assert fit("lda", decided, Y).n_features_in_ == 2
    assert fit("lda", X.assign(p_late=RNG.random(ROWS)), Y).n_features_in_ == 3


LEAKS = {
    "filled in afterwards": np.where(Y == "late", RNG.lognormal(size=ROWS), np.nan),
    "zero until then, and for some after": (Y == "late") * (RNG.random(ROWS) < 0.8) * RNG.lognormal(size=ROWS),
    "a status": np.where(Y == "late", RNG.choice(["sued", "sold"], ROWS), "closed"),
    "days overdue": np.where(Y == "late", 90, 0) + 60 * RNG.random(ROWS),
}


@allow("(A gap in|Rows with|All the rows of|.* training row)")
@pytest.mark.parametrize("kind", LEAKS)
def test_a_column_that_gives_the_state_away_is_named(kind):
    with pytest.warns(bd.Notice, match="'later' alone gives the state away. Is it known when you decide?"):
        fit("naive_bayes", X.assign(later=LEAKS[kind]), Y)


@allow_giveaway
@allow_saved_rows
def test_the_report_says_so_first(tmp_path):
    fit("naive_bayes", X.assign(later=LEAKS["a status"]), Y).save(tmp_path / "model.nc")
    assert run(f"report {tmp_path}/model.nc -o {tmp_path}/r.html").stdout.startswith("Column 'later' alone gives")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.index("alone gives the state away") < page.index('id="answer"')


def test_a_strong_column_is_no_giveaway():
    fit("lda", X.assign(strong=RNG.normal(3 * (Y == "late"))), Y)
