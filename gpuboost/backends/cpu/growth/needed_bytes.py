"""Which bytes of a tile a family's histograms must hold, so that sampling columns saves the work on the others.

A histogram that children will subtract from needs all of its tree's features. Any other needs only the features that
its own node may split on. In a small family it pays to sum both members from their rows, each over its own few
features. A set of bytes is a bit mask, in which bit 0 is the tile's first byte.
"""

from typing import NamedTuple

from gpuboost.backends import tuning
from gpuboost.backends.cpu.growth.scratch import Scratch
from gpuboost.backends.cpu.growth.tiles import Tiles, tile_bytes
from gpuboost.backends.layout import Layout
from gpuboost.formulas.boosting.constraints import may_split_on
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.layouts.workspace import FeatureChoice, Workspace
from gpuboost.formulas.runtime.compiling import inlined, subroutine
from gpuboost.formulas.runtime.pointers import at, int64


class NeededBytes(NamedTuple):
    """The bytes to search and to sum in one tile. Each pair has the smaller sibling first, and then the larger."""

    searched: tuple[int, int]
    summed: tuple[int, int]
    is_kept: tuple[bool, bool]  # whether the histogram is kept in the pool
    subtracts: bool


def count_rows_worth_subtracting(choice: FeatureChoice, layout: Layout, tiles: Tiles) -> int:
    """Return the least rows that a family needs for subtraction to pay."""
    # Subtraction saves summing the larger sibling's rows, but it passes the bins of every feature through the pool.
    features_per_byte = layout.sizes.n_features / tiles.n_bytes
    spared_fraction = (1 - choice.n_node_lots / choice.n_tree_lots) ** features_per_byte
    bins_per_byte = layout.sizes.n_bins / tiles.n_bytes
    return round(tuning.current.subtracted_rows_per_bin * bins_per_byte * max(2 * spared_fraction - 0.6, 0))


@subroutine
def usable_bytes(work: Workspace, tiles: Tiles, tile: int, node: int) -> int:
    """Return the tile's bytes that hold a feature which the node may split on, or for NONE which this round may use."""
    first, stop = tile_bytes(tiles, tile)
    usable = 0
    for byte in range(first, stop):
        for feature in range(tiles.byte_features[byte], tiles.byte_features[byte + 1]):
            if work.choice.lot_places[feature] != NONE and (
                node == NONE or may_split_on(work, at(work.nodes, node), feature)
            ):
                usable |= 1 << (byte - first)
                break
    return usable


@inlined
def _is_kept(work: Workspace, scratch: Scratch, index: int, is_last_level: bool) -> bool:
    node = at(work.nodes, index)
    return node.slot != NONE and node.n_rows >= scratch.min_subtracted_rows and not is_last_level


@inlined
def is_subtracted(work: Workspace, scratch: Scratch, members: tuple[int, int]) -> bool:
    """Whether the histogram of the larger of two siblings is found by subtraction, and not from its rows."""
    smaller, larger = at(work.nodes, members[0]), at(work.nodes, members[1])
    return larger.slot != NONE and smaller.n_rows + larger.n_rows >= scratch.min_subtracted_rows


@inlined
def find_needed_bytes(
    work: Workspace, scratch: Scratch, members: tuple[int, int], tile: int, is_last_level: bool
) -> NeededBytes:
    smaller, larger = members
    of_tree = usable_bytes(work, scratch.tiles, tile, int64(NONE))
    of_smaller = usable_bytes(work, scratch.tiles, tile, smaller)
    keeps_smaller = _is_kept(work, scratch, smaller, is_last_level)
    of_larger, keeps_larger, subtracts = 0, False, False
    if larger != NONE:
        of_larger = usable_bytes(work, scratch.tiles, tile, larger)
        keeps_larger = _is_kept(work, scratch, larger, is_last_level)
        subtracts = is_subtracted(work, scratch, members)
    for_larger = of_tree if keeps_larger else of_larger
    for_smaller = (of_tree if keeps_smaller else of_smaller) | (for_larger if subtracts else 0)
    return NeededBytes((of_smaller, of_larger), (for_smaller, for_larger), (keeps_smaller, keeps_larger), subtracts)
