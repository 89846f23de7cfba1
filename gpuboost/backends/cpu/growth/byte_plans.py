"""The tables by which `node_bytes.py` moves rows down a level. The leading thread fills them before each stage.

A node's *place* is its position in a complete level of its depth, so the children of place p are 2p and 2p + 1. A leaf
passes its place on as if all its rows went left.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from gpuboost.backends import tuning
from gpuboost.backends.cpu.runtime.structs import aligned_zeros
from gpuboost.backends.cpu.runtime.vectors import LOOK_UP_LANES
from gpuboost.backends.protocol import Bins, Problem
from gpuboost.formulas.layouts.records import CATEGORY_WORDS, NONE, record_dtype
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import left_bins
from gpuboost.formulas.runtime.compiling import inlined, subroutine
from gpuboost.formulas.runtime.pointers import Bytes, PointerTo, Record, Uint16s, at, field_pointer, int64

MAX_PLACES = 128
NOT_DRAWN = 255  # the byte of a row that the tree skips, and of the padding after a shard
SKIPS_MISSING_BIN = 128  # this bit of a place's source says that missing values go right

_MAX_DEPTH = MAX_PLACES.bit_length()
_LEAST_BOUND = 1 << 31  # if under half of the rows are drawn, it is quicker to partition only those

BYTE_PLAN = record_dtype(
    depth=np.int32,
    n_columns=np.int32,
    n_sets=np.int32,
    nodes=(np.int32, (MAX_PLACES,)),  # [place]: its node, or NONE
    children=(np.int32, (2 * MAX_PLACES,)),  # the same for the next level
    columns=(np.int32, (MAX_PLACES,)),  # the distinct features that the level splits on
    sources=(np.uint8, (MAX_PLACES,)),  # [place]: its feature's position in `columns`
    last_left=(np.uint8, (MAX_PLACES,)),  # [place]: the last bin that goes left, less 1 if the missing bin is skipped
    is_listed=(np.uint8, (MAX_PLACES,)),  # [place]
    set_places=(np.uint8, (MAX_PLACES,)),  # [set]: the place of each split on categories
    right_categories=(np.uint32, (MAX_PLACES * CATEGORY_WORDS,)),  # [set][word]
)


class NodeBytes(NamedTuple):
    shard_bytes: int  # the padded size of a shard in `places`, or 0 if this fit does not use node bytes
    plans: Annotated[Any, PointerTo(BYTE_PLAN)]  # [tree]
    places: Bytes  # [tree][shard][row]
    bit_positions: Uint16s  # [byte][8]: the positions of the byte's bits that are set, from the lowest up


def suits_node_bytes(bins: Bins, problem: Problem) -> bool:
    """Whether a fit is to use node bytes. Using them for only the first levels of a deeper tree would gain nothing."""
    has_byte_columns = not (bins.is_sparse or bins.is_by_row) and bins.dtype == np.uint8
    draws_most = problem.sampling.bound >= _LEAST_BOUND and not problem.sampling.by_gradient
    is_shallow = problem.max_depth is not None and problem.max_depth <= _MAX_DEPTH
    return has_byte_columns and draws_most and is_shallow and bins.n_rows >= tuning.current.min_node_byte_rows


def make_node_bytes(n_trees: int, n_shards: int, shard_rows: int) -> NodeBytes:
    shard_bytes = -(-shard_rows // LOOK_UP_LANES) * LOOK_UP_LANES
    places = aligned_zeros(n_trees * n_shards * shard_bytes, np.uint8)
    places[:] = NOT_DRAWN
    is_clear = np.arange(256)[:, None] >> np.arange(8) & 1 == 0
    positions = np.argsort(is_clear, axis=1, kind="stable").astype(np.uint16)
    return NodeBytes(shard_bytes, np.zeros(n_trees, BYTE_PLAN), places, positions)


@inlined
def start_plan(plan: Record, root: int) -> None:
    plan.depth = 0
    field_pointer(plan, "nodes")[0] = root


@inlined
def _find_column(plan: Record, feature: int) -> int:
    """Return a feature's position among the plan's columns, and add it if it is new."""
    columns, position = field_pointer(plan, "columns"), int64(0)
    columns[plan.n_columns] = feature
    while columns[position] != feature:
        position += 1
    plan.n_columns += position == plan.n_columns
    return position


@subroutine
def plan_move(work: Workspace, plan: Record) -> None:
    """Describe the splits of the level that was searched last."""
    nodes, children = field_pointer(plan, "nodes"), field_pointer(plan, "children")
    sources, last_left = field_pointer(plan, "sources"), field_pointer(plan, "last_left")
    plan.n_columns = plan.n_sets = 0
    for place in range(1 << plan.depth):
        children[2 * place], children[2 * place + 1] = nodes[place], NONE
        sources[place], last_left[place] = 0, 255
        if nodes[place] < at(work.progress, 0).level_start or at(work.nodes, nodes[place]).left_child == NONE:
            continue
        node = at(work.nodes, nodes[place])
        children[2 * place], children[2 * place + 1] = node.left_child, node.left_child + 1
        sources[place] = _find_column(plan, int64(node.feature))
        if work.is_categorical[node.feature]:
            field_pointer(plan, "set_places")[plan.n_sets] = place
            for word in range(CATEGORY_WORDS):
                right = ~field_pointer(node, "left_categories")[word]
                field_pointer(plan, "right_categories")[plan.n_sets * CATEGORY_WORDS + word] = right
            plan.n_sets += 1
        else:
            first, count = left_bins(node)
            sources[place] |= SKIPS_MISSING_BIN * first
            last_left[place] = count - 1


@inlined
def descend_plan(plan: Record) -> None:
    plan.depth += 1
    for place in range(1 << plan.depth):
        field_pointer(plan, "nodes")[place] = field_pointer(plan, "children")[place]
