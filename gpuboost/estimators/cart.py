"""What single trees, forests and AdaBoost share: reading the data, the fitted state, and averaging the trees."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import sklearn
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import Tags
from tqdm import tqdm

from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend, Bins, FeatureCuts
from gpuboost.cart.fitted import FittedCarts
from gpuboost.cart.forests import pick_classes
from gpuboost.cart.settings import CLASS_CRITERIA, NUMBER_CRITERIA
from gpuboost.cart.tree import Cart, Outcome
from gpuboost.cart.walking import join_leaf_numbers
from gpuboost.data.binning import MAX_BIN
from gpuboost.data.dataset import Dataset, WeightedRows, on_host
from gpuboost.data.target_statistics import (
    MAX_RESPONSES,
    Grouped,
    Levels,
    Responses,
    class_responses,
    columns_of_features,
    learn_groups,
    levels_of,
)
from gpuboost.data.targets import read_labels, read_numeric_target, several_columns
from gpuboost.estimators.inputs import find_class_factors
from gpuboost.estimators.tree_model import TreeModel
from gpuboost.explain.ensemble import Ensemble, Link
from gpuboost.explain.report import Section
from gpuboost.formulas.impurity import SQUARED_ERROR
from gpuboost.formulas.records import NONE
from gpuboost.io import states
from gpuboost.objectives.base import Target
from gpuboost.trees.forest import Forest, join_trees
from gpuboost.trees.prediction import on_host_scores, predict

_MAX_TARGET = 1e100  # sums of weighted squares must stay finite


class CartTraining(NamedTuple):
    dataset: Dataset
    rows: WeightedRows
    backend: Backend
    bins: Bins
    cuts: list[FeatureCuts]
    levels: Levels
    outcome: Outcome
    classes: list[np.ndarray] | None
    seed: int

    def spread(self, values: np.ndarray, fill: float) -> np.ndarray:
        """From the rows that took part to all of X's."""
        if self.rows.kept is None:
            return values
        spread = np.full((self.dataset.shape[0], *values.shape[1:]), fill)
        spread[self.rows.kept] = values
        return spread


class CartModel(TreeModel):
    max_bin: int | None
    _fitted: FittedCarts

    @property
    def _bin_limit(self) -> int:
        return int(self.max_bin or MAX_BIN)

    def _read_training(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        tree: Mapping[str, Any],
        earlier: FittedCarts | None,
        clean_up: ExitStack,
    ) -> CartTraining:
        """`tree` holds a tree's parameters."""
        y = X.y if y is None and isinstance(X, Dataset) else y
        n_rows, rows = self._read_rows(X, sample_weight, self._bin_limit)
        if is_classifier(self):
            outcome, classes = _read_classes(
                on_host(y), n_rows, rows, tree, None if earlier is None else earlier.classes
            )
        else:
            outcome, classes = _read_numbers(on_host(y), n_rows, rows, tree), None
        if earlier is not None and len(outcome.value_starts) != len(earlier.value_starts):
            raise ValueError("warm_start needs y to have as many columns as it had.")
        dataset = self._bin_table(X, sample_weight, rows, self._bin_limit, earlier, clean_up)
        backend = clean_up.enter_context(open_backend(dataset._choose_device(self.device), self.n_jobs))
        bins, seed = dataset._table_for(backend, rows.kept), self._draw_seed() if earlier is None else earlier.seed
        table = _group_crowded_columns(backend, bins, dataset._cuts, outcome, seed, earlier)
        return CartTraining(dataset, rows, backend, *table, outcome, classes, seed)

    def _describe_fit(self, training: CartTraining, carts: list[Cart], **more: Any) -> FittedCarts:
        shared = training.dataset._schema, training.classes, training.outcome.value_starts, self._bin_limit
        return FittedCarts(carts, training.levels, *shared, training.seed, training.backend.name, **more)

    def _show_progress(self, trees: Iterable[Any], total: int, training: CartTraining) -> Iterator[Any]:
        title = f"Growing on {training.backend.name}"
        yield from tqdm(trees, total=total, desc=title, unit="tree") if self.verbose else trees

    def _adopt(self, fitted: FittedCarts) -> Self:
        self._take_on(fitted)
        self.n_outputs_ = len(fitted.value_starts) - 1
        if fitted.classes is not None:
            counts = list(map(len, fitted.classes))
            self.classes_: Any = fitted.classes if self.n_outputs_ > 1 else fitted.classes[0]
            self.n_classes_: Any = counts if self.n_outputs_ > 1 else counts[0]
        self.__dict__.update(fitted.attributes)
        return self

    def _predict(self, X: Any, respond: Callable[[np.ndarray], Any]) -> Any:
        """`respond` is given the trees' mean scores."""
        matrix, divisor = self._read_matrix(X), self._fitted.divisor
        response = on_host_scores(lambda sums: respond(sums / divisor))
        return predict(self._fitted.summing_forest, matrix, None, response, self.device, self.n_jobs)

    def _number_leaves(self) -> Forest:
        return join_leaf_numbers(self._fitted.carts, self._fitted.levels)

    def _make_ensemble(self) -> Ensemble:
        fitted: FittedCarts = self._fitted
        forest = walked = replace(fitted.summing_forest, values=fitted.summing_forest.values / fitted.divisor)
        if any(len(cart.surrogates) for cart in fitted.carts):
            own = [
                cart._replace(values=fitted.score_values(tree) / fitted.divisor)
                for tree, cart in enumerate(fitted.carts)
            ]
            forest = join_trees(own, walked.base_scores, fitted.levels)
        names = self._name_values()[-len(walked.base_scores) :]
        link: Link = "identity" if fitted.says is None else "logistic" if self.n_classes_ == 2 else "softmax"
        return Ensemble(forest, walked, fitted.schema, names, link)

    def _name_values(self) -> list[str]:
        prefixes = [f"y{output}" if self.n_outputs_ > 1 else "" for output in range(self.n_outputs_)]
        if self._fitted.classes is None:
            return prefixes
        return [
            f"{prefix} {label}".removeprefix(" ")
            for prefix, classes in zip(prefixes, self._fitted.classes, strict=True)
            for label in classes
        ]

    def _own_values(self, tree: int) -> tuple[np.ndarray, list[str]]:
        return self._fitted.carts[tree].values, self._name_values()

    def _describe_training(self) -> Section:
        shown = {"oob_score_": "Out-of-bag score", "ccp_alpha_": "Pruned at alpha"}
        return [(label, f"{vars(self)[name]:.6g}") for name, label in shown.items() if name in vars(self)]

    def _write_fit(self) -> dict[str, Any]:
        return states.write_carts(self._fitted)

    def _restore(self, state: dict[str, Any]) -> Self:
        given = vars(self)
        return self._adopt(states.read_carts(state, is_classifier(self), "bootstrap" in given, "resample" in given))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of a tree's fall in impurity, averaged over the trees."""
        fitted = self._require_fit()
        totals, columns = np.zeros(self.n_features_in_), columns_of_features(fitted.levels, self.n_features_in_)
        for tree, cart in enumerate(fitted.carts):
            splits = cart.nodes[cart.nodes["feature"] != NONE]
            gains = np.bincount(columns[splits["feature"]], splits["gain"], self.n_features_in_)
            totals += gains / (gains.sum() or 1) * (1 if fitted.says is None else fitted.says[tree])
        return totals / (totals.sum() or 1)


class AveragingRegressor(RegressorMixin, CartModel):
    def predict(self, X: Any) -> Any:
        """A float64 for each row, and for each of several outputs: a CuPy array if X is on a GPU."""
        return self._predict(X, lambda means: means[:, 0] if self.n_outputs_ == 1 else means)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions."""
        return sklearn.metrics.r2_score(on_host(y), on_host(self.predict(X)), sample_weight=on_host(sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class CartClassifier(ClassifierMixin, CartModel):
    def predict(self, X: Any) -> Any:
        """The likeliest label of each row, and of each of several outputs."""
        return self._predict(X, self._labels)

    def predict_proba(self, X: Any) -> Any:
        """Probabilities, with a column for each of `classes_`. With several outputs, a list of such arrays."""
        return self._predict(X, self._probabilities)

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithms of `predict_proba`."""

        def take_logs(scores: np.ndarray) -> Any:
            with np.errstate(divide="ignore"):
                parts = self._probabilities(scores)
                return list(map(np.log, parts)) if isinstance(parts, list) else np.log(parts)

        return self._predict(X, take_logs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted, in every output."""
        predicted = on_host(self.predict(X))
        if self.n_outputs_ > 1:
            return float(np.average((np.asarray(on_host(y)) == predicted).all(axis=1), weights=on_host(sample_weight)))
        return sklearn.metrics.accuracy_score(on_host(y), predicted, sample_weight=on_host(sample_weight))

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        return name_classes(self._fitted.classes or [], pick_classes(scores, self._fitted.value_starts))

    def _probabilities(self, scores: np.ndarray) -> Any:
        return scores if self.n_outputs_ == 1 else np.split(scores, self._fitted.value_starts[1:-1], axis=1)


class AveragingClassifier(CartClassifier):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags


def name_classes(classes: list[np.ndarray], positions: np.ndarray) -> np.ndarray:
    """From [row][output] positions to labels, in one dimension if there is one output."""
    labels = [known[column] for known, column in zip(classes, positions.T, strict=True)]
    if len({each.dtype.kind for each in labels}) > 1:  # numpy would turn numbers into text
        labels = [each.astype(object) for each in labels]
    return labels[0] if len(labels) == 1 else np.column_stack(labels)


def _group_crowded_columns(
    backend: Backend, bins: Bins, cuts: list[FeatureCuts], outcome: Outcome, seed: int, earlier: FittedCarts | None
) -> Grouped:
    """Only those whose levels cannot have a bin each."""
    table = Grouped(bins, cuts, levels_of(cuts, bins.is_categorical))
    if not (columns := [column for column, each in enumerate(cuts) if each.has_rare_levels]):
        return table
    values = list(outcome.values.T)
    if outcome.criterion != SQUARED_ERROR:
        values = list(chain(*map(class_responses, values, np.diff(outcome.value_starts).tolist())))
    responses, known = Responses(values[:MAX_RESPONSES], outcome.weights), None if earlier is None else earlier.levels
    return learn_groups(backend, table, columns, responses, are_ordered=False, seed=seed, earlier=known)


def _weights_of(rows: WeightedRows, n_kept: int) -> np.ndarray:
    return np.ones(n_kept) if rows.weights is None else rows.weights


def _read_numbers(y: Any, n_rows: int, rows: WeightedRows, tree: Mapping[str, Any]) -> Outcome:
    values = read_numeric_target(y, n_rows).reshape(n_rows, -1)
    values = values if rows.kept is None else values[rows.kept]
    if (size := np.abs(values).max()) > _MAX_TARGET:
        raise ValueError(f"y must lie within ±{_MAX_TARGET:g}, but its size reaches {size:g}.")
    starts = np.arange(values.shape[1] + 1)
    return Outcome(NUMBER_CRITERIA[tree["criterion"]], values, _weights_of(rows, len(values)), starts)


def _read_classes(
    y: Any, n_rows: int, rows: WeightedRows, tree: Mapping[str, Any], known: list[np.ndarray] | None
) -> tuple[Outcome, list[np.ndarray]]:
    columns, class_weight = several_columns(y) or [y], tree["class_weight"]
    if known is not None and len(known) != len(columns):
        raise ValueError("warm_start needs y to have as many columns as it had.")
    class_weights = class_weight if isinstance(class_weight, list) else [class_weight] * len(columns)
    if len(class_weights) != len(columns) or (len(columns) > 1 and isinstance(class_weight, Mapping)):
        raise ValueError(f"class_weight must be a list with a mapping for each of y's {len(columns)} column(s).")
    labels = [
        read_labels(each, n_rows, rows.kept, None if known is None else known[output])
        for output, each in enumerate(columns)
    ]
    weights = _weights_of(rows, len(labels[0][1]))
    for (classes, codes), by_class in zip(labels, class_weights, strict=True):
        weights = weights * find_class_factors(by_class, Target(codes, rows.weights, None), classes)[codes]
    starts = np.cumsum([0, *(len(classes) for classes, _ in labels)])
    values = np.column_stack([codes for _, codes in labels]).astype(np.float64)
    return Outcome(CLASS_CRITERIA[tree["criterion"]], values, weights, starts), [classes for classes, _ in labels]
