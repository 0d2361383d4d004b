"""Gaussian mixtures for each state, by EM or by NUTS."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import xarray as xr

from bayes_decide.core.labels import alignment, as_labels, label_array, listed
from bayes_decide.core.notices import NotSupportedError, check_choice, check_count, notify
from bayes_decide.core.types import Floats, Table
from bayes_decide.models.abilities import (
    HasCriteria,
    HasParameters,
    LeavesOut,
    LeftOut,
    Maximum,
    Samples,
    find,
    lacks,
)
from bayes_decide.models.contract import Density, Wrapper, leaves, main_title
from bayes_decide.models.draws import as_chains
from bayes_decide.models.gaussian.conjugate import FORMS, Form
from bayes_decide.models.gaussian.family import Gaussian, shrunk_normals
from bayes_decide.models.inference.builder import feature_dim, scale_root
from bayes_decide.models.mixture_em import Collapse, Components, Em
from bayes_decide.models.product import WARM_UP_ROUNDS, NumericFamily
from bayes_decide.models.pymc.family import PyMCModel
from bayes_decide.models.pymc.parameters import PyMCParameters
from bayes_decide.models.pymc.sampled import ModelDraws
from bayes_decide.models.queries.leave_out import by_refitting
from bayes_decide.models.queries.scoring import evaluate
from bayes_decide.tables.training import Training

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

_FOLDS = 10
_ROUGH = (60, 1e-4)
"""The rounds and tolerance of a restart. Only the best few are then run to the end."""
_RUNS_TO_FINISH = 2


class Mixture(NumericFamily):
    """A mixture of Gaussians for each state.

    Parameters
    ----------
    components : "bic", int or mapping, default "bic"
        The number of components, or a mapping from every state to its number. "bic" adds components to each state
        until two more in a row fail to lower the BIC.
    covariance : {"full", "shared", "diagonal", "spherical"}, default "full"
        The form of each component's covariance. "shared" is one matrix for all the components of one state.
    inference : {"em", "nuts"}, default "em"
        "em" is maximum likelihood, with no draws. A state whose likelihood has no maximum is regularized, with a
        notice. "nuts" samples the PyMC model, after EM has chosen any number of components that is left to "bic".
    max_components : int, default 8
        The most components that "bic" tries.
    restarts : int, default 10
        How many k-means++ starts EM tries. Each runs briefly, and the best two are run to the end.
    max_rounds : int, default 2000
        The most rounds in that last run of EM.
    tolerance : float, default 1e-9
        EM stops when a round gains less log likelihood than this for each row.
    sampler_options : mapping, optional
        Passed to `nutpie.sample`. Used only by `inference="nuts"`.

    Notes
    -----
    p(x | state) = Σ wₖ Normal(x | μₖ, Σₖ), over that state's components k.

    References
    ----------
    Bishop, C. M. (2006). Pattern Recognition and Machine Learning, section 9.2. Springer.

    Examples
    --------
    BIC finds the two clusters, and their shares of the rows:

    >>> x = np.random.default_rng(0).normal(np.repeat([0, 10], [60, 40]))[:, None]
    >>> density = bd.DensityEstimator(bd.Mixture(max_components=3, restarts=2)).fit(x)
    >>> density.component_probability(x).mean(axis=0).round(2).tolist()
    [0.6, 0.4]
    """

    takes_unlabeled = True

    def __init__(
        self,
        components: int | Literal["bic"] | Mapping[Any, int] = "bic",
        *,
        covariance: Form = "full",
        inference: Literal["em", "nuts"] = "em",
        max_components: int = 8,
        restarts: int = 10,
        max_rounds: int = 2000,
        tolerance: float = 1e-9,
        sampler_options: Mapping[str, object] | None = None,
    ) -> None:
        self.components = components
        self.covariance = covariance
        self.inference = inference
        self.max_components = max_components
        self.restarts = restarts
        self.max_rounds = max_rounds
        self.tolerance = tolerance
        self.sampler_options = sampler_options

    def check(self, rows: Training) -> None:
        check_choice("covariance", self.covariance, FORMS)
        check_choice("inference", self.inference, ("em", "nuts"))
        for name in ("max_components", "restarts", "max_rounds"):
            check_count(name, getattr(self, name))
        if self.inference == "nuts" and rows.unlabeled is not None:
            raise ValueError("Unlabeled rows are used by EM, not by NUTS. Use inference='em', or drop them.")

    def _counts(self, rows: Training) -> list[int | None]:
        """Each state's number of components; None where BIC is to choose."""
        if self.components == "bic":
            return [None] * len(rows.states)
        given = self.components if isinstance(self.components, Mapping) else dict.fromkeys(rows.states, self.components)
        alignment(as_labels(given, "state"), rows.states, "components=")
        for state in rows.states:
            check_count("components, if not 'bic',", given[state])
        return [int(given[state]) for state in rows.states]

    def fit_numeric(self, rows: Training) -> Density:
        counts = self._counts(rows)
        if self.inference == "em" or None in counts:
            fitted = self.fit_em(rows, counts)
            if self.inference == "em":
                return fitted
            counts = [len(mixture.weight) for mixture in fitted.mixtures]
        return pymc_family(cast(list[int], counts), self.covariance, rows, self.sampler_options).fit_numeric(rows)

    def fit_em(self, rows: Training, counts: Sequence[int | None], starts: tuple[Components, ...] = ()) -> "EmMixture":
        mixtures, regularized = [], []
        for state, (count, reference) in enumerate(zip(counts, shrunk_normals(rows)[1], strict=True)):
            state_rows = rows.rows((rows.state == state) & ~np.isnan(rows.x).all(axis=1))
            if not len(state_rows.x) or np.isnan(state_rows.x).all(axis=0).any():
                raise ValueError(f"State {rows.states[state]!r} never has some column measured. Use model='gaussian'.")
            em = Em(state_rows.x, state_rows.row_weight, self.covariance, reference)
            best = self._search(em, count, starts[state : state + 1])
            if best is None:
                regularized.append(rows.states[state])
                best = self._search(replace(em, pseudo_rows=len(reference) + 2.0), count, starts[state : state + 1])
            if best is None:
                raise ValueError(f"State {rows.states[state]!r} has too few distinct rows for {count} components.")
            mixtures.append(best.by_weight())
        if regularized:
            notify(
                f"State {listed(regularized)} has too few distinct rows for a maximum likelihood mixture, "
                "so its covariances are pulled towards the pooled one."
            )
        return EmMixture(tuple(mixtures), self.covariance, self.restarts, bool(regularized))

    def _search(self, em: Em, count: int | None, starts: tuple[Components, ...]) -> Components | None:
        """The fit of least BIC. The search ends after two sizes in a row fail to improve it."""
        best, best_bic, best_size = None, np.inf, 0
        for size in range(1, self.max_components + 1) if count is None else [count]:
            for fit, log_likelihood in self._fits(em, size, [start for start in starts if len(start.weight) == size]):
                bic = fit.parameters(self.covariance) * np.log(max(em.row_weight.sum(), 2)) - 2 * log_likelihood
                if bic < best_bic - 1e-6:
                    best, best_bic, best_size = fit, bic, size
            if best is None or size - best_size >= 2:
                break
        return best

    def _fits(self, em: Em, size: int, starts: list[Components]) -> list[tuple[Components, float]]:
        rng = np.random.default_rng(size)  # fixed, so that a state's fit depends on its rows alone
        rough, done = [], []
        for _ in range(1 if size == 1 or starts else self.restarts):
            with contextlib.suppress(Collapse):
                start = starts[0] if starts else em.start(size, rng)
                rough.append(em.run(start, *_ROUGH) if self.restarts > 1 else (start, 0.0))
        for fit, _ in sorted(rough, key=lambda pair: -round(pair[1], 6)):
            with contextlib.suppress(Collapse):
                done.append(em.run(fit, self.max_rounds, self.tolerance))
            if len(done) == _RUNS_TO_FINISH:
                break
        return done

    def em_family(self, previous: Density | None, round_: int) -> NumericFamily:
        # A few labeled rows cannot place components, so single Gaussians share out the unlabeled rows first.
        if previous is None or round_ < WARM_UP_ROUNDS:
            return Gaussian()
        fitted = [leaf for leaf in leaves(previous) if isinstance(leaf, EmMixture)]
        return _WarmStart(self, fitted[0].mixtures) if fitted else self


class _WarmStart(NumericFamily):
    """A few more rounds from the last fit's components."""

    def __init__(self, mixture: Mixture, starts: tuple[Components, ...]) -> None:
        self.mixture = mixture
        self.starts = starts

    def fit_numeric(self, rows: Training) -> Density:
        brief = Mixture(covariance=self.mixture.covariance, restarts=1, max_rounds=3)
        fitted = brief.fit_em(rows, [len(start.weight) for start in self.starts], self.starts)
        return replace(fitted, restarts=self.mixture.restarts)


def pymc_family(
    counts: Sequence[int], form: Form, rows: Training, options: Mapping[str, object] | None = None
) -> PyMCModel:
    spread = np.nanstd(rows.x, axis=0)
    relative = spread.mean() / spread if form == "spherical" else np.ones(len(spread))
    functions = {
        state: MixtureFunction(count, form, tuple(relative.tolist()))
        for state, count in zip(rows.states, counts, strict=True)
    }
    return PyMCModel(functions, standardize=True, target_accept=0.9, sampler_options=options)


@dataclass(frozen=True, eq=False)
class EmMixture(Density, Samples, LeavesOut, HasParameters, HasCriteria):
    mixtures: tuple[Components, ...]
    form: Form
    restarts: int
    regularized: bool

    title = "a mixture fitted by EM"
    holds_rows = False

    @property
    def _counts(self) -> list[int]:
        return [len(mixture.weight) for mixture in self.mixtures]

    @property
    def method(self) -> str:
        return f"point estimate (EM, {' + '.join(map(str, self._counts))} components)"

    def log_likelihood(self, x: Table) -> Table:
        return np.array([mixture.log_density(x) for mixture in self.mixtures]).T

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        return self.mixtures[state].sample(n, rng)

    def left_out(self, rows: Training) -> LeftOut:
        """Ten-fold refits with the numbers of components held: a downdate would keep each row's pull on the others."""
        family = Mixture(covariance=self.form, restarts=self.restarts, tolerance=1e-6)
        return LeftOut(by_refitting(lambda rest: family.fit_em(rest, self._counts), rows, _FOLDS))

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        """The point estimate as one draw, padded with NaN where a state has fewer components."""
        most, width = max(len(mixture.weight) for mixture in self.mixtures), len(rows.features)
        dims = ("state", f"{scope}component", f"{scope}feature", f"{scope}other_feature")
        tables: dict[str, Floats] = {
            name: np.full((1, len(self.mixtures), most, *(width,) * axes), np.nan)
            for axes, name in enumerate(("weight", "mu", "covariance"))
        }
        for state, mixture in enumerate(self.mixtures):
            for table, values in zip(
                tables.values(), (mixture.weight, mixture.normals.center, mixture.normals.scale), strict=True
            ):
                table[0, state, : len(mixture.weight)] = values
        variables = {scope + name: as_chains(dims[: table.ndim - 1], table) for name, table in tables.items()}
        return xr.Dataset(variables, {dims[1]: np.arange(most)} | dict.fromkeys(dims[2:], label_array(rows.features)))

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        setup = pymc_family(self._counts, self.form, rows).checked_setup(rows)
        PyMCParameters(ModelDraws(setup, ()), None).declare(rows, state, scope)

    def maximum(self, rows: Training) -> Maximum:
        if self.regularized:
            raise NotSupportedError("A covariance is singular, so the likelihood has no maximum.", "Use loo().")
        log_likelihood = float(rows.at_true_state(evaluate(self, rows.x, len(self.mixtures))).sum())
        return Maximum(log_likelihood, sum(mixture.parameters(self.form) for mixture in self.mixtures))


def mixture_components(density: Density, x: Table) -> tuple[Table, Table]:
    """For the first state: log p(x, component) up to a constant in each row, and the centers in the rows' units."""
    if isinstance(density, EmMixture):
        return density.mixtures[0].log_joint(x), density.mixtures[0].normals.center
    if isinstance(density, Wrapper):
        for block in density.inner_blocks:
            if find(block.density, EmMixture, None):
                log_joint, inner = mixture_components(block.density, density.inward(x)[:, block.columns])
                centers = np.full((len(inner), density.column_count), np.nan)
                centers[:, block.columns] = inner
                return log_joint, density.outward(centers)
    raise lacks(main_title(density), "fixed components", "model='mixture', fitted by EM")


@dataclass(frozen=True)
class MixtureFunction:
    """A model function. Two with the same options are equal, so their states share one compiled model."""

    components: int
    form: Form
    relative_spread: tuple[float, ...]
    """What makes a sphere in the data's own units, for each standardized column."""

    def __call__(self, x: "TensorVariable") -> None:
        import pymc as pm

        width, count = x.type.shape[1], self.components
        pm.modelcontext(None).add_coord("component", range(count))
        centers = pm.Normal("center", 0, 2, dims=("component", feature_dim(x)))
        if self.form == "full":
            roots = [scale_root(f"scale_{component}", width) for component in range(count)]
        elif self.form == "shared":
            roots = [scale_root("scale", width)] * count
        else:
            spread = pm.InverseGamma("spread", 1.0, 0.2, shape=(count, width if self.form == "diagonal" else 1))
            roots = [spread[component] * np.diag(self.relative_spread) for component in range(count)]
        if count == 1:
            pm.MvNormal("rows", centers[0], chol=roots[0], observed=x)
            return
        normals = [pm.MvNormal.dist(centers[component], chol=root) for component, root in enumerate(roots)]
        pm.Mixture("rows", pm.Dirichlet("weight", np.full(count, 2.0)), normals, observed=x)
