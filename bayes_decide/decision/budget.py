"""A limit on what the actions use together, such as money."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from bayes_decide.core.costs import FormulaError, cell_costs, needed_columns, parse
from bayes_decide.core.labels import ByLabel, label_array, listed, position
from bayes_decide.core.loss import Loss, is_free
from bayes_decide.core.types import Floats, Label, Labels, Table
from bayes_decide.decision.periods import period_key

SLACK = 1e-12
"""The share by which a sum may pass its total through rounding, as 0.1 + 0.2 passes 0.3."""


@dataclass(frozen=True)
class Budget:
    """A total that the actions may use, and never pass.

    Give it as `budget=` to a `Policy`, to `decide` or to `risk`, or give a list of them. The decisions then have the
    least total expected loss within it.

    Parameters
    ----------
    uses : mapping or str
        What each action uses: a number, a column or a formula in the columns. Other actions use nothing. Where the
        actions are numbers it may be one formula in `action`, and for `decide_samples` it is one in the quantities.
    total : float or mapping
        The most that all the rows may use together, or each period's rows with `per=`, or each batch with `batch=`. A
        mapping gives each period its own.

    Examples
    --------
    The two smaller loans earn more than the large one:

    >>> loss = bd.Loss.by_action({"refuse": {0: 0, 1: 0}, "lend": {0: "-0.2 * amount", 1: "amount"}})
    >>> budget, loans = bd.Budget({"lend": "amount"}, total=1000), {"amount": [600, 500, 500]}
    >>> bd.decide([0.01, 0.02, 0.03], loss, data=loans, budget=budget).decision.values.tolist()
    ['refuse', 'lend', 'lend']
    """

    uses: ByLabel[float | str] | str
    total: float | ByLabel[float]

    def __post_init__(self) -> None:
        if isinstance(self.uses, str):
            try:
                parse(self.uses)
            except FormulaError as error:
                raise ValueError(f"The budget's use, {self.uses!r}, is no formula. {error}") from None
        elif isinstance(self.uses, Mapping) and self.uses:
            uses = {action: use if isinstance(use, str) else _number(use, "use") for action, use in self.uses.items()}
            object.__setattr__(self, "uses", uses)
        else:
            raise TypeError(f"A budget says what each action uses, as in {{'lend': 'amount'}}; got {self.uses!r}.")
        total: Any = self.total
        if hasattr(total, "items"):
            total = {period_key(period): _number(amount, "total") for period, amount in total.items()}
        object.__setattr__(self, "total", total if isinstance(total, dict) else _number(total, "total"))


type BudgetLike = Budget | Sequence[Budget]


def _number(value: object, noun: str) -> float:
    if not isinstance(value, numbers.Real | Decimal) or isinstance(value, bool) or not math.isfinite(value):
        remedy = " Put amounts that differ by row in a column, and name it." * (noun == "use")
        raise ValueError(f"A budget's {noun} must be a finite number; got {value!r}.{remedy}")
    return float(value)


def as_budgets(given: BudgetLike | None) -> tuple[Budget, ...]:
    budgets = () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(budget, Budget) for budget in budgets):
        raise TypeError(f"budget takes a bd.Budget({{'lend': 'amount'}}, total=1e6) or a list of them; got {given!r}.")
    return budgets


def check_budget(budget: Budget, loss: Loss, has_periods: bool) -> None:
    if isinstance(budget.total, dict) and not has_periods:
        raise ValueError("The budget differs by period, so name the periods' column with per=.")
    if not isinstance(budget.uses, str):
        if is_free(loss):
            raise ValueError("The action is any number, so write what it uses as a formula: 'cost * action'.")
        for action in budget.uses:
            position(action, loss.actions, "action")
    elif not (is_free(loss) or label_array(loss.actions).dtype.kind in "iuf"):
        raise ValueError(
            f"The actions have names, so say which uses what, as in {{{loss.actions[-1]!r}: {budget.uses!r}}}."
        )
    elif "action" not in parse(budget.uses).columns:
        raise ValueError(f"The budget's use, {budget.uses!r}, is the same for every action. Multiply it by `action`.")


def budget_columns(budget: Budget, exists: Callable[[str], bool]) -> tuple[str, ...]:
    if isinstance(budget.uses, str):
        return tuple(name for name in parse(budget.uses).columns if name != "action")
    texts = (use for use in budget.uses.values() if isinstance(use, str))
    return tuple(name for text in texts for name in needed_columns(text, "The budget's use", exists))


def total_in(budget: Budget, period: Label) -> float:
    if not isinstance(budget.total, Mapping):
        return budget.total
    if period_key(period) not in budget.total:
        raise ValueError(f"The budget has no total for {period!r}, only for {listed(budget.total)}. Add one.")
    return budget.total[period_key(period)]


def uses_of(budgets: Sequence[Budget], actions: Labels | Table, index: pd.Index, data: pd.DataFrame | None) -> Floats:
    """By (budget, obs, action). Actions that are numbers may be each row's own, by (obs, action)."""
    table = np.zeros((len(budgets), len(index), len(actions) if isinstance(actions, tuple) else actions.shape[1]))
    for budget, uses in zip(budgets, table, strict=True):
        if isinstance(budget.uses, str):
            names = budget_columns(budget, bool)
            columns = {name: cell_costs(f"`{name}`", "The budget's use", index, data).T for name in names}
            uses[:] = parse(budget.uses)(columns | {"action": np.asarray(actions, dtype=np.float64)})
            if not np.isfinite(uses).all():
                raise ValueError(
                    f"The budget's use, {budget.uses!r}, has no finite value for some actions. Correct it."
                )
            continue
        for action, use in budget.uses.items():
            place = f"What {action!r} uses of the budget"
            uses[:, list(actions).index(action)] = (
                cell_costs(use, place, index, data)[0] if isinstance(use, str) else use
            )
    return table


def is_within(used: Floats, totals: Floats) -> bool:
    return bool((used <= totals + SLACK * np.abs(totals)).all())


class UnmetBudgetError(ValueError):
    """No choice of actions keeps within a budget."""

    @classmethod
    def of(
        cls, budget: Budget, total: float, least: float, period: Label = None, is_alone: bool = True
    ) -> "UnmetBudgetError":
        where, others = "" if period is None else f" in {period!r}", "" if is_alone else "within the other limits, "
        return cls(
            f"The budget of {total:,.10g} for {budget.uses!r} cannot be met{where}: {others}the least that the actions "
            f"could use is {least:,.10g}. Raise it to that, or add an action that uses less."
        )
