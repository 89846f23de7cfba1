"""Sparse matrices whose absent entries are missing values. In any other sparse matrix they are zeros."""

from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array


class Gapped:
    """SciPy keeps a subclass through slices and copies, but not through these conversions."""

    def tocsr(self, copy: bool = False) -> "GappedRows":
        return GappedRows(super().tocsr(copy))  # type: ignore[misc]

    def tocsc(self, copy: bool = False) -> "GappedColumns":
        return GappedColumns(super().tocsc(copy))  # type: ignore[misc]

    def toarray(self: Any) -> np.ndarray:
        entries = self.tocoo()
        dense = np.full(self.shape, np.nan, np.promote_types(self.dtype, np.float32))
        dense[entries.coords] = entries.data
        return dense


class GappedRows(Gapped, csr_array):
    pass


class GappedColumns(Gapped, csc_array):
    pass


GAPPED_LAYOUTS = {csr_array: GappedRows, csc_array: GappedColumns}


def read_absent_value(matrix: Any) -> float:
    """What an entry that a sparse matrix lacks stands for."""
    return np.nan if isinstance(matrix, Gapped) else 0.0
