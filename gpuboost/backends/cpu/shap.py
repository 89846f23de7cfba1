"""SHAP values on the CPU. A group is a block of rows, over which every step is a vector loop."""

import numpy as np

from gpuboost.backends.cpu.runtime.intrinsics import pointer_to
from gpuboost.backends.cpu.runtime.matrix import MatrixView, read_rows
from gpuboost.backends.cpu.runtime.structs import struct_at
from gpuboost.formulas.prediction.shap import Explainer, Sheet, explain_rows, start_sheet
from gpuboost.formulas.prediction.walks import category_bin
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import advance, int64

BLOCK = 256
STRIDE = BLOCK + 8  # or the lines would all start in the same few cache sets
_ALL_STEPS = 1 << 62


@entry_point
def explain_range(
    matrix: MatrixView, address: int, start: int, stop: int, cells: np.ndarray, results: np.ndarray
) -> None:
    explainer = struct_at(address, Explainer)
    walker = explainer.walker
    for first in range(start, stop, BLOCK):
        sheet = Sheet(pointer_to(cells), int64(STRIDE), min(BLOCK, stop - first))
        for position in range(walker.n_used_columns):
            values = advance(sheet.cells, position * STRIDE)
            read_rows(matrix, walker.used_columns[position], first, sheet.n_rows, values)
            for row in range(sheet.n_rows if position >= walker.n_numeric_columns else 0):
                values[row] = category_bin(walker, position, values[row])
        own_results = advance(pointer_to(results), first * explainer.n_columns * walker.n_outputs)
        explain_rows(explainer, sheet, start_sheet(explainer, sheet), int64(_ALL_STEPS), own_results)
