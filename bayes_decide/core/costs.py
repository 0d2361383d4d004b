"""One cost as a user gives it: a number, an array, or a formula in the rows' columns, which is parsed and never run."""

import ast
import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.draws import Draws, draw_dims
from bayes_decide.core.rows import check_length, check_same_index, index_of, named_column
from bayes_decide.core.types import ColumnLike, Floats

_LONGEST = 500
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?P<percent>\s*%(?!\s*[\w(`]))?
      | (?P<function>(?i:min|max))(?=\s*\()
      | (?P<name>[^\W\d][\w.]*)
      | (?P<quote>[`"'])(?P<quoted>.+?)(?P=quote)
      | (?P<sign>\*\*|[-+*/^(),;×÷−])
    )""",
    re.VERBOSE,
)
_WORD = re.compile(
    r"""(?P<quote>[`"'])(?P<quoted>.+?)(?P=quote)|(?P<number>[0-9.]+,[0-9]+)|\b(?P<name>[^\W\d][\w.]*+)(?!\s*\()"""
)
_SIGNS = {"^": "**", ";": ",", "×": "*", "÷": "/", "−": "-"}
_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_FUNCTIONS: dict[str, np.ufunc] = {"min": np.minimum, "max": np.maximum}
_GRAMMAR = (
    "A formula has numbers, columns, + - * / ^, brackets, min and max. Put `backticks` around a name with spaces."
)

type _Values = Mapping[str, Floats]
type _Compute = Callable[[_Values], Floats]


class FormulaError(ValueError):
    """The text is no formula. The message says why, and what one may hold."""


@dataclass(frozen=True)
class Formula:
    columns: tuple[str, ...]
    _compute: _Compute

    def __call__(self, columns: _Values) -> Floats:
        """The formula's value in each row. Where it has none, as after a division by zero, that is not finite."""
        with np.errstate(all="ignore"):
            return self._compute(columns)


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Formula:
    """Names are replaced before Python sees the text, so a column may be called `yield` or `loan.amount`."""
    if len(text) > _LONGEST:
        raise FormulaError(f"It is longer than {_LONGEST} characters. Compute the cost in a column.")
    source, leaves = _with_placeholders(text.strip().removeprefix("="))
    try:
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, RecursionError):
        raise FormulaError(f"An operator or a bracket is missing, or one too many. {_GRAMMAR}") from None
    columns = dict.fromkeys(leaf for leaf in leaves.values() if isinstance(leaf, str))
    return Formula(tuple(columns), _compiled(tree, leaves))


def columns_of(text: str) -> tuple[str, ...]:
    """The columns that the text needs as a formula. If it is none, it can only be a column's name."""
    try:
        return parse(text).columns
    except FormulaError:
        return (text,)


def looks_like_a_name(text: str) -> bool:
    """Whether nothing in the text is a sure sign of arithmetic, as in `loan-amount` or `cost (USD)`."""
    return not re.search(r"[*+^×÷`]|\s[-−/]\s|^[-−=(\"']|(?i:\b(min|max)\()|[-/][0-9.]+$|^[0-9.]+[-/]", text)


def respelled(text: str, name: Callable[[str], str], number: Callable[[str], str]) -> str:
    """The formula with each column's name passed through `name`, and each number with a comma through `number`."""

    def spell(word: re.Match[str]) -> str:
        if word["number"]:
            return number(word["number"])
        old = word["name"] or word["quoted"]
        return word[0] if (new := name(old)) == old else new if new.isidentifier() else f"`{new}`"

    return _WORD.sub(spell, text)


def _with_placeholders(text: str) -> tuple[str, dict[str, str | float]]:
    parts, leaves, at = [], dict[str, str | float](), 0
    while text[at:].strip():
        if (token := _TOKEN.match(text, at)) is None:
            raise FormulaError(f"It holds {text[at:].strip()[0]!r}. {_GRAMMAR}")
        at = token.end()
        if token["number"] and re.match(",[0-9]", text[token.end("number") :]):
            raise FormulaError(
                f"The comma after {token['number']} could be part of a number. Write decimals with a point, no "
                "thousands separator, and a space after a comma."
            )
        if token["function"] or token["sign"]:
            parts.append(token["function"].lower() if token["function"] else _SIGNS.get(token["sign"], token["sign"]))
            continue
        parts.append(f"_{len(leaves)}")
        leaves[parts[-1]] = (
            token["name"] or token["quoted"] or float(token["number"]) / (100 if token["percent"] else 1)
        )
    return " ".join(parts), leaves


def _compiled(node: ast.expr, leaves: Mapping[str, str | float]) -> _Compute:
    match node:
        case ast.Name(id=placeholder) if placeholder in leaves:
            leaf = leaves[placeholder]
            return lambda columns: columns[leaf] if isinstance(leaf, str) else np.array(leaf)
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            function, operands = _OPERATORS[type(operator)], [left, right]
        case ast.UnaryOp(op=sign, operand=operand):
            function, operands = _OPERATORS[type(sign)], [operand]
        case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]) if name in _FUNCTIONS:
            if len(operands) < 2:
                raise FormulaError(f"{name} takes two or more values in each row, as in {name}(amount, 500).")
            function = _FUNCTIONS[name]
        case ast.Call():
            raise FormulaError(f"Only min and max may be followed by a bracket. {_GRAMMAR}")
        case _:
            raise FormulaError(_GRAMMAR)
    parts = [_compiled(operand, leaves) for operand in operands]
    if len(parts) == 1:
        return lambda columns: function(parts[0](columns))
    return lambda columns: functools.reduce(function, (part(columns) for part in parts))


@dataclass(frozen=True, eq=False)
class Amount:
    """Costs by (scenario, obs). An axis of length one applies to all, except that `per_row` makes it one row's."""

    values: Floats
    per_row: bool = False
    index: pd.Index | None = None
    scenarios: pd.Index | None = None
    paired: bool = False
    """Whether the scenarios are posterior draws, chain by chain, which go with the draws of the probabilities."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Amount) or (self.per_row, self.paired) != (other.per_row, other.paired):
            return False
        return np.array_equal(self.values, other.values)


type Cell = Amount | str
"""A cost that has been read: its numbers, or the column or the formula of columns that gives them."""


type CostLike = float | Decimal | str | ColumnLike
"""A cost as a user gives it: a number, text, one number a row, or a DataArray over scenarios or draws."""


def read_cell(value: object, place: str) -> Cell:
    """Check one cost as the user gave it. `place` names the cost in error messages."""
    if isinstance(value, Amount):
        return value
    if isinstance(value, str):
        return str(value)  # a NumPy string becomes a plain one
    if isinstance(value, int | float) and math.isfinite(value):
        return _plain(float(value))
    if isinstance(value, xr.DataArray) and "scenario" in value.dims:
        if not set(value.dims) <= {"scenario", "obs"}:
            raise ValueError(f"{place} has dimensions {value.dims}; only 'scenario' and 'obs' are allowed.")
        values = _finite(value.transpose("scenario", ...).values, place)
        return Amount(
            values.reshape(len(values), -1),
            "obs" in value.dims,
            value.indexes.get("obs"),
            value.indexes.get("scenario"),
        )
    # With no draw numbers, a dimension "sample" means the rows.
    if isinstance(value, xr.DataArray) and draw_dims(value) and {"chain", "draw"} & {*value.dims, *value.coords}:
        return _by_draw(value, place)
    values = _finite(value, place)
    if values.ndim > 1:
        raise ValueError(f"{place} has shape {values.shape}. Give a number, a column's name or one cost a row.")
    return Amount(values.reshape(1, -1), values.ndim == 1, index_of(value))


def _by_draw(value: xr.DataArray, place: str) -> Amount:
    draws = Draws.of(value, place)
    costs = draws.paired(value, place)
    if costs.ndim > 2:
        raise ValueError(f"{place} has dimensions {value.dims}; beside its draws, only one for the rows is allowed.")
    index = costs.indexes.get(costs.dims[1]) if costs.ndim == 2 else None
    labels = None if draws.labels is None else draws.labels[draws.order].to_flat_index()
    return Amount(_finite(costs.values, place).reshape(len(draws), -1), costs.ndim == 2, index, labels, paired=True)


@functools.lru_cache(maxsize=1024)
def _plain(cost: float) -> Amount:
    """Cached, as a loss over a thousand states has a million cells and few different costs."""
    values = np.array([[cost + 0.0]])
    values.flags.writeable = False
    return Amount(values)


def cell_costs(cell: Cell, place: str, index: pd.Index, data: pd.DataFrame | None) -> Floats:
    """The cell's costs for these rows, by (scenario, obs)."""
    if isinstance(cell, str):
        return _from_columns(cell, place, len(index), data)[None]
    if cell.per_row:
        check_length(place, cell.values.shape[1], len(index))
        check_same_index(place, cell.index, index)
    return cell.values


def needed_columns(text: str, place: str, exists: Callable[[str], bool]) -> tuple[str, ...]:
    """The columns that a cost's text needs. A column of exactly that name wins over a formula."""
    if exists(text):
        return (text,)
    try:
        columns = parse(text).columns
    except FormulaError as error:
        # `0.6 amount` is a slip in a formula, and to suggest the column `amount` would change the cost.
        has_a_factor = re.search("[0-9]", text) and any(map(exists, re.findall(r"[^\W\d]\w*", text)))
        if looks_like_a_name(text) and not has_a_factor:
            return (text,)
        raise ValueError(f"{place}, {text!r}, is no column and no formula. {error}") from None
    # If nothing is known of `loan-amount` but that it is absent, it is better called a missing column.
    return (text,) if columns and looks_like_a_name(text) and not any(map(exists, columns)) else columns


def _from_columns(text: str, place: str, rows: int, data: pd.DataFrame | None) -> Floats:
    names = needed_columns(text, place, lambda name: data is not None and name in data.columns)
    purpose = place if names == (text,) else f"{place}, {text!r},"
    columns = {name: _finite(named_column(data, name, purpose), f"{place}, from column {name!r},") for name in names}
    return columns[text] if names == (text,) else _finite(np.broadcast_to(parse(text)(columns), rows), purpose)


def describe_cell(cell: Cell) -> str:
    """The cost as short text. A leading ~ marks a mean over scenarios."""
    if isinstance(cell, str):
        return repr(cell)
    if cell.per_row:
        return f"<{cell.values.shape[1]} rows>"
    return f"{'~' if len(cell.values) > 1 else ''}{cell.values.mean():.10g}"


def _finite(value: object, place: str) -> Floats:
    """The value as a read-only array of floats, all of which must be finite."""
    given = np.asarray(value)
    numeric = given.dtype.kind in "biuf" or all(
        isinstance(item, int | float | Decimal | np.number) or item is None or item is pd.NA for item in given.flat
    )
    if not numeric:
        raise TypeError(f"{place} is not numeric. Give a number, a column's name or one number a row.")
    values = np.where(pd.isna(given), np.nan, given).astype(np.float64)
    if not np.isfinite(values).all():
        first = int(np.argmin(np.isfinite(values)))
        where = f" at position {first}" if values.ndim else ""
        raise ValueError(
            f"{place} is {values.flat[first]}{where}. Every cost must be finite; use a large one to rule an action out."
        )
    values.flags.writeable = False
    return values
