"""Any rule as thresholds on the probabilities that a user sees."""

import numpy as np

from bayes_decide.core.bayes import posterior
from bayes_decide.core.design import SamplingDesign
from bayes_decide.core.labels import alignment
from bayes_decide.core.loss import Loss
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Floats, Table
from bayes_decide.decision.capacity import CapacityRule, stated_batch
from bayes_decide.decision.dealing import typical_fees
from bayes_decide.decision.rule import BayesRule, Rule, main_log_class_prior
from bayes_decide.decision.simple_rules import ThresholdRule

_FAR_LOG_RATIO = 300.0


def equivalent_costs(
    rule: Rule | None, scores: Scores, loss: Loss, design: SamplingDesign | None = None
) -> Floats | None:
    """Costs by (obs, state, action) whose Bayes rule acts as this rule does, or None if there are none.

    Of a randomized rule, they match the likeliest part. An action that the rule never takes has NaN.
    """
    if rule is None:
        return np.asarray(scores.costs(loss).mean(axis=0))
    if isinstance(rule, CapacityRule):
        own = _with_prices(rule, scores, design or SamplingDesign())
    elif isinstance(rule, BayesRule):
        own = _under(rule, scores, scores.costs(rule.loss).mean(axis=0), main_log_class_prior(rule, scores.states))
    elif isinstance(rule, ThresholdRule) and scores.calibrated:
        order = alignment(rule.states, scores.states, "The rule")
        log_odds = np.array([np.clip(rule.cut, -_FAR_LOG_RATIO, _FAR_LOG_RATIO), 0])
        own = _under(rule, scores, (1 - np.eye(2))[None, order], log_odds[order])
    else:
        return None
    costs = np.full((*own.shape[:2], len(loss.actions)), np.nan)
    costs[..., [loss.actions.index(action) for action in rule.actions]] = own
    return costs


def _with_prices(rule: CapacityRule, scores: Scores, design: SamplingDesign) -> Floats:
    """A limit acts as a fee on an action: the worth of the place or the budget that it takes, in its period."""
    options = rule._options(scores)
    if (batches := stated_batch(rule)) is not None:
        fee = typical_fees(options, design, batches)
    else:
        fee = np.zeros(options.cost.shape)
        for rows, prices in zip(rule._periods(scores)[0], rule._allocate(scores)[1], strict=True):
            fee[rows] = options.take(rows).fees(prices)
    return np.asarray(scores.costs(rule.loss).mean(axis=0) + fee[:, None])


def _under(rule: Rule, scores: Scores, costs: Floats, log_class_prior: Floats) -> Floats:
    """To believe a state twice as likely as the scores say is to double its costs."""
    shift = rule._shift(scores)
    factor = posterior(np.atleast_2d(log_class_prior + (0 if shift is None else shift) - scores.class_prior.log))
    return np.asarray(costs * factor[..., None])


def stretches(costs: Floats, state: int, other: int) -> tuple[Table, Table]:
    """Between which probabilities of `state` each action is best, if all the rest of it is on `other`.

    Both ends are by (obs, action), and are NaN for an action that is never best. Ties go to the first action.
    """
    at_zero, at_one = (costs[:, end, :, None] - costs[:, end, None, :] for end in (other, state))
    with np.errstate(divide="ignore", invalid="ignore"):
        crossing = at_zero / (at_zero - at_one)
    lower = np.where(at_one < at_zero, crossing, 0).max(axis=2).clip(0)
    upper = np.where(at_one > at_zero, crossing, 1).min(axis=2).clip(max=1)
    comes_later = np.tri(costs.shape[2], k=-1, dtype=bool)
    always_loses = ((at_one == at_zero) & ((at_zero > 0) | ((at_zero == 0) & comes_later))).any(axis=2)
    never = always_loses | (upper <= lower) | np.isnan(costs[:, state])
    return np.where(never, np.nan, lower), np.where(never, np.nan, upper)


def sure_threshold(costs: Floats, state: int, action: int) -> Floats:
    """By obs, the probability of `state` above which the action is best, however the rest is shared out.

    An action's region is convex, so it is enough to look along the edges from that state to each other one.
    """
    ends = [stretches(costs, state, other) for other in range(costs.shape[1]) if other != state]
    return np.asarray(np.max([np.where(upper[:, action] == 1, lower[:, action], np.nan) for lower, upper in ends], 0))
