"""The column of X that holds each row's exposure, such as the years for which a policy was in force.

The column is read and binned like any other, so positions keep their meaning and every kind of table works. No model
uses it as a feature. A fit takes its log for the rows' margins, and leaves out the rows whose exposure is 0.
"""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from scipy.sparse import csc_array, issparse

from gpuboost.backends.opening import open_backend
from gpuboost.data.elementwise import log_each
from gpuboost.data.labels import Inputs, Labels
from gpuboost.data.row_order import warn_if_reordered
from gpuboost.data.schema import ColumnSchema, Kind, Schema
from gpuboost.data.tables.batches import Batches, OneBatch
from gpuboost.data.tables.column import Column
from gpuboost.data.tables.encoding import conform, encode_column
from gpuboost.data.tables.names import align_columns, check_column_count, find_columns, make_header, names_of
from gpuboost.data.tables.number_text import spells_zero
from gpuboost.data.tables.placement import device_of, is_on_gpu, on_host, take_matrix_column, with_shape
from gpuboost.data.tables.reading import Matrix, count_rows
from gpuboost.data.tables.series import read_series, take_rows
from gpuboost.data.tables.settling import find_settled
from gpuboost.data.tables.sources import open_once, open_table, table_shape
from gpuboost.data.tables.sparse import read_sparse
from gpuboost.data.tables.survey import FIRST_PLAN, ColumnSurvey, Plan, choose_schema, survey_column
from gpuboost.data.targets import read_given_weights, read_named_numbers, read_numeric_target
from gpuboost.limits import check_sizes
from gpuboost.warning import diverting_warnings, warn

_LEAST, _MOST = 1e-29, 1e29  # within the margins that the objectives with a log link allow


def mark_exposure(schema: Schema, exposure: str | int | None) -> Schema:
    """Return the schema with the column that the `exposure` parameter names, which must be able to hold one."""
    if exposure is None:
        return schema
    [position] = find_columns([exposure], schema, "exposure")
    if schema.n_columns == 1:
        raise ValueError(f"{schema.title(position)} is the exposure, so X needs another column to learn from.")
    if schema.columns[position].is_categorical or schema.columns[position].categories is not None:
        raise ValueError(
            f"{schema.title(position)} is the exposure, so it cannot be categorical. Give it as numbers, and leave it "
            "out of categorical_features."
        )
    return replace(schema, exposure=position)


def take_exposures(matrix: Matrix, schema: Schema) -> np.ndarray:
    """Return the checked exposures of the rows that a fitted model is to predict, on the host."""
    assert schema.exposure is not None
    exposures = _take_column(matrix, schema.exposure) + schema.columns[schema.exposure].origin
    _check_range(exposures, schema.title(schema.exposure))
    return exposures


class ExposureReader:
    """Reads the exposures of a fit's tables, which has to come before their labels and their other columns.

    The first table settles which column is meant and how its text is read, unless there is an earlier fit. Later tables
    are matched to it by name.
    """

    def __init__(self, exposure: str | int, earlier: Schema | None = None) -> None:
        self._exposure = exposure
        self._header = earlier
        self._learned = None if earlier is None or earlier.exposure is None else earlier.columns[earlier.exposure]

    def note_header(self, header: Schema) -> Schema:
        """Take these as the training table's columns, unless those are known already. Return the known ones."""
        self._header = self._header or mark_exposure(header, self._exposure)
        return self._header

    def learn(self, batches: Batches) -> None:
        """Settle how the column is read, unless that is known. The kept rows must be those of positive weight."""
        if self._learned is not None:
            return
        survey = self._survey(batches, FIRST_PLAN)
        while survey.plan_next is not None:
            survey = self._survey(batches, survey.plan_next)
        header, position = self._locate()
        settled = find_settled(replace(header, exposure=None))
        self._learned = settled.get(position) or choose_schema(survey, self._title)

    def _survey(self, batches: Batches, plan: Plan) -> ColumnSurvey:
        def survey_batch(X: Any, kept_rows: np.ndarray | None) -> ColumnSurvey:
            column = read_series(take_rows(self._find_series(X), kept_rows), self._title)
            return survey_column(_without_zeros(column), False, plan)[0]

        nothing = ColumnSurvey(False, plan=plan)
        own = reduce(ColumnSurvey.merge, batches.map(survey_batch), nothing)
        return reduce(ColumnSurvey.merge, batches.row_partition.gather(own))

    def read(self, X: Any) -> np.ndarray:
        """Return the exposure of each row of a table, with NaN for a missing one. A duration gives seconds."""
        X = open_once(X)
        if _is_matrix(X):
            self.note_header(make_header(None, table_shape(X)[1]))
            header, position = self._locate()
            check_column_count(table_shape(X)[1], header)
            return _take_column(read_sparse(X, csc_array, None) if issparse(X) else with_shape(X), position)
        series = self._find_series(X)
        column = read_series(series, self._title)
        learned = self._learned
        assert learned is not None
        if learned.kind in ("text", "mixed", "date"):
            return read_named_numbers(series, len(column.values), f"{self._title}, which is the exposure,")
        # With `was_text`, a stray becomes a missing value, which a row of weight zero may have.
        kind: Kind = "duration" if learned.kind == "duration" else "number"
        amounts = ColumnSchema(kind, was_text=True, notation=learned.notation)
        header, position = self._locate()
        with diverting_warnings(lambda _: None):  # the table's own reader warns of any doubt
            column = conform(column, replace(header, columns=(amounts,) * header.n_columns), position, {})
        return encode_column(column, amounts)

    def _find_series(self, X: Any) -> Any:
        source = open_table(X)
        self.note_header(make_header(names_of(source), source.shape[1]))
        header, position = self._locate()
        return source.column(align_columns(source, header)[position])

    def apply(self, inputs: Inputs, is_whole: bool = True) -> Inputs:
        """Return the inputs with the exposures' logs as margins, and with a weight of zero for an exposure of 0.

        A whole table must have some exposure, which a partition of one need not.
        """
        n_rows = count_rows(inputs.X)
        weights = np.ones(n_rows)
        if inputs.sample_weight is not None:
            check_sizes("sample_weight", inputs.sample_weight)
            warn_if_reordered(X=inputs.X, y=inputs.y, sample_weight=inputs.sample_weight)
            weights = read_given_weights(on_host(inputs.sample_weight), n_rows)
        X = open_once(inputs.X)
        if is_whole and not _is_matrix(X):
            self.learn(OneBatch(X, None if weights.all() else np.flatnonzero(weights), None))
        exposures = np.where(weights > 0, self.read(X), 1.0)  # a row of weight zero may hold anything
        _check_range(exposures, self._title)
        is_exposed = exposures > 0
        if is_whole and weights.any():
            self.require_some(weights[is_exposed].any())
        check_sizes("y", inputs.y)
        if not is_exposed.all() and read_numeric_target(on_host(inputs.y), n_rows)[~is_exposed].any():
            warn(
                f"{self._title} is the exposure, and is 0 in some rows whose y is not 0. No rate can explain such "
                "rows, so they are left out. If their y should count, give them a small exposure."
            )
        logs = log_each(np.where(is_exposed, exposures, 1.0))
        return inputs._replace(sample_weight=weights * is_exposed, base_margin=logs)

    def require_some(self, has_rows: Any) -> None:
        if not has_rows:
            raise ValueError(f"{self._title} is the exposure, but is not above 0 in any row of positive weight.")

    def _locate(self) -> tuple[Schema, int]:
        assert self._header is not None and self._header.exposure is not None
        return self._header, self._header.exposure

    @property
    def _title(self) -> str:
        return Schema.title(*self._locate())


def share_among_outputs(labels: Labels) -> Labels:
    """Return labels whose one column of margins, the logs of the exposures, is repeated for each column of y."""
    assert labels.margins is not None
    return labels._replace(margins=np.repeat(labels.margins, labels.n_outputs, axis=1))


def _is_matrix(X: Any) -> bool:
    return is_on_gpu(X) or issparse(X)


def _without_zeros(column: Column) -> Column:
    """Make any text for 0 missing. The fit's schema is learned without those rows, and must have the same notation."""
    if not column.categories:
        return column
    is_zero = np.array(list(map(spells_zero, column.categories)))[column.values]
    column = replace(column, missing=column.missing_rows() | is_zero)
    return Column.empty(len(is_zero)) if column.is_all_missing() else column


def _take_column(matrix: Matrix, position: int) -> np.ndarray:
    if isinstance(matrix, np.ndarray) or issparse(matrix):
        return take_matrix_column(matrix, position)
    if not matrix.shape[0]:
        return np.empty(0)
    with open_backend(f"cuda:{device_of(matrix)}", None) as backend:
        return backend.read_column(matrix, None, position)


def _check_range(exposures: np.ndarray, title: str) -> None:
    is_valid = (exposures == 0) | ((exposures >= _LEAST) & (exposures <= _MOST))
    if not is_valid.all():
        row = int(np.argmin(is_valid))
        found = "missing" if np.isnan(exposures[row]) else f"{exposures[row]:g}"
        raise ValueError(
            f"{title} is the exposure, so it must be 0 or a number from {_LEAST:g} to {_MOST:g}, but it is {found} at "
            f"row {row}."
        )
