"""Models of each action's outcome: the default one, and a user's PyMC function."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bayes_decide.core.feedback import Log
from bayes_decide.core.predictive import LEVELS, MASSES, Predictive
from bayes_decide.core.psis import leave_out_weights
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.feedback.coding import Coded, Prepared
from bayes_decide.models.feedback.surface import DRAWS, Surface, SurfaceFit
from bayes_decide.models.inference.builder import ModelError
from bayes_decide.models.regression import SampledCurve, of_draws
from bayes_decide.tables.training import Training

_MOST_BANDS, _ROWS_A_BAND, _POOLED_WORTH = 8, 400, 100
_SKEWED = 0.4
"""From this ratio of an amount's standard deviation to its mean, the log link is tried."""


class Rows(NamedTuple):
    """Rows to predict, with all that either model reads."""

    x: Table
    coded: Coded
    chances: Table
    """Of the past actions, by (obs, action)."""
    without: int | None = None
    """The fold that the default model is to leave out."""
    log_weights: Table | None = None
    """What a PyMC model's draws weigh with each row left out, by (draw, obs)."""


class Outcomes(ABC):
    widening = 1.0
    """How much wider than its draws an interval must be."""

    @abstractmethod
    def means(self, rows: Rows) -> Floats:
        """By (obs, action, state). An amount is one state."""

    @abstractmethod
    def predictives(self, rows: Rows, mean: Table) -> tuple[Predictive, ...]:
        """For an amount, whose `mean` is by (obs, action)."""

    @abstractmethod
    def draws(self, rows: Rows) -> Floats:
        """Posterior draws of the means, by (draw, obs, action, state)."""


@dataclass(frozen=True, eq=False)
class Scatter:
    """How one action's amounts lie about their means, as seen in left-out rows of a like mean."""

    centers: Vector
    """Of the bands of the mean."""
    quantiles: Table
    """By (band, level). They are ratios to the mean, or differences from it."""
    is_ratio: bool
    is_signed: bool

    @classmethod
    def fit(cls, amount: Vector, mean: Vector, is_own: Mask, is_ratio: bool) -> Self:
        """The fewer rows the action has, the more its quantiles are those of all the actions."""
        errors, own = amount / mean if is_ratio else amount - mean, np.flatnonzero(is_own | ~is_own.any())
        bands = np.array_split(
            own[np.argsort(mean[own], kind="stable")], np.clip(len(own) // _ROWS_A_BAND, 1, _MOST_BANDS)
        )
        table = np.array([np.quantile(errors[band], LEVELS) for band in bands])
        table += (np.quantile(errors, LEVELS) - table) / (1 + (len(own) / _POOLED_WORTH) ** 2)
        average = (table @ MASSES)[:, None]
        table = np.divide(table, average, out=np.ones_like(table), where=average > 0) if is_ratio else table - average
        return cls(np.array([mean[band].mean() for band in bands]), table, is_ratio, bool(amount.min() < 0))

    def __call__(self, mean: Vector) -> Predictive:
        shares = np.column_stack([np.interp(mean, self.centers, own) for own in np.eye(len(self.centers))])
        errors = shares @ self.quantiles
        return Predictive(
            (np.multiply if self.is_ratio else np.add)(errors, mean[:, None], out=errors), mean, False, self.is_signed
        )


@dataclass(frozen=True, eq=False)
class AdditiveOutcomes(Outcomes):
    surfaces: tuple[Surface, ...]
    """One for an amount, one for the second of two classes, or one for each of more."""
    modeled: Codes
    """The actions that have outcomes, commonest first."""
    scatters: tuple[Scatter, ...] = ()
    """For an amount, one for each action."""

    widening = 1.5  # for what no additive function or tree has caught, as measured on simulated outcomes

    @classmethod
    def fit(cls, prepared: Prepared, rows: Training, log: Log, has_outcomes: Mask, chances: Table) -> Self:
        """`chances` are each row's own, so that a change in the way of deciding is not taken for an effect."""
        order = prepared.position
        action, chances, is_used = log.action[order], chances[order], has_outcomes[log.action[order]]
        # The order must not follow from the labels, so a tie goes to the action that the canonical rows show first.
        present, first, counts = np.unique(action[is_used], return_index=True, return_counts=True)
        model = cls((), present[np.lexsort((first, -counts))])
        contrasts = model._contrasts(chances)[np.arange(len(action)), action]
        if rows.amount is None:
            targets = np.eye(len(rows.states))[rows.state[order]].T[int(len(rows.states) == 2) :]
            fits = (SurfaceFit(prepared, "logit", target, contrasts, is_used) for target in targets)
            return replace(model, surfaces=tuple(fit.finished(with_draws=True) for fit in fits))
        amount = rows.amount[order]
        fit, seen = SurfaceFit(prepared, "identity", amount, contrasts, is_used), amount[is_used]
        if seen.min() >= 0 and seen.std() > _SKEWED * seen.mean():
            rival = SurfaceFit(prepared, "log", amount, contrasts, is_used)
            excess = ((amount - fit.left_out) ** 2 - (amount - rival.left_out) ** 2) / (rival.left_out + seen.mean())
            excess = excess[is_used]
            fit = rival if excess.sum() >= -excess.std() * np.sqrt(len(excess)) else fit  # it cannot go below zero
        surface, is_ratio = fit.finished(with_draws=True), fit.link.name == "log"
        mean, action = fit.left_out[is_used], action[is_used]
        scatters = tuple(Scatter.fit(seen, mean, action == code, is_ratio) for code in range(len(log.actions)))
        return replace(model, surfaces=(surface,), scatters=scatters)

    def _contrasts(self, chances: Table) -> Floats:
        """By (obs, action, effect). Two actions have one effect, and one has none."""
        among = chances[:, self.modeled] + 1e-9
        table = np.eye(chances.shape[1])[:, self.modeled] - (among / among.sum(axis=1, keepdims=True))[:, None]
        return np.asarray(table[..., int(len(self.modeled) <= 2) :])

    def means(self, rows: Rows) -> Floats:
        contrasts = self._contrasts(rows.chances)
        return self._by_state([surface.means(rows.coded, contrasts, rows.without) for surface in self.surfaces], rows)

    def draws(self, rows: Rows) -> Floats:
        contrasts = self._contrasts(rows.chances)
        return self._by_state([surface.draws(rows.coded, contrasts) for surface in self.surfaces], rows)

    def _by_state(self, parts: list[Floats], rows: Rows) -> Floats:
        table = np.stack([1 - parts[0], *parts] if len(parts) == 1 and not self.scatters else parts, axis=-1)
        table = table / table.sum(axis=-1, keepdims=True) if len(parts) > 1 else table
        return np.broadcast_to(table, (*table.shape[:-2], rows.chances.shape[1], table.shape[-1]))

    def predictives(self, rows: Rows, mean: Table) -> tuple[Predictive, ...]:
        return tuple(scatter(own) for scatter, own in zip(self.scatters, mean.T, strict=True))


@dataclass(frozen=True, eq=False)
class SampledOutcomes(Outcomes):
    """The user's f(x, action, outcome), as a regression whose last feature is the action."""

    curve: SampledCurve
    states: int

    def _inputs(self, rows: Rows) -> list[Table]:
        return [np.column_stack([rows.x, np.full(len(rows.x), code)]) for code in range(rows.chances.shape[1])]

    def _each_draw(self, rows: Rows) -> Floats:
        def of_action(x: Table) -> Floats:
            if self.states == 1:
                return self.curve.each_draw(x, None)[..., None]
            tried = (np.column_stack([x, np.full(len(x), state)]) for state in range(self.states))
            chances = np.exp(np.stack([self.curve.draw_log_density(both) for both in tried], axis=-1))
            if not np.allclose(chances.sum(axis=-1), 1, atol=1e-6):
                raise ModelError(
                    f"The loss has {self.states} classes of outcome, but the model's probabilities of 0 to "
                    f"{self.states - 1} do not sum to one. Observe it with pm.Bernoulli or pm.Categorical."
                )
            return np.asarray(chances)

        return np.stack([of_action(x) for x in self._inputs(rows)], axis=2)

    def means(self, rows: Rows) -> Floats:
        draws = self._each_draw(rows)
        if rows.log_weights is None:
            return np.asarray(draws.mean(axis=0))
        return np.asarray(np.einsum("dn,dnas->nas", np.exp(rows.log_weights), draws))

    def draws(self, rows: Rows) -> Floats:
        return self._each_draw(rows)[:: max(self.curve.draws // (2 * DRAWS), 1)]

    def predictives(self, rows: Rows, mean: Table) -> tuple[Predictive, ...]:
        weights = None if rows.log_weights is None else np.exp(rows.log_weights)
        each = zip(self._inputs(rows), mean.T, strict=True)
        found = (of_draws(self.curve.each_draw(x, np.random.default_rng(0)), own, weights) for x, own in each)
        return tuple(replace(one, is_signed=bool(one.table.min() < 0)) for one in found)

    def left_out_weights(self, rows: Training, is_used: Mask) -> tuple[Table, Vector]:
        """By (draw, obs), and each row's Pareto k. `rows` are a regression's, with those that the fit did not use."""
        log_density = np.zeros((self.curve.draws, len(is_used)))
        log_density[:, is_used] = self.curve.draw_log_density(rows.x[is_used])
        log_weights, pareto_k = leave_out_weights(log_density, rows.units)
        return log_weights, np.where(is_used, pareto_k, 0)
