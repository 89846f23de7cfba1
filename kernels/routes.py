"""Walking fitted trees over bins. A thread takes a row."""

from gpuboost.formulas.layouts.columns import Columns, bin_of_row
from gpuboost.formulas.layouts.records import Routes, Walks
from gpuboost.formulas.prediction.walks import follow_route
from gpuboost.formulas.runtime.pointers import Float64s, Record, at, int64
from kernels.threads import next_in_grid, thread_in_grid
from kernels.toolchain import device, kernel


@device
def find_route_leaf(routes: Routes, walk: Record, columns: Columns, row: int) -> int:
    node = int64(walk.root)
    while at(routes, node).left != node:
        node = follow_route(at(routes, node), bin_of_row(columns, int64(at(routes, node).feature), row))
    return node


@kernel()
def add_routes(
    columns: Columns, walks: Walks, n_trees: int, routes: Routes, values: Float64s, width: int, scores: Float64s
) -> None:
    row = thread_in_grid()
    while row < columns.n_rows:
        for tree in range(n_trees):
            walk = at(walks, tree)
            leaf = find_route_leaf(routes, walk, columns, row)
            for component in range(width):
                scores[(walk.output + component) * columns.n_rows + row] += values[leaf * width + component]
        row = next_in_grid(row)
