"""The stack as release 0.1 saved it, with no trees: what such a file needs to predict and to leave rows out.

Nothing here fits. A member's `scores` are log likelihoods by (member, obs, state), and where its rows are training rows
to leave out, `held` says which.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_decide.core.bayes import log, log_posterior, log_sum_exp
from bayes_decide.core.blocks import in_parallel, row_blocks, serial_blas
from bayes_decide.core.notices import quietly
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.models.abilities import NO_DRAWS, LeftOut, lacks
from bayes_decide.models.contract import Density
from bayes_decide.models.ellipsoids import Ellipsoids, Independent
from bayes_decide.models.gaussian.conjugate import Form, Posterior, Prior, student_t
from bayes_decide.models.gaussian.downdate import downdated, posterior_without
from bayes_decide.models.histogram import Bins
from bayes_decide.models.queries.sampling import sample
from bayes_decide.models.stack.columns import View
from bayes_decide.models.stack.density import JointDensity
from bayes_decide.models.stack.family import fit_predictor
from bayes_decide.models.stack.members import project, squared_distances
from bayes_decide.models.stack.pool import Pool, by_fold, pool_inputs
from bayes_decide.models.stack.predictor import Predictor
from bayes_decide.models.stack.reference import RankedRows, Ranks, Reference, member_table
from bayes_decide.tables.moments import Moments
from bayes_decide.tables.training import Training

_NEGLIGIBLE = 0.003
_COMPRESSION = 3.0
_BLOCK_ROWS = 256


@dataclass(frozen=True)
class Recipe:
    """The settings of the fit. The format has a record for them, but nothing reads them."""

    members: tuple[str, ...]
    member_ridge: float
    column_ridge: float
    offset_ridge: float


@dataclass(frozen=True, eq=False)
class GaussianMembers:
    """Student-t predictives under several priors, from one set of moments."""

    labels: tuple[str, ...]
    forms: tuple[Form, ...]
    priors: tuple[Prior, ...]
    folds: tuple[Moments, ...]
    quota: int
    """The moments hold each state's rows up to this rank."""

    @cached_property
    def _moments(self) -> Moments:
        return Moments.merged(self.folds)

    @cached_property
    def _fits(self) -> list[tuple[Posterior, Ellipsoids | Independent]]:
        posteriors = [
            Posterior.of(prior, self._moments, form) for prior, form in zip(self.priors, self.forms, strict=True)
        ]
        return [(posterior, student_t(posterior)) for posterior in posteriors]

    def scores(self, z: Table, held: Ranks | None) -> Floats:
        tables = np.empty((len(self.priors), len(z), len(self._moments.mean)))
        for table, (posterior, predictive) in zip(tables, self._fits, strict=True):
            if held is not None and held.fold is not None:
                for fold in np.unique(held.fold):
                    without = posterior_without(posterior, self._moments, self._moments - self.folds[fold])
                    table[held.fold == fold] = student_t(without).log_density(z[held.fold == fold])
                continue
            inside = np.zeros(len(z), dtype=bool) if held is None else held.rank < self.quota
            if not inside.all():
                table[~inside] = predictive.log_density(z[~inside])
            if held is not None and inside.any():  # a row too extreme to take back out gives no evidence
                left = downdated(posterior, self._moments, predictive, z[inside], held.state[inside], plugin=False)
                table[inside] = np.where(np.isfinite(left).all(axis=1, keepdims=True), left, 0)
        return tables


@dataclass(frozen=True, eq=False)
class KernelDensityMembers:
    """Gaussian kernel densities at three bandwidths that all the states share, from one table of distances."""

    label: str
    metric: Floats
    centers: Table
    held: Ranks
    reach: float
    """The typical squared distance to the sixth nearest row."""

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"{width} kernels, {self.label}" for width in ("wide", "medium", "narrow"))

    def _excluded(self, held: Ranks) -> Mask:
        if held.fold is not None:
            return np.asarray(held.fold[:, None] == self.held.fold)
        states = self.held.state.max() + 1
        return np.asarray((held.rank * states + held.state)[:, None] == self.held.rank * states + self.held.state)

    def scores(self, z: Table, held: Ranks | None) -> Floats:
        membership = np.eye(self.held.state.max() + 1)[self.held.state]
        values = squared_distances(project(z, self.metric), self.centers)
        if held is not None:
            values[self._excluded(held)] = np.inf
        counts = membership.sum(axis=0) if held is None else np.isfinite(values) @ membership
        values -= np.minimum(values.min(axis=1, keepdims=True), 1e300)
        values *= -1 / self.reach
        np.exp(np.maximum(values, -40, out=values), out=values)  # the floor keeps denormal numbers out of the powers
        tables = [values @ membership]
        for _ in range(2):  # each fourth power halves the bandwidth
            np.square(np.square(values, out=values), out=values)
            tables.append(values @ membership)
        return np.log(np.array(tables) / np.maximum(counts, 1) + 1e-15)


@dataclass(frozen=True, eq=False)
class KernelDiscriminantMembers:
    """Gaussians with one covariance in a kernel's feature space: a kernel Fisher discriminant, by Nyström's method."""

    label: str
    metric: Floats
    landmarks: Table
    sharpness: float
    whitener: Table
    center: Vector

    gaussians: GaussianMembers

    @property
    def labels(self) -> tuple[str, ...]:
        return self.gaussians.labels

    def scores(self, z: Table, held: Ranks | None) -> Floats:
        distances = squared_distances(project(z, self.metric), self.landmarks)
        similarity = np.exp(np.maximum(-self.sharpness * distances, -100))
        return self.gaussians.scores(similarity @ self.whitener - self.center, held)


@dataclass(frozen=True, eq=False)
class HistogramMembers:
    """One member for each column: its categories' counts, or the mean of three equal-count histograms."""

    labels: tuple[str, ...]
    bins: tuple[tuple[Bins, ...], ...]
    """Empty for a categorical column."""
    counts: tuple[tuple[Floats, ...], ...]
    """For each column and histogram, by (fold, bin, state)."""

    def scores(self, z: Table, held: Ranks | None) -> Floats:
        states = self.counts[0][0].shape[-1]
        tables = np.zeros((z.shape[1], len(z), states))
        for table, column, bins, counts in zip(tables, z.T, self.bins, self.counts, strict=True):
            seen = np.flatnonzero(~np.isnan(column))
            places = _places(column[seen], bins, counts[0].shape[1])
            by_histogram = [
                _log_shares(bin_counts, place, held and held[seen])
                for bin_counts, (place, _) in zip(counts, places, strict=True)
            ]
            table[seen] = log_sum_exp(np.array(by_histogram), axis=0)
        return tables


def _places(values: Vector, bins: tuple[Bins, ...], levels: int) -> list[tuple[Codes, int]]:
    """For each histogram, the values' bins and the number of bins. The tails join the outer bins."""
    if not bins:
        return [(values.astype(np.intp), levels)]
    return [(histogram.place(values).clip(1, histogram.size - 2) - 1, histogram.size - 2) for histogram in bins]


def _log_shares(counts: Floats, place: Codes, held: Ranks | None) -> Table:
    """The predictive of each row's bin, normalized over the states. The prior leans towards the pooled counts."""
    total = counts.sum(axis=0)
    in_bin, in_state = total[place], np.broadcast_to(total.sum(axis=0), (len(place), total.shape[1]))
    if held is not None and held.fold is not None:
        in_bin, in_state = in_bin - counts[held.fold, place], in_state - counts.sum(axis=1)[held.fold]
    elif held is not None:
        membership = np.eye(total.shape[1])[held.state]
        in_bin, in_state = in_bin - membership, in_state - membership
    pooled = (in_bin.sum(axis=1, keepdims=True) + 1) / (in_state.sum(axis=1, keepdims=True) + len(total))
    return log_posterior(np.log((in_bin + len(total) * pooled) / (in_state + len(total))))


@dataclass(frozen=True, eq=False)
class FirstEnsemble:
    """All the members and their pool: P(state | x) for complete rows."""

    views: tuple[View, ...]
    members: tuple[tuple[GaussianMembers | KernelDensityMembers | KernelDiscriminantMembers, ...], ...]
    """For each view."""
    columns: HistogramMembers
    log_shares: Vector
    """Of the states among the rows that the weights were fitted on."""
    pool: Pool
    fold_pools: tuple[Pool, ...]
    """Each fitted without one fold of the rows."""

    @property
    def names(self) -> list[str]:
        pairs = zip(self.views, self.members, strict=True)
        named = [view.prefix + label for view, members in pairs for member in members for label in member.labels]
        return [*named, *self.columns.labels]

    def inputs(self, x: Table, held: Ranks | None = None) -> Floats:
        tables: list[Floats] = []
        for view, members in zip(self.views, self.members, strict=True):
            z = view(x)
            for member_set in members:
                weights = self.pool.weight[sum(map(len, tables)) :][: len(member_set.labels)]
                idle = held is None and not weights.any()
                tables.append(
                    np.zeros((len(weights), len(x), len(self.log_shares))) if idle else member_set.scores(z, held)
                )
        # The members that see one column each are not compressed, since their evidence should add up.
        by_column = pool_inputs(self.columns.scores(x, held), self.log_shares, None)
        if not tables:
            return by_column
        return np.concatenate([pool_inputs(np.concatenate(tables), self.log_shares, _COMPRESSION), by_column], axis=-1)

    def log_likelihood(self, x: Table) -> Table:
        """Up to a constant in each row."""
        return np.vstack([self.pool(self.inputs(x[block])) for block in row_blocks(len(x), _BLOCK_ROWS)])

    def left_out(self, x: Table, held: Ranks) -> Table:
        """Each training row under members that never saw it, and weights that never saw its fold."""

        fold = (held.rank if held.fold is None else held.fold) % len(self.fold_pools)

        def work(block: slice) -> Table:
            return by_fold(self.fold_pools, self.inputs(x[block], held[block]), fold[block])

        return np.vstack(in_parallel(work, row_blocks(len(x), _BLOCK_ROWS if held.fold is None else 5000)))


@dataclass(frozen=True, eq=False)
class FirstDonors:
    """A few training rows of each state. A gap takes their values, moved by regression on what is measured."""

    rows: tuple[Table, ...]
    numeric: Codes
    covariance: Floats
    limits: Table

    def fill(self, x: Table, probability: Table) -> tuple[Table, Codes, Vector]:
        """Completed copies of the rows, the row that each came from, and its weight."""
        parts = []
        for state, donors in enumerate(self.rows):
            source = np.repeat(np.flatnonzero(probability[:, state] > _NEGLIGIBLE / len(self.rows)), len(donors))
            imputed = np.resize(donors, (len(source), x.shape[1]))
            if len(self.numeric) and len(source):
                normal = Ellipsoids.normal(np.zeros((1, len(self.numeric))), self.covariance[[state]])
                moves = normal.completed((x[source] - imputed)[:, self.numeric], np.zeros(len(source)))[0]
                imputed[:, self.numeric] = (imputed[:, self.numeric] + moves).clip(*self.limits)
            parts.append(
                (np.where(np.isnan(x[source]), imputed, x[source]), source, probability[source, state] / len(donors))
            )
        filled, source, weight = map(np.concatenate, zip(*parts, strict=True))
        return filled, source, weight


@dataclass(frozen=True, eq=False)
class FirstStackDensity(JointDensity):
    """p_ref(x) P(state | x), in which a plain Gaussian keeps `gaussian_share` of the probability."""

    reference: Reference
    ensemble: FirstEnsemble | None
    """None when there is one state, and so nothing to pool."""
    donors: FirstDonors
    gaussian_share: float
    sample_rows: Training
    """The training rows that the pool was fitted on."""
    kernel_rows: int
    draw_count: int

    block_rows = 256

    method = "exact members, pooled"

    @property
    def draws(self) -> int:
        return self.draw_count if self.ensemble else 0

    def discrete(self) -> Mask:
        return self.reference.discrete()

    def log_likelihood(self, x: Table) -> Table:
        """log p_ref(x) + log P(state | x) - log P(state)."""
        log_joint, gaussian = self.reference.log_joint(x)
        table, missing = log_posterior(log_joint), np.isnan(x)
        whole, partial = ~missing.any(axis=1), missing.any(axis=1) & ~missing.all(axis=1)
        if self.ensemble is not None and whole.any():
            table[whole] = self._blended(self.ensemble.log_likelihood(x[whole]), gaussian[whole])
        if self.ensemble is not None and partial.any():
            table[partial] = self._over_gaps(x[partial], np.exp(table[partial]), self.ensemble)
        return table + log_sum_exp(log_joint)[:, None] - self.log_shares

    def _blended(self, pooled: Table, gaussian: Table) -> Table:
        pooled = log_posterior(pooled, self.reference.log_shares)
        return np.asarray(np.logaddexp(pooled + np.log1p(-self.gaussian_share), gaussian + np.log(self.gaussian_share)))

    def _over_gaps(self, x: Table, by_reference: Table, ensemble: FirstEnsemble) -> Table:
        """The mean of P(state | x) over imputations. The reference's known mean corrects the quadrature."""
        filled, source, weight = self.donors.fill(x, by_reference)
        log_joint, gaussian = self.reference.log_joint(filled)

        def mean(log_probability: Table) -> Table:
            sums = np.column_stack(
                [np.bincount(source, weight * column, len(x)) for column in np.exp(log_probability).T]
            )
            return np.asarray(sums / sums.sum(axis=1, keepdims=True))

        correction = np.log((by_reference + 0.05) / (mean(log_posterior(log_joint)) + 0.05))
        probability = mean(self._blended(ensemble.log_likelihood(filled), gaussian))
        return log_posterior(log(np.maximum(probability, 1e-300)) + correction)

    def left_out(self, rows: Training) -> LeftOut:
        ranked = RankedRows.of(rows).grouped_by_fold()
        log_joint, gaussian = self.reference.left_out_joint(ranked)
        if self.ensemble is None:
            return LeftOut(log_joint)
        table = self._blended(self.ensemble.left_out(rows.x, ranked.held), gaussian)
        table[np.isnan(rows.x).all(axis=1)] = self.reference.log_shares
        return LeftOut(table + log_sum_exp(log_joint)[:, None] - self.reference.log_shares)

    @cached_property
    def _refit(self) -> Predictor:
        with serial_blas(), quietly():
            return fit_predictor(self.sample_rows, self.kernel_rows, len(self.sample_rows.x), self.draw_count)

    def _drawn(self, x: Table, draws: slice, by_row: bool) -> Floats:
        """Each draw moves the saved fit as far as it moves a stack of the present design on the same rows."""
        fitted, shares = self.log_likelihood(x), self.log_shares
        moved = fitted + self._refit.drawn(x, draws, by_row) - self._refit.log_likelihood(x)
        return log_posterior(moved, shares) + log_sum_exp(fitted + shares)[:, None] - shares

    def draw_log_likelihood(self, x: Table) -> Floats:
        if self.ensemble is None:
            raise lacks(self.title, **NO_DRAWS)
        return self._drawn(x, slice(None), by_row=True)

    @property
    def log_shares(self) -> Vector:
        return self.reference.log_shares

    def reference_density(self) -> Density:
        return self.reference

    def conditional(self) -> Density:
        return self

    marginal = conditional

    def state_scores(self, x: Table, draw: int | None) -> Table:
        return (
            self.log_likelihood(x)
            if draw is None
            else np.asarray(self._drawn(x, slice(draw, draw + 1), by_row=False)[0])
        )

    def proposed(self, n: int, rng: np.random.Generator) -> tuple[Table, Table]:
        chances = np.outer(self.reference.weight, np.exp(self.log_shares))
        counts, densities = rng.multinomial(n, chances.ravel()).reshape(chances.shape), self.reference.densities
        parts = [sample(densities[member], state, counts[member, state], rng) for member, state in np.argwhere(counts)]
        return (x := rng.permutation(np.vstack(parts))), x

    def members(self) -> pd.Series:
        return (
            self.reference.members()
            if self.ensemble is None
            else member_table(self.ensemble.names, self.ensemble.pool.weight)
        )
