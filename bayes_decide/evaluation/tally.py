"""Actions and losses counted by true state, as observed and as resampled."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayes_decide.core.bayes import bayes_action
from bayes_decide.core.loss import Loss
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.evaluation.resampling import (
    PSEUDO_ROWS,
    halves,
    sampling_units,
    typical_weight,
    unit_totals,
    without_simulation_noise,
)


@dataclass(frozen=True)
class Tally:
    """Sums by (draw, state, action)."""

    mass: Floats
    """The weight of the rows that took the action."""
    incurred: Floats
    """Their loss."""
    constant: Floats
    """The loss if all the state's rows had taken it."""

    @classmethod
    def at_costs(cls, mass: Floats, costs: Floats) -> Self:
        """The tally when every row has the same costs."""
        return cls(mass, mass * costs, mass.sum(axis=-1, keepdims=True) * costs)

    def __add__(self, other: Self) -> "Tally":
        return Tally(self.mass + other.mass, self.incurred + other.incurred, self.constant + other.constant)

    @property
    def shares(self) -> Table:
        """Each state's share of the weight, by (draw, state)."""
        shares: Table = self.mass.sum(axis=2) / self.mass.sum(axis=(1, 2))[:, None]
        return shares

    def with_pseudo_rows(self, weight: Vector, rng: np.random.Generator) -> "Tally":
        """Add imagined rows that take every action, at each state's mean costs. `weight` is one row's, by state."""
        pseudo = rng.gamma(PSEUDO_ROWS / self.mass.shape[2], size=self.mass.shape) * weight[:, None]
        return self + Tally.at_costs(pseudo, self.per_state_row().constant)

    def per_state_row(self) -> "Tally":
        """Means in place of sums; zero for a state with no rows."""
        total = self.mass.sum(axis=-1, keepdims=True)
        total = np.where(total > 0, total, 1)
        return Tally(self.mass / total, self.incurred / total, self.constant / total)


@dataclass(frozen=True)
class Outcomes:
    """What a rule did on some trials."""

    trials: Trials
    chances: Table
    """The probability of each action, by (obs, action)."""
    costs: Floats
    """By (scenario, obs, state, action)."""

    def observed(self) -> Tally:
        """The tally of the rows as they are, as a single draw at the mean costs."""
        whole = np.zeros(len(self.trials), dtype=np.intp)
        return self._by_unit(whole, self.costs.mean(axis=0))

    def resampled(self, scenario: Codes, rng: np.random.Generator) -> Tally:
        """The Bayesian bootstrap: one draw for each entry of `scenario`, which picks the costs modulo their number."""
        trials, scenario = self.trials, scenario % len(self.costs)
        if trials.weights is None and trials.groups is None and self.costs.shape[1] == 1:
            # The sum of n exponential weights is a gamma, so one draw for each (state, action) serves all its rows.
            counts = self.observed().mass[0]
            return Tally.at_costs(rng.gamma(counts, size=(len(scenario), *counts.shape)), self.costs[scenario, 0])
        unit = sampling_units(len(trials), trials.groups, rng)
        return self._weighted(unit, rng.standard_exponential((len(scenario), unit.max() + 1)), scenario)

    def by_parameters(self, draw: Codes, draws: int, rng: np.random.Generator) -> Tally:
        """Means for each state under each posterior draw, repeated to `draws` in number."""
        unit, observed = halves(draw, self.trials.codes), self.observed().per_state_row()
        split = self._by_unit(unit, self.costs.mean(axis=0)).per_state_row()
        chosen = np.resize(rng.permutation(draw.max() + 1), draws)

        def spread(values: Floats, center: Floats) -> Floats:
            return without_simulation_noise(values[::2], values[1::2], center, pooled=-1)[chosen]

        mass = spread(split.mass, observed.mass)
        # Simulation noise is a different share of the losses' spread than of the rates', so it is removed separately.
        incurred = spread(split.incurred.sum(axis=-1, keepdims=True), observed.incurred.sum(axis=-1, keepdims=True))
        tally = Tally(mass, incurred, spread(split.constant, observed.constant))
        if len(self.costs) == 1:
            return tally
        # Uncertain costs add their own spread: each draw moves by its scenario's distance from the mean costs.
        scenario = np.resize(rng.permutation(len(self.costs)), draws)
        whole = np.zeros(len(self.trials), dtype=np.intp)
        drawn = self._weighted(whole, np.ones((draws, 1)), scenario).per_state_row()
        shift = (drawn.incurred - observed.incurred).sum(axis=-1, keepdims=True)
        return tally + Tally(np.zeros(1), shift, drawn.constant - observed.constant)

    def _weighted(self, unit: Codes, weights: Table, scenario: Codes) -> Tally:
        """For each draw, the units under its weights and at its scenario's costs."""
        if self.costs.shape[1] == 1:
            mass = np.tensordot(weights, self._totals(unit, self.chances), 1)
            return Tally.at_costs(mass, self.costs[scenario, 0])
        sums = np.empty((3, len(weights), *self.costs.shape[2:]))
        for version in np.unique(scenario):
            part, chosen = self._by_unit(unit, self.costs[version]), scenario == version
            unit_sums = (part.mass, part.incurred, part.constant)
            sums[:, chosen] = [np.tensordot(weights[chosen], values, 1) for values in unit_sums]
        return Tally(*sums)

    def _by_unit(self, unit: Codes, costs: Floats) -> Tally:
        """A tally whose first axis is the unit, in place of the draw. `costs` are by (obs, state, action)."""
        mass = self._totals(unit, self.chances)
        if len(costs) == 1:
            return Tally.at_costs(mass, costs)
        true_costs = costs[np.arange(len(costs)), self.trials.codes]
        return Tally(mass, self._totals(unit, self.chances * true_costs), self._totals(unit, true_costs))

    def _totals(self, unit: Codes, values: Table) -> Floats:
        return unit_totals(unit, self.trials.codes, len(self.trials.states), self.trials.row_weight, values)

    def pseudo_weight(self) -> Vector:
        """What one pseudo-row weighs in each state."""
        trials, weight = self.trials, self.trials.row_weight
        by_state = (weight * (trials.codes == state) for state in range(len(trials.states)))
        return np.array([typical_weight(state_weights, trials.groups) for state_weights in by_state])


def row_losses(trials: Trials, loss: Loss) -> Vector:
    """What each row loses under the Bayes rule."""
    costs = trials.scores.costs(loss).mean(axis=0)
    return costs[np.arange(len(costs)), trials.codes, bayes_action(trials.scores.probability(), costs)]
