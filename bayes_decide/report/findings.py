"""What a report is about, and the figures that several of its sections need."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.class_prior import ClassPrior
from bayes_decide.core.loss import Loss
from bayes_decide.core.notices import notify
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Label
from bayes_decide.evaluation.mix import as_population
from bayes_decide.evaluation.risk import risk
from bayes_decide.fitted.model import FittedModel


@dataclass(frozen=True)
class Findings:
    trials: Trials
    loss: Loss
    model: FittedModel | None = None
    """None for the trials of another classifier."""
    decision: pd.Series | None = None
    """The decisions that were really made, if they are known."""
    notices: tuple[str, ...] = ()
    """Those that were given while the trials were made."""

    @classmethod
    def of(cls, model: FittedModel, trials: Trials, loss: Loss | None = None, notices: Sequence[str] = ()) -> Self:
        """Of a model's trials. The notices that were recorded while making them go to the user and on the page."""
        for message in notices:
            notify(message)
        return cls(trials, model.chosen_loss(loss), model, notices=tuple(notices))

    @property
    def class_prior(self) -> ClassPrior | None:
        """What weighs the states, where the trials' own mix is not the one to expect."""
        return self.model.class_prior if self.model and self.model.class_prior_is_stated else None

    @cached_property
    def risk(self) -> xr.Dataset:
        return risk(self.trials, self.loss, class_prior=self.class_prior)

    @cached_property
    def weighted_trials(self) -> Trials:
        """The trials, under the mix of states to expect."""
        return self.trials if self.class_prior is None else as_population(self.trials, self.class_prior)

    @cached_property
    def focus(self) -> Label:
        """The state that curves are drawn for, and always named: the one where the action matters most."""
        costs = self.trials.scores.costs(self.loss).mean(axis=(0, 1))
        costs = costs[:, costs.argmin(axis=1)]  # an action that suits no state has no say
        return self.trials.states[int(np.lexsort((self.trials.state_weight, -np.ptp(costs, axis=1)))[0])]
