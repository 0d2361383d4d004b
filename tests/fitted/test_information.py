"""What it is worth to measure a column that another one repeats."""

import numpy as np
import pandas as pd
import pytest
from notices import allow, allow_misfit
from samples import fit
from scipy.special import ndtr, ndtri

import bayes_decide as bd

pytestmark = [allow("Column .* is a linear function"), allow_misfit]

Y = np.repeat([0, 1], 500)
MARKER = np.tile(ndtri((np.arange(500) + 0.5) / 500), 2) + Y
WORTH = ndtr(0.5) - 0.5
LOSS = bd.Loss.zero_one([0, 1])


@pytest.mark.parametrize("model", ["auto", "gaussian", "naive_bayes", "kde"])
@pytest.mark.parametrize("twin", [MARKER, 3 - 2 * MARKER], ids=["same", "rescaled"])
def test_twins_are_worth_the_same_and_nothing_once_either_is_known(model, twin):
    X = pd.DataFrame({"first": MARKER, "second": twin})
    rows = X.iloc[[700] * 3].mask(np.array([[True, True], [True, False], [False, True]]))
    value = fit(model, X, Y).value_of_information(rows, LOSS).value.values
    np.testing.assert_allclose(value[0], WORTH, atol=0.015)
    np.testing.assert_array_equal(value[1:], [[0, np.nan], [np.nan, 0]])


@pytest.mark.parametrize("model", ["auto", "gaussian"])
def test_twin_categories_are_worth_the_same(model):
    X = pd.DataFrame({"first": np.where(MARKER > 0.5, "high", "low"), "second": np.where(MARKER > 0.5, "b", "a")})
    value = fit(model, X, Y).value_of_information(X[:1].mask(X[:1].notna()), LOSS).value
    np.testing.assert_allclose(value, WORTH, atol=0.015)


def test_a_total_is_worth_its_one_missing_part(rng):
    X = pd.DataFrame({"part": MARKER, "rest": rng.normal(size=1000)}).eval("total = part + rest")
    row = pd.DataFrame({"part": [np.nan], "rest": [0.0], "total": [np.nan]})
    value = fit("gaussian", X, Y).value_of_information(row, LOSS).value
    np.testing.assert_allclose(value, [[WORTH, np.nan, WORTH]], atol=0.015)
