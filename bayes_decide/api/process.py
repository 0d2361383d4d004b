"""Decisions over several steps about a state that is hidden, and may move."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayes_decide.api.process_arguments import by_action, check_ends, read_readings, read_transitions
from bayes_decide.core.bayes import least, log, posterior
from bayes_decide.core.labels import is_one_label, label_array, listed, plain, position
from bayes_decide.core.loss import Loss, check_loss, cost_matrix
from bayes_decide.core.notices import check_count, check_fraction, notify
from bayes_decide.core.probability import ByStateLike, StateTable, read_probability
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.rows import index_or_range, obs_coords
from bayes_decide.core.trials import state_array
from bayes_decide.core.types import Label, Seed, Table, Vector
from bayes_decide.decision.steps.actions import Action
from bayes_decide.decision.steps.playing import change_points, played
from bayes_decide.decision.steps.solver import MOST_WORK, Solution, spread_beliefs
from bayes_decide.evaluation.decided import mean_cost_figures
from bayes_decide.report.plots.process import plot_best_actions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_READINGS = 128
_WORK_OF_A_CALL = 0.2
"""The share of the first search's work that may go on beliefs which that one did not reach."""


class Process:
    """A hidden state, and actions that cost, move it and give readings of it.

    An action first moves the state, and then gives a reading of the new one. That covers sequential tests, inspection
    and repair, and Markov decision processes.

    Parameters
    ----------
    loss : Loss
        What one step costs, by the action and the state before it.
    readings : mapping, optional
        For each action that shows something, one of the following. One frame, classifier or "state" serves them all.

        - A frame of P(reading | state), with a row for each state.
        - A mapping from each state to a SciPy or PyMC distribution.
        - A fitted `BayesClassifier`, whose rows are the readings. They are taken as independent, given the state.
        - "state", where the state is seen.
    transitions : mapping, optional
        For each action that moves the state, a frame of chances from each row's state to each column's. One frame
        serves every action.
    final : list, optional
        The actions that end the process.
    discount : float, default 1
        How much a cost counts for each step that it lies ahead.
    horizon : int, optional
        The most steps. If there are final actions, the last step is one of them.
    tolerance : float, default 0.01
        How near the two bounds must come, as a share of the expected loss. They come far nearer where that is quick.

    Notes
    -----
    It is solved at first use, by point-based value iteration. The expected loss is that of a way to play that was
    found, and `expected_loss_lower` is one that no way can beat. Continuous readings are pooled into 128 kinds for the
    search; `update` and `simulate` use them as they are.

    References
    ----------
    Kaelbling, L. P., Littman, M. L. and Cassandra, A. R. (1998). Planning and acting in partially observable stochastic
    domains. Artificial Intelligence 101, 99-134.

    Examples
    --------
    Wald's sequential test, where a reading costs 1 and a wrong verdict 100:

    >>> from scipy import stats
    >>> good, bad = {"read": 1, "pass": 0, "fail": 100}, {"read": 1, "pass": 100, "fail": 0}
    >>> loss = bd.Loss.by_state({"good": good, "bad": bad})
    >>> gauge = {"good": stats.norm(0, 1), "bad": stats.norm(1, 1)}
    >>> test = bd.Process(loss, readings={"read": gauge}, final=["pass", "fail"])
    >>> test.thresholds().round(2)
    array([0.04, 0.96])
    >>> belief = test.update({"good": 0.5, "bad": 0.5}, "read", 3.9)
    >>> test.decide(belief).decision.item()
    'fail'
    """

    def __init__(
        self,
        loss: Loss,
        *,
        readings: Any = None,
        transitions: Any = None,
        final: Iterable[Label] = (),
        discount: float = 1.0,
        horizon: int | None = None,
        tolerance: float = 0.01,
    ) -> None:
        check_loss(loss)
        check_fraction("tolerance", tolerance)
        if not (isinstance(discount, int | float | np.number) and 0 < discount <= 1):
            raise ValueError(f"discount must be above 0 and at most 1, such as 0.95 for 5% a step; got {discount!r}.")
        if horizon is not None:
            check_count("horizon", horizon)
        states, names, final = loss.states, loss.actions, (final,) if isinstance(final, str) else tuple(final)
        ends = [position(action, names, "action") for action in final]
        shown, moved = (
            by_action(readings, "readings", names, final),
            by_action(transitions, "transitions", names, final),
        )
        self._readings = [read_readings(shown.get(name), name, states) for name in names]
        actions = []
        for place, (name, cost, own) in enumerate(zip(names, cost_matrix(loss, states).T, self._readings, strict=True)):
            table = np.ones((len(states), 1)) if own is None else own.table(_MOST_READINGS)
            is_seen = ((table > 0).sum(axis=0) == 1).all()
            moves = None if place in ends else read_transitions(moved.get(name), name, states)
            actions.append(Action(cost, moves, None if is_seen else table))
        self._loss, self._actions, self._tolerance = loss, tuple(actions), tolerance
        self._discount, self._horizon = float(discount), horizon
        if discount == 1 and horizon is None:
            check_ends(self._actions, names)

    def __repr__(self) -> str:
        ending = f"discount={self._discount:g}, horizon={self._horizon}"
        return f"Process(states {listed(self._loss.states)}; actions {listed(self._loss.actions)}; {ending})"

    @cached_property
    def _solution(self) -> tuple[Solution, float]:
        """The one that every call starts from, and the gap that it has left."""
        roots = spread_beliefs(len(self._loss.states))
        solution = Solution.first(self._actions, self._discount, self._horizon, roots)
        solution = solution.refined(roots, 0, self._tolerance, MOST_WORK)
        return solution, float(solution.doubt(roots).max())

    def _solved_at(self, belief: Table, step: int) -> Solution:
        """With a notice if its bounds have not met there."""
        check_count("step", step, least=0)
        if self._horizon is not None and step >= self._horizon:
            raise ValueError(f"step counts the steps already taken, so it must be below the horizon, {self._horizon}.")
        solution, reached = self._solution
        solution = solution.refined(belief, step, self._tolerance, _WORK_OF_A_CALL * MOST_WORK, enough=1.5 * reached)
        if (gaps := solution.gaps(belief, step)[0]).max() > self._tolerance:
            worst = belief[[gaps.argmax()]]
            lower, upper = (solution.expected_loss(worst, step, lower=side).min() for side in (True, False))
            notify(
                f"The bounds have not met: the best way that was found is expected to cost {upper:.5g}, and none can "
                f"cost under {lower:.5g}. If that is near enough, raise tolerance=. Fewer states or readings, or a "
                "stronger discount, are easier to solve."
            )
        return solution

    def _read(self, probability: ByStateLike, states: Iterable[Label] | None, positive: Label | None) -> StateTable:
        table = read_probability(probability, states, positive, self._loss.states).ordered(self._loss.states)
        return StateTable(table.mean, table.states, table.index)

    @shows_progress("Solving the process")
    def decide(
        self,
        probability: ByStateLike,
        *,
        step: int = 0,
        states: Iterable[Label] | None = None,
        positive: Label | None = None,
    ) -> xr.Dataset:
        """Choose the next action.

        Parameters
        ----------
        probability : mapping, DataFrame, DataArray or array_like
            One belief about the state or several, as for `bd.decide`.
        step : int, default 0
            How many steps have been taken. It matters only under a horizon.
        states, positive : optional
            As in `bd.decide`.

        Returns
        -------
        Dataset
            With these variables:

            - `decision` (obs).
            - `expected_loss` (obs, action): of that action, and then of the best play that was found.
            - `expected_loss_lower`, `expected_loss_upper` (obs, action): bounds on that of the best play of all.
        """
        belief = self._read(probability, states, positive)
        solution, dims = self._solved_at(belief.values, step), ("obs", "action")
        upper, names = solution.expected_loss(belief.values, step), label_array(self._loss.actions)
        figures = {
            "decision": ("obs", names[least(upper)]),
            "expected_loss": (dims, upper),
            "expected_loss_lower": (dims, np.minimum(solution.expected_loss(belief.values, step, lower=True), upper)),
            "expected_loss_upper": (dims, upper),
        }
        covers = "the error of the search, and not that of the tables or the model"
        return xr.Dataset(
            figures, obs_coords(index_or_range(belief.index, len(upper))).assign(action=names), {"covers": covers}
        )

    def update(
        self,
        probability: ByStateLike,
        action: Label,
        reading: Any = None,
        *,
        states: Iterable[Label] | None = None,
        positive: Label | None = None,
    ) -> xr.DataArray:
        """Give the belief after one step.

        Parameters
        ----------
        probability : mapping, DataFrame, DataArray or array_like
            The belief before it, as in `decide`.
        action : label
            What was done.
        reading : label, number or row, optional
            What it showed, if it shows anything. For several beliefs, give one for each.
        states, positive : optional
            As in `bd.decide`.

        Returns
        -------
        DataArray
            By (obs, state), to give to `decide` or to `update`.
        """
        before, place = self._read(probability, states, positive), position(action, self._loss.actions, "action")
        moves, readings = self._actions[place].moves, self._readings[place]
        if moves is None:
            raise ValueError(f"{action!r} is final, so no belief follows it.")
        if (readings is None) != (reading is None):
            raise ValueError(
                f"{action!r} gives {'no reading. Leave it out' if readings is None else 'a reading. Say what it was'}."
            )
        evidence = np.zeros((1, len(moves))) if readings is None else readings.log_likelihood(reading)
        if len(evidence) not in (1, len(before.values)):
            raise ValueError(
                f"There are {len(evidence)} readings for {len(before.values)} belief(s). Give one for each, and for "
                "readings that came one after another, call update for each in turn."
            )
        log_moved = log(before.values @ moves)
        if (is_ruled_out := (np.isneginf(evidence) | np.isneginf(log_moved)).all(axis=1)).any():
            shown = f"The reading {plain(reading)!r}" if is_one_label(reading) else f"Reading {is_ruled_out.argmax()}"
            raise ValueError(
                f"{shown} cannot happen after {action!r}: no state that the belief allows can give it. Check the "
                "reading, or give it a small chance in the readings."
            )
        after = posterior(evidence, log_moved)
        return state_array(after, before.states, index_or_range(before.index, len(after)), "probability")

    @shows_progress("Solving the process")
    def thresholds(self, *, step: int = 0) -> Vector:
        """For two states, give the probabilities of the second at which the best action changes.

        Parameters
        ----------
        step : int, default 0
            As in `decide`.

        Returns
        -------
        ndarray
            In rising order. The states are in the order of the loss.
        """
        if len(self._loss.states) != 2:
            raise ValueError(f"Thresholds need two states, and these are {listed(self._loss.states)}. Use decide.")
        return change_points(self._solved_at(spread_beliefs(2), step), step)

    @shows_progress("Simulating")
    def simulate(
        self,
        probability: ByStateLike,
        *,
        runs: int = 1000,
        interval: float = 0.9,
        states: Iterable[Label] | None = None,
        positive: Label | None = None,
        random_state: Seed = None,
    ) -> xr.Dataset:
        """Play the process from states that are drawn from a belief, and say what that cost.

        Parameters
        ----------
        probability : mapping, DataFrame, DataArray or array_like
            The belief to start from, as in `decide`. Of several, each run draws one.
        runs : int, default 1000
            How many times to play.
        interval : float, default 0.9
            The probability of the interval.
        states, positive : optional
            As in `bd.decide`.
        random_state : int or Generator, optional
            Fixes the runs.

        Returns
        -------
        Dataset
            With these variables:

            - `risk`, `risk_lower`, `risk_upper`: the mean discounted cost of a run. Each step is charged its expected
              cost given the readings so far, so that a rare and costly mistake counts even if no run makes it.
            - `steps`: the mean number of steps in a run, a final one included.
            - `taken` (action): the mean number of times that each action is taken.
            - `ended`: the share of runs that ended. The others were cut off once the discount had left a thousandth, or
              after 10,000 steps, and are charged their expected loss from there.
        """
        check_count("runs", runs, least=2)
        check_fraction("interval", interval)
        belief, rng = self._read(probability, states, positive).values, np.random.default_rng(random_state)
        readings = [None if own is None else own.simulated for own in self._readings]
        cost, taken, ended = played(
            self._solved_at(belief, 0), belief[rng.integers(len(belief), size=runs)], readings, rng
        )
        result = mean_cost_figures(cost, interval, rng)
        result.attrs = {"interval": interval, "covers": "the noise of the simulation, if the process is as described"}
        counts = xr.DataArray(taken.mean(axis=0), {"action": label_array(self._loss.actions)}, "action")
        return result.assign(steps=counts.sum(), taken=counts, ended=ended.mean())

    def plot(self, *, step: int = 0, ax: Axes | None = None) -> Axes:
        """Draw the best action at each belief, for two states or three.

        Parameters
        ----------
        step : int, default 0
            As in `decide`.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.
        """
        if len(states := self._loss.states) not in (2, 3):
            raise ValueError(f"The plot needs two states or three, and these are {listed(states)}. Use decide.")
        return plot_best_actions(self._solved_at(spread_beliefs(len(states)), step), step, self._loss, ax)
