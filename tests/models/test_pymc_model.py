"""The user's own PyMC functions, really sampled. Tests that use one function share its compiled model."""

import pickle
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from conformance import check_family
from notices import (
    allow_bad_fit,
    allow_high_pareto_k,
    allow_monte_carlo_error,
    allow_optimistic_belief,
    allow_wide_data,
)
from samples import QUICK, blobs, fit, with_gaps
from scipy import stats
from scipy.special import logsumexp, softmax

import bayes_decide as bd
from bayes_decide.api.base import fitted_model
from bayes_decide.models.contract import leaves
from bayes_decide.models.inference.nuts import Trace

pytestmark = pytest.mark.nuts
X, Y = blobs((25, 18), features=2)
NEW = blobs((6, 6), features=2)[0] * 0.9
CONJUGATE = bd.Gaussian("diagonal", prior=bd.NormalInverseWishart(mean=0, kappa=0.5, nu=4, scale=6))


def normal(x):
    variance = pm.InverseGamma("variance", 2, 3, dims="feature")
    center = pm.Normal("center", 0, pt.sqrt(variance / 0.5), dims="feature")
    pm.Deterministic("residual", x - center)
    pm.Normal("rows", center, pt.sqrt(variance), observed=x, dims=("row", "feature"))


def joint_normal(x, state):
    variance = pm.InverseGamma("variance", 2, 3, dims=("state", "feature"))
    center = pm.Normal("center", 0, pt.sqrt(variance / 0.5), dims=("state", "feature"))
    pm.Normal("rows", center[state], pt.sqrt(variance)[state], observed=x)


def chained(x):
    """A count, and a measurement regressed on it, under a prior that reads the rows."""
    pm.Poisson("events", pm.Gamma("rate", 2, 2 / x[:, 0].mean()), observed=x[:, 0])
    pm.Normal("size", pm.Normal("slope", 0, 3) * x[:, 0], pm.HalfNormal("noise", 2), observed=x[:, 1])


def quick(function, **options):
    return bd.PyMCModel(function, **(QUICK | options))


def draws_of(clf, name, state):
    return clf.posterior_.posterior[name].sel(state=state).stack(sample=("chain", "draw")).values.T


@pytest.mark.parametrize("function", [normal, joint_normal, {0: normal, 1: normal}], ids=["each", "joint", "mapping"])
@allow_high_pareto_k
def test_a_normal_model_matches_the_conjugate_answer(function):
    sampled, exact = fit(quick(function, draws=4000), X, Y), fit(CONJUGATE, X, Y)
    error = 2 / np.sqrt(8000) * np.sqrt(8000 / sampled.effective_draws(NEW) - 1)  # allowing for autocorrelation
    assert (abs(sampled.log_likelihood(NEW) - exact.log_likelihood(NEW)) < 4 * error).all()
    plug_in = fit(bd.Gaussian("diagonal", prior=CONJUGATE.prior, inference="plugin"), X, Y)
    assert (abs(sampled.log_likelihood(NEW) - plug_in.log_likelihood(NEW)) > 4 * error).any()
    np.testing.assert_allclose(sampled.loo_trials().probability, exact.loo_trials().probability, atol=0.03)
    assert sampled.posterior_.posterior["center"].dims == ("chain", "draw", "state", "feature")


def test_gaps_in_training_and_prediction_match_the_conjugate_answer():
    x, new = with_gaps(X, 0.25), with_gaps(NEW, 0.4)
    sampled = fit(quick(normal, draws=4000), x, Y)
    np.testing.assert_allclose(sampled.predict_proba(new), fit(CONJUGATE, x, Y).predict_proba(new), atol=0.02)


@allow_high_pareto_k
def test_grouped_psis_matches_the_conjugate_answer():
    groups = np.arange(len(X)) // 2
    sampled, exact = fit(quick(normal, draws=4000), X, Y, groups=groups), fit(CONJUGATE, X, Y, groups=groups)
    np.testing.assert_allclose(sampled.loo_trials().probability, exact.loo_trials().probability, atol=0.04)


@allow_wide_data
@allow_bad_fit
@allow_monte_carlo_error
def test_five_rows_then_three_then_one():
    clf = fit(quick(normal), X[[0, 1, 2, -2, -1]], [0, 0, 0, 1, 1])
    before = clf.posterior_.copy(deep=True)
    three, one = clf.predict_proba(NEW[:3]), clf.predict_proba(NEW[:1])
    assert three.shape == (3, 2)
    np.testing.assert_allclose(one, three[:1])
    xr.testing.assert_identical(clf.posterior_, before)
    np.testing.assert_array_equal(clf.to_pymc(state=0)["x"].get_value(), X[:3])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(clf)).predict_proba(NEW[:3]), three)
    with pytest.raises(ValueError, match="state="):
        clf.to_pymc()


def test_the_function_is_called_once_and_a_changed_global_is_seen():
    calls, location = [], [0.0]

    def anchored(x):
        calls.append(1)
        pm.Normal("rows", pm.Normal("center", location[0], 0.01), 100, observed=x)

    for location[0] in (0.0, 50.0):
        clf = fit(quick(anchored), X, Y)
        assert clf.posterior_.posterior["center"].mean() == pytest.approx(location[0], abs=0.01)
    assert len(calls) == 2


def test_standardize_adds_the_jacobian():
    x = X * [1000, 0.01] + 7
    clf = fit(quick(normal, standardize=True), x, Y)
    center, spread = x.mean(0) + x.std(0) * draws_of(clf, "center", 1), x.std(0) * np.sqrt(draws_of(clf, "variance", 1))
    literal = logsumexp(stats.norm(center, spread).logpdf(x[0]).sum(axis=1)) - np.log(len(center))
    assert clf.log_likelihood(x[:1])[0, 1] == pytest.approx(literal)


@pytest.fixture(scope="module")
def chain_fit():
    rng = np.random.default_rng(0)
    y = np.arange(80) % 2
    events = rng.poisson(3 + 9 * y)
    x = pd.DataFrame({"events": events, "size": events * (2 - y) + rng.standard_normal(80)})
    return fit(quick(chained), x, y), x, y


def test_several_observed_variables_are_summed_row_by_row(chain_fit):
    clf, x, _ = chain_fit
    rate, slope, noise = (draws_of(clf, name, 1)[:, None] for name in ("rate", "slope", "noise"))
    drawn = stats.poisson(rate).logpmf(x.events) + stats.norm(slope * x.events.values, noise).logpdf(x["size"])
    np.testing.assert_allclose(clf.log_likelihood(x)[:, 1], logsumexp(drawn, axis=0) - np.log(len(rate)))
    assert rate.mean() == pytest.approx(x.events[1::2].mean(), abs=0.1)


def test_samples_follow_a_regression_on_another_column(chain_fit):
    rows = chain_fit[0].sample(3000, state=0)
    assert np.polyfit(rows.events, rows["size"], 1)[0] == pytest.approx(2, abs=0.1)
    assert (rows.events % 1 == 0).all()


def test_new_rows_that_cannot_be_scored_are_refused(chain_fit):
    clf, x, _ = chain_fit
    with pytest.raises(bd.ModelError, match="'events' is discrete.*1.7"):
        clf.predict(x[:1].assign(events=1.7))
    with pytest.raises(bd.ModelError, match="'size' is regressed on it"):
        clf.predict(x[:1].assign(events=np.nan))
    literal = np.log(stats.poisson(draws_of(clf, "rate", 0)).pmf(3).mean())
    assert clf.log_likelihood(pd.DataFrame({"events": [3], "size": [np.nan]}))[0, 0] == pytest.approx(literal)


def test_custom_dist_is_scored_and_says_when_it_cannot_sample():
    def laplace(x):
        center = pm.Normal("center", 0, 5)
        pm.CustomDist("rows", center, logp=lambda value, center: -abs(value - center) - np.log(2), observed=x)

    clf = fit(quick(laplace), X, Y)
    literal = np.log(stats.laplace(draws_of(clf, "center", 0)[:, None]).pdf(X[0]).prod(axis=1).mean())
    assert clf.log_likelihood(X[:1])[0, 0] == pytest.approx(literal)
    with pytest.raises(bd.NotSupportedError, match="random="):
        clf.sample(3)


@allow_monte_carlo_error
def test_a_users_model_conforms():
    check_family(quick(normal), sampled=True, invariant=False)


def test_diagnostics_give_a_verdict_and_a_bad_fit_warns():
    good = fit(quick(normal, draws=2000), X, Y)
    table = good.diagnostics()
    assert table.verdict.tolist() == ["good", "good"]
    summary = az.summary(good.posterior_.posterior.to_dataset()[["center", "variance"]].sel(state=0), round_to="none")
    assert (table.r_hat[0], table.ess_bulk[0]) == pytest.approx((summary.r_hat.max(), summary.ess_bulk.min()))
    assert fit("gaussian", X, Y).diagnostics().verdict.tolist() == ["exact", "exact"]
    with pytest.warns(bd.Notice, match="fit of state . is bad"):
        assert fit(quick(normal, draws=30, tune=5), X, Y).diagnostics().verdict.str.startswith("bad").all()


@allow_bad_fit
def test_every_leave_one_out_figure_knows_the_number_of_draws():
    few = fit(quick(normal, draws=10), X, Y)
    for call in (few.loo_trials, few.loo):
        with pytest.warns(bd.Notice, match="only 20 draws"):
            assert np.isnan(call().pareto_k).all()
    assert few.diagnostics().pareto_k.isna().all()
    assert "only 20 draws" in bd.compare({"few": few}, include=()).note["few"]
    with warnings.catch_warnings(action="ignore", category=bd.Notice):
        assert fit(quick(normal, draws=100), X, Y).loo().good_k == pytest.approx(1 - 1 / np.log10(200))


def test_monte_carlo_error_is_flagged_at_the_boundary_only():
    clf = fit(quick(normal), X, Y)
    line = np.linspace(X[Y == 0].mean(0), X[Y == 1].mean(0), 2001)
    result = clf.decide(line, interval=0.9)
    boundary = np.abs(result.probability[:, 0].values - 0.5).argmin()
    assert result.unstable[boundary]
    assert result.unstable.mean() < 0.1
    assert (
        (result.expected_loss_lower <= result.expected_loss) & (result.expected_loss <= result.expected_loss_upper)
    )[boundary].all()


@pytest.mark.parametrize("model", [quick(normal), CONJUGATE], ids=["sampled", "exact"])
def test_predictive_groups_feed_arviz(model):
    tree = fit(model, pd.DataFrame(X, columns=["u", "v"]), Y).predictive_checks(draws=400)
    assert tree.prior_predictive["u"].std() == pytest.approx(3, rel=0.25)  # sqrt(E[variance] (1 + 1 / kappa))
    assert tree.posterior_predictive["u"][..., :25].mean() == pytest.approx(X[:25, 0].mean(), abs=0.15)
    for group in ("prior_predictive", "posterior_predictive"):
        assert az.plot_ppc_dist(tree, group=group, num_samples=5).viz["figure"].item().axes


@allow_bad_fit
def test_mixtures_are_judged_on_densities(rng):
    def two_humps(x):
        pm.NormalMixture("rows", [0.5, 0.5], pm.Normal("center", 0, 5, shape=2), 1, observed=x[:, 0])

    x = rng.normal([-3, 3], 1, (40, 2)).reshape(-1, 1)
    fitted = fitted_model(bd.DensityEstimator(quick(two_humps), random_state=0).fit(x))
    switched = np.array([[[-3.0, 3]], [[3, -3]]]) + 0.01 * rng.standard_normal((2, 1000, 2))
    (block,) = leaves(fitted.density)
    density = type(block)(block.setup, (Trace({"center": switched}, np.zeros((2, 1000), bool)),), False)
    assert np.exp(density.log_likelihood(np.array([[3.0]]))) == pytest.approx(0.1995, abs=1e-4)
    assert density.convergence(fitted.rows)[0].r_hat < 1.01
    assert az.rhat(switched[..., 0]) > 1.5


def survey():
    prevalence = pm.Beta("prevalence", 1, 1)
    pm.Binomial("found", n=1000, p=prevalence, observed=38)
    pm.Deterministic("class_prior", pm.math.stack([1 - prevalence, prevalence]), dims="state")


@allow_optimistic_belief
def test_a_pymc_class_prior_reaches_the_risk():
    clf = fit("gaussian", X, Y, class_prior=survey)
    result = bd.risk(clf.predictive_trials(2000), bd.Loss.by_action({"wait": {0: 0, 1: 1}}))
    assert (result.risk_lower, result.risk_upper) == pytest.approx(stats.beta(39, 963).interval(0.9), abs=0.002)
    np.testing.assert_allclose(
        clf.predict_proba(NEW), softmax(clf.log_likelihood(NEW) + np.log([963, 39]), 1), atol=0.01
    )
    assert "survey" in repr(clf.class_prior_)


def test_a_class_prior_can_read_the_counts():
    def counted(counts):
        pm.Multinomial("seen", counts.sum(), pm.Dirichlet("class_prior", np.full(2, 10.0)), observed=counts)

    assert fit("gaussian", X, Y, class_prior=counted).class_prior_[0] == pytest.approx(35 / 63, abs=0.01)
    with pytest.raises(bd.ModelError, match="must declare a variable named 'class_prior'"):
        fit("gaussian", X, Y, class_prior=lambda: pm.Beta("share", 1, 1))


def test_probabilities_that_rest_on_few_draws_give_a_notice():
    def unit_spread(x):
        pm.Normal("rows", pm.Normal("center", 0, 5, dims="feature"), 1, observed=x)

    clf = fit(quick(unit_spread), np.vstack([X[:8], X[:8]]), [0] * 8 + [1] * 8)  # twins, so the truth is one half
    rows = pd.DataFrame([X[0], [90, 90], [-90, 90], [90, -90]], index=["usual", "far", "farther", "farthest"])
    assert clf.predict_proba(X[:8]) == pytest.approx(0.5, abs=0.1)
    for call in (clf.predict_proba, clf.predict, clf.decide):
        with pytest.warns(bd.Notice, match="row 'far.* rest on few draws") as caught:
            call(rows)
        assert "usual" not in str(caught[0].message)
    with pytest.warns(bd.Notice, match="rest on few draws"):
        assert abs(clf.predict_proba(rows) - 0.5).max() > 0.3
