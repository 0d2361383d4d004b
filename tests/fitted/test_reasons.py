"""Reasons in words, and the values at which decisions turn."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayes_decide as bd

LOSS = bd.Loss.by_action({"lend": {False: -100, True: "0.3 * amount"}, "refuse": {False: 0, True: 0}})


@pytest.fixture(scope="module")
def cases():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"amount": rng.integers(400, 1601, 2000), "ratio": rng.normal(size=2000)})
    X["owner"] = rng.choice(["yes", "no"], 2000)
    return X, rng.random(2000) < expit((X["amount"] - 1200) / 300 + X["ratio"] - (X["owner"] == "yes"))


@pytest.mark.parametrize("model", ["auto", "lda"])
def test_each_turning_point_holds_when_the_row_is_decided_again(cases, model):
    (X, y), checked = cases, 0
    clf = bd.BayesClassifier(model, loss=LOSS, random_state=0).fit(X, y)
    why = clf.explain(rows := X[:60].astype({"amount": float}))
    for row, rank in np.argwhere(why["turning_point"].notnull().values):
        at = why.isel(obs=row, rank=rank)
        changed = rows.iloc[[row]].assign(**{at["reasons"].item(): at["turning_point"].item()})
        assert clf.predict(changed)[0] == at["turns_to"].item() != at["decision"].item()
        checked += 1
    assert checked > 50
    assert why["turning_point"].where(why["reasons"] == "owner").isnull().all()


def test_a_turning_point_is_at_the_exact_threshold(cases):
    X, y = cases
    clf = bd.BayesClassifier("lda").fit(X[["amount"]], y)
    cutoff = clf.thresholds()["threshold"].values.ravel()
    why = clf.explain(pd.DataFrame({"amount": [450, 2300]}), top=1)
    assert why["turning_point"].values.ravel() == pytest.approx(cutoff[np.abs(cutoff - 1200).argmin()], abs=8)
    ends = re.match(r"amount is high \(2,300; most are (\d+) to 1,(\d+)\). At 1,", why["words"].values[1, 0])
    assert [int(ends[1]), 1000 + int(ends[2])] == pytest.approx(X["amount"].quantile([0.1, 0.9]).tolist(), abs=30)


def test_under_a_limit_a_row_has_no_turning_point_of_its_own(cases):
    X, y = cases
    clf = bd.BayesClassifier("lda", policy=bd.Policy(LOSS, capacity={"lend": 5}, batch=20)).fit(X, y)
    assert clf.explain(X[:20])["turning_point"].isnull().all()


def test_costs_in_an_array_follow_their_rows(cases):
    X, y = cases
    loss = bd.Loss.binary(positive=True, negative=False, miss=pd.Series([1, 9], X.index[:2]), false_alarm=1)
    why = bd.BayesClassifier("lda").fit(X[["ratio"]], y).explain(X[["ratio"]][:2].assign(ratio=-3.0), loss, top=1)
    assert why["turning_point"].values[0, 0] > why["turning_point"].values[1, 0] + 2
