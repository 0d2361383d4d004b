"""Whatever a fit takes as a label or a name can be saved."""

import datetime
import uuid
from fractions import Fraction

import arviz as az
import numpy as np
import pandas as pd
import pytest
from notices import allow_bad_fit, allow_monte_carlo_error, allow_saved_rows
from samples import QUICK, blobs, fit

import bayes_decide as bd

pytestmark = allow_saved_rows

X, Y = blobs((20, 20), features=2)
FRAME = pd.DataFrame(X, columns=["u", "v"])
DAYS = pd.date_range("2024-03-30", periods=2)
LABELS = {
    "intervals": pd.cut([0.5, 1.5], [-np.inf, 1, np.inf]).categories,
    "intervals of days": pd.interval_range(DAYS[0], periods=2, closed="left"),
    "periods": pd.period_range("2024Q1", periods=2, freq="Q-MAR"),
    "days": DAYS.as_unit("ns"),
    "zoned": DAYS.tz_localize("Europe/Berlin"),
    "durations": pd.to_timedelta([1, 2], unit="D").as_unit("ns"),
    "times": [datetime.time(9), datetime.time(17, 30)],
    "bytes": [b"\x00", b"\xff"],
    "fractions": [Fraction(1, 3), Fraction(2, 3)],
    "uuids": [uuid.UUID(int=1), uuid.UUID(int=2)],
    "sets": [frozenset("a"), frozenset("ab")],
    "paths": ["a/b", "a_b"],
    "unfit for HDF5": [".", "a\0b"],
}


def reloaded(clf, folder, model=None):
    clf.save(folder / "model.nc")
    return bd.load(folder / "model.nc", model)


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("place", ["levels", "states", "columns", "index", "data"])
def test_labels_of_any_kind_in_any_place(labels, place, tmp_path):
    column = pd.Categorical.from_codes(np.arange(40) % 2, labels)
    x = {
        "levels": FRAME.assign(band=column),
        "columns": FRAME.set_axis(labels, axis=1),
        "index": FRAME.set_axis(column),
    }.get(place, FRAME)
    y = pd.Categorical.from_codes(Y, labels) if place == "states" else Y
    clf = bd.BayesClassifier("naive_bayes").fit(x, y, data=pd.DataFrame({"band": column}) if place == "data" else None)
    assert repr(reloaded(clf, tmp_path).classes_) == repr(clf.classes_)
    clf.save(tmp_path / "whole.nc", training_rows=True)
    again = bd.load(tmp_path / "whole.nc")
    np.testing.assert_array_equal(again.predict_proba(x), clf.predict_proba(x))
    assert repr(again.classes_) == repr(clf.classes_)
    assert list(again.loo_trials().index) == list(clf.loo_trials().index)
    assert again.sample(5).to_dict() == clf.sample(5).to_dict()


@pytest.mark.parametrize("model", ["gaussian", "kde", bd.Mixture(2, restarts=1), bd.Stack(draws=4)], ids=repr)
def test_a_cut_column(model, tmp_path):
    x = FRAME.assign(band=pd.cut(np.arange(40) % 7, 3), quartile=pd.qcut(np.arange(40) % 9, 4))
    clf = fit(model, x, Y)
    np.testing.assert_array_equal(reloaded(clf, tmp_path).predict_proba(x), clf.predict_proba(x))


@pytest.mark.nuts
@allow_bad_fit
@allow_monte_carlo_error
def test_a_pymc_dimension_with_a_slash(tmp_path):
    import pymc as pm

    def model(x):
        pm.modelcontext(None).add_coord("mg/dl", LABELS["intervals"])
        pm.Normal("rows", pm.Normal("center", 0, 5, dims="mg/dl"), 2, observed=x)

    clf = fit(bd.PyMCModel(model, **QUICK), X, Y)
    np.testing.assert_array_equal(reloaded(clf, tmp_path, model).predict_proba(X), clf.predict_proba(X))
    assert "mg_dl" in clf.posterior_.posterior.dims
    assert "mg_dl" in az.from_netcdf(tmp_path / "model.nc").posterior.dims
