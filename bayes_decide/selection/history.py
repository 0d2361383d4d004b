"""Labeled rows in time, and the fits that could have been made before each period."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from bayes_decide.analysis.decisions import asked_policy, left_out_for, scoring_model, with_novelty
from bayes_decide.core.class_prior import ClassPriorLike, read_class_prior
from bayes_decide.core.labels import as_column, factorize, is_one_label, label_array, listed
from bayes_decide.core.notices import NotSupportedError, notify, quietly
from bayes_decide.core.progress import counted
from bayes_decide.core.rows import as_frame, group_codes, index_of, joined, named_column, paired_index, row_weights
from bayes_decide.core.scores import with_data
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, Codes, ColumnLike, FrameLike, GroupsLike, Label, Mask, TableLike
from bayes_decide.data.arguments import read_fit_data
from bayes_decide.data.cases import real_rows
from bayes_decide.data.schema import Role
from bayes_decide.data.weights import Weighted, weighting_of
from bayes_decide.decision.policy import Policy
from bayes_decide.estimators.base import fitted_model, state_order
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.evaluation.mix import state_factors
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import labeled_trials
from bayes_decide.fitted.timeline import Refit, Timeline
from bayes_decide.selection.periods import Periods, Step

_FEWEST_OF_A_STATE = 2


@dataclass(frozen=True)
class History:
    """Labeled rows with their periods. All are in step by position."""

    x: pd.DataFrame | Array
    y: Array
    periods: Periods
    groups: Codes | None
    weights: Array | None
    data: pd.DataFrame
    is_separate: bool = False
    """Otherwise, with no groups, each fit looks for related rows itself."""
    weighting: str | None = None

    @classmethod
    def read(
        cls,
        X: TableLike,
        y: ColumnLike,
        time: Label | ColumnLike,
        every: Step | None,
        groups: GroupsLike,
        weights: ColumnLike | None,
        weighting: str | None,
        data: FrameLike | None,
    ) -> Self:
        x = as_frame(X) if hasattr(X, "columns") else np.asarray(X).reshape(len(X), -1)  # type: ignore[arg-type]
        index, extra = with_data(paired_index("y", y, index_of(X), len(x)), len(x), data)
        beside = pd.DataFrame(index=index) if extra is None else extra.copy()
        if is_one_label(time):
            if isinstance(x, pd.DataFrame) and time in x.columns:
                x, beside[time] = x.drop(columns=[time]), x[time].array
            named_column(x if isinstance(x, pd.DataFrame) and time not in beside.columns else beside, time, "time=")
            time = beside[time]
        paired_index("time", time, index, len(x))
        codes, shares = group_codes(groups, index, len(x)), row_weights(weights, index, len(x))
        known = ~pd.isna(truth := as_column(y, "y"))
        if not known.all():
            notify(f"{(~known).sum():,} row(s) have no state in y, and are left out of the backtest.")
        rows = np.flatnonzero(known)
        if groups is None:
            with quietly():  # each fit says what it makes of the columns
                given = read_fit_data(x[known], truth[known], 0, keeps=lambda *_: False)
            rows = rows if (real := real_rows(given.rows)) is None else rows[real]
        if shares is not None:  # as in a fit, whole counts become repeated rows
            weighting = weighting_of(pd.DataFrame(x).iloc[rows], truth[rows], shares[rows], weighting)
            weighted = Weighted.of(shares[rows], weighting)
            rows, shares = rows[weighted.source], weighted.weight
        periods = Periods.of(time.iloc[rows] if isinstance(time, pd.Series) else as_column(time, "time")[rows], every)
        x = x.set_axis(index).iloc[rows] if isinstance(x, pd.DataFrame) else x[rows]
        return cls(x, truth[rows], periods, _part(codes, rows), shares, beside.iloc[rows], groups is False, weighting)

    @classmethod
    def of(cls, model: FittedModel, time: ColumnLike, every: Step | None) -> Self:
        """A model's own training rows."""
        if model.partial:
            raise NotSupportedError("A fit in batches keeps only a sample of its rows.", "Backtest a fit in memory.")
        rows, beside = model.table, pd.DataFrame(index=model.index) if model.data is None else model.data
        paired_index("time", time, model.index, len(rows.x))
        x = model.present(rows.x)
        x = x.set_axis(model.index) if isinstance(x, pd.DataFrame) else x
        is_named = model.schema.name(Role.GROUP) is not None
        groups = rows.groups if is_named or not model.signs else None
        weights = model.rows.weight  # those of copies are made again by each fit
        return cls(
            x,
            label_array(rows.states)[rows.state],
            Periods.of(time, every),
            groups,
            weights,
            beside,
            rows.groups is None,
            "count" if rows.weights_are_counts else None,
        )

    @property
    def columns(self) -> pd.DataFrame:
        """All that per-row costs and `per=` may name."""
        together = joined(self.x, self.data, self.data.index) if isinstance(self.x, pd.DataFrame) else None
        return self.data if together is None else together

    def state_factors(self, class_prior: ClassPriorLike | None) -> dict[Label, float] | None:
        """What each state's weights are multiplied by, for all the rows together to have this mix."""
        if class_prior is None:
            return None
        codes, states = factorize(self.y)
        total = np.bincount(codes, self.weights).astype(np.float64)
        return state_factors(read_class_prior(class_prior, states, total), total)

    def timeline(
        self, clf: BayesClassifier, start: Any = None, delay: Step | None = None, policy: Policy | None = None
    ) -> Timeline:
        """Fit a copy of the classifier before each period that can be decided. The `policy` is by default its own."""
        periods, refits = self.periods, []
        for period in counted(_decidable(self, start, delay), "period"):
            before = periods.before(period, delay)
            with quietly():  # notices would repeat for every period
                model = self._fit(clf, before)
                followed = asked_policy(model, policy or clf.policy)
                past, now = left_out_for(model, followed), self._trials(model, followed, periods.code == period)
            refits.append(Refit(period, past.index.to_numpy(), _without_columns(past), _without_columns(now)))
        return Timeline(periods.code, tuple(periods.labels), tuple(refits), periods.time.name)

    def _fit(self, clf: BayesClassifier, rows: Mask) -> FittedModel:
        """Its rows are labeled by their positions, as a fit may drop or repeat some for their weights."""
        positions = pd.Index(np.flatnonzero(rows))
        x = _as_known_then(self.x[rows]).set_axis(positions) if isinstance(self.x, pd.DataFrame) else self.x[rows]
        options = {"data": self.data[rows].set_axis(positions), "sample_weight": _part(self.weights, rows)}
        loss = clf.loss if clf.policy is None else clf.policy.loss  # each replay makes its own rule
        twin = clone(clf).set_params(weighting=self.weighting or clf.weighting, loss=loss, policy=None)
        model = fitted_model(twin.fit(x, self.y[rows], self._groups(rows), **options, **state_order(clf)))
        assert isinstance(model, FittedModel)
        return model

    def _groups(self, rows: Mask) -> GroupsLike:
        return False if self.is_separate else _part(self.groups, rows)

    def _trials(self, model: FittedModel, policy: Policy, rows: Mask) -> Trials:
        groups, weights = self._groups(rows), _part(self.weights, rows)
        x, scoring = self.x[rows], scoring_model(model, policy)
        return with_novelty(
            labeled_trials(scoring, x, self.y[rows], groups, weights, self.data[rows])[0], model, policy, x
        )


def _decidable(history: History, start: Any, delay: Step | None) -> list[int]:
    """The periods whose past has enough rows of every state."""
    periods, (codes, states) = history.periods, factorize(history.y)
    wanted = range(max(1, 0 if start is None else periods.first_from(start)), len(periods.labels))
    counts = {period: np.bincount(codes[periods.before(period, delay)], minlength=len(states)) for period in wanted}
    found = [period for period in wanted if counts[period].min() >= _FEWEST_OF_A_STATE]
    if not wanted:
        raise ValueError(
            f"The rows fall in {len(periods.labels)} period(s), and none is left to decide from an earlier one. Give a "
            "shorter every=, or an earlier start=."
        )
    if short := [period for period in wanted if period not in found and (counts[period].any() or not found)]:
        lacking = listed(label_array(states)[counts[short[-1]] < _FEWEST_OF_A_STATE])
        problem = f"Before {periods.labels[short[-1]]} there are under {_FEWEST_OF_A_STATE} known rows of {lacking}"
        if not found:
            raise ValueError(f"{problem}, so no period can be decided. Merge or drop that state, or shorten any delay.")
        notify(f"{problem}, so the backtest begins with {periods.labels[found[0]]}.")
    return found


def _as_known_then(past: pd.DataFrame) -> pd.DataFrame:
    """Without the categories that only later rows have. A fit would give those a share, and not take them for gaps."""
    past = past.copy(deep=False)
    for name in past.select_dtypes("category"):
        past[name] = past[name].cat.remove_unused_categories()
    return past


def _without_columns(trials: Trials) -> Trials:
    return replace(trials, scores=replace(trials.scores, data=None))


def _part(column: Array | None, rows: Array) -> Array | None:
    return None if column is None else column[rows]
