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
    min_refit_rows: int = 200_000  # for a default fit to keep the trees of its search

    flush_rows: int = MAX_FLUSH_ROWS
    small_node_rows: int = 0  # nodes with fewer rows get no histogram in the pool, even when it has room
    pool_bytes: int = 1 << 30
    batch_bytes: int = 1 << 28  # for growing several classes' trees at once
    min_by_row_bytes: int = 1 << 29  # of bins made from batches; from here on they are kept only once
    max_sparse_fraction: float = 0.1  # of a sparse matrix's cells; with more listed, its bins are kept dense
    n_candidates: int = 1 << 16
    levels_per_wait: int = 12

    min_cells_per_thread: int = 1 << 15
    shard_rows: int = 1 << 15
    min_partial_rows: int = 1 << 11
    subtracted_rows_per_bin: float = 8  # when nodes sample columns, smaller families are not subtracted

    use_graphs: bool = True
    rounds_per_wait: int = 16  # where a GPU settles its own trees; 0 leaves them all to Python
    gpu_spare_fraction: float = 1 / 3  # of free memory, which a pool or a chunk may take beyond its usual bytes
    keeps_bins_once: bool = False  # on a GPU, also where it has room for the faster second copy
    histogram_threads: int = 1024
    histogram_blocks_per_multiprocessor: int = 1
    min_rows_per_histogram_block: int = 2048
    flush_cost_rows: int = 1024  # a flush costs a block about as much as adding this many rows
    partition_threads: int = 256
    partition_waves: int = 1  # times as many blocks as the GPU holds at once
    max_walked_tiles: int = 4  # the leaves of a wider table are summed node by node, not row by row
    min_wide_level_nodes: int = 1 << 12  # from here on, many blocks plan a level
    launch_work: int = 1 << 32  # about a tenth of a second of a small GPU, as a display's watchdog allows only two
    max_block_query_rows: int = 4096  # a larger query is spread over the grid
    min_large_node_rows: int = 1024  # for a whole block of threads, in a search by impurity
    min_spread_rows: int = 1 << 14  # for several blocks to sum a node's rows, in such a search
    shared_room_bytes: int = 1 << 15  # for each warp of such a search; a larger room stays in global memory
    staging_threads: int = 8  # that copy a host table into pinned memory
    chunk_bytes: int = 1 << 26  # of a raw table on the GPU at once
    min_gpu_fit_cells: int = 1 << 21  # "auto" takes the GPU from here on; an estimate, not measured
    min_gpu_explained_rows: int = 4096  # likewise for SHAP values, where a thread takes a row
    min_gpu_walks_per_cell: int = 8  # likewise for prediction: steps down trees for each value to upload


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
