"""Growing trees by impurity. Targets and limits become integers for the backend, and its trees are then pruned."""

import math
from collections.abc import Iterator
from functools import partial
from numbers import Integral
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.later import Later
from gpuboost.backends.layout import make_cut_table
from gpuboost.backends.protocol import Backend, Bins, Bootstrap, FeatureCuts, GrownCart, ImpurityProblem, Order
from gpuboost.cart.config import TreeConfig
from gpuboost.cart.training_data import CartData
from gpuboost.cart.tree import BITS_PER_NAT, Cart, Outcome, finish_cart
from gpuboost.cart.weakest_link import PruningPath, find_path, prune_at
from gpuboost.data.last_cycles import find_last_cycles
from gpuboost.data.lots import chain_lots, count_lots, extend_lots, number_lots
from gpuboost.data.sums import mean, normaliser
from gpuboost.formulas.cart.impurity import (
    ENTROPY,
    FIRST_VALUE,
    POISSON,
    TREE_LIMITS,
    VARIANCE,
    ImpuritySearch,
    Targets,
    is_for_numbers,
)
from gpuboost.formulas.cart.surrogates import N_SIDE_BINS
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Float64Array, Int64Array
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_bits
from gpuboost.trees.grower import Shape, grow_in_place
from gpuboost.trees.monotone import enforce_directions

_SUM_BITS = 60  # leaves one bit for rounding, and one for a value of up to twice its unit
_MAX_WHOLE_WEIGHT = 2**24
_DEFAULT_SURROGATES = 5
_ROUNDING_ALLOWANCE = 1 - 2.0**-40  # so that rounding cannot break a limit that is met exactly


class CartProblem(NamedTuple):
    """The targets and settings of a fit in the form that backends search. Several growers can share one."""

    config: TreeConfig
    outcome: Outcome
    cuts: list[FeatureCuts]
    directions: np.ndarray | None  # [feature], under monotone constraints
    search: ImpuritySearch
    weight_scale: float  # integer steps in a weight of 1
    gain_scale: float  # integer steps in a fall of 1 in weight times impurity


def prepare_problem(data: CartData, most_weight: float = 0, reweighs: bool = False) -> CartProblem:
    """Round the weights and targets to integers whose sums cannot overflow.

    `most_weight` is the largest total weight of a tree, if that can exceed the sum of the rows' weights. `reweighs`
    says that `CartGrower.reweigh` will be called.
    """
    config, outcome = data.config, data.outcome
    values, weights = outcome.values, outcome.weights
    n_rows, n_outputs = values.shape
    total = max(mean(weights, None) * n_rows / _ROUNDING_ALLOWANCE, most_weight)
    weight_scale = 2.0**_SUM_BITS * normaliser(total)
    weight_steps = np.empty(n_rows, np.int64)
    _round_weights(weights, weight_scale, weight_steps)
    channels = np.empty(0, np.int32)
    amounts = np.empty(0, np.int64)
    channel_starts = FIRST_VALUE + outcome.value_starts
    gain_scale = weight_scale * n_outputs / (BITS_PER_NAT if outcome.criterion == ENTROPY else 1)
    if outcome.criterion == VARIANCE:
        # Subtract a middle value, so that a large offset in y costs no precision.
        centred = values - [distinct[len(distinct) // 2] for distinct in map(np.unique, values.T)]
        amounts, unit = _round_values(centred, weights, total, weight_scale)
        gain_scale *= unit * unit
    elif outcome.criterion == POISSON:
        amounts, unit = _round_values(values, weights, total, weight_scale)
        gain_scale *= unit
    else:
        channels = np.ascontiguousarray(values + channel_starts[:-1], np.int32)
    weight_stride = int(reweighs or weight_steps.min() < weight_steps.max())
    arrays = channel_starts, channels, amounts, weight_steps
    min_leaf_rows = _count_rows(config.min_samples_leaf, n_rows)
    lots = extend_lots(number_lots(data.table.schema), len(data.cuts))
    n_lots = count_lots(lots)
    search = ImpuritySearch(
        targets=Targets(outcome.criterion, n_outputs, int(channel_starts[-1]), *arrays, weight_stride),
        kinds=_number_kinds(outcome),
        n_features=len(data.cuts),
        n_lots=n_lots,
        n_drawn_lots=_count_drawn_lots(config.max_features, n_lots, len(lots)),
        first_part=data.table.schema.n_columns,
        n_parts=len(lots) - n_lots,
        lots=lots,
        next_in_lot=chain_lots(lots, NONE),
        last_cycles=find_last_cycles(data.table.schema, data.cuts),
        shuffles_lots=config.shuffles_lots,
        min_split_rows=max(_count_rows(config.min_samples_split, n_rows), 2 * min_leaf_rows),
        min_leaf_rows=min_leaf_rows,
        n_ranks=1 + int(config.max_surrogates or _DEFAULT_SURROGATES) if config.missing == "surrogate" else 0,
        draws_cuts=config.splitter == "random",
    )
    return CartProblem(config, outcome, data.cuts, data.directions, search, weight_scale, gain_scale)


def _count_rows(given: float, n_rows: int) -> int:
    return int(given) if isinstance(given, Integral) else math.ceil(given * n_rows)


def _count_drawn_lots(max_features: Any, n_lots: int, n_features: int) -> int:
    if isinstance(max_features, Integral):
        if int(max_features) > n_features:  # a user may well have counted the calendar parts
            raise ValueError(f"max_features is {max_features}, but X has only {n_lots} feature(s).")
        return min(int(max_features), n_lots)
    named = {None: n_lots, "sqrt": math.isqrt(n_lots), "log2": n_lots.bit_length() - 1}
    return max(named[max_features] if max_features in named else int(max_features * n_lots), 1)


def _number_kinds(outcome: Outcome) -> np.ndarray:
    """Return a number for each row that is equal for equal targets. A single output's classes already are such."""
    values = outcome.values
    if values.shape[1] > 1 or is_for_numbers(outcome.criterion):
        values = np.unique(values, return_inverse=True, axis=0 if values.shape[1] > 1 else None)[1]
    return values.reshape(-1).astype(np.int32)


@entry_point
def _round_weights(weights: Float64Array, scale: float, steps: Int64Array) -> None:
    for row in range(len(weights)):
        steps[row] = max(int(weights[row] * scale), 1)


def _round_values(values: np.ndarray, weights: np.ndarray, total: float, scale: float) -> tuple[np.ndarray, float]:
    """Return the weighted values as integers, and the power of two by which the values were scaled."""
    unit = normaliser(float(np.abs(values).max()))
    if total <= _MAX_WHOLE_WEIGHT and (weights == np.floor(weights)).all():  # so they equal repeated rows exactly
        amounts = np.rint(values * unit * scale).astype(np.int64) * weights.astype(np.int64)[:, None]
    else:
        amounts = np.rint(values * unit * (weights * scale)[:, None]).astype(np.int64)
    return np.ascontiguousarray(amounts), unit


class CartGrower:
    def __init__(
        self, backend: Backend, bins: Bins, problem: CartProblem, n_trees: int, cancelled: Event | None = None
    ) -> None:
        self.problem = problem
        self._outcome = problem.outcome
        depth, leaves = problem.config.max_depth, problem.config.max_leaf_nodes
        self._shape = Shape(depth and int(depth), leaves and int(leaves), by_gain=True)
        self._cut_table = make_cut_table(problem.cuts)
        self._weight_steps = problem.search.targets.weights
        self._is_categorical = bins.is_categorical
        self._key = key_for(problem.config.seed, Purpose.NODE_FEATURES)
        if problem.search.n_ranks:
            bins = backend.import_bins(_with_spare_column(backend.export_bins(bins)))
        has_unit_weights = not problem.search.targets.weight_stride and bool((problem.outcome.weights == 1).all())
        may_tally = has_unit_weights and not is_for_numbers(problem.outcome.criterion)
        limits = self._shape.max_depth, self._shape.max_leaves, n_trees, cancelled, problem.directions
        self._growth = backend.start_impurity_growth(bins, ImpurityProblem(problem.search, *limits, may_tally))
        self.trees_per_batch = self._growth.trees_per_batch

    def reweigh(self, weights: np.ndarray) -> None:
        """Set new weights for a classifier's next trees. Their sum must not exceed what `prepare_problem` allowed."""
        assert self.problem.search.targets.weight_stride, "the problem was not prepared for new weights"
        self._outcome = self._outcome._replace(weights=weights)
        self._weight_steps = np.empty(len(weights), np.int64)
        _round_weights(weights, self.problem.weight_scale, self._weight_steps)
        self._growth.set_weights(self._weight_steps)

    def grow(self, tree: int, counts: np.ndarray) -> tuple[Cart, np.ndarray | None]:
        """Grow one tree, given how often it draws each row as int32.

        It comes with the leaves of the rows that it drew, if it was not pruned and the problem allows new weights.
        """
        [finish] = self.grow_batch(tree, counts[None])
        return finish()

    def grow_batch(
        self, first_tree: int, counts: np.ndarray | Bootstrap
    ) -> Iterator[Later[tuple[Cart, np.ndarray | None]]]:
        """Grow a batch of trees, and return for each a function that finishes it, on any thread.

        An array of `counts` is [tree][row]. Iterate over the result before growing the next batch. On the CPU, also
        call the functions before then, as the next batch uses the same memory.
        """
        totals = self._weigh_trees(counts)
        limits = [self._limits(first_tree + index, total) for index, total in enumerate(totals)]
        self._growth.set_trees(counts, np.array(limits, TREE_LIMITS))
        grow_in_place(self._growth, Order(0, 0, len(limits)), self._shape)
        outcome = self._outcome
        return (partial(self._finish, grown, outcome) for grown in self._growth.read_carts())

    def _finish(self, grown: GrownCart, outcome: Outcome) -> tuple[Cart, np.ndarray | None]:
        cart = finish_cart(grown, outcome, self._cut_table, self._is_categorical)
        if (directions := self.problem.directions) is not None:
            _make_monotone(cart, directions)
        if alpha := float(self.problem.config.ccp_alpha):
            return prune_at(cart, self.find_path(cart), alpha), None
        return cart, grown.leaves

    def find_path(self, cart: Cart) -> PruningPath:
        """Return the steps by which pruning would cut the tree back, under `prune_criterion`."""
        if self.problem.config.prune_criterion is None:
            return find_path(cart, cart.impurities)
        top_fractions = np.maximum.reduceat(cart.values, self._outcome.value_starts[:-1], axis=1)
        return find_path(cart, 1 - np.cumsum(top_fractions, axis=1)[:, -1] / top_fractions.shape[1])

    def _weigh_trees(self, counts: np.ndarray | Bootstrap) -> list[int]:
        """Return each tree's total weight in integer steps. It may be given as 0 if no limit depends on it."""
        if isinstance(counts, Bootstrap):
            assert not self.problem.search.targets.weight_stride, "a bootstrap has chances in place of weights"
            return [int(self._weight_steps[0]) * counts.n_draws] * len(counts.keys)
        has_limits = self.problem.config.min_weight_fraction_leaf or self.problem.config.min_impurity_decrease
        return [int(self._weight_steps @ each) if has_limits else 0 for each in counts]

    def _limits(self, tree: int, weight_steps: int) -> tuple[int, int, float]:
        problem, total = self.problem, weight_steps * _ROUNDING_ALLOWANCE
        decrease, fraction = float(problem.config.min_impurity_decrease), float(problem.config.min_weight_fraction_leaf)
        min_gain = decrease and decrease * (total / problem.weight_scale) * problem.gain_scale
        return random_bits(self._key, tree), math.ceil(fraction * total), min_gain


def _make_monotone(cart: Cart, directions: np.ndarray) -> None:
    """Clamp the tree's values to the constraints. For two classes, those apply to the second class's fraction."""
    enforce_directions(cart._replace(values=cart.values[:, -1:]), directions)
    if cart.values.shape[1] == 2:
        cart.values[:, 0] = 1 - cart.values[:, 1]


def _with_spare_column(bins: Bins) -> Bins:
    if bins.is_sparse:
        raise ValueError('missing="surrogate" cannot be used with a sparse X. Leave missing out, or make X dense.')
    return bins._replace(
        columns=np.pad(np.ascontiguousarray(bins.columns), [(0, 1), (0, 0)]),
        bin_offsets=np.append(bins.bin_offsets, bins.bin_offsets[-1] + N_SIDE_BINS),
        is_categorical=np.append(bins.is_categorical, False),
    )
