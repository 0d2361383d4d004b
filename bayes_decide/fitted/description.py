"""A fit in words."""

import contextlib
from typing import Any

import pandas as pd

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Labels
from bayes_decide.fitted.model import Fit

_MEMBERS_SHOWN = 8


def describe(fit: Fit) -> str:
    rows = fit.rows
    lines = [f"{rows.all_counts.sum():.0f} rows, {len(rows.features)} features; posterior: {fit.density.method}"]
    if len(rows.states) > 1:
        lines.append(repr(fit.class_prior))
    with contextlib.suppress(NotSupportedError):
        members = fit.density.members()
        lines += [f"{weight:8.3f}  {name}" for name, weight in members[:_MEMBERS_SHOWN].items()]
        if len(rest := members[_MEMBERS_SHOWN:]):
            lines.append(f"{rest.sum():8.3f}  {len(rest)} more members")
        if members.empty:
            lines.append("No member has weight: the features say nothing of the state.")
    return "\n".join(lines)


def column_notes(fit: Fit) -> dict[Any, str]:
    """What was done with each column, in words."""
    modeled, notes = fit.density.modeled(len(fit.schema.features)), {}
    for column, (name, levels) in enumerate(zip(fit.schema.features, fit.schema.levels, strict=True)):
        values = pd.Series(fit.rows.x[:, column])
        parts = [_kind(values, levels)]
        if values.hasnans:
            parts.append(f"{values.isna().sum()} missing")
        if column not in modeled:
            parts.append("left out, as it is constant or follows from other columns")
        notes[name] = "; ".join(parts)
    return notes | (fit.other_columns or {})


def _kind(values: pd.Series, levels: Labels | None) -> str:
    if levels:
        return f"{len(levels)} categories: {listed(levels[:5])}{', ...' if len(levels) > 5 else ''}"
    return f"number, {values.min():g} to {values.max():g}" if values.count() else "number"
