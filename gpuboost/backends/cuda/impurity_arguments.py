"""What the kernels that grow trees by impurity and the code that launches them must agree on.

A full tree has up to two nodes for each row, so its records are a third of the size of a booster's.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from gpuboost.formulas.cart.impurity import OrderedNodes
from gpuboost.formulas.layouts.columns import Columns
from gpuboost.formulas.layouts.records import CATEGORY_WORDS, Splits
from gpuboost.formulas.layouts.workspace import FeatureChoice
from gpuboost.formulas.runtime.pointers import Bytes, Int32s, Int64s, PointerTo

# A field that NODE has too means the same there.
SMALL_NODE = np.dtype(
    [
        ("n_rows", np.int32),
        ("start", np.uint32),  # of its rows in `entries`
        ("key", np.uint32),
        ("bin", np.uint16),
        ("missing_side", np.uint8),
        ("tree", np.uint8),
        ("feature", np.int32),
        ("left_child", np.int32),
        ("next_bin", np.int32),
        ("detail", np.int32),  # its place in `categories` and the ranked splits; of an ordered leaf, among the leaves
        ("parent", np.int32),
        ("place", np.int32),  # among its tree's ordered nodes; NONE before those are listed, or below an undone split
        ("gain", np.float64),
        ("lower", np.float64),
        ("upper", np.float64),
    ],
    align=True,
)

CATEGORIES = np.dtype(
    [(name, np.uint32, (CATEGORY_WORDS,)) for name in ("left_categories", "seen_categories")], align=True
)

LEVEL = np.dtype([(name, np.int64) for name in ("start", "stop", "n_nodes", "n_details")], align=True)


class Listing(NamedTuple):
    """The nodes of the level that have at least `least_rows`, in any order. Their rows are cut into parts."""

    least_rows: int
    part_rows: int
    sizes: Int64s  # one word: the number of parts, and above bit 32 the number of nodes
    nodes: Int32s  # [position]
    first_parts: Int64s  # [position], ascending


class Batch(NamedTuple):
    """The trees that grow at once. Their roots come first among the nodes."""

    columns: Columns
    bin_offsets: Int64s
    is_categorical: Bytes
    choice: FeatureChoice
    buffer_size: int  # `entries` is two buffers; children are written to the one that their parent is not in
    n_candidates: int
    max_tree_nodes: int
    large: Listing  # a whole block searches such a node, and hands down each part of its rows
    spread: Listing  # a large node whose parts are summed by several blocks, into the pool
    pool_positions: Int32s  # [position among the large]: its position among the spread, or NONE
    level: Annotated[Any, PointerTo(LEVEL)]
    nodes: Annotated[Any, PointerTo(SMALL_NODE)]
    categories: Annotated[Any, PointerTo(CATEGORIES)]  # [detail]
    candidates: Splits  # [node][group of features], or [block] if each node is one group
    entries: Int64s  # a row's number, and above bit 32 its count, grouped by node
    counts: Int32s  # [tree][row]: how often it was drawn
    leaf_of_row: Int32s  # [tree][row]
    ordered_nodes: OrderedNodes  # [tree][max_tree_nodes]
    tree_sizes: Int32s  # [tree][its ordered nodes, its depth]
