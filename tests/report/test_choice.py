"""A decision from a posterior, as it is handed over: its page, and its sensitivity to the prior."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayes_decide as bd


def quantiles(mean, spread, count=4000):
    values = np.random.default_rng(0).permutation(stats.norm.ppf(np.arange(0.5, count) / count, mean, spread))
    return xr.DataArray(values.reshape(4, -1), dims=("chain", "draw"))


def page(result, tmp_path, **options):
    bd.write_report(result, tmp_path / "choice.html", **options)
    source = (tmp_path / "choice.html").read_text("utf-8")
    assert "<script" not in source
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", source)).split())


def test_the_page_has_the_figures_of_the_normal_distribution(tmp_path):
    words = page(bd.decide_draws({"keep": 0, "<script>$ship$": -quantiles(10, 20)}), tmp_path, unit="$")
    wrong = stats.norm.cdf(-0.5)
    worth = 20 * stats.norm.pdf(0.5) - 10 * wrong
    assert "Choose “<script>$ship$”. It is expected to do better than the next best, “keep”, by $10.00." in words
    assert "Its expected gain is $10.00." in words
    assert f"being the best action is {1 - wrong:.0%}." in words
    assert float(re.search(r"falls short by \$([\d.]+) ", words)[1]) == pytest.approx(worth / wrong, abs=0.02)
    assert f"would be worth ${worth:.2f}," in words


def test_each_kind_of_result_has_a_page(tmp_path):
    demand, price = np.arange(1.0, 101) * 1000, xr.DataArray([1, 20], {"price": [1, 20]})
    assert "Choose 75,000. " in page(bd.decide_samples(demand, bd.LinearLoss(3, 1)), tmp_path)
    plans = pd.DataFrame({"stock": [10_000, 50_000]})
    by_plan = bd.decide_samples(demand, lambda state, plan: abs(state - plan.stock), actions=plans)
    assert "Choose “stock 50000”." in page(by_plan, tmp_path)
    averaged = bd.decide_samples(demand, lambda state, action: abs(state - action).mean(), actions=[1, 50_000])
    assert "Chance of being best" not in page(averaged, tmp_path)
    words = page(bd.decide_draws({"keep": 0, "ship": price - quantiles(10, 1)}, tail=0.1), tmp_path)
    assert re.search("worst 10% of outcomes.* 1 ship 9 .* 20 keep 0 ", words)
    assert "could choose otherwise" in page(bd.decide_draws({"keep": 0, "ship": quantiles(0.001, 1)}), tmp_path)


def test_levels_and_labels_are_shown_as_given(tmp_path):
    assert "The 99.5% range" in page(bd.decide_draws({"keep": 0, "ship": quantiles(9, 1)}, interval=0.995), tmp_path)
    by_day = xr.DataArray([1, 20], {"day": pd.to_datetime(["2026-01-01", "2026-01-02"])})
    assert " 2026-01-02 keep " in page(bd.decide_draws({"keep": 0, "ship": by_day - quantiles(10, 1)}), tmp_path)


def test_other_results_and_options_are_refused(tmp_path):
    with pytest.raises(TypeError, match="give the classifier or its trials"):
        page(bd.decide([0.2], bd.Loss.zero_one([0, 1])), tmp_path)
    with pytest.raises(ValueError, match="only title= and unit="):
        page(bd.decide_draws({"keep": 0, "ship": quantiles(1, 1)}), tmp_path, by="site")


EFFECT = quantiles(1, 0.5**0.5)  # from a standard normal prior, and one reading of 2
TRACE = xr.DataTree.from_dict(
    {
        "posterior": xr.Dataset({"effect": EFFECT}),
        "log_prior": xr.Dataset({"effect": -(EFFECT**2) / 2, "flat": 0 * EFFECT}),
    }
)


def test_prior_sensitivity_is_that_of_the_conjugate_refits():
    found = bd.prior_sensitivity({"wait": 0, "act": 1.2 - EFFECT}, TRACE)
    np.testing.assert_allclose(found.expected_loss.sel(action="act"), 1.2 - 2 / (1 + found.power), atol=0.015)
    assert found.decision.values.tolist() == ["act", "wait", "wait"]
    assert found.changes
    assert found.regret == pytest.approx(2 / 1.5 - 1.2, abs=0.015)
    by_function = bd.prior_sensitivity(lambda draws, action: action * (1.2 - draws["effect"]), TRACE, actions=[0, 1])
    np.testing.assert_allclose(by_function.expected_loss, found.expected_loss)
    assert not bd.prior_sensitivity({"wait": 0, "act": 1.2 - EFFECT}, TRACE, var_names="flat").changes


def test_prior_sensitivity_says_when_it_cannot_tell():
    with pytest.warns(bd.Notice, match="unreliable at the power 5000"):
        bd.prior_sensitivity({"wait": 0, "act": -EFFECT}, TRACE, powers=[5000])
    with pytest.raises(ValueError, match="compute_log_prior"):
        bd.prior_sensitivity({"wait": 0, "act": -EFFECT}, TRACE["posterior"])
