"""Checks on the new rows that a model is given: their columns, their costs, and whether any state allows them."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial

import numpy as np
import pandas as pd

from bayes_decide.core.labels import listed, plain
from bayes_decide.core.loss import Loss, possible_columns
from bayes_decide.core.notices import NotSupportedError, notify, quietly
from bayes_decide.core.rows import as_frame
from bayes_decide.core.types import FrameLike, Label, Mask, Table, TableLike, Vector
from bayes_decide.fitted.model import FittedModel
from bayes_decide.models.abilities import find
from bayes_decide.models.kde import KernelEstimate
from bayes_decide.tables.training import Training

_LEAST_BATCH = 20
"""Fewer rows may well all lack a measurement."""
_BY_CHANCE = 1e-4
_gaps_expected = ContextVar("gaps_expected", default=False)
_MOST_EXAMINED = 3
_MOST_CELLS = 6


def read_batch(model: FittedModel, X: TableLike) -> tuple[Table, pd.Index | None, pd.DataFrame | None]:
    """As `model.read`, with a notice if a feature is empty in a whole batch, as after a failed join or export."""
    x, index, frame = model.read(X)
    if len(x) < _LEAST_BATCH or _gaps_expected.get():
        return x, index, frame
    if empty := _newly_empty(model, x, X if frame is None else frame):
        telling = [name for name in empty if name in model.rows.telling_features]
        counted = f" (in {listed(telling)}, that counts as evidence of the state)" if telling else ""
        # With no count of rows, the message is the same for every partition of a table, and is shown once.
        notify(
            f"Column {listed(empty)} is empty in this whole batch of rows, though the model was fitted on it. It is "
            f"treated as not measured{counted}, so the risk may be higher than was estimated. Check where the rows "
            "came from."
        )
    return x, index, frame


@contextlib.contextmanager
def expecting_gaps() -> Iterator[None]:
    """For work in which a column is left empty on purpose, such as a marginal density. It then gets no notice."""
    token = _gaps_expected.set(True)
    try:
        yield
    finally:
        _gaps_expected.reset(token)


def _newly_empty(model: FittedModel, x: Table, given: TableLike) -> list[Label]:
    """The features that have no value in these rows, where their gaps in training do not explain that."""
    candidates = np.flatnonzero(np.isnan(x[0]) & np.isnan(x[-1])).tolist()
    empty = [column for column in candidates if np.isnan(x[:, column]).all()]
    if not empty:
        return []
    used = {*model.modeled, *np.flatnonzero(model.rows.telling_gaps or ())}
    empty = [column for column in empty if column in used and not _holds_new_levels(model, given, column)]
    if len(training := model.examples.x):
        empty = [column for column in empty if np.isnan(training[:, column]).mean() ** len(x) < _BY_CHANCE]
    return [model.features[column] for column in empty]


def _holds_new_levels(model: FittedModel, given: TableLike, column: int) -> bool:
    """Categories that training never saw become gaps too, but have had a notice of their own."""
    if model.schema.levels[column] is None:
        return False
    with quietly():
        table = pd.DataFrame(model.schema.matched(pd.DataFrame(given)))
    return bool(table.iloc[:, column].notna().any())


def warn_if_costs_are_rescaled(model: FittedModel, loss: Loss | None, data: FrameLike | None = None) -> None:
    """Give a notice if the loss takes its costs from a feature that a scaler has changed, and not from `data`."""
    for name in possible_columns(loss) if isinstance(loss, Loss) else ():
        sign = model.cached(("scaler", name), partial(_sign_of_scaler, model.rows, name))
        if sign and (data is None or name not in as_frame(data).columns):
            notify(
                f"The loss takes costs from column {name!r}, which seems to have been rescaled: in training it has "
                f"{sign}. If so, the costs and decisions are wrong. Drop the scaler, which the built-in families do "
                "not need, or pass this column through it unchanged, or give the real costs as data=."
            )


def _sign_of_scaler(rows: Training, name: Label) -> str | None:
    """A scaler that was fitted on these rows leaves one of their statistics at exactly 0 or 1."""
    if name not in rows.features or rows.levels[column := rows.features.index(name)] is not None:
        return None
    values = np.concatenate([x[:, column] for x in (rows.x, rows.unlabeled) if x is not None])
    values = values[~np.isnan(values)]
    if len(values) < 3 or not np.ptp(values) or np.allclose(values, values.round(4), rtol=2e-7, atol=1e-12):
        return None  # amounts that were typed in
    tolerance = 1e-5 if np.array_equal(values, values.astype(np.float32)) else 1e-9
    is_capped = np.count_nonzero(values == 1) > max(1, 0.02 * len(values))  # a share that is often 0 or 1
    signs = {
        "a standard deviation of exactly 1": abs(values.std() - 1) <= tolerance,
        "a mean of exactly 0": abs(values.mean()) <= tolerance * values.std(),
        "quartiles exactly 1 apart": not is_capped and abs(np.ptp(np.quantile(values, [0.25, 0.75])) - 1) <= tolerance,
        "a largest size of exactly 1": not is_capped and abs(np.abs(values).max() - 1) <= tolerance / 50,
    }
    return next((sign for sign, is_shown in signs.items() if is_shown), None)


def undecidable(log_likelihood: Table) -> Mask:
    """Which rows are impossible in every state, or infinitely likely in more than one."""
    if np.isfinite(log_likelihood).all():
        return np.zeros(len(log_likelihood), dtype=bool)
    return np.asarray(np.isneginf(log_likelihood).all(axis=1) | (np.isposinf(log_likelihood).sum(axis=1) > 1))


def warn_of_impossible_rows(model: FittedModel, x: Table, log_likelihood: Table, index: pd.Index) -> None:
    """Give a notice that names the cells at fault in the first few such rows."""
    rows = np.flatnonzero(undecidable(log_likelihood))
    if len(rows):  # clean data have rows that fall between bounded kernels
        in_holes = [part.density.in_holes(part.data) for part in find(model.density, KernelEstimate, x[rows])]
        rows = rows[~np.any(in_holes, axis=0)] if in_holes else rows
    if not len(rows):
        return
    examined = rows[:_MOST_EXAMINED]
    faults = {row: _faulty_columns(model, x[row]) for row in examined}
    found = [f"row {plain(index[row])!r} has {_cells(model, x[row], columns)}" for row, columns in faults.items()]
    blanked = [np.where(np.isin(np.arange(x.shape[1]), columns), np.nan, x[row]) for row, columns in faults.items()]
    gap = " make it NaN for not measured," if all(_is_undecidable(model, row) is False for row in blanked) else ""
    others = f"; and so on for row {listed(index[rows[_MOST_EXAMINED:]])}" if len(rows) > len(examined) else ""
    density = "infinite in several states" if np.isposinf(log_likelihood[rows[0]]).any() else "zero in every state"
    notify(
        f"The density of {len(rows)} row(s) is {density}, so their probabilities follow the class prior and ignore "
        f"their other columns: {'; '.join(found)}{others}. Correct the value,{gap} or use "
        "a model whose range includes it."
    )


def _faulty_columns(model: FittedModel, row: Vector) -> list[int]:
    """Those that are at fault on their own, or without which the row is not. Failing that, all that are measured."""
    measured: list[int] = np.flatnonzero(~np.isnan(row)).tolist()
    columns = np.arange(len(row))

    def mended_by(other: Vector | float) -> list[int]:
        return [c for c in measured if _is_undecidable(model, np.where(columns == c, other, row)) is False]

    alone = [column for column in measured if _is_undecidable(model, np.where(columns == column, row, np.nan))]
    try:
        return alone or mended_by(np.nan) or mended_by(model.probe_rows()[0]) or measured
    except NotSupportedError:  # it has no rows of its own, and cannot draw one
        return measured


def _cells(model: FittedModel, row: Vector, faulty: list[int]) -> str:
    shown = model.schema.decode(row[None]).iloc[0]
    cells = [f"{plain(shown.iloc[column])!r} in column {model.features[column]!r}" for column in faulty]
    return " and ".join(cells[:_MOST_CELLS] + ["others"] * (len(cells) > _MOST_CELLS))


def _is_undecidable(model: FittedModel, row: Vector) -> bool | None:
    """None if the model cannot integrate out the row's gaps."""
    try:
        with quietly():
            return bool(undecidable(model.log_likelihood(row[None]))[0])
    except ValueError:
        return None
