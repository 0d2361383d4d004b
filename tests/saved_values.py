"""Every number that a model file holds, to search it for training rows."""

import contextlib
import io
import json
import zipfile

import h5py
import numpy as np


def numbers_in(path):
    """Those of every array, of the JSON, and of any estimator that is packed among the integers."""
    arrays = []
    with h5py.File(path) as file:
        file.visititems(lambda _, item: arrays.append(item[()]) if isinstance(item, h5py.Dataset) else None)
        text, packed = (file["bayes_decide"][name][:].tobytes() for name in ("json", "int64"))
    json.loads(text, parse_float=lambda number: arrays.append(np.float64(number)))
    ending = packed.rfind(b"PK\x05\x06") + 22
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(packed[:ending])) as archive:
        arrays += [np.load(io.BytesIO(archive.read(name))) for name in archive.namelist() if name.endswith(".npy")]
    return np.concatenate([np.ravel(array) for array in arrays if array.dtype.kind == "f"])


def count_among(numbers, values):
    """How many of the values are among the numbers, but for rounding."""
    numbers, values = np.unique(numbers[np.isfinite(numbers)]), np.ravel(values)
    values = values[~np.isnan(values)]
    above = np.searchsorted(numbers, values * (1 - 1e-13 * np.sign(values))).clip(max=len(numbers) - 1)
    return int(np.isclose(numbers[above], values, rtol=1e-12, atol=0).sum())
