"""Deciding where the action changes the outcome: intervals from a model's draws, and Thompson sampling."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import xarray as xr

from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.bayes import interval_levels, least
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.feedback import ActionCosts
from bayes_decide.core.labels import label_array, listed
from bayes_decide.core.loss import Loss, loss_of_table, varies_by_state
from bayes_decide.core.scores import Scores, certain_scores
from bayes_decide.core.types import Array, Codes, Floats, Labels, Mask, Table
from bayes_decide.decision.capacity import CapacityRule
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.policy import Policy, limits_of
from bayes_decide.decision.rule import certain

_BLOCK_ROWS = 512
_AT_RANDOM, _AT_RANDOM_IF_UNSUPPORTED = 0.02, 0.2
"""An action's least chance is this share of an even one, so that any later policy can be judged on the rows."""
_TEMPERING = 0.6
"""Of the draws' spread. Varied rows try each action for free, so the full spread explores more than pays."""
_DOUBT_OF_SPREAD = 0.5
"""The draws are of an amount's mean alone, so this share of what its spread costs is taken as uncertain."""
_LOTTERIES = 100


def check_for_feedback(policy: Policy) -> None:
    if policy.class_prior is not None or policy.novel is not None or not isinstance(policy.rule, CapacityRule | None):
        raise ValueError("rule=, class_prior= and novel= need a state that the action does not change. Drop them.")


class FeedbackBelief(ClassBelief):
    """`mean_draws` gives some rows' mean outcomes by (draw, obs, action, state), with the model's own actions."""

    def __init__(self, scores: Scores, loss: Loss, mean_draws: Callable[[slice], Floats], widening: float) -> None:
        super().__init__(scores, loss)
        self.mean_draws, self.widening = mean_draws, widening

    @cached_property
    def priced(self) -> ActionCosts:
        return self.scores.action_costs(self.loss)

    @cached_property
    def costs(self) -> Floats:
        table = self.priced.for_choosing(self.priced.expected).mean(axis=0)[:, None]
        return np.broadcast_to(table, (len(table), len(self.scores.states), len(self.actions)))

    @cached_property
    def expected_loss(self) -> Table:
        return np.where(self.priced.is_known, self.costs[:, 0], np.nan)

    def check_known(self, action: Codes) -> None:
        if (forced := ~self.priced.is_known[np.arange(len(action)), action]).any():
            raise ValueError(
                f"The limits leave row {listed(self.scores.index[forced])} only actions that no case like it ever "
                "got, so their cost is unknown. Raise the limits, or try those actions with explore=True."
            )

    def decide(self, action: Codes | None = None, interval: float | None = None, **labels: Labels) -> xr.Dataset:
        priced, result = self.priced, super().decide(action, interval)
        mean = np.where(
            (priced.supported & priced.has_outcomes)[..., None], priced.belief.mean[:, priced.places], np.nan
        )
        result["supported"] = ("obs", "action"), priced.supported
        if self.scores.states == AMOUNT:
            return result.assign(mean=(("obs", "action"), mean[..., 0]))
        states = label_array(self.scores.states)
        return result.assign_coords(state=states).assign(probability=(("obs", "action", "state"), mean))

    def _draws(self, rows: slice, widening: float) -> Floats:
        """Of the expected losses, by (draw, obs, action). Each draw has one scenario of any uncertain costs."""
        priced, means = self.priced, self.mean_draws(rows)[:, :, self.priced.places]
        scenario = np.resize(np.random.default_rng(0).permutation(len(priced.expected)), len(means))
        slopes = widening * priced.slopes[rows]
        moves = sum(means[..., state] * slopes[..., state] for state in range(slopes.shape[-1]))
        return np.asarray(priced.expected[:, rows][scenario] + (moves - np.mean(moves, axis=0)))

    def uncertainty(self, interval: float | None) -> tuple[dict[str, Array], dict[str, object]]:
        if interval is None:
            return {}, {}
        is_known = self.priced.is_known
        figures = np.empty((3, *is_known.shape))
        for rows in row_blocks(len(is_known), _BLOCK_ROWS):
            draws = self._draws(rows, self.widening)
            draws = draws + _DOUBT_OF_SPREAD * self.priced.bend[rows] * np.random.default_rng(0).standard_normal(
                (len(draws), 1, draws.shape[2])
            )
            figures[:2, rows] = np.quantile(draws, interval_levels(interval), axis=0)
            figures[:2, rows] = figures[:2, rows].clip(*(end[rows] for end in self.priced.limits))
            figures[2, rows] = _shares_best(np.where(is_known[rows], draws, np.inf))
        names = "expected_loss_lower", "expected_loss_upper", "probability_best"
        covers = f"{100 * interval:g}% intervals over the parameters and the costs, if nothing unrecorded drove actions"
        return dict(zip(names, np.where(is_known, figures, np.nan), strict=True)), {"covers": covers}

    def explored(self, policy: Policy, rng: np.random.Generator) -> tuple[Codes, Table]:
        """Actions by Thompson sampling, and the exact chance that each action had, by (obs, action)."""
        priced, actions = self.priced, len(self.actions)
        is_untried = ~priced.has_outcomes & varies_by_state(self.loss)
        floor = np.where(is_untried, 1, np.where(priced.is_known, _AT_RANDOM, _AT_RANDOM_IF_UNSUPPORTED)) / actions
        return thompson(lambda rows: self._draws(rows, _TEMPERING), floor, self.scores, policy, rng, is_untried)


def thompson(
    draws_of: Callable[[slice], Floats],
    floor: Table,
    scores: Scores,
    policy: Policy,
    rng: np.random.Generator,
    is_barred: Mask | bool = False,
) -> tuple[Codes, Table]:
    """Each action's chance is its `floor`, and unless it is barred, its share of being the best in the draws."""
    blocks, actions = row_blocks(len(floor), _BLOCK_ROWS), policy.loss.actions
    if (limits := limits_of(policy)) is None:
        best = np.concatenate([_shares_best(np.where(is_barred, np.inf, draws_of(rows))) for rows in blocks])
        chances = floor + (1 - floor.sum(axis=1, keepdims=True)).clip(0) * best
        return _picked(chances[:, :-1], rng.random(len(floor))), chances
    # Under limits the rows compete, so the whole batch is decided many times, and one of those is taken by lot.
    tables = np.concatenate([_own_draws(draws_of(rows), rng) for rows in blocks], axis=1)
    lots = rng.permuted((np.arange(_LOTTERIES)[:, None] + rng.random(len(floor))) / _LOTTERIES, axis=0)
    is_forced = _picked(floor, lots)[..., None] == np.arange(len(actions))
    tables += 10 * (np.ptp(tables) or 1) * (is_barred - 2.0 * is_forced)
    rows, limits = certain_scores(scores.index, scores.data), replace(limits, states=AMOUNT, actions=actions)
    each = [replace(limits, loss=loss_of_table(costs[None], actions))._allocate(rows, rng)[0] for costs in tables]
    return each[rng.integers(_LOTTERIES)], np.mean([certain(one, len(actions)) for one in each], axis=0)


def _own_draws(draws: Floats, rng: np.random.Generator) -> Floats:
    """Each row takes draws of its own, so that one odd draw does not decide the whole batch."""
    return np.asarray(draws[rng.integers(len(draws), size=(_LOTTERIES, draws.shape[1])), np.arange(draws.shape[1])])


def _shares_best(draws: Floats) -> Table:
    best = least(draws)
    return np.column_stack([(best == action).mean(axis=0) for action in range(draws.shape[-1])])


def _picked(chances: Table, lots: Floats) -> Codes:
    """The action that each lot falls on; one past the last, if it falls on none."""
    return np.asarray((chances.cumsum(axis=1) <= lots[..., None]).sum(axis=-1))
