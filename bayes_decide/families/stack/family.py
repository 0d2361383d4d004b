"""The options of the stack, and its fit."""

import copy

import numpy as np

from bayes_decide.core.notices import quietly
from bayes_decide.core.options import check_count
from bayes_decide.data.training import Training
from bayes_decide.families.compose.product import Product
from bayes_decide.families.compose.screening import screen
from bayes_decide.families.contract import Block, Density, Family, leaves
from bayes_decide.families.stack.density import StackDensity
from bayes_decide.families.stack.donors import Donors
from bayes_decide.families.stack.panel import Panel
from bayes_decide.families.stack.ranking import Ranked
from bayes_decide.families.stack.recipe import DEFAULT_RECIPE, Recipe
from bayes_decide.families.stack.reference import Reference

_GAUSSIAN_ROWS = 10
"""Weights need rows, so the Gaussian keeps a share of the probability that is worth this many."""


class Stack(Family):
    """Closed-form members, pooled with weights that are fitted on their leave-one-out scores: `model="auto"`.

    The members are Student-t Gaussians, kernel densities and Gaussians in a kernel's feature space, each on raw
    and on Yeo-Johnson columns, and a histogram of each column. The joint is p_ref(x) P(state | x), where p_ref is
    a normalized mixture of proper members. A gap is integrated out over p_ref, by a fixed quadrature.

    - `kernel_rows`, `weight_rows`: the most rows that kernels sit on, and that the weights are fitted on.
      The Gaussians and the histograms use all the rows.
    - `draws`: intervals come from this many refits to half of the `weight_rows`, made on first use.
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
