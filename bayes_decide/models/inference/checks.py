"""The checks that refuse, before any sampling, a model whose density at new rows would be wrong."""

import warnings
from collections.abc import Sequence

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.scalar.basic import EQ, NEQ, Cast
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bayes_decide.core.labels import listed
from bayes_decide.core.types import Array, Codes, Labels, Mask, Table
from bayes_decide.models.inference.builder import ModelError, ModelFunction
from bayes_decide.models.inference.graphs import (
    Terms,
    compiled_for,
    computed_from_values,
    depends_on,
    interpreted,
    is_custom,
    leaf_value,
    made_by,
    pytensor_lock,
    substitute,
)
from bayes_decide.models.inference.probe import PROBE_ROWS, Observed, Probe, Structure, check_whole, probe_rows

_STARTS = 4
_INDEXING = AdvancedSubtensor | Subtensor


class Lookups:
    """The parameters that a likelihood looks up by a code in x. `fit` must be called before `check`.

    Compiled code checks no index, a negative one counts from the end, and a cast drops a fraction. So codes are tried
    in Python first.
    """

    def __init__(self, terms: Terms, features: Labels) -> None:
        self.terms, self.features, self.inputs = terms, features, [*terms.parameters, terms.x, terms.state]
        # PyMC's own densities guard their indices; the user's may not.
        graphs = [
            substitute(pm.logp(variable, value), {terms.scored: terms.x}) if is_custom(variable) else variable
            for variable, value in zip(terms.variables, terms.values, strict=True)
        ]
        from_x = computed_from_values([terms.x], graphs)
        indexed = [part for part in ancestors(graphs) if made_by(part, _INDEXING)]
        found = [part for part in indexed if not from_x.isdisjoint(part.owner.inputs[1:])]
        indices = [index for part in found for index in part.owner.inputs[1:] if index in from_x]
        self.indices = [index for index in indices if index.dtype.startswith("int")]
        casts = [part.owner.inputs[0] for part in ancestors(self.indices) if part in from_x and made_by(part, Cast)]
        self.truncated = [value for value in casts if value.dtype.startswith("float")]
        self._look_up = interpreted(self.inputs, [*self.indices, *found]) if found else None
        self._code_columns: list[int] = []

    def fit(self, point: Sequence[Array], x: Table, state: Codes, rescaled: Mask) -> None:
        """Find the columns of codes. Refuse any among the `rescaled`, which were whole numbers until standardized."""
        arguments = point, x, state
        indexing = self._columns_behind(self.indices, *arguments)
        as_they_are = [value for value in self.truncated if _is_selected_from(value, self.terms.x)]
        self._code_columns = sorted(indexing & self._columns_behind(as_they_are, *arguments))
        if not rescaled.any():
            return
        read = indexing & self._columns_behind(self.truncated, *arguments)
        read |= self._columns_behind(self._tested_for_equality(), *arguments)
        if spoiled := [self.features[column] for column in sorted(read) if rescaled[column]]:
            raise ModelError(
                f"The model reads column {listed(spoiled)} as codes, but standardize=True rescales every column, "
                "which merges codes. Turn it off, and scale the other columns yourself."
            )

    def check(self, point: Sequence[Array], x: Table, state: Codes) -> None:
        """Refuse a code that is a fraction, is negative, or is beyond the parameter's entries."""
        if self._look_up is None:
            return
        for column in self._code_columns:
            if len(fractions := x[x[:, column] % 1 > 0, column]):
                raise ModelError(
                    f"The model looks up a parameter by column {self.features[column]!r}, which holds "
                    f"{fractions[0]:g}. The fraction would be dropped. Correct the code, or make bins with pt.floor."
                )
        with pytensor_lock, np.errstate(all="ignore"):
            try:
                values = self._look_up(*point, x, state.astype(np.int32))
            except IndexError as error:
                raise ModelError(
                    f"The model looks up a parameter by a code in {self._named(self.indices, point, x, state)}, and "
                    f"has none for some row: {str(error).splitlines()[0]}. Correct the code, or give the parameter an "
                    "entry for it. Codes count from 0."
                ) from None
            for index, value in zip(self.indices, values, strict=False):
                if (value < 0).any():
                    raise ModelError(
                        f"The model looks up a parameter by {self._named([index], point, x, state)}, which gives the "
                        f"index {value.min()}. That would count from the last entry. Number the codes from 0, and "
                        "give an unknown one an entry of its own, or drop its rows."
                    )

    def _tested_for_equality(self) -> list[TensorVariable]:
        terms = self.terms
        sides = [side for part in ancestors(terms.variables) if made_by(part, EQ | NEQ) for side in part.owner.inputs]
        numbers = [side for side in sides if side.dtype != "bool" and depends_on(side, [terms.x])]
        return [side for side in numbers if not depends_on(side, terms.parameters)]

    def _named(self, outputs: list[TensorVariable], point: Sequence[Array], x: Table, state: Codes) -> str:
        columns = sorted(self._columns_behind(outputs, point, x, state))
        return f"column {listed(self.features[column] for column in columns)}" if columns else "x"

    def _columns_behind(
        self, outputs: list[TensorVariable], point: Sequence[Array], x: Table, state: Codes
    ) -> set[int]:
        """The columns that change the outputs when they are shifted."""
        if not outputs:
            return set()
        function = interpreted(self.inputs, outputs)

        def values(rows: Table) -> list[Array]:
            try:
                return list(function(*point, rows, state.astype(np.int32)))
            except IndexError:  # one lookup feeds another
                return []

        def changes(shift: Array) -> bool:
            after = values(x + shift)
            return len(after) != len(before) or not all(map(np.array_equal, after, before))

        before = values(x)
        return {column for column, shift in enumerate(np.eye(x.shape[1])) if changes(shift) or changes(-shift)}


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
        "Use observed=x or a slice such as x[:, 0]; or if the function takes t or an outcome, that as it is. For logs "
        "use pm.LogNormal or bd.Transformed."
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


def _is_selected_from(value: TensorVariable, x: TensorVariable) -> bool:
    """Whether the value is some cells of x as they are, with no arithmetic that could be meant to bin them."""
    while value is not x and made_by(value, _INDEXING | DimShuffle):
        value = value.owner.inputs[0]
    return value is x
