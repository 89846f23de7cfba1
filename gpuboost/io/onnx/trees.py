"""The trees in the ONNX graph. A TreeEnsembleRegressor finds each row's leaves, and the graph adds up their values.

That operator could add them itself, but it rounds its sums to float32, and their order depends on its threads. Either
would break a tie between classes in another way than `predict` does.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.explain.ensemble import Ensemble, are_in_set
from gpuboost.formulas.layouts.records import MISSING_BIN, NONE
from gpuboost.io.onnx.columns import Columns
from gpuboost.io.onnx.graph import ML, Graph, Tensor, check_bytes

_MOST_LEAVES = 2**24  # a leaf's number leaves the operator as a float32
_MOST_TESTS_IN_A_ROW = 5000  # onnxruntime opens a tree by recursion, and at 20,000 it overflows a stack of 8 MiB
_VALUES_PER_BLOCK = 2**19  # the most leaf values that are gathered at once, for a block of rows


class _Test(NamedTuple):
    """A node of an ONNX tree, which asks whether a feature is at most a value. Nodes are numbered within the tree."""

    tree: int
    node: int
    mode: str
    feature: int = 0
    value: float = 0.0
    if_true: int = 0
    if_false: int = 0
    missing_is_true: int = 0


def add_trees(graph: Graph, columns: Columns, ensemble: Ensemble, start_scores: Tensor) -> Tensor:
    """Add the trees to the graph, and return the raw scores as [row][score]. Their bits equal those of `predict`."""
    forest = ensemble.forest
    values = ensemble.summed_values[~ensemble.is_split]
    check_bytes(values.nbytes)
    if len(values) > _MOST_LEAVES:
        raise ValueError(f"ONNX cannot hold a model of over {_MOST_LEAVES:,} leaves. Fit fewer or smaller trees.")
    features, matrix = _read_features(graph, columns, ensemble)
    n_rounds, n_scores = forest.n_rounds, len(forest.base_scores)

    def add_leaves(rows: Tensor, start: Tensor) -> Tensor:
        leaves = rows.apply("TreeEnsembleRegressor", domain=ML, **_describe_trees(ensemble, features)).cast(np.int32)
        by_round = leaves.reshape(-1, n_rounds, forest.trees_per_round).apply("Transpose", perm=[1, 0, 2])
        terms = graph.apply("Gather", values, by_round).reshape(n_rounds, -1, n_scores)
        # CumSum adds in order, which ReduceSum does not promise.
        return start.apply("Unsqueeze", [0]).apply("Concat", terms, axis=0).apply("CumSum", 0).take(n_rounds)

    block_rows = max(1, _VALUES_PER_BLOCK // (n_rounds * n_scores))
    return graph.map_blocks(add_leaves, [matrix, start_scores], block_rows) / ensemble.divisor


def _read_features(graph: Graph, columns: Columns, ensemble: Ensemble) -> tuple[list[int], Tensor]:
    """Return the features that are split on, and a matrix of them: first the numbers, then the categories' bins."""
    nodes, tables = ensemble.forest.nodes, ensemble.forest.categories
    used = np.unique(nodes["feature"][ensemble.is_split]).tolist()
    numeric, categorical = [each for each in used if each not in tables], [each for each in used if each in tables]
    for feature in numeric:
        if not ensemble.schema.matrix_columns[feature].is_plain:
            columns.check_thresholds(feature, nodes["threshold"][nodes["feature"] == feature])
    parts = columns.encode_several(numeric)
    for table in map(tables.__getitem__, categorical):
        parts.append(columns.look_up(table.column, table.categories, table.bins, MISSING_BIN).reshape(-1, 1))
    return numeric + categorical, graph.apply("Concat", *parts, axis=1) if parts else columns.make_zeros()


def _describe_trees(ensemble: Ensemble, features: list[int]) -> dict[str, Any]:
    """Return the operator's attributes. Each tree is its own target, and outputs its leaf's number among all leaves."""
    leaves = np.flatnonzero(~ensemble.is_split)
    trees = ensemble.tree_of_node[leaves]
    tests = _Test._make(map(list, zip(*_list_tests(ensemble, features), strict=True)))  # a list in each field
    return {
        "n_targets": len(ensemble.roots),
        "nodes_treeids": tests.tree,
        "nodes_nodeids": tests.node,
        "nodes_modes": tests.mode,
        "nodes_featureids": tests.feature,
        "nodes_values_as_tensor": np.array(tests.value, np.float64),
        "nodes_truenodeids": tests.if_true,
        "nodes_falsenodeids": tests.if_false,
        "nodes_missing_value_tracks_true": tests.missing_is_true,
        "target_treeids": trees.tolist(),
        "target_nodeids": (leaves - ensemble.roots[trees]).tolist(),
        "target_ids": trees.tolist(),
        "target_weights_as_tensor": np.arange(len(leaves), dtype=np.float64),
    }


def _list_tests(ensemble: Ensemble, features: list[int]) -> list[_Test]:
    forest = ensemble.forest
    places = {feature: place for place, feature in enumerate(features)}
    used_bins = {feature: np.union1d(table.bins, MISSING_BIN) for feature, table in forest.categories.items()}
    fields = ["feature", "threshold", "left_child", "missing_goes_left", "category_set"]
    tests: list[_Test] = []
    for tree, (root, n_nodes) in enumerate(zip(ensemble.roots.tolist(), forest.trees["n_nodes"].tolist(), strict=True)):
        n_numbered, depths = n_nodes, [0] * n_nodes
        for node, entry in enumerate(forest.nodes[fields][root : root + n_nodes].tolist()):
            feature, threshold, left, missing_goes_left, category_set = entry
            if feature == NONE:
                tests.append(_Test(tree, node, "LEAF"))
                continue
            test = _Test(tree, node, "BRANCH_LEQ", places[feature], threshold, left, left + 1, missing_goes_left)
            chain = [test]
            if category_set != NONE:
                chain = _test_bins(test, used_bins[feature], forest.left_categories[category_set], n_numbered)
            tests += chain
            n_numbered += len(chain) - 1
            depths[left] = depths[left + 1] = depths[node] + len(chain)
        if max(depths) > _MOST_TESTS_IN_A_ROW:
            raise ValueError(
                f"Tree {tree} needs {max(depths):,} tests in a row, but onnxruntime may crash on over "
                f"{_MOST_TESTS_IN_A_ROW:,}. Set max_depth, and refit."
            )
    return tests


def _test_bins(split: _Test, bins: np.ndarray, left_words: np.ndarray, next_number: int) -> list[_Test]:
    """Return a categorical split as a chain of cuts, one after each run of bins that go the same way."""
    # Tests of equality would be wrong: onnxruntime merges those whose subtrees it takes for equal, and in comparing
    # subtrees it overlooks the way of missing values and all but a leaf's first value.
    children = np.where(are_in_set(bins, left_words), split.if_true, split.if_false)
    ends = np.flatnonzero(np.diff(children))
    cuts = list(zip(bins[ends].tolist(), children[ends].tolist(), strict=True))
    last_child = int(children[-1])
    # Every node must have a parent, so a child that no bin goes to gets a cut that none passes.
    cuts = cuts or [(-1, split.if_true + split.if_false - last_child)]
    numbers = [split.node, *range(next_number, next_number + len(cuts) - 1), last_child]
    return [
        split._replace(node=numbers[place], value=float(top_bin), if_true=child, if_false=numbers[place + 1])
        for place, (top_bin, child) in enumerate(cuts)
    ]
