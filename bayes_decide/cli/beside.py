"""Columns that are no features, but that a report can divide the cases by."""

import contextlib
from collections.abc import Iterable

import pandas as pd

from bayes_decide.cli.times import read_times
from bayes_decide.core.notices import quietly
from bayes_decide.io.kinds import kind_of
from bayes_decide.io.reading import Sheet, typed


def kept_columns(sheet: Sheet, names: Iterable[str]) -> dict[str, pd.Series]:
    """Those that read plainly as numbers, categories or dates. Identifiers and free text stay out of a model file."""
    columns = {}
    for name in names:
        with quietly(), contextlib.suppress(ValueError):
            if (kind := kind_of(sheet[name])) in ("number", "category", "date"):
                columns[name] = read_times(sheet, name) if kind == "date" else typed(sheet, name, kind)
    return columns


def asked_columns(sheet: Sheet, names: Iterable[str]) -> dict[str, pd.Series]:
    """Whatever they hold, they are at least labels."""
    names = list(names)
    kept = kept_columns(sheet, names)
    return {name: kept[name] if name in kept else sheet[name].categories() for name in names}
