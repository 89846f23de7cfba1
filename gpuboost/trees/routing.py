"""Turning fitted trees, which test thresholds, into routes that test the bins on which the trees were grown."""

import numpy as np

from gpuboost.backends.protocol import Routing
from gpuboost.formulas.cuts import count_below
from gpuboost.formulas.layouts.records import CATEGORY_WORDS, EVERY_BIN, NONE, ROUTE, WALK, RouteArray, WalkArray
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Float64Array, Int64Array, Uint32Array2D, field_pointer
from gpuboost.trees.forest import FittedNodeArray, FittedTreeArray, Forest
from gpuboost.trees.pruning import Pruned, Thresholds


def make_routing(fitted: Forest | Pruned, thresholds: Thresholds, first_output: int = 0) -> Routing:
    walks, routes = np.empty(len(fitted.trees), WALK), np.empty(len(fitted.nodes), ROUTE)
    _fill(fitted.trees, fitted.nodes, fitted.left_categories, *thresholds[:2], first_output, walks, routes)
    return Routing(walks, routes, fitted.values)


@entry_point
def _fill(
    trees: FittedTreeArray,
    nodes: FittedNodeArray,
    left_categories: Uint32Array2D,
    bin_offsets: Int64Array,
    upper_edges: Float64Array,
    first_output: int,
    walks: WalkArray,
    routes: RouteArray,
) -> None:
    root = 0
    for index in range(len(trees)):
        tree, walk = trees[index], walks[index]
        walk.root = root
        walk.depth = tree.depth
        walk.output = first_output + tree.output
        walk.has_categories = 0
        for position in range(root, root + tree.n_nodes):
            node, route = nodes[position], routes[position]
            route.feature = max(node.feature, 0)
            route.left = position if node.feature == NONE else root + node.left_child
            route.first_bin, route.n_bins = 0, EVERY_BIN
            for word in range(CATEGORY_WORDS):
                field_pointer(route, "right_categories")[word] = 0
            if node.category_set != NONE:
                walk.has_categories = 1
                for word in range(CATEGORY_WORDS):
                    field_pointer(route, "right_categories")[word] = ~left_categories[node.category_set, word]
            elif node.feature != NONE:
                first = bin_offsets[node.feature] + 1
                stop = bin_offsets[node.feature + 1]
                last_bin = 1 + count_below(upper_edges[first:stop], stop - first, node.threshold)
                route.first_bin, route.n_bins = 1 - node.missing_goes_left, last_bin + node.missing_goes_left
        root += tree.n_nodes
