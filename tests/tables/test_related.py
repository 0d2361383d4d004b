"""Rows that belong together are found with no option given, and rows that only look alike are left alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from notices import allow, allow_giveaway, allow_saved_rows, allow_series
from related_worlds import RELATED_WORLDS, Customers
from samples import fit, run
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import KFold

import bayes_decide as bd

LOSS = bd.Loss.binary(positive=1, negative=0, miss=4)
NEAREST = bd.NearestNeighbors(1)
allow_related = allow(r"The [\d,]+ rows are not all separate cases")
allow_left_out = allow("Column .* so it is left out of the model")


def customers(count, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(count, 6)), columns=list("abcdef"))
    return x, (rng.random(count) < expit(-1 + 1.2 * x.a - 0.8 * x.b)).to_numpy(int)


def visits(each, noise=0.05, count=300):
    """The rows in random order, and the customer of each."""
    (x, y), rng = customers(count), np.random.default_rng(1)
    customer = rng.permutation(np.repeat(np.arange(count), each))
    return x.iloc[customer].reset_index(drop=True) + rng.normal(0, noise, (len(customer), 6)), y[customer], customer


def groups_of(x, y, model="lda", **options):
    return fit(model, x, y, **options).loo_trials().groups


X, Y, CUSTOMER = visits(5)
NEW, NEW_Y = customers(5000, seed=2)


def with_change(x, columns):
    return x.assign(**{f"new{place}": np.random.default_rng(place).normal(size=len(x)) for place in range(columns)})


TABLES = {
    "near copies": (X, Y, CUSTOMER),
    "pairs": visits(2, noise=0.001),
    "fixed columns": (with_change(visits(4, noise=0)[0], 1), *visits(4, noise=0)[1:]),
    "two fixed among ten": (with_change(visits(3, noise=0)[0][["a", "b"]], 8), *visits(3, noise=0)[1:]),
    "long tails": (np.exp(3 * X), Y, CUSTOMER),
    "rounded": ((10 * X).round(), Y, CUSTOMER),
    "thirty large cases": visits(60, count=30),
}


@pytest.mark.parametrize("kind", TABLES)
def test_the_groups_are_the_customers(kind):
    x, y, customer = TABLES[kind]
    with pytest.warns(bd.Notice, match="are not all separate cases.*groups=False"):
        assert adjusted_rand_score(groups_of(x, y), customer) > 0.9


@allow_related
def test_the_groups_ignore_units_and_the_order_of_rows_and_columns(rng):
    order = rng.permutation(len(X))
    other = groups_of(1000 * X.iloc[order, ::-1] + 7, Y[order])
    assert adjusted_rand_score(groups_of(X, Y)[order], other) == 1


@allow_related
@pytest.mark.parametrize("model", [NEAREST, "kde"], ids=str)
def test_every_call_that_leaves_rows_out_matches_new_customers(model):
    clf, error = fit(model, X, Y), 0.1  # three and a half standard errors for 300 customers
    fresh = (clf.predict(NEW) != NEW_Y).mean()
    assert bd.risk(clf.loo_trials(), bd.Loss.zero_one([0, 1])).risk == pytest.approx(fresh, abs=error)
    assert bd.risk(clf.loo_trials(folds=3), bd.Loss.zero_one([0, 1])).risk == pytest.approx(fresh, abs=error)
    assert bd.compare({"one": clf}, criterion="loo_risk").loo_risk.item() == pytest.approx(fresh, abs=error)
    for cv in (3, KFold(3, shuffle=True, random_state=0)):
        assert bd.cross_validate(clf, X, Y, cv=cv).risk == pytest.approx(fresh, abs=error)


@allow_related
def test_separate_rows_give_each_other_away():
    assert bd.risk(fit(NEAREST, X, Y, groups=False).loo_trials(), LOSS).risk == 0
    assert bd.cross_validate(bd.BayesClassifier(NEAREST), X, Y, groups=False).risk == 0
    assert bd.bayes_error_bounds(X, Y, groups=False).upper == 0 < 0.25 < bd.bayes_error_bounds(X, Y).upper


@allow_related
def test_a_density_and_a_regressor_find_them_too():
    for estimator in (bd.DensityEstimator("gaussian"), bd.BayesRegressor()):
        assert estimator.fit(X, X.a + Y).loo().n_data_points == pytest.approx(300, abs=10)


@allow_related
@pytest.mark.parametrize("model", ["gaussian", "knn", "histogram"])
@pytest.mark.parametrize("times", [3, np.arange(300) % 4 + 1], ids=["even", "uneven"])
def test_a_copy_is_no_new_evidence(model, times):
    x, y = customers(300)
    x = x[["a", "b"]]
    rows = np.repeat(np.arange(300), times)
    once, copied = fit(model, x, y), fit(model, x.iloc[rows], y[rows])
    np.testing.assert_allclose(copied.predict_proba(NEW), once.predict_proba(NEW))
    assert copied.loo().elpd == pytest.approx(once.loo().elpd)
    trials = copied.loo_trials()
    assert trials.index.equals(x.index[rows])
    np.testing.assert_allclose(trials.probability, once.loo_trials().probability[rows])
    assert bd.risk(trials, LOSS, capacity={1: 50}).action_share.sel(action=1) == pytest.approx(50 / len(rows))
    table = bd.compare({"model": copied, "trials": trials}, loss=LOSS)
    assert table.loo["model"] == pytest.approx(table.loo["trials"])


def test_oversampled_rows_weigh_nothing_but_repeated_orders_count():
    x, y = customers(300)
    rows = np.repeat(np.arange(300), 1 + 3 * y)
    with pytest.warns(bd.Notice, match="as after oversampling"):
        trials = fit("lda", x.iloc[rows], y[rows]).loo_trials()
    for options in ({}, {"capacity": {1: 50}}):
        expected = bd.risk(fit("lda", x, y).loo_trials(), LOSS, **options).risk
        assert bd.risk(trials, LOSS, **options).risk == pytest.approx(float(expected))
    with pytest.warns(bd.Notice, match="exact copies"):
        orders = bd.BayesClassifier("lda").fit(x.values[rows], y[rows], data={"amount": np.sqrt(range(len(rows)))})
    assert orders.loo_trials().weights is None
    assert orders.predict_proba(x.values)[:, 1].mean() > 1.3 * y.mean()


@allow_related
@allow_left_out
def test_an_unrelated_identifier_does_not_hide_the_cases(rng):
    assert adjusted_rand_score(groups_of(X.assign(agent_id=rng.integers(80, size=len(X))), Y), CUSTOMER) > 0.9


@allow_related
def test_the_index_may_name_the_case():
    x, y, customer = visits(5, noise=0.6)
    assert adjusted_rand_score(groups_of(x.set_index(pd.Index(customer, name="customer_id")), y), customer) == 1


@allow_related
@allow_left_out
@pytest.mark.parametrize("columns", [{}, {"customer_id": CUSTOMER}], ids=["near copies", "named"])
def test_other_rows_of_training_cases_are_scored_as_new(columns):
    x = X.assign(**columns)
    clf = fit(NEAREST, x[:1000], Y[:1000])
    with pytest.warns(bd.Notice, match="of cases that training saw"):
        trials = clf.trials(x[1000:], Y[1000:])
    fresh = (clf.predict(NEW) != NEW_Y).mean()
    assert bd.risk(trials, bd.Loss.zero_one([0, 1])).risk == pytest.approx(fresh, abs=0.1)
    assert bd.risk(clf.trials(x[1000:], Y[1000:], groups=False), bd.Loss.zero_one([0, 1])).risk < 0.05


@allow_related
def test_a_near_copy_does_not_narrow_the_posterior():
    def spread(clf):
        return float(clf.posterior_.posterior["mu"].std(("chain", "draw")).mean())

    assert spread(fit("lda", X, Y)) == pytest.approx(spread(fit("lda", *customers(300))), rel=0.05)
    assert spread(fit("lda", X, Y, groups=False)) < 0.5 * spread(fit("lda", X, Y))


@allow_related
@allow_saved_rows
def test_a_saved_model_keeps_the_copies_and_what_was_found(tmp_path):
    clf = fit("lda", X, Y, loss=LOSS)
    clf.save(tmp_path / "model.nc", training_rows=True)
    loaded = bd.load(tmp_path / "model.nc")
    assert bd.risk(loaded.loo_trials(), LOSS).identical(bd.risk(clf.loo_trials(), LOSS))
    bd.write_report(loaded, tmp_path / "report.html", time=np.arange(len(X)) % 3)
    bd.write_report(loaded, tmp_path / "report.html")
    assert "some are near copies of others" in (tmp_path / "report.html").read_text("utf-8")


@allow_left_out
@allow(".* are of cases that training saw")
@pytest.mark.parametrize(
    ("name", "labels"),
    [("customer_id", str), ("customer_id", int), ("CustomerID", float), ("ref", "C{:04}".format), ("ref", int)],
)
def test_a_column_that_names_the_case_is_the_group_and_no_feature(name, labels):
    x = X.assign(**{name: list(map(labels, CUSTOMER))})
    with pytest.warns(bd.Notice, match=f"column '{name}' names the case"):
        clf = fit("lda", x, Y)
    assert clf.feature_names_in_.tolist() == list(X)
    assert adjusted_rand_score(clf.loo_trials().groups, CUSTOMER) == 1
    assert adjusted_rand_score(clf.trials(x.assign(a=x.a + 1), Y).groups, CUSTOMER) == 1


@pytest.mark.parametrize(("name", "labels"), [("branch", "B{}".format), ("branch_id", int), ("branch_id", str)])
def test_branches_stay_a_feature(name, labels, rng):
    x, branch, effect = customers(2000)[0], np.sort(np.arange(2000) % 40), rng.normal(size=40)
    y = rng.random(2000) < expit(x.a + effect[branch])
    x = x.assign(size=effect[branch] + 5, rent=rng.random(40)[branch], **{name: list(map(labels, branch))})
    x[name] = x[name].astype("category") if labels is str else x[name]
    clf = fit("naive_bayes", x, y)
    assert name in clf.feature_names_in_
    assert clf.loo_trials().groups is None


def _sorted_by(*names):
    def table(rng, y):
        x = customers(len(y))[0]
        x = x.assign(twin=x.a + 0.1 * x.b, grown=np.exp(x.a), band=x.c.round(), y=(x.a + rng.normal(size=len(y))) > 0)
        x = x.sort_values(list(names))
        return x.drop(columns="y"), x.y

    return table


LOOK_ALIKE = {
    "a few flags": lambda rng, y: (rng.random((len(y), 12)) < 0.3 + 0.4 * y[:, None], y),
    "parity of flags": lambda rng, y: (x := rng.random((len(y), 9)) < 0.5, x[:, :3].sum(axis=1) % 2),
    "ratings": lambda rng, y: (np.round(rng.normal(y)[:, None] + 0.5 * rng.normal(size=(len(y), 6))), y),
    "rounded": lambda rng, y: (rng.normal(y[:, None], size=(len(y), 3)).round(1), y),
    "a charge that follows from minutes": lambda rng, y: (
        np.column_stack([x := rng.normal(30 * y, 30).round(), (0.17 * x).round(1), rng.normal(size=(len(y), 2))]),
        y,
    ),
    "a curve": lambda rng, y: (np.column_stack([x := rng.normal(y), x**3, np.exp(x)]), y),
    "tight clusters": lambda rng, y: (
        (blobs := make_blobs(len(y), 6, centers=8, cluster_std=0.05, random_state=0))[0],
        blobs[1] % 2,
    ),
    "many states in turn": lambda rng, y: make_blobs(len(y), 4, centers=25, shuffle=False, random_state=0),
    "clusters in turn": lambda rng, y: (
        (blobs := make_blobs(len(y), 6, centers=4, shuffle=False, random_state=0))[0],
        blobs[1] % 2,
    ),
    "a checkerboard": lambda rng, y: (x := rng.normal(size=(len(y), 2)), np.floor(2 * x).sum(axis=1) % 2),
    "sorted by a column": _sorted_by("a"),
    "sorted by the state": _sorted_by("y"),
    "sorted by the state and a column": _sorted_by("y", "a"),
    "sorted by two columns": _sorted_by("band", "a"),
}


@allow_giveaway
@pytest.mark.parametrize("rows", [300, 2000])
@pytest.mark.parametrize("kind", LOOK_ALIKE)
def test_rows_that_only_look_alike_are_separate(kind, rows):
    for rng in map(np.random.default_rng, range(3)):
        assert groups_of(*LOOK_ALIKE[kind](rng, rng.integers(2, size=rows)), "naive_bayes") is None


@allow("(Column|All the rows of) ")
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine, load_digits])
def test_public_tables_are_separate(load):
    assert groups_of(*load(return_X_y=True), "naive_bayes") is None


def series(rng, rows=1000):
    sample = replace(RELATED_WORLDS["series"], rows=rows, persistence=0.95).training(rng)
    return sample.x, sample.state


@allow_left_out
@pytest.mark.parametrize(
    "time",
    [None, pd.date_range("2020", periods=1000), pd.date_range("2020", periods=1000).strftime("%d/%m/%Y"), range(1000)],
    ids=["in order", "dates", "dates as text", "row numbers"],
)
def test_a_series_is_cut_into_blocks_of_time(time, rng):
    x, y = series(rng)
    order = np.arange(1000) if time is None else rng.permutation(1000)
    with pytest.warns(bd.Notice, match="run as a series"):
        groups = groups_of((x if time is None else x.assign(when=time)).iloc[order], y[order])
    assert np.count_nonzero(np.diff(groups[np.argsort(order)])) == groups.max() >= 4


@allow_series
def test_a_shuffled_series_is_put_back_in_the_order_of_its_index(rng):
    (x, y), order = series(rng), rng.permutation(1000)
    assert adjusted_rand_score(groups_of(x.iloc[order], y[order]), groups_of(x, y)[order]) == 1


@allow_left_out
@pytest.mark.parametrize("is_named", [True, False])
def test_sites_with_series_of_their_own_are_told_apart(is_named, rng):
    x, y = zip(*(series(rng, 200) for _ in range(8)), strict=True)
    x = pd.concat(x).assign(site=np.repeat(list("abcdefgh"), 200), y=np.concatenate(y))
    x = x.assign(day=pd.Timestamp("2020") + pd.to_timedelta(x.index, "D")).sort_values("day", kind="stable")
    with pytest.warns(bd.Notice, match="run as several series"):
        groups = groups_of(x.drop(columns=["y"] if is_named else ["y", "site"]), x.y, "naive_bayes")
    assert x.groupby(groups).site.nunique().max() == 1


@allow_series
def test_no_block_holds_a_whole_state_of_a_file_that_is_sorted_by_state(rng):
    y = np.repeat([0, 1], [960, 40])
    assert len(set(groups_of(series(rng)[0], y)[y == 1])) >= 5


@pytest.mark.parametrize("units", [1, [1000, 1, 1, 0.01, 1, 1]], ids=["as made", "rescaled"])
def test_made_up_rows_are_neither_fitted_nor_judged(units, rng):
    sample = RELATED_WORLDS["made-up rows"].training(rng)
    x, y = sample.x * units, sample.state
    with pytest.warns(bd.Notice, match="rows were made up"):
        clf, validated = fit("lda", x, y), bd.cross_validate(bd.BayesClassifier("lda"), x, y)
    for judged in (clf.loo_trials().index, np.flatnonzero(validated.risk_by_row.notnull())):
        assert set(range(400)) <= set(judged)
        assert len(judged) <= 405
    assert len(fit("lda", x, y, groups=False).loo_trials()) == len(x)
    with pytest.warns(bd.Notice, match="rows were made up"):
        assert len(bd.BayesClassifier("lda").fit(x, y, sample_weight=np.ones(len(y))).loo_trials()) <= 405
    with pytest.warns(bd.Notice, match="rows were made up"):
        assert bd.backtest(clf, x, y, time=np.arange(len(y)) % 2, every=1).rows.sum() <= 205


def test_a_large_closed_form_looks_when_rows_are_left_out(rng):
    sample = Customers(("continuous",) * 6, rows=6000, noise=0.001).training(rng)
    clf = fit("lda", sample.x, sample.state)
    with pytest.warns(bd.Notice, match="near copies"):
        assert clf.loo_trials().groups.max() == pytest.approx(6000, abs=10)


def test_the_command_groups_by_an_identifier_and_does_not_save_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(customer_id=[f"secret{number}" for number in CUSTOMER], y=Y).to_csv("past.csv", index=False)
    found, separate = (run(f"fit past.csv --target y --model knn -o {name}") for name in ("a.nc", "b.nc --no-groups"))
    assert "column 'customer_id' names the case" in " ".join(found.stderr.split())
    assert "separate cases" not in separate.stderr
    trials = [bd.load(name).loo_trials() for name in ("a.nc", "b.nc")]
    assert bd.risk(trials[0], LOSS).risk > 0.4 > 0.1 > bd.risk(trials[1], LOSS).risk
    assert "customer_id" not in trials[0].scores.data


def test_rows_in_line_by_rounding_alone_are_not_made_up():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"score": rng.normal(size=3000), "amount": rng.lognormal(7, 0.5, 3000).round()})
    y = rng.random(3000) < 1 / (1 + np.exp(2 + 1.2 * X["score"]))
    assert len(bd.BayesClassifier("lda").fit(X, y).loo_trials()) == 3000
