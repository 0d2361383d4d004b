"""The page describes the policy that is in use. Each figure is checked against decisions that are counted by hand."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from samples import fit
from scipy import stats

import bayes_decide as bd
from bayes_decide.report.numbers import Money, percent

LENDING = bd.Loss.by_action(
    {"lend": {"bad": "0.6 * amount", "good": "-rate * amount"}, "refuse": {"bad": 0, "good": 0}}
)
FLAT = bd.Loss.by_action({"refuse": {"good": 1, "bad": 0}, "lend": {"good": 0, "bad": 4}})


def loans(rows, seed):
    rng = np.random.default_rng(seed)
    is_bad = rng.random(rows) < 0.3
    x = pd.DataFrame({"debt": rng.normal(1.5 * is_bad), "noise": rng.normal(size=rows)})
    x = x.assign(
        amount=rng.uniform(500, 1500, rows), rate=rng.uniform(0.1, 0.4, rows), region=rng.choice(["n", "s"], rows)
    )
    return x, pd.Series(np.where(is_bad, "bad", "good"))


@pytest.fixture
def words(tmp_path):
    def written(source, **options):
        bd.write_report(source, path := tmp_path / "report.html", **options)
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", path.read_text("utf-8"))).split())

    return written


def test_a_policy_that_makes_money_is_said_to_gain(words):
    (x, y), (new, truth) = loans(400, 0), loans(600, 1)
    clf = fit("lda", x, y, loss=LENDING)
    lent = clf.predict(new) == "lend"
    gain = lent * new.amount * np.where(truth == "good", new.rate, -0.6)
    page = words(clf, test=(new, truth), unit="$", by="region", origin="the 2024 book")
    assert f"This policy gains ${gain.mean():.2f} a case." in page
    assert f"${float(f'{gain.sum():.3g}'):,.0f} over these 600 cases, compared with always choosing “refuse”" in page
    assert "600 held-out cases from the 2024 book" in page
    threshold = (0.6 * new.amount).median(), (new.rate * new.amount).median()
    assert f"below {threshold[1] / sum(threshold):.0%} ({lent.mean():.0%} of cases)" in page
    low, high = (new.rate / (new.rate + 0.6)).quantile([0.1, 0.9])
    assert f"between {low:.0%} and {high:.0%} in four cases of five" in page
    north = new.region == "n"
    assert f" n {north.sum()} " in page
    among = lent[north & (truth == "bad")]
    limits = stats.beta.interval(0.9, among.sum() + 0.5, (~among).sum() + 0.5)
    assert f"{percent(among.mean())} of {len(among)} ({' to '.join(map(percent, limits))})" in page
    assert "they follow from “amount”, “rate”" in page
    assert re.search(r"What drives the decisions.*? debt \d+(\.\d)?% higher points to “bad”", page)
    assert "minimax" not in page  # it would only say to refuse everyone


@pytest.mark.parametrize(
    "options",
    [
        {"capacity": {"refuse": 20}},
        {"class_prior": {"bad": 0.1, "good": 0.9}},
        {"rule": bd.bayes_rule(FLAT, class_prior={"bad": 0.6, "good": 0.4})},
    ],
)
def test_the_stated_threshold_and_cost_are_those_of_decide(words, options):
    (x, y), (new, truth) = loans(400, 0), loans(600, 1)
    clf = fit("lda", x, y, loss=FLAT)
    made = clf.decide(new, **options)
    refused, p = made.decision.values == "refuse", made.probability.sel(state="bad").values
    cost = pd.Series(np.where(refused, truth == "good", 4 * (truth == "bad"))).groupby(truth).mean()
    mix = pd.Series(options.get("class_prior", truth.value_counts(normalize=True)))
    page = words(clf, test=(new, truth), **options)
    assert f"This policy costs {cost @ mix:.3g} a case." in page
    stated = float(re.search(r"“refuse” when it is above ([\d.]+)%", page)[1]) / 100
    assert p[~refused].max() - 0.005 <= stated <= p[refused].min() + 0.005
    assert page.index(" good ", page.index("Error rates")) < page.index(" bad ", page.index("Error rates"))


def test_a_backtest_is_the_headline_and_dates_without_one_get_a_hint(words):
    x, y = loans(600, 0)
    dated = x.assign(when=pd.date_range("2024-01-01", "2024-04-30", periods=600))
    y[dated.when >= "2024-04-01"] = y[dated.when >= "2024-04-01"].map({"bad": "good", "good": "bad"})
    with pytest.warns(bd.Notice, match="holds dates"):
        clf = bd.BayesClassifier("lda", loss=FLAT).fit(dated, y)
    page = words(clf)
    assert "(when: 2024-01-01 to 2024-04-30)" in page
    assert "test that with a backtest" in page
    result = bd.backtest(clf, dated, y, time="when", every="MS", capacity={"refuse": 40})
    page = words(clf, time="when", every="MS", capacity={"refuse": 40}, by="when")
    assert f"This policy would have cost {result.overall_risk:.3g} a case." in page
    assert f"As promised by leave-one-out {result.overall_promised:.3g}" in page
    assert "worse than the promise" in page
    assert "test that with a backtest" not in page


def test_decisions_that_were_made_lead(words):
    trials = bd.Trials.from_proba(
        pd.DataFrame({"bad": [0.1, 0.3, 0.5, 0.9], "good": [0.9, 0.7, 0.5, 0.1]}), ["good", "bad"] * 2
    )
    page = words(trials, loss=FLAT, decision=["lend", "lend", "lend", "refuse"], unit="hours")
    assert "These decisions cost 1 hours a case." in page
    assert "“lend” went to 75% of cases (3), at probabilities of “bad” from 10% to 50%." in page
    assert "Least expected cost 0.25" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "regoin"}, "Did you mean 'region'"),
        ({"every": "MS"}, "time="),
        ({"per": "region"}, "Give capacity="),
        ({"decision": ["lend"]}, "clf.trials"),
    ],
)
def test_mistakes_name_the_remedy(words, options, message):
    with pytest.raises(ValueError, match=message):
        words(fit("lda", *loans(100, 0), loss=FLAT), **options)


@pytest.mark.parametrize(
    ("unit", "value", "shown"),
    [
        ("$", -1234.5, "−$1,234"),
        ("€", 7.1, "€7.10"),
        ("€", 0.2, "€0.20"),
        ("€", 3.98e-5, "€0.00004"),
        ("R$", 0.0123, "R$0.0123"),
        ("EUR", 7.1, "7.1 EUR"),
        ("", -0.0, "0"),
    ],
)
def test_money(unit, value, shown):
    assert Money(unit).amount(value) == shown


def test_a_tight_capacity_with_row_costs_claims_no_threshold_that_is_not_there(words):
    page = words(fit("lda", *loans(400, 0), loss=LENDING), capacity={"lend": 10})
    assert "“lend” goes to 2.5% of cases (10): not typical ones" in page
    assert "“refuse” goes to 97.5% of cases (390). A typical case gets it at any probability." in page


def test_a_capacity_is_a_share_of_the_expected_mix_and_counts_are_of_the_cases(words):
    page = words(fit("lda", *loans(400, 0), loss=FLAT), capacity={"refuse": 30}, class_prior="uniform")
    assert re.search(r"\(92.5% of the expected mix\) and “refuse” when it is above \S+ \(7.5%\)", page)


def test_probabilities_that_are_far_off_are_called_so(words, rng):
    p = rng.random(2000)
    assert "Not all of them" in words(bd.Trials.from_proba(p, rng.random(2000) < p / 3))
    assert "Not all of them" not in words(bd.Trials.from_proba(p, rng.random(2000) < p))


def test_columns_follow_rows_that_a_fit_repeated_and_test_rows_take_weights(words, rng):
    (x, y), (new, truth) = loans(200, 0), loans(300, 1)
    counts, team, weights = rng.integers(3, size=200), rng.choice(["a", "b"], 200), rng.random(300)
    clf = bd.BayesClassifier("naive_bayes", loss=FLAT).fit(x[["region"]], y, sample_weight=counts)
    assert f" a {counts[team == 'a'].sum()} " in words(clf, by="team", data={"team": team})
    cost = np.where(clf.predict(new) == "refuse", truth == "good", 4 * (truth == "bad"))
    with pytest.warns(bd.Notice, match="taken as a survey's"):
        page = words(clf, test=(new, truth), weights=weights)
    assert f"costs {np.average(cost, weights=weights):.3g} a case" in page


def test_a_subgroup_that_is_refused_more_often_is_pointed_out_and_chance_is_not(words, rng):
    truth, band = rng.random(3000) < 0.3, rng.choice(["young", "old"], 3000)
    p = np.clip(0.3 + 0.2 * truth + 0.15 * (band == "young") + rng.normal(0, 0.15, 3000), 0.01, 0.99)
    data = pd.DataFrame({"band": band, "coin": rng.choice(list("abcd"), 3000)})
    trials = bd.Trials.from_proba(p, truth, data=data)
    young, old = (np.mean(p[~truth & (band == name)] > 0.5) for name in ("young", "old"))
    assert f"{percent(young)} got “True” where band is young, and {percent(old)} where it is old" in words(
        trials, by="band"
    )
    assert "too large a difference" not in words(trials, by="coin")


def test_under_a_capacity_a_useless_model_does_not_beat_drawing_lots(words, rng):
    trials = bd.Trials.from_proba(rng.uniform(0.3, 0.5, 3000), rng.random(3000) < 0.4)
    page = words(trials, loss=bd.Loss.binary(positive=True, negative=False, miss=5), capacity={True: 30}, batch=100)
    assert "compared with handing out the same actions at random" in page
    assert "Is the saving clear? No" in page


def test_a_policy_that_clearly_loses_to_todays_is_not_advised(words, rng):
    truth = rng.random(500) < 0.4
    page = words(bd.Trials.from_proba(0.3 * truth + 0.7 * rng.random(500), truth), against=pd.Series(truth, name="old"))
    assert "What to do: Keep to the decisions in “old”" in page
    assert "No, but the loss is." in page
