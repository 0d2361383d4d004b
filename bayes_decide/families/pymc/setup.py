"""A user's functions, and how rows are presented to them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayes_decide.core.types import Codes, Labels, Mask, Table, Vector
from bayes_decide.data.training import Training
from bayes_decide.inference.builder import Conditioned, ModelError, ModelFunction, given_columns, is_joint

if TYPE_CHECKING:
    from bayes_decide.inference.measure import Measure
    from bayes_decide.inference.program import Program


@dataclass(frozen=True, eq=False)
class ModelSetup:
    """The functions, one for each state, and how rows are presented to them."""

    functions: tuple[ModelFunction, ...]
    features: Labels
    state_labels: Labels
    counts: Codes
    center: Vector
    spread: Vector
    filler: Table
    """For each state, a value inside each column's support, to stand in gaps while they are masked."""
    probe: Table
    probe_state: Codes
    given_rows: Table | None = None
    """The given columns of all the training rows."""
    is_made_up: bool = False
    """Whether `filler`, `probe` and `given_rows` only resemble training rows."""
    built: dict[int, "Program"] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"built": {}}  # compiled code cannot be pickled, and is rebuilt on use

    @property
    def joint(self) -> bool:
        return is_joint(self.functions[0])

    @property
    def given(self) -> Labels:
        """The columns that the user's function gets as `given`. They are the first of `features`."""
        return self.functions[0].names if isinstance(self.functions[0], Conditioned) else ()

    def check_given_gaps(self, x: Table) -> None:
        function = self.functions[0]
        assert isinstance(function, Conditioned)
        for name, levels, values in zip(function.names, function.levels, x.T, strict=False):
            if levels is None and np.isnan(values).any():
                raise ModelError(
                    f"Column {name!r} is given, and has a gap. It has no distribution to integrate that out with. "
                    "Fill it, or model the column."
                )

    def check_new_levels(self, columns: tuple[int, ...]) -> None:
        """Raise, before any sampling, unless effects can be drawn for a new level of these given columns."""
        if not columns:
            return
        from bayes_decide.inference.levels import with_new_levels
        from bayes_decide.inference.program import Points

        for state in range(1 if self.joint else len(self.functions)):
            starts = zip(*self.program(state).structure.starts, strict=True)
            with_new_levels(self.program(state), Points([np.array(each) for each in starts]), columns, self.probe, 0)

    def program(self, state: int, x: Table | None = None, states: Codes | None = None) -> "Program":
        """The state's program. On first use it is checked against these rows, or else the stored ones."""
        from bayes_decide.inference.program import Program

        first = self.functions.index(self.functions[state])
        if first not in self.built:
            x, states = (self.probe, self.probe_state) if x is None or states is None else (x, states)
            chosen = np.isin(
                states, [code for code, function in enumerate(self.functions) if function == self.functions[first]]
            )
            self.built[first] = Program(
                self.functions[first],
                self.features,
                self.state_labels,
                self.counts,
                x[chosen],
                states[chosen],
                self._rescaled(x),
                self.given_rows,
            )
        return self.built[first]

    @cached_property
    def measures(self) -> list[list["Measure"]]:
        """The kind of each likelihood, by state and column."""
        found: dict[int, list[Measure]] = {}
        owners = [state if self.joint else self.functions.index(f) for state, f in enumerate(self.functions)]
        for state in dict.fromkeys(owners):
            # One row leads for every state, as a censoring limit may be read from another column.
            rows = np.vstack([self.probe[:1], self.probe[self.probe_state == state]])
            found[state] = self.program(state).measures(rows, state)
        return [found[state] for state in owners]

    @property
    def improper(self) -> Labels:
        """The columns whose likelihood does not total one in some state."""
        by_column = zip(self.features, zip(*self.measures, strict=True), strict=True)
        return tuple(name for name, kinds in by_column if any(kind.flat or kind.unnormalized for kind in kinds))

    def _rescaled(self, shown: Table) -> Mask:
        """Which columns held whole numbers, and no longer hold the same ones as the function sees them."""
        x = self.center + self.spread * shown
        was_whole = (np.abs(x - x.round()) <= 1e-9 * (np.abs(self.center) + self.spread)).all(axis=0)
        return np.asarray(was_whole & ((self.center != 0) | (self.spread != 1)))

    def present(self, x: Table, state: Codes | int) -> tuple[Table, Mask]:
        """The rows as the function sees them, and which cells were measured."""
        measured = ~np.isnan(x)
        return np.where(measured, (x - self.center) / self.spread, self.filler[state]), measured

    def log_jacobian(self, x: Table) -> Vector:
        first = given_columns(self.functions[0], x.shape[1])
        return np.asarray(-(~np.isnan(x[:, first:]) @ np.log(self.spread[first:])))

    def sampler_rows(self, rows: Training, state: int) -> tuple[Table, Mask, Codes]:
        """What one run of the sampler is given."""
        chosen = slice(None) if self.joint or rows.unlabeled is not None else rows.state == state
        return *self.present(rows.x[chosen], rows.state[chosen]), rows.state[chosen]


def with_state_column(x: Table, given: int, state: Codes | int) -> Table:
    """Rows as a model of the class prior sees them: their given columns, and a state."""
    return np.column_stack([x[:, :given], np.broadcast_to(state, len(x))])


def with_states(rows: Training, given: int) -> Training:
    """The rows that a model of the class prior is fitted on."""
    features, levels = (*rows.features[:given], "true state"), (*rows.levels[:given], None)
    x = with_state_column(rows.x, given, rows.state)
    return replace(rows, x=x, features=features, levels=levels, telling_gaps=None)
