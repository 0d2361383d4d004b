"""Values as JSON and flat arrays, for a file that runs no code."""

import datetime
import functools
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import xarray as xr

from bayes_decide.core.labels import plain
from bayes_decide.core.loss import Loss, amount_costs, loss_cells
from bayes_decide.core.records import Record
from bayes_decide.core.types import Array

POOLS = {"f": np.float64, "i": np.int64, "u": np.int64, "b": np.int8}
"""By a dtype's kind. The largest unsigned integers wrap around on the way in, and back again on the way out."""


@functools.cache
def scipy_laws() -> dict[str, Any]:
    from scipy import stats  # slow to load, and few models have any of these

    laws = {name: law for name, law in vars(stats).items() if isinstance(law, stats.rv_continuous | stats.rv_discrete)}
    return laws | {"multivariate_normal": stats.multivariate_normal, "multivariate_t": stats.multivariate_t}


class Encoder:
    """Turns a value into JSON, and collects what JSON cannot hold.

    The numbers of all arrays go into a few flat pools, one for each type, and the JSON says where each array starts.
    """

    def __init__(self, records: Iterable[Record], model_name: Callable[[object], str | None] = lambda _: None) -> None:
        """`model_name` says what another library's model is called, and is None for any other value."""
        self._records, self._model_name = {record.kind: record for record in records}, model_name
        self.pools: dict[str, list[Array]] = {np.dtype(kind).name: [] for kind in POOLS.values()}
        self.code: list[Any] = []
        """The user's functions and distributions, in the order met. The file holds only their positions here."""
        self._sizes = dict.fromkeys(self.pools, 0)
        # By each array's id. The array is kept too, so that Python cannot give its id to another.
        self._seen: dict[int, tuple[Array, list[object]]] = {}

    def encode(self, value: Any) -> Any:
        """The value as JSON: a scalar as it is, and anything else as a list of a tag and its encoded parts."""
        value = plain(value)
        if value is None or isinstance(value, bool | int | float | str):
            return value
        tag, *parts = self._take_apart(value)
        return [tag, *(parts if tag in ("array", "code") else map(self.encode, parts))]

    def _take_apart(self, value: Any) -> list[Any]:
        """The value's tag, followed by the parts from which `Decoder` rebuilds it."""
        match value:
            case _ if record := self._record(value):
                return [record.tag, record.write(value)]
            case tuple() | list() | range():
                return ["list" if isinstance(value, list) else "tuple", *value]
            case Mapping():
                # Number the user's functions by sorted key, so that their positions ignore the mapping's order.
                for key in sorted(value, key=str):
                    self._note_code(value[key])
                return ["dict", *value.items()]
            case np.ndarray() if value.dtype.kind in POOLS:
                return self._array(value)
            case np.ndarray():
                return ["objects", value.shape, *value.flat]
            case Loss() if costs := amount_costs(value):
                return ["amount loss", costs.formulas, costs.actions, costs.rates]
            case Loss():
                return ["loss", value.states, value.actions, loss_cells(value)]
        return (
            self._labeled(value)
            or _time_parts(value)
            or _label_parts(value)
            or _scipy_parts(value)
            or self._code(value)
        )

    def _record(self, value: object) -> Record | None:
        kind = type(value)
        is_ours = kind.__module__.startswith("bayes_decide.")
        return self._records.get(kind) or (self._records.get(kind.__name__) if is_ours else None)

    def _note_code(self, value: object) -> None:
        """Give the value its position in `code` now, if it is a user's function."""
        if callable(value) and not self._record(value) and not _scipy_parts(value):
            self._code(value)

    def _labeled(self, value: Any) -> list[Any] | None:
        """The tag and parts of a pandas or xarray object, or None for any other value."""
        match value:
            case pd.RangeIndex():
                return ["range", value.start, value.stop, value.step]
            case pd.Index():
                return ["index", np.asarray(value.to_flat_index())]
            case pd.Series() if isinstance(value.dtype, pd.CategoricalDtype):
                return ["categories", value.index, value.cat.codes.to_numpy(), value.cat.categories, value.cat.ordered]
            case pd.Series() if isinstance(value.dtype, np.dtypes.DateTime64DType):
                return ["dates", value.index, value.to_numpy().view(np.int64), value.dtype.name]
            case pd.Series():
                as_objects = value.dtype.kind == "O" or (value.hasnans and value.dtype.kind != "f")
                values = value.astype(object).where(value.notna(), None) if as_objects else value
                return ["series", value.index, np.asarray(values)]
            case pd.DataFrame():
                return ["frame", dict(value.items())]
            case pd.api.extensions.ExtensionArray():
                return ["objects", value.shape, *value]
            case xr.DataArray():
                return ["labeled", value.values, dict(value.indexes), value.dims]
            case _ if value is pd.NA or value is pd.NaT:
                return ["missing"]
        return None

    def _array(self, array: Array) -> list[object]:
        """Add the array to its pool, and say where it is. An array that is met twice is stored once."""
        if id(array) not in self._seen:
            pool, order = np.dtype(POOLS[array.dtype.kind]).name, "F" if array.flags.f_contiguous else "C"
            self._seen[id(array)] = array, ["array", array.dtype.name, self._sizes[pool], array.shape, order]
            self.pools[pool].append((array.T if order == "F" else array).ravel().astype(pool, copy=False))
            self._sizes[pool] += array.size
        return list(self._seen[id(array)][1])

    def _code(self, value: object) -> list[object]:
        """Refer to a user's function, distribution or model by its position in `code`. Any other value is refused."""
        is_distribution = any(hasattr(value, name) for name in ("owner", "logpdf", "logpmf"))
        if not (callable(value) or is_distribution or self._model_name(value)):
            raise TypeError(
                f"A value of type {type(value).__name__} cannot be saved. Use text, numbers or dates as labels and "
                "options. A family of your own needs its records in storage/model_records.py."
            )
        if not any(self._same_code(value, known) for known in self.code):
            self.code.append(value)
        return ["code", next(place for place, known in enumerate(self.code) if self._same_code(value, known))]

    def _same_code(self, first: object, second: object) -> bool:
        """A fit adopts one model at most, and may hold clones of it."""
        return first is second or bool(self._model_name(first) and self._model_name(second))


def _time_parts(value: object) -> list[Any] | None:
    """The tag and parts of a moment, a period or a duration, or None for any other value."""
    match value:
        case pd.Timestamp():
            zone = getattr(value.tzinfo, "key", None)  # the text holds the zone's offset, but not its name
            return ["timestamp", str(value)] if zone is None else ["zoned", str(value), zone]
        case datetime.datetime():
            return ["datetime", pd.Timestamp(value)]
        case datetime.date():
            return ["date", str(value)]
        case datetime.time():
            return ["time", value.isoformat()]
        case pd.Period():
            return ["period", value.ordinal, value.freqstr]
        case pd.Timedelta():
            return ["duration", int(value.to_timedelta64().astype(np.int64)), value.unit]
        case datetime.timedelta():
            return ["timedelta", value.days, value.seconds, value.microseconds]
    return None


def _label_parts(value: object) -> list[Any] | None:
    """The tag and parts of the other kinds of label that a pandas column can hold, or None for any other value."""
    match value:
        case pd.Interval():
            return ["interval", value.left, value.right, value.closed]
        case Decimal():
            return ["decimal", str(value)]
        case Fraction():
            return ["fraction", str(value)]
        case complex():
            return ["complex", str(value)]
        case UUID():
            return ["uuid", str(value)]
        case bytes():
            return ["bytes", value.hex()]
        case frozenset():
            return ["frozenset", *sorted(value, key=repr)]
    return None


def _scipy_parts(value: Any) -> list[Any] | None:
    """The tag, name and arguments of one of SciPy's frozen distributions, or None for any other value."""
    name = getattr(getattr(value, "dist", None), "name", None)
    if name is not None and type(value.dist) is type(scipy_laws().get(name)):
        return ["scipy", name, value.args, value.kwds]
    if type(value).__name__ == "multivariate_normal_frozen":
        return ["scipy", "multivariate_normal", (value.mean, value.cov), {}]
    if type(value).__name__ == "multivariate_t_frozen":
        return ["scipy", "multivariate_t", (value.loc, value.shape, value.df), {}]
    return None
