"""Missing values, for families that keep the training rows themselves."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Floats, Table
from bayes_decide.data.training import Training
from bayes_decide.families.gaussian.family import Gaussian
from bayes_decide.families.numerics.ellipsoids import Ellipsoids


def by_pattern(x: Table) -> Iterator[tuple[Codes, Codes]]:
    """Rows that have the same columns measured, and those columns. Rows with none are skipped."""
    missing = np.isnan(x)
    if not missing.any():
        yield np.arange(len(x)), np.arange(x.shape[1])
        return
    patterns, pattern = np.unique(missing, axis=0, return_inverse=True)
    for gaps, rows in zip(patterns, rows_by_code(pattern), strict=True):
        if not gaps.all():
            yield rows, np.flatnonzero(~gaps)


def completed(rows: Training) -> tuple[Training, Codes, Floats]:
    """The rows that have something measured, with gaps at their state's Gaussian conditional mean.

    Also gives those rows' positions, and each state's shrinkage covariance.
    """
    mean, covariance = Gaussian().fit_numeric(replace(rows, quiet=True)).normals()
    kept = np.flatnonzero(~np.isnan(rows.x).all(axis=1))
    own = rows.rows(kept)
    if lost := [state for state, count in zip(rows.states, own.counts, strict=True) if not count]:
        raise ValueError(f"State {lost[0]!r} never has {rows.features[0]!r} measured. Use model='gaussian'.")
    if gaps := int(np.isnan(own.x).any(axis=1).sum()):
        rows.notify(
            f"{gaps} training row(s) have missing values, which are put at their expected values. That is approximate."
        )
        normals = Ellipsoids.normal(mean, covariance)
        for state, chosen in enumerate(rows_by_code(own.state)):
            own.x[chosen] = normals.member(state).completed(own.x[chosen], np.ones(len(chosen)))[0]
    return own, kept, covariance
