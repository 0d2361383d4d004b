"""Plots over the features. The columns that are not shown are integrated out."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from scipy.ndimage import distance_transform_edt

from bayes_decide.core.labels import listed, position
from bayes_decide.core.loss import Loss, cost_matrix
from bayes_decide.core.types import Codes, Label, Table, Vector
from bayes_decide.decision.rule import Rule
from bayes_decide.estimators.base import fitted_model
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.estimators.regressor import BayesRegressor
from bayes_decide.fitted.model import ClassPriorOption, FittedModel
from bayes_decide.fitted.simulation import sample_rows
from bayes_decide.report.plots.style import COLORS, MARKERS, axes, finish, series, text

_MOST_POINTS = 600
_REGION_NAME: dict[str, Any] = {"ha": "center", "va": "center", "weight": "bold", "backgroundcolor": (1, 1, 1, 0.7)}


def plot_densities(
    clf: BayesClassifier,
    feature: Label | None = None,
    *,
    loss: Loss | None = None,
    class_prior: ClassPriorOption = None,
    rule: Rule | None = None,
    ax: Axes | None = None,
) -> Axes:
    """p(x, state) along one feature, with the thresholds. Shading marks where a state misses its best action."""
    model, ax = fitted_model(clf), axes(ax)
    loss = model.chosen_loss(loss, rule)
    (column,) = _numeric_columns(model, None if feature is None else [feature], 1)
    grid = _span(_rows(model)[0][:, column], 600, 0.2)
    discrete = model.discrete[column]
    grid = np.unique(grid.round().clip(0)) if discrete else _inside(model, column, grid)
    rows = model.present(_with_only(model, [column], grid[:, None]))
    joint = np.exp(clf.discriminant(rows, class_prior=class_prior).values)
    action = _places(clf.decide(rows, loss, class_prior=class_prior, rule=rule), loss)
    regret = (costs := cost_matrix(loss, model.states)) - costs.min(axis=1, keepdims=True)
    for state, label in enumerate(model.states):
        ax.plot(
            grid, joint[:, state], label=text(label), drawstyle="steps-mid" if discrete else "default", **series(state)
        )
        ax.fill_between(
            grid,
            joint[:, state],
            where=regret[state, action] > 0,
            color=series(state)["color"],
            alpha=0.25,
            linewidth=0,
        )
    changes = np.flatnonzero(np.diff(action))
    edges = np.concatenate([grid[:1], (grid[changes] + grid[changes + 1]) / 2, grid[-1:]])
    for edge in edges[1:-1]:
        ax.axvline(edge, color="black", linewidth=0.9)
    for low, high, own in zip(edges[:-1], edges[1:], action[np.append(0, changes + 1)], strict=True):
        if high - low > 0.07 * np.ptp(grid):
            ax.text(
                (low + high) / 2,
                1.01,
                text(loss.actions[own]),
                ha="center",
                transform=ax.get_xaxis_transform(),
            )
    ax.fill_between([], [], color="0.5", alpha=0.25, linewidth=0, label="Shaded: not its best action")
    ax.set_ylim(0)
    return finish(ax, text(model.features[column]), "Density × class prior")


def plot_regions(
    clf: BayesClassifier,
    features: tuple[Label, Label] | None = None,
    *,
    loss: Loss | None = None,
    class_prior: ClassPriorOption = None,
    rule: Rule | None = None,
    interval: float | Literal["auto"] | None = "auto",
    ax: Axes | None = None,
) -> Axes:
    """The action over two features, with the training rows.

    Hatching marks where no action is best with probability `interval`; None leaves it out. "auto" is 0.9 if
    the model has no other features, and otherwise None, as integrating them out for every draw can take minutes.
    """
    model, ax = fitted_model(clf), axes(ax)
    loss = model.chosen_loss(loss, rule)
    columns, (x, state) = _numeric_columns(model, features, 2), _rows(model)
    if interval == "auto":
        interval = 0.9 if model.draws and rule is None and len(model.features) == 2 else None
    u, v = np.meshgrid(*(_inside(model, column, _span(x[:, column], 70, 0.08)) for column in columns))
    grid = model.present(_with_only(model, columns, np.column_stack([u.ravel(), v.ravel()])))
    result = clf.decide(grid, loss, class_prior=class_prior, rule=rule, interval=interval)
    action = _places(result, loss).reshape(u.shape)
    named = [*model.states, *(own for own in loss.actions if own not in model.states)]
    colors = [series(named.index(own))["color"] for own in loss.actions]
    ax.pcolormesh(
        u, v, action, cmap=ListedColormap(colors), vmin=-0.5, vmax=len(colors) - 0.5, alpha=0.16, rasterized=True
    )
    expected = result["expected_loss"].values.reshape(*u.shape, -1)
    handles: list[Any] = []
    crowded = len(named) > len(COLORS)
    for own in np.unique(action):
        if crowded:  # colors repeat, so the region is named where it is deepest
            deepest = np.argmax(distance_transform_edt(np.pad(action == own, 1))[1:-1, 1:-1])
            ax.text(u.flat[deepest], v.flat[deepest], text(loss.actions[own]), **_REGION_NAME)
        else:
            handles.append(Patch(color=colors[own], alpha=0.25, label=f"Decide {text(loss.actions[own])}"))
        if (action != own).any():
            lead = (
                np.delete(expected, own, axis=2).min(axis=2) - expected[..., own]
                if rule is None
                else (action == own) - 0.5
            )
            ax.contour(u, v, lead, [0], colors="black", linewidths=0.9)
    if interval is not None:
        sure = result["probability_best"].max("action").values.reshape(u.shape)
        ax.contourf(u, v, sure, [0, interval], colors="none", hatches=["////"]).set_hatchcolor("0.55")
        handles.append(Patch(facecolor="none", edgecolor="0.55", hatch="////", label=f"Under {interval:.0%} sure"))
    for own, label in enumerate(model.states):
        points = x[state == own][:, columns].T
        handles += ax.plot(
            *points, MARKERS[own % len(MARKERS)], color=series(own)["color"], markersize=3, label=text(label)
        )
    if len(handles) <= 32:
        beside: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "ncols": 1 + len(handles) // 17}
        ax.legend(handles=handles, fontsize="small", frameon=False, **beside)
    return finish(ax, text(model.features[columns[0]]), text(model.features[columns[1]]), None)


def plot_regression(regressor: BayesRegressor, *, interval: float | None = 0.9, ax: Axes | None = None) -> Axes:
    """A regression on one feature: the training rows, the predictive mean and its interval."""
    model, ax = fitted_model(regressor), axes(ax)
    if len(model.features) != 1:
        raise ValueError(f"plot_regression draws one feature, and this model has {listed(model.features)}.")
    grid = _span(model.rows.x[:, 0], 300, 0.02)[:, None]
    ax.plot(
        *model.rows.x[:: 1 + len(model.rows.x) // _MOST_POINTS].T,
        "o",
        color=COLORS[1],
        markersize=4,
        label="Training rows",
    )
    ax.plot(grid, model.curve.mean(grid), label="Predictive mean", **series(0))
    if interval is not None:
        ends = regressor.interval(model.schema.decode(grid), interval)
        ax.fill_between(
            grid[:, 0],
            ends.lower,
            ends.upper,
            color=COLORS[0],
            alpha=0.18,
            linewidth=0,
            label=f"{interval:.0%} interval",
        )
    return finish(ax, text(model.features[0]) if model.schema.named else "x", "t")


def _numeric_columns(model: FittedModel, features: Sequence[Label] | None, count: int) -> list[int]:
    numeric = tuple(model.features[column] for column in model.rows.numeric)
    if len(features := numeric if features is None else features) != count:
        raise ValueError(f"Choose {count} of the numeric columns {listed(numeric)} to draw.")
    return [int(model.rows.numeric[position(name, numeric, "numeric column")]) for name in features]


def _rows(model: FittedModel) -> tuple[Table, Codes]:
    """Some training rows and their states, or simulated ones for a model that has none."""
    if not len(model.rows.x):
        return sample_rows(model, _MOST_POINTS, None, np.random.default_rng(0))
    step = 1 + len(model.rows.x) // _MOST_POINTS
    return model.rows.x[::step], model.rows.state[::step]


def _span(values: Vector, points: int, margin: float) -> Vector:
    low, high = np.nanmin(values), np.nanmax(values)
    return np.linspace(low - margin * (high - low), high + margin * (high - low), points)


def _inside(model: FittedModel, column: int, grid: Vector) -> Vector:
    low, high = model.support[:, column]
    return np.asarray(grid[(low < grid) & (grid < high)])


def _with_only(model: FittedModel, columns: list[int], values: Table) -> Table:
    x = np.full((len(values), len(model.features)), np.nan)
    x[:, columns] = values
    return x


def _places(result: xr.Dataset, loss: Loss) -> Codes:
    return np.array([loss.actions.index(action) for action in result["decision"].values])
