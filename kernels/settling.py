"""Giving a batch's leaves the values that Python will find when it prunes and shrinks. A thread takes a node.

No split is removed here. Instead, all nodes below a split that Python will prune get the value of that future leaf.
"""

import numpy as np

from gpuboost.backends.cuda.arguments import Selection, Settlement
from gpuboost.formulas.boosting.pruning import (
    Summed,
    judge_split,
    node_value,
    sums_of,
    write_route,
)
from gpuboost.formulas.layouts.columns import Columns
from gpuboost.formulas.layouts.records import N_CHANNELS, NONE
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.pointers import (
    Float64s,
    at,
    atomic_add,
    atomic_max,
    field_pointer,
    int64,
    retype,
)
from kernels.routes import find_route_leaf
from kernels.threads import next_in_grid, thread_in_grid
from kernels.toolchain import device, kernel


@device
def _as_summed(work: Workspace) -> Summed:
    return Summed(work.trees, work.nodes, work.vector_sums, work.sizes.leaf_width, work.rules)


@kernel()
def sum_ancestors(work: Workspace, settlement: Settlement) -> None:
    batch = _as_summed(work)
    index = thread_in_grid()
    while index < at(work.progress, 0).n_nodes:
        settlement.is_kept[index] = 0
        node = at(work.nodes, index)
        ancestor = int64(node.parent) if node.left_child == NONE else int64(NONE)
        while ancestor != NONE:
            for channel in range(N_CHANNELS):
                atomic_add(
                    field_pointer(at(work.nodes, ancestor), "sums"), channel, field_pointer(node, "sums")[channel]
                )
            for component in range(batch.leaf_width if batch.leaf_width > 1 else 0):
                for channel in range(2):
                    atomic_add(sums_of(batch, ancestor, component), channel, sums_of(batch, index, component)[channel])
            ancestor = int64(at(work.nodes, ancestor).parent)
        index = next_in_grid(index)


@kernel()
def keep_splits(work: Workspace, settlement: Settlement) -> None:
    """Mark each split that is worth keeping, and its ancestors. The first thread to mark a node goes on upwards."""
    index = thread_in_grid()
    while index < at(work.progress, 0).n_nodes:
        if at(work.nodes, index).left_child != NONE and judge_split(_as_summed(work), index, settlement.gamma)[1]:
            kept = index
            while kept != NONE and atomic_max(settlement.is_kept, kept, 1) == 0:
                kept = int64(at(work.nodes, kept).parent)
        index = next_in_grid(index)


@device
def _find_fitted_node(work: Workspace, settlement: Settlement, index: int) -> int:
    """Return the node itself, or the ancestor into which it is pruned."""
    parent = int64(at(work.nodes, index).parent)
    while parent != NONE and not settlement.is_kept[parent]:
        index, parent = parent, int64(at(work.nodes, parent).parent)
    return index


@kernel()
def ask_for_quantiles(work: Workspace, settlement: Settlement, selection: Selection) -> None:
    width = work.sizes.leaf_width
    index = thread_in_grid()
    while index < at(work.progress, 0).n_nodes:
        selection.leaf_of_node[index] = _find_fitted_node(work, settlement, index)
        output = at(work.progress, 0).first_output + at(work.nodes, index).tree
        for component in range(width):
            selection.fractions[index * width + component] = work.loss.parameters[output + component]
        index = next_in_grid(index)


@kernel()
def settle_leaves(work: Workspace, settlement: Settlement, selection: Selection) -> None:
    width, limit = work.sizes.leaf_width, settlement.max_quantile
    progress = at(work.progress, 0)
    index = thread_in_grid()
    while index < progress.n_nodes:
        fitted = _find_fitted_node(work, settlement, index)
        for component in range(width):
            place = index * width + component
            if settlement.takes_quantiles:
                value = settlement.quantiles[place] = retype(selection.keys, np.float64)[fitted * width + component]
                if 0.0 < limit < abs(value):
                    value = limit if value > 0.0 else -limit
            else:
                value = node_value(_as_summed(work), fitted, component)
            work.leaf_values[place] = value * settlement.shrinkage
            if work.sampling.skips_rows:
                work.route_values[place] = value * settlement.shrinkage
        write_route(work, index, at(settlement.routes, index))
        if index < progress.n_trees:
            at(work.walks, index).root = index
        index = next_in_grid(index)


@kernel()
def add_settled_trees(work: Workspace, settlement: Settlement, columns: Columns, scores: Float64s) -> None:
    """Add the settled trees to another table's scores. A thread takes a row."""
    progress = at(work.progress, 0)
    width = work.sizes.leaf_width
    row = thread_in_grid()
    while row < columns.n_rows:
        for tree in range(progress.n_trees):
            leaf = find_route_leaf(settlement.routes, at(work.walks, tree), columns, row)
            for component in range(width):
                output = progress.first_output + tree + component
                scores[output * columns.n_rows + row] += work.leaf_values[leaf * width + component]
        row = next_in_grid(row)
