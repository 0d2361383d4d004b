"""The options of the kernel density family, and its bandwidths."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from bayes_decide.core.options import check_choice
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Floats, Table
from bayes_decide.data.training import Training
from bayes_decide.families.compose.numeric import NumericFamily
from bayes_decide.families.contract import Density, affordable_draws
from bayes_decide.families.nonparametric.completion import completed
from bayes_decide.families.nonparametric.kde import Kernels
from bayes_decide.families.nonparametric.kernel_shapes import KERNELS, ProductKernel
from bayes_decide.families.numerics.tuning import peak, some_rows

_MULTIPLIERS = (2.0 ** (np.arange(-16, 9) / 4)).tolist()
"""Of Scott's bandwidth. The lower limit stops tied rows from driving it to nothing."""
_TUNING_ROWS = 1000


class KernelDensity(NumericFamily):
    """A kernel on every training row.

    - `kernel`: "gaussian", "epanechnikov" (radial), "parzen" (a cube whose side is the bandwidth), or a function
      of an array of distances in one column, which is normalized and multiplied over the columns.
    - `bandwidth`: "scott" or "silverman" for each state's rule of thumb; "loo" for the multiple of Scott's with
      the best leave-one-out likelihood; or a number, in the data's own units.
    - `whiten`: shape the kernel by the state's whole covariance, not just by each column's spread.
    """

    def __init__(
        self,
        kernel: str | Callable[[Any], Any] = "gaussian",
        *,
        bandwidth: float | Literal["loo", "scott", "silverman"] = "loo",
        whiten: bool = False,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.whiten = whiten

    def check(self, rows: Training) -> None:
        if not callable(self.kernel):
            check_choice("kernel, if not a function,", self.kernel, KERNELS)
        if not isinstance(self.bandwidth, numbers.Real):
            check_choice("bandwidth, if not a number,", self.bandwidth, ("loo", "scott", "silverman"))
        elif not 0 < float(self.bandwidth) < np.inf:
            raise ValueError(f"bandwidth must be above zero; got {self.bandwidth}. Or let bandwidth='loo' choose it.")
        if self.whiten and (
            not isinstance(self.bandwidth, str) or callable(self.kernel) or not KERNELS[self.kernel].radial
        ):
            raise ValueError("whiten=True needs the 'gaussian' or 'epanechnikov' kernel, and a bandwidth rule.")

    def fit_numeric(self, rows: Training) -> Density:
        own, kept, shrunk = completed(rows)
        kernel, width = ProductKernel(self.kernel) if callable(self.kernel) else KERNELS[self.kernel], own.x.shape[1]
        centers = tuple(own.x[chosen] for chosen in rows_by_code(own.state))
        units = tuple(rows.units[kept][chosen] for chosen in rows_by_code(own.state))
        if isinstance(self.bandwidth, str):
            shapes = np.array([self._shape(*pair) for pair in zip(centers, shrunk, strict=True)])
            effective = own.counts * ((width + 2) / 4 if self.bandwidth == "silverman" else 1)
            bandwidth = shapes * (effective ** (-1 / (width + 4)) / kernel.spread(width))[:, None, None] ** 2
        else:
            bandwidth = np.tile(float(self.bandwidth) ** 2 * np.eye(width), (len(centers), 1, 1))
        draws = affordable_draws(len(own.x))
        density = Kernels(kernel, centers, units, bandwidth, rows.column_seed, draws)
        return _tuned(density, rows) if self.bandwidth == "loo" else density

    def _shape(self, centers: Table, shrunk: Table) -> Floats:
        """The rules use the state's sample covariance, as they are defined, unless it is singular."""
        shapes = [shrunk]
        if self.bandwidth != "loo" and len(centers) > 1:
            shapes.insert(0, np.atleast_2d(np.cov((centers - centers[0]).T)))
        shapes = shapes if self.whiten else [np.diag(np.diag(shape)) for shape in shapes]
        units = np.outer(*[np.sqrt(np.diag(shrunk))] * 2)
        return shapes[0] if np.linalg.eigvalsh(shapes[0] / units)[0] > 1e-10 else shapes[-1]


def _tuned(density: Kernels, rows: Training) -> Kernels:
    chosen = some_rows(rows, _TUNING_ROWS)
    x, state, units = rows.x[chosen], rows.state[chosen], rows.units[chosen]

    def scaled(multiplier: float) -> Kernels:
        return replace(density, bandwidth=density.bandwidth * multiplier**2)

    def own_scores(multiplier: float) -> Floats:
        own, scores = scaled(multiplier), np.empty(len(x))
        for k in np.unique(state):
            alone = replace(
                own, centers=own.centers[k : k + 1], units=own.units[k : k + 1], bandwidth=own.bandwidth[k : k + 1]
            )
            scores[state == k] = alone.without(x[state == k], units[state == k])[:, 0]
        return scores

    # A lone row, or an outlier beyond a bounded kernel, has no say.
    reachable = np.isfinite(own_scores(_MULTIPLIERS[-1]))
    return scaled(peak(_MULTIPLIERS, lambda m: float(own_scores(m)[reachable].sum())) if reachable.any() else 1.0)
