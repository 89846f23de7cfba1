"""SHAP values on the CPU. Rows go in blocks, and every step is a vectorised loop over a block."""

from gpuboost.backends.cpu.runtime.intrinsics import pointer_to
from gpuboost.backends.cpu.runtime.matrix import MatrixView, read_rows
from gpuboost.backends.cpu.runtime.structs import struct_at
from gpuboost.formulas.prediction.shap import Explainer, Sheet, count_row_results, explain_rows
from gpuboost.formulas.prediction.walks import category_bin
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Float64Array, advance

PADDING = 8  # added to each line, or all lines would start in the same few cache sets

_MOST_BLOCK_ROWS = 256
_LEAST_BLOCK_ROWS = 8
_SHEET_CELLS = 1 << 22  # limits a sheet, whose number of lines grows with the square of a tree's depth


def count_block_rows(n_rows: int, n_lines: int) -> int:
    wanted = min(n_rows + _LEAST_BLOCK_ROWS - 1, _SHEET_CELLS // n_lines, _MOST_BLOCK_ROWS)
    return max(wanted // _LEAST_BLOCK_ROWS, 1) * _LEAST_BLOCK_ROWS


@entry_point
def explain_range(
    matrix: MatrixView, address: int, start: int, stop: int, block: int, cells: Float64Array, results: Float64Array
) -> None:
    explainer = struct_at(address, Explainer)
    walker = explainer.walker
    for first in range(start, stop, block):
        sheet = Sheet(pointer_to(cells), block + PADDING, min(block, stop - first))
        for position in range(walker.n_used_columns):
            values = advance(sheet.cells, position * sheet.stride)
            read_rows(matrix, walker.used_columns[position], first, sheet.n_rows, values)
            for row in range(sheet.n_rows if position >= walker.n_numeric_columns else 0):
                values[row] = category_bin(walker, position, values[row])
        own_results = advance(pointer_to(results), first * count_row_results(explainer))
        explain_rows(explainer, sheet, own_results)
