"""Noticing values that a fitted model's bins cannot tell apart."""

from collections import Counter

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends.cuda.runtime.driver import GPU_REFUSALS
from gpuboost.backends.gpu_columns import ColumnTable
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Binner, FeatureCuts
from gpuboost.data.schema import Schema
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.reading import Matrix
from gpuboost.data.tables.unseen import IN_WARM_START, Tolerance, is_sizeable, warn_of_unseen
from gpuboost.warning import warn

_SAMPLE_ROWS = 2000
_EXPECTED_BINS = 5  # the fewer bins a fit had, the more rows like its own fall outside them
_MOST_BEYOND = 0.4  # of the rows. More always get a warning, however few bins the column had
_LEAST_ROWS = 20


def choose_sample_step(n_rows: int) -> int:
    """Return the distance between the rows that these warnings look at. It is 1 for a table of just those rows."""
    return (n_rows - 1) // _SAMPLE_ROWS + 1


def warn_of_unseen_codes(matrix: Matrix, schema: Schema, known: dict[int, np.ndarray], tolerance: Tolerance) -> None:
    """Warn of unseen categories that are numbers, in a host array or a frame. `read_table` warns of unseen text."""
    if not isinstance(matrix, np.ndarray | ColumnTable) or not is_sizeable(matrix.shape[0]):
        return
    columns = [each for each in known.keys() & schema.coded_columns if len(known[each])]
    for column, values in zip(columns, _sample_columns(matrix, columns), strict=True):
        values = values[~np.isnan(values)]
        unseen = Counter(values[~np.isin(values, known[column])].tolist())
        warn_of_unseen(schema.title(column), unseen, len(values), tolerance)


def _sample_columns(matrix: np.ndarray | ColumnTable, columns: list[int]) -> list[np.ndarray]:
    step = choose_sample_step(matrix.shape[0])
    if isinstance(matrix, np.ndarray):
        return [matrix[::step, column] for column in columns]
    try:
        with open_backend(f"cuda:{matrix.device}", None) as backend:
            return [backend.read_column(matrix, np.arange(0, matrix.shape[0], step), column) for column in columns]
    except GPU_REFUSALS:  # downloading the table needs no device memory
        return _sample_columns(on_host(matrix), columns)


def warn_of_values_beyond(reader: Binner, matrix: Matrix, schema: Schema, cuts: list[FeatureCuts]) -> None:
    """Warn if many rows of a warm start have new categories, or numbers outside the range of the first fit's bins."""
    known = {column: cuts[column].top_values for column in schema.coded_columns if not cuts[column].has_rare_categories}
    warn_of_unseen_codes(matrix, schema, known, IN_WARM_START)
    rows = np.arange(0, matrix.shape[0], choose_sample_step(matrix.shape[0]))
    if len(rows) < _LEAST_ROWS:
        return
    sample = matrix[rows].tocsc() if issparse(matrix) else None
    columns = range(len(cuts)) if sample is None else np.flatnonzero(np.diff(sample.indptr)).tolist()
    for column in (each for each in columns if each < schema.n_columns and not schema.is_categorical[each]):
        if sample is None:
            values = reader.read_column(matrix, rows, column)
        else:
            values = sample.data[slice(*sample.indptr[column : column + 2])]
        tops = cuts[column].top_values
        n_beyond = np.count_nonzero((values < tops.min(initial=np.inf)) | (values > tops.max(initial=-np.inf)))
        if n_beyond / len(rows) > min(IN_WARM_START.fraction + _EXPECTED_BINS / max(len(tops), 1), _MOST_BEYOND):
            warn(
                f"{schema.title(column)} has values beyond the first fit's range in "
                f"{n_beyond / len(rows):.0%} of its rows. {IN_WARM_START.advice}"
            )
            return
