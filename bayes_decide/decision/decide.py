"""From probabilities and a loss to decisions."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import xarray as xr

from bayes_decide.core.bayes import bayes_action, expected_loss, log
from bayes_decide.core.class_prior import ClassPriorLike, read_class_prior
from bayes_decide.core.draws import draw_dims
from bayes_decide.core.labels import as_labels, label_array
from bayes_decide.core.loss import Loss, check_loss, paired_draws
from bayes_decide.core.notices import notify
from bayes_decide.core.options import check_fraction
from bayes_decide.core.probability import ByStateLike, check_not_outcomes, read_probability
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.rows import obs_coords
from bayes_decide.core.scores import DrawScores, Scores, with_data
from bayes_decide.core.types import Codes, FrameLike, Label, Seed, Table
from bayes_decide.decision.capacity import CapacityLike, CapacityRule, PeriodsLike, chosen_rule
from bayes_decide.decision.pairing import with_draws
from bayes_decide.decision.rule import Rule, action_places, action_probability, check_takes_class_prior
from bayes_decide.decision.uncertainty import loss_uncertainty


@shows_progress("Deciding")
def decide(
    probability: ByStateLike,
    loss: Loss,
    *,
    states: Iterable[Label] | None = None,
    positive: Label | None = None,
    data: FrameLike | None = None,
    assumed_prior: ClassPriorLike | None = None,
    class_prior: ClassPriorLike | None = None,
    rule: Rule | None = None,
    capacity: CapacityLike | None = None,
    per: PeriodsLike | None = None,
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
    loss : Loss
        The cost of each action in each state. It must have exactly the states of `probability`. Costs by (`chain`,
        `draw`) are paired with its draws.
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
    per : label, list of labels or array_like, optional
        Apply `capacity` for each value of this column (or these columns, or these labels), such as each day.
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
    check_loss(loss)
    rule = chosen_rule(loss, rule, capacity, per)
    if rule is not None and rule._on_margins:
        _check_no_class_prior(assumed_prior, class_prior)
        named = rule.states if states is None else as_labels(states, "state")
        scores = Scores.read_margin(probability, named, rule.score_favors if positive is None else positive, data)
        return decide_scores(scores, loss, rule=rule, interval=interval, random_state=random_state)
    check_takes_class_prior(rule, class_prior)
    scores, draws = read_scores(
        probability, loss, states, positive, data, assumed_prior, class_prior, rule, interval is not None
    )
    return decide_scores(scores, loss, rule=rule, draws=draws, interval=interval, random_state=random_state)


def _check_no_class_prior(assumed_prior: ClassPriorLike | None, class_prior: ClassPriorLike | None) -> None:
    """For a rule on raw scores, which hold no class prior that could be exchanged."""
    if class_prior is not None:
        raise ValueError(
            "This rule was fitted on raw scores, which hold no class prior, so class_prior= cannot move its decisions. "
            "Drop it, or turn the scores into probabilities with bd.calibrate and decide on those."
        )
    if assumed_prior is not None:
        notify("assumed_prior= has no effect: this rule was fitted on raw scores, which hold no class prior. Drop it.")


def read_scores(
    probability: ByStateLike,
    loss: Loss,
    states: Iterable[Label] | None = None,
    positive: Label | None = None,
    data: FrameLike | None = None,
    assumed_prior: ClassPriorLike | None = None,
    class_prior: ClassPriorLike | None = None,
    rule: Rule | None = None,
    for_interval: bool = False,
) -> tuple[Scores, DrawScores | None]:
    """The arguments of `decide` as scores under the class prior to apply."""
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
    return scores, draws


def decide_scores(
    scores: Scores,
    loss: Loss,
    *,
    rule: Rule | None = None,
    draws: DrawScores | None = None,
    interval: float | None = None,
    random_state: Seed = None,
) -> xr.Dataset:
    """The result of `decide`, from scores that have already been read."""
    scores = with_draws(scores, draws)
    costs, actions = scores.costs(loss), label_array(loss.actions)
    mean_costs = costs.mean(axis=0)
    result = xr.Dataset(coords=obs_coords(scores.index).assign(state=label_array(scores.states), action=actions))
    if scores.calibrated:
        probability = scores.probability()
        result["expected_loss"] = ("obs", "action"), expected_loss(probability, mean_costs)
        result["probability"] = ("obs", "state"), probability
    if rule is None:
        action = bayes_action(probability, mean_costs)
    elif isinstance(rule, CapacityRule):
        places, (chosen, price) = action_places(rule, loss.actions), rule._allocate(scores, random_state)
        action, result["shadow_price"] = places[chosen], price.reindex(action=actions, fill_value=0.0)
    else:
        chances = action_probability(rule, scores, loss.actions)
        result["action_probability"] = ("obs", "action"), chances
        action = _pick(chances, random_state)
    if interval is not None:
        check_fraction("interval", interval)
        if draws is None:
            draws = _fixed_draws(scores, len(costs), paired_draws(loss) is not None)
        result.update(loss_uncertainty(scores, draws, loss, interval, np.random.default_rng(0)))
        result.attrs["covers"] = f"{interval:.0%} intervals over the parameters, the class prior and the costs"
    # fastpath stops xarray from inspecting, and converting, every label.
    result["decision"] = xr.Variable("obs", actions[action], fastpath=True)
    return result


def _fixed_draws(scores: Scores, scenarios: int, paired: bool) -> DrawScores:
    """The same scores in every draw, for when only the costs or the class prior are uncertain."""
    if not scores.calibrated or (scenarios == 1 and not scores.class_prior.uncertain):
        raise ValueError("An interval needs posterior draws (a DataArray with 'chain' and 'draw'), or uncertain costs.")
    # At least 1000 draws, with every scenario used equally often.
    count = scenarios if paired else scenarios * math.ceil(1000 / scenarios)
    table = scores.log_likelihood
    return DrawScores(lambda rows: np.broadcast_to(table[rows], (count, *table[rows].shape)), count, exact=True)


def _pick(chances: Table, random_state: Seed) -> Codes:
    """Each row's action from its action probabilities: sampled if there is a seed, and otherwise the likeliest."""
    if random_state is not None:
        uniform = np.random.default_rng(random_state).random((len(chances), 1))
        cumulative = chances.cumsum(axis=1)
        sampled: Codes = np.count_nonzero(cumulative <= uniform * cumulative[:, -1:], axis=1)
        return sampled
    if randomized := int((chances.max(axis=1) < 1 - 1e-9).sum()):
        notify(
            f"The rule randomizes on {randomized} of {len(chances)} rows, which were given their likeliest action. "
            "Its stated risks hold only if the action is sampled: pass random_state=."
        )
    return chances.argmax(axis=1)
