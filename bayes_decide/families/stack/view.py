"""The columns as a complete, standardized matrix, with categories as indicators."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_decide.core.types import Codes, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.compose.monotone import YeoJohnson
from bayes_decide.families.numerics.ellipsoids import Ellipsoids

WIDEST_COVARIANCE = 400
_MOST_INDICATORS = 30
_FARTHEST = 1e6


@dataclass(frozen=True, eq=False)
class View:
    numeric: Codes
    transforms: tuple[YeoJohnson, ...]
    """One for each numeric column, or none."""
    category: Codes
    level: Codes
    """With `category`, the column and the level of each indicator."""
    center: Vector
    unit: Vector
    normal: Ellipsoids | None = None
    """Of all the states together. A gap is put at its conditional mean, which no label has touched."""

    @classmethod
    def fit(cls, rows: Training, transformed: bool) -> Self:
        seen = ~np.isnan(rows.x)
        numeric = rows.numeric[seen[:, rows.numeric].any(axis=0)]
        transforms = tuple(
            YeoJohnson.fit(rows.x[seen[:, column], column], rows.state[seen[:, column]])
            for column in numeric
            if transformed
        )
        pairs = [
            (column, level) for column in rows.categorical for level in _common_levels(rows.x[seen[:, column], column])
        ]
        category, level = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
        bare = cls(numeric, transforms, category, level, np.zeros(1), np.ones(1))
        z = bare.expanded(rows.x)
        # A flag has one indicator, and any other category one for each level; either way two levels are 2 apart.
        indicator_unit = np.where(np.bincount(category)[category] == 1, 0.5, np.sqrt(0.5))
        spread = np.nanstd(z[:, : len(numeric)], axis=0)
        view = replace(
            bare, center=np.nanmean(z, axis=0), unit=np.append(np.where(spread > 0, spread, 1), indicator_unit)
        )
        z = np.nan_to_num(view.expanded(rows.x))
        if not 0 < z.shape[1] <= WIDEST_COVARIANCE:
            return view
        covariance = z.T @ z / len(z) + (0.05 + z.shape[1] / len(z)) * np.eye(z.shape[1])
        return replace(view, normal=Ellipsoids.normal(np.zeros((1, z.shape[1])), covariance[None]))

    @property
    def prefix(self) -> str:
        """For the names of the members that see this view."""
        return "Yeo-Johnson: " if self.transforms else ""

    def expanded(self, x: Table) -> Table:
        numbers, codes = x[:, self.numeric], x[:, self.category]
        for column, transform in enumerate(self.transforms):
            numbers[:, column] = transform.forward(numbers[:, column])
        z = np.hstack([numbers, np.where(np.isnan(codes), np.nan, codes == self.level)])
        return np.asarray((z - self.center) / self.unit)

    def __call__(self, x: Table) -> Table:
        with np.errstate(over="ignore"):
            z = self.expanded(x).clip(-_FARTHEST, _FARTHEST)
        if not np.isnan(z).any():
            return z
        return np.nan_to_num(z) if self.normal is None else self.normal.completed(z, np.zeros(len(z)))[0]


def _common_levels(codes: Vector) -> Codes:
    counts = np.bincount(codes.astype(np.intp))
    present = np.flatnonzero(counts)
    if len(present) <= 2:
        return present[1:]
    return np.flatnonzero(counts > np.sort(np.append(counts, np.zeros(_MOST_INDICATORS)))[-_MOST_INDICATORS - 1])
