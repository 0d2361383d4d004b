"""The log prior density of a model function's draws."""

import numpy as np
import pymc as pm

from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Codes, Table, Vector
from bayes_decide.inference.graphs import depends_on, interpreted, pytensor_lock
from bayes_decide.inference.program import Points, Program
from bayes_decide.inference.terms import substitute


def log_prior_terms(program: Program, points: Points, x: Table, state: Codes) -> dict[str, Vector]:
    """Each free variable's and each potential's log density by draw, given the rows that were sampled.

    As in `pm.compute_log_prior`, it is the density of the variable as declared, and not of its transform.
    """
    model, terms = program.model, program.terms
    declared = zip(model.free_RVs, terms.parameters, strict=True)
    parts = {variable.name: pm.logp(variable, value, warn_rvs=False) for variable, value in declared}
    parts |= {potential.name: potential for potential in model.potentials}
    graphs = substitute([part.sum() for part in parts.values()], terms.replacements)
    if not len(x) and any(depends_on(graph, [terms.x, terms.state]) for graph in graphs):
        raise NotSupportedError(
            "The prior is made from the training rows, and this model holds none.", "Save the model with them."
        )
    function = interpreted([*terms.parameters, terms.x, terms.state], graphs)
    with pytensor_lock, np.errstate(all="ignore"):
        table = np.array([function(*point, x, state.astype(np.int32)) for point in points], dtype=np.float64)
    return dict(zip(parts, table.T, strict=True))
