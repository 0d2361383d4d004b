"""A belief that consists of the probabilities of classes, and how far it depends on the parameters."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import (
    bayes_action,
    common_level,
    expected_loss,
    interval_levels,
    least,
    log,
    log_sum_exp,
    posterior,
    regret,
)
from bayes_decide.core.belief import Belief
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.class_prior import draw_class_priors
from bayes_decide.core.loss import Loss, cost_blocks, paired_draws
from bayes_decide.core.rows import obs_coords
from bayes_decide.core.scores import DrawScores, Scores
from bayes_decide.core.types import Array, Codes, Floats, Mask, Table

_CELLS_A_BLOCK = 2_000_000
_BATCHES = 20
_STANDARD_ERRORS = 2.5
_FIGURES = ("expected_loss_lower", "expected_loss_upper", "probability_best", "unstable", "effective_draws")


class ClassBelief(Belief):
    """Scores under a loss. `draws` are the scores under each posterior draw, where there are any."""

    def __init__(self, scores: Scores, loss: Loss, draws: DrawScores | None = None) -> None:
        self.scores, self.loss, self.draws = _paired(scores, draws), loss, draws
        self.actions = loss.actions

    @cached_property
    def probability(self) -> Table:
        return self.scores.probability()

    @cached_property
    def costs(self) -> Floats:
        """By (obs, state, action), with one obs if all rows share them. Uncertain costs are at their means."""
        return np.asarray(self.scores.costs(self.loss).mean(axis=0))

    @cached_property
    def expected_loss(self) -> Table:
        return expected_loss(self.probability, self.costs)

    @cached_property
    def best(self) -> Codes:
        return bayes_action(self.probability, self.costs)

    @cached_property
    def regret(self) -> Table:
        """Each action's expected loss less that of the best, by (obs, action); zero for a tie."""
        return regret(self.probability, self.costs)

    @property
    def layout(self) -> tuple[Mapping[Hashable, int], xr.Coordinates]:
        return {"obs": len(self.scores.index)}, obs_coords(self.scores.index)

    def uncertainty(self, interval: float | None) -> tuple[dict[str, Array], dict[str, object]]:
        if interval is None:
            return {}, {}
        if self.draws is not None and self.draws.are_refuted:
            unknown = np.full(self.expected_loss.shape, np.nan)
            figures = unknown, unknown, unknown, np.ones(len(unknown), dtype=bool), unknown[:, 0]
            return dict(zip(_FIGURES, map(np.copy, figures), strict=True)), {"covers": "nothing: they are withheld"}
        draws = self.draws or _same_in_every_draw(self.scores, self.loss)
        covers = f"{100 * interval:g}% intervals over the parameters, the class prior and the costs"
        return _uncertainty(self.scores, draws, self.loss, interval, np.random.default_rng(0)), {"covers": covers}


def _same_in_every_draw(scores: Scores, loss: Loss) -> DrawScores:
    """For when only the costs or the class prior are uncertain."""
    scenarios, table = len(scores.costs(loss)), scores.log_likelihood
    if scenarios == 1 and not scores.class_prior.uncertain:
        raise ValueError("An interval needs posterior draws (a DataArray with 'chain' and 'draw'), or uncertain costs.")
    # At least 1000 draws, with every scenario used equally often.
    count = scenarios if paired_draws(loss) else scenarios * math.ceil(1000 / scenarios)
    return DrawScores(lambda rows: np.broadcast_to(table[rows], (count, *table[rows].shape)), count, exact=True)


def _uncertainty(
    scores: Scores, draws: DrawScores, loss: Loss, interval: float, rng: np.random.Generator
) -> dict[str, Array]:
    """Intervals on expected losses, each action's chance of being best, and a flag for Monte Carlo error.

    A row says something about the parameters, so each draw counts in proportion to p(x | draw).
    """
    class_prior, block = scores.class_prior, cost_blocks(loss, scores.states, scores.index, scores.data)
    first, paired = block(slice(1)), paired_draws(loss) is not None
    level = common_level(first)  # an offset that all costs share would widen what counts as a tie
    of_parameters, of_class_prior = draws.design_effects
    if class_prior.concentration is not None:
        class_prior = replace(class_prior, concentration=class_prior.concentration / of_class_prior)
    shares = draw_class_priors(class_prior, draws.count, rng) if draws.class_priors is None else draws.class_priors
    log_shares = log(shares)[:, None]
    scenario = slice(None) if paired else np.resize(rng.permutation(len(first)), draws.count)
    parts = []
    for rows in row_blocks(len(scores.index), _CELLS_A_BLOCK // (draws.count * max(first.shape[2:]))):
        log_likelihood = draws.log_likelihood(rows)
        log_prior, fallback = (class_prior.log[rows],) * 2 if class_prior.per_row else (log_shares, class_prior.log)
        weight, probability = _normalize(log_likelihood + log_prior, fallback)
        if of_parameters > 1:
            probability = _normalize(_widened(log_likelihood, of_parameters) + log_prior, fallback)[1]
        costs = block(rows) - level
        expected = _expected_by_draw(probability, costs[scenario] if len(costs) > 1 else costs)
        best = least(expected)[..., None] == np.arange(expected.shape[-1])
        # The decision uses the mean of the scenarios, so their spread is no part of its Monte Carlo error.
        averaged = expected if paired or len(costs) == 1 else _expected_by_draw(probability, costs.mean(axis=0))
        parts.append(
            (
                *(level + weighted_quantiles(expected, weight[..., None], interval_levels(interval))),
                np.einsum("dn,dna->na", weight, best),
                np.zeros(weight.shape[1], dtype=bool) if draws.exact and not paired else _unstable(averaged, weight),
                1 / (weight**2).sum(axis=0),
            )
        )
    return dict(zip(_FIGURES, map(np.concatenate, zip(*parts, strict=True)), strict=True))


def _widened(log_likelihood: Floats, factor: float) -> Floats:
    """With this many times the variance over the draws. A state that any draw rules out is left as it is."""
    finite = np.where(np.isfinite(log_likelihood).all(axis=0), log_likelihood, 0)
    return np.asarray(log_likelihood + (np.sqrt(factor) - 1) * (finite - np.median(finite, axis=0)))


def weighted_quantiles(values: Floats, weight: Floats, levels: list[float]) -> Floats:
    """Quantiles along the first axis, which then runs over the levels."""
    draws_last = np.ascontiguousarray(np.moveaxis(values, 0, -1))
    order = np.argsort(draws_last)
    cumulative = np.take_along_axis(np.moveaxis(weight, 0, -1), order, axis=-1).cumsum(axis=-1)
    places = np.stack([np.count_nonzero(cumulative[..., :-1] < level, axis=-1) for level in levels], axis=-1)
    chosen = np.take_along_axis(order, places, axis=-1)
    return np.moveaxis(np.take_along_axis(draws_last, chosen, axis=-1), -1, 0)


def _expected_by_draw(probability: Floats, costs: Floats) -> Floats:
    """Expected losses by (draw, obs, action), from probabilities by (draw, obs, state)."""
    return (probability[:, :, None] @ costs)[:, :, 0]


def _normalize(log_joint: Floats, log_class_prior: Floats) -> tuple[Table, Floats]:
    """Each draw's weight for each row, and P(state | x, draw)."""
    log_evidence = log_sum_exp(log_joint)
    weight = posterior(log_evidence.T).T
    usable = np.where(np.isfinite(log_evidence)[..., None], log_joint, log_class_prior)
    return weight, posterior(usable)


def _unstable(expected: Floats, weight: Table) -> Mask:
    """Whether another run of the sampler could pick another action. Batches of draws allow for autocorrelation."""
    mean = np.einsum("dn,dna->na", weight, expected)
    best = least(mean)[:, None]
    gap = mean - np.take_along_axis(mean, best, axis=1)
    deviation = weight[..., None] * (expected - np.take_along_axis(expected, best[None], axis=2) - gap)
    batches = np.array([batch.sum(axis=0) for batch in np.array_split(deviation, min(_BATCHES, len(weight)))])
    error = np.sqrt((batches**2).sum(axis=0))
    # If under five draws hold a row's weight, `error` is unreliable. Flag the row unless nearly all draws agree.
    disputed = (least(expected) != best.T).mean(axis=0) > 0.05
    unstable: Mask = (gap < _STANDARD_ERRORS * error).any(axis=1) | (disputed & ((weight**2).sum(axis=0) > 0.2))
    return unstable


@dataclass(frozen=True, eq=False, kw_only=True)
class _PairedScores(Scores):
    """For costs that come from the same posterior as the probabilities, and so must meet them draw by draw."""

    draws: DrawScores
    known: dict[Loss, Floats] = field(default_factory=dict)

    def costs(self, loss: Loss) -> Floats:
        """Each cost's posterior mean given the row and the state, as a single scenario.

        Σ P(state | x) E[cost | x, state] is the expected loss, so every rule can use these as it does per-row costs.
        """
        if (by_draw := paired_draws(loss)) is None:
            return super().costs(loss)
        if len(by_draw) != self.draws.count:
            raise ValueError(
                f"The draws do not pair up: the costs have {len(by_draw):,}, and the model has {self.draws.count:,}. "
                "Take the costs from the model's own posterior, or if they are independent of it give them over "
                "'scenario'."
            )
        if loss not in self.known:
            block = cost_blocks(loss, self.states, self.index, self.data)
            size = _CELLS_A_BLOCK // (self.draws.count * len(self.states) * len(loss.actions))
            means = [self._given_state(block(rows), rows) for rows in row_blocks(len(self.index), size)]
            self.known[loss] = np.concatenate(means)[None]
        return self.known[loss]

    def _given_state(self, costs: Floats, rows: slice) -> Floats:
        log_joint = self.draws.log_likelihood(rows)
        if self.draws.class_priors is not None:
            log_joint = log_joint + log(self.draws.class_priors)[:, None]
        weight = posterior(np.moveaxis(log_joint, 0, -1))  # by (obs, state, draw)
        # Measured from one draw, a cost that is the same in all stays exact, and so do its ties.
        spread = np.moveaxis(costs - costs[0], 0, 2)
        means: Floats = costs[0] + (weight[:, :, None] @ spread)[:, :, 0]
        return means


def _paired(scores: Scores, draws: DrawScores | None) -> Scores:
    """The same scores, which pair the costs of any loss that is by draw with these draws."""
    if draws is None:
        return scores
    return _PairedScores(**{part.name: getattr(scores, part.name) for part in fields(Scores)}, draws=draws)
