"""Rows grouped by which of their columns were measured."""

from collections.abc import Iterator

import numpy as np

from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Mask, Table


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


def distinct_rows(flags: Mask) -> tuple[Mask, Codes]:
    """As `np.unique` along the first axis, with the inverse; many times as fast."""
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    _, first, inverse = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    return flags[first], inverse
