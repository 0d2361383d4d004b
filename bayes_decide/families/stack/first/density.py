"""A fitted stack of the first design."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_decide.core.bayes import log, log_posterior, log_sum_exp
from bayes_decide.core.blocks import in_parallel
from bayes_decide.core.rows import deal, unit_states
from bayes_decide.core.types import Floats, Mask, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import LeftOut, lacks
from bayes_decide.families.contract import Density
from bayes_decide.families.queries.scoring import NO_DRAWS
from bayes_decide.families.stack.density import Joint
from bayes_decide.families.stack.first.donors import FirstDonors
from bayes_decide.families.stack.first.panel import Panel
from bayes_decide.families.stack.first.recipe import Recipe
from bayes_decide.families.stack.reference import Ranked, Reference, member_table


@dataclass(frozen=True, eq=False)
class FirstStackDensity(Joint):
    reference: Reference
    panel: Panel | None
    """None when there is one state, and so nothing to pool."""
    donors: FirstDonors
    gaussian_share: float
    sample_rows: Training
    """What the refits behind the draws are made from, by this `recipe`."""
    recipe: Recipe
    kernel_rows: int
    draw_count: int

    block_rows = 256

    @property
    def method(self) -> str:
        return "exact members, pooled"

    @property
    def draws(self) -> int:
        return self.draw_count if self.panel else 0

    def discrete(self) -> Mask:
        return self.reference.discrete()

    def log_likelihood(self, x: Table) -> Table:
        return np.asarray(self._log_likelihoods(x, [self.panel])[0])

    def _log_likelihoods(self, x: Table, panels: Sequence[Panel | None]) -> Floats:
        """Under each panel: log p_ref(x) + log P(state | x) - log P(state)."""
        log_joint, gaussian = self.reference.log_joint(x)
        reference_belief = log_posterior(log_joint)
        missing, tables = np.isnan(x), np.tile(reference_belief, (len(panels), 1, 1))
        whole, partial = ~missing.any(axis=1), missing.any(axis=1) & ~missing.all(axis=1)
        if self.panel is not None and whole.any():
            tables[:, whole] = [
                self._blended(panel.log_likelihood(x[whole]), gaussian[whole]) for panel in panels if panel
            ]
        if self.panel is not None and partial.any():
            tables[:, partial] = self._over_gaps(
                x[partial], np.exp(reference_belief[partial]), [panel for panel in panels if panel]
            )
        return tables + log_sum_exp(log_joint)[:, None] - self.reference.log_shares

    def _blended(self, pooled: Table, gaussian: Table) -> Table:
        pooled = log_posterior(pooled, self.reference.log_shares)
        return np.asarray(np.logaddexp(pooled + np.log1p(-self.gaussian_share), gaussian + np.log(self.gaussian_share)))

    def _over_gaps(self, x: Table, reference_belief: Table, panels: list[Panel]) -> Floats:
        """The mean of P(state | x) over completions. The reference's known mean corrects the quadrature."""
        filled, source, weight = self.donors.fill(x, reference_belief)
        log_joint, gaussian = self.reference.log_joint(filled)

        def mean(log_probability: Table) -> Table:
            sums = np.column_stack(
                [np.bincount(source, weight * column, len(x)) for column in np.exp(log_probability).T]
            )
            return np.asarray(sums / sums.sum(axis=1, keepdims=True))

        correction = np.log((reference_belief + 0.05) / (mean(log_posterior(log_joint)) + 0.05))
        means = [mean(self._blended(panel.log_likelihood(filled), gaussian)) for panel in panels]
        return log_posterior(log(np.maximum(means, 1e-300)) + correction)

    def left_out(self, rows: Training) -> LeftOut:
        ranked = Ranked.of(rows).grouped_by_fold()
        log_joint, gaussian = self.reference.left_out_joint(ranked)
        if self.panel is None:
            return LeftOut(log_joint)
        table = self._blended(self.panel.left_out(rows.x, ranked.held), gaussian)
        table[np.isnan(rows.x).all(axis=1)] = self.reference.log_shares
        return LeftOut(table + log_sum_exp(log_joint)[:, None] - self.reference.log_shares)

    @cached_property
    def _refits(self) -> list[Panel]:
        """Pairs of fits to complementary halves. Half their difference varies as the whole fit's error does."""
        rows, halves = self.sample_rows, []
        rng, state = np.random.default_rng(rows.seed), unit_states(rows.units, rows.state)
        for _ in range(-(-self.draw_count // 2)):
            side = deal(state, rng.random(len(state)), 2) == 1
            for in_half in (side[rows.units], ~side[rows.units]):  # a state with one unit lends it to both halves
                halves.append(rows.rows(in_half | ~np.isin(rows.state, rows.state[in_half])))
        return in_parallel(lambda half: Panel.fit(Ranked.of(half), self.recipe, self.kernel_rows, len(half.x)), halves)

    def _drawn(self, x: Table, draws: list[int]) -> Floats:
        """Draw d is the fit, moved by half the difference between refit d and its complement."""
        needed = sorted({place for draw in draws for place in (draw, draw ^ 1)})
        whole_fit, *tables = self._log_likelihoods(x, [self.panel, *(self._refits[place] for place in needed)])
        refit, shares = dict(zip(needed, tables, strict=True)), self.reference.log_shares
        moved = log_posterior(np.array([whole_fit + (refit[draw] - refit[draw ^ 1]) / 2 for draw in draws]), shares)
        return moved + log_sum_exp(whole_fit + shares)[:, None] - shares

    def draw_log_likelihood(self, x: Table) -> Floats:
        if self.panel is None:
            raise lacks(self.title, **NO_DRAWS)
        return self._drawn(x, list(range(self.draws)))

    @property
    def log_shares(self) -> Vector:
        return self.reference.log_shares

    def marginal(self) -> Density:
        return self.reference

    def state_scores(self, x: Table, draw: int | None) -> Table:
        return self.log_likelihood(x) if draw is None else np.asarray(self._drawn(x, [draw])[0])

    def proposed(self, n: int, rng: np.random.Generator) -> tuple[Table, Table]:
        x = self.reference.sample_all(n, rng)
        return x, x

    def members(self) -> pd.Series:
        return (
            self.reference.members() if self.panel is None else member_table(self.panel.names, self.panel.pool.weight)
        )
