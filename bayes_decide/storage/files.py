"""One netCDF file: the posterior for ArviZ, and the model as data."""

import copy
import hashlib
import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import h5netcdf
import h5py
import numpy as np
import xarray as xr

import bayes_decide
from bayes_decide.analysis.decisions import following
from bayes_decide.core.labels import listed
from bayes_decide.core.notices import NotSupportedError, notify, quietly
from bayes_decide.core.options import check_count
from bayes_decide.core.progress import shows_progress
from bayes_decide.core.trials import Trials
from bayes_decide.core.types import Array, PathLike, Vector
from bayes_decide.decision.cross_fitting import as_maker
from bayes_decide.decision.policy import Policy
from bayes_decide.decision.rule import Rule
from bayes_decide.estimators.base import Estimator, fitted_model, with_fitted
from bayes_decide.estimators.classifier import BayesClassifier
from bayes_decide.estimators.density import DensityEstimator
from bayes_decide.estimators.regressor import BayesRegressor
from bayes_decide.families.adopted.libraries import adopted_name
from bayes_decide.families.catalog.names import Model, RegressionModel
from bayes_decide.families.contract import leaves
from bayes_decide.families.queries import shape
from bayes_decide.fitted.criteria import Fitted
from bayes_decide.fitted.model import FittedModel
from bayes_decide.inference.builder import ModelFunction, function_name
from bayes_decide.io.atomic import replacing
from bayes_decide.storage.codec import Decoder, Encoder
from bayes_decide.storage.posterior import arviz_groups
from bayes_decide.storage.without_rows import summarized

FORMAT = 1
_GROUP = "bayes_decide"
_ARRAYS = ("float64", "int64", "int8", "json")
_CHUNK = 1 << 17
_COMPRESSED = {"zlib": True, "complevel": 1, "shuffle": True}
"""Higher levels take several times as long, and save little more."""
_LEAST_COMPRESSED = 4096
"""In bytes. A smaller array gains less than its index of chunks takes."""


type Saved = BayesClassifier | BayesRegressor | DensityEstimator | Rule | Trials


@shows_progress("Saving")
def save(
    saved: Estimator[Any] | Rule, path: PathLike, training_rows: bool | None = None, draws: int | None = None
) -> None:
    if draws is not None:
        check_count("draws", draws, least=0)
    encoder = Encoder()
    if isinstance(saved, Rule):
        _write(path, {"rule": encoder.encode(saved)}, encoder, {}, 0)
        return
    whole = fitted_model(saved)
    if isinstance(whole, FittedModel) and isinstance(whole.policy_option, Policy) and whole.fitted_rule is None:
        with quietly():  # a policy that was set after the fit
            whole = following(whole, whole.policy_option)
    kept = whole if training_rows else _without_rows(whole)
    parts = leaves(kept.density) if isinstance(kept, FittedModel) else [kept.curve]
    is_made_of_rows = any(part.holds_rows for part in parts)
    if is_made_of_rows and training_rows is False:
        raise NotSupportedError(
            "This model is made of training rows, so it cannot be saved without.",
            "Use model='auto', or 'gaussian'.",
        )
    encoder.encode(saved.model)  # first, so that `load` can number the user's code from `model=` alone
    content = {"estimator": encoder.encode(_with_plain_options(saved, whole)), "fit": encoder.encode(kept)}
    if encoder.code:
        probe = (kept if isinstance(kept, FittedModel) else whole).probe_rows()
        content["check"] = encoder.encode((probe, kept.fingerprint(probe)))
    rows = len(kept.rows.x)
    if is_made_of_rows and not rows:
        rows = len(whole.index if isinstance(whole, FittedModel) else whole.rows.x)
    _write(path, content, encoder, arviz_groups(whole, draws), rows)
    if rows:
        why = "as asked" if training_rows else "as the model is made of them, or must be fitted again when it is loaded"
        notify(f"{Path(path).name} holds the {rows} training rows, {why}. Share it as you would them.")


def save_trials(trials: Trials, path: PathLike, data: bool) -> None:
    kept, encoder = trials if data else replace(trials, scores=replace(trials.scores, data=None)), Encoder()
    content = {"trials": encoder.encode(kept)}
    if encoder.code:
        raise TypeError("The trials' columns hold functions or models, which cannot be saved. Use data=False.")
    _write(path, content, encoder, {}, 0)
    if kept.scores.data is not None:
        notify(
            f"{Path(path).name} holds the {len(kept)} rows' values of {listed(kept.scores.data.columns)}, for per-row "
            "costs. Share it as you would them, or save with data=False."
        )


def _write(path: PathLike, content: dict[str, Any], encoder: Encoder, groups: dict[str, xr.Dataset], rows: int) -> None:
    content = content | {"code": [adopted_name(code) or function_name(code) for code in encoder.code]}
    arrays = {name: np.concatenate([*parts, np.zeros(1, name)]) for name, parts in encoder.pools.items()}
    arrays["json"] = np.frombuffer(json.dumps(content).encode(), np.uint8)
    attrs = {
        "bayes_decide_format": FORMAT,
        "bayes_decide_version": bayes_decide.__version__,
        "training_rows": rows,
        "sha256": _digest(arrays),
    }
    flat = xr.Dataset({name: (f"{name}_position", values) for name, values in arrays.items()})
    for variable in flat.data_vars.values():
        variable.encoding |= {"_FillValue": None, **_compression(variable, chunksizes=(min(variable.size, _CHUNK),))}
    for group in groups.values():
        for variable in group.data_vars.values():
            variable.encoding |= _compression(variable)
    image = _as_netcdf({"/": xr.Dataset(attrs=attrs), _GROUP: flat, **groups})
    with replacing(path) as draft:
        draft.write_bytes(image)


def _compression(variable: xr.DataArray, **layout: object) -> dict[str, object]:
    return _COMPRESSED | layout if variable.nbytes >= _LEAST_COMPRESSED else {}


def _as_netcdf(groups: dict[str, xr.Dataset]) -> bytes:
    """The file's bytes. They are made in memory, because HDF5 crashes the process if a write to disk fails.

    `DataTree.to_netcdf` cannot write to memory while a Dask client is open: it wants a file's name to lock.
    """
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        for name, group in groups.items():
            group.dump_to_store(xr.backends.H5NetCDFStore(file if name == "/" else file.create_group(name), mode="w"))
    return buffer.getvalue()


@shows_progress("Loading")
def load(path: PathLike, model: Model | RegressionModel = None, *, class_prior: ModelFunction | None = None) -> Saved:
    """Open the estimator, rule or trials that `save` wrote, in this or any earlier release. The file runs no code.

    Parameters
    ----------
    path : str or path
        The model file.
    model : function, mapping, family or model, optional
        Your own code again, if the fit had any: a PyMC function, a kernel or a transform. Give the function, or
        whatever `model=` was at the fit. It must give the same densities and priors as it did then.
        After `from_pymc` or `from_bambi`, give the model; the file has its draws. For a scikit-learn classifier, give
        it with the same options; the file has its fit. Either must give the same probabilities as it did then.
    class_prior : function, optional
        Your class prior again, if it depends on given columns.

    Returns
    -------
    BayesClassifier, BayesRegressor, DensityEstimator, Rule or Trials
        What was saved, with the same labels and predictions.

    Examples
    --------
    >>> clf = bd.BayesClassifier("lda").fit([[1], [2], [3], [7], [8], [9]], list("aaabbb"))
    >>> clf.save("model.nc")
    >>> bd.load("model.nc").predict([[2.5], [6.5]]).tolist()
    ['a', 'b']
    """
    arrays = _read(Path(path))
    content, supplied = json.loads(arrays["json"].tobytes()), Encoder()
    if model is not None and content["code"]:
        supplied.encode((model, class_prior))
    if len(supplied.code) != len(content["code"]):
        raise ValueError(
            f"{path} was fitted with your own {listed(content['code'])}, and files hold no code. "
            "Pass it again: bd.load(path, model=...), or --model FILE.py:FUNCTION. A class prior that depends "
            "on given columns goes in class_prior=."
        )
    decoder = Decoder(arrays, supplied.code)
    try:
        decoded = {name: decoder.decode(node) for name, node in content.items() if name != "code"}
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"{path} holds something that this version does not know ({error}). Upgrade bayes-decide."
        ) from None
    if "rule" in decoded:
        return cast(Rule, decoded["rule"])
    if "trials" in decoded:
        return cast(Trials, decoded["trials"])
    estimator, fitted = decoded["estimator"], decoded["fit"]
    if "check" in decoded:
        _check_unchanged(fitted, content["code"], *decoded["check"])
    if isinstance(estimator, BayesClassifier):  # the file keeps these two among the estimator's options
        fitted = replace(
            fitted, policy_option=estimator.policy or estimator.loss, class_prior_option=estimator.class_prior
        )
    return cast(Saved, with_fitted(estimator, fitted))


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
    if _digest(arrays) != np.asarray(attrs.get("sha256"), dtype=str):  # h5netcdf 1.7 writes it as bytes
        raise ValueError(f"{path} is damaged: its contents do not match their checksum. Copy or fit it again.")
    return arrays


def _digest(arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].astype(arrays[name].dtype.newbyteorder("<"), copy=False).data)
    return digest.hexdigest()


def _check_unchanged(fitted: Fitted, names: list[str], probe: Array, expected: Vector) -> None:
    changed = ValueError(
        f"{listed(names)} is not what was fitted: it gives other densities or priors. Restore it, or refit."
    )
    try:
        found = fitted.fingerprint(probe)
    except Exception as error:
        raise changed from error
    # An adopted model may work in single precision, which another processor rounds differently.
    slack = 1e-4 if isinstance(fitted, FittedModel) and not shape.has_marginal(fitted.density) else 1e-8
    if found.shape != expected.shape or not np.allclose(found, expected, slack, slack, equal_nan=True):
        raise changed


def _with_plain_options(estimator: Estimator[Any], fitted: Any) -> Estimator[Any]:
    """A copy whose options need no code. A function for the class prior or the rule gives way to what it made."""
    twin = copy.copy(estimator)
    if isinstance(twin, BayesClassifier):
        twin.class_prior = fitted.class_prior if callable(fitted.class_prior_option) else fitted.class_prior_option
        if isinstance(policy := fitted.policy_option, Policy):
            rule = as_maker(fitted.fitted_rule) if callable(policy.rule) else policy.rule
            twin.loss, twin.policy = None, replace(policy, rule=rule)
    if not isinstance(twin.random_state, int | np.integer):
        twin.random_state = None
    return twin


def _without_rows(fitted: Fitted) -> Fitted:
    if isinstance(fitted, FittedModel):
        return summarized(fitted)
    rows = replace(fitted.rows.rows(np.zeros(0, dtype=np.intp)), groups=None)
    return replace(fitted, rows=rows, curve=fitted.curve.without_rows(fitted.rows))
