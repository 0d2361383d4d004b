"""P(state), with its uncertainty and where it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.bayes import log
from bayes_decide.core.intervals import interval_levels
from bayes_decide.core.labels import alignment, as_labels, listed, position
from bayes_decide.core.options import check_choice, check_fraction
from bayes_decide.core.probability import as_distributions
from bayes_decide.core.rows import check_length, check_same_index
from bayes_decide.core.types import Floats, Label, Labels, Table, Vector

_QUANTILES = 4000
_NAME = "The class prior"


@dataclass(frozen=True, eq=False, repr=False)
class ClassPrior:
    """The probability of each state before a row is seen. Every `class_prior=` accepts one.

    `probability` is the mean, by state or by (obs, state). The uncertainty about it, if any, is a
    Dirichlet `concentration` or a table of `samples`.
    """

    states: Labels
    probability: Floats
    source: str
    concentration: Vector | None = None
    samples: Table | None = None
    index: pd.Index | None = None
    guessed: bool = False
    """Whether it only stands in for the unknown class prior behind some probabilities."""

    @property
    def log(self) -> Floats:
        """The logarithm of `probability`."""
        return log(self.probability)

    @property
    def per_row(self) -> bool:
        """Whether each row has its own."""
        return self.probability.ndim == 2

    @property
    def uncertain(self) -> bool:
        """Whether it has a spread, which intervals on risk then include."""
        return self.concentration is not None or self.samples is not None

    @property
    def overall(self) -> Vector:
        """One probability a state, averaged over rows if each has its own."""
        overall: Vector = np.atleast_2d(self.probability).mean(axis=0)
        return overall

    def interval(self, probability: float = 0.9) -> pd.DataFrame:
        """Each state's mean and equal-tailed interval."""
        check_fraction("probability", probability)
        draws = draw_class_priors(self, _QUANTILES, np.random.default_rng(0))
        lower, upper = np.quantile(draws, interval_levels(probability), axis=0)
        states = pd.Index(self.states, name="state", tupleize_cols=False)
        return pd.DataFrame({"mean": self.overall, "lower": lower, "upper": upper}, states)

    def __getitem__(self, state: Label) -> float:
        return float(self.overall[position(state, self.states, "state")])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.probability, dtype=dtype)

    def __repr__(self) -> str:
        shares = ", ".join(f"{state!r}: {share:.4g}" for state, share in zip(self.states, self.overall, strict=True))
        return f"ClassPrior({{{shares}}}, source: {self.source})"


type ClassPriorLike = ClassPrior | str | Mapping[Any, Any] | pd.Series | pd.DataFrame | xr.DataArray
"""What `class_prior=` takes: "uniform", "empirical", each state's probability, draws of them, or one set a row."""


def uniform_class_prior(states: Labels) -> ClassPrior:
    return ClassPrior(states, np.full(len(states), 1 / len(states)), "uniform")


def counted_class_prior(states: Labels, counts: Vector) -> ClassPrior:
    """The posterior under Dirichlet(1)."""
    source = "the counts of the labeled rows, which are a prevalence only if the rows are a random sample"
    return ClassPrior(states, (counts + 1) / (counts + 1).sum(), source, concentration=counts + 1.0)


def sampled_class_prior(states: Labels, samples: Table, source: str) -> ClassPrior:
    samples = as_distributions(samples, _NAME)
    return ClassPrior(states, samples.mean(axis=0), source, samples=samples)


def draw_class_priors(class_prior: ClassPrior, count: int, rng: np.random.Generator) -> Table:
    if class_prior.concentration is not None:
        return rng.dirichlet(class_prior.concentration, count)
    if class_prior.samples is not None:
        return class_prior.samples[np.resize(rng.permutation(len(class_prior.samples)), count)]
    return np.tile(class_prior.overall, (count, 1))


def check_prior_rows(class_prior: ClassPrior, index: pd.Index) -> None:
    if class_prior.per_row:
        check_length(_NAME, len(class_prior.probability), len(index))
        check_same_index(_NAME, class_prior.index, index)


def _in_order(class_prior: ClassPrior, states: Labels) -> ClassPrior:
    order = alignment(class_prior.states, states, _NAME, entry="probability")
    return replace(
        class_prior,
        states=states,
        probability=class_prior.probability[..., order],
        concentration=None if class_prior.concentration is None else class_prior.concentration[order],
        samples=None if class_prior.samples is None else class_prior.samples[:, order],
    )


def read_class_prior(given: Any, states: Labels, counts: Vector | None = None) -> ClassPrior:
    """Any form of `class_prior=` but a PyMC function. `counts` are those of the labeled rows, if there are any."""
    if isinstance(given, ClassPrior):
        return _in_order(given, states)
    if isinstance(given, str):
        return _named(given, states, counts)
    if isinstance(given, pd.DataFrame):
        given = xr.DataArray(given.to_numpy(), {"obs": given.index, "state": given.columns}, ("obs", "state"))
    if isinstance(given, xr.DataArray):
        return _in_order(_from_array(given), states)
    if isinstance(given, Mapping | pd.Series):
        return _from_mapping(dict(given.items()), states)
    if callable(given):
        raise TypeError("A PyMC class prior is sampled by BayesClassifier. Fit with it, then pass clf.class_prior_.")
    raise TypeError(
        f"{_NAME} must say which probability belongs to which state: give a mapping from each of {listed(states)} "
        f"to its probability, not a {type(given).__name__}."
    )


def _named(name: str, states: Labels, counts: Vector | None) -> ClassPrior:
    check_choice("class_prior", name, ("uniform", "empirical"))
    if name == "uniform":
        return uniform_class_prior(states)
    if counts is None:
        raise ValueError("class_prior='empirical' needs labeled rows to count. Give each state's probability.")
    return ClassPrior(states, counts / counts.sum(), "the shares of the labeled rows")


def _from_mapping(given: dict[Any, Any], states: Labels) -> ClassPrior:
    if any(hasattr(value, "ppf") for value in given.values()):
        return _from_distribution(given, states)
    order = alignment(as_labels(given, "state"), states, _NAME, entry="probability")
    try:
        values = np.array([float(value) for value in given.values()])
    except (TypeError, ValueError):
        raise TypeError(f"{_NAME} must map each state to one number; got {given!r}.") from None
    return ClassPrior(states, as_distributions(values[order], _NAME), "given")


def _from_distribution(given: dict[Any, Any], states: Labels) -> ClassPrior:
    if len(given) != 1 or len(states) != 2:
        raise ValueError(
            "A distribution can describe the class prior of one of two states, as in {'case': scipy.stats.beta(4, 96)}."
            " For more states give draws, as a DataArray over 'draw' and 'state'."
        )
    ((state, distribution),) = given.items()
    low, high = distribution.support()
    if not 0 <= low <= high <= 1:
        raise ValueError(f"{_NAME} of {state!r} ranges from {low} to {high}. Use a distribution on 0 to 1, as a beta.")
    shares = np.append(distribution.ppf((np.arange(_QUANTILES) + 0.5) / _QUANTILES), distribution.mean())
    table = np.column_stack([1 - shares, shares][:: 1 if position(state, states, "state") else -1])
    return ClassPrior(states, table[-1], f"a given distribution for {state!r}", samples=table[:-1])


def _from_array(array: xr.DataArray) -> ClassPrior:
    others = set(array.dims) - {"state"}
    if "state" not in array.indexes or not (others <= {"chain", "draw"} or others == {"obs"}):
        raise ValueError(
            f"{_NAME} needs a labeled dimension 'state', with draws ('chain', 'draw') or rows ('obs') beside it, "
            f"not both; got {listed(array.dims)}."
        )
    states = as_labels(array.indexes["state"], "state")
    values = np.asarray(array.transpose(..., "state").values, dtype=np.float64)
    if others and "obs" not in others:
        return sampled_class_prior(states, values.reshape(-1, len(states)), "given draws")
    source = "given for each row" if others else "given"
    return ClassPrior(states, as_distributions(values, _NAME), source, index=array.indexes.get("obs"))
