"""The copy of the posterior that a file holds for ArviZ. Loading never reads it, so it may be cut and rounded."""

import numpy as np
import xarray as xr

from bayes_decide.core.labels import plain
from bayes_decide.core.notices import NotSupportedError, notify, quietly
from bayes_decide.fitted.arviz_trees import posterior_tree
from bayes_decide.fitted.criteria import Fitted
from bayes_decide.fitted.model import FittedModel
from bayes_decide.models.draws import drawn_cells
from bayes_decide.models.regression import SampledCurve

_SAMPLED_BYTES = 16_000_000
_CLOSED_FORM_BYTES = 1_500_000
"""Far less, as a closed form's draws can be made again from the model."""
_MOST_DRAWN_CELLS = 200_000_000
"""All the draws are made before they are cut, and that takes several times their own size."""
_FEWEST_A_CHAIN = 10
_ROUNDING = 1e-3
"""The share of a parameter's posterior standard deviation that single precision may cost."""


def arviz_groups(fitted: Fitted, draws: int | None) -> dict[str, xr.Dataset]:
    """At most `draws` draws over all the chains. With None, as many as keep the file small."""
    if draws == 0:
        return {}
    if isinstance(fitted, FittedModel) and (cells := drawn_cells(fitted.density)) > _MOST_DRAWN_CELLS:
        notify(
            f"The posterior's draws would take {8 * cells / 1e9:,.1f} GB, so the file has no copy of them for ArviZ. "
            "The model is saved whole."
        )
        return {}
    try:
        with quietly():
            groups = {name: node.to_dataset() for name, node in posterior_tree(fitted).children.items()}
    except NotSupportedError:
        return {}
    if "posterior" not in groups:
        return {}
    if draws is not None:
        chains = min(groups["posterior"].sizes["chain"], draws)
        kept = {"chain": slice(chains), "draw": slice(draws // chains)}
    elif fitted.sampled if isinstance(fitted, FittedModel) else isinstance(fitted.curve, SampledCurve):
        kept = {"draw": slice(_affordable(groups["posterior"], _SAMPLED_BYTES))}
    else:
        groups["posterior"] = _lightened(groups["posterior"])
        kept = {"draw": slice(_affordable(groups["posterior"], _CLOSED_FORM_BYTES))}
    return {name: _with_storable_labels(group.isel(kept)) for name, group in groups.items()}


def _bytes_a_draw(posterior: xr.Dataset) -> float:
    return sum(variable.nbytes for variable in posterior.data_vars.values()) / posterior.sizes["draw"]


def _affordable(posterior: xr.Dataset, size: int) -> int:
    """How many draws of each chain to keep."""
    return max(int(size / max(_bytes_a_draw(posterior), 1)), _FEWEST_A_CHAIN)


def _lightened(posterior: xr.Dataset) -> xr.Dataset:
    """If it is too large, in single precision; and without any variable of which even a few draws are too large."""
    count = posterior.sizes["draw"]
    if _bytes_a_draw(posterior) * count <= _CLOSED_FORM_BYTES:
        return posterior
    posterior = posterior.assign({name: _single(variable) for name, variable in posterior.data_vars.items()})
    left_out = []
    for name in sorted(posterior.data_vars, key=lambda name: -posterior[name].nbytes)[:-1]:
        if _bytes_a_draw(posterior) * min(count, _FEWEST_A_CHAIN) > _CLOSED_FORM_BYTES:
            posterior = posterior.drop_vars([name])
            left_out.append(_storable(name))
    if not left_out:
        return posterior
    used = {dim for variable in posterior.data_vars.values() for dim in variable.dims}
    note = f"{', '.join(left_out)}: too large. Use bd.load(path).posterior_, or save with draws=."
    return posterior.drop_dims(set(posterior.dims) - used).assign_attrs(left_out=note)


def _single(variable: xr.DataArray) -> xr.DataArray:
    """In single precision, unless that would blur the draws, as it does those of a mean that is far from zero."""
    if variable.dtype != np.float64:
        return variable
    sample = variable.isel(draw=slice(_FEWEST_A_CHAIN)).values
    with np.errstate(all="ignore"):
        error, spread = np.abs(sample.astype(np.float32) - sample).max(axis=(0, 1)), sample.std(axis=(0, 1))
        single = variable.astype(np.float32)
    harmless = (error <= _ROUNDING * spread).all() and np.isfinite(single.values).all()
    return single if harmless else variable


def _with_storable_labels(group: xr.Dataset) -> xr.Dataset:
    as_text = {
        label: (coord.dims, np.array([_storable(item) for item in coord.values.flat], str).reshape(coord.shape))
        for label, coord in group.coords.items()
        if coord.dtype.kind not in "iufb"
    }
    return group.assign_coords(as_text)


def _storable(label: object) -> str:
    """The label as text that HDF5 can hold, which excludes the null character and what is not valid Unicode."""
    return str(plain(label)).replace("\0", "_").encode(errors="backslashreplace").decode()
