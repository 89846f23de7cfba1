"""What the kernels and the code that launches them must agree on."""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.layouts.records import MAX_CATEGORY_BINS, Routes
from gpuboost.formulas.runtime.pointers import Bytes, Float64s, Int32s, Int64s, Uint16s, Uint32s

WARP = 32
THREADS = 256  # in a block, wherever the number is not a setting
MAX_THREADS = 1024

MAX_VECTOR_THREADS = 512  # in a block that builds histograms of vectors, which takes more registers
MAX_GROUP_THREADS = 256  # in a block that searches a large node under an impurity
TILE_WIDTH = 32  # features, so that each has a shared-memory bank of its own
TILE_WORDS = TILE_WIDTH // 4
PLANE_CELLS = 256 * TILE_WIDTH

ROWS_PER_THREAD = 8  # in a partition's or a leaf's chunk of rows
WARP_ROWS = WARP * ROWS_PER_THREAD
FEATURES_PER_THREAD = 32  # when binning

SCAN_THREADS = 128  # in a block that searches numeric features
SCAN_BINS = 256  # the most that such a feature may have
SCAN_CELLS = SCAN_BINS + SCAN_BINS // 8  # int64s of shared memory for each warp and channel

WALK_THREADS = 512  # in a block that walks rows to their leaves
WALK_WORDS_PER_NODE = 7  # of shared memory: a fork, and three sums in halves
MAX_WALKED_TILES = 4  # a fork has 7 bits for a feature
MAX_WALKED_NODES = 1 << 14  # and 14 for a child

# The phases of going down a level. A narrow level takes them all in one block, and a wide one each in a launch.
RELEASE_SLOTS, SETTLE_CHILDREN, COUNT_WORK, ADD_UP_WORK = range(4)

SPAN_ROWS = 1024  # of a large query, that one block takes
ORDERED_VALUES = 1024  # float64s that are staged in shared memory at once, for one thread to add in order

# The phases of a query that is spread over the grid: ranking it, its derivatives, and its metric.
FILL_KEYS, MERGE_KEYS, FILL_RANKS = range(3)
ADD_PRECISIONS, PREPARE_PAIRS, PAIR_TOP_RANKS, PAIR_LOWER_RANKS, STORE_PAIRS = range(3, 8)
FIND_TIES, ADD_GAINS, FILL_CHANCES, MULTIPLY_CHANCES, FILL_TERMS, ADD_TERMS, STORE_METRIC = range(8, 15)

PREFIX_SHARED_BYTES = 8 * (WARP + 1)  # a total for each warp, and one more
GROUP_SHARED_BYTES = 16 * WARP  # a score and a rank for each warp
CATEGORY_SHARED_BYTES = 10 * MAX_CATEGORY_BINS  # for each warp: a response, a rank and its inverse for each category

ELEMENT_TYPES = tuple(
    np.dtype(name)
    for name in ("f4", "f8", "f2", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8")  # `read_value` follows this order
)

# The element type of a table whose columns lie apart. Its `cells` are a directory with an entry for each column.
SEPARATE_COLUMNS = len(ELEMENT_TYPES)
# An entry's int64 words. The last three are distances in bytes from the directory's start, or 0 for none.
COLUMN_TYPE, COLUMN_STRIDE, COLUMN_VALUES, COLUMN_MISSING, COLUMN_LOOKUP = range(5)
COLUMN_WORDS = 6  # the last holds a float64 NaN, which a missing value reads
SHARED_COUNTS = 4096  # the codes that a block counts in shared memory


class Matrix(NamedTuple):
    cells: Bytes
    first_row: int  # of a chunk
    n_rows: int  # after the selection
    row_stride: int  # bytes
    column_stride: int
    element_type: int  # its position in ELEMENT_TYPES, or SEPARATE_COLUMNS
    selects_rows: int
    selected_rows: Int64s


class Selection(NamedTuple):
    """A search for each leaf's quantile, a digit of its key at a time."""

    n_leaves: int
    digit_bits: int
    leaf_of_node: Int32s
    fractions: Float64s  # [leaf]
    needed: Int64s  # [leaf]: the weight still to pass, among the rows that match its key so far
    keys: Int64s  # [leaf]; at the end, the bits of its quantile
    sums: Int64s  # [leaf][digit], zero between the passes


class Settlement(NamedTuple):
    """How a GPU prunes and shrinks a batch itself. Routes and values are by grown node."""

    gamma: float
    shrinkage: float
    takes_quantiles: int
    max_quantile: float
    is_kept: Int32s  # [node]
    routes: Routes
    quantiles: Float64s  # [node][component]


class Scratch(NamedTuple):
    """The memory that only a GPU needs while it grows trees."""

    n_tiles: int  # with wide bins, each feature is a tile
    n_parts: int  # into which the rows of all tiles are dealt, one for each histogram block
    min_part_rows: int
    flush_cost: int  # in rows; counting it keeps many small nodes from falling to one block
    histogram_size: int  # in cells of the pool
    reuses_slots: int
    max_walked_nodes: int  # the leaves of a batch with no more nodes are summed in the order of the rows
    chunk_rows: int
    buffer_size: int  # `entries` is two buffers; children are written to the one that their parent is not in
    unkept_size: int
    tile_stride: int  # in bytes
    tile_row_stride: int
    tiles: Uint32s  # bins, four to a word; see `kernels/tiles.py`
    starts: Int64s  # [node], in `entries`
    cursors: Int64s  # [node of the level]: the rows sent left, and above bit 32 those sent right
    row_offsets: Int64s  # [family + 1]: running total of the rows to add to the pool
    chunk_offsets: Int64s  # [node + 1]: running total of chunks to partition, or to sum
    part_starts: Int64s  # [part + 1]
    pool: Int64s  # [slot][component][feature of the tree][channel][bin]
    pool_offsets: Int64s  # [feature], into a histogram
    free_slots: Int64s  # their number, then a stack of them
    unkept_sums: Int64s  # [warp of the scan][2, or 3 with vectors][component][unkept_size]: one feature's
    # A sparse table, row by row, in place of tiles.
    row_starts: Int64s  # [row + 1]
    listed_features: Int32s
    listed_bins: Uint16s
    pool_totals: Int64s  # [slot][component][3], over the rows that were added
