"""P(state), with its uncertainty and where it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import DTypeLike

from bayes_decide.core.bayes import interval_levels, log
from bayes_decide.core.draws import with_our_dims
from bayes_decide.core.labels import ByLabel, alignment, as_labels, listed, position
from bayes_decide.core.notices import check_choice, check_fraction
from bayes_decide.core.probability import as_distributions
from bayes_decide.core.rows import check_length, check_same_index
from bayes_decide.core.types import Codes, Floats, Label, Labels, Table, Vector

_QUANTILES = 4000
_NAME = "The class prior"
OF_GIVEN_COLUMNS = "a model of the given columns, averaged"
"""The source of a class prior that was fitted as `f(given)`. Model files hold this text, so it must not change."""


@dataclass(frozen=True, eq=False, repr=False)
class ClassPrior:
    """The probability of each state before a row is seen, with its uncertainty.

    You get one from a classifier's `class_prior_`, from `Trials.class_prior` or from `estimate_class_prior`.
    Every `class_prior=` accepts one. `prior[state]` gives one state's probability, and `np.asarray(prior)` all.

    Attributes
    ----------
    states : tuple
        The states, in the order of `probability`.
    probability : ndarray
        The mean probability by state, or by (obs, state) if each row has its own.
    source : str
        Where it came from, in words.

    Notes
    -----
    The uncertainty, if any, is held as a Dirichlet `concentration` or as a table of `samples`.

    In place of a ClassPrior, `class_prior=` also takes:

    - a mapping or Series from each state to its probability;
    - "uniform", or "empirical" for the shares of the labeled rows where there are any;
    - for two states, a SciPy distribution of one's share, as in `{"case": scipy.stats.beta(4, 96)}`;
    - draws, as a DataArray over `draw` (and `chain`) and `state`;
    - one class prior a row, as a DataFrame with a column for each state, or a DataArray over `obs` and `state`.

    Examples
    --------
    >>> clf = bd.BayesClassifier("lda").fit([[1], [2], [3], [4], [5], [7], [8], [9]], list("aaaaabbb"))
    >>> prior = clf.class_prior_  # each state's count plus one, as a share
    >>> prior["a"], prior.uncertain
    (0.6, True)
    >>> prior.interval(0.8).round(1)
           mean  lower  upper
    state
    a       0.6    0.4    0.8
    b       0.4    0.2    0.6
    """

    states: Labels
    probability: Floats
    source: str
    concentration: Vector | None = None
    samples: Table | None = None
    index: pd.Index | None = None
    guessed: bool = False
    """Whether the user gave probabilities without their class prior, so that this one is a guess from the labels."""

    @property
    def log(self) -> Floats:
        """The logarithm of `probability`."""
        return log(self.probability)

    @property
    def per_row(self) -> bool:
        """Whether each row has its own class prior."""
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
        """Give each state's mean probability and an equal-tailed interval around it.

        Parameters
        ----------
        probability : float, default 0.9
            The probability that the interval holds, strictly between 0 and 1.

        Returns
        -------
        DataFrame
            A row for each state, with the columns `mean`, `lower` and `upper`. They are equal unless the class
            prior is `uncertain`.

        Notes
        -----
        The ends are quantiles of 4,000 draws with a fixed seed, so every call gives the same result.
        """
        check_fraction("probability", probability)
        draws = draw_class_priors(self, _QUANTILES, np.random.default_rng(0))
        lower, upper = np.quantile(draws, interval_levels(probability), axis=0)
        states = pd.Index(self.states, name="state", tupleize_cols=False)
        return pd.DataFrame({"mean": self.overall, "lower": lower, "upper": upper}, states)

    def __getitem__(self, state: Label) -> float:
        return float(self.overall[position(state, self.states, "state")])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        return np.array(self.probability, dtype=dtype)

    def __repr__(self) -> str:
        shares = ", ".join(f"{state!r}: {share:.4g}" for state, share in zip(self.states, self.overall, strict=True))
        return f"ClassPrior({{{shares}}}, source: {self.source})"


type ClassPriorLike = ClassPrior | str | Mapping[Any, Any] | pd.Series | pd.DataFrame | xr.DataArray
"""What `class_prior=` takes: "uniform", "empirical", each state's probability, draws of them, or one set a row."""


def uniform_class_prior(states: Labels) -> ClassPrior:
    return ClassPrior(states, np.full(len(states), 1 / len(states)), "uniform")


def counted_class_prior(states: Labels, counts: Vector) -> ClassPrior:
    """The posterior from each state's count of rows, under a uniform Dirichlet(1) prior."""
    source = "the counts of the labeled rows, which are a prevalence only if the rows are a random sample"
    return ClassPrior(states, (counts + 1) / (counts + 1).sum(), source, concentration=counts + 1.0)


def sampled_class_prior(states: Labels, samples: Table, source: str) -> ClassPrior:
    samples = as_distributions(samples, _NAME)
    return ClassPrior(states, samples.mean(axis=0), source, samples=samples)


def draw_class_priors(class_prior: ClassPrior, count: int, rng: np.random.Generator) -> Table:
    """Draws by (draw, state). A class prior with no uncertainty is repeated."""
    if class_prior.concentration is not None:
        return rng.dirichlet(class_prior.concentration, count)
    if class_prior.samples is not None:
        return class_prior.samples[np.resize(rng.permutation(len(class_prior.samples)), count)]
    return np.tile(class_prior.overall, (count, 1))


def prior_of_rows(class_prior: ClassPrior, rows: Codes) -> ClassPrior:
    """The class prior of the rows at these positions, which differs only if each row has its own."""
    if not class_prior.per_row:
        return class_prior
    index = None if class_prior.index is None else class_prior.index[rows]
    return replace(class_prior, probability=class_prior.probability[rows], index=index)


def averages_given(class_prior: ClassPrior) -> bool:
    """Whether it is the average of one that depends on given columns. The scores then hold each row's own part."""
    return class_prior.source == OF_GIVEN_COLUMNS


def check_prior_rows(class_prior: ClassPrior, index: pd.Index) -> None:
    """Check that a class prior for each row has exactly these rows."""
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


def read_class_prior(given: object, states: Labels, counts: Vector | None = None) -> ClassPrior:
    """Any form of `class_prior=` but a PyMC function. `counts` are those of the labeled rows, if there are any."""
    if isinstance(given, ClassPrior):
        return _in_order(given, states)
    if isinstance(given, str):
        return _named(given, states, counts)
    if isinstance(given, pd.DataFrame):
        given = xr.DataArray(given.to_numpy(), {"obs": given.index, "state": given.columns}, ("obs", "state"))
    if isinstance(given, xr.DataArray):
        return _in_order(_from_array(with_our_dims(given, states)), states)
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


def _from_mapping(given: ByLabel[Any], states: Labels) -> ClassPrior:
    if any(hasattr(value, "ppf") for value in given.values()):
        return _from_distribution(given, states)
    order = alignment(as_labels(given, "state"), states, _NAME, entry="probability")
    try:
        values = np.array([float(value) for value in given.values()])
    except (TypeError, ValueError):
        raise TypeError(f"{_NAME} must map each state to one number; got {given!r}.") from None
    return ClassPrior(states, as_distributions(values[order], _NAME), "given")


def _from_distribution(given: ByLabel[Any], states: Labels) -> ClassPrior:
    """From a SciPy distribution of one state's share. Evenly spaced quantiles serve as its draws."""
    if len(given) != 1 or len(states) != 2:
        raise ValueError(
            "A distribution can describe the class prior of one of two states, as in {'case': scipy.stats.beta(4, 96)}."
            " For more states give draws, as a DataArray over 'draw' and 'state'."
        )
    ((state, distribution),) = given.items()
    low, high = distribution.support()
    if not 0 <= low <= high <= 1:
        raise ValueError(f"{_NAME} of {state!r} ranges from {low} to {high}. Use a distribution on 0 to 1, as a beta.")
    quantiles = distribution.ppf((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    shares = np.append(quantiles, distribution.mean())
    is_second = position(state, states, "state") == 1
    table = np.column_stack([1 - shares, shares] if is_second else [shares, 1 - shares])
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
