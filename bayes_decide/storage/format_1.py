"""Format 1: the only things that a model file can name, and the fields of each.

The tags and the names to the left of any colon are a promise, and never change. To save a new attribute, put it in
`added` with the value that older files imply. To save a new class, add a record.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.class_prior import ClassPrior, uniform_class_prior
from bayes_decide.core.costs import Amount
from bayes_decide.core.design import SamplingDesign
from bayes_decide.core.feedback import ByAction, Log
from bayes_decide.core.predictive import Predictive
from bayes_decide.core.records import TRIALS_AND_RULES, Record
from bayes_decide.core.scores import Novelty, Scores
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Label
from bayes_decide.decision.budget import Budget
from bayes_decide.decision.capacity import CapacityRule
from bayes_decide.decision.cross_fitting import Retune
from bayes_decide.decision.minimax import FittedRule
from bayes_decide.decision.neyman_pearson import NeymanPearsonRule
from bayes_decide.decision.policy import Policy
from bayes_decide.decision.posterior.linear_loss import LinearLoss
from bayes_decide.decision.rule import BayesRule
from bayes_decide.decision.simple_rules import MostProbableRule, PriorRule, ThresholdRule
from bayes_decide.fitted.model import FittedModel, Summary
from bayes_decide.fitted.timeline import Refit, Timeline
from bayes_decide.models.amounts.family import CurveDensity, CurveFamily
from bayes_decide.models.regression import Curve
from bayes_decide.storage.model_records import MODEL_RECORDS
from bayes_decide.tables.batches import Batches
from bayes_decide.tables.derived.texts import Areas, Words
from bayes_decide.tables.derived.times import Calendar, DateColumn, Interval
from bayes_decide.tables.moments import Statistics
from bayes_decide.tables.schema import Role, Schema
from bayes_decide.tables.training import Training

_LEARNED_FROM_UNLABELED = "the labeled and the unlabeled training rows"
"""In an early file without training rows, this source of the class prior is the only sign of unlabeled ones."""


def _fitted_model(
    schema: Schema,
    target: Label | None,
    group: Label | None,
    weight_column: Label | None,
    other_columns: dict[Label, str] | None,
    **fields: Any,
) -> FittedModel:
    """The file keeps the columns' roles beside the schema."""
    if fields["rows"].unlabeled is None and fields["class_prior"].source == _LEARNED_FROM_UNLABELED:
        fields["rows"] = replace(fields["rows"], unlabeled=np.empty((0, len(schema.features))))
    costs = () if fields["data"] is None else fields["data"].columns
    schema = schema.with_roles(state=target, group=group, weight=weight_column, costs=costs, notes=other_columns)
    return FittedModel(schema=schema, **fields)


def _training(weight: Any, groups: Any, weights_are_counts: bool, **fields: Any) -> Training:
    return Training(design=SamplingDesign(weight, groups, weights_are_counts), **fields)


def _trials(weights: Any, groups: Any, weights_are_counts: bool, weights_undo_copies: bool, **fields: Any) -> Trials:
    return Trials(design=SamplingDesign(weights, groups, weights_are_counts, weights_undo_copies), **fields)


def _fitted_regression(schema: Schema, rows: Training, curve: Curve) -> FittedModel:
    """Its rows held the amount as their last column. The family is put in later, from the estimator's options."""
    rows = replace(rows.columns(np.arange(len(schema.features))), states=AMOUNT, amount=rows.x[:, -1])
    density, class_prior = CurveDensity(curve, schema.features), uniform_class_prior(AMOUNT)
    return FittedModel(CurveFamily(None), schema, rows, density, class_prior, pd.RangeIndex(len(rows.x)))


_NAMED = {
    kind.__name__: kind
    for kind in (
        Amount,
        ByAction,
        Log,
        ClassPrior,
        Novelty,
        Predictive,
        Scores,
        Trials,
        BayesRule,
        CapacityRule,
        FittedRule,
        MostProbableRule,
        NeymanPearsonRule,
        PriorRule,
        ThresholdRule,
    )
}
_BUILDS: dict[str, Callable[..., object]] = {"core.Trials": _trials, "core.Predictive": Predictive.filled}
OPTIONS = {
    kind: Record(f"estimator.{kind}", kind, fields, added, build=partial(SimpleNamespace, kind=kind))
    for kind, fields, added in [
        ("BayesClassifier", "class_prior loss model random_state", dict.fromkeys(("gaps", "weighting", "policy"))),
        ("BayesRegressor", "loss model random_state", dict.fromkeys(("weighting", "policy"))),
        ("BayesBandit", "loss model policy random_state", {}),
        ("DensityEstimator", "model random_state", {}),
    ]
}
"""Each estimator's options, which are read back as a namespace with the estimator's name as its `kind`."""
RECORDS = (
    *(replace(record, kind=_NAMED[str(record.kind)], build=_BUILDS.get(record.tag)) for record in TRIALS_AND_RULES),
    *OPTIONS.values(),
    Record("core.LinearLoss", LinearLoss, "under over"),
    Record("core.Schema", Schema, "features levels named", added={"durations": (), "derived": ()}, build=Schema.of),
    Record("derived.DateColumn", DateColumn, "name form zone"),
    Record("derived.Calendar", Calendar, "date parts has_midnights"),
    Record("derived.Interval", Interval, "start end"),
    Record("derived.Words", Words, "source words has_blanks", added={"common": ()}),
    Record("derived.Areas", Areas, "source lengths digits"),
    Record(
        "core.Training",
        Training,
        "x state states features levels seed groups weight unlabeled statistics",
        added={"telling_gaps": None, "weights_are_counts": False, "amount": None, "censored": None, "log": None},
        retired="scope rough quiet",
        build=_training,
        extract={"weights_are_counts": lambda rows: rows.design.are_counts},
    ),
    Record("core.Batches", Batches, "statistics sample labels keys named", added={"dates": (), "durations": ()}),
    Record("core.Statistics", Statistics, "states counts each:by_column together:complete tallies"),
    Record(
        "core.Fit",
        FittedModel,
        "family schema rows density class_prior index data unlabeled_index batches target group other_columns",
        added=dict.fromkeys(("read_options", "folds", "novelty_of_rows", "origin", "timeline", "weight_column"))
        | {"unit": "", "signs": (), "is_searched": True, "table_rows": None, "stand_in": None, "giveaways": ()}
        | {"summary": None, "fitted_rule": None},
        build=_fitted_model,
        extract={
            "target": lambda model: model.schema.name(Role.STATE),
            "group": lambda model: model.schema.name(Role.GROUP),
            "weight_column": lambda model: model.schema.name(Role.WEIGHT),
            "other_columns": lambda model: model.schema.notes or None,
        },
    ),
    Record("core.Summary", Summary, "synthetic surplus clustering checks column_notes trials misfit augmented"),
    Record("core.Timeline", Timeline, "period labels refits column"),
    Record("core.Refit", Refit, "period past_rows past now"),
    Record("core.RegressionFit", _fitted_regression, "schema rows curve"),
    Record(
        "rule.Policy", Policy, "loss rule class_prior capacity per batch novel novelty_level", added={"budget": None}
    ),
    Record("rule.Budget", Budget, "uses total"),
    Record("rule.Retune", Retune, "rule"),
    *MODEL_RECORDS,
)
BY_TAG = {record.tag: record for record in RECORDS}
