"""Log likelihoods of new rows: averaged over the posterior, or for each of its draws."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable

import numpy as np

from bayes_decide.core.blocks import LARGE_BLOCK, LARGE_JOB, fill_rows, serial_blas
from bayes_decide.core.types import Floats, Mask, Table
from bayes_decide.models.abilities import (
    NO_DRAWS,
    HasDraws,
    Imputes,
    find,
    find_leaves,
    lacks,
    require,
)
from bayes_decide.models.contract import Density, Rescaling, leaves, with_leaves
from bayes_decide.models.draws import ClosedForm, MonteCarloDensity
from bayes_decide.models.gap_flags import GapFlags
from bayes_decide.models.inference.convergence import Approximation, worst_approximation

_NARROW = 64
"""BLAS factors a matrix of up to this many columns on one thread, so a single row need not wait to tell it to."""


def evaluate(density: Density, x: Table, states: int, then: Callable[[Table], Table] | None = None) -> Table:
    """`log_likelihood` in blocks on all cores. `then` works on each block while it is in the cache."""

    def work(rows: slice) -> Table:
        table = density.log_likelihood(x[rows])
        _check(table, (len(x[rows]), states), density)
        return table if then is None else then(table)

    size = block_rows(density)
    is_large_job = len(x) >= LARGE_JOB and size >= Density.block_rows
    with serial_blas() if x.shape[1] > _NARROW else contextlib.nullcontext():
        return fill_rows(work, (len(x), states), max(size, LARGE_BLOCK) if is_large_job else size)


def _check(table: Table, shape: tuple[int, int], density: Density) -> None:
    """A wrong shape could be broadcast, and a NaN passed on, in silence."""
    name = f"{type(density).__name__}.log_likelihood"
    if np.shape(table) != shape:
        raise ValueError(f"{name} gave the shape {np.shape(table)}. It must be (rows, states), here {shape}.")
    if np.isnan(np.min(table, initial=0)):
        raise ValueError(f"{name} gave NaN. It must integrate out gaps, and give -inf for an impossible row.")


def block_rows(density: Density) -> int:
    return min((leaf.block_rows for leaf in leaves(density)), default=Density.block_rows)


def combined(density: Density, x: Table, tables: Iterable[Floats]) -> Floats:
    """The model's log likelihood from those of its parts: their sum, in the units of `x`."""
    jacobians = [part.density.log_jacobian(part.data) for part in find(density, Rescaling, x)]
    total: Floats = functools.reduce(operator.add, [*tables, *jacobians])
    return total


def draw_count(density: Density) -> int:
    """The number of posterior draws that all the parts have, which is 0 if one is a point estimate."""
    return min((leaf.draws if isinstance(leaf, HasDraws) else 0 for leaf in leaves(density)), default=0)


def is_sampled(density: Density) -> bool:
    """Whether the log likelihood is a Monte Carlo average, not a closed form."""
    return any(isinstance(leaf, MonteCarloDensity) for leaf in leaves(density))


def approximation(density: Density) -> Approximation | None:
    """The worst of those behind the density's draws, if any were approximated."""
    return worst_approximation(leaf.approximation for leaf in leaves(density) if isinstance(leaf, MonteCarloDensity))


def draw_log_likelihood(density: Density, x: Table) -> Floats:
    """log p(x | state, θ) by (draw, obs, state)."""
    parts, count = require(density, HasDraws, x, **NO_DRAWS), draw_count(density)
    if not parts:
        raise lacks(density.title, **NO_DRAWS)
    return combined(density, x, (part.density.draw_log_likelihood(part.data)[:count] for part in parts))


def batch_log_likelihood(density: Density, x: Table) -> Floats:
    """The log likelihood, followed by the same from each batch of a sampler's draws, up to a constant."""

    def of_leaf(leaf: Density, seen: Table) -> Floats:
        return (
            leaf.batch_log_likelihood(seen) if isinstance(leaf, MonteCarloDensity) else leaf.log_likelihood(seen)[None]
        )

    return combined(density, x, (of_leaf(part.density, part.data) for part in find_leaves(density, x)))


def rough_log_likelihood(density: Density, x: Table) -> Table:
    """The log likelihood up to a constant, from only a few draws of a part that was sampled."""

    def of_leaf(leaf: Density, seen: Table) -> Table:
        return leaf.rough_log_likelihood(seen) if isinstance(leaf, MonteCarloDensity) else leaf.log_likelihood(seen)

    return combined(density, x, (of_leaf(part.density, part.data) for part in find_leaves(density, x)))


def gap_log_likelihood(density: Density, x: Table) -> Table | None:
    """log P(each row's gaps | state), or None if the density has no model of gaps."""
    parts = (part for part in find_leaves(density, None) if isinstance(part.density, GapFlags))
    return next((part.density.log_likelihood(x[:, part.columns]) for part in parts), None)


def ignoring_gaps(density: Density, columns: Mask) -> Density:
    """The density for rows in which these columns are blank only so as to integrate them out."""
    if not any(isinstance(leaf, GapFlags | Imputes) for leaf in leaves(density)):
        return density
    parts = ((part.density, columns[part.columns]) for part in find_leaves(density, None))
    return with_leaves(
        density, (leaf.ignoring_gaps(blank) if isinstance(leaf, GapFlags | Imputes) else leaf for leaf, blank in parts)
    )


def with_equal_draws(density: Density) -> Density:
    """Parts that draw on demand take the number of draws that a sampler gave the others, or else the fewest."""
    if not (count := draw_count(density)):
        return density
    count = min((draw_count(leaf) for leaf in leaves(density) if is_sampled(leaf)), default=count)
    return with_leaves(
        density, (leaf.with_draws(count) if isinstance(leaf, ClosedForm) else leaf for leaf in leaves(density))
    )
