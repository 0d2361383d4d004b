"""What a report is about, and the figures that several of its sections need."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.loss import Loss
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Floats, Label, Table
from bayes_decide.decision.rule import Rule, is_rowwise
from bayes_decide.decision.thresholds import equivalent_costs
from bayes_decide.evaluation.judging import Conduct, figures
from bayes_decide.evaluation.mix import state_factors
from bayes_decide.evaluation.resampling import DRAWS
from bayes_decide.fitted.model import FittedModel
from bayes_decide.report.ledger import Ledger
from bayes_decide.selection.replay import Replay

INTERVAL = 0.9


@dataclass(frozen=True, kw_only=True)
class Findings:
    conduct: Conduct
    """What the policy did, on the rows behind the headline figure."""
    mix: ClassPrior | None
    """What weighs the states, where the rows' own mix is not the one to expect."""
    deployed: Conduct
    """The policy as it stands today. It differs from `conduct` where that is a backtest's."""
    class_prior: ClassPrior | None = None
    """The one that the user stated, at the fit or since."""
    model: FittedModel | None = None
    """None for the trials of another classifier."""
    replay: Replay | None = None
    is_backtest: bool = False
    """Whether `conduct` is that replay's."""
    from_file: bool = False
    """Whether `conduct` holds decisions that were really made, by whatever rule."""
    by: tuple[pd.Series, ...] = ()
    """Columns of the headline's rows, each of which divides them into subgroups."""
    unit: str = ""
    origin: str | None = None
    """Where the headline's rows came from."""
    promise: xr.Dataset | None = None
    """If those are test rows, the result of `bd.risk` on the model's own."""

    @property
    def trials(self) -> Trials:
        return self.conduct.trials

    @property
    def loss(self) -> Loss:
        return self.conduct.loss

    @property
    def rule(self) -> Rule | None:
        return self.deployed.rule

    @property
    def is_plain_bayes(self) -> bool:
        return self.rule is None and not self.from_file

    @property
    def has_capacity(self) -> bool:
        return not is_rowwise(self.rule)

    @property
    def cases(self) -> float:
        """How many cases the rows stand for."""
        return float(self.trials.state_weight.sum())

    @property
    def counts_cases(self) -> bool:
        """Whether the weights add up to a number of cases. A survey's say only how much each row matters."""
        trials, model = self.trials, self.model
        is_sampled = model is not None and trials.kind == "loo" and model.rows.statistics is not None
        return trials.weights is None or trials.weights_are_counts or trials.weights_undo_copies or is_sampled

    @cached_property
    def risk(self) -> xr.Dataset:
        return self.judge(self.conduct)

    @cached_property
    def backtest(self) -> xr.Dataset | None:
        """The result of `bd.backtest`."""
        return None if self.replay is None else self.replay.result(INTERVAL)

    def judge(self, conduct: Conduct) -> xr.Dataset:
        """The result of `bd.risk`, with the states in the report's order."""
        rng = np.random.default_rng(0)
        result = figures(conduct.tally(self.mix, DRAWS, rng), self.trials.states, self.loss, INTERVAL, rng)
        return result.isel(state=self.state_order)

    def following(self, rule: Rule | None) -> Conduct:
        """What another rule would do with the same probabilities."""
        return Conduct.of(replace(self.trials, scores=self.conduct.scores, tied_odds=None), self.loss, None, rule)

    @cached_property
    def state_order(self) -> list[int]:
        """The positions of the trials' states, in the order in which the user's loss lists them."""
        return [self.trials.states.index(state) for state in self.loss.states]

    @cached_property
    def weighed(self) -> Conduct:
        """With the mix of states to expect in its rows' weights."""
        return self.conduct.reweighed(None if self.mix is None else state_factors(self.mix, self.trials.state_weight))

    @cached_property
    def weighted_trials(self) -> Trials:
        """The trials with that mix, and with the probabilities that the policy acts on."""
        if self.mix is None and self.class_prior is None:
            return self.trials
        if self.is_backtest:
            return self.weighed.trials
        return replace(self.weighed.trials, scores=self.trials.scores.under(self.conduct.scores.class_prior))

    @cached_property
    def ledger(self) -> Ledger:
        paid = float(np.abs(self.risk["state_risk"]).max())
        return Ledger(self.unit, shows_gains=bool(self.risk["risk"] < 0), rounding=1e-12 * paid)

    @cached_property
    def rule_costs(self) -> Floats | None:
        """By (obs, state, action), the costs that the policy's thresholds follow from, if it has thresholds."""
        conduct = self.conduct if self.has_capacity else self.deployed
        return None if self.from_file else equivalent_costs(conduct.rule, conduct.scores, self.loss)

    @cached_property
    def _mean_costs(self) -> Table:
        return np.asarray(self.conduct.costs.mean(axis=(0, 1)))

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
