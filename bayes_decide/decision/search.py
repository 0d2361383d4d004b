"""The search for the mixture of Bayes rules whose worst risk on the true states is lowest.

If the model is wrong, the Bayes rule of a class prior need not be the best rule under that class prior. So
the game that the model believes in only supplies a start. From there the search follows lines through the
space of class priors: it varies one state's share, and scores every Bayes rule on the way exactly.
With two states one line holds every Bayes rule, and the result is exact.
"""

from dataclasses import replace

import numpy as np

from bayes_decide.core.bayes import common_level, log, posterior
from bayes_decide.core.types import Table, Vector
from bayes_decide.decision.game import SOLVED, Equilibrium, Game, PriorRange
from bayes_decide.decision.problem import Problem

_SUBSAMPLE = 20_000
_MOST_CUTS = 300
_SCATTERED_PRIORS = 200
_LINE_BUDGET = 12_000_000
"""Rows times actions, summed over the lines followed."""
_POINTS_A_LINE = 200
_POLISH_STEPS = (0.3, 0.1, 0.03, 0.01)


def search(problem: Problem, allowed: PriorRange) -> Equilibrium:
    """The best mixture that is found. With more than two states and many rows, most work is on a subsample."""
    if level := common_level(problem.costs):  # an offset that all costs share would loosen every tolerance
        solution = search(replace(problem, costs=problem.costs - level), allowed)
        state_risks = [problem.state_risk(log_class_prior) for log_class_prior in solution.log_class_priors]
        return replace(solution, state_risk=solution.shares @ np.array(state_risks))
    sample = problem.subsample(_SUBSAMPLE)
    believed = _solve_believed_game(sample, allowed)
    budget = _LINE_BUDGET if sample is problem else _LINE_BUDGET // 3  # a subsample is not worth fitting closely
    game = _follow_lines(problem if problem.states == 2 else sample, allowed, believed, budget)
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


def _follow_lines(problem: Problem, allowed: PriorRange, believed: Equilibrium, budget: int) -> Game:
    """A game of starting rules, improved along the lines through the rules of its current solution."""
    states = problem.states
    game = Game(allowed)
    scattered = np.random.default_rng(0).dirichlet(np.ones(states), _SCATTERED_PRIORS if states > 2 else 0)
    uniform, corners_and_scattered = np.zeros(states), log(np.vstack([np.eye(states), scattered]))
    for log_class_prior in [uniform, *believed.log_class_priors, *corners_and_scattered]:
        game.add(log_class_prior, problem.state_risk(log_class_prior))
    if states == 2:
        _add_best_replies(game, problem, *_line(problem, np.zeros(2), 1))
        return game
    most_bases = max(2, budget // (len(problem.truth) * problem.costs.shape[2] * states))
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
