"""Any fitted estimator's trees, in the one form that explanations and exports read."""

import copy
from collections.abc import Sequence
from functools import cached_property, singledispatch
from typing import Any, NamedTuple

import numpy as np

from gpuboost.cart.tree import Cart
from gpuboost.data.forgetting import find_category_use
from gpuboost.data.schema import Schema
from gpuboost.data.target_statistics import columns_of_features
from gpuboost.formulas.layouts.records import NONE
from gpuboost.objectives.links import Link
from gpuboost.trees.forest import Forest


class ByImpurity(NamedTuple):
    """The extra facts about the nodes of trees that were grown by impurity, for plots and listings."""

    carts: Sequence[Cart]
    value_names: list[str]
    criterion: str
    has_classes: bool  # whether the values are the class fractions of a single output


class Ensemble:
    """A model's trees with its schema and link. A raw score is the base score plus the values of a row's leaves.

    `walked` has the same trees in the form that prediction walks. There, any surrogate splits are further nodes after
    each tree's own.
    """

    def __init__(self, forest: Forest, walked: Forest, schema: Schema, score_names: list[str], link: Link) -> None:
        self.forest = forest
        self.walked = walked
        self.schema = schema
        self.score_names = score_names
        self.link = link
        self.by_impurity: ByImpurity | None = None
        self.has_margins = False  # whether the fit had a base_margin
        # Prediction adds up these values of `walked` and then divides. Dividing first would round differently.
        self.summed_values, self.divisor = walked.values, 1.0
        self.names = schema.matrix_names
        self.roots = np.cumsum(forest.trees["n_nodes"]) - forest.trees["n_nodes"]
        self.is_split = forest.nodes["feature"] != NONE

    def drop_unneeded_names(self, spares_few: bool = False) -> "Ensemble":
        """Return a copy for an export, without the names of the categories that no split reads."""
        use = find_category_use(self.schema, [(self.walked.categories, self.walked.nodes["feature"])])
        twin = copy.copy(self)
        twin.schema = use.drop_names(self.schema, spares_few)
        return twin

    def values_to_show(self, tree: int) -> tuple[np.ndarray, list[str]]:
        """Return the values to show in a tree's nodes, as [node][value], and the name of each value."""
        if self.by_impurity is not None:
            return self.by_impurity.carts[tree].values, self.by_impurity.value_names
        return self.forest.values[self.roots[tree] :], self.score_names[self.forest.trees["output"][tree] :]

    @cached_property
    def columns(self) -> np.ndarray:
        """The column of the matrix that each node splits, or NONE for a leaf."""
        by_feature = np.append(columns_of_features(self.forest.categories, len(self.names)), NONE)
        return by_feature[self.forest.nodes["feature"]]

    @cached_property
    def tree_of_node(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.roots)), self.forest.trees["n_nodes"])

    def left_categories(self, node: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the encoded categories of a categorical split, and whether each goes left."""
        split = self.forest.nodes[node]
        table, words = self.forest.categories[int(split["feature"])], self.forest.left_categories[split["category_set"]]
        return table.categories, are_in_set(table.bins, words)

    def decode(self, column: int, value: float) -> Any:
        """Return an encoded category or threshold as the user would write it, such as a text or a date."""
        learned = self.schema.matrix_columns[column]
        if column >= self.schema.n_columns and learned.is_categorical:
            pair = self.schema.derived[column - self.schema.n_columns]
            if pair.kind == "value":
                return self.decode(pair.sources[0], float(str(np.float32(pair.categories[0][int(value)]))))
            places = divmod(pair.combinations[int(value)], len(pair.categories[1]))
            parts = zip(pair.sources, pair.categories, places, strict=True)
            return " & ".join(str(self.decode(source, known[place])) for source, known, place in parts)
        if learned.categories is not None:
            return learned.categories[int(value)]
        if learned.kind in ("date", "duration") and abs(value + learned.origin) < 2**62:
            whole = int(value // 1)
            kind = np.datetime64 if learned.kind == "date" else np.timedelta64
            microseconds = round((value - whole) * 1e6)
            moment = kind(int(learned.to_own_zone(whole + learned.origin)), "s")
            return moment + np.timedelta64(microseconds, "us") if microseconds else moment
        return int(value) + learned.origin if value.is_integer() and abs(value) < 2**63 else value + learned.origin

    def importances(self, kind: str) -> np.ndarray:
        if kind not in ("gain", "cover", "count"):
            raise ValueError(f'kind must be "gain", "cover" or "count", not {kind!r}.')
        amounts = None if kind == "count" else self.forest.nodes[kind][self.is_split]
        return self.schema.credit_sources(np.bincount(self.columns[self.is_split], amounts, len(self.names)))


def are_in_set(bins: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Whether each bin is in a set that is stored as one bit for each bin, in words of 32 bits."""
    return (words[bins >> 5] >> (bins & 31) & 1).astype(bool)


@singledispatch
def ensemble_of(model: Any) -> Ensemble:
    """Return a fitted model's Ensemble. Each kind of estimator registers its own version of this function."""
    raise TypeError(
        f"model must be one of gpuboost's boosters, trees, forests or AdaBoost, not a {type(model).__name__}."
    )
