"""Trials and adopted models beside our own, and trials in files."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeClassifier

import bayes_decide as bd

RNG = np.random.default_rng(0)
Y = np.repeat(["ill", "well"], [80, 160])
X = pd.DataFrame({"marker": RNG.normal(Y == "ill"), "age": RNG.normal(50, 9, 240)}, index=np.arange(240) + 1000)
P = cross_val_predict(LogisticRegression(), X, Y, method="predict_proba")[:, 0]
LOSS = bd.Loss.binary(positive="ill", negative="well", miss=4)


def theirs(probability=P, truth=Y, **options):
    return bd.Trials.from_proba(probability, truth, positive="ill", **options)


@pytest.fixture(scope="module")
def ours():
    return bd.BayesClassifier("lda").fit(X, Y)


def test_all_share_one_table(ours):
    adopted = bd.BayesClassifier(LogisticRegression()).fit((X[["marker"]] - 3) / 7, Y)
    table = bd.compare({"theirs": theirs(), "ours": ours, "adopted": adopted}, loss=LOSS)
    assert table.loo["theirs"] == pytest.approx(-log_loss(Y == "ill", P, normalize=False))
    assert table.loo_risk["theirs"] == pytest.approx(np.where(P > 0.2, Y == "well", 4 * (Y == "ill")).mean())
    assert table.loo_risk["adopted"] == pytest.approx(bd.risk(adopted.loo_trials(), LOSS).risk)
    assert table.bic.dropna().to_dict() == {"ours": ours.bic()}
    assert "has no p(x)" in table.note["adopted"]
    assert "trials hold only" in table.note["theirs"]
    assert table.probability_best.sum() == pytest.approx(1)


@pytest.mark.parametrize("class_prior", [None, {"ill": 0.05, "well": 0.95}])
def test_a_classifier_ties_with_its_own_trials(ours, class_prior):
    table = bd.compare({"model": ours, "trials": ours.loo_trials()}, loss=LOSS, class_prior=class_prior)
    np.testing.assert_allclose(*table[["loo", "loo_risk"]].values)
    np.testing.assert_allclose(table.difference_se, 0, atol=1e-9)


def test_the_order_of_the_states_is_no_matter():
    swapped = bd.Trials.from_proba(np.column_stack([1 - P, P]), Y, states=["well", "ill"])
    table = bd.compare({"a": theirs(), "b": swapped}, criterion="loo_risk")
    np.testing.assert_allclose(*table[["loo", "loo_risk"]].values)


@pytest.mark.filterwarnings("ignore:The probabilities assume:bayes_decide.Notice")
def test_weights_count_as_they_do_in_risk():
    weights = np.random.default_rng(1).exponential(size=len(Y))
    both = {"a": theirs(weights=weights), "b": theirs(P**2, weights=2 * weights)}
    table = bd.compare(both, loss=LOSS)
    assert table.loo_risk.to_dict() == pytest.approx({name: float(bd.risk(both[name], LOSS).risk) for name in both})


@pytest.mark.parametrize(
    ("other", "sign"),
    [
        (lambda: theirs(P[1:], Y[1:]), "240 and 239 rows"),
        (lambda: theirs(P[::-1], Y[::-1]), "position 0 is 'ill' in one and 'well' in the other"),
        (lambda: theirs(pd.Series(P, X.index + 1)), "labels differ"),
        (lambda: theirs(data={"age": np.roll(X.age, 1)}), "column 'age' differs"),
        (lambda: theirs(groups=np.repeat(list("abcdefgh"), 30)), "groups= differ"),
        (lambda: theirs(weights=np.arange(240)), "weights differ"),
        (lambda: bd.BayesClassifier(LogisticRegression()).fit(np.sin(X), Y), "column 'marker' differs"),
    ],
)
def test_other_rows_are_refused(ours, other, sign):
    with pytest.raises(ValueError, match=f"different rows or groups: .*{sign}"):
        bd.compare({"ours": ours, "other": other()})


def test_trials_of_seen_rows_are_refused(ours):
    with pytest.raises(ValueError, match="kind 'training'"):
        bd.compare({"ours": ours, "seen": ours.training_trials()})


def test_a_note_explains_raw_scores_and_a_log_score_of_minus_infinity(ours):
    tree = bd.BayesClassifier(DecisionTreeClassifier(), random_state=0).fit(X, Y)
    table = bd.compare({"raw": bd.Trials.from_score(P, Y, positive="ill"), "tree": tree, "ours": ours}, loss=LOSS)
    assert table.index.tolist() == ["ours", "tree", "raw"]
    assert "loo, loo_risk: Raw scores are not probabilities" in table.note["raw"]
    assert "got no probability" in table.note["tree"]


COLUMNS = {
    "amount": X.age.values,
    "day": pd.date_range("2024-01-01", periods=240),
    "site": pd.Categorical(np.resize(["a", "b", None], 240)),
}


@pytest.mark.filterwarnings("ignore:.* holds the 240 rows' values:bayes_decide.Notice")
@pytest.mark.parametrize(
    "make",
    [
        lambda ours: ours.loo_trials(),
        lambda ours: ours.predictive_trials(240),
        lambda ours: bd.Trials.from_score(P, Y, positive="ill"),
        lambda ours: theirs(pd.Series(P, np.resize(["p", "q"], 240)), data=COLUMNS),
        lambda ours: theirs(P.round(1), weights=X.age.values, groups=np.repeat(list("abcdefgh"), 30)),
    ],
)
def test_saved_trials_come_back_the_same(ours, make, tmp_path):
    trials = make(ours)
    trials.save(tmp_path / "trials.nc")
    loaded = bd.load(tmp_path / "trials.nc")
    assert repr(loaded) == repr(trials)
    xr.testing.assert_identical(loaded.log_likelihood, trials.log_likelihood)
    assert bd.roc(loaded, positive="ill").auc_interval(0.9) == bd.roc(trials, positive="ill").auc_interval(0.9)
    if trials.scores.calibrated:
        xr.testing.assert_identical(bd.risk(loaded, LOSS), bd.risk(trials, LOSS))


def test_a_file_with_the_rows_columns_says_so(tmp_path):
    trials, by_amount = theirs(data=COLUMNS), bd.Loss.binary(positive="ill", negative="well", miss="amount")
    with pytest.warns(bd.Notice, match="values of 'amount', 'day' and 'site'"):
        trials.save(tmp_path / "trials.nc")
    assert bd.risk(bd.load(tmp_path / "trials.nc"), by_amount).risk == bd.risk(trials, by_amount).risk
    trials.save(tmp_path / "trials.nc", data=False)
    assert bd.load(tmp_path / "trials.nc").scores.data is None
