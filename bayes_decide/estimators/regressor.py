"""Decision theory with a continuous state."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError

from bayes_decide.core.intervals import interval_levels
from bayes_decide.core.labels import as_column
from bayes_decide.core.notices import notify
from bayes_decide.core.options import check_fraction
from bayes_decide.core.psis import check_pareto_k
from bayes_decide.core.rows import index_of, index_or_range, obs_coords, paired_index
from bayes_decide.core.types import Array, PathLike, Seed, Table, Vector
from bayes_decide.data.arguments import read_training
from bayes_decide.data.schema import Schema, as_table
from bayes_decide.data.training import Training
from bayes_decide.decision.samples import LinearLoss, decide_samples
from bayes_decide.families.regression.base import Curve, LeftOutCurve
from bayes_decide.families.regression.names import fit_curve
from bayes_decide.fitted.criteria import as_elpd
from bayes_decide.fitted.model import fixed_seed
from bayes_decide.fitted.trees import numbered
from bayes_decide.inference.builder import open_model

type ContinuousLoss = str | Callable[[Any, Any], Any]


@dataclass(frozen=True, eq=False)
class RegressionFit:
    schema: Schema
    rows: Training
    curve: Curve

    @cached_property
    def left_out(self) -> LeftOutCurve:
        return self.curve.left_out(self.rows)

    def probe_rows(self) -> Table:
        return self.rows.x[:20]

    def fingerprint(self, probe: Table) -> Vector:
        return np.append(self.curve.log_density(probe), self.curve.prior_fingerprint())

    def read(self, given: Any) -> Table:
        if isinstance(given, pd.Series) and len(self.schema.features) == 1:
            given = given.to_frame(self.schema.features[0])
        return _complete(self.schema.encode(as_table(_as_columns(given))), self.schema)


class BayesRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Learns p(t | x) for a continuous state t, and takes the action of least expected loss.

    `model` is a `Polynomial` (a straight line by default), or a PyMC function `f(x, t)` that observes `t`, bare or in
    a `PyMCModel`. `loss` is what `predict` and `decide` minimize, in a form that `decide_samples` takes.
    `X` is numeric and complete; one feature may be a plain vector.
    """

    def __init__(self, model: Any = None, *, loss: ContinuousLoss = "squared", random_state: Seed = None) -> None:
        self.model = model
        self.loss = loss
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit to features `X` and true states `y`. Rows of one of the `groups` are left out together."""
        schema, rows, _ = read_training(_as_columns(X), None, groups, fixed_seed(self.random_state))
        if len(rows.categorical):
            raise ValueError(f"Column {rows.features[rows.categorical[0]]!r} is categorical. Code it as numbers.")
        both = np.column_stack([_complete(rows.x, schema), _target(y, X, len(rows.x))])
        rows = replace(rows, x=both, features=(*rows.features, "<t>"), levels=(*rows.levels, None))
        curve = fit_curve(self.model, rows)
        for record in curve.convergence(rows):
            if problems := record.problems("bad"):
                notify(f"The fit is bad, and so may be its decisions: {'; '.join(problems)}.")
        return self._keep(RegressionFit(schema, rows, curve))

    def _keep(self, fit: RegressionFit) -> Self:
        self._fit, self.n_features_in_ = fit, len(fit.schema.features)
        return self

    @property
    def _fitted(self) -> RegressionFit:
        if "_fit" not in vars(self):
            raise NotFittedError("This BayesRegressor is not fitted yet. Call fit first.")
        return self._fit

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self._fitted.rows.seed, 1])

    def predictive(self, X: Any) -> xr.DataArray:
        """Posterior predictive draws of t, by (chain, draw, obs)."""
        draws = self._fitted.curve.samples(self._fitted.read(X), self._rng())
        return xr.DataArray(draws, _obs(X, draws.shape[-1]), ("chain", "draw", "obs"), name="t")

    def predict(self, X: Any) -> Array:
        """The best action: the predictive mean under squared loss, and a quantile under an absolute or linear one."""
        fit, loss = self._fitted, LinearLoss(1, 1) if self.loss == "absolute" else self.loss
        if isinstance(loss, LinearLoss):
            return np.asarray(fit.curve.quantiles(fit.read(X), np.array([loss.level]), self._rng())[0])
        return fit.curve.mean(fit.read(X)) if loss == "squared" else self.decide(X)["decision"].values

    def decide(self, X: Any, loss: ContinuousLoss | None = None, *, actions: Any = None) -> xr.Dataset:
        """`decide_samples` on the predictive draws."""
        return decide_samples(self.predictive(X), self.loss if loss is None else loss, actions=actions)

    def interval(self, X: Any, probability: float = 0.9) -> xr.Dataset:
        """The equal-tailed predictive interval of a new t, `lower` to `upper`, and its `median`."""
        check_fraction("probability", probability)
        levels = np.insert(interval_levels(probability), 1, 0.5)
        ends = self._fitted.curve.quantiles(self._fitted.read(X), levels, self._rng())
        named = {name: ("obs", end) for name, end in zip(("lower", "median", "upper"), ends, strict=True)}
        return xr.Dataset(named, _obs(X, ends.shape[1]), {"covers": "a new observation: the noise and the parameters"})

    def log_likelihood(self, X: Any, y: Any) -> xr.DataArray:
        """log p(t | x) under the posterior predictive."""
        rows = self._fitted.read(X)
        values = self._fitted.curve.log_density(np.column_stack([rows, _target(y, X, len(rows))]))
        return xr.DataArray(values, _obs(X, len(rows)), "obs", name="log_likelihood")

    def rms_error(self, X: Any = None, y: Any = None) -> float:
        """The root mean squared error of the predictive mean, on the given rows or else on the training rows."""
        fit = self._fitted
        rows = fit.rows.x[:, :-1] if X is None else fit.read(X)
        return _rms(fit.curve.mean(rows) - (fit.rows.x[:, -1] if X is None else _target(y, X, len(rows))))

    def loo_rms_error(self) -> float:
        """The root mean squared error with each training row (or group) predicted without itself."""
        check_pareto_k(self._fitted.left_out.pareto_k, "Use bd.cross_validate instead.")
        return _rms(self._fitted.left_out.mean - self._fitted.rows.x[:, -1])

    def loo(self) -> Any:
        """The leave-one-out log score of p(t | x), for `az.compare`."""
        fit = self._fitted
        return as_elpd(fit.left_out.log_density, fit.rows.groups, fit.left_out.pareto_k, "state", fit.curve.draws)

    def bic(self) -> float:
        """-2 log L + d log N at the maximum likelihood, with the noise counted in d. Smaller is better."""
        return self._fitted.curve.maximum(self._fitted.rows).penalized(np.log(len(self._fitted.rows.x)))

    def aic(self) -> float:
        """-2 log L + 2 d. Smaller is better."""
        return self._fitted.curve.maximum(self._fitted.rows).penalized(2)

    def description_length(self) -> float:
        """BIC / (2 log 2): the two-part code's length in bits, up to a constant."""
        return float(self.bic() / np.log(4))

    def log_evidence(self) -> float:
        """log p(t | x) of the training rows, with the parameters integrated out."""
        return self._fitted.curve.log_evidence(self._fitted.rows)

    @property
    def posterior_(self) -> xr.DataTree:
        """The posterior draws, for ArviZ. A polynomial's coefficients are those of its Legendre terms."""
        return xr.DataTree.from_dict({"posterior": numbered(self._fitted.curve.posterior(self._fitted.rows))})

    def save(self, path: PathLike) -> None:
        """Write one netCDF file that `bd.load` reads. It holds the training rows."""
        from bayes_decide.storage.files import save

        save(self, path)

    def to_pymc(self) -> Any:
        """A new `pm.Model` of the training rows."""
        with open_model(self._fitted.rows.states) as model:
            self._fitted.curve.declare(self._fitted.rows)
        return model


def _as_columns(x: Any) -> Any:
    if isinstance(x, pd.Series):
        return x.to_numpy()[:, None] if x.name is None else x.to_frame()
    return x if hasattr(x, "columns") or np.asarray(x).ndim != 1 else np.asarray(x)[:, None]


def _complete(x: Table, schema: Schema) -> Table:
    if np.isnan(x).any():
        row, column = np.argwhere(np.isnan(x))[0]
        raise ValueError(
            f"Column {schema.features[column]!r} is NaN at position {row}. A regression has no model of x to "
            "integrate it out with; fill or drop those rows."
        )
    return x


def _target(t: Any, x: Any, rows: int) -> Vector:
    values = np.asarray(as_column(t, "y"), dtype=np.float64)
    paired_index("y", t if hasattr(t, "__len__") else values, index_of(x), rows)
    if not np.isfinite(values).all():
        raise ValueError(f"y is NaN or infinite at position {np.argmin(np.isfinite(values))}. Drop those rows.")
    return values


def _obs(x: Any, rows: int) -> xr.Coordinates:
    index = index_of(x)
    return obs_coords(index_or_range(index, rows))


def _rms(errors: Vector) -> float:
    return float(np.sqrt(np.mean(errors**2)))
