"""Backtests, against a literal loop."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from notices import allow

import bayes_decide as bd

LOSS = bd.Loss.by_action({"pass": {0: 0, 1: "2 * amount"}, "check": {0: 1, 1: 1}})
pytestmark = allow("The probabilities assume")


@pytest.fixture
def rows(rng):
    frame = pd.DataFrame({"date": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(120, size=800), "D")})
    frame["y"], frame["amount"] = (rng.random(800) < 0.3).astype(int), rng.gamma(3, 0.5, 800)
    return frame.assign(marker=rng.normal(2 * frame.y)).set_axis(rng.permutation(800))


def classifier():
    return bd.BayesClassifier("lda", loss=LOSS)


def run(rows, **options):
    return bd.backtest(classifier(), rows.drop(columns="y"), rows.y, **{"time": "date", "every": "MS", **options})


def past_and_now(rows, month, delay="0D"):
    now = rows[rows.date.dt.month == month]
    past = rows[(rows.date.dt.month < month) & (rows.date <= now.date.min() - pd.Timedelta(delay))]
    clf = classifier().fit(past[["amount", "marker"]], past.y)
    return clf.loo_trials(), clf.trials(now[["amount", "marker"]], now.y), past, now


def test_each_period_is_a_fit_on_the_past(rows):
    result = run(rows, delay="10D")
    assert result.period.dt.month.values.tolist() == [2, 3, 4]
    for line, month in zip((result.isel(period=at) for at in range(3)), (2, 3, 4), strict=True):
        past, now, _, cases = past_and_now(rows, month, "10D")
        promise = bd.risk(past, LOSS)
        constant = 1 if promise.baseline_action == "check" else (2 * cases.amount * cases.y).mean()
        expected = bd.risk(now, LOSS).risk.item(), promise.risk.item(), constant, len(past)
        assert (line.risk, line.promised, line.baseline, line.training_rows) == pytest.approx(expected)
    assert result.overall_risk == pytest.approx(np.average(result.risk, weights=result.rows))
    assert result.overall_saving_lower < result.overall_baseline - result.overall_risk < result.overall_saving_upper


def test_the_future_changes_nothing_before_it(rows):
    changed = rows.assign(y=np.where(rows.date >= "2024-04-01", 1 - rows.y, rows.y))
    before, after = (run(table)[["risk", "baseline", "promised", "saving"]] for table in (rows, changed))
    xr.testing.assert_allclose(before.isel(period=[0, 1]), after.isel(period=[0, 1]))
    assert after.promised[2] == before.promised[2]
    assert after.risk[2] > 2 * before.risk[2]


def test_a_capacity_holds_in_each_period_or_each_day(rows):
    monthly, daily = run(rows, capacity={"check": 20}), run(rows, capacity={"check": 1}, per="date")
    assert (monthly.action_share.sel(action="check") * monthly.rows).values == pytest.approx(20)
    assert (monthly.baseline_action == "pass").all()
    past, now, earlier, cases = past_and_now(rows, 4)
    promised = bd.risk(past, LOSS, capacity={"check": 20}, per=earlier.date.dt.month).risk
    assert monthly.promised[2] == pytest.approx(promised.item())
    assert daily.risk[2] == pytest.approx(bd.risk(now, LOSS, capacity={"check": 1}, per=cases.date).risk.item())


def test_a_class_prior_sets_the_rule_and_reweighs_the_states(rows):
    prior, (_, now, _, cases) = {0: 0.9, 1: 0.1}, past_and_now(rows, 4)
    counts = np.bincount(cases.y) * [0.9, 0.1] / np.bincount(rows.y)
    expected = bd.risk(now, LOSS, class_prior=prior).state_risk @ xr.DataArray(counts / counts.sum(), dims="state")
    assert run(rows, class_prior=prior).risk[2] == pytest.approx(expected.item())


def test_a_rule_is_made_from_each_past(rows):
    result, (past, now, *_) = run(rows, rule=lambda trials: bd.minimax(trials, LOSS)), past_and_now(rows, 3)
    assert result.risk[1] == pytest.approx(bd.risk(now, LOSS, rule=bd.minimax(past, LOSS)).risk.item())


@pytest.mark.parametrize(
    ("written", "every"),
    [
        (lambda date: date.dt.strftime("%Y-%m-%d"), "MS"),
        (lambda date: date.dt.date, "ME"),
        (lambda date: date.dt.tz_localize("Asia/Tokyo"), None),
        (lambda date: date.dt.to_period("M"), None),
        (lambda date: date.astype("timestamp[us][pyarrow]"), "MS"),
        (lambda date: date.dt.month, None),
        (lambda date: 10 * date.dt.month + 3.5, 10),
    ],
)
def test_times_in_any_form_give_the_same_periods(rows, written, every):
    result = run(rows.assign(date=written(rows.date)), every=every)
    assert result.risk.values == pytest.approx(run(rows).risk.values)
    assert len(bd.plot_curve(result).get_xticklabels()) == 3


def test_periods_before_a_state_is_seen_are_skipped(rows):
    assert run(rows, start="2024-03-01").sizes["period"] == 2
    with pytest.warns(bd.Notice, match="under 2 known rows of 1.*begins with 2024-03-01"):
        run(rows.assign(y=rows.y * (rows.date >= "2024-02-01")))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda date: date.dt.strftime("%d/%m/%Y"), {}, "January or in February"),
        (lambda date: date.where(date.dt.day > 1), {}, "time is missing"),
        (lambda date: date, {"every": "YS"}, "shorter every"),
        (lambda date: date, {"time": "Date"}, "Did you mean 'date'"),
        (lambda date: date, {"delay": 30}, "duration"),
        (lambda date: date.dt.month, {}, "times are numbers"),
    ],
)
def test_bad_times_name_the_cause(rows, change, options, message):
    with pytest.raises(ValueError, match=message):
        run(rows.assign(date=change(rows.date)), **options)


@pytest.mark.parametrize("delay", ["1MS", "MS", "1M", "1 month", pd.DateOffset(months=1)])
def test_a_delay_may_be_in_months(rows, delay):
    known = [(rows.date <= day).sum() for day in ("2024-02-01", "2024-03-01")]
    assert run(rows, delay=delay, start="2024-03-01").training_rows.values.tolist() == known
