"""What the estimators of single trees, forests and AdaBoost share: the fitted state, and averaging the trees."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, is_classifier
from sklearn.utils import Tags
from tqdm import tqdm

from gpuboost.backends.protocol import Array, Backend
from gpuboost.cart.fitted import FittedCarts
from gpuboost.cart.forests import pick_classes
from gpuboost.cart.training import CartTraining, read_cart_training
from gpuboost.cart.walking import join_leaf_numbers
from gpuboost.data.dataset import Binning
from gpuboost.data.labels import Inputs
from gpuboost.data.schema import Schema
from gpuboost.data.tables.placement import on_host
from gpuboost.data.target_statistics import columns_of_features
from gpuboost.estimators.base import Regressor, TreeModel, draw_seed, score_labels
from gpuboost.estimators.snapshots import reads_one_fit
from gpuboost.explain.ensemble import ByImpurity, Ensemble
from gpuboost.explain.report import Section
from gpuboost.formulas.layouts.records import NONE
from gpuboost.io import states
from gpuboost.limits import MAX_BIN
from gpuboost.objectives.links import Link
from gpuboost.parameters.cart import check_cart_parameters
from gpuboost.trees.forest import Forest, join_trees
from gpuboost.trees.prediction import Response, on_host_scores, predict


class CartModel(TreeModel):
    max_bin: int | None
    _fitted: FittedCarts

    @property
    def _bin_limit(self) -> int:
        return int(self.max_bin or MAX_BIN)

    def _check_parameters(self) -> None:
        check_cart_parameters(vars(self), self._parameter_table)

    def _read_training(
        self, inputs: Inputs, tree: Mapping[str, Any], earlier: FittedCarts | None, clean_up: ExitStack
    ) -> CartTraining:
        binning = Binning(self._bin_limit, self.categorical_features, self.device, self.n_jobs)
        seed = draw_seed(self.random_state) if earlier is None else earlier.seed
        return read_cart_training(
            inputs, tree, binning, seed, earlier, clean_up, fits_bins_to_classes=self.max_bin is None
        )

    def _show_progress(self, trees: Iterable[Any], total: int, devices: Sequence[str]) -> Iterator[Any]:
        title = f"Growing on {', '.join(devices)}"
        yield from tqdm(trees, total=total, desc=title, unit="tree") if self.verbose else trees

    def _take_on(self, fitted: FittedCarts) -> None:
        super()._take_on(fitted)
        self.n_outputs_ = len(fitted.value_starts) - 1
        if fitted.classes is not None:
            counts = list(map(len, fitted.classes))
            self.classes_: Any = fitted.classes if self.n_outputs_ > 1 else fitted.classes[0]
            self.n_classes_: Any = counts if self.n_outputs_ > 1 else counts[0]
        self.__dict__.update(fitted.attributes)

    def _list_known_categories(self) -> dict[int, np.ndarray]:
        return {column: table.categories for column, table in self._fitted.categories.items() if not table.is_bucketed}

    def _predict(self, X: Any, respond: Callable[[np.ndarray], Any]) -> Any:
        """`respond` is given the trees' mean scores, on the host."""
        return self._predict_in_place(X, on_host_scores(respond))

    def _predict_in_place(self, X: Any, respond: Response) -> Any:
        """`respond` is given a backend and the trees' mean scores, which stay on the device that holds X."""
        matrix, divisor = self._read_matrix(X), float(self._fitted.divisor)

        def response(backend: Backend, sums: Array) -> Any:
            return respond(backend, backend.quotients(sums, divisor))

        return predict(self._fitted.predictor, matrix, None, response, self.device, self.n_jobs)

    def _number_leaves(self) -> Forest:
        return join_leaf_numbers(self._fitted.carts, self._fitted.categories)

    def _make_ensemble(self) -> Ensemble:
        fitted: FittedCarts = self._fitted
        summing = fitted.make_summing_forest()
        forest = walked = replace(summing, values=summing.values / fitted.divisor)
        if any(len(cart.surrogates) for cart in fitted.carts):
            own = [
                cart._replace(values=fitted.score_values(tree, cart) / fitted.divisor)
                for tree, cart in enumerate(fitted.carts)
            ]
            forest = join_trees(own, walked.base_scores, fitted.categories)
        names = self._name_values()[-len(walked.base_scores) :]
        link: Link = (
            "identity" if fitted.estimator_weights is None else "logistic" if self.n_classes_ == 2 else "softmax"
        )
        ensemble = Ensemble(forest, walked, fitted.schema, names, link)
        ensemble.summed_values, ensemble.divisor = summing.values, fitted.divisor
        criterion = vars(vars(self).get("estimator") or self).get("criterion", "gini")
        has_classes = fitted.classes is not None and self.n_outputs_ == 1
        ensemble.by_impurity = ByImpurity(fitted.carts, self._name_values(), criterion, has_classes)
        return ensemble

    def _name_values(self) -> list[str]:
        prefixes = [f"y{output}" if self.n_outputs_ > 1 else "" for output in range(self.n_outputs_)]
        if self._fitted.classes is None:
            return prefixes
        return [
            f"{prefix} {label}".removeprefix(" ")
            for prefix, classes in zip(prefixes, self._fitted.classes, strict=True)
            for label in classes
        ]

    def _describe_training(self) -> Section:
        shown = {"oob_score_": "Out-of-bag score", "ccp_alpha_": "Pruned at alpha"}
        return [(label, f"{vars(self)[name]:.6g}") for name, label in shown.items() if name in vars(self)]

    def _replace_schema(self, schema: Schema) -> None:
        self._adopt(replace(self._fitted, schema=schema))

    def _write_fit(self) -> dict[str, Any]:
        return states.write_carts(self._fitted.as_saved())

    def _restore(self, state: dict[str, Any]) -> Self:
        given = vars(self)
        return self._adopt(states.read_carts(state, is_classifier(self), "bootstrap" in given, "resample" in given))

    @property
    @reads_one_fit
    def feature_importances_(self) -> np.ndarray:
        """Each column's fraction of a tree's fall in impurity, averaged over the trees."""
        fitted = self._require_fit()
        totals = np.zeros(self.n_features_in_)
        columns = columns_of_features(fitted.categories, fitted.schema.width)
        for tree, cart in enumerate(fitted.carts):
            splits = cart.nodes[cart.nodes["feature"] != NONE]
            gains = fitted.schema.credit_sources(
                np.bincount(columns[splits["feature"]], splits["gain"], fitted.schema.width)
            )
            totals += (
                gains / (gains.sum() or 1) * (1 if fitted.estimator_weights is None else fitted.estimator_weights[tree])
            )
        return totals / (totals.sum() or 1)


class AveragingRegressor(Regressor, CartModel):
    @reads_one_fit
    def predict(self, X: Any) -> Any:
        """A float64 for each row, and for each of several outputs: a CuPy array if X is on a GPU."""
        return self._predict_in_place(X, lambda _, means: means.reshape(len(means)) if self.n_outputs_ == 1 else means)


class CartClassifier(ClassifierMixin, CartModel):
    @reads_one_fit
    def predict(self, X: Any) -> Any:
        """The likeliest label of each row, and of each of several outputs."""
        return self._predict_labels(X)

    @reads_one_fit
    def predict_proba(self, X: Any) -> Any:
        """Probabilities, with a column for each of `classes_`. With several outputs, a list of such arrays."""
        return self._predict_probabilities(X)

    @reads_one_fit
    def predict_log_proba(self, X: Any) -> Any:
        """The logarithms of `predict_proba`."""

        def take_logs(scores: np.ndarray) -> Any:
            with np.errstate(divide="ignore"):
                parts = self._probabilities(scores)
                return list(map(np.log, parts)) if isinstance(parts, list) else np.log(parts)

        return self._predict(X, take_logs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The fraction of rows whose label is predicted, in every output."""
        predicted = on_host(self.predict(X))
        if self.n_outputs_ > 1:
            return float(np.average((np.asarray(on_host(y)) == predicted).all(axis=1), weights=on_host(sample_weight)))
        return score_labels(y, predicted, sample_weight)

    def _predict_labels(self, X: Any) -> Any:
        return self._predict(X, self._labels)

    def _predict_probabilities(self, X: Any) -> Any:
        return self._predict(X, self._probabilities)

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        return name_classes(self._fitted.classes or [], pick_classes(scores, self._fitted.value_starts))

    def _probabilities(self, scores: np.ndarray) -> Any:
        return scores if self.n_outputs_ == 1 else np.split(scores, self._fitted.value_starts[1:-1], axis=1)


class AveragingClassifier(CartClassifier):
    """The mean scores are the probabilities, so those of a single output need not leave their device."""

    def _predict_labels(self, X: Any) -> Any:
        self._require_fit()
        if self.n_outputs_ > 1 or self.n_classes_ == 1:  # a backend takes a single score for log odds
            return super()._predict_labels(X)
        return self._predict_in_place(X, lambda backend, means: backend.labels(means, self.classes_))

    def _predict_probabilities(self, X: Any) -> Any:
        self._require_fit()
        if self.n_outputs_ > 1:
            return super()._predict_probabilities(X)
        return self._predict_in_place(X, lambda _, means: means)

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
