"""The Numba kernels against NumPy and SciPy, at sizes that fill no tile or register exactly."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from samples import blobs, fit
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from threadpoolctl import threadpool_limits

import bayes_decide as bd
from bayes_decide.core.blocks import LARGE_BLOCK, LARGE_JOB
from bayes_decide.core.labels import factorize
from bayes_decide.models.compiled import finite_posterior, gaussian_log_sums
from bayes_decide.models.ellipsoids import Ellipsoids
from bayes_decide.models.kernel_shapes import SHAPES
from bayes_decide.tables import lanes
from bayes_decide.tables.moments import Moments


def by_lanes(function, values):
    @numba.njit
    def apply(table):
        for row in range(len(table)):
            lanes.store(table, (row, 0), function(lanes.load(table, (row, 0))))

    apply(table := np.resize(values, (len(values) // lanes.LANES + 1, lanes.LANES)))
    return table.ravel()[: len(values)]


def test_the_exponential(rng):
    values = np.concatenate([rng.uniform(-708, 709, 50_000), rng.uniform(-1, 1, 50_000), [0, -708, 709]])
    ours = by_lanes(lanes.exp, np.append(values, [-708.8, -1e300, -np.inf, np.nan]))
    assert (np.abs(ours[:-4] / np.exp(values) - 1) < 2e-16 * (4 + np.abs(values))).all()
    np.testing.assert_array_equal(ours[-4:], [0, 0, 0, np.nan])


def test_the_logarithm(rng):
    ends = [0, np.sqrt(2) - 1, 1, np.finfo(float).max, np.inf, np.nan]
    values = np.concatenate([10 ** rng.uniform(-300, 308, 50_000), rng.uniform(0, 8, 50_000), ends])
    np.testing.assert_allclose(by_lanes(lanes.log1p, values), np.log1p(values), rtol=1e-15)


@pytest.mark.parametrize(("rows", "count", "width"), [(1, 1, 1), (5, 17, 0), (7, 513, 3), (30, 1100, 21)])
@pytest.mark.parametrize("reach", [1, 15, 1e3, 1e100])
def test_kernel_sums(rows, count, width, reach, rng):
    z, centers = reach * rng.standard_normal((rows, width)), rng.standard_normal((count, width))
    log_weight = np.where(rng.random(count) < 0.1, -np.inf, rng.normal(0, 400, count))
    terms, excluded = log_weight - cdist(z, centers, "sqeuclidean") / 2, rng.random((rows, count)) < 0.5
    excluded[0] = True
    for mask, kept in ((None, terms), (excluded, np.where(excluded, -np.inf, terms))):
        ours = gaussian_log_sums(z, centers, log_weight, mask)
        np.testing.assert_allclose(ours, logsumexp(kept, axis=1), rtol=1e-14, atol=1e-12)


def test_a_kernel_sum_at_distances_that_overflow():
    z = np.array([[1e200], [np.inf], [np.nan], [2.0]])
    ours = gaussian_log_sums(z, np.zeros((1, 1)), np.zeros(1), None)
    np.testing.assert_allclose(ours, [-np.inf, -np.inf, np.nan, -2])


@pytest.mark.parametrize("offset", [0, 20, 24.4, 1e4, 1e9])
def test_kernel_sums_among_centers_far_from_the_origin(offset, rng):
    """Expanding the squares would lose every digit at the last of these."""
    z, centers = offset + 0.1 * rng.standard_normal((40, 2)), offset + rng.standard_normal((300, 2))
    expected = logsumexp(-cdist(z, centers, "sqeuclidean") / 2, axis=1)
    centers = np.vstack([centers, [[1e200, 0], [1e308, 1e308], [-1e308, 1e308]]])
    np.testing.assert_allclose(gaussian_log_sums(z, centers, np.zeros(303), None), expected, rtol=0, atol=1e-12)


def test_a_kernel_sum_has_the_same_bits_among_any_rows(rng):
    z, centers = rng.standard_normal((61, 5)) * np.geomspace(0.1, 1e3, 61)[:, None], rng.standard_normal((700, 5))
    z, log_weight = rng.permutation(z), rng.standard_normal(700)
    alone = [gaussian_log_sums(row[None], centers, log_weight, None)[0] for row in z]
    np.testing.assert_array_equal(gaussian_log_sums(z, centers, log_weight, None), alone)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("rows", [9, 400], ids=["numpy", "compiled"])
def test_a_kernel_of_weight_two_is_two_kernels(name, rows, rng):
    z, centers, copies = rng.standard_normal((rows, 2)), rng.standard_normal((2000, 2)), rng.integers(4, size=2000)
    z[0], excluded = 80, rng.random((rows, 2000)) < 0.3
    terms = np.where(excluded, -np.inf, SHAPES[name].log_values(z, centers, 2)).repeat(copies, axis=1)
    with np.errstate(divide="ignore"):
        log_weight = np.log(copies) + 900
    ours = SHAPES[name].log_sum(z, centers, 2, excluded, log_weight)
    np.testing.assert_allclose(ours, logsumexp(terms, axis=1) + 900, rtol=1e-13)


def test_a_large_kernel_density_is_scipys_on_any_threads(rng):
    x, new = rng.standard_normal((4100, 3)), rng.standard_normal((500, 3)) * np.geomspace(1, 1e4, 500)[::-1, None]
    density, answers = bd.DensityEstimator(bd.KernelDensity(bandwidth="scott", whiten=True)).fit(x), []
    for threads in (1, 3):
        with threadpool_limits(threads):
            answers.append(density.score_samples(new))
    np.testing.assert_array_equal(*answers)
    np.testing.assert_allclose(answers[0], stats.gaussian_kde(x.T).logpdf(new.T), rtol=1e-11)


@pytest.mark.parametrize(("members", "width"), [(1, 1), (2, 3), (5, 4), (6, 7), (11, 21)])
@pytest.mark.parametrize("shared", [False, True])
def test_student_t_densities(members, width, shared, rng):
    roots = rng.standard_normal((1 if shared else members, width, 2 * width))
    center, scale = rng.standard_normal((members, width)), roots @ roots.mT
    factor, dof = rng.uniform(0.5, 2, members), rng.uniform(1, 500, members)
    x = rng.standard_normal((LARGE_BLOCK + 7, width)) * 10 ** rng.uniform(-2, 20, (LARGE_BLOCK + 7, 1))
    x[:members] = center
    laws = (stats.multivariate_t(center[m], factor[m] * scale[m % len(scale)], dof[m]) for m in range(members))
    expected = np.column_stack([law.logpdf(x) for law in laws])
    np.testing.assert_allclose(Ellipsoids(center, scale, factor, dof).log_density(x), expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("states", [1, 2, 4, 7, 9])
@pytest.mark.parametrize("rows", [16, 101, 300])
def test_bayes_rule(states, rows, rng):
    table, log_prior = rng.normal(-1e4, 10 ** rng.uniform(-1, 3, rows), (states, rows)), -rng.random(states)
    log_prior[2:3] = -np.inf
    probability = np.full((rows, states), np.nan)
    assert finite_posterior(table, log_prior, probability)
    np.testing.assert_allclose(probability, softmax(table.T + log_prior, axis=1), rtol=1e-12, atol=1e-307)
    assert probability.max() <= 1
    for place, value in ((0, np.inf), (rows // 2, np.nan), (rows - 1, -np.inf)):
        assert not finite_posterior(np.where(np.arange(rows) == place, value, table), log_prior, probability)


@pytest.mark.parametrize("width", [1, 3, 4, 9])
@pytest.mark.parametrize("weighted", [False, True])
def test_moments(width, weighted, rng):
    rows = LARGE_JOB + 3
    plain, state = rng.standard_normal((rows, width)).round(4), rng.choice(3, rows, p=[0.7, 0.2995, 0.0005])
    plain[:, 1:2] = 0.1
    weight = rng.exponential(size=rows) * (rng.random(rows) < 0.8) if weighted else np.ones(rows)
    ours = Moments.of(x := plain + 1e8, state, 4, weight if weighted else None)
    for code in range(3):
        own, weights = x[state == code] - 1e8, weight[state == code]
        np.testing.assert_allclose(ours.count[code], weights.sum(), rtol=1e-12)
        np.testing.assert_allclose(ours.mean[code] - 1e8, np.average(own, 0, weights), rtol=0, atol=1e-7)
        covariance = np.cov(own.T, aweights=weights, bias=True)
        np.testing.assert_allclose(ours.scatter[code] / weights.sum(), covariance, rtol=0, atol=1e-8)
    assert not ours.scatter[:, 1:2].any()
    assert not ours.count[3]
    x[-1, 0], state[-1] = np.nan, 0
    assert np.isnan(Moments.of(x, state, 4).mean).sum() == 1


@pytest.mark.parametrize("model", ["gaussian", "lda", "naive_bayes"])
def test_a_large_fit_and_its_probabilities_on_any_threads(model):
    (x, y), answers = blobs((LARGE_JOB // 2, LARGE_JOB // 2, 999), features=6), []
    for threads in (1, 3):
        with threadpool_limits(threads):
            answers.append((clf := fit(model, x, y)).predict_proba(x))
    np.testing.assert_array_equal(*answers)
    subnormal = np.finfo(float).tiny  # the compiled exponential gives 0 below this
    np.testing.assert_allclose(answers[0][::100], clf.predict_proba(x[::100]), rtol=1e-12, atol=subnormal)


def test_a_large_batch_with_gaps_and_far_rows_is_scored_as_small_ones_are(rng):
    clf = fit("gaussian", *blobs((300, 300, 300), features=5))
    x = rng.standard_normal((LARGE_JOB + 5, 5)) * 10 ** rng.uniform(-1, 3, (LARGE_JOB + 5, 1))
    x[1:9000:7, 2] = np.nan
    in_pieces = np.vstack([clf.predict_proba(piece) for piece in np.array_split(x, 50)])
    np.testing.assert_allclose(clf.predict_proba(np.asfortranarray(x)), in_pieces, rtol=1e-10, atol=1e-300)


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.int64])
@pytest.mark.parametrize("values", [(0, 1, 2), (3, 127, 9), (5,)])
def test_a_long_column_of_small_integers_is_coded_as_any_other(values, dtype, rng):
    column = rng.choice(values, 20_000).astype(dtype)
    (codes, labels), (distinct, places) = factorize(column), np.unique(column, return_inverse=True)
    np.testing.assert_array_equal(codes, places)
    assert [(type(label), label) for label in labels] == [(int, label) for label in distinct]
    assert not np.shares_memory(codes, column)


def test_a_processor_with_no_wide_registers_or_fused_arithmetic():
    chosen = "exponential or logarithm or kernel_sums or student_t or bayes_rule or moments"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen]
    result = subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
