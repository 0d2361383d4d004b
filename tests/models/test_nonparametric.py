import numpy as np
import pandas as pd
import pytest
from notices import allow_few_groups, allow_no_spread
from samples import blobs, fit, synth, with_gaps
from scipy import integrate, stats
from scipy.special import logsumexp
from sklearn.neighbors import KernelDensity

import bayes_decide as bd
from bayes_decide.api.base import fitted_model
from bayes_decide.models.contract import leaves
from bayes_decide.models.queries.scoring import draw_log_likelihood

X, Y = blobs((40, 30), features=2)


def density(family, x):
    return bd.DensityEstimator(family, random_state=0).fit(x)


@pytest.mark.parametrize("bandwidth", [1e-4, 0.3, 5])
def test_kernels_equal_a_literal_sum_near_and_far(bandwidth):
    new = np.vstack([X[:5] + bandwidth, X[:5] + 30 * bandwidth, X[:5] + 200])
    literal = logsumexp(stats.norm.logpdf(new[:, None], X, bandwidth).sum(axis=2), axis=1) - np.log(len(X))
    np.testing.assert_allclose(
        density(bd.KernelDensity(bandwidth=bandwidth), X).score_samples(new), literal, rtol=1e-13, atol=1e-9
    )


def test_scotts_rule_is_in_the_datas_units():
    fitted = density(bd.KernelDensity(bandwidth="scott"), np.arange(1000.0, 5001, 1000)[:, None])
    assert fitted.posterior_.posterior["bandwidth"].item() == pytest.approx(1146, abs=0.5)
    assert fitted.score_samples([[2500]]).item() == pytest.approx(-8.557, abs=5e-4)


@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_whitened_rules_equal_scipys(rule):
    x = blobs((50,), features=3)[0]
    ours = density(bd.KernelDensity(bandwidth=rule, whiten=True), x)
    np.testing.assert_allclose(ours.score_samples(x * 2), stats.gaussian_kde(x.T, rule).logpdf(x.T * 2), atol=1e-9)


def test_bounded_kernels():
    ours = density(bd.KernelDensity("epanechnikov", bandwidth=1.5), X).score_samples(X)
    np.testing.assert_allclose(ours, KernelDensity(kernel="epanechnikov", bandwidth=1.5).fit(X).score_samples(X))
    inside = (np.abs(X[:, None] - X) <= 0.75).all(axis=2).mean(axis=1)
    np.testing.assert_allclose(
        density(bd.KernelDensity("parzen", bandwidth=1.5), X).score_samples(X), np.log(inside / 1.5**2)
    )


def test_leave_one_out_finds_a_narrower_bandwidth_for_separate_humps(rng):
    x, new = (rng.normal([-8, 0, 8], 0.5, (100, 3)).reshape(-1, 1) for _ in range(2))
    best = max(density(bd.KernelDensity(bandwidth=h), x).score(new) for h in np.geomspace(0.05, 2, 20))
    assert density("kde", x).score(new) > best - 0.02 > density(bd.KernelDensity(bandwidth="scott"), x).score(new) + 0.5


def test_kernel_draws_are_the_bayesian_bootstrap():
    fitted = density(bd.KernelDensity(bandwidth=0.5), X)
    drawn, each = (
        np.exp(draw_log_likelihood(fitted_model(fitted).density, X[:1])).ravel(),
        stats.norm.pdf(X[0], X, 0.5).prod(axis=1),
    )
    assert (drawn.mean(), drawn.std()) == pytest.approx((each.mean(), each.std() / np.sqrt(len(X) + 1)), rel=0.06)


@pytest.mark.parametrize(
    "family",
    [
        bd.KernelDensity(bandwidth=0.7),
        bd.Histogram([-3, -1, 0, 2]),
        bd.Transformed(bd.Gaussian(prior="flat"), np.arcsinh),
    ],
    ids=["kde", "histogram", "transformed"],
)
@pytest.mark.parametrize("size", [1, 4])
@allow_few_groups
@pytest.mark.usefixtures("closed_form_for_few_groups")
def test_leave_one_out_equals_refitting(family, size):
    groups = np.arange(len(X)) // size
    got = fit(family, X, Y, groups=None if size == 1 else groups).loo_trials().log_likelihood
    for group in np.unique(groups)[::3]:
        out = groups == group
        np.testing.assert_allclose(got[out], fit(family, X[~out], Y[~out]).log_likelihood(X[out]), atol=1e-6)


def test_histogram_by_hand():
    fitted = density(bd.Histogram([0, 1, 3, 4]), np.array([[0], [0.5], [0.7], [4]]))
    np.testing.assert_allclose(np.exp(fitted.score_samples([0.2, 2, 3.5])), np.array([4, 1 / 2, 2]) / 8)
    total = sum(
        integrate.quad(lambda v: np.exp(fitted.score_samples([v])[0]), *ends)[0]
        for ends in [(-np.inf, 0), (0, 1), (1, 3), (3, 4), (4, np.inf)]
    )
    assert total == pytest.approx(1)
    np.testing.assert_allclose(
        fitted.posterior_.posterior["probability"].mean(("chain", "draw")),
        np.array([0.5, 4, 1, 2, 0.5]) / 8,
        atol=0.015,
    )


def test_the_histograms_pymc_model_is_the_same_dirichlet():
    model = density(bd.Histogram([0, 1, 3, 4]), np.array([[0], [0.5], [0.7], [4]])).to_pymc()
    logp, points = (
        model.compile_logp(jacobian=False, mode="FAST_COMPILE"),
        stats.dirichlet([1] * 5).rvs(3, random_state=0),
    )
    simplex = model.rvs_to_transforms[model["probability"]]
    values = [logp({"probability_simplex__": simplex.forward(p[None]).eval(mode="FAST_COMPILE")}) for p in points]
    assert np.ptp(values - stats.dirichlet([0.5, 4, 1, 2, 0.5]).logpdf(points.T)) < 1e-9


def test_equal_count_bins_hold_equal_counts(rng):
    (cells,) = leaves(fitted_model(density(bd.Histogram(4), rng.exponential(size=(100, 1)))).density)
    assert cells.counts.tolist() == [[0, 25, 25, 25, 25, 0]]


@pytest.mark.parametrize(
    ("k", "test_errors", "loo_errors"),
    [(1, 150, 37), (3, 134, 36), (5, 130, 43), (7, 111, 36), (9, 112, 36), (15, 95, 33), (25, 89, 34), (51, 84, 29)],
)
def test_neighbors_on_synth(k, test_errors, loo_errors):
    """As from knn and knn.cv in R's class 7.3-21."""
    x, y, x_test, y_test = synth()
    clf = fit(bd.NearestNeighbors(k, scale=False), x, y)
    assert (clf.predict(x_test) != y_test).sum() == test_errors
    assert bd.risk(clf.loo_trials(), bd.Loss.zero_one([0, 1])).risk * 250 == pytest.approx(loo_errors)
    assert clf.predict_proba(x_test).min() > 0


@pytest.mark.parametrize("features", [2, 9])
def test_the_neighbor_density_is_k_over_n_v(features):
    x = blobs((60,), features)[0]
    radius = np.sort(np.linalg.norm(x[:4, None] + 0.1 - x, axis=2), axis=1)[:, 4]
    from scipy.special import gamma

    volume = np.pi ** (features / 2) / gamma(features / 2 + 1) * radius**features
    np.testing.assert_allclose(
        density(bd.NearestNeighbors(5, scale=False), x).score_samples(x[:4] + 0.1), np.log(5 / 60 / volume)
    )


@allow_no_spread
def test_tied_neighbors_share_the_last_place():
    x, y = np.array([[0.0]] + [[1]] * 20 + [[-1]] * 9), ["a"] + ["a"] * 20 + ["b"] * 9
    got = fit(bd.NearestNeighbors(2), x, y, class_prior="empirical").predict_proba([[0]])
    assert got[0, 1] == pytest.approx((9 / 29 + 0.3) / 3)


def test_an_improper_density_says_so_and_a_domain_mends_it():
    x = X[:, :1]
    for call in (lambda knn: knn.sample(3), lambda knn: knn.novelty(x), lambda knn: knn.loo()):
        with pytest.raises(bd.NotSupportedError, match="improper.*domain="):
            call(density("knn", x))
    bounded, grid = density(bd.NearestNeighbors(8, domain=(-9, 9)), x), np.linspace(-9, 9, 20_001)
    cumulative = integrate.cumulative_trapezoid(np.exp(bounded.score_samples(grid)), grid, initial=0)
    assert cumulative[-1] == pytest.approx(1, abs=1e-3)
    assert stats.kstest(np.interp(bounded.sample(2000)[:, 0], grid, cumulative), "uniform").pvalue > 0.01


def test_the_bounds_hold_the_bayes_error(rng):
    y = np.arange(8000) % 2
    x = rng.standard_normal((8000, 2)) + y[:, None] * [2, 0]
    bounds = bd.bayes_error_bounds(x, y)
    assert bounds.lower_limit < bounds.lower < stats.norm.cdf(-1) < bounds.upper < bounds.upper_limit
    assert bd.bayes_error_bounds(*synth()[:2], scale=False).nearest_neighbor_error == pytest.approx(37 / 250)
    assert bd.bayes_error_bounds(pd.DataFrame(with_gaps(x, 0.02)).assign(tell=y == 1), y).upper < 0.01


@pytest.mark.parametrize("transform", ["log", np.log, lambda v: -2 * np.log(v)])
def test_a_log_transformed_gaussian_is_log_normal(transform, rng):
    x, grid = rng.lognormal(1, 2, (50, 1)), np.geomspace(1e-4, 1e4, 30)
    fitted = density(bd.Transformed(bd.Gaussian(prior="flat", inference="plugin"), transform), x)
    law = stats.lognorm(np.log(x).std(ddof=1), scale=np.exp(np.log(x).mean()))
    np.testing.assert_allclose(fitted.score_samples(grid), law.logpdf(grid), atol=1e-6)
    assert stats.kstest(fitted.sample(1000)[:, 0], law.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("transform", "ends"), [("logit", (0, 1)), ("log", (0, np.inf)), ("yeo-johnson", (-np.inf, np.inf))]
)
def test_transformed_densities_integrate_to_one(transform, ends, rng):
    fitted = density(bd.Transformed("gaussian", transform), rng.beta(2, 8, (80, 1)))
    assert integrate.quad(lambda v: np.exp(fitted.score_samples([v])[0]), *ends)[0] == pytest.approx(1, abs=1e-5)


def test_a_transform_that_loses_mass_is_reported(rng):
    with pytest.warns(bd.Notice, match="never reaches"):
        density(bd.Transformed("gaussian", np.sqrt), rng.exponential(size=(80, 1)) ** 3)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (bd.KernelDensity(bandwidth=0), "bandwidth must be above zero"),
        (bd.KernelDensity(np.sin), "kernel= must"),
        (bd.NearestNeighbors(71), "k=71 is more than the 70"),
        (bd.Transformed("gaussian", {"v": "log"}), "Column 'v' holds -.*domain"),
        (bd.Transformed("gaussian", np.square), "'u' is not monotone"),
        (bd.Histogram(400, spacing="width"), "limit is 100000.*NaiveBayes"),
        (bd.Histogram([2, 1]), "column 'u'.*rising order"),
    ],
)
def test_bad_options_are_named(family, message):
    with pytest.raises(ValueError, match=message):
        fit(family, pd.DataFrame(X, columns=["u", "v"]), Y)


@pytest.mark.parametrize("model", ["gaussian", "lda", "naive_bayes", "mixture"])
def test_unlabeled_rows_lower_the_held_out_log_loss(model):
    def rows(n, seed):
        rng = np.random.default_rng(seed)
        state = np.arange(n) % 3
        return np.array([[0, 0], [6, 0], [0, 6]])[state] + rng.standard_normal((n, 2)), state

    (x, y), test = rows(300, 0), rows(3000, 1)
    both, alone = fit(model, x, np.where(np.arange(300) < 9, y, None)), fit(model, x[:9], y[:9])
    assert bd.calibration(both.trials(*test)).log_loss < 0.8 * bd.calibration(alone.trials(*test)).log_loss
    assert both.unlabeled_probability_.obs.values.tolist() == list(range(9, 300))
    assert (both.unlabeled_probability_.argmax("state") == y[9:]).mean() > 0.98
    assert both.class_prior_.interval().upper.max() < 0.4


def test_other_families_refuse_unlabeled_rows():
    with pytest.raises(ValueError, match="null in 1 row.*'gaussian'"):
        fit("kde", X, [None, *Y[1:]])


def test_a_gap_is_the_exact_marginal_of_a_radial_kernel():
    fitted, line = density(bd.KernelDensity("epanechnikov", bandwidth=2), X[:4]), np.linspace(-12, 12, 48_001)
    joint = np.exp(fitted.score_samples(np.column_stack([np.full(len(line), X[0, 0] + 0.3), line])))
    assert np.exp(fitted.score_samples([[X[0, 0] + 0.3, np.nan]])[0]) == pytest.approx(
        np.trapezoid(joint, line), rel=1e-5
    )
