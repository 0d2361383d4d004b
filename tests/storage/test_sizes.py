"""What makes a model file small: fewer draws for ArviZ, compression, and no rows."""

import json
from dataclasses import dataclass, replace

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from notices import allow_giveaway, allow_saved_rows, allow_wide_data
from samples import QUICK, blobs, fit, run

import bayes_decide as bd
from bayes_decide.core.records import Record
from bayes_decide.models.contract import Density, Family
from bayes_decide.storage.format_1 import BY_TAG

pytestmark = allow_saved_rows


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.nc"


def saved_posterior(estimator, path, **options):
    estimator.save(path, **options)
    tree = xr.load_datatree(path, engine="h5netcdf")
    return tree.posterior if "posterior" in tree.children else None


def test_a_closed_forms_posterior_is_small_and_arviz_summarizes_it(path):
    clf = fit("gaussian", *blobs((200, 200), features=30))
    posterior, whole = saved_posterior(clf, path), clf.posterior_.posterior
    assert path.stat().st_size < 1_600_000
    assert posterior.covariance.dtype == np.float32
    np.testing.assert_allclose(posterior.covariance, whole.covariance[:, : posterior.sizes["draw"]], rtol=1e-6)
    summary = az.summary(az.from_netcdf(path), var_names=["mu"], round_to="none")
    error = summary["mean"] - whole.mu.mean(("chain", "draw")).values.ravel()
    assert (error.abs() < 5 * summary["mcse_mean"]).all()


def test_draws_that_single_precision_would_blur_stay_double(path):
    x, y = blobs((200, 200), features=30)
    clf = fit("gaussian", x + 1e8, y)
    mu = saved_posterior(clf, path).mu
    np.testing.assert_array_equal(mu, clf.posterior_.posterior.mu[:, : mu.sizes["draw"]])


@allow_wide_data
def test_a_variable_that_is_too_large_is_left_out_and_named(path):
    clf = fit(bd.Gaussian(draws=12), *blobs((100, 100), features=80))
    posterior = saved_posterior(clf, path)
    assert set(posterior.data_vars) == {"mu", "class_prior"}
    assert posterior.left_out.startswith("covariance: too large")
    assert "covariance" in saved_posterior(clf, path, draws=4)


def test_draws_caps_the_posterior_and_changes_no_prediction(path):
    x, y = blobs((30, 30), features=2)
    clf = fit("gaussian", x, y)
    for draws, shape in {2: (2, 1), 102: (4, 25), 10**6: (4, 500), 0: None}.items():
        posterior = saved_posterior(clf, path, draws=draws, training_rows=False)
        assert (posterior and posterior.mu.shape[:2]) == shape
        xr.testing.assert_identical(bd.load(path).decide(x, interval=0.9), clf.decide(x, interval=0.9))
    assert saved_posterior(bd.BayesRegressor().fit(x, x[:, 0] ** 3), path, draws=0) is None
    with pytest.raises(ValueError, match="draws"):
        clf.save(path, draws=-1)


@pytest.mark.nuts
def test_a_sampled_model_keeps_the_draws_that_it_needs(path):
    x, y = blobs((30, 30), features=1)
    clf = fit(bd.StudentT(**QUICK), x, y)
    assert saved_posterior(clf, path, draws=0) is None
    np.testing.assert_array_equal(bd.load(path).predict_proba(x), clf.predict_proba(x))
    clf.save(path, draws=20)
    tree = xr.load_datatree(path, engine="h5netcdf")
    assert tree.sample_stats.sizes["draw"] == tree.posterior.sizes["draw"] == 20 // QUICK["chains"]


@dataclass(frozen=True, eq=False)
class Holder(Density):
    arrays: dict
    rows: np.ndarray | None

    @property
    def holds_rows(self):
        return self.rows is not None

    def without_rows(self, rows):
        return replace(self, rows=None)

    def log_likelihood(self, x):
        return x[:, :1] * [0, 1]


class Holding(Family):
    def __init__(self, arrays):
        self.arrays = arrays

    def fit(self, rows):
        return Holder(self.arrays, rows.x)


@pytest.fixture
def holding(monkeypatch):
    for record in (Record("test.Holder", Holder, "arrays rows"), Record("test.Holding", Holding, "arrays")):
        monkeypatch.setitem(BY_TAG, record.tag, record)
    return lambda arrays: fit(bd.Transformed(Holding(arrays)), *blobs((30, 30), features=1))


@pytest.mark.parametrize("kind", ["uint64", "int64", "int32", "uint32", "int16", "uint8", "float32", "bool"])
def test_arrays_keep_their_type_and_values_and_are_compressed(kind, holding, path):
    extremes = [0, 1] if kind == "bool" else [(info := (np.finfo if kind[0] == "f" else np.iinfo)(kind)).min, info.max]
    array = np.array(extremes, kind)[np.arange(300_000) // 7 % 2].reshape(100, -1)
    holding({"c": array, "f": array.T}).save(path)
    loaded = bd.load(path).model.family.arrays
    np.testing.assert_array_equal(loaded["c"], array, strict=True)
    np.testing.assert_array_equal(loaded["f"], array.T, strict=True)
    assert path.stat().st_size < 200_000


@allow_giveaway
def test_a_damaged_compressed_array_is_refused(path):
    fit("lda", *blobs((1000, 1000), features=2)).save(path)
    with h5py.File(path) as file:
        start = file["bayes_decide/float64"].id.get_chunk_info(0).byte_offset + 1000
    content = path.read_bytes()
    path.write_bytes(content[:start] + bytes(8) + content[start + 8 :])
    with pytest.raises(ValueError, match="damaged"):
        bd.load(path)


def test_a_density_sheds_its_rows_inside_any_wrapper(holding, path):
    clf = holding({})
    clf.save(path, training_rows=False)
    loaded = bd.load(path)
    assert [leaf.rows for leaf in loaded._fit.density.leaves] == [None]
    assert clf._fit.density.leaves[0].rows is not None
    np.testing.assert_array_equal(loaded.predict_proba([[0.3]]), clf.predict_proba([[0.3]]))


def test_the_command_line_saves_the_default_model_without_rows(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    x, y = blobs((100, 100), features=2)
    frame = pd.DataFrame(x.round(6), columns=["u", "v"])
    frame.assign(y=y).to_csv("past.csv", index=False)
    assert json.loads(run("fit past.csv --target y -o model.nc --json").stdout)["rows"] == 200
    with h5py.File(path) as file:
        assert np.isin(frame, file["bayes_decide/float64"][:]).mean() < 0.05  # a median is a training value
    expected = fit("auto", frame, y).predict_proba(frame)
    np.testing.assert_allclose(bd.load(path).predict_proba(frame), expected)
