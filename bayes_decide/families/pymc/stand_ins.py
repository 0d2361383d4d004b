"""Made-up rows on which a model function builds the same model as it did on the training rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Mask, Table, Vector
from bayes_decide.families.pymc.setup import ModelSetup
from bayes_decide.inference.builder import Conditioned

_CROWD = 5
"""A made-up value is the mean of at least this many, or is shared by as many."""
_MOST_QUANTILES = 20


def stand_ins(setup: ModelSetup, state: Codes) -> Iterator[ModelSetup]:
    """Setups to try, from the one that tells least. `state` is that of each of the `given_rows`."""
    probe, probe_state = _probe(setup)
    filler = probe[np.unique(probe_state, return_index=True)[1]]
    bare = replace(setup, filler=filler, probe=probe, probe_state=probe_state, is_made_up=True)
    if (given := setup.given_rows) is None:
        yield bare
        return
    function, rng = setup.functions[0], np.random.default_rng(0)
    assert isinstance(function, Conditioned)
    blurred, is_code = np.empty(given.shape), [levels is not None for levels in function.levels]
    for rows in filter(len, rows_by_code(state)):
        for column, values in enumerate(given[rows].T):
            blurred[rows, column] = rng.permutation(np.sort(values) if is_code[column] else _blurred(values))
    blurred = blurred[np.argsort(state, kind="stable")]
    yield replace(bare, given_rows=np.where(_is_whole(given), blurred.round(), blurred))
    # The function may have taken a number from them, as a Gaussian process takes its range.
    for with_ends in (False, True):
        pairs = zip(blurred.T, given.T, is_code, strict=True)
        columns = [made if code else _with_moments(made, real, with_ends) for made, real, code in pairs]
        yield replace(bare, given_rows=np.column_stack(columns))


def _probe(setup: ModelSetup) -> tuple[Table, Codes]:
    """Means of a few rows of one state each, which lie inside any convex support."""
    crowds = [
        crowd for rows in rows_by_code(setup.probe_state) for crowd in np.array_split(rows, max(len(rows) // _CROWD, 1))
    ]
    means = np.array([setup.probe[crowd].mean(axis=0) for crowd in crowds])
    means = means.clip(setup.probe.min(axis=0), setup.probe.max(axis=0))  # rounding may cross a censoring limit
    rounded = ((setup.center + setup.spread * means).round() - setup.center) / setup.spread
    is_whole = _is_whole(setup.center + setup.spread * setup.probe)
    return np.where(is_whole, rounded, means), setup.probe_state[[crowd[0] for crowd in crowds]]


def _is_whole(x: Table) -> Mask:
    return np.asarray((np.abs(x - x.round()) <= 1e-12 * np.abs(x).max(axis=0)).all(axis=0))


def _blurred(values: Vector) -> Vector:
    """In order, with each of the rare values replaced by the mean of its neighbors."""
    _, level, counts = np.unique(values := np.sort(values), return_inverse=True, return_counts=True)
    rare = np.flatnonzero(counts[level] < _CROWD)
    if 0 < len(rare) < _CROWD:
        rare = np.arange(len(values))
    for crowd in np.array_split(rare, np.clip(len(rare) // _CROWD, 1, _MOST_QUANTILES)) if len(rare) else ():
        values[crowd] = values[crowd].mean()
    return values


def _with_moments(made: Vector, real: Vector, with_ends: bool) -> Vector:
    """With the mean and the variance of the real values, and perhaps their range."""
    made, rest, limits = made.copy(), np.argsort(made, kind="stable"), (-np.inf, np.inf)
    if with_ends and len(made) > _CROWD:
        made[rest[[0, -1]]] = limits = real.min(), real.max()
        rest, real = rest[1:-1], np.sort(real)[1:-1]
    made[rest] = real.mean() + (made[rest] - made[rest].mean()) * real.std() / (made[rest].std() or 1)
    return made.clip(*limits)
