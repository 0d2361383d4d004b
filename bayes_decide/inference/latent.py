"""One PyMC model of rows whose states may be unknown, and so are summed out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayes_decide.core.types import Codes, Mask, Table
from bayes_decide.inference.builder import observe
from bayes_decide.inference.program import Program
from bayes_decide.inference.terms import substitute


@dataclass(frozen=True)
class Factor:
    """A program with parameters of its own, and the rows as it sees them in each state that it serves."""

    program: Program
    scope: str
    rows: dict[int, Table]
    measured: Mask

    def name(self, variable: str) -> str:
        return f"{self.scope}::{variable}" if self.scope else variable

    def declare(self) -> dict[int, TensorVariable]:
        """Add its priors to the open model. Gives the log density of each row in each of its states."""
        program, terms, count = self.program, self.program.terms, len(self.measured)
        with pm.Model(name=self.scope) as model:
            spread_over_states = np.arange(count) % len(program.states)
            observe(program.function, next(iter(self.rows.values())), spread_over_states, program.features)
            model.root.observed_RVs.clear()  # each row counts once, in the sum over its states
            inputs = dict(zip(terms.parameters, (model[name] for name in program.free), strict=True))
            measured = None if self.measured.all() else pm.Data("x_measured", self.measured).astype("bool")
            graph, densities = program.row_log_density(measured), {}
            for state, rows in self.rows.items():
                x = pm.Data(f"x_in_state_{state}", rows, shape=(None, rows.shape[1]))
                index = pt.full((x.shape[0],), state, dtype="int32")
                densities[state] = substitute(graph, inputs | {terms.x: x, terms.state: index})
        return densities


def declare_latent(factors: Sequence[Factor], state: Codes, log_shares: TensorVariable | None) -> None:
    """Add the likelihood to the open model. A `state` of -1 is unknown. With no `log_shares`, a factor has them."""
    densities, states = [factor.declare() for factor in factors], range(len(factors[0].program.states))
    table = pt.stack([pt.add(0.0, *(part[code] for part in densities if code in part)) for code in states], axis=1)
    is_possible = pm.Data("possible_states", (state[:, None] == states) | (state[:, None] < 0)).astype("bool")
    joint = table if log_shares is None else table + log_shares
    pm.Potential("rows_in_any_state", pt.logsumexp(pt.where(is_possible, joint, -np.inf), axis=1).sum())
