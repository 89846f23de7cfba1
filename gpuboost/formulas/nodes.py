"""The bookkeeping in the node table that both backends do in the same way."""

import numpy as np

from gpuboost.formulas.boosting.fixed_point import choose_scales
from gpuboost.formulas.layouts.records import (
    CATEGORY_WORDS,
    MISSING_BIN,
    MISSING_LEFT,
    MISSING_RIGHT,
    MISSING_UNSEEN,
    N_CHANNELS,
    NONE,
    Splits,
    has_category,
    is_among,
)
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import Int64s, Record, advance, at, atomic_add, field_pointer, int64
from gpuboost.formulas.runtime.randomness import random_bits


@formula
def _open_node(node: Record, tree: int, parent: int, depth: int, key: int) -> None:
    node.parent, node.depth, node.key = parent, depth, key
    node.feature = NONE
    node.left_child = NONE
    node.slot = NONE
    node.n_rows = node.n_all_rows = 0
    node.tree = tree
    for channel in range(N_CHANNELS):
        field_pointer(node, "sums")[channel] = 0


@formula
def start_batch(work: Workspace) -> None:
    order, progress = at(work.order, 0), at(work.progress, 0)
    progress.first_output = order.first_output
    progress.level_start = 0
    progress.n_trees = progress.level_stop = progress.n_nodes = progress.n_slots = order.n_trees


@formula
def start_tree(work: Workspace, tree: int) -> None:
    """Choose the tree's scales, clear its spread for the next round and open its root."""
    order = at(work.order, 0)
    spreads = advance(work.spreads, order.first_output + tree)
    choose_scales(work, spreads, advance(work.trees, tree))
    for component in range(work.sizes.leaf_width):
        spread = at(spreads, component)
        spread.top_gradient = spread.top_hessian = spread.exponent_sum = spread.n_nonzero = 0
    root = at(work.nodes, tree)
    _open_node(root, tree, int64(NONE), int64(0), random_bits(order.feature_key, order.first_output + tree))
    root.least_gain = root.lower = -np.inf
    root.upper = np.inf
    root.n_rows = work.sizes.n_rows
    root.slot = tree


@formula
def count_families(progress: Record) -> int:
    """Return the number of families in the level. A family is a root or two siblings, and is searched as one."""
    width = progress.level_stop - progress.level_start
    return width if progress.level_start == 0 else width >> 1


@formula
def family_members(work: Workspace, level_start: int, family: int) -> tuple[int, int]:
    """Return the node whose histogram is built from its rows, and its larger sibling or NONE."""
    if level_start == 0:
        return family, NONE
    left = level_start + 2 * family
    if at(work.nodes, left).n_all_rows <= at(work.nodes, left + 1).n_all_rows:
        return left, left + 1
    return left + 1, left


@formula
def count_shares(work: Workspace, n_units: int) -> int:
    """Return into how many shares each node's features are dealt: as many as the array of candidates has room for."""
    progress = at(work.progress, 0)
    width = max(progress.level_stop - progress.level_start, 1)
    return min(n_units, int64(np.uint32(work.sizes.n_candidates) // np.uint32(width)))


@formula
def choose_candidate(candidates: Splits, n_shares: int) -> Record:
    """Return the best of the splits that a node's shares found. Its feature is NONE if they found none."""
    best = at(candidates, 0)
    for share in range(1, n_shares):  # a tie goes to the earlier share
        candidate = at(candidates, share)
        if candidate.feature != NONE and (best.feature == NONE or candidate.score > best.score):
            best = candidate
    return best


@formula
def _take_two_nodes(work: Workspace) -> int:
    return atomic_add(field_pointer(at(work.progress, 0), "n_nodes"), 0, 2)


@formula
def split_node(work: Workspace, index: int, split: Record) -> None:
    node = at(work.nodes, index)
    if split.gain < node.least_gain:
        return
    node.gain = split.gain
    node.score, node.feature, node.bin, node.missing_side = split.score, split.feature, split.bin, split.missing_side
    if work.is_categorical[split.feature]:
        for word in range(CATEGORY_WORDS):
            field_pointer(node, "left_categories")[word] = field_pointer(split, "left_categories")[word]
            field_pointer(node, "seen_categories")[word] = field_pointer(split, "seen_categories")[word]
    node.left_child = _take_two_nodes(work)
    direction = work.choice.directions[split.feature] if work.choice.has_directions else 0
    for side in range(2):
        child = at(work.nodes, node.left_child + side)
        rise = direction if side else -direction
        _open_node(child, int64(node.tree), index, node.depth + 1, random_bits(node.key, side))
        child.least_gain = node.least_gain
        child.lower, child.upper = split.middle if rise > 0 else node.lower, split.middle if rise < 0 else node.upper


@formula
def split_as_given(work: Workspace, index: int) -> None:
    """Split a node as the given tree does. Nothing is random here, so a child's `key` holds the number of its route."""
    node = at(work.nodes, index)
    position = int64(at(work.walks, index).root) if node.parent == NONE else node.key
    route = at(work.routes, position)
    if route.left == position:
        return
    node.feature = route.feature
    if work.is_categorical[route.feature]:
        for word in range(CATEGORY_WORDS):
            field_pointer(node, "left_categories")[word] = ~field_pointer(route, "right_categories")[word]
            field_pointer(node, "seen_categories")[word] = 0xFFFFFFFF
        node.bin, node.missing_side = 0, side_of_missing_category(node)
    else:
        node.bin = route.first_bin + route.n_bins - 1
        node.missing_side = MISSING_LEFT if route.first_bin == MISSING_BIN else MISSING_RIGHT
    node.left_child = _take_two_nodes(work)
    for side in range(2):
        _open_node(at(work.nodes, node.left_child + side), int64(node.tree), index, node.depth + 1, route.left + side)


@formula
def divide_rows(work: Workspace, parent: Record, n_left_rows: int) -> int:
    """Set the children's numbers of rows, and return the smaller child if it needs a new slot, or else NONE.

    The larger child inherits the parent's histogram, from which its sibling's is then subtracted. The smaller child
    gets a slot only if it has `min_kept_rows`, which bounds the pool at any depth.
    """
    left, right = at(work.nodes, parent.left_child), at(work.nodes, parent.left_child + 1)
    left.n_rows, right.n_rows = n_left_rows, parent.n_rows - n_left_rows
    left.n_all_rows = left.n_rows
    right.n_all_rows = right.n_rows
    smaller_side = 0 if left.n_rows <= right.n_rows else 1
    at(work.nodes, parent.left_child + 1 - smaller_side).slot = parent.slot
    return parent.left_child + smaller_side if min(left.n_rows, right.n_rows) >= work.sizes.min_kept_rows else NONE


@formula
def take_new_slot(work: Workspace) -> int:
    return atomic_add(field_pointer(at(work.progress, 0), "n_slots"), 0, 1)


@formula
def release_slot(node: Record, free_slots: Int64s) -> None:
    """Free the slot of a node that its level did not split. `free_slots` holds a count and then a stack of slots."""
    if node.left_child == NONE and node.slot != NONE:
        free_slots[1 + atomic_add(free_slots, 0, 1)] = node.slot


@formula
def take_free_slot(work: Workspace, free_slots: Int64s) -> int:
    """Return a freed slot, or a new one if there is none. The count of free slots is then left below zero."""
    n_free = atomic_add(free_slots, 0, -1)
    return free_slots[n_free] if n_free > 0 else take_new_slot(work)


@formula
def holds_final_rows(node: Record, index: int, level_start: int) -> bool:
    """Whether a node's rows were never handed down: it is a leaf, or a split of the last level."""
    return node.left_child == NONE or index >= level_start


@formula
def side_of_missing_category(split: Record) -> int:
    if not has_category(field_pointer(split, "seen_categories"), MISSING_BIN):
        return MISSING_UNSEEN
    return MISSING_LEFT if has_category(field_pointer(split, "left_categories"), MISSING_BIN) else MISSING_RIGHT


@formula
def left_bins(node: Record) -> tuple[int, int]:
    """Return the first bin that a numeric split sends left, and how many bins it sends left."""
    first = MISSING_BIN if node.missing_side == MISSING_LEFT else MISSING_BIN + 1
    return first, node.bin + 1 - first


@formula
def sends_left(work: Workspace, node: Record, bin_index: int) -> bool:
    if work.is_categorical[node.feature]:
        return has_category(field_pointer(node, "left_categories"), bin_index) != 0
    first, count = left_bins(node)
    return is_among(bin_index, first, count)
