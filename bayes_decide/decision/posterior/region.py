"""The continuous actions that bounds and budgets allow."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.optimize import minimize

from bayes_decide.core.costs import parse
from bayes_decide.core.labels import ByLabel, as_labels, listed, suggestion
from bayes_decide.core.types import Label, Labels, Table, Vector
from bayes_decide.decision.budget import SLACK, Budget, UnmetBudgetError, total_in

MOST_QUANTITIES = 50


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
    def origin(self) -> Vector:
        """The action nearest to zero."""
        return np.zeros(len(self.low)).clip(self.low, self.high)

    def tightened(self) -> Self:
        """With bounds no wider than the linear budgets allow, since every step and tolerance is a share of them."""
        low, high, probes = self.low, self.high, self.sample(8)
        base, steps = self.used(self.origin[None]), np.diag(np.where(self.origin < self.high, 1, -1) * self.widths)
        with np.errstate(all="ignore"):
            slopes = (self.used(self.origin + steps) - base) / steps.diagonal()[:, None]
            tried = np.vstack([probes, self.low, self.high, self.origin + 1e-6 * (probes - self.origin)]) - self.origin
            is_linear = np.isclose(self.used(self.origin + tried) - base, tried @ slopes, 1e-7, 0).all(axis=0)
        for slope, room in zip(slopes.T[is_linear], (self.totals - base[0])[is_linear], strict=True):
            spare = max(room - slope @ (np.where(slope > 0, low, high) - self.origin), 0)
            reach = np.divide(spare, np.abs(slope), out=np.full(len(low), np.inf), where=slope != 0)
            low, high = (
                np.where(slope < 0, np.maximum(low, high - reach), low),
                np.where(slope > 0, np.minimum(high, low + reach), high),
            )
        return replace(self, low=low, high=high)

    def sizes(self, point: Vector) -> Vector:
        """For each budget, the size of its total and of the terms that meet it."""
        without_each = np.where(np.eye(len(point), dtype=bool), self.origin, point)
        return np.asarray(np.abs(self.totals) + np.abs(self.used(without_each) - self.used(point[None])).sum(axis=0))

    def allows(self, point: Vector, but_for_rounding: bool = True) -> bool:
        excess = self.used(point[None])[0] - self.totals
        return bool((excess <= 0).all() or (but_for_rounding and (excess <= SLACK / 4 * self.sizes(point)).all()))

    @cached_property
    def units(self) -> Vector:
        return np.asarray(np.ptp(self.used(self.sample(64)), axis=0) + 1e-12 * np.abs(self.totals) + 1e-300)

    def room(self, point: Vector) -> Vector:
        """What is left of each budget, as a share of how much its use varies."""
        return np.asarray((self.totals - self.used(point[None])[0]) / self.units)

    def slopes(self, point: Vector, scale: Vector) -> Table:
        """Of the `room`, by (budget, quantity), in units of `scale`."""
        up, down = ((point + sign * 1e-6 * np.diag(scale)).clip(self.low, self.high) for sign in (1, -1))
        falls: Table = (self.used(down) - self.used(up)) / self.units
        return np.asarray(falls.T * scale / np.diag(up - down).clip(1e-300))

    def constraints(self, start: Vector, scale: Vector) -> list[dict[str, object]]:
        """The budgets as SciPy takes them, for moves from a point in units of `scale`."""
        size = np.abs(self.slopes(start, scale)).sum(axis=1)
        size = np.where(size > 0, np.minimum(size, 1), 1)  # the optimizer's tolerance is absolute
        limits = {
            "type": "ineq",
            "fun": lambda moves: self.room((start + scale * moves).clip(self.low, self.high)) / size,
            "jac": lambda moves: self.slopes(start + scale * moves, scale) / size[:, None],
        }
        return [limits] * bool(self.budgets)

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

    def starts(self, count: int) -> Table:
        """Actions all over, and ever nearer to the origin, as bounds are often far wider than the answer."""
        sample, shares = self.sample(count), np.geomspace(0.1, 1e-9, count // 2)[:, None]
        return np.vstack([sample, self.origin + shares * (sample[: len(shares)] - self.origin)])

    @cached_property
    def anchor(self) -> Vector:
        """The action that leaves most room in the tightest budget."""
        width = self.high - self.low
        if not self.budgets:
            return self.low + width / 2

        def spare(shares: Vector) -> Vector:
            return np.asarray(self.room(self.low + width * shares[:-1]) - shares[-1])

        def least_room(point: Vector) -> float:
            return float(np.nan_to_num(self.room(point).min(), nan=-np.inf))

        start = max([self.low + width / 2, self.low, self.high, self.origin, *self.starts(32)], key=least_room)
        limits, rising = [*[(0, 1)] * len(width), (None, None)], np.eye(len(width) + 1)[-1]
        shares = np.append((start - self.low) / self.widths, least_room(start))
        found = minimize(lambda shares: -shares[-1], shares, jac=lambda _: -rising, bounds=limits,
                         constraints={"type": "ineq", "fun": spare}, method="SLSQP", tol=1e-14)  # fmt: skip
        point = max(start, self.low + width * np.nan_to_num(found.x[:-1]).clip(0, 1), key=least_room)
        if not self.allows(point) and not self.allows(point := self._nearest(point)):
            raise self._unmet()
        return np.asarray(point)

    def _unmet(self) -> UnmetBudgetError:
        others, width = replace(self, budgets=self.budgets[:-1], totals=self.totals[:-1]), self.widths
        tried = [others.inside(point) for point in (self.low, self.high, *self.starts(32))]
        start = max(tried, key=lambda point: self.room(point)[-1])
        options = {"bounds": others.limits(start, width), "constraints": others.constraints(start, width)}
        moves = minimize(lambda x: -self.room(start + width * x)[-1], 0 * start, method="SLSQP", tol=1e-14, **options).x
        least = self.used(np.array([start, others.inside(start + width * moves)]))[:, -1].min()
        return UnmetBudgetError.of(
            self.budgets[-1], self.totals[-1], float(f"{least:.7g}"), is_alone=not others.budgets
        )

    def _nearest(self, point: Vector) -> Vector:
        """Within the budgets, but for the optimizer's own error."""
        options = {"bounds": self.limits(point, self.widths), "constraints": self.constraints(point, self.widths)}
        moves = minimize(lambda x: (x @ x / 2, x), 0 * point, jac=True, method="SLSQP", tol=1e-14, **options).x
        point = (point + self.widths * np.nan_to_num(moves)).clip(self.low, self.high)
        if (is_passed := self.room(point) < 0).any():  # a Newton step takes that error down to rounding
            slopes = self.slopes(point, self.widths)[is_passed] * ((self.low < point) & (point < self.high))
            point = point - self.widths * np.linalg.lstsq(np.nan_to_num(slopes), self.room(point)[is_passed])[0]
        return np.asarray(point.clip(self.low, self.high))

    def inside(self, point: Vector) -> Vector:
        """The nearest point within the budgets. What is left of any excess is removed by a move towards the anchor."""
        allows = partial(self.allows, but_for_rounding=bool((self.room(self.anchor) < 1e-9).any()))
        if allows(point := point.clip(self.low, self.high)) or allows(point := self._nearest(point)):
            return point
        shares = (10.0**power for power in range(-15, 1))
        nearer = ((point + share * (self.anchor - point)).clip(self.low, self.high) for share in shares)
        return next((other for other in nearer if allows(other)), self.anchor)
