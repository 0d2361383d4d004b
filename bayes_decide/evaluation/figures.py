"""The figures that `risk` reports, with their draws and intervals."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayes_decide.core.bayes import interval_levels
from bayes_decide.core.types import Floats, Labels, Mask, Table, Vector
from bayes_decide.evaluation.tally import Tally
from bayes_decide.evaluation.unseen import Overshoots, PseudoRows, between

_MOST_TABLE_DRAWS = 10_000_000
"""The most numbers in the draws of a figure by (state, action). Larger tables keep fewer draws."""
_NO_TAIL = np.zeros((2, 1, 1))


class Figure(NamedTuple):
    dims: tuple[str, ...]
    estimate: Floats
    limits: Floats
    """The lower and then the upper."""
    draws: Floats


@dataclass(frozen=True)
class Population:
    """A tally with one candidate for the baseline, and the mix of states to weigh it by."""

    tally: Tally
    mix: Table | None
    """By (draw, state). None leaves the states their own shares."""

    @cached_property
    def shares(self) -> Table:
        return self.tally.shares if self.mix is None else self.mix

    @cached_property
    def means(self) -> Tally:
        return self.tally.per_state_row()

    @cached_property
    def joint(self) -> Table:
        """P(state, action), by (draw, cell)."""
        return self.shares[:, self.tally.cells.state] * self.means.mass

    @cached_property
    def row_share(self) -> Table:
        """By (draw, state), the share of the population that a row of weight one stands for."""
        total = self.tally.total
        overall = np.broadcast_to(1 / total.sum(axis=1, keepdims=True), total.shape)
        return overall if self.mix is None else np.nan_to_num(_ratio(self.mix, total))

    def by_state(self, values: Table) -> Table:
        """By (draw, state), the mean of values by (state, action)."""
        cells = self.tally.cells
        return cells.by_state(self.means.mass * values[cells.state, cells.action])

    def overall(self, state_means: Table) -> Vector:
        means: Vector = np.vecdot(self.shares, state_means)
        return means


@dataclass(frozen=True)
class Summary:
    """The rows as observed and as resampled."""

    observed: Population
    drawn: Population
    pseudo: PseudoRows | None
    """None where the draws are of the parameters, and not of the rows."""
    costs: Table
    """The mean cost by (state, action)."""
    interval: float

    def figures(self, states: Labels, actions: Labels, baseline: Mask, rng: np.random.Generator) -> dict[str, Figure]:
        """`baseline` marks the actions that the baseline takes."""
        both = self.observed, self.drawn
        incurred, constant = [side.means.incurred for side in both], [side.means.constant[..., 0] for side in both]
        constant_costs = np.broadcast_to(self.costs.T[baseline, :, None], (int(baseline.sum()), *self.costs.shape))
        kept = int(np.clip(_MOST_TABLE_DRAWS // self.costs.size, 1, len(self.drawn.shares)))
        saving = [constant[0] - incurred[0], constant[1] - incurred[1]]
        beyond = (self.pseudo and self.pseudo.overshoots) or Overshoots(_NO_TAIL, _NO_TAIL, _NO_TAIL)
        figures = {
            "risk": self._mean(incurred, self.costs, beyond.incurred),
            "state_risk": self._state_mean(incurred, self.costs, beyond.incurred),
            **self._tables(kept, rng),
            "baseline": self._mean(constant, constant_costs, beyond.constant),
            "saving": self._mean(saving, constant_costs - self.costs, beyond.saving),
        }
        if set(states) <= set(actions):
            figures |= self._error_rates(states, actions)
        return {name: figure._replace(draws=figure.draws[:kept]) for name, figure in figures.items()}

    def _figure(self, dims: tuple[str, ...], estimate: Floats, draws: Floats) -> Figure:
        return Figure(dims, estimate, self._limits(draws), draws)

    def _limits(self, draws: Floats) -> Floats:
        limits: Floats = np.quantile(draws, interval_levels(self.interval), axis=0)
        return limits

    def _mean(self, state_means: list[Table], values: Table, beyond: Floats = _NO_TAIL) -> Figure:
        """A mean over the population, from each state's observed and drawn mean of `values` by (state, action).

        Each end adds one pseudo-row, of the kind that moves it furthest. For an error rate that is Clopper and
        Pearson's interval, however many states there are. `beyond` is how much further the row may lie, by
        (side, draw, state), where costs differ by row.
        """
        estimate, draws = self.observed.overall(state_means[0]), self.drawn.overall(state_means[1])
        if self.pseudo is None:
            return self._figure((), estimate[0], draws)
        if self.drawn.mix is None:  # a new row dilutes all the others
            centers, whole = [estimate[:, None], draws[:, None]], self.drawn.tally.total.sum(axis=1, keepdims=True)
        else:  # it dilutes only those of its state, whose share is given
            centers, whole = state_means, self.drawn.tally.total
        pull = self.drawn.row_share * self.pseudo.weights * np.nan_to_num(_ratio(whole, whole + self.pseudo.weights))
        ends = []
        for sign, value, further in zip((-1, 1), self.pseudo.extremes(values, overall=True), beyond, strict=True):
            state = np.argmax(sign * self.observed.row_share * self.pseudo.unit_weight * (value - centers[0]))
            move = np.maximum(sign * pull * (value - centers[1]), 0)[:, state] + (pull * further).max(axis=1)
            ends.append(draws + sign * move)
        return self._figure((), estimate[0], between(*ends))

    def _state_mean(self, state_means: list[Table], values: Table, beyond: Floats) -> Figure:
        """As `_mean`, within each state."""
        estimate, draws = (np.where(self.observed.tally.total > 0, means, np.nan) for means in state_means)
        if self.pseudo is not None:
            pull = _ratio(self.pseudo.weights, self.drawn.tally.total + self.pseudo.weights)
            least, most = self.pseudo.extremes(values, overall=False)
            down, up = np.minimum(least - draws, 0) - beyond[0], np.maximum(most - draws, 0) + beyond[1]
            draws = between(draws + pull * down, draws + pull * up)
        return self._figure(("state",), estimate[0], draws)

    def _error_rates(self, states: Labels, actions: Labels) -> dict[str, Figure]:
        named = np.tile([float(action in states) for action in actions], (len(states), 1))
        wrong = named.copy()
        wrong[np.arange(len(states)), [actions.index(state) for state in states]] = 0
        errors, accepted = ([side.by_state(kind) for side in (self.observed, self.drawn)] for kind in (wrong, named))
        figures = {"error_rate": self._mean(errors, wrong)}
        if len(actions) == len(states):
            return figures
        estimate = _ratio(self.observed.overall(errors[0]), self.observed.overall(accepted[0]))
        part, whole, extra = self.drawn.overall(errors[1]), self.drawn.overall(accepted[1]), np.zeros(1)
        if self.pseudo is not None and (whole.any() or named[0, self.pseudo.reach.far].any()):
            state = np.argmax(self.observed.row_share * self.pseudo.unit_weight)
            extra = (self.drawn.row_share * self.pseudo.weights)[:, state]
        draws = between(_ratio(part, whole + extra), _ratio(part + extra, whole + extra))
        accepted_error_rate = self._figure((), estimate[0], draws)
        return figures | {"coverage": self._mean(accepted, named), "accepted_error_rate": accepted_error_rate}

    def _tables(self, kept: int, rng: np.random.Generator) -> dict[str, Figure]:
        """The shares of the table of states by actions. Their draws come from one table each, so they add up."""
        observed, drawn = self.observed, self.drawn
        mass = drawn.tally.cells.as_table(drawn.tally.mass[:kept])
        if self.pseudo is not None:
            mass += self.pseudo.spread_over_actions(kept, rng)
        draws = _shares_of(mass, None if drawn.mix is None else drawn.mix[:kept])
        estimates = _shares_of(observed.tally.cells.as_table(observed.tally.mass), observed.mix)
        dims = {"rate": ("state", "action"), "predictive_value": ("state", "action"), "action_share": ("action",)}
        limits = self._table_limits()
        return {
            name: Figure(dims[name], estimate[0], np.where(np.isnan(values[0]), np.nan, ends), values)
            for name, estimate, ends, values in zip(dims, estimates, limits, draws, strict=True)
        }

    def _table_limits(self) -> tuple[Floats, Floats, Floats]:
        """Each share gets a pseudo-row that counts towards it and one that counts against it: a uniform prior."""
        drawn, cells, (states, actions) = self.drawn, self.drawn.tally.cells, self.costs.shape
        pseudo, nothing = self.pseudo, np.zeros((1, states, 2))
        possible = pseudo.reach.far if pseudo else np.zeros(actions, dtype=bool)
        has_rivals = possible.sum() > 1
        weights = pseudo.exponentials * pseudo.unit_weight[:, None] if pseudo else nothing
        shares = weights * drawn.row_share[..., None]
        unit_share = (self.observed.row_share * (pseudo.unit_weight if pseudo else 0))[0]
        largest, second = np.argsort(-unit_share, kind="stable")[[0, min(1, states - 1)]]
        rival = np.where(np.arange(states) == largest, second, largest)  # the other state whose rows count most
        side = (np.cumsum(possible) - 1) % 2  # of two actions, the row for one is the row against the other
        toward, against = (cells.state, side[cells.action]), (cells.state, 1 - side[cells.action])
        action_share = cells.by_action(drawn.joint)

        def limits(part: Table, whole: Table, added: Table, opposed: Table) -> Floats:
            return self._limits(_ratio(part + added, whole + added + opposed))

        total = drawn.tally.total[:, cells.state]
        rate = limits(drawn.tally.mass, total, weights[:, *toward], weights[:, *against] * has_rivals)
        opposed = shares[:, rival[cells.state], side[cells.action]]
        value = limits(drawn.joint, action_share[:, cells.action], shares[:, *toward], opposed)
        extra = shares[:, largest, side] * possible, shares[:, largest, 1 - side] * has_rivals
        share = limits(action_share, np.ones((1, 1)), *extra)

        seen = self.observed.tally.cells.by_action(self.observed.joint)
        unseen_rate = self._unseen(unit_share[:, None], self.observed.shares.T, unit_share[:, None]) * possible
        unseen_value = self._unseen(unit_share[:, None], seen, unit_share[rival, None]) * possible
        unseen_rate[:, cells.state, cells.action], unseen_value[:, cells.state, cells.action] = rate, value
        return unseen_rate, unseen_value, share

    def _unseen(self, added: Floats, whole: Floats, opposed: Floats) -> Floats:
        """The limits for a cell with no rows, in closed form. `added` and `opposed` are what its pseudo-rows weigh."""
        levels = np.reshape(interval_levels(self.interval), (2, 1, 1))
        odds = np.expm1(-np.log1p(-levels) * _ratio(opposed, whole + opposed))  # of a Beta(1, rows + 1)
        return np.nan_to_num(_ratio(added * odds, opposed + added * odds))


def _shares_of(mass: Floats, mix: Table | None) -> tuple[Floats, Floats, Floats]:
    """P(action | state), P(state | action) and P(action), from weights by (draw, state, action)."""
    total = mass.sum(axis=2, keepdims=True)
    rate = _ratio(mass, total)
    joint = np.nan_to_num(rate) * (total / total.sum(axis=1, keepdims=True) if mix is None else mix[..., None])
    action_share = joint.sum(axis=1)
    return rate, _ratio(joint, action_share[:, None]), action_share


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """The quotient, with NaN where the denominator is zero."""
    shape = np.broadcast_shapes(top.shape, bottom.shape)
    ratio: Floats = np.divide(top, bottom, out=np.full(shape, np.nan), where=bottom > 0)
    return ratio
