"""Gaps in the training rows, for families that keep the training rows themselves."""

import numpy as np

from bayes_decide.core.notices import notify
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Floats, Table
from bayes_decide.data.training import Training
from bayes_decide.families.gaussian.family import shrunk_normals
from bayes_decide.families.numerics.ellipsoids import Ellipsoids


def completed(rows: Training, shrunk: tuple[Table, Floats] | None = None) -> tuple[Training, Codes]:
    """The rows that have something measured, with gaps at their state's Gaussian conditional mean.

    Also gives those rows' positions. `shrunk` is `shrunk_normals(rows)`, if that is at hand; on a wide table it is
    costly, and only gaps need it.
    """
    kept = np.flatnonzero(~np.isnan(rows.x).all(axis=1))
    filled = rows.rows(kept)
    if lost := [state for state, count in zip(rows.states, filled.counts, strict=True) if not count]:
        raise ValueError(f"State {lost[0]!r} never has {rows.features[0]!r} measured. Use model='gaussian'.")
    if gaps := int(np.isnan(filled.x).any(axis=1).sum()):
        notify(
            f"{gaps} training row(s) have missing values, which are put at their expected values. That is approximate."
        )
        normals = Ellipsoids.normal(*(shrunk or shrunk_normals(rows)))
        for state, chosen in enumerate(rows_by_code(filled.state)):
            filled.x[chosen] = normals.member(state).completed(filled.x[chosen], np.ones(len(chosen)))[0]
    return filled, kept
