"""Minimax as a zero-sum game: we choose a mixture of rules, and an opponent, nature, chooses the class prior."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.optimize import linprog

from bayes_decide.core.labels import ByLabel, position
from bayes_decide.core.types import Labels, Table, Vector

SOLVED = 1e-10
"""A gain this small, relative to the spread of the risks, is rounding."""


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

    @property
    def spread(self) -> float:
        """The range of the risks, which sets the scale of tolerances; 1 if they are all equal."""
        return float(np.ptp(self.state_risks)) or 1.0

    def solve(self) -> Equilibrium:
        """Maximize v over class priors π with v ≤ π·risk for every rule. The duals are the rules' shares."""
        risks = np.array(self.state_risks)
        rules, states = risks.shape
        result = linprog(
            np.append(np.zeros(states), -1),
            A_ub=np.column_stack([(risks.min() - risks) / self.spread, np.ones(rules)]),
            b_ub=np.zeros(rules),
            A_eq=[np.append(np.ones(states), 0)],
            b_eq=[1],
            bounds=[*zip(self.allowed.lower, self.allowed.upper, strict=True), (None, None)],
            method="highs-ds",
            options={"primal_feasibility_tolerance": SOLVED, "dual_feasibility_tolerance": SOLVED},
        )
        if not result.success:
            raise RuntimeError(f"The minimax program could not be solved: {result.message}")
        duals = -result.ineqlin.marginals
        used = np.argsort(-duals)[: np.count_nonzero(duals > SOLVED)]
        shares, class_prior = duals[used] / duals[used].sum(), np.maximum(result.x[:-1], 0)
        mixed = np.array(self.log_class_priors)[used]
        return Equilibrium(mixed, shares, shares @ risks[used], class_prior / class_prior.sum())
