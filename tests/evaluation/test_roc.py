import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs, fit, gaussian_trials
from scipy import spatial, stats
from sklearn import metrics

import bayes_decide as bd


def tied_scores(seed, n=40):
    rng = np.random.default_rng(seed)
    truth = np.arange(n) % 3 == 0
    return truth, np.round(rng.standard_normal(n) + truth, seed % 3), rng


@given(st.integers(0, 10_000), st.booleans())
def test_curve_equals_scikit_learns(seed, weighted):
    truth, score, rng = tied_scores(seed)
    weights = rng.random(len(truth)) if weighted else None
    curve = bd.roc_curve(truth, score, weights=weights)
    expected = metrics.roc_curve(truth, score, sample_weight=weights, drop_intermediate=False)
    np.testing.assert_allclose([curve.false_alarm_rate, curve.hit_rate, curve.threshold], expected)
    assert curve.auc == pytest.approx(metrics.roc_auc_score(truth, score, sample_weight=weights))
    partial = metrics.roc_auc_score(truth, score, sample_weight=weights, max_fpr=0.3)
    assert curve.partial_auc(false_alarm_rate=(0, 0.3), standardize=True) == pytest.approx(partial)
    mirrored = bd.roc_curve(~truth, -score, weights=weights)
    assert curve.partial_auc(hit_rate=(0.7, 1)) == pytest.approx(mirrored.partial_auc(false_alarm_rate=(0, 0.3)))
    corners = [*zip(curve.false_alarm_rate, curve.hit_rate, strict=True), (1, 0)]
    above = [(x, y) for x, y in corners if y >= x] + [(1, 0)]
    assert curve.hull().auc == pytest.approx(spatial.ConvexHull(above).volume)


def test_infinite_scores_are_valid():
    assert bd.roc_curve([0, 0, 1, 1], [-np.inf, 1, 1, np.inf]).auc == 0.875
    assert bd.roc(bd.Trials.from_score([-np.inf, 1, 1, np.inf], [0, 0, 1, 1])).auc == 0.875


@pytest.mark.parametrize(
    ("truth", "score", "message"),
    [([0, 1], [0, np.nan], "NaN"), ([1, 1], [0, 1], "one state only"), (["fraud", "ok"], [0, 1], "positive=")],
)
def test_bad_input(truth, score, message):
    with pytest.raises(ValueError, match=message):
        bd.roc_curve(truth, score)


def test_a_score_is_never_flipped():
    assert bd.roc_curve(["a", "b"], [1, 2], positive="a").auc == 0


def test_ranking_survives_probabilities_that_round_to_one():
    trials = bd.Trials.from_log_likelihood([[0, 900], [0, 901]], [0, 1], states=[0, 1])
    assert bd.roc(trials).auc == 1


def test_one_against_the_rest():
    trials = gaussian_trials([0, 1, 3], 300)
    expected = metrics.roc_auc_score(trials.codes == 1, trials.probability[:, 1])
    assert bd.roc(trials, positive=1).auc == pytest.approx(expected)


def test_delong_against_all_pairs():
    truth, first, rng = tied_scores(1, 60)
    second = first + rng.standard_normal(60)
    wins = np.array([(np.sign(s[truth, None] - s[~truth]) + 1) / 2 for s in (first, second)])
    covariance = np.cov(wins.mean(axis=2)) / truth.sum() + np.cov(wins.mean(axis=1)) / (~truth).sum()
    a, b = bd.roc_curve(truth, first), bd.roc_curve(truth, second)
    assert a.auc_interval(0.9, method="delong") == pytest.approx(
        stats.norm(a.auc, covariance[0, 0] ** 0.5).interval(0.9)
    )
    assert a.compare(b).z == pytest.approx((a.auc - b.auc) / np.sqrt([1, -1] @ covariance @ [1, -1]))
    copied = bd.roc_curve(truth.repeat(3), first.repeat(3), groups=np.arange(60).repeat(3))
    assert copied.auc_variance == pytest.approx(covariance[0, 0])


def test_equal_error_rate_and_operating_point():
    curve = bd.roc(gaussian_trials([0, 2], 200_000))
    assert curve.equal_error_rate == pytest.approx(stats.norm.cdf(-1), abs=0.003)
    loss = bd.Loss.by_action({"act": {0: 1, 1: 0}, "wait": {0: 0, 1: 3}})
    point = curve.operating_point(loss)
    assert point.threshold == pytest.approx(-np.log(3), abs=0.15)
    assert point.risk == pytest.approx((0.5 * curve.false_alarm_rate + 1.5 * (1 - curve.hit_rate)).min())


@pytest.mark.parametrize("grouped", [False, True])
def test_intervals_match_sampling_error(grouped):
    base = gaussian_trials([0, 1], 3000)
    curve = bd.roc_curve(base.codes, base.probability[:, 1], groups=np.arange(3000) if grouped else None)
    assert curve.auc_interval(0.9) == pytest.approx(curve.auc_interval(0.9, method="delong"), abs=0.002)
    band = curve.band(0.99).isel(false_alarm_rate=[10, 30, 60])
    true_curve = stats.norm.cdf(1 + stats.norm.ppf(band.false_alarm_rate))
    assert ((band.lower < true_curve) & (true_curve < band.upper)).all()
    assert (band.upper - band.lower < 0.13).all()


def test_perfect_separation_is_not_certainty():
    lower, upper = bd.roc_curve([0] * 5 + [1] * 5, range(10)).auc_interval()
    assert lower < 0.8
    assert upper == pytest.approx(1)


def test_predictive_auc_interval_follows_the_parameters():
    x, y = blobs((60, 60), features=1, seed=4)
    clf = fit("lda", x, y)
    draws = clf.posterior_.posterior
    exact = stats.norm.cdf(abs(draws["mu"].diff("state")).squeeze() / np.sqrt(2 * draws["covariance"].squeeze()))
    assert bd.roc(clf.predictive_trials(200_000)).auc_interval(0.9) == pytest.approx(
        np.quantile(exact, [0.05, 0.95]), abs=0.015
    )
