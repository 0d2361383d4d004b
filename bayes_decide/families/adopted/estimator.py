"""Any classifier in the style of scikit-learn, as a family."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from bayes_decide.core.bayes import log, posterior
from bayes_decide.core.class_prior import read_class_prior
from bayes_decide.core.labels import alignment, as_labels, label_array, listed
from bayes_decide.core.notices import notify
from bayes_decide.core.options import check_choice
from bayes_decide.core.scores import Scores
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Table, Vector
from bayes_decide.data.schema import Schema
from bayes_decide.data.training import Training
from bayes_decide.evaluation.calibrators import METHODS, Calibrator, calibrate
from bayes_decide.families.abilities import NamesMethod, RunsUserCode
from bayes_decide.families.adopted.density import AdoptedDensity, columns_with_gaps, is_classifier
from bayes_decide.families.contract import Density, Family
from bayes_decide.families.queries.leave_out import by_refitting

_CALIBRATION_FOLDS = 5
_FINGERPRINT_ROWS = 50
_REWEIGHING = ("class_weight", "class_weights", "auto_class_weights", "is_unbalance", "scale_pos_weight")
"""The options by which scikit-learn, LightGBM, XGBoost and CatBoost make one state's rows count for more."""


class Adopted(Family):
    """Any classifier that has `fit` and `predict_proba`, as the `model` of a `BayesClassifier`.

    A bare classifier is accepted there too, so this is needed only for `calibrate`.

    Parameters
    ----------
    estimator : classifier
        It is cloned, and never fitted itself. The clone gets a DataFrame with your column names, in which numbers are
        floats and text has the dtype `category`; or an array, if the columns are unnamed numbers. Gaps reach it as
        NaN. A `random_state` of None is set from that of the `BayesClassifier`.
    calibrate : bool or {"logistic", "temperature", "isotonic"}, default False
        Correct its probabilities by a map that is fitted to its predictions in five folds. True is "logistic".
        See `bd.calibrate`.

    Notes
    -----
    The probabilities are taken to assume the states' shares in the training rows, which are the default class prior.
    Another class prior π turns them into P(state | x) π(state) / share(state), normalized, with no refit.

    `loo_trials` refits in ten folds, and each of those is calibrated on its own rows. There is no p(x), and there are
    no posterior draws.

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

    def __init__(self, estimator: Any, *, calibrate: bool | str = False) -> None:
        self.estimator = estimator
        self.calibrate = calibrate

    def fit(self, rows: Training) -> Density:
        check_estimator(self.estimator)
        if not isinstance(self.calibrate, bool):
            check_choice("calibrate", self.calibrate, METHODS)
        if len(rows.states) < 2:
            raise ValueError("A classifier is no model of p(x). Give it to bd.BayesClassifier, with the true states.")
        method = "logistic" if self.calibrate is True else self.calibrate or None
        _warn_of_options(self.estimator, calibrated=method in ("logistic", "isotonic"))
        return EstimatorDensity(self.estimator, method, rows).ready()


@dataclass(frozen=True, eq=False)
class EstimatorDensity(AdoptedDensity, NamesMethod, RunsUserCode):
    """The fields are the recipe for a fit, which is all that a file can hold without running code."""

    estimator: Any
    """Not fitted."""
    calibration: str | None
    rows: Training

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
        estimator, rows = clone(self.estimator, safe=False), self.rows
        unseeded = [name for name, value in _options(estimator).items() if value is None and _is(name, "random_state")]
        if unseeded and not isinstance(estimator, FrozenEstimator):
            estimator.set_params(**dict.fromkeys(unseeded, rows.seed % 2**31))
        with self._naming_gaps(rows.x):
            estimator.fit(self._presented(rows.x), label_array(rows.states)[rows.state])
        return estimator

    @cached_property
    def _calibrator(self) -> Calibrator | None:
        if self.calibration is None:
            return None
        rows = self.rows
        table = by_refitting(lambda rest: EstimatorDensity(self.estimator, None, rest), rows, _CALIBRATION_FOLDS)
        shares = read_class_prior("empirical", rows.states, rows.counts)
        scores = Scores.from_probability(posterior(table, shares.log), shares, pd.RangeIndex(len(table)))
        return calibrate(Trials(scores, rows.state, groups=rows.groups), method=self.calibration, folds=2)

    def _probability(self, x: Table) -> Table:
        """By (obs, state), in the order of our states."""
        fitted, states, name = self._fitted, self.rows.states, type(self.estimator).__name__
        with self._naming_gaps(x):
            table = np.asarray(fitted.predict_proba(self._presented(x)), dtype=np.float64)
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
        classes = as_labels(getattr(fitted, "classes_", states), "state")
        return (table / total)[:, alignment(classes, states, f"The fitted {name}", entry="probability")]

    def _presented(self, x: Table) -> pd.DataFrame | Table:
        """A copy of the rows in the user's own form, which the estimator is free to overwrite."""
        rows = self.rows
        if rows.features == tuple(range(x.shape[1])) and not len(rows.categorical):
            return x.copy()
        return Schema.of(rows.features, rows.levels, named=True).decode(x.copy())

    @contextlib.contextmanager
    def _naming_gaps(self, x: Table) -> Iterator[None]:
        """An estimator that refuses a gap seldom says where it is."""
        try:
            yield
        except ValueError as error:
            if not (gaps := columns_with_gaps(x, self.rows.features)):
                raise
            raise ValueError(
                f"{type(self.estimator).__name__} failed on rows that have gaps in column {listed(gaps)}. If it takes "
                f"none, fill them, or put an imputer before it in a pipeline. It said: {error}"
            ) from error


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


def _warn_of_options(estimator: Any, calibrated: bool) -> None:
    options = _options(estimator)
    weighing = [name for name, value in options.items() if _is(name, *_REWEIGHING) and _changes_weights(value)]
    if weighing and not calibrated:
        notify(
            f"The option {listed(weighing)} tilts the probabilities towards some states, and the loss would then "
            "count that twice. Drop it and put the costs in the loss, or use bd.Adopted(estimator, calibrate=True)."
        )
    if any(isinstance(part, FrozenEstimator) and is_classifier(part) for part in (estimator, *options.values())):
        notify(
            "A frozen classifier is not refitted, so leave-one-out is right only if it never saw these rows. If it "
            "did, pass it unfrozen. If it saw another mix of states, use bd.Adopted(estimator, calibrate=True)."
        )


def _changes_weights(value: object) -> bool:
    return value is not None and not (isinstance(value, int | float) and value in (0, 1) and value is not True)


def _options(estimator: Any) -> dict[str, object]:
    """With those of the estimators inside it."""
    return dict(estimator.get_params()) if hasattr(estimator, "get_params") else {}


def _is(option: str, *names: str) -> bool:
    return option.rpartition("__")[2] in names
