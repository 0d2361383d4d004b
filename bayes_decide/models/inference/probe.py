"""Learning how a model treats its rows and its columns, by evaluating it on rearranged ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
from pymc.initial_point import make_initial_point_expression
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from bayes_decide.core.labels import listed
from bayes_decide.core.types import Array, Codes, Labels, Mask, Table
from bayes_decide.models.inference.builder import ModelError
from bayes_decide.models.inference.graphs import Terms, interpreted, is_elliptical, substitute

_STARTS = 20
PROBE_ROWS = 23
_MOST_CODES = 12


@dataclass(frozen=True, eq=False)
class Observed:
    """One observed variable of a model, and the columns that it covers."""

    name: str
    columns: Codes
    """The column of x behind each entry of one row's value."""
    together: Codes
    """By (factor, entry): the columns that share one factor of the density."""
    discrete: bool
    elliptical: bool
    """Whether it is a multivariate normal or t, or a mixture of them, so that gaps can be integrated out."""


class Probe:
    """Evaluates a model's terms at one starting point, on rows that are then rearranged."""

    def __init__(self, model: pm.Model, terms: Terms, x: Table, state: Array, counts: set[int]) -> None:
        self.model, self.terms, self.x, self.state, self.counts = model, terms, x, state, counts
        self.inputs = [*terms.parameters, terms.x, terms.scored, terms.state]
        starts = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values,
            jitter_rvs=set(model.free_RVs),
            return_transformed=False,
        )
        self._start = interpreted([], starts, random_seed=0)
        self.point = self.start(x, state)
        for variable, many, few in zip(model.free_RVs, self.point, self.start(x[:5], state[:5]), strict=True):
            if many.shape != few.shape:
                raise _per_row_latent([variable.name])

    def start(self, x: Table, state: Array) -> list[Array]:
        """A jittered starting point, as the sampler would make for these rows."""
        self.model["x"].set_value(x)
        if "state_index" in self.model.named_vars:
            self.model["state_index"].set_value(state)
        return list(self._start())

    def examine(self, place: int, columns: Codes) -> tuple[Observed, Mask]:
        """Describe the observed variable at this place, and find the columns that its parameters read."""
        variable = self.model.observed_RVs[place]
        term = self._term(place, variable.name)
        base = term(self.x, self.x, self.state)
        if base.shape != (len(self.x), *columns.shape)[: max(base.ndim, 1)]:
            raise ModelError(f"{variable.name!r} does not give one log density a row. Make rows its first axis.")
        self._check_batches(term, base, variable.name)
        together = columns.reshape(base[0].size, -1)
        discrete = not variable.dtype.startswith("float")
        observed = Observed(variable.name, columns, together, discrete, is_elliptical(variable))
        return observed, self._reads(term, base, together)

    def _term(self, place: int, name: str) -> Callable[[Table, Table, Array], Array]:
        """The term as a function of the rows, at a starting point where it is finite."""
        graph = rewrite_graph(self.terms.log_densities()[place], include=("local_remove_check_parameter",), clone=True)
        function = interpreted(self.inputs, substitute(graph, self._same_inputs(graph)))
        for _ in range(_STARTS):
            point = self.start(self.x, self.state)
            try:
                finite = np.isfinite(function(*point, self.x, self.x, self.state)).all()
                function(*point, self.x[:2], self.x[:2], self.state[:2])
            except Exception as error:
                raise self._fixed_size(name) from error
            if finite:
                return lambda x, scored, state: np.asarray(function(*point, x, scored, state))
        raise ModelError(
            f"{name!r} finds some rows impossible at every starting point. Check that the columns are inside its "
            "support (positive for a gamma, say), or give its parameters an initval=."
        )

    def _same_inputs(self, graph: TensorVariable) -> dict[TensorVariable, TensorVariable]:
        """Replacements that put our inputs back into a cloned graph, matched by name."""
        named = {variable.name: variable for variable in self.inputs}
        return {leaf: named[leaf.name] for leaf in ancestors([graph]) if leaf.owner is None and leaf.name in named}

    def _fixed_size(self, name: str) -> ModelError:
        """The error for a term that fails on another number of rows. It blames any parameter as long as the data."""
        pairs = zip(self.model.free_RVs, self.point, strict=True)
        row_counts = self.counts - {self.x.shape[1]}
        if suspects := [rv.name for rv, value in pairs if max(value.shape, default=0) in row_counts]:
            return _per_row_latent(suspects)
        return ModelError(
            f"{name!r} cannot be evaluated on any number of rows of {self.x.shape[1]} columns. Remove a fixed shape=, "
            "and check that its parameters have one entry for each column."
        )

    def _check_batches(self, term: Callable[..., Array], base: Array, name: str) -> None:
        """Refuse a term whose value for a row changes when other rows are dropped or reordered."""
        for rows in (slice(3), slice(-1, None), slice(None, None, -1)):
            alone = term(self.x[rows], self.x[rows], self.state[rows])
            if alone.shape != base[rows].shape or not np.allclose(alone, base[rows], rtol=1e-10, atol=1e-10):
                raise ModelError(
                    f"Under {name!r} a row's density depends on the other rows beside it, as when a parameter is "
                    "x.mean() plus an offset. Put statistics of x in priors only, or use standardize=True. Center "
                    "and scale a given column by fixed numbers."
                )

    def _reads(self, term: Callable[..., Array], base: Array, together: Codes) -> Mask:
        """This term's part of `Structure.reads`: disturb each column in turn, and see which factors change."""
        width = self.x.shape[1]
        reads = np.zeros((width, width), dtype=bool)

        def changed(x: Table, scored: Table) -> Mask:
            try:
                differs: Mask = (term(x, scored, self.state) != base).reshape(len(base), -1).any(axis=0)
            except (ValueError, IndexError, np.linalg.LinAlgError):
                return np.ones(len(together), dtype=bool)
            return differs

        for column, is_column in enumerate(np.eye(width, dtype=bool)):
            rolled = np.where(is_column, np.roll(self.x, 7, axis=0), self.x)
            lost = np.where(is_column, np.nan, self.x)
            elsewhere = changed(self.x, rolled) & (together != column).all(axis=1)
            reads[together[changed(rolled, self.x) | changed(lost, self.x) | elsewhere], column] = True
        return reads

    def fixed_deterministics(self) -> list[str]:
        """The names of the deterministics that have no value for each row, even by way of a constant."""
        variables = self.model.deterministics
        values = interpreted(self.inputs, [substitute(variable, self.terms.replacements) for variable in variables])
        many = values(*self.point, self.x, self.x, self.state)
        few = values(*self.point, self.x[:5], self.x[:5], self.state[:5])
        all_rows = {max(self.counts)} - {self.x.shape[1]}
        shapes = ((v.name, first.shape, second.shape) for v, first, second in zip(variables, many, few, strict=True))
        return [name for name, first, second in shapes if first == second and all_rows.isdisjoint(first)]


def _per_row_latent(names: list[str]) -> ModelError:
    return ModelError(
        f"{listed(names)} has one value for each training row, so new rows would have none. Integrate it out: "
        "use pm.Mixture, pm.StudentT, pm.NegativeBinomial, or a pm.MvNormal with a low-rank covariance."
    )


@dataclass(frozen=True, eq=False)
class Structure:
    """How a model treats the columns, and which of its variables are worth storing."""

    observed: tuple[Observed, ...]
    reads: Mask
    """reads[i, j] says that column i's distribution has column j among its parameters."""
    depth: Codes
    """For each column, the length of the longest chain of columns that it is regressed on."""
    stored: tuple[str, ...]
    """The free variables, and the deterministics that do not vary by row."""
    starts: Sequence[Sequence[Array]]
    """A few values of the free variables, such as a sampler would start from."""

    @property
    def discrete(self) -> Mask:
        discrete = np.zeros(len(self.reads), dtype=bool)
        for variable in self.observed:
            discrete[variable.columns] = variable.discrete
        return discrete

    def describe(self, features: Labels) -> pd.DataFrame:
        lines = {
            features[column]: {
                "variable": variable.name,
                "discrete": variable.discrete,
                "regressed_on": [features[other] for other in np.flatnonzero(self.reads[column])],
                "may_be_missing": (variable.elliptical or variable.together.shape[1] == 1)
                and not self.reads[:, column].any(),
            }
            for variable in self.observed
            for column in variable.columns.flat
        }
        return pd.DataFrame.from_dict(lines, orient="index").rename_axis("feature")

    def check_rows(self, x: Table, features: Labels) -> None:
        """Refuse fractions that PyMC would truncate, and gaps that cannot be integrated out."""
        missing = np.isnan(x)
        for variable in self.observed:
            if variable.discrete:
                check_whole(x, variable.columns.ravel(), features, variable.name)
            if missing.any():
                self._check_gaps(variable, missing, features)

    def _check_gaps(self, variable: Observed, missing: Mask, features: Labels) -> None:
        gaps = missing[:, variable.together]
        if not variable.elliptical and (gaps.any(axis=2) & ~gaps.all(axis=2)).any():
            columns = variable.together[gaps.any(axis=0)]
            raise ModelError(
                f"Column {listed(features[c] for c in columns)} has missing values, which cannot be integrated out "
                f"of {variable.name!r}: it joins several columns and is not a multivariate normal or t. "
                "Observe the columns separately, or fill or drop those rows."
            )
        for column in variable.columns.flat:
            if (needed := missing[~missing[:, column]].any(axis=0) & self.reads[column]).any():
                raise ModelError(
                    f"Column {listed(features[c] for c in np.flatnonzero(needed))} has missing values, which cannot "
                    f"be integrated out because {variable.name!r} is regressed on it. Use a multivariate normal "
                    "for those columns, or fill or drop those rows."
                )


def probe_rows(x: Table) -> Codes:
    """Rows to test a model on: some spread evenly, with each column's extremes and each value of a code."""
    chosen = [np.linspace(0, len(x) - 1, PROBE_ROWS).astype(np.intp)]
    for column in x.T:
        first = np.unique(column, return_index=True)[1]
        chosen.append(first if len(first) <= _MOST_CODES else first[[0, -1]])
    return np.unique(np.concatenate(chosen))


def check_whole(x: Table, columns: Codes, features: Labels, name: str) -> None:
    """Refuse fractions in the columns that the discrete variable `name` observes."""
    fractional = np.argwhere(np.nan_to_num(x[:, columns]) % 1 != 0)
    if len(fractional):
        row, column = fractional[0, 0], columns[fractional[0, 1]]
        raise ModelError(
            f"{name!r} is discrete, but column {features[column]!r} holds {x[row, column]:g}, which would be scored "
            "as a whole number. Round the column, use a continuous distribution, or turn standardize= off."
        )
