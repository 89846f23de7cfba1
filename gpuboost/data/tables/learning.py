"""Learning the schema of a training table, and making its matrix. A table in memory is read as a single batch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array, issparse

from gpuboost.backends.cuda.columns import ColumnReader
from gpuboost.backends.gapped import Gapped
from gpuboost.data.schema import Schema
from gpuboost.data.tables.batches import Batches
from gpuboost.data.tables.calendar import list_repeating_parts, see_parts
from gpuboost.data.tables.column import Column
from gpuboost.data.tables.cudf_frames import CudfFrame
from gpuboost.data.tables.deriving import add_derived
from gpuboost.data.tables.digests import Digest, digest_for_fit, list_gpu_columns, try_in_place
from gpuboost.data.tables.encoding import as_exact_floats, conform, encode_columns, learn_order, list_empty_columns
from gpuboost.data.tables.names import align_columns, categorical_mask, make_header, names_of, read_directions
from gpuboost.data.tables.placement import is_on_gpu, with_shape
from gpuboost.data.tables.reading import Matrix
from gpuboost.data.tables.series import read_order, read_series, take_rows
from gpuboost.data.tables.settling import Settled, find_settled
from gpuboost.data.tables.slicing import take_columns
from gpuboost.data.tables.sources import open_once, open_table, table_shape
from gpuboost.data.tables.sparse import read_sparse
from gpuboost.data.tables.survey import (
    FIRST_PLAN,
    ColumnSurvey,
    Plan,
    choose_schema,
    choose_within,
    plan_within,
    survey_column,
)
from gpuboost.data.tables.text_warnings import warn_of_text


class ColumnOptions(NamedTuple):
    """The parameters of an estimator that decide how its columns are read."""

    categorical_features: Any = None
    monotone_constraints: Any = None
    calendar_parts: bool = True
    monotone_argument: str = "monotone_constraints"  # the name by which the estimator takes them


_DEFAULT_OPTIONS = ColumnOptions()

# The columns to survey again, by position. It is empty for the first survey.
Plans = Mapping[int, Plan]


def learn_table(
    X: Any, options: ColumnOptions = _DEFAULT_OPTIONS, kept_rows: np.ndarray | None = None
) -> tuple[Schema, Matrix]:
    """Learn the schema of a training table, and return it with the table's matrix.

    `kept_rows` are the sorted indices of the rows to use. A matrix on a GPU comes back whole, whatever they say.
    """
    X = open_once(X)

    def learn_in_place(reader: ColumnReader) -> tuple[Schema, Matrix]:
        digests = digest_for_fit(X, reader)
        batch = _Batch(X, None, digests=digests)
        schema = _learn_schema(batch, options)
        return schema, reader.join(list_gpu_columns(digests, batch.list_columns(schema), schema))

    batch = _Batch(X, kept_rows)
    if isinstance(X, CudfFrame) and (learned := try_in_place(X, 0, kept_rows, learn_in_place)) is not None:
        return learned
    schema = replace(_learn_schema(batch, options), was_sparse=issparse(X) and not isinstance(X, Gapped))
    return schema, batch.encode(schema)


def learn_batches(batches: Batches, options: ColumnOptions) -> tuple[Schema, Callable[[], Iterator[np.ndarray]]]:
    """Learn the schema of a table in batches. Also return a function that yields the matrix of each batch."""
    schema = _learn_schema(batches, options)
    return schema, lambda: batches.map(lambda X, kept_rows: _Batch(X, kept_rows, schema).encode(schema))


def _learn_schema(table: "Batches | _Batch", options: ColumnOptions) -> Schema:
    """Decide each column's kind from the survey of all its rows, and warn of any doubtful text."""
    surveys = _survey_table(table, options, {})
    settled = table.list_settled(surveys) if isinstance(table, _Batch) else {}
    plans = _plan_next(surveys) | {position: plan_within(whole) for position, whole in settled.items()}
    while plans:
        for position, survey in zip(plans, _survey_table(table, options, plans), strict=True):
            surveys[position] = survey
        plans = _plan_next(surveys)
    header, learned, derived = table.header, {}, []
    assert header is not None
    # The columns of an array share a few surveys, so that a million of them need no more than a few decisions.
    for survey, position in {survey: position for position, survey in enumerate(surveys)}.items():
        if position in settled:  # any warning has been given for the whole table
            column = learned[survey] = choose_within(survey, settled[position])
        else:
            column = learned[survey] = choose_schema(survey, header.title(position))
            warn_of_text(survey, column, header.title(position))
        if column.kind == "date" and not column.is_categorical:
            derived += list_repeating_parts(position, survey.calendar)
    return Schema(tuple(map(learned.__getitem__, surveys)), header.names, tuple(derived))


def _plan_next(surveys: list[ColumnSurvey]) -> dict[int, Plan]:
    return {position: plan for position, survey in enumerate(surveys) if (plan := survey.plan_next)}


def _survey_table(table: "Batches | _Batch", options: ColumnOptions, plans: Plans) -> list[ColumnSurvey]:
    """Merge the surveys of all batches in all processes."""
    if isinstance(table, _Batch):
        return table.survey(options, plans)
    own = table.map(lambda X, kept_rows: _Batch(X, kept_rows, table.header).survey(options, plans))
    return reduce(_merge, table.row_partition.gather(reduce(_merge, own, list[ColumnSurvey]())))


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
        self._places = list(range(source.shape[1])) if header is None else align_columns(source, header)
        if source.numbers is not None:
            numbers = take_columns(source.numbers, self._places)
            self._matrix = as_exact_floats(numbers if kept_rows is None else numbers[kept_rows])
            self._dtypes = frozenset([numbers.dtype])

    def survey(self, options: ColumnOptions, plans: Plans) -> list[ColumnSurvey]:
        """Survey the columns in `plans` again, or all for the first time if it is empty."""
        is_named = categorical_mask(options.categorical_features, self.header)
        if self._matrix is not None and not plans:
            return self._survey_matrix(is_named)
        directions = read_directions(options.monotone_constraints, self.header, options.monotone_argument)
        surveys = []
        for position in plans or range(self.header.n_columns):
            counts = None if self._digests is None else self._digests[position].counts
            survey, column = survey_column(
                self._read(position), is_named[position], plans.get(position, FIRST_PLAN), counts
            )
            self._columns[position] = column
            if directions[position]:
                declared = read_order(self._get_series(position), self.header.title(position))
                survey = replace(survey, order=None if declared is None else learn_order(declared))
            surveys.append(replace(survey, calendar=see_parts(column)) if options.calendar_parts else survey)
        return surveys

    def list_settled(self, surveys: list[ColumnSurvey]) -> Settled:
        """Return the columns that are read as in a larger table. The user's own choice of categories comes first."""
        return {
            position: whole
            for position, whole in (find_settled(self.header) if self._matrix is None else {}).items()
            if (own := surveys[position]).kinds and own.order is None and not (own.is_marked and whole.was_text)
        }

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
        return read_series(take_rows(self._get_series(position), self._kept_rows), self.header.title(position))

    def list_columns(self, schema: Schema) -> list[Column]:
        """Return the columns as the kinds that the whole table has, which this batch alone may not show."""
        return [conform(self._read(position), schema, position, None) for position in range(schema.n_columns)]

    def encode(self, schema: Schema) -> Matrix:
        if self._matrix is not None and schema.is_plain:
            return self._matrix
        columns = self.list_columns(schema)
        matrix = encode_columns(columns, schema)
        return add_derived(matrix, schema, columns.__getitem__) if schema.derived else matrix
