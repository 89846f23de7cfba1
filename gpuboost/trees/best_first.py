"""Choosing the splits that best-first growth would reach, from a tree that was grown a level at a time.

A split that best-first growth does not reach among the nodes known so far is never reached: further nodes can only
get ahead of it. So each level keeps just the splits that may still be reached, and the result is exact.
"""

import numpy as np

from gpuboost.formulas.layouts.records import NONE, NodeArray
from gpuboost.formulas.runtime.compiling import entry_point, inlined
from gpuboost.formulas.runtime.pointers import Int64Array2D


def keep_best_splits(nodes: np.ndarray, n_trees: int, max_leaves: int, by_gain: bool, level_start: int) -> int:
    """Mark every split beyond `max_leaves` as pruned, and undo those among them from `level_start` on.

    Nodes are taken by gain, or else level by level and by gain within a level. Each node that is still to be
    searched is told the least gain that could be kept. Return how many nodes remain.
    """
    room = np.empty((3, len(nodes) + 1), np.int64)
    return _keep_best_splits(nodes, n_trees, max_leaves, by_gain, level_start, room)


@inlined
def _goes_first(nodes: np.ndarray, arrivals: np.ndarray, first: int, second: int, by_gain: bool) -> bool:
    if not by_gain and nodes[first].depth != nodes[second].depth:
        return nodes[first].depth < nodes[second].depth
    if nodes[first].gain != nodes[second].gain:
        return nodes[first].gain > nodes[second].gain
    return arrivals[first] < arrivals[second]  # the nodes' numbers would differ from device to device


@inlined
def _push(nodes: np.ndarray, arrivals: np.ndarray, heap: np.ndarray, size: int, node: int, by_gain: bool) -> None:
    place = size
    while place and _goes_first(nodes, arrivals, node, heap[(place - 1) >> 1], by_gain):
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place] = node


@inlined
def _pop(nodes: np.ndarray, arrivals: np.ndarray, heap: np.ndarray, size: int, by_gain: bool) -> int:
    """Remove the heap's first node and return it. `size` is the number of nodes that then remain."""
    top = heap[0]
    last = heap[size]
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _goes_first(nodes, arrivals, heap[child + 1], heap[child], by_gain):
            child += 1
        if not _goes_first(nodes, arrivals, heap[child], last, by_gain):
            break
        heap[place] = heap[child]
        place = child
    heap[place] = last
    return top


@entry_point
def _keep_best_splits(
    nodes: NodeArray, n_trees: int, max_leaves: int, by_gain: bool, level_start: int, room: Int64Array2D
) -> int:
    heap, arrivals, is_kept = room[0], room[1], room[2]
    for index in range(len(nodes)):
        is_kept[index] = False
    for root in range(n_trees):
        heap[0], size, n_leaves = root, int(nodes[root].feature != NONE), 1
        least_gain = np.inf
        while size and n_leaves < max_leaves:
            size -= 1
            index = _pop(nodes, arrivals, heap, size, by_gain)
            is_kept[index] = True
            least_gain = min(least_gain, nodes[index].gain) if by_gain else np.inf
            n_leaves = n_leaves + 1
            for side in range(2):
                child = nodes[index].left_child + side
                if nodes[child].feature != NONE:
                    arrivals[child] = 2 * n_leaves + side
                    _push(nodes, arrivals, heap, size, child, by_gain)
                    size += 1
        nodes[root].least_gain = least_gain if n_leaves >= max_leaves else -np.inf

    n_nodes = level_stop = len(nodes)
    for index in range(len(nodes)):
        if index >= level_start and nodes[index].left_child != NONE:
            n_nodes = level_stop = min(level_stop, nodes[index].left_child)
        if not is_kept[index]:
            nodes[index].feature = NONE
    for child in range(level_stop, len(nodes), 2):
        parent = nodes[nodes[child].parent]
        if parent.feature == NONE:
            parent.left_child = NONE
        else:
            parent.left_child, nodes[n_nodes], nodes[n_nodes + 1] = n_nodes, nodes[child], nodes[child + 1]
            nodes[n_nodes].least_gain = nodes[n_nodes + 1].least_gain = nodes[parent.tree].least_gain
            n_nodes += 2
    return n_nodes
