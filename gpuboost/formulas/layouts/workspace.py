"""Everything that compiled code sees of a fit, on either device."""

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
    """What a leaf costs and needs, in the units of the sums that it is applied to."""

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
    n_bins: int  # of all features together
    n_channels: int  # in a histogram: 2, or 3 when rows are counted
    n_candidates: int
    min_kept_rows: int  # a smaller child with fewer rows gets no slot in the pool
    flush_rows: int  # narrow accumulators take this many rows at most


class Precision(NamedTuple):
    always_fine: int
    watches_outliers: int
    typical_gradient: float  # as the targets suggest it, or infinity
    fine_bits: int  # of a row's gradient in a fine histogram
    leaf_bits: int  # of a row's derivatives in a leaf's sums


class Loss(NamedTuple):
    code: int
    gradient_factor: float  # a power of two that keeps gradients within float32's range
    has_weights: int
    target_stride: int  # from one output's targets to the next's; 0 if all share them
    targets: Float64s  # [row]
    weights: Float32s  # [row], below 2
    parameters: Float64s = np.zeros(1)  # [output], such as a Tweedie power


class Sampling(NamedTuple):
    skips_rows: int = False  # some are not drawn; they follow routes to their leaves
    bound: int = 1 << 32  # a row is drawn if its random bits are below this
    by_gradient: int = False  # instead, it is drawn unless its derivatives were zeroed
    is_shared: int = False  # other processes hold further rows
    row_numbers: Uint32s = np.empty(0, np.uint32)  # [row]: if so, its place among all, by which it gets its random bits


class FeatureChoice(NamedTuple):
    n_tree_features: int
    n_level_features: int
    n_node_features: int
    has_sets: int  # of features that may interact
    has_directions: int
    features: Int32s  # [place]: those of this round's trees, ascending
    places: Int32s  # [feature]: its place among them, or NONE
    set_starts: Int32s  # [feature + 1]
    sets: Int32s  # each feature's, ascending
    directions: Int32s  # [feature]: 1 for increasing, -1 for decreasing


class Workspace(NamedTuple):
    sizes: Sizes
    rules: Rules
    precision: Precision
    loss: Loss
    sampling: Sampling
    choice: FeatureChoice
    columns: Columns
    bin_offsets: Int64s  # [feature + 1], into a histogram
    is_categorical: Bytes  # [feature]
    scores: Float64s  # [output][row]
    derivatives: Float32s  # [output][row][gradient, hessian]
    spreads: Spreads  # [output]
    order: OrderPointer
    leaf_values: Float64s  # [node][component]
    walks: Walks  # [tree], if rows are skipped
    routes: Routes
    route_values: Float64s  # [route][component]
    progress: ProgressPointer
    trees: Trees  # [tree]
    nodes: Nodes
    vector_sums: Int64s  # [node][component][gradient, hessian], of vector leaves
    entries: Int64s  # [tree][position], grouped by node; see `make_entry`
    leaf_of_row: Int32s  # [tree][row]; NONE or below for a skipped row
    candidates: Splits  # [node of the level][group of features]
