"""A fitted tree's surrogate splits, and their translation into plain forks, so that prediction needs nothing new."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.formulas.cuts import CutTable
from gpuboost.formulas.layouts.records import CATEGORY_WORDS, NONE
from gpuboost.trees.forest import FITTED_NODE

# A split that has surrogates takes several such records: its own, and then its surrogates' from best to worst.
SURROGATE = np.dtype(
    [
        ("threshold", np.float64),
        ("agreement", np.float64),  # the fraction of the weight that goes the same way as under the split
        ("node", np.int32),
        ("feature", np.int32),
        ("is_categorical", np.int32),
        ("is_swapped", np.int32),  # whether the rows that pass the test go to the right child
        ("left_categories", np.uint32, (CATEGORY_WORDS,)),
        ("seen_categories", np.uint32, (CATEGORY_WORDS,)),  # the next surrogate decides any other category
    ]
)
NO_SURROGATES = np.empty(0, SURROGATE)

_TEST, _NEXT, _TO_RIGHT, _TO_LEFT, _N_FORKS = range(5)  # the forks that each SURROGATE record becomes


class Forks(NamedTuple):
    """One tree in the form that `join_trees` takes. Several paths may lead to the same node."""

    trees: np.ndarray
    nodes: np.ndarray
    values: np.ndarray
    left_categories: np.ndarray


def list_surrogates(nodes: np.ndarray, ranked: np.ndarray, cuts: CutTable, is_categorical: np.ndarray) -> np.ndarray:
    """Return a tree's SURROGATE records, given each node's SPLIT records as [node][rank], with its own split first."""
    is_used = (ranked["feature"] != NONE) & (nodes["feature"] != NONE)[:, None]
    owners, ranks = np.nonzero(is_used & is_used[:, 1:].any(axis=1, keepdims=True))
    splits = ranked[owners, ranks]
    table = np.zeros(len(owners), SURROGATE)
    has_categories = is_categorical[splits["feature"]]
    edges = cuts.upper_edges[cuts.bin_offsets[splits["feature"]] + splits["bin"] * ~has_categories]
    table["threshold"] = np.where(has_categories, 0.0, np.where(ranks == 0, nodes["threshold"][owners], edges))
    table["node"], table["feature"], table["agreement"] = owners, splits["feature"], splits["score"]
    table["is_categorical"], table["is_swapped"] = has_categories, splits["middle"] < 0
    for name in ("left_categories", "seen_categories"):
        table[name][has_categories] = splits[name][has_categories]
    return table


def expand_surrogates(cart: Any, values: np.ndarray) -> Forks:
    """Return the tree with these `values`, and with its surrogates turned into ordinary forks.

    For each record, one fork asks whether the row has a known value of the feature. If so, a second fork tests that
    value. If not, the row goes on to the next record.
    """
    table = cart.surrogates
    n_nodes = len(cart.nodes)
    if not len(table):
        return Forks(cart.trees, cart.nodes, values, cart.left_categories)
    nodes = np.concatenate([cart.nodes, np.zeros(_N_FORKS * len(table), FITTED_NODE)])
    has_categories = nodes["category_set"] != NONE
    sets = np.zeros((len(nodes), CATEGORY_WORDS), np.uint32)
    sets[:n_nodes][has_categories[:n_nodes]] = cart.left_categories
    starts = n_nodes + _N_FORKS * np.arange(len(table))
    children = cart.nodes["left_child"][table["node"]]
    is_first = np.diff(table["node"], prepend=NONE) != 0
    is_last = np.roll(is_first, -1)

    def write(places: np.ndarray, left_children: Any, threshold: Any, categories: Any, rows: Any = ...) -> None:
        """Write forks that test the features of these `rows` of the table, and send missing values right."""
        nodes["feature"][places], has_categories[places] = table["feature"][rows], table["is_categorical"][rows]
        nodes["left_child"][places], nodes["threshold"][places] = left_children, threshold
        nodes["missing_goes_left"][places], sets[places] = False, categories

    def lead_to(places: np.ndarray, targets: np.ndarray, rows: Any = ...) -> None:
        """Write forks that send every row to `targets`."""
        write(places, targets, np.inf, ~np.uint32(0), rows)
        nodes["missing_goes_left"][places] = True

    last_resorts = children + 1 - cart.nodes["missing_goes_left"][table["node"]]
    entrances = np.where(is_first, table["node"], starts - _N_FORKS + _NEXT)
    write(entrances, starts + _TEST, np.inf, table["seen_categories"])
    if_passed = np.where(table["is_swapped"], starts + _TO_RIGHT, children)
    write(starts + _TEST, if_passed, table["threshold"], table["left_categories"])
    lead_to(starts + _TO_RIGHT, children + 1)
    lead_to(starts + _TO_LEFT, children)
    lead_to(starts[is_last] + _NEXT, last_resorts[is_last], is_last)
    nodes["category_set"] = np.where(has_categories, np.cumsum(has_categories) - 1, NONE)

    trees = cart.trees.copy()
    trees["n_nodes"], trees["depth"] = len(nodes), trees["depth"] * (np.bincount(table["node"]).max() + 2)
    return Forks(trees, nodes, np.pad(values, [(0, len(nodes) - n_nodes), (0, 0)]), sets[has_categories])
