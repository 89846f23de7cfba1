"""Computing a model's SHAP values on a backend, and preparing its trees for that."""

import itertools
import math
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends import tuning
from gpuboost.backends.choice import DeviceChoice, is_gpu_list
from gpuboost.backends.gpu_columns import ColumnTable
from gpuboost.backends.opening import open_backend
from gpuboost.backends.protocol import Backend
from gpuboost.data.schema import Schema
from gpuboost.data.tables.placement import on_host, to_host_matrix
from gpuboost.data.tables.reading import Matrix
from gpuboost.explain.ensemble import Ensemble
from gpuboost.formulas.layouts.records import NONE
from gpuboost.formulas.prediction.shap import EDGE, EdgeArray, Explainer, count_lines
from gpuboost.formulas.runtime.compiling import entry_point
from gpuboost.formulas.runtime.pointers import Int64Array
from gpuboost.trees.forest import FittedNodeArray, FittedTreeArray
from gpuboost.trees.prediction import compute_on_frame, home_of, try_gpus


def explain(
    ensemble: Ensemble, matrix: Matrix, device: DeviceChoice, n_jobs: int | None, in_pairs: bool = False
) -> Any:
    """Return the SHAP values of these rows, or with `in_pairs` their interaction values, on the rows' device."""
    matrix = matrix.toarray() if issparse(matrix) else matrix  # the result is as large
    n_scores = len(ensemble.forest.base_scores)
    explainer, n_lines = make_explainer(ensemble, in_pairs)
    shape = (matrix.shape[0], *[explainer.n_columns] * (1 + in_pairs), *[n_scores] * (n_scores > 1))
    home, least_rows = home_of(matrix), tuning.current.min_gpu_explained_rows
    # Explaining a row takes far longer than copying it, so a GPU table passes through the host to reach other GPUs.
    is_divided = is_gpu_list(device) and len(device) > 1 and shape[0] >= 2 * least_rows
    if is_divided and (home in device or isinstance(matrix, ColumnTable)):
        matrix = to_host_matrix(matrix)

    def explain_rows(backend: Backend, rows: slice) -> np.ndarray:
        part = matrix[rows]
        return backend.explain(part, explainer, n_lines, (len(part), *shape[1:]))

    values = None
    if isinstance(matrix, ColumnTable):
        values = compute_on_frame(matrix, lambda backend, X: backend.explain(X, explainer, n_lines, shape), n_jobs)
    elif isinstance(matrix, np.ndarray) and len(matrix) >= least_rows:
        values = try_gpus(explain_rows, shape, least_rows, device)
    if values is None:
        with open_backend(home_of(matrix), n_jobs) as backend:
            values = backend.explain(matrix, explainer, n_lines, shape)
    if explainer.n_columns > ensemble.schema.n_columns:
        values = _credit_crosses(on_host(values), ensemble.schema)
        values = _credit_crosses(values.swapaxes(1, 2), ensemble.schema) if in_pairs else values
    if home == "cpu" or not isinstance(values, np.ndarray):
        return values
    with open_backend(home, n_jobs) as backend:
        return backend.to_device(values)


def _list_players(schema: Schema) -> np.ndarray:
    """Return the player, in Shapley's sense, that each column of the matrix counts as.

    A column that is derived from one source counts as that source. A cross of several sources is a player of its own.
    """
    crosses = itertools.count(schema.n_columns)
    derived = [each.sources[0] if len(each.sources) == 1 else next(crosses) for each in schema.derived]
    return np.append(np.arange(schema.n_columns), np.array(derived, np.int64))


def _credit_crosses(values: np.ndarray, schema: Schema) -> np.ndarray:
    """Drop the values of the crosses, and share each among its sources."""
    credited = values[:, : schema.n_columns].copy()
    for player, cross in enumerate((each for each in schema.derived if len(each.sources) > 1), schema.n_columns):
        credited[:, cross.sources] += values[:, [player]] * cross.find_shares().reshape(-1, *[1] * (values.ndim - 2))
    return credited


def make_explainer(ensemble: Ensemble, in_pairs: bool = False) -> tuple[Explainer, int]:
    """Return the model as the SHAP formulas take it, and the number of lines that their `Sheet` needs."""
    forest = ensemble.forest
    walker = ensemble.walked.predictor.walker
    edges = np.zeros(len(walker.forks), EDGE)
    fork_roots = walker.walks["root"].astype(np.int64)
    players = _list_players(ensemble.schema)
    degree = _link_edges(forest.trees, forest.nodes, players[ensemble.columns], fork_roots, edges)
    points, weights = np.polynomial.legendre.leggauss(max((degree + 1) // 2, 1))
    n_players = int(players.max()) + 1
    explainer = Explainer(walker, len(forest.trees), n_players, len(points), (points + 1) / 2, weights / 2, edges)
    if in_pairs:
        explainer = explainer._replace(n_pairs=math.comb(n_players, 2), has_pairs=True)
    return explainer, count_lines(explainer, int(forest.trees["depth"].max()))


def expected_scores(ensemble: Ensemble) -> np.ndarray:
    """Return the weighted mean of each raw score over the training rows."""
    forest = ensemble.forest
    totals = forest.nodes["weight"][ensemble.roots][ensemble.tree_of_node]
    fractions = np.divide(forest.nodes["weight"], totals, out=np.ones(len(totals)), where=totals > 0)
    fractions *= ~ensemble.is_split
    means = np.add.reduceat(forest.values * fractions[:, None], ensemble.roots)
    return forest.base_scores + np.cumsum(means.reshape(-1, len(forest.base_scores)), axis=0)[-1]


@entry_point
def _link_edges(
    trees: FittedTreeArray, nodes: FittedNodeArray, columns: Int64Array, fork_roots: Int64Array, edges: EdgeArray
) -> int:
    """Fill in the edge that leads to each node. Return the most distinct columns on any path from a root."""
    root = degree = 0
    for tree in range(len(trees)):
        first = fork_roots[tree]
        for index in range(trees[tree].n_nodes):
            node, edge = nodes[root + index], edges[first + index]
            edge.left_child = NONE if node.feature == NONE else first + node.left_child
            if node.feature == NONE:
                continue
            above = first + index
            depth = 0
            n_columns = 0
            last_edge = NONE
            n_below_last = 0
            while above != first:
                if last_edge == NONE and edges[above].column == columns[root + index]:
                    last_edge, n_below_last = above, depth
                above, depth, n_columns = edges[above].parent, depth + 1, n_columns + (edges[above].depth_before == 0)
            degree = max(degree, n_columns + (last_edge == NONE))
            for child in range(node.left_child, node.left_child + 2):
                below = edges[first + child]
                below.parent = first + index
                below.column = columns[root + index]
                below.fraction = nodes[root + child].weight / node.weight if node.weight > 0.0 else 1.0
                below.fraction_before = (
                    1.0 if last_edge == NONE else edges[last_edge].fraction_before * edges[last_edge].fraction
                )
                below.depth_before = 0 if last_edge == NONE else depth - n_below_last
        root += trees[tree].n_nodes
    return degree
