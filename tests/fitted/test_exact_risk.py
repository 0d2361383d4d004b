"""The exact risk of one feature that has no distribution function."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from notices import allow_bad_fit, allow_copies, allow_optimistic_belief
from samples import QUICK, fit
from scipy import stats

import bayes_decide as bd

pytestmark = [allow_copies, allow_optimistic_belief]
RNG = np.random.default_rng(0)
Y = np.repeat([0, 1, 2], [80, 60, 70])
X = RNG.normal(1.5 * Y, 1 + Y / 2)[:, None]


def assert_agrees_with_simulation(clf, n=10_000):
    rate = clf.exact_risk().rate.values
    for state, exact in enumerate(rate):
        simulated = np.bincount(clf.predict(clf.sample(n, state)), minlength=len(exact)) / n
        np.testing.assert_allclose(exact, simulated, atol=4 * np.sqrt(0.25 / n))


@pytest.mark.parametrize(
    "model",
    [
        "auto",
        "kde",
        "histogram",
        bd.Mixture(2),
        bd.KernelDensity(kernel="parzen"),
        bd.Transformed(bd.KernelDensity(), "yeo-johnson"),
    ],
    ids=repr,
)
def test_any_density_agrees_with_simulation(model):
    assert_agrees_with_simulation(fit(model, X, Y))


@pytest.mark.parametrize("model", ["auto", "naive_bayes", bd.NaiveBayes(default="categorical")], ids=repr)
@pytest.mark.parametrize("values", [list("pqr"), [0.5, 1.5, 7.25]], ids=["text", "codes"])
def test_a_few_values_agree_with_simulation(model, values):
    column = np.array(values)[(Y + (np.random.default_rng(1).random(len(Y)) < 0.4)) % 3]
    assert_agrees_with_simulation(fit(model, pd.DataFrame({"kind": column}), Y))


@pytest.mark.parametrize("zeros", [0.5, 1], ids=["mostly zeros", "two values"])
def test_the_default_model_keeps_the_mass_of_a_value_that_recurs(zeros):
    def rows(n, rng):
        state = (rng.random(n) < 0.3).astype(int)
        amount = np.where(rng.random(n) < zeros, 7.5, rng.lognormal(state, 1))
        return np.where(rng.random(n) < 0.7 - 0.5 * state, 0, amount)[:, None], state

    rng = np.random.default_rng(2)
    clf = fit("auto", *rows(4000, rng), loss=bd.Loss.binary(positive=1, negative=0, miss=3))
    x, state = rows(50_000, rng)
    met = pd.crosstab(state, clf.predict(x), normalize="index")
    np.testing.assert_allclose(clf.exact_risk().rate.sel(action=[0, 1]), met, atol=0.03)


@pytest.mark.parametrize("mean", [2, 5000])
def test_counts_agree_with_simulation(mean):
    counts = np.random.default_rng(1).poisson(mean + Y * np.sqrt(mean))[:, None]
    assert_agrees_with_simulation(fit(bd.NaiveBayes(default="count"), counts, Y))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("miss", [1, 1e9])
def test_a_mixture_of_one_has_the_digits_of_a_normal(unit, miss):
    x, y = unit * np.random.default_rng(1).normal(100 + 8 * (Y > 0))[:, None], (Y > 0).astype(int)
    clf = fit(bd.Mixture(1), x, y, loss=bd.Loss.binary(positive=1, negative=0, miss=miss))
    fitted = clf.posterior_.posterior.to_dataset().squeeze()
    laws = {state: stats.norm(float(fitted.mu[state]), float(fitted.covariance[state]) ** 0.5) for state in (0, 1)}
    known = bd.BayesClassifier.from_distributions(laws, class_prior=clf.class_prior_, loss=clf.loss)
    np.testing.assert_allclose(clf.exact_risk().state_risk, known.exact_risk().state_risk, rtol=1e-5)


def test_minimax_equalizes_the_risks():
    clf = fit("kde", X[Y < 2], Y[Y < 2])
    first, second = clf.exact_risk(rule=clf.exact_minimax()).state_risk.values
    assert first == pytest.approx(second, rel=1e-5)


def censored(x):
    pm.Censored("rows", pm.Normal.dist(pm.Normal("center", 0, 3), 1.5), lower=0.5, upper=None, observed=x)


def with_a_pole(x):
    pm.Gamma("rows", 0.5, pm.LogNormal("rate"), observed=x)


@pytest.mark.nuts
@allow_bad_fit
@pytest.mark.parametrize("function", [censored, with_a_pole])
def test_a_sampled_model_agrees_with_its_draws_distribution_functions(function):
    y = (Y > 0).astype(int)
    x = np.maximum(X, 0.5) if function is censored else np.random.default_rng(1).gamma(0.5, 1 + 4 * y)[:, None]
    clf = fit(bd.PyMCModel(function, **QUICK | {"draws": 200}), x, y, class_prior="uniform")
    (cut,), draws = clf.thresholds().threshold.values, clf.posterior_.posterior
    law = stats.norm(draws["center"], 1.5) if function is censored else stats.gamma(0.5, scale=1 / draws["rate"])
    np.testing.assert_allclose(clf.exact_risk().rate[:, 0], law.cdf(cut).mean(axis=(0, 1)), atol=1e-6)


def test_an_improper_density_refuses():
    with pytest.raises(bd.NotSupportedError, match="improper"):
        fit("knn", X, Y).exact_risk()
