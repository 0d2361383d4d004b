"""From rows to the bins and terms that the default models of feedback read."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayes_decide.core.design import redesigned
from bayes_decide.core.types import Codes, Mask, Table
from bayes_decide.models.feedback.additive import Column, Terms
from bayes_decide.models.stack.columns import Binning, Bytes, Canonical
from bayes_decide.models.stack.members import FoldedRows, stratified_folds
from bayes_decide.tables.training import Training

_FOLDS, _FOLDS_OF_MANY, _MANY_ROWS = 5, 3, 50_000
_FEWEST_GAPS = 10
_FEWEST_GROUPS = 3


class Coded(NamedTuple):
    terms: Table
    codes: Bytes
    """For the trees. A gap in a column that had hardly any is put at a typical value."""


@dataclass(frozen=True, eq=False)
class Coder:
    canonical: Canonical
    binning: Binning
    has_gaps: Mask

    @cached_property
    def terms(self) -> Terms:
        return Terms(self.binning)

    def __call__(self, x: Table) -> Coded:
        codes = self.binning(self.canonical(x))
        typical = np.where(self.binning.is_category, 1, (self.binning.shares.cumsum(axis=1) < 0.5).sum(axis=1))
        return Coded(self.terms(codes), np.where((codes == 0) & ~self.has_gaps, typical.astype(np.uint8), codes))


@dataclass(frozen=True, eq=False)
class Prepared:
    """Training rows, in canonical order and dealt to folds."""

    coder: Coder
    folded: FoldedRows
    position: Codes
    """Each one's place among the rows as they were given."""

    @classmethod
    def of(cls, rows: Training, stratum: Codes) -> Self:
        """Every fold has the same mix of the strata."""
        strata, stratum = np.unique(stratum, return_inverse=True)
        canonical, ordered, position = Canonical.of(replace(rows, state=stratum, states=tuple(strata)))
        if ordered.units.max() + 1 < _FEWEST_GROUPS:
            ordered = redesigned(ordered, groups=None)
        fold = stratified_folds(ordered, _FOLDS if len(position) < _MANY_ROWS else _FOLDS_OF_MANY)
        coder = Coder(canonical, Binning.fit(ordered), np.isnan(ordered.x).sum(axis=0) >= _FEWEST_GAPS)
        return cls(coder, FoldedRows(ordered, coder.binning, fold, 0), position)

    @cached_property
    def columns(self) -> list[Column]:
        return Column.all_of(self.coder.terms, self.folded.by_column)

    @property
    def fold(self) -> Codes:
        """In the given order."""
        return self.folded.fold[np.argsort(self.position)]
