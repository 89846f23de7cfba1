"""Reading a cuDF frame where it lies. The host sees a digest of each column, and reads that like any host column.

Plain numbers are read in place by the kernels, and their digest is one value of their dtype. Any other column is
factorised on the GPU. Its digest is its distinct values, and the numbers that the host makes of those go back to the
GPU as a lookup table for its codes.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuboost.backends.cuda.columns import ColumnReader, open_column_reader
from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.cuda.runtime.driver import GpuInUseError
from gpuboost.backends.gpu_columns import GpuColumn
from gpuboost.data.schema import Schema
from gpuboost.data.tables.column import FLOAT64_INTEGERS, Column
from gpuboost.data.tables.cudf_frames import CudfFrame
from gpuboost.data.tables.deriving import add_derived
from gpuboost.data.tables.encoding import encode_column
from gpuboost.data.tables.placement import device_of
from gpuboost.data.tables.rounding import round_categories

Result = TypeVar("Result")


class Digest(NamedTuple):
    column: GpuColumn  # the numbers, or else the codes, which have no lookup table yet
    values: Any  # what `read_series` reads
    code_counts: np.ndarray | None = None  # for codes: the rows that have each. `values` leaves out those with none

    @property
    def counts(self) -> np.ndarray | None:
        """Return the number of rows that have each of the values."""
        return None if self.code_counts is None else self.code_counts[self.code_counts > 0]


def try_in_place(
    frame: CudfFrame, first_position: int, rows: np.ndarray | None, read: Callable[[ColumnReader], Result]
) -> Result | None:
    """Return None if gpuboost cannot use the frame's GPU, or that is full. cuDF can still download the frame then."""
    if not (n_usable := discovery.probe().n_usable):
        return None
    try:
        numbers = frame.view_numbers(first_position)
        device = device_of(frame.factorise(first_position)[0] if numbers is None else numbers.values)
        if device is None or device >= n_usable:
            return None
        with open_column_reader(device, rows) as reader:
            return read(reader)
    except (MemoryError, GpuInUseError):  # cuDF raises a plain MemoryError
        return None


def digest_for_fit(frame: CudfFrame, reader: ColumnReader) -> list[Digest]:
    """Return each column's digest. Integers that float64 would round are factorised, to get an origin on the host."""
    positions = range(frame.shape[1])
    numbers = {each: column for each in positions if (column := frame.view_numbers(each)) is not None}
    digests = {}
    for (position, column), has_value, is_large in zip(
        numbers.items(), *reader.survey(list(numbers.values()), FLOAT64_INTEGERS), strict=True
    ):
        digest = _digest_numbers(column, has_value)
        if not is_large or digest.values.dtype.kind == "f":
            digests[position] = digest
    return [digests.get(each) or digest_distinct(frame, reader, each) for each in positions]


def digest_for_schema(frame: CudfFrame, reader: ColumnReader, positions: Sequence[int], schema: Schema) -> list[Digest]:
    """Return the digest of each of the schema's columns, whose places in the frame are `positions`."""
    numbers = {
        position: column
        for position, learned in zip(positions, schema.columns, strict=True)
        if learned.is_plain and not learned.rounding
        if (column := frame.view_numbers(position)) is not None
    }
    have_values, _ = reader.survey(list(numbers.values()), 0.0)
    digests = dict(zip(numbers, map(_digest_numbers, numbers.values(), have_values), strict=True))
    return [digests.get(each) or digest_distinct(frame, reader, each) for each in positions]


def _digest_numbers(column: GpuColumn, has_value: bool) -> Digest:
    dtype = column.values.__cuda_array_interface__["typestr"]
    return Digest(column, np.zeros(1, dtype) if has_value else np.full(1, np.nan))


def digest_distinct(frame: CudfFrame, reader: ColumnReader, position: int) -> Digest:
    codes, distinct = frame.factorise(position)
    counts = reader.count_codes(codes, len(distinct))
    return Digest(GpuColumn(codes), distinct.take(np.flatnonzero(counts)), counts)


def list_gpu_columns(digests: Sequence[Digest], columns: Sequence[Column], schema: Schema) -> list[GpuColumn]:
    """Return all columns of the matrix. `columns` are the digests, as the host has read them.

    A derived column must have a single source, and is a lookup on its codes.
    """
    pairs = zip(columns, schema.columns, strict=True)
    values = [round_categories(encode_column(column, learned), learned.rounding) for column, learned in pairs]
    derived: dict[int, GpuColumn] = {}
    for source in {each.sources[0] for each in schema.derived}:
        own = {
            place: each._replace(sources=(0,)) for place, each in enumerate(schema.derived) if source in each.sources
        }
        alone = Schema((schema.columns[source],), derived=tuple(own.values()))
        table = add_derived(values[source][:, None], alone, [columns[source]].__getitem__)
        derived |= {place: _attach_lookup(digests[source], each) for place, each in zip(own, table.T[1:], strict=True)}
    return [*map(_attach_lookup, digests, values), *(derived[place] for place in sorted(derived))]


def _attach_lookup(digest: Digest, values: np.ndarray) -> GpuColumn:
    if digest.code_counts is None:
        return digest.column
    lookup = np.full(len(digest.code_counts) + 1, np.nan)
    lookup[1:][digest.code_counts > 0] = values
    return digest.column._replace(lookup=lookup)
