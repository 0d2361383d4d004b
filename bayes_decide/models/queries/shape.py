"""The form of a density: which columns it covers, where they may lie, and its parts."""

import operator
from collections.abc import Callable

import numpy as np

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.types import Codes, Floats, Label, Labels, Mask, Table, Vector
from bayes_decide.models.abilities import (
    NO_NORMALS,
    Conditions,
    Discriminates,
    Factors,
    HasCdf,
    HasNormals,
    HasSupport,
    RunsUserCode,
    ability_of,
    all_have,
    find,
    find_leaves,
    lacks,
    require,
)
from bayes_decide.models.contract import Block, Density, Rescaling, Wrapper, leaves, with_leaves
from bayes_decide.models.gap_flags import GapFlags
from bayes_decide.tables.training import Training


def modeled(density: Density, width: int) -> Codes:
    """Which of the `width` columns the density is over."""
    is_modeled = np.zeros(width, dtype=bool)
    for part in find_leaves(density, None):
        is_modeled[part.columns] |= not isinstance(part.density, GapFlags)
    return np.flatnonzero(is_modeled & ~given(density, width))


def given(density: Density, width: int) -> Mask:
    """Which of the `width` columns the density is conditioned on."""
    is_given = np.zeros(width, dtype=bool)
    for part in find(density, Conditions, None):
        is_given[part.columns] = part.density.given()
    return is_given


def new_levels(density: Density, features: Labels) -> dict[Label, str]:
    """What becomes of an unseen category, in words, for each of the features in which it is not integrated out."""
    found = {
        name: fate for part in find(density, RunsUserCode, None) for name, fate in part.density.new_levels().items()
    }
    return {name: found[name] for name in features if name in found}


def skipped(density: Density, x: Table) -> Mask:
    """Which of the training rows the density was not fitted to, as they have a gap in a given column."""
    return np.asarray(np.isnan(x[:, given(density, x.shape[1])]).any(axis=1))


def as_sampled(density: Density) -> Density:
    """With the mix of states that was drawn along with it, if its sampler summed out the states."""
    return _changed(density, Conditions, lambda part: part.as_sampled())


def class_prior(density: Density) -> ClassPrior | None:
    """The one that was inferred with the density, and that its log likelihoods are relative to."""
    found = (part.density.class_prior() for part in find(density, Conditions, None))
    return next((prior for prior in found if prior is not None), None)


def discrete(density: Density, width: int) -> Mask:
    """Which of the `width` columns have a probability mass in place of a density."""
    is_discrete = np.zeros(width, dtype=bool)
    for part in find(density, HasSupport, None):
        is_discrete[part.columns] = part.density.discrete()
    return is_discrete


def atoms(density: Density, width: int) -> list[frozenset[float]]:
    """For each of the `width` columns, the values at which a density gives way to a probability mass."""
    found: list[frozenset[float]] = [frozenset()] * width
    for part in find(density, HasSupport, None):
        for column, values in zip(np.arange(width)[part.columns], part.density.atoms() or (), strict=False):
            found[column] = values
    return found


def support(density: Density, width: int) -> Table:
    """The lower and the upper limits of each of the `width` columns."""
    if (bounded := ability_of(density, HasSupport)) is not None and (limits := bounded.limits()) is not None:
        return limits
    limits = np.repeat([[-np.inf], [np.inf]], width, axis=1)
    if not isinstance(density, Wrapper):
        return limits
    for block in value_blocks(density):
        limits[:, block.columns] = support(block.density, len(block.columns))
    return density.outward_limits(limits)


def check_proper(density: Density) -> None:
    """Raise unless the density integrates to one."""
    check_has_marginal(density)
    for part in find(density, HasSupport, None):
        part.density.check_proper()


def has_marginal(density: Density) -> bool:
    """Whether the model has a p(x), and not just a P(state | x)."""
    return not find(density, Discriminates, None)


def check_has_marginal(density: Density) -> None:
    for part in find(density, Discriminates, None):
        part.density.refuse()


def check_ignores_gaps(density: Density, what: str, remedy: str) -> None:
    """Refuse a figure that is worked out for complete rows only, if a gap, or the lack of one, is evidence."""
    if find(marginal(density), GapFlags, None):
        raise lacks("a model that learns from gaps", what, f"{remedy}, or gaps='ignore'")


def has_cdf(density: Density) -> bool:
    return len(leaves(density)) == 1 and all_have(density, HasCdf)


def cdf(density: Density, values: Vector) -> Table:
    """For one feature, P(x ≤ value | state) by (value, state)."""
    lowest, highest = support(density, 1)[:, 0]
    inside = ((lowest < values) & (values < highest))[:, None]
    x = np.where(inside, values[:, None], np.nan)
    (part,) = require(density, HasCdf, x, what="distribution function", remedy="predictive_trials()")
    below = part.density.cdf(part.data[:, 0])
    reversals = sum(not rescaling.density.rising[0] for rescaling in find(density, Rescaling, None))
    return np.where(inside, 1 - below if reversals % 2 else below, values[:, None] >= highest)


def normals(density: Density) -> tuple[Table, Floats]:
    """Each state's mean and covariance, if the states are single Gaussians in the columns' own units."""
    if len(leaves(density)) != 1:
        raise lacks(density.title, **NO_NORMALS)
    if find(density, Rescaling, None):
        raise lacks("a transformed model", **NO_NORMALS)
    check_has_marginal(density)
    return require(density, HasNormals, None, **NO_NORMALS)[0].density.normals()


def conditional(density: Density) -> Density:
    """The quickest density that gives the same probabilities of the states."""
    return _changed(density, Factors, lambda part: part.conditional())


def marginal(density: Density) -> Density:
    """The quickest density that gives the same p(x)."""
    return _changed(density, Factors, lambda part: part.marginal())


def without_class_prior(density: Density) -> Density:
    return _changed(density, Conditions, lambda part: part.without_class_prior())


def without_rows(density: Density, rows: Training) -> Density:
    """With as little of the training rows as its predictions allow."""
    return with_leaves(density, (part.density.without_rows(part.data) for part in find_leaves(density, rows)))


def value_blocks(wrapper: Wrapper) -> list[Block]:
    """The blocks that model the columns' values, and not which of them are gaps."""
    return [block for block in wrapper.inner_blocks if not isinstance(block.density, GapFlags)]


def _changed[Ability](density: Density, ability: type[Ability], change: Callable[[Ability], Density]) -> Density:
    """The density with each leaf that has the ability changed; the same object if none does change."""
    changed = [leaf if (part := ability_of(leaf, ability)) is None else change(part) for leaf in leaves(density)]
    return density if all(map(operator.is_, changed, leaves(density))) else with_leaves(density, changed)
