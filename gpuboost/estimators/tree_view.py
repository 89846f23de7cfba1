"""A fitted tree under the names of scikit-learn's `tree_`."""

from dataclasses import InitVar, dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from gpuboost.cart.fitted import FittedCarts
from gpuboost.cart.node_values import stack_outputs
from gpuboost.cart.tree import Cart
from gpuboost.cart.weakest_link import list_parents
from gpuboost.data.target_statistics import columns_of_features
from gpuboost.formulas.layouts.records import NONE

_UNDEFINED = -2


@dataclass(frozen=True, eq=False)
class TreeView:
    """Read-only arrays with an entry for each node. Nodes are numbered level by level.

    A leaf has -1 for its children, and -2 for its feature and threshold. A split of categories, or of a date's
    calendar part, has a NaN threshold: `trees_table()` describes it. `value` is [node][output][class].
    """

    node_count: int
    n_leaves: int
    max_depth: int
    n_features: int
    n_outputs: int
    n_classes: np.ndarray
    children_left: np.ndarray = field(repr=False)
    children_right: np.ndarray = field(repr=False)
    feature: np.ndarray = field(repr=False)
    threshold: np.ndarray = field(repr=False)
    missing_go_to_left: np.ndarray = field(repr=False)
    value: np.ndarray = field(repr=False)
    impurity: np.ndarray = field(repr=False)
    n_node_samples: np.ndarray = field(repr=False)
    weighted_n_node_samples: np.ndarray = field(repr=False)
    tree: InitVar[Any]  # the estimator

    def __post_init__(self, tree: Any) -> None:
        vars(self)["_tree"] = tree
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def apply(self, X: Any) -> Any:
        """Return the leaf that each row reaches."""
        return vars(self)["_tree"].apply(X)

    def decision_path(self, X: Any) -> Any:
        """Return a sparse [row][node] matrix, with a 1 for each node that a row passes."""
        return vars(self)["_tree"].decision_path(X)


def view_tree(fitted: FittedCarts, tree: Any) -> TreeView:
    cart, schema = fitted.carts[0], fitted.schema
    nodes = cart.nodes
    widths = np.diff(fitted.value_starts)
    is_split = nodes["feature"] != NONE
    columns = columns_of_features(fitted.categories, schema.width)[nodes["feature"]]
    sources = np.array([*range(schema.n_columns), *(each.sources[0] for each in schema.derived)], np.intp)
    thresholds = np.where((nodes["category_set"] != NONE) | (columns >= schema.n_columns), np.nan, nodes["threshold"])
    return TreeView(
        node_count=len(nodes),
        n_leaves=len(nodes) // 2 + 1,
        max_depth=int(cart.trees["depth"][0]),
        n_features=schema.n_columns,
        n_outputs=len(widths),
        n_classes=widths,
        children_left=nodes["left_child"].astype(np.intp),
        children_right=nodes["left_child"].astype(np.intp) + is_split,
        feature=np.where(is_split, sources[columns], _UNDEFINED),
        threshold=np.where(is_split, thresholds, _UNDEFINED),
        missing_go_to_left=nodes["missing_goes_left"].astype(np.uint8),
        value=stack_outputs(cart.values, fitted.value_starts, axis=1),
        impurity=cart.impurities.copy(),
        n_node_samples=cart.row_counts.astype(np.intp),
        weighted_n_node_samples=nodes["weight"].copy(),
        tree=tree,
    )


def mark_paths(cart: Cart, leaves: np.ndarray) -> Any:
    """Return a sparse [row][node] matrix, with a 1 for each node on the way from the root to the row's leaf."""
    parents = list_parents(cart.nodes)
    steps = [(np.arange(len(leaves)), leaves)]
    while (is_below_root := steps[-1][1] > 0).any():
        steps.append((steps[-1][0][is_below_root], parents[steps[-1][1][is_below_root]]))
    rows, nodes = map(np.concatenate, zip(*steps, strict=True))
    return csr_matrix((np.ones(len(rows), np.intp), (rows, nodes)), shape=(len(leaves), len(parents)))
