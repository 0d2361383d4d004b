"""What a fitted model makes of rows: scores for new ones, and trials for those whose states are known."""

import threading
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.bayes import posterior
from bayes_decide.core.blocks import LARGE_JOB
from bayes_decide.core.design import SamplingDesign, redesigned
from bayes_decide.core.labels import as_amounts, encode, label_array
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.predictive import Predictive
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.psis import check_pareto_k
from bayes_decide.core.ranking import with_ties
from bayes_decide.core.rows import as_frame, group_codes, index_of, index_or_range, joined, paired_index, row_weights
from bayes_decide.core.scores import Scores, with_data
from bayes_decide.core.trials import Trials, state_array
from bayes_decide.core.types import ColumnLike, Floats, FrameLike, GroupsLike, Mask, Table, TableLike, Vector
from bayes_decide.decision.policy import Policy, named_columns
from bayes_decide.fitted.model import ClassPriorOption, FittedModel
from bayes_decide.fitted.new_rows import read_batch, undecidable, warn_of_impossible_rows
from bayes_decide.fitted.seen import with_seen_left_out
from bayes_decide.models.contract import remedies_of
from bayes_decide.models.inference.convergence import sentence
from bayes_decide.models.queries import diagnostics, shape
from bayes_decide.tables.censoring import CENSORED_NOTE, CensoredLike, split_censored
from bayes_decide.tables.logs import ACTION_NOTE
from bayes_decide.tables.related import find_related
from bayes_decide.tables.schema import GROUP_NOTE, IDENTIFIER_NOTE, Role
from bayes_decide.tables.training import Training
from bayes_decide.tables.weights import WeightsLike, batch_weights

type Normalize = Callable[[Floats, Floats], Floats]
"""Bayes' rule, from log likelihoods and a log class prior to probabilities or their logarithms."""

_MOST_SEARCHED = 20_000


@shows_progress("Scoring")
def score_rows(
    model: FittedModel,
    X: TableLike,
    class_prior: ClassPriorOption = None,
    data: FrameLike | None = None,
    *,
    check_noise: bool = False,
    check_possible: bool = True,
) -> tuple[Scores, Table]:
    """The rows' scores and their matrix.

    With `check_noise`, a large Monte Carlo error gets a notice; with `check_possible`, a row that no state allows.
    """
    x, index, frame = read_batch(model, X)
    index, extra = with_data(index, len(x), data)
    chosen, model = model.chosen_class_prior(class_prior), under(model, class_prior)
    if check_noise and model.sampled:
        table = diagnostics.checked_log_likelihood(model.density, x, chosen, index)
    else:
        table = model.log_likelihood(x)
    if check_possible:
        warn_of_impossible_rows(model, x, table, index)
    scores = Scores(model.states, table, chosen, index, joined(frame, extra, index))
    return replace(scores, predictive=model.predictive(x), by_action=model.by_action(x)), x


def under(model: FittedModel, class_prior: ClassPriorOption) -> FittedModel:
    """The model to score with under another class prior.

    Of a class prior that depends on given columns, one for all rows replaces only the average, as it does in trials.
    """
    if class_prior is None:
        return model
    inferred = shape.class_prior(model.density)  # a mix of latent states has samples, and one of given columns none
    keeps_given = (
        inferred is not None and inferred.samples is None and not model.chosen_class_prior(class_prior).per_row
    )
    return model if keeps_given else model.without_class_prior


@shows_progress("Scoring")
def probabilities(model: FittedModel, X: TableLike, normalize: Normalize) -> Table:
    stated = model.policy_option.class_prior if isinstance(model.policy_option, Policy) else None
    model, log_class_prior = under(model.conditional, stated), model.chosen_class_prior(stated).log
    if model.sampled:
        return normalize(score_rows(model, X, check_noise=True)[0].log_likelihood, log_class_prior)
    (x, index, _), doubtful = read_batch(model, X), threading.Event()

    def normalized(block: Table) -> Table:
        if normalize is posterior and len(x) >= LARGE_JOB:
            from bayes_decide.models.compiled import finite_posterior

            probability = np.empty(block.shape)
            if finite_posterior(np.ascontiguousarray(block.T, dtype=np.float64), log_class_prior, probability):
                return probability
        if undecidable(block).any():
            doubtful.set()
        return normalize(block, log_class_prior)

    table = model.log_likelihood(x, normalized)
    if doubtful.is_set():  # rare, so the log likelihoods are computed again in place of being kept
        warn_of_impossible_rows(model, x, model.log_likelihood(x), index_or_range(index, len(x)))
    return table


def read_weights(model: FittedModel, X: TableLike, weights: WeightsLike | None, rows: int) -> Vector | None:
    """The checked weights of new rows."""
    return row_weights(batch_weights(X, weights, model.schema.name(Role.WEIGHT)), index_of(X), rows)


def effective_draws(model: FittedModel, X: TableLike) -> xr.DataArray:
    x, index, _ = model.read(X)
    size = len(x), len(model.states)
    table = diagnostics.effective_draws(model.density, x) if model.sampled else np.full(size, np.inf)
    return state_array(table, model.states, index_or_range(index, len(x)), "effective_draws")


def unlabeled_probability(model: FittedModel) -> xr.DataArray | None:
    if model.rows.unlabeled is None or model.unlabeled_index is None:
        return None
    table = posterior(model.log_likelihood(model.rows.unlabeled), model.class_prior.log)
    return state_array(table, model.states, model.unlabeled_index, "probability")


def labeled_trials(
    model: FittedModel,
    X: TableLike,
    y: ColumnLike,
    groups: GroupsLike = None,
    weights: ColumnLike | None = None,
    data: FrameLike | None = None,
    censored: Mask | None = None,
) -> tuple[Trials, Table]:
    """The rows as trials, and their matrix. They may be training rows."""
    scores, x = score_rows(model, X, data=data)
    index = paired_index("y", y, index_of(X), len(x))
    design = SamplingDesign(row_weights(weights, index, len(x)), group_codes(groups, index, len(x)))
    return trials_of(scores, y, design, censored), x


def trials_of(scores: Scores, y: ColumnLike, design: SamplingDesign, censored: Mask | None = None) -> Trials:
    if scores.states != AMOUNT:
        return Trials(scores, encode(y, scores.states, "y", "state"), "held_out", design)
    codes = np.zeros(len(scores.index), dtype=np.intp)
    return Trials(scores, codes, "held_out", design, amount=as_amounts(y, "y"), censored=censored)


def read_censored(model: FittedModel, X: TableLike, censored: CensoredLike | None) -> Mask | None:
    """The flags of new rows. By default they are in the column that had them at the fit."""
    known = [name for name in model.schema.noted(CENSORED_NOTE) if name in getattr(X, "columns", ())]
    if censored is None and known:
        censored = as_frame(X)[known[0]]
    elif censored is None and (model.rows.censored is not None or model.schema.noted(CENSORED_NOTE)):
        notify(
            "Some training amounts were censored, and these are all taken as exact. If any is only a lower limit, the "
            "risk is too low: say which with censored=, or in the same column as at the fit."
        )
    return split_censored(X, censored)[1]


def held_out_trials(
    model: FittedModel,
    X: TableLike,
    y: ColumnLike,
    groups: GroupsLike = None,
    weights: WeightsLike | None = None,
    data: FrameLike | None = None,
    censored: CensoredLike | None = None,
) -> Trials:
    """The rows as trials, with any that the model has seen scored as if left out, and with related ones in groups."""
    weights = batch_weights(X, weights, model.schema.name(Role.WEIGHT))
    trials, x = labeled_trials(model, X, y, groups, weights, data, read_censored(model, X, censored))
    if groups is not None:
        return with_seen_left_out(model, trials, x)
    rows = Training(x, trials.codes, model.states, model.features, model.schema.levels, model.rows.seed)
    if (beside := trials.scores.data) is not None:
        beside = beside[[name for name in beside if name in model.schema.notes]]
        beside.attrs = {"kinds": dict.fromkeys(model.schema.noted(IDENTIFIER_NOTE, GROUP_NOTE), "identifier")}
    by_likeness = len(x) <= _MOST_SEARCHED or bool(model.signs)
    found = find_related(rows, beside, (), trials.amount, index=trials.index, by_likeness=by_likeness)
    trials = trials if found is None else redesigned(trials, groups=found.groups)
    return with_seen_left_out(model, trials, x, beside, by_case=True)


def loo_trials(model: FittedModel) -> Trials:
    if model.summary is not None and (kept := model.summary.trials) is not None:
        return replace(kept, scores=replace(kept.scores, data=training_columns(model)))
    left_out = model.left_out()
    check_pareto_k(left_out.pareto_k, left_out.draws, sentence(f"{remedies_of(model.density).for_left_out} instead"))
    pareto_k = None if left_out.pareto_k is None else model.for_table(left_out.pareto_k)
    trials = _on_training_rows(model, left_out.log_likelihood, left_out.predictive)
    trials = replace(trials, kind="loo", pareto_k=pareto_k)
    if model.is_of_feedback:
        belief, log, *_ = model.left_out_feedback()
        return replace(trials, scores=replace(trials.scores, by_action=belief), log=log)
    if model.is_of_amount:
        return trials
    return with_ties(trials, lambda: model.for_table(model.log_likelihood(model.rows.x)))


def loo_trials_if_possible(model: FittedModel) -> Trials | None:
    """For checks that can do without them."""
    try:
        with quietly():
            return loo_trials(model)
    except ValueError:  # no rows or scores were kept, or a state has too few
        return None


def training_trials(model: FittedModel) -> Trials:
    return _on_training_rows(model, model.log_likelihood(model.training.x), model.predictive(model.rows.x))


def has_costs_for(model: FittedModel, loss: Loss | Policy) -> bool:
    """Whether the training rows have every column that the loss, or a budget, names."""
    roles = Role.FEATURE, Role.COST
    known = set(model.schema.names(*roles) if model.summary is None else training_columns(model))
    return known.issuperset(named_columns(loss, known.__contains__))


def training_columns(model: FittedModel) -> pd.DataFrame:
    """The training rows' features, and the columns beside them."""
    if model.summary is None:
        own = model.schema.decode((model.table_rows or model.rows).x, model.index)
    else:
        kept = model.summary.trials
        own = pd.DataFrame(index=model.index).assign(
            **({} if kept is None or kept.scores.data is None else kept.scores.data)
        )
    if (log := model.rows.log if model.summary is None else None if kept is None else kept.log) is not None:
        own = own.assign(
            **dict.fromkeys(map(str, model.schema.noted(ACTION_NOTE)), label_array(log.actions)[log.action])
        )
    columns = joined(own, model.data, model.index)
    assert columns is not None
    return columns


def _on_training_rows(model: FittedModel, log_likelihood: Table, predictive: Predictive | None) -> Trials:
    rows = model.table
    scores = Scores(
        rows.states, model.for_table(log_likelihood), model.class_prior, model.index, training_columns(model)
    )
    if predictive is not None:
        scores = replace(scores, predictive=predictive if model.stand_in is None else predictive.take(model.stand_in))
    weights = (rows.all_counts / np.maximum(rows.counts, 1))[rows.state] if model.partial else rows.weight
    undoes_copies = model.table_rows is not None and weights is not None
    design = SamplingDesign(weights, rows.groups, rows.has_separate_cases, undoes_copies)
    return Trials(scores, rows.state, "training", design, amount=rows.amount, censored=rows.censored)
