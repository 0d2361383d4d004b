"""The form of a density: which columns it covers, where they may lie, and any special structure."""

import operator
from collections.abc import Callable

import numpy as np
import pandas as pd

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.types import Codes, Floats, Label, Labels, Mask, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import (
    Bounded,
    Conditions,
    Discrete,
    Discriminates,
    Factors,
    HasAtoms,
    HasCdf,
    HasComponents,
    HasHoles,
    HasMembers,
    HasNormals,
    InfersClassPrior,
    KnowsRelations,
    MayBeImproper,
    MeetsNewLevels,
    ModelsGaps,
    Rescales,
    ShedsRows,
    SkipsRows,
    SumsOutStates,
    all_have,
    find,
    find_leaves,
    lacks,
    require,
)
from bayes_decide.families.contract import Density, Wrapper, leaves, with_leaves

NO_NORMALS = {"what": "quadratic boundary", "remedy": "model='gaussian' or 'lda', with numeric columns only"}


def modeled(density: Density, width: int) -> Codes:
    """Which of the `width` columns the density is over."""
    is_modeled = np.zeros(width, dtype=bool)
    for part in find_leaves(density, None):
        is_modeled[part.columns] |= not isinstance(part.density, ModelsGaps)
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
        name: fate for part in find(density, MeetsNewLevels, None) for name, fate in part.density.new_levels().items()
    }
    return {name: found[name] for name in features if name in found}


def skipped(density: Density, x: Table) -> Mask:
    """Which of the training rows some part of the density was not fitted to."""
    found = np.zeros(len(x), dtype=bool)
    for part in find(density, SkipsRows, x):
        found |= part.density.skipped(part.data)
    return found


def as_sampled(density: Density) -> Density:
    """With the mix of states that was drawn along with it, if its sampler summed out the states."""
    parts = leaves(density)
    if not any(isinstance(leaf, SumsOutStates) for leaf in parts):
        return density
    return with_leaves(density, (leaf.as_sampled() if isinstance(leaf, SumsOutStates) else leaf for leaf in parts))


def class_prior(density: Density) -> ClassPrior | None:
    """The one that was inferred with the density, and that its log likelihoods are relative to."""
    found = (part.density.class_prior() for part in find(density, InfersClassPrior, None))
    return next((prior for prior in found if prior is not None), None)


def discrete(density: Density, width: int) -> Mask:
    """Which of the `width` columns have a probability mass in place of a density."""
    is_discrete = np.zeros(width, dtype=bool)
    for part in find(density, Discrete, None):
        is_discrete[part.columns] = part.density.discrete()
    return is_discrete


def atoms(density: Density, width: int) -> list[frozenset[float]]:
    """For each of the `width` columns, the values at which a density gives way to a probability mass."""
    found: list[frozenset[float]] = [frozenset()] * width
    for part in find(density, HasAtoms, None):
        for column, values in zip(np.arange(width)[part.columns], part.density.atoms(), strict=True):
            found[column] = values
    return found


def support(density: Density, width: int) -> Table:
    """The lower and the upper limits of each of the `width` columns."""
    if isinstance(density, Bounded):
        return density.support()
    limits = np.repeat([[-np.inf], [np.inf]], width, axis=1)
    if not isinstance(density, Wrapper):
        return limits
    for block in density.inner_blocks:
        limits[:, block.columns] = support(block.density, len(block.columns))
    return density.outward_limits(limits)


def contradicted(density: Density, x: Table) -> Mask:
    """Which rows break a relation that held in every training row."""
    breaks = np.zeros(len(x), dtype=bool)
    for part in find(density, KnowsRelations, x):
        breaks |= part.density.contradicted(part.data)
    return breaks


def in_holes(density: Density, x: Table) -> Mask:
    """Which rows have no density only because they fall between bounded kernels."""
    found = np.zeros(len(x), dtype=bool)
    for part in find(density, HasHoles, x):
        found |= part.density.in_holes(part.data)
    return found


def check_proper(density: Density) -> None:
    """Raise unless the density integrates to one."""
    for part in find(density, MayBeImproper, None):
        part.density.check_proper()


def has_marginal(density: Density) -> bool:
    """Whether the model has a p(x), and not just a P(state | x)."""
    return not find(density, Discriminates, None)


def check_has_marginal(density: Density) -> None:
    for part in find(density, Discriminates, None):
        part.density.check_proper()


def check_ignores_gaps(density: Density, what: str, remedy: str) -> None:
    """Refuse a figure that is worked out for complete rows only, if a gap, or the lack of one, is evidence."""
    if find(marginal(density), ModelsGaps, None):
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
    reversals = sum(not rescaling.density.rising[0] for rescaling in find(density, Rescales, None))
    return np.where(inside, 1 - below if reversals % 2 else below, values[:, None] >= highest)


def normals(density: Density) -> tuple[Table, Floats]:
    """Each state's mean and covariance, if the states are single Gaussians in the columns' own units."""
    if len(leaves(density)) != 1:
        raise lacks(density.title, **NO_NORMALS)
    if find(density, Rescales, None):
        raise lacks("a transformed model", **NO_NORMALS)
    return require(density, HasNormals, None, **NO_NORMALS)[0].density.normals()


def components(density: Density, x: Table) -> tuple[Table, Table]:
    """For a mixture: log p(x, component) up to a constant in each row, and the centers in the columns' own units."""
    if isinstance(density, HasComponents):
        return density.components(x)
    if isinstance(density, Wrapper):
        for block in density.inner_blocks:
            if find(block.density, HasComponents, None):
                log_joint, inner = components(block.density, density.inward(x)[:, block.columns])
                centers = np.full((len(inner), density.column_count), np.nan)
                centers[:, block.columns] = inner
                return log_joint, density.outward(centers)
    raise lacks(_main_title(density), "fixed components", "model='mixture', fitted by EM")


def members(density: Density) -> pd.Series:
    """The weights of the members of the one stack in a model."""
    if len(stacks := find(density, HasMembers, None)) != 1:
        raise lacks(density.title if stacks else _main_title(density), "members", "model='auto'")
    return stacks[0].density.members()


def conditional(density: Density) -> Density:
    """The quickest density that gives the same probabilities of the states."""
    return _with_each(density, lambda leaf: leaf.conditional() if isinstance(leaf, Factors) else leaf)


def marginal(density: Density) -> Density:
    """The quickest density that gives the same p(x)."""
    return _with_each(density, lambda leaf: leaf.marginal() if isinstance(leaf, Factors) else leaf)


def without_class_prior(density: Density) -> Density:
    return _with_each(density, lambda leaf: leaf.without_class_prior() if isinstance(leaf, InfersClassPrior) else leaf)


def without_rows(density: Density, rows: Training) -> Density:
    """With as little of the training rows as its predictions allow."""
    parts = ((part.density, part.data) for part in find_leaves(density, rows))
    return with_leaves(
        density, (leaf.without_rows(seen) if isinstance(leaf, ShedsRows) else leaf for leaf, seen in parts)
    )


def _with_each(density: Density, change: Callable[[Density], Density]) -> Density:
    changed = tuple(map(change, leaves(density)))
    return density if all(map(operator.is_, changed, leaves(density))) else with_leaves(density, changed)


def _main_title(density: Density) -> str:
    """A model is called after its first part, which is that of the numeric columns."""
    return (*leaves(density), density)[0].title
