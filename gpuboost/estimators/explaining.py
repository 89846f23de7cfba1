"""The methods by which an estimator explains and exports its trees."""

import inspect
from contextlib import suppress
from functools import partial
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends.opening import open_backend
from gpuboost.data.elementwise import log_each
from gpuboost.data.exposures import take_exposures
from gpuboost.data.tables.names import list_some
from gpuboost.data.tables.placement import on_host
from gpuboost.data.tables.reading import Matrix, read_column
from gpuboost.data.tables.sources import open_once
from gpuboost.estimators.base import TreeModel, reads_one_fit
from gpuboost.explain import report
from gpuboost.explain.ensemble import Ensemble, ensemble_of
from gpuboost.explain.explanation import make_explanation
from gpuboost.explain.report import Report, Section
from gpuboost.explain.shap import expected_scores, explain
from gpuboost.explain.table import make_table
from gpuboost.explain.words import describe_words
from gpuboost.files import FilePath, replace_file
from gpuboost.io.xgboost import make_document, write_json
from gpuboost.io.xgboost.thresholds import Float32Thresholds
from gpuboost.trees.forest import Forest
from gpuboost.trees.prediction import home_of, on_host_scores, predict

# A cache, keyed by a fit's trees. A service may call `encode` for each row, and a forest has millions of thresholds.
_FLOAT32_THRESHOLDS = WeakKeyDictionary[Any, Float32Thresholds]()


class NoTreesError(ValueError, AttributeError):
    """The error of a model without trees. It is an AttributeError too, so that `hasattr` then returns False."""


class Explainable(TreeModel):
    @property
    def _ensemble(self) -> Ensemble:
        raise NotImplementedError

    def _number_leaves(self) -> Forest:
        """Return a forest with an output for each tree: the number of the leaf that a row reaches."""
        raise NotImplementedError

    def _describe_training(self) -> Section:
        raise NotImplementedError

    def _probability_scale(self) -> float:
        """Return the factor by which raw scores are multiplied before they are turned into probabilities."""
        return 1.0

    @reads_one_fit
    def apply(self, X: Any) -> Any:
        """Return the leaf that each row reaches in each tree, as `[row][tree]`, numbered as in `trees_table`."""
        matrix, respond = self._read_matrix(X), on_host_scores(lambda leaves: leaves.astype(np.intp))
        return predict(self._number_leaves().predictor, matrix, None, respond, self.device, self.n_jobs)

    @property
    @reads_one_fit
    def feature_importances_(self) -> np.ndarray:
        """Return each column's fraction of the splits' total gain."""
        gains = self.get_importance("gain")
        return gains / (gains.sum() or 1)

    @reads_one_fit
    def get_importance(self, kind: Literal["gain", "cover", "count"] = "gain") -> np.ndarray:
        """Return for each column the total "gain" of its splits, their total "cover", or their "count"."""
        return self._ensemble.importances(kind)

    @reads_one_fit
    def shap_values(self, X: Any) -> Any:
        """Return exact TreeSHAP values as `[row][column]`, or as `[row][column][score]` if there are several scores.

        A row's values plus `expected_value_` add up to its raw score: `decision_function` if the model has one, a
        tree's or forest's `predict_proba`, or else the prediction before any link.
        The training rows are the background. The result is a CuPy array if X is on a GPU.
        """
        return self._explain(self._read_matrix(X))

    @reads_one_fit
    def shap_interaction_values(self, X: Any) -> Any:
        """Return SHAP values for pairs of columns, as `[row][column][column]`, with a last axis for several scores.

        A pair's effect is halved between its two entries. A column's entries add up to its SHAP value.
        """
        return self._explain(self._read_matrix(X), in_pairs=True)

    def _explain(self, matrix: Matrix, in_pairs: bool = False) -> Any:
        """Return the SHAP values of the trees. An exposure, which no tree reads, gets its log."""
        ensemble = self._ensemble
        values = explain(ensemble, matrix, self.device, self.n_jobs, in_pairs)
        if (position := ensemble.schema.exposure) is None:
            return values
        values = on_host(values)
        own = values[:, position, position] if in_pairs else values[:, position]
        own.T[...] = log_each(take_exposures(matrix, ensemble.schema))
        with open_backend(home_of(matrix), 1) as backend:
            return backend.to_device(values)

    @reads_one_fit
    def explanation(self, X: Any) -> Any:
        """Return the SHAP values as a `shap.Explanation`, for shap's plots. It needs that package."""
        matrix, ensemble = self._read_matrix(X := open_once(X)), self._ensemble
        values = on_host(self._explain(matrix))
        return make_explanation(ensemble, values, _as_dense(matrix), partial(read_column, X, ensemble.schema))

    @property
    @reads_one_fit
    def expected_value_(self) -> Any:
        """Return the mean raw score of the training rows: a number, or an array if there are several scores.

        If the model has an exposure, that is the mean at an exposure of 1.
        """
        expected = expected_scores(self._ensemble)
        return float(expected[0]) if len(expected) == 1 else expected

    @reads_one_fit
    def trees_table(self) -> dict[str, Any]:
        """Return a dictionary of columns for `pandas.DataFrame`, with a row for each node of each tree.

        A row goes `left` if its `feature` is at most the `threshold`, or among the `left_levels`. A leaf has -1 for its
        children, and adds its `value` to the raw score numbered `output`, or `value_0`, `value_1`, ... to all of them.
        """
        return make_table(self._ensemble)

    @reads_one_fit
    def describe(self) -> Report:
        """Return a short report of the data, training, importances and size, to print or to show in a notebook."""
        data = report.describe_columns(self._require_fit().schema)
        if hasattr(self, "classes_"):
            data.append(("Classes", list_some(self.classes_)))
        defaults = inspect.signature(type(self)).parameters
        given = [
            f"{name}={value!r}"
            for name, value in self.get_params(deep=False).items()
            if repr(value) != repr(defaults[name].default)
        ]
        training = [("Device", self.device_), ("Parameters", list_some(given) or "the defaults")]
        sections = {"Data": data, "Training": training + self._describe_training()}
        with suppress(NoTreesError):
            ensemble = self._ensemble
            data.append(("Weight in the first tree", f"{ensemble.forest.nodes['weight'][0]:,.10g}"))
            sections["Importances"] = report.describe_importances(ensemble, self.feature_importances_)
            sections["Size"] = report.describe_size(ensemble)
        if words := describe_words(self._require_fit().schema):
            sections["Words"] = words
        return Report(type(self).__name__, sections)

    @reads_one_fit
    def encode(self, X: Any) -> np.ndarray:
        """Return X as the numbers that an exported model reads.

        Text becomes its position among the training categories, times become seconds, and anything missing or
        unseen NaN. Derived columns, such as a date's weekday, come after X's own. A value that float32 would carry
        across a threshold is moved back to its own side, and infinity becomes the largest float32.
        """
        matrix, fitted = _as_dense(self._read_matrix(X)), self._require_fit()
        with suppress(NoTreesError):
            if (trees := getattr(fitted, "model", fitted)) not in _FLOAT32_THRESHOLDS:
                _FLOAT32_THRESHOLDS[trees] = Float32Thresholds(self._ensemble)
            _FLOAT32_THRESHOLDS[trees].adjust(matrix)
        return matrix

    @reads_one_fit
    def export_xgboost(
        self, path: FilePath, *, category_names: bool = True, encoded_only: bool = False, as_rates: bool = False
    ) -> None:
        """Write XGBoost's JSON. The exported model reads what `encode` gives, or a frame with category dtypes.

        From version 3.1 on, XGBoost uses the `category_names` to recode such a frame. Treelite needs them left out.
        What the format cannot hold raises a `ValueError`. So does a column that XGBoost would misread in a raw table,
        unless `encoded_only` promises that it will be given only what `encode` gives.
        XGBoost cannot read an exposure from a column, so a model that has one needs `as_rates`. Its file predicts for
        an exposure of 1, unless XGBoost is given the log of the exposure as `base_margin`.
        """
        ensemble, cuts, scale = self._ensemble, self._require_fit().cuts, self._probability_scale()
        if ensemble.schema.exposure is not None and not as_rates:
            raise ValueError(
                f"{ensemble.schema.title(ensemble.schema.exposure)} is the exposure, which XGBoost cannot read from a "
                "column. Pass as_rates=True, and give XGBoost the log of that column as base_margin. Or use "
                "export_onnx, whose file reads the column."
            )
        document = make_document(ensemble, cuts, ensemble.forest.base_scores, scale, category_names, encoded_only)
        replace_file(path, [write_json(document)])

    @reads_one_fit
    def export_onnx(self, path: FilePath) -> None:
        """Write an ONNX model that takes X's raw columns by name, text included. It needs the `onnx` package.

        A classifier's outputs are `label` and `probabilities`, and any other model's is `prediction`.
        What cannot be exported raises a `ValueError`.
        """
        from gpuboost.io import onnx

        ensemble = self._ensemble.drop_unneeded_names()
        onnx.export(ensemble, path, self._probability_scale(), getattr(self, "classes_", None))


def _as_dense(matrix: Matrix) -> np.ndarray:
    return np.array(matrix.toarray() if issparse(matrix) else on_host(matrix), np.float64)


ensemble_of.register(Explainable, lambda model: model.__copy__()._ensemble)
