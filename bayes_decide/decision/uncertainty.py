"""How far each row's expected losses depend on the parameters."""

import numpy as np

from bayes_decide.core.bayes import common_level, least, log, log_sum_exp, posterior
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.class_prior import draw_class_priors
from bayes_decide.core.intervals import interval_levels
from bayes_decide.core.loss import Loss, cost_blocks, paired_draws
from bayes_decide.core.scores import DrawScores, Scores
from bayes_decide.core.types import Array, Floats, Mask, Table

_CELLS_A_BLOCK = 2_000_000
_BATCHES = 20
_STANDARD_ERRORS = 2.5


def loss_uncertainty(
    scores: Scores, draws: DrawScores, loss: Loss, interval: float, rng: np.random.Generator
) -> dict[str, tuple[tuple[str, ...], Array]]:
    """Intervals on expected losses, each action's chance of being best, and a flag for Monte Carlo error.

    A row says something about the parameters, so each draw counts in proportion to p(x | draw).
    """
    class_prior, block = scores.class_prior, cost_blocks(loss, scores.states, scores.index, scores.data)
    first, paired = block(slice(1)), paired_draws(loss) is not None
    level = common_level(first)  # an offset that all costs share would widen what counts as a tie
    shares = draw_class_priors(class_prior, draws.count, rng) if draws.class_priors is None else draws.class_priors
    log_shares = log(shares)[:, None]
    scenario = slice(None) if paired else np.resize(rng.permutation(len(first)), draws.count)
    parts = []
    for rows in row_blocks(len(scores.index), _CELLS_A_BLOCK // (draws.count * max(first.shape[2:]))):
        log_likelihood = draws.log_likelihood(rows)
        log_joint = log_likelihood + (class_prior.log[rows] if class_prior.per_row else log_shares)
        weight, probability = _normalize(log_joint, class_prior.log[rows] if class_prior.per_row else class_prior.log)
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
    names = ("expected_loss_lower", "expected_loss_upper", "probability_best", "unstable", "effective_draws")
    joined = map(np.concatenate, zip(*parts, strict=True))
    return {name: (("obs", "action")[: values.ndim], values) for name, values in zip(names, joined, strict=True)}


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
