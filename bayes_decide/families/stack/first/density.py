"""The fitted stack."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import log, log_posterior, log_sum_exp
from bayes_decide.core.blocks import in_parallel
from bayes_decide.core.notices import notify
from bayes_decide.core.rows import deal, unit_states
from bayes_decide.core.types import Codes, Floats, Mask, Table
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import (
    Discrete,
    HasDraws,
    HasMembers,
    HasPosterior,
    HasPyMCModel,
    LeavesOut,
    LeftOut,
    NamesMethod,
    Samples,
    Simulates,
    lacks,
)
from bayes_decide.families.contract import Density
from bayes_decide.families.queries import shape
from bayes_decide.families.queries.posterior import declare, posterior_draws
from bayes_decide.families.queries.scoring import NO_DRAWS
from bayes_decide.families.stack.first.donors import Donors
from bayes_decide.families.stack.first.panel import Panel
from bayes_decide.families.stack.first.recipe import Recipe
from bayes_decide.families.stack.ranking import Ranked
from bayes_decide.families.stack.reference import Reference

_FEWEST_SIMULATED = 4


@dataclass(frozen=True, eq=False)
class StackDensity(
    Density, HasDraws, Samples, Simulates, Discrete, LeavesOut, HasMembers, HasPosterior, HasPyMCModel, NamesMethod
):
    reference: Reference
    panel: Panel | None
    """None when there is one state, and so nothing to pool."""
    donors: Donors
    gaussian_share: float
    sample_rows: Training
    """What the refits behind the draws are made from, by this `recipe`."""
    recipe: Recipe
    kernel_rows: int
    draw_count: int

    title = "a stack"
    balances_left_out = True
    is_calibrated = True
    block_rows = 256

    @property
    def method(self) -> str:
        return "exact members, pooled"

    @property
    def draws(self) -> int:
        return self.draw_count if self.panel else 0

    def discrete(self) -> Mask:
        return shape.discrete(self.reference.densities[0], len(self.sample_rows.features))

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
        ranked = Ranked.of(rows)
        if rows.groups is None and ranked.held.fold is not None:
            ranked = replace(ranked, rows=replace(ranked.rows, groups=ranked.held.fold))
        log_joint, gaussian = self.reference.left_out(ranked)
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

    def _labeled(self, n: int, rng: np.random.Generator, draw: int | None) -> tuple[Table, Codes]:
        x = self.reference.sample(n, rng)
        log_joint = (self.log_likelihood(x) if draw is None else self._drawn(x, [draw])[0]) + self.reference.log_shares
        return x, (log_joint + rng.gumbel(size=log_joint.shape)).argmax(axis=1)

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        """Rows of p_ref, kept with probability P(state | x)."""
        parts: list[Table] = []
        while (short := n - sum(map(len, parts))) > 0:
            x, states = self._labeled(
                min(int(1.3 * short / np.exp(self.reference.log_shares[state])) + 20, 20_000), rng, draw
            )
            parts.append(x[states == state])
        return np.vstack(parts)[:n]

    def simulate(self, n: int, states: int, rng: np.random.Generator, draw: int | None) -> tuple[Table, Codes]:
        """The states come in their own shares, as a rare one would cost many rejections."""
        x, state = self._labeled(n, rng, draw)
        for rare in range(states):
            while (state == rare).sum() < min(_FEWEST_SIMULATED, n // states):
                spare = np.flatnonzero(state == np.bincount(state).argmax())[0]
                x[spare], state[spare] = self.sample(rare, 1, rng, draw)[0], rare
        return x, state

    def members(self) -> pd.Series:
        if self.panel is None:
            weights = dict(zip(self.reference.names, self.reference.weight, strict=True))
        else:
            weights = dict(zip(self.panel.names, self.panel.pool.weight, strict=True))
        table = pd.Series(weights, name="weight").rename_axis("member")
        return table[table > 1e-6].sort_values(ascending=False, kind="stable")

    def _conjugate(self, rows: Training) -> tuple[Density, Training]:
        """The heavier Gaussian in p_ref, and the rows that it was fitted on."""
        place = int(self.reference.weight[:2].argmax())
        notify(
            "A stack has no one posterior; this is that of its heaviest conjugate member, the "
            f"{self.reference.names[place]}."
        )
        member_rows = rows.rows(Ranked.of(rows).first(self.reference.quota)) if place else rows
        return self.reference.densities[place], member_rows

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        density, member_rows = self._conjugate(rows)
        member = self.reference.names[self.reference.densities.index(density)]
        return posterior_draws(density, member_rows, scope).assign_attrs(
            describes=f"the stack's heaviest conjugate member, the {member}"
        )

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        density, member_rows = self._conjugate(rows)
        declare(density, member_rows, state, scope)
