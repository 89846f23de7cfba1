"""The fitted state of a single tree, a forest or AdaBoost."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost.backends.protocol import FeatureCuts, Predictor
from gpuboost.cart.draws import Draws
from gpuboost.cart.node_values import cast_votes
from gpuboost.cart.packing import PackedCart, list_packed, pack
from gpuboost.cart.surrogates import expand_surrogates
from gpuboost.cart.tree import Cart
from gpuboost.data.forgetting import CategoryUse, find_category_use
from gpuboost.data.schema import Schema
from gpuboost.data.target_statistics import Categories
from gpuboost.trees.forest import Forest, join_trees
from gpuboost.trees.renumbering import find_old_bins, renumber_sets, widen_categories, widen_features


@dataclass(frozen=True, eq=False)
class FittedCarts:
    carts: Sequence[Cart]
    categories: Categories
    schema: Schema
    classes: list[np.ndarray] | None  # for each output
    value_starts: np.ndarray
    max_bin: int
    seed: int
    device: str
    attributes: dict[str, Any] = field(default_factory=dict)  # the estimator's, if they do not follow from the trees
    votes_hard: bool = False
    estimator_weights: np.ndarray | None = None  # only for AdaBoost
    # Only a forest has the rest, for warm starts and `estimators_samples_`.
    cuts: list[FeatureCuts] = field(default_factory=list)
    draws: Draws | None = None
    kept_rows: np.ndarray | None = None

    @property
    def divisor(self) -> float:
        """Return the number by which the sum of the trees is divided to give their mean."""
        return len(self.carts) if self.estimator_weights is None else float(np.cumsum(self.estimator_weights)[-1])

    def clear_unused_columns(self) -> "FittedCarts":
        """Drop the bins of each unused column that has many categories. Call this when a fit ends."""
        use = self.find_category_use()
        categories, cuts = use.clear_tables(self.categories), use.clear_cuts(self.cuts)
        return replace(self, schema=use.trim_schema(self.schema), categories=categories, cuts=cuts)

    def as_saved(self) -> "FittedCarts":
        """Return the fit as a file holds it, without the names of categories that no tree needs."""
        return replace(self, schema=self.find_category_use().drop_names(self.schema))

    def renumber_carts(self, schema: Schema, categories: Categories) -> list[PackedCart]:
        """Return the trees of a forest, so that they predict the same with a warm start's columns and categories."""
        carts, width = list_packed(self.carts), self.schema.width
        if schema.width > width:
            for index, unpacked in enumerate(self.carts):
                nodes = unpacked.nodes.copy()
                nodes["feature"] = widen_features(nodes["feature"], width, schema)
                carts[index] = pack(unpacked._replace(nodes=nodes))
        known = widen_categories(self.categories, width, schema)
        old_bins = find_old_bins(known, categories)
        for index, cart in enumerate(carts if old_bins else ()):
            features = cart.features[np.isin(cart.features, list(known))]
            carts[index] = cart._replace(left_categories=renumber_sets(cart.left_categories, features, old_bins))
        return carts

    def find_category_use(self) -> CategoryUse:
        """Return the categories that the trees' splits and surrogates use."""
        if not self.categories:
            return CategoryUse({}, {})
        splits = [(each.features, each.surrogates["feature"]) for each in list_packed(self.carts)]
        features = np.concatenate([np.unique_values(each) for pair in splits for each in pair])
        return find_category_use(self.schema, [(self.categories, features)])

    def score_values(self, tree: int, cart: Cart) -> np.ndarray:
        """Return what each node of the tree adds to the sum that `divisor` then divides."""
        values = cart.values
        if self.estimator_weights is None:
            return cast_votes(values, self.value_starts) if self.votes_hard else values
        n_classes, weight = values.shape[1], self.estimator_weights[tree]
        scores = np.where(cast_votes(values, self.value_starts), weight, -weight / max(n_classes - 1, 1))
        return 2 * scores[:, 1:] if n_classes == 2 else scores

    def make_summing_forest(self) -> Forest:
        carts = list(self.carts)
        values = list(map(self.score_values, range(len(carts)), carts))
        return join_trees(list(map(expand_surrogates, carts, values)), np.zeros(values[0].shape[1]), self.categories)

    @cached_property
    def predictor(self) -> Predictor:
        return self.make_summing_forest().predictor

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "predictor"}  # it holds addresses


def join_leaf_numbers(carts: Sequence[Cart], categories: Categories) -> Forest:
    """Return a forest with an output for each tree: the number of the leaf that a row reaches."""
    numbered = [expand_surrogates(cart, np.arange(len(cart.nodes), dtype=np.float64)[:, None]) for cart in carts]
    return join_trees(numbered, np.zeros(len(carts)), categories)
