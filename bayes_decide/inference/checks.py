"""The checks that refuse, before any sampling, a model whose density at new rows would be wrong."""

import warnings

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from bayes_decide.core.labels import listed
from bayes_decide.core.types import Codes, Labels, Mask, Table
from bayes_decide.inference.builder import ModelError, ModelFunction
from bayes_decide.inference.graphs import compiled_for, depends_on, interpreted, leaf_value
from bayes_decide.inference.lookups import Lookups
from bayes_decide.inference.probe import Probe
from bayes_decide.inference.structure import PROBE_ROWS, Observed, Structure, check_whole, probe_rows
from bayes_decide.inference.terms import Terms

_STARTS = 4


def check_graph(model: pm.Model) -> None:
    """Refuse the faults that show in the graph alone. The model must have been built on rows of NaN."""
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
                f"{variable.name!r} has the labeled row dimension {dims[0]!r}, which fixes its number of rows. "
                "Use the dimension 'obs', which has no labels."
            )
    if not model.observed_RVs:
        raise ModelError("The model observes nothing. Give its likelihood observed=x, and do not open a new pm.Model.")
    check_continuous(model)
    if not model.free_RVs:
        raise ModelError("The model has no parameters to sample. For known densities use from_distributions.")


def reads_values(function: ModelFunction) -> bool:
    """Whether the function's own code evaluates a variable, and so might take the number of rows for a constant."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    return code is not None and not {"eval", "get_value"}.isdisjoint(code.co_names)


def check_same_graph(model: pm.Model, with_more_rows: pm.Model) -> None:
    """Refuse a model whose graph changes with the number of rows that it is built on."""
    if compiled_for(model) is not compiled_for(with_more_rows):
        raise ModelError(
            f"The model of {listed(rv.name for rv in model.basic_RVs)} takes the number of rows as a constant, which "
            "would stay the same for every state. Use the symbolic x.shape[0], and only in priors."
        )


def check_continuous(model: pm.Model) -> None:
    for variable in model.free_RVs:
        if not variable.dtype.startswith("float"):
            raise ModelError(
                f"{variable.name!r} is discrete, so NUTS cannot sample it. Sum it out, as pm.Mixture does."
            )


def find_structure(
    model: pm.Model, terms: Terms, lookups: Lookups, x: Table, state: Codes, given: int, counts: Codes, rescaled: Mask
) -> Structure:
    """Find which columns each variable observes and is regressed on, by evaluating it on some complete rows."""
    chosen, features = probe_rows(x), lookups.features
    chosen = np.resize(chosen, max(len(chosen), PROBE_ROWS))
    sizes = {int(counts.sum()), *counts.tolist()}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        columns = [_columns(terms, place, rv.name, len(features)) for place, rv in enumerate(model.observed_RVs)]
        _check_coverage(model, columns, features, given)
        for variable, its_columns in zip(model.observed_RVs, columns, strict=True):
            if not variable.dtype.startswith("float"):
                check_whole(x, its_columns.ravel(), features, variable.name)
        probe = Probe(model, terms, x[chosen], state[chosen].astype(np.int32), sizes)
        lookups.fit(probe.point, probe.x, probe.state, rescaled)
        lookups.check(probe.point, x, state)
        found = [probe.examine(place, its_columns) for place, its_columns in enumerate(columns)]
        reads = np.any([reads for _, reads in found], axis=0)
        observed = tuple(variable for variable, _ in found)
        stored = (*(variable.name for variable in model.free_RVs), *probe.fixed_deterministics())
        starts = [probe.start(probe.x, probe.state) for _ in range(_STARTS)]
        return Structure(observed, reads, _depths(reads, observed, features), stored, starts)


def _columns(terms: Terms, place: int, name: str, width: int) -> Codes:
    """Which column of x each observed entry is, found by passing cells of distinct values through the expression."""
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
    # Very small and very large values expose a clip or a shift that leaves ordinary ones unchanged.
    if forward.dtype.kind == "f" and any(
        (value(marks * size) != (marks * size)[:, columns]).any() for size in (1e-200, 1e200, -1e200)
    ):
        raise problem
    return np.asarray(columns)


def _check_coverage(model: pm.Model, columns: list[Codes], features: Labels, given: int) -> None:
    """Refuse a model unless it observes each column exactly once, and none of the first `given` columns."""
    times = np.bincount(np.concatenate([its_columns.ravel() for its_columns in columns]), minlength=len(features))
    if times[:given].any():
        raise ModelError(
            f"Column {features[times[:given].argmax()]!r} is given, as a regression's x is, but is observed too. "
            "Observe only the columns that are modeled."
        )
    times[:given] = 1
    if (times > 1).any():
        column = int(times.argmax())
        names = [rv.name for rv, seen in zip(model.observed_RVs, columns, strict=True) if column in seen]
        raise ModelError(f"Column {features[column]!r} is counted twice, by {listed(names)}. Observe it once.")
    if (times == 0).any():
        raise ModelError(
            f"Column {listed(features[column] for column in np.flatnonzero(times == 0))} is not observed by "
            f"{listed(rv.name for rv in model.observed_RVs)}. Give it a distribution, or drop it from X."
        )


def _depths(reads: Mask, observed: tuple[Observed, ...], features: Labels) -> Codes:
    """For each column, the length of the longest chain of columns that it is regressed on. A circle is refused."""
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
