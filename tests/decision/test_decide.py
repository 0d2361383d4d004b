import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayes_decide as bd

BINARY = bd.Loss.binary(positive="Yes", negative="No", miss=4, false_alarm=1)
FRAUD = bd.Loss.by_action({"pass": {"fraud": "amount", "ok": 0}, "review": {"fraud": 5, "ok": 5}})


def test_red_light():
    loss = bd.Loss.by_action({"run": {"police": 15, "other": 0}, "wait": {"police": 10, "other": 10}})
    result = bd.decide({"other": 0.4, "police": 0.6}, loss)
    np.testing.assert_allclose(result.expected_loss, [[9, 10]])
    assert result.decision.item() == "run"


def test_the_least_likely_state_can_be_the_action():
    loss = bd.Loss.from_matrix([[0, 1, 1], [1, 0, 1], [10, 2, 0]], rows="state", states=list("abc"))
    result = bd.decide(np.array([0.5, 0.3, 0.2]), loss, states=list("abc"))
    np.testing.assert_allclose(result.expected_loss, [[2.3, 0.9, 0.8]])
    assert result.decision.item() == "c"


def test_threshold_and_tie():
    decision = bd.decide([0.3, 0.2001, 0.2, 0.1999], BINARY, positive="Yes").decision
    assert decision.values.tolist() == ["Yes", "Yes", "No", "No"]


def test_a_tie_survives_rounding():
    loss = bd.Loss.zero_one(["a", "b"], reject=0.3)
    assert bd.decide({"a": 0.7, "b": 1 - 0.7}, loss).decision.item() == "a"


def test_every_form_of_probability_aligns_by_label():
    frame = pd.DataFrame({"Yes": [0.3, 0.1], "No": [0.7, 0.9]}, index=["p", "q"])
    array = xr.DataArray(frame.to_numpy().T, {"state": ["Yes", "No"], "patient": ["p", "q"]})
    for form in (frame, array, frame["Yes"], pl.from_pandas(frame), frame.to_dict("list")):
        result = bd.decide(form, BINARY, positive="Yes")
        np.testing.assert_allclose(result.expected_loss.sel(action="No"), [1.2, 0.4])
    assert bd.decide(frame, BINARY).obs.values.tolist() == ["p", "q"]


@given(st.integers(0, 10_000), st.integers(2, 5), st.integers(1, 6))
def test_no_action_has_lower_expected_loss(seed, states, actions):
    rng = np.random.default_rng(seed)
    probability, costs = rng.dirichlet(np.ones(states), 8), rng.normal(size=(states, actions))
    order = rng.permutation(states)
    loss = bd.Loss.from_matrix(costs[order], rows="state", states=order, actions=range(actions))
    literal = [min(range(actions), key=lambda a: sum(p[s] * costs[s, a] for s in range(states))) for p in probability]
    assert bd.decide(probability, loss, states=range(states)).decision.values.tolist() == literal


def test_per_row_costs_from_a_column_an_array_and_a_series():
    probability = pd.DataFrame({"fraud": [0.3, 0.3], "ok": [0.7, 0.7]}, index=[7, 3])
    amount = pd.Series([10.0, 100.0], index=[7, 3])
    results = [bd.decide(probability, FRAUD, data=amount.to_frame("amount"))]
    for cell in (amount, amount.to_numpy()):
        loss = bd.Loss.by_action({"pass": {"fraud": cell, "ok": 0}, "review": {"fraud": 5, "ok": 5}})
        results.append(bd.decide(probability, loss))
    for result in results:
        assert result.decision.values.tolist() == ["pass", "review"]


def test_misaligned_rows_are_refused():
    probability = pd.DataFrame({"fraud": [0.3, 0.3], "ok": [0.7, 0.7]}, index=[7, 3])
    shuffled = pd.Series([100.0, 10.0], index=[3, 7])
    with pytest.raises(ValueError, match="must be identical"):
        bd.decide(probability, FRAUD, data=shuffled.to_frame("amount"))
    for cell, message in ((shuffled, "must be identical"), (np.ones(1), "has 1 rows where 2")):
        with pytest.raises(ValueError, match=message):
            bd.decide(probability, bd.Loss.by_action({"pass": {"fraud": cell, "ok": 0}}))


def test_a_new_class_prior_multiplies_the_odds():
    result = bd.decide([0.5], BINARY, positive="Yes", assumed_prior="uniform", class_prior={"Yes": 0.1, "No": 0.9})
    assert result.probability.sel(state="Yes").item() == pytest.approx(0.1)
    with pytest.raises(ValueError, match="assumed_prior="):
        bd.decide([0.5], BINARY, positive="Yes", class_prior="uniform")


def test_each_row_may_have_its_own_class_prior():
    pretest = xr.DataArray([[0.9, 0.1], [0.2, 0.8]], {"state": ["No", "Yes"]}, ("obs", "state"))
    result = bd.decide([0.5, 0.5], BINARY, positive="Yes", assumed_prior="uniform", class_prior=pretest)
    np.testing.assert_allclose(result.probability.sel(state="Yes"), [0.1, 0.8])


def test_scenarios_are_averaged():
    miss = xr.DataArray([1.0, 7.0], dims="scenario")
    uncertain = bd.Loss.binary(positive="Yes", negative="No", miss=miss, false_alarm=1)
    xr.testing.assert_allclose(bd.decide([0.3], uncertain, positive="Yes"), bd.decide([0.3], BINARY, positive="Yes"))


def test_draws_of_a_regression_are_averaged_and_give_intervals(rng):
    draws = xr.DataArray(rng.beta([30, 20, 1], [70, 80, 99], (4, 1000, 3)), dims=("chain", "draw", "row"))
    result = bd.decide(draws, BINARY, positive="Yes", interval=0.9)
    np.testing.assert_allclose(result.probability.sel(state="Yes"), draws.mean(("chain", "draw")))
    upper = 4 * draws.quantile(0.95, ("chain", "draw"))
    np.testing.assert_allclose(result.expected_loss_upper.sel(action="No"), upper, rtol=0.01)
    np.testing.assert_allclose(result.probability_best.sel(action="Yes"), (draws > 0.2).mean(("chain", "draw")))
    assert result.unstable.values.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("probability", "message"),
    [
        ({"Yes": 0.5, "No": 0.3}, "sums to 0.8"),
        ({"Yes": 1.2, "No": -0.2}, "holds 1.2"),
        ({"Yes": np.nan, "No": 0.5}, "holds nan"),
        ({"yes": 0.5, "No": 0.5}, "no cost for state 'yes'.*Did you mean 'Yes'"),
        (np.array([[0.5, 0.5]]), "states="),
        ([0.3, 0.7], "positive="),
        (pd.DataFrame({"Yes": [], "No": []}), "no rows"),
    ],
)
def test_bad_probabilities(probability, message):
    with pytest.raises(ValueError, match=message):
        bd.decide(probability, BINARY)


def test_closed_forms_load_no_pymc_and_no_compiler():
    program = (
        "import sys, bayes_decide as bd; from sklearn.datasets import load_iris; X, y = load_iris(return_X_y=True);"
        "c = bd.BayesClassifier('gaussian').fit(X, y); c.decide(X); "
        "bd.minimax(c.loo_trials(), bd.Loss.zero_one([0, 1, 2]));"
        "print({'pymc', 'pytensor', 'numba', 'arviz', 'matplotlib', 'dask'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


class TestSamples:
    def test_the_newsvendor_orders_the_critical_quantile(self, rng):
        demand = xr.DataArray(rng.poisson([20, 60], (4, 1001, 2)), {"shop": ["a", "b"]}, ("chain", "draw", "shop"))
        critical = np.quantile(demand.values.reshape(-1, 2), (5 - 2) / 5, axis=0, method="inverted_cdf")
        by_profit = bd.decide_samples(
            demand, lambda state, order: 2 * order - 5 * np.minimum(state, order), actions=range(120)
        )
        assert by_profit.decision.values.tolist() == critical.tolist()
        assert by_profit.expected_loss.dims == ("shop", "action")
        assert bd.decide_samples(demand, bd.LinearLoss(under=3, over=2)).decision.values.tolist() == critical.tolist()

    def test_named_losses(self):
        draws = np.array([1.0, 2, 9])
        squared, absolute = bd.decide_samples(draws, "squared"), bd.decide_samples(draws, "absolute")
        assert (squared.decision, absolute.decision) == (4, 2)
        assert (squared.expected_loss, absolute.expected_loss) == pytest.approx((38 / 3, 8 / 3))

    def test_a_grid_that_is_too_short_is_reported(self):
        with pytest.warns(bd.Notice, match="end of the grid"):
            bd.decide_samples(np.array([50.0, 60]), actions=range(20))

    def test_a_nan_is_not_skipped(self):
        with pytest.raises(ValueError, match="NaN"):
            bd.decide_samples(np.array([1.0, np.nan]))
        with pytest.raises(ValueError, match="action 1 is NaN"):
            bd.decide_samples(np.array([1.0, 2]), lambda state, action: state.where(state > 1), actions=[1])


def test_intervals_follow_a_new_class_prior():
    draws = xr.DataArray(np.full((400, 1), 0.5), dims=("draw", "obs"))
    options = {"positive": "Yes", "assumed_prior": "uniform", "class_prior": {"Yes": 0.1, "No": 0.9}}
    result = bd.decide(draws, BINARY, interval=0.9, **options)
    np.testing.assert_allclose(result.expected_loss_upper, [[0.4, 0.9]])


@pytest.mark.parametrize("form", [list, tuple, pd.Index, np.array])
def test_per_may_name_as_many_columns_as_there_are_rows(form):
    orders = pd.DataFrame({"amount": [100, 1000], "day": "mon", "desk": "east"})
    options = {"positive": "fraud", "data": orders, "capacity": {"review": 1}}
    assert bd.decide([0.5, 0.5], FRAUD, per=form(["day", "desk"]), **options).decision.values.tolist() == [
        "pass",
        "review",
    ]
    assert set(bd.decide([0.5, 0.5], FRAUD, per=form(["mon", "tue"]), **options).decision.values) == {"review"}
    with pytest.raises(ValueError, match="dsk"):
        bd.decide([0.5, 0.5], FRAUD, per=form(["day", "dsk"]), **options)


def test_samples_by_chain_and_draw_get_a_notice(rng):
    samples = rng.normal(size=(4, 1000))
    for table in (samples, samples.tolist(), pd.DataFrame(samples)):
        with pytest.warns(bd.Notice, match=r"1,000 decisions from 4 draw.*np.ravel"):
            bd.decide_samples(table)
    with pytest.warns(bd.Notice, match="one value from each of 4 chain"):
        bd.decide_samples(xr.DataArray(samples, dims=("chain", "iteration")))
    assert bd.decide_samples(np.ravel(samples)).decision == pytest.approx(samples.mean())
    assert bd.decide_samples(samples.T).decision.size == 4
    assert bd.decide_samples(xr.DataArray(samples, dims=("draw", "obs"))).decision.size == 1000
