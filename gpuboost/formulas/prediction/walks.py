"""Fitted trees in the form in which prediction walks them."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from gpuboost.formulas.cuts import count_below
from gpuboost.formulas.layouts.records import MAX_CATEGORY_BINS, MISSING_BIN, Walks, has_category, is_among
from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import (
    Bytes,
    Float64s,
    Int32s,
    Int64s,
    PointerTo,
    Record,
    Uint32s,
    advance,
    at,
    field_pointer,
    int64,
)

# A row moves to `left` if its value is at most the threshold, and otherwise to `left + 1`. A leaf leads to itself.
# `source` is twice the position among the used columns, plus 1 if a missing value goes left.
FORK = np.dtype([("threshold", np.float64), ("source", np.int32), ("left", np.int32)], align=True)

Forks = Annotated[Any, PointerTo(FORK)]


class Walker(NamedTuple):
    n_outputs: int
    leaf_width: int  # a tree adds to this many outputs, starting at its own
    n_used_columns: int
    n_numeric_columns: int  # the numeric columns come first among the used columns
    used_columns: Int64s
    category_offsets: Int64s  # [used column + 1]: where each column starts in `categories`
    categories: Float64s
    category_bins: Bytes  # the bin of each entry of `categories`
    walks: Walks  # [tree]
    forks: Forks  # [node]
    category_set_starts: Int32s  # [node]: where its set starts in `right_categories`; 0, an empty set, if numeric
    right_categories: Uint32s  # a bit per bin
    values: Float64s  # [node][leaf_width]
    base_scores: Float64s  # [output]


@formula
def category_bin(walker: Walker, position: int, value: float) -> int:
    """Return the bin of a value in a used categorical column. An unknown category gets the missing bin."""
    start, stop = walker.category_offsets[position], walker.category_offsets[position + 1]
    place = start + count_below(advance(walker.categories, start), stop - start, value)
    return (
        int64(walker.category_bins[place]) if place < stop and walker.categories[place] == value else int64(MISSING_BIN)
    )


@formula
def follow_value(walker: Walker, node: int, value: float) -> int:
    """Return the child that a row goes to, given its number in the fork's column or its category's bin."""
    fork = at(walker.forks, node)
    if fork.source >> 1 >= walker.n_numeric_columns:
        return fork.left + has_category(
            advance(walker.right_categories, walker.category_set_starts[node]), int64(value)
        )
    return fork.left + (1 if value > fork.threshold or (value != value and fork.source & 1 == 0) else 0)


@formula
def follow_fork(walker: Walker, node: int, values: Float64s, stride: int) -> int:
    """Return the child that a row goes to. `values` holds the row's number or category bin for each used column."""
    return follow_value(walker, node, values[(at(walker.forks, node).source >> 1) * stride])


@formula
def follow_cut(route: Record, bin_index: int) -> int:
    """Return the node that a bin leads to from a numeric split or a leaf."""
    return route.left + (not is_among(bin_index, int64(route.first_bin), int64(route.n_bins)))


@formula
def follow_route(route: Record, bin_index: int) -> int:
    """Return the node that a bin leads to from any route, with no branch."""
    # Both tests always run: a numeric split has no right categories, and a categorical one's cut sends every bin left.
    is_right_category = has_category(field_pointer(route, "right_categories"), bin_index & (MAX_CATEGORY_BINS - 1))
    return follow_cut(route, bin_index) + int64(is_right_category)
