"""The plot of thresholds that depend on other columns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bayes_decide.core.labels import listed
from bayes_decide.core.plotting import MARKERS, axes, finish, series, shade, text
from bayes_decide.report.plots.posterior import label_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CURVES = 12


def plot_thresholds(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Draw each threshold against a given column, with its interval.

    A column of numbers runs along the axis, and each value of any other column gets a curve of its own.

    Parameters
    ----------
    result : Dataset
        The result of `BayesClassifier.thresholds`, with a list of values for at least one column.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> state, age = rng.choice(["ill", "well"], 400), rng.normal(50, 10, 400)
    >>> X = pd.DataFrame({"glucose": rng.normal(100 + 40 * (state == "ill") + age / 2, 15), "age": age})
    >>> ax = bd.plot_thresholds(bd.BayesClassifier("lda").fit(X, state).thresholds(given={"age": range(30, 71, 10)}))
    >>> ax.get_legend_handles_labels()[1]
    ['ill above, well below']
    """
    if not isinstance(result, xr.Dataset) or "threshold" not in result or len(result.dims) < 2:
        raise TypeError(
            "plot_thresholds takes the result of thresholds(given=...), with a list of values to draw along."
        )
    dims = [dim for dim in result["threshold"].dims if dim != "change"]
    numbers = [dim for dim in dims if result[dim].dtype.kind in "iuf" and result[dim].attrs.get("kind") != "category"]
    along = max(numbers or dims, key=result.sizes.__getitem__)
    others, labels, is_number = [dim for dim in dims if dim != along], result.get_index(along), bool(numbers)
    table = result.to_dataframe().reset_index().dropna(subset="threshold")
    if table.empty:
        raise ValueError(f"There is no threshold to draw. The action is always {listed(np.unique(result['above']))}.")
    # One pair of actions may meet twice, and each meeting is a curve.
    pairs = [*others, "below", "above"]
    curves = table.groupby([*pairs, table.groupby([along, *pairs], sort=False).cumcount()], sort=False)
    if len(curves) > _MOST_CURVES:
        raise ValueError(
            f"One plot cannot show {len(curves)} curves. Choose fewer values of {listed(others)} with .sel()."
        )
    ax, meets_once = axes(ax), len(table[["below", "above"]].drop_duplicates()) == 1
    for number, ((*values, below, above, _), curve) in enumerate(curves):
        meeting = f"{label_name(above)} above, {label_name(below)} below"
        parts = [f"{dim} {label_name(value)}" for dim, value in zip(others, values, strict=True)]
        label = text(", ".join(parts) if parts and meets_once else ": ".join([*parts, meeting]))
        curve = curve.set_index(along).reindex(labels.sort_values() if is_number else labels)
        x = (
            curve.index
            if is_number
            else np.arange(len(labels)) + 0.4 * (number / len(curves) - 0.5 * (len(curves) > 1))
        )
        look: dict[str, Any] = series(number) | ({} if is_number else {"linestyle": ""})
        ax.plot(x, curve["threshold"], marker=MARKERS[number % len(MARKERS)], markersize=4, label=label, **look)
        if "threshold_lower" in curve:
            ends = curve[["threshold_lower", "threshold_upper"]].to_numpy().clip(*_limits(result)).T
            if is_number:
                ax.fill_between(x, *ends, **shade(number))
            else:
                ax.vlines(x, *ends, color=look["color"])
    if not is_number:
        ax.set_xticks(range(len(labels)), map(text, labels), rotation=90 * (len(labels) > 6))
    title = text(result.attrs.get("feature", "Threshold")) + (f": {text(meeting)}" if others and meets_once else "")
    return finish(ax, text(along), title)


def _limits(result: xr.Dataset) -> tuple[float, float]:
    """Where an interval with no end is drawn to."""
    values = result[["threshold", "threshold_lower", "threshold_upper"]].to_dataarray().values
    low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    return low - 0.2 * (high - low), high + 0.2 * (high - low)
