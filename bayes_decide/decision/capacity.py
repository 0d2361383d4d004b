"""Limits on how many rows an action can take: in all, in each period, or in each batch."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import least
from bayes_decide.core.design import SamplingDesign
from bayes_decide.core.labels import (
    ByLabel,
    as_column,
    check_no_nulls,
    factorize,
    is_one_label,
    label_array,
    listed,
    position,
)
from bayes_decide.core.loss import Loss, check_loss
from bayes_decide.core.notices import check_count
from bayes_decide.core.rows import by_weight, check_length, check_same_index, index_of, named_column, rows_by_code
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Array, Codes, ColumnLike, Label, Labels, Seed, Table, Vector
from bayes_decide.decision.assignment import assign, rounded, shadow_prices, shared
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.rule import Rule, certain

_DEALT_ROWS, _MOST_DEALS = 100_000, 400
"""To deal is to sample the trials into a simulated batch. That is repeated up to this many rows, or batches."""
_FEWEST_DEALT = 30
"""A period with this many rows is simulated from its own rows alone."""

type CapacityLike = ByLabel[float | ByLabel[float] | pd.Series]
"""For each limited action, the most rows that it may take: one whole number, or one for each period."""
type PeriodsLike = Label | ColumnLike
"""What `per=` takes: a column's name, a list of names, or one label a row."""
_DATE = re.compile(r"\d+[-/.]\w+[-/.]\d+|[A-Za-z]{3},? (\d\d?,? )?\d{4}")
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_FINEST_PERIOD = 300
"""In seconds. A time of day that is no multiple of this was not rounded to the start of a period."""
_MANY_ROWS = 50
"""From this many rows on, a period for nearly every row cannot be meant."""
_MOST_READ = 100
"""Of the periods' labels, to see whether they are instants."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CapacityRule(Rule):
    """The least total expected loss within the limits. A row's action depends on the rows beside it."""

    loss: Loss
    limits: tuple[tuple[Label, int | dict[Label, int]], ...]
    per: PeriodsLike | None = None
    batch: int | None = None

    @property
    def _needs_likelihoods(self) -> bool:
        return False

    @property
    def _follows_class_prior(self) -> bool:
        return True

    def _allocate(self, scores: Scores, random_state: Seed = None) -> tuple[Codes, xr.DataArray]:
        """Each row's action, with ties settled by lot, and what one more place in each action would save."""
        cost, rng = (
            ClassBelief(scores, self.loss).regret,
            np.random.default_rng(0 if random_state is None else random_state),
        )
        blocks, periods = self._periods(scores)
        action, prices = np.empty(len(cost), dtype=np.intp), []
        for rows, period in zip(blocks, periods, strict=True):
            part = cost[rows]
            room = self._room(period, len(part))
            action[rows] = assign(part, room, rng).argmax(axis=1)
            prices.append(shadow_prices(part, action[rows], room))
        coords = {"per": label_array(periods), "action": label_array(self.actions)}
        price = xr.DataArray(np.array(prices), coords, ("per", "action"))
        return action, price.mean("per") if self.per is None else price

    def _action_probability(self, scores: Scores) -> Table:
        cost = ClassBelief(scores, self.loss).regret
        chances = np.empty(cost.shape)
        for rows, period in zip(*self._periods(scores), strict=True):
            part = cost[rows]
            chances[rows] = assign(part, self._room(period, len(part)))
        return chances

    def _periods(self, scores: Scores) -> tuple[Sequence[Codes | slice], Labels]:
        """The rows that share places, and their periods' labels. With no `per` or `batch`, they are all the rows."""
        if self.per is None:
            starts = range(0, len(scores.index) - self.batch + 1, self.batch) if self.batch else ()
            blocks = [slice(*ends) for ends in itertools.pairwise([0, *starts[1:], None])]
            return blocks, tuple(range(len(blocks)))
        codes, periods = read_periods(self.per, scores)
        if plain_limits := [limit for _, limit in self.limits if isinstance(limit, int) and limit]:
            check_not_instants(codes, periods, min(plain_limits))
        return rows_by_code(codes), periods

    def _room(self, period: Label, rows: int) -> Codes:
        """How many of this period's rows each action may take."""
        room, period = np.full(len(self.actions), rows), period_key(period)
        for action, limit in self.limits:
            if isinstance(limit, dict) and period not in limit:
                raise ValueError(f"The capacity of {action!r} has no limit for {period!r}, only {listed(limit)}.")
            room[self.actions.index(action)] = min(rows, limit[period] if isinstance(limit, dict) else limit)
        if room.sum() < rows:
            where = "" if self.per is None else f" in {period!r}"
            raise ValueError(
                f"The limits leave {room.sum()} places for {rows} rows{where}. "
                f"Raise them by {rows - room.sum()} in all, or leave one action without a limit."
            )
        return room

    def __repr__(self) -> str:
        limits = ", ".join(f"{action!r} at most {limit}" for action, limit in self.limits)
        period = "" if self.per is None else f" for each {repr(self.per) if is_one_label(self.per) else 'period'}"
        period += f" for each {self.batch:,} rows" if self.batch else ""
        return f"Capacity rule over the actions {listed(self.actions)}\n  least expected loss with {limits}{period}"


def capacity_rule(loss: Loss, capacity: CapacityLike, *, per: PeriodsLike | None = None) -> CapacityRule:
    """Make the rule of least total expected loss when some actions can take only so many rows.

    It is the rule that `capacity=` and `per=` stand for in `decide` and `risk`.

    Parameters
    ----------
    loss : Loss
        The cost of each action in each state.
    capacity : mapping
        From an action to the most rows that it may take, as in `{"review": 50}`. Other actions have no limit.
        With `per`, a limit may be a mapping or Series from each period to its own number.
    per : label, list of labels or array_like, optional
        Splits the rows into periods, such as days, in each of which the limits hold. It is a column's name, a
        list of names, or one label a row. A list with one item for each row is read as labels, unless its items
        all differ and some name columns. By default the limits are for all the rows together. Instants, such
        as timestamps, are refused: round them to their period, as with `times.dt.floor("D")`.

    Returns
    -------
    Rule
        To pass as `rule=`. A row's action depends on the other rows that are decided with it.

    Notes
    -----
    The limits hold exactly, and the assignment is the optimum for any number of limited actions. With one, its
    places go to the rows that save most by it. With more, a transportation problem is solved by linear
    programming. It is an error if the limits leave fewer places than rows.

    Rows that tie for the last places share them: `bd.risk` gives each the same chance, and `bd.decide` draws lots.
    The lots are the same in every call, unless it is given a `random_state`.

    Examples
    --------
    >>> loss = bd.Loss.by_action({"pass": {"fraud": 100, "ok": 0}, "review": {"fraud": 5, "ok": 5}})
    >>> rule = bd.capacity_rule(loss, {"review": 1})
    >>> result = bd.decide([0.2, 0.6, 0.3], loss, positive="fraud", rule=rule)
    >>> result.decision.values.tolist()
    ['pass', 'review', 'pass']
    >>> round(float(result.shadow_price.sel(action="review")), 2)  # what a second review would save
    25.0
    """
    check_loss(loss)
    if not isinstance(capacity, Mapping):
        raise TypeError(f"capacity must map actions to numbers of rows, as in {{'review': 50}}; got {capacity!r}.")
    limits: list[tuple[Label, int | dict[Label, int]]] = []
    for action, limit in capacity.items():
        position(action, loss.actions, "action")
        if hasattr(limit, "items"):
            if per is None:
                raise ValueError(
                    f"The capacity of {action!r} differs by period, so name the periods' column with per=."
                )
            by_period = {period_key(period): _places(action, count) for period, count in limit.items()}
            limits.append((action, by_period))
        else:
            limits.append((action, _places(action, limit)))
    return CapacityRule(states=loss.states, actions=loss.actions, loss=loss, limits=tuple(limits), per=per)


class Batch(NamedTuple):
    """Rows that are decided together."""

    size: int
    room: Codes
    """How many of them each action may take."""
    period: Label = None


def batches_of(rule: CapacityRule, scores: Scores) -> list[Batch]:
    """The batches that these rows are decided in."""
    sizes = [(len(scores.index[rows]), period) for rows, period in zip(*rule._periods(scores), strict=True)]
    return [Batch(size, rule._room(period, size), period) for size, period in sizes]


def stated_batch(rule: CapacityRule) -> list[Batch] | None:
    return None if rule.batch is None else [Batch(rule.batch, rule._room(None, rule.batch))]


def dealt_chances(rule: CapacityRule, scores: Scores, design: SamplingDesign, batches: list[Batch]) -> Table:
    """Each row's chance of each action, in batches that are sampled from these rows in proportion to their weights.

    Rows of one group that lie together in the table are taken to arrive together.
    Periods, such as branches, may differ in their rows. So one that has enough rows here is dealt from its own.
    """
    cost = ClassBelief(scores, rule.loss).regret
    chances, weight = _dealt(cost, design, batches, _MOST_DEALS), design.row_weight(len(cost))
    if rule.per is not None:
        codes, periods = read_periods(rule.per, scores)
        by_period = {period_key(batch.period): batch for batch in batches}
        for rows, period in zip(rows_by_code(codes), map(period_key, periods), strict=True):
            if period in by_period and np.count_nonzero(weight[rows]) >= _FEWEST_DEALT:
                chances[rows] = _dealt(cost[rows], design.take(rows), [by_period[period]], _MOST_DEALS // len(periods))
    return chances


def typical_price(cost: Table, design: SamplingDesign, batches: list[Batch]) -> Vector:
    """What one more place in each action would save, as the median over such batches."""
    deals = ((cost[rows], room) for rows, room in _deals(cost, design, batches, _MOST_DEALS)[:_MOST_DEALS])
    prices = [shadow_prices(part, assign(part, room).argmax(axis=1), room) for part, room in deals]
    return np.asarray(np.median(prices, axis=0))


def _dealt(cost: Table, design: SamplingDesign, batches: list[Batch], count: int) -> Table:
    chances = np.zeros(cost.shape)
    for rows, room in _deals(cost, design, batches, count):
        np.add.at(chances, rows, assign(cost[rows], room))
    if (is_missed := ~chances.any(axis=1)).any():  # a row that was never sampled faces the median shadow price
        chances[is_missed] = certain(least(cost[is_missed] + typical_price(cost, design, batches)), cost.shape[1])
    if design.groups is None:  # rows of equal costs are then interchangeable, so they pool what they got
        chances = shared(chances, pd.DataFrame(rounded(cost)).groupby(list(range(cost.shape[1]))).ngroup().to_numpy())
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _deals(cost: Table, design: SamplingDesign, batches: list[Batch], count: int) -> list[tuple[Codes, Codes]]:
    """The rows and the room of about `count` such batches, or of enough to use every row."""
    sizes = [batch.size for batch in batches]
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
    return [(rows, batch.room) for rows, batch in zip(np.split(dealt, ends[:-1]), deals, strict=True)]


def _places(action: Label, limit: float) -> int:
    """The limit as an int. A float is accepted if it is a whole number."""
    whole = int(limit) if isinstance(limit, float) and limit.is_integer() else limit
    check_count(f"The capacity of {action!r}, a number of rows,", whole, least=0)
    return int(whole)


def read_periods(per: Label | ColumnLike, scores: Scores) -> tuple[Codes, Labels]:
    """Each row's period, as a position among the periods' labels, and those labels."""
    column = _period_column(per, scores)
    check_length("per", len(column), len(scores.index))
    check_same_index("per", index_of(per), scores.index)
    codes, periods = factorize(column)
    check_no_nulls(codes, "per")
    return codes, periods


def check_not_instants(codes: Codes, periods: Labels, limit: int) -> None:
    """Refuse periods so fine that a limit of this many rows in each would limit next to nothing."""
    sizes, sample = np.bincount(codes), periods[:: 1 + len(periods) // _MOST_READ]
    crowded = sizes[sizes > limit].sum() / len(codes)
    parts = [part for period in sample for part in (period if isinstance(period, tuple) else [period])]
    times = [seconds for part in parts if (seconds := _time_of_day(str(part))) is not None]
    # A stamp that many rows share, such as that of a nightly run, does name a period.
    are_instants = any(seconds % _FINEST_PERIOD for seconds in times) and crowded < 0.5
    are_days = bool(times) and not any(times)
    are_single = len(codes) >= _MANY_ROWS and len(periods) > 0.9 * len(codes) and crowded < 0.01
    if are_instants or (are_single and not are_days):
        raise ValueError(
            f"The {len(codes):,} rows fall into {len(periods):,} periods, such as {str(periods[0])!r}, so a limit of "
            f"{limit:,} in each would hold almost nothing back. Give per= the period itself, not the instant: "
            'times.dt.floor("D") or times.dt.date for days. For --per, add a column of days to the file.'
        )


def _time_of_day(text: str) -> float | None:
    """The seconds since midnight, if the text is of a date. Text covers timestamps and a file's cells alike."""
    if not _DATE.search(text):
        return None
    hours, minutes, seconds = map(float, clock.groups("0")) if (clock := _CLOCK.search(text)) else (0, 0, 0)
    return 3600 * hours + 60 * minutes + seconds


def _period_column(per: Label | ColumnLike, scores: Scores) -> Array:
    """Each row's period."""
    if names := _listed_columns(per, scores):
        columns = [named_column(scores.data, name, "per=") for name in names]
        return as_column(list(zip(*columns, strict=True)), "per")
    return named_column(scores.data, per, "per=") if is_one_label(per) else as_column(per, "per")


def _listed_columns(per: Label | ColumnLike, scores: Scores) -> Labels:
    """The columns that `per` lists, or none if it is one name or holds the rows' own labels."""
    if scores.data is None or not isinstance(per, list | tuple | pd.Index | np.ndarray) or is_one_label(per):
        return ()
    cannot_be_labels = isinstance(per, list) and len(per) != len(scores.index)
    return tuple(per) if cannot_be_labels or _names_columns(per, scores.data) else ()


def _names_columns(items: Sequence[Label] | pd.Index | Array, data: pd.DataFrame) -> bool:
    """Whether a list holds names of columns, and not the rows' labels: all differ, and some column has such a name."""
    if len(items) > len(data.columns) + 1 or (isinstance(items, np.ndarray) and items.ndim > 1):
        return False
    return len(set(items)) == len(items) and not set(items).isdisjoint(data.columns)


def period_key(period: Label) -> Label:
    """A date equals no timestamp in Python, so both become timestamps."""
    return pd.Timestamp(period) if isinstance(period, date | np.datetime64) else period
