"""What a decision maker asks: prior shift, information, sensitivity, novelty and calibration."""

import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import CLINIC, TOY_X, TOY_Y, blobs, fit, gaussian_trials
from scipy import special, stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import bayes_decide as bd

known = functools.partial(bd.BayesClassifier.from_distributions, random_state=0)


@pytest.mark.parametrize(("positives", "negatives"), [(3, 12), (0, 200), (900, 2100)])
def test_prior_shift_matches_quadrature(positives, negatives, rng):
    x = np.append(rng.normal(1.5, size=positives), rng.normal(size=negatives))
    clf, grid = known({0: stats.norm(0), 1: stats.norm(1.5)}, class_prior={0: 0.3, 1: 0.7}), np.linspace(0, 1, 4001)
    mass = special.softmax(
        np.log(np.outer(1 - grid, stats.norm.pdf(x)) + np.outer(grid, stats.norm.pdf(x - 1.5))).sum(1)
    )
    spread = np.sqrt(mass @ grid**2 - (mass @ grid) ** 2)
    for prior in (
        clf.estimate_class_prior(x),
        bd.estimate_class_prior(clf.predict_proba(x)[:, 1], assumed_prior={0: 0.3, 1: 0.7}),
    ):
        assert prior[1] == pytest.approx(mass @ grid, abs=0.05 * spread)
        assert prior.interval(0.9).upper[1] == pytest.approx(np.interp(0.95, mass.cumsum(), grid), abs=0.15 * spread)
    assert clf.decide([np.nan], class_prior=prior).probability[0, 1] == pytest.approx(prior[1])


def test_prior_shift_with_separated_states_is_dirichlet():
    counts = np.array([50, 0, 7, 300, 1, 20])
    prior = known({k: stats.norm(50 * k) for k in range(6)}).estimate_class_prior(50.0 * np.repeat(range(6), counts))
    np.testing.assert_allclose(prior, stats.dirichlet(counts + 1).mean(), rtol=0.06)


def test_value_of_a_missing_feature_matches_the_closed_form():
    covariance = np.array([[1, 0.99], [0.99, 1]])
    clf = known({0: stats.multivariate_normal([0, 0], covariance), 1: stats.multivariate_normal([0, 0.2], covariance)})
    result = clf.value_of_information([[0.7, np.nan], [np.nan, np.nan]], prices={0: 0, 1: 0.1})
    error_after = stats.norm.cdf(-0.1 / np.sqrt(1 - 0.99**2))
    np.testing.assert_allclose(result.value, [[np.nan, 0.5 - error_after], [0, 0.5 - stats.norm.cdf(-0.1)]], atol=3e-4)
    np.testing.assert_allclose(result.perfect, 0.5)
    assert result.measure.values.tolist() == [1, None]


def test_value_of_a_missing_category():
    x = pd.DataFrame({"test": [True] * 7 + [False] * 9 + [True] * 2})
    clf = fit("gaussian", x, ["ill"] * 8 + ["well"] * 10, class_prior={"ill": 0.02, "well": 0.98})
    after = min(3 * (0.02 * 0.8 + 0.98 / 4), 100 * 0.02 * 0.8) + 100 * 0.02 * 0.2
    assert clf.value_of_information(pd.DataFrame({"test": [None]}), CLINIC).value.item() == pytest.approx(2 - after)
    assert bd.value_of_perfect_information({"ill": 0.02, "well": 0.98}, CLINIC).item() == pytest.approx(2)


@given(st.integers(0, 10_000))
def test_a_decision_changes_exactly_at_the_ends_of_its_ranges(seed):
    rng = np.random.default_rng(seed)
    p, costs, prior = rng.dirichlet(np.ones(3)), rng.random((3, 4)), dict(enumerate(rng.dirichlet(np.ones(3))))

    def loss(value):
        return bd.Loss.from_matrix(
            np.where(np.eye(3, 4, 2) * [[1], [0], [0]], value, costs), rows="state", states=range(3), actions=range(4)
        )

    def at_cost(value):
        return bd.decide(p, loss(value), states=range(3)).decision.item()

    def at_prior(share):
        new = {k: share if k == 0 else v * (1 - share) / (1 - prior[0]) for k, v in prior.items()}
        return bd.decide(p, loss(costs[0, 2]), states=range(3), assumed_prior=prior, class_prior=new).decision.item()

    by_cost = bd.cost_range(p, loss(costs[0, 2]), state=0, action=2, states=range(3))
    by_prior = bd.class_prior_range(p, loss(costs[0, 2]), state=0, assumed_prior=prior, states=range(3))
    for found, decide, limits in ((by_cost, at_cost, (-np.inf, np.inf)), (by_prior, at_prior, (0, 1))):
        assert found.lower <= found.current <= found.upper
        for end, outward in ((found.lower.item(), -1e-7), (found.upper.item(), 1e-7)):
            if end not in limits:
                assert decide(end - outward) == found.decision.item() != decide(end + outward)


def test_a_far_row_is_novel_and_can_be_diverted():
    clf = fit("gaussian", TOY_X, TOY_Y)
    assert clf.decide([[2], [1000]], novel="ask").decision.values.tolist() == ["a", "ask"]
    assert clf.novelty([[1000]], method="loo").item() == pytest.approx(1 / 7)


def test_novelty_is_a_p_value_even_with_gaps(rng):
    clf = known({0: stats.multivariate_normal([0, 0]), 1: stats.multivariate_normal([0, 0])}, random_state=0)
    expected = [stats.chi2(2).sf(5), stats.chi2(1).sf(4), 1]
    np.testing.assert_allclose(clf.novelty([[1, 2], [np.nan, 2], [np.nan, np.nan]]), expected, atol=0.008)
    wrong_model = bd.DensityEstimator("gaussian").fit(rng.exponential(size=(3000, 2)))
    assert stats.kstest(wrong_model.novelty(rng.exponential(size=(500, 2)), method="loo"), "uniform").pvalue > 0.01


def test_breaking_a_constant_column_is_novel():
    x, y = blobs()
    with pytest.warns(bd.Notice, match="Column 3 is constant"):
        clf = fit("gaussian", np.column_stack([x, np.full(len(x), 5)]), y)
    assert (clf.novelty([[*x[0], 5], [*x[0], 6]]) < 0.001).values.tolist() == [False, True]


class TestCalibration:
    RIGHT = gaussian_trials([0, 1], 20_000)
    SURE = bd.Trials.from_proba(special.expit(3 * special.logit(RIGHT.probability.values[:, 1]) - 1), RIGHT.codes)
    LOSS = bd.Loss.binary(positive=1, negative=0, miss=4)

    def test_scores_equal_scikit_learns(self):
        result, p = bd.calibration(self.SURE), self.SURE.probability.values[:, 1]
        assert result.log_loss == pytest.approx(metrics.log_loss(self.SURE.codes, p))
        assert result.brier == pytest.approx(metrics.brier_score_loss(self.SURE.codes, p))
        assert result.observed[0] == pytest.approx(self.SURE.codes[np.argsort(p)[:2000]].mean())

    def test_risk_lost_is_the_gap_to_the_true_probabilities(self):
        gap = bd.risk(self.SURE, self.LOSS).risk - bd.risk(self.RIGHT, self.LOSS).risk
        assert bd.calibration(self.SURE, self.LOSS).risk_lost == pytest.approx(gap.item(), abs=0.005)
        assert abs(bd.calibration(self.RIGHT, self.LOSS).risk_lost) < 0.005

    @pytest.mark.parametrize("method", ["logistic", "isotonic"])
    def test_recalibration_recovers_the_truth(self, method):
        calibrator = bd.calibrate(self.SURE, method=method)
        assert abs(calibrator(self.SURE.probability) - self.RIGHT.probability).mean() < 0.015
        np.testing.assert_allclose(calibrator(self.SURE).probability, calibrator(self.SURE.probability))

    def test_raw_scores_get_platts_probabilities(self):
        margin = 1000 * self.RIGHT.scores.log_ratio(1)[:, None] + 5e4
        platt = LogisticRegression(alpha=0, tol=1e-10).fit((margin - 5e4) / 1000, self.RIGHT.codes)
        got = bd.calibrate(bd.Trials.from_score(margin, self.RIGHT.codes))(margin)
        np.testing.assert_allclose(got, platt.predict_proba((margin - 5e4) / 1000), atol=1e-3)

    def test_temperature_with_many_states(self):
        right = gaussian_trials([0, 1, 2], 9000)
        hot = bd.Trials.from_proba(special.softmax(4 * right.log_likelihood.values, 1), right.codes, states=range(3))
        assert abs(bd.calibrate(hot, method="temperature").trials.probability - right.probability).mean() < 0.01

    def test_the_calibrators_trials_are_out_of_sample(self, rng):
        noise = bd.Trials.from_proba(rng.random(200), np.arange(200) % 2)
        calibrator = bd.calibrate(noise, method="isotonic")
        assert bd.calibration(calibrator(noise)).log_loss < np.log(2) < bd.calibration(calibrator.trials).log_loss
