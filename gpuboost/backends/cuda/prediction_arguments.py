"""What the kernels that predict and explain must agree on with the code that launches them."""

from typing import NamedTuple

from gpuboost.formulas.runtime.pointers import Bytes, Float64s, Int32s, Int64s, Uint32s

PREDICTION_THREADS = 512
TREES_PER_TURN = 4  # the trees that a thread walks before the block adds their leaves to the scores

POSITION_BITS = 11  # the bits of a short fork that hold its column's position among the used columns
MAX_KEPT_COLUMNS = (1 << POSITION_BITS) - 1


class ShortForks(NamedTuple):
    """A Walker's forks in 8 bytes each. `kernels/predict.py` has their layout."""

    roots: Int32s  # [tree]
    words: Uint32s  # [node][2]


class RowTile(NamedTuple):
    """What a block that predicts keeps in shared memory."""

    row_bits: int  # the block takes 2**row_bits rows
    n_columns: int  # this many of the used columns are kept; forks read the others from the table
    n_outputs: int  # all the outputs, or 0 if there is only one or they do not fit


# A step of a SHAP tour is two int64s. The first holds the node, and above it a column or a left child. The second holds
# these flags, and above them three numbers of DEPTH_BITS each.
ENTERS, LEAVES, IS_RIGHT = 1, 2, 4
FLAG_BITS = 3
DEPTH_BITS = 20

# What an edge does to a row. Each case has its own factors.
PASSES, STOPS_HERE, STOPPED_ABOVE = range(3)
N_CASES = 3
# The kinds of factor. The last two are only for interactions.
ENTRY, EXIT, CHANGE, PAIR_WEIGHT = range(4)


class Tour(NamedTuple):
    """A run of steps through trees that add to one output."""

    steps: Int64s  # [step][2]
    n_steps: int
    n_point_pairs: int  # the quadrature's points are taken in pairs, as 16 bytes are loaded at once
    n_kinds: int
    component: int  # which component of the leaves' values is explained
    factors: Float64s  # [step][case][kind][point]


class Paths(NamedTuple):
    """Each row's state on the way from a root to its node. `kernels/shap.py` says what the lines hold."""

    n_depths: int
    stride: int  # the rows from one line to the next
    lines: Float64s  # [line][row][2]
    marks: Bytes  # [depth][row]
