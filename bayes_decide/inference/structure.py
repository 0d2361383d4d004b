"""Which columns a model observes, through which variables, and which it regresses on others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_decide.core.labels import listed
from bayes_decide.core.types import Array, Codes, Labels, Mask, Table
from bayes_decide.inference.builder import ModelError

PROBE_ROWS = 23
_MOST_CODES = 12


@dataclass(frozen=True, eq=False)
class Observed:
    """One observed variable of a model, and the columns that it covers."""

    name: str
    columns: Codes
    """The column of x behind each entry of one row's value."""
    together: Codes
    """By (factor, entry): the columns that share one factor of the density."""
    discrete: bool
    elliptical: bool
    """Whether it is a multivariate normal or t, or a mixture of them, so that gaps can be integrated out."""


@dataclass(frozen=True, eq=False)
class Structure:
    """How a model treats the columns, and which of its variables are worth storing."""

    observed: tuple[Observed, ...]
    reads: Mask
    """reads[i, j] says that column i's distribution has column j among its parameters."""
    depth: Codes
    """For each column, the length of the longest chain of columns that it is regressed on."""
    stored: tuple[str, ...]
    """The free variables, and the deterministics that do not vary by row."""
    starts: Sequence[Sequence[Array]]
    """A few values of the free variables, such as a sampler would start from."""

    @property
    def discrete(self) -> Mask:
        discrete = np.zeros(len(self.reads), dtype=bool)
        for variable in self.observed:
            discrete[variable.columns] = variable.discrete
        return discrete

    def describe(self, features: Labels) -> pd.DataFrame:
        lines = {
            features[column]: {
                "variable": variable.name,
                "discrete": variable.discrete,
                "regressed_on": [features[other] for other in np.flatnonzero(self.reads[column])],
                "may_be_missing": (variable.elliptical or variable.together.shape[1] == 1)
                and not self.reads[:, column].any(),
            }
            for variable in self.observed
            for column in variable.columns.flat
        }
        return pd.DataFrame.from_dict(lines, orient="index").rename_axis("feature")

    def check_rows(self, x: Table, features: Labels) -> None:
        """Refuse fractions that PyMC would truncate, and gaps that cannot be integrated out."""
        missing = np.isnan(x)
        for variable in self.observed:
            if variable.discrete:
                check_whole(x, variable.columns.ravel(), features, variable.name)
            if missing.any():
                self._check_gaps(variable, missing, features)

    def _check_gaps(self, variable: Observed, missing: Mask, features: Labels) -> None:
        gaps = missing[:, variable.together]
        if not variable.elliptical and (gaps.any(axis=2) & ~gaps.all(axis=2)).any():
            columns = variable.together[gaps.any(axis=0)]
            raise ModelError(
                f"Column {listed(features[c] for c in columns)} has missing values, which cannot be integrated out "
                f"of {variable.name!r}: it joins several columns and is not a multivariate normal or t. "
                "Observe the columns separately, or fill or drop those rows."
            )
        for column in variable.columns.flat:
            if (needed := missing[~missing[:, column]].any(axis=0) & self.reads[column]).any():
                raise ModelError(
                    f"Column {listed(features[c] for c in np.flatnonzero(needed))} has missing values, which cannot "
                    f"be integrated out because {variable.name!r} is regressed on it. Use a multivariate normal "
                    "for those columns, or fill or drop those rows."
                )


def probe_rows(x: Table) -> Codes:
    """Rows to test a model on: some spread evenly, with each column's extremes and each value of a code."""
    chosen = [np.linspace(0, len(x) - 1, PROBE_ROWS).astype(np.intp)]
    for column in x.T:
        first = np.unique(column, return_index=True)[1]
        chosen.append(first if len(first) <= _MOST_CODES else first[[0, -1]])
    return np.unique(np.concatenate(chosen))


def check_whole(x: Table, columns: Codes, features: Labels, name: str) -> None:
    """Refuse fractions in the columns that the discrete variable `name` observes."""
    fractional = np.argwhere(np.nan_to_num(x[:, columns]) % 1 != 0)
    if len(fractional):
        row, column = fractional[0, 0], columns[fractional[0, 1]]
        raise ModelError(
            f"{name!r} is discrete, but column {features[column]!r} holds {x[row, column]:g}, which would be scored "
            "as a whole number. Round the column, use a continuous distribution, or turn standardize= off."
        )
