"""Why a row got its probabilities and its action: each feature's weight of evidence."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayes_decide.core.bayes import expected_loss, log, log_posterior, log_sum_exp
from bayes_decide.core.blocks import row_blocks
from bayes_decide.core.labels import label_array
from bayes_decide.core.notices import check_count, quietly
from bayes_decide.core.progress import counted, shows_progress
from bayes_decide.core.rows import obs_coords
from bayes_decide.core.types import Array, Codes, ColumnLike, Floats, FrameLike, Labels, Table, TableLike, Vector
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.decide import decisions
from bayes_decide.decision.policy import Policy, check_takes_class_prior
from bayes_decide.decision.rule import certain
from bayes_decide.evaluation.decided import made_chances
from bayes_decide.fitted import shapley
from bayes_decide.fitted.decisions import belief_in, own_lots
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.reasons import turning_points, with_words
from bayes_decide.fitted.scores import under
from bayes_decide.fitted.shapley import Estimate, Game, by_name, games
from bayes_decide.tables.schema import as_table

_BLOCK_ROWS, _BLOCK_VALUES = 4096, 1 << 21
_TYPICAL_ROWS = 12
_SLIGHT = 0.05
"""A contribution below this share of the row's largest is no reason."""
_BY_FEATURE = "obs", "feature"

type _Explained = tuple[dict[str, Any], Table, Table]
"""The result's variables; each feature's support by (obs, feature); and what that must exceed to be a reason."""


@shows_progress("Explaining")
def explain(
    model: FittedModel,
    X: TableLike,
    policy: Policy,
    *,
    top: int = 3,
    decision: ColumnLike | xr.Dataset | None = None,
    data: FrameLike | None = None,
    coalitions: int | None = None,
    in_words: bool = True,
) -> xr.Dataset:
    """The result of an estimator's `explain`. Without `in_words` it has no sentences and no turning points."""
    check_count("top", top)
    if coalitions is not None:
        check_count("coalitions", coalitions)
    if policy.novel not in policy.loss.actions:  # an action with no cost has no reasons
        policy = replace(policy, novel=None)
    belief, x = belief_in(model, X, policy, data)
    if model.is_of_amount:
        figures, support, error = _of_amounts(model, x, belief, policy, coalitions)
    else:
        if decision is None:
            check_takes_class_prior(policy)
            decision = decisions(belief, policy, own_lots(model, policy))
        made = made_chances(decision, belief.scores, policy.loss.actions)
        of_kind = _of_classes if model.has_classes else _of_feedback
        figures, support, error = of_kind(under(model.conditional, policy.class_prior), x, belief, made, coalitions)
    inputs, cells = model.schema.inputs, as_given(model, X, x, model.schema.inputs).astype(object)
    figures["reasons"] = _labels(
        ("obs", "rank"), label_array((*inputs, None))[_reasons(support, error, by_name(model), top)]
    )
    figures["value"] = _labels(_BY_FEATURE, cells.where(cells.notna(), None).to_numpy(copy=True))
    labels = {"feature": label_array(inputs), "rank": range(1, top + 1)}
    states = {"state": label_array(model.states)} if model.has_classes else {}
    result = xr.Dataset(figures, obs_coords(belief.scores.index).assign(labels | states))
    if not in_words:
        return result
    return with_words(model, result, turning_points(model, policy, belief.scores, x, result), policy.loss.actions)


def _of_classes(model: FittedModel, x: Table, belief: ClassBelief, made: Table, coalitions: int | None) -> _Explained:
    """Shapley values of each state's log probability, and of the margin of each row's action over the next best."""
    class_prior, probability, actions, chosen = (
        belief.scores.class_prior,
        belief.probability,
        belief.actions,
        made.argmax(axis=1),
    )
    runner_up, stake = _rivals(probability, belief.costs, chosen)
    with quietly():  # the rows themselves have had their notices, and the coalitions' gaps are of our own making
        value, error = _shapley_values(model, x, np.broadcast_to(class_prior.log, probability.shape), stake, coalitions)
    figures = {
        "evidence": ((*_BY_FEATURE, "state"), value[..., :-1]),
        "evidence_se": ((*_BY_FEATURE, "state"), error[..., :-1]),
        "class_prior": (("obs", "state") if class_prior.per_row else "state", np.array(class_prior)),
        "probability": (("obs", "state"), probability),
        "decision": _labels("obs", label_array(actions)[chosen]),
        "runner_up": _labels("obs", label_array(actions if len(actions) > 1 else (None,))[runner_up]),
        "stake": (("obs", "state"), stake),
        "support": (_BY_FEATURE, value[..., -1]),
        "support_se": (_BY_FEATURE, error[..., -1]),
    }
    return figures, value[..., -1], error[..., -1]


def _of_amounts(
    model: FittedModel, x: Table, belief: ClassBelief, policy: Policy, coalitions: int | None
) -> _Explained:
    """Shapley values of the predictive mean."""
    value, error, typical = _against_typical(
        model, x, lambda x: model.curve.mean(x)[:, None], np.ones((len(x), 1)), coalitions
    )
    figures = {
        "contribution": (_BY_FEATURE, value),
        "contribution_se": (_BY_FEATURE, error),
        "baseline": typical[0],
        "mean": ("obs", typical + value.sum(axis=1)),
        "decision": _labels("obs", decisions(belief, policy, None)),
    }
    return figures, value * np.sign(value.sum(axis=1, keepdims=True)), error


def _of_feedback(model: FittedModel, x: Table, belief: ClassBelief, made: Table, coalitions: int | None) -> _Explained:
    """Shapley values of what each row's action is expected to save over the next best."""
    priced, actions, rows = belief.scores.action_costs(belief.loss), belief.actions, np.arange(len(x))
    rivals = np.where(priced.is_known & (made == 0), belief.expected_loss, np.inf)
    chosen, runner_up = made.argmax(axis=1), rivals.argmin(axis=1)
    saving = rivals[rows, runner_up] - belief.expected_loss[rows, chosen]
    is_open = np.isfinite(saving)
    stakes = priced.slopes * ((certain(runner_up, len(actions)) - made) * is_open[:, None])[..., None]

    def means(x: Table) -> Table:
        return np.asarray(model.feedback.means(x)[:, priced.places].reshape(len(x), -1))

    value, error, _ = _against_typical(model, x, means, stakes.reshape(len(x), -1), coalitions)
    saving, slight = np.where(is_open, saving, np.nan), _SLIGHT * np.abs(value).max(axis=1, keepdims=True)
    figures = {
        "contribution": (_BY_FEATURE, value),
        "contribution_se": (_BY_FEATURE, error),
        "decision": _labels("obs", label_array(actions)[chosen]),
        "runner_up": _labels("obs", label_array((*actions, None))[np.where(is_open, runner_up, -1)]),
        "saving": ("obs", saving),
        "baseline": ("obs", saving - value.sum(axis=1)),
    }
    return figures, value, np.maximum(error, slight)


def _against_typical(
    model: FittedModel, x: Table, outputs: Callable[[Table], Table], stakes: Table, coalitions: int | None
) -> tuple[Table, Table, Vector]:
    """Shapley values of a sum of outputs, each times the row's stake; their errors; and a typical row's sum.

    The columns that a coalition lacks are taken from a few typical rows.
    """
    typical, order = shapley.background(model).x[:_TYPICAL_ROWS], by_name(model)
    design, usual = shapley.design(len(order), coalitions), stakes @ outputs(typical).T
    known, unit, start = (
        design.coalitions[:, order.argsort()[model.schema.input_of]],
        float(np.ptp(usual, axis=1).max()) or 1.0,
        usual.mean(axis=1),
    )
    value, error = np.zeros((2, len(x), len(order)))
    for rows in counted(row_blocks(len(x), _BLOCK_VALUES // (known.size * len(typical))), "block"):
        spliced = np.where(known[:, None, None], x[rows, None], typical)
        means = outputs(spliced.reshape(-1, x.shape[1])).reshape(*spliced.shape[:-1], -1).mean(axis=2)
        worth = (np.vecdot(means, stakes[rows]) - start[rows]) / unit
        estimate = design.estimate(worth[..., None], np.zeros(value[rows].shape, dtype=bool))
        value[rows, order], error[rows, order] = (unit * part[..., 0] for part in estimate)
    return value, error, start


def evaluations_a_row(model: FittedModel) -> int:
    """How many predictions' worth of work it takes to explain one row."""
    if not model.has_classes:
        return len(shapley.design(len(model.schema.inputs), None).coalitions)
    return sum(
        len(shapley.design(len(game.players), None).coalitions) * (len(game.background.x) if game.background else 1)
        for game in games(model.conditional)
    )


def margin(log_probability: Floats, stake: Table) -> Floats:
    """The log of what an action is expected to save against its rival, over what it is expected to lose.

    It is positive where the action is the cheaper. `stake` is the saving in each state, by (obs, state). If that has
    only one sign, the probabilities have no say, and the margin is zero.
    """
    saved, lost = (log_sum_exp(log_probability + log((sign * stake).clip(0))) for sign in (1, -1))
    is_open = (stake.max(axis=-1) > 0) & (stake.min(axis=-1) < 0) & (saved != lost)
    return np.subtract(saved, lost, out=np.zeros(np.shape(saved)), where=is_open)


def _rivals(probability: Table, costs: Floats, chosen: Codes) -> tuple[Codes, Table]:
    """Each row's next best action, and what the chosen one saves against it in each state.

    An action that is cheaper in no state is passed over if there is another, as no evidence could favor it.
    """
    rows, expected = np.arange(len(chosen)), expected_loss(probability, costs)
    own = costs[rows % len(costs), :, chosen]
    could_win = np.column_stack([(rival < own).any(axis=1) for rival in np.moveaxis(costs, -1, 0)])
    is_rival = np.where(could_win.any(axis=1, keepdims=True), could_win, np.arange(costs.shape[2]) != chosen[:, None])
    runner_up = np.where(is_rival, expected, np.inf).argmin(axis=1)
    return runner_up, costs[rows % len(costs), :, runner_up] - own


def _shapley_values(model: FittedModel, x: Table, log_prior: Table, stake: Table, coalitions: int | None) -> Estimate:
    """By (obs, feature, game). The games are each state's log probability, and then the margin."""
    value, error = np.zeros((2, len(x), len(model.schema.inputs), len(model.states) + 1))
    reached = log_prior.copy()
    for game in games(model):
        design = shapley.design(len(game.players), coalitions)
        size = min(_BLOCK_VALUES // (len(design.coalitions) * value.shape[2]), _BLOCK_ROWS)
        for rows in counted(row_blocks(len(x), size), "block"):
            log_probability = log_posterior(game.log_likelihood(x[rows], design.coalitions), log_prior[rows])
            estimate = _shared_out(game, design, x[rows], reached[rows], log_probability, stake[rows])
            value[rows, game.players], error[rows, game.players] = estimate
            reached[rows] = log_probability[-1]
    return Estimate(value, error)


def _shared_out(
    game: Game, design: shapley.Design, x: Table, start: Table, log_probability: Floats, stake: Table
) -> Estimate:
    """The players' parts of the way from `start` to the last of the log probabilities, by (obs, player, game)."""
    log_probability = np.concatenate([start[None], log_probability])
    # Where a state is ruled out, its least finite value stands in. Those who rule it out get their infinity below.
    floor = np.where(np.isneginf(log_probability), 0, log_probability).min(axis=0)
    values = _with_margin(np.maximum(log_probability, floor), stake)
    value, error = design.estimate(values[1:], game.idle(x))
    value += _portions(value)[..., None] * _beyond_rounding(values[1] - values[0])[:, None]
    if np.isneginf(log_probability[-1]).any():
        unbounded = _with_margin(log_probability, stake)
        side = np.where(np.isinf(unbounded), np.sign(unbounded), 0)
        direction = np.where(side[0] == 0, side[-1], 0)[:, None]
        side[1] = side[0]
        blame = design.estimate(side[1:], game.idle(x)).value * direction
        is_to_blame = (blame > 0) & (blame >= blame.max(axis=1, keepdims=True) / 2)
        value, error = np.where(is_to_blame, np.copysign(np.inf, direction), value), np.where(is_to_blame, 0, error)
    return Estimate(value, error)


def _with_margin(log_probability: Floats, stake: Table) -> Floats:
    return np.concatenate([log_probability, margin(log_probability, stake)[..., None]], axis=-1)


def _portions(value: Floats) -> Table:
    """How the players share the distance from the class prior to a background's mean: as far as each matters."""
    size = np.abs(value[..., :-1]).sum(axis=-1)
    size[~size.any(axis=1)] = 1
    return np.asarray(size / size.sum(axis=1, keepdims=True))


def _beyond_rounding(values: Table) -> Table:
    return np.where(np.abs(values) < shapley.NEGLIGIBLE, 0, values)


def _reasons(support: Table, error: Table, order: Codes, top: int) -> Codes:
    """By (obs, rank), the features whose support is largest and above its error; -1 where there are no more."""
    counted = np.where(support > error, support, 0)[:, order]
    ranked = np.argsort(-counted, axis=1, kind="stable")[:, :top]
    reasons = np.where(np.take_along_axis(counted, ranked, axis=1) > 0, order[ranked], -1)
    return np.pad(reasons, ((0, 0), (0, top - reasons.shape[1])), constant_values=-1)


def as_given(model: FittedModel, X: TableLike, x: Table, names: Labels) -> pd.DataFrame:
    """Features or inputs as the user gave them, so that a category that training never saw still has its name."""
    is_vector = not hasattr(X, "columns") and not isinstance(X, dict) and np.ndim(cast(ArrayLike, X)) == 1
    table = np.asarray(X, dtype=object).reshape(x.shape) if is_vector else as_table(X)
    with quietly():
        if model.schema.derived:
            return model.schema.expanded(table).reindex(columns=list(names))
        return pd.DataFrame(model.schema.matched(table))


def _labels(dims: str | tuple[str, ...], labels: Array) -> Any:
    """`fastpath` stops xarray from inspecting, and converting, every label."""
    return xr.Variable(dims, labels, fastpath=True)
