"""What the kernels that grow trees by impurity must agree on with the code that launches them.

A full tree has up to two nodes for each row, so its records are a third of the size of a booster's.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from gpuboost.formulas.cart.impurity import OrderedNodes
from gpuboost.formulas.layouts.columns import Columns
from gpuboost.formulas.layouts.records import CATEGORY_SET, Splits, record_dtype
from gpuboost.formulas.layouts.workspace import FeatureChoice
from gpuboost.formulas.runtime.pointers import Bytes, Int32s, Int64s, PointerTo

# A field that NODE also has means the same in both.
SMALL_NODE = record_dtype(
    n_rows=np.int32,
    start=np.uint32,  # where its rows start in `entries`
    key=np.uint32,
    bin=np.uint16,
    missing_side=np.uint8,
    tree=np.uint8,
    feature=np.int32,
    left_child=np.int32,
    next_bin=np.int32,
    detail=np.int32,  # a split's index in `categories` and `ranked_splits`; a leaf's among the ordered leaves
    parent=np.int32,
    place=np.int32,  # its index in its tree's ordered nodes; NONE until then, or below an undone split
    gain=np.float64,
    lower=np.float64,
    upper=np.float64,
)

CATEGORIES = record_dtype(left_categories=CATEGORY_SET, seen_categories=CATEGORY_SET)

LEVEL = record_dtype(start=np.int64, stop=np.int64, n_nodes=np.int64, n_details=np.int64)


class Listing(NamedTuple):
    """The nodes of the level that have at least `least_rows`, in any order. Their rows are cut into parts."""

    least_rows: int
    part_rows: int
    sizes: Int64s  # one word: the number of parts, and from bit 32 up the number of nodes
    nodes: Int32s  # [position]
    first_parts: Int64s  # [position], ascending


class Batch(NamedTuple):
    """The memory of the trees that grow at once. Their roots come first among the nodes."""

    columns: Columns
    bin_offsets: Int64s
    is_categorical: Bytes
    choice: FeatureChoice
    buffer_size: int  # `entries` is two buffers of this size; children go to the one that their parent is not in
    n_candidates: int
    max_tree_nodes: int
    large: Listing  # nodes that a whole block searches, and whose rows are handed down in parts
    spread: Listing  # large nodes whose parts several blocks sum into the pool
    pool_positions: Int32s  # [position in `large`]: the node's position in `spread`, or NONE
    level: Annotated[Any, PointerTo(LEVEL)]
    nodes: Annotated[Any, PointerTo(SMALL_NODE)]
    categories: Annotated[Any, PointerTo(CATEGORIES)]  # [detail]
    candidates: Splits  # [node][share of the features], or [block] if each node is one share
    entries: Int64s  # the rows, node by node: a row's number, and from bit 32 up how often it was drawn
    counts: Int32s  # [tree][row]: how often it was drawn
    leaf_of_row: Int32s  # [tree][row]
    ordered_nodes: OrderedNodes  # [tree][max_tree_nodes]
    tree_sizes: Int32s  # [tree][its ordered nodes, its depth]
