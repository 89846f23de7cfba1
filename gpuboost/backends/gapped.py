"""Sparse matrices whose absent entries are missing values. In any other sparse matrix they are zeros."""

from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array


class Gapped:
    """A mixin that marks a gapped matrix. It overrides the conversions in which SciPy would lose the subclass."""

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
    """Return the value of the entries that a sparse matrix does not store: NaN if it is gapped, otherwise 0."""
    return np.nan if isinstance(matrix, Gapped) else 0.0
