"""Learning the schema of a training table, and making its matrix. A table in memory is read as a single batch."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array, issparse

from gpuboost.backends.cuda.columns import ColumnReader
from gpuboost.backends.gapped import Gapped
from gpuboost.collective import ALONE, RowPartition
from gpuboost.data.schema import Schema
from gpuboost.data.tables.batches import Batches
from gpuboost.data.tables.calendar import list_varying_parts
from gpuboost.data.tables.column import Column
from gpuboost.data.tables.cudf_frames import CudfFrame
from gpuboost.data.tables.deriving import add_derived
from gpuboost.data.tables.digests import Digest, digest_for_fit, encode_digests, list_gpu_columns, try_in_place
from gpuboost.data.tables.encoding import as_exact_floats, conform, encode_columns, learn_order, list_empty_columns
from gpuboost.data.tables.misread_text import warn_if_misread
from gpuboost.data.tables.names import align_columns, categorical_mask, make_header, names_of, read_directions
from gpuboost.data.tables.placement import is_on_gpu, with_shape
from gpuboost.data.tables.reading import Matrix
from gpuboost.data.tables.series import read_order, read_series, take_rows
from gpuboost.data.tables.sources import open_once, open_table, table_shape
from gpuboost.data.tables.sparse import read_sparse
from gpuboost.data.tables.survey import ColumnSurvey, choose_schema, survey_calendar, survey_column


class ColumnOptions(NamedTuple):
    """The parameters of an estimator that decide how its columns are read."""

    categorical_features: Any = None
    monotone_constraints: Any = None
    calendar_parts: bool = True


# The merged first surveys of the columns to survey again, by position. It is empty for the first survey.
Doubtful = Mapping[int, ColumnSurvey]


def learn_table(
    X: Any,
    categorical_features: Any = None,
    kept_rows: np.ndarray | None = None,
    monotone_constraints: Any = None,
    derives_calendar: bool = True,
) -> tuple[Schema, Matrix]:
    """Learn the schema of a training table, and return it with the table's matrix.

    `categorical_features` marks columns as categorical beyond those whose dtype says so. `kept_rows` are the
    sorted indices of the rows to use. A matrix on a GPU comes back whole, whatever `kept_rows` says.
    """
    X, options = open_once(X), ColumnOptions(categorical_features, monotone_constraints, derives_calendar)

    def learn(batch: _Batch) -> Schema:
        return _learn_schema(lambda doubtful: [batch.survey(options, doubtful)], lambda: batch.header, ALONE)

    def learn_in_place(reader: ColumnReader) -> tuple[Schema, Matrix]:
        digests = digest_for_fit(X, reader)
        schema = learn(batch := _Batch(X, None, digests=digests))
        columns = batch.list_columns(schema)
        return schema, reader.join(list_gpu_columns(digests, columns, encode_digests(columns, schema), schema))

    batch = _Batch(X, kept_rows)
    if isinstance(X, CudfFrame) and (learned := try_in_place(X, 0, kept_rows, learn_in_place)) is not None:
        return learned
    schema = replace(learn(batch), was_sparse=issparse(X) and not isinstance(X, Gapped))
    return schema, batch.encode(schema)


def learn_batches(batches: Batches, options: ColumnOptions) -> tuple[Schema, Callable[[], Iterator[np.ndarray]]]:
    """Learn the schema of a table in batches. Also return a function that yields the matrix of each batch."""
    header: Any = batches.header

    def open_batch(X: Any, kept_rows: np.ndarray | None) -> _Batch:
        nonlocal header
        batch = _Batch(X, kept_rows, header)
        header = batch.header
        return batch

    def survey(doubtful: Doubtful) -> Iterator[list[ColumnSurvey]]:
        return batches.map(lambda X, kept_rows: open_batch(X, kept_rows).survey(options, doubtful))

    schema = _learn_schema(survey, lambda: header, batches.row_partition)
    return schema, lambda: batches.map(lambda X, kept_rows: open_batch(X, kept_rows).encode(schema))


def _learn_schema(
    survey_batches: Callable[[Doubtful], Iterable[list[ColumnSurvey]]],
    get_header: Callable[[], Schema],
    row_partition: RowPartition,
) -> Schema:
    """Merge the surveys of all batches in all processes, decide each column's kind, and warn of any doubtful text."""

    def survey_all(doubtful: Doubtful) -> list[ColumnSurvey]:
        own = reduce(_merge, survey_batches(doubtful), list[ColumnSurvey]())
        return reduce(_merge, row_partition.gather(own))

    surveys = survey_all({})
    header = get_header()
    # The columns of an array share a few surveys, so that a million of them need no more than a few decisions.
    positions = {survey: position for position, survey in enumerate(surveys)}
    if needy := {survey for survey in positions if survey.needs_second_survey}:
        doubtful = {position: survey for position, survey in enumerate(surveys) if survey in needy}
        for position, survey in zip(doubtful, survey_all(doubtful), strict=True):
            surveys[position] = survey
        positions = {survey: position for position, survey in enumerate(surveys)}
    learned, derived = {}, []
    for survey, position in positions.items():
        column = learned[survey] = choose_schema(survey, header.title(position))
        if column.kind in ("text", "mixed") and column.is_categorical and not survey.is_named:
            warn_if_misread(survey.count_texts(), survey.has_category_dtype, header.title(position))
        if column.kind == "date" and not column.is_categorical:
            derived += list_varying_parts(position, survey.calendar)
    return Schema(tuple(map(learned.__getitem__, surveys)), header.names, tuple(derived))


def _merge(surveys: list[ColumnSurvey], others: list[ColumnSurvey]) -> list[ColumnSurvey]:
    """Merge two lists of surveys, column by column. A list is empty if it stands for no batch."""
    return list(map(cache(ColumnSurvey.merge), surveys, others)) if surveys and others else surveys or others


class _Batch:
    """The kept rows of one batch, with their columns in the order of `header`. No column is read twice.

    With `digests`, it reads those in place of the columns of a cuDF frame.
    """

    def __init__(
        self, X: Any, kept_rows: np.ndarray | None, header: Schema | None = None, digests: list[Digest] | None = None
    ) -> None:
        self._kept_rows = kept_rows
        self._digests = digests
        self._columns: dict[int, Column] = {}
        self._matrix: Matrix = None  # all of the batch, if it holds only numbers that need no encoding
        self._dtypes = frozenset[np.dtype]()  # of those numbers, if they are on the host and dense
        if is_on_gpu(X) or issparse(X):
            self.header = make_header(None, table_shape(X)[1])
            self._matrix = read_sparse(X, csc_array, kept_rows) if issparse(X) else with_shape(X)
            return
        source = self._source = open_table(X)
        self.header = header or make_header(names_of(source), source.shape[1])
        if source.shape[1] != self.header.n_columns:
            raise ValueError(
                f"A batch of X has {source.shape[1]} columns, but an earlier one has {self.header.n_columns}."
            )
        in_order = list(range(source.shape[1]))
        self._places = in_order if header is None else align_columns(source, header)
        if source.numbers is not None:
            numbers = source.numbers if self._places == in_order else source.numbers[:, self._places]
            self._matrix = as_exact_floats(numbers if kept_rows is None else numbers[kept_rows])
            self._dtypes = frozenset([numbers.dtype])

    def survey(self, options: ColumnOptions, doubtful: Doubtful) -> list[ColumnSurvey]:
        """Survey the columns in `doubtful` for the second time, or all for the first time if it is empty."""
        names, n_columns = self.header.names, self.header.n_columns
        is_named = categorical_mask(options.categorical_features, names, n_columns)
        if self._matrix is not None and not doubtful:
            return self._survey_matrix(is_named)
        directions = read_directions(options.monotone_constraints, names, n_columns)
        surveys = []
        for position in doubtful or range(n_columns):
            counts = None if self._digests is None else self._digests[position].counts
            survey, column = survey_column(self._read(position), is_named[position], doubtful.get(position), counts)
            self._columns[position] = column
            if directions[position]:
                declared = read_order(self._get_series(position), self.header.title(position))
                survey = replace(survey, order=None if declared is None else learn_order(declared))
            surveys.append(survey_calendar(survey, column) if options.calendar_parts else survey)
        return surveys

    def _survey_matrix(self, is_named: list[bool]) -> list[ColumnSurvey]:
        is_float = any(dtype.kind == "f" for dtype in self._dtypes)
        plain, named = (
            ColumnSurvey(flag, frozenset(["number"]), dtypes=self._dtypes, has_fractions=is_float)
            for flag in (False, True)
        )
        surveys = [named if flag else plain for flag in is_named]
        for position in list_empty_columns(self._matrix) if self._dtypes else ():
            surveys[position] = ColumnSurvey(is_named[position])
        return surveys

    def _get_series(self, position: int) -> Any:
        return self._source.column(self._places[position]) if self._digests is None else self._digests[position].values

    def _read(self, position: int) -> Column:
        if position in self._columns:
            return self._columns[position]
        series = self._get_series(position)
        series = series if self._kept_rows is None else take_rows(series, self._kept_rows)
        return read_series(series, self.header.title(position))

    def list_columns(self, schema: Schema) -> list[Column]:
        """Return the columns as the kinds that the whole table has, which this batch alone may not show."""
        return [conform(self._read(position), schema, position, None) for position in range(schema.n_columns)]

    def encode(self, schema: Schema) -> Matrix:
        if self._matrix is not None and schema.is_plain:
            return self._matrix
        columns = self.list_columns(schema)
        matrix = encode_columns(columns, schema)
        return add_derived(matrix, schema, columns.__getitem__) if schema.derived else matrix
