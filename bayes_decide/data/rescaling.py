"""Telling from its values that a column has been through a scaler.

A scaler that was fitted on these very rows leaves a statistic of theirs at an exact value, such as a mean of 0.
"""

from collections.abc import Callable

import numpy as np

from bayes_decide.core.types import Table, Vector

_SINGLE, _DOUBLE = 1e-5, 1e-9
"""Relative tolerances for each precision. A looser one would be met by chance in a long column."""
_NORMAL_END = 5.199337582605575
"""Where scikit-learn's QuantileTransformer cuts off its normal output."""


def sign_of_rescaling(x: Table, column: int) -> str | None:
    """In words, the mark that a scaler has left on one column of a numeric table, or None if there is none.

    Real amounts can bear a mark too: shares run from 0 to 1. So a mark counts only if the column's values are not
    round and its highest is no cap, or else if every column bears it.
    """
    values = _measured(x[:, column])
    if len(values) < 3 or not np.ptp(values):
        return None
    for words, bears in _MARKS.items():
        if bears(values) and (_looks_computed(values, bears in _BY_RANGE) or _all_bear(x, column, bears)):
            return words
    if _all_bear(x, column, lambda other: _same_range(other, values)) and not _is_round(values):
        return f"runs from {values.min():.4g} to {values.max():.4g}, as every column does"
    return "is part of rows that all have a length of 1" if _has_unit_rows(x) and not _is_round(values) else None


def _measured(column: Vector) -> Vector:
    return column[~np.isnan(column)]


def _tolerance(values: Vector) -> float:
    with np.errstate(over="ignore"):
        return _SINGLE if np.array_equal(values, values.astype(np.float32)) else _DOUBLE


def _is_near(value: float, target: float, values: Vector, unit: float = 1) -> bool:
    """Whether a statistic of `values` equals the target, but for rounding."""
    return bool(abs(value - target) <= _tolerance(values) * unit)


def _has_unit_deviation(values: Vector) -> bool:
    return _is_near(values.std(), 1, values) or _is_near(values.std(ddof=1), 1, values)


def _has_zero_mean(values: Vector) -> bool:
    return _is_near(values.mean(), 0, values, values.std())


def _has_zero_median(values: Vector) -> bool:
    """An amount that is often zero has that median too, but is not split in half by it."""
    below, above = np.mean(values < 0), np.mean(values > 0)
    return bool(min(below, above) > 0.45) and _is_near(np.median(values), 0, values, 1e-3 * values.std())


def _has_unit_quartile_range(values: Vector) -> bool:
    return _is_near(np.ptp(np.quantile(values, [0.25, 0.75])), 1, values)


def _has_unit_peak(values: Vector) -> bool:
    return _is_near(np.abs(values).max(), 1, values, 0.02)


def _has_normal_scores(values: Vector) -> bool:
    return _is_near(values.max(), _NORMAL_END, values)


_MARKS = {
    "has a standard deviation of exactly 1": _has_unit_deviation,
    "has a mean of exactly 0": _has_zero_mean,
    "has a median of exactly 0": _has_zero_median,
    "has quartiles exactly 1 apart": _has_unit_quartile_range,
    "has a largest size of exactly 1": _has_unit_peak,
    "holds normal scores": _has_normal_scores,
}
_BY_RANGE = (_has_unit_peak, _has_unit_quartile_range)
"""The marks that a share bears by itself, if it is often 0 and 1."""


def _is_round(values: Vector) -> bool:
    """Whether four decimals write every value."""
    return bool(np.allclose(values, values.round(4), rtol=2e-7, atol=1e-12))


def _looks_computed(values: Vector, could_be_share: bool) -> bool:
    capped = could_be_share and np.count_nonzero(values == 1) > max(1, 0.02 * len(values))
    return not capped and not _is_round(values)


def _all_bear(x: Table, column: int, bears: Callable[[Vector], bool]) -> bool:
    """Whether there are other columns, and all bear the mark. A flag is no evidence, and is passed over."""
    if len(np.unique(_measured(x[:, column]))) <= 2:
        return False
    found = False
    for other in (_measured(x[:, place]) for place in range(x.shape[1]) if place != column):
        if len(np.unique(other)) > 2:
            if not bears(other):
                return False
            found = True
    return found


def _same_range(first: Vector, second: Vector) -> bool:
    unit = 0.02 * np.ptp(second)
    return _is_near(first.min(), second.min(), first, unit) and _is_near(first.max(), second.max(), first, unit)


def _has_unit_rows(x: Table) -> bool:
    rows = x[:1000][x[:1000].any(axis=1)]  # a row of zeros has no direction, and is left as it is
    lengths = (np.linalg.norm(rows, order, axis=1) for order in (1, 2, np.inf))
    return len(rows) > 2 and any(np.allclose(length, 1, rtol=_SINGLE) for length in lengths)
