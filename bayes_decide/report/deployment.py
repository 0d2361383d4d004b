"""From a model and the way that it is used to the findings of a report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
import xarray as xr

from bayes_decide.analysis.decisions import scoring_model
from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, read_class_prior
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.rows import MissingColumnError, named_column
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Label
from bayes_decide.decision.rule import Rule, is_rowwise
from bayes_decide.evaluation.judging import Conduct, made_chances, weighing
from bayes_decide.evaluation.mix import state_factors
from bayes_decide.evaluation.risk import conduct_and_mix, risk
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.scores import loo_trials, loo_trials_if_possible
from bayes_decide.fitted.simulation import predictive_trials
from bayes_decide.report.findings import Findings
from bayes_decide.selection.replay import Replay, RuleMaker, checked_rule

_SIMULATED_ROWS = 20_000


@dataclass(frozen=True)
class Deployment:
    """The policy that is in use, and how its reader wants to see it."""

    loss: Loss
    rule: RuleMaker = None
    class_prior: ClassPriorLike | None = None
    by: Sequence[Label] = ()
    unit: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "rule", checked_rule(self.rule, self.class_prior))

    def of_trials(self, trials: Trials, decision: pd.Series | None = None, origin: str | None = None) -> Findings:
        """For any classifier's trials. `decision` is what was really done with them."""
        if callable(self.rule):
            raise ValueError("A rule that is made from trials needs a classifier as the source. Make it first.")
        prior = self._prior(trials)
        conduct, mix = deployed, _ = conduct_and_mix(trials, self.loss, prior, self.rule, None)
        if decision is not None:  # they were bound by the rule's limits, and so is the constant action
            conduct = replace(deployed, rule=None, chances=made_chances(decision, deployed.scores, self.loss.actions))
        findings = Findings(conduct=conduct, mix=mix, deployed=deployed, class_prior=prior, origin=origin)
        return self._presented(replace(findings, from_file=decision is not None))

    def of_model(self, model: FittedModel, test: Trials | None = None, origin: str | None = None) -> Findings:
        """The headline comes from the test rows; or else from the model's backtest; or else from its own rows."""
        scoring = self.scoring(model)
        trials = _own_trials(scoring) if test is None else test
        prior = self._prior(trials) or (model.class_prior if model.class_prior_is_stated else None)
        rule = self.rule(trials if test is None else loo_trials(scoring)) if callable(self.rule) else self.rule
        try:
            replay = None if model.timeline is None else self._replay(model, prior)
        except MissingColumnError:
            if test is None:
                raise
            replay = None
            notify(
                "The report has no backtest, as the costs or the capacity use a column that only the test rows have."
            )
        if replay is None or test is not None:
            conduct, mix = deployed, _ = conduct_and_mix(trials, self.loss, prior, rule, None)
        else:  # a capacity holds in each period, so it says nothing of all the rows at once
            deployed = replace(Conduct.of(trials, self.loss, prior, None), rule=rule)
            conduct, mix = replay.conduct, replay.mix
        origin = origin or (model.origin if test is None else None)
        findings = Findings(conduct=conduct, mix=mix, deployed=deployed, class_prior=prior, origin=origin)
        findings = replace(findings, promise=None if test is None else self._promise(scoring, prior, rule))
        return self._presented(replace(findings, model=model, replay=replay, is_backtest=conduct is not deployed))

    def scoring(self, model: FittedModel) -> FittedModel:
        """The model that scores the rows."""
        return scoring_model(model, self.class_prior)

    def _promise(self, model: FittedModel, prior: ClassPrior | None, rule: Rule | None) -> xr.Dataset | None:
        """By leave-one-out, if the policy can be followed on the training rows."""
        if not is_rowwise(rule) or (trials := loo_trials_if_possible(model)) is None:
            return None
        try:
            with quietly():
                return risk(trials, self.loss, class_prior=prior, rule=rule)
        except ValueError:  # its costs or its class prior are for the test rows alone
            return None

    def _prior(self, trials: Trials) -> ClassPrior | None:
        if self.class_prior is None:
            return None
        return read_class_prior(self.class_prior, trials.states, trials.state_weight)

    def _replay(self, model: FittedModel, prior: ClassPrior | None) -> Replay:
        assert model.timeline is not None
        with quietly():
            trials = loo_trials(model)
        assert trials.scores.data is not None
        mix = weighing(prior, None)
        factors = None if mix is None else state_factors(mix, trials.state_weight)
        return Replay.of(
            model.timeline,
            trials.scores.data,
            lambda _: self.loss,
            self.rule,
            class_prior=prior,
            groups=trials.groups,
            factors=factors,
        )

    def _presented(self, findings: Findings) -> Findings:
        data = findings.trials.scores.data
        for name in self.by:
            named_column(data, name, "by=")
        columns = () if data is None else tuple(data[name] for name in self.by)
        return replace(findings, conduct=_in_cases(findings), by=columns, unit=self.unit.strip())


def _in_cases(findings: Findings) -> Conduct:
    """Relative weights are scaled to a mean of one, so that the page's counts add up to its number of cases."""
    trials = findings.trials
    if trials.weights is None or findings.counts_cases:
        return findings.conduct
    return replace(findings.conduct, trials=replace(trials, weights=trials.weights / trials.weights.mean()))


def _own_trials(model: FittedModel) -> Trials:
    if not model.has_no_labels:
        return loo_trials(model)
    notify(
        "No training row has a label, so the report's figures come from cases simulated by the model, and hold only "
        "if it is right. To check it, label some cases and pass them as test=(X, y)."
    )
    return predictive_trials(model, _SIMULATED_ROWS, model.rng())
