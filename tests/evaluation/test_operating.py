"""Signal detection, and curves over class priors, costs and reject rates."""

import numpy as np
import pytest
import xarray as xr
from samples import gaussian_trials
from scipy import stats

import bayes_decide as bd

TRIALS = gaussian_trials([0, 1.5], 4000)
P, TRUTH = TRIALS.probability.values[:, 1], TRIALS.codes
LOSS = bd.Loss.binary(positive=1, negative=0, miss=3)


def test_d_prime_names_its_correction():
    result = bd.detection(hits=10, misses=0, false_alarms=2, correct_rejections=8)
    assert result.d_prime == pytest.approx(2.438, abs=1e-3)
    assert result.criterion == pytest.approx(-(stats.norm.ppf(10.5 / 11) + stats.norm.ppf(2.5 / 11)) / 2)
    assert "(k + 0.5) / (n + 1)" in result.correction
    assert (result.hit_rate, result.positive_predictive_value) == pytest.approx((1, 10 / 12))


def test_counts_broadcast_and_have_exact_intervals():
    hits = xr.DataArray([5, 500], {"person": ["p", "q"]})
    for counts in (hits, hits.values, hits.to_series()):
        result = bd.detection(hits=counts, misses=0, false_alarms=1, correct_rejections=9)
        np.testing.assert_allclose(
            [result.hit_rate_lower, result.hit_rate_upper], [[0.541, 0.993], [0.996, 1]], atol=5e-4
        )
    with pytest.raises(ValueError, match="misses must be counts"):
        bd.detection(hits=1, misses=-1, false_alarms=1, correct_rejections=1)


def test_trials_agree_with_their_counts():
    result = bd.detection(TRIALS, LOSS)
    assert result.hits == ((P > 0.25) & (TRUTH == 1)).sum()
    counted = bd.detection(**{name: result[name] for name in ("hits", "misses", "false_alarms", "correct_rejections")})
    xr.testing.assert_allclose(result, counted, atol=0.015)
    assert result.d_prime_lower < 1.5 < result.d_prime_upper
    rare = bd.detection(TRIALS, rule=bd.neyman_pearson(TRIALS, false_alarm_rate=0.1), class_prior={0: 0.99, 1: 0.01})
    assert rare.positive_predictive_value == pytest.approx(
        (0.01 * rare.hit_rate / (0.01 * rare.hit_rate + 0.099)).item()
    )


def test_the_risk_curve_is_the_risk_at_each_prior_and_peaks_at_minimax():
    curve = bd.risk_curve(TRIALS, LOSS, class_priors=np.linspace(0, 1, 1001))
    for share in (0, 0.1, 0.65, 1):
        literal = bd.risk(TRIALS, LOSS, class_prior={0: 1 - share, 1: share}).risk
        assert curve.risk.sel(class_prior=share, method="nearest") == pytest.approx(literal.item())
    assert curve.least_risk.max() == pytest.approx(bd.minimax(TRIALS, LOSS).risk, abs=1e-4)
    assert (curve.least_risk <= curve.baseline + 1e-12).all()


def test_the_cost_curve_is_the_risk_curve_of_zero_one_loss():
    cost, risk = bd.cost_curve(TRIALS), bd.risk_curve(TRIALS, bd.Loss.zero_one([0, 1]))
    np.testing.assert_allclose([cost.cost, cost.least_cost], [risk.risk, risk.least_risk], atol=1e-12)


def test_net_benefit_by_hand():
    curve = bd.decision_curve(TRIALS, thresholds=[0.2])
    assert curve.net_benefit.item() == pytest.approx(((P >= 0.2) * np.where(TRUTH, 1, -0.25)).mean())
    assert curve.act_on_all.item() == pytest.approx(0.5 - 0.5 * 0.25)


def test_the_reject_curve_passes_through_chows_rule():
    chow, curve = bd.risk(TRIALS, bd.Loss.zero_one([0, 1], reject=0.2)), bd.reject_curve(TRIALS)
    assert curve.error_rate.sel(reject_rate=1 - chow.coverage, method="nearest") == pytest.approx(
        chow.accepted_error_rate.item()
    )


def test_counts_do_not_ignore_the_arguments_for_trials():
    counts = {"hits": 8, "misses": 2, "false_alarms": 1, "correct_rejections": 9}
    for name, value in {"loss": LOSS, "positive": 0, "rule": bd.most_probable_rule(LOSS)}.items():
        with pytest.warns(bd.Notice, match=f"makes no use of '{name}'"):
            assert bd.detection(**counts, **{name: value}).hit_rate == 0.8
    with pytest.raises(ValueError, match="cannot take 'class_prior'"):
        bd.detection(**counts, class_prior="uniform")


def test_a_row_at_the_threshold_is_acted_on_even_at_zero():
    p, truth = np.array([0, 0, 0.1, 0.2, 0.2, 0.3, 0.3, 1]), np.arange(8) % 2
    thresholds = [0, 1e-300, 0.1, 0.2, 0.3, 1 - 1e-15]
    by_hand = [((p >= t) * np.where(truth, 1, -t / (1 - t))).mean() for t in thresholds]
    curve = bd.decision_curve(bd.Trials.from_proba(p, truth), thresholds=thresholds)
    np.testing.assert_allclose(curve.net_benefit, by_hand)
    assert curve.net_benefit[0] == curve.act_on_all[0] == 0.5


def test_options_are_checked():
    with pytest.raises(ValueError, match="at least one"):
        bd.decision_curve(TRIALS, thresholds=[])
    with pytest.raises(ValueError, match="below 1"):
        bd.decision_curve(TRIALS, thresholds=[1])
    with pytest.raises(ValueError, match="points"):
        bd.cost_curve(TRIALS, points=0)
    with pytest.raises(ValueError, match="method"):
        bd.calibration(TRIALS, method="junk")


def test_equally_sure_rows_are_rejected_together():
    p = [0.2, 0.8, 0.3, 0.7, 0.1, 0.9, 1e-6, 0.999999]
    curve = bd.reject_curve(bd.Trials.from_proba(p, [0, 0, 0, 1, 0, 1, 0, 1]))
    assert curve.threshold.values.tolist() == [0.7, 0.8, 0.9, 0.999999]
    np.testing.assert_allclose(curve.error_rate, [1 / 8, 1 / 6, 0, 0])


def test_the_risk_curve_breaks_ties_as_risk_does():
    trials = bd.Trials.from_proba([0.25, 0.25, 0.25, 0.1, 0.5, 0.75], [0, 0, 1, 0, 1, 1], class_prior="uniform")
    shares = [0.1, 0.25, 0.5, 0.75]
    literal = [bd.risk(trials, LOSS, class_prior={0: 1 - share, 1: share}).risk for share in shares]
    np.testing.assert_allclose(bd.risk_curve(trials, LOSS, class_priors=shares).risk, literal)


def test_raw_scores_name_the_positive_state_of_a_risk_curve():
    trials = bd.Trials.from_score([-2, -1, 1, 2], ["well", "ill", "well", "ill"], positive="ill")
    loss = bd.Loss.binary(positive="ill", negative="well", miss=3)
    xr.testing.assert_identical(bd.risk_curve(trials, loss), bd.risk_curve(trials, loss, positive="ill"))
