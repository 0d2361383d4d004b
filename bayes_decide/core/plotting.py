"""One look for every plot. Series differ in line style as well as in the Okabe-Ito colors.

Matplotlib loads only when something is drawn, as the terminal's summary needs the sections but not their pictures.
"""

from __future__ import annotations

import base64
import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LINES = ("-", "--", "-.", ":")
MARKERS = "osD^vP*X"
PICTURE_SIZE = (5.2, 3.7)
GUIDE: dict[str, Any] = {"color": "0.35", "linewidth": 1.1, "linestyle": ":"}


def series(number: int) -> dict[str, Any]:
    """The color and line style of a plot's series of this number, as keywords for Matplotlib."""
    return {"color": COLORS[number % len(COLORS)], "linestyle": _LINES[number % len(_LINES)]}


def shade(number: int) -> dict[str, Any]:
    """The look of the band around that series."""
    return {"color": COLORS[number % len(COLORS)], "alpha": 0.18, "linewidth": 0}


def text(label: object) -> str:
    """Escape a user's label. Matplotlib reads `$` as mathematics, and hides a legend entry that starts with `_`."""
    shown = str(label).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown


def axes(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure, with the top and right borders hidden."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(5.6, 4.2), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def finish(ax: Axes, x: str, y: str, legend: Literal["best", "lower right", "upper left"] | None = "best") -> Axes:
    """Title the axes, and put a legend at the place `legend`, unless that is None or it would be too long."""
    ax.set(xlabel=x, ylabel=y)
    if legend and 0 < len(ax.get_legend_handles_labels()[0]) <= 12:
        ax.legend(loc=legend, fontsize="small", framealpha=0.85, edgecolor="none")
    return ax


def picture(draw: Callable[[Axes], object], size: tuple[float, float] = PICTURE_SIZE) -> str:
    """Draw a plot as an SVG data URL. In an `img` tag a browser shows it, and runs no script that it holds."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    figure, buffer = Figure(size, layout="constrained"), io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "report"}):
        draw(figure.subplots())
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
