"""Private size thresholds. Tests lower them so that small fits take the paths of large ones; benchmarks sweep them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from gpuboost.formulas.boosting.fixed_point import MAX_FLUSH_ROWS


@dataclass(frozen=True)
class Tuning:
    # These three are part of the model's definition. All others change only speed and memory.
    min_coarse_rows: int = 1 << 15
    bin_sample_rows: int = 1 << 17
    min_refit_rows: int = 200_000  # from this many rows, a default fit keeps the trees of its search

    flush_rows: int = MAX_FLUSH_ROWS
    small_node_rows: int = 0  # nodes with fewer rows get no histogram in the pool, even when it has room
    pool_bytes: int = 1 << 30
    batch_bytes: int = 1 << 28  # the memory for growing several classes' trees at once
    min_by_row_bytes: int = 1 << 29  # bins made from batches are kept only once, row by row, from this size on
    max_sparse_fraction: float = 0.1  # a sparse matrix that lists more of its cells than this gets dense bins
    n_candidates: int = 1 << 16
    levels_per_wait: int = 12

    min_cells_per_thread: int = 1 << 15
    max_queued_cells: int = 1 << 21  # beside the work of a larger round, Python's time to settle it does not count
    max_side_by_side_rows: int = 1 << 14  # with more, it pays to divide a node's rows among threads
    min_node_byte_rows: int = 1 << 15  # a shorter table stays in the cache, where moving its rows is as quick
    walk_cost_factor: float = 1  # scales the cost of walking trees, as the CPU weighs it against predicting on masks
    shard_rows: int = 1 << 15
    min_partial_rows: int = 1 << 11
    subtracted_rows_per_bin: float = 8  # when nodes sample columns, smaller families are not subtracted

    rounds_per_wait: int = 16  # for a device that settles its own trees; 0 leaves all settling to Python

    use_graphs: bool = True
    gpu_spare_fraction: float = 1 / 3  # the part of free memory that a pool or chunk may take beyond its usual size
    keeps_bins_once: bool = False  # makes a GPU skip the faster second copy of the bins even when it has room
    histogram_threads: int = 1024
    histogram_blocks_per_multiprocessor: int = 1
    min_rows_per_histogram_block: int = 2048
    flush_cost_rows: int = 1024  # a flush costs a block about as much as adding this many rows
    partition_threads: int = 256
    partition_waves: int = 1  # the grid has this many times the blocks that the GPU holds at once
    max_walked_tiles: int = 4  # the leaves of a wider table are summed node by node, not row by row
    min_wide_level_nodes: int = 1 << 12  # a level with this many nodes is planned by many blocks
    launch_work: int = 1 << 32  # about 0.1 s on a small GPU, as a display's watchdog allows a launch only 2 s
    max_block_query_rows: int = 4096  # a larger query is spread over the grid
    min_large_node_rows: int = 1024  # in a search by impurity, a node with this many rows gets a whole block
    min_spread_rows: int = 1 << 14  # in that search, several blocks sum the rows of a node this large
    shared_room_bytes: int = 1 << 15  # the most shared memory for one warp's room; a larger room stays in global memory
    staging_threads: int = 8  # the threads that copy a host table into pinned memory
    chunk_bytes: int = 1 << 26  # how much of a raw table is on the GPU at once
    min_gpu_fit_cells: int = 1 << 21  # "auto" takes the GPU from here on; an estimate, not measured
    min_gpu_explained_rows: int = 4096  # the same for SHAP values, where a thread takes a row
    min_gpu_walks_per_cell: int = 8  # the same for prediction, in steps down trees for each value uploaded


current = Tuning()


@contextmanager
def override(**changes: Any) -> Iterator[None]:
    """Change settings for the whole process while the block runs."""
    global current
    before = current
    current = replace(current, **changes)
    try:
        yield
    finally:
        current = before
