"""The mean of a loss given some parameters, estimated for each draw from the other draws.

A sparse Bayesian regression on smooth terms and their products does most of the work, and needs few draws. A curve
in its estimate stands for a link function, and boosted trees take up what is left, such as rough interactions. Where
there are steps, the result is pooled with trees of their own.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, optimize, stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.types import Array, Codes, Table, Vector

FOLDS = 5
_RUNS = 20
_MANY_DISTINCT = 200
_MOST_COLUMNS, _MOST_CELLS = 600, 100_000_000
_ROWS_A_BLOCK = 8192
_FEWEST_POOLED = 4
_MOST_UPDATES = 60
_CURVE_BANDS = np.repeat(np.arange(3), [2, 2, 4])
"""The term that each frequency of a curve in an estimate belongs to."""
_FEWEST_FOR_TREES, _MOST_FOR_TREES = 200, 25_000
_CLEAR = 2.0

type _Factor = tuple[int, int]
"""A parameter's position, and a frequency: 0 for its own value, and k for cos(kπ rank)."""
type _Term = list[tuple[_Factor, ...]]
"""Columns that share one prior variance. Each is a product of factors."""


@dataclass(frozen=True)
class Fit:
    """Estimates of the mean in each draw."""

    held_out: Vector
    """From a regression that never saw the draw."""
    seen: Vector
    """From one that was fitted on it, which shows how much the regression overfits."""
    is_clear: bool
    """Whether the draws that were held out show an effect beyond doubt."""


class Smoother:
    """Regressions on one set of parameters, whose terms and folds serve every loss."""

    def __init__(self, x: Table, weight: Vector, original: Codes) -> None:
        """`original` is each draw's first copy. Neighbors in a chain are alike, as are copies, so they share a fold."""
        self._x, self._weight, self._fold = x, weight, original * min(_RUNS, len(x)) // len(x) % FOLDS
        self.most_effective = float(1 / (np.bincount(original, weight) ** 2).sum())
        """What the draws would be worth if only their weights and their copies counted against them."""
        terms = _terms(x.shape[1], min(_MOST_COLUMNS, _MOST_CELLS // len(x), max(len(x) // 4, 10)))
        self._term = np.repeat(np.arange(len(terms)), [len(term) for term in terms])
        self._basis = _basis(x, weight, list(itertools.chain(*terms)))
        self._grams = np.zeros((FOLDS, len(self._term), len(self._term)))
        for part, rows in self._blocks():
            block = self._basis[:, rows] * np.sqrt(weight[rows])
            self._grams[part] += block @ block.T

    def fit(self, y: Vector, effective_draws: float) -> Fit:
        """The estimates, which are the overall mean wherever the draws show no effect."""
        level = self._weight @ y
        spread = np.sqrt(self._weight @ (y - level) ** 2)
        if not spread > 0:
            return Fit(np.full(len(y), level), np.full(len(y), level), False)
        y = (y - level) / spread
        estimates = self._across_folds(self._by_fold(y, effective_draws))
        is_clear = self._improves(y, np.zeros(len(y)), estimates[0], effective_draws) > _CLEAR
        if is_clear and len(y) >= _FEWEST_FOR_TREES:
            estimates = self._with_edges(y, estimates, effective_draws)
        held_out, seen = level + spread * estimates
        return Fit(held_out, seen, is_clear)

    def _across_folds(self, estimates: Iterable[Vector]) -> Table:
        """From those that leave out each fold in turn, each draw's when it was held out and when it was seen."""
        both = np.zeros((2, len(self._x)))
        for part, estimate in enumerate(estimates):
            np.copyto(both, estimate, where=[self._fold == part, self._fold == (part + 2) % FOLDS])
        return both

    def _improves(self, y: Vector, before: Vector, after: Vector, effective_draws: float) -> float:
        """By how many standard errors the second estimate is the closer."""
        gain = (y - before) ** 2 - (y - after) ** 2
        mean = self._weight @ gain
        return float(mean * np.sqrt(effective_draws / (self._weight @ (gain - mean) ** 2))) if mean > 1e-4 else 0.0

    def _with_edges(self, y: Vector, estimates: Table, effective_draws: float) -> Table:
        """Pooled with trees that start afresh. Those on the residuals inherit the ripples of waves around a step."""
        stride, weight = 1 + len(y) // _MOST_FOR_TREES, self._weight / self._weight.mean()
        learning = [np.flatnonzero((self._fold != part) & (weight > 0))[::stride] for part in range(FOLDS)]
        # A split must explain more than the best of those that noise offers.
        noise = self._weight @ (y - estimates[0]) ** 2 * stride / effective_draws * FOLDS / (FOLDS - 1)
        price = (np.log(self._x.size) + 2) * noise
        members, pooled = [estimates], estimates
        for learner in (
            DecisionTreeRegressor(min_samples_leaf=10, max_leaf_nodes=60, ccp_alpha=price, random_state=0),
            HistGradientBoostingRegressor(learning_rate=0.15, max_iter=60, max_leaf_nodes=6, early_stopping=False),
        ):
            with threadpool_limits(1, "openmp"):
                fits = (learner.fit(self._ranks[rows], y[rows], weight[rows]).predict(self._ranks) for rows in learning)
                members.append(self._across_folds(fits))
            if not self._improves(y, pooled[0], (more := self._pooled(y, members))[0], effective_draws):
                break
            pooled = more
        return pooled

    @cached_property
    def _ranks(self) -> Table:
        """A lone tree works in single precision, in which a parameter's units would matter."""
        return np.asarray(stats.rankdata(self._x, axis=0))

    def _pooled(self, y: Vector, members: list[Table]) -> Table:
        """Each fold's shares are those that serve the other folds best."""
        stacked, pooled, root = np.stack(members, axis=-1), np.zeros((2, len(y))), np.sqrt(self._weight)
        for part in range(FOLDS):
            others = self._fold != part
            shares = optimize.nnls(stacked[0, others] * root[others, None], (y * root)[others])[0]
            pooled[:, ~others] = stacked[:, ~others] @ shares
        return pooled

    def _by_fold(self, y: Vector, effective_draws: float) -> Iterator[Vector]:
        """The estimates in all draws, with each fold left out in turn."""
        moments = np.zeros(self._grams.shape[:2])
        for part, rows in self._blocks():
            moments[part] += self._basis[:, rows] @ (self._weight[rows] * y[rows])
        with_trees = len(y) >= _FEWEST_FOR_TREES
        for part in range(FOLDS):
            others, weight = np.arange(FOLDS) != part, effective_draws * self._weight * (self._fold != part)
            gram, moment = (effective_draws * sums[others].sum(axis=0) for sums in (self._grams, moments))
            estimate = self._smooth(y, weight, gram, moment)
            estimate += self._bent(y, estimate, weight)
            if with_trees:
                correction = self._boosted(y - estimate, estimate, weight, self._fold == (part + 1) % FOLDS)
                # Most losses leave the trees nothing to find, and the first fold is enough to show it.
                with_trees = part > 0 or bool(correction.any())
                estimate += correction
            yield estimate

    def _smooth(self, y: Vector, weight: Vector, gram: Table, moment: Vector) -> Vector:
        """The regression on the basis, and on curves in the best linear predictor, as a link function would make."""
        parameters = self._x.shape[1]
        linear, sums = (
            slice(parameters * (2 if parameters >= _FEWEST_POOLED else 1)),
            (float(weight @ y**2), float(weight.sum())),
        )
        slopes = _sparse_ridge(gram[linear, linear], moment[linear], *sums, self._term[linear])
        if np.count_nonzero(slopes) < 2:
            return _combined(self._basis, _sparse_ridge(gram, moment, *sums, self._term))
        curves = self._curves(_combined(self._basis[linear], slopes))
        weighted = curves * weight
        across = sum(self._basis[:, rows] @ weighted[:, rows].T for rows in row_blocks(len(y), _ROWS_A_BLOCK))
        gram = np.block([[gram, across], [np.transpose(across), weighted @ curves.T]])
        term = np.append(self._term, self._term[-1] + 1 + _CURVE_BANDS)
        found = _sparse_ridge(gram, np.append(moment, weighted @ y), *sums, term)
        return _combined(self._basis, found[: len(moment)]) + _combined(curves, found[len(moment) :])

    def _bent(self, y: Vector, estimate: Vector, weight: Vector) -> Vector:
        """What a curve in the estimate adds to it. This sharpens a step that the basis has blurred."""
        if not estimate.any():
            return estimate
        curves, residual = self._curves(estimate), y - estimate
        weighted = curves * weight
        sums = float(weight @ residual**2), float(weight.sum())
        return _combined(curves, _sparse_ridge(weighted @ curves.T, weighted @ residual, *sums, _CURVE_BANDS))

    def _curves(self, index: Vector) -> Array:
        """Waves in an estimate, less their straight part, which would only undo its shrinkage."""
        line, *waves = _basis(index[:, None], self._weight, [((0, k),) for k in range(len(_CURVE_BANDS) + 1)])
        return np.array([wave - np.float32(self._weight @ (wave * line)) * line for wave in waves])

    def _boosted(self, residual: Vector, estimate: Vector, weight: Vector, checking: Array) -> Vector:
        """What trees add to the estimate: nothing, unless they clearly improve it in the `checking` draws."""
        x, learning = np.column_stack([self._x, estimate]), (weight > 0) & ~checking
        checking = checking & (weight > 0)
        if min(learning.sum(), checking.sum()) < _FEWEST_FOR_TREES / FOLDS / 2:
            return np.zeros(len(x))
        relative = weight / weight[learning].mean()
        leaves = int(np.clip(len(x) // 1000, 6, 31))
        trees = HistGradientBoostingRegressor(
            learning_rate=0.15, max_iter=300, max_leaf_nodes=leaves, early_stopping=True, tol=0, random_state=0
        )
        # OpenMP's threads wait by spinning, which makes small fits far slower on a busy machine.
        with threadpool_limits(1, "openmp"):
            validation = {"X_val": x[checking], "y_val": residual[checking], "sample_weight_val": relative[checking]}
            trees.fit(x[learning], residual[learning], relative[learning], **validation)
            before = residual[checking] ** 2
            gain = relative[checking] * (before - (residual[checking] - trees.predict(x[checking])) ** 2)
            matters = gain.sum() > 1.5 * np.sqrt(len(gain)) * gain.std() and gain.mean() > 1e-4
            return np.asarray(trees.predict(x)) if matters else np.zeros(len(x))

    def _blocks(self) -> Iterator[tuple[int, Codes]]:
        for part in range(FOLDS):
            rows = np.flatnonzero(self._fold == part)
            yield from ((part, rows[block]) for block in row_blocks(len(rows), _ROWS_A_BLOCK))


def _combined(basis: Array, coefficients: Vector) -> Vector:
    used = np.flatnonzero(coefficients)
    return np.asarray(coefficients[used].astype(np.float32) @ basis[used], dtype=np.float64)


def originals(draws: Table) -> Codes:
    """For each draw, the position of its first copy. Resampling makes copies that no effective sample size can see."""
    for column in draws.T:
        _, first, copy_of = np.unique(column, return_index=True, return_inverse=True)
        if len(first) == len(draws):
            break
        # Copies share a continuous value that tells all the others. Discrete draws repeat by chance, and to hold out
        # all of a kind would teach the regression the opposite of what it is then scored on.
        if len(first) >= _MANY_DISTINCT and (column % 1).any() and (draws[first][copy_of] == draws).all():
            return first[copy_of]
    return np.arange(len(draws))


def _terms(parameters: int, most_columns: int) -> list[_Term]:
    """Linear terms, and then each further kind of term for which there is room, the likeliest to matter first."""

    def products(width: int) -> Iterator[_Term]:
        return ([tuple((at, 0) for at in chosen)] for chosen in itertools.combinations(range(parameters), width))

    def waves(width: int, above: int, up_to: int) -> Iterator[_Term]:
        band = [ks for ks in itertools.product(range(1, up_to + 1), repeat=width) if max(ks) > above]
        for chosen in itertools.combinations(range(parameters), width):
            yield [tuple(zip(chosen, ks, strict=True)) for ks in band]

    squares: Iterator[_Term] = ([((at, 0), (at, 0))] for at in range(parameters))
    terms = list(products(1))
    for kind in (
        *(waves(1, 0, 2), squares, products(2), waves(1, 2, 4), waves(1, 4, 8), waves(2, 0, 2), products(3)),
        *(waves(1, 8, 16), waves(2, 2, 4), products(4), waves(3, 0, 2), waves(1, 16, 32), waves(2, 4, 8)),
    ):
        more: list[_Term] = list(itertools.islice(kind, most_columns + 1))
        if sum(map(len, terms + more)) <= most_columns:
            terms += more
    # The linear columns again, under one variance, for many effects that are each too small to be told from chance.
    pooled: list[_Term] = [[((at, 0),) for at in range(parameters)]] if parameters >= _FEWEST_POOLED else []
    return pooled + terms


def _basis(x: Table, weight: Vector, columns: _Term) -> Array:
    """The columns by (column, draw), each with mean zero and variance one. Single precision halves the memory."""
    centered = x - weight @ x
    values, angle = (centered / np.abs(centered).max(axis=0)).T, np.pi * (stats.rankdata(x.T, axis=1) - 0.5) / len(x)
    angle, basis = angle.astype(np.float32), np.empty((len(columns), len(x)), dtype=np.float32)
    for place, factors in enumerate(columns):
        column = np.ones(len(x))
        for at, frequency in factors:
            column *= np.cos(frequency * angle[at]) if frequency else values[at]
        size = weight @ column**2
        column -= weight @ column
        variance = weight @ column**2
        # A wave can be constant on a parameter with few values, but for its rounding.
        basis[place] = (
            column / np.sqrt(variance) if variance > 1e-9 * (1 if any(k for _, k in factors) else size) else 0
        )
    return basis


def _sparse_ridge(gram: Table, moment: Vector, squares: float, count: float, term: Codes) -> Vector:
    """Coefficients under a prior variance for each term, which MacKay's updates of the evidence send to zero if idle.

    `gram`, `moment` and `squares` are XᵀX, Xᵀy and yᵀy over `count` independent draws, with y in its own deviations.
    """
    terms, coefficients = term[-1] + 1, np.zeros(len(term))
    # Added to each term's degrees of freedom, this drops a lone column unless it is √(2 log terms) standard errors from
    # zero, which is about the most that chance gives one of them.
    skepticism = max(np.log(terms) - 1, 1) / 2
    variance, noise = np.full(terms, 1 / len(term)), 0.5
    for _ in range(_MOST_UPDATES):
        coefficients = np.zeros(len(term))
        if not len(used := np.flatnonzero(variance[term] > 1e-3 * noise / count)):
            break
        scale = np.sqrt(variance[term[used]] / noise)
        products = gram[np.ix_(used, used)]
        inverse = linalg.inv(scale[:, None] * products * scale + np.eye(len(used)), assume_a="pos", check_finite=False)
        coefficients[used] = found = scale * (inverse @ (scale * moment[used]))
        freedom = np.bincount(term[used], 1 - inverse.diagonal(), terms)
        residual = squares - 2 * found @ moment[used] + found @ products @ found
        noise = max(residual / max(count - freedom.sum(), 1), 1e-6)
        before, variance = variance, np.bincount(term[used], found**2, terms) / (freedom + skepticism)
        if np.allclose(variance, before, rtol=0.02, atol=0):
            break
    return coefficients
