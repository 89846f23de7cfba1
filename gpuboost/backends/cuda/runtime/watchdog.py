"""Cutting long work into short launches. A GPU that drives a display is reset if one lasts about two seconds."""

import itertools

import numpy as np

from gpuboost.backends import tuning


def split_work(costs: np.ndarray) -> list[range]:
    """Divide the items into one or more consecutive ranges, each of which costs at most `launch_work` plus one item."""
    if costs.sum() <= tuning.current.launch_work:
        return [range(len(costs))]
    launch_of_item = (np.cumsum(costs) - costs) // tuning.current.launch_work
    bounds = [0, *(np.flatnonzero(np.diff(launch_of_item)) + 1).tolist(), len(costs)]
    return list(itertools.starmap(range, itertools.pairwise(bounds)))


def split_trees(walks: np.ndarray, n_rows: int) -> list[range]:
    return split_work((walks["depth"] + 1.0) * n_rows)
