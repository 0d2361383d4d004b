"""Loss files, as people really save them."""

import re
from collections.abc import Iterable
from typing import Unpack

import numpy as np
import pandas as pd

from bayes_decide.core.costs import FormulaError, looks_like_a_name, parse, respelled
from bayes_decide.core.labels import listed, suggestion
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Label
from bayes_decide.tables.io.cells import Source
from bayes_decide.tables.io.columns import Column
from bayes_decide.tables.io.conventions import Names, ReadKeywords, ReadOptions, read_number, spelling, tidy
from bayes_decide.tables.io.reading import Sheet

_CORNERS = "action", "state", "actions", "states"
_REMARKS = re.compile(r"(?i)\b(remark|note|comment|description|explanation|reason|rationale|source)s?\b")


def read_loss(
    source: Source, *, states: Iterable[Label] = (), columns: Iterable[str] = (), **options: Unpack[ReadKeywords]
) -> Loss:
    r"""Read a loss from a CSV, TSV, xlsx, xls, ods or Parquet file.

    The first header cell, "action" or "state", says what the rows are, and the other header cells name the columns.
    Every other cell is a cost: a number, the name of a column of the data that holds one cost a row, or a formula of
    such columns, like `0.6 * amount`. A column of remarks is ignored, with a notice.

    With the header `action,cost` the loss is for an amount, and each cost is a formula in `state`. One that also uses
    `action` stands in a single row whose action is "any", or in a row for each number to choose from.

    Parameters
    ----------
    source : str, path or file object
        The file's path, "-" for standard input, or an open file.
    states : iterable of labels, optional
        The states that the loss is meant for, such as `clf.classes_`. A label that is spelled like one of them, apart
        from letter case and spaces, becomes that state. Other labels are text, or integers if they are whole numbers.
    columns : iterable of str, optional
        The columns of the data. A name in a cost that is spelled like one of them becomes that column's name.
    **options
        Those of `bd.read_table`: `decimal`, `delimiter`, `encoding`, `header_row`, `data_row`, `sheet`, `missing`
        and `keep_case`.

    Returns
    -------
    Loss
        With its states and actions in the order of the file. No cost may be left empty.

    Examples
    --------
    Letting a fraud pass costs that order's amount, and a review costs 5.

    >>> import io
    >>> bd.read_loss(io.StringIO("action,fraud,ok\npass,amount,0\nreview,5,5\n"))
    Loss.by_action({'pass': {'fraud': 'amount', 'ok': 0}, 'review': {'fraud': 5, 'ok': 5}})
    """
    sheet = Sheet.read(source, ReadOptions(**options), _CORNERS)
    corner, *others = sorted(sheet.columns, key=lambda name: spelling(name) not in _CORNERS)
    if (rows := spelling(corner).removesuffix("s")) not in _CORNERS or not others:
        raise ValueError(
            f"A loss file's first header cell is 'action' or 'state', to say what its rows are; got {corner!r}."
        )
    known, columns = tuple(states), tuple(columns)
    state_names = Names(known)
    labels = [_label(cell, state_names) for cell in sheet[corner].cells]
    if "" in labels or len(set(labels)) < len(labels):
        raise ValueError(f"Each row of the loss file needs its own {rows}; they are {listed(labels)}.")
    data_columns = Names(columns)
    cost = Names(others).find("cost") if rows == "action" and state_names.find("cost") is None else None
    if cost is not None and all(name == cost or not _has_costs(sheet[name], data_columns) for name in others):
        return _amount_loss(sheet, corner, cost, labels, columns)
    others = [name for name in others if state_names.find(name) is not None or _has_costs(sheet[name], data_columns)]
    costs = _costs(sheet, others, data_columns)
    across = [_label(name, state_names) for name in others]
    file_states, actions = (across, labels) if rows == "action" else (labels, across)
    if set(actions) == set(known) != set(file_states):
        other = "state" if rows == "action" else "action"
        raise ValueError(
            f"The loss file's first header cell is {corner!r}, but its rows are {other}s. Write {other!r}."
        )
    _check_spelling(file_states, actions)
    return Loss.from_matrix(costs, rows="action" if rows == "action" else "state", states=file_states, actions=actions)


def _amount_loss(sheet: Sheet, corner: str, name: str, actions: list[Label], columns: Iterable[str]) -> Loss:
    """`state` and `action` keep their meanings, even where the data has a column that is spelled like one."""
    own = ("state", "action")
    names = Names([*own, *(column for column in columns if spelling(column) not in own)])
    costs = [cost for (cost,) in _costs(sheet, [name], names)]
    if not any(_is_formula(str(cost)) and "action" in parse(str(cost)).columns for cost in costs):
        return Loss.by_action(dict(zip(actions, costs, strict=True)))
    if list(map(spelling, actions)) == ["any"]:
        return Loss.formula(str(costs[0]))
    if len(set(costs)) > 1 or not all(read_number(action).readings for action in actions):
        raise ValueError(
            "A cost that uses `action` is for actions that are numbers. Give it in one row whose action is 'any', or "
            "repeat it in a row for each number."
        )
    numbers = sheet.numbers(corner)
    return Loss.formula(str(costs[0]), actions=numbers if (numbers % 1).any() else numbers.astype(int))


def _has_costs(column: Column, data_columns: Names[str]) -> bool:
    """False, with a notice, for a column with no cost in it that is headed or worded as remarks are."""
    if column.plain is not None and not np.isnan(column.plain).all():
        return True
    cells = list(map(str, column.distinct.values))
    if any(read_number(cell).readings or data_columns.find(cell) or _is_formula(cell) for cell in cells):
        return True
    words = max(sum(map(str.isalpha, cell.split())) for cell in cells)  # a column of costs has no empty cell
    if is_remarks := _REMARKS.search(column.name) or words >= (3 if "" in cells else 6):
        notify(f"The loss file's column {column.name!r} holds remarks and no costs, and is ignored.")
    return not is_remarks


def _is_formula(text: str) -> bool:
    try:
        return bool(parse(text).columns) and not looks_like_a_name(text)
    except FormulaError:
        return False


def _check_spelling(states: list[Label], actions: list[Label]) -> None:
    """Give a notice if all states but one have an action of their name, and another action nearly spells that one."""
    lacking = [state for state in states if state not in actions]
    others = [action for action in actions if action not in states]
    for action in others if len(lacking) == 1 else ():
        if hint := suggestion(action, lacking):
            notify(f"The loss file has the action {action!r}, and none named as the state {lacking[0]!r}.{hint}")


def _label(cell: object, states: Names[Label]) -> Label:
    """The known state that a cell spells, or else its whole number or its text."""
    state, text = states.find(cell), tidy(str(cell))
    whole = spelling(text).lstrip("-").isdecimal() and str(int(spelling(text))) == spelling(text)
    return state if state is not None else int(spelling(text)) if whole else text


def _costs(sheet: Sheet, names: list[str], columns: Names[str]) -> list[list[float | str]]:
    """The costs in the named columns. Plain numbers are read a column at a time, and any other cell once."""
    frame = sheet.cells.frame[names]
    plain = np.full(frame.shape, np.nan)
    if sheet.options.missing is None and sheet.decimal == ".":
        for place, name in enumerate(names):
            if (numbers := sheet.columns[name].plain) is not None:
                plain[:, place] = numbers
    costs: list[list[float | str]] = plain.tolist()
    cells, seen = frame.to_numpy(dtype=object), dict[str, float | str]()
    for row, place in np.argwhere(~np.isfinite(plain)).tolist():
        if (written := repr(cells[row, place])) not in seen:
            cost = _cost(sheet, names[place], frame.index[row])
            seen[written] = _as_meant(cost, columns, sheet.decimal) if isinstance(cost, str) else cost
        costs[row][place] = seen[written]
    return costs


def read_cost(text: str, columns: Names[str], decimal: str | None) -> float | str:
    """One cost that was typed on the command line."""
    if not (number := read_number(text)).readings:
        return _as_meant(text, columns, decimal)
    if number.ambiguous and decimal is None and "," in text:
        raise ValueError(f"The cost {text} could be read in two ways. Write it with no separator, or with a point.")
    return number.readings.get(decimal if "," in text and decimal else ".", next(iter(number.readings.values())))


def _as_meant(text: str, columns: Names[str], decimal: str | None) -> str:
    """A column's name or a formula, with the data's own spelling of each name, and with decimal points."""

    def with_point(written: str) -> str:
        number = read_number(written)
        is_decimal = "," in number.readings and (decimal == "," or (decimal is None and not number.ambiguous))
        return f"{number.readings[',']:.15g}" if is_decimal else written

    if text.startswith("'") and text.count("'") % 2:  # what keeps a spreadsheet from computing the cell itself
        text = columns.find(text) or text[1:]
    formula = respelled(text, lambda name: columns.find(name) or name, with_point)
    return columns.find(text) or (formula if _is_formula(formula) else text)


def _cost(sheet: Sheet, name: str, row: int) -> float | str:
    """A cell's number, or else its text, which names the columns that per-row costs come from."""
    cell = sheet.cells.frame.at[row, name]
    text = "" if pd.isna(cell) else tidy(str(cell))
    if read_number(cell).readings:
        return float(Column(sheet.cells.frame.loc[[row], name], sheet.options).numbers(sheet.decimal).iloc[0])
    if (
        spelling(text) in ("", "na", "n/a", "nan", "inf", "?", "-")
        or text.startswith("#")
        or not any(map(str.isalpha, text))
    ):
        typed = " In a spreadsheet, type ' before a formula that starts with - or =." if text == "#NAME?" else ""
        raise ValueError(
            f"Row {row}, column {name!r} of the loss file holds {text!r}. Give a number, a column's name or a formula "
            f"of columns.{typed}"
        )
    return text
