"""Trials whose mix of states is not the one to expect, as in a case-control study."""

from dataclasses import replace

import numpy as np

from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, read_class_prior
from bayes_decide.core.design import redesigned
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.rows import effective_size
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, Label, Labels, Mask, Vector

_RATIO, _STANDARD_ERRORS = 1.5, 4.0
"""Two shares of a state differ when one is this many times the other, and chance cannot explain it."""


def as_population(trials: Trials, class_prior: ClassPriorLike | None) -> Trials:
    """The trials as they would be under a `class_prior=`, in both their probabilities and their mix."""
    if class_prior is None:
        warn_if_other_mix(trials)
        return trials
    given = read_class_prior(class_prior, trials.states, trials.state_weight)
    moved = replace(trials, scores=trials.scores.under(given))
    if given.per_row:
        return moved
    return redesigned(moved, weights=mix_weights(given, trials.codes, trials.row_weight), are_counts=False)


def mix_weights(class_prior: ClassPrior, state: Codes, weight: Vector) -> Vector:
    """Weights with a mean of one, under which each state's rows have its share of the class prior."""
    total = np.bincount(state, weight, len(class_prior.states))
    check_present(class_prior.states, class_prior.overall, total > 0)
    weights: Vector = len(state) * weight * class_prior.overall[state] / total.clip(1e-300)[state]
    return weights


def state_factors(class_prior: ClassPrior, total: Vector) -> dict[Label, float]:
    """By what to multiply the weights of each state, which now sum to `total`, to give it its share."""
    if class_prior.per_row:
        raise ValueError("A class prior for each row cannot weigh the states. Give one for all.")
    check_present(class_prior.states, class_prior.overall, total > 0)
    factors = np.divide(class_prior.overall * total.sum(), total, out=np.zeros(len(total)), where=total > 0)
    return dict(zip(class_prior.states, factors.tolist(), strict=True))


def check_present(states: Labels, shares: Vector, present: Mask) -> None:
    """Refuse a class prior that gives a share to a state with no rows."""
    if absent := [state for state, share, found in zip(states, shares, present, strict=True) if share and not found]:
        raise ValueError(
            f"Weighing by a class prior needs rows of every state, but there are none of {listed(absent)}."
        )


def stratified_terms(values: Vector, state: Codes, weight: Vector, cases: Vector | None = None) -> Vector:
    """One term a row, whose plain mean is the weighted mean of the values, and whose spread gives its standard error.

    The mix of states is given and not sampled, so the terms keep only the variation within each state. A row
    that is several independent `cases` varies as their mean does.
    """
    values, share = np.where(weight > 0, values, 0), weight / weight.mean()
    if not np.isfinite(values).all():
        return values
    state_mean = np.bincount(state, share * values) / np.bincount(state, share).clip(1e-300)
    deviation = share * (values - state_mean[state])
    if cases is not None:
        deviation /= np.sqrt(cases)
        deviation -= deviation.mean()
    terms: Vector = np.mean(share * values) + deviation
    return terms


def weighted_terms(values: Vector, weight: Vector | None, cases: Vector | None = None) -> Vector:
    """As `stratified_terms`, where the mix of states is sampled like all else."""
    return values if weight is None else stratified_terms(values, np.zeros(len(values), dtype=np.intp), weight, cases)


def warn_if_other_mix(trials: Trials) -> None:
    """Give a notice if the trials' mix of states is far from the one that their probabilities assume."""
    if trials.scores.calibrated and not trials.is_subset:
        units = len(trials) if trials.groups is None else int(trials.groups.max()) + 1
        worth = units if trials.weights is None else min(units, effective_size(trials.weights))
        warn_if_other_shares(trials.class_prior, trials.state_weight, worth)


def warn_if_other_shares(class_prior: ClassPrior, state_weight: Vector, units: float) -> None:
    """As `warn_if_other_mix`, from each state's total weight and the number of independent rows or groups."""
    assumed, found = class_prior.overall, state_weight / state_weight.sum()
    variance = np.maximum(assumed * (1 - assumed), found * (1 - found)) / units
    beyond_chance = (found - assumed) ** 2 > _STANDARD_ERRORS**2 * variance
    differs = beyond_chance & (np.maximum(found, assumed) > _RATIO * np.minimum(found, assumed))
    if differs.any() and not class_prior.guessed:
        state = int(np.argmax(differs))
        notify(
            f"The probabilities assume that {assumed[state]:.1%} of cases are {class_prior.states[state]!r}, but "
            f"{found[state]:.1%} of these rows are, and the figures are means over these rows. For the figures of a "
            f"population, {'pass its class_prior=' if found.all() else 'add rows of every state'}."
        )
