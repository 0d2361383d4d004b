"""`sample_weight`: counts against really repeated rows, and survey weights against refits and known populations."""

import functools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from notices import allow, allow_copies, allow_misfit, allow_saved_rows, allow_training_gaps
from scipy import special, stats
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayes_decide as bd
from bayes_decide.api.base import fitted_model
from bayes_decide.fitted.fitting import fit_rival

LOSS = bd.Loss.binary(positive=1, negative=0, miss=3)
FAMILIES = ["gaussian", "lda", "naive_bayes", "kde", "auto", LogisticRegression()]


def population(rows, rng):
    y = (rng.random(rows) < 0.4).astype(int)
    return pd.DataFrame({"a": rng.normal(1.5 * y), "b": rng.normal(0.5 * y)}), y


def survey(rows, rng):
    """Rows of state 1 with a low `a` are seldom sampled, so that without weights the states seem further apart."""
    x, y = population(12 * rows, rng)
    chance = np.where((y == 1) & (x.a < 1.5), 0.15, 1) * rng.uniform(0.6, 1, len(y))
    chosen = np.flatnonzero(rng.random(len(y)) < chance)[:rows]
    return x.iloc[chosen].reset_index(drop=True), y[chosen], 100 / chance[chosen]


def kish(weights):
    return weights.sum() ** 2 / (weights**2).sum()


def fit(model, x, y, weights=None, weighting=None, **options):
    clf = bd.BayesClassifier(model, loss=LOSS, weighting=weighting, random_state=0)
    return clf.fit(x, y, sample_weight=weights, **options)


def repeated(x, y, counts):
    rows = np.repeat(np.arange(len(y)), counts)
    return x.iloc[rows], y[rows]


def frequency_table(scale):
    cells = pd.MultiIndex.from_product([list("pqr"), list("uv"), [0, 1]], names=["f", "g", "y"]).to_frame(index=False)
    return cells[["f", "g"]], cells.y.to_numpy(), scale * np.array([40, 3, 25, 6, 20, 11, 12, 14, 9, 17, 2, 30])


X, Y, W = survey(200, np.random.default_rng(0))
COUNTS = np.random.default_rng(1).integers(0, 4, len(Y))
NEW, NEW_Y = population(4000, np.random.default_rng(2))


class TestCounts:
    @allow_copies
    @pytest.mark.parametrize("model", FAMILIES, ids=str)
    @pytest.mark.parametrize("table", [(X, Y, COUNTS), frequency_table(1)], ids=["measurements", "frequencies"])
    def test_weight_two_is_the_row_twice(self, model, table):
        x, y, counts = table
        if not isinstance(model, str) and "f" in x:
            x = pd.get_dummies(x, dtype=float, drop_first=True)
        ours, literal = fit(model, x, y, counts), fit(model, *repeated(x, y, counts), np.ones(counts.sum()))
        np.testing.assert_allclose(ours.predict_proba(x), literal.predict_proba(x), rtol=1e-9)
        trials, expected = ours.loo_trials(), literal.loo_trials()
        xr.testing.assert_allclose(bd.risk(trials, LOSS), bd.risk(expected, LOSS))
        xr.testing.assert_allclose(bd.calibration(trials), bd.calibration(expected))
        assert bd.roc(trials).auc_interval() == pytest.approx(bd.roc(expected).auc_interval())

    def test_counts_too_many_to_repeat_give_the_same_figures(self):
        x, y, counts = frequency_table(1200)
        ours, literal = fit("naive_bayes", x, y, counts), fit("naive_bayes", *repeated(x, y, counts))
        trials, expected = ours.loo_trials(), literal.loo_trials()
        assert len(trials) < len(expected) / 4
        np.testing.assert_allclose(ours.predict_proba(x), literal.predict_proba(x), rtol=1e-9)
        for figure in (lambda clf: clf.loo().elpd, bd.BayesClassifier.bic, bd.BayesClassifier.log_evidence):
            assert figure(ours) == pytest.approx(figure(literal), rel=1e-9)
        assert ours.loo().se == pytest.approx(literal.loo().se, rel=0.01)
        xr.testing.assert_allclose(bd.calibration(trials), bd.calibration(expected))
        xr.testing.assert_allclose(bd.risk(trials, LOSS), bd.risk(expected, LOSS))
        xr.testing.assert_allclose(bd.detection(trials), bd.detection(expected))
        xr.testing.assert_allclose(bd.decision_curve(trials), bd.decision_curve(expected))
        for method in ("bayes", "delong"):
            ends = [bd.roc(side).auc_interval(method=method) for side in (trials, expected)]
            assert ends[0] == pytest.approx(ends[1], abs=1e-6)

    def test_a_gaussian_leaves_out_one_case_of_a_large_count(self):
        x, y, counts = frequency_table(1200)
        x = pd.DataFrame({"rating": pd.factorize(x.f)[0].astype(float)})
        ours, literal = fit("gaussian", x, y, counts), fit("gaussian", *repeated(x, y, counts))
        assert ours.loo("joint").elpd == pytest.approx(literal.loo("joint").elpd, rel=1e-10)

    @allow_copies
    def test_cross_validation_is_that_of_the_repeated_rows(self):
        clf = bd.BayesClassifier("lda", loss=LOSS)
        ours, literal = (
            bd.cross_validate(clf, X, Y, sample_weight=COUNTS),
            bd.cross_validate(clf, *repeated(X, Y, COUNTS), sample_weight=np.ones(COUNTS.sum())),
        )
        xr.testing.assert_allclose(ours, literal)

    def test_a_splitter_knows_rows_by_their_given_positions(self):
        is_test = np.arange(len(Y)) >= 120
        cv = PredefinedSplit(is_test - 1)
        result = bd.cross_validate(bd.BayesClassifier("lda"), X, Y, cv=cv, sample_weight=COUNTS)
        probability = fit("lda", X[~is_test], Y[~is_test], COUNTS[~is_test]).predict_proba(X[is_test])
        assert result.log_loss == pytest.approx(log_loss(Y[is_test], probability, sample_weight=COUNTS[is_test]))

    def test_trials_keep_the_labels_and_the_columns_of_their_rows(self):
        x = X.set_axis(X.index + 1000)
        trials = fit("lda", x, Y, COUNTS, data={"half": Y * 0 + (np.arange(len(Y)) < 100)}).loo_trials()
        assert trials.index.tolist() == x.index.repeat(COUNTS).tolist()
        rows = bd.risk(trials, LOSS, by="half").rows.sum(["state", "action"])
        assert rows.values.tolist() == [COUNTS[100:].sum(), COUNTS[:100].sum()]


class TestSurvey:
    @pytest.mark.parametrize("model", FAMILIES, ids=str)
    def test_the_fit_and_its_risk_are_those_of_the_population(self, model):
        x, y, weights = survey(1500, np.random.default_rng(3))
        truth = special.expit(1.5 * (NEW.a - 0.75) + 0.5 * (NEW.b - 0.25) + np.log(0.4 / 0.6))
        weighted, plain = fit(model, x, y, weights, "survey"), fit(model, x, y)
        errors = [np.abs(clf.predict_proba(NEW)[:, 1] - truth).mean() for clf in (weighted, plain)]
        assert errors[0] < 0.05
        assert errors[1] > 0.1
        for clf, covers in ((weighted, True), (plain, False)):
            result = bd.risk(clf.loo_trials(), LOSS, interval=0.99)
            assert (result.risk_lower < -clf.score(NEW, NEW_Y) < result.risk_upper) == covers

    @pytest.mark.parametrize("model", FAMILIES, ids=str)
    def test_only_the_ratios_of_the_weights_matter(self, model):
        first, second = (fit(model, X, Y, W * factor, "survey") for factor in (1, 2.0**-600))
        np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(X), rtol=1e-9)
        even = fit(model, X, Y, np.full(len(Y), 250), "survey")
        np.testing.assert_array_equal(even.predict_proba(X), fit(model, X, Y).predict_proba(X))

    def test_the_evidence_is_kishs_effective_size(self):
        clf = fit("lda", X, Y, W, "survey")
        counts = np.bincount(Y, W) * kish(W) / W.sum()
        ends = clf.class_prior_.interval(0.9).loc[1, ["lower", "upper"]]
        np.testing.assert_allclose(ends, stats.beta(counts[1] + 1, counts[0] + 1).interval(0.9), atol=0.005)
        assert f"worth {kish(W):.0f}" in str(clf)

    @pytest.mark.parametrize("grouped", [False, True])
    @pytest.mark.parametrize(
        "model",
        [bd.Gaussian(form, prior="flat") for form in ("full", "shared", "diagonal", "spherical")]
        + [bd.KernelDensity(bandwidth=0.5), bd.KernelDensity(bandwidth=3.0, kernel="epanechnikov")],
        ids=repr,
    )
    def test_a_row_is_left_out_whole(self, model, grouped):
        units = np.arange(len(Y)) // (2 if grouped else 1)
        trials = fit(model, X, Y, W, "survey", groups=units if grouped else None).loo_trials()
        np.testing.assert_allclose(trials.weights, W * kish(W) / W.sum())
        for row in (0, W.argmax(), W.argmin()):
            rest = units != units[row]
            refit = fit(model, X[rest], Y[rest], trials.weights[rest], "count")
            np.testing.assert_allclose(trials.log_likelihood[row], refit.log_likelihood(X[row : row + 1])[0])

    def test_weights_that_lend_one_state_the_rows_of_another_get_a_notice(self):
        x, y = NEW[NEW_Y == 0][:200], (np.arange(200) < 10).astype(int)
        balancing = 1 / np.bincount(y)[y]
        with pytest.warns(bd.Notice, match="State 1 counts as 19 rows.*worth only 10.*class_prior="):
            fit("gaussian", x, y, balancing, "survey").decide(x[:3], interval=0.9)
        fit("kde", x, y, balancing, "survey").decide(x[:3], interval=0.9)
        with pytest.warns(bd.Notice, match="State 1 has no more rows, by weight, than the 2 features"):
            fit("gaussian", x, y, 1 / balancing, "survey")

    @allow_misfit
    @pytest.mark.parametrize("model", ["gaussian", "kde"])
    def test_weights_that_go_with_the_measurements_get_a_notice(self, model):
        x, y = NEW[:600], NEW_Y[:600]
        weights = np.where((x.b - 0.5 * y).abs() > 1.5, 3, 1)
        with pytest.warns(bd.Notice, match="its posterior is too narrow"):
            fit(model, x, y, weights, "survey").decide(x[:3], interval=0.9)
        fit(model, x, y, np.random.default_rng(0).permutation(weights), "survey").decide(x[:3], interval=0.9)

    def test_a_category_is_left_out_whole(self):
        x = pd.DataFrame({"band": pd.qcut(X.a, 3, labels=list("lmh"))})
        trials = fit("naive_bayes", x, Y, W, "survey").loo_trials()
        rest = np.arange(len(Y)) != (row := W.argmax())
        refit = fit("naive_bayes", x[rest], Y[rest], trials.weights[rest], "count")
        np.testing.assert_allclose(trials.log_likelihood[row], refit.log_likelihood(x[row : row + 1])[0])

    def test_kernels_are_scipys(self):
        clf = fit(bd.KernelDensity(bandwidth="scott", whiten=True), X, Y, W, "survey")
        expected = stats.gaussian_kde(X[Y == 1].T, weights=W[Y == 1]).logpdf(NEW[:20].T)
        np.testing.assert_allclose(clf.log_likelihood(NEW[:20]).sel(state=1), expected)

    @pytest.mark.parametrize(
        ("theirs", "keyword"),
        [
            (LogisticRegression(), "sample_weight"),
            (make_pipeline(StandardScaler(), LogisticRegression()), "logisticregression__sample_weight"),
            (GridSearchCV(LogisticRegression(), {"fit_intercept": [True, False]}), "sample_weight"),
        ],
        ids=["plain", "pipeline", "search"],
    )
    def test_an_adopted_model_gets_the_rescaled_weights(self, theirs, keyword):
        expected = clone(theirs).fit(X, Y, **{keyword: W * kish(W) / W.sum()}).predict_proba(NEW)
        clf = bd.BayesClassifier(theirs, weighting="survey").fit(X, Y, sample_weight=W)
        np.testing.assert_allclose(clf.predict_proba(NEW), expected, rtol=1e-6)

    def test_leaving_out_unequal_rows_breaks_no_ties(self):
        x = pd.DataFrame({"flag": X.a > 1})
        auc = bd.roc(fit("naive_bayes", x, Y, W, "survey").loo_trials()).auc
        assert auc == pytest.approx(roc_auc_score(Y, x.flag, sample_weight=W))

    def test_intervals_do_not_fake_certainty(self):
        """One row weighs as much as the 99 others, which makes the sample worth 4 rows. None of them is an error."""
        truth = np.arange(200) % 2
        weights = np.where(np.arange(200) < 2, 99.0, 1)
        result = bd.risk(bd.Trials.from_proba(0.1 + 0.8 * truth, truth, weights=weights), bd.Loss.zero_one([0, 1]))
        assert result.risk_upper == pytest.approx(stats.beta(1, kish(weights)).ppf(0.95), rel=0.2)

    def test_compare_weighs_the_rows(self):
        ours, theirs = (fit(model, X, Y, W, "survey") for model in ("lda", "kde"))
        trials = theirs.loo_trials()
        outside = bd.Trials.from_proba(trials.probability, Y, weights=W)
        table = bd.compare({"ours": ours, "theirs": theirs, "outside": outside})
        expected = -kish(W) * log_loss(Y, trials.probability, sample_weight=W)
        np.testing.assert_allclose(table.loo[["theirs", "outside"]], expected)
        assert theirs.loo().elpd == pytest.approx(expected)
        assert table.loo_risk["theirs"] == pytest.approx(bd.risk(trials, LOSS).risk)
        # The linearized error of a ratio, as survey texts give it.
        gain = np.log(trials.probability / ours.loo_trials().probability).values[np.arange(len(Y)), Y]
        error = np.linalg.norm(W * (gain - np.average(gain, weights=W))) / W.sum()
        assert table.difference_se.max() == pytest.approx(kish(W) * error, rel=0.01)
        with pytest.raises(ValueError, match="different weights"):
            bd.compare({"ours": ours, "plain": fit("lda", X, Y)})

    def test_cross_validation_weighs_the_fits_and_the_means(self):
        clf, probability = bd.BayesClassifier("lda", weighting="survey"), np.empty((len(Y), 2))
        for train, test in KFold(4).split(X):
            probability[test] = (
                clone(clf).fit(X.iloc[train], Y[train], sample_weight=W[train]).predict_proba(X.iloc[test])
            )
        result = bd.cross_validate(clf, X.assign(w=W), Y, cv=KFold(4), sample_weight="w")
        assert result.log_loss == pytest.approx(log_loss(Y, probability, sample_weight=W))
        error = np.linalg.norm(W * (result.log_loss_by_row - result.log_loss)) / W.sum()
        assert result.log_loss_se == pytest.approx(error, rel=0.01)
        curve = bd.learning_curve(clf, X, Y, sizes=[150], cv=KFold(4), sample_weight=W)
        assert curve.log_loss.item() == pytest.approx(result.log_loss)

    def test_a_rival_has_the_same_weights(self):
        model = fitted_model(fit("kde", X, Y, W, "survey"))
        expected = fit("lda", X, Y, W, "survey").log_likelihood(X)
        np.testing.assert_allclose(fit_rival(model, "lda").log_likelihood(X.to_numpy()), expected)
        with pytest.raises(ValueError, match="cannot use sample_weight"):
            fit_rival(model, "knn")

    def test_monitor_weighs_the_training_rows_and_the_batch(self):
        """Over 10 surveys, as one may raise a false alarm. At 5%, 30 batches raise more than 5 once in 300 times."""
        rng, results = np.random.default_rng(4), []
        for _ in range(10):
            (x, y, weights), (later, later_y, later_weights) = survey(3000, rng), survey(3000, rng)
            clf = fit("lda", x.assign(w=weights), y, "w", "survey")
            monitor = functools.partial(clf.monitor, least_shift=0)
            labeled = monitor(later, later_y, weights=later_weights)
            assert labeled.risk == pytest.approx(-clf.score(later, later_y, later_weights))
            by_name, plain = monitor(later.assign(w=later_weights), weights="w"), population(3000, rng)[0]
            results.append([monitor(plain), by_name, labeled, monitor(later, later_y)])
        alarms = np.array([[result.alarm.any() for result in run] for run in results])
        assert alarms[:, :3].sum() <= 5
        assert alarms[:, 3].sum() >= 7  # the control: a survey without its weights is another population
        shares = np.mean([[result.class_prior_now[1] for result in run] for run in results], axis=0)
        np.testing.assert_allclose(shares[:3], 0.4, atol=0.025)
        assert shares[3] < 0.3
        moves = np.mean([[(part.action_share_now - part.action_share_before)[1] for part in run] for run in results], 0)
        np.testing.assert_allclose(moves[:3], 0, atol=0.02)
        assert moves[3] < -0.04

    @pytest.mark.parametrize("model", ["lda", "auto", LogisticRegression()], ids=str)
    def test_explanations_are_against_the_population(self, model):
        x, y, weights = survey(1500, np.random.default_rng(5))
        rows = NEW[:100]
        expected, weighted, plain = (
            clf.explain(rows).evidence.sel(feature="a")
            for clf in (fit(model, NEW, NEW_Y), fit(model, x, y, weights, "survey"), fit(model, x, y))
        )
        assert abs(weighted - expected).mean() < 0.4 * abs(plain - expected).mean()

    @pytest.mark.parametrize("method", ["predictive", "loo"])
    def test_novelty_is_uniform_in_the_population(self, method):
        x, y = population(40_000, rng := np.random.default_rng(6))
        chance = np.where(x.b.abs() > 1.5, 0.2, 0.03)
        kept = rng.random(len(y)) < chance
        weighted, plain = fit("lda", x[kept], y[kept], 1 / chance[kept], "survey"), fit("lda", x[kept], y[kept])
        shares = [(clf.novelty(NEW, method=method) < 0.2).mean() for clf in (weighted, plain)]
        assert shares[0] == pytest.approx(0.2, abs=0.03)
        assert shares[1] < 0.15

    @allow("State . counts as")
    def test_a_right_model_is_not_called_wrong(self):
        x, y, weights = survey(5000, np.random.default_rng(7))
        fit("lda", x, y, weights, "survey").decide(NEW[:3], interval=0.9)  # a notice would fail the test
        with pytest.warns(bd.Notice, match="assume that the model is right"):
            fit("lda", x.assign(a=np.exp(x.a)), y, weights, "survey").decide(NEW[:3], interval=0.9)

    @allow_saved_rows
    @allow_training_gaps
    @pytest.mark.parametrize("model", ["gaussian", "kde", "auto"])
    def test_a_file_keeps_the_weights(self, model, tmp_path):
        x = X.assign(w=W, b=X.b.mask(X.index % 9 == 0), band=np.resize(list("pqr"), len(Y)))
        clf = fit(model, x, Y, "w", "survey")
        clf.save(tmp_path / "model.nc")
        clf.loo_trials().save(tmp_path / "trials.nc", data=False)
        loaded = bd.load(tmp_path / "model.nc")
        assert loaded.weighting == "survey"
        np.testing.assert_array_equal(loaded.predict_proba(x), clf.predict_proba(x))
        for trials in (loaded.loo_trials(), bd.load(tmp_path / "trials.nc")):
            xr.testing.assert_allclose(bd.risk(trials, LOSS), bd.risk(clf.loo_trials(), LOSS))
        with pytest.warns(bd.Notice, match="Column 'w' weighted the training rows"):
            loaded.score(x, Y)

    def test_tools_that_would_count_each_row_once_say_so(self):
        clf = fit("lda", X, Y, W, "survey")
        for tree in (clf.to_arviz, clf.predictive_checks):
            with pytest.warns(bd.Notice, match="ArviZ counts each training row"):
                tree()
        with pytest.raises(ValueError, match="would count each of these weighted rows once"):
            clf.to_pymc()
        with pytest.raises(ValueError, match="fitted with weights"):
            clf.partial_fit(X, Y)


class TestArguments:
    def test_a_named_column_is_no_feature(self):
        clf = fit("lda", X.assign(w=W), Y, "w", "survey")
        assert clf.feature_names_in_.tolist() == ["a", "b"]
        expected = fit("lda", X, Y, W, "survey").predict_proba(X)
        for rows in (X, X.assign(w=1)):
            np.testing.assert_array_equal(clf.predict_proba(rows), expected)
        later = NEW[:200].assign(w=W)
        np.testing.assert_array_equal(clf.trials(later, NEW_Y[:200], weights="w").weights, W)
        with pytest.warns(bd.Notice, match="Column 'w' weighted the training rows"):
            clf.trials(later, NEW_Y[:200])
        with pytest.warns(bd.Notice, match="Column 'w' weights the rows, and is also a feature"):
            fit("lda", later, NEW_Y[:200], later.w, "survey")

    @pytest.mark.parametrize("weighting", ["count", "survey"])
    @pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame], ids=["array", "frame"])
    def test_weight_zero_drops_the_row(self, weighting, convert):
        kept = COUNTS > 0
        clf = fit("gaussian", convert(X.assign(a=X.a.where(kept, np.inf))), Y, 1.0 * kept, weighting)
        np.testing.assert_array_equal(clf.predict_proba(convert(X)), fit("gaussian", X[kept], Y[kept]).predict_proba(X))
        assert clf.loo_trials().index.tolist() == np.flatnonzero(kept).tolist()

    @pytest.mark.parametrize(
        ("weights", "message"),
        [
            (np.append(-1, W[1:]), "is -1.0 at position 0"),
            (np.append(W[1:], np.nan), "is missing at position 199"),
            (pd.Series([None, *COUNTS[1:]], dtype="Int64"), "is missing at position 0"),
            (np.append(W[1:], np.inf), "is inf at position 199"),
            (["heavy"] * len(Y), "is 'heavy' at position 0"),
            (0 * W, "zero in every row"),
            (W[1:], "sample_weight"),
            (pd.Series(W, X.index[::-1] + 5), "sample_weight"),
            ("aa", "names the column 'aa'"),
            (2.0, "sample_weight"),
            (W * 1e30, 'weighting="survey"'),
        ],
        ids=range(11),
    )
    def test_bad_weights_are_refused(self, weights, message):
        with pytest.raises(ValueError, match=message):
            fit(
                "lda",
                X.set_axis(X.index + 1) if isinstance(weights, pd.Series) and weights.notna().all() else X,
                Y,
                weights,
                "count",
            )

    def test_an_unknown_weighting_is_refused(self):
        with pytest.raises(ValueError, match="weighting"):
            fit("lda", X, Y, W, "counts")

    @pytest.mark.parametrize(
        "model",
        [
            "mixture",
            "knn",
            "histogram",
            "student_t",
            bd.Transformed(),
            bd.Gaussian(inference="nuts"),
            bd.NaiveBayes({"a": bd.Histogram()}),
            KNeighborsClassifier(),
            lambda x: None,
        ],
        ids=lambda model: model if isinstance(model, str) else type(model).__name__,
    )
    def test_other_families_refuse(self, model):
        with pytest.raises(ValueError, match="cannot use sample_weight.*model='auto'"):
            fit(model, X, Y, W, "survey")
        with pytest.raises(ValueError, match="cannot use sample_weight"):
            bd.cross_validate(bd.BayesClassifier(model, weighting="survey"), X, Y, sample_weight=W)

    @pytest.mark.filterwarnings("ignore::bayes_decide.Notice")
    @pytest.mark.parametrize("model", ["knn", "mixture", "histogram"])
    def test_other_families_take_counts_and_so_can_be_bagged(self, model):
        counted, spelled_out = fit(model, X, Y, COUNTS), fit(model, *repeated(X, Y, COUNTS), np.ones(COUNTS.sum()))
        np.testing.assert_allclose(counted.predict_proba(NEW), spelled_out.predict_proba(NEW))
        numbers = X.select_dtypes("number")
        bagged = BaggingClassifier(bd.BayesClassifier(model), 3, random_state=0).fit(numbers, Y)
        assert bagged.score(NEW[numbers.columns], NEW_Y) > 0.55

    @pytest.mark.parametrize(
        "weights", [W, W / W.mean(), W.round(), (W / 30).round()], ids=["large", "relative", "rounded", "small"]
    )
    def test_weights_that_cannot_be_counts_are_a_surveys(self, weights):
        with pytest.warns(bd.Notice, match=f'worth {kish(weights):.0f}.*weighting="count"'):
            unstated = fit("lda", X, Y, weights)
        np.testing.assert_array_equal(unstated.predict_proba(X), fit("lda", X, Y, weights, "survey").predict_proba(X))

    def test_large_weights_on_answers_that_repeat_are_a_surveys_and_on_a_frequency_table_are_counts(self):
        answers = pd.DataFrame({"band": pd.qcut(X.a, 3, labels=list("lmh")), "high": X.b > 0})
        with pytest.warns(bd.Notice, match="in rows that repeat"):
            assert fit("naive_bayes", answers, Y, W.round()).loo_trials().weights.sum() == pytest.approx(kish(W), 0.01)
        cells = pd.DataFrame({"f": np.repeat(list("abcdefghij"), 4), "g": list("uuvv") * 10})
        counts = np.arange(40, 80)
        assert len(fit("naive_bayes", cells, np.arange(40) % 2, counts).loo_trials()) == counts.sum()
