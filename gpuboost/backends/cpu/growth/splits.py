"""Finding each node's best split. A task builds, subtracts and scans a share of the tiles for one family."""

from typing import NamedTuple

from gpuboost.backends.cpu.growth.needed_bytes import NeededBytes, find_needed_bytes, usable_bytes
from gpuboost.backends.cpu.growth.scratch import BUILD_SHARED, Scratch, count_search_shares
from gpuboost.backends.cpu.growth.side_by_side import pays_side_by_side, search_side_by_side
from gpuboost.backends.cpu.growth.tiles import tile_bytes, tile_features
from gpuboost.backends.cpu.growth.vector_scans import scan_vectors
from gpuboost.backends.cpu.runtime.intrinsics import call_address
from gpuboost.backends.cpu.runtime.task_board import STAGE
from gpuboost.formulas.boosting.constraints import may_split_on
from gpuboost.formulas.boosting.fixed_point import search_rules
from gpuboost.formulas.boosting.vectors import Vectors
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.layouts.workspace import Workspace
from gpuboost.formulas.nodes import choose_candidate, count_families, family_members, split_node
from gpuboost.formulas.runtime.compiling import inlined, subroutine
from gpuboost.formulas.runtime.pointers import Float64s, Record, advance, at, int64


class FamilySearch(NamedTuple):
    family: int
    members: tuple[int, int]
    n_members: int
    share: int
    first_tile: int
    stop_tile: int


class _TileSums(NamedTuple):
    sums: Float64s
    stride: int  # the distance from one component to the next


@inlined
def candidate_index(work: Workspace, scratch: Scratch, node: int, share: int) -> int:
    return (node - at(work.progress, 0).level_start) * count_search_shares(work, scratch) + share


@inlined
def candidate_of(work: Workspace, scratch: Scratch, node: int, share: int) -> Record:
    return at(work.candidates, candidate_index(work, scratch, node, share))


@inlined
def open_search(work: Workspace, scratch: Scratch, task: int) -> FamilySearch:
    n_tiles = scratch.tiles.n_tiles
    n_shares = count_search_shares(work, scratch)
    n_families = count_families(at(work.progress, 0))
    share, family = task // n_families, task % n_families  # a thread's neighbouring tasks then have the same tiles
    members = family_members(work, at(work.progress, 0).level_start, family)
    n_members = 1 if members[1] == NONE else 2
    for member in range(n_members):
        candidate_of(work, scratch, members[member], share).feature = NONE
    return FamilySearch(
        family, members, n_members, share, share * n_tiles // n_shares, (share + 1) * n_tiles // n_shares
    )


@inlined
def _fill_sums(
    work: Workspace,
    scratch: Scratch,
    thread: int,
    search: FamilySearch,
    member: int,
    tile: int,
    sibling: _TileSums,
    needs: NeededBytes,
) -> _TileSums:
    """Build or subtract one member's sums for a tile, and return where they are."""
    index = search.members[member]
    n_channels = work.sizes.n_channels
    width = work.sizes.leaf_width
    slot = at(work.nodes, index).slot
    (first, last) = tile_features(scratch.tiles, tile)
    n_sums = n_channels * (work.bin_offsets[last] - work.bin_offsets[first])
    pool_stride = scratch.slot_sums
    first_partial = scratch.family_partials[2 * search.family]
    n_partials = scratch.family_partials[2 * search.family + 1]
    kept = advance(scratch.pool, slot * width * pool_stride + scratch.tile_starts[tile])
    result = _TileSums(
        advance(scratch.unkept_sums, (2 * thread + member) * width * scratch.tile_sums), scratch.tile_sums
    )
    if needs.is_kept[member]:
        result = _TileSums(kept, pool_stride)
    # With several processes, the smaller member's sums were built and added across processes before the search.
    if member == 0 and work.sampling.is_shared and scratch.board[STAGE] != BUILD_SHARED:
        return _TileSums(kept, pool_stride)
    for component in range(width):
        sums = advance(result.sums, component * result.stride)
        if member == 1 and needs.subtracts:
            parent, smaller = advance(kept, component * pool_stride), advance(sibling.sums, component * sibling.stride)
            _subtract(work, scratch, tile, needs, parent, smaller, sums)
        elif member == 0 and n_partials:
            partials = advance(
                scratch.partials, ((first_partial + tile * n_partials) * width + component) * scratch.tile_sums
            )
            _add_partials(partials, n_partials, width * scratch.tile_sums, sums, n_sums)
        else:
            rows_and_bytes = index, component, tile, needs.summed[member], 0, scratch.n_shards
            call_address(scratch.build_histogram, (work, scratch, thread, *rows_and_bytes, sums))
    return result


@inlined
def _feature_sums(work: Workspace, tile: _TileSums, first_feature: int, feature: int) -> Vectors:
    offsets = work.bin_offsets
    sums = advance(tile.sums, work.sizes.n_channels * (offsets[feature] - offsets[first_feature]))
    return Vectors(sums, offsets[feature + 1] - offsets[feature], tile.stride)


@subroutine
def build_family(work: Workspace, scratch: Scratch, thread: int, task: int) -> None:
    search = open_search(work, scratch, task)
    for tile in range(search.first_tile, search.stop_tile):
        needs = NeededBytes((0, 0), (usable_bytes(work, scratch.tiles, tile, int64(NONE)), 0), (True, False), False)
        _fill_sums(work, scratch, thread, search, int64(0), tile, _TileSums(scratch.pool, 0), needs)


@subroutine
def search_family(work: Workspace, scratch: Scratch, thread: int, task: int, is_last_level: bool) -> None:
    search = open_search(work, scratch, task)
    sums = _TileSums(scratch.pool, 0)
    for tile in range(search.first_tile, search.stop_tile):
        first_byte, stop_byte = tile_bytes(scratch.tiles, tile)
        needs = find_needed_bytes(work, scratch, search.members, tile, is_last_level)
        if scratch.tiles.side_by_side_bins[tile] and pays_side_by_side(needs, search.n_members):
            smaller, larger = search.members
            candidates = (
                candidate_index(work, scratch, smaller, search.share),
                candidate_index(work, scratch, larger, search.share),
            )
            search_side_by_side(work, scratch, thread, tile, search.members, needs, candidates)
            continue
        starts = scratch.tiles.byte_features
        for member in range(search.n_members):
            sums = _fill_sums(work, scratch, thread, search, member, tile, sums, needs)
            index = search.members[member]
            node = at(work.nodes, index)
            candidate = candidate_index(work, scratch, index, search.share)
            for byte in range(first_byte, stop_byte):
                if not needs.searched[member] >> (byte - first_byte) & 1:
                    continue
                for feature in range(starts[byte], starts[byte + 1]):
                    if starts[byte + 1] - starts[byte] == 1 or may_split_on(work, node, feature):
                        own = _feature_sums(work, sums, starts[first_byte], feature)
                        call_address(scratch.scan_feature, (work, index, feature, own.sums, own.n_bins, candidate))


@subroutine
def search_vector_family(work: Workspace, scratch: Scratch, thread: int, task: int, is_last_level: bool) -> None:
    """Do what `search_family` does, for vector leaves. It is a separate function so that it compiles separately."""
    search = open_search(work, scratch, task)
    sums = _TileSums(scratch.pool, 0)
    rules = search_rules(work, at(work.trees, 0))
    for tile in range(search.first_tile, search.stop_tile):
        first, last = tile_features(scratch.tiles, tile)
        needs = find_needed_bytes(work, scratch, search.members, tile, is_last_level)
        for member in range(search.n_members):
            sums = _fill_sums(work, scratch, thread, search, member, tile, sums, needs)
            best = candidate_of(work, scratch, search.members[member], search.share)
            for feature in range(first, last):
                if may_split_on(work, at(work.nodes, search.members[member]), feature):
                    scan_vectors(work, scratch, thread, feature, _feature_sums(work, sums, first, feature), rules, best)


@inlined
def _subtract(
    work: Workspace,
    scratch: Scratch,
    tile: int,
    needs: NeededBytes,
    parent: Float64s,
    sibling: Float64s,
    result: Float64s,
) -> None:
    first_byte, stop_byte = tile_bytes(scratch.tiles, tile)
    for byte in range(first_byte, stop_byte):
        first, stop = scratch.tiles.byte_features[byte], scratch.tiles.byte_features[byte + 1]
        count = work.sizes.n_channels * (work.bin_offsets[stop] - work.bin_offsets[first])
        n_wanted = count if needs.summed[1] >> (byte - first_byte) & 1 else 0
        # There are two loops because the vector code is skipped at run time if its pointers overlap.
        if needs.is_kept[1]:
            for index in range(n_wanted):
                parent[index] -= sibling[index]
        else:
            for index in range(n_wanted):
                result[index] = parent[index] - sibling[index]
        parent, sibling, result = advance(parent, count), advance(sibling, count), advance(result, count)


@inlined
def _add_partials(partials: Float64s, n_partials: int, stride: int, result: Float64s, count: int) -> None:
    for index in range(count):
        result[index] = partials[index]
    for partial in range(1, n_partials):
        for index in range(count):
            result[index] += partials[partial * stride + index]


@subroutine
def choose_splits(work: Workspace, scratch: Scratch) -> None:
    progress = at(work.progress, 0)
    n_shares = count_search_shares(work, scratch)
    for index in range(progress.level_start, progress.level_stop):
        # Shares are in the order of their features, so ties go to the lowest feature.
        best = choose_candidate(advance(work.candidates, (index - progress.level_start) * n_shares), n_shares)
        if best.feature != NONE:
            split_node(work, index, best)
