"""The records that a backend keeps while it grows a batch of trees. Python reads the same layouts back."""

from typing import Annotated, Any

import numpy as np

from gpuboost.formulas.runtime.compiling import formula
from gpuboost.formulas.runtime.pointers import ArrayOf, PointerTo, Uint32s

NONE = -1  # stands for no feature, no child or no histogram

MISSING_BIN = 0  # values take the bins from 1 up
MISSING_RIGHT, MISSING_LEFT, MISSING_UNSEEN = range(3)  # UNSEEN: no training row at the node lacked the feature

MAX_CATEGORY_BINS = 256  # the most bins of a categorical feature, including the missing bin
CATEGORY_WORDS = MAX_CATEGORY_BINS // 32
CATEGORY_SET = np.dtype((np.uint32, (CATEGORY_WORDS,)))  # a bit for each bin

# The sums in a histogram cell and in a leaf. Histograms count rows in the third channel, leaves add up weights.
GRADIENT, HESSIAN, WEIGHT = range(3)
N_CHANNELS = 3


def record_dtype(**fields: Any) -> np.dtype:
    """Return the dtype of a record with these fields, aligned as a C struct is."""
    return np.dtype(list(fields.items()), align=True)


SPLIT = record_dtype(
    score=np.float64,  # the sum of the two children's scores, in the tree's integer steps
    gain=np.float64,  # `score` minus the parent's score
    middle=np.float64,  # under monotone constraints, the midpoint of the children's values
    feature=np.int32,
    bin=np.int32,  # the last bin that goes left
    missing_side=np.int32,
    next_bin=np.int32,  # in a search by impurity: the node's first bin that goes right, or NONE
    left_categories=CATEGORY_SET,  # this field and the next are for a categorical feature
    seen_categories=CATEGORY_SET,
)

NODE = record_dtype(
    **{name: SPLIT[name] for name in SPLIT.names or ()},  # a node starts with its split
    sums=(np.int64, (N_CHANNELS,)),  # a leaf's sums, at full precision
    left_child=np.int32,  # the right child follows it; both come after their parent
    tree=np.int32,  # the tree's index in the batch
    n_rows=np.int32,
    slot=np.int32,  # the place of the node's histogram in the pool
    parent=np.int32,
    depth=np.int32,
    key=np.int64,  # a hash of the node's path from the root, which seeds its random choices
    n_all_rows=np.int64,  # the node's rows in all processes together; 0 for a root
    lower=np.float64,  # `lower` and `upper` bound its value under monotone constraints
    upper=np.float64,
    least_gain=np.float64,  # a split that gains less is known not to be among the tree's best
)

# A fitted node that tests bins. A row goes to `left` if its bin is one of the `n_bins` from `first_bin` on and is not
# in `right_categories`. Otherwise it goes to the node `left + 1`. A leaf leads to itself.
ROUTE = record_dtype(
    feature=np.int32, left=np.int32, first_bin=np.int32, n_bins=np.int32, right_categories=CATEGORY_SET
)
EVERY_BIN = 2**31 - 1

# How large one output's derivatives are over all rows. The two largest magnitudes are stored as float32 bits.
SPREAD = record_dtype(top_gradient=np.int64, top_hessian=np.int64, exponent_sum=np.int64, n_nonzero=np.int64)

# How one tree turns derivatives into integers. A scale is the number of integer steps in one unit. A tree with vector
# leaves has a record for each component, and searches with the scales in the first record.
TREE = record_dtype(
    is_fine=np.int32,
    has_diverged=np.int32,
    gradient_scale=np.float64,
    hessian_scale=np.float64,
    leaf_gradient_scale=np.float64,
    leaf_hessian_scale=np.float64,
    leaf_weight_scale=np.float64,
)

# What Python asks of the next batch. It is passed in memory, because the arguments of a CUDA graph cannot change.
ORDER = record_dtype(
    rounding_key=np.int64, first_output=np.int64, n_trees=np.int64, sampling_key=np.int64, feature_key=np.int64
)

PROGRESS = record_dtype(
    first_output=np.int64,
    n_trees=np.int64,
    level_start=np.int64,  # the nodes being searched are level_start to level_stop - 1
    level_stop=np.int64,
    n_nodes=np.int64,
    n_slots=np.int64,
)

Splits = Annotated[Any, PointerTo(SPLIT)]
Nodes = Annotated[Any, PointerTo(NODE)]
Routes = Annotated[Any, PointerTo(ROUTE)]
Spreads = Annotated[Any, PointerTo(SPREAD)]
Trees = Annotated[Any, PointerTo(TREE)]
OrderPointer = Annotated[Any, PointerTo(ORDER)]
ProgressPointer = Annotated[Any, PointerTo(PROGRESS)]

# What prediction and routing need to know to start walking a fitted tree.
WALK = record_dtype(root=np.int32, depth=np.int32, output=np.int32, has_categories=np.int32)
Walks = Annotated[Any, PointerTo(WALK)]

NodeArray = Annotated[np.ndarray, ArrayOf(NODE)]
TreeArray = Annotated[np.ndarray, ArrayOf(TREE)]
WalkArray = Annotated[np.ndarray, ArrayOf(WALK)]
RouteArray = Annotated[np.ndarray, ArrayOf(ROUTE)]


@formula
def has_category(categories: Uint32s, category_bin: int) -> int:
    return (categories[category_bin >> 5] >> (category_bin & 31)) & 1


@formula
def is_among(bin_index: int, first: int, count: int) -> bool:
    return np.uint32(bin_index - first) < np.uint32(count)  # type: ignore[return-value]
