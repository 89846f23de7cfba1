"""The named tuples through which compiled code sees a fit, on either device."""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.layouts.columns import Columns
from gpuboost.formulas.layouts.records import (
    Nodes,
    OrderPointer,
    ProgressPointer,
    Routes,
    Splits,
    Spreads,
    Trees,
    Walks,
)
from gpuboost.formulas.runtime.pointers import Bytes, Float32s, Float64s, Int32s, Int64s, Uint32s


class Rules(NamedTuple):
    """The penalties and limits of a leaf, in the same units as the sums to which they are applied."""

    reg_lambda: float
    reg_alpha: float
    max_delta_step: float  # 0 for no limit
    min_hessian: float
    min_rows: float


class Sizes(NamedTuple):
    n_rows: int
    n_features: int
    n_outputs: int
    leaf_width: int  # 1, or with vector leaves `n_outputs`: one tree then has a component for each output
    n_bins: int  # the total over all features
    n_channels: int  # the sums in a histogram's cell: 2, or 3 when rows are counted
    n_candidates: int
    min_kept_rows: int  # the smaller of two siblings gets a slot in the pool only if it has this many rows
    flush_rows: int  # the most rows that may be added into 32-bit sums before those are flushed


class Precision(NamedTuple):
    always_fine: int
    watches_outliers: int
    typical_gradient: float  # the size that the targets suggest, or infinity
    fine_bits: int  # the bits of a row's gradient in a fine histogram
    leaf_bits: int  # the bits of a row's derivatives in a leaf's sums


class Loss(NamedTuple):
    code: int
    gradient_factor: float  # a power of two that keeps gradients within float32's range
    has_weights: int
    target_stride: int  # between one output's targets and the next's; 0 if all outputs have the same targets
    targets: Float64s  # [row]
    weights: Float32s  # [row], scaled to be below 2
    parameters: Float64s = np.zeros(1)  # [output]: the loss's parameter, such as Tweedie's power


class Sampling(NamedTuple):
    skips_rows: int = False  # whether some rows are not drawn; those follow routes to their leaves
    bound: int = 1 << 32  # a row is drawn if its random bits are below this
    by_gradient: int = False  # if set, a row is instead drawn unless its derivatives were zeroed
    is_shared: int = False  # whether other processes hold further rows
    row_numbers: Uint32s = np.empty(0, np.uint32)  # [row]: if shared, its number among all rows, for its random bits


class LastCycles(NamedTuple):
    """Where the last cycle of each calendar part begins. See `formulas/cycles.py`."""

    are_used: int = False
    dates: Int32s = np.empty(0, np.int32)  # [feature]: a part's date, or NONE for any other feature
    first_bins: Int32s = np.empty(0, np.int32)  # [feature]: only the last cycle lies after this bin of the date


class FeatureChoice(NamedTuple):
    """Which features a tree may split on. Sampling draws lots: single features, or dates with their calendar parts."""

    n_tree_lots: int
    n_level_lots: int
    n_node_lots: int
    n_tree_features: int  # the most features that a tree's lots can have
    has_sets: int  # whether interaction sets limit which features may be used together
    has_directions: int
    lot_places: Int32s  # [feature]: its lot's place among those that this round drew, or NONE
    features: Int32s  # [place]: the features that a GPU sums in this round, ascending. They include all drawn ones
    places: Int32s  # [feature]: its place in `features`, or NONE
    set_starts: Int32s  # [feature + 1]: where each feature starts in `sets`
    sets: Int32s  # the interaction sets that hold each feature, ascending
    directions: Int32s  # [feature]: 1 for increasing, -1 for decreasing
    last_cycles: LastCycles = LastCycles()


class Workspace(NamedTuple):
    sizes: Sizes
    rules: Rules
    precision: Precision
    loss: Loss
    sampling: Sampling
    choice: FeatureChoice
    columns: Columns
    bin_offsets: Int64s  # [feature + 1]: where each feature starts in a histogram
    is_categorical: Bytes  # [feature]
    scores: Float64s  # [output][row]
    derivatives: Float32s  # [output][row][gradient, hessian]
    spreads: Spreads  # [output]
    order: OrderPointer
    leaf_values: Float64s  # [node][component]
    walks: Walks  # [tree]; used if rows are skipped or the splits are given
    routes: Routes
    route_values: Float64s  # [route][component]
    progress: ProgressPointer
    trees: Trees  # [tree]
    nodes: Nodes
    vector_sums: Int64s  # [node][component][gradient, hessian]: the sums of vector leaves
    entries: Int64s  # [tree][position]: the rows, node by node; see `make_entry`
    leaf_of_row: Int32s  # [tree][row]; NONE or below for a skipped row
    candidates: Splits  # [node of the level][share of the features]
