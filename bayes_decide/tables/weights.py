"""What `sample_weight` means: counts of cases, or a survey's weights.

Whole counts are spelled out as repeated rows, so that all that follows is as for those rows. Only counts that are too
many for that, fractions and survey weights reach a family as weights.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from bayes_decide.core.design import redesigned
from bayes_decide.core.labels import as_column, listed, suggestion
from bayes_decide.core.notices import NotSupportedError, check_choice, notify
from bayes_decide.core.rows import effective_size, index_of, paired_index, rescaled
from bayes_decide.core.scores import with_data
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, Codes, ColumnLike, FrameLike, GroupsLike, Label, Labels, TableLike, Vector
from bayes_decide.tables.arguments import FitData, FitTable
from bayes_decide.tables.kinds import KeptColumns
from bayes_decide.tables.schema import Role, as_table
from bayes_decide.tables.similarity import copy_groups

type WeightsLike = ColumnLike | str
"""One weight a row, or the name of the column of X that holds them."""

WEIGHTINGS = ("count", "survey")
_MOST_REPEATED, _MOST_GROWTH = 200_000, 4
"""Counts become repeated rows if those would be at most this many, or this many times the table's."""
_BUNDLES = 50_000
_NEAR_ONE, _WELL_ABOVE_ONE, _FAR_ABOVE_ONE, _RARE = 3, 5, 10, 0.01
_FEWEST_JUDGED, _JUDGED_ROWS = 30, 2000
_NEGLIGIBLE = 1e-100
"""A survey weight below this is taken for 0, as its square would soon be."""
_LEAST_COUNT, _GREATEST_COUNT = 1e-6, 2.0**53


@dataclass(frozen=True, eq=False)
class Weighted:
    """The rows that a table and its weights stand for."""

    source: Codes
    """Each one's position in the table. A row of weight 0 has none, and a row with a count may have several."""
    weight: Vector | None
    """None if each counts once."""
    are_counts: bool = False
    """Whether each stands for that many separate cases. Otherwise it is one case, however much it weighs."""

    @classmethod
    def of(cls, weights: Vector, weighting: str) -> Self:
        """From checked weights. Whole counts become repeated rows, or if they are too many, bundles of cases."""
        source = np.flatnonzero(weights)
        weights = weights[source]
        if weighting == "survey":
            weights = rescaled(weights)
            counted = weights > _NEGLIGIBLE
            return cls(source[counted], _unless_ones(weights[counted]))
        if weights.max() < _LEAST_COUNT or weights.max() > _GREATEST_COUNT:
            raise ValueError(
                f"The largest sample_weight is {weights.max():.3g}, which cannot be a number of cases. If the weights "
                'are only relative, use weighting="survey".'
            )
        if not _are_whole(weights):
            return cls(source, weights)
        counts = weights.round()
        pieces = counts
        if counts.sum() > max(_MOST_REPEATED, _MOST_GROWTH * len(counts)):
            # Folds can then part a row's cases, and with two bundles or more its copies can be told.
            pieces = np.minimum(counts, np.ceil(counts * _BUNDLES / counts.sum()).clip(2))
        row = np.repeat(np.arange(len(counts)), pieces.astype(np.intp))
        place = np.arange(len(row)) - (pieces.cumsum() - pieces)[row]
        bundles = _unless_ones((counts // pieces)[row] + (place < (counts % pieces)[row]))
        return cls(source[row], bundles, are_counts=bundles is not None)


@dataclass(frozen=True, eq=False)
class WeightedTable(FitTable):
    """The arguments of a weighted fit, with an entry for each of the rows that the weights stand for."""

    index: pd.Index
    """The labels that the rows had in the user's table, or else their positions in it."""
    rows: Weighted
    column: Label | None
    """The name of the weights, if they had one."""
    given_rows: int
    """The length of the user's table."""

    @classmethod
    def read(
        cls,
        X: TableLike,
        y: ColumnLike | None,
        groups: GroupsLike,
        data: FrameLike | None,
        sample_weight: WeightsLike,
        weighting: str | None,
    ) -> Self:
        """Check the weights, and settle what they mean."""
        check_weighting(weighting)
        table, given, column = _split(as_table(X), sample_weight)
        index, size = index_of(X), len(table)
        if y is not None:
            paired = paired_index("y", _sized(y), index, size)
            index = paired if index is None else index
        weights = _checked(given, index, size)
        rows = Weighted.of(weights, weighting_of(table, y, weights, weighting))
        if groups is not None and not isinstance(groups, str | bool):
            paired_index("groups", groups, index, size)
        index, frame = with_data(index, size, data)
        index = index[rows.source]

        def taken(values: Any) -> Any:
            if values is None or isinstance(values, str | bool):
                return values
            if isinstance(values, pd.Series | pd.DataFrame):
                return values.iloc[rows.source].set_axis(index)
            return (values if isinstance(values, np.ndarray) else as_column(values, "y or groups"))[rows.source]

        return cls(taken(table), taken(y), taken(groups), taken(frame), index, rows, column, size)

    def encode(self, seed: int, declared: Labels, kept: KeptColumns) -> FitData:
        fit_data, source = super().encode(seed, declared, kept), self.rows.source
        if fit_data.rows.unlabeled is not None:
            if self.rows.weight is not None:
                raise NotSupportedError(
                    "Unlabeled rows can be repeated by small whole counts, but can have no other weights.",
                    "Drop the rows in which y is null, or fit without sample_weight.",
                )
            source = source[pd.notna(as_column(self.y, "y"))]
        schema = fit_data.schema
        schema = schema.with_roles(
            state=schema.name(Role.STATE),
            group=schema.name(Role.GROUP),
            weight=self.column,
            costs=schema.names(Role.COST),
            notes=schema.notes,
        )
        rows = redesigned(fit_data.rows, weights=self.rows.weight, are_counts=self.rows.are_counts)
        return replace(fit_data, schema=schema, rows=rows, source=source)


def batch_weights(X: TableLike, weights: WeightsLike | None, fitted_column: Label | None) -> ColumnLike | None:
    """The weights of new rows, which may be given by the name of their column. `fitted_column` weighted the fit."""
    if isinstance(weights, str):
        return _split(as_table(X), weights)[1]
    if weights is None and fitted_column is not None and fitted_column in getattr(X, "columns", ()):
        notify(
            f"Column {fitted_column!r} weighted the training rows, but these rows count equally. To weigh them too, "
            "give that name as their weights; if they are a plain sample of the population, drop the column."
        )
    return weights


def check_weighting(weighting: str | None) -> None:
    if weighting is not None:
        check_choice("weighting", weighting, WEIGHTINGS)


def _split(
    table: pd.DataFrame | Array, sample_weight: WeightsLike
) -> tuple[pd.DataFrame | Array, ColumnLike, Label | None]:
    """The features, the weights, and their name."""
    if isinstance(sample_weight, str):
        if not isinstance(table, pd.DataFrame):
            raise ValueError(f"sample_weight names the column {sample_weight!r}, but X has no names. Pass the weights.")
        if sample_weight not in table.columns:
            raise ValueError(
                f"sample_weight names the column {sample_weight!r}, but those of X are {listed(table.columns)}."
                f"{suggestion(sample_weight, table.columns) or ' Add it, or pass the weights themselves.'}"
            )
        return table.drop(columns=sample_weight), table[sample_weight], sample_weight
    name = getattr(sample_weight, "name", None)
    if not isinstance(name, str):
        return table, sample_weight, None
    if isinstance(table, pd.DataFrame) and name in table.columns:
        if np.array_equal(table[name], np.asarray(sample_weight)):
            notify(
                f"Column {name!r} weights the rows, and is also a feature. Unless that is meant, pass "
                f"sample_weight={name!r}, which takes it out of the features."
            )
        return table, sample_weight, None
    return table, sample_weight, name


def _sized(values: Any) -> Any:
    return values if hasattr(values, "__len__") else np.asarray(values)


def _checked(given: ColumnLike, index: pd.Index | None, size: int) -> Vector:
    column = as_column(given, "sample_weight")
    paired_index("sample_weight", _sized(given), index, size)
    if column.dtype.kind in "cmM":
        raise ValueError(f"sample_weight must hold real numbers; got {column.dtype}. Convert it.")
    weights = np.asarray(pd.to_numeric(column, errors="coerce"), dtype=np.float64)
    if len(wrong := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        value = column[wrong[:1]].tolist()[0]
        raise ValueError(
            f"sample_weight is {'missing' if pd.isna(value) else repr(value)} at position {wrong[0]}"
            f"{f', and is wrong in {len(wrong) - 1} more row(s)' if len(wrong) > 1 else ''}. A weight must be a "
            "finite number, and not negative. Correct it, or make it 0 to drop the row."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero in every row, which leaves none to fit. Give some rows a weight.")
    return weights


def _are_whole(weights: Vector) -> bool:
    """Whether all are whole numbers but for rounding error, as 0.1 * 3 * 10 is."""
    return bool((np.abs(weights - weights.round()) <= 1e-12 * weights).all())


def _unless_ones(weights: Vector) -> Vector | None:
    return None if (weights == 1).all() else weights


def _cannot_recur(table: pd.DataFrame | Array) -> bool:
    """Whether most rows are measured so finely that, if each came twice, the second would be taken for a copy."""
    sample = pd.DataFrame(table).iloc[:: 1 + len(table) // _JUDGED_ROWS]
    sample = sample.apply(lambda column: column if is_numeric_dtype(column) else pd.factorize(column)[0])
    twice = np.tile(sample.to_numpy(np.float64, na_value=np.nan), (2, 1))
    groups = copy_groups(twice, np.zeros(len(twice), dtype=np.intp))
    return groups is not None and bool(groups.max() < 1.5 * len(sample))


def weighting_of(table: TableLike, y: ColumnLike | None, weights: Vector, stated: str | None) -> str:
    """The stated weighting; or else "count", unless the weights cannot be numbers of cases and so are a survey's."""
    weights = weights[weights > 0]
    if stated == "count" and not _are_whole(weights) and weights.mean() > _NEAR_ONE:
        notify(
            "The counts are not whole numbers, so each row is left out and resampled with all its weight. If it "
            "stands for separate cases, as in a frequency table, that overstates the risk: round the counts."
        )
    if stated is not None or (sign := _sign_of_a_survey(as_table(table), y, weights)) is None:
        return stated or "count"
    notify(
        f"The weights {sign}, so they are taken as a survey's: these {len(weights):,} rows are worth "
        f'{effective_size(weights):,.0f}. If they do count cases, weighting="count" (--weighting count) says so.'
    )
    return "survey"


def are_counts(X: TableLike, y: ColumnLike | None, weights: WeightsLike, stated: str | None) -> bool:
    """Whether the weights of new rows are whole numbers of cases, as a fit would read them."""
    table, given, _ = _split(as_table(X), weights)
    values = _checked(given, index_of(X), len(table))
    return _are_whole(values) and weighting_of(table, y, values, stated) == "count"


def _sign_of_a_survey(table: pd.DataFrame | Array, y: ColumnLike | None, weights: Vector) -> str | None:
    if not _are_whole(weights):
        return "are not whole numbers"
    if len(weights) < _FEWEST_JUDGED or (mean := weights.mean()) <= _WELL_ABOVE_ONE:
        return None
    if _cannot_recur(table):
        return f"average {mean:,.0f} in rows that are too finely measured to recur"
    # A frequency table lists each kind of case once, and a long one nearly always has some rare kinds.
    if mean > _FAR_ABOVE_ONE and (weights <= _NEAR_ONE).mean() < _RARE:
        state = 0 if y is None else pd.factorize(as_column(y, "y"))[0]
        if pd.DataFrame(table).set_axis(range(table.shape[1]), axis=1).assign(state=state).duplicated().any():
            return f"average {mean:,.0f} in rows that repeat, with next to none near 1"
    return None


def weighted_trials(trials: Trials, X: TableLike, weights: Vector, stated: str | None) -> Trials:
    """From one trial for each of the rows X to those of the rows that they stand for, as in a fit."""
    rows = Weighted.of(weights, weighting_of(X, trials.codes, weights, stated))
    taken = trials[rows.source]
    return redesigned(replace(taken, is_subset=trials.is_subset), weights=rows.weight, are_counts=rows.are_counts)
