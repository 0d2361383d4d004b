"""From the rows of a table to its cases: what is fitted, and what is left out together."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_decide.core.notices import notify
from bayes_decide.core.rows import joined
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.data.arguments import FitData, Search
from bayes_decide.data.kinds import other_kinds
from bayes_decide.data.linkage import FEWEST_CASES
from bayes_decide.data.made_up import made_up_rows
from bayes_decide.data.related import Related, find_related
from bayes_decide.data.similarity import Ranks, copy_groups
from bayes_decide.data.training import Training

SEPARATE = "groups=False (--no-groups)"
_MOST_QUICK = 200_000
_NEAR, _MOSTLY = 0.15, 0.9
"""Near copies are within this many quantiles in every column, and a table of them has this share of such rows."""


def as_cases(
    given: FitData, *, amount: Vector | None = None, by_likeness: bool = True, keeps_rows: bool = False
) -> FitData:
    """Drop made-up rows, put related rows in groups, and take each set of copies once.

    `amount` is a regression's outcome. Without `by_likeness`, only the quick searches are made. `keeps_rows` is for
    a model that must see every row.
    """
    if given.is_separate or not len(given.rows.x):
        return given
    keeps_rows = keeps_rows or given.rows.statistics is not None
    is_affordable = by_likeness or len(given.rows.x) <= _MOST_QUICK
    if given.rows.groups is None and not keeps_rows and len(given.rows.states) > 1 and is_affordable:
        given = _without_made_up(given)
    if given.rows.groups is None:
        given = _with_groups(given, amount, by_likeness)
    # Weights say how much each row counts, so with them no copy is discounted.
    stand_in = None if keeps_rows or given.source is not None else _stand_ins(given.rows, given.data, amount)
    if given.search.signs or stand_in is not None:
        notify(_related_notice(given.rows, given.search.signs, stand_in))
    if stand_in is not None:
        given = _once_each(given, stand_in)
    return replace(given, search=replace(given.search, is_complete=by_likeness or given.rows.groups is not None))


def _with_groups(given: FitData, amount: Vector | None, by_likeness: bool) -> FitData:
    rows, data, index = given.rows, given.data, given.index
    if given.source is None:
        return _grouped(given, find_related(rows, data, given.kept, amount, index=index, by_likeness=by_likeness))
    # Whole counts have repeated the rows. The search takes each once, so that it does not report those copies.
    _, first, original = np.unique(given.source, return_index=True, return_inverse=True)
    data = None if data is None else data.iloc[first]
    if found := find_related(rows.rows(first), data, given.kept, index=index[first], by_likeness=by_likeness):
        return _grouped(given, replace(found, groups=found.groups[original]))
    if len(first) == len(original):
        return given
    return replace(given, rows=replace(rows, groups=copy_groups(rows.x, rows.state)))


def with_related(rows: Training, beside: pd.DataFrame | None, index: pd.Index | None) -> Training:
    """Rows that are fitted already, with the groups that a search finds."""
    if (found := find_related(rows, beside, index=index)) is None:
        return rows
    rows = replace(rows, groups=found.groups)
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
        "state, as after SMOTE. They are no evidence, so they are left out, and the trials' index lists the rest. For "
        f"a rare state, put the costs in the loss. If the rows are real, {SEPARATE} keeps them."
    )
    return ~made_up


def _without_made_up(given: FitData) -> FitData:
    if (real := real_rows(given.rows)) is None:
        return given
    data, source = (None if part is None else part[real] for part in (given.data, given.source))
    return replace(given, rows=given.rows.rows(real), index=given.index[real], data=data, source=source)


def _grouped(given: FitData, found: Related | None) -> FitData:
    """A feature that names the case moves out of the model, to the columns beside the rows."""
    if found is None:
        return given
    given = replace(given, rows=replace(given.rows, groups=found.groups), search=Search(found.signs))
    if (name := found.column) is None or name in given.kept or given.rows.features == (name,):
        return given
    if name in given.rows.features:
        others = np.flatnonzero([feature != name for feature in given.rows.features])
        data = joined(given.schema.decode(given.rows.x, given.index)[[name]], given.data, given.index)
        given = replace(given, rows=given.rows.columns(others), data=data)
    return replace(given, schema=given.schema.grouped_by(name))


def _stand_ins(rows: Training, beside: pd.DataFrame | None, amount: Vector | None) -> Codes | None:
    """For each row, the row that it is a copy of, exactly or nearly. None if each is its own."""
    if rows.groups is None or rows.groups.max() + 1 == len(rows.x):
        return None
    x, own = rows.x if amount is None else np.column_stack([rows.x, amount]), np.arange(len(rows.x))
    stand_in = own
    if (copies := copy_groups(x, rows.state)) is not None:
        copies = pd.factorize(copies * len(x) + rows.groups)[0]
        stand_in = np.unique(copies, return_index=True)[1][copies]
        if _changes_mix(rows, own, stand_in) and _are_events(beside, stand_in):
            return None
    if (near := _near_copies(rows, x, stand_in)) is not None:
        stand_in = near
    return stand_in if FEWEST_CASES <= len(np.unique(stand_in)) < len(own) else None


def _near_copies(rows: Training, x: Table, exact: Codes) -> Codes | None:
    """One row stands for its group if nearly all groups hold nothing but near copies with one state."""
    assert rows.groups is not None
    stand_in, own = exact[rows.one_of_each(rows.groups)][rows.groups], np.arange(len(x))
    if not len(others := np.flatnonzero(exact != stand_in)):
        return None
    is_near = rows.state == rows.state[stand_in]
    for column, values in enumerate(x.T):
        if is_near[others].mean() < _MOSTLY:
            return None
        ranks = Ranks.of(values[:, None], np.array([column in rows.categorical]))
        is_near &= (ranks.apart(own, stand_in)[0] <= _NEAR) | (np.isnan(values) & np.isnan(values[stand_in]))
    stand_in = np.where(is_near, stand_in, exact)
    return stand_in if is_near[others].mean() >= _MOSTLY and not _changes_mix(rows, exact, stand_in) else None


def _changes_mix(rows: Training, stand_in: Codes, fewer: Codes) -> bool:
    """If a state's cases have more rows, as the ill have more visits, new rows will be in that mix too."""
    before, after = (np.bincount(rows.state[np.unique(kept)], minlength=len(rows.states)) for kept in (stand_in, fewer))
    sizes = np.bincount(fewer[np.unique(stand_in)])
    spread = max(float(sizes[sizes > 0].std() / sizes[sizes > 0].mean()), 0.3)
    expected = before * after.sum() / before.sum()
    return bool((np.abs(after - expected) > 3 * spread * np.sqrt(expected * (1 - before / before.sum())) + 1).any())


def _are_events(beside: pd.DataFrame | None, stand_in: Codes) -> bool:
    """Whether the copies have dates or costs of their own, as repeated orders do, and oversampled rows do not."""
    if beside is None or not (
        names := [name for name in beside if other_kinds(beside[[name]]) != {name: "identifier"}]
    ):
        return False
    values = pd.util.hash_pandas_object(beside[names], index=False).to_numpy()
    return bool((values != values[stand_in])[stand_in != np.arange(len(values))].mean() > 0.5)


def _once_each(given: FitData, stand_in: Codes) -> FitData:
    """The table keeps every row. Its copies weigh nothing if they would distort the mix of states."""
    place, kept = pd.factorize(stand_in)
    rows, own = given.rows.rows(kept), np.arange(len(place))
    if rows.units.max() + 1 == len(rows.x):
        rows = replace(rows, groups=None)
    table = replace(given.rows, weight=1.0 * (stand_in == own) if _changes_mix(given.rows, own, stand_in) else None)
    return replace(given, rows=rows, search=Search(given.search.signs, table_rows=table, stand_in=place, fitted=kept))
