"""Traces that the user already has."""

import arviz as az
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


def pareto_draws(count, k):
    """Draws for two rows of state 1. The first row's importance ratios are the quantiles of a Pareto tail."""
    levels = (np.arange(count) + 0.5) / count
    return xr.DataArray(np.column_stack([0.9 * levels**k, 0.5 + 0.1 * levels])[None], dims=("chain", "draw", "obs"))


def test_the_limit_on_pareto_k_falls_with_the_draws_as_in_arviz():
    few = pareto_draws(200, 0.68)
    with pytest.warns(UserWarning, match="Pareto"):
        theirs = az.loo(xr.DataTree.from_dict({"log_likelihood": xr.Dataset({"y": np.log(few)})}), reff=1.0)
    assert theirs.good_k < theirs.pareto_k[0] < 0.7
    with pytest.warns(bd.Notice, match=f"1 of 2 rows.*above {theirs.good_k:.2f}.*more draws"):
        ours = bd.Trials.from_proba(few, [1, 1], states=[0, 1], positive=1, loo=True)
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k)
    many = bd.Trials.from_proba(pareto_draws(4000, 0.68), [1, 1], states=[0, 1], positive=1, loo=True)
    assert theirs.good_k < many.pareto_k[0] < 0.7


@pytest.mark.parametrize("count", [1, 20, 24])
def test_too_few_draws_give_no_pareto_k(count):
    with pytest.warns(bd.Notice, match=f"only {count} draws"):
        trials = bd.Trials.from_proba(pareto_draws(count, 0.3), [1, 0], loo=True)
    assert np.isnan(trials.pareto_k).all()


def test_a_row_that_many_draws_rule_out_is_unreliable():
    draws = pareto_draws(400, 0.3)
    draws[0, :100, 0] = 0
    with pytest.warns(bd.Notice, match="1 of 2 rows"):
        assert bd.Trials.from_proba(draws, [1, 0], loo=True).pareto_k[0] == np.inf


@pytest.mark.nuts
def test_a_bambi_regression():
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
