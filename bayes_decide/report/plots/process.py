"""The plot of a process's best action at each belief."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bayes_decide.core.bayes import least
from bayes_decide.core.loss import Loss
from bayes_decide.core.plotting import GUIDE, axes, finish, series, shade, text
from bayes_decide.decision.steps.playing import change_points
from bayes_decide.decision.steps.solver import Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIDE = 120
_CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])


def plot_best_actions(solution: Solution, step: int, loss: Loss, ax: Axes | None) -> Axes:
    return (_on_a_line if len(loss.states) == 2 else _in_a_triangle)(solution, step, loss, axes(ax))


def _on_a_line(solution: Solution, step: int, loss: Loss, ax: Axes) -> Axes:
    """Each action's expected loss, shaded where it is the least."""
    cuts = change_points(solution, step)
    second = np.union1d(np.linspace(0, 1, 401), cuts)
    expected = solution.expected_loss(np.column_stack([1 - second, second]), step)
    for number, (action, curve) in enumerate(zip(loss.actions, expected.T, strict=True)):
        if np.isfinite(curve).all():
            ax.plot(second, curve, label=text(action), **series(number))
    ends = np.concatenate([[0], cuts, [1]])
    middles = (ends[:-1] + ends[1:]) / 2
    best = least(solution.expected_loss(np.column_stack([1 - middles, middles]), step))
    for start, stop, number in zip(ends, ends[1:], best.tolist(), strict=False):
        ax.axvspan(start, stop, **shade(number))
    for cut in cuts:
        ax.axvline(cut, **GUIDE)
    lowest = expected.min(axis=1)
    if reach := np.ptp(lowest):  # an action that is far from best would flatten the rest
        ax.set_ylim(lowest.min() - 0.1 * reach, lowest.max() + reach)
    ax.set_xlim(0, 1)
    return finish(ax, f"Probability of {text(loss.states[1])}", "Expected loss, with the best play afterwards")


def _in_a_triangle(solution: Solution, step: int, loss: Loss, ax: Axes) -> Axes:
    from matplotlib.colors import to_rgb
    from matplotlib.patches import Patch

    b, c = (side.ravel() for side in np.mgrid[: _SIDE + 1, : _SIDE + 1])
    belief = np.column_stack([_SIDE - b - c, b, c])[b + c <= _SIDE] / _SIDE
    best, (x, y), handles = least(solution.expected_loss(belief, step)), (belief @ _CORNERS).T, []
    for number in np.unique(best).tolist():
        color = tuple(0.55 + 0.45 * np.array(to_rgb(series(number)["color"])))
        ax.tricontourf(x, y, (best == number).astype(float), [0.4, 2], colors=[color])
        handles.append(Patch(color=color, label=text(loss.actions[number])))
    ax.fill(*_CORNERS.T, fill=False, color="0.35")
    for state, corner, rise in zip(loss.states, _CORNERS, (-14, -14, 6), strict=True):
        ax.annotate(f"surely {text(state)}", tuple(corner), (0, rise), textcoords="offset points", ha="center")
    ax.legend(handles=handles, title="Best action", loc="upper left", fontsize="small", frameon=False)
    ax.set(aspect="equal", xlim=(-0.12, 1.12), ylim=(-0.07, 0.94))
    ax.set_axis_off()
    return ax
