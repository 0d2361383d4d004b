"""The stack's p(x): a normalized mixture of proper members."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from bayes_decide.core.bayes import log, log_posterior, log_sum_exp, posterior
from bayes_decide.core.types import Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.compose.numeric import categorical_blocks
from bayes_decide.families.compose.product import Product
from bayes_decide.families.compose.screening import Redundant
from bayes_decide.families.compose.transformed import fit_transformed
from bayes_decide.families.contract import Block, Density
from bayes_decide.families.gaussian.family import Gaussian
from bayes_decide.families.nonparametric.kde import KernelDensity
from bayes_decide.families.queries import leave_out, sampling
from bayes_decide.families.queries.scoring import evaluate
from bayes_decide.families.stack.ranking import Ranked
from bayes_decide.families.stack.view import WIDEST_COVARIANCE


@dataclass(frozen=True, eq=False)
class Reference:
    names: tuple[str, ...]
    densities: tuple[Density, ...]
    """The first is the Gaussian of all the rows; the others hold each state's rows up to the rank `quota`."""
    weight: Vector
    log_shares: Vector
    quota: int

    @classmethod
    def fit(cls, ranked: Ranked, kernel_rows: int) -> Self:
        rows, quota = ranked.rows, ranked.quota(kernel_rows)
        sample = rows.rows(ranked.first(quota))
        gaussian = Gaussian("full" if len(rows.numeric) <= WIDEST_COVARIANCE else "diagonal")
        members = {"Gaussian": _fit(gaussian.fit_numeric, rows)}
        measured = np.bincount(sample.state, ~np.isnan(sample.x[:, rows.numeric]).all(axis=1))
        if len(rows.numeric) and measured.all() and not np.isnan(sample.x).all(axis=0).any():
            members |= {
                "Yeo-Johnson Gaussian": _fit(
                    partial(fit_transformed, gaussian, dict.fromkeys(rows.features, "yeo-johnson")), sample
                ),
                "kernel density": _fit(KernelDensity().fit_numeric, sample),
            }
        even = cls(
            tuple(members),
            tuple(members.values()),
            np.ones(len(members)),
            np.log(rows.all_counts / rows.all_counts.sum()),
            quota,
        )
        # The Gaussian's own rows barely move it, unless they are few, and then the sample is all of them.
        whole = len(sample.x) == len(rows.x)
        tables = [
            _left_out(density, sample) if whole or place else density.log_likelihood(sample.x)
            for place, density in enumerate(even.densities)
        ]
        scores, weight = log_sum_exp(np.array(tables) + even.log_shares).T, even.weight
        for _ in range(200):
            weight = posterior(scores, log(weight)).sum(axis=0) + 0.5
        return replace(even, weight=weight / weight.sum())

    def _mixed(self, tables: list[Table]) -> Table:
        return log_sum_exp(np.array(tables) + (log(self.weight)[:, None, None] + self.log_shares), axis=0)

    def log_joint(self, x: Table) -> tuple[Table, Table]:
        """log p(x, state) under the mixture, and the Gaussian's own log P(state | x)."""
        tables = [density.log_likelihood(x) for density in self.densities]
        return self._mixed(tables), log_posterior(tables[0], self.log_shares)

    def left_out(self, ranked: Ranked) -> tuple[Table, Table]:
        rows, chosen = ranked.rows, ranked.first(self.quota)
        tables = [_left_out(self.densities[0], rows)]
        for density in self.densities[1:]:
            tables.append(
                evaluate(density, rows.x, len(rows.states)) if len(chosen) < len(rows.x) else tables[0].copy()
            )
            tables[-1][chosen] = _left_out(density, rows.rows(chosen))
        return self._mixed(tables), log_posterior(tables[0], self.log_shares)

    def sample(self, n: int, rng: np.random.Generator) -> Table:
        counts = rng.multinomial(n, np.outer(self.weight, np.exp(self.log_shares)).ravel()).reshape(
            len(self.weight), -1
        )
        parts = [
            sampling.sample(self.densities[member], state, counts[member, state], rng)
            for member, state in np.argwhere(counts)
        ]
        return rng.permutation(np.vstack(parts))


def _fit(fit_numeric: Callable[[Training], Density], rows: Training) -> Density:
    """A density of the numeric columns with the categorical ones beside it. The stack has screened them already."""
    numeric = [Block(rows.numeric, fit_numeric(rows.columns(rows.numeric)))] if len(rows.numeric) else []
    return Product.of(numeric + categorical_blocks(rows), Redundant.none(), rows)


def _left_out(density: Density, rows: Training) -> Table:
    return leave_out.left_out(density, rows, rough=True).log_likelihood
