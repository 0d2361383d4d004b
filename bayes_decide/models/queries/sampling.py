"""Rows that are drawn from a density."""

import numpy as np

from bayes_decide.core.types import Codes, Mask, Table
from bayes_decide.models.abilities import (
    Completions,
    Conditions,
    Discriminates,
    Factors,
    HasPrior,
    Imputes,
    Samples,
    find,
    lacks,
    require,
)
from bayes_decide.models.contract import Density, Wrapper, with_leaves
from bayes_decide.models.gap_flags import GapFlags
from bayes_decide.models.queries.shape import check_has_marginal, value_blocks
from bayes_decide.tables.training import Training

_MOST_REDRAWS = 50


def sample(density: Density, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
    """Rows from the posterior predictive, or from the model at one posterior draw."""
    if isinstance(density, Discriminates):
        density.refuse()
    if isinstance(density, Samples):
        return density.sample(state, n, rng, draw)
    if not isinstance(density, Wrapper):
        raise lacks(density.title, "way to draw rows", "held-out or leave-one-out trials, or model='gaussian'")
    x, missing = np.empty((n, density.column_count)), np.arange(n)
    for _ in range(1 + _MOST_REDRAWS):
        samples = [sample(block.density, state, len(missing), rng, draw) for block in value_blocks(density)]
        x[missing], lost = _outside_view(density, samples, len(missing))
        if not len(missing := missing[lost]):
            break
    return x


def sample_like(density: Density, x: Table, state: int, rng: np.random.Generator, draw: int | None) -> Table:
    """As `sample`, with a row for each of `x` that shares its given columns. If there are any, `draw` is needed."""
    drawn = sample(density, state, len(x), rng, draw)
    for part in find(density, Conditions, None):
        if part.density.given().any():
            assert draw is not None
            drawn[:, part.columns] = part.density.redrawn(x[:, part.columns], state, rng, draw)
    return drawn


def simulate(density: Density, n: int, states: int, rng: np.random.Generator, draw: int | None) -> tuple[Table, Codes]:
    """Rows with their states. The states come in equal numbers, unless the density has a cheaper way."""
    if isinstance(density, Factors):
        return density.simulate(n, states, rng, draw)
    if isinstance(density, Wrapper) and len(value_blocks(density)) == 1 and find(density, Factors, None):
        inner, state = simulate(value_blocks(density)[0].density, n, states, rng, draw)
        x, lost = _outside_view(density, [inner], n)
        if not len(lost):
            return x, state
    state = np.sort(np.arange(n) % states)
    samples = [sample(density, code, size, rng, draw) for code, size in enumerate(np.bincount(state).tolist())]
    return np.vstack(samples), state


def imputes(density: Density) -> bool:
    """Whether one part models all the columns, and fills gaps itself."""
    if isinstance(density, Wrapper):
        return len(blocks := value_blocks(density)) == 1 and imputes(blocks[0].density)
    return isinstance(density, Imputes)


def completions(density: Density, x: Table, wanted: Mask, count: int) -> Completions:
    """What measuring the gaps in these columns may show, for a density that `imputes`."""
    if isinstance(density, Imputes):
        return density.completions(x, wanted, count)
    assert isinstance(density, Wrapper)
    (block,), inner = value_blocks(density), density.inward(x)
    # A column that is outside the block follows from those in it.
    needed = wanted[block.columns] | (wanted.sum() > wanted[block.columns].sum())
    found = completions(block.density, inner[:, block.columns], needed, count)
    inner, known = inner[found.source], x[found.source]
    guessed, inner[:, block.columns] = np.isnan(inner), found.x
    inner = density.reconciled(inner, guessed)
    return found._replace(x=np.where(wanted & np.isnan(known), density.outward(inner), known))


def with_gaps(density: Density, x: Table, state: Codes, rng: np.random.Generator, draw: int | None = None) -> Table:
    """Simulated rows as they would be recorded: with gaps, if the density has a model of them."""
    for part in find(density, GapFlags, None):
        x = np.where(part.density.sample_gaps(state, x.shape[1], rng, draw), np.nan, x)
    return x


def before_data(density: Density, rows: Training) -> Density:
    """The same model, with draws from its prior."""
    check_has_marginal(density)
    parts = require(density, HasPrior, rows, what="proper prior to draw from", remedy="model='gaussian'")
    return with_leaves(density, (part.density.before_data(part.data) for part in parts))


def _outside_view(wrapper: Wrapper, samples: list[Table], n: int) -> tuple[Table, Codes]:
    """The blocks' samples as the caller sees them, and the rows that fell where the wrapper's map never reaches."""
    inner = np.full((n, wrapper.column_count), np.nan)
    for block, drawn in zip(value_blocks(wrapper), samples, strict=True):
        inner[:, block.columns] = drawn
    was_drawn = ~np.isnan(inner)
    x = wrapper.outward(inner)
    return x, np.flatnonzero((was_drawn & np.isnan(x)).any(axis=1))
