import numpy as np
import pandas as pd
import pytest
import xarray as xr
from notices import allow_giveaway
from samples import blobs, fit, gaussian_trials
from scipy import stats

import bayes_decide as bd
from bayes_decide.api.base import fitted_model
from bayes_decide.evaluation.decided import row_losses
from bayes_decide.evaluation.resampling import without_simulation_noise
from bayes_decide.models.queries.scoring import draw_log_likelihood

LOSS = bd.Loss.binary(positive=1, negative=0, miss=4, false_alarm=1)
P, TRUTH = np.array([0.9, 0.5, 0.1, 0.3, 0.1, 0.05, 0.15]), np.array([1, 1, 1, 0, 0, 0, 0])


def test_figures_by_hand():
    result = bd.risk(bd.Trials.from_proba(P, TRUTH), LOSS)
    assert result.risk == pytest.approx(5 / 7)
    np.testing.assert_allclose(result.state_risk, [1 / 4, 4 / 3])
    np.testing.assert_allclose(result.rate, [[3 / 4, 1 / 4], [1 / 3, 2 / 3]])
    np.testing.assert_allclose(result.predictive_value.sel(state=1), [1 / 4, 2 / 3])
    assert (result.baseline_action, result.baseline, result.error_rate) == pytest.approx((1, 4 / 7, 2 / 7))


def test_a_class_prior_changes_the_rule_and_the_weights_but_not_decisions_already_made():
    trials, rare = bd.Trials.from_proba(P, TRUTH), {0: 0.9, 1: 0.1}
    assert bd.risk(trials, LOSS, class_prior=rare).risk == pytest.approx(0.1 * 8 / 3)
    made = (P > 0.2).astype(int)
    assert bd.risk(trials, LOSS, class_prior=rare, decision=made).risk == pytest.approx(0.9 / 4 + 0.1 * 4 / 3)


def test_weights_act_as_repeated_rows():
    times = np.array([1, 3, 2, 1, 4, 1, 2])
    weighted = bd.risk(bd.Trials.from_proba(P, TRUTH, weights=times), LOSS)
    repeated = bd.risk(bd.Trials.from_proba(P.repeat(times), TRUTH.repeat(times)), LOSS)
    xr.testing.assert_allclose(weighted[["risk", "rate", "baseline"]], repeated[["risk", "rate", "baseline"]])


def test_reject_reports_coverage_and_error_among_accepted():
    probability = pd.DataFrame({"a": [0.7, 0.9, 0.9, 0.05], "b": [0.3, 0.1, 0.1, 0.95]})
    result = bd.risk(bd.Trials.from_proba(probability, list("aabb")), bd.Loss.zero_one(["a", "b"], reject=0.2))
    assert (result.coverage, result.accepted_error_rate, result.risk) == pytest.approx((0.75, 1 / 3, 1.2 / 4))


@pytest.mark.parametrize(("hits", "expected"), [(5, (0.541, 0.996)), (500, (0.993, 1.0))])
@pytest.mark.parametrize("weights", [None, 0.001])
def test_all_hits_is_not_certainty(hits, expected, weights):
    truth = np.array([1] * hits + [0] * 5)
    trials = bd.Trials.from_proba(truth.astype(float), truth, weights=weights and np.full(len(truth), weights))
    result = bd.risk(trials, LOSS, interval=0.95).sel(state=1, action=1)
    assert (result.rate_lower, result.rate_upper) == pytest.approx(expected, abs=0.02 if hits == 5 else 0.001)


def test_groups_are_resampled_whole():
    trials = gaussian_trials([0, 1], 100)
    copies = trials.log_likelihood.values.repeat(25, axis=0), trials.codes.repeat(25)
    grouped = bd.Trials.from_log_likelihood(*copies, states=[0, 1], groups=np.arange(100).repeat(25))
    plain = bd.Trials.from_log_likelihood(*copies, states=[0, 1])
    spread = [bd.risk(sample, LOSS).risk_draws.std().item() for sample in (trials, grouped, plain)]
    assert spread[1] == pytest.approx(spread[0], rel=0.06)
    # The pseudo-rows widen the small sample's draws, so the measure is its plain standard error.
    assert spread[2] == pytest.approx(stats.sem(row_losses(trials, bd.Policy(LOSS))) / 5, rel=0.15)


def test_per_row_costs_have_the_standard_error_of_a_mean(rng):
    truth, amount = rng.integers(2, size=20_000), rng.exponential(size=20_000)
    loss = bd.Loss.binary(positive=1, negative=0, miss="amount", false_alarm=0.5)
    trials = bd.Trials.from_proba(np.full(20_000, 0.01), truth, data={"amount": amount})
    assert bd.risk(trials, loss).risk_draws.std() == pytest.approx(stats.sem(amount * truth), rel=0.08)


@pytest.mark.parametrize("false_alarm", [1, "price"])
def test_scenarios_widen_the_interval_and_not_the_estimate(false_alarm):
    base = gaussian_trials([0, 1], 5000)
    trials = bd.Trials.from_proba(base.probability, base.codes, data={"price": np.ones(5000)})
    miss = xr.DataArray([0.0, 2.0], dims="scenario")
    uncertain = bd.risk(trials, bd.Loss.binary(positive=1, negative=0, miss=miss, false_alarm=false_alarm))
    known = bd.risk(trials, bd.Loss.zero_one([0, 1]))
    assert uncertain.risk == pytest.approx(known.risk.item())
    assert uncertain.risk_draws.std() == pytest.approx(known.state_risk.sel(state=1).item() / 2, rel=0.03)


def test_many_states_do_not_lift_the_interval_off_its_estimate():
    result = bd.risk(gaussian_trials(np.arange(26) * 5.0, 1300), bd.Loss.zero_one(range(26)))
    assert result.risk_lower < result.risk < result.risk_upper
    assert (result.state_risk_lower <= result.state_risk).all()


def test_a_state_with_no_rows_has_no_risk():
    trials = bd.Trials.from_proba(np.array([[0.9, 0.1], [0.5, 0.5]]), [0, 0], states=[0, 1])
    assert bd.risk(trials, LOSS).risk == 0.5
    assert np.isnan(bd.risk(trials, LOSS).state_risk.sel(state=1))
    with pytest.raises(ValueError, match="none of 1"):
        bd.risk(trials, LOSS, class_prior="uniform")


@pytest.mark.parametrize("rows", [40, 1000])
def test_predictive_intervals_hold_the_parameters_spread_and_no_simulation_noise(rows):
    """Against the rule's risk under each posterior draw, by quadrature."""
    x, y = blobs((rows, rows), features=1, seed=4)
    clf = fit("gaussian", x, y, class_prior={0: 0.7, 1: 0.3})
    grid = np.linspace(x.min() - 8, x.max() + 8, 4001)[:, None]
    acts = clf.decide(grid, LOSS).decision.values
    mass = np.exp(draw_log_likelihood(fitted_model(clf).density, grid)) * (grid[1] - grid[0])
    exact = 0.7 * mass[..., 0] @ acts + 0.3 * 4 * mass[..., 1] @ (1 - acts)
    result = bd.risk(clf.predictive_trials(200_000), LOSS)
    assert result.risk == pytest.approx(exact.mean(), abs=0.3 * exact.std() + 0.004)
    assert result.risk_draws.std() == pytest.approx(exact.std(), rel=0.25)
    assert "parameters" in result.covers


def test_class_prior_draws_reach_the_interval():
    clf = fit("gaussian", *blobs((3000, 3000), features=1, seed=4), class_prior={1: stats.beta(2, 8)})
    always_zero = bd.Loss.by_action({"wait": {0: 0, 1: 1}})
    for result in (
        bd.risk(clf.predictive_trials(5000), always_zero),
        bd.risk(clf.loo_trials(), always_zero, class_prior=clf.class_prior_),
    ):
        assert (result.risk_lower, result.risk_upper) == pytest.approx(stats.beta(2, 8).interval(0.9), abs=0.002)


@allow_giveaway
def test_predictive_trials_warn_when_rows_are_few():
    with pytest.warns(bd.Notice, match="optimistic"):
        fit("gaussian", *blobs((50, 50), features=2)).predictive_trials(1000)


def test_raw_scores_are_not_taken_for_probabilities():
    with pytest.raises(ValueError, match="bd.calibrate"):
        bd.risk(bd.Trials.from_score(P, TRUTH), LOSS)


def test_simulation_noise_is_taken_out_of_the_spread(rng):
    nature = rng.normal(0, 1, 4000)
    first, second = nature + rng.normal(0, 2, (2, 4000))
    assert without_simulation_noise(first, second, np.array(0.0)).std() == pytest.approx(1, rel=0.1)
