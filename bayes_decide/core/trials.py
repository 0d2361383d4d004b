"""Scored rows whose true states are known."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import log, log_sum_exp
from bayes_decide.core.class_prior import ClassPrior, counted_class_prior, read_class_prior
from bayes_decide.core.labels import as_column, as_labels, encode, factorize, label_array, listed
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.partitions import PartitionedTrials
from bayes_decide.core.probability import read_positive, read_probability, read_state_table
from bayes_decide.core.psis import check_pareto_k, leave_out_weights
from bayes_decide.core.rows import group_codes, obs_coords, paired_index, row_weights
from bayes_decide.core.scores import Scores, check_no_nan, with_data
from bayes_decide.core.types import Codes, Floats, Label, Labels, Table, Vector

type Kind = Literal["held_out", "loo", "predictive", "training"]


@dataclass(frozen=True, eq=False, repr=False)
class Trials:
    """Log likelihoods by (obs, state) and each row's true state: what risk, ROC and minimax are computed from.

    Make them with a classifier's `trials`, `loo_trials` or `predictive_trials`, or with the constructors here.
    Those share these options:

    - `states`: the order of an unlabeled table's columns.
    - `class_prior`: the one that the scores assumed; by default the truth's frequencies.
    - `weights`: each row's relative weight.
    - `groups`: rows of one group are resampled together.
    - `data`: a frame with the columns that per-row costs and `per=` name.
    """

    scores: Scores
    codes: Codes
    """Each row's true state, as a position in `states`."""
    kind: Kind = "held_out"
    weights: Vector | None = None
    groups: Codes | None = None
    draw: Codes | None = None
    """For predictive trials, the posterior draw that made each row, numbered from zero."""
    pareto_k: Vector | None = None

    @classmethod
    def from_proba(
        cls,
        probability: Any,
        truth: Any,
        *,
        states: Iterable[Any] | None = None,
        positive: Label | None = None,
        class_prior: Any = None,
        weights: Any = None,
        groups: Any = None,
        data: Any = None,
        loo: bool = False,
    ) -> Self:
        """From any classifier's P(state | x), in the forms that `bd.decide` takes.

        A regression's draws are averaged. If it was fitted on these very rows, `loo=True` takes each row's
        (or group's) own influence out by PSIS.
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
        log_likelihood: Any,
        truth: Any,
        *,
        states: Iterable[Any] | None = None,
        class_prior: Any = None,
        weights: Any = None,
        groups: Any = None,
        data: Any = None,
    ) -> Self:
        """From log p(x | state). Draws are averaged as densities, before any normalizing over states."""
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
        score: Any,
        truth: Any,
        *,
        positive: Label | None = None,
        class_prior: Any = None,
        weights: Any = None,
        groups: Any = None,
        data: Any = None,
    ) -> Self:
        """From a raw margin that grows towards the positive one of two states. It ranks, but is no probability."""
        states = _states_in(truth)
        check_several_states(states)
        margin, place, index = read_positive(score, states, positive)
        margin = as_column(margin, "The score")
        rows = cls._unscored(states, index, len(margin), truth, class_prior, weights, groups, data)
        return replace(rows, scores=Scores.from_margin(margin, place, rows.class_prior, rows.index, rows.scores.data))

    @classmethod
    def _unscored(
        cls, states: Labels, index: Any, rows: int, truth: Any, class_prior: Any, weights: Any, groups: Any, data: Any
    ) -> Self:
        labeled = paired_index("truth", truth, index, rows)
        index, frame = with_data(labeled, rows, data)
        codes, weights = encode(truth, states, "truth", "state"), row_weights(weights, labeled, rows)
        counts = np.bincount(codes, weights, len(states)).astype(np.float64)
        if class_prior is None and not counts.all():
            assumed = counted_class_prior(states, counts)
        else:
            assumed = read_class_prior("empirical" if class_prior is None else class_prior, states, counts)
        scores = Scores(states, np.zeros((rows, len(states))), assumed, index, frame)
        return cls(scores, codes, weights=weights, groups=group_codes(groups, labeled, rows))

    @property
    def states(self) -> Labels:
        return self.scores.states

    @property
    def index(self) -> pd.Index:
        return self.scores.index

    @property
    def class_prior(self) -> ClassPrior:
        """The class prior that the scores assumed."""
        return self.scores.class_prior

    @property
    def truth(self) -> xr.DataArray:
        return xr.DataArray(label_array(self.states)[self.codes], obs_coords(self.index), "obs", name="truth")

    @property
    def log_likelihood(self) -> xr.DataArray:
        return state_array(self.scores.log_likelihood, self.states, self.index, "log_likelihood")

    @property
    def probability(self) -> xr.DataArray:
        return state_array(self.scores.probability(), self.states, self.index, "probability")

    @property
    def row_weight(self) -> Vector:
        """Each row's weight: 1, unless the rows have weights."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def state_weight(self) -> Vector:
        """The total weight of each state's rows: their number, unless the rows have weights."""
        return np.bincount(self.codes, self.weights, len(self.states)).astype(np.float64)

    def __len__(self) -> int:
        return len(self.codes)

    def __repr__(self) -> str:
        counts = np.bincount(self.codes, minlength=len(self.states))
        rows = ", ".join(f"{state!r}: {count}" for state, count in zip(self.states, counts, strict=True))
        return f"Trials({self.kind}, rows by state {{{rows}}}, {self.class_prior})"


def check_every_state(trials: Trials, purpose: str) -> None:
    if absent := [state for state, weight in zip(trials.states, trials.state_weight, strict=True) if not weight]:
        raise ValueError(
            f"{purpose} needs rows of every state, but there are none of {listed(absent)} with any weight. Add some."
        )


def check_trials(trials: object) -> None:
    if isinstance(trials, PartitionedTrials):
        raise NotSupportedError("Only risk and roc reduce over Dask partitions. Make trials from a sample in memory.")
    if not isinstance(trials, Trials):
        raise TypeError(
            f"Expected Trials, got {type(trials).__name__}. "
            "Make them with clf.loo_trials(), clf.trials(X, y) or Trials.from_proba(probability, truth)."
        )


def check_several_states(states: Labels) -> None:
    if len(states) < 2:
        raise ValueError(f"The rows hold one state only ({listed(states)}). Add rows of another state.")


def check_not_scores(states: Labels) -> None:
    if len(states) > 10 and any(isinstance(state, float) and not state.is_integer() for state in states):
        raise ValueError(
            f"truth holds {len(states)} different fractions, as scores would. Check the order of the arguments: "
            "it is roc_curve(truth, score), but Trials.from_proba(probability, truth)."
        )


def state_array(table: Table, states: Labels, index: pd.Index, name: str) -> xr.DataArray:
    return xr.DataArray(table, obs_coords(index).assign(state=label_array(states)), ("obs", "state"), name=name)


def _states_in(truth: Any) -> Labels:
    states = factorize(as_column(truth, "truth"))[1]
    check_not_scores(states)
    return states


def _left_out(probability: Floats, codes: Codes, groups: Codes | None) -> tuple[Table, Vector]:
    if probability.ndim == 2:
        raise ValueError("loo=True needs the posterior draws: a DataArray with the dimensions 'chain' and 'draw'.")
    draws = probability.reshape(-1, *probability.shape[-2:])
    unit = np.arange(len(codes)) if groups is None else groups
    log_weights, pareto_k = leave_out_weights(log(draws[:, np.arange(len(codes)), codes]), unit)
    check_pareto_k(pareto_k, "Score held-out rows instead.")
    return np.einsum("dn,dns->ns", np.exp(log_weights), draws), pareto_k
