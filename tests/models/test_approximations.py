"""`method="laplace"`, `"advi"` and `"pathfinder"`, against posteriors that are known by quadrature or by NUTS."""

import pickle
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from notices import allow, allow_bad_fit, allow_misfit, allow_monte_carlo_error
from scipy import stats
from scipy.special import softmax

import bayes_decide as bd

pytestmark = pytest.mark.nuts
METHODS = ["laplace", "advi", "pathfinder"]
RNG = np.random.default_rng(0)
ILL = RNG.random(400) < 0.4
X = pd.DataFrame({"marker": RNG.normal(5000 + 300 * ILL, 200)})
LOSS = bd.Loss.binary(positive=True, negative=False, miss=3)
WITHHELD = "intervals from them are withheld.*Pareto k.*method='nuts'"


def normal(x):
    pm.Normal("rows", pm.Normal("center", 0, 10_000), pm.HalfNormal("spread", 1000), observed=x)


def fit(function, method, rows=X, y=ILL, **options):
    model = bd.PyMCModel(function, method=method, progress_bar=False, **options)
    return bd.BayesClassifier(model, loss=LOSS, random_state=0).fit(rows, y)


@pytest.mark.parametrize("method", METHODS)
def test_the_corrected_draws_have_the_skewed_posterior_in_any_units(method):
    values = X.marker[:12].to_numpy()
    model = bd.PyMCModel(normal, method=method, draws=2000)
    draws = bd.DensityEstimator(model, random_state=0).fit(values[:, None]).posterior_["posterior"]["spread"].values
    center, spread = np.linspace(4000, 6200, 500)[:, None], np.linspace(30, 1500, 1500)
    log_prior = stats.norm.logpdf(center, 0, 10_000) + stats.halfnorm.logpdf(spread, scale=1000)
    mass = softmax(log_prior + sum(stats.norm.logpdf(value, center, spread) for value in values)).sum(axis=0)
    exact = np.interp([0.05, 0.5, 0.95], mass.cumsum(), spread)
    np.testing.assert_allclose(np.quantile(draws, [0.05, 0.5, 0.95]), exact, rtol=0.04)
    assert exact[2] / exact[1] > 1.08 * exact[1] / exact[0]  # an uncorrected normal in the log has these equal


def test_all_that_follows_a_fit_agrees_with_nuts(tmp_path):
    exact, fast = fit(normal, "nuts"), fit(normal, "laplace")
    np.testing.assert_allclose(fast.predict_proba(X), exact.predict_proba(X), atol=0.01)
    for end in ("expected_loss_lower", "expected_loss_upper"):
        np.testing.assert_allclose(*(clf.decide(X[:20], interval=0.9)[end] for clf in (fast, exact)), atol=0.04)
    assert fast.loo().elpd == pytest.approx(exact.loo().elpd, abs=0.5)
    assert az.loo(tree := fast.to_arviz()).elpd == pytest.approx(az.loo(exact.to_arviz()).elpd, abs=1)
    assert "sample_stats" not in tree
    assert "Laplace" in tree.attrs["method"]
    np.testing.assert_allclose(*(clf.prior_sensitivity(X[:9]).probability for clf in (fast, exact)), atol=0.01)
    table = fast.diagnostics()
    assert table.r_hat.isna().all()
    assert (table.approximation_k < 0.7).all()
    assert (table.verdict == "good").all()
    fast.save(tmp_path / "fast.nc")
    loaded = bd.load(tmp_path / "fast.nc", model=normal)
    assert loaded.model.method == "laplace"
    np.testing.assert_array_equal(loaded.diagnostics().approximation_k, table.approximation_k)
    np.testing.assert_array_equal(fit(normal, "laplace").predict_proba(X), loaded.predict_proba(X))


def test_an_unpickled_model_is_built_once_however_many_threads_score_first():
    copy, filters = pickle.loads(pickle.dumps(fit(normal, "laplace"))), list(warnings.filters)
    assert np.isfinite(copy.predict_proba(pd.concat([X] * 100))).all()
    assert warnings.filters == filters


def squared(x):
    pm.Normal("rows", pm.Normal("root", 0.3, 1) ** 2, 1, observed=x)


def test_two_modes_get_their_own_masses():
    model = bd.PyMCModel(squared, method="laplace", chains=12, draws=200)
    root = bd.DensityEstimator(model, random_state=0).fit(RNG.normal(1, 1, (400, 1))).posterior_["posterior"]["root"]
    size = float(abs(root).mean())
    assert (root > 0).mean() == pytest.approx(softmax(stats.norm.logpdf([size, -size], 0.3))[0], abs=0.03)


def funnel(x):
    unseen = pm.Normal("unseen", 0, pm.math.exp(pm.Normal("width", 0, 3)), shape=9)
    pm.Normal("rows", pm.Normal("center", 0, 10_000) + unseen[0], 200, observed=x)


@allow_monte_carlo_error
@pytest.mark.parametrize("method", METHODS)
def test_in_a_funnel_the_intervals_are_withheld(method):
    with pytest.warns(bd.Notice, match="is bad.*Pareto k.*method='nuts'"):
        clf = fit(funnel, method)
    with pytest.warns(bd.Notice, match=WITHHELD):
        result = clf.decide(X[:3], interval=0.9)
    assert result[["expected_loss_lower", "expected_loss_upper", "probability_best"]].to_dataarray().isnull().all()
    assert result.unstable.all()
    assert result.decision.values.tolist() == clf.predict(X[:3]).tolist()


@allow_bad_fit
@allow_monte_carlo_error
@allow("The draws are not the posterior's")
def test_nothing_else_leans_on_refuted_draws(tmp_path):
    clf = fit(funnel, "laplace")
    assert clf.loo_trials().pareto_k is None  # by refits
    assert clf.predictive_trials(2000).draw is None
    assert clf.thresholds(interval=0.9).threshold_lower.isnull().all()
    assert clf.diagnostics().verdict.str.startswith("bad").all()
    clf.save(tmp_path / "funnel.nc")
    assert bd.load(tmp_path / "funnel.nc", model=funnel).decide(X[:1], interval=0.9).probability_best.isnull().all()


def line(x, t):
    pm.Normal("seen", pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x[:, 0], 1, observed=t)


def test_a_regression_has_the_conjugate_predictive():
    x = RNG.normal(size=30)
    t, design = RNG.normal(2 * x), np.column_stack([np.ones(30), x])
    covariance = np.linalg.inv(design.T @ design + np.eye(2) / 25)
    mean, spread = [1, 3] @ covariance @ design.T @ t, np.sqrt(1 + [1, 3] @ covariance @ [1, 3])
    found = bd.BayesRegressor(bd.PyMCModel(line, method="laplace"), random_state=0).fit(x, t).interval([[3.0]])
    np.testing.assert_allclose([found.lower[0], found.upper[0]], stats.norm.interval(0.9, mean, spread), atol=0.15)


def higher_when_ill(x, state):
    center = pm.Normal("low", 5000, 100) + pm.HalfNormal("rise", 500) * state
    pm.Normal("rows", center, 200, observed=x[:, 0])


@allow_misfit
def test_unknown_states_are_summed_out_as_under_nuts():
    labels = pd.Series(ILL, dtype=object).mask(np.arange(len(ILL)) >= 100)
    exact, fast = (fit(higher_when_ill, method, y=labels) for method in ("nuts", "laplace"))
    np.testing.assert_allclose(fast.predict_proba(X), exact.predict_proba(X), atol=0.01)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [("vi", {}, "method must be one of 'nuts', 'laplace'"), ("advi", {"sampler_options": {"maxdepth": 3}}, "for NUTS")],
)
def test_wrong_options_are_named(method, options, message):
    with pytest.raises(ValueError, match=message):
        fit(normal, method, **options)
