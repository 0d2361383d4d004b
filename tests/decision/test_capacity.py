"""Rows that tie for a limit's last places, and what counts as a period."""

import numpy as np
import pandas as pd
import pytest

import bayes_decide as bd

REVIEW = bd.Loss.by_action({"pass": {1: 100, 0: 0}, "review": {1: 5, 0: 5}})
THREE = bd.Loss.by_action({"pass": {1: 100, 0: 0}, "review": {1: 5, 0: 5}, "call": {1: 30, 0: 4}})
SORTED = np.repeat([1, 0], [100, 900])
TIED = np.full(1000, 0.1)
INSTANTS = pd.Series(pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(2000) * 1381, "s"))


@pytest.mark.parametrize("truth", [SORTED, SORTED[::-1]], ids=["positives first", "positives last"])
@pytest.mark.parametrize("rounding", [0, 1e-16])
def test_tied_rows_share_the_places(truth, rounding):
    trials = bd.Trials.from_proba(TIED + rounding * truth, truth)
    assert bd.risk(trials, REVIEW, capacity={"review": 100}).risk == pytest.approx(0.1 * 5 + 0.9 * 10)
    both = bd.risk(trials, THREE, capacity={"review": 100, "call": 200})
    assert both.risk == pytest.approx(0.1 * 5 + 0.2 * 6.6 + 0.7 * 10)
    halves = bd.risk(trials, REVIEW, capacity={"review": 50}, per=np.arange(1000) % 2)
    assert halves.risk == pytest.approx(9.5)


@pytest.mark.parametrize("capacity", [{"review": 700}, {"review": 700, "call": 900}])
def test_risk_is_the_mean_over_the_lots_of_decide_in_any_order(capacity, rng):
    p = rng.choice([0.02, 0.1, 0.2, 0.4], 4000)
    y = (rng.random(4000) < p).astype(int)
    trials, filed = bd.Trials.from_proba(p, y), np.argsort(y)
    result = bd.risk(trials, THREE, capacity=capacity, draws=10)
    assert bd.risk(trials[filed], THREE, capacity=capacity, draws=10).risk == pytest.approx(
        result.risk.item(), rel=1e-12
    )
    lots = [bd.decide(p[filed], THREE, capacity=capacity, random_state=seed) for seed in range(30)]
    costs = [bd.risk(trials[filed], THREE, decision=lot.decision.values, draws=10).risk.item() for lot in lots]
    assert abs(np.mean(costs) - result.risk) < 4 * np.std(costs) / np.sqrt(30)
    assert all((lot.decision == action).sum() == limit for lot in lots for action, limit in capacity.items())


def test_the_lots_are_fixed_and_favor_no_part_of_a_file():
    decided = bd.decide(TIED, REVIEW, capacity={"review": 100}).decision
    reviewed = np.flatnonzero(decided == "review")
    assert len(reviewed) == 100
    assert abs(reviewed.mean() - 500) < 4 * 289 / 10
    reordered = bd.Loss.by_action({"review": {1: 5, 0: 5}, "hold": {1: 999, 0: 999}, "pass": {1: 100, 0: 0}})
    by_rule = bd.decide(TIED, reordered, rule=bd.capacity_rule(REVIEW, {"review": 100}))
    np.testing.assert_array_equal(by_rule.decision, decided)
    assert (bd.decide(TIED, REVIEW, capacity={"review": 100}, random_state=1).decision != decided).any()


def test_a_report_counts_shared_places(tmp_path):
    bd.write_report(bd.Trials.from_proba(TIED, SORTED), tmp_path / "page.html", loss=REVIEW, capacity={"review": 100})
    assert "9.5" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "per",
    [
        INSTANTS,
        INSTANTS[:3],
        INSTANTS.repeat(2).reset_index(drop=True),
        INSTANTS.dt.tz_localize("Asia/Kolkata"),
        INSTANTS.astype(str).astype("category"),
        INSTANTS[:10].dt.strftime("%d/%m/%Y %H:%M"),
        INSTANTS.astype("int64"),
        pd.Series(list(zip(np.arange(20) % 2, INSTANTS[:20], strict=True))),
    ],
    ids=["times", "few", "pairs", "zoned", "text", "minutes", "numbers", "with a site"],
)
def test_instants_are_no_periods(per):
    with pytest.raises(ValueError, match=r'the period itself.*dt\.floor\("D"\).*column of days'):
        bd.decide(np.full(len(per), 0.5), REVIEW, capacity={"review": 5}, per=per)


@pytest.mark.parametrize(
    "per",
    [
        INSTANTS.dt.date,
        INSTANTS.dt.floor("D"),
        INSTANTS.dt.floor("h"),
        INSTANTS.dt.to_period("M"),
        INSTANTS.dt.strftime("%Y-%m-%d"),
        INSTANTS.dt.floor("D") + pd.Timedelta("02:13:07"),
        pd.Series(pd.date_range("2024-01-01", periods=100)),
    ],
    ids=["dates", "days", "hours", "months", "text", "a nightly run", "one row a day"],
)
def test_periods_hold_their_limit(per):
    decided = bd.decide(np.full(len(per), 0.5), REVIEW, capacity={"review": 5}, per=per)
    assert (decided.decision == "review").sum() == per.value_counts().clip(upper=5).sum()


def test_a_limit_for_each_period_may_name_any():
    limits = pd.Series([1, 0, 1], INSTANTS[:3])
    decided = bd.decide(TIED[:3], REVIEW, capacity={"review": limits}, per=INSTANTS[:3])
    assert decided.decision.values.tolist() == ["review", "pass", "review"]
