"""Class priors that are PyMC models."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayes_decide.core.class_prior import ClassPrior, ClassPriorLike, sampled_class_prior
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify
from bayes_decide.core.types import Labels, Vector
from bayes_decide.models.inference.builder import (
    ModelError,
    ModelFunction,
    call,
    function_name,
    open_model,
    required_arguments,
    takes_given,
)
from bayes_decide.models.inference.convergence import Convergence
from bayes_decide.models.inference.nuts import sample_model, sampler_settings

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

NAME = "class_prior"


@dataclass(frozen=True)
class Pretest:
    """A class prior `f(given)` as a model function, whose one modeled column is the state."""

    function: ModelFunction

    @property
    def __name__(self) -> str:
        return function_name(self.function)

    def __call__(self, x: "TensorVariable", state: "TensorVariable", given: object) -> None:
        import pymc as pm

        model = pm.modelcontext(None)
        self.function(given=given)
        shares, states = model.named_vars.get(model.name_for(NAME)), model.coords["state"]
        if shares is None or tuple(shares.shape.eval(mode="FAST_COMPILE"))[1:] != (len(states),):
            raise ModelError(
                f"{self.__name__} must declare a variable named {NAME!r} with dims=('obs', 'state'): "
                f"probabilities for each row, of {listed(states)} in that order."
            )
        pm.Categorical("true_state", p=shares, observed=x[:, 0])


def declare_shares(function: ModelFunction | None, states: Labels) -> "TensorVariable":
    """Add the states' mix to the open model: the user's `f()`, or else a flat Dirichlet."""
    import pymc as pm

    if function is None:
        return pm.Dirichlet(NAME, np.ones(len(states)), dims="state")
    call(function, [])
    return _declared(function, states)


def _declared(function: ModelFunction, states: Labels) -> "TensorVariable":
    import pymc as pm

    model = pm.modelcontext(None)
    if NAME not in model.named_vars or tuple(model[NAME].shape.eval(mode="FAST_COMPILE")) != (len(states),):
        raise ModelError(
            f"{function_name(function)} must declare a variable named {NAME!r}, with one probability for each of "
            f"{listed(states)} in that order; it declares {listed(model.named_vars)}."
        )
    return model[NAME]


def declare_class_prior(given: ClassPriorLike | ModelFunction | None, counts: Vector) -> None:
    """Add the class prior to the open model: the user's function, or the Dirichlet that the counts update."""
    import pymc as pm

    if callable(given):
        _call(given, counts)
    elif given is None and len(counts) > 1:
        shares = pm.Dirichlet(NAME, np.ones(len(counts)), dims="state")
        pm.Multinomial("state_counts", n=int(counts.sum()), p=shares, observed=counts.astype(np.int64), dims="state")


def _call(function: ModelFunction, counts: Vector) -> None:
    """Call the user's function in the open model, with the states' counts if it takes them."""
    import pymc as pm

    if takes_given(function):
        raise ModelError(
            f"The class prior {function_name(function)} takes given columns, so it is fitted with the model. Use "
            "BayesClassifier(bd.PyMCModel(..., given=[...]), class_prior=...)."
        )
    if (arguments := required_arguments(function)) > 1:
        raise ModelError(f"{function_name(function)} requires {arguments} arguments. Write it as f() or f(counts).")
    call(function, [pm.Data("state_counts", counts.astype(np.int32), dims="state")] if arguments else [])


def sample_class_prior(function: ModelFunction, states: Labels, counts: Vector, seed: int) -> ClassPrior:
    """The posterior of the variable `class_prior` that the user's function declares."""
    from bayes_decide.models.inference.checks import check_continuous

    with open_model(states) as model:
        _call(function, counts)
        _declared(function, states)
    check_continuous(model)
    source = f"the PyMC model {function_name(function)}"
    if not model.free_RVs:
        return sampled_class_prior(states, model[NAME].eval(mode="FAST_COMPILE")[None], source)
    data = {"state_counts": counts} if required_arguments(function) else {}
    trace = sample_model(model, [NAME], sampler_settings(None, draws=1000), seed, data)
    if problems := Convergence.of([trace.values[NAME]], int(trace.diverging.sum())).problems("bad"):
        notify(
            f"The class prior's fit is bad: {'; '.join(problems)}. Sample it yourself, and pass its draws.",
            even_if_quiet=True,
        )
    return sampled_class_prior(states, trace.flat(NAME), source)
