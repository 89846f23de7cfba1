"""Sparse bins as SciPy matrices, so that SciPy can select and transpose them. A stored zero is the missing bin."""

import numpy as np
from scipy.sparse import csc_array

from gpuboost.backends.protocol import Bins
from gpuboost.formulas.layouts.columns import Lists


def as_matrix(bins: Bins) -> csc_array:
    lists = bins.lists
    # With int64 starts, SciPy would copy the rows to int64 too.
    starts = lists.starts.astype(np.int32 if len(lists.rows) < 2**31 else np.int64)
    return csc_array((lists.bins, lists.rows, starts), shape=(bins.n_rows, bins.n_features))


def take_listed_rows(bins: Bins, rows: np.ndarray) -> Bins:
    taken = as_matrix(bins)[rows]
    taken.sort_indices()
    starts, listed_rows = taken.indptr.astype(np.int64), taken.indices.astype(np.int32, copy=False)
    return bins._replace(n_rows=len(rows), lists=Lists(True, starts, listed_rows, taken.data, bins.lists.zero_bins))
