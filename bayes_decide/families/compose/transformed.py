"""A density of transformed columns, seen in the columns' own units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayes_decide.core.notices import NotSupportedError, notify
from bayes_decide.core.types import Codes, Floats, Label, Labels, Mask, Table
from bayes_decide.data.training import Training
from bayes_decide.families.abilities import Rescales
from bayes_decide.families.compose.monotone import MapChoice, MonotoneMap, UserMap, fit_map
from bayes_decide.families.contract import Block, Density, Family, Wrapper
from bayes_decide.families.numerics.folds import sample_positions
from bayes_decide.families.queries import shape
from bayes_decide.families.queries.sampling import sample

_TUNING_ROWS = 20_000


def fit_transformed(family: Family, choices: Mapping[Label, MapChoice], rows: Training) -> "TransformedDensity":
    """Fit the map that is chosen for each column, if any, and then the family to the mapped rows."""
    tuning = rows.rows(sample_positions(rows, _TUNING_ROWS))
    maps = tuple(fit_map(choices.get(name), tuning, column) for column, name in enumerate(rows.features))
    mapping = ColumnMaps(maps, rows.features)
    density = TransformedDensity(mapping, family.fit(rows.mapped(mapping.forward)))
    if any(isinstance(column_map, UserMap) for column_map in maps):
        _warn_of_lost_mass(density, rows)
    return density


def _warn_of_lost_mass(density: "TransformedDensity", rows: Training) -> None:
    try:
        drawn = [sample(density.inner, state, 500, np.random.default_rng(0)) for state in range(len(rows.states))]
    except NotSupportedError:
        return
    lost = np.isnan(density.outward(np.vstack(drawn))).mean(axis=0)
    if lost.max() > 0.002:
        notify(
            f"About {lost.max():.1%} of the model's mass lies where the transform of column "
            f"{rows.features[lost.argmax()]!r} never reaches, so its density is that much too low. "
            "Use one onto the whole line."
        )


@dataclass(frozen=True, eq=False)
class ColumnMaps:
    maps: tuple[MonotoneMap | None, ...]
    """None for a column that is left as it is."""
    features: Labels

    def forward(self, x: Table) -> Table:
        z = x.copy()
        for column, column_map in enumerate(self.maps):
            if column_map is not None:
                with np.errstate(all="ignore"):
                    z[:, column] = column_map.forward(x[:, column])
                self._check_domain(x, z[:, column], column)
        return z

    def inverse(self, z: Table) -> Table:
        pairs = zip(self.maps, z.T, strict=True)
        return np.column_stack([values if undo is None else undo.inverse(values) for undo, values in pairs])

    def log_jacobian(self, x: Table, columns: Codes) -> Table:
        """Summed over those of the columns that each row has measured, as a column."""
        total = np.zeros(len(x))
        for column in columns:
            if (column_map := self.maps[column]) is not None:
                slope = column_map.log_slope(x[:, column])
                self._check_domain(x, slope, column)
                total += np.where(np.isnan(x[:, column]), 0, slope)
        return total[:, None]

    def _check_domain(self, x: Table, mapped: Floats, column: int) -> None:
        if len(outside := x[~np.isfinite(mapped) & ~np.isnan(x[:, column]), column]):
            raise ValueError(
                f"Column {self.features[column]!r} holds {outside[0]:g}, which is outside its transform's domain. "
                "Correct the value, or use transform='yeo-johnson', which takes any number."
            )


@dataclass(frozen=True, eq=False)
class TransformedDensity(Wrapper, Rescales):
    mapping: ColumnMaps
    inner: Density

    title = "a transformed model"

    def log_likelihood(self, x: Table) -> Table:
        return self.inner.log_likelihood(self.inward(x)) + self.log_jacobian(x)

    @property
    def inner_blocks(self) -> tuple[Block, ...]:
        return (Block(np.arange(self.column_count), self.inner),)

    @property
    def column_count(self) -> int:
        return len(self.mapping.maps)

    def inward(self, x: Table) -> Table:
        return self.mapping.forward(x)

    def outward(self, z: Table) -> Table:
        return self.mapping.inverse(z)

    def outward_limits(self, limits: Table) -> Table:
        ends = self.outward(np.where(np.isfinite(limits), limits, np.nan))
        ends = np.where(self.rising, ends, ends[::-1])
        domains = np.transpose([each.domain if each else (-np.inf, np.inf) for each in self.mapping.maps])
        return np.where(np.isnan(ends), domains, ends)

    def with_densities(self, densities: Sequence[Density]) -> Self:
        return replace(self, inner=densities[0])

    @property
    def rising(self) -> Mask:
        return np.array([column_map is None or column_map.rising for column_map in self.mapping.maps])

    @property
    def fitted_parameters(self) -> int:
        return sum(column_map.parameters for column_map in self.mapping.maps if column_map)

    def log_jacobian(self, x: Table) -> Table:
        return self.mapping.log_jacobian(x, self._continuous)

    @cached_property
    def _continuous(self) -> Codes:
        """A probability mass has no Jacobian, and nor has a column that the model leaves out."""
        columns = shape.modeled(self.inner, self.column_count)
        return columns[~shape.discrete(self.inner, self.column_count)[columns]]
