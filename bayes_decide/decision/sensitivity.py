"""How far a cost or the class prior may move before a decision changes, and what certainty would be worth."""

from collections.abc import Iterable
from typing import TypedDict, Unpack

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import bayes_action, expected_loss, regret
from bayes_decide.core.class_prior import ClassPriorLike, read_class_prior
from bayes_decide.core.labels import label_array, position
from bayes_decide.core.probability import ByStateLike
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Codes, Floats, FrameLike, Label, Table, Vector
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.decide import read_belief
from bayes_decide.decision.policy import LossLike, Policy, plain_loss


class _ReadingOptions(TypedDict, total=False):
    """The options of `decide` that say how to read the probabilities and the costs."""

    states: Iterable[Label] | None
    positive: Label | None
    data: FrameLike | None


def cost_range(
    probability: ByStateLike, loss: LossLike, *, state: Label, action: Label, **options: Unpack[_ReadingOptions]
) -> xr.Dataset:
    """Find how far one cost may move before each row's decision changes.

    Parameters
    ----------
    probability : DataFrame, DataArray, mapping or array_like
        P(state | x), in a form that `decide` takes.
    loss : Loss or Policy
        The cost of each action in each state. Uncertain costs are averaged over their scenarios.
    state : label
        The state of the cost to vary.
    action : label
        The action of the cost to vary. All other costs stay as they are.
    **options
        Any of these, as for `decide`:

        - `states`: the states, in the order of an unlabeled array's columns.
        - `positive`: the state that one number a row is the probability of.
        - `data`: a frame with the columns that per-row costs name.

    Returns
    -------
    Dataset
        With these variables, each by obs:

        - `decision`: the action of least expected loss at the present costs.
        - `current`: the present value of the cost.
        - `lower`, `upper`: the values of the cost between which the decision stays the same. An end is infinite
          if no change in that direction matters.

    Notes
    -----
    Expected losses are linear in the cost, so the ends are exact. At a finite end two actions tie.

    Examples
    --------
    >>> loss = bd.Loss.by_action({"treat": {"ill": 1, "well": 1}, "wait": {"ill": 10, "well": 0}})
    >>> result = bd.cost_range([0.05, 0.25], loss, state="ill", action="wait", positive="ill")
    >>> result.decision.values.tolist()
    ['wait', 'treat']
    >>> result.lower.values.round(2).tolist(), result.upper.values.round(2).tolist()
    ([-inf, 4.0], [20.0, inf])

    So the second patient is treated as long as a missed illness costs more than 4.
    """
    belief = _read(probability, loss, options)
    place, column = position(state, belief.scores.states, "state"), position(action, belief.actions, "action")
    slope = belief.probability[:, [place]] * (np.arange(len(belief.actions)) == column)
    now = np.broadcast_to(belief.costs[:, place, column], len(slope))
    lower, upper = _stable_range(belief.regret, slope, belief.best)
    return _ranges(belief, now, now + lower, now + upper)


def class_prior_range(
    probability: ByStateLike,
    loss: LossLike,
    *,
    state: Label,
    assumed_prior: ClassPriorLike,
    **options: Unpack[_ReadingOptions],
) -> xr.Dataset:
    """Find how far one state's class prior may move before each row's decision changes.

    Parameters
    ----------
    probability : DataFrame, DataArray, mapping or array_like
        P(state | x), in a form that `decide` takes.
    loss : Loss or Policy
        The cost of each action in each state. Uncertain costs are averaged over their scenarios.
    state : label
        The state whose class prior is varied. The other states keep their proportions to each other.
    assumed_prior : mapping or ClassPrior
        The class prior behind `probability`, usually the states' shares in the training rows.
    **options
        Any of these, as for `decide`:

        - `states`: the states, in the order of an unlabeled array's columns.
        - `positive`: the state that one number a row is the probability of.
        - `data`: a frame with the columns that per-row costs name.

    Returns
    -------
    Dataset
        With these variables, each by obs:

        - `decision`: the action of least expected loss under `assumed_prior`.
        - `current`: the state's share in `assumed_prior`.
        - `lower`, `upper`: the shares between which the decision stays the same. An end is 0 or 1 if no change
          in that direction matters.

    Notes
    -----
    The probabilities must be calibrated, and p(x | state) must not change with the class prior. The ends are
    exact. At an end other than 0 or 1, two actions tie.

    Examples
    --------
    >>> loss = bd.Loss.by_action({"treat": {"ill": 1, "well": 1}, "wait": {"ill": 10, "well": 0}})
    >>> assumed = {"ill": 0.2, "well": 0.8}
    >>> result = bd.class_prior_range([0.5], loss, state="ill", assumed_prior=assumed, positive="ill")
    >>> result.decision.item(), round(result.lower.item(), 3), result.upper.item()
    ('treat', 0.027, 1.0)

    So treating is right as long as more than 2.7% of people are ill.
    """
    belief = _read(probability, loss, options)
    states, lead, decision = belief.scores.states, belief.regret, belief.best
    assumed = Scores.from_probability(belief.probability, read_class_prior(assumed_prior, states), belief.scores.index)
    place = position(state, states, "state")
    share, now = belief.probability[:, [place]], np.broadcast_to(assumed.class_prior.probability[..., place], len(lead))
    # Multiplying the state's odds by 1 + t adds t P(state | x) loss(state, action) to each expected loss.
    in_state = np.broadcast_to(belief.costs[:, place], lead.shape)
    slope = share * (in_state - np.take_along_axis(in_state, decision[:, None], axis=1))
    changes = np.maximum(_stable_range(lead, slope, decision), -1)
    with np.errstate(divide="ignore"):
        lower, upper = 1 / (1 + (1 - now) / (now * (1 + changes)))
    return _ranges(belief, now, lower, upper)


def value_of_perfect_information(
    probability: ByStateLike, loss: LossLike, **options: Unpack[_ReadingOptions]
) -> xr.DataArray:
    """Compute the loss that knowing each row's state would save: the most that any further test is worth.

    Parameters
    ----------
    probability : DataFrame, DataArray, mapping or array_like
        P(state | x), in a form that `decide` takes.
    loss : Loss or Policy
        The cost of each action in each state. Uncertain costs are averaged over their scenarios.
    **options
        Any of these, as for `decide`:

        - `states`: the states, in the order of an unlabeled array's columns.
        - `positive`: the state that one number a row is the probability of.
        - `data`: a frame with the columns that per-row costs name.

    Returns
    -------
    DataArray
        The expected saving by obs, in the units of the loss. It is never negative.

    Notes
    -----
    It is the least expected loss now, less the expected loss if the best action could be taken in every state:
    minₐ Σ P(state | x) loss(state, a) − Σ P(state | x) minₐ loss(state, a), where a runs over the actions.

    References
    ----------
    Howard, R. A. (1966). Information value theory. IEEE Transactions on Systems Science and Cybernetics, 2(1), 22–26.

    Examples
    --------
    A test is worth most where the decision is closest:

    >>> loss = bd.Loss.by_action({"treat": {"ill": 1, "well": 1}, "wait": {"ill": 10, "well": 0}})
    >>> bd.value_of_perfect_information([0.01, 0.1, 0.9], loss, positive="ill").values.round(2).tolist()
    [0.09, 0.9, 0.1]
    """
    belief = _read(probability, loss, options)
    return belief.labeled({"perfect": perfect_value(belief.probability, belief.costs)})["perfect"]


def perfect_value(probability: Table, costs: Floats) -> Vector:
    """Each row's expected value of perfect information, which is its least expected regret."""
    value: Vector = expected_loss(probability, costs - costs.min(axis=2, keepdims=True)).min(axis=1)
    return value


def value_of_outcomes(probability: Table, outcome: Floats, costs: Floats) -> Vector:
    """The loss saved by seeing an outcome before acting. `outcome` is P(outcome | state), by (obs, outcome, state)."""
    uninformed, (rows, count, states) = bayes_action(probability, costs), outcome.shape
    joint = (outcome * probability[:, None]).reshape(-1, states)
    saved = regret(joint, costs if rows == 1 else costs.repeat(count, axis=0)).reshape(rows, count, -1).sum(axis=1)
    return np.asarray(saved[np.arange(rows), uninformed])


def _read(probability: ByStateLike, loss: LossLike, options: _ReadingOptions) -> ClassBelief:
    if unknown := set(options) - {"states", "positive", "data"}:
        raise TypeError(f"There is no option {min(unknown)!r}; the options are states, positive and data.")
    return read_belief(probability, Policy(plain_loss(loss, "This figure")), **options)


def _stable_range(lead: Table, slope: Table, decision: Codes) -> tuple[Vector, Vector]:
    """The range of t over which `lead + t * slope` is least at the decision, whose `lead` is zero."""
    closing = np.take_along_axis(slope, decision[:, None], axis=1) - slope
    with np.errstate(over="ignore"):
        crossing = np.divide(lead, closing, out=np.zeros_like(lead), where=closing != 0)
    return np.where(closing < 0, crossing, -np.inf).max(axis=1), np.where(closing > 0, crossing, np.inf).min(axis=1)


def _ranges(belief: ClassBelief, now: Vector, lower: Vector, upper: Vector) -> xr.Dataset:
    decision = label_array(belief.actions)[belief.best]
    return belief.labeled({"decision": decision, "current": now, "lower": lower, "upper": upper})
