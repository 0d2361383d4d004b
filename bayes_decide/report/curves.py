"""Plots of what is computed from trials."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayes_decide.evaluation.roc import Roc
from bayes_decide.report.style import COLORS, GUIDE, MARKERS, axes, finish, series, text

_MOST_POINTS = 4000


def plot_roc(
    curve: Roc, *, ax: Axes | None = None, band: float | None = 0.9, points: Mapping[str, Any] | None = None
) -> Axes:
    """The curve with its band. `points` maps names to (false alarm rate, hit rate). Curves on one `ax` add up."""
    ax = axes(ax)
    style = series(sum(line.get_gid() == "roc" for line in ax.lines))
    shown = np.unique(np.linspace(0, len(curve.hit_rate) - 1, _MOST_POINTS).round().astype(int))
    label = f"{text(curve.positive)}: AUC {curve.auc:.3f}"
    ax.plot(curve.false_alarm_rate[shown], curve.hit_rate[shown], label=label, gid="roc", **style)
    if band is not None:
        limits = curve.band(band, points=201)
        shade = {"color": style["color"], "alpha": 0.18, "linewidth": 0, "label": f"{band:.0%} band"}
        ax.fill_between(limits.false_alarm_rate, limits.lower, limits.upper, **shade)
    ax.plot([0, 1], [0, 1], **GUIDE)
    for number, (name, point) in enumerate((points or {}).items()):
        place = (point.false_alarm_rate, point.hit_rate) if hasattr(point, "hit_rate") else point
        ax.plot(*place, MARKERS[number % len(MARKERS)], color=COLORS[(number + 1) % len(COLORS)], label=text(name))
    return finish(ax, "False alarm rate", "Hit rate", "lower right")
