"""Recognising a sparse matrix, and checking one: its arrays may have changed, and SciPy's conversions trust them."""

import sys
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends.gapped import GAPPED_LAYOUTS, Gapped


def is_gpu_sparse(X: Any) -> bool:
    """Whether X is one of CuPy's sparse matrices. Whoever holds one has already imported their module."""
    module = sys.modules.get("cupyx.scipy.sparse")
    return module is not None and module.issparse(X)


def is_any_sparse(X: Any) -> bool:
    return issparse(X) or is_gpu_sparse(X)


def read_sparse(X: Any, layout: type, kept_rows: np.ndarray | None) -> Any:
    """Return the kept rows as floats in this layout, CSR or CSC, with sorted and distinct indices."""
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: X has dtype {X.dtype}.")
    matrix = (GAPPED_LAYOUTS[layout] if isinstance(X, Gapped) else layout)(check_sparse(X))
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    matrix = matrix.astype(np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64, copy=False)
    return matrix if kept_rows is None else matrix[kept_rows].sorted_indices()


def check_sparse(X: Any) -> Any:
    """Return an equal matrix that is safe to convert. As a new object, it does not trust X's flag of sorted indices."""
    try:
        return _REBUILDERS[X.format](X)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"X is not a valid sparse matrix: {error}") from None


def _check_indices(indices: Any, size: int) -> None:
    indices = np.asarray(indices)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise ValueError("its indices must be integers, in one dimension")
    if indices.size and not 0 <= indices.min() <= indices.max() < size:
        raise ValueError(f"its indices must be from 0 to {size - 1}, but run from {indices.min()} to {indices.max()}")


def _rebuild_compressed(X: Any) -> Any:
    starts = np.asarray(X.indptr)
    _check_indices(starts, len(X.indices) + 1)
    if (starts[1:] < starts[:-1]).any():
        raise ValueError("indptr must not fall")
    rebuilt = type(X)((X.data, X.indices, starts), shape=X.shape)
    width = X.shape[0] if X.format == "csc" else X.shape[1] // (rebuilt.blocksize[1] if X.format == "bsr" else 1)
    _check_indices(X.indices[: starts[-1]], width)
    return rebuilt


def _rebuild_coordinates(X: Any) -> Any:
    for indices, size in zip(X.coords, X.shape, strict=True):
        _check_indices(indices, size)
    return type(X)((X.data, X.coords), shape=X.shape)


def _rebuild_diagonals(X: Any) -> Any:
    rebuilt = type(X)((X.data, X.offsets), shape=X.shape)
    is_inside = (np.asarray(X.offsets) > -X.shape[0]) & (np.asarray(X.offsets) < X.shape[1])
    return type(X)((rebuilt.data[is_inside], rebuilt.offsets[is_inside]), shape=X.shape)


def _rebuild_lists(X: Any) -> Any:
    if len(X.rows) != X.shape[0] or list(map(len, X.rows)) != list(map(len, X.data)):
        raise ValueError("its rows and data must have a list for each row, and those of a row the same length")
    return _rebuild_compressed(X.tocsr())


_REBUILDERS = {
    **dict.fromkeys(("csr", "csc", "bsr"), _rebuild_compressed),
    "coo": _rebuild_coordinates,
    "dok": lambda X: _rebuild_coordinates(X.tocoo()),
    "dia": _rebuild_diagonals,
    "lil": _rebuild_lists,
}
