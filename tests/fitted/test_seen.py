"""Training rows among test rows are scored as if left out."""

import json

import numpy as np
import pandas as pd
import pytest
from notices import allow_scoring_training_rows
from samples import fit, run

import bayes_decide as bd

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=600)
X = pd.DataFrame(RNG.normal(0.4 * Y[:, None], size=(600, 3)), columns=list("abc"))


@pytest.mark.parametrize("first", [0, 200, 390])
def test_training_rows_get_their_left_out_scores_and_new_rows_their_own(first):
    clf = fit("kde", X[:400], Y[:400])
    with pytest.warns(bd.Notice, match=f"among the training rows \\({400 - first} of"):
        found = clf.trials(X[first:][::-1], Y[first:][::-1]).probability[::-1]
    expected = np.vstack([clf.loo_trials().probability[first:], clf.predict_proba(X[400:])])
    np.testing.assert_allclose(found, expected)


def test_rows_that_are_equal_by_chance_are_new():
    clf = fit("naive_bayes", X[:300] > 0, Y[:300])
    np.testing.assert_allclose(clf.trials(X[300:] > 0, Y[300:]).probability, clf.predict_proba(X[300:] > 0))


@allow_scoring_training_rows
def test_the_command_does_not_call_them_held_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(y=Y).to_csv("past.csv", index=False)
    X.assign(y=Y)[400:].to_csv("june.csv", index=False)
    run("fit past.csv --target y --model knn -o model.nc")
    result = json.loads(run("report model.nc --test june.csv -o report.html --json").stdout)
    expected = bd.risk(bd.load("model.nc").loo_trials()[400:], bd.Loss.zero_one([0, 1])).risk
    assert (result["trials"], result["risk"]) == ("loo", pytest.approx(float(expected)))
    assert "held-out cases" not in (tmp_path / "report.html").read_text("utf-8")
