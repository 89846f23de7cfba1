"""The order in which SHAP visits the nodes, listed on the host so that a GPU's threads need not work it out."""

import numpy as np

from gpuboost.backends.cuda.prediction_arguments import DEPTH_BITS, ENTERS, FLAG_BITS, IS_RIGHT, LEAVES
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.prediction.shap import EdgeArray, Explainer
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Int64Array, Int64Array2D, int64


def list_steps(explainer: Explainer) -> tuple[np.ndarray, list[range], int]:
    """Return the steps, the range of steps for each output, and the depth of the deepest leaf."""
    walker = explainer.walker
    walks = walker.walks[np.argsort(walker.walks["output"], kind="stable")]
    steps = np.empty((3 * len(explainer.edges) // 2, 2), np.int64)
    stops = np.zeros(len(walks) + 1, np.int64)
    slots = np.empty(int(walks["depth"].max()) + 1, np.int64)
    depth = _write_steps(explainer.edges, walks["root"].astype(np.int64), slots, steps, stops)
    outputs = np.arange(walker.n_outputs)
    bounds = np.searchsorted(walks["output"], [outputs - walker.leaf_width, outputs], "right")
    return steps[: stops[-1]], list(map(range, *stops[bounds].tolist())), depth


@entry_point
def _write_steps(edges: EdgeArray, roots: Int64Array, slots: Int64Array, steps: Int64Array2D, stops: Int64Array) -> int:
    """List each tree's steps depth first, and return the greatest depth. A root is entered, but never left.

    `slots` is scratch memory for the slot of each node on the current path.
    """
    count = deepest = 0
    for tree in range(len(roots)):
        node, depth, enters = roots[tree], 0, edges[roots[tree]].left_child != NONE
        while enters or depth:
            edge = edges[node]
            is_right = depth > 0 and node != edges[edge.parent].left_child
            leaves = not enters or edge.left_child == NONE
            if enters:
                slots[depth] = slots[depth - 1] if is_right else depth
            source = slots[max(depth - 1, 0) if enters else depth]
            depths = depth | int64(edge.depth_before) << DEPTH_BITS | source << 2 * DEPTH_BITS
            steps[count, 0] = node | int64(edge.column if leaves else edge.left_child) << 32
            steps[count, 1] = ENTERS * enters | LEAVES * leaves | IS_RIGHT * is_right | depths << FLAG_BITS
            count, deepest = count + 1, max(deepest, depth)
            if not leaves:
                node, depth, enters = int64(edge.left_child), depth + 1, True
            elif is_right:
                node, depth, enters = int64(edge.parent), depth - 1, False
            else:
                node, enters = node + 1, True
        stops[tree + 1] = count
    return deepest
