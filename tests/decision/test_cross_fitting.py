"""Fitted rules on the trials that fitted them, and beside a class prior that they would ignore."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from choices import sample, trials_of

import bayes_decide as bd
from bayes_decide.decision.minimax import FittedRule

LOSS = bd.Loss.binary(positive=1, negative=0, miss=10)
MIX = {0: 0.5, 1: 0.5}
MAKERS = {
    "minimax": lambda trials: bd.minimax(trials, LOSS, prior_range={1: (0.05, 0.6)}),
    "empirical": lambda trials: bd.empirical_rule(trials, LOSS, class_prior={0: 0.8, 1: 0.2}),
    "detector": lambda trials: bd.neyman_pearson(trials, false_alarm_rate=0.1, randomize=True),
}
each_maker = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@pytest.fixture
def rows(rng):
    return sample(300, 0.1, 1.5, rng)


def counts(trials, rule):
    return bd.risk(trials, LOSS, rule=rule, draws=10).rows.values


def as_fitted(trials, rule):
    chances = bd.decide(trials.probability, LOSS, rule=rule, random_state=0).action_probability.values
    return np.array([chances[trials.codes == state].sum(axis=0) for state in (0, 1)])


@each_maker
def test_each_row_gets_the_rule_that_was_fitted_without_its_fold(make, rows):
    (p, y), literal = rows, np.zeros((2, 2))
    fold = (pd.Series(np.where(y, p, 1 - p)).groupby(y).rank().to_numpy() - 1) % 10
    for number in range(10):
        held_out = fold == number
        refit = make(trials_of(p[~held_out], y[~held_out], 0.1))
        literal += as_fitted(trials_of(p[held_out], y[held_out], 0.1), refit)
    trials = trials_of(p, y, 0.1)
    np.testing.assert_allclose(counts(trials, make(trials)), literal)
    assert "bd.risk" in repr(make(trials))


@each_maker
@pytest.mark.parametrize("digits", [1, 9], ids=["tied", "distinct"])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_saved_rule_knows_its_trials_in_any_order(make, digits, grouped, rows, rng, tmp_path):
    (p, y), groups, order = rows, rng.integers(100, size=300), rng.permutation(300)
    p = p.round(digits).clip(0.01, 0.99)
    trials, shuffled = (
        trials_of(p[part], y[part], 0.1, groups=groups[part] if grouped else None) for part in (slice(None), order)
    )
    (rule := make(trials)).save(tmp_path / "rule.nc")
    expected = counts(trials, rule)
    for copy in (bd.load(tmp_path / "rule.nc"), pickle.loads(pickle.dumps(rule)), rule, make(shuffled)):
        np.testing.assert_allclose(counts(shuffled, copy), expected, atol=1e-6)


def test_copies_in_one_group_are_left_out_together(rows):
    once = trials_of(*rows, 0.1)
    thrice = trials_of(*(np.tile(column, 3) for column in rows), 0.1, groups=np.tile(np.arange(300), 3))
    np.testing.assert_allclose(counts(thrice, bd.minimax(thrice, LOSS)), 3 * counts(once, bd.minimax(once, LOSS)))


def test_costs_by_position_follow_their_rows_into_the_folds(rows, rng):
    amount = rng.gamma(4, size=300)
    trials = trials_of(*rows, 0.1, data={"amount": amount})
    by_name, by_position = (bd.Loss.binary(positive=1, negative=0, miss=miss) for miss in ("amount", amount))
    rule = bd.empirical_rule(trials, by_position)
    expected = bd.risk(trials, by_name, rule=bd.empirical_rule(trials, by_name)).risk.item()
    assert rule.risk < bd.risk(trials, by_position, rule=rule).risk == pytest.approx(expected)


def test_a_backtest_promises_the_cross_fitted_risk(rng):
    y = rng.integers(2, size=200)
    x, clf = rng.normal(y)[:, None], bd.BayesClassifier("lda", loss=LOSS)
    result = bd.backtest(clf, x, y, time=np.arange(200), every=100, rule=lambda past: bd.minimax(past, LOSS))
    rule = bd.minimax(past := clf.fit(x[:100], y[:100]).loo_trials(), LOSS)
    assert rule.risk + 1e-6 < result.promised.item() == pytest.approx(bd.risk(past, LOSS, rule=rule).risk.item())


def test_subsets_add_up_and_the_refits_are_done_once(rows, monkeypatch):
    trials, refit, calls = trials_of(*rows, 0.1), FittedRule._refit, []
    monkeypatch.setattr(FittedRule, "_refit", lambda *arguments: calls.append(1) or refit(*arguments))
    rule, mask = bd.minimax(trials, LOSS), np.arange(300) % 3 == 0
    whole = counts(trials_of(*rows, 0.1), rule)
    np.testing.assert_allclose(counts(trials[mask], rule) + counts(trials[~mask], rule), whole)
    assert len(calls) == 10
    assert not np.allclose(whole, as_fitted(trials, rule))


def test_the_rule_stands_as_it_is_where_refits_cannot_help(rows, rng):
    own, other = trials_of(*rows, 0.1), trials_of(*sample(300, 0.1, 1.5, rng), 0.1)
    ample, lone = trials_of(*sample(5000, 0.5, 1.5, rng), 0.5), trials_of(rows[0][:20], np.arange(20) // 19, 0.1)
    simulated = replace(own, kind="predictive")
    for fitted_on, judged in [(own, other), (own, other[:200]), (ample, ample), (lone, lone), (simulated, simulated)]:
        rule = bd.minimax(fitted_on, LOSS)
        np.testing.assert_allclose(counts(judged, rule), as_fitted(judged, rule))


@each_maker
def test_a_rule_with_its_own_threshold_refuses_a_class_prior(make, rng, tmp_path):
    y = rng.integers(2, size=400)
    x = pd.DataFrame({"marker": rng.normal(y)})
    clf = bd.BayesClassifier("lda", loss=LOSS).fit(x, y)
    rule, page = make(trials := clf.loo_trials()), tmp_path / "page.html"
    lazy = pytest.importorskip("dask.dataframe").from_pandas(x, npartitions=2)
    for call in (
        lambda: bd.decide([0.3], LOSS, rule=rule, class_prior=MIX),
        lambda: clf.decide(x, rule=rule, class_prior=MIX),
        lambda: clf.decide(lazy, rule=rule, class_prior=MIX).compute(),
        lambda: bd.write_report(trials, page, loss=LOSS, rule=rule, class_prior=MIX),
        lambda: bd.write_report(clf, page, rule=make, class_prior=MIX),
        lambda: bd.backtest(clf, x, y, time=np.arange(400), every=200, rule=make, class_prior=MIX),
        lambda: bd.risk(trials, LOSS, rule=rule, class_prior=pd.DataFrame(0.5, x.index, [0, 1])),
    ):
        with pytest.raises(ValueError, match="fixes its own threshold"):
            call()
    weighed = bd.risk(trials, LOSS, rule=rule, class_prior=MIX)
    assert weighed.risk == pytest.approx(bd.risk(trials, LOSS, rule=rule).state_risk.mean())
    assert clf.decide(x, rule=bd.most_probable_rule(LOSS), class_prior={0: 0, 1: 1}).decision.all()
