"""Model functions with their draws: those of the class densities, and those of a class prior fitted with them."""

import contextlib
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from bayes_decide.core.bayes import log
from bayes_decide.core.class_prior import OF_GIVEN_COLUMNS, ClassPrior
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify, quietly
from bayes_decide.core.types import Codes, Labels, Table, Vector
from bayes_decide.models.inference.builder import Conditioned, ModelError, ModelFunction, Regression
from bayes_decide.models.inference.class_prior_model import Pretest
from bayes_decide.models.inference.nuts import Trace
from bayes_decide.models.numerics import by_flags
from bayes_decide.models.pymc.setup import ModelSetup, stand_ins, with_state_column

if TYPE_CHECKING:
    from bayes_decide.models.inference.program import Points

_PROCESS_MARGIN = 0.1
"""The share of the range that the least boundary which PyMC advises, c=1.2, adds at each end."""
_MOST_AVERAGED_ROWS = 2000


@dataclass(frozen=True, eq=False)
class ModelDraws:
    """Model functions with a sampler's draws: the density and the simulated rows that each draw gives."""

    setup: ModelSetup
    traces: tuple[Trace, ...]
    """One for each state, or one for all."""
    _points: dict[tuple[int, tuple[int, ...]], "Points"] = field(default_factory=dict, init=False, repr=False)

    def points(self, state: int, new_levels: tuple[int, ...] = ()) -> "Points":
        """The draws; for rows that have a new level in the given columns `new_levels`."""
        from bayes_decide.models.inference.graphs import pytensor_lock
        from bayes_decide.models.inference.levels import with_new_levels

        run = state % len(self.traces)
        if (run, new_levels) not in self._points:
            with pytensor_lock:
                program = self.setup.program(run)
                points = program.points(self.traces[run])
                if new_levels:
                    # Draws are paired across states, blocks of columns and the class prior, whose effects must differ.
                    seed = [run, *" ".join(map(str, self.setup.features)).encode()]
                    points = with_new_levels(program, points, new_levels, self.setup.probe, seed)
                self._points.setdefault((run, new_levels), points)
        return self._points[run, new_levels]

    def without_rows(self, state: Codes, case: Codes) -> "ModelDraws":
        """With made-up rows, if any make the same model. `state` and `case` are those of each row that was fitted."""
        if self.setup.is_made_up:
            return self
        expected = self._signature(self.setup)
        for setup in stand_ins(self.setup, state, case):
            with contextlib.suppress(ValueError, IndexError):  # they are outside the model's support
                found = self._signature(setup)
                if found.shape == expected.shape and np.allclose(found, expected, rtol=1e-10, atol=1e-10):
                    return ModelDraws(setup, self.traces)
        return self

    def _signature(self, setup: ModelSetup) -> Vector:
        """Numbers that show whether another setup predicts as this one: its densities of real rows, at a few draws."""
        few = (
            replace(
                trace, values={name: drawn[:1, :3] for name, drawn in trace.values.items()}, diverging=np.zeros((1, 3))
            )
            for trace in self.traces
        )
        sampled, x, parts = ModelDraws(setup, tuple(few)), setup.center + setup.spread * self.setup.probe, []
        with quietly():
            for state in range(len(setup.functions)):
                if not isinstance(setup.functions[state], Regression):  # it takes no gaps, so what it reads is moot
                    parts.append(setup.program(state).structure.reads.astype(np.float64))
                parts.append(sampled.log_density(x, state, slice(None)))
                for column in range(len(setup.given)):
                    with contextlib.suppress(ModelError):  # it takes no new level there
                        new = np.where(np.arange(x.shape[1]) == column, np.nan, x)
                        parts.append(sampled.log_density(new, state, slice(None)))
        return np.concatenate([part.ravel() for part in parts])

    def _by_new_levels(self, x: Table) -> list[tuple[Codes | slice, Table, tuple[int, ...]]]:
        """The rows, grouped by which given categories are gaps: positions, a filled-in copy, and those columns."""
        given = len(self.setup.given)
        if not np.isnan(x[:, :given]).any():
            return [(slice(None), x, ())]
        self.setup.check_given_gaps(x)
        filled = np.column_stack([np.nan_to_num(x[:, :given]), x[:, given:]])
        return [
            (rows, filled[rows], tuple(np.flatnonzero(gaps).tolist()))
            for gaps, rows in by_flags(np.isnan(x[:, :given]))
        ]

    def log_density(self, x: Table, state: int, draws: slice) -> Table:
        """By (draw, obs), in the data's own units."""
        if not draws.start:  # once for all the blocks of draws
            self._warn_if_beyond_basis(x, state)
        parts = self._by_new_levels(x)
        tables = [self.log_density_at(rows, state, self.points(state, new)[draws]) for _, rows, new in parts]
        if len(parts) == 1:
            return tables[0]
        table = np.empty((len(tables[0]), len(x)))
        for (chosen, _, _), part in zip(parts, tables, strict=True):
            table[:, chosen] = part
        return table

    def _warn_if_beyond_basis(self, x: Table, state: int) -> None:
        """An approximate Gaussian process is a sum of waves, which outside their range merely repeat."""
        seen, program = self.setup.given_rows, self.setup.program(state)
        if seen is None or not any("_hsgp_coeffs" in name for name in program.free):
            return
        low, high, given = seen.min(axis=0), seen.max(axis=0), x[:, : seen.shape[1]]
        margin, is_read = _PROCESS_MARGIN * (high - low), program.structure.reads.any(axis=0)[: seen.shape[1]]
        for row, column in np.argwhere(((given < low - margin) | (given > high + margin)) & is_read)[:1]:
            notify(
                f"The given column {self.setup.given[column]!r} is {given[row, column]:g}, well beyond its training "
                "range. A pm.gp.HSGP holds only well inside its boundary, so check that c= or L= reaches this far."
            )

    def log_density_at(self, x: Table, state: int, points: "Points") -> Table:
        program, (shown, measured) = self.setup.program(state), self.setup.present(x, state)
        program.structure.check_rows(np.where(measured, shown, np.nan), self.setup.features)
        table = program.log_density(points, shown, measured, state)
        if np.isnan(table).any():
            raise ModelError(
                f"The density of {listed(variable.name for variable in program.structure.observed)} is NaN at the row "
                f"{x[np.isnan(table).any(axis=0)][0].tolist()}. Make its logp -inf outside its support."
            )
        return table + self.setup.log_jacobian(x)

    def redrawn(self, x: Table, state: int, rng: np.random.Generator, draw: int) -> Table:
        """Rows from one draw, with the given columns of `x`."""
        setup, given, drawn = self.setup, len(self.setup.given), x.copy()
        for chosen, rows, new in self._by_new_levels(x):
            start = np.column_stack([rows[:, :given], np.tile(setup.filler[state, given:], (len(rows), 1))])
            shown = setup.program(state).draw_rows(self.points(state, new).at(draw), start, state, len(rows), rng)
            drawn[chosen, given:] = (setup.center + setup.spread * shown)[:, given:]
        return drawn


class Mix(NamedTuple):
    """Draws of the states' shares, by (draw, state), and the log prior density of each."""

    shares: Table
    log_prior: Vector


@dataclass(frozen=True, eq=False)
class InferredPrior:
    """Draws of the class prior, paired with those of the densities.

    It has either `shares`, the mix of states that unlabeled rows imply, or a `pretest` model of P(state | given).
    """

    overall: Vector
    """The mean over the draws and the training rows."""
    shares: Table | None
    """By (draw, state)."""
    pretest: ModelDraws | None
    log_prior: Vector | None = None
    """Of each draw of `shares`."""
    function: ModelFunction | None = None
    """The user's prior on `shares`. A file does not keep it."""

    @classmethod
    def of(cls, mix: Mix | None, pretest: ModelDraws | None, x: Table, function: ModelFunction | None = None) -> Self:
        if pretest is None:
            assert mix is not None
            return cls(mix.shares.mean(axis=0), mix.shares, None, mix.log_prior, function)
        unscaled = cls(np.ones(len(pretest.setup.state_labels)), None, pretest)
        x = x[:: 1 + len(x) // _MOST_AVERAGED_ROWS]
        means = [np.exp(unscaled.log_ratio(x, state, slice(None))).mean() for state in range(len(unscaled.overall))]
        return cls(np.array(means) / np.sum(means), None, pretest)

    def log_ratio(self, x: Table, state: int, draws: slice) -> Table:
        """log P(state | given, draw) - log P(state), by (draw, obs)."""
        if self.pretest is None:
            assert self.shares is not None
            return log(self.shares[draws, state, None] / self.overall[state])
        rows = with_state_column(x, len(self.pretest.setup.given), state)
        return self.pretest.log_density(rows, state, draws) - float(np.log(self.overall[state]))

    def without_rows(self, case: Codes) -> Self:
        return (
            self
            if self.pretest is None
            else replace(self, pretest=self.pretest.without_rows(np.zeros_like(case), case))
        )

    def class_prior(self, states: Labels) -> ClassPrior:
        source = "the fit, with the unlabeled rows" if self.pretest is None else OF_GIVEN_COLUMNS
        return ClassPrior(states, self.overall, source, samples=self.shares)

    @property
    def option(self) -> ModelFunction | None:
        """The `class_prior=` that it was fitted with."""
        if self.pretest is None:
            return self.function
        conditioned = self.pretest.setup.functions[0]
        assert isinstance(conditioned, Conditioned)
        assert isinstance(conditioned.function, Pretest)
        return conditioned.function.function
