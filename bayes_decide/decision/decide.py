"""From probabilities and a loss to decisions."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import log
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.class_prior import ClassPriorLike, read_class_prior
from bayes_decide.core.draws import draw_dims
from bayes_decide.core.labels import as_labels, label_array
from bayes_decide.core.loss import check_loss, is_free, paired_draws
from bayes_decide.core.notices import notify
from bayes_decide.core.probability import ByStateLike, check_not_outcomes, read_probability
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.scores import DrawScores, Novelty, Scores, with_data
from bayes_decide.core.types import Array, Codes, FrameLike, Label, Mask, Seed, Table, Vector
from bayes_decide.decision.amounts import best_numbers, is_supported
from bayes_decide.decision.budget import BudgetLike
from bayes_decide.decision.capacity import CapacityLike, CapacityRule
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.feedback import FeedbackBelief
from bayes_decide.decision.periods import PeriodsLike
from bayes_decide.decision.policy import (
    LossLike,
    Policy,
    RuleLike,
    as_policy,
    check_novel_has_cost,
    check_takes_class_prior,
    effective_rule,
    limits_of,
)
from bayes_decide.decision.quantities import shared_numbers
from bayes_decide.decision.rule import action_places, action_probability, certain

_FEW_RANDOMIZED = 0.02

_BLOCK_ROWS = 1024


class LotsByLabel(NamedTuple):
    """Lots for a randomized rule that follow from this seed and each row's label, whatever rows are beside it."""

    seed: int

    def uniform(self, index: pd.Index) -> Vector:
        return np.asarray(
            pd.util.hash_array(pd.util.hash_pandas_object(index).to_numpy() ^ np.uint64(self.seed)) / 2.0**64
        )


@shows_progress("Deciding")
def decide(
    probability: ByStateLike,
    loss: LossLike,
    *,
    states: Iterable[Label] | None = None,
    positive: Label | None = None,
    data: FrameLike | None = None,
    assumed_prior: ClassPriorLike | None = None,
    class_prior: ClassPriorLike | None = None,
    rule: RuleLike | None = None,
    capacity: CapacityLike | None = None,
    budget: BudgetLike | None = None,
    per: PeriodsLike | None = None,
    batch: int | None = None,
    interval: float | None = None,
    random_state: Seed = None,
) -> xr.Dataset:
    """Choose the action of least expected loss for each row, from any model's probabilities.

    Parameters
    ----------
    probability : DataFrame, DataArray, mapping or array_like
        P(state | x), in one of these forms:

        - a frame with a column for each state;
        - a DataArray with a `state` dimension, whose draws (`chain`, `draw`) are averaged;
        - a mapping from each state to its probability, for one row;
        - an array by (obs, state), with `states`;
        - one number a row, for the `positive` of two states.

        Each row must sum to 1, apart from rounding. A rule that was fitted on raw scores takes raw scores here.
    loss : Loss or Policy
        The cost of each action in each state. It must have exactly the states of `probability`. Costs by (`chain`,
        `draw`) are paired with its draws. The keywords below replace the same parts of a `Policy`.
    states : iterable, optional
        The states, in the order of an unlabeled array's columns, such as `model.classes_`.
    positive : label, optional
        The state that one number a row is the probability of. Not needed for 0/1 or booleans.
    data : DataFrame or mapping, optional
        The columns that per-row costs and `per` name, with a value for each row.
    assumed_prior : mapping or ClassPrior, optional
        The class prior that the probabilities assumed, usually the states' shares in the training rows. It is
        needed with `class_prior`, and with a rule that works on likelihoods and does not remember one.
    class_prior : mapping or ClassPrior, optional
        Move the probabilities from `assumed_prior` to this class prior. See `ClassPrior` for other forms.
        A rule that fixes its own threshold, as that of `minimax` does, refuses it.
    rule : Rule, optional
        Follow this rule in place of the least expected loss. A rule that was fitted on trials remembers the
        class prior that they assumed.
    capacity : mapping, optional
        The most rows that some actions may take, as in `{"review": 50}`. See `capacity_rule`. Not with `rule`.
    budget : Budget or list of Budget, optional
        Totals that the actions may use, in all or in each period or batch.
    per : label, list of labels or array_like, optional
        Apply `capacity` for each value of this column (or these columns, or these labels), such as each day.
    batch : int, optional
        Apply `capacity` to each run of this many rows. See `Policy`.
    interval : float, optional
        The probability, such as 0.9, of an equal-tailed interval on each expected loss. It needs something
        uncertain: draws in `probability`, costs with scenarios, or an uncertain `class_prior`.
    random_state : int or Generator, optional
        Samples the action of a randomized rule. Without it each row gets its likeliest action, with a notice.
        It also varies the lots that rows draw when they tie for the last places of a capacity.

    Returns
    -------
    Dataset
        With these variables, of which raw scores give no `expected_loss` or `probability`:

        - `decision` (obs): the action to take.
        - `expected_loss` (obs, action): the mean cost of each action.
        - `probability` (obs, state): P(state | x), under `class_prior` if one was given.

        A capacity or a capacity rule adds the first of these, and any other rule the second:

        - `shadow_price` (action), or (per, action) with `per`: what one more place in the action would save.
          With a `budget` it is what one more unit of that would save, by `budget` if there are several; and the
          price of a place is then `capacity_price`.
        - `action_probability` (obs, action): the chance that the rule takes each action.

        An interval adds the attribute `covers`, which says what it allows for, and:

        - `expected_loss_lower`, `expected_loss_upper` (obs, action): its ends.
        - `probability_best` (obs, action): the weighted share of draws in which the action is best.
        - `unstable` (obs): whether another run of the sampler could pick another action.
        - `effective_draws` (obs): how many equally weighted draws the row's interval is worth.

    See Also
    --------
    decide_samples, decide_draws : The same for a continuous state, or for a whole posterior.
    to_frame : Flatten the result to a table.

    Notes
    -----
    The expected loss of an action is Σ P(state | x) loss(state, action), summed over the states. A tie goes to
    the action listed first in the loss. Two actions tie if their expected losses differ by rounding alone: by
    1e-12 of the mean absolute difference between their costs.

    A new class prior multiplies each probability by class_prior / assumed_prior, and normalizes the row again.
    That is right if the probabilities are calibrated and only the mix of states has changed.

    References
    ----------
    Duda, R. O., Hart, P. E. and Stork, D. G. (2001). Pattern Classification, 2nd edition, chapter 2. Wiley.

    Examples
    --------
    >>> loss = bd.Loss.by_action({"treat": {"ill": 1, "well": 1}, "wait": {"ill": 10, "well": 0}})
    >>> result = bd.decide([0.05, 0.3], loss, positive="ill")
    >>> result.decision.values.tolist()
    ['wait', 'treat']
    >>> result.expected_loss.values.round(2).tolist()
    [[1.0, 0.5], [1.0, 3.0]]

    The model was trained on equal numbers, but only one person in ten is ill:

    >>> rare = {"ill": 0.1, "well": 0.9}
    >>> bd.decide([0.05, 0.3], loss, positive="ill", assumed_prior="uniform", class_prior=rare).decision.values.tolist()
    ['wait', 'wait']
    """
    policy = as_policy(loss, rule=rule, class_prior=class_prior, capacity=capacity, budget=budget, per=per, batch=batch)
    if (rule := effective_rule(policy)) is not None and rule._on_margins:
        _check_no_class_prior(assumed_prior, policy.class_prior)
        named = rule.states if states is None else as_labels(states, "state")
        scores = Scores.read_margin(probability, named, rule.score_favors if positive is None else positive, data)
        return decide_on(ClassBelief(scores, policy.loss), policy, interval, random_state)
    check_takes_class_prior(policy)
    belief = read_belief(probability, policy, states, positive, data, assumed_prior, interval is not None)
    return decide_on(belief, policy, interval, random_state)


def _check_no_class_prior(assumed_prior: ClassPriorLike | None, class_prior: ClassPriorLike | None) -> None:
    """For a rule on raw scores, which hold no class prior that could be exchanged."""
    if class_prior is not None:
        raise ValueError(
            "This rule was fitted on raw scores, which hold no class prior, so class_prior= cannot move its decisions. "
            "Drop it, or turn the scores into probabilities with bd.calibrate and decide on those."
        )
    if assumed_prior is not None:
        notify("assumed_prior= has no effect: this rule was fitted on raw scores, which hold no class prior. Drop it.")


def read_belief(
    probability: ByStateLike,
    policy: Policy,
    states: Iterable[Label] | None = None,
    positive: Label | None = None,
    data: FrameLike | None = None,
    assumed_prior: ClassPriorLike | None = None,
    for_interval: bool = False,
) -> ClassBelief:
    """The arguments of `decide`, as a belief under the policy's class prior."""
    loss, class_prior, rule = policy.loss, policy.class_prior, effective_rule(policy)
    if (by_draw := paired_draws(loss)) and isinstance(probability, xr.DataArray) and draw_dims(probability):
        probability = by_draw.paired(probability, "the probabilities")
    table = read_probability(probability, states, positive, loss.states)
    check_loss(loss, table.states)
    if assumed_prior is None and rule is not None:
        assumed_prior = rule.assumed_prior
    if assumed_prior is None and (class_prior is not None or (rule is not None and rule._needs_likelihoods)):
        raise ValueError(
            "Probabilities already hold a class prior, which must be divided out first. "
            "Give it as assumed_prior=; it is usually the states' shares in the training rows."
        )
    assumed = read_class_prior("uniform" if assumed_prior is None else assumed_prior, table.states)
    assumed = replace(assumed, concentration=None, samples=None)  # its uncertainty is in the draws already
    values, draws = table.mean, None
    if table.values.ndim > 2:
        flat = table.values.reshape(-1, *values.shape)
        per_row = np.broadcast_to(assumed.log, flat.shape[1:])
        draws = DrawScores(lambda rows: log(flat[:, rows]) - per_row[rows], len(flat), exact=False)
        if for_interval:
            check_not_outcomes(flat, "interval=")
    scores = Scores.from_probability(values, assumed, *with_data(table.index, len(values), data))
    if class_prior is not None:
        scores = scores.under(read_class_prior(class_prior, table.states))
    return ClassBelief(scores, loss, draws)


def decide_on(
    belief: ClassBelief, policy: Policy, interval: float | None = None, seed: Seed | LotsByLabel = None
) -> xr.Dataset:
    """The result of `decide`."""
    if is_free(policy.loss):
        return _with_support(_of_numbers(belief, policy), belief)
    scores, (action, of_rule) = belief.scores, _by_rule(belief, policy, seed)
    if scores.by_action is not None:
        result = belief.decide(action, interval)
    elif scores.predictive is not None:
        result = _with_support(belief.decide(action), belief)
    elif scores.calibrated:
        result = belief.decide(action, interval, state=scores.states)
        result["probability"] = ("obs", "state"), belief.probability
    elif interval is None:
        result = belief.labeled(
            {"decision": label_array(belief.actions)[action]}, state=scores.states, action=belief.actions
        )
    else:
        raise ValueError("Raw scores have no expected loss to put an interval on. Calibrate them with bd.calibrate.")
    if of_rule:
        result.update(of_rule)
    if policy.novel is not None:
        result["decision"] = xr.Variable("obs", _with_novel(result["decision"].values, scores, policy), fastpath=True)
        result["novelty"] = "obs", cast(Novelty, scores.novelty).p_value
    return result


def _numbers(scores: Scores, policy: Policy) -> tuple[Vector, dict[str, Any]]:
    """Each row's number, and the variables that the policy's limits add to a result."""
    if (limits := limits_of(policy)) is None:
        return best_numbers(scores, policy.loss), {}
    numbers, prices = shared_numbers(limits, scores)
    return numbers, limits._labeled_prices(prices, scores, ())


def _of_numbers(belief: ClassBelief, policy: Policy) -> xr.Dataset:
    scores, (best, of_limits) = belief.scores, _numbers(belief.scores, policy)
    assert scores.predictive is not None
    costs, table = scores.row_costs(belief.loss), scores.predictive.table
    expected = [costs.of_numbers(table[rows], best[rows], rows) for rows in row_blocks(len(best), _BLOCK_ROWS)]
    return belief.labeled({"decision": best, "expected_loss": costs.finite(np.concatenate(expected))}).assign(of_limits)


def _with_support(result: xr.Dataset, belief: ClassBelief) -> xr.Dataset:
    if belief.scores.predictive is None or belief.scores.predictive.reach is None:
        return result
    supported = is_supported(belief.scores, belief.loss)
    if not supported.all():
        notify(
            f"For {(~supported).sum():,} of the {len(supported):,} rows, the best action depends on amounts that rows "
            "like them hardly ever showed, as they were censored first. It rests on the model's guess at the tail: "
            "see `supported`. To learn more, let some such cases run to a higher amount."
        )
    return result.assign(supported=("obs", supported))


def decisions(belief: ClassBelief, policy: Policy, lots: LotsByLabel | None) -> Array:
    """Only each row's action, as its label."""
    if is_free(policy.loss):
        return _numbers(belief.scores, policy)[0]
    return _with_novel(label_array(belief.actions)[_by_rule(belief, policy, lots)[0]], belief.scores, policy)


def action_chances(belief: ClassBelief, policy: Policy) -> Table:
    """Each row's chance of each action, by (obs, action). If the action is any number, the one column holds that."""
    if is_free(policy.loss):
        return _numbers(belief.scores, policy)[0][:, None]
    if (rule := effective_rule(policy)) is None:
        chances = certain(belief.best, len(belief.actions))
    else:
        chances = action_probability(rule, belief.scores, belief.actions)
    return novel_diverted(chances, belief.scores, policy)


def novel_diverted(chances: Table, scores: Scores, policy: Policy) -> Table:
    """The chances, with the policy's action for novel rows if it has one."""
    if policy.novel is None:
        return chances
    check_novel_has_cost(policy)
    actions = policy.loss.actions
    return np.where(_is_novel(scores, policy)[:, None], np.eye(len(actions))[actions.index(policy.novel)], chances)


def _by_rule(belief: ClassBelief, policy: Policy, seed: Seed | LotsByLabel) -> tuple[Codes, dict[str, Any]]:
    """Each row's action, and the variables that the policy's rule adds to a result."""
    if (rule := effective_rule(policy)) is None:
        return belief.best, {}
    if isinstance(rule, CapacityRule):
        chosen, price = rule._allocate(belief.scores, cast(Seed, seed))
        if isinstance(belief, FeedbackBelief):
            belief.check_known(action_places(rule, belief.actions)[chosen])
        return action_places(rule, belief.actions)[chosen], rule._labeled_prices(price, belief.scores, belief.actions)
    chances = action_probability(rule, belief.scores, belief.actions)
    return _pick(chances, belief.scores.index, seed), {"action_probability": (("obs", "action"), chances)}


def _with_novel(decision: Array, scores: Scores, policy: Policy) -> Array:
    if policy.novel is not None:
        decision = decision.astype(object)
        decision[_is_novel(scores, policy)] = label_array((policy.novel,)).astype(object)
    return decision


def _is_novel(scores: Scores, policy: Policy) -> Mask:
    if scores.novelty is None:
        raise ValueError(
            "The policy has an action for novel rows, and only the classifier can say which those are. Use "
            "clf.decide, or trials that it has made with this policy: clf.set_params(policy=...) needs no refit."
        )
    return scores.novelty.p_value <= max(policy.novelty_level, scores.novelty.least_level)


def _pick(chances: Table, index: pd.Index, seed: Seed | LotsByLabel) -> Codes:
    """Each row's action from its action probabilities: sampled if there is a seed, and otherwise the likeliest."""
    randomized = int((chances.max(axis=1) < 1 - 1e-9).sum())
    if isinstance(seed, LotsByLabel) and randomized <= _FEW_RANDOMIZED * len(chances):
        return chances.argmax(axis=1)  # only rows right at a threshold, where either action costs much the same
    if seed is not None:
        uniform = (
            seed.uniform(index) if isinstance(seed, LotsByLabel) else np.random.default_rng(seed).random(len(index))
        )
        cumulative = chances.cumsum(axis=1)
        sampled: Codes = np.count_nonzero(cumulative <= uniform[:, None] * cumulative[:, -1:], axis=1)
        return sampled
    if randomized:
        notify(
            f"The rule randomizes on {randomized} of {len(chances)} rows, which were given their likeliest action. "
            "Its stated risks hold only if the action is sampled: pass random_state= to decide."
        )
    return chances.argmax(axis=1)
