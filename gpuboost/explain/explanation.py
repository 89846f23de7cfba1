"""SHAP values in the form that the shap package plots."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.data.tables.column import Column
from gpuboost.explain.ensemble import Ensemble
from gpuboost.explain.shap import expected_scores

_MOST_SHOWN_CHARACTERS = 40  # of a free text


def make_explanation(
    ensemble: Ensemble, values: np.ndarray, matrix: np.ndarray, read_text: Callable[[int], Column]
) -> Any:
    """Return a `shap.Explanation`. Plots take colours from its numeric `data`, and labels from `display_data`."""
    import shap

    schema = ensemble.schema
    numbers = matrix[:, : schema.n_columns]
    shown = numbers.astype(object)
    for position, column in enumerate(schema.columns):
        if position in schema.text_features and len(matrix):
            numbers[:, position] = matrix[:, schema.text_features[position][0]]
            shown[:, position] = _show_texts(read_text(position))
        elif not column.is_plain:
            distinct, places = np.unique(numbers[:, position], return_inverse=True)
            texts = [
                "missing" if np.isnan(each) else str(ensemble.decode(position, each)) for each in distinct.tolist()
            ]
            shown[:, position] = np.array(list(map(_as_plain_text, texts)), object)[places]
    baselines = np.tile(expected_scores(ensemble), (len(values), 1))
    return shap.Explanation(
        values,
        base_values=baselines if values.ndim == 3 else baselines[:, 0],
        data=numbers,
        display_data=None if schema.is_plain else shown,
        feature_names=list(map(_as_plain_text, ensemble.names[: schema.n_columns])),
        output_names=ensemble.score_names if values.ndim == 3 else None,
    )


def _show_texts(column: Column) -> np.ndarray:
    limit = _MOST_SHOWN_CHARACTERS
    texts = [_as_plain_text(text[:limit] + "..." * (len(text) > limit)) for text in column.categories]
    return np.array([*texts, "missing"], object)[np.where(column.missing_rows(), -1, column.values).astype(np.intp)]


def _as_plain_text(text: str) -> str:
    """Escape dollar signs if there are several, as matplotlib would read a formula between two of them."""
    return text.replace("$", r"\$") if text.count("$") > 1 else text
