"""What a family must supply: a `fit` that gives a density, and a density that has `log_likelihood`.

All else is optional. `abilities` lists what a density may add, and `queries` makes use of it.
"""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from bayes_decide.core.labels import as_labels
from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Array, Codes, Label, Labels, Mask, Table
from bayes_decide.models.inference.convergence import Remedies
from bayes_decide.tables.training import Training


class Density(ABC):
    """The fitted p(x | state), for every state."""

    title: ClassVar[str] = "this model"
    """What messages call it."""
    block_rows: ClassVar[int] = 2048
    """How many rows it is best given at once."""
    is_calibrated: ClassVar[bool] = False
    """Whether its probabilities were fitted to left-out rows, and so do not rest on an assumed shape."""
    balances_left_out: ClassVar[bool] = False
    """Whether, on wide data, it leaves out rows of every state together."""

    tunes_in_folds: ClassVar[bool] = False
    """Whether its leave-one-out also forgets what a row did to the hyperparameters."""
    remedies: ClassVar[Remedies] = Remedies()
    """What its user can do about poor draws."""

    @property
    def holds_rows(self) -> bool:
        """Whether training rows may be part of it. If so, its file holds them too."""
        return True

    @property
    def method(self) -> str | None:
        """How the posterior was found. With None it is "NUTS", "exact" or "point estimate", as the draws show."""
        return None

    @property
    def delegates(self) -> tuple[object, ...]:
        """Objects that supply abilities on its behalf, so that one class need not do every job."""
        return ()

    @abstractmethod
    def log_likelihood(self, x: Table) -> Table:
        """The log posterior predictive density by (obs, state). A gap is NaN, and is to be integrated out."""

    def without_rows(self, rows: Training) -> "Density":
        """The same predictions, with as little of the training rows as they allow. The result may still hold some."""
        return self


class Family(BaseEstimator, ABC):  # type: ignore[misc]
    """A choice of model for p(x | state). It holds options only, so it can be cloned and searched over."""

    takes_unlabeled: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = True
    """Whether every state must have a labeled row."""
    sums_out_states: ClassVar[bool] = False
    """Whether its own sampler sums over the states of unlabeled rows. Otherwise EM shares those rows out."""
    sees_state_order: ClassVar[bool] = False
    """Whether the user's code knows the states by position, so that their order can change the fit."""
    given: Sequence[Label] | None = None
    """The columns that it conditions on, and does not model."""
    learns_gaps: ClassVar[bool] = False
    """Whether `fit` itself makes use of the rows' `telling_gaps`."""
    merges_exactly: ClassVar[bool] = False
    """Whether statistics alone, with no sample of rows, give the same fit."""
    takes_large_samples: ClassVar[bool] = False
    """Whether, of rows that are not in memory, it is given as many as still improve it."""
    weighs_states_apart: ClassVar[bool] = False
    """Whether how sure it is of a state rests on that state's own rows, whatever their share of all the weight."""

    @property
    def derives_features(self) -> bool:
        """Whether it is given features that are derived from dates and text."""
        return False

    @property
    def tunes_on_rows(self) -> bool:
        """Whether the fit leaves rows out to choose anything, and so must first know which belong together."""
        return True

    @property
    def given_names(self) -> Labels:
        """`given`, whether it was written as a list or as one name."""
        if self.given is None:
            return ()
        return (self.given,) if isinstance(self.given, str) else as_labels(self.given, "given column")

    @abstractmethod
    def fit(self, rows: Training) -> Density:
        """The density of the rows. The family itself does not change."""

    def like(self, density: Density) -> "Family":
        """The family for a refit of this density, with whatever its first fit was told or found out."""
        return self

    def with_class_prior(self, option: object) -> "Family":
        """The family that is told a classifier's `class_prior=`, if it may have to infer that with its densities."""
        return self

    def with_dtypes_of(self, table: pd.DataFrame | Array, features: Labels) -> "Family":
        """The family that is shown the user's own table, if it must hand rows on in the same form."""
        return self

    def keeps_column(self, name: Label, may_index: bool) -> bool:
        """Whether the user's model asks for a column that would be left out. Codes that repeat `may_index` effects."""
        return name in self.given_names

    def infers_class_prior(self, rows: Training) -> bool:
        return False

    def tunes_prior(self, features: Labels) -> bool:
        """Whether the prior of these columns is made from the rows, and not given by the user."""
        return True

    def check_mergeable(self) -> None:
        """Raise unless `fit` can work from `rows.statistics` and a sample."""
        raise NotSupportedError(
            f"{self!r} needs every row at once, so it cannot be fitted in batches.",
            "Use model='auto', 'gaussian', 'lda' or 'naive_bayes', or fit it on a sample.",
        )

    def check_takes_weights(self) -> None:
        """Raise unless the fit, and its leave-one-out, make use of `rows.weight`."""
        raise refusal_of_weights(repr(self))

    def fitted_on_sample(self, density: Density) -> str | None:
        """After a fit in batches: what rests on the sample in place of all the rows, as a phrase; None for nothing."""
        return None if self.merges_exactly else "the model's probabilities"

    def counted_columns(self, features: Labels) -> tuple[bool, ...]:
        """In batches, which numeric columns are counted by value."""
        return (False,) * len(features)

    def examine(self, rows: Training) -> pd.DataFrame:
        """Check the user's own code without fitting, and say how it observes each column."""
        raise TypeError(f"check_model is for PyMC functions; {type(self).__name__} is built in, and needs no check.")


@dataclass(frozen=True, eq=False)
class Block:
    """The density of some of a wrapper's columns."""

    columns: Codes
    density: Density
    scope: str = ""
    """A prefix for the names of its variables, which keeps two blocks apart in one posterior or PyMC model."""


class Wrapper(Density):
    """A density that is made of others. It says how rows reach them, and so has every ability that they have."""

    @property
    @abstractmethod
    def inner_blocks(self) -> tuple[Block, ...]:
        """They are independent given the state. A column that is in none is not modeled."""

    @property
    @abstractmethod
    def column_count(self) -> int: ...

    def inward(self, x: Table) -> Table:
        """Rows as the blocks see them, before each takes its columns."""
        return x

    def outward(self, z: Table) -> Table:
        """Rows of the blocks as the caller sees them. `z` may be overwritten."""
        return z

    def reconciled(self, z: Table, guessed: Mask) -> Table:
        """Rows of the blocks, with guessed cells made to agree with measured ones. `z` may be overwritten."""
        return z

    def outward_limits(self, limits: Table) -> Table:
        """The lowest and highest value of each column, given those that the blocks allow."""
        return limits

    @abstractmethod
    def with_densities(self, densities: Sequence[Density]) -> Self:
        """The same wrapper around other densities, one for each block."""

    @cached_property
    def leaves(self) -> tuple[Density, ...]:
        return tuple(leaf for block in self.inner_blocks for leaf in leaves(block.density))


class Rescaling(Wrapper):
    """A wrapper whose blocks see each column through a monotone map."""

    @property
    @abstractmethod
    def rising(self) -> Mask:
        """Whether each column's map keeps the order of its values."""

    @property
    @abstractmethod
    def fitted_parameters(self) -> int:
        """How many numbers of the maps were fitted to the rows."""

    @abstractmethod
    def log_jacobian(self, x: Table) -> Table:
        """What the maps add to each row's log density, as a column."""


def refusal_of_weights(name: str) -> NotSupportedError:
    return NotSupportedError(
        f"{name} cannot use sample_weight, other than small whole counts.",
        "Use model='auto', 'gaussian', 'lda', 'naive_bayes' or 'kde', or a classifier whose fit takes sample_weight.",
    )


def leaves(density: Density) -> tuple[Density, ...]:
    """The densities that are left when all wrappers are taken away."""
    return density.leaves if isinstance(density, Wrapper) else (density,)


def main_title(density: Density) -> str:
    """A model is called after its first part, which is that of the numeric columns."""
    return (*leaves(density), density)[0].title


def remedies_of(density: Density) -> Remedies:
    """Those of its first part that has any of its own."""
    return next((leaf.remedies for leaf in leaves(density) if leaf.remedies != Remedies()), Remedies())


def with_leaves(density: Density, replacements: Iterable[Density]) -> Density:
    """The same wrappers around other densities, given in the order of `leaves`."""
    remaining = iter(replacements)
    if not isinstance(density, Wrapper):
        return next(remaining)
    return density.with_densities([with_leaves(block.density, remaining) for block in density.inner_blocks])


def copied_classifier(classifier: Any) -> Any:
    """A user's classifier, ready to be fitted without touching theirs."""
    try:
        return clone(classifier, safe=False)
    except RuntimeError:  # scikit-learn refuses one that copies its own options, as CatBoost does
        return copy.deepcopy(classifier)


def snapshot(option: Any) -> Any:
    """A copy of a family or an option that later changes to it cannot reach.

    The user's functions and distributions are shared, as a saved file tells them apart by identity.
    """
    if hasattr(option, "predict_proba") and not isinstance(option, type):  # a user's classifier knows how to be copied
        return copied_classifier(option)
    if isinstance(option, BaseEstimator):
        return type(option)(**snapshot(option.get_params(deep=False)))
    if isinstance(option, Mapping):
        return {key: snapshot(value) for key, value in option.items()}
    if type(option) in (list, tuple):
        return type(option)(map(snapshot, option))
    if isinstance(option, np.ndarray | pd.Series | pd.DataFrame):
        return option.copy()
    if dataclasses.is_dataclass(option) and not callable(option):
        return dataclasses.replace(option, **snapshot(vars(option)))
    return option
