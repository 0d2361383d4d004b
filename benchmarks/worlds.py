"""Tables with a known truth. A `World` combines any kinds of column with any kinds of untidiness."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logsumexp, ndtr, softmax


@dataclass(frozen=True)
class Column:
    """A kind of column, as a distribution for each `shift`, which is how the state moves it."""

    draw: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    density: Callable[[np.ndarray, float], np.ndarray]
    """Of values at one shift. Where a value can repeat, it is a probability."""
    labels: tuple[str, ...] | None = None


def _around(law: stats.rv_continuous) -> Column:
    return Column(lambda shift, rng: shift + law.rvs(len(shift), random_state=rng), lambda x, shift: law.pdf(x - shift))


def _levels(chances: Callable[[np.ndarray], np.ndarray], labels: tuple[str, ...] | None = None) -> Column:
    def draw(shift: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (chances(shift).cumsum(axis=1)[:, :-1] < rng.random((len(shift), 1))).sum(axis=1).astype(float)

    return Column(draw, lambda x, shift: chances(np.array([shift]))[0, x.astype(int)], labels)


def _cut_at(*cuts: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda shift: np.diff(ndtr(np.array([-np.inf, *cuts, np.inf]) - shift[:, None]))


def _draw_zero_inflated(shift: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (rng.random(len(shift)) < expit(2 * shift)) * rng.lognormal(shift / 2)


def _zero_inflated_density(x: np.ndarray, shift: float) -> np.ndarray:
    return np.where(x == 0, expit(-2 * shift), expit(2 * shift) * stats.lognorm.pdf(x, 1, scale=np.exp(shift / 2)))


COLUMNS = {
    "continuous": _around(stats.norm()),
    "heavy": _around(stats.t(3)),
    "zeros": Column(_draw_zero_inflated, _zero_inflated_density),
    "ordinal": _levels(_cut_at(-1.2, -0.4, 0.4, 1.2)),
    "flag": _levels(_cut_at(0), ("no", "yes")),
    "category": _levels(lambda shift: softmax(np.outer(shift, [1.2, -1.2, 0.4, -0.4]), axis=1), tuple("abcd")),
}

_GAP_SHARE = 0.15
_GROUP_SPREAD = 0.8
_AGE_SLOPE = 0.5


@dataclass(frozen=True)
class Sample:
    x: pd.DataFrame
    state: np.ndarray
    groups: np.ndarray | None
    codes: np.ndarray
    """`x` as numbers."""
    weights: np.ndarray | None = None
    """In a survey, how many of the population each row stands for."""


@dataclass(frozen=True)
class World:
    """A population, and how its training table is made."""

    columns: tuple[str, ...] = ("continuous",) * 3
    rows: int = 300
    shares: tuple[float, ...] = (0.7, 0.3)
    interaction: bool = False
    """Whether the first column tells the state only together with the last."""
    gaps: str | None = None
    """Either "random", in all columns, or "informative": the last column is blank more often in later states."""
    copies: str | None = None
    """Either "duplicated", every row twice, or "oversampled", each state redrawn up to the size of the largest."""
    group_size: int = 1
    """The rows of a group share a state, and an offset in each column."""
    unlabeled: float = 0.0

    @property
    def effects(self) -> np.ndarray:
        """The shift by (state, column). Later columns say less."""
        states, width = len(self.shares), len(self.columns)
        if states == 2:
            return np.outer([-0.7, 0.7], 0.6 ** np.arange(width))
        return np.random.default_rng(0).normal(0, np.log(states), (states, width))

    def realized(self, rng: np.random.Generator) -> "World":
        """With whatever is drawn once for a training table and for its fresh rows alike."""
        return self

    def fresh(self, rows: int, rng: np.random.Generator, shares: np.ndarray | None = None) -> Sample:
        """Independent new rows."""
        return self._draw(rows, 1, rng, self.shares if shares is None else shares)

    def training(self, rng: np.random.Generator) -> Sample:
        """A table to fit, with at least two rows of every state."""
        sample = self._draw(self.rows, self.group_size, rng, self.shares)
        counts = np.bincount(sample.state, minlength=len(self.shares))
        if counts.min() < 2:
            return self.training(rng)
        chosen = np.arange(self.rows)
        if self.copies == "duplicated":
            chosen = np.repeat(chosen, 2)
        elif self.copies == "oversampled":
            extra = [rng.choice(chosen[sample.state == k], counts.max() - count) for k, count in enumerate(counts)]
            chosen = np.concatenate([chosen, *extra])
        chosen = rng.permutation(chosen)
        groups = None if sample.groups is None else sample.groups[chosen]
        return Sample(sample.x.iloc[chosen].reset_index(drop=True), sample.state[chosen], groups, sample.codes[chosen])

    def probability(self, codes: np.ndarray) -> np.ndarray:
        """The true P(state | x), by (obs, state)."""
        offsets, weights = np.polynomial.hermite_e.hermegauss(15) if self.group_size > 1 else (np.zeros(1), np.ones(1))
        signs = (-1, 1) if self.interaction else (1,)
        log_joint = np.zeros((len(signs), len(codes), len(self.shares))) + np.log(self.shares)
        for place, state, column in np.ndindex(len(signs), *self.effects.shape):
            seen, density = ~np.isnan(codes[:, column]), COLUMNS[self.columns[column]].density
            shift = self._shifts(np.array([state]), np.array([signs[place]]))[0, column]
            densities = [density(codes[seen, column], shift + _GROUP_SPREAD * offset) for offset in offsets]
            log_joint[place, seen, state] += np.log(weights @ densities + 1e-300)
        if self.gaps == "informative":
            log_joint += np.log(np.where(np.isnan(codes[:, -1:]), self._gap_chance, 1 - self._gap_chance))
        return softmax(logsumexp(log_joint, axis=0), axis=1)

    @property
    def _gap_chance(self) -> np.ndarray:
        return np.linspace(0.05, 0.5, len(self.shares))

    def _shifts(self, state: np.ndarray, sign: np.ndarray) -> np.ndarray:
        shifts = self.effects[state]
        if self.interaction:
            shifts[:, 0] *= 1.5 * sign
            shifts[:, -1] = 1.5 * sign
        return shifts

    def _draw(self, rows: int, group_size: int, rng: np.random.Generator, shares: tuple | np.ndarray) -> Sample:
        group = np.arange(rows) // group_size
        state = rng.choice(len(shares), group[-1] + 1, p=shares)[group]
        shifts = self._shifts(state, rng.choice([-1, 1], rows))
        if self.group_size > 1:
            shifts += rng.normal(0, _GROUP_SPREAD, (group[-1] + 1, len(self.columns)))[group]
        kinds = [COLUMNS[name] for name in self.columns]
        codes = np.column_stack([kind.draw(shift, rng) for kind, shift in zip(kinds, shifts.T, strict=True)])
        if self.gaps == "random":
            codes[rng.random(codes.shape) < _GAP_SHARE] = np.nan
        elif self.gaps == "informative":
            codes[rng.random(rows) < self._gap_chance[state], -1] = np.nan
        frame = pd.DataFrame(codes).add_prefix("x")
        for name, kind in zip(frame, kinds, strict=True):
            if kind.labels:
                frame[name] = pd.Categorical.from_codes(frame[name].fillna(-1).astype(int), kind.labels)
        return Sample(frame, state, group if group_size > 1 else None, codes)


@dataclass(frozen=True)
class Sites(World):
    """A normal marker that the state, the age and the site all shift. With `gaps`, some rows do not name their site."""

    sites: int = 10
    new_sites: bool = False
    """Whether each fresh row is of a site of its own. The training rows are then grouped by site."""
    offsets: tuple[float, ...] = ()

    def realized(self, rng: np.random.Generator) -> "Sites":
        return replace(self, offsets=tuple(rng.normal(0, _GROUP_SPREAD, self.sites)))

    def training(self, rng: np.random.Generator) -> Sample:
        sample = replace(self, new_sites=False).fresh(self.rows, rng)
        return replace(sample, groups=sample.codes[:, 2].astype(int)) if self.new_sites else sample

    def probability(self, codes: np.ndarray) -> np.ndarray:
        marker, age, site = codes.T
        centers = self.effects[:, 0] + _AGE_SLOPE * age[:, None]
        if self.new_sites:
            density = stats.norm.pdf(marker[:, None], centers, np.hypot(1, _GROUP_SPREAD))
        else:
            by_site = stats.norm.pdf(marker[:, None, None], centers[..., None] + self.offsets)
            is_possible = np.isnan(site)[:, None] | (site[:, None] == np.arange(self.sites))
            density = (by_site * is_possible[:, None]).sum(axis=-1)
        return softmax(np.log(density * self.shares), axis=1)

    def _draw(self, rows: int, group_size: int, rng: np.random.Generator, shares: tuple | np.ndarray) -> Sample:
        state, age, site = rng.choice(2, rows, p=shares), rng.normal(size=rows), rng.integers(self.sites, size=rows)
        offset = rng.normal(0, _GROUP_SPREAD, rows) if self.new_sites else np.take(self.offsets, site)
        marker = rng.normal(self.effects[state, 0] + _AGE_SLOPE * age + offset)
        site[rng.random(rows) < _GAP_SHARE * bool(self.gaps)] = -1
        labels = "new" if self.new_sites else pd.Categorical.from_codes(site, np.arange(self.sites))
        codes = np.column_stack([marker, age, np.where(site < 0, np.nan, site)])
        return Sample(pd.DataFrame({"x0": marker, "age": age, "site": labels}), state, None, codes)


@dataclass(frozen=True)
class Survey(World):
    """Rows are sampled with unequal chances, so that only with their weights do they stand for the population.

    The chance is low where the first column misleads about the state: unweighted, the rows flatter every model.
    """

    state_one_odds: float = 1.0
    """How many times more likely a row of state 1 is to be sampled."""

    def training(self, rng: np.random.Generator) -> Sample:
        population = self.fresh(40 * self.rows, rng)
        first = population.codes[:, 0]
        telling = np.nan_to_num((first - np.nanmean(first)) / np.nanstd(first)) * np.where(population.state, 1, -1)
        chance = (0.15 + expit(3 * telling)) * rng.lognormal(0, 0.4, len(first))
        chance *= np.where(population.state == 1, self.state_one_odds, 1)
        chosen = np.flatnonzero(rng.random(len(first)) < chance * self.rows / chance.sum())
        x, state = population.x.iloc[chosen].reset_index(drop=True), population.state[chosen]
        return Sample(x, state, None, population.codes[chosen], 1000 / chance[chosen])


MODELERS_WORLDS = {
    "known sites": Sites(),
    "large sites": Sites(rows=5000),
    "sites with gaps": Sites(gaps="random"),
    "new sites": Sites(new_sites=True),
    "no labels": World(rows=600, unlabeled=1.0),
}
"""Only a model that is written for them can be fitted to these."""

WORLDS = {
    "clean": World(),
    "100 rows": World(rows=100),
    "100,000 rows": World(("continuous", "ordinal", "category"), rows=100_000),
    "heavy tails": World(("heavy",) * 3),
    "zero-inflated": World(("zeros", "zeros", "continuous")),
    "one rating": World(("ordinal",)),
    "one flag": World(("flag",)),
    "categories": World(("category", "flag", "ordinal")),
    "interaction": World(interaction=True),
    "random gaps": World(gaps="random"),
    "informative gaps": World(gaps="informative"),
    "duplicated": World(copies="duplicated"),
    "oversampled": World(shares=(0.85, 0.15), copies="oversampled"),
    "groups": World(rows=500, group_size=5),
    "rare state": World(rows=1000, shares=(0.97, 0.03)),
    "12 states": World(rows=600, shares=(1 / 12,) * 12),
    "unlabeled": World(rows=600, unlabeled=0.9),
    "all at once": World(("heavy", "zeros", "ordinal", "category"), gaps="random", copies="duplicated"),
    "survey": Survey(rows=500),
    "survey of flags": Survey(("flag", "flag"), rows=500),
    "survey of a rare state": Survey(rows=500, shares=(0.9, 0.1), state_one_odds=6),
}
