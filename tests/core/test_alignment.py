"""Ways in which two inputs could be paired wrongly without a sound."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from notices import allow_giveaway, allow_training_gaps
from samples import blobs, fit, with_gaps

import bayes_decide as bd

LOSS = bd.Loss.binary(positive=1, negative=0)
P, TRUTH = np.append(np.linspace(0.01, 0.6, 100), np.linspace(0.4, 0.99, 100)), np.repeat([0, 1], 100)


def test_a_rule_fitted_on_probabilities_acts_alike_at_any_prevalence():
    rule = bd.neyman_pearson(bd.Trials.from_proba(P, TRUTH), false_alarm_rate=0.05)
    backtest = bd.risk(bd.Trials.from_proba(P[:110], TRUTH[:110]), LOSS, rule=rule)
    assert (
        backtest.rate.sel(state=0, action=1)
        == bd.decide(P[:100], LOSS, rule=rule).decision.mean()
        == pytest.approx(0.05)
    )

    x, y = blobs((200, 200), gap=0.5)
    clf = fit("lda", x + 0.01, y)
    rule = bd.minimax(bd.Trials.from_proba(clf.predict_proba(x[:220])[:, 1], y[:220]), LOSS)
    np.testing.assert_allclose(bd.risk(clf.trials(x[:220], y[:220]), LOSS, rule=rule).state_risk, rule.state_risk)


def test_a_likelihood_ratio_test_does_not_take_its_prior_for_the_scores_own():
    rule = bd.likelihood_ratio_test(LOSS, class_prior={0: 0.95, 1: 0.05})
    assert bd.decide([0.6], LOSS, rule=rule, assumed_prior="uniform").decision.item() == 0
    with pytest.raises(ValueError, match="assumed_prior="):
        bd.decide([0.6], LOSS, rule=rule)


def test_raw_scores_keep_their_direction():
    trials = bd.Trials.from_score(-P, TRUTH, positive=0)
    assert (bd.decide(-P, LOSS, rule=bd.neyman_pearson(trials, false_alarm_rate=0.1)).decision == TRUTH).mean() > 0.8
    assert (bd.calibrate(trials)(-P).argmax("state") == TRUTH).mean() > 0.8
    with pytest.raises(ValueError, match="bd.calibrate"):
        bd.minimax(trials, bd.Loss.zero_one([0, 1], reject=0.2))


def test_the_scale_of_weights_does_not_move_d_prime():
    tiny = bd.detection(bd.Trials.from_proba(P, TRUTH, weights=np.full(200, 1e-3)))
    assert tiny.d_prime == pytest.approx(bd.detection(bd.Trials.from_proba(P, TRUTH)).d_prime.item())


def test_labeled_matrices_align_by_label():
    expected = bd.Loss.binary(positive="bad", negative="good", miss=5)
    array = xr.DataArray([[0, 5], [1, 0]], {"truth": ["bad", "good"], "call": ["bad", "good"]})
    assert bd.Loss.from_matrix(array, rows="state", states=["good", "bad"], actions=["good", "bad"]) == expected
    assert bd.Loss.from_matrix(pd.DataFrame([[0, 1], [5, 0]]), rows="state", states=["good", "bad"]) == expected
    flags = pd.DataFrame([[0, 1], [5, 0]], [False, True], [False, True])
    assert bd.Loss.from_matrix(flags, rows="state", actions=[False, True]).actions == (False, True)


@pytest.mark.parametrize(
    "call",
    [
        lambda: bd.Trials.from_proba(pd.Series(P)[:199], pd.Series(TRUTH)[1:]),
        lambda: bd.Loss.binary(
            positive=1,
            negative=0,
            miss=xr.DataArray([1, 2], {"scenario": ["low", "high"]}),
            false_alarm=xr.DataArray([2, 1], {"scenario": ["high", "low"]}),
        ),
        lambda: fit("lda", pd.DataFrame(P), TRUTH).score(pd.DataFrame(P), TRUTH, pd.Series(P).sort_values()),
        lambda: bd.roc_curve(TRUTH, pd.Series(P)).compare(
            bd.roc_curve(TRUTH, pd.Series(P).iloc[[1, 0, *range(2, 200)]])
        ),
        lambda: bd.decide(pd.Series([0.7, 0.3]), LOSS),
    ],
)
def test_doubtful_pairings_are_refused(call):
    with pytest.raises(ValueError, match="identical|same labels|two rows or one"):
        call()


def test_plain_counts_run_along_labeled_ones():
    hits = pd.Series([5, 6, 7], pd.Index(list("pqr"), name="person"))
    assert bd.detection(
        hits=hits, misses=np.array([5, 4, 3]), false_alarms=1, correct_rejections=9
    ).hit_rate.values.tolist() == [0.5, 0.6, 0.7]


def test_periods_may_be_dates_or_several_columns():
    days = [datetime.date(2020, 1, day) for day in (1, 1, 2, 2)]
    data, p = pl.DataFrame({"day": days, "site": list("abaa")}), [0.9, 0.8, 0.7, 0.6]
    by_day = bd.decide(p, LOSS, data=data, capacity={1: {days[0]: 0, days[2]: 2}}, per="day")
    assert by_day.decision.values.tolist() == [0, 0, 1, 1]
    assert bd.decide(p, LOSS, data=data, capacity={1: 1}, per=["day", "site"]).decision.values.tolist() == [1, 1, 1, 0]


def test_uncertain_costs_alone_give_an_interval():
    loss = bd.Loss.binary(positive=1, negative=0, miss=xr.DataArray([1.0, 1, 1, 9], dims="scenario"))
    result = bd.decide([0.2], loss, interval=0.9).isel(obs=0).sel(action=0)
    assert (result.expected_loss_lower, result.expected_loss_upper, result.probability_best) == pytest.approx(
        (0.2, 1.8, 0.75)
    )


@pytest.mark.parametrize("model", ["gaussian", "auto"])
@allow_giveaway
def test_a_copy_stands_in_for_a_missing_original(model):
    inch = P[:, None] + TRUTH[:, None]
    expected = fit(model, inch * 2.54, TRUTH).predict_proba([[2.54]])
    both = np.hstack([np.where(np.arange(200)[:, None] % 10, np.nan, inch * 2.54), inch])
    with pytest.warns(bd.Notice, match="Column 1 is a linear function of earlier columns"):
        clf = fit(model, both, TRUTH)
    np.testing.assert_allclose(clf.predict_proba([[np.nan, 1]]), expected, atol=1e-4)


def test_independent_columns_keep_a_total_whatever_the_order():
    x, y = blobs(features=2)
    x = np.column_stack([x, x.sum(axis=1)])
    np.testing.assert_allclose(
        fit("naive_bayes", x, y).predict_proba(x), fit("naive_bayes", x[:, ::-1], y).predict_proba(x[:, ::-1])
    )


@allow_training_gaps
def test_leave_one_out_after_em_finds_nothing_in_noise(rng):
    gaps, unlabeled = [], []
    for seed in range(12):
        gaps.append(fit("gaussian", with_gaps(rng.standard_normal((60, 15)), 0.2, seed), np.arange(60) % 2))
    for _ in range(4):
        unlabeled.append(fit("naive_bayes", rng.standard_normal((130, 5)), [*np.arange(30) % 2, *[None] * 100]))
    assert np.mean([bd.roc(clf.loo_trials()).auc for clf in gaps]) < 0.55
    assert np.mean([bd.roc(clf.loo_trials()).auc for clf in unlabeled]) < 0.6
