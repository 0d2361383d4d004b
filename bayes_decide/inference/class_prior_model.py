"""Class priors that are PyMC models."""

import numpy as np

from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, sampled_class_prior
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Labels, Vector
from bayes_decide.inference.builder import (
    ModelError,
    ModelFunction,
    call,
    function_name,
    open_model,
    required_arguments,
)
from bayes_decide.inference.convergence import Convergence
from bayes_decide.inference.nuts import sample_model, sampler_settings

_NAME = "class_prior"


def declare_class_prior(given: ClassPriorLike | ModelFunction | None, counts: Vector) -> None:
    """Add the class prior to the open model: the user's function, or the Dirichlet that the counts update."""
    import pymc as pm

    if callable(given):
        _call(given, counts)
    elif given is None and len(counts) > 1:
        shares = pm.Dirichlet(_NAME, np.ones(len(counts)), dims="state")
        pm.Multinomial("state_counts", n=int(counts.sum()), p=shares, observed=counts.astype(np.int64), dims="state")


def _call(function: ModelFunction, counts: Vector) -> None:
    """Call the user's function in the open model, with the states' counts if it takes them."""
    import pymc as pm

    if (arguments := required_arguments(function)) > 1:
        raise ModelError(f"{function_name(function)} requires {arguments} arguments. Write it as f() or f(counts).")
    call(function, [pm.Data("state_counts", counts.astype(np.int32), dims="state")] if arguments else [])


def sample_class_prior(function: ModelFunction, states: Labels, counts: Vector, seed: int) -> ClassPrior:
    """The posterior of the variable `class_prior` that the user's function declares."""
    from bayes_decide.inference.checks import check_continuous

    with open_model(states) as model:
        _call(function, counts)
    if _NAME not in model.named_vars or tuple(model[_NAME].shape.eval(mode="FAST_COMPILE")) != (len(states),):
        raise ModelError(
            f"{function_name(function)} must declare a variable named {_NAME!r}, with one probability for each of "
            f"{listed(states)} in that order; it declares {listed(model.named_vars)}."
        )
    check_continuous(model)
    source = f"the PyMC model {function_name(function)}"
    if not model.free_RVs:
        return sampled_class_prior(states, model[_NAME].eval(mode="FAST_COMPILE")[None], source)
    data = {"state_counts": counts} if required_arguments(function) else {}
    trace = sample_model(model, [_NAME], sampler_settings(None, draws=1000), seed, data)
    if problems := Convergence.of([trace.values[_NAME]], int(trace.diverging.sum())).problems("bad"):
        notify(
            f"The class prior's fit is bad: {'; '.join(problems)}. Sample it yourself, and pass its draws.",
            even_if_quiet=True,
        )
    return sampled_class_prior(states, trace.flat(_NAME), source)
