"""Which columns a PyMC model is conditioned on, and whether its class prior should be too."""

from collections.abc import Iterable

import numpy as np

from bayes_decide.core.labels import as_labels, listed, position
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Codes, Label
from bayes_decide.data.training import Training
from bayes_decide.inference.builder import ModelError

_FALSE_ALARM = 0.001


def given_positions(names: Iterable[Label] | Label | None, rows: Training) -> Codes:
    wanted = () if names is None else (names,) if isinstance(names, str) else as_labels(names, "given column")  # type: ignore[arg-type]
    columns = np.array([position(name, rows.features, "column") for name in wanted], dtype=np.intp)
    x = rows.x if rows.unlabeled is None else np.vstack([rows.x, rows.unlabeled])
    if len(incomplete := columns[np.isnan(x[:, columns]).any(axis=0)]):
        raise ModelError(
            f"Column {listed(rows.features[column] for column in incomplete)} is given, and has gaps in the training "
            "rows. A given column has no distribution to integrate them out with. Drop those rows, fill them "
            "(a category with a label such as 'unknown'), or model the column."
        )
    return columns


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
