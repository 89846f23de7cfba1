"""What the kernels and the code that launches them must agree on."""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.layouts.records import MAX_CATEGORY_BINS, Routes
from gpuboost.formulas.runtime.pointers import Bytes, Float64s, Int32s, Int64s, Uint16s, Uint32s

WARP = 32
THREADS = 256  # the threads in a block, unless a setting says otherwise
MAX_THREADS = 1024

MAX_VECTOR_THREADS = 512  # for blocks that build histograms of vectors, which take more registers
MAX_TEAM_THREADS = 256  # for blocks that search a large node under an impurity
TILE_WIDTH = 32  # features in a tile, so that each has a shared-memory bank of its own
TILE_WORDS = TILE_WIDTH // 4
PLANE_CELLS = 256 * TILE_WIDTH

ROWS_PER_THREAD = 8  # the rows that a thread takes of a chunk, when partitioning or summing leaves
WARP_ROWS = WARP * ROWS_PER_THREAD
FEATURES_PER_THREAD = 32  # the features that a thread bins

SCAN_THREADS = 128  # for blocks that search numeric features
SCAN_BINS = 256  # the most bins of a feature that those blocks search
SCAN_CELLS = SCAN_BINS + SCAN_BINS // 8  # int64s of shared memory for each warp and channel

WALK_THREADS = 512  # for blocks that walk rows to their leaves
WALK_WORDS_PER_NODE = 7  # shared memory for a node: a fork, and three sums in two halves each
MAX_WALKED_TILES = 4  # a fork has 7 bits for a feature
MAX_WALKED_NODES = 1 << 14  # a fork has 14 bits for a child

# The phases of going down a level. A narrow level runs them all in one block, and a wide level launches each one.
RELEASE_SLOTS, SETTLE_CHILDREN, COUNT_WORK, ADD_UP_WORK = range(4)

SPAN_ROWS = 1024  # the rows of a large query that one block takes
ORDERED_VALUES = 1024  # float64s that are staged in shared memory at once, for one thread to add in order

# The phases of a query that is spread over the grid: ranking it, its derivatives, and its metric.
FILL_KEYS, MERGE_KEYS, FILL_RANKS = range(3)
ADD_PRECISIONS, PREPARE_PAIRS, PAIR_TOP_RANKS, PAIR_LOWER_RANKS, STORE_PAIRS = range(3, 8)
FIND_TIES, ADD_GAINS, FILL_CHANCES, MULTIPLY_CHANCES, FILL_TERMS, ADD_TERMS, STORE_METRIC = range(8, 15)

PREFIX_SHARED_BYTES = 8 * (WARP + 1)  # a total for each warp, and one more
TEAM_SHARED_BYTES = 16 * WARP  # a score and a rank for each warp
CATEGORY_SHARED_BYTES = 10 * MAX_CATEGORY_BINS  # for each warp: a response, a rank and its inverse for each category

ELEMENT_TYPES = tuple(
    np.dtype(name)
    for name in ("f4", "f8", "f2", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8")  # `read_value` follows this order
)

# This element type marks a table whose columns lie apart. Its `cells` are a directory, with an entry for each column.
SEPARATE_COLUMNS = len(ELEMENT_TYPES)
# These index the int64 words of an entry. The last three are offsets in bytes from the directory, or 0 for none.
COLUMN_TYPE, COLUMN_STRIDE, COLUMN_VALUES, COLUMN_MISSING, COLUMN_LOOKUP = range(5)
COLUMN_WORDS = 6  # the last word holds a float64 NaN, which is read for a missing value
SHARED_COUNTS = 4096  # a block counts this many codes in shared memory


class Matrix(NamedTuple):
    cells: Bytes
    first_row: int  # where the current chunk starts
    n_rows: int  # counted after rows are selected
    row_stride: int  # in bytes, as is the next
    column_stride: int
    element_type: int  # its position in ELEMENT_TYPES, or SEPARATE_COLUMNS
    selects_rows: int
    selected_rows: Int64s


class Selection(NamedTuple):
    """The state of a search for each leaf's quantile, which finds the quantile's key one digit at a time."""

    n_leaves: int
    digit_bits: int
    leaf_of_node: Int32s
    fractions: Float64s  # [leaf]
    needed: Int64s  # [leaf]: the weight still needed, among the rows that match its key so far
    keys: Int64s  # [leaf]; at the end, the bits of its quantile
    sums: Int64s  # [leaf][digit], zero between the passes


class Settlement(NamedTuple):
    """What a GPU needs to prune and shrink a batch itself. Its arrays are indexed by the nodes as they were grown."""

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
    n_parts: int  # the rows of all tiles are cut into this many parts, one for each histogram block
    min_part_rows: int
    flush_cost: int  # the cost of a flush, in rows; it keeps one block from getting too many small nodes
    histogram_size: int  # counted in cells of the pool
    reuses_slots: int
    max_walked_nodes: int  # a batch with at most this many nodes sums its leaves in the order of the rows
    chunk_rows: int
    buffer_size: int  # `entries` is two buffers of this size; children go to the one that their parent is not in
    unkept_size: int
    tile_stride: int  # in bytes
    tile_row_stride: int
    tiles: Uint32s  # bins, four to a word; see `kernels/tiles.py`
    starts: Int64s  # [node]: where its rows start in `entries`
    cursors: Int64s  # [node of the level]: counts the rows sent left, and from bit 32 up those sent right
    row_offsets: Int64s  # [family + 1]: running total of the rows to add to the pool
    chunk_offsets: Int64s  # [node + 1]: running total of chunks to partition, or to sum
    part_starts: Int64s  # [part + 1]
    pool: Int64s  # [slot][component][feature of the tree][channel][bin]
    pool_offsets: Int64s  # [feature]: where it starts in a histogram
    free_slots: Int64s  # a count, and then a stack of slots
    unkept_sums: Int64s  # [warp of the scan][2, or 3 with vectors][component][unkept_size], for one feature
    # A sparse table has these fields in place of tiles. They hold it row by row.
    row_starts: Int64s  # [row + 1]
    listed_features: Int32s
    listed_bins: Uint16s
    pool_totals: Int64s  # [slot][component][3]: the sums over all the rows that were added
