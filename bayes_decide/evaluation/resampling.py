"""The two kinds of interval: over the sample of rows, and over the posterior of the parameters."""

import numpy as np
from scipy import sparse

from bayes_decide.core.bayes import interval_levels
from bayes_decide.core.rows import deal, effective_size
from bayes_decide.core.types import Codes, Floats, Table, Vector

DRAWS = 4000
COVERS_SAMPLE = "the sample of rows, by the Bayesian bootstrap, with a pseudo-row for outcomes not yet seen"
COVERS_PARAMETERS = "the parameters, if the model is right: the rule is fixed and nature is one posterior draw"
COVERS_SIMULATION = "simulation noise only, as the model has no posterior draws"
_MOST_UNITS = 2000
_RESAMPLES = 1000


def sampling_units(rows: int, groups: Codes | None, rng: np.random.Generator) -> Codes:
    """The unit that each row is resampled with. Many units are pooled at random, which leaves them independent."""
    unit = np.arange(rows) if groups is None else groups
    count = int(unit.max()) + 1
    return unit if count <= _MOST_UNITS else (rng.permutation(count) % _MOST_UNITS)[unit]


def halves(draw: Codes, cell: Codes) -> Codes:
    """Split each posterior draw's rows in two: draw d gets units 2d and 2d + 1, with an even share of each cell."""
    return 2 * draw + deal(draw, cell, 2)


def unit_totals(unit: Codes, cell: Codes, cells: int, weight: Vector, values: Floats) -> Floats:
    """Weighted sums of each row's values, by (unit, cell, ...)."""
    units = int(unit.max()) + 1
    membership = sparse.csr_array((weight, (unit * cells + cell, np.arange(len(unit)))), (units * cells, len(unit)))
    return np.reshape(membership @ values, (units, cells, *values.shape[1:]))


def typical_weight(weight: Vector, groups: Codes | None) -> float:
    """The weight of one independent observation among these rows, which is what a pseudo-row weighs.

    An outcome that the sample missed is likely to lie where rows are seldom sampled, and so are heavy. So the total is
    divided by the effective number of rows, and not by their count.
    """
    if not (counted := weight > 0).any():
        return 0.0
    units_a_row = 1.0 if groups is None else len(np.unique(groups[counted])) / np.count_nonzero(counted)
    return float(weight.sum() / (effective_size(weight) * units_a_row))


def without_simulation_noise(first: Floats, second: Floats, center: Floats, pools: Codes | None = None) -> Floats:
    """Each draw's statistic, with the spread that simulation added taken out.

    The two halves of a draw's rows share its parameters and nothing else, so their covariance over draws
    is the parameters' own variance. Entries in the same one of `pools` shrink together and keep their sum.
    """
    whole = (first + second) / 2
    deviation = whole - whole.mean(axis=0)
    total, noise = (deviation**2).mean(axis=0), ((first - second) ** 2).mean(axis=0) / 4
    if pools is not None:
        total, noise = np.bincount(pools, total)[pools], np.bincount(pools, noise)[pools]
    # The variance is never put below the error of its own estimate, so that an interval cannot shrink to a point.
    spread = np.clip(total - noise, 2 * noise / np.sqrt(len(whole)), None)
    factor = np.sqrt(np.minimum(np.divide(spread, total, out=np.ones_like(total), where=total > 0), 1))
    return center + factor * deviation


def interval_of(probability: float, *versions: Floats) -> tuple[Floats, Floats]:
    """The equal-tailed interval of draws along the first axis; given several versions, the widest ends."""
    ends = np.array([np.quantile(draws, interval_levels(probability), axis=0) for draws in versions])
    return ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)


def standard_error(values: Vector, groups: Codes | None) -> float:
    """The standard error of the mean of the values. A group's rows may be correlated, so they count as one unit."""
    with np.errstate(invalid="ignore", divide="ignore"):
        deviation = values - values.mean()
        totals = deviation if groups is None else np.bincount(np.unique(groups, return_inverse=True)[1], deviation)
        return float(np.sqrt(np.divide(totals @ totals * len(totals), len(totals) - 1)) / len(values))


def change_after_choice(criterion: Table, figure: Table, groups: Codes | None) -> float:
    """How far the winner's mean figure moves once the choice is allowed for, by the bootstrap bias correction.

    Both tables hold terms by (model, obs), with the winner first and larger being better. Each resample of the units
    makes its own choice, which is scored on the units that it left out.
    """
    rng = np.random.default_rng(0)
    unit = sampling_units(criterion.shape[1], groups, rng)
    if (units := unit.max() + 1) < 2:
        return 0.0

    def leads(terms: Table) -> Table:
        """By (unit, model). Measured from the winner, a choice that never varies moves nothing."""
        return np.column_stack([np.bincount(unit, of_model - terms[0]) for of_model in terms])

    counts = rng.multinomial(units, np.full(units, 1 / units), _RESAMPLES)
    seen, left_out = counts @ leads(criterion), counts == 0
    chosen = seen == seen.max(axis=1, keepdims=True)
    unseen = (left_out @ leads(figure) * chosen).sum(axis=1) / chosen.sum(axis=1)
    return float(unseen.sum() / (left_out @ np.bincount(unit)).sum())
