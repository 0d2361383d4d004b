"""The members that predict an amount's place on its scale, and their pool."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import minimize, nnls

from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.amounts.scale import Scale, Spans, gaps_among
from bayes_decide.models.numerics import peak
from bayes_decide.models.stack.columns import MOST_CATEGORIES, View
from bayes_decide.models.stack.kernels import KernelDiscriminants, landmarks_of, similarity_to
from bayes_decide.models.stack.linear import Design
from bayes_decide.models.stack.members import BinnedRows, FoldedRows, Members, unit_metric
from bayes_decide.models.stack.trees import Boosting, Objective, boosted, deep_trees, shallow_trees

_MOST_ROWS, _SCALE_ROWS = 30_000, 3000
_PENALTIES = (2.0 ** np.arange(-10, 16)).tolist()
_MOST_ROUNDS = 1200
_RATE, _COLUMNS = 2.1, 0.7
"""Beside those of the trees for classes. An amount says more than a label does, so each step can be longer."""


class Ridge:
    """A ridge regression under the logistic likelihood, by Fisher scoring. Its curvature is factored once."""

    def __init__(self, design: Table, weight: Vector, target: Vector) -> None:
        """The penalty is the one that generalized cross-validation picks for this target."""
        self.center, self.weight = weight @ design / weight.sum(), weight
        self.design = design - self.center
        self.gram = (self.design.T * weight) @ self.design
        squares, axes = linalg.eigh(self.gram, driver="evd")
        squares, deviation = squares.clip(0), target - np.average(target, weights=weight)
        along = (axes.T @ (self.design.T @ (weight * deviation))) ** 2

        def fit(penalty: float) -> float:
            left = weight @ deviation**2 - along @ ((squares + 2 * penalty) / (squares + penalty) ** 2)
            return -float(left / max(len(weight) - 1 - 1.2 * (squares / (squares + penalty)).sum(), 1e-3) ** 2)

        self.penalty = max(_PENALTIES, key=fit)
        self._whole = self._factor(self.gram)

    def _factor(self, gram: Table) -> tuple[Table, bool]:
        return linalg.cho_factor(gram + self.penalty * np.eye(len(gram)), check_finite=False)  # type: ignore[no-any-return]

    def fit(self, spans: Spans, held: Codes | None = None) -> tuple[float, Vector, float]:
        """The offset, the slopes and the spread, without the `held` rows."""
        weight, factor = self.weight.copy(), self._whole
        if held is not None:
            factor, weight[held] = self._factor(self.gram - (self.design[held].T * weight[held]) @ self.design[held]), 0
        target, spread, location, offset = spans.middle, 0.5, np.zeros(len(weight)), 0.0
        for _ in range(6 if spans.is_open.mean() > 0.02 else 4):  # the middle of an open span is a poor start
            offset += float(np.average(target - location, weights=weight))
            slopes = linalg.cho_solve(factor, self.design.T @ (weight * (target - offset)), check_finite=False)
            location = offset + self.design @ slopes
            spread = spans.spread(location, weight, spread, 3)
            target = location + spread * spans.errors(location, spread).location_step()
        return offset, slopes, spread

    def by_fold(self, spans: Spans, fold: Codes, folds: int) -> tuple[Vector, Table]:
        """Offsets by fold left out, and slopes by (fold, term), for the terms as they were given."""
        fits = [self.fit(spans, np.flatnonzero(fold == without)) for without in range(folds)]
        slopes = np.array([slopes for _, slopes, _ in fits])
        return np.array([offset for offset, _, _ in fits]) - slopes @ self.center, slopes


class _Judged(NamedTuple):
    """An additive model on one scale."""

    fit: float
    better: Scale
    location: Vector
    spread: float


def fit_scale(folded: FoldedRows, design: Design | None, amount: Vector, censored: Mask) -> Scale:
    """The amount itself, its root, its log, or a free curve: whichever an additive model fits best, less a charge."""
    straight = Scale.straight(amount, censored)
    gaps = gaps_among(amount[~censored], straight.is_whole)
    if design is None:
        chosen, terms = np.arange(min(len(amount), _SCALE_ROWS)), np.zeros((min(len(amount), _SCALE_ROWS), 1))
    else:
        chosen = np.arange(len(design.rows))[: 4 * _SCALE_ROWS]
        chosen, terms = design.rows[chosen], design.terms[chosen]
    amount, censored, weight = amount[chosen], censored[chosen], folded.weight(chosen)
    spans = straight.spans(amount, censored)
    ranked = straight.matched(spans, np.zeros(len(amount)), 0.5, weight)
    ridge = Ridge(terms, weight, ranked.spans(amount, censored).middle)

    def judged(scale: Scale, ridge: Ridge = ridge) -> _Judged:
        spans = scale.spans(amount, censored)
        offset, slopes, spread = ridge.fit(spans)
        location = offset + ridge.design @ slopes
        slope = np.where(spans.high > spans.low, 0, scale.log_slope(amount))
        fit = float(weight @ (spans.errors(location, spread).log_likelihood(spread) + slope))
        return _Judged(fit, scale.matched(spans, location, spread, weight), location, spread)

    fixed = [straight]
    if amount.max() > 0 < straight.amounts[0] and np.diff(straight.amounts).all():
        bends = np.sqrt, np.log
        spreads = (max(bend(amount[amount > 0]).std(), 0.01 * np.ptp(bend(straight.amounts))) for bend in bends)
        fixed += [
            straight.through(bend(straight.amounts) / spread) for bend, spread in zip(bends, spreads, strict=True)
        ]
    fits = [judged(scale) for scale in (*fixed, ranked)]
    found = max(fits, key=lambda judged: judged.fit)
    for _ in range(20 if censored.any() else 4):
        found = judged(free := found.better)
    # The columns may tell clusters apart, as with products of very different sizes.
    is_above = found.location[:, None] > np.interp(gaps.mean(axis=1), free.amounts, free.points)
    if len(gaps := gaps[(is_above == (amount[:, None] > gaps[:, 0]))[~censored].all(axis=0)]):
        free = free.parted(gaps, found.spread)
        ridge = Ridge(terms, weight, free.spans(amount, censored).middle)
        for _ in range(3):
            free = (apart := judged(free, ridge)).better
        free = free.parted(gaps, apart.spread / np.hypot(apart.location.std(), 2 * apart.spread))
    charged = [fits[0].fit, *(other.fit - 3 for other in fits[1:-1]), found.fit - 3 - len(straight.amounts)]
    return [*fixed, free][int(np.argmax(charged))]


@dataclass(frozen=True, eq=False)
class Line(Members):
    """A straight line in the columns as they are."""

    view: View
    offsets: Vector
    slopes: Table
    """By fold left out."""

    is_flexible = False

    @property
    def names(self) -> tuple[str, ...]:
        return ("straight line",)

    def scores(self, binned: BinnedRows, without: int | None) -> Floats:
        used = slice(None) if without is None else [without]
        location = binned.seen_in(self.view) @ self.slopes[used].mean(axis=0) + self.offsets[used].mean()
        return np.asarray(location[None, :, None])


@dataclass(frozen=True, eq=False)
class Effects(Members):
    """For one column of many categories: what each adds to the other members' pool, shrunk towards nothing."""

    label: str
    column: int
    sums: Floats
    """By (fold, level, 2), the rows' errors and their weight. The last level, which stands for a gap, is empty."""
    strength: float

    @property
    def names(self) -> tuple[str, ...]:
        return (self.label,)

    def scores(self, binned: BinnedRows, without: int | None) -> Floats:
        sums: Table = self.sums.sum(axis=0) - (0 if without is None else self.sums[without])
        level = np.fmin(binned.x[:, self.column], len(sums) - 1).astype(np.intp)
        return np.asarray((sums[:, 0] / (sums[:, 1] + self.strength))[level][None, :, None])


def fit_members(folded: FoldedRows, design: Design | None, spans: Spans) -> Iterator[Members]:
    """The line comes first."""
    chosen = folded.sample(_MOST_ROWS)
    for view in folded.views[:1]:
        ridge = Ridge(folded.binned[chosen].seen_in(view), folded.weight(chosen), spans.middle[chosen])
        yield Line(view, *ridge.by_fold(spans.take(chosen), folded.fold[chosen], folded.folds))
    if design is not None:
        ridge = Ridge(design.terms, folded.weight(design.rows), spans.middle[design.rows])
        offsets, slopes = ridge.by_fold(spans.take(design.rows), folded.fold[design.rows], folded.folds)
        yield design.member("additive regression", offsets[:, None], slopes[..., None])
    yield from _kernels(folded, spans)
    jobs, objective = [], partial(_Location, spans, folded)
    for label, (shape, rate) in {"shallow": shallow_trees(folded), "deep": deep_trees(folded)}.items():
        shape = shape._replace(least_leaf=3.0, ridge=3.0, columns=int(np.ceil(shape.columns * _COLUMNS)))
        jobs.append(Boosting(f"{label} boosted trees", folded, shape, rate * _RATE, objective, _MOST_ROUNDS))
    yield from boosted(*jobs)


def _kernels(folded: FoldedRows, spans: Spans) -> Iterator[Members]:
    chosen = folded.sample(_MOST_ROWS // 3)
    for view in folded.views[-1:]:
        z, weight, own = folded.binned[chosen].seen_in(view), folded.weight(chosen), spans.take(chosen)
        # A column counts by what it adds to a line, and by what it says alone.
        slopes = Ridge(z, weight, own.middle).fit(own)[1] ** 2 * z.var(axis=0)
        metric = unit_metric(z, (slopes / (slopes.sum() or 1) + 0.1 / len(slopes)) ** 0.25)
        points = z * metric
        landmarks = landmarks_of(points, chosen, folded)
        for label, width in (("smooth kernel regression", 0.15**0.5), ("sharp kernel regression", 0.8**0.5)):
            squares, axes = linalg.eigh(similarity_to(width * landmarks, width * landmarks), driver="evd")
            whitener = axes / np.sqrt(squares.clip(0) + 1e-6)
            ridge = Ridge(similarity_to(width * points, width * landmarks) @ whitener, weight, own.middle)
            offsets, by_fold = ridge.by_fold(own, folded.fold[chosen], folded.folds)
            by_fold, offsets = (
                np.concatenate([part, part.mean(axis=0)[None]]) for part in (by_fold @ whitener.T, offsets)
            )
            fitted = by_fold[:, None, :, None], offsets[:, None, None, None]
            yield KernelDiscriminants((label,), view, width * metric, width * landmarks, *fitted)


class _Location(Objective):
    """The spread follows the left-out errors, so the steps are robust on the scale of what is still to be learned."""

    outputs, tolerance = 1, 3e-3

    def __init__(self, spans: Spans, folded: FoldedRows) -> None:
        self.spans, self.weight, sample = spans, folded.weight(), slice(_MOST_ROWS)
        self.start = float(np.median(spans.middle[sample]))
        self.spread = spans.take(sample).spread(np.array(self.start), self.weight[sample])

    def sums(self, rows: Codes, total: Table) -> Table:
        step = self.spread * self.spans.take(rows).errors(self.start + total[:, 0], self.spread).location_step()
        return np.column_stack([step, np.ones(len(rows))])

    def losses(self, rows: Codes, total: Table) -> Vector:
        spans, location = self.spans.take(rows), self.start + total[:, 0]
        self.spread = spans.spread(location, self.weight[rows], self.spread, 2)
        return -spans.errors(location, self.spread).log_likelihood(self.spread)


class Pooled(NamedTuple):
    weight: Vector
    offset: float
    location: Vector
    spread: float
    losses: Vector


def pool(inputs: Table, spans: Spans, weight: Vector) -> Pooled:
    """Weights that are not negative, for members' left-out locations by (obs, member)."""
    center, root = weight @ inputs / weight.sum(), np.sqrt(weight)
    basis, triangle = np.linalg.qr((inputs - center) * root[:, None])
    target, spread = spans.middle, 0.5
    for _ in range(12):
        mean = float(np.average(target, weights=weight))
        shares = nnls(triangle, basis.T @ (root * (target - mean)))[0] if inputs.size else np.zeros(0)
        location = mean + (inputs - center) @ shares
        spread = spans.spread(location, weight, spread, 2)
        target = location + spread * spans.errors(location, spread).location_step()
    losses = -spans.errors(location, spread).log_likelihood(spread)
    return Pooled(shares, mean - float(center @ shares), location, spread, losses)


def settled(location: Vector, spans: Spans, weight: Vector) -> tuple[float, float, float]:
    """The likeliest factor and offset for the locations, and the spread.

    Fisher scoring takes short steps where most rows are at a bound, and stops too soon.
    """
    spread, center = spans.spread(location, weight), float(location.mean())
    if spans.is_open.mean() < 0.5:
        return 1.0, 0.0, spread

    def loss(parts: Vector) -> float:
        errors = spans.errors(parts[1] + parts[0] * (location - center), np.exp(parts[2]))
        return -float(weight @ errors.log_likelihood(np.exp(parts[2])))

    limits = (0, 4), (center - 30, center + 30), (np.log(spread) - 3, np.log(spread) + 3)
    factor, middle, log_spread = minimize(loss, [1, center, np.log(spread)], bounds=limits).x
    return factor, middle - factor * center, np.exp(log_spread)


def fit_effects(folded: FoldedRows, rows: Codes, spans: Spans, pooled: Pooled) -> Iterator[Members]:
    """For each column with more categories than the trees can tell apart. `spans` and `pooled` are of these rows."""
    errors = pooled.spread * spans.errors(pooled.location, pooled.spread).location_step()
    for column in folded.rows.categorical:
        if np.nanmax(values := folded.rows.x[rows, column], initial=0) >= MOST_CATEGORIES:
            seen, sums = ~np.isnan(values), np.zeros((folded.folds, int(np.nanmax(folded.rows.x[:, column])) + 2, 2))
            terms = folded.weight(rows)[:, None] * np.column_stack([errors, np.ones(len(rows))])
            np.add.at(sums, (folded.fold[rows][seen], values[seen].astype(np.intp)), terms[seen])

            def gain(strength: float, sums: Floats = sums) -> float:
                others = sums.sum(axis=0) - sums
                effect = others[..., 0] / (others[..., 1] + strength)
                return float((2 * effect * sums[..., 0] - effect**2 * sums[..., 1]).sum())

            yield Effects(
                f"categories of {folded.rows.features[column]!r}", int(column), sums, peak(_PENALTIES[6:], gain)
            )
