"""Fast fits: a normal approximation at each mode of the posterior, corrected by importance sampling.

The methods differ only in how they place that normal. All work on the log density that is compiled for NUTS, so they
compile nothing more, and in coordinates that are scaled by its curvature, so the data's units do not matter.
"""

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from scipy import optimize, stats

from bayes_decide.core.bayes import log_sum_exp
from bayes_decide.core.blocks import in_parallel, serial_blas
from bayes_decide.core.psis import importance_weights
from bayes_decide.core.types import Codes, Floats, Table, Vector
from bayes_decide.models.inference.builder import ModelError
from bayes_decide.models.inference.convergence import Approximation
from bayes_decide.models.inference.sampler import LogPosterior

_MOST_PARAMETERS = 3000
_MOST_SEARCHES = 8
_STEP = 0.1
"""Of the differences that give the curvature, in standard deviations. A finer one would see a likelihood's kinks."""
_FAR_BELOW = -1e100
"""Stands for a log density of -inf, which stops the optimizers."""
_NEGLIGIBLE_NATS = 7.0
_FEWEST_PROPOSALS, _MOST_ROUNDS = 1000, 8
_FEW_DRAWS = 100
_INTERPRETED = {"mode": "FAST_COMPILE"}


@dataclass(frozen=True, eq=False)
class Normal:
    """A normal approximation, which is also a system of coordinates: position = center + root @ z."""

    posterior: LogPosterior
    center: Vector
    root: Table
    is_regular: bool = True
    """False if the search found no peak, as in the neck of a funnel."""

    def log_posterior(self, z: Vector) -> tuple[float, Vector]:
        value, gradient = self.posterior(self.center + self.root @ z)
        return max(value, _FAR_BELOW), gradient @ self.root

    def moved(self, z: Vector, root: Table, is_regular: bool = True) -> Self:
        """Another, which is given in the coordinates of this one."""
        return type(self)(self.posterior, self.center + self.root @ z, self.root @ root, is_regular)

    def coordinates(self, positions: Table) -> Table:
        return np.linalg.solve(self.root, (positions - self.center).T).T

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.root)[1])

    @property
    def log_mass(self) -> float:
        return self.posterior(self.center)[0] + self.log_volume


def approximate(
    posterior: LogPosterior, method: str, draws: int, starts: int, seed: int
) -> tuple[dict[str, Floats], Approximation]:
    """Equally weighted draws of the variables, by (draw, ...), and how well importance sampling corrected them."""
    if posterior.size > _MOST_PARAMETERS:
        raise ModelError(
            f"The model has {posterior.size:,} parameters, and importance sampling cannot correct an approximation of "
            f"over {_MOST_PARAMETERS:,}. Use method='nuts'."
        )
    rng = np.random.default_rng(seed)
    with serial_blas():
        modes = _modes(posterior, starts, rng)
        normals = [_REFINE[method](mode, int(rng.integers(2**30))) for mode in modes]
        positions, log_ratio = _proposals(normals, draws, rng)
    log_weights, pareto_k = importance_weights(log_ratio)
    # With no peak there is a region of huge ratios, even if no proposal has fallen in it.
    judged = Approximation(method, pareto_k if modes[0].is_regular else np.inf, _effective(log_weights))
    chosen = _resampled(_tempered(log_ratio) if judged.is_refuted else log_weights, draws, rng)
    return posterior.values(positions[chosen]), judged


def _modes(posterior: LogPosterior, starts: int, rng: np.random.Generator) -> list[Normal]:
    """The distinct modes that hold some of the mass. Pareto k is blind to one that no proposal comes near."""
    tried = (posterior.start(int(seed)) for seed in rng.integers(2**30, size=20 * starts))
    points = list(itertools.islice((point for point in tried if posterior(point)[0] > -np.inf), starts))
    if not points:
        raise ModelError(
            "The log density is not finite at any starting point. Check that every row is inside the likelihood's "
            "support, and that the priors suit the data's scale (PyMCModel(..., standardize=True) helps)."
        )
    found = in_parallel(lambda point: _mode(Normal(posterior, point, _STEP * np.eye(len(point)))), points)
    found.sort(key=lambda mode: (mode.is_regular, mode.log_mass), reverse=True)
    kept = found[:1]
    for mode in found[1:]:
        is_new = all(np.linalg.norm(other.coordinates(mode.center[None])) > 1 for other in kept)
        if mode.is_regular and is_new and mode.log_mass > kept[0].log_mass - _NEGLIGIBLE_NATS:
            kept.append(mode)
    return kept


def _mode(normal: Normal) -> Normal:
    """Laplace's approximation. It climbs, rescales by the curvature there, and repeats until neither changes."""
    axes = np.eye(len(normal.center))
    for _ in range(_MOST_SEARCHES):

        def cost(z: Vector, normal: Normal = normal) -> tuple[float, Vector]:
            value, gradient = normal.log_posterior(z)
            return -value, -gradient

        options = {"maxiter": 50, "ftol": 0, "gtol": 0.01}
        top = optimize.minimize(cost, 0 * normal.center, jac=True, method="L-BFGS-B", options=options)
        hessian = np.array([cost(top.x + step)[1] - cost(top.x - step)[1] for step in _STEP * axes]) / (2 * _STEP)
        curvature, directions = np.linalg.eigh((hessian + hessian.T) / 2)
        is_regular = bool(curvature.min() > 0.5 and curvature.max() < 2 and np.abs(top.jac).max() < 1)
        normal = normal.moved(top.x, directions / np.sqrt(np.abs(curvature).clip(1e-4)), is_regular)
        if is_regular:
            break
    return normal


class _Density(Op):  # type: ignore[misc]
    """The compiled log density and its gradient, as a step in a PyTensor graph."""

    gufunc_signature = "(n)->(),(n)"

    def __init__(self, normal: Normal) -> None:
        self.normal = normal

    def make_node(self, z: Any) -> Apply:
        return Apply(self, [z], [pt.dscalar(), z.type()])

    def perform(self, node: Apply, inputs: Sequence[Vector], outputs: list[list[Any]]) -> None:
        outputs[0][0], outputs[1][0] = map(np.asarray, self.normal.log_posterior(inputs[0]))

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        return [cotangents[0] * outputs[1]]


@contextlib.contextmanager
def _as_model(mode: Normal, seed: int) -> Iterator[Normal]:
    """Open a PyMC model of the posterior, and give its coordinates. A search from a funnel's neck would stay there."""
    size, chatter = len(mode.center), logging.getLogger("pymc.variational.inference")
    frame = mode if mode.is_regular else Normal(mode.posterior, mode.posterior.start(seed), np.eye(size))
    was_disabled, chatter.disabled = chatter.disabled, True
    try:
        with pm.Model(model=None):
            pm.Potential("posterior", _Density(frame)(pm.Flat("z", shape=size))[0])
            yield frame
    except (ValueError, FloatingPointError) as error:
        raise ModelError(f"The approximation failed: {str(error).splitlines()[0]} Use method='nuts'.") from error
    finally:
        chatter.disabled = was_disabled


def _by_advi(mode: Normal, seed: int) -> Normal:
    steps, optimizer = 1500 if mode.is_regular else 10_000, pm.adagrad(learning_rate=0.3)
    with _as_model(mode, seed) as frame:
        fitted = pm.fit(
            steps, random_seed=seed, obj_optimizer=optimizer, progressbar=False, compile_kwargs=_INTERPRETED
        )
    return frame.moved(fitted.mean.eval(**_INTERPRETED), np.diag(fitted.std.eval(**_INTERPRETED)))


def _by_pathfinder(mode: Normal, seed: int) -> Normal:
    """The normal that has the moments of all the paths' draws. They are shrunk, as parameters may outnumber draws."""
    from pymc_extras import fit_pathfinder
    from sklearn.covariance import oas

    options = {"parallel": False, "progressbar": False, "compile_kwargs": _INTERPRETED}
    with _as_model(mode, seed) as frame:
        tree = fit_pathfinder(num_draws_per_path=250, importance_sampling=None, random_seed=seed, **options)
    z = tree["posterior"]["z"].values.reshape(-1, len(frame.center))
    return frame.moved(z.mean(axis=0), np.linalg.cholesky(oas(z)[0]))


_REFINE: dict[str, Callable[[Normal, int], Normal]] = {
    "laplace": lambda mode, seed: mode,
    "advi": _by_advi,
    "pathfinder": _by_pathfinder,
}


def _proposals(normals: list[Normal], draws: int, rng: np.random.Generator) -> tuple[Table, Vector]:
    """Positions and their log importance ratios, in rounds, until they are worth enough or plainly never will be.

    Student's t stands in for each normal, as a proposal with lighter tails than the posterior gives unbounded ratios.
    """
    posterior, count = normals[0].posterior, max(draws // 2, _FEWEST_PROPOSALS)
    standard = stats.multivariate_t(np.zeros(posterior.size), df=10 + 2 * posterior.size)
    positions, log_ratio = np.empty((0, posterior.size)), np.empty(0)
    for _ in range(_MOST_ROUNDS):
        new = standard.rvs(count, rng).reshape(count, -1)
        for place, normal in enumerate(normals):
            new[place :: len(normals)] = normal.center + new[place :: len(normals)] @ normal.root.T
        by_normal = [standard.logpdf(normal.coordinates(new)) - normal.log_volume for normal in normals]
        target = np.array(in_parallel(lambda position: posterior(position)[0], list(new)))
        positions = np.vstack([positions, new])
        log_ratio = np.append(log_ratio, target - log_sum_exp(np.array(by_normal), axis=0))
        effective, is_late = _effective(log_ratio), len(log_ratio) > 2 * count
        if effective >= 0.8 * count or (is_late and effective < 0.005 * len(log_ratio)):
            break
    return positions, log_ratio


def _effective(log_weights: Vector) -> float:
    return float(np.exp(2 * log_sum_exp(log_weights) - log_sum_exp(2 * log_weights)))


def _tempered(log_ratio: Vector) -> Vector:
    """For ratios that cannot be trusted: as much of their correction as leaves enough draws to average over."""
    powers = (power for power in np.geomspace(1, 1e-12, 200) if _effective(power * log_ratio) >= _FEW_DRAWS)
    return next(powers, 1.0) * log_ratio


def _resampled(log_weights: Vector, draws: int, rng: np.random.Generator) -> Codes:
    """By systematic resampling. Copies stay side by side, as in a chain, so that Monte Carlo errors allow for them."""
    cumulative = np.exp(log_weights - log_weights.max()).cumsum()
    return np.asarray(np.searchsorted(cumulative, (rng.random() + np.arange(draws)) / draws * cumulative[-1]))
