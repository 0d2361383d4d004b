"""The groups of an ArviZ tree: their names, which draws they hold, and how they are put together."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from bayes_decide.core.labels import label_array
from bayes_decide.core.notices import NotSupportedError, check_count, notify
from bayes_decide.core.types import Array, Codes, Floats, Label
from bayes_decide.tables.training import Training

_NOT_IN_A_NAME = re.compile(r"[/\x00\ud800-\udfff]|^\.{0,2}$")
"""What a DataTree or HDF5 would read as a path, and the characters that HDF5 cannot hold."""
_MOST_BYTES = 4e9


@dataclass(frozen=True)
class KeptDraws:
    """The first `length` draws of each of the first `chains` chains, which have `full_length` draws."""

    chains: int
    length: int
    full_length: int

    @classmethod
    def of(cls, chains: int, length: int, most: int | None, cells_a_draw: int) -> Self:
        """At most `most` draws. With None, all of them, unless their `cells_a_draw` numbers would fill the memory."""
        if most is not None:
            check_count("draws", most)
            chains = min(chains, most)
            return cls(chains, min(length, most // chains), length)
        if (size := 8 * cells_a_draw * chains * length) > _MOST_BYTES:
            raise ValueError(
                f"With all {chains * length:,} draws the tree would take {size / 1e9:,.1f} GB. Say how many to keep "
                "with draws=, or use posterior_, which holds nothing for each row."
            )
        return cls(chains, length, length)

    @property
    def positions(self) -> Codes:
        """Their places among all the draws, with the chains laid end to end."""
        return (self.full_length * np.arange(self.chains)[:, None] + np.arange(self.length)).ravel()

    def cut(self, group: xr.Dataset) -> xr.Dataset:
        return group.isel(chain=slice(self.chains), draw=slice(self.length), missing_dims="ignore")

    def by_chain(self, values: Array) -> Array:
        """Values at these draws, from (draw, ...) to (chain, draw, ...)."""
        return values.reshape(self.chains, self.length, *values.shape[1:])


def tree_of_available(makers: Mapping[str, Callable[[], xr.Dataset]]) -> xr.DataTree:
    """A tree of the groups that the model has. Its attribute `left_out` says why it lacks any others."""
    groups, lacking = {}, dict[str, list[str]]()
    for name, make in makers.items():
        try:
            groups[name] = as_group(make())
        except NotSupportedError as error:
            lacking.setdefault(str(error), []).append(name)
    tree = xr.DataTree.from_dict({name: group for name, group in groups.items() if group.data_vars})
    if lacking:
        tree.attrs["left_out"] = "\n".join(f"{', '.join(names)}: {why}" for why, names in lacking.items())
    return tree


def shuffled_draws(available: int, count: int, rng: np.random.Generator) -> Codes:
    """`count` of the draws in random order. None is repeated until all have been used."""
    return np.resize(rng.permutation(available), count)


def group_names(names: Iterable[Label], taken: Iterable[str] = ()) -> dict[Label, str]:
    """For each name, a distinct one that a DataTree and a netCDF file can hold. Most stay as they are."""
    wanted = {name: _NOT_IN_A_NAME.sub("_", str(name)) for name in names}
    used, chosen = set(taken), {}
    for name in sorted(wanted, key=lambda name: wanted[name] != name):  # names that need no change go first
        text = wanted[name]
        while text in used:
            text += "_"
        used.add(text)
        chosen[name] = text
    return chosen


def as_group(group: xr.Dataset) -> xr.Dataset:
    """With names that a DataTree can hold, and with its chains and draws numbered from zero, as ArviZ expects."""
    names = group_names([*group.dims, *group.variables])
    group = group.rename({old: new for old, new in names.items() if old != new})
    return group.assign_coords({dim: np.arange(group.sizes[dim]) for dim in ("chain", "draw") if dim in group.dims})


def by_state(parameters: xr.Dataset, rows: Training, state: int | None) -> xr.Dataset:
    """One state's parameters, or those of all.

    ArviZ cannot take NaN, so a variable that only some states' functions declare becomes one variable for each of them.
    """
    if state is not None or len(rows.states) == 1:
        chosen = parameters.isel(state=state or 0, missing_dims="ignore")
        return chosen.drop_vars([name for name, values in chosen.data_vars.items() if values.isnull().all()])
    for name, values in dict(parameters.data_vars).items():
        if "state" in values.dims and (lacking := values.isnull().all(set(values.dims) - {"state"})).any():
            of_each_state = {
                f"{name}_{rows.states[code]}": values.isel(state=code) for code in np.flatnonzero(~lacking)
            }
            parameters = parameters.drop_vars([name]).assign(of_each_state)
    return with_states(parameters, rows)


def with_states(group: xr.Dataset, rows: Training) -> xr.Dataset:
    return group.assign_coords(state=label_array(rows.states)) if "state" in group.dims else group


def by_feature(x: Floats, rows: Training) -> xr.Dataset:
    """One variable for each feature, from observed rows or from replicates by (chain, draw, obs, feature)."""
    dims = ("chain", "draw", "obs")[4 - x.ndim :]
    names = group_names(rows.features, taken=("chain", "draw", "obs", "true_state"))
    variables = {names[name]: (dims, x[..., column]) for column, name in enumerate(rows.features)}
    coords = {"obs": np.arange(len(rows.x)), "true_state": ("obs", label_array(rows.states)[rows.state])}
    return as_group(xr.Dataset(variables, coords))


def warn_if_weighted(rows: Training) -> None:
    if rows.weight is not None and len(rows.x):
        notify(
            "The fit was weighted, but ArviZ counts each training row in this tree once, so its checks may show a "
            "misfit that is not there. For weighted figures use loo(), or bd.calibration(clf.loo_trials())."
        )
