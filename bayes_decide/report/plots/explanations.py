"""Plots of the result of `explain`: the way to one row's decision, and what drives decisions overall."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from scipy.special import expit, logit

from bayes_decide.core.bayes import log
from bayes_decide.core.labels import position
from bayes_decide.core.notices import check_count
from bayes_decide.core.plotting import COLORS, GUIDE, axes, finish, text
from bayes_decide.core.types import Label, Vector
from bayes_decide.fitted.explanation import margin
from bayes_decide.fitted.reasons import column_name, fact
from bayes_decide.report.numbers import percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABEL_WIDTH, _TITLE_WIDTH, _NAME_WIDTH = 28, 44, 24
_MOST_TICKS = 5
_ROUND_CHANCES = (0.5, 0.1, 0.9, 0.01, 0.99, 1.0, 0.3, 0.7, 0.2, 0.8, 0.03, 0.97, 0.05, 0.95, 0.4, 0.6, 0.001, 0.999)
"""In order of preference, as ticks."""
_ROUND_ODDS = (1, 10, 100, 1000, 3, 30, 2, 5, 1.5)


def plot_explanation(
    explanation: xr.Dataset, *, state: Label | None = None, top: int = 8, ax: Axes | None = None
) -> Axes:
    """Draw the way from the class prior to one row's decision, or for many rows, what drives their decisions.

    Parameters
    ----------
    explanation : Dataset
        The result of `BayesClassifier.explain`, or one row of it, such as `explanation.isel(obs=0)`.
    state : label, optional
        Draw the evidence for this state, in place of the support for the decision over the runner-up.
    top : int, default 8
        The most features to show. For one row, the others are drawn as one.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Notes
    -----
    For one row, each bar is a feature, and they add up exactly. If only two states have a stake in the decision,
    the axis is the probability of one; otherwise it is the expected saving against the expected extra cost. For many
    rows, each bar is a feature's mean support for and against the decisions. An infinite one counts as the largest
    that is finite.

    Examples
    --------
    >>> X = pd.DataFrame({"marker": [1.0, 2, 3, 7, 8, 9], "cough": [False, False, True, True, True, False]})
    >>> clf = bd.BayesClassifier("naive_bayes").fit(X, ["well"] * 3 + ["ill"] * 3)
    >>> ax = bd.plot_explanation(clf.explain(X).isel(obs=5))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['Before: 50%', 'marker is 9', 'cough is False', 'After: 99.96%']
    """
    if not isinstance(explanation, xr.Dataset) or "support" not in explanation:
        raise TypeError("plot_explanation takes the result of clf.explain(X), or one row of it by .isel(obs=0).")
    if "state" not in explanation.dims or "feature" not in explanation.dims or not explanation.sizes.get("obs", 1):
        raise ValueError("plot_explanation needs at least one row, with all its states and features. Use state=.")
    check_count("top", top)
    place = None if state is None else position(state, tuple(explanation["state"].values.tolist()), "state")
    if explanation.sizes.get("obs", 1) > 1:
        return _plot_overall(explanation, place, top, axes(ax))
    case = explanation.isel(obs=0) if "obs" in explanation.dims else explanation
    has_rival = case["stake"].min() < 0 < case["stake"].max()
    if place is None and has_rival:
        return _plot_case(case, _decision_scale(case), top, axes(ax))
    likeliest = int(case["probability"].values.argmax())
    return _plot_case(case, _state_scale(case, likeliest if place is None else place), top, axes(ax))


@dataclass(frozen=True)
class _Scale:
    """An axis along which one row's features add up."""

    title: str
    start: float
    steps: Vector
    in_words: Callable[[float], str]
    round_points: Vector
    break_even: float | None = None
    sides: tuple[str, str] = ("For", "Against")


def _state_scale(case: xr.Dataset, state: int) -> _Scale:
    chances = np.concatenate([_ROUND_CHANCES, [0.003], 10.0 ** -np.arange(4, 300)])
    title = f"Probability of {_name(case['state'].values[state])}"
    start, steps = float(log(case["class_prior"].values)[state]), case["evidence"].values[:, state]
    return _Scale(title, start, steps, lambda point: _chance(np.exp(point)), np.log(chances))


def _decision_scale(case: xr.Dataset) -> _Scale:
    stake, states, steps = case["stake"].values, case["state"].values, case["support"].values
    start = float(margin(log(case["class_prior"].values), stake))
    chosen, rival = _name(case["decision"].item()), _name(case["runner_up"].item())
    sides = f"For {chosen}", f"For {rival}"
    if np.count_nonzero(stake) > 2:
        odds = np.log(np.append(_ROUND_ODDS, 10.0 ** np.arange(4, 300)))
        title = f"Odds on {chosen} over {rival}, weighed by cost"
        return _Scale(title, start, steps, _odds, np.column_stack([odds, -odds]).ravel(), 0, sides)
    # With one state on each side, the margin is their log odds plus a constant.
    break_even = float(np.log(-stake.min() / stake.max()))
    title = f"Probability of {_name(states[stake.argmax()])}"
    title += f", if it is that or {_name(states[stake.argmin()])}" if len(states) > 2 else ""
    tiny = 10.0 ** -np.arange(4, 13)
    points = np.concatenate([logit(_ROUND_CHANCES), logit(tiny)])
    return _Scale(title, start + break_even, steps, lambda point: _chance(expit(point)), points, break_even, sides)


def _plot_case(case: xr.Dataset, scale: _Scale, top: int, ax: Axes) -> Axes:
    order = np.argsort(-np.abs(scale.steps), kind="stable")
    shown, rest = np.split(order, [top if len(order) > top + 1 else len(order)])
    labels = [_wrapped(_fact(case["feature"].values[column], case["value"].values[column])) for column in shown]
    labels += [f"{len(rest)} other features"] * (len(rest) > 0)
    steps = np.append(scale.steps[shown], [scale.steps[rest].sum()] * (len(rest) > 0))
    # An infinite step comes last, and runs to the edge.
    by_size = np.argsort(np.isinf(steps), kind="stable")
    labels, steps = [labels[place] for place in by_size], steps[by_size]
    points = scale.start + np.cumulative_sum(steps, include_initial=True)
    finite = [point for point in (*points, scale.break_even) if point is not None and np.isfinite(point)] or [0.0]
    room = max(np.ptp(finite), 1.0) * (0.3 if np.isinf(points).any() else 0.06)
    low, high = min(finite) - room, max(finite) + room
    drawn = points.clip(low + room / 5, high - room / 5)

    ax.vlines(drawn, np.arange(len(drawn)), np.arange(len(drawn)) + 1, color="0.6", linewidth=0.8)
    for color, side, head, chosen in zip(COLORS, scale.sides, "><", (steps > 0, steps < 0), strict=False):
        if len(places := np.flatnonzero(chosen)):
            ax.barh(places + 1, np.diff(drawn)[places], 0.62, drawn[places], color=color, label=side)
            ax.plot(drawn[places + 1], places + 1, head, color="black", markersize=4)
    ax.plot(drawn[[0, -1]], [0, len(drawn)], "o", color="black")
    if scale.break_even is not None:
        ax.axvline(scale.break_even, label=f"Break-even: {scale.in_words(scale.break_even)}", **GUIDE)
    ends = (f"{word}: {scale.in_words(point)}" for word, point in (("Before", points[0]), ("After", points[-1])))
    ax.set_yticks(range(len(drawn) + 1), [next(ends), *labels, next(ends)], fontsize="small")
    ticks = _spaced(scale.round_points, low, high)
    ax.set_xticks(ticks, list(map(scale.in_words, ticks)), fontsize="small")
    ax.set(xlim=(low, high), ylim=(len(drawn) + 0.6, -0.6))
    ax.set_title(f"Decision: {_name(case['decision'].item())}", fontsize="medium")
    return finish(ax, textwrap.fill(scale.title, _TITLE_WIDTH), "")


def _plot_overall(explanation: xr.Dataset, state: int | None, top: int, ax: Axes) -> Axes:
    weight = explanation["support"] if state is None else explanation["evidence"].isel(state=state)
    values = weight.transpose("obs", "feature").values
    largest = np.abs(values[np.isfinite(values)]).max(initial=0) or 1.0
    for_it, against = ((sign * values).clip(0, largest).mean(axis=0) for sign in (1, -1))
    shown = np.argsort(-(for_it + against), kind="stable")[:top]
    subject = "the decision" if state is None else _name(explanation["state"].values[state])
    ax.barh(range(len(shown)), for_it[shown], 0.62, color=COLORS[0], label=f"For {subject}")
    ax.barh(range(len(shown)), -against[shown], 0.62, color=COLORS[1], label="Against it")
    ax.axvline(0, color="0.35", linewidth=0.8)
    names = map(column_name, explanation["feature"].values[shown])
    labels = [_wrapped(_shortened(name, 2 * _LABEL_WIDTH)) for name in names]
    ax.set_yticks(range(len(shown)), labels, fontsize="small")
    ax.set_ylim(len(shown) - 0.4, -0.6)
    hidden = f", top {len(shown)} of {len(for_it)} features" if len(shown) < len(for_it) else ""
    ax.set_title(f"{len(values):,} rows{hidden}", fontsize="medium")
    return finish(ax, "Mean weight of evidence, in nats", "", "lower right")


def _spaced(candidates: Vector, low: float, high: float) -> list[float]:
    """The first candidates between the limits that keep clear of one another."""
    ticks: list[float] = []
    for point in candidates[(low <= candidates) & (candidates <= high)]:
        if all(abs(point - tick) > (high - low) / (_MOST_TICKS + 1) for tick in ticks):
            ticks.append(float(point))
    return sorted(ticks)


def _chance(probability: float) -> str:
    """A sum of estimates may pass certainty on its way."""
    if 0 < probability < 1e-4:
        return f"{probability:.0e}"
    return ">99.99%" if 0.99991 < probability < 1 else percent(min(probability, 1)).replace(".0%", "%")


def _odds(point: float) -> str:
    ratio = np.exp(min(abs(point), 700))
    size = "∞" if np.isinf(point) else f"{ratio:,.0f}" if 10 <= ratio < 1e5 else f"{ratio:.2g}"
    return f"{size}:1" if point >= 0 else f"1:{size}"


def _fact(feature: Label, value: object) -> str:
    """A long name is cut short, so that the value still shows."""
    value = _shortened(value, _NAME_WIDTH) if isinstance(value, str) else value
    return fact(_shortened(column_name(feature), _LABEL_WIDTH + 6), value)


def _shortened(label: object, width: int) -> str:
    """Names that are long often differ only at their ends, so it is the middle that goes."""
    shown = " ".join(str(label).split())
    return shown if len(shown) <= width else f"{shown[: width // 2]}…{shown[1 - width // 2 :]}"


def _name(label: object) -> str:
    return text(f"“{_shortened(label, _NAME_WIDTH)}”")


def _wrapped(label: str) -> str:
    return text(textwrap.fill(label, _LABEL_WIDTH + 6))
