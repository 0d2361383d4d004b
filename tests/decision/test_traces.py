"""Traces that the user already has."""

import arviz as az
import numpy as np
import pandas as pd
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


@pytest.mark.parametrize("form", ["integers", "booleans", "one-hot", "extracted"])
def test_predictive_outcomes_are_not_draws_of_a_probability(form, rng):
    outcomes = rng.random((2, 500, 3)) < [0.2, 0.7, 1]
    draws = trace_of(outcomes if form == "booleans" else outcomes.astype(int), "obs").posterior["p"]
    if form == "one-hot":
        draws = xr.concat([1 - draws, draws], pd.Index([0, 1], name="state"))
    if form == "extracted":
        draws = draws.stack(sample=("chain", "draw"))
    loss = bd.Loss.zero_one([0, 1])
    with pytest.raises(ValueError, match="outcomes.*not probabilities. loo=True"):
        bd.Trials.from_proba(draws, [0, 1, 1], loo=True)
    with pytest.raises(ValueError, match="outcomes.*not probabilities. interval="):
        bd.decide(draws, loss, interval=0.9)
    np.testing.assert_allclose(bd.decide(draws, loss).probability[:, 1], outcomes.mean(axis=(0, 1)))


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


def trace_of(values, *dims, **coords):
    coords |= {"chain": range(len(values)), "draw": range(values.shape[1])}
    return xr.DataTree.from_dict({"posterior": xr.Dataset({"p": (("chain", "draw", *dims), values)}, coords)})


EXTRACTS = {
    "all": az.extract,
    "some": lambda trace: az.extract(trace, num_samples=900, random_seed=0),
    "resampled": lambda trace: az.extract(trace, num_samples=2000, weights=np.full(2000, 1 / 2000), random_seed=0),
    "unindexed": lambda trace: az.extract(trace).reset_index("sample"),
    "stacked": lambda trace: trace.posterior["p"].stack(pooled=("chain", "draw")),
}


@pytest.mark.parametrize("extract", EXTRACTS)
def test_stacked_draws_are_draws(extract, rng):
    draws = EXTRACTS[extract](trace_of(rng.beta([20, 50, 70], 40, (4, 500, 3)), "patient"))
    values = draws.transpose("patient", ...).values
    both = xr.concat([1 - draws, draws], pd.Index([0, 1], name="state"))
    for given in (draws, both):
        result = bd.decide(given, bd.Loss.zero_one([0, 1]), interval=0.9).sel(action=0)
        np.testing.assert_allclose(result.expected_loss, values.mean(axis=1))
        np.testing.assert_allclose(result.expected_loss_upper, np.quantile(values, 0.95, axis=1), atol=0.003)
        left_out = bd.Trials.from_proba(given, [1, 1, 0], loo=True).probability
        np.testing.assert_allclose(left_out[:2, 1], 1 / (1 / values[:2]).mean(axis=1), atol=0.002)
    trials = bd.Trials.from_log_likelihood(np.log(both), [1, 1, 0], class_prior=both.isel(patient=0))
    np.testing.assert_allclose(np.exp(trials.log_likelihood[:, 1]), values.mean(axis=1))
    assert trials.class_prior[1] == pytest.approx(values[0].mean())


def test_a_dimension_called_sample_may_still_be_the_rows():
    rows = xr.DataArray([[0.2, 0.8], [0.9, 0.1]], {"state": [0, 1]}, ("sample", "state"))
    for given in (rows, rows.sel(state=1, drop=True)):
        assert bd.decide(given, bd.Loss.zero_one([0, 1])).decision.values.tolist() == [1, 0]


@pytest.mark.parametrize("states", [["c", "a", "b"], [3, 1, 2]])
def test_bambis_dimension_of_levels_holds_the_states(states, rng):
    values = rng.dirichlet([20, 30, 50], (2, 400, 3))
    trace = trace_of(values, "__obs__", "kind_dim", __obs__=range(3), kind_dim=list(map(str, states)))
    expected, loss = values.mean(axis=(0, 1)), bd.Loss.zero_one(sorted(states))
    for draws in (trace.posterior["p"], az.extract(trace)):
        np.testing.assert_allclose(bd.decide(draws, loss).probability.sel(state=states), expected)
        np.testing.assert_allclose(bd.Trials.from_proba(draws, states).probability.sel(state=states), expected)
        np.testing.assert_allclose(bd.decide(draws.isel(__obs__=0), loss).probability.sel(state=states), expected[:1])
        lacking_a_state = bd.Trials.from_proba(draws, states[:1] * 3)
        assert len(lacking_a_state.states) == 3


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
