"""A stack that is held to a direction in some columns."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import bayes_decide as bd

HELD = {"debt": +1, "income": -1, "arrears": +1}


def loans(rows, seed, wave=0.0):
    """Savings go with debt and act against it, so that filling their gaps from the debt would reverse its effect."""
    rng = np.random.default_rng(seed)
    debt, income = rng.normal(size=(2, rows))
    X = pd.DataFrame({"debt": debt, "income": income, "savings": debt + 0.4 * rng.normal(size=rows)})
    X = X.assign(region=rng.choice(list("abcde"), rows), arrears=rng.random(rows) < 0.2, total=debt + income, year=1.0)
    chance = expit(debt + wave * np.sin(3 * debt) - income * (debt > 0) - 2 * X["savings"] + (X["region"] == "a"))
    bad = rng.random(rows) < chance
    X.loc[rng.random(rows) < 0.05 + 0.2 * bad, "income"] = np.nan
    return X, np.where(bad, "bad", "good"), chance


@pytest.mark.parametrize(("rows", "positive"), [(80, "bad"), (2500, "bad"), (2500, "good")])
def test_the_direction_holds_in_every_row_whatever_the_data_and_the_gaps(rows, positive, tmp_path):
    bd.BayesClassifier(bd.Stack(monotone=HELD, positive=positive)).fit(*loans(rows, 0, wave=2)[:2]).save(tmp_path / "m")
    clf, X = bd.load(tmp_path / "m"), loans(60, 1)[0].astype({"arrears": "boolean"})
    X = X.mask(np.random.default_rng(2).random(X.shape) < 0.3)
    for name, sign in HELD.items():
        values = [False, True] if name == "arrears" else np.linspace(-6, 6, 41)
        swept = pd.concat([X.assign(**{name: value}) for value in values])
        chance = clf.predict_proba(swept)[:, list(clf.classes_).index(positive)].reshape(len(values), -1)
        assert (sign * np.diff(chance, axis=0)).min() >= -1e-14


@pytest.mark.filterwarnings("ignore:Column .year. is constant")
def test_a_true_direction_costs_nothing():
    (X, y, _), (new, truth, _) = loans(2500, 3), loans(10_000, 4)
    held, free = (bd.BayesClassifier(bd.Stack(monotone=one, positive="bad")).fit(X, y) for one in ({"debt": 1}, None))
    assert log_loss(truth, held.predict_proba(new)) < log_loss(truth, free.predict_proba(new)) + 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotone": {"debt": 1}}, "which of the states .* is the positive one"),
        ({"monotone": {"dept": 1}, "positive": "bad"}, "Did you mean 'debt'"),
        ({"monotone": {"debt": 2}, "positive": "bad"}, r"must map columns to \+1 or -1"),
        ({"monotone": ["debt"], "positive": "bad"}, r"must map columns to \+1 or -1"),
        ({"monotone": {"region": 1}, "positive": "bad"}, "'region', whose values are categories"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        bd.BayesClassifier(bd.Stack(**options)).fit(*loans(100, 5)[:2])


def test_three_states_are_refused():
    X = loans(100, 6)[0]
    with pytest.raises(ValueError, match="needs two states"):
        bd.BayesClassifier(bd.Stack(monotone={"debt": 1}, positive=0)).fit(X, np.arange(100) % 3)
