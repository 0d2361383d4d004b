"""Whether each column of a batch is distributed as in the training rows.

Nearly every test compares one share in two samples, by Fisher's exact test: of gaps, of a category, of values above a
cut. The cuts and the categories come from both samples together, so the tests stay exact with ties and few rows.
"""

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from bayes_decide.core.rows import effective_size
from bayes_decide.core.types import Codes, Labels, Mask, Table, Vector
from bayes_decide.fitted.model import FittedModel
from bayes_decide.models.contract import leaves
from bayes_decide.tables.checks import fisher
from bayes_decide.tables.training import Training

FALSE_ALARM = 0.05
"""The most that the chance of any alarm may be, in a batch from the training population."""
_CUTS = np.array([0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99])
_FEWEST_UNTIED = 30
"""The rank test's normal approximation needs this many rows in each sample, outside the commonest value."""
_COMMON, _NEAR = 0.01, 0.1
"""A value that this share of the training rows have is common. One within this many typical deviations is near it."""
_SPIKE, _FAR_TIE = 4, 0.2
_FEWEST_OF_A_LEVEL, _CLUSTERED_LEVELS = 3, 20


class Kind(enum.StrEnum):
    """What moved. Each kind has an equal part of a column's chance of a false alarm."""

    GAPS = "gaps"
    NEW_CATEGORIES = "new categories"
    CATEGORIES = "categories"
    LOCATION = "location"
    SHAPE = "shape"
    ONE_VALUE = "one value"


@dataclass(frozen=True)
class Test:
    kind: Kind
    measure: str
    """What `before` and `now` are, in words."""
    before: float
    now: float
    shift: float
    """Signed, in standard deviations."""
    p_value: float
    weight: float = 1.0
    """Its part of the chance of a false alarm, where all the tests of one kind in one column have 1."""


@dataclass(frozen=True, eq=False)
class Sample:
    """One column of the training rows or of the batch."""

    values: Vector
    """A category is a code, and NaN is a gap."""
    weight: Vector
    groups: Codes | None = None
    known_clustering: float = 1.0
    """For made-up rows, which have no groups, that of the real ones."""
    surplus: float = 1.0
    """For made-up rows, how many there are for each real row's worth."""

    def measured(self) -> Self:
        kept = ~np.isnan(self.values) & (self.weight > 0)
        groups = None if self.groups is None else self.groups[kept]
        return replace(self, values=self.values[kept], weight=self.weight[kept], groups=groups)

    def mean(self, values: Table | Mask) -> Vector:
        return np.asarray(self.weight @ values / self.weight.sum())

    @property
    def size(self) -> float:
        """The number of equally weighted rows that it is worth, were they independent."""
        return effective_size(self.weight) / self.surplus

    def clustering(self, traits: Table | Mask | None = None) -> float:
        """How many times the groups multiply the variance of the traits' means. By default the most that they can."""
        if self.groups is None:
            return self.known_clustering
        terms = self.weight[:, None]
        if traits is not None and np.ptp(1.0 * traits, axis=0).any():
            terms = terms * (traits - self.mean(traits))
        return float(max(sum((np.bincount(self.groups, term) ** 2).sum() for term in terms.T) / (terms**2).sum(), 1))


class Verdict(NamedTuple):
    """A column's most telling test, with its p-value adjusted for all the tests of all the columns."""

    alarm: bool
    test: Test | None


def column_tests(before: Sample, now: Sample, levels: Labels | None, known: int = 0) -> list[Test]:
    """`levels` are a categorical column's labels, of which training had the first `known`."""
    was_gap, is_gap, tests = np.isnan(before.values)[:, None], np.isnan(now.values)[:, None], []
    if 0 < was_gap.sum() + is_gap.sum() < len(was_gap) + len(is_gap):
        sizes = _sizes(before, now, was_gap)
        tests += _share_tests(Kind.GAPS, ["share of gaps"], before.mean(was_gap), now.mean(is_gap), sizes)
    before, now = before.measured(), now.measured()
    if not len(before.values) or not len(now.values):
        return tests
    if levels is None:
        means = float(before.mean(before.values)), float(now.mean(now.values))
        before, now = _with_ties_kept(before, now)
        return tests + _rank_test(before, now, means) + _cut_tests(before, now) + _value_tests(before, now)
    return tests + _level_tests(before, now, levels) + _new_level_test(before, now, known)


def column_clustering(rows: Training) -> Vector:
    """For each column, the larger `clustering` of its gaps and of its ranks or commonest categories."""
    found = np.ones(len(rows.features))
    for column, values in enumerate(rows.x.T) if rows.groups is not None else ():
        whole, ranks = Sample(values, rows.row_weight, rows.groups), pd.Series(values).rank().dropna().to_numpy()
        common = pd.Series(ranks).value_counts().index[:_CLUSTERED_LEVELS].to_numpy()
        traits = ranks[:, None] if rows.levels[column] is None else ranks[:, None] == common
        of_gaps = whole.clustering(np.isnan(values)[:, None]) if len(ranks) < len(values) else 1
        found[column] = max(of_gaps, whole.measured().clustering(traits) if len(ranks) else 1)
    return found


class DesignEffect(NamedTuple):
    """How many times too small a posterior's variances are, as it takes related rows for new evidence."""

    of_parameters: float = 1.0
    of_class_prior: float = 1.0
    rows: float = np.inf
    """How many independent rows the parameters then rest on."""


def design_effect(model: FittedModel) -> DesignEffect:
    """That of the most clustered column. A calibrated or a conditional model allows for groups itself."""

    def measured() -> DesignEffect:
        if model.given.any() or model.family.given_names or all(leaf.is_calibrated for leaf in leaves(model.density)):
            return DesignEffect()
        if model.summary is not None and (trials := model.summary.trials) is not None:
            columns, state, weight, groups = model.summary.clustering, trials.codes, trials.row_weight, trials.groups
        elif len(model.rows.x):
            rows = model.training
            columns, state, weight, groups = column_clustering(rows), rows.state, rows.row_weight, rows.groups
        else:
            return DesignEffect()
        if groups is None or (count := groups.max() + 1) < 2:
            return DesignEffect()
        of_states = Sample(state.astype(np.float64), weight, groups).clustering(
            state[:, None] == np.arange(min(len(model.states), 50))
        )
        # Deviations from the rows' own mean are too small by the one group's worth that the mean has used.
        by_column, by_state = (1 + (effect - 1) * count / (count - 1) for effect in (columns.max(), of_states))
        return DesignEffect(by_column, by_state, effective_size(weight) / by_column)

    return model.cached("design effect", measured)


def verdicts(tests: Sequence[Sequence[Test]], least_shift: float) -> list[Verdict]:
    """For each column. An alarm needs a test that is both significant and of at least this size."""
    adjusted = iter(holm([test for of_column in tests for test in of_column]))
    found = []
    for of_column in tests:
        judged = [replace(test, p_value=float(next(adjusted))) for test in of_column]
        if alarming := [test for test in judged if test.p_value <= FALSE_ALARM and abs(test.shift) >= least_shift]:
            found.append(Verdict(True, max(alarming, key=_prominence)))
        else:
            least = min(range(len(judged)), key=lambda i: of_column[i].p_value / of_column[i].weight, default=None)
            found.append(Verdict(False, None if least is None else judged[least]))
    return found


def has_faded(test: Test, again: Iterable[Test], least_shift: float) -> bool:
    """Whether the same shift, among a column's tests against other weights, is under half as large or too small."""
    same = (other.shift for other in again if (other.kind, other.measure) == (test.kind, test.measure))
    return abs(next(same, test.shift)) < max(abs(test.shift) / 2, least_shift)


def holm(tests: Iterable[Test]) -> Vector:
    """Holm's adjusted p-values, with weights. They hold however the tests depend on each other."""
    p_value, weight = np.reshape([(test.p_value, test.weight) for test in tests], (-1, 2)).T
    order, adjusted = np.argsort(p_value / weight, kind="stable"), np.empty(len(p_value))
    remaining = weight[order][::-1].cumsum()[::-1]
    adjusted[order] = np.maximum.accumulate((p_value / weight)[order] * remaining)
    return adjusted.clip(max=1)


def _prominence(test: Test) -> float:
    """The largest shift leads, but the plainer account is preferred where two tell of much the same."""
    return abs(test.shift) * {Kind.NEW_CATEGORIES: 4, Kind.ONE_VALUE: 1.2, Kind.LOCATION: 2.5}.get(test.kind, 1)


def _sizes(before: Sample, now: Sample, traits: Table | Mask | None) -> tuple[float, float]:
    """The samples' worth in independent rows. The batch is taken to be as clustered as the training rows."""
    clustering = before.clustering(traits)
    return before.size / clustering, now.size / clustering


def _share_tests(
    kind: Kind, measures: Sequence[str], before: Vector, now: Vector, sizes: tuple[float, float]
) -> list[Test]:
    """The size of a shift is Cohen's h, which is the difference of two shares in standard deviations."""
    shares = np.array([before, now]).clip(0, 1)
    p_values = fisher(np.array([shares, 1 - shares]) * np.array(sizes)[:, None]).clip(max=1)
    shifts = np.diff(2 * np.arcsin(np.sqrt(shares)), axis=0)[0]
    figures = np.column_stack([*shares, shifts, p_values, np.full(len(measures), 1 / len(measures))]).tolist()
    return [Test(kind, measure, *row) for measure, row in zip(measures, figures, strict=True)]


def _with_ties_kept(before: Sample, now: Sample) -> tuple[Sample, Sample]:
    """With values that are near a common one moved to it. To ranks, 0.1 stored as 0.100000001 would be a large move."""
    distinct, counts = np.unique(before.values, return_counts=True)
    common = distinct[counts >= max(_COMMON * len(before.values), 5)]
    if not len(common):
        return before, now
    deviations = np.abs(before.values - np.quantile(before.values, 0.5, method="lower"))
    reach = _NEAR * np.median(deviations[deviations > 0]) if len(distinct) > 1 else 1e-6 * abs(distinct[0])

    def snapped(sample: Sample) -> Sample:
        nearest = common[np.searchsorted((common[1:] + common[:-1]) / 2, sample.values)]
        return replace(sample, values=np.where(np.abs(sample.values - nearest) <= reach, nearest, sample.values))

    return snapped(before), snapped(now)


def _rank_test(before: Sample, now: Sample, means: tuple[float, float]) -> list[Test]:
    """Mann and Whitney's test, with weights. The shift is that of a normal column whose ranks moved as far."""
    _, code, counts = np.unique(np.append(before.values, now.values), return_inverse=True, return_counts=True)
    rank = ((counts.cumsum() - counts / 2) / len(code))[code]
    old, new = np.split(rank, [len(before.values)])
    sizes = _sizes(before, now, old[:, None])
    if min(sizes) * (1 - counts.max() / len(code)) < _FEWEST_UNTIED:
        return []
    mass = np.bincount(code[: len(old)], before.weight, len(counts)) / before.weight.sum()
    excess = float(now.mean((mass.cumsum() - mass / 2)[code[len(old) :]])) - 0.5
    error = rank.std(ddof=1) * np.sqrt(1 / sizes[0] + 1 / sizes[1])
    # Samples that do not overlap show only that the shift is at least what half a pair in the wrong order would.
    limit = 0.5 - 0.5 / (len(old) * len(new))
    shift = float(np.sqrt(2) * ndtri(0.5 + np.clip(excess, -limit, limit)))
    return [Test(Kind.LOCATION, "mean", *means, shift, float(2 * ndtr(-abs(excess) / error)))]


def _cut_tests(before: Sample, now: Sample) -> list[Test]:
    """They see what ranks miss: a change of spread, a new code for "unknown", a move among the few that are not 0."""
    pooled = np.sort(np.append(before.values, now.values))
    if pooled[0] == pooled[-1]:
        return []
    # A common value gets a cut on either side, and the others get cuts at their own quantiles.
    distinct, counts = np.unique(pooled, return_counts=True)
    common = counts.argmax()
    rest = pooled[pooled != distinct[common]]
    beside = distinct[max(common - 1, 0) : common + 1] if counts[common] > _COMMON * len(pooled) else distinct[:0]
    cuts = np.union1d(np.quantile(rest, _CUTS, method="lower"), beside)
    cuts = cuts[cuts < pooled[-1]]
    was_above = before.values[:, None] > cuts
    now_above = (
        1 - np.bincount(cuts.searchsorted(now.values), now.weight, len(cuts) + 1).cumsum()[:-1] / now.weight.sum()
    )
    measures = [f"share above {cut:,.10g}" for cut in cuts]
    return _share_tests(Kind.SHAPE, measures, before.mean(was_above), now_above, _sizes(before, now, was_above))


def _value_tests(before: Sample, now: Sample) -> list[Test]:
    """For a value that is far commoner than those beside it, as a code for "unknown" is. Rounding makes none."""
    distinct, code, counts = np.unique(np.append(before.values, now.values), return_inverse=True, return_counts=True)
    old, new = np.split(code, [len(before.values)])
    in_batch = np.bincount(new, minlength=len(distinct))

    def stands_out(rows: Codes) -> Mask:
        beside = np.pad(rows[rows > 0], 2)
        is_high = np.zeros(len(rows), dtype=bool)
        is_high[rows > 0] = rows[rows > 0] >= _SPIKE * np.max([beside[:-4], beside[1:-3], beside[3:-1], beside[4:]], 0)
        return is_high

    low, high = before.values.min(), before.values.max()
    is_far = (np.abs(distinct - (low + high) / 2) > 1.5 * (high - low)) & (counts >= _FEWEST_OF_A_LEVEL)
    tested = np.flatnonzero((is_far | (stands_out(counts) & (counts > _SPIKE))) & (len(distinct) > 2))
    if not len(tested):
        return []
    was, is_now = (
        np.bincount(of, side.weight, len(distinct))[tested] / side.weight.sum()
        for of, side in ((old, before), (new, now))
    )
    sizes = _sizes(before, now, old[:, None] == tested[:_CLUSTERED_LEVELS])
    tests = _share_tests(Kind.ONE_VALUE, [f"share of {value:,.10g}" for value in distinct[tested]], was, is_now, sizes)
    # A long tail has far values too, but each further one is seldom equal to the first.
    chance = np.where(is_far[tested], _FAR_TIE ** (is_now * sizes[1] - 1).clip(0), 1)
    is_new = ((is_far | stands_out(in_batch))[tested] & (is_now > was)).tolist()
    return [
        replace(test, p_value=test.p_value * factor) if is_code else replace(test, shift=0.0, p_value=1.0)
        for test, factor, is_code in zip(tests, chance.tolist(), is_new, strict=True)
    ]


def _level_tests(before: Sample, now: Sample, levels: Labels) -> list[Test]:
    old, new = before.values.astype(np.intp), now.values.astype(np.intp)
    counts = np.bincount(np.append(old, new), minlength=len(levels))
    tested = np.flatnonzero((counts >= _FEWEST_OF_A_LEVEL) & (counts < counts.sum()))
    if np.count_nonzero(counts) == 2:  # the one's test is the other's
        tested = tested[np.argsort(counts[tested], kind="stable")[:1]]
    if not len(tested):
        return []
    was = np.bincount(old, before.weight, len(levels)) / before.weight.sum()
    is_now = np.bincount(new, now.weight, len(levels)) / now.weight.sum()
    sizes = _sizes(before, now, old[:, None] == np.argsort(-counts, kind="stable")[:_CLUSTERED_LEVELS])
    measures = [f"share of {levels[level]!r}" for level in tested]
    return _share_tests(Kind.CATEGORIES, measures, was[tested], is_now[tested], sizes)


def _new_level_test(before: Sample, now: Sample, known: int) -> list[Test]:
    """By Good and Turing, new categories are to be expected as often as one training row alone had its category."""
    level = before.values.astype(np.intp)
    unit = np.arange(len(level)) if before.groups is None else before.groups
    units = np.bincount(np.unique(unit * known + level) % known, minlength=known)
    expected, found = before.mean((units == 1)[level, None]), now.mean(now.values[:, None] >= known)
    # The categories that were seen twice add to the error of that estimate (Esty, 1983).
    once, twice = np.count_nonzero(units == 1) + 1, np.count_nonzero(units == 2)
    old_size, new_size = _sizes(before, now, None)
    sizes = old_size * once / (once + 2 * twice), new_size
    (test,) = _share_tests(Kind.NEW_CATEGORIES, ["share of new categories"], expected, found, sizes)
    return [test if found > expected else replace(test, shift=0.0, p_value=1.0)]
