"""Sending rows down trees that were grown by impurity, to predict them or to find their leaves."""

from collections.abc import Sequence

import numpy as np

from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Bins, FeatureCuts
from gpuboost.cart.surrogates import expand_surrogates
from gpuboost.cart.tree import Cart
from gpuboost.data.binning.unbinning import unbin
from gpuboost.data.target_statistics import Categories, categories_of
from gpuboost.trees.forest import Forest, join_trees


def join_carts(carts: Sequence[Cart], values: Sequence[np.ndarray], n_outputs: int, categories: Categories) -> Forest:
    """Return a forest of the trees with these `values`. With fewer values than outputs, trees take outputs in turn."""
    return join_trees(list(map(expand_surrogates, carts, values)), np.zeros(n_outputs), categories)


def join_leaf_numbers(carts: Sequence[Cart], categories: Categories) -> Forest:
    """Return a forest with an output for each tree: the number of the leaf that a row reaches."""
    return join_carts(
        carts, [np.arange(len(cart.nodes), dtype=np.float64)[:, None] for cart in carts], len(carts), categories
    )


class LeafFinder:
    """A finder of the training rows' leaves. It works on the host, as a single tree is not worth an upload."""

    def __init__(self, host_bins: Bins, cuts: list[FeatureCuts], n_jobs: int | None) -> None:
        self._n_jobs = n_jobs
        self._categories = categories_of(cuts, host_bins.is_categorical)
        self._matrix = unbin(host_bins, cuts)

    def find(self, cart: Cart) -> np.ndarray:
        predictor = join_leaf_numbers([cart], self._categories).predictor
        with open_backend("cpu", self._n_jobs) as host:
            return host.add_trees(self._matrix, predictor, range(1), None)[:, 0].astype(np.intp)
