"""The stack's options and its fit: every member is fitted in folds, then pooled on the rows that it left out."""

from dataclasses import replace
from typing import cast

import numpy as np

from bayes_decide.core.blocks import in_parallel, row_blocks, serial_blas
from bayes_decide.core.design import redesigned
from bayes_decide.core.labels import ByLabel, listed, position, positive_position
from bayes_decide.core.notices import check_count, notify, quietly
from bayes_decide.core.progress import counted
from bayes_decide.core.rows import rows_by_code, unit_sums
from bayes_decide.core.types import Codes, Floats, Label
from bayes_decide.models.contract import Density, Family
from bayes_decide.models.numerics import as_unseen
from bayes_decide.models.product import fit_screened
from bayes_decide.models.stack.columns import Binning, Canonical
from bayes_decide.models.stack.density import LazyReference, StackDensity
from bayes_decide.models.stack.donors import Donors
from bayes_decide.models.stack.gaussians import fit_gaussians, plain_gaussian
from bayes_decide.models.stack.imputation import Imputer
from bayes_decide.models.stack.kernels import fit_kernel_densities, fit_kernel_discriminants
from bayes_decide.models.stack.linear import fit_additive, fit_levels, fit_linear
from bayes_decide.models.stack.lookups import find_lookups
from bayes_decide.models.stack.members import BinnedRows, FoldedRows, Members, stratified_folds
from bayes_decide.models.stack.pool import Ensemble, LeftOutInputs, member_inputs
from bayes_decide.models.stack.predictor import HeldOut, Predictor
from bayes_decide.models.stack.reference import Reference
from bayes_decide.models.stack.trees import fit_boosting, fit_forest
from bayes_decide.tables.checks import telling_columns
from bayes_decide.tables.masking import FEWEST_ROWS, keyed_generator
from bayes_decide.tables.training import Training

_GAUSSIAN_ROWS = 10
"""The plain Gaussian's share of the probability is worth this many rows."""
_MOST_ROWS_WITH_GAUSSIAN = 1000
_POOLED_COMPLETIONS, _GROUP_COMPLETIONS = 3, 8
"""The number of imputations for a row with gaps, when the pool is fitted."""
_MOST_POOLED_CELLS = 1_000_000
_PRUNED_FROM = 15_000
"""With this many rows the trees are large, and the weights are sure enough to show which can go."""
_BLOCK_ROWS = 1024

_SMOOTH_MEMBERS = fit_gaussians, fit_kernel_densities, fit_kernel_discriminants, fit_linear, fit_additive, fit_levels


class Stack(Family):
    """Trees, regressions, Gaussians and kernels, pooled with weights that are fitted on rows that they left out.

    This is `model="auto"`. The members are boosted trees, a random forest, linear and additive logistic regressions,
    Student-t Gaussians, kernel discriminants and, with many states, kernel densities. Those that earn no weight are
    dropped, and the fitted estimator's `members_` gives the weights of the rest.

    Parameters
    ----------
    kernel_rows : int, default 2000
        The most rows behind the kernels, each of which sits on a blend of three. With 0 there are no kernels.
    weight_rows : int, default 10000
        The most rows that the weights are fitted on. The trees learn from all the rows.
    draws : int, default 40
        The number of draws behind an interval. They come from how the members vary over the folds, and from how
        much they disagree.
    monotone : mapping, optional
        From numeric columns to +1 or -1. With +1, a higher value never lowers the probability of `positive`, whatever
        the row's other values and gaps are. With -1 it never raises it. This needs two states, and leaves out the
        Gaussians and the kernels.
    positive : label, optional
        The state that `monotone` speaks of. It can be left out if the states are 0 and 1, or False and True.

    Notes
    -----
    The members' log probabilities are compressed and pooled log-linearly into P(state | x), with ridge-penalized
    weights that are not negative. Weights that do not carry over to other folds are shrunk away.

    The joint is p_ref(x) P(state | x), where p_ref is a normalized mixture of proper members: two Gaussians and a
    kernel density. It integrates to one, and each state's density does so only roughly. In simulated rows,
    categories and numbers that crowd at one value come from the rows that fill gaps, and so keep their relations.

    A gap is evidence in a column where the training rows show that it is. Any other gap is integrated out, over
    the values of similar rows.

    Examples
    --------
    The state is whether two columns have the same sign, which no straight boundary can tell:

    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> clf = bd.BayesClassifier(bd.Stack()).fit(X, X[:, 0] * X[:, 1] > 0)
    >>> clf.predict([[1, 1], [-1, -1], [1, -1], [-1, 1]]).tolist()
    [True, True, False, False]
    """

    learns_gaps = True
    takes_large_samples = True
    weighs_states_apart = True

    def __init__(
        self,
        *,
        kernel_rows: int = 2000,
        weight_rows: int = 10_000,
        draws: int = 40,
        monotone: ByLabel[int] | None = None,
        positive: Label | None = None,
    ) -> None:
        self.kernel_rows = kernel_rows
        self.weight_rows = weight_rows
        self.draws = draws
        self.monotone = monotone
        self.positive = positive

    @property
    def derives_features(self) -> bool:
        return True

    def fit(self, rows: Training) -> Density:
        check_count("kernel_rows", self.kernel_rows, least=0)
        for name in ("weight_rows", "draws"):
            check_count(name, getattr(self, name), least=2)
        if len(rows.states) > 1 and rows.groups is not None and 0.5 < np.bincount(rows.groups).max() / len(rows.x) < 1:
            notify(
                "One group holds most of the rows. The stack trusts only what carries over from group to group, so it "
                "may learn little. Split that group, or fit without groups=."
            )
        with serial_blas():
            if not self.monotone:
                return fit_screened(self._fit, rows, keeps_sums=len(rows.states) > 1)
            with quietly():  # a column that others determine is kept, or it could fill their gaps
                return self._fit(rows)

    def _fit(self, rows: Training) -> Density:
        if len(rows.states) == 1:
            return Reference.fit(rows, self.kernel_rows)
        predictor = fit_predictor(rows, self.kernel_rows, self.weight_rows, self.draws, self._directions(rows))
        return StackDensity(predictor, LazyReference(rows, self.kernel_rows))

    def _directions(self, rows: Training) -> Codes | None:
        """For each column, the way in which it may move the second state's probability."""
        if not self.monotone:
            return None
        if not hasattr(self.monotone, "items") or any(sign not in (1, -1) for _, sign in self.monotone.items()):
            raise ValueError(f"monotone must map columns to +1 or -1, as in {{'debt': +1}}; got {self.monotone!r}.")
        if len(rows.states) != 2:
            raise ValueError(f"monotone= needs two states; got {listed(rows.states)}. Merge them into two, or drop it.")
        directions = np.zeros(len(rows.features), dtype=np.intp)
        for name, sign in self.monotone.items():
            directions[column := position(name, rows.features, "column")] = sign
            if rows.levels[column] not in (None, (False, True)):
                raise ValueError(
                    f"monotone= names {name!r}, whose values are categories. Code them as numbers in order."
                )
        return directions if positive_position(rows.states, self.positive) else -directions

    def keeps_column(self, name: Label, may_index: bool) -> bool:
        return hasattr(self.monotone, "items") and name in cast(ByLabel[int], self.monotone)

    def check_mergeable(self) -> None:
        """It can be fitted in batches, on a sample of their rows."""

    def check_takes_weights(self) -> None:
        """It takes any weights."""


def fit_predictor(
    rows: Training, kernel_rows: int, weight_rows: int, draws: int, directions: Codes | None = None
) -> Predictor:
    if directions is not None:  # a flag with a direction is a number
        rows = replace(
            rows, levels=tuple(None if sign else own for sign, own in zip(directions, rows.levels, strict=True))
        )
    canonical, ordered, position = Canonical.of(rows)
    # The class prior carries the states' shares, so each state's weights are scaled to its own effective size.
    ordered = redesigned(ordered, weights=ordered.effective_weight, are_counts=False)
    if ordered.groups is not None and not ordered.groups.any():  # one group cannot be dealt to folds
        ordered = redesigned(ordered, groups=None)
    counts, fold = rows.all_counts[np.argsort(canonical.state_ranks)], np.empty(len(position), dtype=np.int8)
    folds = stratified_folds(ordered, fold_count(ordered))
    if directions is not None:
        directions = directions[canonical.columns] * canonical.signs.astype(np.intp) * np.diff(canonical.state_ranks)
    folded = FoldedRows(_without_ignored_evidence(ordered, folds), Binning.fit(ordered), folds, kernel_rows, directions)
    members = [member for fit in counted([_fit_smooth, fit_forest, fit_boosting], "step") for member in fit(folded)]
    donors = Donors.of(folded, counts)
    pooled = folded.sample(min(weight_rows, _MOST_POOLED_CELLS // folded.states))
    inputs = _left_out_inputs(members, folded, donors, pooled)
    ensemble, correction = Ensemble.fit(members, inputs, folded.folds, prunes=len(position) >= _PRUNED_FROM)
    fold[position] = folded.fold
    fallback = plain_gaussian(members) if len(position) <= _MOST_ROWS_WITH_GAUSSIAN else None
    share = _GAUSSIAN_ROWS / (_GAUSSIAN_ROWS + float(ordered.counts.sum()))
    held_out = HeldOut(fold, position[pooled], correction)
    # A member's statistics of one or two rows would give those rows away in a file. So they are masked, with a seed
    # that only the rows determine. Leave-one-out keeps the exact members, which a file without rows drops.
    if (np.bincount(ordered.state * folded.folds + folded.fold) < FEWEST_ROWS).any():
        held_out, secret = replace(held_out, unmasked=(ensemble.members, fallback)), folded.binned.codes[pooled]
        ensemble = replace(
            ensemble, members=tuple(member.masked(keyed_generator(secret)) for member in ensemble.members)
        )
        fallback = fallback and fallback.masked(keyed_generator(secret))
    log_shares, lookups = np.log(counts / counts.sum()), tuple(find_lookups(ordered))
    return Predictor(canonical, ensemble, donors, log_shares, fallback, share, draws, held_out, lookups=lookups)


def _fit_smooth(folded: FoldedRows) -> list[Members]:
    """The members that do not use several cores themselves, side by side."""
    _ = folded.views  # found once, before the threads that share them start
    return [member for some in in_parallel(lambda fit: list(fit(folded)), _SMOOTH_MEMBERS) for member in some]


def fold_count(rows: Training) -> int:
    """More folds for fewer rows, where leaving rows out costs a member most."""
    units = int(rows.units.max()) + 1
    return min(units, 10 if len(rows.x) < 700 else 5 if len(rows.x) < 50_000 else 3)


def _without_ignored_evidence(rows: Training, fold: Codes) -> Training:
    """Fill the gaps that predict the state but are not to count as evidence, since any member would learn them.

    Each takes a value from its own state, as in multiple imputation, and from its own fold, so that none leaks.
    """
    ignored = telling_columns(rows) & ~np.array(rows.telling_gaps or False)
    if not ignored.any():
        return rows
    x = rows.x.copy()
    for column in np.flatnonzero(ignored):
        for cell in (fold * len(rows.states) + rows.state, fold):  # a state that has no value borrows from the others
            for alike in rows_by_code(cell):
                if not (is_gap := np.isnan(values := x[alike, column])).all():
                    x[alike[is_gap], column] = np.resize(values[~is_gap], is_gap.sum())
    return replace(rows, x=x)


def _design_effect(rows: Training) -> float:
    """How many rows are worth one separate case: 1 + (m - 1) rho, if the state has correlation rho in groups of m."""
    if rows.groups is None:
        return 1.0
    is_state = np.eye(len(rows.states))[rows.state]
    deviations = rows.row_weight[:, None] * (is_state - rows.counts / rows.counts.sum())
    return max(float(np.vdot(deviations, unit_sums(rows.groups, deviations)) / np.vdot(deviations, deviations)), 1)


def _left_out_inputs(members: list[Members], folded: FoldedRows, donors: Donors, pooled: Codes) -> LeftOutInputs:
    """Each pooled row's scores by the members that did not see its fold.

    Gaps that are not to count are imputed, or the weights would be fitted to what those give away. So is a category
    that only one fold has, such as a site, since the members without that fold have never seen it.
    """
    imputer, log_shares, fold = Imputer(donors, None), folded.log_shares(pooled), folded.fold[pooled]
    rows = folded.rows.rows(pooled)
    x = rows.x if rows.groups is None else as_unseen(folded.rows, folded.fold)[pooled]
    unseen = BinnedRows(x, folded.binning(x), folded.binned.telling)
    # A whole group gets the same few imputations, so their errors do not average out.
    cells = _GROUP_COMPLETIONS if (np.isnan(x) != np.isnan(rows.x)).any(axis=1).mean() > 0.5 else _POOLED_COMPLETIONS

    def inputs(chosen: Codes) -> Floats:
        binned, without = unseen[chosen], int(fold[chosen[0]])
        gaps = binned.codes == 0
        gaps[:, binned.telling] = False
        imputations = imputer(binned, gaps, without, cells)
        return imputations.mean(member_inputs(members, imputations.binned, without, log_shares))

    folds = [np.flatnonzero(fold == place) for place in range(folded.folds)]
    blocks = [alike[block] for alike in folds for block in row_blocks(len(alike), _BLOCK_ROWS)]
    table = np.concatenate(in_parallel(inputs, blocks))[np.argsort(np.concatenate(blocks))]
    return LeftOutInputs(table, rows.state, fold, log_shares, rows.row_weight, _design_effect(rows))
