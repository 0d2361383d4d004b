"""Rows that are not the population: case-control samples, training rows passed as new, and few groups."""

import re

import numpy as np
import pandas as pd
import pytest
from notices import allow_giveaway
from samples import blobs, fit
from scipy import stats
from sklearn.model_selection import PredefinedSplit

import bayes_decide as bd

RARE = {0: 0.95, 1: 0.05}
LOSS = bd.Loss.binary(positive=1, negative=0, miss=10)
Y = np.arange(4000) % 2
X = (1.5 * Y + np.random.default_rng(0).standard_normal(len(Y)))[:, None]
CLF = fit("lda", X, Y, loss=LOSS, class_prior=RARE)
CUT = 0.75 + np.log(0.95 / 0.05 / 10) / 1.5
TRUE_RISK = 0.95 * stats.norm.sf(CUT) + 0.05 * 10 * stats.norm.cdf(CUT - 1.5)
RISKS = {
    "risk": lambda **mix: bd.risk(CLF.loo_trials(), LOSS, **mix).risk,
    "calibration": lambda **mix: bd.calibration(CLF.loo_trials(), LOSS, **mix).risk,
    "compare": lambda **mix: bd.compare({"only": CLF}, **mix).loo_risk.iloc[0],
    "cross_validate": lambda **mix: bd.cross_validate(CLF, X, Y, cv=3, **mix).risk,
    "learning_curve": lambda **mix: bd.learning_curve(CLF, X, Y, cv=2, sizes=[2000], **mix).risk[0],
}


@pytest.mark.parametrize("name", RISKS)
def test_a_case_control_sample_is_weighted_or_gives_a_notice(name):
    assert float(RISKS[name](class_prior=RARE)) == pytest.approx(TRUE_RISK, abs=0.02)
    with pytest.warns(bd.Notice, match="assume that 95.0% of cases are 0, but 50.0%"):
        assert RISKS[name]() > 5 * TRUE_RISK


def test_a_mix_that_differs_by_chance_gives_no_notice():
    clf = fit("lda", X[:200], Y[:200])
    assert bd.risk(clf.trials(X[[200, 202, 204, 206, 207]], [0, 0, 0, 0, 1]), LOSS).rows.sum() == 5


def test_a_report_weighs_every_section_alike(tmp_path):
    bd.write_report(CLF, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    headline = re.search(r"This policy costs ([\d.]+) a case", page)[1]
    assert float(headline) == pytest.approx(TRUE_RISK, abs=0.02)
    assert re.search(rf"This model</th><td>[^<]*</td><td>[^<]*</td>\s*<td>{headline}<", page)
    assert not re.search(r"Some do not|would have saved\s(?!0\.00)", page)


def test_training_rows_are_not_taken_for_held_out_ones():
    clf = fit("lda", X[:300], Y[:300])
    with pytest.warns(bd.Notice, match="25% of these rows are among the training rows"):
        clf.trials(X[250:450], Y[250:450])
    # New rows give no notice, even when rounding makes them equal to training rows.
    clf.trials(X[300:600], Y[300:600])
    fit("lda", X[:300].round(), Y[:300]).trials(X[300:600].round(), Y[300:600])


@allow_giveaway
def test_few_groups_are_left_out_by_refits():
    x, y = blobs((30, 30))
    groups = np.arange(60) % 5
    models = {name: fit(name, x, y, groups=groups) for name in ("kde", "lda")}
    table = bd.compare(models, folds=5)
    literal = 0
    for group in range(5):
        out = groups == group
        refit = fit("kde", x[~out], y[~out], groups=groups[~out], class_prior="uniform")
        literal += refit.predict_log_proba(x[out])[np.arange(12), y[out]].sum()
    assert table.loo["kde"] == pytest.approx(literal)
    assert models["kde"].loo().elpd == pytest.approx(literal)


def test_groups_are_labels_and_not_a_feature():
    frame = pd.DataFrame({"x": X[:40, 0], "patient": np.arange(40) // 2})
    with pytest.raises(TypeError, match=r"groups=X\['patient'\]"):
        fit("lda", frame, Y[:40], groups="patient")
    with pytest.warns(bd.Notice, match="'patient' groups the rows, and is also a feature"):
        fit("lda", frame, Y[:40], groups=frame.patient)


@pytest.mark.parametrize("call", [lambda p: bd.roc_curve(p, Y), lambda p: bd.Trials.from_proba(Y, p)])
def test_scores_given_as_the_truth_are_recognized(call):
    with pytest.raises(ValueError, match="order of the arguments"):
        call(stats.norm.cdf(X[:, 0]))


def test_the_weights_are_those_of_the_rows_that_were_tested():
    tested = np.r_[1:61:2, 0:20:2]
    split = PredefinedSplit(np.where(np.isin(np.arange(len(Y)), tested), 0, -1))
    result = bd.cross_validate(CLF, X, Y, cv=split, class_prior=RARE)
    refit = fit("lda", np.delete(X, tested, axis=0), np.delete(Y, tested), class_prior=RARE)
    expected = bd.risk(refit.trials(X[tested], Y[tested]), LOSS, class_prior=RARE).risk.item()
    assert (result.risk.item(), result.risk_by_split.item()) == pytest.approx((expected, expected))
    flat = bd.Loss.by_action({"only": {0: 1, 1: 3}})
    curve = bd.learning_curve(CLF, X, Y, cv=split, sizes=[50], loss=flat, class_prior=RARE).isel(rows=0)
    assert [curve[name].item() for name in ("risk", "training_risk", "risk_se")] == pytest.approx([1.1, 1.1, 0])


def test_a_state_of_no_share_and_a_comparison_with_no_loss():
    result = bd.cross_validate(CLF, X, Y, cv=2, class_prior={0: 1, 1: 0})
    assert (result.risk, result.log_loss) == (0, 0)
    error_rate = bd.compare({"plain": fit("lda", X, Y)}, class_prior=RARE).loo_risk.iloc[0]
    assert error_rate == pytest.approx(0.047, abs=0.004)


def test_a_capacity_follows_the_assumed_mix_too():
    with pytest.warns(bd.Notice, match="assume that 95.0%"):
        bd.risk(CLF.loo_trials(), LOSS, capacity={1: 100})


def test_a_report_on_other_trials_on_training_rows_and_under_a_share_of_zero(tmp_path):
    def page(clf, **options):
        bd.write_report(clf, tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text()

    with pytest.warns(bd.Notice, match="100% of these rows are among the training rows"):
        on_training_rows = page(CLF, test=(X, Y))
    with pytest.warns(bd.Notice, match="100% of these rows are among the training rows"):
        on_other_trials = page(CLF, test=fit("lda", X, Y).trials(X, Y))
    assert "100% of these rows are among the training rows" in on_training_rows
    assert re.search(r"Log loss is [\d.]+", on_training_rows)[0] == re.search(r"Log loss is [\d.]+", on_other_trials)[0]
    assert "This policy costs" in page(fit("lda", *blobs(), class_prior={0: 0, 1: 0.5, 2: 0.5}))


def test_models_are_ranked_by_the_populations_log_score():
    scores = np.log(CLF.loo_trials().probability.values[np.arange(len(Y)), Y])
    expected = len(Y) * (0.95 * scores[Y == 0].mean() + 0.05 * scores[Y == 1].mean())
    table = bd.compare({"rare": CLF, "even": fit("lda", X, Y, loss=LOSS)}, class_prior=RARE)
    np.testing.assert_allclose(table.loo, expected)


def test_a_comparison_with_no_loss_gives_the_notice_too():
    with pytest.warns(bd.Notice, match="assume that 95.0%"):
        bd.compare({"only": fit("lda", X, Y, class_prior=RARE)})
