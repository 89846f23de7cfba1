"""SHAP values in the form that the shap package plots."""

from typing import Any

import numpy as np

from gpuboost.explain.ensemble import Ensemble
from gpuboost.explain.shap import expected_scores


def make_explanation(ensemble: Ensemble, values: np.ndarray, matrix: np.ndarray) -> Any:
    """Return a `shap.Explanation`. Plots take colours from its numeric `data`, and labels from `display_data`."""
    import shap

    schema = ensemble.schema
    numbers = matrix[:, : schema.n_columns]
    shown = numbers.astype(object)
    for position, column in enumerate(schema.columns):
        if not column.is_plain:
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


def _as_plain_text(text: str) -> str:
    """Escape dollar signs if there are several, as matplotlib would read a formula between two of them."""
    return text.replace("$", r"\$") if text.count("$") > 1 else text
