"""The promises that hold for any data."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from notices import allow_giveaway
from samples import blobs, fit, with_gaps

import bayes_decide as bd

MODELS = st.sampled_from(["auto", "gaussian", "lda", "naive_bayes", "mixture", "kde", "knn", "histogram"])


def problem(seed):
    rng = np.random.default_rng(seed)
    x, y = blobs(rng.integers(6, 25, rng.integers(2, 5)), features=rng.integers(1, 4), seed=seed)
    return pd.DataFrame(x).assign(kind=rng.choice(list("pqr"), len(x))), y, rng


@settings(max_examples=24)
@given(MODELS, st.integers(0, 10_000), st.sampled_from([0, 1e-300, 1e6, -1e30, 1e200]))
def test_probabilities_sum_to_one_and_no_action_is_better(model, seed, extreme):
    x, y, rng = problem(seed)
    new = x.mask(np.isnan(with_gaps(np.zeros(x.shape), 0.3, seed)))
    new.iloc[::3, 0] = extreme
    costs = rng.random((y.max() + 1, 3))
    result = fit(model, x, y).decide(
        new, bd.Loss.from_matrix(costs, rows="state", states=range(len(costs)), actions=range(3))
    )
    np.testing.assert_allclose(result.probability.values.sum(axis=1), 1)
    np.testing.assert_array_equal(result.decision, (result.probability.values @ costs).argmin(axis=1))


@settings(max_examples=24)
@given(MODELS, st.integers(0, 10_000))
@allow_giveaway
def test_units_order_labels_and_batches_do_not_matter(model, seed):
    x, y, rng = problem(seed)
    scale, offset = 10 ** rng.uniform(-6, 6, x.shape[1] - 1), rng.normal(0, 1000, x.shape[1] - 1)
    other = ((x.drop(columns="kind") + offset) * scale).assign(kind=x.kind.map({"p": "z", "q": "y", "r": "x"}))
    order, labels = rng.permutation(len(x)), rng.permutation(y.max() + 1)
    second = fit(model, other.iloc[order, ::-1], labels[y[order]])
    np.testing.assert_allclose(
        second.predict_proba(other[:5])[:, labels], fit(model, x, y).predict_proba(x)[:5], atol=1e-6
    )
