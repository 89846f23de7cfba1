"""What the estimators of single trees, forests and AdaBoost share: the fitted state, and averaging the trees."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, is_classifier
from sklearn.utils import Tags

from gpuboost.backends.choice import run_or_restart
from gpuboost.backends.protocol import Array, Backend
from gpuboost.cart.config import AdaBoostConfig, ForestConfig, TreeConfig
from gpuboost.cart.fitted import FittedCarts, join_leaf_numbers
from gpuboost.cart.node_values import name_classes, pick_classes, split_outputs
from gpuboost.data.labels import Inputs
from gpuboost.data.row_order import warn_if_reordered
from gpuboost.data.schema import Schema
from gpuboost.data.tables.placement import on_host
from gpuboost.data.target_statistics import columns_of_features, list_bucketed_columns
from gpuboost.estimators.base import Regressor, draw_seed, reads_one_fit, score_labels
from gpuboost.estimators.explaining import Explainable
from gpuboost.explain.ensemble import ByImpurity, Ensemble
from gpuboost.explain.report import Section
from gpuboost.formulas.layouts.records import NONE
from gpuboost.io import states
from gpuboost.objectives.links import Link
from gpuboost.parameters.conflicts import Call
from gpuboost.parameters.ranges import check_parameters
from gpuboost.trees.forest import Forest, join_trees
from gpuboost.trees.prediction import Response, on_host_scores, predict


class CartModel(Explainable):
    _config_type: ClassVar[type[TreeConfig]]
    _fitted: FittedCarts

    def _read_call(self, inputs: Inputs, **facts: Any) -> Call:
        """Check all that can be checked before X is read. A regressor lacks the parameters that concern classes."""
        parameters = {name: getattr(self, name) for name in self._parameter_table if hasattr(self, name)}
        check_parameters(parameters, self._parameter_table)
        return self._check_call(parameters, inputs, **facts)

    def _train(self, train: Callable[..., Any], parameters: dict[str, Any], inputs: Inputs, earlier: Any = None) -> Any:
        """Return what `train` makes of the configuration and the inputs. It starts again if its GPU refuses."""
        seed = draw_seed(self.random_state) if earlier is None else earlier.seed
        fields = {name: value for name, value in parameters.items() if name not in ("random_state", "estimator")}
        return run_or_restart(self.device, partial(train, self._config_type(seed=seed, **fields), inputs))

    def _take_on(self, fitted: FittedCarts) -> None:
        super()._take_on(fitted)
        self.n_outputs_ = len(fitted.value_starts) - 1
        if fitted.classes is not None:
            counts = list(map(len, fitted.classes))
            self.classes_: Any = fitted.classes if self.n_outputs_ > 1 else fitted.classes[0]
            self.n_classes_: Any = counts if self.n_outputs_ > 1 else counts[0]
        self.__dict__.update(fitted.attributes)

    def _list_known_categories(self) -> dict[int, np.ndarray]:
        tables = self._fitted.categories
        bucketed = list_bucketed_columns(tables)
        return {table.column: table.categories for table in tables.values() if table.column not in bucketed}

    def _predict(self, X: Any, respond: Response) -> Any:
        """Return what `respond` makes of the trees' mean scores, which it gets on the device that holds X."""
        matrix, divisor = self._read_matrix(X), float(self._fitted.divisor)

        def response(backend: Backend, sums: Array) -> Any:
            return respond(backend, backend.quotients(sums, divisor))

        return predict(self._fitted.predictor, matrix, None, response, self.device, self.n_jobs)

    def _number_leaves(self) -> Forest:
        return join_leaf_numbers(self._fitted.carts, self._fitted.categories)

    @property
    def _ensemble(self) -> Ensemble:
        fitted: FittedCarts = self._require_fit()
        summing = fitted.make_summing_forest()
        forest = walked = replace(summing, values=summing.values / fitted.divisor)
        if any(len(cart.surrogates) for cart in fitted.carts):
            own = [
                cart._replace(values=fitted.score_values(tree, cart) / fitted.divisor)
                for tree, cart in enumerate(fitted.carts)
            ]
            forest = join_trees(own, walked.base_scores, fitted.categories)
        names = self._name_values()[-len(walked.base_scores) :]
        link: Link = "identity"
        if fitted.estimator_weights is not None:
            link = "logistic" if self.n_classes_ == 2 else "softmax"
        ensemble = Ensemble(forest, walked, fitted.schema, names, link)
        ensemble.summed_values, ensemble.divisor = summing.values, fitted.divisor
        criterion = getattr(getattr(self, "estimator", self), "criterion", "gini")  # AdaBoost takes its tree's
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
        is_forest, is_adaboost = self._config_type is ForestConfig, self._config_type is AdaBoostConfig
        return self._adopt(states.read_carts(state, is_classifier(self), is_forest, is_adaboost))

    @property
    @reads_one_fit
    def feature_importances_(self) -> np.ndarray:
        """Return each column's fraction of a tree's fall in impurity, averaged over the trees."""
        fitted = self._require_fit()
        schema, totals = fitted.schema, np.zeros(self.n_features_in_)
        columns = columns_of_features(fitted.categories, schema.width)
        for tree, cart in enumerate(fitted.carts):
            splits = cart.nodes[cart.nodes["feature"] != NONE]
            gains = schema.credit_sources(np.bincount(columns[splits["feature"]], splits["gain"], schema.width))
            weight = 1 if fitted.estimator_weights is None else fitted.estimator_weights[tree]
            totals += gains / (gains.sum() or 1) * weight
        return totals / (totals.sum() or 1)


class CartRegressor(Regressor, CartModel):
    @reads_one_fit
    def predict(self, X: Any) -> Any:
        """Return a float64 for each row, with a column for each of several outputs: a CuPy array if X is on a GPU."""
        return self._predict(X, lambda _, means: means.reshape(len(means)) if self.n_outputs_ == 1 else means)


class CartClassifier(ClassifierMixin, CartModel):
    _takes_several_outputs = True

    @reads_one_fit
    def predict(self, X: Any) -> Any:
        """Return the likeliest label of each row, with a column for each of several outputs."""
        return self._predict(X, self._labels)

    @reads_one_fit
    def predict_proba(self, X: Any) -> Any:
        """Return probabilities, with a column for each of `classes_`. Several outputs give a list of such arrays."""
        return self._predict(X, self._probabilities)

    @reads_one_fit
    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithms of `predict_proba`."""

        def take_logs(backend: Backend, scores: Array) -> Any:
            parts, log = self._probabilities(backend, scores), on_host_scores(np.log)
            with np.errstate(divide="ignore"):
                return [log(backend, part) for part in parts] if isinstance(parts, list) else log(backend, parts)

        return self._predict(X, take_logs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. With several outputs, a row counts only if all its labels are right."""
        warn_if_reordered(X=X, y=y, sample_weight=sample_weight)
        predicted = on_host(self.predict(X))
        if self.n_outputs_ > 1:
            return float(np.average((np.asarray(on_host(y)) == predicted).all(axis=1), weights=on_host(sample_weight)))
        return score_labels(y, predicted, sample_weight)

    def _labels(self, backend: Backend, scores: Array) -> Any:
        if self.n_outputs_ == 1:  # a backend reads a single score as log odds, so a lone class is given twice
            return backend.labels(scores, np.resize(self.classes_, max(self.n_classes_, 2)))
        starts = self._fitted.value_starts
        return on_host_scores(lambda means: name_classes(self.classes_, pick_classes(means, starts)))(backend, scores)

    def _probabilities(self, backend: Backend, scores: Array) -> Any:
        """Return the mean scores, which are the probabilities, with an array for each of several outputs."""
        split = on_host_scores(lambda means: split_outputs(means, self._fitted.value_starts))
        return scores if self.n_outputs_ == 1 else split(backend, scores)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = self._takes_several_outputs
        return tags
