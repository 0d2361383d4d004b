"""Limits on how many rows an action can take."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import expected_loss
from bayes_decide.core.labels import as_column, check_no_nulls, factorize, label_array, listed, position
from bayes_decide.core.loss import Loss, check_loss
from bayes_decide.core.options import check_count
from bayes_decide.core.rows import check_length, check_same_index, index_of, named_column, rows_by_code
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Codes, Label, Labels, Table
from bayes_decide.decision.assignment import assign, shadow_prices
from bayes_decide.decision.rule import Rule, certain, check_rule


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CapacityRule(Rule):
    """The least total expected loss within the limits. A row's action depends on the rows beside it."""

    loss: Loss
    limits: tuple[tuple[Label, int | dict[Label, int]], ...]
    per: Any = None

    @property
    def _needs_likelihoods(self) -> bool:
        return False

    @property
    def _is_rowwise(self) -> bool:
        return False

    def _allows_always(self, action: Label, scores: Scores) -> bool:
        sizes = ((len(scores.index[rows]), period) for rows, period in zip(*self._periods(scores), strict=True))
        return action not in self.actions or all(self._room(p, n)[self.actions.index(action)] == n for n, p in sizes)

    def _allocate(self, scores: Scores) -> tuple[Codes, xr.DataArray]:
        """Each row's action, and what one more place in each action would save."""
        cost = expected_loss(scores.probability(), scores.costs(self.loss).mean(axis=0))
        blocks, periods = self._periods(scores)
        action, prices = np.empty(len(cost), dtype=np.intp), []
        for rows, period in zip(blocks, periods, strict=True):
            part = cost[rows]
            room = self._room(period, len(part))
            action[rows] = assign(part, room)
            prices.append(shadow_prices(part, action[rows], room))
        coords = {"per": label_array(periods), "action": label_array(self.actions)}
        price = xr.DataArray(np.array(prices), coords, ("per", "action"))
        return action, price.squeeze("per", drop=True) if self.per is None else price

    def _action_probability(self, scores: Scores) -> Table:
        return certain(self._allocate(scores)[0], len(self.actions))

    def _periods(self, scores: Scores) -> tuple[list[Any], Labels]:
        if self.per is None:
            return [slice(None)], (None,)
        if isinstance(self.per, list) and scores.data is not None and len(self.per) != len(scores.index):
            column = as_column(
                list(zip(*(named_column(scores.data, name, "per=") for name in self.per), strict=True)), "per"
            )
        else:
            column = as_column(self.per, "per") if np.ndim(self.per) else named_column(scores.data, self.per, "per=")
        check_length("per", len(column), len(scores.index))
        check_same_index("per", index_of(self.per), scores.index)
        codes, periods = factorize(column)
        check_no_nulls(codes, "per")
        return rows_by_code(codes), periods

    def _room(self, period: Label, rows: int) -> Codes:
        room, period = np.full(len(self.actions), rows), _period_key(period)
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
        limits = ", ".join(f"{action!r} at most {limit}" for action, limit in self.limits)
        period = "" if self.per is None else f" for each {'period' if np.ndim(self.per) else repr(self.per)}"
        return f"Capacity rule over the actions {listed(self.actions)}\n  least expected loss with {limits}{period}"


def capacity_rule(loss: Loss, capacity: Mapping[Any, Any], *, per: Any = None) -> CapacityRule:
    """The rule that `capacity=` and `per=` stand for.

    `capacity` maps actions to the most rows that each may take. With `per` (a column's name, a list of names, or
    one label a row) the limits hold for each of its values, and a limit may map those values to numbers.
    """
    check_loss(loss)
    if not isinstance(capacity, Mapping):
        raise TypeError(f"capacity must map actions to numbers of rows, as in {{'review': 50}}; got {capacity!r}.")
    limits = []
    for action, limit in capacity.items():
        position(action, loss.actions, "action")
        if hasattr(limit, "items") and per is None:
            raise ValueError(f"The capacity of {action!r} differs by period, so name the periods' column with per=.")
        places = {_period_key(key): _places(action, n) for key, n in limit.items()} if hasattr(limit, "items") else None
        limits.append((action, _places(action, limit) if places is None else places))
    return CapacityRule(states=loss.states, actions=loss.actions, loss=loss, limits=tuple(limits), per=per)


def chosen_rule(loss: Loss, rule: Rule | None, capacity: Mapping[Any, Any] | None, per: Any) -> Rule | None:
    """The rule that these options of `decide` and `risk` ask for; None for the Bayes rule."""
    if capacity is None:
        if per is not None:
            raise ValueError("per= says where capacity limits apply. Give capacity= too, or drop it.")
        if rule is not None:
            check_rule(rule)
        return rule
    if rule is not None:
        raise ValueError("Give rule= or capacity=, not both: a limit would break the rule's own promise.")
    return capacity_rule(loss, capacity, per=per)


def _period_key(period: Any) -> Any:
    """A date equals no timestamp in Python, so both become timestamps."""
    return pd.Timestamp(period) if isinstance(period, date | np.datetime64) else period


def _places(action: Label, limit: Any) -> int:
    whole = int(limit) if isinstance(limit, float) and limit.is_integer() else limit
    check_count(f"The capacity of {action!r}, a number of rows,", whole, least=0)
    return int(whole)
