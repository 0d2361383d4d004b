"""Any family, on transformed columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from bayes_decide.core.labels import position
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.options import check_choice
from bayes_decide.core.types import Codes, Floats, Labels, Mask, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.families.compose.monotone import Given, Log, Logit, Transform, YeoJohnson
from bayes_decide.families.compose.numeric import NumericFamily
from bayes_decide.families.contract import Density, LeftOut, Maximum
from bayes_decide.families.numerics.tuning import some_rows
from bayes_decide.inference.convergence import Convergence

_NAMES = ("log", "logit", "yeo-johnson")


class Transformed(NumericFamily):
    """A family fitted to transformed columns. The Jacobian is added, so densities stay in the original units.

    `family` is anything that `model=` takes. `transform` is "log", "logit", "yeo-johnson" (its power is fitted), a
    strictly monotone function of an array, or a mapping from some columns to those. `posterior_` and `to_pymc()`
    describe the transformed columns.
    """

    def __init__(self, family: Any = "gaussian", transform: Any = "yeo-johnson") -> None:
        self.family = family
        self.transform = transform

    def check(self, rows: Training) -> None:
        numeric = tuple(rows.features[column] for column in rows.numeric)
        for name, kind in self._kinds(numeric).items():
            position(name, numeric, "numeric column")
            if not callable(kind):
                check_choice("transform, if not a function,", kind, _NAMES)

    def _kinds(self, features: Labels) -> Mapping[Any, Any]:
        return self.transform if isinstance(self.transform, Mapping) else dict.fromkeys(features, self.transform)

    def fit_numeric(self, rows: Training) -> Density:
        from bayes_decide.families.catalog.names import as_family

        kinds, sample = self._kinds(rows.features), rows.rows(some_rows(rows, 20_000))
        transforms = tuple(_fit(kinds.get(name), sample, column) for column, name in enumerate(rows.features))
        mapping = ColumnMap(transforms, rows.features)
        density = TransformedDensity(mapping, as_family(self.family).fit(mapping.rows(rows)))
        if any(isinstance(own, Given) for own in transforms):
            _check_onto(density, rows)
        return density


def _fit(kind: Any, rows: Training, column: int) -> Transform | None:
    seen = ~np.isnan(rows.x[:, column])
    x = rows.x[seen, column]
    if kind == "yeo-johnson":
        return YeoJohnson.fit(x, rows.state[seen]) if len(x) else None
    if not callable(kind):
        return {"log": Log(), "logit": Logit(), None: None}[kind]
    given = Given(kind, float(x.min()), float(x.max()))
    steps = np.diff(given.forward(np.unique(x)))
    if (steps > 0).any() and (steps < 0).any():
        raise ValueError(f"The transform of column {rows.features[column]!r} is not monotone, so it has no Jacobian.")
    return given


def _check_onto(density: "TransformedDensity", rows: Training) -> None:
    try:
        drawn = np.vstack([density.inner.sample(k, 500, np.random.default_rng(0)) for k in range(len(rows.states))])
    except NotSupportedError:
        return
    lost = np.isnan(density.mapping.inverse(drawn)).mean(axis=0)
    if lost.max() > 0.002:
        rows.notify(
            f"About {lost.max():.1%} of the model's mass lies where the transform of column "
            f"{rows.features[lost.argmax()]!r} never reaches, so its density is that much too low. "
            "Use one onto the whole line."
        )


@dataclass(frozen=True, eq=False)
class ColumnMap:
    transforms: tuple[Transform | None, ...]
    features: Labels

    def forward(self, x: Table) -> Table:
        z = x.copy()
        for column, transform in enumerate(self.transforms):
            if transform is not None:
                with np.errstate(all="ignore"):
                    z[:, column] = transform.forward(x[:, column])
                self._check(x, z[:, column], column)
        return z

    def _check(self, x: Table, mapped: Floats, column: int) -> None:
        if len(outside := x[~np.isfinite(mapped) & ~np.isnan(x[:, column]), column]):
            raise ValueError(
                f"Column {self.features[column]!r} holds {outside[0]:g}, which is outside its transform's domain. "
                "Correct the value, or use transform='yeo-johnson', which takes any number."
            )

    def log_jacobian(self, x: Table, columns: Codes) -> Table:
        """Summed over each row's measured ones among the columns, as a column."""
        total = np.zeros(len(x))
        for column in columns:
            if (transform := self.transforms[column]) is not None:
                slope = transform.log_slope(x[:, column])
                self._check(x, slope, column)
                total += np.where(np.isnan(x[:, column]), 0, slope)
        return total[:, None]

    def inverse(self, z: Table) -> Table:
        return np.column_stack(
            [v if own is None else own.inverse(v) for own, v in zip(self.transforms, z.T, strict=True)]
        )

    def rows(self, rows: Training) -> Training:
        return replace(rows, x=self.forward(rows.x), statistics=None)


@dataclass(frozen=True, eq=False)
class TransformedDensity(Density):
    mapping: ColumnMap
    inner: Density

    title = "a transformed model"

    def _log_jacobian(self, x: Table) -> Table:
        """A probability mass, and a column that the model leaves out, have none."""
        columns = self.inner.modeled(x.shape[1])
        return self.mapping.log_jacobian(x, columns[~self.inner.discrete(x.shape[1])[columns]])

    def log_likelihood(self, x: Table) -> Table:
        return self.inner.log_likelihood(self.mapping.forward(x)) + self._log_jacobian(x)

    def with_batches(self, x: Table) -> Floats:
        return self.inner.with_batches(self.mapping.forward(x)) + self._log_jacobian(x)

    def draw_log_likelihood(self, x: Table) -> Floats:
        return self.inner.draw_log_likelihood(self.mapping.forward(x)) + self._log_jacobian(x)

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        x = self.mapping.inverse(self.inner.sample(state, n, rng, draw))
        for _ in range(50):  # what the transform never reaches is drawn again
            if not (lost := np.isnan(x[:, self.inner.modeled(x.shape[1])]).any(axis=1)).any():
                break
            x[lost] = self.mapping.inverse(self.inner.sample(state, int(lost.sum()), rng, draw))
        return x

    def left_out(self, rows: Training) -> LeftOut:
        inner = self.inner.left_out(self.mapping.rows(rows))
        return replace(inner, log_likelihood=inner.log_likelihood + self._log_jacobian(rows.x))

    def maximum(self, rows: Training) -> Maximum:
        inner = self.inner.maximum(self.mapping.rows(rows))
        fitted = sum(transform.parameters for transform in self.mapping.transforms if transform)
        return Maximum(inner.log_likelihood + float(self._log_jacobian(rows.x).sum()), inner.parameters + fitted)

    def log_evidence(self, rows: Training) -> float:
        return self.inner.log_evidence(self.mapping.rows(rows)) + float(self._log_jacobian(rows.x).sum())

    def support(self, columns: int) -> Table:
        return np.array([(transform or Transform).domain for transform in self.mapping.transforms]).T

    @property
    def block_rows(self) -> int:  # type: ignore[override]
        return self.inner.block_rows

    @property
    def draws(self) -> int:
        return self.inner.draws

    @property
    def sampled(self) -> bool:
        return self.inner.sampled

    @property
    def joint(self) -> bool:
        return self.inner.joint

    @property
    def method(self) -> str:
        return self.inner.method

    @property
    def holds_rows(self) -> bool:  # type: ignore[override]
        return self.inner.holds_rows

    def prior_fingerprint(self) -> Vector:
        return self.inner.prior_fingerprint()

    def with_draws(self, count: int) -> Self:
        return replace(self, inner=self.inner.with_draws(count))

    def discrete(self, columns: int) -> Mask:
        return self.inner.discrete(columns)

    def modeled(self, columns: int) -> Codes:
        return self.inner.modeled(columns)

    def check_proper(self) -> None:
        self.inner.check_proper()

    def posterior(self, rows: Training) -> xr.Dataset:
        return self.inner.posterior(self.mapping.rows(rows))

    def sample_stats(self) -> xr.Dataset:
        return self.inner.sample_stats()

    def convergence(self, rows: Training) -> list[Convergence]:
        return self.inner.convergence(self.mapping.rows(rows)) if self.sampled else []

    def declare(self, rows: Training, state: int | None) -> None:
        self.inner.declare(self.mapping.rows(rows), state)

    def before_data(self, rows: Training) -> Self:
        return replace(self, inner=self.inner.before_data(self.mapping.rows(rows)))
