"""One netCDF file: the posterior for ArviZ, and the model as data."""

import copy
import hashlib
import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import xarray as xr

import bayes_decide
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import Notice, NotSupportedError, notify
from bayes_decide.core.types import Array, PathLike, Vector
from bayes_decide.decision.rule import Rule
from bayes_decide.fitted.model import Fit
from bayes_decide.inference.builder import function_name
from bayes_decide.io.atomic import replacing
from bayes_decide.storage.codec import Decoder, Encoder

FORMAT = 1
_GROUP = "bayes_decide"
_ARRAYS = ("float64", "int64", "int8", "json")
_MOST_POSTERIOR_CELLS = 2_000_000


def save(saved: Any, path: PathLike, training_rows: bool = True) -> None:
    encoder, groups, rows = Encoder(), {}, 0
    if isinstance(saved, Rule):
        content: dict[str, Any] = {"rule": encoder.encode(saved)}
    else:
        fit = saved._fitted if training_rows else _without_rows(saved._fitted)
        encoder.encode(saved.model)  # first, so that `load` can number the user's code from `model=` alone
        content = {"estimator": encoder.encode(_with_plain_options(saved)), "fit": encoder.encode(fit)}
        groups, rows = _arviz_groups(saved), len(fit.rows.x)
        if encoder.code:
            probe = saved._fitted.probe_rows()
            content["check"] = encoder.encode((probe, fit.fingerprint(probe)))
    content["code"] = [function_name(own) for own in encoder.code]
    arrays = {name: np.concatenate([*parts, np.zeros(1, name)]) for name, parts in encoder.pools.items()}
    arrays["json"] = np.frombuffer(json.dumps(content).encode(), np.uint8)
    attrs = {
        "bayes_decide_format": FORMAT,
        "bayes_decide_version": bayes_decide.__version__,
        "training_rows": rows,
        "sha256": _digest(arrays),
    }
    own = xr.Dataset({name: (f"{name}_position", values) for name, values in arrays.items()})
    with replacing(path) as draft:
        tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), _GROUP: own, **groups})
        tree.to_netcdf(
            draft, engine="h5netcdf", encoding={f"/{_GROUP}": {name: {"_FillValue": None} for name in arrays}}
        )
    if rows:
        notify(
            f"{Path(path).name} holds the {rows} training rows, for leave-one-out and reports. "
            "Share it as you would them."
        )


def load(path: PathLike, model: Any = None) -> Any:
    """The estimator or rule that `save` wrote. Loading runs no code from the file.

    A model with your own code in it (a PyMC function, a kernel, a transform) needs that again, as `model=`:
    the function, or whatever `model=` was at the fit. It is checked against the saved one.
    """
    arrays = _read(Path(path))
    content, supplied = json.loads(arrays["json"].tobytes()), Encoder()
    if model is not None and content["code"]:
        supplied.encode(model)
    if len(supplied.code) != len(content["code"]):
        raise ValueError(
            f"{path} was fitted with your own {listed(content['code'])}, and files hold no code. "
            "Pass it again: bd.load(path, model=...), or --model FILE.py:FUNCTION."
        )
    decoder = Decoder(arrays, supplied.code)
    try:
        decoded = {name: decoder.decode(node) for name, node in content.items() if name != "code"}
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{path} holds something that this version does not know ({error}). Upgrade bayes-decide."
        ) from None
    if "rule" in decoded:
        return decoded["rule"]
    if "check" in decoded:
        _check_unchanged(decoded["fit"], content["code"], *decoded["check"])
    return decoded["estimator"]._keep(decoded["fit"])


def _read(path: Path) -> dict[str, Array]:
    # Through our own handle, as xarray and HDF5 both share open files by name and could serve a replaced one.
    with path.open("rb") as handle:
        try:
            with h5py.File(handle) as file:
                attrs = {name: np.ravel(value)[0] for name, value in file.attrs.items()}
                version = attrs.get("bayes_decide_format")
                arrays = {name: file[_GROUP][name][:] for name in _ARRAYS} if version == FORMAT else {}
        except Exception as error:  # HDF5 reports damage through many kinds of exception
            raise ValueError(
                f"{path} is not a bayes_decide model file, or is damaged or cut short. Copy or fit it again."
            ) from error
    if version is None:
        raise ValueError(f"{path} is a netCDF file, but not a bayes_decide model. Give a file that save or fit wrote.")
    if version != FORMAT:
        raise ValueError(f"{path} has format {version}, and this version reads up to {FORMAT}. Upgrade bayes-decide.")
    if _digest(arrays) != attrs.get("sha256"):
        raise ValueError(f"{path} is damaged: its contents do not match their checksum. Copy or fit it again.")
    return arrays


def _digest(arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].astype(arrays[name].dtype.newbyteorder("<"), copy=False).data)
    return digest.hexdigest()


def _check_unchanged(fit: Any, names: list[str], probe: Array, expected: Vector) -> None:
    changed = ValueError(
        f"{listed(names)} is not what was fitted: it gives other densities or priors. Restore it, or refit."
    )
    try:
        found = fit.fingerprint(probe)
    except Exception as error:
        raise changed from error
    if found.shape != expected.shape or not np.allclose(found, expected, rtol=1e-8, atol=1e-8, equal_nan=True):
        raise changed


def _with_plain_options(estimator: Any) -> Any:
    """A copy whose options need no code: a class prior's function gives way to its draws."""
    plain = copy.copy(estimator)
    if callable(getattr(plain, "class_prior", None)):
        plain.class_prior = plain.class_prior_
    if not isinstance(plain.random_state, int | np.integer):
        plain.random_state = None
    return plain


def _without_rows(fit: Any) -> Any:
    if not isinstance(fit, Fit) or fit.density.holds_rows:
        raise NotSupportedError(
            "This model is made of training rows, so it cannot be saved without. Use model='gaussian'."
        )
    rows = replace(fit.rows.rows(np.zeros(0, dtype=np.intp)), unlabeled=None, groups=None)
    return replace(fit, rows=rows, index=pd.RangeIndex(0), data=None, unlabeled_index=None, batches=None)


def _arviz_groups(estimator: Any) -> dict[str, xr.Dataset]:
    """A copy of the posterior, cut to a size that is quick to write, with labels that netCDF can hold."""
    try:
        with warnings.catch_warnings(action="ignore", category=Notice):
            groups = {name: node.to_dataset() for name, node in estimator.posterior_.children.items()}
    except NotSupportedError:
        return {}
    cells = sum(variable.size for group in groups.values() for variable in group.data_vars.values())
    for name, group in groups.items():
        group = group.isel(draw=slice(max(group.sizes["draw"] * _MOST_POSTERIOR_CELLS // cells, 10)))
        groups[name] = group.assign_coords(
            {dim: [str(v) for v in index] for dim, index in group.indexes.items() if index.dtype.kind not in "iufb"}
        )
    return groups
