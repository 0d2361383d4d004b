"""The ways to a fitted model: from rows, from batches of them, and from known distributions.

`fit_rows` shows the steps in order: the user's table, its schema and matrix, the cases among its rows, the density.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import pandas as pd

from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.class_prior import ClassPrior, uniform_class_prior
from bayes_decide.core.design import redesigned
from bayes_decide.core.feedback import Log
from bayes_decide.core.labels import ByLabel, as_column, as_labels, factorize, label_array, listed
from bayes_decide.core.loss import Loss, check_loss, paired_draws, possible_columns, varies_by_state
from bayes_decide.core.notices import NotSupportedError, check_choice, notify
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.rows import joined
from bayes_decide.core.trials import check_several_states
from bayes_decide.core.types import ColumnLike, FrameLike, GroupsLike, Label, Labels, Mask, Seed, TableLike
from bayes_decide.decision.policy import LossLike, check_reusable, loss_of
from bayes_decide.decision.prior_shift import with_unlabeled
from bayes_decide.fitted.model import ClassPriorOption, FittedModel, class_prior_from, fixed_seed
from bayes_decide.fitted.new_rows import warn_if_costs_are_rescaled
from bayes_decide.models.abilities import Discriminates, find
from bayes_decide.models.amounts.curve import StackCurve
from bayes_decide.models.amounts.family import CurveDensity, CurveFamily
from bayes_decide.models.amounts.fitting import with_returning_cases
from bayes_decide.models.catalog import Model, as_family
from bayes_decide.models.contract import Family, snapshot
from bayes_decide.models.feedback.family import FeedbackDensity
from bayes_decide.models.known import as_laws
from bayes_decide.models.product import fit_with_gaps
from bayes_decide.models.pymc.setup import check_given_numbers
from bayes_decide.models.queries import shape
from bayes_decide.models.queries.diagnostics import warn_if_bad
from bayes_decide.tables.arguments import FitData, FitTable, warn_if_grouped_by_feature
from bayes_decide.tables.batches import Batches
from bayes_decide.tables.cases import as_cases
from bayes_decide.tables.censoring import CENSORED_NOTE, CensoredLike, split_censored
from bayes_decide.tables.checks import gap_counts, giveaway_warning, giveaways, telling_columns, warn_of_thin_states
from bayes_decide.tables.kinds import KeptColumns, column_kinds
from bayes_decide.tables.logs import Logged, sorted_states
from bayes_decide.tables.schema import Role, Schema, left_out_notes
from bayes_decide.tables.similarity import only_copies
from bayes_decide.tables.training import Training
from bayes_decide.tables.weights import WeightedTable, WeightsLike, check_weighting

_FEW_ROWS, _GLANCED_ROWS = 5000, 20_000
_MOST_SEARCHED_AT_ONCE = 20_000


@dataclass(frozen=True)
class Settings:
    """An estimator's options, as they stood when a fit began."""

    family: Family
    seed: int
    policy: LossLike | None = None
    class_prior: ClassPriorOption = None
    gaps: str | None = None
    weighting: str | None = None
    states: Labels = ()
    """Their order in an earlier fit, for a refit to keep, as a user's function knows the states by position."""

    @classmethod
    def of(
        cls,
        model: Model,
        random_state: Seed,
        policy: LossLike | None = None,
        class_prior: ClassPriorOption = None,
        gaps: str | None = None,
        weighting: str | None = None,
    ) -> Self:
        check_reusable(policy)
        if getattr(policy, "class_prior", None) is not None and class_prior is not None and not callable(class_prior):
            raise ValueError("The classifier and its policy both state a class_prior. Give it to one of them.")
        if gaps is not None:
            check_choice("gaps", gaps, ("ignore", "informative"))
        check_weighting(weighting)
        family = snapshot(as_family(model)).with_class_prior(class_prior)
        return cls(family, fixed_seed(random_state), policy, class_prior, gaps, weighting)

    @property
    def loss(self) -> Loss | None:
        return loss_of(self.policy)

    def keeps(self, name: Label, may_index: bool) -> bool:
        """Whether the model or the loss asks for this column. With `may_index`, it may number a model's groups."""
        in_loss = isinstance(self.loss, Loss) and name in possible_columns(self.loss)
        return in_loss or self.family.keeps_column(name, may_index)

    def kept(self, columns: Labels) -> KeptColumns:
        always = {name for name in columns if self.keeps(name, may_index=False)}
        if_codes = {name for name in columns if self.family.keeps_column(name, may_index=True)}
        return KeptColumns(always, if_codes, self.family.derives_features)


@shows_progress("Fitting")
def fit_rows(
    settings: Settings,
    X: TableLike,
    y: ColumnLike | None,
    groups: GroupsLike = None,
    data: FrameLike | None = None,
    states: Labels = (),
    sample_weight: WeightsLike | None = None,
    censored: CensoredLike | None = None,
) -> FittedModel:
    """Fit to rows in memory. `states` are declared ahead, and need have no labeled row; or they are `AMOUNT`."""
    family, (X, flags, flags_name) = settings.family, split_censored(X, censored)
    if sample_weight is None:
        table = FitTable.of(X, y, groups, data)
    else:
        table = WeightedTable.read(X, y, groups, data, sample_weight, settings.weighting)
        if table.rows.weight is not None:  # small counts have become repeated rows, which any family can take
            family.check_takes_weights()
    column_types = table.x[:0]

    fit_data = table.encode(settings.seed, states, settings.kept(table.columns))
    warn_if_grouped_by_feature(fit_data.schema, groups, family.given_names)
    if states == AMOUNT:
        return _fit_amounts(settings, fit_data, flags, flags_name)
    warn_if_order_is_lost(family, y, states)
    _check_labels(family, fit_data.rows)

    fit_data = _find_cases(family, fit_data)
    if fit_data.rows.counts.all():
        weight = fit_data.rows.effective_weight if family.weighs_states_apart else fit_data.rows.weight
        warn_of_thin_states(redesigned(fit_data.rows, weights=weight))

    family = family.with_dtypes_of(column_types, fit_data.schema.features)
    return _fit_states(replace(settings, family=family), fit_data)


def _fit_amounts(settings: Settings, fit_data: FitData, censored: Mask | None, name: Label | None) -> FittedModel:
    if censored is not None and censored.any():
        flags = censored if fit_data.source is None else censored[fit_data.source]
        fit_data = replace(fit_data, rows=replace(fit_data.rows, censored=flags))
    if name is not None:
        fit_data = replace(fit_data, schema=fit_data.schema.with_note(name, CENSORED_NOTE))
    if settings.loss is not None:
        check_loss(settings.loss, AMOUNT)
    is_quick = isinstance(settings.family, CurveFamily) and settings.family.is_quick
    fit_data = as_cases(fit_data, by_likeness=not is_quick or len(fit_data.rows.x) <= _MOST_SEARCHED_AT_ONCE)
    model = _fit(settings, fit_data, uniform_class_prior(AMOUNT))
    if fit_data.search.mark is None or not isinstance(model.curve, StackCurve):
        return model
    curve = with_returning_cases(model.curve, model.rows, fit_data.search.mark)
    return replace(model, density=CurveDensity(curve, model.features))


@shows_progress("Fitting")
def fit_logged(settings: Settings, logged: Logged, groups: GroupsLike, data: FrameLike | None) -> FittedModel:
    """Fit where the action changes the outcome. The groups' labels are kept, so that later rows can join them."""
    loss, table = cast(Loss, settings.loss), FitTable.of(logged.x, logged.y, groups, data)
    fit_data = table.encode(settings.seed, sorted_states(loss), settings.kept(table.columns))
    schema, beside = fit_data.schema, fit_data.data
    warn_if_grouped_by_feature(schema, groups)
    if fit_data.rows.groups is not None:
        name = schema.name(Role.GROUP) or "group"
        beside = joined(beside, pd.DataFrame({name: as_column(groups, "groups")}, fit_data.index), fit_data.index)
        schema = schema.with_roles(
            state=schema.name(Role.STATE), group=name, costs=schema.names(Role.COST), notes=schema.notes
        )
    for column, note in logged.notes.items():
        schema = schema if column in schema.features else schema.with_note(column, note)
    fit_data = replace(fit_data, schema=schema, rows=replace(fit_data.rows, log=logged.log), data=beside)
    class_prior = uniform_class_prior(fit_data.rows.states)
    model = _fit(replace(settings, gaps="ignore"), as_cases(fit_data, keeps_rows=True), class_prior)
    _check_overlap(model.feedback, logged.log, loss)
    return model


def _check_overlap(density: FeedbackDensity, log: Log, loss: Loss) -> None:
    fixed = list(itertools.compress(loss.actions, ~varies_by_state(loss)))
    taken = [log.actions[code] for code in np.unique(log.action)]
    if not density.has_overlap and not fixed:
        why = f"Every row got {taken[0]!r}" if len(taken) == 1 else "The columns determine the past actions"
        raise ValueError(
            f"{why}, so there is no overlap: like cases never got different actions, and the rows cannot tell what "
            "another would have done. Drop any column that records the action. Otherwise gather some rows with "
            "actions drawn at random, as decide(explore=True) does, and give their propensities."
        )
    if absent := [action for action in fixed if action not in taken]:
        notify(
            f"No row got {listed(absent)}, so the model cannot tell which kinds of case never got the other actions, "
            "and takes them all as supported. If some cases did get it, add them, with a gap for the outcome."
        )


def _check_labels(family: Family, rows: Training) -> None:
    if family.needs_labels and len(lacking := np.flatnonzero(rows.counts == 0)):
        raise ValueError(
            f"No row is labeled {listed(rows.states[state] for state in lacking)}, and {type(family).__name__} needs "
            "some of each state. Label some, or use a PyMC function whose priors tell the states apart."
        )
    if rows.unlabeled is not None and not family.takes_unlabeled:
        raise ValueError(
            f"y is null in {len(rows.unlabeled)} row(s), and {type(family).__name__} cannot learn from unlabeled "
            "rows. Drop them, or use model='gaussian', 'naive_bayes', 'mixture' or a PyMC function."
        )


def _find_cases(family: Family, fit_data: FitData) -> FitData:
    """On many rows a closed form is far quicker than the search for near copies, which is then put off."""
    is_large = len(fit_data.rows.x) > _MOST_SEARCHED_AT_ONCE or fit_data.rows.statistics is not None
    is_put_off = (is_large and family.merges_exactly) or (len(fit_data.rows.x) > _FEW_ROWS and not family.tunes_on_rows)
    return as_cases(fit_data, by_likeness=not is_put_off, keeps_rows=bool(family.given_names))


def warn_if_order_is_lost(family: Family, y: object, states: Labels) -> None:
    kind = getattr(y, "dtype", None)
    if family.sees_state_order and not states and isinstance(kind, pd.CategoricalDtype) and kind.ordered:
        order = as_labels(kind.categories, "state")
        if order != factorize(label_array(order))[1]:
            notify(f"y is in the order {listed(order)}, but a model sees the states sorted. To keep it, pass states=.")


@shows_progress("Fitting")
def fit_batches(
    settings: Settings, batches: Batches, declared: Labels = (), *, is_separate: bool = False
) -> FittedModel:
    """Fit to the batches' statistics and sample. `declared` are states that may have no rows yet."""
    schema, rows = batches.training(settings.seed, declared)
    kinds = column_kinds(batches.sample, rows.states, settings.kept(rows.features), int(rows.all_counts.sum()))
    notes = left_out_notes({name: kind for name, kind in kinds.items() if kind != "category"}, len(rows.features))
    rows = rows.columns(np.flatnonzero([name not in notes for name in rows.features]))
    fit_data = FitData(schema.without(notes), rows, pd.RangeIndex(len(rows.x)), is_separate=is_separate)
    return replace(_fit_states(settings, _find_cases(settings.family, fit_data)), batches=batches)


def add_batch(
    settings: Settings, earlier: FittedModel | None, X: TableLike, y: ColumnLike, declared: Labels
) -> FittedModel:
    """The fit to this batch and to all the rows of the earlier fit."""
    counted = settings.family.counted_columns
    if earlier is None:
        return fit_batches(settings, Batches.of(X, y, counted, (settings.seed, 0)), declared)
    so_far = earlier.batches or _as_batches(earlier)
    batch = Batches.of(X, y, counted, (settings.seed, int(so_far.statistics.counts.sum())), like=so_far)
    model = fit_batches(settings, so_far + batch, earlier.states + declared)
    schema = model.schema.with_roles(
        state=earlier.schema.name(Role.STATE), notes=earlier.schema.notes | model.schema.notes
    )
    return replace(model, schema=schema, read_options=earlier.read_options)


def _as_batches(model: FittedModel) -> Batches:
    rows = model.rows if len(model.rows.x) else model.training
    if (
        (rows.groups is not None and not model.signs and not only_copies(rows))
        or rows.unlabeled is not None
        or rows.weight is not None
    ):
        lost = "weights" if rows.weight is not None else "groups" if rows.unlabeled is None else "unlabeled rows"
        raise NotSupportedError(
            f"This model was fitted with {lost}, which partial_fit cannot keep.", "Call fit on all the rows together."
        )
    if set(model.schema.names(Role.COST)) - model.schema.notes.keys():
        notify("partial_fit drops the columns that were given as data=. For costs in loo_trials, fit all rows at once.")
    labels = label_array(rows.states)[rows.state]
    batches = Batches.of(model.schema.decode(rows.x), labels, model.family.counted_columns, (rows.seed, 0))
    return replace(batches, named=model.schema.named)


def fit_known(settings: Settings, distributions: ByLabel[object]) -> FittedModel:
    """A model with no rows, whose states and columns are those of the distributions."""
    states = factorize(label_array(as_labels(distributions, "state")))[1]
    check_several_states(states)
    x = np.empty((0, as_laws(distributions.values())[0].width))
    schema = Schema.learn(x)
    rows = Training(x, np.empty(0, dtype=np.intp), states, schema.features, schema.levels, settings.seed)
    return _fit_states(settings, FitData(schema, rows, pd.RangeIndex(0)))


@shows_progress("Fitting")
def fit_density(settings: Settings, X: TableLike, groups: GroupsLike) -> FittedModel:
    """A model of p(x), which has one state."""
    table = FitTable.of(X, None, groups)
    fit_data = _find_cases(settings.family, table.encode(settings.seed, (), settings.kept(table.columns)))
    warn_if_grouped_by_feature(fit_data.schema, groups, settings.family.given_names)
    return _fit(settings, fit_data, uniform_class_prior(fit_data.rows.states))


def fit_rival(model: FittedModel, rival: Model) -> FittedModel:
    """Another family on the same rows, under the same class prior, and with the same gaps as evidence."""
    family = as_family(rival)
    if model.rows.weight is not None:
        family.check_takes_weights()
    return replace(model, family=family, density=fit_with_gaps(family, model.rows))


def _fit_states(settings: Settings, fit_data: FitData) -> FittedModel:
    rows = fit_data.rows
    if settings.loss is not None:
        check_loss(settings.loss, rows.states)
    class_prior = class_prior_from(None if settings.family.infers_class_prior(rows) else settings.class_prior, rows)
    if class_prior.per_row:
        raise ValueError("A class prior for each row fits those rows only. Pass it to decide(class_prior=).")
    model = _fit(settings, fit_data, class_prior)
    warn_if_costs_are_rescaled(model, settings.loss, fit_data.data)
    if leaks := giveaways(rows):
        notify(giveaway_warning(leaks))
        model = replace(model, giveaways=leaks)
    if settings.loss is not None and paired_draws(settings.loss) and not find(model.density, Discriminates, None):
        notify(
            "The costs are by posterior draw, but this fit has made new draws, which they cannot have come from. To "
            "pair the two, compute the costs from posterior_, and give that loss to decide() or set_params(loss=)."
        )
    if (inferred := shape.class_prior(model.density)) is not None:
        return replace(model, class_prior=replace(inferred, samples=None))  # its spread is in the density's draws
    if adopted := find(model.density, Discriminates, None):
        if settings.gaps is not None:
            raise ValueError("An adopted model treats gaps in its own way, so gaps= cannot apply. Leave it out.")
        if settings.class_prior is None:
            source = "the shares of the training rows, which the adopted model assumes"
            return replace(model, class_prior=ClassPrior(rows.states, adopted[0].density.shares, source))
    if rows.unlabeled is None or settings.class_prior is not None:
        return model
    with_all_rows = with_unlabeled(model.log_likelihood(rows.unlabeled), rows.states, rows.all_counts)
    return replace(model, class_prior=with_all_rows)


def _fit(settings: Settings, fit_data: FitData, class_prior: ClassPrior) -> FittedModel:
    if names := settings.family.given_names:
        labels = fit_data.index if fit_data.unlabeled_index is None else fit_data.index.append(fit_data.unlabeled_index)
        check_given_numbers(names, fit_data.rows, labels)
    rows = replace(fit_data.rows, telling_gaps=_telling_gaps(settings, fit_data.rows))
    density = fit_with_gaps(settings.family, rows)
    warn_if_bad(density, rows)
    return FittedModel(
        settings.family,
        fit_data.schema,
        rows,
        density,
        class_prior,
        fit_data.index,
        fit_data.data,
        fit_data.unlabeled_index,
        policy_option=settings.loss,
        signs=fit_data.search.signs,
        is_searched=fit_data.search.is_complete,
        table_rows=fit_data.search.table_rows,
        stand_in=fit_data.search.stand_in,
        class_prior_option=settings.class_prior,
    )


def _telling_gaps(settings: Settings, rows: Training) -> tuple[bool, ...] | None:
    """For each column, whether a gap there is to count as evidence; or None if that holds for no column."""
    if settings.gaps == "ignore" or len(rows.states) < 2:
        return None
    is_for_notice = settings.gaps is None and not settings.family.learns_gaps and rows.statistics is None
    if is_for_notice and len(rows.x) > 10 * _GLANCED_ROWS:  # gaps too rare to show in a sample are not worth one
        glance = rows.x[np.random.default_rng(0).integers(len(rows.x), size=_GLANCED_ROWS)]
        if not np.isnan(glance).any():
            return None
    telling = gap_counts(rows).any(axis=0) if settings.gaps == "informative" else telling_columns(rows)
    if not telling.any():
        return None
    if settings.gaps == "informative" or settings.family.learns_gaps:
        return tuple(telling.tolist())
    notify(
        f"A gap in column {listed(rows.features[column] for column in np.flatnonzero(telling))} says something about "
        "the state, and this model integrates gaps out, so its probabilities miss that. If new rows will have gaps "
        "for the same reasons, use gaps='informative' (--gaps informative); if not, gaps='ignore'."
    )
    return None
