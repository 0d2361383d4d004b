"""What an action of a process shows of the state: from a table, from distributions, or from a fitted classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_decide.core.bayes import log, posterior
from bayes_decide.core.labels import encode, is_one_label
from bayes_decide.core.notices import quietly
from bayes_decide.core.types import Codes, Labels, Table
from bayes_decide.decision.steps.actions import pooled_readings
from bayes_decide.decision.steps.solver import drawn
from bayes_decide.fitted.model import FittedModel
from bayes_decide.fitted.simulation import recorded_rows
from bayes_decide.models.abilities import HasCdf, all_have
from bayes_decide.models.queries import shape

_SIMULATED, _SIMULATED_IF_SAMPLED = 100_000, 20_000
_MOST_CUTS = 2000


@dataclass(frozen=True)
class TabledReadings:
    labels: Labels
    chances: Table
    """By (state, reading)."""

    def table(self, most: int) -> Table:
        """P(reading | state) by (state, reading), for the solver."""
        return pooled_readings(self.chances, max(most, 2 * len(self.chances)))

    def log_likelihood(self, reading: Any) -> Table:
        """By (obs, state), of a user's one reading or several."""
        codes = encode([reading] if is_one_label(reading) else reading, self.labels, "reading", "reading")
        return log(self.chances.T[codes])

    def simulated(self, state: Codes, rng: np.random.Generator) -> Table:
        """As `log_likelihood`, of a reading that is drawn in each of these states."""
        return log(self.chances.T[drawn(self.chances[state], rng)])


@dataclass(frozen=True)
class ModeledReadings:
    """A reading is a row of the model's posterior predictive."""

    model: FittedModel
    order: Codes
    """Where each state of the process stands among the model's."""

    def table(self, most: int) -> Table:
        model, (x, state, log_likelihood) = self.model, self._pool
        is_one_number = len(model.features) == 1 and model.schema.levels[0] is None and not np.isnan(x).any()
        if is_one_number and all_have(model.density, HasCdf):
            cuts = np.unique(x)  # the samples only place the cuts, and the chances between those are exact
            cuts = cuts[np.unique(np.linspace(0, len(cuts) - 1, _MOST_CUTS).astype(np.intp))]
            chances = np.diff(shape.cdf(model.density, cuts)[:, self.order], axis=0, prepend=0, append=1).clip(0).T
        else:
            counts = np.bincount(state, minlength=len(self.order)).clip(1)
            chances = (posterior(log_likelihood, np.log(counts)) / counts).T
        return pooled_readings(chances / chances.sum(axis=1, keepdims=True), most)

    def log_likelihood(self, reading: Any) -> Table:
        if isinstance(reading, Mapping | pd.Series) and set(self.model.features) <= set(reading.keys()):
            reading = pd.DataFrame({name: np.atleast_1d(value) for name, value in reading.items()})
        elif np.ndim(reading) < 2:
            values = np.reshape(reading, (-1, len(self.model.features)))
            reading = pd.DataFrame(values, columns=list(self.model.features)) if self.model.schema.named else values
        return self.model.conditional.log_likelihood(self.model.read(reading)[0])[:, self.order]

    def simulated(self, state: Codes, rng: np.random.Generator) -> Table:
        _, of_pool, log_likelihood = self._pool
        starts = of_pool.searchsorted(np.arange(len(self.order) + 1))
        return log_likelihood[rng.integers(starts[state], starts[state + 1])]

    @cached_property
    def _pool(self) -> tuple[Table, Codes, Table]:
        """Readings with any gaps that the model expects, their states in rising order, and their log likelihoods."""
        model, count = self.model, _SIMULATED_IF_SAMPLED if self.model.sampled else _SIMULATED
        x, state = recorded_rows(model.density, count, len(self.order), model.rng(), None)
        order = np.argsort(state := np.argsort(self.order)[state], kind="stable")
        with quietly():
            return x[order], state[order], model.conditional.log_likelihood(x[order])[:, self.order]


type Readings = TabledReadings | ModeledReadings
