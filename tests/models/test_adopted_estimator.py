"""A scikit-learn classifier as `model=`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from notices import allow, allow_copies, allow_saved_rows
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import LinearSVC

import bayes_decide as bd

LOSS = bd.Loss.binary(positive="ill", negative="well", miss=4)


def patients(n=300, seed=0):
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(n) < 0.3, "ill", "well")
    return pd.DataFrame({"marker": rng.normal(y == "ill"), "age": rng.normal(2 * (y == "ill"), 3)}), y


X, Y = patients()
NEW, NEW_Y = patients(3000, seed=1)


@pytest.fixture(scope="module")
def clf():
    return bd.BayesClassifier(LogisticRegression(), loss=LOSS).fit(X, Y)


class Spy:
    """No scikit-learn estimator, and its classes are in another order than ours."""

    seen = None

    def __init__(self, row=None):
        self.row = row

    def fit(self, X, y):
        self.classes_ = ["well", "ill"]
        self.shares_ = [np.mean(y == state) for state in self.classes_]

    def predict_proba(self, X):
        Spy.seen = X
        return np.tile(self.row or self.shares_, (len(X), 1))


def test_the_probabilities_are_the_estimators_own_and_it_stays_unfitted(clf):
    np.testing.assert_allclose(clf.predict_proba(NEW), LogisticRegression().fit(X, Y).predict_proba(NEW), atol=1e-12)
    assert not hasattr(clf.model, "coef_")
    assert not clf.class_prior_.uncertain
    assert ((clf.predict(NEW) == "ill") == (clf.predict_proba(NEW)[:, 0] > 0.2)).all()


def test_another_class_prior_shifts_the_odds(clf):
    ill, well = clf.predict_proba(NEW).T
    odds = ill / well * (0.02 / 0.98) / (np.mean(Y == "ill") / np.mean(Y == "well"))
    rare = {"ill": 0.02, "well": 0.98}
    np.testing.assert_allclose(clf.decide(NEW, class_prior=rare).probability[:, 0], odds / (1 + odds))
    stated = bd.BayesClassifier(LogisticRegression(), class_prior=rare).fit(X, Y)
    np.testing.assert_allclose(stated.predict_proba(NEW)[:, 0], odds / (1 + odds))


def test_it_sees_the_users_columns_and_its_classes_are_matched_by_label():
    frame = X.assign(site=np.resize(["north", "south"], len(X)), smoker=X.age > 0)
    found = bd.BayesClassifier(Spy()).fit(frame, Y).predict_proba(frame[:1][frame.columns[::-1]])
    assert found[0, 0] == pytest.approx(np.mean(Y == "ill"), rel=1e-14)
    assert Spy.seen.dtypes.astype(str).to_dict() == {
        "marker": "float64",
        "age": "float64",
        "site": "str",
        "smoker": "bool",
    }
    bd.BayesClassifier(Spy()).fit(X.values, Y).predict(X.values)
    assert type(Spy.seen) is np.ndarray


def test_a_pipeline_picks_columns_by_name():
    frame = X.assign(site=np.resize(["north", "south", "west"], len(X)))
    encoder = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, LogisticRegression())
    found = bd.BayesClassifier(pipeline).fit(frame, Y).predict_proba(frame)
    np.testing.assert_allclose(found, pipeline.fit(frame, Y).predict_proba(frame), atol=1e-10)


def of_every_dtype(n, seed):
    """A table in which each column tells something of the state, so that dropping any one shows."""
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(n) < 0.4, "ill", "well")

    def codes():
        return rng.binomial(2, np.where(y == "ill", 0.65, 0.35))

    def gappy(values, dtype):
        return pd.Series(values, dtype=dtype).mask(rng.random(n) < 0.1)

    words = np.array(["low", "mid", "high"])
    columns = {
        "float": rng.normal(codes()),
        "single": rng.normal(codes()).astype("float32"),
        "whole": codes(),
        "byte": codes().astype("uint8"),
        "nullable": gappy(codes(), "Int64"),
        "flag": codes() > 0,
        "maybe": gappy(codes() > 0, "boolean"),
        "text": gappy(words[codes()], "str"),
        "objects": gappy(words[codes()], object),
        "category": pd.Categorical.from_codes(codes(), [30, 10, 20, 40]),
        "grade": pd.Categorical.from_codes(codes(), words, ordered=True),
    }
    return pd.DataFrame(columns), y


def selecting(step, remainder="drop", **dtypes):
    chosen = make_column_transformer((step, make_column_selector(**dtypes)), remainder=remainder)
    return make_pipeline(chosen, LogisticRegression())


ONE_HOT = OneHotEncoder(handle_unknown="ignore")
FILLED = make_pipeline(SimpleImputer(strategy="most_frequent"), ONE_HOT)
RANKS = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=5, encoded_missing_value=-1)
PIPELINES = {
    "object": selecting(ONE_HOT, dtype_include=object, dtype_exclude="str"),
    "str": selecting(FILLED, dtype_include="str"),
    "ranks": selecting(RANKS, dtype_include=["str", "category"]),
    "category": selecting(ONE_HOT, dtype_include="category"),
    "int64": selecting(SimpleImputer(), dtype_include="int64"),
    "uint8": selecting(ONE_HOT, dtype_include="uint8"),
    "float32": selecting(StandardScaler(), dtype_include="float32"),
    "bool": selecting(SimpleImputer(), dtype_include="bool"),
    "number": selecting(SimpleImputer(), dtype_include="number"),
    "trees": make_pipeline(
        make_column_transformer(
            ("passthrough", make_column_selector(dtype_include=["category", "number"])), verbose_feature_names_out=False
        ).set_output(transform="pandas"),
        HistGradientBoostingClassifier(max_iter=5),
    ),
}


@allow("Column .* which training never saw, so it is left to Pipeline")
@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_that_selects_by_dtype_gives_what_it_gives_alone(name):
    (frame, y), (new, _) = of_every_dtype(200, 0), of_every_dtype(60, 1)
    new.loc[:9, ["text", "objects"]] = "unheard of"
    new["category"] = new["category"].cat.rename_categories({20: 77})
    found = bd.BayesClassifier(PIPELINES[name]).fit(frame, y).predict_proba(new)
    np.testing.assert_allclose(found, clone(PIPELINES[name]).fit(frame, y).predict_proba(new), atol=1e-6)
    assert found[:, 0].std() > 0.05


def test_the_table_comes_back_whole_unless_its_dtype_would_lose_a_value():
    frame, y = of_every_dtype(200, 0)
    clf = bd.BayesClassifier(Spy()).fit(frame, y)
    clf.predict(frame)
    pd.testing.assert_frame_equal(Spy.seen, frame)
    clf.predict(frame[:2].assign(whole=[1.5, 2], byte=[300, 1], flag=[True, None]))
    np.testing.assert_array_equal(Spy.seen[["whole", "byte", "flag"]], [[1.5, 300, 1], [2, 1, np.nan]])
    for array in frame[["whole"]].values, frame[["flag"]].values, frame[["float", "grade"]].values:
        bd.BayesClassifier(Spy()).fit(array, y).predict(array)
        np.testing.assert_array_equal(Spy.seen, array, strict=True)


@allow_saved_rows
def test_folds_and_files_keep_the_dtypes(tmp_path):
    (frame, y), pipeline = of_every_dtype(200, 0), PIPELINES["str"]
    (clf := bd.BayesClassifier(bd.Adopted(pipeline, calibrate=True)).fit(frame, y)).save(
        tmp_path / "model.nc", training_rows=True
    )
    loaded = bd.load(tmp_path / "model.nc", pipeline)
    np.testing.assert_array_equal(loaded.loo_trials().probability, clf.loo_trials().probability)
    assert bd.roc(loaded.loo_trials(), positive="ill").auc > 0.6


def test_trees_that_refuse_text_get_it_as_categories():
    frame, y = of_every_dtype(200, 0)
    frame, trees = frame[["float", "text"]], HistGradientBoostingClassifier(max_iter=5)
    coded = frame.astype({"text": "category"})
    found = bd.BayesClassifier(trees).fit(frame, y).predict_proba(frame)
    np.testing.assert_allclose(found, trees.fit(coded, y).predict_proba(coded))


class CopiesItsOptions(GaussianNB):
    """As CatBoost does with `cat_features`, which scikit-learn's `clone` refuses."""

    def __init__(self, priors=None, var_smoothing=1e-9):
        super().__init__(priors=list(priors), var_smoothing=var_smoothing)


def test_an_estimator_that_cannot_be_cloned_is_copied():
    theirs = CopiesItsOptions([0.3, 0.7])
    found, expected = (
        bd.cross_validate(bd.BayesClassifier(model), X, Y, cv=2) for model in (theirs, GaussianNB(priors=[0.3, 0.7]))
    )
    assert found.equals(expected)
    assert not hasattr(theirs, "theta_")


def test_a_rare_category_that_fails_a_fold_is_named():
    frame = X.assign(site=["island", *np.resize(["north", "south"], len(X) - 1)])
    clf = bd.BayesClassifier(selecting(OneHotEncoder(), dtype_include="str")).fit(frame, Y)
    with pytest.raises(ValueError, match="'site' has a category that it was not fitted on.*handle_unknown="):
        clf.loo_trials()


def test_trials_are_out_of_fold():
    memorizer = bd.BayesClassifier(KNeighborsClassifier(1), loss=LOSS).fit(X, Y)
    assert bd.risk(memorizer.training_trials(), LOSS).risk == 0
    fresh = bd.risk(memorizer.trials(NEW, NEW_Y), LOSS).risk
    assert bd.risk(memorizer.loo_trials(), LOSS).risk == pytest.approx(fresh, abs=0.25)  # three standard errors
    assert fresh > 0.6


@allow_copies
def test_groups_stay_whole_in_the_folds():
    twice, groups = pd.concat([X, X + 1e-6]), np.tile(np.arange(len(X)), 2).astype(str)
    memorizer = bd.BayesClassifier(KNeighborsClassifier(1)).fit(twice, np.tile(Y, 2), groups)
    assert bd.risk(memorizer.loo_trials(), LOSS).risk > 0.5


@allow("GaussianNB gives state .* so it is recalibrated")
@pytest.mark.parametrize("method", [True, "temperature", "isotonic"])
def test_calibration_mends_new_rows_and_trials_alike(method):
    def repeated(frame):
        return np.tile(frame.values, 6)

    X, y = patients(1000)
    plain = GaussianNB().fit(repeated(X), y)
    mended = bd.BayesClassifier(bd.Adopted(GaussianNB(), calibrate=method)).fit(repeated(X), y)
    fresh = log_loss(NEW_Y, mended.predict_proba(repeated(NEW)))
    best = log_loss(NEW_Y, bd.BayesClassifier("lda").fit(X, y).predict_proba(NEW))  # the true model
    assert fresh < best + 0.05 < best + 0.3 < log_loss(NEW_Y, plain.predict_proba(repeated(NEW)))
    assert log_loss(y, mended.loo_trials().probability) == pytest.approx(fresh, abs=0.06)


def test_calibration_undoes_class_weights_too(clf):
    balanced = make_pipeline(LogisticRegression(class_weight="balanced"))
    mended = bd.BayesClassifier(bd.Adopted(balanced, calibrate=True)).fit(X, Y)
    assert np.abs(mended.predict_proba(NEW) - clf.predict_proba(NEW)).mean() < 0.02
    assert np.abs(balanced.fit(X, Y).predict_proba(NEW) - clf.predict_proba(NEW)).mean() > 0.1


def test_a_frozen_classifier_keeps_its_fit_with_a_notice():
    theirs = LogisticRegression().fit(NEW, NEW_Y)
    with pytest.warns(bd.Notice, match="frozen classifier is not refitted"):
        frozen = bd.BayesClassifier(FrozenEstimator(theirs)).fit(X, Y)
    np.testing.assert_allclose(frozen.predict_proba(X), theirs.predict_proba(X))
    assert theirs.random_state is None


def test_a_gap_is_the_estimators_to_take_or_else_is_named(clf):
    gappy = X.assign(age=X.age.where((Y == "well") | (X.marker < 0)))
    trees = HistGradientBoostingClassifier(max_iter=5)
    found = bd.BayesClassifier(trees).fit(gappy, Y).predict_proba(gappy)
    np.testing.assert_allclose(found, trees.fit(gappy, Y).predict_proba(gappy))
    for call in clf.predict, lambda rows: clone(clf).fit(rows, Y):
        with pytest.raises(ValueError, match="gaps in column 'age'"):
            call(gappy)
    with pytest.raises(ValueError, match="gaps= cannot apply"):
        bd.BayesClassifier(trees, gaps="ignore").fit(gappy, Y)


NEEDS_A_DENSITY = {
    "sample": lambda clf: clf.sample(3),
    "novelty": lambda clf: clf.novelty(X),
    "novel": lambda clf: clf.decide(X, novel="refer"),
    "predictive trials": lambda clf: clf.predictive_trials(),
    "predictive checks": lambda clf: clf.predictive_checks(),
    "joint": lambda clf: clf.loo("joint"),
    "bic": lambda clf: clf.bic(),
    "evidence": lambda clf: clf.log_evidence(),
    "information": lambda clf: clf.value_of_information(X),
    "log likelihood": lambda clf: clf.log_likelihood(X),
    "discriminant": lambda clf: clf.discriminant(X),
    "exact risk": lambda clf: clf.exact_risk(),
    "densities": lambda clf: bd.plot_densities(clf, "age"),
}


@pytest.mark.parametrize("name", NEEDS_A_DENSITY)
@pytest.mark.parametrize("model", [LogisticRegression(), bd.Transformed(LogisticRegression())], ids=["bare", "wrapped"])
def test_whatever_needs_a_density_says_that_there_is_none(name, model):
    with pytest.raises(bd.NotSupportedError, match=r"has no p\(x\)|transformed model has no"):
        NEEDS_A_DENSITY[name](bd.BayesClassifier(model).fit(X, Y))


def test_regions_hold_the_other_columns_at_their_median(clf):
    assert bd.plot_regions(clf).get_xlabel() == "marker"
    frame = X.assign(visits=np.arange(len(X)) % 5 + (Y == "ill"))
    ax = bd.plot_regions(bd.BayesClassifier(LogisticRegression()).fit(frame, Y), ["marker", "age"])
    assert ax.get_xlabel() == "marker\nat visits = 2"
    boundary = pd.DataFrame(ax.collections[1].get_paths()[0].vertices, columns=X.columns).assign(visits=2)
    np.testing.assert_allclose(LogisticRegression().fit(frame, Y).predict_proba(boundary), 0.5, atol=0.01)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LinearSVC(), "LinearSVC has no fit and predict_proba"),
        (GaussianMixture(2), "not those of the states"),
        (bd.Adopted(LogisticRegression), r"Write LogisticRegression\(\)"),
        (bd.Adopted(GaussianNB(), calibrate="platt"), "calibrate"),
        (Spy((0.5, 0.9)), "not probabilities that sum to 1"),
        (Spy((1.0,)), "a column for each"),
    ],
)
def test_what_gives_no_probabilities_of_the_states_is_refused(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bd.BayesClassifier(model).fit(X, Y).predict(X)


def test_it_can_be_searched_over_and_pickled(clf):
    search = GridSearchCV(clone(clf), {"model__estimator__alpha": [1e9, 1]}, cv=3).fit(X, Y)
    assert search.best_params_ == {"model__estimator__alpha": 1}
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(clf)).predict_proba(X), clf.predict_proba(X))


def test_its_report_is_written(clf, tmp_path):
    bd.write_report(clf, tmp_path / "report.html")
    assert "This model is a point estimate by LogisticRegression." in (tmp_path / "report.html").read_text("utf-8")


@allow_saved_rows
@pytest.mark.parametrize("calibrate", [False, True])
def test_a_file_needs_the_same_estimator_again(calibrate, tmp_path):
    def forest(**options):
        return RandomForestClassifier(5, bootstrap=False, **options)

    saved = bd.BayesClassifier(bd.Adopted(forest(), calibrate=True) if calibrate else forest()).fit(X, Y)
    saved.save(path := tmp_path / "model.nc")
    np.testing.assert_array_equal(bd.load(path, forest()).predict_proba(NEW), saved.predict_proba(NEW))
    with pytest.raises(ValueError, match="your own 'RandomForestClassifier', and files hold no code"):
        bd.load(path)
    for other in forest(criterion="entropy"), LogisticRegression():  # the first agrees on every training row
        with pytest.raises(ValueError, match="is not what was fitted"):
            bd.load(path, other)
