"""The options of the Gaussian family, and its fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from bayes_decide.core.design import redesigned
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import check_choice, check_count, notify, quietly
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Floats, Label, Labels, Table
from bayes_decide.models.contract import Density, leaves
from bayes_decide.models.draws import CHAINS, affordable_draws
from bayes_decide.models.ellipsoids import Ellipsoids
from bayes_decide.models.gaussian.conjugate import FORMS, MATRIX_FORMS, Form, GaussianDraws, Prior
from bayes_decide.models.gaussian.density import ExactGaussian, SampledGaussian
from bayes_decide.models.gaussian.incomplete import moments_by_em
from bayes_decide.models.gaussian.priors import NormalInverseWishart, given_prior, shrinkage_prior
from bayes_decide.models.inference.builder import open_model
from bayes_decide.models.inference.nuts import is_prior_only, sample_model, sampler_settings
from bayes_decide.models.product import NumericFamily, Redundant
from bayes_decide.tables.moments import Moments
from bayes_decide.tables.training import Training

_BYTES_AN_ENTRY = 80
"""A fit and its predictions hold about ten copies of each state's matrix."""
AMPLE_BYTES = 8e9


class Gaussian(NumericFamily):
    """A multivariate normal for each state.

    `model="gaussian"` is `Gaussian()`, and `model="lda"` is `Gaussian("shared")`.

    Parameters
    ----------
    covariance : {"full", "shared", "diagonal", "spherical"}, default "full"
        A matrix for each state, one matrix for all, a variance for each state and column, or one variance for each
        state. "spherical" depends on the columns' units.
    prior : {"shrinkage", "flat"} or NormalInverseWishart, default "shrinkage"
        "shrinkage" pulls each covariance towards the pooled one and its diagonal, as far as the evidence favors.
        "flat" is improper, and needs more rows than features. A `NormalInverseWishart` is used as given.
    inference : {"exact", "nuts", "plugin"}, default "exact"
        "exact" gives the Student-t predictive and independent draws, and "nuts" samples the same model in PyMC.
        "plugin" uses point estimates, and has no draws. With the flat prior it is textbook QDA or LDA.
    draws : int, optional
        The posterior draws in each of four chains. By default 500, and fewer if exact draws of the matrices would
        be very large.
    sampler_options : mapping, optional
        Passed to `nutpie.sample`. Used only by `inference="nuts"`.

    Notes
    -----
    With a full covariance in p columns, each state's posterior is normal-inverse-Wishart(m, κ, ν, S). A new row
    then has a multivariate Student-t density with ν - p + 1 degrees of freedom, center m and scale matrix
    S (κ + 1) / (κ (ν - p + 1)).

    Training rows with gaps enter a full or shared covariance through EM, which is approximate and gives a notice.
    Under `inference="nuts"` they are integrated out exactly.

    References
    ----------
    Gelman, A. et al. (2013). Bayesian Data Analysis, 3rd edition, section 3.6. CRC Press.

    Examples
    --------
    Three rows leave a state's mean and variance uncertain. The exact predictive allows for that, and textbook LDA
    does not:

    >>> X, y = [[1.0], [2.0], [3.0], [5.0], [6.0], [7.0]], ["a", "a", "a", "b", "b", "b"]
    >>> exact = bd.BayesClassifier(bd.Gaussian("shared")).fit(X, y)
    >>> exact.predict_proba([[3.0]]).round(2).tolist()
    [[0.94, 0.06]]
    >>> textbook = bd.BayesClassifier(bd.Gaussian("shared", prior="flat", inference="plugin")).fit(X, y)
    >>> textbook.predict_proba([[3.0]]).round(2).tolist()
    [[0.98, 0.02]]
    """

    takes_unlabeled = True
    merges_exactly = True

    def __init__(
        self,
        covariance: Form = "full",
        *,
        prior: Literal["shrinkage", "flat"] | NormalInverseWishart = "shrinkage",
        inference: Literal["exact", "nuts", "plugin"] = "exact",
        draws: int | None = None,
        sampler_options: Mapping[str, object] | None = None,
    ) -> None:
        self.covariance = covariance
        self.prior = prior
        self.inference = inference
        self.draws = draws
        self.sampler_options = sampler_options

    @property
    def independent_columns(self) -> bool:
        return self.covariance not in MATRIX_FORMS

    def check(self, rows: Training) -> None:
        check_choice("covariance", self.covariance, FORMS)
        check_choice("inference", self.inference, ("exact", "nuts", "plugin"))
        if not isinstance(self.prior, NormalInverseWishart):
            check_choice("prior, if not a NormalInverseWishart,", self.prior, ("shrinkage", "flat"))
        if self.draws is not None:
            check_count("draws", self.draws)
        if self.inference == "nuts" and rows.unlabeled is not None:
            raise ValueError("Unlabeled rows are used by EM, not by NUTS. Use inference='exact', or drop them.")

    def tunes_prior(self, features: Labels) -> bool:
        return not isinstance(self.prior, NormalInverseWishart)

    def screened(self, rows: Training) -> Redundant:
        # The user's prior is written for all the columns, and is proper whatever they hold.
        return Redundant.none() if isinstance(self.prior, NormalInverseWishart) else super().screened(rows)

    def fit_numeric(self, rows: Training) -> ExactGaussian | SampledGaussian:
        matrix = self.covariance in MATRIX_FORMS
        if matrix:
            _warn_if_huge(rows)
        if rows.statistics is not None:
            return self._fit_statistics(rows, matrix)
        moments = Moments.of(rows.x, rows.state, len(rows.states), rows.weight, matrix=matrix)
        exact = self._fit_incomplete(rows) if np.isnan(moments.mean).any() else self._from_moments(moments, rows)
        return self._sample(exact, rows) if self.inference == "nuts" and not is_prior_only() else exact

    def check_mergeable(self) -> None:
        if self.inference == "nuts":
            super().check_mergeable()

    def check_takes_weights(self) -> None:
        if self.inference == "nuts":
            super().check_takes_weights()

    def fitted_on_sample(self, density: Density) -> str | None:
        by_em = any(isinstance(leaf, ExactGaussian) and leaf.incomplete for leaf in leaves(density))
        return "the part that rows with gaps play in the means and covariances" if by_em else None

    def _fit_statistics(self, rows: Training, matrix: bool) -> ExactGaussian:
        """EM would need many passes, so rows with gaps are represented by those among the sample."""
        assert rows.statistics is not None
        whole, measured = rows.statistics.complete, rows.statistics.by_column
        if not matrix or (measured.count == whole.count).all():
            return self._from_moments(whole if matrix else measured, rows)
        if len(rows.x) == rows.all_counts.sum():
            return self._fit_incomplete(rows)
        notify("Rows with missing values enter through EM on those in a sample, so the fit is approximate.")
        partial = rows.rows(np.isnan(rows.x).any(axis=1))
        stands_for = (rows.all_counts - whole.count[:, 0]) / np.maximum(partial.counts, 1)
        weighted = redesigned(partial, weights=stands_for[partial.state])
        moments, prior = moments_by_em(
            weighted, self.covariance, lambda expected: self._prior(expected, rows), (whole, measured)
        )
        return replace(self._from_moments(moments, rows, prior), incomplete=True)

    def _from_moments(self, moments: Moments, rows: Training, prior: Prior | None = None) -> ExactGaussian:
        draws = CHAINS * self.draws if self.draws else affordable_draws(moments.scatter.size)
        draws = 0 if self.inference == "plugin" else draws
        prior = prior or self._prior(moments, rows)
        exact = ExactGaussian(self.covariance, prior, moments, rows.column_seed, draws)
        if not prior.proper and not (proper := exact.conjugate.is_proper()).all():
            raise _improper([state for state, fine in zip(rows.states, proper, strict=True) if not fine])
        return exact

    def _prior(self, moments: Moments, rows: Training) -> Prior:
        if isinstance(self.prior, NormalInverseWishart):
            return given_prior(self.prior, rows.features, self.covariance)
        return Prior.flat(moments) if self.prior == "flat" else shrinkage_prior(moments, self.covariance)

    def _fit_incomplete(self, rows: Training) -> ExactGaussian:
        unseen = Moments.of(rows.x, rows.state, len(rows.states), matrix=False).count == 0
        if unseen.any():
            state, column = np.argwhere(unseen)[0]
            if self.prior == "flat":
                raise _improper([rows.states[state]])
            notify(f"State {rows.states[state]!r} never has column {rows.features[column]!r}; it is guessed.")
        try:
            moments, prior = moments_by_em(rows, self.covariance, lambda moments: self._prior(moments, rows))
        except np.linalg.LinAlgError:
            raise _improper(list(rows.states)) from None
        missing = np.isnan(rows.x)
        partial = int((missing.any(axis=1) & ~missing.all(axis=1)).sum())
        if partial and self.inference != "nuts":
            notify(
                f"{partial} training row(s) have missing values. They enter through EM, so the posterior is "
                "approximate and somewhat too narrow; inference='nuts' or covariance='diagonal' is exact."
            )
        return replace(self._from_moments(moments, rows, prior), incomplete=partial > 0)

    def _sample(self, exact: ExactGaussian, rows: Training) -> SampledGaussian:
        with open_model(rows.states) as model:
            exact.declare(rows, None, "")
        spread = "covariance" if self.covariance in MATRIX_FORMS else "variance"
        settings = sampler_settings(self.sampler_options, draws=self.draws)
        trace = sample_model(model, ["mu", spread], settings, rows.column_seed)
        covariance = trace.flat(spread).reshape(-1, *exact.conjugate.scale.shape)
        parameters = GaussianDraws(self.covariance, trace.flat("mu"), covariance, trace.chains)
        return SampledGaussian(exact, parameters, trace.diverging, trace.statistics)


def shrunk_normals(rows: Training) -> tuple[Table, Floats]:
    """Each state's mean and covariance under the default Gaussian, as a starting point for other families."""
    _warn_if_huge(rows)
    with quietly():
        return Gaussian().fit_numeric(rows).normals()


def covariance_bytes(rows: Training) -> int:
    """About how much memory a model with full covariances takes."""
    return _BYTES_AN_ENTRY * len(rows.states) * len(rows.numeric) ** 2


def _warn_if_huge(rows: Training) -> None:
    """A notice and no error, as a large machine has the room."""
    if (size := covariance_bytes(rows)) > AMPLE_BYTES:
        notify(
            f"Full covariances of {len(rows.numeric):,} columns in {len(rows.states):,} state(s) take up to "
            f"{size / 1e9:,.0f} GB of memory. If that is too much, use fewer columns or model='naive_bayes'."
        )


def _improper(states: list[Label]) -> ValueError:
    return ValueError(
        f"Under the flat prior the posterior of state {listed(states)} is improper: it has too few rows, or no "
        "spread in some direction. Use prior='shrinkage', or add rows."
    )


def completed(rows: Training, shrunk: tuple[Table, Floats] | None = None) -> tuple[Training, Codes]:
    """The rows that have something measured, with gaps at their state's Gaussian conditional mean.

    Also gives those rows' positions. `shrunk` is `shrunk_normals(rows)`, if that is at hand; on a wide table it is
    costly, and only gaps need it.
    """
    kept = np.flatnonzero(~np.isnan(rows.x).all(axis=1))
    filled = rows.rows(kept)
    if lost := [state for state, count in zip(rows.states, filled.counts, strict=True) if not count]:
        raise ValueError(f"State {lost[0]!r} never has {rows.features[0]!r} measured. Use model='gaussian'.")
    if gaps := int(np.isnan(filled.x).any(axis=1).sum()):
        notify(
            f"{gaps} training row(s) have missing values, which are put at their expected values. That is approximate."
        )
        normals = Ellipsoids.normal(*(shrunk or shrunk_normals(rows)))
        for state, chosen in enumerate(rows_by_code(filled.state)):
            filled.x[chosen] = normals.member(state).completed(filled.x[chosen], np.ones(len(chosen)))[0]
    return filled, kept
