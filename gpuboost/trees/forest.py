"""The one form in which fitted trees are kept: flat host arrays, whose splits refer to the user's own columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any

import numpy as np

from gpuboost.backends.protocol import Predictor
from gpuboost.data.target_statistics import Categories
from gpuboost.formulas.layouts.records import CATEGORY_WORDS, MAX_CATEGORY_BINS, MISSING_BIN, NONE, WALK
from gpuboost.formulas.prediction.walks import FORK, Walker
from gpuboost.formulas.runtime.pointers import ArrayOf

# Each tree's nodes are numbered from 0, level by level and left to right. The record is unaligned, so that it has no
# padding and equal trees have equal bytes.
FITTED_NODE = np.dtype(
    [
        ("threshold", np.float64),  # a number goes left if it is at most this
        ("gain", np.float64),
        ("cover", np.float64),  # the sum of the training rows' hessians
        ("weight", np.float64),  # the sum of their weights
        ("feature", np.int32),  # NONE in a leaf
        ("left_child", np.int32),  # the right child follows it
        ("category_set", np.int32),  # the row of `left_categories` for a categorical split, otherwise NONE
        ("missing_goes_left", np.int32),
    ]
)

FITTED_TREE = np.dtype([("n_nodes", np.int32), ("depth", np.int32), ("output", np.int32)])

FittedNodeArray = Annotated[np.ndarray, ArrayOf(FITTED_NODE)]
FittedTreeArray = Annotated[np.ndarray, ArrayOf(FITTED_TREE)]


@dataclass(frozen=True, eq=False)
class Forest:
    base_scores: np.ndarray  # [output]
    trees: np.ndarray  # FITTED_TREE records
    nodes: np.ndarray  # FITTED_NODE records, tree after tree
    values: np.ndarray  # [node][component]: what a leaf adds to its tree's output and those after it
    left_categories: np.ndarray  # [set][CATEGORY_WORDS]: a bit for each bin of `categories`; bit 0 is for missing
    categories: Categories  # a table for each categorical feature

    @property
    def trees_per_round(self) -> int:
        return len(self.base_scores) // self.values.shape[1]

    @property
    def n_rounds(self) -> int:
        return len(self.trees) // self.trees_per_round

    def split(self, trees_per_part: int) -> list["Forest"]:
        """Split the forest into runs of trees, which `join_trees` can put together again."""
        starts = np.concatenate([[0], np.cumsum(self.trees["n_nodes"])])[::trees_per_part]
        parts = []
        for index, (start, stop) in enumerate(pairwise(starts)):
            trees = self.trees[index * trees_per_part :][:trees_per_part]
            nodes = self.nodes[start:stop].copy()
            has_categories = nodes["category_set"] != NONE
            left_categories = self.left_categories[nodes["category_set"][has_categories]]
            nodes["category_set"][has_categories] = np.arange(len(left_categories))
            parts.append(
                Forest(self.base_scores, trees, nodes, self.values[start:stop], left_categories, self.categories)
            )
        return parts

    def take_rounds(self, start: int, stop: int) -> "Forest":
        """Return a forest of only these rounds, with the same base scores."""
        return join_trees(self.split(self.trees_per_round)[start:stop], self.base_scores, self.categories)

    @cached_property
    def predictor(self) -> Predictor:
        nodes, trees = self.nodes, self.trees
        roots = np.cumsum(trees["n_nodes"]) - trees["n_nodes"]
        is_split, has_categories = nodes["feature"] != NONE, nodes["category_set"] != NONE
        numeric = np.unique(nodes["feature"][is_split & ~has_categories])
        categorical = np.unique(nodes["feature"][has_categories])
        used_categories = [self.categories[feature] for feature in categorical]
        used_columns = np.array([*numeric, *(table.column for table in used_categories)], np.int64)
        # There is one spare entry at the end, for the index NONE of a leaf.
        position_of = np.zeros(nodes["feature"].max(initial=NONE) + 2, np.int32)
        position_of[np.concatenate([numeric, categorical])] = np.arange(len(used_columns))

        forks = np.empty(len(nodes), FORK)
        is_numeric = is_split & ~has_categories
        forks["threshold"] = np.where(is_numeric, nodes["threshold"], np.inf)
        forks["source"] = 2 * position_of[nodes["feature"]] + np.where(is_numeric, nodes["missing_goes_left"], 1)
        left_children = nodes["left_child"] + np.repeat(roots, trees["n_nodes"])
        forks["left"] = np.where(is_split, left_children, np.arange(len(nodes)))

        walks = np.empty(len(trees), WALK)
        walks["root"], walks["depth"], walks["output"] = roots, trees["depth"], trees["output"]
        walks["has_categories"] = np.logical_or.reduceat(has_categories, roots)
        return Predictor(
            Walker(
                n_outputs=len(self.base_scores),
                leaf_width=self.values.shape[1],
                n_used_columns=len(used_columns),
                n_numeric_columns=len(numeric),
                used_columns=used_columns,
                category_offsets=np.cumsum(
                    [0] * (len(numeric) + 1) + [len(x.bins) for x in used_categories], dtype=np.int64
                ),
                categories=np.concatenate([np.empty(0), *(table.categories for table in used_categories)]),
                category_bins=np.concatenate([np.empty(0, np.uint8), *(table.bins for table in used_categories)]),
                walks=walks,
                forks=forks,
                category_set_starts=(nodes["category_set"] + 1) * np.int32(CATEGORY_WORDS),
                right_categories=np.concatenate([np.zeros((1, CATEGORY_WORDS), np.uint32), ~self.left_categories]),
                values=np.ascontiguousarray(self.values),
                base_scores=self.base_scores,
            )
        )

    def __getstate__(self) -> dict[str, Any]:
        # The predictor holds addresses, which mean nothing in a copy.
        return {name: value for name, value in vars(self).items() if name != "predictor"}


def as_category_sets(forest: Forest) -> Forest:
    """Turn each cut through ordered buckets of categories into the set of buckets on its left."""
    nodes = forest.nodes.copy()
    has_categories = np.isin(nodes["feature"], list(forest.categories))
    is_cut = has_categories & (nodes["category_set"] == NONE)
    goes_left = np.arange(MAX_CATEGORY_BINS) <= nodes["threshold"][is_cut, None]
    goes_left[:, MISSING_BIN] = nodes["missing_goes_left"][is_cut]
    left_categories = np.empty((np.count_nonzero(has_categories), CATEGORY_WORDS), np.uint32)
    left_categories[~is_cut[has_categories]] = forest.left_categories
    left_categories[is_cut[has_categories]] = np.packbits(goes_left, axis=1, bitorder="little").view("<u4")
    nodes["category_set"][has_categories] = np.arange(len(left_categories))
    nodes["threshold"][is_cut] = 0.0
    return replace(forest, nodes=nodes, left_categories=left_categories)


def join_trees(parts: Sequence[Any], base_scores: np.ndarray, categories: Categories) -> Forest:
    """Join parts that have `trees`, `nodes`, `values` and `left_categories`. The trees take the outputs in turn."""
    # Join these as bytes, as numpy would compare the fields of structured arrays pair by pair.
    trees = np.concatenate([part.trees.view(np.uint8) for part in parts]).view(FITTED_TREE)
    nodes = np.concatenate([part.nodes.view(np.uint8) for part in parts]).view(FITTED_NODE)
    has_categories = nodes["category_set"] != NONE
    nodes["category_set"][has_categories] = np.arange(np.count_nonzero(has_categories))
    values = np.concatenate([part.values for part in parts])
    trees["output"] = np.arange(len(trees)) * values.shape[1] % len(base_scores)
    return Forest(
        base_scores, trees, nodes, values, np.concatenate([part.left_categories for part in parts]), categories
    )
