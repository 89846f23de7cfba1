"""The end of the ONNX graph, which turns raw scores into predictions, labels and probabilities."""

from typing import assert_never

import numpy as np

from gpuboost.explain.ensemble import Ensemble
from gpuboost.io.onnx.graph import Graph, Tensor
from gpuboost.objectives.links import Link

_EXP_LIMIT = 700.0  # `predict` clips a score to this size before it takes the exponential


def write_outputs(
    graph: Graph,
    scores: Tensor,
    score_scale: float,
    ensemble: Ensemble,
    classes: np.ndarray | list | None,
    exposures: Tensor | None,
) -> None:
    n_scores = len(ensemble.forest.base_scores)
    if ensemble.link == "logistic":
        scores = scores.apply("Pad", [0, 1, 0, 0])  # the first of two classes has a score of zero
    values = _apply_link(ensemble.link, scores * score_scale, n_scores)
    if exposures is not None:  # a graph cannot raise, so a negative or infinite one gives NaN, as a missing one does
        is_invalid = (exposures < 0).apply("Or", exposures.apply("IsInf"))
        values *= is_invalid.where(np.nan, exposures).reshape(-1, 1)
    if classes is None and (n_scores == 1 or ensemble.link == "first"):
        graph.add_output("prediction", values.take(0, axis=1), np.float64)
    elif classes is None:
        graph.add_output("prediction", values, np.float64, n_scores)
    elif isinstance(classes, np.ndarray):
        _write_classes(graph, scores, values, classes, "")
    else:
        starts = np.cumsum([0, *map(len, classes)])
        for output, own in enumerate(classes):
            positions = np.arange(*starts[output : output + 2])
            _write_classes(graph, scores.take(positions, axis=1), values.take(positions, axis=1), own, f"_{output}")


def _write_classes(graph: Graph, scores: Tensor, probabilities: Tensor, classes: np.ndarray, suffix: str) -> None:
    """Add the outputs for labels and probabilities. The scores choose the label, as probabilities may round to ties."""
    labels = _convert_labels(classes)
    positions = scores.apply("ArgMax", axis=1, keepdims=0)
    graph.add_output(f"label{suffix}", graph.apply("Gather", labels, positions), labels.dtype)
    graph.add_output(f"probabilities{suffix}", probabilities, np.float64, len(classes))


def _convert_labels(classes: np.ndarray) -> np.ndarray:
    """Return the labels in a dtype that ONNX has. Text has the dtype object."""
    if all(isinstance(each, str) for each in classes):
        return np.array(list(map(str.__str__, classes)), object)
    labels = np.array(classes.tolist()) if classes.dtype == object else classes
    if labels.dtype.kind not in "biuf" or labels.itemsize > 8 or labels.tolist() != classes.tolist():
        raise ValueError(
            f"ONNX cannot hold labels such as {classes[-1]!r}: it takes numbers of up to 64 bits, booleans and text."
        )
    return labels


def _apply_link(link: Link, scores: Tensor, n_scores: int) -> Tensor:
    match link:
        case "identity" | "first":
            return scores
        case "sorted":
            return scores.apply("TopK", [n_scores], n_outputs=2, largest=0)
        case "exp":
            return _exp(scores)
        case "expm1":
            return _exp(scores) - 1
        case "sigmoid":  # onnxruntime's own Sigmoid loses the digits of small values
            return (_exp(scores * -1) + 1).apply("Reciprocal")
        case "logistic" | "softmax":
            return scores.apply("Softmax")
    assert_never(link)


def _exp(scores: Tensor) -> Tensor:
    return scores.apply("Clip", -_EXP_LIMIT, _EXP_LIMIT).apply("Exp")
