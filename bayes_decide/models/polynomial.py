"""Polynomial regression with its conjugate posterior."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np
import xarray as xr
from numpy.polynomial.legendre import legvander
from scipy.linalg.lapack import dtpqrt
from scipy.special import gammaln, stdtrit
from sklearn.base import BaseEstimator

from bayes_decide.core.notices import NotSupportedError, check_choice, check_count
from bayes_decide.core.predictive import LEVELS, Predictive
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.models.abilities import Maximum
from bayes_decide.models.draws import CHAINS, EXACT_DRAWS, as_chains
from bayes_decide.models.ellipsoids import log_density
from bayes_decide.models.regression import Curve, LeftOutCurve
from bayes_decide.tables.training import Training

_SIGNALS = 10.0 ** np.arange(-2, 8.1, 0.5)
_DECAYS = (1, 0.7, 0.5, 0.3, 0.1)
_NOISE_DOF = 1.0
MOST_TERMS = 2000


class Polynomial(BaseEstimator):  # type: ignore[misc]
    """A polynomial in the features with normal noise, for `BayesRegressor`.

    Parameters
    ----------
    degree : int, default 1
        The highest total degree of a term, so 2 adds squares and products of pairs. There may be at most 2,000
        terms.
    prior : {"shrinkage", "flat"}, default "shrinkage"
        "shrinkage" pulls the terms towards zero as far as the evidence favors, so a degree that is too high does
        little harm. "flat" is least squares, and needs rows that determine every term.

    Notes
    -----
    t = Σ wⱼ φⱼ(x) + Normal(0, σ²). The terms φ are products of Legendre polynomials, with each column's training
    range mapped to -1..1, so the coefficients in `posterior_` are not those of plain powers.

    Under `prior="shrinkage"` a term of degree d ≥ 1 has the prior variance σ² τ ρ^d, and the evidence chooses τ
    and ρ from a grid. The posterior is conjugate, and the predictive is a Student-t.

    References
    ----------
    Bishop, C. M. (2006). Pattern Recognition and Machine Learning, sections 3.3 and 3.5. Springer.

    Examples
    --------
    Degree 6 is more than these noisy rows of t = x² need, and the fit still follows the parabola:

    >>> x = np.linspace(-3, 3, 40)
    >>> t = x**2 + np.random.default_rng(0).normal(0, 0.1, 40)
    >>> bd.BayesRegressor(bd.Polynomial(6)).fit(x[:, None], t).predict([[1.0], [2.0]]).round(1).tolist()
    [1.0, 4.0]
    """

    def __init__(self, degree: int = 1, *, prior: Literal["shrinkage", "flat"] = "shrinkage") -> None:
        self.degree = degree
        self.prior = prior

    def fit(self, rows: Training) -> "PolynomialCurve":
        check_count("degree", self.degree, least=0)
        check_choice("prior", self.prior, ("shrinkage", "flat"))
        x, t = rows.x[:, :-1], rows.x[:, -1]
        basis = Basis.over(x, self.degree)
        center, spread = float(t.mean()), float(t.std()) or 1.0
        root = np.linalg.qr(np.column_stack([basis(x), (t - center) / spread]), mode="r")

        def curve(precision: Vector, noise: float) -> PolynomialCurve:
            return PolynomialCurve(basis, center, spread, root, len(t), precision, noise, rows.seed)

        if self.prior == "flat":
            if np.linalg.matrix_rank(root[:, :-1]) < len(basis.powers):
                raise ValueError(
                    f"The rows do not determine all {len(basis.powers)} terms of degree {self.degree}. "
                    "Lower the degree, or use prior='shrinkage'."
                )
            return curve(np.zeros(len(basis.powers)), 0.0)
        # The prior's guess at the noise falls with the signal, so nearly exact data are not blurred.
        degrees = basis.powers.sum(axis=1)
        candidates = (
            curve(
                np.where(degrees, 1 / (signal * decay**degrees), 1 / (1 + signal)),
                max(0.1 / (1 + signal), 0.01 / len(t) ** 2),
            )
            for signal, decay in itertools.product(_SIGNALS, _DECAYS)
        )
        return max(candidates, key=lambda candidate: round(candidate.log_evidence(rows), 6))


@dataclass(frozen=True, eq=False)
class Basis:
    """Products of Legendre polynomials, with the training range of each column mapped to -1..1."""

    middle: Vector
    half_range: Vector
    powers: Codes
    """By (term, column)."""

    @classmethod
    def over(cls, x: Table, degree: int) -> "Basis":
        varying = np.flatnonzero(np.ptp(x, axis=0))
        if (terms := math.comb(len(varying) + degree, degree)) > MOST_TERMS:
            raise ValueError(f"Degree {degree} in {len(varying)} columns has {terms} terms; the limit is {MOST_TERMS}.")
        chosen = (
            factors
            for order in range(degree + 1)
            for factors in itertools.combinations_with_replacement(varying, order)
        )
        powers = np.array([np.bincount(np.array(factors, dtype=np.intp), minlength=x.shape[1]) for factors in chosen])
        half_range = np.ptp(x, axis=0) / 2
        return cls(x.min(axis=0) + half_range, np.where(half_range > 0, half_range, 1), powers)

    def __call__(self, x: Table) -> Table:
        design = np.ones((len(x), len(self.powers)))
        for column, power in zip(((x - self.middle) / self.half_range).T, self.powers.T, strict=True):
            terms = np.flatnonzero(power)  # among many columns, each is in few terms
            design[:, terms] *= legvander(column, int(power.max()))[:, power[terms]]
        return design


@dataclass(frozen=True, eq=False)
class PolynomialCurve(Curve):
    """Everything inside is in standard units of t."""

    basis: Basis
    center: float
    spread: float
    data_root: Table
    """The R of the QR decomposition of [design, t]."""
    count: int
    precision: Vector
    """The coefficients' prior precision, in units of the noise; zeros for the flat prior."""
    noise: float
    """The prior's sum of squares for the noise."""
    seed: int

    @cached_property
    def _solved(self) -> tuple[Table, Vector, float]:
        """A root of the coefficients' covariance in units of the noise, their mean, and the sum of squares."""
        terms = len(self.precision)
        root = np.linalg.qr(
            np.vstack([self.data_root, np.diag(np.sqrt(np.append(self.precision, self.noise)))]), mode="r"
        )
        inverse = np.linalg.inv(root[:terms, :terms])
        return inverse, inverse @ root[:terms, terms], float(root[terms, terms] ** 2)

    @property
    def _dof(self) -> float:
        dof = self.count + (_NOISE_DOF if self.noise else -len(self.precision))
        if dof < 1 or self._solved[2] < 1e-24:
            raise NotSupportedError(
                "The curve passes through every row, so the flat prior leaves the noise unknown.",
                "Use prior='shrinkage'.",
            )
        return dof

    def mean(self, x: Table) -> Vector:
        return self.center + self.spread * (self.basis(x) @ self._solved[1])

    def _scale(self, x: Table) -> Vector:
        inverse, _, squares = self._solved
        return np.asarray(
            self.spread * np.sqrt(squares / self._dof * (1 + ((self.basis(x) @ inverse) ** 2).sum(axis=1)))
        )

    def quantiles(self, x: Table, levels: Vector, rng: np.random.Generator) -> Table:
        return np.asarray(self.mean(x) + stdtrit(self._dof, levels)[:, None] * self._scale(x))

    def log_density(self, both: Table) -> Vector:
        x, scale = both[:, :-1], self._scale(both[:, :-1])
        return log_density(((both[:, -1] - self.mean(x)) / scale) ** 2, 2 * np.log(scale), 1, np.array(self._dof))

    def draw_log_density(self, both: Table) -> Table:
        coefficients, sigma = self._drawn
        return _log_normal(both[:, -1] - coefficients @ self.basis(both[:, :-1]).T, sigma[:, None])

    @property
    def draws(self) -> int:
        return 2 * EXACT_DRAWS

    @cached_property
    def _drawn(self) -> tuple[Table, Vector]:
        rng, (inverse, mean, squares) = np.random.default_rng(self.seed), self._solved
        sigma = np.sqrt(squares / rng.chisquare(self._dof, self.draws))
        coefficients = self.spread * (mean + sigma[:, None] * rng.standard_normal((len(sigma), len(mean))) @ inverse.T)
        return coefficients + self.center * np.eye(len(mean))[0], self.spread * sigma

    def samples(self, x: Table, rng: np.random.Generator) -> Floats:
        coefficients, sigma = self._drawn
        draws = coefficients @ self.basis(x).T + sigma[:, None] * rng.standard_normal((len(sigma), len(x)))
        return draws.reshape(CHAINS, -1, len(x))

    def predictive(self, x: Table, rng: np.random.Generator) -> Predictive:
        return _student(self.mean(x), self._scale(x), np.full(len(x), self._dof))

    def left_out(self, rows: Training, rng: np.random.Generator) -> LeftOutCurve:
        error, scale, dof = self._left_out_errors(rows)
        density = log_density((error / scale) ** 2, 2 * np.log(scale), 1, dof)
        return LeftOutCurve(density, _student(rows.x[:, -1] - error, scale, dof))

    def _left_out_errors(self, rows: Training) -> tuple[Vector, Vector, Vector]:
        """Each t less its left-out mean, with the scale and the degrees of freedom of that Student-t predictive.

        They come from the hat matrix, block by block for groups.
        """
        (inverse, _, squares), x, t = self._solved, rows.x[:, :-1], rows.x[:, -1]
        lever, residual = self.basis(x) @ inverse, (t - self.mean(x)) / self.spread
        kept = 1 - (lever**2).sum(axis=1)
        with np.errstate(all="ignore"):
            error, inflation, lost, size = residual / kept, 1 / kept, residual**2 / kept, np.ones(len(t))
        for group in [] if rows.groups is None else rows_by_code(rows.groups):
            block = np.eye(len(group)) - lever[group] @ lever[group].T
            kept[group], undone = np.linalg.eigvalsh(block)[0], np.linalg.pinv(block)
            error[group], inflation[group], size[group] = undone @ residual[group], np.diag(undone), len(group)
            lost[group] = residual[group] @ error[group]
        dof = self._dof - size
        if kept.min() < 1e-13 or dof.min() < 1:
            raise NotSupportedError(
                "Without some row the curve is undetermined. Lower the degree, or use prior='shrinkage'."
            )
        variance = np.maximum(squares - lost, self.noise or 1e-300) / dof * inflation
        return self.spread * error, self.spread * np.sqrt(variance), dof

    def _least_squares(self) -> tuple[float, int]:
        """The mean squared residual in the units of t, and the number of terms that the rows determine."""
        design, target = self.data_root[:, :-1], self.data_root[:, -1]
        solution, _, rank, _ = np.linalg.lstsq(design, target)
        return float(((target - design @ solution) ** 2).sum() / self.count * self.spread**2), int(rank)

    def maximum(self, rows: Training) -> Maximum:
        variance, terms = self._least_squares()
        if terms >= self.count or variance < 1e-24 * self.spread**2:
            raise NotSupportedError(
                "The curve can pass through every row, so the likelihood has no maximum.", "Use loo()."
            )
        return Maximum(float(-self.count / 2 * (np.log(2 * np.pi * variance) + 1)), terms + 1)

    def structural_risk(self, rows: Training) -> float:
        """The least-squares error over 1 - sqrt(p - p log p + log(n) / 2n), with p the terms for each row (Vapnik)."""
        variance, terms = self._least_squares()
        p = terms / self.count
        room = 1 - np.sqrt(p - p * np.log(p) + np.log(self.count) / (2 * self.count))
        return float(variance / room) if room > 0 else np.inf

    def log_evidence(self, rows: Training) -> float:
        if not self.noise:
            raise NotSupportedError("The flat prior is improper, so there is no evidence.", "Use prior='shrinkage'.")
        diagonal, dof = self._root_diagonal(), self.count + _NOISE_DOF
        volume = np.log(self.precision).sum() / 2 - np.log(diagonal[:-1]).sum()
        squares = (_NOISE_DOF * np.log(self.noise) - dof * np.log(diagonal[-1] ** 2)) / 2
        noise = gammaln(dof / 2) - gammaln(_NOISE_DOF / 2) + squares
        return float(volume + noise - self.count * np.log(np.sqrt(np.pi) * self.spread))

    def _root_diagonal(self) -> Vector:
        """The size of each diagonal entry of the root in `_solved`, which is all that the evidence needs.

        A fit tries a hundred priors, and the QR decomposition of two triangles takes a fifth of the general one's work.
        """
        size = len(self.precision) + 1
        data = np.zeros((size, size), order="F")
        data[: len(self.data_root)] = self.data_root
        prior = np.diag(np.sqrt(np.append(self.precision, self.noise))).T
        root = dtpqrt(size, min(size, 32), data, prior, overwrite_a=True, overwrite_b=True)[0]
        return np.asarray(np.abs(np.diag(root)))

    def _terms(self, rows: Training) -> list[str]:
        return [
            " ".join(f"P{power}({name})" for name, power in zip(rows.features, powers, strict=False) if power) or "1"
            for powers in self.basis.powers
        ]

    def posterior(self, rows: Training) -> xr.Dataset:
        coefficients, sigma = self._drawn
        return xr.Dataset(
            {"coefficient": as_chains(("term",), coefficients), "sigma": as_chains((), sigma)},
            {"term": self._terms(rows)},
        )

    def before_data(self, rows: Training) -> Curve:
        if not self.noise:
            raise NotSupportedError("The flat prior is improper, so it cannot be drawn from.", "Use prior='shrinkage'.")
        return replace(self, data_root=0 * self.data_root, count=0)

    def log_prior(self, rows: Training) -> dict[str, Vector]:
        coefficients, sigma = self._drawn
        if not self.noise:
            return {"coefficient": np.zeros(len(sigma)), "sigma": -np.log(sigma)}
        shift = coefficients - self.center * np.eye(len(self.precision))[0]
        gamma = self.noise / 2 * (self.spread / sigma) ** 2  # under the prior it has a standard gamma distribution
        return {
            "coefficient": _log_normal(shift, sigma[:, None] / np.sqrt(self.precision)).sum(axis=1),
            "sigma": _NOISE_DOF / 2 * np.log(gamma) - gamma - gammaln(_NOISE_DOF / 2) + np.log(2 / sigma),
        }

    def declare(self, rows: Training) -> None:
        import pymc as pm

        pm.modelcontext(None).add_coord("term", self._terms(rows))
        if self.noise:
            noise = pm.math.sqrt(pm.InverseGamma("scaled_variance", _NOISE_DOF / 2, self.noise / 2))
            scaled = pm.Normal("scaled_coefficient", 0, noise / np.sqrt(self.precision), dims="term")
        else:
            noise, scaled = pm.math.exp(pm.Flat("scaled_log_sigma")), pm.Flat("scaled_coefficient", dims="term")
        offset = self.center * np.eye(len(self.precision))[0]
        coefficient = pm.Deterministic("coefficient", offset + self.spread * scaled, dims="term")
        sigma = pm.Deterministic("sigma", self.spread * noise)
        pm.Normal("t", pm.math.dot(self.basis(rows.x[:, :-1]), coefficient), sigma, observed=rows.x[:, -1])


def _student(mean: Vector, scale: Vector, dof: Vector) -> Predictive:
    quantiles = partial(_student_quantiles, mean, scale, dof)
    return Predictive(quantiles(LEVELS), mean, exact=quantiles)


def _student_quantiles(mean: Vector, scale: Vector, dof: Vector, levels: Vector) -> Table:
    distinct, code = np.unique(dof, return_inverse=True)
    return np.asarray(mean[:, None] + scale[:, None] * stdtrit(distinct[:, None], levels)[code])


def _log_normal(deviation: Floats, sigma: Floats) -> Floats:
    return np.asarray(-((deviation / sigma) ** 2 + np.log(2 * np.pi)) / 2 - np.log(sigma))
