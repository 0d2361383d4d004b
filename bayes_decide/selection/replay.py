"""A policy, followed through the periods of a timeline."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, read_class_prior
from bayes_decide.core.intervals import interval_levels
from bayes_decide.core.labels import is_one_label
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import quietly
from bayes_decide.core.scores import Scores
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Codes, Label
from bayes_decide.decision.capacity import CapacityRule
from bayes_decide.decision.rule import Rule, check_takes_class_prior
from bayes_decide.evaluation.judging import Conduct, figures
from bayes_decide.evaluation.resampling import DRAWS
from bayes_decide.fitted.timeline import Timeline

_FEW_DRAWS = 10
"""A promise has no interval."""
_PERIOD = "(period of the backtest)"
"""A column beside the rows."""
_KEPT = ("risk", "baseline", "saving", "action_share")

type RuleMaker = Rule | Callable[[Trials], Rule] | None
"""A rule, or how to make one from the leave-one-out trials of the past."""


def checked_rule(rule: RuleMaker, class_prior: ClassPriorLike | None) -> RuleMaker:
    """The rule, unless it would ignore the class prior. One that is yet to be made is checked when it is."""
    if not callable(rule):
        check_takes_class_prior(rule, class_prior)
        return rule

    def make(trials: Trials) -> Rule:
        check_takes_class_prior(made := rule(trials), class_prior)
        return made

    return make


@dataclass(frozen=True)
class _Step:
    """One period."""

    label: Label
    rows: Codes
    training_rows: int
    promise: xr.Dataset
    """The figures of the past, by leave-one-out."""
    conduct: Conduct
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
        loss: Callable[[Rule | None], Loss],
        rule: RuleMaker,
        *,
        class_prior: ClassPriorLike | None,
        groups: Codes | None,
        factors: dict[Label, float] | None,
    ) -> Self:
        """`columns` are those of all the timeline's rows, and `loss` gives the one that goes with a period's rule."""
        steps, columns = [], columns.assign(**{_PERIOD: timeline.period})
        for refit in timeline.refits:
            rows = np.flatnonzero(timeline.period == refit.period)
            past, now = _beside(refit.past, columns.iloc[refit.past_rows]), _beside(refit.now, columns.iloc[rows])
            with quietly():  # notices would repeat for every period
                followed = _for_one_period(rule(past) if callable(rule) else rule)
                chosen, rng = loss(followed), np.random.default_rng(0)
                prior = None if class_prior is None else read_class_prior(class_prior, past.states, past.state_weight)
                tallied = Conduct.of(past, chosen, prior, followed).reweighed(factors).tally(None, _FEW_DRAWS, rng)
                promise = figures(tallied, past.states, chosen, 0.9, rng)
                allowed = np.arange(len(chosen.actions)) == tallied.baseline
                conduct = replace(Conduct.of(now, chosen, prior, followed), allowed=allowed)
            steps.append(_Step(timeline.labels[refit.period], rows, len(past), promise, conduct))
        return cls(tuple(steps), groups, factors)

    @cached_property
    def conduct(self) -> Conduct:
        """All the periods as one set of trials, each row with the probabilities and the action that it got."""
        parts = [step.conduct for step in self.steps]
        rows, last = np.concatenate([step.rows for step in self.steps]), parts[-1]
        probability = np.concatenate([part.scores.probability() for part in parts])
        assumed = ClassPrior(last.trials.states, last.scores.class_prior.overall, "the last fit", guessed=True)
        data = pd.concat([part.scores.data for part in parts])
        scores = Scores.from_probability(probability, assumed, data.index, data)
        groups = None if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1]
        codes = np.concatenate([part.trials.codes for part in parts])
        weights = None if last.trials.weights is None else np.concatenate([part.trials.row_weight for part in parts])
        trials = Trials(scores, codes, "held_out", weights, groups)
        chances = np.concatenate([part.chances for part in parts])
        allowed = np.any([part.allowed for part in parts], axis=0)
        return Conduct(trials, scores, last.loss, last.rule, scores.costs(last.loss), chances, allowed)

    @property
    def mix(self) -> ClassPrior | None:
        """The shares of the states among the decided rows, once the factors have weighed them."""
        if self.factors is None:
            return None
        trials = self.conduct.reweighed(self.factors).trials
        return ClassPrior(trials.states, trials.state_weight / trials.state_weight.sum(), "as given, over all periods")

    def result(self, interval: float) -> xr.Dataset:
        rng, steps = np.random.default_rng(0), self.steps

        def judged(conduct: Conduct) -> xr.Dataset:
            tallied = conduct.reweighed(self.factors).tally(None, DRAWS, rng)
            return figures(tallied, conduct.trials.states, conduct.loss, interval, rng)

        labels = pd.Index([step.label for step in steps], name="period")
        each = xr.concat([judged(step.conduct) for step in steps], labels, join="exact")
        result = each[[f"{name}{end}" for name in _KEPT for end in ("", "_lower", "_upper")] + ["baseline_action"]]
        result["promised"] = "period", [step.promise["risk"].item() for step in steps]
        result["promised_saving"] = "period", [step.promise["saving"].item() for step in steps]
        result["rows"] = "period", [len(step.rows) for step in steps]
        result["training_rows"] = "period", [step.training_rows for step in steps]
        weight = each["rows"].sum(("state", "action"))
        for name in ("baseline", "saving", "promised", "promised_saving"):
            result[f"overall_{name}"] = result[name].weighted(weight).mean()
        whole = judged(self.conduct)
        result = result.assign({f"overall_risk{end}": whole[f"risk{end}"] for end in ("", "_lower", "_upper")})
        ends = np.quantile(each["saving_draws"].weighted(weight).mean("period"), interval_levels(interval))
        result["overall_saving_lower"], result["overall_saving_upper"] = ends
        attrs = {"curve": "backtest", "interval": interval, "covers": each.attrs["covers"]}
        return result.drop_attrs().assign_attrs(attrs)


def _beside(trials: Trials, columns: pd.DataFrame) -> Trials:
    return replace(trials, scores=replace(trials.scores, data=columns.set_axis(trials.index)))


def _for_one_period(rule: Rule | None) -> Rule | None:
    """A capacity holds in each period. Otherwise the whole past would have to share one period's places."""
    if not isinstance(rule, CapacityRule):
        return rule
    if not (is_one_label(rule.per) or isinstance(rule.per, list)):
        raise ValueError("In a backtest, per= names columns, which follow the rows. Put the labels in data=.")
    return replace(rule, per=_PERIOD) if rule.per is None else rule
