"""Plots of what is computed from trials."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.plotting import COLORS, GUIDE, axes, finish, series, shade, text
from bayes_decide.decision.minimax import FittedRule
from bayes_decide.report.numbers import period_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DATES = 8
_LINES: dict[str, tuple[str, str, dict[str, str | None]]] = {
    "risk": (
        "Class prior of {}",
        "Risk",
        {"risk": "Bayes rule", "least_risk": "Best in hindsight", "baseline": "Best constant action"},
    ),
    "cost": (
        "Probability cost of {}",
        "Normalized cost",
        {"cost": "Bayes rule", "least_cost": "Best in hindsight", "baseline": "Best constant action"},
    ),
    "decision": ("Threshold probability of {}", "Net benefit", {"net_benefit": "Model", "act_on_all": "Act on all"}),
    "saving": (
        "Share of cases acted on",
        "Saving a case",
        {"saving": "Ranked by expected saving", "saving_by_risk": "Ranked by risk"},
    ),
    "budget": ("Budget", "Saving", {"saving": "On these cases", "expected_saving": "As the model expects"}),
    "reject": ("Share rejected", "Error rate among accepted", {"error_rate": None}),
}
"""For each kind of curve: the axes' titles, and each variable's label."""


def plot_curve(curve: xr.Dataset, *, ax: Axes | None = None, minimax: FittedRule | None = None) -> Axes:
    """Draw a risk, cost, decision, reject, saving, calibration or learning curve, or a backtest.

    Parameters
    ----------
    curve : Dataset
        The result of `risk_curve`, `cost_curve`, `decision_curve`, `reject_curve`, `calibration`,
        `learning_curve` or `backtest`. A learning curve shows its risk or its squared error, or for a density its log
        loss. A backtest shows each period's saving beside the one that was promised.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.
    minimax : FittedRule, optional
        On a risk curve, mark this rule's risk at its least favorable prior. Other curves do not use it.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    Roc.plot : Draw a ROC curve.

    Examples
    --------
    >>> trials = bd.Trials.from_proba([0.1, 0.2, 0.3, 0.6, 0.4, 0.7, 0.8, 0.9], [0, 0, 0, 0, 1, 1, 1, 1])
    >>> loss = bd.Loss.binary(positive=1, negative=0, miss=4)
    >>> ax = bd.plot_curve(bd.risk_curve(trials, loss), minimax=bd.minimax(trials, loss))
    >>> ax.get_legend_handles_labels()[1]
    ['Bayes rule', 'Best in hindsight', 'Best constant action', 'Minimax']
    """
    kind = curve.attrs.get("curve")
    if kind not in (*_LINES, "reliability", "quantiles", "learning", "backtest"):
        raise TypeError("plot_curve takes the result of a *_curve function or of calibration. For ROC use .plot().")
    ax, state = axes(ax), text(curve.attrs.get("positive", ""))
    if kind == "reliability":
        return _plot_reliability(curve, ax, state)
    if kind == "quantiles":
        return _plot_quantiles(curve, ax)
    if kind == "learning":
        return _plot_learning(curve, ax)
    if kind == "backtest":
        return _plot_backtest(curve, ax)
    x, y, lines = _LINES[kind]
    for number, (name, label) in enumerate(lines.items()):
        if name in curve:
            ax.plot(curve[curve[name].dims[0]], curve[name], label=label, **series(number))
        if f"{name}_lower" in curve:
            along = curve[curve[name].dims[0]]
            ax.fill_between(along, curve[f"{name}_lower"], curve[f"{name}_upper"], **shade(number))
    if kind == "decision":
        ax.axhline(0, label="Act on none", **GUIDE)
        top = max(float(curve.get("net_benefit_upper", curve.net_benefit).max()), float(curve.act_on_all.max()), 1e-3)
        y += f", with {100 * curve.attrs['interval']:g}% intervals" if "interval" in curve.attrs else ""
        ax.set_ylim(-0.15 * top, 1.1 * top)
    if kind == "budget":
        ax.axvline(curve["own_total"].item(), label="The budget as it is", **GUIDE)
        ax.xaxis.set_major_formatter("{x:,.10g}")
        ax.yaxis.set_major_formatter("{x:,.10g}")
        ax.locator_params("x", nbins=5)
        y += f", with {100 * curve.attrs['interval']:g}% intervals"
    if kind == "saving":
        ax.axhline(0, **GUIDE)
        y += f" over {text(curve['default'].item())}, with {100 * curve.attrs['interval']:g}% intervals"
    if minimax is not None and kind == "risk":
        place = [str(label) for label in minimax.states].index(curve.attrs["positive"])
        ax.axhline(minimax.risk, **GUIDE)
        ax.plot(minimax.least_favorable_prior[place], minimax.risk, "o", color="black", label="Minimax")
    return finish(ax, x.format(state), y)


def _plot_reliability(curve: xr.Dataset, ax: Axes, state: str) -> Axes:
    ax.plot([0, 1], [0, 1], label="Perfect", **GUIDE)
    reach = [curve.observed - curve.lower, curve.upper - curve.observed]
    label = f"Observed, with {100 * curve.attrs['interval']:g}% interval"
    ax.errorbar(curve.predicted, curve.observed, reach, marker="o", markersize=4, label=label, **series(0))
    return finish(ax, f"Predicted probability of {state}", "Observed frequency", "upper left")


def _plot_quantiles(curve: xr.Dataset, ax: Axes) -> Axes:
    level, observed, lower, upper = (
        100 * curve[name] for name in ("level", "observed", "observed_lower", "observed_upper")
    )
    ax.axhline(0, label="Perfect", **GUIDE)
    label = f"Observed, with {100 * curve.attrs['interval']:g}% interval"
    ax.errorbar(
        level,
        observed - level,
        [observed - lower, upper - observed],
        marker="o",
        markersize=4,
        label=label,
        **series(0),
    )
    ax.set_ylim(*max(10, *np.abs(ax.get_ylim())) * np.array([-1, 1]))
    return finish(ax, "Level of the predicted quantile (%)", "Share below it, less the level (points)")


def _plot_learning(curve: xr.Dataset, ax: Axes) -> Axes:
    name = next(figure for figure in ("risk", "squared_error", "log_loss") if figure in curve)
    ax.errorbar(
        curve.rows, curve[name], curve[f"{name}_se"], marker="o", label="Held out, ± one standard error", **series(0)
    )
    ax.plot(curve.rows, curve[f"training_{name}"], marker="s", label="Training rows", **series(1))
    ax.set_xscale("log")
    ax.set_xticks(curve.rows, [str(size) for size in curve.rows.values])
    ax.minorticks_off()
    return finish(ax, "Training rows", name.replace("_", " ").capitalize())


def _plot_backtest(result: xr.Dataset, ax: Axes) -> Axes:
    places, step = np.arange(result.sizes["period"]), -(-result.sizes["period"] // _MOST_DATES)
    reach = np.maximum([result.saving - result.saving_lower, result.saving_upper - result.saving], 0)
    label = f"Achieved, with {100 * result.attrs['interval']:g}% interval"
    ax.errorbar(places, result.saving, reach, marker="o", markersize=4, label=label, **series(0))
    ax.plot(places, result.promised_saving, marker="s", markersize=4, label="Promised at the time", **series(1))
    ax.axhline(0, **GUIDE)
    ax.set_xticks(places[::step], period_names(result.get_index("period"))[::step], rotation=30, ha="right")
    return finish(ax, "", "Saving a case, against a constant action")


def plot_rates(risk: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Draw P(action | state) as a shaded table, with a row for each true state and a column for each action.

    Each cell is labeled with its percentage. With ten or more states or actions, those under 0.5% are left blank.

    Parameters
    ----------
    risk : Dataset
        The result of `bd.risk`, whose `rate` is drawn.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> trials = bd.Trials.from_proba([0.1, 0.2, 0.3, 0.6, 0.4, 0.7, 0.8, 0.9], [0, 0, 0, 0, 1, 1, 1, 1])
    >>> ax = bd.plot_rates(bd.risk(trials, bd.Loss.binary(positive=1, negative=0, miss=2)))
    >>> [cell.get_text() for cell in ax.texts]  # row by row
    ['75%', '25%', '0%', '100%']
    """
    ax, rate = axes(ax), risk["rate"].transpose("state", "action")
    ax.imshow(rate, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    size, actions = int(np.clip(95 // max(rate.shape), 6, 10)), [text(action) for action in rate.action.values]
    fits_across = len(actions) * (max(map(len, actions)) + 1) <= 56
    ax.set_xticks(range(len(actions)), actions, rotation=0 if fits_across else 90, size=size)
    ax.set_yticks(range(rate.shape[0]), map(text, rate.state.values), size=size)
    for (row, column), value in np.ndenumerate(rate.values):
        if value >= 0.005 or (size == 10 and value >= 0):
            label = f"{value:.0%}" if size == 10 else f"{100 * value:.0f}"
            ax.text(column, row, label, ha="center", va="center", size=size, color="white" if value > 0.68 else "black")
    return finish(ax, "Action (% of each state's rows)", "True state", None)


def plot_comparison(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw each model's difference from the best, with a bar of one standard error on each side.

    A criterion that has no standard error, such as BIC, gets no bars. Where the best model owes some of its figure to
    having been picked on these rows, a hollow mark shows what to expect of it.

    Parameters
    ----------
    table : DataFrame
        The result of `bd.compare`. Its models are drawn in its order, from the top.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> y = np.repeat([0, 1], 100)
    >>> X = np.random.default_rng(0).normal(0, 1 + 2 * y)[:, None]
    >>> table = bd.compare({name: bd.BayesClassifier(name).fit(X, y) for name in ("lda", "gaussian")})
    >>> ax = bd.plot_comparison(table)
    >>> [label.get_text() for label in ax.get_yticklabels()]  # the best is first
    ['gaussian', 'lda']
    """
    ax, places = axes(ax), np.arange(len(table))
    ax.axvline(0, **GUIDE)
    ax.errorbar(table["difference"], places, xerr=table["difference_se"].fillna(0), fmt="o", color=COLORS[0], capsize=3)
    after = f"{table.columns[0]}_after_choice"
    if after in table and abs(change := table[after].iloc[0] - table[table.columns[0]].iloc[0]) > 0:
        ax.scatter(change, 0, facecolors="none", edgecolors=COLORS[0], label="allowing for the choice")
    ax.set_yticks(places, map(text, table.index))
    ax.set_ylim(len(table) - 0.5, -0.5)
    return finish(ax, f"{table.columns[0]}: difference from the best", "")
