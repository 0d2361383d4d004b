"""The stack's gaps, where a value's effect depends on the row and many rows are alike."""

import numpy as np
import pandas as pd
import pytest
from notices import allow
from samples import fit
from scipy.special import expit
from scipy.stats import norm

import bayes_decide as bd


def table(codes, kind):
    return pd.DataFrame(codes).astype(kind)


@pytest.mark.parametrize(("levels", "kind"), [(4, "category"), (12, "category"), (4, float), (8, float)])
def test_a_gap_in_one_of_two_matching_columns_is_summed_over(levels, kind):
    """Every pair of levels is equally common, so there is one right answer for them all."""
    pairs = np.tile(np.argwhere(np.ones((levels, levels))), (20 * (150 // levels**2), 1))
    is_flipped = np.arange(len(pairs)) < len(pairs) // 20
    clf = fit("auto", table(pairs, kind), (pairs[:, 0] == pairs[:, 1]) ^ is_flipped)
    found = clf.predict_proba(pd.DataFrame({0: range(levels), 1: np.nan}))[:, 1]
    np.testing.assert_allclose(found, 0.05 + 0.9 / levels, atol=0.02)


def test_two_gaps_are_summed_over_together(rng):
    codes = rng.integers(4, size=(3000, 3))
    clf = fit("auto", table(codes, "category"), (codes[:, 1:] == codes[:, :1]).any(axis=1))
    found = clf.predict_proba(pd.DataFrame({0: range(4), 1: np.nan, 2: np.nan}))[:, 1]
    np.testing.assert_allclose(found, 1 - 0.75**2, atol=0.04)


@allow("Column 1 is empty")
def test_a_number_whose_effect_depends_on_the_row_is_integrated_out(rng):
    x = rng.random((3000, 2))
    clf = fit("auto", x, (x[:, 0] - x[:, 1]) % 1 < 0.25)
    found = clf.predict_proba(np.column_stack([np.linspace(0.02, 0.98, 50), np.full(50, np.nan)]))[:, 1]
    assert np.sqrt(np.mean((found - 0.25) ** 2)) < 0.06


def shops(rows, rng):
    """Three columns name the shop, and one is a linear function of the other two."""
    shop, y = rng.choice([1, 2, 3, 4, 7], rows), rng.random(rows) < 0.3
    loyalty = rng.normal(y, 1 + y)
    X = pd.DataFrame(
        {"loyalty": loyalty, "shop": shop, "branch": shop % 7, "kind": np.where(shop == 7, "mall", "street")}
    )
    return X, y


@pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
def test_columns_that_name_one_thing_may_be_gaps_or_disagree(rng):
    X, y = shops(600, rng)
    clf = bd.BayesClassifier(random_state=0).fit(X, y, groups=np.arange(600) % 3 + 3 * X["shop"])
    X, y = shops(4000, rng)
    exact = expit(np.log(3 / 7) + norm.logpdf(X["loyalty"], 1, 2) - norm.logpdf(X["loyalty"]))
    for rows in (X.assign(shop=np.nan, branch=np.nan, kind=None), X.assign(branch=2)):
        assert np.abs(clf.predict_proba(rows)[:, 1] - exact).mean() < 0.06


def test_simulated_rows_keep_the_relations_of_categories(rng):
    X, y = shops(2000, rng)
    drawn = fit("auto", X, y).sample(2000, state=True)
    assert ((drawn["shop"] == 7) == (drawn["kind"] == "mall")).mean() > 0.95
    assert drawn["loyalty"].mean() == pytest.approx(X["loyalty"][y].mean(), abs=0.15)


def test_simulated_rows_keep_what_the_state_ties_between_numbers_and_categories(rng):
    y = rng.random(3000) < 0.4
    X = pd.DataFrame(rng.normal(size=(3000, 8)) * np.where(y, 1.6, 1)[:, None]).add_prefix("x")
    X["flag"] = rng.random(3000) < np.where(y, 0.85, 0.15)
    clf = fit("auto", X, y)
    drawn = pd.concat([clf.sample(int(3 * np.sum(y == state)), state=state) for state in (False, True)])

    def tie(rows):
        return rows.drop(columns="flag").abs().sum(axis=1).corr(rows["flag"].astype(float))

    assert tie(drawn) == pytest.approx(tie(X), abs=0.05)


@pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
def test_a_gap_that_a_category_of_many_levels_determines_is_looked_up(rng, tmp_path):
    town = rng.integers(90, size=2000)
    X = pd.DataFrame({"town": [f"town {'abcdefghi'[code // 10]}{'klmnopqrst'[code % 10]}" for code in town]})
    X["region"] = np.array(list("ABCDEFGHIJKLMNOPQR"))[town // 5]
    bd.BayesClassifier().fit(X, (town // 5 % 2 == 0) ^ (rng.random(2000) < 0.1), groups=False).save(tmp_path / "a.nc")
    clf, blank = bd.load(tmp_path / "a.nc"), X.assign(region=None)
    np.testing.assert_allclose(clf.predict_proba(blank), clf.predict_proba(X))
    assert clf.value_of_information(blank[:20]).value.sel(feature="region").max() < 1e-9


@pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
def test_a_total_says_something_of_two_parts_that_are_gaps(rng):
    X = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["a", "b"]).eval("total = a + b")
    y = X["a"] + 0.5 * X["b"] + rng.normal(0, 0.3, 3000) > 0
    clf = fit("auto", X[:1500], y[:1500])
    assert np.mean(clf.predict(X[1500:].assign(a=np.nan, b=np.nan)) == y[1500:]) > 0.82
    np.testing.assert_allclose(clf.predict_proba(X[:5].assign(b=np.nan)), clf.predict_proba(X[:5]), atol=1e-6)


def test_gaps_in_training_do_not_narrow_the_results_that_a_measurement_may_have(rng):
    y = rng.random(2000) < 0.5
    X = pd.DataFrame({"test": rng.normal(size=2000) + 1.5 * y, "noise": rng.normal(size=2000)})
    clf = fit("auto", X.assign(test=X["test"].mask(rng.random(2000) < 0.5)), y)
    value = clf.value_of_information(X[:15].assign(test=np.nan)).value.sel(feature="test").mean()
    assert value == pytest.approx(0.5 - norm.cdf(-0.75), abs=0.04)
