"""Writing a model as an ONNX graph, from the raw columns to the prediction."""

import numpy as np

from gpuboost.explain.ensemble import Ensemble
from gpuboost.io.files import FilePath, replace_file
from gpuboost.io.onnx.columns import Columns
from gpuboost.io.onnx.graph import Graph
from gpuboost.io.onnx.outputs import write_outputs
from gpuboost.io.onnx.trees import add_trees


def export(ensemble: Ensemble, path: FilePath, score_scale: float, classes: np.ndarray | list | None) -> None:
    """`classes` is a list if there are several outputs of labels."""
    if len(ensemble.walked.nodes) > len(ensemble.forest.nodes):
        raise ValueError("ONNX cannot hold surrogate splits.")
    graph = Graph()
    scores = add_trees(graph, Columns(graph, ensemble.schema), ensemble)
    write_outputs(graph, scores * score_scale, ensemble, classes)
    replace_file(path, [graph.serialize()])
