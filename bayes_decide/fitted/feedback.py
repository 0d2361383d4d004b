"""A model of feedback at work: its fit, more rows, trials of new rows, and decisions that explore."""

import contextlib
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logit

from bayes_decide.core.blocks import serial_blas
from bayes_decide.core.design import SamplingDesign
from bayes_decide.core.feedback import Log
from bayes_decide.core.labels import as_column, label_array
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import quietly
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.rows import MissingColumnError, index_of, index_or_range, joined, obs_coords
from bayes_decide.core.scores import certain_scores, with_data
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, FrameLike, GroupsLike, Seed, Table, TableLike
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.feedback import FeedbackBelief, thompson
from bayes_decide.decision.policy import Policy
from bayes_decide.fitted.decisions import belief_in, check_has_interval
from bayes_decide.fitted.fitting import Settings, fit_logged
from bayes_decide.fitted.model import NO_ROWS, FittedModel
from bayes_decide.fitted.scores import held_out_trials
from bayes_decide.models.feedback.coding import Prepared
from bayes_decide.models.feedback.propensity import PastActions, own_chances
from bayes_decide.tables.coding import is_new_level
from bayes_decide.tables.logs import ACTION_NOTE, PROPENSITY_NOTE, Logged, LoggedLike, read_log
from bayes_decide.tables.schema import Role, as_table
from bayes_decide.tables.training import Training


def read_new_log(
    model: FittedModel, X: TableLike, outcome: LoggedLike, action: Any, propensity: Any, loss: Loss
) -> Logged:
    """By default the actions and their chances are in the columns that had them at the fit."""

    def fitted_column(note: str) -> Any:
        return next((name for name in model.schema.noted(note) if name in getattr(X, "columns", ())), None)

    if action is None and (action := fitted_column(ACTION_NOTE)) is None:
        raise ValueError("An outcome says nothing without the action that led to it. Give that as action=.")
    return read_log(X, outcome, action, fitted_column(PROPENSITY_NOTE) if propensity is None else propensity, loss)


def logged_trials(model: FittedModel, logged: Logged, groups: GroupsLike, data: FrameLike | None) -> Trials:
    trials = held_out_trials(model, logged.x, logged.y, groups, None, data)
    with quietly():  # the rows' notices were given already
        return with_log(trials, model, model.read(logged.x)[0], logged.log)


def with_log(trials: Trials, model: FittedModel, x: Table, log: Log) -> Trials:
    """New rows may have been decided in a new way, so their own chances are estimated afresh.

    The old way and the model's own choice are the likeliest, so those are offered as further columns.
    """
    hints = [logit(model.feedback.chances(x).clip(1e-4, 1 - 1e-4))]
    with contextlib.suppress(MissingColumnError):
        best = ClassBelief(trials.scores, model.policy.loss).best
        hints.append(best[:, None] == np.arange(len(model.policy.loss.actions)))
    x = np.hstack([x, *hints])
    levels = (*model.schema.levels, *[None] * (x.shape[1] - len(model.features)))
    rows = Training(x, trials.codes, trials.states, tuple(range(x.shape[1])), levels, model.rows.seed, trials.design)
    with serial_blas():
        prepared = Prepared.of(replace(rows, design=SamplingDesign(groups=trials.groups)), log.action)
        past, chances = PastActions.fit(prepared, log)
        log = past.weighed(log, chances, own_chances(prepared, log, chances))
    beside = pd.DataFrame(
        {name: label_array(log.actions)[log.action] for name in model.schema.noted(ACTION_NOTE)}, trials.index
    )
    scores = replace(trials.scores, data=joined(beside, trials.scores.data, trials.index))
    return replace(trials, scores=scores, log=log)


def with_more_rows(
    settings: Settings, model: FittedModel, new: Logged, groups: GroupsLike, data: FrameLike | None
) -> FittedModel:
    """The fit to the model's rows and these."""
    if not len(model.rows.x):
        raise ValueError(NO_ROWS)
    rows, schema, name = model.rows, model.schema, model.schema.name(Role.GROUP)
    x = _appended(model, pd.DataFrame(schema.matched(as_table(new.x))).set_axis(model.features, axis=1))
    x.index = index = model.index.append(index_or_range(index_of(new.x), size := len(new.log.action)))
    # Columns that are no features, such as a customer's number, still show which rows belong together.
    beside = _beside(new, groups, with_data(index_of(new.x), size, data)[1], model)
    if (groups is None or groups is False) == (name is not None and not model.signs) and name not in beside:
        raise ValueError("Give groups= with every batch or with none, so that a case's rows stay together.")
    both = None if model.data is None else pd.concat([model.data, beside], ignore_index=True).set_axis(index)
    if both is not None and model.data is not None:
        both.attrs = model.data.attrs
    y = np.append(label_array(rows.states)[rows.state] if rows.amount is None else rows.amount, np.asarray(new.y))
    log = Log.joined([new.log.take(np.zeros(0, dtype=np.intp)), cast(Log, rows.log), new.log])
    grouping = (
        both[name] if both is not None and name is not None and not model.signs else False if groups is False else None
    )
    fitted = fit_logged(settings, Logged(x, y, log, {}), grouping, both)
    notes = schema.notes | fitted.schema.notes
    roles: dict[str, Any] = {
        "state": schema.name(Role.STATE),
        "group": fitted.schema.name(Role.GROUP),
        "costs": fitted.schema.names(Role.COST),
    }
    schema = replace(
        fitted.schema.with_roles(**roles, notes=notes),
        named=schema.named,
        durations=schema.durations + fitted.schema.durations,
    )
    return replace(fitted, schema=schema, read_options=model.read_options, unit=model.unit)


def _appended(model: FittedModel, table: pd.DataFrame) -> pd.DataFrame:
    """The model's rows and these, read as its own were. A new category is added, and an empty column takes any kind."""
    schema, is_empty = model.schema, np.isnan(model.rows.x).all(axis=0)
    readable = table.copy()
    readable[table.columns[is_empty]] = np.nan
    with quietly():
        x = np.vstack([model.rows.x, schema.encode(readable)])
    both = schema.decode(x)
    for place, (name, levels) in enumerate(zip(model.features, schema.levels, strict=True)):
        given = table[name].set_axis(both.index[len(model.rows.x) :])
        if is_empty[place]:
            both[name] = given.reindex(both.index)
        elif levels is not None:
            both[name] = (
                both[name].astype(object).mask(is_new_level(x[:, place]), given.astype(object)).astype("category")
            )
    both.attrs["kinds"] = {str(name): "number" for name in both.select_dtypes("number", exclude="timedelta")}
    return both


def _beside(new: Logged, groups: GroupsLike, data: pd.DataFrame | None, model: FittedModel) -> pd.DataFrame:
    """The new rows' values of the columns that the model keeps beside its features."""
    frame = pd.DataFrame(as_table(new.x)).reset_index(drop=True)
    frame = cast(pd.DataFrame, joined(frame, data, frame.index))
    if groups is not None and groups is not False and (name := model.schema.name(Role.GROUP)) is not None:
        frame[name] = as_column(groups, "groups")
    return frame[[name for name in (() if model.data is None else model.data) if name in frame]]


@shows_progress("Deciding")
def explore(
    model: FittedModel, X: TableLike, policy: Policy, interval: float | None, data: FrameLike | None, seed: Seed
) -> xr.Dataset:
    """The result of `BayesBandit.decide` with `explore`."""
    check_has_interval(model, interval)
    belief = cast(FeedbackBelief, belief_in(model, X, policy, data)[0])
    action, chances = belief.explored(policy, np.random.default_rng(seed))
    return _with_chances(belief.decide(action, interval), action, chances)


def explore_blindly(X: TableLike, policy: Policy, data: FrameLike | None, seed: Seed) -> xr.Dataset:
    """Before any rows have been seen, every action is as likely as any other, so far as the limits allow."""
    table, actions, by_action = as_table(X), label_array(policy.loss.actions), ("obs", "action")
    index, extra = with_data(index_of(X), len(table), data)
    rows = certain_scores(index, joined(table if isinstance(table, pd.DataFrame) else None, extra, index))
    even = np.full((len(index), len(actions)), 1 / len(actions))
    action, chances = thompson(
        lambda block: np.zeros((1, *even[block].shape)), even, rows, policy, np.random.default_rng(seed)
    )
    result = xr.Dataset(coords=obs_coords(index).assign(action=actions))
    result["decision"] = xr.Variable("obs", actions[action], fastpath=True)
    result = result.assign(expected_loss=(by_action, chances * np.nan), supported=(by_action, chances < 0))
    return _with_chances(result, action, chances)


def _with_chances(result: xr.Dataset, action: Codes, chances: Table) -> xr.Dataset:
    propensity = chances[np.arange(len(action)), action]
    return result.assign(propensity=("obs", propensity), action_probability=(("obs", "action"), chances))
