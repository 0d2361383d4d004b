import json
import subprocess
import sys

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from notices import allow_giveaway, allow_saved_rows, allow_training_gaps
from samples import QUICK, blobs, fit, with_gaps
from scipy import stats

import bayes_decide as bd

pytestmark = [allow_saved_rows, allow_training_gaps]
X, Y = blobs((14, 12), features=2)
FRAME = pd.DataFrame(with_gaps(X, 0.05), columns=["u", "v/w"]).assign(kind=list("pq") * 13, n=np.arange(26) % 4)
LOSS = bd.Loss.zero_one([0, 1], reject=0.3)
FAMILIES = {
    "auto": bd.Stack(draws=4),
    "gaussian": bd.Gaussian(prior=bd.NormalInverseWishart(0, 1, 5, np.ones(3)), draws=5),
    "plugin": bd.Gaussian("spherical", inference="plugin"),
    "naive_bayes": bd.NaiveBayes({"n": "count", "u": bd.Histogram(3)}),
    "coded": bd.NaiveBayes({"n": "categorical", "u": bd.KernelDensity("parzen")}),
    "mixture": bd.Mixture(2),
    "kde": bd.Transformed(bd.KernelDensity("epanechnikov")),
    "knn": bd.NearestNeighbors(),
}


def reloaded(saved, folder, model=None):
    saved.save(folder / "model.nc")
    return bd.load(folder / "model.nc", model)


def unpacked(path):
    """The file's bytes, and those of each of its arrays once it is decompressed."""
    parts = [path.read_bytes()]
    with h5py.File(path) as file:
        file.visititems(lambda _, item: parts.append(item[...].tobytes()) if isinstance(item, h5py.Dataset) else None)
    return b"".join(parts)


def test_every_family_predicts_the_same_in_a_new_process(tmp_path):
    FRAME.to_parquet(tmp_path / "rows.parquet")
    expected = {}
    for name, family in FAMILIES.items():
        clf = fit(family, FRAME, Y, loss=LOSS, class_prior={1: stats.beta(2, 3)})
        clf.save(tmp_path / f"{name}.nc", training_rows=True)
        expected[name] = [clf.predict_proba(FRAME).tolist(), clf.predict(FRAME).tolist(), clf.loo().elpd]
    program = (
        "import json, pathlib, pandas as pd, bayes_decide as bd; x = pd.read_parquet('rows.parquet');"
        "models = {path.stem: bd.load(path) for path in pathlib.Path().glob('*.nc')};"
        "print(json.dumps({k: [m.predict_proba(x).tolist(), m.predict(x).tolist(), m.loo().elpd]"
        " for k, m in models.items()}))"
    )
    assert (
        json.loads(subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True).stdout)
        == expected
    )


@settings(max_examples=12)
@given(
    st.lists(
        st.one_of(st.integers(2, 10**20), st.text(), st.booleans(), st.dates(), st.tuples(st.integers(), st.text())),
        min_size=2,
        max_size=2,
        unique=True,
    )
)
def test_labels_keep_their_types(tmp_path_factory, labels):
    clf = fit("lda", X, [labels[state] for state in Y])
    again = reloaded(clf, tmp_path_factory.mktemp("m"))
    assert [(v, type(v)) for v in again.predict(X).tolist()] == [(v, type(v)) for v in clf.predict(X).tolist()]


def all_rules(clf):
    trials, two = clf.loo_trials(), bd.Loss.zero_one([0, 1])
    return [
        bd.minimax(trials, LOSS),
        bd.bayes_rule(LOSS, class_prior="uniform"),
        bd.prior_rule(LOSS, class_prior="uniform"),
        bd.most_probable_rule(LOSS),
        bd.likelihood_ratio_test(two, threshold=2),
        bd.neyman_pearson(trials, false_alarm_rate=0.2),
        bd.capacity_rule(LOSS, {0: 3}, per="kind"),
    ]


def test_rules_regressors_densities_and_known_distributions(tmp_path):
    clf = fit("lda", FRAME, Y)
    for rule in all_rules(clf):
        again = reloaded(rule, tmp_path)
        assert repr(again) == repr(rule)
        xr.testing.assert_identical(clf.decide(FRAME, LOSS, rule=again), clf.decide(FRAME, LOSS, rule=rule))
    regressor = bd.BayesRegressor(bd.Polynomial(2), loss=bd.LinearLoss(1, 3)).fit(X[:, 0], X[:, 1])
    np.testing.assert_array_equal(reloaded(regressor, tmp_path).predict([1.0]), regressor.predict([1.0]))
    density = bd.DensityEstimator("kde").fit(X)
    assert reloaded(density, tmp_path).score(X) == density.score(X)
    known = bd.BayesClassifier.from_distributions(
        {"a": stats.gamma(2, scale=3), "b": [(0.5, stats.norm()), (0.5, stats.t(3))]}
    )
    np.testing.assert_array_equal(reloaded(known, tmp_path).predict_proba([1.0]), known.predict_proba([1.0]))


def test_arviz_opens_the_file_and_it_says_what_it_holds(tmp_path):
    clf, path = fit("gaussian", FRAME, Y), tmp_path / "model.nc"
    with pytest.warns(bd.Notice, match="holds the 26 training rows"):
        clf.save(path, training_rows=True)
    assert az.summary(az.from_netcdf(path)).equals(az.summary(clf.posterior_))
    clf.save(path, training_rows=False)
    assert X[1, 1].tobytes() not in unpacked(path)
    np.testing.assert_array_equal(bd.load(path).predict_proba(FRAME), clf.predict_proba(FRAME))
    with pytest.raises(bd.NotSupportedError, match="made of training rows"):
        fit("kde", X, Y).save(path, training_rows=False)


def test_bad_files(tmp_path):
    fit("lda", X, Y).save(path := tmp_path / "model.nc", training_rows=True)
    whole = path.read_bytes()
    xr.Dataset({"a": 1}).to_netcdf(tmp_path / "foreign.nc", engine="h5netcdf")
    contents = {
        "cut short": whole[: len(whole) // 2],
        "not a bayes_decide model file": b"a,b\n",
        "netCDF file, but not": (tmp_path / "foreign.nc").read_bytes(),
        "damaged": whole.replace(X[1, 1].tobytes(), bytes(8)),
    }
    for number, (message, content) in enumerate(contents.items()):
        (bad := tmp_path / f"{number}.nc").write_bytes(content)
        with pytest.raises(ValueError, match=message):
            bd.load(bad)
    with h5py.File(path, "r+") as file:
        file.attrs["bayes_decide_format"] = 2
    with pytest.raises(ValueError, match="format 2.*Upgrade"):
        bd.load(path)


def test_a_users_transform_is_passed_again_and_checked(tmp_path):
    clf = fit(bd.Transformed("lda", np.arcsinh), X, Y)
    np.testing.assert_array_equal(reloaded(clf, tmp_path, np.arcsinh).predict_proba(X), clf.predict_proba(X))
    for model, message in ((None, "your own 'arcsinh'"), (np.sinh, "not what was fitted")):
        with pytest.raises(ValueError, match=message):
            bd.load(tmp_path / "model.nc", model)


@pytest.mark.nuts
def test_a_pymc_function_is_passed_again_and_checked(tmp_path):
    import pymc as pm

    def model(width=5, noise=2):
        return lambda x: pm.Normal("rows", pm.Normal("center", 0, width, dims="feature"), noise, observed=x)

    clf = fit(bd.PyMCModel(model(), **QUICK), X, Y)
    np.testing.assert_array_equal(reloaded(clf, tmp_path, model()).predict_proba(X), clf.predict_proba(X))
    for changed in (model(width=6), model(noise=3)):
        with pytest.raises(ValueError, match="not what was fitted"):
            bd.load(tmp_path / "model.nc", changed)
    built_in = fit(bd.NaiveBayes({0: bd.StudentT(**QUICK)}), X, Y)
    np.testing.assert_array_equal(reloaded(built_in, tmp_path).predict_proba(X), built_in.predict_proba(X))


@pytest.mark.parametrize(
    "family",
    [
        "gaussian",
        "naive_bayes",
        "histogram",
        bd.Mixture(2, restarts=1),
        bd.Transformed("lda", np.arcsinh),
        bd.NaiveBayes({0: bd.Transformed(bd.Histogram(), np.arcsinh)}),
    ],
    ids=repr,
)
@allow_giveaway
def test_a_file_without_rows_holds_no_training_value(family, tmp_path):
    x, y = blobs((50, 50), features=2)
    clf, path = fit(family, x, y), tmp_path / "model.nc"

    def values_in_file(**options):
        clf.save(path, **options)
        content = unpacked(path)
        return sum(value.tobytes() in content for value in x.flat)

    assert values_in_file(training_rows=True) == x.size
    assert values_in_file() == 0
    np.testing.assert_array_equal(bd.load(path, family).predict_proba(x), clf.predict_proba(x))


def test_without_rows_the_users_code_is_still_checked(tmp_path):
    fit(bd.Transformed("lda", np.arcsinh), X, Y).save(tmp_path / "model.nc", training_rows=False)
    with pytest.raises(ValueError, match="not what was fitted"):
        bd.load(tmp_path / "model.nc", np.sinh)


def test_a_state_of_one_row_cannot_be_hidden(tmp_path):
    with pytest.warns(bd.Notice, match="rests on one row"):
        clf = fit("lda", X[:15], Y[:15])
    with pytest.warns(bd.Notice, match="State 1 has under 3 training rows"):
        clf.save(tmp_path / "model.nc", training_rows=False)
