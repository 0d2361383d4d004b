"""Finding training rows, and other rows of training cases, among rows that are meant to be held out."""

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from bayes_decide.core.design import redesigned
from bayes_decide.core.feedback import ByAction
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.predictive import Predictive
from bayes_decide.core.progress import counted
from bayes_decide.core.ranking import with_ties
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, Codes, Mask, Table, Vector
from bayes_decide.fitted.model import FittedModel, row_checks
from bayes_decide.tables.cases import SEPARATE
from bayes_decide.tables.related import find_related
from bayes_decide.tables.schema import Role

_GLANCED_ROWS = 1000
_LEAST_RETURNING, _FOLDS = 0.2, 5


def with_seen_left_out(
    model: FittedModel, trials: Trials, x: Table, beside: pd.DataFrame | None = None, *, by_case: bool = False
) -> Trials:
    """The trials, with each training row scored as it was when left out. `x` is their matrix.

    `by_case` does the like for other rows of the training cases, which may be named in the columns `beside` them.
    """
    place = _training_places(model, x, trials.codes, trials.amount)
    if by_case and model.signs and len(model.rows.x):
        trials = _with_cases_left_out(model, trials, x, beside, np.ones(len(x), bool) if place is None else place < 0)
    if place is None:
        return trials
    is_seen = place >= 0
    found = f"{is_seen.mean():.0%} of these rows are among the training rows ({is_seen.sum():,} of {len(x):,})"
    try:
        with quietly():
            kept = model.summary and model.summary.trials
            left_out = kept.scores.log_likelihood if kept else model.for_table(model.left_out().log_likelihood)
    except ValueError as error:
        notify(f"{found}, so their risk will look too low, and they cannot be left out. Use new rows. {error}")
        return trials
    notify(f"{found}, so they are scored as if each had been left out of the fit.")
    kind = "loo" if is_seen.all() else trials.kind
    if (by_action := trials.scores.by_action) is not None:
        unseen = _left_out_by_action(model, place[is_seen], trials[is_seen].amount)
        return replace(trials, scores=replace(trials.scores, by_action=by_action.with_rows(is_seen, unseen)), kind=kind)
    if (own := trials.scores.predictive) is not None:
        theirs = _left_out_predictive(model, place[is_seen], cast(Vector, trials.amount)[is_seen])
        return replace(trials, scores=replace(trials.scores, predictive=own.with_rows(is_seen, theirs)), kind=kind)
    fitted = trials.scores.log_likelihood
    scores = replace(trials.scores, log_likelihood=np.where(is_seen[:, None], left_out[place], fitted))
    return with_ties(replace(trials, scores=scores, kind=kind), lambda: fitted)


def _left_out_predictive(model: FittedModel, place: Codes, amount: Vector) -> Predictive:
    """At these places of the training table. A file has moved each along with its amount, and this moves it back."""
    if model.summary is None or (kept := model.summary.trials) is None:
        return model.left_out_curve().predictive.take(model.for_table(np.arange(len(model.rows.x)))[place])
    assert kept.scores.predictive is not None
    assert kept.amount is not None
    return kept.scores.predictive.take(place).shifted(amount - kept.amount[place])


def _left_out_by_action(model: FittedModel, place: Codes, amount: Vector | None) -> ByAction:
    if model.summary is None or (kept := model.summary.trials) is None:
        return model.left_out_feedback().belief.take(place)
    belief = cast(ByAction, kept.scores.by_action).take(place)
    return belief if amount is None or kept.amount is None else belief.shifted(amount - kept.amount[place])


def _with_cases_left_out(
    model: FittedModel, trials: Trials, x: Table, beside: pd.DataFrame | None, new: Mask
) -> Trials:
    """Each `new` row of a case that training saw is scored by a fit without that case."""
    table, name = model.table, model.schema.name(Role.GROUP)
    both = replace(table, x=np.vstack([table.x, x]), state=np.append(table.state, trials.codes))
    both = redesigned(replace(both, amount=None, censored=None, log=None), weights=None, groups=None)
    if model.data is not None and beside is not None and name in model.data and name in beside:
        case = pd.factorize(pd.concat([model.data[name], beside[name]]))[0]
    elif not new.any() or (found := find_related(both, by_time=False)) is None:
        return trials
    else:
        case = found.groups
    of_table, of_trials = np.split(case, [len(table.x)])
    returning = new & (of_trials >= 0) & np.isin(of_trials, of_table)
    if returning.mean() < _LEAST_RETURNING:
        return trials
    notify(
        f"{returning.mean():.0%} of these rows are of cases that training saw, so each is scored by a fit without its "
        f"case. If the same cases will return in use, {SEPARATE} scores them as they stand."
    )
    scores, fold = trials.scores.log_likelihood.copy(), np.where(np.isin(case, of_trials[returning]), case % _FOLDS, -1)
    predictive, by_action = trials.scores.predictive, trials.scores.by_action
    for held in counted(np.unique(of_trials[returning] % _FOLDS), "fold"):
        kept = np.unique(model.for_table(np.arange(len(model.rows.x)))[fold[: len(table.x)] != held])
        chosen = returning & (of_trials % _FOLDS == held)
        with quietly():
            refit = replace(model, density=model.refitted(model.rows.rows(kept)))
            scores[chosen] = refit.log_likelihood(x[chosen])
            predictive = predictive and predictive.with_rows(chosen, cast(Predictive, refit.predictive(x[chosen])))
            by_action = by_action and by_action.with_rows(chosen, refit.feedback.belief(x[chosen]))
    beliefs = replace(trials.scores, log_likelihood=scores, predictive=predictive, by_action=by_action)
    return replace(trials, scores=beliefs)


def share_seen(model: FittedModel, x: Table, state: Codes) -> float:
    """The share of these rows that are training rows."""
    place = _training_places(model, x, state, None)
    return 0.0 if place is None else float((place >= 0).mean())


def are_training_rows(model: FittedModel, x: Table, state: Codes) -> bool:
    """Whether these are all the table's rows, in their order."""
    known = row_checks(model.table.x, model.table.state, len(x)) if model.summary is None else model.summary.checks
    return np.array_equal(row_checks(x, state, len(x)), known)


def _training_places(model: FittedModel, x: Table, state: Codes, amount: Vector | None) -> Codes | None:
    """Each row's place in the training table, or -1. None if no more rows match than would by chance."""
    if model.summary is not None:
        known, rows = model.summary.checks, row_checks(x, state, len(model.summary.checks))
        kept = model.summary.trials
        unit, masked = (None, None) if kept is None else (kept.groups, kept.amount)
    else:
        table = model.table_rows or model.rows
        # One column can clear a large table.
        if (
            len(table.x) > 100 * _GLANCED_ROWS
            and not pd.Series(table.x[:, 0]).isin(x[:: 1 + len(x) // _GLANCED_ROWS, 0]).any()
        ):
            return None
        sides = ((table.x, table.state), (x, state)) if amount is None else ((table.x, table.amount), (x, amount))
        known, rows = (row_checks(columns, cast(Array, truth), len(table.x)) for columns, truth in sides)
        unit, masked = table.groups, None
    code, distinct = pd.factorize(known)
    match = pd.Index(distinct).get_indexer(rows)
    if (match < 0).all():
        return None
    place = np.where(match < 0, -1, np.unique(code, return_index=True)[1][match])

    def is_like(places: Codes) -> Mask:
        """A file's checks are of the columns alone, and its amounts are a few percent off."""
        is_near = True if masked is None or amount is None else np.abs(masked[places] - amount) <= 0.1 * np.abs(amount)
        return np.asarray((rows == known[places]) & is_near)

    place = np.where(is_like(place), place, -1)
    if len(rows) == len(known) and (in_place := is_like(np.arange(len(x)))).mean() > 0.9:
        return np.where(in_place, np.arange(len(x)), place)
    # A new row equals a training row about as often as one training case equals another.
    cases = code if unit is None else pd.unique(unit * len(distinct) + code) % len(distinct)
    by_chance = float(pd.Series(cases).duplicated(keep=False).mean()) + 1 / len(cases) + 2e-3
    is_beyond_chance = (place >= 0).mean() > by_chance + min(2 * by_chance, (1 - by_chance) / 2)
    return place if is_beyond_chance and (place >= 0).sum() >= 5 else None
