"""The options of the stack, and its fit."""

import copy

import numpy as np

from bayes_decide.core.notices import quietly
from bayes_decide.core.options import check_count
from bayes_decide.data.training import Training
from bayes_decide.families.compose.product import Product
from bayes_decide.families.compose.screening import screen
from bayes_decide.families.contract import Block, Density, Family, leaves
from bayes_decide.families.stack.first.density import StackDensity
from bayes_decide.families.stack.first.donors import Donors
from bayes_decide.families.stack.first.panel import Panel
from bayes_decide.families.stack.first.recipe import DEFAULT_RECIPE, Recipe
from bayes_decide.families.stack.ranking import Ranked
from bayes_decide.families.stack.reference import Reference

_GAUSSIAN_ROWS = 10
"""Weights need rows, so the Gaussian keeps a share of the probability that is worth this many."""


class Stack(Family):
    """Closed-form members, pooled with weights that are fitted on their leave-one-out scores.

    This is `model="auto"`. The members are Student-t Gaussians, kernel densities and Gaussians in a kernel's
    feature space, each on raw and on Yeo-Johnson columns, and a histogram of each column. The fitted estimator's
    `members_` gives their weights.

    Parameters
    ----------
    kernel_rows : int, default 2000
        The most rows that kernels sit on. The Gaussians and the histograms use all the rows.
    weight_rows : int, default 10000
        The most rows that the weights are fitted on.
    draws : int, default 40
        Intervals come from this many refits to half of the `weight_rows`, made on first use.

    Notes
    -----
    The members' log probabilities are compressed and pooled log-linearly into P(state | x), with ridge-penalized
    weights that are not negative. Weights that do not carry over to other folds are shrunk away.

    The joint is p_ref(x) P(state | x), where p_ref is a normalized mixture of proper members: two Gaussians and a
    kernel density. It integrates to one, and each state's density does so only roughly. A gap is integrated out
    over p_ref, by a fixed quadrature.

    Examples
    --------
    The state is whether two columns have the same sign, which no straight boundary can tell:

    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> clf = bd.BayesClassifier(bd.Stack()).fit(X, X[:, 0] * X[:, 1] > 0)
    >>> clf.predict([[1, 1], [-1, -1], [1, -1], [-1, 1]]).tolist()
    [True, True, False, False]
    """

    recipe: Recipe = DEFAULT_RECIPE

    def __init__(self, *, kernel_rows: int = 2000, weight_rows: int = 10_000, draws: int = 40) -> None:
        self.kernel_rows = kernel_rows
        self.weight_rows = weight_rows
        self.draws = draws

    def fit(self, rows: Training) -> Density:
        for name in ("kernel_rows", "weight_rows", "draws"):
            check_count(name, getattr(self, name), least=2)
        redundant = screen(rows)
        kept = np.setdiff1d(np.arange(len(rows.features)), redundant.columns)
        with quietly():  # the members' notices are about parts that the user did not choose
            screened = rows.mapped(redundant.fill_gaps).columns(kept)
            blocks = [Block(kept, self._fit_screened(screened))] if len(kept) else []
        return Product.of(blocks, redundant, rows)

    def like(self, density: Density) -> Family:
        twin = copy.copy(self)
        twin.recipe = next((leaf.recipe for leaf in leaves(density) if isinstance(leaf, StackDensity)), self.recipe)
        return twin

    def check_mergeable(self) -> None:
        return

    def _fit_screened(self, rows: Training) -> StackDensity:
        ranked = Ranked.of(rows)
        reference = Reference.fit(ranked, self.kernel_rows)
        panel = Panel.fit(ranked, self.recipe, self.kernel_rows, self.weight_rows) if len(rows.states) > 1 else None
        sample = rows.rows(ranked.first(ranked.quota(self.weight_rows)))
        donors, share = Donors.fit(ranked, reference.densities[0]), _GAUSSIAN_ROWS / (_GAUSSIAN_ROWS + len(rows.x))
        return StackDensity(reference, panel, donors, share, sample, self.recipe, self.kernel_rows, self.draws)
