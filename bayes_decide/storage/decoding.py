"""Reading a file back. That builds only the format's records, and runs nothing from the file."""

import dataclasses
import datetime
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.amount_costs import AmountCosts
from bayes_decide.core.encoding import POOLS, scipy_laws
from bayes_decide.core.files import FORMAT, GROUP, checksum
from bayes_decide.core.labels import label_array
from bayes_decide.core.loss import Loss, amount_loss
from bayes_decide.core.types import Array
from bayes_decide.storage.format_1 import BY_TAG

_LABELS: dict[str, Callable[..., object]] = {
    "timestamp": pd.Timestamp,
    "zoned": lambda text, zone: pd.Timestamp(text).tz_convert(ZoneInfo(zone)),
    "datetime": pd.Timestamp.to_pydatetime,
    "period": lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    "duration": lambda count, unit: pd.Timedelta(np.timedelta64(count, unit)),
    "timedelta": datetime.timedelta,
    "interval": pd.Interval,
    "frozenset": lambda *items: frozenset(items),
    "date": datetime.date.fromisoformat,
    "decimal": Decimal,
    "time": datetime.time.fromisoformat,
    "bytes": bytes.fromhex,
    "fraction": Fraction,
    "complex": complex,
    "uuid": UUID,
}
"""How each kind of label is rebuilt from its parts."""
_ARRAYS = ("float64", "int64", "int8", "json")


@dataclasses.dataclass
class Decoder:
    """Rebuilds what `Encoder` took apart, from the file's pools and the code that the user supplies again."""

    pools: Mapping[str, Array]
    code: list[Any]

    def decode(self, node: Any) -> Any:
        if not isinstance(node, list):
            return node
        tag, *parts = node
        if tag == "array":
            return self._array(*parts)
        return self._build(tag, [self.decode(part) for part in parts])

    def _array(self, dtype: str, start: int, shape: list[int], order: Literal["C", "F"]) -> Array:
        pool = self.pools[np.dtype(POOLS[np.dtype(dtype).kind]).name]
        return pool[start : start + int(np.prod(shape))].astype(dtype).reshape(shape, order=order)

    def _build(self, tag: str, parts: list[Any]) -> Any:
        """The value that a tag stands for, from its decoded parts."""
        match tag:
            case "list":
                return parts
            case "tuple":
                return tuple(parts)
            case "dict":
                return dict(parts)
            case "code":
                return self.code[parts[0]]
            case "missing":
                return None
            case "objects":
                return label_array(tuple(parts[1:])).reshape(parts[0])
            case "loss":
                states, actions, cells = parts
                return Loss.by_state({state: {action: cells[state, action] for action in actions} for state in states})
            case "amount loss":
                return amount_loss(AmountCosts(*parts))
            case "range":
                return pd.RangeIndex(*parts)
            case "index":
                return pd.Index(parts[0], tupleize_cols=False)
            case "series":
                return pd.Series(parts[1], parts[0])
            case "categories":
                return pd.Series(pd.Categorical.from_codes(*parts[1:]), parts[0])
            case "dates":
                return pd.Series(parts[1].view(parts[2]), parts[0])
            case "frame":
                return pd.DataFrame(parts[0])
            case "labeled":
                return xr.DataArray(*parts)
            case "scipy":
                return scipy_laws()[parts[0]](*parts[1], **parts[2])
        return _LABELS[tag](*parts) if tag in _LABELS else BY_TAG[tag].read(parts[0])


def read_arrays(path: Path) -> dict[str, Array]:
    # Through our own handle, as xarray and HDF5 both share open files by name and could serve a replaced one.
    with path.open("rb") as handle:
        try:
            with h5py.File(handle) as file:
                attrs = {name: np.ravel(value)[0] for name, value in file.attrs.items()}
                version = attrs.get("bayes_decide_format")
                arrays = {name: file[GROUP][name][:] for name in _ARRAYS} if version == FORMAT else {}
        except Exception as error:  # HDF5 reports damage through many kinds of exception
            raise ValueError(
                f"{path} is not a bayes_decide model file, or is damaged or cut short. Copy or fit it again."
            ) from error
    if version is None:
        raise ValueError(f"{path} is a netCDF file, but not a bayes_decide model. Give a file that save or fit wrote.")
    if version != FORMAT:
        raise ValueError(f"{path} has format {version}, and this version reads up to {FORMAT}. Upgrade bayes-decide.")
    if checksum(arrays) != np.asarray(attrs.get("sha256"), dtype=str):  # h5netcdf 1.7 writes it as bytes
        raise ValueError(f"{path} is damaged: its contents do not match their checksum. Copy or fit it again.")
    return arrays
