"""A model's likelihood as pure functions of its parameters and the rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.multivariate import MvStudentTRV
from pytensor.compile import SharedVariable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import MvNormalRV

from bayes_decide.inference.graphs import leaf_value


@dataclass(frozen=True)
class Terms:
    """Each observed variable, conditioned on the inputs, and the part of x that it observes.

    The rows enter twice: as `x` wherever a parameter reads them, and as `scored` where they are observed.
    """

    parameters: list[TensorVariable]
    x: TensorVariable
    scored: TensorVariable
    state: TensorVariable
    variables: list[TensorVariable]
    values: list[TensorVariable]
    replacements: dict[TensorVariable, TensorVariable]

    @classmethod
    def of(cls, model: pm.Model) -> Self:
        rows = model["x"]
        x, scored, state = rows.type("x"), rows.type("scored"), pt.ivector("state_index")
        parameters = [variable.type(variable.name) for variable in model.free_RVs]
        inputs = {rows: x, **dict(zip(model.free_RVs, parameters, strict=True))} | _shared_copies(model)
        if "state_index" in model.named_vars:
            inputs[model["state_index"]] = state
        given = {rv: substitute(model.rvs_to_values[rv], inputs) for rv in model.observed_RVs}
        variables = []
        for rv in given:  # each is conditioned on the values of the other observed variables
            others = {other: value for other, value in given.items() if other is not rv}
            variables.append(substitute(rv, inputs | others))
        values = [substitute(value, {x: scored}) for value in given.values()]
        return cls(parameters, x, scored, state, variables, values, inputs | given)

    def measured(self) -> TensorVariable:
        """A new input that says which cells of x were measured."""
        return pt.matrix("measured", dtype="bool", shape=self.x.type.shape)

    def log_densities(self) -> list[TensorVariable]:
        return [pm.logp(variable, value) for variable, value in zip(self.variables, self.values, strict=True)]


def _shared_copies(model: pm.Model) -> dict[TensorVariable, TensorVariable]:
    """The user's shared data as they are now, so that a later change cannot reach a fit that was made with them."""
    leaves = ancestors([*model.basic_RVs, *model.potentials, *model.deterministics])
    return {
        leaf: type(leaf)(type=leaf.type, value=leaf.get_value(), strict=False, name=leaf.name)
        for leaf in leaves
        if isinstance(leaf, SharedVariable) and leaf_value(leaf) is not None
    }


def substitute[Graph: (TensorVariable, list[TensorVariable])](
    variable: Graph, replacements: dict[TensorVariable, TensorVariable]
) -> Graph:
    """A variable, or a list of them, with some ancestors replaced."""
    if not isinstance(variable, list) and variable in replacements:
        return replacements[variable]
    replaced: Graph = graph_replace(variable, replacements, strict=False)
    return replaced


def by_row(log_density: TensorVariable) -> TensorVariable:
    """Sum a log density over every axis but the rows."""
    return log_density.sum(axis=tuple(range(1, log_density.ndim)))


def is_elliptical(variable: TensorVariable) -> bool:
    """Whether it is a multivariate normal or t, or a mixture of them, whose marginals are known."""
    if isinstance(variable.owner.op, MixtureRV):
        return all(map(is_elliptical, variable.owner.inputs[2:]))
    return isinstance(variable.owner.op, MvNormalRV | MvStudentTRV)


def marginal_log_density(variable: TensorVariable, value: TensorVariable, measured: TensorVariable) -> TensorVariable:
    """The log density of the measured entries. A joint variable that is not elliptical needs all of them or none."""
    if is_elliptical(variable):
        return _elliptical(variable, value, measured)
    whole = pm.logp(variable, value, warn_rvs=False)
    return pt.switch(measured.all(axis=tuple(range(whole.ndim, value.ndim))), whole, 0.0)


def _elliptical(variable: TensorVariable, value: TensorVariable, measured: TensorVariable) -> TensorVariable:
    """The marginal log density of a multivariate normal or t, or of a mixture of them."""
    op = variable.owner.op
    if isinstance(op, MixtureRV):
        _, weights, *components = variable.owner.inputs
        if len(components) == 1:
            each = _elliptical(components[0], value[..., None, :], measured[..., None, :])
        else:
            each = pt.stack([_elliptical(component, value, measured) for component in components], axis=-1)
        return pt.logsumexp(pt.log(weights) + each, axis=-1)
    *tails, center, scale = op.dist_params(variable.owner)
    # A missing feature is given unit variance, no correlation and no deviation, so it adds nothing to the distance
    # or the determinant.
    both = measured[..., :, None] & measured[..., None, :]
    root = pt.linalg.cholesky(pt.switch(both, scale, pt.eye(value.shape[-1])))
    white = pt.linalg.solve_triangular(root, pt.switch(measured, value - center, 0.0), lower=True, b_ndim=1)
    distance, count = (white**2).sum(axis=-1), measured.astype("float64").sum(axis=-1)
    half_log_det = pt.log(pt.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
    if not tails:
        return -0.5 * (distance + count * np.log(2 * np.pi)) - half_log_det
    nu = tails[0].astype("float64")
    constant = pt.gammaln((nu + count) / 2) - pt.gammaln(nu / 2) - count / 2 * pt.log(nu * np.pi)
    return constant - half_log_det - (nu + count) / 2 * pt.log1p(distance / nu)
