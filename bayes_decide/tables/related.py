"""Rows that belong together, and so must be left out together: each would give the others' outcome away."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_decide.core.labels import listed
from bayes_decide.core.rows import ranks_within
from bayes_decide.core.types import Codes, Label, Labels, Mask, Vector
from bayes_decide.tables.derived.texts import one_column_a_text
from bayes_decide.tables.kinds import POSTAL_NAME, kind_by_name, names_a_case, unusual_kinds
from bayes_decide.tables.linkage import FEWEST_CASES, Linkage
from bayes_decide.tables.series import panel_blocks, series_blocks
from bayes_decide.tables.similarity import Agreement, Ranks, copy_groups
from bayes_decide.tables.training import Training

_FEWEST_ROWS, _SAMPLE_ROWS = 40, 2000
_INDEX = "the index"
_LEAST_REPEATS = 0.02
_MOST_ROWS_A_LEVEL = 20
_TIME_NAME = re.compile(r"(?i)(^|[\W_])(t|time|timestamp|date|day|week|month|period|step|epoch)($|[\W_])")


class CaseMark(NamedTuple):
    """The features by which a new row can be known for one of a training case, or of the training period."""

    columns: Labels
    is_time: bool = False


@dataclass(frozen=True, eq=False)
class Related:
    """What a search found."""

    groups: Codes
    signs: tuple[str, ...]
    """What showed it, each as a clause."""
    column: Label | None = None
    """The one that names the case, if any does."""
    mark: CaseMark | None = None

    def then(self, coarser: Self) -> Self:
        """With these groups joined as a search among one row of each has joined them."""
        groups = pd.factorize(coarser.groups[self.groups])[0]
        column = coarser.column if self.column is None else self.column
        return type(self)(groups, self.signs + coarser.signs, column, coarser.mark)

    def joined(self, other: Self) -> Self | None:
        """The least groups that hold those of both. None if the two cut across one another, so that few are left."""
        from scipy.sparse.csgraph import connected_components

        sizes = self.groups.max() + 1, other.groups.max() + 1
        links = sparse.coo_array((np.ones(len(self.groups)), (self.groups, sizes[0] + other.groups)), (sum(sizes),) * 2)
        count, part = connected_components(links, directed=False)
        if count < min(sizes) / 2:
            return None
        return type(self)(pd.factorize(part[self.groups])[0], self.signs + other.signs, self.column)


def find_related(
    rows: Training,
    data: pd.DataFrame | None = None,
    kept: Labels = (),
    amount: Vector | None = None,
    *,
    index: pd.Index | None = None,
    by_likeness: bool = True,
    by_time: bool = True,
) -> Related | None:
    """Look for each sign in turn, among one row of each group so far, as cases may in turn form a series.

    `data` holds columns that are no features, and `kept` names the features that a user's model asks for. The
    outcome is the `amount` if there is one, and otherwise the state. Without `by_likeness` the search is a quick one.
    """
    search = _Search(one_column_a_text(rows), _with_index(data, index), kept, amount)
    steps = [_Search.by_copies]
    if by_likeness:
        steps += [_Search.by_feature, _Search.by_likeness, _Search.by_time, _Search.by_overlap]
    steps = [step for step in steps if by_time or step is not _Search.by_time]
    named = search.by_name()
    if named is None or search.are_alike(named.groups):
        return _take_steps(search, named, steps)
    # The column may be that of an agent or a product. One row of each would then hide the real cases.
    found = _take_steps(search, None, steps)
    return named if found is None else named.joined(found) or found


def _take_steps(
    search: "_Search", found: Related | None, steps: Iterable[Callable[["_Search"], Related | None]]
) -> Related | None:
    search = search if found is None else search.one_of_each(found.groups)
    for step in steps:
        if (related := step(search)) is not None:
            related = replace(related, groups=pd.factorize(related.groups)[0])
            found, search = related if found is None else found.then(related), search.one_of_each(related.groups)
            if step is _Search.by_time:
                break
        if len(search.rows.x) < _FEWEST_ROWS:
            break
    return found


def _with_index(data: pd.DataFrame | None, index: pd.Index | None) -> pd.DataFrame | None:
    """The columns with the row labels among them, as those may name the case or keep the order of a shuffled series.

    Unnamed ones that repeat are left over from joining tables, and say nothing.
    """
    if index is None or (index.names == [None] and (index.is_monotonic_increasing or not index.is_unique)):
        return data
    columns = pd.DataFrame(index=index) if data is None else data.copy(deep=False)
    kinds = dict(columns.attrs.get("kinds", {}))
    for place, name in enumerate(index.names):
        if name is not None and name not in columns:
            columns[name] = index.get_level_values(place)
        elif index.nlevels == 1 and name is None and index.dtype.kind in "iuM":
            columns[_INDEX], kinds[_INDEX] = index, "date" if index.dtype.kind == "M" else "identifier"
    columns.attrs = {"kinds": kinds}
    return columns


@dataclass(frozen=True, eq=False)
class _Search:
    """Some rows, with a method `by_...` for each sign that they belong together. Each gives None if it sees none."""

    rows: Training
    data: pd.DataFrame | None
    kept: Labels
    amount: Vector | None

    def one_of_each(self, groups: Codes) -> Self:
        chosen = self.rows.one_of_each(groups)
        data = None if self.data is None else self.data.iloc[chosen]
        amount = None if self.amount is None else self.amount[chosen]
        return type(self)(self.rows.rows(chosen), data, self.kept, amount)

    @cached_property
    def _is_category(self) -> Mask:
        return np.array([levels is not None for levels in self.rows.levels], dtype=bool)

    @cached_property
    def _outcome(self) -> Ranks | None:
        if self.amount is not None:
            return Ranks.of(self.amount[:, None], np.array([False]))
        return Ranks.of_codes(self.rows.state) if len(self.rows.states) > 1 else None

    @cached_property
    def _data_kinds(self) -> dict[Label, str]:
        if self.data is None:
            return {}
        stated = {name for name, kind in self.data.attrs.get("kinds", {}).items() if kind == "identifier"}
        known = [name for name in self.data if name in stated]
        return dict.fromkeys(known, "identifier") | unusual_kinds(self.data.drop(columns=known))

    @cached_property
    def _order(self) -> Codes:
        return self.rows.shuffled()

    @cached_property
    def _linkage(self) -> Linkage:
        return Linkage(self.rows.x[self._order], self._is_category, self._outcome and self._outcome.rows(self._order))

    def _unshuffled(self, codes: Codes) -> Codes:
        return codes[np.argsort(self._order)]

    def by_name(self) -> Related | None:
        """By an identifier that repeats. Of several, a customer's comes before a product's, and few groups first."""
        rows, data = self.rows, pd.DataFrame() if self.data is None else self.data
        columns = {name: data[name] for name, kind in self._data_kinds.items() if kind == "identifier"}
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

    def are_alike(self, groups: Codes) -> bool:
        """Whether the rows of a group agree in their outcome, or in a third of the columns."""
        order = np.argsort(groups, kind="stable")
        first = np.flatnonzero(np.diff(groups[order]) == 0)
        first = first[:: 1 + len(first) // _SAMPLE_ROWS]
        chosen, row = order[np.append(first, first + 1)], np.arange(len(first))

        def agreeing(ranks: Ranks) -> list[bool]:
            mates, others = (ranks.apart(row, len(row) + np.roll(row, shift)) ** 2 for shift in (0, len(row) // 2))
            return [Agreement.of(*pair).reaches(0.3) for pair in zip(mates, others, strict=True)]

        shares_outcome = self._outcome is not None and any(agreeing(self._outcome.rows(chosen)))
        return shares_outcome or bool(np.mean(agreeing(Ranks.of(self.rows.x[chosen], self._is_category))) > 1 / 3)

    def by_copies(self) -> Related | None:
        x = self.rows.x if self.amount is None else np.column_stack([self.rows.x, self.amount])
        groups = copy_groups(x, self.rows.state)
        return None if groups is None else Related(groups, ("some are exact copies of others",))

    def by_feature(self) -> Related | None:
        """By a feature in which rows of equal value are far more alike than rows of neighboring values."""
        ranks, outcome = self._linkage.sample, self._outcome and self._outcome.rows(self._order)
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
                return Related(groups, (f"column {name!r} names the case, and so is no feature",), name)
            if not self._is_category[column] and self._linkage.distinct_cases is None:
                return Related(
                    groups, (f"those that share a value of {name!r} share the outcome",), mark=CaseMark((name,))
                )
        return None

    def _is_code(self, column: int) -> bool:
        """Whether the values look issued: labels with digits in them, or a long run of whole numbers."""
        if (levels := self.rows.levels[column]) is not None:
            return all(re.search(r"\d", str(label)) for label in levels[:: 1 + len(levels) // 20])
        values = pd.Series(self.rows.x[:, column]).dropna()
        return bool((values % 1 == 0).all() and values.nunique() == np.ptp(values) + 1 > 5 * FEWEST_CASES)

    def by_likeness(self) -> Related | None:
        if (found := self._linkage.distinct_cases) is None:
            return None
        cases, stable = found
        if len(stable) == len(self.rows.features):
            return Related(self._unshuffled(cases), ("some are near copies of others",))
        names = tuple(self.rows.features[column] for column in np.sort(stable))
        sign = f"sets of them agree, or nearly so, in column {listed(names)}"
        return Related(self._unshuffled(cases), (sign,), mark=CaseMark(names))

    def by_overlap(self) -> Related | None:
        if (cases := self._linkage.overlapping_cases()) is None:
            return None
        return Related(self._unshuffled(cases), ("near neighbors share their outcome as the rows of one case do",))

    def by_time(self) -> Related | None:
        rows = self.rows.x, self._is_category, self._outcome
        for name, time in self._times():
            order = "as they stand" if name is None else f"in order of {name!r}"
            # A day, week or month of the year comes round again, and so does not show that a row is of this period.
            is_dated = time is not None and name in self.rows.features and np.nanmax(time) > 366
            mark = CaseMark((name,), is_time=True) if is_dated else None
            if (
                time is not None
                and (source := self._series_of_rows(time)) is not None
                and (blocks := panel_blocks(*rows, time, source)) is not None
            ):
                return Related(blocks, (f"{order} they run as several series",), mark=mark)
            if (blocks := series_blocks(*rows, time)) is not None:
                return Related(blocks, (f"{order} they run as a series",), mark=mark)
        return None

    def _series_of_rows(self, time: Vector) -> Codes | None:
        """Where times repeat, the series that each row is in: by a column such as the site, or else by their order."""
        moment = pd.factorize(time, use_na_sentinel=False)[0]
        if not 30 <= moment.max() < len(time) / 1.5:
            return None
        names = [name for name, kind in self._data_kinds.items() if kind == "identifier"]
        data = [] if self.data is None else [self.data[name].to_numpy() for name in names]
        sample = np.flatnonzero(moment < max(30, _SAMPLE_ROWS * moment.max() // len(time)))
        for column in (*data, *self.rows.x.T):
            level = pd.factorize(column[sample])[0]
            is_key = len(pd.unique(level * len(time) + moment[sample])) > 0.95 * len(sample)
            if is_key and level.max() < len(sample) / 10:
                return np.asarray(pd.factorize(column, use_na_sentinel=False)[0])
        return ranks_within(moment, np.arange(len(time)))

    def _times(self) -> Iterator[tuple[Label | None, Vector | None]]:
        """What the rows may be in order of: their dates, their row numbers, or their places in the table."""
        for name, kind in self._data_kinds.items():
            if self.data is not None and kind == "date":
                yield name, _as_times(self.data[name])
        yield None, None
        for name, kind in self._data_kinds.items():
            if self.data is not None and kind == "identifier" and self.data[name].dtype.kind in "iuf":
                yield name, self.data[name].to_numpy(np.float64, na_value=np.nan)
        for column in self.rows.numeric:
            if _TIME_NAME.search(str(name := self.rows.features[column])):
                yield name, self.rows.x[:, column]


def _groups_of(level: Codes) -> Codes:
    """A group for each level. A row with a gap, or with a placeholder that very many rows have, is alone in its own."""
    counts = np.bincount(level + 1)
    is_placeholder = counts > max(0.1 * len(level), 20 * np.median(counts))
    is_alone = (level < 0) | is_placeholder[level + 1]
    groups: Codes = pd.factorize(np.where(is_alone, -1 - np.arange(len(level)), level))[0]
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
