"""Joining separate device columns into a `ColumnTable`, and finding out what they hold without downloading them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuboost.backends.cuda.arguments import (
    COLUMN_LOOKUP,
    COLUMN_MISSING,
    COLUMN_STRIDE,
    COLUMN_TYPE,
    COLUMN_VALUES,
    COLUMN_WORDS,
    SHARED_COUNTS,
)
from gpuboost.backends.cuda.matrix import describe, place_whole
from gpuboost.backends.cuda.runtime import discovery
from gpuboost.backends.cuda.runtime.launcher import Launcher
from gpuboost.backends.cuda.runtime.memory import Arena, download
from gpuboost.backends.gpu_columns import ColumnTable, GpuColumn
from gpuboost.backends.protocol import Array


class ColumnReader:
    """Joins and inspects one table's columns. Inspection covers the chosen `rows`, or all rows if that is None."""

    def __init__(self, device: int, launcher: Launcher, arena: Arena, rows: np.ndarray | None) -> None:
        self._device = device
        self._launcher = launcher
        self._arena = arena
        self._selection: dict[str, Any] = {}
        if rows is not None:
            selected_rows = arena.upload(rows.astype(np.int64, copy=False))
            self._selection = {"n_rows": len(rows), "selects_rows": True, "selected_rows": selected_rows}

    def join(self, columns: Sequence[GpuColumn]) -> ColumnTable:
        """Return the columns as one table, with all their rows. The lookups are stored after its directory."""
        driver = self._launcher.driver
        entries = np.zeros((len(columns), COLUMN_WORDS), np.int64)
        entries.view(np.float64)[:, -1] = np.nan
        lookups = [column.lookup.view(np.int64) for column in columns if column.lookup is not None]
        n_words = entries.size + sum(map(len, lookups))
        directory, address = driver.new_array((n_words,), np.dtype(np.int64))
        lookup_start = entries.nbytes
        for entry, column in zip(entries, columns, strict=True):
            values = describe(driver.adopt(column.values))
            entry[COLUMN_TYPE], entry[COLUMN_STRIDE] = values.element_type, values.row_stride
            entry[COLUMN_VALUES] = values.cells.address - address
            if column.is_missing is not None:
                entry[COLUMN_MISSING] = driver.adopt(column.is_missing).address - address
            if column.lookup is not None:
                entry[COLUMN_LOOKUP] = lookup_start
                lookup_start += column.lookup.nbytes
        driver.upload(address, np.concatenate([entries.ravel(), *lookups]))
        driver.wait()  # other backends will read the table, and their streams do not wait for this one
        return ColumnTable((values.n_rows, len(columns)), self._device, tuple(columns), directory)

    def survey(self, columns: Sequence[GpuColumn], size: float) -> tuple[np.ndarray, np.ndarray]:
        """Return for each column whether it has any value, and whether it has one of magnitude `size` or more."""
        if not columns:
            return np.zeros(0, bool), np.zeros(0, bool)
        driver = self._launcher.driver
        table = self.join(columns)
        matrix = place_whole(driver, self._arena, table, None)._replace(**self._selection)
        findings = self._arena.zeros(len(columns), np.int32)
        n_parts = math.ceil(self._launcher.count_blocks(matrix.n_rows * len(columns)) / len(columns))
        self._launcher.launch("survey_columns", (matrix, n_parts, float(size), findings), n_parts * len(columns))
        found = download(driver, findings, len(columns))
        return found >= 1, found >= 2

    def count_codes(self, codes: Array, n_codes: int) -> np.ndarray:
        """Return the number of rows that have each code from 0 up."""
        driver = self._launcher.driver
        matrix = describe(driver.adopt(codes))._replace(**self._selection)
        with Arena(driver) as arena:
            counts = arena.zeros(n_codes, np.int32)
            n_blocks = self._launcher.count_blocks(matrix.n_rows)
            self._launcher.launch("count_codes", (matrix, n_codes, counts), n_blocks, 4 * min(n_codes, SHARED_COUNTS))
            return download(driver, counts, n_codes)


@contextmanager
def open_column_reader(device: int, rows: np.ndarray | None) -> Iterator[ColumnReader]:
    with discovery.open_driver(device) as driver, Arena(driver) as arena:
        yield ColumnReader(device, Launcher(driver), arena, rows)
