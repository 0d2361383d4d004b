"""The options of the histogram family, and its bins."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from bayes_decide.core.labels import alignment, as_labels
from bayes_decide.core.options import check_choice, check_count
from bayes_decide.data.training import Training
from bayes_decide.families.compose.numeric import NumericFamily
from bayes_decide.families.compose.screening import Derived
from bayes_decide.families.contract import Density
from bayes_decide.families.nonparametric.bins import Bins
from bayes_decide.families.nonparametric.histogram import MOST_CELLS, Cells
from bayes_decide.families.numerics.tuning import some_rows

_CANDIDATES = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 25, 32, 40, 50, 64, 80, 100)


class Histogram(NumericFamily):
    """Joint bins over the numeric columns, shared by the states. An empty bin is unlikely, not impossible.

    - `bins`: "loo" picks the number for all columns by leave-one-out. Or a number; or edges, as one list for
      every column or a mapping from columns to lists.
    - `spacing`: "count" gives bins equal numbers of rows, and "width" equal widths.

    Counting the two tails of each column there may be at most 100,000 cells, and so 8 columns. For more,
    use `NaiveBayes(default=Histogram())`.
    """

    def __init__(self, bins: Any = "loo", *, spacing: Literal["count", "width"] = "count") -> None:
        self.bins = bins
        self.spacing = spacing

    def check(self, rows: Training) -> None:
        check_choice("spacing", self.spacing, ("count", "width"))
        if isinstance(self.bins, str):
            check_choice("bins, if not a number or edges,", self.bins, ("loo",))
        elif np.isscalar(self.bins):
            check_count("bins", self.bins)

    def screened(self, rows: Training) -> Derived:
        return super().screened(rows) if np.isscalar(self.bins) else Derived.none()

    def fit_numeric(self, rows: Training) -> Density:
        if not np.isscalar(self.bins):
            edges = self._given_edges(rows)
            return Cells.fit(tuple(Bins.given(own, name) for own, name in zip(edges, rows.features, strict=True)), rows)
        count = self._choose(rows.rows(some_rows(rows, 20_000))) if self.bins == "loo" else int(self.bins)  # type: ignore[arg-type]
        return Cells.fit(self._axes(rows, count), rows)

    def _axes(self, rows: Training, count: int) -> tuple[Bins, ...]:
        return tuple(Bins.over(column, count, self.spacing) for column in rows.x.T)

    def _given_edges(self, rows: Training) -> list[Any]:
        if isinstance(self.bins, Mapping):
            alignment(as_labels(self.bins, "column"), rows.features, "bins=", noun="column")
            return [self.bins[name] for name in rows.features]
        if len(self.bins) and np.ndim(self.bins[0]) and len(self.bins) == len(rows.features):
            return list(self.bins)
        return [self.bins] * len(rows.features)

    def _choose(self, rows: Training) -> int:
        def score(count: int) -> float:
            left_out = Cells.fit(self._axes(rows, count), rows).left_out(rows)
            return round(float(rows.own(left_out.log_likelihood).sum()), 3)

        # Tied values would reward ever narrower bins, so there are no more bins than distinct values.
        most = min(max(len(np.unique(column)) for column in rows.x.T), 2 * np.sqrt(len(rows.x)))
        width = rows.x.shape[1]
        return max([n for n in _CANDIDATES if n <= most and (n + 2) ** width <= MOST_CELLS] or [2], key=score)
