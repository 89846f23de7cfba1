"""What a cut gains under each impurity, and all that compiled code sees of such a search.

A cell holds a bin's sums as integers: its rows, their weight, and then a channel for each class or numeric output.
A gain is the fall in weight times impurity, summed over the outputs.
"""

from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np

from gpuboost.formulas.layouts.columns import Columns
from gpuboost.formulas.layouts.records import Splits, is_among, record_dtype
from gpuboost.formulas.layouts.workspace import FeatureChoice, LastCycles
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.floats import log
from gpuboost.formulas.runtime.pointers import ArrayOf, Bytes, Int32s, Int64s, PointerTo

# AGREEMENT is for surrogates. It is the weight that a cut sends the same way as the node's split, or the opposite way.
VARIANCE, POISSON, GINI, ENTROPY, MISCLASSIFICATION, AGREEMENT = range(6)
ROWS, WEIGHT, FIRST_VALUE = range(3)
NO_GAIN = -1.0  # below 0, because an impure node may take a split that gains nothing
NO_SPLIT = 2  # stands for a feature's monotone direction if no split on the feature could keep the constraint

TREE_LIMITS = record_dtype(key=np.int64, min_weight=np.int64, min_gain=np.float64)
TreeLimits = Annotated[Any, PointerTo(TREE_LIMITS)]

# A node of a grown tree, as a backend hands it over. The nodes are in a fitted tree's order, so the children of
# split number i are the nodes 2i + 1 and 2i + 2.
ORDERED_NODE = record_dtype(
    feature=np.int32,  # NONE in a leaf
    next_bin=np.int32,
    detail=np.int32,  # the index of the node's categories and surrogates in the backend's arrays
    bin=np.uint16,
    missing_side=np.uint16,
)
OrderedNodes = Annotated[Any, PointerTo(ORDERED_NODE)]
OrderedNodeArray = Annotated[np.ndarray, ArrayOf(ORDERED_NODE)]


class Searched(Protocol):
    """The parts of a backend's memory that the search reads. The CPU and a GPU keep the rest in different forms."""

    @property
    def columns(self) -> Columns: ...

    @property
    def bin_offsets(self) -> Int64s: ...

    @property
    def is_categorical(self) -> Bytes: ...

    @property
    def choice(self) -> FeatureChoice: ...

    @property
    def nodes(self) -> Any: ...

    @property
    def leaf_of_row(self) -> Int32s: ...


class Targets(NamedTuple):
    """What each row adds to a cell."""

    criterion: int
    n_outputs: int
    n_channels: int
    channel_starts: Int64s  # [output + 1]: each output's first channel
    channels: Int32s  # [row][output]: for classes, the channel of the row's class
    amounts: Int64s  # [row][output]: for numbers, the target times the weight
    weights: Int64s  # [row]
    weight_stride: int  # 0 if all rows have the same weight, which saves a cache miss for each row


class ImpuritySearch(NamedTuple):
    targets: Targets
    kinds: Int32s  # [row]: equal for rows whose targets are equal
    n_features: int  # with surrogates the table has one more, for the side that each row takes
    # A node draws lots. Each is a feature that is no calendar part, followed by its parts if it is a date.
    n_lots: int
    n_drawn_lots: int
    first_part: int  # the calendar parts are neighbouring features
    n_parts: int
    lots: Int32s  # [feature]
    next_in_lot: Int32s  # [feature]: NONE for a lot's last
    last_cycles: LastCycles
    shuffles_lots: int  # if not set, ties go to the lowest lot
    min_split_rows: int
    min_leaf_rows: int
    n_ranks: int  # how many splits a node keeps, its own and its surrogates; 0 if missing values learn their direction
    draws_cuts: int  # whether a node tries one random cut of each feature, and not all cuts
    # The backend fills in the rest.
    max_shares: int = 0
    max_bins: int = 0
    room_size: int = 0
    rooms: Int64s = 0  # [team][room_size]: scratch memory
    limits: TreeLimits = 0  # [tree]
    ranked_splits: Splits = 0  # [detail][n_ranks + 1]; the last holds the surrogate that is being tried
    pool: Int64s = 0  # [node][drawn lot, or calendar part][max_bins][channel], summed by several teams together


@formula
def is_calendar_part(search: ImpuritySearch, feature: int) -> bool:
    return is_among(feature, search.first_part, search.n_parts)


@formula
def bound_drawn_features(search: ImpuritySearch) -> int:
    """Return a bound on the features that a node draws. The pool has cells for that many."""
    return search.n_drawn_lots + search.n_parts


@formula
def is_for_numbers(criterion: int) -> bool:
    return criterion <= POISSON


@formula
def _spread_gain(n_channels: int, left: Int64s, whole: Int64s) -> float:
    """Return a cut's gain under squared error or Gini impurity, which is the variance of the class indicators."""
    left_weight, right_weight = np.float64(left[WEIGHT]), np.float64(whole[WEIGHT] - left[WEIGHT])
    total = 0.0
    for channel in range(FIRST_VALUE, n_channels):
        # This is the difference of the two means, over a common denominator. Squaring the sums first would lose twice
        # as many digits to cancellation.
        gap = np.float64(left[channel]) * right_weight - np.float64(whole[channel] - left[channel]) * left_weight
        total += gap * gap
    return total / (left_weight * right_weight * np.float64(whole[WEIGHT]))


@formula
def _information(part: int, weight: int, fraction: float) -> float:
    return np.float64(part) * log(np.float64(part) / (np.float64(weight) * fraction)) if part else 0.0


@formula
def _entropy_gain(n_channels: int, left: Int64s, whole: Int64s) -> float:
    """Return the gain in nats. With sums of y for class weights, it is the fall in half the Poisson deviance."""
    total = 0.0
    for channel in range(FIRST_VALUE, n_channels):
        fraction = np.float64(whole[channel]) / np.float64(whole[WEIGHT])
        on_right = _information(whole[channel] - left[channel], whole[WEIGHT] - left[WEIGHT], fraction)
        total += _information(left[channel], left[WEIGHT], fraction) + on_right
    return total if total > 0.0 else 0.0


@formula
def _poisson_gain(n_channels: int, left: Int64s, whole: Int64s) -> float:
    """Return the Poisson gain. A side whose y is all 0 is refused, as it would call any other count impossible."""
    for channel in range(FIRST_VALUE, n_channels):
        if left[channel] == 0 or left[channel] == whole[channel]:
            return NO_GAIN
    return _entropy_gain(n_channels, left, whole)


@formula
def _majority_gain(targets: Targets, left: Int64s, whole: Int64s) -> float:
    total = 0.0
    for output in range(targets.n_outputs):
        top_left = top_right = top = 0
        for channel in range(targets.channel_starts[output], targets.channel_starts[output + 1]):
            top_left, top_right = max(top_left, left[channel]), max(top_right, whole[channel] - left[channel])
            top = max(top, whole[channel])
        total += np.float64(top_left + top_right - top)
    return total


@formula
def side_means(n_channels: int, left: Int64s, whole: Int64s) -> tuple[float, float]:
    """Return the left and right means of the last channel: a single numeric output, or the second of two classes."""
    last = n_channels - 1
    right_mean = np.float64(whole[last] - left[last]) / np.float64(whole[WEIGHT] - left[WEIGHT])
    return np.float64(left[last]) / np.float64(left[WEIGHT]), right_mean


@formula
def agreements(left: Int64s, whole: Int64s) -> tuple[int, int]:
    """Return the weight on which a cut agrees with the node's split, and the same with the cut's sides swapped."""
    alike = left[FIRST_VALUE] + whole[FIRST_VALUE + 1] - left[FIRST_VALUE + 1]
    return alike, whole[WEIGHT] - alike


@formula
def cut_gain(targets: Targets, left: Int64s, whole: Int64s) -> float:
    """Return a cut's gain under the criterion. Swapping the sides changes no bit, so equal cuts tie exactly."""
    if targets.criterion == ENTROPY:
        return _entropy_gain(targets.n_channels, left, whole)
    if targets.criterion == POISSON:
        return _poisson_gain(targets.n_channels, left, whole)
    if targets.criterion == MISCLASSIFICATION:
        return _majority_gain(targets, left, whole)
    if targets.criterion == AGREEMENT:
        alike, swapped = agreements(left, whole)
        return np.float64(max(alike, swapped))
    return _spread_gain(targets.n_channels, left, whole)
