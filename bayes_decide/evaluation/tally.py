"""Actions and losses counted by true state, as observed and as resampled."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from bayes_decide.core.loss import Loss
from bayes_decide.core.trials import Trials, realized_costs
from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.evaluation.resampling import (
    halves,
    sampling_units,
    typical_weight,
    unit_totals,
    without_simulation_noise,
)


@dataclass(frozen=True, eq=False)
class Cells:
    """Some cells of the table of states by actions. With many states most are empty, and need no draws."""

    shape: tuple[int, int]
    state: Codes
    action: Codes

    @classmethod
    def where(cls, kept: np.ndarray) -> Self:
        state, action = np.nonzero(kept)
        return cls(kept.shape, state, action)

    def by_state(self, values: Table) -> Table:
        """Sums of values by (draw, cell), by (draw, state)."""
        return _sums(values, self.state, self.shape[0])

    def by_action(self, values: Table) -> Table:
        return _sums(values, self.action, self.shape[1])

    def as_table(self, values: Table) -> Floats:
        """By (draw, state, action), with zero in the other cells."""
        table = np.zeros((len(values), *self.shape))
        table[:, self.state, self.action] = values
        return table


def _sums(values: Table, code: Codes, codes: int) -> Table:
    sums: Table = values @ sparse.eye_array(codes, format="csr")[code]
    return sums


@dataclass(frozen=True)
class Tally:
    """Weighted sums over rows, for each draw."""

    cells: Cells
    mass: Table
    """By (draw, cell), the weight of the state's rows that took the action."""
    incurred: Table
    """By (draw, state), the rows' loss."""
    constant: Floats
    """By (draw, state, candidate), their loss if all had taken one of the candidates for the baseline."""

    def __add__(self, other: Self) -> "Tally":
        return Tally(self.cells, self.mass + other.mass, self.incurred + other.incurred, self.constant + other.constant)

    @cached_property
    def total(self) -> Table:
        """By (draw, state), the rows' weight."""
        return self.cells.by_state(self.mass)

    @property
    def shares(self) -> Table:
        """By (draw, state), the share of all the weight."""
        shares: Table = self.total / self.total.sum(axis=1, keepdims=True)
        return shares

    def per_state_row(self) -> "Tally":
        """Means in place of sums; zero for a state with no rows."""
        total = np.where(self.total > 0, self.total, 1)
        mass = self.mass / total[:, self.cells.state]
        return Tally(self.cells, mass, self.incurred / total, self.constant / total[..., None])

    def against(self, candidate: int) -> "Tally":
        """With one candidate for the baseline."""
        return replace(self, constant=self.constant[..., [candidate]])


@dataclass(frozen=True)
class Outcomes:
    """What a rule did on some trials."""

    trials: Trials
    chances: Table
    """The probability of each action, by (obs, action)."""
    costs: Floats
    state: Codes | None
    """As `realized_costs` gives them."""
    against: Table | None
    """The probability of each action under the decisions to compare with, if there are any."""
    cells: Cells
    """Those that are tallied, which include all that have rows."""
    candidates: Codes
    """The actions that may be the baseline. One past the last action stands for the decisions to compare with."""

    @classmethod
    def of(cls, trials: Trials, loss: Loss, chances: Table, against: Table | None = None) -> Self:
        """With every cell and every candidate."""
        cells = Cells.where(np.ones((len(trials.states), len(loss.actions))))
        candidates = np.arange(len(loss.actions) + (against is not None))
        return cls(trials, chances, *realized_costs(trials, loss), against, cells, candidates)

    @property
    def _is_by_cell(self) -> bool:
        """Whether all the rows of a cell have the same losses, so that only their total weight matters."""
        return self.state is not None and self.against is None

    def baseline_chances(self, candidate: int) -> Table:
        """By (obs, action), with one obs for a constant action."""
        actions = self.chances.shape[1]
        return np.eye(1, actions, candidate) if self.against is None or candidate < actions else self.against

    def observed(self) -> Tally:
        """The tally of the rows as they are, as a single draw at the mean costs."""
        return self._by_unit(np.zeros(len(self.trials), dtype=np.intp))

    def resampled(self, scenario: Codes, rng: np.random.Generator) -> Tally:
        """The Bayesian bootstrap: one draw for each entry of `scenario`, which picks the costs modulo their number."""
        trials, scenario = self.trials, scenario % len(self.costs)
        are_cases = trials.design.has_separate_cases
        if are_cases and self._is_by_cell:
            # The sum of n exponential weights is a gamma, so one draw for each cell serves all its rows.
            counts = self.observed().mass[0]
            return self._at_shared_costs(rng.gamma(counts, size=(len(scenario), len(counts))), self.costs, scenario)
        unit = sampling_units(len(trials), trials.groups, rng)
        if trials.design.are_counts and self.state is not None:  # a unit varies as the mean of its cases does
            worth = np.maximum(np.bincount(unit, trials.weights) / np.bincount(unit), 1)
            return self._weighted(unit, rng.gamma(worth, size=(len(scenario), len(worth))) / worth, scenario)
        return self._weighted(unit, rng.standard_exponential((len(scenario), unit.max() + 1)), scenario)

    def by_parameters(self, draw: Codes, draws: int, rng: np.random.Generator) -> Tally:
        """Means for each state under each posterior draw, repeated to `draws` in number."""
        cells, observed = self.cells, self.observed().per_state_row()
        split = self._by_unit(halves(draw, self.trials.codes)).per_state_row()
        chosen = np.resize(rng.permutation(draw.max() + 1), draws)

        def spread(values: Floats, center: Floats, pools: Codes | None = None) -> Floats:
            return without_simulation_noise(values[::2], values[1::2], center, pools)[chosen]

        # Simulation noise is a different share of the losses' spread than of the rates', so it is removed separately.
        mass, incurred = spread(split.mass, observed.mass, cells.state), spread(split.incurred, observed.incurred)
        tally = Tally(cells, mass, incurred, spread(split.constant, observed.constant))
        if len(self.costs) == 1:
            return tally
        # Uncertain costs add their own spread: each draw moves by its scenario's distance from the mean costs.
        scenario = np.resize(rng.permutation(len(self.costs)), draws)
        drawn = self._weighted(np.zeros(len(self.trials), dtype=np.intp), np.ones((draws, 1)), scenario).per_state_row()
        shifts = drawn.incurred - observed.incurred, drawn.constant - observed.constant
        return tally + Tally(cells, np.zeros((1, 1)), *shifts)

    def unit_weight(self) -> Vector:
        """What one independent row or group weighs in each state."""
        trials, weight = self.trials, self.trials.row_weight
        if trials.design.are_counts and self.state is not None:
            return np.sign(trials.state_weight)
        by_state = (weight * (trials.codes == state) for state in range(len(trials.states)))
        return np.array([typical_weight(state_weights, trials.groups) for state_weights in by_state])

    def _weighted(self, unit: Codes, weights: Table, scenario: Codes) -> Tally:
        """For each draw, the units under its weights and at its scenario's costs."""
        mass = weights @ self._mass(unit)
        if self._is_by_cell:
            return self._at_shared_costs(mass, self.costs, scenario)
        sums = np.empty((len(weights), self.cells.shape[0], 1 + len(self.candidates)))
        for version in np.unique(scenario):
            chosen = scenario == version
            sums[chosen] = np.tensordot(weights[chosen], self._losses(unit, self.costs[version]), 1)
        return Tally(self.cells, mass, sums[..., 0], sums[..., 1:])

    def _by_unit(self, unit: Codes) -> Tally:
        """A tally at the mean costs whose first axis is the unit, in place of the draw."""
        mass, costs = self._mass(unit).toarray(), self.costs.mean(axis=0)
        if self._is_by_cell:
            return self._at_shared_costs(mass, costs[None], np.zeros(len(mass), dtype=np.intp))
        sums = self._losses(unit, costs)
        return Tally(self.cells, mass, sums[..., 0], sums[..., 1:])

    def _at_shared_costs(self, mass: Table, costs: Floats, scenario: Codes) -> Tally:
        cells = self.cells
        incurred = cells.by_state(mass * costs[:, cells.state, cells.action][scenario])
        return Tally(cells, mass, incurred, cells.by_state(mass)[..., None] * costs[..., self.candidates][scenario])

    def _mass(self, unit: Codes) -> sparse.coo_array:
        """The rows' weight by (unit, cell)."""
        cells, weight = self.cells, self.chances * self.trials.row_weight[:, None]
        place = np.zeros(cells.shape, dtype=np.intp)
        place[cells.state, cells.action] = np.arange(len(cells.state))
        row, action = np.nonzero(weight)
        entries = weight[row, action], (unit[row], place[self.trials.codes[row], action])
        return sparse.coo_array(entries, (unit.max() + 1, len(cells.state)))

    def _losses(self, unit: Codes, costs: Floats) -> Floats:
        """By (unit, state), the loss incurred and then that of each candidate, at one scenario's costs."""
        trials, costs = self.trials, costs if self.state is None else costs[self.state]
        incurred = np.vecdot(self.chances, costs)
        if self.against is not None:
            costs = np.column_stack([costs, np.vecdot(self.against, costs)])
        losses = np.column_stack([incurred, costs[:, self.candidates]])
        return unit_totals(unit, trials.codes, len(trials.states), trials.row_weight, losses)
