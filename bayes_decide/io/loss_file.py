"""Loss files, as people really save them."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from bayes_decide.core.labels import listed, suggestion
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Labels
from bayes_decide.io.cells import Source
from bayes_decide.io.columns import Column
from bayes_decide.io.numbers import read_number
from bayes_decide.io.options import ReadOptions, find, spelling, tidy
from bayes_decide.io.reading import Sheet


def read_loss(source: Source, *, states: Iterable[Any] = (), columns: Iterable[str] = (), **options: Any) -> Loss:
    """A loss from a table whose first header cell, "action" or "state", says what its rows are.

    A cell that is not a number names the column of per-row costs. Labels that are spelled like one of `states`
    become that state, and likewise for `columns`.
    The options are those of `read_table`.
    """
    sheet = Sheet.read(source, ReadOptions(**options), ("action", "state", "actions", "states"))
    corner, *others = sheet.columns
    if (rows := spelling(corner).removesuffix("s")) not in ("action", "state") or not others:
        raise ValueError(
            f"A loss file's first header cell is 'action' or 'state', to say what its rows are; got {corner!r}."
        )
    known = tuple(states)
    labels = [_label(cell, known) for cell in sheet[corner].cells]
    if "" in labels or len(set(labels)) < len(labels):
        raise ValueError(f"Each row of the loss file needs its own {rows}; they are {listed(labels)}.")
    costs = [[_cost(sheet, name, number) for name in others] for number in sheet.cells.frame.index]
    names = list(columns)
    costs = [[find(cost, names) or cost if isinstance(cost, str) else cost for cost in row] for row in costs]
    across = [_label(name, known) for name in others]
    own_states, actions = (across, labels) if rows == "action" else (labels, across)
    if set(actions) == set(known) != set(own_states):
        other = "state" if rows == "action" else "action"
        raise ValueError(
            f"The loss file's first header cell is {corner!r}, but its rows are {other}s. Write {other!r}."
        )
    _check_spelling(own_states, actions)
    return Loss.from_matrix(costs, rows="action" if rows == "action" else "state", states=own_states, actions=actions)


def _check_spelling(states: list[Any], actions: list[Any]) -> None:
    """Where the other states have an action of their own name, a near miss is likely a slip."""
    lacking, others = [own for own in states if own not in actions], [own for own in actions if own not in states]
    for action in others if len(lacking) == 1 else ():
        if hint := suggestion(action, lacking):
            notify(f"The loss file has the action {action!r}, and none named as the state {lacking[0]!r}.{hint}")


def _label(cell: Any, states: Labels) -> Any:
    state, text = find(cell, states), tidy(str(cell))
    whole = spelling(text).lstrip("-").isdecimal() and str(int(spelling(text))) == spelling(text)
    return state if state is not None else int(spelling(text)) if whole else text


def _cost(sheet: Sheet, name: str, row: int) -> float | str:
    cell = sheet.cells.frame.at[row, name]
    text = "" if pd.isna(cell) else tidy(str(cell))
    if read_number(cell).readings:
        return float(Column(sheet.cells.frame.loc[[row], name], sheet.options).numbers(sheet.decimal).iloc[0])
    if (
        spelling(text) in ("", "na", "n/a", "nan", "inf", "?", "-")
        or text.startswith("#")
        or not any(map(str.isalpha, text))
    ):
        raise ValueError(
            f"Row {row}, column {name!r} of the loss file holds {text!r}. Give a number, or a column's name."
        )
    return text
