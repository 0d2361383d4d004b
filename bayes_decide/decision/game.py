"""The game against nature: the rule whose worst risk over some class priors is lowest, and the search for it."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.optimize import linprog

from bayes_decide.core.bayes import common_level, log, posterior
from bayes_decide.core.labels import ByLabel, position
from bayes_decide.core.types import Labels, Table, Vector
from bayes_decide.decision.problem import Problem

SOLVED = 1e-10
"""A gain this small, relative to the risks that a solution runs, is rounding."""
_FARTHEST = 1e6
"""The largest risk that the linear program is shown, in multiples of those at stake."""
_SUBSAMPLE = 20_000
_MOST_CUTS = 300
_SCATTERED_PRIORS = 200
_LINE_BUDGET = 12_000_000
"""Rows times actions, summed over the lines followed."""
_EFFORT_ON_SUBSAMPLE = 0.03
"""A subsample is not worth fitting closely, as the solution is then carried to all the rows."""
_POINTS_A_LINE = 200
_POLISH_STEPS = (0.3, 0.1, 0.03, 0.01)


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


def search(problem: Problem, allowed: PriorRange) -> Equilibrium:
    """The best mixture that is found. With more than two states and many rows, most work is on a subsample."""
    if level := common_level(problem.costs):  # an offset that all costs share would loosen every tolerance
        solution = search(replace(problem, costs=problem.costs - level), allowed)
        state_risks = [problem.state_risk(log_class_prior) for log_class_prior in solution.log_class_priors]
        return replace(solution, state_risk=solution.shares @ np.array(state_risks))
    sample = problem.subsample(_SUBSAMPLE)
    believed = _solve_believed_game(sample, allowed)
    effort = 1 if sample is problem else _EFFORT_ON_SUBSAMPLE
    game = _follow_lines(problem if problem.states == 2 else sample, allowed, believed, effort)
    if problem.states > 2 and sample is not problem:
        game = _polish(problem, game.solve(), believed, allowed)
    return _with_steadier_prior(game, believed.class_prior, sample, len(problem.truth))


def _solve_believed_game(problem: Problem, allowed: PriorRange) -> Equilibrium:
    """The game as the model sees it: every row counts for every state, by p(x | k) / Σ n_j p(x | j)."""
    mass = posterior(problem.log_likelihood, log(problem.state_weight)) * problem.weight[:, None]
    total = np.maximum(mass.sum(axis=0), np.finfo(float).tiny)
    game = Game(allowed)

    def reply(class_prior: Vector) -> float:
        log_class_prior = log(class_prior) + np.log(problem.state_weight) - np.log(total)
        action = problem.action(log_class_prior)
        risk = np.array([mass[:, state] @ problem.loss(state, action) for state in range(problem.states)]) / total
        game.add(log_class_prior, risk)
        return float(class_prior @ risk)

    best = np.full(problem.states, 1 / problem.states)
    best_value = -np.inf
    reply(best)
    for _ in range(_MOST_CUTS):
        solution, known = game.solve(), len(game.state_risks)
        # Plain cutting planes zigzag; a query halfway to the best class prior so far steadies them.
        queries = [solution.class_prior] + ([(solution.class_prior + best) / 2] if best_value > -np.inf else [])
        for query in queries:
            if (value := reply(query)) > best_value:
                best, best_value = query, value
        if solution.value - best_value <= 1e-7 * solution.size or len(game.state_risks) == known:
            break
    return replace(game.solve(), class_prior=best)


def _follow_lines(problem: Problem, allowed: PriorRange, believed: Equilibrium, effort: float) -> Game:
    """A game of starting rules, improved along the lines through the rules of its current solution."""
    states = problem.states
    game = Game(allowed)
    scattered = np.random.default_rng(0).dirichlet(np.ones(states), round(effort * _SCATTERED_PRIORS) * (states > 2))
    uniform, corners_and_scattered = np.zeros(states), log(np.vstack([np.eye(states), scattered]))
    for log_class_prior in [uniform, *believed.log_class_priors, *corners_and_scattered]:
        game.add(log_class_prior, problem.state_risk(log_class_prior))
    if states == 2:
        _add_best_replies(game, problem, *_line(problem, np.zeros(2), 1))
        return game
    most_bases = max(2, effort * _LINE_BUDGET // (len(problem.truth) * problem.costs.shape[2] * states))
    followed: list[bytes] = []
    while len(followed) < min(most_bases, 40):
        bases = [base for base in game.solve().log_class_priors if base.tobytes() not in followed]
        if not bases:
            break
        followed.append(bases[0].tobytes())
        base = np.maximum(bases[0], bases[0].max() - 40)  # a share of exactly zero would stay zero along the line
        candidates, risks = zip(*(_line(problem, base, state) for state in range(states)), strict=True)
        _add_best_replies(game, problem, np.vstack(candidates), np.vstack(risks))
    return game


def _line(problem: Problem, base: Vector, state: int) -> tuple[Table, Table]:
    """Log class priors along one state's axis, and their rules' risks. With more than two states, a selection."""
    sweep = problem.sweep(base, state)
    positions = sweep.positions
    kept = np.arange(len(positions))
    if problem.states > 2:
        here = int(np.searchsorted(positions, base[state]))
        near = kept[max(here - _POINTS_A_LINE, 0) : here + _POINTS_A_LINE]
        kept = np.union1d(near, kept[:: 1 + len(kept) // _POINTS_A_LINE])
    log_class_priors = np.tile(base, (len(kept), 1))
    log_class_priors[:, state] = positions[kept]
    return log_class_priors, sweep.state_risk[kept]


def _add_best_replies(game: Game, problem: Problem, log_class_priors: Table, state_risks: Table) -> None:
    """Add the candidate that does best under the worst class prior, until none improves on the mixture.

    Its risks are computed again before it is added, in case the sweep rounded a tie the other way.
    """
    safest = int(game.allowed.worst_risk(state_risks).argmin())
    game.add(log_class_priors[safest].copy(), problem.state_risk(log_class_priors[safest]))
    for _ in range(_MOST_CUTS):
        solution = game.solve()
        replies = state_risks @ solution.class_prior
        best = int(replies.argmin())
        if replies[best] >= solution.value - SOLVED * solution.size:
            return
        state_risks[best] = problem.state_risk(log_class_priors[best])
        is_new = game.add(log_class_priors[best].copy(), state_risks[best].copy())
        if not is_new and (state_risks @ solution.class_prior).argmin() == best:
            return


def _polish(problem: Problem, rough: Equilibrium, believed: Equilibrium, allowed: PriorRange) -> Game:
    """Carry a subsample's solution to all the rows, by a pattern search around it."""
    game = Game(allowed)
    for log_class_prior in [*rough.log_class_priors, *believed.log_class_priors]:
        game.add(log_class_prior, problem.state_risk(log_class_prior))
    for step in _POLISH_STEPS:
        solution = game.solve()
        center = log(solution.shares @ posterior(solution.log_class_priors))
        for move in step * np.vstack([np.eye(problem.states), -np.eye(problem.states)]):
            game.add(center + move, problem.state_risk(center + move))
    return game


def _with_steadier_prior(game: Game, believed: Vector, sample: Problem, rows: int) -> Equilibrium:
    """The solution, with the model's own least favorable prior if the true states bear it out.

    The least favorable prior that is found on the true states is noisy: it is the slope of one facet of a convex
    hull, whose error shrinks only as the cube root of the rows. The model's is far steadier, and right if the model is.
    """
    solution = game.solve()
    shortfall = solution.value - float((np.array(game.state_risks) @ believed).min())
    on_worst_states = solution.value - believed @ solution.state_risk <= 100 * SOLVED * solution.size
    noise = _stakes(sample, solution.log_class_priors[0]) / np.sqrt(rows)
    borne_out = rows >= 1000 and on_worst_states and shortfall <= 0.3 * noise
    return replace(solution, class_prior=believed) if borne_out else solution


def _stakes(problem: Problem, log_class_prior: Vector) -> float:
    """The range of the costs that a Bayes rule pays, with per-row costs averaged for each state and action."""
    action = problem.action(log_class_prior)
    cell = problem.truth * problem.costs.shape[2] + action
    mass, paid = (
        np.bincount(cell, problem.weight),
        np.bincount(cell, problem.weight * problem.loss(problem.truth, action)),
    )
    return float(np.ptp(paid[mass > 0] / mass[mass > 0]))
