"""Monotone maps of columns, and a density of the mapped columns seen in their own units."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import special

from bayes_decide.core.notices import NotSupportedError, notify
from bayes_decide.core.types import Codes, Floats, Label, Labels, Mask, Table, Vector
from bayes_decide.models.contract import Block, Density, Family, Rescaling
from bayes_decide.models.numerics import peak, sample_positions
from bayes_decide.models.queries import shape
from bayes_decide.models.queries.sampling import sample
from bayes_decide.tables.training import Training

type MapChoice = str | Callable[[Vector], Vector]
MAP_NAMES = ("log", "logit", "yeo-johnson")
_POWERS = np.linspace(0, 2, 41).tolist()
"""Within these the map is onto the whole line, so that the density still integrates to one."""
_TUNING_ROWS = 20_000


class MonotoneMap(ABC):
    parameters: ClassVar[int] = 0
    """How many were fitted to the rows."""

    @property
    def domain(self) -> tuple[float, float]:
        return -np.inf, np.inf

    @property
    def rising(self) -> bool:
        return True

    @abstractmethod
    def forward(self, x: Vector) -> Vector: ...

    @abstractmethod
    def log_slope(self, x: Vector) -> Vector: ...

    @abstractmethod
    def inverse(self, z: Vector) -> Vector: ...


@dataclass(frozen=True)
class Log(MonotoneMap):
    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, np.inf

    def forward(self, x: Vector) -> Vector:
        return np.log(x)

    def log_slope(self, x: Vector) -> Vector:
        return -np.log(x)

    def inverse(self, z: Vector) -> Vector:
        return np.exp(z.clip(-700, 700))


@dataclass(frozen=True)
class Logit(MonotoneMap):
    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, 1.0

    def forward(self, x: Vector) -> Vector:
        return np.asarray(special.logit(x))

    def log_slope(self, x: Vector) -> Vector:
        return -np.log(x) - np.log1p(-x)

    def inverse(self, z: Vector) -> Vector:
        return np.asarray(special.expit(z.clip(-700, 36)))


@dataclass(frozen=True)
class YeoJohnson(MonotoneMap):
    """Of the column as measured from its median, in typical distances from it, so that units do not matter."""

    center: float
    unit: float
    power: float

    parameters = 1

    @classmethod
    def fit(cls, x: Vector, state: Codes) -> Self:
        """The power under which the states are most nearly normal with one variance."""
        center = float(np.median(x))
        distance = np.abs(x - center)
        distance = distance[distance > 1e-9 * distance.max()]
        unit = float(np.median(distance)) if len(distance) else 1.0

        def likelihood(power: float) -> float:
            candidate = cls(center, unit, power)
            z = candidate.forward(x)
            within = z - (np.bincount(state, z) / np.maximum(np.bincount(state), 1))[state]
            return float(candidate.log_slope(x).sum() - len(x) / 2 * np.log(within.var() + 1e-6 * z.var() + 1e-300))

        return cls(center, unit, peak(_POWERS, likelihood))

    def forward(self, x: Vector) -> Vector:
        standard = (x - self.center) / self.unit
        return np.asarray(
            np.sign(standard) * special.boxcox1p(np.abs(standard), np.where(standard < 0, 2 - self.power, self.power))
        )

    def log_slope(self, x: Vector) -> Vector:
        standard = (x - self.center) / self.unit
        return np.asarray((self.power - 1) * np.sign(standard) * np.log1p(np.abs(standard)) - np.log(self.unit))

    def inverse(self, z: Vector) -> Vector:
        size = special.inv_boxcox1p(np.abs(z), np.where(z < 0, 2 - self.power, self.power))
        return np.asarray(self.center + self.unit * np.sign(z) * np.minimum(size, 1e100))


@dataclass(frozen=True, eq=False)
class UserMap(MonotoneMap):
    """The user's function. Its slope and inverse are found numerically, starting from `low` and `high`."""

    function: Callable[[Vector], Vector]
    low: float
    high: float
    """Two points in its domain: the means of the training values below and above their mean, which give no row away."""

    @property
    def domain(self) -> tuple[float, float]:
        """Where the function is finite, by bisection. The ends are drawn in a little, so that a slope can be found."""
        inside, width = np.array([self.low, self.high]), self.high - self.low
        outside = inside + np.array([-1e12, 1e12]) * width
        unbounded = np.isfinite(self.forward(outside))
        for _ in range(100):
            middle = (inside + outside) / 2
            finite = np.isfinite(self.forward(middle))
            inside, outside = np.where(finite, middle, inside), np.where(finite, outside, middle)
        low, high = np.where(unbounded, [-np.inf, np.inf], inside + np.array([1e-7, -1e-7]) * width)
        return low, high

    @property
    def rising(self) -> bool:
        return bool(np.diff(self.forward(np.array([self.low, self.high])))[0] > 0)

    def forward(self, x: Vector) -> Vector:
        with np.errstate(all="ignore"):
            return np.asarray(self.function(x), dtype=np.float64)

    def log_slope(self, x: Vector) -> Vector:
        from scipy.differentiate import derivative

        slope, step = np.full(len(x), np.nan), np.full(len(x), (self.high - self.low) / 100)
        for _ in range(12):  # a step that leaves the domain, or does not converge, is tried again much smaller
            todo = np.isnan(slope) & ~np.isnan(x)
            if not todo.any():
                break
            with np.errstate(all="ignore"):
                found = derivative(self.forward, x[todo], initial_step=step[todo], tolerances={"rtol": 1e-7})
            slope[todo], step = np.where(found.success, found.df, np.nan), step / 100
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(np.abs(slope)))

    def inverse(self, z: Vector) -> Vector:
        """By bisection. Beyond the domain the function is NaN, which counts as too far."""
        reach = (self.high - self.low) * 1e12
        low, high = np.full(len(z), self.low - reach), np.full(len(z), self.high + reach)
        rising = self.rising
        for _ in range(160):
            middle = (low + high) / 2
            value = self.forward(middle)
            short = np.where(np.isfinite(value), (value < z) == rising, middle < self.low)
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        x = np.where(low < self.low, high, low)
        size = np.abs(z) + np.ptp(self.forward(np.array([self.low, self.high])))
        return np.where(np.abs(self.forward(x) - z) <= 1e-4 * size, x, np.nan)


def fit_map(choice: MapChoice | None, rows: Training, column: int) -> MonotoneMap | None:
    """The chosen map of one column, with whatever it learns from the rows."""
    seen = ~np.isnan(rows.x[:, column])
    x = rows.x[seen, column]
    if choice == "yeo-johnson":
        return YeoJohnson.fit(x, rows.state[seen]) if len(x) else None
    if not callable(choice):
        return {"log": Log(), "logit": Logit(), None: None}[choice]
    user_map = UserMap(choice, float(x[x <= x.mean()].mean()), float(x[x >= x.mean()].mean()))
    steps = np.diff(user_map.forward(np.unique(x)))
    if (steps > 0).any() and (steps < 0).any():
        raise ValueError(f"The transform of column {rows.features[column]!r} is not monotone, so it has no Jacobian.")
    return user_map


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
class TransformedDensity(Rescaling):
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
        domains = np.transpose(
            [column_map.domain if column_map else (-np.inf, np.inf) for column_map in self.mapping.maps]
        )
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
