"""Finding the constant with the least quantile or Huber loss, for a whole target and for each leaf's residuals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.growth import quantiles
from gpuboost.backends.protocol import Growth
from gpuboost.data.labels import Labels
from gpuboost.data.sums import fixed_point
from gpuboost.formulas.boosting.residuals import SIGN_BIT, Probe, needed_weight, value_of_key
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Float64Array2D
from gpuboost.objectives.base import MAX_TARGET
from gpuboost.trees.forest import FittedNodeArray, FittedTreeArray
from gpuboost.trees.pruning import Pruned

_MAX_HUBER_STEPS = 100
_HUBER_TOLERANCE = 2.0**-30  # as a fraction of the reach. It is larger than the rounding error of the sums
_MAX_SMOOTH_STEPS = 12  # a leaf that needs more lies in a gap between its rows, where the loss is almost flat

# A pull takes a guess for each leaf, or one for the whole target. For each guess it returns the weighted sum of the
# rows' clipped offsets from it, in units of the reach, and the weight of the rows that were not clipped.
_Pull = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Clip(NamedTuple):
    """The bound on a residual's pull: sharp at `reach` for Huber's loss, or smooth for the pseudo-Huber loss."""

    reach: np.ndarray  # for each score, or for each guess at a centre
    is_smooth: bool = False


def find_quantile(labels: Labels, quantile: float) -> float:
    """Return the least value of y that has this fraction of the weight at or below it."""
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


def find_median_distance(labels: Labels) -> float:
    """Return the median distance of y from its median, or 0 if y is constant.

    Rows at the median are left out, as they may be most rows, and then say nothing of how far the others lie.
    """
    distances = np.abs(labels.values - find_quantile(labels, 0.5))
    others = labels._replace(values=distances).take(np.flatnonzero(distances))
    return find_quantile(others, 0.5) if others.n_all_rows else 0.0


def find_huber_centre(labels: Labels, clip: Clip) -> float:
    """Return the constant with the least Huber or pseudo-Huber loss over all rows."""
    reach = clip.reach.item()

    def pull(guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bound = min(reach * 2.0**60, MAX_TARGET) if clip.is_smooth else reach
        offsets = np.clip(labels.values - guesses[0], -bound, bound) / reach
        if clip.is_smooth:
            roots = np.sqrt(1 + offsets * offsets)
            pulls, slopes = offsets / roots, 1 / (roots * roots * roots)
        else:
            pulls, slopes = offsets, (np.abs(offsets) < 1) * 1.0
        return np.array([labels.mean_of(pulls)]), np.array([labels.mean_of(slopes)])

    return float(_solve_huber(pull, np.array([find_quantile(labels, 0.5)]), clip, _MAX_HUBER_STEPS)[0])


def refit_leaves(growth: Growth, batch: Pruned, fractions: np.ndarray, clip: Clip | None) -> None:
    """Give each leaf the value with the least loss over its rows, and each split the mean of its children.

    `fractions` has each score's quantile. With a `clip`, the quantile is only the first guess at Huber's centre.
    """
    leaves = np.flatnonzero(batch.nodes["feature"] == NONE)
    leaf_of_fitted = np.zeros(len(batch.nodes), np.int32)
    leaf_of_fitted[leaves] = np.arange(len(leaves))
    leaf_of_node = leaf_of_fitted[batch.fitted_node_of]

    def list_by_leaf(by_score: np.ndarray) -> np.ndarray:
        return np.repeat(by_score.reshape(len(batch.trees), -1), batch.trees["n_nodes"], axis=0)[leaves].ravel()

    values = growth.find_quantiles(leaf_of_node, list_by_leaf(fractions))

    if clip is not None:
        reaches, is_smooth = list_by_leaf(clip.reach), clip.is_smooth

        def pull(guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            sums = np.empty((len(guesses), 2))
            for reach in np.unique(reaches).tolist():  # a probe has one reach for all scores
                probe = Probe(0, 0, reach, leaf_of_node, guesses.view(np.int64), None, is_smooth)
                sums[reaches == reach] = growth.probe_leaves(probe, 2)[reaches == reach]
            return sums[:, 0], sums[:, 1]

        n_steps = _MAX_SMOOTH_STEPS if is_smooth else _MAX_HUBER_STEPS
        values = _solve_huber(pull, values, Clip(reaches, is_smooth), n_steps)
    batch.values[leaves] = values.reshape(len(leaves), -1)
    _average_upwards(batch.trees, batch.nodes, batch.values)


def take_quantiles(batch: Pruned, by_grown_node: np.ndarray) -> None:
    """Give each leaf the quantile that a Settler found on the GPU, and each split the mean of its children."""
    batch.values[batch.fitted_node_of] = by_grown_node
    _average_upwards(batch.trees, batch.nodes, batch.values)


def _solve_huber(pull: _Pull, medians: np.ndarray, clip: Clip, n_steps: int) -> np.ndarray:
    """Return the value at which each pull is zero, by Newton's method within a bracket around the median."""
    guesses = medians.copy()
    reach = clip.reach
    # Huber's pull is piecewise linear, and its zero lies within the reach of the median.
    low = medians - (np.inf if clip.is_smooth else reach)
    high = medians + (np.inf if clip.is_smooth else reach)
    for _ in range(n_steps):
        pulls, slopes = pull(guesses)
        low, high = np.where(pulls > 0, guesses, low), np.where(pulls < 0, guesses, high)
        newton = guesses + reach * np.divide(pulls, slopes, out=np.zeros(len(pulls)), where=slopes > 0)
        is_usable = (pulls == 0) | ((slopes > 0) & (low <= newton) & (newton <= high))
        previous = guesses
        if clip.is_smooth:  # its bracket starts unbounded, so a step at most doubles the distance from the median
            farthest = reach + np.abs(guesses - medians)
            middles = np.maximum(low, guesses - 2 * farthest) / 2 + np.minimum(high, guesses + 2 * farthest) / 2
            guesses = np.clip(np.where(is_usable, newton, middles), guesses - farthest, guesses + farthest)
        else:
            guesses = np.where(is_usable, newton, low / 2 + high / 2)
        if (np.abs(guesses - previous) <= _HUBER_TOLERANCE * reach).all():
            break
    return guesses


@entry_point
def _average_upwards(trees: FittedTreeArray, nodes: FittedNodeArray, values: Float64Array2D) -> None:
    """Give each split the mean of its children's values, weighted by their cover."""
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
