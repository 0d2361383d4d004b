"""Names for the array shapes that recur."""

import os
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Vector = NDArray[np.float64]
type Table = NDArray[np.float64]
"""One row for each obs."""
type Codes = NDArray[np.intp]
"""Positions in a tuple of labels."""
type Mask = NDArray[np.bool_]
type Array = NDArray[Any]
type Label = Hashable
type Labels = tuple[Label, ...]
type PathLike = str | os.PathLike[str]
type Seed = int | np.random.Generator | np.random.RandomState | None
