"""Noticing categories that are numbers, and that a fitted model has not seen."""

from collections import Counter

import numpy as np

from gpuboost.backends.cuda.runtime.driver import GPU_REFUSALS
from gpuboost.backends.gpu_columns import ColumnTable
from gpuboost.backends.opening import open_backend
from gpuboost.data.schema import Schema
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.reading import Matrix
from gpuboost.data.tables.unseen import is_sizeable, warn_of_unseen

_SAMPLE_ROWS = 2000


def warn_of_unseen_codes(matrix: Matrix, schema: Schema, known: dict[int, np.ndarray]) -> None:
    """Warn of unseen categories that are numbers, in a host array or a frame. `read_table` warns of unseen text."""
    if not isinstance(matrix, np.ndarray | ColumnTable) or not is_sizeable(matrix.shape[0]):
        return
    columns = [each for each in known.keys() & schema.coded_columns if len(known[each])]
    for column, values in zip(columns, _sample_columns(matrix, columns), strict=True):
        values = values[~np.isnan(values)]
        unseen = Counter(values[~np.isin(values, known[column])].tolist())
        warn_of_unseen(schema.title(column), unseen, len(values))


def _sample_columns(matrix: np.ndarray | ColumnTable, columns: list[int]) -> list[np.ndarray]:
    step = (matrix.shape[0] - 1) // _SAMPLE_ROWS + 1
    if isinstance(matrix, np.ndarray):
        return [matrix[::step, column] for column in columns]
    try:
        with open_backend(f"cuda:{matrix.device}", None) as backend:
            return [backend.read_column(matrix, np.arange(0, matrix.shape[0], step), column) for column in columns]
    except GPU_REFUSALS:  # downloading the table needs no device memory
        return _sample_columns(on_host(matrix), columns)
