"""The exact minimisers of quantile and Huber loss: over a whole target, and over each leaf's residuals."""

from collections.abc import Callable

import numpy as np

from gpuboost.backends.protocol import Growth
from gpuboost.data.labels import Labels
from gpuboost.data.sums import fixed_point
from gpuboost.formulas.boosting.residuals import SIGN_BIT, Probe
from gpuboost.formulas.layouts.records import NONE
from gpuboost.trees.pruning import Pruned

_MAX_HISTOGRAM_CELLS = 1 << 20
_MAX_HUBER_STEPS = 100
_HUBER_TOLERANCE = 2.0**-30  # of the reach; above the rounding of the sums

# From a guess for each group of rows to their clipped offsets, in units of the reach, and their unclipped weight.
_Pull = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def find_quantile(labels: Labels, quantile: float) -> float:
    """The least value with that fraction of the weight at or below it."""
    if labels.weights is None:
        steps = np.ones(len(labels.values), np.int64)
    else:
        steps = np.maximum(fixed_point(labels.weights, labels.row_partition)[0], 1)
    needed = _needed_weight(np.array([quantile]), labels.row_partition.add_up(steps.sum(keepdims=True)))
    bits = (labels.values + 0.0).view(np.int64)
    keys = np.where(bits < 0, ~bits, bits ^ SIGN_BIT).view(np.uint64)
    found = labels.row_partition.select(keys, np.zeros(len(keys), np.intp), steps, needed)
    return float(_values_of(found.view(np.int64))[0])


def _values_of(keys: np.ndarray) -> np.ndarray:
    return np.where(keys < 0, keys ^ SIGN_BIT, ~keys).view(np.float64)


def find_huber_centre(labels: Labels, reach: float) -> float:
    def pull(guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offsets = np.clip(labels.values - guesses[0], -reach, reach) / reach
        return np.array([labels.mean_of(offsets)]), np.array([labels.mean_of((np.abs(offsets) < 1) * 1.0)])

    return float(_solve_huber(pull, np.array([find_quantile(labels, 0.5)]), reach)[0])


def refit_leaves(growth: Growth, batch: Pruned, quantiles: np.ndarray, huber_reach: float | None) -> None:
    """Give each leaf the minimiser over its rows, and each inner node its children's mean. `quantiles` is by score."""
    leaves = np.flatnonzero(batch.nodes["feature"] == NONE)
    leaf_of_fitted = np.zeros(len(batch.nodes), np.int32)
    leaf_of_fitted[leaves] = np.arange(len(leaves))
    leaf_of_node = leaf_of_fitted[batch.fitted_node_of]
    values = _select(
        growth,
        leaf_of_node,
        np.repeat(quantiles.reshape(len(batch.trees), -1), batch.trees["n_nodes"], axis=0)[leaves].ravel(),
    )

    if huber_reach is not None:

        def pull(guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            sums = growth.probe_leaves(Probe(0, 0, huber_reach, leaf_of_node, guesses.view(np.int64), None), 2)
            return sums[:, 0], sums[:, 1]

        values = _solve_huber(pull, values, huber_reach)
    batch.values[leaves] = values.reshape(len(leaves), -1)
    _average_upwards(batch)


def _needed_weight(quantiles: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(np.ceil(quantiles * totals).astype(np.int64), 1), totals)


def _select(growth: Growth, leaf_of_node: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Each leaf's quantile, by finding its key one digit at a time."""
    digit_bits = next((bits for bits in (8, 4, 2) if len(quantiles) << bits <= _MAX_HISTOGRAM_CELLS), 1)
    keys = np.zeros(len(quantiles), np.int64)
    leaves = np.arange(len(quantiles))
    for shift in range(64 - digit_bits, -1, -digit_bits):
        weights = growth.probe_leaves(Probe(digit_bits, shift, 0.0, leaf_of_node, keys, None), 1 << digit_bits)
        through = np.cumsum(weights, axis=1)
        if shift + digit_bits == 64:
            has_rows = through[:, -1] > 0
            needed = _needed_weight(quantiles, through[:, -1])
        digits = np.argmax(through >= needed[:, None], axis=1)
        needed -= through[leaves, digits] - weights[leaves, digits]
        keys |= digits << shift
    return np.where(has_rows, _values_of(keys), 0.0)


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


def _average_upwards(batch: Pruned) -> None:
    nodes = batch.nodes
    sizes = batch.trees["n_nodes"]
    inner = np.flatnonzero(nodes["feature"] != NONE)
    left = nodes["left_child"][inner] + np.repeat(np.cumsum(sizes) - sizes, sizes)[inner]
    left_fraction = (nodes["cover"][left] / nodes["cover"][inner])[:, None]
    for _ in range(batch.trees["depth"].max()):  # each pass settles one more level
        batch.values[inner] = batch.values[left] * left_fraction + batch.values[left + 1] * (1 - left_fraction)
