"""The trees as one TreeEnsembleRegressor, which compares and adds in doubles and rounds its sums to float32."""

from typing import NamedTuple

import numpy as np

from gpuboost.explain.ensemble import Ensemble
from gpuboost.formulas.layouts.records import MISSING_BIN, NONE
from gpuboost.io.onnx.columns import Columns
from gpuboost.io.onnx.graph import ML, Graph, Tensor

_LARGEST = float(np.finfo(np.float32).max)


class _Test(NamedTuple):
    """A node of ONNX's. Its numbers count within its tree."""

    tree: int
    node: int
    mode: str
    feature: int = 0
    value: float = 0.0
    if_true: int = 0
    if_false: int = 0
    missing_is_true: int = 0


def add_trees(graph: Graph, columns: Columns, ensemble: Ensemble) -> Tensor:
    """The raw scores, as [row][score]."""
    forest = ensemble.forest
    leaves = np.flatnonzero(~ensemble.is_split)
    trees, width = ensemble.tree_of_node[leaves], forest.values.shape[1]
    if np.maximum.reduceat(np.abs(forest.values).max(axis=1), ensemble.roots).sum() > _LARGEST:
        raise ValueError("ONNX sums trees to a float32, which cannot hold this model's leaves. Scale y down.")
    features = np.unique(forest.nodes["feature"][ensemble.is_split]).tolist()
    matrix = graph.stack_columns([_read_feature(columns, ensemble, each) for each in features] or [columns.encode(0)])
    tests = _Test._make(map(list, zip(*_list_tests(ensemble, features), strict=True)))  # a list in each field
    sums = matrix.apply(
        "TreeEnsembleRegressor",
        domain=ML,
        n_targets=len(forest.base_scores),
        nodes_treeids=tests.tree,
        nodes_nodeids=tests.node,
        nodes_modes=tests.mode,
        nodes_featureids=tests.feature,
        nodes_values_as_tensor=np.array(tests.value, np.float64),
        nodes_truenodeids=tests.if_true,
        nodes_falsenodeids=tests.if_false,
        nodes_missing_value_tracks_true=tests.missing_is_true,
        target_treeids=np.repeat(trees, width).tolist(),
        target_nodeids=np.repeat(leaves - ensemble.roots[trees], width).tolist(),
        target_ids=(forest.trees["output"][trees, None] + np.arange(width)).ravel().tolist(),
        target_weights_as_tensor=forest.values[leaves].ravel(),
    )
    return sums.as_doubles() + forest.base_scores


def _read_feature(columns: Columns, ensemble: Ensemble, feature: int) -> Tensor:
    """A number, or a category's bin."""
    table = ensemble.forest.categories.get(feature)
    if table is None:
        return columns.encode(feature)
    bins = np.where(table.bins == MISSING_BIN, np.nan, table.bins)
    return columns.encode(table.column).look_up(table.categories, bins)


def _list_tests(ensemble: Ensemble, features: list[int]) -> list[_Test]:
    forest = ensemble.forest
    places = {feature: place for place, feature in enumerate(features)}
    used_bins = {feature: np.setdiff1d(table.bins, MISSING_BIN) for feature, table in forest.categories.items()}
    fields = ["feature", "threshold", "left_child", "missing_goes_left", "category_set"]
    tests: list[_Test] = []
    for tree, (root, n_nodes) in enumerate(zip(ensemble.roots.tolist(), forest.trees["n_nodes"].tolist(), strict=True)):
        n_numbered = n_nodes
        for node, entry in enumerate(forest.nodes[fields][root : root + n_nodes].tolist()):
            feature, threshold, left, missing_goes_left, category_set = entry
            if feature == NONE:
                tests.append(_Test(tree, node, "LEAF"))
                continue
            test = _Test(tree, node, "BRANCH_LEQ", places[feature], threshold, left, left + 1, missing_goes_left)
            if category_set == NONE:
                tests.append(test)
                continue
            chain = _test_bins(test, used_bins[feature], forest.left_categories[category_set], n_numbered)
            tests += chain
            n_numbered += len(chain) - 1
    return tests


def _test_bins(split: _Test, bins: np.ndarray, left_words: np.ndarray, next_number: int) -> list[_Test]:
    """One cut if the bins on the left come first, or else a test of each bin that does not go with the missing."""
    goes_left = np.unpackbits(left_words.astype("<u4").view(np.uint8), bitorder="little").astype(bool)
    on_left, on_right = bins[goes_left[bins]], bins[~goes_left[bins]]
    missing_goes_left = bool(goes_left[MISSING_BIN])
    if not len(on_right) or on_left.max(initial=0) < on_right[0]:
        return [split._replace(value=float(on_left.max(initial=0)), missing_is_true=int(missing_goes_left))]
    listed = on_right if missing_goes_left else on_left
    if_listed, otherwise = (split.if_false, split.if_true) if missing_goes_left else (split.if_true, split.if_false)
    numbers = [split.node, *range(next_number, next_number + len(listed) - 1), otherwise]
    return [
        _Test(split.tree, numbers[place], "BRANCH_EQ", split.feature, float(each), if_listed, numbers[place + 1])
        for place, each in enumerate(listed.tolist())
    ]
