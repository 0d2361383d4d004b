"""Reading what was done with each row: its action, that action's chance, and the outcome if there was one."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.feedback import Log, check_named_actions, places_in_loss, refuse_rows
from bayes_decide.core.labels import as_amounts, as_column, factorize, label_array, listed
from bayes_decide.core.loss import Loss
from bayes_decide.core.rows import index_of, index_or_range, named_column, paired_index
from bayes_decide.core.types import Array, ColumnLike, Label, Labels, TableLike, Vector
from bayes_decide.tables.schema import as_table

type LoggedLike = ColumnLike | str
"""One value a row, or the name of the column of X that holds them."""

ACTION_NOTE, PROPENSITY_NOTE = "the action that was taken", "the chance that the action had"


class Logged(NamedTuple):
    """The arguments that describe the past, checked."""

    x: TableLike
    """Without the columns that hold the others."""
    y: Any
    """With placeholders for its gaps."""
    log: Log
    notes: dict[Label, str]
    """The names of the columns of actions and propensities."""


def sorted_states(loss: Loss) -> Labels:
    return factorize(label_array(loss.states))[1]


def read_log(
    X: TableLike, outcome: LoggedLike, action: LoggedLike, propensity: LoggedLike | float | None, loss: Loss
) -> Logged:
    """One number for `propensity` is that of every row."""
    check_named_actions(loss)
    table, index, names = as_table(X), index_of(X), {}
    given: dict[str, Any] = {"outcome": outcome, "action": action, "propensity": propensity}
    if propensity is None or isinstance(propensity, float | int):
        given["propensity"] = np.full(len(table), np.nan if propensity is None else propensity)
    for role, values in given.items():
        if isinstance(values, str):
            named_column(table if isinstance(table, pd.DataFrame) else None, values, f"{role}=")
            values = pd.DataFrame(table)[values]
        given[role], names[role] = as_column(values, role), getattr(values, "name", None)
        index = paired_index(role, values if hasattr(values, "__len__") else given[role], index, len(table))
    if isinstance(table, pd.DataFrame):  # they came with the action or after it, and so are no features
        X = table.drop(columns=[name for role, name in names.items() if _is_column(table, name, given[role])])
    rows = index_or_range(index, len(table))
    actions = (
        factorize(label_array(loss.actions))[1] if label_array(loss.actions).dtype.kind in "biuf" else loss.actions
    )
    taken, is_seen = places_in_loss(given["action"], actions, "action", rows), pd.notna(given["outcome"])
    refuse_rows(taken < 0, rows, "The action is missing", "Fill it in, or drop those rows.")
    chance = _propensities(given["propensity"], rows) if propensity is not None else given["propensity"]
    log = Log(actions, taken, is_seen, chance)
    log.taken(loss, rows)
    if loss.states == AMOUNT:
        y = as_amounts(np.where(is_seen, given["outcome"], 0), "outcome")
    else:
        y = label_array(sorted_states(loss))[
            places_in_loss(given["outcome"], sorted_states(loss), "outcome", rows).clip(0)
        ]
    roles = {names["action"]: ACTION_NOTE, names["propensity"]: PROPENSITY_NOTE}
    notes: dict[Label, str] = {name: note for name, note in roles.items() if isinstance(name, str)}
    return Logged(X, y if index is None else pd.Series(y, index, name=names["outcome"]), log, notes)


def _is_column(table: pd.DataFrame, name: Label, values: Array) -> bool:
    if name is None or name not in table.columns:
        return False
    return np.array_equal(pd.factorize(table[name])[0], pd.factorize(values)[0])


def _propensities(values: Array, rows: pd.Index) -> Vector:
    chance = np.asarray(pd.to_numeric(values, errors="coerce"), dtype=np.float64)
    if (wrong := ~((chance > 0) & (chance <= 1))).any():
        problem = f"A propensity must be above 0 and at most 1, but it is {listed(values[wrong][:1])}"
        refuse_rows(
            wrong, rows, problem, "Give the chance that the action taken had; or give none, to have all estimated."
        )
    return chance
