"""A PyMC model of the state given the features, with its trace. PyMC is imported only once there is such a model."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np

from bayes_decide.core.types import Array, Codes, Floats, Label, Labels, Table, Vector
from bayes_decide.models.adopted.presampled import SampledModel, Scorer, Variables

if TYPE_CHECKING:
    from bayes_decide.models.adopted.pymc_graphs import ByDraw

type Inputs = Mapping[str, Label | Iterable[Label]]
"""From the name of each `pm.Data` to its column, or to its columns in order."""

_FOR_NEW_GROUPS = (
    "To score new groups, end the model's dimension with a spare level that no training row has, sample again, and "
    "give them that level: its draws come from the hierarchy."
)


@dataclass(frozen=True, eq=False)
class Input:
    """A `pm.Data` that holds a value, or several, for each row."""

    name: str
    columns: int | list[int]
    """Where they stand among the features. A single place makes a vector."""
    whole: bool
    """Whether its type is an integer, which would cut off a fraction."""
    index_range: tuple[float, float] | None
    """If it is an index, the lowest and highest that have draws. A -1 would otherwise stand for the last group."""

    def values(self, x: Table, features: Labels) -> Array:
        for column in np.atleast_1d(self.columns):
            self._check(x[:, column], features[column])
        return x[:, self.columns]

    def _check(self, values: Array, feature: Label) -> None:
        if self.whole and len(fractions := values[values % 1 != 0]):
            raise ValueError(
                f"Column {feature!r} holds {fractions[0]:g}, but the pm.Data {self.name!r} holds integers. Round the "
                "column, or build the model on floats."
            )
        low, high = self.index_range or (-np.inf, np.inf)
        if len(outside := values[(values < low) | (values > high)]):
            raise ValueError(
                f"Column {feature!r} is an index, which ran from {low:g} to {high:g} in the model, but now reaches "
                f"{outside[0]:g}. The trace has no draws for a new group, so drop those rows. {_FOR_NEW_GROUPS}"
            )


@dataclass(frozen=True, eq=False, repr=False)
class SampledPyMC(SampledModel):
    observed: str
    """The name of the variable that observes the states."""
    outcomes: int
    inputs: tuple[Input, ...]

    def __call__(self, x: Table) -> Floats:
        return self.by_draw(self.values(x))

    def at_draws(self, x: Table, draws: Codes) -> Floats:
        chosen = {name: values[draws] for name, values in joined_chains(self.posterior).items()}
        return self.by_draw.at(chosen, self.values(x))

    @property
    def response(self) -> str:
        return self.observed

    @cached_property
    def whole(self) -> Any:
        """The user's model; or if it takes minibatches, a copy that sees all the rows."""
        from bayes_decide.models.adopted.pymc_graphs import without_minibatches

        return without_minibatches(self.model)

    def log_prior(self, x: Table) -> dict[str, Vector]:
        from bayes_decide.models.adopted.pymc_graphs import log_priors

        return log_priors(self.whole, joined_chains(self.posterior), self.containers, self.values(x))

    def remedy_for_new_level(self, columns: list[Label]) -> str:
        return "" if set(self.indices).isdisjoint(columns) else _FOR_NEW_GROUPS

    @property
    def indices(self) -> Labels:
        return tuple(
            self.features[place] for data in self.inputs if data.index_range for place in np.ravel(data.columns)
        )

    def with_fresh_effects(self, x: Table, columns: Codes) -> Iterator[Scorer] | None:
        from bayes_decide.models.adopted.pymc_graphs import fresh_draws, group_effects

        def table(draws: dict[str, Array], rows: Table = x) -> Floats:
            return self.by_draw.at(draws, self.values(rows))

        draws = joined_chains(self.posterior)
        found = [group_effects(self.whole, self.observed, draws, table, x[:, column]) for column in columns]
        effects = list(dict.fromkeys(itertools.chain(*found)))
        return (partial(table, fresh) for fresh in fresh_draws(self.whole, effects, draws)) if all(found) else None

    def values(self, x: Table) -> list[Array]:
        return [data.values(x, self.features) for data in self.inputs]

    @cached_property
    def by_draw(self) -> "ByDraw":
        from bayes_decide.models.adopted.pymc_graphs import ByDraw, Graph, log_probability

        table = log_probability(self.whole, self.whole[self.observed], self.outcomes, like=self.containers[0])
        return ByDraw(Graph(self.whole, table), self.containers, joined_chains(self.posterior))

    @property
    def containers(self) -> list[Any]:
        """The model's own pm.Data for each input."""
        return [self.whole[data.name] for data in self.inputs]

    def __getstate__(self) -> dict[str, Any]:
        """What is cached is made again on use, and a PyMC model is beyond the standard pickle."""
        return {part.name: getattr(self, part.name) for part in fields(self)} | {"model": cloudpickle.dumps(self.model)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, model=cloudpickle.loads(state["model"]))


def joined_chains(posterior: Variables) -> dict[str, Array]:
    return {name: draws.values.reshape(-1, *draws.shape[2:]) for name, draws in posterior.items()}
