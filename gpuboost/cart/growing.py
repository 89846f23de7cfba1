"""Growing trees by impurity. Targets and limits become integers for the backend, and its trees are then pruned."""

import math
from collections.abc import Iterator
from functools import partial
from threading import Event
from typing import NamedTuple

import numpy as np

from gpuboost.backends.later import Later
from gpuboost.backends.layout import make_cut_table
from gpuboost.backends.protocol import Backend, Bins, Bootstrap, FeatureCuts, GrownCart, ImpurityProblem, Order
from gpuboost.cart.tree import BITS_PER_NAT, Cart, Outcome, finish_cart
from gpuboost.cart.weakest_link import PruningPath, find_path, prune_at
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
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Float64Array, Int64Array
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_bits
from gpuboost.trees.grower import Shape, grow_in_place
from gpuboost.trees.monotone import enforce_directions

_SUM_BITS = 60  # leaves one bit for rounding, and one for a value of up to twice its unit
_MAX_WHOLE_WEIGHT = 2**24
_ROUNDING_ALLOWANCE = 1 - 2.0**-40  # so that rounding cannot break a limit that is met exactly


class CartSettings(NamedTuple):
    shape: Shape
    min_split_rows: int
    min_leaf_rows: int
    min_weight_fraction: float
    min_decrease: float
    n_drawn_features: int
    shuffles_features: bool
    n_surrogates: int
    ccp_alpha: float
    prunes_by_error: bool
    seed: int
    draws_cuts: bool = False
    directions: np.ndarray | None = None  # [feature], under monotone constraints


class CartProblem(NamedTuple):
    """The targets and settings of a fit in the form that backends search. Several growers can share one."""

    outcome: Outcome
    settings: CartSettings
    cuts: list[FeatureCuts]
    search: ImpuritySearch
    weight_scale: float  # integer steps in a weight of 1
    gain_scale: float  # integer steps in a fall of 1 in weight times impurity


def prepare_problem(
    outcome: Outcome, settings: CartSettings, cuts: list[FeatureCuts], most_weight: float = 0, reweighs: bool = False
) -> CartProblem:
    """Round the weights and targets to integers whose sums cannot overflow.

    `most_weight` is the largest total weight of a tree, if that can exceed the sum of the rows' weights. `reweighs`
    says that `CartGrower.reweigh` will be called.
    """
    values = outcome.values
    weights = outcome.weights
    (n_rows, n_outputs) = outcome.values.shape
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
    search = ImpuritySearch(
        targets=Targets(outcome.criterion, n_outputs, int(channel_starts[-1]), *arrays, weight_stride),
        kinds=_number_kinds(outcome),
        n_features=len(cuts),
        n_drawn_features=settings.n_drawn_features,
        shuffles_features=settings.shuffles_features,
        min_split_rows=max(settings.min_split_rows, 2 * settings.min_leaf_rows),
        min_leaf_rows=settings.min_leaf_rows,
        n_ranks=settings.n_surrogates and 1 + settings.n_surrogates,
        draws_cuts=settings.draws_cuts,
    )
    return CartProblem(outcome, settings, cuts, search, weight_scale, gain_scale)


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


def path_of(cart: Cart, problem: CartProblem) -> PruningPath:
    if not problem.settings.prunes_by_error:
        return find_path(cart, cart.impurities)
    top_fractions = np.maximum.reduceat(cart.values, problem.outcome.value_starts[:-1], axis=1)
    return find_path(cart, 1 - np.cumsum(top_fractions, axis=1)[:, -1] / top_fractions.shape[1])


class CartGrower:
    def __init__(
        self, backend: Backend, bins: Bins, problem: CartProblem, n_trees: int, cancelled: Event | None = None
    ) -> None:
        self._problem = problem
        self._outcome = problem.outcome
        shape = problem.settings.shape
        self._cut_table = make_cut_table(problem.cuts)
        self._weight_steps = problem.search.targets.weights
        self._is_categorical = bins.is_categorical
        self._key = key_for(problem.settings.seed, Purpose.NODE_FEATURES)
        if problem.search.n_ranks:
            bins = backend.import_bins(_with_spare_column(backend.export_bins(bins)))
        has_unit_weights = not problem.search.targets.weight_stride and bool((problem.outcome.weights == 1).all())
        may_tally = has_unit_weights and not is_for_numbers(problem.outcome.criterion)
        limits = shape.max_depth, shape.max_leaves, n_trees, cancelled, problem.settings.directions
        self._growth = backend.start_impurity_growth(bins, ImpurityProblem(problem.search, *limits, may_tally))
        self.trees_per_batch = self._growth.trees_per_batch

    def reweigh(self, weights: np.ndarray) -> None:
        """Set new weights for a classifier's next trees. Their sum must not exceed what `prepare_problem` allowed."""
        assert self._problem.search.targets.weight_stride, "the problem was not prepared for new weights"
        self._outcome = self._outcome._replace(weights=weights)
        self._weight_steps = np.empty(len(weights), np.int64)
        _round_weights(weights, self._problem.weight_scale, self._weight_steps)
        self._growth.set_weights(self._weight_steps)

    def grow(self, first_tree: int, counts: np.ndarray) -> list[tuple[Cart, np.ndarray | None]]:
        """Grow a batch of trees, given how often each draws each row as int32 [tree][row].

        A tree comes with the leaves of the rows that it drew, if it was not pruned and the problem allows new weights.
        """
        return [finish() for finish in self.grow_unfinished(first_tree, counts)]

    def grow_unfinished(
        self, first_tree: int, counts: np.ndarray | Bootstrap
    ) -> Iterator[Later[tuple[Cart, np.ndarray | None]]]:
        """Grow a batch of trees, and return for each a function that finishes it, on any thread.

        Iterate over the result before growing the next batch. On the CPU, also call the functions before then, as the
        next batch uses the same memory.
        """
        totals = self._weigh_trees(counts)
        limits = [self._limits(first_tree + index, total) for index, total in enumerate(totals)]
        self._growth.set_trees(counts, np.array(limits, TREE_LIMITS))
        grow_in_place(self._growth, Order(0, 0, len(limits)), self._problem.settings.shape)
        outcome = self._outcome
        return (partial(self._finish, grown, outcome) for grown in self._growth.read_carts())

    def _finish(self, grown: GrownCart, outcome: Outcome) -> tuple[Cart, np.ndarray | None]:
        cart = finish_cart(grown, outcome, self._cut_table, self._is_categorical)
        if (directions := self._problem.settings.directions) is not None:
            _make_monotone(cart, directions)
        if alpha := self._problem.settings.ccp_alpha:
            return prune_at(cart, path_of(cart, self._problem), alpha), None
        return cart, grown.leaves

    def _weigh_trees(self, counts: np.ndarray | Bootstrap) -> list[int]:
        """Return each tree's total weight in integer steps. It may be given as 0 if no limit depends on it."""
        if isinstance(counts, Bootstrap):
            assert not self._problem.search.targets.weight_stride, "a bootstrap has chances in place of weights"
            return [int(self._weight_steps[0]) * counts.n_draws] * len(counts.keys)
        has_limits = self._problem.settings.min_weight_fraction or self._problem.settings.min_decrease
        return [int(self._weight_steps @ each) if has_limits else 0 for each in counts]

    def _limits(self, tree: int, weight_steps: int) -> tuple[int, int, float]:
        problem = self._problem
        settings = self._problem.settings
        total = weight_steps * _ROUNDING_ALLOWANCE
        min_gain = settings.min_decrease and settings.min_decrease * (total / problem.weight_scale) * problem.gain_scale
        return random_bits(self._key, tree), math.ceil(settings.min_weight_fraction * total), min_gain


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
