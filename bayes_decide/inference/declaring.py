"""Small things that the built-in families' PyMC models share."""

from typing import TYPE_CHECKING

from bayes_decide.core.types import Codes, Labels
from bayes_decide.inference.builder import coordinate

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable


def dimension(name: str, labels: Labels) -> str:
    """Add a labeled dimension to the open model, and give its name."""
    import pymc as pm

    pm.modelcontext(None).add_coord(name, coordinate(labels))
    return name


def state_dims(state: int | None) -> tuple[str, ...]:
    """A model of all the states has a leading dimension for them; that of one state has none."""
    return ("state",) if state is None else ()


def for_rows(parameter: "TensorVariable", row_states: Codes, state: int | None) -> "TensorVariable":
    """A parameter as rows of these states see it. In the model of one `state` they all see the same."""
    return parameter[row_states] if state is None else parameter


def feature_dim(x: "TensorVariable") -> str:
    """The name of the dimension over the columns of `x`, which differs when it is one block among several."""
    import pymc as pm

    return str(pm.modelcontext(None).named_vars_to_dims[x.name][1])


def scale_root(name: str, width: int) -> "TensorVariable":
    """A prior on the Cholesky factor of a covariance of standardized columns."""
    import pymc as pm

    # An inverse-gamma keeps a state with tied rows from collapsing to no spread at all.
    if width == 1:
        return pm.InverseGamma(name, 1.0, 0.2)[None, None]
    spreads = pm.InverseGamma.dist(1.0, 0.2, shape=width)
    packed = pm.LKJCholeskyCov(name, n=width, eta=2, sd_dist=spreads, compute_corr=False)
    return pm.math.expand_packed_triangular(width, packed)
