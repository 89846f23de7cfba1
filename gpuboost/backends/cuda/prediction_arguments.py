"""What the kernels that predict and explain must agree on with the code that launches them."""

from typing import NamedTuple

from gpuboost.formulas.runtime.pointers import Bytes, Float64s, Int32s, Int64s, Uint32s

PREDICTION_THREADS = 512
TREES_PER_TURN = 4  # that a thread walks before the block adds their leaves to the scores

POSITION_BITS = 11  # of a short fork, for its column's position among the used ones
MAX_KEPT_COLUMNS = (1 << POSITION_BITS) - 1


class ShortForks(NamedTuple):
    """A Walker's forks in 8 bytes each. `kernels/predict.py` has their layout."""

    roots: Int32s  # [tree]
    words: Uint32s  # [node][2]


class RowTile(NamedTuple):
    """What a block that predicts keeps in shared memory."""

    row_bits: int  # it takes 2**row_bits rows
    n_columns: int  # the first of the used columns; the others are read from the table when a fork asks for them
    n_outputs: int  # all of them, or none if there is only one or they do not fit


# A step of a SHAP tour is two int64s. The first has the node and, above it, a column or a left child. The second has
# these flags and, above them, three numbers of DEPTH_BITS each.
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
    n_point_pairs: int  # the points of the quadrature go two by two, as 16 bytes are loaded at once
    n_kinds: int
    component: int  # of the leaves' values
    factors: Float64s  # [step][case][kind][point]


class Paths(NamedTuple):
    """Each row's state on the way from a root to its node. `kernels/shap.py` says what the lines hold."""

    n_depths: int
    stride: int  # in rows, from line to line
    lines: Float64s  # [line][row][2]
    marks: Bytes  # [depth][row]
