"""The one grower: which steps a backend takes, and when Python waits for it."""

from typing import NamedTuple

from gpuboost.backends import tuning
from gpuboost.backends.protocol import Grown, Order, Step, Stepping
from gpuboost.trees.best_first import keep_best_splits

_SEARCH = (Step.HISTOGRAMS, Step.SPLITS)
_LEVEL = (*_SEARCH, Step.PARTITION)


class Shape(NamedTuple):
    max_depth: int | None
    max_leaves: int | None = None
    by_gain: bool = False  # which splits `max_leaves` keeps: the best anywhere, or the shallowest


def grow(growth: Stepping, order: Order, shape: Shape, first_steps: tuple[Step, ...]) -> Grown:
    """Grow a batch of trees after `first_steps`."""
    growth.set_order(order)
    steps = (*first_steps, Step.START_TREES)
    if shape.max_leaves is None or (shape.max_depth is not None and shape.max_depth < shape.max_leaves.bit_length()):
        return _grow_every_split(growth, shape.max_depth, steps)
    return _grow_best_splits(growth, shape, shape.max_leaves, steps)


def _grow_every_split(growth: Stepping, max_depth: int | None, steps: tuple[Step, ...]) -> Grown:
    """A tree of ordinary depth is queued whole and waited for once."""
    depth = 0
    levels_per_wait = tuning.current.levels_per_wait
    while max_depth is None or max_depth - depth > levels_per_wait:
        growth.run(steps + _LEVEL * levels_per_wait)
        steps = ()
        depth = depth + levels_per_wait
        if growth.count_open_nodes() == 0:
            growth.run((Step.SUM_LEAVES,))
            return growth.read_trees()
    growth.run((*steps, *_LEVEL * (max_depth - depth - 1), *_SEARCH, Step.SUM_LEAVES))
    return growth.read_trees()


def _grow_best_splits(growth: Stepping, shape: Shape, max_leaves: int, steps: tuple[Step, ...]) -> Grown:
    """The levels that cannot exceed `max_leaves` are queued together. After them Python looks at each."""
    depth = max_leaves.bit_length()
    growth.run(steps + _LEVEL * (depth - 1) + _SEARCH)
    while True:
        grown = growth.read_trees()
        n_nodes = keep_best_splits(grown.nodes, grown.n_trees, max_leaves, shape.by_gain, grown.level.start)
        growth.write_nodes(grown.nodes[:n_nodes], grown.level.start)
        if n_nodes == grown.level.stop or depth == shape.max_depth:
            break
        growth.run((Step.PARTITION, *_SEARCH))
        depth += 1
    growth.run((Step.SUM_LEAVES,))
    grown = growth.read_trees()
    keep_best_splits(grown.nodes, grown.n_trees, max_leaves, shape.by_gain, len(grown.nodes))
    return grown
