"""A policy, followed through the periods of a timeline."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.intervals import interval_levels
from bayes_decide.core.notices import quietly
from bayes_decide.core.scores import Novelty, Scores
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, Label
from bayes_decide.decision.capacity import CapacityRule
from bayes_decide.decision.policy import Policy, check_takes_class_prior, fitted_policy, limits_of, period_columns
from bayes_decide.evaluation.decided import DecidedTrials
from bayes_decide.fitted.timeline import Timeline

_FEW_DRAWS = 10
"""A promise has no interval."""
_PERIOD = "(period of the backtest)"
"""A column beside the rows."""
_KEPT = ("risk", "baseline", "saving", "action_share")


@dataclass(frozen=True)
class _Step:
    """One period."""

    label: Label
    rows: Codes
    training_rows: int
    promise: xr.Dataset
    """The figures of the past, by leave-one-out."""
    decided: DecidedTrials
    """What was then done, against the constant action of the promise."""


@dataclass(frozen=True)
class Replay:
    steps: tuple[_Step, ...]
    groups: Codes | None
    """Of all the timeline's rows."""
    factors: dict[Label, float] | None
    """What each state's weights are multiplied by, in every period."""

    @classmethod
    def of(
        cls,
        timeline: Timeline,
        columns: pd.DataFrame,
        policy: Policy,
        groups: Codes | None,
        factors: dict[Label, float] | None,
        stated: ClassPrior | None = None,
    ) -> Self:
        """`columns` are those of all the timeline's rows. A rule that is still to make is made from each past.

        `stated` is the class prior to decide under, if it is not the policy's own, as when it was given at the fit.
        """
        steps, columns = [], columns.assign(**{_PERIOD: timeline.period})
        for refit in timeline.refits:
            rows = np.flatnonzero(timeline.period == refit.period)
            past, now = beside(refit.past, columns.iloc[refit.past_rows]), beside(refit.now, columns.iloc[rows])
            with quietly():  # notices would repeat for every period
                followed = _for_one_period(policy, past)
                followed = followed if stated is None else replace(followed, class_prior=stated)
                promised = DecidedTrials.of(past, followed).reweighed(factors)
                promise = promised.figures(None, 0.9, np.random.default_rng(0), _FEW_DRAWS)
                allowed = promise.get_index("action").isin(np.atleast_1d(promise["baseline_action"].values))
                decided = replace(DecidedTrials.of(now, followed), allowed=allowed)
            steps.append(_Step(timeline.labels[refit.period], rows, len(past), promise, decided))
        return cls(tuple(steps), groups, factors)

    @cached_property
    def decided(self) -> DecidedTrials:
        """All the periods as one set of trials, each row with the probabilities and the action that it got."""
        parts = [step.decided for step in self.steps]
        rows, last = np.concatenate([step.rows for step in self.steps]), parts[-1]
        probability = np.concatenate([part.scores.probability() for part in parts])
        assumed = ClassPrior(last.trials.states, last.scores.class_prior.overall, "the last fit", guessed=True)
        data = pd.concat([part.scores.data for part in parts])
        scores = Scores.from_probability(probability, assumed, data.index, data)
        groups = None if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1]
        codes = np.concatenate([part.trials.codes for part in parts])
        weights = None if last.trials.weights is None else np.concatenate([part.trials.row_weight for part in parts])
        if novelty := last.scores.novelty:
            p_value = np.concatenate([cast(Novelty, part.scores.novelty).p_value for part in parts])
            scores = replace(scores, novelty=replace(novelty, p_value=p_value))
        trials = Trials(scores, codes, "held_out", weights, groups)
        chances = np.concatenate([part.chances for part in parts])
        allowed = np.any([part.allowed for part in parts], axis=0)
        return DecidedTrials(trials, scores, last.policy, chances, allowed)

    @property
    def mix(self) -> ClassPrior | None:
        """The shares of the states among the decided rows, once the factors have weighed them."""
        if self.factors is None:
            return None
        trials = self.decided.reweighed(self.factors).trials
        return ClassPrior(trials.states, trials.state_weight / trials.state_weight.sum(), "as given, over all periods")

    def result(self, interval: float) -> xr.Dataset:
        rng, steps = np.random.default_rng(0), self.steps

        def judged(decided: DecidedTrials) -> xr.Dataset:
            return decided.reweighed(self.factors).figures(None, interval, rng)

        labels = pd.Index([step.label for step in steps], name="period")
        each = xr.concat([judged(step.decided) for step in steps], labels, join="exact")
        result = each[[f"{name}{end}" for name in _KEPT for end in ("", "_lower", "_upper")] + ["baseline_action"]]
        result["promised"] = "period", [step.promise["risk"].item() for step in steps]
        result["promised_saving"] = "period", [step.promise["saving"].item() for step in steps]
        result["rows"] = "period", [len(step.rows) for step in steps]
        result["training_rows"] = "period", [step.training_rows for step in steps]
        weight = each["rows"].sum(("state", "action"))
        for name in ("baseline", "saving", "promised", "promised_saving"):
            result[f"overall_{name}"] = result[name].weighted(weight).mean()
        whole = judged(self.decided)
        result = result.assign({f"overall_risk{end}": whole[f"risk{end}"] for end in ("", "_lower", "_upper")})
        ends = np.quantile(each["saving_draws"].weighted(weight).mean("period"), interval_levels(interval))
        result["overall_saving_lower"], result["overall_saving_upper"] = ends
        attrs = {"curve": "backtest", "interval": interval, "covers": each.attrs["covers"]}
        return result.drop_attrs().assign_attrs(attrs)


def beside(trials: Trials, columns: pd.DataFrame) -> Trials:
    return replace(trials, scores=replace(trials.scores, data=columns.set_axis(trials.index)))


def _for_one_period(policy: Policy, past: Trials) -> Policy:
    """With its rule made from the past. A capacity that names no rows is for each period, not the whole past."""
    check_takes_class_prior(policy := fitted_policy(policy, lambda: past))
    if (limits := limits_of(policy)) is None or limits.batch is not None or period_columns(policy):
        return policy
    if limits.per is not None:
        raise ValueError("In a backtest, per= names columns, which follow the rows. Put the labels in data=.")
    if isinstance(policy.rule, CapacityRule):
        return replace(policy, rule=replace(limits, per=_PERIOD))
    return replace(policy, per=_PERIOD)
