"""A column of new rows means what it meant at the fit."""

import numpy as np
import pandas as pd
import pytest

import bayes_decide as bd


@pytest.mark.parametrize(
    ("levels", "new"),
    [
        (["0", "1", "2", "3+"], [1, 2]),
        (["0", "1", "2", "3+"], [1.0, 2.0]),
        (["00", "01", "02", "x"], [1, 2]),
        ([0, 1, 2, 3], ["1", "2"]),
        (["?", "True", "False", "x"], [True, False]),
    ],
)
def test_a_label_is_the_same_as_text_and_as_a_number(levels, new, rng):
    codes = rng.integers(4, size=400)
    x = pd.DataFrame({"children": pd.Categorical.from_codes(codes, levels)})
    clf = bd.BayesClassifier("naive_bayes").fit(x, rng.random(400) < np.where(codes == 2, 0.9, 0.1), groups=False)
    expected = clf.predict_proba(pd.DataFrame({"children": levels[1:3]}))
    np.testing.assert_array_equal(clf.predict_proba(pd.DataFrame({"children": new})), expected)
    assert expected[0, 1] < 0.2 < 0.8 < expected[1, 1]


@pytest.mark.parametrize("kind", ["timedelta64[s]", "timedelta64[ns]", "duration[ms][pyarrow]", object])
@pytest.mark.parametrize("how", ["fit", "partial_fit"])
def test_a_duration_is_its_seconds(kind, how, rng, tmp_path):
    seconds = pd.DataFrame({"stay": rng.integers(1000, 10**6, 200).astype(float), "age": rng.normal(size=200)})
    y, seconds.loc[3, "stay"] = seconds.stay * rng.random(200) > 2e5, np.nan
    x = seconds.assign(stay=pd.to_timedelta(seconds.stay, "s"))
    plain, clf = (getattr(bd.BayesClassifier("naive_bayes"), how)(rows, y) for rows in (seconds, x))
    clf.save(tmp_path / "model.nc", training_rows=False)
    for model in (clf, bd.load(tmp_path / "model.nc")):
        np.testing.assert_allclose(model.predict_proba(x.astype({"stay": kind})), plain.predict_proba(seconds))
    with pytest.warns(bd.Notice, match="'stay' holds durations.*the fit had plain numbers"):
        plain.predict(x)


def test_a_regression_takes_a_duration(rng):
    hours = rng.integers(1, 90, 50)
    x = pd.DataFrame({"stay": pd.to_timedelta(hours, "h")})
    np.testing.assert_allclose(
        bd.BayesRegressor().fit(x, 2 * hours + rng.normal(0, 0.1, 50)).predict(x), 2 * hours, 0.1
    )


def test_many_unseen_categories_are_counted_and_get_no_spelling():
    X = pd.DataFrame({"job": ["clerk", "cook"] * 20})
    clf = bd.BayesClassifier("naive_bayes").fit(X, [0, 1, 1, 1, 0] * 8, groups=False)
    with pytest.warns(bd.Notice) as caught:
        clf.predict(pd.DataFrame({"job": [f"clerk {number}" for number in range(1354)]}))
    assert any("holds 1,354 values" in str(one.message) for one in caught)
    assert not any("Did you mean" in str(one.message) for one in caught)
