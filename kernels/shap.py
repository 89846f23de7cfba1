"""SHAP values. A thread's group is one row. All go through the same nodes, and their sheets are interleaved."""

from gpuboost.backends.cuda.arguments import Matrix
from gpuboost.formulas.prediction.shap import (
    Cursor,
    Explainer,
    Sheet,
    count_row_results,
    entry_factors,
    exit_factors,
    explain_rows,
    start_sheet,
)
from gpuboost.formulas.runtime.pointers import Float64s, Int64s, advance, at, int64
from kernels.predict import read_used_values
from kernels.threads import grid_size, next_in_grid, thread_in_grid
from kernels.toolchain import kernel


@kernel()
def fill_edge_factors(explainer: Explainer, n_edges: int) -> None:
    """A thread takes an edge, so that no row has to divide."""
    node = thread_in_grid()
    while node < n_edges:
        for index in range(explainer.n_points):
            factors = advance(explainer.factors, 4 * (node * explainer.n_points + index))
            factors[0], factors[1] = entry_factors(at(explainer.edges, node), explainer.points[index])
            factors[2], factors[3] = exit_factors(at(explainer.edges, node), explainer.points[index])
        node = next_in_grid(node)


@kernel()
def explain_trees(
    matrix: Matrix,
    explainer: Explainer,
    sheets: Float64s,
    cursors: Int64s,
    resumes: int,
    n_steps: int,
    results: Float64s,
) -> None:
    """The grid has a thread for each row. Each stops after `n_steps` nodes, and keeps its place in `cursors`."""
    row = thread_in_grid()
    if row >= matrix.n_rows:
        return
    sheet = Sheet(advance(sheets, row), grid_size(), int64(1))
    kept = advance(cursors, 4 * row)
    if resumes:
        cursor = Cursor(kept[0], kept[1], kept[2], kept[3])
    else:
        read_used_values(matrix, explainer.walker, row, sheet.cells, sheet.stride)
        cursor = start_sheet(explainer, sheet)
    own_results = advance(results, row * count_row_results(explainer))
    kept[0], kept[1], kept[2], kept[3] = explain_rows(explainer, sheet, cursor, n_steps, own_results)
