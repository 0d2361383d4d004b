"""Everything that a fit leaves behind, as one value. The layers above take this, and never look inside an estimator."""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, counted_class_prior, read_class_prior
from bayes_decide.core.design import redesigned
from bayes_decide.core.feedback import ByAction
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import check_count, quietly
from bayes_decide.core.predictive import Predictive
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.rows import index_of
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, Codes, Label, Labels, Mask, Seed, Table, TableLike, Vector
from bayes_decide.decision.policy import LossLike, Policy, as_policy, loss_of
from bayes_decide.decision.rule import Rule
from bayes_decide.fitted.timeline import Timeline
from bayes_decide.models.abilities import HasGibbsStep, LeavesOut, LeftOut, all_have
from bayes_decide.models.amounts.family import CurveDensity, with_amount
from bayes_decide.models.contract import Density, Family
from bayes_decide.models.feedback.family import FeedbackDensity, LeftOutFeedback
from bayes_decide.models.inference.builder import ModelFunction
from bayes_decide.models.inference.class_prior_model import sample_class_prior
from bayes_decide.models.inference.convergence import Approximation
from bayes_decide.models.product import fit_with_gaps
from bayes_decide.models.queries import leave_out, posterior, sampling, scoring, shape, unlabeled
from bayes_decide.models.queries.unlabeled import Augmented
from bayes_decide.models.regression import Curve, LeftOutCurve
from bayes_decide.tables.batches import Batches
from bayes_decide.tables.cases import with_related
from bayes_decide.tables.schema import Schema, as_table
from bayes_decide.tables.similarity import check_bits, short_hashes
from bayes_decide.tables.training import Training

type ClassPriorOption = ClassPriorLike | ModelFunction | None
"""A classifier's `class_prior=`. None is the posterior from the training counts."""
_MOST_CACHED = 256
NO_ROWS = (
    "This model holds no training rows, and this needs them. Fit it again, and save it with training_rows=True "
    "(--training-rows)."
)


@dataclass(frozen=True, eq=False)
class Summary:
    synthetic: Training
    """Made-up rows, for work that needs only the columns' distributions."""
    surplus: float
    """How many times more rows those seem to be worth than the real ones were."""
    clustering: Vector
    """For each column, how many times the groups multiplied the variance of its mean."""
    checks: Codes
    """A few bits of each row's hash, by which to know it again. They are too few to give its values."""
    column_notes: dict[Label, str]
    trials: Trials | None
    """By leave-one-out, with no columns but the loss's, and those moved by a few percent."""
    misfit: str | None
    """How the rows refuted the model, if they did."""
    augmented: Augmented | None


def row_checks(x: Table, state: Array, training_rows: int) -> Codes:
    return short_hashes(np.column_stack([x, state]), check_bits(training_rows))


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Class densities and a class prior, with the rows that they were fitted on. A plain density has one state."""

    family: Family
    schema: Schema
    rows: Training
    density: Density
    class_prior: ClassPrior
    index: pd.Index
    """The labels of the `table`'s rows."""
    data: pd.DataFrame | None = None
    """Columns beside those: their costs, dates, identifiers and subgroups."""
    unlabeled_index: pd.Index | None = None
    batches: Batches | None = None
    """Set if the fit was made in batches. `rows` is then a sample of them."""
    read_options: dict[str, Any] | None = None
    """For a fit from a file, how to read later files alike."""
    folds: int | None = None
    """Set where refits are to stand in for leave-one-out."""
    policy_option: LossLike | None = None
    """The loss or the policy that it follows when it is given no other."""
    fitted_rule: Rule | None = None
    """That policy's rule as it was made, if it was given as a name or a function."""
    class_prior_option: ClassPriorOption = None
    """What `class_prior` was made from."""
    novelty_of_rows: Vector | None = None
    """Set when the training rows are dropped, to keep novelty true to them."""
    origin: str | None = None
    """The name of the file that `rows` came from."""
    unit: str = ""
    """That of the loss, for reports."""
    timeline: Timeline | None = None
    """For a fit with a backtest, what the fits before each period made of `rows`."""
    signs: tuple[str, ...] = ()
    """What showed that rows belong together, if their groups were found and not given."""
    is_searched: bool = True
    """False if the search for like rows was put off until they are left out."""
    table_rows: Training | None = None
    stand_in: Codes | None = None
    """Set if `rows` have each set of copies once. These are all the table's rows, and their places in `rows`."""
    giveaways: Labels = ()
    """The columns that give the state away by themselves."""
    summary: Summary | None = None
    """Set in place of the rows. `data` is then only what a user has given again."""
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def states(self) -> Labels:
        return self.rows.states

    @property
    def features(self) -> Labels:
        return self.schema.features

    @cached_property
    def draws(self) -> int:
        """The number of posterior draws, which is 0 for a point estimate."""
        return scoring.draw_count(self.density)

    @cached_property
    def sampled(self) -> bool:
        """Whether the log likelihoods are Monte Carlo averages."""
        return scoring.is_sampled(self.density)

    @cached_property
    def refuted_approximation(self) -> Approximation | None:
        """Set if the draws are known not to be the posterior's. Intervals from them are then withheld."""
        found = scoring.approximation(self.density)
        return found if found is not None and found.is_refuted else None

    @property
    def has_em_draws(self) -> bool:
        """Whether the density's own draws take EM's labels as known, and so are too narrow."""
        return self.rows.unlabeled is not None and self.draws > 0 and not self.family.sums_out_states

    @property
    def can_augment(self) -> bool:
        if self.summary is not None:
            return self.summary.augmented is not None
        return self.has_em_draws and len(self.rows.x) > 0 and all_have(self.density, HasGibbsStep)

    @property
    def method(self) -> str:
        if self.can_augment:
            return "EM over unlabeled rows, with draws by Gibbs sampling"
        return "approximate (EM over unlabeled rows)" if self.has_em_draws else posterior.method(self.density)

    @property
    def modeled(self) -> Codes:
        """The features that the density is over. The others are redundant."""
        return shape.modeled(self.density, len(self.features))

    @property
    def given(self) -> Mask:
        """Which features the density is conditioned on."""
        return shape.given(self.density, len(self.features))

    @property
    def discrete(self) -> Mask:
        """Which features have a probability mass in place of a density."""
        return shape.discrete(self.density, len(self.features))

    @property
    def support(self) -> Table:
        """The lower and the upper limits of each feature."""
        return shape.support(self.density, len(self.features))

    @property
    def partial(self) -> bool:
        """Whether `rows` are only some of the rows that were fitted."""
        return self.rows.statistics is not None and bool(self.rows.statistics.counts.sum() > len(self.rows.x))

    @property
    def has_no_labels(self) -> bool:
        """Whether it had training rows, and all of them were unlabeled."""
        return not len(self.examples.x) and self.examples.unlabeled is not None and len(self.examples.unlabeled) > 0

    @property
    def examples(self) -> Training:
        """The training rows, or made-up ones like them."""
        return self.rows if self.summary is None else self.summary.synthetic

    @property
    def class_prior_is_stated(self) -> bool:
        """Whether the user has said that the training rows' own mix of states is not the one to expect."""
        option = self.class_prior_option if shape.class_prior(self.density) is None else None
        return option is not None and not (isinstance(option, str) and option == "empirical")

    @property
    def training(self) -> Training:
        """The rows, for work that cannot do without them."""
        if self.has_no_labels:
            raise ValueError("No training row has a label. Use clf.predictive_trials(), or clf.trials(X, y).")
        if not len(self.rows.x):
            raise ValueError(f"{NO_ROWS} Or use clf.trials(X, y) or clf.predictive_trials().")
        if self.is_searched:
            return self.rows
        index = self.index if self.table_rows is None else None
        return self.cached("searched", lambda: with_related(self.rows, self.data, index))

    @property
    def table(self) -> Training:
        """The rows that `index` labels: the training rows, and any copies of them."""
        return self.training if self.table_rows is None else self.table_rows

    @property
    def has_found_groups(self) -> bool:
        """Whether the groups came from a search, and not from the user."""
        return bool(self.signs) or (len(self.rows.x) > 0 and self.training.groups is not self.rows.groups)

    def for_table(self, values: Array) -> Array:
        """From a value for each training row to one for each of the table's."""
        return values if self.stand_in is None else values[self.stand_in]

    def read(self, X: TableLike) -> tuple[Table, pd.Index | None, pd.DataFrame | None]:
        """New rows as a matrix, with their labels and their frame if they have them."""
        if len(self.features) == 1 and not hasattr(X, "columns") and np.ndim(vector := cast(ArrayLike, X)) == 1:
            X = X.to_frame(self.features[0]) if isinstance(X, pd.Series) else np.reshape(vector, (-1, 1))
        table = as_table(X)
        x = self.schema.encode(table, new_levels=self._new_levels)
        return x, index_of(X), table if isinstance(table, pd.DataFrame) else None

    @cached_property
    def _new_levels(self) -> dict[Label, str]:
        return shape.new_levels(self.density, self.features)

    def present(self, x: Table) -> pd.DataFrame | Array:
        """Rows in the form that the training rows had."""
        if self.schema.named:
            return self.schema.decode(x)
        return x if not len(self.rows.categorical) else np.asarray(self.schema.decode(x))

    def log_likelihood(self, x: Table, then: Callable[[Table], Table] | None = None) -> Table:
        return scoring.evaluate(self.density, x, len(self.states), then)

    @property
    def is_of_amount(self) -> bool:
        return isinstance(self.density, CurveDensity)

    @property
    def is_of_feedback(self) -> bool:
        return isinstance(self.density, FeedbackDensity)

    @property
    def has_classes(self) -> bool:
        """Whether it gives the probabilities of states that are there whatever is done."""
        return not (self.is_of_amount or self.is_of_feedback)

    @property
    def feedback(self) -> FeedbackDensity:
        assert isinstance(self.density, FeedbackDensity)
        return self.density

    def by_action(self, x: Table) -> ByAction | None:
        """None unless the action changes the outcome."""
        return self.feedback.belief(x) if self.is_of_feedback else None

    @shows_progress("Leaving each row out")
    def left_out_feedback(self) -> LeftOutFeedback:
        return self.cached("left out", lambda: self.feedback.left_out(self.training))

    @property
    def curve(self) -> Curve:
        """p(t | x), where the state is an amount."""
        assert isinstance(self.density, CurveDensity)
        return self.density.curve

    def predictive(self, x: Table) -> Predictive | None:
        """None unless the state is an amount."""
        return self.curve.predictive(x, self.rng()) if self.is_of_amount else None

    @shows_progress("Leaving each row out")
    def left_out_curve(self) -> LeftOutCurve:
        return self.cached("left out", lambda: self.curve.left_out(with_amount(self.training), self.rng()))

    @property
    def conditional(self) -> Self:
        """For decisions alone. Its log likelihoods may be off by a constant in each row."""
        return self._factor(shape.conditional)

    @property
    def marginal(self) -> Self:
        """For p(x) alone."""
        return self._factor(shape.marginal)

    @property
    def without_class_prior(self) -> Self:
        """For use under another class prior. Its log likelihoods have nothing of one that was inferred with them."""
        factor = self._factor(shape.without_class_prior)
        return (
            factor
            if factor is self or self.summary is None
            else replace(factor, summary=replace(self.summary, trials=None))
        )

    def _factor(self, pick: Callable[[Density], Density]) -> Self:
        if (density := self.cached(pick.__name__, lambda: pick(self.density))) is self.density:
            return self
        factor = self.cached((pick.__name__, "model"), lambda: replace(self, density=density, folds=None))
        return factor.with_policy(self.policy_option, self.fitted_rule)

    def sample(self, state: int, n: int, rng: np.random.Generator) -> Table:
        return sampling.sample(self.density, state, n, rng)

    @shows_progress("Leaving each row out")
    def left_out(self) -> LeftOut:
        """The training rows, each scored without itself or its group. It is computed once."""
        rows = self.training
        if self.is_of_feedback:
            logged = self.left_out_feedback()
            return LeftOut(self.log_likelihood(rows.x), logged.pareto_k, logged.draws)
        if self.is_of_amount:
            found = self.left_out_curve()
            return LeftOut(np.zeros((len(rows.x), 1)), found.pareto_k, found.draws, found.predictive)
        # A row's label also affects how the unlabeled rows were shared among the states. Only a refit undoes that.
        by_em = rows.unlabeled is not None and not self.family.sums_out_states
        refits = bool(self.folds or by_em or self._groups_have_effects or self.refuted_approximation)
        if not refits:
            leave_out.warn_if_flattering(self.density, rows)
        counts_states = not self.class_prior_is_stated and not by_em and shape.class_prior(self.density) is None
        arguments = self.density, rows, self.refitted, self.folds, refits, counts_states
        with quietly():
            return self.cached("left out", lambda: leave_out.as_if_new(*arguments))

    def roughly_left_out(self) -> Self:
        """The model with whatever quicker stand-in for leave-one-out its density has, such as ten folds."""
        if self.rows.unlabeled is not None or not all_have(self.density, LeavesOut):
            return self
        twin = replace(self)
        twin.cached("left out", lambda: leave_out.left_out(self.density, self.training, rough=True))
        return twin

    @property
    def _groups_have_effects(self) -> bool:
        """Whether each level of a given category is within one group. No reweighting can forget its effect."""
        rows = self.training
        columns = rows.categorical[self.given[rows.categorical]] if rows.groups is not None else ()
        return any(pd.Series(rows.groups).groupby(rows.x[:, column]).nunique().max() == 1 for column in columns)

    def left_out_if_possible(self) -> Table | None:
        """The left-out log likelihoods, for checks that can do without them."""
        try:
            with quietly():
                return self.left_out().log_likelihood
        except ValueError:  # no rows were kept, or a state has too few
            return None

    def cached[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """A value that follows from the fit, computed on first use."""
        value: Value = self._cache[key] if key in self._cache else compute()
        if len(self._cache) < _MOST_CACHED:
            self._cache[key] = value
        return value

    def augmented(self) -> unlabeled.Augmented | None:
        """The draws of a fit with unlabeled rows, if a sampler can make them. It is run once."""
        if self.summary is not None or not self.can_augment:
            return None if self.summary is None else self.summary.augmented
        with quietly():
            return self.cached("augmented", lambda: unlabeled.augmented(self.family, self.density, self.rows))

    def refitted(self, rows: Training) -> Density:
        return fit_with_gaps(self.family.like(self.density), rows)

    @property
    def policy(self) -> Policy:
        """Its own, as it was given. With no loss, every wrong label costs 1."""
        return as_policy(None, self.policy_option, self.states)

    @property
    def loss(self) -> Loss | None:
        """Its own, if it was given one."""
        return loss_of(self.policy_option)

    def chosen_class_prior(self, option: ClassPriorOption) -> ClassPrior:
        """The given class prior, or else the model's own."""
        return self.class_prior if option is None else class_prior_from(option, self.examples)

    def rng(self, random_state: Seed = None) -> np.random.Generator:
        """A generator from the caller's seed, or else from the one fixed at the fit."""
        return np.random.default_rng([self.rows.seed, 1] if random_state is None else fixed_seed(random_state))

    def with_policy(self, option: LossLike | None, fitted_rule: Rule | None = None) -> Self:
        if option is self.policy_option and fitted_rule in (None, self.fitted_rule):
            return self
        return self._twin(policy_option=option, fitted_rule=fitted_rule)

    def with_timeline(self, timeline: Timeline) -> Self:
        return self._twin(timeline=timeline)

    def _twin(self, **changes: object) -> Self:
        """Unlike `replace`, this shares the leave-one-out scores, so it is for fields that cannot affect them."""
        twin = copy.copy(self)
        vars(twin).update(changes)
        return twin

    def with_groups(self, groups: Codes) -> Self:
        """To be left out in these groups of the table's rows. What it tuned without knowing them, it tunes again."""
        first = slice(None) if self.stand_in is None else np.unique(self.stand_in, return_index=True)[1]
        rows = redesigned(self.rows, groups=pd.factorize(groups[first])[0])
        table = self.table_rows and redesigned(self.table_rows, groups=groups)
        folds = self.folds or (None if self.sampled else leave_out.FALLBACK_FOLDS)
        return replace(self, rows=rows, table_rows=table, folds=folds, is_searched=True)

    def with_table_weights(self, weight: Vector | None) -> Self:
        return self._twin(table_rows=redesigned(self.table, weights=weight))

    def with_folds(self, folds: int | None) -> Self:
        if folds is None:
            return self
        check_count("folds", folds, least=2)
        return replace(self, folds=folds, summary=None)

    def without_rows(self) -> Self:
        """The model without its training rows. A density that is made of rows, such as a kernel's, keeps those."""
        # An empty table of unlabeled rows records that there were some.
        emptied = None if self.rows.unlabeled is None else np.empty((0, len(self.features)))
        rows = redesigned(replace(self.rows.rows(np.zeros(0, dtype=np.intp)), unlabeled=emptied), groups=None)
        bare = replace(self, rows=rows, index=pd.RangeIndex(0), data=None, unlabeled_index=None)
        return replace(bare, batches=None, timeline=None, table_rows=None, stand_in=None, summary=None)

    def probe_rows(self) -> Table:
        """A few rows to take a `fingerprint` on: `examples` if it has any, and otherwise simulated ones."""
        if len(x := self.examples.x):
            return x[:: 1 + len(x) // 20]
        if not shape.has_marginal(self.density):
            return np.zeros((2, len(self.features)))
        return sampling.simulate(self.density, 4 * len(self.states), len(self.states), self.rng(), None)[0]

    def fingerprint(self, probe: Table) -> Vector:
        """Log densities that change if the user's code does, to detect that a model was loaded with other code."""
        return np.append(self.log_likelihood(probe), posterior.prior_fingerprint(self.density))


def class_prior_from(option: ClassPriorOption, rows: Training) -> ClassPrior:
    if option is None:
        return counted_class_prior(rows.states, rows.all_counts)
    if callable(option):
        return sample_class_prior(option, rows.states, rows.all_counts, rows.seed)
    return read_class_prior(option, rows.states, rows.all_counts if len(rows.x) else None)


def fixed_seed(random_state: Seed) -> int:
    return int(np.random.default_rng(random_state).integers(2**32))
