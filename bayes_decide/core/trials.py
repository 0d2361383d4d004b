"""Scored rows whose true states are known."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import log_expit

from bayes_decide.core.bayes import log, log_sum_exp
from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, counted_class_prior, read_class_prior
from bayes_decide.core.design import SamplingDesign
from bayes_decide.core.feedback import Log
from bayes_decide.core.files import save_value
from bayes_decide.core.labels import as_column, as_labels, encode, factorize, label_array, listed
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import NotSupportedError, notify
from bayes_decide.core.partitions import PartitionedTrials
from bayes_decide.core.probability import (
    ByStateLike,
    check_not_outcomes,
    read_positive,
    read_probability,
    read_state_table,
)
from bayes_decide.core.psis import check_pareto_k, leave_out_weights
from bayes_decide.core.rows import group_codes, obs_coords, paired_index, positions, row_weights
from bayes_decide.core.scores import Scores, check_no_nan, with_data
from bayes_decide.core.types import (
    Codes,
    ColumnLike,
    Floats,
    FrameLike,
    Label,
    Labels,
    Mask,
    PathLike,
    Table,
    TableLike,
    Vector,
)

type Kind = Literal["held_out", "loo", "predictive", "training"]


@dataclass(frozen=True, eq=False, repr=False)
class Trials:
    """Scored rows whose true states are known: what risk, ROC and minimax are computed from.

    They hold log likelihoods by (obs, state) and each row's true state. Make them with a classifier's `trials`,
    `loo_trials` or `predictive_trials`, or from any model's output with `Trials.from_proba`,
    `Trials.from_log_likelihood` or `Trials.from_score`. `len(trials)` is the number of rows, and
    `trials[mask]` keeps those of a boolean mask, a slice or a list of positions.

    Attributes
    ----------
    kind : {"held_out", "loo", "predictive", "training"}
        Whether the rows were held out from the fit, left out of it in turn, simulated from it, or fitted on.
    draw : ndarray or None
        For predictive trials, the posterior draw that made each row, numbered from zero.
    pareto_k : ndarray or None
        For rows that were left out by importance sampling, each row's diagnostic. With S draws a row is unreliable
        above min(1 − 1 / log10 S, 0.7). Under 25 draws give no estimate of it, and it is NaN.

    Examples
    --------
    >>> trials = bd.Trials.from_proba([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1])
    >>> len(trials), trials.states, trials.kind
    (4, (0, 1), 'held_out')
    >>> float(bd.risk(trials, bd.Loss.binary(positive=1, negative=0, miss=3)).risk)  # one false alarm in four rows
    0.25
    """

    scores: Scores
    codes: Codes
    """Each row's true state, as a position in `states`."""
    kind: Kind = "held_out"
    design: SamplingDesign = field(default_factory=SamplingDesign)
    draw: Codes | None = None
    """For predictive trials, the posterior draw that made each row, numbered from zero."""
    pareto_k: Vector | None = None
    tied_odds: Table | None = None
    """For left-out rows, each state's log odds against the rest, with the ties that new rows would have."""
    is_subset: bool = False
    """Whether the rows were picked from others, so that their mix of states is expected to be their own."""
    amount: Vector | None = None
    """Each row's true state, if that is an amount."""
    censored: Mask | None = None
    """Where the amount is known only to be at least that."""
    log: Log | None = None
    """Set where the action changes the outcome. The true state is then that of the action that was taken."""

    @classmethod
    def from_proba(
        cls,
        probability: ByStateLike,
        truth: ColumnLike,
        *,
        states: Iterable[Label] | None = None,
        positive: Label | None = None,
        class_prior: ClassPriorLike | None = None,
        weights: ColumnLike | None = None,
        groups: ColumnLike | None = None,
        data: FrameLike | None = None,
        loo: bool = False,
    ) -> Self:
        """Make trials from any classifier's probabilities.

        Parameters
        ----------
        probability : DataFrame, DataArray or array_like
            P(state | x), in the forms that `bd.decide` takes: a column for each state, or one number a row for
            the `positive` of two states. A regression's draws (`chain`, `draw`) are averaged.
        truth : array_like
            Each row's true state.
        states : iterable, optional
            The states, in the order of an unlabeled table's columns, such as `model.classes_`.
        positive : label, optional
            The state that one number a row is the probability of. Not needed for 0/1 or booleans.
        class_prior : mapping, str or ClassPrior, optional
            The class prior that the probabilities assumed, usually the states' shares in the training rows.
            By default it is guessed from their shares in `truth`, and a rule that is fitted on these trials
            follows the probabilities as given.
        weights : array_like, optional
            Each row's relative weight, zero or more. By default the rows count equally.
        groups : array_like, optional
            Each row's group, such as its patient. Intervals resample the rows of a group together.
        data : DataFrame or mapping, optional
            The columns that per-row costs and `per=` name, with a value for each row.
        loo : bool, default False
            For draws from a model that was fitted on these very rows: take out each row's (or group's) own
            influence, by Pareto-smoothed importance sampling (PSIS). A notice says if that is unreliable.
            Draws of 0/1 outcomes are refused.

        Returns
        -------
        Trials
            Of the kind "loo" if `loo` is set, and otherwise "held_out".

        Notes
        -----
        The log likelihood is log P(state | x) − log P(state), so every state needs a class prior above zero.
        If `truth` lacks a state, the default class prior adds one to every state's count.

        References
        ----------
        Vehtari, A., Gelman, A. and Gabry, J. (2017). Practical Bayesian model evaluation using leave-one-out
        cross-validation and WAIC. Statistics and Computing, 27(5), 1413–1432.

        Examples
        --------
        >>> trials = bd.Trials.from_proba([0.2, 0.1, 0.7], ["ok", "ok", "fraud"], positive="fraud")
        >>> trials.probability.sel(state="ok").values.round(2).tolist()
        [0.8, 0.9, 0.3]
        """
        table = read_probability(probability, states, positive, _states_in(truth))
        rows = cls._unscored(
            table.states, table.index, table.values.shape[-2], truth, class_prior, weights, groups, data
        )
        values, pareto_k = _left_out(table.values, rows.codes, rows.groups) if loo else (table.mean, None)
        assumed = replace(rows.class_prior, guessed=class_prior is None)
        scores = Scores.from_probability(values, assumed, rows.index, rows.scores.data)
        return replace(rows, scores=scores, kind="loo" if loo else "held_out", pareto_k=pareto_k)

    @classmethod
    def from_log_likelihood(
        cls,
        log_likelihood: TableLike,
        truth: ColumnLike,
        *,
        states: Iterable[Label] | None = None,
        class_prior: ClassPriorLike | None = None,
        weights: ColumnLike | None = None,
        groups: ColumnLike | None = None,
        data: FrameLike | None = None,
    ) -> Self:
        """Make trials from each row's log density under each state.

        Parameters
        ----------
        log_likelihood : DataFrame, DataArray or array_like
            The natural log of p(x | state), with a column for each state. A constant may be added to any row,
            and infinities are valid. Draws (`chain`, `draw`) are averaged as densities, before any normalizing
            over states.
        truth : array_like
            Each row's true state.
        states : iterable, optional
            The states, in the order of an unlabeled table's columns, such as `model.classes_`.
        class_prior : mapping, str or ClassPrior, optional
            The class prior that turns the likelihoods into probabilities. By default, the states' shares in
            `truth`, with one added to every count if a state is absent.
        weights : array_like, optional
            Each row's relative weight, zero or more. By default the rows count equally.
        groups : array_like, optional
            Each row's group, such as its patient. Intervals resample the rows of a group together.
        data : DataFrame or mapping, optional
            The columns that per-row costs and `per=` name, with a value for each row.

        Returns
        -------
        Trials
            Of the kind "held_out".

        Examples
        --------
        >>> densities = [[0.3, 0.1], [0.1, 0.4]]
        >>> trials = bd.Trials.from_log_likelihood(np.log(densities), ["a", "b"], states=["a", "b"])
        >>> trials.probability.values.round(2).tolist()
        [[0.75, 0.25], [0.2, 0.8]]
        """
        named = None if states is None else as_labels(states, "state")
        table = read_state_table(log_likelihood, named, "The log likelihood")
        draws = table.values.reshape(-1, *table.values.shape[-2:])
        values = draws[0].copy() if len(draws) == 1 else log_sum_exp(draws, axis=0) - np.log(len(draws))
        check_no_nan(values, "The log likelihood")
        rows = cls._unscored(table.states, table.index, len(values), truth, class_prior, weights, groups, data)
        return replace(rows, scores=replace(rows.scores, log_likelihood=values))

    @classmethod
    def from_score(
        cls,
        score: ColumnLike,
        truth: ColumnLike,
        *,
        positive: Label | None = None,
        class_prior: ClassPriorLike | None = None,
        weights: ColumnLike | None = None,
        groups: ColumnLike | None = None,
        data: FrameLike | None = None,
    ) -> Self:
        """Make trials for two states from a raw score, such as a margin or a lab value.

        A raw score ranks the rows but is not a probability. That is enough for a ROC curve, and for a rule with
        one threshold. `bd.calibrate` turns it into probabilities.

        Parameters
        ----------
        score : array_like
            One number a row, which grows towards the positive state. It is never flipped.
        truth : array_like
            Each row's true state. There must be exactly two.
        positive : label, optional
            The state that high scores point to. Not needed for 0/1 or booleans.
        class_prior : mapping, str or ClassPrior, optional
            The class prior that the trials carry. By default, the states' shares in `truth`.
        weights : array_like, optional
            Each row's relative weight, zero or more. By default the rows count equally.
        groups : array_like, optional
            Each row's group, such as its patient. Intervals resample the rows of a group together.
        data : DataFrame or mapping, optional
            The columns that per-row costs and `per=` name, with a value for each row.

        Returns
        -------
        Trials
            Of the kind "held_out". They have no `probability`.

        Examples
        --------
        >>> trials = bd.Trials.from_score([3.1, 5.2, 4.8, 7.5], ["well", "well", "ill", "ill"], positive="ill")
        >>> float(bd.roc(trials).auc)
        0.75
        """
        states = _states_in(truth)
        check_several_states(states)
        margin, place, index = read_positive(score, states, positive)
        margin = as_column(margin, "The score")
        rows = cls._unscored(states, index, len(margin), truth, class_prior, weights, groups, data)
        return replace(rows, scores=Scores.from_margin(margin, place, rows.class_prior, rows.index, rows.scores.data))

    @classmethod
    def _unscored(
        cls,
        states: Labels,
        index: pd.Index | None,
        rows: int,
        truth: ColumnLike,
        class_prior: ClassPriorLike | None,
        weights: ColumnLike | None,
        groups: ColumnLike | None,
        data: FrameLike | None,
    ) -> Self:
        """Read the arguments that the constructors share, into trials whose log likelihoods are still all zero."""
        labeled = paired_index("truth", truth, index, rows)
        index, frame = with_data(labeled, rows, data)
        codes, weights = encode(truth, states, "truth", "state"), row_weights(weights, labeled, rows)
        counts = np.bincount(codes, weights, len(states)).astype(np.float64)
        if class_prior is None and not counts.all():
            assumed = counted_class_prior(states, counts)
        else:
            assumed = read_class_prior("empirical" if class_prior is None else class_prior, states, counts)
        scores = Scores(states, np.zeros((rows, len(states))), assumed, index, frame)
        return cls(scores, codes, design=SamplingDesign(weights, group_codes(groups, labeled, rows)))

    @property
    def states(self) -> Labels:
        """The labels of the states, as a tuple."""
        return self.scores.states

    @property
    def index(self) -> pd.Index:
        """The labels of the rows, as a pandas Index."""
        return self.scores.index

    @property
    def class_prior(self) -> ClassPrior:
        """The class prior that the scores assumed."""
        return self.scores.class_prior

    @property
    def truth(self) -> xr.DataArray:
        """Each row's true state, as a DataArray by obs."""
        truth = label_array(self.states)[self.codes] if self.amount is None else self.amount
        if self.log is not None and not self.log.is_seen.all():
            truth = np.where(self.log.is_seen, truth.astype(object) if self.amount is None else truth, np.nan)
        return xr.DataArray(truth, obs_coords(self.index), "obs", name="truth")

    @property
    def log_likelihood(self) -> xr.DataArray:
        """The log of p(x | state), up to a constant in each row, as a DataArray by (obs, state).

        For raw scores, the positive state's column less the other's is the score.
        """
        check_trials(self)
        return state_array(self.scores.log_likelihood, self.states, self.index, "log_likelihood")

    @property
    def probability(self) -> xr.DataArray:
        """P(state | x) under `class_prior`, as a DataArray by (obs, state).

        Raw scores have none, and raise a ValueError.
        """
        check_trials(self)
        return state_array(self.scores.probability(), self.states, self.index, "probability")

    @property
    def weights(self) -> Vector | None:
        """Each row's relative weight, or None if no weights were given.

        After a fit with whole counts each case is a row instead, with the label of the row that counted it.
        """
        return self.design.weights

    @property
    def groups(self) -> Codes | None:
        """Each row's group, numbered from zero, or None. Rows of one group are resampled together."""
        return self.design.groups

    @property
    def row_weight(self) -> Vector:
        """Each row's weight: 1, unless the rows have weights."""
        return self.design.row_weight(len(self))

    @property
    def state_weight(self) -> Vector:
        """The total weight of each state's rows: their number, unless the rows have weights."""
        return np.bincount(self.codes, self.weights, len(self.states)).astype(np.float64)

    def save(self, path: PathLike, *, data: bool = True) -> None:
        """Write the trials to one netCDF file, which `bd.load` reads without the model that made them.

        Parameters
        ----------
        path : str or path
            The file, which is replaced whole or not at all.
        data : bool, default True
            Whether to keep the rows' columns, which per-row costs and `per=` need. A classifier's trials have all
            its features among them.

        Examples
        --------
        >>> bd.Trials.from_proba([0.1, 0.6, 0.4, 0.9], [0, 0, 1, 1]).save("trials.nc")
        >>> float(bd.roc(bd.load("trials.nc")).auc)
        0.75
        """
        save_value(path, "trials", self if data else replace(self, scores=replace(self.scores, data=None)))
        if data and self.scores.data is not None:
            notify(
                f"{Path(path).name} holds the {len(self)} rows' values of {listed(self.scores.data.columns)}, for "
                "per-row costs. Share it as you would them, or save with data=False."
            )

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, selection: ColumnLike | slice) -> Self:
        rows = positions(selection, self.index)
        if not self.row_weight[rows].any():
            raise ValueError("The selection holds no rows, or none with any weight. Widen it.")
        return replace(
            self,
            scores=self.scores.take(rows),
            codes=self.codes[rows],
            design=self.design.take(rows),
            draw=None if self.draw is None else np.unique(self.draw[rows], return_inverse=True)[1],
            pareto_k=None if self.pareto_k is None else self.pareto_k[rows],
            tied_odds=None if self.tied_odds is None else self.tied_odds[rows],
            is_subset=True,
            amount=None if self.amount is None else self.amount[rows],
            censored=None if self.censored is None else self.censored[rows],
            log=self.log and self.log.take(rows),
        )

    def __repr__(self) -> str:
        if self.log is not None:
            taken = zip(self.log.actions, np.bincount(self.log.action, minlength=len(self.log.actions)), strict=True)
            return f"Trials({self.kind}, rows by action taken { ({action: int(rows) for action, rows in taken}) })"
        if self.amount is not None:
            return f"Trials({self.kind}, {len(self)} amounts from {self.amount.min():g} to {self.amount.max():g})"
        counts = np.bincount(self.codes, minlength=len(self.states))
        rows = ", ".join(f"{state!r}: {count}" for state, count in zip(self.states, counts, strict=True))
        return f"Trials({self.kind}, rows by state {{{rows}}}, {self.class_prior})"


def tied_scores(trials: Trials) -> Scores:
    """The scores to rank and threshold. They differ from the trials' own only where leaving rows out broke ties."""
    scores = trials.scores
    if trials.tied_odds is None:
        return scores
    log_likelihood = log_expit(trials.tied_odds) - (scores.scored_under or scores.class_prior).log
    return replace(scores, log_likelihood=log_likelihood, given_probability=None)


def realized_costs(trials: Trials, loss: Loss) -> tuple[Floats, Codes | None]:
    """What each action would have cost on each row, which is all that a risk needs to know of the truth.

    The costs are by (scenario, obs, action). If all rows of a state share theirs, they are by (scenario, state,
    action), and come with each row's state.
    """
    costs = trials.scores.costs(loss)
    return (
        (costs[:, 0], trials.codes) if costs.shape[1] == 1 else (costs[:, np.arange(len(trials)), trials.codes], None)
    )


def with_columns(trials: Trials, data: FrameLike | None) -> Trials:
    """With more columns beside the rows, which replace any of the same name."""
    return replace(trials, scores=trials.scores.with_columns(data))


def check_every_state(trials: Trials, purpose: str) -> None:
    if absent := [state for state, weight in zip(trials.states, trials.state_weight, strict=True) if not weight]:
        raise ValueError(
            f"{purpose} needs rows of every state, but there are none of {listed(absent)} with any weight. Add some."
        )


def check_trials(trials: object, *, may_be_amounts: bool = False) -> None:
    if isinstance(trials, PartitionedTrials):
        raise NotSupportedError("Only risk and roc reduce over Dask partitions. Make trials from a sample in memory.")
    if not isinstance(trials, Trials):
        raise TypeError(
            f"Expected Trials, got {type(trials).__name__}. "
            "Make them with clf.loo_trials(), clf.trials(X, y) or Trials.from_proba(probability, truth)."
        )
    if trials.log is not None and not may_be_amounts:
        raise NotSupportedError(
            "In these trials the action changed the outcome, and this needs a state that is there whatever is done.",
            "Use bd.risk, bd.saving_curve or bd.write_report.",
        )
    if trials.amount is not None and not may_be_amounts:
        raise NotSupportedError(
            "These trials are of an amount, and this is for classes.", "Use bd.risk, bd.calibration or bd.write_report."
        )


def check_several_states(states: Labels) -> None:
    if len(states) < 2:
        raise ValueError(f"The rows hold one state only ({listed(states)}). Add rows of another state.")


def check_not_scores(states: Labels) -> None:
    """Catch scores that were passed in place of the true states."""
    if len(states) > 10 and any(isinstance(state, float) and not state.is_integer() for state in states):
        raise ValueError(
            f"truth holds {len(states)} different fractions, as scores would. Check the order of the arguments: "
            "it is roc_curve(truth, score), but Trials.from_proba(probability, truth)."
        )


def state_array(table: Table, states: Labels, index: pd.Index, name: str) -> xr.DataArray:
    """The table as a DataArray by (obs, state)."""
    return xr.DataArray(table, obs_coords(index).assign(state=label_array(states)), ("obs", "state"), name=name)


def _states_in(truth: ColumnLike) -> Labels:
    states = factorize(as_column(truth, "truth"))[1]
    check_not_scores(states)
    return states


def _left_out(probability: Floats, codes: Codes, groups: Codes | None) -> tuple[Table, Vector]:
    """Each row's probabilities without its own, or its group's, influence on the draws, and its Pareto k."""
    if probability.ndim == 2:
        raise ValueError("loo=True needs the posterior draws: a DataArray with the dimensions 'chain' and 'draw'.")
    draws = probability.reshape(-1, *probability.shape[-2:])
    check_not_outcomes(draws, "loo=True")
    unit = np.arange(len(codes)) if groups is None else groups
    log_weights, pareto_k = leave_out_weights(log(draws[:, np.arange(len(codes)), codes]), unit)
    check_pareto_k(pareto_k, len(draws), "Score held-out rows instead.")
    return np.einsum("dn,dns->ns", np.exp(log_weights), draws), pareto_k
