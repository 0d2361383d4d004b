"""The checks that refuse, before any sampling, a model whose density at new rows would be wrong."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from pymc.initial_point import make_initial_point_expression
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors

from bayes_decide.core.labels import listed
from bayes_decide.core.types import Array, Codes, Labels, Mask, Table
from bayes_decide.inference.builder import ModelError
from bayes_decide.inference.graphs import compiled_for, depends_on, interpreted, leaf_value
from bayes_decide.inference.structure import PROBE_ROWS, Observed, Structure, check_whole, probe_rows
from bayes_decide.inference.terms import Terms, is_elliptical, substitute

_STARTS = 20


def check_graph(model: Any) -> None:
    """What can be seen without evaluating anything. The model must have been built on rows of NaN."""
    x = model["x"]
    for potential in model.potentials:
        if depends_on(potential, [x, *model.observed_RVs], blockers=model.free_RVs):
            raise ModelError(
                f"The potential {potential.name!r} uses x, but a potential is not a density of rows, so it would be "
                "left out at new rows. Write it as pm.CustomDist(..., logp=..., observed=x)."
            )
    for variable in [*model.basic_RVs, *model.potentials]:
        parts = [variable, model.rvs_to_values.get(variable, variable)]
        others = [other for other in model.basic_RVs if other is not variable]
        values = (leaf_value(leaf) for leaf in ancestors(parts, blockers=others) if leaf.owner is None)
        if any(isinstance(v, np.ndarray) and v.dtype.kind == "f" and np.isnan(v).any() for v in values):
            raise ModelError(
                f"{variable.name!r} holds a NaN, or numbers that NumPy computed from x, which would stay those of one "
                "state. Use PyTensor operations in priors (x.mean(axis=0)), or PyMCModel(..., standardize=True)."
            )
    for variable in model.observed_RVs:
        if not depends_on(model.rvs_to_values[variable], [x]):
            raise ModelError(
                f"{variable.name!r} observes a fixed array, so it would score those rows in place of new ones. "
                "Use observed=x, or a slice such as x[:, 0]."
            )
        dims = model.named_vars_to_dims.get(variable.name)
        if dims and model.coords.get(dims[0]) is not None:
            raise ModelError(
                f"{variable.name!r} has the labelled row dimension {dims[0]!r}, which fixes its number of rows. "
                "Use the dimension 'obs', which has no labels."
            )
    if not model.observed_RVs:
        raise ModelError("The model observes nothing. Give its likelihood observed=x, and do not open a new pm.Model.")
    check_continuous(model)
    if not model.free_RVs:
        raise ModelError("The model has no parameters to sample. For known densities use from_distributions.")


def reads_values(function: Any) -> bool:
    """Whether the function's own code evaluates a variable, and so might take the number of rows for a constant."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    return code is not None and not {"eval", "get_value"}.isdisjoint(code.co_names)


def check_same_graph(model: Any, with_more_rows: Any) -> None:
    if compiled_for(model) is not compiled_for(with_more_rows):
        raise ModelError(
            f"The model of {listed(rv.name for rv in model.basic_RVs)} takes the number of rows as a constant, which "
            "would stay the same for every state. Use the symbolic x.shape[0], and only in priors."
        )


def check_continuous(model: Any) -> None:
    for variable in model.free_RVs:
        if not variable.dtype.startswith("float"):
            raise ModelError(
                f"{variable.name!r} is discrete, so NUTS cannot sample it. Sum it out, as pm.Mixture does."
            )


def find_structure(
    model: Any, terms: Terms, x: Table, state: Codes, features: Labels, given: int, counts: Codes
) -> Structure:
    """Probe the model with some complete rows."""
    chosen, sizes = np.resize(probe_rows(x), max(len(probe_rows(x)), PROBE_ROWS)), {int(counts.sum()), *counts.tolist()}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        columns = [_columns(terms, place, rv.name, len(features)) for place, rv in enumerate(model.observed_RVs)]
        _check_coverage(model, columns, features, given)
        for variable, own in zip(model.observed_RVs, columns, strict=True):
            if not variable.dtype.startswith("float"):
                check_whole(x, own.ravel(), features, variable.name)
        probe = _Probe(model, terms, x[chosen], state[chosen].astype(np.int32), sizes)
        found = [probe.examine(place, own) for place, own in enumerate(columns)]
        reads = np.any([reads for _, reads in found], axis=0)
        observed = tuple(variable for variable, _ in found)
        stored = (*(variable.name for variable in model.free_RVs), *probe.fixed_deterministics())
        return Structure(observed, reads, _depths(reads, observed, features), stored)


def _columns(terms: Terms, place: int, name: str, width: int) -> Codes:
    """Which column each observed entry is, found by passing marked cells through the expression."""
    marks = 1000.25 + np.arange(3 * width).reshape(3, width)
    problem = ModelError(
        f"{name!r} observes something other than whole columns of x, so its density would not be that of the rows. "
        "Use observed=x or a slice such as x[:, 0]. For logs use pm.LogNormal or bd.Transformed."
    )
    try:
        value = interpreted([terms.scored], terms.values[place])
        forward, backward = np.asarray(value(marks)), np.asarray(value(-marks))
    except Exception as error:
        raise problem from error
    if not forward.ndim or len(forward) != 3 or not np.isin(np.trunc(forward[0]), np.trunc(marks[0])).all():
        raise problem
    columns = (np.trunc(forward[0]) - 1000).astype(np.intp)
    if (forward != marks[:, columns].astype(forward.dtype)).any() or (backward != -forward).any():
        raise problem
    if forward.dtype.kind == "f" and any(
        (value(marks * size) != (marks * size)[:, columns]).any() for size in (1e-200, 1e200, -1e200)
    ):
        raise problem
    return np.asarray(columns)


def _check_coverage(model: Any, columns: list[Codes], features: Labels, given: int) -> None:
    times = np.bincount(np.concatenate([own.ravel() for own in columns]), minlength=len(features))
    if times[:given].any():
        raise ModelError(f"A regression observes only t, but column {features[times.argmax()]!r} is observed too.")
    times[:given] = 1
    if (times > 1).any():
        column = int(times.argmax())
        names = [rv.name for rv, own in zip(model.observed_RVs, columns, strict=True) if column in own]
        raise ModelError(f"Column {features[column]!r} is counted twice, by {listed(names)}. Observe it once.")
    if (times == 0).any():
        raise ModelError(
            f"Column {listed(features[column] for column in np.flatnonzero(times == 0))} is not observed by "
            f"{listed(rv.name for rv in model.observed_RVs)}. Give it a distribution, or drop it from X."
        )


def _depths(reads: Mask, observed: tuple[Observed, ...], features: Labels) -> Codes:
    depth = np.zeros(len(reads), dtype=np.intp)
    for _ in range(len(reads)):
        depth = np.where(reads, depth + 1, 0).max(axis=1)
    if depth.max() >= len(reads):
        column = int(depth.argmax())
        name = next(variable.name for variable in observed if column in variable.columns)
        raise ModelError(
            f"The parameters of {name!r} depend on column {features[column]!r} in a circle, so it is not a density. "
            "Regress each column only on columns that do not depend on it. For a multinomial whose total varies, "
            "use a Poisson or negative binomial for each column."
        )
    return depth


class _Probe:
    """Evaluates a model's terms at one starting point, on rows that are then rearranged."""

    def __init__(self, model: Any, terms: Terms, x: Table, state: Array, counts: set[int]) -> None:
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

    def _same_inputs(self, graph: Any) -> dict[Any, Any]:
        named = {variable.name: variable for variable in self.inputs}
        return {leaf: named[leaf.name] for leaf in ancestors([graph]) if leaf.owner is None and leaf.name in named}

    def _fixed_size(self, name: str) -> ModelError:
        pairs = zip(self.model.free_RVs, self.point, strict=True)
        if suspects := [
            rv.name for rv, value in pairs if max(value.shape, default=0) in self.counts - {self.x.shape[1]}
        ]:
            return _per_row_latent(suspects)
        return ModelError(
            f"{name!r} cannot be evaluated on any number of rows of {self.x.shape[1]} columns. Remove a fixed shape=, "
            "and check that its parameters have one entry for each column."
        )

    def _check_batches(self, term: Callable[..., Array], base: Array, name: str) -> None:
        for rows in (slice(3), slice(-1, None), slice(None, None, -1)):
            alone = term(self.x[rows], self.x[rows], self.state[rows])
            if alone.shape != base[rows].shape or not np.allclose(alone, base[rows], rtol=1e-10, atol=1e-10):
                raise ModelError(
                    f"Under {name!r} a row's density depends on the other rows beside it, as when a parameter is "
                    "x.mean() plus an offset. Put statistics of x in priors only, or use standardize=True."
                )

    def _reads(self, term: Callable[..., Array], base: Array, together: Codes) -> Mask:
        width = self.x.shape[1]
        reads = np.zeros((width, width), dtype=bool)

        def changed(x: Table, scored: Table) -> Mask:
            try:
                differs: Mask = (term(x, scored, self.state) != base).reshape(len(base), -1).any(axis=0)
            except (ValueError, IndexError, np.linalg.LinAlgError):
                return np.ones(len(together), dtype=bool)
            return differs

        for column, own in enumerate(np.eye(width, dtype=bool)):
            rolled, lost = np.where(own, np.roll(self.x, 7, axis=0), self.x), np.where(own, np.nan, self.x)
            elsewhere = changed(self.x, rolled) & (together != column).all(axis=1)
            reads[together[changed(rolled, self.x) | changed(lost, self.x) | elsewhere], column] = True
        return reads

    def fixed_deterministics(self) -> list[str]:
        variables = self.model.deterministics
        values = interpreted(self.inputs, [substitute(variable, self.terms.replacements) for variable in variables])
        many = values(*self.point, self.x, self.x, self.state)
        few = values(*self.point, self.x[:5], self.x[:5], self.state[:5])
        return [v.name for v, first, second in zip(variables, many, few, strict=True) if first.shape == second.shape]


def _per_row_latent(names: list[str]) -> ModelError:
    return ModelError(
        f"{listed(names)} has one value for each training row, so new rows would have none. Integrate it out: "
        "use pm.Mixture, pm.StudentT, pm.NegativeBinomial, or a pm.MvNormal with a low-rank covariance."
    )
