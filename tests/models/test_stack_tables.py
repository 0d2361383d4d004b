"""model="auto" on tables with gaps, flags, many categories and many rows. Each truth is known in closed form."""

import numpy as np
import pandas as pd
import pytest
from notices import (
    allow_copies,
    allow_giveaway,
    allow_no_spread,
    allow_one_row_state,
    allow_optimistic_belief,
    allow_saved_rows,
)
from samples import fit
from scipy.special import expit, logit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from worlds import World

import bayes_decide as bd
from bayes_decide.api.base import fitted_model
from bayes_decide.models.contract import leaves

ZERO_ONE = bd.Loss.zero_one([False, True])
UNTIDY = World(("heavy", "zeros", "category", "ordinal", "flag"), rows=1200, gaps="random", interaction=False)


def incomes(rows, rng):
    """The value says nothing, and the gap a great deal."""
    bad = rng.random(rows) < 0.25
    income = np.where(rng.random(rows) < np.where(bad, 0.8, 0.02), np.nan, rng.normal(3000, 600, rows))
    return pd.DataFrame({"income": income}), bad


def exclusive_or(rows, rng):
    x = rng.integers(2, size=(rows, 2)).astype(float)
    return x, (x[:, 0] != x[:, 1]) ^ (rng.random(rows) < 0.05)


@pytest.mark.parametrize(("gaps", "risk", "chances"), [(None, 0.165, [0.064, 0.93]), ("ignore", 0.75, [0.25, 0.25])])
def test_a_telling_gap_is_used_or_ignored_alike_in_left_out_and_new_rows(gaps, risk, chances, rng):
    loss = bd.Loss.binary(positive=True, negative=False, miss=3)
    clf = bd.BayesClassifier(gaps=gaps, random_state=0).fit(*incomes(1500, rng))
    assert bd.risk(clf.loo_trials(), loss).risk == pytest.approx(risk, abs=0.07)
    assert bd.risk(clf.trials(*incomes(20_000, rng)), loss).risk == pytest.approx(risk, abs=0.03)
    assert clf.predict_proba(pd.DataFrame({"income": [3000, np.nan]}))[:, 1] == pytest.approx(chances, abs=0.06)


@allow_optimistic_belief
def test_simulated_trials_have_the_telling_gaps(rng):
    clf, loss = fit("auto", *incomes(1500, rng)), bd.Loss.binary(positive=True, negative=False, miss=3)
    assert bd.risk(clf.predictive_trials(4000), loss).risk == pytest.approx(0.165, abs=0.05)


def test_a_column_that_is_ticked_or_blank_is_not_taken_for_a_constant(rng):
    y = rng.random(600) < 0.5
    x = np.column_stack([np.where(rng.random(600) < np.where(y, 0.9, 0.1), 1, np.nan), rng.normal(size=600)])
    clf = fit("auto", x, y)
    assert clf.predict_proba([[1, 0], [np.nan, 0]])[:, 1] == pytest.approx([0.9, 0.1], abs=0.06)
    assert (clf.novelty([[1, 0], [np.nan, 0]]) > 0.1).all()


def test_many_rows_of_few_patterns_are_all_learned_from(rng):
    x, y = exclusive_or(5000, rng)
    assert np.mean(fit("auto", *exclusive_or(30_000, rng)).predict(x) != y) < 0.06


def test_a_missing_flag_of_an_interaction_leaves_even_odds_and_is_worth_measuring(rng):
    clf, rows = fit("auto", *exclusive_or(2000, rng)), np.array([[0, np.nan], [1, np.nan], [np.nan, 1]])
    assert clf.predict_proba(rows)[:, 1] == pytest.approx(0.5, abs=0.06)
    assert clf.value_of_information(rows, ZERO_ONE).value.max("feature").values == pytest.approx(0.45, abs=0.06)


def test_a_missing_column_of_mostly_zeros_leaves_the_class_prior_and_is_worth_measuring(rng):
    """At even odds any error in the chance lowers the value, so that is judged over several samples."""
    y, values = np.arange(2000) % 2 == 0, []
    for _ in range(5):
        first = rng.lognormal(size=2000) * (rng.random(2000) < np.where(y, 0.9, 0.1))
        clf, row = fit("auto", np.column_stack([first, rng.normal(size=2000)]), y), [[np.nan, 0.3]]
        assert clf.predict_proba(row)[0, 1] == pytest.approx(0.5, abs=0.04)
        values.append(clf.value_of_information(row, ZERO_ONE).value[0, 0])
    assert np.mean(values) == pytest.approx(0.4, abs=0.03)


def test_a_rare_state_keeps_its_chance_when_its_marker_is_missing(rng):
    y = np.arange(20_000) % 100 == 0
    clf = fit("auto", rng.normal(size=(20_000, 2)) + np.outer(y, [5, 1]), y)
    other = np.array([0.5, 2])
    expected = expit(logit(0.01) + other - 0.5)
    assert clf.predict_proba(np.column_stack([other * np.nan, other]))[:, 1] == pytest.approx(expected, rel=0.4)


def test_it_keeps_learning_and_beats_boosting_on_interactions(rng):
    def rows(count):
        a, b, c, d, e, f, *_ = x = rng.normal(size=(8, count))
        odds = 2.5 * np.sin(2 * a) * np.sign(b) + 2 * (c > 0.5) * (d > 0) - 2 * (e * f > 0.3)
        return x.T, rng.random(count) < expit(odds)

    (x, y), (new, truth) = rows(40_000), rows(20_000)
    few, many = (log_loss(truth, fit("auto", x[:count], y[:count]).predict_proba(new)) for count in (10_000, 40_000))
    assert many < few - 0.005
    assert many < log_loss(truth, HistGradientBoostingClassifier(random_state=0).fit(x, y).predict_proba(new))


def test_thousands_of_categories_are_used_with_shrinkage(rng):
    code, effect = rng.integers(2000, size=20_000), rng.normal(size=2000)
    x, y = pd.DataFrame({"district": pd.Categorical(code)}), rng.random(20_000) < expit(effect[code])
    clf = fit("auto", x[:16_000], y[:16_000])
    seen = x[16_000:].district.isin(x[:16_000].district).to_numpy()
    fresh = log_loss(y[16_000:][seen], clf.predict_proba(x[16_000:][seen]))
    assert fresh < np.log(2) - 0.04
    assert bd.calibration(clf.loo_trials()).log_loss == pytest.approx(fresh, abs=0.02)


def test_trees_and_gaps_depend_on_no_order_unit_or_batch(rng):
    train, new = UNTIDY.training(rng), UNTIDY.fresh(40, rng).x

    def changed(x):
        return x.assign(x0=7 - 1e3 * x.x0, x2=x.x2.cat.rename_categories(list("zyxw")).astype(object)).iloc[:, ::-1]

    clf, order = fit("auto", train.x, train.state), rng.permutation(UNTIDY.rows)
    other = fit("auto", changed(train.x).iloc[order], np.array(["z", "a"])[train.state[order]])
    assert any("trees" in name or "forest" in name for name in clf.members_.index)
    np.testing.assert_allclose(other.predict_proba(changed(new))[:, ::-1], clf.predict_proba(new), atol=1e-6)
    alone = np.vstack([clf.predict_proba(new[row : row + 1]) for row in range(len(new))])
    np.testing.assert_allclose(alone, clf.predict_proba(new), atol=1e-9)


def test_decisions_and_trials_agree_though_only_trials_need_the_density(rng):
    train, new = UNTIDY.training(rng), UNTIDY.fresh(200, rng)
    clf = fit("auto", train.x, train.state)
    probability = clf.predict_proba(new.x)
    assert leaves(fitted_model(clf).density)[0].reference.fitted is None
    np.testing.assert_allclose(clf.trials(new.x, new.state).probability, probability, atol=1e-12)


def test_members_without_weight_are_not_kept(rng):
    clf = fit("auto", *exclusive_or(2000, rng))
    assert set(leaves(fitted_model(clf).density)[0].predictor.ensemble.names) == set(clf.members_.index)
    assert "logistic regression" not in clf.members_


@allow_saved_rows
def test_a_file_without_rows_holds_none_and_predicts_the_same(rng, tmp_path):
    train, new = UNTIDY.training(rng), UNTIDY.fresh(50, rng).x
    clf = fit(bd.Stack(kernel_rows=0), train.x, train.state)
    clf.save(tmp_path / "model.nc", training_rows=False, draws=0)
    loaded = bd.load(tmp_path / "model.nc")
    assert loaded.decide(new, interval=0.9).equals(clf.decide(new, interval=0.9))
    stack = leaves(fitted_model(loaded).density)[0].predictor
    binned = stack.donors.binning(stack.canonical(fitted_model(clf).rows.x))
    assert np.mean([row in set(map(bytes, binned)) for row in map(bytes, stack.donors.codes)]) < 0.35


@allow_one_row_state
@allow_no_spread
@allow_copies
@pytest.mark.filterwarnings("ignore:State .* has no more rows:bayes_decide.Notice")
@pytest.mark.parametrize("states", [[0, 1], [0, 0, 1], [0, 0, 0, 1, 1, 2]])
def test_the_smallest_tables_still_give_probabilities(states, rng):
    x = rng.normal(size=(len(states), 2))
    decided = fit("auto", x, np.array(states)).decide([[0, np.nan], [1, 1]], interval=0.9)
    np.testing.assert_allclose(decided.probability.sum("state"), 1)
    assert (decided.expected_loss_lower <= decided.expected_loss_upper).all()


def linear(rows, rng):
    x = rng.normal(size=(rows, 3))
    return x, rng.random(rows) < expit(2 * x[:, 0])


def test_a_far_value_does_not_reverse_the_answer(rng):
    for _ in range(4):
        chances = fit("auto", *linear(1000, rng)).predict_proba([[999, 0, 0], [-999, 0, 0], [-1.5, 999, 0]])[:, 1]
        assert chances[0] > 0.9
        assert chances[1:].max() < 0.25


@pytest.mark.parametrize("measured", [2, 3, 5])
@allow_no_spread
def test_a_nearly_empty_column_does_no_harm_when_new_rows_have_it(measured, rng):
    (x, y), (new, truth) = linear(800, rng), linear(3000, rng)
    x[measured:, 1] = np.nan
    assert log_loss(truth, fit("auto", x, y).predict_proba(new)) < log_loss(truth, expit(2 * new[:, 0])) + 0.03


@allow_giveaway
def test_an_ignored_gap_stays_ignored_when_one_state_never_has_the_column(rng):
    (x, y), (new, truth) = linear(1000, rng), linear(3000, rng)
    x[~y, 1] = np.nan
    clf = bd.BayesClassifier(gaps="ignore").fit(x, y)
    assert log_loss(truth, clf.predict_proba(new)) < log_loss(truth, expit(2 * new[:, 0])) + 0.03


def test_a_column_of_many_categories_is_worth_what_it_saves(rng):
    code, effect = rng.integers(300, size=12_000), 1.5 * rng.normal(size=300)
    x, y = pd.DataFrame({"district": pd.Categorical(code)}), rng.random(12_000) < expit(effect[code])
    clf = fit("auto", x[:6000], y[:6000])
    saved = min(y.mean(), 1 - y.mean()) - np.mean(clf.predict(x[6000:]) != y[6000:])
    assert clf.value_of_information(x[:1].mask(x[:1].notna()), ZERO_ONE).value.item() == pytest.approx(saved, abs=0.03)


def test_one_group_or_a_dominant_one_is_named(rng):
    x, y = linear(200, rng)
    with pytest.warns(bd.Notice, match="One group holds most"):
        fit("auto", x, y, groups=np.arange(200).clip(190))
    with pytest.raises(ValueError, match="in one group"):
        fit("auto", x, y, groups=np.zeros(200, int)).loo_trials()


@pytest.mark.filterwarnings("ignore:State .* has no more rows:bayes_decide.Notice")
def test_novelty_is_the_same_in_a_file_without_rows(rng, tmp_path):
    x, y = linear(1500, rng)
    x[:, 1] = rng.standard_t(2, 1500) * (rng.random(1500) < 0.5)
    clf = fit(bd.Stack(kernel_rows=0), x, y)
    clf.save(tmp_path / "model.nc", training_rows=False, draws=0)
    assert bd.load(tmp_path / "model.nc").novelty(x).equals(clf.novelty(x))
    with pytest.warns(bd.Notice, match="State 'rare' has under 3 training rows"):
        fit(bd.Stack(kernel_rows=0), x[:200], np.where(np.arange(200) < 2, "rare", "common")).save(
            tmp_path / "model.nc", training_rows=False
        )


@pytest.mark.parametrize("model", ["auto", "naive_bayes"])
@allow_no_spread
def test_a_relation_among_a_few_complete_rows_drops_no_column(model, rng):
    x, y = linear(400, rng)
    x[:3], x[3:, 2] = [[0, 0, 5], [1, 1, 3], [1, 1, 4]], np.nan
    assert len(fitted_model(fit(model, x[:, ::-1], y)).modeled) == 3
