"""The compiled trees and bins, against plain Python and scikit-learn."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from bayes_decide.models.stack.columns import Binning, View
from bayes_decide.models.stack.members import FoldedRows
from bayes_decide.models.stack.trees import PackedTrees, Tree, TreeOptions
from bayes_decide.tables.training import Training


def folded_rows(x, categories=0):
    levels = (tuple(range(60)),) * categories + (None,) * (x.shape[1] - categories)
    rows = Training(x, np.arange(len(x)) % 2, (0, 1), tuple(range(x.shape[1])), levels, 0)
    return FoldedRows(rows, Binning.fit(rows), np.arange(len(x)) % 3, 0)


def grown(folded, targets, shape, cells):
    sums = np.stack([targets, np.ones(targets.shape)], axis=2).reshape(len(targets), -1)
    return Tree.grown(folded, folded.cells(cells), np.arange(len(targets)), sums, shape, 1)


def leaf_of(tree, codes, is_category):
    column, rule, left = tree.nodes[node := 0].tolist()
    while rule:
        code = int(codes[column])
        node = left + ((rule >> code) & 1 if is_category[column] else (code + (rule >> 8)) % 256 < rule % 256)
        column, rule, left = tree.nodes[node].tolist()
    return node


@pytest.mark.parametrize(("depth", "outputs"), [(3, 1), (14, 1), (14, 3), (7, 4)])
def test_each_leaf_holds_the_mean_of_the_rows_that_reach_it(depth, outputs):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(60, size=(3000, 2)), rng.normal(size=(3000, 3))])
    x[rng.random(x.shape) < 0.1] = np.nan
    folded, targets = folded_rows(x, 2), rng.normal(size=(3000, outputs)) + np.sin(np.nan_to_num(x[:, :outputs], nan=2))
    tree, is_category = grown(folded, targets, TreeOptions(depth, 3, 8, 1e-9, 1.0), 40), folded.binning.is_category
    leaf = np.array([leaf_of(tree, codes, is_category) for codes in folded.binned.codes])
    assert len(set(leaf)) == np.count_nonzero(tree.nodes[:, 1] == 0) > min(2**depth / 2, 255)
    means = np.array([targets[leaf == own].mean(axis=0) for own in leaf])
    np.testing.assert_allclose(tree.value[leaf], means, atol=1e-7)
    for rows in (slice(None), slice(5)):
        walked = PackedTrees.of([tree, tree], is_category).mean(folded.binned.codes[rows])
        np.testing.assert_allclose(walked, means[rows], atol=3e-3)


@pytest.mark.parametrize("outputs", [1, 3])
def test_with_every_split_tried_it_is_scikit_learns_tree(outputs):
    rng = np.random.default_rng(1)
    x = rng.integers(20, size=(2000, 4)).astype(float)
    targets = rng.normal(size=(2000, outputs)) + np.sin(x[:, :outputs] / 3) * (x[:, 3:] > 7)
    tree, total = grown(folded := folded_rows(x), targets, TreeOptions(4, 4, 100, 1e-9, 5.0), 100), 0 * targets
    tree.add_to(total, folded.by_column, folded.binning.is_category, 1.0)
    theirs = DecisionTreeRegressor(max_depth=4, min_samples_leaf=5).fit(x, targets).predict(x)
    np.testing.assert_allclose(total, theirs.reshape(total.shape), atol=1e-7)


def test_compiled_bins_and_transforms_are_numpys():
    rng = np.random.default_rng(2)
    x = np.column_stack([rng.lognormal(0, 3, 9000), -rng.lognormal(0, 3, 9000), rng.normal(size=9000)])
    x[rng.random(x.shape) < 0.1] = np.nan
    folded = folded_rows(x)
    codes = np.column_stack([1 + edges.searchsorted(own) for edges, own in zip(folded.binning.edges, x.T, strict=True)])
    np.testing.assert_array_equal(folded.binned.codes, np.where(np.isnan(x), 0, codes))
    view = View.fit(folded.rows, transformed=True)
    plain = np.column_stack([one.forward(own) for one, own in zip(view.transforms, x.T, strict=True)])
    np.testing.assert_allclose(view.expanded(x), (plain - view.center) / view.unit, atol=1e-10)
