"""The exact minimisers of quantile and Huber loss: over a whole target, and over each leaf's residuals."""

from collections.abc import Callable

import numpy as np

from gpuboost.backends.cpu.growth import quantiles
from gpuboost.backends.protocol import Growth
from gpuboost.data.labels import Labels
from gpuboost.data.sums import fixed_point
from gpuboost.formulas.boosting.residuals import SIGN_BIT, Probe, needed_weight, value_of_key
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Float64Array2D
from gpuboost.trees.forest import FittedNodeArray, FittedTreeArray
from gpuboost.trees.pruning import Pruned

_MAX_HUBER_STEPS = 100
_HUBER_TOLERANCE = 2.0**-30  # of the reach; above the rounding of the sums

# From a guess for each group of rows to their clipped offsets, in units of the reach, and their unclipped weight.
_Pull = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def find_quantile(labels: Labels, quantile: float) -> float:
    """The least value with that fraction of the weight at or below it."""
    row_partition = labels.row_partition
    values = labels.values + 0.0
    if labels.weights is not None:
        steps = np.maximum(fixed_point(labels.weights, row_partition)[0], 1)
    elif row_partition.collective is not None:
        steps = np.ones(len(values), np.int64)
    else:
        place = needed_weight(quantile, len(values)) - 1
        values.partition(place)
        return float(values[place])
    if row_partition.collective is None:
        return quantiles.find_quantile(values, steps, quantile)
    needed = needed_weight(quantile, row_partition.add_up(steps.sum(keepdims=True))[0])
    bits = values.view(np.int64)
    keys = np.where(bits < 0, ~bits, bits ^ SIGN_BIT).view(np.uint64)
    found = row_partition.select(keys, np.zeros(len(keys), np.intp), steps, np.array([needed]))
    return float(value_of_key(found.view(np.int64)[0]))


def find_huber_centre(labels: Labels, reach: float) -> float:
    def pull(guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offsets = np.clip(labels.values - guesses[0], -reach, reach) / reach
        return np.array([labels.mean_of(offsets)]), np.array([labels.mean_of((np.abs(offsets) < 1) * 1.0)])

    return float(_solve_huber(pull, np.array([find_quantile(labels, 0.5)]), reach)[0])


def refit_leaves(growth: Growth, batch: Pruned, fractions: np.ndarray, huber_reach: float | None) -> None:
    """Give each leaf the minimiser over its rows, and each inner node its children's mean. `fractions` is by score."""
    leaves = np.flatnonzero(batch.nodes["feature"] == NONE)
    leaf_of_fitted = np.zeros(len(batch.nodes), np.int32)
    leaf_of_fitted[leaves] = np.arange(len(leaves))
    leaf_of_node = leaf_of_fitted[batch.fitted_node_of]
    by_node = np.repeat(fractions.reshape(len(batch.trees), -1), batch.trees["n_nodes"], axis=0)
    values = growth.find_quantiles(leaf_of_node, by_node[leaves].ravel())

    if huber_reach is not None:

        def pull(guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            sums = growth.probe_leaves(Probe(0, 0, huber_reach, leaf_of_node, guesses.view(np.int64), None), 2)
            return sums[:, 0], sums[:, 1]

        values = _solve_huber(pull, values, huber_reach)
    batch.values[leaves] = values.reshape(len(leaves), -1)
    _average_upwards(batch.trees, batch.nodes, batch.values)


def take_quantiles(batch: Pruned, by_grown_node: np.ndarray) -> None:
    """Likewise, from those that a Settler found."""
    batch.values[batch.fitted_node_of] = by_grown_node
    _average_upwards(batch.trees, batch.nodes, batch.values)


def _solve_huber(pull: _Pull, medians: np.ndarray, reach: float) -> np.ndarray:
    """The pull is piecewise linear, so Newton's method ends on its zero. That lies within reach of the median."""
    guesses = medians.copy()
    low = medians - reach
    high = medians + reach
    for _ in range(_MAX_HUBER_STEPS):
        pulls, slopes = pull(guesses)
        low, high = np.where(pulls > 0, guesses, low), np.where(pulls < 0, guesses, high)
        newton = guesses + reach * np.divide(pulls, slopes, out=np.zeros(len(pulls)), where=slopes > 0)
        is_usable = (pulls == 0) | ((slopes > 0) & (low <= newton) & (newton <= high))
        previous = guesses
        guesses = np.where(is_usable, newton, low / 2 + high / 2)
        if np.abs(guesses - previous).max() <= _HUBER_TOLERANCE * reach:
            break
    return guesses


@entry_point
def _average_upwards(trees: FittedTreeArray, nodes: FittedNodeArray, values: Float64Array2D) -> None:
    root = 0
    for tree in range(len(trees)):
        for index in range(root + trees[tree].n_nodes - 1, root - 1, -1):
            if nodes[index].feature != NONE:
                left = root + nodes[index].left_child
                left_fraction = nodes[left].cover / nodes[index].cover
                for component in range(values.shape[1]):
                    left_part = values[left, component] * left_fraction
                    values[index, component] = left_part + values[left + 1, component] * (1 - left_fraction)
        root += trees[tree].n_nodes
