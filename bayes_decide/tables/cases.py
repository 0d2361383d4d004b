"""From the rows of a table to its cases: which rows are fitted, and which are held out together."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_decide.core.design import redesigned
from bayes_decide.core.notices import notify
from bayes_decide.core.rows import joined
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.tables.arguments import FitData, SearchResult
from bayes_decide.tables.kinds import unusual_kinds
from bayes_decide.tables.linkage import FEWEST_CASES
from bayes_decide.tables.made_up import made_up_rows
from bayes_decide.tables.related import Related, find_related
from bayes_decide.tables.similarity import Ranks, copy_groups
from bayes_decide.tables.training import Training

SEPARATE = "groups=False (--no-groups)"
_MOST_CHECKED_FOR_MADE_UP = 200_000
_NEAR, _LEAST_SHARE_NEAR = 0.15, 0.9
"""Near copies are this close in percentile rank in every column, and a table of them has this share of such rows."""


def as_cases(fit_data: FitData, *, by_likeness: bool = True, keeps_rows: bool = False) -> FitData:
    """Drop made-up rows, put related rows in groups, and take each set of copies once.

    Without `by_likeness`, only the quick searches are made. `keeps_rows` is for a model that must see every row.
    """
    if fit_data.is_separate or not len(fit_data.rows.x):
        return fit_data
    amount, keeps_rows = fit_data.rows.amount, keeps_rows or fit_data.rows.statistics is not None
    is_affordable = by_likeness or len(fit_data.rows.x) <= _MOST_CHECKED_FOR_MADE_UP
    if fit_data.rows.groups is None and not keeps_rows and len(fit_data.rows.states) > 1 and is_affordable:
        fit_data = _without_made_up(fit_data)
    if fit_data.rows.groups is None:
        fit_data = _with_groups(fit_data, amount, by_likeness)
    # With weights, which set `source`, the user has said how much each row counts, so no copy is discounted.
    stand_in = None if keeps_rows or fit_data.source is not None else _stand_ins(fit_data.rows, fit_data.data, amount)
    if fit_data.search.signs or stand_in is not None:
        notify(_related_notice(fit_data.rows, fit_data.search.signs, stand_in))
    if stand_in is not None:
        fit_data = _once_each(fit_data, stand_in)
    is_complete = by_likeness or fit_data.rows.groups is not None
    return replace(fit_data, search=replace(fit_data.search, is_complete=is_complete))


def _with_groups(fit_data: FitData, amount: Vector | None, by_likeness: bool) -> FitData:
    rows, data, index = fit_data.rows, fit_data.data, fit_data.index
    if fit_data.source is None:
        return _grouped(fit_data, find_related(rows, data, fit_data.kept, amount, index=index, by_likeness=by_likeness))
    # Whole counts have repeated the rows. The search takes each once, so that it does not report those copies.
    _, first, original = np.unique(fit_data.source, return_index=True, return_inverse=True)
    data = None if data is None else data.iloc[first]
    once = rows.rows(first)
    if found := find_related(once, data, fit_data.kept, once.amount, index=index[first], by_likeness=by_likeness):
        return _grouped(fit_data, replace(found, groups=found.groups[original]))
    if len(first) == len(original):
        return fit_data
    return replace(
        fit_data,
        rows=redesigned(
            rows, groups=copy_groups(rows.x if amount is None else np.column_stack([rows.x, amount]), rows.state)
        ),
    )


def with_related(rows: Training, data: pd.DataFrame | None, index: pd.Index | None) -> Training:
    """Rows that are fitted already, with the groups that a search finds."""
    if (found := find_related(rows, data, (), rows.amount, index=index)) is None:
        return rows
    rows = redesigned(rows, groups=found.groups)
    notify(_related_notice(rows, found.signs))
    return rows


def _related_notice(rows: Training, signs: tuple[str, ...], stand_in: Codes | None = None) -> str:
    found = (
        f"The {len(rows.x):,} rows are not all separate cases: {', and '.join(signs) or 'some are copies of others'}."
    )
    together = f"They are left out and resampled in {rows.units.max() + 1:,} groups"
    once = "" if stand_in is None else f", and the fit counts them as {len(np.unique(stand_in)):,} rows"
    if stand_in is not None and _changes_mix(rows, np.arange(len(stand_in)), stand_in):
        once += ". Some states have more copies, as after oversampling, so the mix of states is taken without them"
    remedy = f"If they are separate, {SEPARATE} treats them so{'; or give groups= of your own' * bool(signs)}."
    return f"{found} {together}{once}. {remedy}"


def real_rows(rows: Training) -> Mask | None:
    """Which rows were not made up, with a notice; None if all are real."""
    if (made_up := made_up_rows(rows)) is None:
        return None
    notify(
        f"{made_up.sum():,} of the {len(made_up):,} rows were made up: each lies on the line between two others of its "
        "state, as after SMOTE. They are no evidence, so they are dropped, and the trials' index lists the rest. For "
        f"a rare state, put the costs in the loss. If the rows are real, {SEPARATE} keeps them."
    )
    return ~made_up


def _without_made_up(fit_data: FitData) -> FitData:
    if (real := real_rows(fit_data.rows)) is None:
        return fit_data
    data, source = (None if part is None else part[real] for part in (fit_data.data, fit_data.source))
    return replace(fit_data, rows=fit_data.rows.rows(real), index=fit_data.index[real], data=data, source=source)


def _grouped(fit_data: FitData, found: Related | None) -> FitData:
    """With the groups that were found. A feature that names the case leaves the model, and joins `data`."""
    if found is None:
        return fit_data
    fit_data = replace(
        fit_data, rows=redesigned(fit_data.rows, groups=found.groups), search=SearchResult(found.signs, mark=found.mark)
    )
    if (name := found.column) is None or name in fit_data.kept or fit_data.rows.features == (name,):
        return fit_data
    if name in fit_data.rows.features:
        others = np.flatnonzero([feature != name for feature in fit_data.rows.features])
        data = joined(fit_data.schema.decode(fit_data.rows.x, fit_data.index)[[name]], fit_data.data, fit_data.index)
        fit_data = replace(fit_data, rows=fit_data.rows.columns(others), data=data)
    return replace(fit_data, schema=fit_data.schema.grouped_by(name))


def _stand_ins(rows: Training, data: pd.DataFrame | None, amount: Vector | None) -> Codes | None:
    """For each row, the row that it is a copy of, exactly or nearly. None if each is its own."""
    if rows.groups is None or rows.groups.max() + 1 == len(rows.x):
        return None
    x = rows.x if amount is None else np.column_stack([rows.x, amount])
    stand_in = each_row = np.arange(len(x))
    if (copies := copy_groups(x, rows.state)) is not None:
        copies = pd.factorize(copies * len(x) + rows.groups)[0]
        stand_in = np.unique(copies, return_index=True)[1][copies]
        if _changes_mix(rows, each_row, stand_in) and _are_events(data, stand_in):
            return None
    if (near := _near_copies(rows, x, stand_in)) is not None:
        stand_in = near
    return stand_in if FEWEST_CASES <= len(np.unique(stand_in)) < len(each_row) else None


def _near_copies(rows: Training, x: Table, exact: Codes) -> Codes | None:
    """As `_stand_ins`, with one row for each group, if nearly all groups are near copies with one state."""
    assert rows.groups is not None
    stand_in, each_row = exact[rows.one_of_each(rows.groups)][rows.groups], np.arange(len(x))
    if not len(others := np.flatnonzero(exact != stand_in)):
        return None
    is_near = rows.state == rows.state[stand_in]
    for column, values in enumerate(x.T):
        if is_near[others].mean() < _LEAST_SHARE_NEAR:
            return None
        ranks = Ranks.of(values[:, None], np.array([column in rows.categorical]))
        is_near &= (ranks.apart(each_row, stand_in)[0] <= _NEAR) | (np.isnan(values) & np.isnan(values[stand_in]))
    stand_in = np.where(is_near, stand_in, exact)
    return stand_in if is_near[others].mean() >= _LEAST_SHARE_NEAR and not _changes_mix(rows, exact, stand_in) else None


def _changes_mix(rows: Training, stand_in: Codes, fewer: Codes) -> bool:
    """Whether going from the rows in `stand_in` to those in `fewer` changes the mix of states by 3 standard errors."""
    before, after = (np.bincount(rows.state[np.unique(kept)], minlength=len(rows.states)) for kept in (stand_in, fewer))
    sizes = np.bincount(fewer[np.unique(stand_in)])
    spread = max(float(sizes[sizes > 0].std() / sizes[sizes > 0].mean()), 0.3)
    expected = before * after.sum() / before.sum()
    return bool((np.abs(after - expected) > 3 * spread * np.sqrt(expected * (1 - before / before.sum())) + 1).any())


def _are_events(data: pd.DataFrame | None, stand_in: Codes) -> bool:
    """Whether the copies have dates or costs of their own, as repeated orders do, and oversampled rows do not."""
    names = [] if data is None else [name for name in data if unusual_kinds(data[[name]]) != {name: "identifier"}]
    if data is None or not names:
        return False
    values = pd.util.hash_pandas_object(data[names], index=False).to_numpy()
    return bool((values != values[stand_in])[stand_in != np.arange(len(values))].mean() > 0.5)


def _once_each(fit_data: FitData, stand_in: Codes) -> FitData:
    """Fit each set of copies once. The table keeps them all, with weight 0 if they would distort the mix of states."""
    table, each_row = fit_data.rows, np.arange(len(stand_in))
    place, fitted = pd.factorize(stand_in)
    rows = table.rows(fitted)
    if rows.units.max() + 1 == len(rows.x):
        rows = redesigned(rows, groups=None)
    weight = 1.0 * (stand_in == each_row) if _changes_mix(table, each_row, stand_in) else None
    search = replace(fit_data.search, table_rows=redesigned(table, weights=weight), stand_in=place)
    return replace(fit_data, rows=rows, search=search)
