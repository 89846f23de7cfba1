"""The grower of all kinds of trees. It decides which steps a backend takes, and when Python waits for them."""

from functools import partial
from typing import NamedTuple

from gpuboost.backends import tuning
from gpuboost.backends.later import Later
from gpuboost.backends.protocol import Grown, Order, Step, Stepping
from gpuboost.trees.best_first import keep_best_splits

_SEARCH = (Step.HISTOGRAMS, Step.SPLITS)
_LEVEL = (*_SEARCH, Step.PARTITION)


class Shape(NamedTuple):
    max_depth: int | None
    max_leaves: int | None = None
    by_gain: bool = False  # which splits `max_leaves` keeps: the best anywhere, or the shallowest
    is_given: bool = False  # whether `set_routing` has given the splits, so that nothing is searched


def grow(growth: Stepping, order: Order, shape: Shape, first_steps: tuple[Step, ...]) -> Grown:
    return start_growing(growth, order, shape, first_steps)()


def grow_in_place(growth: Stepping, order: Order, shape: Shape) -> None:
    """Grow a batch of trees and leave them in the backend. Python reads their nodes only to enforce `max_leaves`."""
    if _find_leaf_limit(shape):
        growth.write_nodes(grow(growth, order, shape, ()).nodes, 0)
    elif is_queued_whole(shape):
        queue_whole_trees(growth, order, shape, ())
    else:
        growth.set_order(order)
        growth.run((Step.START_TREES, *_LEVEL * tuning.current.levels_per_wait))
        _queue_deeper_levels(growth, shape.max_depth)


def start_growing(growth: Stepping, order: Order, shape: Shape, first_steps: tuple[Step, ...]) -> Later[Grown]:
    """Queue `first_steps`, and then the levels of a batch of trees that need no decision from Python.

    Calling the result grows any further levels, and returns the trees.
    """
    if is_queued_whole(shape):
        queue_whole_trees(growth, order, shape, first_steps)
        return growth.fetch_trees()
    growth.set_order(order)
    steps = (*first_steps, Step.START_TREES)
    if max_leaves := _find_leaf_limit(shape):  # the first levels have too few nodes to exceed it
        growth.run(steps + _LEVEL * (max_leaves.bit_length() - 1) + _SEARCH)
        return partial(_grow_best_splits, growth, shape, max_leaves)
    growth.run(steps + _LEVEL * tuning.current.levels_per_wait)
    return partial(_grow_deeper, growth, shape.max_depth)


def is_queued_whole(shape: Shape) -> bool:
    """Whether all levels of such a tree can be queued at once, with no wait between them."""
    has_ordinary_depth = shape.max_depth is not None and shape.max_depth <= tuning.current.levels_per_wait
    return shape.is_given or (has_ordinary_depth and not _find_leaf_limit(shape))


def queue_whole_trees(growth: Stepping, order: Order, shape: Shape, first_steps: tuple[Step, ...]) -> None:
    assert shape.max_depth is not None
    search = (Step.GIVEN_SPLITS,) if shape.is_given else _SEARCH
    growth.set_order(order)
    growth.run((*first_steps, Step.START_TREES, *_list_last_levels(shape.max_depth, search)))


def _list_last_levels(n_levels: int, search: tuple[Step, ...] = _SEARCH) -> tuple[Step, ...]:
    return (*(*search, Step.PARTITION) * (n_levels - 1), *search, Step.SUM_LEAVES)


def _find_leaf_limit(shape: Shape) -> int | None:
    """Return `max_leaves`, or None if no tree of `max_depth` levels could exceed it."""
    if shape.max_leaves and shape.max_depth is not None and shape.max_depth < shape.max_leaves.bit_length():
        return None
    return shape.max_leaves


def _grow_deeper(growth: Stepping, max_depth: int | None) -> Grown:
    _queue_deeper_levels(growth, max_depth)
    return growth.read_trees()


def _queue_deeper_levels(growth: Stepping, max_depth: int | None) -> None:
    depth = levels_per_wait = tuning.current.levels_per_wait
    while growth.count_open_nodes():
        if max_depth is not None and max_depth - depth <= levels_per_wait:
            growth.run(_list_last_levels(max_depth - depth))
            return
        growth.run(_LEVEL * levels_per_wait)
        depth += levels_per_wait
    growth.run((Step.SUM_LEAVES,))


def _grow_best_splits(growth: Stepping, shape: Shape, max_leaves: int) -> Grown:
    """Grow the remaining levels. Python reads the nodes between them, and undoes new splits beyond `max_leaves`."""
    depth = max_leaves.bit_length()
    max_depth = min(shape.max_depth or max_leaves, max_leaves)
    while True:
        grown = growth.read_trees()
        n_nodes = keep_best_splits(grown.nodes, grown.n_trees, max_leaves, shape.by_gain, grown.level.start)
        growth.write_nodes(grown.nodes[:n_nodes], grown.level.start)
        width = n_nodes - grown.level.stop
        if width == 0 or depth == max_depth:
            break
        # Queue further levels unread while the node table has room even if all nodes split. See `layout._bound_tree`.
        while True:
            growth.run((Step.PARTITION, *_SEARCH))
            depth, width = depth + 1, 2 * width
            n_nodes += width
            has_room = n_nodes + 2 * width <= 2 * max_leaves * (depth + 1) * grown.n_trees
            if depth == max_depth or width > growth.blind_width or not has_room:
                break
    growth.run((Step.SUM_LEAVES,))
    grown = growth.read_trees()
    keep_best_splits(grown.nodes, grown.n_trees, max_leaves, shape.by_gain, len(grown.nodes))
    return grown
