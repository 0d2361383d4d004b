"""A model function, built and checked once, then sampled and evaluated for any rows."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV
from pymc.exceptions import UndefinedMomentException
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from bayes_decide.core.notices import NotSupportedError
from bayes_decide.core.types import Array, Codes, Floats, Labels, Mask, Table, Vector
from bayes_decide.models.inference.builder import ModelFunction, given_columns, is_joint, observe, open_model
from bayes_decide.models.inference.checks import Lookups, check_graph, check_same_graph, find_structure, reads_values
from bayes_decide.models.inference.graphs import (
    Terms,
    by_row,
    compiled_for,
    depends_on,
    interpreted,
    is_ordered,
    marginal_log_density,
    pytensor_lock,
    substitute,
)
from bayes_decide.models.inference.measure import Likelihood, Measure
from bayes_decide.models.inference.native import for_each_draw
from bayes_decide.models.inference.nuts import Trace, is_prior_only, sample_model
from bayes_decide.models.inference.probe import Structure

_MOST_TRIES = 200

type Point = Sequence[Array]
"""One value for each free variable."""
type RowDensities = Callable[[Sequence[Array], Sequence[Array]], Table]
"""From the parameters' draws and the rows to log densities by (draw, obs)."""


@dataclass(frozen=True)
class Points:
    """Draws of a model's free variables."""

    values: Sequence[Array]
    """Each free variable's values, by (draw, ...)."""

    def __len__(self) -> int:
        return len(self.values[0])

    def __iter__(self) -> Iterator[Point]:
        return map(self.at, range(len(self)))

    def __getitem__(self, draws: slice | Codes) -> "Points":
        return Points([variable[draws] for variable in self.values])

    def at(self, draw: int) -> Point:
        return [variable[draw, ...] for variable in self.values]


class Program:
    """A user's model function as a checked PyMC model, with what has been compiled from it."""

    def __init__(
        self,
        function: ModelFunction,
        features: Labels,
        states: Labels,
        counts: Codes,
        x: Table,
        state: Codes,
        rescaled: Mask,
        given_rows: Table | None = None,
    ) -> None:
        """`counts` are those of the training rows; `x` and `state` are complete rows to probe the model with.

        `rescaled` marks the columns that held whole numbers before they were standardized. `given_rows` are the
        given columns of all the training rows.
        """
        self.function, self.features, self.states, self.joint = function, features, states, is_joint(function)
        self.counts, self.given_rows = counts, given_rows
        self.model = self._build()
        check_graph(self.model)
        if not self.joint and given_rows is None and reads_values(function):
            check_same_graph(self.model, self._build(counts + 1))
        self.terms = Terms.of(self.model)
        given = given_columns(function, len(features))
        self.lookups = Lookups(self.terms, features)
        self.structure: Structure = find_structure(
            self.model, self.terms, self.lookups, x, state, given, counts, rescaled
        )
        self.free = [variable.name for variable in self.model.free_RVs]
        self._store = compiled_for(self.model)

    def _build(self, counts: Codes | None = None) -> pm.Model:
        # The rows are NaN, so any number that the function computes from them outside the graph is NaN, and is caught.
        state = np.repeat(np.arange(len(self.states)), self.counts if counts is None else counts)
        x = np.full((len(state), len(self.features)), np.nan)
        if self.given_rows is not None:  # a number from these, such as a Gaussian process's range, is fixed for good
            x[:, : self.given_rows.shape[1]] = self.given_rows
        with open_model(self.states) as model:
            observe(self.function, x, state, self.features)
        return model

    @property
    def has_mixture(self) -> bool:
        """Whether components may swap labels between chains."""
        return any(v.owner and isinstance(v.owner.op, MixtureRV) for v in ancestors(self.model.observed_RVs))

    def measures(self, rows: Table, state: int) -> list[Measure]:
        """The kind of each column's likelihood in one state, given the first of these typical rows."""
        terms, found = self.terms, [Measure()] * len(self.features)
        for variable, value, observed in zip(terms.variables, terms.values, self.structure.observed, strict=True):
            if observed.together.shape[1] == 1:
                columns = observed.together[:, 0]
                likelihood = Likelihood(
                    variable, value, columns, terms.scored, terms.parameters, [terms.x, terms.state]
                )
                measures = likelihood.measures(rows, self.structure.starts, [rows, np.array([state], dtype=np.int32)])
                for column, measure in zip(columns, measures, strict=True):
                    found[column] = measure
        return found

    def sample(self, x: Table, measured: Mask, state: Codes, settings: Mapping[str, object], seed: int) -> Trace:
        """NUTS on the rows, whose gaps hold any value inside the support."""
        if is_prior_only():
            return self.draw_prior(x, state, 500, np.random.default_rng(seed))
        data: dict[str, Array] = {"x": x, "state_index": state} if self.joint else {"x": x}
        names = list(self.structure.stored)
        self._compiled("complete")  # compiled now, so that the first prediction does not have to wait
        if measured.all():
            return sample_model(self.model, names, settings, seed, data, self._store)
        store = self._store.setdefault("with gaps", {})
        if "owner" not in store:
            with self._build() as store["owner"]:
                add_gaps(self.structure, measured)
        return sample_model(store["owner"], names, settings, seed, data | {"x_measured": measured}, store)

    def points(self, trace: Trace) -> Points:
        return Points([trace.flat(variable.name).astype(variable.dtype) for variable in self.model.free_RVs])

    def log_density(self, points: Points, x: Table, measured: Mask, state: int) -> Table:
        """The log density of each row's measured columns, by (draw, obs). Several threads may call it at once."""
        self.lookups.check(points.at(0), x, np.full(len(x), state))
        whole = measured.all(axis=1)
        if whole.all():
            return self._each_point("complete", points, x, measured, state)
        table = np.empty((len(points), len(x)))
        for rows, name in ((whole, "complete"), (~whole, "incomplete")):
            if rows.any():
                table[:, rows] = self._each_point(name, points, x[rows], measured[rows], state)
        return table

    def _each_point(self, name: str, points: Points, x: Table, measured: Mask, state: int) -> Table:
        table = self._compiled(name)(points.values, [x, measured, np.full(len(x), state)])
        # If one row makes a parameter invalid, PyMC gives -inf to the whole batch. Halving it isolates that row.
        if len(x) > 1 and self.structure.reads.any() and len(void := np.flatnonzero(np.isneginf(table).all(axis=1))):
            for half in (slice(len(x) // 2), slice(len(x) // 2, None)):
                table[void, half] = self._each_point(name, points[void], x[half], measured[half], state)
        return table

    def row_log_density(self, measured: TensorVariable | None) -> TensorVariable:
        """The graph of each row's log density: of its `measured` cells, or with None of the whole row."""
        terms = self.terms
        if measured is None:
            parts = terms.log_densities()
        else:
            triples = zip(terms.variables, terms.values, self.structure.observed, strict=True)
            parts = [marginal_log_density(rv, value, measured[:, observed.columns]) for rv, value, observed in triples]
        return substitute(pt.add(0.0, *map(by_row, parts)), {terms.scored: terms.x})

    def kept[Compiled](self, name: str, make: Callable[[], Compiled]) -> Compiled:
        """Something compiled from this model, made once for every model of the same graph."""
        with pytensor_lock:
            if name not in self._store:
                self._store[name] = make()
            compiled: Compiled = self._store[name]
            return compiled

    def _compiled(self, name: str) -> RowDensities:
        """The compiled log density, for rows that are "complete" or "incomplete"."""

        def make() -> RowDensities:
            terms, measured = self.terms, self.terms.measured()
            output = self.row_log_density(None if name == "complete" else measured)
            inputs = [*terms.parameters, terms.x, measured, terms.state]
            return for_each_draw(pm.compile(inputs, output, mode="NUMBA", on_unused_input="ignore"), len(self.free))

        return self.kept(name, make)

    def draw_rows(self, point: Point, filler: Floats, state: int, n: int, rng: np.random.Generator) -> Table:
        """Rows from the model at one point. Columns are drawn after those that they are regressed on."""
        x, depth = np.broadcast_to(filler, (n, len(self.features))).copy(), self.structure.depth
        levels = np.unique([depth[column] for variable in self.structure.observed for column in variable.columns.flat])
        with pytensor_lock:
            for level in levels:
                drawn = self._draw_observed(rng, *point, x, np.full(n, state, dtype=np.int32))
                for variable, values in zip(self.structure.observed, drawn, strict=True):
                    columns = variable.columns.ravel()
                    due = depth[columns] == level
                    x[:, columns[due]] = values.reshape(n, -1)[:, due]
        return x

    def log_prior_terms(self, points: Points, x: Table, state: Codes) -> dict[str, Vector]:
        """Each free variable's and each potential's log density by draw, given the rows that were sampled.

        As in `pm.compute_log_prior`, it is the density of the variable as declared, and not of its transform.
        """
        model, terms = self.model, self.terms
        declared = zip(model.free_RVs, terms.parameters, strict=True)
        parts = {variable.name: pm.logp(variable, value, warn_rvs=False) for variable, value in declared}
        parts |= {potential.name: potential for potential in model.potentials}
        graphs = substitute([part.sum() for part in parts.values()], terms.replacements)
        if not len(x) and any(depends_on(graph, [terms.x, terms.state]) for graph in graphs):
            raise NotSupportedError(
                "The prior is made from the training rows, and this model holds none.", "Save the model with them."
            )
        function = interpreted([*terms.parameters, terms.x, terms.state], graphs)
        with pytensor_lock, np.errstate(all="ignore"):
            table = np.array([function(*point, x, state.astype(np.int32)) for point in points], dtype=np.float64)
        return dict(zip(parts, table.T, strict=True))

    def log_prior(self, points: Points) -> Floats:
        """The same as one vector, for fixed stand-in rows, by which to compare two models or two sets of points."""
        x = np.linspace(0.5, 3, 2 * len(self.features)).reshape(2, -1)
        if self.given_rows is not None:
            x[:, : self.given_rows.shape[1]] = self.given_rows[0]
        return np.column_stack(list(self.log_prior_terms(points, x, np.zeros(2, dtype=np.intp)).values())).ravel()

    def means(self, points: Points, x: Table) -> Table | None:
        """The mean of the one observed variable by (draw, obs); None if PyMC has no formula for it."""
        from pymc.distributions.moments.means import mean

        try:
            function = interpreted([*self.terms.parameters, self.terms.x], mean(self.terms.variables[0]))
        except (NotImplementedError, UndefinedMomentException):
            return None
        with pytensor_lock:
            return np.array([np.ravel(function(*point, x)) for point in points], dtype=np.float64)

    @cached_property
    def _draw_observed(self) -> Callable[..., list[Array]]:
        return random_function([*self.terms.parameters, self.terms.x, self.terms.state], self.terms.variables)

    def draw_prior(self, x: Table, state: Codes, count: int, rng: np.random.Generator) -> Trace:
        """Independent draws from the prior, which may depend on the rows."""
        if self.model.potentials:
            raise NotSupportedError(
                f"The prior has the potential {self.model.potentials[0].name!r}, so it cannot be drawn."
            )
        data = {old: new for old, new in self.terms.replacements.items() if new in (self.terms.x, self.terms.state)}
        names = list(dict.fromkeys([*self.free, *self.structure.stored]))
        outputs = substitute([self.model[name] for name in names], data)
        draw = random_function([self.terms.x, self.terms.state], outputs)
        # PyMC's own draws ignore a transform that orders a variable, so those that are out of order are rejected.
        ordered = [place for place, name in enumerate(self.free) if is_ordered(self.model, name)]
        tried = (draw(rng, x, state.astype(np.int32)) for _ in range(count * _MOST_TRIES))
        kept = list(
            itertools.islice((point for point in tried if all((np.diff(point[p]) >= 0).all() for p in ordered)), count)
        )
        if len(kept) < count:
            raise NotSupportedError(
                f"The prior of {self.free[ordered[0]]!r} is so rarely in order that it cannot be drawn.",
                "Give its entries rising means.",
            )
        draws = zip(*kept, strict=True)
        values = {name: np.array(drawn)[None] for name, drawn in zip(names, draws, strict=True)}
        return Trace(values, np.zeros((1, count), dtype=bool))


def add_gaps(structure: Structure, measured: Mask) -> None:
    """Add to the open model the potential that turns each row's density into that of its measured columns."""
    model = pm.modelcontext(None)
    mask = pm.Data("x_measured", measured)
    # `pm.logp` copies the parameters of some variables, such as censored ones, so plain inputs stand in meanwhile.
    stand_ins = {variable: variable.type() for variable in model.free_RVs}
    originals = {stand_in: variable for variable, stand_in in stand_ins.items()}
    for observed in structure.observed:
        variable, value = substitute(model[observed.name], stand_ins), model.rvs_to_values[model[observed.name]]
        marginal = marginal_log_density(variable, value, mask.astype("bool")[:, observed.columns])
        change = marginal.sum() - pm.logp(variable, value, warn_rvs=False).sum()
        pm.Potential(f"{observed.name}_gaps", substitute(change, originals))


def random_function(inputs: list[TensorVariable], outputs: list[TensorVariable]) -> Callable[..., list[Array]]:
    """A function that draws the outputs, seeded from the NumPy generator that is its first argument."""
    function, generators = interpreted(inputs, outputs), find_rng_nodes(outputs)

    def draw(rng: np.random.Generator, *arguments: Array) -> list[Array]:
        reseed_rngs(generators, int(rng.integers(2**62)))
        try:
            return list(function(*arguments))
        except NotImplementedError as error:
            raise NotSupportedError(
                "The model cannot be drawn from. Give pm.CustomDist a random= or dist=, and use proper priors; "
                "held-out and leave-one-out trials work without."
            ) from error

    return draw


@dataclass(frozen=True)
class Factor:
    """One part of a model of unknown states: a program with its own parameters, and the rows in each of its states."""

    program: Program
    scope: str
    rows: dict[int, Table]
    measured: Mask

    def name(self, variable: str) -> str:
        return f"{self.scope}::{variable}" if self.scope else variable

    def declare(self) -> dict[int, TensorVariable]:
        """Add its priors to the open model. Gives the log density of each row in each of its states."""
        program, terms, count = self.program, self.program.terms, len(self.measured)
        with pm.Model(name=self.scope) as model:
            spread_over_states = np.arange(count) % len(program.states)
            observe(program.function, next(iter(self.rows.values())), spread_over_states, program.features)
            model.root.observed_RVs.clear()  # each row counts once, in the sum over its states
            inputs = dict(zip(terms.parameters, (model[name] for name in program.free), strict=True))
            measured = None if self.measured.all() else pm.Data("x_measured", self.measured).astype("bool")
            graph, densities = program.row_log_density(measured), {}
            for state, rows in self.rows.items():
                x = pm.Data(f"x_in_state_{state}", rows, shape=(None, rows.shape[1]))
                index = pt.full((x.shape[0],), state, dtype="int32")
                densities[state] = substitute(graph, inputs | {terms.x: x, terms.state: index})
        return densities


def declare_latent(factors: Sequence[Factor], state: Codes, log_shares: TensorVariable | None) -> None:
    """Add the likelihood to the open model. A `state` of -1 is unknown. With no `log_shares`, a factor has them."""
    densities, states = [factor.declare() for factor in factors], range(len(factors[0].program.states))
    table = pt.stack([pt.add(0.0, *(part[code] for part in densities if code in part)) for code in states], axis=1)
    is_possible = pm.Data("possible_states", (state[:, None] == states) | (state[:, None] < 0)).astype("bool")
    joint = table if log_shares is None else table + log_shares
    pm.Potential("rows_in_any_state", pt.logsumexp(pt.where(is_possible, joint, -np.inf), axis=1).sum())
