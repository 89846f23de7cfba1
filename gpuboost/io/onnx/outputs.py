"""From the raw scores to the graph's outputs."""

from typing import assert_never

import numpy as np

from gpuboost.explain.ensemble import Ensemble
from gpuboost.io.onnx.graph import Graph, Tensor
from gpuboost.objectives.links import Link


def write_outputs(graph: Graph, scores: Tensor, ensemble: Ensemble, classes: np.ndarray | list | None) -> None:
    n_scores = len(ensemble.forest.base_scores)
    values = _apply_link(ensemble.link, scores, n_scores)
    if classes is None and (n_scores == 1 or ensemble.link == "first"):
        graph.add_output("prediction", values.take_columns(0), np.float64)
    elif classes is None:
        graph.add_output("prediction", values, np.float64, n_scores)
    elif isinstance(classes, np.ndarray):
        _write_classes(graph, values, classes, "")
    else:
        starts = np.cumsum([0, *map(len, classes)])
        for output, own in enumerate(classes):
            _write_classes(graph, values.take_columns(range(*starts[output : output + 2])), own, f"_{output}")


def _write_classes(graph: Graph, probabilities: Tensor, classes: np.ndarray, suffix: str) -> None:
    labels = np.array(classes.tolist()) if classes.dtype == object else classes
    if labels.dtype.kind not in "biufU":
        raise ValueError(f"ONNX cannot hold a label such as {classes[0]!r}: it takes numbers, booleans and text.")
    labels = labels.astype(object) if labels.dtype.kind == "U" else labels
    positions = probabilities.apply("ArgMax", axis=1, keepdims=0)
    graph.add_output(f"label{suffix}", graph.apply("Gather", labels, positions), labels.dtype)
    graph.add_output(f"probabilities{suffix}", probabilities, np.float64, len(classes))


def _apply_link(link: Link, scores: Tensor, n_scores: int) -> Tensor:
    match link:
        case "identity" | "first":
            return scores
        case "sorted":
            return scores.apply("TopK", np.array([n_scores]), n_outputs=2, largest=0)
        case "exp":
            return scores.apply("Exp")
        case "expm1":
            return scores.apply("Exp") - 1
        case "sigmoid":
            return scores.apply("Sigmoid")
        case "logistic":
            return (scores * [-1, 1]).apply("Sigmoid")
        case "softmax":
            return scores.apply("Softmax")
    assert_never(link)
