"""The one form in which fitted trees are kept: flat host arrays, which read the user's own columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Predictor
from gpuboost.data.target_statistics import Levels
from gpuboost.formulas.layouts.records import LEVEL_WORDS, MAX_LEVEL_BINS, MISSING_BIN, NONE, WALK
from gpuboost.formulas.prediction.walks import FORK, Walker

# Each tree's nodes are numbered from 0, level by level and left to right. Unaligned, so that it has no padding
# and equal trees have equal bytes.
FITTED_NODE = np.dtype(
    [
        ("threshold", np.float64),  # a number goes left if it is at most this
        ("gain", np.float64),
        ("cover", np.float64),  # the sum of the training rows' hessians
        ("weight", np.float64),  # and of their weights
        ("feature", np.int32),  # NONE in a leaf
        ("left_child", np.int32),  # the right child follows it
        ("level_set", np.int32),  # the row of `left_levels` for a categorical split, otherwise NONE
        ("missing_goes_left", np.int32),
    ]
)

FITTED_TREE = np.dtype([("n_nodes", np.int32), ("depth", np.int32), ("output", np.int32)])


@dataclass(frozen=True, eq=False)
class Forest:
    base_scores: np.ndarray  # [output]
    trees: np.ndarray  # of FITTED_TREE
    nodes: np.ndarray  # of FITTED_NODE, tree after tree
    values: np.ndarray  # [node][lane]: what a leaf adds to its tree's output and those after it
    left_levels: np.ndarray  # [set][LEVEL_WORDS]: a bit for each bin of `levels`, and bit 0 for missing values
    levels: Levels  # of each categorical feature

    @property
    def trees_per_round(self) -> int:
        return len(self.base_scores) // self.values.shape[1]

    @property
    def n_rounds(self) -> int:
        return len(self.trees) // self.trees_per_round

    def split(self, trees_per_part: int) -> list["Forest"]:
        """Into runs of trees that `join_trees` puts together again."""
        starts = np.concatenate([[0], np.cumsum(self.trees["n_nodes"])])[::trees_per_part]
        parts = []
        for index, (start, stop) in enumerate(pairwise(starts)):
            trees, nodes = self.trees[index * trees_per_part :][:trees_per_part], self.nodes[start:stop].copy()
            has_levels = nodes["level_set"] != NONE
            left_levels = self.left_levels[nodes["level_set"][has_levels]]
            nodes["level_set"][has_levels] = np.arange(len(left_levels))
            parts.append(Forest(self.base_scores, trees, nodes, self.values[start:stop], left_levels, self.levels))
        return parts

    @cached_property
    def predictor(self) -> Predictor:
        nodes, trees = self.nodes, self.trees
        roots = np.cumsum(trees["n_nodes"]) - trees["n_nodes"]
        is_split, has_levels = nodes["feature"] != NONE, nodes["level_set"] != NONE
        numeric = np.unique(nodes["feature"][is_split & ~has_levels])
        categorical = np.unique(nodes["feature"][has_levels])
        used_levels = [self.levels[feature] for feature in categorical]
        used_columns = np.array([*numeric, *(table.column for table in used_levels)], np.int64)
        # The spare last entry is the one that a leaf's NONE picks.
        position_of = np.zeros(nodes["feature"].max(initial=NONE) + 2, np.int32)
        position_of[np.concatenate([numeric, categorical])] = np.arange(len(used_columns))

        forks = np.empty(len(nodes), FORK)
        is_numeric = is_split & ~has_levels
        forks["threshold"] = np.where(is_numeric, nodes["threshold"], np.inf)
        forks["source"] = 2 * position_of[nodes["feature"]] + np.where(is_numeric, nodes["missing_goes_left"], 1)
        left_children = nodes["left_child"] + np.repeat(roots, trees["n_nodes"])
        forks["left"] = np.where(is_split, left_children, np.arange(len(nodes)))

        walks = np.empty(len(trees), WALK)
        walks["root"], walks["depth"], walks["output"] = roots, trees["depth"], trees["output"]
        walks["has_levels"] = np.logical_or.reduceat(has_levels, roots)
        return Predictor(
            Walker(
                n_outputs=len(self.base_scores),
                leaf_width=self.values.shape[1],
                n_used_columns=len(used_columns),
                n_numeric_columns=len(numeric),
                used_columns=used_columns,
                level_offsets=np.cumsum([0] * (len(numeric) + 1) + [len(x.bins) for x in used_levels], dtype=np.int64),
                levels=np.concatenate([np.empty(0), *(table.levels for table in used_levels)]),
                level_bins=np.concatenate([np.empty(0, np.uint8), *(table.bins for table in used_levels)]),
                walks=walks,
                forks=forks,
                level_set_starts=(nodes["level_set"] + 1) * np.int32(LEVEL_WORDS),
                right_levels=np.concatenate([np.zeros((1, LEVEL_WORDS), np.uint32), ~self.left_levels]),
                values=np.ascontiguousarray(self.values),
                base_scores=self.base_scores,
            )
        )

    def __getstate__(self) -> dict[str, Any]:
        # The predictor holds addresses, which mean nothing in a copy.
        return {name: value for name, value in vars(self).items() if name != "predictor"}


def as_level_sets(forest: Forest) -> Forest:
    """Turn each cut through ordered groups of levels into the set of groups on its left."""
    nodes = forest.nodes.copy()
    has_levels = np.isin(nodes["feature"], list(forest.levels))
    is_cut = has_levels & (nodes["level_set"] == NONE)
    goes_left = np.arange(MAX_LEVEL_BINS) <= nodes["threshold"][is_cut, None]
    goes_left[:, MISSING_BIN] = nodes["missing_goes_left"][is_cut]
    left_levels = np.empty((np.count_nonzero(has_levels), LEVEL_WORDS), np.uint32)
    left_levels[~is_cut[has_levels]] = forest.left_levels
    left_levels[is_cut[has_levels]] = np.packbits(goes_left, axis=1, bitorder="little").view("<u4")
    nodes["level_set"][has_levels], nodes["threshold"][is_cut] = np.arange(len(left_levels)), 0.0
    return replace(forest, nodes=nodes, left_levels=left_levels)


def join_trees(parts: Sequence[Any], base_scores: np.ndarray, levels: Levels) -> Forest:
    """Parts have a Forest's `trees`, `nodes`, `values` and `left_levels`. Their trees take the outputs in turn."""
    # Joining structured arrays compares their fields pair by pair; joining their bytes does not.
    trees = np.concatenate([part.trees.view(np.uint8) for part in parts]).view(FITTED_TREE)
    nodes = np.concatenate([part.nodes.view(np.uint8) for part in parts]).view(FITTED_NODE)
    has_levels = nodes["level_set"] != NONE
    nodes["level_set"][has_levels] = np.arange(np.count_nonzero(has_levels))
    values = np.concatenate([part.values for part in parts])
    trees["output"] = np.arange(len(trees)) * values.shape[1] % len(base_scores)
    return Forest(base_scores, trees, nodes, values, np.concatenate([part.left_levels for part in parts]), levels)
