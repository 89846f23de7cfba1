"""Carrying earlier trees over to the bins of a warm start, which may have more categories and more columns."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.data.tables.deriving import find_places
from gpuboost.data.target_statistics import Categories, CategoryTable
from gpuboost.formulas.layouts.records import MAX_CATEGORY_BINS, MISSING_BIN, NONE
from gpuboost.trees.forest import Forest

OldBins = dict[int, np.ndarray]  # for each feature whose bins have changed, the old number of each new bin


def widen(forest: Forest, width: int, schema: Schema) -> Forest:
    """Return the forest, which was grown on `width` columns, renumbered for the further columns that `schema` has."""
    nodes = forest.nodes.copy()
    nodes["feature"] = widen_features(nodes["feature"], width, schema)
    return replace(forest, nodes=nodes, categories=widen_categories(forest.categories, width, schema))


def widen_features(features: Any, width: int, schema: Schema) -> Any:
    """Move up the features that are numbered after the last column, as a column's further target statistics are."""
    return features + (schema.width - width) * (features >= width)


def widen_categories(categories: Categories, width: int, schema: Schema) -> Categories:
    """Return the tables under their new features, with an empty one for each categorical column that has none."""
    empty = {
        column: CategoryTable(column, np.empty(0), np.empty(0, np.uint8), False)
        for column in np.flatnonzero(schema.is_categorical).tolist()
    }
    return empty | {widen_features(feature, width, schema): table for feature, table in categories.items()}


def find_old_bins(old: Categories, new: Categories) -> OldBins:
    """Match the bins of two fits. A new category was in the missing bin, so earlier trees go on sending it that way."""
    found = {}
    for feature, table in old.items():
        if not new[feature].is_bucketed and not np.array_equal(table.categories, new[feature].categories):
            places = find_places(table.categories, new[feature].categories)
            found[feature] = np.full(MAX_CATEGORY_BINS, MISSING_BIN)
            found[feature][new[feature].bins] = np.append(table.bins, np.uint8(MISSING_BIN))[places]
    return found


def renumber_sets(sets: np.ndarray, features: np.ndarray, old_bins: OldBins) -> np.ndarray:
    """Return sets of categories, as [set][word], with a bit for each new bin. `features` has each set's feature."""
    sets = sets.copy()
    for feature, bins in old_bins.items():
        bits = np.unpackbits(sets[features == feature].view(np.uint8), axis=1, bitorder="little")
        sets[features == feature] = np.packbits(bits.take(bins, axis=1), axis=1, bitorder="little").view("<u4")
    return sets


def renumber_forest(forest: Forest, categories: Categories) -> Forest:
    """Return a forest that predicts the same, with these tables of categories."""
    features = forest.nodes["feature"][forest.nodes["category_set"] != NONE]
    sets = renumber_sets(forest.left_categories, features, find_old_bins(forest.categories, categories))
    return replace(forest, left_categories=sets, categories=categories)
