"""What each action costs in each state."""

import copy
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.amount_costs import AMOUNT, ANY_NUMBER, AmountCosts
from bayes_decide.core.costs import (
    Amount,
    Cell,
    CostLike,
    cell_costs,
    columns_of,
    describe_cell,
    looks_like_a_name,
    needed_columns,
    parse,
    read_cell,
)
from bayes_decide.core.draws import Draws, draw_dims
from bayes_decide.core.labels import ByLabel, alignment, as_labels, label_array, listed, suggestion
from bayes_decide.core.notices import check_choice, notify
from bayes_decide.core.types import Codes, Floats, Label, Labels, Mask, TableLike

_DIMS = ("state", "action", "obs", "scenario")

type _Grid = Sequence[Sequence[object]]
"""Rows of costs as the user gave them, not yet checked."""


class Loss:
    """The cost of each action in each state.

    A state is the true class. An action is what you may do, and need not be a state. Most losses are made with
    `Loss.by_action`, `Loss.by_state`, `Loss.from_matrix`, `Loss.binary` or `Loss.zero_one`. Every constructor says
    which labels are states and which are actions, and a loss is matched to data by label, never by position.

    Parameters
    ----------
    costs : DataArray
        With the labeled dimensions `state` and `action`, and optionally `obs`, and `scenario` or (`chain`, `draw`).

    Notes
    -----
    In the other constructors, each cost may be:

    - a number, the same for every row. A gain is negative.
    - the name of a column that holds one cost a row. The column comes from `X` or from `data=`.
    - a formula of such columns, as in `"0.6 * amount"` or `"min(amount, 500) + fee"`. It may have numbers,
      percentages, `+ - * / ^`, brackets, `min` and `max`, with backticks around a name that has spaces or signs. It is
      parsed, and never executed. If a column has exactly that text as its name, the column is used.
    - an array of one cost a row. It is matched by position; if it has an index, that must be the rows' index.
      A classifier's own loss cannot hold one, as it fits one set of rows only.
    - a DataArray over `scenario`, for an uncertain cost that is independent of the probabilities. Scenarios are
      averaged to decide, and resampled for intervals. All uncertain costs must have the same scenarios.
    - a DataArray over `chain` and `draw`, and perhaps the rows, for a cost from the same posterior as the
      probabilities. Each draw's cost then meets that draw's probabilities. Where the probabilities have no draws,
      as in `Trials`, its draws serve as scenarios, and a notice says so.

    Costs must be finite and in one unit. A loss needs at least two states and one action. When actions tie, the
    one listed first is taken.

    Examples
    --------
    >>> loss = bd.Loss.by_action({"pass": {"fraud": "amount", "ok": 0}, "review": {"fraud": 5, "ok": 5}})
    >>> print(loss)
    Loss of each action in each state
    state      fraud ok
    action
    pass    'amount'  0
    review         5  5
    >>> bd.decide([0.1, 0.1], loss, positive="fraud", data={"amount": [20, 200]}).decision.values.tolist()
    ['pass', 'review']
    """

    _states: Labels
    _actions: Labels
    _cells: dict[tuple[Label, Label], Cell]
    _amount: AmountCosts | None = None

    def __init__(self, costs: xr.DataArray) -> None:
        if not isinstance(costs, xr.DataArray):
            raise TypeError(
                "Loss() takes a DataArray, as a bare table does not say whether its rows are states or actions. "
                "Use Loss.by_action, Loss.by_state or Loss.from_matrix(..., rows=)."
            )
        if not {"state", "action"} <= set(costs.indexes) or set(costs.dims) - {*_DIMS, *draw_dims(costs)}:
            raise ValueError(
                "A loss needs the dimensions 'state' and 'action', each with labels, and may have 'obs', 'scenario' or "
                f"draws; got {listed(costs.dims)}, with labels on {listed(costs.indexes)}."
            )
        states, actions = (as_labels(costs.indexes[name], name) for name in ("state", "action"))
        grid = [
            [costs.isel(state=state, action=action) for action in range(len(actions))] for state in range(len(states))
        ]
        self._fill(states, actions, grid)

    def _fill(self, states: Labels, actions: Labels, grid: _Grid) -> Self:
        """Set up a new loss from its costs by (state, action). Every constructor ends here."""
        if len(states) < 2 or not actions:
            raise ValueError(f"A loss needs two states and an action; got {listed(states)}, and {listed(actions)}.")
        self._states, self._actions = states, actions
        self._distinct, self._codes = _read_grid(states, actions, grid)
        _check_same_scenarios(self._amounts)
        return self

    @classmethod
    def by_action(cls, costs: ByLabel[ByLabel[CostLike] | str | float]) -> Self:
        """Make a loss from each action's cost in each state.

        Parameters
        ----------
        costs : mapping
            `{action: {state: cost}}`, with every cost given, zeros included. See `Loss` for the forms of a cost.

        Returns
        -------
        Loss
            With its actions in the order given. A tie goes to the first.

        Examples
        --------
        >>> loss = bd.Loss.by_action({"umbrella": {"rain": 1, "dry": 1}, "none": {"rain": 5, "dry": 0}})
        >>> bd.decide({"rain": 0.3, "dry": 0.7}, loss).decision.item()
        'umbrella'
        """
        if isinstance(costs, Mapping) and any(isinstance(cost, str) for cost in costs.values()):
            named = dict(zip(as_labels(costs, "action"), costs.values(), strict=True))
            return cls.__new__(cls)._fill_amount(AmountCosts.of_actions(named))
        actions, states, grid = _read_nested(costs, "action", "state")
        return cls.__new__(cls)._fill(states, actions, _transposed(grid))

    @classmethod
    def formula(cls, cost: str, *, actions: Iterable[float] | None = None) -> Self:
        """Make a loss for an amount, from a formula in `action`, `state` and the rows' columns.

        Parameters
        ----------
        cost : str
            It may hold numbers, columns, + - * / ^, brackets, min and max. `state` is the amount. It is parsed, and
            never run as code.
        actions : iterable of float, optional
            The numbers to choose from, such as pack sizes. By default any number; but none below zero, if the
            amount cannot be.

        Returns
        -------
        Loss
            For a `BayesRegressor`.

        Examples
        --------
        Each loaf costs 2, sells at that day's price, and comes in trays of six:

        >>> bd.Loss.formula("2 * action - price * min(state, action)", actions=range(0, 100, 6)).columns
        ('price',)
        """
        labels = ANY_NUMBER if actions is None else as_labels(np.asarray(list(actions)), "action")
        return cls.__new__(cls)._fill_amount(AmountCosts.of_formula(cost, labels))

    def _fill_amount(self, costs: AmountCosts) -> Self:
        self._states, self._actions, self._amount, self._distinct = AMOUNT, costs.actions, costs, list(costs.texts)
        return self

    @classmethod
    def by_state(cls, costs: ByLabel[ByLabel[CostLike]]) -> Self:
        """Make a loss from each state's cost for each action.

        Parameters
        ----------
        costs : mapping
            `{state: {action: cost}}`, with every cost given, zeros included. See `Loss` for the forms of a cost.

        Returns
        -------
        Loss
            With its actions in the order of the first state's. A tie goes to the first.

        Examples
        --------
        >>> bd.Loss.by_state({"rain": {"umbrella": 1, "none": 5}, "dry": {"umbrella": 1, "none": 0}})
        Loss.by_action({'umbrella': {'rain': 1, 'dry': 1}, 'none': {'rain': 5, 'dry': 0}})
        """
        return cls.__new__(cls)._fill(*_read_nested(costs, "state", "action"))

    @classmethod
    def from_matrix(
        cls,
        matrix: TableLike | Sequence[object],
        *,
        rows: Literal["state", "action"],
        states: Iterable[Label] | None = None,
        actions: Iterable[Label] | None = None,
    ) -> Self:
        """Make a loss from a table of costs.

        Parameters
        ----------
        matrix : array_like, DataFrame or DataArray
            The costs, in two dimensions. A pandas DataFrame or a labeled DataArray brings its own labels.
            See `Loss` for the forms of a cost.
        rows : {"state", "action"}
            What the rows stand for; the columns stand for the other. Books differ, so there is no default.
        states : iterable, optional
            The states, in the matrix's order. Needed if the matrix has no labels. If it has, this reorders them.
        actions : iterable, optional
            The actions, likewise. By default those of an unlabeled matrix are named after the states.

        Returns
        -------
        Loss
            The labeled costs.

        Examples
        --------
        >>> bd.Loss.from_matrix([[0, 1], [5, 0]], rows="state", states=["good", "bad"], actions=["lend", "refuse"])
        Loss.by_action({'lend': {'good': 0, 'bad': 5}, 'refuse': {'good': 1, 'bad': 0}})
        """
        check_choice("rows", rows, ("state", "action"))
        if isinstance(matrix, xr.DataArray) and matrix.indexes:
            matrix = matrix.transpose(rows, ...).to_pandas() if rows in matrix.dims else matrix.to_pandas()
        if isinstance(matrix, pd.DataFrame):
            by_state = matrix if rows == "state" else matrix.T
            states, by_state = _labeled_axis(by_state, states, "state")
            if actions is None and isinstance(by_state.columns, pd.RangeIndex):
                actions = states
            actions, by_action = _labeled_axis(by_state.T, actions, "action")
            matrix, rows = by_action.to_numpy(dtype=object), "action"
        if states is None:
            raise ValueError("Name the states, in the matrix's order, with states=.")
        state_labels = as_labels(states, "state")
        action_labels = state_labels if actions is None else as_labels(actions, "action")
        down, across = (state_labels, action_labels) if rows == "state" else (action_labels, state_labels)
        grid = _as_grid(matrix)
        if len(grid) != len(down) or any(len(row) != len(across) for row in grid):
            raise ValueError(
                f"With rows={rows!r}, the states {listed(state_labels)} and the actions {listed(action_labels)}, the "
                f"matrix must have {len(down)} rows of {len(across)} costs. Check rows=, states= and actions=."
            )
        return cls.__new__(cls)._fill(state_labels, action_labels, grid if rows == "state" else _transposed(grid))

    @classmethod
    def binary(cls, *, positive: Label, negative: Label, miss: CostLike = 1, false_alarm: CostLike = 1) -> Self:
        """Make a loss for two states from the costs of the two errors.

        The actions are named after the states, and a right answer costs nothing.

        Parameters
        ----------
        positive : label
            The state to detect.
        negative : label
            The other state.
        miss : float, str or array_like, default 1
            The cost of answering `negative` when the state is `positive`. See `Loss` for the forms of a cost.
        false_alarm : float, str or array_like, default 1
            The cost of answering `positive` when the state is `negative`.

        Returns
        -------
        Loss
            With `negative` listed first, so a tie goes to the negative action.

        Notes
        -----
        The positive action is best when P(positive | x) > false_alarm / (false_alarm + miss).

        Examples
        --------
        >>> loss = bd.Loss.binary(positive="ill", negative="well", miss=9)
        >>> bd.decide([0.05, 0.1, 0.15], loss, positive="ill").decision.values.tolist()
        ['well', 'well', 'ill']
        """
        return cls.from_matrix([[0, false_alarm], [miss, 0]], rows="state", states=[negative, positive])

    @classmethod
    def zero_one(cls, states: Iterable[Label], *, reject: CostLike | None = None) -> Self:
        """Make a loss in which every wrong label costs 1, so that risk is the error rate.

        Parameters
        ----------
        states : iterable
            The states. The actions are named after them.
        reject : float, str or array_like, optional
            Adds a last action, "reject", which declines to answer and has this cost in every state.

        Returns
        -------
        Loss
            Whose best action is the most probable state, unless rejecting costs less.

        Notes
        -----
        A row is rejected when its highest probability is below 1 − reject.

        References
        ----------
        Chow, C. K. (1970). On optimum recognition error and reject tradeoff. IEEE Transactions on Information
        Theory, 16(1), 41–46.

        Examples
        --------
        >>> loss = bd.Loss.zero_one(["cat", "dog"], reject=0.2)
        >>> bd.decide([0.1, 0.6, 0.9], loss, positive="dog").decision.values.tolist()
        ['cat', 'reject', 'dog']
        """
        labels = as_labels(states, "state")
        extra = {} if reject is None else {"reject": reject}
        grid = [[*(int(action != state) for action in labels), *extra.values()] for state in labels]
        return cls.from_matrix(grid, rows="state", states=labels, actions=[*labels, *extra])

    @property
    def states(self) -> Labels:
        """The labels of the states, as a tuple."""
        return self._states

    @property
    def actions(self) -> Labels:
        """The labels of the actions, as a tuple. A tie goes to the earlier one."""
        return self._actions

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that per-row costs are taken from, as a tuple.

        Text with no sure sign of arithmetic, such as "loan-amount", is listed whole, though it serves as a formula if
        the rows have no such column.
        """
        texts = (cell for cell in self._distinct if isinstance(cell, str))
        names = ((text,) if looks_like_a_name(text) else columns_of(text) for text in texts)
        return tuple(dict.fromkeys(itertools.chain(*names)))

    @property
    def _amounts(self) -> list[Amount]:
        return [cell for cell in self._distinct if isinstance(cell, Amount)]

    def to_xarray(self) -> xr.DataArray:
        """Give the costs as a labeled array.

        Returns
        -------
        DataArray
            The costs by (state, action), averaged over scenarios.

        Raises
        ------
        ValueError
            If a cost differs from row to row.
        """
        coords = {"state": label_array(self.states), "action": label_array(self.actions)}
        return xr.DataArray(cost_matrix(self, self.states), coords, ("state", "action"), name="loss")

    def __repr__(self) -> str:
        if self._amount is not None:
            return str(self._amount)

        def costs(texts: list[str]) -> str:
            return ", ".join(f"{state!r}: {text}" for state, text in zip(self.states, texts, strict=True))

        by_action = zip(self.actions, _described(self), strict=True)
        rows = ", ".join(f"{action!r}: {{{costs(texts)}}}" for action, texts in by_action)
        return f"Loss.by_action({{{rows}}})"

    def __str__(self) -> str:
        if self._amount is not None:
            return repr(self)
        scenarios = max((len(amount.values) for amount in self._amounts), default=1)
        noun = "scenarios" if paired_draws(self) is None else "draws"
        note = f" (~ is the mean of {scenarios} {noun})" if scenarios > 1 else ""
        return f"Loss of each action in each state{note}\n{text_table(self).to_string()}"

    def _repr_html_(self) -> str | None:
        return None if self._amount else str(text_table(self).to_html())

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Loss) and (self._amount or other._amount):
            return self._amount == other._amount
        return isinstance(other, Loss) and self.actions == other.actions and loss_cells(self) == loss_cells(other)

    def __hash__(self) -> int:
        return hash((frozenset(self.states), self.actions))


def varies_by_state(loss: Loss) -> Mask:
    """For each action, whether its cost depends on the state. A refused loan's does not."""
    if loss._amount is not None:
        return np.resize(["state" in parse(formula).columns for formula in loss._amount.formulas], len(loss.actions))
    cells = [[loss._distinct[code] for code in codes] for codes in loss._codes.T]
    return np.array([any(cell != of_action[0] for cell in of_action) for of_action in cells])


def amount_loss(costs: AmountCosts) -> Loss:
    return Loss.__new__(Loss)._fill_amount(costs)


def amount_costs(loss: object) -> AmountCosts | None:
    """Those of a loss for an amount. None for anything else."""
    return loss._amount if isinstance(loss, Loss) else None


def is_free(loss: Loss) -> bool:
    """Whether the action is any number."""
    return loss._amount is not None and loss._amount.is_free


def loss_of_table(costs: Floats, actions: Labels, states: Labels = AMOUNT) -> Loss:
    """From costs by (scenario, obs, state, action). Where the rows' costs are known, there is no axis of states."""
    flat = costs.reshape(*costs.shape[:2], -1)
    loss, cells = Loss.__new__(Loss), [Amount(flat[..., cell], per_row=True) for cell in range(flat.shape[2])]
    loss._states, loss._actions, loss._distinct = states, actions, list(cells)
    loss._codes = np.arange(len(cells)).reshape(len(states), -1)
    return loss


def loss_cells(loss: Loss) -> dict[tuple[Label, Label], Cell]:
    """Each cost as it was given, by (state, action)."""
    cells = (loss._distinct[code] for code in loss._codes.flat)
    return dict(zip(itertools.product(loss.states, loss.actions), cells, strict=True))


def loss_columns(loss: Loss, exists: Callable[[str], bool]) -> tuple[str, ...]:
    """The columns that the loss needs, from rows that have those for which `exists` is true."""
    texts = (cell for cell in loss._distinct if isinstance(cell, str))
    return tuple(dict.fromkeys(name for text in texts for name in needed_columns(text, "The cost", exists)))


def possible_columns(loss: Loss) -> tuple[str, ...]:
    """Every column that the loss might need, whichever of its texts turn out to be formulas."""
    texts = (cell for cell in loss._distinct if isinstance(cell, str))
    return tuple(dict.fromkeys(name for text in texts for name in (text, *columns_of(text))))


def has_row_arrays(loss: Loss) -> bool:
    """Whether some cost is an array that fits one set of rows only."""
    return any(amount.per_row for amount in loss._amounts)


def loss_of_rows(loss: Loss, rows: Codes, *, keeps_labels: bool = True) -> Loss:
    """The loss of the rows at these positions, which differs only if it holds arrays with a cost for each."""

    def taken(cell: Cell) -> Cell:
        if isinstance(cell, str) or not cell.per_row:
            return cell
        index = cell.index[rows] if cell.index is not None and keeps_labels else None
        return replace(cell, values=cell.values[:, rows], index=index)

    if not has_row_arrays(loss):
        return loss
    part = copy.copy(loss)
    part._distinct = list(map(taken, loss._distinct))
    return part


def varies_by_row(loss: Loss) -> bool:
    return any(isinstance(cell, str) for cell in loss._distinct) or has_row_arrays(loss)


def paired_draws(loss: Loss) -> Draws | None:
    """The posterior draws that the loss has costs for, if any."""
    if not (amounts := [amount for amount in loss._amounts if amount.paired]):
        return None
    labels = next((amount.scenarios for amount in amounts if amount.scenarios is not None), None)
    pairs = None if labels is None else pd.Index(labels.tolist())
    return Draws(("draw",), (len(amounts[0].values),), pairs, "the costs")


def cost_table(loss: Loss, states: Labels, index: pd.Index, data: pd.DataFrame | None = None) -> Floats:
    """The costs by (scenario, obs, state, action). The first two axes have length one where nothing varies."""
    costs = cost_blocks(loss, states, index, data)(slice(None))
    if any(amount.paired for amount in loss._amounts):
        notify(
            "The costs are by posterior draw, but here the probabilities have no draws to pair them with, so the two "
            "are taken as independent. If they are, say so by giving the costs over 'scenario'. If not, use decide on "
            "the draws, and give its result to risk as decision=."
        )
    return costs


def cost_blocks(loss: Loss, states: Labels, index: pd.Index, data: pd.DataFrame | None) -> Callable[[slice], Floats]:
    """`cost_table` for a block of rows at a time, as thousands of draws for every row may not fit in memory."""
    check_loss(loss, states)
    if loss._amount is not None:
        raise TypeError("A loss for an amount has no table of costs. Give it to a BayesRegressor, or with its trials.")
    codes = loss._codes[alignment(loss.states, states, "The loss")]
    first = np.divmod(np.unique(codes, return_index=True)[1], len(loss.actions))  # where an error finds each cost
    cells = [
        cell_costs(cell, _place(states[state], loss.actions[action]), index, data)
        for cell, state, action in zip(loss._distinct, *first, strict=True)
    ]

    def block(rows: slice) -> Floats:
        parts = (cell[:, rows] if cell.shape[1] > 1 else cell for cell in cells)
        return np.stack(np.broadcast_arrays(*parts), axis=-1).take(codes, axis=-1)

    return block


def cost_matrix(loss: Loss, states: Labels) -> Floats:
    """The costs by (state, action), averaged over scenarios, for work that has no rows."""
    if varies_by_row(loss):
        raise ValueError("This needs a loss that is the same for every row; replace per-row costs with numbers.")
    matrix: Floats = cost_table(loss, states, pd.RangeIndex(1)).mean(axis=0)[0]
    return matrix


def text_table(loss: Loss) -> pd.DataFrame:
    """The costs as text, with a row for each action."""
    rows = pd.Index(loss.actions, name="action", tupleize_cols=False)
    return pd.DataFrame(_described(loss), rows, pd.Index(loss.states, name="state", tupleize_cols=False))


def check_loss(loss: object, states: Labels | None = None) -> None:
    """Check that this is a Loss, and that it has exactly these states if any are given."""
    if isinstance(getattr(loss, "loss", None), Loss):
        raise TypeError(f"This takes a bd.Loss, and not a {type(loss).__name__}. Give it its .loss.")
    if not isinstance(loss, Loss):
        raise TypeError(
            f"loss must be a bd.Loss, which says which labels are states and which are actions; got "
            f"{type(loss).__name__}. Use Loss.by_action, Loss.by_state or Loss.from_matrix."
        )
    if states is not None and (states == AMOUNT) != (loss.states == AMOUNT):
        raise TypeError(
            "The state is an amount, and this loss is for classes. Use bd.LinearLoss or Loss.formula."
            if states == AMOUNT
            else "The states are classes, and this loss is for an amount. Give a cost for each action in each state."
        )
    if states is not None:
        alignment(loss.states, states, "The loss", entry="cost")


def _check_same_scenarios(amounts: list[Amount]) -> None:
    uncertain = [amount for amount in amounts if len(amount.values) > 1]
    if len({amount.paired for amount in uncertain}) > 1:
        raise ValueError(
            "Some costs are by posterior draw and others by scenario. Give them all by draw, picking a scenario at "
            "random for each."
        )
    noun = "draws" if any(amount.paired for amount in uncertain) else "scenarios"
    if len(counts := {len(amount.values) for amount in uncertain}) > 1:
        raise ValueError(f"The costs have {listed(sorted(counts))} {noun}; give them all the same number.")
    if len({tuple(amount.scenarios) for amount in amounts if amount.scenarios is not None}) > 1:
        raise ValueError(f"The costs label their {noun} differently. Give them the same labels, in one order.")


def _labeled_axis(table: pd.DataFrame, given: Iterable[Label] | None, noun: str) -> tuple[Labels, pd.DataFrame]:
    """The labels of the table's rows, and the table in their order. A default index takes the given ones."""
    present = as_labels(table.index, noun)
    wanted = present if given is None else as_labels(given, noun)
    if isinstance(table.index, pd.RangeIndex) and set(wanted) != set(present):
        return wanted, table
    return wanted, table.iloc[alignment(present, wanted, "The matrix", entry="cost", noun=noun)]


def _read_grid(states: Labels, actions: Labels, grid: _Grid) -> tuple[list[Cell], Codes]:
    """The distinct costs, and by (state, action) a position among them. A large loss repeats a few numbers."""
    distinct: list[Cell] = []
    known: dict[object, int] = {}
    codes = []
    for state, row in zip(states, grid, strict=True):
        for action, value in zip(actions, row, strict=True):
            key = value if isinstance(value, (int, float, str, np.integer)) else object()
            if key not in known:
                known[key] = len(distinct)
                distinct.append(read_cell(value, _place(state, action)))
            codes.append(known[key])
    return distinct, np.array(codes).reshape(len(states), len(actions))


def _described(loss: Loss) -> list[list[str]]:
    """Each cost as text, by (action, state)."""
    texts = [describe_cell(cell) for cell in loss._distinct]
    return [[texts[code] for code in row] for row in loss._codes.T.tolist()]


def _place(state: Label, action: Label) -> str:
    """How an error message names one cost."""
    return f"The cost of action {action!r} in state {state!r}"


def _as_grid(matrix: Any) -> _Grid:
    """The rows of anything that can be iterated. A flat list becomes one column."""
    return [list(row) if np.iterable(row) else [row] for row in matrix]


def _transposed(grid: _Grid) -> _Grid:
    return [list(column) for column in zip(*grid, strict=True)]


def _read_nested(costs: object, outer: str, inner: str) -> tuple[Labels, Labels, _Grid]:
    """The outer labels, the inner labels, and the costs by (outer, inner), from {outer: {inner: cost}}."""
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
