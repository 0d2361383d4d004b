"""Minimax as a zero-sum game: we choose a mixture of rules, and an opponent, nature, chooses the class prior."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.optimize import linprog

from bayes_decide.core.labels import ByLabel, position
from bayes_decide.core.types import Labels, Table, Vector

SOLVED = 1e-10
"""A gain this small, relative to the risks that a solution runs, is rounding."""
_FARTHEST = 1e6
"""The largest risk that the linear program is shown, in multiples of those at stake."""


@dataclass(frozen=True)
class PriorRange:
    """The class priors that nature may pick from."""

    lower: Vector
    upper: Vector

    @classmethod
    def read(cls, given: ByLabel[tuple[float, float]] | None, states: Labels) -> Self:
        """From the user's {state: (low, high)}. A state that is not named may have any share."""
        lower, upper = np.zeros(len(states)), np.ones(len(states))
        for state, bounds in (given or {}).items():
            if np.shape(bounds) != (2,) or not 0 <= bounds[0] <= bounds[1] <= 1:
                raise ValueError(f"The range of {state!r} must be (low, high) with 0 ≤ low ≤ high ≤ 1; got {bounds}.")
            place = position(state, states, "state")
            lower[place], upper[place] = bounds
        if lower.sum() > 1 + 1e-9 or upper.sum() < 1 - 1e-9:
            raise ValueError(
                f"No class prior fits these ranges: the lows sum to {lower.sum():.4g} and the highs to "
                f"{upper.sum():.4g}. The lows must sum to at most 1, and the highs to at least 1."
            )
        return cls(lower, upper)

    def worst(self, state_risks: Table) -> Table:
        """For each rule, the allowed class prior under which its risk is highest."""
        order, room = np.argsort(-state_risks, axis=1), self.upper - self.lower
        taken_before = np.cumsum(room[order], axis=1) - room[order]
        added = np.empty(state_risks.shape)
        np.put_along_axis(added, order, np.clip(1 - self.lower.sum() - taken_before, 0, room[order]), axis=1)
        return self.lower + added

    def worst_risk(self, state_risks: Table) -> Vector:
        """Each rule's highest risk over the allowed class priors."""
        risk: Vector = (self.worst(state_risks) * state_risks).sum(axis=1)
        return risk


@dataclass(frozen=True)
class Equilibrium:
    """A solved game: the mixture of Bayes rules, its risk in each state, and the class prior that is worst for it."""

    log_class_priors: Table
    """A row for each Bayes rule in the mixture, from the largest share to the smallest."""
    shares: Vector
    state_risk: Vector
    class_prior: Vector
    """The least favorable class prior."""

    @property
    def value(self) -> float:
        """The mixture's risk under the least favorable class prior."""
        return float(self.class_prior @ self.state_risk)

    @property
    def size(self) -> float:
        """The magnitude of the risks that make up `value`, which sets the scale of tolerances."""
        return float(self.class_prior @ np.abs(self.state_risk))


@dataclass
class Game:
    """The Bayes rules found so far, each known by its class prior and its risk in each state."""

    allowed: PriorRange
    log_class_priors: list[Vector] = field(default_factory=list)
    state_risks: list[Vector] = field(default_factory=list)

    def add(self, log_class_prior: Vector, state_risk: Vector) -> bool:
        """Add a rule unless one with the same risks is known, and say whether it was added."""
        if self.state_risks and (np.array(self.state_risks) == state_risk).all(axis=1).any():
            return False
        self.log_class_priors.append(log_class_prior)
        self.state_risks.append(state_risk)
        return True

    def solve(self) -> Equilibrium:
        """The mixture whose worst risk is lowest, to a precision that no ruinous rule in the game can spoil."""
        risks, allowed = np.array(self.state_risks), self.allowed
        worst_risk, ideal = allowed.worst_risk(risks), risks.min(axis=0, keepdims=True)
        safest = int(worst_risk.argmin())
        # The value lies between the best single rule's, and that of a rule which is best in every state at once.
        ceiling, floor = worst_risk[safest], allowed.worst_risk(ideal)[0]
        if ceiling <= floor or (allowed.lower == allowed.upper).all():
            return self._mixture(np.eye(1, len(risks), safest)[0], allowed.worst(ideal)[0])
        scale = max(ceiling - floor, (allowed.upper * np.abs(risks[safest] - ceiling)).max())
        # A ruinous rule can only have a tiny share. So it enters the program diluted with the safest rule.
        strength = 1 / np.maximum((worst_risk - ceiling) / (_FARTHEST * scale), 1)
        diluted = strength[:, None] * (risks - ceiling) + (1 - strength[:, None]) * (risks[safest] - ceiling)
        duals, class_prior = _solve_program(diluted / scale, allowed)
        shares = duals * strength
        shares[safest] += duals @ (1 - strength)
        rounded = np.where(shares > SOLVED, shares, 0)
        rounded /= rounded.sum()
        with_rounding, without = allowed.worst_risk(np.array([rounded, shares]) @ (risks - ceiling))
        # The program cannot resolve the tiny share of a state that makes a ruinous rule a bad reply, so add it here.
        for rule in np.flatnonzero(strength < 1):
            if (shortfall := without + ceiling - class_prior @ risks[rule]) > 0:
                step = shortfall / (worst_risk[rule] - class_prior @ risks[rule])
                class_prior = (1 - step) * class_prior + step * allowed.worst(risks[[rule]])[0]
        return self._mixture(rounded if with_rounding <= without + 10 * SOLVED * scale else shares, class_prior)

    def _mixture(self, shares: Vector, class_prior: Vector) -> Equilibrium:
        """The solution that gives each known rule this share."""
        used = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        log_class_priors, risks = np.array(self.log_class_priors)[used], np.array(self.state_risks)[used]
        return Equilibrium(log_class_priors, shares[used], shares[used] @ risks, class_prior)


def _solve_program(risks: Table, allowed: PriorRange) -> tuple[Vector, Vector]:
    """Maximize v over class priors π with v ≤ π·risk for every rule. Gives the rules' shares, its duals, and π."""
    rules, states = risks.shape
    # Each state's share is a fraction of its upper bound, so that a rare state may have huge risks.
    unit = allowed.upper
    least_fraction = np.divide(allowed.lower, unit, out=np.zeros(states), where=unit > 0)
    result = linprog(
        np.append(np.zeros(states), -1),
        A_ub=np.column_stack([-np.maximum(risks * unit, -_FARTHEST), np.ones(rules)]),
        b_ub=np.zeros(rules),
        A_eq=[np.append(unit, 0)],
        b_eq=[min(max(1, allowed.lower.sum()), unit.sum())],
        bounds=[*((fraction, 1) for fraction in least_fraction), (None, None)],
        method="highs-ds",
        options={"primal_feasibility_tolerance": SOLVED, "dual_feasibility_tolerance": SOLVED},
    )
    if not result.success:
        raise RuntimeError(f"The minimax program could not be solved: {result.message}")
    duals, class_prior = np.maximum(-result.ineqlin.marginals, 0), np.maximum(result.x[:-1], 0) * unit
    return duals / duals.sum(), class_prior / class_prior.sum()
