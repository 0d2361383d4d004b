"""Exact boundaries between actions: intervals of one value, and the quadratic surface between two Gaussians."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate, special
from scipy.optimize import brentq
from scipy.special import expit, logit

from bayes_decide.core.bayes import log
from bayes_decide.core.types import Codes, Floats, Label, Table, Vector
from bayes_decide.decision.game import Equilibrium, Game, PriorRange

_HALVINGS = 60
_MOST_CUTS = 200
_FAR_LOG_ODDS = 700.0
_NEGLIGIBLE = 1e-11


@dataclass(frozen=True)
class Regions:
    """A line cut at `edges` into intervals, on each of which a rule acts alike."""

    edges: Vector
    chances: Table
    """Action probabilities below the first edge, between each pair, and above the last."""

    def masses(self, cdf: Callable[[Vector], Table]) -> Table:
        """P(interval | state) by (interval, state), given each state's distribution function along the line."""
        below = cdf(self.edges if len(self.edges) else np.zeros(1))[: len(self.edges)]
        return np.diff(below, axis=0, prepend=0, append=1)

    def likeliest(self) -> "Regions":
        """With neighbors merged where their likeliest action is the same."""
        changes = np.diff(self.chances.argmax(axis=1)) != 0
        return Regions(self.edges[changes], self.chances[np.append(True, changes)])


def find_regions(chances: Callable[[Vector], Table], grid: Vector, whole_numbers: bool) -> Regions:
    line = np.zeros(len(grid), dtype=np.intp)
    grid, _, table, changes = refine_changes(lambda values, _: chances(values), grid, line, whole_numbers)
    return Regions((grid[changes] + grid[changes + 1]) / 2, table[np.append(0, changes + 1)])


def refine_changes(
    answer: Callable[[Vector, Codes], Table], grid: Vector, line: Codes, whole_numbers: bool, halvings: int = _HALVINGS
) -> tuple[Vector, Codes, Table, Codes]:
    """Bisect wherever the answer differs at two neighboring points of one line, until no further change is found.

    Gives the finer grid, its points' lines and answers, and the position of the point before each change.
    """

    def changes() -> Codes:
        return np.flatnonzero((table[1:] != table[:-1]).any(axis=1) & (line[1:] == line[:-1]))

    table = answer(grid, line)
    for _ in range(halvings):
        before = changes()
        middle = (grid[before] + grid[before + 1]) / 2
        middle = np.floor(middle) if whole_numbers else middle
        new = (grid[before] < middle) & (middle < grid[before + 1])
        if not new.any():
            break
        after, middle = before[new] + 1, middle[new]
        table = np.insert(table, after, answer(middle, line[after]), axis=0)
        grid, line = np.insert(grid, after, middle), np.insert(line, after, line[after])
    return grid, line, table, changes()


def solve_exact_game(state_risk: Callable[[Vector], Vector], allowed: PriorRange) -> Equilibrium:
    """The minimax mixture, given a function from a class prior to the exact risks of its Bayes rule.

    No rule does better under a class prior than its Bayes rule. So adding the Bayes rule of the worst class prior,
    again and again, reaches the optimum (the method of cutting planes).
    """
    game, states = Game(allowed), len(allowed.lower)
    class_prior = np.full(states, 1 / states)
    if states == 2:
        class_prior = _equalizing_prior(state_risk, allowed)
        risk = state_risk(class_prior)
        if abs(risk[0] - risk[1]) <= 1e-8 * np.abs(risk).max():
            return Equilibrium(log(class_prior)[None], np.ones(1), risk, class_prior)
    for _ in range(_MOST_CUTS):
        risk = state_risk(class_prior)
        is_new = game.add(log(class_prior), risk)
        solution = game.solve()
        if not is_new or (len(game.state_risks) > 1 and solution.value - class_prior @ risk <= 1e-9 * solution.size):
            break
        class_prior = solution.class_prior
    return solution


def _equalizing_prior(state_risk: Callable[[Vector], Vector], allowed: PriorRange) -> Vector:
    """The allowed class prior at which two states' risks are closest; their gap falls as the second's share grows."""
    low, high = max(allowed.lower[1], 1 - allowed.upper[0]), min(allowed.upper[1], 1 - allowed.lower[0])

    # The search is in log odds, since costs that are far apart call for a share very near 0 or 1.
    def gap(log_odds: float) -> float:
        return float(np.diff(state_risk(expit([-log_odds, log_odds])))[0])

    if gap(logit(low)) <= 0:
        return np.array([1 - low, low])
    if gap(logit(high)) >= 0:
        return np.array([1 - high, high])
    # The bracket grows from the middle, as risks in the far tails are slow to integrate.
    reach = 2.0
    while True:
        left, right = np.clip([-reach, reach], logit(low), logit(high))
        if gap(left) > 0 > gap(right):
            root = brentq(gap, left, right, xtol=1e-12)
            return np.asarray(expit([-root, root]))
        if reach > _FAR_LOG_ODDS:  # the gap jumps at an end
            return np.array([0.5, 0.5]).clip([1 - high, low], [1 - low, high])
        reach *= 4


@dataclass(frozen=True, eq=False, repr=False)
class Boundary:
    """The surface between two actions for Gaussian states, as a classifier's `boundary` returns.

    The action is `above` where g(x) = x'Wx + w'x + w0 is positive, and `below` elsewhere. Call the boundary on
    points to get g.

    Attributes
    ----------
    W : ndarray
        The quadratic term, by (feature, feature). It is zero if the states share a covariance.
    w : ndarray
        The linear term, by feature.
    w0 : float
        The constant term, which holds the class prior and the costs.
    shape : {"linear", "spherical", "quadratic", "constant"}
        The kind of surface. It is "constant" if the features do not matter.
    above, below : label
        The action where g is positive, and the action elsewhere.

    References
    ----------
    Duda, R. O., Hart, P. E. and Stork, D. G. (2001). Pattern Classification, 2nd edition, chapter 2. Wiley.

    Examples
    --------
    >>> from scipy.stats import multivariate_normal
    >>> states = {"a": multivariate_normal([0, 0]), "b": multivariate_normal([2, 1])}
    >>> boundary = bd.BayesClassifier.from_distributions(states).boundary()
    >>> boundary.shape, boundary.above, boundary.w.round(2).tolist(), round(boundary.w0, 2)
    ('linear', 'b', [2.0, 1.0], -2.5)
    >>> boundary([[0, 0], [2, 1]]).round(2).tolist()
    [-2.5, 2.5]
    """

    W: Table
    w: Vector
    w0: float
    shape: str
    above: Label
    below: Label

    def __call__(self, x: ArrayLike) -> Floats:
        """Evaluate g, which is positive on the side of the action `above`.

        Parameters
        ----------
        x : array_like
            One point, or points by (obs, feature), with the features in the classifier's order.

        Returns
        -------
        ndarray
            The value of g at each point.
        """
        rows = np.asarray(x, dtype=np.float64)
        return np.asarray(((rows @ self.W) * rows).sum(axis=-1) + rows @ self.w + self.w0)

    def __repr__(self) -> str:
        with np.printoptions(precision=5, suppress=True):
            terms = f"W =\n{self.W}\nw = {self.w}\nw0 = {self.w0:.6g}"
        return f"{self.shape.title()} boundary: {self.above!r} where x'Wx + w'x + w0 > 0, else {self.below!r}\n{terms}"


@dataclass(frozen=True)
class NormalPair:
    """Two Gaussians, and the log likelihood ratio of the second to the first."""

    mean: Table
    covariance: Floats

    def boundary(self, cut: float, above: Label, below: Label) -> Boundary:
        """The surface on which the log likelihood ratio equals `cut`."""
        precision, log_det = np.linalg.inv(self.covariance), np.linalg.slogdet(self.covariance)[1]
        weighted = (precision @ self.mean[..., None])[..., 0]
        quadratic, linear = (precision[0] - precision[1]) / 2, weighted[1] - weighted[0]
        constant = -np.diff(np.vecdot(weighted, self.mean) + log_det)[0] / 2 - cut
        ratio = self.ratio_under(0)
        if not ratio.squares.any():
            quadratic, shape = np.zeros_like(quadratic), "linear" if ratio.lines.any() else "constant"
        else:
            off_sphere = np.abs(quadratic - quadratic[0, 0] * np.eye(len(quadratic))).max()
            shape = "spherical" if off_sphere <= 1e-9 * abs(quadratic[0, 0]) else "quadratic"
        return Boundary(quadratic, linear, float(constant), shape, above, below)

    def ratio_under(self, state: int) -> "QuadraticForm":
        """The law of the log likelihood ratio when rows come from one state."""
        root, other = np.linalg.cholesky(self.covariance[state]), np.linalg.cholesky(self.covariance[1 - state])
        turned, shift = np.linalg.solve(other, root), np.linalg.solve(other, self.mean[state] - self.mean[1 - state])
        # With x = mean + root z, log p(state) - log p(other) = (|turned z + shift|² - |z|²) / 2 - log |turned|.
        stretch, axes = np.linalg.eigh(turned.T @ turned)
        squares = np.where(np.abs(stretch - 1) > _NEGLIGIBLE, (stretch - 1) / 2, 0)
        sign = 1 if state else -1
        constant = (shift @ shift - np.log(stretch).sum()) / 2
        return QuadraticForm(sign * squares, sign * (axes.T @ turned.T @ shift), sign * float(constant))


@dataclass(frozen=True)
class QuadraticForm:
    """Σ squares z² + Σ lines z + constant, for independent standard normal z."""

    squares: Vector
    lines: Vector
    constant: float

    @property
    def spread(self) -> float:
        """The standard deviation."""
        return float(np.sqrt(2 * self.squares @ self.squares + self.lines @ self.lines))

    @property
    def mean(self) -> float:
        return float(self.constant + self.squares.sum())

    def above(self, cut: float) -> float:
        """P(form > cut)."""
        if abs(self.mean - cut) >= 60 * self.spread:  # this far out, any such form's tail is below 1e-18
            return float(self.mean > cut)
        if not self.squares.any():
            return float(special.ndtr((self.constant - cut) / self.spread))
        size = self.spread
        return type(self)(self.squares / size, self.lines / size, (self.constant - cut) / size)._positive()

    def _positive(self) -> float:
        """P(form > 0), by Gil-Pelaez's inversion of the characteristic function.

        Far out, the integrand is a smooth `envelope` that oscillates at a fixed `rate`, which QUADPACK's sine and
        cosine weights integrate accurately.
        """
        curved = np.abs(self.squares) > 1e-3
        rate = self.constant - (self.lines[curved] ** 2 / (4 * self.squares[curved])).sum()

        def envelope(t: float) -> complex:
            base = 1 - 2j * t * self.squares
            exponent = -(np.log(base) + (t * self.lines) ** 2 / base).sum() / 2 + 1j * t * (self.constant - rate)
            return complex(np.exp(exponent) / t)

        def quad(function: Callable[[float], float], low: float, high: float, **options: object) -> float:
            return float(integrate.quad(function, low, high, epsabs=1e-12, limit=500, full_output=1, **options)[0])

        def whole(t: float) -> float:
            return float((envelope(t) * np.exp(1j * t * rate)).imag)

        total, start = quad(whole, 0, 1, epsrel=1e-12), 1.0
        while abs(envelope(start)) * start > 1e-14 and start < 1e28:
            if abs(rate) * start < 10:
                total += quad(whole, start, 4 * start, epsrel=1e-12)
            else:
                total += quad(lambda t: envelope(t).imag, start, 4 * start, weight="cos", wvar=rate)
                total += quad(lambda t: envelope(t).real, start, 4 * start, weight="sin", wvar=rate)
                if abs(envelope(start)) < 1e-13 * abs(rate):
                    break
            start *= 4
        return float(np.clip(0.5 + total / np.pi, 0, 1))
