"""The fit of the default model of an amount, on the folds, bins and donors of the stack for classes."""

import itertools
from dataclasses import replace

import numpy as np

from bayes_decide.core.blocks import serial_blas
from bayes_decide.core.design import redesigned
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.models.amounts.curve import Pooling, Returning, StackCurve
from bayes_decide.models.amounts.errors import Errors
from bayes_decide.models.amounts.location import Line, fit_effects, fit_members, fit_scale, pool, settled
from bayes_decide.models.amounts.scale import Spans
from bayes_decide.models.stack.columns import Binning, Canonical
from bayes_decide.models.stack.donors import Donors
from bayes_decide.models.stack.family import fold_count
from bayes_decide.models.stack.linear import Design
from bayes_decide.models.stack.members import FoldedRows, Members, stratified_folds
from bayes_decide.tables.linkage import FEWEST_CASES
from bayes_decide.tables.related import CaseMark
from bayes_decide.tables.similarity import copy_groups
from bayes_decide.tables.training import Training

_BANDS = 4
_FEWEST_ROWS, _FEWEST_TO_POOL = 3, 12
_FEWEST_GAPS = 10
"""With this many in a column, the members learn what a gap there means. Rarer ones are integrated out."""
_LEAST_SHARED = 0.3
_POOLED_ROWS = 40_000
_LANDMARK_ROWS = 2000
_REACH_BANDS, _REACH_ROWS = 6, 80
_ENOUGH_ROWS, _ENOUGH_SHARE = 10, 0.25
"""A level is within reach if this many like rows got there, or this share of those that would have, uncensored."""


def fit_stack(rows: Training, typical: Mask | None = None) -> StackCurve:
    """The weights and the errors are fitted to the `typical` rows, by default all."""
    assert rows.amount is not None
    censored = np.zeros(len(rows.x), dtype=bool) if rows.censored is None else rows.censored
    if (seen := int((~censored).sum())) < _FEWEST_ROWS:
        which = " that are not censored" if censored.any() else ""
        raise ValueError(f"There are {seen} sample(s){which}, and an amount needs at least {_FEWEST_ROWS}. Add rows.")
    canonical, folded, position = _folded(rows)
    amount, censored = rows.amount[position], censored[position]
    chosen = (np.arange(len(position)) if typical is None else np.flatnonzero(typical[position]))[:_POOLED_ROWS]
    with serial_blas():
        design = Design.of(folded, curved=True)
        scale = fit_scale(folded, design, amount, censored)
        spans = scale.spans(amount, censored)
        most = None if len(position) >= _FEWEST_TO_POOL else min(len(folded.views), 1)
        tried = list(itertools.islice(fit_members(folded, design, spans), most))
        members, weight, offset, location = _chosen(folded, tried, chosen, spans := spans.take(chosen))
        factor, shift, spread = settled(location, spans, folded.weight(chosen))
        errors = Errors.fit(folded, chosen, spans, factor * location + shift, spread, scale.cuts(spans))
    if all(isinstance(member, Line) for member in members):  # a line may be followed beyond the training range
        canonical = replace(canonical, limits=np.full_like(canonical.limits, np.inf) * [[-1], [1]])
    pooling = Pooling(members, factor * weight, factor * offset + shift, Donors.of(folded, folded.rows.counts), errors)
    curve = StackCurve(canonical, scale, pooling, folded.fold[np.argsort(position)])
    return replace(curve, reach=_reach(curve, rows)) if censored.any() else curve


def with_returning_cases(curve: StackCurve, rows: Training, mark: CaseMark) -> StackCurve:
    """The curve is tuned for new cases. Where it would help, a second one serves rows of the known cases."""
    assert rows.amount is not None
    if not set(mark.columns) <= set(rows.features) or not (mark.is_time or _shared_error(curve, rows) > _LEAST_SHARED):
        return curve
    copies, has_mates = copy_groups(np.column_stack([rows.x, rows.amount]), rows.state), np.bincount(rows.units) > 1
    by_row = fit_stack(
        redesigned(rows, groups=copies), has_mates[rows.units] if has_mates.sum() >= FEWEST_CASES else None
    )
    columns = np.array([rows.features.index(name) for name in mark.columns])
    return replace(curve, returning=Returning.of(by_row.without_rows(rows), columns, rows.x, mark.is_time))


def _shared_error(curve: StackCurve, rows: Training) -> float:
    """The correlation between the left-out errors of two rows of one case."""
    assert rows.amount is not None
    level = curve.levels_of(curve.unseen(rows), rows.amount)
    error, size = level - level.mean(), np.bincount(rows.units)
    products = (np.bincount(rows.units, error) ** 2).sum() - error @ error
    return float(products / ((size @ (size - 1)) * error.var() + 1e-12))


def _folded(rows: Training) -> tuple[Canonical, FoldedRows, Codes]:
    """Bands of the amount stand in for states, so that every fold has the same mix of them."""
    assert rows.amount is not None
    edges = np.unique(np.quantile(rows.amount, np.arange(1, _BANDS) / _BANDS, method="lower"))
    bands, band = np.unique(edges.searchsorted(rows.amount), return_inverse=True)
    is_telling = tuple((np.isnan(rows.x).sum(axis=0) >= _FEWEST_GAPS).tolist())
    canonical, ordered, position = Canonical.of(replace(rows, state=band, states=tuple(bands), telling_gaps=is_telling))
    ordered = replace(ordered, state=np.zeros_like(band), states=rows.states)
    ordered = redesigned(ordered, weights=ordered.effective_weight, are_counts=False)
    if ordered.units.max() + 1 < _FEWEST_ROWS:  # so few groups cannot be dealt to folds
        ordered = redesigned(ordered, groups=None)
    folds = stratified_folds(replace(ordered, state=band[position]), fold_count(ordered))
    return canonical, FoldedRows(ordered, Binning.fit(ordered), folds, _LANDMARK_ROWS), position


def _chosen(
    folded: FoldedRows, members: list[Members], rows: Codes, spans: Spans
) -> tuple[tuple[Members, ...], Vector, float, Vector]:
    """The members that earn a weight, those weights, an offset, and the rows' left-out locations.

    The straight line stands alone unless the pool beats it by more than chance, and than its own weights could.
    """
    weight, inputs = folded.weight(rows), [folded.left_out(member, rows) for member in members]
    pooled = pool(np.reshape(inputs, (-1, len(rows))).T, spans, weight)
    if effects := list(fit_effects(folded, rows, spans, pooled)):
        members, inputs = members + effects, inputs + [folded.left_out(member, rows) for member in effects]
        pooled = pool(np.column_stack(inputs), spans, weight)
    kept = np.flatnonzero(pooled.weight)
    if members and isinstance(members[0], Line):
        spread = spans.spread(inputs[0], weight)
        gain = weight / weight.mean() * (-spans.errors(inputs[0], spread).log_likelihood(spread) - pooled.losses)
        if gain.sum() - len(kept) <= gain.std() * np.sqrt(len(gain)):
            return (members[0],), np.ones(1), 0.0, inputs[0]
    return tuple(members[place] for place in kept), pooled.weight[kept], pooled.offset, pooled.location


def _reach(curve: StackCurve, rows: Training) -> Table:
    assert rows.amount is not None
    level = curve.levels_of(unseen := curve.unseen(rows), rows.amount)
    bands = np.array_split(unseen.location.argsort(), np.clip(len(level) // _REACH_ROWS, 1, _REACH_BANDS))
    return np.array([(np.median(unseen.location[band]), _highest_seen(level[band])) for band in bands]).T


def _highest_seen(level: Vector) -> float:
    falling = np.sort(level)[::-1]
    is_seen: Mask = np.arange(1, len(level) + 1) / len(level) >= _ENOUGH_SHARE * (1 - falling)
    return float(falling[min(int(is_seen.argmax()), _ENOUGH_ROWS - 1)])
