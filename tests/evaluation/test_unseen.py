"""Intervals allow for outcomes that a rule could have had, and for no others."""

import tracemalloc

import numpy as np
import pytest
from samples import gaussian_trials
from scipy import stats

import bayes_decide as bd

COSTS = {"treat": {0: 1, 1: 0}, "wait": {0: 0, 1: 1}}


def clopper_pearson(count, rows):
    return tuple(stats.binomtest(count, rows).proportion_ci(0.9))


def limits(result, name):
    return result[f"{name}_lower"].item(), result[f"{name}_upper"].item()


def with_errors(errors, rows, states):
    """Trials whose first rows, `errors` in number, are taken for the next state."""
    truth = np.arange(rows) % states
    named = (truth + (np.arange(rows) < errors)) % states
    return bd.Trials.from_log_likelihood(10 * np.eye(states)[named], truth, states=range(states))


@pytest.mark.parametrize("cost", [1e3, 1e12])
def test_an_action_that_is_never_taken_changes_nothing(cost):
    trials = gaussian_trials([0, 1], 2000)
    plain = bd.risk(trials, bd.Loss.by_action(COSTS))
    wider = bd.risk(trials, bd.Loss.by_action(COSTS | {"operate": {0: cost, 1: cost}}))
    for name in ("risk", "saving", "baseline"):
        assert limits(wider, name) == pytest.approx(limits(plain, name))
    assert wider.action_share_upper.sel(action="operate") == 0


def test_a_policy_that_always_costs_the_same_has_no_spread():
    loss = bd.Loss.by_action({"check": {0: 3, 1: 3}, "operate": {0: 1000, 1: 1000}})
    assert limits(bd.risk(gaussian_trials([0, 1], 200), loss), "risk") == pytest.approx((3, 3))


def test_an_action_that_the_rule_can_take_stays_possible():
    loss = bd.Loss.zero_one([0, 1], reject=0.2)
    result = bd.risk(with_errors(0, 10, 2), loss)
    assert result.action_share.sel(action="reject") == 0
    assert result.action_share_upper.sel(action="reject") > 0.15
    assert result.risk_upper == pytest.approx(clopper_pearson(0, 10)[1], rel=0.06)


@pytest.mark.parametrize(("errors", "rows", "states"), [(15, 900, 30), (15, 900, 2), (0, 60, 30), (3, 20, 2)])
def test_an_error_rate_has_clopper_and_pearsons_interval(errors, rows, states):
    result = bd.risk(with_errors(errors, rows, states), bd.Loss.zero_one(range(states)), draws=10_000)
    for name in ("risk", "error_rate"):
        assert limits(result, name) == pytest.approx(clopper_pearson(errors, rows), rel=0.05, abs=1e-12)


def test_intervals_cover_the_risk_of_a_rare_and_costly_miss():
    loss, cut = bd.Loss.binary(positive=1, negative=0, miss=10), 1.5 - np.log(10) / 3
    truth = (stats.norm.sf(cut) + 10 * stats.norm.cdf(cut - 3)) / 2
    found = [bd.risk(gaussian_trials([0, 3], 100, seed=seed), loss, draws=400) for seed in range(100)]
    lower, upper = np.transpose([limits(result, "risk") for result in found])
    assert np.mean((lower < truth) & (truth < upper)) >= 0.9


def test_intervals_on_a_high_auc_are_honest_and_narrow(rng):
    auc, truth = 0.993, np.repeat([1, 0], [53, 90])
    curves = (bd.roc_curve(truth, rng.normal(truth * np.sqrt(2) * stats.norm.ppf(auc))) for _ in range(100))
    ours, delong = np.moveaxis([[c.auc_interval(0.9), c.auc_interval(0.9, method="delong")] for c in curves], 0, -1)
    covered = [np.mean((lower <= auc) & (auc <= upper)) for lower, upper in (ours, delong)]
    assert covered[0] > 0.9 - 2 * np.sqrt(0.9 * 0.1 / 100) > covered[1]
    assert ours[0].mean() > 0.97


def test_the_risk_of_a_hundred_states_takes_little_memory():
    trials, loss = with_errors(20, 200, 100), bd.Loss.zero_one(range(100))
    tracemalloc.start()
    result = bd.risk(trials, loss)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.7e9
    assert limits(result, "risk") == pytest.approx(clopper_pearson(20, 200), rel=0.05)
