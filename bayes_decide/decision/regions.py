"""The intervals of a line on which a rule is constant, and minimax where risks are exact."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from bayes_decide.core.bayes import log
from bayes_decide.core.types import Table, Vector
from bayes_decide.decision.game import Equilibrium, Game, PriorRange

_HALVINGS = 60
_MOST_CUTS = 200
_FAR_LOG_ODDS = 700.0


@dataclass(frozen=True)
class Regions:
    """A line cut at `edges` into intervals, on each of which a rule acts alike."""

    edges: Vector
    chances: Table
    """Action probabilities below the first edge, between each pair, and above the last."""

    def masses(self, cdf: Callable[[Vector], Table]) -> Table:
        """P(interval | state) by (interval, state), given each state's distribution function along the line."""
        below = cdf(self.edges if len(self.edges) else np.zeros(1))[: len(self.edges)]
        return np.diff(below, axis=0, prepend=0, append=1)

    def likeliest(self) -> "Regions":
        """With neighbors merged where their likeliest action is the same."""
        changes = np.diff(self.chances.argmax(axis=1)) != 0
        return Regions(self.edges[changes], self.chances[np.append(True, changes)])


def find_regions(chances: Callable[[Vector], Table], grid: Vector, whole_numbers: bool) -> Regions:
    """Bisect wherever the rule differs at two neighboring grid points, until no further change is found."""
    table = chances(grid)
    for _ in range(_HALVINGS):
        changes = np.flatnonzero((table[1:] != table[:-1]).any(axis=1))
        middle = (grid[changes] + grid[changes + 1]) / 2
        middle = np.floor(middle) if whole_numbers else middle
        new = (grid[changes] < middle) & (middle < grid[changes + 1])
        if not new.any():
            break
        grid = np.insert(grid, changes[new] + 1, middle[new])
        table = np.insert(table, changes[new] + 1, chances(middle[new]), axis=0)
    changes = np.flatnonzero((table[1:] != table[:-1]).any(axis=1))
    return Regions((grid[changes] + grid[changes + 1]) / 2, table[np.append(0, changes + 1)])


def solve_exact_game(state_risk: Callable[[Vector], Vector], allowed: PriorRange) -> Equilibrium:
    """The minimax mixture, given a function from a class prior to the exact risks of its Bayes rule.

    No rule does better under a class prior than its Bayes rule. So adding the Bayes rule of the worst class prior,
    again and again, reaches the optimum (the method of cutting planes).
    """
    game, states = Game(allowed), len(allowed.lower)
    class_prior = np.full(states, 1 / states)
    if states == 2:
        class_prior = _equalizing_prior(state_risk, allowed)
        risk = state_risk(class_prior)
        if abs(risk[0] - risk[1]) <= 1e-8 * np.abs(risk).max():
            return Equilibrium(log(class_prior)[None], np.ones(1), risk, class_prior)
    for _ in range(_MOST_CUTS):
        risk = state_risk(class_prior)
        is_new = game.add(log(class_prior), risk)
        solution = game.solve()
        if not is_new or (len(game.state_risks) > 1 and solution.value - class_prior @ risk <= 1e-9 * solution.size):
            break
        class_prior = solution.class_prior
    return solution


def _equalizing_prior(state_risk: Callable[[Vector], Vector], allowed: PriorRange) -> Vector:
    """The allowed class prior at which two states' risks are closest; their gap falls as the second's share grows."""
    low, high = max(allowed.lower[1], 1 - allowed.upper[0]), min(allowed.upper[1], 1 - allowed.lower[0])

    # The search is in log odds, since costs that are far apart call for a share very near 0 or 1.
    def gap(log_odds: float) -> float:
        return float(np.diff(state_risk(expit([-log_odds, log_odds])))[0])

    if gap(logit(low)) <= 0:
        return np.array([1 - low, low])
    if gap(logit(high)) >= 0:
        return np.array([1 - high, high])
    # The bracket grows from the middle, as risks in the far tails are slow to integrate.
    reach = 2.0
    while True:
        left, right = np.clip([-reach, reach], logit(low), logit(high))
        if gap(left) > 0 > gap(right):
            root = brentq(gap, left, right, xtol=1e-12)
            return np.asarray(expit([-root, root]))
        if reach > _FAR_LOG_ODDS:  # the gap jumps at an end
            return np.array([0.5, 0.5]).clip([1 - high, low], [1 - low, high])
        reach *= 4
