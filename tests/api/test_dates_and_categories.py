"""Columns of dates, which are left out, and columns of very many categories, which are not."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from notices import allow, allow_giveaway, allow_saved_rows, allow_unnamed_columns
from samples import run

import bayes_decide as bd

pytestmark = allow_saved_rows
Y = np.arange(60) % 2
PLAIN = pd.DataFrame(np.random.default_rng(0).normal(Y[:, None], size=(60, 2)), columns=["u", "v"])
DAYS = pd.Series(pd.date_range("2024-01-01", periods=60)).mask(np.arange(60) == 0)
KINDS = {
    "datetime": DAYS,
    "zoned": DAYS.dt.tz_localize("Europe/Paris"),
    "date": DAYS.dt.date,
    "time": DAYS.dt.time,
    "period": DAYS.dt.to_period("M"),
    "objects": DAYS.astype(object),
    "empty": DAYS.mask(Y >= 0),
    "arrow timestamp": DAYS.astype("timestamp[us][pyarrow]"),
    "arrow date": DAYS.astype("date32[pyarrow]"),
}


def dated(days=DAYS):
    return PLAIN.assign(day=days)[["u", "day", "v"]]


def fit(estimator, X, *rest):
    with pytest.warns(bd.Notice, match="Column ('day'|1) holds dates, so it is left out"):
        return estimator.fit(X, *rest)


def expected():
    return bd.BayesClassifier("lda").fit(PLAIN, Y).predict_proba(PLAIN)


@pytest.mark.parametrize(
    "X",
    [
        *map(dated, KINDS.values()),
        pl.from_pandas(dated()),
        pl.from_pandas(dated()).with_columns(pl.col("day").cast(pl.Date)),
        dated().to_numpy(),
    ],
    ids=[*KINDS, "polars timestamp", "polars date", "array"],
)
def test_dates_are_left_out_and_new_rows_may_have_or_lack_them(X, tmp_path):
    clf = fit(bd.BayesClassifier("lda"), X, Y)
    clf.save(tmp_path / "model.nc")
    for model in (clf, bd.load(tmp_path / "model.nc")):
        for new in (X, PLAIN):
            np.testing.assert_allclose(model.predict_proba(new), expected())


@pytest.mark.parametrize(
    ("estimator", "method"), [(bd.DensityEstimator("gaussian"), "score_samples"), (bd.BayesRegressor(), "predict")]
)
def test_the_other_estimators_leave_them_out_too(estimator, method, tmp_path):
    target = PLAIN.sum(axis=1) + Y
    without = getattr(estimator.fit(PLAIN, target), method)(PLAIN)
    fit(estimator, dated(), target).save(tmp_path / "model.nc")
    for new in (dated(), PLAIN):
        np.testing.assert_allclose(getattr(bd.load(tmp_path / "model.nc"), method)(new), without)


@allow_unnamed_columns
@allow("Column .* holds dates")
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
@pytest.mark.parametrize("X", [dated(), dated().to_numpy()], ids=["frame", "array"])
def test_batches_may_have_or_lack_them(X, start):
    clf = getattr(bd.BayesClassifier("lda"), start)(X[:20], Y[:20])
    clf.partial_fit(PLAIN[20:40].to_numpy(), Y[20:40]).partial_fit(X[40:], Y[40:])
    np.testing.assert_allclose(clf.predict_proba(X), expected())


def test_dask_rows_leave_them_out_and_the_report_says_so(tmp_path):
    lazy = dd.from_pandas(dated().assign(y=Y), npartitions=3)
    clf = fit(bd.BayesClassifier("lda"), lazy[["u", "day", "v"]], lazy.y)
    np.testing.assert_allclose(clf.predict_proba(lazy).compute(), expected())
    clf.save(tmp_path / "model.nc")
    bd.write_report(bd.load(tmp_path / "model.nc"), tmp_path / "report.html")
    assert "<th>day</th><td>left out: date</td>" in (tmp_path / "report.html").read_text("utf-8")


def test_dates_alone_are_refused_and_dates_as_categories_are_kept():
    with pytest.raises(ValueError, match="'day' holds dates, which are left out, and X has no other"):
        bd.BayesClassifier("lda").fit(dated()[["day"]], Y)
    assert bd.BayesClassifier("lda").fit(dated(KINDS["period"].astype("category")), Y).n_features_in_ == 3


def shops(codes):
    return pd.DataFrame({"shop": [f"s{code}" for code in codes], "u": np.random.default_rng(0).normal(size=len(codes))})


@pytest.mark.parametrize("kind", ["str", "category"])
def test_ten_thousand_categories_are_counted_and_a_new_one_is_a_gap(kind):
    codes = np.arange(30_000) % 10_000
    X, y = shops(codes)[["shop"]].astype(kind), codes % 2
    clf = bd.BayesClassifier("naive_bayes").fit(X, y, range(len(X)))
    with pytest.warns(bd.Notice, match="'new', which training never saw"):
        found = clf.predict_proba(pd.DataFrame({"shop": ["s9998", "new", None]}))[:, 0]
    np.testing.assert_allclose(found, [(3 + 1) / (3 + 2), 0.5, 0.5])


@allow_giveaway
def test_an_identifier_is_told_from_all_the_rows_and_the_levels_in_use():
    codes = np.arange(6000) % 1000
    lazy = dd.from_pandas(shops(codes).assign(y=codes % 2), npartitions=6)
    bd.BayesClassifier("lda").fit(lazy[["shop", "u"]], lazy.y)
    declared = shops(codes % 4).shop.astype(pd.CategoricalDtype(shops(range(5000)).shop))
    bd.BayesClassifier("lda").fit(PLAIN.assign(shop=declared[:60]), Y)
    lazy = dd.from_pandas(shops(range(12_000)).assign(y=np.arange(12_000) % 2), npartitions=3)
    with pytest.raises(ValueError, match="'shop' has 12000 categories"):
        bd.BayesClassifier("lda").fit(lazy[["shop", "u"]], lazy.y)
    for start in ("fit", "partial_fit"):
        with pytest.warns(bd.Notice, match="'shop' .*identifier"):
            getattr(bd.BayesClassifier("lda"), start)(shops(range(60)), Y)


@pytest.mark.parametrize(
    ("codes", "read_as"),
    [
        (np.arange(30_000) % 10_000, "10000 categories"),
        (np.append(np.arange(2000) % 50, np.arange(3000)), "3000 categories"),
        (np.append(np.zeros(1000, int), np.arange(3000)), "left out: identifier"),
    ],
    ids=["even", "long tail", "placeholder"],
)
def test_the_command_line_keeps_many_categories(codes, read_as, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shops(codes).assign(y=np.random.default_rng(1).choice(["a", "b"], len(codes))).to_csv("past.csv", index=False)
    result = json.loads(run("fit past.csv --target y --model lda -o model.nc --json").stdout)
    assert result["columns"]["shop"].startswith(read_as)
    (tmp_path / "new.csv").write_text("shop,u\nnever,0.5\n,0.5\n")
    unseen, blank = run("decide model.nc new.csv").stdout.splitlines()[1:]
    assert unseen == "never" + blank
