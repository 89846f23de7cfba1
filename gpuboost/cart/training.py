"""Fitting a single tree, a forest or AdaBoost, given its configuration and the user's inputs."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm import tqdm

from gpuboost.cart.adaboost import boost
from gpuboost.cart.config import AdaBoostConfig, ForestConfig, TreeConfig
from gpuboost.cart.fitted import FittedCarts
from gpuboost.cart.forests import grow_forest, plan_forest
from gpuboost.cart.growing import CartGrower, prepare_problem
from gpuboost.cart.out_of_bag import judge_out_of_bag
from gpuboost.cart.packing import PackedCarts
from gpuboost.cart.pruning_folds import try_alphas
from gpuboost.cart.training_data import CartData, read_cart_data
from gpuboost.cart.tree import Cart
from gpuboost.cart.weakest_link import PruningPath, prune_at
from gpuboost.data.labels import Inputs
from gpuboost.data.sums import normaliser

_MOST_PADDED = 10**6  # a larger n_estimators of AdaBoost only means "no limit"


def train_tree(config: TreeConfig, inputs: Inputs) -> FittedCarts:
    """Grow one tree on all rows, and prune it at the given or cross-validated `ccp_alpha`."""
    with ExitStack() as clean_up:
        data = read_cart_data(config, inputs, clean_up)
        grower, cart = _grow_unpruned(data)
        attributes: dict[str, Any] = {"max_features_": grower.problem.search.n_drawn_lots}
        attributes["ccp_alpha_"] = config.ccp_alpha
        if config.ccp_alpha:
            path = grower.find_path(cart)
            if config.ccp_alpha == "cv":
                trials = try_alphas(data, grower, path)
                attributes["ccp_alpha_"] = trials.choose_alpha(config.ccp_rule == "one_standard_error")
                attributes["cv_results_"] = trials._asdict()
            cart = prune_at(cart, path, attributes["ccp_alpha_"])
        return data.make_fitted([cart], attributes=attributes)


def find_pruning_path(config: TreeConfig, inputs: Inputs) -> PruningPath:
    """Grow one tree on all rows, and return the steps by which pruning would cut it back to its root."""
    with ExitStack() as clean_up:
        grower, cart = _grow_unpruned(read_cart_data(config, inputs, clean_up))
    return grower.find_path(cart)


def _grow_unpruned(data: CartData) -> tuple[CartGrower, Cart]:
    problem = prepare_problem(data._replace(config=replace(data.config, ccp_alpha=0.0)))
    grower = CartGrower(data.backend, data.bins, problem, 1)
    growing = map(grower.grow, [0], [np.ones(data.bins.n_rows, np.int32)])  # lazy, so that the bar opens first
    [(cart, _)] = _show_progress(data.config, growing, 1, data.devices[:1])
    return grower, cart


def train_forest(config: ForestConfig, inputs: Inputs, earlier: FittedCarts | None) -> FittedCarts:
    """Grow a forest, or add trees to an `earlier` one until it has `n_estimators`."""
    with ExitStack() as clean_up:
        data = read_cart_data(config, inputs, clean_up, earlier)
        plan = plan_forest(config, data)
        draws_alike = earlier is None or _are_equal(plan.draws, earlier.draws)
        if config.oob_score and not draws_alike:
            raise ValueError("With warm_start, oob_score needs the rows, weights and max_samples of the earlier fits.")
        carts = [] if earlier is None else earlier.renumber_carts(data.table.schema, data.categories)
        if trees := range(len(carts), int(config.n_estimators)):
            grown = dict(_show_progress(config, grow_forest(data, plan, trees, clean_up), len(trees), data.devices))
            carts += [grown[tree] for tree in trees]
        fitted = data.make_fitted(
            PackedCarts(carts),
            votes_hard=config.voting == "hard",
            cuts=data.table.cuts,
            draws=plan.draws if draws_alike else None,
            kept_rows=data.labels.kept_rows,
        )
        if config.oob_score:
            return replace(fitted, attributes=judge_out_of_bag(fitted, data, plan.draws, config.oob_score))
        return fitted


def _are_equal(draws: Sequence[Any], other: Sequence[Any] | None) -> bool:
    return other is not None and all(map(np.array_equal, draws, other))


def train_adaboost(config: AdaBoostConfig, inputs: Inputs) -> FittedCarts:
    """Boost up to `n_estimators` trees, ending early at one that is perfect or no better than chance."""
    n_wanted = min(int(config.n_estimators), sys.maxsize)
    with ExitStack() as clean_up:
        data = read_cart_data(config, inputs, clean_up)
        if data.labels.n_outputs > 1:
            raise ValueError(f"y should be a 1d array, but has {data.labels.n_outputs} columns.")
        weights = data.outcome.weights * normaliser(data.outcome.weights.max())
        members = list(_show_progress(config, boost(config, data, weights), n_wanted, data.devices[:1]))
    if not members:
        raise ValueError("AdaBoost's first tree is no better than chance, so there is nothing to boost.")
    carts, estimator_weights, errors, vote_errors = zip(*members, strict=True)
    n_unused = n_wanted - len(carts) if n_wanted <= _MOST_PADDED else 0
    attributes = {
        "estimator_weights_": np.pad(estimator_weights, (0, n_unused)),
        "estimator_errors_": np.pad(errors, (0, n_unused), constant_values=1),
        "ensemble_errors_": np.array(vote_errors),
        "sample_weight_": data.spread(weights, 0.0),
    }
    return data.make_fitted(list(carts), estimator_weights=np.array(estimator_weights), attributes=attributes)


def _show_progress(config: TreeConfig, trees: Iterable[Any], total: int, devices: Sequence[str]) -> Iterator[Any]:
    title = f"Growing on {', '.join(devices)}"
    yield from tqdm(trees, total=total, desc=title, unit="tree") if config.verbose else trees
