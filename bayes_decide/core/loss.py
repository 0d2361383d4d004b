"""What each action costs in each state."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.costs import Amount, Cell, cell_costs, describe_cell, read_cell
from bayes_decide.core.labels import alignment, as_labels, label_array, listed, suggestion
from bayes_decide.core.options import check_choice
from bayes_decide.core.types import Floats, Label, Labels


class Loss:
    """The cost of each action in each state. Every constructor says which is which, and alignment is by label.

    A cost is a number (a gain is negative), the name of a column that holds one cost a row, an array of
    one cost a row, or a DataArray over `scenario` for a cost that is uncertain.

    `Loss(costs)` takes a DataArray with labeled dimensions `state` and `action`, and optionally `obs`
    and `scenario`.
    """

    _states: Labels
    _actions: Labels
    _cells: dict[tuple[Label, Label], Cell]

    def __init__(self, costs: xr.DataArray) -> None:
        if not isinstance(costs, xr.DataArray):
            raise TypeError(
                "Loss() takes a DataArray, as a bare table does not say whether its rows are states or actions. "
                "Use Loss.by_action, Loss.by_state or Loss.from_matrix(..., rows=)."
            )
        if not {"state", "action"} <= set(costs.indexes) or set(costs.dims) - {"state", "action", "obs", "scenario"}:
            raise ValueError(
                "A loss needs the dimensions 'state' and 'action', each with labels, and may have 'obs' and "
                f"'scenario'; got {listed(costs.dims)}, with labels on {listed(costs.indexes)}."
            )
        states, actions = (as_labels(costs.indexes[name], name) for name in ("state", "action"))
        grid = [[costs.isel(state=s, action=a) for a in range(len(actions))] for s in range(len(states))]
        self._fill(states, actions, grid)

    def _fill(self, states: Labels, actions: Labels, grid: list[list[Any]]) -> Self:
        if len(states) < 2 or not actions:
            raise ValueError(f"A loss needs two states and an action; got {listed(states)}, and {listed(actions)}.")
        self._states, self._actions = states, actions
        self._cells = {
            (state, action): read_cell(value, _place(state, action))
            for state, row in zip(states, grid, strict=True)
            for action, value in zip(actions, row, strict=True)
        }
        if len(counts := {len(amount.values) for amount in self._amounts} - {1}) > 1:
            raise ValueError(f"The costs have {listed(sorted(counts))} scenarios; give them all the same number.")
        if len({tuple(amount.scenarios) for amount in self._amounts if amount.scenarios is not None}) > 1:
            raise ValueError("The costs label their scenarios differently. Give them the same labels, in one order.")
        return self

    @classmethod
    def by_action(cls, costs: Mapping[Any, Mapping[Any, Any]]) -> Self:
        """From {action: {state: cost}}."""
        actions, states, grid = _read_nested(costs, "action", "state")
        return cls.__new__(cls)._fill(states, actions, _transposed(grid))

    @classmethod
    def by_state(cls, costs: Mapping[Any, Mapping[Any, Any]]) -> Self:
        """From {state: {action: cost}}."""
        return cls.__new__(cls)._fill(*_read_nested(costs, "state", "action"))

    @classmethod
    def from_matrix(
        cls,
        matrix: Any,
        *,
        rows: Literal["state", "action"],
        states: Iterable[Any] | None = None,
        actions: Iterable[Any] | None = None,
    ) -> Self:
        """From a table whose `rows` are states or actions. A DataFrame brings its own labels."""
        check_choice("rows", rows, ("state", "action"))
        if isinstance(matrix, xr.DataArray) and matrix.indexes:
            matrix = matrix.transpose(rows, ...).to_pandas() if rows in matrix.dims else matrix.to_pandas()
        if isinstance(matrix, pd.DataFrame):
            by_state = matrix if rows == "state" else matrix.T
            states, by_state = _labeled_axis(by_state, states, "state")
            actions, by_action = _labeled_axis(
                by_state.T,
                states if actions is None and isinstance(by_state.columns, pd.RangeIndex) else actions,
                "action",
            )
            matrix, rows = by_action.to_numpy(dtype=object), "action"
        if states is None:
            raise ValueError("Name the states, in the matrix's order, with states=.")
        state_labels = as_labels(states, "state")
        action_labels = state_labels if actions is None else as_labels(actions, "action")
        shape = (len(state_labels), len(action_labels))[:: 1 if rows == "state" else -1]
        grid = [list(row) if np.iterable(row) else [row] for row in matrix]
        if [len(row) for row in grid] != [shape[1]] * shape[0]:
            raise ValueError(
                f"With rows={rows!r}, the states {listed(state_labels)} and the actions {listed(action_labels)}, the "
                f"matrix must have {shape[0]} rows of {shape[1]} costs. Check rows=, states= and actions=."
            )
        return cls.__new__(cls)._fill(state_labels, action_labels, grid if rows == "state" else _transposed(grid))

    @classmethod
    def binary(cls, *, positive: Label, negative: Label, miss: Any = 1, false_alarm: Any = 1) -> Self:
        """Two states, with actions named after them. A tie goes to the negative action."""
        return cls.from_matrix([[0, false_alarm], [miss, 0]], rows="state", states=[negative, positive])

    @classmethod
    def zero_one(cls, states: Iterable[Any], *, reject: Any = None) -> Self:
        """Every wrong label costs 1. `reject` adds the action "reject", at that cost in every state."""
        labels = as_labels(states, "state")
        extra = {} if reject is None else {"reject": reject}
        grid = [[*(int(action != state) for action in labels), *extra.values()] for state in labels]
        return cls.from_matrix(grid, rows="state", states=labels, actions=[*labels, *extra])

    @property
    def states(self) -> Labels:
        return self._states

    @property
    def actions(self) -> Labels:
        return self._actions

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that hold per-row costs."""
        return tuple(dict.fromkeys(cell for cell in self._cells.values() if isinstance(cell, str)))

    @property
    def _amounts(self) -> list[Amount]:
        return [cell for cell in self._cells.values() if isinstance(cell, Amount)]

    def to_xarray(self) -> xr.DataArray:
        """The costs by (state, action), averaged over scenarios."""
        coords = {"state": label_array(self.states), "action": label_array(self.actions)}
        return xr.DataArray(cost_matrix(self, self.states), coords, ("state", "action"), name="loss")

    def __repr__(self) -> str:
        def costs(action: Label) -> str:
            return ", ".join(f"{state!r}: {describe_cell(self._cells[state, action])}" for state in self.states)

        rows = ", ".join(f"{action!r}: {{{costs(action)}}}" for action in self.actions)
        return f"Loss.by_action({{{rows}}})"

    def __str__(self) -> str:
        scenarios = max((len(amount.values) for amount in self._amounts), default=1)
        note = f" (~ is the mean of {scenarios} scenarios)" if scenarios > 1 else ""
        return f"Loss of each action in each state{note}\n{text_table(self).to_string()}"

    def _repr_html_(self) -> str:
        return str(text_table(self).to_html())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Loss) and self.actions == other.actions and self._cells == other._cells

    def __hash__(self) -> int:
        return hash((frozenset(self.states), self.actions))


def loss_cells(loss: Loss) -> dict[tuple[Label, Label], Cell]:
    """Each cost as it was given, by (state, action)."""
    return dict(loss._cells)


def has_row_arrays(loss: Loss) -> bool:
    """Whether some cost is an array that fits one set of rows only."""
    return any(amount.per_row for amount in loss._amounts)


def varies_by_row(loss: Loss) -> bool:
    return bool(loss.columns) or has_row_arrays(loss)


def cost_table(loss: Loss, states: Labels, index: pd.Index, data: pd.DataFrame | None = None) -> Floats:
    """The costs by (scenario, obs, state, action). The first two axes have length one where nothing varies."""
    check_loss(loss, states)
    cells = [
        cell_costs(loss._cells[state, action], _place(state, action), index, data)
        for state in states
        for action in loss.actions
    ]
    stacked = np.stack(np.broadcast_arrays(*cells), axis=-1)
    return stacked.reshape(*stacked.shape[:2], len(states), len(loss.actions))


def cost_matrix(loss: Loss, states: Labels) -> Floats:
    """The costs by (state, action), averaged over scenarios, for work that has no rows."""
    if varies_by_row(loss):
        raise ValueError("This needs a loss that is the same for every row; replace per-row costs with numbers.")
    matrix: Floats = cost_table(loss, states, pd.RangeIndex(1)).mean(axis=0)[0]
    return matrix


def text_table(loss: Loss) -> pd.DataFrame:
    """The costs as text, with a row for each action."""
    cells = [[describe_cell(loss._cells[state, action]) for state in loss.states] for action in loss.actions]
    rows = pd.Index(loss.actions, name="action", tupleize_cols=False)
    return pd.DataFrame(cells, rows, pd.Index(loss.states, name="state", tupleize_cols=False))


def check_loss(loss: object, states: Labels | None = None) -> None:
    if not isinstance(loss, Loss):
        raise TypeError(
            f"loss must be a bd.Loss, which says which labels are states and which are actions; got "
            f"{type(loss).__name__}. Use Loss.by_action, Loss.by_state or Loss.from_matrix."
        )
    if states is not None:
        alignment(loss.states, states, "The loss", entry="cost")


def _labeled_axis(table: pd.DataFrame, given: Iterable[Any] | None, noun: str) -> tuple[Labels, pd.DataFrame]:
    """The labels of the table's rows, and the table in their order. A default index takes the given ones."""
    own = as_labels(table.index, noun)
    wanted = own if given is None else as_labels(given, noun)
    if isinstance(table.index, pd.RangeIndex) and set(wanted) != set(own):
        return wanted, table
    return wanted, table.iloc[alignment(own, wanted, "The matrix", entry="cost", noun=noun)]


def _place(state: Label, action: Label) -> str:
    return f"The cost of action {action!r} in state {state!r}"


def _transposed(grid: list[list[Any]]) -> list[list[Any]]:
    return [list(column) for column in zip(*grid, strict=True)]


def _read_nested(costs: Any, outer: str, inner: str) -> tuple[Labels, Labels, list[list[Any]]]:
    if not isinstance(costs, Mapping) or not all(isinstance(row, Mapping) for row in costs.values()):
        raise TypeError(f"Loss.by_{outer} takes a mapping of the form {{{outer}: {{{inner}: cost}}}}.")
    inner_labels = as_labels(dict.fromkeys(label for row in costs.values() for label in row), inner)
    for label, row in costs.items():
        if missing := [other for other in inner_labels if other not in row]:
            raise ValueError(
                f"The {outer} {label!r} has no cost for {inner} {listed(missing)}. "
                f"Give every cost, zeros included.{suggestion(missing[0], row)}"
            )
    return as_labels(costs, outer), inner_labels, [[row[label] for label in inner_labels] for row in costs.values()]
