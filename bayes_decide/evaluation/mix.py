"""Trials whose mix of states is not the one to expect, as in a case-control study."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayes_decide.core.class_prior import ClassPrior, read_class_prior
from bayes_decide.core.notices import notify
from bayes_decide.core.trials import Trials, check_every_state

_RATIO, _STANDARD_ERRORS = 1.5, 4.0
"""Two shares of a state differ when one is this many times the other, and chance cannot explain it."""


def weighted_to(trials: Trials, class_prior: ClassPrior) -> Trials:
    """The trials with each state's rows weighted to its share of the class prior, and a mean weight of one."""
    weights = (class_prior.overall / trials.state_weight.clip(1e-300))[trials.codes] * trials.row_weight
    return replace(trials, weights=weights / weights.mean())


def as_population(trials: Trials, class_prior: Any) -> Trials:
    """The trials as they would be under a `class_prior=`, in both their probabilities and their mix."""
    if class_prior is None:
        warn_if_other_mix(trials)
        return trials
    check_every_state(trials, "Weighing by a class prior")
    given = read_class_prior(class_prior, trials.states, trials.state_weight)
    moved = replace(trials, scores=trials.scores.under(given))
    return moved if given.per_row else weighted_to(moved, given)


def warn_if_other_mix(trials: Trials) -> None:
    assumed, found = trials.class_prior.overall, trials.state_weight / trials.state_weight.sum()
    gap, units = np.abs(found - assumed), len(trials) if trials.groups is None else trials.groups.max() + 1
    beyond_chance = gap**2 * units > _STANDARD_ERRORS**2 * np.maximum(assumed * (1 - assumed), found * (1 - found))
    differs = beyond_chance & (np.maximum(found, assumed) > _RATIO * np.minimum(found, assumed))
    if differs.any() and trials.scores.calibrated and not trials.class_prior.guessed:
        state = int(np.argmax(differs))
        notify(
            f"The probabilities assume that {assumed[state]:.1%} of cases are {trials.states[state]!r}, but "
            f"{found[state]:.1%} of these rows are, and the figures are means over these rows. For the figures of a "
            "population, pass its class_prior=."
        )
