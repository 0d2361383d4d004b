"""A left-out group is scored as a new one would be."""

import numpy as np
import pandas as pd
import pytest
from notices import allow, allow_bad_fit, allow_monte_carlo_error
from samples import fit
from scipy.signal import lfilter
from scipy.special import expit, ndtr
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import bayes_decide as bd

pytestmark = allow("Column .* holds .* which (training never saw|is none of its codes)")


def sites(seed, count=10, size=40):
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(count), size)
    X = pd.DataFrame({"x": rng.normal(size=len(site)), "site": [f"site {code}" for code in site]})
    return X, rng.random(len(site)) < expit(-1 + X.x.values + rng.normal(size=count)[site]), site


def refits(model, X, y, groups):
    table = np.empty((len(y), 2))
    for out in (groups == group for group in np.unique(groups)):
        clf = fit(model, X[~out], y[~out], groups=groups[~out], class_prior="uniform")
        table[out] = clf.predict_proba(X[out])
    return table


def left_out(model, X, y, groups):
    return fit(model, X, y, groups=groups, class_prior="uniform").loo_trials().probability.values


def log_loss(p, y):
    return -np.log(np.where(y, p, 1 - p)).mean()


@pytest.mark.parametrize(("seed", "kind"), [(0, "str"), (1, "str"), (2, "category")])
def test_the_stack_predicts_a_new_site_and_keeps_the_effects_of_known_ones(seed, kind):
    X, y, site = sites(seed)
    clf = fit("auto", X.astype({"site": kind}), y, groups=site)
    at_new_site = clf.predict_proba(X.assign(site="new"))[:, 1]
    assert at_new_site.mean() == pytest.approx(y.mean(), abs=0.04)
    assert log_loss(clf.predict_proba(X)[:, 1], y) < log_loss(at_new_site, y) - 0.02


def test_the_stacks_promise_is_that_of_refits_by_site():
    X, y, site = sites(0)
    promised, refitted = (log_loss(scored("auto", X, y, site)[:, 1], y) for scored in (left_out, refits))
    assert promised == pytest.approx(refitted, abs=0.03)


@pytest.mark.parametrize("model", ["gaussian", "naive_bayes", "kde", "pipeline"])
def test_few_sites_are_left_out_exactly_as_by_refits(model):
    if model == "pipeline":
        encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["site"]), remainder="passthrough")
        model = make_pipeline(encoder, LogisticRegression())
    X, y, site = sites(0, count=6)
    np.testing.assert_allclose(left_out(model, X, y, site), refits(model, X, y, site), atol=1e-6)


def test_one_of_many_sites_says_nothing_when_left_out():
    X, y, site = sites(0, count=30, size=10)
    np.testing.assert_allclose(left_out("gaussian", X, y, site), left_out("gaussian", X[["x"]], y, site))


def test_a_code_that_one_row_has_is_left_out_as_by_a_refit():
    X, y = pd.DataFrame({"ward": [1, 1, 2, 2, 1, 2, 1, 5]}), np.array([0, 0, 0, 0, 0, 1, 1, 1])
    family = bd.NaiveBayes({"ward": "categorical"})
    refit = fit(family, X[:-1], y[:-1], class_prior="uniform").predict_proba(X[-1:])
    np.testing.assert_allclose(left_out(family, X, y, None)[-1:], refit)


def test_a_flag_that_one_row_has_is_no_gap_to_an_estimator():
    X, y, _ = sites(0)
    X = X[["x"]].assign(flag=np.arange(400) == 0)
    assert np.isfinite(left_out(LogisticRegression(), X, y, None)).all()


def test_few_groups_that_cannot_be_refitted_give_a_notice():
    X, _, site = sites(0, count=4)
    with pytest.warns(bd.Notice, match="only 4 groups.*every state in two groups"):
        left_out("gaussian", X[["x"]], site == 0, site)


@pytest.mark.nuts
@allow_bad_fit
@allow_monte_carlo_error
def test_a_sampled_model_is_refitted_where_pareto_k_refutes_it():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(3), 60)
    y = np.arange(180) % 2
    x = (rng.normal(size=180) + y + 2 * group)[:, None]
    clf = fit(bd.Gaussian(inference="nuts"), x, y, groups=group, class_prior="uniform")
    assert (trials := clf.loo_trials()).pareto_k is None
    assert np.abs(trials.probability.values - refits("gaussian", x, y, group)).mean() < 0.03


def test_the_stacks_intervals_cover_on_a_series_in_blocks():
    """Its 3,000 rows are worth a few dozen. Counted in full, they cover about half the time."""
    covered = []
    for rng in map(np.random.default_rng, range(5)):
        z = lfilter([np.sqrt(1 - 0.99**2)], [1, -0.99], rng.normal(size=(4000, 6)), axis=0)[1000:]
        clf = fit("auto", z[:, :5], z[:, 0] + 1.5 * z[:, 5] > 0.8, groups=np.arange(3000) // 300)
        found = clf.decide(new := rng.normal(size=(100, 5)), interval=0.9).sel(action=False)
        truth = ndtr((new[:, 0] - 0.8) / 1.5)
        covered.append((found.expected_loss_lower < truth) & (truth < found.expected_loss_upper))
    assert np.mean(covered) > 0.8
