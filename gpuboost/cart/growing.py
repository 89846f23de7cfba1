"""Growing trees by impurity: the targets as integers, the limits in their units, and pruning."""

import math
from functools import partial
from threading import Event
from typing import NamedTuple

import numpy as np

from gpuboost.backends.later import Later
from gpuboost.backends.layout import make_cut_table
from gpuboost.backends.protocol import Backend, Bins, FeatureCuts, ImpurityProblem, Order
from gpuboost.cart.tree import BITS_PER_NAT, Cart, GrownCarts, Outcome, finish_cart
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
)
from gpuboost.formulas.cart.surrogates import N_SIDE_BINS
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Float64Array, Int64Array
from gpuboost.formulas.runtime.randomness import Purpose, key_for, random_bits
from gpuboost.trees.grower import Shape, grow
from gpuboost.trees.monotone import enforce_directions

_SUM_BITS = 60  # with a bit to spare for rounding, and one for a value up to twice its unit
_MAX_WHOLE_WEIGHT = 2**24
_ROUNDING_ALLOWANCE = 1 - 2.0**-40  # a limit that is met exactly is met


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
    """What any number of growers share."""

    outcome: Outcome
    settings: CartSettings
    cuts: list[FeatureCuts]
    search: ImpuritySearch
    weight_scale: float  # integer steps in a weight of 1
    gain_scale: float  # and in a fall of 1 in weight times impurity


def prepare_problem(
    outcome: Outcome, settings: CartSettings, cuts: list[FeatureCuts], most_weight: float = 0, reweighs: bool = False
) -> CartProblem:
    """`most_weight` bounds a tree's total, if that can exceed the sum of the weights."""
    values = outcome.values
    weights = outcome.weights
    (n_rows, n_outputs) = outcome.values.shape
    total = max(mean(weights, None) * n_rows / _ROUNDING_ALLOWANCE, most_weight)
    weight_scale = 2.0**_SUM_BITS * normaliser(total)
    weight_steps = np.empty(n_rows, np.int64)
    _round_weights(weights, weight_scale, weight_steps)
    kinds = np.unique(values, return_inverse=True, axis=0 if n_outputs > 1 else None)[1].reshape(-1)
    channels = np.empty(0, np.int32)
    amounts = np.empty(0, np.int64)
    channel_starts = FIRST_VALUE + outcome.value_starts
    gain_scale = weight_scale * n_outputs / (BITS_PER_NAT if outcome.criterion == ENTROPY else 1)
    if outcome.criterion == VARIANCE:
        # Around a middle value, so that an offset costs no precision.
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
        kinds=kinds.astype(np.int32),
        n_features=len(cuts),
        n_drawn_features=settings.n_drawn_features,
        shuffles_features=settings.shuffles_features,
        min_split_rows=max(settings.min_split_rows, 2 * settings.min_leaf_rows),
        min_leaf_rows=settings.min_leaf_rows,
        n_ranks=settings.n_surrogates and 1 + settings.n_surrogates,
        draws_cuts=settings.draws_cuts,
    )
    return CartProblem(outcome, settings, cuts, search, weight_scale, gain_scale)


@entry_point
def _round_weights(weights: Float64Array, scale: float, steps: Int64Array) -> None:
    for row in range(len(weights)):
        steps[row] = max(int(weights[row] * scale), 1)


def _round_values(values: np.ndarray, weights: np.ndarray, total: float, scale: float) -> tuple[np.ndarray, float]:
    """Weighted. Also returns the steps' unit."""
    unit = normaliser(float(np.abs(values).max()))
    if total <= _MAX_WHOLE_WEIGHT and (weights == np.floor(weights)).all():  # then they equal repeated rows exactly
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
        limits = shape.max_depth, shape.max_leaves, n_trees, cancelled, problem.settings.directions
        self._growth = backend.start_impurity_growth(bins, ImpurityProblem(problem.search, *limits))
        self.trees_per_batch = self._growth.trees_per_batch

    def reweigh(self, weights: np.ndarray) -> None:
        """For classes. They must not add up to more than the problem allowed for."""
        assert self._problem.search.targets.weight_stride, "the problem was not prepared for new weights"
        self._outcome = self._outcome._replace(weights=weights)
        self._weight_steps = np.empty(len(weights), np.int64)
        _round_weights(weights, self._problem.weight_scale, self._weight_steps)
        self._growth.set_weights(self._weight_steps)

    def grow(self, first_tree: int, counts: np.ndarray) -> list[tuple[Cart, np.ndarray | None]]:
        """A tree for each row of the int32 `counts`, with the leaves of the rows that it drew unless it was pruned."""
        return [finish() for finish in self.grow_unfinished(first_tree, counts)]

    def grow_unfinished(self, first_tree: int, counts: np.ndarray) -> list[Later[tuple[Cart, np.ndarray | None]]]:
        """Any thread can finish these. On the CPU that must be before the next batch, which uses the same memory."""
        problem = self._problem
        growth = self._growth
        n_trees = len(counts)
        limits = [self._limits(first_tree + index, each) for index, each in enumerate(counts)]
        growth.set_trees(counts, np.array(limits, TREE_LIMITS))
        nodes = grow(growth, Order(0, 0, n_trees), problem.settings.shape, ()).nodes
        ranked_splits = growth.read_ranked_splits(len(nodes)) if problem.search.n_ranks else None
        grown = GrownCarts(nodes, growth.read_leaves(n_trees), counts, ranked_splits)
        return [partial(self._finish, grown, root, self._outcome) for root in range(n_trees)]

    def _finish(self, grown: GrownCarts, root: int, outcome: Outcome) -> tuple[Cart, np.ndarray | None]:
        cart, leaves = finish_cart(grown, root, outcome, self._cut_table, self._is_categorical)
        if (directions := self._problem.settings.directions) is not None:
            _make_monotone(cart, directions)
        if alpha := self._problem.settings.ccp_alpha:
            return prune_at(cart, path_of(cart, self._problem), alpha), None
        return cart, leaves

    def _limits(self, tree: int, counts: np.ndarray) -> tuple[int, int, float]:
        problem = self._problem
        settings = self._problem.settings
        has_limits = settings.min_weight_fraction or settings.min_decrease
        total = int(self._weight_steps @ counts) * _ROUNDING_ALLOWANCE if has_limits else 0
        min_gain = settings.min_decrease and settings.min_decrease * (total / problem.weight_scale) * problem.gain_scale
        return random_bits(self._key, tree), math.ceil(settings.min_weight_fraction * total), min_gain


def _make_monotone(cart: Cart, directions: np.ndarray) -> None:
    """Of two classes, it is the second's fraction that keeps the order."""
    enforce_directions(cart._replace(values=cart.values[:, -1:]), directions)
    if cart.values.shape[1] == 2:
        cart.values[:, 0] = 1 - cart.values[:, 1]


def _with_spare_column(bins: Bins) -> Bins:
    if bins.is_sparse:
        raise ValueError('missing="surrogate" needs a dense table, but X is sparse.')
    return bins._replace(
        columns=np.pad(np.ascontiguousarray(bins.columns), [(0, 1), (0, 0)]),
        bin_offsets=np.append(bins.bin_offsets, bins.bin_offsets[-1] + N_SIDE_BINS),
        is_categorical=np.append(bins.is_categorical, False),
    )
