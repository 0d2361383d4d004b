"""What an action costs when the state is an amount, and the search for the best of all numbers."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayes_decide.core.blocks import in_parallel, row_blocks
from bayes_decide.core.costs import FormulaError, cell_costs, parse, read_cell
from bayes_decide.core.labels import listed, plain
from bayes_decide.core.predictive import MASSES, Predictive
from bayes_decide.core.types import Codes, Floats, Label, Labels, Mask, Table, Vector

type Rows = Codes | Mask | slice

AMOUNT: Labels = ("amount",)
"""The one state of a model of an amount."""
ANY_NUMBER: Labels = ("any number",)
"""The actions of a loss that lists none."""
SQUARED = "(state - action)^2"
_LINEAR = "max(under * (state - action), over * (action - state))"
_BLOCK_ROWS = 512
_LADDER = 4.0 ** np.arange(-2, 14)
_GOLDEN, _NARROWINGS = (5**0.5 - 1) / 2, 44


@dataclass(frozen=True)
class AmountCosts:
    """Formulas in `state`, `action` and the rows' columns."""

    formulas: tuple[str, ...]
    """One for each named action, or one for all actions that are numbers."""
    actions: Labels = ANY_NUMBER
    rates: tuple[str | float, ...] = ()
    """Those of a linear loss, under and over. Each is a number, or a formula in the columns."""

    @classmethod
    def linear(cls, under: str | float, over: str | float) -> Self:
        return cls((_LINEAR,), rates=(under, over))

    @classmethod
    def of_actions(cls, costs: Mapping[Label, object]) -> Self:
        formulas = tuple(_checked(cost, f"The cost of action {action!r}") for action, cost in costs.items())
        if any("action" in parse(formula).columns for formula in formulas):
            raise ValueError("Named actions are no numbers, so their costs cannot use `action`. Use Loss.formula.")
        return cls._with_state(formulas, tuple(costs))

    @classmethod
    def of_formula(cls, text: str, actions: Labels) -> Self:
        if "action" not in parse(formula := _checked(text, "The loss")).columns:
            raise ValueError(f"The loss {text!r} does not use `action`, so every action costs the same. Correct it.")
        if actions != ANY_NUMBER and not (actions and all(_is_number(action) for action in actions)):
            raise ValueError(
                f"The actions of a formula are numbers; got {listed(actions)}. Name others by Loss.by_action."
            )
        return cls._with_state((formula,), actions)

    @classmethod
    def _with_state(cls, formulas: tuple[str, ...], actions: Labels) -> Self:
        if not any("state" in parse(formula).columns for formula in formulas):
            raise ValueError(
                "No cost uses `state`, which is the amount, so nothing is uncertain. Write it in a formula, as in "
                "'3 * max(state - 20, 0)'. For classes, give each action a mapping from states to costs."
            )
        return cls(formulas, actions)

    @property
    def is_free(self) -> bool:
        return self.actions == ANY_NUMBER

    @property
    def texts(self) -> tuple[str, ...]:
        """All that it takes from the rows: the names of columns, or the formulas of a linear loss's rates."""
        if self.rates:
            return tuple(rate for rate in self.rates if isinstance(rate, str))
        names = (name for formula in self.formulas for name in parse(formula).columns)
        return tuple(dict.fromkeys(name for name in names if name not in ("state", "action")))

    def __str__(self) -> str:
        if self.rates:
            return f"LinearLoss(under={self.rates[0]!r}, over={self.rates[1]!r})"
        if "action" not in parse(self.formulas[0]).columns:
            return f"Loss.by_action({dict(zip(self.actions, self.formulas, strict=True))!r})"
        return f"Loss.formula({self.formulas[0]!r}{'' if self.is_free else f', actions={list(self.actions)!r}'})"


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and bool(np.isfinite(float(value)))


def _checked(cost: object, place: str) -> str:
    if not isinstance(cost, str) and not _is_number(cost):
        raise TypeError(f"{place} must be a number or a formula, such as '10 + 3 * max(state - 20, 0)'; got {cost!r}.")
    try:
        parse(text := str(cost))
    except FormulaError as error:
        raise ValueError(f"{place}, {cost!r}, is no formula. {error}") from None
    return text


class RowCosts:
    """The costs of some rows. States come by (obs, level), and may be known: then each row has one."""

    def __init__(self, costs: AmountCosts, index: pd.Index, data: pd.DataFrame | None) -> None:
        self.costs, self.index = costs, index
        if costs.rates:
            cells = {
                name: (rate, f"The cost {name}=") for name, rate in zip(("under", "over"), costs.rates, strict=True)
            }
        else:
            cells = {name: (name, f"The loss {' or '.join(map(repr, costs.formulas))}") for name in costs.texts}
        self.columns = {
            name: np.broadcast_to(cell_costs(read_cell(cell, place), place, index, data)[0], len(index))
            for name, (cell, place) in cells.items()
        }
        for name, rate in self.columns.items() if costs.rates else ():
            if (rate <= 0).any():
                raise ValueError(
                    f"{name}={cells[name][0]!r} is {rate.min():g} in row {plain(index[rate.argmin()])!r}, so the loss "
                    "has no minimum there. Both costs must be above zero: drop that row, or use max(..., 0.01)."
                )

    def of_numbers(self, state: Table, action: Vector | float, rows: Rows = slice(None)) -> Vector:
        """The mean cost of each row's number."""
        return self._mean(self.costs.formulas[0], state, np.reshape(action, (-1, 1)), rows)

    def of_actions(self, state: Table, rows: Rows = slice(None)) -> Table:
        """The mean cost by (obs, action)."""
        return self.of_each([state] * len(self.costs.actions), rows)

    def of_each(self, states: Sequence[Table], rows: Rows = slice(None)) -> Table:
        """As `of_actions`, where each action leads to states of its own."""
        places, formulas = np.arange(len(self.index))[rows], self.costs.formulas

        def of_block(block: slice) -> Table:
            each = zip(formulas * (len(states) // len(formulas)), states, self.costs.actions, strict=True)
            return np.column_stack(
                [self._mean(formula, state[block], action, places[block]) for formula, state, action in each]
            )

        return self.finite(np.concatenate(in_parallel(of_block, row_blocks(len(places), _BLOCK_ROWS))), rows)

    def _mean(self, formula: str, state: Table, action: object, rows: Rows) -> Vector:
        columns = {name: values[rows][:, None] for name, values in self.columns.items()}
        costs = parse(formula)(columns | {"state": state.astype(np.float64, copy=False), "action": np.asarray(action)})
        # A cost that the state does not change stays exact, and so do its ties.
        if costs.ndim < 2 or costs.shape[1] == 1:
            return np.broadcast_to(costs.ravel(), len(state))
        with np.errstate(invalid="ignore"):
            return np.asarray(costs @ MASSES)

    def finite(self, costs: Floats, rows: Rows = slice(None)) -> Floats:
        if (wrong := ~np.isfinite(costs).reshape(len(costs), -1).all(axis=1)).any():
            raise ValueError(
                f"The loss {self.costs} has no finite value in row {plain(self.index[rows][wrong.argmax()])!r}, as "
                "after a division by an amount of zero. Guard against that, as with max(state, 1)."
            )
        return costs

    def best_numbers(self, belief: Predictive) -> Vector:
        """Each row's action of least expected loss."""
        if self.costs.rates:
            return belief.quantile(self.columns["under"] / (self.columns["under"] + self.columns["over"]))
        if self.costs.formulas == (SQUARED,):
            return belief.mean

        def of_block(rows: slice) -> Vector:
            table = belief.table[rows]
            return self.least(lambda action: self.of_numbers(table, action, rows), table, belief.is_signed, rows)

        return np.concatenate(in_parallel(of_block, row_blocks(len(self.index), _BLOCK_ROWS)))

    def least(
        self, cost: Callable[[Vector], Vector], states: Table, is_signed: bool, rows: slice | None = None
    ) -> Vector:
        """For each row, the number that costs least: the best of a wide grid, narrowed by golden sections.

        The action need not be on the scale of the `states`, so the grid goes far above and below it.
        """
        size, near = np.abs(states).mean(axis=1, keepdims=True) + 1e-300, states[:, :: 1 + states.shape[1] // 26]
        ladder = size * np.concatenate([_LADDER, 4.0 ** np.arange(-9, -2), 2 * _LADDER[:4]])
        grid = np.sort(np.hstack([near, ladder, 0 * size, *[-ladder] * is_signed]), axis=1)

        def tried(action: Vector) -> Vector:
            return np.nan_to_num(cost(action), nan=np.inf, posinf=np.inf, neginf=-np.inf)

        values, each = np.column_stack([tried(action) for action in grid.T]), np.arange(len(grid))
        best, lowest = grid[each, values.argmin(axis=1)], values.min(axis=1)
        self.finite(np.where(lowest == np.inf, np.nan, 0), rows or slice(1))
        for end, way in ((-1, "rises"), (0, "falls"))[: 1 + is_signed]:
            if (is_open := values[:, end] <= lowest).any():
                where = "" if rows is None else f" in row {plain(self.index[rows][is_open.argmax()])!r}"
                raise ValueError(
                    f"The loss {self.costs} has no minimum{where}: it never grows as the action {way}. Add the cost "
                    "of going too far that way, or list the actions."
                )
        below, above = np.where(grid < best[:, None], grid, -np.inf), np.where(grid > best[:, None], grid, np.inf)
        low, high = np.maximum(below.max(axis=1), grid[:, 0]), above.min(axis=1)
        inner = low + _GOLDEN * (high - low)
        at_inner = tried(inner)
        for _ in range(_NARROWINGS):
            other = np.where(inner - low > high - inner, high - _GOLDEN * (high - low), low + _GOLDEN * (high - low))
            wins = (at_other := tried(other)) < at_inner
            loser, inner, at_inner = (
                np.where(wins, inner, other),
                np.where(wins, other, inner),
                np.fmin(at_other, at_inner),
            )
            low, high = np.where(loser < inner, loser, low), np.where(loser < inner, high, loser)
        # A kink is found only to rounding, and is usually at a state or at a whole number.
        kink = states[each, np.abs(states - inner[:, None]).argmin(axis=1)]
        for action in (best, kink, inner.round()):
            wins = (value := tried(action)) <= at_inner + 1e-13 * np.abs(at_inner)
            inner, at_inner = np.where(wins, action, inner), np.where(wins, value, at_inner)
        return np.asarray(inner + 0.0)
