"""Shapley values of the columns: the games that a model defines, and their estimate from a design of coalitions.

The values are the coefficients of a weighted regression of a coalition's value on its members (Lundberg and Lee, 2017).
Over all coalitions that is exact. Over a sample, each is paired with its complement, which cancels every interaction of
two players (Covert and Lee, 2021). Sampling permutations has several times the error for the same work.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayes_decide.core.bayes import log, log_posterior, log_sum_exp, posterior
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.fitted.model import FittedModel
from bayes_decide.models.contract import Density
from bayes_decide.models.numerics import by_flags, sample_positions
from bayes_decide.models.queries import scoring, shape
from bayes_decide.tables.training import Training

BACKGROUND_ROWS = 48
_CANDIDATE_ROWS, _MATCHED_LEVELS = 2000, 12
_BLOCK_CELLS = 1 << 20
MOST_EXACT_PLAYERS = 8
COALITIONS_A_PLAYER = 6
NEGLIGIBLE = 1e-12
"""Values are logarithms of probabilities, so they have no units, and a difference below this is rounding."""
_CANDIDATES_A_PLACE, _MOST_SPARE_CANDIDATES = 30, 2000


class Background(NamedTuple):
    """A few weighted rows that stand for the training rows."""

    x: Table
    weight: Vector
    log_shares: Vector
    """Of the states in the population that they stand for."""


@dataclass(frozen=True, eq=False)
class Game:
    """A coalition of the `players` is known. The other players are integrated out, or averaged over a background."""

    model: FittedModel
    players: Codes
    """Places among the schema's inputs, in the order of their names, so that their order in the table plays no part."""
    absent: Mask
    """Columns that are integrated out of every coalition. Any that are neither these nor players are always known."""
    background: Background | None = None

    @functools.cached_property
    def _members(self) -> Mask:
        """By (player, feature)."""
        return np.asarray(self.players[:, None] == self.model.schema.input_of)

    def idle(self, x: Table) -> Mask:
        """By (obs, player), the gaps that the model ignores. An adopted model may make something of any."""
        is_ignored = ~_telling(self.model) & ~self.model.given & shape.has_marginal(self.model.density)
        return np.asarray(~(np.isnan(x) & is_ignored) @ self._members.T == 0)

    def log_likelihood(self, x: Table, coalitions: Mask) -> Floats:
        """By (coalition, obs, state), up to a constant in each row."""
        unknown = ~coalitions @ self._members
        if self.background is not None:
            return self._averaged(x, unknown, self.background)
        unknown |= self.absent
        table = np.empty((len(coalitions), len(x), len(self.model.states)))
        # A blank in a telling column would be read as a gap, so each set of those needs a density of its own.
        for hidden, alike in by_flags(unknown & _telling(self.model)):
            density = scoring.ignoring_gaps(self.model.density, hidden) if hidden.any() else self.model.density
            for block in row_blocks(len(alike), _BLOCK_CELLS // x.size):
                table[alike[block]] = self._scored(density, np.where(unknown[alike[block], None], np.nan, x))
        return table

    def _averaged(self, x: Table, unknown: Mask, background: Background) -> Floats:
        """The mean of P(state | x) over the background's values of the unknown columns, as a likelihood."""
        density = scoring.ignoring_gaps(self.model.density, self.absent)
        is_blank = np.where(self._members.any(axis=0), self.idle(x) @ self._members, self.absent)
        coalition, row = np.divmod(np.arange(len(unknown) * len(x)), len(x))
        table = np.empty((len(row), len(self.model.states)))
        for block in row_blocks(len(row), _BLOCK_CELLS // background.x.size):
            spliced = np.where(unknown[coalition[block], None], background.x, x[row[block], None])
            scored = self._scored(density, np.where(is_blank[row[block], None], np.nan, spliced))
            weighted = log_posterior(scored, background.log_shares) + np.log(background.weight)[:, None]
            table[block] = log_sum_exp(weighted, axis=1) - background.log_shares
        return table.reshape(len(unknown), len(x), -1)

    def _scored(self, density: Density, rows: Floats) -> Floats:
        table = scoring.evaluate(density, rows.reshape(-1, rows.shape[-1]), len(self.model.states))
        return table.reshape(*rows.shape[:-1], -1)


def games(model: FittedModel) -> list[Game]:
    """The games whose Shapley values, one after another, lead from the class prior to P(state | x).

    Given columns have no distribution to be integrated out with. They come first, and have a game of their own only
    if the class prior may depend on them.
    """
    order, given = by_name(model), model.given
    nothing, is_given, found = np.zeros_like(given), np.isin(order, model.schema.input_of[given]), []
    if given.any() and shape.class_prior(model.density) is not None:
        found.append(Game(model, order[is_given], ~given, background(model)))
    integrates = model.cached("integrates any gap", lambda: _integrates_any_gap(model))
    return [*found, Game(model, order[~is_given], nothing, None if integrates else background(model))]


def by_name(model: FittedModel) -> Codes:
    """The inputs' positions in the order of their names."""
    return np.argsort([repr(name) for name in model.schema.inputs])


def _telling(model: FittedModel) -> Mask:
    return np.array(model.rows.telling_gaps or [False] * len(model.features))


def _integrates_any_gap(model: FittedModel) -> bool:
    """An adopted model cannot, nor can a PyMC model in which one column is regressed on another."""
    if not shape.has_marginal(model.density):
        return False
    if not model.sampled:
        return True
    probe = model.probe_rows()
    fullest = probe[np.isnan(probe).sum(axis=1).argmin()]
    try:
        model.log_likelihood(np.where(np.diag(~model.given), np.nan, fullest))
    except ValueError:
        return False
    return True


def background(model: FittedModel) -> Background:
    return model.cached("background", lambda: _chosen_background(model))


def _chosen_background(model: FittedModel) -> Background:
    """Rows of each state, more of a rare one than its share, whose means are near those of all its rows."""
    rows, inferred = model.examples, shape.class_prior(model.density)
    if inferred is not None and rows.unlabeled is not None and len(rows.unlabeled) > len(rows.x):
        alike = np.zeros(len(rows.unlabeled), dtype=np.intp)
        rows = Training(rows.unlabeled, alike, rows.states[:1], rows.features, rows.levels, rows.seed)
    if not len(rows.x):
        raise NotSupportedError(
            "This model cannot integrate out a column, so it is explained against training rows, and it holds none.",
            "Use the classifier that was fitted, or save it with its training rows.",
        )
    if shape.has_marginal(model.density) and (complete := ~np.isnan(rows.x).any(axis=1)).any():
        rows = rows.rows(complete)  # another row's gap might be one that this model cannot integrate out
    shares = rows.counts / rows.counts.sum()
    log_shares = log(model.examples.counts / model.examples.counts.sum()) if inferred is None else inferred.log
    quotas = np.ceil(BACKGROUND_ROWS * np.sqrt(shares) / np.sqrt(shares).sum()).astype(np.intp)
    chosen = []
    for state in np.flatnonzero(shares).tolist():
        of_state = rows.only(state)
        of_state = of_state.rows(sample_positions(of_state, _CANDIDATE_ROWS))
        features = _moment_features(of_state, posterior(model.log_likelihood(of_state.x), log_shares))
        chosen.append(of_state.x[_matching_mean(features, of_state.row_weight, quotas[state])])
    counts = [len(part) for part in chosen]
    return Background(np.vstack(chosen), np.repeat(shares[shares > 0] / counts, counts), log_shares)


def _moment_features(rows: Training, probability: Table) -> Table:
    """What a background should match, on a scale of about one: centers, spreads, categories, gaps, probabilities."""
    features = [2 * np.isnan(rows.x), 4 * probability]
    for values, levels in zip(rows.x.T, rows.levels, strict=True):
        if not len(measured := values[~np.isnan(values)]):
            continue
        if levels is None:
            score = np.nan_to_num((values - measured.mean()) / (measured.std() or 1))
            features.append(np.column_stack([score, 1.5 * np.abs(score)]))
        else:
            commonest = np.argsort(-np.bincount(measured.astype(np.intp)), kind="stable")[:_MATCHED_LEVELS]
            features.append(2 * (values[:, None] == commonest))
    return np.hstack(features)


def _matching_mean(features: Table, weight: Vector, count: int) -> Codes:
    """Choose rows one by one, each to bring the mean of those chosen nearest to the mean of all."""
    deviations = features - np.average(features, axis=0, weights=weight)
    distance, chosen = np.where(weight > 0, (deviations**2).sum(axis=1), np.inf), []
    for _ in range(min(count, int(np.count_nonzero(weight)))):
        chosen.append(best := distance.argmin())
        distance += 2 * deviations @ deviations[best]
        distance[best] = np.inf
    return np.array(chosen)


class Estimate(NamedTuple):
    """Shapley values and their standard errors, by (obs, player, game)."""

    value: Floats
    error: Floats


@dataclass(frozen=True, eq=False)
class Design:
    """Pairs of complementary coalitions. Each player alone comes first, in order."""

    halves: Mask
    """By (pair, player), the smaller coalition of each pair."""
    weight: Vector
    unsampled: Vector
    """For each pair, the share of the pairs of its size that the design leaves out."""

    @property
    def is_exact(self) -> bool:
        return not self.unsampled.any()

    @functools.cached_property
    def coalitions(self) -> Mask:
        """By (coalition, player): nobody, the halves, their complements, and everybody."""
        nobody = np.zeros((1, self.halves.shape[1]), dtype=bool)
        return np.vstack([nobody, self.halves, ~self.halves, ~nobody])

    def estimate(self, values: Floats, idle: Mask) -> Estimate:
        """From finite values by (coalition, obs, game). They add up to everybody's value less nobody's.

        `idle`, by (obs, player), marks those who are known to change nothing. They get exactly zero.
        """
        (alone, others), total = np.split(values[1:-1], 2), values[-1] - values[0]
        players = self.halves.shape[1]
        if not self.is_exact:
            # A regression would hand some of its noise to a player who matters neither first nor last.
            moves = np.maximum(np.abs(alone[:players] - values[0]), np.abs(others[:players] - values[-1]))
            idle = idle | (moves.max(axis=-1).T < NEGLIGIBLE)
        idle = idle & ~(idle.all(axis=1) & (np.abs(total).max(axis=-1) >= NEGLIGIBLE))[:, None]
        worth = (alone - others + total) / 2
        value, error = np.zeros((2, len(total), players, total.shape[1]))
        for active, rows in by_flags(~idle):
            if active.any():
                cells = np.ix_(rows, active)
                value[cells], error[cells] = self._regression(self.halves[:, active], worth[:, rows], total[rows])
        return Estimate(*(np.where(np.abs(part) < NEGLIGIBLE, 0.0, part) for part in (value, error)))

    def _regression(self, members: Mask, worth: Floats, total: Table) -> Estimate:
        """Each player gets an equal part of the total, and then a deviation from it. Those sum to zero."""
        players, share = members.shape[1], members.mean(axis=1)
        centered, excess = members - share[:, None], worth - share[:, None, None] * total
        weighted = centered.T * self.weight
        # Adding a constant to the singular matrix pins the deviations' sum, and changes nothing else.
        influence = np.linalg.solve(weighted @ centered + 1 / players, weighted)
        deviation = np.tensordot(influence, excess, 1)
        # The sandwich estimate, over the pairs that were sampled. A fit shrinks each residual by its leverage.
        leverage = np.einsum("pj,jp->p", centered, influence)
        inflation = self.unsampled / np.maximum(1 - leverage, NEGLIGIBLE)
        variance = np.tensordot(influence**2 * inflation, (excess - np.tensordot(centered, deviation, 1)) ** 2, 1)
        return Estimate((deviation + total / players).swapaxes(0, 1), np.sqrt(variance).swapaxes(0, 1))


@functools.lru_cache(maxsize=8)
def design(players: int, coalitions: int | None = None) -> Design:
    """At most this many coalitions besides nobody and everybody, but never fewer than the default."""
    default = 2**players if players <= MOST_EXACT_PLAYERS else COALITIONS_A_PLAYER * players
    sizes = range(1, players // 2 + 1)
    available = [math.comb(players, size) // (2 if 2 * size == players else 1) for size in sizes]
    counts = _allotted(max(coalitions or 0, default) // 2, available)
    halves, rng = np.zeros((0, players), dtype=bool), np.random.default_rng(0)
    for size, count, most in zip(sizes, counts, available, strict=True):
        candidates = _candidates(players, size, count, most, rng)
        halves = np.vstack([halves, candidates if count == most else _least_alike(candidates, count, halves)])
    # Shapley's kernel gives each size this weight in all. The middle size is its own complement.
    mass = [(0.5 if 2 * size == players else 1) / (size * (players - size)) for size in sizes]
    unsampled = [1 - count / most for count, most in zip(counts, available, strict=True)]
    return Design(halves, np.repeat(np.divide(mass, counts), counts), np.repeat(unsampled, counts))


def _allotted(pairs: int, available: list[int]) -> list[int]:
    """The pairs of each size: all of the first, and the rest as evenly as there are pairs to take."""
    counts = available[:1] + [0] * len(available[1:])
    for place in sorted(range(1, len(available)), key=available.__getitem__):
        counts[place] = min(available[place], (pairs - sum(counts)) // counts.count(0))
    return counts


def _candidates(players: int, size: int, count: int, available: int, rng: np.random.Generator) -> Mask:
    """Distinct coalitions of one size, of which no two are complements: all there are, or plenty to choose from."""
    wanted = min(_CANDIDATES_A_PLACE * count, 2 * count + _MOST_SPARE_CANDIDATES)
    if available <= 2 * wanted:
        # Where a coalition and its complement are of one size, those with the first player come first.
        members = np.array(list(itertools.islice(itertools.combinations(range(players), size), available)))
        candidates = np.zeros((available, players), dtype=bool)
        np.put_along_axis(candidates, members, True, axis=1)
        return candidates
    drawn = rng.random((wanted, players)).argsort(axis=1) < size
    if 2 * size == players:
        drawn ^= ~drawn[:, :1]
    return drawn[np.sort(np.unique(drawn, axis=0, return_index=True)[1])]


def _least_alike(candidates: Mask, count: int, earlier: Mask) -> Mask:
    """Choose, one by one, the candidate that is least correlated with those already in the design."""
    signs, chosen = 2.0 * candidates - 1, []
    likeness = (np.abs(signs @ (2.0 * earlier - 1).T) ** 3).sum(axis=1)
    for _ in range(count):
        chosen.append(best := likeness.argmin())
        likeness += np.abs(signs @ signs[best]) ** 3
        likeness[best] = np.inf
    return candidates[chosen]
