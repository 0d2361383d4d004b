"""Thresholds at given values of other columns, against each draw's own cutoff."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib.figure import Figure
from scipy.special import logit

import bayes_decide as bd

RNG = np.random.default_rng(0)
AGE, SITE = RNG.uniform(20, 70, 600), RNG.integers(3, size=600)
ILL = RNG.random(600) < 0.4
X = pd.DataFrame(
    {"marker": RNG.normal(100 + 30 * ILL + AGE / 2 + 5 * SITE, 15), "age": AGE, "site": pd.Categorical(SITE)}
)
LOSS = bd.Loss.binary(positive=True, negative=False, miss=3)
THREE = bd.Loss.by_action({"wait": {True: 4, False: 0}, "retest": {True: 1, False: 0.3}, "treat": {True: 0, False: 1}})


def marker(x, state, given):
    center = pm.Normal("site_level", 100, 50, dims="site")[given["site"]] + pm.Normal("slope") * given["age"]
    pm.Normal("seen", center + pm.Normal("rise", 0, 50) * state, 15, observed=x["marker"])


@pytest.fixture(scope="module")
def clf():
    model = bd.PyMCModel(marker, given=["age", "site"], method="laplace", draws=1000)
    return bd.BayesClassifier(model, loss=LOSS, class_prior={True: 0.4, False: 0.6}, random_state=0).fit(X, ILL)


def by_draw(clf, age, site, probability):
    draws = clf.posterior_["posterior"]
    well, rise = draws["site_level"].sel(site=site) + draws["slope"] * age, draws["rise"]
    return (well + rise / 2 + 15**2 / rise * (logit(probability) - logit(0.4))).values.ravel()


@pytest.mark.nuts
@pytest.mark.parametrize(("loss", "probabilities"), [(LOSS, [1 / 4]), (THREE, [1 / 11, 7 / 17])])
def test_each_cutoff_and_its_interval_are_those_of_the_draws(clf, loss, probabilities):
    found = clf.thresholds(loss, given={"age": [30, 70], "site": 1})
    assert found.threshold.dims == ("age", "change")
    for age in (30, 70):
        for change, probability in enumerate(probabilities):
            one = found.sel(age=age, change=change)
            ends = [one.threshold_lower, one.threshold, one.threshold_upper]
            np.testing.assert_allclose(
                ends, np.quantile(by_draw(clf, age, 1, probability), [0.05, 0.5, 0.95]), atol=0.5
            )
            rows = pd.DataFrame({"marker": one.threshold.item() + np.array([-1e-3, 1e-3]), "age": age, "site": 1})
            assert clf.decide(rows, loss).decision.values.tolist() == [one.below.item(), one.above.item()]


@pytest.mark.nuts
def test_given_columns_that_are_left_out_get_typical_values_and_a_curve_each(clf):
    found = clf.thresholds(interval=None)
    assert found.sizes == {"age": 5, "site": 3, "change": 1}
    ax = bd.plot_thresholds(found, ax=Figure().subplots())
    assert ax.get_xlabel() == "age"
    assert [line.get_label() for line in ax.lines] == ["site 0", "site 1", "site 2"]
    np.testing.assert_array_equal(ax.lines[2].get_ydata(), found.threshold.sel(site=2, change=0))


def test_any_model_takes_the_other_columns_and_a_rows_own_costs():
    clf = bd.BayesClassifier("lda", random_state=0).fit(X[["marker", "age"]], ILL)
    loss = bd.Loss.binary(positive=True, negative=False, miss="harm")
    found = clf.thresholds(loss, given={"age": 50, "harm": [1, 9, 1e12]})
    rows = pd.DataFrame({"marker": found.threshold.values[:2, 0], "age": 50})
    np.testing.assert_allclose(clf.predict_proba(rows)[:, 1], [1 / 2, 1 / 10], atol=1e-5)
    always = found.sel(harm=1e12, change=0)
    assert always.threshold.isnull()
    assert always.below.item() is always.above.item() is True


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": {"agee": 30}}, "Did you mean 'age'"),
        ({"given": {"age": 30}}, "leaves 'marker'.*'site'.*Fix all the others"),
        ({"given": {"age": [], "site": 0}}, "0 combinations"),
        ({"given": {"age": 30, "site": 0}, "rule": "minimax", "interval": 0.9}, "no interval"),
    ],
)
def test_what_cannot_be_cut_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        bd.BayesClassifier("lda", loss=LOSS).fit(X, ILL).thresholds(**options)
