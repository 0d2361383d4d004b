"""What each action would have cost on rows that show only one action's outcome, and how far to trust that."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from scipy.optimize import brentq

from bayes_decide.core.feedback import ActionCosts, Log
from bayes_decide.core.labels import recode
from bayes_decide.core.loss import Loss, loss_of_rows, varies_by_state
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector

STRONGEST_CAUSE = 100.0
_MOST_ROWS = 4000


@dataclass(frozen=True, eq=False)
class DoublyRobust:
    """An action's cost is the model's estimate, plus its weighted error in the rows that got the action.

    The mean of that over rows is right if either the model or the propensities are. Costs are by (scenario, obs, ...).
    """

    trials: Trials
    loss: Loss

    @property
    def _log(self) -> Log:
        return cast(Log, self.trials.log)

    @cached_property
    def _priced(self) -> ActionCosts:
        return self.trials.scores.action_costs(self.loss)

    @cached_property
    def taken(self) -> Codes:
        """Each row's action, as a place among the loss's."""
        return self._log.taken(self.loss, self.trials.index)

    @cached_property
    def _chances(self) -> Table:
        places = recode(np.arange(len(self.loss.actions)), self.loss.actions, self._log.actions)
        return np.asarray(cast(Table, self._log.chances)[:, places] * (places >= 0))

    @cached_property
    def is_known(self) -> Mask:
        """By (obs, action), whether these rows can tell the cost, or need not."""
        return (self._chances > 0) | ~varies_by_state(self.loss)

    @cached_property
    def logged(self) -> Table:
        """The cost of what was done."""
        costs = self._priced.at_outcomes(self.trials.codes, self.trials.amount)
        return costs[:, np.arange(len(self.taken)), self.taken]

    @cached_property
    def costs(self) -> Floats:
        costs, rows = self._priced.expected.copy(), np.arange(len(self.taken))
        errors = self.logged - costs[:, rows, self.taken]
        costs[:, rows, self.taken] += cast(Vector, self._log.weight) * errors
        return np.asarray(
            costs + (cast(Vector, self._log.shared_weight) * errors)[..., None] * varies_by_state(self.loss)
        )

    def unseen(self, chances: Table) -> Vector:
        """How far below and above the others one more row might lie, in a sum with these shares of each action's cost.

        A rare action may show no rare outcome at all, and one would count many times over.
        """
        shares = chances * (self._chances > 0)
        moves = [
            shares / self._chances.clip(1e-9) * (end - self._priced.expected.mean(axis=0))
            for end in self._priced.extremes
        ]
        ends = np.array([-np.minimum(*moves), np.maximum(*moves)]).clip(0)
        return np.asarray(np.linalg.norm(ends.sum(axis=1) / np.abs(shares).sum(axis=0).clip(1), axis=1))

    def are_logged(self, chances: Table) -> bool:
        return bool((chances[np.arange(len(chances)), self.taken] == 1).all())

    def unjudged(self, chances: Table) -> Vector:
        """Each row's chance of an action that differs from what was done, and whose cost these rows cannot tell."""
        return np.asarray(np.vecdot(chances, ~self.is_known & (np.arange(chances.shape[1]) != self.taken[:, None])))

    def for_decisions(self, chances: Table) -> Floats:
        """The costs to judge these decisions by. One that cannot be judged counts as what was done."""
        return np.where(self.is_known & ~np.bool_(self.are_logged(chances)), self.costs, self.logged[..., None])

    def constants(self, incurred: Vector, allowed: Mask) -> Codes:
        """By (obs, action), what always choosing it comes to: where its cost is unknown, the next best constant.

        Actions are ranked by what they cost over the policy, which `incurred` these costs, wherever they are known.
        """
        excess = ((self.costs.mean(axis=0) - incurred[:, None]) * self.is_known).sum(axis=0)
        order = np.lexsort((excess / self.is_known.sum(axis=0).clip(1), ~allowed))
        return np.where(self.is_known, np.arange(len(order)), order[self.is_known[:, order].argmax(axis=1), None])

    def undoing_cause(self, change: Table, saving: float) -> float:
        """How many times an unrecorded cause must multiply or divide the odds of an action, to undo a saving.

        `change` is the baseline's chances less the policy's. This is Tan's marginal sensitivity model, with Dorn and
        Guo's sharp bounds, taken over the model's own distribution of each cost. It stops at `STRONGEST_CAUSE`.
        """
        rows = np.random.default_rng(0).permutation(len(change))[:_MOST_ROWS]
        priced = self.trials.scores.take(rows).action_costs(loss_of_rows(self.loss, rows))
        exposure = (change * (1 - self._chances) * self.is_known)[rows]
        parts = []
        for action in np.flatnonzero(exposure.any(axis=0)):
            costs, masses = priced.distribution(int(action))
            costs = -exposure[:, [action]] * costs  # so that the saving falls as these rise
            order = np.argsort(costs, axis=1)
            parts.append((np.take_along_axis(costs, order, axis=1), np.take_along_axis(masses, order, axis=1)))

        def left(odds: float) -> float:
            level = odds / (1 + odds)
            return saving - (odds - 1 / odds) * sum(_least_pinball(*part, level) for part in parts)

        if saving <= 0 or left(STRONGEST_CAUSE) >= 0:
            return 1.0 if saving <= 0 else STRONGEST_CAUSE
        return float(brentq(left, 1, STRONGEST_CAUSE, xtol=1e-4))


def _least_pinball(values: Table, masses: Table, level: float) -> float:
    """The mean pinball loss about each row's quantile. The values rise along each row."""
    place = (masses.cumsum(axis=1)[:, :-1] < level).sum(axis=1, keepdims=True)
    errors = values - np.take_along_axis(values, place, axis=1)
    return float(np.vecdot(masses, np.maximum(level * errors, (level - 1) * errors)).mean())
