"""The log prior of a PyMC model function's draws, in each run of the sampler."""

from collections.abc import Sequence

import numpy as np

from bayes_decide.core.types import Table
from bayes_decide.data.training import Training
from bayes_decide.families.pymc.setup import ModelSetup
from bayes_decide.inference.nuts import Trace


def log_prior_by_run(setup: ModelSetup, traces: Sequence[Trace], rows: Training) -> dict[str, Table]:
    """For each variable, by (draw, run). It is zero in a state whose function has no such variable."""
    from bayes_decide.inference.priors import log_prior_terms  # it loads PyMC

    tables: dict[str, Table] = {}
    for run, trace in enumerate(traces):
        program, (x, _, states) = setup.program(run), setup.sampler_rows(rows, run)
        for name, values in log_prior_terms(program, program.points(trace), x, states).items():
            tables.setdefault(name, np.zeros((len(values), len(traces))))[:, run] = values
    return tables
