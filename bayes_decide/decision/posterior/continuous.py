"""The best of continuous actions over a posterior, by SciPy's SLSQP from several starts."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from scipy.optimize import linprog, minimize

from bayes_decide.core.bayes import interval_levels
from bayes_decide.core.labels import label_array
from bayes_decide.core.notices import check_fraction, notify
from bayes_decide.core.progress import counted
from bayes_decide.core.types import Vector
from bayes_decide.decision.posterior.losses import ActionLosses
from bayes_decide.decision.posterior.region import Region

_FEW_QUANTITIES, _SCANNED_QUANTITIES = 8, 3
_WIDE_STEP, _FINE_STEP, _POLL_STEPS = 2e-2, 1e-7, (3e-2, 1e-3)
"""As shares of a quantity's scale. A wide step sees past the kinks and jumps of single draws."""
_MOST_ITERATIONS, _MOST_RESTARTS = 200, 6
_NEGLIGIBLE = 1e-6
"""A gain, as a share of how much the loss varies about an action."""
_NUDGE, _LEAST_KINK = 2e-3, 0.1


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
    """How much the loss varies over moves of about `scale`."""
    scale: Vector = field(default_factory=lambda: np.ones(1))

    def value(self, point: Vector) -> float:
        return tail_mean(self.costs(point), self.weight, self.tail)

    def best(self) -> Found:
        """From the most promising of many starts."""
        region, size = self.region, len(self.region.names)
        starts = np.array([region.inside(point) for point in region.starts(48 if size > 2 else 128)])
        values, chosen = np.array([self.value(point) for point in starts]), list[Vector]()
        for point in starts[np.argsort(values)]:  # near starts would climb the same hill
            if all((np.abs(point - other) > 0.15 * (region.high - region.low)).any() for other in chosen):
                chosen.append(point)
        runs = [
            self.about(point).descend(point, _WIDE_STEP)
            for point in counted(chosen[: 6 if size <= _FEW_QUANTITIES else 2], "start")
        ]
        found = self.polished(min(runs, key=lambda found: found.value).point)
        is_flat = len(chosen) > 1 and found.value == values.max()
        return found._replace(doubt="The loss was the same at every action that was tried") if is_flat else found

    def about(self, point: Vector) -> Self:
        """With the units that suit this action. Bounds may be far wider, and the loss far larger out there."""
        region, here = self.region, self.value(point)
        share = 4 * np.abs(point - region.origin) / region.widths
        scale = region.widths * share.clip(max(0.1 * np.median(share), 1e-9) if share.any() else 1, 1)
        moves = 0.05 * np.vstack([np.diag(scale), -np.diag(scale), scale, -scale])
        changes = np.abs([self.value((point + move).clip(region.low, region.high)) - here for move in moves])
        return replace(self, scale=scale, unit=20 * float(np.median(changes[changes > 0])) if changes.any() else 1)

    def _slopes(self, point: Vector, step: float) -> Vector:
        """In the search's units. The finest step is taken one way, and others both ways."""
        region, here, table = self.region, self.value(point), np.zeros(len(point))
        for place, axis in enumerate(step * np.diag(self.scale)):
            up, down = ((point + sign * axis).clip(region.low, region.high) for sign in (1, -1))
            down = point if step == _FINE_STEP and up[place] > point[place] else down
            if (span := (up - down)[place]) > 0:
                table[place] = (self.value(up) - (here if down is point else self.value(down))) / span
        return table * self.scale / self.unit

    def descend(self, start: Vector, step: float) -> Found:
        """One run of SLSQP. It never gives a worse action than it starts from."""
        region, first, scale, unit = self.region, self.value(start), self.scale, self.unit

        def point_at(moves: Vector) -> Vector:
            return np.asarray((start + scale * moves).clip(region.low, region.high))

        result = minimize(
            lambda moves: (self.value(point_at(moves)) - first) / unit,
            np.zeros(len(start)),
            jac=lambda moves: self._slopes(point_at(moves), step),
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

    def polled(self, point: Vector) -> Vector:
        """The best of some steps along each axis. With few quantities they are many, to see past a loss's jumps."""
        steps = np.linspace(0.0025, 0.075, 30) if len(point) <= _SCANNED_QUANTITIES else _POLL_STEPS
        moves = (sign * step * axis for step in steps for axis in np.diag(self.scale) for sign in (1, -1))
        return min([point, *(self.region.inside(point + move) for move in moves)], key=self.value)

    def past_kinks(self, start: Found) -> Found:
        """By Kelley's cutting planes: where kinks meet, only their slopes together show the way down."""
        region, size, rng = self.region, len(start.point), np.random.default_rng(0)
        best, point, cuts, levels, radius, idle = start, start.point, list[Vector](), list[float](), 0.1, 0

        def near(point: Vector) -> Vector:
            """Off the kinks, where a slope is one piece's own."""
            move = 1e-3 * self.scale * rng.uniform(0.1, 1, size) * np.where(point < region.high, 1, -1)
            return np.asarray((point + move).clip(region.low, region.high))

        if size == 1 or np.ptp([self._slopes(near(point), _FINE_STEP) for _ in range(4)], axis=0).max() < _LEAST_KINK:
            return start
        while idle < size + 8 and len(cuts) < 100 + 5 * size:
            probe = near(point)
            cuts.append(np.append(slopes := self._slopes(probe, _FINE_STEP), -1))
            levels.append(
                float(slopes @ ((probe - start.point) / self.scale)) - (self.value(probe) - start.value) / self.unit
            )
            center, uses = (best.point - start.point) / self.scale, -region.slopes(best.point, self.scale)
            norms = np.abs(uses).sum(axis=1).clip(1e-300)
            limits = region.limits(start.point, self.scale).clip(center[:, None] - radius, center[:, None] + radius)
            rows = np.vstack([cuts, np.column_stack([uses / norms[:, None], 0 * norms])])
            room = ((region.room(best.point) + uses @ center) / norms).clip(max=1e9)
            plan = linprog(np.eye(size + 1)[-1], rows, [*levels, *room], bounds=[*limits, (None, None)])
            if plan.x is None or (best.value - start.value) / self.unit - plan.fun <= _NEGLIGIBLE:
                break
            point, idle = region.inside(start.point + self.scale * plan.x[:-1]), idle + 1
            if (value := self.value(point)) < best.value - _NEGLIGIBLE * self.unit:
                best, idle, radius = Found(point, value), 0, min(2 * radius, 1)
        return best

    def polished(self, start: Vector) -> Found:
        """SLSQP may stop at a kink and call that success. So it is restarted until nothing else gains."""
        found = self.about(start).descend(start, _FINE_STEP)
        for _ in range(_MOST_RESTARTS):
            before, near = found, self.about(found.point)
            # After a failure, as among the jumps of a loss that steps, a wider step gives a usable slope.
            found = near.descend(near.polled(found.point), _POLL_STEPS[-1] if found.doubt else _FINE_STEP)
            if before.value - (found := near.past_kinks(found)).value <= 10 * _NEGLIGIBLE * near.unit:
                return found._replace(doubt="")
        is_gaining = before.value - found.value > 300 * _NEGLIGIBLE * near.unit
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
    given, region = region, region.tightened()
    if not np.array_equal(costs(region.anchor), costs(region.anchor)):
        raise ValueError("The loss function gives other costs each time. Draw any noise once, among the samples.")
    search = Search(region, _as_affine(costs, given), frame.weight, tail)
    search = search.about((found := search.best()).point)
    if found.doubt:
        notify(f"The search did not converge, so a better action may exist. {found.doubt}. Try narrower bounds.")
    # Each run of draws is judged at the action that the others choose.
    folds = min(8 if len(region.names) <= _FEW_QUANTITIES else 4, np.count_nonzero(frame.weight))
    fold = ((frame.weight > 0).cumsum() - 1).clip(0) * folds // np.count_nonzero(frame.weight)
    unseen, points = np.empty(len(fold)), []
    for held in counted([fold == place for place in range(folds)], "fold"):
        others = replace(search, weight=frame.weight * ~held / frame.weight[~held].sum())
        start = others.polled(found.point) if len(region.names) <= _SCANNED_QUANTITIES else found.point
        points.append(others.descend(others.descend(start, _WIDE_STEP).point, _FINE_STEP).point)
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
        prices = [_price(search, given, found, place) for place in range(len(region.budgets))]
        result["shadow_price"] = ("budget", prices) if len(prices) > 1 else prices[0]
    if interval is None:
        return result
    check_fraction("interval", interval)
    lower, upper = frame.quantiles(unseen[:, None], interval_levels(interval))[:, 0]
    covers = f"{100 * interval:g}% intervals over the draws of the decision's loss"
    return result.assign(loss_lower=lower, loss_upper=upper).assign_attrs(interval=interval, covers=covers)


def _price(search: Search, region: Region, found: Found, place: int) -> float:
    """What a little more of a budget saves, for each unit. A multiplier would be wrong at a kink."""
    more = _NUDGE * min(region.units[place], region.sizes(found.point)[place] / 2 or 1e-4 * region.units[place])
    if region.room(found.point)[place] * region.units[place] > more / 10:
        return 0.0
    totals = region.totals + more * (np.arange(len(region.totals)) == place)
    looser = replace(search, region=replace(region, totals=totals).tightened())
    return float((found.value - looser.polished(found.point).value) / more)
