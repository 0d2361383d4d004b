"""Rows that belong together, and so must be left out together: each would give the others' outcome away."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bayes_decide.core.labels import listed
from bayes_decide.core.types import Codes, Label, Labels, Mask, Vector
from bayes_decide.data.copies import copy_groups
from bayes_decide.data.kinds import POSTAL_NAME, kind_by_name, names_a_case, other_kinds
from bayes_decide.data.likeness import FEWEST_CASES
from bayes_decide.data.linkage import Linkage
from bayes_decide.data.ranks import Agreement, Ranks
from bayes_decide.data.series import series_blocks
from bayes_decide.data.training import Training, shuffled

_FEWEST_ROWS = 40
_LEAST_REPEATS = 0.02
_MOST_ROWS_A_LEVEL = 20
_TIME_NAME = re.compile(r"(?i)(^|[\W_])(t|time|timestamp|date|day|week|month|period|step|epoch)($|[\W_])")


@dataclass(frozen=True, eq=False)
class Related:
    """What a search found."""

    groups: Codes
    signs: tuple[str, ...]
    """What showed it, each as a clause."""
    column: Label | None = None
    """The one that names the case, if any does."""

    def then(self, coarser: Self) -> Self:
        """With these groups joined as a search among one row of each has joined them."""
        groups = pd.factorize(coarser.groups[self.groups])[0]
        return type(self)(groups, self.signs + coarser.signs, coarser.column if self.column is None else self.column)


def find_related(
    rows: Training,
    beside: pd.DataFrame | None = None,
    kept: Labels = (),
    amount: Vector | None = None,
    *,
    by_likeness: bool = True,
) -> Related | None:
    """Look for each sign in turn, among one row of each group so far, as cases may in turn form a series.

    `beside` holds columns that are no features, and `kept` names the features that a user's model asks for. The
    outcome is the `amount` if there is one, and otherwise the state. Without `by_likeness` the search is a quick one.
    """
    table = _Table(rows, beside, kept, amount)
    searches = [_Table.by_name, _Table.by_copies]
    if by_likeness:
        searches += [_Table.by_feature, _Table.by_likeness, _Table.by_time, _Table.by_overlap]
    found: Related | None = None
    for search in searches:
        if (related := search(table)) is not None:
            related = replace(related, groups=pd.factorize(related.groups)[0])
            found, table = related if found is None else found.then(related), table.one_of_each(related.groups)
            if search is _Table.by_time:
                break
        if search is _Table.by_copies and len(table.rows.x) < _FEWEST_ROWS:
            break
    return found


@dataclass(frozen=True, eq=False)
class _Table:
    rows: Training
    beside: pd.DataFrame | None
    kept: Labels
    amount: Vector | None

    def one_of_each(self, groups: Codes) -> Self:
        chosen = self.rows.one_of_each(groups)
        beside = None if self.beside is None else self.beside.iloc[chosen]
        amount = None if self.amount is None else self.amount[chosen]
        return type(self)(self.rows.rows(chosen), beside, self.kept, amount)

    @cached_property
    def _is_category(self) -> Mask:
        return np.array([levels is not None for levels in self.rows.levels], dtype=bool)

    @cached_property
    def _outcome(self) -> Ranks | None:
        if self.amount is not None:
            return Ranks.of(self.amount[:, None], np.array([False]))
        return Ranks.of_codes(self.rows.state) if len(self.rows.states) > 1 else None

    @cached_property
    def _kinds_beside(self) -> dict[Label, str]:
        if self.beside is None:
            return {}
        stated = {name for name, kind in self.beside.attrs.get("kinds", {}).items() if kind == "identifier"}
        known = [name for name in self.beside if name in stated]
        return dict.fromkeys(known, "identifier") | other_kinds(self.beside.drop(columns=known))

    @cached_property
    def _order(self) -> Codes:
        return shuffled(self.rows.x)

    @cached_property
    def _linkage(self) -> Linkage:
        return Linkage(self.rows.x[self._order], self._is_category, self._outcome and self._outcome.rows(self._order))

    def _unshuffled(self, codes: Codes) -> Codes:
        return codes[np.argsort(self._order)]

    def by_name(self) -> Related | None:
        """By an identifier that repeats. Of several, a customer's comes before a product's, and few groups first."""
        rows, beside = self.rows, pd.DataFrame() if self.beside is None else self.beside
        columns = {name: beside[name] for name, kind in self._kinds_beside.items() if kind == "identifier"}
        for name in filter(names_a_case, set(self.kept) & set(rows.features)):
            values = pd.Series(rows.x[:, rows.features.index(name)])
            if kind_by_name(str(name), values.nunique(), len(values), is_numeric=True):
                columns[name] = values
        found = {name: _groups_of(pd.factorize(values)[0]) for name, values in columns.items()}
        most = (1 - _LEAST_REPEATS) * len(rows.x) - 2
        found = {
            name: found[name] for name in found if 0 < found[name].max() < most and not POSTAL_NAME.search(str(name))
        }
        if not found:
            return None
        name = min(found, key=lambda name: (not names_a_case(name), found[name].max(), str(name)))
        return Related(found[name], (f"column {name!r} names the case",), name)

    def by_copies(self) -> Related | None:
        x = self.rows.x if self.amount is None else np.column_stack([self.rows.x, self.amount])
        groups = copy_groups(x, self.rows.state)
        return None if groups is None else Related(groups, ("some are exact copies of others",))

    def by_feature(self) -> Related | None:
        """By a feature whose equal values go with more than its near values do."""
        ranks, outcome = self._linkage.glanced, self._outcome and self._outcome.rows(self._order)
        for column in np.argsort(np.fmin(ranks.share, 1).mean(axis=1), kind="stable").tolist():
            if self.rows.features[column] in self.kept or (pairs := _pairs_and_controls(ranks.place[column])) is None:
                continue
            row, mate, control = pairs
            squares = () if outcome is None else [outcome.apart(row, other)[0] ** 2 for other in (mate, control)]
            shares_outcome = bool(squares) and Agreement.of(*squares).reaches(0.8, errors=4.5)
            is_code = self._is_code(column)
            if not shares_outcome and not (is_code and _most_columns_agree(ranks, column, row, mate, control)):
                continue
            groups, name = _groups_of(pd.factorize(self.rows.x[:, column])[0]), self.rows.features[column]
            if len(groups) > _MOST_ROWS_A_LEVEL * (groups.max() + 1):
                continue
            if is_code:
                return Related(groups, (f"column {name!r} names the case",), name)
            if not self._is_category[column] and self._linkage.distinct_cases is None:
                return Related(groups, (f"those that share a value of {name!r} share the outcome",))
        return None

    def _is_code(self, column: int) -> bool:
        """Whether the values look issued: labels with digits in them, or a long run of whole numbers."""
        if (levels := self.rows.levels[column]) is not None:
            return all(re.search(r"\d", str(label)) for label in levels[:: 1 + len(levels) // 20])
        values = pd.Series(self.rows.x[:, column]).dropna()
        return bool((values % 1 == 0).all() and values.nunique() == np.ptp(values) + 1 > 5 * FEWEST_CASES)

    def by_likeness(self) -> Related | None:
        if len(self.rows.x) < _FEWEST_ROWS or (found := self._linkage.distinct_cases) is None:
            return None
        cases, stable = found
        names = listed(self.rows.features[column] for column in np.sort(stable))
        sign = "some are near copies of others"
        if len(stable) < len(self.rows.features):
            sign = f"sets of them agree, or nearly so, in column {names}"
        return Related(self._unshuffled(cases), (sign,))

    def by_overlap(self) -> Related | None:
        if (cases := self._linkage.overlapping_cases()) is None:
            return None
        return Related(self._unshuffled(cases), ("near neighbors share their outcome as the rows of one case do",))

    def by_time(self) -> Related | None:
        for name, time in self._times():
            if (blocks := series_blocks(self.rows.x, self._is_category, self._outcome, time)) is not None:
                order = "as they stand" if name is None else f"in order of {name!r}"
                return Related(blocks, (f"{order} they run as a series",))
        return None

    def _times(self) -> Iterator[tuple[Label | None, Vector | None]]:
        """What the rows may be in order of: their dates, their row numbers, or their places in the table."""
        for name, kind in self._kinds_beside.items():
            if self.beside is not None and kind == "date":
                yield name, _as_times(self.beside[name])
        yield None, None
        for name, kind in self._kinds_beside.items():
            if self.beside is not None and kind == "identifier" and self.beside[name].dtype.kind in "iuf":
                yield name, self.beside[name].to_numpy(np.float64, na_value=np.nan)
        for column in self.rows.numeric:
            if _TIME_NAME.search(str(name := self.rows.features[column])):
                yield name, self.rows.x[:, column]


def _groups_of(level: Codes) -> Codes:
    """A row with no value, or with a placeholder that far more rows have than any case, is a case of its own."""
    counts = np.bincount(level + 1)
    is_placeholder = counts > max(0.1 * len(level), 20 * np.median(counts))
    groups: Codes = pd.factorize(np.where((level < 0) | is_placeholder[level + 1], -1 - np.arange(len(level)), level))[
        0
    ]
    return groups


def _pairs_and_controls(place: Vector) -> tuple[Codes, Codes, Codes] | None:
    """For each value that repeats: a row, another with that value, and one with the next. None if few values do."""
    order = np.argsort(place, kind="stable")[: np.count_nonzero(~np.isnan(place))]
    starts = np.flatnonzero(np.diff(place[order], prepend=-1))
    repeats = np.flatnonzero(np.diff(starts) > 1)
    if len(repeats) < max(FEWEST_CASES, 0.1 * len(starts)):
        return None
    return order[starts[repeats]], order[starts[repeats] + 1], order[starts[repeats + 1]]


def _most_columns_agree(ranks: Ranks, column: int, row: Codes, mate: Codes, control: Codes) -> bool:
    others = ranks[np.arange(len(ranks.place)) != column]
    squares = zip(others.apart(row, mate) ** 2, others.apart(row, control) ** 2, strict=True)
    agreeing = [Agreement.of(*pair).reaches(0.5) for pair in squares]
    return sum(agreeing) >= max(2, len(agreeing) / 2)


def _as_times(column: pd.Series) -> Vector:
    """Ranks in time. Text is read with the day first if that makes more of it dates."""
    if pd.api.types.infer_dtype(column) == "string":
        with warnings.catch_warnings(action="ignore"):
            read = (pd.to_datetime(column, errors="coerce", dayfirst=first, utc=True) for first in (False, True))
            column = max(read, key=lambda times: times.count())
    try:
        return np.asarray(column.rank(method="min", na_option="top"), dtype=np.float64)
    except TypeError:  # dates of several types
        return np.zeros(len(column))
