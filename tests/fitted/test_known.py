"""Known distributions: thresholds, boundaries and errors without simulation."""

import functools

import numpy as np
import pytest
from samples import CLINIC, blobs, fit
from scipy import optimize, special, stats

import bayes_decide as bd

known = functools.partial(bd.BayesClassifier.from_distributions, random_state=0)
normal = stats.multivariate_normal


def test_thresholds_of_two_normals():
    clf = known({"first": stats.norm(0, 0.5**0.5), "second": stats.norm(1, 0.5**0.5)})
    assert clf.thresholds().threshold.item() == pytest.approx(0.5)
    loss = bd.Loss.binary(positive="second", negative="first", miss=1, false_alarm=0.5)
    found = clf.thresholds(loss)
    assert (found.threshold.item(), found.above.item()) == (pytest.approx((1 - np.log(2)) / 2), "second")
    assert clf.exact_risk().risk == pytest.approx(stats.norm.cdf(-(0.5**0.5)))
    assert clf.boundary(loss).shape == "linear"
    assert clf.boundary(loss)([(1 - np.log(2)) / 2]) == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(clf.discriminant([0.3])[0], stats.norm([0, 1], 0.5**0.5).logpdf(0.3) + np.log(0.5))


@pytest.mark.parametrize(
    ("second", "errors"),
    [
        (normal([2.56] + [0] * 7), [0.100272568] * 2),
        (normal(np.zeros(8), 4), [0.063418962, 0.116607581]),
        (
            normal([3.86, 3.10, 0.84, 0.84, 1.64, 1.08, 0.26, 0.01], [8.41, 12.06, 0.12, 0.22, 1.49, 1.77, 0.35, 2.73]),
            [0.014588932, 0.021423669],
        ),
    ],
    ids=["I-I", "I-4I", "I-Lambda"],
)
def test_fukunagas_bayes_errors(second, errors):
    """The problems of Introduction to Statistical Pattern Recognition, 2nd edition, integrated independently."""
    np.testing.assert_allclose(known({1: normal(np.zeros(8)), 2: second}).exact_risk().state_risk, errors, atol=2e-9)


def test_fukunagas_minimax():
    clf = known({1: normal(np.zeros(8)), 2: normal(np.zeros(8), 4)})
    rule = clf.exact_minimax()
    assert (rule.risk, rule.least_favorable_prior[0]) == pytest.approx((0.093040, 0.389793), abs=1e-6)
    sphere = clf.boundary(rule=rule)
    assert (sphere.shape, -sphere.w0 / sphere.W[0, 0]) == ("spherical", pytest.approx(13.591990))
    assert clf.exact_minimax(prior_range={1: (0.5, 0.9)}).risk == pytest.approx(0.090013271)


def test_duda_hart_and_stork():
    """Pattern Classification, 2nd edition, chapter 2, Example 1."""
    clf = known({1: normal([3, 6], [0.5, 2]), 2: normal([3, -2], [2, 2])})
    x1 = np.linspace(-3, 9, 7)
    x2 = 59 / 16 - np.log(2) / 4 - 1.125 * x1 + 0.1875 * x1**2
    np.testing.assert_allclose(clf.boundary()(np.column_stack([x1, x2])), 0, atol=1e-9)
    assert clf.boundary().shape == "quadratic"
    assert clf.exact_risk().risk == pytest.approx(0.002073162, abs=2e-9)


@pytest.mark.parametrize("spread", [1.0001, 1.1, 3, 100])
@pytest.mark.parametrize("shift", [0, 1, 6])
def test_the_quadratic_form_agrees_with_thresholds_on_a_line(spread, shift):
    line = known({"well": stats.norm(), "ill": stats.norm(shift, spread)})
    plane = known({"well": normal([0, 0]), "ill": normal([shift, 0], [spread**2, 1])})
    np.testing.assert_allclose(plane.exact_risk(CLINIC).rate, line.exact_risk(CLINIC).rate, atol=1e-7)


def test_a_fitted_boundary_divides_the_decisions():
    x, y = blobs()
    clf = fit(bd.Gaussian(inference="plugin"), x, y)
    loss = bd.Loss.from_matrix([[0, 2, 2], [5, 0, 5], [1, 1, 0]], rows="state", states=range(3))
    expected = clf.decide(x, loss).expected_loss.values
    np.testing.assert_array_equal(clf.boundary(loss, between=(0, 1))(x) > 0, expected[:, 1] < expected[:, 0])
    two = fit("lda", x[y < 2], np.array(["ill", "well"])[y[y < 2]])
    assert two.boundary(CLINIC, between=("treat", "biopsy")).shape == "linear"
    with pytest.raises(ValueError, match="between="):
        two.boundary(CLINIC)


def test_discrete_states_need_a_randomized_minimax():
    clf = known({0: stats.poisson(2), 1: stats.poisson(6)})
    assert clf.thresholds().threshold.item() == 3.5
    hull = stats.poisson(2).sf([4, 3, 2]), stats.poisson(6).cdf([4, 3, 2])
    assert clf.exact_minimax().risk == pytest.approx(np.interp(0, hull[0] - hull[1], hull[0]))


def test_exact_minimax_for_three_states():
    rule = known({k: stats.norm(2 * k) for k in range(3)}).exact_minimax()
    half = optimize.brentq(lambda h: stats.norm.sf(2 - h) - 2 * stats.norm.sf(h), 0, 2)
    np.testing.assert_allclose(rule.state_risk, 2 * stats.norm.sf(half), atol=1e-6)


def test_mixtures_from_scipy_pymc_and_a_list_agree():
    import pymc as pm

    forms = [
        [(0.3, stats.norm(-2)), (0.7, stats.norm(2))],
        stats.Mixture([stats.Normal(mu=-2), stats.Normal(mu=2)], weights=[0.3, 0.7]),
        pm.NormalMixture.dist([0.3, 0.7], [-2, 2], 1),
    ]
    grid = np.linspace(-12, 12, 200_001)
    joint = np.array([stats.norm.pdf(grid), 0.3 * stats.norm.pdf(grid + 2) + 0.7 * stats.norm.pdf(grid - 2)]) / 2
    for form in forms:
        clf = known({"a": pm.Normal.dist(0, 1), "b": form}, random_state=0)
        assert clf.thresholds().above.values.tolist() == ["a", "b"]
        assert clf.exact_risk().risk == pytest.approx(np.trapezoid(joint.min(axis=0), grid), abs=1e-8)
        assert (clf.sample(4000, state="b") > 0).mean() == pytest.approx(0.7 - 0.4 * special.ndtr(-2), abs=0.03)


def test_bounded_and_skewed_states():
    clf = known({"a": stats.uniform(0, 2), "b": stats.expon()})
    np.testing.assert_allclose(clf.thresholds().threshold, [np.log(2), 2])
    assert bd.risk(clf.predictive_trials(random_state=0), bd.Loss.zero_one(["a", "b"])).risk == pytest.approx(
        clf.exact_risk().risk.item(), abs=0.005
    )


def test_mismatched_distributions_are_refused():
    with pytest.raises(ValueError, match="all discrete or none"):
        known({0: stats.poisson(2), 1: stats.norm()})
