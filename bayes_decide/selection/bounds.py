"""How good could any classifier be here?"""

import numpy as np
import xarray as xr

from bayes_decide.core.intervals import share_interval
from bayes_decide.core.options import check_fraction
from bayes_decide.core.types import ColumnLike, TableLike
from bayes_decide.data.arguments import read_fit_data
from bayes_decide.families.nonparametric.neighbor_search import NeighborSearch
from bayes_decide.families.numerics.patterns import by_pattern


def bayes_error_bounds(
    X: TableLike, y: ColumnLike, *, groups: ColumnLike | None = None, scale: bool = True, interval: float = 0.9
) -> xr.Dataset:
    """Cover and Hart's bounds, `lower` and `upper`, on the error rate of the best possible classifier.

    They follow from the leave-one-out `nearest_neighbor_error`, and hold as the rows grow. With few rows for the
    features that error is too high, and so is `lower`. `lower_limit` and `upper_limit` allow for the sample.
    """
    check_fraction("interval", interval)
    rows = read_fit_data(X, y, 0, groups).rows
    rows = rows.rows(~np.isnan(rows.x).all(axis=1))
    parts = []
    for column, levels in zip(rows.x.T, rows.levels, strict=True):
        if levels is not None:  # two different categories are as far apart as two typical standardized numbers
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
        return float(chance * (1 - np.sqrt(max(1 - rate / chance, 0))))

    bounds = {
        "lower": lower(error),
        "upper": min(error, chance),
        "lower_limit": lower(min(least, error)),
        "upper_limit": min(most, chance),
    }
    return xr.Dataset({"nearest_neighbor_error": error, **bounds}, attrs={"interval": interval})
