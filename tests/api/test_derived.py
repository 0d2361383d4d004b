"""The default model's features from dates, text and postal codes."""

import warnings

import numpy as np
import pandas as pd
import pytest
from samples import run
from scipy.special import expit
from sklearn.metrics import log_loss

import bayes_decide as bd
from bayes_decide.api.base import fitted_model

pytestmark = pytest.mark.filterwarnings("ignore:The model uses:bayes_decide.Notice")
WORDS = [a + b + c for a in "bcdfg" for b in "aeiou" for c in "lmnp"]
LOSS = bd.Loss.zero_one([False, True])


def orders(rows, seed, start="2020-01-01", days=1100):
    """Each kind of column has its own part in the true chance."""
    rng = np.random.default_rng(seed)
    placed = pd.Timestamp(start) + pd.to_timedelta(rng.integers(days * 1440, size=rows), "min")
    waited, is_urgent = rng.integers(1, 400, rows), rng.random(rows) < 0.3
    notes = [" ".join([*rng.choice(WORDS, 5), *["URGENT!"] * int(flag)]) for flag in is_urgent]
    X = pd.DataFrame({"size": rng.normal(size=rows), "placed": placed, "note": notes})
    X = X.assign(joined=placed.normalize() - pd.to_timedelta(waited, "D"), zip=rng.integers(1000, 99999, rows))
    odds = 1.5 * (placed.day_of_week >= 5) + 1.5 * (placed.hour < 6) + (placed.month > 9) - waited / 150 + 2 * is_urgent
    chance = expit(np.asarray(odds) + 1.5 * (X["zip"].to_numpy() // 10000 % 2) - 1)
    return X, pd.Series(rng.random(rows) < chance, name="late"), chance


@pytest.fixture(scope="module")
def clf():
    with pytest.warns(bd.Notice, match="weekday and hour and month of 'placed'.*once the outcome is known"):
        return bd.BayesClassifier(loss=LOSS).fit(*orders(3000, 0)[:2])


def left_out_loss(fitted, y):
    return -np.log(fitted.loo_trials().probability.values[np.arange(len(y)), np.asarray(y, int)]).mean()


def test_what_is_learned_carries_into_later_years_and_left_out_rows_foretell_it(clf):
    X, y, chance = orders(8000, 1, start="2026-01-01")
    fresh = log_loss(y, clf.predict_proba(X))
    assert fresh < log_loss(y, chance) + 0.04 < log_loss(y, np.full(len(y), y.mean())) - 0.1
    assert left_out_loss(clf, orders(3000, 0)[1]) == pytest.approx(fresh, abs=0.03)


def test_reasons_name_the_users_columns_and_add_up(clf):
    X = orders(20, 2)[0]
    why = clf.explain(X)
    assert set(why.feature.values) == {*X.columns, "days from joined to placed"}
    assert why.value.sel(feature="note").values.tolist() == X["note"].tolist()
    assert "note" in why.reasons.values
    total = why.evidence.sum("feature") + np.log(why.class_prior)
    np.testing.assert_allclose(np.exp(total), clf.predict_proba(X), atol=1e-6)
    assert set(clf.feature_names_in_) == set(X.columns)


@pytest.mark.parametrize("days", [10, 60, 360])
def test_a_place_in_time_never_stands_in_for_the_state(days):
    X = orders(1500, 3, days=days)[0][["size", "placed"]].assign(exported=pd.Timestamp("2024-01-01"))
    y = X["placed"] > X["placed"].median()
    with pytest.warns(bd.Notice):
        fitted = bd.BayesClassifier().fit(X, y, groups=False)
    assert left_out_loss(fitted, y) > 0.67


def test_the_date_of_an_outcome_is_left_out():
    X, y, _ = orders(600, 4)
    with pytest.warns(bd.Notice, match="'closed' holds dates"):
        fitted = bd.BayesClassifier().fit(X[["size"]].assign(closed=X["placed"].where(y)), y)
    assert list(fitted.feature_names_in_) == ["size"]


def test_many_levels_and_words_that_say_nothing_do_not_flatter():
    rng = np.random.default_rng(5)
    titles = [" ".join(rng.choice(WORDS, 2)) for _ in range(1200)]
    X = pd.DataFrame({"title": rng.choice(titles, 3000), "zip": rng.integers(10000, 11500, 3000)})
    y = rng.random(3000) < 0.5
    assert left_out_loss(bd.BayesClassifier().fit(X.assign(size=rng.normal(size=3000)), y), y) > 0.688


def test_dates_are_read_as_they_were_at_the_fit():
    X, y, _ = orders(600, 6)
    written = X[["size"]].assign(placed=X["placed"].dt.strftime("%d/%m/%Y %H:%M"))
    fitted, doubtful = bd.BayesClassifier().fit(written, y), X["placed"].dt.day <= 12
    expected = fitted.predict_proba(X[doubtful])
    np.testing.assert_array_equal(fitted.predict_proba(written[doubtful]), expected)
    np.testing.assert_array_equal(fitted.predict_proba(X[doubtful].astype({"placed": str})), expected)
    with pytest.raises(ValueError, match="Row 1, column 'placed': 'soon' does not read as a date"):
        fitted.predict(written[:3].assign(placed=[written["placed"][0], "soon", None]))


def test_another_time_zone_gives_the_same_hour():
    X, y, _ = orders(600, 7)
    X = X[["size"]].assign(placed=X["placed"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    fitted = bd.BayesClassifier().fit(X, y)
    in_paris = X.assign(placed=X["placed"].dt.tz_convert("Europe/Paris"))
    np.testing.assert_array_equal(fitted.predict_proba(in_paris), fitted.predict_proba(X))


@pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
def test_a_text_has_a_value_of_information_that_fresh_rows_bear_out(clf):
    X, _, chance = orders(1500, 5)
    blank = X.assign(note=None)
    value = clf.value_of_information(blank).value.sel(feature="note").mean()
    saved = np.mean((1.0 * clf.predict(X) - clf.predict(blank)) * (2 * chance - 1))
    assert value.item() == pytest.approx(saved, abs=0.02)
    assert saved > 0.015


def test_a_source_that_is_absent_is_not_measured(clf):
    X = orders(5, 8)[0]
    with pytest.warns(bd.Notice, match="lack column 'note'"):
        np.testing.assert_allclose(clf.predict_proba(X.drop(columns="note")), clf.predict_proba(X.assign(note=None)))


def test_a_file_holds_no_rare_word(tmp_path):
    X, y, _ = orders(600, 9)
    X.loc[:11, "note"] = "ring Zebedee after six"
    fitted = bd.BayesClassifier().fit(X, y, groups=False)
    fitted.save(tmp_path / "model.nc")
    opened = bd.load(tmp_path / "model.nc")
    np.testing.assert_array_equal(opened.predict_proba(X), fitted.predict_proba(X))
    assert "zebedee" not in repr(opened._fitted.schema).lower()


def test_an_amount_follows_the_weekday():
    X = orders(1000, 10)[0][["size", "placed"]]
    sold = 10 + 8 * (X["placed"].dt.day_of_week == 4) + np.random.default_rng(0).normal(size=1000)
    reg = bd.BayesRegressor().fit(X, sold)
    later = pd.DataFrame({"size": 0.0, "placed": pd.to_datetime(["2030-01-03 12:00", "2030-01-04 12:00"])})
    np.testing.assert_allclose(reg.predict(later), [10, 18], atol=0.7)
    assert reg.explain(later).reasons.values[1, 0] == "placed"


def test_the_commands_agree_with_python(clf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (X, y, _), (new, truth, _) = orders(3000, 0), orders(40, 11)
    X.assign(late=y).to_csv("past.csv", index=False)
    new.assign(late=truth, zip=new["zip"].map("{:05}".format)).to_csv("new.csv", index=False)
    run("fit past.csv --target late -o model.nc")
    run("decide model.nc new.csv --reasons 1 -o decided.csv")
    decided = pd.read_csv("decided.csv")
    np.testing.assert_allclose(decided["p_True"], clf.predict_proba(new)[:, 1], atol=1e-3)
    assert decided["reason_1"].str.match("size|placed|note|joined|zip|days from").all()


def derived_from(X, y, **options):
    with warnings.catch_warnings(action="ignore", category=bd.Notice):
        return bd.BayesClassifier().fit(X, y, **options)._fitted.schema.features


@pytest.mark.parametrize("days", [450, 730, 1100])
def test_one_past_episode_is_no_season(days):
    X = orders(2000, 12, days=days)[0][["size", "placed"]]
    y = X["placed"].between("2020-04-01", "2020-07-01") ^ (np.random.default_rng(0).random(2000) < 0.1)
    assert "placed: month" not in derived_from(X, y)
    assert not any(
        "may" in name for name in derived_from(X.assign(placed=X["placed"].dt.strftime("on %d %B we met")), y)
    )


def test_a_file_holds_no_name_and_no_word_of_one_case():
    X, y, _ = orders(600, 13)
    X.loc[:11, "note"] = [f"ring Zebedee {word}" for word in WORDS[:12]]
    X["insured"] = [" ".join(pair).title() for pair in np.random.default_rng(0).choice(WORDS[:40], (600, 2))]
    names = " ".join(derived_from(X, y, groups=np.arange(600) // 12))
    assert 'note: "urgent"' in names
    assert "zebedee" not in names
    assert "insured:" not in names


def test_what_is_written_otherwise_is_read_alike_or_refused():
    X, y, _ = orders(600, 14)
    X = X[["size", "placed", "zip"]]
    utc = X["placed"].dt.tz_localize("UTC")
    fitted = bd.BayesClassifier().fit(X.assign(placed=utc), y)
    other = X.assign(placed=utc.dt.tz_convert("America/New_York").astype(str), zip=X["zip"].astype(float).astype(str))
    np.testing.assert_array_equal(fitted.predict_proba(other), fitted.predict_proba(X))
    with pytest.raises(ValueError, match="Did you mean 'Placed'"):
        fitted.predict(X.rename(columns={"placed": "Placed"}))
    day_first = bd.BayesClassifier().fit(X.assign(placed=X["placed"].dt.strftime("%d/%m/%Y")), y)
    with pytest.raises(ValueError, match="'01/13/2022' does not read as a date"):
        day_first.predict(X[:2].assign(placed=["02/03/2022", "01/13/2022"]))


def test_a_date_without_its_time_is_not_midnight(clf):
    X = orders(10, 15)[0]
    at = {
        hour: clf.predict_proba(X.assign(placed=X["placed"].dt.normalize() + pd.Timedelta(hours=hour)))
        for hour in (0, 0.1)
    }
    assert at[0][:, 1].mean() < at[0.1][:, 1].mean() - 0.1


@pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
def test_a_file_holds_no_whole_text_of_one_case(tmp_path):
    rng = np.random.default_rng(0)
    usual = [f"{first} then {second}" for first in WORDS[:9] for second in WORDS[9:18]]
    notes = pd.Series([*rng.choice(usual, 1500), "called about her divorce"], name="note")
    y = notes.isin(usual[::2]) ^ (rng.random(len(notes)) < 0.1)
    bd.BayesClassifier().fit(notes.to_frame(), y).save(tmp_path / "model.nc")
    loaded = bd.load(tmp_path / "model.nc")
    assert "divorce" not in repr(fitted_model(loaded).schema)
    assert loaded.predict(pd.DataFrame({"note": [text.upper() for text in usual[:4]]})).tolist() == [True, False] * 2


@pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
def test_a_batch_of_one_week_raises_no_alarm_for_its_month(clf):
    assert not clf.monitor(orders(500, 1, "2024-03-04", days=3)[0]).alarm.any()


def test_rows_that_share_a_title_are_separate_cases():
    rng = np.random.default_rng(0)
    titles, code = np.array([f"{a} {b}" for a in WORDS[:10] for b in WORDS[10:25]]), rng.integers(150, size=2000)
    X = pd.DataFrame({"size": rng.normal(size=2000), "title": titles[code]})
    fitted = bd.BayesClassifier().fit(X, rng.random(2000) < expit(rng.normal(0, 2, 150)[code] + X["size"]))
    assert fitted.loo_trials().groups is None
