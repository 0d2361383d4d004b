"""Plots over the features. The columns that are not shown are integrated out."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from scipy.ndimage import distance_transform_edt

from bayes_decide.core.labels import listed, position
from bayes_decide.core.loss import Loss, cost_matrix
from bayes_decide.core.plotting import COLORS, MARKERS, finish, series, text
from bayes_decide.core.types import Codes, Floats, Label, Labels, Table, Vector
from bayes_decide.decision.policy import Policy
from bayes_decide.fitted.decisions import decide_rows
from bayes_decide.fitted.misfit import warn_if_refuted
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.new_rows import expecting_gaps
from bayes_decide.fitted.regression import FittedRegression
from bayes_decide.fitted.scores import score_rows
from bayes_decide.fitted.simulation import sample_rows
from bayes_decide.models.queries.scoring import ignoring_gaps
from bayes_decide.models.queries.shape import check_has_marginal, has_marginal

_MOST_POINTS = 600
_MOST_HELD_NAMED = 4
_REGION_NAME: dict[str, Any] = {"ha": "center", "va": "center", "weight": "bold", "backgroundcolor": (1, 1, 1, 0.7)}


def draw_densities(model: FittedModel, feature: Label | None, policy: Policy, ax: Axes) -> Axes:
    """The work of `plot_densities`."""
    check_has_marginal(model.density)
    loss = policy.loss
    (column,) = _numeric_columns(model, None if feature is None else [feature], 1)
    grid, shown = _density_grid(model, column), _seeing_only(model, [column])
    rows = model.present(_with_only(model, [column], grid[:, None]))
    with expecting_gaps():
        scores = score_rows(shown, rows, policy.class_prior, check_possible=False)[0]
        action = _places(decide_rows(shown, rows, policy), loss)
    joint = np.exp(scores.log_likelihood + scores.class_prior.log)
    _draw_joint_densities(ax, model, loss, grid, joint, action, discrete=bool(model.discrete[column]))
    _draw_thresholds(ax, loss, grid, action)
    ax.set_ylim(0)
    height = "Class prior" if model.given[column] else "Density × class prior"
    return finish(ax, text(model.features[column]) + _held_fixed(model, [column]), height)


def _density_grid(model: FittedModel, column: int) -> Vector:
    """Values that reach a little beyond the rows. For a discrete column they are whole numbers, from zero up."""
    grid = _span(_rows(model)[0][:, column], 600, 0.2)
    return np.unique(grid.round().clip(0)) if model.discrete[column] else _inside(model, column, grid)


def _draw_joint_densities(
    ax: Axes, model: FittedModel, loss: Loss, grid: Vector, joint: Table, action: Codes, *, discrete: bool
) -> None:
    """Draw each state's curve, shaded where the action taken costs more than that state's best one."""
    costs = cost_matrix(loss, model.states)
    regret = costs - costs.min(axis=1, keepdims=True)
    drawstyle = "steps-mid" if discrete else "default"
    for state, label in enumerate(model.states):
        style, is_mistake = series(state), regret[state, action] > 0
        ax.plot(grid, joint[:, state], label=text(label), drawstyle=drawstyle, **style)
        ax.fill_between(grid, joint[:, state], where=is_mistake, color=style["color"], alpha=0.25, linewidth=0)
    # An empty gray shape explains the shading of all the states with one entry in the legend.
    ax.fill_between([], [], color="0.5", alpha=0.25, linewidth=0, label="Shaded: not its best action")


def _draw_thresholds(ax: Axes, loss: Loss, grid: Vector, action: Codes) -> None:
    """Draw a line wherever the action changes, and name the action above each stretch that has room for it."""
    changes = np.flatnonzero(np.diff(action))
    edges = np.concatenate([grid[:1], (grid[changes] + grid[changes + 1]) / 2, grid[-1:]])
    for edge in edges[1:-1]:
        ax.axvline(edge, color="black", linewidth=0.9)
    for low, high, taken in zip(edges[:-1], edges[1:], action[np.append(0, changes + 1)], strict=True):
        if high - low > 0.07 * np.ptp(grid):
            ax.text((low + high) / 2, 1.01, text(loss.actions[taken]), ha="center", transform=ax.get_xaxis_transform())


def draw_regions(
    model: FittedModel,
    features: tuple[Label, Label] | None,
    policy: Policy,
    interval: float | Literal["auto"] | None,
    ax: Axes,
) -> Axes:
    """The work of `plot_regions`."""
    loss = policy.loss
    columns, (x, state) = _numeric_columns(model, features, 2), _rows(model)
    if interval == "auto":
        interval = 0.9 if model.draws and policy.rule is None and len(model.features) == 2 else None
    u, v = np.meshgrid(*(_inside(model, column, _span(x[:, column], 70, 0.08)) for column in columns))
    grid = model.present(_with_only(model, columns, np.column_stack([u.ravel(), v.ravel()])))
    shown = _seeing_only(model, columns)
    if interval is not None and shown is not model:
        warn_if_refuted(model, "The intervals")
    with expecting_gaps():
        result = decide_rows(shown, grid, policy, interval=interval)
    action = _places(result, loss).reshape(u.shape)
    handles = _fill_regions(ax, u, v, action, model.states, loss.actions)
    _draw_boundaries(
        ax, u, v, action, result["expected_loss"].values.reshape(*u.shape, -1) if policy.rule is None else None
    )
    if interval is not None and not model.refuted_approximation:
        handles.append(_hatch_doubt(ax, u, v, result["probability_best"], interval))
    handles += _draw_rows(ax, x[:, columns], state, model.states)
    _legend_beside(ax, handles)
    return finish(
        ax, text(model.features[columns[0]]) + _held_fixed(model, columns), text(model.features[columns[1]]), None
    )


def _fill_regions(ax: Axes, u: Floats, v: Floats, action: Codes, states: Labels, actions: Labels) -> list[Artist]:
    """Color each action's region on the mesh `u`, `v`, and give the legend's entries for them.

    An action that is also a state has that state's color.
    """
    named = [*states, *(label for label in actions if label not in states)]
    colors = [series(named.index(label))["color"] for label in actions]
    ax.pcolormesh(
        u, v, action, cmap=ListedColormap(colors), vmin=-0.5, vmax=len(colors) - 0.5, alpha=0.16, rasterized=True
    )
    shown = np.unique(action)
    if len(named) <= len(COLORS):
        return [Patch(color=colors[taken], alpha=0.25, label=f"Decide {text(actions[taken])}") for taken in shown]
    # Colors repeat, so a legend would be ambiguous. Each region is named at the point farthest from its edges.
    for taken in shown:
        deepest = np.argmax(distance_transform_edt(np.pad(action == taken, 1))[1:-1, 1:-1])
        ax.text(u.flat[deepest], v.flat[deepest], text(actions[taken]), **_REGION_NAME)
    return []


def _draw_boundaries(ax: Axes, u: Floats, v: Floats, action: Codes, expected_loss: Floats | None) -> None:
    """Outline each action's region.

    The outline is where the action's lead in expected loss is zero, which gives a smooth line on a coarse mesh. A
    rule need not follow the expected losses, so without them the outline runs between the mesh's points.
    """
    for taken in np.unique(action):
        if (action == taken).all():
            continue
        if expected_loss is None:
            lead = (action == taken) - 0.5
        else:
            lead = np.delete(expected_loss, taken, axis=2).min(axis=2) - expected_loss[..., taken]
        ax.contour(u, v, lead, [0], colors="black", linewidths=0.9)


def _hatch_doubt(ax: Axes, u: Floats, v: Floats, probability_best: xr.DataArray, interval: float) -> Artist:
    """Hatch where no action is the best with probability `interval`, and give the legend's entry for that."""
    sure = probability_best.max("action").values.reshape(u.shape)
    ax.contourf(u, v, sure, [0, interval], colors="none", hatches=["////"]).set_hatchcolor("0.55")
    return Patch(facecolor="none", edgecolor="0.55", hatch="////", label=f"Under {100 * interval:g}% sure")


def _draw_rows(ax: Axes, points: Table, true_state: Codes, states: Labels) -> list[Artist]:
    """Mark the points in the style of their states, and give the legend's entries for them."""
    handles: list[Artist] = []
    for state, label in enumerate(states):
        marker, color = MARKERS[state % len(MARKERS)], series(state)["color"]
        handles += ax.plot(*points[true_state == state].T, marker, color=color, markersize=3, label=text(label))
    return handles


def _legend_beside(ax: Axes, handles: list[Artist]) -> None:
    """Put the legend to the right, where it hides no region. One too long for two columns is left out."""
    if len(handles) <= 32:
        ncols = 1 + len(handles) // 17
        ax.legend(
            handles=handles, fontsize="small", frameon=False, loc="center left", bbox_to_anchor=(1, 0.5), ncols=ncols
        )


def draw_regression(model: FittedRegression, interval: float | None, ax: Axes) -> Axes:
    """The work of `plot_regression`."""
    if len(model.features) != 1:
        raise ValueError(f"plot_regression draws one feature, and this model has {listed(model.features)}.")
    grid = _span(model.training.x[:, 0], 300, 0.02)[:, None]
    ax.plot(
        *model.rows.x[:: 1 + len(model.rows.x) // _MOST_POINTS].T,
        "o",
        color=COLORS[1],
        markersize=4,
        label="Training rows",
    )
    ax.plot(grid, model.curve.mean(grid), label="Predictive mean", **series(0))
    if interval is not None:
        ends = model.interval(model.schema.decode(grid), interval)
        ax.fill_between(
            grid[:, 0],
            ends.lower,
            ends.upper,
            color=COLORS[0],
            alpha=0.18,
            linewidth=0,
            label=f"{100 * interval:g}% interval",
        )
    return finish(ax, text(model.features[0]) if model.schema.named else "x", "t")


def _numeric_columns(model: FittedModel, features: Sequence[Label] | None, count: int) -> list[int]:
    """The positions of the `count` features to draw. With none named, the model must have just that many."""
    numeric = tuple(model.features[column] for column in model.rows.numeric)
    if len(features := numeric if features is None else features) != count:
        raise ValueError(f"Choose {count} of the numeric columns {listed(numeric)} to draw.")
    return [int(model.rows.numeric[position(name, numeric, "numeric column")]) for name in features]


def _rows(model: FittedModel) -> tuple[Table, Codes]:
    """Some training rows and their states, or rows like them for a model that has none."""
    if not len((rows := model.examples).x):
        return sample_rows(model, _MOST_POINTS, None, np.random.default_rng(0))
    step = 1 + len(rows.x) // _MOST_POINTS
    return rows.x[::step], rows.state[::step]


def _span(values: Vector, points: int, margin: float) -> Vector:
    """An even grid over the range of the values, extended at each end by the share `margin` of that range."""
    low, high = np.nanmin(values), np.nanmax(values)
    return np.linspace(low - margin * (high - low), high + margin * (high - low), points)


def _inside(model: FittedModel, column: int, grid: Vector) -> Vector:
    """The points of the grid that are strictly inside the column's support."""
    low, high = model.support[:, column]
    grid = grid[(low < grid) & (grid < high)]
    if model.sampled and has_marginal(model.density):  # a PyMC function declares no support, so it is tried
        seen = _rows(model)[0][:, column]
        beyond = np.flatnonzero((grid < np.nanmin(seen)) | (grid > np.nanmax(seen)))
        x = np.tile(_fullest_row(model), (len(beyond), 1))
        x[:, column] = grid[beyond]
        grid = np.delete(grid, beyond[np.isneginf(model.log_likelihood(x)).all(axis=1)] if len(beyond) else beyond)
    return np.asarray(grid)


def _fullest_row(model: FittedModel) -> Vector:
    x = _rows(model)[0]
    return np.asarray(x[np.isnan(x).sum(axis=1).argmin()])


def _with_only(model: FittedModel, columns: list[int], values: Table) -> Table:
    """Rows with these columns measured and gaps in all the others, which the model then integrates out.

    Those that it cannot integrate out get a typical value.
    """
    x = np.full((len(values), len(model.features)), np.nan)
    for column in _conditioned_on(model):
        if (seen := pd.Series(_rows(model)[0][:, column]).dropna()).empty:
            continue
        x[:, column] = seen.mode()[0] if model.schema.levels[column] else seen.quantile(0.5, interpolation="lower")
    x[:, columns] = values
    return x


def _conditioned_on(model: FittedModel) -> Codes:
    """The given columns. An adopted model has no density of any column."""
    return np.flatnonzero(model.given | (not has_marginal(model.density)))


def _held_fixed(model: FittedModel, shown: list[int]) -> str:
    """A line for the axis's label, with the values at which `_with_only` holds the columns that are not shown."""
    row = model.schema.decode(_with_only(model, [], np.empty((1, 0)))).iloc[0]
    held = row.iloc[np.setdiff1d(_conditioned_on(model), shown)]
    values = [
        f"{name} = {value:g}" if isinstance(value, float) else f"{name} = {value}" for name, value in held.items()
    ]
    if len(values) > _MOST_HELD_NAMED:
        return f"\nat the median or commonest value of the other {len(values)} columns"
    return "\n" + text(textwrap.fill(f"at {', '.join(values)}", 50)) if values else ""


def _seeing_only(model: FittedModel, columns: list[int]) -> FittedModel:
    """The model for the rows of `_with_only`, whose gaps are the plot's doing and no evidence."""
    hidden = ~np.isin(np.arange(len(model.features)), columns)
    if not has_marginal(model.density) or not hidden[np.flatnonzero(model.rows.telling_gaps or ())].any():
        return model
    # The training rows' gaps are evidence, so those rows would seem to refute this density.
    return replace(model.without_rows(), density=ignoring_gaps(model.density, hidden))


def _places(result: xr.Dataset, loss: Loss) -> Codes:
    """Each row's decision, as a position among the loss's actions."""
    return np.array([loss.actions.index(action) for action in result["decision"].values])
