"""Deciding on amounts: a loss in any of its forms as a `Loss`, the best of all numbers, and its support."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayes_decide.core.amount_costs import SQUARED, AmountCosts
from bayes_decide.core.loss import Loss, amount_loss, is_free
from bayes_decide.core.notices import check_choice
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Mask, Vector
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.posterior.linear_loss import LinearLoss, has_arrays

_NEGLIGIBLE = 0.1
"""A change in an action, as a share of the predictive's interquartile range."""


def as_loss(given: Any) -> Any:
    """A `LinearLoss`, "squared" or "absolute" as a `Loss`. Anything else is left for its caller to check."""
    if isinstance(given, str):
        check_choice("loss, if it is a name,", given, ("squared", "absolute"))
        return amount_loss(AmountCosts((SQUARED,)) if given == "squared" else AmountCosts.linear(1.0, 1.0))
    if not isinstance(given, LinearLoss):
        return given
    if has_arrays(given):
        raise ValueError(
            "A LinearLoss with arrays of costs fits one set of rows only. Name columns, or pass it to decide."
        )
    return amount_loss(
        AmountCosts.linear(
            *(rate if isinstance(rate, str) else float(np.ravel(rate)[0]) for rate in (given.under, given.over))
        )
    )


def best_numbers(scores: Scores, loss: Loss) -> Vector:
    assert scores.predictive is not None
    return scores.row_costs(loss).best_numbers(scores.predictive)


def is_supported(scores: Scores, loss: Loss) -> Mask:
    """Whether each row's best action would stand if no amount went beyond what censored training rows could show."""
    belief = scores.predictive
    assert belief is not None
    # Both sides are interpolated, so that rounding to whole numbers cannot part them.
    both = [replace(scores, predictive=side) for side in (replace(belief, exact=None), belief.within_reach())]
    if not is_free(loss):
        return np.asarray(np.equal(*(ClassBelief(side, loss).best for side in both)))
    moved = np.abs(np.subtract(*(best_numbers(side, loss) for side in both)))
    return np.asarray(moved <= _NEGLIGIBLE * (belief.quantile(0.75) - belief.quantile(0.25)))
