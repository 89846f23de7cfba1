"""Packing a tree into under half its bytes by dropping what can be computed again. Forests and files use this."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.cart.tree import Cart, weigh_split
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Float64Array, Int32Array
from gpuboost.trees.forest import FITTED_NODE, FittedNodeArray


class PackedCart(NamedTuple):
    """A packed tree. Its whole numbers have the narrowest type that holds them."""

    trees: np.ndarray
    features: np.ndarray  # [node]
    thresholds: np.ndarray  # [split]
    missing_goes_left: np.ndarray  # [split]
    is_categorical: np.ndarray  # [split], or empty if no split is categorical
    leaf_weights: np.ndarray
    leaf_row_counts: np.ndarray
    values: np.ndarray
    left_categories: np.ndarray
    impurities: np.ndarray
    surrogates: np.ndarray


class PackedCarts(Sequence[Cart]):
    """A sequence of packed trees, which unpacks a tree whenever it is asked for one."""

    def __init__(self, packed: Iterable[PackedCart]) -> None:
        self.packed = list(packed)

    def __len__(self) -> int:
        return len(self.packed)

    def __getitem__(self, index: Any) -> Any:
        return PackedCarts(self.packed[index]) if isinstance(index, slice) else unpack(self.packed[index])


def list_packed(carts: Sequence[Cart]) -> list[PackedCart]:
    return carts.packed[:] if isinstance(carts, PackedCarts) else list(map(pack, carts))


def pack(cart: Cart) -> PackedCart:
    nodes = cart.nodes
    features = nodes["feature"].astype(np.min_scalar_type(-1 - max(int(nodes["feature"].max()), 0)))
    splits, leaves = np.flatnonzero(features != NONE), np.flatnonzero(features == NONE)
    return PackedCart(
        trees=cart.trees,
        features=features,
        thresholds=nodes["threshold"][splits],
        missing_goes_left=nodes["missing_goes_left"][splits] != 0,
        is_categorical=nodes["category_set"][splits[: len(splits) if len(cart.left_categories) else 0]] != NONE,
        leaf_weights=_narrow(nodes["weight"][leaves]),
        leaf_row_counts=_narrow(cart.row_counts[leaves]),
        values=cart.values,
        left_categories=cart.left_categories,
        impurities=cart.impurities,
        surrogates=cart.surrogates,
    )


def _narrow(sizes: np.ndarray) -> np.ndarray:
    is_whole = sizes.min() >= 0 and sizes.max() < 2**32 and (sizes == np.floor(sizes)).all()
    return sizes.astype(np.min_scalar_type(int(sizes.max()))) if is_whole else sizes


def unpack(packed: PackedCart) -> Cart:
    splits, leaves = np.flatnonzero(packed.features != NONE), np.flatnonzero(packed.features == NONE)
    nodes, row_counts = np.zeros(len(packed.features), FITTED_NODE), np.zeros(len(packed.features), np.int32)
    nodes["feature"], nodes["left_child"], nodes["category_set"] = packed.features, NONE, NONE
    nodes["left_child"][splits] = np.arange(1, len(nodes), 2)
    nodes["threshold"][splits] = packed.thresholds
    nodes["missing_goes_left"][splits] = packed.missing_goes_left
    nodes["category_set"][splits[np.flatnonzero(packed.is_categorical)]] = np.arange(len(packed.left_categories))
    nodes["weight"][leaves], row_counts[leaves] = packed.leaf_weights, packed.leaf_row_counts
    sum_from_leaves(nodes, packed.impurities, row_counts)
    figures = packed.impurities, row_counts, packed.surrogates
    return Cart(packed.trees, nodes, packed.values, packed.left_categories, *figures)


@entry_point
def sum_from_leaves(nodes: FittedNodeArray, impurities: Float64Array, row_counts: Int32Array) -> None:
    """Fill in each split's weight, row count and gain, and each node's cover, from the leaves up."""
    for index in range(len(nodes) - 1, -1, -1):
        left = nodes[index].left_child
        if left != NONE:
            nodes[index].weight = nodes[left].weight + nodes[left + 1].weight
            row_counts[index] = row_counts[left] + row_counts[left + 1]
        weigh_split(nodes, impurities, index)
