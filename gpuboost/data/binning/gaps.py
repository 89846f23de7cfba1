"""Noting which columns have missing values. Only pictures of trees ask, so a large table's are found in a sample."""

from dataclasses import replace

import numpy as np

from gpuboost.backends.protocol import Backend, Bins
from gpuboost.collective import RowPartition
from gpuboost.data.schema import Schema
from gpuboost.formulas.layouts.records import MISSING_BIN

_SAMPLED_CELLS = 2**20
_LEAST_SAMPLED_ROWS = 256


def note_gaps(schema: Schema, backend: Backend, bins: Bins, row_partition: RowPartition) -> Schema:
    """A category too rare for a bin of its own counts as missing too."""
    if bins.is_sparse:
        features = np.searchsorted(bins.lists.starts, np.flatnonzero(bins.lists.bins == MISSING_BIN), "right") - 1
        return replace(schema, gaps=tuple(np.unique(features).tolist()))
    n_sampled = max(_SAMPLED_CELLS // bins.n_features, _LEAST_SAMPLED_ROWS)
    step = -(-row_partition.count(bins.n_rows) // n_sampled)
    if step > 1:
        bins = backend.take_rows(bins, row_partition.list_every(step, bins.n_rows))
    is_missing = backend.export_bins(bins).columns[: schema.n_columns].min(axis=1, initial=1) == MISSING_BIN
    return replace(schema, gaps=tuple(np.flatnonzero(row_partition.add_up(is_missing.astype(np.int64))).tolist()))
