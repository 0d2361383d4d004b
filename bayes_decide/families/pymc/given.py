"""Which columns a PyMC model is conditioned on, and whether its class prior should be too."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_decide.core.labels import listed, position
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Labels, Mask, Table
from bayes_decide.data.training import Training
from bayes_decide.inference.builder import ModelError

_FALSE_ALARM = 0.001


def given_positions(names: Labels, rows: Training) -> Codes:
    return np.array([position(name, rows.features, "column") for name in names], dtype=np.intp)


def check_given_numbers(names: Labels, rows: Training, index: pd.Index | None = None) -> None:
    """Refuse a gap in a given number. `index` has the labels of the labeled rows, and then of the others."""
    x = _all_x(rows)
    for column in np.intersect1d(given_positions(names, rows), rows.numeric):
        if len(gaps := np.flatnonzero(np.isnan(x[:, column]))):
            raise ModelError(
                f"Column {rows.features[column]!r} is given, and has a gap in {len(gaps)} training row(s): "
                f"{listed(gaps if index is None else index[gaps])}. A given number has no distribution to integrate "
                "that out with. Drop those rows, fill them, or model the column. If the numbers are ids, use "
                ".astype('category'), which may have gaps."
            )


def lacks_level(x: Table, given: int) -> Mask:
    """Which rows have a gap in the first `given` columns."""
    return np.asarray(np.isnan(x[:, :given]).any(axis=1))


def with_known_levels(rows: Training, given: int) -> Training:
    """The rows that are fitted: a row of an unknown level could be of any level, so it has no one likelihood."""
    if not lacks_level(_all_x(rows), given).any():
        return rows
    unlabeled = None if rows.unlabeled is None else rows.unlabeled[~lacks_level(rows.unlabeled, given)]
    return replace(rows.rows(~lacks_level(rows.x, given)), unlabeled=unlabeled)


def check_skipped_rows(rows: Training, given: int) -> tuple[int, ...]:
    """Say how many rows `with_known_levels` leaves out, or refuse if too few remain. Gives the columns with gaps."""
    gaps = np.isnan(_all_x(rows)[:, :given])
    if not (columns := tuple(np.flatnonzero(gaps.any(axis=0)).tolist())):
        return ()
    problem = (
        f"{gaps.any(axis=1).sum()} of the {len(gaps)} training rows have a gap in the given column "
        f"{listed(rows.features[column] for column in columns)}"
    )
    remedy = "fill the gaps with a label such as 'unknown'."
    lost = np.flatnonzero((rows.counts > 0) & (with_known_levels(rows, given).counts == 0))
    if len(lost) or gaps.any(axis=1).all():
        whose = f" of state {listed(rows.states[state] for state in lost)}" if len(lost) else ""
        raise ModelError(f"{problem}, which leaves no row{whose} to fit. Drop the column, or {remedy}")
    notify(
        f"{problem}, so the PyMC model is not fitted to them. Leave-one-out scores them as it would new rows, with "
        f"effects drawn from the hierarchy. To learn from them too, {remedy}"
    )
    return columns


def _all_x(rows: Training) -> Table:
    return rows.x if rows.unlabeled is None else np.vstack([rows.x, rows.unlabeled])


def warn_if_telling(rows: Training, columns: Iterable[int]) -> None:
    """Give a notice if any of these given columns, which the class prior does not use, predicts the state."""
    columns = list(columns)
    if telling := [column for column in columns if _p_value(rows, column) < _FALSE_ALARM / len(columns)]:
        notify(
            f"The given column {listed(rows.features[column] for column in telling)} predicts the state, and the class "
            "prior ignores it, so that evidence is lost. Use it in a class_prior=f(given), unless the training rows "
            "were chosen by it."
        )


def _p_value(rows: Training, column: int) -> float:
    """Pearson's test of the state against the column's levels or quartiles."""
    from scipy.stats import chi2_contingency

    if not len(values := rows.x[:, column]):
        return 1.0
    if rows.levels[column] is None:
        values = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75], method="lower"), values).astype(np.float64)
    counts = rows.count_levels(values, int(values.max()) + 1)
    return float(chi2_contingency(counts[np.ix_(counts.any(axis=1), counts.any(axis=0))]).pvalue)
