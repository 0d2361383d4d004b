import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from notices import allow, allow_copies, allow_giveaway, allow_no_spread, allow_one_row_state, allow_wide_data
from samples import TOY_X, TOY_Y, blobs, fit, pima
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

import bayes_decide as bd

MISS = bd.Loss.binary(positive="Yes", negative="No", miss=5)


@allow_no_spread  # scikit-learn tries sample_weight on tiny tables
@allow_wide_data
@allow_copies
@allow("Column .* is a linear function of earlier columns")
@allow_giveaway
@pytest.mark.parametrize("estimator", [bd.BayesClassifier("gaussian"), bd.DensityEstimator("gaussian")], ids=repr)
def test_scikit_learns_checks(estimator):
    assert {result["status"] for result in check_estimator(estimator, on_skip=None)} <= {"passed", "skipped"}


def test_pipeline_clone_pickle_and_grid_search():
    x, y, x_test, _ = pima()
    plain = fit("gaussian", x, y, loss=MISS)
    piped = make_pipeline(StandardScaler(), clone(plain)).fit(x, y)
    np.testing.assert_allclose(piped.predict_proba(x_test), plain.predict_proba(x_test), atol=1e-9)
    assert (pickle.loads(pickle.dumps(plain)).predict(x_test) == plain.predict(x_test)).all()
    search = GridSearchCV(plain, {"model__covariance": ["shared", "spherical"]}).fit(x, y)
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(
        cross_val_score(bd.BayesClassifier("lda", loss=MISS), x, y).mean()
    )


def test_score_is_minus_the_mean_loss():
    x, y, x_test, y_test = pima()
    clf = fit("gaussian", x, y, loss=MISS)
    action = clf.predict(x_test)
    literal = np.mean(5 * ((y_test == "Yes") & (action == "No")) + ((y_test == "No") & (action == "Yes")))
    assert -clf.score(x_test, y_test) == pytest.approx(literal)
    assert bd.risk(clf.trials(x_test, y_test), MISS).risk == pytest.approx(literal)


def test_a_cost_column_follows_the_rows():
    x, y, _, _ = pima()
    loss = bd.Loss.binary(positive="Yes", negative="No", miss="age", false_alarm=10)
    clf = fit("gaussian", x, y, loss=loss)
    p = clf.loo_trials().probability.sel(state="Yes").values
    literal = np.where(p * x.age > (1 - p) * 10, 10 * (y == "No"), x.age * (y == "Yes")).mean()
    assert bd.risk(clf.loo_trials(), loss).risk == pytest.approx(literal)
    with pytest.raises(ValueError, match="per-row arrays"):
        bd.BayesClassifier(loss=bd.Loss.binary(positive="Yes", negative="No", miss=x.age))


def test_frames_match_by_name_in_pandas_and_polars():
    x, y, x_test, _ = pima()
    x, x_test = (frame.assign(old=frame.age > 40, band=np.where(frame.bmi > 30, "high", None)) for frame in (x, x_test))
    clf = fit("gaussian", x, y, gaps="informative")  # a gap in the band is a low body mass
    expected = clf.predict_proba(x_test)
    shuffled = x_test[x_test.columns[::-1]].assign(extra="ignored")
    np.testing.assert_allclose(clf.predict_proba(shuffled), expected)
    in_polars = fit("gaussian", pl.from_pandas(x), pl.from_pandas(y), gaps="informative")
    np.testing.assert_allclose(in_polars.predict_proba(pl.from_pandas(shuffled)), expected)


def test_categories_are_laplace_smoothed(rng):
    codes, y = rng.integers(3, size=(40, 2)), rng.integers(2, size=40)
    ours = fit("gaussian", pd.DataFrame(codes).astype("category"), y, class_prior="empirical")
    np.testing.assert_allclose(
        ours.predict_proba(pd.DataFrame(codes)), CategoricalNB().fit(codes, y).predict_proba(codes)
    )


@allow_one_row_state
def test_unseen_and_declared_categories():
    x = pd.DataFrame({"color": pd.Categorical(["red", "red", "red", "blue"], ["red", "blue", "green"])})
    clf = fit("gaussian", x, list("aaab"), class_prior="uniform")
    with pytest.warns(bd.Notice, match="'color' holds 'pink'"):
        got = clf.predict_proba(pd.DataFrame({"color": ["pink", "green", None]}))
    np.testing.assert_allclose(got[:, 0], [0.5, (1 / 6) / (1 / 6 + 1 / 4), 0.5])


def test_the_class_prior_counts_once_over_mixed_columns():
    x = pd.DataFrame({"number": TOY_X[:, 0], "flag": [True, True, True, False, False, False]})
    alone = fit("gaussian", x[["number"]], TOY_Y, class_prior="uniform")
    grid = pd.DataFrame({"number": np.linspace(3, 5, 20_001)})
    number = grid.number[np.abs(alone.predict_proba(grid)[:, 0] - 2 / 3).argmin()]
    both = fit("gaussian", x, TOY_Y, class_prior={"a": 0.25, "b": 0.75})
    assert both.predict_proba(pd.DataFrame({"number": [number], "flag": [True]}))[0, 0] == pytest.approx(
        0.727, abs=1e-3
    )


@pytest.mark.parametrize(
    ("given", "share"),
    [
        (None, 69 / 202),
        ("empirical", 0.34),
        ("uniform", 0.5),
        ({"Yes": 0.1, "No": 0.9}, 0.1),
        ({"Yes": stats.beta(4, 96)}, 0.04),
        (xr.DataArray([[0.1, 0.9], [0.3, 0.7]], {"state": ["Yes", "No"]}, ("draw", "state")), 0.2),
    ],
)
def test_a_row_with_nothing_measured_gets_the_class_prior(given, share):
    x, y, _, _ = pima()
    assert fit("gaussian", x, y, class_prior=given).predict_proba(x[:1] * np.nan)[0, 1] == pytest.approx(share)


@pytest.mark.parametrize("given", [{"a": 0.5, "b": 0.3}, {"a": 1.2, "b": -0.2}, {"a": 1.0}, [0.5, 0.5], "even"])
def test_bad_class_priors(given):
    with pytest.raises((ValueError, TypeError), match="class.prior"):
        fit("gaussian", TOY_X, TOY_Y, class_prior=given)


def test_rounded_class_priors_are_accepted():
    np.testing.assert_allclose(
        fit("gaussian", *blobs(), class_prior=dict.fromkeys(range(3), 0.333)).class_prior_, 1 / 3
    )


FRAME = pd.DataFrame({"size": TOY_X[:, 0]})


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (FRAME.replace(2, np.inf), TOY_Y, "'size' is infinite at position 1"),
        (FRAME, ["a"] * 6, "one class"),
        (FRAME[:0], [], "no rows"),
        (FRAME, TOY_Y[:5], "5 rows where 6"),
        (FRAME, list("aaaccc"), "no cost for state 'c'"),
        (FRAME.astype(object).replace(2, "two"), TOY_Y, "'size' must be numeric, but holds 'two'"),
        (FRAME.assign(stay=[{}] * 6), TOY_Y, "'stay' holds a dict"),
        (FRAME, pd.Series(TOY_Y)[::-1], "must be identical"),
        (FRAME, TOY_X[:, 0] / 2, "BayesRegressor"),
    ],
)
def test_a_failed_fit_names_the_culprit_and_keeps_the_earlier_fit(x, y, message):
    clf = fit("gaussian", FRAME, TOY_Y, loss=bd.Loss.zero_one(["a", "b"]))
    before = clf.predict_proba(FRAME)
    with pytest.raises((ValueError, TypeError), match=message):
        clf.fit(x, y)
    np.testing.assert_array_equal(clf.predict_proba(FRAME), before)


def test_a_renamed_column_is_named():
    with pytest.raises(ValueError, match="lacks the column 'size'.*Did you mean 'Size'"):
        fit("gaussian", FRAME, TOY_Y).predict(FRAME.rename(columns=str.title))


def test_changing_the_rows_after_fit_changes_nothing():
    x, y = blobs()
    expected, clf = fit("gaussian", x, y).loo_trials().log_likelihood, fit("gaussian", x, y)
    x[:] = 0
    xr.testing.assert_equal(clf.loo_trials().log_likelihood, expected)


def test_one_seed_gives_one_result_whatever_the_threads():
    x, y = blobs((200_000, 100_000), features=4)
    results = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            clf = fit("gaussian", x, y)
            results.append((clf.predict_proba(x), clf.sample(5), clf.posterior_.posterior["mu"].values))
    for first, second in zip(*results, strict=True):
        np.testing.assert_array_equal(first, second)


@allow_copies
def test_grouped_leave_one_out_matches_new_patients(rng):
    def visits(patients):
        state = np.arange(patients) % 2
        centers = rng.standard_normal((patients, 10)) + 0.3 * state[:, None]
        x = np.repeat(centers, 8, axis=0) + 0.05 * rng.standard_normal((patients * 8, 10))
        return x, np.repeat(state, 8), np.repeat(np.arange(patients), 8)

    loss, risks = bd.Loss.zero_one([0, 1]), []
    for _ in range(6):
        x, y, patient = visits(60)
        grouped, plain = fit("gaussian", x, y, groups=patient), fit("gaussian", x, y, groups=False)
        estimates = (grouped.trials(*visits(1000)[:2]), grouped.loo_trials(), plain.loo_trials())
        risks.append([bd.risk(trials, loss).risk.item() for trials in estimates])
    fresh, grouped, plain = np.mean(risks, axis=0)
    assert grouped == pytest.approx(fresh, abs=0.06)
    assert plain < fresh - 0.2
