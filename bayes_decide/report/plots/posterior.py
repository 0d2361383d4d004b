"""Plots of decisions from a whole posterior."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.labels import listed
from bayes_decide.core.plotting import COLORS, GUIDE, axes, finish, series, shade, text
from bayes_decide.core.types import Array, ColumnLike
from bayes_decide.decision.posterior.choice import DrawBelief
from bayes_decide.decision.posterior.losses import EACH, ActionLosses, LossesLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 20
_MOST_LINES = 7
_MOST_TICKS = 5
"""Sums of money are wide, and more of them overlap."""
_BINS = 80
_FRONTIER: dict[str, Any] = {"color": "0.82", "linewidth": 8, "marker": "o", "markersize": 7, "zorder": 0}
_SHOWN = [0.002, 0.998]


def plot_losses(losses: LossesLike, *, weights: ColumnLike | None = None, ax: Axes | None = None) -> Axes:
    """Draw each action's loss: its distribution over the draws, its mean and its interval.

    The decision is drawn in its own color. Over 20 actions that are numbers make a curve with a band. Of as many
    others, the 20 best are drawn.

    Parameters
    ----------
    losses : DataArray, mapping, Dataset or DataFrame
        The losses that `decide_draws` takes, which get a histogram and a 90% interval each. Or its result, or that
        of `decide_samples`, which has only the means and intervals. Select one case of any other dimension first.
    weights : DataArray or array_like, optional
        Each draw's relative weight.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = bd.plot_losses({"keep": 0, "ship": np.random.default_rng(0).normal(-1, 2, 4000)})
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['keep', 'ship']
    """
    if isinstance(losses, xr.Dataset) and "expected_loss" in losses:
        table, result = None, _one_case(losses, "action")
    else:
        _one_case((table := ActionLosses.read(losses, weights)).cases)
        result = _one_case(DrawBelief(table).decide(interval=0.9), "action")
    ax, mean, actions = axes(ax), result["expected_loss"].values, result.get_index("action")
    lower, upper = (result.get(f"loss_{end}", result["expected_loss"]).values for end in ("lower", "upper"))
    chosen = actions.get_loc(result["decision"].item())
    title = "Mean loss" + (f", with {100 * result.attrs['interval']:g}% interval" if "interval" in result.attrs else "")
    if len(actions) > _MOST_ROWS and actions.dtype.kind in "iuf" and len(result.coords["action"].coords) == 1:
        order = actions.argsort()
        ax.plot(actions[order], mean[order], **series(0))
        ax.fill_between(actions[order], lower[order], upper[order], **shade(0))
        if "tail_loss" in result:
            ax.plot(actions[order], result["tail_loss"][order], label=_tail_name(result), **series(2))
        ax.plot(
            actions[chosen],
            result.get("tail_loss", mean)[chosen],
            "o",
            color=COLORS[1],
            label=f"Decision: {actions[chosen]:g}",
        )
        return finish(ax, "Action", title)
    shown = np.union1d(np.argsort(mean, kind="stable")[:_MOST_ROWS], [chosen])
    if table is not None:
        _histograms(ax, table, shown, chosen)
    for row, place in enumerate(shown):
        color, label = (COLORS[1], "Decision") if place == chosen else (COLORS[0], None)
        ax.plot([lower[place], upper[place]], [row, row], color=color, linewidth=2)
        ax.plot(mean[place], row, "D" if label else "o", color=color, label=label)
    if "tail_loss" in result:
        ax.plot(result["tail_loss"][shown], range(len(shown)), "x", color="black", label=_tail_name(result))
    ax.set_yticks(range(len(shown)), [text(action_names(result)[place]) for place in shown])
    ax.set_ylim(len(shown) - 0.6, -1)
    ax.locator_params("x", nbins=_MOST_TICKS)
    return finish(ax, title, "" if len(shown) == len(actions) else f"The {len(shown)} best of {len(actions)} actions")


def _tail_name(result: xr.Dataset) -> str:
    return f"Mean of the worst {100 * result.attrs['tail']:g}%"


def label_name(label: object) -> str:
    if isinstance(label, tuple):
        return ", ".join(map(label_name, label))
    if isinstance(label, pd.Timestamp | np.datetime64):
        return str(pd.Timestamp(label)).removesuffix(" 00:00:00")
    return f"{label:.10g}" if isinstance(label, float) else str(label)


def _histograms(ax: Axes, losses: ActionLosses, shown: Array, chosen: int) -> None:
    """One above each row, at one height. Each has its own bins, as the actions' spreads may differ widely."""
    for row, place in enumerate(shown):
        costs = losses.of(place)
        low, high = losses.quantiles(costs, _SHOWN).ravel()
        if low < high:
            bins = int(np.clip(np.sqrt(len(costs)) / 1.5, 5, _BINS))
            mass, edges = np.histogram(costs[:, 0], bins, (low, high), weights=losses.weight)
            look: dict[str, Any] = shade(int(place == chosen)) | {"alpha": 0.3}
            ax.stairs(row - 0.8 * mass / mass.max(), edges, baseline=row, fill=True, **look)


def plot_acceptability(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Draw each action's chance of being best, against a price or whichever dimension was kept.

    A thick line marks the decision at each point, which need not be the action that is most often best. Of over seven
    actions, those are drawn that come nearest to being best. With no kept dimension, each action gets a bar.

    Parameters
    ----------
    result : Dataset
        The result of `decide_draws` or `decide_samples`, with at most one dimension beside `action`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> years = xr.DataArray(np.random.default_rng(0).normal(0.5, 0.3, 4000), dims="draw")
    >>> price = xr.DataArray([0, 10, 20, 30, 40], {"price": [0, 10, 20, 30, 40]})
    >>> ax = bd.plot_acceptability(bd.decide_draws({"usual": 0, "new": 8 - price * years}))
    >>> ax.get_legend_handles_labels()[1]
    ['usual', 'new', 'Decision']
    """
    if not isinstance(result, xr.Dataset) or "probability_best" not in result:
        raise TypeError("plot_acceptability takes the result of decide_draws, or of decide_samples with actions.")
    along = [dim for dim in result["decision"].dims if result.sizes[dim] > 1][-1:]
    result = _one_case(result, "action", *along)
    ax, chance, names = (
        axes(ax),
        result["probability_best"].transpose("action", ...),
        [*map(text, action_names(result))],
    )
    chosen = result.get_index("action").get_indexer(result["decision"].values.ravel())
    nearness = chance.values.reshape(len(names), -1).max(axis=1) + np.isin(range(len(names)), chosen)
    shown = np.sort(np.argsort(-nearness, kind="stable")[: _MOST_LINES if along else _MOST_ROWS])
    if not along:
        ax.barh(range(len(shown)), chance.values[shown], color=[COLORS[int(place in chosen)] for place in shown])
        labels = [names[place] + " (decision)" * (place in chosen) for place in shown]
        ax.set_yticks(range(len(shown)), labels)
        ax.set(xlim=(0, 1), ylim=(len(shown) - 0.5, -0.5))
        return finish(ax, "Chance of being best", "", None)
    x, order = _axis(ax, result, along[0])
    for number, place in enumerate(shown):
        ax.plot(x, chance.values[place, order], label=names[place], **series(number))
    frontier = chance.values[chosen, np.arange(len(chosen))][order]
    for number, run in enumerate(np.split(np.arange(len(x)), np.flatnonzero(np.diff(chosen[order])) + 1)):
        ax.plot(x[run], frontier[run], label=None if number else "Decision", **_FRONTIER)
    ax.set_ylim(-0.03, 1.03)
    return finish(ax, text(along[0]), "Chance of being best")


def plot_value_of_information(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Draw what each parameter or each study is worth, with one standard error on each side.

    Parameters get a bar each, up to the first 20. A dimension of numbers, such as the study's size or a price, makes
    a curve, for up to the first seven parameters. If the result has a net gain, that is drawn in place of the value.

    Parameters
    ----------
    result : Dataset
        The result of `value_of_information`, with at most two dimensions. Of two, one must be numbers.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> draws = pd.DataFrame(np.random.default_rng(0).normal([1, 0], [1, 2], (4000, 2)), columns=["effect", "harm"])
    >>> values = bd.value_of_information({"treat": draws.harm - draws.effect, "wait": 0}, draws, by="parameter")
    >>> [label.get_text() for label in bd.plot_value_of_information(values).get_yticklabels()]
    ['harm', 'effect']
    """
    if not isinstance(result, xr.Dataset) or "value_se" not in result:
        raise TypeError("plot_value_of_information takes the result of bd.value_of_information.")
    name, title = ("net_gain", "Net gain") if "net_gain" in result else ("value", "Expected loss saved")
    dims = sorted(result[name].dims, key=lambda dim: result.get_index(dim).dtype.kind not in "iuf")[:2]
    is_curve = bool(dims) and result.get_index(dims[0]).dtype.kind in "iuf"
    result = _one_case(result, *dims[: 1 + is_curve])
    ax, title = axes(ax), f"{title}, ± one standard error"
    if is_curve:
        _value_curves(ax, result, name, dims)
        return finish(ax, text(dims[0]), title)
    value, error = (np.ravel(result[part])[:_MOST_ROWS] for part in (name, f"{name}_se"))
    ax.barh(range(len(value)), value, xerr=error, color=COLORS[0], capsize=3)
    ax.set_yticks(range(len(value)), map(text, result.get_index(dims[0])[:_MOST_ROWS]) if dims else [""])
    ax.set_ylim(len(value) - 0.5, -0.5)
    ax.locator_params("x", nbins=_MOST_TICKS)
    if name == "value" and not result["perfect"].ndim:
        ax.axvline(result["perfect"].item(), label="Knowing everything", **GUIDE)
    return finish(ax, title, "")


def _value_curves(ax: Axes, result: xr.Dataset, name: str, dims: list[Hashable]) -> None:
    x, order = _axis(ax, result, dims[0])
    result = result.isel({dims[0]: order})
    lines: dict[str | None, xr.Dataset] = {None: result}
    if len(dims) > 1:
        if (labels := result.get_index(dims[1])).size > _MOST_LINES and dims[1] != EACH:
            raise ValueError(f"One plot shows at most {_MOST_LINES} entries of {dims[1]!r}. Choose some with .sel().")
        prefix = f"{text(dims[1])} " if labels.dtype.kind in "iuf" else ""
        lines = {prefix + text(label_name(label)): result.sel({dims[1]: label}) for label in labels[:_MOST_LINES]}
    for number, (label, line) in enumerate(lines.items()):
        value, error = line[name].values, line[f"{name}_se"].values
        ax.plot(x, value, label=label, marker="o", markersize=3, **series(number))
        ax.fill_between(x, value - error, value + error, **shade(number))
    if name == "net_gain":
        ax.axhline(0, label="No study", **GUIDE)
        if "best" in result and not result["best"].ndim and result["worthwhile"]:
            best = result["best"].item()
            ax.plot(best, result[name].max(), "D", color=COLORS[1], label=f"Best: {best:,g}")
    elif set(result["perfect"].dims) <= {dims[0]}:
        ax.plot(x, np.broadcast_to(result["perfect"], x.shape), label="Knowing everything", **GUIDE)
        ax.set_ylim(bottom=0)


def _axis(ax: Axes, result: xr.Dataset, dim: Hashable) -> tuple[Array, Array]:
    """Where a dimension's labels go along the x axis, from left to right, and their positions in the result."""
    labels = result.get_index(dim)
    if labels.dtype.kind not in "iufM":
        ax.set_xticks(range(len(labels)), map(text, labels), rotation=90 * (len(labels) > 6))
        return np.arange(len(labels)), np.arange(len(labels))
    x = labels.sort_values().to_numpy()
    if labels.dtype.kind != "M" and x[0] > 0 and len(x) > 2 and np.diff(x).max() > 20 * np.diff(x).min():
        ax.set_xscale("log")
    return x, labels.argsort()


def action_names(result: xr.Dataset) -> list[str]:
    """Candidates from a frame are named by its columns, unless its index has names."""
    actions, coords = result.get_index("action"), result["action"].coords
    columns = {name: column.values for name, column in coords.items() if name != "action" and column.ndim}
    if not columns or actions.dtype.kind not in "iu":
        return list(map(label_name, actions))
    return [
        ", ".join(f"{name} {label_name(cells[at])}" for name, cells in columns.items()) for at in range(len(actions))
    ]


def _one_case[Result: (xr.Dataset, xr.DataArray)](result: Result, *dims: Hashable) -> Result:
    """The result with no dimensions but these."""
    others = [dim for dim in result.dims if dim not in dims]
    if several := [dim for dim in others if result.sizes[dim] > 1]:
        raise ValueError(f"One plot cannot show every entry of {listed(several)}. Choose one with .sel().")
    if absent := set(dims) - set(result.dims):
        raise ValueError(f"There is no dimension {listed(absent)} to draw. Give decide_samples the actions.")
    return result.squeeze(others, drop=True)
