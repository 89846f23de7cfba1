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
from gpuboost.formulas.layouts.records import RouteArray, WalkArray
from gpuboost.formulas.layouts.workspace import FeatureChoice, Loss, Rules, Sampling
from gpuboost.formulas.prediction.shap import Explainer
from gpuboost.formulas.prediction.walks import Walker
from gpuboost.formulas.runtime.pointers import Float64Array2D

Array = Any  # a numpy array, or a caller's array on the backend's GPU


class Step(IntEnum):
    ADD_LEAVES = 0  # add the last batch's leaf values to the scores
    DERIVATIVES = 1  # compute the loss's derivatives for every output
    START_TREES = 2  # choose precision, round the derivatives, put all rows in the roots
    HISTOGRAMS = 3
    SPLITS = 4  # find the best split of each node of the level, and open its children
    PARTITION = 5  # move each node's rows to its children, which become the next level
    SUM_LEAVES = 6  # replaces the last partition: note each row's leaf, and sum the leaves at full precision
    GIVEN_SPLITS = 7  # replaces HISTOGRAMS and SPLITS: take the splits of the trees given to `set_routing`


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
    has_rare_categories: bool = False  # there were too many for a bin each, so the rarest are in the missing bin


class CategoryCodes(NamedTuple):
    """A categorical column on the host, with all of its categories kept apart."""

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
    category_codes: tuple[CategoryCodes, ...] = ()  # one for each feature that has rare categories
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
        """Return the size of the dense columns, which is 0 for a sparse table."""
        return 0 if self.is_sparse else self.n_rows * self.n_features * self.dtype.itemsize


class Problem(NamedTuple):
    """What a fit keeps fixed. The loss holds numpy arrays."""

    loss: Loss
    base_scores: np.ndarray
    rules: Rules
    max_depth: int | None
    counts_rows: bool  # whether histograms need a third channel, for `rules.min_rows`
    watches_outliers: bool
    sampling: Sampling = Sampling()
    choice: FeatureChoice | None = None  # holds numpy arrays; None allows every feature
    max_leaves: int | None = None
    start_scores: np.ndarray | None = None  # [output][row]; if given, these replace the base scores
    typical_gradient: float = np.inf  # an upper bound; the gradients themselves may show a smaller size
    leaf_width: int = 1
    n_all_rows: int | None = None  # the rows of all processes together, if there are several processes
    has_given_splits: bool = False

    @property
    def needs_routes(self) -> bool:
        return bool(self.sampling.skips_rows) or self.has_given_splits


class ImpurityProblem(NamedTuple):
    search: ImpuritySearch  # holds numpy arrays
    max_depth: int | None
    max_leaves: int | None
    n_trees: int  # the most trees that a batch will have
    cancelled: Event | None = None  # another thread may set it, to end a long tree on the CPU
    directions: np.ndarray | None = None  # [feature], under monotone constraints
    may_tally: bool = False  # set for classes with all weights 1, as a leaf's sums are then exact in any order


class Bootstrap(NamedTuple):
    """How each tree of a batch draws its rows with replacement."""

    keys: np.ndarray  # [tree]
    n_draws: int
    running_chances: np.ndarray  # int64 [row]: the running total of the rows' chances; empty if all are equal


class GrownCart(NamedTuple):
    """One tree that was grown by impurity."""

    nodes: np.ndarray  # ORDERED_NODE records
    depth: int
    categories: np.ndarray  # [detail]: records that have `left_categories` and `seen_categories`
    ranked_splits: np.ndarray  # [detail][rank]: a node's own SPLIT and its surrogates; empty without surrogates
    # A tree has either `leaves` and `counts`, or `tallies`.
    leaves: np.ndarray | None = None  # [row]: the place of its leaf among the nodes, or NONE if it was not drawn
    counts: np.ndarray | None = None  # [row]: how often it was drawn
    tallies: np.ndarray | None = None  # int64 [leaf][its distinct rows, and then its draws of each class]


class Grown(NamedTuple):
    """A batch of trees as the backend left them, valid until it runs again. The roots come first."""

    trees: np.ndarray  # a TREE record for each tree and component
    nodes: np.ndarray  # NODE records
    level: range = range(0)  # the nodes searched last
    vector_sums: np.ndarray = np.empty((0, 1, 2), np.int64)  # [node][component][gradient, hessian]
    quantiles: np.ndarray | None = None  # [node][component]: the quantile of the node's leaf, if a Settler found it

    @property
    def leaf_width(self) -> int:
        return self.vector_sums.shape[1]

    @property
    def n_trees(self) -> int:
        return len(self.trees) // self.leaf_width


class Settling(NamedTuple):
    """How Python would prune and shrink a tree, so that a device can do the same without waiting for it."""

    gamma: float
    shrinkage: float
    takes_quantiles: bool  # whether a leaf's value is a quantile of its residuals, and not Newton's step
    max_quantile: float  # the limit on that quantile's magnitude; 0 for no limit


class Pass(NamedTuple):
    stage: int
    tasks: range
    task_rows: int  # roughly how many rows one task has


class Joint(NamedTuple):
    """How to find a joint loss's derivatives, or its value in each row. See `formulas/boosting/joint.py`."""

    table: Any  # a Queries, RiskSets or Lifetimes that holds numpy arrays
    room_size: int
    passes: Sequence[Pass]


Passes = Callable[[int], None]  # queues a joint loss's passes, given a key for their random choices


class Routing(NamedTuple):
    """Fitted trees, to be walked over bins."""

    walks: WalkArray
    routes: RouteArray
    values: Float64Array2D  # [route][component]


class EvalTable(NamedTuple):
    """The starting scores and the labels of a table on which metrics are measured."""

    scores: np.ndarray  # [output][row]
    targets: np.ndarray  # [row] or [output][row]
    weights: np.ndarray | None = None
    parameters: tuple[float, ...] = ()  # [output]: the loss's parameter
    row_partition: RowPartition = ALONE


@dataclass(eq=False)
class Predictor:
    walker: Walker  # holds numpy arrays
    cpu_struct: Any = None  # packed on first use, as that takes longer than predicting a row
    cpu_masking: Any = None  # made for the first table of more than a few rows

    @cached_property
    def n_columns(self) -> int:
        """Return the least number of columns that a table must have."""
        return int(self.walker.used_columns.max(initial=-1)) + 1


class Stepping(Protocol):
    """What the grower asks of a fit's memory on a device."""

    @property
    def trees_per_batch(self) -> int: ...

    @property
    def blind_width(self) -> int:
        """Return the widest level that fits, or 0 unless searching extra nodes is cheaper than waiting."""

    def set_order(self, order: Order) -> None: ...

    def run(self, steps: tuple[Step, ...]) -> None:
        """Queue the steps. Nothing is allocated, and a GPU is not waited for."""

    def count_open_nodes(self) -> int:
        """Wait for the device, and return the number of nodes in the current level."""

    def read_trees(self) -> Grown:
        """Wait for the device, and return the node table. Its sums are complete after SUM_LEAVES."""

    def fetch_trees(self) -> Later[Grown]:
        """Return a function that waits for the node table. It must be called before any more steps are run."""

    def write_nodes(self, nodes: np.ndarray, first: int) -> None:
        """Send back the start of the node table after changing it. The nodes before `first` may be ignored."""


class Settler(Protocol):
    """Prunes and shrinks trees on their device, so that the next trees can be queued before Python has seen these."""

    @property
    def rounds_per_wait(self) -> int: ...

    def lead(self, eval_scores: "EvalScores") -> None:
        """Add every settled tree to these scores too. Call this before the first tree."""

    def settle(self) -> Later[Grown]:
        """Settle the batch after SUM_LEAVES, and return its trees as they were grown, before pruning.

        This takes the place of `set_leaf_values` and `set_routing`.
        """


class Scoring(Protocol):
    """The scores of the training rows and their derivatives, which trees and linear fits both keep."""

    def read_scores(self) -> np.ndarray:
        """Wait for the device, and return the scores as [output][row]."""

    def set_derivatives(self, derivatives: np.ndarray) -> None:
        """Set weighted derivatives, as float32 [output][row][gradient, hessian]."""

    def bind_passes(self, joint: Joint) -> Passes:
        """Return a function that computes a joint loss's derivatives from the scores, in place of `set_derivatives`."""


class Growth(Stepping, Scoring, Protocol):
    """A fit's memory for trees that follow the derivatives of a loss."""

    def make_settler(self, settling: Settling) -> Settler | None:
        """Return a Settler, or None if settling on the device would save no time."""

    def set_leaf_values(self, values: np.ndarray) -> None:
        """Set the values of the batch just grown, as [node][component], for the next ADD_LEAVES."""

    def set_routing(self, routing: Routing) -> None:
        """Give the batch just grown, for its skipped rows to walk, or else the next batch, for GIVEN_SPLITS."""

    def add_trees(self, routing: Routing) -> None:
        """Add any fitted trees to the scores of all rows."""

    def set_lots(self, lot_places: np.ndarray) -> None:
        """Set the features that the next trees may use, in the form of `FeatureChoice.lot_places`."""

    def count_gradient_sizes(self) -> np.ndarray:
        """Wait for the device, and return the number of rows as [tree of the round][size class of the gradient]."""

    def resample(self, cutoff: Cutoff) -> None:
        """Apply one-side sampling to a tree's derivatives. Call this after DERIVATIVES."""

    def probe_leaves(self, probe: Probe, n_sums: int) -> np.ndarray:
        """Wait, and return the probe's sums for the batch just grown, as [leaf][sum].

        The probe holds numpy arrays, and its own `sums` are ignored.
        """

    def find_quantiles(self, leaf_of_node: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        """Wait, and return each leaf's least residual with that fraction of its weight at or below it, or 0 if empty.

        Each component of a vector counts as a leaf, as in a Probe.
        """


class Shareable(Growth, Protocol):
    """A Growth that can grow the same trees as other processes. HISTOGRAMS then fills the smaller children's slots."""

    def exchange_spreads(self, outputs: range, combine: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace these outputs' SPREAD records by what `combine` makes of them."""

    def locate_histograms(self, slots: np.ndarray) -> Stretches:
        """Return where these histograms lie, with a stretch for each feature.

        All backends of one kind lay them out alike, so those of different processes can be added.
        """

    def split_together(self, n_nodes: int, is_searched: np.ndarray, choose: Callable[[np.ndarray], np.ndarray]) -> None:
        """Run SPLITS on only some features. `choose` reduces the SPLIT candidates, [node][share], to one a node."""

    def restart_level(self, nodes: np.ndarray, first: int) -> None:
        """After PARTITION, replace the level's nodes by these, which have other `n_all_rows` and slots."""


class ImpurityGrowth(Stepping, Protocol):
    """A fit's memory for trees that lower an impurity. It starts at START_TREES, and SUM_LEAVES sums nothing."""

    def set_weights(self, weights: np.ndarray) -> None:
        """Replace `Targets.weights`. The targets must be classes."""

    def set_trees(self, counts: np.ndarray | Bootstrap, limits: np.ndarray) -> None:
        """Give each tree of the next batch its TREE_LIMITS, and how often it draws each row, as int32.

        Only a GPU takes a Bootstrap in place of the counts. It then draws the rows itself.
        """

    def read_carts(self) -> Iterator[GrownCart]:
        """Wait, and read each tree of the batch in turn."""


class EvalScores(Protocol):
    """The scores of a binned table on a device."""

    def add_trees(self, routing: Routing) -> None: ...

    def sum_losses(self, loss: RowLoss) -> Later[float]:
        """Sum the rows' weighted losses in fixed point. The sum is infinite if any loss is not finite."""

    def bind_passes(self, joint: Joint) -> Passes:
        """Return a function that computes each row's joint loss, for the next `sum_losses` of GIVEN_LOSS."""

    def expect_auc(self) -> None:
        """Plan the memory of `measure_auc` with the rest of the fit's. Call this before the rounds."""

    def measure_auc(self, curve: Curve) -> Later[float]:
        """Measure AUC or average precision. The table must have weight both in the class and outside it."""

    def read_scores(self) -> np.ndarray:
        """Return the scores as [output][row]."""

    def write_scores(self, scores: np.ndarray) -> None: ...


class Descent(Scoring, Protocol):
    """A linear fit's memory on a device."""

    def start_round(self, coefficients: np.ndarray) -> None:
        """Compute the scores from these coefficients, which are given as [output][1 + term]."""

    def sweep(self) -> np.ndarray:
        """Find the derivatives, update each coefficient in turn, wait, and return them all."""


class MemoryPlanner:
    """Plans a device's memory. This base class serves the CPU, and does nothing, as host memory is not planned."""

    def has_room(self, n_bytes: int) -> bool:
        return True

    def reserve(self, sizes: Sequence[int]) -> None:
        """Leave room for arrays of these sizes in bytes, which a user's function receives or creates."""

    def check_claims(self) -> None:
        """Raise a MemoryError now if the growths and scores that have been started would not fit at their first use."""

    def end_growths(self) -> None:
        """Release the memory of every Growth that has been started. None of them may be used again."""


class Binner(Protocol):
    """The methods that bin a matrix. In each of them, `rows` selects rows of the matrix unless it is None."""

    def find_cuts(
        self, matrix: Array, rows: np.ndarray | None, weights: np.ndarray | None, features: np.ndarray, max_bins: int
    ) -> list[FeatureCuts]:
        """Cut the given columns. `weights` are positive integers, one for each selected row."""

    def read_column(self, matrix: Array, rows: np.ndarray | None, feature: int) -> np.ndarray:
        """Return one column as float64 on the host."""

    def bin_matrix(
        self, matrix: Array, rows: np.ndarray | None, cuts: list[FeatureCuts], is_categorical: np.ndarray
    ) -> tuple[Bins, np.ndarray]:
        """Return the bins, and a flag for each exact feature that had a value with no bin, which became missing."""


class Backend(AbstractContextManager["Backend", None], Binner, Protocol):
    """A device that does a fit's bulk work. One thread uses it, inside `with backend:`."""

    @property
    def name(self) -> str: ...

    @property
    def planner(self) -> MemoryPlanner: ...

    def expect_fit(self) -> None:
        """Start to load, in the background, the code that grows trees."""

    def mark_queue(self) -> None:
        """Mark the queue here, so that results that are already on their way do not wait for work queued later."""

    def to_host(self, array: Array) -> np.ndarray: ...

    def copy_array(self, array: Array) -> Array: ...

    def to_device(self, array: np.ndarray) -> Array:
        """Return the array on this device, in memory that stays valid after the backend is closed."""

    def export_bins(self, bins: Bins) -> Bins:
        """Return the same bins in host memory."""

    def import_bins(self, host_bins: Bins) -> Bins:
        """Return the bins on this device.

        Like those of `take_rows`, they last until this backend is closed. Other backends on its device may use them.
        """

    def take_rows(self, bins: Bins, rows: np.ndarray) -> Bins: ...

    def read_bins(self, bins: Bins, feature: int) -> np.ndarray:
        """Return one feature's bins from a dense table, on the host."""

    def replace_columns(self, bins: Bins, changed: Bins, columns: dict[int, np.ndarray]) -> Bins:
        """Return `changed`, filled with the given features from the host and the rest from dense `bins`."""

    def start_growth(self, bins: Bins, problem: Problem) -> Shareable: ...

    def start_impurity_growth(self, bins: Bins, problem: ImpurityProblem) -> ImpurityGrowth: ...

    def start_descent(self, work: LinearWork) -> Descent:
        """Start a linear fit. `work` holds numpy arrays, and None for the arrays that the backend fills."""

    def start_eval_scores(self, bins: Bins, table: EvalTable) -> EvalScores: ...

    def add_trees(self, matrix: Array, predictor: Predictor, trees: range, scores: Array | None) -> Array:
        """Return new [row][output] scores: the given ones, or else the base scores, plus these trees.

        The result lies on the matrix's device. The given scores may be in host memory wherever the matrix is.
        """

    def explain(self, matrix: Array, explainer: Explainer, n_lines: int, shape: tuple[int, ...]) -> Array:
        """Return a dense matrix's SHAP values, ordered as [row][column][output], in this shape and on its device."""

    def exponentials(self, scores: Array) -> Array: ...

    def quotients(self, scores: Array, divisor: float) -> Array: ...

    def sort_rows(self, scores: Array) -> Array: ...

    def probabilities(self, scores: Array, n_classes: int) -> Array: ...

    def labels(self, scores: Array, classes: np.ndarray) -> Array:
        """Return the likeliest class of each row. Labels that are not numbers come back on the host."""
