"""Fitted trees in the form in which prediction walks them."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from gpuboost.formulas.cuts import count_below
from gpuboost.formulas.layouts.records import MAX_LEVEL_BINS, MISSING_BIN, Walks, has_level, is_among
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import (
    Bytes,
    Float64s,
    Int,
    Int32s,
    Int64s,
    Record,
    Uint32s,
    advance,
    at,
    field_pointer,
    int64,
)

# A row moves to `left`, or to the node after it unless its value is at most the threshold. A leaf leads to itself.
# `source` is twice the position among the used columns, plus 1 if a missing value goes left.
FORK = np.dtype([("threshold", np.float64), ("source", np.int32), ("left", np.int32)], align=True)

Forks = Annotated[Any, types.CPointer(from_dtype(FORK))]


class Walker(NamedTuple):
    n_outputs: Int
    leaf_width: Int  # a tree adds to this many outputs, from its own on
    n_used_columns: Int
    n_numeric_columns: Int  # they come first
    used_columns: Int64s
    level_offsets: Int64s  # [used column + 1], into `levels`
    levels: Float64s
    level_bins: Bytes  # of each of `levels`
    walks: Walks  # [tree]
    forks: Forks  # [node]
    level_set_starts: Int32s  # [node], into `right_levels`; 0, an empty set, unless the split is categorical
    right_levels: Uint32s  # a bit per bin
    values: Float64s  # [node][leaf_width]
    base_scores: Float64s  # [output]


@formula
def level_bin(walker: Walker, position: int, value: float) -> int:
    """The bin of a used column's categorical value. A value that is not among its levels is missing."""
    start, stop = walker.level_offsets[position], walker.level_offsets[position + 1]
    place = start + count_below(advance(walker.levels, start), stop - start, value)
    return int64(walker.level_bins[place]) if place < stop and walker.levels[place] == value else int64(MISSING_BIN)


@formula
def follow_fork(walker: Walker, node: int, values: Float64s, stride: int) -> int:
    """`values` has each used column's number, or its level's bin."""
    fork = at(walker.forks, node)
    value = values[(fork.source >> 1) * stride]
    if fork.source >> 1 >= walker.n_numeric_columns:
        return fork.left + has_level(advance(walker.right_levels, walker.level_set_starts[node]), int64(value))
    return fork.left + (1 if value > fork.threshold or (value != value and fork.source & 1 == 0) else 0)


@formula
def follow_cut(route: Record, bin_index: int) -> int:
    """One level down from a leaf or a numeric split."""
    return route.left + (not is_among(bin_index, int64(route.first_bin), int64(route.n_bins)))


@formula
def follow_route(route: Record, bin_index: int) -> int:
    """One level down, with no branch: a numeric split has no right levels, and any other sends every bin left."""
    is_right_level = has_level(field_pointer(route, "right_levels"), bin_index & (MAX_LEVEL_BINS - 1))
    return follow_cut(route, bin_index) + int64(is_right_level)
