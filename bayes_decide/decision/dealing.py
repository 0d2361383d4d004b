"""What limits do to rows that stand for other batches, by sampling such batches from them."""

import math

import numpy as np
import pandas as pd

from bayes_decide.core.bayes import least
from bayes_decide.core.design import SamplingDesign
from bayes_decide.core.rows import by_weight, rows_by_code
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Codes, Table
from bayes_decide.decision.assignment import rounded, shared
from bayes_decide.decision.capacity import Batch, CapacityRule, Options
from bayes_decide.decision.periods import period_key, read_periods
from bayes_decide.decision.rule import certain

_DEALT_ROWS, _MOST_DEALS = 100_000, 400
"""To deal is to sample the trials into a simulated batch. That is repeated up to this many rows, or batches."""
_FEWEST_DEALT = 30
"""A period with this many rows is simulated from its own rows alone."""


def dealt_chances(rule: CapacityRule, scores: Scores, design: SamplingDesign, batches: list[Batch]) -> Table:
    """Each row's chance of each action, in batches that are sampled from these rows in proportion to their weights.

    Rows of one group that lie together in the table are taken to arrive together.
    Periods, such as branches, may differ in their rows. So one that has enough rows here is dealt from its own.
    """
    options = rule._options(scores)
    chances, weight = _dealt(options, design, batches, _MOST_DEALS), design.row_weight(len(options.cost))
    if rule.per is not None:
        codes, periods = read_periods(rule.per, scores)
        by_period = {period_key(batch.period): batch for batch in batches}
        for rows, period in zip(rows_by_code(codes), map(period_key, periods), strict=True):
            if period in by_period and np.count_nonzero(weight[rows]) >= _FEWEST_DEALT:
                chances[rows] = _dealt(
                    options.take(rows), design.take(rows), [by_period[period]], _MOST_DEALS // len(periods)
                )
    return chances


def typical_fees(options: Options, design: SamplingDesign, batches: list[Batch]) -> Table:
    """By (obs, action), what the limits add to a cost, at the median of their prices over such batches."""
    deals = _deals(options, design, batches, _MOST_DEALS)[:_MOST_DEALS]
    return options.fees(
        np.median([options.take(rows).solved(batch, is_rough=True)[1] for rows, batch in deals], axis=0)
    )


def _dealt(options: Options, design: SamplingDesign, batches: list[Batch], count: int) -> Table:
    cost = options.cost
    chances = np.zeros(cost.shape)
    for rows, batch in _deals(options, design, batches, count):
        np.add.at(chances, rows, options.take(rows).solved(batch, is_rough=True, is_priced=False)[0])
    if (is_missed := ~chances.any(axis=1)).any():  # a row that was never sampled faces the median shadow price
        chances[is_missed] = certain(least((cost + typical_fees(options, design, batches))[is_missed]), cost.shape[1])
    if design.groups is None:  # rows of equal costs and uses are then interchangeable, so they pool what they got
        traits = pd.DataFrame(rounded(np.hstack([cost, *options.uses])))
        chances = shared(chances, traits.groupby(list(traits)).ngroup().to_numpy())
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _deals(options: Options, design: SamplingDesign, batches: list[Batch], count: int) -> list[tuple[Codes, Batch]]:
    """The rows of about `count` such batches, or of enough to use every row. A budget takes longer, and gets fewer."""
    cost, sizes = options.cost, [batch.size for batch in batches]
    if options.budgets:
        count //= 4 if len(options.budgets) == 1 and (batches[0].room >= sizes[0]).all() else 16
    wanted = max(len(cost), min(_DEALT_ROWS, count * sum(sizes) / len(sizes)))
    deals = batches * math.ceil(wanted / sum(sizes))
    weight, rng = design.row_weight(len(cost)), np.random.default_rng(0)
    order, ends = np.lexsort((weight, *rounded(cost).T)), np.cumsum([batch.size for batch in deals])
    picked = by_weight(weight[order], ends[-1])
    if design.groups is None:
        dealt = rng.permutation(order[picked])
    else:  # a run of one group's rows draws one lot for each time that its rows are used
        run = np.append(0, np.diff(design.groups) != 0).cumsum()[order[picked]]
        party = pd.factorize((np.arange(len(picked)) - picked.searchsorted(picked)) * len(cost) + run)[0]
        dealt = order[picked][np.lexsort((rng.random(len(party)), rng.random(party.max() + 1)[party]))]
    return list(zip(np.split(dealt, ends[:-1]), deals, strict=True))
