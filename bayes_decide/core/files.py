"""Writing a file whole or not at all, and the netCDF file that holds a saved value."""

import contextlib
import errno
import hashlib
import io
import json
import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import bayes_decide
from bayes_decide.core.encoding import Encoder
from bayes_decide.core.records import TRIALS_AND_RULES
from bayes_decide.core.types import Array, PathLike

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
FORMAT = 1
GROUP = "bayes_decide"
_CHUNK = 1 << 17
_COMPRESSED = {"zlib": True, "complevel": 1, "shuffle": True}
"""Higher levels take several times as long, and save little more."""
_LEAST_COMPRESSED = 4096
"""In bytes. A smaller array gains less than its index of chunks takes."""


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A new file beside `path` that takes its place once the block has succeeded. A failure to write names `path`."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device cannot be replaced
        yield Path(path)
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder of {path} does not exist. Create it first.")
    draft = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        with _unwinding():
            yield draft
            if target.exists():
                shutil.copymode(target, draft)
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target)
    except OSError as error:
        # The block may also read files, and an error about one of those already names its culprit.
        if error.errno is None or (error.errno not in _NO_ROOM and draft.name not in str(error)):
            raise
        outcome = "the old file is unchanged" if target.exists() else "no file was made"
        remedy = "Free some space, or write to another disk" if error.errno in _NO_ROOM else "Write to another place"
        reason = f"Could not be written ({os.strerror(error.errno)}), so {outcome}. {remedy}"
        raise OSError(error.errno, reason, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):  # there may be no draft, and a read-only disk refuses even to look
            draft.unlink()


@contextlib.contextmanager
def _unwinding() -> Iterator[None]:
    """A signal that would end the process on the spot ends it by an exception, so that there is time to tidy up."""
    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    fatal = [number for number in _ENDING if is_main and signal.getsignal(number) is signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def save_value(path: PathLike, name: str, value: object) -> None:
    """Write trials or a rule."""
    encoder = Encoder(TRIALS_AND_RULES)
    content = {name: encoder.encode(value), "code": []}
    if encoder.code:
        raise TypeError(f"The columns of the {name} hold functions or models, which cannot be saved. Use data=False.")
    write_netcdf(path, content, encoder, {}, 0)


def write_netcdf(
    path: PathLike, content: dict[str, Any], encoder: Encoder, groups: dict[str, xr.Dataset], rows: int
) -> None:
    """`content` is what the encoder made, `groups` are for ArviZ, and `rows` counts the training rows among them."""
    arrays = {name: np.concatenate([*parts, np.zeros(1, name)]) for name, parts in encoder.pools.items()}
    arrays["json"] = np.frombuffer(json.dumps(content).encode(), np.uint8)
    attrs = {
        "bayes_decide_format": FORMAT,
        "bayes_decide_version": bayes_decide.__version__,
        "training_rows": rows,
        "sha256": checksum(arrays),
    }
    flat = xr.Dataset({name: (f"{name}_position", values) for name, values in arrays.items()})
    for variable in flat.data_vars.values():
        variable.encoding |= {"_FillValue": None, **_compression(variable, chunksizes=(min(variable.size, _CHUNK),))}
    for group in groups.values():
        for variable in group.data_vars.values():
            variable.encoding |= _compression(variable)
    image = _as_netcdf({"/": xr.Dataset(attrs=attrs), GROUP: flat, **groups})
    with replacing(path) as draft:
        draft.write_bytes(image)


def _compression(variable: xr.DataArray, **layout: object) -> dict[str, object]:
    return _COMPRESSED | layout if variable.nbytes >= _LEAST_COMPRESSED else {}


def _as_netcdf(groups: dict[str, xr.Dataset]) -> bytes:
    """The file's bytes. They are made in memory, because HDF5 crashes the process if a write to disk fails.

    `DataTree.to_netcdf` cannot write to memory while a Dask client is open: it wants a file's name to lock.
    """
    import h5netcdf

    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        for name, group in groups.items():
            group.dump_to_store(xr.backends.H5NetCDFStore(file if name == "/" else file.create_group(name), mode="w"))
    return buffer.getvalue()


def checksum(arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].astype(arrays[name].dtype.newbyteorder("<"), copy=False).data)
    return digest.hexdigest()
