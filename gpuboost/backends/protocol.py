"""What the engine asks of a device. Every call covers all rows, or a whole level of a batch of trees."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from threading import Event
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuboost.backends.later import Later
from gpuboost.collective import ALONE, RowPartition, Stretches
from gpuboost.formulas.boosting.auc import Curve
from gpuboost.formulas.boosting.gradient_sampling import Cutoff
from gpuboost.formulas.boosting.linear import LinearWork
from gpuboost.formulas.boosting.metrics import RowLoss
from gpuboost.formulas.boosting.residuals import Probe
from gpuboost.formulas.cart.impurity import ImpuritySearch
from gpuboost.formulas.layouts.columns import NO_LISTS, Lists
from gpuboost.formulas.layouts.workspace import FeatureChoice, Loss, Rules, Sampling
from gpuboost.formulas.prediction.shap import Explainer
from gpuboost.formulas.prediction.walks import Walker

Array = Any  # a numpy array, or a caller's array on the backend's GPU


class Step(IntEnum):
    ADD_LEAVES = 0  # add the last batch's leaf values to the scores
    DERIVATIVES = 1  # of the loss, for every output
    START_TREES = 2  # choose precision, round the derivatives, put all rows in the roots
    HISTOGRAMS = 3
    SPLITS = 4  # find the best split of each node of the level, and open its children
    PARTITION = 5  # hand the rows down; the children become the level
    SUM_LEAVES = 6  # in place of the last partition: note each row's leaf, and sum the leaves at full precision
    GIVEN_SPLITS = 7  # in place of HISTOGRAMS and SPLITS: those of the trees that `set_routing` gave


class Order(NamedTuple):
    """Which trees to grow next: one for each of `n_trees` outputs, or with vector leaves one for all."""

    rounding_key: int
    first_output: int
    n_trees: int
    sampling_key: int = 0
    feature_key: int = 0


class FeatureCuts(NamedTuple):
    """The bins of one feature, without the missing bin."""

    upper_edges: np.ndarray
    top_values: np.ndarray
    is_exact: bool
    has_rare_categories: bool = False  # too many for a bin each; the rarest are in the missing bin


class CategoryCodes(NamedTuple):
    """A categorical column in full, on the host."""

    feature: int
    categories: np.ndarray  # ascending
    codes: np.ndarray  # [row]: 0 if missing, else 1 more than the category's position


class Bins(NamedTuple):
    """A binned table in a backend's memory. A sparse one has lists in place of columns, and stays on the host."""

    columns: Any  # [feature][row]: a numpy array on the CPU, and on a GPU a `GpuColumns`
    n_rows: int
    bin_offsets: np.ndarray  # [feature + 1]; each feature's count includes its missing bin
    is_categorical: np.ndarray
    lists: Lists = NO_LISTS
    category_codes: tuple[CategoryCodes, ...] = ()  # of the features that have rare categories
    has_gaps: Any = None  # [feature], from `bin_matrix`: whether any value was NaN

    @property
    def is_sparse(self) -> bool:
        return bool(self.lists.are_used)

    @property
    def is_by_row(self) -> bool:
        """Whether the columns are a view of bytes kept row by row, as `empty_columns` makes them for a huge table."""
        return isinstance(self.columns, np.ndarray) and not self.columns.flags.c_contiguous

    @property
    def n_features(self) -> int:
        return len(self.is_categorical)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint16 if np.diff(self.bin_offsets).max(initial=0) > 256 else np.uint8)

    @property
    def n_bytes(self) -> int:
        """Of the columns."""
        return 0 if self.is_sparse else self.n_rows * self.n_features * self.dtype.itemsize


class Problem(NamedTuple):
    """What a fit keeps fixed. The loss holds numpy arrays."""

    loss: Loss
    base_scores: np.ndarray
    rules: Rules
    max_depth: int | None
    counts_rows: bool  # `rules.min_rows` needs a channel of its own
    watches_outliers: bool
    sampling: Sampling = Sampling()
    choice: FeatureChoice | None = None  # with numpy arrays; None leaves every feature free
    max_leaves: int | None = None
    start_scores: np.ndarray | None = None  # [output][row], in place of the base scores
    typical_gradient: float = np.inf  # at most; the gradients themselves may say less
    leaf_width: int = 1
    n_all_rows: int | None = None  # if other processes hold further rows
    has_given_splits: bool = False

    @property
    def needs_routes(self) -> bool:
        return bool(self.sampling.skips_rows) or self.has_given_splits


class ImpurityProblem(NamedTuple):
    search: ImpuritySearch  # with numpy arrays
    max_depth: int | None
    max_leaves: int | None
    n_trees: int  # no batch needs more
    cancelled: Event | None = None  # another thread may set it, to end a long tree on the CPU
    directions: np.ndarray | None = None  # [feature], under monotone constraints
    may_tally: bool = False  # the targets are classes and all weights are 1, so a leaf's sums are exact in any order


class Bootstrap(NamedTuple):
    """How each tree of a batch draws its rows with replacement."""

    keys: np.ndarray  # [tree]
    n_draws: int
    running_chances: np.ndarray  # int64 [row]: the total through each row's own. Empty if all have the same chance


class GrownCart(NamedTuple):
    """One tree that was grown by impurity."""

    nodes: np.ndarray  # of ORDERED_NODE
    depth: int
    categories: np.ndarray  # [detail], of records that have `left_categories` and `seen_categories`
    ranked_splits: np.ndarray  # [detail][rank] of SPLIT: a node's own and its surrogates. Empty without surrogates
    # It has either the next two, or the last.
    leaves: np.ndarray | None = None  # [row]: the place of its leaf among the nodes, or NONE if it was not drawn
    counts: np.ndarray | None = None  # [row]: how often it was drawn
    tallies: np.ndarray | None = None  # int64 [leaf][its distinct rows, and then its draws of each class]


class Grown(NamedTuple):
    """A batch of trees as the backend left them, valid until it runs again. The roots come first."""

    trees: np.ndarray  # of TREE, one for each component
    nodes: np.ndarray  # of NODE
    level: range = range(0)  # the nodes searched last
    vector_sums: np.ndarray = np.empty((0, 1, 2), np.int64)  # [node][component][gradient, hessian]
    quantiles: np.ndarray | None = None  # [node][component], if a Settler found them: of the leaf that the node ends in

    @property
    def leaf_width(self) -> int:
        return self.vector_sums.shape[1]

    @property
    def n_trees(self) -> int:
        return len(self.trees) // self.leaf_width


class Settling(NamedTuple):
    """What Python would do with the sums of any tree, so that a device need not wait to be told."""

    gamma: float
    shrinkage: float
    takes_quantiles: bool  # of a leaf's residuals, in place of Newton's step
    max_quantile: float  # in size; 0 for no limit


class Pass(NamedTuple):
    stage: int
    tasks: range
    task_rows: int  # roughly


class Joint(NamedTuple):
    """How to find a joint loss's derivatives, or its value in each row. See `formulas/boosting/joint.py`."""

    table: Any  # Queries, RiskSets or Lifetimes, of numpy arrays
    room_size: int
    passes: Sequence[Pass]


Passes = Callable[[int], None]  # queues them, given a key for their random choices


class Routing(NamedTuple):
    """Fitted trees, to be walked over bins."""

    walks: np.ndarray  # of WALK
    routes: np.ndarray  # of ROUTE
    values: np.ndarray  # [route][component]


@dataclass(eq=False)
class Predictor:
    walker: Walker  # of numpy arrays
    cpu_struct: Any = None  # packed on first use, as that takes longer than predicting a row
    cpu_complete_trees: Any = ...  # likewise, or None if the trees do not suit that form

    @cached_property
    def n_columns(self) -> int:
        """That a table must have."""
        return int(self.walker.used_columns.max(initial=-1)) + 1


class Stepping(Protocol):
    """What the grower asks of a fit's memory on a device."""

    @property
    def trees_per_batch(self) -> int: ...

    @property
    def blind_width(self) -> int:
        """The widest level that there is room for, if a wait costs more than searching nodes in vain. Otherwise 0."""

    def set_order(self, order: Order) -> None: ...

    def run(self, steps: tuple[Step, ...]) -> None:
        """Queue the steps. Nothing is allocated, and a GPU is not waited for."""

    def count_open_nodes(self) -> int:
        """Wait, and say how wide the level is."""

    def read_trees(self) -> Grown:
        """Wait, and read the node table. Its sums are complete after SUM_LEAVES."""

    def fetch_trees(self) -> Later[Grown]:
        """Likewise, but wait only when asked, which must be before any more steps."""

    def write_nodes(self, nodes: np.ndarray, first: int) -> None:
        """Send back the start of the table last read, after changes to it. Those before `first` do not matter."""


class Settler(Protocol):
    """Prunes and shrinks trees where they were grown, so that the next can be queued before Python has seen them."""

    @property
    def rounds_per_wait(self) -> int: ...

    def lead(self, eval_scores: "EvalScores") -> None:
        """Add every tree to these scores too. Call before the first."""

    def settle(self) -> Later[Grown]:
        """After SUM_LEAVES, in place of `set_leaf_values` and `set_routing`. The trees come back as they were grown."""


class Growth(Stepping, Protocol):
    """For trees that follow the derivatives of a loss."""

    def make_settler(self, settling: Settling) -> Settler | None:
        """None where it would gain nothing."""

    def set_leaf_values(self, values: np.ndarray) -> None:
        """As [node][component] of the batch just grown, for the next ADD_LEAVES."""

    def set_routing(self, routing: Routing) -> None:
        """The same batch, for the rows that it skipped. Or else the next batch, for GIVEN_SPLITS."""

    def add_trees(self, routing: Routing) -> None:
        """Add any fitted trees to the scores of all rows."""

    def set_features(self, features: np.ndarray) -> None:
        """Those of the next trees: `n_tree_features` of them, ascending."""

    def set_derivatives(self, derivatives: np.ndarray) -> None:
        """As float32 [output][row][gradient, hessian], weighted, for the next DERIVATIVES to measure."""

    def bind_passes(self, joint: Joint) -> Passes:
        """They set the derivatives from the scores, in place of `set_derivatives`."""

    def count_gradient_sizes(self) -> np.ndarray:
        """Wait, and give the number of rows as [tree of the round][bucket]."""

    def resample(self, cutoff: Cutoff) -> None:
        """Change a tree's derivatives, after DERIVATIVES."""

    def probe_leaves(self, probe: Probe, n_sums: int) -> np.ndarray:
        """Wait, and answer for the batch just grown, as [leaf][sum]. The probe holds numpy arrays, and no `sums`."""

    def find_quantiles(self, leaf_of_node: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        """Wait, and give each leaf's least residual with that fraction of its weight at or below it, or else 0.

        Each component of a vector counts as a leaf, as in a Probe.
        """

    def read_scores(self) -> np.ndarray:
        """Wait, and read [output][row]."""


class Shareable(Growth, Protocol):
    """For growing the same trees as other processes. HISTOGRAMS then fills the smaller children's slots."""

    def exchange_spreads(self, outputs: range, combine: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace these outputs' SPREAD records by what `combine` makes of them."""

    def locate_histograms(self, slots: np.ndarray) -> Stretches:
        """With a stretch for each feature, in a form that all backends of this kind share, and that can be added."""

    def split_together(self, n_nodes: int, is_searched: np.ndarray, choose: Callable[[np.ndarray], np.ndarray]) -> None:
        """SPLITS over only some features. `choose` turns the SPLIT candidates, [node][group], into one a node."""

    def restart_level(self, nodes: np.ndarray, first: int, emptied_slots: np.ndarray) -> None:
        """After PARTITION, take the level's nodes back with other `n_all_rows` and slots."""


class ImpurityGrowth(Stepping, Protocol):
    """For trees that lower an impurity. It starts at START_TREES, and SUM_LEAVES only notes each row's leaf."""

    def set_weights(self, weights: np.ndarray) -> None:
        """New `Targets.weights`, for classes."""

    def set_trees(self, counts: np.ndarray | Bootstrap, limits: np.ndarray) -> None:
        """For each tree of the next batch: how often it draws each row, as int32, and its TREE_LIMITS.

        Only a GPU takes a Bootstrap, from which it finds the counts itself.
        """

    def read_carts(self) -> Iterator[GrownCart]:
        """Wait, and read each tree of the batch in turn."""


class EvalScores(Protocol):
    """The scores of a binned table on a device."""

    def add_trees(self, routing: Routing) -> None: ...

    def sum_losses(self, loss: RowLoss) -> Later[float]:
        """Weighted, and summed in fixed point. Infinite if any is not finite."""

    def bind_passes(self, joint: Joint) -> Passes:
        """They give each row a loss, for the next `sum_losses` of GIVEN_LOSS."""

    def expect_auc(self) -> None:
        """Call before the rounds, so that the memory of `measure_auc` is planned with the rest."""

    def measure_auc(self, curve: Curve) -> Later[float]:
        """For a table with weight both in the class and outside it."""

    def read_scores(self) -> np.ndarray:
        """As [output][row]."""

    def write_scores(self, scores: np.ndarray) -> None: ...


class Descent(Protocol):
    """A linear fit's memory on a device."""

    def start_round(self, coefficients: np.ndarray) -> None:
        """Find the scores from these, given as [output][1 + term]."""

    def read_scores(self) -> np.ndarray:
        """Wait, and read [output][row]."""

    def set_derivatives(self, derivatives: np.ndarray) -> None:
        """As `Growth.set_derivatives`."""

    def bind_passes(self, joint: Joint) -> Passes:
        """As `Growth.bind_passes`."""

    def sweep(self) -> np.ndarray:
        """Find the derivatives, update each coefficient in turn, wait, and return them all."""


class Binner(Protocol):
    """`rows`, where not None, selects rows of the matrix."""

    def find_cuts(
        self, matrix: Array, rows: np.ndarray | None, weights: np.ndarray | None, features: np.ndarray, max_bins: int
    ) -> list[FeatureCuts]:
        """Cut the given columns. `weights` are positive integers, one for each selected row."""

    def read_column(self, matrix: Array, rows: np.ndarray | None, feature: int) -> np.ndarray:
        """As float64 on the host."""

    def bin_matrix(
        self, matrix: Array, rows: np.ndarray | None, cuts: list[FeatureCuts], is_categorical: np.ndarray
    ) -> tuple[Bins, np.ndarray]:
        """Also flags each exact feature that has a value with no bin. Such a value goes in the missing bin."""


class Backend(AbstractContextManager["Backend", None], Binner, Protocol):
    """Used by one thread inside `with backend:`."""

    @property
    def name(self) -> str: ...

    def expect_fit(self) -> None:
        """Start to load, in the background, the code that grows trees."""

    def mark_queue(self) -> None:
        """The results that are on their way now will not wait for work that is queued later."""

    def to_host(self, array: Array) -> np.ndarray: ...

    def copy_array(self, array: Array) -> Array: ...

    def to_device(self, array: np.ndarray) -> Array:
        """An array for the caller to keep."""

    def export_bins(self, bins: Bins) -> Bins:
        """The same bins in host memory."""

    def import_bins(self, host_bins: Bins) -> Bins:
        """Valid until the backend's block ends, also for other backends on its device, as are those of `take_rows`."""

    def take_rows(self, bins: Bins, rows: np.ndarray) -> Bins: ...

    def read_bins(self, bins: Bins, feature: int) -> np.ndarray:
        """One feature of a dense table, on the host."""

    def replace_columns(self, bins: Bins, changed: Bins, columns: dict[int, np.ndarray]) -> Bins:
        """`changed`, filled with these features from the host and the others from dense `bins`."""

    def start_growth(self, bins: Bins, problem: Problem) -> Shareable: ...

    def has_room(self, n_bytes: int) -> bool:
        """Whether that much of the device's memory is free. The host's is not planned, and always is."""

    def reserve(self, sizes: Sequence[int]) -> None:
        """Have the plan leave room for arrays of these many bytes, which a user's function is given or makes."""

    def check_claims(self) -> None:
        """Raise the MemoryError that the first use of the growths and scores started so far would."""

    def end_growths(self) -> None:
        """No Growth that has been started will be used again, so other work can have its memory."""

    def start_impurity_growth(self, bins: Bins, problem: ImpurityProblem) -> ImpurityGrowth: ...

    def start_descent(self, work: LinearWork) -> Descent:
        """From numpy arrays, and None for the arrays that the backend fills."""

    def start_eval_scores(
        self,
        bins: Bins,
        scores: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None,
        parameters: tuple[float, ...] = (),
        row_partition: RowPartition = ALONE,
    ) -> EvalScores:
        """`scores` are [output][row], `targets` [row] or [output][row], and `parameters` those of the loss."""

    def add_trees(self, matrix: Array, predictor: Predictor, trees: range, scores: Array | None) -> Array:
        """New [row][output] scores of the matrix's kind: the given ones, or the base scores, plus these trees.

        The given scores may be in host memory wherever the matrix is.
        """

    def explain(self, matrix: Array, explainer: Explainer, n_lines: int, shape: tuple[int, ...]) -> Array:
        """SHAP values of the dense matrix's kind: [row][column][output], in the given shape."""

    def exponentials(self, scores: Array) -> Array: ...

    def quotients(self, scores: Array, divisor: float) -> Array: ...

    def sort_rows(self, scores: Array) -> Array: ...

    def probabilities(self, scores: Array, n_classes: int) -> Array: ...

    def labels(self, scores: Array, classes: np.ndarray) -> Array:
        """The likeliest class of each row. Labels that are not numbers come back on the host."""
