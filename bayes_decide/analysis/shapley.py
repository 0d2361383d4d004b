"""Shapley values of many games at once, from a design of coalitions that depends only on the number of players.

They are the coefficients of a weighted regression of a coalition's value on its members (Lundberg and Lee, 2017). Over
all coalitions that is exact. Over some, each is paired with its complement, which cancels every interaction of two
players (Covert and Lee, 2021). Walks through permutations have several times the error for the same work.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Floats, Mask, Table, Vector

MOST_EXACT_PLAYERS = 8
COALITIONS_A_PLAYER = 6
NEGLIGIBLE = 1e-12
"""Values are logarithms of probabilities, so they have no units, and a difference below this is rounding."""
_CANDIDATES_A_PLACE, _MOST_SPARE_CANDIDATES = 30, 2000


class Estimate(NamedTuple):
    """Shapley values and their standard errors, by (obs, player, game)."""

    value: Floats
    error: Floats


@dataclass(frozen=True, eq=False)
class Design:
    """Pairs of complementary coalitions. Each player alone comes first, in order."""

    halves: Mask
    """By (pair, player), the smaller coalition of each pair."""
    weight: Vector
    unsampled: Vector
    """For each pair, the share of the pairs of its size that the design leaves out."""

    @property
    def is_exact(self) -> bool:
        return not self.unsampled.any()

    @functools.cached_property
    def coalitions(self) -> Mask:
        """By (coalition, player): nobody, the halves, their complements, and everybody."""
        nobody = np.zeros((1, self.halves.shape[1]), dtype=bool)
        return np.vstack([nobody, self.halves, ~self.halves, ~nobody])

    def estimate(self, values: Floats, idle: Mask) -> Estimate:
        """From finite values by (coalition, obs, game). They add up to everybody's value less nobody's.

        `idle`, by (obs, player), marks those who are known to change nothing. They get exactly zero.
        """
        (alone, others), total = np.split(values[1:-1], 2), values[-1] - values[0]
        players = self.halves.shape[1]
        if not self.is_exact:
            # A regression would hand some of its noise to a player who matters neither first nor last.
            moves = np.maximum(np.abs(alone[:players] - values[0]), np.abs(others[:players] - values[-1]))
            idle = idle | (moves.max(axis=-1).T < NEGLIGIBLE)
        idle = idle & ~(idle.all(axis=1) & (np.abs(total).max(axis=-1) >= NEGLIGIBLE))[:, None]
        worth = (alone - others + total) / 2
        value, error = np.zeros((2, len(total), players, total.shape[1]))
        patterns, pattern = np.unique(~idle, axis=0, return_inverse=True)
        for active, rows in zip(patterns, rows_by_code(pattern), strict=True):
            if active.any():
                cells = np.ix_(rows, active)
                value[cells], error[cells] = self._regression(self.halves[:, active], worth[:, rows], total[rows])
        return Estimate(*(np.where(np.abs(part) < NEGLIGIBLE, 0.0, part) for part in (value, error)))

    def _regression(self, members: Mask, worth: Floats, total: Table) -> Estimate:
        """Each player gets an equal part of the total, and then a deviation from it. Those sum to zero."""
        players, share = members.shape[1], members.mean(axis=1)
        centered, excess = members - share[:, None], worth - share[:, None, None] * total
        weighted = centered.T * self.weight
        # Adding a constant to the singular matrix pins the deviations' sum, and changes nothing else.
        influence = np.linalg.solve(weighted @ centered + 1 / players, weighted)
        deviation = np.tensordot(influence, excess, 1)
        # The sandwich estimate, over the pairs that were sampled. A fit shrinks each residual by its leverage.
        leverage = np.einsum("pj,jp->p", centered, influence)
        inflation = self.unsampled / np.maximum(1 - leverage, NEGLIGIBLE)
        variance = np.tensordot(influence**2 * inflation, (excess - np.tensordot(centered, deviation, 1)) ** 2, 1)
        return Estimate((deviation + total / players).swapaxes(0, 1), np.sqrt(variance).swapaxes(0, 1))


@functools.lru_cache(maxsize=8)
def design(players: int, coalitions: int | None = None) -> Design:
    """At most this many coalitions besides nobody and everybody, but never fewer than the default."""
    default = 2**players if players <= MOST_EXACT_PLAYERS else COALITIONS_A_PLAYER * players
    sizes = range(1, players // 2 + 1)
    available = [math.comb(players, size) // (2 if 2 * size == players else 1) for size in sizes]
    counts = _allotted(max(coalitions or 0, default) // 2, available)
    halves, rng = np.zeros((0, players), dtype=bool), np.random.default_rng(0)
    for size, count, most in zip(sizes, counts, available, strict=True):
        candidates = _candidates(players, size, count, most, rng)
        halves = np.vstack([halves, candidates if count == most else _least_alike(candidates, count, halves)])
    # Shapley's kernel gives each size this weight in all. The middle size is its own complement.
    mass = [(0.5 if 2 * size == players else 1) / (size * (players - size)) for size in sizes]
    unsampled = [1 - count / most for count, most in zip(counts, available, strict=True)]
    return Design(halves, np.repeat(np.divide(mass, counts), counts), np.repeat(unsampled, counts))


def _allotted(pairs: int, available: list[int]) -> list[int]:
    """The pairs of each size: all of the first, and the rest as evenly as there are pairs to take."""
    counts = available[:1] + [0] * len(available[1:])
    for place in sorted(range(1, len(available)), key=available.__getitem__):
        counts[place] = min(available[place], (pairs - sum(counts)) // counts.count(0))
    return counts


def _candidates(players: int, size: int, count: int, available: int, rng: np.random.Generator) -> Mask:
    """Distinct coalitions of one size, of which no two are complements: all there are, or plenty to choose from."""
    wanted = min(_CANDIDATES_A_PLACE * count, 2 * count + _MOST_SPARE_CANDIDATES)
    if available <= 2 * wanted:
        # Where a coalition and its complement are of one size, those with the first player come first.
        members = np.array(list(itertools.islice(itertools.combinations(range(players), size), available)))
        candidates = np.zeros((available, players), dtype=bool)
        np.put_along_axis(candidates, members, True, axis=1)
        return candidates
    drawn = rng.random((wanted, players)).argsort(axis=1) < size
    if 2 * size == players:
        drawn ^= ~drawn[:, :1]
    return drawn[np.sort(np.unique(drawn, axis=0, return_index=True)[1])]


def _least_alike(candidates: Mask, count: int, earlier: Mask) -> Mask:
    """Choose, one by one, the candidate that is least correlated with those already in the design."""
    signs, chosen = 2.0 * candidates - 1, []
    likeness = (np.abs(signs @ (2.0 * earlier - 1).T) ** 3).sum(axis=1)
    for _ in range(count):
        chosen.append(best := likeness.argmin())
        likeness += np.abs(signs @ signs[best]) ** 3
        likeness[best] = np.inf
    return candidates[chosen]
