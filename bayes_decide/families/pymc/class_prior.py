"""A class prior that is inferred with a PyMC model: one that depends on given columns, or the mix of latent states."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bayes_decide.core.bayes import log
from bayes_decide.core.class_prior import OF_GIVEN_COLUMNS, ClassPrior
from bayes_decide.core.types import Codes, Labels, Table, Vector
from bayes_decide.families.pymc.sampled import SampledSetup
from bayes_decide.families.pymc.setup import with_state_column
from bayes_decide.inference.builder import Conditioned, ModelFunction
from bayes_decide.inference.class_prior_model import Pretest

_MOST_AVERAGED_ROWS = 2000


class Mix(NamedTuple):
    """Draws of the states' shares, by (draw, state), and the log prior density of each."""

    shares: Table
    log_prior: Vector


@dataclass(frozen=True, eq=False)
class InferredPrior:
    """Draws of P(state | given), paired with those of the densities. One of `shares` and `pretest` is set."""

    overall: Vector
    """The mean over the draws and the training rows."""
    shares: Table | None
    """By (draw, state)."""
    pretest: SampledSetup | None
    log_prior: Vector | None = None
    """Of each draw of `shares`."""
    function: ModelFunction | None = None
    """The user's prior on `shares`. A file does not keep it."""

    @classmethod
    def of(cls, mix: Mix | None, pretest: SampledSetup | None, x: Table, function: ModelFunction | None = None) -> Self:
        if pretest is None:
            assert mix is not None
            return cls(mix.shares.mean(axis=0), mix.shares, None, mix.log_prior, function)
        unscaled = cls(np.ones(len(pretest.setup.state_labels)), None, pretest)
        x = x[:: 1 + len(x) // _MOST_AVERAGED_ROWS]
        means = [np.exp(unscaled.log_ratio(x, state, slice(None))).mean() for state in range(len(unscaled.overall))]
        return cls(np.array(means) / np.sum(means), None, pretest)

    def log_ratio(self, x: Table, state: int, draws: slice) -> Table:
        """log P(state | given, draw) - log P(state), by (draw, obs)."""
        if self.pretest is None:
            assert self.shares is not None
            return log(self.shares[draws, state, None] / self.overall[state])
        rows = with_state_column(x, len(self.pretest.setup.given), state)
        return self.pretest.log_density(rows, state, draws) - float(np.log(self.overall[state]))

    def without_rows(self, case: Codes) -> Self:
        return (
            self
            if self.pretest is None
            else replace(self, pretest=self.pretest.without_rows(np.zeros_like(case), case))
        )

    def class_prior(self, states: Labels) -> ClassPrior:
        source = "the fit, with the unlabeled rows" if self.pretest is None else OF_GIVEN_COLUMNS
        return ClassPrior(states, self.overall, source, samples=self.shares)

    @property
    def option(self) -> ModelFunction | None:
        """The `class_prior=` that it was fitted with."""
        if self.pretest is None:
            return self.function
        conditioned = self.pretest.setup.functions[0]
        assert isinstance(conditioned, Conditioned)
        assert isinstance(conditioned.function, Pretest)
        return conditioned.function.function
