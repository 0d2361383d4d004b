"""The best of continuous actions over a posterior, by SciPy's SLSQP from several starts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.optimize import minimize

from bayes_decide.core.bayes import interval_levels
from bayes_decide.core.costs import parse
from bayes_decide.core.labels import ByLabel, as_labels, label_array, listed, suggestion
from bayes_decide.core.notices import check_fraction, notify
from bayes_decide.core.progress import counted
from bayes_decide.core.types import Label, Labels, Table, Vector
from bayes_decide.decision.budget import Budget, UnmetBudgetError, total_in
from bayes_decide.decision.posterior.losses import ActionLosses

MOST_QUANTITIES, _FEW_QUANTITIES = 50, 8
_WIDE_STEP, _FINE_STEP, _POLL_STEPS = 2e-2, 1e-7, (3e-2, 1e-3)
"""As shares of a quantity's range. A wide step sees past the kinks and jumps of single draws."""
_MOST_ITERATIONS, _MOST_RESTARTS = 200, 6
_NEGLIGIBLE = 1e-6
"""A gain, as a share of how much the loss varies over the actions."""
_NUDGE = 2e-3


@dataclass(frozen=True, eq=False)
class Region:
    """The actions within the bounds and the budgets."""

    names: Labels
    low: Vector
    high: Vector
    budgets: tuple[Budget, ...]
    totals: Vector

    @classmethod
    def read(cls, bounds: ByLabel[tuple[float, float]], budgets: tuple[Budget, ...]) -> Self:
        if not isinstance(bounds, Mapping) or not 0 < len(bounds) <= MOST_QUANTITIES:
            raise ValueError(f"bounds maps 1 to {MOST_QUANTITIES} names to their limits, as in {{'price': (5, 20)}}.")
        for name, ends in bounds.items():
            if np.shape(ends) != (2,) or None in ends or not -np.inf < ends[0] <= ends[1] < np.inf:
                raise ValueError(f"The bounds of {name!r} must be two finite numbers, the lower first; got {ends!r}.")
        names = as_labels(bounds, "quantity")
        for budget in budgets:
            if isinstance(budget.total, dict):
                raise ValueError("There are no periods here, so give the budget one total.")
            used = parse(budget.uses).columns if isinstance(budget.uses, str) else budget.uses
            if unknown := [name for name in used if name not in names]:
                hint = suggestion(unknown[0], names) or " Correct it."
                raise ValueError(f"The budget names {listed(unknown)}, but the quantities are {listed(names)}.{hint}")
            if not isinstance(budget.uses, str) and any(isinstance(use, str) for use in budget.uses.values()):
                raise ValueError("Give what one unit of each quantity uses as a number, or write one formula.")
        low, high = np.array(list(bounds.values()), dtype=np.float64).T
        return cls(names, low, high, budgets, np.array([total_in(budget, None) for budget in budgets]))

    def used(self, points: Table) -> Table:
        """By (point, budget). A mapping gives what one unit of each quantity uses."""
        columns: dict[Label, Vector] = dict(zip(self.names, points.T, strict=True))
        each = [
            parse(uses)(columns) if isinstance(uses, str) else sum(columns[name] * float(uses[name]) for name in uses)  # type: ignore[arg-type]
            for uses in (budget.uses for budget in self.budgets)
        ]
        return np.reshape([np.broadcast_to(use, len(points)) for use in each], (len(each), len(points))).T

    @cached_property
    def _units(self) -> Vector:
        return np.asarray(np.ptp(self.used(self.sample(64)), axis=0) + 1e-12 * np.abs(self.totals) + 1e-300)

    def room(self, point: Vector) -> Vector:
        """What is left of each budget, as a share of how much its use varies."""
        return np.asarray((self.totals - self.used(point[None])[0]) / self._units)

    def constraints(self, start: Vector, scale: Vector) -> list[dict[str, object]]:
        """The budgets as SciPy takes them, for moves from a point in units of `scale`."""

        def slopes(moves: Vector) -> Table:
            point, steps = start + scale * moves, 1e-6 * np.diag(scale)
            up, down = ((point + sign * steps).clip(self.low, self.high) for sign in (1, -1))
            falls: Table = (self.used(down) - self.used(up)) / self._units
            return np.asarray(falls.T * scale / np.diag(up - down).clip(1e-300))

        limits = {"type": "ineq", "fun": lambda moves: self.room((start + scale * moves).clip(self.low, self.high))}
        return [limits | {"jac": slopes}] * bool(self.budgets)

    def limits(self, start: Vector, scale: Vector) -> Table:
        """The bounds on such moves."""
        return np.asarray(np.transpose([self.low - start, self.high - start]) / scale[:, None])

    @cached_property
    def widths(self) -> Vector:
        return np.where(self.high > self.low, self.high - self.low, 1)

    def sample(self, count: int) -> Table:
        """A Latin hypercube."""
        rng = np.random.default_rng(0)
        levels = rng.permuted(np.tile((np.arange(count) + 0.5) / count, (len(self.names), 1)), axis=1).T
        return np.asarray(self.low + levels * (self.high - self.low))

    @cached_property
    def anchor(self) -> Vector:
        """The action that leaves most room in the tightest budget."""
        width = self.high - self.low
        if not self.budgets:
            return self.low + width / 2

        def spare(shares: Vector) -> Vector:
            return np.asarray(self.room(self.low + width * shares[:-1]) - shares[-1])

        limits, rising = [*[(0, 1)] * len(width), (None, None)], np.eye(len(width) + 1)[-1]
        found = minimize(lambda shares: -shares[-1], np.full(len(limits), 0.5), jac=lambda _: -rising, bounds=limits,
                         constraints={"type": "ineq", "fun": spare}, method="SLSQP", tol=1e-14)  # fmt: skip
        if not self.room(point := self.low + width * found.x[:-1].clip(0, 1)).min() >= -1e-9:
            others = replace(self, budgets=self.budgets[:-1], totals=self.totals[:-1])
            least = Search(others, lambda point: self.used(point[None])[:, -1], np.ones(1)).best().value
            raise UnmetBudgetError.of(
                self.budgets[-1], self.totals[-1], float(f"{least:.7g}"), is_alone=not others.budgets
            )
        return np.asarray(point)

    def inside(self, point: Vector) -> Vector:
        """The nearest point within the budgets. What is left of any excess is removed by a move towards the anchor."""
        point, floor = point.clip(self.low, self.high), np.where(self.room(self.anchor) > 1e-9, 0, -1e-9)
        if (self.room(point) < floor).any():
            options = {"bounds": self.limits(point, self.widths), "constraints": self.constraints(point, self.widths)}
            moves = minimize(lambda x: (x @ x / 2, x), 0 * point, jac=True, method="SLSQP", tol=1e-14, **options).x
            point = (point + self.widths * np.nan_to_num(moves)).clip(self.low, self.high)
        if (self.room(point) >= floor).all():
            return point
        shares = (10.0**power for power in range(-15, 1))
        nearer = ((point + share * (self.anchor - point)).clip(self.low, self.high) for share in shares)
        return next((other for other in nearer if (self.room(other) >= floor).all()), self.anchor)


class Found(NamedTuple):
    point: Vector
    value: float
    doubt: str = ""
    """Why it may not be the optimum."""


@dataclass(frozen=True, eq=False)
class Search:
    region: Region
    costs: Callable[[Vector], Vector]
    """An action's loss in each draw."""
    weight: Vector
    tail: float | None = None
    unit: float = 1.0
    """How much the loss varies over the actions."""

    def value(self, point: Vector) -> float:
        return tail_mean(self.costs(point), self.weight, self.tail)

    def best(self) -> Found:
        return self.calibrated()[1]

    def calibrated(self) -> tuple[Self, Found]:
        """The search with its unit, and the best that it finds from the most promising of many starts."""
        region, size = self.region, len(self.region.names)
        starts = np.array([region.inside(point) for point in region.sample(48 if size > 2 else 128)])
        values = np.array([self.value(point) for point in starts])
        unit = float(np.median(values) - values.min() or np.ptp(values) or 1)
        search, chosen = replace(self, unit=unit), list[Vector]()
        for point in starts[np.argsort(values)]:  # near starts would climb the same hill
            if all((np.abs(point - other) > 0.15 * (region.high - region.low)).any() for other in chosen):
                chosen.append(point)
        runs = [
            search.descend(point, _WIDE_STEP)
            for point in counted(chosen[: 6 if size <= _FEW_QUANTITIES else 2], "start")
        ]
        return search, search.polished(min(runs, key=lambda found: found.value).point)

    def descend(self, start: Vector, step: float, scale: Vector | None = None) -> Found:
        """One run of SLSQP, in units of `scale`. It never gives a worse action than it starts from."""
        region, first = self.region, self.value(start)
        scale, unit = region.widths if scale is None else scale, self.unit

        def point_at(moves: Vector) -> Vector:
            return np.asarray((start + scale * moves).clip(region.low, region.high))

        def slopes(moves: Vector) -> Vector:
            point, table = point_at(moves), np.zeros(len(moves))
            here = self.value(point)
            for place, axis in enumerate(step * np.eye(len(moves))):
                up, down = point_at(moves + axis), point_at(moves - axis)
                down = point if step == _FINE_STEP and up[place] > point[place] else down
                if (span := (up - down)[place]) > 0:
                    table[place] = (
                        (self.value(up) - (here if down is point else self.value(down))) / span * scale[place]
                    )
            return table / unit

        result = minimize(
            lambda moves: (self.value(point_at(moves)) - first) / unit,
            np.zeros(len(start)),
            jac=slopes,
            bounds=region.limits(start, scale),
            constraints=region.constraints(start, scale),
            method="SLSQP",
            options={
                "maxiter": _MOST_ITERATIONS if step == _FINE_STEP else 25,
                "ftol": 1e-11 if step == _FINE_STEP else 1e-5,
            },
        )
        point = region.inside(point_at(np.nan_to_num(result.x)))
        doubt = "" if result.success else str(result.message)
        return Found(point, value, doubt) if (value := self.value(point)) <= first else Found(start, first, doubt)

    def polished(self, start: Vector) -> Found:
        """SLSQP may stop at a kink and call that success. So it is restarted until no step along an axis gains."""
        width, found = self.region.widths, self.descend(start, _FINE_STEP)
        for _ in range(_MOST_RESTARTS):
            # Bounds may be far wider than the answer, so the restart takes its units from that.
            scale = np.where(found.point == 0, width, np.abs(found.point).clip(1e-6 * width, width))
            moves = (sign * step * axis for step in _POLL_STEPS for axis in np.diag(scale) for sign in (1, -1))
            polled = min([found.point, *(self.region.inside(found.point + move) for move in moves)], key=self.value)
            # After a failure, as among the jumps of a loss that steps, a wider step gives a usable slope.
            before, found = found, self.descend(polled, _POLL_STEPS[-1] if found.doubt else _FINE_STEP, scale)
            if before.value - found.value <= _NEGLIGIBLE * self.unit:
                return found._replace(doubt="")
        is_gaining = before.value - found.value > 100 * _NEGLIGIBLE * self.unit
        return found._replace(doubt=(found.doubt or "Each restart still found a better action") * is_gaining)


def tail_mean(costs: Vector, weight: Vector, tail: float | None) -> float:
    """The mean of the worst share of the draws, or of them all."""
    if tail is None or tail == 1:
        return float(weight @ costs)
    order = np.argsort(costs)[::-1]
    return float(np.diff(np.minimum(weight[order].cumsum(), tail), prepend=0) @ costs[order] / tail)


def _as_affine(costs: Callable[[Vector], Vector], region: Region) -> Callable[[Vector], Vector]:
    """A loss that is linear in the quantities, as a portfolio's is, needs no more calls to the user's function."""
    width, probes = region.high - region.low, region.sample(8)
    corners = np.where(probes > region.low + width / 2, region.high, region.low)
    base = costs(center := region.low + width / 2)
    slopes = np.array([(costs(center + axis / 4) - base) * 4 / (axis.sum() or 1) for axis in np.diag(width)])
    limit = 1e-10 * (np.abs(base) + width @ np.abs(slopes))
    tried = (*probes, *corners, region.low, region.high)
    if all((np.abs(costs(point) - base - (point - center) @ slopes) <= limit).all() for point in tried):
        return lambda point: np.asarray(base + (point - center) @ slopes)
    return costs


def best_action(
    region: Region, costs: Callable[[Vector], Vector], frame: ActionLosses, tail: float | None, interval: float | None
) -> xr.Dataset:
    """The result of `decide_samples` with bounds. `frame` has the draws' weights and chains."""
    if tail is not None and tail != 1:
        check_fraction("tail", tail)
    if not np.array_equal(costs(region.anchor), costs(region.anchor)):
        raise ValueError("The loss function gives other costs each time. Draw any noise once, among the samples.")
    search, found = Search(region, _as_affine(costs, region), frame.weight, tail).calibrated()
    if found.doubt:
        notify(f"The search did not converge, so a better action may exist. {found.doubt}. Try narrower bounds.")
    # Each run of draws is judged at the action that the others choose.
    folds = min(8 if len(region.names) <= _FEW_QUANTITIES else 4, np.count_nonzero(frame.weight))
    fold = ((frame.weight > 0).cumsum() - 1).clip(0) * folds // np.count_nonzero(frame.weight)
    unseen, points = np.empty(len(fold)), []
    for held in counted([fold == place for place in range(folds)], "fold"):
        others = replace(search, weight=frame.weight * ~held / frame.weight[~held].sum())
        points.append(others.descend(others.descend(found.point, _WIDE_STEP).point, _FINE_STEP).point)
        unseen[held] = costs(points[-1])[held]
    figures = {
        "decision": ("quantity", found.point),
        "decision_se": ("quantity", np.std(points, axis=0) * np.sqrt(folds - 1)),
        "expected_loss": frame.weight @ unseen,
        "expected_loss_se": frame.error(unseen[:, None]).se[0],
        "converged": not found.doubt,
    }
    result = xr.Dataset(figures, {"quantity": label_array(region.names)})
    if tail is not None:
        result = result.assign(tail_loss=tail_mean(unseen, frame.weight, tail)).assign_attrs(tail=tail)
    if region.budgets:
        prices = [_price(search, found, place) for place in range(len(region.budgets))]
        result["shadow_price"] = ("budget", prices) if len(prices) > 1 else prices[0]
    if interval is None:
        return result
    check_fraction("interval", interval)
    lower, upper = frame.quantiles(unseen[:, None], interval_levels(interval))[:, 0]
    covers = f"{100 * interval:g}% intervals over the draws of the decision's loss"
    return result.assign(loss_lower=lower, loss_upper=upper).assign_attrs(interval=interval, covers=covers)


def _price(search: Search, found: Found, place: int) -> float:
    """What a little more of a budget saves, for each unit. A multiplier would be wrong at a kink."""
    region = search.region
    if region.room(found.point)[place] > 1e-6:
        return 0.0
    more = _NUDGE * min(region._units[place], abs(region.totals[place]) or np.inf)
    looser = replace(
        search, region=replace(region, totals=region.totals + more * (np.arange(len(region.totals)) == place))
    )
    return float((found.value - looser.polished(found.point).value) / more)
