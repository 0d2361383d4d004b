import numpy as np
import pytest

from bayes_decide.models.gaussian import incomplete
from bayes_decide.models.gaussian.conjugate import Posterior
from bayes_decide.models.gaussian.priors import shrinkage_prior
from bayes_decide.tables.arguments import read_fit_data


@pytest.mark.parametrize("form", ["full", "shared"])
def test_columns_that_are_mostly_gaps_reach_the_fixed_point_of_plain_em(form, rng):
    x = rng.normal(size=(2000, 4)) @ rng.normal(size=(4, 4)) * [1, 1e6, 1e-6, 1]
    x[rng.random(x.shape) < [0, 0.5, 0.97, 0.98]] = np.nan
    rows = read_fit_data(x, rng.integers(2, size=2000), 0).rows
    moments, prior = incomplete.moments_by_em(rows, form, lambda moments: shrinkage_prior(moments, form))
    plain = moments
    for _ in range(200):
        normals = incomplete.fitted_normals(Posterior.of(prior, plain, form))
        plain = incomplete.expected_moments(rows.x, rows.state, rows.row_weight, normals)
    np.testing.assert_allclose(plain.scatter, moments.scatter, rtol=1e-4)
