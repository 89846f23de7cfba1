"""Writing a model as an ONNX graph, from the raw columns to the prediction."""

import numpy as np

from gpuboost.explain.ensemble import Ensemble
from gpuboost.files import FilePath, replace_file
from gpuboost.io.onnx.columns import Columns
from gpuboost.io.onnx.graph import Graph
from gpuboost.io.onnx.outputs import write_outputs
from gpuboost.io.onnx.trees import add_trees


def export(ensemble: Ensemble, path: FilePath, score_scale: float, classes: np.ndarray | list | None) -> None:
    """Write a model as an ONNX file. For a classifier with several outputs, `classes` has an array for each."""
    if len(ensemble.walked.nodes) > len(ensemble.forest.nodes):
        raise ValueError("ONNX cannot hold surrogate splits.")
    graph, schema = Graph(), ensemble.schema
    used = np.unique(ensemble.columns[ensemble.is_split])
    columns = Columns(graph, schema, used if schema.exposure is None else np.union1d(used, [schema.exposure]))
    base_scores, margins = ensemble.forest.base_scores, columns.make_zeros()
    if ensemble.has_margins:
        width = [len(base_scores)] if len(base_scores) > 1 else []
        margins += graph.add_optional_input("base_margin", np.zeros([1, *width])).reshape(-1, len(base_scores))
    scores = add_trees(graph, columns, ensemble, margins + base_scores)
    exposures = None
    if schema.exposure is not None:
        exposures = columns.encode(schema.exposure) + schema.columns[schema.exposure].origin
    write_outputs(graph, scores, score_scale, ensemble, classes, exposures)
    replace_file(path, [graph.serialize()])
