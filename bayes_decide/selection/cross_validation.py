"""Cross-validation and learning curves, by refitting."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, read_class_prior
from bayes_decide.core.labels import as_column, check_no_nulls, factorize, listed
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import quietly
from bayes_decide.core.options import check_count
from bayes_decide.core.rows import as_frame, group_codes, index_of, index_or_range, obs_coords, paired_index
from bayes_decide.core.scores import with_data
from bayes_decide.core.types import Codes, ColumnLike, FrameLike, Labels, TableLike, Vector
from bayes_decide.estimators.base import fitted_model
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.estimators.density import DensityEstimator
from bayes_decide.estimators.regressor import BayesRegressor
from bayes_decide.evaluation.mix import mix_weights, stratified_terms, warn_if_other_shares
from bayes_decide.evaluation.tally import row_losses
from bayes_decide.families.queries.shape import check_proper
from bayes_decide.fitted.regression import FittedRegression
from bayes_decide.fitted.scores import labeled_trials

type AnyEstimator = BayesClassifier | BayesRegressor | DensityEstimator


@runtime_checkable
class Splitter(Protocol):
    """A cross-validator of scikit-learn."""

    def split(self, X: Any, y: Any, groups: Any, /) -> Iterable[tuple[Codes, Codes]]: ...


def cross_validate(
    estimator: AnyEstimator,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    cv: int | Splitter = 10,
    groups: ColumnLike | None = None,
    loss: Loss | None = None,
    class_prior: ClassPriorLike | None = None,
    data: FrameLike | None = None,
    random_state: int = 0,
) -> xr.Dataset:
    """Refit a copy of the estimator on each split, and score the rows that it did not see.

    `cv` is a number of folds (shuffled, stratified for a classifier, and keeping `groups` whole) or any
    scikit-learn splitter, repeated ones included. Gives the mean `log_loss`, and `risk` for a classifier (under
    `loss`, its own, or zero-one) or `squared_error` for a regressor. Each has `_se`, `_by_split` and `_by_row`.
    The standard error is over rows or groups; repeats average out the luck of the split, and do not shrink it.
    A `class_prior` moves the probabilities and weighs the states in each mean, as in `risk`.
    """
    study = _Study(estimator, X, y, groups, loss, class_prior, data)
    splits = list(study.splits(cv, random_state))
    scored = [study.score(train, test) for train, test in splits]
    tested = np.concatenate([test for _, test in splits])
    times, result = np.bincount(tested, minlength=study.rows), xr.Dataset(coords=obs_coords(study.index))
    for name in scored[0]:
        sums = np.bincount(tested, np.concatenate([figures[name] for figures in scored]), study.rows)
        by_row = np.divide(sums, times, out=np.full(study.rows, np.nan), where=times > 0)
        seen = np.flatnonzero(times)
        result[name], result[f"{name}_se"] = study.summary(by_row[seen], seen)
        by_split = [study.mean(figures[name], test) for figures, (_, test) in zip(scored, splits, strict=True)]
        result[f"{name}_by_split"], result[f"{name}_by_row"] = ("split", by_split), ("obs", by_row)
    return result


def learning_curve(
    estimator: AnyEstimator,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    sizes: ArrayLike | None = None,
    cv: int | Splitter = 5,
    groups: ColumnLike | None = None,
    loss: Loss | None = None,
    class_prior: ClassPriorLike | None = None,
    data: FrameLike | None = None,
    random_state: int = 0,
) -> xr.Dataset:
    """The figures of `cross_validate` against the number of training `rows`, with `training_` twins.

    Each split's training rows are cut to each of `sizes`, keeping the mix of states and whole groups.
    """
    study, rng = _Study(estimator, X, y, groups, loss, class_prior, data), np.random.default_rng(random_state)
    splits = [(study.in_growing_order(train, rng), test) for train, test in study.splits(cv, random_state)]
    most, fewest = min(len(train) for train, _ in splits), 2 * (int(study.strata.max()) + 1)
    sizes = np.unique(
        np.geomspace(min(max(5 * fewest, most // 30), most), most, 6).round().astype(int) if sizes is None else sizes
    )
    if sizes.dtype.kind not in "iu" or not fewest <= sizes[0] <= sizes[-1] <= most:
        raise ValueError(f"sizes must be whole numbers of rows from {fewest} to {most}; got {listed(sizes)}.")
    lines = []
    for size in sizes:
        scored = [study.score(train[:size], np.concatenate([test, train[:size]])) for train, test in splits]
        line = {}
        for name in scored[0]:
            held = np.concatenate([figures[name][:-size] for figures in scored])
            tested = np.concatenate([test for _, test in splits])
            line[name], line[f"{name}_se"] = study.summary(held, tested)
            trained = np.concatenate([train[:size] for train, _ in splits])
            line[f"training_{name}"] = study.mean(
                np.concatenate([figures[name][-size:] for figures in scored]), trained
            )
        lines.append(line)
    return xr.Dataset.from_dataframe(pd.DataFrame(lines, pd.Index(sizes, name="rows"))).assign_attrs(curve="learning")


def standard_error(values: Vector, groups: Codes | None) -> float:
    """Of the mean, with each group's rows taken together."""
    with np.errstate(invalid="ignore", divide="ignore"):
        deviation = values - values.mean()
        totals = deviation if groups is None else np.bincount(np.unique(groups, return_inverse=True)[1], deviation)
        return float(np.sqrt(np.divide(totals @ totals * len(totals), len(totals) - 1)) / len(values))


class _Study:
    def __init__(
        self,
        estimator: AnyEstimator,
        X: TableLike,
        y: ColumnLike | None,
        groups: ColumnLike | None,
        loss: Loss | None,
        class_prior: ClassPriorLike | None,
        data: FrameLike | None,
    ) -> None:
        if not isinstance(estimator, BayesClassifier | BayesRegressor | DensityEstimator):
            raise TypeError(f"Expected one of bayes_decide's estimators; got {type(estimator).__name__}.")
        if y is None and not isinstance(estimator, DensityEstimator):
            raise ValueError("Give the true states as y.")
        self.x = as_frame(X) if hasattr(X, "columns") else X if isinstance(X, pd.Series) else np.asarray(X)
        self.estimator, self.loss, self.rows = estimator, loss, len(self.x)
        index = index_of(X) if y is None else paired_index("y", y, index_of(X), self.rows)
        self.index = index_or_range(index, self.rows)
        self.y, self.groups = None if y is None else as_column(y, "y"), group_codes(groups, index, self.rows)
        self.data = with_data(index_of(X), self.rows, data)[1]
        self.class_prior: ClassPrior | None = None
        self.strata = np.zeros(self.rows, dtype=np.intp)
        if isinstance(estimator, BayesClassifier) and self.y is not None:
            self.strata, states = factorize(self.y)
            check_no_nulls(self.strata, "y")
            self._read_class_prior(estimator, states, class_prior)
        elif class_prior is not None:
            raise ValueError("class_prior= applies to classifiers. Drop it.")

    def _read_class_prior(self, clf: BayesClassifier, states: Labels, class_prior: ClassPriorLike | None) -> None:
        """Once for all the rows, as one split may lack a state."""
        chosen, counts = clf.class_prior if class_prior is None else class_prior, np.bincount(self.strata).astype(float)
        if class_prior is None and (chosen is None or callable(chosen)):
            return
        read = read_class_prior(chosen, states, counts)
        if read.per_row:
            raise ValueError("A class prior for each row cannot follow the rows into folds. Give one for all.")
        if class_prior is None:
            warn_if_other_shares(read, counts, self.rows)
        else:
            self.class_prior = read

    def summary(self, values: Vector, rows: Codes) -> tuple[float, float]:
        """The mean of some rows' values, and its standard error. A row may be there more than once."""
        if self.class_prior is not None:
            state = self.strata[rows]
            values = stratified_terms(values, state, mix_weights(self.class_prior, state, np.ones(len(rows))))
        return float(values.mean()), standard_error(values, rows if self.groups is None else self.groups[rows])

    def mean(self, values: Vector, rows: Codes) -> float:
        """NaN if the rows lack a state that the class prior weighs."""
        if self.class_prior is not None and np.delete(self.class_prior.overall, self.strata[rows]).any():
            return np.nan
        return self.summary(values, rows)[0]

    def splits(self, cv: int | Splitter, seed: int) -> Iterator[tuple[Codes, Codes]]:
        if not isinstance(cv, Splitter):
            check_count("cv, if not a splitter,", cv, least=2)
            kinds = (StratifiedKFold, StratifiedGroupKFold) if self.strata.any() else (KFold, GroupKFold)
            cv = cast(Splitter, kinds[self.groups is not None](cv, shuffle=True, random_state=seed))
        for train, test in cv.split(np.zeros(self.rows), self.strata, self.groups):
            if self.groups is not None and np.intersect1d(self.groups[train], self.groups[test]).size:
                raise ValueError(
                    f"{type(cv).__name__} puts a group on both sides of a split. Use StratifiedGroupKFold."
                )
            if not np.bincount(self.strata[train], minlength=self.strata.max() + 1).all():
                raise ValueError("A split has no training rows of some state. Use a stratified splitter, or add rows.")
            yield train, test

    def in_growing_order(self, rows: Codes, rng: np.random.Generator) -> Codes:
        """An order in which every beginning has all the states, in about their shares, and whole groups."""
        unit = rows if self.groups is None else self.groups[rows]
        key = pd.Series(rng.random(unit.max() + 1)[unit]).groupby(self.strata[rows])
        return rows[np.lexsort((unit, (key.rank(method="dense") - 1) / key.transform("nunique")))]

    def score(self, train: Codes, test: Codes) -> dict[str, Vector]:
        """Each figure for each test row, from a copy of the estimator that is fitted to the training rows."""

        def part(table: Any, rows: Codes) -> Any:
            return None if table is None else table.iloc[rows] if hasattr(table, "iloc") else table[rows]

        x, y = part(self.x, test), part(self.y, test)
        with quietly():  # notices would repeat for every split
            refit = clone(self.estimator).fit(part(self.x, train), part(self.y, train), part(self.groups, train))
            model = fitted_model(refit)
            if isinstance(model, FittedRegression):
                return {"log_loss": -model.log_likelihood(x, y).values, "squared_error": model.errors(x, y) ** 2}
            if isinstance(refit, DensityEstimator):
                check_proper(model.density)
                return {"log_loss": -refit.score_samples(x)}
            trials, _ = labeled_trials(model, x, y, data=part(self.data, test))
        if self.class_prior is not None:
            trials = replace(trials, scores=trials.scores.under(self.class_prior))
        log_score = trials.scores.log_probability()[np.arange(len(test)), trials.codes]
        return {"log_loss": -log_score, "risk": row_losses(trials, model.chosen_loss(self.loss))}
