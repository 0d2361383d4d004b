"""How good could any classifier be here?"""

import numpy as np
import xarray as xr

from bayes_decide.core.intervals import share_interval
from bayes_decide.core.options import check_fraction
from bayes_decide.core.types import ColumnLike, GroupsLike, TableLike
from bayes_decide.data.arguments import read_fit_data
from bayes_decide.data.cases import as_cases
from bayes_decide.families.neighbors import NeighborSearch
from bayes_decide.families.numerics import by_pattern


def bayes_error_bounds(
    X: TableLike, y: ColumnLike, *, groups: GroupsLike = None, scale: bool = True, interval: float = 0.9
) -> xr.Dataset:
    """Bound the error rate of the best possible classifier, from that of the nearest-neighbor rule.

    Parameters
    ----------
    X : DataFrame or array_like
        The rows, with numeric or categorical columns. A row with gaps is matched on the columns that it has, and a
        gap in a neighbor counts as the column's mean. Rows with nothing measured are dropped.
    y : array_like
        The true state of each row. Rows whose label is null are dropped.
    groups : array_like or False, optional
        A label for each row, such as its patient. Rows of one group are never each other's neighbors, and the
        limits count groups in place of rows. By default related rows are found, as in `fit`.
    scale : bool, default True
        Divide each numeric column by its standard deviation, so that distances do not depend on its units.
    interval : float, default 0.9
        The probability of the equal-tailed beta interval on the nearest-neighbor error, which gives the limits.

    Returns
    -------
    Dataset
        Of single numbers, with the attribute `interval`.

        - `nearest_neighbor_error`: the leave-one-out error rate of the nearest-neighbor rule.
        - `lower`, `upper`: Cover and Hart's bounds on the Bayes error rate.
        - `lower_limit`, `upper_limit`: the same bounds, widened to allow for the sample of rows.

    Notes
    -----
    With K states and a nearest-neighbor error e, the error rate of guessing is c = (K − 1) / K, and

        c × (1 − √(1 − e / c)) ≤ Bayes error ≤ e

    Neither bound is let above c. They hold as the number of rows grows. With few rows for the number of features, e is
    too high, and so is `lower`.

    References
    ----------
    Cover, T. M. and Hart, P. E. (1967). Nearest neighbor pattern classification. IEEE Transactions on Information
    Theory, 13, 21–27.

    Examples
    --------
    Two normal states whose means are two standard deviations apart have a Bayes error of 0.159:

    >>> y = np.repeat([0, 1], 500)
    >>> X = np.random.default_rng(0).normal(2 * y)[:, None]
    >>> bounds = bd.bayes_error_bounds(X, y)
    >>> round(float(bounds.lower), 2), round(float(bounds.upper), 2)
    (0.13, 0.22)
    """
    check_fraction("interval", interval)
    rows = as_cases(read_fit_data(X, y, 0, groups, keeps=lambda *_: False)).rows
    rows = rows.rows(~np.isnan(rows.x).all(axis=1))
    parts = []
    for column, levels in zip(rows.x.T, rows.levels, strict=True):
        if levels is not None:
            # One indicator for each level puts two categories √2 apart, as two standardized numbers typically are.
            parts.append(np.where(np.isnan(column)[:, None], np.nan, column[:, None] == np.arange(len(levels))))
        elif not np.isnan(column).all():
            parts.append(((column - np.nanmean(column)) / ((np.nanstd(column) or 1) if scale else 1))[:, None])
    z, states, right = np.hstack(parts), len(rows.states), 0.0
    points = np.where(np.isnan(z), np.nanmean(z, axis=0), z)
    for chosen, columns in by_pattern(z):
        search = NeighborSearch(points[:, columns], rows.state, states, rows.units)
        votes = search.votes(z[chosen][:, columns], [1], rows.units[chosen])[0][0]
        right += votes[np.arange(len(chosen)), rows.state[chosen]].sum()
    error, units, chance = 1 - right / len(z), rows.units.max() + 1, (states - 1) / states
    least, most = share_interval(units * error, units * (1 - error), interval)

    def lower(rate: float) -> float:
        """The least Bayes error that is consistent with this nearest-neighbor error."""
        return float(chance * (1 - np.sqrt(max(1 - rate / chance, 0))))

    bounds = {
        "lower": lower(error),
        "upper": min(error, chance),
        "lower_limit": lower(min(least, error)),
        "upper_limit": min(most, chance),
    }
    return xr.Dataset({"nearest_neighbor_error": error, **bounds}, attrs={"interval": interval})
