"""Any classifier in the style of scikit-learn, as a family."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayes_decide.core.bayes import log, posterior
from bayes_decide.core.class_prior import read_class_prior
from bayes_decide.core.design import SamplingDesign, redesigned
from bayes_decide.core.labels import alignment, as_labels, label_array, listed
from bayes_decide.core.notices import check_choice, notify
from bayes_decide.core.scores import Scores
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, Label, Labels, Table, Vector
from bayes_decide.evaluation.calibrators import METHODS, Calibrator, calibrate
from bayes_decide.models.abilities import Discriminates
from bayes_decide.models.adopted.conversion import (
    Dtypes,
    dtypes_of,
    pack,
    presented,
    shows_rows,
    text_as_categories,
    unpack,
)
from bayes_decide.models.adopted.libraries import (
    WEIGHT_KEYWORD,
    check_estimator,
    check_same_options,
    columns_with_gaps,
    folds_by_group,
    has_pipeline,
    has_xgboost,
    merged_copies,
    nested_parts,
    no_probabilities,
    seeded,
    warn_if_frozen,
    weight_keyword,
    with_attributes,
    with_chosen_options,
)
from bayes_decide.models.contract import Density, Family, copied_classifier, refusal_of_weights
from bayes_decide.models.queries.leave_out import by_refitting
from bayes_decide.tables.coding import is_new_level
from bayes_decide.tables.training import Training

_FOLDS = 5
_FINGERPRINT_ROWS = 50
_FALSE_ALARM = 0.05
"""For a model that never saw these rows. One that was fitted to most of them has their mix, and far fewer."""


class Adopted(Family):
    """Any classifier that has `fit` and `predict_proba`, as the `model` of a `BayesClassifier`.

    A bare classifier is accepted there too, so this is needed only for `calibrate`.

    Parameters
    ----------
    estimator : classifier
        It is cloned, and never fitted itself. The clone gets your columns, in the dtypes that they had at `fit`, so
        its probabilities are those of fitting it yourself, less any tilt. One that refuses text, and is no pipeline,
        gets it as `category`. Gaps reach it as gaps, and a new category as one that it does not know.
        A `random_state` of None is set from that of the `BayesClassifier`.
    calibrate : bool or {"logistic", "temperature", "isotonic"}, default False
        Correct its probabilities by a map that is fitted to its predictions in five folds, even if they show no tilt.
        True is "logistic". See `bd.calibrate`.

    Notes
    -----
    Class weights, priors and resampling tilt the probabilities towards some states. If predictions in five folds
    show that, by a mean probability that is not the state's share, the logistic map is applied, with a notice.

    The probabilities then assume the states' shares in the training rows, which are the default class prior.
    Another class prior π turns them into P(state | x) π(state) / share(state), normalized, with no refit.

    `loo_trials` refits in ten folds, and each of those is calibrated on its own rows. There is no p(x), and there are
    no posterior draws.

    `sample_weight` needs an estimator whose `fit` takes it, or a pipeline, search or ensemble of such. Whole counts
    reach it as repeated rows if it takes no weights, or if rows are so coarse that they recur by chance.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> y = np.repeat(["well", "ill"], 200)
    >>> marker = np.random.default_rng(0).normal(y == "ill")
    >>> X = np.column_stack([marker] * 5)  # naive Bayes counts this evidence five times
    >>> for model in GaussianNB(), bd.Adopted(GaussianNB(), calibrate=True):
    ...     print(bd.BayesClassifier(model).fit(X, y).predict_proba([[1.5] * 5])[0].round(1))
    [1. 0.]
    [0.7 0.3]
    """

    learns_gaps = True
    _dtypes: Dtypes | None = None
    _seeks_tilt = True

    def __init__(self, estimator: Any, *, calibrate: bool | str = False) -> None:
        self.estimator = estimator
        self.calibrate = calibrate

    def with_dtypes_of(self, table: pd.DataFrame | Array, features: Labels) -> Family:
        return with_attributes(copy.copy(self), _dtypes=dtypes_of(table, features))

    def like(self, density: Density) -> Family:
        """If all the rows showed no tilt, a fold of them is spared the five fits that look for one."""
        if not isinstance(density, EstimatorDensity):
            return self
        return with_attributes(copy.copy(self), _dtypes=density.dtypes, _seeks_tilt=density.calibration == "logistic")

    def keeps_column(self, name: Label, may_index: bool) -> bool:
        """A `ColumnTransformer` picks its own columns, by name or by position."""
        check_estimator(self.estimator)
        return any(hasattr(part, "transformers") for part in nested_parts(self.estimator))

    def check_takes_weights(self) -> None:
        check_estimator(self.estimator)
        if weight_keyword(self.estimator) is None:
            raise refusal_of_weights(f"The fit of this {type(self.estimator).__name__}")

    def fit(self, rows: Training) -> Density:
        check_estimator(self.estimator)
        if not isinstance(self.calibrate, bool):
            check_choice("calibrate", self.calibrate, METHODS)
        if len(rows.states) < 2:
            raise ValueError("A classifier is no model of p(x). Give it to bd.BayesClassifier, with the true states.")
        method = "logistic" if self.calibrate is True else self.calibrate or None
        warn_if_frozen(self.estimator)
        density = EstimatorDensity(self.estimator, None, rows, self._dtypes)
        try:
            _ = density.fitted
        except (TypeError, ValueError):
            # Boosted trees take text only as categories. A pipeline might instead drop those in silence.
            dtypes = text_as_categories(self._dtypes, rows.levels)
            if dtypes == self._dtypes or has_pipeline(self.estimator):
                raise
            density = replace(density, dtypes=dtypes)
        fitted, held_out = density.fitted, density.in_folds() if method else None
        if self._seeks_tilt and method in (None, "temperature"):  # the other maps take out a tilt anyway
            held_out = held_out or _held_out_if_possible(density)
            if held_out is not None and (tilt := _tilt(density, held_out.probability.values)):
                notify(f"{tilt}, so it is recalibrated. Put costs in the loss, and another mix in class_prior=.")
                method = "logistic"
        return with_attributes(
            replace(density, calibration=method, held_out=held_out if method else None), fitted=fitted
        )


def _held_out_if_possible(density: "EstimatorDensity") -> Trials | None:
    try:
        return density.in_folds()
    except ValueError as error:  # a fold lacks a rare state or category
        if tilt := _tilt(density, posterior(density.log_likelihood(density.rows.x), np.log(density.shares))):
            notify(f"{tilt}. It cannot be recalibrated, as rows cannot be left out: {error}")
        return None


def _tilt(density: "EstimatorDensity", probability: Table) -> str | None:
    """In words, if some state's mean probability over the rows is further from its share than chance allows."""
    rows, weight = density.rows, density.rows.row_weight
    error = probability - np.eye(len(rows.states))[rows.state]
    excess, scale = weight @ error / weight.sum(), np.sqrt(weight) if rows.has_separate_cases else weight
    spread = np.linalg.norm([np.bincount(rows.units, scale * column) for column in (error - excess).T], axis=1)
    # States that are told apart without fail leave errors so alike that far less than one row would count.
    limit = np.maximum(-ndtri(_FALSE_ALARM / (2 * len(rows.states) - 2)) * spread, 1) / weight.sum()
    if (np.abs(excess) <= limit).all():
        return None
    state = int(np.argmax(excess))
    return (
        f"{type(density.estimator).__name__} gives state {rows.states[state]!r} a mean probability of "
        f"{density.shares[state] + excess[state]:.3g} where its share is {density.shares[state]:.3g}, as after class "
        "weights, priors or resampling"
    )


@dataclass(frozen=True, eq=False)
class EstimatorDensity(Discriminates):
    """An adopted estimator's probabilities. The estimator is unpacked from `packed`, or else fitted to `rows`."""

    estimator: Any
    """Not fitted."""
    calibration: str | None
    rows: Training
    dtypes: Dtypes | None = None
    """Those of the user's table. None inside another family, which changes the columns."""
    held_out: Trials | None = None
    """Its own probabilities in folds, which the calibration is fitted to."""
    packed: Array | None = None
    counts: Vector | None = None
    """Those of the states, once the rows are gone."""
    is_made_of_rows: bool = False
    """Known once the rows are gone."""
    is_early: bool = False
    """Early files hold a recipe that gives the estimator every copy of a row, and leaves its own folds alone."""

    title = "an adopted estimator"

    @property
    def shares(self) -> Vector:
        counts = self.rows.counts if self.counts is None else self.counts
        return np.asarray(counts / counts.sum())

    @property
    def holds_rows(self) -> bool:
        return len(self.rows.x) > 0 or self.is_made_of_rows

    def without_rows(self, rows: Training) -> Density:
        if not len(self.rows.x) or (packed := self.for_file) is None:
            return self
        bare = replace(
            self,
            rows=redesigned(self.rows.rows(np.zeros(0, dtype=np.intp)), groups=None),
            held_out=self._held_out if self.calibration else None,
            packed=packed,
            counts=self.rows.counts,
            is_made_of_rows=shows_rows(packed, merged_copies(self.rows, self.estimator).x),
        )
        return with_attributes(bare, fitted=self.fitted)

    @cached_property
    def for_file(self) -> Array | None:
        """The fitted estimator, if it comes back from a file as it is. Otherwise `load` must fit it again."""
        if self.packed is not None:
            return self.packed
        x = self.rows.x[:_FINGERPRINT_ROWS]
        try:
            twin = replace(self, packed=pack(self.fitted))
            return twin.packed if np.allclose(twin.log_likelihood(x), self.log_likelihood(x)) else None
        except Exception:  # a lambda, a type that is not trusted, or a handle into another library
            return None

    @property
    def method(self) -> str:
        recalibrated = ", recalibrated" if self.calibration else ""
        return f"a point estimate by {type(self.estimator).__name__}{recalibrated}"

    def new_levels(self) -> dict[Label, str]:
        fate = f"left to {type(self.estimator).__name__}, as an unknown category"
        return dict.fromkeys(self.rows.features, fate) if self._meets_new_levels else {}

    @cached_property
    def _meets_new_levels(self) -> bool:
        """If not, they reach it as gaps. XGBoost would refuse them, where other boosted trees take them for gaps."""
        return self.dtypes is not None and (has_pipeline(self.estimator) or not has_xgboost(self.estimator))

    def log_likelihood(self, x: Table) -> Table:
        probability = self._probability(x)
        if self._calibrator is not None:
            probability = self._calibrator(probability, states=self.rows.states).values
        return log(probability) - np.log(self.shares)

    def prior_fingerprint(self) -> Vector:
        """The scores of rows that are spliced from several, as any flexible model agrees on the training rows."""
        if not len(x := self.rows.x):
            return np.zeros(0)
        donors = np.arange(_FINGERPRINT_ROWS)[:, None] * (1 + np.arange(x.shape[1])) * 7919 % len(x)
        return self.log_likelihood(np.take_along_axis(x, donors, axis=0)).ravel()

    @cached_property
    def fitted(self) -> Any:
        if self.packed is not None:
            return check_same_options(unpack(self.packed, copied_classifier(self.estimator)), self.estimator)
        estimator = seeded(copied_classifier(self.estimator), self.rows.seed % 2**31)
        rows = self.rows if self.is_early else merged_copies(self.rows, estimator)
        weights = {} if rows.weight is None else {weight_keyword(estimator) or WEIGHT_KEYWORD: rows.weight.copy()}
        with self._naming_columns(rows.x), folds_by_group(estimator, None if self.is_early else rows):
            estimator.fit(presented(rows.x, rows, self.dtypes), label_array(self._classes)[rows.state], **weights)
        if not hasattr(estimator, "predict_proba"):
            raise no_probabilities(estimator)
        return estimator

    @cached_property
    def _classes(self) -> Labels:
        """The states as the estimator is told them. XGBoost takes only 0, 1 and so on."""
        return tuple(range(len(self.rows.states))) if has_xgboost(self.estimator) else self.rows.states

    def in_folds(self) -> Trials:
        """The estimator's own probabilities of rows that it was not fitted to."""
        estimator = self.estimator if self.is_early else with_chosen_options(self.estimator, self.fitted)
        rows, plain = self.rows, replace(self, estimator=estimator, calibration=None, packed=None)
        table = by_refitting(lambda rest: replace(plain, rows=rest), rows, _FOLDS)
        shares = read_class_prior("empirical", rows.states, rows.counts)
        scores = Scores.from_probability(posterior(table, shares.log), shares, pd.RangeIndex(len(table)))
        return Trials(scores, rows.state, "held_out", SamplingDesign(rows.weight, rows.groups))

    @cached_property
    def _held_out(self) -> Trials:
        return self.in_folds() if self.held_out is None else self.held_out

    @cached_property
    def _calibrator(self) -> Calibrator | None:
        return None if self.calibration is None else calibrate(self._held_out, method=self.calibration, folds=2)

    def _probability(self, x: Table) -> Table:
        """By (obs, state), in the order of our states."""
        fitted, states, name = self.fitted, self.rows.states, type(self.estimator).__name__
        if not self._meets_new_levels:
            x = np.where(is_new_level(x), np.nan, x)
        with self._naming_columns(x):
            table = np.asarray(fitted.predict_proba(presented(x, self.rows, self.dtypes)), dtype=np.float64)
        if table.shape != (len(x), len(states)):
            raise ValueError(
                f"{name}.predict_proba gave the shape {table.shape} for {len(x)} rows. It must have a column for each "
                f"of the states {listed(states)}."
            )
        total = table.sum(axis=1, keepdims=True)
        if (wrong := (table < 0).any(axis=1) | ~np.isclose(total[:, 0], 1, atol=1e-3)).any():
            gaps = columns_with_gaps(x[wrong], self.rows.features)
            raise ValueError(
                f"{name}.predict_proba gave {table[wrong][0].tolist()}, which are not probabilities that sum to 1. "
                + (f"Fill the gaps in column {listed(gaps)}." if gaps else "For raw scores, use Trials.from_score.")
            )
        classes = as_labels(getattr(fitted, "classes_", self._classes), "state")
        return (table / total)[:, alignment(classes, self._classes, f"The fitted {name}", entry="probability")]

    @contextlib.contextmanager
    def _naming_columns(self, x: Table) -> Iterator[None]:
        """An estimator that refuses a gap or a category seldom says where it is."""
        try:
            yield
        except Exception as error:  # each library has its own kind
            if not (causes := self._likely_causes(x)):
                raise
            raise ValueError(f"{type(self.estimator).__name__} failed. {' '.join(causes)} It said: {error}") from error

    def _likely_causes(self, x: Table) -> list[str]:
        """What in these rows an estimator may refuse, with the remedies."""
        rows, is_new, found = self.rows, np.zeros(x.shape, dtype=bool), []
        for column in rows.categorical if self.dtypes is not None else ():
            codes = x[:, column]
            is_known = np.isnan(codes) | np.isin(codes, rows.x[:, column]) | (not len(rows.x))
            is_new[:, column] = is_new_level(codes) | ~is_known
        if gaps := columns_with_gaps(np.where(is_new, 0, x), rows.features):
            found.append(
                f"The rows have gaps in column {listed(gaps)}. If it takes none, fill them, or put an imputer before "
                "it in a pipeline."
            )
        if new := [rows.features[column] for column in np.flatnonzero(is_new.any(axis=0))]:
            found.append(
                f"Column {listed(new)} has a category that it was not fitted on, as happens to a rare one in the folds "
                "of leave-one-out. If it takes none, give its encoder handle_unknown=, or merge rare categories."
            )
        return found
