"""A fitted model of an amount as p(t | x): its draws, its densities, and losses that are the user's own functions."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.bayes import interval_levels
from bayes_decide.core.labels import as_amounts
from bayes_decide.core.loss import Loss, check_loss
from bayes_decide.core.notices import NotSupportedError, check_fraction, notify, quietly
from bayes_decide.core.rows import index_of, index_or_range, obs_coords, paired_index
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, ColumnLike, GroupsLike, Label, Labels, Seed, Table, TableLike, Vector
from bayes_decide.decision.policy import LossLike, Policy, as_policy, loss_of
from bayes_decide.decision.posterior.linear_loss import LinearLoss, has_arrays
from bayes_decide.decision.posterior.samples import LossFunction, best_of_samples
from bayes_decide.evaluation.decided import row_losses
from bayes_decide.fitted.fitting import Settings, fit_rows
from bayes_decide.fitted.model import NO_ROWS, FittedModel, fixed_seed
from bayes_decide.fitted.new_rows import read_batch
from bayes_decide.fitted.scores import loo_trials, training_trials
from bayes_decide.models.amounts.family import CurveFamily, RegressionModel, with_amount
from bayes_decide.models.contract import snapshot
from bayes_decide.models.inference.convergence import sentence
from bayes_decide.models.regression import Curve, LeftOutCurve
from bayes_decide.tables.masking import synthetic_rows
from bayes_decide.tables.schema import Schema
from bayes_decide.tables.training import Training
from bayes_decide.tables.weights import check_weighting

type RegressionLoss = LossLike | LossFunction
"""A `Loss`, a `LinearLoss`, a policy, the name "squared" or "absolute", or a function of the state and the action."""


@dataclass(frozen=True)
class RegressionSettings(Settings):
    """Its `policy` may be a loss that only draws can judge."""

    @classmethod
    def of_regressor(
        cls, model: RegressionModel, random_state: Seed, loss: RegressionLoss, weighting: str | None
    ) -> Self:
        check_weighting(weighting)
        policy = cast(LossLike, loss)
        return cls(CurveFamily(snapshot(model)), fixed_seed(random_state), policy, weighting=weighting, states=AMOUNT)

    @property
    def loss(self) -> Loss | None:
        return None if needs_draws(self.policy) else loss_of(self.policy)


@dataclass(frozen=True, eq=False)
class FittedRegression:
    """Its rows hold t as one more column, after the features."""

    model: FittedModel

    @classmethod
    def fit(cls, settings: Settings, X: TableLike, y: ColumnLike, groups: GroupsLike = None, **options: Any) -> Self:
        """The options are those of `fit_rows`."""
        if isinstance(X, np.ndarray) and X.ndim == 1 and cast(CurveFamily, settings.family).is_auto:
            raise ValueError(
                "X is a 1-D array, which could be one row or one column. Reshape your data, as X[:, None]."
            )
        return cls(fit_rows(settings, as_columns(X), y, groups, states=AMOUNT, **options))

    @property
    def schema(self) -> Schema:
        return self.model.schema

    @property
    def curve(self) -> Curve:
        return self.model.curve

    @cached_property
    def rows(self) -> Training:
        return with_amount(self.model.rows)

    @property
    def table(self) -> Training:
        return with_amount(self.model.table) if len(self.rows.x) else self.rows

    def for_table(self, values: Array) -> Array:
        return self.model.for_table(values)

    @property
    def features(self) -> Labels:
        return self.schema.features

    @property
    def training(self) -> Training:
        """The rows, for work that cannot do without them."""
        if not len(self.rows.x):
            raise ValueError(NO_ROWS)
        return self.rows if self.model.is_searched else with_amount(self.model.training)

    def read(self, X: TableLike) -> Table:
        self.model.density.log_likelihood(x := read_batch(self.model, X)[0])  # it refuses gaps that it cannot take
        return x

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
        if (rows := self.training).censored is not None:
            return _rms_error(training_trials(self.model))
        # A curve through every row has a mean, though it has no predictive.
        return root_mean_square(self.curve.mean(rows.x[:, :-1]) - rows.x[:, -1], rows.weight)

    def loo_rms_error(self) -> float:
        return _rms_error(loo_trials(self.model))

    def left_out(self) -> LeftOutCurve:
        return self.model.left_out_curve()

    def probe_rows(self) -> Table:
        """A few rows to take a `fingerprint` on."""
        return synthetic_rows(self.rows).x[:20] if len(self.rows.x) else np.zeros((1, len(self.rows.features)))

    def fingerprint(self, probe: Table) -> Vector:
        """Log densities that change if the user's code does, to detect that a model was loaded with other code."""
        return np.append(self.curve.log_density(probe), self.curve.prior_fingerprint())

    def rng(self, random_state: Seed = None) -> np.random.Generator:
        return self.model.rng(random_state)


def _rms_error(trials: Trials) -> float:
    return float(np.sqrt(np.average(row_losses(trials, as_policy("squared")), weights=trials.weights)))


def root_mean_square(errors: Vector, weights: Vector | None = None) -> float:
    return float(np.sqrt(np.average(errors**2, weights=weights)))


def as_columns(X: TableLike) -> TableLike:
    """One feature may be given as a plain vector."""
    if isinstance(X, pd.Series):
        columns: TableLike = X.to_numpy()[:, None] if X.name is None else X.to_frame()
        return columns
    return X if hasattr(X, "columns") or np.asarray(X).ndim != 1 else np.asarray(X)[:, None]


def _target(y: ColumnLike | None, X: TableLike, rows: int) -> Vector:
    values = as_amounts(y, "y")
    paired_index("y", y if hasattr(y, "__len__") else values, index_of(X), rows)
    return values


def _obs(X: TableLike, rows: int) -> xr.Coordinates:
    return obs_coords(index_or_range(index_of(X), rows))


def needs_draws(loss: object) -> bool:
    """Whether the loss is code, or holds arrays, so that it can only be averaged over predictive draws."""
    return has_arrays(loss) if isinstance(loss, LinearLoss) else callable(loss)


def needs_actions(loss: object) -> bool:
    """Whether the best action can only be found among candidates that are given with it."""
    return callable(loss) and not isinstance(loss, LinearLoss)


def decide_by_draws(model: FittedRegression, X: TableLike, loss: Any, actions: Iterable[Label] | None) -> xr.Dataset:
    if isinstance(loss, Loss | Policy):
        raise ValueError("actions= is for a loss that is a function. Give a formula's to Loss.formula(actions=).")
    return best_of_samples(model.predictive(X), loss, actions)


def held_out_losses(model: FittedRegression, X: TableLike, t: Vector, loss: Any, actions: Labels) -> Vector:
    """What each row's best of the actions costs, given its true t."""
    chosen = decide_by_draws(model, X, loss, actions)["decision"].values
    # With the truth as the only draw, an action's expected loss is its cost.
    coords = obs_coords(index_or_range(index_of(X), len(t)))
    with quietly():
        costs = best_of_samples(xr.DataArray(t[None], coords, ("draw", "obs")), loss, actions)["expected_loss"]
    return np.asarray(costs.values[np.arange(len(t)), costs.indexes["action"].get_indexer(chosen)])


def regression_policy(loss: RegressionLoss) -> Policy:
    if needs_actions(loss):
        raise NotSupportedError(
            "A loss function needs the actions to choose from: use bd.cross_validate(actions=).",
            "Or write it as a Loss.formula, which has trials, a risk and a report.",
        )
    check_loss((policy := as_policy(cast(LossLike, loss))).loss, AMOUNT)
    return policy


def shared_loss(own: Iterable[RegressionLoss], given: RegressionLoss | None, criterion: str) -> RegressionLoss | None:
    """The one loss under which regressors' risks are compared, or None if their table is to have no risks."""
    if given is not None:
        return given
    own = list(own)
    first, *others = (loss if needs_actions(loss) else regression_policy(loss).loss for loss in own)
    is_shared, is_wanted = all(other == first for other in others), criterion.endswith("risk")
    if is_wanted and not is_shared:
        raise ValueError("The regressors have different losses, so their risks would not compare. Give one as loss=.")
    return own[0] if is_shared and (is_wanted or first != loss_of("squared")) else None
