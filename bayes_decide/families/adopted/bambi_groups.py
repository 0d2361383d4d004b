"""Groups that a Bambi model never saw. Their effects are drawn from the fitted hierarchy, once for each draw."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayes_decide.core.types import Array, Label
from bayes_decide.families.adopted.presampled import Variables
from bayes_decide.inference.builder import ModelError

_GROUPS, _SLOPES = "__factor_dim", "__expr_dim"
"""How the names of a group-specific term's dimensions end."""


def grouping_columns(design: Any) -> set[Label]:
    """The columns whose values name groups, as `site` does in (1 | site) and in (age | C(site))."""
    terms = design.group.terms.values() if design.group else ()
    parts = (part for term in terms for part in term.factor.components)
    return {name for part in parts for name in part.var_names if part.name in (name, f"C({name})")}


def predictor_columns(design: Any) -> set[Label]:
    """The columns whose values are multiplied by a coefficient, or say which coefficient applies."""
    expressions = [*design.model.common_terms, *(term.expr for term in design.model.group_terms)]
    return {name for expression in expressions for name in expression.var_names}


def with_fresh_effects(
    model: Any, posterior: Variables, columns: Collection[Label], version: int | None = None
) -> Variables:
    """The draws, in which every group of these columns has one and the same new effect. Any group is then a new one.

    With a `version`, each group has its own, and these differ from version to version.
    """
    redrawn = dict(posterior)
    for place, term in enumerate(model.parameters[model.family.likelihood.parent].group_specific_terms.values()):
        if not term.term.factor.var_names.isdisjoint(columns):
            name = term.alias or term.name
            redrawn[name] = _fresh_effect(model, term, posterior, place, version).broadcast_like(posterior[name])
    return redrawn


def _fresh_effect(model: Any, term: Any, posterior: Variables, place: int, version: int | None) -> xr.DataArray:
    import pymc as pm

    from bayes_decide.inference.graphs import pytensor_lock

    name, prior = term.alias or term.name, term.prior
    groups = [dim for dim in posterior[name].dims if str(dim).endswith(_GROUPS)]
    effects = posterior[name].isel(dict.fromkeys(groups, 0), drop=True)
    effects = effects.transpose("chain", "draw", *(dim for dim in effects.dims if str(dim).endswith(_SLOPES)), ...)
    each = effects if version is None else posterior[name].transpose(*groups, *effects.dims)
    seed = place if version is None else np.random.default_rng([place, version])
    try:
        parameters = _parameters(term, posterior, effects)
        is_noncentered = model.noncentered if getattr(prior, "noncentered", None) is None else prior.noncentered
        if is_noncentered:  # Bambi then multiplies a standard normal by sigma, and ignores any mu
            parameters = {"sigma": parameters["sigma"]}
        distribution = (prior.dist or getattr(pm, prior.name)).dist(**parameters, shape=each.shape)
        if distribution.owner.op.ndim_supp:
            raise ValueError("it ties the groups together")
        with pytensor_lock:
            return each.copy(data=pm.draw(distribution, random_seed=seed, mode="FAST_COMPILE"))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"A row is of a new or missing group, whose effect cannot be drawn from the prior of {name!r} ({error}). "
            "Give the term a prior that is alike for all groups, such as Bambi's default, and keep the draws of its "
            "hyperparameters in the trace. Or drop those rows."
        ) from error


def _parameters(term: Any, posterior: Variables, like: xr.DataArray) -> Mapping[str, Array]:
    """Those of the term's prior, in the shape of one group's draws."""
    found = {}
    for key, value in term.prior.args.items():
        if hasattr(value, "args"):  # a hyperprior
            name = f"{term.alias or term.name}_{term.hyperprior_alias.get(key, key)}"
            value = posterior[name].broadcast_like(like).transpose(*like.dims).values
        found[key] = np.broadcast_to(value, like.shape)
    return found
