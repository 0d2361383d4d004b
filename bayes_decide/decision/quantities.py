"""A number for each row, such as each product's order, where the rows share limits."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bayes_decide.core.blocks import fill_rows
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Table, Vector
from bayes_decide.decision.amounts import best_numbers
from bayes_decide.decision.budget import Budget, UnmetBudgetError, is_within, uses_of
from bayes_decide.decision.capacity import Batch, CapacityRule, Options

_STEPS = np.linspace(-1, 1, 9)
_ROUNDS, _NARROWING = 12, 0.4
_BLOCK_ROWS, _FEW_ROWS, _SOME_ROWS = 512, 20, 300


def shared_numbers(
    rule: CapacityRule, scores: Scores, batches: list[Batch] | None = None, weight: Vector | None = None
) -> tuple[Vector, Table]:
    """Each row's number, and the budgets' prices by (period, budget).

    With `batches`, the rows stand for such batches: they are dealt at random, and get their share of its totals.
    """
    best, (blocks, periods) = best_numbers(scores, rule.loss), rule._periods(scores)
    order = np.arange(len(best))
    if batches is not None and rule.per is None:
        order = np.random.default_rng(0).permutation(np.argsort(best, kind="stable"))
        blocks, periods = replace(rule, batch=batches[0].size)._periods(scores)
    weight, prices = np.ones(len(best)) if weight is None else weight / weight.mean(), []
    for block, period in zip(blocks, periods, strict=True):
        rows = order[block]
        if batches is None:
            batch = rule._batch(period, len(rows))
        else:
            alike = [batch for batch in batches if batch.period == period] or batches
            a_row = np.sum([batch.totals for batch in alike], axis=0) / sum(batch.size for batch in alike)
            batch = alike[0]._replace(totals=a_row * weight[rows].sum())
        best[rows], price = _within(rule, scores.take(rows), best[rows], batch, weight[rows])
        prices.append(price)
    return best, np.array(prices)


def _within(rule: CapacityRule, scores: Scores, best: Vector, batch: Batch, weight: Vector) -> tuple[Vector, Vector]:
    """The numbers of least expected loss within one batch's limits, and the budgets' prices."""
    assert scores.predictive is not None
    costs, table = scores.row_costs(rule.loss), scores.predictive.table

    def uses(numbers: Table) -> Table:
        return uses_of(rule.budgets, numbers, scores.index, scores.data) * weight[:, None]

    def costs_of(numbers: Table) -> Table:
        def of_block(rows: slice) -> Table:
            return np.column_stack([costs.of_numbers(table[rows], column, rows) for column in numbers[rows].T])

        return costs.finite(fill_rows(of_block, numbers.shape, _BLOCK_ROWS)) * weight[:, None]

    if is_within(uses(best[:, None]).sum(axis=(1, 2)), batch.totals):
        return best, np.zeros(len(rule.budgets))
    is_whole, size = scores.predictive.is_whole and not (best % 1).any(), np.ceil(np.abs(best).max()) or 1
    narrowed = partial(_narrowed, costs_of, uses, rule.budgets, batch, is_whole)
    if best.min() >= 0 and (np.diff(uses(np.column_stack([0 * best, best, best + size]))) >= 0).all():
        return narrowed(0 * best, best)  # more would only use more, and nothing is ordered below zero
    floor = 0 if min(best.min(), table.min()) >= 0 else -np.inf
    for reach in (2 * size, 32 * size):
        with contextlib.suppress(UnmetBudgetError):
            numbers, prices = narrowed(np.maximum(best - reach, floor), best + reach)
            if (np.abs(numbers - best) < 0.99 * reach).all():
                return numbers, prices
    return narrowed(np.maximum(best - 512 * size, floor), best + 512 * size)


def _narrowed(
    costs_of: Callable[[Table], Table],
    uses: Callable[[Table], Table],
    budgets: tuple[Budget, ...],
    batch: Batch,
    is_whole: bool,
    low: Vector,
    high: Vector,
) -> tuple[Vector, Vector]:
    """A knapsack among a few numbers in each row's range, and then among ever closer ones about its choice."""

    def numbers_about(center: Vector, reach: Vector) -> Table:
        numbers = (center[:, None] + reach[:, None] * _STEPS).clip(low[:, None], high[:, None])
        return np.asarray(numbers.round() if is_whole else numbers)

    # The first numbers stay on offer, as a slight change in the prices can move a row far.
    chosen, reach, lowest, rng = (low + high) / 2, (high - low) / 2, np.inf, np.random.default_rng(0)
    numbers, finest = numbers_about(chosen, reach), len(_STEPS) // 2 * is_whole
    first, widest = (numbers, cost := costs_of(numbers)), np.maximum(reach * _NARROWING, finest)
    for _ in range(_ROUNDS):
        room, before, is_fine = np.full(cost.shape[1], len(low)), chosen, bool((reach <= finest).all())
        # Orders often tie, which makes an exact search slow, and among many rows it would gain next to nothing.
        is_exact = is_whole and (len(low) <= _FEW_ROWS or (is_fine and len(budgets) == 1 and len(low) <= _SOME_ROWS))
        chances, prices = Options(cost, uses(numbers), budgets).solved(batch._replace(room=room), rng, not is_exact)
        if (total := float(np.vdot(chances, cost))) <= lowest:
            chosen, lowest = np.vecdot(chances, numbers), total
        if is_fine and (np.abs(chosen - before) < finest).all():
            break
        reach = np.where(np.abs(chosen - before) > 1.01 * reach, widest, np.maximum(reach * _NARROWING, finest))
        near = numbers_about(chosen, reach)
        numbers, cost = np.hstack([near, first[0]]), np.hstack([costs_of(near), first[1]])
    return chosen, prices[len(room) :]


def largest_constant(
    rule: CapacityRule, scores: Scores, numbers: Vector, batches: list[Batch], weight: Vector
) -> float:
    """The largest number, up to the largest of these, that every row could have within the budgets."""
    a_row = np.min([batch.totals / batch.size for batch in batches], axis=0)
    low, high = 0.0, 2 * float(np.abs(numbers).max()) + 1
    for _ in range(60):
        middle = (low + high) / 2
        used = np.average(uses_of(rule.budgets, (middle,), scores.index, scores.data)[..., 0], 1, weight)
        low, high = (middle, high) if (used <= a_row).all() else (low, middle)
    return low
