"""From a fitted model to one that holds no case's row or identifier."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_decide.core.bayes import bayes_action, relative_log_joint
from bayes_decide.core.design import redesigned
from bayes_decide.core.labels import listed
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.predictive import Predictive
from bayes_decide.core.rows import effective_size
from bayes_decide.core.scores import Novelty
from bayes_decide.core.trials import Trials, tied_scores
from bayes_decide.core.types import Codes, Table, Vector
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.policy import Policy, named_columns, period_columns
from bayes_decide.fitted.decisions import left_out_for
from bayes_decide.fitted.description import column_notes
from bayes_decide.fitted.misfit import misfit
from bayes_decide.fitted.model import FittedModel, Summary, row_checks
from bayes_decide.fitted.novelty import novelty_of_rows
from bayes_decide.fitted.scores import has_costs_for, loo_trials_if_possible
from bayes_decide.fitted.shifts import column_clustering
from bayes_decide.fitted.timeline import Timeline
from bayes_decide.models.queries import shape
from bayes_decide.tables.masking import FEWEST_ROWS, cases_of, cluster_means, is_rare, keyed_generator, synthetic_rows

_STEPS, _ROUNDS = (0.02, 0.05), 12
_MOST_QUANTILES = 400_000
"""For all the rows together. With more rows, a file keeps fewer of each."""


def summarized(model: FittedModel) -> FittedModel:
    """The same predictions, with a `Summary` in place of the rows. A density that is made of rows keeps those."""
    if not len(model.rows.x) and not model.has_no_labels:
        return model
    _warn_of_lone_rows(model)
    level = getattr(model.policy_option, "novelty_level", 0.0)
    with quietly():
        trials = loo_trials_if_possible(model)
        if trials is not None and isinstance(model.policy_option, Policy):
            trials = left_out_for(model, model.policy_option)
        rows = model.training if len(model.rows.x) else model.rows
        table, index = model.table_rows or rows, _positions(model.index)
        costs = (
            (_cost_columns if model.has_classes else _moved_costs)(model, trials)
            .assign(**_period_columns(model, trials))
            .set_axis(index)
        )
        synthetic = synthetic_rows(rows)
        surplus = effective_size(synthetic.row_weight) / effective_size(rows.row_weight) if len(rows.x) else 1
        summary = Summary(
            synthetic,
            max(surplus, 1.0),
            column_clustering(rows),
            row_checks(table.x, table.state, len(table.x)),
            column_notes(model),
            trials and _scores_alone(trials, index, level, costs),
            misfit(model),
            model.augmented(),
        )
        novelty = novelty_of_rows(model) if model.has_classes else None
    bare = replace(model.without_rows(), density=shape.without_rows(model.density, model.rows), novelty_of_rows=novelty)
    timeline = model.timeline and trials and _scores_over_time(model.timeline, level)
    return replace(bare, summary=summary, index=index, timeline=timeline or None)


def _warn_of_lone_rows(model: FittedModel) -> None:
    counts = redesigned(model.rows, weights=None).all_counts  # a heavy row is no better hidden than a light one
    if few := [state for state, count in zip(model.states, counts, strict=True) if 0 < count < FEWEST_ROWS]:
        notify(f"State {listed(few)} has under {FEWEST_ROWS} training rows, so they can be worked out from the file.")


def _positions(index: pd.Index) -> pd.Index:
    """The labels if they are only places in a table, as any others may be identifiers."""
    if index.names == [None] and index.dtype.kind in "iu" and 0 <= index.min() <= index.max() < 10 * len(index):
        return index
    return pd.RangeIndex(len(index))


def _scores_alone(trials: Trials, index: pd.Index, level: float, data: pd.DataFrame | None = None) -> Trials:
    """Decisions need only the ratios of a row's likelihoods, and their sizes would say more about its values."""
    if trials.amount is not None:
        trials = _moved_amounts(trials, _MOST_QUANTILES // (1 if data is not None else 5))  # a backtest has many
    ratios = relative_log_joint(trials.scores.log_likelihood)
    novelty = trials.scores.novelty and replace(trials.scores.novelty, p_value=_coarse(trials.scores.novelty, level))
    return replace(
        trials, scores=replace(trials.scores, log_likelihood=ratios, index=index, data=data, novelty=novelty)
    )


def _steps(values: Table, trials: Trials) -> Vector:
    """For each row that has a rare value, a share to move it by. A case's rows move alike."""
    rng, case = keyed_generator(values), trials.design.units(len(trials))
    steps = (rng.uniform(*_STEPS, len(values)) * rng.choice([-1, 1], len(values)))[case]
    return np.asarray(steps * np.any([is_rare(column, case) for column in values.T], axis=0))


def _moved_amounts(trials: Trials, room: int) -> Trials:
    """Each rare amount moves by a few percent, and its predictive with it, so that its error stays as it was."""
    amount, predictive, by_action = trials.amount, trials.scores.predictive, trials.scores.by_action
    assert amount is not None
    change = amount * _steps(amount[:, None], trials)
    # The change is kept small beside the amounts' spread too, or it would swell the cost of a constant action.
    change = change.clip(*_STEPS[1] * np.outer([-1, 1], np.abs(amount - np.median(amount)) + amount.std()))
    if by_action is not None:
        change = change if (amount % 1).any() else change.round()
        moved = by_action.shifted(change)
        thinned = tuple(_thinned(each, room // len(moved.actions)) for each in moved.predictives)
        scores = replace(trials.scores, by_action=replace(moved, predictives=thinned))
    else:
        assert predictive is not None
        change = change.round() if predictive.is_whole else change
        scores = replace(trials.scores, predictive=_thinned(predictive.shifted(change), room))
    return replace(trials, amount=amount + change, scores=scores)


def _thinned(predictive: Predictive, room: int) -> Predictive:
    return predictive.thinned(next((step for step in (1, 2, 5) if predictive.table.size <= step * room), 10))


def _moved_costs(model: FittedModel, trials: Trials | None) -> pd.DataFrame:
    """For amounts and feedback. A row's columns move by one factor, which leaves its best action much as it was."""
    if (columns := _columns_of_loss(model, trials)).empty or trials is None or model.loss is None:
        return columns
    steps, loss = _steps(columns.to_numpy(), trials), model.loss
    try:
        replace(trials.scores, data=columns.mul(1 + steps, axis=0)).check_costs(loss)
    except ValueError:  # a rate has passed zero
        return columns.iloc[:, :0]
    # A doubly robust cost is noisy, so even a few rows that changed their action would move the promise.
    for _ in range(_ROUNDS * model.is_of_feedback):
        sides = (ClassBelief(replace(trials.scores, data=columns.mul(1 + by, axis=0)), loss) for by in (0, steps))
        steps[np.not_equal(*(side.best for side in sides))] *= -0.7
    return columns.mul(1 + steps, axis=0)


def _columns_of_loss(model: FittedModel, trials: Trials | None) -> pd.DataFrame:
    """Those of the model's own loss and budgets, or none unless all are there and complete."""
    loss, data = model.loss, None if trials is None else trials.scores.data
    if data is None or loss is None or not has_costs_for(model, model.policy):
        return pd.DataFrame(index=model.index)
    columns = data[list(named_columns(model.policy, data.__contains__))].astype(np.float64)
    return columns.iloc[:, :0] if columns.isna().any(axis=None) else columns


def _coarse(novelty: Novelty, level: float) -> Vector:
    """The p-values rounded up to two digits, as they too would say more. Novel rows stay novel."""
    unit, level = 10 ** np.floor(np.log10(novelty.p_value) - 1), max(level, novelty.least_level)
    return np.asarray(np.clip(np.ceil(novelty.p_value / unit) * unit, max=np.where(novelty.p_value <= level, level, 1)))


def _period_columns(model: FittedModel, trials: Trials | None) -> dict[str, pd.Series]:
    """Those that say which rows share a capacity. Each of their values is that of many rows."""
    data, policy = trials and trials.scores.data, model.policy_option
    names = period_columns(policy) if isinstance(policy, Policy) else ()
    return {str(name): data[name] for name in names if isinstance(data, pd.DataFrame) and name in data}


def _scores_over_time(timeline: Timeline, level: float) -> Timeline:
    def alone(trials: Trials) -> Trials:
        return _scores_alone(trials, pd.RangeIndex(len(trials)), level)

    refits = (replace(refit, past=alone(refit.past), now=alone(refit.now)) for refit in timeline.refits)
    return replace(timeline, refits=tuple(refits))


def _cost_columns(model: FittedModel, trials: Trials | None) -> pd.DataFrame:
    """Those of the model's own loss, with each value that few cases have moved by a few percent.

    Means over several rows would hide no more, and would spoil a long tail or a formula that is not linear.
    """
    if (columns := _columns_of_loss(model, trials)).empty or trials is None or (loss := model.loss) is None:
        return columns
    values, case = columns.to_numpy(), cases_of(model.table) if trials.groups is None else trials.groups
    rare = np.column_stack([is_rare(column, case) for column in values.T])
    actions = _actions(trials, loss, model.timeline)
    part = _sets_alike([trials.codes, *actions, *([] if model.timeline is None else [model.timeline.period])])
    rng, weight = keyed_generator(values), trials.row_weight[:, None]
    steps = (rng.uniform(*_STEPS, values.shape) * rng.choice([-1, 1], values.shape))[case]  # a case's rows move alike
    # Each set that was decided alike keeps its total, unless that would put a lone value back.
    size = np.abs(values) * rare
    takes_excess = size * (cluster_means(np.sign(size), part) * np.bincount(part)[:, None] > FEWEST_ROWS - 0.5)[part]
    for _ in range(_ROUNDS):
        excess = cluster_means(weight * size * steps, part) / (cluster_means(weight * takes_excess, part) + 1e-300)
        moved = columns + size * steps - takes_excess * excess.clip(-1, 1)[part]
        now = _actions(replace(trials, scores=replace(trials.scores, data=moved)), loss, model.timeline)
        if not (is_swayed := (np.array(now) != actions).any(axis=0)).any():
            break
        steps[is_swayed] *= -0.7
    return moved


def _actions(trials: Trials, loss: Loss, timeline: Timeline | None) -> list[Codes]:
    """Each row's in the backtest if there is one, and by leave-one-out."""
    belief = ClassBelief(tied_scores(trials), loss)
    costs, left_out = belief.costs, belief.best
    if timeline is None:
        return [left_out]
    then = np.full(len(trials), len(loss.actions))
    for refit in timeline.refits:
        rows = timeline.period == refit.period
        then[rows] = bayes_action(refit.now.scores.probability(), costs[rows] if len(costs) > 1 else costs)
    return [then, left_out]


def _sets_alike(traits: list[Codes]) -> Codes:
    """Sets of rows with the same traits. A set of too few rows joins the largest that has its earlier traits."""
    part = np.zeros(len(traits[0]), dtype=np.intp)
    for trait in traits:
        finer = np.unique(part * (trait.max() + 1) + trait, return_inverse=True)[1]
        size = pd.Series(np.bincount(finer)[finer])
        part = np.where(size < FEWEST_ROWS, finer[size.groupby(part).transform("idxmax")], finer)
    return np.unique(part, return_inverse=True)[1]
