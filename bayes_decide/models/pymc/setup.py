"""A user's model functions, their given columns, how rows are presented to them, and made-up rows for a file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_decide.core.labels import listed, position
from bayes_decide.core.notices import NotSupportedError, notify
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Labels, Mask, Table, Vector
from bayes_decide.models.abilities import HasSupport
from bayes_decide.models.inference.builder import (
    Conditioned,
    ModelError,
    ModelFunction,
    given_columns,
    is_joint,
)
from bayes_decide.tables.masking import blurred, keyed_generator, swapped
from bayes_decide.tables.training import Training

if TYPE_CHECKING:
    from bayes_decide.models.inference.measure import Measure
    from bayes_decide.models.inference.program import Program

_ROWS_A_MEAN = 5
"""A made-up probe row is the mean of at least this many."""
_FALSE_ALARM = 0.001


@dataclass(frozen=True, eq=False)
class ModelSetup(HasSupport):
    """The model functions, one for each state, with all that is needed to build their PyMC models again."""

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
        from bayes_decide.models.inference.levels import with_new_levels
        from bayes_decide.models.inference.program import Points

        for state in range(1 if self.joint else len(self.functions)):
            starts = zip(*self.program(state).structure.starts, strict=True)
            with_new_levels(
                self.program(state), Points([np.array(values) for values in starts]), columns, self.probe, 0
            )

    def program(self, state: int, x: Table | None = None, states: Codes | None = None) -> "Program":
        """The state's program. On first use it is checked against these rows, or else the stored ones."""
        from bayes_decide.models.inference.graphs import pytensor_lock

        first = self.functions.index(self.functions[state])
        if first not in self.built:
            with pytensor_lock:  # several threads may be the first to score
                self._build(first, x, states)
        return self.built[first]

    def _build(self, first: int, x: Table | None, states: Codes | None) -> None:
        from bayes_decide.models.inference.program import Program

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

    def discrete(self) -> Mask:
        return self.program(0).structure.discrete

    def atoms(self) -> list[frozenset[float]]:
        return [measure.atoms for measure in self.measures[0]]

    def check_proper(self) -> None:
        if improper := self.improper:
            raise NotSupportedError(
                f"The likelihood of column {listed(improper)} does not integrate to one, so it is no density of x.",
                "Give it a normalized distribution.",
            )

    def fitted(self, rows: Training) -> Training:
        """The training rows less any that lack a given level."""
        return with_known_levels(rows, len(self.given))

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


def stand_ins(setup: ModelSetup, state: Codes, case: Codes) -> Iterator[ModelSetup]:
    """Copies of the setup with made-up rows, the least revealing first. `state` and `case` are the fitted rows'."""
    rng = keyed_generator(setup.probe)
    probe, probe_state = _probe(setup, rng if len(np.unique(case)) < len(case) else None)
    filler = probe[np.unique(probe_state, return_index=True)[1]]
    bare = replace(setup, filler=filler, probe=probe, probe_state=probe_state, is_made_up=True)
    if (given := setup.given_rows) is None:
        yield bare
        return
    function = setup.functions[0]
    assert isinstance(function, Conditioned)
    is_code = [levels is not None for levels in function.levels]
    columns = [values if code else blurred(values, case) for values, code in zip(given.T, is_code, strict=True)]
    masked = swapped(np.column_stack(columns), state, given)[np.argsort(state, kind="stable")]
    yield replace(bare, given_rows=masked)
    # The function may have taken a number from them, as a Gaussian process takes its range.
    for with_ends in (False, True):
        triples = zip(masked.T, given.T, is_code, strict=True)
        columns = [made if code else _with_moments(made, real, with_ends) for made, real, code in triples]
        yield replace(bare, given_rows=np.column_stack(columns))


def _probe(setup: ModelSetup, rng: np.random.Generator | None) -> tuple[Table, Codes]:
    """Means of a few rows of one state each, which lie inside any convex support.

    With `rng` the rows are shuffled first, since adjacent ones may all be of one case.
    """
    by_state = [rows if rng is None else rng.permutation(rows) for rows in rows_by_code(setup.probe_state)]
    sets = [rows_of_set for rows in by_state for rows_of_set in np.array_split(rows, max(len(rows) // _ROWS_A_MEAN, 1))]
    means = np.array([setup.probe[rows_of_set].mean(axis=0) for rows_of_set in sets])
    means = means.clip(setup.probe.min(axis=0), setup.probe.max(axis=0))  # rounding may cross a censoring limit
    rounded = ((setup.center + setup.spread * means).round() - setup.center) / setup.spread
    is_whole = _is_whole(setup.center + setup.spread * setup.probe)
    return np.where(is_whole, rounded, means), setup.probe_state[[rows_of_set[0] for rows_of_set in sets]]


def _is_whole(x: Table) -> Mask:
    return np.asarray((np.abs(x - x.round()) <= 1e-12 * np.abs(x).max(axis=0)).all(axis=0))


def _with_moments(made: Vector, real: Vector, with_ends: bool) -> Vector:
    """With the mean and the variance of the real values, and perhaps their range."""
    made, rest, limits = made.copy(), np.argsort(made, kind="stable"), (-np.inf, np.inf)
    if with_ends and len(made) > _ROWS_A_MEAN:
        made[rest[[0, -1]]] = limits = real.min(), real.max()
        rest, real = rest[1:-1], np.sort(real)[1:-1]
    made[rest] = real.mean() + (made[rest] - made[rest].mean()) * real.std() / (made[rest].std() or 1)
    return made.clip(*limits)


def given_positions(names: Labels, rows: Training) -> Codes:
    return np.array([position(name, rows.features, "column") for name in names], dtype=np.intp)


def check_given_numbers(names: Labels, rows: Training, index: pd.Index | None = None) -> None:
    """Refuse a gap in a given number. `index` has the labels of the labeled rows, and then of the others."""
    x = _all_x(rows)
    for column in np.intersect1d(given_positions(names, rows), rows.numeric):
        if len(gaps := np.flatnonzero(np.isnan(x[:, column]))):
            raise ModelError(
                f"Column {rows.features[column]!r} is given, and has a gap in {len(gaps)} training row(s): "
                f"{listed(gaps if index is None else index[gaps])}. A given number has no distribution to integrate "
                "that out with. Drop those rows, fill them, or model the column. If the numbers are ids, use "
                ".astype('category'), which may have gaps."
            )


def lacks_level(x: Table, given: int) -> Mask:
    """Which rows have a gap in the first `given` columns."""
    return np.asarray(np.isnan(x[:, :given]).any(axis=1))


def with_known_levels(rows: Training, given: int) -> Training:
    """The rows that are fitted: a row of an unknown level could be of any level, so it has no one likelihood."""
    if not lacks_level(_all_x(rows), given).any():
        return rows
    unlabeled = None if rows.unlabeled is None else rows.unlabeled[~lacks_level(rows.unlabeled, given)]
    return replace(rows.rows(~lacks_level(rows.x, given)), unlabeled=unlabeled)


def check_skipped_rows(rows: Training, given: int) -> tuple[int, ...]:
    """Say how many rows `with_known_levels` leaves out, or refuse if too few remain. Gives the columns with gaps."""
    gaps = np.isnan(_all_x(rows)[:, :given])
    if not (columns := tuple(np.flatnonzero(gaps.any(axis=0)).tolist())):
        return ()
    problem = (
        f"{gaps.any(axis=1).sum()} of the {len(gaps)} training rows have a gap in the given column "
        f"{listed(rows.features[column] for column in columns)}"
    )
    remedy = "fill the gaps with a label such as 'unknown'."
    lost = np.flatnonzero((rows.counts > 0) & (with_known_levels(rows, given).counts == 0))
    if len(lost) or gaps.any(axis=1).all():
        whose = f" of state {listed(rows.states[state] for state in lost)}" if len(lost) else ""
        raise ModelError(f"{problem}, which leaves no row{whose} to fit. Drop the column, or {remedy}")
    notify(
        f"{problem}, so the PyMC model is not fitted to them. Leave-one-out scores them as it would new rows, with "
        f"effects drawn from the hierarchy. To learn from them too, {remedy}"
    )
    return columns


def _all_x(rows: Training) -> Table:
    return rows.x if rows.unlabeled is None else np.vstack([rows.x, rows.unlabeled])


def warn_if_telling(rows: Training, columns: Iterable[int]) -> None:
    """Give a notice if any of these given columns, which the class prior does not use, predicts the state."""
    columns = list(columns)
    if telling := [column for column in columns if _p_value(rows, column) < _FALSE_ALARM / len(columns)]:
        notify(
            f"The given column {listed(rows.features[column] for column in telling)} predicts the state, and the class "
            "prior ignores it, so that evidence is lost. Use it in a class_prior=f(given), unless the training rows "
            "were chosen by it."
        )


def _p_value(rows: Training, column: int) -> float:
    """Pearson's test of the state against the column's levels or quartiles."""
    from scipy.stats import chi2_contingency

    if not len(values := rows.x[:, column]):
        return 1.0
    if rows.levels[column] is None:
        values = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75], method="lower"), values).astype(np.float64)
    counts = rows.count_levels(values, int(values.max()) + 1)
    return float(chi2_contingency(counts[np.ix_(counts.any(axis=1), counts.any(axis=0))]).pvalue)
