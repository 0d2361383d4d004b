"""What actions would have cost on rows whose state is an amount, and whether the predicted quantiles held."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from scipy.special import ndtri

from bayes_decide.core.amount_costs import SQUARED, RowCosts
from bayes_decide.core.loss import Loss
from bayes_decide.core.predictive import MASSES, Predictive, share_below
from bayes_decide.core.rows import effective_size
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Mask, Table, Vector
from bayes_decide.evaluation.resampling import standard_error

_SCENARIOS = ndtri(np.arange(0.5, 15) / 15)
_DOUBT_WITHIN_REACH, _DOUBT_BEYOND = 0.1, 0.5
"""Of a censored row's excess over its recorded amount, as standard deviations of its log."""
CHECKED_LEVELS = np.array([0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975])


@dataclass(frozen=True, eq=False)
class Realized:
    """Costs at the rows' true amounts, by (scenario, obs, ...).

    A censored row's is its mean over what the model believes above the recorded amount. That belief may be wrong, so
    each scenario stretches it or shrinks it.
    """

    trials: Trials
    loss: Loss

    @cached_property
    def _costs(self) -> RowCosts:
        return self.trials.scores.row_costs(self.loss)

    @property
    def _amount(self) -> Table:
        assert self.trials.amount is not None
        return self.trials.amount[:, None]

    @property
    def _belief(self) -> Predictive:
        assert self.trials.scores.predictive is not None
        return self.trials.scores.predictive

    @cached_property
    def _censored(self) -> Mask:
        return np.zeros(len(self.trials), dtype=bool) if self.trials.censored is None else self.trials.censored

    @cached_property
    def _tails(self) -> list[Table]:
        """For each scenario, the censored rows' amounts by (obs, level). The middle one is the model's own."""
        if not self._censored.any():
            return []
        belief, least = self._belief.take(self._censored), self._amount[self._censored]
        excess = belief.at_least(least[:, 0]) - least
        beyond = np.zeros(1) if belief.reach is None else (excess - (belief.reach[:, None] - least).clip(0)).clip(0)
        factors = np.exp(np.outer(_SCENARIOS, [_DOUBT_WITHIN_REACH, _DOUBT_BEYOND]))
        return [least + near * (excess - beyond) + far * beyond for near, far in factors]

    def of_actions(self) -> Table:
        costs = np.repeat(self._costs.of_actions(self._amount)[None], len(self._tails) or 1, axis=0)
        for scenario, tail in zip(costs, self._tails, strict=False):
            scenario[self._censored] = self._costs.of_actions(tail, self._censored)
        return self._centered(costs)

    def of_numbers(self, action: Vector | float, tails: list[Table] | None = None) -> Table:
        action, tails = np.broadcast_to(action, len(self.trials)), self._tails if tails is None else tails
        costs = np.repeat(self._costs.of_numbers(self._amount, action)[None], len(tails) or 1, axis=0)
        for scenario, tail in zip(costs, tails, strict=False):
            scenario[self._censored] = self._costs.of_numbers(tail, action[self._censored], self._censored)
        return self._centered(costs)

    @staticmethod
    def _centered(costs: Table) -> Table:
        """With the model's own scenario as their mean."""
        return np.asarray(costs - costs.mean(axis=0) + costs[len(costs) // 2]) if len(costs) > 1 else costs

    def checked(self, action: Vector | float) -> Table:
        return self._costs.finite(self.of_numbers(action).T).T

    def best_constant(self) -> float:
        """The one number that would have cost least."""
        weight, own = self.trials.row_weight / self.trials.row_weight.sum(), self._tails[len(self._tails) // 2 :][:1]
        amount = self._amount[:, 0].copy()
        for tail in own:
            amount[self._censored] = tail @ MASSES
        if self._costs.costs.formulas == (SQUARED,):
            return float(weight @ amount)
        states = np.quantile(amount, np.linspace(0, 1, min(len(amount), 1001)), method="lower")[None]
        return float(
            self._costs.least(lambda action: self.of_numbers(action[0], own) @ weight, states, self._belief.is_signed)[
                0
            ]
        )


def shares_below(trials: Trials, levels: Vector) -> Table:
    """By (obs, level), whether the amount fell below that quantile. A tie, or a censored row, counts in part."""
    assert trials.scores.predictive is not None
    assert trials.amount is not None
    censored = False if trials.censored is None else trials.censored
    return share_below(*trials.scores.predictive.levels_of(trials.amount, censored), levels)


def quantile_calibration(trials: Trials, interval: float) -> xr.Dataset:
    """The share of the amounts that fell below each predicted quantile."""
    is_below, weight = shares_below(trials, CHECKED_LEVELS), trials.row_weight
    observed = np.average(is_below, axis=0, weights=weight)
    terms = (is_below - observed) * (weight / weight.mean())[:, None]
    error = np.nan_to_num([standard_error(column, trials.groups) for column in terms.T])
    reach = ndtri((1 + interval) / 2) * np.hypot(error, 1 / effective_size(weight))
    figures = {
        "observed": observed,
        "observed_lower": (observed - reach).clip(0),
        "observed_upper": (observed + reach).clip(max=1),
    }
    attrs = {"curve": "quantiles", "interval": interval, "covers": "the sampling of the rows"}
    return xr.Dataset({name: ("level", values) for name, values in figures.items()}, {"level": CHECKED_LEVELS}, attrs)
