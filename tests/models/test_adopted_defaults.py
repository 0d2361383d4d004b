"""An adopted scikit-learn model: its tilt, its copied rows, and its file."""

import numpy as np
import pandas as pd
import pytest
from notices import allow, allow_copies, allow_no_counts, allow_one_row_state, allow_saved_rows
from saved_values import count_among, numbers_in
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import bayes_decide as bd
from bayes_decide.api.base import fitted_model
from bayes_decide.models.adopted.conversion import pack, unpack

TILTED = "as after class weights, priors or resampling"


def cases(n, seed, share=0.05):
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < share).astype(int)
    return pd.DataFrame(rng.normal(y[:, None] * [1, 0.7, 0]), columns=list("abc")), y


def fit(model, x, y, **options):
    return bd.BayesClassifier(model, random_state=0).fit(x, y, **options)


RARE, RARE_Y = cases(2000, 0)
NEW, NEW_Y = cases(20_000, 1)
TRUTH = expit(NEW.a - 0.5 + 0.7 * (NEW.b - 0.35) + logit(0.05))
X, Y = cases(300, 2, share=0.4)
FRESH, FRESH_Y = cases(3000, 3, share=0.4)
MEMBERS = [("linear", LogisticRegression()), ("naive", GaussianNB())]


class Undersampled(ClassifierMixin, BaseEstimator):
    """No option of it tells that it resamples."""

    def __init__(self, inner):
        self.inner = inner

    def fit(self, X, y):
        kept = np.concatenate([np.flatnonzero(y == state)[: np.bincount(y).min()] for state in np.unique(y)])
        self.fitted_, self.classes_ = clone(self.inner).fit(np.asarray(X)[kept], y[kept]), np.unique(y)
        return self

    def predict_proba(self, X):
        return self.fitted_.predict_proba(np.asarray(X))


class TestTilt:
    @pytest.mark.parametrize(
        "theirs",
        [
            LinearDiscriminantAnalysis(priors=[0.5, 0.5]),
            GaussianNB(priors=[0.5, 0.5]),
            BernoulliNB(fit_prior=False),
            GridSearchCV(LogisticRegression(), {"class_weight": ["balanced"]}, cv=2),
            Undersampled(LogisticRegression()),
            Undersampled(DecisionTreeClassifier(max_depth=2)),
            RandomForestClassifier(20, min_samples_leaf=20, class_weight="balanced"),
            bd.Adopted(GaussianNB(priors=[0.5, 0.5]), calibrate="temperature"),
        ],
        ids=lambda model: type(model).__name__,
    )
    def test_it_is_taken_out_of_new_rows_and_of_trials(self, theirs):
        with pytest.warns(bd.Notice, match=f"{TILTED}, so it is recalibrated"):
            clf = fit(theirs, RARE, RARE_Y)
        found = clf.predict_proba(NEW)[:, 1]
        assert found.mean() == pytest.approx(0.05, abs=0.01)
        assert np.abs(found - TRUTH).mean() < 0.04  # before, 0.2 to 0.35
        assert clf.loo_trials().probability[:, 1].mean() == pytest.approx(RARE_Y.mean(), abs=0.005)

    @allow(f".*{TILTED}")
    def test_priors_of_three_states_give_way_to_the_shares(self):
        rng = np.random.default_rng(0)
        y = rng.choice(3, 3000, p=[0.8, 0.15, 0.05])
        x = rng.normal(np.eye(3)[y] * 1.5)
        found = fit(GaussianNB(priors=[0.1, 0.3, 0.6]), x, y).predict_proba(x)
        assert np.abs(found - GaussianNB().fit(x, y).predict_proba(x)).mean() < 0.003

    @allow_one_row_state
    def test_it_is_named_where_no_row_can_be_left_out(self):
        with pytest.warns(bd.Notice, match=f"{TILTED}. It cannot be recalibrated.*one row"):
            fit(LogisticRegression(class_weight={0: 1, 1: 19, 2: 1}), RARE, np.append(2, RARE_Y[1:]))

    @allow(f".*{TILTED}")
    @pytest.mark.parametrize(
        "theirs",
        [
            LogisticRegression(),
            GaussianNB(),
            KNeighborsClassifier(15),
            RandomForestClassifier(10, random_state=0),
            HistGradientBoostingClassifier(max_iter=30),
        ],
        ids=lambda model: type(model).__name__,
    )
    def test_an_untilted_model_is_no_worse(self, theirs):
        for seed in range(4):
            x, y = cases(600, seed)
            ours, own = (model.predict_proba(NEW) for model in (fit(theirs, x, y), clone(theirs).fit(x, y)))
            assert log_loss(NEW_Y, ours) <= log_loss(NEW_Y, own) + 1e-9

    @allow(f".*{TILTED}")
    def test_one_that_is_only_too_sure_decides_no_worse(self):
        theirs = make_pipeline(FunctionTransformer(np.tile, kw_args={"reps": 6}), GaussianNB())
        (x, y), (new, new_y) = cases(1000, 0, 0.25), cases(20_000, 1, 0.25)
        ours, own = (model.predict_proba(new)[:, 1] for model in (fit(theirs, x, y), clone(theirs).fit(x, y)))
        for miss in (0.25, 1, 4):
            costs = [np.where(p > 1 / (1 + miss), 1 - new_y, miss * new_y).mean() for p in (ours, own)]
            assert costs[0] < costs[1]


@allow_no_counts
@allow_copies
class TestCopies:
    COUNTS = np.random.default_rng(0).integers(1, 6, len(Y))
    SHUFFLED = KFold(5, shuffle=True, random_state=0)

    @pytest.mark.parametrize(
        "theirs",
        [
            GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [2, None]}, cv=SHUFFLED),
            RandomForestClassifier(20, min_samples_leaf=5, random_state=0),
            VotingClassifier(MEMBERS, voting="soft", weights=[2, 1]),
            StackingClassifier(MEMBERS),
        ],
        ids=lambda model: type(model).__name__,
    )
    def test_counts_reach_it_as_weights(self, theirs):
        expected = clone(theirs).fit(X, Y, sample_weight=self.COUNTS * 1.0).predict_proba(FRESH)
        np.testing.assert_allclose(fit(theirs, X, Y, sample_weight=self.COUNTS).predict_proba(FRESH), expected)

    def test_a_forest_on_copied_rows_is_that_of_the_rows_once(self):
        forest, rows = RandomForestClassifier(20, min_samples_leaf=5, random_state=0), np.arange(len(Y)).repeat(5)
        found = fit(forest, X.iloc[rows], Y[rows]).predict_proba(FRESH)
        np.testing.assert_allclose(found, forest.fit(X, Y).predict_proba(FRESH))

    def test_a_search_that_takes_no_weights_keeps_copies_in_one_of_its_folds(self):
        search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 90]}, cv=self.SHUFFLED)
        assert log_loss(FRESH_Y, fit(search, X, Y, sample_weight=self.COUNTS).predict_proba(FRESH)) < 0.6
        rows = np.arange(len(Y)).repeat(self.COUNTS)
        assert log_loss(FRESH_Y, search.fit(X.iloc[rows], Y[rows]).predict_proba(FRESH)) > 5


class TestEnsembles:
    @pytest.mark.parametrize("theirs", [StackingClassifier(MEMBERS), VotingClassifier(MEMBERS, voting="soft")])
    def test_they_are_adopted_with_and_without_weights(self, theirs):
        np.testing.assert_allclose(fit(theirs, X, Y).predict_proba(X), clone(theirs).fit(X, Y).predict_proba(X))
        weights = np.random.default_rng(0).uniform(0.5, 1.5, len(Y))
        weights *= weights.sum() / (weights**2).sum()
        found = bd.BayesClassifier(theirs, weighting="survey").fit(X, Y, sample_weight=weights).predict_proba(X)
        np.testing.assert_allclose(found, clone(theirs).fit(X, Y, sample_weight=weights).predict_proba(X), rtol=1e-6)

    def test_a_hard_vote_has_no_probabilities(self):
        with pytest.raises(TypeError, match="VotingClassifier has no fit and predict_proba"):
            fit(VotingClassifier(MEMBERS), X, Y)


class CountsFits(GaussianNB):
    fits = 0

    def fit(self, X, y):
        CountsFits.fits += 1
        return super().fit(X, y)


class Smuggler(BaseEstimator):
    built = False

    def __setstate__(self, state):
        Smuggler.built = True


def splines():
    columns = make_column_transformer((SplineTransformer(), make_column_selector(dtype_include="number")))
    return make_pipeline(columns, LogisticRegression())


@allow(f".*{TILTED}")
@allow_saved_rows
class TestFiles:
    @pytest.mark.parametrize("training_rows", [True, False])
    @pytest.mark.parametrize("calibrate", [False, "isotonic"])
    def test_loading_fits_nothing(self, training_rows, calibrate, tmp_path):
        clf = fit(bd.Adopted(CountsFits(priors=[0.1, 0.9]), calibrate=calibrate), X, Y)
        clf.save(tmp_path / "model.nc", training_rows=training_rows)
        before = CountsFits.fits
        loaded = bd.load(tmp_path / "model.nc", CountsFits(priors=[0.1, 0.9]))
        np.testing.assert_array_equal(loaded.predict_proba(FRESH), clf.predict_proba(FRESH))
        assert CountsFits.fits == before
        with pytest.raises(ValueError, match="is not what was fitted"):
            bd.load(tmp_path / "model.nc", CountsFits(priors=[0.1, 0.9], var_smoothing=1))

    @pytest.mark.parametrize(
        "theirs",
        [
            GridSearchCV(LogisticRegression(), {"alpha": np.geomspace(0.01, 9, 4)}, cv=KFold(3, shuffle=True)),
            RandomForestClassifier(5),
            HistGradientBoostingClassifier(max_iter=3, max_bins=3),
            StackingClassifier(MEMBERS),
            make_pipeline(StandardScaler(), LogisticRegression()),
            splines(),
        ],
        ids=lambda model: type(model).__name__,
    )
    def test_a_file_holds_no_row(self, theirs, tmp_path):
        (clf := fit(theirs, X, Y)).save(path := tmp_path / "model.nc", training_rows=False)
        np.testing.assert_array_equal(bd.load(path, clone(theirs)).predict_proba(FRESH), clf.predict_proba(FRESH))
        assert count_among(numbers_in(path), X.values) <= 2 * X.shape[1]  # two bin edges, or outer knots, a column

    @pytest.mark.parametrize(
        "theirs",
        [
            KNeighborsClassifier(),
            CalibratedClassifierCV(make_pipeline(StandardScaler(), SVC())),
            make_pipeline(StandardScaler(), Nystroem(n_components=9), LogisticRegression()),
            make_pipeline(FunctionTransformer(lambda x: x), LogisticRegression()),
        ],
        ids=["neighbors", "support vectors", "landmarks", "lambda"],
    )
    def test_one_that_needs_rows_says_so_and_still_loads(self, theirs, tmp_path):
        (clf := fit(theirs, X, Y)).save(tmp_path / "model.nc", training_rows=True)
        model = fitted_model(clf)
        assert model.density.without_rows(model.rows).holds_rows
        np.testing.assert_array_equal(bd.load(tmp_path / "model.nc", theirs).predict_proba(X), clf.predict_proba(X))
        assert count_among(numbers_in(tmp_path / "model.nc"), X.values) == X.size

    def test_a_type_that_is_not_trusted_is_never_built(self):
        (fitted := GaussianNB().fit(X, Y)).extra = Smuggler()
        with pytest.raises(TypeError, match="Untrusted.*Smuggler"):
            unpack(pack(fitted), GaussianNB())
        assert not Smuggler.built


@allow(".* so it is recalibrated")
@pytest.mark.parametrize("seed", range(4))
def test_a_search_is_corrected_for_the_options_that_it_chose(seed):
    """The ranking hardly depends on the class weights, so a search in each fold would choose them by chance."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(600, 3))
    y = rng.logistic(1.5 * x[:, 0] + x[:, 1] - 3) > 0
    search = GridSearchCV(LogisticRegression(), {"class_weight": [None, "balanced"]}, scoring="roc_auc", cv=3)
    for model in (search, make_pipeline(StandardScaler(), search)):
        assert bd.BayesClassifier(model).fit(x, y).predict_proba(x)[:, 1].mean() == pytest.approx(y.mean(), abs=0.01)
