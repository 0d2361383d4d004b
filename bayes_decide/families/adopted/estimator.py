"""Any classifier in the style of scikit-learn, as a family."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from bayes_decide.core.bayes import log, posterior
from bayes_decide.core.class_prior import read_class_prior
from bayes_decide.core.labels import alignment, as_labels, label_array, listed
from bayes_decide.core.notices import notify
from bayes_decide.core.options import check_choice
from bayes_decide.core.scores import Scores
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, Label, Labels, Table, Vector
from bayes_decide.data.schema import is_new_level
from bayes_decide.data.training import Training
from bayes_decide.evaluation.calibrators import METHODS, Calibrator, calibrate
from bayes_decide.families.abilities import MeetsNewLevels, NamesMethod, RunsUserCode
from bayes_decide.families.adopted.density import AdoptedDensity, columns_with_gaps, is_classifier
from bayes_decide.families.adopted.presentation import Dtypes, dtypes_of, presented, text_as_categories
from bayes_decide.families.contract import Density, Family, copied_classifier, refusal_of_weights
from bayes_decide.families.queries.leave_out import by_refitting

_CALIBRATION_FOLDS = 5
_FINGERPRINT_ROWS = 50
_WEIGHT = "sample_weight"
_REWEIGHING = ("class_weight", "class_weights", "auto_class_weights", "is_unbalance", "scale_pos_weight")
"""The options by which scikit-learn, LightGBM, XGBoost and CatBoost make one state's rows count for more."""


class Adopted(Family):
    """Any classifier that has `fit` and `predict_proba`, as the `model` of a `BayesClassifier`.

    A bare classifier is accepted there too, so this is needed only for `calibrate`.

    Parameters
    ----------
    estimator : classifier
        It is cloned, and never fitted itself. The clone gets your columns, in the dtypes that they had at `fit`, so
        its probabilities are those of fitting it yourself. One that refuses text, and is no pipeline, gets it as
        `category`. Gaps reach it as gaps, and a new category as one that it does not know.
        A `random_state` of None is set from that of the `BayesClassifier`.
    calibrate : bool or {"logistic", "temperature", "isotonic"}, default False
        Correct its probabilities by a map that is fitted to its predictions in five folds. True is "logistic".
        See `bd.calibrate`.

    Notes
    -----
    The probabilities are taken to assume the states' shares in the training rows, which are the default class prior.
    Another class prior π turns them into P(state | x) π(state) / share(state), normalized, with no refit.

    `loo_trials` refits in ten folds, and each of those is calibrated on its own rows. There is no p(x), and there are
    no posterior draws.

    `sample_weight` needs an estimator whose `fit` takes it, or a pipeline or a search that ends in one. Whole counts
    reach it as repeated rows.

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

    def __init__(self, estimator: Any, *, calibrate: bool | str = False) -> None:
        self.estimator = estimator
        self.calibrate = calibrate

    def with_dtypes_of(self, table: pd.DataFrame | Array, features: Labels) -> Family:
        return self._with_dtypes(dtypes_of(table, features))

    def like(self, density: Density) -> Family:
        return self._with_dtypes(density.dtypes) if isinstance(density, EstimatorDensity) else self

    def _with_dtypes(self, dtypes: Dtypes | None) -> Family:
        twin = copy.copy(self)
        twin._dtypes = dtypes  # noqa: SLF001
        return twin

    def keeps_column(self, name: Label, may_index: bool) -> bool:
        """A `ColumnTransformer` picks its own columns, by name or by position."""
        check_estimator(self.estimator)
        return any(hasattr(part, "transformers") for part in _parts(self.estimator))

    def check_takes_weights(self) -> None:
        check_estimator(self.estimator)
        if _weight_keyword(self.estimator) is None:
            raise refusal_of_weights(f"The fit of this {type(self.estimator).__name__}")

    def fit(self, rows: Training) -> Density:
        check_estimator(self.estimator)
        if not isinstance(self.calibrate, bool):
            check_choice("calibrate", self.calibrate, METHODS)
        if len(rows.states) < 2:
            raise ValueError("A classifier is no model of p(x). Give it to bd.BayesClassifier, with the true states.")
        method = "logistic" if self.calibrate is True else self.calibrate or None
        _warn_of_options(self.estimator, calibrated=method in ("logistic", "isotonic"))
        density = EstimatorDensity(self.estimator, method, rows, self._dtypes)
        try:
            return density.ready()
        except (TypeError, ValueError):
            # Boosted trees take text only as categories. A pipeline might instead drop those in silence.
            dtypes = text_as_categories(self._dtypes, rows.levels)
            if dtypes == self._dtypes or _has_pipeline(self.estimator):
                raise
            return replace(density, dtypes=dtypes).ready()


@dataclass(frozen=True, eq=False)
class EstimatorDensity(AdoptedDensity, MeetsNewLevels, NamesMethod, RunsUserCode):
    """The fields are the recipe for a fit, which is all that a file can hold without running code."""

    estimator: Any
    """Not fitted."""
    calibration: str | None
    rows: Training
    dtypes: Dtypes | None = None
    """Those of the user's table. None inside another family, which changes the columns."""

    title = "an adopted estimator"

    def ready(self) -> "EstimatorDensity":
        """Fit now, and not on first use."""
        _ = self._fitted, self._calibrator
        return self

    @property
    def shares(self) -> Vector:
        return np.asarray(self.rows.counts / self.rows.counts.sum())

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
        return self.dtypes is not None and (_has_pipeline(self.estimator) or not _has_xgboost(self.estimator))

    def log_likelihood(self, x: Table) -> Table:
        probability = self._probability(x)
        if self._calibrator is not None:
            probability = self._calibrator(probability, states=self.rows.states).values
        return log(probability) - np.log(self.shares)

    def prior_fingerprint(self) -> Vector:
        """The scores of rows that are spliced from several, as any flexible model agrees on the training rows."""
        x = self.rows.x
        donors = np.arange(_FINGERPRINT_ROWS)[:, None] * (1 + np.arange(x.shape[1])) * 7919 % len(x)
        return self.log_likelihood(np.take_along_axis(x, donors, axis=0)).ravel()

    @cached_property
    def _fitted(self) -> Any:
        estimator, rows = copied_classifier(self.estimator), self.rows
        unseeded = [name for name, value in _options(estimator).items() if value is None and _is(name, "random_state")]
        if unseeded and not isinstance(estimator, FrozenEstimator):
            estimator.set_params(**dict.fromkeys(unseeded, rows.seed % 2**31))
        weights = {} if rows.weight is None else {_weight_keyword(estimator) or _WEIGHT: rows.weight.copy()}
        with self._naming_columns(rows.x):
            estimator.fit(presented(rows.x, rows, self.dtypes), label_array(self._classes)[rows.state], **weights)
        return estimator

    @cached_property
    def _classes(self) -> Labels:
        """The states as the estimator is told them. XGBoost takes only 0, 1 and so on."""
        return tuple(range(len(self.rows.states))) if _has_xgboost(self.estimator) else self.rows.states

    @cached_property
    def _calibrator(self) -> Calibrator | None:
        if self.calibration is None:
            return None
        rows = self.rows
        table = by_refitting(lambda rest: replace(self, calibration=None, rows=rest), rows, _CALIBRATION_FOLDS)
        shares = read_class_prior("empirical", rows.states, rows.counts)
        scores = Scores.from_probability(posterior(table, shares.log), shares, pd.RangeIndex(len(table)))
        return calibrate(
            Trials(scores, rows.state, "held_out", rows.weight, rows.groups), method=self.calibration, folds=2
        )

    def _probability(self, x: Table) -> Table:
        """By (obs, state), in the order of our states."""
        fitted, states, name = self._fitted, self.rows.states, type(self.estimator).__name__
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
            if not (suspects := self._suspects(x)):
                raise
            raise ValueError(
                f"{type(self.estimator).__name__} failed. {' '.join(suspects)} It said: {error}"
            ) from error

    def _suspects(self, x: Table) -> list[str]:
        """What in these rows an estimator may refuse, with the remedies."""
        rows, is_new, found = self.rows, np.zeros(x.shape, dtype=bool), []
        for column in rows.categorical if self.dtypes is not None else ():
            codes = x[:, column]
            is_new[:, column] = is_new_level(codes) | ~(np.isnan(codes) | np.isin(codes, rows.x[:, column]))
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


def check_estimator(estimator: Any) -> None:
    if isinstance(estimator, type):
        raise TypeError(f"Adopted takes an object, not the class. Write {estimator.__name__}().")
    name = type(estimator).__name__
    if not is_classifier(estimator):
        raise TypeError(
            f"{name} has no fit and predict_proba. If it gives raw scores, wrap it in scikit-learn's "
            "CalibratedClassifierCV, or pass those to bd.Trials.from_score."
        )
    kind = get_tags(estimator).estimator_type if isinstance(estimator, BaseEstimator) else None
    if kind not in ("classifier", None):
        raise TypeError(f"{name} is a {kind.replace('_', ' ')}, so its probabilities are not those of the states.")


def _weight_keyword(estimator: Any) -> str | None:
    """The keyword by which its `fit` gets weights to the classifier itself, if there is one."""
    if _is_pipeline(estimator):
        name, last = estimator.steps[-1]
        inner = _weight_keyword(last)
        return inner and (_WEIGHT if get_config()["enable_metadata_routing"] else f"{name}__{inner}")
    if has_fit_parameter(estimator, _WEIGHT):
        return _WEIGHT
    is_search = hasattr(estimator, "refit") and hasattr(estimator, "estimator")
    return _weight_keyword(estimator.estimator) if is_search else None


def _warn_of_options(estimator: Any, calibrated: bool) -> None:
    options = _options(estimator)
    weighing = [name for name, value in options.items() if _is(name, *_REWEIGHING) and _changes_weights(value)]
    if weighing and not calibrated:
        notify(
            f"The option {listed(weighing)} tilts the probabilities towards some states, and the loss would then "
            "count that twice. Drop it and put the costs in the loss, or use bd.Adopted(estimator, calibrate=True)."
        )
    if any(isinstance(part, FrozenEstimator) and is_classifier(part) for part in _parts(estimator)):
        notify(
            "A frozen classifier is not refitted, so leave-one-out is right only if it never saw these rows. If it "
            "did, pass it unfrozen. If it saw another mix of states, use bd.Adopted(estimator, calibrate=True)."
        )


def _changes_weights(value: object) -> bool:
    return value is not None and not (isinstance(value, int | float) and value in (0, 1) and value is not True)


def _options(estimator: Any) -> dict[str, object]:
    """With those of the estimators inside it."""
    return dict(estimator.get_params()) if hasattr(estimator, "get_params") else {}


def _parts(estimator: Any) -> tuple[object, ...]:
    return estimator, *_options(estimator).values()


def _is_pipeline(estimator: object) -> bool:
    from sklearn.pipeline import Pipeline  # it loads scipy.stats, which would slow the start of every command

    return isinstance(estimator, Pipeline)


def _has_pipeline(estimator: Any) -> bool:
    return any(map(_is_pipeline, _parts(estimator)))


def _has_xgboost(estimator: Any) -> bool:
    return any(type(part).__module__.startswith("xgboost.") for part in _parts(estimator))


def _is(option: str, *names: str) -> bool:
    return option.rpartition("__")[2] in names
