"""Traces that the user already has."""

import numpy as np
import pytest
import xarray as xr
from samples import pima

import bayes_decide as bd


def test_psis_matches_exact_leave_one_out(rng):
    truth = np.array([1] * 9 + [0] * 21)
    draws = xr.DataArray(rng.beta(10, 22, (4, 4000, 1)).repeat(30, axis=2), dims=("chain", "draw", "obs"))
    left_out = bd.Trials.from_proba(draws, truth, loo=True).probability.sel(state=1)
    np.testing.assert_allclose(left_out, np.where(truth, 9, 10) / 31, atol=0.003)
    np.testing.assert_allclose(bd.Trials.from_proba(draws, truth).probability.sel(state=1), 10 / 32, atol=0.003)
    paired = bd.Trials.from_proba(draws, truth, loo=True, groups=np.arange(30) // 3).probability.sel(state=1)
    np.testing.assert_allclose(paired, np.where(truth, 7, 10) / 29, atol=0.006)


def test_a_row_that_every_draw_is_sure_of_is_no_error(rng):
    draws = xr.DataArray(np.stack([np.ones(400), rng.beta(20, 20, 400)], axis=1), dims=("draw", "obs"))
    assert bd.Trials.from_proba(draws, [1, 0], loo=True).probability[0, 1] == pytest.approx(1)


@pytest.mark.nuts
def test_a_bambi_regression():
    import arviz as az
    import bambi as bmb

    x, y, x_test, y_test = pima()
    model = bmb.Model("type['Yes'] ~ scale(glu) + scale(bmi)", x.assign(type=y), family="bernoulli")
    trace = model.fit(draws=500, tune=300, chains=2, random_seed=0, progressbar=False, include_response_params=True)
    trials = bd.Trials.from_proba(trace.posterior["p"], y, positive="Yes", loo=True)
    model.compute_log_likelihood(trace)
    assert np.log(trials.probability.sel(state=trials.truth)).sum() == pytest.approx(az.loo(trace).elpd, abs=0.05)
    predicted = model.predict(trace, data=x_test, inplace=False)
    draws = predicted["predictions" if "predictions" in predicted.children else "posterior"]["p"]
    result = bd.decide(draws, bd.Loss.binary(positive="Yes", negative="No", miss=5), positive="Yes", interval=0.9)
    np.testing.assert_array_equal(result.decision == "Yes", draws.mean(("chain", "draw")).values > 1 / 6)
    assert len(result.obs) == len(y_test)
