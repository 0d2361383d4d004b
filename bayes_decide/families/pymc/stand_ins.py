"""Made-up rows on which a model function builds the same model as it did on the training rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.data.masking import blurred, keyed_generator, swapped
from bayes_decide.families.pymc.setup import ModelSetup
from bayes_decide.inference.builder import Conditioned

_CROWD = 5
"""A made-up probe row is the mean of at least this many."""


def stand_ins(setup: ModelSetup, state: Codes, case: Codes) -> Iterator[ModelSetup]:
    """Setups to try, the least revealing first. `state` and `case` are those of each row that was fitted."""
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
    crowds = [crowd for rows in by_state for crowd in np.array_split(rows, max(len(rows) // _CROWD, 1))]
    means = np.array([setup.probe[crowd].mean(axis=0) for crowd in crowds])
    means = means.clip(setup.probe.min(axis=0), setup.probe.max(axis=0))  # rounding may cross a censoring limit
    rounded = ((setup.center + setup.spread * means).round() - setup.center) / setup.spread
    is_whole = _is_whole(setup.center + setup.spread * setup.probe)
    return np.where(is_whole, rounded, means), setup.probe_state[[crowd[0] for crowd in crowds]]


def _is_whole(x: Table) -> Mask:
    return np.asarray((np.abs(x - x.round()) <= 1e-12 * np.abs(x).max(axis=0)).all(axis=0))


def _with_moments(made: Vector, real: Vector, with_ends: bool) -> Vector:
    """With the mean and the variance of the real values, and perhaps their range."""
    made, rest, limits = made.copy(), np.argsort(made, kind="stable"), (-np.inf, np.inf)
    if with_ends and len(made) > _CROWD:
        made[rest[[0, -1]]] = limits = real.min(), real.max()
        rest, real = rest[1:-1], np.sort(real)[1:-1]
    made[rest] = real.mean() + (made[rest] - made[rest].mean()) * real.std() / (made[rest].std() or 1)
    return made.clip(*limits)
