"""Small things that every family's PyMC model needs."""

from typing import Any

from bayes_decide.core.types import Labels
from bayes_decide.data.training import Training
from bayes_decide.inference.builder import coordinate


def dimension(rows: Training, word: str, labels: Labels) -> str:
    """Add a labeled dimension to the open model, and give its name."""
    import pymc as pm

    pm.modelcontext(None).add_coord(rows.name(word), coordinate(labels))
    return rows.name(word)


def state_dims(state: int | None) -> tuple[str, ...]:
    """A model of all the states has a leading dimension for them; that of one state has none."""
    return ("state",) if state is None else ()


def for_rows(parameter: Any, rows: Training, state: int | None, chosen: Any = slice(None)) -> Any:
    """A parameter as the chosen rows see it."""
    return parameter[rows.state[chosen]] if state is None else parameter


def feature_dim(x: Any) -> str:
    """The name of the dimension over the columns of `x`, which differs when it is one block among several."""
    import pymc as pm

    return str(pm.modelcontext(None).named_vars_to_dims[x.name][1])


def scale_root(name: str, width: int) -> Any:
    """A prior on the Cholesky factor of a covariance of standardized columns."""
    import pymc as pm

    # An inverse-gamma keeps a state with tied rows from collapsing to no spread at all.
    if width == 1:
        return pm.InverseGamma(name, 1.0, 0.2)[None, None]
    spreads = pm.InverseGamma.dist(1.0, 0.2, shape=width)
    packed = pm.LKJCholeskyCov(name, n=width, eta=2, sd_dist=spreads, compute_corr=False)
    return pm.math.expand_packed_triangular(width, packed)
