"""Trials and a loss as plain arrays, on which the Bayes rules of many class priors are scored."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayes_decide.core.bayes import (
    bayes_action,
    common_level,
    expected_loss,
    log,
    log_sum_exp,
    posterior,
    relative_log_joint,
)
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.loss import Loss
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.trials import Trials, check_every_state, check_trials, tied_scores
from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.decision.simple_rules import contenders

_SAME_BREAKPOINT = 1e-9
_TINY = 1e-30
"""A row whose joint probabilities sum to less is normalized, so that their products with costs do not underflow."""
_BLOCK_CELLS = 1 << 16
"""Few enough to stay in the processor's cache."""
_PLAIN_SUM = 1e4
"""Losses within this factor of each other are added and subtracted without special care."""


@dataclass(frozen=True)
class Sweep:
    """Every Bayes rule met as one state's log class prior runs over the real line."""

    breakpoints: Vector
    state_risk: Table
    """Below the first breakpoint, between each pair, and above the last."""

    @property
    def positions(self) -> Vector:
        """A log class prior inside each interval."""
        if not len(self.breakpoints):
            return np.zeros(1)
        edges = np.concatenate([self.breakpoints[:1] - 2, self.breakpoints, self.breakpoints[-1:] + 2])
        return (edges[:-1] + edges[1:]) / 2


@dataclass(frozen=True)
class Problem:
    """The rows' log likelihoods, true states, weights and costs, with the costs averaged over scenarios."""

    log_likelihood: Table
    truth: Codes
    weight: Vector
    costs: Floats
    """By (obs, state, action), with one obs if all rows share them."""

    @classmethod
    def of(cls, trials: Trials, loss: Loss, purpose: str) -> Self:
        """Check the trials and the loss, and take their arrays. `purpose` names the caller in error messages."""
        check_trials(trials)
        check_every_state(trials, purpose)
        costs = np.ascontiguousarray(trials.scores.costs(loss).mean(axis=0))
        # Raw scores only rank rows, which is enough for one threshold.
        if not trials.scores.calibrated and (len(costs) > 1 or len(contenders(costs[0])) > 2):
            trials.scores.check_calibrated()
        log_likelihood = relative_log_joint(tied_scores(trials).log_likelihood)
        return cls(log_likelihood, trials.codes, trials.row_weight, costs)

    @property
    def states(self) -> int:
        return int(self.costs.shape[1])

    @cached_property
    def state_weight(self) -> Vector:
        return np.bincount(self.truth, self.weight, self.states).astype(np.float64)

    @cached_property
    def _likelihood(self) -> Table:
        """By (state, obs). Each of the many class priors that are tried then needs no exponential."""
        return np.exp(self.log_likelihood.T, order="C")

    def take(self, rows: Codes | slice) -> Self:
        costs = self.costs if len(self.costs) == 1 else self.costs[rows]
        return replace(
            self,
            log_likelihood=self.log_likelihood[rows],
            truth=self.truth[rows],
            weight=self.weight[rows],
            costs=costs,
        )

    def subsample(self, size: int) -> Self:
        """At most about `size` rows, shared evenly between the states."""
        if len(self.truth) <= size:
            return self
        rng = np.random.default_rng(0)
        weighted = [rows[self.weight[rows] > 0] for rows in rows_by_code(self.truth)]
        chosen = [rng.choice(rows, min(len(rows), size // self.states), replace=False) for rows in weighted]
        return self.take(np.concatenate(chosen))

    def action(self, log_class_prior: Vector) -> Codes:
        """Each row's Bayes action under this class prior."""
        class_prior = posterior(log_class_prior[None])[0]
        action = np.empty(len(self.truth), np.intp)
        for rows in row_blocks(len(action), _BLOCK_CELLS // self.states):
            joint = self._likelihood[:, rows] * class_prior[:, None]  # a row's scale does not change its action
            if class_prior.min() <= _TINY:  # otherwise no row is faint, as each has a likelihood of 1 in some state
                faint = np.flatnonzero(joint.sum(axis=0) <= _TINY)  # these may have lost digits, or be impossible
                joint[:, faint] = posterior(self.log_likelihood[rows][faint], log_class_prior).T
            action[rows] = bayes_action(joint.T, self.costs if len(self.costs) == 1 else self.costs[rows])
        return action

    def loss(self, state: Codes | int, action: Codes) -> Vector:
        """Each row's loss, if it takes this action in this state."""
        rows = 0 if len(self.costs) == 1 else np.arange(len(action))
        return np.asarray(self.costs.take((rows * self.states + state) * self.costs.shape[2] + action))

    def state_risk(self, log_class_prior: Vector) -> Vector:
        """The mean loss of a class prior's Bayes rule in each true state."""
        return self.state_risk_of(self.action(log_class_prior))

    def state_risk_of(self, action: Codes) -> Vector:
        """The mean loss of these actions in each true state."""
        return np.bincount(self.truth, self.weight * self.loss(self.truth, action), self.states) / self.state_weight

    def sweep(self, log_class_prior: Vector, state: int) -> Sweep:
        """Vary one state's class prior and hold the others', with one sort.

        A row's expected loss is proportional to `intercept + odds * slope`, where `odds` are the state's posterior
        odds, `slope` is the cost in that state, and `intercept` is the expected loss in the others. That is a line for
        each action, so the row's Bayes action walks along their lower envelope.
        """
        others = np.where(np.arange(self.states) == state, -np.inf, log_class_prior)
        intercept = expected_loss(posterior(self.log_likelihood, others), self.costs - common_level(self.costs))
        slope = np.broadcast_to(self.costs[:, state], intercept.shape)
        with np.errstate(invalid="ignore"):
            log_ratio = self.log_likelihood[:, state] - log_sum_exp(self.log_likelihood + others)
        first = intercept.argmin(axis=1)
        rows, log_odds, old, new = _walk_envelope(intercept, slope, first)
        with np.errstate(invalid="ignore"):
            at = np.nan_to_num(log_odds - log_ratio[rows], nan=np.inf, posinf=np.inf, neginf=-np.inf)
        # At the log class prior `at`, one row changes its action, and so the total loss of its true state.
        order = np.argsort(at)[: np.count_nonzero(at < np.inf)]
        moved = self.take(rows[order])
        before, after = (moved.weight * moved.loss(moved.truth, action[order]) for action in (old, new))
        totals = self._running_totals(self.weight * self.loss(self.truth, first), moved.truth, before, after)
        at = np.concatenate([[-np.inf], at[order], [np.inf]])
        ends = np.flatnonzero(at[1:] > at[:-1] + _SAME_BREAKPOINT)
        return Sweep(at[ends[:-1] + 1], totals[ends] / self.state_weight)

    def _running_totals(self, start: Vector, truth: Codes, before: Vector, after: Vector) -> Table:
        """Each state's total loss at the start, and as one row after another goes from `before` to `after`.

        A huge loss that is added and later taken away would leave its rounding error behind. So the leading digits
        of the losses are split off, as multiples of a power of two whose sums are exact, until the rest is small.
        """

        def totals(losses: Vector) -> Table:
            first, old, new = np.split(losses, [len(start), len(start) + len(before)])
            steps = np.zeros((len(truth) + 1, self.states))
            steps[0] = np.bincount(self.truth, first, self.states)
            steps[np.arange(1, len(steps)), truth] = new - old
            return steps.cumsum(axis=0, out=steps)

        rest, exact = np.concatenate([start, before, after]), []
        smallest = np.abs(rest).min(where=rest != 0, initial=np.inf)
        while np.abs(rest).max() > _PLAIN_SUM * smallest:
            unit = 4 * np.spacing(np.abs(rest).sum())
            leading = np.trunc(rest / unit) * unit
            exact.append(totals(leading))
            rest -= leading
        return sum(exact, totals(rest))


def _walk_envelope(intercept: Table, slope: Table, first: Codes) -> tuple[Codes, Vector, Codes, Codes]:
    """Each change of action as the odds grow: the row, the log odds, and the actions before and after."""
    rows, action = np.arange(len(intercept)), first
    changes, reached = [], np.zeros(len(rows))
    while len(rows):
        gain = slope[rows, action, None] - slope[rows]
        price = np.maximum(intercept[rows] - intercept[rows, action, None], 0)
        odds = np.divide(price, gain, out=np.full(gain.shape, np.inf), where=gain > 0)
        following, next_odds = odds.argmin(axis=1), np.maximum(odds.min(axis=1), reached)  # never back, by rounding
        moves = next_odds < np.inf
        changes.append((rows[moves], log(next_odds[moves]), action[moves], following[moves]))
        rows, action, reached = rows[moves], following[moves], next_odds[moves]
    moved, log_odds, old, new = map(np.concatenate, zip(*changes, strict=True))
    return moved, log_odds, old, new
