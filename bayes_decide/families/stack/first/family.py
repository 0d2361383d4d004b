"""The first design's fit. It serves only to refit a stack from an early file, as in `loo_trials(folds=)`."""

from bayes_decide.data.training import Training
from bayes_decide.families.compose.product import fit_screened
from bayes_decide.families.contract import Density, Family
from bayes_decide.families.stack.first.density import FirstStackDensity
from bayes_decide.families.stack.first.donors import FirstDonors
from bayes_decide.families.stack.first.panel import Panel
from bayes_decide.families.stack.first.recipe import Recipe
from bayes_decide.families.stack.reference import Ranked, Reference

_GAUSSIAN_ROWS = 10


class FirstStack(Family):
    def __init__(self, recipe: Recipe, kernel_rows: int, weight_rows: int, draws: int) -> None:
        self.recipe = recipe
        self.kernel_rows = kernel_rows
        self.weight_rows = weight_rows
        self.draws = draws

    def fit(self, rows: Training) -> Density:
        return fit_screened(self._fit, rows)

    def _fit(self, rows: Training) -> Density:
        ranked = Ranked.of(rows)
        reference = Reference.fit(rows, self.kernel_rows, spreads_copies=False)
        panel = Panel.fit(ranked, self.recipe, self.kernel_rows, self.weight_rows) if len(rows.states) > 1 else None
        sample = rows.rows(ranked.first(ranked.quota(self.weight_rows)))
        donors, share = FirstDonors.fit(ranked, reference.densities[0]), _GAUSSIAN_ROWS / (_GAUSSIAN_ROWS + len(rows.x))
        return FirstStackDensity(reference, panel, donors, share, sample, self.recipe, self.kernel_rows, self.draws)
