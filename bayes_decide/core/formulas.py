"""Costs that are formulas of columns. Python's grammar parses them, and nothing in them is ever executed."""

import ast
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from bayes_decide.core.types import Floats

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
