"""Whether the training rows refute a model. Intervals on its parameters, and values that it simulates, rest on it."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr

from bayes_decide.core.bayes import posterior
from bayes_decide.core.notices import notify
from bayes_decide.core.rows import effective_size, unit_sums
from bayes_decide.core.types import Mask, Table
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.novelty import REFUTED, density_check
from bayes_decide.models.contract import leaves
from bayes_decide.models.numerics import sample_positions
from bayes_decide.models.queries.scoring import rough_log_likelihood
from bayes_decide.models.queries.shape import check_proper
from bayes_decide.tables.training import Training

_MOST_ROWS = 20_000
_MOST_LEFT_OUT = 500
"""Among more rows than this, one moves a sampled model too little to hide a misfit, and a few draws will do."""
_PAIRED_COLUMNS = 12
_LEAST_VARIANCE = 5.0
"""Below this a count is too far from normal to be judged by its z score."""
_NEGLIGIBLE = 0.02
"""An error in a probability too small to mention, however sure."""
_OVERRATED = 1.3
"""With this many times too many rows, a 90% interval covers 85%."""


def warn_if_refuted(model: FittedModel, claim: str) -> None:
    """Give a notice if the rows show that the model is wrong. `claim` is what depends on its being right."""
    if symptom := misfit(model):
        notify(
            f"{claim} assume that the model is right, and the training rows show that it is not: {symptom}. "
            "Use model='auto', which does not depend on one shape, or find one that fits with bd.compare."
        )


def misfit(model: FittedModel) -> str | None:
    """How the training rows refute the model, in words, if they do."""
    if model.summary is not None:
        return model.summary.misfit
    if all(leaf.is_calibrated for leaf in leaves(model.density)):
        return None
    return model.cached("misfit", lambda: _wrong_probabilities(model) or _wrong_density(model))


def warn_if_overrated(model: FittedModel) -> None:
    """Give a notice if survey weights make a state count for more rows than its own are worth.

    Kish's size is for weights that have nothing to do with the state or the measurements, and others can be worth less.
    """
    rows = model.rows
    if rows.weight is None or not len(rows.x) or all(leaf.is_calibrated for leaf in leaves(model.density)):
        return
    if not np.isclose(rows.weight.sum(), effective_size(rows.weight)):  # they are counts, which are the user's word
        return
    counted = np.bincount(rows.state, rows.effective_weight) if model.family.weighs_states_apart else rows.counts
    worth = model.cached("worth", lambda: np.array([_worth(rows.only(state)) for state in range(len(counted))]))
    state = int(np.argmax(counted / worth))
    if counted[state] > _OVERRATED * worth[state]:
        notify(
            f"State {rows.states[state]!r} counts as {counted[state]:,.0f} rows under the weights, but its own are "
            f"worth only {worth[state]:,.0f}, so its posterior is too narrow. Use model='auto'; or if the weights only "
            "correct the mix of states, give class_prior= in their place."
        )


def _worth(rows: Training) -> float:
    """How many rows of equal weight would fix each column's mean as well, at the least."""
    weight, sizes = rows.row_weight, [effective_size(rows.row_weight)]
    for values in rows.x.T:
        if (seen := ~np.isnan(values)).any() and (reach := np.ptp(values[seen])):
            squares = (np.where(seen, values - np.average(values[seen], weights=weight[seen]), 0) / reach) ** 2
            sizes.append(weight.sum() * (weight @ squares) / (weight**2 @ squares))
    return float(min(sizes))


def _wrong_density(model: FittedModel) -> str | None:
    try:
        check_proper(model.density)
        check = density_check(model)
    except ValueError:  # it cannot simulate rows, or cannot score those that it does
        return None
    if check.tail_fit < REFUTED:
        return "their tails are heavier"
    # Probability masses make the p-values jump, so that they are not uniform even under the right model.
    return "they are spread differently" if check.overall_fit < REFUTED and not model.discrete.any() else None


def _wrong_probabilities(model: FittedModel) -> str | None:
    """A slice of the rows in which a state is far commoner or rarer than its left-out probabilities say."""
    if len(model.states) < 2 or not len(model.rows.x):
        return None
    chosen = sample_positions(model.rows, _MOST_ROWS)
    rows = model.rows.rows(chosen)
    if model.sampled and len(model.rows.x) > _MOST_LEFT_OUT:
        log_likelihood = rough_log_likelihood(model.density, rows.x)
    elif (left_out := model.left_out_if_possible()) is not None:
        log_likelihood = left_out[chosen]
    else:
        return None
    probability, weight = posterior(log_likelihood, np.log(rows.counts + 0.5)), rows.row_weight[:, None]
    residual = weight * (np.eye(len(rows.states))[rows.state] - probability)
    spread = weight * rows.left_weight[:, None] * probability * (1 - probability)
    # Equal rows share a slice. Their own left-out probabilities would part them by state.
    alike = np.unique(np.nan_to_num(rows.x, nan=np.inf), axis=0, return_inverse=True)[1]
    shared = unit_sums(alike, probability) / np.bincount(alike)[alike, None]
    tests, worst, where = 0, 0.0, ""
    for name, inside in _slices(rows.x, [repr(feature) for feature in rows.features], shared):
        excess = residual[inside].sum(axis=0)
        variance = spread[inside].sum(axis=0)
        # A weight that goes with the state makes the residuals vary more than the probabilities say, as groups do.
        if (rows.groups is not None or rows.weight is not None) and inside.any():
            in_groups = unit_sums(rows.units[inside], residual[inside])
            variance = np.maximum(variance, (residual[inside] * in_groups).sum(axis=0))
        z = np.where(np.abs(excess) > _NEGLIGIBLE * weight[inside].sum(), np.abs(excess), 0)
        z /= np.sqrt(np.maximum(variance, _LEAST_VARIANCE))
        tests += len(z) - (len(z) == 2)
        if z.max() > worst:
            worst, where = z.max(), f"the chance of {rows.states[z.argmax()]!r} is off {name}"
    return where if 2 * tests * ndtr(-worst) < REFUTED and worst else None


def _slices(x: Table, names: list[str], probability: Table) -> Iterator[tuple[str, Mask]]:
    """Sets of rows, each with words for it."""
    sureness = probability.max(axis=1)
    for state, sure in itertools.product(range(min(probability.shape[1], 10)), (True, False)):
        side = (sureness > np.median(sureness)) == sure
        yield f"where the model is {'most' if sure else 'least'} sure", side & (probability.argmax(axis=1) == state)
    halves = []
    for name, column in zip(names, x.T, strict=True):
        gaps = np.isnan(column)
        if gaps.any():
            yield f"where {name} has a gap", gaps
        if not gaps.all():
            edges = np.quantile(column[~gaps], [0.1, 0.3, 0.5, 0.7, 0.9], method="lower")
            for low, high in itertools.pairwise([-np.inf, *np.unique(edges), np.inf]):
                yield f"for some values of {name}", (low < column) & (column <= high)
            halves.append((name, [column <= edges[2], column > edges[2]]))
    for (first, rows), (second, others) in itertools.combinations(halves[:_PAIRED_COLUMNS], 2):
        for half, other in itertools.product(rows, others):
            yield f"for some values of {first} and {second} together", half & other
