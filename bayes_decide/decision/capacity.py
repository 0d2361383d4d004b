"""Limits on how many rows an action can take, and on what the actions use: in all, in each period, or in each batch."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.labels import (
    ByLabel,
    is_one_label,
    label_array,
    listed,
    position,
)
from bayes_decide.core.loss import Loss, check_loss
from bayes_decide.core.notices import check_count
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Codes, Floats, Label, Labels, Mask, Seed, Table, Vector
from bayes_decide.decision.assignment import assign, shadow_prices
from bayes_decide.decision.budget import Budget, UnmetBudgetError, is_within, total_in, uses_of
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.knapsack import CLOSE, EXACT, EXACT_ROWS, within_budgets
from bayes_decide.decision.periods import PeriodsLike, check_not_instants, period_key, read_periods
from bayes_decide.decision.rule import Rule, certain

type CapacityLike = ByLabel[float | ByLabel[float] | pd.Series]
"""For each limited action, the most rows that it may take: one whole number, or one for each period."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CapacityRule(Rule):
    """The least total expected loss within the limits. A row's action depends on the rows beside it."""

    loss: Loss
    limits: tuple[tuple[Label, int | dict[Label, int]], ...]
    per: PeriodsLike | None = None
    batch: int | None = None
    budgets: tuple[Budget, ...] = ()

    @property
    def _needs_likelihoods(self) -> bool:
        return False

    @property
    def _follows_class_prior(self) -> bool:
        return True

    def _options(self, scores: Scores) -> "Options":
        uses = uses_of(self.budgets, self.actions, scores.index, scores.data)
        return Options(ClassBelief(scores, self.loss).regret, uses, self.budgets)

    def _allocate(self, scores: Scores, random_state: Seed = None) -> tuple[Codes, Table]:
        """Each row's action, with ties settled by lot; and by period, the prices of `Options.solved`."""
        options, rng = self._options(scores), np.random.default_rng(0 if random_state is None else random_state)
        action, prices = np.empty(len(scores.index), dtype=np.intp), []
        for rows, period in zip(*self._periods(scores), strict=True):
            chances, price = (part := options.take(rows)).solved(self._batch(period, len(part.cost)), rng)
            action[rows] = chances.argmax(axis=1)
            prices.append(price)
        return action, np.array(prices)

    def _action_probability(self, scores: Scores) -> Table:
        options = self._options(scores)
        chances = np.empty(options.cost.shape)
        for rows, period in zip(*self._periods(scores), strict=True):
            chances[rows] = (part := options.take(rows)).solved(self._batch(period, len(part.cost)), is_priced=False)[0]
        return chances

    def _labeled_prices(self, prices: Table, scores: Scores, actions: Labels) -> dict[str, xr.DataArray]:
        """Of prices by (period, limit), with any capacities first. A result has these variables."""
        split, periods = prices.shape[1] - len(self.budgets), {"per": label_array(self._periods(scores)[1])}
        found = {}
        if self.budgets:
            price = xr.DataArray(prices[:, split:], periods, ("per", "budget"))
            found["shadow_price"] = price if len(self.budgets) > 1 else price.squeeze("budget")
        if self.limits or not self.budgets:
            price = xr.DataArray(prices[:, :split], periods | {"action": label_array(self.actions)}, ("per", "action"))
            found["capacity_price" if found else "shadow_price"] = price.reindex(
                action=label_array(actions), fill_value=0.0
            )
        return {name: price.mean("per") if self.per is None else price for name, price in found.items()}

    def _batch(self, period: Label, rows: int) -> "Batch":
        totals = np.array([total_in(budget, period) for budget in self.budgets])
        return Batch(rows, self._room(period, rows), totals, None if self.per is None else period)

    def _periods(self, scores: Scores) -> tuple[Sequence[Codes | slice], Labels]:
        """The rows that share places, and their periods' labels. With no `per` or `batch`, they are all the rows."""
        if self.per is None:
            starts = range(0, len(scores.index) - self.batch + 1, self.batch) if self.batch else ()
            blocks = [slice(*ends) for ends in itertools.pairwise([0, *starts[1:], None])]
            return blocks, tuple(range(len(blocks)))
        codes, periods = read_periods(self.per, scores)
        if plain_limits := [limit for _, limit in self.limits if isinstance(limit, int) and limit]:
            check_not_instants(codes, periods, min(plain_limits))
        elif any(isinstance(budget.total, float) for budget in self.budgets):
            check_not_instants(codes, periods, 1, "a budget")
        return rows_by_code(codes), periods

    def _room(self, period: Label, rows: int) -> Codes:
        """How many of this period's rows each action may take."""
        room, period = np.full(len(self.actions), rows), period_key(period)
        for action, limit in self.limits:
            if isinstance(limit, dict) and period not in limit:
                raise ValueError(f"The capacity of {action!r} has no limit for {period!r}, only {listed(limit)}.")
            room[self.actions.index(action)] = min(rows, limit[period] if isinstance(limit, dict) else limit)
        if room.sum() < rows:
            where = "" if self.per is None else f" in {period!r}"
            raise ValueError(
                f"The limits leave {room.sum()} places for {rows} rows{where}. "
                f"Raise them by {rows - room.sum()} in all, or leave one action without a limit."
            )
        return room

    def __repr__(self) -> str:
        limits = ", ".join(
            [*(f"{action!r} at most {limit}" for action, limit in self.limits), *map(repr, self.budgets)]
        )
        period = "" if self.per is None else f" for each {repr(self.per) if is_one_label(self.per) else 'period'}"
        period += f" for each {self.batch:,} rows" if self.batch else ""
        return f"Capacity rule over the actions {listed(self.actions)}\n  least expected loss with {limits}{period}"


def capacity_rule(loss: Loss, capacity: CapacityLike, *, per: PeriodsLike | None = None) -> CapacityRule:
    """Make the rule of least total expected loss when some actions can take only so many rows.

    It is the rule that `capacity=` and `per=` stand for in `decide` and `risk`.

    Parameters
    ----------
    loss : Loss
        The cost of each action in each state.
    capacity : mapping
        From an action to the most rows that it may take, as in `{"review": 50}`. Other actions have no limit.
        With `per`, a limit may be a mapping or Series from each period to its own number.
    per : label, list of labels or array_like, optional
        Splits the rows into periods, such as days, in each of which the limits hold. It is a column's name, a
        list of names, or one label a row. A list with one item for each row is read as labels, unless its items
        all differ and some name columns. By default the limits are for all the rows together. Instants, such
        as timestamps, are refused: round them to their period, as with `times.dt.floor("D")`.

    Returns
    -------
    Rule
        To pass as `rule=`. A row's action depends on the other rows that are decided with it.

    Notes
    -----
    The limits hold exactly, and the assignment is the optimum for any number of limited actions. With one, its
    places go to the rows that save most by it. With more, a transportation problem is solved by linear
    programming. It is an error if the limits leave fewer places than rows.

    Rows that tie for the last places share them: `bd.risk` gives each the same chance, and `bd.decide` draws lots.
    The lots are the same in every call, unless it is given a `random_state`.

    Examples
    --------
    >>> loss = bd.Loss.by_action({"pass": {"fraud": 100, "ok": 0}, "review": {"fraud": 5, "ok": 5}})
    >>> rule = bd.capacity_rule(loss, {"review": 1})
    >>> result = bd.decide([0.2, 0.6, 0.3], loss, positive="fraud", rule=rule)
    >>> result.decision.values.tolist()
    ['pass', 'review', 'pass']
    >>> round(float(result.shadow_price.sel(action="review")), 2)  # what a second review would save
    25.0
    """
    check_loss(loss)
    if not isinstance(capacity, Mapping):
        raise TypeError(f"capacity must map actions to numbers of rows, as in {{'review': 50}}; got {capacity!r}.")
    limits: list[tuple[Label, int | dict[Label, int]]] = []
    for action, limit in capacity.items():
        position(action, loss.actions, "action")
        if hasattr(limit, "items"):
            if per is None:
                raise ValueError(
                    f"The capacity of {action!r} differs by period, so name the periods' column with per=."
                )
            by_period = {period_key(period): _places(action, count) for period, count in limit.items()}
            limits.append((action, by_period))
        else:
            limits.append((action, _places(action, limit)))
    return CapacityRule(states=loss.states, actions=loss.actions, loss=loss, limits=tuple(limits), per=per)


class Batch(NamedTuple):
    """Rows that are decided together."""

    size: int
    room: Codes
    """How many of them each action may take."""
    totals: Vector
    """Of the budgets."""
    period: Label = None

    def allows_all(self, uses: Table) -> Mask:
        """For each action, whether every row could take it. `uses` are a typical row's, by (budget, action)."""
        return np.asarray((self.room >= self.size) & [is_within(self.size * own, self.totals) for own in uses.T])


class Options(NamedTuple):
    """What some rows' actions would cost and use."""

    cost: Table
    uses: Floats
    """By (budget, obs, action)."""
    budgets: tuple[Budget, ...]

    def take(self, rows: Codes | slice) -> "Options":
        return Options(self.cost[rows], self.uses[:, rows], self.budgets)

    def fees(self, prices: Vector) -> Table:
        """By (obs, action), what the limits add to each cost at these prices."""
        return np.asarray(prices[: self.cost.shape[1]] + np.tensordot(prices[self.cost.shape[1] :], self.uses, 1))

    def solved(
        self, batch: Batch, rng: np.random.Generator | None = None, is_rough: bool = False, is_priced: bool = True
    ) -> tuple[Table, Vector]:
        """Each row's chance of each action, and what one more place in each action, or unit of each budget, would save.

        Capacities alone have an exact method of their own. Where a budget binds, each is one more budget, of heads.
        """
        chances, actions = assign(self.cost, batch.room, rng), len(batch.room)
        prices = np.zeros(actions + len(self.budgets))
        if is_within(np.tensordot(self.uses, chances, 2), batch.totals):
            if is_priced and (batch.room < len(chances)).any():
                prices[:actions] = shadow_prices(self.cost, chances.argmax(axis=1), batch.room)
            return chances, prices
        limited = np.flatnonzero(batch.room < len(chances))
        order = (rng or np.random.default_rng(0)).permutation(len(chances))  # so that a tie favors no row
        heads = np.broadcast_to(np.eye(actions)[limited, None], (len(limited), *chances.shape))
        uses, totals = (
            np.concatenate([heads, self.uses.take(order, axis=1)]),
            np.hstack([batch.room[limited], batch.totals]),
        )
        precision = CLOSE if is_rough or len(chances) > EXACT_ROWS else EXACT
        if (plan := within_budgets(self.cost.take(order, axis=0), uses, totals, precision)) is None:
            raise self._unmet(batch)
        chances[order], prices[np.append(limited, actions + np.arange(len(self.budgets)))] = (
            certain(plan.action, actions),
            plan.prices,
        )
        return chances, prices

    def _unmet(self, batch: Batch) -> UnmetBudgetError:
        """For the last budget, unless the earlier ones cannot be met either."""
        others = Options(self.uses[-1], self.uses[:-1], self.budgets[:-1])
        least = np.vdot(others.solved(batch._replace(totals=batch.totals[:-1]), is_priced=False)[0], self.uses[-1])
        is_alone = least <= self.uses[-1].min(axis=1).sum()
        return UnmetBudgetError.of(self.budgets[-1], batch.totals[-1], float(least), batch.period, bool(is_alone))


def batches_of(rule: CapacityRule, scores: Scores) -> list[Batch]:
    """The batches that these rows are decided in."""
    return [rule._batch(period, len(scores.index[rows])) for rows, period in zip(*rule._periods(scores), strict=True)]


def stated_batch(rule: CapacityRule) -> list[Batch] | None:
    return None if rule.batch is None else [rule._batch(None, rule.batch)]


def _places(action: Label, limit: float) -> int:
    """The limit as an int. A float is accepted if it is a whole number."""
    whole = int(limit) if isinstance(limit, float) and limit.is_integer() else limit
    check_count(f"The capacity of {action!r}, a number of rows,", whole, least=0)
    return int(whole)
