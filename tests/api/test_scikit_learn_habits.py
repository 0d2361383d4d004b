"""Calls that mean something else in scikit-learn, or that its tools make on the user's behalf."""

import numpy as np
import pandas as pd
import pytest
from notices import allow_copies
from samples import blobs
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.model_selection import cross_val_predict
from sklearn.multiclass import OneVsRestClassifier

import bayes_decide as bd

X, CODES = blobs((40, 30), features=2)
Y = np.array(["fraud", "ok"])[CODES]
LOSS = bd.Loss.binary(positive="fraud", negative="ok", miss=5)
FRACTIONS = np.random.default_rng(0).uniform(0.5, 2, 70)


@pytest.mark.parametrize(
    "weights",
    [FRACTIONS, FRACTIONS.astype(np.float32), list(CODES + 0.5), np.ones(70), pd.Series(CODES + 1, name="weight")],
    ids=["fractions", "single", "by state", "ones", "named"],
)
@pytest.mark.parametrize("estimator", [bd.BayesClassifier("lda"), bd.DensityEstimator("lda"), bd.BayesRegressor()])
def test_weights_in_the_place_of_groups_get_a_notice(estimator, weights):
    with pytest.warns(bd.Notice, match="as weights would, but it weights nothing"):
        estimator.fit(X, CODES, weights)


@pytest.mark.parametrize("kind", [int, float, str])
def test_real_groups_get_no_notice(kind):
    bd.BayesClassifier("lda").fit(X, Y, (np.arange(70) // 2).astype(kind))


def test_weights_in_the_place_of_classes_are_refused():
    with pytest.raises(ValueError, match="is no weight"):
        bd.BayesClassifier("lda").partial_fit(X, Y, FRACTIONS)


@pytest.mark.parametrize(
    "tool",
    [
        lambda clf: cross_val_predict(clf, X, Y, method="predict_proba"),
        lambda clf: VotingClassifier([("ours", clf)], voting="soft").fit(X, Y).predict_proba(X),
        lambda clf: StackingClassifier([("ours", clf)]).fit(X, Y).predict_proba(X),
        # Bagging draws rows with replacement.
        pytest.param(
            lambda clf: BaggingClassifier(clf, 3, random_state=0).fit(X, Y).predict_proba(X), marks=allow_copies
        ),
    ],
    ids=["cross_val_predict", "voting", "stacking", "bagging"],
)
def test_encoded_labels_are_named_as_the_cause_and_the_remedies_work(tool):
    cause = "scikit-learn has encoded the labels.*{0: 'fraud', 1: 'ok'}"
    with pytest.raises(ValueError, match=f"{cause}.*loss=None"):
        tool(bd.BayesClassifier("lda", loss=LOSS))
    with pytest.raises(ValueError, match=cause):
        tool(bd.BayesClassifier("lda", class_prior={"ok": 0.9, "fraud": 0.1}))
    numbered = bd.BayesClassifier("lda", loss=bd.Loss.binary(positive=0, negative=1, miss=5))
    np.testing.assert_allclose(tool(numbered), tool(bd.BayesClassifier("lda")))


def test_other_encodings_are_named_too():
    with pytest.raises(ValueError, match="encoded the labels.*{0: 1, 1: 2}"):
        cross_val_predict(
            bd.BayesClassifier("lda", loss=bd.Loss.zero_one([1, 2])), X, CODES + 1, method="predict_proba"
        )
    three = OneVsRestClassifier(bd.BayesClassifier("lda", loss=bd.Loss.zero_one(list("abc"))))
    with pytest.raises(ValueError, match="encoded the labels.*use its numbers"):
        three.fit(X, np.resize(list("abc"), 70))
