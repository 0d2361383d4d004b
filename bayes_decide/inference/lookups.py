"""Columns that hold codes, by which a model picks its parameters.

Compiled code checks no index, a negative one counts from the end, and a cast drops a fraction. So codes are tried in
Python first.
"""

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
from bayes_decide.inference.builder import ModelError
from bayes_decide.inference.graphs import (
    computed_from_values,
    depends_on,
    interpreted,
    is_custom,
    made_by,
    pytensor_lock,
)
from bayes_decide.inference.terms import Terms, substitute

_INDEXING = AdvancedSubtensor | Subtensor


class Lookups:
    """Whatever a model's likelihood looks up by a value of x. `fit` must be called before `check`."""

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


def _is_selected_from(value: TensorVariable, x: TensorVariable) -> bool:
    """Whether the value is some cells of x as they are, with no arithmetic that could be meant to bin them."""
    while value is not x and made_by(value, _INDEXING | DimShuffle):
        value = value.owner.inputs[0]
    return value is x
