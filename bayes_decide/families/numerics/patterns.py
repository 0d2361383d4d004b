"""Rows grouped by which of their columns were measured."""

from collections.abc import Iterator

import numpy as np

from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Table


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
