"""A table whose columns lie apart in a GPU's memory, each with its own type."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class GpuColumn(NamedTuple):
    """A column of numbers, or of signed integer codes from -1 up, each of which stands for `lookup[code + 1]`."""

    values: Any  # a 1-D device array
    is_missing: Any = None  # for numbers: a contiguous device array of booleans
    lookup: np.ndarray | None = None  # float64, on the host


@dataclass(frozen=True, eq=False)
class ColumnTable:
    """Columns that a GPU backend reads like a 2-D device array. The table keeps their memory alive."""

    shape: tuple[int, int]
    device: int
    columns: tuple[GpuColumn, ...]
    directory: Any  # a device array that tells the kernels where each column and lookup lies
