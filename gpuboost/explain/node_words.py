"""The words that a picture or a listing of a tree shows for each node."""

from numbers import Integral
from typing import Any

import numpy as np

from gpuboost.data.target_statistics import columns_of_features
from gpuboost.explain.ensemble import Ensemble, are_in_set
from gpuboost.explain.plots import shorten
from gpuboost.formulas.layouts.records import NONE
from gpuboost.parameters.ranges import Range, check_value

MOST_COUNTED_CLASSES = 5  # with more classes than this, a node shows the counts of only its two leading ones

_IMPURITY_NAMES = {
    "squared_error": "variance",
    "friedman_mse": "variance",
    "poisson": "deviance / 2",
    "log_loss": "entropy",
    "misclassification": "error",
}


class NodeWords:
    """The words for one tree's nodes, which are numbered from its root. Lists are cut to about `width` characters."""

    def __init__(self, ensemble: Ensemble, tree: int, width: int) -> None:
        check_value("tree", tree, Range(Integral, 0, len(ensemble.roots) - 1))
        self._ensemble = ensemble
        self._width = width
        self._root = int(ensemble.roots[tree])
        self._cart = None if ensemble.by_impurity is None else ensemble.by_impurity.carts[tree]
        self.nodes = ensemble.forest.nodes[self._root :]
        self.values, self.names = ensemble.values_to_show(tree)

    def is_split(self, node: int) -> bool:
        return bool(self.nodes["feature"][node] != NONE)

    def class_fractions(self, node: int) -> np.ndarray | None:
        by_impurity = self._ensemble.by_impurity
        return self.values[node] if by_impurity is not None and by_impurity.has_classes else None

    def missing_side(self, node: int) -> int | None:
        """Return the branch that missing values take: 0 for yes, 1 for no, or None if the column had none."""
        column = int(self._ensemble.columns[self._root + node])
        side = int(not self.nodes["missing_goes_left"][node])
        return side if self._ensemble.schema.had_missing(column) else None

    def ask(self, node: int) -> list[str]:
        """Return the name of a split's column, and the condition on it."""
        column = int(self._ensemble.columns[self._root + node])
        if self.nodes["category_set"][node] == NONE:
            return [self._ensemble.names[column], self._compare(column, float(self.nodes["threshold"][node]), "≤")]
        condition = self._list_categories(column, *self._ensemble.left_categories(self._root + node), self._width)
        return [self._ensemble.names[column], condition]

    def answer(self, node: int) -> list[str]:
        """Return what a leaf predicts: its leading class, or up to two of its largest values."""
        values, names = self.values[node], self.names
        if self.class_fractions(node) is not None:
            return [f"{shorten(names[values.argmax()], self._width - 6)}: {values.max():.0%}"]
        top = np.argsort(-np.abs(values), kind="stable")[:2]
        return [f"{shorten(names[index], self._width - 12)}: {values[index]:.4g}".removeprefix(": ") for index in top]

    def list_figures(self, node: int) -> list[str]:
        weight = self.nodes["weight"][node]
        if self._cart is None or self._ensemble.by_impurity is None:
            gain = [f"gain {self.nodes['gain'][node]:,.4g}"] if self.is_split(node) else []
            return [", ".join([*gain, f"weight {weight:,.6g}"])]
        criterion, n_rows = self._ensemble.by_impurity.criterion, int(self._cart.row_counts[node])
        impurity = f"{_IMPURITY_NAMES.get(criterion, criterion)} {self._cart.impurities[node]:.3g}"
        lines = [f"{impurity}, {n_rows:,} row{'s' * (n_rows != 1)}"]
        if (fractions := self.class_fractions(node)) is not None:
            return [*lines, self._count_classes(fractions * weight, "counts" if weight == n_rows else "weights")]
        is_one_mean = self.is_split(node) and self.values.shape[1] == 1
        return [*lines, f"mean {self.values[node, 0]:.4g}"] if is_one_mean else lines

    def list_surrogates(self, node: int) -> list[str]:
        """Return a line for each surrogate of a split, with the condition under which it answers yes."""
        if self._cart is None:
            return []
        categories, names = self._ensemble.forest.categories, self._ensemble.names
        lines = []
        for each in self._cart.surrogates[self._cart.surrogates["node"] == node][1:]:
            column = int(columns_of_features(categories, len(names))[each["feature"]])
            if each["is_categorical"]:
                table = categories[int(each["feature"])]
                is_seen = are_in_set(table.bins, each["seen_categories"])
                says_yes = are_in_set(table.bins[is_seen], each["left_categories"]) != bool(each["is_swapped"])
                condition = self._list_categories(column, table.categories[is_seen], says_yes, self._width // 2)
            else:
                condition = self._compare(column, float(each["threshold"]), ">" if each["is_swapped"] else "≤")
            name = shorten(names[column], max(self._width - len(condition) - 9, 4))
            lines.append(f"or {name} {condition}: {each['agreement']:.0%}")
        return lines

    def _compare(self, column: int, threshold: float, sign: str) -> str:
        return "is present" if threshold == np.inf else f"{sign} {_show(self._ensemble.decode(column, threshold))}"

    def _list_categories(self, column: int, categories: np.ndarray, says_yes: np.ndarray, width: int) -> str:
        """Return a condition such as "is a, b" or "is not c", which lists the side with fewer categories."""
        if says_yes.all() or not says_yes.any():
            return "is present" if says_yes.any() else "is missing"
        lists_yes = 2 * says_yes.sum() <= len(categories)
        listed = [_show(self._ensemble.decode(column, each)) for each in categories[says_yes == lists_yes].tolist()]
        verb = "is" if lists_yes else "is not"
        n_shown = 1
        room = width - len(f"{verb}  +{len(listed)}")
        while n_shown < len(listed) and len(", ".join(listed[: n_shown + 1])) <= room:
            n_shown += 1
        rest = f" +{len(listed) - n_shown}" if n_shown < len(listed) else ""
        return f"{verb} {shorten(', '.join(listed[:n_shown]), room)}{rest}"

    def _count_classes(self, amounts: np.ndarray, word: str) -> str:
        shown = [f"{each:,.0f}" if each >= 100 else f"{each:.3g}" for each in amounts]
        if len(amounts) <= MOST_COUNTED_CLASSES:
            return f"{word} {' / '.join(shown)}"
        top = np.argsort(-amounts, kind="stable")[:2]
        return ", ".join(f"{shown[index]} of {shorten(self.names[index], self._width // 4)}" for index in top)


def _show(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix("T00:00:00")
