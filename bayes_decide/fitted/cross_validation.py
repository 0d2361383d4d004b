"""Cross-validation and learning curves, by refitting."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

from bayes_decide.core.amount_costs import AMOUNT
from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, read_class_prior, uniform_class_prior
from bayes_decide.core.labels import as_column, as_labels, check_no_nulls, factorize, listed
from bayes_decide.core.notices import NotSupportedError, check_count, notify, quietly
from bayes_decide.core.progress import counted
from bayes_decide.core.rows import as_frame, group_codes, index_of, index_or_range, joined, obs_coords, paired_index
from bayes_decide.core.scores import Scores, with_data
from bayes_decide.core.types import Array, Codes, ColumnLike, FrameLike, GroupsLike, Label, Labels, TableLike, Vector
from bayes_decide.decision.capacity import Batch, batches_of, stated_batch
from bayes_decide.decision.policy import LossLike, Policy, as_policy, limits_of
from bayes_decide.evaluation.decided import row_losses
from bayes_decide.evaluation.mix import mix_weights, stratified_terms, warn_if_other_shares, weighted_terms
from bayes_decide.evaluation.resampling import standard_error
from bayes_decide.fitted.decisions import scoring_model, with_novelty, with_rule_made
from bayes_decide.fitted.fitting import Settings, fit_density, fit_rows, warn_if_order_is_lost
from bayes_decide.fitted.new_rows import read_batch
from bayes_decide.fitted.regression import (
    FittedRegression,
    RegressionLoss,
    RegressionSettings,
    as_columns,
    held_out_losses,
    needs_actions,
    regression_policy,
)
from bayes_decide.fitted.scores import labeled_trials
from bayes_decide.models.contract import refusal_of_weights
from bayes_decide.models.feedback.family import FeedbackFamily
from bayes_decide.models.queries.shape import check_proper
from bayes_decide.tables.arguments import FitData, FitTable
from bayes_decide.tables.cases import as_cases
from bayes_decide.tables.weights import WeightedTable, WeightsLike


@runtime_checkable
class Splitter(Protocol):
    """A cross-validator of scikit-learn."""

    def split(self, X: Vector, y: Codes, groups: Codes | None, /) -> Iterable[tuple[Codes, Codes]]: ...


@dataclass(frozen=True)
class _OnGivenRows:
    """A splitter knows rows by their positions in the user's table, and not among the rows that the weights made."""

    splitter: Splitter
    table: WeightedTable

    def split(self, X: Vector, y: Codes, groups: Codes | None, /) -> Iterator[tuple[Codes, Codes]]:
        # A row of weight 0 is in no result, so it may as well have the state and the group of the next one.
        source = self.table.rows.source
        first = np.searchsorted(source, np.arange(self.table.given_rows)).clip(max=len(source) - 1)
        given_groups = (
            None if groups is None or self.table.groups is None or self.table.groups is False else groups[first]
        )
        for train, test in self.splitter.split(X[first], y[first], given_groups):
            if len(tested := np.flatnonzero(np.isin(source, test))):
                yield np.flatnonzero(np.isin(source, train)), tested


class Study:
    """A model's settings and its checked rows, which can be split, refitted and scored many times."""

    def __init__(
        self,
        settings: Settings,
        has_states: bool,
        X: TableLike,
        y: ColumnLike | None,
        groups: GroupsLike,
        loss: LossLike | RegressionLoss | None,
        actions: Iterable[Label] | None,
        class_prior: ClassPriorLike | None,
        data: FrameLike | None,
        states: Iterable[Label] | None,
        sample_weight: WeightsLike | None,
    ) -> None:
        """Without `has_states`, plain settings are those of a density."""
        if isinstance(settings.family, FeedbackFamily):
            raise NotSupportedError("A bandit is cross-fitted already.", "Use bd.risk(bandit.loo_trials(), loss).")
        self.settings, self.weighted = settings, None
        X = as_columns(X) if isinstance(settings, RegressionSettings) else X
        if y is None and (has_states or isinstance(settings, RegressionSettings)):
            raise ValueError("Give the true states as y.")
        if sample_weight is not None:
            if not has_states and not isinstance(settings, RegressionSettings):
                raise refusal_of_weights("A DensityEstimator")
            self.weighted = WeightedTable.read(X, y, groups, data, sample_weight, settings.weighting)
            if self.weighted.rows.weight is not None:
                settings.family.check_takes_weights()
        self.weight: Vector | None = None
        if (given := self.weighted) is not None:
            X, y, groups, data, self.weight = given.x, given.y, given.groups, given.data, given.rows.weight
        self.x = as_frame(X) if hasattr(X, "columns") else X if isinstance(X, pd.Series) else np.asarray(X)
        self.rows = len(self.x)
        self._read_loss(loss, actions)
        index = index_of(X) if y is None else paired_index("y", y, index_of(X), self.rows)
        self.index = index_or_range(index, self.rows) if given is None else given.index
        self.y, self.groups = None if y is None else as_column(y, "y"), group_codes(groups, index, self.rows)
        self.data = with_data(index_of(X), self.rows, data)[1]
        self.class_prior: ClassPrior | None = None
        self.policy: Policy | None = None
        self.strata = np.zeros(self.rows, dtype=np.intp)
        if has_states and self.y is not None:
            self.strata, found = factorize(self.y)
            check_no_nulls(self.strata, "y")
            self.policy = as_policy(cast(LossLike | None, loss), settings.policy, found, class_prior=class_prior)
            order = settings.states if states is None else as_labels(states, "state")
            self.settings = replace(settings, policy=self.policy.loss, states=order)
            self._read_class_prior(settings, found, self.policy.class_prior)
            warn_if_order_is_lost(settings.family, y, order)
        elif class_prior is not None or states is not None:
            raise ValueError(f"{'states' if class_prior is None else 'class_prior'}= applies to classifiers. Drop it.")
        self.are_groups_found = self.groups is None
        self.counted = np.ones(self.rows) if self.weight is None else self.weight
        """Each row's weight in a mean."""
        self.batches = self._batches()
        self._take_cases(self._cases(False if groups is False else self.groups))

    def _batches(self) -> list[Batch] | None:
        """Those that a capacity is for. A split holds only a part of each, and must not have all its places."""
        policy = self.policy or self.regression_loss
        if not isinstance(policy, Policy) or (limits := limits_of(policy)) is None:
            return None
        index, states = index_or_range(index_of(self.x), self.rows), policy.loss.states
        columns = joined(self.x if isinstance(self.x, pd.DataFrame) else None, self.data, index)
        unscored = Scores(states, np.zeros((self.rows, len(states))), uniform_class_prior(states), index, columns)
        return stated_batch(limits) or batches_of(limits, unscored)

    def _cases(self, groups: GroupsLike) -> FitData:
        """What a fit would make of all the rows, labeled by their positions."""
        settings, x = self.settings, self.x if isinstance(self.x, np.ndarray) else self.x.reset_index(drop=True)
        declared = AMOUNT if isinstance(settings, RegressionSettings) else ()
        y = self.y if declared or self.strata.any() else None
        data = None if self.data is None else self.data.reset_index(drop=True)
        table = FitTable.of(x, y, groups, data)
        given = table.encode(0, declared, settings.kept(table.columns))
        given = given if self.weighted is None else replace(given, source=self.weighted.rows.source)
        return as_cases(given, keeps_rows=bool(settings.family.given_names))

    def _take_cases(self, cases: FitData) -> None:
        """Each split is then spared the search, and keeps to the same columns."""
        table, real = cases.search.table_rows or cases.rows, cases.index.to_numpy()
        self.counted = self.counted * np.bincount(real, table.weight, self.rows)
        if self.groups is None and table.groups is not None:
            self.groups = np.zeros(self.rows, dtype=np.intp)
            self.groups[real] = table.groups
        if cases.schema.notes and isinstance(self.x, pd.DataFrame):
            self.x = self.x.drop(columns=[*cases.schema.notes.keys() - cases.schema.read_columns], errors="ignore")
        elif cases.schema.notes:
            self.x = self.x[:, np.array(cases.schema.features)]

    def _read_loss(self, loss: LossLike | RegressionLoss | None, actions: Iterable[Label] | None) -> None:
        """Set a regressor's `regression_loss` and `actions` if it is to have a risk."""
        self.regression_loss: RegressionLoss | None = None
        self.actions = (
            None
            if actions is None
            else as_labels(np.asarray(actions) if hasattr(actions, "dims") else actions, "action")
        )
        if not isinstance(self.settings, RegressionSettings):
            if actions is not None:
                raise ValueError("actions= applies to regressors. A classifier's actions are those of its loss.")
            return
        chosen = cast(RegressionLoss, self.settings.policy if loss is None else loss)
        if needs_actions(chosen) and actions is None:
            problem = "A loss function needs the actions to choose from, as in actions=np.linspace(0, 100, 201)"
            if loss is not None:
                raise ValueError(f"{problem}.")
            notify(f"{problem}. Without them there is no risk under the regressor's own loss.")
        elif chosen != "squared" or loss is not None or actions is not None:
            self.regression_loss = chosen if actions is not None else regression_policy(chosen)
            self.settings = replace(self.settings, policy=cast(LossLike, chosen))

    def _read_class_prior(self, settings: Settings, states: Labels, class_prior: ClassPriorLike | None) -> None:
        """Read the class prior against all the rows, because a single split may lack a state."""
        chosen, counts = (
            settings.class_prior if class_prior is None else class_prior,
            np.bincount(self.strata, self.weight),
        )
        counts = counts.astype(np.float64)
        if class_prior is None and (chosen is None or callable(chosen)):
            return
        read = read_class_prior(chosen, states, counts)
        if read.per_row:
            raise ValueError("A class prior for each row cannot follow the rows into folds. Give one for all.")
        if class_prior is None:
            warn_if_other_shares(read, counts, counts.sum())
        else:
            self.class_prior = read

    def summary(self, values: Vector, rows: Codes) -> tuple[float, float]:
        """The mean of the values, which belong to `rows`, and its standard error. A row may occur more than once."""
        weight = None if (self.counted == 1).all() else self.counted[rows]
        cases = weight if self.weighted is not None and self.weighted.rows.are_counts and self.groups is None else None
        if self.class_prior is None:
            values = weighted_terms(values, weight, cases)
        else:
            state, weight = self.strata[rows], np.ones(len(rows)) if weight is None else weight
            values = stratified_terms(values, state, mix_weights(self.class_prior, state, weight), cases)
        return float(values.mean()), standard_error(values, rows if self.groups is None else self.groups[rows])

    def mean(self, values: Vector, rows: Codes) -> float:
        """The mean of the values, or NaN if `rows` lack a state to which the class prior gives a share."""
        if self.class_prior is not None and np.delete(self.class_prior.overall, self.strata[rows]).any():
            return np.nan
        return self.summary(values, rows)[0]

    def splits(self, cv: int | Splitter, seed: int) -> Iterator[tuple[Codes, Codes]]:
        """The training and test rows of each split. One that divides a group or trains without a state is refused."""
        name = type(cv).__name__
        if not isinstance(cv, Splitter):
            check_count("cv, if not a splitter,", cv, least=2)
            kinds = (StratifiedKFold, StratifiedGroupKFold) if self.strata.any() else (KFold, GroupKFold)
            cv = min(cv, int(self.groups.max()) + 1) if self.are_groups_found and self.groups is not None else cv
            cv = cast(Splitter, kinds[self.groups is not None](cv, shuffle=True, random_state=seed))
        elif self.weighted is not None:
            cv = _OnGivenRows(cv, self.weighted)
        for train, test in cv.split(np.zeros(self.rows), self.strata, self.groups):
            if self.groups is not None and np.intersect1d(self.groups[train], self.groups[test]).size:
                if not self.are_groups_found:
                    raise ValueError(f"{name} puts a group on both sides of a split. Use StratifiedGroupKFold.")
                first = np.unique(self.groups, return_index=True)[1][self.groups]
                train, test = (np.flatnonzero(np.isin(first, side)) for side in (train, test))
            train, test = (side[self.counted[side] > 0] for side in (train, test))
            if not len(test):
                continue
            if not np.bincount(self.strata[train], minlength=self.strata.max() + 1).all():
                raise ValueError("A split has no training rows of some state. Use a stratified splitter, or add rows.")
            yield train, test

    def in_growing_order(self, rows: Codes, rng: np.random.Generator) -> Codes:
        """Shuffle the rows so that the first n, for any n, hold the states in about their overall shares.

        Each state's rows, or its groups, are spread evenly from 0 to 1 in random order, and then all are sorted by
        that position. So a group's rows of one state stay together.
        """
        unit = rows if self.groups is None else self.groups[rows]
        key = pd.Series(rng.random(unit.max() + 1)[unit]).groupby(self.strata[rows])
        return rows[np.lexsort((unit, (key.rank(method="dense") - 1) / key.transform("nunique")))]

    def score(self, train: Codes, test: Codes) -> dict[str, Vector]:
        """Each figure for each test row, from a model that is fitted to the training rows."""

        def part(table: pd.DataFrame | pd.Series | Array | None, rows: Codes) -> Any:
            return None if table is None else table.iloc[rows] if hasattr(table, "iloc") else table[rows]

        x, y = part(self.x, test), part(self.y, test)
        with quietly():  # notices would repeat for every split
            groups: GroupsLike = False if self.groups is None else self.groups[train]
            settings, past = self.settings, part(self.x, train)
            weights = None if self.weighted is None else self.counted[train]
            if isinstance(settings, RegressionSettings):
                curve = FittedRegression.fit(settings, past, part(self.y, train), groups, sample_weight=weights)
                return self._of_amounts(curve, x, y, part(self.data, test))
            if self.policy is None:
                check_proper((model := fit_density(settings, past, groups)).density)
                return {"log_loss": -model.log_likelihood(read_batch(model, x)[0])[:, 0]}
            model = fit_rows(settings, past, part(self.y, train), groups, None, settings.states, weights)
            policy = with_rule_made(model, replace(self.policy, class_prior=self.class_prior))
            weight = None if self.weight is None else self.counted[test]
            trials = labeled_trials(scoring_model(model, policy), x, y, None, weight, part(self.data, test))[0]
            trials = with_novelty(trials, model, policy, x)
        if self.class_prior is not None:
            trials = replace(trials, scores=trials.scores.under(read_class_prior(self.class_prior, trials.states)))
        log_score = trials.scores.log_probability()[np.arange(len(test)), trials.codes]
        return {"log_loss": -log_score, "risk": row_losses(trials, policy, self.batches)}

    def _of_amounts(self, curve: FittedRegression, x: TableLike, y: Array, data: FrameLike | None) -> dict[str, Vector]:
        figures = {"log_loss": -curve.log_likelihood(x, y).values, "squared_error": curve.errors(x, y) ** 2}
        if self.actions is not None:
            figures["risk"] = held_out_losses(curve, x, y.astype(float), self.regression_loss, self.actions)
        elif isinstance(policy := self.regression_loss, Policy):
            figures["risk"] = row_losses(labeled_trials(curve.model, x, y, data=data)[0], policy, self.batches)
        return figures


def cross_validated(study: Study, cv: int | Splitter, random_state: int) -> xr.Dataset:
    """The result of `cross_validate`."""
    splits = list(study.splits(cv, random_state))
    scored = [study.score(train, test) for train, test in counted(splits, "fold")]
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


def by_size(study: Study, sizes: ArrayLike | None, cv: int | Splitter, random_state: int) -> xr.Dataset:
    """The result of `learning_curve`."""
    rng = np.random.default_rng(random_state)
    splits = [(study.in_growing_order(train, rng), test) for train, test in study.splits(cv, random_state)]
    most, fewest = min(len(train) for train, _ in splits), 2 * (int(study.strata.max()) + 1)
    sizes = np.unique(
        np.geomspace(min(max(5 * fewest, most // 30), most), most, 6).round().astype(int) if sizes is None else sizes
    )
    if sizes.dtype.kind not in "iu" or not fewest <= sizes[0] <= sizes[-1] <= most:
        raise ValueError(f"sizes must be whole numbers of rows from {fewest} to {most}; got {listed(sizes)}.")
    lines = []
    for size in counted(sizes, "size"):
        # One fit scores the test rows and then its own training rows, which are the last `size` of each result.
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
