"""A seeded slice of benchmarks/choices.py, and what the allowances for a choice and a long tail leave alone."""

import choices
import numpy as np
import pandas as pd
import pytest
from choices import AMOUNTS, LENDING, long_tail, means, sample, trials_of
from notices import allow

import bayes_decide as bd
from bayes_decide.evaluation.unseen import Tails

LIMITS = [f"{figure}_{end}" for figure in ("risk", "baseline", "saving") for end in ("lower", "upper")]


def errors_apart(table, first, second):
    return (table["mean"][first] - table["mean"][second]) / np.hypot(table["sem"][first], table["sem"][second])


def without_tails(monkeypatch):
    monkeypatch.setattr(Tails, "of", lambda _: None)


def widths(result):
    return np.diff([result[name].item() for name in LIMITS])[::2]


def test_tied_rows_promise_what_fresh_ones_cost():
    assert abs(errors_apart(means(choices.tied_rows, 30), "promised", "fresh")) < 3


@allow("false alarms holds in the sample only")
def test_tuned_rules_promise_what_fresh_rows_cost():
    for _, table in means(choices.tuned_rules, 60, fresh=20_000).groupby(level=0):
        assert abs(errors_apart(table.droplevel(0), "promised", "fresh")) < 3
        assert errors_apart(table.droplevel(0), "as fitted", "fresh") < -2


def test_the_best_of_many_promises_what_fresh_rows_cost():
    table = means(choices.best_of_many, 25)
    assert abs(errors_apart(table, "after the choice", "fresh")) < 3
    assert errors_apart(table, "loo_risk", "fresh") < -3


@pytest.mark.parametrize(
    ("setting", "amounts", "sides", "most"),
    [
        ("lending", "Pareto 1.5", ["saving below", "saving above"], 0.15),
        ("11 frauds", "lognormal 2", ["saving above"], 0.1),
    ],
)
def test_intervals_cover_long_tails(setting, amounts, sides, most, monkeypatch):
    allowed = most + 2 * np.sqrt(most * (1 - most) / 200)
    missed = long_tail(setting, AMOUNTS[amounts], 200, np.random.default_rng(0))[sides].sum()
    without_tails(monkeypatch)
    assert missed <= allowed
    assert long_tail(setting, AMOUNTS[amounts], 200, np.random.default_rng(0))[sides].sum() > max(most, missed)


def test_a_light_tail_widens_little(rng, monkeypatch):
    trials = trials_of(*sample(2000, 0.15, 1.2, rng), 0.15, data={"amount": rng.gamma(4, size=2000)})
    wide = widths(bd.risk(trials, LENDING))
    without_tails(monkeypatch)
    np.testing.assert_allclose(wide, widths(bd.risk(trials, LENDING)), rtol=0.05)


def test_a_tail_ignores_an_offset_and_an_action_that_is_never_taken(rng):
    trials = trials_of(*sample(500, 0.15, 1.2, rng), 0.15, data={"amount": rng.pareto(1.5, 500)})
    lend = {1: "0.6 * amount + 100", 0: "100 - 0.15 * amount"}
    moved = bd.Loss.by_action({"lend": lend, "refuse": {1: 100, 0: 100}, "ruin": {1: 1e9, 0: 1e9}})
    np.testing.assert_allclose(widths(bd.risk(trials, moved)), widths(bd.risk(trials, LENDING)), rtol=1e-6)


def test_partitions_have_the_tail_of_all_their_rows(rng, monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    y = (rng.random(2000) < 0.15).astype(int)
    rows = pd.DataFrame({"marker": rng.normal(1.2 * y), "amount": rng.lognormal(0, 2.5, 2000), "y": y})
    clf = bd.BayesClassifier("lda").fit(rows[:1000].drop(columns="y"), y[:1000])
    new, lazy = rows[1000:], dd.from_pandas(rows[1000:], npartitions=4)
    whole, parts = (clf.trials(side[["marker", "amount"]], side["y"]) for side in (new, lazy))
    expected = widths(bd.risk(whole, LENDING, draws=20_000))
    np.testing.assert_allclose(widths(bd.risk(parts, LENDING, draws=20_000)), expected, rtol=0.15)
    without_tails(monkeypatch)
    assert (widths(bd.risk(whole, LENDING)) < 0.7 * expected).all()


def test_a_lucky_winner_is_marked_and_a_clear_one_keeps_its_figure(rng):
    y = rng.integers(2, size=300)
    guesses = {name: bd.Trials.from_proba(rng.uniform(0.3, 0.7, 300), y) for name in range(30)}
    lucky = bd.compare(guesses, criterion="loo_risk")
    assert lucky.columns[4:6].tolist() == ["loo_after_choice", "loo_risk_after_choice"]
    assert lucky.loo_risk.iloc[0] < 0.46 < lucky.loo_risk_after_choice.iloc[0]  # a guess errs half the time
    assert lucky.loo_risk_after_choice[1:].isna().all()
    assert f"expect {lucky.loo_risk_after_choice.iloc[0]:.4g}" in lucky.note.iloc[0]
    assert bd.plot_comparison(lucky).get_legend().get_texts()[0].get_text() == "allowing for the choice"
    clear = bd.compare(guesses | {"knows": bd.Trials.from_proba(0.1 + 0.8 * y, y)}).iloc[0]
    assert clear.loo_after_choice == clear.loo
    assert "expect" not in clear.note


def test_the_reports_rivals_allow_for_the_choice(rng, tmp_path):
    y = rng.integers(2, size=200)
    clf = bd.BayesClassifier("lda").fit(rng.normal(y[:, None], size=(200, 2)), y)
    bd.write_report(clf, tmp_path / "page.html")
    assert "allowing for its being picked" in (tmp_path / "page.html").read_text(encoding="utf-8")
