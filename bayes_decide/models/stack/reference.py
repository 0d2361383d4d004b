"""The stack's p(x): a normalized mixture of proper members."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import log, log_posterior, log_sum_exp, posterior
from bayes_decide.core.design import redesigned
from bayes_decide.core.notices import notify
from bayes_decide.core.rows import ranks_within, row_keys, rows_by_code
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.models.abilities import HasParameters, HasSupport, LeavesOut, LeftOut, Samples
from bayes_decide.models.contract import Block, Density, Family, Wrapper, leaves
from bayes_decide.models.gaussian.family import Gaussian
from bayes_decide.models.kde import KernelDensity, KernelEstimate
from bayes_decide.models.numerics import assign_folds, distinct_keys, distinct_rows, fair_quota, too_wide
from bayes_decide.models.product import Product, Redundant, categorical_blocks, fit_screened
from bayes_decide.models.queries import leave_out, sampling, shape
from bayes_decide.models.queries.posterior import declare, posterior_draws
from bayes_decide.models.queries.scoring import evaluate
from bayes_decide.models.stack.columns import WIDEST_COVARIANCE
from bayes_decide.models.transformed import fit_transformed
from bayes_decide.tables.masking import FEWEST_ROWS
from bayes_decide.tables.training import Training

_ROWS_WITHOUT_KERNELS, _BLENDED_FOLDS = 2000, 5
_GROUP_FOLDS = 10
_WIDEST_KERNELS, _MOST_PATTERN_COLUMNS = 100, 10_000


@dataclass(frozen=True)
class Ranks:
    """Each training row's pseudo-random rank within its state, and its fold where rows are left out by fold."""

    rank: Codes
    state: Codes
    fold: Codes | None

    def __getitem__(self, chosen: Codes | slice) -> "Ranks":
        return Ranks(self.rank[chosen], self.state[chosen], None if self.fold is None else self.fold[chosen])


@dataclass(frozen=True, eq=False)
class RankedRows:
    """Rows with ranks that depend on their values alone, so that samples and folds do not depend on their order."""

    rows: Training
    held: Ranks

    @classmethod
    def of(cls, rows: Training, spreads_copies: bool = False) -> Self:
        fold = assign_folds(rows, _GROUP_FOLDS) if rows.groups is not None or too_wide(rows) else None
        keys = distinct_keys(rows) if spreads_copies else row_keys(rows.x)
        return cls(rows, Ranks(ranks_within(rows.state, keys), rows.state, fold))

    def grouped_by_fold(self) -> Self:
        """With its folds as groups, if it has folds and no groups."""
        if self.rows.groups is not None or self.held.fold is None:
            return self
        return replace(self, rows=redesigned(self.rows, groups=self.held.fold))

    def quota(self, most: int) -> int:
        return fair_quota(np.bincount(self.rows.state), most)

    def first(self, quota: int) -> Codes:
        return np.flatnonzero(self.held.rank < quota)


class ReferenceFamily(Family):
    def __init__(self, kernel_rows: int) -> None:
        self.kernel_rows = kernel_rows

    def fit(self, rows: Training) -> Density:
        return fit_screened(lambda screened: Reference.fit(screened, self.kernel_rows), rows)


@dataclass(frozen=True, eq=False)
class Reference(Density, Samples, LeavesOut, HasSupport, HasParameters):
    """A mixture of a Gaussian, a Gaussian of transformed columns and a kernel density, weighted by leave-one-out."""

    names: tuple[str, ...]
    densities: tuple[Density, ...]
    """The first is the Gaussian of all the rows; the others hold each state's rows up to the rank `quota`."""
    weight: Vector
    log_shares: Vector
    quota: int
    spreads_copies: bool
    """Whether equal rows were ranked apart. In early files they were not."""

    title = "a stack"
    method = "exact members, pooled"
    balances_left_out = True
    tunes_in_folds = True

    @classmethod
    def fit(cls, rows: Training, kernel_rows: int) -> Self:
        ranked = RankedRows.of(rows, spreads_copies=True)
        quota = ranked.quota(kernel_rows or _ROWS_WITHOUT_KERNELS)
        sample = rows.rows(ranked.first(quota))
        gaussian = Gaussian("full" if len(rows.numeric) <= WIDEST_COVARIANCE else "diagonal")
        members = {"Gaussian": _fit(gaussian.fit_numeric, rows)}
        measured = np.bincount(sample.state, ~np.isnan(sample.x[:, rows.numeric]).all(axis=1))
        if len(rows.numeric) and measured.all() and not np.isnan(sample.x).all(axis=0).any():
            transforms = dict.fromkeys(rows.features, "yeo-johnson")
            members["Yeo-Johnson Gaussian"] = _fit(partial(fit_transformed, gaussian, transforms), sample)
            if kernel_rows and _is_worth_kernels(sample) and _can_be_blended(sample, fold := _in_folds(sample).units):
                members["kernel density"] = _fit(partial(_kernels_on_blends, fold=fold), sample)
        log_shares = np.log(rows.all_counts / rows.all_counts.sum())
        even = cls(tuple(members), tuple(members.values()), np.ones(len(members)), log_shares, quota, True)
        # The Gaussian's own rows barely move it, unless they are few, and then the sample is all of them.
        whole = len(sample.x) == len(rows.x)
        tables = [
            _left_out(density, sample) if whole or place else density.log_likelihood(sample.x)
            for place, density in enumerate(even.densities)
        ]
        scores, weight = log_sum_exp(np.array(tables) + even.log_shares).T, even.weight
        row_weight = sample.row_weight[:, None]
        for _ in range(200):
            weight = (row_weight * posterior(scores, log(weight))).sum(axis=0) + 0.5
        return replace(even, weight=weight / weight.sum())

    @property
    def holds_rows(self) -> bool:
        return any(leaf.holds_rows for density in self.densities for leaf in leaves(density))

    def log_likelihood(self, x: Table) -> Table:
        return self.log_joint(x)[0] - self.log_shares

    def _mixed(self, tables: list[Table]) -> Table:
        return log_sum_exp(np.array(tables) + (log(self.weight)[:, None, None] + self.log_shares), axis=0)

    def log_joint(self, x: Table) -> tuple[Table, Table]:
        """log p(x, state) under the mixture, and the Gaussian's own log P(state | x)."""
        tables = [density.log_likelihood(x) for density in self.densities]
        return self._mixed(tables), log_posterior(tables[0], self.log_shares)

    def left_out(self, rows: Training) -> LeftOut:
        return LeftOut(self.left_out_joint(RankedRows.of(rows, self.spreads_copies), by_fold=True)[0] - self.log_shares)

    def left_out_joint(self, ranked: RankedRows, by_fold: bool = False) -> tuple[Table, Table]:
        """As `log_joint`, for the training rows."""
        rows, chosen = (ranked.grouped_by_fold() if by_fold else ranked).rows, ranked.first(self.quota)
        tables = [_left_out(self.densities[0], rows)]
        for density in self.densities[1:]:
            tables.append(
                evaluate(density, rows.x, len(rows.states)) if len(chosen) < len(rows.x) else tables[0].copy()
            )
            tables[-1][chosen] = _left_out(density, (ranked.rows if _has_blends(density) else rows).rows(chosen))
        return self._mixed(tables), log_posterior(tables[0], self.log_shares)

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        pairs = zip(self.densities, rng.multinomial(n, self.weight), strict=True)
        return rng.permutation(np.vstack([sampling.sample(density, state, count, rng) for density, count in pairs]))

    def discrete(self) -> Mask:
        gaussian = self.densities[0]
        assert isinstance(gaussian, Wrapper)
        return shape.discrete(gaussian, gaussian.column_count)

    def members(self) -> pd.Series:
        return member_table(self.names, self.weight)

    def _conjugate(self, rows: Training) -> tuple[str, Density, Training]:
        """The heavier Gaussian, with its name and the rows that it was fitted on."""
        name = self.names[place := int(self.weight[:2].argmax())]
        notify(f"A stack has no one posterior; this is that of its heaviest conjugate member, the {name}.")
        chosen = RankedRows.of(rows, self.spreads_copies).first(self.quota) if place and len(rows.x) else None
        return name, self.densities[place], rows if chosen is None else rows.rows(chosen)

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        name, density, member_rows = self._conjugate(rows)
        describes = f"the stack's heaviest conjugate member, the {name}"
        return posterior_draws(density, member_rows, scope).assign_attrs(describes=describes)

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        _, density, member_rows = self._conjugate(rows)
        declare(density, member_rows, state, scope)


def _is_worth_kernels(rows: Training) -> bool:
    """In very many columns they earn next to no weight, and each pattern of gaps is a pass over all centers."""
    patterns, _ = distinct_rows(np.isnan(rows.x[:, rows.numeric]))
    return len(rows.numeric) <= _WIDEST_KERNELS and patterns.size <= _MOST_PATTERN_COLUMNS


def member_table(names: Sequence[str], weight: Vector) -> pd.Series:
    table = pd.Series(dict(zip(names, weight, strict=True)), name="weight", dtype=float).rename_axis("member")
    return table[table > 1e-6].sort_values(ascending=False, kind="stable")


def _fit(fit_numeric: Callable[[Training], Density], rows: Training) -> Density:
    """A density of the numeric columns with the categorical ones beside it. The stack has screened them already."""
    numeric = [Block(rows.numeric, fit_numeric(rows.columns(rows.numeric)))] if len(rows.numeric) else []
    return Product.of(numeric + categorical_blocks(rows), Redundant.none(), rows)


def _can_be_blended(rows: Training, fold: Codes) -> bool:
    """Whether each state's rows in each fold are several, and of several cases."""
    x = rows.x[:, rows.numeric]
    kinds = pd.DataFrame({"row": row_keys(x), "case": rows.units, "state": rows.state, "fold": fold})
    fewest = kinds[~np.isnan(x).all(axis=1)].groupby(["state", "fold"]).nunique().min()
    return bool(fewest["row"] >= FEWEST_ROWS and fewest["case"] > 1)


def _kernels_on_blends(rows: Training, fold: Codes) -> Density:
    density = KernelDensity().fit_numeric(redesigned(rows, groups=fold))
    assert isinstance(density, KernelEstimate)
    measured = ~np.isnan(rows.x).all(axis=1)
    return density.with_blends(rows.units[measured][of_state] for of_state in rows_by_code(rows.state[measured]))


def _in_folds(rows: Training) -> Training:
    """Rows are blended within a fold, so that leaving it out leaves nothing of them."""
    return redesigned(rows, groups=assign_folds(rows, _BLENDED_FOLDS))


def _has_blends(density: Density) -> bool:
    return any(isinstance(leaf, KernelEstimate) and leaf.are_blends for leaf in leaves(density))


def _left_out(density: Density, rows: Training) -> Table:
    rows = _in_folds(rows) if _has_blends(density) else rows
    return leave_out.left_out(density, rows, rough=True).log_likelihood
