"""What the best of several models owes to having been picked on the rows that it is judged on."""

import numpy as np

from bayes_decide.core.types import Codes, Table
from bayes_decide.evaluation.resampling import sampling_units

_RESAMPLES = 1000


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
        return np.column_stack([np.bincount(unit, own - terms[0]) for own in terms])

    counts = rng.multinomial(units, np.full(units, 1 / units), _RESAMPLES)
    seen, left_out = counts @ leads(criterion), counts == 0
    chosen = seen == seen.max(axis=1, keepdims=True)
    unseen = (left_out @ leads(figure) * chosen).sum(axis=1) / chosen.sum(axis=1)
    return float(unseen.sum() / (left_out @ np.bincount(unit)).sum())
