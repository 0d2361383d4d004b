"""What a report is about, and the figures that several of its sections need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.design import redesigned
from bayes_decide.core.loss import Loss, is_free
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.rows import MissingColumnError, named_column
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Floats, Label, Table
from bayes_decide.decision.budget import uses_of
from bayes_decide.decision.capacity import batches_of, stated_batch
from bayes_decide.decision.policy import (
    Policy,
    check_takes_class_prior,
    class_prior_for,
    effective_rule,
    fitted_policy,
    has_limits,
    is_plain,
    limits_of,
)
from bayes_decide.decision.rule import Rule
from bayes_decide.decision.thresholds import equivalent_costs
from bayes_decide.evaluation.against import Against, chances_of, decides_anew
from bayes_decide.evaluation.decided import DecidedTrials, Decisions, made_chances, weighing
from bayes_decide.evaluation.mix import state_factors
from bayes_decide.evaluation.risk import decided_and_mix
from bayes_decide.fitted.backtest import Replay
from bayes_decide.fitted.decisions import left_out_for, scoring_model, stated_mix, with_novelty, with_rule_made
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import loo_trials
from bayes_decide.fitted.simulation import predictive_trials
from bayes_decide.report.numbers import Money, quantity, quoted

_SIMULATED_ROWS = 20_000
INTERVAL = 0.9


@dataclass(frozen=True, kw_only=True)
class Findings:
    """The decided rows that a report is about. The figures that several sections need are computed on first use."""

    decided: DecidedTrials
    """What the policy did, on the rows behind the headline figure."""
    mix: ClassPrior | None
    """What weighs the states, where the rows' own mix is not the one to expect."""
    deployed: DecidedTrials
    """The policy as it stands today. It differs from `decided` where that is a backtest's."""
    class_prior: ClassPrior | None = None
    """The one that the user stated, at the fit or since."""
    model: FittedModel | None = None
    """None for the trials of another classifier."""
    replay: Replay | None = None
    is_backtest: bool = False
    """Whether `decided` is that replay's."""
    has_real_decisions: bool = False
    """Whether `decided` holds decisions that were really made, by whatever rule."""
    by: tuple[pd.Series, ...] = ()
    """Columns of the headline's rows, each of which divides them into subgroups."""
    unit: str = ""
    origin: str | None = None
    """Where the headline's rows came from."""
    promise: xr.Dataset | None = None
    """If those are test rows, the result of `bd.risk` on the model's own."""
    against: str | None = None
    """The name of the decisions that savings are against, if that is not the best constant action."""

    @classmethod
    def of_trials(
        cls, trials: Trials, policy: Policy, decision: Decisions | None = None, origin: str | None = None
    ) -> Self:
        """For any classifier's trials. `decision` is what was really done with them."""
        check_takes_class_prior(policy := fitted_policy(policy, lambda: trials))
        deployed, mix = decided_and_mix(trials, policy)
        decided = deployed
        if decision is not None:  # they were bound by the policy's limits, and so is the constant action
            chances = made_chances(decision, deployed.scores, policy.loss.actions)
            decided = replace(deployed, policy=Policy(policy.loss), chances=chances)
        prior, has_real_decisions = class_prior_for(policy, trials), decision is not None
        return cls(
            decided=decided,
            mix=mix,
            deployed=deployed,
            class_prior=prior,
            origin=origin,
            has_real_decisions=has_real_decisions,
        )

    @classmethod
    def of_model(
        cls,
        model: FittedModel,
        asked: Policy,
        test: Trials | None = None,
        origin: str | None = None,
        against: Against = None,
    ) -> Self:
        """The headline comes from the test rows; or else from the model's backtest; or else from its own rows.

        A backtest is passed over if `against` is a model or a policy, since that has seen the later periods.
        """
        trials = _own_trials(model, asked) if test is None else with_novelty(test, model, asked)
        check_takes_class_prior(policy := with_rule_made(model, asked))
        prior = class_prior_for(policy, trials) or stated_mix(model, policy)
        policy = replace(policy, class_prior=prior)
        try:
            replay = None if model.timeline is None else _replay(model, asked, prior)
        except MissingColumnError:
            if test is None:
                raise
            replay = None
            notify(
                "The report has no backtest, as the costs or the capacity use a column that only the test rows have."
            )
        is_backtest = replay is not None and test is None and not decides_anew(against)
        if replay is None or not is_backtest:
            deployed, mix = decided_and_mix(trials, policy)
            decided = deployed
        else:  # a capacity holds in each period, so it says nothing of all the rows at once
            deployed = replace(DecidedTrials.of(trials, Policy(policy.loss, class_prior=prior)), policy=policy)
            decided, mix = replay.decided, replay.mix
        origin = origin or (model.origin if test is None else None)
        findings = cls(decided=decided, mix=mix, deployed=deployed, class_prior=prior, origin=origin, model=model)
        promise = None if test is None else _promise(model, policy, deployed)
        return replace(findings, promise=promise, replay=replay, is_backtest=is_backtest)

    def presented(self, by: Sequence[Label] = (), unit: str = "") -> Self:
        """With subgroups by these columns, and costs in this unit."""
        trials, decided = self.trials, self.decided
        for name in by:
            named_column(trials.scores.data, name, "by=")
        columns = () if trials.scores.data is None else tuple(trials.scores.data[name] for name in by)
        if trials.weights is not None and not self.counts_cases:  # so that the page's counts add up to its cases
            decided = replace(decided, trials=redesigned(trials, weights=trials.weights / trials.weights.mean()))
        return replace(self, decided=decided, by=columns, unit=unit.strip())

    def compared(self, against: Against, name: str) -> Self:
        """With savings against other decisions on the same rows."""
        return replace(self, decided=replace(self.decided, against=chances_of(against, self.decided)), against=name)

    @property
    def trials(self) -> Trials:
        return self.decided.trials

    @property
    def loss(self) -> Loss:
        return self.decided.loss

    @property
    def rule(self) -> Rule | None:
        return effective_rule(self.deployed.policy)

    @property
    def is_plain_bayes(self) -> bool:
        return is_plain(self.deployed.policy) and not self.has_real_decisions

    @property
    def is_of_amount(self) -> bool:
        return self.trials.amount is not None and self.trials.log is None

    @property
    def has_classes(self) -> bool:
        return self.trials.amount is None and self.trials.log is None

    def action_name(self, action: Label) -> str:
        return (
            quantity(cast(float, action)) if self.is_of_amount and isinstance(action, int | float) else quoted(action)
        )

    @property
    def has_capacity(self) -> bool:
        return has_limits(self.deployed.policy)

    @property
    def cases(self) -> float:
        """How many cases the rows stand for."""
        return float(self.trials.state_weight.sum())

    @property
    def counts_cases(self) -> bool:
        """Whether the weights add up to a number of cases. A survey's say only how much each row matters."""
        trials, model = self.trials, self.model
        is_sampled = model is not None and trials.kind == "loo" and model.rows.statistics is not None
        return trials.weights is None or trials.design.are_counts or trials.design.undoes_copies or is_sampled

    @cached_property
    def risk(self) -> xr.Dataset:
        return self.judge(self.decided)

    @cached_property
    def against_constant(self) -> xr.Dataset:
        """The same, with the best constant action as its baseline."""
        return self.risk if self.against is None else self.judge(replace(self.decided, against=None))

    @cached_property
    def against_lots(self) -> xr.Dataset | None:
        """Under limits, the same against handing the policy's actions out at random, as far as the budgets go."""
        if (limits := limits_of(self.deployed.policy)) is None or is_free(self.loss):
            return None
        decided, weight = self.decided, self.weighed.trials.row_weight
        shares = np.average(decided.chances, 0, weight)
        if limits.budgets:
            uses = uses_of(limits.budgets, self.loss.actions, decided.scores.index, decided.scores.data)
            spent, each = np.average(np.vecdot(uses, decided.chances), 1, weight), np.average(uses, 1, weight)
            thriftiest = np.eye(len(shares))[
                (each / np.abs(each).max(axis=1, keepdims=True).clip(1e-300)).sum(0).argmin()
            ]
            room, needed = spent - each @ thriftiest, each @ (shares - thriftiest)
            part = np.min(np.divide(room, needed, out=np.ones(len(room)), where=needed > room).clip(0), initial=1)
            shares = thriftiest + part * (shares - thriftiest)
        return self.judge(replace(decided, against=np.tile(shares, (len(weight), 1))))

    @cached_property
    def backtest(self) -> xr.Dataset | None:
        """The result of `bd.backtest`."""
        return None if self.replay is None else self.replay.result(INTERVAL)

    def judge(self, decided: DecidedTrials) -> xr.Dataset:
        """The result of `bd.risk`, with the states in the report's order."""
        return decided.figures(self.mix, INTERVAL, np.random.default_rng(0)).isel(
            state=self.state_order, missing_dims="ignore"
        )

    def following(self, rule: Rule | None) -> DecidedTrials:
        """What another rule would do with the same probabilities."""
        return DecidedTrials.of(
            replace(self.trials, scores=self.decided.scores, tied_odds=None), Policy(self.loss, rule=rule)
        )

    @cached_property
    def state_order(self) -> list[int]:
        """The positions of the trials' states, in the order in which the user's loss lists them."""
        return [self.trials.states.index(state) for state in self.loss.states]

    @cached_property
    def weighed(self) -> DecidedTrials:
        """`decided`, with its rows weighted to the mix of states that is expected."""
        return self.decided.reweighed(None if self.mix is None else state_factors(self.mix, self.trials.state_weight))

    @cached_property
    def weighted_trials(self) -> Trials:
        """The trials of `weighed`, with the probabilities that the policy acts on."""
        if self.mix is None and self.class_prior is None:
            return self.trials
        if self.is_backtest:
            return self.weighed.trials
        return replace(self.weighed.trials, scores=self.trials.scores.under(self.decided.scores.class_prior))

    @cached_property
    def money(self) -> Money:
        paid = float(np.abs(self.risk.get("state_risk", self.risk["risk"])).max())
        return Money(self.unit, shows_gains=bool(self.risk["risk"] < 0), rounding=1e-12 * paid)

    @cached_property
    def rule_costs(self) -> Floats | None:
        """By (obs, state, action), the costs that the policy's thresholds follow from, if it has thresholds."""
        if self.has_real_decisions or not self.has_classes:
            return None
        decided = self.decided if self.has_capacity else self.deployed
        policy, design = decided.policy, self.weighed.trials.design if self.has_capacity else None
        if self.mix is not None and (limits := limits_of(policy)) is not None and limits.batch is None:
            # The rows as they are do not show what a place is worth under another mix.
            size = round(np.mean([batch.size for batch in batches_of(limits, decided.scores)]))
            totals = [*(limit for _, limit in limits.limits), *(budget.total for budget in limits.budgets)]
            if any(isinstance(total, dict) for total in totals):
                return None
            policy = Policy(policy.loss, rule=replace(limits, per=None, batch=size))
        return equivalent_costs(effective_rule(policy), decided.scores, self.loss, design)

    @cached_property
    def _mean_costs(self) -> Table:
        return np.asarray(self.decided.belief.costs.mean(axis=0))

    def action_for(self, state: int) -> int:
        """The action that one would take if the state were certain."""
        return int(self._mean_costs[state].argmin())

    @cached_property
    def focus_code(self) -> int:
        """The state that curves are drawn for, and always named: the one where the action matters most."""
        costs = self._mean_costs[:, self._mean_costs.argmin(axis=1)]  # an action that suits no state has no say
        return int(np.lexsort((self.trials.state_weight, -np.ptp(costs, axis=1)))[0])

    @property
    def focus(self) -> Label:
        return self.trials.states[self.focus_code]


def _own_trials(model: FittedModel, policy: Policy) -> Trials:
    if not model.has_no_labels:
        return left_out_for(model, policy)
    notify(
        "No training row has a label, so the report's figures come from cases simulated by the model, and hold only "
        "if it is right. To check it, label some cases and pass them as test=(X, y)."
    )
    simulated = predictive_trials(scoring_model(model, policy), _SIMULATED_ROWS, model.rng())
    return with_novelty(simulated, model, policy)


def _promise(model: FittedModel, policy: Policy, tested: DecidedTrials) -> xr.Dataset | None:
    """By leave-one-out, if the policy can be followed on the training rows, in batches like those of the test rows."""
    limits = limits_of(policy)
    batches = None if limits is None else stated_batch(limits) or batches_of(limits, tested.scores)
    try:
        with quietly():
            decided = DecidedTrials.of(left_out_for(model, policy), policy, batches=batches)
            return decided.figures(weighing(policy.class_prior, None), INTERVAL, np.random.default_rng(0))
    except ValueError:  # it has no rows, or its costs or its class prior are for the test rows alone
        return None


def _replay(model: FittedModel, policy: Policy, prior: ClassPrior | None) -> Replay:
    with quietly():
        trials = loo_trials(model)
    assert model.timeline is not None
    assert trials.scores.data is not None
    mix = weighing(prior, None)
    factors = None if mix is None else state_factors(mix, trials.state_weight)
    return Replay.of(model.timeline, trials.scores.data, policy, trials.groups, factors, stated=prior)
