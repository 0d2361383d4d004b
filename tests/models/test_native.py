"""Our machine code around PyTensor's, against nutpie's own and against plain calls."""

import ctypes
import json
import subprocess
import sys

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from notices import allow_bad_fit
from pytensor.compile.ops import wrap_py
from pytensor.raise_op import Assert
from samples import QUICK
from scipy import stats

import bayes_decide as bd
from bayes_decide.models.inference import sampler
from bayes_decide.models.inference.native import for_each_draw

pytestmark = pytest.mark.nuts
RNG = np.random.default_rng(0)


def test_entry_points_answer_as_nutpies_own_do():
    with pm.Model(coords={"group": range(3)}) as model:
        x = pm.Data("x", np.zeros((4, 2)))
        group = pm.Data("group_index", np.zeros(4, dtype=np.int32))
        center = pm.Normal("center", pm.Data("guess", 0.0), 3, dims="group")
        spread = Assert("too wide")(spread := pm.HalfNormal("spread"), spread < 2.5)
        pm.Deterministic("shifted", center + x.max())
        pm.Normal("rows", center[group, None], spread, observed=x)
    data = {"x": RNG.normal(1, 2.4, (30, 2)), "group_index": np.arange(30) % 3, "guess": 2.0}
    names = ["center", "spread", "shifted"]

    def answers(compiled, position):
        def pointer(array):
            return array.ctypes.data_as(ctypes.POINTER(ctypes.c_double))

        gradient, value, stored = np.zeros(4), np.zeros(1), np.zeros(compiled.n_expanded)
        user_data = compiled.user_data.ctypes.data
        code = compiled.compiled_logp_func.ctypes(4, *map(pointer, (position, gradient, value)), user_data)
        if code:
            return [code]
        code = compiled.compiled_expand_func.ctypes(4, len(stored), pointer(position), pointer(stored), user_data)
        return [code, *gradient, *value, *stored]

    ours = sampler.compile_sampler(model, names).with_data(**data)
    theirs = nutpie.compile_pymc_model(model, var_names=names).with_data(**data)
    # Two ordinary points; one that raises; one whose gradient overflows.
    positions = np.array([[0.3, -1, 2, 0.5], [4, 0, 1, -2], [0, 0, 0, 1], [0, 0, 0, -400]])
    assert [answers(ours, position)[0] for position in positions] == [0, 0, 1, 3]
    for position in positions:
        np.testing.assert_allclose(answers(ours, position), answers(theirs, position), rtol=1e-10)
    np.testing.assert_array_equal(ours.initial_point_func(7), theirs.initial_point_func(7))
    draws = nutpie.sample(ours, draws=100, tune=100, chains=2, seed=1, progress_bar=False)
    assert draws["sample_stats"]["diverging"].any()
    assert draws["posterior"]["spread"].max() < 2.5


def test_a_loop_over_draws_serves_scalars_shared_values_and_python_operations():
    @wrap_py([pt.dvector], [pt.dvector])
    def log_cdf(z):
        return stats.norm.logcdf(z)

    with pm.Model():
        shift = pm.Data("shift", np.array([1, 2]))
    scale, weights, x = pt.dscalar(), pt.dvector(), pt.dmatrix()
    function = pm.compile([scale, weights, x], log_cdf((x + shift) @ weights / scale), mode="NUMBA")
    scales, slopes, rows = RNG.uniform(1, 2, 5), RNG.normal(size=(2, 5)).T, RNG.normal(size=(14, 2))[::2]
    table = for_each_draw(function, 2)([scales, slopes], [rows])
    np.testing.assert_allclose(table, stats.norm.logcdf(slopes @ (rows + np.array([1, 2])).T / scales[:, None]))


SCRIPT = """
import sys, numpy as np, pymc as pm, bayes_decide as bd

def pulled(x):
    pm.Normal("rows", pm.Normal("center", float(sys.argv[1]), 0.01), float(sys.argv[1]), observed=x)

density = bd.DensityEstimator(bd.PyMCModel(pulled, progress_bar=False)).fit(np.arange(5.0)[:, None])
print(density.score_samples([[0.0], [4.0]]).tolist())
"""


def test_the_disk_cache_serves_a_later_process_but_never_a_changed_model():
    for number in (2, 2, 3):
        printed = subprocess.run([sys.executable, "-c", SCRIPT, str(number)], stdout=subprocess.PIPE, check=True).stdout
        np.testing.assert_allclose(json.loads(printed), stats.norm(number, number).logpdf([0, 4]), atol=0.005)


def density_of(function, x):
    return bd.DensityEstimator(bd.PyMCModel(function, **QUICK | {"draws": 100}), random_state=0).fit(x)


@allow_bad_fit
def test_a_density_that_drops_a_new_row_is_refused():
    def masked(x):
        center = pm.Normal("center", 0, 5)
        pm.CustomDist("rows", center, logp=lambda v, c: -0.5 * (v[v > -5] - c) ** 2, observed=x[:, 0])

    with pytest.raises(bd.ModelError, match="one log density a row"):
        density_of(masked, RNG.normal(1, 1, (30, 1))).score_samples([[-9], [0], [1]])


@allow_bad_fit
def test_lookups_outside_data_and_odd_names_and_sizes():
    shift = pytensor.shared(0.0)

    def by_code(x):
        center = pm.Normal("center", 0, 5, shape=3)
        pm.Normal("center_dim_0", shape=3), pm.Normal("nothing", shape=0)
        pm.Poisson("code", 1, observed=x[:, 0])
        pm.Normal("rows", center[x[:, 0].astype("int64")] + shift, 1, observed=x[:, 1])

    code = np.arange(30) % 3
    density = density_of(by_code, np.column_stack([code, RNG.normal(code)]))
    shift.set_value(10.0)
    centers = density.posterior_.posterior["center"].values[..., 2]
    expected = np.log(stats.norm.pdf(1.5, centers).mean() * stats.poisson.pmf(2, 1))
    assert density.score_samples([[2, 1.5]]) == pytest.approx(expected)
    with pytest.raises(bd.ModelError, match="index 7 is out of bounds"):
        density.score_samples([[2, 1.5], [7, 0]])


@allow_bad_fit
def test_outside_data_reach_nothing_that_is_compiled_after_the_fit():
    spread, x = pytensor.shared(1.0), RNG.normal(size=(30, 2))

    def given_spread(x):
        pm.Normal("rows", pm.Normal("center", 0, 5, dims="feature"), spread, observed=x)

    density = density_of(given_spread, x)
    spread.set_value(10.0)
    assert density.aic() == pytest.approx(4 - 2 * stats.norm.logpdf(x, x.mean(axis=0)).sum())
    centers = density.posterior_.posterior["center"].values[..., 0]
    assert density.score_samples([[1.5, np.nan]]) == pytest.approx(np.log(stats.norm.pdf(1.5, centers).mean()))


def test_single_precision_is_refused():
    with pytensor.config.change_flags(floatX="float32"), pytest.raises(bd.ModelError, match="need float64"):
        density_of(lambda x: pm.Normal("rows", pm.Normal("center"), observed=x), np.eye(3))
