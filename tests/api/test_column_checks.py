"""Columns that can be read, but that do not hold what the user thinks they do."""

import numpy as np
import pandas as pd
import pytest
from samples import fit, run
from sklearn import preprocessing
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

import bayes_decide as bd

RNG = np.random.default_rng(0)
Y = np.where(RNG.random(400) < 0.2, "fraud", "ok")
X = pd.DataFrame({"signal": RNG.normal(Y == "fraud"), "amount": RNG.lognormal(4, 1, 400).round(2)})
SHOPS = X.assign(shop=RNG.choice(["north", "south"], 400))
FRAUD = bd.Loss.by_action({"pass": {"fraud": "amount", "ok": 0}, "check": {"fraud": 20, "ok": 20}})
RESCALED = "costs from column 'amount', which seems to have been rescaled"


def scaled(scaler, loss):
    return make_pipeline(scaler, bd.BayesClassifier("gaussian", loss=loss)).set_output(transform="pandas")


@pytest.mark.parametrize("precision", [np.float64, np.float32])
@pytest.mark.parametrize(
    "scaler",
    [
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(with_mean=False),
        preprocessing.StandardScaler(with_std=False),
        preprocessing.MinMaxScaler(),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        preprocessing.PowerTransformer(),
        preprocessing.QuantileTransformer(n_quantiles=100),
    ],
    ids=repr,
)
def test_costs_that_went_through_a_scaler_get_a_notice(scaler, precision):
    rows = X.astype(precision)
    with pytest.warns(bd.Notice, match=RESCALED):
        pipeline = scaled(scaler, FRAUD).fit(rows, Y)
    with pytest.warns(bd.Notice, match=RESCALED):
        pipeline.predict(rows[:1])


def test_a_loss_that_comes_later_is_checked_too():
    pipeline = scaled(preprocessing.StandardScaler(), None).fit(X, Y)
    clf, rows = pipeline[-1], pipeline[:-1].transform(X)
    for call in (clf.decide, clf.value_of_information):
        with pytest.warns(bd.Notice, match=RESCALED):
            call(rows[:3], FRAUD)
    with pytest.warns(bd.Notice, match=RESCALED):
        bd.BayesClassifier("gaussian", loss=FRAUD).partial_fit(rows, Y)


def test_the_remedies_for_rescaled_costs_work():
    right = fit("gaussian", X, Y, loss=FRAUD).predict(X)
    assert 20 < (right == "check").sum() < 200
    pipeline = scaled(preprocessing.StandardScaler(), None).fit(X, Y)
    given = pipeline[-1].decide(pipeline[:-1].transform(X), FRAUD, data=X[["amount"]])
    np.testing.assert_array_equal(given.decision, right)
    scaler = make_column_transformer(
        (preprocessing.StandardScaler(), ["signal"]), remainder="passthrough", verbose_feature_names_out=False
    )
    np.testing.assert_array_equal(scaled(scaler, FRAUD).fit(X, Y).predict(X), right)


@pytest.mark.parametrize(
    "amount",
    [
        RNG.normal(size=400),
        RNG.random(400),
        RNG.normal(0.6, 0.4, 400).clip(0, 1),
        RNG.integers(0, 11, 400) / 10,
        RNG.integers(0, 2, 400),
        RNG.normal(size=400) * (RNG.random(400) < 0.75),
        RNG.lognormal(size=400) * (RNG.random(400) < 0.3),
        np.append(RNG.random(399), 1 - 1e-7),
        np.append(RNG.random(399), 1).round(4),
    ],
    ids=["gain", "share", "capped", "tenths", "flag", "often even", "mostly zero", "nearly one", "typed share"],
)
def test_real_costs_get_no_notice(amount):
    fit("gaussian", X.assign(amount=amount), Y, loss=FRAUD).predict(X)


@pytest.mark.parametrize(("column", "blank"), [("signal", np.nan), ("signal", None), ("shop", None), ("shop", np.nan)])
@pytest.mark.parametrize("model", ["gaussian", "naive_bayes", "kde"])
def test_a_feature_that_is_empty_in_a_whole_batch_gets_a_notice(model, column, blank):
    clf, new = fit(model, SHOPS[:300], Y[:300]), SHOPS[300:].assign(**{column: blank})
    calls = clf.predict, clf.predict_proba, clf.decide, clf.estimate_class_prior, lambda x: clf.trials(x, Y[300:])
    for call in calls:
        with pytest.warns(bd.Notice, match=f"Column '{column}' is empty in this whole batch"):
            call(new)


def test_densities_and_the_command_line_say_so_too(tmp_path):
    new, density = X.assign(signal=np.nan), bd.DensityEstimator("gaussian").fit(X)
    for call in (density.score_samples, density.novelty):
        with pytest.warns(bd.Notice, match="'signal' is empty"):
            call(new)
    X.assign(state=Y).to_csv(tmp_path / "old.csv", index=False)
    new.to_csv(tmp_path / "new.csv", index=False)
    run(f"fit {tmp_path}/old.csv --target state --model lda -o {tmp_path}/m.nc")
    for stream in ("--stream", "--no-stream"):
        output = run(f"decide {tmp_path}/m.nc {tmp_path}/new.csv -o {tmp_path}/out.csv {stream}").output
        assert output.count("'signal' is empty") == 1


def test_an_empty_feature_that_is_no_surprise_gets_no_notice():
    clf, new = fit("gaussian", SHOPS, Y), SHOPS.assign(signal=np.nan)
    clf.predict(new[:3])
    clf.predict(SHOPS.assign(signal=SHOPS.signal.where(SHOPS.index == 7)))
    clf.log_likelihood(new)
    fit("gaussian", SHOPS.drop(columns="amount"), Y).value_of_information(new[:20])  # the amounts are not Gaussian
    bd.plot_densities(clf, "amount")
    bd.plot_regions(clf, ["signal", "amount"])
    rarely_measured = SHOPS.assign(signal=SHOPS.signal.where(SHOPS.index % 10 == 0))
    fit("naive_bayes", rarely_measured, Y).predict(new[:30])


def test_new_categories_are_not_also_called_empty():
    with pytest.warns(bd.Notice, match="which training never saw") as caught:
        fit("gaussian", SHOPS, Y).predict(SHOPS.assign(shop="west"))
    assert len(caught) == 1
