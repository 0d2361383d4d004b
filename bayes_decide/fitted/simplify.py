"""From a fitted model to short rules, and what those cost on rows that neither saw."""

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.loss import has_row_arrays, is_free
from bayes_decide.core.notices import NotSupportedError, check_count, notify, quietly
from bayes_decide.core.progress import counted, shows_progress
from bayes_decide.core.scores import Scores
from bayes_decide.core.types import Codes, Floats, Mask, Table, Vector
from bayes_decide.decision.budget import uses_of
from bayes_decide.decision.capacity import batches_of, stated_batch
from bayes_decide.decision.class_belief import ClassBelief
from bayes_decide.decision.policy import Policy, is_plain, limits_of, named_columns
from bayes_decide.decision.rule import action_places, certain
from bayes_decide.decision.short_tree import Node, TreeSearch, actions_of, best_within_limits
from bayes_decide.evaluation.decided import DecidedTrials, weighing
from bayes_decide.evaluation.mix import state_factors
from bayes_decide.fitted.conditions import Coding, without_needless
from bayes_decide.fitted.decisions import belief_in, left_out_for, stated_mix
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import has_costs_for, training_columns
from bayes_decide.fitted.short_rules import NOT_JUDGED, ShortRules, first_met
from bayes_decide.models.abilities import KeepsFolds, find
from bayes_decide.models.numerics import assign_folds
from bayes_decide.models.queries import sampling
from bayes_decide.tables.schema import Schema
from bayes_decide.tables.training import Training

LEAVES, _MOST_LEAVES = 8, 64
_FOLDS, _MOST_ROWS = 5, 15_000
_REALIZED = 0.25
"""The search goes by what the model expects, which is smooth, and in this share by what happened."""
_FEWEST_ROWS = 5
_LEAST_GAIN, _NOISE = 0.003, 0.3


@shows_progress("Finding short rules")
def simplify(model: FittedModel, policy: Policy, leaves: int = LEAVES, *, is_judged: bool = True) -> ShortRules:
    """The result of an estimator's `simplify`. To judge the rules takes a fit for each fold."""
    check_count("leaves", leaves)
    if leaves > _MOST_LEAVES:
        raise ValueError(f"Short rules have at most {_MOST_LEAVES} leaves; got {leaves}. Ask for fewer.")
    if is_free(policy.loss):
        raise NotSupportedError(
            "Short rules choose among listed actions, and this action is any number.",
            "Give a loss that lists some, as in bd.Loss.formula(..., actions=range(0, 100, 10)).",
        )
    if limits_of(policy) is not None:
        notify("Short rules decide each case alone, so they keep the limits on average, and one batch may exceed them.")
    elif not is_plain(policy):
        notify("Short rules go by the loss alone, and do not follow the policy's rule or its action for novel cases.")
    policy = replace(policy, class_prior=stated_mix(model, policy))
    if not has_cases(model):
        return _on_made_up_rows(model, policy, leaves)
    if not has_costs_for(model, policy):
        raise ValueError(
            "The training rows were not kept with all the columns of the loss. Give them as data= (--data)."
        )
    with quietly():
        return _on_training_rows(model, DecidedTrials.of(left_out_for(model, policy), policy), leaves, is_judged)


def has_cases(model: FittedModel) -> bool:
    """Whether it has its labeled training rows, or has been given them again."""
    columns = training_columns(model)
    return not model.has_no_labels and len(columns) > 0 and all(name in columns for name in model.features)


def _on_made_up_rows(model: FittedModel, policy: Policy, leaves: int) -> ShortRules:
    rows = model.examples
    is_priced = set(named_columns(policy, set(model.features).__contains__)) <= set(model.features)
    if not len(rows.x) or not is_priced or has_row_arrays(policy.loss):
        raise ValueError("Short rules need cases with their costs, and this model holds none. Give data= (--data).")
    notify(NOT_JUDGED)
    weight, table = rows.row_weight, model.schema.decode(rows.x)
    if (mix := weighing(policy.class_prior, None)) is not None:
        weight = weight * (mix.overall / rows.counts)[rows.state]
    with quietly():
        belief, _ = belief_in(model, table, replace(policy, novel=None))
    search = _Search.of(model, policy, belief.scores, weight, leaves)
    return search.as_rules(search.tree(np.arange(len(weight)), belief.expected_loss, 0), None)


def _on_training_rows(model: FittedModel, full: DecidedTrials, leaves: int, is_judged: bool) -> ShortRules:
    mix = weighing(full.policy.class_prior, None)
    weight = full.reweighed(None if mix is None else state_factors(mix, full.trials.state_weight)).trials.row_weight
    search = _Search.of(model, full.policy, full.scores, weight, leaves)
    costs, is_known = full.each_action()
    realized = np.where(is_known, costs, np.nan)
    surprise = np.nan_to_num(realized - full.belief.expected_loss)
    noise = float(np.sqrt(np.average(np.ptp(surprise, axis=1) ** 2, weights=weight**2)))

    def tree(rows: Codes, scores: Scores | None) -> Node:
        if scores is None:
            return search.tree(rows, realized, 2 * noise)
        expected = ClassBelief(scores, full.loss).expected_loss
        return search.tree(rows, expected + _REALIZED * (realized - expected), _REALIZED * noise)

    rows = _as_training(model, full)
    if not is_judged:
        return search.as_rules(tree(np.arange(len(weight)), _scored(model, rows, full.scores)), None)
    folds, action = _folds(model, rows, full.scores), np.zeros(len(weight), dtype=np.intp)
    for held, scores in counted(folds, "fold"):
        action[held] = actions_of(tree(np.flatnonzero(~held), scores), search.codes[held])
    final = tree(np.arange(len(weight)), None if folds[0][1] is None else _scored(model, rows, full.scores))
    return search.as_rules(final, against_model(full, action, mix))


def against_model(full: DecidedTrials, action: Codes, mix: ClassPrior | None) -> xr.Dataset:
    """The result of `risk` for these actions, with the full model's as the baseline."""
    short = replace(
        full, policy=Policy(full.loss), chances=certain(action, len(full.loss.actions)), against=full.chances
    )
    return short.figures(mix, 0.9, np.random.default_rng(0))


def _as_training(model: FittedModel, full: DecidedTrials) -> Training:
    """The trials' rows. A file without rows has been given them again."""
    if model.summary is None:
        return model.table
    x = model.read(training_columns(model)[list(model.features)])[0]
    return replace(
        model.rows,
        x=x,
        state=full.trials.codes,
        design=full.trials.design,
        amount=full.trials.amount,
        censored=full.trials.censored,
        log=full.trials.log,
    )


def _scored(model: FittedModel, rows: Training, like: Scores) -> Scores:
    table = model.conditional.log_likelihood(rows.x)
    return replace(like, log_likelihood=table, predictive=model.predictive(rows.x), by_action=model.by_action(rows.x))


def _folds(model: FittedModel, rows: Training, like: Scores) -> list[tuple[Mask, Scores | None]]:
    """Each fold's rows, and all the rows' scores under a model that never saw those, if one can be fitted.

    Rules that learned from the full model would have seen every row's outcome through it.
    """
    if rows.units.max() < 1:
        raise ValueError("All the rows are in one group, so none can be left out. Fit without groups=.")
    density = model.conditional.density
    if model.summary is None and model.folds is None and sampling.imputes(density):
        for part in find(density, KeepsFolds, model.training):
            fold, tables = part.density.without_each_fold(part.data)
            each = (replace(like, log_likelihood=model.for_table(table)) for table in tables)
            return [(model.for_table(fold) == place, scores) for place, scores in enumerate(each)]
    fold = assign_folds(rows, _FOLDS) if rows.units.max() >= _FOLDS else rows.units
    folds = [fold == place for place in np.unique(fold)]
    if model.rows.unlabeled is None:
        rests = [rows.rows(~held) for held in folds]
        with contextlib.suppress(ValueError):  # a state or an action may be too rare to do without a fold
            refits = (replace(model, density=model.refitted(rest)) for rest in rests if rest.counts.all())
            return [(held, _scored(refit, rows, like)) for held, refit in zip(folds, refits, strict=True)]
    return [(held, None) for held in folds]


@dataclass(frozen=True, eq=False)
class _Search:
    """The rows to find rules on. They may name the user's own features, and the columns of the costs."""

    model: FittedModel
    policy: Policy
    scores: Scores
    columns: Schema
    x: Table
    weight: Vector
    leaves: int

    @classmethod
    def of(cls, model: FittedModel, policy: Policy, scores: Scores, weight: Vector, leaves: int) -> Self:
        schema, table = model.schema, scores.data
        assert table is not None
        levels = dict.fromkeys(named_columns(policy, table.__contains__)) | dict(
            zip(schema.features, schema.levels, strict=True)
        )
        unwritable = {*schema.durations, *(name for one in schema.derived for name in one.names)}
        names = tuple(sorted((name for name in levels if name not in unwritable), key=repr))
        columns = Schema.of(names, tuple(levels[name] for name in names), named=True)
        x = columns.encode(table) if names else np.zeros((len(table), 0))
        return cls(model, policy, scores, columns, x, weight / weight.mean(), leaves)

    @cached_property
    def coding(self) -> Coding:
        return Coding.of(self.x, self.columns.features, self.columns.levels)

    @cached_property
    def codes(self) -> Codes:
        return self.coding(self.x)

    @cached_property
    def _uses(self) -> Floats:
        """By (limit, obs, action), what a row takes of each limit, where 1 is a row's fair part."""
        actions, scores = self.policy.loss.actions, self.scores
        if (rule := limits_of(self.policy)) is None:
            return np.zeros((0, len(self.x), len(actions)))
        batches, own = stated_batch(rule) or batches_of(rule, scores), len(rule.actions)
        allowed = np.sum([np.append(batch.room, batch.totals) for batch in batches], axis=0)
        places = np.broadcast_to(np.eye(own)[:, None], (own, len(self.x), own))
        uses = np.concatenate([places, uses_of(rule.budgets, rule.actions, scores.index, scores.data)])
        size = sum(batch.size for batch in batches)
        table = np.zeros((len(uses), len(self.x), len(actions)))
        table[..., action_places(rule, actions)] = uses * (size / np.maximum(allowed, 1e-9))[:, None, None]
        return table

    def tree(self, rows: Codes, costs: Table, noise: float) -> Node:
        """`costs` are of all rows, and NaN where unknown. `noise` is how far one row's are from their expectation."""
        regret = costs[rows] - np.nanmin(costs[rows], axis=1, keepdims=True)
        regret = np.nan_to_num(regret, nan=2 * np.nanmax(regret) or 1) * self.weight[rows, None]
        # Of many rows, those with most at stake are likeliest to be taken, and count for less.
        stake = regret.max(axis=1) + regret.max(axis=1).mean() + 1e-300
        chance = np.minimum(stake * _MOST_ROWS / stake.sum(), 1) if len(rows) > _MOST_ROWS else np.ones(len(rows))
        taken = np.random.default_rng(0).random(len(rows)) < chance
        rows, weight, regret = rows[taken], (self.weight[rows] / chance)[taken], (regret / chance[:, None])[taken]
        worst = regret.sum(axis=0).min()
        least_gain = max(_LEAST_GAIN * worst, _NOISE * noise * weight.mean() * len(rows) ** (1 / 3), 1e-12 * worst)
        search = TreeSearch(
            self.codes[rows], self.coding.size, self.coding.is_category, regret, weight, _FEWEST_ROWS, least_gain
        )
        return best_within_limits(search, self.leaves, self._uses[:, rows] * weight[:, None] / weight.sum())

    def as_rules(self, tree: Node, figures: xr.Dataset | None) -> ShortRules:
        lines = without_needless(self.coding.lines(tree))
        named = {condition.column for conditions, _ in lines for condition in conditions}
        shares = np.bincount(first_met(lines, self.columns, self.x), self.weight, len(lines)) / self.weight.sum()
        columns = replace(self.columns, columns=tuple(one for one in self.columns.columns if one.name in named))
        return ShortRules(lines, self.policy.loss.actions, columns, self.model.schema, shares, figures)
