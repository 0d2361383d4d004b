"""The fitted Gaussian, under each kind of inference."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr
from scipy.special import ndtr, stdtr

from bayes_decide.core.design import redesigned
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Floats, Table, Vector
from bayes_decide.models.abilities import (
    NO_DRAWS,
    GibbsStep,
    HasCdf,
    HasCriteria,
    HasGibbsStep,
    HasNormals,
    HasParameters,
    HasPrior,
    LeftOut,
    Maximum,
    Parameters,
    Samples,
    lacks,
)
from bayes_decide.models.contract import Density
from bayes_decide.models.draws import Conjugate, MonteCarloDensity
from bayes_decide.models.ellipsoids import Ellipsoids, Independent
from bayes_decide.models.gaussian import downdate
from bayes_decide.models.gaussian.conjugate import (
    MATRIX_FORMS,
    Form,
    GaussianDraws,
    Posterior,
    Prior,
    log_prior_terms,
    normal,
    parameter_names,
    prior_to_power,
    student_t,
)
from bayes_decide.models.gaussian.incomplete import (
    GaussianStep,
    expected_moments,
    fitted_normals,
    loosened,
    moments_by_em,
    refined_moments,
)
from bayes_decide.models.gaussian.priors import shrinkage_prior
from bayes_decide.models.inference.convergence import Convergence, RunStatistics
from bayes_decide.models.inference.nuts import run_statistics
from bayes_decide.models.numerics import assign_folds
from bayes_decide.models.queries.leave_out import by_refitting
from bayes_decide.tables.moments import Moments
from bayes_decide.tables.training import Training

_AMPLE_ROWS_A_FEATURE = 200
_FOLDS, _MOST_REFITTED = 20, 100_000_000
_MOST_GROUPS, _MOST_FACTORED = 1000, 1_000_000_000


@dataclass(frozen=True, eq=False)
class ExactGaussian(Conjugate, HasGibbsStep, Samples, HasNormals, HasCdf):
    """The conjugate posterior. With no draws it is the plug-in normal, and otherwise the Student-t predictive."""

    form: Form
    prior: Prior
    moments: Moments
    seed: int
    draw_count: int
    incomplete: bool = False

    title = "a Gaussian"
    block_rows = 4096

    @cached_property
    def conjugate(self) -> Posterior:
        return Posterior.of(self.prior, self.moments, self.form)

    @cached_property
    def predictive(self) -> Ellipsoids | Independent:
        return student_t(self.conjugate) if self.draws else normal(self.conjugate.mean, self.conjugate.covariance())

    @property
    def cells_a_draw(self) -> int:
        return self.conjugate.scale.size

    @cached_property
    def _parameters(self) -> GaussianDraws:
        if not self.draws:
            return GaussianDraws(self.form, self.conjugate.mean[None], self.conjugate.covariance()[None])
        return GaussianDraws.drawn(self.conjugate, self.draws, np.random.default_rng(self.seed))

    def log_likelihood(self, x: Table) -> Table:
        return self.predictive.log_density(x)

    def sample(self, state: int, n: int, rng: np.random.Generator, draw: int | None = None) -> Table:
        return self.predictive.sample(state, n, rng) if draw is None else self._parameters.sample(state, n, rng, draw)

    @property
    def shares_parameters(self) -> bool:
        return self.form == "shared"

    @property
    def method(self) -> str:
        if not self.draws:
            return "point estimate"
        return "approximate (EM over missing values)" if self.incomplete else "exact"

    def draw_log_likelihood(self, x: Table) -> Floats:
        if not self.draws:
            raise lacks("a plug-in Gaussian", **NO_DRAWS)
        return self._parameters.log_likelihood(x)

    def gibbs_step(self, rows: Training, tuned: bool) -> GibbsStep:
        assert rows.unlabeled is not None
        prior = self.prior
        if tuned and prior.proper:
            prior = loosened(prior, self.form, float(rows.counts.sum()), len(rows.unlabeled))
        return GaussianStep(self.form, prior, rows, self.conjugate.mean)

    def gibbs_work(self, gaps: float) -> float:
        width = len(self.prior.mean)
        return (width + width**2 / 50) * (1 + 10 * gaps) if self.form in MATRIX_FORMS else 0.5 + width / 2

    def initial_parameters(self, count: int) -> Parameters:
        drawn = GaussianDraws.drawn(self.conjugate, count, np.random.default_rng(self.seed))
        return drawn.mean, drawn.covariance

    def with_parameters(self, parameters: Parameters) -> Self:
        mean, covariance = parameters
        return self.holding(len(mean), _parameters=GaussianDraws(self.form, mean, covariance))

    def left_out(self, rows: Training) -> LeftOut:
        if self.incomplete and rows.x.size * rows.x.shape[1] > _MOST_REFITTED:
            return LeftOut(by_refitting(self._refined, rows, _FOLDS // 2))
        if self.incomplete and rows.all_counts.sum() < _AMPLE_ROWS_A_FEATURE * rows.x.shape[1]:
            return LeftOut(by_refitting(self._refitted, rows, _FOLDS))
        return self._downdated(rows, _FOLDS)

    def rough_left_out(self, rows: Training) -> LeftOut:
        return self._downdated(rows, _FOLDS // 2)

    def _downdated(self, rows: Training, folds: int) -> LeftOut:
        """Only one complete row has a rank-one downdate. With gaps or very many groups, folds are taken out whole."""
        if not self.incomplete:
            order = rows.x.shape[1] if self.moments.is_matrix else 1
            folds = max(folds, min(_MOST_GROUPS, _MOST_FACTORED // order**3))
        if self.incomplete or (rows.groups is not None and rows.groups.max() >= folds):
            rows = redesigned(rows, groups=np.unique(assign_folds(rows, folds), return_inverse=True)[1])
        return LeftOut(downdate.left_out(self.conjugate, self.moments, rows, plugin=not self.draws))

    def _refitted(self, rows: Training) -> Density:
        """A row shapes the expected values in other rows' gaps, so with few rows a downdate would not forget it."""
        moments, prior = moments_by_em(
            rows,
            self.form,
            lambda expected: shrinkage_prior(expected, self.form) if self.prior.pooled_share else self.prior,
        )
        return replace(self, moments=moments, prior=prior)

    def _refined(self, rows: Training) -> Density:
        """As `_refitted`, in far less time. The prior keeps its strengths, and a pooled one forgets the other rows."""
        start = fitted_normals(self.conjugate)
        rest = expected_moments(rows.x, rows.state, rows.row_weight, start)
        posterior = downdate.posterior_without(self.conjugate, self.moments, rest)
        moments = refined_moments(rows, self.form, posterior.prior, fitted_normals(posterior))
        return replace(
            self, moments=moments, prior=downdate.posterior_without(self.conjugate, self.moments, moments).prior
        )

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        return self._parameters.to_xarray(rows.features, scope)

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        from bayes_decide.models.gaussian.pymc_model import declare_gaussian

        declare_gaussian(self.form, self.prior, self.moments, rows, state, scope)

    def before_data(self, rows: Training) -> Density:
        self._check_prior("way to draw from it")
        return replace(self, moments=self.moments.emptied())

    def log_prior(self, rows: Training) -> dict[str, Table]:
        return log_prior_terms(self.prior, self._parameters)

    @property
    def prior_variables(self) -> tuple[str, ...]:
        return parameter_names(self.form)

    def with_prior_powers(self, powers: Mapping[str, float]) -> Density:
        if not self.draws:
            raise lacks("a plug-in Gaussian", "posterior for a prior to move", "inference='exact'")
        of_mean, of_spread = (powers[name] for name in self.prior_variables)
        scaled = replace(self, prior=prior_to_power(self.prior, self.form, len(self.moments.mean), of_mean, of_spread))
        if (scaled.conjugate.predictive_dof <= 0).any():
            raise NotSupportedError(
                f"Under the prior to the power {min(powers.values()):g}, a state has too few rows for its posterior to "
                "be proper.",
                "Use powers= nearer 1.",
            )
        return scaled

    def log_evidence(self, rows: Training) -> float:
        self._check_prior("evidence")
        if self.incomplete:
            raise NotSupportedError("Rows with missing values leave no evidence in closed form.", "Use loo().")
        return self.conjugate.log_evidence()

    def _check_prior(self, what: str) -> None:
        if not self.prior.proper:
            raise NotSupportedError(f"The flat prior is improper, so there is no {what}.", "Use prior='shrinkage'.")

    def maximum(self, rows: Training) -> Maximum:
        try:
            moments = moments_by_em(rows, self.form, Prior.flat)[0] if self.incomplete else self.moments
            fitted = Posterior.of(Prior.flat(moments), moments, self.form)
        except np.linalg.LinAlgError:
            fitted = None
        if fitted is None or not fitted.is_proper().all():
            raise NotSupportedError("A covariance is singular, so the likelihood has no maximum.", "Use loo().")
        table = normal(fitted.mean, fitted.fitted_covariance()).log_density(rows.x)
        spreads = fitted.nu.size * fitted.order * (fitted.order + 1) // 2
        return Maximum(float((rows.row_weight * rows.at_true_state(table)).sum()), fitted.mean.size + spreads)

    def cdf(self, values: Vector) -> Table:
        predictive = self.predictive
        scale = predictive.scale.ravel() * (predictive.factor if isinstance(predictive, Ellipsoids) else 1)
        standard = (values[:, None] - predictive.center.ravel()) / np.sqrt(scale)
        return np.asarray(ndtr(standard) if predictive.dof is None else stdtr(predictive.dof.ravel(), standard))

    def normals(self) -> tuple[Table, Floats]:
        mean, covariance = self.conjugate.mean, self.conjugate.covariance()
        matrices = covariance if self.form in MATRIX_FORMS else covariance[..., None] * np.eye(mean.shape[1])
        return mean, np.broadcast_to(matrices, (*mean.shape, mean.shape[1]))


@dataclass(frozen=True, eq=False)
class SampledGaussian(MonteCarloDensity, HasParameters, HasPrior, HasCriteria, HasNormals):
    """The same model, with draws from NUTS."""

    exact: ExactGaussian
    parameters: GaussianDraws
    diverging: Floats
    statistics: RunStatistics | None = None

    title = "a sampled Gaussian"
    holds_rows = False

    @property
    def draws(self) -> int:
        return len(self.parameters.mean)

    @property
    def states(self) -> int:
        return int(self.parameters.mean.shape[1])

    @property
    def shares_parameters(self) -> bool:
        return self.exact.shares_parameters

    def draw_log_likelihood(self, x: Table) -> Floats:
        return self.parameters.log_likelihood(x)

    def sample_draw(self, state: int, n: int, rng: np.random.Generator, draw: int) -> Table:
        return self.parameters.sample(state, n, rng, draw)

    def posterior(self, rows: Training, scope: str) -> xr.Dataset:
        return self.parameters.to_xarray(rows.features, scope)

    def run_statistics(self) -> list[RunStatistics]:
        return [run_statistics(self.diverging, self.statistics)]

    def convergence(self, rows: Training) -> list[Convergence]:
        posterior, divergences = self.posterior(rows, ""), int(self.diverging.sum())
        by_state = (posterior.isel(state=state).data_vars.values() for state in range(self.states))
        return [Convergence.of([variable.values for variable in variables], divergences) for variables in by_state]

    def declare(self, rows: Training, state: int | None, scope: str) -> None:
        self.exact.declare(rows, state, scope)

    def before_data(self, rows: Training) -> Density:
        return self.exact.before_data(rows)

    def log_prior(self, rows: Training) -> dict[str, Table]:
        return log_prior_terms(self.exact.prior, self.parameters)

    def log_evidence(self, rows: Training) -> float:
        return self.exact.log_evidence(rows)

    def maximum(self, rows: Training) -> Maximum:
        return self.exact.maximum(rows)

    def normals(self) -> tuple[Table, Floats]:
        return self.exact.normals()
