"""A fitted regression, its actions under a loss, and what they turn out to cost."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import interval_levels
from bayes_decide.core.labels import as_column
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import NotSupportedError, check_choice, check_fraction, notify, quietly
from bayes_decide.core.psis import check_pareto_k
from bayes_decide.core.rows import index_of, index_or_range, obs_coords, paired_index
from bayes_decide.core.types import Array, ColumnLike, GroupsLike, Label, Labels, Seed, Table, TableLike, Vector
from bayes_decide.decision.policy import LossLike, Policy
from bayes_decide.decision.posterior.linear_loss import LinearLoss, has_arrays
from bayes_decide.decision.posterior.samples import LossFunction, best_of_samples
from bayes_decide.fitted.model import NO_ROWS, fixed_seed
from bayes_decide.models.catalog import RegressionModel, fit_curve
from bayes_decide.models.inference.convergence import sentence
from bayes_decide.models.inference.nuts import is_prior_only
from bayes_decide.models.regression import Curve, LeftOutCurve
from bayes_decide.tables.arguments import FitData, FitTable, warn_if_grouped_by_feature
from bayes_decide.tables.cases import as_cases
from bayes_decide.tables.kinds import KeptColumns, names_a_case
from bayes_decide.tables.masking import synthetic_rows
from bayes_decide.tables.schema import Schema, as_table
from bayes_decide.tables.training import Training

_MOST_SEARCHED = 20_000

type RegressionLoss = str | LossFunction
"""Either of the names "squared" and "absolute", a `LinearLoss`, or a function of the state and the action."""


class RegressionSettings(NamedTuple):
    """A regressor's options, as they stood when a fit began."""

    model: RegressionModel
    seed: int
    loss: str | LossFunction


@dataclass(frozen=True, eq=False)
class FittedRegression:
    """p(t | x). The schema's columns are all given, and the rows hold t as one more column after them."""

    schema: Schema
    rows: Training
    curve: Curve

    @classmethod
    def fit(cls, settings: RegressionSettings, X: TableLike, y: ColumnLike, groups: GroupsLike) -> Self:
        given, target = read_regression(X, y, groups, settings.seed)
        warn_if_grouped_by_feature(given.schema, groups)
        rows, schema = given.rows, given.schema.as_given()
        if len(rows.categorical):
            raise ValueError(f"Column {rows.features[rows.categorical[0]]!r} is categorical. Code it as numbers.")
        both = np.column_stack([_complete(rows.x, schema), target])
        rows = replace(rows, x=both, features=(*rows.features, "<t>"), levels=(*rows.levels, None))
        curve = fit_curve(settings.model, rows)
        for record in [] if is_prior_only() else curve.convergence(rows):
            if problems := record.problems("bad"):
                notify(f"The fit is bad, and so may be its decisions: {'; '.join(problems)}.", even_if_quiet=True)
        return cls(schema, rows, curve)

    @property
    def features(self) -> Labels:
        return self.schema.features

    @property
    def training(self) -> Training:
        """The rows, for work that cannot do without them."""
        if not len(self.rows.x):
            raise ValueError(NO_ROWS)
        return self.rows

    def read(self, X: TableLike) -> Table:
        if isinstance(X, pd.Series) and len(self.features) == 1:
            X = X.to_frame(self.features[0])
        return _complete(self.schema.encode(as_table(_as_columns(X))), self.schema)

    def mean(self, X: TableLike) -> Vector:
        return self.curve.mean(self.read(X))

    def quantiles(self, X: TableLike, levels: Vector) -> Table:
        """By (level, obs)."""
        return self.curve.quantiles(self.read(X), levels, self.rng())

    def predictive(self, X: TableLike) -> xr.DataArray:
        draws = self.curve.samples(self.read(X), self.rng())
        return xr.DataArray(draws, _obs(X, draws.shape[-1]), ("chain", "draw", "obs"), name="t")

    def interval(self, X: TableLike, probability: float) -> xr.Dataset:
        check_fraction("probability", probability)
        ends = self.quantiles(X, np.insert(interval_levels(probability), 1, 0.5))
        if (judged := self.curve.approximation) and judged.is_refuted:
            notify(f"The interval is withheld. {sentence(judged.problem)}")
            ends[[0, 2]] = np.nan
        named = {name: ("obs", end) for name, end in zip(("lower", "median", "upper"), ends, strict=True)}
        return xr.Dataset(named, _obs(X, ends.shape[1]), {"covers": "a new observation: the noise and the parameters"})

    def log_likelihood(self, X: TableLike, y: ColumnLike) -> xr.DataArray:
        x = self.read(X)
        values = self.curve.log_density(np.column_stack([x, _target(y, X, len(x))]))
        return xr.DataArray(values, _obs(X, len(x)), "obs", name="log_likelihood")

    def errors(self, X: TableLike, y: ColumnLike | None) -> Vector:
        """The predictive mean, less the truth."""
        mean = self.mean(X)
        return mean - _target(y, X, len(mean))

    def training_rms_error(self) -> float:
        return root_mean_square(self.curve.mean(self.training.x[:, :-1]) - self.rows.x[:, -1])

    def loo_rms_error(self) -> float:
        left_out = self.left_out()
        check_pareto_k(left_out.pareto_k, left_out.draws, "Use bd.cross_validate instead.")
        return root_mean_square(left_out.mean - self.rows.x[:, -1])

    def left_out(self) -> LeftOutCurve:
        return self._left_out

    @cached_property
    def _left_out(self) -> LeftOutCurve:
        return self.curve.left_out(self.training)

    def probe_rows(self) -> Table:
        """A few rows to take a `fingerprint` on."""
        return synthetic_rows(self.rows).x[:20] if len(self.rows.x) else np.zeros((1, len(self.rows.features)))

    def fingerprint(self, probe: Table) -> Vector:
        """Log densities that change if the user's code does, to detect that a model was loaded with other code."""
        return np.append(self.curve.log_density(probe), self.curve.prior_fingerprint())

    def rng(self, random_state: Seed = None) -> np.random.Generator:
        """A generator from the caller's seed, or else from the one fixed at the fit."""
        return np.random.default_rng([self.rows.seed, 1] if random_state is None else fixed_seed(random_state))


def read_regression(X: TableLike, y: ColumnLike, groups: GroupsLike, seed: int) -> tuple[FitData, Vector]:
    """The cases, and the target of each row to fit. Whole numbers in a row may be a trend, so only names count."""
    table = FitTable.of(_as_columns(X), None, groups)
    given = table.encode(seed, (), KeptColumns({name for name in table.columns if not names_a_case(name)}))
    target = _target(y, X, len(given.rows.x))
    given = as_cases(given, amount=target, by_likeness=len(target) <= _MOST_SEARCHED)
    return given, target if given.search.fitted is None else target[given.search.fitted]


def root_mean_square(errors: Vector) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def _as_columns(X: TableLike) -> TableLike:
    """One feature may be given as a plain vector."""
    if isinstance(X, pd.Series):
        columns: TableLike = X.to_numpy()[:, None] if X.name is None else X.to_frame()
        return columns
    return X if hasattr(X, "columns") or np.asarray(X).ndim != 1 else np.asarray(X)[:, None]


def _complete(x: Table, schema: Schema) -> Table:
    if np.isnan(x).any():
        row, column = np.argwhere(np.isnan(x))[0]
        raise ValueError(
            f"Column {schema.features[column]!r} is NaN at position {row}. A regression has no model of x to "
            "integrate it out with; fill or drop those rows."
        )
    return x


def _target(y: ColumnLike | None, X: TableLike, rows: int) -> Vector:
    values = np.asarray(as_column(y, "y"), dtype=np.float64)
    paired_index("y", y if hasattr(y, "__len__") else values, index_of(X), rows)
    if not np.isfinite(values).all():
        raise ValueError(f"y is NaN or infinite at position {np.argmin(np.isfinite(values))}. Drop those rows.")
    return values


def _obs(X: TableLike, rows: int) -> xr.Coordinates:
    return obs_coords(index_or_range(index_of(X), rows))


def checked_loss(loss: LossLike | RegressionLoss) -> RegressionLoss:
    """The loss, with "absolute" as the linear loss that it is."""
    if isinstance(loss, str):
        check_choice("loss, if not a function,", loss, ("squared", "absolute"))
        return LinearLoss(1, 1) if loss == "absolute" else loss
    if isinstance(loss, Loss | Policy) or not callable(loss):
        raise TypeError(
            f"A regressor's loss is 'squared', 'absolute', a LinearLoss or a function; got a {type(loss).__name__}."
        )
    if isinstance(loss, LinearLoss) and has_arrays(loss):
        raise ValueError("A LinearLoss with arrays of costs fits one set of rows only. Pass it to decide(X, loss).")
    return loss


def needs_actions(loss: RegressionLoss) -> bool:
    """Whether the best action can only be found among candidates."""
    return not isinstance(loss, str | LinearLoss)


def best_actions(
    model: FittedRegression, X: TableLike, loss: RegressionLoss, actions: Iterable[Label] | None = None
) -> Array:
    """Each row's action of least expected loss: among `actions`, or else the predictive mean or a quantile."""
    loss = checked_loss(loss)
    if actions is not None or needs_actions(loss):
        return best_of_samples(model.predictive(X), loss, actions)["decision"].values
    return model.quantiles(X, np.array([loss.level]))[0] if isinstance(loss, LinearLoss) else model.mean(X)


def held_out_losses(
    model: FittedRegression, X: TableLike, t: Vector, loss: RegressionLoss, actions: Labels | None
) -> Vector:
    """What each row's best action costs, given its true t."""
    chosen = best_actions(model, X, loss, actions)
    if actions is None:
        return _cost(checked_loss(loss), t, chosen)
    # With the truth as the only draw, an action's expected loss is its cost.
    coords = obs_coords(index_or_range(index_of(X), len(t)))
    with quietly():
        costs = best_of_samples(xr.DataArray(t[None], coords, ("draw", "obs")), loss, actions)["expected_loss"]
    return np.asarray(costs.values[np.arange(len(t)), costs.indexes["action"].get_indexer(chosen)])


def loo_losses(model: FittedRegression, loss: RegressionLoss) -> Vector:
    """What each training row's action costs, when it is chosen without that row or its group."""
    loss, rows = _with_exact_action(loss), model.training
    if isinstance(loss, LinearLoss):
        return _cost(loss, rows.x[:, -1], model.curve.left_out_quantile(rows, loss.level, model.rng()))
    return _cost(loss, rows.x[:, -1], model.left_out().mean)


def training_losses(model: FittedRegression, loss: RegressionLoss) -> Vector:
    """What each training row's action costs, when it is chosen by the fit that saw the row."""
    loss, x, t = _with_exact_action(loss), model.training.x[:, :-1], model.training.x[:, -1]
    if isinstance(loss, LinearLoss):
        return _cost(loss, t, model.curve.quantiles(x, np.array([loss.level]), model.rng())[0])
    return _cost(loss, t, model.curve.mean(x))


def shared_loss(
    own: Iterable[RegressionLoss], given: LossLike | RegressionLoss | None, criterion: str
) -> RegressionLoss | None:
    """The one loss under which regressors' risks are compared, or None if their table is to have no risks."""
    if given is not None:
        return checked_loss(given)
    first, *others = map(checked_loss, own)
    is_shared, is_wanted = all(other == first for other in others), criterion.endswith("risk")
    if is_wanted and not is_shared:
        raise ValueError("The regressors have different losses, so their risks would not compare. Give one as loss=.")
    return first if is_shared and (is_wanted or first != "squared") else None


def _with_exact_action(loss: RegressionLoss) -> RegressionLoss:
    if needs_actions(loss):
        raise NotSupportedError("A loss function needs the actions to choose from: use bd.cross_validate(actions=).")
    return checked_loss(loss)


def _cost(loss: RegressionLoss, t: Vector, action: Vector) -> Vector:
    return np.asarray((t - action) ** 2 if isinstance(loss, str) else loss(t, action))
